// What a stream plugin is given in its trial and in its runs, and which nodes it may record: on the
// GPU under test, or else on the stand-in driver.
#include "runtime/fixture.h"

#ifdef RP_WITH_CUDA
#include <dlfcn.h>

#include "base/dtype.h"
#include "runtime/devices/cuda/recording.h"

#define CUDA(call) assert_int_equal(call, CUDA_SUCCESS)
#define DRIVER(name) ((__typeof__(name) *)dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))

// test.Keep(x, counts, known, weight, nothing, absent?) gives the first counts[0] rows of x, and x
// in place with its first row replaced by the weight's, and `nothing` again.
enum { VALUES, COUNTS, KNOWN, WEIGHT, NOTHING, ABSENT, ROWS = 3, COLUMNS = 2, LARGE = 2048 };

static rp_device *device;
static CUresult (*extra)(const rp_plugin_call *call); // What it does besides.

static rp_status describe(rp_plugin_node *node) {
  node->outputs[0].tensor = node->outputs[1].tensor = node->inputs[VALUES];
  node->outputs[2].tensor = node->inputs[NOTHING];
  node->outputs[0].counted_axis = 0;
  node->outputs[1].in_place = VALUES;
  node->workspace_bytes = 64;
  return RP_OK;
}

static CUresult copy(const rp_plugin_call *call, void *to, const void *from, size_t bytes) {
  return rp_cuda.cuMemcpyAsync(rp_cuda_pointer(to), rp_cuda_pointer(from), bytes, call->stream);
}

static rp_status enqueue(const rp_plugin_call *call) {
  size_t row = COLUMNS * rp_dtype_size(call->node->inputs[VALUES].type);
  assert_true(call->inputs[VALUES] == call->outputs[1] && !call->inputs[ABSENT]);
  if (extra && extra(call)) return RP_PLUGIN_FAIL(call->node, RP_ERROR_DEVICE, "it gave up");
  CUresult result = copy(call, call->outputs[0], call->inputs[VALUES], ROWS * row);
  if (!result) result = copy(call, call->outputs[1], call->inputs[WEIGHT], row);
  if (!result) result = copy(call, call->counts, call->inputs[COUNTS], 3 * sizeof(int64_t));
  return result ? RP_ERROR_DEVICE : RP_OK;
}

static void sample(const rp_plugin_node *node, size_t input, int round, void *data) {
  assert_true(input == VALUES || input == COUNTS);
  size_t bytes;
  OK(rp_tensor_bytes(&node->inputs[input], &bytes));
  memset(data, input == VALUES ? 0x20 + round : 0, bytes);
  if (input == COUNTS) *(int64_t *)data = 2;
}

static rp_plugin plugins[3];

static int set_up(void **unused) {
  (void)unused;
  static const char *const names[] = {"Direct", "Keep", "Sampled"};
  for (int i = 0; i < 3; i++) {
    plugins[i] = (rp_plugin){sizeof(rp_plugin),
                             RP_PLUGIN_ABI,
                             "test",
                             names[i],
                             1,
                             5,
                             1,
                             3,
                             .describe = describe,
                             .enqueue = enqueue,
                             .capturable = i,
                             .sample = i == 2 ? sample : NULL};
    OK(rp_plugin_register(&plugins[i]));
  }
  OK(rp_device_open(RP_BACKEND_CUDA, 0, &device));
  return 0;
}

static rp_engine *engine_of(const char *op, rp_dtype type) {
  static const float weight[LARGE] = {70, 80};
  rp_builder *b;
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR("x", type, NULL, ROWS, COLUMNS)));
  OK(rp_builder_input(b, &TENSOR("counts", RP_I64, NULL, 3)));
  OK(rp_builder_input(b, &TENSOR("nothing", RP_F32, NULL, 0)));
  OK(rp_builder_constant(b, &TENSOR("known", RP_F32, table, 4)));
  OK(rp_builder_constant(b, &TENSOR("weight", RP_F32, weight, LARGE)));
  OK(rp_builder_op(b, op, RP_NAMES("x", "counts", "known", "weight", "nothing"),
                   RP_NAMES("kept", "changed", "still nothing"), NULL));
  OK(rp_builder_output(b, "kept"));
  OK(rp_builder_output(b, "changed"));
  return engine_from(b, NULL);
}

static const float x[ROWS * COLUMNS] = {1, 2, 3, 4, 5, 6};

static rp_status run(rp_plan *plan) {
  float y[ROWS * COLUMNS] = {0};
  OK(rp_plan_upload(plan, 0, x, sizeof x));
  OK(rp_plan_upload(plan, 1, (int64_t[]){2, 0, 0}, 3 * sizeof(int64_t)));
  RP_TRY(rp_plan_run(plan));
  OK(rp_plan_download(plan, 3, y, sizeof y));
  assert_memory_equal(y, ((float[]){1, 2, 3, 4, 0, 0}), sizeof y);
  OK(rp_plan_download(plan, 4, y, sizeof y));
  assert_memory_equal(y, ((float[]){70, 80, 3, 4, 5, 6}), sizeof y);
  return RP_OK;
}

