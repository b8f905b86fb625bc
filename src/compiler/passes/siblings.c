// Products of one activation with several weights, such as the query, key and value projections,
// become one product with the weights side by side. Their results become views of its result.
#include "compiler/graph/contraction.h"
#include "compiler/passes/passes.h"

enum { MOST_SIBLINGS = 8, MOST_CANDIDATES = 64, COSTLIEST_STORE = 200 };

typedef struct {
  rp_node *nodes[MOST_SIBLINGS];
  rp_expr weights[MOST_SIBLINGS];
  int64_t starts[MOST_SIBLINGS + 1];
  int count, var, axis; // The variable that runs over the columns, and its axis in each result.
  rp_expr a;
} family;

// Whether the node is activation times weight, with one variable for columns that is stored as it
// is.
static bool describe(rp_graph *g, rp_node *node, family *f) {
  rp_contraction c;
  if (!rp_contraction_of(g, node, &c) || node->stores.count != 1 || c.n.count != 1 ||
      c.batch.count || c.b->traits != RP_HAS_LOAD ||
      node->stores.items->expr->cost > COSTLIEST_STORE)
    return false;
  const rp_store *store = node->stores.items;
  int var = c.n.vars[0], axis = -1;
  for (int d = 0; d < store->value->shape.rank; d++) {
    if (!(store->index[d]->vars >> var & 1)) continue;
    if (axis >= 0 || store->index[d]->op != RP_OP_VAR) return false;
    axis = d;
  }
  *f = (family){{node}, {c.b}, {0, node->extents[var]}, 1, var, axis, c.a};
  return axis >= 0 && store->value->port < 0;
}

static bool are_alike(const family *f, const family *g) {
  const rp_node *a = f->nodes[0], *b = g->nodes[0];
  const rp_store *x = a->stores.items, *y = b->stores.items;
  bool alike = f->a == g->a && f->var == g->var && f->axis == g->axis && a->outer == b->outer &&
               a->inner == b->inner && x->value->type == y->value->type &&
               x->value->shape.rank == y->value->shape.rank;
  for (int v = 0; alike && v < a->outer + a->inner; v++)
    alike = v == f->var || a->extents[v] == b->extents[v];
  for (int d = 0; alike && d < x->value->shape.rank; d++)
    alike = d == f->axis || x->index[d] == y->index[d];
  return alike;
}

// One constant that holds each sibling's `parts` in its own columns.
static rp_expr side_by_side(rp_graph *g, const family *f, const rp_expr *parts, rp_dtype type) {
  rp_node wide = *f->nodes[0];
  rp_expr column = rp_var(g, f->var, wide.extents[f->var] = f->starts[f->count]);
  rp_expr with[RP_MAX_VARS] = {0}, joined = NULL;
  for (int i = f->count; i--;) {
    with[f->var] = rp_with(g, RP_OP_SUB, column, f->starts[i]);
    rp_expr part = rp_substitute(g, parts[i], with);
    joined =
        joined ? rp_select(g, rp_with(g, RP_OP_LT, column, f->starts[i + 1]), part, joined) : part;
  }
  bool fits = __builtin_popcountll(joined->vars) <= RP_MAX_RANK;
  return fits ? rp_load_beside_as(g, &wide, type, joined) : NULL;
}

static bool adds_constant(rp_expr e) {
  return e->op == RP_OP_ADD && rp_dtype_is_float(e->type) &&
         (!(e->args[0]->traits & ~RP_HAS_LOAD) || !(e->args[1]->traits & ~RP_HAS_LOAD));
}

// The same constants give the same load, so that what the siblings compute once stays shared.
static rp_expr merge_constants(rp_graph *g, const family *f, const rp_expr *parts, rp_table *made) {
  size_t bytes = (size_t)f->count * sizeof(rp_expr);
  rp_expr load = rp_table_get(made, (const void *)parts, bytes);
  if (!load) load = side_by_side(g, f, parts, parts[0]->type);
  rp_table_put(made, (const void *)parts, bytes, load);
  return load;
}

// One expression for all the siblings' `parts`, if they differ only in constants. Else NULL.
static rp_expr merge(rp_graph *g, const family *f, const rp_expr *parts, rp_table *made) {
  rp_expr first = parts[0], args[RP_MAX_RANK], sides[2][MOST_SIBLINGS] = {0};
  bool same = !(first->vars >> f->var & 1), constant = true, alike = !first->value, biased = false;
  uint64_t vars = 0;
  for (int i = 0; i < f->count; i++) {
    if (parts[i]->type != first->type) return NULL;
    same &= parts[i] == first;
    constant &= !(parts[i]->traits & ~RP_HAS_LOAD);
    alike &= parts[i]->op == first->op && parts[i]->i == first->i && !parts[i]->origin;
    biased |= adds_constant(parts[i]);
    vars |= parts[i]->vars;
  }
  if (same) return first;
  if (constant) return vars & ~(UINT64_C(1) << f->var) ? NULL : merge_constants(g, f, parts, made);
  if (biased) { // x = x + -0, for a sibling without a bias.
    for (int i = 0; i < f->count; i++) {
      bool adds = adds_constant(parts[i]);
      int bias = adds && !(parts[i]->args[1]->traits & ~RP_HAS_LOAD);
      sides[0][i] = adds ? parts[i]->args[!bias] : parts[i];
      sides[1][i] = adds ? parts[i]->args[bias] : rp_number(g, first->type, -0.0);
    }
    rp_expr x = merge(g, f, sides[0], made), bias = x ? merge(g, f, sides[1], made) : NULL;
    return bias ? rp_add(g, x, bias) : NULL;
  }
  for (int a = 0; alike && a < first->arg_count; a++) {
    for (int i = 0; i < f->count; i++) sides[0][i] = parts[i]->args[a];
    alike = (args[a] = merge(g, f, sides[0], made));
  }
  return alike ? rp_rebuild(g, first, args) : NULL;
}

