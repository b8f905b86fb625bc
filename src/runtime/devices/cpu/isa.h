// The innermost loops of the CPU back end. They are written once, in kernels/, and compiled for
// each instruction set by the isa_*.c files, which differ in a few parameters and intrinsics.
#ifndef RP_CPU_ISA_H
#define RP_CPU_ISA_H

#include "base/dtype.h"
#include "runtime/devices/cpu/tuned.h"

enum { RP_CPU_TYPES = RP_BF16 + 1 };

// Computes `count` lanes, and may run on to the end of the chunk. `to` overlaps no operand,
// unless it is that operand.
typedef void (*rp_cpu_lanes_fn)(void *to, const void *a, const void *b, const void *c, size_t count,
                                unsigned splats);
// Folds each of `rows` dense rows of `cols` lanes into its lane of `to`.
typedef void (*rp_cpu_reduce_fn)(void *to, const void *from, size_t rows, size_t cols);

// Elements between neighbours in a rectangle.
typedef struct rp_cpu_pitch {
  int64_t row, col;
} rp_cpu_pitch;

// Contiguous rows of floats, or none if `data` is NULL.
typedef struct rp_cpu_rows {
  float *data;
  int64_t pitch;
} rp_cpu_rows;

static inline rp_cpu_rows rp_cpu_rows_at(rp_cpu_rows rows, int64_t row, int64_t col) {
  return (rp_cpu_rows){rows.data ? rows.data + row * rows.pitch + col : NULL, rows.pitch};
}

// These ask for memory to be brought into the second cache. It need not exist.
static inline void rp_cpu_fetch_bytes(const void *from, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += 64) __builtin_prefetch((const char *)from + i, 0, 2);
  __asm__ volatile(""); // Or GCC finds that the callers have no effect, and drops them.
}
static inline void rp_cpu_fetch(rp_cpu_rows from, int64_t rows, int64_t cols) {
  for (int64_t i = 0; from.data && i < rows; i++)
    rp_cpu_fetch_bytes(from.data + i * from.pitch, cols * (int64_t)sizeof(float));
}

// to = activation(sum + start + residual), or with the residual last. `to` may be `start`.
typedef struct rp_cpu_ending {
  rp_cpu_rows to, start, residual;
  rp_cpu_function function;
  bool residual_last;
} rp_cpu_ending;

static inline rp_cpu_ending rp_cpu_plain_ending(rp_cpu_rows to) {
  return (rp_cpu_ending){.to = to, .function = RP_CPU_IDENTITY};
}

// What a block of bytes has besides. Its steps are quads: a word of the strip is four signed
// weights, and they meet four unsigned bytes of a run. Each sum starts at start - zero * row's sum,
// and ends as a float times its scale. The columns' arrays are whole strips long.
typedef struct rp_cpu_bytes {
  int64_t last; // Where a run's last quad starts. It may overlap the one before.
  const int32_t *starts, *row_sums;
  const int32_t *zeros; // Or NULL.
  const float *scales;  // Without them, the ending gets the integers' bits.
} rp_cpu_bytes;

// Some rows of a product, by some strips.
typedef struct rp_cpu_block {
  const float *const *a; // Row r's run t starts at a[t * a_pitch + r] + a_first.
  int64_t a_pitch, a_first;
  const float *b; // NULL, in a block that slides, takes the largest of the taps.
  int64_t b_pitch, width, rows, cols, taps, run;
  int64_t window, stride, line, spread; // As in rp_cpu_product. With those, a_first is a column.
  // Memory that is needed next, and that is fetched meanwhile. It need not exist.
  const void *ahead;
  int64_t ahead_bytes;
  const float *skipped; // If a block has one tap, the runs that start here add nothing.
  bool distant;         // The ending's memory is unlikely to be in the cache.
  rp_cpu_ending ending;
  const rp_cpu_bytes *bytes;
} rp_cpu_block;

// Has the block fetch the weights that follow its own.
static inline void rp_cpu_look_ahead(rp_cpu_block *block) {
  block->ahead = block->b + block->taps * block->run * block->width;
  block->ahead_bytes = block->taps * block->run * block->width * (int64_t)sizeof(float);
}

// One row of a product, by some strips that have `cols` columns each: to = start + the sum of each
// piece in turn. These two, of which `start` may be NULL, are at the strip that is taken first,
// and each is `leap` strips after the one before.
typedef struct rp_cpu_row {
  float *to;
  const float *a, *start;
  int64_t run, piece, width, cols, strips, leap;
  bool distant; // The weights are beyond the second cache, and worth fetching ahead.
} rp_cpu_row;

