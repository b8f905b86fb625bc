// Setting a context's tensors, and running it.
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "jit/context.h"
#include "jit/segments.h"

static rp_status spoil_if(rp_context *c, rp_status status) {
  c->spoiled |= status != RP_OK && c->options->state_count;
  return status;
}

static rp_status finish(rp_context *c) {
  rp_outcome outcome;
  rp_wait_mode mode = (rp_wait_mode)rp_context_setting(c, RP_CONFIG_WAIT);
  RP_TRY(rp_queue_wait(c->queue, c->queue->submitted, mode, RP_NEVER, &outcome));
  if (c->copies_follow) RP_TRY(c->queue->ops->drain(c->queue));
  RP_TRY(rp_replay_fault(&c->served->replay, outcome.fault));
  return rp_context_deliver(c, c->served);
}

rp_status rp_context_settle(rp_context *c) {
  if (!c) return rp_fail(RP_ERROR_ARGUMENT, "the context is NULL");
  if (c->state != RP_RUN_IN_FLIGHT) return RP_OK;
  rp_status status = finish(c);
  c->state = status == RP_OK ? RP_RUN_DONE : RP_RUN_NONE;
  return spoil_if(c, status);
}

static rp_status check_storage(const rp_context *c, const char *name, const void *data,
                               rp_location location) {
  if ((unsigned)location > RP_LOCATION_PINNED)
    return rp_fail(RP_ERROR_ARGUMENT, "%d is no rp_location", location);
  if (location == RP_LOCATION_HOST || rp_context_on_host(c) ||
      !((uintptr_t)data % RP_PORT_ALIGNMENT))
    return RP_OK;
  return rp_fail(RP_ERROR_ARGUMENT, "the buffer of '%s' must be aligned to %d bytes", name,
                 RP_PORT_ALIGNMENT);
}

static rp_status check_input(const rp_tensor *declared, const rp_tensor *value) {
  if (value->type != declared->type)
    return rp_fail(RP_ERROR_ARGUMENT, "input '%s' is %s, not %s", declared->name,
                   rp_dtype_name(declared->type), rp_dtype_name(value->type));
  if (declared->rank >= 0 && value->rank != declared->rank)
    return rp_fail(RP_ERROR_ARGUMENT, "input '%s' has %d axes, not %d", declared->name,
                   declared->rank, value->rank);
  for (int d = 0; d < declared->rank; d++)
    if (declared->dims[d] >= 0 && declared->dims[d] != value->dims[d])
      return rp_fail(RP_ERROR_ARGUMENT,
                     "axis %d of input '%s' is %jd, not %jd: only a dimension that was exported "
                     "open can be chosen",
                     d, declared->name, (intmax_t)declared->dims[d], (intmax_t)value->dims[d]);
  return RP_OK;
}

rp_status rp_context_set_input(rp_context *c, size_t input, const rp_tensor *value,
                               rp_location location) {
  RP_TRY(rp_context_settle(c));
  c->state = RP_RUN_NONE;
  c->chosen = NULL;
  if (input >= c->input_count)
    return rp_fail(RP_ERROR_ARGUMENT, "there is no input %zu: the model has %zu", input,
                   c->input_count);
  rp_context_port *port = &c->ports[input];
  const rp_tensor *declared = rp_model_input(c->model, input);
  // A refused value unsets the input, so that no run can answer for the one before it.
  bool was_changed = c->shapes_changed || !port->set;
  port->set = port->state;
  c->shapes_changed = true;
  if (!value) return rp_fail(RP_ERROR_ARGUMENT, "input '%s' needs a value", declared->name);
  rp_tensor given = *value;
  given.name = declared->name;
  if (!given.type) given.type = declared->type;
  RP_TRY(check_input(declared, &given));
  if (port->state) return rp_context_write_state(c, port, &given);
  if (port->most && given.dims[port->axis] != port->most)
    return rp_fail(RP_ERROR_ARGUMENT,
                   "axis %d of input '%s' follows a state that grows: give it whole, at the "
                   "capacity of %jd",
                   port->axis, given.name, (intmax_t)port->most);
  RP_TRY(rp_tensor_bytes(&given, &port->bytes));
  RP_TRY(check_storage(c, given.name, given.data, location));
  c->shapes_changed = was_changed || given.rank != port->tensor.rank ||
                      memcmp(given.dims, port->tensor.dims, (size_t)given.rank * sizeof(int64_t));
  port->tensor = given;
  port->location = location;
  port->set = true;
  return RP_OK;
}

