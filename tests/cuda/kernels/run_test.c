// Runs every family of kernels, on the emulator or, under `make test-gpu`, on the GPU.
// REPRISE_SEED and REPRISE_ROUNDS choose other and more cases, and an argument one family.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/kernels/harness.h"
#include "reprise/device.h"

// The seed also chooses the precision, and whether the device's newest features are used.
static void agrees_with_the_reference(void **state) {
  static const rp_precision precisions[] = {RP_PRECISION_FP16, RP_PRECISION_FP32, RP_PRECISION_FP16,
                                            RP_PRECISION_BF16, RP_PRECISION_FP16, RP_PRECISION_FP16,
                                            RP_PRECISION_TF32};
  static const uint32_t left_out[] = {0, 0, ~0U, 0, RP_FEATURE_WARPGROUP_MMA};
  rp_device_info device;
  assert_int_equal(rp_device_find(RP_BACKEND_CUDA, 0, &device), RP_OK);
  for (uint64_t i = 0, seed = setting("REPRISE_SEED", 0); i < setting("REPRISE_ROUNDS", 5);
       i++, seed++) {
    rp_target target = device.target;
    target.features &= ~left_out[seed % RP_COUNT(left_out)];
    try_family(*state, &target, precisions[seed % RP_COUNT(precisions)], seed, true);
  }
}

static rp_device *held; // So that its context outlives each plan.

// A library that is open already is the one that its name finds.
static int open_device(void **state) {
  (void)state;
  const char *backend = getenv("REPRISE_BACKEND");
  if ((!backend || strcmp(backend, "cuda") != 0) && (!dlopen(EMULATOR "/libcuda.so.1", RTLD_NOW) ||
                                                     !dlopen(EMULATOR "/libnvrtc.so.13", RTLD_NOW)))
    return 1;
  return rp_device_open(RP_BACKEND_CUDA, 0, &held);
}

static int close_device(void **state) {
  (void)state;
  rp_device_close(held);
  return 0;
}

int main(int argc, char **argv) {
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  struct CMUnitTest tests[family_count];
  for (size_t i = 0; i < family_count; i++)
    tests[i] = (struct CMUnitTest){families[i].name, agrees_with_the_reference,
                                   .initial_state = (void *)&families[i]};
  return cmocka_run_group_tests(tests, open_device, close_device);
}
