// The compiler: from an ONNX model to an engine file. It is in libreprise, not libreprise_rt.
#ifndef REPRISE_BUILD_H
#define REPRISE_BUILD_H

#include <stdbool.h>

#include "reprise/cache.h"
#include "reprise/engine.h"
#include "reprise/model.h"
#include "reprise/target.h"

#ifdef __cplusplus
extern "C" {
#endif

// The narrowest arithmetic that the products of an fp32 model may use. Sums stay in fp32, and the
// model's inputs and outputs keep their types. The CPU computes in fp32 whatever is asked.
typedef enum rp_precision {
  RP_PRECISION_FP32 = 0,
  RP_PRECISION_FP16,
  RP_PRECISION_BF16,
  RP_PRECISION_TF32,
} rp_precision;

// Called on the building thread. `total` is 0 where it is not known.
typedef void (*rp_progress_fn)(void *user, const char *phase, size_t done, size_t total);

// The shapes that one input may have. A `usual` of all zeros means `max`.
typedef struct rp_range {
  const char *name;
  int rank;
  int64_t min[RP_MAX_RANK], usual[RP_MAX_RANK], max[RP_MAX_RANK];
} rp_range;

// One set of shapes. The programs of all profiles share one copy of the weights and the state.
typedef struct rp_profile {
  const rp_tensor *inputs; // As in rp_build_options, over which they win.
  size_t input_count;
  // A known answer for an executor's warm-up, by name: each input, and at least one output as it
  // should be. State that is left out is zero, and state that grows is empty. It gives shapes too.
  const rp_tensor *sample;
  size_t sample_count;
  // A context takes any shape in these. The engine's own programs, which plans and executors run,
  // are for the usual shapes.
  const rp_range *ranges;
  size_t range_count;
} rp_profile;

// An output that is the next value of an input. Both are one buffer, which runs update in place.
typedef struct rp_state {
  // With a `*` in both, each input that matches is a state: "past_key_values.*" and "present.*".
  const char *input, *output;
  // For state that grows along its open axis, as a KV cache does, the most that it can hold there.
  // It starts empty. A mask whose size follows it gets the same capacity, and each run reads as
  // much of each of its rows as the model would. 0 for state of a fixed size.
  int64_t capacity;
} rp_state;

typedef struct rp_build_options {
  size_t size;              // sizeof(rp_build_options).
  const rp_target *targets; // One program for each. None means the CPU.
  size_t target_count;
  // Shapes for inputs with open dimensions, by name; `type` may be left 0. Where an input's value
  // decides a shape its `data` is needed too, and the program then takes only that value.
  const rp_tensor *inputs;
  size_t input_count;
  rp_precision precision;
  const char *tuning; // The text of a tuning file, or NULL to choose every kernel by rule.
  rp_progress_fn progress;
  // Asked about every 10 ms, on any thread that works for the build. True ends it with
  // RP_ERROR_STOPPED.
  bool (*stop)(void *user);
  void *progress_user;        // For both, and for `built`.
  const rp_profile *profiles; // One program for each, on each target. None means one.
  size_t profile_count;
  const rp_state *states;
  size_t state_count;
  // How far an output may be from its sample, as a share of its largest value. 0 means 1e-4, or
  // 1e-2 where fp16 or TF32 is used, or 5e-2 with bf16.
  float tolerance;
  // A path for the programs, which are then not in the engine. They fit no other model's engine.
  const char *companion;
  bool portable;   // Write no programs: a context compiles them where it runs.
  rp_cache *cache; // Kernels are looked for there, and added to it. It may be NULL.
  // Nodes that stay in fp32 whatever the precision, each by its name or that of an output.
  // rp_model_calibrate finds them.
  const char *const *wide;
  size_t wide_count;
  // rp_model_build calls it for each program that it has written, and may yet fail. What it is
  // given lasts for the call.
  void (*built)(void *user, const rp_program_info *program);
} rp_build_options;

// Compiles the model and writes the engine. On failure, a file already at `path` is left as it was.
// A file that has no name, such as /proc/self/fd/N of a tmpfile(), is written in place.
// The same model, options, Reprise and NVRTC give the same bytes.
RP_API rp_status rp_model_build(const rp_model *model, const rp_build_options *options,
                                const char *path);

// The model that an engine was built from. The engine must outlive it. `options`, unless NULL,
// receives that build's options, which the model owns, without targets, paths and callbacks.
RP_API rp_status rp_model_from_engine(const rp_engine *engine, rp_model **model,
                                      const rp_build_options **options);

// Times kernels for the one target of `options` on the device with this index, for about `seconds`,
// and writes the text that `tuning` takes. It starts from the options' own `tuning`, if any. Trials
// are whole builds, up to 16 at a time in TMPDIR, and run on the inputs' `data` or else on zeros.
RP_API rp_status rp_model_tune(const rp_model *model, const rp_build_options *options,
                               uint32_t device, double seconds, const char *path);

#ifdef __cplusplus
}
#endif
#endif
