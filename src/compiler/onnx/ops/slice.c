// Parts of a tensor, and margins around it. Sizes are expressions throughout, so that the same
// arithmetic serves fixed and counted dimensions.
#include <math.h>

#include "compiler/graph/algorithms/lines.h"
#include "compiler/graph/flow.h"
#include "compiler/onnx/layers.h"

// Beyond any dimension, and far from overflow. Exporters write INT64_MAX for "to the end".
#define FAR (INT64_C(1) << 40)

static rp_exprs attribute_sizes(rp_call *c, const char *name) {
  rp_ints list = rp_attr_ints(c, name);
  rp_exprs sizes = {0};
  for (int64_t i = 0; i < list.count; i++) RP_PUSH(c->g->arena, sizes, rp_int(c->g, list.items[i]));
  return sizes;
}

// `count` distinct axes: those given, or the first ones.
static void list_axes(rp_call *c, rp_ints given, size_t count, int rank, int *axes) {
  rp_require(c, given.items ? (size_t)given.count == count : count <= (size_t)rank,
             "it has numbers for %zu axes, but %lld axes", count,
             (long long)(given.items ? given.count : rank));
  rp_axes(c->g, given.items, given.count, rank);
  for (size_t i = 0; i < count; i++)
    axes[i] = given.items ? rp_axis(c->g, given.items[i], rank) : (int)i;
}

static rp_expr slice_bound(rp_graph *g, rp_expr at, rp_expr size, int64_t low, int64_t back) {
  at = rp_within(g, at, -FAR, FAR);
  at = rp_select(g, rp_with(g, RP_OP_LT, at, 0), rp_add(g, at, size), at);
  return rp_least(g, rp_with(g, RP_OP_MAX, at, low), rp_with(g, RP_OP_SUB, size, back));
}

static rp_value *slice_axis(rp_call *c, rp_value *x, int axis, rp_expr start, rp_expr end,
                            int64_t step) {
  rp_graph *g = c->g;
  rp_require(c, step, "its step cannot be zero");
  step = rp_min(rp_max(step, -FAR), FAR);
  rp_expr size = rp_dim_size(g, x->shape.dims[axis]), width = rp_sub(g, end, start);
  // A window of one width that data moves, as over a table of positions, has that capacity.
  bool moves = start->op != RP_OP_CONST && width->op == RP_OP_CONST && step > 0 && width->i > 0 &&
               width->i <= size->lo;
  // Beside a state that grows, so does one whose width a generic program's sizes decide.
  if (g->whole_windows && step == 1 && width->op != RP_OP_CONST && width->lo > 0 &&
      rp_follows_sizes(g, width) && start->lo >= 0 && !rp_follows_sizes(g, start) &&
      start->op != RP_OP_CONST) {
    rp_demand(g, rp_at_most(g, end, size), RP_FAULT_SHAPE);
    return rp_stride(g, x, axis, start, 1, rp_dim_of(g, width));
  }
  if (!moves) start = rp_host_size(c, start), end = rp_host_size(c, end);
  start = slice_bound(g, start, size, 0, step < 0);
  end = slice_bound(g, end, size, step < 0 ? -1 : 0, step < 0);
  rp_expr span = step > 0 ? rp_sub(g, end, start) : rp_sub(g, start, end);
  int64_t stride = step < 0 ? -step : step;
  rp_expr length = rp_with(
      g, RP_OP_DIV, rp_with(g, RP_OP_ADD, rp_with(g, RP_OP_MAX, span, 0), stride - 1), stride);
  length = rp_with(g, RP_OP_MIN, length, moves ? rp_ceil_div(width->i, stride) : size->hi);
  return rp_stride(g, x, axis, start, step,
                   moves ? rp_window_dim(c, length) : rp_dim_of(g, length));
}

static void slice(rp_call *c) {
  rp_value *x = rp_input_value(c, 0);
  bool inputs = c->opset >= 10;
  rp_require(c, inputs ? rp_has_input(c, 1) && rp_has_input(c, 2) : rp_attr_has(c, "starts"),
             "its starts or ends are missing");
  rp_exprs starts = inputs ? rp_input_known(c, 1) : attribute_sizes(c, "starts");
  rp_exprs ends = inputs ? rp_input_known(c, 2) : attribute_sizes(c, "ends");
  rp_ints steps = inputs ? rp_input_ints(c, 4) : (rp_ints){0};
  rp_require(c, starts.count == ends.count && (!steps.count || (size_t)steps.count == starts.count),
             "its starts, ends and steps differ in number");
  int axes[RP_MAX_RANK];
  list_axes(c, inputs ? rp_input_ints(c, 3) : rp_attr_ints(c, "axes"), starts.count, x->shape.rank,
            axes);
  for (size_t i = 0; i < starts.count; i++)
    x = slice_axis(c, x, axes[i], starts.items[i], ends.items[i], steps.count ? steps.items[i] : 1);
  rp_set_output(c, 0, x);
}

