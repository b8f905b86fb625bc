// The product kernel for more tiles than there are multiprocessors. A block stays, and works
// through its share of them. One lane fetches operands, without a pause from tile to tile. Teams of
// warpgroups take the tiles in turn, so that one multiplies while the others finish theirs.
//
// The printed kernel calls `fetch`, or else for each tile `multiply`, and `stage` and `sums` in
// each pass of each slice. The output is contiguous along Q. Beside what operands.cuh lists, it
// defines:
//   BATCH, BLOCKS            the products, and the blocks that share their tiles
//   TEAMS, WARPS_P           the teams, and the warps of each
//   REGISTERS                what each of their threads takes, or 0 if it has enough from the start
//   HELD                     whether a block keeps to one tile of Q, and loads it once
//   SLICE, LANES             the columns that a warp finishes at a time, and a thread's share
#include "operands.cuh"

constexpr int TEAM_WARPS = TEAMS * WARPS_P, DOWN = TILE_P / WARPS_P / 16;
constexpr int STAGE_BYTES = SideP::BYTES + (HELD ? 0 : SideQ::BYTES);
constexpr int HELD_AT = STAGES * STAGE_BYTES,
              STAGED_AT = HELD_AT + (HELD ? ALL_CHUNKS * SideQ::BYTES : 0);
// A warp turns its sums round 512 at a time, in 8 rows of 64. Narrow slices lie side by side there.
constexpr int PITCH = 72, BARRIERS_AT = STAGED_AT + TEAM_WARPS * 8 * PITCH * 4;
constexpr int PER_ROW = 64 / LANES, AT_ONCE = 32 / PER_ROW, STAGE_PASSES = 8 / AT_ONCE;
constexpr int TILES = BATCH * TILES_P * TILES_Q;

static_assert(THREADS == 32 * TEAM_WARPS + 128 && WARPS_P % 4 == 0, "whole warpgroups");
static_assert(TILE_Q % SLICE == 0 && (SLICE == 32 || SLICE == 64), "whole slices");
static_assert(!HELD || (BATCH == 1 && !P_FIRST && BLOCKS % TILES_Q == 0), "one tile");
static_assert(BLOCKS <= TILES && !SHIFT_Q, "each block has work");
static_assert(BARRIERS_AT + 8 * (2 * STAGES + TEAMS + 1) <= SHARED_BYTES, "it all fits");

struct Block {
  typedef Ring<STAGES, true, BARRIERS_AT> Place;
  int warp, team, batch, first_p, first_q;
  u32 turn = 0; // Counts the block's tiles.
  float d[DOWN][TILE_Q / 8][4];
  Floats<LANES> turned[STAGE_PASSES];

  static DEVICE Turns<TEAMS> turns() { return {Place::barriers() + 2 * STAGES}; }
  static DEVICE u64 *held() { return turns().at + TEAMS; }
  static DEVICE char *stage_p(u32 stage) { return shared_memory() + stage * STAGE_BYTES; }
  static DEVICE char *stage_q(u32 stage, int chunk) {
    return HELD ? shared_memory() + HELD_AT + chunk * SideQ::BYTES : stage_p(stage) + SideP::BYTES;
  }

  DEVICE Block() {
    if (LAUNCH_AT == AT_START) launch_next();
    warp = warp_index();
    team = (u32)warp / WARPS_P;
    if (drives(warp)) {
      Place::prepare(WARPS_P);
      turns().prepare(WARPS_P);
      barrier_init(held(), 1);
      barrier_publish();
    }
    __syncthreads();
  }

  // Finds the tile of this turn, if there is one.
  DEVICE bool locate() {
    u32 number = blockIdx.x + turn * BLOCKS, tile = BACKWARDS ? TILES - 1 - number : number;
    first_p = (P_FIRST ? tile : tile / TILES_Q) % TILES_P * TILE_P;
    first_q = (P_FIRST ? tile / TILES_P : tile) % TILES_Q * TILE_Q;
    batch = tile / (TILES_P * TILES_Q);
    return number < TILES;
  }

  template <bool WEIGHTS, bool ACTIVATIONS, class P, class Q>
  DEVICE void request(int chunk, Place at, P load_p, Q load_q) const {
    if (WEIGHTS) barrier_expect(at.filled(), SideP::LOADED + (HELD ? 0 : SideQ::LOADED));
    if (CONSTANT_P ? WEIGHTS : ACTIVATIONS)
      SideP::request(load_p, first_p, chunk, stage_p(at.stage), at.filled());
    if (!HELD && (CONSTANT_Q ? WEIGHTS : ACTIVATIONS))
      SideQ::request(load_q, first_q, chunk, stage_q(at.stage, chunk), at.filled());
  }

  template <class P, class Q> DEVICE void request_all(P load_p, Q load_q) {
    constexpr int EARLY = smaller(STAGES, ALL_CHUNKS);
    locate();
    if constexpr (HELD) {
      barrier_expect(held(), ALL_CHUNKS * SideQ::LOADED);
#pragma unroll 1
      for (int chunk = 0; chunk < ALL_CHUNKS; chunk++)
        SideQ::request(load_q, first_q, chunk, stage_q(0, chunk), held());
    }
#pragma unroll 1
    for (u32 chunk = 0; chunk < EARLY; chunk++)
      request<true, false>(chunk, {chunk}, load_p, load_q);
    wait_for_inputs();
    Place at = {0, 1}; // A stage that was never used counts as emptied.
#pragma unroll 1
    for (int chunk = 0; chunk < EARLY; chunk++, at.advance())
      request<false, true>(chunk, at, load_p, load_q);
    if (LAUNCH_AT == AFTER_WAIT) launch_next();
#pragma unroll 1
    for (int chunk = EARLY; locate(); turn++, chunk = 0)
#pragma unroll 1
      for (; chunk < ALL_CHUNKS; chunk++, at.advance()) {
        at.await_emptied();
        request<true, true>(chunk, at, load_p, load_q);
      }
    if (LAUNCH_AT == NEAR_LAST_REQUEST) launch_next();
  }

