// Vulkan devices that this machine lacks, as a made-up loader describes them.
#include "discovery/apart.h"

#ifdef RP_WITH_VULKAN
#include "discovery/setup/loader.h"

static rp_status find(uint32_t index) {
  return rp_device_find(RP_BACKEND_VULKAN, index, &(rp_device_info){0});
}

static void no_loader(void) {
  machine.no_loader = true;
  FAILS(find(0), RP_ERROR_UNAVAILABLE, "install libvulkan1");
}

#define REFUSED(test, function, result, status, cause)                                             \
  static void test(void) {                                                                         \
    machine.failing = function, machine.failure = result;                                          \
    for (int again = 0; again < 2; again++)                                                        \
      FAILS(rp_device_open(RP_BACKEND_VULKAN, 0, &(rp_device *){0}), status, cause);               \
    assert_int_equal(machine.objects, 0);                                                          \
  }

REFUSED(no_driver, "vkCreateInstance", VK_ERROR_INCOMPATIBLE_DRIVER, RP_ERROR_UNAVAILABLE,
        "finds no driver")
REFUSED(no_memory_for_an_instance, "vkCreateInstance", VK_ERROR_OUT_OF_HOST_MEMORY, RP_ERROR_MEMORY,
        "vkCreateInstance")
REFUSED(an_old_loader, "vkWaitSemaphores", 0, RP_ERROR_UNAVAILABLE, "lacks vkWaitSemaphores")
REFUSED(a_driver_without_its_hardware, "vkEnumeratePhysicalDevices", VK_ERROR_INITIALIZATION_FAILED,
        RP_ERROR_UNAVAILABLE, "the loader finds 0")
REFUSED(no_device, "vkCreateDevice", VK_ERROR_TOO_MANY_OBJECTS, RP_ERROR_DEVICE, "vkCreateDevice")
REFUSED(no_pool, "vkCreateCommandPool", VK_ERROR_OUT_OF_DEVICE_MEMORY, RP_ERROR_MEMORY, "Pool")
REFUSED(no_timeline, "vkCreateSemaphore", VK_ERROR_OUT_OF_HOST_MEMORY, RP_ERROR_MEMORY, "Semaphore")

static void the_best_comes_first_and_one_that_cannot_serve_is_named(void) {
  rp_device_info info;
  machine.count = 3;
  machine.gpus[0].properties.deviceType = VK_PHYSICAL_DEVICE_TYPE_CPU;
  machine.gpus[1].properties.apiVersion = VK_API_VERSION_1_1;
  for (uint32_t index = 0; index < 2; index++) {
    OK(rp_device_find(RP_BACKEND_VULKAN, index, &info));
    assert_int_equal(info.software, index);
  }
  FAILS(find(2), RP_ERROR_UNAVAILABLE, "finds 2, and the driver of the card lacks Vulkan 1.2");
}

static rp_physical described;

static rp_status describe(struct VkPhysicalDevice_T *gpu) {
  rp_vulkan_api vk;
  OK(rp_vulkan_open_api(NULL, &vk));
  return rp_physical_describe(&vk, gpu, NULL, &described);
}

// The card, but for `change`.
#define DESCRIBE(change) (gpu = card, change, describe(&gpu))
#define ASSERT_WITH(change, condition)                                                             \
  OK(DESCRIBE(change));                                                                            \
  assert_true(condition)

