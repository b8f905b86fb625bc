// Plans whose weights are squeezed give, on every run and any number of threads, the bits that the
// same network gives for two rows, whose weights are not.
#include <stdio.h>
#include <stdlib.h>

#include "cpu/harness.h"
#include "reprise/reprise.h"

enum { INPUTS = 235, OUTPUTS = 130 };

#define OK(call) assert_int_equal(call, RP_OK)
#define OP(...) OK(rp_builder_op(b, __VA_ARGS__, NULL))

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

// The first two products are independent, one matrix is used twice, and the last step can fault.
static rp_engine *network(int64_t rows, int64_t width) {
  rp_builder *b;
  random_seed((uint64_t)width);
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &(rp_tensor){"x", RP_F32, 2, {rows, INPUTS}, NULL}));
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
  OK(rp_builder_output(b, "y"));
  OK(rp_builder_output(b, "codes"));
  rp_model *model;
  rp_engine *engine;
  FILE *file = tmpfile();
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
  OK(rp_builder_finish(b, &model));
  OK(rp_model_build(model, NULL, path));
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

static void run(rp_plan *plan, size_t rows, const float *x, const float *h, float *y) {
  OK(rp_plan_upload(plan, 0, x, rows * INPUTS * sizeof *x));
  OK(rp_plan_upload(plan, 1, h, rows * INPUTS * sizeof *h));
  OK(rp_plan_run(plan));
  OK(rp_plan_download(plan, 2, y, rows * OUTPUTS * sizeof *y));
}

static void the_bits_are_those_of_plain_weights(void **state) {
  (void)state;
  enum { RUNS = 6 };
  for (int64_t width = 120; width < 3000; width *= 3) { // From 0.3 to 3.6 MB, around any cache.
    rp_engine *one = network(1, width), *two = network(2, width);
    float *x = random_floats((int64_t)(RUNS + 2) * INPUTS), expected[RUNS][2 * OUTPUTS], y[OUTPUTS];
    rp_plan *plan = plan_of(two, 1);
    for (size_t i = 0; i < RUNS; i++)
      run(plan, 2, x + i * INPUTS, x + (i + 1) * INPUTS, expected[i]);
    rp_plan_destroy(plan);
    for (uint32_t threads = 1; threads <= 4; threads *= 2) {
      plan = plan_of(one, threads);
      for (size_t i = 0; i < RUNS; i++) {
        run(plan, 1, x + i * INPUTS, x + (i + 1) * INPUTS, y);
        assert_memory_equal(y, expected[i], sizeof y);
      }
      rp_plan_destroy(plan);
    }
    free(x);
    rp_engine_destroy(one);
    rp_engine_destroy(two);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(the_bits_are_those_of_plain_weights)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
