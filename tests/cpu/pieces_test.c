// Concatenations, which are cut into pieces and whose parts may be written in place.
#include "cpu/harness.h"

enum { ROWS = 150, FIRST = 48, SECOND = 37, BOTH = FIRST + SECOND };

typedef enum { PLAIN, IN_HALVES, PARTLY, TWICE, READ_PAST_ITS_END, SHAPES } shape;

static rp_value *layer(rp_graph *g, rp_value *x, int64_t cols) {
  int64_t depth = x->shape.dims[1].value;
  rp_expr i = rp_var(g, 0, ROWS), j = rp_var(g, 1, cols), k = rp_var(g, 2, depth);
  return rp_contract(g, RP_F32, SHAPE(ROWS, cols), SHAPE(depth), AT(x, i, k),
                     AT(random_weight(g, RP_F32, SHAPE(depth, cols)), k, j));
}

static rp_value *build(rp_graph *g, const void *parameters) {
  shape s = *(const shape *)parameters;
  rp_value *first = layer(g, random_input(g, RP_F32, SHAPE(ROWS, 3)), FIRST + (s == PARTLY) * 5);
  rp_value *second = layer(g, first, SECOND);
  rp_expr i = rp_var(g, 0, ROWS), j = rp_var(g, 1, BOTH), early = AT(first, i, j);
  if (s == IN_HALVES) // As if it had been split, with a choice for each half.
    early = rp_select(g, rp_with(g, RP_OP_LT, j, 16), AT(first, i, rp_with(g, RP_OP_MIN, j, 15)),
                      early);
  rp_expr late = AT(s == TWICE ? first : second, i, rp_with(g, RP_OP_SUB, j, FIRST));
  rp_value *joined = rp_map(g, RP_F32, SHAPE(ROWS, BOTH),
                            rp_select(g, rp_with(g, RP_OP_LT, j, FIRST), early, late));
  rp_value *mixed = layer(g, joined, 9);
  j = rp_var(g, 1, 9);
  rp_expr column = rp_with(g, RP_OP_ADD, j, s == READ_PAST_ITS_END ? FIRST - 4 : 0);
  return rp_map(g, RP_F32, SHAPE(ROWS, 9), rp_add(g, AT(mixed, i, j), AT(first, i, column)));
}

static void concatenations(void **state) {
  (void)state;
  static const size_t steps[SHAPES] = {
      [PLAIN] = 3, [IN_HALVES] = 3, [PARTLY] = 4, [TWICE] = 3, [READ_PAST_ITS_END] = 4};
  for (shape s = 0; s < SHAPES; s++)
    run_trial((trial){build, &s, .tolerance = 3e-6, .steps = steps[s]});
}

static rp_value *build_stack(rp_graph *g, const void *parameters) {
  (void)parameters;
  rp_value *first = layer(g, random_input(g, RP_F32, SHAPE(ROWS, 3)), 5);
  rp_expr side = rp_var(g, 0, 2), i = rp_var(g, 1, ROWS), j = rp_var(g, 2, 5), k = rp_var(g, 3, 5);
  rp_value *stack = rp_map(
      g, RP_F32, SHAPE(2, ROWS, 5),
      rp_select(g, rp_with(g, RP_OP_LT, side, 1), AT(first, i, j), AT(layer(g, first, 5), i, j)));
  return rp_contract(g, RP_F32, SHAPE(2, ROWS, 20), SHAPE(5), AT(stack, side, i, k),
                     AT(random_weight(g, RP_F32, SHAPE(5, 20)), k, rp_var(g, 2, 20)));
}

static void stacks(void **state) {
  (void)state;
  run_trial((trial){build_stack, .tolerance = 3e-6, .steps = 3});
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(concatenations), cmocka_unit_test(stacks)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
