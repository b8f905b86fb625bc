// The emulator is a check on the kernels, so this is the check on it: small kernels that are right
// give the ISA's results, and each one that breaks a rule is caught.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/emulator/emulator.h"

// Runs as one cluster of two blocks of 128 threads, with 32 KiB of shared memory at `s`. `in` holds
// the 16-bit numbers 0, 1, 2 ... and `map` shows it as 2 images of 4 x 4 pixels of 64 channels.
typedef struct kernel_case {
  const char *failure; // Part of the message, or NULL if `out[0]` must stay 0.
  const char *body;
} kernel_case;

#define WAIT "wait_for_inputs();"
#define BARRIER "if (t == 0) barrier_init(b, 1), barrier_publish(); __syncthreads();"
#define LOAD(bytes)                                                                                \
  "if (t == 0) barrier_expect(b, " #bytes "), load_pixels(s, b, &map, 0, 1, 1, 0, 2, 0);"
#define ONES "for (int i = t; i < 2304; i += 128) ((u32 *)s)[i] = 0x3c003c00;"
#define PRODUCT                                                                                    \
  "float d[1][4] = {1, 2, 3, 4}; group_begin();"                                                   \
  "group_product<F16>(d, tile, tile + 512, true); group_commit();"

static const kernel_case CASES[] = {
    {NULL, WAIT "expect(__shfl_xor_sync(~0u, t, 5) == (t ^ 5) && *(float *)s != *(float *)s);"},
    {NULL, WAIT "copy_16(s + 16 * t, in + 16 * t, true); copy_commit(); copy_wait<0>();"
                "__syncthreads(); char *row = s + t % 32 * 16; u32 l = t % 32;"
                "expect(load_matrices<false>(row).y == (64 + 2 * l) * 0x10001 + 0x10000);"
                "expect(load_matrices<true>(row).x == (l % 4 * 16 + l / 4) * 0x10001 + 0x80000);"},
    // Row r of A is all r, and B's column c is 1 at depths below c.
    {NULL,
     WAIT "u32 g = t % 32 / 4, k = t % 4 * 2, r = pack_f16(g, g), q = pack_f16(g + 8, g + 8);"
          "float d[4] = {}; warp_product<F16>(d, {r, q, r, q}, pack_f16(k < g, k + 1 < g), 0);"
          "expect(d[0] == g * k && d[1] == g * (k + 1) && d[2] == (g + 8) * k);"},
    // The filter starts at (1, 1), and then at (-1, -1), (1, -1) and (-1, 1) of the next image.
    {NULL, WAIT BARRIER LOAD(1024) "barrier_wait(b, 0); u16 *h = (u16 *)s;"
                                   "expect(h[0] == 3 * 64 + 4 * 64 && h[64 + 8] == 0);"
                                   "expect(h[3 * 64 + 3 * 8] == (16 + 4 + 1) * 64);"},
    {NULL, WAIT ONES "group_publish(); __syncthreads();" PRODUCT
                     "expect(d[0][0] != d[0][0]); group_wait<0>(); expect(d[0][3] == 20);"},
    {NULL, WAIT BARRIER "if (t == 0) barrier_expect(b, 2048); cluster_arrive(); cluster_wait();"
                        "send_16(s + 16 * t, b, 1 - blockIdx.x, {blockIdx.x}); barrier_wait(b, 0);"
                        "expect(*(u32 *)s == 1 - blockIdx.x);"},
    {NULL, WAIT "for (u32 h = t; h < 0x7bff; h += 128) {"
                "  float x = f16_low(h), middle = (x + f16_high((h + 1) << 16)) / 2;"
                "  expect(pack_f16(-x, middle) == (h | 0x8000 | (h + h % 2) << 16)); }"
                "expect(f16_low(0x3c01) == 1 + 0x1p-10f && pack_f16(65520, 0x1p-24f) == 0x17c00);"},
    {"outside every allocation", WAIT "out[1] = 0;"},
    {"misaligned", WAIT "expect(((Words *)(in + 4))->x);"},
    {"of 32768 bytes of shared memory", WAIT "s[32768] = 0;"},
    {"before griddepcontrol.wait", "*out = 0;" WAIT},
    {"exits without griddepcontrol.wait", ""},
    {"no barrier between", WAIT "((int *)s)[t] = 1; expect(((int *)s)[127 - t]);"},
    {"in flight", WAIT "copy_16(s + 16 * t, in, true); copy_commit(); copy_wait<1>();"
                       "expect(s[16 * t]);"},
    {"in flight", WAIT BARRIER LOAD(1024) "__syncthreads(); expect(*s);"},
    {"still in flight", WAIT BARRIER LOAD(512) "barrier_wait(b, 0);"},
    {"deadlock at mbarrier", WAIT BARRIER LOAD(2048) "barrier_wait(b, 0);"},
    {"exits with a copy", WAIT BARRIER LOAD(1024)},
    {"not an initialised mbarrier", WAIT "barrier_arrive(b);"},
    {"deadlock at ldmatrix", WAIT "if (t) load_matrices<false>(s);"},
    {"without fence.proxy.async", WAIT ONES "__syncthreads();" PRODUCT "group_wait<0>();"},
    {"while wgmma reads it", WAIT PRODUCT "group_wait<1>(); *s = 0;"},
    {"while its wgmma ran", WAIT PRODUCT "d[0][0] = 0; group_wait<0>();"},
    {"may not have started", WAIT BARRIER "send_16(s, b, 0, {});"},
    {"has exited", WAIT BARRIER "cluster_arrive(); if (blockIdx.x == 0) return;"
                                "cluster_wait(); send_16(s + 16 * t, b, 0, {});"},
};
enum { CASE_COUNT = sizeof CASES / sizeof *CASES };

