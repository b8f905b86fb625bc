// Graphs of each kind of kernel, with sizes on and off the tiles' edges.
#include <math.h>

#include "cuda/kernels/convolutions.h"

// A product with a bias and, at random, a batch, transposed sides, an activation or a residual.
static rp_value *product_of(rp_graph *g, rp_dtype type, int64_t batch, int64_t m, int64_t n,
                            int64_t k, bool across) {
  bool turned = !random_below(5), weight = random_below(4);
  rp_value *a = random_input(g, type, turned ? SHAPE(batch, k, m) : SHAPE(batch, m, k));
  rp_value *b = (weight ? random_weight : random_input)(g, type, SHAPE(batch, n, k));
  rp_value *bias = random_weight(g, RP_F32, SHAPE(n));
  const rp_shape *shape = across ? SHAPE(batch, n, m) : SHAPE(batch, m, n);
  rp_value *residual = random_below(2) ? random_input(g, type, shape) : NULL;
  rp_expr v[4];
  rp_vars(g, shape, 0, v);
  v[3] = rp_var(g, 3, k);
  rp_expr row = v[1 + across], column = v[2 - across];
  rp_value *sum = rp_contract(g, RP_F32, shape, SHAPE(k),
                              turned ? AT(a, v[0], v[3], row) : AT(a, v[0], row, v[3]),
                              AT(b, v[0], column, v[3]));
  rp_expr x = rp_add(g, rp_load(g, sum, v), AT(bias, column));
  if (residual) x = rp_add(g, x, rp_load(g, residual, v));
  if (random_below(2)) x = rp_mul(g, x, rp_unary(g, RP_OP_ERF, x));
  return rp_map(g, type, shape, x);
}

static rp_value *product(rp_graph *g, rp_dtype type) {
  int64_t batch = ONE_OF(1, 1, 1, 3), m = ONE_OF(5, 16, 49, 64, 130),
          n = ONE_OF(7, 24, 64, 72, 136);
  int64_t k = ONE_OF(5, 16, 40, 64, 200, 512);
  return product_of(g, type, batch, m, n, k, !random_below(4));
}

static rp_value *tall_product(rp_graph *g, rp_dtype type) {
  int64_t batch = ONE_OF(1, 1, 2), m = ONE_OF(256, 328, 700), n = ONE_OF(24, 64, 200, 256);
  return product_of(g, type, batch, m, n, ONE_OF(24, 64, 200), !random_below(5));
}

static rp_value *thin_product(rp_graph *g, rp_dtype type) {
  int64_t m = ONE_OF(1, 1, 3), n = ONE_OF(2, 12, 100, 256), k = ONE_OF(3, 48, 235, 1024);
  return product_of(g, type, 1, m, n, k, false);
}

// Each row less its mean, over its deviation.
static rp_value *norm_of(rp_graph *g, rp_value *x) {
  int64_t rows = x->shape.dims[1].value, length = x->shape.dims[2].value;
  rp_expr v[3];
  rp_vars(g, &x->shape, 0, v);
  rp_value *sum = rp_reduce(g, RP_F32, SHAPE(1, rows), SHAPE(length), RP_OP_ADD, rp_load(g, x, v));
  rp_expr centred =
      rp_sub(g, rp_load(g, x, v), rp_div(g, rp_load(g, sum, v), number(g, (double)length)));
  rp_value *squares =
      rp_reduce(g, RP_F32, SHAPE(1, rows), SHAPE(length), RP_OP_ADD, rp_mul(g, centred, centred));
  rp_expr deviation = rp_unary(g, RP_OP_SQRT, rp_add(g, rp_load(g, squares, v), number(g, 1e-3)));
  return rp_map(
      g, RP_F32, &x->shape,
      rp_mul(g, rp_div(g, centred, deviation), AT(random_weight(g, RP_F32, SHAPE(length)), v[2])));
}

static rp_value *norm(rp_graph *g, rp_dtype type) {
  int64_t rows = ONE_OF(1, 7, 40), length = ONE_OF(3, 64, 197, 768, 5000);
  return norm_of(g, random_input(g, type, SHAPE(1, rows, length)));
}

// Few and long: a norm, or the least of each column, which may be of any width.
static rp_value *long_folds(rp_graph *g, rp_dtype type) {
  int64_t count = ONE_OF(1, 6, 32), length = ONE_OF(256, 700, 4096);
  if (random_below(2)) return norm_of(g, random_input(g, type, SHAPE(1, count, length)));
  rp_value *x = random_input(g, (rp_dtype)ONE_OF(RP_I16, RP_I64, RP_F32), SHAPE(length, count));
  return rp_reduce(g, x->type, SHAPE(count), SHAPE(length), RP_OP_MIN,
                   AT(x, rp_var(g, 1, length), rp_var(g, 0, count)));
}

