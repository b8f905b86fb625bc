// The two ends of a trace: the model's inputs, at the shapes that the build gives them, and its
// outputs, in the form that callers read.
#include "compiler/onnx/lower.h"

#include <string.h>

#include "compiler/graph/flow.h"
#include "compiler/onnx/codes.h"
#include "compiler/onnx/trace.h"

#define SPREAD_IT                                                                                  \
  ", whose length must be known first: `reprise build` and rp_model_spread find it from the "      \
  "inputs"

static const char *declared_text(rp_arena *arena, const rp_onnx_port *port) {
  if (port->tensor.rank <= 0) return port->tensor.rank ? "of unknown rank" : "scalar";
  rp_text text = {.arena = arena};
  for (int d = 0; d < port->tensor.rank; d++) {
    rp_text_add(&text, "%s", d ? " x " : "");
    if (port->tensor.dims[d] >= 0)
      rp_text_add(&text, "%lld", (long long)port->tensor.dims[d]);
    else
      rp_text_add(&text, "%s", port->labels[d] ? port->labels[d] : "?");
  }
  return text.chars;
}

static bool is_supported(const rp_onnx_port *port) {
  return (!port->container || !strcmp(port->container, RP_SEQUENCE_PORT)) &&
         (!port->tensor.type || rp_dtype_bits(port->tensor.type));
}

static void require_supported(rp_arena *arena, const rp_onnx_port *port, const char *role) {
  const rp_tensor *tensor = &port->tensor;
  if (port->container && strcmp(port->container, RP_SEQUENCE_PORT) != 0)
    rp_throw(arena, RP_ERROR_UNSUPPORTED,
             "%s '%s' is a %s, and a model's inputs and outputs must be tensors or sequences of "
             "them. Export each of "
             "its tensors as an %s of its own",
             role, tensor->name, port->container, role);
  if (!is_supported(port))
    rp_throw(arena, RP_ERROR_UNSUPPORTED, "%s '%s' has the unsupported type %s", role, tensor->name,
             rp_onnx_type_name(tensor->type));
}

void rp_require_inputs(rp_arena *arena, const rp_model *model) {
  RP_EACH (port, model->graph.inputs) {
    if (!is_supported(port)) rp_require_operators(arena, model);
    require_supported(arena, port, "input");
  }
}

// Gives the input the shape and the sample from the options, and notes its named dimensions.
static void apply_given(rp_graph *g, const rp_onnx_port *port, const rp_tensor *given,
                        rp_tensor *input, rp_table *labels) {
  const rp_tensor *declared = &port->tensor;
  if (given->type && given->type != declared->type)
    rp_throw(g->arena, RP_ERROR_ARGUMENT, "input '%s' is %s, not %s", declared->name,
             rp_dtype_name(declared->type), rp_dtype_name(given->type));
  *input = *given;
  input->type = declared->type;
  size_t bytes;
  rp_throw_if(g->arena, rp_tensor_bytes(input, &bytes));
  bool fits = declared->rank < 0 || declared->rank == given->rank;
  for (int d = 0; fits && d < declared->rank; d++) {
    fits = declared->dims[d] < 0 || declared->dims[d] == given->dims[d];
    if (port->labels[d]) rp_name(labels, port->labels[d], &given->dims[d]);
  }
  rp_shape shape = rp_shape_of(given->rank, given->dims);
  if (!fits)
    rp_throw(g->arena, RP_ERROR_ARGUMENT,
             "input '%s' is %s, not %s: only a dimension that was exported open can be chosen",
             declared->name, declared_text(g->arena, port), rp_shape_text(g, &shape));
}

// A named dimension that another input was given need not be given again.
static void close_dims(rp_graph *g, const rp_onnx_port *port, rp_tensor *input,
                       const rp_table *labels) {
  bool open = input->rank < 0;
  for (int d = 0; d < input->rank; d++) {
    const int64_t *size = port->labels[d] ? rp_named(labels, port->labels[d]) : NULL;
    if (input->dims[d] < 0 && size) input->dims[d] = *size;
    open |= input->dims[d] < 0;
  }
  if (open)
    rp_throw(g->arena, RP_ERROR_ARGUMENT, "input '%s' is %s: give the shape to build it for",
             input->name, declared_text(g->arena, port));
}

