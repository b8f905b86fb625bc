// Products of bytes, and the quantisers around them. Scales are powers of two, so all is exact.
#include <math.h>

#include "cpu/harness.h"
#include "runtime/devices/cpu/isa.h"

typedef enum {
  INTEGERS,
  SCALED,
  REQUANTIZED,
  RESIDUAL,
  CLAMPED_RESIDUAL,
  TABLE,
  WIDE_OFFSET,
  ENDINGS
} ending;

typedef struct {
  int64_t groups, inputs, outputs, height, width, window, stride, padding;
  rp_dtype a_type, b_type;
  bool variable_zero, centred_weights, extreme;
  ending ending;
} convolution;

static rp_value *bytes(rp_value *value, int first, int count) {
  for (int64_t i = rp_shape_elements(&value->shape); i--;)
    ((uint8_t *)value->data)[i] = (uint8_t)(first + random_below(count));
  return value;
}

static rp_expr real(rp_graph *g, double x) { return rp_number(g, RP_F32, x); }

static rp_expr dequantized(rp_graph *g, rp_expr code, rp_expr zero, rp_expr scale) {
  return rp_mul(g, rp_sub(g, rp_cast(g, code, RP_F32), rp_cast(g, zero, RP_F32)), scale);
}

static rp_expr quantized(rp_graph *g, rp_expr x, rp_expr scale, rp_expr zero, rp_dtype type) {
  int64_t least = type == RP_I8 ? INT8_MIN : 0;
  x = rp_div(g, x, scale);
  x = rp_check(g, x, rp_binary(g, RP_OP_EQ, x, x), RP_FAULT_QUANTIZE_NAN);
  x = rp_add(g, rp_unary(g, RP_OP_RINT, x), rp_cast(g, zero, RP_F32));
  return rp_narrow(g, rp_with(g, RP_OP_MIN, rp_with(g, RP_OP_MAX, x, least), least + 255), type);
}

static rp_value *operand(rp_graph *g, const convolution *p, rp_value *codes, rp_expr zero,
                         double scale) {
  rp_expr at[RP_MAX_RANK];
  rp_vars(g, &codes->shape, 0, at);
  bool integers = p->ending == INTEGERS || p->ending == WIDE_OFFSET;
  return rp_map(g, integers ? RP_I32 : RP_F32, &codes->shape,
                dequantized(g, rp_load(g, codes, at), zero, real(g, integers ? 1 : scale)));
}

