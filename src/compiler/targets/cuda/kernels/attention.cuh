// Attention without its matrix of scores in memory. A warp holds 16 queries and walks over keys,
// keeping each query's largest score or one not far below, its sum of weights and its weighted sum
// of values. Few queries would leave the chip idle, so warps and blocks divide the keys and are
// merged at the end.
//
// The printed kernel calls `start`; then for each tile of keys `multiply`, the printed score on
// each of `scores`, and `accumulate`; then `finish`; and then `sums` in each pass. Beside what
// softmax.cuh lists, it defines:
//   WARPS_Q, WARPS_K, SPAN   the warps, and the keys that one takes at a time
//   SPLIT                    the blocks of a cluster, which divide the tiles of keys evenly
//   STAGES                   the tiles of keys and values that shared memory holds
//   BULK                     whether the copy engine loads them, so that warps need not keep step
//   TURNS                    with that, whether warpgroups take turns on the tensor cores
//   DOWN_Q, DOWN_K, DOWN_V   without it, see fill_tile
#pragma once
#include "softmax.cuh"

constexpr int TILE_Q = 16 * WARPS_Q, TILE_K = SPAN * WARPS_K,
              TILES = ceil_div(KEYS, TILE_K) / SPLIT;
constexpr int PARTS = SPLIT * WARPS_K;
constexpr int PITCH = WIDTH + 8;
constexpr int Q_BYTES = K_PANELS * TILE_Q * 128, K_BYTES = K_PANELS * TILE_K * 128;
constexpr int STAGE_BYTES = K_BYTES + V_PANELS * TILE_K * 128,
              BARRIERS_AT = SHARED_BYTES - 16 * (STAGES + 3);
constexpr bool RING = TILES > STAGES;
// Tiles that are asked for ahead. A spare stage lets warps fall a tile behind the one that asks.
constexpr int AHEAD = !RING ? TILES : STAGES - (BULK && !TURNS && STAGES > 2 ? 2 : 1);

static_assert(THREADS == 32 * WARPS_Q * WARPS_K && SPAN % 16 == 0 && AHEAD > 0, "a whole tile");
static_assert(ceil_div(KEYS, TILE_K) % SPLIT == 0 && TILE_Q % SPLIT == 0, "even shares");
static_assert(BARRIERS_AT >= Q_BYTES + STAGES * STAGE_BYTES, "the stages fit");
static_assert(BARRIERS_AT >= WARPS_K * TILE_Q * PITCH * 4, "the sums fit");
#ifdef GROUP_TYPE
static_assert(WARPS_Q % 4 == 0 && WIDTH % 64 == 0 && SPAN == GROUP_COLUMNS, "whole warpgroups");
#endif

// What scores are measured from. While all are masked any finite number serves.
DEVICE float origin_of(float largest) { return largest == to_float(0xff800000u) ? 0.0f : largest; }

struct Block : Results<TILE_Q, WIDTH, QUERIES, CHANNELS, LANES, SPLIT> {
  typedef Ring<STAGES, RING, BARRIERS_AT> Place;
  Place at, last, ahead;
  int warp, first_query, first_key; // Of this warp, in a tile.
  float scores[1][SPAN / 8][4], values[WIDTH / 8][4] = {};
  float largest[2], weights[2] = {};

  DEVICE Block() {
    if (LAUNCH_AT == AT_START) launch_next();
    batch = (u32)block_index() / SPLIT / ceil_div(QUERIES, TILE_Q);
    first_line = (u32)block_index() / SPLIT % ceil_div(QUERIES, TILE_Q) * TILE_Q;
    first_element = 0;
    share = blockIdx.x % SPLIT;
    warp = warp_index();
    first_query = (u32)warp % WARPS_Q * 16;
    first_key = (u32)warp / WARPS_Q * SPAN;
    largest[0] = largest[1] = to_float(0xff800000u);
  }

  // scores[0][j][2 * half + i] is of query(half), and of key 2 * (pair(tile) + 4 * j) + i.
  DEVICE int query(int half) const {
    return smaller(first_line + first_query + threadIdx.x % 32 / 4 + half * 8, QUERIES - 1);
  }
  DEVICE int key_of(int tile) const { return (share * TILES + tile) * TILE_K; }
  DEVICE int pair(int tile) const { return (u32)(key_of(tile) + first_key) / 2 + threadIdx.x % 4; }

