// A copy of the weights of a product with one row, in 28 bits a weight, that loses nothing.
#ifndef RP_CPU_SQUEEZE_H
#define RP_CPU_SQUEEZE_H

#include "runtime/devices/cpu/kernel.h"

// Whether this processor has the instructions, AVX-512 VBMI.
bool rp_cpu_can_squeeze(void);
// The weights of such a kernel, or NULL if they are not worth a copy. Only the arguments that never
// change have their data.
const float *rp_cpu_squeezable(const rp_cpu_kernel *kernel, const rp_cpu_memory *args);
// Whether two such kernels lay out a copy of the same weights alike.
bool rp_cpu_squeeze_alike(const rp_cpu_kernel *a, const rp_cpu_kernel *b);
// The most room that the copy can take, a multiple of 64.
size_t rp_cpu_squeezed_bytes(const rp_cpu_kernel *kernel);
// Writes the copy, at a multiple of 64, and gives its end. It starts with the address of each
// unit's strip.
char *rp_cpu_squeeze(const rp_cpu_kernel *kernel, const rp_cpu_memory *args, char *to);
// Writes the steps from `k` to `end` of one strip, and gives their end. `before` is the strip that
// a backward walk takes next, or NULL.
char *rp_cpu_squeeze_strip(const rp_cpu_kernel *kernel, const rp_cpu_memory *args, int64_t unit,
                           int64_t k, int64_t end, const char *before, char *to);
// As an instruction set's `sum_row`, from the strip `at` on. The strips are neighbours in the
// copy, whatever the row's leap. It ends by fetching `after`.
void rp_cpu_sum_squeezed(const rp_cpu_row *row, const char *at, const char *after);

#endif
