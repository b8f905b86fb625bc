// Attention with a running softmax, on cooperative matrices.
//
// A block has UNITS_Q x UNITS_K subgroups. Each takes MATRIX_M queries, and SPAN keys of every
// tile. Shared memory holds BUFFERS tiles, 1 or 2. The source also defines KEYS, DEPTH in steps,
// DOWN_Q, DOWN_K and DOWN_V, and goes on with one of the two softmaxes. The results' lines are the
// queries.
const int TILE_K = UNITS_K * SPAN, TILES = CEIL_DIV(KEYS, TILE_K);
const int GROUPS = DEPTH * STEP_GROUPS, V_GROUPS = WIDTH / 8;
// In a buffer the keys come first.
const int V_AT = TILE_K * (GROUPS + 1), BUFFER_GROUPS = V_AT + TILE_K * (V_GROUPS + 1);
const float LOG2E = 1.442695041;
#define LOWEST to_float(0xff800000u)

Words load_q(int row, int group);
Words load_k(int row, int group);
Words load_v(int row, int group);
float score_of(int query, int key, float product);
void begin_softmax();
// Takes the subgroup's keys of a tile, from number `first_key` on, into the totals.
void take_keys(int buffer_at, int first_key);

shared vec2 summaries[UNITS_K * LINES]; // Of a subgroup's query: its largest score and its weights.
Words held_k[SHARE(TILE_K, GROUPS)], held_v[SHARE(TILE_K, V_GROUPS)];
First queries[DEPTH];
Sum totals[WIDTH / MATRIX_N];
int unit_q, unit_k;

// The row is the subgroup's own.
float score_at(int row, int key, float product) {
  const bool RAGGED = KEYS % TILE_K != 0;
  float score = score_of(min(first_line + unit_q * MATRIX_M + row, ALL_LINES - 1),
                         RAGGED ? min(key, KEYS - 1) : key, product);
  return RAGGED && key >= KEYS ? LOWEST : score;
}

// A row with no score above minus infinity yet has weights of 0.
float weight_of(float score, float top) {
  return exp2((score - (top == LOWEST ? 0 : top)) * LOG2E);
}
float inverse_of(float weight) { return weight == 0 ? to_float(0x7fc00000u) : 1 / weight; }

// Of the queries and the subgroup's matrix number `j` of keys.
Sum products_of(int buffer_at, int j) {
  Sum sum = Sum(0);
  UNROLLED (step, DEPTH) {
    Second keys;
    coopMatLoad(keys, memory,
                buffer_at + (unit_k * SPAN + j * MATRIX_N) * (GROUPS + 1) + step * STEP_GROUPS,
                GROUPS + 1, BY_COLUMN);
    sum = coopMatMulAdd(queries[step], keys, sum);
  }
  return sum;
}

void add_values(int buffer_at, int step, First shares) {
  UNROLLED (j, WIDTH / MATRIX_N) {
    Second values;
    coopMatLoad(values, memory,
                buffer_at + V_AT + (unit_k * SPAN + step * MATRIX_K) * (V_GROUPS + 1) +
                    j * MATRIX_N / 8,
                V_GROUPS + 1, BY_ROW);
    totals[j] = coopMatMulAdd(shares, values, totals[j]);
  }
}

void fetch_tile(int tile) {
  FETCH(held_k, load_k, TILE_K, GROUPS, DOWN_K, KEYS, tile * TILE_K, 0)
  FETCH(held_v, load_v, TILE_K, V_GROUPS, DOWN_V, KEYS, tile * TILE_K, 0)
}

void start() {
  batch = OVER(block_index(), CEIL_DIV(ALL_LINES, LINES));
  first_line = REST(block_index(), CEIL_DIV(ALL_LINES, LINES)) * LINES, first_element = 0;
  unit_q = REST(gl_SubgroupID, UNITS_Q), unit_k = UNITS_K == 1 ? 0 : OVER(gl_SubgroupID, UNITS_Q);
  Words held_q[SHARE(LINES, GROUPS)];
  FETCH(held_q, load_q, LINES, GROUPS, DOWN_Q, ALL_LINES, first_line, 0)
  fetch_tile(0);
  PUT(held_q, LINES, GROUPS, DOWN_Q, 0)
  barrier();
  UNROLLED (step, DEPTH)
    coopMatLoad(queries[step], memory, unit_q * MATRIX_M * (GROUPS + 1) + step * STEP_GROUPS,
                GROUPS + 1, BY_ROW);
  UNROLLED (j, WIDTH / MATRIX_N) totals[j] = Sum(0);
  begin_softmax();
}

void attend() {
  [[dont_unroll]] for (int tile = 0; tile < TILES; tile++) {
    int at = REST(tile, BUFFERS) * BUFFER_GROUPS;
    if (BUFFERS == 1 || tile == 0) barrier();
    PUT(held_k, TILE_K, GROUPS, DOWN_K, at)
    PUT(held_v, TILE_K, V_GROUPS, DOWN_V, at + V_AT)
    barrier();
    if (tile + 1 < TILES) fetch_tile(tile + 1);
    take_keys(at, tile * TILE_K + unit_k * SPAN);
  }
}

float top_of(int line) {
  float top = summaries[line].x;
  UNROLLED (unit, UNITS_K - 1) top = most(top, summaries[(unit + 1) * LINES + line].x);
  return top;
}
float block_top(int pass) { return top_of(own_line(pass)); }

// What turns a subgroup's totals for a line into its part of the result.
float factor_of(int line, int unit) {
  if (UNITS_K == 1) return inverse_of(summaries[line].y);
  float top = top_of(line), weight = 0;
  UNROLLED (other, UNITS_K) {
    vec2 summary = summaries[other * LINES + line];
    weight += summary.y * weight_of(summary.x, top);
  }
  return weight_of(summaries[unit * LINES + line].x, top) * inverse_of(weight);
}
