// Rows of a norm, as rp_cpu_norm says. Each stage takes all the rows, so that their waits overlap.
#ifndef RP_CPU_KERNELS_NORM_H
#define RP_CPU_KERNELS_NORM_H

#include "runtime/devices/cpu/kernels/finish.h"

// The mean of the row's elements or, about `centre`, of their squares.
INLINE float mean_of(const float *row, int64_t cols, float centre, bool squares) {
  floats parts[4] = {0};
  int64_t i = 0;
#define ADD_TO(sum, x) (sum) = squares ? madd((x)-centre, (x)-centre, sum) : (sum) + (x)
  for (; i + 4 * WIDTH <= cols; i += 4 * WIDTH)
    UNROLLED(j, 4) ADD_TO(parts[j], load(row + i + j * WIDTH));
  floats total = (parts[0] + parts[1]) + (parts[2] + parts[3]);
  for (; i < cols; i += WIDTH) ADD_TO(total, load_some(row + i, cols - i, centre));
#undef ADD_TO
  return ACROSS(plus, total)[0] / (float)cols;
}

static void normalize(const rp_cpu_norm *norm, rp_cpu_rows to, rp_cpu_rows from, int64_t rows,
                      const float *scales, const float *biases) {
  float means[RP_CPU_NORM_ROWS], factors[RP_CPU_NORM_ROWS];
  int64_t cols = norm->result.cols, last = (cols - 1) / WIDTH * WIDTH;
  lane_mask mask = first_lanes(cols - last);
  for (int64_t i = 0; i < rows; i++)
    means[i] = norm->centres ? mean_of(from.data + i * from.pitch, cols, 0, false) : 0;
  for (int64_t i = 0; i < rows; i++)
    factors[i] =
        1 / sqrtf(mean_of(from.data + i * from.pitch, cols, means[i], true) + norm->epsilon);
  for (int64_t i = 0; i < rows; i++) {
    const float *x = from.data + i * from.pitch, *next = x + rows * from.pitch;
    float *y = to.data + i * to.pitch, mean = means[i], factor = factors[i];
#define RESULT(LOAD, j)                                                                            \
  madd((LOAD(x + (j)) - mean) * factor, LOAD(scales + (j)),                                        \
       biases ? LOAD(biases + (j)) : splat(-0.0F))
#define LAST(at) load_masked(at, mask)
    for (int64_t j = 0; j < last; j += WIDTH) {
      __builtin_prefetch(next + j);
      store(y + j, RESULT(load, j));
    }
    store_masked(y + last, RESULT(LAST, last), mask);
#undef LAST
#undef RESULT
  }
}

#endif
