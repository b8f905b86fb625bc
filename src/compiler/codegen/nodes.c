#include "compiler/codegen/nodes.h"

#include "compiler/targets/partial.h"
#include "compiler/targets/pieces.h"

void rp_draft_nodes(rp_emitter *e, const rp_drafters *drafters) {
  rp_graph *g = e->graph;
  rp_cut_in_place(g, RP_CUT_COARSE);
  bool *taken = RP_NEW(g->arena, bool, g->nodes.count);
  RP_EACH (at, g->nodes) {
    rp_node *node = *at;
    if (taken[node->position]) continue;
    rp_emit_progress(e, "choosing kernels", node->position, g->nodes.count);
    g->origin = node->origins.items[0];
    if (drafters->special(e, node, taken)) continue;
    const rp_node *parts = rp_split_fold(g, node, (int64_t)e->target->multiprocessors * 512), *all;
    if (parts) {
      rp_loops l = rp_schedule_loops(e, parts);
      drafters->bundle(e, parts, (rp_bundle){&l, 1, 1});
    }
    rp_bundle bundle = rp_schedule_bundle(e, node->position, taken, &all);
    drafters->bundle(e, all, bundle);
  }
}
