// The gates of recurrent cells.
#include <math.h>

#include "cpu/harness.h"

typedef enum { LSTM, GRU, GRU_BY_DIFFERENCE, PEEPHOLE, OTHER_UPDATE, KINDS } kind;

typedef struct {
  kind kind;
  int64_t sides, rows, units;
  int terms;
  bool extremes;
} cell;

static rp_expr sigmoid(rp_graph *g, rp_expr x) {
  rp_expr power = rp_unary(g, RP_OP_EXP, rp_unary(g, RP_OP_NEG, x));
  return rp_div(g, rp_number(g, RP_F32, 1), rp_with(g, RP_OP_ADD, power, 1));
}

static rp_expr either_way(rp_graph *g, rp_op op, rp_expr a, rp_expr b) {
  return random_below(2) ? rp_binary(g, op, a, b) : rp_binary(g, op, b, a);
}

// The second term is shared by the rows. With `extremes`, it has such numbers here and there.
static void make_gates(rp_graph *g, const cell *p, const rp_expr *at, rp_expr *gates) {
  static const float extremes[] = {INFINITY, -INFINITY, NAN, 80, -80, 12, -12, 0};
  float *biases = RP_NEW(g->arena, float, (size_t)(4 * p->units));
  for (int64_t i = 0; i < 4 * p->units; i++)
    biases[i] = p->extremes && !random_below(4) ? extremes[random_below(RP_COUNT(extremes))]
                                                : (float)random_below(100) / 25 - 2;
  rp_value *bias = rp_constant(g, RP_F32, SHAPE(4 * p->units), biases);
  for (int term = 0; term < p->terms; term++) {
    rp_value *x = random_input(g, RP_F32, SHAPE(p->rows, p->sides, 4 * p->units));
    for (int i = 0; i < 4; i++) {
      rp_expr unit = rp_with(g, RP_OP_ADD, at[2], i * p->units);
      rp_expr load = term == 1 ? AT(bias, unit) : AT(x, at[1], at[0], unit);
      gates[i] = term ? either_way(g, RP_OP_ADD, gates[i], load) : load;
    }
  }
}

static rp_expr next_state(rp_graph *g, const cell *p, const rp_expr *at, rp_expr old) {
#define MUL(a, b) either_way(g, RP_OP_MUL, a, b)
#define ADD(a, b) either_way(g, RP_OP_ADD, a, b)
  rp_expr gates[4];
  make_gates(g, p, at, gates);
  rp_expr a = sigmoid(g, gates[0]), b = sigmoid(g, gates[1]);
  if (p->kind == LSTM || p->kind == PEEPHOLE) {
    rp_expr x = ADD(MUL(b, old), MUL(a, rp_unary(g, RP_OP_TANH, gates[3])));
    return MUL(sigmoid(g, p->kind == LSTM ? gates[2] : ADD(gates[2], x)),
               rp_unary(g, RP_OP_TANH, x));
  }
  rp_expr n = rp_unary(g, RP_OP_TANH, ADD(gates[3], MUL(b, gates[2])));
  if (p->kind == GRU_BY_DIFFERENCE) return ADD(n, MUL(a, rp_sub(g, old, n)));
  return ADD(MUL(rp_sub(g, rp_number(g, RP_F32, 1), p->kind == GRU ? a : b), n), MUL(a, old));
}

static rp_value *build_cell(rp_graph *g, const void *parameters) {
  const cell *p = parameters;
  rp_shape *shape = SHAPE(p->sides, p->rows, p->units);
  rp_expr at[3];
  rp_vars(g, shape, 0, at);
  return rp_map(g, RP_F32, shape,
                next_state(g, p, at, rp_load(g, random_input(g, RP_F32, shape), at)));
}

static void cells_and_near_misses(void **state) {
  (void)state;
  static const char *const kernels[KINDS] = {"lstm", "gru", "gru", "map", "map"};
  static const int64_t sizes[][3] = {{1, 1, 2}, {1, 1, 128}, {1, 3, 37}, {2, 1, 300}, {2, 5, 17}};
  for (kind k = 0; k < KINDS; k++)
    for (size_t i = 0; i < RP_COUNT(sizes); i++)
      for (int terms = 1; terms <= 4; terms++) {
        cell p = {k, sizes[i][0], sizes[i][1], sizes[i][2], terms, i % 2};
        run_trial((trial){build_cell, &p, terms > 3 ? "map" : kernels[k], .tolerance = 3e-6});
      }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(cells_and_near_misses)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
