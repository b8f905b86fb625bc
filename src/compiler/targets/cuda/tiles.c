// Lists the sound tilings of a product, each with an estimate of its time. At batch 1 that is a
// chain of latencies, so the winner has about one block for each multiprocessor, few activations in
// each, and room for the next step's blocks to fetch their weights meanwhile.
#include "compiler/targets/cuda/tiles.h"

#include <inttypes.h>
#include <math.h>

static const rp_knobs knobs = {16,
                               9,
                               {"swap", "p", "q", "split", "deferred", "pack", "bulk", "shifted",
                                "teams", "held", "panels", "stages", "warps_p", "warps_q",
                                "warps_k", "threads"}};

// The knobs are the struct's members, in order.
typedef union {
  rp_tiles tiles;
  int knobs[sizeof(rp_tiles) / sizeof(int)];
} settings;

static bool is_shifted(const rp_tiles *t, int axis) { return t->shifted && axis == t->swap; }

int64_t rp_tiles_rows(const rp_product *p, const rp_tiles *t, int axis) {
  int64_t rows = p->rows[axis ^ t->swap];
  return is_shifted(t, axis) ? rows / p->windows.width * p->windows.pitch : rows;
}
int64_t rp_tiles_along(const rp_product *p, const rp_tiles *t, int axis) {
  return rp_ceil_div(rp_tiles_rows(p, t, axis), t->tile[axis]);
}
int rp_tiles_chunk_bytes(const rp_product *p, const rp_tiles *t, int axis) {
  if (!is_shifted(t, axis)) return t->panels * t->tile[axis] * 128;
  return (int)rp_round_up(t->tile[axis] + (t->panels - 1) * p->windows.spacing, 8) * 128;
}

bool rp_tiles_by_runs(const rp_product *p, const rp_tiles *t) {
  return t->shifted || (t->bulk && p->windows.ragged);
}
int64_t rp_tiles_steps(const rp_product *p, const rp_tiles *t) {
  if (!rp_tiles_by_runs(p, t)) return p->steps;
  return p->runs * rp_ceil_div(p->run_bytes, 128) * 4;
}
int rp_tiles_panel_steps(const rp_product *p, const rp_tiles *t) {
  return (int)rp_min(rp_tiles_by_runs(p, t) ? rp_ceil_div(p->run_bytes, 32) : p->steps, 4);
}
int64_t rp_tiles_chunks(const rp_product *p, const rp_tiles *t) {
  return rp_ceil_div(rp_tiles_steps(p, t), 4 * t->panels);
}

double rp_tiles_copy_cycles(const rp_product *p, const rp_tiles *t) {
  double pace = p->produced ? 0 : p->windows.mapped ? 4 : 1;
  return t->bulk *
         (pace * rp_tiles_chunk_bytes(p, t, t->swap) +
          !t->held * rp_tiles_chunk_bytes(p, t, !t->swap)) /
         128;
}

bool rp_tiles_mapped(const rp_target *target, const rp_product *p, const rp_tiles *t) {
  bool mapped = target->features & RP_FEATURE_TENSOR_MAPS;
  for (int side = p->windows.ragged || p->produced; side < 2; side++)
    mapped &= p->routes[side] == RP_ROUTE_BULK || (t->pack && p->routes[side] < RP_ROUTE_COPY);
  return mapped;
}

static int64_t chunks_of(const rp_product *p, const rp_tiles *t) {
  return rp_ceil_div(rp_tiles_chunks(p, t), t->split);
}
static int math_warps(const rp_tiles *t) { return t->warps[0] * t->warps[1] * t->warps[2]; }
int rp_tiles_sums(const rp_tiles *t) {
  return t->tile[0] * t->tile[1] / (32 * t->warps[0] * t->warps[1]);
}

int rp_tiles_registers(const rp_product *p, const rp_tiles *t) {
  bool computed = !t->pack && rp_min(p->routes[0], p->routes[1]) < RP_ROUTE_COPY;
  return (int)rp_max(rp_tiles_sums(t) + (p->math == RP_MATH_WARPGROUP ? 28 : 56) +
                         (t->bulk    ? 0
                          : computed ? 24
                                     : 8),
                     48);
}

int64_t rp_tiles_blocks(const rp_product *p, const rp_tiles *t) {
  return p->batch * rp_tiles_along(p, t, 0) * rp_tiles_along(p, t, 1) * t->split;
}

int rp_tiles_shared_bytes(const rp_product *p, const rp_tiles *t) {
  bool along_p = p->along == t->swap;
  int lines = t->tile[along_p], width = t->tile[!along_p];
  int staged = t->warps[2] * lines * (along_p ? width + 4 : width | 8) * 4;
  int inbox = t->split > 1 && !t->deferred ? (int)rp_round_up(lines, t->split) * width * 4 : 0;
  return (int)rp_max(t->stages * (rp_tiles_chunk_bytes(p, t, 0) + rp_tiles_chunk_bytes(p, t, 1)),
                     staged) +
         inbox + 16 * (t->stages + 1);
}