  // True in the threads of the last warpgroup, which are then done.
  template <class P, class Q> DEVICE bool fetch(P load_p, Q load_q) {
    if (team >= TEAMS) {
      if constexpr (REGISTERS) group_keep_registers<32>();
      if (drives(warp)) request_all(load_p, load_q);
      return true;
    }
    if constexpr (REGISTERS) group_take_registers<REGISTERS>();
    turn = team;
    if (HELD) barrier_wait(held(), 0);
    wait_for_inputs();
    return false;
  }

  // A barrier tells only its last phase from the next, so a team keeps off the ring until its turn.
  DEVICE void multiply() {
    u32 first = turn * ALL_CHUNKS;
    u32 p = group_tile(stage_p(0) + (u32)warp % WARPS_P / 4 * DOWN * 64 * 128),
        q = group_tile(stage_q(0, 0));
    Place at = {first % STAGES, first / STAGES % 2}, last;
    if (TEAMS > 1) turns().await(team, turn / TEAMS);
    group_pin(d);
#pragma unroll 1
    for (int chunk = 0; chunk < ALL_CHUNKS; chunk++, last = at, at.advance()) {
      at.await_filled();
      u32 stage = at.stage * (STAGE_BYTES / 16);
      group_chunk(d, p + stage, q + (HELD ? chunk * (SideQ::BYTES / 16) : stage), chunk > 0);
      if (TEAMS > 1 && chunk == ALL_CHUNKS - 1) turns().pass_on(team);
      group_wait<1>();
      if (chunk) last.release();
    }
    group_wait<0>();
    group_pin(d);
    last.release();
  }

  // Where a row's column is staged. Any 8 lanes that write or read together are in different banks.
  static DEVICE int place_of(u32 column) {
    return LANES == 4 ? column : column / 8 * 4 + column % 4 + column % 8 / 4 * 36;
  }

  // Before the first pass that needs them, turns 512 sums from the tensor cores' order into lines.
  DEVICE void stage(int slice, int pass) {
    if (pass % STAGE_PASSES) return;
    u32 lane = threadIdx.x % 32, half = pass / STAGE_PASSES * (64 / SLICE);
    float *own = (float *)(shared_memory() + STAGED_AT) + warp * 8 * PITCH;
    float *to = own + lane / 4 * PITCH + place_of(lane % 4 * 2);
    __syncwarp();
#pragma unroll
    for (int s = 0; s < TILE_Q / SLICE; s++) // Registers cannot be indexed.
#pragma unroll
      for (int j = 0; j < 8 && s == slice; j++) {
        u32 h = half + j * 8 / SLICE;
        const float *pair = d[h / 2][s * (SLICE / 8) + j % (SLICE / 8)] + h % 2 * 2;
        *(Floats<2> *)(to + place_of(j * 8)) = {pair[0], pair[1]};
      }
    __syncwarp();
    const float *from = own + lane / PER_ROW * PITCH + place_of(lane % PER_ROW * LANES);
#pragma unroll
    for (int i = 0; i < STAGE_PASSES; i++)
#pragma unroll
      for (int k = 0; k < LANES; k += 4)
        *(Floats<4> *)(turned[i].at + k) =
            *(const Floats<4> *)(from + i * AT_ONCE * PITCH + place_of(k));
  }

  // Signed, so that the compiler may move the constant parts into addresses.
  DEVICE int own_row(int pass) const {
    u32 lane = threadIdx.x % 32, w = (u32)warp % WARPS_P;
    int first =
        w / 4 * DOWN * 64 + w % 4 * 16 + lane % PER_ROW * LANES / SLICE * 8 + lane / PER_ROW;
    int half = pass / STAGE_PASSES * (64 / SLICE);
    return first_p + first + (half / 2 * 64 + half % 2 * 8 + pass % STAGE_PASSES * AT_ONCE);
  }
  DEVICE int own_vector(int slice) const {
    return int((u32)first_q / LANES + threadIdx.x % (SLICE / LANES)) + slice * (SLICE / LANES);
  }

  // For the printed epilogue. The line and the vector are in range even where `live` is false.
  static constexpr bool RAGGED_P = SIZE_P % TILE_P, RAGGED_Q = SIZE_Q % TILE_Q;
  DEVICE int line(int pass) const {
    return line_of(RAGGED_P ? smaller(own_row(pass), SIZE_P - 1) : own_row(pass));
  }
  DEVICE int vector(int slice) const {
    return RAGGED_Q ? smaller(own_vector(slice), SIZE_Q / LANES - 1) : own_vector(slice);
  }
  DEVICE bool live(int slice, int pass) const {
    return (!RAGGED_P || own_row(pass) < SIZE_P) && gives_line(own_row(pass)) &&
           (!RAGGED_Q || own_vector(slice) < SIZE_Q / LANES);
  }
  DEVICE Floats<LANES> sums(int, int pass) const { return turned[pass % STAGE_PASSES]; }
};
