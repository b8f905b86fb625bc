// Shapes, broadcasting and views. Sizes are compared now where both are fixed, and otherwise by a
// check in the kernel.
#include "compiler/onnx/views.h"

#include "compiler/graph/flow.h"

#define invalid(g, ...) rp_graph_fail(g, RP_ERROR_FORMAT, __VA_ARGS__)

static bool is_one(rp_dim dim) { return dim.kind == RP_DIM_FIXED && dim.value == 1; }

static bool same_dim(rp_dim a, rp_dim b) {
  return a.kind == b.kind && a.value == b.value && (a.kind == RP_DIM_FIXED || a.count == b.count);
}

static rp_expr equal(rp_graph *g, rp_expr a, rp_expr b) {
  return a == b ? rp_bool(g, true) : rp_binary(g, RP_OP_EQ, a, b);
}

rp_index rp_index_of(rp_graph *g, const rp_shape *shape, int first) {
  rp_index index = {0};
  rp_vars(g, shape, first, index.at);
  return index;
}

rp_expr rp_element(rp_graph *g, rp_value *x) {
  return rp_load(g, x, rp_index_of(g, &x->shape, 0).at);
}

int rp_axis(rp_graph *g, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    invalid(g, "axis %lld is out of range for rank %d", (long long)axis, rank);
  return (int)(axis < 0 ? axis + rank : axis);
}

uint32_t rp_axes(rp_graph *g, const int64_t *axes, int64_t count, int rank) {
  uint32_t bits = 0;
  for (int64_t i = 0; i < count; i++) {
    int axis = rp_axis(g, axes[i], rank);
    if (bits >> axis & 1) invalid(g, "axis %d is given twice", axis);
    bits |= 1U << axis;
  }
  return bits;
}

int64_t rp_fixed_dim(rp_graph *g, const rp_value *x, int64_t axis) {
  int d = rp_axis(g, axis, x->shape.rank);
  if (x->shape.dims[d].kind != RP_DIM_FIXED)
    rp_graph_fail(g, RP_ERROR_UNSUPPORTED,
                  "the size of axis %d of '%s' depends on data, and this op needs it fixed", d,
                  x->name ? x->name : "an input");
  return x->shape.dims[d].value;
}

bool rp_shape_is_fixed(const rp_shape *shape) {
  for (int d = 0; d < shape->rank; d++)
    if (shape->dims[d].kind != RP_DIM_FIXED) return false;
  return true;
}

rp_shape rp_capacity_of(const rp_shape *shape) {
  rp_shape capacity = *shape;
  for (int d = 0; d < shape->rank; d++) capacity.dims[d] = rp_fixed(shape->dims[d].value);
  return capacity;
}

bool rp_same_shape(const rp_shape *a, const rp_shape *b) {
  for (int d = 0; d < a->rank && d < b->rank; d++)
    if (!same_dim(a->dims[d], b->dims[d])) return false;
  return a->rank == b->rank;
}

void rp_shape_push(rp_graph *g, rp_shape *shape, rp_dim dim) {
  if (shape->rank == RP_MAX_RANK)
    rp_graph_fail(g, RP_ERROR_UNSUPPORTED, "it passes the limit of %d axes", RP_MAX_RANK);
  shape->dims[shape->rank++] = dim;
}

rp_expr rp_shape_size(rp_graph *g, const rp_shape *shape, int first, int end) {
  // The fixed sizes come last, where index arithmetic can divide them out again.
  rp_expr counted = rp_int(g, 1), fixed = counted;
  for (int d = first; d < end; d++) {
    rp_expr *part = shape->dims[d].kind == RP_DIM_FIXED ? &fixed : &counted;
    *part = rp_mul(g, *part, rp_dim_size(g, shape->dims[d]));
  }
  return rp_mul(g, counted, fixed);
}

