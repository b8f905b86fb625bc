// For a matrix times a vector: the block's rows of the matrix wait in shared memory. That takes no
// registers, so the kernel can start several steps early and fetch them while memory would be idle.
// One thread asks for two pieces at a time, since the loads of the steps that run meanwhile would
// wait behind more. The tail comes all at once, and begins as soon as those steps have ended.
#pragma once
#include "scalar.cuh"

// RUNS runs of ALL_BYTES are dealt out to the blocks, BYTES to each.
template <int RUNS, int BYTES, i64 ALL_BYTES> struct StagedRows {
  static_assert(BYTES % 16 == 0 && ALL_BYTES % 16 == 0, "the copy engine moves 16 bytes at a time");
  // A smaller matrix leaves more of the bandwidth to a larger one that is fetched meanwhile.
  static constexpr int PIECE = (RUNS * BYTES > 96 << 10 ? 10 : 6) << 10, TAIL = 16 << 10;
  u32 asked = 0;
  bool awaited = false;
  static DEVICE u64 *barrier(u32 piece) { return (u64 *)shared_memory() + piece % 2; }
  static DEVICE u64 *tail_barrier() { return (u64 *)shared_memory() + 2; }
  static DEVICE u64 *inputs_barrier() { return (u64 *)shared_memory() + 3; }

  DEVICE StagedRows() {
    if (threadIdx.x < 4)
      barrier_init(barrier(0) + threadIdx.x, threadIdx.x == 2 ? RUNS + 1 : 1), barrier_publish();
    __syncthreads();
  }

  DEVICE void await_piece(u32 back) const {
    if (asked >= back) barrier_wait(barrier(asked - back), (asked - back) / 2 % 2);
  }

  DEVICE void ask(int run, char *to, const char *from, int bytes) {
    int at = 0;
#pragma unroll 1
    for (; bytes - at > (run == RUNS - 1 ? TAIL : 0); asked++) {
      await_piece(2);
      if (barrier_test(inputs_barrier(), 0)) break;
      int piece = least(PIECE, bytes - at);
      barrier_expect(barrier(asked), piece);
      load_bytes(to + at, barrier(asked), from + at, piece);
      at += piece;
    }
    barrier_expect(tail_barrier(), bytes - at);
    if (at < bytes) load_bytes(to + at, tail_barrier(), from + at, bytes - at);
  }

  // Gives what stands for `weights` in loads of the run that begins at byte `start`.
  DEVICE const char *fetch(int run, const char *weights, i64 start) {
    char *to = shared_memory() + 32 + run * BYTES;
    i64 before = i64(blockIdx.x) * BYTES;
    if (threadIdx.x == 0)
      ask(run, to, weights + start + before, least(i64(BYTES), ALL_BYTES - before));
    __syncwarp();
    return to - (start + before);
  }

  DEVICE void inputs_came() const {
    if (threadIdx.x == 32) barrier_arrive(inputs_barrier());
  }

  // It may stand in a loop.
  DEVICE void await() {
    if (awaited) return;
    awaited = true;
    if (threadIdx.x == 0) await_piece(2), await_piece(1), barrier_arrive(tail_barrier());
    __syncwarp();
    barrier_wait(tail_barrier(), 0);
  }
};
