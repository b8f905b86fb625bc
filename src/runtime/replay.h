// One program on one device with storage for its ports: what a plan is made of, and each profile of
// an executor. It knows nothing of lifecycles.
#ifndef RP_RUNTIME_REPLAY_H
#define RP_RUNTIME_REPLAY_H

#include "runtime/memory.h"

typedef struct rp_replay {
  const rp_entry *entry;
  uint32_t tensor_count; // The ports that users see.
  rp_pool pool;          // The storage of the ports that it owns.
  rp_code_store store;   // May be set before it is opened.
  rp_module *module;
  struct rp_plugin_step **plugins;
  void **weights;
  rp_binding *bindings; // For each port. `data` is NULL until it has storage.
  rp_place *places;     // The same storage, as kernels address it.
  bool has_state, has_required;
  bool separate_inputs; // Not even inputs may overlap, since a known answer is written to them.
  rp_queue *queue;      // Borrowed, from rp_replay_prepare on.
  rp_recording *recording;

  rp_counters counters;
} rp_replay;

// Loads the kernels and weights of the engine's best program for the profile. `replay` is zeroed,
// and needs rp_replay_release whatever the result.
rp_status rp_replay_load(rp_replay *replay, const rp_engine *engine, uint32_t profile,
                         rp_weights *weights);
// The same for a program that is at hand, but the caller fills in `weights`.
rp_status rp_replay_open(rp_replay *replay, rp_device *device, const rp_entry *entry);
// Gives back the recording alone, after which the queue may go.
void rp_replay_discard(rp_replay *replay);
// Gives back all that is on the device, and leaves `entry` and the counters.
rp_status rp_replay_release(rp_replay *replay);

// Checks storage for a tensor against the tensor and the device, and against that of the others.
rp_status rp_replay_check(const rp_replay *replay, uint32_t tensor, const rp_binding *binding,
                          rp_place *place);
// Checks and takes the storage of those tensors whose `data` is not NULL. On failure it has none.
rp_status rp_replay_borrow(rp_replay *replay, const rp_binding *bindings, size_t count);
void rp_replay_unbind(rp_replay *replay);
// Sets a port's storage, and that of its state's other end.
void rp_replay_set(rp_replay *replay, uint32_t port, rp_binding binding, rp_place place);
// Gives storage to the ports that lack it, and prepares to launch. The recipe has the arena, the
// streams and the kind of edges. State that it allocates is zeroed, and is never pinned.
rp_status rp_replay_prepare(rp_replay *replay, rp_queue *queue, rp_placement placement,
                            rp_recipe recipe);
rp_status rp_replay_record(rp_replay *replay);

// Fails unless `data` is the value that the port requires, if it requires one.
rp_status rp_replay_check_value(const rp_replay *replay, uint32_t port, const void *data);
// Checks the required values where they are bound, and submits.
rp_status rp_replay_submit(rp_replay *replay, unsigned flags);
// Turns a fault word that is not 0 into RP_ERROR_FAULT, with a message that names the node.
rp_status rp_replay_fault(const rp_replay *replay, uint32_t word);
// Queues the zeroing of all state.
rp_status rp_replay_zero_state(rp_replay *replay);

// All from here to rp_replay_restore need an idle queue.
rp_status rp_replay_read(const rp_replay *replay, uint32_t port, void *to, size_t bytes);
rp_status rp_replay_write(const rp_replay *replay, uint32_t port, const void *from);
// The real shape: less than the capacity if it depends on data or is a state's that grows.
rp_status rp_replay_shape(const rp_replay *replay, uint32_t tensor, rp_tensor *shape);
// The elements of that shape, dense.
rp_status rp_replay_download(const rp_replay *replay, uint32_t tensor, const rp_tensor *shape,
                             void *data, size_t capacity);
// The bytes of each port, on the host. Zero is empty, and the owner frees `ports` alone.
typedef struct rp_snapshot {
  char **ports;
} rp_snapshot;

rp_status rp_replay_save(const rp_replay *replay, rp_snapshot *snapshot);
// Writes the inputs or the outputs back. State is among both.
rp_status rp_replay_restore(const rp_replay *replay, const rp_snapshot *snapshot,
                            rp_direction direction);

// Fails with RP_ERROR_UNSUPPORTED, and the node and the reason, if a run cannot be one graph.
rp_status rp_program_check_whole(const rp_program *program);
// Those counters that follow from the program alone.
rp_counters rp_program_counters(const rp_program *program);
rp_status rp_program_report(const rp_program *program, const rp_counters *counters, char **json);

#endif
