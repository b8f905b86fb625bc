// onnxruntime's fusions, taken apart again: the passes make their own.
#include "compiler/onnx/ops/activation.h"
#include "compiler/onnx/ops/microsoft.h"
#include "compiler/onnx/ops/taps.h"

rp_value *rp_plus(rp_graph *g, rp_value *x, rp_value *y, rp_dtype type) {
  if (!y) return rp_convert(g, x, type);
  rp_expr other = rp_load_broadcast(g, y, &x->shape, rp_index_of(g, &x->shape, 0).at);
  return rp_map(g, type, &x->shape,
                rp_add(g, rp_cast(g, rp_element(g, x), type), rp_cast(g, other, type)));
}

// `x` plus those of the `count` inputs from `first` that are there, at full width.
static rp_value *sum_of(rp_call *c, rp_value *x, int first, int count) {
  rp_require_float(c->g, x);
  for (int k = first; k < first + count; k++)
    x = rp_plus(c->g, x, rp_input_optional(c, k), rp_wide(x->type));
  return x;
}

static void set_map(rp_call *c, const rp_value *like, rp_expr element) {
  rp_set_output(c, 0, rp_map(c->g, rp_input_type(c, 0), &like->shape, element));
}

enum { EXACT, BY_TANH };

static void gelu(rp_call *c) {
  rp_value *x = sum_of(c, rp_input_value(c, 0), 1, 1);
  set_map(c, x, rp_gelu(c->g, rp_element(c->g, x), c->variant == BY_TANH));
}

static void gemm_gelu(rp_call *c) {
  rp_value *x = rp_input_value(c, 0);
  x = sum_of(c, rp_matmul(c->g, x, rp_input_value(c, 1), rp_wide(x->type)), 2, 1);
  set_map(c, x, rp_gelu(c->g, rp_element(c->g, x), true));
}

static void quick_gelu(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = sum_of(c, rp_input_value(c, 0), 1, 0);
  rp_expr e = rp_element(g, x);
  set_map(c, x,
          rp_mul(g, e, rp_sigmoid(g, rp_by(g, RP_OP_MUL, e, rp_attr_float(c, "alpha", 1.702)))));
}

static void split_gelu(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = sum_of(c, rp_input_ranked(c, 0, 3), 1, 1);
  int64_t half = rp_fixed_dim(g, x, 2) / 2;
  rp_require(c, x->shape.dims[2].value % 2 == 0, "its last axis must have an even size");
  rp_value *left = rp_slice(g, x, 2, 0, half);
  set_map(c, left,
          rp_mul(g, rp_element(g, left),
                 rp_gelu(g, rp_element(g, rp_slice(g, x, 2, half, half)), false)));
}

static void bias_add(rp_call *c) {
  rp_value *x = sum_of(c, rp_input_value(c, 0), 1, 2);
  set_map(c, x, rp_element(c->g, x));
}

static rp_value *inverse_deviation(rp_graph *g, rp_moments m, double epsilon) {
  return rp_map(g, RP_F32, &m.variance->shape,
                rp_inverse_deviation(g, rp_element(g, m.variance), epsilon));
}

static void simplified_norm(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = sum_of(c, rp_input_value(c, 0), 1, 0), *scale = rp_input_value(c, 1);
  int rank = x->shape.rank;
  double epsilon = rp_attr_float(c, "epsilon", 1e-5);
  rp_attr_ignore(c, "stash_type");
  rp_moments m =
      rp_moments_of(g, x, rp_axes_from(rp_axis(g, rp_attr_int(c, "axis", -1), rank), rank), false);
  rp_set_output(c, 0, rp_normalize(g, x, m, epsilon, scale, NULL, scale->type));
  rp_set_output(c, 1, inverse_deviation(g, m, epsilon));
}

enum { UNCENTRED, CENTRED };

static void skip_norm(rp_call *c) {
  rp_graph *g = c->g;
  bool centre = c->variant == CENTRED;
  rp_dtype type = rp_input_type(c, 0);
  rp_value *x = sum_of(c, sum_of(c, rp_input_value(c, 0), centre ? 4 : 3, 1), 1, 1);
  double epsilon = rp_attr_float(c, "epsilon", 1e-12);
  rp_moments m = rp_moments_of(g, x, 1U << rp_axis(g, -1, x->shape.rank), centre);
  rp_set_output(c, 0,
                rp_normalize(g, x, m, epsilon, rp_input_value(c, 2),
                             centre ? rp_input_optional(c, 3) : NULL, type));
  if (centre) rp_set_output(c, 1, rp_convert(g, m.mean, RP_F32));
  rp_set_output(c, 2, inverse_deviation(g, m, epsilon));
  rp_set_output(c, 3, rp_convert(g, x, type));
}

