// The ops that write updates into a copy of a tensor.
#include "compiler/graph/algorithms/lines.h"
#include "compiler/onnx/layers.h"
#include "compiler/onnx/proto.h"

static rp_op reduction_of(rp_call *c, const rp_value *x) {
  static const rp_op numbers[] = {RP_OP_SELECT, RP_OP_ADD, RP_OP_MUL, RP_OP_MAX, RP_OP_MIN};
  static const rp_op bools[] = {RP_OP_SELECT, RP_OP_MAX, RP_OP_MIN, RP_OP_MAX, RP_OP_MIN};
  int choice = rp_attr_choice(c, "reduction", "none|add|mul|max|min");
  return x->type == RP_BOOL ? bools[choice] : numbers[choice];
}

static rp_value *indices_of(rp_call *c, int k) {
  rp_value *indices = rp_input_value(c, k);
  rp_require(c, indices->type == RP_I32 || indices->type == RP_I64,
             "its indices must be int32 or int64, not %s", rp_dtype_name(indices->type));
  return indices;
}

// The axes along which `x` may vary, as far as the views that made it tell.
static uint64_t varying_axes(rp_graph *g, const rp_value *x, int depth) {
  if (!x->node || x->node->kind != RP_KIND_MAP || !depth) return UINT64_MAX;
  rp_expr e = x->node->stores.items->expr;
  uint64_t axes = 0;
  for (; e->op == RP_OP_CHECK || e->op == RP_OP_NARROW; e = e->args[0])
    if (e->op == RP_OP_CHECK) axes |= e->args[1]->vars;
  if (e->op != RP_OP_LOAD) return axes | e->vars;
  uint64_t source = varying_axes(g, e->value, depth - 1);
  for (int d = 0; d < e->arg_count; d++)
    if (source >> d & 1) axes |= e->args[d]->vars;
  return axes | rp_load_gate(g, e)->vars;
}

// Exporters expand a line of indices to the updates' shape. Only that line need be searched.
static rp_value *targets_of(rp_graph *g, rp_value *indices, rp_shape shape, int axis,
                            rp_dim places) {
  uint64_t varying = rp_shape_elements(&shape) ? varying_axes(g, indices, 8) : UINT64_MAX;
  for (int d = 0; d < shape.rank; d++)
    if (d != axis && !(varying >> d & 1) && shape.dims[d].kind == RP_DIM_FIXED)
      shape.dims[d] = rp_fixed(1);
  return rp_map(g, RP_I64, &shape,
                rp_checked_index(g, rp_load(g, indices, rp_index_of(g, &shape, 0).at), places));
}

static void scatter_elements(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0), *indices = indices_of(c, 1);
  rp_value *updates = rp_input_ranked(c, 2, x->shape.rank);
  rp_require_same_type(g, x, updates);
  int rank = x->shape.rank, axis = rp_axis(g, rp_attr_int(c, "axis", 0), rank);
  rp_require(c, indices->shape.rank == rank, "its indices must have rank %d, as its data has",
             rank);
  rp_shape shape = indices->shape;
  rp_index at = rp_index_of(g, &x->shape, 0);
  rp_expr covered = rp_bool(g, true);
  for (int d = 0; d < rank; d++) {
    shape.dims[d] = rp_dim_agree(g, shape.dims[d], updates->shape.dims[d]);
    if (d == axis) continue;
    rp_require(
        c, shape.dims[d].kind == RP_DIM_COUNTED || shape.dims[d].value <= x->shape.dims[d].value,
        "its indices (%s) reach past its data (%s) along axis %d", rp_shape_text(g, &shape),
        rp_shape_text(g, &x->shape), d);
    covered = rp_and(g, covered, rp_less(g, at.at[d], rp_dim_size(g, shape.dims[d])));
  }
  rp_scattering s = {targets_of(g, indices, shape, axis, x->shape.dims[axis]),
                     rp_map(g, x->type, &shape, rp_element(g, updates)), axis,
                     x->shape.dims[axis].value, reduction_of(c, x)};
  rp_expr old = rp_element(g, x);
  rp_set_output(
      c, 0,
      rp_map(g, x->type, &x->shape, rp_select(g, covered, rp_scatter(g, &s, at.at, old), old)));
}

