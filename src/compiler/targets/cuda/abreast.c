// Most of a small product's time is latency, which products in one step wait out together. They
// divide the multiprocessors, and agree on the size of a block and of a cluster.
#include <math.h>

#include "compiler/graph/hazards.h"
#include "compiler/targets/cuda/product.h"

enum { FARTHEST = 64, MOST_TRIES = 8 };

// What a product has of the step. Its blocks are in clusters of that size, or in none.
typedef struct {
  int blocks, threads, cluster;
} room;

// The tilings with blocks of the room's sort, in any number.
static const rp_menu *menu_abreast(rp_emitter *e, const rp_product *p, room r) {
  const rp_target *target = e->target;
  const rp_menu *alone = rp_tiles_menu(e, p);
  rp_menu *menu =
      rp_menu_within(e, alone,
                     rp_arena_format(e->graph->arena, "abreast, %d threads, clusters of %d",
                                     r.threads, r.cluster));
  if (menu->least) return menu;
  RP_EACH (choice, alone->choices) {
    rp_tiles t = rp_tiles_of(choice);
    if (!t.teams && t.threads == r.threads && (rp_tiles_cluster(&t) == 1 || t.split == r.cluster) &&
        rp_tiles_blocks(p, &t) < target->multiprocessors &&
        (!(target->features & RP_FEATURE_DEPENDENT_LAUNCH) ||
         rp_tiles_shared_bytes(p, &t) <= rp_cuda_half_memory(target)))
      rp_offer_tiles(e, menu, &t, rp_tiles_estimate(target, p, &t, true));
  }
  rp_menu_least(menu);
  return menu;
}

// Those of them that fit the room. Without one, the product has the step to itself.
static rp_menu *menu_within(rp_emitter *e, const rp_product *p, room r) {
  if (!r.blocks) return rp_tiles_menu(e, p);
  const rp_menu *all = menu_abreast(e, p, r);
  rp_menu *menu =
      rp_menu_within(e, all, rp_arena_format(e->graph->arena, "in %d blocks", r.blocks));
  if (menu->choices.count) return menu;
  RP_EACH (choice, all->choices) {
    rp_tiles t = rp_tiles_of(choice);
    if (rp_tiles_blocks(p, &t) <= r.blocks) RP_PUSH(e->graph->arena, menu->choices, *choice);
  }
  return menu;
}

// A product's quickest tiling in each number of blocks. 0 where there is none.
typedef struct {
  float *microseconds;
  int blocks; // That it has been given.
} claim;

typedef struct {
  room rooms[RP_MOST_ABREAST];
  float microseconds;
} division;

static claim claim_of(rp_emitter *e, const rp_product *p, room r) {
  float *times = RP_NEW(e->graph->arena, float, (size_t)r.blocks + 1);
  const rp_menu *menu = menu_abreast(e, p, r);
  RP_EACH (choice, menu->choices) {
    rp_tiles t = rp_tiles_of(choice);
    int64_t blocks = rp_tiles_blocks(p, &t);
    if (blocks <= r.blocks && (!times[blocks] || t.microseconds < times[blocks]))
      times[blocks] = t.microseconds;
  }
  return (claim){times, 0};
}

static float time_of(const claim *c) { return c->blocks ? c->microseconds[c->blocks] : INFINITY; }

// The slowest takes more blocks, until there are too few left to quicken it. Gives its time.
static float deal(claim *claims, int count, int left) {
  for (;;) {
    claim *slowest = claims;
    for (claim *c = claims; c < claims + count; c++)
      if (time_of(c) > time_of(slowest)) slowest = c;
    const float *times = slowest->microseconds + slowest->blocks;
    int more = 1;
    while (more <= left && !(times[more] && times[more] < time_of(slowest))) more++;
    if (more > left) return time_of(slowest);
    slowest->blocks += more, left -= more;
  }
}

static division divide(rp_emitter *e, const rp_tiled *all, int count) {
  static const int clusters[] = {1, 2, 4};
  division best = {.microseconds = INFINITY};
  for (int threads = 128; threads <= 512; threads += 128)
    for (size_t k = 0; k < RP_COUNT(clusters); k++) {
      room r = {(int)rp_cluster_wave(e->target, clusters[k]), threads, clusters[k]};
      claim claims[RP_MOST_ABREAST];
      for (int i = 0; i < count; i++) claims[i] = claim_of(e, &all[i].product, r);
      float time = deal(claims, count, r.blocks);
      if (!(time < best.microseconds)) continue;
      best.microseconds = time;
      for (int i = 0; i < count; i++) r.blocks = claims[i].blocks, best.rooms[i] = r;
    }
  float weights = 0;
  for (int i = 0; i < count; i++) weights += rp_tiles_weights_time(&all[i].product);
  best.microseconds = fmaxf(best.microseconds, weights) + 0.1F * (float)(count - 1);
  return best;
}

// One that may need a step before it goes alone.
static bool is_copied(const rp_tiled *t) {
  return rp_min(t->product.routes[0], t->product.routes[1]) >= RP_ROUTE_COPY;
}

// A cluster starts at a multiple of its size.
static void put_clusters_first(rp_tiled *all, int count) {
  for (int i = 0, next = 0; i < count; i++) {
    if (rp_tiles_cluster(&all[i].tiles) == 1) continue;
    rp_tiled other = all[next];
    all[next++] = all[i], all[i] = other;
  }
}

int rp_plan_abreast(rp_emitter *e, rp_tiled *all, bool *taken) {
  const float least_gain = 0.25F; // Microseconds.
  rp_graph *g = e->graph;
  size_t first = all->source->position, end = (size_t)rp_min(g->nodes.count, first + FARTHEST);
  division best = {.microseconds = rp_tiles_menu(e, &all->product)->least};
  int count = 1, tries = is_copied(all) ? MOST_TRIES : 0;
  for (size_t i = first + 1; i < end && tries && count < RP_MOST_ABREAST; i++) {
    rp_node *node = g->nodes.items[i];
    rp_tiled *next = &all[count];
    if (taken[i] || node->kind != RP_KIND_CONTRACT || !rp_can_advance(g, node, first, taken))
      continue;
    tries--;
    if (!rp_plan_product(e, node, next) || !is_copied(next) ||
        next->product.element != all->product.element)
      continue;
    division d = divide(e, all, count + 1);
    if (d.microseconds < best.microseconds + rp_tiles_menu(e, &next->product)->least - least_gain)
      best = d, count++;
  }
  for (int i = 0; i < count; i++) {
    taken[all[i].source->position] = true;
    all[i].tiles = rp_tiles_of(rp_menu_choose(e, menu_within(e, &all[i].product, best.rooms[i])));
  }
  put_clusters_first(all, count);
  return count;
}
