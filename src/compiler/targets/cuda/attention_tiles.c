// Lists the sound tilings of attention, each with an estimate of its time.
#include "compiler/targets/cuda/attention_tiles.h"

#include <math.h>

// SHORT is the queries of a block of that kernel, or 0.
enum { WARPS_Q, WARPS_K, SPAN, GROUP, SPLIT, TURNS, SHORT, BULK, STAGES, KNOB_COUNT };
static const rp_knobs knobs = {
    KNOB_COUNT,
    BULK,
    {"warps_q", "warps_k", "span", "group", "split", "turns", "short", "bulk", "stages"}};

typedef rp_attention_sizes sizes;

static int queries_of(const int16_t *k) { return k[SHORT] ? k[SHORT] : 16 * k[WARPS_Q]; }
static int64_t blocks_of(const sizes *z, const int16_t *k) {
  return z->batch * rp_ceil_div(z->queries, queries_of(k)) * k[SPLIT];
}
static int64_t tiles_of(const sizes *z, const int16_t *k) {
  return rp_ceil_div(z->keys, k[SPAN] * k[WARPS_K]) / k[SPLIT];
}
static int threads_of(const int16_t *k) { return 32 * k[WARPS_Q] * k[WARPS_K]; }

static int64_t shared_bytes(const sizes *z, const int16_t *k) {
  int64_t panels = rp_ceil_div(z->steps, 4), queries = queries_of(k);
  int64_t stage = (panels + rp_ceil_div(z->width, 64)) * k[SPAN] * k[WARPS_K];
  int64_t tiles = (panels * queries + k[STAGES] * stage) * 128;
  if (k[SHORT]) return tiles + queries * (z->width + 6) * 4 + 4 * (k[WARPS_K] + 4);
  return rp_max(tiles, k[WARPS_K] * queries * (z->width + 8) * 4) + 16 * (k[STAGES] + 3);
}

static int registers_of(const sizes *z, const int16_t *k) {
  if (k[SHORT]) return (int)rp_round_up(k[SHORT] * (k[SPAN] / 16 + 1) / 2 + 28, 8);
  return (int)rp_round_up(z->width / 2 + k[SPAN] * (k[GROUP] ? 6 : 5) / 8 + (k[BULK] ? 32 : 44), 8);
}

static int resident_of(const rp_target *target, const sizes *z, const int16_t *k) {
  int64_t registers = registers_of(z, k);
  if (registers > 255) return 0;
  return (int)rp_min(rp_min((target->shared_bytes + 1024) / (shared_bytes(z, k) + 1024),
                            512 / (rp_ceil_div(threads_of(k), 128) * registers)),
                     rp_min(rp_min(4, 1024 / threads_of(k)),
                            rp_ceil_div(blocks_of(z, k), target->multiprocessors)));
}

// From the cycles of `each` blocks on a multiprocessor.
static double time_of(const rp_target *target, const sizes *z, const int16_t *k, double each,
                      double cycles) {
  bool beside = shared_bytes(z, k) <= rp_cuda_half_memory(target) &&
                registers_of(z, k) * rp_ceil_div(threads_of(k), 128) <= 288;
  return 0.45 + (cycles + (beside && each == 1 ? 0 : 1200)) / 1950;
}

static double estimate(const rp_target *target, const sizes *z, const int16_t *k) {
  double blocks = (double)blocks_of(z, k),
         units = fmin(blocks, (double)rp_cluster_wave(target, k[SPLIT])),
         each = ceil(blocks / units);
  double together = fmin(each, resident_of(target, z, k)), warps = k[WARPS_Q] * k[WARPS_K];
  double depth = (double)(z->steps * 16 + z->width), keys = k[SPAN] * k[WARPS_K];
  // One warp's cycles for a tile, on its quarter of a multiprocessor.
  double math = k[SPAN] * depth / (k[GROUP] ? 32 : 11);
  double scalar =
      k[SPAN] * 5.5 + (double)z->width + 150 + (k[BULK] ? 0 : keys * depth / warps / 25);
  double sharing = ceil(warps * together / 4),
         load = keys * depth * 2 * together / fmin(62, 5000 / units);
  double apart = k[BULK] && k[STAGES] > 2 ? sharing * (1 + k[TURNS])
                                          : together; // Warps that can be in different phases.
  double tile = fmax(
      fmax(math + 1.6 * scalar + 250, sharing * (fmax(math, scalar) + fmin(math, scalar) / apart)),
      load);
  if (k[STAGES] < tiles_of(z, k)) tile = fmax(tile, 900.0 / fmax(k[STAGES] - 1 - k[BULK], 1));
  double ends = 1300 + load + 40 * k[WARPS_K] + warps * together * (double)z->width * 0.6;
  if (k[SPLIT] > 1) ends += 1500 + warps * together * (double)z->width * 3;
  return time_of(target, z, k, each,
                 ceil(each / together) * ((double)tiles_of(z, k) * tile + ends));
}

static double estimate_short(const rp_target *target, const sizes *z, const int16_t *k) {
  double blocks = (double)blocks_of(z, k), units = fmin(blocks, target->multiprocessors);
  double each = ceil(blocks / units), together = fmin(each, resident_of(target, z, k));
  double pace = fmin(62, 6000 / units) / together, keys = k[SPAN] * k[WARPS_K], queries = k[SHORT];
  double step = fmax(queries / 2, 16 + queries / 4) * together;
  double scores = (keys + queries) * (double)rp_ceil_div(z->steps, 4) * 128 / pace;
  double values = keys * (double)rp_ceil_div(z->width, 64) * 128 / pace;
  double softmax = 500 + keys * queries * together / 12 + (double)z->steps * keys / 64 * step / 2;
  double gathering = (double)(rp_ceil_div(z->keys, 16) * rp_ceil_div(z->width, 64)) * step;
  double ending = 500 + queries * (double)z->width * together / 8;
  return time_of(target, z, k, each,
                 1100 + ceil(each / together) *
                            (600 + scores + fmax(softmax, values) + gathering + ending));
}

