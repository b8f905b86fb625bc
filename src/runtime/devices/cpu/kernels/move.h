// Copying rectangles: the one loop behind loads, stores, broadcasts and transposes.
#ifndef RP_CPU_KERNELS_MOVE_H
#define RP_CPU_KERNELS_MOVE_H

#include "runtime/devices/cpu/kernels/vector.h"

#if WIDTH == 16
#define THINNED_LANES 0, 2, 4, 6, 8, 10, 12, 14, 17, 19, 21, 23, 25, 27, 29, 31
#elif WIDTH == 8
#define THINNED_LANES 0, 2, 4, 6, 9, 11, 13, 15
#else
#define THINNED_LANES 0, 2, 5, 7
#endif

typedef uint32_t quad __attribute__((vector_size(16)));

// Short rows are the rule, so this avoids a call. The last vector may overlap the one before.
INLINE void copy_row(char *to, const char *from, size_t bytes) {
  if (bytes < sizeof(floats)) {
    memmove(to, from, bytes); // The verifier lets an instruction's result overlap its operand.
    return;
  }
  size_t last = bytes - sizeof(floats);
  for (size_t i = 0; i < last; i += sizeof(floats)) store(to + i, load(from + i));
  store(to + last, load(from + last));
}

static void collect(char *to, const char *const *from, int64_t rows, size_t bytes) {
  for (int64_t row = 0; row < rows; row++, to += bytes) copy_row(to, from[row], bytes);
}

INLINE void fill_row(char *to, const char *from, int64_t cols) {
  uint32_t element;
  memcpy(&element, from, sizeof element);
  floats elements = (floats)(element + (words){0});
  for (int64_t i = 0; i < cols - WIDTH; i += WIDTH) store(to + i * 4, elements);
  store(to + (cols - WIDTH) * 4, elements);
}

// Word j of line i becomes word i of line j, in blocks of `side` by `side`, of which the last
// overlap. Each round interleaves the first half of a block's lines with the second.
#define DEFINE_TRANSPOSE(name, type, side, ZIP)                                                    \
  static void name(char *to, int64_t to_pitch, const char *from, int64_t from_pitch,               \
                   int64_t lines, int64_t length) {                                                \
    for (int64_t line = 0; line < lines; line += (side))                                           \
      for (int64_t word = 0; word < length; word += (side)) {                                      \
        int64_t i = rp_min(line, lines - (side)), j = rp_min(word, length - (side));               \
        type v[side], next[side];                                                                  \
        UNROLLED(n, side) memcpy(&v[n], from + ((i + n) * from_pitch + j) * 4, sizeof *v);         \
        UNROLLED(round, __builtin_ctz(side)) {                                                     \
          UNROLLED(n, (side) / 2) {                                                                \
            next[2 * n] = __builtin_shufflevector(v[n], v[n + (side) / 2], ZIP(0, side));          \
            next[2 * n + 1] =                                                                      \
                __builtin_shufflevector(v[n], v[n + (side) / 2], ZIP((side) / 2, side));           \
          }                                                                                        \
          UNROLLED(n, side) v[n] = next[n];                                                        \
        }                                                                                          \
        UNROLLED(n, side) memcpy(to + ((j + n) * to_pitch + i) * 4, &v[n], sizeof *v);             \
      }                                                                                            \
  }
#define ZIP_4(i, side) (i), (i) + (side), (i) + 1, (i) + 1 + (side)
#define ZIP_8(i, side) ZIP_4(i, side), ZIP_4((i) + 2, side)
#define ZIP_16(i, side) ZIP_8(i, side), ZIP_8((i) + 4, side)
DEFINE_TRANSPOSE(transpose_quads, quad, 4, ZIP_4)
#if WIDTH == 16
DEFINE_TRANSPOSE(transpose_vectors, words, 16, ZIP_16)
#else
#define transpose_vectors transpose_quads // With 8 lanes, each interleaving would take two steps.
#endif

// Both sizes are at least 4.
INLINE void transpose(char *to, int64_t to_pitch, const char *from, int64_t from_pitch,
                      int64_t lines, int64_t length) {
  (rp_min(lines, length) >= WIDTH ? transpose_vectors : transpose_quads)(to, to_pitch, from,
                                                                         from_pitch, lines, length);
}

// Every other word. There are at least WIDTH, and nothing past the last is read.
INLINE void thin_row(char *to, const char *from, int64_t cols) {
  for (int64_t col = 0; col < cols; col += WIDTH) {
    int64_t at = rp_min(col, cols - WIDTH);
    floats low = load(from + at * 8), high = load(from + at * 8 + (WIDTH - 1) * 4);
    store(to + at * 4, __builtin_shufflevector(low, high, THINNED_LANES));
  }
}