static void a_target_has_only_what_the_device_promises(void) {
  enum { BOTH = RP_FEATURE_FLOAT16 | RP_FEATURE_FLOAT64 };
  const VkShaderFloatControlsIndependence tied = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
  const rp_target *t = &described.info.target;
  struct VkPhysicalDevice_T gpu;
  ASSERT_WITH((void)0, t->features == BOTH && described.info.memory_bytes == 8 << 20);
  assert_true(t->multiprocessors == 46 && described.family == 3);
  assert_true(t->subgroup_size == 32 && described.chooses_subgroups && t->max_threads == 512);
  ASSERT_WITH(gpu.subgroups.minSubgroupSize = 64, t->subgroup_size == 64 && t->max_threads == 1024);
  ASSERT_WITH(gpu.subgroups.requiredSubgroupSizeStages = 0, t->subgroup_size == 1);
  ASSERT_WITH(gpu.v11.subgroupSupportedOperations = 0, t->subgroup_size == 1);
  ASSERT_WITH(*gpu.extensions[0].extensionName = 0, t->subgroup_size == 1);
  ASSERT_WITH(strcpy(gpu.extensions[1].extensionName, "VK_AMD_shader_core_properties2"),
              t->multiprocessors == 60);
  ASSERT_WITH(strcpy(gpu.extensions[2].extensionName, "VK_KHR_cooperative_matrix"), !t->matrix[0]);
  ASSERT_WITH(gpu.v12.shaderSignedZeroInfNanPreserveFloat64 = 0, t->features == RP_FEATURE_FLOAT16);
  ASSERT_WITH(gpu.v12.shaderSignedZeroInfNanPreserveFloat16 = 0, t->features == RP_FEATURE_FLOAT64);
  ASSERT_WITH(gpu.v12.shaderRoundingModeRTEFloat16 = 0, t->features == RP_FEATURE_FLOAT64);
  ASSERT_WITH(gpu.v12.denormBehaviorIndependence = tied, t->features == RP_FEATURE_FLOAT64);
  ASSERT_WITH(gpu.v12.roundingModeIndependence = tied, t->features == RP_FEATURE_FLOAT64);
  ASSERT_WITH(gpu.families[3].timestampValidBits = 0, described.family == 0);
  FAILS(DESCRIBE(memset(gpu.families, 0, sizeof gpu.families)), RP_ERROR_UNAVAILABLE,
        "cannot compute");
  FAILS(DESCRIBE(gpu.v12.shaderSignedZeroInfNanPreserveFloat32 = 0), RP_ERROR_UNAVAILABLE,
        "lacks shaderSignedZeroInfNanPreserveFloat32");
}

static uint32_t type_chosen(rp_device *device, rp_placement placement, uint32_t allowed) {
  void *data;
  machine.allowed_types = allowed;
  OK(rp_device_allocate(device, placement, 16, &data));
  if (placement == RP_PLACEMENT_PINNED) assert_ptr_equal(data, machine.pages + 256);
  OK(rp_device_free(device, placement, data));
  return machine.chosen_type;
}

static void memory_is_of_the_best_type_allowed(void) {
  rp_device *device;
  machine.gpus[0].families[0].timestampValidBits = machine.gpus[0].families[3].queueFlags = 0;
  OK(rp_device_open(RP_BACKEND_VULKAN, 0, &device));
  assert_int_equal(type_chosen(device, RP_PLACEMENT_DEVICE, 0x1f), 1);
  assert_int_equal(type_chosen(device, RP_PLACEMENT_DEVICE, 0x1d), 2);
  assert_int_equal(type_chosen(device, RP_PLACEMENT_PINNED, 0x1f), 4);
  assert_int_equal(type_chosen(device, RP_PLACEMENT_PINNED, 0x0f), 3);
  FAILS(rp_device_allocate(device, RP_PLACEMENT_DEVICE, INT64_MAX, &(void *){0}), RP_ERROR_MEMORY,
        "maxMemoryAllocationSize");
  FAILS(rp_vulkan_create_stamps(rp_vulkan_of(device), 2, &(VkQueryPool){0}), RP_ERROR_UNSUPPORTED,
        "no timestamps");
  rp_device_close(device);
  assert_int_equal(machine.objects, 0);
}

static rp_vulkan_loan loan_of_the_card(void) {
  static const VkPhysicalDeviceFeatures features = {.shaderInt64 = true};
  static const VkPhysicalDeviceTimelineSemaphoreFeatures timeline = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES, NULL, true};
  static const VkDeviceCreateInfo info = {.pNext = &timeline, .pEnabledFeatures = &features};
  return (rp_vulkan_loan){sizeof(rp_vulkan_loan),     .instance = (void *)&machine,
                          .created_with = &info,      .physical_device = machine.gpus,
                          .device = (void *)&machine, .queue = (void *)&machine};
}

static void hold(void *user) { (void)user; }

static void a_loan_must_be_whole(void) {
  rp_vulkan_loan good = loan_of_the_card(), bad[] = {good, good, good, good, good, good, good};
  uint32_t index;
  bad[0].size = 8;
  bad[1].instance = NULL;
  bad[2].physical_device = NULL;
  bad[3].device = NULL;
  bad[4].created_with = NULL;
  bad[5].queue = NULL;
  bad[6].lock_queue = hold;
  for (size_t i = 0; i < RP_COUNT(bad); i++)
    FAILS(rp_vulkan_lend(&bad[i], &index), RP_ERROR_ARGUMENT, "needs");
  FAILS(rp_vulkan_lend(NULL, &index), RP_ERROR_ARGUMENT, "needs");
  FAILS(rp_vulkan_lend(&good, NULL), RP_ERROR_ARGUMENT, "needs");
  FAILS(rp_vulkan_take_back(1), RP_ERROR_ARGUMENT, "not lent");
  machine.failing = "vkWaitSemaphores";
  FAILS(rp_vulkan_lend(&good, &index), RP_ERROR_UNAVAILABLE, "Vulkan 1.2");
}

