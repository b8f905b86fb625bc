// Attention's softmax on VK_NV_cooperative_matrix2, with which scores never leave their matrices.
// The results leave as PARTS partial sums.
#define EACH_HELD(i) UNROLLED (i, largest.length())
Sum rows, columns; // Each element's own.
Sum largest;       // Its row's.
Sum weights;       // Of the scores that were in its place.

float row_of(const in u32 row, const in u32 column, const in float x) { return to_float(row); }
float column_of(const in u32 row, const in u32 column, const in float x) {
  return to_float(column);
}
// It may lose a NaN, which the weights do not.
float larger(const in float a, const in float b) { return max(a, b); }
float added(const in float a, const in float b) { return a + b; }

void begin_softmax() {
  largest = Sum(LOWEST), weights = Sum(0);
  coopMatPerElementNV(rows, weights, row_of);
  coopMatPerElementNV(columns, weights, column_of);
}

void take_keys(int buffer_at, int first_key) {
  Sum scores[SPAN / MATRIX_N], highest = largest, top, factors;
  UNROLLED (j, SPAN / MATRIX_N) {
    scores[j] = products_of(buffer_at, j);
    EACH_HELD (i) {
      int key = first_key + j * MATRIX_N + int(bits(columns[i]));
      highest[i] = max(highest[i], scores[j][i] = score_at(int(bits(rows[i])), key, scores[j][i]));
    }
  }
  coopMatReduceNV(top, highest, gl_CooperativeMatrixReduceRowNV, larger);
  if (TILES > 1) {
    EACH_HELD (i) factors[i] = weight_of(largest[i], top[i]);
    weights = weights * factors;
    UNROLLED (j, WIDTH / MATRIX_N) totals[j] = totals[j] * factors;
  }
  largest = top;
  UNROLLED (j, SPAN / MATRIX_N) {
    EACH_HELD (i) scores[j][i] = weight_of(scores[j][i], top[i]);
    weights = weights + scores[j];
    add_values(buffer_at, j, First(scores[j]));
  }
}

// Subgroups past PARTS add to those before them, in turns.
void finish() {
  Sum sums, factors;
  int line = unit_q * MATRIX_M;
  coopMatReduceNV(sums, weights, gl_CooperativeMatrixReduceRowNV, added);
  EACH_HELD (i)
    if (bits(columns[i]) == 0)
      summaries[unit_k * LINES + line + bits(rows[i])] =
          vec2(isnan(sums[i]) ? sums[i] : largest[i], sums[i]);
  barrier();
  if (UNITS_K > PARTS) {
    EACH_HELD (i) factors[i] = factor_of(line + int(bits(rows[i])), unit_k);
    UNROLLED (j, WIDTH / MATRIX_N) totals[j] = totals[j] * factors;
  }
  [[dont_unroll]] for (int turn = 0; turn < CEIL_DIV(UNITS_K, PARTS); turn++) {
    if (OVER(unit_k, PARTS) == turn)
      UNROLLED (j, WIDTH / MATRIX_N)
        spill_sum(totals[j], (REST(unit_k, PARTS) * LINES + line) * RESULT_PITCH * 4 + j * MATRIX_N,
                  UNITS_K > PARTS && turn > 0);
    barrier();
  }
}

Sums block_sums(int pass) {
  Sums sums;
  UNROLLED (unit, PARTS)
    add_results(sums, unit, pass, UNITS_K > PARTS ? 1 : factor_of(own_line(pass), unit));
  return sums;
}
