// Attention's softmax where it is not known which lane holds which element of a matrix. Scores pass
// through a patch of shared memory, with lines of PATCH_PITCH, in which each lane takes OWN keys of
// one query.
const int OWN = SPAN * MATRIX_M / SUBGROUP;
float largest, weights;
int lane_query, lane_part, own_patch;

void begin_softmax() {
  lane_query = REST(gl_SubgroupInvocationID, MATRIX_M);
  lane_part = OVER(gl_SubgroupInvocationID, MATRIX_M);
  own_patch = BUFFERS * BUFFER_GROUPS + int(gl_SubgroupID) * MATRIX_M * PATCH_PITCH;
  largest = LOWEST, weights = 0;
}

// Each line of the patch receives its weights in fp16, and then the factor of the totals so far.
void take_keys(int buffer_at, int first_key) {
  UNROLLED (j, SPAN / MATRIX_N)
    coopMatStore(products_of(buffer_at, j), memory, own_patch + j * MATRIX_N / 4, PATCH_PITCH,
                 BY_ROW);
  subgroupBarrier();
  int line = own_patch + lane_query * PATCH_PITCH;
  float scores[OWN], top = largest;
  UNROLLED (i, OWN / 4) {
    vec4 four = to_float(memory[line + lane_part * (OWN / 4) + i]);
    UNROLLED (j, 4)
      scores[4 * i + j] = score_at(lane_query, first_key + lane_part * OWN + 4 * i + j, four[j]);
  }
  UNROLLED (i, OWN) top = most(top, scores[i]);
  [[unroll]] for (int mask = MATRIX_M; mask < SUBGROUP; mask *= 2) top =
      most(top, shuffle(top, mask));
  float factor = weight_of(largest, top);
  largest = top, weights *= factor;
  UNROLLED (i, OWN) weights += scores[i] = weight_of(scores[i], top);
  subgroupBarrier();
  UNROLLED (i, OWN / 8) {
    Words words;
    UNROLLED (j, 4) words[j] = pack_f16(scores[8 * i + 2 * j], scores[8 * i + 2 * j + 1]);
    memory[line + lane_part * (OWN / 8) + i] = words;
  }
  UNROLLED (i, TILES > 1 ? CEIL_DIV(MATRIX_N / 4, SPAN / OWN) : 0) {
    int group = lane_part + i * (SPAN / OWN);
    if (group < MATRIX_N / 4) memory[line + SPAN / 8 + group] = Words(bits(factor));
  }
  subgroupBarrier();
  if (TILES > 1) {
    Sum factors;
    coopMatLoad(factors, memory, own_patch + SPAN / 8, PATCH_PITCH, BY_ROW);
    UNROLLED (j, WIDTH / MATRIX_N) totals[j] = totals[j] * factors;
  }
  UNROLLED (step, SPAN / MATRIX_K) {
    First shares;
    coopMatLoad(shares, memory, own_patch + step * STEP_GROUPS, PATCH_PITCH, BY_ROW);
    add_values(buffer_at, step, shares);
  }
}

void finish() {
  int line = unit_k * LINES + unit_q * MATRIX_M;
  [[unroll]] for (int mask = MATRIX_M; mask < SUBGROUP; mask *= 2) weights +=
      shuffle(weights, mask);
  barrier();
  UNROLLED (j, WIDTH / MATRIX_N)
    coopMatStore(totals[j], memory, line * RESULT_PITCH + j * MATRIX_N / 4, RESULT_PITCH, BY_ROW);
  if (lane_part == 0) summaries[line + lane_query] = vec2(largest, weights);
  barrier();
}

Sums block_sums(int pass) {
  Sums sums;
  UNROLLED (unit, UNITS_K) add_results(sums, unit, pass, factor_of(own_line(pass), unit));
  return sums;
}