static rp_value *build_convolution(rp_graph *g, const void *parameters) {
  const convolution *p = parameters;
  int64_t reach = p->window - 2 * p->padding;
  rp_shape *shape = SHAPE((p->height - reach) / p->stride + 1, (p->width - reach) / p->stride + 1,
                          p->groups, p->outputs);
  rp_shape *over = SHAPE(p->inputs, p->window, p->window), *cols = SHAPE(p->groups, p->outputs);
  int spread = p->extreme ? 1 : 256;
  rp_expr zero = p->variable_zero
                     ? rp_load(g, bytes(random_input(g, p->a_type, SHAPE(1)), 0, spread),
                               (rp_expr[]){rp_int(g, 0)})
                     : rp_int(g, random_below(rp_min(spread, 128)));
  rp_value *x = random_input(g, p->a_type, SHAPE(p->height, p->width, p->groups, p->inputs));
  x = operand(g, p, bytes(x, 255, spread), zero, 0.25);
  rp_value *w =
      random_weight(g, p->b_type, SHAPE(p->groups, p->outputs, p->inputs, p->window, p->window));
  rp_value *zeros = bytes(random_weight(g, p->b_type, cols), 127, spread);
  zero = p->centred_weights ? rp_int(g, p->b_type == RP_U8 ? 128 : 0)
                            : AT(zeros, rp_var(g, 0, p->groups), rp_var(g, 1, p->outputs));
  w = operand(g, p, bytes(w, 128, spread), zero, 0.125);
  rp_expr v[7], position[2];
  rp_vars(g, shape, 0, v);
  rp_vars(g, over, 4, v + 4);
  for (int d = 0; d < 2; d++)
    position[d] = rp_add(g, rp_with(g, RP_OP_MUL, v[d], p->stride),
                         rp_with(g, RP_OP_SUB, v[5 + d], p->padding));
  rp_value *sums = rp_contract(g, x->type, shape, over, AT(x, position[0], position[1], v[2], v[4]),
                               AT(w, v[2], v[3], v[4], v[5], v[6]));
  rp_expr sum = rp_load(g, sums, v);
  rp_value *offsets = random_weight(g, RP_I32, cols);
  if (p->ending == INTEGERS) return sums;
  if (p->ending == WIDE_OFFSET) { // Adding these in 32 bits would wrap.
    for (int64_t i = 0; i < p->groups * p->outputs; i += 2)
      ((int32_t *)offsets->data)[i] = INT32_MAX;
    return rp_map(g, RP_F32, shape, rp_add(g, sum, AT(offsets, v[2], v[3])));
  }
  sum = rp_add(g, sum, rp_cast(g, AT(offsets, v[2], v[3]), RP_F32));
  if (p->ending == SCALED) return rp_map(g, RP_F32, shape, rp_with(g, RP_OP_MAX, sum, 0));
  rp_expr other = rp_load(g, bytes(random_input(g, p->b_type, shape), 0, 256), v);
  zero = rp_int(g, random_below(128));
  if (p->ending == CLAMPED_RESIDUAL) {
    sum = rp_add(g, dequantized(g, other, zero, real(g, 8)), sum);
    sum = rp_with(g, RP_OP_MIN, rp_with(g, RP_OP_MAX, sum, -500), 1010);
  }
  rp_expr code = quantized(g, sum, real(g, 32), zero, p->a_type);
  if (p->ending == TABLE) {
    sum = rp_unary(g, RP_OP_ABS, dequantized(g, code, zero, real(g, 3)));
    code = quantized(g, sum, real(g, 2), rp_int(g, 5), p->a_type);
  }
  if (p->ending == RESIDUAL) {
    sum =
        rp_add(g, dequantized(g, code, zero, real(g, 2)), dequantized(g, other, zero, real(g, 1)));
    code = quantized(g, sum, real(g, 4), zero, p->b_type);
  }
  return rp_map(g, p->ending == RESIDUAL ? p->b_type : p->a_type, shape, code);
}

static void try_convolution(convolution c) {
  run_trial((trial){build_convolution, &c, c.inputs * c.outputs == 1 ? "depthwise8" : "bytes",
                    .tolerance = c.ending == WIDE_OFFSET ? 1e-7 : 0});
}

static convolution random_types(convolution c) {
  c.a_type = random_below(2) ? RP_U8 : RP_I8, c.b_type = random_below(2) ? RP_U8 : RP_I8;
  c.variable_zero = random_below(2), c.centred_weights = random_below(2);
  c.ending = (ending)random_below(ENDINGS);
  return c;
}

static void tiles(void **state) {
  (void)state;
  for (int64_t m = 1; m <= 9; m++)
    for (int64_t n = 4; n <= 68; n += 4)
      try_convolution(random_types(
          (convolution){1, 16 + random_below(8), n - random_below(2), 1, m, 1, 1, .padding = 0}));
}

static void convolutions(void **state) {
  (void)state;
  static const int64_t inputs[] = {1, 2, 3, 5, 16, 19};
  for (int i = 0; i < 60; i++) {
    convolution c = {1 + !random_below(3),          inputs[random_below(RP_COUNT(inputs))],
                     2 + random_below(20),          .window = 1 + random_below(3),
                     .stride = 1 + random_below(2), .padding = random_below(3)};
    while (c.inputs * c.window * c.window < 16) c.window++;
    c.height = c.window + random_below(3), c.width = c.window + 1 + random_below(4);
    try_convolution(random_types(c));
  }
  try_convolution(
      random_types((convolution){1, 16, 3, 20, 30, 1, 1, .padding = 0})); // Several blocks.
}

