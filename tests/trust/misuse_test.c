// Each call of the runtime, with each argument wrong in turn: an error, and the object goes on.
#include <math.h>

#include "runtime/fixture.h"

#ifdef RP_WITH_VULKAN
#include "reprise/vulkan.h"
#endif

#define WRONG(call) FAILS(call, RP_ERROR_ARGUMENT, "")

static void engines_and_targets(void **unused) {
  (void)unused;
  rp_engine *e = (rp_engine *)small_engine();
  rp_target target = target_under_test();
  size_t index;
  char *text;
  WRONG(rp_engine_open(NULL, &e));
  WRONG(rp_engine_open("a.rpe", NULL));
  WRONG(rp_engine_open_bytes(NULL, 1, &e));
  WRONG(rp_engine_add_companion(NULL, "a.rpc"));
  WRONG(rp_engine_add_companion(e, NULL));
  WRONG(rp_engine_add_companion_bytes(NULL, "", 0));
  WRONG(rp_engine_add_companion_bytes(e, NULL, 0));
  WRONG(rp_engine_select(NULL, &target, 0, &index));
  WRONG(rp_engine_select(e, NULL, 0, &index));
  WRONG(rp_engine_select(e, &target, 0, NULL));
  WRONG(rp_engine_report(e, 0, NULL));
  WRONG(rp_engine_report(e, 9, &text));
  WRONG(rp_target_preset(NULL, &target));
  WRONG(rp_target_preset("cpu", NULL));
  WRONG(rp_target_preset("sm_80a", &target));
  assert_string_equal(rp_backend_name(99), "unknown");
  assert_true(!rp_engine_program_count(NULL) && !rp_engine_profile_count(NULL));
  assert_true(!rp_engine_source(NULL, 0) && !rp_engine_source(e, 9) && !rp_engine_is_stale(NULL));
}

static void devices(void **unused) {
  (void)unused;
  rp_device *d;
  rp_device_info info;
  void *data;
  WRONG(rp_device_find(RP_BACKEND_CPU, 0, NULL));
  WRONG(rp_device_find(99, 0, &info));
  FAILS(rp_device_find(RP_BACKEND_AUTO, 99, &info), RP_ERROR_UNAVAILABLE, "99");
  FAILS(rp_device_open(backend_under_test(), 99, &d), RP_ERROR_UNAVAILABLE, "99");
  assert_int_equal(rp_device_list(NULL, 9), rp_device_list(&info, 0));
  WRONG(rp_device_open(RP_BACKEND_CPU, 0, NULL));
  OK(rp_device_open(backend_under_test(), 0, &d));
  WRONG(rp_device_allocate(NULL, 0, 4, &data));
  WRONG(rp_device_allocate(d, 9, 4, &data));
  WRONG(rp_device_allocate(d, 0, 4, NULL));
  FAILS(rp_device_allocate(d, 0, (size_t)1 << 60, &data), RP_ERROR_MEMORY, "");
  WRONG(rp_device_free(NULL, 0, &info));
  WRONG(rp_device_free(d, 9, &info));
  WRONG(rp_device_copy(NULL, &info, &data, 4));
  WRONG(rp_device_copy(d, NULL, &data, 4));
  WRONG(rp_device_copy(d, &info, NULL, 4));
  OK(rp_device_copy(d, NULL, NULL, 0));
  WRONG(rp_device_create_stream(NULL, 0, &data));
  WRONG(rp_device_create_stream(d, 0, NULL));
  WRONG(rp_device_destroy_stream(NULL, NULL));
  rp_device_close(d);
  rp_device_close(NULL);
}

// `expected` is what a plan that is NULL, or has been reset, says to all of them.
static void call_an_unusable_plan(rp_plan *p, rp_status expected) {
  float y[WIDTH];
  double time;
  rp_binding binding = {0};
  const rp_status results[] = {
    rp_plan_reset(p),
    rp_plan_upload(p, X, y, sizeof y),
    rp_plan_buffer(p, X, &binding),
    rp_plan_bind(p, X, &binding),
    rp_plan_submit(p, NULL),
    rp_plan_is_complete(p, 0, &(bool){0}),
    rp_plan_wait(p, 0),
    rp_plan_run(p),
    rp_plan_device_time(p, 0, &time),
    rp_plan_shape(p, Y, &(rp_tensor){0}),
    rp_plan_download(p, Y, y, sizeof y),
    rp_plan_reset_state(p),
    rp_plan_join_capture(p, y),
    rp_plan_check_joined(p),
    rp_plan_time_steps(p, &time)
  };
  for (size_t i = 0; i < sizeof results / sizeof *results; i++)
    assert_int_equal(results[i], expected);
}

