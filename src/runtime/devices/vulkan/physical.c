#include "runtime/devices/vulkan/physical.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"

// Vulkan's features as bits. Those that a target has too are its rp_feature bits.
enum {
  TARGET_BITS = 0xffff,
  TIMELINE = 1 << 16,
  HALVES = 1 << 17,
  SUBGROUP_SIZE = 1 << 18,
  FULL_SUBGROUPS = 1 << 19,
  MEMORY_MODEL = 1 << 20,
  DEVICE_SCOPE = 1 << 21,
  MATRICES = 1 << 22,
  REDUCTIONS = 1 << 23,
  CONVERSIONS = 1 << 24,
  PER_ELEMENT = 1 << 25,
  MAINTENANCE_4 = 1 << 26, // For the way that SPIR-V 1.6 states a workgroup's size.
  OPERATIONS = REDUCTIONS | CONVERSIONS | PER_ELEMENT | MAINTENANCE_4,
  SUBGROUPS = SUBGROUP_SIZE | FULL_SUBGROUPS,
  FOR_MATRICES = MATRICES | HALVES | MEMORY_MODEL | DEVICE_SCOPE | RP_FEATURE_STORAGE_16,
};

#define TYPE(name) VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##name
#define IN(type, name, member, bit)                                                                \
  { TYPE(type), offsetof(VkPhysicalDevice##name, member), bit }
// Each structure in which an application may have enabled one.
static const struct {
  VkStructureType type;
  size_t offset;
  uint32_t bit;
} switches[] = {
    IN(FEATURES_2, Features2, features.shaderInt64, RP_FEATURE_INT64),
    IN(FEATURES_2, Features2, features.shaderFloat64, RP_FEATURE_FLOAT64),
    IN(VULKAN_1_1_FEATURES, Vulkan11Features, storageBuffer16BitAccess, RP_FEATURE_STORAGE_16),
    IN(16BIT_STORAGE_FEATURES, 16BitStorageFeatures, storageBuffer16BitAccess,
       RP_FEATURE_STORAGE_16),
    IN(VULKAN_1_2_FEATURES, Vulkan12Features, storageBuffer8BitAccess, RP_FEATURE_STORAGE_8),
    IN(8BIT_STORAGE_FEATURES, 8BitStorageFeatures, storageBuffer8BitAccess, RP_FEATURE_STORAGE_8),
    IN(VULKAN_1_2_FEATURES, Vulkan12Features, timelineSemaphore, TIMELINE),
    IN(TIMELINE_SEMAPHORE_FEATURES, TimelineSemaphoreFeatures, timelineSemaphore, TIMELINE),
    IN(VULKAN_1_2_FEATURES, Vulkan12Features, shaderFloat16, HALVES),
    IN(SHADER_FLOAT16_INT8_FEATURES, ShaderFloat16Int8Features, shaderFloat16, HALVES),
    IN(VULKAN_1_2_FEATURES, Vulkan12Features, vulkanMemoryModel, MEMORY_MODEL),
    IN(VULKAN_1_2_FEATURES, Vulkan12Features, vulkanMemoryModelDeviceScope, DEVICE_SCOPE),
    IN(VULKAN_MEMORY_MODEL_FEATURES, VulkanMemoryModelFeatures, vulkanMemoryModel, MEMORY_MODEL),
    IN(VULKAN_MEMORY_MODEL_FEATURES, VulkanMemoryModelFeatures, vulkanMemoryModelDeviceScope,
       DEVICE_SCOPE),
    IN(VULKAN_1_3_FEATURES, Vulkan13Features, subgroupSizeControl, SUBGROUP_SIZE),
    IN(VULKAN_1_3_FEATURES, Vulkan13Features, computeFullSubgroups, FULL_SUBGROUPS),
    IN(SUBGROUP_SIZE_CONTROL_FEATURES, SubgroupSizeControlFeatures, subgroupSizeControl,
       SUBGROUP_SIZE),
    IN(SUBGROUP_SIZE_CONTROL_FEATURES, SubgroupSizeControlFeatures, computeFullSubgroups,
       FULL_SUBGROUPS),
    IN(VULKAN_1_3_FEATURES, Vulkan13Features, maintenance4, MAINTENANCE_4),
    IN(MAINTENANCE_4_FEATURES, Maintenance4Features, maintenance4, MAINTENANCE_4),
#ifdef VK_KHR_cooperative_matrix
    IN(COOPERATIVE_MATRIX_FEATURES_KHR, CooperativeMatrixFeaturesKHR, cooperativeMatrix, MATRICES),
#endif
#ifdef VK_NV_cooperative_matrix2
#define IN_NV(member, bit)                                                                         \
  IN(COOPERATIVE_MATRIX_2_FEATURES_NV, CooperativeMatrix2FeaturesNV, member, bit)
    IN_NV(cooperativeMatrixReductions, REDUCTIONS),
    IN_NV(cooperativeMatrixConversions, CONVERSIONS),
    IN_NV(cooperativeMatrixPerElementOperations, PER_ELEMENT),
#endif
};

static const char subgroup_extension[] = "VK_EXT_subgroup_size_control",
                  matrix_extension[] = "VK_KHR_cooperative_matrix",
                  operation_extension[] = "VK_NV_cooperative_matrix2";

// Gives the bits that a chain of structures has set, and first sets those of `wanted` in it.
static uint32_t switch_on(const void *chain, uint32_t wanted) {
  uint32_t bits = 0;
  for (const VkBaseInStructure *s = chain; s; s = s->pNext)
    for (size_t i = 0; i < RP_COUNT(switches); i++) {
      if (switches[i].type != s->sType) continue;
      VkBool32 *on = (VkBool32 *)((char *)s + switches[i].offset);
      if (wanted & switches[i].bit) *on = VK_TRUE;
      bits |= *on ? switches[i].bit : 0;
    }
  return bits;
}

typedef struct {
  VkPhysicalDeviceFeatures2 first;
  VkPhysicalDeviceVulkan11Features v11;
  VkPhysicalDeviceVulkan12Features v12;
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroups;
#ifdef VK_KHR_cooperative_matrix
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices;
#endif
#ifdef VK_NV_cooperative_matrix2
  VkPhysicalDeviceCooperativeMatrix2FeaturesNV operations;
  VkPhysicalDeviceMaintenance4Features maintenance;
#endif
} feature_chain;

// The structures of the extensions behind `bits` are in the chain, and nothing is switched on.
static void link_features(feature_chain *c, uint32_t bits) {
  *c = (feature_chain){.first = {TYPE(FEATURES_2), .pNext = &c->v11},
                       .v11 = {TYPE(VULKAN_1_1_FEATURES), .pNext = &c->v12},
                       .v12.sType = TYPE(VULKAN_1_2_FEATURES),
                       .subgroups.sType = TYPE(SUBGROUP_SIZE_CONTROL_FEATURES)};
  if (bits & SUBGROUPS) c->v12.pNext = &c->subgroups;
#ifdef VK_KHR_cooperative_matrix
  c->matrices.sType = TYPE(COOPERATIVE_MATRIX_FEATURES_KHR);
  if (bits & MATRICES) c->subgroups.pNext = &c->matrices;
#endif
#ifdef VK_NV_cooperative_matrix2
  c->operations.sType = TYPE(COOPERATIVE_MATRIX_2_FEATURES_NV);
  c->operations.pNext = &c->maintenance;
  c->maintenance.sType = TYPE(MAINTENANCE_4_FEATURES);
  if (bits & OPERATIONS) c->matrices.pNext = &c->operations;
#endif
}

static bool has_extension(const rp_vulkan_api *vk, VkPhysicalDevice handle, const char *name) {
  uint32_t count = 0;
  vk->EnumerateDeviceExtensionProperties(handle, NULL, &count, NULL);
  VkExtensionProperties *all = calloc(count + 1, sizeof *all);
  bool found = false;
  if (all) vk->EnumerateDeviceExtensionProperties(handle, NULL, &count, all);
  for (uint32_t i = 0; all && i < count; i++) found |= !strcmp(all[i].extensionName, name);
  free(all);
  return found;
}

static uint32_t find_abilities(const rp_vulkan_api *vk, VkPhysicalDevice handle, uint32_t version,
                               const rp_vulkan_loan *loan) {
  feature_chain chain;
  if (loan) {
    const VkDeviceCreateInfo *info = loan->created_with;
    link_features(&chain, 0);
    if (info->pEnabledFeatures) chain.first.features = *info->pEnabledFeatures;
    return switch_on(&chain, 0) | switch_on(info->pNext, 0);
  }
  link_features(&chain,
                (has_extension(vk, handle, subgroup_extension) ? SUBGROUPS : 0) |
                    (has_extension(vk, handle, matrix_extension) ? MATRICES : 0) |
                    (version >= VK_API_VERSION_1_3 && has_extension(vk, handle, operation_extension)
                         ? OPERATIONS
                         : 0));
  vk->GetPhysicalDeviceFeatures2(handle, &chain.first);
  return switch_on(&chain, 0);
}

// The largest product of fp16 into fp32 whose rows a subgroup can share out evenly.
static void find_matrix(const rp_vulkan_api *vk, VkPhysicalDevice handle, rp_target *target) {
#ifdef VK_KHR_cooperative_matrix
  PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list =
      (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)vk->GetInstanceProcAddr(
          vk->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
  VkCooperativeMatrixPropertiesKHR all[256];
  uint32_t count = RP_COUNT(all), *best = target->matrix;
  for (uint32_t i = 0; i < count; i++)
    all[i] = (VkCooperativeMatrixPropertiesKHR){
        .sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
  if (!list || list(handle, &count, all) < 0) return;
  for (const VkCooperativeMatrixPropertiesKHR *m = all; m < all + count; m++) {
    uint32_t size[] = {m->MSize, m->NSize, m->KSize};
    bool suits = m->AType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
                 m->BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
                 m->CType == VK_COMPONENT_TYPE_FLOAT32_KHR && m->ResultType == m->CType &&
                 m->scope == VK_SCOPE_SUBGROUP_KHR && !m->saturatingAccumulation;
    for (int d = 0; d < 3; d++) suits &= size[d] == 8 || size[d] == 16;
    if (suits && target->subgroup_size % size[0] == 0 &&
        size[0] * size[1] * size[2] > best[0] * best[1] * best[2])
      memcpy(best, size, sizeof size);
  }
#else
  (void)vk, (void)handle, (void)target;
#endif
}

static uint32_t matrix_features(const rp_physical *p, VkDriverId driver) {
  const rp_target *t = &p->info.target;
  // One product's result must have the shape of the next one's first operand.
  if (!t->matrix[0] || t->matrix[1] != t->matrix[2]) return 0;
  // No query gives the layout. These drivers were seen to have it, and kernels check it.
  bool lanes = t->matrix[1] == 16
                   ? t->subgroup_size == 32 && driver == VK_DRIVER_ID_NVIDIA_PROPRIETARY
                   : t->subgroup_size == 8 && driver == VK_DRIVER_ID_MESA_LLVMPIPE;
  return ((p->abilities & OPERATIONS) == OPERATIONS ? RP_FEATURE_MATRIX_OPERATIONS : 0) |
         (lanes ? RP_FEATURE_MATRIX_LANES : 0);
}

// Core Vulkan does not tell, so the vendors' extensions are asked.
static uint32_t count_multiprocessors(const rp_vulkan_api *vk, VkPhysicalDevice handle) {
  enum { GUESS = 16 };
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nv = {.sType =
                                                         TYPE(SHADER_SM_BUILTINS_PROPERTIES_NV)};
  VkPhysicalDeviceShaderCoreProperties2AMD amd = {.sType = TYPE(SHADER_CORE_PROPERTIES_2_AMD)};
  VkPhysicalDeviceProperties2 all = {.sType = TYPE(PROPERTIES_2)};
  if (has_extension(vk, handle, "VK_NV_shader_sm_builtins")) all.pNext = &nv;
  if (has_extension(vk, handle, "VK_AMD_shader_core_properties2")) all.pNext = &amd;
  vk->GetPhysicalDeviceProperties2(handle, &all);
  uint32_t count = nv.shaderSMCount + amd.activeComputeUnitCount;
  return count ? count : GUESS;
}

// Kernels rely on subgroups only where they are full, and of a size that is known.
static void choose_subgroups(const rp_vulkan_api *vk, const VkPhysicalDeviceVulkan11Properties *v11,
                             rp_physical *p) {
  rp_target *t = &p->info.target;
  t->subgroup_size = 1;
  if ((p->abilities & SUBGROUPS) != SUBGROUPS ||
      !(v11->subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT))
    return;
  VkPhysicalDeviceSubgroupSizeControlProperties s = {.sType =
                                                         TYPE(SUBGROUP_SIZE_CONTROL_PROPERTIES)};
  vk->GetPhysicalDeviceProperties2(p->handle,
                                   &(VkPhysicalDeviceProperties2){TYPE(PROPERTIES_2), .pNext = &s});
  bool varies = s.minSubgroupSize != s.maxSubgroupSize;
  if (varies && !(s.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT)) return;
  t->subgroup_size = (uint32_t)rp_max(rp_min(32, s.maxSubgroupSize), s.minSubgroupSize);
  if ((p->chooses_subgroups = varies))
    t->max_threads = (uint32_t)rp_min(t->max_threads,
                                      (int64_t)t->subgroup_size * s.maxComputeWorkgroupSubgroups);
}

static rp_status choose_family(const rp_vulkan_api *vk, const rp_vulkan_loan *loan,
                               rp_physical *p) {
  VkQueueFamilyProperties families[32];
  uint32_t count = RP_COUNT(families);
  vk->GetPhysicalDeviceQueueFamilyProperties(p->handle, &count, families);
  // One that cannot draw is a little quicker.
  for (int drawing = 0; drawing < 2; drawing++)
    for (p->family = 0; p->family < count; p->family++) {
      VkQueueFlags flags = families[p->family].queueFlags;
      p->timestamp_bits = families[p->family].timestampValidBits;
      if (flags & VK_QUEUE_COMPUTE_BIT &&
          (loan ? loan->queue_family == p->family
                : drawing || (!(flags & VK_QUEUE_GRAPHICS_BIT) && p->timestamp_bits)))
        return RP_OK;
    }
  return rp_fail(RP_ERROR_UNAVAILABLE, "the queue of the %s cannot compute", p->info.name);
}

rp_status rp_physical_describe(const rp_vulkan_api *vk, VkPhysicalDevice handle,
                               const rp_vulkan_loan *loan, rp_physical *p) {
  VkPhysicalDeviceVulkan12Properties v12 = {.sType = TYPE(VULKAN_1_2_PROPERTIES)};
  VkPhysicalDeviceVulkan11Properties v11 = {TYPE(VULKAN_1_1_PROPERTIES), .pNext = &v12};
  VkPhysicalDeviceProperties2 all = {TYPE(PROPERTIES_2), .pNext = &v11};
  vk->GetPhysicalDeviceProperties(handle, &all.properties);
  const VkPhysicalDeviceLimits *limits = &all.properties.limits;
  *p = (rp_physical){handle, .limits = *limits,
                     .info.software = all.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU};
  snprintf(p->info.name, sizeof p->info.name, "%.127s", all.properties.deviceName);
  memcpy(p->compiler, all.properties.pipelineCacheUUID, sizeof p->compiler);
  if (all.properties.apiVersion < VK_API_VERSION_1_2)
    return rp_fail(RP_ERROR_UNAVAILABLE, "the driver of the %s lacks Vulkan 1.2", p->info.name);
  vk->GetPhysicalDeviceProperties2(handle, &all);
  vk->GetPhysicalDeviceMemoryProperties(handle, &p->memory);
  p->largest_allocation = v11.maxMemoryAllocationSize;
  p->abilities = find_abilities(vk, handle, all.properties.apiVersion, loan);
  if (!(p->abilities & TIMELINE) || !v12.shaderSignedZeroInfNanPreserveFloat32)
    return rp_fail(RP_ERROR_UNAVAILABLE, "the %s lacks %s", p->info.name,
                   p->abilities & TIMELINE ? "shaderSignedZeroInfNanPreserveFloat32"
                                           : "the feature timelineSemaphore");
  rp_target *t = &p->info.target;
  *t = (rp_target){
      .backend = RP_BACKEND_VULKAN,
      .multiprocessors = p->info.cores = count_multiprocessors(vk, handle),
      .shared_bytes = limits->maxComputeSharedMemorySize,
      .features = p->abilities & TARGET_BITS,
      .max_threads = (uint32_t)rp_min(
          rp_min(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]), 1024),
      .max_buffers = (uint32_t)rp_min(limits->maxPerStageDescriptorStorageBuffers,
                                      limits->maxDescriptorSetStorageBuffers),
      .max_buffer_bytes = limits->maxStorageBufferRange};
  if (!v12.shaderSignedZeroInfNanPreserveFloat64) t->features &= ~(uint32_t)RP_FEATURE_FLOAT64;
  if (p->abilities & HALVES && v12.shaderRoundingModeRTEFloat16 &&
      v12.shaderDenormPreserveFloat16 && v12.shaderSignedZeroInfNanPreserveFloat16 &&
      v12.denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE &&
      v12.roundingModeIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE)
    t->features |= RP_FEATURE_FLOAT16;
  choose_subgroups(vk, &v11, p);
  if ((p->abilities & FOR_MATRICES) == FOR_MATRICES) find_matrix(vk, handle, t);
  t->features |= matrix_features(p, v12.driverID);
  for (const VkMemoryHeap *h = p->memory.memoryHeaps;
       h < p->memory.memoryHeaps + p->memory.memoryHeapCount; h++)
    if (h->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT && h->size > p->info.memory_bytes)
      p->info.memory_bytes = h->size;
  return choose_family(vk, loan, p);
}

VkResult rp_physical_open(const rp_vulkan_api *vk, const rp_physical *p, VkDevice *device) {
  uint32_t bits = p->abilities;
  if (!p->info.target.matrix[0]) bits &= ~(uint32_t)(MATRICES | MEMORY_MODEL | DEVICE_SCOPE);
  if (!(p->info.target.features & RP_FEATURE_MATRIX_OPERATIONS)) bits &= ~(uint32_t)OPERATIONS;
  feature_chain chain;
  link_features(&chain, bits);
  switch_on(&chain, bits);
  VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                   .queueFamilyIndex = p->family, .queueCount = 1,
                                   .pQueuePriorities = &(float){1}};
  VkDeviceCreateInfo info = {
      VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      &chain,
      .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &queue,
      .enabledExtensionCount = !!(bits & SUBGROUPS) + !!(bits & MATRICES) + !!(bits & OPERATIONS),
      .ppEnabledExtensionNames =
          (const char *[]){subgroup_extension, matrix_extension, operation_extension}};
  VkResult result = vk->CreateDevice(p->handle, &info, NULL, device);
  if (result) *device = VK_NULL_HANDLE;
  return result;
}