// `x`, in runs whose sizes fit. What a generic program's own sizes decide is asked once, apart from
// `x`, so that the check weighs on no index and no later size.
static rp_expr if_sizes_fit(rp_graph *g, rp_expr x, rp_expr fits) {
  if (fits->op == RP_OP_CONST || !rp_follows_sizes(g, fits))
    return rp_check(g, x, fits, RP_FAULT_SHAPE);
  rp_demand(g, fits, RP_FAULT_SHAPE);
  return x;
}

rp_dim rp_dim_agree(rp_graph *g, rp_dim a, rp_dim b) {
  if (same_dim(a, b)) return a;
  if (a.kind == RP_DIM_FIXED && b.kind == RP_DIM_FIXED)
    invalid(g, "its inputs have the sizes %lld and %lld where they must agree", (long long)a.value,
            (long long)b.value);
  rp_expr size = rp_dim_size(g, a), other = rp_dim_size(g, b);
  size = if_sizes_fit(g, size, equal(g, size, other));
  return rp_dim_of(g, rp_with(g, RP_OP_MIN, size, b.value));
}

rp_expr rp_checked_index(rp_graph *g, rp_expr index, rp_dim dim) {
  if (index->type != RP_I64) invalid(g, "its indices must be signed integers");
  rp_expr size = rp_dim_size(g, dim);
  index = rp_select(g, rp_with(g, RP_OP_LT, index, 0), rp_add(g, index, size), index);
  return rp_check(g, index, rp_and(g, rp_less(g, rp_int(g, -1), index), rp_less(g, index, size)),
                  RP_FAULT_INDEX);
}

void rp_require_float(rp_graph *g, const rp_value *x) {
  if (!rp_dtype_is_float(x->type)) invalid(g, "it takes floats, not %s", rp_dtype_name(x->type));
}

void rp_require_same_type(rp_graph *g, const rp_value *a, const rp_value *b) {
  if (a->type != b->type)
    invalid(g, "its inputs must have one type, but are %s and %s", rp_dtype_name(a->type),
            rp_dtype_name(b->type));
}

static _Noreturn void cannot_broadcast(rp_graph *g, const rp_shape *a, const rp_shape *b) {
  invalid(g, "the shape %s does not broadcast with %s", rp_shape_text(g, a), rp_shape_text(g, b));
}

rp_shape rp_broadcast(rp_graph *g, const rp_shape *a, const rp_shape *b) {
  const rp_shape *shorter = a->rank < b->rank ? a : b;
  rp_shape shape = shorter == a ? *b : *a;
  for (int d = 0; d < shorter->rank; d++) {
    rp_dim *dim = &shape.dims[shape.rank - shorter->rank + d], other = shorter->dims[d];
    if (is_one(other) || same_dim(*dim, other)) continue;
    if (is_one(*dim)) {
      *dim = other;
    } else if (dim->kind == RP_DIM_FIXED) {
      if (other.kind == RP_DIM_FIXED) cannot_broadcast(g, a, b);
    } else if (other.kind == RP_DIM_FIXED) {
      *dim = other;
    } else {
      rp_expr size = rp_dim_size(g, *dim);
      *dim = rp_dim_of(g, rp_select(g, rp_with(g, RP_OP_EQ, size, 1), rp_dim_size(g, other), size));
    }
  }
  return shape;
}

rp_expr rp_load_broadcast(rp_graph *g, rp_value *x, const rp_shape *shape, const rp_expr *index) {
  int skipped = shape->rank - x->shape.rank;
  if (skipped < 0) cannot_broadcast(g, &x->shape, shape);
  rp_index at = {0};
  for (int d = 0; d < x->shape.rank; d++) {
    rp_dim own = x->shape.dims[d], full = shape->dims[skipped + d];
    at.at[d] = is_one(own) ? rp_int(g, 0) : index[skipped + d];
    if (is_one(own) || same_dim(own, full)) continue;
    if (own.kind == RP_DIM_FIXED && full.kind == RP_DIM_FIXED)
      cannot_broadcast(g, &x->shape, shape);
    rp_expr size = rp_dim_size(g, own), spreads = rp_with(g, RP_OP_EQ, size, 1);
    rp_expr fits = rp_binary(g, RP_OP_OR, spreads, equal(g, size, rp_dim_size(g, full)));
    at.at[d] = if_sizes_fit(g, rp_select(g, spreads, rp_int(g, 0), at.at[d]), fits);
  }
  return rp_load(g, x, at.at);
}

