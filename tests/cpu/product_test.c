// Products and convolutions: every size of tile, every remainder, and every kind of ending.
#include <math.h>

#include "cpu/endings.h"

typedef struct {
  int64_t batch, m, n, k;
  ending ending;
  bool variable_b, transposed_a, halves;
} matmul;

static rp_value *build_matmul(rp_graph *g, const void *parameters) {
  const matmul *p = parameters;
  rp_dtype type = p->halves ? RP_F16 : RP_F32;
  rp_expr z = rp_var(g, 0, p->batch), i = rp_var(g, 1, p->m), j = rp_var(g, 2, p->n);
  rp_expr k = rp_var(g, 3, p->k);
  rp_expr a = p->transposed_a ? AT(random_input(g, type, SHAPE(p->batch, p->k, p->m)), z, k, i)
                              : AT(random_input(g, type, SHAPE(p->batch, p->m, p->k)), z, i, k);
  rp_expr b = p->variable_b ? AT(random_input(g, type, SHAPE(p->batch, p->n, p->k)), z, j, k)
                            : AT(random_weight(g, type, SHAPE(p->k, p->n)), k, j);
  return end_with(g, p->ending,
                  rp_contract(g, RP_F32, SHAPE(p->batch, p->m, p->n), SHAPE(p->k), a, b), 2);
}

static void try_matmul(matmul p, const char *kernel) {
  run_trial((trial){build_matmul, &p, kernel, .tolerance = 3e-6});
}

static void tiles(void **state) {
  (void)state;
  for (int64_t m = 1; m <= 17; m++)
    for (int64_t n = 4; n <= 68; n += 4)
      try_matmul((matmul){1, m, n - random_below(2), 2 + random_below(4), .ending = BIAS},
                 "product");
}

// The last block of each has one to four strips, and the sums end between two turns of a stream.
static void few_rows_of_large_weights(void **state) {
  (void)state;
  for (int64_t m = 2; m <= 4; m++)
    for (int64_t strips = 5; strips <= 8; strips++)
      try_matmul(
          (matmul){1, m, 64 * strips - 3, 696 + strips, .ending = (ending)random_below(ENDINGS)},
          "product");
}

static void endings(void **state) {
  (void)state;
  static const char *const kernels[ENDINGS] = {[SILU_RESIDUAL] = "product 1x9x70x5 silu",
                                               [GELU] = "product 1x9x70x5 gelu",
                                               [HARD_SWISH] = "product 1x9x70x5 hardswish",
                                               [GATED] = "product 1x9x70x5 epilogue",
                                               [ELU] = "product 1x9x70x5 elu",
                                               [LEAKY] = "product 1x9x70x5 leaky",
                                               [QUICK_GELU] = "product 1x9x70x5 silu",
                                               [TANH_GELU] = "product 1x9x70x5 tanhgelu",
                                               [MISH] = "product 1x9x70x5 mish",
                                               [NEARLY_TANH_GELU] = "product 1x9x70x5 epilogue",
                                               [SUM_REUSED] = "product 1x9x70x5 epilogue",
                                               [NEARLY_SILU] = "product 1x9x70x5 epilogue"};
  for (ending e = 0; e < ENDINGS; e++) {
    try_matmul((matmul){1, 9, 70, 5, .ending = e}, kernels[e]);
    try_matmul((matmul){1, 2, 16, 1100, .ending = e}, "product");
    try_matmul((matmul){1, 1, 1100, 3, .ending = e}, "product");
    try_matmul((matmul){1, 300, 32, 3, .ending = e}, "product");
  }
}

static void operands(void **state) {
  (void)state;
  for (int i = 0; i < 60; i++)
    try_matmul((matmul){1 + random_below(3), 2 + random_below(12), 2 + random_below(80),
                        2 + random_below(20), (ending)random_below(ENDINGS), i & 1, i & 2, i & 4},
               "product");
}

typedef struct {
  int64_t n, k, rarity; // One weight in so many is far from the others in size.
  ending ending;
} one_row;

static rp_value *build_one_row(rp_graph *g, const void *parameters) {
  const one_row *p = parameters;
  rp_value *weights = random_weight(g, RP_F32, SHAPE(p->k, p->n));
  float *data = (float *)weights->data;
  for (int64_t i = 0; i < p->k * p->n; i++)
    if (!random_below(p->rarity)) data[i] = ldexpf(data[i], -(int)random_below(160));
  if (p->ending == BIAS) data[0] = -INFINITY, data[p->k * p->n - 1] = NAN;
  rp_expr k = rp_var(g, 1, p->k), a = AT(random_input(g, RP_F32, SHAPE(p->k)), k);
  rp_expr b = AT(weights, k, rp_var(g, 0, p->n));
  return end_with(g, p->ending, rp_contract(g, RP_F32, SHAPE(p->n), SHAPE(p->k), a, b), 0);
}

