// A row of a recurrent cell's gates, as rp_cpu_cell says.
#ifndef RP_CPU_KERNELS_CELL_H
#define RP_CPU_KERNELS_CELL_H

#include "runtime/devices/cpu/kernels/functions.h"

enum { CELL_VECTORS = 4 }; // Each function is a long chain, so they go side by side.

// So many vectors from `col` on, of which the last has the lanes of the mask.
INLINE void cell_vectors(rp_cpu_cell_kind kind, float *const *at, int64_t col, int vectors,
                         lane_mask last) {
#define EACH UNROLLED(j, vectors)
#define TAKE(view) load_vector(at[view] + col, j, vectors, last)
  floats gates[RP_CPU_GATES][CELL_VECTORS], x[CELL_VECTORS];
  floats *a = gates[0], *b = gates[1], *c = gates[2], *d = gates[3];
  UNROLLED(g, RP_CPU_GATES) {
    EACH gates[g][j] = TAKE(RP_CPU_CELL_TERMS + g);
    for (int i = RP_CPU_CELL_TERMS + RP_CPU_GATES + g; i < RP_CPU_CELL_OUTPUTS && at[i];
         i += RP_CPU_GATES)
      EACH gates[g][j] += TAKE(i);
    if (g < 2 || (g == 2 && kind == RP_CPU_LSTM)) EACH gates[g][j] = vector_sigmoid(gates[g][j]);
  }
  if (kind != RP_CPU_LSTM) EACH d[j] += b[j] * c[j];
  for (int result = 0; result <= (kind == RP_CPU_LSTM); result++) {
    EACH x[j] = vector_tanh(d[j]);
    if (result)
      EACH d[j] = c[j] * x[j];
    else if (kind == RP_CPU_LSTM)
      EACH d[j] = b[j] * TAKE(RP_CPU_CELL_OLD) + a[j] * x[j];
    else if (kind == RP_CPU_GRU)
      EACH d[j] = (1 - a[j]) * x[j] + a[j] * TAKE(RP_CPU_CELL_OLD);
    else
      EACH d[j] = x[j] + a[j] * (TAKE(RP_CPU_CELL_OLD) - x[j]);
    float *const *copies = at + RP_CPU_CELL_OUTPUTS + result * RP_CPU_MOST_COPIES;
    for (int i = 0; i < RP_CPU_MOST_COPIES && copies[i]; i++)
      EACH store_vector(copies[i] + col, d[j], j, vectors, last);
  }
#undef TAKE
#undef EACH
}

static void cell(rp_cpu_cell_kind kind, float *const *at, int64_t col, int64_t end) {
  for (; col + CELL_VECTORS * WIDTH <= end; col += CELL_VECTORS * WIDTH)
    cell_vectors(kind, at, col, CELL_VECTORS, first_lanes(WIDTH));
  for (; col < end; col += WIDTH) cell_vectors(kind, at, col, 1, first_lanes(end - col));
}

#endif
