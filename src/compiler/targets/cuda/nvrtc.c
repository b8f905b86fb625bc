// From sources to cubins. NVRTC is opened once and needs no GPU.
#include <dlfcn.h>
#include <limits.h>
#include <nvrtc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "compiler/targets/compile.h"
#include "compiler/targets/cuda/source.h"

#define FUNCTIONS(X)                                                                               \
  X(nvrtcVersion)                                                                                  \
  X(nvrtcCreateProgram)                                                                            \
  X(nvrtcCompileProgram)                                                                           \
  X(nvrtcGetProgramLogSize)                                                                        \
  X(nvrtcGetProgramLog)                                                                            \
  X(nvrtcGetCUBINSize)                                                                             \
  X(nvrtcGetCUBIN)                                                                                 \
  X(nvrtcDestroyProgram)                                                                           \
  X(nvrtcGetErrorString)
#define HEADERS(X)                                                                                 \
  X(hardware)                                                                                      \
  X(scalar)                                                                                        \
  X(staged)                                                                                        \
  X(spread)                                                                                        \
  X(chain)                                                                                         \
  X(tile)                                                                                          \
  X(operands)                                                                                      \
  X(stream)                                                                                        \
  X(handed)                                                                                        \
  X(product)                                                                                       \
  X(attention)                                                                                     \
  X(short_attention)                                                                               \
  X(softmax)                                                                                       \
  X(routines)

#define DECLARE_HEADER(name) extern const char rp_source_##name[];
#define HEADER_TEXT(name) rp_source_##name,
#define HEADER_NAME(name) #name ".cuh",
HEADERS(DECLARE_HEADER)
static const char *const header_texts[] = {HEADERS(HEADER_TEXT)}, *const header_names[] = {
                                                                      HEADERS(HEADER_NAME)};

static struct {
#define DECLARE_FUNCTION(name) __typeof__(name) *name;
  FUNCTIONS(DECLARE_FUNCTION)
  int major, minor;                                                          // 0 if it is missing.
  nvrtcResult (*watch)(nvrtcProgram, int (*cancel)(void *, void *), void *); // NULL in older ones.
} nvrtc;

// The major version of CUDA that this machine's driver runs, or 0 without a driver.
static int driver_major(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
  int (*get)(int *) = driver ? (int (*)(int *))dlsym(driver, "cuDriverGetVersion") : NULL,
                 version = 0;
  return get && !get(&version) ? version / 1000 : 0;
}

// NVRTC opens this by its bare name, which in NVIDIA's wheel is on no search path.
static void open_builtins(void *library) {
  char folder[PATH_MAX], path[PATH_MAX + 64];
  if (dlinfo(library, RTLD_DI_ORIGIN, folder)) return;
  snprintf(path, sizeof path, "%s/libnvrtc-builtins.so.%d.%d", folder, nvrtc.major, nvrtc.minor);
  dlopen(path, RTLD_LAZY);
}