  static DEVICE u64 *delivered() { return Place::barriers() + 2 * STAGES; }
  // Left alone, warpgroups keep step: all wait for the tensor cores, and then all for exponentials.
  // In a turn one starts a tile's product with the values and the next tile's scores.
  static DEVICE Turns<TURNS ? THREADS / 128 : 1> turns() { return {delivered() + 1}; }

  static DEVICE char *keys_at(Place place) {
    return shared_memory() + Q_BYTES + place.stage * STAGE_BYTES;
  }

  // For the copy engine's lane. The tile's barrier also counts so many bytes of queries.
  template <class K, class V> DEVICE void ask(int tile, int queries, K load_k, V load_v) const {
    if (RING && tile >= STAGES) Place{ahead.stage, ahead.lap ^ 1}.await_emptied();
    barrier_expect(ahead.filled(), STAGE_BYTES + queries);
    load_boxes<TILE_K, K_PANELS>(keys_at(ahead), key_of(tile), ahead.filled(), load_k);
    load_boxes<TILE_K, V_PANELS>(keys_at(ahead) + K_BYTES, key_of(tile), ahead.filled(), load_v);
  }

  // All threads ask for the next tile of keys and values.
  template <class K, class V> DEVICE void request(int tile, K load_k, V load_v) {
    char *keys = keys_at(ahead);
    if constexpr (BULK) {
      if (tile < TILES && drives(warp)) ask(tile, 0, load_k, load_v);
      __syncwarp();
    } else {
      if (tile < TILES) {
        fill_tile<TILE_K, 2 * DEPTH, KEYS, DOWN_K>(keys, key_of(tile), 0, load_k);
        fill_tile<TILE_K, WIDTH / 8, KEYS, DOWN_V>(keys + K_BYTES, key_of(tile), 0, load_v);
      }
      copy_commit();
    }
    ahead.advance();
  }

  template <class Q, class K, class V> DEVICE void start(Q load_q, K load_k, V load_v) {
    if constexpr (BULK || SPLIT > 1) {
      if (drives(warp)) {
        if (BULK) Place::prepare(THREADS / 32);
        if (SPLIT > 1) barrier_init(delivered(), 1);
        if (TURNS) turns().prepare(4);
        barrier_publish();
      }
      __syncthreads();
    }
    if constexpr (BULK) {
      if (drives(warp)) {
        wait_for_inputs();
        load_boxes<TILE_Q, K_PANELS>(shared_memory(), first_line, at.filled(), load_q);
        ask(0, Q_BYTES, load_k, load_v);
      }
      __syncwarp();
      ahead.advance();
    }
    wait_for_inputs();
    if constexpr (!BULK)
      fill_tile<TILE_Q, 2 * DEPTH, QUERIES, DOWN_Q>(shared_memory(), first_line, 0, load_q);
#pragma unroll 1
    for (int tile = BULK; tile < AHEAD; tile++) request(tile, load_k, load_v);
    if (LAUNCH_AT == AFTER_WAIT) launch_next();
  }

  template <class K, class V> DEVICE void multiply(int tile, K load_k, V load_v) {
    if constexpr (BULK) {
      at.await_filled();
    } else {
      copy_wait<AHEAD - 1>();
#ifdef GROUP_TYPE
      group_publish();
#endif
      __syncthreads();
    }
    if (TURNS && !tile) turns().await(warp / 4, 0);
    if (!TURNS && (RING || !BULK)) request(RING ? tile + AHEAD : TILES, load_k, load_v);
#ifdef GROUP_TYPE
    u32 q = group_tile(shared_memory() + first_query / 64 * 64 * 128);
    u32 k = group_tile(keys_at(at) + first_key * 128);
    group_pin(scores[0]);
    group_begin();
#pragma unroll
    for (int step = 0; step < DEPTH; step++)
      group_product<ELEMENT>(scores[0], described(q + step / 4 * TILE_Q * 8 + step % 4 * 2),
                             described(k + step / 4 * TILE_K * 8 + step % 4 * 2), step > 0);
    group_commit();
    if (TURNS) turns().pass_on(warp / 4);
    group_wait<0>();
    group_pin(scores[0]);
    if constexpr (TURNS) {
      group_pin(values);
      if (tile) last.release();
      if (RING) request(tile + AHEAD, load_k, load_v);
    }
#else
#pragma unroll
    for (int j = 0; j < SPAN / 2; j++) scores[0][j / 4][j % 4] = 0;
#pragma unroll
    for (int step = 0; step < DEPTH; step++) {
      Words q = first_operand<TILE_Q>(shared_memory(), first_query, step);
      warp_products<ELEMENT, TILE_K, 1>(scores, &q, keys_at(at), first_key, step);
    }
#endif
  }

