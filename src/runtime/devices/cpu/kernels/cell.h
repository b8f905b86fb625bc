// A row of a recurrent cell's gates, as rp_cpu_cell says.
#ifndef RP_CPU_KERNELS_CELL_H
#define RP_CPU_KERNELS_CELL_H

#include "runtime/devices/cpu/kernels/functions.h"

// Each function is a long chain, so they are taken one after another over a few vectors.
static void cell(rp_cpu_cell_kind kind, float *const *at, int64_t cols) {
  enum { MOST = 8 };
  floats gates[RP_CPU_GATES][MOST], *a = gates[0], *b = gates[1], *c = gates[2], *d = gates[3];
  for (int64_t col = 0; col < cols; col += MOST * WIDTH) {
    int64_t count = rp_min(rp_ceil_div(cols - col, WIDTH), MOST), left = cols - col;
#define EACH for (int64_t j = 0; j < count; j++)
#define TAKE(view) load_some(at[view] + col + j * WIDTH, left - j * WIDTH, 0)
    for (int g = 0; g < RP_CPU_GATES; g++) {
      int first = RP_CPU_CELL_TERMS + g;
      EACH {
        floats sum = TAKE(first);
        UNROLLED(i, RP_CPU_MOST_TERMS - 1)
        if (at[first + (i + 1) * RP_CPU_GATES]) sum += TAKE(first + (i + 1) * RP_CPU_GATES);
        gates[g][j] = g < (kind == RP_CPU_LSTM ? 3 : 2) ? vector_sigmoid(sum) : sum;
      }
    }
    if (kind != RP_CPU_LSTM) EACH d[j] += b[j] * c[j];
    for (int pass = 0; pass <= (kind == RP_CPU_LSTM); pass++) EACH {
        floats x = vector_tanh(d[j]), old = TAKE(RP_CPU_CELL_OLD);
        x = d[j] = pass                  ? c[j] * x
                   : kind == RP_CPU_LSTM ? b[j] * old + a[j] * x
                   : kind == RP_CPU_GRU  ? (1 - a[j]) * x + a[j] * old
                                         : x + a[j] * (old - x);
        UNROLLED(i, RP_CPU_MOST_COPIES) {
          float *to = at[RP_CPU_CELL_OUTPUTS + pass * RP_CPU_MOST_COPIES + i];
          if (to) store_masked(to + col + j * WIDTH, x, first_lanes(left - j * WIDTH));
        }
      }
#undef TAKE
#undef EACH
  }
}

#endif
