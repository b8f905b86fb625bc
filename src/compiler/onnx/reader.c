// ModelProto and the messages inside it. The field numbers are those of onnx.proto; fields that
// cannot change a result, value_info among them, are passed over.
#include <string.h>

#include "compiler/onnx/proto.h"

static const rp_onnx_graph *read_graph(rp_fields f, rp_model *model, int depth);

const char *rp_function_key(rp_arena *arena, const char *domain, const char *name,
                            const char *overload) {
  return rp_arena_format(arena, "%zu:%s%zu:%s%s", strlen(domain), domain, strlen(name), name,
                         overload);
}

static const char *read_domain(const rp_fields *f) {
  const char *domain = rp_field_text(f);
  return strcmp(domain, "ai.onnx") ? domain : "";
}

static void read_attribute_list(rp_fields *f, rp_attribute *a, rp_attribute_kind kind) {
  if (kind == RP_ATTR_STRING || kind == RP_ATTR_STRINGS) {
    rp_bytes text = rp_field_bytes(f);
    RP_PUSH(f->arena, a->strings,
            memcpy(rp_arena_alloc(f->arena, text.size + 1, 1), text.data, text.size));
    return;
  }
  bool real = kind == RP_ATTR_FLOAT || kind == RP_ATTR_FLOATS;
  for (uint64_t bits; rp_field_take(f, real ? PB_WT_32BIT : PB_WT_VARINT, &bits);) {
    float number;
    memcpy(&number, &bits, sizeof number);
    if (real)
      RP_PUSH(f->arena, a->floats, number);
    else
      RP_PUSH(f->arena, a->ints, (int64_t)bits);
  }
}

static rp_attribute read_attribute(rp_fields f, rp_model *model, int depth) {
  rp_attribute a = {.name = ""};
  rp_attribute_kind seen = 0;
  while (rp_fields_next(&f)) {
    // Fields 2 to 9 hold the kinds 1 to 8.
    if (f.number >= 2 && f.number <= 9) seen = (rp_attribute_kind)(f.number - 1);
    switch (f.number) {
    case 1: a.name = rp_field_text(&f); break;
    case 5: a.tensor = rp_read_tensor(rp_field_message(&f), model); break;
    case 6: a.graph = read_graph(rp_field_message(&f), model, depth + 1); break;
    case 20: a.kind = (rp_attribute_kind)rp_field_int(&f); break;
    case 21: a.reference = rp_field_bytes(&f).size ? rp_field_text(&f) : NULL; break;
    case 22: a.tensor = rp_read_sparse_tensor(rp_field_message(&f), model); break;
    default:
      if (f.number <= 9) read_attribute_list(&f, &a, seen);
    }
  }
  if (!a.kind) a.kind = seen;
  if (a.kind == RP_ATTR_SPARSE_TENSOR) a.kind = RP_ATTR_TENSOR;
  // Writers of proto3 leave out a zero.
  if (a.kind == RP_ATTR_INT && !a.ints.count) RP_PUSH(f.arena, a.ints, 0);
  if (a.kind == RP_ATTR_FLOAT && !a.floats.count) RP_PUSH(f.arena, a.floats, 0);
  if (a.kind == RP_ATTR_STRING && !a.strings.count) RP_PUSH(f.arena, a.strings, "");
  if (!a.reference && (a.kind == RP_ATTR_TENSOR ? !a.tensor : a.kind == RP_ATTR_GRAPH && !a.graph))
    rp_throw(f.arena, RP_ERROR_FORMAT, "the attribute '%s' has no value", a.name);
  return a;
}

static void mark_real_sizes(rp_arena *arena, rp_onnx_node *node) {
  rp_attribute mark = {.name = RP_REAL_SIZES, .kind = RP_ATTR_INT};
  RP_PUSH(arena, mark.ints, 1);
  RP_PUSH(arena, node->attributes, mark);
}

// Indices that the model computes come from a MaxPool, which counts in the real shape.
static void mark_unpools(rp_arena *arena, rp_onnx_graph *graph) {
  rp_table computed = {.arena = arena};
  RP_EACH (node, graph->nodes) {
    if (!strcmp(node->op, "MaxUnpool") && node->inputs.count > 1 &&
        rp_named(&computed, node->inputs.items[1]))
      mark_real_sizes(arena, node);
    RP_EACH (name, node->outputs) rp_name(&computed, *name, node);
  }
}

