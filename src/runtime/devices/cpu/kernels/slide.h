// Max pools, and depthwise convolutions and others with narrow groups, a few neighbouring results
// and one vector of channels at a time. Neighbours' windows overlap, so each pixel is loaded once
// for all that need it.
#ifndef RP_CPU_KERNELS_SLIDE_H
#define RP_CPU_KERNELS_SLIDE_H

#include "runtime/devices/cpu/kernels/expand.h"
#include "runtime/devices/cpu/kernels/finish.h"

// In the last, a vector of columns has just one group.
typedef enum { POOLS, BYTE_POOLS, BYTES, DEPTHWISE, GROUPED, ONE_GROUP } sliding;

INLINE bool has_bytes(sliding kind) { return kind == BYTES || kind == BYTE_POOLS; }

// What a vector of columns reads of each pixel: `count` floats from `first` on, of which each
// lane's run starts at its pick.
typedef struct {
  ints picks;
  int64_t first, count;
} share;

INLINE share share_of(const rp_cpu_block *block, int64_t col, int64_t cols) {
  uint32_t spread = (uint32_t)block->spread, lane = (uint32_t)(col % spread);
  share s = {.first = col / spread * block->run, .count = block->run};
  for (int i = 1; i < WIDTH && i < cols; i++) {
    if (++lane == spread) lane = 0, s.count += block->run;
    s.picks[i] = (int32_t)(s.count - block->run);
  }
  return s;
}

INLINE floats load_pixel(const float *pixel, const share *s, int64_t step, sliding kind,
                         bool whole) {
  const uint8_t *bytes = (const uint8_t *)pixel + s->first;
  if (has_bytes(kind))
    return __builtin_convertvector(whole ? load_bytes(bytes) : load_some_bytes(bytes, s->count),
                                   floats);
  if (kind == ONE_GROUP) return splat(pixel[s->first + step]);
  int64_t passed = step & -WIDTH;
  floats x = whole ? load(pixel + s->first)
                   : load_masked(pixel + s->first + passed, first_lanes(s->count - passed));
  return kind == GROUPED ? pick(x, s->picks + (int32_t)(step - passed)) : x;
}

INLINE floats take(floats sum, floats pixel, floats weight, sliding kind) {
  return kind == POOLS        ? maximum(sum, pixel)
         : kind == BYTE_POOLS ? larger(sum, pixel)
                              : madd(pixel, weight, sum);
}

// `pixels` and `b` start at the tile. It is `whole` if each lane has a channel of its own.
// Without a `window` it takes the block's, and shares no loads.
INLINE void slide_tile(const rp_cpu_block *block, const float *const *pixels, const float *b,
                       const share *s, floats *sums, int window, int stride, sliding kind,
                       bool whole) {
  floats weights[RP_CPU_WIDEST_WINDOW] = {0};
  for (int64_t tap = 0; tap < block->taps; tap++, pixels += block->a_pitch)
    for (int64_t step = 0; step < (kind >= GROUPED ? block->run : 1); step++) {
      for (int64_t k = 0; !window && k < block->window; k++) {
        if (kind > BYTE_POOLS) weights[0] = load(b), b += block->width;
        UNROLLED(i, RP_CPU_NEIGHBOURS)
        sums[i] = take(sums[i], load_pixel(pixels[i * block->stride + k], s, step, kind, false),
                       weights[0], kind);
      }
      if (!window) continue;
      if (kind > BYTE_POOLS) UNROLLED(k, window) weights[k] = load(b), b += block->width;
      UNROLLED(x, (RP_CPU_NEIGHBOURS - 1) * stride + window) {
        floats pixel = load_pixel(pixels[x], s, step, kind, whole);
        UNROLLED(k, window) {
          int i = (x - k) / stride;
          if (x < k || (x - k) % stride || i >= RP_CPU_NEIGHBOURS) continue;
          sums[i] = take(sums[i], pixel, weights[k], kind);
        }
      }
    }
}

// The sums of a vector of the block's columns from `col` on, of which `cols` are left in the strip.
INLINE void slide_vector(const rp_cpu_block *block, const float *const *pixels, const float *b,
                         const share *group, int64_t col, int64_t cols, floats *sums, int window,
                         int stride, sliding kind) {
  floats start = has_bytes(kind)
                     ? __builtin_convertvector((ints)load(block->bytes->starts + col), floats)
                     : splat(0);
  UNROLLED(i, RP_CPU_NEIGHBOURS)
  sums[i] = kind == POOLS ? splat(-INFINITY) : kind == BYTES ? start : splat(0);
  share own = {.first = block->a_first + col, .count = cols};
  const share *s = kind < GROUPED ? &own : group;
  if (window && kind < GROUPED && cols >= WIDTH)
    slide_tile(block, pixels, b, s, sums, window, stride, kind, true);
  else
    slide_tile(block, pixels, b, s, sums,
               kind >= GROUPED || (kind == DEPTHWISE && WIDTH > 4) ? window : 0, stride, kind,
               false);
  if (kind == BYTE_POOLS) UNROLLED(i, RP_CPU_NEIGHBOURS) sums[i] += start;
  if (has_bytes(kind))
    UNROLLED(i, RP_CPU_NEIGHBOURS) sums[i] = rounded(sums[i] * load(block->bytes->scales + col));
}

