// The tilings of kernels/stream.cuh, and their times.
#include <math.h>

#include "compiler/targets/cuda/tiles.h"

static int groups_of(const rp_tiles *t) { return t->teams * t->warps[0] / 4; }

rp_stream_registers rp_stream_registers_of(const rp_product *p, const rp_tiles *t) {
  enum { FOR_FETCHING = 32, BESIDE_SUMS = 56 };
  int groups = groups_of(t), even = (int)rp_min(512 / (groups + 1) / 8 * 8, 248);
  // An epilogue that moves more than 2 bytes may read some, and had best do so before the products.
  int wanted =
      (int)rp_round_up(rp_tiles_sums(t) * (p->result_bytes > 2 ? 3 : 2) / 2 + BESIDE_SUMS, 8);
  int most = groups > 1 ? (even * (groups + 1) - FOR_FETCHING) / groups / 8 * 8 : even;
  int team = wanted > even ? most : wanted;
  return (rp_stream_registers){(int)rp_min(wanted, even), team,
                               team - rp_tiles_sums(t) - BESIDE_SUMS};
}

// Without spilling. The assembler also wants one wgmma to fit those that a thread starts with.
static bool fits_registers(const rp_product *p, const rp_tiles *t) {
  rp_stream_registers r = rp_stream_registers_of(p, t);
  return r.spare >= -16 && (p->result_bytes <= 2 || rp_tiles_sums(t) <= 128) &&
         t->tile[1] / 2 + 32 <= r.start;
}

int rp_stream_shared_bytes(const rp_product *p, const rp_tiles *t) {
  int64_t q = rp_tiles_chunk_bytes(p, t, 1);
  return (int)rp_min(t->stages * rp_tiles_chunk_bytes(p, t, 0) +
                         (t->held ? rp_tiles_chunks(p, t) : t->stages) * q +
                         t->teams * t->warps[0] * 8 * 72 * 4 + 8 * (2 * t->stages + t->teams + 1),
                     INT32_MAX);
}

static int64_t tiles_of(const rp_product *p, const rp_tiles *t) {
  return p->batch * rp_tiles_along(p, t, 0) * rp_tiles_along(p, t, 1);
}

int64_t rp_stream_blocks(const rp_target *target, const rp_product *p, const rp_tiles *t) {
  int64_t unit = t->held ? rp_tiles_along(p, t, 1) : 1;
  return rp_min(tiles_of(p, t), target->multiprocessors / unit * unit);
}

// The constants are cycles, fitted to the steps of whole models on an H200.
static double estimate(const rp_target *target, const rp_product *p, const rp_tiles *t) {
  double blocks = (double)rp_stream_blocks(target, p, t), tiles = (double)tiles_of(p, t);
  double each = ceil(tiles / blocks), chunks = (double)rp_tiles_chunks(p, t);
  double steps = t->panels * rp_tiles_panel_steps(p, t), results = t->tile[0] * t->tile[1];
  double q_bytes = rp_tiles_chunk_bytes(p, t, 1);
  double load = fmax((rp_tiles_chunk_bytes(p, t, 0) + !t->held * q_bytes) / fmin(62, 6000 / blocks),
                     rp_tiles_copy_cycles(p, t));
  double math = 1.04 * steps * t->tile[0] / 64 * fmax(t->tile[1] / 2.0, 16 + t->tile[1] / 4.0) + 50;
  double trip = each * chunks > t->stages ? 1400.0 / (t->stages - 1) : 0;
  double work = chunks * fmax(fmax(math, 0.75 * load) + 0.2 * fmin(math, load), trip);
  // Slices of 32 columns write half lines.
  double traffic = results * p->result_bytes / fmin(62, 3000 / blocks) * (t->tile[1] % 64 ? 2 : 1);
  double operations = results * (p->operations + 7);
  double finishing = 1100 + operations / (20 * fmin(t->warps[0], 8));
  double ending = fmax(finishing, traffic) + 0.2 * fmin(finishing, traffic);
  // The bound is the tensor cores, memory, or one team's turns.
  double cycles = fmax(fmax(each * (work + operations / 400) + 0.7 * ending, work + each * traffic),
                       ceil(each / t->teams) * (work + ending) + fmod(each - 1, t->teams) * work);
  cycles += t->held * chunks * q_bytes / 90 + t->threads * 0.5 +
            (rp_stream_shared_bytes(p, t) > rp_cuda_half_memory(target) ? 1050 : 750);
  return 0.45 + cycles / 1950;
}

static void offer_stages(rp_emitter *e, rp_menu *menu, const rp_product *p, rp_tiles t) {
  int64_t blocks = rp_stream_blocks(e->target, p, &t);
  if (!blocks || tiles_of(p, &t) >= INT32_MAX / rp_tiles_chunks(p, &t)) return;
  int64_t each = rp_ceil_div(tiles_of(p, &t), blocks);
  t.stages = (int)rp_min(rp_max(each * rp_tiles_chunks(p, &t), 2), 12) + 1;
  int rooms[] = {(int)e->target->shared_bytes, rp_cuda_half_memory(e->target)};
  for (int i = 0; i < 2 && t.teams <= each; i++) {
    if (i && rp_stream_shared_bytes(p, &t) <= rooms[i]) return;
    do t.stages--;
    while (t.stages >= 2 && rp_stream_shared_bytes(p, &t) > rooms[i]);
    if (t.stages < 2) return;
    rp_offer_tiles(e, menu, &t, estimate(e->target, p, &t));
  }
}

void rp_offer_streams(rp_emitter *e, rp_menu *menu, const rp_product *p, int shifted) {
  rp_tiles t = {.swap = !p->along,
                .split = 1,
                .bulk = 1,
                .shifted = shifted,
                .panels = shifted ? p->windows.taps : 1,
                .warps = {0, 1, 1}};
  if (p->math != RP_MATH_WARPGROUP || !rp_tiles_mapped(e->target, p, &t) || p->rows[p->along] % 8)
    return;
  for (t.teams = 1; t.teams <= 4; t.teams++)
    for (t.warps[0] = 4; groups_of(&t) <= 4; t.warps[0] += 4)
      for (int down = 1; down <= 2 && down * t.warps[0] <= 16; down++)
        for (t.tile[1] = 32; t.tile[1] <= 256 && t.tile[1] - 32 < p->rows[p->along];
             t.tile[1] += 32) {
          t.tile[0] = 16 * down * t.warps[0], t.threads = 128 * (groups_of(&t) + 1);
          if (!fits_registers(p, &t)) continue;
          for (t.held = 0; t.held <= (p->weight[!t.swap] && p->batch == 1); t.held++)
            offer_stages(e, menu, p, t);
        }
}