// Three lines become pixels of three words.
static void interleave(char *to, const char *from, int64_t from_pitch, int64_t length) {
  for (int64_t word = 0; word < length; word += 4) {
    int64_t j = rp_min(word, length - 4);
    quad v[3];
    UNROLLED(i, 3) memcpy(&v[i], from + (i * from_pitch + j) * 4, sizeof(quad));
    quad mixed[] = {
        __builtin_shufflevector(__builtin_shufflevector(v[0], v[1], 0, 4, 0, 1), v[2], 0, 1, 4, 3),
        __builtin_shufflevector(__builtin_shufflevector(v[0], v[1], 5, 5, 2, 6), v[2], 0, 5, 2, 3),
        __builtin_shufflevector(__builtin_shufflevector(v[0], v[1], 3, 3, 7, 7), v[2], 6, 1, 2, 7)};
    UNROLLED(i, 3) memcpy(to + j * 12 + i * sizeof(quad), &mixed[i], sizeof(quad));
  }
}

// The same for bytes. Lane l of the nth sixteen is a byte of pixel PIXEL, from line LINE_OF.
static void interleave_bytes(char *to, const char *from, int64_t from_pitch, int64_t length) {
  typedef uint8_t bytes __attribute__((vector_size(16)));
#define PIXEL(n, l) ((16 * (n) + (l)) / 3)
#define LINE_OF(n, l) ((16 * (n) + (l)) % 3)
#define FIRST_TWO(n, l) (PIXEL(n, l) + LINE_OF(n, l) % 2 * 16)
#define THIRD(n, l) (LINE_OF(n, l) == 2 ? 16 + PIXEL(n, l) : (l))
#define FOUR(f, n, l) f(n, l), f(n, (l) + 1), f(n, (l) + 2), f(n, (l) + 3)
#define PICK(a, b, f, n)                                                                           \
  __builtin_shufflevector(a, b, FOUR(f, n, 0), FOUR(f, n, 4), FOUR(f, n, 8), FOUR(f, n, 12))
#define MIX(n) PICK(PICK(v[0], v[1], FIRST_TWO, n), v[2], THIRD, n)
  for (int64_t byte = 0; byte < length; byte += 16) {
    int64_t j = rp_min(byte, length - 16);
    bytes v[3];
    UNROLLED(i, 3) memcpy(&v[i], from + i * from_pitch + j, sizeof(bytes));
    bytes mixed[] = {MIX(0), MIX(1), MIX(2)};
    UNROLLED(i, 3) memcpy(to + j * 3 + i * sizeof(bytes), &mixed[i], sizeof(bytes));
  }
}

INLINE void move_elements(char *to, rp_cpu_pitch t, const char *from, rp_cpu_pitch f, int64_t rows,
                          int64_t cols, int64_t size) {
  for (int64_t r = 0; r < rows; r++)
    for (int64_t c = 0; c < cols; c++)
      memmove(to + (r * t.row + c * t.col) * size, from + (r * f.row + c * f.col) * size,
              (size_t)size);
}

static void move(void *target, rp_cpu_pitch t, const void *source, rp_cpu_pitch f, int64_t rows,
                 int64_t cols, size_t element) {
  char *to = target;
  const char *from = source;
  int64_t size = (int64_t)element;
  if (cols == 1) cols = rows, rows = 1, t.col = t.row, f.col = f.row;
  bool blocks = size == 4 && rows >= 4 && cols >= 4;
  if (t.col == 1 && f.col == 1 && cols > 1) {
    if (t.row == cols && f.row == cols) cols *= rows, rows = 1;
    for (int64_t r = 0; r < rows; r++)
      copy_row(to + r * t.row * size, from + r * f.row * size, (size_t)(cols * size));
  } else if (t.col == 1 && f.col == 0 && size == 4 && cols >= WIDTH) {
    for (int64_t r = 0; r < rows; r++) fill_row(to + r * t.row * 4, from + r * f.row * 4, cols);
  } else if (t.col == 1 && f.col == 0 && size == 1) {
    for (int64_t r = 0; r < rows; r++) memset(to + r * t.row, from[r * f.row], (size_t)cols);
  } else if (t.col == 1 && f.col == 2 && size == 4 && cols >= WIDTH) {
    for (int64_t r = 0; r < rows; r++) thin_row(to + r * t.row * 4, from + r * f.row * 4, cols);
  } else if (blocks && t.col == 1 && f.row == 1) {
    transpose(to, t.row, from, f.col, cols, rows);
  } else if (blocks && t.row == 1 && f.col == 1) {
    transpose(to, t.col, from, f.row, rows, cols);
  } else if (size == 4 && rows == 3 && cols >= 4 && t.row == 1 && t.col == 3 && f.col == 1) {
    interleave(to, from, f.row, cols);
  } else if (size == 1 && rows == 3 && cols >= 16 && t.row == 1 && t.col == 3 && f.col == 1) {
    interleave_bytes(to, from, f.row, cols);
  } else {
    switch (size) {
    case 1: move_elements(to, t, from, f, rows, cols, 1); break;
    case 2: move_elements(to, t, from, f, rows, cols, 2); break;
    case 4: move_elements(to, t, from, f, rows, cols, 4); break;
    default: move_elements(to, t, from, f, rows, cols, 8);
    }
  }
}

#endif