// Of making a plan, trying its plugin and, in fp32, running it.
static rp_status use(const char *op, rp_dtype type, __typeof__(extra) besides) {
  rp_engine *engine = engine_of(op, type);
  rp_plan *plan;
  extra = besides;
  rp_status status = rp_plan_create(engine, NULL, &plan);
  if (status == RP_OK) status = rp_plan_try_plugins(plan);
  if (status == RP_OK && type == RP_F32) status = run(plan);
  rp_plan_destroy(plan);
  rp_engine_destroy(engine);
  return status;
}

static int inspections;

static CUresult inspect_inputs(const rp_plugin_call *call) {
  if (call->phase != RP_PLUGIN_WARM_UP) return CUDA_SUCCESS;
  rp_dtype type = call->node->inputs[VALUES].type;
  union {
    double f64;
    float f32;
    uint16_t half;
  } first;
  float known[4];
  int64_t count;
  CUDA(copy(call, &first, call->inputs[VALUES], sizeof first));
  CUDA(copy(call, known, call->inputs[KNOWN], sizeof known));
  CUDA(copy(call, &count, call->inputs[COUNTS], sizeof count));
  CUDA(rp_cuda.cuStreamSynchronize(call->stream));
  double value = type == RP_F64   ? first.f64
                 : type == RP_F32 ? first.f32
                 : type == RP_F16 ? rp_f16_to_f32(first.half)
                                  : rp_bf16_to_f32(first.half);
  assert_true(value > 0 && value <= 1 && (count == 0 || count == 1));
  assert_memory_equal(known, table, sizeof known);
  inspections++;
  return CUDA_SUCCESS;
}

static void a_trial_invents_inputs_and_keeps_constants(void **unused) {
  (void)unused;
  const rp_dtype types[] = {RP_F32, RP_F64, RP_F16, RP_BF16};
  for (size_t i = 0; i < RP_COUNT(types); i++) {
    inspections = 0;
    OK(use("test.Keep", types[i], inspect_inputs));
    assert_true(inspections >= 2);
  }
  OK(use("test.Direct", RP_F32, inspect_inputs));
}

// Faults on any count but that of `sample`.
static CUresult insist_on_two(const rp_plugin_call *call) {
  int64_t count = 2;
  if (call->phase == RP_PLUGIN_WARM_UP) {
    CUDA(copy(call, &count, call->inputs[COUNTS], sizeof count));
    CUDA(rp_cuda.cuStreamSynchronize(call->stream));
  }
  return count == 2 ? CUDA_SUCCESS : copy(call, call->fault, &call->fault_code, sizeof(uint32_t));
}

static void a_plugin_may_bring_its_own_inputs(void **unused) {
  (void)unused;
  FAILS(use("test.Keep", RP_F32, insist_on_two), RP_ERROR_PLUGIN, "it set the fault word");
  OK(use("test.Sampled", RP_F32, insist_on_two));
}

static CUresult change_the_second_row(const rp_plugin_call *call) {
  if (call->phase != RP_PLUGIN_RECORDING) return CUDA_SUCCESS;
  return copy(call, (float *)call->outputs[1] + COLUMNS, call->inputs[KNOWN], sizeof(float));
}

static CUresult change_the_count(const rp_plugin_call *call) {
  if (call->phase != RP_PLUGIN_RECORDING) return CUDA_SUCCESS;
  return copy(call, (void *)call->inputs[COUNTS], call->inputs[KNOWN], 1 + sizeof(float));
}

