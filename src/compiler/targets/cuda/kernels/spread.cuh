// For a plain kernel whose teams are spread over the blocks of a cluster. In each of its
// WAVES every block sends its totals to all. Each waits for all, so none exits before they have
// come.
#pragma once
#include "scalar.cuh"

template <int WAVES> struct Spread {
  static DEVICE u64 *barrier(int wave) { return (u64 *)shared_memory() + wave; }

  DEVICE Spread() {
    if (threadIdx.x == 0) {
      for (int wave = 0; wave < WAVES; wave++) barrier_init(barrier(wave), 1);
      barrier_publish();
    }
    __syncthreads();
    cluster_arrive(), cluster_wait();
  }

  template <class T> DEVICE void send(int wave, int at, int rank, T total) const {
    union {
      u32 words[2];
      T total;
    } x = {};
    x.total = total;
    if (sizeof(T) == 8)
      send_8(shared_memory() + at, barrier(wave), rank, x.words[0], x.words[1]);
    else
      send_4(shared_memory() + at, barrier(wave), rank, x.words[0]);
  }

  DEVICE void await(int wave, int bytes) const {
    if (threadIdx.x == 0) barrier_expect(barrier(wave), bytes);
    barrier_wait<true>(barrier(wave), 0);
  }
};
