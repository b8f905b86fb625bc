// One node's inputs, outputs and attributes as its op reads them, with a record of what was read.
#include <string.h>

#include "compiler/onnx/codes.h"
#include "compiler/onnx/trace.h"

static void run(rp_call *c) {
  struct rp_call_state *s = c->state;
  c->variant = s->op->variant;
  s->input_read = RP_NEW(c->g->arena, bool, (size_t)c->input_count);
  s->op->lower(c);
  for (int k = 0; k < c->input_count; k++)
    if (s->inputs[k] && !s->input_read[k])
      rp_unsupported(c, "its input %d has no meaning here at opset %d", k, c->opset);
}

void rp_run_call(rp_call *c) {
  run(c);
  const struct rp_call_state *s = c->state;
  for (size_t i = 0; i < s->attributes.count; i++) {
    const char *name = s->attributes.items[i].name;
    // ONNX keeps names that begin so for tools' own notes.
    if (!s->attribute_read[i] && strncmp(name, "__", 2) != 0)
      rp_unsupported(c, "its attribute '%s' is not supported at opset %d", name, c->opset);
  }
}

void rp_call_op_for(rp_call *c, const char *name, int count, rp_value *const *inputs, int wanted,
                    rp_value **outputs) {
  struct rp_call_state state = *c->state;
  state.op = rp_find_operator("", name, RP_NEWEST_OPSET);
  state.inputs = RP_NEW(c->g->arena, const rp_operand *, (size_t)count);
  state.outputs = RP_NEW(c->g->arena, const rp_operand *, (size_t)wanted);
  state.output_names = NULL;
  for (int k = 0; k < count; k++)
    if (inputs[k]) state.inputs[k] = rp_keep_operand(c->g, rp_operand_of(inputs[k]));
  rp_call inner = {.g = c->g,
                   .opset = RP_NEWEST_OPSET,
                   .input_count = count,
                   .output_count = wanted,
                   .serial = c->serial,
                   .state = &state};
  if (state.op) run(&inner);
  for (int k = 0; k < wanted; k++) {
    if (!state.outputs[k]) rp_graph_fail(c->g, RP_ERROR_INTERNAL, "%s gave no output", name);
    outputs[k] = state.outputs[k]->value;
  }
}

rp_value *rp_call_op(rp_call *c, const char *name, int count, rp_value *const *inputs) {
  rp_value *output;
  rp_call_op_for(c, name, count, inputs, 1, &output);
  return output;
}

bool rp_has_input(const rp_call *c, int k) {
  return k >= 0 && k < c->input_count && c->state->inputs[k];
}

const rp_operand *rp_input_operand(rp_call *c, int k) {
  rp_require(c, rp_has_input(c, k), "its input %d is missing", k);
  c->state->input_read[k] = true;
  return c->state->inputs[k];
}

rp_dtype rp_input_type(rp_call *c, int k) { return rp_input_operand(c, k)->type; }

rp_value *rp_input_value(rp_call *c, int k) {
  const rp_operand *input = rp_input_operand(c, k);
  unsigned flags = c->state->op->flags;
  rp_require(c, input->kind == RP_TENSOR, "its input %d is not a tensor", k);
  if (rp_is_coded(input->type) && !(flags & (RP_TAKES_CODES | RP_MOVES_CODES)))
    rp_invalid(c, "its input %d cannot be of type %s", k, rp_dtype_name(input->type));
  for (int d = 0; d < input->value->shape.rank && !(flags & RP_TAKES_COUNTED); d++)
    rp_fixed_dim(c->g, input->value, d);
  return input->value;
}

rp_value *rp_input_ranked(rp_call *c, int k, int rank) {
  rp_value *x = rp_input_value(c, k);
  rp_require(c, x->shape.rank == rank, "its input %d must have rank %d, but its shape is %s", k,
             rank, rp_shape_text(c->g, &x->shape));
  return x;
}

rp_value *rp_input_optional(rp_call *c, int k) {
  return rp_has_input(c, k) ? rp_input_value(c, k) : NULL;
}

rp_expr rp_input_scalar(rp_call *c, int k) {
  rp_value *x = rp_input_optional(c, k);
  if (!x) return NULL;
  rp_require(c, rp_shape_elements(&x->shape) == 1,
             "its input %d must have one element, but its shape is %s", k,
             rp_shape_text(c->g, &x->shape));
  return x->constant ? rp_known_at(c, x, 0) : rp_element(c->g, x);
}

int64_t rp_small_size(rp_call *c, const char *what, int64_t size) {
  rp_require(c, size >= 0 && size <= INT32_MAX,
             "its %s, %lld, is negative or past the limit of 2^31", what, (long long)size);
  return size;
}

bool rp_wants_output(const rp_call *c, int k) {
  const rp_names *names = c->state->output_names;
  return k < c->output_count && (!names || *names->items[k]);
}

void rp_set_operand(rp_call *c, int k, rp_operand operand) {
  if (k < c->output_count) c->state->outputs[k] = rp_keep_operand(c->g, operand);
}

void rp_set_output(rp_call *c, int k, rp_value *value) {
  if (k >= c->output_count) return;
  rp_operand operand = rp_operand_of(value);
  if (c->state->op->flags & RP_MOVES_CODES && value->type == RP_U8)
    operand.type = rp_input_type(c, 0);
  rp_set_operand(c, k, operand);
}

static const rp_attribute *find(const rp_call *c, const char *name) {
  RP_EACH (attribute, c->state->attributes)
    if (!strcmp(attribute->name, name)) return attribute;
  return NULL;
}

bool rp_attr_has(const rp_call *c, const char *name) { return find(c, name); }

