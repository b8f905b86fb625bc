// Chooses how a plain kernel divides its loops, by an estimate of the time that each way takes.
#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

#include "compiler/codegen/order.h"

enum { LANES, REPEATS, WIDTH, TEAM, SPREAD, STAGED, THREADS, KNOB_COUNT };
static const rp_knobs knobs = {
    KNOB_COUNT, THREADS, {"lanes", "repeats", "width", "team", "spread", "staged", "threads"}};

typedef struct {
  int16_t size, matrix; // Whether it is one of rp_loops_matrix.
  int32_t weight;
  int32_t lanes, repeats, width; // Motions along those loops.
  int32_t inner;                 // Whether it moves with any inner loop.
  int32_t window, window_step;   // An inner loop that covers the same elements as the repeats.
  int64_t alike;                 // Neighbouring lanes that have one element, as in an enlarging.
  int64_t elements;
} access;

typedef RP_LIST(access) accesses;

static int64_t lanes_alike(const rp_loops *l, rp_expr offset) {
  int var = rp_var_from_end(&l->outer, 0);
  if (rp_motion_along(offset, var) != RP_FAR) return 1;
  rp_affine sum;
  rp_affine_of(offset, &sum);
  int64_t alike = l->node->extents[var];
  for (const struct rp_term *t = sum.terms; t < sum.terms + sum.count; t++)
    if (t->atom->vars >> var & 1)
      alike = t->atom->vars == UINT64_C(1) << var && rp_fits_int(t->atom)
                  ? alike / (t->atom->hi - t->atom->lo + 1)
                  : 0;
  return rp_max(alike, 1);
}

static access describe(const rp_loops *l, const rp_value *value, rp_expr offset) {
  int repeated = rp_var_from_end(&l->outer, 1);
  access a = {.size = (int16_t)rp_dtype_size(value->type),
              .weight = value->constant,
              .lanes = rp_motion_along(offset, rp_var_from_end(&l->outer, 0)),
              .repeats = rp_motion_along(offset, repeated),
              .width = rp_motion_along(offset, rp_var_from_end(&l->inner, 0)),
              .inner = (offset->vars & rp_inner_vars(l->node)) != 0,
              .alike = lanes_alike(l, offset),
              .elements =
                  rp_min(rp_node_points(l->node, offset->vars & ~rp_group_vars(&l->room.apart)),
                         rp_shape_elements(&value->shape))};
  int64_t step, stride;
  if (l->run > 1 && a.width == RP_BY_ONE &&
      rp_stride_of(offset, rp_var_from_end(&l->outer, 0), &step) && step == l->run)
    a.lanes = RP_BY_RUN;
  if (a.repeats == RP_STILL || !rp_stride_of(offset, repeated, &step)) return a;
  for (int i = 0; i < l->inner.count; i++) {
    int64_t extent = l->node->extents[l->inner.vars[i]];
    if (rp_stride_of(offset, l->inner.vars[i], &stride) && stride > 0 && step % stride == 0 &&
        step > 0 && step / stride < extent && extent <= 64)
      a.window = (int32_t)extent, a.window_step = (int32_t)(step / stride);
  }
  return a;
}

int64_t rp_cluster_wave(const rp_target *target, int cluster) {
  // A cluster lies within one group of 16 or 18 multiprocessors, and some groups are smaller.
  static const int percent[] = {100, 100, 100, 88, 91, 80, 73, 75, 79};
  return rp_max(target->multiprocessors * percent[cluster] / 100 / cluster, 1) * cluster;
}

