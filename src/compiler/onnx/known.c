// Shape arithmetic at build time. Exporters compute shapes with small tensors. Reading through the
// ops that made one turns each element into a constant, or into an expression of the counts of
// dimensions, whose bounds give the next capacity.
#include <string.h>

#include "compiler/graph/algorithms/lines.h"
#include "compiler/graph/flow.h"
#include "compiler/onnx/ratios.h"
#include "compiler/onnx/trace.h"

enum {
  SMALL = 64,        // Elements of a tensor that may be shape arithmetic.
  LONGEST_FOLD = 16, // That is unrolled.
  DEEPEST = 256,
  COSTLIEST = 4096,
  LONGEST_LIST = 1 << 20,
  LARGEST_CAPACITY = 1 << 28,
};

static rp_tracer *tracer_of(rp_call *c) { return c->state->scope->tracer; }

static rp_expr number_at(rp_graph *g, rp_dtype type, const void *data, int64_t position) {
  union {
    int64_t integer;
    uint16_t half;
    float single;
    double twice;
  } bits = {0};
  size_t size = rp_dtype_size(type);
  memcpy(&bits, (const char *)data + (size_t)position * size, size);
  switch (type) {
  case RP_F16: return rp_number(g, type, rp_f16_to_f32(bits.half));
  case RP_BF16: return rp_number(g, type, rp_bf16_to_f32(bits.half));
  case RP_F32: return rp_number(g, type, bits.single);
  case RP_F64: return rp_number(g, type, bits.twice);
  default: return rp_narrow(g, rp_int(g, bits.integer), type);
  }
}

static bool is_count(const rp_tracer *t, rp_expr e) {
  return rp_table_get(&t->counts, &e->id, sizeof e->id);
}

// A small input of the model that is read as a size.
static bool is_host_input(const rp_tracer *t, rp_expr e) {
  return e->op == RP_OP_LOAD && !e->value->node && e->value->port >= 0 && !is_count(t, e) &&
         rp_shape_elements(&e->value->shape) <= SMALL;
}

static rp_expr resolve(rp_tracer *t, rp_expr e, int depth);

// A short fold of shape arithmetic, such as the least of a count and a limit, term by term.
static rp_expr unrolled(rp_tracer *t, const rp_node *node, rp_expr *with, int depth) {
  rp_graph *g = t->g;
  rp_shape over = rp_shape_of(node->inner, node->extents + node->outer);
  if (node->kind != RP_KIND_REDUCE || node->folds.count != 1 ||
      rp_shape_elements(&over) > LONGEST_FOLD)
    return NULL;
  const rp_fold *fold = node->folds.items;
  rp_expr result = NULL;
  for (int64_t p = 0; p < rp_shape_elements(&over); p++) {
    rp_unflatten(g, &over, rp_int(g, p), with + node->outer);
    rp_expr term = resolve(t, rp_substitute(g, fold->term, with), depth);
    result = result ? rp_binary(g, fold->op, result, term) : term;
  }
  rp_exprs parts = rp_parts(g, &result, 1);
  RP_EACH (part, parts)
    if ((*part)->op == RP_OP_LOAD && !is_count(t, *part)) return NULL;
  return rp_narrow(g, result, node->stores.items->value->type);
}

static rp_expr behind_integer_maps(rp_graph *g, rp_expr e, void *seen) {
  const rp_node *node = e->op == RP_OP_LOAD && e->type == RP_I64 ? e->value->node : NULL;
  if (!node || node->kind != RP_KIND_MAP || *(int *)seen == LONGEST_FOLD) return e;
  ++*(int *)seen;
  rp_expr source = rp_rewrite(g, node->stores.items->expr, behind_integer_maps, seen);
  rp_expr inlined = rp_inline_load(g, e, source);
  return inlined ? inlined : e;
}

// A sum of flags, as counts the elements that a mask picks, is at most their number.
static rp_expr bounded(rp_graph *g, rp_expr load) {
  const rp_node *node = load->value->node;
  if (load->type != RP_I64 || node->kind != RP_KIND_REDUCE || node->folds.count != 1 ||
      node->folds.items->op != RP_OP_ADD)
    return load;
  rp_expr term = rp_rewrite(g, node->folds.items->term, behind_integer_maps, &(int){0});
  int64_t most = rp_node_points(node, rp_inner_vars(node));
  bool counts = term->type == RP_I64 && term->lo >= 0 && term->hi <= 1 && most <= load->hi &&
                load->value->type != RP_U64;
  return counts ? rp_within(g, load, 0, most) : load;
}

