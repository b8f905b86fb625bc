// From GLSL to SPIR-V, with the floating-point modes that GLSL has no words for.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/targets/compile.h"
#include "compiler/targets/vulkan/spirv.h"
#include "glslang/module.h"

// The numbers are those of the SPIR-V specification.
enum {
  HEADER_WORDS = 5,
  OP_ENTRY_POINT = 15,
  OP_EXECUTION_MODE = 16,
  OP_CAPABILITY = 17,
  FLOAT16 = 9,
  FLOAT64 = 10
};
// An execution mode's capability is 5 above it.
enum { KEEP_SUBNORMALS = 4459, KEEP_NAN = 4461, ROUND_TO_EVEN = 4462, TO_CAPABILITY = 5 };
enum { FIRST_WITH_MATRICES = 130000, FIRST_WITH_OPERATIONS = 150100 };

static struct {
  __typeof__(rp_glslang_compile) *compile;
  const int *version;
  char failure[256];
} glslang;

static void open_glslang(void) {
  void *module = dlopen("libreprise_glslang.so", RTLD_NOW | RTLD_LOCAL);
  if (module && (glslang.version = dlsym(module, "rp_glslang_version")))
    glslang.compile = dlsym(module, "rp_glslang_compile");
  if (!glslang.compile) snprintf(glslang.failure, sizeof glslang.failure, "%s", dlerror());
}

static rp_status add_modes(const rp_target *target, char **code, size_t *bytes) {
  const uint32_t *words = (const uint32_t *)*code;
  bool halves = false, doubles = false;
  size_t entry = HEADER_WORDS;
  for (; (words[entry] & 0xffff) != OP_ENTRY_POINT; entry += words[entry] >> 16) {
    if ((words[entry] & 0xffff) != OP_CAPABILITY) continue;
    halves |= words[entry + 1] == FLOAT16 && target->features & RP_FEATURE_FLOAT16;
    doubles |= words[entry + 1] == FLOAT64;
  }
  const uint32_t modes[][2] = {
      {KEEP_NAN, 32}, {KEEP_NAN, doubles ? 64 : 16}, {KEEP_SUBNORMALS, 16}, {ROUND_TO_EVEN, 16}};
  size_t count = doubles ? 2 : halves ? 4 : 1, rest = entry + (words[entry] >> 16);
  uint32_t *grown = malloc(*bytes + sizeof(uint32_t[6]) * count), *to = grown;
  if (!grown) return rp_fail(RP_ERROR_MEMORY, "out of memory for a kernel");
  to = mempcpy(to, words, 4 * HEADER_WORDS);
  for (size_t i = 0; i < count; i++)
    if (i != 1)
      to = mempcpy(to, (uint32_t[]){2 << 16 | OP_CAPABILITY, modes[i][0] + TO_CAPABILITY}, 8);
  to = mempcpy(to, words + HEADER_WORDS, 4 * (rest - HEADER_WORDS));
  for (size_t i = 0; i < count; i++)
    to = mempcpy(
        to, (uint32_t[]){4 << 16 | OP_EXECUTION_MODE, words[entry + 2], modes[i][0], modes[i][1]},
        16);
  to = mempcpy(to, words + rest, *bytes - 4 * rest);
  free(*code);
  *code = (char *)grown;
  *bytes = 4 * (size_t)(to - grown);
  return RP_OK;
}

static rp_status compile(const void *target, const rp_draft_kernel *kernel, char **output,
                         size_t *bytes) {
  if (glslang.compile(kernel->code, output, bytes)) return add_modes(target, output, bytes);
  if (!*output) return rp_fail(RP_ERROR_MEMORY, "out of memory for a kernel");
  if (*glslang.version < FIRST_WITH_MATRICES && strstr(kernel->code, "GL_KHR_cooperative_matrix"))
    return rp_fail(RP_ERROR_UNAVAILABLE,
                   "the target has cooperative matrices, which need glslang 13 or later, and this "
                   "Reprise was built with %d: "
                   "build it with a later one, or set the target's matrix sizes to 0",
                   *glslang.version / 10000);
  if (*glslang.version < FIRST_WITH_OPERATIONS && strstr(kernel->code, "GL_NV_cooperative_matrix2"))
    return rp_fail(RP_ERROR_UNAVAILABLE,
                   "the target has matrix_operations, which need glslang 15.1 or later: build "
                   "Reprise with a later one, or take them out of the target's features");
  return rp_fail(RP_ERROR_INTERNAL, "glslang failed on the kernel '%s': %s", kernel->name, *output);
}

void rp_glsl_compile(rp_emitter *e, size_t first) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_glslang);
  if (!glslang.compile)
    rp_throw(e->graph->arena, RP_ERROR_UNAVAILABLE,
             "building for Vulkan needs glslang (%s): install glslang-dev and build Reprise again",
             glslang.failure);
  uint64_t key = (uint64_t)*glslang.version << 32 | e->target->features;
  rp_compile_kernels(e, first, &(rp_kernel_compiler){key, compile, e->target});
}
