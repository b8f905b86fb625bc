// A target describes the hardware that a program is built for. It is plain data, so a build needs
// no device.
#ifndef REPRISE_TARGET_H
#define REPRISE_TARGET_H

#include <stdint.h>

#include "reprise/status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum rp_backend {
  RP_BACKEND_AUTO = 0,
  RP_BACKEND_CPU,
  RP_BACKEND_CUDA,
  RP_BACKEND_VULKAN
} rp_backend;

typedef enum rp_feature {
  RP_FEATURE_DEPENDENT_LAUNCH = 1 << 0, // A kernel may start while the one before it runs.
  RP_FEATURE_CLUSTERS = 1 << 1,         // Blocks may write each other's shared memory.
  RP_FEATURE_TENSOR_MAPS = 1 << 2,      // The bulk tensor copy engine.
  RP_FEATURE_WARPGROUP_MMA = 1 << 3,    // wgmma, on sm_90 alone.
  // The rest are Vulkan's.
  RP_FEATURE_INT64 = 1 << 4,
  RP_FEATURE_FLOAT64 = 1 << 5,
  RP_FEATURE_FLOAT16 = 1 << 6,   // Conversions to fp16 round to nearest and keep subnormals.
  RP_FEATURE_STORAGE_8 = 1 << 7, // Stores of single bytes.
  RP_FEATURE_STORAGE_16 = 1 << 8,
  // VK_NV_cooperative_matrix2's reductions, conversions and per-element operations.
  RP_FEATURE_MATRIX_OPERATIONS = 1 << 9,
  // The lanes of a subgroup hold a product's second operand as on NVIDIA's GPUs or, if
  // there are 8, on lavapipe. So weights are packed lane by lane. A run fails if that is not so.
  RP_FEATURE_MATRIX_LANES = 1 << 10,
} rp_feature;

typedef struct rp_target {
  uint32_t backend;         // An rp_backend.
  uint32_t architecture;    // CUDA: the compute capability, 90 for sm_90. CPU: 0.
  uint32_t multiprocessors; // Guides the choice of tiles. A program runs on any number.
  uint32_t shared_bytes;    // The most shared memory that one block may have.
  uint32_t features;        // rp_feature bits.
  // The rest are Vulkan's, and 0 elsewhere.
  uint32_t max_threads;      // In a workgroup.
  uint32_t subgroup_size;    // 1 if kernels may not rely on subgroups.
  uint32_t max_buffers;      // That one kernel may use.
  uint32_t max_buffer_bytes; // Of one value.
  uint32_t matrix[3]; // M, N and K of a cooperative product of fp16 into fp32. Zeros for none.
} rp_target;

// "int64" for RP_FEATURE_INT64, and so on. NULL for a number that is not one feature.
RP_API const char *rp_feature_name(uint32_t feature);
// Fills `target` from a preset's name: "cpu", "sm_75" to "sm_121", or "vulkan".
RP_API rp_status rp_target_preset(const char *name, rp_target *target);

#ifdef __cplusplus
}
#endif
#endif
