#include "compiler/graph/contraction.h"

#include <stdlib.h>

// How far the offset moves with the variable. One that it does not follow evenly counts as far.
static int64_t reach(rp_expr offset, int var) {
  rp_affine sum;
  rp_affine_of(offset, &sum);
  int64_t least = INT64_MAX;
  for (int i = 0; i < sum.count; i++)
    if (sum.terms[i].atom->vars >> var & 1 && sum.terms[i].scale != INT64_MIN)
      least = rp_min(least, llabs(sum.terms[i].scale));
  return least;
}

rp_group rp_group_of(const rp_node *node, uint64_t vars, rp_expr offset) {
  rp_group group = {.size = rp_node_points(node, vars)};
  for (int v = 0; v < node->outer + node->inner; v++) {
    if (!(vars >> v & 1) || node->extents[v] == 1) continue;
    int at = group.count++;
    for (; at && reach(offset, group.vars[at - 1]) < reach(offset, v); at--)
      group.vars[at] = group.vars[at - 1];
    group.vars[at] = v;
  }
  return group;
}

uint64_t rp_group_vars(const rp_group *group) {
  uint64_t vars = 0;
  for (int i = 0; i < group->count; i++) vars |= UINT64_C(1) << group->vars[i];
  return vars;
}

void rp_group_split(rp_graph *g, const rp_node *node, const rp_group *group, rp_expr position,
                    rp_expr *with) {
  for (int i = group->count - 1; i >= 0; i--) {
    int64_t extent = node->extents[group->vars[i]];
    with[group->vars[i]] = i ? rp_with(g, RP_OP_MOD, position, extent) : position;
    position = rp_with(g, RP_OP_DIV, position, extent);
  }
}

rp_expr rp_group_position(rp_graph *g, const rp_node *node, const rp_group *group) {
  rp_expr position = rp_int(g, 0);
  for (int i = 0; i < group->count; i++) {
    int64_t extent = node->extents[group->vars[i]];
    position =
        rp_add(g, rp_with(g, RP_OP_MUL, position, extent), rp_var(g, group->vars[i], extent));
  }
  return position;
}

int rp_divided_var(rp_exprs parts, const int64_t *extents, uint64_t vars, int64_t *period) {
  RP_EACH (part, parts) {
    rp_expr e = *part;
    if ((e->op != RP_OP_DIV && e->op != RP_OP_MOD) || e->type != RP_I64 ||
        e->args[1]->op != RP_OP_CONST || e->args[1]->i < 2)
      continue;
    rp_affine sum;
    rp_affine_of(e->args[0], &sum);
    for (const struct rp_term *t = sum.terms; t < sum.terms + sum.count; t++) {
      if (t->atom->op != RP_OP_VAR || !(t->atom->vars & vars) || t->scale < 1 ||
          e->args[1]->i % t->scale)
        continue;
      int64_t extent = extents[t->atom->i];
      *period = e->args[1]->i / t->scale;
      if (*period > 1 && *period < extent && extent % *period == 0) return (int)t->atom->i;
    }
  }
  return -1;
}

static rp_expr offset_of(rp_graph *g, rp_expr e) {
  return e->op == RP_OP_LOAD ? rp_value_offset(g, e->value, e->args) : rp_int(g, 0);
}

bool rp_contraction_of(rp_graph *g, const rp_node *node, rp_contraction *c) {
  if (node->kind != RP_KIND_CONTRACT) return false;
  rp_expr term = node->folds.items[0].term;
  if (term->op != RP_OP_MUL || term->args[1]->op == RP_OP_CONST) return false;
  bool swap = !(term->args[0]->traits & RP_HAS_VARIABLE);
  c->a = term->args[swap];
  c->b = term->args[!swap];
  const rp_store *store = node->stores.items;
  rp_expr out = rp_value_offset(g, store->value, store->index);
  uint64_t outer = rp_outer_vars(node);
  c->batch = rp_group_of(node, outer & c->a->vars & c->b->vars, out);
  c->m = rp_group_of(node, outer & ~c->b->vars, out);
  c->n = rp_group_of(node, outer & c->b->vars & ~c->a->vars, out);
  c->k = rp_group_of(node, rp_inner_vars(node), offset_of(g, c->a));
  return true;
}