// In cycles of one multiprocessor: the longest of issuing, the first-level cache and the traffic to
// the second, plus the round trips that nothing hides.
static double estimate(rp_loops *l, accesses all, const rp_target *target) {
  double blocks = (double)rp_loops_blocks(l), turns = (double)rp_loops_turns(l);
  double units = fmin(blocks, (double)rp_cluster_wave(target, l->spread)),
         each = ceil(blocks / units);
  double warps = each * l->threads / 32, points = l->lanes * l->repeats;
  double instructions = 24 + 8 * l->outer.count + turns * (double)rp_loops_operations(l);
  double wavefronts = 0, bytes = 0, registers = 24 + points, late = 0, weights = 0,
         weight_bytes = 0;
  // Vulkan's drivers check each access against its buffer, so each needs an address of its own.
  bool checked = target->backend == RP_BACKEND_VULKAN;
  bool by_outer = l->columns || l->team == 1;
  int together = by_outer ? l->threads / l->team : l->team;
  RP_EACH (a, all) {
    double count = (a->lanes ? l->lanes : 1) * (a->repeats ? l->repeats : 1) *
                   (a->inner ? turns * l->width : 1);
    if (a->window && l->team == 1 && rp_loops_unrolled(l) == turns)
      count *= ((l->repeats - 1.0) * a->window_step + a->window) / (l->repeats * a->window);
    int run = a->size * (a->lanes == RP_BY_ONE                        ? l->lanes
                         : a->width == RP_BY_ONE                      ? l->width
                         : a->repeats == RP_BY_ONE && !l->inner.count ? l->repeats & -l->repeats
                                                                      : 1);
    double issued = count * a->size / fmin(run, 16);
    rp_motion across = (rp_motion)(by_outer ? a->lanes : a->width);
    double lines = across == RP_FAR ? (by_outer ? fmin(32.0 * l->lanes / (double)a->alike, 32) : 32)
                   : across == RP_STILL  ? 1
                   : across == RP_BY_RUN ? fmax(fmin(a->size * l->run * l->lanes / 4.0, 32),
                                                32 / fmin(together, 32) * l->width / l->run)
                                         : fmax(run / 4.0, 32 / fmin(together, 32));
    instructions += (checked ? 6 : 3) * issued + (a->size == 2 ? count : 0);
    wavefronts += issued * lines * (a->weight ? 0.5 : 1);
    if (a->matrix && l->staged) {
      bytes += 0.15 * (double)a->elements * a->size;
      registers += 12;
      continue;
    }
    // Memory delivers a large matrix at its full rate only in runs of 256 bytes.
    bool choppy = a->matrix && a->elements > 1 << 22 && run * l->team < 256;
    // Blocks that share a sector of 32 bytes each move all of it.
    double piece = together * (across == RP_BY_RUN ? a->size * l->run * l->lanes : run);
    double waste = l->columns && l->team > 1 && (across == RP_BY_ONE || across == RP_BY_RUN)
                       ? fmax(32 / piece, 1)
                       : 1;
    if (l->waves > 1 && a->inner && rp_loops_unrolled(l) < turns)
      waste *= l->waves; // It is read again.
    *(a->weight ? &weight_bytes : &bytes) +=
        (double)a->elements * a->size * (choppy ? 1.25 : waste);
    double held = fmax(issued, count * a->size / 4) * (a->inner ? rp_loops_unrolled(l) / turns : 1);
    registers += held * (1 + checked * fmin(4.0 / run, 1));
    if (a->weight && a->inner &&
        ((weights += held) > rp_loops_early_words(l) || rp_loops_unrolled(l) < turns))
      late = 600;
  }
  double folds = (double)l->node->folds.count,
         warp = target->subgroup_size ? target->subgroup_size : 32;
  double within = l->columns ? fmax(warp / together, 1) : warp;
  double shuffles = log2(fmin(l->team, within)), parts = l->team > within ? l->team / within : 0;
  double shared = l->repeats == 1 ? __builtin_popcountll(l->shared_folds) : 0;
  double exchanges = rp_loops_dealt(l) ? folds * (shuffles + parts) + (folds - shared) * 2 * points
                                       : (shared + (folds - shared) * points) * (shuffles + parts);
  instructions += 2 * exchanges;
  wavefronts += exchanges;
  l->registers = (int)fmin(registers, 255);
  double resident = fmin(2048, 65536 / fmin(registers, 255)) / l->threads;
  double trips = ceil(each / fmax(floor(resident), 1));
  if (rp_loops_unrolled(l) < turns) trips *= ceil(turns / rp_loops_unrolled(l)) * fmax(l->waves, 1);
  double issue = instructions * fmax(warps / 4, 2.5), cache = wavefronts * warps;
  // Weights cost little where they are all on their way before the wait.
  bytes += weight_bytes * (late == 0 && each == 1 && weight_bytes < 1 << 22 ? 0.35 : 0.7);
  double traffic = bytes / (blocks / each) / fmin(56, 3000 / units);
  double busy = fmax(issue, fmax(cache, traffic));
  double waiting =
      500 * trips + late + l->waves * (30 * shuffles + (parts ? 80 : 0)) + 25 * each + 2 * warps;
  if (l->spread > 1)
    waiting += l->waves * (200 + points * l->spread * (4 + (double)l->threads / l->team));
  // No step starts early there, so all of its code is fetched while the chain waits.
  if (checked && rp_loops_unrolled(l) == turns) waiting += 1.5 * instructions;
  // Blocks that are not alone on their multiprocessor may be placed unevenly.
  if (target->features & RP_FEATURE_DEPENDENT_LAUNCH && blocks > 8 && !l->room.blocks)
    waiting += each > 1                               ? 300 + 0.3 * fmin(busy, 4000)
               : l->threads % 128 || l->threads < 256 ? 150
                                                      : 0;
  // Results that neighbouring threads do not hold in a row are sent one by one.
  if (l->room.blocks > 1 && l->columns && l->lanes > 1)
    waiting += 0.5 * (double)l->outer.size * l->lanes;
  // Within a product, more registers than these keep the steps on either side from overlapping it.
  if (target->features & RP_FEATURE_DEPENDENT_LAUNCH && l->room.blocks == 1 &&
      registers * l->threads > 30720)
    waiting += 900;
  // Registers are what keeps a staged kernel from starting early.
  if (l->staged) waiting += fmax(registers * l->threads - 24576, 0) / 25;
  double spills = registers > fmin(255, 65536.0 / l->threads) ? 3 : 1;
  return 0.8 + spills * (busy + 0.2 * (issue + cache + traffic - busy) + waiting) / 1750;
}

