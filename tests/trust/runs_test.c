// Plans, contexts and executors on the back end under test, with each allocation and each call to
// the driver failed.
#include "base/status.h"
#include "trust/injection/injection.h"

#ifdef RP_WITH_CUDA
#include "runtime/devices/cuda/device.h"
#endif

// Of these rigs only the device, the configuration, the bindings and the streams are used.
static rig buffers, direct_buffers, loop_buffers, plugin_buffers, known_buffers;
static rp_engine *doubling, *ranged, *plugged, *undeclared;
static rp_cache *kernels;

static rp_status run_a_plan(void) {
  rp_plan *plan = NULL;
  rp_plan_options wanted = {sizeof wanted, backend_under_test(), .threads = 2};
  float x[WIDTH], y[WIDTH];
  double time;
  fill_x(x, 1, 3);
  rp_status status = rp_plan_create(small_engine(), &wanted, &plan);
  STEP(rp_plan_upload(plan, INDEX, &(int64_t){1}, sizeof(int64_t)));
  for (int run = 0; run < 3; run++) {
    STEP(rp_plan_upload(plan, X, x, sizeof x));
    STEP(rp_plan_submit_timed(plan, NULL));
    STEP(rp_plan_device_time(plan, 0, &time));
  }
  STEP(rp_plan_reset_state(plan));
  STEP(rp_plan_download(plan, Y, y, sizeof y));
  if (status == RP_OK) assert_y(y, 1, 3);
  rp_plan_destroy(plan);
  return status;
}

// The rest of what a plan does, with a graph and without.
static rp_status use_a_plan(void) {
  rp_status status = RP_OK;
  for (int direct = 0; direct < 2; direct++) {
    rp_plan *plan = NULL;
    rp_plan_options wanted = {sizeof wanted,        backend_under_test(),
                              .threads = 1,         .placement = RP_PLACEMENT_PINNED,
                              .direct = direct,     .stream = direct ? buffers.streams[0] : NULL,
                              .wait = RP_WAIT_SLEEP};
    bool complete;
    rp_binding y;
    STEP(rp_plan_create(small_engine(), &wanted, &plan));
    for (size_t i = X; i <= PICKED; i++)
      if (i != TOTAL) STEP(rp_plan_bind(plan, i, &buffers.bindings[0][i]));
    STEP(rp_plan_submit(plan, NULL));
    STEP(rp_plan_upload(plan, INDEX, &(int64_t){2}, sizeof(int64_t)));
    STEP(rp_plan_submit(plan, NULL));
    STEP(rp_plan_is_complete(plan, 0, &complete));
    STEP(rp_plan_wait(plan, 0));
    STEP(rp_plan_buffer(plan, PICKED, &y));
    if (status == RP_OK) assert_true(*(float *)y.data == table[2]);
    STEP(rp_plan_reset(plan));
    rp_plan_destroy(plan);
  }
  return status;
}

static rp_status use_a_loop(void) {
  rp_status status = RP_OK;
  for (int direct = 0; direct < 2; direct++) {
    rp_plan *plan = NULL;
    float y = 0;
    rp_plan_options wanted = {sizeof wanted, backend_under_test(), .threads = 1, .direct = direct};
    STEP(rp_plan_create(doubling, &wanted, &plan));
    STEP(rp_plan_upload(plan, 0, &(float){30}, sizeof y));
    STEP(rp_plan_run(plan));
    STEP(rp_plan_download(plan, 1, &y, sizeof y));
    assert_true(status != RP_OK || y == 120);
    rp_plan_destroy(plan);
  }
  return status;
}

static rp_status time_the_steps(void) {
  rp_plan *plan = NULL;
  double times[16];
  rp_plan_options wanted = {sizeof wanted, backend_under_test(), .threads = 1};
  rp_status status = rp_plan_create(ranged, &wanted, &plan);
  STEP(rp_plan_upload(plan, 0, table, 2 * sizeof(float)));
  STEP(rp_plan_time_steps(plan, times));
  rp_plan_destroy(plan);
  return status;
}

static rp_status open_a_device(void) {
  rp_device *device = NULL;
  rp_device_info info;
  rp_status status = rp_device_find(backend_under_test(), 0, &info);
  STEP(rp_device_open(backend_under_test(), 0, &device));
  rp_device_close(device);
  return status;
}