static void loans_are_limited_and_their_numbers_come_again(void) {
  rp_vulkan_loan loan = loan_of_the_card();
  rp_device_info info;
  uint32_t index;
  for (uint32_t next = 1; next < 64; next++) {
    OK(rp_vulkan_lend(&loan, &index));
    assert_int_equal(index, next);
  }
  FAILS(rp_vulkan_lend(&loan, &index), RP_ERROR_UNSUPPORTED, "64 Vulkan devices at most");
  OK(rp_vulkan_take_back(7));
  OK(rp_vulkan_lend(&loan, &index));
  OK(rp_device_find(RP_BACKEND_VULKAN, 7, &info));
  assert_true(index == 7 && info.target.features == RP_FEATURE_INT64);
}

static void a_lost_device_is_made_again_unless_it_is_lent(void) {
  rp_vulkan_loan loan = loan_of_the_card();
  OK(rp_vulkan_lend(&loan, &(uint32_t){0}));
  for (uint32_t lent = 0; lent < 2; lent++) {
    rp_device *first, *second;
    OK(rp_device_open(RP_BACKEND_VULKAN, lent, &first));
    FAILS(rp_vulkan_check(rp_vulkan_of(first), "QueueSubmit", VK_ERROR_DEVICE_LOST),
          RP_ERROR_DEVICE, "the loss of the device");
    OK(rp_device_open(RP_BACKEND_VULKAN, lent, &second));
    assert_int_equal(first->space == second->space, lent);
    rp_device_close(first);
    rp_device_close(second);
    assert_int_equal(machine.objects, 0);
  }
}

static void memory_belongs_to_one_device(void) {
  rp_vulkan_loan loan = loan_of_the_card();
  rp_device *own, *lent, *cpu;
  VkBuffer buffer = (VkBuffer)&machine;
  char *data, host[4];
  uint32_t index;
  OK(rp_vulkan_lend(&loan, &index));
  OK(rp_device_open(RP_BACKEND_VULKAN, 0, &own));
  OK(rp_device_open(RP_BACKEND_VULKAN, index, &lent));
  OK(rp_device_open(RP_BACKEND_CPU, 0, &cpu));
  rp_device *others[] = {NULL, cpu, own};
  for (size_t i = 0; i < RP_COUNT(others); i++)
    FAILS(rp_vulkan_lend_buffer(others[i], buffer, 64, (void **)&data), RP_ERROR_ARGUMENT,
          "is lent");
  FAILS(rp_vulkan_lend_buffer(lent, NULL, 64, (void **)&data), RP_ERROR_ARGUMENT, "needs");
  FAILS(rp_vulkan_lend_buffer(lent, buffer, 0, (void **)&data), RP_ERROR_ARGUMENT, "needs");
  FAILS(rp_vulkan_lend_buffer(lent, buffer, 64, NULL), RP_ERROR_ARGUMENT, "needs");
  FAILS(rp_vulkan_lend_buffer(lent, buffer, SIZE_MAX / 2, (void **)&data), RP_ERROR_MEMORY,
        "out of addresses");
  OK(rp_vulkan_lend_buffer(lent, buffer, 64, (void **)&data));
  FAILS(rp_device_copy(own, host, data, sizeof host), RP_ERROR_ARGUMENT, "or this device");
  FAILS(rp_device_free(own, RP_PLACEMENT_DEVICE, data), RP_ERROR_ARGUMENT, "on this device");
  FAILS(rp_device_free(lent, RP_PLACEMENT_DEVICE, data + 16), RP_ERROR_ARGUMENT, "not allocated");
  OK(rp_device_free(lent, RP_PLACEMENT_DEVICE, data));
  rp_device_close(cpu);
  rp_device_close(lent);
  rp_device_close(own);
  assert_int_equal(machine.objects, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      APART(no_loader),
      APART(no_driver),
      APART(no_memory_for_an_instance),
      APART(an_old_loader),
      APART(a_driver_without_its_hardware),
      APART(no_device),
      APART(no_pool),
      APART(no_timeline),
      APART(the_best_comes_first_and_one_that_cannot_serve_is_named),
      APART(a_target_has_only_what_the_device_promises),
      APART(memory_is_of_the_best_type_allowed),
      APART(a_loan_must_be_whole),
      APART(loans_are_limited_and_their_numbers_come_again),
      APART(a_lost_device_is_made_again_unless_it_is_lent),
      APART(memory_belongs_to_one_device),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
#else
int main(void) { return 0; } // The back end that it tests was left out.
#endif
