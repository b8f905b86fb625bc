// Folds rows of floats into the places that they aim at, one after another.
#ifndef RP_CPU_KERNELS_SCATTER_H
#define RP_CPU_KERNELS_SCATTER_H

#include "runtime/devices/cpu/kernels/vector.h"

INLINE floats combine(rp_cpu_op op, floats a, floats b) {
  return op == RP_CPU_ADD   ? a + b
         : op == RP_CPU_MUL ? a * b
         : op == RP_CPU_MIN ? minimum(a, b)
                            : maximum(a, b);
}

static void scatter(rp_cpu_op op, rp_cpu_rows to, int64_t places, const float *updates,
                    const int64_t *targets, int64_t count) {
  float none = op == RP_CPU_ADD   ? 0
               : op == RP_CPU_MUL ? 1
               : op == RP_CPU_MIN ? INFINITY
                                  : -INFINITY;
  int64_t width = to.pitch;
  for (int64_t i = 0; i < places * width; i += WIDTH)
    store_masked(to.data + i, splat(none), first_lanes(places * width - i));
  for (const int64_t *target = targets; target < targets + count; target++, updates += width) {
    if ((uint64_t)*target >= (uint64_t)places) continue;
    float *row = to.data + *target * width;
    int64_t i = 0;
    for (; i + WIDTH <= width; i += WIDTH)
      store(row + i, combine(op, load(row + i), load(updates + i)));
    for (; i < width; i++) row[i] = combine(op, splat(row[i]), splat(updates[i]))[0];
  }
}

#endif