static rp_onnx_node read_node(rp_fields f, rp_model *model, int depth) {
  rp_onnx_node node = {.name = "", .op = "", .domain = "", .overload = ""};
  while (rp_fields_next(&f)) switch (f.number) {
    case 1: RP_PUSH(f.arena, node.inputs, rp_field_text(&f)); break;
    case 2: RP_PUSH(f.arena, node.outputs, rp_field_text(&f)); break;
    case 3: node.name = rp_field_text(&f); break;
    case 4: node.op = rp_field_text(&f); break;
    case 5:
      RP_PUSH(f.arena, node.attributes, read_attribute(rp_field_message(&f), model, depth));
      break;
    case 7: node.domain = read_domain(&f); break;
    case 8: node.overload = rp_field_text(&f); break;
    default: break;
    }
  if (model->from_runtime && (!strcmp(node.op, "Resize") || !strcmp(node.op, "MaxUnpool")))
    mark_real_sizes(f.arena, &node);
  return node;
}

static void read_shape(rp_fields f, rp_onnx_port *port) {
  rp_tensor *tensor = &port->tensor;
  for (tensor->rank = 0; rp_fields_next(&f);) {
    if (f.number != 1) continue;
    if (tensor->rank == RP_MAX_RANK)
      rp_throw(f.arena, RP_ERROR_UNSUPPORTED, "tensor '%s' passes the limit of %d axes",
               tensor->name, RP_MAX_RANK);
    int axis = tensor->rank++;
    tensor->dims[axis] = -1;
    for (rp_fields dim = rp_field_message(&f); rp_fields_next(&dim);) {
      if (dim.number == 1) tensor->dims[axis] = rp_max(rp_field_int(&dim), -1);
      if (dim.number == 2 && dim.content.size) port->labels[axis] = rp_field_text(&dim);
    }
  }
}

static void read_type(rp_fields f, rp_onnx_port *port, int depth) {
  enum { TENSOR = 1, SEQUENCE = 4, MAP = 5, SPARSE = 8, OPTIONAL = 9 };
  if (depth > RP_MAX_NESTING)
    rp_throw(f.arena, RP_ERROR_UNSUPPORTED, "a type passes the nesting limit of %d",
             RP_MAX_NESTING);
  while (rp_fields_next(&f)) {
    if (f.number == MAP) port->container = "map";
    if (f.number == SPARSE) port->container = "sparse tensor";
    if (f.number == SEQUENCE)
      port->container = port->container ? "nested sequence" : RP_SEQUENCE_PORT;
    if (f.number != TENSOR && f.number != SEQUENCE && f.number != OPTIONAL) continue;
    for (rp_fields inner = rp_field_message(&f); rp_fields_next(&inner);) {
      if (inner.number == 1 && f.number != TENSOR)
        read_type(rp_field_message(&inner), port, depth + 1);
      else if (inner.number == 1)
        port->tensor.type = (rp_dtype)rp_field_int(&inner);
      else if (inner.number == 2)
        read_shape(rp_field_message(&inner), port);
    }
  }
}

static rp_onnx_port port_named(const char *name) {
  return (rp_onnx_port){.tensor = {.name = name, .rank = -1}};
}

static rp_onnx_port read_port(rp_fields f) {
  rp_onnx_port port = port_named("");
  while (rp_fields_next(&f)) {
    if (f.number == 1) port.tensor.name = rp_field_text(&f);
    if (f.number == 2) read_type(rp_field_message(&f), &port, 0);
  }
  return port;
}

static const rp_onnx_graph *read_graph(rp_fields f, rp_model *model, int depth) {
  rp_arena *arena = f.arena;
  if (depth > RP_MAX_NESTING)
    rp_throw(arena, RP_ERROR_UNSUPPORTED, "its subgraphs pass the nesting limit of %d",
             RP_MAX_NESTING);
  rp_onnx_graph *graph = RP_NEW(arena, rp_onnx_graph, 1);
  while (rp_fields_next(&f)) switch (f.number) {
    case 1: RP_PUSH(arena, graph->nodes, read_node(rp_field_message(&f), model, depth)); break;
    case 5: RP_PUSH(arena, graph->initializers, rp_read_tensor(rp_field_message(&f), model)); break;
    case 11: RP_PUSH(arena, graph->inputs, read_port(rp_field_message(&f))); break;
    case 12: RP_PUSH(arena, graph->outputs, read_port(rp_field_message(&f))); break;
    case 15:
      RP_PUSH(arena, graph->initializers, rp_read_sparse_tensor(rp_field_message(&f), model));
      break;
    default: break;
    }
  rp_order_graph(arena, graph);
  mark_unpools(arena, graph);
  return graph;
}

