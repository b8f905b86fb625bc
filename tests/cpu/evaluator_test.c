// The evaluator: each operation in each type, each way of addressing, and folds along any axes.
#include <math.h>

#include "cpu/harness.h"

static const rp_dtype types[] = {RP_BOOL, RP_I8,  RP_U8,  RP_I16,  RP_U16, RP_I32, RP_U32,
                                 RP_I64,  RP_U64, RP_F16, RP_BF16, RP_F32, RP_F64};

typedef struct {
  rp_op op;
  rp_dtype type, to;
} operation;

static rp_value *build_operation(rp_graph *g, const void *parameters) {
  const operation *o = parameters;
  rp_expr i = rp_var(g, 0, 7), j = rp_var(g, 1, 37);
  rp_expr a = AT(random_input(g, o->type, SHAPE(7, 37)), i, j);
  rp_expr b = AT(random_input(g, o->type, SHAPE(37)), j);
  rp_expr e = o->op == RP_OP_CAST ? (rp_dtype_is_float(a->type) ? rp_with(g, RP_OP_MUL, a, 64) : a)
              : o->op == RP_OP_SELECT ? rp_select(g, rp_with(g, RP_OP_LT, i, 3), a, b)
              : o->op < RP_OP_ADD     ? rp_unary(g, o->op, a)
                                      : rp_binary(g, o->op, a, b);
  return rp_map(g, o->to ? o->to : e->type, SHAPE(7, 37), e);
}

static void operations(void **state) {
  (void)state;
  static const rp_dtype computed[] = {RP_BOOL, RP_I64, RP_U64, RP_F32, RP_F64};
  for (size_t t = 0; t < RP_COUNT(computed); t++)
    for (rp_op op = RP_OP_NOT; op <= RP_OP_SELECT; op++) {
      bool real = rp_dtype_is_float(computed[t]);
      bool reals_only = (op > RP_OP_ABS && op < RP_OP_ADD) || op == RP_OP_POW;
      bool integers_only = op == RP_OP_NOT || (op >= RP_OP_AND && op <= RP_OP_SHR);
      if (real ? integers_only : reals_only) continue;
      run_trial((trial){build_operation, &(operation){op, computed[t], 0}, "map",
                        .tolerance = computed[t] == RP_F32 ? 5e-7 : 1e-15});
    }
}

static void casts(void **state) {
  (void)state;
  for (size_t from = 0; from < RP_COUNT(types); from++)
    for (size_t to = 0; to < RP_COUNT(types); to++)
      run_trial((trial){build_operation, &(operation){RP_OP_CAST, types[from], types[to]}, "map",
                        .tolerance = 1e-7});
}

static int64_t random_extent(void) {
  static const int64_t extents[] = {1, 2, 3, 4, 6, 8, 15, 16, 17, 33, 48};
  return extents[random_below(RP_COUNT(extents))];
}

// A view of a random input as `shape`: reshaped, or transposed, sliced, padded and broadcast.
static rp_expr random_view(rp_graph *g, rp_dtype type, const rp_shape *shape) {
  rp_expr vars[RP_MAX_RANK], index[RP_MAX_RANK];
  rp_shape from = *shape;
  rp_vars(g, shape, 0, vars);
  for (int d = 0; d < from.rank; d++) {
    int other = (int)random_below(d + 1);
    index[d] = index[other], from.dims[d] = from.dims[other];
    index[other] = vars[d], from.dims[other] = shape->dims[d];
  }
  if (!random_below(4)) {
    rp_unflatten(g, &from, rp_flatten(g, shape, vars), index);
    rp_expr first = index[0];
    index[0] = index[from.rank - 1], index[from.rank - 1] = first;
  }
  for (int d = 0; d < from.rank; d++) switch (random_below(9)) {
    case 0: index[d] = rp_with(g, RP_OP_ADD, index[d], random_below(7) - 3); break;
    case 1: index[d] = rp_sub(g, rp_int(g, from.dims[d].value), index[d]); break;
    case 2: index[d] = rp_with(g, RP_OP_SUB, rp_with(g, RP_OP_MUL, index[d], 2), 3); break;
    case 3: index[d] = rp_with(g, RP_OP_DIV, index[d], 2); break;
    case 4: index[d] = rp_int(g, 0); break;
    case 5: index[d] = rp_add(g, index[d], rp_with(g, RP_OP_SUB, vars[0], 1)); break;
    default: break;
    }
  return rp_load(g, random_input(g, type, &from), index);
}

