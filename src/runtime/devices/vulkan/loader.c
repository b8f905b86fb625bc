#include "runtime/devices/vulkan/loader.h"

#include <dlfcn.h>

rp_status rp_vulkan_explain(const char *call, VkResult result) {
  bool memory = result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
  return rp_fail(memory ? RP_ERROR_MEMORY : RP_ERROR_DEVICE, "Vulkan's vk%s failed with %s (%d)",
                 call,
                 memory                           ? "a lack of memory"
                 : result == VK_ERROR_DEVICE_LOST ? "the loss of the device"
                                                  : "an error",
                 result);
}

static rp_status create_instance(rp_vulkan_api *api) {
  PFN_vkCreateInstance create =
      (PFN_vkCreateInstance)api->GetInstanceProcAddr(VK_NULL_HANDLE, "vkCreateInstance");
  VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Reprise",
                                   .apiVersion = VK_API_VERSION_1_3};
  VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                               .pApplicationInfo = &application};
  VkResult result = create(&info, NULL, &api->instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
    return rp_fail(RP_ERROR_UNAVAILABLE, "the Vulkan loader finds no driver");
  return result == VK_SUCCESS ? RP_OK : rp_vulkan_explain("CreateInstance", result);
}

rp_status rp_vulkan_open_api(VkInstance instance, rp_vulkan_api *api) {
  void *library = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
  api->GetInstanceProcAddr = library ? dlsym(library, "vkGetInstanceProcAddr") : NULL;
  if (!api->GetInstanceProcAddr)
    return rp_fail(RP_ERROR_UNAVAILABLE, "there is no Vulkan loader (%s): install libvulkan1",
                   dlerror());
  if (!(api->instance = instance)) RP_TRY(create_instance(api));
  static const struct {
    const char *name;
    size_t offset;
  } symbols[] = {
#define LIST_SYMBOL(name) {"vk" #name, offsetof(rp_vulkan_api, name)},
      RP_VULKAN_SYMBOLS(LIST_SYMBOL)};
  for (size_t i = 0; i < RP_COUNT(symbols); i++) {
    PFN_vkVoidFunction *slot = (PFN_vkVoidFunction *)((char *)api + symbols[i].offset);
    if (!(*slot = api->GetInstanceProcAddr(api->instance, symbols[i].name)))
      return rp_fail(RP_ERROR_UNAVAILABLE, "the Vulkan instance lacks %s, and so Vulkan 1.2",
                     symbols[i].name);
  }
  return RP_OK;
}
