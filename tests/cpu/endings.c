#include "cpu/endings.h"

#include <math.h>

static rp_expr times(rp_graph *g, rp_expr x, double factor) {
  return rp_mul(g, x, rp_number(g, RP_F32, factor));
}

static rp_expr sigmoid(rp_graph *g, rp_expr x) {
  rp_expr power = rp_unary(g, RP_OP_EXP, rp_unary(g, RP_OP_NEG, x));
  return rp_div(g, rp_number(g, RP_F32, 1), rp_with(g, RP_OP_ADD, power, 1));
}

static rp_expr tanh_gelu(rp_graph *g, rp_expr x, double cube) {
  rp_expr cubic = rp_add(g, x, times(g, rp_mul(g, x, rp_mul(g, x, x)), cube));
  rp_expr gate = rp_unary(g, RP_OP_TANH, times(g, cubic, sqrt(2 / M_PI)));
  return rp_mul(g, times(g, x, 0.5), rp_with(g, RP_OP_ADD, gate, 1));
}

static rp_expr mish(rp_graph *g, rp_expr x) {
  rp_expr power = rp_unary(g, RP_OP_EXP, rp_unary(g, RP_OP_NEG, rp_unary(g, RP_OP_ABS, x)));
  rp_expr soft = rp_add(g, rp_with(g, RP_OP_MAX, x, 0), rp_unary(g, RP_OP_LOG1P, power));
  return rp_mul(g, x, rp_unary(g, RP_OP_TANH, soft));
}

rp_value *end_with(rp_graph *g, ending kind, rp_value *sums, int axis) {
  rp_expr at[RP_MAX_RANK], one = rp_number(g, RP_F32, 1), half = rp_number(g, RP_F32, 0.5);
  const rp_shape *shape = &sums->shape, *cols = SHAPE(shape->dims[axis].value);
  rp_vars(g, shape, 0, at);
  rp_expr sum = rp_load(g, sums, at), other = rp_load(g, random_input(g, RP_F32, shape), at);
  rp_expr x = rp_add(g, AT(random_weight(g, RP_F32, cols), at[axis]), sum);
  rp_expr power = rp_unary(g, RP_OP_EXP, rp_unary(g, RP_OP_NEG, x));
  rp_expr scaled = rp_mul(g, x, AT(random_weight(g, RP_F32, cols), at[axis]));
  rp_expr erf = rp_unary(g, RP_OP_ERF, rp_div(g, x, rp_number(g, RP_F32, M_SQRT2)));
  rp_expr ramp = rp_with(g, RP_OP_MIN, rp_with(g, RP_OP_MAX, rp_with(g, RP_OP_ADD, x, 3), 0), 6);
  // Errors are judged by the size of the results, so a clamp must grow with the sums.
  int64_t size = 1 + rp_node_points(sums->node, rp_inner_vars(sums->node)) / 128;
  const rp_expr endings[ENDINGS] = {
      [BARE] = sum,
      [BIAS] = x,
      [NORMED_CLAMP] = rp_with(g, RP_OP_MIN,
                               rp_with(g, RP_OP_MAX, rp_sub(g, scaled, half), -2 * size), 3 * size),
      [RESIDUAL_RELU] = rp_with(g, RP_OP_MAX, rp_add(g, x, other), 0),
      [SILU_RESIDUAL] = rp_add(g, other, rp_mul(g, x, rp_div(g, one, rp_add(g, one, power)))),
      [GELU] = rp_mul(g, rp_mul(g, x, rp_add(g, erf, one)), half),
      [HARD_SWISH] = rp_with(g, RP_OP_DIV, rp_mul(g, ramp, x), 6),
      [ELU] = rp_select(g, rp_with(g, RP_OP_LT, x, 0), rp_unary(g, RP_OP_EXPM1, x), x),
      [TANH] = rp_unary(g, RP_OP_TANH, rp_with(g, RP_OP_DIV, x, size)),
      [SIGMOID] = rp_div(g, one, rp_add(g, power, one)),
      [MASKED] =
          rp_add(g, x, rp_select(g, AT(random_input(g, RP_BOOL, cols), at[axis]), one, half)),
      [LEAKY] = rp_select(g, rp_with(g, RP_OP_LT, x, 0), times(g, x, 0.1), x),
      [QUICK_GELU] = rp_mul(g, x, sigmoid(g, times(g, x, 1.702))),
      [TANH_GELU] = tanh_gelu(g, x, 0.044715),
      [MISH] = mish(g, x),
      [NEARLY_TANH_GELU] = tanh_gelu(g, x, 0.045),
      [PRELU] = rp_select(g, rp_with(g, RP_OP_LT, x, 0), scaled, x),
      [GATED_SILU] = rp_mul(g, rp_mul(g, sum, other), sigmoid(g, rp_mul(g, sum, other))),
      [GATED] = rp_mul(g, rp_with(g, RP_OP_MAX, x, 0), other),
      [SUM_REUSED] = rp_add(g, rp_with(g, RP_OP_MAX, x, 0), sum),
      [NEARLY_SILU] = rp_div(g, x, rp_add(g, power, rp_number(g, RP_F32, 1.001)))};
  return rp_map(g, RP_F32, shape, endings[kind]);
}