static void plans(void **unused) {
  (void)unused;
  const rp_engine *e = small_engine();
  const size_t size = sizeof(rp_plan_options);
  rp_plan *p;
  rp_step_info step;
  rp_binding binding;
  float x[WIDTH] = {0}, y[WIDTH];
  double time;
  char *text;
  WRONG(rp_plan_create(NULL, NULL, &p));
  WRONG(rp_plan_create(e, NULL, NULL));
  WRONG(rp_plan_create(e, &(rp_plan_options){.size = 1}, &p));
  WRONG(rp_plan_create(e, &(rp_plan_options){size, .placement = 9}, &p));
  WRONG(rp_plan_create(e, &(rp_plan_options){size, .wait = 9}, &p));
  WRONG(rp_plan_create(e, &(rp_plan_options){size, .direct = true, .whole_graph = true}, &p));
  WRONG(rp_plan_create(e, &(rp_plan_options){size, .backend = 99}, &p));
  WRONG(rp_plan_create(e, &(rp_plan_options){size, backend_under_test(), .stream = (void *)1}, &p));
  WRONG(rp_plan_create(e, &(rp_plan_options){size, backend_under_test(), .binding_count = TENSORS},
                       &p));
  OK(rp_plan_create(e, &(rp_plan_options){size, .backend = backend_under_test()}, &p));
  FAILS(rp_plan_time_steps(p, &time), RP_ERROR_STATE, "no value");
  FAILS(rp_plan_download(p, Y, y, sizeof y), RP_ERROR_STATE, "");
  WRONG(rp_plan_upload(p, TENSORS, x, sizeof x));
  WRONG(rp_plan_upload(p, Y, x, sizeof x));
  WRONG(rp_plan_upload(p, X, NULL, sizeof x));
  WRONG(rp_plan_upload(p, X, x, 4));
  OK(rp_plan_upload(p, X, x, sizeof x));
  OK(rp_plan_upload(p, INDEX, &(int64_t){0}, sizeof(int64_t)));
  OK(rp_plan_run(p));
  WRONG(rp_plan_buffer(p, X, NULL));
  WRONG(rp_plan_buffer(p, TENSORS, &binding));
  WRONG(rp_plan_bind(p, X, NULL));
  WRONG(rp_plan_bind(p, TENSORS, &binding));
  WRONG(rp_plan_bind(p, X, &(rp_binding){NULL, sizeof x, RP_F32, 0}));
  WRONG(rp_plan_is_complete(p, 0, NULL));
  WRONG(rp_plan_is_complete(p, 9, &(bool){0}));
  WRONG(rp_plan_wait(p, 9));
  WRONG(rp_plan_device_time(p, 0, NULL));
  FAILS(rp_plan_device_time(p, 0, &time), RP_ERROR_STATE, "not timed");
  WRONG(rp_plan_shape(p, Y, NULL));
  WRONG(rp_plan_shape(p, TENSORS, &(rp_tensor){0}));
  WRONG(rp_plan_download(p, Y, NULL, sizeof y));
  WRONG(rp_plan_download(p, Y, y, 4));
  WRONG(rp_plan_download(p, TENSORS, y, sizeof y));
  WRONG(rp_plan_step(NULL, 0, &step));
  WRONG(rp_plan_step(p, 0, NULL));
  WRONG(rp_plan_step(p, 999, &step));
  OK(rp_plan_step(p, 0, &step));
  assert_true(step.bytes > 0);
  WRONG(rp_plan_time_steps(p, NULL));
  WRONG(rp_plan_report(NULL, &text));
  WRONG(rp_plan_report(p, NULL));
  bool captures = backend_under_test() == RP_BACKEND_CUDA;
  FAILS(rp_plan_join_capture(p, NULL), captures ? RP_ERROR_ARGUMENT : RP_ERROR_UNSUPPORTED, "");
  FAILS(rp_plan_check_joined(p), captures ? RP_OK : RP_ERROR_UNSUPPORTED, "");
#ifdef RP_WITH_VULKAN
  const rp_vulkan_order order = {0};
  WRONG(rp_vulkan_order_plan(NULL, &order));
  WRONG(rp_vulkan_order_plan(p, NULL));
  FAILS(rp_vulkan_order_plan(p, &order), RP_ERROR_ARGUMENT, "a Vulkan device that is lent");
  WRONG(rp_vulkan_order_executor(NULL, &order));
#endif
  OK(rp_plan_download(p, Y, y, sizeof y));
  OK(rp_plan_reset(p));
  call_an_unusable_plan(p, RP_ERROR_STATE);
  call_an_unusable_plan(NULL, RP_ERROR_ARGUMENT);
  assert_true(!rp_plan_program(NULL) && !rp_plan_device(NULL) && !rp_plan_counters(NULL).uploads);
  rp_plan_destroy(p);
}