// A decoder's feed-forward block: a norm, and a product whose halves gate each other.
static rp_value *gated_unit(rp_graph *g, rp_dtype type) {
  int64_t rows = ONE_OF(1, 1, 2), width = ONE_OF(72, 896, 896), hidden = ONE_OF(40, 1004, 2000);
  rp_value *x = norm_of(g, random_input(g, type, SHAPE(1, rows, width)));
  rp_value *up = random_weight(g, RP_F32, SHAPE(2 * hidden, width));
  rp_expr zero = rp_int(g, 0), row = rp_var(g, 0, rows), k = rp_var(g, 2, width);
  rp_value *both = rp_contract(g, RP_F32, SHAPE(rows, 2 * hidden), SHAPE(width),
                               AT(x, zero, row, k), AT(up, rp_var(g, 1, 2 * hidden), k));
  rp_expr unit = rp_var(g, 1, hidden), gate = rp_unary(g, RP_OP_TANH, AT(both, row, unit));
  return rp_map(g, type, SHAPE(rows, hidden),
                rp_mul(g, gate, AT(both, row, rp_with(g, RP_OP_ADD, unit, hidden))));
}

// The same for many rows, with the halves in one matrix or in two, and with biases.
static rp_value *gated_tiles(rp_graph *g, rp_dtype type) {
  int64_t rows = ONE_OF(9, 64, 300), width = ONE_OF(40, 200), hidden = ONE_OF(7, 36, 64, 100);
  int64_t apart = random_below(2), columns = hidden * (2 - apart);
  rp_value *x = random_input(g, type, SHAPE(rows, width)), *sums[2];
  rp_expr v[3], halves[2];
  rp_vars(g, SHAPE(rows, columns, width), 0, v);
  for (int i = 0; i <= apart; i++)
    sums[i] = rp_contract(g, RP_F32, SHAPE(rows, columns), SHAPE(width), AT(x, v[0], v[2]),
                          AT(random_weight(g, RP_F32, SHAPE(columns, width)), v[1], v[2]));
  rp_expr unit = rp_var(g, 1, hidden);
  for (int i = 0; i < 2; i++)
    halves[i] =
        rp_add(g, AT(sums[i * apart], v[0], rp_with(g, RP_OP_ADD, unit, i * !apart * hidden)),
               AT(random_weight(g, RP_F32, SHAPE(hidden)), unit));
  rp_expr gate =
      rp_with(g, RP_OP_ADD, rp_unary(g, RP_OP_TANH, rp_mul(g, halves[0], number(g, 0.2))), 1);
  return rp_map(g, type, SHAPE(rows, hidden), rp_mul(g, gate, halves[1]));
}

// Layers for a few rows. Some are normed, and some take in an earlier layer or another input.
static rp_value *small_network(rp_graph *g, rp_dtype type) {
  int64_t rows = ONE_OF(1, 1, 1, 3);
  rp_value *x = random_input(g, type, SHAPE(1, rows, ONE_OF(7, 48, 235))), *skip = x;
  for (int64_t layers = ONE_OF(2, 3, 5); layers--;) {
    int64_t n = ONE_OF(3, 12, 42, 64, 160), k = x->shape.dims[2].value;
    const rp_shape *shape = SHAPE(1, rows, n);
    rp_expr v[4];
    rp_vars(g, SHAPE(1, rows, n, k), 0, v);
    rp_value *sum = rp_contract(g, RP_F32, shape, SHAPE(k), AT(x, v[0], v[1], v[3]),
                                AT(random_weight(g, RP_F32, SHAPE(n, k)), v[2], v[3]));
    if (!random_below(3)) skip = random_input(g, type, shape);
    rp_expr y =
        rp_unary(g, RP_OP_TANH, rp_mul(g, rp_load(g, sum, v), number(g, 1 / sqrt((double)k))));
    x = rp_map(g, RP_F32, shape, rp_add(g, y, rp_load(g, skip, v)));
    if (n > 12 && !random_below(3)) x = norm_of(g, x);
    if (random_below(2)) skip = x;
  }
  return x;
}

static rp_value *product_into_norm(rp_graph *g, rp_dtype type) {
  int64_t m = ONE_OF(9, 37), n = ONE_OF(48, 100), k = ONE_OF(256, 520);
  rp_value *x = product_of(g, type, 1, m, n, k, false), *y = norm_of(g, x);
  rp_expr v[3];
  rp_vars(g, &x->shape, 0, v);
  // A second reader of the product, in another order.
  rp_expr mirrored = AT(x, v[0], rp_sub(g, rp_int(g, m - 1), v[1]), v[2]);
  return random_below(2) ? y
                         : rp_reduce(g, RP_F32, SHAPE(1, m), SHAPE(n), RP_OP_MAX,
                                     rp_mul(g, rp_load(g, y, v), mirrored));
}