// Of several imports of one domain, ONNX binds to the highest.
static void read_opset(rp_fields f, rp_opsets *opsets) {
  rp_opset opset = {.domain = ""};
  while (rp_fields_next(&f)) {
    if (f.number == 1) opset.domain = read_domain(&f);
    if (f.number == 2) opset.version = rp_field_int(&f);
  }
  RP_EACH (known, *opsets)
    if (!strcmp(known->domain, opset.domain)) {
      known->version = rp_max(known->version, opset.version);
      return;
    }
  RP_PUSH(f.arena, *opsets, opset);
}

static void read_function(rp_fields f, rp_model *model) {
  rp_arena *arena = f.arena;
  rp_onnx_function *function = RP_NEW(arena, rp_onnx_function, 1);
  function->name = function->domain = function->overload = "";
  rp_onnx_graph *body = &function->body;
  while (rp_fields_next(&f)) switch (f.number) {
    case 1: function->name = rp_field_text(&f); break;
    case 4: RP_PUSH(arena, body->inputs, port_named(rp_field_text(&f))); break;
    case 5: RP_PUSH(arena, body->outputs, port_named(rp_field_text(&f))); break;
    case 7: RP_PUSH(arena, body->nodes, read_node(rp_field_message(&f), model, 0)); break;
    case 9: read_opset(rp_field_message(&f), &function->opsets); break;
    case 10: function->domain = read_domain(&f); break;
    case 11:
      RP_PUSH(arena, function->defaults, read_attribute(rp_field_message(&f), model, 0));
      break;
    case 13: function->overload = rp_field_text(&f); break;
    default: break;
    }
  rp_order_graph(arena, body);
  const char *key = rp_function_key(arena, function->domain, function->name, function->overload);
  if (rp_named(&model->functions, key))
    rp_throw(arena, RP_ERROR_FORMAT, "the function '%s' is defined twice", function->name);
  rp_name(&model->functions, key, function);
}

// These are only passed on, so a zero byte just ends one.
static void read_property(rp_fields f, rp_model *model) {
  rp_property property = {"", ""};
  while (rp_fields_next(&f)) {
    if (f.number > 2) continue;
    rp_bytes text = rp_field_bytes(&f);
    *(f.number == 1 ? &property.key : &property.value) =
        memcpy(rp_arena_alloc(f.arena, text.size + 1, 1), text.data, text.size);
  }
  RP_PUSH(f.arena, model->metadata, property);
}

void rp_read_model(rp_model *model, rp_bytes file) {
  rp_arena *arena = &model->arena;
  int graphs = 0;
  for (rp_fields f = rp_fields_of(arena, file); rp_fields_next(&f);) {
    const char *producer = f.number == 2 ? rp_field_text(&f) : "";
    model->from_runtime |= !strcmp(producer, "pytorch") || !strcmp(producer, "onnx.quantize") ||
                           strstr(producer, "onnxruntime");
  }
  for (rp_fields f = rp_fields_of(arena, file); rp_fields_next(&f);) {
    if (f.number == 7) model->graph = *read_graph(rp_field_message(&f), model, 0);
    if (f.number == 8) read_opset(rp_field_message(&f), &model->opsets);
    if (f.number == 14) read_property(rp_field_message(&f), model);
    if (f.number == 25) read_function(rp_field_message(&f), model);
    graphs += f.number == 7;
  }
  if (graphs > 1) rp_throw(arena, RP_ERROR_FORMAT, "it holds %d graphs, not one", graphs);
  if (!graphs || !model->opsets.count)
    rp_throw(arena, RP_ERROR_FORMAT,
             "it has no %s, so it may be cut short. Download or export it again",
             graphs ? "opset" : "graph");
  if (!model->graph.outputs.count) rp_throw(arena, RP_ERROR_FORMAT, "its graph has no outputs");
}
