// The gates of a recurrent cell. A unit is a row.
#include "runtime/devices/cpu/result.h"

void rp_cpu_cell_row(const rp_cpu_cell *p, const rp_cpu_memory *args, int64_t unit, float **at) {
  int64_t matrix = unit / p->rows, row = unit % p->rows;
  for (int i = 0; i < RP_CPU_CELL_VIEWS; i++) {
    const rp_cpu_view *v = &p->views[i];
    at[i] = v->memory == RP_NONE ? NULL
                                 : (float *)args[v->memory].data + v->first +
                                       matrix * v->strides[0] + row * v->pitch;
  }
}

static void run(const rp_cpu_kernel *kernel, const rp_cpu_call *call, int64_t first, int64_t end) {
  const rp_cpu_cell *p = kernel->parameters;
  float *at[RP_CPU_CELL_VIEWS];
  for (int64_t unit = first; unit < end; unit++) {
    rp_cpu_cell_row(p, call->args, unit, at);
    call->isa->cell((rp_cpu_cell_kind)p->kind, at, 0, p->cols);
  }
}

rp_status rp_cpu_decode_cell(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel) {
  const rp_cpu_cell *p = kernel->parameters = rp_cpu_decoder_take(decoder, 1, sizeof *p);
  RP_CPU_REQUIRE(p && p->kind < RP_CPU_CELL_KINDS);
  RP_CPU_REQUIRE(RP_CPU_VOLUME(p->matrices, p->rows, p->cols) > 0);
  const rp_cpu_result all = {.batch = {p->matrices, 1, 1, 1}};
  for (int i = 0; i < RP_CPU_CELL_VIEWS; i++) {
    const rp_cpu_view *view = &p->views[i];
    if (view->memory == RP_NONE && i >= RP_CPU_CELL_TERMS + RP_CPU_GATES) continue;
    RP_CPU_REQUIRE(rp_cpu_view_holds(decoder, &all, view, p->rows, p->cols));
    RP_CPU_REQUIRE(i < RP_CPU_CELL_OUTPUTS || decoder->args[view->memory].writable);
  }
  kernel->run = run;
  kernel->units = p->matrices * p->rows;
  kernel->cycles = (double)(kernel->units * p->cols) * 3;
  return RP_OK;
}
