#include "runtime/devices/cpu/row.h"

#include "runtime/devices/cpu/result.h"
#include "runtime/devices/cpu/squeeze.h"

bool rp_cpu_is_row(const rp_cpu_kernel *kernel, const rp_cpu_memory *args) {
  const rp_cpu_product *p = kernel->parameters;
  if (kernel->builtin != RP_CPU_PRODUCT || p->spread || p->bits || p->taps != 1 ||
      p->result.rows != 1 || !args[p->table].data)
    return false;
  int64_t entry = *(const int32_t *)args[p->table].data;
  return entry >= 0 &&
         rp_cpu_view_holds(&(rp_cpu_decoder){.args = args, .arg_count = (uint32_t)p->a.memory + 1},
                           &p->result, &p->a, 1, entry + p->run);
}

bool rp_cpu_row_is_small(const rp_cpu_kernel *kernel) {
  const rp_cpu_product *p = kernel->parameters;
  return p->run * p->result.cols * (int64_t)sizeof(float) <= RP_CPU_STREAMED_BYTES;
}

// The strips are taken in stretches that an epilogue can hold. A narrower last one is by itself.
void rp_cpu_run_row(const rp_cpu_kernel *kernel, const rp_cpu_call *call, int64_t first,
                    int64_t end) {
  const rp_cpu_product *p = kernel->parameters;
  const rp_cpu_result *r = &p->result;
  const rp_cpu_walk walk = call->walk;
  int64_t strips = rp_cpu_strips(r), width = r->width, whole = r->cols / width;
  int32_t entry = *(const int32_t *)call->args[p->table].data;
  rp_cpu_cursor cursor;
  rp_cpu_cursor_start(&cursor, r, &kernel->nests[0], call,
                      call->scratch + p->block_strips * width * sizeof(float));
  while (first < end) {
    int64_t unit = walk.backwards ? end - 1 : first, strip = unit % strips;
    int64_t alike = strip == whole ? 1 : walk.backwards ? strip + 1 : whole - strip;
    int64_t count = rp_min(rp_min(alike, end - first), p->block_strips);
    int64_t lane = walk.backwards ? (count - 1) * width : 0, col = strip * width - lane;
    int64_t cols = rp_min(count * width, r->cols - col);
    int64_t following = walk.backwards ? (end -= count) - 1 : (first += count);
    rp_cpu_cursor_seek(&cursor, unit / strips);
    rp_cpu_rows sums = {(float *)call->scratch, cols};
    rp_cpu_ending ending = rp_cpu_cursor_ending(&cursor, 0, col, sums);
    rp_cpu_row row = {.to = (rp_cpu_only_adds_bias(r) ? ending.to : sums).data + lane,
                      .a = rp_cpu_cursor_rows(&cursor, &p->a, 0, entry).data,
                      .start = rp_cpu_rows_at(ending.start, 0, lane).data,
                      .run = p->run,
                      .piece = p->block_run,
                      .width = width,
                      .cols = rp_min(width, cols),
                      .strips = count,
                      .leap = walk.backwards ? -1 : 1,
                      .distant = !rp_cpu_row_is_small(kernel)};
    if (walk.squeezed)
      rp_cpu_sum_squeezed(&row, walk.squeezed[unit],
                          first < end ? walk.squeezed[following] : walk.next);
    else
      call->isa->sum_row(&row, rp_cpu_cursor_rows(&cursor, &p->b, strip, 0).data, p->b.pitch);
    ending.start.data = NULL;
    if (!rp_cpu_only_adds_bias(r)) call->isa->finish(&ending, sums, 1, cols);
    rp_cpu_cursor_close(&cursor, 0, col, 1, cols, sums);
  }
}