// A transformer's second half. The norm's result may be its residual too.
static rp_value *norm_into_product(rp_graph *g, rp_dtype type) {
  int64_t rows = ONE_OF(9, 50, 200), width = ONE_OF(16, 40, 96, 256);
  rp_value *x = norm_of(g, random_input(g, type, SHAPE(1, rows, width))), *y = x;
  for (int64_t layer = 0, k = width, n; layer < 2; layer++, k = n) {
    n = layer ? width : ONE_OF(24, 200);
    rp_expr v[4];
    rp_vars(g, SHAPE(1, rows, n, k), 0, v);
    y = rp_contract(g, RP_F32, SHAPE(1, rows, n), SHAPE(k), AT(y, v[0], v[1], v[3]),
                    AT(random_weight(g, RP_F32, SHAPE(n, k)), v[2], v[3]));
  }
  rp_expr v[3];
  rp_vars(g, &x->shape, 0, v);
  return random_below(2)
             ? y
             : rp_map(g, type, &x->shape, rp_add(g, rp_load(g, x, v), rp_load(g, y, v)));
}

// Over groups of a convolution's channels, as exporters spell it.
static rp_value *group_norm(rp_graph *g, rp_dtype type) {
  int64_t groups = ONE_OF(2, 8), each = ONE_OF(2, 4, 6), side = ONE_OF(4, 10, 24),
          plane = side * side;
  rp_value *x = random_input(g, type, SHAPE(1, 4, side, side));
  rp_expr v[5], zero = rp_int(g, 0);
  rp_vars(g, SHAPE(1, groups * each, side, side, 4), 0, v);
  x = rp_contract(g, RP_F32, SHAPE(1, groups * each, side, side), SHAPE(4),
                  AT(x, zero, v[4], v[2], v[3]),
                  AT(random_weight(g, RP_F32, SHAPE(groups * each, 4)), v[1], v[4]));
  rp_vars(g, SHAPE(1, groups, each * plane), 0, v);
  rp_expr channel =
      rp_add(g, rp_with(g, RP_OP_MUL, v[1], each), rp_with(g, RP_OP_DIV, v[2], plane));
  return norm_of(
      g, rp_map(g, RP_F32, SHAPE(1, groups, each * plane),
                AT(x, zero, channel, rp_with(g, RP_OP_MOD, rp_with(g, RP_OP_DIV, v[2], side), side),
                   rp_with(g, RP_OP_MOD, v[2], side))));
}

static rp_value *attention_of(rp_graph *g, rp_dtype type, int64_t heads, int64_t queries,
                              int64_t keys) {
  int64_t depth = ONE_OF(20, 32, 64, 64, 128), channels = random_below(4) ? depth : 24;
  rp_value *q = random_input(g, type, SHAPE(queries, heads, depth)),
           *k = random_input(g, type, SHAPE(keys, heads, depth));
  rp_value *values = random_input(g, type, SHAPE(keys, heads, channels)),
           *mask = random_input(g, RP_F32, SHAPE(keys));
  const rp_shape *shape = SHAPE(heads, queries, keys);
  rp_expr v[3], d = rp_var(g, 3, depth), key = rp_var(g, 3, keys);
  rp_vars(g, shape, 0, v);
  rp_value *products =
      rp_contract(g, RP_F32, shape, SHAPE(depth), AT(q, v[1], v[0], d), AT(k, v[2], v[0], d));
  rp_expr masked =
      rp_select(g, rp_less(g, AT(mask, v[2]), number(g, -0.5)), number(g, -3.4e38), number(g, 0));
  // Or scores that leap from tile to tile.
  if (!random_below(3)) masked = rp_unary(g, RP_OP_EXP, rp_mul(g, AT(mask, v[2]), number(g, 5)));
  if (!random_below(3)) masked = number(g, -0.0);
  rp_value *scores = rp_map(g, RP_F32, shape,
                            rp_add(g, rp_mul(g, rp_load(g, products, v), number(g, 0.3)), masked));
  rp_value *top =
      rp_reduce(g, RP_F32, SHAPE(heads, queries), SHAPE(keys), RP_OP_MAX, rp_load(g, scores, v));
  rp_expr weight = rp_unary(g, RP_OP_EXP, rp_sub(g, rp_load(g, scores, v), rp_load(g, top, v)));
  rp_value *sum = rp_reduce(g, RP_F32, SHAPE(heads, queries), SHAPE(keys), RP_OP_ADD, weight);
  rp_value *shares = rp_map(g, type, shape, rp_div(g, weight, rp_load(g, sum, v)));
  return rp_contract(g, type, SHAPE(heads, queries, channels), SHAPE(keys),
                     AT(shares, v[0], v[1], key), AT(values, key, v[0], rp_var(g, 2, channels)));
}

