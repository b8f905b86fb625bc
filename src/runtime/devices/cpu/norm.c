// Layer norms and RMS norms. A unit is a block of rows, which stays in the first cache.
#include "runtime/devices/cpu/result.h"

typedef struct {
  float *sums;
  char *frame;
} scratch;

static scratch carve(const rp_cpu_kernel *kernel, rp_cpu_carver *carver) {
  const rp_cpu_norm *p = kernel->parameters;
  scratch s;
  s.sums = rp_cpu_carve(carver, p->block_rows * p->result.cols, sizeof(float));
  s.frame = rp_cpu_carve(carver, 1, rp_cpu_frame_bytes(&kernel->nests[0]));
  return s;
}

static void run(const rp_cpu_kernel *kernel, const rp_cpu_call *call, int64_t first, int64_t end) {
  const rp_cpu_norm *p = kernel->parameters;
  const rp_cpu_result *r = &p->result;
  scratch s = carve(kernel, &(rp_cpu_carver){call->scratch, 0});
  rp_cpu_cursor cursor;
  rp_cpu_cursor_start(&cursor, r, &kernel->nests[0], call, s.frame);
  rp_cpu_rows sums = {s.sums, r->cols};
  for (int64_t unit = first; unit < end; unit++) {
    int64_t row = unit % kernel->blocks * p->block_rows,
            rows = rp_min(p->block_rows, r->rows - row);
    rp_cpu_cursor_seek(&cursor, unit / kernel->blocks);
    rp_cpu_ending ending = rp_cpu_cursor_ending(&cursor, row, 0, sums);
    call->isa->normalize(p, rp_cpu_only_adds_bias(r) ? ending.to : sums,
                         rp_cpu_cursor_rows(&cursor, &p->a, row, 0), rows,
                         rp_cpu_cursor_rows(&cursor, &p->scales, 0, 0).data, ending.start.data);
    ending.start.data = NULL;
    if (!rp_cpu_only_adds_bias(r)) call->isa->finish(&ending, sums, rows, r->cols);
    rp_cpu_cursor_close(&cursor, row, 0, rows, r->cols, sums);
  }
}

rp_status rp_cpu_decode_norm(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel) {
  const rp_cpu_norm *p = kernel->parameters = rp_cpu_decoder_take(decoder, 1, sizeof *p);
  RP_CPU_REQUIRE(p && p->result.width > 0 && p->result.width <= RP_CPU_STRIP);
  const rp_cpu_result *r = &p->result;
  RP_CPU_REQUIRE(r->cols > 0 && r->cols <= RP_CPU_MAX_LANES);
  RP_TRY(rp_cpu_result_decode(decoder, r, rp_cpu_strips(r),
                              rp_cpu_is_direct(r) ? NULL : &kernel->nests[0]));
  RP_CPU_REQUIRE(rp_cpu_view_holds(decoder, r, &p->a, r->rows, r->cols));
  RP_CPU_REQUIRE(rp_cpu_view_holds(decoder, r, &p->scales, 1, r->cols));
  RP_CPU_REQUIRE(p->block_rows > 0 && p->block_rows <= RP_CPU_NORM_ROWS);
  rp_cpu_carver carver = {0};
  carve(kernel, &carver);
  kernel->run = run;
  kernel->scratch_bytes = carver.bytes;
  kernel->blocks = rp_ceil_div(r->rows, p->block_rows);
  kernel->units = rp_cpu_matrices(r) * kernel->blocks;
  kernel->cycles = (double)(rp_cpu_matrices(r) * r->rows) * (double)(r->cols + 64) / 2;
  return RP_OK;
}