static rp_expr read_through(rp_tracer *t, rp_expr load, int depth) {
  rp_graph *g = t->g;
  rp_value *value = load->value;
  rp_expr with[RP_MAX_VARS] = {0}, position = rp_position(g, value, load->args);
  if (position->op != RP_OP_CONST || !rp_is_int(rp_load_gate(g, load), true)) return load;
  if (value->constant) return number_at(g, value->type, rp_value_data(g, value), position->i);
  const rp_node *node = value->node;
  if (!node || rp_shape_elements(&value->shape) > SMALL || node->outer != value->shape.rank)
    return load;
  for (int d = 0; d < load->arg_count; d++) with[d] = load->args[d];
  rp_expr e = node->kind == RP_KIND_MAP
                  ? resolve(t, rp_substitute(g, node->stores.items->expr, with), depth)
                  : unrolled(t, node, with, depth);
  return e && (e->cost <= COSTLIEST || rp_follows_sizes(g, e)) ? e : bounded(g, load);
}

static rp_expr resolve(rp_tracer *t, rp_expr e, int depth) {
  if (!(e->traits & (RP_HAS_LOAD | RP_HAS_CHECK)) || is_count(t, e) || depth > DEEPEST) return e;
  rp_expr result = rp_table_get(&t->known, &e->id, sizeof e->id), args[RP_MAX_RANK];
  if (result) return result;
  for (int i = 0; i < e->arg_count; i++) args[i] = resolve(t, e->args[i], depth + 1);
  // One size of a shape does not depend on the others, even if those carry checks.
  bool chosen = e->op == RP_OP_SELECT && args[0]->op == RP_OP_CONST;
  result = chosen ? args[2 - args[0]->i] : rp_rebuild(t->g, e, args);
  if (e->op == RP_OP_LOAD && result->op == RP_OP_LOAD) result = read_through(t, result, depth + 1);
  if (result->op == RP_OP_CAST && result->type == RP_I64 &&
      rp_dtype_is_float(result->args[0]->type))
    result = rp_truncated(t->g, result->args[0]);
  rp_tighten_bounds(result);
  // Expressions leave some functions of constants, such as floor, to the kernels.
  if (result->op != RP_OP_CONST && !result->traits) {
    rp_value *computed = rp_map(t->g, result->type, &(rp_shape){0}, result);
    result = number_at(t->g, computed->type, rp_value_data(t->g, computed), 0);
  }
  rp_table_put(&t->known, &e->id, sizeof e->id, result);
  return result;
}

rp_expr rp_known_at(rp_call *c, rp_value *x, int64_t position) {
  rp_graph *g = c->g;
  if (x->constant) return number_at(g, x->type, rp_value_data(g, x), position);
  rp_shape capacity = rp_capacity_of(&x->shape);
  rp_index at;
  rp_unflatten(g, &capacity, rp_int(g, position), at.at);
  return resolve(tracer_of(c), rp_load(g, x, at.at), 0);
}

rp_expr rp_known_size(rp_call *c, rp_dim dim) {
  rp_expr size = rp_dim_size(c->g, dim);
  rp_exprs parts = rp_parts(c->g, &size, 1);
  RP_EACH (part, parts)
    if ((*part)->op == RP_OP_LOAD)
      rp_table_put(&tracer_of(c)->counts, &(*part)->id, sizeof(*part)->id, *part);
  return size;
}

// An input or a variable behind `value` that has no sample.
static rp_value *unsampled(rp_graph *g, rp_value *value) {
  rp_table seen = {.arena = g->arena};
  RP_LIST(rp_value *) stack = {0};
  for (rp_value *at = value; at; at = stack.count ? stack.items[--stack.count] : NULL) {
    if (at->constant || at->data || rp_table_get(&seen, &at->id, sizeof at->id)) continue;
    if (!at->node) return at;
    rp_table_put(&seen, &at->id, sizeof at->id, at);
    rp_exprs loads = rp_node_loads(g, at->node);
    RP_EACH (load, loads) RP_PUSH(g->arena, stack, (*load)->value);
  }
  return NULL;
}