static void depthwise(void **state) {
  (void)state;
  for (int64_t channels = 2; channels < 140; channels += 3) {
    convolution c = {channels, 1, 1, .window = 2 + random_below(channels < 40 ? 6 : 2),
                     .stride = 1 + random_below(2)};
    c.padding = random_below(c.window), c.height = c.window + 2,
    c.width = c.window + 2 + random_below(12);
    try_convolution(random_types(c));
  }
  for (int i = 0; i < 4; i++) // The largest sums, and then several blocks of two strips.
    try_convolution(
        (convolution){3, 1, 1, 12, 12, 11, 1, 1, RP_U8, RP_I8, i & 1, i & 2, true, INTEGERS});
  try_convolution(random_types((convolution){70, 1, 1, 12, 20, 2, 1, .padding = 0}));
}

typedef struct {
  int64_t channels, window, stride, padding;
  rp_dtype type;
  double scale; // Of the result's codes. With 0, the pool is of the codes themselves.
} pool;

static rp_value *build_pool(rp_graph *g, const void *parameters) {
  const pool *p = parameters;
  rp_shape *from = SHAPE(7, 12, p->channels), *over = SHAPE(p->window, p->window);
  int64_t reach = p->window - 2 * p->padding;
  rp_shape *shape = SHAPE((7 - reach) / p->stride + 1, (12 - reach) / p->stride + 1, p->channels);
  rp_expr at[5], zero = rp_int(g, 9);
  rp_vars(g, from, 0, at);
  rp_expr x = quantized(g, rp_load(g, random_input(g, RP_F32, from), at), real(g, 1.0 / 256), zero,
                        p->type);
  rp_value *given = p->scale ? rp_map(g, RP_F32, from, dequantized(g, x, zero, real(g, 0.75)))
                             : rp_map(g, p->type, from, x);
  rp_vars(g, shape, 0, at);
  rp_vars(g, over, 3, at + 3);
  rp_expr index[] = {NULL, NULL, at[2]};
  for (int d = 0; d < 2; d++)
    index[d] = rp_add(g, rp_with(g, RP_OP_MUL, at[d], p->stride),
                      rp_with(g, RP_OP_SUB, at[3 + d], p->padding));
  x = rp_load(g, given, index);
  x = rp_select(g, rp_load_gate(g, x), x, rp_fold_identity(g, RP_OP_MAX, given->type));
  rp_value *most = rp_reduce(g, given->type, shape, over, RP_OP_MAX, x);
  if (!p->scale) return most;
  return rp_map(g, p->type, shape,
                quantized(g, rp_load(g, most, at), real(g, p->scale), zero, p->type));
}

// Where the padding is as wide as the window, some results are minus infinity.
static void pools(void **state) {
  (void)state;
  for (int i = 0; i < 60; i++) {
    pool p = {2 + random_below(80), 2 + random_below(2), 1 + random_below(2),
              .type = i & 1 ? RP_I8 : RP_U8, .scale = (double[]){0, 0.75, 0.5}[i % 3]};
    p.window = rp_max(p.window, p.stride + 1); // Or the pool takes in what comes before it.
    p.padding = random_below(p.window + (p.scale != 0));
    run_trial((trial){build_pool, &p, .kernel = "pool"});
  }
}

// Sums of two such products overflow 16 bits, and the whole is past what a float holds.
static void largest_sums(void **state) {
  (void)state;
  for (int i = 0; i < 4; i++)
    try_convolution((convolution){1, RP_DEEPEST_BYTE_SUM, 2, 1, 2, 1, 1, 0, RP_U8, RP_I8, i & 1,
                                  i & 2, true, INTEGERS});
}

typedef struct {
  int64_t cols;
  rp_dtype type;
  bool by_column, has_nan;
} quantizer;

