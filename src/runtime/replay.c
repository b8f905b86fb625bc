#include "runtime/replay.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/plugins/step.h"

static const char *name_of(const rp_replay *r, uint32_t port) {
  return r->entry->info.tensors[port].tensor.name;
}

rp_status rp_replay_open(rp_replay *r, rp_device *device, const rp_entry *entry) {
  r->pool.device = device;
  r->entry = entry;
  const rp_program *p = &r->entry->program;
  r->tensor_count = rp_program_visible_ports(p);
  r->weights = calloc((size_t)p->weight_count + 1, sizeof *r->weights);
  r->bindings = calloc((size_t)p->port_count + 1, sizeof *r->bindings);
  r->places = calloc((size_t)p->port_count + 1, sizeof *r->places);
  if (!r->weights || !r->bindings || !r->places)
    return rp_fail(RP_ERROR_MEMORY, "out of memory for a plan");
  for (uint32_t i = 0; i < p->port_count; i++) {
    r->has_state |= p->ports[i].state != 0;
    r->has_required |= p->ports[i].required.bytes != 0;
  }
  r->counters = rp_program_counters(p);
  rp_module *module;
  RP_TRY(device->ops->load ? device->ops->load(device, p, &module)
                           : device->ops->load_stored(device, p, r->store, &module));
  r->module = module;
  return rp_plugin_steps_open(device, p, &r->plugins);
}

rp_status rp_replay_load(rp_replay *r, const rp_engine *engine, uint32_t profile,
                         rp_weights *weights) {
  rp_device *device = r->pool.device = weights->pool.device;
  size_t index;
  RP_TRY(rp_engine_select(engine, &device->info.target, profile, &index));
  RP_TRY(rp_replay_open(r, device, rp_engine_entry(engine, index)));
  return rp_weights_load(weights, r->entry, r->weights);
}

void rp_replay_discard(rp_replay *r) {
  if (r->recording) r->queue->ops->discard(r->queue, r->recording);
  r->recording = NULL;
}

rp_status rp_replay_release(rp_replay *r) {
  rp_replay_discard(r);
  if (r->plugins) rp_plugin_steps_close(r->pool.device, &r->entry->program, r->plugins);
  rp_status status = rp_pool_free(&r->pool);
  if (r->module) r->pool.device->ops->unload(r->pool.device, r->module);
  free(r->weights);
  free(r->bindings);
  free(r->places);
  *r = (rp_replay){.entry = r->entry, .tensor_count = r->tensor_count, .counters = r->counters};
  return status;
}

static bool only_read(const rp_tensor_info *t) {
  return t->direction == RP_DIRECTION_INPUT && t->state < 0;
}

static rp_status check_overlap(const rp_replay *r, uint32_t tensor, const rp_binding *binding) {
  const rp_tensor_info *tensors = r->entry->info.tensors, *t = &tensors[tensor];
  uintptr_t start = (uintptr_t)binding->data;
  for (uint32_t i = 0; i < r->entry->program.port_count; i++) {
    uintptr_t other = (uintptr_t)r->bindings[i].data;
    bool both_read = only_read(t) && only_read(&tensors[i]);
    if (i == tensor || (int)i == t->state || !other || (both_read && !r->separate_inputs)) continue;
    if (start < other + tensors[i].bytes && other < start + t->bytes)
      return rp_fail(RP_ERROR_ARGUMENT, "the buffers of '%s' and '%s' overlap, %s", t->tensor.name,
                     name_of(r, i),
                     both_read ? "and the warm-up must write a known answer's inputs to each"
                               : "which only inputs and the two ends of a state may");
  }
  return RP_OK;
}