// The last three are so large that they are read as several streams.
static void squeezed_weights(void **state) {
  (void)state;
  static const int64_t sizes[][2] = {{64, 32},  {119, 1031}, {1100, 33}, {250, 235},
                                     {12, 128}, {29, 77},    {40, 600},  {90, 43},
                                     {300, 99}, {1100, 180}, {400, 520}, {820, 240}};
  static const int64_t rarities[] = {1, 300, 1 << 30};
  for (size_t i = 0; i < RP_COUNT(sizes) * RP_COUNT(rarities); i++) {
    one_row p = {sizes[i / 3][0], sizes[i / 3][1], rarities[i % 3], (ending)(i % ENDINGS)};
    run_trial((trial){build_one_row, &p, "product", .tolerance = 3e-6, .squeezes = true});
  }
}

typedef struct {
  int64_t m, k, group, mask;
  rp_dtype type;
  const char *kernel;
} quantised;

static rp_value *build_quantised(rp_graph *g, const void *parameters) {
  const quantised *p = parameters;
  int64_t n = 70000 / p->k + 1;
  rp_shape *shape = SHAPE(n, p->k), *groups = SHAPE(n, rp_ceil_div(p->k, p->group));
  rp_expr at[2], k = rp_var(g, 2, p->k);
  rp_vars(g, shape, 0, at);
  rp_expr group = rp_with(g, RP_OP_DIV, at[1], p->group);
  rp_expr code = rp_load(g, random_weight(g, p->type, shape), at);
  if (p->mask) code = rp_with(g, RP_OP_AND, code, p->mask);
  rp_expr zero = rp_cast(g, AT(random_weight(g, p->type, groups), at[0], group), RP_F32);
  rp_value *weights = rp_map(g, RP_F32, shape,
                             rp_mul(g, rp_sub(g, rp_cast(g, code, RP_F32), zero),
                                    AT(random_weight(g, RP_F32, groups), at[0], group)));
  rp_value *sums =
      rp_contract(g, RP_F32, SHAPE(p->m, n), SHAPE(p->k),
                  AT(random_input(g, RP_F32, SHAPE(p->m, p->k)), rp_var(g, 0, p->m), k),
                  AT(weights, rp_var(g, 1, n), k));
  return end_with(g, BIAS, sums, 1);
}

static void quantised_weights(void **state) {
  (void)state;
  static const quantised cases[] = {
      {1, 600, 32, 15, RP_U8, "product4"},   {5, 1090, 256, 15, RP_U8, "product4"},
      {1, 530, 530, 0, RP_I8, "product8"},   {3, 200, 16, 0, RP_U8, "product8"},
      {1, 301, 32, 15, RP_U8, "product 1x"}, {1, 300, 10, 15, RP_U8, "product 1x"}};
  for (const quantised *p = cases; p < cases + RP_COUNT(cases); p++)
    run_trial((trial){build_quantised, p, p->kernel, .tolerance = 3e-6});
}

typedef struct {
  int64_t images, groups, inputs, outputs; // Channels are for each group.
  int64_t height, width, window, stride, dilation, padding;
  ending ending;
  bool channels_last;
} convolution;

static rp_value *build_convolution(rp_graph *g, const void *parameters) {
  const convolution *p = parameters;
  int64_t reach = (p->window - 1) * p->dilation + 1 - 2 * p->padding, all = p->groups * p->inputs;
  int64_t height = (p->height - reach) / p->stride + 1, width = (p->width - reach) / p->stride + 1;
  int64_t outputs = p->groups * p->outputs;
  int axis = p->channels_last ? 3 : 1, lines = p->channels_last ? 1 : 2;
  rp_shape *shape = p->channels_last ? SHAPE(p->images, height, width, outputs)
                                     : SHAPE(p->images, outputs, height, width);
  rp_shape *over = SHAPE(p->inputs, p->window, p->window);
  rp_expr v[7], index[4];
  rp_vars(g, shape, 0, v);
  rp_vars(g, over, 4, v + 4);
  index[0] = v[0];
  rp_expr group = rp_with(g, RP_OP_DIV, v[axis], p->outputs);
  index[axis] = rp_add(g, rp_with(g, RP_OP_MUL, group, p->inputs), v[4]);
  for (int d = 0; d < 2; d++) {
    rp_expr tap = rp_with(g, RP_OP_SUB, rp_with(g, RP_OP_MUL, v[5 + d], p->dilation), p->padding);
    index[lines + d] = rp_add(g, rp_with(g, RP_OP_MUL, v[lines + d], p->stride), tap);
  }
  rp_value *x = random_input(g, RP_F32,
                             p->channels_last ? SHAPE(p->images, p->height, p->width, all)
                                              : SHAPE(p->images, all, p->height, p->width));
  rp_value *w = random_weight(g, RP_F32, SHAPE(outputs, p->inputs, p->window, p->window));
  // It must reach no other group's results.
  if (p->groups > 1 && p->inputs < 16)
    ((float *)x->data)[random_below(rp_shape_elements(&x->shape))] = NAN;
  if (p->dilation > p->height) ((float *)w->data)[0] = INFINITY; // It meets only padding.
  rp_value *sums =
      rp_contract(g, RP_F32, shape, over, rp_load(g, x, index), AT(w, v[axis], v[4], v[5], v[6]));
  return end_with(g, p->ending, sums, axis);
}

