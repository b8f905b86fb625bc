// Finding a GPU, taking a context on it, and loading a program's kernels.
#include "runtime/devices/cuda/device.h"

#include <stdlib.h>

#include "program/target.h"

rp_status rp_cuda_fail(const rp_cuda_state *d, const char *call, CUresult result) {
  const char *name = NULL;
  rp_cuda.cuGetErrorName(result, &name);
  rp_status status = result == CUDA_ERROR_OUT_OF_MEMORY ? RP_ERROR_MEMORY : RP_ERROR_DEVICE;
  rp_set_message("the CUDA driver's %s failed with %s (%u)", call, name ? name : "an unknown error",
                 result);
  rp_faults_report(d->faults, RP_SEVERITY_FATAL, status, rp_error_message());
  return status;
}

rp_status rp_cuda_enter(const rp_cuda_state *d, CUstreamCaptureMode *mode) {
  *mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  RP_TRY(RP_CU(d, cuThreadExchangeStreamCaptureMode, mode));
  rp_status status = RP_CU(d, cuCtxPushCurrent, d->context);
  if (status != RP_OK) (void)RP_CU(d, cuThreadExchangeStreamCaptureMode, mode);
  return status;
}

rp_status rp_cuda_leave(const rp_cuda_state *d, CUstreamCaptureMode mode, rp_status status) {
  CUcontext ours;
  rp_status popped = RP_CU(d, cuCtxPopCurrent, &ours);
  return rp_first(rp_first(status, popped), RP_CU(d, cuThreadExchangeStreamCaptureMode, &mode));
}

static rp_status find_device(rp_cuda_state *d, uint32_t index) {
  RP_TRY(rp_cuda_open_driver());
  if (rp_cuda_barred(d)) return RP_ERROR_FATAL;
  CUresult started = rp_cuda.cuInit(0);
  if (started == CUDA_ERROR_NO_DEVICE || started == CUDA_ERROR_STUB_LIBRARY)
    return rp_fail(RP_ERROR_UNAVAILABLE, "the CUDA driver finds no GPU");
  RP_TRY(rp_cuda_check(d, "cuInit", started));
  int count = 0;
  RP_TRY(RP_CU(d, cuDeviceGetCount, &count));
  if (index >= (uint32_t)count)
    return rp_fail(RP_ERROR_UNAVAILABLE, "there is no CUDA device %u: the driver finds %d", index,
                   count);
  return RP_CU(d, cuDeviceGet, &d->handle, (int)index);
}

#define READ(to, attribute) RP_CU(d, cuDeviceGetAttribute, &(to), attribute, d->handle)

typedef struct {
  int khz, memory_khz;
} clock_rates;

// These two take the driver milliseconds, so each thread remembers those of its latest GPU.
static rp_status read_clocks(const rp_cuda_state *d, clock_rates *clocks) {
  static _Thread_local clock_rates known;
  static _Thread_local CUdevice of = -1;
  if (of != d->handle) {
    of = -1;
    RP_TRY(READ(known.khz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE));
    RP_TRY(READ(known.memory_khz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE));
    of = d->handle;
  }
  *clocks = known;
  return RP_OK;
}

