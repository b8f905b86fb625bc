// The steps of routines, each one call into kernels/routines.cuh.
#include <inttypes.h>

#include "compiler/targets/cuda/source.h"

static void place(rp_printer *p, const rp_routine *routine) {
  enum { THREADS = 256 };
  int64_t bytes = routine->sizes[1], word = bytes % 16 == 0 ? 16 : bytes % 4 == 0 ? 4 : 1;
  p->step->block[0] = THREADS;
  p->step->grid[0] = (uint32_t)rp_ceil_div(bytes / word, THREADS);
  rp_line(p, "place<%s>(a0, a1, a2);", word == 16 ? "Words" : word == 4 ? "u32" : "u8");
}

static void suppress(rp_printer *p, const rp_routine *routine) {
  rp_draft *step = p->step;
  rp_shape lists = rp_shape_of(2, (int64_t[]){routine->sizes[0], routine->sizes[2]});
  rp_draft_use(step, rp_value_create(step->graph, RP_U64, &lists), RP_ACCESS_WRITE);
  step->block[0] = 32;
  while (step->block[0] < rp_min(routine->sizes[2], 1024)) step->block[0] *= 2;
  step->grid[0] = (uint32_t)routine->sizes[0];
  step->shared_bytes = step->block[0] * 32 + 256; // Two ranks and a box each, and the tallies.
  rp_line(p, "suppress(a0, a1, a2, a3, a4, a5, a6);");
}

void rp_cuda_routine(rp_emitter *e, const rp_routine *routine, rp_draft *step) {
  size_t first = e->kernels.count;
  rp_cuda_source s;
  rp_cuda_begin_at(&s, e, step);
  for (size_t i = 0; i < RP_COUNT(routine->sizes); i++)
    rp_text_add(&s.definitions, "constexpr long SIZE_%zu = %" PRId64 ";\n", i,
                rp_max(routine->sizes[i], 1));
  if (step->control)
    rp_line(&s.body, "control(a0, fault, handle);");
  else
    (routine->kind == RP_ROUTINE_PLACE ? place : suppress)(&s.body, routine);
  rp_cuda_end(&s, step->control ? "control" : rp_routine_name(routine->kind), "routines.cuh", 1);
  rp_cuda_define(step->source, "LAUNCH_AT", 0);
  rp_cuda_define(step->source, "BACKWARDS", 0);
  rp_cuda_finish(step->source);
  rp_cuda_compile(e, first);
}
