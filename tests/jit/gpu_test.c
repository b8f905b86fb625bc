// What only a GPU has: compiled kernels to cache, weights to stream, and a caller's capture. It
// runs on the GPU under test, or else on the emulated one.
#include "jit/attend.h"

#ifdef RP_WITH_CUDA

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/devices/cuda/device.h"
#include "runtime/stand_in/stand_in.h"

#define CUDA(call) assert_int_equal(call, CUDA_SUCCESS)

enum { WIDE = 192, ROWS = 32, LAYERS = 16, WEIGHT_BYTES = LAYERS * WIDE * WIDE * sizeof(float) };

static rp_device *device;
static rp_cache *cache;
static float x[WIDE], rows_of_x[ROWS][WIDE], expected[WIDE];

// A chain of products, of which the last uses the weights of the second again.
static rp_model *chain(const char *prefix, int64_t rows) {
  static float w[WIDE * WIDE];
  char from[32] = "x", to[32], weights[32];
  rp_builder *b;
  rp_model *model;
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR("x", RP_F32, NULL, rows, WIDE)));
  for (int layer = 0; layer <= LAYERS; layer++, memcpy(from, to, sizeof to)) {
    for (int i = 0; i < WIDE * WIDE; i++) w[i] = sinf((float)(i * (i % 97 + layer))) / 10;
    snprintf(weights, sizeof weights, "%s.w%d", prefix, layer < LAYERS ? layer : 1);
    snprintf(to, sizeof to, "%s%d", prefix, layer);
    if (layer < LAYERS) OK(rp_builder_constant(b, &TENSOR(weights, RP_F32, w, WIDE, WIDE)));
    OK(rp_builder_op(b, "MatMul", RP_NAMES(from, weights), RP_NAMES(to), NULL));
  }
  OK(rp_builder_output(b, to));
  OK(rp_builder_finish(b, &model));
  rp_builder_destroy(b);
  return model;
}

static rp_context *context_for(const rp_model *model, rp_runtime_config *config) {
  rp_context *c;
  if (!rp_runtime_config_cache(config)) OK(rp_runtime_config_set_cache(config, cache));
  OK(rp_context_create_for_model(model, NULL, config, &c));
  rp_runtime_config_destroy(config);
  return c;
}

static const void *run(rp_context *c) {
  rp_tensor y;
  rp_tensor given = *rp_context_declared_input(c, 0);
  given.data = given.dims[0] == ROWS ? *rows_of_x : x;
  OK(rp_context_set_input(c, 0, &given, RP_LOCATION_HOST));
  OK(rp_context_run(c));
  OK(rp_context_output(c, 0, &y));
  return y.data;
}

static int set_up(void **state) {
  OK(rp_device_open(RP_BACKEND_CUDA, 0, &device));
  OK(rp_cache_create(0, &cache));
  for (int i = 0; i < WIDE; i++) x[i] = cosf((float)i);
  rp_context *c = context_for(*state = chain("layer", 1), config_of(NULL, 0));
  memcpy(expected, run(c), sizeof expected);
  assert_true(isnormal(expected[1]) && rp_context_count(c).kernels_compiled > 0);
  rp_context_destroy(c);
  return 0;
}

static int tear_down(void **state) {
  rp_model_destroy(*state);
  rp_cache_destroy(cache);
  rp_device_close(device);
  return 0;
}

static void a_warm_cache_compiles_nothing_whatever_the_names(void **unused) {
  (void)unused;
  rp_cache *loaded;
  OK(rp_cache_save(cache, scratch_path("kernels.cache")));
  OK(rp_cache_create(0, &loaded));
  OK(rp_cache_load(loaded, scratch_path("kernels.cache")));
  rp_runtime_config *config = config_of(NULL, 0);
  OK(rp_runtime_config_set_cache(config, loaded));
  rp_model *renamed = chain("other", 1);
  rp_context *c = context_for(renamed, config);
  assert_memory_equal(run(c), expected, sizeof expected);
  assert_int_equal(rp_context_count(c).kernels_compiled, 0);
  assert_int_equal(rp_context_count(c).cache_hits, rp_cache_describe(cache).kernels);
  rp_context_destroy(c);
  rp_model_destroy(renamed);
  rp_cache_destroy(loaded);
}

// One row's products share a step, whose weights the ring cannot hold at once.
static void weights_past_the_ring_are_read_where_they_lie(void **model) {
  rp_context *c = context_for(*model, CONFIG({RP_CONFIG_WEIGHT_BUDGET, WEIGHT_BYTES / 4}));
  for (int again = 0; again < 2; again++) assert_memory_equal(run(c), expected, sizeof expected);
  assert_true(rp_context_count(c).weight_bytes <= WEIGHT_BYTES / 4);
  rp_context_destroy(c);
}

static void streamed_weights_give_the_same_bits(void **unused) {
  (void)unused;
  for (int i = 0; i < ROWS * WIDE; i++) rows_of_x[i / WIDE][i % WIDE] = cosf((float)i);
  rp_model *model = chain("layer", ROWS);
  rp_context *whole = context_for(model, config_of(NULL, 0));
  const void *bits = run(whole);
  static const int64_t budgets[] = {WEIGHT_BYTES / 4, WEIGHT_BYTES / 2, 1, 2 * WEIGHT_BYTES};
  for (size_t i = 0; i < 2 * RP_COUNT(budgets); i++) {
    int64_t budget = budgets[i / 2];
    rp_context *c = context_for(
        model, CONFIG({RP_CONFIG_WEIGHT_BUDGET, budget},
                      {RP_CONFIG_GRAPH, i % 2 ? RP_GRAPH_DISABLED : RP_GRAPH_REQUIRED}));
    for (int again = 0; again < 2; again++) assert_memory_equal(run(c), bits, sizeof rows_of_x);
    rp_context_counters n = rp_context_count(c);
    assert_true(n.weight_bytes <= (uint64_t)budget);
    if (i < 4)
      assert_in_range(n.streamed_bytes, WEIGHT_BYTES - budget,
                      WEIGHT_BYTES + WEIGHT_BYTES / LAYERS);
    else
      assert_int_equal(n.streamed_bytes, 0);
    rp_context_destroy(c);
  }
  rp_context_destroy(whole);
  rp_model_destroy(model);
}