static rp_status find_output(rp_context *c, size_t output, rp_context_port **port) {
  RP_TRY(rp_context_settle(c));
  if (output >= c->port_count - c->input_count)
    return rp_fail(RP_ERROR_ARGUMENT, "there is no output %zu: the model has %zu", output,
                   c->port_count - c->input_count);
  *port = &c->ports[c->input_count + output];
  return RP_OK;
}

rp_status rp_context_set_output(rp_context *c, size_t output, void *data, size_t bytes,
                                rp_location location) {
  rp_context_port *port;
  RP_TRY(find_output(c, output, &port));
  const char *name = rp_model_output(c->model, output)->name;
  if (port->state && data)
    return rp_fail(RP_ERROR_ARGUMENT, "'%s' is a state, which the context keeps", name);
  RP_TRY(check_storage(c, name, data, location));
  port->tensor.data = data;
  port->capacity = bytes;
  port->location = location;
  return RP_OK;
}

rp_status rp_context_output_bound(rp_context *c, size_t output, rp_tensor *shape,
                                  bool *data_dependent) {
  rp_context_port *port;
  RP_TRY(find_output(c, output, &port));
  if (!shape) return rp_fail(RP_ERROR_ARGUMENT, "asking for a shape needs a result");
  RP_TRY(rp_context_choose(c, false));
  *shape = port->tensor;
  shape->data = NULL;
  if (data_dependent) *data_dependent = port->data_dependent;
  return RP_OK;
}

rp_status rp_context_output(rp_context *c, size_t output, rp_tensor *result) {
  rp_context_port *port;
  RP_TRY(find_output(c, output, &port));
  if (!result) return rp_fail(RP_ERROR_ARGUMENT, "asking for an output needs a result");
  if (c->state != RP_RUN_DONE)
    return rp_fail(RP_ERROR_STATE, "no run has succeeded on the inputs as they are now");
  if (port->state) RP_TRY(rp_context_read_state(c, port));
  *result = port->result;
  return RP_OK;
}

rp_status rp_context_fall_back(rp_context *c, rp_fallback kind, const char *format, ...) {
  va_list args;
  va_start(args, format);
  vsnprintf(c->reason, sizeof c->reason, format, args);
  va_end(args);
  c->last.fallback = kind;
  if (rp_context_setting(c, RP_CONFIG_GRAPH) != RP_GRAPH_REQUIRED) return RP_OK;
  return rp_fail(RP_ERROR_UNSUPPORTED, "one graph is required, but %s", c->reason);
}

rp_status rp_context_is_captured(rp_context *c, bool *captured) {
  *captured = false;
  return c->config.stream ? c->queue->ops->is_captured(c->queue, captured) : RP_OK;
}

static rp_status check_tensors(const rp_context *c, bool captured) {
  for (size_t k = 0; k < c->port_count; k++) {
    const rp_context_port *port = &c->ports[k];
    const char *name = port->tensor.name;
    if (!port->bytes) continue;
    if (k < c->input_count && !port->tensor.data)
      return rp_fail(RP_ERROR_STATE, "the input '%s' has a shape and no data", name);
    if (k >= c->input_count && port->tensor.data && port->capacity < port->bytes)
      return rp_fail(RP_ERROR_ARGUMENT, "'%s' needs %zu bytes, and its buffer has %zu", name,
                     port->bytes, port->capacity);
    if (captured && (!port->tensor.data || port->location == RP_LOCATION_HOST))
      return rp_fail(RP_ERROR_STATE,
                     "the stream is being captured, so '%s' needs device or pinned storage", name);
  }
  return RP_OK;
}

