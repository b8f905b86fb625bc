// The shape of a product's blocks, and the choice among those that the target has room for.
#ifndef RP_TARGETS_VULKAN_TILES_H
#define RP_TARGETS_VULKAN_TILES_H

#include "compiler/targets/menu.h"

// Sides are a, then b.
typedef struct rp_vulkan_shape {
  int64_t batch, rows[2], steps;
  int matrix[2], step_groups, unit_threads; // 1, 1, 1 and 1 without cooperative matrices.
  bool copied[2], weight;    // Whether a side comes 16 bytes at a time, and whether b is constant.
  bool by_lane;              // Whether a weight can be packed as the lanes hold it.
  bool scaled;               // Whether a is the product of two such.
  bool gated;                // Whether a's rows are windows, as a convolution's are.
  bool may_split, may_defer; // The second: whether a reader can add up the parts.
  int along;                 // The side whose rows are contiguous in the result.
  int result_bytes, operations; // What the epilogue moves and computes for an element.
} rp_vulkan_shape;

// kernels/glsl_product.glsl says what these mean. The first eleven are the knobs.
typedef struct rp_vulkan_tiles {
  int each[2], units[3], split, direct, steps, ahead, flat, buffers;
  int tile[2], threads, chunks, rounds, parts, groups;
  int64_t blocks;
} rp_vulkan_tiles;

// 1, 2, 3, 4, 6, 8, 12, 16.
static inline int16_t rp_vulkan_next_count(int16_t count) {
  return (int16_t)(count + 1 + (count >= 4) + 2 * (count >= 8));
}

rp_vulkan_tiles rp_vulkan_choose_tiles(rp_emitter *e, const rp_vulkan_shape *p);

#endif