static bool divides_var(const rp_loops *l, const rp_group *group, int place, int count) {
  int var = rp_var_from_end(group, place);
  return count == 1 || (var >= 0 && l->node->extents[var] % count == 0);
}

static bool is_sound(const rp_loops *l) {
  int teams = l->threads / l->team, points = l->lanes * l->repeats;
  bool power = !(l->team & (l->team - 1));
  if (l->threads % l->team || l->threads % 32 ||
      (l->team > 1 && l->team >= 2 * (l->inner.size / l->width)))
    return false;
  if (l->columns ? l->team > 1 && (teams & (teams - 1)) : !power && l->team % 32) return false;
  if (l->room.blocks ? l->threads != l->room.threads || rp_loops_blocks(l) > l->room.blocks
                     : l->threads > 64 && teams >= 2 * (l->outer.size / points) && teams > 1)
    return false;
  int64_t shared =
      (int64_t)l->node->folds.count * points * (l->columns ? l->threads : l->threads / 32) * 8;
  return (l->team == 1 || shared <= 32768) && rp_loops_blocks(l) < INT32_MAX &&
         (points * l->width == 1 || (points * l->width <= 64 && rp_loops_operations(l) <= 2048));
}

// For a target that states its subgroups, as Vulkan's do.
static bool is_within_limits(const rp_loops *l, const rp_target *t) {
  if (!t->subgroup_size) return true;
  int warp = (int)t->subgroup_size;
  if (l->threads > (int)t->max_threads || l->threads % warp ||
      (!l->columns && l->team > warp && l->team % warp))
    return false;
  int64_t shared = (int64_t)l->node->folds.count * l->lanes * l->repeats *
                   (l->columns ? l->threads : l->threads / warp) * 8;
  return l->team == 1 || shared + 16 * (int64_t)l->node->folds.count <= t->shared_bytes;
}