static bool is_read(rp_graph *g, const rp_value *input) {
  RP_EACH (node, g->nodes) {
    rp_exprs loads = rp_node_loads(g, *node);
    RP_EACH (load, loads)
      if ((*load)->value == input) return true;
  }
  return false;
}

static void require_samples(rp_call *c, rp_value *value) {
  static const int64_t first_run = 0;
  rp_graph *g = c->g;
  rp_value *missing = unsampled(g, value), *clock = rp_clock_variable(g);
  if (missing && g->sizes)
    rp_unsupported(c, "it needs a size or a value at build time that differs from shape to shape");
  // The results of branches, loops and routines come from following those on the samples.
  while (missing && missing->port < 0) {
    if (missing == clock || !rp_value_data(g, missing)) {
      if (!clock || clock->data) break;
      clock->data = &first_run;
    }
    missing = unsampled(g, value);
  }
  if (!missing) return;
  RP_EACH (port, g->ports) // Of those without a sample, one that the work so far has read.
    if (missing->port < 0 && !port->value->data && is_read(g, port->value)) missing = port->value;
  if ((g->wants_sample = missing->port >= 0))
    rp_unsupported(
        c,
        "a shape here depends on the value of input '%s', and no capacity bounds it. "
        "A context runs such a model, from its file or a portable engine. A plan needs that "
        "input at the build, and then takes that value alone",
        missing->name);
  rp_unsupported(c, "a shape here changes from pass to pass of a loop, and no capacity bounds it");
}

// Whether the caller tells `e` by an input that is meant as a size, and not as data.
static bool is_told(rp_call *c, rp_expr e) {
  rp_exprs parts = rp_parts(c->g, &e, 1);
  RP_EACH (part, parts) {
    const rp_value *value = (*part)->value;
    if (!value || value->constant) continue;
    bool meant = !rp_dtype_is_float(value->type);
    for (int k = 0; k < c->input_count; k++)
      meant |= rp_has_input(c, k) && c->state->inputs[k]->value == value;
    if (!meant || !is_host_input(tracer_of(c), *part)) return false;
  }
  return true;
}

static rp_expr whole_window(rp_graph *g, rp_expr e, void *tracer) {
  if (!rp_table_get(&((rp_tracer *)tracer)->windows, &e->id, sizeof e->id)) return e;
  rp_demand(g, rp_with(g, RP_OP_EQ, e, e->hi), RP_FAULT_SHAPE);
  return rp_int(g, e->hi);
}

rp_dim rp_window_dim(rp_call *c, rp_expr size) {
  rp_graph *g = c->g;
  // Where the inputs' shapes decide it, an exact program can serve what a generic one cannot.
  if (size->op == RP_OP_CONST || rp_follows_sizes(g, size)) return rp_dim_of(g, size);
  rp_table_put(&tracer_of(c)->windows, &size->id, sizeof size->id, size);
  return rp_dim_of(g, g->whole_windows ? whole_window(g, size, tracer_of(c)) : size);
}

rp_value *rp_whole_windows(rp_call *c, rp_value *x) {
  rp_shape shape = x->shape;
  for (rp_dim *dim = shape.dims; dim < shape.dims + shape.rank; dim++) {
    rp_expr size = rp_rewrite(c->g, rp_dim_size(c->g, *dim), whole_window, tracer_of(c));
    if (size->op == RP_OP_CONST) *dim = rp_fixed(size->i);
  }
  return rp_with_shape(c->g, x, &shape);
}

rp_expr rp_settle(rp_call *c, rp_expr e) {
  rp_graph *g = c->g;
  if (e->op != RP_OP_CONST) e = rp_rewrite(g, e, whole_window, tracer_of(c));
  if (e->op == RP_OP_CONST) return e;
  bool told = is_told(c, e);
  if (tracer_of(c)->may_wait && !told) {
    tracer_of(c)->waits = rp_arena_format(
        g->arena, "%s: a shape here depends on data, and %s", g->origin->text,
        e->type == RP_I64 && e->hi <= LARGEST_CAPACITY ? "the op takes no capacity in place of it"
                                                       : "no capacity bounds it");
    rp_throw(g->arena, RP_ERROR_UNSUPPORTED, "%s", tracer_of(c)->waits);
  }
  rp_value *value = rp_map(g, e->type, &(rp_shape){0}, e);
  require_samples(c, value);
  rp_expr number = number_at(g, value->type, rp_value_data(g, value), 0);
  // A run rounds in its own way and draws its own numbers. One that then needs another shape fails.
  if (!told) rp_demand(g, rp_binary(g, RP_OP_EQ, e, number), RP_FAULT_SHAPE);
  return number;
}