rp_status rp_replay_check(const rp_replay *r, uint32_t tensor, const rp_binding *b,
                          rp_place *place) {
  const rp_tensor_info *t = &r->entry->info.tensors[tensor];
  const char *name = t->tensor.name;
  *place = (rp_place){NULL, b->data, b->placement};
  if (!t->bytes) return RP_OK;
  if (!b->data) return rp_fail(RP_ERROR_ARGUMENT, "'%s' needs a buffer", name);
  if (b->type != t->tensor.type)
    return rp_fail(RP_ERROR_ARGUMENT, "'%s' is %s, and its buffer is %s", name,
                   rp_dtype_name(t->tensor.type), rp_dtype_name(b->type));
  if (b->bytes < t->bytes)
    return rp_fail(RP_ERROR_ARGUMENT, "'%s' needs %zu bytes, and its buffer has %zu", name,
                   t->bytes, b->bytes);
  if ((uintptr_t)b->data % t->alignment)
    return rp_fail(RP_ERROR_ARGUMENT, "the buffer of '%s' must be aligned to %zu bytes", name,
                   t->alignment);
  if (b->placement > RP_PLACEMENT_PINNED)
    return rp_fail(RP_ERROR_ARGUMENT, "the buffer of '%s' has no rp_placement", name);
  if (t->placement == RP_PLACEMENT_PINNED && b->placement != RP_PLACEMENT_PINNED)
    return rp_fail(RP_ERROR_ARGUMENT, "the host reads '%s', so its buffer must be pinned", name);
  RP_TRY(check_overlap(r, tensor, b));
  rp_device *device = r->pool.device;
  rp_binding used = {b->data, t->bytes, b->type, b->placement};
  rp_status status = device->ops->queue->locate(device, &used, &place->address);
  if (status != RP_ERROR_ARGUMENT) return status;
  return rp_fail(status, "the buffer of '%s' %s", name, rp_error_message());
}

void rp_replay_set(rp_replay *r, uint32_t port, rp_binding binding, rp_place place) {
  int other = r->entry->info.tensors[port].state;
  r->bindings[port] = binding;
  r->places[port] = place;
  if (other < 0) return;
  r->bindings[other] = binding;
  r->places[other] = place;
}

void rp_replay_unbind(rp_replay *r) {
  memset(r->bindings, 0, r->entry->program.port_count * sizeof *r->bindings);
  memset(r->places, 0, r->entry->program.port_count * sizeof *r->places);
}

static rp_status borrow_one(rp_replay *r, uint32_t tensor, const rp_binding *binding) {
  if (r->bindings[tensor].data && r->bindings[tensor].data != binding->data)
    return rp_fail(RP_ERROR_ARGUMENT,
                   "'%s' is the next value of '%s': give both the same buffer, or one of them none",
                   name_of(r, tensor), name_of(r, (uint32_t)r->entry->info.tensors[tensor].state));
  rp_place place;
  RP_TRY(rp_replay_check(r, tensor, binding, &place));
  rp_replay_set(r, tensor, *binding, place);
  return RP_OK;
}

rp_status rp_replay_borrow(rp_replay *r, const rp_binding *bindings, size_t count) {
  if (count != r->tensor_count || (count && !bindings))
    return rp_fail(RP_ERROR_ARGUMENT, "the program has %u inputs and outputs, and %zu are bound",
                   r->tensor_count, bindings ? count : 0);
  rp_status status = RP_OK;
  for (uint32_t i = 0; i < count && status == RP_OK; i++)
    if (bindings[i].data && r->entry->info.tensors[i].bytes)
      status = borrow_one(r, i, &bindings[i]);
  if (status != RP_OK) rp_replay_unbind(r);
  return status;
}

static rp_status own_port(rp_replay *r, uint32_t port, rp_placement placement) {
  const rp_tensor_info *t = &r->entry->info.tensors[port];
  if (t->placement == RP_PLACEMENT_PINNED || port >= r->tensor_count)
    placement = RP_PLACEMENT_PINNED;
  if (t->state >= 0) placement = RP_PLACEMENT_DEVICE;
  rp_binding binding = {.bytes = t->bytes, .type = t->tensor.type, .placement = placement};
  rp_place place = {.placement = placement};
  RP_TRY(rp_pool_allocate(&r->pool, &binding, &place.address));
  place.host = binding.data;
  rp_replay_set(r, port, binding, place);
  if (t->tensor.data) memcpy(binding.data, t->tensor.data, t->bytes);
  if (t->state < 0 || !t->bytes) return RP_OK;
  return r->queue->ops->copy(r->queue, place.address, NULL, t->bytes);
}