int rp_tiles_resident(const rp_target *target, const rp_product *p, const rp_tiles *t) {
  // The driver keeps a kilobyte of each block's.
  int64_t by_memory = (target->shared_bytes + 1024) / (rp_tiles_shared_bytes(p, t) + 1024);
  int64_t by_registers = 512 / rp_round_up(rp_tiles_registers(p, t), 8) * 128 / t->threads;
  int64_t wanted = rp_max(rp_ceil_div(rp_tiles_blocks(p, t), target->multiprocessors), 2);
  return (int)rp_min(rp_min(by_memory, by_registers), rp_min(wanted, rp_min(4, 1536 / t->threads)));
}

// Cycles that a multiprocessor's arithmetic and shared memory take for a block's 32 bytes of depth.
static double step_cycles(const rp_product *p, const rp_tiles *t) {
  double rows = t->tile[0], columns = t->tile[1];
  if (p->math == RP_MATH_WARPGROUP)
    return rows / 64 * fmax(columns / 2, 16.0 * t->warps[1] + columns / 4) + 2;
  double reads = (rows * t->warps[1] + columns * t->warps[0]) / 4, busy = fmin(math_warps(t), 8);
  if (p->math == RP_MATH_WARP)
    return fmax(rows * columns / 80, reads) * (1 + 1.5 / busy) + 16 / busy;
  return fmax(rows * columns / 12 + reads * 0.6, reads * 4) * (1 + 1 / busy);
}

static double microseconds_of(double cycles) { return cycles / 1950; }

static double weights_cycles(const rp_product *p) {
  int64_t rows = p->weight[0] * p->rows[0] + p->weight[1] * p->rows[1];
  return (double)(p->batch * rows * p->steps) * 32 / 2000;
}
float rp_tiles_weights_time(const rp_product *p) {
  return (float)microseconds_of(weights_cycles(p));
}

// The constants are cycles, fitted to the steps of whole models on an H200.
double rp_tiles_estimate(const rp_target *target, const rp_product *p, const rp_tiles *t,
                         bool abreast) {
  double blocks = (double)rp_tiles_blocks(p, t), chunks = (double)chunks_of(p, t);
  double wave = (double)rp_cluster_wave(target, rp_tiles_cluster(t)),
         units = abreast ? wave : fmin(blocks, wave);
  double each = ceil(blocks / units), overlapped = fmin(each, rp_tiles_resident(target, p, t));
  double steps = (double)rp_min(rp_tiles_steps(p, t), t->panels * rp_tiles_panel_steps(p, t));
  double bandwidth = fmin(62, (t->bulk ? 6500 : each == 1 ? 4400 : 3200) / units);
  bool early = target->features & RP_FEATURE_DEPENDENT_LAUNCH && each == 1 &&
               rp_tiles_shared_bytes(p, t) <= rp_cuda_half_memory(target);
  bool turns =
      rp_tiles_registers(p, t) <= rp_cuda_registers_beside(t->threads) && t->threads >= 256;
  double bytes = 0, issue = 0, before = 0;
  for (int axis = 0; axis < 2; axis++) {
    int side = axis ^ t->swap;
    double tile =
               is_shifted(t, axis) ? rp_tiles_chunk_bytes(p, t, axis) : t->tile[axis] * steps * 32,
           all = (double)(p->batch * p->rows[side] * p->steps) * 32;
    if (p->produced && !side) continue;
    rp_route route = t->pack ? RP_ROUTE_BULK : p->routes[side];
    bytes += tile * (p->weight[side] && early ? 1 - 0.78 * t->stages / chunks : 1);
    if (!t->bulk) issue += tile / 16 * (route >= RP_ROUTE_COPY ? 0.12 : 1.0);
    if (route < RP_ROUTE_COPY)
      issue += (route == RP_ROUTE_ACROSS ? 900 : 300) * t->panels / overlapped;
    if (t->pack && p->routes[side] < RP_ROUTE_COPY) before += 2000 + all / 400;
  }
  bool group = p->math == RP_MATH_WARPGROUP;
  double load = fmax(bytes / bandwidth, rp_tiles_copy_cycles(p, t)),
         math = steps * step_cycles(p, t) * (group ? 0.87 : 1) + (t->bulk ? 110 : 150) / overlapped;
  double ahead = t->stages - (!group ? 1 : t->bulk ? 1.5 : 2);
  double trip = chunks > t->stages ? (800 + load * 0.5) / ahead / overlapped : 0;
  double chunk = fmax(math + issue, fmax(0.92 * load, trip)) + 0.3 * fmin(math, load);
  double results = (double)t->tile[0] * t->tile[1],
         own = t->deferred ? results : results / t->split;
  double epilogue = results * t->warps[2] / 32 +
                    own * (t->deferred ? 2 : p->operations + 2) / fmin(t->threads / 3.0, 110) +
                    own * (t->deferred ? 4 : p->result_bytes) / fmin(62, 5000 / units);
  double latency = 800 + fmin(math, load) / 2 + (t->bulk ? 0 : 200);
  if (t->split > 1)
    latency += t->deferred ? (blocks - blocks / t->split) * results / 400 : 700 + results / 3;
  double work = chunks * chunk;
  double cycles =
      each * (fmax(work, epilogue) + fmin(work, epilogue) / overlapped) +
      latency * ceil(each / overlapped) * (each > overlapped && overlapped > 1 ? 1.3 : 1);
  cycles = fmax(cycles, weights_cycles(p) + (early ? 0 : 1200)) +
           (!early  ? 900
            : turns ? 0
                    : 300) +
           t->threads * 0.5;
  return 0.45 + microseconds_of(cycles + before);
}

