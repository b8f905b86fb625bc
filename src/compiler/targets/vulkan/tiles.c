#include "compiler/targets/vulkan/tiles.h"

#include <inttypes.h>
#include <math.h>

enum {
  EACH_M,
  EACH_N,
  UNITS_M,
  UNITS_N,
  UNITS_K,
  SPLIT,
  DIRECT,
  STEPS,
  AHEAD,
  FLAT,
  BUFFERS,
  KNOB_COUNT
};
static const rp_knobs knobs = {KNOB_COUNT,
                               STEPS,
                               {"each_m", "each_n", "units_m", "units_n", "units_k", "split",
                                "direct", "steps", "ahead", "flat", "buffers"}};

static bool has_matrices(const rp_vulkan_shape *p) { return p->unit_threads > 1; }
static int staged_rows(const rp_vulkan_tiles *t) {
  return t->tile[0] + (t->direct ? 0 : t->tile[1]);
}
static int chunk_groups(const rp_vulkan_shape *p, const rp_vulkan_tiles *t) {
  return t->units[2] * t->steps * p->step_groups;
}

// False if the target has no room for them.
static bool derive(const rp_target *target, const rp_vulkan_shape *p, const int16_t *k,
                   rp_vulkan_tiles *t) {
  *t = (rp_vulkan_tiles){{k[EACH_M], k[EACH_N]},
                         {k[UNITS_M], k[UNITS_N], k[UNITS_K]},
                         k[SPLIT],
                         k[DIRECT],
                         k[STEPS],
                         k[AHEAD],
                         k[FLAT],
                         k[BUFFERS],
                         .rounds = 1,
                         .blocks = p->batch * k[SPLIT]};
  for (int side = 0; side < 2; side++) {
    t->tile[side] = t->each[side] * t->units[side] * p->matrix[side];
    t->blocks *= rp_ceil_div(p->rows[side], t->tile[side]);
  }
  t->threads = t->units[0] * t->units[1] * t->units[2] * p->unit_threads;
  t->chunks = (int)rp_ceil_div(p->steps, t->split * t->units[2] * t->steps);
  int room = (int)target->shared_bytes / 16 - (t->direct && p->by_lane ? p->unit_threads : 0),
      width = t->tile[p->along], lines = t->tile[!p->along];
  int staged = t->buffers * staged_rows(t) * (chunk_groups(p, t) + 1),
      results = lines * (width / 4 + 1);
  while (results > room && t->each[!p->along] % (2 * t->rounds) == 0) t->rounds *= 2, results /= 2;
  if (staged > room || results > room || width > t->threads || width % 8 || t->blocks >= INT32_MAX)
    return false;
  t->parts = (int)rp_ceil_div(t->units[2], rp_ceil_div(t->units[2], room / results));
  t->groups = (int)rp_max(staged, t->parts * results);
  return t->ahead <= t->chunks && t->buffers <= t->chunks &&
         (int64_t)(t->split - 1) * t->chunks * t->units[2] * t->steps < p->steps;
}

// The 16-byte groups that a thread brings of one side's chunk.
static int own_groups(const rp_vulkan_shape *p, const rp_vulkan_tiles *t, int side) {
  return side && t->direct ? 0 : (int)rp_ceil_div(t->tile[side] * chunk_groups(p, t), t->threads);
}

// What a thread holds at once. The driver takes about half as much again, where it has room.
static double registers_of(const rp_vulkan_shape *p, const rp_vulkan_tiles *t) {
  int area = t->each[0] * t->each[1] * p->matrix[0] * p->matrix[1];
  double sums = (double)area / p->unit_threads,
         operand = 4.0 * p->matrix[1] * p->step_groups / p->unit_threads,
         groups = own_groups(p, t, 0) + own_groups(p, t, 1);
  double held = t->ahead * (t->direct * t->steps * t->each[1] * operand * (p->by_lane ? 1 : 0.756) +
                            4 * groups);
  if (t->ahead == t->chunks) return 12 + fmax(held + sums / 2, held - held / t->chunks + sums);
  return 13.9 + sums + held + 1.05 * groups + 0.701 * (t->each[0] + t->each[1]) * operand +
         p->gated * 0.99 * own_groups(p, t, 0);
}

// Instructions of one thread.
typedef struct {
  double fetch, use, end;
} code;

static code code_of(const rp_vulkan_shape *p, const rp_vulkan_tiles *t) {
  double products = t->each[0] * t->each[1] * (has_matrices(p) ? 2 : 4);
  code c = {t->direct * t->steps * t->each[1] * (p->by_lane ? 5.61 : 14.1),
            4 + t->steps * (products + t->each[0] + !t->direct * t->each[1]),
            products * (t->units[2] > t->parts ? 7.37 : 2.09) + 7.4 * t->parts +
                7.76 * p->operations};
  for (int side = 0; side < 2; side++) {
    double each = !p->copied[side] ? 146 : side ? 10.4 : p->scaled ? 39.2 : p->gated ? 19.9 : 5.98;
    c.fetch += own_groups(p, t, side) * each;
    c.use += own_groups(p, t, side);
  }
  return c;
}