rp_value *rp_convert(rp_graph *g, rp_value *x, rp_dtype type) {
  return x->type == type ? x : rp_map(g, type, &x->shape, rp_element(g, x));
}

rp_value *rp_with_shape(rp_graph *g, rp_value *x, const rp_shape *shape) {
  if (rp_same_shape(shape, &x->shape)) return x;
  return rp_map(g, x->type, shape, rp_load(g, x, rp_index_of(g, shape, 0).at));
}

rp_value *rp_at_capacity(rp_graph *g, rp_value *x) {
  if (rp_shape_is_fixed(&x->shape)) return x;
  rp_shape capacity = rp_capacity_of(&x->shape);
  return rp_map(
      g, x->type, &capacity,
      rp_select(g, rp_within_counts(g, &x->shape, 0), rp_element(g, x), rp_integer(g, x->type, 0)));
}

static rp_shape axes_between(const rp_shape *shape, int first, int end) {
  rp_shape part = {0};
  for (int d = first; d < end; d++) part.dims[part.rank++] = shape->dims[d];
  return part;
}

// Gives the constant part of the product `e`, and lists its other factors.
static rp_expr factorise(rp_graph *g, rp_expr e, rp_exprs *factors) {
  if (e->op == RP_OP_CONST) return e;
  if (e->op == RP_OP_MUL && e->args[0]->lo >= 0 && e->args[1]->lo >= 0) {
    rp_expr first = factorise(g, e->args[0], factors);
    return rp_mul(g, first, factorise(g, e->args[1], factors));
  }
  RP_PUSH(g->arena, *factors, e);
  return rp_int(g, 1);
}

void rp_cancel_counts(rp_graph *g, rp_expr *x, rp_expr *y) {
  rp_exprs above = {0}, below = {0};
  rp_expr all = factorise(g, *x, &above), counted = rp_int(g, 1);
  *y = factorise(g, *y, &below);
  RP_EACH (b, below) {
    RP_EACH (a, above)
      if (*a == *b) *a = *b = rp_int(g, 1);
    *y = rp_mul(g, *y, *b);
  }
  RP_EACH (a, above) counted = rp_mul(g, counted, *a);
  *x = rp_mul(g, counted, all);
}

// Axes that both shapes begin or end with keep their variables, counted or not.
rp_value *rp_reshape(rp_graph *g, rp_value *x, const rp_shape *shape) {
  if (x->reshaped && !rp_same_shape(&x->shape, shape)) x = x->reshaped;
  const rp_shape *from = &x->shape;
  if (rp_same_shape(from, shape)) return x;
  bool fixed = rp_shape_is_fixed(from) && rp_shape_is_fixed(shape);
  if (fixed && rp_shape_elements(from) != rp_shape_elements(shape))
    invalid(g, "the shape %s cannot become %s", rp_shape_text(g, from), rp_shape_text(g, shape));
  if (!rp_shape_elements(shape) || (fixed && !rp_shape_elements(from)))
    return rp_map(g, x->type, shape, rp_integer(g, x->type, 0));
  rp_index to = rp_index_of(g, shape, 0), at = to;
  int first = 0, from_end = from->rank, to_end = shape->rank;
  while (first < from_end && first < to_end && same_dim(from->dims[first], shape->dims[first]))
    first++;
  while (first < from_end && first < to_end &&
         same_dim(from->dims[from_end - 1], shape->dims[to_end - 1]))
    at.at[--from_end] = to.at[--to_end];
  rp_shape source = axes_between(from, first, from_end),
           target = axes_between(shape, first, to_end);
  rp_unflatten(g, &source, rp_flatten(g, &target, to.at + first), at.at + first);
  rp_expr had = rp_shape_size(g, &source, 0, source.rank),
          has = rp_shape_size(g, &target, 0, target.rank);
  rp_expr fits = equal(g, had, has);
  rp_cancel_counts(g, &had, &has);
  if (had != has) return rp_map(g, x->type, shape, if_sizes_fit(g, rp_load(g, x, at.at), fits));
  rp_value *y = rp_map(g, x->type, shape, rp_load(g, x, at.at));
  y->reshaped = fixed ? NULL : x;
  return y;
}

