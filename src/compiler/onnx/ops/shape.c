// Ops that read a shape, or give the same elements another.
#include "compiler/graph/algorithms/lines.h"
#include "compiler/onnx/layers.h"

static void identity(rp_call *c) { rp_set_operand(c, 0, *rp_input_operand(c, 0)); }

static rp_value *sizes_value(rp_graph *g, const rp_shape *shape, const rp_expr *sizes) {
  size_t count = (size_t)rp_shape_elements(shape);
  int64_t *data = RP_NEW(g->arena, int64_t, count);
  for (size_t i = 0; i < count; i++) {
    if (sizes[i]->op != RP_OP_CONST)
      return rp_map(g, RP_I64, shape, rp_choose(g, rp_var(g, 0, (int64_t)count), sizes, count));
    data[i] = sizes[i]->i;
  }
  return rp_constant(g, RP_I64, shape, data);
}

static int clamped_axis(int64_t axis, int rank) {
  return (int)rp_min(rp_max(axis < 0 ? axis + rank : axis, 0), rank);
}

static void shape(rp_call *c) {
  const rp_shape *whole = &rp_input_value(c, 0)->shape;
  int end = clamped_axis(rp_attr_int(c, "end", whole->rank), whole->rank), count = 0;
  rp_expr sizes[RP_MAX_RANK];
  for (int d = clamped_axis(rp_attr_int(c, "start", 0), whole->rank); d < end; d++)
    sizes[count++] = rp_known_size(c, whole->dims[d]);
  rp_set_output(c, 0, sizes_value(c->g, RP_SHAPE(count), sizes));
}

static rp_dim product_dim(rp_graph *g, const rp_shape *shape, int first, int end) {
  return rp_dim_of(g, rp_shape_size(g, shape, first, end));
}

static void size(rp_call *c) {
  const rp_shape *whole = &rp_input_value(c, 0)->shape;
  rp_expr count = rp_known_size(c, product_dim(c->g, whole, 0, whole->rank));
  rp_set_output(c, 0, sizes_value(c->g, &(rp_shape){0}, &count));
}

// What is left of `from` for one axis of `to`. Counts on both sides cancel, so that a shape such as
// (count, -1) keeps its fixed part fixed, and survives a count of zero.
static rp_dim remaining(rp_call *c, const rp_shape *from, const rp_shape *to) {
  rp_graph *g = c->g;
  rp_expr all = rp_shape_size(g, from, 0, from->rank), others = rp_shape_size(g, to, 0, to->rank);
  rp_cancel_counts(g, &all, &others);
  rp_require(c, !rp_is_int(others, 0), "a size of -1 beside a size of 0 is ambiguous");
  return rp_sized_dim(c, rp_div(g, all, others));
}

static void reshape(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0);
  rp_input_operand(c, 1);
  rp_exprs sizes = rp_input_sizes(c, 1);
  bool zero_copies = !rp_attr_int(c, "allowzero", 0);
  rp_shape to = {0};
  int open = -1;
  RP_EACH (at, sizes) {
    bool copies = zero_copies && rp_is_int(*at, 0), left = rp_is_int(*at, -1);
    rp_require(c, !copies || to.rank < x->shape.rank,
               "its size 0 copies an axis that the input lacks");
    rp_require(c, !left || open < 0, "it has more than one size of -1");
    if (left) open = to.rank;
    rp_shape_push(g, &to,
                  copies ? x->shape.dims[to.rank]
                  : left ? rp_fixed(1)
                         : rp_sized_dim(c, *at));
  }
  if (open >= 0) to.dims[open] = remaining(c, &x->shape, &to);
  rp_set_output(c, 0, rp_reshape(g, x, &to));
}

static void flatten(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0);
  int rank = x->shape.rank;
  int64_t given = rp_attr_int(c, "axis", 1);
  int axis = given == rank ? rank : rp_axis(g, given, rank);
  rp_shape to = {2, {product_dim(g, &x->shape, 0, axis), product_dim(g, &x->shape, axis, rank)}};
  rp_set_output(c, 0, rp_reshape(g, x, &to));
}

static rp_ints axes_of(rp_call *c) {
  return c->opset < 13 ? rp_attr_ints(c, "axes") : rp_input_ints(c, 1);
}

static void squeeze(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0);
  rp_ints given = axes_of(c);
  uint32_t axes = rp_axes(g, given.items, given.count, x->shape.rank);
  rp_shape to = {0};
  for (int d = 0; d < x->shape.rank; d++) {
    rp_dim dim = x->shape.dims[d];
    if (given.count ? !(axes >> d & 1) : rp_fixed_dim(g, x, d) != 1)
      rp_shape_push(g, &to, dim);
    else
      rp_require(c, dim.kind != RP_DIM_FIXED || dim.value == 1,
                 "axis %d of the shape %s is not of size 1", d, rp_shape_text(g, &x->shape));
  }
  rp_set_output(c, 0, rp_reshape(g, x, &to));
}

static void unsqueeze(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0);
  rp_ints given = axes_of(c);
  rp_require(c, given.items, "its axes are missing");
  rp_shape to = x->shape;
  for (int64_t i = 0; i < given.count; i++) rp_shape_push(g, &to, rp_fixed(1));
  uint32_t axes = rp_axes(g, given.items, given.count, to.rank);
  for (int d = 0, from = 0; d < to.rank; d++)
    to.dims[d] = axes >> d & 1 ? rp_fixed(1) : x->shape.dims[from++];
  rp_set_output(c, 0, rp_reshape(g, x, &to));
}