static convolution random_convolution(void) {
  convolution c = {.images = 1 + random_below(2),
                   .groups = 1,
                   .window = 1 + random_below(4),
                   .stride = 1 + random_below(2),
                   .dilation = 1 + random_below(2),
                   .padding = random_below(3),
                   .ending = (ending)random_below(ENDINGS),
                   .channels_last = random_below(2)};
  c.height = c.window * c.dilation + 2 + random_below(3);
  c.width = c.window * c.dilation + 2 + random_below(5);
  return c;
}

static void convolutions(void **state) {
  (void)state;
  static const int64_t inputs[] = {2, 3, 5, 16, 19};
  for (int i = 0; i < 60; i++) {
    convolution c = random_convolution();
    c.groups = random_below(3) ? 1 : 2;
    c.inputs = inputs[random_below(RP_COUNT(inputs))];
    if (c.inputs >= 16 && c.window == 3 && c.dilation == 1) c.stride = 2; // Or Winograd takes it.
    c.outputs = 2 + random_below(c.inputs < 16 ? 40 : 8);
    bool may_slide = c.outputs <= 16 && (c.groups > 1 || c.window == 3);
    run_trial((trial){build_convolution, &c, "product", .tolerance = 3e-6,
                      .or_kernel = may_slide ? "grouped" : NULL});
  }
  for (int64_t dilation = 2; dilation < 7; dilation += 2) // Most taps are padding.
    run_trial((trial){build_convolution,
                      &(convolution){1, 1, 300, 20, 5, 9, 3, 1, dilation, dilation, ELU, true},
                      "product", .tolerance = 3e-6});
  // Sums that are cut between taps, and within them.
  for (int64_t channels = 200; channels < 1000; channels += 500)
    run_trial((trial){build_convolution,
                      &(convolution){1, 1, channels, 5, 3, 4, 3, 2, 1, 1, BIAS, true}, "product",
                      .tolerance = 3e-6});
}

static void depthwise(void **state) {
  (void)state;
  for (int64_t channels = 2; channels < 140; channels += 3) {
    convolution c = random_convolution();
    c.groups = channels, c.inputs = c.outputs = 1, c.window = rp_max(c.window, 2);
    c.height++, c.width++;
    run_trial((trial){build_convolution, &c, "depthwise", .tolerance = 3e-6});
  }
  for (int64_t channels = 8; channels < 40;
       channels += 9) // Each is convolved, and then all are summed.
    run_trial((trial){build_convolution,
                      &(convolution){1, 1, channels, 1, 4, 9, 3, 1, 1, 1, BIAS, true}, "depthwise",
                      .tolerance = 3e-6, .steps = 2});
  // Each window, on lines of several tiles, with more channels than a block takes.
  for (int64_t window = 3; window <= 7; window += 2)
    for (int64_t stride = 1; stride <= 2; stride++)
      for (int64_t width = 1; width < 40; width += 17) {
        int64_t channels = width == 1 ? 1100 : 17 + random_below(60);
        convolution c = {
            1 + random_below(2),           channels, 1, 1, 3, width, window, stride, 1, window / 2,
            (ending)random_below(ENDINGS), true};
        run_trial((trial){build_convolution, &c, "depthwise", .tolerance = 3e-6});
      }
}

// Inputs and outputs of a group: several for one input, narrow groups, and a vector for each.
static void narrow_groups(void **state) {
  (void)state;
  static const int64_t sizes[][2] = {{1, 2}, {1, 3}, {1, 7}, {2, 2},  {3, 4},
                                     {4, 4}, {5, 8}, {8, 8}, {4, 16}, {19, 16}};
  for (size_t i = 0; i < 6 * RP_COUNT(sizes); i++) {
    convolution c = random_convolution();
    c.inputs = sizes[i / 6][0], c.outputs = sizes[i / 6][1],
    c.groups = 2 + random_below(rp_min(80 / c.outputs, 20 / c.inputs));
    c.window = rp_max(c.window, 2), c.height++, c.width += 1 + random_below(12);
    if (c.outputs == 16 || i % 2)
      c.window = c.inputs < 8 ? 3 + 2 * random_below(3) : 5, c.dilation = 1,
      c.padding = c.window / 2;
    if (c.outputs == 16) c.stride = 1, c.height = 2, c.width = 2 + random_below(9), c.images = 1;
    run_trial((trial){build_convolution, &c, "grouped", .tolerance = 3e-6});
  }
  for (int64_t outputs = 2; outputs <= 16; outputs++) // One group alone.
    run_trial((trial){build_convolution,
                      &(convolution){1, 1, 4 + outputs, outputs, 4, 11, 5, 1, 1, 2, BIAS, true},
                      "grouped", .tolerance = 3e-6});
}

