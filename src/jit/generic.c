#include "jit/generic.h"

#include <stdio.h>
#include <stdlib.h>

#include "compiler/graph/cuts.h"
#include "compiler/graph/intern.h"
#include "compiler/onnx/views.h"

// A part of an expression. Operands come before it.
typedef struct {
  rp_op op;
  bool known;     // It depends on no data.
  int64_t number; // A constant, or which extent a load reads.
  uint32_t args[3];
  int64_t value;
} term;

// A term that must be true, and the node that says so.
typedef struct {
  uint32_t term;
  char node[252];
} condition;

struct rp_formula {
  condition *conditions;
  size_t condition_count;
  uint32_t (*roots)[RP_MAX_RANK]; // By output and axis.
  size_t count;
  term terms[];
};

typedef struct {
  rp_graph *g;
  const rp_box *box;
  rp_value *sizes;
  rp_exprs dims; // RP_MAX_RANK for each output.
} tracing;

static rp_expr size_of(tracing *t, const rp_interval *e) {
  rp_expr given = RP_LOAD(t->g, t->sizes, rp_int(t->g, e->same_as));
  return rp_with(t->g, RP_OP_MIN, rp_with(t->g, RP_OP_MAX, given, e->low), e->high);
}

static void begin(void *context, rp_graph *g) {
  tracing *t = context;
  *t = (tracing){g, t->box, .sizes = rp_value_create(g, RP_I64, RP_SHAPE(t->box->count))};
  g->sizes = t->sizes;
}

static rp_value *enter(void *context, size_t port, rp_value *value) {
  tracing *t = context;
  rp_graph *g = t->g;
  rp_shape shape = g->ports.items[port].shape;
  const rp_interval *extents = rp_box_input(t->box, port);
  for (int d = 0; d < shape.rank; d++) shape.dims[d] = rp_dim_of(g, size_of(t, &extents[d]));
  if (rp_shape_is_fixed(&shape)) return value;
  if (rp_dtype_bits(g->ports.items[port].type) < 8)
    rp_graph_fail(g, RP_ERROR_UNSUPPORTED, "its elements are narrower than a byte");
  rp_index at = rp_index_of(g, &shape, 0);
  rp_unflatten(g, &value->shape, rp_flatten(g, &shape, at.at), at.at);
  return rp_map(g, value->type, &shape,
                rp_select(g, rp_within_counts(g, &shape, 0), rp_load(g, value, at.at),
                          rp_integer(g, value->type, 0)));
}

static rp_value *leave(void *context, size_t port, rp_value *value) {
  tracing *t = context;
  (void)port;
  for (int d = 0; d < RP_MAX_RANK; d++)
    RP_PUSH(t->g->arena, t->dims,
            rp_dim_size(t->g, d < value->shape.rank ? value->shape.dims[d] : rp_fixed(0)));
  return value;
}

// False for an operation that sizes have no use for.
static bool compute(const term *t, const int64_t *x, int64_t *result) {
  uint64_t a = (uint64_t)x[0], b = (uint64_t)x[1];
  int64_t quotient = x[1] > 0 ? rp_floor_div(x[0], x[1]) : 0;
  switch (t->op) {
  case RP_OP_CONST: *result = t->number; break;
  case RP_OP_CAST: *result = t->number ? x[0] != 0 : x[0]; break;
  case RP_OP_CHECK: *result = x[1] ? x[0] : 0; break;
  case RP_OP_NOT: *result = t->number ? !x[0] : ~x[0]; break;
  case RP_OP_ADD: *result = (int64_t)(a + b); break;
  case RP_OP_MUL: *result = (int64_t)(a * b); break;
  case RP_OP_DIV: *result = quotient; break;
  case RP_OP_MOD: *result = b ? (int64_t)(a - (uint64_t)quotient * b) : 0; break;
  case RP_OP_MIN: *result = rp_min(x[0], x[1]); break;
  case RP_OP_MAX: *result = rp_max(x[0], x[1]); break;
  case RP_OP_AND: *result = x[0] & x[1]; break;
  case RP_OP_OR: *result = x[0] | x[1]; break;
  case RP_OP_LT: *result = x[0] < x[1]; break;
  case RP_OP_LE: *result = x[0] <= x[1]; break;
  case RP_OP_EQ: *result = x[0] == x[1]; break;
  case RP_OP_SELECT: *result = x[0] ? x[1] : x[2]; break;
  default: return false;
  }
  return true;
}