static void transpose(rp_call *c) {
  rp_value *x = rp_input_value(c, 0);
  int rank = x->shape.rank, order[RP_MAX_RANK];
  rp_ints given = rp_attr_ints(c, "perm");
  rp_require(c, !given.count || given.count == rank, "it permutes %lld axes, but its input has %d",
             (long long)given.count, rank);
  rp_axes(c->g, given.items, given.count, rank);
  for (int d = 0; d < rank; d++)
    order[d] = given.count ? rp_axis(c->g, given.items[d], rank) : rank - 1 - d;
  rp_set_output(c, 0, rp_transpose(c->g, x, order));
}

static void expand(rp_call *c) {
  rp_value *x = rp_input_value(c, 0);
  rp_shape to = rp_input_shape(c, 1);
  to = rp_broadcast(c->g, &x->shape, &to);
  rp_set_output(c, 0, rp_expand(c->g, x, &to));
}

static void tile(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0);
  rp_shape to = rp_input_shape(c, 1);
  rp_require(c, to.rank == x->shape.rank, "it has %d repeats for %d axes", to.rank, x->shape.rank);
  rp_index at = {0};
  for (int d = 0; d < to.rank; d++) {
    rp_expr size = rp_dim_size(g, x->shape.dims[d]), repeats = rp_dim_size(g, to.dims[d]);
    to.dims[d] = rp_sized_dim(c, rp_mul(g, size, repeats));
    at.at[d] = rp_var(g, d, to.dims[d].value);
    if (!rp_is_int(repeats, 1)) at.at[d] = rp_binary(g, RP_OP_MOD, at.at[d], size);
  }
  rp_set_output(c, 0, rp_map(g, x->type, &to, rp_load(g, x, at.at)));
}

static void concat(rp_call *c) {
  rp_value **parts = RP_NEW(c->g->arena, rp_value *, (size_t)c->input_count);
  rp_dtype type = rp_input_type(c, 0);
  bool filled = false;
  for (int k = 0; k < c->input_count; k++) {
    filled |= rp_shape_elements(&rp_input_value(c, k)->shape) > 0;
    rp_require(c, rp_input_type(c, k) == type, "its inputs must have one type, but are %s and %s",
               rp_dtype_name(type), rp_dtype_name(rp_input_type(c, k)));
  }
  // PyTorch and onnxruntime pass over an empty part whatever its shape, and caches start as one.
  size_t count = 0;
  for (int k = 0; k < c->input_count; k++)
    if (!filled || rp_shape_elements(&rp_input_value(c, k)->shape))
      parts[count++] = rp_input_value(c, k);
  int axis = rp_axis(c->g, rp_attr_required_int(c, "axis"), parts[0]->shape.rank);
  rp_set_output(c, 0, rp_concat(c->g, parts, count, axis));
}

// DepthToSpace and SpaceToDepth: a reshape, a transpose and a reshape.
static void move_blocks(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_ranked(c, 0, 4);
  int64_t block = rp_attr_required_int(c, "blocksize"), depth = rp_fixed_dim(g, x, 1);
  bool to_space = c->variant;
  int64_t rows = to_space ? x->shape.dims[2].value : rp_fixed_dim(g, x, 2);
  int64_t columns = to_space ? x->shape.dims[3].value : rp_fixed_dim(g, x, 3);
  rp_require(c,
             block > 0 && block < 1 << 12 &&
                 (to_space ? depth % (block * block) == 0 : !(rows % block || columns % block)),
             "blocks of %lld do not divide the shape %s", (long long)block,
             rp_shape_text(g, &x->shape));
  int form = to_space ? rp_attr_choice(c, "mode", "DCR|CRD") : 2;
  int64_t left = depth / (block * block);
  rp_shape parts[] = {*RP_SHAPE(0, block, block, left, rows, columns),
                      *RP_SHAPE(0, left, block, block, rows, columns),
                      *RP_SHAPE(0, depth, rows / block, block, columns / block, block)};
  static const int orders[][6] = {{0, 3, 4, 1, 5, 2}, {0, 1, 4, 2, 5, 3}, {0, 3, 5, 1, 2, 4}};
  rp_shape to = to_space ? *RP_SHAPE(0, left, rows * block, columns * block)
                         : *RP_SHAPE(0, depth * block * block, rows / block, columns / block);
  parts[form].dims[0] = to.dims[0] = x->shape.dims[0];
  for (int d = 2; to_space && d < 4; d++) {
    parts[form].dims[d + 2] = x->shape.dims[d];
    to.dims[d] = rp_dim_of(g, rp_with(g, RP_OP_MUL, rp_dim_size(g, x->shape.dims[d]), block));
  }
  rp_set_output(c, 0,
                rp_reshape(g, rp_transpose(g, rp_reshape(g, x, &parts[form]), orders[form]), &to));
}

RP_OPERATORS(RP_CODED_OP(Identity, 1, identity), RP_CODED_OP(Shape, 1, shape),
             RP_CODED_OP(Size, 1, size), RP_MOVING_OP(Reshape, 5, reshape),
             RP_MOVING_OP(Flatten, 1, flatten), RP_MOVING_OP(Squeeze, 1, squeeze),
             RP_MOVING_OP(Unsqueeze, 1, unsqueeze), RP_MOVING_OP(Transpose, 1, transpose),
             RP_MOVING_OP(Expand, 8, expand), RP_MOVING_OP(Tile, 6, tile),
             RP_MOVING_OP(Concat, 4, concat),
             RP_MOVING_OP(DepthToSpace, 1, move_blocks, .variant = true),
             RP_MOVING_OP(SpaceToDepth, 1, move_blocks));
