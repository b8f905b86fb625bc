// Softmax and the normalisations: folds over some axes, and then a map over all.
#include "compiler/graph/algorithms/lines.h"
#include "compiler/onnx/layers.h"

static rp_value *float_input(rp_call *c, int least_rank) {
  rp_value *x = rp_input_value(c, 0);
  rp_require_float(c->g, x);
  rp_require(c, x->shape.rank >= least_rank,
             "its input must have at least %d axes, but its shape is %s", least_rank,
             rp_shape_text(c->g, &x->shape));
  return x;
}

static rp_expr spread(rp_graph *g, rp_value *part, const rp_value *x) {
  return rp_load_broadcast(g, part, &x->shape, rp_index_of(g, &x->shape, 0).at);
}

static uint32_t trailing_axes(rp_call *c, const rp_value *x, int64_t fallback) {
  return rp_axes_from(rp_axis(c->g, rp_attr_int(c, "axis", fallback), x->shape.rank),
                      x->shape.rank);
}

// Before opset 13, the input is seen as a matrix whose rows start at the axis.
static uint32_t softmax_axes(rp_call *c, const rp_value *x) {
  if (c->opset < 13) return trailing_axes(c, x, 1);
  return 1U << rp_axis(c->g, rp_attr_int(c, "axis", -1), x->shape.rank);
}

static void softmax(rp_call *c) {
  rp_value *x = float_input(c, 1);
  rp_set_output(c, 0, rp_softmax(c->g, x, softmax_axes(c, x), c->variant, x->type));
}

static void hardmax(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = float_input(c, 1);
  uint32_t axes = softmax_axes(c, x);
  rp_reduction r = rp_reduction_of(g, &x->shape, axes, true);
  rp_expr term = rp_load(g, x, r.index.at);
  rp_expr top = rp_element(g, rp_reduce(g, term->type, &r.kept, &r.over, RP_OP_MAX, term));
  rp_expr position = rp_select(g, rp_or(g, rp_equal(g, term, top), rp_is_nan(g, term)),
                               rp_position(g, x, r.index.at), rp_int(g, INT64_MAX));
  rp_value *first = rp_reduce(g, RP_I64, &r.kept, &r.over, RP_OP_MIN, position);
  position = rp_position(g, x, rp_index_of(g, &x->shape, 0).at);
  rp_set_output(c, 0, rp_map(g, x->type, &x->shape, rp_equal(g, position, spread(g, first, x))));
}

static double epsilon_of(rp_call *c) { return rp_attr_float(c, "epsilon", 1e-5F); }

// Statistics are never narrower than fp32, whatever the node asks.
static rp_value *stashed(rp_call *c, rp_value *x, rp_dtype *type) {
  *type = rp_attr_type(c, "stash_type", RP_F32);
  rp_require(c, rp_dtype_is_float(*type) && *type <= RP_BF16, "its statistics cannot be %s",
             rp_dtype_name(*type));
  return *type == RP_F64 ? rp_convert(c->g, x, RP_F64) : x;
}

static void layer_norm(rp_call *c) {
  rp_graph *g = c->g;
  rp_dtype stash;
  rp_value *given = float_input(c, 1), *x = stashed(c, given, &stash),
           *scale = rp_input_value(c, 1);
  bool centre = c->variant;
  double epsilon = epsilon_of(c);
  rp_require_float(g, scale);
  rp_moments m = rp_moments_of(g, x, trailing_axes(c, x, -1), centre);
  rp_set_output(c, 0,
                rp_normalize(g, x, m, epsilon, scale, centre ? rp_input_optional(c, 2) : NULL,
                             centre ? given->type : scale->type));
  if (centre && rp_wants_output(c, 1)) rp_set_output(c, 1, rp_convert(g, m.mean, stash));
  if (centre && rp_wants_output(c, 2))
    rp_set_output(c, 2,
                  rp_map(g, stash, &m.variance->shape,
                         rp_inverse_deviation(g, rp_element(g, m.variance), epsilon)));
}

// A vector as `shape`, followed by 1s so that it broadcasts from axis 1 of `x`.
static rp_value *from_axis_1(rp_graph *g, rp_value *vector, rp_shape shape, const rp_value *x) {
  while (shape.rank < x->shape.rank - 1) rp_shape_push(g, &shape, rp_fixed(1));
  return rp_reshape(g, vector, &shape);
}

static rp_value *in_groups(rp_graph *g, rp_value *x, int64_t groups) {
  rp_shape shape = {
      3, {x->shape.dims[0], rp_fixed(groups), rp_fixed(x->shape.dims[1].value / groups)}};
  for (int d = 2; d < x->shape.rank; d++) rp_shape_push(g, &shape, x->shape.dims[d]);
  return rp_reshape(g, x, &shape);
}

