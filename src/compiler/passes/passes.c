// The order of the passes.
#include "compiler/passes/passes.h"

#include "compiler/state/state.h"

static const struct {
  const char *name;
  void (*run)(const rp_pipeline *);
} passes[] = {
    {"merging folds", rp_merge_folds},
    {"inlining views", rp_inline_views},
    {"merging duplicates", rp_merge_duplicates},
    {"cropping", rp_crop_values},
    // Before inlining maps, so that a bias or an activation joins its producer and not each reader.
    {"fusing consumers", rp_fuse_consumers},
    {"inlining maps", rp_inline_maps},
    {"fusing consumers again", rp_fuse_consumers},
    {"returning halves of maps", rp_return_halves},
    {"dropping repeats", rp_drop_repeats},
    {"recognising attention", rp_recognise_attention},
    {"hoisting constants", rp_hoist_constants},
    {"merging siblings", rp_merge_siblings},
    {"inlining the siblings' views", rp_inline_views},
    {"padding channels", rp_pad_channels},
    {"choosing precision", rp_choose_precision},
    {"choosing layouts", rp_choose_layouts},
};

void rp_run_passes(const rp_pipeline *p) {
  rp_graph_sweep(p->graph);
  rp_graph_verify(p->graph, "lowering");
  for (size_t i = 0; i < RP_COUNT(passes); i++) {
    rp_emit_progress(p->emitter, "optimising", i, RP_COUNT(passes));
    passes[i].run(p);
    rp_graph_sweep(p->graph);
    rp_graph_verify(p->graph, passes[i].name);
  }
  if (p->states) rp_states_place(p->states, p->graph);
}

void rp_rewrite_around_operands(rp_graph *g, rp_node *node, rp_rule rule, void *context) {
  rp_fold folds[3];
  size_t count =
      node->kind == RP_KIND_CONTRACT || node->kind == RP_KIND_ATTENTION ? node->folds.count : 0;
  for (size_t i = 0; i < count; i++) {
    folds[i] = node->folds.items[i];
    if (rp_fold_is_operands(node, i)) node->folds.items[i].term = rp_int(g, 0);
  }
  rp_node_rewrite(g, node, rule, context);
  for (size_t i = 0; i < count; i++)
    if (rp_fold_is_operands(node, i)) node->folds.items[i] = folds[i];
}

rp_exprs rp_operands(rp_graph *g, const rp_node *node) {
  rp_exprs loads = {0};
  for (size_t i = 0; i < node->folds.count; i++) {
    if (!rp_fold_is_operands(node, i)) continue;
    rp_expr term = node->folds.items[i].term;
    bool product = term->op == RP_OP_MUL;
    for (int side = 0; side <= product; side++) {
      rp_expr e = product ? term->args[side] : term;
      if (e->op == RP_OP_LOAD) RP_PUSH(g->arena, loads, e);
    }
  }
  return loads;
}
