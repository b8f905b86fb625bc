// Getting a run's tensors to its program. A specialised program uses the caller's storage where the
// device can. Otherwise a tensor passes through the context's rooms: a pinned one for the host's
// side and, for a generic program, whose buffers span its largest shapes, one on the device.
#include <stdlib.h>
#include <string.h>

#include "jit/context.h"
#include "jit/streaming.h"

// Whether the device can reach the caller's storage.
static bool is_reachable(const rp_context *c, const rp_context_port *port) {
  if (!port->tensor.data) return false;
  if (rp_context_on_host(c)) return !((uintptr_t)port->tensor.data % RP_PORT_ALIGNMENT);
  return port->location != RP_LOCATION_HOST;
}

static bool is_direct(const rp_context *c, const rp_variant *v, size_t k) {
  return !v->formula && !v->entry.info.tensors[k].tensor.data && is_reachable(c, &c->ports[k]);
}

static rp_binding callers(const rp_context *c, const rp_context_port *port, size_t bytes) {
  bool pinned = port->location == RP_LOCATION_PINNED || rp_context_on_host(c);
  return (rp_binding){(void *)port->tensor.data, bytes, port->tensor.type,
                      pinned ? RP_PLACEMENT_PINNED : RP_PLACEMENT_DEVICE};
}

static bool needs_device_room(const rp_context *c, const rp_variant *v) {
  return v->formula && !rp_context_on_host(c);
}

static rp_status storage_for(rp_context *c, const rp_variant *v, size_t k, rp_binding *binding) {
  rp_context_port *port = &c->ports[k];
  const rp_tensor_info *t = &v->entry.info.tensors[k];
  if (is_direct(c, v, k)) {
    *binding = callers(c, port, t->bytes);
    return RP_OK;
  }
  rp_room *pinned = &port->rooms[RP_PLACEMENT_PINNED];
  rp_room *room = needs_device_room(c, v) ? &port->rooms[RP_PLACEMENT_DEVICE] : pinned;
  if (!is_reachable(c, port)) RP_TRY(rp_room_reserve(c, pinned, t->bytes));
  RP_TRY(rp_room_reserve(c, room, t->bytes));
  *binding = (rp_binding){room->memory.data, t->bytes, t->tensor.type, room->memory.placement};
  return RP_OK;
}

typedef struct {
  rp_arena arena;
  rp_context *context;
  rp_variant *variant;
} routing;

static void route_streamed(void *context) {
  routing *r = context;
  rp_variant *v = r->variant;
  const rp_room *ring = &r->context->ring;
  v->refill_count = rp_streaming_plan(&r->arena, &v->entry.program, v->holds, ring->address,
                                      ring->memory.bytes, v->replay.weights, v->refills);
}

static rp_status address_weights(rp_context *c, rp_variant *v) {
  uint32_t count = v->entry.program.weight_count;
  bool streams = false;
  for (uint32_t k = 0; k < count; k++) {
    v->replay.weights[k] = v->holds[k].address;
    streams |= v->holds[k].streamed;
  }
  if (!streams) return RP_OK;
  RP_TRY(rp_room_reserve(c, &c->ring, c->maker.shared->ring_bytes));
  if (!v->refills && !(v->refills = calloc(count, sizeof *v->refills)))
    return rp_fail(RP_ERROR_MEMORY, "out of memory for a plan");
  routing r = {.context = c, .variant = v};
  rp_status status = rp_arena_try(&r.arena, route_streamed, &r);
  rp_arena_free(&r.arena);
  return status;
}

static rp_status record(rp_context *c, rp_variant *v) {
  RP_TRY(address_weights(c, v));
  RP_TRY(rp_context_lend_state(c, &v->replay));
  rp_recipe recipe = {.arena = v->arena,
                      .host_waits = !c->config.stream,
                      .refills = v->refills,
                      .refill_count = v->refill_count};
  RP_TRY(rp_replay_prepare(&v->replay, c->queue, RP_PLACEMENT_PINNED, recipe));
  if (rp_context_setting(c, RP_CONFIG_GRAPH) == RP_GRAPH_DISABLED) return RP_OK;
  return rp_replay_record(&v->replay);
}

