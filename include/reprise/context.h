// A context runs any shape on demand: it compiles where it runs, and keeps plans by shape.
//
//   create; then for each run: set_input for each input that changed, run, output
//
// One thread uses a context at a time. Contexts of one engine or model share one copy of the
// weights, and run on different threads at once. It is in libreprise, not libreprise_rt.
#ifndef REPRISE_CONTEXT_H
#define REPRISE_CONTEXT_H

#include "reprise/build.h"
#include "reprise/config.h"
#include "reprise/plan.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rp_context rp_context;

// It takes the shapes of the engine's profiles, uses the engine's programs where they suit the
// device, and compiles the rest. `config` may be NULL. The engine must outlive the context.
RP_API rp_status rp_context_create(const rp_engine *engine, const rp_runtime_config *config,
                                   rp_context **context);
// The same with no engine. Of `options`, which may be NULL, it copies the profiles, the inputs'
// shapes, the states, the precision and the tuning. With no profile it takes any shape that the
// model does, and its arena grows between runs.
RP_API rp_status rp_context_create_for_model(const rp_model *model, const rp_build_options *options,
                                             const rp_runtime_config *config, rp_context **context);
// Waits for a run in flight, and stops any compilation.
RP_API void rp_context_destroy(rp_context *context);

// The context owns the results. An index out of range gives NULL. Inputs and outputs are as the
// model declares them, with -1 for an open dimension or an unknown rank.
RP_API const rp_device_info *rp_context_device(const rp_context *context);
RP_API size_t rp_context_input_count(const rp_context *context);
RP_API size_t rp_context_output_count(const rp_context *context);
RP_API const rp_tensor *rp_context_declared_input(const rp_context *context, size_t input);
RP_API const rp_tensor *rp_context_declared_output(const rp_context *context, size_t output);
RP_API size_t rp_context_profile_count(const rp_context *context);
RP_API const rp_range *rp_context_range(const rp_context *context, size_t profile, size_t input);

// Where a caller's tensor lies. On the CPU back end all three are ordinary memory.
typedef enum rp_location {
  RP_LOCATION_HOST = 0, // Any host memory.
  RP_LOCATION_DEVICE,   // Aligned to 16 bytes, as is the next.
  RP_LOCATION_PINNED,
} rp_location;

// Gives an input its shape and its data, which each later run reads until it is set again. `type`
// may be left 0, and `name` is not used. `data` may be NULL for questions about sizes. Whether it
// succeeds or not, the outputs of earlier runs are no longer offered.
RP_API rp_status rp_context_set_input(rp_context *context, size_t input, const rp_tensor *value,
                                      rp_location location);
// The shape that an output will have for the inputs as they are set. If `data_dependent`, which may
// be NULL, is then true, it is an upper bound. This chooses the next run's program, so it may
// compile or wait as a run would. Where no capacity bounds a shape, the model runs in segments, and
// this gives RP_ERROR_UNSUPPORTED: leave the outputs to the context, or give them ample storage.
RP_API rp_status rp_context_output_bound(rp_context *context, size_t output, rp_tensor *shape,
                                         bool *data_dependent);
// Storage that later runs write an output to, dense from its start. `bytes` must cover the bound.
// With NULL, as at first, the output goes to host memory of the context's own.
RP_API rp_status rp_context_set_output(rp_context *context, size_t output, void *data, size_t bytes,
                                       rp_location location);

// Runs, and waits. Where there are profiles, shapes outside them all are an error that gives the
// allowed ranges.
RP_API rp_status rp_context_run(rp_context *context);
// The two halves of a run. One is in flight at a time: any call that changes the context first
// waits for it, and gives its failure. If the caller is capturing the configured stream, submitting
// adds the run to that capture, and the context then keeps its plan and its memory as they are.
RP_API rp_status rp_context_submit(rp_context *context);
RP_API rp_status rp_context_wait(rp_context *context);
// An output of the last run, with its real shape and the address of its elements. It fails unless
// that run succeeded. The context's own memory is valid until an input is set or a run starts.
RP_API rp_status rp_context_output(rp_context *context, size_t output, rp_tensor *result);

// State starts at zero and stays on the device, whatever the other inputs' shapes. Its input needs
// no value: setting one copies it in at once, unless the state grows. Asking for its output copies
// it to the host. A mask over a state that grows is given whole, at the state's capacity.
//
// The output that is an input's next value, or -1 if the input is no state.
RP_API int rp_context_state(const rp_context *context, size_t input);
// Zeroes all state. Once a run has failed on the device, nothing runs until then.
RP_API rp_status rp_context_reset_state(rp_context *context);

// Returns when the background thread has nothing left to do, so that the next run of each recent
// shape gets its best program. It gives the first failure there since the last such call.
RP_API rp_status rp_context_wait_pending(rp_context *context);

// For rp_context_arena_bytes, besides the index of a profile.
enum { RP_ALL_PROFILES = -1, RP_CURRENT_SHAPES = -2 };
RP_API rp_status rp_context_arena_bytes(rp_context *context, int profile, size_t *bytes);
// Under RP_ALLOCATION_USER_MANAGED: device memory aligned to 256 bytes, borrowed until it is set
// again. Nothing is kept in it between runs, so contexts whose runs never overlap may share it.
RP_API rp_status rp_context_set_arena(rp_context *context, void *data, size_t bytes);

// Why a run was not one replay of a graph.
typedef enum rp_fallback {
  RP_FALLBACK_NONE = 0,
  RP_FALLBACK_DISABLED,     // RP_GRAPH_DISABLED.
  RP_FALLBACK_CAPTURE,      // Its steps joined the caller's own capture.
  RP_FALLBACK_SHAPES,       // No capacity bounds a shape, so the host read it in between.
  RP_FALLBACK_CONTROL_FLOW, // The device cannot keep a branch or a loop inside a replay.
  RP_FALLBACK_PLUGIN,       // A plugin may not be captured.
} rp_fallback;

// The text is the context's, and is valid until its next run.
typedef struct rp_run_info {
  uint64_t run;     // Counted from 1.
  uint64_t program; // A number for the program that served it. Equal numbers give equal bits.
  bool specialized; // Else it was generic.
  bool waited;      // For a compilation.
  int profile;      // -1 where there is none.
  size_t allocated; // Bytes of memory that it had to allocate first, which blocks.
  rp_fallback fallback;
  const char *reason; // The fallback in words, with its node. Else empty.
} rp_run_info;

// Of the last run that was submitted.
RP_API rp_status rp_context_last_run(const rp_context *context, rp_run_info *info);

typedef struct rp_context_counters {
  uint64_t runs, generic_runs;
  uint64_t programs_built, kernels_compiled, cache_hits;
  uint64_t plans, evictions, pending;
  uint64_t plan_bytes;     // What RP_CONFIG_PLAN_BYTES bounds.
  uint64_t arena_bytes;    // Of the context's own arena.
  uint64_t weight_bytes;   // On the device, with the room that streamed weights pass through.
  uint64_t streamed_bytes; // That the last run's program copies in.
} rp_context_counters;

RP_API rp_context_counters rp_context_count(rp_context *context);
// As rp_plan_report for the program of the last run, if there was one, and with `kernels_compiled`,
// `cache_hits`, `graph: {captured, reason}` and `context`. For a run in segments, `segments` has
// the report of each. The caller frees the text with free().
RP_API rp_status rp_context_report(rp_context *context, char **json);

#ifdef __cplusplus
}
#endif
#endif