static rp_tensor *exact_inputs(rp_graph *g, const rp_onnx_graph *graph,
                               const rp_build_options *options) {
  rp_tensor *inputs = RP_NEW(g->arena, rp_tensor, graph->inputs.count);
  rp_table ports = {.arena = g->arena}, labels = {.arena = g->arena};
  RP_EACH (port, graph->inputs) {
    if (port->container)
      rp_throw(g->arena, RP_ERROR_UNSUPPORTED, "input '%s' is a sequence" SPREAD_IT,
               port->tensor.name);
    if (!port->tensor.type)
      rp_throw(g->arena, RP_ERROR_FORMAT, "input '%s' has no type", port->tensor.name);
    inputs[port - graph->inputs.items] = port->tensor;
    rp_name(&ports, port->tensor.name, port);
  }
  for (size_t i = 0; i < options->input_count; i++) {
    const rp_tensor *given = &options->inputs[i];
    const rp_onnx_port *port = given->name ? rp_named(&ports, given->name) : NULL;
    if (!port)
      rp_throw(g->arena, RP_ERROR_ARGUMENT, "the model has no input '%s'",
               given->name ? given->name : "");
    apply_given(g, port, given, &inputs[port - graph->inputs.items], &labels);
  }
  RP_EACH (port, graph->inputs) close_dims(g, port, &inputs[port - graph->inputs.items], &labels);
  return inputs;
}

static const rp_operand *add_input(rp_graph *g, const char *name, const rp_tensor *input,
                                   const rp_port_hooks *hooks) {
  rp_graph_set_origin(g, rp_arena_format(g->arena, "input '%s'", name));
  rp_shape shape = rp_shape_of(input->rank, input->dims);
  size_t bytes;
  rp_throw_if(g->arena, rp_tensor_bytes(input, &bytes));
  bool packed = rp_dtype_bits(input->type) < 8;
  rp_value *value = rp_input(g, name, rp_held_as(input->type),
                             packed ? RP_SHAPE((int64_t)bytes) : &shape, bytes ? input->data : "");
  g->ports.items[value->port].type = input->type;
  g->ports.items[value->port].shape = shape;
  if (hooks) value = hooks->input(hooks->context, (size_t)value->port, value);
  if (packed) value = rp_unpack(g, value, input->type, &shape);
  return rp_keep_operand(g, (rp_operand){.type = input->type, .value = value});
}

// The elements that are really there, dense at the start of the capacity, and then zeros.
static rp_value *made_dense(rp_graph *g, rp_value *x) {
  rp_shape capacity = rp_capacity_of(&x->shape);
  rp_index at = rp_index_of(g, &capacity, 0);
  rp_expr position = rp_flatten(g, &capacity, at.at);
  rp_unflatten(g, &x->shape, position, at.at);
  rp_expr present = rp_less(g, position, rp_shape_size(g, &x->shape, 0, x->shape.rank));
  return rp_map(g, x->type, &capacity,
                rp_select(g, present, rp_load(g, x, at.at), rp_integer(g, x->type, 0)));
}

// Gives the value whose shape the caller is to see.
static rp_value *add_output(rp_graph *g, const char *name, const rp_operand *output,
                            const rp_port_hooks *hooks) {
  rp_graph_set_origin(g, rp_arena_format(g->arena, "output '%s'", name));
  if (output->kind != RP_TENSOR)
    rp_graph_fail(g, RP_ERROR_UNSUPPORTED, "it is %s",
                  output->kind == RP_SEQUENCE ? "a sequence" SPREAD_IT
                                              : "an empty optional, which no port can give");
  rp_value *value = output->value;
  if (hooks) value = hooks->output(hooks->context, g->ports.count, value);
  rp_value *result = value;
  if (!rp_shape_is_fixed(&value->shape)) value = made_dense(g, value);
  bool packed = rp_dtype_bits(output->type) < 8;
  rp_graph_port *port = rp_output(g, name, packed ? rp_pack(g, value, output->type) : value);
  port->type = output->type;
  port->shape = value->shape;
  return result;
}

