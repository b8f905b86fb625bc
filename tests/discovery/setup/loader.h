// A made-up Vulkan loader, which takes the real one's place in a program that links it. Its devices
// describe themselves and count their objects, and do no work.
#ifndef TESTS_DISCOVERY_LOADER_H
#define TESTS_DISCOVERY_LOADER_H

#include "runtime/devices/vulkan/device.h"

struct VkPhysicalDevice_T {
  VkPhysicalDeviceProperties properties;
  VkPhysicalDeviceVulkan11Properties v11;
  VkPhysicalDeviceVulkan12Properties v12;
  VkPhysicalDeviceSubgroupSizeControlProperties subgroups;
  VkPhysicalDeviceMemoryProperties memory;
  VkQueueFamilyProperties families[4];
  VkExtensionProperties extensions[3];
};

// A card whose subgroups vary from 8 to 64 lanes. Each of the machine's GPUs starts as one.
extern const struct VkPhysicalDevice_T card;

extern struct machine {
  bool no_loader;
  struct VkPhysicalDevice_T gpus[3];
  uint32_t count, allowed_types, chosen_type;
  const char *failing; // This function fails with the `failure`, or is missing if that is 0.
  VkResult failure;
  _Atomic int objects;
  _Atomic int sized_pipelines, cached_pipelines; // With a subgroup size, and from stored code.
  _Alignas(256) char pages[1024];                // All mappings start 64 bytes into these.
} machine;

#endif
