// Attention over so few keys that a block holds them all, where only latency counts. The keys are
// the rows of the tensor cores' products and the queries their columns, so a block can have as few
// queries as spreads the work over the chip. It reads each key and value once, and has no partial
// results to merge.
//
// The printed kernel calls `start` and `multiply`; the printed score on each of `scores`;
// `finish`; and then `sums` in each pass. Beside what softmax.cuh lists, it defines:
//   GROUP_COLUMNS  a block's queries
//   WARPS_K, SPAN  the warps, and the keys of each
#pragma once
#include "softmax.cuh"

constexpr int TILE_Q = GROUP_COLUMNS, ACROSS = TILE_Q / 8, GROUPS = WARPS_K / 4, DOWN = SPAN / 16;
constexpr int OWN_KEYS = 64 * DOWN, PITCH = WIDTH + 4; // The former are a warpgroup's.
constexpr int Q_BYTES = K_PANELS * TILE_Q * 128, K_BYTES = K_PANELS * OWN_KEYS * 128,
              V_BYTES = V_PANELS * OWN_KEYS * 128;
// The weights take the place of the keys, with a panel for each 64.
constexpr int KEYS_AT = Q_BYTES, VALUES_AT = KEYS_AT + GROUPS * K_BYTES,
              STAGED_AT = VALUES_AT + GROUPS * V_BYTES;
constexpr int TOPS_AT = STAGED_AT + TILE_Q * PITCH * 4, BARRIERS_AT = TOPS_AT + 2 * TILE_Q * 4;

static_assert(THREADS == 128 * GROUPS && GROUPS >= V_PANELS, "a warpgroup for each 64 channels");
static_assert(TILE_Q <= 64 && GROUPS * OWN_KEYS >= KEYS, "one tile");
static_assert(BARRIERS_AT + 8 * (GROUPS + 2) <= SHARED_BYTES, "it all fits");

// Turns a float's bits into an int that grows with it, and back. The NaN that `most` gives is
// largest.
DEVICE int ordered(int x) { return x ^ (x >> 31 & 0x7fffffff); }

struct Block : Results<TILE_Q, WIDTH, QUERIES, CHANNELS, LANES, 1> {
  int warp, group;
  float scores[DOWN][ACROSS][4];
  // Where this thread works. They are found while the keys are on their way.
  int *own_top;
  const int *own_tops;
  char *own_weights;
  float *own_staged;

  static DEVICE u64 *queries_came() { return (u64 *)(shared_memory() + BARRIERS_AT); }
  static DEVICE u64 *values_came() { return queries_came() + 1; }
  static DEVICE u64 *keys_came(int group) { return queries_came() + 2 + group; }
  static DEVICE char *keys_of(int group) { return shared_memory() + KEYS_AT + group * K_BYTES; }
  static DEVICE char *values_of(int group) { return shared_memory() + VALUES_AT + group * V_BYTES; }
  static DEVICE char *weights() { return keys_of(0); }
  static DEVICE float *staged() { return (float *)(shared_memory() + STAGED_AT); }
  static DEVICE int *tops() { return (int *)(shared_memory() + TOPS_AT); }
  static DEVICE float *reciprocals() { return (float *)tops() + TILE_Q; }

  DEVICE Block() {
    if (LAUNCH_AT == AT_START) launch_next();
    batch = (u32)block_index() / ceil_div(QUERIES, TILE_Q);
    first_line = (u32)block_index() % ceil_div(QUERIES, TILE_Q) * TILE_Q;
    first_element = share = 0;
    warp = warp_index();
    group = (u32)warp / 4;
    if (threadIdx.x < TILE_Q) tops()[threadIdx.x] = ordered(0xff7fffff); // The least finite number.
    if (drives(warp)) {
      for (int i = 0; i < GROUPS + 2; i++) barrier_init(queries_came() + i, 1);
      barrier_publish();
      barrier_expect(queries_came(), Q_BYTES);
      barrier_expect(values_came(), GROUPS * V_BYTES);
      for (int i = 0; i < GROUPS; i++) barrier_expect(keys_came(i), K_BYTES);
    }
    __syncthreads();
  }

