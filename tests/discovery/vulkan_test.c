// Vulkan devices that this machine lacks, as a made-up loader describes them.
#include "discovery/apart.h"

static bool has_loader = true;
static void *loader_function;

void *__wrap_dlopen(const char *name) {
  return has_loader && !strcmp(name, "libvulkan.so.1") ? &has_loader : NULL;
}

void *__wrap_dlsym(void) { return loader_function; }

#ifdef RP_WITH_VULKAN
#include "runtime/devices/vulkan/device.h"

enum { COMPUTES = VK_QUEUE_COMPUTE_BIT, DRAWS = COMPUTES | VK_QUEUE_GRAPHICS_BIT };
enum { LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT };
enum { COHERENT = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT };

struct VkPhysicalDevice_T {
  VkPhysicalDeviceProperties properties;
  VkPhysicalDeviceVulkan11Properties v11;
  VkPhysicalDeviceVulkan12Properties v12;
  VkPhysicalDeviceSubgroupSizeControlProperties subgroups;
  VkPhysicalDeviceMemoryProperties memory;
  VkQueueFamilyProperties families[4];
  VkExtensionProperties extensions[3];
};

// A card whose subgroups vary from 8 to 64 lanes.
static const struct VkPhysicalDevice_T card = {
    {.apiVersion = VK_API_VERSION_1_2,
     .deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
     .deviceName = "card",
     .limits = {.maxComputeWorkGroupInvocations = 1024, .maxComputeWorkGroupSize = {1024}}},
    {.subgroupSupportedOperations = VK_SUBGROUP_FEATURE_SHUFFLE_BIT,
     .maxMemoryAllocationSize = UINT64_MAX},
    {.denormBehaviorIndependence = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL,
     .roundingModeIndependence = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL,
     .shaderSignedZeroInfNanPreserveFloat16 = true,
     .shaderSignedZeroInfNanPreserveFloat32 = true,
     .shaderSignedZeroInfNanPreserveFloat64 = true,
     .shaderDenormPreserveFloat16 = true,
     .shaderRoundingModeRTEFloat16 = true},
    {.minSubgroupSize = 8,
     .maxSubgroupSize = 64,
     .maxComputeWorkgroupSubgroups = 16,
     .requiredSubgroupSizeStages = VK_SHADER_STAGE_COMPUTE_BIT},
    {5,
     {{0, 0}, {LOCAL, 1}, {LOCAL, 1}, {COHERENT, 0}, {COHERENT | CACHED, 0}},
     3,
     {{64 << 20, 0},
      {8 << 20, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT},
      {1 << 20, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}}},
    {{DRAWS, 1, .timestampValidBits = 64},
     {.queueFlags = VK_QUEUE_TRANSFER_BIT},
     {.queueFlags = COMPUTES},
     {COMPUTES, 1, .timestampValidBits = 64}},
    {{"VK_EXT_subgroup_size_control", 1}, {"VK_NV_shader_sm_builtins", 1}}};

static struct {
  struct VkPhysicalDevice_T gpus[3];
  uint32_t count, allowed_types, chosen_type;
  const char *failing; // This function fails with the `failure`, or is missing if that is 0.
  VkResult failure;
  int objects;
} machine = {.count = 1, .allowed_types = UINT32_MAX, .failing = ""};

static VkResult create(void *parent, void *info, void *allocator, void **made) {
  (void)parent, (void)info, (void)allocator;
  return *made = &machine, machine.objects++, VK_SUCCESS;
}

static void destroy(void) { machine.objects--; }
static VkResult succeed(void) { return VK_SUCCESS; }
static VkResult refuse(void) { return machine.failure; }

static VkResult list_devices(VkInstance instance, uint32_t *count, VkPhysicalDevice *to) {
  (void)instance;
  for (*count = 0; *count < machine.count; ++*count) to[*count] = &machine.gpus[*count];
  return VK_SUCCESS;
}

static VkResult list_extensions(VkPhysicalDevice gpu, const char *layer, uint32_t *count,
                                void *to) {
  (void)layer;
  if (to) memcpy(to, gpu->extensions, sizeof gpu->extensions);
  return *count = RP_COUNT(gpu->extensions), VK_SUCCESS;
}

static void list_families(VkPhysicalDevice gpu, uint32_t *count, void *to) {
  memcpy(to, gpu->families, sizeof gpu->families);
  *count = RP_COUNT(gpu->families);
}

