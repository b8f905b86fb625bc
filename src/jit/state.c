// A context's state. Its memory is the context's own, so every program reads and updates the same.
// The clock behind random numbers is kept the same way, so that no two programs draw the same ones.
#include <string.h>

#include "compiler/options.h"
#include "compiler/state/state.h"
#include "jit/context.h"

void rp_context_declare_state(rp_context *c) {
  const rp_build_options *o = c->options;
  if (!o->state_count) return;
  rp_profile first = o->profile_count ? rp_profile_usual(&c->arena, o->profiles) : (rp_profile){0};
  const rp_states *states = rp_states_declare(&c->arena, c->model, o, &first);
  for (size_t k = 0; k < c->input_count; k++) {
    const rp_input_role *role = &states->inputs[k];
    rp_context_port *port = &c->ports[k];
    port->most = role->length ? role->length->capacity : 0;
    port->axis = role->axis;
    if (role->output < 0) continue;
    port->state = port;
    port->next = (size_t)role->output;
    c->ports[role->output].state = port;
  }
}

static bool has_one_shape(const rp_context *c, size_t input) {
  const rp_range *first = &c->profiles->ranges[input];
  bool one = first->rank >= 0;
  for (size_t i = 0; !i || i < c->profile_count; i++) {
    const rp_range *r = &c->profiles[i].ranges[input];
    one &= r->rank == first->rank;
    for (int d = 0; d < r->rank; d++)
      one &= r->min[d] >= 0 && r->min[d] == first->min[d] && r->max[d] == first->min[d];
  }
  return one;
}

static rp_status create_state(rp_context *c, size_t input) {
  rp_context_port *port = &c->ports[input];
  const rp_range *range = &c->profiles->ranges[input];
  if (!has_one_shape(c, input))
    return rp_fail(RP_ERROR_ARGUMENT, "the state '%s' needs one shape, the same in all profiles",
                   range->name);
  port->tensor = *rp_model_input(c->model, input);
  port->tensor.rank = range->rank;
  memcpy(port->tensor.dims, range->min, sizeof range->min);
  port->set = true;
  rp_tensor whole = port->tensor;
  if (port->most) whole.dims[port->axis] = port->most;
  size_t bytes;
  RP_TRY(rp_tensor_bytes(&whole, &bytes));
  RP_TRY(rp_room_reserve(c, &port->rooms[RP_PLACEMENT_DEVICE], bytes));
  return port->most ? rp_room_reserve(c, &port->length, sizeof(int64_t)) : RP_OK;
}

void rp_context_create_state(rp_context *c) {
  for (size_t k = 0; k < c->input_count; k++)
    if (c->ports[k].state) rp_throw_if(&c->arena, create_state(c, k));
  if (c->options->state_count) rp_throw_if(&c->arena, rp_context_reset_state(c));
}

static rp_status zero(rp_context *c, const rp_room *room) {
  return room->address ? c->queue->ops->copy(c->queue, room->address, NULL, room->memory.bytes)
                       : RP_OK;
}

rp_status rp_context_reset_state(rp_context *c) {
  if (!c) return rp_fail(RP_ERROR_ARGUMENT, "the context is NULL");
  RP_TRY(rp_context_settle(c));
  for (const rp_context_port *port = c->ports; port < c->ports + c->input_count; port++) {
    if (!port->state) continue;
    RP_TRY(zero(c, &port->rooms[RP_PLACEMENT_DEVICE]));
    RP_TRY(zero(c, &port->length));
  }
  RP_TRY(c->queue->ops->drain(c->queue));
  c->spoiled = false;
  return RP_OK;
}

int rp_context_state(const rp_context *c, size_t input) {
  if (!c || input >= c->input_count || !c->ports[input].state) return -1;
  return (int)(c->ports[input].next - c->input_count);
}

rp_status rp_context_check_state(const rp_context *c) {
  return c->spoiled ? rp_fail(RP_ERROR_STATE, "a run failed and left the state invalid: reset it")
                    : RP_OK;
}

static void lend(rp_replay *r, uint32_t port, const rp_room *room) {
  rp_binding binding = room->memory;
  binding.type = r->entry->info.tensors[port].tensor.type;
  rp_replay_set(r, port, binding, (rp_place){room->address, binding.data, RP_PLACEMENT_DEVICE});
}

rp_status rp_context_lend_state(rp_context *c, rp_replay *r) {
  const rp_program *p = &r->entry->program;
  // States that have one length use that of the first.
  for (uint32_t k = (uint32_t)c->input_count; k--;) {
    const rp_context_port *port = &c->ports[k];
    const rp_room *room = &port->rooms[RP_PLACEMENT_DEVICE];
    uint32_t length = p->ports[k].length_port;
    if (p->ports[k].state != (port->state ? port->next + 1 : 0) ||
        (port->state && (p->ports[k].bytes != room->memory.bytes || !length != !port->most)))
      return rp_fail(RP_ERROR_FORMAT, "a program does not suit the state of its model");
    if (port->state) lend(r, k, room);
    if (port->state && length) lend(r, length - 1, &port->length);
  }
  for (uint32_t k = r->tensor_count; k < p->port_count; k++) {
    bool is_lent = false;
    for (size_t i = 0; i < c->input_count; i++)
      is_lent |= c->ports[i].most && r->bindings[k].data &&
                 r->bindings[k].data == c->ports[i].length.memory.data;
    if (!p->ports[k].state || is_lent) continue;
    if (c->clock.memory.bytes < p->ports[k].bytes) {
      RP_TRY(rp_room_reserve(c, &c->clock, p->ports[k].bytes));
      RP_TRY(zero(c, &c->clock));
    }
    lend(r, k, &c->clock);
  }
  return RP_OK;
}

rp_status rp_context_write_state(rp_context *c, rp_context_port *port, const rp_tensor *value) {
  const rp_tensor *t = &port->tensor;
  const rp_room *room = &port->rooms[RP_PLACEMENT_DEVICE];
  if (port->most)
    return rp_fail(RP_ERROR_ARGUMENT, "'%s' is a state that grows, and only runs add to it",
                   t->name);
  if (value->rank != t->rank ||
      memcmp(value->dims, t->dims, (size_t)t->rank * sizeof *t->dims) != 0)
    return rp_fail(RP_ERROR_ARGUMENT, "'%s' is a state, and keeps its shape", t->name);
  if (!room->memory.bytes) return RP_OK;
  if (!value->data) return rp_fail(RP_ERROR_ARGUMENT, "the state '%s' needs data", t->name);
  RP_TRY(c->queue->ops->drain(c->queue)); // The caller's stream may still be writing it.
  return rp_device_copy(c->maker.device, room->memory.data, value->data, room->memory.bytes);
}

rp_status rp_context_read_state(rp_context *c, rp_context_port *port) {
  const rp_replay *r = &c->served->replay;
  uint32_t k = (uint32_t)(port - c->ports);
  rp_room *room = &port->rooms[RP_PLACEMENT_PINNED];
  RP_TRY(rp_replay_shape(r, k, &port->result));
  RP_TRY(rp_room_reserve(c, room, r->entry->info.tensors[k].bytes));
  port->result.name = port->tensor.name;
  port->result.data = room->memory.data;
  return rp_replay_download(r, k, &port->result, room->memory.data, room->memory.bytes);
}