// Two costs that overlap, but not quite.
static double overlapped(double a, double b, double share) {
  return fmax(a, b) + share * fmin(a, b);
}

// The cycles for which a chunk occupies a multiprocessor that has `warps` in all.
static double chunk_cycles(const rp_vulkan_shape *p, const rp_vulkan_tiles *t, double warps,
                           double multiprocessors) {
  double bytes = 16.0 * chunk_groups(p, t), local = 0;
  double math = bytes * t->tile[0] * t->tile[1] / (has_matrices(p) ? 3060 : 576) * ceil(warps / 4) *
                4 / warps;
  double traffic = bytes * (t->tile[0] + t->tile[1]) / fmin(108, 14200 / multiprocessors);
  for (int side = 0; side < 2; side++) {
    double size = bytes * t->tile[side] / 128,
           uses = t->units[!side] / (has_matrices(p) ? 1 : 1.35);
    local += size * (side && t->direct ? (p->by_lane ? 0.62 : 3.07) * uses
                                       : 0.442 * uses + (p->copied[side] ? 2.92 : 11.9));
  }
  code c = code_of(p, t);
  double issue = (c.fetch + c.use) * t->threads / 32 * fmax(0.18, 2.67 / warps);
  return overlapped(overlapped(math, issue, 0.333), overlapped(traffic, local, 0.267), 0.654);
}

// In microseconds. A multiprocessor's blocks share its units and its path to the cache, and each
// waits by itself for the loads that nothing hides and for its code. The figures are fitted to a
// Hopper GPU.
static double estimate(const rp_target *target, const rp_vulkan_shape *p,
                       const rp_vulkan_tiles *t) {
  double blocks = (double)t->blocks, units = fmin(blocks, target->multiprocessors),
         each = ceil(blocks / units), threads = t->threads;
  double registers = registers_of(p, t), room = fmin(255, 65536 / threads);
  if (registers > 1.1 * room) return INFINITY;
  double spills = 1 + 2.76 * fmax(registers / room - 0.983, 0);
  double resident = floor(fmin(65536 / (threads * fmin(registers * 1.45, room)),
                               fmin(14000.0 / t->groups, 2048 / threads)));
  double together = fmin(each, fmax(resident, 1)), area = (double)t->tile[0] * t->tile[1];
  double busy = spills * chunk_cycles(p, t, together * threads / 32, units);
  double trips = (double)rp_ceil_div(t->chunks, t->ahead) - 1;
  double exposed = t->flat ? fmax(470 - 0.481 * t->ahead * busy, 107)
                           : fmax(873 - 0.0803 * busy * t->ahead, 101);
  double turns = (double)rp_ceil_div(t->units[2], t->parts);
  double results = area * (t->units[2] * 0.114 + p->result_bytes * 0.0202 +
                           (4.93 + 0.605 * p->operations) / fmin(threads * together, 128));
  double laps = area / (32 * threads) * (p->result_bytes > 2 ? 527 : 106);
  double work = t->chunks * busy + results + 0.0814 * threads;
  double waits = 388 + trips * exposed + (t->buffers > 1 ? 149 : 294) * t->chunks +
                 149 * turns * t->rounds + 280 * (t->rounds - 1) + laps;
  double wave = fmax(together * work, work + waits) + 0.731 * fmin((together - 1) * work, waits);
  double waves = each / together + (ceil(each / together) - each / together) * 0.39;
  code c = code_of(p, t);
  double length = 1.95 * c.end + (t->flat ? 2.68 * t->chunks * (c.fetch + c.use)
                                          : 8.05 * t->ahead * (2 * c.fetch + c.use));
  double elements = (double)(p->batch * p->rows[0] * p->rows[1]);
  double deferred = t->split > 1 ? 135 + elements * t->split * 0.00113 : 0;
  double memory = elements * p->result_bytes * 0.000592 +
                  (double)(p->batch * p->rows[1] * p->steps) * p->step_groups * 0.00625;
  return (t->split > 1 && !p->may_defer ? 4.59 : 2.14) +
         (overlapped(waves * wave, memory, 0.201) + deferred + length) / 1750;
}

// Either all loads start at once, or they run a chunk or two ahead.
static void offer_pipelines(rp_emitter *e, rp_menu *menu, float *best, const rp_vulkan_shape *p,
                            rp_choice choice, rp_vulkan_tiles t) {
  enum { MOST_FLAT_CHUNKS = 16, MOST_AHEAD = 6 };
  for (t.flat = t.chunks == 1; t.flat <= (t.chunks <= (has_matrices(p) ? MOST_FLAT_CHUNKS : 1));
       t.flat++)
    for (t.ahead = 1; t.ahead <= rp_min(t.flat ? t.chunks : t.chunks - 1,
                                        t.flat ? MOST_AHEAD : 1 + has_matrices(p));
         t.ahead++) {
      choice.knobs[FLAT] = (int16_t)t.flat, choice.knobs[AHEAD] = (int16_t)t.ahead;
      choice.microseconds = (float)estimate(e->target, p, &t);
      if (!isfinite(choice.microseconds) || choice.microseconds > 1.5F * *best) continue;
      *best = fminf(*best, choice.microseconds);
      RP_PUSH(e->graph->arena, menu->choices, choice);
    }
}