static void open_nvrtc(void) {
  // A cubin needs a driver of its own major version or later.
  static const char *const files[][2] = {
      {"libnvrtc.so.13", "/usr/local/cuda/lib64/libnvrtc.so.13"},
      {"libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so.12"}};
  void *library = NULL;
  for (int i = 0, older = driver_major() == 12; i < 4 && !library; i++)
    library = dlopen(files[i / 2 ^ older][i % 2], RTLD_LAZY);
#define LOAD_FUNCTION(name)                                                                        \
  if (!library || !(nvrtc.name = (__typeof__(name) *)dlsym(library, #name))) return;
  FUNCTIONS(LOAD_FUNCTION)
  nvrtc.nvrtcVersion(&nvrtc.major, &nvrtc.minor);
  nvrtc.watch = (__typeof__(nvrtc.watch))dlsym(library, "nvrtcSetFlowCallback");
  open_builtins(library);
}

typedef struct {
  const char *options[5];
  uint32_t architecture;
  const rp_build_options *build;
} settings;

static int is_stopped(void *poll, void *unused) {
  (void)unused;
  return rp_arena_poll(poll) != RP_OK;
}

static rp_status explain(const settings *s, const char *name, nvrtcResult result, const char *log) {
  if (result == NVRTC_ERROR_INVALID_OPTION)
    return rp_fail(RP_ERROR_UNAVAILABLE,
                   "NVRTC %d.%d cannot compile for sm_%u: install the CUDA that suits it",
                   nvrtc.major, nvrtc.minor, s->architecture);
  return rp_fail(result == NVRTC_ERROR_OUT_OF_MEMORY ? RP_ERROR_MEMORY : RP_ERROR_INTERNAL,
                 "NVRTC %d.%d failed on the kernel '%s' with %s: %s", nvrtc.major, nvrtc.minor,
                 name, nvrtc.nvrtcGetErrorString(result), log ? log : "");
}

// On failure the output is the log.
static rp_status compile(const void *user, const rp_draft_kernel *kernel, char **output,
                         size_t *bytes) {
  const settings *s = user;
  nvrtcProgram program;
  nvrtcResult result = nvrtc.nvrtcCreateProgram(&program, kernel->code, "step.cu",
                                                RP_COUNT(header_texts), header_texts, header_names);
  if (result) return explain(s, kernel->name, result, NULL);
  rp_arena poll = {.stop = s->build->stop, .user = s->build->progress_user};
  if (poll.stop && nvrtc.watch) nvrtc.watch(program, is_stopped, &poll);
  result = nvrtc.nvrtcCompileProgram(program, RP_COUNT(s->options), s->options);
  nvrtcResult got =
      (result ? nvrtc.nvrtcGetProgramLogSize : nvrtc.nvrtcGetCUBINSize)(program, bytes);
  if (!got && !(*output = calloc(*bytes + 1, 1))) got = NVRTC_ERROR_OUT_OF_MEMORY;
  if (!got) got = (result ? nvrtc.nvrtcGetProgramLog : nvrtc.nvrtcGetCUBIN)(program, *output);
  nvrtc.nvrtcDestroyProgram(&program);
  RP_TRY(rp_arena_poll(&poll));
  return result || got ? explain(s, kernel->name, result ? result : got, *output) : RP_OK;
}

// Covers all that a kernel depends on but its own source.
static uint64_t common_key(const settings *s) {
  uint64_t key = (uint64_t)nvrtc.major << 8 | (uint64_t)nvrtc.minor;
  for (size_t i = 0; i < RP_COUNT(header_texts); i++)
    key = XXH3_64bits_withSeed(header_texts[i], strlen(header_texts[i]), key);
  for (size_t i = 0; i < RP_COUNT(s->options); i++)
    key = XXH3_64bits_withSeed(s->options[i], strlen(s->options[i]), key);
  return key;
}

void rp_cuda_compile(rp_emitter *e, size_t first) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  rp_arena *arena = e->graph->arena;
  pthread_once(&once, open_nvrtc);
  if (nvrtc.major * 100 + nvrtc.minor < 1204)
    rp_throw(arena, RP_ERROR_UNAVAILABLE,
             "building for CUDA needs NVRTC 12.4 or later (libnvrtc.so.13 or .12) on the library "
             "path: `sudo apt install cuda-nvrtc-13-0` from NVIDIA's repository, or `pip install "
             "nvidia-cuda-nvrtc`");
  // From 12.9 on NVRTC would start the driver, and keep a cache of its own in the user's home.
  bool own_cache = nvrtc.major * 100 + nvrtc.minor >= 1209;
  const char *architecture =
      rp_arena_format(arena, "--gpu-architecture=sm_%u%s", e->target->architecture,
                      e->target->features & RP_FEATURE_WARPGROUP_MMA ? "a" : "");
  settings s = {{architecture, "-std=c++17", "-minimal", "-w", own_cache ? "--no-cache" : "-w"},
                e->target->architecture,
                e->options};
  rp_compile_kernels(e, first, &(rp_kernel_compiler){common_key(&s), compile, &s});
}