static void split(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0);
  int axis = rp_axis(g, rp_attr_int(c, "axis", 0), x->shape.rank), parts = c->output_count;
  rp_exprs sizes = c->opset < 13 ? attribute_sizes(c, "split") : rp_input_sizes(c, 1);
  rp_require(c,
             rp_attr_int(c, "num_outputs", parts) == parts &&
                 (!sizes.count || sizes.count == (size_t)parts),
             "it has %d outputs, but another number of parts", parts);
  rp_expr whole = rp_dim_size(g, x->shape.dims[axis]), start = rp_int(g, 0);
  if (!sizes.count) {
    int64_t size = rp_fixed_dim(g, x, axis), each = rp_ceil_div(size, parts);
    rp_require(c, c->opset >= 18 || size % parts == 0, "%lld elements do not make %d equal parts",
               (long long)size, parts);
    for (int k = 0; k < parts; k++)
      RP_PUSH(g->arena, sizes, rp_int(g, rp_min(each, rp_max(size - k * each, 0))));
  }
  RP_EACH (size, sizes) start = rp_add(g, start, *size);
  rp_expr fits = rp_equal(g, start, whole);
  rp_require(c, !rp_is_int(fits, false), "its parts do not add up to axis %d of the shape %s", axis,
             rp_shape_text(g, &x->shape));
  start = rp_check(g, rp_int(g, 0), fits, RP_FAULT_SHAPE);
  for (int k = 0; k < parts; k++) {
    rp_require(c, sizes.items[k]->lo <= whole->hi, "one of its parts is larger than the whole");
    rp_set_output(c, k,
                  rp_stride(g, x, axis, start, 1,
                            rp_sized_dim(c, rp_with(g, RP_OP_MIN, sizes.items[k], whole->hi))));
    start = rp_add(g, start, sizes.items[k]);
  }
}

typedef enum { CONSTANT, REFLECT, EDGE, WRAP } pad_mode;

// Where a position outside 0 to below `size` takes its element from.
static rp_expr folded_in(rp_graph *g, pad_mode mode, rp_expr at, rp_expr size) {
  rp_expr last = rp_with(g, RP_OP_SUB, size, 1);
  if (mode == EDGE) return rp_least(g, rp_with(g, RP_OP_MAX, at, 0), last);
  if (mode == WRAP) return rp_binary(g, RP_OP_MOD, at, size);
  rp_expr period = rp_with(g, RP_OP_MUL, last, 2);
  bool once = at->lo >= -last->lo && at->hi <= period->lo;
  at = once ? rp_unary(g, RP_OP_ABS, at)
            : rp_binary(g, RP_OP_MOD, at, rp_with(g, RP_OP_MAX, period, 1));
  return rp_least(g, at, rp_sub(g, period, at));
}

// A negative margin crops, and does so before any other is filled. `fill` may be NULL for zero.
static rp_value *padded(rp_call *c, rp_value *x, const rp_expr *before, const rp_expr *after,
                        pad_mode mode, rp_expr fill) {
  rp_graph *g = c->g;
  rp_shape shape = x->shape;
  rp_index at = rp_index_of(g, &shape, 0);
  // A load gives zeros outside a fixed dimension by itself, which lets a convolution absorb them.
  bool zeros = !fill || (fill->op == RP_OP_CONST && !fill->i);
  rp_expr inside = rp_bool(g, true);
  for (int d = 0; d < shape.rank; d++) {
    if (!before[d] || (rp_is_int(before[d], 0) && rp_is_int(after[d], 0))) continue;
    rp_expr size = rp_dim_size(g, shape.dims[d]);
    rp_expr first = rp_within(g, before[d], -FAR, FAR), last = rp_within(g, after[d], -FAR, FAR);
    shape.dims[d] = rp_sized_dim(c, rp_add(g, size, rp_add(g, first, last)));
    at.at[d] = rp_sub(g, rp_var(g, d, shape.dims[d].value), first);
    if (mode == CONSTANT) {
      if (!zeros || size->op != RP_OP_CONST)
        inside = rp_and(g, inside,
                        rp_and(g, rp_less(g, rp_int(g, -1), at.at[d]), rp_less(g, at.at[d], size)));
      continue;
    }
    rp_expr cropped = rp_with(g, RP_OP_MIN, first, 0);
    rp_expr kept = rp_add(g, size, rp_add(g, cropped, rp_with(g, RP_OP_MIN, last, 0)));
    rp_require(c, kept->hi > 0 || !shape.dims[d].value, "axis %d has no element to pad with", d);
    at.at[d] = rp_sub(g, folded_in(g, mode, rp_add(g, at.at[d], cropped), kept), cropped);
  }
  rp_expr element = rp_load(g, x, at.at);
  return rp_map(g, x->type, &shape,
                rp_select(g, inside, element, rp_cast(g, fill ? fill : rp_int(g, 0), x->type)));
}