// Generic kernels serve the first run of a shape, and the other thread's serve the second.
static rp_status use_a_context(void) {
  const float x[] = {-1, 2, -3};
  rp_runtime_config *config = NULL;
  rp_context *context = NULL;
  rp_tensor y;
  rp_status status = rp_runtime_config_create(&config);
  STEP(rp_runtime_config_set(config, RP_CONFIG_BACKEND, backend_under_test()));
  STEP(rp_runtime_config_set(config, RP_CONFIG_THREADS, 1));
  STEP(rp_runtime_config_set_cache(config, kernels));
  STEP(rp_context_create(ranged, config, &context));
  for (int run = 0; run < 2; run++) {
    STEP(rp_context_set_input(context, 0, &TENSOR("x", RP_F32, x, 3), RP_LOCATION_HOST));
    STEP(rp_context_run(context));
    STEP(rp_context_output(context, 0, &y));
    assert_true(status != RP_OK || (y.dims[0] == 3 && ((const float *)y.data)[2] == -30));
    STEP(rp_context_wait_pending(context));
  }
  rp_context_destroy(context);
  rp_runtime_config_destroy(config);
  return status;
}

static rp_status live(rig *r, uint32_t threads) {
  rp_executor_options wanted = {sizeof wanted, .backend = backend_under_test(), .threads = threads};
  rp_executor *e = NULL;
  rp_fault cause;
  rp_status status = rp_faults_create(&wanted.faults);
  injection_notes.faults = wanted.faults;
  STEP(rp_executor_create(&wanted, &e));
  STEP(rp_executor_load_modules(e));
  STEP(rp_executor_initialize(e, &r->config));
  for (uint32_t profile = 0; profile < rp_executor_profile_count(r->executor); profile++) {
    rp_profile_bindings bindings = rig_bindings(r, profile);
    STEP(rp_executor_bind_profile(e, profile, &bindings));
    STEP(rp_executor_warmup(e, profile));
  }
  STEP(rp_executor_seal(e));
  STEP(rp_executor_reset_state(e));
  STEP(rp_executor_execute(e, 0, 0, NULL));
  STEP(rp_executor_deinitialize(e));
  if (e && status != RP_OK) {
    assert_true(injection_notes.abandoned = rp_faults_cause(wanted.faults, &cause));
    assert_int_equal(rp_executor_seal(e), RP_ERROR_FATAL);
    status = rp_fail(cause.status, "%s", cause.message);
  }
  rp_executor_destroy(e);
  injection_notes.faults = NULL;
  rp_faults_destroy(wanted.faults);
  return status;
}

static rp_status run_an_executor(void) { return live(&buffers, 2); }
static rp_status seal_direct_launches(void) { return live(&direct_buffers, 1); }
static rp_status seal_a_known_answer(void) { return live(&known_buffers, 1); }
static rp_status seal_a_loop(void) { return live(&loop_buffers, 1); }

static rp_status seal_a_plugin(void) {
  injection_notes.plugin = true;
  return live(&plugin_buffers, 1);
}

static rp_status describe_copy(rp_plugin_node *node) {
  node->outputs[0].tensor = node->inputs[0];
  return RP_OK;
}

static rp_status copy_on_host(const rp_plugin_call *call) {
  memcpy(call->outputs[0], call->inputs[0], sizeof table);
  return RP_OK;
}

static rp_status copy_on_stream(const rp_plugin_call *call) {
  if (!call->scratch(call, sizeof table) || rp_faults_is_fatal(injection_notes.faults))
    return RP_ERROR_MEMORY;
#ifdef RP_WITH_CUDA
  if (!rp_cuda.cuMemcpyAsync(rp_cuda_pointer(call->outputs[0]), rp_cuda_pointer(call->inputs[0]),
                             sizeof table, call->stream))
    return RP_OK;
#endif
  return RP_ERROR_DEVICE;
}

static rp_status try_a_plugin(void) {
  rp_plan *plan = NULL;
  rp_plan_options wanted = {sizeof wanted, backend_under_test(), .threads = 1};
  injection_notes.plugin = true;
  rp_status status = rp_plan_create(undeclared, &wanted, &plan);
  STEP(rp_plan_try_plugins(plan));
  rp_plan_destroy(plan);
  return status;
}

// The application's own calls are not failed.
static rp_status join_a_capture(void) {
  rp_plan *plan = NULL;
  rp_plan_options wanted = {sizeof wanted, backend_under_test(), .threads = 1,
                            .placement = RP_PLACEMENT_PINNED};
  rp_status status = rp_plan_create(small_engine(), &wanted, &plan);
#ifdef RP_WITH_CUDA
  if (wanted.backend == RP_BACKEND_CUDA) {
    CUgraph graph;
    injection_notes.paused = true;
    assert_false(rp_cuda.cuCtxPushCurrent(rp_cuda_of(buffers.device)->context));
    assert_false(rp_cuda.cuStreamBeginCapture(buffers.streams[1], CU_STREAM_CAPTURE_MODE_GLOBAL));
    injection_notes.paused = false;
    for (int run = 0; run < 2; run++) STEP(rp_plan_join_capture(plan, buffers.streams[1]));
    injection_notes.paused = true;
    assert_false(rp_cuda.cuStreamEndCapture(buffers.streams[1], &graph));
    assert_false(rp_cuda.cuGraphDestroy(graph) || rp_cuda.cuCtxPopCurrent(&(CUcontext){0}));
    injection_notes.paused = false;
    STEP(rp_plan_check_joined(plan));
  }
#endif
  rp_plan_destroy(plan);
  return status;
}

