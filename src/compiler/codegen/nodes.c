#include "compiler/codegen/nodes.h"

#include "compiler/codegen/long_rows.h"
#include "compiler/codegen/order.h"
#include "compiler/targets/partial.h"
#include "compiler/targets/pieces.h"

enum { MOST_PIECES = 4096 };
static const float shortest_step = 1.2F; // Microseconds.

// Whether its folds are long, and have too few results to occupy the chip.
static bool is_narrow(const rp_emitter *e, const rp_node *node) {
  enum { FEWEST_POINTS = 1 << 14 };
  return rp_node_points(node, rp_outer_vars(node)) < 32 * (int64_t)e->target->multiprocessors &&
         rp_node_points(node, ~UINT64_C(0)) >= FEWEST_POINTS;
}

// One such fold is cut in two, if that is faster. Gives the node that must run first, or NULL.
static const rp_node *split_fold(rp_emitter *e, rp_node *node, float dearer) {
  rp_graph *g = e->graph;
  if (!rp_can_cut_fold(node) || !is_narrow(e, node)) return NULL;
  int64_t best = 0;
  int cut = node->outer; // The longest inner loop.
  for (int v = cut; v < node->outer + node->inner; v++)
    if (node->extents[v] > node->extents[cut]) cut = v;
  int64_t extent = node->extents[cut];
  float least = rp_loops_time(e, node, (rp_room){0}) - dearer;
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

// The steps of any other such node in pieces, or none if it is faster whole.
static rp_pieces split_rows(rp_emitter *e, const rp_node *node, float dearer) {
  rp_pieces best = {0};
  if (node->kind != RP_KIND_REDUCE || rp_can_cut_fold(node) || !is_narrow(e, node)) return best;
  size_t most = e->target->max_buffers; // Each fold's results take one.
  if (most && rp_count_arguments(e->graph, node) + node->folds.count >= most) return best;
  float least = rp_loops_time(e, node, (rp_room){0}) + dearer;
  for (int64_t pieces = rp_max(e->target->multiprocessors / 16, 2);
       least > 2 * shortest_step && pieces <= MOST_PIECES; pieces *= 2) {
    rp_pieces steps = rp_cut_rows(e->graph, node, pieces);
    float time = 0;
    RP_EACH (step, steps) time += rp_loops_time(e, *step, (rp_room){0}) + dearer;
    if (steps.count && time < least) least = time, best = steps;
  }
  return best;
}

void rp_draft_nodes(rp_emitter *e, const rp_drafters *drafters) {
  rp_graph *g = e->graph;
  rp_cut_in_place(g, RP_CUT_COARSE);
  RP_EACH (node, g->nodes)
    if ((*node)->kind <= RP_KIND_REDUCE) rp_split_loops(g, *node);
  bool *taken = RP_NEW(g->arena, bool, g->nodes.count);
  RP_EACH (at, g->nodes) {
    rp_node *node = *at;
    if (taken[node->position]) continue;
    rp_emit_progress(e, "choosing kernels", node->position, g->nodes.count);
    g->origin = node->origins.items[0];
    if (drafters->special(e, node, taken)) continue;
    rp_pieces steps = split_rows(e, node, drafters->dearer);
    RP_EACH (step, steps) drafters->plain(e, *step);
    if (steps.count) continue;
    const rp_node *parts = split_fold(e, node, drafters->dearer), *all;
    if (parts) {
      drafters->plain(e, parts);
      if (drafters->special(e, node, taken)) continue;
    }
    rp_bundle bundle = rp_schedule_bundle(e, node->position, taken, &all);
    drafters->bundle(e, all, bundle);
  }
}