// Whether the ending is a bias for each column and a clamp, which need no pass of their own.
INLINE bool is_simple(const rp_cpu_ending *e) {
  return e->function.activation == RP_CPU_CLAMP && !e->residual.data && !e->start.pitch;
}

INLINE void end_simply(const rp_cpu_ending *e, const floats *sums, int64_t row, int64_t rows,
                       int64_t col, lane_mask mask) {
  floats bias = e->start.data ? load_masked(e->start.data + col, mask) : splat(-0.0F);
  rp_cpu_rows to = rp_cpu_rows_at(e->to, row, col);
  float lo = e->function.lo, hi = e->function.hi;
  UNROLLED(i, RP_CPU_NEIGHBOURS)
  if (i < rows) store_masked(to.data + i * to.pitch, clamp(sums[i] + bias, lo, hi), mask);
}

INLINE void slide_with(const rp_cpu_block *block, int window, int stride, sliding kind) {
  _Alignas(LINE) float buffer[RP_CPU_NEIGHBOURS * RP_CPU_STRIP];
  int64_t lines = block->rows / block->line,
          span = (block->line - 1) * block->stride + block->window;
  int64_t across = rp_ceil_div(block->line, RP_CPU_NEIGHBOURS);
  int64_t part = rp_ceil_div(block->ahead_bytes, lines * across * rp_ceil_div(block->cols, WIDTH));
  const char *ahead = block->ahead;
  const float *b = block->b;
  bool simple = is_simple(&block->ending);
  // A strip's weights and the pixels that its lines share stay in the first cache.
  for (int64_t col = 0; col < block->cols; col += block->width) {
    int64_t cols = rp_min(block->width, block->cols - col);
    share shares[RP_CPU_STRIP / WIDTH];
    for (int64_t c = 0; c < cols && kind >= GROUPED; c += WIDTH)
      shares[c / WIDTH] = share_of(block, block->a_first + col + c, cols - c);
    for (int64_t y = 0; y < lines; y++)
      for (int64_t x = 0; x < block->line; x += RP_CPU_NEIGHBOURS) {
        const float *const *pixels = block->a + y * span + x * block->stride;
        int64_t row = y * block->line + x, rows = rp_min(RP_CPU_NEIGHBOURS, block->line - x);
        for (int64_t c = 0; c < cols; c += WIDTH, ahead += part) {
          rp_cpu_fetch_bytes(ahead, part);
          floats sums[RP_CPU_NEIGHBOURS];
          lane_mask mask = first_lanes(cols - c);
          slide_vector(block, pixels, kind > BYTE_POOLS ? b + c : NULL, &shares[c / WIDTH], col + c,
                       cols - c, sums, window, stride, kind);
          if (simple)
            end_simply(&block->ending, sums, row, rows, col + c, mask);
          else
            UNROLLED(i, RP_CPU_NEIGHBOURS) store(buffer + c + i * RP_CPU_STRIP, sums[i]);
        }
        if (!simple)
          finish_at(&block->ending, row, col, (rp_cpu_rows){buffer, RP_CPU_STRIP}, rows, cols);
      }
    if (kind > BYTE_POOLS) b += block->b_pitch;
  }
}

// The runtime must stay small, so only common windows and strides have code of their own.
// clang-format off
#define SLIDES(X)                                                                                  \
  X(0, 1, POOLS)      X(3, 1, POOLS)      X(3, 2, POOLS)     X(5, 1, POOLS)                        \
  X(0, 1, BYTE_POOLS) X(3, 2, BYTE_POOLS) X(5, 1, BYTE_POOLS)                                      \
  X(0, 1, BYTES)      X(3, 1, BYTES)      X(3, 2, BYTES)     X(5, 1, BYTES)     X(5, 2, BYTES)     \
  X(0, 1, DEPTHWISE)  X(3, 1, DEPTHWISE)  X(3, 2, DEPTHWISE) X(5, 1, DEPTHWISE) X(5, 2, DEPTHWISE) \
  X(7, 1, DEPTHWISE)                                                                               \
  X(0, 1, GROUPED)    X(3, 1, GROUPED)    X(3, 2, GROUPED)   X(7, 1, GROUPED)   X(7, 2, GROUPED)   \
  X(0, 1, ONE_GROUP)  X(3, 1, ONE_GROUP)  X(3, 2, ONE_GROUP) X(5, 1, ONE_GROUP) X(7, 1, ONE_GROUP)
// clang-format on
#define DEFINE_SLIDE(w, s, kind)                                                                   \
  static void slide_##w##_##s##_##kind(const rp_cpu_block *block) { slide_with(block, w, s, kind); }
#define LIST_SLIDE(w, s, kind) [w][(s)-1][kind] = slide_##w##_##s##_##kind,
SLIDES(DEFINE_SLIDE)

static void slide(const rp_cpu_block *block) {
  static void (*const slides[RP_CPU_WIDEST_WINDOW + 1][2][ONE_GROUP + 1])(const rp_cpu_block *) = {
      SLIDES(LIST_SLIDE)};
  sliding kind = block->bytes            ? (block->b ? BYTES : BYTE_POOLS)
                 : !block->b             ? POOLS
                 : block->spread == 1    ? DEPTHWISE
                 : block->spread % WIDTH ? GROUPED
                                         : ONE_GROUP;
  void (*own)(const rp_cpu_block *) = slides[block->window][block->stride - 1][kind];
  (own ? own : slides[0][0][kind])(block);
}

#endif
