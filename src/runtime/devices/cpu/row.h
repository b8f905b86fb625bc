// A product with one row takes as long as its weights take to arrive, and little else may stand in
// their way. Each use can walk them in the opposite direction to the last, and so start on what
// that left in the caches. The results have the same bits as those of more rows.
#ifndef RP_CPU_ROW_H
#define RP_CPU_ROW_H

#include "runtime/devices/cpu/kernel.h"

// Whether the kernel is such a product, of floats that it reads in place. Its table has its data.
bool rp_cpu_is_row(const rp_cpu_kernel *kernel, const rp_cpu_memory *args);
// Whether so it is quicker than by its own `run`, even without squeezed weights.
bool rp_cpu_row_is_small(const rp_cpu_kernel *kernel);
// As the kernel's own `run`, with the same scratch. It follows the call's `walk`.
void rp_cpu_run_row(const rp_cpu_kernel *kernel, const rp_cpu_call *call, int64_t first,
                    int64_t end);

#endif
