// What the tuned kernels share: tiles in shared memory, and the way that results leave them.
//
// A tile holds rows of 16-byte groups, in panels of 8 groups. Within a panel each row's groups are
// permuted by the row's number, which is the copy engine's 128-byte swizzle: any 8 rows then lie in
// different banks. The source defines THREADS and ELEMENT_NUMBER.
#pragma once
#include "scalar.cuh"

constexpr Element ELEMENT = Element(ELEMENT_NUMBER);

__device__ constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
__device__ constexpr int smaller(int a, int b) { return a < b ? a : b; }

// In a form that the compiler knows to be the same throughout the warp.
DEVICE int warp_index() { return __shfl_sync(~0u, (int)(threadIdx.x / 32), 0); }

// Each panel starts ROWS rows after the last.
template <int ROWS> DEVICE char *tile_at(char *tile, u32 row, u32 group) {
  u32 line = group / 8 * ROWS + row;
  return tile + line * 128 + ((group ^ (ROWS % 8 ? line : row)) & 7) * 16;
}

// All threads fill a tile from the rows of an operand that has SIZE of them. Rows past those repeat
// the last, or are SKIPPED: all blocks would queue for the last row of the same weights.
// `load(row, group, to)` is printed. Neighbouring threads take neighbouring groups or, for an
// operand that is contiguous DOWN its rows, neighbouring rows.
template <int ROWS, int GROUPS, int SIZE, bool DOWN, bool SKIPPED = false, class Load>
DEVICE void fill_tile(char *tile, int first_row, int first_group, Load load) {
#pragma unroll
  for (int i = 0; i < ceil_div(ROWS * GROUPS, THREADS); i++) {
    u32 at = threadIdx.x + i * THREADS;
    if ((i + 1) * THREADS > ROWS * GROUPS && at >= ROWS * GROUPS) break;
    u32 row = DOWN ? at % ROWS : at / GROUPS, group = DOWN ? at / ROWS : at % GROUPS;
    int source = first_row + row;
    if (SKIPPED && SIZE % ROWS && source >= SIZE) continue;
    load(!SKIPPED && SIZE % ROWS ? smaller(source, SIZE - 1) : source, first_group + group,
         tile_at<ROWS>(tile, row, group));
  }
}

// The operands of warp_product at 32-byte step `step`: 16 rows of the first, and two lots of 8 rows
// of the second, as (x, y) and (z, w). With only 8 rows left, those come twice.
template <int ROWS> DEVICE Words first_operand(char *tile, int row, int step) {
  u32 lane = threadIdx.x % 32;
  return load_matrices<false>(tile_at<ROWS>(tile, row + lane % 16, step * 2 + lane / 16));
}
template <int ROWS> DEVICE Words second_operands(char *tile, int row, int step, bool both) {
  u32 lane = threadIdx.x % 32;
  row += lane % 8 + (both ? lane / 16 * 8 : 0);
  return load_matrices<false>(tile_at<ROWS>(tile, row, step * 2 + lane / 8 % 2));
}

// d += a * b for a warp's ACROSS x 8 columns, which are the rows of `tile` from `row` on.
template <Element ELEMENT, int ROWS, int DOWN, int ACROSS>
DEVICE void warp_products(float (*d)[ACROSS][4], const Words *a, char *tile, int row, int step) {
#pragma unroll
  for (int j = 0; j < ACROSS; j += 2) {
    Words b = second_operands<ROWS>(tile, row + j * 8, step, j + 1 < ACROSS);
#pragma unroll
    for (int i = 0; i < DOWN; i++) {
      warp_product<ELEMENT>(d[i][j], a[i], b.x, b.y);
      if (j + 1 < ACROSS) warp_product<ELEMENT>(d[i][j + 1], a[i], b.z, b.w);
    }
  }
}

#ifdef GROUP_TYPE
// The low word of a descriptor of the rows from `at` on, where each 8 take 1024 bytes. Adding 1
// moves it by 16 bytes.
DEVICE u32 group_tile(const char *at) { return (shared_address(at) & 0x3ffff) >> 4 | 64 << 16; }
DEVICE u64 described(u32 tile) { return tile | 64ul << 32 | 1ul << 62; }