rp_value *rp_expand(rp_graph *g, rp_value *x, const rp_shape *shape) {
  if (rp_same_shape(&x->shape, shape)) return x;
  return rp_map(g, x->type, shape, rp_load_broadcast(g, x, shape, rp_index_of(g, shape, 0).at));
}

bool rp_conform(rp_graph *g, rp_value **x, const rp_shape *shape) {
  const rp_shape *own = &(*x)->shape;
  if (own->rank != shape->rank) return false;
  for (int d = 0; d < own->rank; d++)
    if (own->dims[d].kind == RP_DIM_FIXED && shape->dims[d].kind == RP_DIM_FIXED &&
        own->dims[d].value != shape->dims[d].value)
      return false;
  *x = rp_expand(g, *x, shape);
  return true;
}

rp_value *rp_transpose(rp_graph *g, rp_value *x, const int *order) {
  rp_shape shape = x->shape;
  rp_index at = {0};
  for (int d = 0; d < shape.rank; d++) {
    shape.dims[d] = x->shape.dims[order[d]];
    at.at[order[d]] = rp_var(g, d, shape.dims[d].value);
  }
  return rp_map(g, x->type, &shape, rp_load(g, x, at.at));
}

rp_value *rp_stride(rp_graph *g, rp_value *x, int axis, rp_expr start, int64_t step,
                    rp_dim length) {
  rp_shape shape = x->shape;
  shape.dims[axis] = length;
  if (rp_is_int(start, 0) && step == 1 && rp_same_shape(&shape, &x->shape)) return x;
  rp_index at = rp_index_of(g, &shape, 0);
  at.at[axis] = rp_add(g, rp_with(g, RP_OP_MUL, at.at[axis], step), start);
  return rp_map(g, x->type, &shape, rp_load(g, x, at.at));
}

rp_value *rp_slice(rp_graph *g, rp_value *x, int axis, int64_t start, int64_t length) {
  return rp_stride(g, x, axis, rp_int(g, start), 1, rp_fixed(length));
}

rp_value *rp_pick(rp_graph *g, rp_value *x, int axis, int64_t position) {
  rp_shape shape = {0};
  rp_index at = {0};
  for (int d = 0; d < x->shape.rank; d++) {
    at.at[d] = d == axis ? rp_int(g, position) : rp_var(g, shape.rank, x->shape.dims[d].value);
    if (d != axis) rp_shape_push(g, &shape, x->shape.dims[d]);
  }
  return rp_map(g, x->type, &shape, rp_load(g, x, at.at));
}

rp_value *rp_unsqueeze(rp_graph *g, rp_value *x, int axis) {
  rp_shape shape = axes_between(&x->shape, 0, axis);
  rp_shape_push(g, &shape, rp_fixed(1));
  for (int d = axis; d < x->shape.rank; d++) rp_shape_push(g, &shape, x->shape.dims[d]);
  return rp_reshape(g, x, &shape);
}

// One kernel reads every part, so many parts are joined in rounds.
enum { MOST_JOINED = 16 };

