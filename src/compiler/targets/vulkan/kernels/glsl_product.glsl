// A batch of products, c[m, n] = sum over k of a[m, k] * b[n, k], and so convolutions too.
//
// A unit is a subgroup with cooperative matrices, and else a thread. A block has UNITS_M x UNITS_N
// x UNITS_K of them, each with EACH_M x EACH_N sums. The depth passes in chunks, of which each unit
// takes STEPS steps. Loads run AHEAD chunks before their use. The source also defines:
//   SIZE_M, SIZE_N, DEPTH   the last in steps
//   SPLIT, CHUNKS           blocks that share the depth, and the chunks of each
//   FLAT                    whether the loop over chunks is unrolled
//   BUFFERS                 chunks that shared memory holds, 1 or 2
//   WEIGHTS                 if b is packed a matrix at a time and is loaded with no stop in shared
//                           memory: its array
//   LANES_SITE              if those are packed a lane at a time: the fault of a device whose lanes
//                           hold other elements
//   DOWN_A, DOWN_B          whether neighbouring threads take neighbouring rows
//   ROUNDS, PARTS           the results leave in so many rounds, as so many partial sums
const int TILE_M = UNITS_M * EACH_M * MATRIX_M, TILE_N = UNITS_N * EACH_N * MATRIX_N;
const int GROUPS = UNITS_K * STEPS * STEP_GROUPS, PITCH = GROUPS + 1, B_AT = TILE_M * PITCH;
const bool RAGGED = SPLIT * CHUNKS * UNITS_K * STEPS != DEPTH;

#if MATRIX_M > 1
#define unit_index() int(gl_SubgroupID)
#define take(operand, at, order) coopMatLoad(operand, memory, at, PITCH, order)
#define multiply_add coopMatMulAdd
#else
#define First vec4
#define Second vec4
#define unit_index thread_index
#define take(operand, at, order) operand = to_float(get_group(at))
float multiply_add(vec4 a, vec4 b, float sum) {
  UNROLLED (i, 4) sum = fma(a[i], b[i], sum);
  return sum;
}
#endif

Words load_a(int row, int group);
Words held_a[AHEAD][SHARE(TILE_M, GROUPS)];
#ifdef WEIGHTS
const int BUFFER_GROUPS = B_AT;
#ifdef LANES_SITE
Words held_b[AHEAD][STEPS][EACH_N];
#define load_weights(held, number) held = WEIGHTS.at[number * SUBGROUP + gl_SubgroupInvocationID]
Second weights_of(Words words) {
  Second b;
  UNROLLED (i, 8) b[i] = unpackFloat2x16(words[i / 2])[i % 2];
  return b;
}
// Loads a matrix whose elements are their own places. Each lane must get those that product.c packs
// for it.
shared Words numbered[SUBGROUP];
void check_lanes() {
  const u32 NORMAL = 0x40004000; // No conversion changes such numbers.
  u32 lane = gl_SubgroupInvocationID, wrong = 0;
  numbered[lane] = lane * 0x80008 + Words(0x10000, 0x30002, 0x50004, 0x70006) + NORMAL;
  subgroupBarrier();
  Second b;
  coopMatLoad(b, numbered, 0, STEP_GROUPS, BY_COLUMN);
  UNROLLED (i, 4) {
    u32 first =
        SUBGROUP == 8 ? lane + 16 * i : lane / 4 * 16 + lane % 4 * 2 + i / 2 * 128 + i % 2 * 8;
    u32 expected = first * 0x10001 + (SUBGROUP == 8 ? 0x80000 : 0x10000) + NORMAL;
    wrong |= packFloat2x16(f16vec2(b[2 * i], b[2 * i + 1])) ^ expected;
  }
  if (wrong != 0) fail(LANES_SITE);
}
#else
Second held_b[AHEAD][STEPS][EACH_N];
#define load_weights(held, number)                                                                 \
  coopMatLoad(held, WEIGHTS.at, number * MATRIX_N * STEP_GROUPS, STEP_GROUPS, BY_COLUMN)
#define weights_of(held) held
#endif
#else
const int BUFFER_GROUPS = B_AT + TILE_N * PITCH;
Words load_b(int row, int group);
Words held_b[AHEAD][SHARE(TILE_N, GROUPS)];
#endif

Sum totals[EACH_M][EACH_N];
int first_m, first_n, part, unit_m, unit_n, unit_k;

int step_of(int chunk, int step) {
  return ((part * CHUNKS + chunk) * UNITS_K + unit_k) * STEPS + step;
}

void fetch_tiles(int slot, int chunk) {
  int first_group = (part * CHUNKS + chunk) * GROUPS;
#ifndef WEIGHTS
  FETCH(held_b[slot], load_b, TILE_N, GROUPS, DOWN_B, SIZE_N, first_n, first_group)
#endif
  FETCH(held_a[slot], load_a, TILE_M, GROUPS, DOWN_A, SIZE_M, first_m, first_group)
}

void fetch_weights(int slot, int chunk, int step) {
#ifdef WEIGHTS
  const int COLUMNS = CEIL_DIV(SIZE_N, MATRIX_N);
  UNROLLED (j, EACH_N) {
    int column = OVER(first_n, MATRIX_N) + j * UNITS_N + unit_n, at = step_of(chunk, step);
    if (SIZE_N % TILE_N != 0) column = min(column, COLUMNS - 1);
    bool may_pass = RAGGED && (SPLIT > 1 || FLAT == 0 || chunk == CHUNKS - 1);
    at = (batch * COLUMNS + column) * DEPTH + (may_pass ? min(at, DEPTH - 1) : at);
    load_weights(held_b[slot][step][j], at);
  }
#endif
}

