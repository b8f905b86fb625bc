// Endings of sums that are in memory, and the softmax between attention's products.
#ifndef RP_CPU_KERNELS_FINISH_H
#define RP_CPU_KERNELS_FINISH_H

#include "runtime/devices/cpu/kernels/lanes.h"

// One to four vectors of each row. The last has the lanes of `mask`.
INLINE void finish_vectors(const rp_cpu_ending *e, int64_t row, int64_t col, rp_cpu_rows sums,
                           int64_t rows, rp_cpu_activation activation, int vectors,
                           lane_mask mask) {
  rp_cpu_rows to = rp_cpu_rows_at(e->to, row, col), start = rp_cpu_rows_at(e->start, row, col);
  rp_cpu_rows residual = rp_cpu_rows_at(e->residual, row, col);
  bool before = residual.data && !e->residual_last, after = residual.data && e->residual_last;
  const rp_cpu_function f = e->function;
#define TAKE(from) load_vector((from).data + i * (from).pitch, j, vectors, mask)
  for (int64_t i = 0; i < rows; i++) {
    floats x[4];
    UNROLLED(j, vectors) x[j] = TAKE(sums);
    if (start.data) UNROLLED(j, vectors) x[j] += TAKE(start);
    if (before) UNROLLED(j, vectors) x[j] += TAKE(residual);
    UNROLLED(j, vectors)
    x[j] = activation ? activate(x[j], activation, splat(f.factor)) : clamp(x[j], f.lo, f.hi);
    if (after) UNROLLED(j, vectors) x[j] += TAKE(residual);
    UNROLLED(j, vectors) store_vector(to.data + i * to.pitch, x[j], j, vectors, mask);
  }
#undef TAKE
}

INLINE void finish_with(const rp_cpu_ending *e, int64_t row, int64_t col, rp_cpu_rows sums,
                        int64_t rows, int64_t cols, rp_cpu_activation activation) {
  for (int64_t vectors; cols > 0;
       cols -= vectors * WIDTH, col += vectors * WIDTH, sums.data += vectors * WIDTH) {
    vectors = rp_min((cols + WIDTH - 1) / WIDTH, 4);
    if (WIDTH < 16 && vectors == 3) vectors = 2; // Too rare there to be worth its code.
    lane_mask mask = first_lanes(cols - (vectors - 1) * WIDTH);
    switch (vectors) {
    case 1: finish_vectors(e, row, col, sums, rows, activation, 1, mask); break;
    case 2: finish_vectors(e, row, col, sums, rows, activation, 2, mask); break;
    case 3: finish_vectors(e, row, col, sums, rows, activation, 3, mask); break;
    default: finish_vectors(e, row, col, sums, rows, activation, 4, mask);
    }
  }
}

// `sums` are those of the ending's part that starts at `row` and `col`.
static void finish_at(const rp_cpu_ending *e, int64_t row, int64_t col, rp_cpu_rows sums,
                      int64_t rows, int64_t cols) {
  switch (e->function.activation) {
#define FINISH_WITH(kind, name)                                                                    \
  case RP_CPU_##kind: finish_with(e, row, col, sums, rows, cols, RP_CPU_##kind); break;
    RP_CPU_ACTIVATIONS(FINISH_WITH)
#undef FINISH_WITH
  default: finish_with(e, row, col, sums, rows, cols, RP_CPU_CLAMP);
  }
}

static void finish(const rp_cpu_ending *e, rp_cpu_rows sums, int64_t rows, int64_t cols) {
  finish_at(e, 0, 0, sums, rows, cols);
}

INLINE floats plus(floats a, floats b) { return a + b; }

static void exponentiate(rp_cpu_rows scores, int64_t rows, int64_t cols, float *largest,
                         float *totals) {
  int64_t padded = rp_round_up(cols, WIDTH), last = padded - WIDTH;
  for (int64_t i = 0; i < rows; i++) {
    float *row = scores.data + i * scores.pitch;
    store(row + last, load_some(row + last, cols - last, -INFINITY));
    largest[i] = -INFINITY;
    reduce_max_f32(largest + i, row, 1, (size_t)padded);
  }
  for (int64_t i = 0; i < rows; i++) {
    float *row = scores.data + i * scores.pitch;
    floats total = splat(0), most = splat(largest[i]);
    for (int64_t j = 0; j < padded; j += WIDTH) {
      floats power = vector_exp_of_sum(load(row + j) - most);
      store(row + j, power);
      total += power;
    }
    totals[i] = ACROSS(plus, total)[0];
  }
}

static void divide_rows(rp_cpu_rows sums, int64_t rows, int64_t cols, const float *divisors) {
  for (int64_t i = 0; i < rows; i++) {
    float *row = sums.data + i * sums.pitch, factor = 1 / divisors[i];
    for (int64_t j = 0; j < cols; j += WIDTH) store(row + j, load(row + j) * factor);
  }
}

#endif
