#include "runtime/devices/cpu/result.h"

#define MOST_ELEMENTS (INT64_C(1) << 48)

int64_t rp_cpu_volume(const int64_t *sizes, size_t count) {
  int64_t volume = 1;
  for (size_t i = 0; i < count; i++)
    if (sizes[i] < 1 || __builtin_mul_overflow(volume, sizes[i], &volume)) return -1;
  return volume > MOST_ELEMENTS ? -1 : volume;
}

bool rp_cpu_view_fits(const rp_cpu_decoder *decoder, const rp_cpu_result *result,
                      const rp_cpu_view *view, int64_t rows, int64_t cols, size_t size) {
  if (view->memory >= decoder->arg_count || rows < 1 || cols < 1) return false;
  __int128 lo = view->first, hi = lo + cols;
  for (int i = 0; i <= RP_CPU_BATCH_LOOPS; i++) {
    __int128 reach = i < RP_CPU_BATCH_LOOPS ? (__int128)view->strides[i] * (result->batch[i] - 1)
                                            : (__int128)view->pitch * (rows - 1);
    *(reach < 0 ? &lo : &hi) += reach;
  }
  return lo >= 0 && hi <= decoder->args[view->memory].bytes / size;
}

rp_status rp_cpu_result_decode(rp_cpu_decoder *decoder, const rp_cpu_result *r, int64_t strips,
                               rp_cpu_nest *nest) {
  RP_CPU_REQUIRE(RP_CPU_VOLUME(rp_cpu_matrices(r), r->rows, r->cols) > 0);
  RP_CPU_REQUIRE(r->width > 0 && r->width <= RP_CPU_STRIP && r->width % RP_CPU_CHUNK == 0);
  RP_CPU_REQUIRE(strips > 0 && strips <= rp_cpu_strips(r));
  RP_CPU_REQUIRE(r->function.activation < RP_CPU_ACTIVATION_COUNT);
  const rp_cpu_view *views[] = {&r->bias, &r->residual, &r->out};
  for (size_t i = 0; i < RP_COUNT(views); i++)
    RP_CPU_REQUIRE(views[i]->memory == RP_NONE ||
                   rp_cpu_view_holds(decoder, r, views[i], r->rows, r->cols));
  RP_CPU_REQUIRE(!rp_cpu_is_direct(r) || decoder->args[r->out.memory].writable);
  if (!nest) return RP_OK;
  RP_TRY(rp_cpu_nest_decode(decoder, true, nest));
  const rp_cpu_nest_header *is = &nest->is;
  RP_CPU_REQUIRE(is->loops == RP_CPU_TUNED_LOOPS);
  RP_CPU_REQUIRE(is->y == RP_CPU_ROW_LOOP && is->x == RP_CPU_COL_LOOP);
  RP_CPU_REQUIRE(is->cols >= rp_min(strips * r->width, r->cols));
  return RP_OK;
}

int64_t rp_cpu_count_blocks(const rp_cpu_decoder *decoder, const rp_cpu_result *result,
                            int64_t rows, int64_t most, int64_t least) {
  int64_t blocks = rp_ceil_div(rows, most), even = rp_round_up(blocks, decoder->threads);
  return rp_cpu_matrices(result) < decoder->threads && rows / even >= least ? even : blocks;
}

void rp_cpu_cursor_start(rp_cpu_cursor *c, const rp_cpu_result *result, const rp_cpu_nest *nest,
                         const rp_cpu_call *call, char *frame) {
  c->result = result;
  c->call = call;
  c->largest = NULL;
  c->frame.nest = NULL;
  if (nest->code) rp_cpu_frame_start(&c->frame, nest, call, frame);
}

void rp_cpu_cursor_seek(rp_cpu_cursor *c, int64_t matrix) {
  for (int i = RP_CPU_BATCH_LOOPS; i--;) {
    c->index[i] = c->frame.index[i] = matrix ? matrix % c->result->batch[i] : 0;
    matrix = matrix ? matrix / c->result->batch[i] : 0;
  }
}

int64_t rp_cpu_cursor_offset(const rp_cpu_cursor *c, const rp_cpu_view *view) {
  int64_t offset = view->first;
  for (int i = 0; i < RP_CPU_BATCH_LOOPS; i++) offset += c->index[i] * view->strides[i];
  return offset;
}

rp_cpu_rows rp_cpu_cursor_rows(const rp_cpu_cursor *c, const rp_cpu_view *view, int64_t row,
                               int64_t col) {
  if (view->memory == RP_NONE) return (rp_cpu_rows){0};
  float *data = (float *)c->call->args[view->memory].data;
  return (rp_cpu_rows){data + rp_cpu_cursor_offset(c, view) + row * view->pitch + col, view->pitch};
}

rp_cpu_ending rp_cpu_cursor_ending(const rp_cpu_cursor *c, int64_t row, int64_t col,
                                   rp_cpu_rows sums) {
  const rp_cpu_result *r = c->result;
  return (rp_cpu_ending){.to =
                             rp_cpu_is_direct(r) ? rp_cpu_cursor_rows(c, &r->out, row, col) : sums,
                         .start = rp_cpu_cursor_rows(c, &r->bias, row, col),
                         .residual = rp_cpu_cursor_rows(c, &r->residual, row, col),
                         .function = r->function,
                         .residual_last = r->residual_last};
}

void rp_cpu_cursor_close(rp_cpu_cursor *c, int64_t row, int64_t col, int64_t rows, int64_t cols,
                         rp_cpu_rows sums) {
  rp_cpu_frame *f = &c->frame;
  if (!f->nest) return;
  f->index[RP_CPU_COL_LOOP] = col;
  f->cols = cols;
  f->pitch = sums.pitch;
  for (int64_t done = 0; done < rows; done += f->rows) {
    f->index[RP_CPU_ROW_LOOP] = row + done;
    f->rows = rp_min(rows - done, f->nest->is.rows);
    f->sums = sums.data + done * sums.pitch;
    f->largest = c->largest ? c->largest + done : NULL;
    rp_cpu_frame_run_tile(f);
  }
}
