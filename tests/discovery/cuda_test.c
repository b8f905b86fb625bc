// Machines that the stand-in driver is not: old drivers, old GPUs, two GPUs, other contexts.
#include "discovery/apart.h"

#ifdef RP_WITH_CUDA
#include "runtime/devices/cuda/device.h"
#include "runtime/stand_in/stand_in.h"

// What the library gives for this name, in place of its own.
static const char *replaced = "";
static void *replacement;

void *__real_dlsym(void *library, const char *name);
void *__wrap_dlsym(void *library, const char *name) {
  if (!strcmp(name, "vkGetInstanceProcAddr")) return NULL; // These machines have no other GPU.
  return strcmp(name, replaced) ? __real_dlsym(library, name) : replacement;
}

static void assert_no_gpu(const char *cause) {
  rp_device_info info;
  FAILS(rp_device_find(RP_BACKEND_CUDA, 0, &info), RP_ERROR_UNAVAILABLE, cause);
  FAILS(rp_device_open(RP_BACKEND_CUDA, 0, &(rp_device *){0}), RP_ERROR_UNAVAILABLE, cause);
  OK(rp_device_find(RP_BACKEND_AUTO, 0, &info));
  assert_int_not_equal(info.target.backend, RP_BACKEND_CUDA);
}

#define REFUSED(test, name, function, cause)                                                       \
  static void test(void) {                                                                         \
    replaced = name, replacement = function;                                                       \
    assert_no_gpu(cause);                                                                          \
  }