  // Turns one query's scores into weights, and rescales what it has gathered so far.
  DEVICE void weigh(int half) {
    float top = largest[half];
#pragma unroll
    for (int j = 0; j < SPAN / 4; j++) top = most(top, scores[0][j / 2][2 * half + j % 2]);
    top = most(top, shuffle(top, 1));
    top = most(top, shuffle(top, 2));
    float origin = origin_of(top);
    if (TILES > 1) {
      float scale = weight_of(largest[half], origin);
      weights[half] *= scale;
#pragma unroll
      for (int j = 0; j < WIDTH / 4; j++) values[j / 2][2 * half + j % 2] *= scale;
    }
    largest[half] = top;
#pragma unroll
    for (int j = 0; j < SPAN / 4; j++) {
      float &score = scores[0][j / 2][2 * half + j % 2];
      weights[half] += score = weight_of(score, origin);
    }
  }

  // Any origin serves whose weights fit 16 bits, so the last one is tried, at half the cost. False,
  // with nothing changed, unless it does for the whole warp. One far from 0 would round too much.
  DEVICE bool weigh_as_before(Words (&shares)[SPAN / 16]) {
    float shift[2] = {-largest[0] * scale_in_bits(), -largest[1] * scale_in_bits()}, sums[2];
#pragma unroll
    for (int j = 0; j < SPAN / 4; j++) {
      const float *score = scores[0][j / 2] + j % 2 * 2;
      float pair[] = {fast_exp2(fmaf(score[0], scale_in_bits(), shift[j % 2])),
                      fast_exp2(fmaf(score[1], scale_in_bits(), shift[j % 2]))};
      sums[j % 2] = j < 2 ? pair[0] + pair[1] : sums[j % 2] + (pair[0] + pair[1]);
      Words &words = shares[j / 4];
      (j % 4 == 0 ? words.x : j % 4 == 1 ? words.y : j % 4 == 2 ? words.z : words.w) = pack(pair);
    }
    bool fits = sums[0] + sums[1] < 0x1p15f && fabsf(shift[0]) + fabsf(shift[1]) < 0x1p10f;
    if (__ballot_sync(~0u, !fits)) return false;
    weights[0] += sums[0], weights[1] += sums[1];
    return true;
  }

  DEVICE void accumulate(int tile) {
    if (KEYS % TILE_K && tile == TILES - 1)
#pragma unroll
      for (int j = 0; j < SPAN / 2; j++)
        if (2 * (pair(tile) + j / 4 * 4) + j % 2 >= KEYS)
          scores[0][j / 4][j % 4] = to_float(0xff800000u);
    Words shares[SPAN / 16];
    if (TILES < 3 || !tile || !weigh_as_before(shares)) {
      weigh(0);
      weigh(1);
#pragma unroll
      for (int step = 0; step < SPAN / 16; step++) {
        float(*s)[4] = scores[0] + 2 * step;
        shares[step] = {pack(s[0]), pack(s[0] + 2), pack(s[1]), pack(s[1] + 2)};
      }
    }
    char *tile_v = keys_at(at) + K_BYTES;
#ifdef GROUP_TYPE
    u32 v = group_tile(tile_v + first_key * 128);
#pragma unroll
    for (Words &words : shares)
      group_pin(words.x), group_pin(words.y), group_pin(words.z), group_pin(words.w);
    group_pin(values);
    if (TURNS) turns().await(warp / 4, tile + 1);
    group_begin();
#pragma unroll
    for (int step = 0; step < SPAN / 16; step++)
#pragma unroll
      for (int panel = 0; panel < WIDTH / 64; panel++)
        group_product_across<ELEMENT>(values + 8 * panel, shares[step],
                                      described(v + (panel * TILE_K + step * 16) * 8));
    group_commit();
    if (!TURNS) group_wait<0>(), group_pin(values);
#else
    u32 lane = threadIdx.x % 32;
#pragma unroll
    for (int step = 0; step < SPAN / 16; step++)
#pragma unroll
      for (int j = 0; j < WIDTH / 8; j += 2) {
        Words v = load_matrices<true>(
            tile_at<TILE_K>(tile_v, first_key + step * 16 + lane % 16, j + lane / 16));
        warp_product<ELEMENT>(values[j], shares[step], v.x, v.y);
        warp_product<ELEMENT>(values[j + 1], shares[step], v.z, v.w);
      }
    __syncwarp();
#endif
    if (BULK && !TURNS) at.release();
    last = at;
    at.advance();
  }