static rp_value *attention(rp_graph *g, rp_dtype type) {
  int64_t heads = ONE_OF(1, 2), queries = ONE_OF(1, 7, 64, 70);
  return attention_of(g, type, heads, queries, ONE_OF(5, 64, 77, 200, 250));
}

static rp_value *many_keys(rp_graph *g, rp_dtype type) {
  return attention_of(g, type, 1, ONE_OF(100, 130), ONE_OF(200, 256, 400));
}

static rp_value *few_queries(rp_graph *g, rp_dtype type) {
  int64_t heads = ONE_OF(1, 2, 5, 12), queries = ONE_OF(1, 1, 2, 7);
  return attention_of(g, type, heads, queries, ONE_OF(130, 200, 256));
}

// More than a small chip's cache holds, so that blocks take their work backwards.
static rp_value *sweep(rp_graph *g, rp_dtype type) {
  switch (random_below(3)) {
  case 0: return attention_of(g, type, 8, 70, 200);
  case 1: return product_of(g, type, 1, 700, 136, 40, false);
  default: return norm_of(g, random_input(g, type, SHAPE(1, 50, 768)));
  }
}

// From channels last to channels first, with a second input that is in order already.
static rp_value *transposition(rp_graph *g, rp_dtype type) {
  int64_t channels = ONE_OF(3, 8, 20, 64), height = ONE_OF(1, 5), width = ONE_OF(7, 12, 64);
  const rp_shape *shape = SHAPE(channels, height, width);
  rp_expr v[3];
  rp_vars(g, shape, 0, v);
  rp_expr x = AT(random_input(g, type, SHAPE(height, width, channels)), v[1], v[2], v[0]);
  return rp_map(g, type, shape, rp_mul(g, x, rp_load(g, random_input(g, type, shape), v)));
}

// Over the middle axis of integers, which must be exact.
static rp_value *reduction(rp_graph *g, rp_dtype type) {
  (void)type;
  int64_t length = ONE_OF(2, 49, 1000, 70001), after = length > 1000 ? 4 : ONE_OF(1, 6, 64),
          before = length > 1000 ? 1 : ONE_OF(1, 5);
  rp_dtype integers = (rp_dtype)ONE_OF(RP_I8, RP_I16, RP_I32, RP_I64);
  rp_value *x = random_input(g, integers, SHAPE(before, length, after));
  rp_expr term = AT(x, rp_var(g, 0, before), rp_var(g, 2, length), rp_var(g, 1, after));
  return rp_reduce(g, RP_I64, SHAPE(before, after), SHAPE(length),
                   (rp_op)ONE_OF(RP_OP_ADD, RP_OP_MIN), term);
}

const family families[] = {{"product", .build = product},
                           {"streamed product", tall_product, "teams", .multiprocessors = 4},
                           {"thin product", .build = thin_product},
                           {"norm", .build = norm},
                           {"long folds", long_folds, .knob = "spread"},
                           {"gated unit", .build = gated_unit},
                           {"gated tiles", .build = gated_tiles},
                           {"streamed gates", gated_tiles, "teams", .multiprocessors = 1},
                           {"small network", .build = small_network},
                           {"product into a norm", .build = product_into_norm},
                           {"convolutions", .build = convolutions},
                           {"branches", .build = branches},
                           {"split branches", branches, .knob = "split"},
                           {"shifted windows", windows, .knob = "shifted"},
                           {"streamed windows", windows, "teams", .multiprocessors = 2},
                           {"group norm", .build = group_norm},
                           {"depthwise", .build = depthwise},
                           {"into pointwise", .build = into_pointwise},
                           {"into split pointwise", into_pointwise, .knob = "split"},
                           {"into a product", .build = norm_into_product},
                           {"dilated", dilated, .knob = "repeats"},
                           {"concatenation", .build = concatenation},
                           {"attention", .build = attention},
                           {"attention in turns", many_keys, .knob = "turns"},
                           {"short attention", attention, .knob = "short"},
                           {"few queries", .build = few_queries},
                           {"sweep", sweep, .multiprocessors = 1},
                           {"transposition", .build = transposition},
                           {"reduction", .build = reduction}};
const size_t family_count = RP_COUNT(families);
