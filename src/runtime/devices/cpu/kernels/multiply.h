// The microkernel: a tile of sums in registers, to which each step adds a float of each row of the
// left operand times a few vectors of the strip. There is one for each size of tile, so that
// remainders run at full speed.
#ifndef RP_CPU_KERNELS_MULTIPLY_H
#define RP_CPU_KERNELS_MULTIPLY_H

#include "runtime/devices/cpu/kernels/finish.h"

enum { MOST_ROWS = 8, MOST_VECTORS = 8, USUAL_ROWS = 6, FEW_ROWS = 4 };

enum { STREAM_AHEAD = 512 }; // Floats. A few rows use weights as fast as they come.

// The sums, a row of the strip and one float of the left operand must fit in the registers.
#if WIDTH == 16 || defined(__aarch64__)
#define VECTORS_FOR(rows) ((rows) <= USUAL_ROWS ? 4 : 3)
#else
#define VECTORS_FOR(rows) ((rows) == 1 ? 8 : (rows) == 2 ? 4 : (rows) <= USUAL_ROWS ? 2 : 1)
#endif

// A tile's place in its block.
typedef struct {
  int64_t row, col, cols;
  const float *b;
  const char *ahead; // Its share of the block's, a little at each step.
  int64_t ahead_step;
  const rp_cpu_ending *ending; // A clamp. Its rows start at the tile's row `ending_row`.
  int64_t ending_row, ending_col;
} tile;

#define EACH_SUM UNROLLED(i, rows) UNROLLED(j, vectors)

INLINE float *corner(rp_cpu_rows rows, const tile *t) {
  return rows.data + t->ending_row * rows.pitch + t->ending_col;
}

INLINE void end_tile(floats sums[MOST_ROWS][MOST_VECTORS], const tile *t, int rows, int vectors) {
  const rp_cpu_ending *e = t->ending;
  lane_mask last = first_lanes(t->cols - (vectors - 1) * WIDTH);
  if (e->start.data) {
    const float *start = corner(e->start, t);
    EACH_SUM sums[i][j] += load_vector(start + i * e->start.pitch, j, vectors, last);
  }
  if (e->residual.data) {
    const float *residual = corner(e->residual, t);
    EACH_SUM sums[i][j] += load_vector(residual + i * e->residual.pitch, j, vectors, last);
  }
  if (e->function.lo != -INFINITY) EACH_SUM sums[i][j] = larger(splat(e->function.lo), sums[i][j]);
  if (e->function.hi != INFINITY) EACH_SUM sums[i][j] = smaller(splat(e->function.hi), sums[i][j]);
  float *to = corner(e->to, t);
  int64_t pitch = e->to.pitch;
  EACH_SUM store_vector(to + i * pitch, sums[i][j], j, vectors, last);
}

// A tile that is `alone` in its block's height follows its own weights, if it is as wide as they.
INLINE void fetch_ahead(const char *ahead, const float *b, int64_t step, bool alone, int rows,
                        int vectors) {
  if (rows > FEW_ROWS || (rows > 2 && (!alone || WIDTH < 16))) {
    __builtin_prefetch(ahead, 0, 2);
    if (vectors > 2) __builtin_prefetch(ahead + LINE, 0, 2);
    if (vectors > 2 && rows <= FEW_ROWS)
      UNROLLED(j, 2) __builtin_prefetch(ahead + (2 + j) * LINE, 0, 2);
  } else if (step) {
    UNROLLED(j, (vectors * WIDTH + 15) / 16)
    __builtin_prefetch(b + (rows > 2 ? 4 : 1) * STREAM_AHEAD + j * 16, 0, 3);
  }
}