static _Alignas(16) uint16_t input[2 * 4 * 4 * 64];

// A 3 x 3 filter with a stride of 2 and a padding of 1.
static CUresult encode(CUtensorMap *map, void *base, int lower, unsigned channels) {
  return emu_encode_im2col(
      map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, base, (cuuint64_t[]){64, 4, 4, 2},
      (cuuint64_t[]){128, 512, 2048}, (int[]){lower, lower}, (int[]){-1, -1}, channels, 8,
      (cuuint32_t[]){1, 2, 2, 1}, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static emu_kernel *compile_cases(void) {
  char *source, *image;
  size_t size;
  FILE *text = open_memstream(&source, &size);
  fputs("#define DEPENDENT_LAUNCH 1\n#define GROUP_TYPE\n#include "
        "\"hardware.cuh\"\nGROUP_PRODUCT(8)\n"
        "extern \"C\" __global__ void __launch_bounds__(128) step(\n"
        "    const __grid_constant__ TensorMap map, char *in, u32 *out, u32 which) {\n"
        "  u32 t = threadIdx.x; char *s = shared_memory(); u64 *b = (u64 *)(s + 16384);\n"
        "  u64 tile = shared_address(s) / 16 | 64ul << 32 | 1ul << 62;\n"
        "  auto expect = [&](bool holds) { *out += !holds; };\n",
        text);
  for (int i = 0; i < CASE_COUNT; i++) fprintf(text, "if (which == %d) {%s}\n", i, CASES[i].body);
  fputs("}\n", text);
  fclose(text);

  nvrtcProgram program;
  assert_int_equal(nvrtcCreateProgram(&program, source, "cases.cu", 0, NULL, NULL), NVRTC_SUCCESS);
  const char *options[] = {"--gpu-architecture=sm_90a", "-std=c++17"};
  if (nvrtcCompileProgram(program, 2, options) != NVRTC_SUCCESS) {
    nvrtcGetProgramLogSize(program, &size);
    nvrtcGetProgramLog(program, image = malloc(size));
    fail_msg("%s", image);
  }
  nvrtcGetCUBINSize(program, &size);
  nvrtcGetCUBIN(program, image = malloc(size));
  emu_kernel *kernel = emu_kernel_load(image);
  nvrtcDestroyProgram(&program);
  free(image);
  free(source);
  return kernel;
}

static void kernels_run_or_are_caught(void **state) {
  (void)state;
  emu_kernel *kernel = compile_cases();
  assert_non_null(kernel);
  static uint32_t wrong;
  for (size_t i = 0; i < sizeof input / 2; i++) input[i] = i;
  emu_memory_add(input, sizeof input);
  emu_memory_add(&wrong, sizeof wrong);
  CUtensorMap map;
  assert_int_equal(encode(&map, input, -1, 64), CUDA_SUCCESS);

  // Twice, because a launch that fails must leave the machine usable.
  for (unsigned turn = 0; turn < 2 * CASE_COUNT; turn++) {
    unsigned which = turn % CASE_COUNT;
    void *in = input, *out = &wrong, *parameters[] = {&map, &in, &out, &which};
    wrong = 0;
    const char *failure = emu_kernel_run(kernel, &(emu_launch){2, 128, 2, 32768, parameters, NULL});
    const char *expected = CASES[which].failure;
    if (expected ? !failure || !strstr(failure, expected) : failure || wrong)
      fail_msg("case %u: %s", which, failure ? failure : wrong ? "wrong result" : "not caught");
  }
  emu_kernel_unload(kernel);
}

static void bad_tensor_maps_are_refused(void **state) {
  (void)state;
  CUtensorMap map;
  assert_int_equal(encode(&map, input + 1, -1, 64), CUDA_ERROR_INVALID_VALUE);
  assert_int_equal(encode(&map, input, -129, 64), CUDA_ERROR_INVALID_VALUE);
  assert_int_equal(encode(&map, input, 3, 64), CUDA_ERROR_INVALID_VALUE);
  assert_int_equal(encode(&map, input, -1, 72), CUDA_ERROR_INVALID_VALUE);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(kernels_run_or_are_caught),
                                     cmocka_unit_test(bad_tensor_maps_are_refused)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