// All bindings are set before any is checked, since the caller may have swapped two buffers.
static rp_status update(rp_context *c, rp_variant *v) {
  rp_replay *r = &v->replay;
  void *arena;
  RP_TRY(rp_context_arena(c, v, &arena));
  if (arena != v->arena) rp_replay_discard(r);
  v->arena = arena;
  for (size_t k = 0; k < c->port_count; k++) {
    if (!v->entry.info.tensors[k].bytes || c->ports[k].state) continue;
    RP_TRY(storage_for(c, v, k, &r->bindings[k]));
    if (r->bindings[k].placement != r->places[k].placement) rp_replay_discard(r);
  }
  for (uint32_t k = 0; k < c->port_count; k++) {
    if (!v->entry.info.tensors[k].bytes || c->ports[k].state ||
        (r->recording && r->bindings[k].data == r->places[k].host))
      continue;
    RP_TRY(rp_replay_check(r, k, &r->bindings[k], &r->places[k]));
    if (!r->recording) continue;
    RP_TRY(c->queue->ops->rebind(c->queue, r->recording, k, r->places[k]));
    r->counters.rebinds++;
  }
  return r->recording ? RP_OK : record(c, v);
}

rp_status rp_context_bind(rp_context *c, rp_variant *v) {
  RP_TRY(rp_variant_load(&c->maker, v));
  rp_status status = update(c, v);
  if (status != RP_OK) rp_replay_discard(&v->replay);
  return status;
}

// What a generic program's room on the device is copied from or to.
static rp_status far_end(rp_context *c, const rp_context_port *port, void **address) {
  *address = port->rooms[RP_PLACEMENT_PINNED].address;
  if (!is_reachable(c, port)) return RP_OK;
  rp_binding given = callers(c, port, port->bytes);
  rp_status status = c->queue->ops->locate(c->maker.device, &given, address);
  if (status != RP_ERROR_ARGUMENT) return status;
  return rp_fail(status, "the buffer of '%s' %s", port->tensor.name, rp_error_message());
}

rp_status rp_context_send(rp_context *c, const rp_variant *v) {
  const rp_replay *r = &v->replay;
  for (uint32_t k = r->tensor_count; v->formula && k < v->entry.program.port_count; k++) {
    const rp_port *port = &v->entry.program.ports[k];
    for (uint32_t i = 0;
         port->direction == RP_DIRECTION_INPUT && !port->state && i < c->shapes->count; i++)
      ((int64_t *)r->bindings[k].data)[i] = c->shapes->extents[i].low;
  }
  for (size_t k = 0; k < c->input_count; k++) {
    const rp_context_port *port = &c->ports[k];
    const void *required = v->entry.info.tensors[k].tensor.data;
    void *from;
    if (!port->bytes || is_direct(c, v, k)) continue;
    if (!needs_device_room(c, v) || !is_reachable(c, port))
      memmove(port->rooms[RP_PLACEMENT_PINNED].memory.data, required ? required : port->tensor.data,
              port->bytes);
    if (!needs_device_room(c, v)) continue;
    RP_TRY(far_end(c, port, &from));
    RP_TRY(c->queue->ops->copy(c->queue, r->places[k].address, from, port->bytes));
  }
  return RP_OK;
}

rp_status rp_context_fetch(rp_context *c, const rp_variant *v) {
  c->copies_follow = needs_device_room(c, v);
  for (size_t k = c->input_count; c->copies_follow && k < c->port_count; k++) {
    void *to;
    if (!c->ports[k].bytes) continue;
    RP_TRY(far_end(c, &c->ports[k], &to));
    RP_TRY(c->queue->ops->copy(c->queue, to, v->replay.places[k].address, c->ports[k].bytes));
  }
  return RP_OK;
}

rp_status rp_context_deliver(rp_context *c, const rp_variant *v) {
  for (size_t k = c->input_count; k < c->port_count; k++) {
    rp_context_port *port = &c->ports[k];
    const void *room = port->rooms[RP_PLACEMENT_PINNED].memory.data;
    size_t bytes;
    if (port->state) continue;
    RP_TRY(rp_replay_shape(&v->replay, (uint32_t)k, &port->result));
    RP_TRY(rp_tensor_bytes(&port->result, &bytes));
    if (bytes > port->bytes)
      return rp_fail(RP_ERROR_INTERNAL, "'%s' is larger than its bound", port->tensor.name);
    port->result.name = port->tensor.name;
    port->result.data = port->tensor.data ? port->tensor.data : room;
    bool arrived = is_direct(c, v, k) || (needs_device_room(c, v) && is_reachable(c, port));
    if (bytes && port->tensor.data && !arrived) memcpy((void *)port->tensor.data, room, bytes);
  }
  return RP_OK;
}
