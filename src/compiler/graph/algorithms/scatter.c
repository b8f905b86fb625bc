// Scatter, turned around: each place looks for the updates that aim at it. With a few updates it
// tries them all within its own expression, with a modest number it folds over them, and with many
// it searches a sorted list of the targets. A target with the routine takes many one after another.
#include "compiler/graph/algorithms/lines.h"
#include "compiler/graph/flow.h"

enum { FEW_UPDATES = 8, RADIX = 8 };

static rp_expr aims_at(rp_graph *g, const rp_scattering *s, const rp_expr *index, rp_expr update,
                       rp_expr place) {
  return rp_and(g, rp_is_present(g, s->targets, s->axis, update),
                rp_equal(g, rp_along(g, s->targets, index, s->axis, update), place));
}

static rp_expr apply(rp_graph *g, rp_op op, rp_expr hit, rp_expr update, rp_expr old) {
  return rp_select(g, hit, op == RP_OP_SELECT ? update : rp_binary(g, op, old, update), old);
}

// Known targets that form one unbroken run need no table. Gives its start, or -1.
static int64_t start_of_run(rp_graph *g, const rp_scattering *s, int64_t count) {
  if (!s->targets->constant || rp_shape_elements(&s->targets->shape) != count) return -1;
  rp_expr u = rp_var(g, s->axis, count);
  rp_expr start = rp_sub(g, rp_along(g, s->targets, NULL, s->axis, u), u);
  rp_shape scalar = {0};
  const int64_t *low =
      rp_value_data(g, rp_reduce(g, RP_I64, &scalar, &s->targets->shape, RP_OP_MIN, start));
  const int64_t *high =
      rp_value_data(g, rp_reduce(g, RP_I64, &scalar, &s->targets->shape, RP_OP_MAX, start));
  return *low == *high ? *low : -1;
}

// For each place, the fold over the updates that aim at it: of their positions, if they replace.
static rp_value *fold_directly(rp_graph *g, const rp_scattering *s, rp_dtype type) {
  bool replaces = s->op == RP_OP_SELECT;
  rp_shape shape =
      rp_shape_with(&(replaces ? s->targets : s->updates)->shape, s->axis, rp_fixed(s->places));
  rp_shape over = rp_line(rp_fixed(s->targets->shape.dims[s->axis].value));
  rp_expr u = rp_var(g, shape.rank, over.dims[0].value);
  rp_expr hit = aims_at(g, s, NULL, u, rp_var(g, s->axis, s->places));
  if (replaces)
    return rp_reduce(g, RP_I32, &shape, &over, RP_OP_MAX, rp_select(g, hit, u, rp_int(g, -1)));
  rp_expr update = rp_along(g, s->updates, NULL, s->axis, u);
  return rp_reduce(g, type, &shape, &over, s->op,
                   rp_select(g, hit, update, rp_fold_identity(g, s->op, type)));
}

// The updates in sorted order, each folded with the earlier ones that share its target.
static rp_value *fold_neighbours(rp_graph *g, const rp_scattering *s, rp_value *order,
                                 rp_value *sorted, rp_dtype type) {
  const rp_shape *shape = &s->updates->shape;
  int axis = s->axis;
  int64_t count = shape->dims[axis].value;
  rp_expr u = rp_var(g, axis, count), target = rp_along(g, sorted, NULL, axis, u);
  rp_value *partial = rp_map(
      g, type, shape, rp_along(g, s->updates, NULL, axis, rp_along(g, order, NULL, axis, u)));
  for (int64_t reach = 1; reach < count; reach *= RADIX) {
    rp_shape over = rp_line(rp_fixed(rp_min(RADIX, rp_ceil_div(count, reach))));
    rp_expr other = rp_scaled(g, rp_var(g, shape->rank, over.dims[0].value), -reach, u);
    rp_expr shares = rp_and(g, rp_in_range(g, other, count),
                            rp_equal(g, rp_along(g, sorted, NULL, axis, other), target));
    rp_expr term = rp_select(g, shares, rp_along(g, partial, NULL, axis, other),
                             rp_fold_identity(g, s->op, type));
    partial = rp_reduce(g, type, shape, &over, s->op, term);
  }
  return partial;
}

static rp_expr by_sorting(rp_graph *g, const rp_scattering *s, const rp_expr *index, rp_expr old,
                          rp_dtype type) {
  int axis = s->axis;
  rp_dim count = s->targets->shape.dims[axis];
  rp_value *order = rp_sort(g, s->targets, axis, count, (rp_sorting){.bound = s->places});
  rp_expr source = rp_along(g, order, NULL, axis, rp_var(g, axis, count.value));
  rp_value *sorted = rp_map(g, rp_index_type(s->places), &order->shape,
                            rp_along(g, s->targets, NULL, axis, source));
  rp_expr place = rp_var(g, axis, s->places);
  rp_expr last = rp_with(g, RP_OP_SUB,
                         rp_count_below(g, sorted, NULL, axis, rp_with(g, RP_OP_ADD, place, 1)), 1);
  rp_expr hit = rp_and(g, rp_in_range(g, last, count.value),
                       rp_equal(g, rp_along(g, sorted, NULL, axis, last), place));
  bool replaces = s->op == RP_OP_SELECT;
  rp_shape shape = rp_shape_with(&order->shape, axis, rp_fixed(s->places));
  rp_value *table = rp_map(
      g, rp_index_type(count.value), &shape,
      rp_select(g, hit, replaces ? rp_along(g, order, NULL, axis, last) : last, rp_int(g, -1)));
  rp_value *from = replaces ? s->updates : fold_neighbours(g, s, order, sorted, type);
  rp_expr found = rp_along(g, table, index, axis, index[axis]);
  return apply(g, s->op, rp_in_range(g, found, count.value), rp_along(g, from, index, axis, found),
               old);
}

