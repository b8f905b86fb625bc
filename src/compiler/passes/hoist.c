// Work on constants alone, such as a batch norm's scale / sqrt(variance + epsilon), moves out of
// the kernel and into a new constant.
#include "compiler/passes/passes.h"

enum { ALWAYS_SMALL = 1 << 16 };

typedef struct {
  const rp_node *node;
  rp_table made; // By the id of what they stand for.
} hoisting;

static rp_expr hoisted(rp_graph *g, hoisting *h, rp_expr e) {
  if (e->traits != RP_HAS_LOAD) return e;
  const rp_node *node = h->node;
  rp_expr known = rp_table_get(&h->made, &e->id, sizeof e->id);
  if (known) return known;
  rp_exprs parts = rp_parts(g, &e, 1);
  int64_t largest = ALWAYS_SMALL, loads = 0;
  RP_EACH (part, parts)
    if ((*part)->value)
      loads++, largest = rp_max(largest, rp_shape_elements(&(*part)->value->shape));
  if ((e->op == RP_OP_LOAD && loads == 1) || rp_node_points(node, e->vars) > largest ||
      __builtin_popcountll(e->vars) > RP_MAX_RANK)
    return e;
  known = rp_load_beside_as(g, node, rp_fits_int(e) ? RP_I32 : e->type, e);
  rp_table_put(&h->made, &e->id, sizeof e->id, known);
  return known;
}

static rp_expr hoist_operands(rp_graph *g, rp_expr e, void *user) {
  if (!(e->traits & (RP_HAS_VARIABLE | RP_HAS_FOLD))) return e;
  rp_expr args[RP_MAX_RANK];
  for (int i = 0; i < e->arg_count; i++) args[i] = hoisted(g, user, e->args[i]);
  return rp_rebuild(g, e, args);
}

void rp_hoist_constants(const rp_pipeline *p) {
  RP_EACH (node, p->graph->nodes)
    rp_rewrite_around_operands(p->graph, *node, hoist_operands,
                               &(hoisting){*node, .made.arena = p->graph->arena});
}