static void executors_and_faults(void **unused) {
  (void)unused;
  rig r;
  rp_executor *e;
  rp_fault fault;
  char *text;
  rig_create(&r, small_engine_file(), (rp_executor_options){0}, RP_PLACEMENT_PINNED);
  const size_t size = sizeof(rp_executor_options);
  WRONG(rp_faults_create(NULL));
  WRONG(rp_executor_create(NULL, &e));
  WRONG(rp_executor_create(&(rp_executor_options){size, .faults = r.faults}, NULL));
  WRONG(rp_executor_create(&(rp_executor_options){1, .faults = r.faults}, &e));
  WRONG(rp_executor_create(&(rp_executor_options){.size = size}, &e));
  WRONG(rp_executor_create(&(rp_executor_options){size, r.faults, .wait = 9}, &e));
  const rp_status results[] = {rp_executor_load_modules(NULL),
                               rp_executor_initialize(NULL, &r.config),
                               rp_executor_bind_profile(NULL, 0, NULL),
                               rp_executor_warmup(NULL, 0),
                               rp_executor_seal(NULL),
                               rp_executor_execute(NULL, 0, 0, NULL),
                               rp_executor_wait(NULL, 0, NULL),
                               rp_executor_shape(NULL, 0, NULL),
                               rp_executor_reset_state(NULL),
                               rp_executor_report(NULL, 0, &text),
                               rp_executor_deinitialize(NULL)};
  for (size_t i = 0; i < sizeof results / sizeof *results; i++) WRONG(results[i]);
  assert_true(!rp_executor_profile_count(NULL) && !rp_executor_profile(NULL, 0));
  assert_true(!rp_executor_device(NULL) && !rp_executor_stream_count(NULL));
  assert_null(rp_executor_device(e = r.executor));
  rig_advance(&r, CREATED, LOADED);
  WRONG(rp_executor_initialize(e, NULL));
  WRONG(rp_executor_initialize(e, &(rp_executor_config){.size = 1}));
  WRONG(rp_executor_initialize(e, &(rp_executor_config){sizeof r.config, .profile_count = 1}));
  rig_advance(&r, LOADED, INITIALIZED);
  WRONG(rp_executor_bind_profile(e, 0, NULL));
  WRONG(rp_executor_bind_profile(e, 0, &(rp_profile_bindings){.size = 1}));
  WRONG(rp_executor_report(e, 0, NULL));
  WRONG(rp_executor_report(e, 9, &text));
  rig_advance(&r, INITIALIZED, SEALED);
  OK(rp_executor_execute(e, 0, 0, NULL));
  WRONG(rp_executor_shape(e, Y, NULL));
  WRONG(rp_executor_shape(e, TENSORS, &(rp_tensor){0}));
  rp_faults_report(NULL, RP_SEVERITY_FATAL, RP_ERROR_LATE, "lost");
  rp_faults_report(r.faults, RP_SEVERITY_RECOVERABLE, RP_ERROR_LATE, NULL);
  assert_true(!rp_faults_take(NULL, &fault) && !rp_faults_take(r.faults, NULL));
  assert_true(!rp_faults_cause(NULL, &fault) && !rp_faults_cause(r.faults, NULL));
  assert_false(rp_faults_is_fatal(r.faults));
  rig_destroy(&r);
}