INLINE void float_tile(const rp_cpu_block *block, const tile *t, int rows, int vectors) {
  floats sums[MOST_ROWS][MOST_VECTORS];
  EACH_SUM sums[i][j] = splat(0);
  const float *const *runs = block->a + t->row, *b = t->b;
  const char *ahead = t->ahead;
  int64_t width = block->width, step = t->ahead_step, end = block->a_first + block->run;
  int64_t taps = block->taps;
  do {
    const float *a[MOST_ROWS];
    UNROLLED(i, rows) a[i] = runs[i] + end;
    int64_t k = -block->run;
    do {
      floats strip[MOST_VECTORS];
      UNROLLED(j, vectors) strip[j] = load(b + j * WIDTH);
      EACH_SUM sums[i][j] = madd(splat(a[i][k]), strip[j], sums[i][j]);
      fetch_ahead(ahead, b, step, block->rows == rows, rows, vectors);
      ahead += step;
      b += width;
    } while (++k);
    runs += block->a_pitch;
  } while (--taps);
  end_tile(sums, t, rows, vectors);
}

typedef void (*const tile_table[MOST_ROWS + 1][MOST_VECTORS + 1])(const rp_cpu_block *,
                                                                  const tile *);

// clang-format off
#define ROW_OF_SIZES(X, f, r) X(f, r, 1) X(f, r, 2) X(f, r, 3) X(f, r, 4)
#define SIZES(X, f)                                                                                \
  ROW_OF_SIZES(X, f, 1) ROW_OF_SIZES(X, f, 2) ROW_OF_SIZES(X, f, 3) ROW_OF_SIZES(X, f, 4)          \
  ROW_OF_SIZES(X, f, 5) ROW_OF_SIZES(X, f, 6) ROW_OF_SIZES(X, f, 7) ROW_OF_SIZES(X, f, 8)          \
  X(f, 1, 5) X(f, 1, 6) X(f, 1, 7) X(f, 1, 8)
#define DEFINE_TILE(f, r, v)                                                                       \
  static void f##_##r##x##v(const rp_cpu_block *block, const tile *t) {                            \
    if ((v) <= VECTORS_FOR(r) && (v) * WIDTH <= RP_CPU_STRIP) f##_tile(block, t, r, v);            \
  }
#define LIST_TILE(f, r, v) [r][v] = f##_##r##x##v,
// Makes the table f_tiles from the function f_tile.
#define TILES(f) SIZES(DEFINE_TILE, f) static tile_table f##_tiles = {SIZES(LIST_TILE, f)}
TILES(float);
// clang-format on

// Where a tile has only padding, one step of it gives the same sums as all of them.
INLINE const rp_cpu_block *needed(const rp_cpu_block *block, int64_t row, int64_t rows,
                                  rp_cpu_block *brief) {
  if (!block->skipped) return block;
  for (int64_t i = row; i < row + rows; i++)
    if (block->a[i] != block->skipped) return block;
  *brief = *block;
  brief->run = 1;
  return brief;
}

// Endings that a microkernel cannot do in its registers go through a buffer.
static void multiply_with(tile_table tiles, const rp_cpu_block *block) {
  _Alignas(LINE) float buffer[MOST_ROWS * RP_CPU_STRIP];
  const rp_cpu_ending *ending = &block->ending;
  const rp_cpu_ending buffered = rp_cpu_plain_ending((rp_cpu_rows){buffer, RP_CPU_STRIP});
  bool simple = ending->function.activation == RP_CPU_CLAMP && !ending->residual_last;
  int64_t vectors = rp_ceil_div(rp_min(block->cols, block->width), WIDTH);
  uint32_t rows = (uint32_t)block->rows;
  uint32_t down = vectors <= VECTORS_FOR(MOST_ROWS) ? (rows + MOST_ROWS - 1) / MOST_ROWS
                                                    : (rows + USUAL_ROWS - 1) / USUAL_ROWS;
  uint32_t each = rows / down, extra = rows % down, most = VECTORS_FOR(each + (extra > 0));
  int64_t count = down * rp_ceil_div(vectors, most) * rp_ceil_div(block->cols, block->width);
  int64_t depth = block->taps * block->run;
  tile t = {.ahead = block->ahead,
            .ahead_step = rp_min(rp_ceil_div(block->ahead_bytes, depth * count),
                                 (rows <= FEW_ROWS ? 4 : 2) * LINE),
            .ending = simple ? ending : &buffered};
  const float *strip = block->b;
  rp_cpu_block brief;
  for (int64_t col = 0, lane = 0; col < block->cols; col += t.cols, lane += t.cols) {
    if (lane == block->width) lane = 0, strip += block->b_pitch;
    t.cols = rp_min(most * WIDTH, rp_min(block->cols - col, block->width - lane));
    t.b = strip + lane;
    t.ending_col = simple ? col : 0;
    t.row = 0, t.col = col;
    for (uint32_t n = 0; n < down; n++) {
      int64_t height = each + (n < extra);
      t.ending_row = simple ? t.row : 0;
      if (block->distant) {
        rp_cpu_fetch(rp_cpu_rows_at(ending->to, t.row, col), height, t.cols);
        rp_cpu_fetch(rp_cpu_rows_at(ending->residual, t.row, col), height, t.cols);
      }
      tiles[height][(t.cols + WIDTH - 1) / WIDTH](needed(block, t.row, height, &brief), &t);
      if (!simple) finish_at(ending, t.row, col, buffered.to, height, t.cols);
      t.row += height;
      t.ahead += t.ahead_step * depth;
    }
  }
}

