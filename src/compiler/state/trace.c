// Lowering with state. Where something grows, a first trace only finds out by how much: with that,
// the second can bound each length so that the grown state has exactly its capacity.
#include "compiler/graph/flow.h"
#include "compiler/onnx/lower.h"
#include "compiler/onnx/views.h"
#include "compiler/state/state.h"

static rp_expr clamped(rp_graph *g, rp_value *stored, rp_expr most) {
  return rp_binary(g, RP_OP_MIN, rp_with(g, RP_OP_MAX, rp_element(g, stored), 0),
                   rp_with(g, RP_OP_MAX, most, 0));
}

static rp_value *enter(void *context, size_t k, rp_value *value) {
  rp_states *s = context;
  rp_graph *g = s->graph;
  rp_input_role *role = &s->inputs[k];
  const rp_length *length = role->length;
  if (s->varying && role->output < 0)
    value = s->varying->ports.input(s->varying->ports.context, k, value);
  if (!length) return value;
  rp_expr size = length->size;
  if (role->grown && s->probing)
    size = clamped(g, rp_value_create(g, RP_I64, &(rp_shape){0}), rp_int(g, length->capacity));
  else if (role->grown && length->growth)
    size = rp_add(g, size, length->growth);
  else if (role->grown)
    rp_graph_fail(g, RP_ERROR_UNSUPPORTED,
                  "its size follows the state '%s', which does not grow by a fixed amount",
                  length->name);
  rp_shape shape = value->shape;
  shape.dims[role->axis] = rp_dim_of(g, size);
  return role->given = rp_with_shape(g, value, &shape);
}

static void check_next(rp_graph *g, const rp_input_role *role, const rp_graph_port *input,
                       const rp_value *next) {
  bool fits = next->shape.rank == input->shape.rank;
  for (int d = 0; fits && d < next->shape.rank; d++)
    fits = (role->length && d == role->axis) ||
           next->shape.dims[d].value == input->shape.dims[d].value;
  if (!fits)
    rp_graph_fail(g, RP_ERROR_ARGUMENT,
                  "it is %s, and cannot be the next value of '%s', which is %s%s",
                  rp_shape_text(g, &next->shape), input->name, rp_shape_text(g, &input->shape),
                  role->length ? "" : ": give the state a capacity if it grows");
}

// The probe goes by the first state whose growth it can tell. The trace then holds all to that.
static void note_growth(rp_states *s, rp_length *length, rp_expr size) {
  rp_graph *g = s->graph;
  if (s->probing) {
    rp_expr growth = rp_sub(g, size, length->size);
    bool told = growth->op == RP_OP_CONST || rp_follows_sizes(g, growth);
    if (told && growth->lo >= 0 && !length->growth) length->growth = growth;
    return;
  }
  if (!length->next) length->next = length->growth ? rp_add(g, length->size, length->growth) : size;
  if (size != length->next)
    rp_demand(g, rp_binary(g, RP_OP_EQ, size, length->next), RP_FAULT_SHAPE);
}

// What a generic program computes past its sizes must not reach the state, whose rest is zero.
static rp_expr zero_past(rp_graph *g, const rp_input_role *role, rp_expr element) {
  if (!g->sizes || !role->length || !role->length->next) return element;
  rp_expr present = rp_less(g, rp_var(g, role->axis, role->length->capacity), role->length->next);
  return rp_select(g, present, element, rp_integer(g, element->type, 0));
}

static rp_value *leave(void *context, size_t port, rp_value *next) {
  rp_states *s = context;
  rp_graph *g = s->graph;
  for (size_t k = 0; k < rp_model_input_count(s->model); k++) {
    rp_input_role *role = &s->inputs[k];
    if (role->output != (int)port) continue;
    const rp_graph_port *input = &g->ports.items[k];
    check_next(g, role, input, next);
    for (int d = 0; d < next->shape.rank; d++) {
      rp_dim dim = next->shape.dims[d];
      if (dim.kind != RP_DIM_FIXED && !(role->length && d == role->axis))
        rp_demand(g, rp_with(g, RP_OP_EQ, rp_dim_size(g, dim), dim.value), RP_FAULT_SHAPE);
    }
    if (role->length) note_growth(s, role->length, rp_dim_size(g, next->shape.dims[role->axis]));
    role->next = next;
    if (role->length || !rp_shape_is_fixed(&next->shape))
      next = rp_map(g, next->type, &input->shape,
                    zero_past(g, role, rp_load(g, next, rp_index_of(g, &input->shape, 0).at)));
  }
  return s->varying ? s->varying->ports.output(s->varying->ports.context, port, next) : next;
}

// The probe's arithmetic on sizes, in this graph.
static rp_expr carried_over(rp_graph *g, rp_expr e, rp_table *done) {
  if (e->op == RP_OP_CONST)
    return rp_dtype_is_float(e->type) ? rp_number(g, e->type, e->f) : rp_integer(g, e->type, e->i);
  rp_expr result = rp_table_get(done, &e->id, sizeof e->id), args[RP_MAX_RANK];
  if (result) return result;
  for (int i = 0; i < e->arg_count; i++) args[i] = carried_over(g, e->args[i], done);
  result = e->value ? rp_load(g, g->sizes, args) : rp_rebuild(g, e, args);
  rp_table_put(done, &e->id, sizeof e->id, result);
  return result;
}

