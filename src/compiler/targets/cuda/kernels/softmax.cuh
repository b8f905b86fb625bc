// What the two attention kernels share. The source defines:
//   QUERIES, KEYS, CHANNELS  how many there are
//   DEPTH                    the 32-byte steps of a query
//   SCALE_BITS               a positive float that is still to multiply the printed scores
//   LANES, LAUNCH_AT, SHARED_BYTES
#pragma once
#include "tile.cuh"

constexpr int WIDTH = ceil_div(CHANNELS, 16) * 16;
constexpr int K_PANELS = ceil_div(DEPTH, 4), V_PANELS = ceil_div(WIDTH, 64);

DEVICE float scale_in_bits() { return to_float(SCALE_BITS) * 1.442695041f; }
// The difference comes first: a mask may be as low as a float goes.
DEVICE float weight_of(float score, float origin) {
  return fast_exp2((score - origin) * scale_in_bits());
}

DEVICE u32 pack(const float *pair) {
  return ELEMENT == F16 ? pack_f16(pair[0], pair[1]) : pack_bf16(pair[0], pair[1]);
}

template <int ROWS, int PANELS, class Load>
DEVICE void load_boxes(char *tile, int row, u64 *barrier, Load load) {
#pragma unroll
  for (int panel = 0; panel < PANELS; panel++) load(row, panel, tile + panel * ROWS * 128, barrier);
}