static rp_value *build_quantizer(rp_graph *g, const void *parameters) {
  const quantizer *p = parameters;
  rp_shape *shape = SHAPE(3, p->cols);
  rp_value *x = random_input(g, RP_F32, shape), *zeros = random_input(g, p->type, SHAPE(p->cols));
  float *data = (float *)x->data;
  for (int64_t i = 0; i < 3 * p->cols; i++) data[i] = (float)(random_below(800) - 400) / 4;
  data[0] = INFINITY, data[1] = -INFINITY, data[2] = 1e30F;
  if (p->has_nan) data[random_below(3 * p->cols)] = NAN;
  rp_expr at[2];
  rp_vars(g, shape, 0, at);
  rp_expr zero = AT(bytes(zeros, 0, 256), p->by_column ? at[1] : rp_int(g, 0));
  rp_expr code = quantized(g, rp_load(g, x, at), real(g, 0.5), zero, p->type);
  if (p->cols % 3) return rp_map(g, p->type, shape, code);
  return rp_map(g, RP_F32, shape, dequantized(g, code, zero, real(g, 0.5)));
}

static void quantizers(void **state) {
  (void)state;
  for (int i = 0; i < 48; i++)
    run_trial((trial){build_quantizer,
                      &(quantizer){1 + random_below(70), i & 1 ? RP_I8 : RP_U8, i & 2, i & 4},
                      .faults = i & 4});
}

typedef struct {
  int64_t cols;
  rp_dtype from, to;
  bool stored, has_nan;
} function;

// Three quantisers in a row, as around an activation. The quotient is NaN for the zero point alone.
static rp_value *build_function(rp_graph *g, const void *parameters) {
  const function *p = parameters;
  rp_shape *shape = SHAPE(p->cols);
  rp_expr i = rp_var(g, 0, p->cols), zero = rp_int(g, 7);
  rp_value *given = random_input(g, p->stored ? p->from : RP_F32, shape);
  for (int64_t k = 0; k < p->cols; k++)
    if (p->stored)
      ((uint8_t *)given->data)[k] = (uint8_t)(7 + k);
    else
      ((float *)given->data)[k] = (float)(k % 2 ? k / 2 : -k / 2);
  rp_expr x = p->stored ? AT(given, i) : quantized(g, AT(given, i), real(g, 1), zero, p->from);
  x = dequantized(g, x, zero, real(g, 0.25));
  rp_expr gate = p->has_nan ? rp_div(g, x, x) : rp_unary(g, RP_OP_ABS, x);
  gate = dequantized(g, quantized(g, gate, real(g, 0.5), zero, p->to), zero, real(g, 0.5));
  return rp_map(g, p->to, shape, quantized(g, rp_mul(g, x, gate), real(g, 8), zero, p->to));
}

static void tables(void **state) {
  (void)state;
  for (int i = 0; i < 16; i++)
    run_trial((trial){build_function,
                      &(function){520 + random_below(64), i & 1 ? RP_I8 : RP_U8,
                                  i & 2 ? RP_I8 : RP_U8, i & 4, i & 8},
                      .faults = i & 8});
}

static void planes(void **state) {
  (void)state;
  enum { MOST = 50 };
  uint8_t from[3][MOST];
  for (size_t i = 0; i < sizeof from; i++) from[i / MOST][i % MOST] = (uint8_t)(i + 1);
  for (const rp_cpu_isa *const *isa = rp_cpu_isas(); *isa; isa++)
    for (int pixels = 1; pixels <= MOST; pixels++) {
      uint8_t to[MOST][3] = {0};
      (*isa)->move(to, (rp_cpu_pitch){1, 3}, from, (rp_cpu_pitch){MOST, 1}, 3, pixels, 1);
      for (int i = 0; i < 3 * MOST; i++)
        assert_int_equal(to[i / 3][i % 3], i / 3 < pixels ? from[i % 3][i / 3] : 0);
    }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(tiles),        cmocka_unit_test(convolutions),
                                     cmocka_unit_test(largest_sums), cmocka_unit_test(quantizers),
                                     cmocka_unit_test(tables),       cmocka_unit_test(depthwise),
                                     cmocka_unit_test(pools),        cmocka_unit_test(planes)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
