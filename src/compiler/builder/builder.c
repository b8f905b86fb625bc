// The builder collects a graph, writes it as an ONNX file in memory and reads that back, so that a
// built model is checked, lowered and kept in an engine exactly as any other is.
#include "reprise/builder.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/builder/encode.h"
#include "compiler/onnx/lower.h"
#include "compiler/onnx/trace.h"
#include "runtime/plugins/registry.h"

#define refuse(b, ...) rp_throw(&(b)->arena, RP_ERROR_ARGUMENT, __VA_ARGS__)

struct rp_builder {
  rp_arena arena;
  int opset;
  rp_onnx_graph graph;
  rp_joined_list joined;
  rp_table defined;
};

// The arguments of any one call.
typedef struct {
  rp_builder *builder;
  const char *name;
  const rp_tensor *tensor;
  const char *const *inputs, *const *outputs;
  const rp_setting *settings;
  const rp_model *joined;
  rp_model *result;
} request;

static rp_status serve(void (*job)(void *), request r) {
  if (!r.builder) return rp_fail(RP_ERROR_ARGUMENT, "the builder is NULL");
  return rp_arena_try(&r.builder->arena, job, &r);
}

rp_status rp_builder_create(int opset, rp_builder **builder) {
  if (!builder || opset < 1)
    return rp_fail(RP_ERROR_ARGUMENT, "a builder needs an opset, such as 21, and a result");
  rp_builder *b = *builder = calloc(1, sizeof *b);
  if (!b) return rp_fail(RP_ERROR_MEMORY, "out of memory for a builder");
  b->opset = opset;
  b->defined.arena = &b->arena;
  return RP_OK;
}

void rp_builder_destroy(rp_builder *b) {
  if (b) rp_arena_free(&b->arena);
  free(b);
}

static const char *keep(rp_builder *b, const char *text) {
  return rp_arena_format(&b->arena, "%s", text);
}

static const char *new_name(rp_builder *b, const char *name) {
  if (!name || !*name) refuse(b, "a value needs a name");
  if (rp_named(&b->defined, name)) refuse(b, "there is a value '%s' already", name);
  return keep(b, name);
}

static const char *old_name(rp_builder *b, const char *name) {
  const char *kept = name ? rp_named(&b->defined, name) : NULL;
  if (!kept) refuse(b, "there is no value '%s' yet", name ? name : "");
  return kept;
}

static rp_tensor *keep_tensor(rp_builder *b, const rp_tensor *tensor) {
  size_t bytes;
  if (!tensor) refuse(b, "a tensor is NULL");
  rp_throw_if(&b->arena, rp_tensor_bytes(tensor, &bytes));
  if (bytes && !tensor->data) refuse(b, "a constant needs its data");
  rp_tensor *kept = rp_arena_copy(&b->arena, tensor, 1, sizeof *tensor);
  kept->name = "";
  kept->data = bytes ? rp_arena_copy(&b->arena, tensor->data, bytes, 1) : "";
  return kept;
}

static void add_input(void *context) {
  const request *r = context;
  rp_builder *b = r->builder;
  if (!r->tensor || !rp_dtype_bits(r->tensor->type) || (unsigned)r->tensor->rank > RP_MAX_RANK)
    refuse(b, "an input needs a type, and a rank of at most %d", RP_MAX_RANK);
  rp_onnx_port port = {.tensor = *r->tensor};
  port.tensor.name = new_name(b, r->tensor->name);
  RP_PUSH(&b->arena, b->graph.inputs, port);
  rp_name(&b->defined, port.tensor.name, port.tensor.name);
}

static void add_constant(void *context) {
  const request *r = context;
  rp_builder *b = r->builder;
  rp_tensor *constant = keep_tensor(b, r->tensor);
  constant->name = new_name(b, r->tensor->name);
  RP_PUSH(&b->arena, b->graph.initializers, constant);
  rp_name(&b->defined, constant->name, constant->name);
}

static rp_attribute attribute_of(rp_builder *b, const rp_setting *s) {
  rp_attribute a = {.name = keep(b, s->name), .kind = (rp_attribute_kind)s->kind};
  size_t count = s->kind >= RP_SETTING_FLOATS ? s->count : 1;
  if (count && !s->values) refuse(b, "the setting '%s' has no value", s->name);
  for (size_t i = 0; i < count; i++) switch (s->kind) {
    case RP_SETTING_FLOAT:
    case RP_SETTING_FLOATS: RP_PUSH(&b->arena, a.floats, ((const double *)s->values)[i]); break;
    case RP_SETTING_INT:
    case RP_SETTING_INTS: RP_PUSH(&b->arena, a.ints, ((const int64_t *)s->values)[i]); break;
    case RP_SETTING_STRING: RP_PUSH(&b->arena, a.strings, keep(b, s->values)); break;
    case RP_SETTING_TENSOR: a.tensor = keep_tensor(b, s->values); break;
    case RP_SETTING_GRAPH:
      if (((const rp_model *)s->values)->functions.count)
        refuse(b, "the body '%s' cannot call functions or joined models", s->name);
      if (rp_opset_version(((const rp_model *)s->values)->opsets, "") != b->opset)
        refuse(b, "the body '%s' must be of the builder's opset, %d", s->name, b->opset);
      a.graph = &((const rp_model *)s->values)->graph;
      break;
    default: refuse(b, "the setting '%s' has no rp_setting_kind", s->name);
    }
  return a;
}

