#include "jit/segments.h"

#include <string.h>

#include "compiler/onnx/parts.h"
#include "jit/context.h"

// What the head gives the rest stays on the device, unless it is as small as sizes are.
enum { LARGEST_ON_HOST = 1024 };

struct rp_segments {
  const char *reason;
  rp_context *contexts[2];
  rp_context_port **ports[2]; // For each of a segment's inputs, and then outputs.
  RP_LIST(rp_context_port *) between;
};

typedef struct {
  rp_context *context;
  const void *const *values;
} splitting;

// An input is the model's, or else an output of the head. An output of the model is found by its
// place, since several may have one name.
static void connect(rp_context *c, const rp_model *part, int index, rp_table *named, bool *taken) {
  rp_segments *s = c->segments;
  size_t inputs = part->graph.inputs.count, k = 0;
  rp_context_port **ports = s->ports[index] =
      RP_NEW(&c->arena, rp_context_port *, inputs + part->graph.outputs.count);
  RP_EACH (input, part->graph.inputs) ports[k++] = rp_named(named, input->tensor.name);
  RP_EACH (output, part->graph.outputs) {
    const char *name = output->tensor.name;
    size_t at = c->input_count;
    while (at < c->port_count &&
           (taken[at] || strcmp(rp_model_output(c->model, at - c->input_count)->name, name) != 0))
      at++;
    rp_context_port *port =
        at < c->port_count ? &c->ports[at] : RP_NEW(&c->arena, rp_context_port, 1);
    if (at < c->port_count)
      taken[at] = true;
    else
      RP_PUSH(&c->arena, s->between, port);
    if (!rp_named(named, name)) rp_name(named, name, port);
    ports[k++] = port;
  }
  rp_runtime_config config = c->config;
  config.in_run = true;
  rp_throw_if(&c->arena,
              rp_context_create_for_model(part, c->maker.options, &config, &s->contexts[index]));
}

static void split(void *context) {
  const splitting *job = context;
  rp_context *c = job->context;
  rp_arena *arena = &c->arena;
  rp_build_options options = *c->maker.options;
  rp_tensor *inputs = RP_NEW(arena, rp_tensor, options.input_count = c->input_count);
  rp_table named = {.arena = arena};
  for (size_t k = 0; k < c->input_count; k++) {
    inputs[k] = c->ports[k].tensor;
    inputs[k].data = job->values[k];
    rp_name(&named, inputs[k].name, &c->ports[k]);
  }
  options.inputs = inputs;
  rp_survey survey = rp_model_survey(arena, c->model, &options, true);
  const rp_model *rest = rp_model_rest(&survey, survey.traced);
  if (!survey.reasons.count || rest->graph.nodes.count == c->model->graph.nodes.count) return;
  c->segments = RP_NEW(arena, rp_segments, 1);
  c->segments->reason = survey.reasons.items[0];
  bool *taken = RP_NEW(arena, bool, c->port_count);
  connect(c, rp_model_head(&survey, survey.traced), 0, &named, taken);
  connect(c, rest, 1, &named, taken);
}

rp_status rp_segments_split(rp_context *c, const void *const *values) {
  if (!c->surveyed) {
    rp_status status = rp_arena_try(&c->arena, split, &(splitting){c, values});
    if (status != RP_OK) rp_segments_close(c);
    RP_TRY(status);
    c->surveyed = true;
  }
  return c->segments ? rp_fail(RP_ERROR_UNSUPPORTED,
                               "the model runs in segments, so only a run tells its sizes: %s",
                               c->segments->reason)
                     : RP_OK;
}

static bool is_between(const rp_context *c, const rp_context_port *port) {
  return port < c->ports || port >= c->ports + c->port_count;
}

static rp_status place_output(rp_context *c, rp_context *segment, size_t k, rp_context_port *port) {
  rp_tensor bound;
  size_t bytes;
  if (is_between(c, port)) {
    bool stays = !rp_context_on_host(c) && !rp_context_output_bound(segment, k, &bound, NULL) &&
                 !rp_tensor_bytes(&bound, &bytes) && bytes > LARGEST_ON_HOST;
    rp_room *room = &port->rooms[RP_PLACEMENT_DEVICE];
    if (stays) RP_TRY(rp_room_reserve(c, room, bytes));
    port->tensor.data = stays ? room->memory.data : NULL;
    port->capacity = room->memory.bytes;
    port->location = RP_LOCATION_DEVICE;
  }
  return rp_context_set_output(segment, k, (void *)port->tensor.data, port->capacity,
                               port->tensor.data ? port->location : RP_LOCATION_HOST);
}

static rp_status run_segment(rp_context *c, int index) {
  rp_context *segment = c->segments->contexts[index];
  rp_context_port **ports = c->segments->ports[index];
  size_t inputs = segment->input_count;
  if (rp_context_setting(c, RP_CONFIG_ALLOCATION) == RP_ALLOCATION_USER_MANAGED)
    segment->user_arena = c->user_arena;
  for (size_t k = 0; k < inputs; k++) {
    const rp_context_port *port = ports[k];
    bool given = !is_between(c, port) && port < c->ports + c->input_count;
    RP_TRY(rp_context_set_input(segment, k, given ? &port->tensor : &port->result,
                                port->tensor.data ? port->location : RP_LOCATION_HOST));
  }
  for (size_t k = inputs; k < segment->port_count; k++)
    RP_TRY(place_output(c, segment, k - inputs, ports[k]));
  RP_TRY(rp_context_run(segment));
  for (size_t k = inputs; k < segment->port_count; k++)
    RP_TRY(rp_context_output(segment, k - inputs, &ports[k]->result));
  c->last.waited |= segment->last.waited;
  c->last.specialized &= segment->last.specialized;
  c->last.allocated += segment->last.allocated;
  c->last.program = c->last.program * 0x10001 + segment->last.program;
  return RP_OK;
}

rp_status rp_segments_run(rp_context *c) {
  bool captured;
  RP_TRY(rp_context_find_profile(c));
  RP_TRY(rp_context_is_captured(c, &captured));
  const char *reason = c->segments->reason;
  if (captured)
    return rp_fail(RP_ERROR_UNSUPPORTED, "the caller's capture cannot take segments: %s", reason);
  c->served = NULL;
  c->last = (rp_run_info){.run = ++c->counters.runs,
                          .specialized = true,
                          .profile = c->profile_count ? (int)c->profile : -1,
                          .reason = c->reason};
  RP_TRY(rp_context_fall_back(c, RP_FALLBACK_SHAPES, "it runs in segments, because of %s", reason));
  RP_TRY(run_segment(c, 0));
  RP_TRY(run_segment(c, 1));
  c->last.allocated += c->allocated;
  c->allocated = 0;
  c->state = RP_RUN_DONE;
  return RP_OK;
}

rp_context *rp_segment(const rp_context *c, int index) {
  return c->segments && index < 2 ? c->segments->contexts[index] : NULL;
}

void rp_segments_close(rp_context *c) {
  if (!c->segments) return;
  rp_context_destroy(c->segments->contexts[1]);
  rp_context_destroy(c->segments->contexts[0]);
  RP_EACH (port, c->segments->between) rp_room_release(c, &(*port)->rooms[RP_PLACEMENT_DEVICE]);
  c->segments = NULL;
}