static CUresult version_12_2(int *version) { return *version = 12020, CUDA_SUCCESS; }
static CUresult stub(void) { return CUDA_ERROR_STUB_LIBRARY; }
static CUresult finds_nothing(const char *name, void **function) {
  return *function = NULL, name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

REFUSED(a_library_that_is_no_driver, "cuDriverGetVersion", NULL, "not a working CUDA driver")
REFUSED(the_toolkits_stub, "cuDriverGetVersion", stub, "not a working CUDA driver")
REFUSED(an_old_driver, "cuDriverGetVersion", version_12_2, "has CUDA 12.2: install one with 12.4")
REFUSED(one_before_12, "cuGetProcAddress_v2", NULL, "install one with 12.4")
REFUSED(one_that_gives_no_address, "cuGetProcAddress_v2", stub, "lacks cuInit")
REFUSED(one_that_lacks_a_function, "cuGetProcAddress_v2", finds_nothing, "lacks cuInit")

static int verdict;
static int at_start(const char *function) { return strstr(function, "cuInit") ? verdict : 0; }

static void a_driver_without_a_gpu(void) {
  stand_in_ask(at_start);
  verdict = CUDA_ERROR_NO_DEVICE;
  assert_no_gpu("finds no GPU");
  verdict = CUDA_ERROR_STUB_LIBRARY;
  assert_no_gpu("finds no GPU");
}

static CUresult no_name(CUresult error, const char **name) { return *name = NULL, error; }

static void an_error_that_the_driver_cannot_name(void) {
  OK(rp_cuda_open_driver());
  rp_cuda.cuGetErrorName = no_name;
  stand_in_ask(at_start);
  verdict = 998;
  FAILS(rp_device_find(RP_BACKEND_CUDA, 0, &(rp_device_info){0}), RP_ERROR_DEVICE,
        "cuInit failed with an unknown error (998)");
}

static void the_clocks_are_asked_for_once(void) {
  rp_device_info first, second;
  OK(rp_device_find(RP_BACKEND_CUDA, 0, &first));
  uint64_t questions = stand_in_calls("cuDeviceGetAttribute");
  OK(rp_device_find(RP_BACKEND_CUDA, 0, &second));
  assert_int_equal(stand_in_calls("cuDeviceGetAttribute"), 2 * questions - 2);
  assert_true(second.clock_hz == 1000000000 &&
              second.memory_bytes_per_s == first.memory_bytes_per_s);
}

static CUresult sixes(int *value, CUdevice_attribute attribute, CUdevice device) {
  (void)attribute, (void)device;
  return *value = 6, CUDA_SUCCESS;
}

static void a_gpu_before_turing(void) {
  OK(rp_cuda_open_driver());
  rp_cuda.cuDeviceGetAttribute = sixes;
  assert_no_gpu("is sm_66, and Reprise needs sm_75");
  assert_int_equal(stand_in_counts().live, 0);
}

// The stand-in has one GPU, and here it answers to two numbers.
static CUdevice current;
static CUresult two(int *count) { return *count = 2, CUDA_SUCCESS; }
static CUresult first(CUdevice *device, int index) { return *device = 0 * index, CUDA_SUCCESS; }
static CUresult of_context(CUdevice *device) { return *device = current, CUDA_SUCCESS; }

static void the_callers_context_serves_only_its_own_gpu(void) {
  rp_device *callers, *device;
  OK(rp_device_open(RP_BACKEND_CUDA, 0, &callers));
  assert_false(rp_cuda.cuCtxPushCurrent(rp_cuda_of(callers)->context));
  rp_cuda.cuDeviceGetCount = two;
  rp_cuda.cuDeviceGet = first;
  rp_cuda.cuCtxGetDevice = of_context;
  for (current = 0; current < 2; current++) {
    OK(rp_device_open(RP_BACKEND_CUDA, 1, &device));
    assert_int_equal(stand_in_calls("cuDevicePrimaryCtxRetain"), 1 + current);
    rp_device_close(device);
  }
  rp_device_close(callers);
  assert_int_equal(stand_in_counts().live, 0);
}

typedef struct {
  unsigned type, managed, gpu, mapped;
  const char *cause;
} pointer;
static const pointer *described;

static CUresult describe(unsigned count, CUpointer_attribute *asked, void **answers,
                         CUdeviceptr address) {
  for (unsigned i = 0; i < count; i++)
    if (asked[i] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
      *(CUdeviceptr *)answers[i] = described->mapped ? address : 0;
    else
      *(unsigned *)answers[i] = asked[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE  ? described->type
                                : asked[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED ? described->managed
                                                                              : described->gpu;
  return CUDA_SUCCESS;
}

static CUresult foreign(CUstream stream, CUcontext *context) {
  return *context = (CUcontext)stream, CUDA_SUCCESS;
}

static void memory_and_streams_of_others_are_refused(void) {
  static const pointer pointers[] = {
      {CU_MEMORYTYPE_DEVICE, true, 0, true, "managed memory"},
      {CU_MEMORYTYPE_HOST, false, 0, true, "is pinned host memory"},
      {CU_MEMORYTYPE_DEVICE, false, 1, true, "on another GPU"},
      {CU_MEMORYTYPE_DEVICE, false, 0, false, "not mapped into this context"}};
  rp_device *device;
  void *address;
  OK(rp_device_open(RP_BACKEND_CUDA, 0, &device));
  rp_cuda.cuPointerGetAttributes = describe;
  for (described = pointers; described < pointers + RP_COUNT(pointers); described++)
    FAILS(rp_cuda_locate(device, &(rp_binding){&address, 4, RP_F32, RP_PLACEMENT_DEVICE}, &address),
          RP_ERROR_ARGUMENT, described->cause);
  FAILS(rp_cuda_check_stream(device, CU_STREAM_PER_THREAD), RP_ERROR_ARGUMENT, "default stream");
  rp_cuda.cuStreamGetCtx = foreign;
  FAILS(rp_cuda_check_stream(device, &address), RP_ERROR_ARGUMENT, "another CUDA context");
  rp_device_close(device);
}

static CUtensorMapDataType encoded_type;

static CUresult encode_ones(CUtensorMap *map, CUtensorMapDataType type) {
  encoded_type = type;
  memset(map, 0xff, sizeof *map);
  return CUDA_SUCCESS;
}

// Whether the map still promises the hardware 128 KiB.
static bool encode(const rp_cuda_state *d, rp_dtype type, uint64_t rows) {
  CUtensorMap map;
  rp_tensor_map wanted = {.type = type, .rank = 2, .dims = {16, rows}, .strides = {0, 1024}};
  OK(rp_cuda_encode_map(d, &wanted, &map, &map));
  return map.opaque[1] >> 21 & 1;
}

static void tensor_maps_suit_the_type_and_the_driver(void) {
  static const int types[][2] = {
      {RP_F16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16}, {RP_BF16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16},
      {RP_F32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32}, {RP_I8, CU_TENSOR_MAP_DATA_TYPE_UINT8},
      {RP_I16, CU_TENSOR_MAP_DATA_TYPE_UINT16},  {RP_I32, CU_TENSOR_MAP_DATA_TYPE_UINT32},
      {RP_F64, CU_TENSOR_MAP_DATA_TYPE_UINT64}};
  rp_cuda_state d = {.base.info.target.architecture = 90};
  OK(rp_cuda_open_driver());
  rp_cuda.cuTensorMapEncodeTiled = (void *)encode_ones;
  for (size_t i = 0; i < RP_COUNT(types); i++) {
    assert_true(encode(&d, types[i][0], 2));
    assert_int_equal(encoded_type, types[i][1]);
  }
  d.base.info.target.architecture = 100;
  assert_true(!encode(&d, RP_F16, 128) && encode(&d, RP_F16, 129));
  rp_cuda.version = 13020;
  assert_true(encode(&d, RP_F16, 128));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      APART(a_library_that_is_no_driver),
      APART(the_toolkits_stub),
      APART(an_old_driver),
      APART(one_before_12),
      APART(one_that_gives_no_address),
      APART(one_that_lacks_a_function),
      APART(a_driver_without_a_gpu),
      APART(an_error_that_the_driver_cannot_name),
      APART(the_clocks_are_asked_for_once),
      APART(a_gpu_before_turing),
      APART(the_callers_context_serves_only_its_own_gpu),
      APART(memory_and_streams_of_others_are_refused),
      APART(tensor_maps_suit_the_type_and_the_driver),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
#else
int main(void) { return 0; } // The back end that it tests was left out.
#endif