static rp_value *join(rp_graph *g, rp_value *const *parts, size_t count, int axis) {
  if (count == 1) return parts[0];
  rp_shape shape = parts[0]->shape;
  rp_expr starts[MOST_JOINED + 1] = {rp_int(g, 0)};
  for (size_t i = 0; i < count; i++) {
    const rp_shape *own = &parts[i]->shape;
    bool fits = own->rank == shape.rank;
    for (int d = 0; fits && d < shape.rank; d++) {
      if (d == axis) continue;
      fits = own->dims[d].kind != RP_DIM_FIXED || shape.dims[d].kind != RP_DIM_FIXED ||
             own->dims[d].value == shape.dims[d].value;
      if (fits) shape.dims[d] = rp_dim_agree(g, shape.dims[d], own->dims[d]);
    }
    if (!fits)
      invalid(g, "the shapes %s and %s cannot be joined along axis %d",
              rp_shape_text(g, &parts[0]->shape), rp_shape_text(g, own), axis);
    rp_require_same_type(g, parts[0], parts[i]);
    starts[i + 1] = rp_add(g, starts[i], rp_dim_size(g, own->dims[axis]));
  }
  shape.dims[axis] = rp_dim_of(g, starts[count]);
  rp_index at = rp_index_of(g, &shape, 0);
  rp_expr position = at.at[axis], e = NULL;
  for (size_t i = count; i--;) {
    if (!parts[i]->shape.dims[axis].value) continue;
    at.at[axis] = rp_sub(g, position, starts[i]);
    rp_expr part = rp_load(g, parts[i], at.at);
    e = e ? rp_select(g, rp_less(g, position, starts[i + 1]), part, e) : part;
  }
  return rp_map(g, parts[0]->type, &shape, e ? e : rp_integer(g, parts[0]->type, 0));
}

rp_value *rp_concat(rp_graph *g, rp_value *const *parts, size_t count, int axis) {
  if (!count) invalid(g, "it has nothing to join");
  if (count <= MOST_JOINED) return join(g, parts, count, axis);
  size_t groups = (size_t)rp_ceil_div((int64_t)count, MOST_JOINED);
  rp_value **joined = RP_NEW(g->arena, rp_value *, groups);
  for (size_t i = 0, first = 0; i < groups; i++, first += MOST_JOINED)
    joined[i] = join(g, parts + first, (size_t)rp_min((int64_t)(count - first), MOST_JOINED), axis);
  return rp_concat(g, joined, groups, axis);
}

rp_value *rp_stack(rp_graph *g, rp_value *const *parts, size_t count, int axis) {
  rp_value **raised = RP_NEW(g->arena, rp_value *, count);
  for (size_t i = 0; i < count; i++) {
    if (parts[i]->shape.rank != parts[0]->shape.rank) invalid(g, "what it stacks differs in rank");
    raised[i] = rp_unsqueeze(g, parts[i], axis);
  }
  return rp_concat(g, raised, count, axis);
}

static rp_expr choose(rp_graph *g, rp_expr position, const rp_expr *choices, size_t first,
                      size_t end) {
  if (end - first == 1) return choices[first];
  size_t middle = (first + end) / 2;
  rp_expr low = choose(g, position, choices, first, middle);
  rp_expr high = choose(g, position, choices, middle, end);
  return rp_select(g, rp_with(g, RP_OP_LT, position, (int64_t)middle), low, high);
}

rp_expr rp_choose(rp_graph *g, rp_expr position, const rp_expr *choices, size_t count) {
  return count ? choose(g, position, choices, 0, count) : rp_int(g, 0);
}

rp_reduction rp_reduction_of(rp_graph *g, const rp_shape *shape, uint32_t axes, bool keep_dims) {
  rp_reduction r = {0};
  int kept = keep_dims ? shape->rank : shape->rank - __builtin_popcount(axes);
  for (int d = 0; d < shape->rank; d++) {
    bool reduced = axes >> d & 1;
    r.index.at[d] = rp_var(g, reduced ? kept + r.over.rank : r.kept.rank, shape->dims[d].value);
    rp_shape_push(g, reduced ? &r.over : &r.kept, shape->dims[d]);
    if (reduced && keep_dims) rp_shape_push(g, &r.kept, rp_fixed(1));
  }
  r.size = rp_shape_size(g, &r.over, 0, r.over.rank);
  return r;
}
