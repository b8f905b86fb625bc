// The tuned kernel for matrix products and convolutions, with a block for each tile. It leaves the
// sums in shared memory, where the printed epilogue takes them in the output's own order. Either
// operand may be the weights, so a few activation rows need not be padded to the tensor cores' 64.
//
// The printed kernel calls `start`, asks for what its epilogue reads, calls `multiply`, and then
// `sums` in each pass. Beside what operands.cuh lists, it defines:
//   FIRST_BLOCK              those before it are other products'
//   MATH                     which unit multiplies
//   WARPS_P, WARPS_Q, WARPS_K  how the first warps divide a block's rows and each chunk's depth
//   SPLIT, CLUSTER           the blocks that divide the chunks, and whether they add up their sums
//                            as a cluster, or else leave that to the next step
//   BULK                     whether the copy engine loads the operands, or else all threads do
//   DOWN_P, DOWN_Q           see fill_tile
//   ALONG_P, LANES           whether the output is contiguous along P; see Results
//   PRODUCED                 if not 0, the printed kernel stores so many bytes of each row of the
//                            activations in `handed`, between `start` and `multiply`
//   ONE_WAVE                 whether all blocks run at once
#include "operands.cuh"

enum Math { CORES, WARP, WARPGROUP };

constexpr int CHUNKS = ceil_div(ALL_CHUNKS, SPLIT), STAGE_BYTES = SideP::BYTES + SideQ::BYTES;
constexpr bool RING = CHUNKS > STAGES;
// Chunks that are asked for ahead. Threads refill a stage behind the products that still run.
constexpr int AHEAD = !RING ? CHUNKS : BULK ? STAGES : STAGES - (MATH == WARPGROUP ? 2 : 1);
constexpr int MATH_WARPS = WARPS_P * WARPS_Q * WARPS_K;
// A warp's sums are DOWN x ACROSS tiles of 16 x 8. A warpgroup's warps take turns along its rows.
constexpr int DOWN = TILE_P / WARPS_P / 16, ACROSS = TILE_Q / WARPS_Q / 8;
constexpr int ROW_STEP = MATH == WARPGROUP ? 64 : 16;

constexpr int LINES = ALONG_P ? TILE_Q : TILE_P, WIDTH = ALONG_P ? TILE_P : TILE_Q;
constexpr int PITCH = ALONG_P ? WIDTH + 4 : WIDTH | 8; // Keeps a warp's writes in different banks.
constexpr int SHARE = ceil_div(LINES, SPLIT);
// The sums take the stages' place. The barriers, and before them the inbox for the other blocks'
// sums, are at the end.
constexpr int BARRIER_BYTES = 16 * (STAGES + 1),
              INBOX_BYTES = CLUSTER ? SPLIT * SHARE * WIDTH * 4 : 0;
constexpr int INBOX_AT = SHARED_BYTES - BARRIER_BYTES - INBOX_BYTES;

static_assert(TILE_P == DOWN * WARPS_P * 16 && TILE_Q == ACROSS * WARPS_Q * 8,
              "warps fill the tile");
static_assert(MATH != WARPGROUP || (WARPS_P % 4 == 0 && WARPS_K == 1), "whole warpgroups");
static_assert(THREADS >= 32 * (MATH_WARPS + BULK), "a warp of its own drives the copy engine");
static_assert(AHEAD > 0 && (SPLIT - 1) * CHUNKS < ALL_CHUNKS, "each block has work");
static_assert(INBOX_AT >= STAGES * STAGE_BYTES, "the stages fit");
static_assert(MATH != CORES || PANELS == 1 || PANEL_STEPS == 4, "steps follow each other");
static_assert(INBOX_AT >= WARPS_K * LINES * PITCH * 4 && INBOX_AT % 16 == 0, "the sums fit");

#include "handed.cuh"

