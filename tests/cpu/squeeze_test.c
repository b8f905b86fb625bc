// Plans whose weights are squeezed give, on every run and any number of threads, the bits that the
// same network gives for two rows, whose weights are not. So do those that weave two layers.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cpu/harness.h"
#include "reprise/reprise.h"
#include "runtime/devices/cpu/module.h"
#include "runtime/plan.h"

enum { INPUTS = 235, OUTPUTS = 130 };

#define OK(call) assert_int_equal(call, RP_OK)
#define OP(...) OK(rp_builder_op(b, __VA_ARGS__, NULL))

// The linker sends the library's question here, so that one processor can test both answers.
static bool may_squeeze = true;
bool processor_can_squeeze(void) __asm__("__real_rp_cpu_can_squeeze");
bool plans_can_squeeze(void) __asm__("__wrap_rp_cpu_can_squeeze");
bool plans_can_squeeze(void) { return may_squeeze && processor_can_squeeze(); }

static float *random_floats(int64_t count) {
  float *data = malloc((size_t)count * sizeof *data);
  while (count--) data[count] = (float)(random_below(2000001) - 1000000) / 1.3e7F;
  return data;
}

static void add_weights(rp_builder *b, const char *name, int64_t rows, int64_t cols) {
  float *data = random_floats(rows * cols);
  OK(rp_builder_constant(b, &(rp_tensor){name, RP_F32, 2, {rows, cols}, data}));
  free(data);
}

// Each network makes `y` of `x`, and of `h` or its state.
typedef void network(rp_builder *b, int64_t rows, int64_t width);

// The first two products are independent, one matrix is used twice, and the last step can fault.
static void tangle(rp_builder *b, int64_t rows, int64_t width) {
  OK(rp_builder_input(b, &(rp_tensor){"h", RP_F32, 2, {rows, INPUTS}, NULL}));
  OK(rp_builder_constant(b, &(rp_tensor){"step", RP_F32, .data = &(float){0.01F}}));
  add_weights(b, "u", INPUTS, width);
  add_weights(b, "v", INPUTS, width);
  add_weights(b, "w", width / 2, width / 2);
  add_weights(b, "last", width / 2, OUTPUTS);
  OP("MatMul", RP_NAMES("x", "u"), RP_NAMES("a"));
  OP("MatMul", RP_NAMES("h", "v"), RP_NAMES("b"));
  const rp_setting *halves = RP_SETTINGS(RP_SET_INT("axis", 1), RP_SET_INT("num_outputs", 2));
  OK(rp_builder_op(b, "Split", RP_NAMES("a"), RP_NAMES("a0", "a1"), halves));
  OK(rp_builder_op(b, "Split", RP_NAMES("b"), RP_NAMES("b0", "b1"), halves));
  OP("Max", RP_NAMES("a0", "a1", "b0", "b1"), RP_NAMES("c"));
  OP("MatMul", RP_NAMES("c", "w"), RP_NAMES("d"));
  OP("MatMul", RP_NAMES("d", "w"), RP_NAMES("e"));
  OP("MatMul", RP_NAMES("e", "last"), RP_NAMES("y"));
  OP("QuantizeLinear", RP_NAMES("y", "step"), RP_NAMES("codes"));
  OK(rp_builder_output(b, "codes"));
}

static void add_layer(rp_builder *b, const char *from, const char *to, int64_t rows, int64_t cols) {
  char weights[32], bias[32];
  snprintf(weights, sizeof weights, "%s_weights", to);
  snprintf(bias, sizeof bias, "%s_bias", to);
  add_weights(b, weights, rows, cols);
  add_weights(b, bias, 1, cols);
  OP("Gemm", RP_NAMES(from, weights, bias), RP_NAMES(to));
}

static void perceptron(rp_builder *b, int64_t rows, int64_t width) {
  (void)rows;
  add_layer(b, "x", "a", INPUTS, width);
  OP("Elu", RP_NAMES("a"), RP_NAMES("b"));
  add_layer(b, "b", "c", width, 150);
  OP("Relu", RP_NAMES("c"), RP_NAMES("d"));
  add_layer(b, "d", "y", 150, OUTPUTS);
}

// Without biases or a function between, and with nothing after the pair.
static void bare_pair(rp_builder *b, int64_t rows, int64_t width) {
  (void)rows;
  add_weights(b, "u", INPUTS, width);
  add_weights(b, "v", width, OUTPUTS);
  OP("MatMul", RP_NAMES("x", "u"), RP_NAMES("a"));
  OP("MatMul", RP_NAMES("a", "v"), RP_NAMES("y"));
}