// Exporters write an assignment to a slice as the list of all its places, in order. If `targets` is
// that, for the first `depth` axes of `x`, this gives the position in it of `at`, if `inside`.
static rp_expr position_in_slice(rp_graph *g, rp_value *targets, const rp_value *x, int depth,
                                 const rp_expr *at, rp_expr *inside) {
  int64_t count = rp_shape_elements(&targets->shape), run = 1, pitch = 1;
  if (!targets->constant || !count || !rp_shape_is_fixed(&x->shape)) return NULL;
  const int64_t *places = rp_value_data(g, targets);
  if (places[count - 1] - places[0] == count - 1) return NULL; // rp_scatter finds an unbroken run.
  rp_expr position = rp_int(g, 0);
  for (int d = depth; d--; pitch *= x->shape.dims[d].value) {
    int64_t size = x->shape.dims[d].value, first = places[0] / pitch % size;
    int64_t span = places[count - 1] / pitch % size - first;
    int64_t step = span > 0 && run < count ? places[run] / pitch % size - first : 1;
    if (span < 0 || step <= 0) return NULL;
    int64_t length = span / step + 1;
    if (length > count / run) return NULL;
    for (int64_t i = 0; i < count; i++)
      if (places[i] / pitch % size != first + i / run % length * step) return NULL;
    rp_expr from = rp_with(g, RP_OP_SUB, at[d], first), own = rp_with(g, RP_OP_DIV, from, step);
    *inside = rp_and(g, rp_and(g, *inside, rp_in_range(g, own, length)),
                     rp_with(g, RP_OP_EQ, rp_with(g, RP_OP_MOD, from, step), 0));
    position = rp_scaled(g, rp_within(g, own, 0, length - 1), run, position);
    run *= length;
  }
  return run == count ? position : NULL;
}

// The indexed axes become one axis of places, and the lists of indices one line of updates.
static void scatter_nd(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0), *indices = indices_of(c, 1), *updates = rp_input_value(c, 2);
  rp_require_same_type(g, x, updates);
  int64_t depth = rp_fixed_dim(g, indices, -1);
  int lists = indices->shape.rank - 1, rank = x->shape.rank;
  rp_require(c, depth <= rank && updates->shape.rank == lists + rank - depth,
             "its data (%s), indices (%s) and updates (%s) do not fit together",
             rp_shape_text(g, &x->shape), rp_shape_text(g, &indices->shape),
             rp_shape_text(g, &updates->shape));
  rp_shape listed = {.rank = lists};
  for (int d = 0; d < lists; d++)
    listed.dims[d] = rp_dim_agree(g, indices->shape.dims[d], updates->shape.dims[d]);
  rp_shape targets = rp_line(rp_dim_of(g, rp_shape_size(g, &listed, 0, lists))), slices = targets;
  rp_index list, at = rp_index_of(g, &x->shape, 0), place = {{rp_int(g, 0)}};
  rp_unflatten(g, &listed, rp_var(g, 0, targets.dims[0].value), list.at);
  rp_index source = list;
  for (int d = (int)depth; d < rank; d++) {
    int from = lists + d - (int)depth, to = slices.rank;
    rp_shape_push(g, &targets, rp_fixed(1));
    rp_shape_push(g, &slices, rp_dim_agree(g, x->shape.dims[d], updates->shape.dims[from]));
    source.at[from] = rp_var(g, to, slices.dims[to].value);
    place.at[to] = at.at[d];
  }
  rp_expr target = rp_int(g, 0);
  int64_t places = 1;
  for (int d = 0; d < depth; d++) {
    rp_dim dim = x->shape.dims[d];
    list.at[lists] = rp_int(g, d);
    target =
        rp_scaled(g, target, dim.value, rp_checked_index(g, rp_load(g, indices, list.at), dim));
    place.at[0] = rp_scaled(g, place.at[0], dim.value, at.at[d]);
    places *= dim.value;
  }
  rp_scattering s = {rp_map(g, RP_I64, &targets, target),
                     rp_map(g, x->type, &slices, rp_load(g, updates, source.at)), 0, places,
                     reduction_of(c, x)};
  rp_expr inside = rp_bool(g, true), old = rp_element(g, x);
  rp_expr position = position_in_slice(g, s.targets, x, (int)depth, at.at, &inside);
  if (position) {
    s.targets = rp_map(g, RP_I64, &targets, rp_var(g, 0, s.places = targets.dims[0].value));
    place.at[0] = position;
  }
  rp_expr result = rp_scatter(g, &s, place.at, old);
  rp_set_output(
      c, 0, rp_map(g, x->type, &x->shape, position ? rp_select(g, inside, result, old) : result));
}

