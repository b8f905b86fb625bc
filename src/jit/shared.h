// What the contexts of one engine or model share on one device: the model, one copy of each packed
// weight, and a cache for those that were given none. Any threads may use it.
#ifndef RP_JIT_SHARED_H
#define RP_JIT_SHARED_H

#include <pthread.h>
#include <sys/queue.h>

#include "compiler/targets/emit.h"
#include "runtime/memory.h"

enum { RP_SHARED_CHAINS = 4096 };

typedef struct rp_shared_key {
  const rp_engine *engine; // Or else the model.
  const rp_model *model;
  size_t budget; // Of weights on the device. 0 for none.
} rp_shared_key;

typedef struct rp_shared {
  LIST_ENTRY(rp_shared) link;
  size_t users;
  rp_shared_key key;
  const rp_model *model;
  const rp_build_options *options; // An engine's.
  rp_device *device;
  rp_cache *cache;

  pthread_mutex_t packing; // Held while a program's new weights are made.
  bool has_engine_weights; // Under that lock.
  pthread_mutex_t lock;    // Of the rest, and held briefly.
  LIST_HEAD(, rp_weight_name) names[RP_SHARED_CHAINS];
  struct rp_slab *first; // The first program's weights stay as long as this.
  size_t resident_bytes;
  size_t ring_bytes; // The part of the budget that streamed weights pass through, for each context.
} rp_shared;

// Finds or makes it, and takes `device` over, which is closed if there is one already.
rp_status rp_shared_open(rp_shared_key key, rp_device *device, rp_shared **shared);
void rp_shared_close(rp_shared *shared);

// One program's hold on one weight. Zero holds nothing.
typedef struct rp_hold {
  struct rp_slab *slab;
  void *address; // As kernels use it.
  bool streamed; // It lies in pinned host memory.
  rp_weight weight;
} rp_hold;

// The weights of a program that is being built, or else of one of the engine's own.
typedef struct rp_weight_source {
  rp_graph *graph;
  rp_value *const *constants;
  const rp_entry *entry;
  size_t count;
} rp_weight_source;

// Packs and uploads those that are not there yet. `holds` is zeroed, and needs releasing even if
// this throws.
void rp_shared_hold(rp_shared *shared, rp_arena *arena, const rp_weight_source *source,
                    rp_hold *holds);
void rp_shared_release(rp_shared *shared, rp_hold *holds, size_t count);
// The bytes that releasing these would free.
size_t rp_shared_exclusive_bytes(rp_shared *shared, const rp_hold *holds, size_t count);
size_t rp_shared_resident_bytes(rp_shared *shared);

#endif