  // One warp's sums for a query, followed by its largest score and its sum of weights.
  static DEVICE float *staged(int part, int line) {
    return (float *)shared_memory() + (part * (TILE_Q / SPLIT) + line) * PITCH;
  }

  // Each line goes to the block that finishes it. A message costs the same whatever its size.
  DEVICE void hand_in(int line, int element, Floats<4> x) const {
    float *to = staged(share * WARPS_K + first_key / SPAN, (u32)line / SPLIT) + element;
    if ((u32)line % SPLIT == share)
      *(Floats<4> *)to = x;
    else
      send_16((char *)to, delivered(), (u32)line % SPLIT,
              {bits(x.at[0]), bits(x.at[1]), bits(x.at[2]), bits(x.at[3])});
  }

  DEVICE void hand_in_values(int line, int half) const {
    bool odd = threadIdx.x % 2;
#pragma unroll
    for (int j = 0; j < WIDTH / 8; j += 2) {
      const float *left = values[j] + 2 * half, *right = values[j + 1] + 2 * half;
      if constexpr (SPLIT == 1) {
        float *to = staged(first_key / SPAN, line) + j * 8 + threadIdx.x % 4 * 2;
        *(Floats<2> *)to = {left[0], left[1]}, *(Floats<2> *)(to + 8) = {right[0], right[1]};
      } else { // Two neighbours swap, so that each has four in a row.
        float a = shuffle(odd ? left[0] : right[0], 1), b = shuffle(odd ? left[1] : right[1], 1);
        hand_in(line, (j + odd) * 8 + threadIdx.x % 4 / 2 * 4,
                odd ? Floats<4>{a, b, right[0], right[1]} : Floats<4>{left[0], left[1], a, b});
      }
    }
  }

  // The sums take the place of the tiles, in every block of the cluster.
  DEVICE void finish() {
#ifdef GROUP_TYPE
    if (TURNS) turns().pass_on(warp / 4), group_wait<0>(), group_pin(values);
#endif
    __syncthreads();
    if (SPLIT > 1 && threadIdx.x == 0)
      barrier_expect(delivered(), (PARTS - WARPS_K) * (TILE_Q / SPLIT) * (WIDTH + 4) * 4);
    if (SPLIT > 1) cluster_arrive(), cluster_wait();
#pragma unroll
    for (int half = 0; half < 2; half++) {
      int line = first_query + threadIdx.x % 32 / 4 + half * 8;
      hand_in_values(line, half);
      float weight = weights[half] + shuffle(weights[half], 1);
      weight += shuffle(weight, 2);
      if (threadIdx.x % 4 == 0) hand_in(line, WIDTH, {largest[half], weight});
    }
    __syncthreads();
    if constexpr (SPLIT > 1) barrier_wait<true>(delivered(), 0);
  }

  DEVICE float top(int pass) const { return unscaled_top(pass) * to_float(SCALE_BITS); }
  DEVICE float unscaled_top(int pass) const {
    float top = staged(0, own_line(pass))[WIDTH];
#pragma unroll
    for (int part = 1; part < PARTS; part++) top = most(top, staged(part, own_line(pass))[WIDTH]);
    return top;
  }

  DEVICE Floats<LANES> sums(int pass) const {
    float origin = origin_of(unscaled_top(pass)), weight = 0;
    Floats<LANES> sum = {};
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
      const float *line = staged(part, own_line(pass));
      float scale = PARTS > 1 ? weight_of(line[WIDTH], origin) : 1.0f;
      Floats<LANES> own = *(const Floats<LANES> *)(line + own_element());
      weight += line[WIDTH + 1] * scale;
#pragma unroll
      for (int i = 0; i < LANES; i++) sum.at[i] += own.at[i] * scale;
    }
    weight = fast_reciprocal(weight);
#pragma unroll
    for (int i = 0; i < LANES; i++) sum.at[i] *= weight;
    return sum;
  }
};
