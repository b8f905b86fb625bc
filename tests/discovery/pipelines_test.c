// Loading kernels on a Vulkan card: what is refused before the driver sees it, and what is stored.
#include "discovery/apart.h"

#ifdef RP_WITH_VULKAN
#include "discovery/setup/loader.h"

enum { KERNELS = 4, STEPS = 4, CAPABILITY = 2 << 16 | 17, DECORATE = 4 << 16 | 71 };
enum { BINDING = 33, SET = 34, INT64 = 11 };

// The last kernel serves no step.
static struct fixture {
  uint32_t code[12];
  rp_kernel kernels[KERNELS];
  rp_step steps[STEPS];
  rp_buffer buffer;
} f;

static rp_device *device;
static rp_code_store store;

static void reset(void) {
  f = (struct fixture){{0x07230203, 0, 0, 0, 0, CAPABILITY, 1, DECORATE, 1, BINDING, 1, 0},
                       .buffer.bytes = 16};
  for (int k = 0; k < KERNELS; k++) f.kernels[k] = (rp_kernel){44, .code = {0, 44}};
  for (uint32_t s = 0; s < STEPS; s++)
    f.steps[s] = (rp_step){s % 3, 44, .arg_count = 1, .grid = {1, 1, 1}, .block = {64, 1, 1}};
}

static rp_status load(void) {
  VkPhysicalDeviceLimits *limits = &machine.gpus[0].properties.limits;
  limits->maxPerStageDescriptorStorageBuffers = limits->maxDescriptorSetStorageBuffers = 4;
  limits->maxStorageBufferRange = 1 << 27;
  if (!device) OK(rp_device_open(RP_BACKEND_VULKAN, 0, &device));
  rp_program p = {device->info.target,         .buffers = &f.buffer,   .kernels = f.kernels,
                  .kernel_count = KERNELS,     .steps = f.steps,       .step_count = STEPS,
                  .args = (rp_arg[4]){{0, 1}}, .blobs = (char *)f.code};
  rp_module *module;
  int before = machine.objects;
  rp_status status = rp_vulkan_load(device, &p, store, &module);
  if (status == RP_OK) rp_vulkan_unload(device, module);
  assert_int_equal(machine.objects, before);
  return status;
}

#define REFUSED(change, status, cause) FAILS((reset(), change, load()), RP_ERROR_##status, cause)

static void code_and_steps_must_fit_the_device(void) {
  reset();
  OK(load());
  assert_int_equal(machine.sized_pipelines, 3);
  REFUSED(f.code[0]++, FORMAT, "not SPIR-V");
  REFUSED(f.kernels[1].code.bytes--, FORMAT, "not SPIR-V");
  REFUSED(f.kernels[1].code.bytes = 20, FORMAT, "not SPIR-V");
  REFUSED(f.kernels[1].code.bytes = 40, FORMAT, "cut short");
  REFUSED(f.code[5] = 17, FORMAT, "cut short");
  REFUSED(f.code[10] = 2, FORMAT, "bindings 0 to 1 of set 0");
  REFUSED(f.code[9] = SET, FORMAT, "bindings 0 to 1 of set 0");
  REFUSED(f.code[6] = INT64, UNSUPPORTED, "int64");
  REFUSED(f.steps[3].arg_count = 2, FORMAT, "no step for Vulkan");
  REFUSED(f.steps[0].grid[0] = 65536, FORMAT, "no step for Vulkan");
  REFUSED(f.steps[0].map_count = 1, FORMAT, "no step for Vulkan");
  REFUSED(f.steps[0].block[1] = 9, FORMAT, "no step for Vulkan");
  REFUSED(f.kernels[0].form = RP_FORM_HOST, FORMAT, "no step for Vulkan");
  REFUSED(f.steps[1].arg_count = 4, UNSUPPORTED, "maxPerStageDescriptorStorageBuffers is 4");
  REFUSED(f.buffer.bytes = (1 << 27) + 1, UNSUPPORTED, "maxStorageBufferRange");
  assert_int_equal(machine.sized_pipelines, 3);
}

static _Atomic int stored;
static bool warm;

static void *get(void *user, const uint64_t *key, size_t *bytes) {
  (void)user, (void)key;
  return warm ? *bytes = 5, strdup("code") : NULL;
}

static void put(void *user, const uint64_t *key, const void *code, size_t bytes) {
  (void)user, (void)key;
  stored += bytes == 5 && !strcmp(code, "code");
}

static rp_status load_with_a_store(const char *failing) {
  reset();
  store = (rp_code_store){.user = &store, .get = get, .put = put};
  machine.failing = failing, machine.failure = VK_ERROR_OUT_OF_HOST_MEMORY;
  return load();
}

static void the_drivers_code_is_stored_once_and_given_back(void) {
  OK(load_with_a_store(""));
  assert_true(stored == 3 && !machine.cached_pipelines);
  warm = true;
  OK(load_with_a_store(""));
  assert_true(stored == 3 && machine.cached_pipelines == 3);
}

static void a_driver_may_keep_its_code_to_itself(void) {
  OK(load_with_a_store("vkGetPipelineCacheData"));
  assert_int_equal(stored, 0);
}

static void no_memory_for_a_cache(void) {
  FAILS(load_with_a_store("vkCreatePipelineCache"), RP_ERROR_MEMORY, "kernel 0");
  assert_int_equal(stored + machine.sized_pipelines, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      APART(code_and_steps_must_fit_the_device),
      APART(the_drivers_code_is_stored_once_and_given_back),
      APART(a_driver_may_keep_its_code_to_itself),
      APART(no_memory_for_a_cache),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
#else
int main(void) { return 0; } // The back end that it tests was left out.
#endif
