// An engine is an immutable .rpe file: the model that it came from, and a program for each of its
// targets and profiles. Opening checks every byte against the file's checksums and verifies every
// program. Any thread may use an engine.
#ifndef REPRISE_ENGINE_H
#define REPRISE_ENGINE_H

#include <stdbool.h>

#include "reprise/device.h"
#include "reprise/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rp_engine rp_engine;

typedef enum rp_direction { RP_DIRECTION_INPUT, RP_DIRECTION_OUTPUT } rp_direction;

// An input or an output of a program.
typedef struct rp_tensor_info {
  // Name, type and shape. `data` is NULL, but for an input whose value decided a shape: there it is
  // the one value that the program accepts.
  rp_tensor tensor;
  rp_direction direction;
  int64_t strides[RP_MAX_RANK]; // In elements. Always dense and row-major.
  size_t bytes, alignment;
  rp_placement placement; // Device: either placement will do. Pinned: the host must read it.
  bool data_dependent;    // The shape is a capacity, and each run reports the real one.
  int state;              // For either end of a state, the other end's index. Else -1.
  int growing_axis;       // For a state that grows, the axis whose size is a capacity. Else -1.
} rp_tensor_info;

typedef struct rp_program_info {
  rp_target target;
  uint32_t precision; // An rp_precision.
  uint32_t profile;   // Which of the engine's sets of shapes it serves.
  size_t input_count, output_count;
  const rp_tensor_info *tensors; // In I/O order: the inputs, then the outputs.
  size_t step_count, arena_bytes, weight_bytes;
} rp_program_info;

// What the engine was built from: the model, a file of external data, the options.
typedef struct rp_source {
  const char *name;
  const void *data;
  size_t bytes;
} rp_source;

// Reads the file into memory, so that nothing done to it afterwards touches the engine.
RP_API rp_status rp_engine_open(const char *path, rp_engine **engine);
// Borrows the bytes, which must outlive the engine and not change. They may have any alignment, but
// the CPU uses weights in place only if they are aligned to 256.
RP_API rp_status rp_engine_open_bytes(const void *data, size_t bytes, rp_engine **engine);
// Adds the programs of a companion file, which is refused unless it was built for this engine.
// Call it before anything else uses the engine.
RP_API rp_status rp_engine_add_companion(rp_engine *engine, const char *path);
// The same, on borrowed bytes.
RP_API rp_status rp_engine_add_companion_bytes(rp_engine *engine, const void *data, size_t bytes);
// Destroy its plans first.
RP_API void rp_engine_destroy(rp_engine *engine);

// The engine owns the results. An index out of range gives NULL.
RP_API size_t rp_engine_profile_count(const rp_engine *engine);
RP_API size_t rp_engine_program_count(const rp_engine *engine);
RP_API const rp_program_info *rp_engine_program(const rp_engine *engine, size_t index);
RP_API size_t rp_engine_source_count(const rp_engine *engine);
RP_API const rp_source *rp_engine_source(const rp_engine *engine, size_t index);

// Whether it has programs of another release, which are left out of the counts above. A context
// does not need them, and `reprise build OLD.rpe -o NEW.rpe` makes new ones.
RP_API bool rp_engine_is_stale(const rp_engine *engine);

// As rp_plan_report, for a program that no device has loaded. The caller frees the text.
RP_API rp_status rp_engine_report(const rp_engine *engine, size_t program, char **json);

// The index of the program that serves `profile` best on a device with this target. If there is
// none, the message says what the device lacks and how to build one.
RP_API rp_status rp_engine_select(const rp_engine *engine, const rp_target *device,
                                  uint32_t profile, size_t *program);

#ifdef __cplusplus
}
#endif
#endif
