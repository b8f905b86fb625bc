// The shared weights. Those that one program adds lie in one slab, which goes when nothing holds
// any of them. A weight is found by the hash of its bytes or, before they are made, by that of its
// derivation.
#include <stdlib.h>
#include <time.h>

#include "compiler/onnx/lower.h"
#include "jit/derivation.h"
#include "jit/shared.h"
#include "jit/streaming.h"

// A smaller weight is as quick to pack again as to name.
enum { SMALLEST_DERIVED = 16 << 10, LOCK_PATIENCE_NS = 1000000 };

typedef struct rp_weight_name {
  LIST_ENTRY(rp_weight_name) link;
  struct rp_weight_name *next; // Of its slab.
  rp_hash name;
  rp_hold hold;
} weight_name;

// Its two parts are on the device and, for streamed weights, in pinned memory.
typedef struct rp_slab {
  size_t holds, counted;
  weight_name *names;
  rp_pool pool;
  rp_binding parts[2];
  void *addresses[2];
  size_t used[2];
} slab;

typedef struct {
  rp_shared *shared;
  rp_arena *arena;
  const rp_weight_source *source;
  rp_hold *holds;
  rp_hash *names; // Zero for none.
  bool *streamed;
  rp_hold own; // On the new slab.
} request;

static size_t bytes_of(const rp_weight_source *source, size_t k) {
  return source->entry ? source->entry->program.weights[k].bytes
                       : rp_value_bytes(source->constants[k]);
}

static size_t padded(size_t bytes) {
  return (size_t)rp_round_up((int64_t)bytes, RP_SLOT_ALIGNMENT);
}
static bool is_name(rp_hash name) { return !rp_hash_equal(name, (rp_hash){0}); }

static bool take(rp_shared *s, rp_hash name, rp_hold *hold) {
  pthread_mutex_lock(&s->lock);
  const weight_name *n = LIST_FIRST(&s->names[name.words[0] % RP_SHARED_CHAINS]);
  while (n && !rp_hash_equal(n->name, name)) n = LIST_NEXT(n, link);
  if (n) *hold = n->hold;
  if (n) hold->slab->holds++;
  pthread_mutex_unlock(&s->lock);
  return n;
}

static void add_name(request *r, rp_hash name, rp_hold hold) {
  rp_shared *s = r->shared;
  weight_name *n = malloc(sizeof *n);
  if (!n) rp_throw(r->arena, RP_ERROR_MEMORY, "out of memory for the list of weights");
  pthread_mutex_lock(&s->lock);
  *n = (weight_name){.next = hold.slab->names, .name = name, .hold = hold};
  hold.slab->names = n;
  LIST_INSERT_HEAD(&s->names[name.words[0] % RP_SHARED_CHAINS], n, link);
  pthread_mutex_unlock(&s->lock);
}

void rp_shared_release(rp_shared *s, rp_hold *holds, size_t count) {
  for (rp_hold *hold = holds; hold < holds + count; hold++) {
    slab *b = hold->slab;
    if (!b) continue;
    hold->slab = NULL;
    pthread_mutex_lock(&s->lock);
    bool last = !--b->holds;
    for (weight_name *n; last && (n = b->names); free(n)) {
      b->names = n->next;
      LIST_REMOVE(n, link);
    }
    if (last) s->resident_bytes -= b->parts[false].bytes;
    pthread_mutex_unlock(&s->lock);
    if (!last) continue;
    rp_pool_free(&b->pool);
    free(b);
  }
}

size_t rp_shared_exclusive_bytes(rp_shared *s, const rp_hold *holds, size_t count) {
  size_t bytes = 0;
  pthread_mutex_lock(&s->lock);
  for (size_t k = 0; k < count; k++) holds[k].slab->counted = 0;
  for (size_t k = 0; k < count; k++) {
    slab *b = holds[k].slab;
    if (++b->counted == b->holds) bytes += b->parts[false].bytes + b->parts[true].bytes;
  }
  pthread_mutex_unlock(&s->lock);
  return bytes;
}

size_t rp_shared_resident_bytes(rp_shared *s) {
  pthread_mutex_lock(&s->lock);
  size_t bytes = s->resident_bytes;
  pthread_mutex_unlock(&s->lock);
  return bytes;
}

// A host device reads an engine's weights where they lie.
static bool stays_in_engine(const request *r) {
  const rp_entry *entry = r->source->entry;
  return entry && r->shared->device->ops->run && !((uintptr_t)entry->file % RP_SLOT_ALIGNMENT);
}

static void make_slab(request *r) {
  rp_shared *s = r->shared;
  size_t count = r->source->count, *sizes = RP_NEW(r->arena, size_t, count);
  r->streamed = RP_NEW(r->arena, bool, count);
  rp_table named = {.arena = r->arena};
  for (size_t k = 0; k < count; k++) {
    const rp_hash *name = &r->names[k];
    if (r->holds[k].slab || stays_in_engine(r) || rp_table_get(&named, name, sizeof *name))
      continue;
    sizes[k] = padded(bytes_of(r->source, k));
    if (is_name(*name)) rp_table_put(&named, name, sizeof *name, name);
  }
  slab *b = r->own.slab = calloc(1, sizeof *b);
  if (!b) rp_throw(r->arena, RP_ERROR_MEMORY, "out of memory for the list of weights");
  *b = (slab){.holds = 1, .pool.device = s->device, .parts[true].placement = RP_PLACEMENT_PINNED};
  pthread_mutex_lock(&s->lock);
  size_t budget = s->key.budget;
  if (budget && !s->first && !s->resident_bytes && s->device->ops->queue->refills)
    s->ring_bytes = rp_streaming_ring(budget, sizes, count);
  if (budget)
    rp_streaming_choose(budget - s->ring_bytes - s->resident_bytes, sizes, count, r->streamed);
  for (size_t k = 0; k < count; k++) b->parts[r->streamed[k]].bytes += sizes[k];
  s->resident_bytes += b->parts[false].bytes;
  pthread_mutex_unlock(&s->lock);
  for (int part = 0; part < 2; part++)
    rp_throw_if(r->arena, rp_pool_allocate(&b->pool, &b->parts[part], &b->addresses[part]));
}