// Large weights, if one wave of blocks can hold them and leave room for the step after.
static bool can_stage(const rp_loops *l, accesses all, const rp_target *target) {
  enum { FEWEST_BYTES = 24 << 10 };
  int64_t bytes = 0;
  RP_EACH (a, all) bytes += a->matrix * a->size * l->inner.size * l->lanes * (l->threads / l->team);
  return target->features & RP_FEATURE_TENSOR_MAPS && !l->room.blocks && bytes >= FEWEST_BYTES &&
         bytes <= target->shared_bytes * 2 / 3 && rp_loops_blocks(l) <= target->multiprocessors;
}

// A few long folds would leave most of the chip idle.
static bool can_spread(const rp_loops *l, const rp_target *target) {
  int64_t totals = (int64_t)l->node->folds.count * l->lanes * l->repeats * (l->threads / l->team);
  return target->features & RP_FEATURE_CLUSTERS && !l->room.blocks && l->spread <= 8 &&
         l->team >= l->spread && l->inner.size / l->width >= l->team * l->spread &&
         l->inner.size >= 256 && totals <= 128 && rp_loops_blocks(l) <= target->multiprocessors;
}

static void add_choice(rp_emitter *e, rp_menu *menu, rp_loops l, accesses all) {
  RP_PUSH(e->graph->arena, menu->choices,
          (rp_choice){{(int16_t)l.lanes, (int16_t)l.repeats, (int16_t)l.width, (int16_t)l.team,
                       (int16_t)l.spread, l.staged, (int16_t)l.threads},
                      (float)estimate(&l, all, e->target)});
}

static void offer_block(rp_emitter *e, rp_menu *menu, rp_loops l, accesses all, int64_t teams) {
  if (teams * l.team > (l.team == 1 ? 512 : 1024)) return;
  l.threads = (int)teams * l.team;
  if (l.threads < 64 || !is_sound(&l) || !is_within_limits(&l, e->target)) return;
  add_choice(e, menu, l, all);
  if ((l.staged = can_stage(&l, all, e->target))) add_choice(e, menu, l, all);
  for (l.staged = false, l.spread = 2; can_spread(&l, e->target); l.spread += 2)
    add_choice(e, menu, l, all);
}

static void offer_teams(rp_emitter *e, rp_menu *menu, rp_loops l, accesses all) {
  static const int teams[] = {1,   2,   4,   8,   16,  32,  64,  96,  128,
                              160, 192, 256, 320, 384, 512, 640, 1024};
  int64_t one_wave =
      rp_ceil_div(l.outer.size / (l.lanes * l.repeats), rp_max(e->target->multiprocessors, 1));
  for (size_t i = 0; i < RP_COUNT(teams); i++) {
    l.team = teams[i];
    if (l.room.blocks) {
      offer_block(e, menu, l, all, l.room.threads / l.team);
      continue;
    }
    for (int count = 1; count <= 512; count *= 2) offer_block(e, menu, l, all, count);
    int64_t count = rp_round_up(one_wave, rp_ceil_div(32, l.team));
    if (count & (count - 1)) offer_block(e, menu, l, all, count);
  }
}

static void offer(rp_emitter *e, rp_menu *menu, rp_loops l, accesses all) {
  bool folds = l.node->folds.count, transposes = false;
  RP_EACH (a, all) transposes |= a->lanes == RP_FAR && a->repeats == RP_BY_ONE;
  for (l.lanes = 1; l.lanes <= 16; l.lanes += folds && !l.columns && l.lanes < 8 ? 1 : l.lanes)
    for (l.repeats = 1; l.repeats <= (folds || transposes || l.room.blocks == 1 ? 8 : 1);
         l.repeats++)
      for (l.width = 1; l.width <= (l.columns && l.run == 1 ? 1 : 8); l.width *= 2)
        if ((folds || l.repeats > 1 ? divides_var(&l, &l.outer, 0, l.lanes)
                                    : l.outer.size % l.lanes == 0) &&
            divides_var(&l, &l.outer, 1, l.repeats) && divides_var(&l, &l.inner, 0, l.width))
          offer_teams(e, menu, l, all);
}

