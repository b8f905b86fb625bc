// The tuned kernels at seeded sizes, each with a seeded choice from its whole menu, against the
// CPU. An argument gives the number of cases of each kind, and a second picks one kind.
#include <math.h>
#include <stdio.h>

#include "compiler/targets/menu.h"
#include "runtime/fixture.h"
#include "support/random.h"

enum { MOST_ELEMENTS = 1 << 19 };
static int cases = 4, tuned;
static float numbers[2 * MOST_ELEMENTS];
static char chosen[4096];

static int64_t between(int64_t low, int64_t high) { return low + random_below(high - low + 1); }
// As often a round number as not.
static int64_t size_up_to(int64_t most) {
  return random_below(2) ? between(9, most) : 8 * between(2, most / 8);
}

static const rp_choice *any_choice(rp_emitter *e, const rp_menu *menu) {
  const rp_choice *choice = &menu->choices.items[random_below((int64_t)menu->choices.count)];
  tuned += !strncmp(menu->signature, "vulkan", 6);
  size_t used = strlen(chosen);
  snprintf(chosen + used, sizeof chosen - used, "%s: %s\n", menu->signature,
           rp_choice_text(e->graph->arena, menu->knobs, choice));
  return choice;
}

static size_t run(const rp_model *model, rp_build_options options, const rp_build_hooks *hooks,
                  float *y) {
  rp_engine *engine;
  rp_plan *plan;
  OK(rp_build(model, &options, hooks, scratch_path("built.rpe")));
  OK(rp_engine_open(scratch_path("built.rpe"), &engine));
  OK(rp_plan_create(engine,
                    &(rp_plan_options){sizeof(rp_plan_options), options.targets->backend,
                                       .threads = 1, .wait = RP_WAIT_SLEEP},
                    &plan));
  const rp_program_info *info = rp_plan_program(plan);
  for (size_t i = 0; i < info->input_count; i++)
    OK(rp_plan_upload(plan, i, numbers + 1001 * i, info->tensors[i].bytes));
  OK(rp_plan_run(plan));
  OK(rp_plan_download(plan, info->input_count, y, MOST_ELEMENTS * sizeof *y));
  size_t count = info->tensors[info->input_count].bytes / sizeof *y;
  rp_plan_destroy(plan);
  rp_engine_destroy(engine);
  return count;
}

static void compare(rp_builder *b, rp_precision precision) {
  static float expected[MOST_ELEMENTS], got[MOST_ELEMENTS];
  rp_model *model;
  rp_target cpu = {.backend = RP_BACKEND_CPU}, gpu = target_under_test();
  OK(rp_builder_output(b, "y"));
  OK(rp_builder_finish(b, &model));
  rp_builder_destroy(b);
  *chosen = '\0', tuned = 0;
  if (!random_below(3)) gpu.features &= ~(RP_FEATURE_MATRIX_OPERATIONS | RP_FEATURE_MATRIX_LANES);
  size_t count = run(model, (rp_build_options){sizeof(rp_build_options), &cpu, .target_count = 1},
                     &(rp_build_hooks){0}, expected);
  run(model,
      (rp_build_options){sizeof(rp_build_options), &gpu, .target_count = 1, .precision = precision},
      &(rp_build_hooks){.choose = any_choice}, got);
  rp_model_destroy(model);
  if (!tuned) fail_msg("no tuned kernel is among\n%s", chosen);
  float scale = 0;
  for (size_t i = 0; i < count; i++) scale = fmaxf(scale, fabsf(expected[i]));
  for (size_t i = 0; i < count; i++)
    if (!(fabsf(got[i] - expected[i]) <= scale * (precision ? 4e-3F : 1e-5F)))
      fail_msg("element %zu is %g, not %g, with\n%s", i, got[i], expected[i], chosen);
}

static void operand(rp_builder *b, rp_tensor tensor, bool constant) {
  tensor.data = constant ? numbers + random_below(1000) : NULL;
  OK((constant ? rp_builder_constant : rp_builder_input)(b, &tensor));
}