static void offer_stages(rp_emitter *e, rp_menu *menu, const sizes *z, rp_choice choice) {
  int16_t *k = choice.knobs;
  int64_t tiles = tiles_of(z, k);
  for (k[TURNS] = 0; k[TURNS] <= (k[GROUP] && threads_of(k) > 128 && tiles > 2); k[TURNS]++)
    for (k[BULK] = k[TURNS]; k[BULK] <= (z->mapped && k[SPAN] * k[WARPS_K] <= 256); k[BULK]++)
      for (k[STAGES] = (int16_t)rp_min(tiles, 2);
           k[STAGES] <= rp_min(tiles, 4) && resident_of(e->target, z, k); k[STAGES]++) {
        choice.microseconds = (float)estimate(e->target, z, k);
        RP_PUSH(e->graph->arena, menu->choices, choice);
      }
}

static void offer_splits(rp_emitter *e, rp_menu *menu, const sizes *z, rp_choice choice) {
  int16_t *k = choice.knobs;
  k[SPLIT] = 1;
  int64_t tiles = tiles_of(z, k), most = e->target->features & RP_FEATURE_CLUSTERS ? 8 : 1;
  do offer_stages(e, menu, z, choice);
  while ((k[SPLIT] *= 2) <= most && tiles % k[SPLIT] == 0 &&
         blocks_of(z, k) <= 2 * e->target->multiprocessors);
}

static void offer(rp_emitter *e, rp_menu *menu, const sizes *z) {
  static const int16_t warps[] = {1, 2, 3, 4, 6, 8, 12, 16};
  bool groups = e->target->features & RP_FEATURE_WARPGROUP_MMA && z->width % 64 == 0;
  rp_choice choice = {0};
  int16_t *k = choice.knobs;
  for (size_t i = 0; i < RP_COUNT(warps) && (!i || 16 * warps[i - 1] < z->queries); i++)
    for (k[WARPS_Q] = warps[i], k[WARPS_K] = 1; threads_of(k) <= 512; k[WARPS_K]++)
      for (k[SPAN] = 16; k[SPAN] <= 128; k[SPAN] += 16)
        for (k[GROUP] = 0; k[GROUP] <= (groups && k[WARPS_Q] % 4 == 0); k[GROUP]++)
          if ((k[WARPS_K] == 1 || k[SPAN] * (k[WARPS_K] - 1) < z->keys) && k[SPAN] - 16 < z->keys &&
              threads_of(k) >= z->width)
            offer_splits(e, menu, z, choice);
  if (menu->choices.count) return;
  // Too few queries and keys to occupy a thread for each channel.
  offer_splits(e, menu, z, (rp_choice){.knobs = {(int16_t)rp_ceil_div(z->width, 32), 1, 16}});
}

static void offer_short(rp_emitter *e, rp_menu *menu, const sizes *z) {
  if (!z->mapped || !(e->target->features & RP_FEATURE_WARPGROUP_MMA)) return;
  rp_choice choice = {.knobs = {[WARPS_Q] = 1, [GROUP] = 1, [SPLIT] = 1, [BULK] = 1, [STAGES] = 1}};
  int16_t *k = choice.knobs;
  for (k[SPAN] = 16; k[SPAN] <= 64 && 4 * (k[SPAN] - 16) < z->keys; k[SPAN] += 16) {
    int64_t groups = rp_max(rp_ceil_div(z->keys, 4 * k[SPAN]), rp_ceil_div(z->width, 64));
    if (groups > 8) continue;
    k[WARPS_K] = (int16_t)(4 * groups);
    for (k[SHORT] = 8; k[SHORT] <= 64 && k[SHORT] - 8 < z->queries; k[SHORT] += 8) {
      if (!resident_of(e->target, z, k) || threads_of(k) < z->width) continue;
      choice.microseconds = (float)estimate_short(e->target, z, k);
      RP_PUSH(e->graph->arena, menu->choices, choice);
    }
  }
}

rp_attention_tiles rp_choose_attention_tiles(rp_emitter *e, const char *name, const sizes *z) {
  rp_menu *menu = rp_menu_for(
      e, rp_arena_format(e->graph->arena, "%s%s", name, z->mapped ? ", bulk" : ""), &knobs);
  if (!menu->choices.count) offer(e, menu, z), offer_short(e, menu, z);
  const rp_choice *choice = rp_menu_choose(e, menu);
  const int16_t *k = choice->knobs;
  return (rp_attention_tiles){.is_short = k[SHORT],
                              .group = k[GROUP],
                              .turns = k[TURNS],
                              .bulk = k[BULK],
                              .queries = queries_of(k),
                              .warps_q = k[WARPS_Q],
                              .warps_k = k[WARPS_K],
                              .span = k[SPAN],
                              .split = k[SPLIT],
                              .stages = k[STAGES],
                              .threads = threads_of(k),
                              .registers = registers_of(z, k),
                              .shared_bytes = (int)shared_bytes(z, k),
                              .resident = resident_of(e->target, z, k),
                              .blocks = blocks_of(z, k),
                              .tiles = tiles_of(z, k),
                              .microseconds = choice->microseconds};
}
