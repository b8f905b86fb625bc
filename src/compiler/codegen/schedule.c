// Chooses how a plain kernel divides its loops, by an estimate of the time that each way takes.
#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

#include "compiler/codegen/loops.h"

enum { LANES, REPEATS, WIDTH, TEAM, SPREAD, STAGED, THREADS, KNOB_COUNT };
static const rp_knobs knobs = {
    KNOB_COUNT, THREADS, {"lanes", "repeats", "width", "team", "spread", "staged", "threads"}};

// How an access moves with a loop.
typedef enum { STILL, BY_ONE, FAR, BY_RUN } motion; // The last is by rp_loops' `run`.

typedef struct {
  int16_t size, matrix; // Whether it is one of rp_loops_matrix.
  int32_t weight;
  int32_t lanes, repeats, width; // Motions along those loops.
  int32_t inner;                 // Whether it moves with any inner loop.
  int32_t window, window_step;   // An inner loop that covers the same elements as the repeats.
  int64_t elements;
} access;

typedef RP_LIST(access) accesses;

static int var_from_end(const rp_group *group, int place) {
  return group->count > place ? group->vars[group->count - 1 - place] : -1;
}

static motion motion_along(rp_expr offset, int var) {
  if (var < 0 || !(offset->vars >> var & 1)) return STILL;
  rp_affine sum;
  rp_affine_of(offset, &sum);
  for (int i = 0; i < sum.count; i++) {
    rp_expr atom = sum.terms[i].atom;
    if (atom->op == RP_OP_MOD) atom = atom->args[0];
    if (atom->op == RP_OP_VAR && atom->i == var && sum.terms[i].scale == 1) return BY_ONE;
  }
  return FAR;
}

