// Where the printed kernel stores a product's PRODUCED activations. It sees those of all of a
// block's chunks as plain rows, and they land in the swizzled tiles. For product.cuh alone.
static_assert(!PRODUCED || (!RING && PRODUCED % 16 == 0), "a block holds all that it is handed");

constexpr struct Handed {
  static constexpr int ROWS = CONSTANT_P ? TILE_Q : TILE_P, GROUPS = 8 * PANELS * CHUNKS;
  static DEVICE char *at(u32 byte) {
    u32 row = byte / 16 / GROUPS, group = byte / 16 % GROUPS;
    char *tile = shared_memory() + group / (8 * PANELS) * STAGE_BYTES + CONSTANT_P * SideP::BYTES;
    return tile_at<ROWS>(tile, row, group % (8 * PANELS)) + byte % 16;
  }
  // What the printed kernel leaves out meets weights of zero.
  static DEVICE void clear_rest() {
    constexpr int REST = 2 * STEPS * CHUNKS - PRODUCED / 16;
    if constexpr (REST > 0)
      for (u32 i = threadIdx.x; i < ROWS * REST; i += THREADS)
        *(Words *)at((i / REST * GROUPS + i % REST) * 16 + PRODUCED) = {};
  }
} handed;
#define STORE(bytes)                                                                               \
  template <class... T> DEVICE void store_##bytes(Handed, u32 at, T... words) {                    \
    ::store_##bytes(Handed::at(at), 0, words...);                                                  \
  }
STORE(2)
STORE(4)
STORE(8)
STORE(16)
#undef STORE
