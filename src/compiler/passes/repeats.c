// A map that stores the same all along an axis stores it once. A padding mask is exported with a
// row for each query, and is then one row that stays in the nearest cache.
#include "compiler/passes/passes.h"

typedef struct {
  const rp_value *whole;
  rp_value *once;
  uint32_t axes;
} shrinking;

static rp_expr load_once(rp_graph *g, rp_expr e, void *user) {
  const shrinking *s = user;
  if (e->op != RP_OP_LOAD || e->value != s->whole) return e;
  rp_expr index[RP_MAX_RANK];
  for (int d = 0; d < e->arg_count; d++) index[d] = s->axes >> d & 1 ? rp_int(g, 0) : e->args[d];
  return rp_load(g, s->once, index);
}

// Those along which every reader stays inside the value, by an index that checks nothing.
static uint32_t plain_axes(rp_graph *g, const rp_value *value, uint32_t axes) {
  RP_EACH (user, value->users) {
    rp_exprs operands = rp_operands(g, *user), loads = rp_node_loads(g, *user);
    RP_EACH (operand, operands)
      if ((*operand)->value == value) return 0;
    RP_EACH (load, loads)
      for (int d = 0; (*load)->value == value && d < value->shape.rank; d++) {
        rp_expr index = (*load)->args[d];
        if (index->traits || index->lo < 0 || index->hi >= value->shape.dims[d].value)
          axes &= ~(1U << d);
      }
  }
  return axes;
}

static void shrink(rp_graph *g, rp_node *node) {
  rp_store *store = node->stores.items;
  rp_shape shape = store->value->shape;
  shrinking s = {.whole = store->value};
  for (int d = 0; d < shape.rank; d++)
    if (store->index[d]->op == RP_OP_VAR && !(store->expr->vars & store->index[d]->vars))
      s.axes |= 1U << d;
  if (!s.axes || !(s.axes = plain_axes(g, s.whole, s.axes))) return;
  rp_expr *index = rp_arena_copy(g->arena, store->index, (size_t)shape.rank, sizeof(rp_expr));
  for (int d = 0; d < shape.rank; d++)
    if (s.axes >> d & 1)
      node->extents[index[d]->i] = 1, shape.dims[d] = rp_fixed(1), index[d] = rp_int(g, 0);
  s.once = rp_value_create(g, s.whole->type, &shape);
  s.once->node = node;
  *store = (rp_store){s.once, index, store->expr};
  RP_EACH (user, s.whole->users) rp_node_rewrite(g, *user, load_once, &s);
}

void rp_drop_repeats(const rp_pipeline *p) {
  RP_EACH (node, p->graph->nodes)
    if ((*node)->kind == RP_KIND_MAP && (*node)->stores.count == 1 &&
        (*node)->stores.items->value->port < 0)
      shrink(p->graph, *node);
}