static void memory_of_the_other_placement(void **unused) {
  (void)unused;
  rp_device *d;
  rp_plan *p;
  float *data[2], copied[WIDTH];
  OK(rp_device_open(backend_under_test(), 0, &d));
  for (rp_placement k = 0; k < 2; k++)
    OK(rp_device_allocate(d, k, 2 * sizeof copied, (void **)&data[k]));
  OK(rp_device_copy(d, data[0], table, sizeof table));
  OK(rp_device_copy(d, data[0] + WIDTH, data[0], sizeof table));
  OK(rp_device_copy(d, copied, data[0] + WIDTH, sizeof table));
  assert_memory_equal(copied, table, sizeof table);
  for (rp_placement k = 0; k < 2 && backend_under_test() != RP_BACKEND_CPU; k++) {
    rp_binding bindings[TENSORS] = {{data[!k], sizeof copied, RP_F32, k}};
    rp_plan_options options = {sizeof options, backend_under_test(), .bindings = bindings,
                               .binding_count = TENSORS};
    FAILS(rp_plan_create(small_engine(), &options, &p), RP_ERROR_ARGUMENT,
          k ? "as pinned memory, and is device" : "as device memory, and is pinned");
  }
  for (rp_placement k = 0; k < 2; k++) OK(rp_device_free(d, k, data[k]));
  rp_device_close(d);
}

static rp_plugin_output described[2];
static size_t workspace;

static rp_status describe(rp_plugin_node *node) {
  memcpy(node->outputs, described, sizeof described);
  node->workspace_bytes = workspace;
  return RP_OK;
}

static rp_status compute(const rp_plugin_call *call) { return call ? RP_OK : RP_ERROR_INTERNAL; }

static void plugins(void **unused) {
  (void)unused;
  static const rp_plugin good = {
      sizeof good,       RP_PLUGIN_ABI,        "ai.onnx",      "Two", 1, .input_count = 1,
      .output_count = 2, .describe = describe, .host = compute};
  rp_plugin_attribute many[RP_PLUGIN_MOST_ATTRIBUTES + 2] = {0};
  for (int i = 0; i <= RP_PLUGIN_MOST_ATTRIBUTES; i++) many[i].name = "a";
  rp_plugin bad[] = {good, good, good, good, good, good, good, good};
  bad[0].size = 8;
  bad[1].op = NULL;
  bad[2].op = "";
  bad[3].attributes = (rp_plugin_attribute[]){{"a", RP_F64, true}, {0}};
  bad[4].attributes = many;
  bad[5].output_count = 0;
  bad[6].output_count = RP_PLUGIN_MOST_OUTPUTS + 1;
  bad[7].host = NULL;
  for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) WRONG(rp_plugin_register(&bad[i]));
  WRONG(rp_plugin_register(NULL));
  WRONG(rp_plugin_load(NULL));
  FAILS(rp_plugin_load(scratch_path("absent.so")), RP_ERROR_IO, "absent.so");
  assert_null(rp_plugin_at(0));
  OK(rp_plugin_register(&good));

  const rp_tensor x = TENSOR("x", RP_F32, NULL, 4);
  const struct {
    rp_plugin_output second;
    const char *cause;
  } mistakes[] = {{{{0}, -1, -1}, "no valid type"},
                  {{x, -2, -1}, "counted axis"},
                  {{x, 1, -1}, "counted axis"},
                  {{x, -1, 1}, "no input"},
                  {{TENSOR("x", RP_I32, NULL, 4), -1, 0}, "another type"},
                  {{TENSOR("x", RP_F32, NULL, 4, 1), -1, 0}, "another type"},
                  {{TENSOR("x", RP_F32, NULL, 5), -1, 0}, "another type"},
                  {{x, -1, 0}, "same input"},
                  {{x, -1, -1}, "workspace"}};
  rp_builder *b;
  rp_model *model;
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &x));
  OK(rp_builder_op(b, "Two", RP_NAMES("x"), RP_NAMES("y", "z"), NULL));
  OK(rp_builder_output(b, "z"));
  OK(rp_builder_finish(b, &model));
  described[0] = (rp_plugin_output){x, -1, 0};
  workspace = SIZE_MAX;
  for (size_t i = 0; i < sizeof mistakes / sizeof *mistakes; i++) {
    described[1] = mistakes[i].second;
    FAILS(rp_model_build(model, NULL, scratch_path("two.rpe")), RP_ERROR_PLUGIN, mistakes[i].cause);
  }
  rp_model_destroy(model);
  rp_builder_destroy(b);
}

// y = x, with these as the known answer's x and y.
static void warm_up_on(rp_dtype type, const void *x, const void *y, rp_status expected) {
  const rp_tensor sample[] = {TENSOR("x", type, x, 2), TENSOR("y", type, y, 2)};
  const rp_profile profile = {.sample = sample, .sample_count = 2};
  rp_builder *b;
  rig r;
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR("x", type, NULL, 2)));
  OK(rp_builder_op(b, "Identity", RP_NAMES("x"), RP_NAMES("y"), NULL));
  OK(rp_builder_output(b, "y"));
  rp_engine_destroy(engine_from(b, &(rp_build_options){.profiles = &profile, .profile_count = 1}));
  file_bytes file = read_file(scratch_path("built.rpe"));
  rig_create(&r, file, (rp_executor_options){0}, RP_PLACEMENT_PINNED);
  rig_advance(&r, CREATED, BOUND);
  WRONG(rp_executor_warmup(r.executor, 9));
  FAILS(rp_executor_warmup(r.executor, 0), expected, "known answer");
  rig_destroy(&r);
  free(file.data);
}

