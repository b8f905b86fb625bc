// Winograd's transforms, a vector of channels at a time. A tile of side 2 is evaluated at the
// points 0, 1, -1 and infinity, and one of side 4 at 0, +-P, +-Q and infinity; see tuned.h.
#ifndef RP_CPU_KERNELS_WINOGRAD_H
#define RP_CPU_KERNELS_WINOGRAD_H

#include "runtime/devices/cpu/kernels/vector.h"

#define P ((float)RP_CPU_NEAR_POINT)
#define Q ((float)RP_CPU_FAR_POINT)

// Each result is the product of the data with the polynomial that vanishes at the other points.
INLINE void line_to_points(int side, floats *to, const floats *d) {
  if (side == 2) {
    to[0] = d[2] - d[0], to[1] = d[2] + d[1], to[2] = d[2] - d[1], to[3] = d[3] - d[1];
    return;
  }
  floats even_p = d[4] - Q * Q * d[2], odd_p = d[3] - Q * Q * d[1];
  floats even_q = d[4] - P * P * d[2], odd_q = d[3] - P * P * d[1];
  to[0] = d[4] - (P * P + Q * Q) * d[2] + P * P * Q * Q * d[0];
  to[1] = even_p + P * odd_p, to[2] = even_p - P * odd_p;
  to[3] = even_q + Q * odd_q, to[4] = even_q - Q * odd_q;
  to[5] = d[5] - (P * P + Q * Q) * d[3] + P * P * Q * Q * d[1];
}

// Result i sums the products times their points to the power i.
INLINE void line_from_points(int side, floats *to, const floats *m) {
  floats even_p = m[1] + m[2], odd_p = m[1] - m[2];
  if (side == 2) {
    to[0] = m[0] + even_p, to[1] = odd_p + m[3];
    return;
  }
  floats even_q = m[3] + m[4], odd_q = m[3] - m[4];
  to[0] = m[0] + even_p + even_q;
  to[1] = P * odd_p + Q * odd_q;
  to[2] = P * P * even_p + Q * Q * even_q;
  to[3] = m[5] + P * P * P * odd_p + Q * Q * Q * odd_q;
}

#undef P
#undef Q

INLINE void tile_to_points(int side, bool square, float *to, int64_t pitch,
                           const float *const *pixels, int64_t first, int64_t channels) {
  int n = side + 2, lines = square ? n : 1;
  for (int64_t c = 0; c < channels; c += WIDTH) {
    floats half[6][6], line[6], points[6];
    lane_mask mask = first_lanes(channels - c);
    UNROLLED(y, lines) {
      UNROLLED(x, n) line[x] = load_masked(pixels[y * n + x] + first + c, mask);
      line_to_points(side, half[y], line);
    }
    UNROLLED(x, n) {
      UNROLLED(y, lines) points[y] = line[y] = half[y][x];
      if (square) line_to_points(side, points, line);
      UNROLLED(y, lines) store(to + (y * n + x) * pitch + c, points[y]);
    }
  }
}

INLINE void tile_from_points(int side, bool square, float *to, rp_cpu_pitch pitch,
                             const float *from, int64_t width) {
  int n = side + 2, lines = square ? n : 1, results = square ? side : 1;
  for (int64_t c = 0; c < width; c += WIDTH) {
    floats half[6][4], line[6], pixels[6];
    UNROLLED(y, lines) {
      UNROLLED(x, n) line[x] = load(from + (y * n + x) * width + c);
      line_from_points(side, half[y], line);
    }
    UNROLLED(x, side) {
      UNROLLED(y, lines) pixels[y] = line[y] = half[y][x];
      if (square) line_from_points(side, pixels, line);
      UNROLLED(y, results) store(to + y * pitch.row + x * pitch.col + c, pixels[y]);
    }
  }
}

// Calls `f` with the tile's shape as constants.
#define FOR_SHAPE(f, ...)                                                                          \
  (side == 2 ? (square ? f(2, true, __VA_ARGS__) : f(2, false, __VA_ARGS__))                       \
             : (square ? f(4, true, __VA_ARGS__) : f(4, false, __VA_ARGS__)))

static void to_points(int side, bool square, float *to, int64_t pitch, const float *const *pixels,
                      int64_t first, int64_t channels) {
  FOR_SHAPE(tile_to_points, to, pitch, pixels, first, channels);
}

static void from_points(int side, bool square, float *to, rp_cpu_pitch pitch, const float *from,
                        int64_t width) {
  FOR_SHAPE(tile_from_points, to, pitch, from, width);
}

#undef FOR_SHAPE

#endif
