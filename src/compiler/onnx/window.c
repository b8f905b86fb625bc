// Sliding windows: their attributes and sizes, and convolution as a contraction of two loads.
#include "compiler/graph/flow.h"
#include "compiler/onnx/layers.h"

static void read_numbers(rp_call *c, const char *name, int count, int64_t least, int64_t *to) {
  rp_attr_array(c, name, count, least, to);
  for (int i = 0; i < count; i++)
    rp_require(c, to[i] >= least, "its attribute '%s' cannot hold %lld", name, (long long)to[i]);
}

rp_window rp_window_attributes(rp_call *c, const rp_value *x, const rp_value *weights) {
  rp_graph *g = c->g;
  rp_window w = {.rank = x->shape.rank - 2};
  rp_require(c, w.rank >= 1,
             "its input must have a batch, channels and further axes, but its shape is %s",
             rp_shape_text(g, &x->shape));
  rp_require(c, !weights || weights->shape.rank == x->shape.rank,
             "its weights, of shape %s, do not suit an input of shape %s",
             rp_shape_text(g, &weights->shape), rp_shape_text(g, &x->shape));
  bool given = rp_attr_ints(c, "kernel_shape").count;
  rp_require(c, weights || given, "its attribute 'kernel_shape' is missing");
  int64_t pads[2 * RP_MAX_RANK];
  read_numbers(c, "kernel_shape", w.rank, 1, w.kernel);
  read_numbers(c, "strides", w.rank, 1, w.stride);
  read_numbers(c, "dilations", w.rank, 1, w.dilation);
  read_numbers(c, "pads", 2 * w.rank, 0, pads);
  for (int d = 0; d < w.rank; d++) {
    w.from[d] = x->shape.dims[d + 2];
    w.input[d] = w.from[d].value;
    w.further[d] = rp_int(g, 0);
    int64_t taps = weights ? rp_fixed_dim(g, weights, d + 2) : w.kernel[d];
    rp_require(c, taps && (!given || taps == w.kernel[d]),
               "its weights do not have the shape of its kernel");
    w.kernel[d] = taps;
    w.before[d] = pads[d];
    w.after[d] = pads[w.rank + d];
  }
  // Some converters write an empty string for the default.
  if (*rp_attr_string(c, "auto_pad", ""))
    w.padding = (rp_padding)rp_attr_choice(c, "auto_pad", "NOTSET|VALID|SAME_UPPER|SAME_LOWER");
  for (int i = 0; i < 2 * w.rank; i++)
    rp_require(c, !pads[i] || w.padding == RP_PADDING_GIVEN, "it has both pads and auto_pad");
  return w;
}

// The pads that make the output a stride's share of the input. Gives the size of that.
static rp_expr pad_to_same(rp_graph *g, rp_window *w, int d, int64_t span) {
  rp_expr last = rp_with(g, RP_OP_SUB, rp_dim_size(g, w->from[d]), 1);
  rp_expr over = rp_with(g, RP_OP_MOD, last, w->stride[d]);
  rp_expr total = rp_with(g, RP_OP_MAX, rp_sub(g, rp_int(g, span - 1), over), 0);
  rp_expr before = rp_with(g, RP_OP_ADD, total, w->padding == RP_PADDING_SAME_LOWER);
  before = rp_with(g, RP_OP_DIV, before, 2);
  w->before[d] = before->lo;
  w->further[d] = rp_with(g, RP_OP_SUB, before, before->lo);
  w->behind[d] = rp_sub(g, total, before);
  w->after[d] = w->behind[d]->hi;
  return rp_with(g, RP_OP_ADD, rp_with(g, RP_OP_DIV, last, w->stride[d]), 1);
}

static rp_expr slide(rp_call *c, const rp_value *x, rp_window *w, int d, int64_t span,
                     bool round_up) {
  rp_graph *g = c->g;
  int64_t stride = w->stride[d];
  rp_expr end = rp_with(g, RP_OP_ADD, rp_dim_size(g, w->from[d]), w->before[d]);
  rp_expr room = rp_with(g, RP_OP_ADD, end, w->after[d] - span + (round_up ? stride - 1 : 0));
  rp_require(c, room->hi >= 0,
             "its window of %lld is larger than axis %d of its input, of shape %s", (long long)span,
             d + 2, rp_shape_text(g, &x->shape));
  if (room->lo < 0) rp_demand(g, rp_less(g, rp_int(g, -1), room), RP_FAULT_SHAPE);
  rp_expr last = rp_with(g, RP_OP_DIV, rp_with(g, RP_OP_MAX, room, 0), stride);
  w->behind[d] = rp_int(g, w->after[d]);
  // No window starts in the padding at the end.
  rp_expr late = rp_less(g, rp_with(g, RP_OP_SUB, end, 1), rp_with(g, RP_OP_MUL, last, stride));
  if (round_up) last = rp_sub(g, last, rp_cast(g, late, RP_I64));
  return rp_with(g, RP_OP_ADD, last, 1);
}