void rp_offer_tiles(rp_emitter *e, rp_menu *menu, const rp_tiles *t, double microseconds) {
  settings s = {*t};
  rp_choice choice = {.microseconds = (float)microseconds};
  for (int i = 0; i < knobs.count; i++) choice.knobs[i] = (int16_t)s.knobs[i];
  RP_PUSH(e->graph->arena, menu->choices, choice);
}

// As many stages as fit in all, a half, a third and a quarter of shared memory.
static void offer_stages(rp_emitter *e, rp_menu *menu, const rp_product *p, rp_tiles t) {
  int64_t chunks = chunks_of(p, &t),
          fewest = rp_min(chunks, !t.bulk && p->math == RP_MATH_WARPGROUP ? 3 : 2);
  bool computed = !t.pack && rp_min(p->routes[0], p->routes[1]) < RP_ROUTE_COPY;
  if (p->produced) fewest = chunks;
  t.stages = (int)rp_min(chunks, rp_max((computed ? 4 : 24) / t.panels, fewest)) + 1;
  for (int share = 1; share <= 4; share++) {
    int room = ((int)e->target->shared_bytes + 1024) / share - 1024 - (share > 1 ? 128 : 0);
    if (share > 1 && rp_tiles_shared_bytes(p, &t) <= room) continue;
    do t.stages--;
    while (t.stages >= fewest && rp_tiles_shared_bytes(p, &t) > room);
    if (t.stages < fewest) return;
    if (rp_tiles_resident(e->target, p, &t))
      rp_offer_tiles(e, menu, &t, rp_tiles_estimate(e->target, p, &t, false));
  }
}

static void offer_panels(rp_emitter *e, rp_menu *menu, const rp_product *p, rp_tiles t) {
  int most = t.shifted ? p->windows.taps : p->math == RP_MATH_CORES ? 2 : 4;
  for (t.panels = t.shifted ? most : 1; t.panels <= most; t.panels++)
    if (rp_ceil_div(rp_tiles_steps(p, &t), 4) % t.panels == 0 &&
        (t.split - 1) * chunks_of(p, &t) < rp_tiles_chunks(p, &t))
      offer_stages(e, menu, p, t);
}

static void offer_threads(rp_emitter *e, rp_menu *menu, const rp_product *p, rp_tiles t) {
  for (t.bulk = 0; t.bulk <= rp_tiles_mapped(e->target, p, &t); t.bulk++) {
    // Whole warpgroups divide evenly between a multiprocessor's four register files.
    int least = 32 * (math_warps(&t) + t.bulk);
    int fewest =
        rp_tiles_blocks(p, &t) > e->target->multiprocessors ? least : (int)rp_round_up(least, 128);
    for (t.threads = fewest; t.threads <= 512; t.threads = t.threads < 256   ? 256
                                                           : t.threads < 512 ? 512
                                                                             : 1024)
      if (t.threads >= t.tile[p->along != t.swap] &&
          (t.threads == fewest || t.threads == 256 || p->produced ||
           t.tile[0] * t.tile[1] >= 4 * t.threads))
        offer_panels(e, menu, p, t);
  }
}