struct Block : Results<LINES, WIDTH, ALONG_P ? SIZE_Q : SIZE_P, ALONG_P ? SIZE_P : SIZE_Q, LANES,
                       CLUSTER ? SPLIT : 1> {
  int tile_p, tile_q, part, chunks, warp;
  // A block with few results spends much of its time on finding their places. It does so while its
  // operands are on their way.
  static constexpr int PASSES = ceil_div(CLUSTER ? SHARE : LINES, AT_ONCE),
                       SENDS = ceil_div(LINES * WIDTH / 4, THREADS);
  static constexpr bool BRIEF = ONE_WAVE && DOWN * ACROSS <= 12;
  static constexpr int KEPT_PASSES = BRIEF && PASSES <= 2 ? PASSES : 0,
                       KEPT_SENDS = BRIEF && CLUSTER && SENDS <= 3 ? SENDS : 0;
  struct Message {
    const float *from;
    float *to;
    int rank; // Negative if there is none.
  };
  struct {
    float *staging;
    const float *sums;
    int lines[2]; // Negative if they are not live.
    Message messages[3];
  } places;

  DEVICE Block() {
    if (LAUNCH_AT == AT_START) launch_next();
    u32 number = block_index() - FIRST_BLOCK, tile = number / SPLIT;
    part = number % SPLIT;
    share = CLUSTER ? part : 0;
    tile_p = (P_FIRST ? tile : tile / TILES_Q) % TILES_P;
    tile_q = (P_FIRST ? tile / TILES_P : tile) % TILES_Q;
    batch = tile / (TILES_P * TILES_Q);
    first_line = ALONG_P ? tile_q * TILE_Q : tile_p * TILE_P;
    first_element = ALONG_P ? tile_p * TILE_P : tile_q * TILE_Q;
    chunks = ALL_CHUNKS % SPLIT ? smaller(CHUNKS, ALL_CHUNKS - part * CHUNKS) : CHUNKS;
    warp = warp_index();
  }

  // Which rows and depth it is handed, and whether an earlier block has the same.
  DEVICE int own_share() const { return (CONSTANT_P ? tile_q : tile_p) * SPLIT + part; }
  DEVICE bool repeats_share() const { return CONSTANT_P ? tile_p : tile_q; }

  typedef Ring<STAGES, RING, INBOX_AT + INBOX_BYTES> Place;
  static DEVICE char *stage_p(u32 stage) { return shared_memory() + stage * STAGE_BYTES; }
  static DEVICE char *stage_q(u32 stage) { return stage_p(stage) + SideP::BYTES; }
  static DEVICE u64 *delivered() { return Place::barriers() + 2 * STAGES; }
  static DEVICE float *staged() { return (float *)shared_memory(); }
  static DEVICE float *inbox() { return (float *)(shared_memory() + INBOX_AT); }

  // Asks for a chunk of the weights, of the activations, or of both.
  template <bool WEIGHTS, bool ACTIVATIONS, class P, class Q>
  DEVICE void request(int chunk, Place at, P load_p, Q load_q) const {
    constexpr bool loads_p = CONSTANT_P || !PRODUCED, loads_q = CONSTANT_Q || !PRODUCED;
    constexpr bool p = loads_p && (CONSTANT_P ? WEIGHTS : ACTIVATIONS),
                   q = loads_q && (CONSTANT_Q ? WEIGHTS : ACTIVATIONS);
    char *to_p = stage_p(at.stage), *to_q = stage_q(at.stage);
    chunk += part * CHUNKS;
    if constexpr (BULK) {
      if (WEIGHTS) barrier_expect(at.filled(), loads_p * SideP::LOADED + loads_q * SideQ::LOADED);
      if constexpr (p) SideP::request(load_p, tile_p * TILE_P, chunk, to_p, at.filled());
      if constexpr (q) SideQ::request(load_q, tile_q * TILE_Q, chunk, to_q, at.filled());
    } else {
      if constexpr (p)
        SideP::fill<SIZE_P, DOWN_P, CONSTANT_P>(load_p, tile_p * TILE_P, chunk, to_p);
      if constexpr (q)
        SideQ::fill<SIZE_Q, DOWN_Q, CONSTANT_Q>(load_q, tile_q * TILE_Q, chunk, to_q);
    }
  }

  DEVICE void prepare_barriers() const {
    if (BULK) Place::prepare(MATH_WARPS);
    if (CLUSTER) barrier_init(delivered(), 1);
    barrier_publish();
  }

  // Weights that have no stage yet wait in the L2 cache. Blocks that share them share that work.
  template <class P, class Q> DEVICE void prefetch_rest(P load_p, Q load_q) const {
    constexpr int SHARERS = CONSTANT_P ? TILES_Q : TILES_P;
#pragma unroll 1
    for (int i = AHEAD * PANELS + (CONSTANT_P ? tile_q : tile_p); i < chunks * PANELS;
         i += SHARERS) {
      int panel = part * CHUNKS * PANELS + i;
      if constexpr (CONSTANT_P) load_p(tile_p * TILE_P, panel, nullptr, nullptr);
      if constexpr (CONSTANT_Q) load_q(tile_q * TILE_Q, panel, nullptr, nullptr);
    }
  }

  template <bool WEIGHTS, class P, class Q> DEVICE void request_ahead(P load_p, Q load_q) const {
#pragma unroll(!WEIGHTS && AHEAD * PANELS <= 4 ? AHEAD : 1)
    for (u32 chunk = 0; chunk < AHEAD; chunk++) {
      if (chunk < chunks) request<WEIGHTS, !WEIGHTS>(chunk, {chunk}, load_p, load_q);
      if (!BULK && !WEIGHTS) copy_commit();
    }
  }

  // Asks for the first weights, waits for the step before, and asks for the first activations.
  template <class P, class Q> DEVICE void start(P load_p, Q load_q) {
    if constexpr (BULK || CLUSTER) {
      if (drives(warp)) prepare_barriers();
      __syncthreads();
      if (CLUSTER && threadIdx.x == 0)
        barrier_expect(delivered(), SPLIT * ceil_div(lines() - share, SPLIT) * WIDTH * 4);
      if (CLUSTER) cluster_arrive();
    }
    if constexpr (PRODUCED) {
      if (!BULK || drives(warp)) request_ahead<true>(load_p, load_q);
      if (!BULK) request_ahead<false>(load_p, load_q);
      __syncwarp();
      Handed::clear_rest();
      if constexpr (BRIEF) keep_places();
      wait_for_inputs();
    } else if constexpr (BULK) {
      if (drives(warp)) {
        request_ahead<true>(load_p, load_q);
        if constexpr (RING && ONE_WAVE) prefetch_rest(load_p, load_q);
        wait_for_inputs();
        request_ahead<false>(load_p, load_q);
      }
      __syncwarp();
      wait_for_inputs();
    } else {
      request_ahead<true>(load_p, load_q);
      wait_for_inputs();
      request_ahead<false>(load_p, load_q);
    }
    if (LAUNCH_AT == AFTER_WAIT || (LAUNCH_AT == NEAR_LAST_REQUEST && !(BULK && RING)))
      launch_next();
    if (CLUSTER) cluster_wait();
    if constexpr (BRIEF && !PRODUCED) keep_places();
  }

  // Where this warp's sums lie in the tile, and which part of a chunk's depth it takes.
  DEVICE int warp_row() const {
    u32 p = (u32)warp % WARPS_P;
    return MATH == WARPGROUP ? p / 4 * DOWN * 64 + p % 4 * 16 : p * DOWN * 16;
  }
  DEVICE int warp_column() const { return (u32)warp / WARPS_P % WARPS_Q * ACROSS * 8; }
  DEVICE int warp_part() const { return WARPS_K > 1 ? (u32)warp / (WARPS_P * WARPS_Q) : 0; }

  typedef float Sums[DOWN][ACROSS][4];

  // Whose sums this lane holds. A 16-byte load of shared memory costs half if lanes 1 apart, or 2
  // apart, read the same, so on the cores the first share their columns and the second their rows.
  static DEVICE u32 sums_lane() {
    u32 lane = threadIdx.x % 32;
    return MATH == CORES ? (lane & 0x18) | (lane & 1) << 2 | (lane & 6) >> 1 : lane;
  }

  // In fp32, with the sums laid out as the tensor cores lay them out.
  DEVICE void multiply_on_cores(Sums &d, u32 stage) const {
    u32 row = warp_row() + sums_lane() / 4, column = warp_column() + sums_lane() % 4 * 2;
#pragma unroll 2
    for (int turn = 0; turn < ceil_div(2 * STEPS, WARPS_K); turn++) {
      int group = turn * WARPS_K + warp_part();
      if (2 * STEPS % WARPS_K && group >= 2 * STEPS) break;
      Floats<4> a[2 * DOWN];
#pragma unroll
      for (int i = 0; i < 2 * DOWN; i++)
        a[i] = *(Floats<4> *)(tile_at<TILE_P>(stage_p(stage), row, group) + i * 1024);
#pragma unroll
      for (int j = 0; j < 2 * ACROSS; j++) {
        Floats<4> b =
            *(Floats<4> *)(tile_at<TILE_Q>(stage_q(stage), column + j % 2, group) + j / 2 * 1024);
#pragma unroll
        for (int k = 0; k < 4; k++)
#pragma unroll
          for (int i = 0; i < 2 * DOWN; i++) {
            float &sum = d[i / 2][j / 2][i % 2 * 2 + j % 2];
            sum = fmaf(a[i].at[k], b.at[k], sum);
          }
      }
    }
  }

  DEVICE void multiply_chunk(Sums &d, u32 stage) const {
#ifdef GROUP_TYPE
    u32 a = group_tile(stage_p(0) + warp_row() / 64 * 64 * 128) + stage * (STAGE_BYTES / 16);
    u32 b = group_tile(stage_q(0) + warp_column() * 128) + stage * (STAGE_BYTES / 16);
    group_chunk(d, a, b, true);
    if (RING) group_wait<1>();
#else
    if constexpr (MATH == CORES)
      multiply_on_cores(d, stage);
    else
      multiply_on_warps<ELEMENT>(d, stage);
#endif
  }

  template <Element KIND> DEVICE void multiply_on_warps(Sums &d, u32 stage) const {
#pragma unroll
    for (int turn = 0; turn < ceil_div(STEPS, WARPS_K); turn++) {
      int step = turn * WARPS_K + warp_part();
      if (STEPS % WARPS_K && step >= STEPS) break;
      step = step / PANEL_STEPS * 4 + step % PANEL_STEPS;
      Words a[DOWN];
#pragma unroll
      for (int i = 0; i < DOWN; i++)
        a[i] = first_operand<SideP::PANEL_ROWS>(stage_p(stage), warp_row() + i * 16, step);
      warp_products<KIND, TILE_Q, DOWN>(d, a, stage_q(stage), warp_column(), step);
    }
  }

  DEVICE void finish_products(Sums &d) const {
#ifdef GROUP_TYPE
    group_wait<0>();
    group_pin(d);
#endif
  }

  template <class P, class Q> DEVICE void run_bulk(Sums &d, P load_p, Q load_q) const {
    Place at, last;
    if (warp < MATH_WARPS) {
#pragma unroll 1
      for (int chunk = 0; chunk < chunks; chunk++, last = at, at.advance()) {
        at.await_filled();
        multiply_chunk(d, at.stage);
        if (MATH != WARPGROUP) __syncwarp(), at.release();
        if (MATH == WARPGROUP && chunk)
          last.release(); // This chunk's products may still be running.
      }
      finish_products(d);
    } else if (RING && drives(warp)) {
#pragma unroll 1
      for (int chunk = STAGES; chunk < chunks; chunk++, at.advance()) {
        at.await_emptied();
        request<true, true>(chunk, at, load_p, load_q);
        if (LAUNCH_AT == NEAR_LAST_REQUEST && chunk == chunks - smaller(4, CHUNKS - STAGES))
          launch_next();
      }
    }
    __syncwarp();
  }

  template <class P, class Q> DEVICE void run_copies(Sums &d, P load_p, Q load_q) const {
    bool multiplies = THREADS == 32 * MATH_WARPS || warp < MATH_WARPS;
    Place at, ahead = {AHEAD};
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; chunk++, at.advance(), ahead.advance()) {
      copy_wait<AHEAD - 1>();
#ifdef GROUP_TYPE
      group_publish();
#endif
      __syncthreads();
      if (RING && chunk + AHEAD < chunks) request<true, true>(chunk + AHEAD, ahead, load_p, load_q);
      copy_commit();
      if (multiplies) multiply_chunk(d, at.stage);
    }
    finish_products(d);
  }

  DEVICE float *staging() const {
    int row = warp_row() + sums_lane() / 4, column = warp_column() + sums_lane() % 4 * 2;
    return staged() + warp_part() * LINES * PITCH +
           (ALONG_P ? column * PITCH + row : row * PITCH + column);
  }

  DEVICE Message message(int number) const {
    u32 at = threadIdx.x + number * THREADS, line = at / (WIDTH / 4),
        element = at % (WIDTH / 4) * 4;
    return {staged() + line * PITCH + element,
            inbox() + (share * SHARE + line / SPLIT) * WIDTH + element,
            (int)line < lines() ? int(line % SPLIT) : -1};
  }

  DEVICE const float *first_sums() const {
    return CLUSTER ? inbox() + own_line(0) * WIDTH + own_element()
                   : staged() + own_line(0) * PITCH + own_element();
  }
  DEVICE int find_line(int pass) const { return line_of(Results::line(pass)); }
  DEVICE bool find_live(int pass) const {
    return Results::live(pass) && gives_line(Results::line(pass));
  }

  DEVICE void keep_places() {
    places.staging = kept<(ALONG_P ? 4 : 8)>(staging());
    places.sums = kept<alignof(Floats<LANES>)>(first_sums());
#pragma unroll
    for (int i = 0; i < KEPT_PASSES; i++) places.lines[i] = kept(find_live(i) ? find_line(i) : ~0);
#pragma unroll
    for (int i = 0; i < KEPT_SENDS; i++) {
      Message m = message(i);
      places.messages[i] = {kept<16>(m.from), kept<16>(m.to), kept(m.rank)};
    }
  }

  DEVICE void stage_sums(const Sums &d) const {
    float *first = BRIEF ? places.staging : staging();
#pragma unroll
    for (int i = 0; i < 2 * DOWN; i++)
#pragma unroll
      for (int j = 0; j < ACROSS; j++) {
        int down = i / 2 * ROW_STEP + i % 2 * 8;
        float left = d[i / 2][j][i % 2 * 2], right = d[i / 2][j][i % 2 * 2 + 1];
        if (ALONG_P)
          first[j * 8 * PITCH + down] = left, first[(j * 8 + 1) * PITCH + down] = right;
        else
          *(Floats<2> *)(first + down * PITCH + j * 8) = {left, right};
      }
  }

  template <int COUNT, int PARTS> static DEVICE Floats<COUNT> total(const float *at, int stride) {
    Floats<COUNT> sum = *(const Floats<COUNT> *)at;
#pragma unroll
    for (int i = 1; i < PARTS; i++) sum.add(*(const Floats<COUNT> *)(at + i * stride));
    return sum;
  }

  // Each line goes to the block that finishes it. No block reads another's memory, and none exits
  // before all that is sent to it has come.
  DEVICE void exchange() const {
#pragma unroll(SENDS <= 4 ? SENDS : 2)
    for (int i = 0; i < SENDS; i++) {
      Message m = KEPT_SENDS ? places.messages[i] : message(i);
      if (m.rank < 0) break;
      Floats<4> sum = total<4, WARPS_K>(m.from, LINES * PITCH);
      send_16((char *)m.to, delivered(), m.rank,
              {bits(sum.at[0]), bits(sum.at[1]), bits(sum.at[2]), bits(sum.at[3])});
    }
    barrier_wait<true>(delivered(), 0);
  }

  template <class P, class Q> DEVICE void multiply(P load_p, Q load_q) const {
    Sums d = {};
#ifdef GROUP_TYPE
    group_pin(d);
#endif
    if constexpr (BULK && PRODUCED) {
#ifdef GROUP_TYPE
      group_publish();
#endif
      __syncthreads();
    }
    if constexpr (BULK)
      run_bulk(d, load_p, load_q);
    else
      run_copies(d, load_p, load_q);

    __syncthreads();
    if (warp < MATH_WARPS) stage_sums(d);
    __syncthreads();
    if constexpr (CLUSTER) exchange();
  }

  DEVICE int line(int pass) const {
    return KEPT_PASSES ? (live(pass) ? places.lines[pass] : 0) : find_line(pass);
  }
  DEVICE bool live(int pass) const {
    return KEPT_PASSES ? pass < PASSES && places.lines[pass] >= 0 : find_live(pass);
  }
  DEVICE Floats<LANES> sums(int pass) const {
    const float *first = BRIEF ? places.sums : first_sums();
    if (CLUSTER) return total<LANES, SPLIT>(first + pass * AT_ONCE * WIDTH, SHARE * WIDTH);
    return total<LANES, WARPS_K>(first + pass * AT_ONCE * PITCH, LINES * PITCH);
  }
};