static void offer_depths(rp_emitter *e, rp_menu *menu, float *best, const rp_vulkan_shape *p,
                         rp_choice choice) {
  int16_t *k = choice.knobs;
  k[AHEAD] = 1;
  int most = p->may_defer ? 8 : p->may_split && p->steps >= 64 ? 16 : 1;
  for (k[SPLIT] = 1; k[SPLIT] <= most; k[SPLIT] = rp_vulkan_next_count(k[SPLIT]))
    for (k[DIRECT] = 0; k[DIRECT] <= (p->weight && has_matrices(p)); k[DIRECT]++)
      for (k[STEPS] = 1; k[STEPS] <= 12; k[STEPS] = rp_vulkan_next_count(k[STEPS])) {
        rp_vulkan_tiles t;
        k[BUFFERS] = 2;
        if (!derive(e->target, p, k, &t) && (k[BUFFERS] = 1, !derive(e->target, p, k, &t)))
          continue;
        int64_t covered = (int64_t)t.split * t.chunks * t.units[2] * t.steps;
        if ((t.steps == 1 || covered <= p->steps + p->steps / 4) &&
            (t.split == 1 || t.blocks <= 4 * (int64_t)e->target->multiprocessors))
          offer_pipelines(e, menu, best, p, choice, t);
      }
}

static void offer_units(rp_emitter *e, rp_menu *menu, float *best, const rp_vulkan_shape *p,
                        rp_choice choice) {
  int16_t *k = choice.knobs;
  for (k[UNITS_K] = 1; k[UNITS_K] <= 16; k[UNITS_K] = rp_vulkan_next_count(k[UNITS_K])) {
    int threads = k[UNITS_M] * k[UNITS_N] * k[UNITS_K] * p->unit_threads;
    if (threads > (int)e->target->max_threads) return;
    if (threads >= 32 && threads % (int)e->target->subgroup_size == 0 &&
        (threads <= 128 || k[UNITS_K] <= p->steps))
      offer_depths(e, menu, best, p, choice);
  }
}

// Whether a side's tile is no more than it takes to cover the rows, or is the least there is.
static bool is_snug(const rp_vulkan_shape *p, int side, int each, int units) {
  int tile = each * units * p->matrix[side];
  return tile * 2 / 3 < rp_max(p->rows[side], 16) || (each == 1 && units == 1);
}

static void offer(rp_emitter *e, rp_menu *menu, const rp_vulkan_shape *p) {
  static const int16_t with_matrices[] = {1, 2, 3, 4, 6, 8}, without[] = {1, 2, 4, 8};
  const int16_t *counts = has_matrices(p) ? with_matrices : without,
                least = has_matrices(p) ? 1 : 4;
  rp_choice choice = {0};
  float best = INFINITY; // What is far slower than the best so far is left out.
  int16_t *k = choice.knobs;
  for (int i = 0; i < (has_matrices(p) ? 24 : 16); i++)
    for (k[UNITS_M] = least; k[UNITS_M] <= 4 * least; k[UNITS_M] *= 2)
      for (k[UNITS_N] = least; k[UNITS_N] <= (has_matrices(p) ? 8 : 16);
           k[UNITS_N] = (int16_t)(k[UNITS_N] < 4 ? k[UNITS_N] + 1 : 2 * k[UNITS_N])) {
        k[EACH_M] = counts[i / 4], k[EACH_N] = counts[i % 4];
        if (is_snug(p, 0, k[EACH_M], k[UNITS_M]) && is_snug(p, 1, k[EACH_N], k[UNITS_N]))
          offer_units(e, menu, &best, p, choice);
      }
}

rp_vulkan_tiles rp_vulkan_choose_tiles(rp_emitter *e, const rp_vulkan_shape *p) {
  const char *signature =
      rp_arena_format(e->graph->arena,
                      "vulkan %s %" PRId64 "x%" PRId64 "x%" PRId64 " steps %" PRId64
                      " copied %d%d gated %d weight %d defer %d along %d bytes %d operations %d",
                      has_matrices(p) ? "product" : "tiled product", p->batch, p->rows[0],
                      p->rows[1], p->steps, p->copied[0] + p->scaled, p->copied[1], p->gated,
                      p->weight, p->may_defer, p->along, p->result_bytes, p->operations);
  rp_menu *menu = rp_menu_for(e, signature, &knobs);
  if (!menu->choices.count) offer(e, menu, p);
  rp_vulkan_tiles t;
  derive(e->target, p, rp_menu_choose(e, menu)->knobs, &t);
  return t;
}