static rp_engine *plugin_engine(bool capturable) {
  static rp_plugin plugins[2];
  const char *name = capturable ? "Copy" : "DirectCopy";
  plugins[capturable] = (rp_plugin){sizeof *plugins,
                                    RP_PLUGIN_ABI,
                                    NULL,
                                    name,
                                    1,
                                    .input_count = 1,
                                    .output_count = 1,
                                    .describe = describe_copy,
                                    .enqueue = copy_on_stream,
                                    .capturable = capturable,
                                    .host = copy_on_host};
  rp_builder *b;
  OK(rp_plugin_register(&plugins[capturable]));
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR("x", RP_F32, NULL, 4)));
  OK(rp_builder_op(b, name, RP_NAMES("x"), RP_NAMES("y"), NULL));
  OK(rp_builder_output(b, "y"));
  return engine_from(b, NULL);
}

// With a state, and an output whose size depends on data.
static void build_with_a_known_answer(void) {
  const rp_tensor sample[] = {TENSOR("x", RP_F32, table, 2),
                              TENSOR("where", RP_I64, ((int64_t[]){0, 1}), 1, 2)};
  rp_builder *b;
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR("x", RP_F32, NULL, 2)));
  OK(rp_builder_input(b, &TENSOR("total", RP_F32, NULL, 2)));
  OK(rp_builder_op(b, "Add", RP_NAMES("x", "total"), RP_NAMES("next"), NULL));
  OK(rp_builder_op(b, "NonZero", RP_NAMES("x"), RP_NAMES("where"), NULL));
  OK(rp_builder_output(b, "next"));
  OK(rp_builder_output(b, "where"));
  rp_build_options options = {.profiles = &(rp_profile){.sample = sample, .sample_count = 2},
                              .profile_count = 1,
                              .states = &(rp_state){"total", "next", 0},
                              .state_count = 1};
  rp_engine_destroy(engine_from(b, &options));
}

static rp_engine *ranged_engine(void) {
  const rp_profile profile = {.ranges = &(rp_range){"x", 1, {1}, {2}, {8}}, .range_count = 1};
  rp_builder *b;
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR("x", RP_F32, NULL, -1)));
  OK(rp_builder_constant(b, &TENSOR("w", RP_F32, table, 1)));
  OK(rp_builder_op(b, "Mul", RP_NAMES("x", "w"), RP_NAMES("y"), NULL));
  OK(rp_builder_output(b, "y"));
  return engine_from(b, &(rp_build_options){.profiles = &profile, .profile_count = 1});
}

// The engine's bytes are not aligned, so that they are copied.
static void prepare(rig *r, const char *name, bool direct) {
  file_bytes file = read_file(scratch_path(name));
  memmove(file.data + 1, file.data, file.bytes);
  rig_create(r, (file_bytes){file.data + 1, file.bytes}, (rp_executor_options){0},
             r == &known_buffers ? RP_PLACEMENT_DEVICE : RP_PLACEMENT_PINNED);
  r->config.direct = direct;
  rig_advance(r, CREATED, BOUND);
}

static int set_up(void **unused) {
  (void)unused;
  small_engine();
  prepare(&buffers, "small.rpe", false);
  prepare(&direct_buffers, "small.rpe", true);
  injection_attach(buffers.device);
  doubling = loop_engine("Add", RP_NAMES("value", "value"), NULL, "Less", 100);
  prepare(&loop_buffers, "built.rpe", false);
  rig_write(&loop_buffers, 0, 0, &(float){30});
  bool streams =
      backend_under_test() != RP_BACKEND_VULKAN; // There a plugin is a kernel like any other.
  undeclared = streams ? plugin_engine(false) : doubling;
  if (streams) plugged = plugin_engine(true);
  prepare(&plugin_buffers, streams ? "built.rpe" : "small.rpe", false);
  build_with_a_known_answer();
  prepare(&known_buffers, "built.rpe", false);
  ranged = ranged_engine();
  OK(rp_cache_create(0, &kernels));
  return use_a_context(); // It fills the cache.
}

// An argument is a pattern for the jobs to run.
int main(int argc, char **argv) {
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  const struct CMUnitTest tests[] = {
      JOB(run_a_plan),          JOB(run_an_executor), JOB(use_a_plan),           JOB(use_a_loop),
      JOB(use_a_context),       JOB(time_the_steps),  JOB(seal_direct_launches), JOB(seal_a_loop),
      JOB(open_a_device),       JOB(join_a_capture),  JOB(seal_a_plugin),        JOB(try_a_plugin),
      JOB(seal_a_known_answer),
  };
  return cmocka_run_group_tests(tests, set_up, NULL);
}
