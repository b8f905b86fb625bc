// Winograd's tiles: along each axis, with dilations, long windows and every kind of edge.
#include <math.h>

#include "cpu/endings.h"

typedef struct {
  int64_t results, taps, dilation, before, after; // The last two are padding.
} axis;

typedef struct {
  const char *kernel;
  int64_t images, groups, inputs, outputs; // Channels are for each group.
  axis axes[3];                            // The unused ones come last.
  ending ending;
  bool channels_first;
} convolution;

static rp_value *build_convolution(rp_graph *g, const void *parameters) {
  const convolution *p = parameters;
  int count = 1 + !!p->axes[1].results + !!p->axes[2].results, rank = count + 2;
  int channel = p->channels_first ? 1 : rank - 1, first = p->channels_first ? 2 : 1;
  int64_t out[5] = {p->images}, in[5] = {p->images}, sum[5] = {p->groups * p->outputs, p->inputs};
  out[channel] = p->groups * p->outputs, in[channel] = p->groups * p->inputs;
  for (int d = 0; d < count; d++) {
    axis a = p->axes[d];
    out[first + d] = a.results, sum[2 + d] = a.taps;
    in[first + d] = a.results + (a.taps - 1) * a.dilation - a.before - a.after;
  }
  rp_shape shape = rp_shape_of(rank, out), image = rp_shape_of(rank, in);
  rp_shape weights = rp_shape_of(rank, sum), over = rp_shape_of(rank - 1, sum + 1);
  rp_expr at[5], tap[5];
  rp_vars(g, &shape, 0, at);
  rp_vars(g, &over, rank, tap + 1);
  tap[0] = at[channel];
  rp_expr group = rp_with(g, RP_OP_DIV, at[channel], p->outputs);
  at[channel] = rp_add(g, rp_with(g, RP_OP_MUL, group, p->inputs), tap[1]);
  for (int d = 0; d < count; d++)
    at[first + d] = rp_add(g, rp_with(g, RP_OP_SUB, at[first + d], p->axes[d].before),
                           rp_with(g, RP_OP_MUL, tap[2 + d], p->axes[d].dilation));
  rp_expr x = rp_load(g, random_input(g, RP_F32, &image), at);
  rp_expr w = rp_load(g, random_weight(g, RP_F32, &weights), tap);
  return end_with(g, p->ending, rp_contract(g, RP_F32, &shape, &over, x, w), channel);
}

// As in a feature pyramid.
static rp_value *build_enlarged_residual(rp_graph *g, const void *parameters) {
  rp_value *sums = build_convolution(g, parameters);
  const rp_dim *dims = sums->shape.dims;
  rp_value *small =
      random_input(g, RP_F32, SHAPE(1, dims[1].value / 2, dims[2].value / 2, dims[3].value));
  rp_expr at[4];
  rp_vars(g, &sums->shape, 0, at);
  return rp_map(g, RP_F32, &sums->shape,
                rp_add(g, rp_load(g, sums, at),
                       AT(small, at[0], rp_with(g, RP_OP_DIV, at[1], 2),
                          rp_with(g, RP_OP_DIV, at[2], 2), at[3])));
}

// As a pixel shuffle does, it parts the columns into matrices, which have one input.
static rp_value *build_shuffled(rp_graph *g, const void *parameters) {
  rp_value *sums = build_convolution(g, parameters);
  const rp_dim *dims = sums->shape.dims;
  rp_shape *shape = SHAPE(dims[3].value / 16, 4 * dims[1].value, 4 * dims[2].value);
  rp_expr at[3];
  rp_vars(g, shape, 0, at);
  rp_expr channel = at[0];
  for (int d = 1; d < 3; d++)
    channel = rp_add(g, rp_with(g, RP_OP_MUL, channel, 4), rp_with(g, RP_OP_MOD, at[d], 4));
  return rp_map(g, RP_F32, shape,
                AT(sums, rp_int(g, 0), rp_with(g, RP_OP_DIV, at[1], 4),
                   rp_with(g, RP_OP_DIV, at[2], 4), channel));
}

static void run_all(const convolution *cases, size_t count) {
  for (const convolution *c = cases; c < cases + count; c++)
    run_trial((trial){build_convolution, c, c->kernel, .tolerance = 1e-5});
}

// clang-format off
#define SAME(n) {n, 3, 1, 1, 1}
#define PLAIN(n) {n, 1, 1, 0, 0}
// clang-format on

