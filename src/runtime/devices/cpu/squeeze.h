// A product with one row takes as long as its weights take to arrive. Where a program's are a few
// times the size of the second cache, the device keeps a copy in 28 bits a weight that loses
// nothing, and walks it in alternate directions, so that each use starts on what the last one left
// in the cache. The results have the same bits as without it.
#ifndef RP_CPU_SQUEEZE_H
#define RP_CPU_SQUEEZE_H

#include "runtime/devices/cpu/kernel.h"

// Whether this processor has the instructions, AVX-512 VBMI and VBMI2.
bool rp_cpu_can_squeeze(void);
// The kernel's weights, or NULL if it is not such a product. Only the arguments that never
// change have their data.
const float *rp_cpu_squeezable(const rp_cpu_kernel *kernel, const rp_cpu_memory *args);
// Whether two such kernels lay out a copy of the same weights alike.
bool rp_cpu_squeeze_alike(const rp_cpu_kernel *a, const rp_cpu_kernel *b);
// The most room that the copy can take, a multiple of 64.
size_t rp_cpu_squeezed_bytes(const rp_cpu_kernel *kernel);
// Writes the copy, at a multiple of 64, and gives its end.
char *rp_cpu_squeeze(const rp_cpu_kernel *kernel, const float *weights, char *to);
// As the kernel's own `run`, and with the same scratch, but on the call's copy.
void rp_cpu_run_squeezed(const rp_cpu_kernel *kernel, const rp_cpu_call *call, int64_t first,
                         int64_t end);

#endif