static term term_of(const tracing *t, rp_expr e, const term *earlier, const uint32_t *position) {
  if (e->op == RP_OP_LOAD && e->value == t->sizes && e->args[0]->op == RP_OP_CONST)
    return (term){.op = RP_OP_LOAD, .known = true, .number = e->args[0]->i};
  term made = {.op = e->op, .number = e->op == RP_OP_CONST ? e->i : e->type == RP_BOOL};
  bool divides = e->op == RP_OP_DIV || e->op == RP_OP_MOD;
  made.known = (e->type == RP_I64 || e->type == RP_BOOL) && (!divides || e->args[1]->lo >= 0) &&
               compute(&made, (int64_t[3]){0}, &made.value);
  for (int i = 0; made.known && i < e->arg_count; i++)
    made.known = earlier[made.args[i] = position[e->args[i]->id]].known;
  return made;
}

// The nodes of rp_demand that every run reaches, and that the sizes alone decide.
static __typeof__(((rp_graph *)0)->nodes) demands_on_sizes(rp_graph *g) {
  __typeof__(g->nodes) found = {0};
  size_t end = g->flow && g->flow->cuts.count ? g->flow->cuts.items->position : g->nodes.count;
  for (size_t i = 0; i < end; i++) {
    const rp_store *store = g->nodes.items[i]->stores.items;
    rp_expr e = store->expr;
    if (store->value->home && e->op == RP_OP_CHECK && e->args[0] == e->args[1] &&
        rp_follows_sizes(g, e))
      RP_PUSH(g->arena, found, g->nodes.items[i]);
  }
  return found;
}

// The host takes those demands over, so that they cost no step and fail before the run.
static void write_formula(const tracing *t, rp_formula **formula) {
  rp_graph *g = t->g;
  __typeof__(g->nodes) demands = demands_on_sizes(g);
  rp_exprs roots = t->dims;
  RP_EACH (node, demands) RP_PUSH(g->arena, roots, (*node)->stores.items->expr);
  rp_exprs parts = rp_parts(g, roots.items, roots.count);
  uint32_t *position = RP_NEW(g->arena, uint32_t, g->expr_count);
  rp_formula *f = *formula =
      calloc(1, sizeof *f + parts.count * sizeof(term) + demands.count * sizeof(condition) +
                    t->dims.count * sizeof(uint32_t));
  if (!f) rp_throw(g->arena, RP_ERROR_MEMORY, "out of memory");
  f->conditions = (void *)(f->terms + parts.count);
  f->roots = (void *)(f->conditions + demands.count);
  RP_EACH (part, parts) {
    f->terms[f->count] = term_of(t, *part, f->terms, position);
    position[(*part)->id] = (uint32_t)f->count++;
  }
  for (size_t i = 0; i < t->dims.count; i++)
    f->roots[i / RP_MAX_RANK][i % RP_MAX_RANK] = position[t->dims.items[i]->id];
  RP_EACH (node, demands) {
    const rp_store *store = (*node)->stores.items;
    if (!f->terms[position[store->expr->id]].known) continue;
    condition *c = &f->conditions[f->condition_count++];
    c->term = position[store->expr->id];
    snprintf(c->node, sizeof c->node, "%s", store->expr->origin->text);
    store->value->home = NULL; // Nothing needs it now.
  }
}

void rp_generic_lower(rp_states *states, const rp_box *box, rp_graph *g, rp_formula **formula) {
  tracing t = {.box = box};
  states->varying = &(rp_varying){begin, {enter, leave, &t}};
  rp_states_lower(states, g);
  states->varying = NULL;
  t.sizes->name = "sizes";
  t.sizes->port = (int)g->ports.count;
  RP_PUSH(g->arena, g->ports,
          (rp_graph_port){t.sizes->name, RP_DIRECTION_INPUT, RP_I64, t.sizes->shape, t.sizes,
                          .shape_port = -1});
  write_formula(&t, formula);
}

rp_status rp_formula_apply(rp_formula *f, const rp_box *shapes) {
  for (term *t = f->terms; t < f->terms + f->count; t++) {
    if (!t->known) continue;
    int64_t x[] = {f->terms[t->args[0]].value, f->terms[t->args[1]].value,
                   f->terms[t->args[2]].value};
    if (!compute(t, x, &t->value)) t->value = shapes->extents[t->number].low;
  }
  for (const condition *c = f->conditions; c < f->conditions + f->condition_count; c++)
    if (!f->terms[c->term].value)
      return rp_fail(RP_ERROR_ARGUMENT,
                     "%s: with inputs of these shapes, its sizes do not fit together", c->node);
  return RP_OK;
}

bool rp_formula_shape(const rp_formula *f, size_t output, rp_tensor *shape) {
  bool all = true;
  for (int d = 0; d < shape->rank; d++) {
    const term *t = &f->terms[f->roots[output][d]];
    if (t->known) shape->dims[d] = t->value;
    all &= t->known;
  }
  return all;
}
