#include "discovery/setup/loader.h"

#include <string.h>

enum { COMPUTES = VK_QUEUE_COMPUTE_BIT, DRAWS = COMPUTES | VK_QUEUE_GRAPHICS_BIT };
enum { LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT };
enum { COHERENT = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT };

const struct VkPhysicalDevice_T card = {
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

struct machine machine = {.count = 1, .allowed_types = UINT32_MAX, .failing = ""};

__attribute__((constructor)) static void fit_cards(void) {
  for (size_t i = 0; i < RP_COUNT(machine.gpus); i++) machine.gpus[i] = card;
}

static VkResult create(void *parent, void *info, void *allocator, void **made) {
  (void)parent, (void)info, (void)allocator;
  machine.objects++;
  return *made = &machine, VK_SUCCESS;
}

static void destroy(VkDevice device, void *object) { machine.objects -= device && object; }
static void destroy_device(VkDevice device) { destroy(device, device); }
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

// As badly aligned as Vulkan allows.
static VkResult map(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
                    VkFlags flags, void **to) {
  (void)device, (void)memory, (void)offset, (void)size, (void)flags;
  return *to = machine.pages + 64, VK_SUCCESS;
}

static VkResult create_cache(VkDevice device, VkPipelineCacheCreateInfo *info, void *allocator,
                             void **to) {
  machine.cached_pipelines += info->initialDataSize == 5 && !strcmp(info->pInitialData, "code");
  return create(device, info, allocator, to);
}

static VkResult get_cached(VkDevice device, VkPipelineCache cache, size_t *bytes, void *to) {
  (void)device, (void)cache;
  if (to) memcpy(to, "code", 5);
  return *bytes = 5, VK_SUCCESS;
}

static VkResult create_pipeline(VkDevice device, VkPipelineCache cache, uint32_t count,
                                VkComputePipelineCreateInfo *info, void *allocator, void **to) {
  (void)cache, (void)count;
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo *size = info->stage.pNext;
  machine.sized_pipelines += size && size->requiredSubgroupSize == 32;
  return create(device, info, allocator, to);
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
             {"vkCreatePipelineCache", create_cache},
             {"vkGetPipelineCacheData", get_cached},
             {"vkCreateComputePipelines", create_pipeline},
             {"vkCreate", create},
             {"vkDestroyDevice", destroy_device},
             {"vkDestroy", destroy},
             {"vkFree", destroy},
             {"vk", succeed}};
  (void)instance;
  if (!strcmp(name, machine.failing)) return machine.failure ? refuse : NULL;
  size_t at = 0;
  while (strncmp(name, all[at].start, strlen(all[at].start)) != 0) at++;
  return all[at].function;
}

void *__wrap_dlopen(const char *name) {
  return machine.no_loader || strcmp(name, "libvulkan.so.1") != 0 ? NULL : &machine;
}

void *__wrap_dlsym(void) { return function_named; }