rp_dim rp_sized_dim(rp_call *c, rp_expr size) {
  if (size->hi > LARGEST_CAPACITY) size = rp_settle(c, size);
  rp_require(c, size->hi >= 0, "a dimension cannot be %lld", (long long)size->hi);
  if (size->lo < 0)
    size = rp_check(c->g, size, rp_less(c->g, rp_int(c->g, -1), size), RP_FAULT_SHAPE);
  return rp_dim_of(c->g, rp_with(c->g, RP_OP_MAX, size, 0));
}

rp_value *rp_settle_shape(rp_call *c, rp_value *x) {
  rp_shape shape = x->shape;
  for (int d = 0; d < shape.rank; d++)
    shape.dims[d] = rp_fixed(rp_settle(c, rp_dim_size(c->g, shape.dims[d]))->i);
  return rp_with_shape(c->g, x, &shape);
}

static rp_exprs elements_of(rp_call *c, int k, bool integers) {
  rp_exprs list = {0};
  if (!rp_has_input(c, k)) return list;
  rp_value *x = rp_settle_shape(c, rp_input_value(c, k));
  int64_t count = rp_shape_elements(&x->shape);
  rp_require(c, !integers || !count || !rp_dtype_is_float(x->type),
             "its input %d must hold integers, not %s", k, rp_dtype_name(x->type));
  if (count > LONGEST_LIST)
    rp_unsupported(c, "its input %d passes the limit of %d numbers for a list that decides a shape",
                   k, LONGEST_LIST);
  list.items = RP_NEW(c->g->arena, rp_expr, list.count = list.capacity = (size_t)count);
  for (int64_t i = 0; i < count; i++)
    list.items[i] = rp_cast(c->g, rp_known_at(c, x, i), integers ? RP_I64 : RP_F64);
  return list;
}

static rp_expr settle_host_input(rp_graph *g, rp_expr e, void *call) {
  (void)g;
  return is_host_input(tracer_of(call), e) && !e->vars ? rp_settle(call, e) : e;
}

rp_expr rp_host_size(rp_call *c, rp_expr size) {
  if (size->op == RP_OP_CONST) return size;
  size = rp_rewrite(c->g, size, settle_host_input, c);
  return size->traits & RP_HAS_VARIABLE ? size : rp_settle(c, size);
}

rp_exprs rp_input_known(rp_call *c, int k) { return elements_of(c, k, true); }

rp_exprs rp_input_sizes(rp_call *c, int k) {
  rp_exprs list = elements_of(c, k, true);
  RP_EACH (size, list) *size = rp_host_size(c, *size);
  return list;
}

rp_shape rp_input_shape(rp_call *c, int k) {
  rp_input_operand(c, k);
  rp_exprs sizes = rp_input_sizes(c, k);
  rp_shape shape = {0};
  RP_EACH (size, sizes) rp_shape_push(c->g, &shape, rp_sized_dim(c, *size));
  return shape;
}

rp_ints rp_input_ints(rp_call *c, int k) {
  rp_exprs list = elements_of(c, k, true);
  if (!list.items) return (rp_ints){0};
  int64_t *items = RP_NEW(c->g->arena, int64_t, list.count);
  for (size_t i = 0; i < list.count; i++) items[i] = rp_settle(c, list.items[i])->i;
  return (rp_ints){items, (int64_t)list.count};
}

rp_floats rp_input_floats(rp_call *c, int k) {
  rp_exprs list = elements_of(c, k, false);
  if (!list.items) return (rp_floats){0};
  double *items = RP_NEW(c->g->arena, double, list.count);
  for (size_t i = 0; i < list.count; i++) items[i] = rp_settle(c, list.items[i])->f;
  return (rp_floats){items, (int64_t)list.count};
}

int64_t rp_input_int(rp_call *c, int k) {
  rp_input_operand(c, k);
  rp_ints list = rp_input_ints(c, k);
  rp_require(c, list.count == 1, "its input %d must have one element, not %lld", k,
             (long long)list.count);
  return list.items[0];
}
