// What the tuned built-ins share: their views, and the way from sums to results.
#ifndef RP_CPU_RESULT_H
#define RP_CPU_RESULT_H

#include "runtime/devices/cpu/nest.h"

// More weights than so many, used once, outrun the processor's own fetching.
enum { RP_CPU_STREAMED_BYTES = 3 << 18 };

rp_status rp_cpu_decode_product(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel);
rp_status rp_cpu_decode_winograd(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel);
rp_status rp_cpu_decode_attention(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel);
rp_status rp_cpu_decode_norm(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel);
rp_status rp_cpu_decode_cell(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel);
// Sets `at` to where each of a cell's views has this row, or to NULL.
void rp_cpu_cell_row(const rp_cpu_cell *p, const rp_cpu_memory *args, int64_t unit, float **at);

// The product of the sizes, or -1 if one is not positive or it is past any memory.
int64_t rp_cpu_volume(const int64_t *sizes, size_t count);
#define RP_CPU_VOLUME(...)                                                                         \
  rp_cpu_volume((int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

// Whether the view is there, and holds `rows` by `cols` elements for each of the result's batch.
bool rp_cpu_view_fits(const rp_cpu_decoder *decoder, const rp_cpu_result *result,
                      const rp_cpu_view *view, int64_t rows, int64_t cols, size_t size);
#define rp_cpu_view_holds(...) rp_cpu_view_fits(__VA_ARGS__, sizeof(float))
// Verifies the result, and decodes its epilogue if `nest` is not NULL. That takes so many strips.
rp_status rp_cpu_result_decode(rp_cpu_decoder *decoder, const rp_cpu_result *result, int64_t strips,
                               rp_cpu_nest *nest);

static inline bool rp_cpu_is_direct(const rp_cpu_result *r) { return r->out.memory != RP_NONE; }
static inline bool rp_cpu_only_adds_bias(const rp_cpu_result *r) {
  const rp_cpu_function *f = &r->function;
  return f->activation == RP_CPU_CLAMP && f->lo == -INFINITY && f->hi == INFINITY &&
         r->residual.memory == RP_NONE;
}
static inline int64_t rp_cpu_strips(const rp_cpu_result *r) {
  return rp_ceil_div(r->cols, r->width);
}
static inline int64_t rp_cpu_matrices(const rp_cpu_result *r) {
  return rp_cpu_volume(r->batch, RP_CPU_BATCH_LOOPS);
}

// The number of blocks, of at most `most` of the `rows` each. If that leaves `least` rows in each,
// the threads get the same number of blocks, and so each meets the rows that it wrote before.
int64_t rp_cpu_count_blocks(const rp_cpu_decoder *decoder, const rp_cpu_result *result,
                            int64_t rows, int64_t most, int64_t least);
// The first of the `rows` in a block.
static inline int64_t rp_cpu_block_start(const rp_cpu_kernel *kernel, int64_t rows, int64_t block) {
  return rows / kernel->blocks * block +
         (int64_t)((__int128)(rows % kernel->blocks) * block / kernel->blocks);
}

// Cuts a thread's scratch into pieces. The same calls with no memory measure it.
typedef struct rp_cpu_carver {
  char *memory;
  size_t bytes;
} rp_cpu_carver;

// There is room for a chunk of floats past the end.
static inline void *rp_cpu_carve(rp_cpu_carver *carver, int64_t count, size_t size) {
  void *piece = carver->memory ? carver->memory + carver->bytes : NULL;
  carver->bytes += (size_t)rp_round_up(count * (int64_t)size, 64) + 64;
  return piece;
}

// One thread's place in a result.
typedef struct rp_cpu_cursor {
  const rp_cpu_result *result;
  const rp_cpu_call *call;
  int64_t index[RP_CPU_BATCH_LOOPS];
  const float *largest; // For the rows of the block that is closed next, or NULL.
  rp_cpu_frame frame;
} rp_cpu_cursor;

// `nest` is the epilogue, which may be empty.
void rp_cpu_cursor_start(rp_cpu_cursor *cursor, const rp_cpu_result *result,
                         const rp_cpu_nest *nest, const rp_cpu_call *call, char *frame);
void rp_cpu_cursor_seek(rp_cpu_cursor *cursor, int64_t matrix);
// The view's offset for the current matrix, and its rows from this one on.
int64_t rp_cpu_cursor_offset(const rp_cpu_cursor *cursor, const rp_cpu_view *view);
rp_cpu_rows rp_cpu_cursor_rows(const rp_cpu_cursor *cursor, const rp_cpu_view *view, int64_t row,
                               int64_t col);
// The ending of a block that starts here. It leads to the output if there is one, else to `sums`.
rp_cpu_ending rp_cpu_cursor_ending(const rp_cpu_cursor *cursor, int64_t row, int64_t col,
                                   rp_cpu_rows sums);
// Runs the epilogue, if there is one, on such a block once it has ended.
void rp_cpu_cursor_close(rp_cpu_cursor *cursor, int64_t row, int64_t col, int64_t rows,
                         int64_t cols, rp_cpu_rows sums);

#endif
