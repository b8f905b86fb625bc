#include "compiler/graph/outline.h"

#define ADD(word) RP_PUSH(g->arena, *outline, (uint64_t)(word))

void rp_outline_value(rp_graph *g, const rp_value *value, rp_outline *outline) {
  ADD((uint64_t)value->type << 32 | (uint64_t)value->shape.rank << 16 | (uint16_t)value->minor);
  for (int axis = 0; axis < value->shape.rank; axis++) ADD(value->shape.dims[axis].value);
}

// Expressions are named by their places in the node, since their ids differ from node to node.
static uintptr_t place_of(const rp_table *places, rp_expr e) {
  return (uintptr_t)rp_table_get(places, &e->id, sizeof e->id);
}

rp_exprs rp_outline_node(rp_graph *g, const rp_node *node, rp_outline *outline) {
  rp_table places = {.arena = g->arena};
  rp_exprs roots = {0};
  ADD((uint64_t)node->kind << 32 | (uint64_t)node->outer << 16 | (uint64_t)node->inner);
  ADD((uint64_t)node->folds.count << 32 | node->stores.count);
  for (int v = 0; v < node->outer + node->inner; v++) ADD(node->extents[v]);
  RP_EACH (fold, node->folds) {
    ADD(fold->op);
    RP_PUSH(g->arena, roots, fold->term);
  }
  RP_EACH (store, node->stores) {
    rp_outline_value(g, store->value, outline);
    RP_PUSH(g->arena, roots, store->expr);
    for (int axis = 0; axis < store->value->shape.rank; axis++)
      RP_PUSH(g->arena, roots, store->index[axis]);
  }
  rp_exprs parts = rp_parts(g, roots.items, roots.count);
  ADD(parts.count);
  for (size_t at = 0; at < parts.count; at++) {
    rp_expr e = parts.items[at];
    ADD((uint64_t)e->arg_count << 32 | (uint64_t)e->op << 8 | e->type);
    ADD(e->i);
    if (e->op == RP_OP_VAR) ADD(e->hi);
    if (e->value && e->value->bounds) {
      ADD(e->lo);
      ADD(e->hi);
    }
    for (int i = 0; i < e->arg_count; i++) ADD(place_of(&places, e->args[i]));
    rp_table_put(&places, &e->id, sizeof e->id, (void *)(at + 1));
  }
  RP_EACH (root, roots) ADD(place_of(&places, *root));
  return parts;
}
