// A context's own memory, and its arena by the allocation strategy.
#include <stdlib.h>

#include "jit/context.h"

static bool from_caller(const rp_context *c, const rp_room *room) {
  return c->config.allocator.allocate && room->memory.placement == RP_PLACEMENT_DEVICE;
}

void rp_room_release(rp_context *c, const rp_room *room) {
  const rp_allocator *a = &c->config.allocator;
  const rp_binding *m = &room->memory;
  if (m->data && from_caller(c, room))
    a->release(a->user, m->data, m->bytes);
  else if (m->data)
    rp_device_free(c->maker.device, m->placement, m->data);
}

static rp_status add_relic(rp_context *c, rp_relic relic) {
  relic.next = c->relics;
  rp_relic *kept = malloc(sizeof *kept);
  if (!kept) return rp_fail(RP_ERROR_MEMORY, "out of memory");
  *(c->relics = kept) = relic;
  return RP_OK;
}

static rp_status give_up(rp_context *c, rp_room *room) {
  if (c->relics && room->memory.data)
    RP_TRY(add_relic(c, (rp_relic){.room = *room}));
  else
    rp_room_release(c, room);
  *room = (rp_room){.memory.placement = room->memory.placement};
  return RP_OK;
}

static rp_status locate(const rp_context *c, const char *what, rp_room *room) {
  if ((uintptr_t)room->memory.data % RP_SLOT_ALIGNMENT)
    return rp_fail(RP_ERROR_ARGUMENT, "%s must be aligned to %d bytes", what, RP_SLOT_ALIGNMENT);
  rp_status status = c->queue->ops->locate(c->maker.device, &room->memory, &room->address);
  return status == RP_ERROR_ARGUMENT ? rp_fail(status, "%s %s", what, rp_error_message()) : status;
}

rp_status rp_room_reserve(rp_context *c, rp_room *room, size_t bytes) {
  if (bytes <= room->memory.bytes) return RP_OK;
  RP_TRY(give_up(c, room));
  const rp_allocator *a = &c->config.allocator;
  rp_room made = {.memory = {.bytes = bytes, .placement = room->memory.placement}};
  if (!from_caller(c, room))
    RP_TRY(rp_device_allocate(c->maker.device, made.memory.placement, bytes, &made.memory.data));
  else if (!(made.memory.data = a->allocate(a->user, bytes)))
    return rp_fail(RP_ERROR_MEMORY, "the allocator has no memory for %zu bytes", bytes);
  rp_status status = locate(c, "the allocator's memory", &made);
  if (status != RP_OK) {
    rp_room_release(c, &made);
    return status;
  }
  *room = made;
  c->allocated += bytes;
  return RP_OK;
}

size_t rp_context_largest_arena(const rp_context *c) {
  size_t bytes = 0;
  for (size_t i = 0; i < c->profile_count; i++)
    if (c->profiles[i].arena_bytes > bytes) bytes = c->profiles[i].arena_bytes;
  return bytes;
}

// Now and then a smaller shape needs more than its profile's largest, as when a sum is split to
// fill the device. The context then grows an arena of its own, even beside the caller's.
rp_status rp_context_arena(rp_context *c, const rp_variant *v, void **arena) {
  size_t bytes = v->entry.info.arena_bytes, promised = c->profiles[c->profile].arena_bytes;
  int64_t strategy = rp_context_setting(c, RP_CONFIG_ALLOCATION);
  if (strategy == RP_ALLOCATION_USER_MANAGED) {
    *arena = c->user_arena.data;
    if (bytes <= c->user_arena.bytes) return RP_OK;
    if (!promised || c->user_arena.bytes < promised)
      return rp_fail(RP_ERROR_STATE,
                     "these shapes need an arena of %zu bytes, and rp_context_set_arena gave %zu",
                     bytes, c->user_arena.bytes);
  }
  if (strategy == RP_ALLOCATION_ON_PROFILE_CHANGE) {
    if (promised > bytes) bytes = promised;
    if (c->arena_profile != c->profile && bytes != c->own_arena.memory.bytes)
      RP_TRY(give_up(c, &c->own_arena));
    c->arena_profile = c->profile;
  }
  RP_TRY(rp_room_reserve(c, &c->own_arena, bytes));
  *arena = c->own_arena.address;
  return RP_OK;
}

rp_status rp_context_arena_bytes(rp_context *c, int profile, size_t *bytes) {
  if (!c || !bytes)
    return rp_fail(RP_ERROR_ARGUMENT, "asking for a size needs a context and a result");
  if (profile == RP_CURRENT_SHAPES) {
    RP_TRY(rp_context_settle(c));
    RP_TRY(rp_context_choose(c, true));
    *bytes = c->chosen->entry.info.arena_bytes;
    return RP_OK;
  }
  if (!c->profile_count)
    return rp_fail(RP_ERROR_STATE, "with no profile, only RP_CURRENT_SHAPES has a size");
  if (profile != RP_ALL_PROFILES && (size_t)profile >= c->profile_count)
    return rp_fail(RP_ERROR_ARGUMENT, "there is no profile %d: the context has %zu", profile,
                   c->profile_count);
  *bytes = profile < 0 ? rp_context_largest_arena(c) : c->profiles[profile].arena_bytes;
  return RP_OK;
}

rp_status rp_context_set_arena(rp_context *c, void *data, size_t bytes) {
  RP_TRY(rp_context_settle(c));
  if (rp_context_setting(c, RP_CONFIG_ALLOCATION) != RP_ALLOCATION_USER_MANAGED)
    return rp_fail(RP_ERROR_STATE,
                   "only RP_ALLOCATION_USER_MANAGED takes an arena from the caller");
  if (bytes && !data) return rp_fail(RP_ERROR_ARGUMENT, "the arena is NULL");
  rp_room given = {.memory = {.data = data, .bytes = bytes}};
  if (bytes) RP_TRY(locate(c, "the arena", &given));
  c->user_arena = (rp_binding){.data = given.address, .bytes = bytes};
  if (c->chosen && c->chosen->entry.info.arena_bytes > bytes) c->chosen = NULL;
  return RP_OK;
}

rp_status rp_context_bequeath(rp_context *c, rp_variant *v) {
  RP_TRY(add_relic(c, (rp_relic){.recording = v->replay.recording}));
  v->replay.recording = NULL;
  v->kept = true;
  return RP_OK;
}

void rp_context_free_memory(rp_context *c) {
  for (rp_relic *r; (r = c->relics); free(r)) {
    c->relics = r->next;
    if (r->recording) c->queue->ops->discard(c->queue, r->recording);
    rp_room_release(c, &r->room);
  }
  for (size_t k = 0; k < 2 * c->port_count; k++) rp_room_release(c, &c->ports[k / 2].rooms[k % 2]);
  for (size_t k = 0; k < c->port_count; k++) rp_room_release(c, &c->ports[k].length);
  rp_room_release(c, &c->own_arena);
  rp_room_release(c, &c->ring);
  rp_room_release(c, &c->clock);
}