  // scores[n][j][2 * half + i] is of key() + 64 * n + 8 * half, and of query 2 * (pair() + 4 * j) +
  // i.
  DEVICE int key() const { return group * OWN_KEYS + (u32)warp % 4 * 16 + threadIdx.x % 32 / 4; }
  DEVICE int pair() const { return (u32)first_line / 2 + threadIdx.x % 4; }

  template <class Q, class K, class V> DEVICE void start(Q load_q, K load_k, V load_v) {
    if (drives(warp)) {
      wait_for_inputs();
      load_boxes<TILE_Q, K_PANELS>(shared_memory(), first_line, queries_came(), load_q);
#pragma unroll
      for (int i = 0; i < GROUPS; i++)
        load_boxes<OWN_KEYS, K_PANELS>(keys_of(i), i * OWN_KEYS, keys_came(i), load_k);
#pragma unroll
      for (int i = 0; i < GROUPS; i++)
        load_boxes<OWN_KEYS, V_PANELS>(values_of(i), i * OWN_KEYS, values_came(), load_v);
    }
    __syncwarp();
    u32 lane = threadIdx.x % 32, eight = group * DOWN * 8 + (u32)warp % 4 * 2 + lane / 8 % 2;
    own_top = kept<4>(tops() + lane / 8 * 8 + lane % 4 * 2 + lane / 4 % 2);
    own_tops = kept<8>(tops() + lane % 4 * 2);
    own_weights = kept<16>(tile_at<TILE_Q>(weights(), lane % 8, eight));
    own_staged = kept<4>(staged() + lane % 4 * 2 * PITCH + warp * 16 + lane / 4);
    wait_for_inputs();
    if (LAUNCH_AT == AFTER_WAIT) launch_next();
  }

  DEVICE void multiply() {
    u32 q = group_tile(shared_memory()), k = group_tile(keys_of(group));
    barrier_wait(queries_came(), 0);
    barrier_wait(keys_came(group), 0);
    group_pin(scores);
    group_begin();
#pragma unroll
    for (int step = 0; step < DEPTH; step++)
#pragma unroll
      for (int n = 0; n < DOWN; n++)
        group_product<ELEMENT>(scores[n],
                               described(k + (step / 4 * OWN_KEYS + n * 64) * 8 + step % 4 * 2),
                               described(q + step / 4 * TILE_Q * 8 + step % 4 * 2), step > 0);
    group_commit();
    group_wait<0>();
    group_pin(scores);
  }

  // Of each two numbers, a lane keeps one and sends the other to the lane that is MASK away.
  template <int COUNT, int MASK> static DEVICE void halve(float *x) {
    bool second = threadIdx.x & MASK;
#pragma unroll
    for (int i = 0; i < COUNT; i += 2) {
      float a = x[i], b = x[smaller(i + 1, COUNT - 1)];
      x[i / 2] = most(second ? b : a, shuffle(second ? a : b, MASK));
    }
  }

  DEVICE void find_tops() {
    constexpr int COUNT = 2 * ACROSS;
    if (GROUPS * OWN_KEYS > KEYS && group * OWN_KEYS + warp % 4 * 16 + DOWN * 64 - 48 > KEYS)
#pragma unroll
      for (int n = 0; n < 2 * DOWN; n++)
#pragma unroll
        for (int i = 0; i < COUNT; i++)
          if (key() + n / 2 * 64 + n % 2 * 8 >= KEYS)
            scores[n / 2][i / 2][n % 2 * 2 + i % 2] = to_float(0xff800000u);
    float x[COUNT];
#pragma unroll
    for (int n = 0; n < 2 * DOWN; n++)
#pragma unroll
      for (int i = 0; i < COUNT; i++) {
        float score = scores[n / 2][i / 2][n % 2 * 2 + i % 2];
        x[i] = n ? most(x[i], score) : score;
      }
    halve<COUNT, 4>(x);
    halve<ceil_div(COUNT, 2), 8>(x);
    halve<ceil_div(COUNT, 4), 16>(x);
#pragma unroll
    for (int n = 0; n < ceil_div(COUNT, 8); n++)
      if (8 * n + threadIdx.x % 32 / 4 < COUNT)
        shared_keep_most(own_top + 32 * n, ordered(bits(x[n])));
  }