static void squares(void **state) {
  (void)state;
  static const convolution cases[] = {
      {"winograd4x4", 1, 1, 32, 16, {SAME(24), SAME(24)}, .ending = RESIDUAL_RELU},
      {"winograd4x4", 2, 1, 21, 13, {SAME(15), SAME(19)}, SILU_RESIDUAL, true},
      {"winograd4x4", 1, 1, 16, 70, {{16, 3, 1, 0, 0}, {19, 3, 1, 0, 0}}, .ending = GATED},
      {"winograd4x4", 1, 2, 17, 16, {{16, 3, 1, 2, 2}, {28, 3, 1, 2, 2}}, .ending = NORMED_CLAMP},
      {"winograd2x2", 7, 1, 40, 30, {SAME(6), SAME(2)}, .ending = BIAS},
      {"winograd2x2", 6, 1, 29, 67, {SAME(2), SAME(6)}, SUM_REUSED, true},
      {"winograd4x4", 1, 1, 16, 20, {{15, 3, 2, 2, 2}, {22, 3, 3, 3, 3}}, .ending = GATED},
      {"winograd4x4", 1, 1, 16, 18, {{12, 5, 1, 2, 2}, {19, 6, 1, -1, 3}}, .ending = PRELU},
      {"winograd4x4", 1, 1, 16, 17, {SAME(3), SAME(8), SAME(12)}, .ending = RESIDUAL_RELU},
      {"winograd4x4", 1, 1, 16, 17, {SAME(11), PLAIN(2), SAME(12)}, SUM_REUSED, true},
  };
  run_all(cases, RP_COUNT(cases));
  run_trial((trial){build_enlarged_residual, cases, cases->kernel, .tolerance = 1e-5});
}

static void shared_input(void **state) {
  (void)state;
  static const convolution c = {"winograd4x4 3x", 1, 1, 16, 48, {SAME(28), SAME(30)},
                                .ending = BIAS};
  run_trial((trial){build_shuffled, &c, c.kernel, .tolerance = 1e-5});
}

static void lines(void **state) {
  (void)state;
  static const convolution cases[] = {
      {"winograd4 ", 1, 1, 33, 32, {SAME(203)}, .ending = BIAS},
      {"winograd4 ", 2, 1, 20, 64, {{83, 6, 1, 5, 0}}, GATED, true},
      {"winograd4 ", 1, 1, 32, 70, {PLAIN(5), SAME(20)}, .ending = SILU_RESIDUAL},
      {"winograd4 ", 1, 1, 32, 70, {SAME(11), PLAIN(9)}, .ending = GATED},
      {"winograd4 ", 1, 1, 24, 64, {{15, 6, 2, 5, 5}, PLAIN(2), PLAIN(3)}, .ending = RESIDUAL_RELU},
      {"winograd2 ", 50, 1, 96, 128, {SAME(2)}, .ending = BIAS},
  };
  run_all(cases, RP_COUNT(cases));
}

// At this width 16 tiles are finished together, and a block can end among those that interleave.
static void dilations(void **state) {
  (void)state;
  static const int64_t sizes[][2] = {{2, 97},   {3, 202},  {5, 217},  {7, 111}, {16, 127},
                                     {17, 200}, {20, 229}, {53, 211}, {53, 215}};
  for (size_t i = 0; i < RP_COUNT(sizes); i++) {
    int64_t dilation = sizes[i][0];
    axis a = {sizes[i][1], 3, dilation, random_below(2 * dilation), random_below(3)};
    run_all(&(convolution){"winograd", 1, 1, 32, 64, {a}, .ending = i % 2 ? GATED : RESIDUAL_RELU},
            1);
  }
}

// A window of 8 is three pieces of 3, and still spoils only the tiles that it reaches.
static rp_value *build_spoilt(rp_graph *g, const void *parameters) {
  rp_value *sums = build_convolution(g, parameters);
  float *image = (float *)g->ports.items->value->data;
  image[rp_shape_elements(&g->ports.items->value->shape) - 1] = NAN;
  rp_shape *before = SHAPE(1, sums->shape.dims[1].value - 1, sums->shape.dims[2].value);
  rp_expr at[3];
  rp_vars(g, before, 0, at);
  return rp_map(g, RP_F32, before, rp_load(g, sums, at));
}

static void reach_of_a_nan(void **state) {
  (void)state;
  static const convolution c = {"winograd4 ", 1, 1, 16, 64, {{241, 8, 1, 7, 0}}, .ending = BARE};
  run_trial((trial){build_spoilt, &c, c.kernel, .tolerance = 1e-5});
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(squares), cmocka_unit_test(shared_input),
                                     cmocka_unit_test(lines), cmocka_unit_test(dilations),
                                     cmocka_unit_test(reach_of_a_nan)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
