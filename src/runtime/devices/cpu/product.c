// Products and convolutions. The left operand is never copied: the microkernels read it through a
// pointer for each row and tap, and padding is a pointer to zeros. A unit is a block of rows by a
// strip.
#include <string.h>

#include "runtime/devices/cpu/result.h"

enum {
  LEAST_ROWS = 24,          // In a block, so that its products hide the reading of the weights.
  DISTANT_FLOATS = 1 << 20, // A larger result is unlikely to be in any cache.
};

// What a strip of a product of bytes has for each column, in whole vectors.
typedef struct {
  _Alignas(64) uint32_t starts[RP_CPU_STRIP];
  uint32_t zeros[RP_CPU_STRIP];
  float scales[RP_CPU_STRIP];
} columns;

typedef struct {
  const float **runs; // [tap][the block's rows of the table]
  float *padding, *sums, *weights;
  int32_t *row_sums;
  columns *columns; // Of each strip if it keeps them, and else of the latest.
  char *frame;
  const rp_cpu_byte_product *bytes; // Or NULL.
} scratch;

static size_t element_size(const scratch *s) { return s->bytes ? 1 : sizeof(float); }

static int64_t run_length(const rp_cpu_product *p) {
  return p->run * (p->spread ? rp_ceil_div(p->result.cols, p->spread) : 1);
}

static bool is_pool(const rp_cpu_product *p) { return p->spread && p->b.memory == RP_NONE; }

// The rows of the table that so many whole lines take.
static int64_t table_rows(const rp_cpu_product *p, int64_t rows) {
  return p->window == 1 ? rows : rows / p->line * ((p->line - 1) * p->stride + p->window);
}

static int64_t runs_pitch(const rp_cpu_product *p) {
  return table_rows(p, p->block_rows) + RP_CPU_SPARE_RUNS;
}

static bool keeps_columns(const rp_cpu_product *p) { return p->result.rows > p->block_rows; }

static scratch carve(const rp_cpu_kernel *kernel, rp_cpu_carver *carver) {
  const rp_cpu_product *p = kernel->parameters;
  scratch s = {.bytes = kernel->builtin == RP_CPU_BYTE_PRODUCT ? kernel->parameters : NULL};
  s.runs = rp_cpu_carve(carver, p->taps * runs_pitch(p), sizeof *s.runs);
  s.padding = rp_cpu_carve(carver, run_length(p), sizeof(float));
  s.sums = rp_cpu_carve(carver, p->block_rows * p->block_strips * p->result.width, sizeof(float));
  s.weights = rp_cpu_carve(carver, p->bits ? p->block_run * p->result.width : 0, sizeof(float));
  s.row_sums = rp_cpu_carve(carver, s.bytes ? p->block_rows : 0, sizeof *s.row_sums);
  int64_t strips = keeps_columns(p) ? rp_cpu_strips(&p->result) : 1;
  s.columns = rp_cpu_carve(carver, s.bytes ? strips : 0, sizeof *s.columns);
  s.frame = rp_cpu_carve(carver, 1, rp_cpu_frame_bytes(&kernel->nests[0]));
  return s;
}

static void find_runs(const rp_cpu_product *p, const rp_cpu_cursor *cursor, const scratch *s,
                      int64_t row, int64_t rows) {
  const rp_cpu_memory *args = cursor->call->args;
  const int32_t *table = (const int32_t *)args[p->table].data;
  size_t size = element_size(s);
  uint64_t last = (args[p->a.memory].bytes >> __builtin_ctzl(size)) - (uint64_t)run_length(p);
  uint64_t first = (uint64_t)(rp_cpu_cursor_offset(cursor, &p->a) + row / p->period * p->a.pitch);
  int64_t pitch = runs_pitch(p);
  bool padded = false;
  for (int64_t done = 0, at = row % p->period, count; done < rows; done += count, at = 0) {
    count = rp_min(rows - done, p->period - at);
    for (int64_t tap = 0; tap < p->taps; tap++)
      padded |=
          cursor->call->isa->point(s->runs + tap * pitch + done, table + tap * p->period + at,
                                   count, args[p->a.memory].data, size, first, last, s->padding);
    first += (uint64_t)p->a.pitch;
  }
  for (int64_t tap = 0; tap < p->taps && p->spread; tap++)
    for (int i = 0; i < RP_CPU_SPARE_RUNS; i++) s->runs[tap * pitch + rows + i] = s->runs[0];
  float fill = is_pool(p) ? -INFINITY : 0;
  if (padded && s->bytes)
    memset(s->padding, *args[s->bytes->zero].data, (size_t)run_length(p));
  else if (padded)
    cursor->call->isa->move(s->padding, (rp_cpu_pitch){0, 1}, &fill, (rp_cpu_pitch){0}, 1,
                            run_length(p), sizeof fill);
  for (int64_t i = 0; i < rows && s->bytes && p->zeros.memory != RP_NONE; i++) {
    uint32_t sum = 0;
    for (int64_t tap = 0; tap < p->taps; tap++)
      sum += (uint32_t)cursor->call->isa->sum_bytes(s->runs[tap * pitch + i], p->run);
    s->row_sums[i] = (int32_t)sum;
  }
}