static rp_onnx_node start_node(const request *r) {
  rp_builder *b = r->builder;
  rp_onnx_node node = {.name = "", .domain = "", .overload = ""};
  for (const char *const *name = r->inputs; name && *name; name++)
    RP_PUSH(&b->arena, node.inputs, **name ? old_name(b, *name) : "");
  for (const char *const *name = r->outputs; name && *name; name++) {
    RP_EACH (earlier, node.outputs)
      if (**name && !strcmp(*earlier, *name)) refuse(b, "the output '%s' is given twice", *name);
    RP_PUSH(&b->arena, node.outputs, **name ? new_name(b, *name) : "");
  }
  if (!node.outputs.count) refuse(b, "a call needs an output");
  return node;
}

static void add_node(rp_builder *b, rp_onnx_node node) {
  RP_PUSH(&b->arena, b->graph.nodes, node);
  RP_EACH (name, node.outputs)
    if (**name) rp_name(&b->defined, *name, *name);
}

static void add_op(void *context) {
  const request *r = context;
  rp_builder *b = r->builder;
  const rp_registered *served = r->name ? rp_plugin_find(NULL, r->name, 0) : NULL;
  if (!served && (!r->name || !rp_find_operator("", r->name, b->opset)))
    rp_throw(&b->arena, RP_ERROR_UNSUPPORTED, "there is no op '%s' in opset %d",
             r->name ? r->name : "", b->opset);
  rp_onnx_node node = start_node(r);
  node.op = served ? served->plugin.op : keep(b, r->name);
  if (served) node.domain = served->plugin.domain;
  for (const rp_setting *s = r->settings; s && s->name; s++)
    RP_PUSH(&b->arena, node.attributes, attribute_of(b, s));
  add_node(b, node);
}

static void add_model(void *context) {
  const request *r = context;
  rp_builder *b = r->builder;
  if (!r->name || !r->joined) refuse(b, "joining needs a name and a model");
  const rp_onnx_graph *graph = &r->joined->graph;
  rp_onnx_node node = start_node(r);
  if (node.inputs.count != graph->inputs.count || node.outputs.count != graph->outputs.count)
    refuse(b, "the model '%s' has %zu inputs and %zu outputs, and %zu and %zu are named", r->name,
           graph->inputs.count, graph->outputs.count, node.inputs.count, node.outputs.count);
  size_t part = 0; // A model that is called twice is stored once.
  while (part < b->joined.count && b->joined.items[part].model != r->joined) part++;
  node.name = keep(b, r->name);
  node.op = RP_JOINED_OP;
  node.domain = rp_arena_format(&b->arena, "reprise.joined%zu", part);
  RP_EACH (weight, graph->initializers) {
    rp_tensor *renamed = rp_arena_copy(&b->arena, *weight, 1, sizeof **weight);
    renamed->name = rp_arena_format(&b->arena, "%s/%s", node.domain, (*weight)->name);
    RP_PUSH(&b->arena, node.inputs, renamed->name);
    if (part == b->joined.count) RP_PUSH(&b->arena, b->graph.initializers, renamed);
  }
  if (part == b->joined.count) RP_PUSH(&b->arena, b->joined, (rp_joined){r->joined, node.domain});
  add_node(b, node);
}

static void add_output(void *context) {
  const request *r = context;
  rp_builder *b = r->builder;
  rp_onnx_port port = {.tensor = {.name = old_name(b, r->name), .rank = -1}};
  RP_EACH (other, b->graph.outputs)
    if (other->tensor.name == port.tensor.name) refuse(b, "'%s' is an output already", r->name);
  RP_PUSH(&b->arena, b->graph.outputs, port);
}

static void read_back(void *context) {
  const request *r = context;
  const rp_builder *b = r->builder;
  rp_model *model = r->result;
  rp_arena *arena = model->external.arena = model->functions.arena = &model->arena;
  model->path = "the built model";
  size_t size = rp_encode_model(arena, &b->graph, b->opset, b->joined, NULL);
  uint8_t *to = rp_arena_alloc(arena, size, 1);
  rp_encode_model(arena, &b->graph, b->opset, b->joined, to);
  RP_PUSH(arena, model->files, (rp_onnx_file){NULL, {to, size}});
  rp_read_model(model, model->files.items->bytes);
}

rp_status rp_builder_finish(rp_builder *b, rp_model **model) {
  if (!b || !model || !b->graph.outputs.count)
    return rp_fail(RP_ERROR_ARGUMENT, "finishing needs a builder with an output, and a result");
  request r = {b, .result = calloc(1, sizeof **model)};
  if (!r.result) return rp_fail(RP_ERROR_MEMORY, "out of memory for a model");
  rp_status status = rp_arena_try(&r.result->arena, read_back, &r);
  if (status != RP_OK) rp_model_destroy(r.result);
  *model = status == RP_OK ? r.result : NULL;
  return status;
}

rp_status rp_builder_input(rp_builder *b, const rp_tensor *input) {
  return serve(add_input, (request){b, .tensor = input});
}

rp_status rp_builder_constant(rp_builder *b, const rp_tensor *constant) {
  return serve(add_constant, (request){b, .tensor = constant});
}

rp_status rp_builder_op(rp_builder *b, const char *op, const char *const *inputs,
                        const char *const *outputs, const rp_setting *settings) {
  return serve(add_op,
               (request){b, op, .inputs = inputs, .outputs = outputs, .settings = settings});
}

rp_status rp_builder_model(rp_builder *b, const char *name, const rp_model *model,
                           const char *const *inputs, const char *const *outputs) {
  return serve(add_model,
               (request){b, name, .inputs = inputs, .outputs = outputs, .joined = model});
}

rp_status rp_builder_output(rp_builder *b, const char *name) {
  return serve(add_output, (request){b, .name = name});
}