static void a_run_joins_the_callers_capture_and_says_so(void **model) {
  void *stream;
  float *memory, y[WIDE];
  CUDA(rp_cuda.cuCtxPushCurrent(rp_cuda_of(device)->context));
  OK(rp_device_create_stream(device, 0, &stream));
  OK(rp_device_allocate(device, RP_PLACEMENT_DEVICE, 2 * sizeof x, (void **)&memory));
  OK(rp_device_copy(device, memory, x, sizeof x));
  for (int required = 0; required < 2; required++) {
    rp_runtime_config *config =
        CONFIG({RP_CONFIG_GRAPH, required ? RP_GRAPH_REQUIRED : RP_GRAPH_WHOLE});
    OK(rp_runtime_config_set_stream(config, stream));
    rp_context *c = context_for(*model, config);
    CUgraph graph;
    CUgraphExec replay;
    OK(rp_context_set_input(c, 0, &TENSOR("x", RP_F32, memory, 1, WIDE), RP_LOCATION_DEVICE));
    CUDA(rp_cuda.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    FAILS(rp_context_submit(c), RP_ERROR_STATE, "needs device or pinned storage");
    OK(rp_context_set_output(c, 0, memory + WIDE, sizeof y, RP_LOCATION_DEVICE));
    FAILS(rp_context_submit(c), required ? RP_ERROR_UNSUPPORTED : RP_OK, "is capturing the stream");
    CUDA(rp_cuda.cuStreamEndCapture(stream, &graph));
    if (!required) {
      assert_int_equal(last_run(c).fallback, RP_FALLBACK_CAPTURE);
      CUDA(rp_cuda.cuGraphInstantiateWithFlags(&replay, graph, 0));
      OK(rp_context_set_output(c, 0, NULL, 0, RP_LOCATION_HOST));
      assert_memory_equal(run(c), expected, sizeof expected);
      assert_int_equal(last_run(c).fallback, RP_FALLBACK_NONE);
      CUDA(rp_cuda.cuGraphLaunch(replay, stream));
      CUDA(rp_cuda.cuStreamSynchronize(stream));
      OK(rp_device_copy(device, y, memory + WIDE, sizeof y));
      assert_memory_equal(y, expected, sizeof y);
      CUDA(rp_cuda.cuGraphExecDestroy(replay));
    }
    CUDA(rp_cuda.cuGraphDestroy(graph));
    rp_context_destroy(c);
  }
  OK(rp_device_free(device, RP_PLACEMENT_DEVICE, memory));
  OK(rp_device_destroy_stream(device, stream));
}

static rp_status whole_life(const rp_model *model, const rp_runtime_config *config) {
  rp_context *c;
  rp_tensor y;
  RP_TRY(rp_context_create_for_model(model, NULL, config, &c));
  OK(rp_context_set_input(c, 0, &TENSOR("x", RP_F32, x, 1, WIDE), RP_LOCATION_HOST));
  rp_status status = rp_context_run(c);
  if (status != RP_OK) FAILS(rp_context_output(c, 0, &y), RP_ERROR_STATE, "no run has succeeded");
  if (status == RP_OK) OK(rp_context_output(c, 0, &y));
  if (status == RP_OK) assert_memory_equal(y.data, expected, sizeof expected);
  rp_context_destroy(c);
  return status;
}

static void a_failed_driver_call_is_an_error_and_never_a_wrong_result(void **model) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  __typeof__(stand_in_counts) *counts = dlsym(driver, "stand_in_counts");
  __typeof__(stand_in_fail) *fail_call = dlsym(driver, "stand_in_fail");
  if (!counts || !fail_call) {
    skip();
    return;
  }
  rp_runtime_config *config = CONFIG({RP_CONFIG_WEIGHT_BUDGET, WEIGHT_BYTES / 4});
  OK(rp_runtime_config_set_cache(config, cache));
  stand_in_totals before = counts();
  OK(whole_life(*model, config));
  assert_int_equal(counts().live, before.live);
  uint64_t calls = counts().calls - before.calls, failures = 0;
  for (uint64_t call = 1; call < calls; call += 7) {
    fail_call(counts().calls + call);
    failures += whole_life(*model, config) != RP_OK;
  }
  assert_true(failures > calls / 14);
  rp_runtime_config_destroy(config);
}

int main(int argc, char **argv) {
  (void)argc;
  if (backend_under_test() != RP_BACKEND_CUDA) { // The loader reads its path only at the start.
    setenv("LD_LIBRARY_PATH", EMULATOR, 1);
    setenv("REPRISE_BACKEND", "cuda", 1);
    return execv("/proc/self/exe", argv);
  }
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_warm_cache_compiles_nothing_whatever_the_names),
      cmocka_unit_test(streamed_weights_give_the_same_bits),
      cmocka_unit_test(weights_past_the_ring_are_read_where_they_lie),
      cmocka_unit_test(a_run_joins_the_callers_capture_and_says_so),
      cmocka_unit_test(a_failed_driver_call_is_an_error_and_never_a_wrong_result),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
#else
int main(void) { return 0; } // The back end that it tests was left out.
#endif
