// A program as the CPU holds it.
#ifndef RP_CPU_MODULE_H
#define RP_CPU_MODULE_H

#include <stdlib.h>
#include <string.h>

#include "runtime/device.h"
#include "runtime/devices/cpu/kernel.h"

typedef struct rp_cpu_weave rp_cpu_weave;

typedef struct rp_cpu_step {
  rp_cpu_kernel kernel;
  uint32_t parts; // For each thread, or 0 if the leader does it all.
  // Of products with one row: the stretch of them around it that do not depend on each other, and
  // its walks in even and in odd runs.
  bool is_row, is_walked; // The latter by row.c, and not as any other product.
  uint32_t wave_first, wave_end;
  rp_cpu_walk walks[2];
} rp_cpu_step;

struct rp_module {
  const rp_program *program;
  const rp_cpu_isa *isa;
  uint32_t threads;
  void **codes; // An aligned copy of each kernel's.
  rp_cpu_step *steps;
  rp_cpu_memory *args;
  char *scratch, *squeezed;
  size_t scratch_bytes; // For each thread.
  bool shares_fit; // Each thread's share of the weights fits its cache as it is, which is quicker.
  // The steps from `weave_first` to `weave_head` run as one. See weave.c.
  rp_cpu_weave *weave; // Or NULL.
  uint32_t weave_first, weave_head;
  _Alignas(64) uint32_t runs; // Away from what the other threads read.
};

// Zeroed, which also makes its pages resident before the first run, and aligned to a cache line.
static inline void *rp_cpu_allocate(size_t count, size_t size) {
  size_t bytes = (count * size / 64 + 1) * 64;
  void *data = aligned_alloc(64, bytes);
  return data ? memset(data, 0, bytes) : NULL;
}

static inline rp_status rp_cpu_out_of_memory(void) {
  return rp_fail(RP_ERROR_MEMORY, "out of memory for the CPU kernels");
}

static inline const rp_cpu_memory *rp_cpu_args_of(const rp_module *m, uint32_t step) {
  return m->args + m->program->steps[step].first_arg;
}

// The step at this position, in a run of those from `first` to below `end`. An odd run takes each
// wave from its end.
static inline uint32_t rp_cpu_step_at(const rp_module *m, uint32_t first, uint32_t end, bool odd,
                                      uint32_t position) {
  const rp_cpu_step *s = &m->steps[position];
  bool turns = odd && s->wave_end && s->wave_first >= first && s->wave_end <= end;
  return turns ? s->wave_first + s->wave_end - 1 - position : position;
}

// Decides how the products with one row go through their weights, which the arguments have by now.
rp_status rp_cpu_plan_walks(rp_module *m);
// Sets the module's weave, if it has such steps.
rp_status rp_cpu_find_weave(rp_module *m, size_t cache);
// Squeezes the weights of its products into no more room than their own copies, and gives the end.
// Without a copy, they are read where they are.
char *rp_cpu_lay_weave(rp_module *m, char *copy, size_t cache);
// Runs all its steps.
void rp_cpu_run_weave(const rp_module *m, bool odd);

#endif