// Few weights stay in the cache after the first block, which leaves the time to fetch the left
// operand. That is taken to be read from front to back, at an even pace.
static void look_ahead(const rp_cpu_product *p, const rp_cpu_cursor *cursor, rp_cpu_block *block,
                       int64_t row, int64_t col, int64_t step) {
  int64_t depth = p->taps * p->run, steps = depth * p->result.cols;
  if (!p->row_bytes || (!row && !p->spread)) {
    bool streams = block->rows > 2 || steps * (int64_t)sizeof(float) > RP_CPU_STREAMED_BYTES;
    if (!p->spread && streams) rp_cpu_look_ahead(block);
    return;
  }
  int64_t bytes = block->rows * p->row_bytes;
  block->ahead = (const char *)rp_cpu_cursor_rows(cursor, &p->a, 0, 0).data + p->lead_bytes +
                 row * p->row_bytes + bytes + bytes * (col * depth + step * block->cols) / steps;
  block->ahead_bytes = bytes * block->taps * block->run * block->cols / steps;
}

// Gives the weights of a strip's steps from `first` on.
static const float *expand(const rp_cpu_product *p, const rp_cpu_cursor *cursor, const scratch *s,
                           int64_t strip, int64_t first, int64_t steps) {
  int64_t width = p->result.width;
  const uint8_t *codes = (const uint8_t *)rp_cpu_cursor_rows(cursor, &p->b, strip, 0).data;
  const float *zeros = rp_cpu_cursor_rows(cursor, &p->zeros, strip, 0).data;
  const float *scales = rp_cpu_cursor_rows(cursor, &p->scales, strip, 0).data;
  for (int64_t k = first, group = k / p->group, end; k < first + steps; k = end, group++) {
    end = rp_min((group + 1) * p->group, first + steps);
    cursor->call->isa->expand(s->weights + (k - first) * width, codes + k * width * p->bits / 8,
                              p->bits, zeros + group * width, scales + group * width, end - k,
                              width);
  }
  return s->weights;
}

// A long sum is cut into pieces, so that a piece of the strip stays in the cache for all the rows.
static void multiply_block(const rp_cpu_product *p, rp_cpu_cursor *cursor, const scratch *s,
                           int64_t row, int64_t rows, int64_t strip, int64_t strips) {
  const rp_cpu_result *r = &p->result;
  const rp_cpu_isa *isa = cursor->call->isa;
  int64_t col = strip * r->width, cols = rp_min(strips * r->width, r->cols - col);
  rp_cpu_rows sums = {s->sums, cols};
  rp_cpu_ending last = rp_cpu_cursor_ending(cursor, row, col, sums);
  rp_cpu_block block = {.a_pitch = runs_pitch(p),
                        .b = rp_cpu_cursor_rows(cursor, &p->b, strip, 0).data,
                        .b_pitch = p->b.pitch,
                        .width = r->width,
                        .rows = rows,
                        .cols = cols,
                        .skipped = p->finite && p->block_taps == 1 ? s->padding : NULL,
                        .window = p->window,
                        .stride = p->stride,
                        .spread = p->spread,
                        .line = p->window == 1 ? rows : p->line};
  rp_cpu_rows start = last.start;
  for (int64_t tap = 0; tap < p->taps; tap += p->block_taps)
    for (int64_t k = 0; k < p->run; k += p->block_run) {
      block.a = s->runs + tap * block.a_pitch;
      block.a_first = p->spread ? col : k;
      block.taps = rp_min(p->block_taps, p->taps - tap);
      block.run = rp_min(p->block_run, p->run - k);
      bool ends = tap + block.taps == p->taps && k + block.run == p->run;
      block.ending = ends ? last : rp_cpu_plain_ending(sums);
      block.ending.start = start;
      block.distant = ends && rp_cpu_is_direct(r) && r->rows * r->cols > DISTANT_FLOATS;
      if (p->bits)
        block.b = expand(p, cursor, s, strip, k, block.run);
      else
        look_ahead(p, cursor, &block, row, col, tap * p->run + k);
      (p->spread ? isa->slide : isa->multiply)(&block);
      if (block.b) block.b += block.taps * block.run * r->width;
      start = sums;
    }
  rp_cpu_cursor_close(cursor, row, col, rows, cols, sums);
}

