// Norms: of rows, in each spelling and with what follows them, and of groups of channels.
#include "cpu/harness.h"

typedef enum { PLAIN, SCALED, RESIDUAL_RELU, TWO_OUTPUTS, TRANSPOSED, WITH_MEAN, ENDINGS } ending;

typedef struct {
  int64_t rows, cols;
  bool centres, divides;
  ending ending;
} norm;

static rp_value *mean_of(rp_graph *g, const rp_shape *kept, const rp_shape *over, rp_expr term) {
  rp_expr at[RP_MAX_RANK];
  rp_vars(g, kept, 0, at);
  rp_expr sum = rp_load(g, rp_reduce(g, RP_F32, kept, over, RP_OP_ADD, term), at);
  return rp_map(g, RP_F32, kept, rp_with(g, RP_OP_DIV, sum, rp_shape_elements(over)));
}

// Its first axes are kept. The epsilon is large enough to show.
static rp_value *normalised(rp_graph *g, const rp_shape *shape, rp_expr x, int rank, bool centres,
                            bool divides) {
  rp_shape kept = *shape, over = {0};
  for (int d = kept.rank = rank; d < shape->rank; d++) over.dims[over.rank++] = shape->dims[d];
  rp_expr at[RP_MAX_RANK];
  rp_vars(g, shape, 0, at);
  if (centres) x = rp_sub(g, x, rp_load(g, mean_of(g, &kept, &over, x), at));
  rp_expr variance = rp_load(g, mean_of(g, &kept, &over, rp_mul(g, x, x)), at);
  rp_expr deviation = rp_unary(g, RP_OP_SQRT, rp_add(g, variance, rp_number(g, RP_F32, 0.01)));
  return rp_map(g, RP_F32, shape,
                divides ? rp_div(g, x, deviation)
                        : rp_mul(g, x, rp_div(g, rp_number(g, RP_F32, 1), deviation)));
}

static rp_value *build_norm(rp_graph *g, const void *parameters) {
  const norm *p = parameters;
  rp_shape *shape = SHAPE(p->rows, p->cols), *cols = SHAPE(p->cols);
  rp_value *given = random_input(g, RP_F32, shape);
  for (int64_t i = 0; i < p->rows * p->cols; i++)
    ((float *)given->data)[i] += (float)(i / p->cols % 3);
  rp_expr i = rp_var(g, 0, p->rows), j = rp_var(g, 1, p->cols), x = AT(given, i, j);
  rp_expr bare = AT(normalised(g, shape, x, 1, p->centres, p->divides), i, j);
  rp_expr y = rp_add(g, rp_mul(g, bare, AT(random_weight(g, RP_F32, cols), j)),
                     AT(random_weight(g, RP_F32, cols), j));
  switch (p->ending) {
  case PLAIN: return rp_map(g, RP_F32, shape, bare);
  case SCALED: return rp_map(g, RP_F32, shape, y);
  case RESIDUAL_RELU: return rp_map(g, RP_F32, shape, rp_with(g, RP_OP_MAX, rp_add(g, y, x), 0));
  case TWO_OUTPUTS: return rp_map(g, RP_F32, shape, rp_mul(g, y, bare));
  case WITH_MEAN:
    return rp_map(g, RP_F32, shape, rp_add(g, y, AT(mean_of(g, SHAPE(p->rows), cols, x), i)));
  default:
    return rp_map(g, RP_F32, SHAPE(p->cols, p->rows),
                  AT(rp_map(g, RP_F32, shape, y), rp_var(g, 1, p->rows), rp_var(g, 0, p->cols)));
  }
}

static void rows(void **state) {
  (void)state;
  static const int64_t sizes[][2] = {{1, 8},  {70, 9},  {33, 16},  {40, 63},
                                     {5, 64}, {9, 300}, {3, 2049}, {2, 4096}};
  for (size_t i = 0; i < RP_COUNT(sizes) * ENDINGS * 2; i++) {
    const int64_t *size = sizes[i / ENDINGS / 2];
    norm p = {size[0], size[1], i % 2, random_below(2), (ending)(i / 2 % ENDINGS)};
    run_trial((trial){build_norm, &p, p.ending == WITH_MEAN ? NULL : "norm", .tolerance = 2e-6});
  }
}

// Images, groups, channels of a group, and pixels. The channels are last in memory.
static rp_value *build_groups(rp_graph *g, const void *parameters) {
  const int64_t *n = parameters, channels = n[1] * n[2];
  rp_shape *images = SHAPE(n[0], n[3], channels), *flat = SHAPE(n[0], n[1], n[2] * n[3]);
  rp_expr v[3], w[3];
  rp_vars(g, flat, 0, v);
  rp_vars(g, images, 0, w);
  rp_expr channel = rp_add(g, rp_with(g, RP_OP_MUL, v[1], n[2]), rp_with(g, RP_OP_DIV, v[2], n[3]));
  rp_expr x = AT(random_input(g, RP_F32, images), v[0], rp_with(g, RP_OP_MOD, v[2], n[3]), channel);
  rp_expr place = rp_add(g, rp_with(g, RP_OP_MUL, rp_with(g, RP_OP_MOD, w[2], n[2]), n[3]), w[1]);
  rp_expr y =
      AT(normalised(g, flat, x, 2, true, false), w[0], rp_with(g, RP_OP_DIV, w[2], n[2]), place);
  return rp_map(g, RP_F32, images,
                rp_mul(g, y, AT(random_weight(g, RP_F32, SHAPE(channels)), w[2])));
}

static void groups(void **state) {
  (void)state;
  static const int64_t sizes[][4] = {
      {1, 2, 5, 3400}, {2, 2, 3, 5500}, {1, 1, 20, 1700}, {1, 8, 4, 70}};
  for (size_t i = 0; i < RP_COUNT(sizes); i++)
    run_trial((trial){build_groups, sizes[i], .tolerance = 3e-6});
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(rows), cmocka_unit_test(groups)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