static void pad(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0);
  pad_mode mode = (pad_mode)rp_attr_choice(c, "mode", "constant|reflect|edge|wrap");
  rp_exprs pads = c->opset < 11 ? attribute_sizes(c, "pads") : rp_input_sizes(c, 1);
  rp_expr fill = c->opset < 11 ? rp_number(g, x->type, rp_attr_float(c, "value", 0)) : NULL;
  // PyTorch gives an empty tensor for no value.
  if (c->opset >= 11 && rp_has_input(c, 2) && rp_shape_elements(&rp_input_value(c, 2)->shape))
    fill = rp_input_scalar(c, 2);
  rp_ints given = c->opset < 18 ? (rp_ints){0} : rp_input_ints(c, 3);
  size_t count = given.items ? (size_t)given.count : (size_t)x->shape.rank;
  rp_require(c, pads.count == 2 * count, "it has %zu pads for %zu axes", pads.count, count);
  int axes[RP_MAX_RANK];
  list_axes(c, given, count, x->shape.rank, axes);
  rp_index before = {0}, after = {0};
  for (size_t i = 0; i < count; i++)
    before.at[axes[i]] = pads.items[i], after.at[axes[i]] = pads.items[count + i];
  rp_set_output(c, 0, padded(c, x, before.at, after.at, mode, fill));
}

static void center_crop_pad(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0);
  rp_shape to = rp_input_shape(c, 1);
  rp_ints given = rp_attr_ints(c, "axes");
  rp_require(c, given.items || to.rank == x->shape.rank, "it has %d sizes for %d axes", to.rank,
             x->shape.rank);
  int axes[RP_MAX_RANK];
  list_axes(c, given, (size_t)to.rank, x->shape.rank, axes);
  rp_index before = {0}, after = {0};
  for (int i = 0; i < to.rank; i++) {
    int64_t change = rp_settle(c, rp_dim_size(g, to.dims[i]))->i - rp_fixed_dim(g, x, axes[i]);
    before.at[axes[i]] = rp_int(g, change / 2);
    after.at[axes[i]] = rp_int(g, change - change / 2);
  }
  rp_set_output(c, 0, padded(c, x, before.at, after.at, CONSTANT, NULL));
}

static void triangle(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0);
  int rank = x->shape.rank;
  rp_require(c, rank >= 2, "its input must have at least two axes");
  rp_expr k = rp_has_input(c, 1) ? rp_cast(g, rp_input_scalar(c, 1), RP_I64) : rp_int(g, 0);
  rp_index at = rp_index_of(g, &x->shape, 0);
  rp_expr diagonal = rp_sub(g, at.at[rank - 1], at.at[rank - 2]);
  rp_expr kept =
      rp_attr_int(c, "upper", 1) ? rp_at_most(g, k, diagonal) : rp_at_most(g, diagonal, k);
  rp_set_output(c, 0, rp_map(g, x->type, &x->shape, rp_when(g, kept, rp_element(g, x))));
}

RP_OPERATORS(
    RP_MOVING_OP(Slice, 1, slice,
                 .note = "A window that data moves past the end is cut short. That fails the run "
                         "where an op, a loop's table or a state needs a fixed size."),
    RP_MOVING_OP(Split, 2, split), RP_MOVING_OP(Pad, 2, pad),
    RP_COUNTED_OP(CenterCropPad, 18, center_crop_pad), RP_COUNTED_OP(Trilu, 14, triangle));
