// Depthwise convolutions and max pools, a few neighbouring results and one vector of channels at a
// time. Neighbours' windows overlap, so each pixel is loaded once for all that need it.
#ifndef RP_CPU_KERNELS_SLIDE_H
#define RP_CPU_KERNELS_SLIDE_H

#include "runtime/devices/cpu/kernels/finish.h"

// `pixels` and `b` start at the tile, and `c` is its first channel.
INLINE void slide_tile(const rp_cpu_block *block, const float *const *pixels, const float *b,
                       int64_t c, lane_mask mask, floats *sums, int window, int stride,
                       bool pools) {
  floats weights[RP_CPU_WIDEST_WINDOW];
  UNROLLED(i, RP_CPU_NEIGHBOURS) sums[i] = splat(pools ? -INFINITY : 0);
  for (int64_t tap = 0; tap < block->taps; tap++, pixels += block->a_pitch) {
    if (!pools) UNROLLED(k, window) weights[k] = load(b), b += block->width;
    UNROLLED(x, (RP_CPU_NEIGHBOURS - 1) * stride + window) {
      floats pixel = load_masked(pixels[x] + c, mask);
      UNROLLED(k, window) {
        int i = (x - k) / stride;
        if (x < k || (x - k) % stride || i >= RP_CPU_NEIGHBOURS) continue;
        sums[i] = pools ? maximum(sums[i], pixel) : madd(pixel, weights[k], sums[i]);
      }
    }
  }
}

// Whether the ending is a bias for each column and a clamp, which need no pass of their own.
INLINE bool is_simple(const rp_cpu_ending *e) {
  return e->activation == RP_CPU_CLAMP && !e->residual.data && !e->start.pitch;
}

INLINE void end_simply(const rp_cpu_ending *e, const floats *sums, int64_t row, int64_t rows,
                       int64_t col, lane_mask mask) {
  floats bias = e->start.data ? load_masked(e->start.data + col, mask) : splat(-0.0F);
  rp_cpu_rows to = rp_cpu_rows_at(e->to, row, col);
  float lo = e->lo, hi = e->hi;
  UNROLLED(i, RP_CPU_NEIGHBOURS)
  if (i < rows) store_masked(to.data + i * to.pitch, clamp(sums[i] + bias, lo, hi), mask);
}

INLINE void slide_with(const rp_cpu_block *block, int window, int stride, bool pools) {
  _Alignas(LINE) float buffer[RP_CPU_NEIGHBOURS * RP_CPU_STRIP];
  int64_t lines = block->rows / block->line, span = (block->line - 1) * stride + window;
  int64_t across = rp_ceil_div(block->line, RP_CPU_NEIGHBOURS);
  int64_t share = rp_ceil_div(block->ahead_bytes, lines * across * rp_ceil_div(block->cols, WIDTH));
  const char *ahead = block->ahead;
  const float *b = block->b;
  bool simple = is_simple(&block->ending);
  // A strip's weights and the pixels that its lines share stay in the first cache.
  for (int64_t col = 0; col < block->cols; col += block->width) {
    int64_t cols = rp_min(block->width, block->cols - col);
    for (int64_t y = 0; y < lines; y++)
      for (int64_t x = 0; x < block->line; x += RP_CPU_NEIGHBOURS) {
        const float *const *pixels = block->a + y * span + x * stride;
        int64_t row = y * block->line + x, rows = rp_min(RP_CPU_NEIGHBOURS, block->line - x);
        for (int64_t c = 0; c < cols; c += WIDTH, ahead += share) {
          rp_cpu_fetch_bytes(ahead, share);
          floats sums[RP_CPU_NEIGHBOURS];
          lane_mask mask = first_lanes(cols - c);
          slide_tile(block, pixels, pools ? NULL : b + c, block->a_first + col + c, mask, sums,
                     window, stride, pools);
          if (simple)
            end_simply(&block->ending, sums, row, rows, col + c, mask);
          else
            UNROLLED(i, RP_CPU_NEIGHBOURS) store(buffer + c + i * RP_CPU_STRIP, sums[i]);
        }
        if (!simple)
          finish_at(&block->ending, row, col, (rp_cpu_rows){buffer, RP_CPU_STRIP}, rows, cols);
      }
    if (!pools) b += block->b_pitch;
  }
}

static void slide(const rp_cpu_block *block) {
#define SLIDE(window_, stride_)                                                                    \
  if (block->window == (window_) && block->stride == (stride_))                                    \
    block->b ? slide_with(block, window_, stride_, false)                                          \
             : slide_with(block, window_, stride_, true);
  RP_CPU_WINDOWS(SLIDE)
#undef SLIDE
}

#endif