// Memory gives more to several streams than to one, so a row or two take several strips at once.
// With AVX2 the sums are too many for the registers, and take a few steps at each visit.
enum {
  STRIP_VECTORS = RP_CPU_STRIP / WIDTH,
  STREAMED_ROWS = WIDTH == 16 ? 1 : 2,
  STREAMED_STEPS = WIDTH == 16 ? 1 : 4,
};
typedef floats stream_sums[STREAMED_ROWS][RP_CPU_STREAMS][STRIP_VECTORS];

INLINE void add_steps(stream_sums sums, int strip, const rp_cpu_block *block, const float *b,
                      int64_t k, int rows, int steps) {
  floats a[STREAMED_ROWS][STREAMED_STEPS];
  UNROLLED(i, rows) UNROLLED(n, steps) a[i][n] = splat(block->a[i][block->a_first + k + n]);
  b += strip * block->b_pitch + k * RP_CPU_STRIP;
  UNROLLED(j, STRIP_VECTORS) {
    UNROLLED(i, rows)
    UNROLLED(n, steps)
    sums[i][strip][j] = madd(a[i][n], load(b + n * RP_CPU_STRIP + j * WIDTH), sums[i][strip][j]);
    if (WIDTH == 16) __builtin_prefetch(b + j * WIDTH + STREAM_AHEAD, 0, 3);
  }
}

INLINE void multiply_strips(const rp_cpu_block *block, int64_t col, int rows, int strips) {
  stream_sums sums;
  UNROLLED(i, rows) UNROLLED(n, strips) UNROLLED(j, STRIP_VECTORS) sums[i][n][j] = splat(0);
  const float *b = block->b + col / RP_CPU_STRIP * block->b_pitch;
  int64_t k = 0;
  for (; k + STREAMED_STEPS <= block->run; k += STREAMED_STEPS)
    UNROLLED(n, strips) add_steps(sums, n, block, b, k, rows, STREAMED_STEPS);
  for (; k < block->run; k++) UNROLLED(n, strips) add_steps(sums, n, block, b, k, rows, 1);
  enum { PITCH = RP_CPU_STREAMS * RP_CPU_STRIP };
  _Alignas(LINE) float buffer[STREAMED_ROWS * PITCH];
  UNROLLED(i, rows)
  UNROLLED(n, strips)
  UNROLLED(j, STRIP_VECTORS)
  store(buffer + i * PITCH + n * RP_CPU_STRIP + j * WIDTH, sums[i][n][j]);
  finish_at(&block->ending, 0, col, (rp_cpu_rows){buffer, PITCH}, rows,
            rp_min(block->cols - col, strips * RP_CPU_STRIP));
}

INLINE void multiply_streams(const rp_cpu_block *block, int rows) {
  for (int64_t col = 0; col < block->cols; col += RP_CPU_STREAMS * RP_CPU_STRIP)
    switch (rp_ceil_div(block->cols - col, RP_CPU_STRIP)) {
    case 1: multiply_strips(block, col, rows, 1); break;
    case 2: multiply_strips(block, col, rows, 2); break;
    case 3: multiply_strips(block, col, rows, 3); break;
    default: multiply_strips(block, col, rows, RP_CPU_STREAMS);
    }
}