// The row of table `k` that `id` names, at the variables batch, position, channel.
static rp_expr embedding(rp_call *c, int k, rp_expr id, const rp_shape *shape) {
  rp_graph *g = c->g;
  rp_value *table = rp_input_ranked(c, k, 2);
  rp_dim_agree(g, table->shape.dims[1], shape->dims[2]);
  id = rp_cast(g, id, RP_I64);
  id = rp_check(g, id, rp_in_range(g, id, rp_fixed_dim(g, table, 0)), RP_FAULT_INDEX);
  return rp_cast(g, RP_LOAD(g, table, id, rp_var(g, 2, shape->dims[2].value)), RP_F32);
}

static void embed_norm(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *ids = rp_input_ranked(c, 0, 2), *words = rp_input_ranked(c, 2, 2);
  rp_shape shape = ids->shape, rows = rp_line(shape.dims[0]), tokens = rp_line(shape.dims[1]);
  rp_shape_push(g, &shape, words->shape.dims[1]);
  rp_index at = rp_index_of(g, &shape, 0);
  rp_expr given[9] = {[7] = rp_int(g, 0), [8] = at.at[1]};
  for (int k = 0; k < 9; k += k == 1 ? 6 : 1)
    if (rp_has_input(c, k))
      given[k] = rp_load_broadcast(g, rp_input_value(c, k), &ids->shape, at.at);
  rp_expr sum = rp_add(g, embedding(c, 2, given[0], &shape), embedding(c, 3, given[8], &shape));
  if (given[1]) sum = rp_add(g, sum, embedding(c, 4, given[1], &shape));
  rp_value *x = rp_map(g, RP_F32, &shape, sum);
  rp_attr_ignore(c, "mask_index_type");
  rp_set_output(c, 0,
                rp_normalize(g, x, rp_moments_of(g, x, 1U << 2, true),
                             rp_attr_float(c, "epsilon", 1e-12), rp_input_value(c, 5),
                             rp_input_value(c, 6), words->type));
  rp_set_output(c, 1,
                rp_reduce(g, RP_I32, &rows, &tokens, RP_OP_ADD, rp_with(g, RP_OP_EQ, given[7], 1)));
  rp_set_output(c, 2, rp_convert(g, x, words->type));
}

static void group_norm(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_ranked(c, 0, 4), *skip = rp_input_optional(c, 3);
  rp_dtype type = x->type;
  bool last = rp_attr_int(c, "channels_last", 1);
  if (!last && skip) rp_unsupported(c, "a skip input needs channels_last");
  if (!last) x = rp_transpose(g, x, (const int[]){0, 2, 3, 1});
  if (skip && skip->shape.rank == 2) skip = rp_unsqueeze(g, rp_unsqueeze(g, skip, 1), 1);
  x = sum_of(c, rp_plus(g, x, skip, rp_wide(type)), 4, 1);
  const rp_dim *dims = x->shape.dims;
  int64_t groups = rp_attr_required_int(c, "groups");
  rp_require(c, groups > 0 && rp_fixed_dim(g, x, 3) % groups == 0,
             "groups must divide its %lld channels", (long long)dims[3].value);
  const rp_shape *each = RP_SHAPE(groups, dims[3].value / groups);
  rp_value *y = rp_reshape(g, x,
                           RP_DIMS(dims[0], rp_dim_of(g, rp_shape_size(g, &x->shape, 1, 3)),
                                   each->dims[0], each->dims[1]));
  y = rp_normalize(g, y, rp_moments_of(g, y, 1U << 1 | 1U << 3, true),
                   rp_attr_float(c, "epsilon", 1e-5), rp_reshape(g, rp_input_value(c, 1), each),
                   rp_reshape(g, rp_input_value(c, 2), each), y->type);
  rp_expr e = rp_element(g, rp_reshape(g, y, &x->shape));
  y = rp_map(g, type, &x->shape,
             rp_attr_int(c, "activation", 0) ? rp_mul(g, e, rp_sigmoid(g, e)) : e);
  rp_set_output(c, 0, last ? y : rp_transpose(g, y, (const int[]){0, 3, 1, 2}));
  rp_set_output(c, 1, rp_convert(g, x, type));
}