static const char *family_of(const rp_loops *l) {
  return !l->node->folds.count ? "map" : l->columns ? "columns" : "rows";
}

// Also gives the loops in their order, and their accesses.
static rp_menu *menu_of(rp_emitter *e, const rp_node *source, rp_room room, rp_loops *loops,
                        accesses *found) {
  rp_graph *g = e->graph;
  rp_loops l = rp_order_loops(g, source, room);
  const rp_node *node = l.node;
  accesses all = {0};
  rp_exprs loads = rp_node_loads(g, node);
  rp_exprs matrix = rp_loops_matrix(g, &l);
  RP_EACH (load, loads) {
    RP_PUSH(g->arena, all, describe(&l, (*load)->value, (*load)->args[0]));
    RP_EACH (fetch, matrix) all.items[all.count - 1].matrix |= *fetch == *load;
  }
  RP_EACH (store, node->stores)
    RP_PUSH(g->arena, all,
            describe(&l, store->value, rp_value_offset(g, store->value, store->index)));
  rp_text signature = {.arena = g->arena};
  rp_text_add(&signature, "%s", family_of(&l));
  for (int i = 0; i < l.outer.count + l.inner.count; i++)
    rp_text_add(
        &signature, "%s%" PRId64,
        i == l.outer.count ? " over "
        : i                ? "x"
                           : " ",
        node->extents[i < l.outer.count ? l.outer.vars[i] : l.inner.vars[i - l.outer.count]]);
  rp_text_add(&signature, ", %zu folds in %d waves%s, %d operations, accesses %016" PRIx64,
              node->folds.count, l.waves, l.deals ? " dealt" : "", l.operations,
              (uint64_t)XXH3_64bits(all.items, all.count * sizeof(access)));
  if (room.blocks) rp_text_add(&signature, ", in %d blocks of %d", room.blocks, room.threads);
  rp_menu *menu = rp_menu_for(e, signature.chars, &knobs);
  if (!menu->choices.count) offer(e, menu, l, all);
  *loops = l, *found = all;
  return menu;
}

rp_menu *rp_loops_menu(rp_emitter *e, const rp_node *source, rp_room room) {
  return menu_of(e, source, room, &(rp_loops){0}, &(accesses){0});
}

float rp_loops_time(rp_emitter *e, const rp_node *source, rp_room room) {
  return rp_menu_least(rp_loops_menu(e, source, room));
}

rp_loops rp_schedule_loops(rp_emitter *e, const rp_node *source) {
  return rp_schedule_within(e, source, (rp_room){0});
}

rp_loops rp_schedule_within(rp_emitter *e, const rp_node *source, rp_room room) {
  rp_loops l;
  accesses all;
  rp_menu *menu = menu_of(e, source, room, &l, &all);
  const int16_t *chosen = rp_menu_choose(e, menu)->knobs;
  l.lanes = chosen[LANES], l.repeats = chosen[REPEATS], l.width = chosen[WIDTH];
  l.team = chosen[TEAM], l.spread = chosen[SPREAD];
  l.staged = chosen[STAGED], l.threads = chosen[THREADS];
  l.relaxed = rp_may_relax(e->graph, l.node);
  l.microseconds = (float)estimate(&l, all, e->target);
  return l;
}

const char *rp_loops_name(rp_arena *arena, const rp_loops *l) {
  return rp_arena_format(arena, "%s %" PRId64 "x%" PRId64 " lanes %dx%dx%d team %d of %d%s",
                         family_of(l), l->outer.size, l->inner.size, l->lanes, l->repeats, l->width,
                         l->team, l->threads,
                         l->staged       ? " staged"
                         : l->spread > 1 ? rp_arena_format(arena, " in %d blocks", l->spread)
                                         : "");
}