// Exporters spell a group norm as this one of images that are flattened to (batch, groups, rest).
// Where their sides are counted, each element of that takes two divisions to find.
static rp_value *unflattened(rp_graph *g, rp_value *x) {
  rp_value *images = x->reshaped;
  const rp_dim *dims = images ? images->shape.dims : NULL;
  int64_t groups = rp_fixed_dim(g, x, 1);
  return images && images->shape.rank > 2 && images->shape.rank < RP_MAX_RANK &&
                 rp_dim_size(g, dims[0]) == rp_dim_size(g, x->shape.dims[0]) &&
                 dims[1].kind == RP_DIM_FIXED && groups && dims[1].value % groups == 0
             ? in_groups(g, images, groups)
             : x;
}

static void instance_norm(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *given = float_input(c, 2), *x = unflattened(g, given);
  rp_shape channels = rp_line(rp_fixed(rp_fixed_dim(g, x, 1)));
  rp_value *scale = from_axis_1(g, rp_input_value(c, 1), channels, x);
  rp_value *bias = from_axis_1(g, rp_input_value(c, 2), channels, x);
  rp_moments m = rp_moments_of(g, x, rp_axes_from(2, x->shape.rank), true);
  rp_set_output(
      c, 0,
      rp_reshape(g, rp_normalize(g, x, m, epsilon_of(c), scale, bias, x->type), &given->shape));
}

static void group_norm(rp_call *c) {
  rp_graph *g = c->g;
  rp_dtype stash;
  rp_value *given = float_input(c, 2), *x = stashed(c, given, &stash),
           *scale = rp_input_ranked(c, 1, 1);
  int64_t groups = rp_attr_required_int(c, "num_groups"), channels = rp_fixed_dim(g, x, 1);
  rp_require(c, groups > 0 && channels % groups == 0, "%lld groups do not divide %lld channels",
             (long long)groups, (long long)channels);
  x = in_groups(g, x, groups);
  // Opset 18 has a scale for each group. Exporters wrote one for each channel even then.
  bool per_group = c->opset < 21 && rp_fixed_dim(g, scale, 0) == groups;
  rp_shape each = *RP_SHAPE(groups, per_group ? 1 : channels / groups);
  scale = from_axis_1(g, scale, each, x);
  rp_value *bias = from_axis_1(g, rp_input_ranked(c, 2, 1), each, x);
  rp_moments m = rp_moments_of(g, x, rp_axes_from(2, x->shape.rank), true);
  rp_set_output(
      c, 0,
      rp_reshape(g, rp_normalize(g, x, m, epsilon_of(c), scale, bias, given->type), &given->shape));
}

// Batch statistics normalise the batch, and move the running ones.
static void batch_norm_training(rp_call *c, rp_value *x, double epsilon, double momentum) {
  rp_graph *g = c->g;
  rp_shape channels = rp_line(rp_fixed(x->shape.rank > 1 ? rp_fixed_dim(g, x, 1) : 1));
  rp_moments m = rp_moments_of(g, x, rp_axes_from(0, x->shape.rank) & ~2U, true);
  rp_value *scale = from_axis_1(g, rp_input_value(c, 1), channels, x);
  rp_set_output(c, 0,
                rp_normalize(g, x, m, epsilon, scale,
                             from_axis_1(g, rp_input_value(c, 2), channels, x), x->type));
  for (int k = 1; k <= 2; k++) {
    rp_value *running = rp_reshape(g, rp_input_value(c, k + 2), &channels);
    rp_expr now = rp_element(g, rp_reshape(g, k == 1 ? m.mean : m.variance, &channels));
    rp_expr old =
        rp_mul(g, rp_cast(g, rp_element(g, running), now->type), rp_like(g, now, momentum));
    rp_set_output(c, k,
                  rp_map(g, running->type, &channels,
                         rp_add(g, old, rp_mul(g, now, rp_like(g, now, 1 - momentum)))));
  }
}

// x * factor + offset, whose two constants the passes work out beforehand.
static void batch_norm(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = float_input(c, 1);
  double epsilon = epsilon_of(c), momentum = rp_attr_float(c, "momentum", 0.9F);
  if (rp_attr_int(c, "training_mode", 0)) {
    batch_norm_training(c, x, epsilon, momentum);
    return;
  }
  if (c->opset < 14 && c->output_count > 1 && rp_wants_output(c, 1))
    rp_unsupported(
        c, "training mode is not supported before opset 14. Export the model for inference");
  bool spatial = rp_attr_int(c, "spatial", 1);
  rp_expr y = rp_element(g, x), p[5];
  for (int k = 1; k <= 4; k++) {
    rp_value *given = rp_input_value(c, k);
    p[k] = rp_cast(g,
                   spatial || given->shape.rank == 1 ? rp_per_channel(g, given, &x->shape)
                                                     : spread(g, given, x),
                   y->type);
  }
  rp_expr factor = rp_mul(g, p[1], rp_inverse_deviation(g, p[4], epsilon));
  rp_expr offset = rp_sub(g, p[2], rp_mul(g, p[3], factor));
  rp_set_output(c, 0, rp_map(g, x->type, &x->shape, rp_add(g, rp_mul(g, y, factor), offset)));
}

