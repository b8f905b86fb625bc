// What the tuned kernels share: tiles in shared memory, and the way that results leave them.
//
// Memory is counted in groups of 16 bytes. A tile's rows are one group longer than their contents,
// so that neighbouring rows lie in different banks. The source defines MEMORY_GROUPS, the sizes
// MATRIX_M, MATRIX_N and MATRIX_K of a cooperative product or else 1, 1 and 4, and for the results:
//   LINES, WIDTH            a block has so many lines at a time, each contiguous in the output
//   ALL_LINES, ALL_WIDTH    and the batch member so many
//   ALONG_N                 whether a line is a row of a matrix, or else a column
//   LANES                   elements of a line that a thread finishes together
#if MATRIX_M > 1
#define First coopmat<float16_t, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define Second coopmat<float16_t, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Sum coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
#define BY_ROW gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMN gl_CooperativeMatrixLayoutColumnMajor
#define STEP_GROUPS (MATRIX_K / 8)
shared Words memory[MEMORY_GROUPS];
#define get_group(at) memory[at]
#define put_group(at, words) memory[at] = (words)
#else
#define Sum float
#define STEP_GROUPS 1
shared u32 memory[4 * MEMORY_GROUPS];
Words get_group(int at) {
  return Words(memory[4 * at], memory[4 * at + 1], memory[4 * at + 2], memory[4 * at + 3]);
}
void put_group(int at, Words words) {
  UNROLLED (i, 4) memory[4 * at + i] = words[i];
}
#endif

// Indices are never negative, and unsigned division is the cheaper.
#define OVER(a, b) int(u32(a) / u32(b))
#define REST(a, b) int(u32(a) % u32(b))

// All threads bring a tile from an operand through registers of their own, `held`, so that its
// loads are long in flight. Rows past SIZE repeat the last.
#define SHARE(ROWS, GROUPS) CEIL_DIV((ROWS) * (GROUPS), THREADS)

// A thread's row and group. The tile is dealt out in panels of up to 8 groups, or of one for an
// operand that is contiguous down its rows. Where the sizes allow, a thread's places differ by
// constants, and so share their address arithmetic: code that runs once is slow to fetch.
ivec2 place_of(int own, int rows, int groups, bool down) {
  int panel = down ? 1 : min(groups & -groups, 8), cells = rows * panel, at = thread_index();
  if (cells % THREADS == 0)
    return ivec2(OVER(at, panel) + own * THREADS % cells / panel,
                 REST(at, panel) + own * THREADS / cells * panel);
  if (THREADS % cells == 0)
    return ivec2(REST(OVER(at, panel), rows),
                 REST(at, panel) + (OVER(at, cells) + own * THREADS / cells) * panel);
  at += own * THREADS;
  return ivec2(REST(OVER(at, panel), rows), REST(thread_index(), panel) + OVER(at, cells) * panel);
}

#define EACH_OWN(ROWS, GROUPS, DOWN, statement)                                                    \
  UNROLLED (own, SHARE(ROWS, GROUPS)) {                                                            \
    ivec2 place = place_of(own, ROWS, GROUPS, DOWN != 0);                                          \
    int row = place.x, group = place.y;                                                            \
    if ((own + 1) * THREADS <= (ROWS) * (GROUPS) || group < (GROUPS)) statement;                   \
  }
#define FETCH(held, load, ROWS, GROUPS, DOWN, SIZE, first_row, first_group)                        \
  EACH_OWN(ROWS, GROUPS, DOWN,                                                                     \
           held[own] =                                                                             \
               load((SIZE) % (ROWS) == 0 ? first_row + row : min(first_row + row, SIZE - 1),       \
                    first_group + group))
#define PUT(held, ROWS, GROUPS, DOWN, tile)                                                        \
  EACH_OWN(ROWS, GROUPS, DOWN, put_group(tile + row * ((GROUPS) + 1) + group, held[own]))

const int PER_LINE = WIDTH / LANES, AT_ONCE = THREADS / PER_LINE, RESULT_PITCH = WIDTH / 4 + 1;
int batch, first_line, first_element;

int own_line(int pass) { return OVER(thread_index(), PER_LINE) + pass * AT_ONCE; }
int own_element() { return REST(thread_index(), PER_LINE) * LANES; }

// For the printed epilogue. The line and the vector are in range even where `live` is false.
int block_line(int pass) { return min(first_line + own_line(pass), ALL_LINES - 1); }
int block_vector() { return OVER(min(first_element + own_element(), ALL_WIDTH - LANES), LANES); }
bool block_live(int pass) {
  return thread_index() < AT_ONCE * PER_LINE &&
         own_line(pass) < min(LINES, ALL_LINES - first_line) &&
         first_element + own_element() < ALL_WIDTH;
}

// Stores a sum among the results, or adds it to them. `at` counts floats.
void spill_sum(Sum sum, int at, bool adds) {
#if MATRIX_M > 1
  const int ORDER = ALONG_N != 0 ? BY_ROW : BY_COLUMN;
  if (adds) {
    Sum earlier;
    coopMatLoad(earlier, memory, OVER(at, 4), RESULT_PITCH, ORDER);
    sum = earlier + sum;
  }
  coopMatStore(sum, memory, OVER(at, 4), RESULT_PITCH, ORDER);
#else
  memory[at] = bits(adds ? to_float(memory[at]) + sum : sum);
#endif
}

struct Sums {
  float at[LANES];
};
#define auto Sums

// Adds the thread's lanes of one of several tiles of results, times a factor. The first sets them.
void add_results(inout Sums sums, int tile, int pass, float factor) {
  int line = (tile * LINES + own_line(pass)) * RESULT_PITCH;
  UNROLLED (i, CEIL_DIV(LANES, 4)) {
    vec4 four = to_float(get_group(line + OVER(own_element(), 4) + i));
    UNROLLED (j, min(LANES, 4)) {
      float x = four[LANES < 4 ? REST(own_element(), 4) + j : j] * factor;
      sums.at[4 * i + j] = tile == 0 ? x : sums.at[4 * i + j] + x;
    }
  }
}