static void products(void **unused) {
  (void)unused;
  for (int i = 0; i < cases; i++) {
    int64_t batch = between(1, 2), m = size_up_to(150), n = size_up_to(150),
            k = size_up_to(i % 2 ? 300 : 1200);
    rp_builder *b;
    OK(rp_builder_create(21, &b));
    operand(b, TENSOR("a", RP_F32, NULL, batch, m, k), false);
    operand(b, TENSOR("b", RP_F32, NULL, between(1, batch), k, n), random_below(3));
    operand(b, TENSOR("c", RP_F32, NULL, m, n), false);
    operand(b, TENSOR("scale", RP_F32, NULL, n), true);
    OK(rp_builder_op(b, "MatMul", RP_NAMES("a", "b"), RP_NAMES("p"), NULL));
    OK(rp_builder_op(b, "Add", RP_NAMES("p", "c"), RP_NAMES("sum"), NULL));
    if (random_below(2)) // A norm can add up a product that is split between blocks.
      OK(rp_builder_op(b, "LayerNormalization", RP_NAMES("sum", "scale"), RP_NAMES("y"), NULL));
    else
      OK(rp_builder_op(b, "Transpose", RP_NAMES("sum"), RP_NAMES("y"),
                       RP_SETTINGS(RP_SET_INTS("perm", 0, 2, 1))));
    compare(b, i % 4 ? RP_PRECISION_FP16 : RP_PRECISION_FP32);
  }
}

// The second reads what the first has written, in 16 bits and with its channels last.
static void convolutions(void **unused) {
  (void)unused;
  for (int i = 0; i < cases; i++) {
    int64_t in = between(2, 9), middle = size_up_to(48), taps = between(1, 3),
            stride = between(1, 2);
    rp_builder *b;
    OK(rp_builder_create(21, &b));
    operand(b, TENSOR("x", RP_F32, NULL, between(1, 2), in, between(7, 20), between(7, 20)), false);
    operand(b, TENSOR("v", RP_F32, NULL, middle, in, 3, 2), true);
    operand(b, TENSOR("w", RP_F32, NULL, size_up_to(72), middle, taps, taps), true);
    OK(rp_builder_op(b, "Conv", RP_NAMES("x", "v"), RP_NAMES("c"), NULL));
    OK(rp_builder_op(b, "Relu", RP_NAMES("c"), RP_NAMES("r"), NULL));
    OK(rp_builder_op(
        b, "Conv", RP_NAMES("r", "w"), RP_NAMES("y"),
        RP_SETTINGS(RP_SET_INTS("pads", 1, 0, 1, 1), RP_SET_INTS("strides", stride, stride))));
    compare(b, i % 4 ? RP_PRECISION_FP16 : RP_PRECISION_FP32);
  }
}

static void attention(void **unused) {
  (void)unused;
  for (int i = 0; i < cases; i++) {
    int64_t heads = between(1, 3), queries = size_up_to(80), keys = size_up_to(200),
            depth = size_up_to(64);
    rp_builder *b;
    OK(rp_builder_create(23, &b));
    operand(b, TENSOR("q", RP_F32, NULL, 1, heads, queries, depth), false);
    operand(b, TENSOR("k", RP_F32, NULL, 1, heads, keys, depth), false);
    operand(b, TENSOR("v", RP_F32, NULL, 1, heads, keys, size_up_to(64)), false);
    operand(b, TENSOR("mask", RP_F32, NULL, queries, keys), false);
    OK(rp_builder_op(b, "Attention", RP_NAMES("q", "k", "v", i % 2 ? "mask" : ""), RP_NAMES("y"),
                     RP_SETTINGS(RP_SET_INT("is_causal", i % 3 == 0))));
    compare(b, RP_PRECISION_FP16);
    assert_int_equal(strstr(chosen, "vulkan attention") != NULL,
                     target_under_test().matrix[0] != 0);
  }
}

int main(int argc, char **argv) {
  setenv("REPRISE_BACKEND", "vulkan", 1);
  if (argc > 1) cases = (int)strtol(argv[1], NULL, 10);
  random_seed(7);
  for (size_t i = 0; i < RP_COUNT(numbers); i++) numbers[i] = (float)between(-1000, 1000) / 1000;
  if (argc > 2) cmocka_set_test_filter(argv[2]);
  rp_device *held;
  OK(rp_device_open(RP_BACKEND_VULKAN, 0, &held));
  const struct CMUnitTest tests[] = {cmocka_unit_test(products), cmocka_unit_test(convolutions),
                                     cmocka_unit_test(attention)};
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  rp_device_close(held);
  return failures;
}