static void set_activated(rp_call *c, rp_value *y, rp_floats *alphas, rp_floats *betas) {
  const char *name = rp_attr_string(c, "activation", NULL);
  rp_expr e = rp_element(c->g, y);
  set_map(c, y, name ? rp_activate(c->g, rp_activation_named(c, name, alphas, betas), e) : e);
}

static rp_value *plain_op(rp_call *c, const char *name, rp_value *x, rp_value *weights) {
  return rp_call_op(c, name, 3, (rp_value *[]){x, weights, rp_input_optional(c, 2)});
}

static void fused_conv(rp_call *c) {
  rp_floats parameters = rp_attr_floats(c, "activation_params");
  set_activated(c, sum_of(c, plain_op(c, "Conv", rp_input_value(c, 0), rp_input_value(c, 1)), 3, 1),
                &parameters, &parameters);
}

static void fused_gemm(rp_call *c) {
  double alpha = rp_attr_float(c, "activation_alpha", 0),
         beta = rp_attr_float(c, "activation_beta", 0);
  set_activated(c, plain_op(c, "Gemm", rp_input_value(c, 0), rp_input_value(c, 1)),
                &(rp_floats){&alpha, rp_attr_has(c, "activation_alpha")},
                &(rp_floats){&beta, rp_attr_has(c, "activation_beta")});
}

static void channels_last_conv(rp_call *c) {
  static const int first[] = {0, 3, 1, 2}, last[] = {0, 2, 3, 1};
  rp_value *y = plain_op(c, "Conv", rp_transpose(c->g, rp_input_ranked(c, 0, 4), first),
                         rp_transpose(c->g, rp_input_ranked(c, 1, 4), first));
  rp_set_output(c, 0, rp_transpose(c->g, y, last));
}

// With `batch`, the first axis moves behind the batch axes before the last two are swapped.
static rp_value *matrix_of(rp_call *c, int k, const char *swap, const char *batch) {
  rp_value *x = rp_input_value(c, k);
  bool swaps = rp_attr_int(c, swap, 0), moves = rp_attr_int(c, batch, 0);
  int rank = x->shape.rank, order[RP_MAX_RANK];
  if (rank < 2) return x;
  for (int d = 0; d < rank - 2; d++) order[d] = d + moves;
  order[rank - 2 + swaps] = moves ? 0 : rank - 2;
  order[rank - 1 - swaps] = rank - 1;
  return rp_transpose(c->g, x, order);
}

static void fused_matmul(rp_call *c) {
  rp_value *a = matrix_of(c, 0, "transA", "transBatchA");
  rp_value *y = rp_matmul(c->g, a, matrix_of(c, 1, "transB", "transBatchB"), rp_wide(a->type));
  set_map(c, y, rp_by(c->g, RP_OP_MUL, rp_element(c->g, y), rp_attr_float(c, "alpha", 1)));
}

#define OP(op, function, which)                                                                    \
  RP_MICROSOFT_OP(op, function, .flags = RP_TAKES_COUNTED, .variant = (which))

RP_OPERATORS(OP(Gelu, gelu, EXACT), OP(BiasGelu, gelu, EXACT), OP(FastGelu, gelu, BY_TANH),
             OP(GemmFastGelu, gemm_gelu, 0), OP(QuickGelu, quick_gelu, 0),
             OP(BiasSplitGelu, split_gelu, 0), OP(BiasAdd, bias_add, 0),
             OP(SkipLayerNormalization, skip_norm, CENTRED),
             OP(SkipSimplifiedLayerNormalization, skip_norm, UNCENTRED),
             OP(FusedConv, fused_conv, 0), OP(FusedGemm, fused_gemm, 0),
             OP(NhwcConv, channels_last_conv, 0), OP(FusedMatMul, fused_matmul, 0),
             OP(TransposeMatMul, fused_matmul, 0), OP(EmbedLayerNormalization, embed_norm, 0),
             OP(GroupNorm, group_norm, 0), OP(SkipGroupNorm, group_norm, 0),
             {.name = "SimplifiedLayerNormalization",
              .since = 1,
              .lower = simplified_norm,
              .flags = RP_TAKES_COUNTED});