// A sibling may store zeros in whole rows, as those past a count. It then does in its own columns.
static rp_expr merged_store(rp_graph *g, const family *f) {
  rp_expr parts[MOST_SIBLINGS] = {f->nodes[0]->stores.items->expr}, kept = rp_bool(g, true);
  rp_expr column = rp_var(g, f->var, f->starts[f->count]);
  for (int i = 0; i < f->count; i++) {
    rp_expr e = parts[i] = f->nodes[i]->stores.items->expr;
    if (e->op != RP_OP_SELECT || e->args[2] != rp_integer(g, e->type, 0) ||
        e->args[0]->vars >> f->var & 1 || e->args[0]->traits & RP_HAS_FOLD)
      continue;
    parts[i] = e->args[1];
    rp_expr own = rp_in_range(g, rp_with(g, RP_OP_SUB, column, f->starts[i]),
                              f->starts[i + 1] - f->starts[i]);
    kept = rp_and(g, kept, rp_binary(g, RP_OP_OR, e->args[0], rp_unary(g, RP_OP_NOT, own)));
  }
  rp_expr merged = merge(g, f, parts, &(rp_table){.arena = g->arena});
  return merged ? rp_select(g, kept, merged, rp_integer(g, merged->type, 0)) : NULL;
}

static void add_sibling(rp_graph *g, family *f, rp_node *node) {
  family other, grown = *f;
  if (f->count == MOST_SIBLINGS || !describe(g, node, &other) || !are_alike(f, &other)) return;
  grown.nodes[f->count] = node;
  grown.weights[f->count] = other.weights[0];
  grown.starts[++grown.count] = f->starts[f->count] + other.starts[1];
  if (merged_store(g, &grown)) *f = grown;
}

// Gives the merged product, and turns the siblings into views of it.
static rp_node *merge_family(rp_graph *g, const family *f) {
  rp_dtype type = f->weights[0]->value ? f->weights[0]->value->type : f->a->type;
  for (int i = 1; i < f->count; i++)
    if (!f->weights[i]->value || f->weights[i]->value->type != type) type = f->a->type;
  rp_expr weights = side_by_side(g, f, f->weights, type);
  if (!weights) return NULL;
  rp_node *node = rp_node_copy(g, f->nodes[0]);
  rp_store *store = node->stores.items;
  rp_shape shape = store->value->shape;
  shape.dims[f->axis] = rp_fixed(node->extents[f->var] = f->starts[f->count]);
  rp_expr *index = rp_arena_copy(g->arena, store->index, (size_t)shape.rank, sizeof(rp_expr));
  index[f->axis] = rp_var(g, f->var, f->starts[f->count]);
  *store = (rp_store){rp_value_create(g, store->value->type, &shape), index, merged_store(g, f)};
  store->value->node = node;
  node->folds.items[0].term = rp_mul(g, f->a, weights);
  for (int i = 0; i < f->count; i++) {
    rp_node *sibling = f->nodes[i];
    rp_value *result = sibling->stores.items->value;
    rp_expr axes[RP_MAX_RANK];
    rp_vars(g, &result->shape, 0, axes);
    axes[f->axis] = rp_with(g, RP_OP_ADD, axes[f->axis], f->starts[i]);
    rp_node_add_origins(g, node, sibling);
    size_t position = sibling->position;
    *sibling =
        *rp_map_beside(g, sibling, result->type, &result->shape, rp_load(g, store->value, axes))
             ->node;
    sibling->stores.items->value = result;
    sibling->position = position;
  }
  return node;
}

// How many of the value's users come after `node`. They are listed from the last to the first.
static size_t later_users(const rp_value *value, const rp_node *node) {
  size_t low = 0, high = value->users.count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (value->users.items[middle]->position > node->position)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

void rp_merge_siblings(const rp_pipeline *p) {
  rp_graph *g = p->graph;
  __typeof__(g->nodes) nodes = {0};
  RP_EACH (node, g->nodes) {
    family f;
    if (describe(g, *node, &f) && f.a->op == RP_OP_LOAD) {
      size_t later = later_users(f.a->value, *node);
      for (size_t i = later; i-- && later - i <= MOST_CANDIDATES;)
        add_sibling(g, &f, f.a->value->users.items[i]);
      rp_node *merged = f.count > 1 ? merge_family(g, &f) : NULL;
      if (merged) RP_PUSH(g->arena, nodes, merged);
    }
    RP_PUSH(g->arena, nodes, *node);
  }
  g->nodes = nodes;
}
