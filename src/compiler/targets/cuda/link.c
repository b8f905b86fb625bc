// Fits each step to its neighbours in the chain, and gives it its kernel.
//
// With dependent launch a step's blocks are placed while the step before still runs, and the GPU
// gives them to whichever multiprocessors have most room. So a grid that has one block for each can
// end up with five on some and none on others, and take twice as long. Only a block that holds more
// than half of some resource is sure to be alone. So steps take turns: one holds more than half of
// the shared memory, the next more than half of the registers, and each leaves enough of the other
// for both to be resident together.
#include <inttypes.h>
#include <math.h>

#include "compiler/targets/cuda/source.h"

typedef enum { HOLDS_NOTHING, HOLDS_MEMORY, HOLDS_REGISTERS, ROLE_COUNT } role;
enum { AT_START, AFTER_WAIT, NEAR_LAST_REQUEST };
// A quarter of a multiprocessor has 512 registers for each lane, which the two roles divide.
enum { ALL_REGISTERS = 512, REGISTERS_BESIDE = 224, FEW_BLOCKS = 8 };

int rp_cuda_half_memory(const rp_target *target) {
  return ((int)target->shared_bytes + 1024) / 2 - 1024 - 128;
}

int rp_cuda_registers_beside(int threads) {
  return (int)rp_min(REGISTERS_BESIDE / rp_ceil_div(threads, 128) / 8 * 8, 248);
}

static const rp_draft *step_of(const rp_cuda_source *s) { return s->body.step; }
static int warps_of(const rp_cuda_source *s) { return (int)rp_ceil_div(step_of(s)->block[0], 128); }
static int registers_to_hold(const rp_cuda_source *s) {
  return (int)rp_round_up(rp_max(ALL_REGISTERS / 2 / warps_of(s) + 1, s->registers), 8);
}

static bool is_one_wave(const rp_cuda_source *s) {
  return step_of(s)->grid[0] <= rp_cluster_wave(s->emitter->target, (int)step_of(s)->cluster[0]);
}

// What a role costs a step, in microseconds and roughly.
static double cost_of(const rp_cuda_source *s, role r) {
  const rp_draft *step = step_of(s);
  bool large = (int)step->shared_bytes > rp_cuda_half_memory(s->emitter->target);
  if (s->hurried || !s->registers || !is_one_wave(s) || step->grid[0] <= FEW_BLOCKS)
    return r == HOLDS_NOTHING ? 0 : INFINITY;
  if (r == HOLDS_NOTHING) return large ? INFINITY : s->tuned ? 0.9 : 0.4;
  if (r == HOLDS_MEMORY)
    return s->registers <= rp_cuda_registers_beside((int)step->block[0]) ? 0 : 1;
  if (large || step->block[0] % 128 || registers_to_hold(s) > 248) return INFINITY;
  return registers_to_hold(s) * warps_of(s) <= ALL_REGISTERS - REGISTERS_BESIDE ? 0.01 : 1;
}

// The cheapest roles for the whole chain, where two neighbours in one role cannot overlap.
static role *choose_roles(rp_arena *arena, rp_cuda_source **sources, size_t count) {
  role(*before)[ROLE_COUNT] = rp_arena_alloc(arena, count + 1, sizeof *before),
  *roles = RP_NEW(arena, role, count + 1);
  double totals[ROLE_COUNT] = {0};
  for (size_t i = 0; i <= count; i++) {
    double next[ROLE_COUNT];
    for (role r = HOLDS_NOTHING; r < ROLE_COUNT; r++) {
      double least = INFINITY;
      for (role last = HOLDS_NOTHING; last < ROLE_COUNT; last++) {
        double total = totals[last] + (r == last && r != HOLDS_NOTHING ? 0.8 : 0);
        if (total < least) least = total, before[i][r] = last;
      }
      next[r] = least + (i < count ? cost_of(sources[i], r) : 0);
    }
    for (role r = HOLDS_NOTHING; r < ROLE_COUNT; r++) totals[r] = next[r];
  }
  for (size_t i = count; i; i--) roles[i - 1] = before[i][roles[i]];
  return roles;
}

static void take_role(rp_cuda_source *s, role r) {
  rp_draft *step = s->body.step;
  const rp_target *target = s->emitter->target;
  int beside = rp_cuda_registers_beside((int)step->block[0]);
  if (r == HOLDS_MEMORY) {
    step->shared_bytes = (uint32_t)rp_max(step->shared_bytes, rp_cuda_half_memory(target) + 256);
    if (s->tuned)
      s->most_registers =
          s->registers <= beside ? beside : (int)rp_min(ALL_REGISTERS / warps_of(s) / 8 * 8, 255);
  } else if (r == HOLDS_REGISTERS) {
    rp_line(&s->body, "hold_registers<%d>(fault, site);", registers_to_hold(s));
    s->most_registers =
        s->tuned ? registers_to_hold(s) : (int)rp_max(s->most_registers, registers_to_hold(s));
  }
}