static CUresult refuse_a_capture(const rp_plugin_call *call) {
  return call->phase == RP_PLUGIN_RECORDING ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

static CUresult synchronise_in_silence(const rp_plugin_call *call) {
  rp_cuda.cuStreamSynchronize(call->stream);
  return CUDA_SUCCESS;
}

static void a_replay_must_do_what_a_call_does(void **unused) {
  (void)unused;
  FAILS(use("test.Sampled", RP_F32, change_the_second_row), RP_ERROR_PLUGIN, "other results");
  FAILS(use("test.Sampled", RP_F32, change_the_count), RP_ERROR_PLUGIN, "other results");
  FAILS(use("test.Keep", RP_F32, refuse_a_capture), RP_ERROR_PLUGIN, "when it is (it gave up)");
  FAILS(use("test.Keep", RP_F32, synchronise_in_silence), RP_ERROR_PLUGIN, "ruins its capture");
}

// A memset, and a graph within the graph that holds a kernel.
static CUresult record_harmless_nodes(const rp_plugin_call *call) {
  if (call->phase != RP_PLUGIN_RECORDING) return CUDA_SUCCESS;
  CUDA(DRIVER(cuMemsetD8Async)(rp_cuda_pointer(call->workspace), 0, 16, call->stream));
  uint64_t values[RP_BUILTIN_VALUES] = {rp_cuda_pointer(call->workspace), 0, 16};
  CUDA_KERNEL_NODE_PARAMS kernel = rp_builtin_kernel(rp_cuda_of(device), RP_BUILTIN_COPY, 16);
  kernel.kernelParams = (void *[]){values, values + 1, values + 2, values + 3, values + 4};
  CUgraph graph, child;
  CUgraphNode node;
  const CUgraphNode *last;
  const CUgraphEdgeData *edges;
  size_t count;
  CUDA(rp_cuda.cuGraphCreate(&child, 0));
  CUDA(rp_cuda.cuGraphAddKernelNode(&node, child, NULL, 0, &kernel));
  CUDA(rp_cuda.cuStreamGetCaptureInfo(call->stream, &(CUstreamCaptureStatus){0}, NULL, &graph,
                                      &last, &edges, &count));
  CUDA(rp_cuda.cuGraphAddChildGraphNode(&node, graph, NULL, 0, child));
  CUDA(rp_cuda.cuGraphAddDependencies(graph, last, &node, NULL, 1));
  CUDA(rp_cuda.cuGraphDestroy(child));
  return rp_cuda.cuStreamUpdateCaptureDependencies(call->stream, &node, NULL, 1,
                                                   CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

static CUevent outside;

static CUresult signal_the_outside(const rp_plugin_call *call) {
  if (call->phase != RP_PLUGIN_RECORDING) return CUDA_SUCCESS;
  return DRIVER(cuEventRecordWithFlags)(outside, call->stream, CU_EVENT_RECORD_EXTERNAL);
}

static void only_kernels_copies_and_memsets_may_be_recorded(void **unused) {
  (void)unused;
  OK(use("test.Keep", RP_F32, record_harmless_nodes));
  rp_cuda_state *d = rp_cuda_of(device);
  OK(RP_CUDA_INSIDE(d, RP_CU(d, cuEventCreate, &outside, CU_EVENT_DISABLE_TIMING)));
  FAILS(use("test.Keep", RP_F32, signal_the_outside), RP_ERROR_PLUGIN, "no kernel, copy or memset");
  OK(RP_CUDA_INSIDE(d, RP_CU(d, cuEventDestroy, outside)));
}

static size_t asked;
static void *given;

static CUresult take_scratch(const rp_plugin_call *call) {
  return (given = call->scratch(call, asked)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static void scratch_memory_grows_unless_the_plugin_is_capturable(void **unused) {
  (void)unused;
  extra = take_scratch;
  for (int capturable = 0; capturable < 2; capturable++) {
    rp_engine *engine = engine_of(capturable ? "test.Keep" : "test.Direct", RP_F32);
    rp_plan *plan;
    OK(rp_plan_create(engine, &(rp_plan_options){sizeof(rp_plan_options), .direct = true}, &plan));
    asked = 100;
    OK(run(plan));
    void *first = given;
    asked = 50;
    OK(run(plan));
    assert_ptr_equal(given, first);
    asked = 150;
    FAILS(run(plan), capturable ? RP_ERROR_FAULT : RP_OK, "it gave up");
    assert_ptr_not_equal(given, first);
    rp_plan_destroy(plan);
    rp_engine_destroy(engine);
  }
}

static uint32_t raised;

static CUresult raise_a_fault(const rp_plugin_call *call) {
  return copy(call, call->fault, raised ? &raised : &call->fault_code, sizeof raised);
}

static CUresult raise_and_fail(const rp_plugin_call *call) {
  CUDA(raise_a_fault(call));
  return CUDA_ERROR_UNKNOWN;
}

static void the_first_fault_of_a_run_is_the_one_reported(void **unused) {
  (void)unused;
  rp_engine *engine = engine_of("test.Direct", RP_F32);
  rp_plan *plan;
  OK(rp_plan_create(engine, NULL, &plan));
  extra = raise_a_fault;
  FAILS(run(plan), RP_ERROR_FAULT, "test.Direct reported a fault");
  extra = raise_and_fail;
  FAILS(run(plan), RP_ERROR_FAULT, "test.Direct failed: it gave up");
  raised = 999;
  FAILS(run(plan), RP_ERROR_FAULT, "the unknown fault 999");
  extra = NULL;
  OK(run(plan));
  rp_plan_destroy(plan);
  rp_engine_destroy(engine);
}

int main(int argc, char **argv) {
  (void)argc;
  use_cuda(argv, EMULATOR);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_trial_invents_inputs_and_keeps_constants),
      cmocka_unit_test(a_plugin_may_bring_its_own_inputs),
      cmocka_unit_test(a_replay_must_do_what_a_call_does),
      cmocka_unit_test(only_kernels_copies_and_memsets_may_be_recorded),
      cmocka_unit_test(scratch_memory_grows_unless_the_plugin_is_capturable),
      cmocka_unit_test(the_first_fault_of_a_run_is_the_one_reported),
  };
  return cmocka_run_group_tests(tests, set_up, NULL);
}
#else
int main(void) { return 0; } // The back end that it tests was left out.
#endif