// Where the host may write the next weight itself, or NULL.
static void *next_on_host(const request *r, bool streamed) {
  const slab *b = r->own.slab;
  if (!b->parts[streamed].data || !(streamed || r->shared->device->ops->run)) return NULL;
  return (char *)b->parts[streamed].data + b->used[streamed];
}

static void add_weight(request *r, size_t k, const void *data, rp_hash hash) {
  slab *b = r->own.slab;
  bool streamed = r->streamed[k];
  size_t bytes = bytes_of(r->source, k);
  rp_hold hold = {b, (void *)data, streamed, {0, bytes, {hash.words[0], hash.words[1]}}};
  if (!stays_in_engine(r) && bytes) {
    void *host = next_on_host(r, streamed);
    hold.address = (char *)b->addresses[streamed] + b->used[streamed];
    if (!host) rp_throw_if(r->arena, rp_device_copy(r->shared->device, hold.address, data, bytes));
    if (host && host != data) memcpy(host, data, bytes);
    b->used[streamed] += padded(bytes);
  }
  add_name(r, hash, hold);
  take(r->shared, hash, &r->holds[k]);
}

// Makes a constant's bytes, in `to` unless they are at hand, and holds the weight that has them.
static const void *compute(request *r, size_t k, void *to, rp_hash *hash) {
  rp_value *value = r->source->constants[k];
  if (!value->data) rp_value_compute(r->source->graph, value, to);
  const void *data = value->data ? value->data : to;
  const rp_engine *engine = r->shared->key.engine;
  // Hashing takes longer than packing, and only an engine's weights have no other name.
  bool named = is_name(r->names[k]) && !(engine && rp_engine_program_count(engine));
  *hash = named ? r->names[k] : rp_hash_of(data, rp_value_bytes(value));
  take(r->shared, *hash, &r->holds[k]);
  return data;
}

static void remember(request *r, size_t k) {
  if (r->holds[k].slab && is_name(r->names[k])) add_name(r, r->names[k], r->holds[k]);
}

static void pack(request *r, size_t k, void *buffer) {
  const rp_entry *entry = r->source->entry;
  if (entry) {
    add_weight(r, k, entry->file + entry->program.weights[k].offset, r->names[k]);
    return;
  }
  rp_hash hash;
  void *host = next_on_host(r, r->streamed[k]);
  const void *data = compute(r, k, host ? host : buffer, &hash);
  if (!r->holds[k].slab) add_weight(r, k, data, hash);
  if (!rp_hash_equal(hash, r->names[k])) remember(r, k);
}

static bool has(request *r, size_t k) {
  return r->holds[k].slab || (is_name(r->names[k]) && take(r->shared, r->names[k], &r->holds[k]));
}

static size_t count_missing(request *r, size_t *largest) {
  size_t missing = 0;
  for (size_t k = 0; k < r->source->count; k++) {
    if (has(r, k)) continue;
    missing++;
    if (!r->source->entry && bytes_of(r->source, k) > *largest) *largest = bytes_of(r->source, k);
  }
  return missing;
}

// An engine's weights are known by their bytes alone. Those that this program shares with it must
// be found before room is made for the rest.
static void recognise(request *r, void *buffer) {
  for (size_t k = 0; k < r->source->count; k++) {
    rp_throw_if(r->arena, rp_arena_poll(r->arena));
    if (has(r, k)) continue;
    compute(r, k, buffer, &(rp_hash){0});
    remember(r, k);
  }
}

static void pack_missing(void *context) {
  request *r = context;
  size_t largest = 0;
  if (!count_missing(r, &largest)) return;
  void *buffer = rp_arena_alloc(r->arena, largest, 1);
  if (r->shared->has_engine_weights && !r->source->entry) recognise(r, buffer);
  if (!count_missing(r, &largest)) return;
  r->shared->has_engine_weights |= r->source->entry != NULL;
  make_slab(r);
  for (size_t k = 0; k < r->source->count; k++) {
    rp_throw_if(r->arena, rp_arena_poll(r->arena));
    if (!has(r, k)) pack(r, k, buffer);
  }
  if (r->shared->first) return;
  r->shared->first = r->own.slab;
  r->own.slab = NULL;
}

void rp_shared_hold(rp_shared *s, rp_arena *arena, const rp_weight_source *source, rp_hold *holds) {
  request r = {s, arena, source, holds, .names = RP_NEW(arena, rp_hash, source->count)};
  rp_derivations derivations = {source->graph, s->model, {.arena = arena}};
  for (size_t k = 0; k < source->count; k++)
    if (source->entry)
      memcpy(&r.names[k], source->entry->program.weights[k].hash, sizeof(rp_hash));
    else if (bytes_of(source, k) >= SMALLEST_DERIVED)
      rp_derivation_of(&derivations, source->constants[k], &r.names[k]);
  while (pthread_mutex_trylock(&s->packing)) {
    rp_throw_if(arena, rp_arena_poll(arena));
    nanosleep(&(struct timespec){.tv_nsec = LOCK_PATIENCE_NS}, NULL);
  }
  rp_status status = rp_arena_try(arena, pack_missing, &r);
  pthread_mutex_unlock(&s->packing);
  rp_shared_release(s, &r.own, 1);
  rp_throw_if(arena, status);
}