// The blocks of `s` ask for the weights of a later step, which has little time to fetch them
// itself. More than this would push out of the L2 cache what was asked for before, and hold up
// other loads.
static void prefetch(rp_cuda_source *s, const rp_cuda_source *later) {
  enum { FEWEST_BYTES = 1 << 14, MOST_FOR_A_BLOCK = 80 << 10 };
  int64_t blocks = rp_min(step_of(s)->grid[0], s->emitter->target->multiprocessors);
  int64_t left = later->staged ? 0 : blocks * MOST_FOR_A_BLOCK;
  RP_EACH (weights, later->weights) {
    int64_t bytes = rp_min((int64_t)rp_value_bytes(*weights), left);
    if (bytes < FEWEST_BYTES) continue;
    rp_text_add(&s->opening, "  prefetch_weights<%" PRId64 ", %" PRId64 ">(a%u);\n", bytes, blocks,
                rp_draft_use(s->body.step, *weights, RP_ACCESS_PREFETCH));
    left -= bytes;
  }
}

// The next step starts as late as still hides its launch, since it may pile up, and its requests
// for weights hold up this step's own. Only short steps need it earlier, and attention, or a norm
// before a long product, loses more by it than it gains.
static int launch_time(const rp_cuda_source *s, const rp_cuda_source *next, role next_role) {
  const float SHORT = 2, LONG = 2.5F; // Microseconds.
  bool safe = next_role != HOLDS_NOTHING || step_of(next)->grid[0] <= FEW_BLOCKS;
  bool brief =
      s->microseconds < LONG && (s->tuned ? s->weights.count > 0 : next->microseconds < LONG);
  if ((s->hurried && next->hurried) ||
      (safe && (brief || fmaxf(s->microseconds, next->microseconds) < SHORT)))
    return AT_START;
  return s->tuned && s->weights.count && next->weights.count && s->microseconds > LONG
             ? NEAR_LAST_REQUEST
             : AFTER_WAIT;
}

// A staged step needs the time of several plain ones to fetch its weights.
static void hurry_before_staged(rp_cuda_source **sources, size_t count) {
  enum { LEAD = 6 };
  for (size_t i = count, left = 0; i--; left -= left > 0) {
    left = sources[i]->staged ? LEAD : sources[i]->tuned ? 0 : left;
    sources[i]->hurried = left > 0;
  }
}

// Whether the step moves more than the L2 cache is sure to keep, in an order that it can reverse.
static bool sweeps_memory(const rp_cuda_source *s) {
  const rp_draft *step = step_of(s);
  size_t bytes = 0;
  RP_EACH (arg, step->args) bytes += arg->value->constant ? 0 : rp_value_bytes(arg->value);
  return step->cluster[0] == 1 && !s->staged &&
         bytes > (size_t)s->emitter->target->multiprocessors * (160 << 10);
}

void rp_cuda_link(rp_emitter *e, size_t first) {
  rp_arena *arena = e->graph->arena;
  size_t count = e->steps.count - first;
  rp_cuda_source **sources = RP_NEW(arena, rp_cuda_source *, count);
  for (size_t i = 0; i < count; i++) sources[i] = e->steps.items[first + i]->source;
  hurry_before_staged(sources, count);
  const role *roles = e->target->features & RP_FEATURE_DEPENDENT_LAUNCH
                          ? choose_roles(arena, sources, count)
                          : RP_NEW(arena, role, count + 1);
  bool backwards = false;
  for (size_t i = 0; i < count; i++) {
    rp_cuda_source *s = sources[i];
    // Such steps take turns in direction, so that each starts on what the last one left there.
    rp_cuda_define(s, "BACKWARDS",
                   sweeps_memory(s) && (backwards = !backwards) ? step_of(s)->grid[0] : 0);
    rp_cuda_define(s, "LAUNCH_AT",
                   i + 1 < count ? launch_time(s, sources[i + 1], roles[i + 1]) : AFTER_WAIT);
    take_role(s, roles[i]);
    if (s->staged) s->most_registers = (int)rp_min(s->most_registers, rp_round_up(s->registers, 8));
    if (i + 2 < count && s->registers) prefetch(s, sources[i + 2]);
    rp_cuda_finish(s);
  }
}