static rp_shape random_shape(void) {
  rp_shape shape = {.rank = 1 + (int)random_below(4)};
  for (int d = 0; d < shape.rank; d++) shape.dims[d] = rp_fixed(random_extent());
  if (!random_below(4)) shape.dims[random_below(shape.rank)].value = 1000 + random_below(5000);
  for (int d = 0; rp_shape_elements(&shape) > 30000; d++) shape.dims[d].value = 2;
  return shape;
}

static rp_value *build_views(rp_graph *g, const void *parameters) {
  (void)parameters;
  rp_shape shape = random_shape();
  rp_dtype type = random_below(2) ? RP_F32 : types[random_below(RP_COUNT(types))];
  rp_expr a = random_view(g, type, &shape), b = random_view(g, type, &shape);
  int axis = (int)random_below(shape.rank);
  int64_t extent = shape.dims[axis].value;
  rp_expr early = rp_with(g, RP_OP_LT, rp_var(g, axis, extent), random_below(extent));
  return rp_map(g, type, &shape,
                random_below(2) ? rp_select(g, early, a, b) : rp_binary(g, RP_OP_MAX, a, b));
}

static void views(void **state) {
  (void)state;
  for (int i = 0; i < 400; i++) run_trial((trial){.build = build_views});
}

static rp_value *build_fold(rp_graph *g, const void *parameters) {
  (void)parameters;
  static const rp_op ops[] = {RP_OP_ADD, RP_OP_ADD, RP_OP_MUL, RP_OP_MIN, RP_OP_MAX};
  static const rp_dtype folded[] = {RP_F32, RP_F32, RP_F32, RP_F64, RP_I32, RP_U64};
  rp_shape all = random_shape(), kept = all, over = {0};
  kept.rank = (int)random_below(all.rank);
  for (int d = kept.rank; d < all.rank; d++) over.dims[over.rank++] = all.dims[d];
  rp_dtype type = folded[random_below(RP_COUNT(folded))];
  rp_op op = ops[random_below(RP_COUNT(ops))];
  rp_expr term = rp_unary(g, RP_OP_ABS, random_view(g, type, &all));
  if (op == RP_OP_MUL && rp_dtype_is_float(type)) // Signs, whose product stays in range.
    term = rp_with(g, RP_OP_SUB, rp_with(g, RP_OP_MUL, rp_unary(g, RP_OP_RINT, term), 2), 1);
  return rp_reduce(g, type, &kept, &over, op, term);
}

static void folds(void **state) {
  (void)state;
  for (int i = 0; i < 400; i++) run_trial((trial){build_fold, .tolerance = 2e-5});
}

static rp_value *build_column_sums(rp_graph *g, const void *parameters) {
  const int64_t *n = parameters;
  rp_expr term =
      AT(random_input(g, RP_F32, SHAPE(n[0], n[1])), rp_var(g, 1, n[0]), rp_var(g, 0, n[1]));
  return rp_reduce(g, RP_F32, SHAPE(n[1]), SHAPE(n[0]), RP_OP_ADD, rp_unary(g, RP_OP_ABS, term));
}

static void long_folds_take_two_steps(void **state) {
  (void)state;
  static const int64_t sizes[][2] = {{40009, 1}, {1009, 37}, {64, 600}};
  for (size_t i = 0; i < RP_COUNT(sizes); i++)
    run_trial((trial){build_column_sums, sizes[i], .tolerance = 2e-6, .steps = 2});
}

// Three planes become padded pixels: floats, or integers of which some need more than 32 bits.
static rp_value *build_pixels(rp_graph *g, const void *parameters) {
  int64_t width = *(const int64_t *)parameters;
  rp_expr x = AT(random_input(g, RP_F32, SHAPE(3, 2, width)), rp_var(g, 2, 3), rp_var(g, 0, 2),
                 rp_with(g, RP_OP_SUB, rp_var(g, 1, width + 1), 1));
  return rp_map(g, width % 2 ? RP_I64 : RP_F32, SHAPE(2, width + 1, 3),
                rp_with(g, RP_OP_MUL, x, INT64_C(1) << 32));
}

