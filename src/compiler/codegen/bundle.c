// Several short plain nodes in one kernel.
#include "compiler/codegen/twins.h"
#include "compiler/graph/hazards.h"

enum { MOST_NODES = 8, FARTHEST = 12, MOST_POINTS = 1 << 22, MOST_PARTS = 512 };

static bool is_short(rp_graph *g, const rp_node *node) {
  return (node->kind == RP_KIND_MAP || node->kind == RP_KIND_REDUCE) &&
         rp_node_points(node, ~UINT64_C(0)) <= MOST_POINTS &&
         rp_node_points(node, rp_inner_vars(node)) <= 4096 &&
         rp_node_parts(g, node).count <= MOST_PARTS;
}

// Gives all one size of block, if they can have it. Threads that work alone fit any.
static bool share_block(rp_bundle bundle, rp_loops *l) {
  bool alone = true;
  RP_EACH (other, bundle) alone &= other->team == 1;
  int threads = bundle.items->threads;
  if (l->staged || bundle.items->staged || l->spread * bundle.items->spread > 1) return false;
  if (l->team > 1 && !alone) return l->threads == threads;
  l->threads = l->team > 1 ? l->threads : (int)(alone ? rp_max(threads, l->threads) : threads);
  RP_EACH (other, bundle) other->threads = l->threads;
  return true;
}

size_t rp_count_values(rp_graph *g, rp_exprs parts) {
  rp_table seen = {.arena = g->arena};
  size_t count = 0;
  RP_EACH (part, parts) {
    rp_value *value = (*part)->value;
    if (!value || rp_table_get(&seen, &value->id, sizeof value->id)) continue;
    rp_table_put(&seen, &value->id, sizeof value->id, value);
    count++;
  }
  return count;
}

size_t rp_count_arguments(rp_graph *g, const rp_node *node) {
  return rp_count_values(g, rp_node_loads(g, node)) + node->stores.count;
}

rp_bundle rp_schedule_bundle(rp_emitter *e, size_t position, bool *taken, const rp_node **node) {
  rp_graph *g = e->graph;
  rp_node *first = rp_node_copy(g, g->nodes.items[position]);
  rp_bundle bundle = {0};
  RP_PUSH(g->arena, bundle, rp_schedule_loops(e, *node = first));
  size_t end = is_short(g, first) ? (size_t)rp_min(g->nodes.count, position + FARTHEST) : 0;
  size_t arguments = end ? rp_count_arguments(g, first) : 0, joined[MOST_NODES];
  for (size_t i = position + 1; i < end && bundle.count < MOST_NODES; i++) {
    const rp_node *other = g->nodes.items[i];
    if (taken[i] || !is_short(g, other) || !rp_can_advance(g, other, position, taken)) continue;
    size_t more = rp_count_arguments(g, other);
    if (e->target->max_buffers && arguments + more >= e->target->max_buffers) continue;
    rp_loops l = rp_schedule_loops(e, other);
    if (!share_block(bundle, &l)) continue;
    joined[bundle.count] = i;
    RP_PUSH(g->arena, bundle, l);
    arguments += more;
    rp_node_add_origins(g, first, other);
  }
  for (size_t i = 1; i < bundle.count; i++) {
    taken[joined[i]] = true;
    bundle.items[i].first_block =
        bundle.items[i - 1].first_block + rp_loops_blocks(&bundle.items[i - 1]);
  }
  return bundle;
}

void rp_print_bundle(rp_printer *p, rp_bundle bundle, const char *wait, int warp) {
  rp_twin *twin = rp_twin_reuse(p, bundle);
  if (!twin) return;
  uint32_t before = p->step->shared_bytes, shared = 0;
  RP_EACH (l, bundle) {
    if (bundle.count > 1)
      rp_open(p, "%sif (block_index() < %d)", l->first_block ? "else " : "",
              (int)(l->first_block + rp_loops_blocks(l)));
    p->step->shared_bytes = before;
    rp_print_loops(p, l, wait, warp);
    shared = (uint32_t)rp_max(shared, p->step->shared_bytes);
    if (bundle.count > 1) rp_close(p, "");
  }
  p->step->shared_bytes = shared;
  rp_twin_keep(p, twin);
}
