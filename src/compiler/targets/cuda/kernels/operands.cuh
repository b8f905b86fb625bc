// What the two product kernels share. Each multiplies TILE_P rows of one operand by TILE_Q rows of
// the other, a chunk of depth at a time. The source defines:
//   SIZE_P, SIZE_Q, DEPTH    the rows of each operand, and its 32-byte steps of depth
//   TILE_P, TILE_Q           a tile's rows of each
//   PANELS, STAGES           the 128 bytes of depth in a chunk, and the chunks that are held
//   PANEL_STEPS              the steps of a panel that can hold anything but zeros
//   CONSTANT_P, CONSTANT_Q   whether an operand is a weight, and so is asked for before the wait
//   P_FIRST                  whether neighbouring tiles differ in P
//   SHIFT_P, SHIFT_Q         not 0 for a convolution's input that is *shifted*
//   IMAGE_WIDTH, IMAGE_PITCH the pixels in a row of its result, without and with the padding
//   LAUNCH_AT                when the next step may start
//   SHARED_BYTES
//
// The taps in one row of a filter read the same pixels, a few apart. So a shifted operand is loaded
// once for a chunk, whose panels are those taps, and each panel starts SHIFT rows after the last.
// Its rows include the image's padding, whose results are dropped.
//
// This file and the kernel's are included after tile.cuh, once in each product's namespace.

template <int TILE, int SHIFT> struct Side {
  static constexpr int BOXES = SHIFT ? 1 : PANELS, BOX_ROWS = TILE + (PANELS - 1) * SHIFT;
  static constexpr int PANEL_ROWS = SHIFT ? SHIFT : TILE;
  static constexpr int LOADED = BOXES * BOX_ROWS * 128, BYTES = ceil_div(LOADED, 1024) * 1024;

  // The printed `load(row, panel, to, barrier)` asks the copy engine for a box.
  template <class Load>
  static DEVICE void request(Load load, int row, int chunk, char *to, u64 *barrier) {
#pragma unroll
    for (int i = 0; i < BOXES; i++) load(row, chunk * PANELS + i, to + i * TILE * 128, barrier);
  }

  // Or else all threads do, as fill_tile says. No row of a shifted operand is past its end.
  template <int SIZE, bool DOWN, bool CONSTANT, class Load>
  static DEVICE void fill(Load load, int row, int chunk, char *to) {
#pragma unroll
    for (int i = 0; i < BOXES; i++)
      fill_tile<BOX_ROWS, 2 * PANEL_STEPS, SHIFT ? 0 : SIZE, DOWN, CONSTANT>(
          to + i * TILE * 128, row, (chunk * PANELS + i) * 8, load);
  }
};
typedef Side<TILE_P, SHIFT_P> SideP;
typedef Side<TILE_Q, SHIFT_Q> SideQ;

constexpr int ALL_CHUNKS = ceil_div(DEPTH, 4 * PANELS),
              STEPS = smaller(DEPTH, PANELS *PANEL_STEPS); // In a chunk.
constexpr int TILES_P = ceil_div(SIZE_P, TILE_P), TILES_Q = ceil_div(SIZE_Q, TILE_Q);
static_assert(ceil_div(DEPTH, 4) % PANELS == 0, "chunks are whole");

// The line of results that an operand's row gives, or one near it, and whether it gives any.
DEVICE int line_of(u32 row) {
  if (IMAGE_PITCH == IMAGE_WIDTH) return row;
  return row / IMAGE_PITCH * IMAGE_WIDTH + smaller(row % IMAGE_PITCH, IMAGE_WIDTH - 1);
}
DEVICE bool gives_line(u32 row) { return row % IMAGE_PITCH < IMAGE_WIDTH; }

#ifdef GROUP_TYPE
// Starts a warpgroup's products of a chunk, of the rows that group_tile gave as `p` and `q`.
template <int DOWN, int ACROSS>
DEVICE void group_chunk(float (&d)[DOWN][ACROSS][4], u32 p, u32 q, bool adds) {
  group_begin();
#pragma unroll
  for (int step = 0; step < STEPS; step++)
#pragma unroll
    for (int i = 0; i < DOWN; i++) {
      int panel = step / PANEL_STEPS, within = step % PANEL_STEPS * 2;
      group_product<ELEMENT>(d[i], described(p + (panel * SideP::PANEL_ROWS + i * 64) * 8 + within),
                             described(q + panel * SideQ::PANEL_ROWS * 8 + within), adds || step);
    }
  group_commit();
}
#endif