static rp_status join(rp_context *c, rp_variant *v) {
  RP_TRY(
      rp_context_fall_back(c, RP_FALLBACK_CAPTURE,
                           "the caller is capturing the stream, so all steps joined that graph"));
  if (v->formula || v->replay.has_required || v->refill_count)
    return rp_fail(RP_ERROR_UNSUPPORTED, "the caller's capture cannot take a program that %s",
                   v->formula        ? "is generic: let the context specialise"
                   : v->refill_count ? "streams its weights"
                                     : "must check an input's value, which decides a shape");
  RP_TRY(c->queue->ops->join_capture(c->queue, v->replay.recording, c->config.stream));
  c->state = RP_RUN_JOINED;
  return rp_context_bequeath(c, v);
}

static rp_status launch(rp_context *c, rp_variant *v, unsigned flags) {
  if (rp_context_setting(c, RP_CONFIG_GRAPH) == RP_GRAPH_DISABLED)
    RP_TRY(rp_context_fall_back(c, RP_FALLBACK_DISABLED, "the graph strategy is to use none"));
  else if (rp_program_check_whole(&v->entry.program) != RP_OK)
    RP_TRY(rp_context_fall_back(c,
                                rp_program_find_form(&v->entry.program, RP_FORM_STREAM)
                                    ? RP_FALLBACK_PLUGIN
                                    : RP_FALLBACK_CONTROL_FLOW,
                                "%s", rp_error_message()));
  rp_status status = rp_context_send(c, v);
  if (status == RP_OK) status = rp_replay_submit(&v->replay, flags);
  if (status == RP_OK) status = rp_context_fetch(c, v);
  if (status == RP_OK)
    c->state = RP_RUN_IN_FLIGHT;
  else
    c->queue->ops->drain(c->queue);
  return spoil_if(c, status);
}

static rp_status submit(rp_context *c, unsigned flags) {
  bool captured;
  RP_TRY(rp_context_settle(c));
  c->state = RP_RUN_NONE;
  RP_TRY(rp_context_check_state(c));
  RP_TRY(rp_context_is_captured(c, &captured));
  // An input's value may have changed where it lies, and a capture may have begun.
  if (c->chosen && (c->chosen->replay.has_required || captured)) c->chosen = NULL;
  rp_status status = c->segments ? RP_OK : rp_context_choose(c, false);
  if (c->segments) return rp_segments_run(c);
  RP_TRY(status);
  rp_variant *v = c->chosen;
  RP_TRY(check_tensors(c, captured));
  RP_TRY(rp_context_bind(c, v));
  c->served = v;
  c->chosen = NULL;
  c->last = (rp_run_info){.run = ++c->counters.runs,
                          .program = v->number,
                          .specialized = !v->formula,
                          .waited = c->waited,
                          .profile = c->profile_count ? (int)c->profile : -1,
                          .allocated = c->allocated,
                          .reason = c->reason};
  c->counters.generic_runs += v->formula != NULL;
  c->reason[0] = 0;
  c->waited = false;
  c->allocated = 0;
  return captured ? join(c, v) : launch(c, v, flags);
}

rp_status rp_context_submit(rp_context *c) { return submit(c, 0); }

rp_status rp_context_wait(rp_context *c) {
  uint32_t fault;
  if (!c || c->state != RP_RUN_JOINED) return rp_context_settle(c);
  RP_TRY(c->queue->ops->joined_fault(c->queue, &fault));
  return spoil_if(c, rp_replay_fault(&c->served->replay, fault));
}

rp_status rp_context_run(rp_context *c) {
  RP_TRY(submit(c, RP_SUBMIT_WAITED));
  return rp_context_settle(c);
}

rp_status rp_context_last_run(const rp_context *c, rp_run_info *info) {
  if (!c || !info)
    return rp_fail(RP_ERROR_ARGUMENT, "asking about a run needs a context and a result");
  if (!c->last.run) return rp_fail(RP_ERROR_STATE, "the context has not run yet");
  *info = c->last;
  return RP_OK;
}