static void mean_variance_norm(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = float_input(c, 1);
  rp_ints axes =
      rp_attr_has(c, "axes") ? rp_attr_ints(c, "axes") : (rp_ints){(int64_t[]){0, 2, 3}, 3};
  rp_moments m = rp_moments_of(g, x, rp_axes(g, axes.items, axes.count, x->shape.rank), true);
  rp_expr deviation = rp_unary(g, RP_OP_SQRT, spread(g, m.variance, x));
  rp_expr centred = rp_sub(g, rp_element(g, x), spread(g, m.mean, x));
  rp_set_output(c, 0,
                rp_map(g, x->type, &x->shape,
                       rp_div(g, centred, rp_add(g, deviation, rp_like(g, deviation, 1e-9)))));
}

static void lp_norm(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = float_input(c, 1);
  int64_t p = rp_attr_int(c, "p", 2);
  rp_require(c, p == 1 || p == 2, "its attribute 'p' must be 1 or 2");
  rp_reduction r = rp_reduction_of(
      g, &x->shape, 1U << rp_axis(g, rp_attr_int(c, "axis", -1), x->shape.rank), true);
  rp_expr term = rp_load(g, x, r.index.at);
  term = p == 1 ? rp_unary(g, RP_OP_ABS, term) : rp_mul(g, term, term);
  rp_expr norm = spread(g, rp_reduce(g, term->type, &r.kept, &r.over, RP_OP_ADD, term), x);
  if (p == 2) norm = rp_unary(g, RP_OP_SQRT, norm);
  rp_expr y = rp_div(g, rp_element(g, x), norm);
  rp_set_output(
      c, 0, rp_map(g, x->type, &x->shape, rp_when(g, rp_not(g, rp_with(g, RP_OP_EQ, norm, 0)), y)));
}

static void local_response_norm(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = float_input(c, 2);
  int64_t size = rp_attr_required_int(c, "size");
  rp_require(c, size > 0 && size <= INT32_MAX, "its size cannot be %lld", (long long)size);
  rp_expr channel = rp_add(g, rp_var(g, 1, rp_fixed_dim(g, x, 1)), rp_var(g, x->shape.rank, size));
  rp_expr term = rp_along(g, x, NULL, 1, rp_with(g, RP_OP_SUB, channel, (size - 1) / 2));
  rp_expr sum = rp_element(
      g, rp_reduce(g, term->type, &x->shape, RP_SHAPE(size), RP_OP_ADD, rp_mul(g, term, term)));
  sum = rp_mul(g, sum, rp_like(g, sum, rp_attr_float(c, "alpha", 1e-4F) / (double)size));
  sum = rp_add(g, sum, rp_like(g, sum, rp_attr_float(c, "bias", 1)));
  sum = rp_binary(g, RP_OP_POW, sum, rp_like(g, sum, rp_attr_float(c, "beta", 0.75)));
  rp_set_output(c, 0, rp_map(g, x->type, &x->shape, rp_div(g, rp_element(g, x), sum)));
}

RP_OPERATORS(RP_COUNTED_OP(Softmax, 1, softmax),
             RP_COUNTED_OP(LogSoftmax, 1, softmax, .variant = true),
             RP_COUNTED_OP(Hardmax, 1, hardmax),
             // onnxruntime's optimiser wrote this op into files long before opset 17 had it.
             RP_COUNTED_OP(LayerNormalization, 1, layer_norm, .variant = true),
             RP_COUNTED_OP(RMSNormalization, 23, layer_norm),
             RP_COUNTED_OP(InstanceNormalization, 6, instance_norm),
             RP_COUNTED_OP(GroupNormalization, 18, group_norm),
             RP_COUNTED_OP(BatchNormalization, 7, batch_norm,
                           .note = "Training mode is refused before opset 14."),
             RP_COUNTED_OP(MeanVarianceNormalization, 9, mean_variance_norm),
             RP_COUNTED_OP(LpNormalization, 1, lp_norm),
             RP_COUNTED_OP(LRN, 1, local_response_norm));
