// An executor holds a fixed set of profiles behind a one-way lifecycle. All is prepared up front,
// and once it is sealed nothing allocates, compiles, opens a file, starts a thread, records or
// rebinds.
//
//   create, load_modules, initialize, bind_profile and warmup for each profile, seal,
//   execute again and again, deinitialize, destroy
//
// Callers serialise their calls on one executor: a call that overlaps another gives RP_ERROR_BUSY.
// A wrong argument or state changes nothing, and is entered in the fault record as recoverable. A
// driver error, a lack of memory, a set fault word, a hang, a plugin's failure and a failed warm-up
// are fatal. From then on, each call on each executor that shares the record gives RP_ERROR_FATAL,
// save for the questions that take a const executor, and rp_executor_destroy.
#ifndef REPRISE_EXECUTOR_H
#define REPRISE_EXECUTOR_H

#include "reprise/faults.h"
#include "reprise/plan.h"

#ifdef __cplusplus
extern "C" {
#endif

// It is only ever held by pointer, and cannot be copied.
typedef struct rp_executor rp_executor;

typedef struct rp_executor_options {
  size_t size;        // sizeof(rp_executor_options).
  rp_faults *faults;  // Borrowed, and needed.
  rp_backend backend; // Auto: the best device present.
  uint32_t device;    // Its index in that back end.
  uint32_t threads;   // On the CPU. 0 means one.
  rp_wait_mode wait;
  uint64_t hang_limit_ns; // A run that takes longer is fatal. 0 means ten seconds.
} rp_executor_options;

// Makes no driver call.
RP_API rp_status rp_executor_create(const rp_executor_options *options, rp_executor **executor);
// Makes no driver call either, so what was not deinitialized stays allocated on the GPU.
RP_API void rp_executor_destroy(rp_executor *executor);

// Opens the driver and the device. Call it on all executors before any other work on the GPU.
RP_API rp_status rp_executor_load_modules(rp_executor *executor);

typedef struct rp_executor_config {
  size_t size; // sizeof(rp_executor_config).
  // The bytes of the two files, borrowed until the executor is destroyed. They must not change, as
  // those of a mapped file do when it is overwritten. The CPU uses weights in place if the bytes
  // are aligned to 256, and copies them if not.
  const void *engine, *companion; // `companion` may be NULL.
  size_t engine_bytes, companion_bytes;
  const uint32_t *profiles; // The engine's profiles to admit. None means all.
  size_t profile_count;
  bool direct; // Launch the steps one by one, and record no graph.
  // The plugins, as "domain.op", that may be sealed though they cannot be captured, and so may
  // allocate and wait in any run. NULL, or a list that ends with NULL.
  const char *const *allowed_plugins;
} rp_executor_config;

// Checks the files, and loads the kernels and one copy of the weights for all admitted profiles.
RP_API rp_status rp_executor_initialize(rp_executor *executor, const rp_executor_config *config);

typedef struct rp_profile_info {
  uint32_t index;                 // In the engine. The calls below name a profile by it.
  const rp_program_info *program; // Its tensors, in I/O order.
  bool holds_graph;               // From its warm-up until deinitialize, unless it is direct.
  bool has_sample;                // Whether its warm-up checks a known answer.
} rp_profile_info;

// These answer from initialize until destruction, and before that give 0 or NULL. The executor owns
// the results. `position` counts the admitted profiles.
RP_API size_t rp_executor_profile_count(const rp_executor *executor);
RP_API const rp_profile_info *rp_executor_profile(const rp_executor *executor, size_t position);
RP_API const rp_device_info *rp_executor_device(const rp_executor *executor);
// The auxiliary streams that it needs: some only for direct launches of a model with branches.
RP_API size_t rp_executor_stream_count(const rp_executor *executor);

// All is borrowed until deinitialize, but for the two arrays, which are copied.
typedef struct rp_profile_bindings {
  size_t size; // sizeof(rp_profile_bindings).
  // One for each tensor. `data` may be NULL for one of zero bytes, and for state: the executor then
  // owns that, and starts it at zero. All profiles share one buffer for each state.
  const rp_binding *bindings;
  size_t binding_count;
  // CUstreams, distinct, and the same for all profiles. The main one's priority applies to all the
  // work. The CPU takes none.
  void *stream;
  void *const *auxiliary_streams;
  size_t auxiliary_stream_count;
} rp_profile_bindings;

// Once for each profile.
RP_API rp_status rp_executor_bind_profile(rp_executor *executor, uint32_t profile,
                                          const rp_profile_bindings *bindings);
// Once for each bound profile, with valid inputs in its buffers. Runs directly, records, replays,
// and compares the bits; then checks the engine's known answer, if it has one. It leaves all
// buffers, and so the state, as they were.
RP_API rp_status rp_executor_warmup(rp_executor *executor, uint32_t profile);
// Succeeds only when each admitted profile is bound and warm, and each plugin that cannot be
// captured was allowed by name.
RP_API rp_status rp_executor_seal(rp_executor *executor);

// Now on CLOCK_MONOTONIC, which deadlines are given in.
RP_API uint64_t rp_time_ns(void);

// Runs one profile and waits for it. `run`, unless NULL, receives the number of the run whose
// outputs are now in the buffers, counted from 1, and 0 on any failure. Past a `deadline_ns` that
// is not 0 this gives RP_ERROR_LATE, and calls give RP_ERROR_BUSY until that run has ended.
RP_API rp_status rp_executor_execute(rp_executor *executor, uint32_t profile, uint64_t deadline_ns,
                                     uint64_t *run);
// Waits for the latest run, as after RP_ERROR_LATE, and gives its status and number as above.
RP_API rp_status rp_executor_wait(rp_executor *executor, uint64_t deadline_ns, uint64_t *run);
// The real shape of a tensor of the profile that ran last: an output whose size depends on data, or
// a state that grows.
RP_API rp_status rp_executor_shape(rp_executor *executor, size_t tensor, rp_tensor *shape);
// Zeroes all state, and empties state that grows. It may be called once a profile is bound.
RP_API rp_status rp_executor_reset_state(rp_executor *executor);

// As rp_plan_report. It allocates, so it is refused between seal and deinitialize.
RP_API rp_status rp_executor_report(rp_executor *executor, uint32_t profile, char **json);

// Releases the plans and then the modules, and only while the fault record is not fatal. The
// record, the buffers and the streams must outlive this call.
RP_API rp_status rp_executor_deinitialize(rp_executor *executor);

#ifdef __cplusplus
}
#endif
#endif