static void begin_length(rp_graph *g, rp_length *length) {
  if (length->growth)
    length->growth = carried_over(g, length->growth, &(rp_table){.arena = g->arena});
  rp_expr growth = length->growth ? length->growth : rp_int(g, 0);
  if (growth->lo > length->capacity)
    rp_throw(g->arena, RP_ERROR_ARGUMENT,
             "one run adds %lld to the state '%s', which is past its capacity of %lld",
             (long long)growth->lo, length->name, (long long)length->capacity);
  length->stored = rp_value_create(g, RP_I64, &(rp_shape){0});
  length->size = clamped(g, length->stored, rp_sub(g, rp_int(g, length->capacity), growth));
  length->next = NULL;
  // The bounds of the two terms alone do not show it.
  rp_assume_within(rp_add(g, length->size, growth), 0, rp_max(length->capacity, growth->hi));
}

static void trace(rp_states *s, rp_graph *g) {
  s->graph = g;
  g->whole_windows = s->lengths.count;
  if (s->varying) s->varying->begin(s->varying->ports.context, g);
  RP_EACH (length, s->lengths) begin_length(g, *length);
  rp_model_lower(s->model, &s->options, &(rp_port_hooks){enter, leave, s}, g);
}

static void add_length_ports(rp_states *s, rp_graph *g, rp_length *length) {
  const char *name = rp_arena_format(g->arena, "%s.length", length->name);
  rp_graph_set_origin(g, rp_arena_format(g->arena, "the state '%s'", length->name));
  rp_value *stored = length->stored;
  stored->name = name;
  stored->port = (int)(length->port = g->ports.count);
  RP_PUSH(
      g->arena, g->ports,
      (rp_graph_port){name, RP_DIRECTION_INPUT, RP_I64, stored->shape, stored, .shape_port = -1});
  rp_expr next = length->growth ? rp_add(g, rp_element(g, stored), length->growth) : length->next;
  rp_expr fits = rp_less(g, next, rp_int(g, length->capacity + 1));
  rp_output(g, name, rp_map(g, RP_I64, &stored->shape, rp_check(g, next, fits, RP_FAULT_CAPACITY)));
  RP_PUSH(g->arena, s->ends, (rp_state_ends){length->port, length->port + 1, .role = NULL});
}

// Whether the next value is the old one with more behind it, as a Concat gives.
static bool extends(rp_graph *g, const rp_input_role *role) {
  const rp_value *next = role->next;
  if (!role->length->growth || !role->length->growth->hi || next->port >= 0 || next->constant ||
      !next->node || next->node->kind != RP_KIND_MAP ||
      next->shape.dims[role->axis].value != role->length->capacity)
    return false;
  rp_index at = rp_index_of(g, &next->shape, 0);
  rp_expr e = next->node->stores.items->expr;
  return e->op == RP_OP_SELECT && e->args[1] == rp_load(g, role->given, at.at) &&
         e->args[0] == rp_less(g, at.at[role->axis], role->length->size);
}

void rp_states_lower(rp_states *s, rp_graph *g) {
  const rp_origin *whole = g->origin;
  if ((s->probing = s->lengths.count)) {
    rp_graph *probe = rp_graph_create(g->arena);
    probe->routines = g->routines;
    probe->target = g->target;
    trace(s, probe);
  }
  s->probing = false;
  trace(s, g);
  for (size_t k = 0; k < rp_model_input_count(s->model); k++) {
    rp_input_role *role = &s->inputs[k];
    if (role->output < 0) continue;
    rp_graph_port *input = &g->ports.items[k], *output = &g->ports.items[role->output];
    if (input->type != output->type)
      rp_throw(g->arena, RP_ERROR_ARGUMENT,
               "'%s' is %s, and cannot be the next value of '%s', which is %s", output->name,
               rp_dtype_name(output->type), input->name, rp_dtype_name(input->type));
    RP_PUSH(g->arena, s->ends, (rp_state_ends){k, (size_t)role->output, .role = role});
    if (!(role->appends = role->length && extends(g, role))) continue;
    // Those who read the joined value are to read the state itself, and no copy of it.
    output->value->port = -1;
    output->value = role->next;
    role->next->port = role->output;
    rp_store *joined = rp_store_of(role->next);
    joined->expr = zero_past(g, role, joined->expr);
  }
  RP_EACH (length, s->lengths) add_length_ports(s, g, *length);
  g->origin = whole;
}

void rp_states_annotate(const rp_states *s, rp_port_notes *notes) {
  RP_EACH (ends, s->ends) {
    rp_port_notes *input = &notes[ends->input], *output = &notes[ends->output];
    input->state = (uint32_t)ends->output + 1;
    output->state = (uint32_t)ends->input + 1;
    output->copied = ends->copied;
    if (!ends->role || !ends->role->length) continue;
    input->length_port = output->length_port = (uint32_t)ends->role->length->port + 1;
    input->axis = output->axis = (uint32_t)ends->role->axis;
  }
}