template <int ACROSS> DEVICE void group_pin(float (&d)[ACROSS][4]) {
#pragma unroll
  for (int j = 0; j < ACROSS * 4; j++) group_pin(d[j / 4][j % 4]);
}
template <int DOWN, int ACROSS> DEVICE void group_pin(float (&d)[DOWN][ACROSS][4]) {
#pragma unroll
  for (int i = 0; i < DOWN; i++) group_pin(d[i]);
}
#endif

// A place in a ring of STAGES stages that the copy engine fills and warps empty, through barriers
// at AT in shared memory. If nothing WRAPS, no stage is used twice.
template <int STAGES, bool WRAPS, int AT> struct Ring {
  u32 stage = 0, lap = 0;

  static DEVICE u64 *barriers() { return (u64 *)(shared_memory() + AT); }
  static DEVICE void prepare(int emptying_warps) {
    for (int i = 0; i < STAGES; i++) {
      barrier_init(barriers() + i, 1);
      if (WRAPS) barrier_init(barriers() + STAGES + i, emptying_warps);
    }
  }
  DEVICE u64 *filled() const { return barriers() + stage; }
  DEVICE void await_filled() const { barrier_wait(filled(), lap); }
  DEVICE void await_emptied() const { barrier_wait(filled() + STAGES, lap); }
  DEVICE void release() const {
    if (WRAPS && threadIdx.x % 32 == 0) barrier_arrive(filled() + STAGES);
  }
  DEVICE void advance() {
    if (++stage == STAGES && WRAPS) stage = 0, lap ^= 1;
  }
};

// COUNT teams of warps take turns in order, through barriers from `at` on.
template <int COUNT> struct Turns {
  u64 *at;
  DEVICE void prepare(int warps) const {
    for (int i = 0; i < COUNT; i++) barrier_init(at + i, warps);
  }
  // For the team's own turn of that number.
  DEVICE void await(int team, u32 turn) const { barrier_wait(at + team, (turn + !team) % 2); }
  DEVICE void pass_on(int team) const {
    if (threadIdx.x % 32 == 0) barrier_arrive(at + (team + 1) % COUNT);
  }
};

// The last warp has a lane that drives the copy engine.
DEVICE bool drives(int warp) { return warp == THREADS / 32 - 1 && elect_lane(); }

template <int COUNT> struct alignas(COUNT < 4 ? 4 * COUNT : 16) Floats {
  float at[COUNT];
  DEVICE void add(const Floats &other) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) at[i] += other.at[i];
  }
};

// Which of a block's results a thread finishes. The results are LINES lines of WIDTH, out of
// ALL_LINES of ALL_WIDTH, and a line is contiguous in the output. A thread takes the same LANES
// elements of one line in each pass. SHARES blocks deal the lines out between them.
template <int LINES, int WIDTH, int ALL_LINES, int ALL_WIDTH, int LANES, int SHARES>
struct Results {
  static constexpr int PER_LINE = WIDTH / LANES, AT_ONCE = THREADS / PER_LINE;
  static_assert(WIDTH % LANES == 0 && ALL_WIDTH % LANES == 0 && AT_ONCE > 0, "lanes fit a line");
  int batch, first_line, first_element, share;

  DEVICE int own_line(int pass) const { return threadIdx.x / PER_LINE + pass * AT_ONCE; }
  DEVICE int own_element() const { return threadIdx.x % PER_LINE * LANES; }
  DEVICE int lines() const {
    return ALL_LINES % LINES ? smaller(LINES, ALL_LINES - first_line) : LINES;
  }

  // For the printed epilogue. The line and the vector are in range even where `live` is false.
  DEVICE int line(int pass) const {
    return smaller(first_line + own_line(pass) * SHARES + share, ALL_LINES - 1);
  }
  DEVICE int vector() const {
    u32 element = first_element + own_element();
    return (ALL_WIDTH % WIDTH ? smaller(element, ALL_WIDTH - LANES) : element) / LANES;
  }
  DEVICE bool live(int pass) const {
    return (THREADS % PER_LINE == 0 || threadIdx.x < AT_ONCE * PER_LINE) &&
           own_line(pass) * SHARES + share < lines() &&
           (ALL_WIDTH % WIDTH == 0 || first_element + own_element() < ALL_WIDTH);
  }
};
