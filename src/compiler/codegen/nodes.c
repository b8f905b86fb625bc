#include "compiler/codegen/nodes.h"

#include "compiler/codegen/order.h"
#include "compiler/targets/partial.h"
#include "compiler/targets/pieces.h"

// A long fold with too few results to occupy the chip is cut in two, if that is faster. Gives the
// node that must run first, or NULL.
static const rp_node *split_fold(rp_emitter *e, rp_node *node, float dearer) {
  enum { FEWEST_POINTS = 1 << 16, MOST_PIECES = 4096 };
  rp_graph *g = e->graph;
  int64_t results = rp_node_points(node, rp_outer_vars(node)), best = 0;
  int64_t threads = 512 * (int64_t)e->target->multiprocessors;
  if (!rp_can_cut_fold(node) || results >= threads / 16 ||
      rp_node_points(node, ~UINT64_C(0)) < FEWEST_POINTS)
    return NULL;
  int cut = node->outer; // The longest inner loop.
  for (int v = cut; v < node->outer + node->inner; v++)
    if (node->extents[v] > node->extents[cut]) cut = v;
  int64_t extent = node->extents[cut];
  float least = rp_loops_time(e, node, (rp_room){0}) - dearer, shortest_step = 1.2F;
  for (int64_t pieces = 4; least > 2 * shortest_step && pieces <= rp_min(2 * extent, MOST_PIECES);
       pieces *= 4) {
    int64_t piece = rp_round_up(rp_ceil_div(extent, pieces), extent >= 32 * pieces ? 8 : 1);
    rp_node *rest = rp_node_copy(g, node);
    float time = rp_loops_time(e, rp_cut_fold(g, rest, cut, piece), (rp_room){0});
    time += rp_loops_time(e, rest, (rp_room){0});
    if (time < least) least = time, best = piece;
  }
  return best ? rp_cut_fold(g, node, cut, best) : NULL;
}

void rp_draft_nodes(rp_emitter *e, const rp_drafters *drafters) {
  rp_graph *g = e->graph;
  rp_cut_in_place(g, RP_CUT_COARSE);
  RP_EACH (node, g->nodes)
    if ((*node)->kind == RP_KIND_REDUCE && (*node)->folds.count > 1) rp_split_inner_loops(g, *node);
  bool *taken = RP_NEW(g->arena, bool, g->nodes.count);
  RP_EACH (at, g->nodes) {
    rp_node *node = *at;
    if (taken[node->position]) continue;
    rp_emit_progress(e, "choosing kernels", node->position, g->nodes.count);
    g->origin = node->origins.items[0];
    if (drafters->special(e, node, taken)) continue;
    const rp_node *parts = split_fold(e, node, drafters->dearer), *all;
    if (parts) {
      rp_loops l = rp_schedule_loops(e, parts);
      drafters->bundle(e, parts, (rp_bundle){&l, 1, 1});
      if (drafters->special(e, node, taken)) continue;
    }
    rp_bundle bundle = rp_schedule_bundle(e, node->position, taken, &all);
    drafters->bundle(e, all, bundle);
  }
}