static void get_properties(VkPhysicalDevice gpu, VkPhysicalDeviceProperties *to) {
  *to = gpu->properties;
}

static void get_memory(VkPhysicalDevice gpu, VkPhysicalDeviceMemoryProperties *to) {
  *to = gpu->memory;
}

#define IS(s, type) ((s)->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type)
#define FILL(s, from)                                                                              \
  memcpy((s) + 1, (const VkBaseOutStructure *)&(from) + 1, sizeof(from) - sizeof *(s))

static void get_chained(VkPhysicalDevice gpu, VkBaseOutStructure *s) {
  for (; s; s = s->pNext) {
    if (IS(s, VULKAN_1_1_PROPERTIES)) FILL(s, gpu->v11);
    if (IS(s, VULKAN_1_2_PROPERTIES)) FILL(s, gpu->v12);
    if (IS(s, SUBGROUP_SIZE_CONTROL_PROPERTIES)) FILL(s, gpu->subgroups);
    if (IS(s, SHADER_SM_BUILTINS_PROPERTIES_NV))
      ((VkPhysicalDeviceShaderSMBuiltinsPropertiesNV *)s)->shaderSMCount = 46;
    if (IS(s, SHADER_CORE_PROPERTIES_2_AMD))
      ((VkPhysicalDeviceShaderCoreProperties2AMD *)s)->activeComputeUnitCount = 60;
    if (IS(s, FEATURES_2)) ((VkPhysicalDeviceFeatures2 *)s)->features.shaderFloat64 = true;
    if (IS(s, VULKAN_1_2_FEATURES))
      FILL(s, ((VkPhysicalDeviceVulkan12Features){.shaderFloat16 = 1, .timelineSemaphore = 1}));
    if (IS(s, SUBGROUP_SIZE_CONTROL_FEATURES))
      FILL(s, ((VkPhysicalDeviceSubgroupSizeControlFeatures){0, NULL, true, true}));
  }
}

static void get_needs(VkDevice device, VkBuffer buffer, VkMemoryRequirements *needs) {
  (void)device, (void)buffer;
  *needs = (VkMemoryRequirements){512, 64, machine.allowed_types};
}

static VkResult allocate(VkDevice device, VkMemoryAllocateInfo *info, void *allocator, void **to) {
  machine.chosen_type = info->memoryTypeIndex;
  return create(device, info, allocator, to);
}

static _Alignas(256) char pages[1024];

// As badly aligned as Vulkan allows.
static VkResult map(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
                    VkFlags flags, void **to) {
  (void)device, (void)memory, (void)offset, (void)size, (void)flags;
  return *to = pages + 64, VK_SUCCESS;
}

static void *function_named(VkInstance instance, const char *name) {
  static const struct {
    const char *start;
    void *function;
  } all[] = {{"vkCreateInstance", succeed},
             {"vkEnumeratePhysicalDevices", list_devices},
             {"vkEnumerateDeviceExtension", list_extensions},
             {"vkGetPhysicalDeviceQueueFamily", list_families},
             {"vkGetPhysicalDeviceProperties2", get_chained},
             {"vkGetPhysicalDeviceFeatures2", get_chained},
             {"vkGetPhysicalDeviceProperties", get_properties},
             {"vkGetPhysicalDeviceMemory", get_memory},
             {"vkGetBufferMemory", get_needs},
             {"vkAllocateMemory", allocate},
             {"vkMapMemory", map},
             {"vkCreate", create},
             {"vkDestroy", destroy},
             {"vkFree", destroy},
             {"vk", succeed}};
  (void)instance;
  if (!strcmp(name, machine.failing)) return machine.failure ? refuse : NULL;
  size_t at = 0;
  while (strncmp(name, all[at].start, strlen(all[at].start)) != 0) at++;
  return all[at].function;
}

static rp_status find(uint32_t index) {
  return rp_device_find(RP_BACKEND_VULKAN, index, &(rp_device_info){0});
}

static void no_loader(void) {
  has_loader = false;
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
  if (placement == RP_PLACEMENT_PINNED) assert_ptr_equal(data, pages + 256);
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
  loader_function = function_named;
  machine.gpus[0] = machine.gpus[1] = machine.gpus[2] = card;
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
      APART(memory_belongs_to_one_device),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
#else
int main(void) { return 0; } // The back end that it tests was left out.
#endif