static void offer_warps(rp_emitter *e, rp_menu *menu, const rp_product *p, rp_tiles t) {
  bool group = p->math == RP_MATH_WARPGROUP;
  int parts = group ? 1 : (int)rp_min(p->steps, 4) * (p->math == RP_MATH_CORES ? 2 : 1);
  for (t.warps[0] = group ? 4 : 1; t.warps[0] <= (group ? 16 : 4); t.warps[0] *= 2)
    for (t.warps[1] = 1; t.warps[1] <= (group ? 2 : 4); t.warps[1] *= 2)
      for (t.warps[2] = 1; t.warps[2] <= parts; t.warps[2] *= 2)
        if (t.tile[0] % (16 * t.warps[0]) == 0 && t.tile[1] % (8 * t.warps[1]) == 0 &&
            math_warps(&t) >= (t.tile[0] * t.tile[1] < 512 ? 1 : 4) &&
            math_warps(&t) <= (group ? 16 : 8) &&
            rp_tiles_sums(&t) <= (p->math == RP_MATH_CORES ? 96 : 128) &&
            (t.warps[1] == 1 || t.tile[1] / t.warps[1] >= (group ? 64 : 16)))
          offer_threads(e, menu, p, t);
}

static void offer_splits(rp_emitter *e, rp_menu *menu, const rp_product *p, rp_tiles t) {
  static const int splits[] = {1, 2, 3, 4, 6, 8};
  for (size_t i = 0; i < RP_COUNT(splits); i++) {
    t.split = splits[i];
    if (p->produced && rp_tiles_blocks(p, &t) > e->target->multiprocessors) return;
    if (t.split > 1 &&
        (rp_tiles_blocks(p, &t) > 2 * e->target->multiprocessors || 4 * (t.split - 1) >= p->steps))
      continue;
    for (t.deferred = 0; t.deferred <= (t.split > 1 && p->may_defer); t.deferred++)
      for (t.pack = 0; t.pack <= (rp_min(p->routes[0], p->routes[1]) < RP_ROUTE_COPY); t.pack++)
        if (rp_tiles_blocks(p, &t) < INT32_MAX &&
            (t.split == 1 || t.deferred || e->target->features & RP_FEATURE_CLUSTERS))
          offer_warps(e, menu, p, t);
  }
}

static void offer(rp_emitter *e, rp_menu *menu, const rp_product *p, rp_tiles t) {
  static const int widths[] = {8,  16, 24,  32,  40,  48,  56,  64,  72,
                               80, 96, 104, 112, 128, 160, 192, 208, 256};
  bool group = p->math == RP_MATH_WARPGROUP;
  for (t.swap = 0; t.swap <= group; t.swap++)
    for (int first = group ? 64 : 16, rows = first; rows <= 256; rows *= 2) {
      if (rows > first && rows / 2 >= p->rows[t.swap]) break;
      int64_t fewest = INT64_MAX;
      for (size_t i = 0; i < RP_COUNT(widths); i++) {
        t.tile[0] = rows, t.tile[1] = widths[i];
        if (rp_tiles_along(p, &t, 1) == fewest || (!group && widths[i] > 24 && widths[i] % 16))
          continue;
        fewest = rp_tiles_along(p, &t, 1);
        offer_splits(e, menu, p, t);
      }
    }
}

rp_menu *rp_tiles_menu(rp_emitter *e, const rp_product *p) {
  static const char *const elements[] = {"fp32", "tf32", "fp16", "bf16"};
  static const char *const routes[] = {"down", "across", "copy", "bulk", "weight", "produced"};
  const rp_windows *w = &p->windows;
  const char *windows =
      !w->mapped ? ""
                 : rp_arena_format(e->graph->arena,
                                   ", windows of %d taps %d apart, of %" PRId64
                                   " bytes, on %" PRId64 " of %" PRId64,
                                   w->taps, w->spacing, p->run_bytes, w->width, w->pitch);
  const char *signature =
      rp_arena_format(e->graph->arena,
                      "product %s %" PRId64 "x%" PRId64 "x%" PRId64 " over %" PRId64
                      " steps, %s by %s, along %c, %d operations, %d bytes%s%s",
                      elements[p->element], p->batch, p->rows[0], p->rows[1], p->steps,
                      routes[p->produced    ? 5
                             : p->weight[0] ? 4
                                            : p->routes[0]],
                      routes[p->weight[1] ? 4 : p->routes[1]], "mn"[p->along], p -> operations,
                      p -> result_bytes, p -> may_defer ? ", may defer" : "", windows);
  rp_menu *menu = rp_menu_for(e, signature, &knobs);
  for (int shifted = 0, fresh = !menu->least; fresh && shifted <= (w->taps > 0); shifted++) {
    offer(e, menu, p, (rp_tiles){.shifted = shifted});
    if (!p->produced) rp_offer_streams(e, menu, p, shifted);
  }
  rp_menu_least(menu);
  return menu;
}

rp_tiles rp_tiles_of(const rp_choice *choice) {
  settings s;
  for (int i = 0; i < knobs.count; i++) s.knobs[i] = choice->knobs[i];
  s.tiles.microseconds = choice->microseconds;
  return s.tiles;
}