// A strip's part of a view. The rest of `to` is zeros, as is all of it if there is no view.
static void take_columns(void *to, const rp_cpu_cursor *cursor, const rp_cpu_view *view,
                         int64_t col, int64_t cols) {
  const float *from = rp_cpu_cursor_rows(cursor, view, 0, col).data;
  if (!from || cols < RP_CPU_STRIP) memset(to, 0, RP_CPU_STRIP * sizeof *from);
  if (from) memcpy(to, from, (size_t)cols * sizeof *from);
}

// The sum of (a - x)(b - y) is that of ab, less x times that of b, less y times that of a - x.
static void prepare_columns(const rp_cpu_byte_product *bytes, const rp_cpu_cursor *cursor,
                            int64_t col, int64_t cols, columns *to) {
  const rp_cpu_product *p = &bytes->product;
  uint32_t totals[RP_CPU_STRIP];
  take_columns(to->zeros, cursor, &p->zeros, col, cols);
  take_columns(to->scales, cursor, &p->scales, col, cols);
  take_columns(to->starts, cursor, &bytes->offsets, col, cols);
  take_columns(totals, cursor, &bytes->totals, col, cols);
  uint32_t zero = *(const uint8_t *)cursor->call->args[bytes->zero].data;
  uint32_t padding = zero * (uint32_t)(p->taps * p->run);
  uint32_t shifted = zero - (uint32_t)(p->spread ? 0 : cursor->call->isa->byte_shift);
  for (int i = 0; i < RP_CPU_STRIP; i++)
    to->starts[i] += padding * to->zeros[i] - shifted * totals[i];
}

static bool has_coder(const rp_cpu_byte_product *bytes) {
  return bytes->coder.out.memory != RP_NONE;
}

static uint8_t *bytes_at(const rp_cpu_cursor *cursor, const rp_cpu_view *view, int64_t row,
                         int64_t col) {
  if (view->memory == RP_NONE) return NULL;
  return (uint8_t *)cursor->call->args[view->memory].data + rp_cpu_cursor_offset(cursor, view) +
         row * view->pitch + col;
}

// The strip's columns are `known` if an earlier block of this matrix has prepared them.
static void multiply_byte_block(const rp_cpu_product *p, rp_cpu_cursor *cursor, const scratch *s,
                                int64_t row, int64_t rows, int64_t strip, bool known) {
  const rp_cpu_result *r = &p->result;
  const rp_cpu_isa *isa = cursor->call->isa;
  int64_t col = strip * r->width, cols = rp_min(r->width, r->cols - col);
  columns *own = s->columns + (keeps_columns(p) ? strip : 0);
  if (!known || !keeps_columns(p)) prepare_columns(s->bytes, cursor, col, cols, own);
  rp_cpu_bytes bytes = {.last = p->run - 4,
                        .starts = (const int32_t *)own->starts,
                        .row_sums = s->row_sums,
                        .zeros = p->zeros.memory == RP_NONE ? NULL : (const int32_t *)own->zeros,
                        .scales = p->scales.memory == RP_NONE ? NULL : own->scales};
  rp_cpu_rows sums = {s->sums, cols};
  rp_cpu_block block = {.a = s->runs,
                        .a_pitch = runs_pitch(p),
                        .b = rp_cpu_cursor_rows(cursor, &p->b, strip, 0).data,
                        .width = r->width,
                        .rows = rows,
                        .cols = cols,
                        .taps = p->taps,
                        .run = rp_ceil_div(p->run, 4),
                        .a_first = col,
                        .window = p->window,
                        .stride = p->stride,
                        .line = p->window == 1 ? rows : p->line,
                        .ending = rp_cpu_cursor_ending(cursor, row, col, sums),
                        .bytes = &bytes};
  if (!p->spread) rp_cpu_look_ahead(&block);
  (p->spread ? isa->slide : isa->multiply_bytes)(&block);
  const rp_cpu_coder *coder = &s->bytes->coder;
  if (has_coder(s->bytes))
    isa->encode(
        coder, bytes_at(cursor, &coder->out, row, col), bytes_at(cursor, &coder->other, row, col),
        coder->table == RP_NONE ? NULL : (const uint8_t *)cursor->call->args[coder->table].data,
        sums, rows, cols);
  rp_cpu_cursor_close(cursor, row, col, rows, cols, sums);
}