static void add_shape_output(rp_graph *g, size_t port, const rp_shape *shape) {
  const char *name = g->ports.items[port].name;
  rp_graph_set_origin(g, rp_arena_format(g->arena, "output '%s'", name));
  rp_expr sizes[RP_MAX_RANK];
  for (int d = 0; d < shape->rank; d++) sizes[d] = rp_dim_size(g, shape->dims[d]);
  rp_expr size = rp_choose(g, rp_var(g, 0, shape->rank), sizes, (size_t)shape->rank);
  g->ports.items[port].shape_port = (int)g->ports.count;
  rp_output(g, rp_arena_format(g->arena, "%s.shape", name),
            rp_map(g, RP_I64, RP_SHAPE(shape->rank), size));
}

static void name_nodes(const rp_model *model, const rp_onnx_graph *graph, rp_table *names,
                       rp_table *seen, int depth) {
  if (depth > RP_MAX_NESTING || rp_table_get(seen, (const void *)&graph, sizeof(void *))) return;
  rp_table_put(seen, (const void *)&graph, sizeof(void *), graph);
  RP_EACH (node, graph->nodes) {
    rp_name(names, node->name, node);
    RP_EACH (name, node->outputs) rp_name(names, *name, node);
    const rp_onnx_function *function = rp_find_function(names->arena, model, node);
    if (function) name_nodes(model, &function->body, names, seen, depth + 1);
    RP_EACH (attribute, node->attributes)
      if (attribute->graph) name_nodes(model, attribute->graph, names, seen, depth + 1);
  }
}

static rp_table wide_names(rp_arena *arena, const rp_model *model,
                           const rp_build_options *options) {
  rp_table wide = {.arena = arena}, names = {.arena = arena};
  if (options->wide_count) name_nodes(model, &model->graph, &names, &(rp_table){.arena = arena}, 0);
  for (size_t i = 0; i < options->wide_count; i++) {
    const char *name = options->wide[i];
    if (!*name || !(model->is_part || rp_named(&names, name)))
      rp_throw(arena, RP_ERROR_ARGUMENT,
               "'%s' cannot be kept wide: no node of the model has that name or gives that tensor",
               name);
    rp_name(&wide, name, name);
  }
  return wide;
}

void rp_enter_model(rp_scope *scope, const rp_model *model, const rp_build_options *options,
                    const rp_port_hooks *hooks, rp_graph *g) {
  rp_arena *arena = g->arena;
  const rp_onnx_graph *graph = &model->graph;
  rp_require_operators(arena, model);
  rp_require_inputs(arena, model);
  RP_EACH (port, graph->outputs) require_supported(arena, port, "output");
  const rp_origin *whole = g->origin;
  const rp_tensor *exact = exact_inputs(g, graph, options);
  const rp_operand **inputs = RP_NEW(arena, const rp_operand *, graph->inputs.count);
  for (size_t k = 0; k < graph->inputs.count; k++)
    inputs[k] = add_input(g, graph->inputs.items[k].tensor.name, &exact[k], hooks);

  g->origin = whole;
  rp_tracer *tracer = RP_NEW(arena, rp_tracer, 1);
  *tracer = (rp_tracer){.g = g, .model = model, .wide = wide_names(arena, model, options)};
  tracer->tensors.arena = tracer->known.arena = tracer->counts.arena = tracer->windows.arena =
      arena;
  *scope = (rp_scope){.tracer = tracer, .opsets = model->opsets};
  rp_enter_graph(scope, graph, inputs);
}

void rp_model_lower(const rp_model *model, const rp_build_options *options,
                    const rp_port_hooks *hooks, rp_graph *g) {
  rp_arena *arena = g->arena;
  const rp_onnx_graph *graph = &model->graph;
  const rp_origin *whole = g->origin;
  rp_scope scope;
  rp_enter_model(&scope, model, options, hooks, g);
  rp_operand outputs = rp_finish_graph(&scope, graph);
  rp_value **results = RP_NEW(arena, rp_value *, outputs.count);
  for (size_t k = 0; k < outputs.count; k++)
    results[k] = add_output(g, graph->outputs.items[k].tensor.name, &outputs.items[k], hooks);
  for (size_t k = 0; k < outputs.count; k++)
    if (!rp_shape_is_fixed(&results[k]->shape))
      add_shape_output(g, graph->inputs.count + k, &results[k]->shape);
  g->origin = whole;
}
