// A context's parts. context.c makes it, profiles.c reads its ranges, choose.c finds a program for
// the shapes, rooms.c and state.c own its memory, run.c runs it, and report.c tells of it.
#ifndef RP_JIT_CONTEXT_H
#define RP_JIT_CONTEXT_H

#include "jit/config.h"
#include "jit/worker.h"
#include "reprise/context.h"

// Memory of the context's own. Zero, with the placement set, is none.
typedef struct rp_room {
  rp_binding memory;
  void *address; // As kernels use it.
} rp_room;

// An input or an output.
typedef struct rp_context_port {
  bool set;
  rp_tensor tensor; // An input's shape, or an output's bound. `data` is the caller's, or NULL.
  size_t bytes;     // Of that shape.
  size_t capacity;  // Of the caller's storage for an output.
  rp_location location;
  bool data_dependent;
  rp_room rooms[2]; // By rp_placement.
  rp_tensor result; // An output as the last run left it.

  // For either end of a state, its input, whose room on the device holds it. Neither has `bytes`,
  // since a run copies nothing of it, and one that grows counts as empty.
  struct rp_context_port *state;
  size_t next;  // The port of that input's next value.
  int64_t most; // For a state that grows or a mask over one, the capacity of `axis`. Else 0.
  int axis;
  rp_room length;
} rp_context_port;

typedef struct rp_context_profile {
  rp_box *box;
  rp_range *ranges; // By input.
  size_t arena_bytes;
  const char *not_generic; // Why no generic program serves it, or NULL.
} rp_context_profile;

// What a caller's graph may still use.
typedef struct rp_relic {
  struct rp_relic *next;
  rp_room room;
  rp_recording *recording;
} rp_relic;

struct rp_context {
  rp_arena arena;
  rp_runtime_config config;
  const rp_model *model;
  const rp_build_options *options;
  rp_maker maker;
  rp_queue *queue;
  rp_worker worker;
  size_t input_count, port_count;
  rp_context_port *ports;

  // With no profile there is one all the same, which grows to hold the shapes that come.
  rp_context_profile *profiles;
  size_t profile_count, profile;
  rp_box *shapes; // Of the inputs.
  bool shapes_changed, needs_values, surveyed;
  struct rp_segments *segments; // If set, they serve every run. See segments.h.

  TAILQ_HEAD(rp_variants, rp_variant) variants; // The latest to run is first.
  rp_variant *chosen;                           // For the next run, or NULL.
  rp_variant *served;                           // The last run.
  bool waited;

  rp_room own_arena, ring, clock;
  rp_binding user_arena;
  size_t arena_profile, allocated;
  rp_relic *relics;

  enum { RP_RUN_NONE, RP_RUN_IN_FLIGHT, RP_RUN_JOINED, RP_RUN_DONE } state;
  bool copies_follow;
  bool spoiled; // A run that had begun on the state has failed.
  rp_run_info last;
  char reason[1024];
  rp_context_counters counters;
};

static inline int64_t rp_context_setting(const rp_context *c, rp_config_key key) {
  return c->config.values[key];
}
static inline bool rp_context_on_host(const rp_context *c) { return c->maker.device->ops->run; }

// ---- profiles.c

// Both throw. The second readies each profile's programs, which may be the engine's.
void rp_context_read_profiles(rp_context *c);
void rp_context_ready_profiles(rp_context *c);
// Makes `shapes` and `profile` those of the inputs, or says what the profiles allow.
rp_status rp_context_find_profile(rp_context *c);

// ---- choose.c

// Takes over a new variant, and evicts others if need be.
void rp_context_adopt(rp_context *c, rp_variant *variant);
// Adopts those that the background thread has made.
void rp_context_collect(rp_context *c);
// The one for just this box, or NULL.
rp_variant *rp_context_variant(const rp_context *c, const rp_box *box);
// Makes a program that a run waits for. Only *eager* does so on the calling thread.
rp_status rp_context_make_in_run(rp_context *c, rp_order *order, rp_variant **v);
// Sets `chosen`, and the outputs' bounds. With `any_arena`, the caller's need not hold it.
rp_status rp_context_choose(rp_context *c, bool any_arena);
// Notes in the profile why the generic trace has just failed, unless that is an error. An exact
// trace then has the last word on the model.
rp_status rp_context_not_generic(rp_context *c, rp_context_profile *profile, rp_status status);

// ---- rooms.c

// Makes the room at least this large. Its contents are lost if it has to grow.
rp_status rp_room_reserve(rp_context *c, rp_room *room, size_t bytes);
void rp_room_release(rp_context *c, const rp_room *room);
// The arena for a run of this variant, by the allocation strategy.
rp_status rp_context_arena(rp_context *c, const rp_variant *variant, void **arena);
size_t rp_context_largest_arena(const rp_context *c);
// Keeps the variant, its recording and all of the context's memory for a caller's graph.
rp_status rp_context_bequeath(rp_context *c, rp_variant *variant);
void rp_context_free_memory(rp_context *c);

// ---- state.c

// Both throw. One comes before the profiles are read, and one after.
void rp_context_declare_state(rp_context *c);
void rp_context_create_state(rp_context *c);
// Fails while it is invalid.
rp_status rp_context_check_state(const rp_context *c);
// Gives a program's states, hidden ones too, the context's memory.
rp_status rp_context_lend_state(rp_context *c, rp_replay *replay);
rp_status rp_context_write_state(rp_context *c, rp_context_port *port, const rp_tensor *value);
// Sets the output's `result`, after a run.
rp_status rp_context_read_state(rp_context *c, rp_context_port *port);

// ---- bind.c

// Gives the variant's ports their storage, and makes or updates its recording.
rp_status rp_context_bind(rp_context *c, rp_variant *variant);
// Copy what is not used where it lies: before the run, behind it, and once it has ended.
rp_status rp_context_send(rp_context *c, const rp_variant *variant);
rp_status rp_context_fetch(rp_context *c, const rp_variant *variant);
rp_status rp_context_deliver(rp_context *c, const rp_variant *variant);

// ---- run.c

// Waits for a run in flight, and gives its failure.
rp_status rp_context_settle(rp_context *c);
// Enters a fallback in `last`. It fails if one graph is required.
rp_status rp_context_fall_back(rp_context *c, rp_fallback kind, const char *format, ...)
    RP_PRINTF(3);
rp_status rp_context_is_captured(rp_context *c, bool *captured);

#endif