void start() {
  // The smaller operand is the one that all the blocks of a wave go through.
  const int TILES_M = CEIL_DIV(SIZE_M, TILE_M), TILES_N = CEIL_DIV(SIZE_N, TILE_N);
  int tile = REST(block_index(), TILES_M * TILES_N), rest = OVER(block_index(), TILES_M * TILES_N);
  first_m = TILE_M * (SIZE_M < SIZE_N ? REST(tile, TILES_M) : OVER(tile, TILES_N));
  first_n = TILE_N * (SIZE_M < SIZE_N ? OVER(tile, TILES_M) : REST(tile, TILES_N));
  part = REST(rest, SPLIT), batch = BLOCKS == TILES_M * TILES_N * SPLIT ? 0 : OVER(rest, SPLIT);
  first_line = ALONG_N != 0 ? first_m : first_n, first_element = ALONG_N != 0 ? first_n : first_m;
  unit_n = REST(unit_index(), UNITS_N), unit_m = REST(OVER(unit_index(), UNITS_N), UNITS_M);
  unit_k = UNITS_K == 1 ? 0 : OVER(unit_index(), UNITS_M * UNITS_N);
  UNROLLED (slot, AHEAD) {
    fetch_tiles(slot, slot);
    UNROLLED (step, STEPS) fetch_weights(slot, slot, step);
  }
#ifdef LANES_SITE
  if (block_index() == 0 && unit_index() == 0) check_lanes();
#endif
  UNROLLED (i, EACH_M)
    UNROLLED (j, EACH_N) totals[i][j] = Sum(0);
}

// The next loads start after the barrier, which may wait for those before it.
void pass_chunk(int slot, int chunk, bool fetches) {
  int tile = REST(chunk, BUFFERS) * BUFFER_GROUPS;
  if (BUFFERS == 1 && chunk > 0) barrier();
#ifndef WEIGHTS
  PUT(held_b[slot], TILE_N, GROUPS, DOWN_B, tile + B_AT)
#endif
  PUT(held_a[slot], TILE_M, GROUPS, DOWN_A, tile)
  barrier();
  if (fetches) fetch_tiles(slot, chunk + AHEAD);
  UNROLLED (step, STEPS) {
    int at = tile + (unit_k * STEPS + step) * STEP_GROUPS;
    Second b[EACH_N];
#ifdef WEIGHTS
    if (RAGGED && (SPLIT > 1 || chunk == CHUNKS - 1) && step_of(chunk, step) >= DEPTH) continue;
    UNROLLED (j, EACH_N) b[j] = weights_of(held_b[slot][step][j]);
#else
    UNROLLED (j, EACH_N)
      take(b[j], at + B_AT + (j * UNITS_N + unit_n) * MATRIX_N * PITCH, BY_COLUMN);
#endif
    UNROLLED (i, EACH_M) {
      First a;
      take(a, at + (i * UNITS_M + unit_m) * MATRIX_M * PITCH, BY_ROW);
      UNROLLED (j, EACH_N) totals[i][j] = multiply_add(a, b[j], totals[i][j]);
    }
    // A loop's last laps load in vain, since a branch here would keep the steps apart.
    if (FLAT == 0 || fetches) fetch_weights(slot, min(chunk + AHEAD, CHUNKS - 1), step);
  }
}

void multiply() {
#if FLAT
  UNROLLED (chunk, CHUNKS) pass_chunk(chunk % AHEAD, chunk, chunk + AHEAD < CHUNKS);
#else
  [[dont_unroll]] for (int lap = 0; lap < CEIL_DIV(CHUNKS, AHEAD); lap++) UNROLLED (slot, AHEAD) {
    int chunk = lap * AHEAD + slot;
    if (CHUNKS % AHEAD == 0 || chunk < CHUNKS) pass_chunk(slot, chunk, chunk + AHEAD < CHUNKS);
  }
#endif
}

// Leaves one round's lines in shared memory. Units past PARTS add to those before them, in turns.
void spill(int lot) {
  const int EACH = (ALONG_N != 0 ? EACH_M : EACH_N) / ROUNDS;
  [[dont_unroll]] for (int turn = 0; turn < CEIL_DIV(UNITS_K, PARTS); turn++) {
    barrier();
    if (OVER(unit_k, PARTS) == turn)
      UNROLLED (i, EACH_M)
        UNROLLED (j, EACH_N) {
          int m = ((ALONG_N != 0 ? i % EACH : i) * UNITS_M + unit_m) * MATRIX_M;
          int n = ((ALONG_N != 0 ? j : j % EACH) * UNITS_N + unit_n) * MATRIX_N;
          int line = REST(unit_k, PARTS) * LINES + (ALONG_N != 0 ? m : n);
          if ((ALONG_N != 0 ? i : j) / EACH == lot)
            spill_sum(totals[i][j], line * RESULT_PITCH * 4 + (ALONG_N != 0 ? n : m),
                      UNITS_K > PARTS && turn > 0);
        }
  }
  barrier();
}

Sums block_sums(int pass) {
  Sums sums;
  UNROLLED (tile, PARTS) add_results(sums, tile, pass, 1);
  return sums;
}