void rp_attr_ignore(rp_call *c, const char *name) {
  const rp_attribute *a = find(c, name);
  if (a) c->state->attribute_read[a - c->state->attributes.items] = true;
}

static const rp_attribute *take(rp_call *c, const char *name, rp_attribute_kind kind) {
  static const char *const kinds[] = {
      "",        "a float",          "an integer",         "a string",         "a tensor",
      "a graph", "a list of floats", "a list of integers", "a list of strings"};
  const rp_attribute *a = find(c, name);
  if (!a) return NULL;
  rp_attr_ignore(c, name);
  // Python writes 1 for 1.0, and cannot tell what an empty list is a list of.
  bool numbers = (kind == RP_ATTR_FLOAT && a->kind == RP_ATTR_INT) ||
                 (kind == RP_ATTR_FLOATS && a->kind == RP_ATTR_INTS) ||
                 (kind == RP_ATTR_INTS && a->kind == RP_ATTR_INT);
  bool empty = kind >= RP_ATTR_FLOATS && !a->ints.count && !a->floats.count && !a->strings.count &&
               !a->tensor && !a->graph;
  rp_require(c, a->kind == kind || numbers || empty, "its attribute '%s' must be %s", name,
             kinds[kind]);
  return a;
}

int64_t rp_attr_int(rp_call *c, const char *name, int64_t fallback) {
  const rp_attribute *a = take(c, name, RP_ATTR_INT);
  return a ? a->ints.items[0] : fallback;
}

int64_t rp_attr_required_int(rp_call *c, const char *name) {
  rp_require(c, rp_attr_has(c, name), "its attribute '%s' is missing", name);
  return rp_attr_int(c, name, 0);
}

double rp_attr_float(rp_call *c, const char *name, double fallback) {
  const rp_attribute *a = take(c, name, RP_ATTR_FLOAT);
  if (!a) return fallback;
  return a->kind == RP_ATTR_INT ? (double)a->ints.items[0] : a->floats.items[0];
}

const char *rp_attr_string(rp_call *c, const char *name, const char *fallback) {
  const rp_attribute *a = take(c, name, RP_ATTR_STRING);
  return a ? a->strings.items[0] : fallback;
}

int rp_attr_choice(rp_call *c, const char *name, const char *choices) {
  const char *given = rp_attr_string(c, name, NULL);
  int position = 0;
  for (const char *at = choices; given; position++) {
    size_t length = strcspn(at, "|");
    if (length == strlen(given) && !strncmp(at, given, length)) break;
    if (!at[length])
      rp_unsupported(c, "its attribute '%s' is '%s', which is none of %s", name, given, choices);
    at += length + 1;
  }
  return position;
}

rp_dtype rp_attr_type(rp_call *c, const char *name, rp_dtype fallback) {
  int64_t type = rp_attr_int(c, name, RP_DTYPE_NONE);
  if (!type) return fallback;
  if (type != (int)type || !rp_dtype_bits((rp_dtype)type))
    rp_unsupported(c, "its attribute '%s' names the unsupported type %s", name,
                   rp_onnx_type_name(type));
  return (rp_dtype)type;
}

rp_ints rp_attr_ints(rp_call *c, const char *name) {
  const rp_attribute *a = take(c, name, RP_ATTR_INTS);
  if (!a) return (rp_ints){0};
  return (rp_ints){rp_arena_copy(c->g->arena, a->ints.items, a->ints.count, sizeof(int64_t)),
                   (int64_t)a->ints.count};
}

void rp_attr_array(rp_call *c, const char *name, int count, int64_t fallback, int64_t *to) {
  rp_ints list = rp_attr_ints(c, name);
  rp_require(c, !list.count || list.count == count,
             "its attribute '%s' must have %d integers, not %lld", name, count,
             (long long)list.count);
  for (int i = 0; i < count; i++) to[i] = list.count ? list.items[i] : fallback;
  enum { LARGEST = 1 << 24 }; // So that no product of one and a size, or another, can overflow.
  for (int i = 0; i < count; i++)
    rp_require(c, to[i] == fallback || (to[i] >= -LARGEST && to[i] <= LARGEST),
               "its attribute '%s' cannot hold %lld, which is past the limit of 2^24", name,
               (long long)to[i]);
}

rp_floats rp_attr_floats(rp_call *c, const char *name) {
  const rp_attribute *a = take(c, name, RP_ATTR_FLOATS);
  if (!a) return (rp_floats){0};
  bool whole = a->kind == RP_ATTR_INTS;
  size_t count = whole ? a->ints.count : a->floats.count;
  double *items = RP_NEW(c->g->arena, double, count);
  for (size_t i = 0; i < count; i++)
    items[i] = whole ? (double)a->ints.items[i] : a->floats.items[i];
  return (rp_floats){items, (int64_t)count};
}

rp_strings rp_attr_strings(rp_call *c, const char *name) {
  const rp_attribute *a = take(c, name, RP_ATTR_STRINGS);
  if (!a) return (rp_strings){0};
  return (rp_strings){
      rp_arena_copy(c->g->arena, a->strings.items, a->strings.count, sizeof(char *)),
      (int64_t)a->strings.count};
}

const rp_operand *rp_attr_tensor(rp_call *c, const char *name) {
  const rp_attribute *a = take(c, name, RP_ATTR_TENSOR);
  return a ? rp_tensor_operand(c->state->scope->tracer, a->tensor) : NULL;
}

const rp_onnx_graph *rp_attr_graph(rp_call *c, const char *name) {
  const rp_attribute *a = take(c, name, RP_ATTR_GRAPH);
  rp_require(c, a, "its attribute '%s' is missing", name);
  return a->graph;
}