  DEVICE void store_weights() const {
    uint2 origins[ACROSS];
#pragma unroll
    for (int j = 0; j < ACROSS; j++) origins[j] = *(const uint2 *)(own_tops + j * 8);
#pragma unroll
    for (int j = 0; j < ACROSS; j++)
#pragma unroll
      for (int n = 0; n < DOWN; n++) {
        float w[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
          w[i] = weight_of(scores[n][j][i], to_float(ordered(i % 2 ? origins[j].y : origins[j].x)));
        store_transposed(own_weights + (n * TILE_Q + j * 8) * 128, pack(w), pack(w + 2));
      }
  }

  // Eight lanes add up each query's weights, as they were rounded. The last warps have least to do.
  DEVICE void sum_weights() const {
#pragma unroll
    for (int pass = 0; pass < ceil_div(8 * TILE_Q, THREADS); pass++) {
      u32 at = THREADS - 1 - threadIdx.x + pass * THREADS;
      if (at >= 8 * TILE_Q) break;
      float sums[2] = {};
#pragma unroll
      for (int panel = 0; panel < ceil_div(KEYS, 64); panel++) {
        Words w = *(const Words *)tile_at<TILE_Q>(weights(), at / 8, panel * 8 + at % 8);
        u32 words[] = {w.x, w.y, w.z, w.w};
#pragma unroll
        for (int i = 0; i < 4; i++)
          sums[i % 2] += ELEMENT == F16 ? f16_low(words[i]) + f16_high(words[i])
                                        : bf16_low(words[i]) + bf16_high(words[i]);
      }
      float sum = sums[0] + sums[1];
#pragma unroll
      for (int mask = 1; mask < 8; mask *= 2) sum += shuffle(sum, mask);
      if (at % 8 == 0) reciprocals()[at / 8] = fast_reciprocal(sum);
    }
  }

  // A warpgroup takes 64 channels.
  DEVICE void gather_values() const {
    float d[ACROSS][4];
    u32 v = group_tile(values_of(0) + group * OWN_KEYS * 128), w = group_tile(weights());
    barrier_wait(values_came(), 0);
    group_pin(d);
    group_begin();
#pragma unroll
    for (int key = 0; key < KEYS; key += 16)
      group_product<ELEMENT, true>(
          d, described(v + key / OWN_KEYS * (V_BYTES / 16) + key % OWN_KEYS * 8),
          described(w + key / 64 * TILE_Q * 8 + key % 64 / 8), key > 0);
    group_commit();
    if (8 * TILE_Q > THREADS - 128 * V_PANELS) sum_weights();
    group_wait<0>();
    group_pin(d);
    if (WIDTH % 64 && warp * 16 >= WIDTH) return;
#pragma unroll
    for (int j = 0; j < ACROSS; j++)
#pragma unroll
      for (int i = 0; i < 4; i++) own_staged[(j * 8 + i % 2) * PITCH + i / 2 * 8] = d[j][i];
  }

  DEVICE void finish() {
    find_tops();
    __syncthreads();
    store_weights();
    group_publish();
    __syncthreads();
    if (group < V_PANELS)
      gather_values();
    else
      sum_weights();
    __syncthreads();
  }

  // Any finite number serves for a finite one. The weights add up to 0 only if all are masked.
  DEVICE float top(int pass) const { return -reciprocals()[own_line(pass)]; }
  DEVICE Floats<LANES> sums(int pass) const {
    Floats<LANES> sum = *(const Floats<LANES> *)(staged() + own_line(pass) * PITCH + own_element());
    float share = reciprocals()[own_line(pass)];
#pragma unroll
    for (int i = 0; i < LANES; i++) sum.at[i] *= share;
    return sum;
  }
};