static void recurrent(rp_builder *b, int64_t rows, int64_t width, bool lstm) {
  const char *names[] = {"w", "r", "bias", "old_h", "old_c"};
  int64_t gates = (lstm ? 4 : 3) * width;
  const rp_tensor weights[] = {{names[0], RP_F32, 3, {1, gates, INPUTS}, NULL},
                               {names[1], RP_F32, 3, {1, gates, width}, NULL},
                               {names[2], RP_F32, 2, {1, 2 * gates}, NULL}};
  for (size_t i = 0; i < RP_COUNT(weights); i++) {
    rp_tensor t = weights[i];
    float *data = random_floats(t.dims[1] * rp_max(t.dims[2], 1));
    t.data = data;
    OK(rp_builder_constant(b, &t));
    free(data);
  }
  for (int i = 3; i < 4 + lstm; i++)
    OK(rp_builder_input(b, &(rp_tensor){names[i], RP_F32, 3, {1, rows, width}, NULL}));
  OK(rp_builder_constant(b, &(rp_tensor){"first", RP_I64, 1, {1}, &(int64_t){0}}));
  OP("Unsqueeze", RP_NAMES("x", "first"), RP_NAMES("step"));
  if (lstm)
    OK(rp_builder_op(b, "LSTM", RP_NAMES("step", "w", "r", "bias", "", "old_h", "old_c"),
                     RP_NAMES("", "new_h", "new_c"),
                     RP_SETTINGS(RP_SET_INT("hidden_size", width))));
  else
    OK(rp_builder_op(
        b, "GRU", RP_NAMES("step", "w", "r", "bias", "", "old_h"), RP_NAMES("", "new_h"),
        RP_SETTINGS(RP_SET_INT("hidden_size", width), RP_SET_INT("linear_before_reset", 1))));
  OP("Squeeze", RP_NAMES("new_h", "first"), RP_NAMES("a"));
  add_layer(b, "a", "b", width, 100);
  OP("Tanh", RP_NAMES("b"), RP_NAMES("c"));
  add_layer(b, "c", "y", 100, OUTPUTS);
  OK(rp_builder_output(b, "new_h"));
  if (lstm) OK(rp_builder_output(b, "new_c"));
}

static void lstm(rp_builder *b, int64_t rows, int64_t width) { recurrent(b, rows, width, true); }
static void gru(rp_builder *b, int64_t rows, int64_t width) { recurrent(b, rows, width, false); }

static rp_engine *build(network *make, int64_t rows, int64_t width) {
  rp_builder *b;
  random_seed((uint64_t)width);
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &(rp_tensor){"x", RP_F32, 2, {rows, INPUTS}, NULL}));
  make(b, rows, width);
  OK(rp_builder_output(b, "y"));
  rp_build_options options = {sizeof options, .states = &(rp_state){"old_*", "new_*", 0},
                              .state_count = make == lstm || make == gru};
  rp_model *model;
  rp_engine *engine;
  FILE *file = tmpfile();
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
  OK(rp_builder_finish(b, &model));
  OK(rp_model_build(model, &options, path));
  OK(rp_engine_open(path, &engine));
  fclose(file);
  rp_model_destroy(model);
  rp_builder_destroy(b);
  return engine;
}

static rp_plan *plan_of(const rp_engine *engine, uint32_t threads) {
  rp_plan *plan;
  rp_plan_options options = {.size = sizeof options, .backend = RP_BACKEND_CPU, .threads = threads};
  OK(rp_plan_create(engine, &options, &plan));
  return plan;
}

static void run(const rp_engine *engine, rp_plan *plan, size_t rows, const float *x, float *y) {
  const rp_program_info *info = rp_engine_program(engine, 0);
  for (size_t i = 0; i < info->input_count; i++)
    if (strncmp(info->tensors[i].tensor.name, "old_", 4) != 0)
      OK(rp_plan_upload(plan, i, x + i * INPUTS, rows * INPUTS * sizeof *x));
  OK(rp_plan_run(plan));
  OK(rp_plan_download(plan, info->input_count + info->output_count - 1, y,
                      rows * OUTPUTS * sizeof *y));
}

// Gives whether the plan on one thread was woven.
static bool compare(network *make, int64_t width) {
  enum { RUNS = 6 };
  rp_engine *one = build(make, 1, width), *two = build(make, 2, width);
  float *x = random_floats((int64_t)(RUNS + 2) * INPUTS), expected[RUNS][2 * OUTPUTS], y[OUTPUTS];
  rp_plan *plan = plan_of(two, 1);
  for (size_t i = 0; i < RUNS; i++) run(two, plan, 2, x + i * INPUTS, expected[i]);
  rp_plan_destroy(plan);
  bool woven = false;
  for (uint32_t threads = 1; threads <= 4; threads *= 2) {
    plan = plan_of(one, threads);
    woven |= plan->replay.module->weave != NULL;
    assert_true(may_squeeze || !plan->replay.module->squeezed);
    for (size_t i = 0; i < RUNS; i++) {
      run(one, plan, 1, x + i * INPUTS, y);
      assert_memory_equal(y, expected[i], sizeof y);
    }
    rp_plan_destroy(plan);
  }
  free(x);
  rp_engine_destroy(one);
  rp_engine_destroy(two);
  return woven;
}

static void the_bits_are_those_of_plain_weights(void **state) {
  (void)state;
  for (int64_t width = 120; width < 3000; width *= 3) // From 0.3 to 3.6 MB, around any cache.
    compare(tangle, width);
}

// The last of each kind has about 2 MB of weights, which is woven for caches of 0.5 to 2 MB.
static void woven_layers_give_the_same_bits(void **state) {
  (void)state;
  static const struct {
    network *make;
    int64_t widths[3];
  } kinds[] = {{perceptron, {600, 777, 1300}},
               {bare_pair, {640, 1001, 1408}},
               {lstm, {192, 200, 256}},
               {gru, {256, 300, 320}}};
  long cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
  bool can = cache >= 1 << 19 && cache <= 1 << 21;
  for (size_t i = 0; i < RP_COUNT(kinds); i++)
    for (size_t k = 0; k < 3; k++)
      assert_true(compare(kinds[i].make, kinds[i].widths[k]) || k < 2 || !can);
}

static void layers_are_woven_without_a_copy_too(void **state) {
  may_squeeze = false;
  woven_layers_give_the_same_bits(state);
  may_squeeze = true;
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(the_bits_are_those_of_plain_weights),
                                     cmocka_unit_test(woven_layers_give_the_same_bits),
                                     cmocka_unit_test(layers_are_woven_without_a_copy_too)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