rp_window rp_window_of(rp_call *c, const rp_value *x, const rp_value *weights) {
  rp_window w = rp_window_attributes(c, x, weights);
  bool round_up = !weights && rp_attr_int(c, "ceil_mode", 0) && w.padding == RP_PADDING_GIVEN;
  for (int d = 0; d < w.rank; d++) {
    int64_t span = (w.kernel[d] - 1) * w.dilation[d] + 1;
    w.to[d] =
        rp_dim_of(c->g, w.padding >= RP_PADDING_SAME_UPPER ? pad_to_same(c->g, &w, d, span)
                                                           : slide(c, x, &w, d, span, round_up));
    w.output[d] = w.to[d].value;
  }
  return w;
}

rp_value *rp_window_input(rp_graph *g, rp_value *x, const rp_window *w) {
  rp_shape shape = x->shape;
  rp_index at = rp_index_of(g, &shape, 0);
  rp_expr inside = rp_bool(g, true);
  for (int d = 0; d < w->rank; d++) {
    if (w->from[d].kind == RP_DIM_FIXED || (w->kernel[d] == 1 && !w->after[d])) continue;
    shape.dims[d + 2] = rp_fixed(w->input[d] + w->further[d]->hi);
    at.at[d + 2] = rp_sub(g, rp_var(g, d + 2, shape.dims[d + 2].value), w->further[d]);
    inside = rp_and(g, inside, rp_less(g, at.at[d + 2], rp_dim_size(g, w->from[d])));
  }
  if (rp_same_shape(&shape, &x->shape)) return x;
  return rp_map(g, x->type, &shape,
                rp_select(g, inside, rp_load(g, x, at.at), rp_integer(g, x->type, 0)));
}

rp_expr rp_window_position(rp_graph *g, const rp_window *w, int axis, rp_expr output, rp_expr tap) {
  rp_expr start =
      rp_with(g, RP_OP_SUB, rp_with(g, RP_OP_MUL, output, w->stride[axis]), w->before[axis]);
  return rp_add(g, start, rp_with(g, RP_OP_MUL, tap, w->dilation[axis]));
}

rp_value *rp_convolve(rp_graph *g, rp_value *x, rp_value *weights, const rp_window *w,
                      int64_t groups, int64_t first, int64_t channels, rp_dtype type) {
  int64_t maps = rp_fixed_dim(g, weights, 0), depth = rp_fixed_dim(g, weights, 1);
  if (groups < 1 || maps % groups || rp_fixed_dim(g, x, 1) % groups ||
      rp_fixed_dim(g, x, 1) / groups != depth)
    rp_graph_fail(
        g, RP_ERROR_FORMAT, "in %lld groups, weights of shape %s do not suit an input of shape %s",
        (long long)groups, rp_shape_text(g, &weights->shape), rp_shape_text(g, &x->shape));
  // The group needs a variable of its own, unless that or the map within it is always 0.
  int64_t each = maps / groups;
  bool split = groups > 1 && each != 1;
  rp_shape result = {2, {x->shape.dims[0], rp_fixed(maps)}}, shape = result;
  rp_shape over = {1, {rp_fixed(channels)}};
  if (split) shape = (rp_shape){3, {x->shape.dims[0], rp_fixed(groups), rp_fixed(each)}};
  for (int d = 0; d < w->rank; d++) {
    rp_shape_push(g, &result, w->to[d]);
    rp_shape_push(g, &shape, w->to[d]);
    rp_shape_push(g, &over, rp_fixed(w->kernel[d]));
  }
  rp_index out = rp_index_of(g, &shape, 0), in = rp_index_of(g, &over, shape.rank), at = out,
           tap = out;
  rp_expr group = groups > 1 ? out.at[1] : rp_int(g, 0);
  if (split)
    tap.at[0] = rp_add(g, rp_with(g, RP_OP_MUL, group, each), out.at[2]);
  else
    tap.at[0] = out.at[1];
  tap.at[1] = rp_with(g, RP_OP_ADD, in.at[0], first);
  at.at[1] = rp_add(g, rp_with(g, RP_OP_MUL, group, depth), tap.at[1]);
  for (int d = 0; d < w->rank; d++) {
    tap.at[d + 2] = in.at[d + 1];
    at.at[d + 2] = rp_window_position(g, w, d, out.at[d + 2 + split], in.at[d + 1]);
  }
  rp_expr element = rp_load(g, rp_window_input(g, x, w), at.at);
  return rp_reshape(g, rp_contract(g, type, &shape, &over, element, rp_load(g, weights, tap.at)),
                    &result);
}
