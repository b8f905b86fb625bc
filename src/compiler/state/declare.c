// From the states that a build names to the role and the shape of each input.
#include <string.h>

#include "compiler/onnx/proto.h"
#include "compiler/state/state.h"

#define refuse(s, ...) rp_throw((s)->arena, RP_ERROR_ARGUMENT, __VA_ARGS__)

typedef struct {
  rp_states *states;
  const rp_onnx_graph *graph;
  RP_LIST(rp_tensor) given;
  int64_t *capacities; // By input.
  rp_table sizes;      // Of the named dimensions that were given.
} declaring;

static int find_port(const rp_onnx_port *ports, size_t count, const char *name) {
  for (size_t k = 0; name && k < count; k++)
    if (!strcmp(ports[k].tensor.name, name)) return (int)k;
  return -1;
}

// The name of the output that follows this input, or NULL if the pattern does not match it.
static const char *output_for(rp_arena *arena, const rp_state *state, const char *input) {
  const char *star = strchr(state->input, '*'), *other = strchr(state->output, '*');
  if (!star || !other) return strcmp(state->input, input) ? NULL : state->output;
  size_t head = (size_t)(star - state->input), tail = strlen(star + 1), length = strlen(input);
  if (length < head + tail || strncmp(input, state->input, head) ||
      strcmp(input + length - tail, star + 1))
    return NULL;
  return rp_arena_format(arena, "%.*s%.*s%s", (int)(other - state->output), state->output,
                         (int)(length - head - tail), input + head, other + 1);
}

static void pair_up(declaring *d, const rp_state *state) {
  rp_states *s = d->states;
  size_t inputs = d->graph->inputs.count, matches = 0;
  if (!state->input || !state->output || state->capacity < 0)
    refuse(s, "a state needs the names of an input and an output, and no negative capacity");
  for (size_t k = 0; k < inputs; k++) {
    const char *input = d->graph->inputs.items[k].tensor.name;
    const char *output = output_for(s->arena, state, input);
    if (!output) continue;
    int at = find_port(d->graph->outputs.items, d->graph->outputs.count, output);
    if (at < 0) refuse(s, "the model has no output '%s' for the state '%s'", output, input);
    if (s->inputs[k].output >= 0) refuse(s, "the state '%s' is declared twice", input);
    for (size_t other = 0; other < inputs; other++)
      if (s->inputs[other].output == (int)inputs + at)
        refuse(s, "the output '%s' is the next value of two states", output);
    s->inputs[k].output = (int)inputs + at;
    d->capacities[k] = state->capacity;
    matches++;
  }
  if (!matches) refuse(s, "the model has no input '%s' for a state", state->input);
}

// What the build says of this input's shape. Later words win.
static const rp_tensor *given_for(const declaring *d, const char *name) {
  for (size_t i = d->given.count; i--;)
    if (d->given.items[i].name && !strcmp(d->given.items[i].name, name)) return &d->given.items[i];
  return NULL;
}

// With -1 for each dimension that is still open.
static rp_tensor shape_so_far(const declaring *d, const rp_onnx_port *port) {
  const rp_tensor *given = given_for(d, port->tensor.name);
  if (given && given->rank == port->tensor.rank) return *given;
  rp_tensor shape = port->tensor;
  for (int axis = 0; axis < shape.rank; axis++) {
    const int64_t *size = port->labels[axis] ? rp_named(&d->sizes, port->labels[axis]) : NULL;
    if (shape.dims[axis] < 0 && size) shape.dims[axis] = *size;
  }
  return shape;
}

static bool same_label(const char *a, const char *b) { return a && b && !strcmp(a, b); }

static rp_length *length_for(declaring *d, size_t k, int axis) {
  rp_states *s = d->states;
  const rp_onnx_port *input = &d->graph->inputs.items[k];
  const rp_onnx_port *output =
      &d->graph->outputs.items[s->inputs[k].output - d->graph->inputs.count];
  RP_EACH (length, s->lengths)
    if (same_label((*length)->label, input->labels[axis]) &&
        (*length)->capacity == d->capacities[k])
      return *length;
  rp_length length = {input->tensor.name, input->labels[axis], output->labels[axis],
                      .capacity = d->capacities[k]};
  RP_PUSH(s->arena, s->lengths, rp_arena_copy(s->arena, &length, 1, sizeof length));
  return s->lengths.items[s->lengths.count - 1];
}