// As fold_directly, for the element at `index`. The routine's lines are the axes that the targets
// follow, and its rows those along which they are the same.
static rp_expr fold_by_routine(rp_graph *g, const rp_scattering *s, const rp_expr *index) {
  bool replaces = s->op == RP_OP_SELECT;
  const rp_shape *all = &(replaces ? s->targets : s->updates)->shape;
  int64_t sizes[] = {1, all->dims[s->axis].value, 1}; // Lines, count and width.
  int sides[RP_MAX_RANK];
  for (int d = 0; d < all->rank; d++) {
    sides[d] = d == s->axis ? 1 : s->targets->shape.dims[d].value == 1 ? 2 : 0;
    if (d != s->axis) sizes[sides[d]] *= all->dims[d].value;
  }
  rp_shape shape = rp_shape_of(3, sizes), flat = rp_shape_of(2, sizes);
  rp_expr vars[3], from[RP_MAX_RANK], to[3] = {rp_int(g, 0), index[s->axis], rp_int(g, 0)};
  rp_vars(g, &shape, 0, vars);
  int64_t strides[] = {1, 1, 1};
  for (int d = all->rank; d--; strides[sides[d]] *= all->dims[d].value) {
    int side = sides[d];
    from[d] =
        rp_with(g, RP_OP_MOD, rp_with(g, RP_OP_DIV, vars[side], strides[side]), all->dims[d].value);
    if (side != 1 && all->dims[d].value > 1)
      to[side] = rp_scaled(g, index[d], strides[side], to[side]);
  }
  rp_expr target = rp_select(g, rp_is_present(g, s->targets, s->axis, vars[1]),
                             rp_along(g, s->targets, from, s->axis, vars[1]), rp_int(g, -1));
  rp_routine routine = {RP_ROUTINE_SCATTER, 1, .args = {rp_map(g, RP_I64, &flat, target)},
                        .sizes = {sizes[0], sizes[1], s->places, sizes[2], s->op - RP_OP_NOT}};
  if (!replaces)
    routine.args[routine.inputs++] = rp_map(g, RP_F32, &shape, rp_load(g, s->updates, from));
  shape.dims[1] = rp_fixed(s->places);
  rp_value *folded = routine.args[routine.inputs] =
      rp_variable(g, replaces ? RP_I32 : RP_F32, &shape);
  routine.count = routine.inputs + 1;
  rp_call_routine(g, routine);
  return rp_load(g, folded, to);
}

rp_expr rp_scatter(rp_graph *g, const rp_scattering *s, const rp_expr *index, rp_expr old) {
  int axis = s->axis;
  int64_t count = s->targets->shape.dims[axis].value;
  if (!rp_shape_elements(&s->updates->shape)) return old;
  int64_t start = start_of_run(g, s, count);
  if (start >= 0) {
    rp_expr u = rp_with(g, RP_OP_SUB, index[axis], start);
    return apply(g, s->op, rp_in_range(g, u, count), rp_along(g, s->updates, index, axis, u), old);
  }
  if (count <= FEW_UPDATES) {
    for (int64_t i = 0; i < count; i++) {
      rp_expr u = rp_int(g, i);
      old = apply(g, s->op, aims_at(g, s, index, u, index[axis]),
                  rp_along(g, s->updates, index, axis, u), old);
    }
    return old;
  }
  bool replaces = s->op == RP_OP_SELECT;
  rp_dtype type = rp_dtype_is_float(old->type) ? old->type : s->updates->type;
  int64_t tries = rp_shape_elements(&(replaces ? s->targets : s->updates)->shape);
  bool many = count > 2 * (int64_t)FEW_UPDATES && s->places > RP_DIRECT_WORK / tries;
  bool routine = rp_has_routine(g, RP_ROUTINE_SCATTER) && !s->targets->constant &&
                 (replaces || type == RP_F32) && rp_max(tries, s->places) <= INT32_MAX;
  if (many && !routine) return by_sorting(g, s, index, old, type);
  rp_expr folded = many ? fold_by_routine(g, s, index)
                        : rp_along(g, fold_directly(g, s, type), index, axis, index[axis]);
  if (!replaces) return rp_binary(g, s->op, old, folded);
  return apply(g, s->op, rp_in_range(g, folded, count),
               rp_along(g, s->updates, index, axis, folded), old);
}
