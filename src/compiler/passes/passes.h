// The rewrites between lowering and a target. Each expects a swept graph. passes.c has their order.
#ifndef RP_PASSES_PASSES_H
#define RP_PASSES_PASSES_H

#include "compiler/targets/emit.h"

typedef struct rp_pipeline {
  rp_graph *graph;
  rp_emitter *emitter;
  const rp_code_generator *generator;
  struct rp_states *states; // Or NULL.
} rp_pipeline;

// Leaves a graph whose nodes are steps, with final types and layouts.
void rp_run_passes(const rp_pipeline *p);
// Runs the passes and the generator on each block of the graph (see graph/flow.h).
void rp_draft_blocks(const rp_pipeline *p);

void rp_merge_duplicates(const rp_pipeline *p);
void rp_crop_values(const rp_pipeline *p);
void rp_merge_folds(const rp_pipeline *p);
void rp_inline_views(const rp_pipeline *p);
void rp_inline_maps(const rp_pipeline *p);
void rp_fuse_consumers(const rp_pipeline *p);
void rp_return_halves(const rp_pipeline *p);
void rp_drop_repeats(const rp_pipeline *p);
void rp_recognise_attention(const rp_pipeline *p);
void rp_merge_siblings(const rp_pipeline *p);
void rp_pad_channels(const rp_pipeline *p);
void rp_hoist_constants(const rp_pipeline *p);
void rp_choose_precision(const rp_pipeline *p);
void rp_choose_layouts(const rp_pipeline *p);

// Whether fold `index` of the node holds the operands of a tuned kernel, which must stay loads.
static inline bool rp_fold_is_operands(const rp_node *node, size_t index) {
  return node->kind == RP_KIND_CONTRACT || (node->kind == RP_KIND_ATTENTION && index != 1);
}
// Rewrites all of the node but such operands.
void rp_rewrite_around_operands(rp_graph *g, rp_node *node, rp_rule rule, void *context);
// The loads that are the node's operands.
rp_exprs rp_operands(rp_graph *g, const rp_node *node);

#endif