static rp_status read_properties(rp_cuda_state *d) {
  int major = 0, minor = 0, multiprocessors = 0, shared = 0, bus_bits = 0;
  clock_rates clocks;
  size_t memory = 0;
  rp_device_info *info = &d->base.info;

  RP_TRY(READ(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
  RP_TRY(READ(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  RP_TRY(READ(multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  RP_TRY(READ(shared, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
  RP_TRY(read_clocks(d, &clocks));
  RP_TRY(READ(bus_bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH));
  RP_TRY(RP_CU(d, cuDeviceTotalMem, &memory, d->handle));
  RP_TRY(RP_CU(d, cuDeviceGetName, info->name, (int)sizeof info->name, d->handle));
  uint32_t architecture = (uint32_t)(10 * major + minor);
  if (architecture < 75)
    return rp_fail(RP_ERROR_UNAVAILABLE, "the %s is sm_%u, and Reprise needs sm_75 or later",
                   info->name, architecture);
  info->target = (rp_target){.backend = RP_BACKEND_CUDA,
                             .architecture = architecture,
                             .multiprocessors = (uint32_t)multiprocessors,
                             .shared_bytes = (uint32_t)shared,
                             .features = rp_cuda_features(architecture)};
  info->index = (uint32_t)d->handle;
  info->cores = (uint32_t)multiprocessors;
  info->memory_bytes = memory;
  info->clock_hz = (uint64_t)clocks.khz * 1000;
  info->memory_bytes_per_s =
      (uint64_t)clocks.memory_khz * 1000 * 2 * (uint64_t)bus_bits / 8; // Both edges.
  return RP_OK;
}

static rp_status describe(uint32_t index, rp_device_info *info) {
  rp_cuda_state d = {0};
  RP_TRY(find_device(&d, index));
  RP_TRY(read_properties(&d));
  *info = d.base.info;
  return RP_OK;
}

static rp_status take_context(rp_cuda_state *d, uint32_t index) {
  RP_TRY(RP_CU(d, cuCtxGetCurrent, &d->context));
  if (d->context) {
    CUdevice current = 0;
    RP_TRY(RP_CU(d, cuCtxGetDevice, &current));
    if (!index) d->handle = current;
    if (current == d->handle) return RP_OK;
    d->context = NULL;
  }
  RP_TRY(RP_CU(d, cuDevicePrimaryCtxRetain, &d->context, d->handle));
  d->retained = true;
  return RP_OK;
}

static rp_status release_own(rp_cuda_state *d) {
  rp_status status = d->transfers ? RP_CU(d, cuStreamDestroy, d->transfers) : RP_OK;
  return d->module ? rp_first(status, RP_CU(d, cuModuleUnload, d->module)) : status;
}

static void close_device(rp_device *device) {
  rp_cuda_state *d = rp_cuda_of(device);
  if (d->context) RP_CUDA_INSIDE(d, release_own(d));
  if (d->retained) (void)RP_CU(d, cuDevicePrimaryCtxRelease, d->handle);
  free(d);
}

static rp_status start(rp_cuda_state *d, uint32_t index) {
  RP_TRY(find_device(d, index));
  RP_TRY(take_context(d, index));
  d->base.space = d->context;
  RP_TRY(read_properties(d));
  RP_TRY(RP_CUDA_INSIDE(d, rp_cuda_load_builtins(d)));
  return rp_cuda_create_stream(&d->base, 0, (void **)&d->transfers);
}

static rp_status open_device(const rp_device_options *options, rp_device **device) {
  rp_cuda_state *d = calloc(1, sizeof *d);
  if (!d) return rp_fail(RP_ERROR_MEMORY, "out of memory for a device");
  d->faults = options->faults;
  rp_status status = start(d, options->index);
  if (status == RP_OK)
    *device = &d->base;
  else
    close_device(&d->base);
  return status;
}

// Kernels that ask for different carve-outs cannot share a multiprocessor, and a dependent launch
// gains nothing unless they do.
rp_status rp_cuda_find_kernel(const rp_cuda_state *d, CUmodule module, const char *name,
                              CUfunction *function) {
  RP_TRY(RP_CU(d, cuModuleGetFunction, function, module, name));
  return RP_CU(d, cuFuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
               CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
}

// The driver would read as many parameters as the kernel has, however many it was given.
static rp_status check_parameters(const rp_cuda_state *d, CUfunction function, uint32_t pointers) {
  for (size_t i = 0, offset, size = 0; i <= pointers + 1; i++) {
    if (rp_cuda_barred(d)) return RP_ERROR_FATAL;
    CUresult result = rp_cuda.cuFuncGetParamInfo(function, i, &offset, &size);
    if (result != CUDA_ERROR_INVALID_VALUE) RP_TRY(rp_cuda_check(d, "cuFuncGetParamInfo", result));
    if ((result ? 0 : size) != (i < pointers    ? sizeof(void *)
                                : i == pointers ? sizeof(uint32_t)
                                                : 0))
      return rp_fail(
          RP_ERROR_FORMAT,
          "its `step` must take %u pointers, the last to the fault word, and then a uint32_t",
          pointers);
  }
  return RP_OK;
}

static rp_status load_kernel(const rp_cuda_state *d, const rp_program *p, uint32_t index,
                             rp_module *m) {
  enum { PORTABLE_CLUSTER = 8 };
  uint32_t shared = 0;
  bool large_cluster = false;
  for (const rp_step *s = p->steps; s < p->steps + p->step_count; s++) {
    if (s->kernel != index) continue;
    if (s->shared_bytes > shared) shared = s->shared_bytes;
    large_cluster |= s->cluster[0] * s->cluster[1] * s->cluster[2] > PORTABLE_CLUSTER;
  }
  if (p->kernels[index].form >= RP_FORM_HOST) return RP_OK;
  CUmodule module;
  CUfunction *f = &m->kernels[index].function;
  RP_TRY(RP_CU(d, cuModuleLoadData, &module, p->blobs + p->kernels[index].code.offset));
  m->kernels[index].module = module;
  m->count = index + 1;
  RP_TRY(rp_cuda_find_kernel(d, module, "step", f));
  for (const rp_step *s = p->steps; p->kernels[index].form && s < p->steps + p->step_count; s++)
    if (s->kernel == index) RP_TRY(check_parameters(d, *f, s->arg_count + 1));
  if (large_cluster)
    RP_TRY(
        RP_CU(d, cuFuncSetAttribute, *f, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
  if (!shared) return RP_OK;
  return RP_CU(d, cuFuncSetAttribute, *f, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
               (int)shared);
}

static rp_status load_kernels(const rp_cuda_state *d, const rp_program *p, rp_module *m) {
  for (uint32_t i = 0; i < p->kernel_count; i++) {
    rp_status status = load_kernel(d, p, i, m);
    if (status != RP_OK)
      return rp_fail(status, "kernel %u (%s): %s%s", i, rp_program_text(p, p->kernels[i].name),
                     rp_error_message(),
                     status == RP_ERROR_DEVICE && rp_cuda.version < 13000
                         ? ". This driver has CUDA 12, so the engine must be built with NVRTC 12"
                         : "");
  }
  return RP_OK;
}

static rp_status unload_kernels(const rp_cuda_state *d, const rp_module *m) {
  rp_status status = RP_OK;
  for (uint32_t i = 0; i < m->count; i++)
    if (m->kernels[i].module)
      status = rp_first(status, RP_CU(d, cuModuleUnload, m->kernels[i].module));
  return status;
}

static void unload(rp_device *device, rp_module *module) {
  RP_CUDA_INSIDE(rp_cuda_of(device), unload_kernels(rp_cuda_of(device), module));
  free(module);
}

static rp_status load(rp_device *device, const rp_program *program, rp_module **module) {
  rp_cuda_state *d = rp_cuda_of(device);
  rp_module *m = calloc(1, sizeof *m + program->kernel_count * sizeof m->kernels[0]);
  if (!m) return rp_fail(RP_ERROR_MEMORY, "out of memory for a program's kernels");
  rp_status status = RP_CUDA_INSIDE(d, load_kernels(d, program, m));
  if (status == RP_OK)
    *module = m;
  else
    unload(device, m);
  return status;
}

const rp_device_ops rp_cuda_device = {
    .describe = describe,
    .open = open_device,
    .close = close_device,
    .load = load,
    .unload = unload,
    .queue = &rp_cuda_queue_ops,
};