static void run(const rp_cpu_kernel *kernel, const rp_cpu_call *call, int64_t first, int64_t end) {
  const rp_cpu_product *p = kernel->parameters;
  const rp_cpu_result *r = &p->result;
  scratch s = carve(kernel, &(rp_cpu_carver){call->scratch, 0});
  rp_cpu_cursor cursor;
  rp_cpu_cursor_start(&cursor, r, &kernel->nests[0], call, s.frame);
  int64_t strips = rp_cpu_strips(r), blocks = kernel->blocks, lines = r->rows / p->line;
  for (int64_t unit = first, block = first / strips; unit < end; block++) {
    int64_t row = rp_cpu_block_start(kernel, lines, block % blocks) * p->line;
    int64_t rows = rp_cpu_block_start(kernel, lines, block % blocks + 1) * p->line - row;
    rp_cpu_cursor_seek(&cursor, block / blocks);
    if (!rp_cpu_scratch_holds(call, block))
      find_runs(p, &cursor, &s, table_rows(p, row), table_rows(p, rows));
    for (int64_t last = rp_min(end, (block + 1) * strips), count; unit < last; unit += count) {
      count = rp_min(p->block_strips, last - unit);
      if (s.bytes)
        multiply_byte_block(p, &cursor, &s, row, rows, unit - block * strips,
                            block % blocks && unit - strips >= first);
      else
        multiply_block(p, &cursor, &s, row, rows, unit - block * strips, count);
    }
  }
}

static rp_status verify_weights(const rp_cpu_decoder *decoder, const rp_cpu_product *p) {
  const rp_cpu_result *r = &p->result;
  int64_t strips = rp_cpu_strips(r), floats = RP_CPU_VOLUME(p->taps, p->window, p->run, r->width);
  if (p->bits) {
    RP_CPU_REQUIRE((p->bits == 4 || p->bits == 8) && p->taps == 1 && p->block_strips == 1);
    RP_CPU_REQUIRE(floats > 0 && RP_CPU_VOLUME(p->group) > 0 &&
                   (p->group | p->run | p->block_run) % 2 == 0);
    int64_t groups = rp_ceil_div(p->run, p->group);
    RP_CPU_REQUIRE(rp_cpu_view_holds(decoder, r, &p->zeros, strips, groups * r->width));
    RP_CPU_REQUIRE(rp_cpu_view_holds(decoder, r, &p->scales, strips, groups * r->width));
    RP_CPU_REQUIRE(!p->spread);
    floats = floats * p->bits / 32;
  }
  RP_CPU_REQUIRE(floats > 0 &&
                 (is_pool(p) || rp_cpu_view_holds(decoder, r, &p->b, strips, floats)));
  return RP_OK;
}

static rp_status verify_coder(const rp_cpu_decoder *decoder, const rp_cpu_result *r,
                              const rp_cpu_coder *c) {
  RP_CPU_REQUIRE(!rp_cpu_is_direct(r) &&
                 rp_cpu_view_fits(decoder, r, &c->out, r->rows, r->cols, 1));
  RP_CPU_REQUIRE(decoder->args[c->out.memory].writable);
  RP_CPU_REQUIRE(c->other.memory == RP_NONE ||
                 rp_cpu_view_fits(decoder, r, &c->other, r->rows, r->cols, 1));
  RP_CPU_REQUIRE(c->table == RP_NONE ||
                 (c->table < decoder->arg_count && decoder->args[c->table].bytes > UINT8_MAX));
  return RP_OK;
}