static void multiply(const rp_cpu_block *block) {
  if (WIDTH < 8 || block->rows > STREAMED_ROWS || block->taps > 1 || !block->ahead_bytes ||
      block->width < RP_CPU_STRIP)
    multiply_with(float_tiles, block);
  else if (block->rows == STREAMED_ROWS)
    multiply_streams(block, STREAMED_ROWS);
  else
    multiply_streams(block, 1);
}

// `left` of the strip's columns start at `col`.
INLINE void sum_vectors(const rp_cpu_row *row, const float *b, int64_t col, int64_t left,
                        int vectors, bool distant) {
  floats totals[MOST_VECTORS], sums[MOST_VECTORS];
  UNROLLED(j, vectors)
  totals[j] =
      row->start ? load_some(row->start + col + j * WIDTH, left - j * WIDTH, 0) : splat(-0.0F);
  for (int64_t k = 0, width = row->width; k < row->run;) {
    UNROLLED(j, vectors) sums[j] = splat(0);
    for (int64_t end = rp_min(k + row->piece, row->run); k < end; k++, b += width)
      UNROLLED(j, vectors) {
        sums[j] = madd(splat(row->a[k]), load(b + j * WIDTH), sums[j]);
        if (distant && j * WIDTH % 16 == 0) __builtin_prefetch(b + j * WIDTH + STREAM_AHEAD, 0, 3);
      }
    UNROLLED(j, vectors) totals[j] += sums[j];
  }
  UNROLLED(j, vectors)
  store_masked(row->to + col + j * WIDTH, totals[j], first_lanes(left - j * WIDTH));
}

INLINE void sum_strips(const rp_cpu_row *row, const float *b, int64_t b_pitch, bool distant) {
  enum { EACH = RP_CPU_CHUNK / WIDTH, MOST = EACH > 2 ? 2 : 4 }; // In chunks.
  for (int64_t i = 0; i < row->strips; i++)
    for (int64_t lane = 0; lane < row->cols; lane += MOST * RP_CPU_CHUNK) {
      int64_t strip = i * row->leap, left = row->cols - lane;
      UNROLLED(n, MOST)
      if (rp_min((left - 1) / RP_CPU_CHUNK, MOST - 1) == n)
        sum_vectors(row, b + strip * b_pitch + lane, strip * row->width + lane, left,
                    (n + 1) * EACH, distant);
    }
}

static void sum_row(const rp_cpu_row *row, const float *b, int64_t b_pitch) {
  if (row->distant)
    sum_strips(row, b, b_pitch, true);
  else
    sum_strips(row, b, b_pitch, false);
}

static bool point(const float **to, const int32_t *entries, int64_t count, const void *data,
                  size_t size, uint64_t first, uint64_t last, const float *zeros) {
  typedef int32_t narrow __attribute__((vector_size(WIDTH * 2), aligned(4), may_alias));
  typedef int64_t wide __attribute__((vector_size(WIDTH * 4)));
  typedef uint64_t addresses __attribute__((vector_size(WIDTH * 4), aligned(8), may_alias));
  enum { STEP = WIDTH / 2 };
  wide all = ~(wide){0};
  int64_t i = 0, whole = -1;
  for (; i + STEP <= count; i += STEP) {
    wide entry = __builtin_convertvector(*(const narrow *)(entries + i), wide);
    addresses offset = (addresses)entry + first;
    wide inside = (entry >= 0) & (offset <= last);
    *(addresses *)(to + i) =
        ((addresses)inside & ((uintptr_t)data + (offset << __builtin_ctzl(size)))) |
        ((addresses)~inside & (uintptr_t)zeros);
    all &= inside;
  }
  UNROLLED(lane, STEP) whole &= all[lane];
  for (; i < count; i++) {
    uint64_t offset = (uint64_t)entries[i] + first;
    bool inside = entries[i] >= 0 && offset <= last;
    to[i] = inside ? (const void *)((const char *)data + offset * size) : zeros;
    whole &= inside;
  }
  return !whole;
}

#endif