static access describe(const rp_loops *l, const rp_value *value, rp_expr offset) {
  int repeated = var_from_end(&l->outer, 1);
  access a = {.size = (int16_t)rp_dtype_size(value->type),
              .weight = value->constant,
              .lanes = motion_along(offset, var_from_end(&l->outer, 0)),
              .repeats = motion_along(offset, repeated),
              .width = motion_along(offset, var_from_end(&l->inner, 0)),
              .inner = (offset->vars & rp_inner_vars(l->node)) != 0,
              .elements =
                  rp_min(rp_node_points(l->node, offset->vars & ~rp_group_vars(&l->room.apart)),
                         rp_shape_elements(&value->shape))};
  int64_t step, stride;
  if (l->run > 1 && a.width == BY_ONE && rp_stride_of(offset, var_from_end(&l->outer, 0), &step) &&
      step == l->run)
    a.lanes = BY_RUN;
  if (a.repeats == STILL || !rp_stride_of(offset, repeated, &step)) return a;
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
    if (a->window)
      count *= ((l->repeats - 1.0) * a->window_step + a->window) / (l->repeats * a->window);
    int run = a->size * (a->lanes == BY_ONE                        ? l->lanes
                         : a->width == BY_ONE                      ? l->width
                         : a->repeats == BY_ONE && !l->inner.count ? l->repeats & -l->repeats
                                                                   : 1);
    double issued = count * a->size / fmin(run, 16);
    motion across = (motion)(by_outer ? a->lanes : a->width);
    double lines = across == FAR      ? 32
                   : across == STILL  ? 1
                   : across == BY_RUN ? fmax(fmin(a->size * l->run * l->lanes / 4.0, 32),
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
    double piece = together * (across == BY_RUN ? a->size * l->run * l->lanes : run);
    double waste = l->columns && l->team > 1 && (across == BY_ONE || across == BY_RUN)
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
  if (l->room.blocks && l->columns && l->lanes > 1)
    waiting += 0.5 * (double)l->outer.size * l->lanes;
  // Registers are what keeps a staged kernel from starting early.
  if (l->staged) waiting += fmax(registers * l->threads - 24576, 0) / 25;
  double spills = registers > fmin(255, 65536.0 / l->threads) ? 3 : 1;
  return 0.8 + spills * (busy + 0.2 * (issue + cache + traffic - busy) + waiting) / 1750;
}

static bool divides_var(const rp_loops *l, const rp_group *group, int place, int count) {
  int var = var_from_end(group, place);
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
  RP_EACH (a, all) transposes |= a->lanes == FAR && a->repeats == BY_ONE;
  for (l.lanes = 1; l.lanes <= 16; l.lanes += folds && !l.columns && l.lanes < 8 ? 1 : l.lanes)
    for (l.repeats = 1; l.repeats <= (folds || transposes ? 8 : 1); l.repeats++)
      for (l.width = 1; l.width <= (l.columns && l.run == 1 ? 1 : 8); l.width *= 2)
        if ((folds || l.repeats > 1 ? divides_var(&l, &l.outer, 0, l.lanes)
                                    : l.outer.size % l.lanes == 0) &&
            divides_var(&l, &l.outer, 1, l.repeats) && divides_var(&l, &l.inner, 0, l.width))
          offer_teams(e, menu, l, all);
}

// The offset of the largest thing that the folds read; of an activation, where that is as large.
static rp_expr leading_offset(rp_graph *g, const rp_node *node) {
  rp_exprs loads = rp_node_loads(g, node);
  rp_expr lead = rp_int(g, 0);
  int64_t most = 0;
  RP_EACH (load, loads) {
    rp_expr offset = (*load)->args[0];
    int64_t size = rp_node_points(node, offset->vars) - (*load)->value->constant;
    if (offset->vars & rp_inner_vars(node) && size > most) most = size, lead = offset;
  }
  return lead;
}

void rp_split_inner_loops(rp_graph *g, rp_node *node) {
  for (int high = node->outer + node->inner; high < RP_MAX_VARS; high++) {
    rp_expr lead = leading_offset(g, rp_addressed(g, node)), with[RP_MAX_VARS] = {0};
    int64_t period;
    int low = rp_divided_var(rp_parts(g, &lead, 1), node->extents, rp_inner_vars(node), &period);
    if (low < 0) return;
    node->inner++;
    node->extents[high] = node->extents[low] / period, node->extents[low] = period;
    with[low] = rp_add(g, rp_with(g, RP_OP_MUL, rp_var(g, high, node->extents[high]), period),
                       rp_var(g, low, period));
    rp_node_substitute(g, node, with);
  }
}

int rp_operation_cost(rp_expr e) {
  if (!(e->traits & (RP_HAS_LOAD | RP_HAS_FOLD)) || e->value || e->op == RP_OP_FOLD) return 0;
  return e->op == RP_OP_DIV || e->op == RP_OP_POW || (e->op >= RP_OP_SQRT && e->op < RP_OP_ADD) ? 6
                                                                                                : 1;
}

static void count_operations(rp_graph *g, rp_loops *l) {
  const rp_node *node = l->node;
  rp_exprs parts = rp_node_parts(g, node);
  int lane = var_from_end(&l->outer, 0);
  int64_t count = 0, common = 0;
  RP_EACH (part, parts) {
    if (node->folds.count && !((*part)->vars & rp_inner_vars(node))) continue;
    count += rp_operation_cost(*part);
    if (node->folds.count && lane >= 0 && !((*part)->vars >> lane & 1))
      common += rp_operation_cost(*part);
  }
  l->operations = (int)rp_min(rp_max(count, 1), 1 << 16);
  l->common = (int)rp_min(common, l->operations - 1);
}

static bool walks_a_row(const rp_loops *l, rp_expr fetch, int64_t pitch) {
  rp_expr offset = fetch->args[0];
  rp_affine sum;
  rp_affine_of(offset, &sum);
  int64_t stride, size = (int64_t)rp_dtype_size(fetch->value->type);
  return rp_is_int(fetch->args[1], true) && rp_stride_of(offset, l->outer.vars[0], &stride) &&
         stride == pitch && offset->lo == sum.constant &&
         offset->hi < sum.constant + l->outer.size * pitch && sum.constant % pitch == 0 &&
         pitch * size % 16 == 0;
}

rp_exprs rp_loops_matrix(rp_graph *g, const rp_loops *l) {
  rp_exprs loads = rp_node_loads(g, l->node), found = {0};
  RP_EACH (load, loads) {
    rp_expr e = *load;
    if (e->traits != RP_HAS_LOAD || !(e->vars & rp_inner_vars(l->node)) ||
        !(e->vars & rp_outer_vars(l->node)))
      continue;
    if (l->outer.count != 1 || !walks_a_row(l, e, l->inner.size) ||
        (found.count && found.items[0]->value->type != e->value->type))
      return (rp_exprs){0};
    RP_PUSH(g->arena, found, e);
  }
  return found;
}

// A map that transposes gives each thread a tile, and so reads as well as writes whole runs. The
// loop along which its largest load is contiguous becomes the one that threads repeat.
static void order_for_tiles(rp_graph *g, rp_loops *l) {
  rp_exprs loads = rp_node_loads(g, l->node);
  int *vars = l->outer.vars, last = l->outer.count - 1, found = -1;
  int64_t most = 0;
  RP_EACH (load, loads) {
    rp_expr offset = (*load)->args[0];
    int64_t points = rp_node_points(l->node, offset->vars);
    for (int i = 0; i < last && motion_along(offset, vars[last]) == FAR; i++)
      if (motion_along(offset, vars[i]) == BY_ONE && points > most) most = points, found = i;
  }
  for (int i = found; found >= 0 && i < last - 1; i++) {
    int var = vars[i];
    vars[i] = vars[i + 1], vars[i + 1] = var;
  }
}

// See rp_loops.
static int run_of(const rp_loops *l, rp_expr lead) {
  int outer = var_from_end(&l->outer, 0), inner = var_from_end(&l->inner, 0);
  int64_t stride;
  return l->inner.count > 1 && outer >= 0 && motion_along(lead, inner) == BY_ONE &&
                 rp_stride_of(lead, outer, &stride) && stride == l->node->extents[inner] &&
                 stride <= 16 && l->inner.size >= 64 * stride
             ? (int)stride
             : 1;
}

static const char *family_of(const rp_loops *l) {
  return !l->node->folds.count ? "map" : l->columns ? "columns" : "rows";
}

// Also gives the loops in their order, and their accesses.
static rp_menu *menu_of(rp_emitter *e, const rp_node *source, rp_room room, rp_loops *loops,
                        accesses *found) {
  rp_graph *g = e->graph;
  const rp_node *node = rp_addressed(g, source);
  rp_expr lead = leading_offset(g, node),
          order = rp_value_offset(g, node->stores.items->value, node->stores.items->index);
  rp_loops l = {node, room, .spread = 1, .inner = rp_group_of(node, rp_inner_vars(node), lead)};
  uint64_t outer = rp_outer_vars(node) & ~rp_group_vars(&room.apart);
  l.outer = rp_group_of(node, outer, lead);
  l.run = run_of(&l, lead);
  if (l.run > 1 || motion_along(lead, var_from_end(&l.outer, 0)) == BY_ONE)
    l.columns = true;
  else
    l.outer = rp_group_of(node, outer, order);
  if (!node->folds.count) order_for_tiles(g, &l);

  count_operations(g, &l);
  rp_loops_study_folds(g, &l);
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

float rp_loops_time(rp_emitter *e, const rp_node *source, rp_room room) {
  return rp_menu_least(menu_of(e, source, room, &(rp_loops){0}, &(accesses){0}));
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
