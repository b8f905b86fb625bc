// The presets, with the figures of the CUDA programming guide's table of compute capabilities.
#include <stdio.h>
#include <string.h>

#include "base/status.h"
#include "program/target.h"

static const struct {
  uint32_t architecture, multiprocessors, shared_kilobytes;
} presets[] = {
    {75, 40, 64},    {80, 108, 163}, {86, 82, 99},    {87, 16, 163},
    {89, 128, 99},   {90, 132, 227}, {100, 148, 227}, {101, 20, 227},
    {103, 148, 227}, {110, 20, 227}, {120, 170, 99},  {121, 48, 99},
};

// The least that Vulkan 1.2 promises, but for 64-bit integers and the number of buffers. A program
// that needs more of those than a device has is refused when it is loaded.
static const rp_target vulkan = {.backend = RP_BACKEND_VULKAN,
                                 .multiprocessors = 16,
                                 .shared_bytes = 16 << 10,
                                 .features = RP_FEATURE_INT64,
                                 .max_threads = 128,
                                 .subgroup_size = 1,
                                 .max_buffers = 24,
                                 .max_buffer_bytes = 1 << 27};

const char *rp_feature_name(uint32_t feature) {
  static const char *const names[] = {
      "dependent_launch", "clusters",  "tensor_maps", "warpgroup_mma",     "int64",       "float64",
      "float16",          "storage_8", "storage_16",  "matrix_operations", "matrix_lanes"};
  for (size_t bit = 0; bit < RP_COUNT(names); bit++)
    if (feature == 1U << bit) return names[bit];
  return NULL;
}

uint32_t rp_cuda_features(uint32_t architecture) {
  if (architecture < 90) return 0;
  return RP_FEATURE_DEPENDENT_LAUNCH | RP_FEATURE_CLUSTERS | RP_FEATURE_TENSOR_MAPS |
         (architecture == 90 ? RP_FEATURE_WARPGROUP_MMA : 0);
}

const char *rp_target_name(const rp_target *target, char name[16]) {
  if (target->backend == RP_BACKEND_CUDA)
    snprintf(name, 16, "sm_%u", target->architecture);
  else
    snprintf(name, 16, "%s", rp_backend_name((rp_backend)target->backend));
  return name;
}

const char *rp_backend_name(rp_backend backend) {
  static const char *const names[] = {"auto", "cpu", "cuda", "vulkan"};
  return (unsigned)backend < RP_COUNT(names) ? names[backend] : "unknown";
}

rp_status rp_target_preset(const char *name, rp_target *target) {
  if (!name || !target) return rp_fail(RP_ERROR_ARGUMENT, "a preset needs a name and a target");
  char known[256] = "cpu, vulkan", spelled[16];
  if (!strcmp(name, "cpu") || !strcmp(name, "vulkan")) {
    *target = *name == 'c' ? (rp_target){.backend = RP_BACKEND_CPU} : vulkan;
    return RP_OK;
  }
  for (size_t i = 0; i < RP_COUNT(presets); i++) {
    rp_target preset = {.backend = RP_BACKEND_CUDA,
                        .architecture = presets[i].architecture,
                        .multiprocessors = presets[i].multiprocessors,
                        .shared_bytes = presets[i].shared_kilobytes * 1024,
                        .features = rp_cuda_features(presets[i].architecture)};
    size_t length = strlen(rp_target_name(&preset, spelled)), used = strlen(known);
    // "sm_90a" is how nvcc spells the features that the preset has anyway.
    if (!strncmp(name, spelled, length) &&
        (!name[length] || (preset.features && !strcmp(name + length, "a")))) {
      *target = preset;
      return RP_OK;
    }
    snprintf(known + used, sizeof known - used, ", %s", spelled);
  }
  return rp_fail(RP_ERROR_ARGUMENT, "there is no target '%s': choose from %s", name, known);
}

const char *rp_target_lack(const rp_target *device, const rp_target *program) {
  if (device->backend != program->backend) return "another back end";
  // A cubin runs on its own major architecture, from its own minor one up. From sm_90 on it may be
  // built with the features of exactly one, and Tegra's sm_87 shares binaries with no other.
  uint32_t has = device->architecture, wants = program->architecture;
  if (has != wants &&
      (has / 10 != wants / 10 || has < wants || wants >= 90 || has == 87 || wants == 87))
    return "another architecture";
  if (program->max_threads > device->max_threads) return "larger workgroups than the device has";
  if (program->subgroup_size > 1 && program->subgroup_size != device->subgroup_size)
    return "another subgroup size";
  if (program->matrix[0] && memcmp(program->matrix, device->matrix, sizeof device->matrix))
    return "cooperative matrices that the device lacks";
  // Whether a Vulkan kernel has 64-bit numbers is seen when it is loaded.
  if (program->features & ~(device->features | RP_FEATURE_INT64 | RP_FEATURE_FLOAT64))
    return "features that the device lacks";
  if (program->shared_bytes > device->shared_bytes) return "more shared memory than the device has";
  return NULL;
}