typedef struct {
  convolution c;
  rp_op op;
} pool;

static rp_value *build_pool(rp_graph *g, const void *parameters) {
  const pool *p = parameters;
  const convolution *c = &p->c;
  rp_shape *shape = SHAPE(c->images, c->height / c->stride, c->width / c->stride, c->groups);
  rp_shape *over = SHAPE(c->window, c->window);
  rp_expr at[6];
  rp_vars(g, shape, 0, at);
  rp_vars(g, over, 4, at + 4);
  for (int d = 1; d < 3; d++)
    at[d] = rp_add(g, rp_with(g, RP_OP_MUL, at[d], c->stride),
                   rp_with(g, RP_OP_SUB, at[3 + d], c->padding));
  rp_value *x = random_input(g, RP_F32, SHAPE(c->images, c->height, c->width, c->groups));
  ((float *)x->data)[random_below(rp_shape_elements(&x->shape))] = NAN;
  rp_expr load = rp_load(g, x, at);
  rp_expr term = rp_select(g, rp_load_gate(g, load), load, rp_fold_identity(g, p->op, RP_F32));
  return end_with(g, c->ending, rp_reduce(g, RP_F32, shape, over, p->op, term), 3);
}

static void pools(void **state) {
  (void)state;
  for (int64_t channels = 2; channels < 140; channels += 3) {
    pool p = {random_convolution(), channels & 1 ? RP_OP_MAX : RP_OP_ADD};
    p.c.groups = channels, p.c.window++, p.c.width += random_below(12),
    p.c.padding = random_below(p.c.window);
    bool slides = p.c.height / p.c.stride * (p.c.width / p.c.stride) > 1; // Else it is global.
    run_trial((trial){build_pool, &p, p.op == RP_OP_MAX ? "pool" : "depthwise",
                      .or_kernel = slides ? NULL : "reduce", .tolerance = 3e-6});
  }
}

// Each input pixel becomes two by two outputs, which are columns of the product.
static rp_value *build_spreading(rp_graph *g, const void *parameters) {
  const int64_t *n = parameters, height = 3, width = n[0], channels = n[1], depth = 5;
  rp_shape *phased = SHAPE(channels, height, 2, width, 2);
  rp_shape *shape = SHAPE(2 * height, 2 * width, channels);
  rp_expr v[5], k = rp_var(g, 5, depth), at[3];
  rp_vars(g, phased, 0, v);
  rp_vars(g, shape, 0, at);
  rp_value *sums =
      rp_contract(g, RP_F32, phased, SHAPE(depth),
                  AT(random_input(g, RP_F32, SHAPE(height, width, depth)), v[1], v[3], k),
                  AT(random_weight(g, RP_F32, SHAPE(depth, channels, 2, 2)), k, v[0], v[2], v[4]));
  rp_expr spread = AT(sums, at[2], rp_with(g, RP_OP_DIV, at[0], 2), rp_with(g, RP_OP_MOD, at[0], 2),
                      rp_with(g, RP_OP_DIV, at[1], 2), rp_with(g, RP_OP_MOD, at[1], 2));
  return end_with(g, RESIDUAL_RELU, rp_map(g, RP_F32, shape, spread), 2);
}

static void transposed_convolutions(void **state) {
  (void)state;
  for (int64_t width = 5; width < 40; width += 30)
    for (int64_t channels = 3; channels < 40; channels += 17)
      run_trial(
          (trial){build_spreading, (int64_t[]){width, channels}, "product", .tolerance = 3e-6});
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(tiles),
                                     cmocka_unit_test(few_rows_of_large_weights),
                                     cmocka_unit_test(endings),
                                     cmocka_unit_test(operands),
                                     cmocka_unit_test(quantised_weights),
                                     cmocka_unit_test(convolutions),
                                     cmocka_unit_test(depthwise),
                                     cmocka_unit_test(pools),
                                     cmocka_unit_test(transposed_convolutions),

                                     cmocka_unit_test(narrow_groups),
                                     cmocka_unit_test(squeezed_weights)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