static void tensor_scatter(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *cache = rp_input_value(c, 0), *update = rp_input_ranked(c, 1, cache->shape.rank);
  rp_require(c, rp_input_type(c, 0) == rp_input_type(c, 1), "its cache and update differ in type");
  int axis = rp_axis(g, rp_attr_int(c, "axis", -2), cache->shape.rank);
  bool circular = rp_attr_choice(c, "mode", "linear|circular");
  int64_t capacity = cache->shape.dims[axis].value, length = update->shape.dims[axis].value;
  rp_shape expected = rp_shape_with(&cache->shape, axis, rp_fixed(length));
  rp_require(c, axis > 0 && length <= capacity && rp_same_shape(&expected, &update->shape),
             "its update (%s) does not fit its cache (%s) along axis %d",
             rp_shape_text(g, &update->shape), rp_shape_text(g, &cache->shape), axis);
  rp_index at = rp_index_of(g, &cache->shape, 0);
  rp_expr start = rp_int(g, 0);
  if (rp_has_input(c, 2)) {
    rp_value *starts = rp_input_ranked(c, 2, 1);
    rp_dim_agree(g, indices_of(c, 2)->shape.dims[0], cache->shape.dims[0]);
    start = RP_LOAD(g, starts, at.at[0]);
  }
  if (!circular)
    start = rp_check(g, start, rp_in_range(g, start, capacity - length + 1), RP_FAULT_INDEX);
  rp_expr position = rp_sub(g, at.at[axis], start);
  if (circular) position = rp_with(g, RP_OP_MOD, position, capacity);
  rp_expr result = rp_select(g, rp_in_range(g, position, length),
                             rp_along(g, update, NULL, axis, position), rp_element(g, cache));
  rp_set_output(c, 0, rp_map(g, cache->type, &cache->shape, result));
}

// The indices count through the shape that the pool implies; `output_shape` only pads that.
static void max_unpool(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0), *indices = indices_of(c, 1);
  int spatial = x->shape.rank - 2;
  rp_require(c, spatial > 0 && rp_same_shape(&x->shape, &indices->shape),
             "its input and indices must have one shape, of rank 3 or more");
  int64_t kernel[RP_MAX_RANK], strides[RP_MAX_RANK], pads[2 * RP_MAX_RANK];
  rp_attr_array(c, "kernel_shape", spatial, 0, kernel);
  rp_attr_array(c, "strides", spatial, 1, strides);
  rp_attr_array(c, "pads", 2 * spatial, 0, pads);
  rp_shape implied = x->shape;
  for (int d = 0; d < spatial; d++) {
    int64_t *size = &implied.dims[d + 2].value;
    *size = (*size - 1) * strides[d] + kernel[d] - pads[d] - pads[spatial + d];
    rp_require(c, kernel[d] > 0 && strides[d] > 0 && *size > 0,
               "its kernel_shape, strides and pads leave nothing of axis %d", d + 2);
  }
  rp_shape shape = implied;
  rp_ints given = rp_input_ints(c, 2);
  if (given.items) {
    rp_require(c, given.count == shape.rank, "output_shape must have %d elements", shape.rank);
    shape = rp_shape_of(shape.rank, given.items);
  }
  if (rp_attr_has(c, RP_REAL_SIZES)) implied = shape;
  rp_index at = rp_index_of(g, &shape, 0);
  rp_expr covered = rp_bool(g, true);
  for (int d = 0; d < shape.rank; d++) {
    rp_require(c, shape.dims[d].value >= implied.dims[d].value,
               "output_shape (%s) is smaller than the pool's input can have been (%s)",
               rp_shape_text(g, &shape), rp_shape_text(g, &implied));
    covered = rp_and(g, covered, rp_in_range(g, at.at[d], implied.dims[d].value));
  }
  int64_t places = rp_shape_elements(&implied);
  const rp_shape *line = RP_SHAPE(rp_shape_elements(&x->shape));
  rp_expr target = rp_element(g, rp_reshape(g, indices, line));
  target = rp_check(g, target, rp_in_range(g, target, places), RP_FAULT_INDEX);
  rp_scattering s = {rp_map(g, RP_I64, line, target), rp_reshape(g, x, line), 0, places,
                     RP_OP_SELECT};
  rp_expr place = rp_flatten(g, &implied, at.at);
  rp_expr result = rp_scatter(g, &s, &place, rp_number(g, x->type, 0));
  rp_set_output(c, 0, rp_map(g, x->type, &shape, rp_when(g, covered, result)));
}

RP_OPERATORS(
    {.name = "Scatter", .since = 9, .lower = scatter_elements, .flags = RP_TAKES_COUNTED},
    {.name = "ScatterElements", .since = 11, .lower = scatter_elements, .flags = RP_TAKES_COUNTED},
    {.name = "ScatterND", .since = 11, .lower = scatter_nd, .flags = RP_TAKES_COUNTED},
    {.name = "TensorScatter", .since = 24, .lower = tensor_scatter, .flags = RP_MOVES_CODES},
    {.name = "MaxUnpool", .since = 9, .lower = max_unpool});