rp_status rp_replay_prepare(rp_replay *r, rp_queue *queue, rp_placement placement,
                            rp_recipe recipe) {
  r->queue = queue;
  for (uint32_t i = 0; i < r->entry->program.port_count; i++)
    if (!r->bindings[i].data) RP_TRY(own_port(r, i, placement));
  if (r->has_state) RP_TRY(queue->ops->drain(queue));
  recipe.program = &r->entry->program;
  recipe.module = r->module;
  recipe.weights = r->weights;
  recipe.plugins = r->plugins;
  recipe.ports = r->places;
  return queue->ops->prepare(queue, &recipe, &r->recording);
}

rp_status rp_replay_record(rp_replay *r) {
  RP_TRY(r->queue->ops->record(r->queue, r->recording));

  r->counters.recordings++;
  return RP_OK;
}

rp_status rp_replay_check_value(const rp_replay *r, uint32_t port, const void *data) {
  const rp_tensor_info *t = &r->entry->info.tensors[port];
  if (!t->tensor.data || !memcmp(t->tensor.data, data, t->bytes)) return RP_OK;
  return rp_fail(RP_ERROR_ARGUMENT,
                 "the value of '%s' decides a shape, and the program was built for another: build "
                 "it for this one",
                 t->tensor.name);
}

rp_status rp_replay_submit(rp_replay *r, unsigned flags) {
  for (uint32_t i = 0; r->has_required && i < r->tensor_count; i++)
    RP_TRY(rp_replay_check_value(r, i, r->bindings[i].data));
  uint64_t before = r->queue->rerecordings;
  RP_TRY(r->queue->ops->submit(r->queue, r->recording, flags));
  r->counters.recordings += r->queue->rerecordings - before;
  r->counters.submissions++;
  return RP_OK;
}

rp_status rp_replay_fault(const rp_replay *r, uint32_t word) {
  static const char *const causes[] = {
      [RP_FAULT_INDEX] = "an index is out of range",
      [RP_FAULT_DIVISION] = "an integer was divided by zero",
      [RP_FAULT_QUANTIZE_NAN] = "a NaN was quantised to an integer",
      [RP_FAULT_CAPACITY] = "a size is past its capacity",
      [RP_FAULT_OVERFLOW] = "a value overflowed the precision that the build asked for",
      [RP_FAULT_SHAPE] = "sizes that depend on data do not agree",
      [RP_FAULT_PLUGIN] = "its plugin reported a fault",
      [RP_FAULT_LANES] =
          "the driver lays matrices out in another way: build for a target without matrix_lanes",
  };
  const rp_program *p = &r->entry->program;
  if (!word) return RP_OK;
  if (word > p->site_count || p->sites[word - 1].kind >= RP_COUNT(causes))
    return rp_fail(RP_ERROR_FAULT, "a kernel reported the unknown fault %u", word);
  for (uint32_t i = 0; r->plugins && i < p->step_count; i++)
    if (r->plugins[i] && p->steps[i].first_site == word - 1)
      return rp_plugin_step_fault(r->plugins[i]);
  const rp_site *site = &p->sites[word - 1];
  return rp_fail(RP_ERROR_FAULT, "%s: %s", rp_program_text(p, site->node), causes[site->kind]);
}

rp_status rp_replay_zero_state(rp_replay *r) {
  for (uint32_t i = 0; i < r->entry->program.port_count; i++) {
    const rp_tensor_info *t = &r->entry->info.tensors[i];
    if (t->state > (int)i && t->bytes)
      RP_TRY(r->queue->ops->copy(r->queue, r->places[i].address, NULL, t->bytes));
  }
  return RP_OK;
}