static rp_status verify_bytes(const rp_cpu_decoder *decoder, const rp_cpu_byte_product *bytes) {
  const rp_cpu_product *p = &bytes->product;
  const rp_cpu_result *r = &p->result;
  RP_CPU_REQUIRE(!p->bits && p->block_strips == 1 && RP_CPU_VOLUME(p->taps, p->run) > 0);
  RP_CPU_REQUIRE(bytes->zero < decoder->arg_count && decoder->args[bytes->zero].bytes);
  if (p->spread) {
    RP_CPU_REQUIRE(p->spread == 1 && p->zeros.memory == RP_NONE && p->scales.memory != RP_NONE);
    RP_TRY(verify_weights(decoder, p));
  } else {
    RP_CPU_REQUIRE(p->run >= 4 &&
                   rp_cpu_view_holds(decoder, r, &p->b, rp_cpu_strips(r),
                                     RP_CPU_VOLUME(p->taps, rp_ceil_div(p->run, 4), r->width)));
  }
  if (has_coder(bytes)) RP_TRY(verify_coder(decoder, r, &bytes->coder));
  const rp_cpu_view *views[] = {&bytes->totals, &bytes->offsets, &p->zeros, &p->scales};
  for (size_t i = 0; i < RP_COUNT(views); i++)
    RP_CPU_REQUIRE(views[i]->memory == RP_NONE ||
                   rp_cpu_view_holds(decoder, r, views[i], 1, r->cols));
  return RP_OK;
}

rp_status rp_cpu_decode_product(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel) {
  bool bytes = kernel->builtin == RP_CPU_BYTE_PRODUCT;
  size_t size = bytes ? 1 : sizeof(float);
  const rp_cpu_product *p = kernel->parameters =
      rp_cpu_decoder_take(decoder, 1, bytes ? sizeof(rp_cpu_byte_product) : sizeof *p);
  RP_CPU_REQUIRE(p);
  const rp_cpu_result *r = &p->result;
  bool ends = rp_cpu_is_direct(r) || (bytes && has_coder(kernel->parameters));
  RP_TRY(rp_cpu_result_decode(decoder, r, p->block_strips, ends ? NULL : &kernel->nests[0]));
  RP_CPU_REQUIRE(rp_cpu_has_window(p->window, p->stride) && (p->spread || p->window == 1));
  RP_CPU_REQUIRE(p->line > 0 && r->rows % p->line == 0 && p->block_rows % p->line == 0);
  int64_t entries = RP_CPU_VOLUME(p->taps, p->period);
  RP_CPU_REQUIRE(entries > 0 && p->table < decoder->arg_count);
  RP_CPU_REQUIRE((uint64_t)entries <= decoder->args[p->table].bytes / sizeof(int32_t));
  RP_CPU_REQUIRE(RP_CPU_VOLUME(p->run, r->cols) > 0);
  RP_CPU_REQUIRE(!p->spread || (p->spread == 1 && p->run == 1) ||
                 (p->spread > 1 && !is_pool(p) && rp_cpu_can_spread(p->spread, p->run, r->cols)));
  RP_TRY(bytes ? verify_bytes(decoder, kernel->parameters) : verify_weights(decoder, p));
  RP_CPU_REQUIRE(
      rp_cpu_view_fits(decoder, r, &p->a, rp_ceil_div(table_rows(p, r->rows), p->period), 1, size));
  RP_CPU_REQUIRE((uint64_t)run_length(p) <= decoder->args[p->a.memory].bytes / size);
  RP_CPU_REQUIRE(p->block_rows > 0 && p->block_rows <= RP_CPU_MAX_LANES);
  RP_CPU_REQUIRE(p->block_taps > 0 && p->block_taps <= p->taps);
  RP_CPU_REQUIRE(p->block_run > 0 && p->block_run <= p->run);
  RP_CPU_REQUIRE(p->block_taps == 1 || p->block_run == p->run);
  RP_CPU_REQUIRE(!p->spread || (p->block_run == p->run && p->block_taps == p->taps));
  rp_cpu_carver carver = {0};
  carve(kernel, &carver);
  kernel->run = run;
  kernel->scratch_bytes = carver.bytes;
  kernel->blocks = rp_cpu_count_blocks(decoder, r, r->rows / p->line, p->block_rows / p->line,
                                       p->spread ? 1 : LEAST_ROWS);
  kernel->units = rp_cpu_matrices(r) * kernel->blocks * rp_cpu_strips(r);
  // Reading the weights takes as long as multiplying a few rows by them.
  kernel->cycles = (double)(rp_cpu_matrices(r) * r->cols) * (double)(r->rows + 4) *
                   ((double)(p->taps * p->window * p->run) / (bytes && !p->spread ? 4 : 1) + 16) /
                   24;
  return RP_OK;
}