static void a_wrong_known_answer_of_any_type(void **unused) {
  (void)unused;
  const uint16_t halves[] = {0x3c00, 0x4000}, others[] = {0x3c00, 0x4100};
  const rp_dtype types[] = {RP_F16, RP_BF16, RP_I16, RP_F8E5M2};
  for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
    warm_up_on(types[i], halves, halves, RP_OK);
    warm_up_on(types[i], halves, types[i] == RP_F8E5M2 ? halves + 1 : others, RP_ERROR_FAULT);
  }
  warm_up_on(RP_F64, (double[]){NAN, 1}, (double[]){NAN, 1 + 1e-9}, RP_OK);
  warm_up_on(RP_F32, (float[]){NAN, 1}, (float[]){1, 1}, RP_ERROR_FAULT);
  warm_up_on(RP_F32, (float[]){1, 1}, (float[]){INFINITY, 1}, RP_ERROR_FAULT);
}

static void profiles_whose_states_differ(void **unused) {
  (void)unused;
  const rp_tensor shapes[] = {TENSOR("x", RP_F32, NULL, 2), TENSOR("x", RP_F32, NULL, 3)};
  const rp_profile profiles[] = {{shapes, .input_count = 1}, {shapes + 1, .input_count = 1}};
  rp_builder *b;
  rig r;
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR("x", RP_F32, NULL, -1)));
  OK(rp_builder_op(b, "Cos", RP_NAMES("x"), RP_NAMES("y"), NULL));
  OK(rp_builder_output(b, "y"));
  rp_engine *engine = engine_from(b, &(rp_build_options){.profiles = profiles,
                                                         .profile_count = 2,
                                                         .states = &(rp_state){"x", "y", 0},
                                                         .state_count = 1});
  file_bytes file = read_file(scratch_path("built.rpe"));
  rig_create(&r, file, (rp_executor_options){0}, RP_PLACEMENT_PINNED);
  rig_advance(&r, CREATED, LOADED);
  FAILS(rp_executor_initialize(r.executor, &r.config), RP_ERROR_ARGUMENT, "cannot share the state");

  // A plan's state can be lent, but its two ends are one buffer.
  rp_plan *p;
  rp_binding ends[2] = {{NULL, 8, RP_F32, RP_PLACEMENT_DEVICE},
                        {NULL, 8, RP_F32, RP_PLACEMENT_DEVICE}};
  for (int i = 0; i < 2; i++)
    OK(rp_device_allocate(r.device, RP_PLACEMENT_DEVICE, 8, &ends[i].data));
  rp_plan_options options = {sizeof options, backend_under_test(), .bindings = ends,
                             .binding_count = 2};
  WRONG(rp_plan_create(engine, &options, &p));
  options.binding_count = 1;
  WRONG(rp_plan_create(engine, &options, &p));
  OK(rp_plan_create(
      engine,
      &(rp_plan_options){sizeof options, backend_under_test(), .placement = RP_PLACEMENT_DEVICE},
      &p));
  OK(rp_plan_bind(p, 0, &ends[0]));
  OK(rp_plan_reset_state(p));
  OK(rp_plan_run(p));
  float next;
  OK(rp_device_copy(r.device, &next, ends[0].data, sizeof next));
  assert_float_equal(next, 1, 1e-6);
  rp_plan_destroy(p);
  for (int i = 0; i < 2; i++) OK(rp_device_free(r.device, RP_PLACEMENT_DEVICE, ends[i].data));
  rig_destroy(&r);
  rp_engine_destroy(engine);
  free(file.data);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(engines_and_targets),
      cmocka_unit_test(devices),
      cmocka_unit_test(plans),
      cmocka_unit_test(executors_and_faults),
      cmocka_unit_test(memory_of_the_other_placement),
      cmocka_unit_test(plugins),
      cmocka_unit_test(a_wrong_known_answer_of_any_type),
      cmocka_unit_test(profiles_whose_states_differ),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