typedef struct rp_cpu_isa {
  const char *name;
  // By the type of the first operand. NULL where the operation has no such type.
  const rp_cpu_lanes_fn (*lanes)[RP_CPU_TYPES];   // [operation][type]
  const rp_cpu_lanes_fn (*convert)[RP_CPU_TYPES]; // [from][to]
  const rp_cpu_reduce_fn (*reduce)[RP_CPU_TYPES]; // [operation][type]
  // The same, but it folds each column, and may write on to the end of the chunk.
  const rp_cpu_reduce_fn (*reduce_down)[RP_CPU_TYPES];
  // As the instructions of these names, on bytes of `type`. The first gives false if it met NaN.
  bool (*quantize)(void *to, const void *x, const void *scale, const void *zero, size_t count,
                   unsigned splats, rp_dtype type);
  void (*dequantize)(void *to, const void *x, const void *scale, const void *zero, size_t count,
                     unsigned splats, rp_dtype type);
  void (*look_up)(void *to, const void *x, const void *table, size_t count);
  // Copies a rectangle of elements of `size` bytes, at any alignment, and touches nothing else.
  void (*move)(void *to, rp_cpu_pitch to_pitch, const void *from, rp_cpu_pitch from_pitch,
               int64_t rows, int64_t cols, size_t size);
  // Copies `rows` rows of `bytes` each, from wherever they are to one after another.
  void (*collect)(char *to, const char *const *from, int64_t rows, size_t bytes);

  // Sets to[i] to element first + entries[i] of `data`, or to `zeros` if the entry is negative or
  // that offset is past `last`. Gives whether any is `zeros`.
  bool (*point)(const float **to, const int32_t *entries, int64_t count, const void *data,
                size_t size, uint64_t first, uint64_t last, const float *zeros);
  // Each sum is taken in order, so its bits do not depend on the size of the block.
  void (*multiply)(const rp_cpu_block *block);
  // This gives the same bits.
  void (*sum_row)(const rp_cpu_row *row, const float *b, int64_t b_pitch);
  // As `multiply`, for one strip of bytes, with `byte_shift` taken off each of the left operand's.
  void (*multiply_bytes)(const rp_cpu_block *block);
  int32_t byte_shift;
  // Codes the results, and may read on to the end of their last chunk. `to` and `other` start at
  // the first of them.
  void (*encode)(const rp_cpu_coder *coder, uint8_t *to, const uint8_t *other, const uint8_t *table,
                 rp_cpu_rows results, int64_t rows, int64_t cols);
  int32_t (*sum_bytes)(const void *from, int64_t count);
  // As `multiply`, for a block that slides. One of bytes has one strip, and scales. It follows up
  // to RP_CPU_SPARE_RUNS pointers past each tap's.
  void (*slide)(const rp_cpu_block *block);
  // Expands so many steps of a strip of codes, all in one group, as rp_cpu_product says.
  void (*expand)(float *to, const uint8_t *codes, int64_t bits, const float *zeros,
                 const float *scales, int64_t steps, int64_t width);
  void (*finish)(const rp_cpu_ending *ending, rp_cpu_rows sums, int64_t rows, int64_t cols);
  // These two run on to the end of each row's last chunk. The first replaces each score by
  // exp(score - its row's largest), and sums those.
  void (*exponentiate)(rp_cpu_rows scores, int64_t rows, int64_t cols, float *largest,
                       float *totals);
  void (*divide_rows)(rp_cpu_rows sums, int64_t rows, int64_t cols, const float *divisors);
  // Some rows of a norm, plus `biases` unless that is NULL.
  void (*normalize)(const rp_cpu_norm *norm, rp_cpu_rows to, rp_cpu_rows from, int64_t rows,
                    const float *scales, const float *biases);
  // Sets each of the `places` rows of `to`, which are dense, to the fold of the updates that have
  // it as their target. Other targets are passed over.
  void (*scatter)(rp_cpu_op op, rp_cpu_rows to, int64_t places, const float *updates,
                  const int64_t *targets, int64_t count);
  // Some columns of one row of a cell, at which each view starts, or is NULL.
  void (*cell)(rp_cpu_cell_kind kind, float *const *views, int64_t first, int64_t end);
  // Winograd's transforms of one tile, which is a square or one line: from its pixels' channels,
  // which start at `first`, to as many points, `pitch` apart; and from dense points of `width`
  // floats to its results.
  void (*to_points)(int side, bool square, float *to, int64_t pitch, const float *const *pixels,
                    int64_t first, int64_t channels);
  void (*from_points)(int side, bool square, float *to, rp_cpu_pitch pitch, const float *from,
                      int64_t width);
} rp_cpu_isa;

extern const rp_cpu_isa rp_cpu_portable, rp_cpu_avx2, rp_cpu_avx512;
// The same, with dot products of bytes.
extern const rp_cpu_isa rp_cpu_portable_dot, rp_cpu_avx2_dot, rp_cpu_avx512_dot;

// The instruction sets that this machine can run, best first, and then NULL.
const rp_cpu_isa *const *rp_cpu_isas(void);

#endif