static void pixels(void **state) {
  (void)state;
  for (int64_t width = 2; width < 400; width += 33)
    run_trial((trial){build_pixels, &width, .steps = 1});
}

// Over the middle axis of three.
static rp_value *build_softmax(rp_graph *g, const void *parameters) {
  const int64_t *n = parameters;
  rp_shape *all = SHAPE(n[0], n[1], n[2]), *kept = SHAPE(n[0], n[2]), *over = SHAPE(n[1]);
  rp_value *x = random_input(g, RP_F32, all);
  rp_expr at[3], in[3] = {rp_var(g, 0, n[0]), rp_var(g, 2, n[1]), rp_var(g, 1, n[2])};
  rp_vars(g, all, 0, at);
  rp_value *max = rp_reduce(g, RP_F32, kept, over, RP_OP_MAX, rp_load(g, x, in));
  rp_value *power = rp_map(
      g, RP_F32, all, rp_unary(g, RP_OP_EXP, rp_sub(g, rp_load(g, x, at), AT(max, at[0], at[2]))));
  rp_value *sum = rp_reduce(g, RP_F32, kept, over, RP_OP_ADD, rp_load(g, power, in));
  return rp_map(g, RP_F32, all, rp_div(g, rp_load(g, power, at), AT(sum, at[0], at[2])));
}

static void rows(void **state) {
  (void)state;
  static const int64_t sizes[][3] = {{1, 10, 1},   {37, 5, 1}, {50, 128, 1}, {3, 768, 1},
                                     {2, 9001, 1}, {2, 7, 50}, {1, 300, 19}, {3, 2, 2000}};
  for (size_t i = 0; i < RP_COUNT(sizes); i++)
    run_trial((trial){build_softmax, sizes[i], "reduce", .tolerance = 2e-6});
}

// Rows of a table by random indices, whose absolute values are at most 101.
static rp_value *build_gather(rp_graph *g, const void *parameters) {
  const int64_t *n = parameters;
  rp_expr index = rp_unary(g, RP_OP_ABS, AT(random_input(g, RP_I32, SHAPE(50)), rp_var(g, 0, 50)));
  index = rp_check(g, index, rp_in_range(g, index, n[0]), RP_FAULT_INDEX);
  return rp_map(g, RP_F32, SHAPE(50, n[1]),
                AT(random_weight(g, RP_F32, SHAPE(n[0], n[1])), index, rp_var(g, 1, n[1])));
}

static void gathers(void **state) {
  (void)state;
  for (int64_t width = 1; width < 2000; width *= 7) {
    run_trial((trial){build_gather, (int64_t[]){102, width}, .faults = false});
    run_trial((trial){build_gather, (int64_t[]){20, width}, .faults = true});
  }
}

// The dividends are the largest that are multiplied by a reciprocal, and their neighbours.
static rp_value *build_division(rp_graph *g, const void *parameters) {
  const int64_t *n = parameters;
  rp_value *given = random_input(g, RP_I64, SHAPE(64));
  for (int64_t i = 0; i < 64; i++)
    ((int64_t *)given->data)[i] =
        i % 4 < 2 ? n[0] / n[1] * n[1] - i / 4 * n[1] - i % 2 : random_below(n[0] + 1);
  rp_expr x = rp_with(g, RP_OP_MIN, rp_with(g, RP_OP_MAX, AT(given, rp_var(g, 0, 64)), 0), n[0]);
  return rp_map(g, RP_I64, SHAPE(64), rp_with(g, (rp_op)n[2], x, n[1]));
}

static void divisions(void **state) {
  (void)state;
  for (int64_t i = 0; i < 200; i++) {
    int64_t most = (INT64_C(1) << (2 + i % 31)) - 1,
            by = 2 + random_below(most >> random_below(2 + i % 31) | 1);
    run_trial(
        (trial){build_division, (int64_t[]){most, by, i & 1 ? RP_OP_DIV : RP_OP_MOD}, .steps = 1});
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(operations),
                                     cmocka_unit_test(casts),
                                     cmocka_unit_test(divisions),
                                     cmocka_unit_test(views),
                                     cmocka_unit_test(folds),
                                     cmocka_unit_test(rows),
                                     cmocka_unit_test(gathers),
                                     cmocka_unit_test(pixels),
                                     cmocka_unit_test(long_folds_take_two_steps)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
