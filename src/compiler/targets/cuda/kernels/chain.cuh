// What the links of a chain pass on. Each of a cluster's BLOCKS blocks holds all of it, and counts
// its bytes on a barrier as they arrive. Every block waits for all, so none exits before they have.
#pragma once
#include "scalar.cuh"

static_assert(BLOCKS > 1, "sending needs a cluster");

struct Remote {
  char *at;
  u64 *barrier;
  int rank;
};
DEVICE void store_4(Remote to, i64 at, u32 x) { send_4(to.at + at, to.barrier, to.rank, x); }
DEVICE void store_8(Remote to, i64 at, u32 x, u32 y) {
  send_8(to.at + at, to.barrier, to.rank, x, y);
}
DEVICE void store_16(Remote to, i64 at, u32 x, u32 y, u32 z, u32 w) {
  send_16(to.at + at, to.barrier, to.rank, {x, y, z, w});
}

// The NUMBER-th value: BYTES bytes from byte AT of shared memory on.
template <int NUMBER, int AT, int BYTES> struct Held {
  static constexpr int WORDS = (BYTES / 4 + BLOCKS * THREADS - 1) / (BLOCKS * THREADS);
  u32 words[WORDS];
  static DEVICE u64 *barrier() { return (u64 *)shared_memory() + NUMBER; }

  DEVICE Held() {
    if (threadIdx.x == 0) barrier_init(barrier(), 1);
  }
  DEVICE void expect() const {
    if (threadIdx.x == 0) barrier_expect(barrier(), BYTES);
  }
  DEVICE operator const char *() const { return shared_memory() + AT; }
  DEVICE Remote in(int rank) const { return {shared_memory() + AT, barrier(), rank}; }
  DEVICE void await() const { barrier_wait<true>(barrier(), 0); }

  // An input is read once, and each begins at another block.
  static DEVICE int own_byte(int i) {
    return 4 * ((i * BLOCKS + (blockIdx.x + NUMBER) % BLOCKS) * THREADS + threadIdx.x);
  }
  DEVICE void ask(const char *input) {
#pragma unroll
    for (int i = 0; i < WORDS; i++) words[i] = load_4(input, own_byte(i), own_byte(i) < BYTES).x;
  }
  DEVICE void share(const char *) const {
#pragma unroll
    for (int i = 0; i < WORDS * BLOCKS; i++)
      if (own_byte(i / BLOCKS) < BYTES)
        store_4(in(i % BLOCKS), own_byte(i / BLOCKS), words[i / BLOCKS]);
  }
};