static void set_capacity(declaring *d, size_t k, rp_tensor shape, int axis, rp_length *length) {
  if (rp_dtype_bits(d->graph->inputs.items[k].tensor.type) < 8)
    rp_throw(d->states->arena, RP_ERROR_UNSUPPORTED,
             "'%s' cannot grow: its elements are narrower than a byte", shape.name);
  d->states->inputs[k].length = length;
  d->states->inputs[k].axis = axis;
  shape.dims[axis] = length->capacity;
  shape.data = NULL;
  RP_PUSH(d->states->arena, d->given, shape);
}

// It grows along the one axis that is still open, or that was given as empty.
static void declare_growth(declaring *d, size_t k) {
  const rp_onnx_port *port = &d->graph->inputs.items[k];
  rp_tensor shape = shape_so_far(d, port);
  int axis = 0, candidates = 0;
  for (int at = 0; at < shape.rank; at++)
    if (port->tensor.dims[at] < 0 && shape.dims[at] <= 0) axis = at, candidates++;
  if (candidates != 1)
    refuse(d->states,
           "the state '%s' has a capacity, and %d open axes that it could grow along: give its "
           "shape with 0 for the one that grows",
           shape.name, candidates);
  set_capacity(d, k, shape, axis, length_for(d, k, axis));
}

// A wrong guess cannot go unnoticed: sizes that depend on a length are compared in each run.
static void declare_follower(declaring *d, size_t k) {
  rp_states *s = d->states;
  const rp_onnx_port *port = &d->graph->inputs.items[k];
  rp_tensor shape = shape_so_far(d, port);
  for (int axis = shape.rank; axis-- > 0;)
    RP_EACH (at, s->lengths) {
      const char *label = port->labels[axis];
      bool before = same_label(label, (*at)->label), after = same_label(label, (*at)->next_label);
      bool masks = axis == shape.rank - 1 && strcasestr(shape.name, "mask");
      if (port->tensor.dims[axis] >= 0 || !(before || after || masks)) continue;
      s->inputs[k].grown = !before;
      set_capacity(d, k, shape, axis, *at);
      return;
    }
}

static void collect_shapes(declaring *d, const rp_tensor *tensors, size_t count, bool inputs_only) {
  if (count && !tensors) refuse(d->states, "a list of tensors is NULL");
  for (size_t i = 0; i < count; i++) {
    int k = find_port(d->graph->inputs.items, d->graph->inputs.count, tensors[i].name);
    if (k < 0 && !inputs_only) continue;
    rp_tensor tensor = tensors[i];
    // A state has a new value in each run, so no sample of it may decide a shape.
    if (k >= 0 && d->states->inputs[k].output >= 0) tensor.data = NULL;
    RP_PUSH(d->states->arena, d->given, tensor);
    for (int axis = 0; k >= 0 && axis < tensor.rank && axis < RP_MAX_RANK; axis++) {
      const char *label = d->graph->inputs.items[k].labels[axis];
      if (label) rp_name(&d->sizes, label, &tensors[i].dims[axis]);
    }
  }
}

rp_states *rp_states_declare(rp_arena *arena, const rp_model *model,
                             const rp_build_options *options, const rp_profile *profile) {
  size_t count = model->graph.inputs.count;
  rp_states *s = RP_NEW(arena, rp_states, 1);
  *s = (rp_states){arena, model, *options, .inputs = RP_NEW(arena, rp_input_role, count)};
  declaring d = {s, &model->graph, .capacities = RP_NEW(arena, int64_t, count),
                 .sizes.arena = arena};
  for (size_t k = 0; k < count; k++) s->inputs[k].output = -1;
  for (size_t i = 0; i < options->state_count; i++) pair_up(&d, &options->states[i]);
  collect_shapes(&d, profile->sample, profile->sample_count, false);
  collect_shapes(&d, options->inputs, options->input_count, true);
  collect_shapes(&d, profile->inputs, profile->input_count, true);
  for (size_t k = 0; k < count; k++)
    if (d.capacities[k]) declare_growth(&d, k);
  for (size_t k = 0; k < count; k++)
    if (s->inputs[k].output < 0) declare_follower(&d, k);
  s->options.inputs = d.given.items;
  s->options.input_count = d.given.count;
  return s;
}