static rp_status move(const rp_replay *r, uint32_t port, void *to, const void *from, size_t bytes) {
  if (r->bindings[port].placement == RP_PLACEMENT_DEVICE)
    return rp_device_copy(r->pool.device, to, from, bytes);
  if (bytes) memmove(to, from, bytes);
  return RP_OK;
}

rp_status rp_replay_read(const rp_replay *r, uint32_t port, void *to, size_t bytes) {
  return move(r, port, to, r->bindings[port].data, bytes);
}

rp_status rp_replay_write(const rp_replay *r, uint32_t port, const void *from) {
  return move(r, port, r->bindings[port].data, from, r->entry->info.tensors[port].bytes);
}

rp_status rp_replay_shape(const rp_replay *r, uint32_t tensor, rp_tensor *shape) {
  const rp_port *port = &r->entry->program.ports[tensor];
  *shape = r->entry->info.tensors[tensor].tensor;
  if (port->shape_port != RP_NONE)
    RP_TRY(rp_replay_read(r, port->shape_port, shape->dims, port->rank * sizeof(int64_t)));
  if (port->length_port)
    RP_TRY(rp_replay_read(r, port->length_port - 1, &shape->dims[port->axis], sizeof(int64_t)));
  for (int d = 0; d < shape->rank; d++)
    if (shape->dims[d] < 0 || shape->dims[d] > port->dims[d])
      return rp_fail(RP_ERROR_FAULT, "'%s' reports a size past its capacity", shape->name);
  return RP_OK;
}

rp_status rp_replay_download(const rp_replay *r, uint32_t tensor, const rp_tensor *shape,
                             void *data, size_t capacity) {
  size_t bytes;
  RP_TRY(rp_tensor_bytes(shape, &bytes));
  if (bytes > capacity || (bytes && !data))
    return rp_fail(RP_ERROR_ARGUMENT, "'%s' has %zu bytes, and there is room for %zu", shape->name,
                   bytes, data ? capacity : 0);
  const rp_tensor_info *t = &r->entry->info.tensors[tensor];
  if (t->growing_axis < 0 || !bytes) return rp_replay_read(r, tensor, data, bytes);
  // A state that grows is laid out for its capacity, and the caller gets it dense.
  size_t lines = 1;
  for (int d = 0; d < t->growing_axis; d++) lines *= (size_t)shape->dims[d];
  size_t whole = t->bytes / lines;
  for (size_t line = 0; line < lines; line++)
    RP_TRY(rp_device_copy(r->pool.device, (char *)data + line * (bytes / lines),
                          (char *)r->bindings[tensor].data + line * whole, bytes / lines));
  return RP_OK;
}

rp_status rp_replay_save(const rp_replay *r, rp_snapshot *snapshot) {
  const rp_program *p = &r->entry->program;
  size_t table = p->port_count * sizeof(char *), bytes = table;
  for (uint32_t i = 0; i < p->port_count; i++)
    if (p->ports[i].state - 1 > i) bytes += p->ports[i].bytes;
  if (!snapshot->ports && !(snapshot->ports = malloc(bytes + 1)))
    return rp_fail(RP_ERROR_MEMORY, "out of memory for a copy of the tensors");
  char *next = (char *)snapshot->ports + table;
  for (uint32_t i = 0; i < p->port_count; i++) {
    uint32_t other = p->ports[i].state - 1;
    snapshot->ports[i] = other < i ? snapshot->ports[other] : next;
    if (other < i) continue;
    RP_TRY(rp_replay_read(r, i, next, p->ports[i].bytes));
    next += p->ports[i].bytes;
  }
  return RP_OK;
}

rp_status rp_replay_restore(const rp_replay *r, const rp_snapshot *snapshot,
                            rp_direction direction) {
  const rp_program *p = &r->entry->program;
  for (uint32_t i = 0; i < p->port_count; i++)
    if (p->ports[i].direction == direction) RP_TRY(rp_replay_write(r, i, snapshot->ports[i]));
  return RP_OK;
}
