// A model in memory: the parts of ONNX's messages that lowering needs. Text is never NULL, and
// tensors' elements stay in the mapped files wherever the file stores them plainly.
#ifndef RP_ONNX_PROTO_H
#define RP_ONNX_PROTO_H

#include "base/dtype.h"
#include "base/table.h"
#include "compiler/onnx/wire.h"
#include "reprise/model.h"

// How deep subgraphs and calls of functions may nest.
enum { RP_MAX_NESTING = 64 };

typedef RP_LIST(const char *) rp_names;
typedef struct rp_onnx_graph rp_onnx_graph;

// The numbers are ONNX's. Other kinds are kept without their content.
typedef enum rp_attribute_kind {
  RP_ATTR_FLOAT = 1,
  RP_ATTR_INT,
  RP_ATTR_STRING,
  RP_ATTR_TENSOR, // Sparse ones too, made dense.
  RP_ATTR_GRAPH,
  RP_ATTR_FLOATS,
  RP_ATTR_INTS,
  RP_ATTR_STRINGS,
  RP_ATTR_SPARSE_TENSOR = 11,
} rp_attribute_kind;

// A single number or string is a list of one.
typedef struct rp_attribute {
  const char *name;
  const char *reference; // In a function: the caller's attribute that this stands for, or NULL.
  rp_attribute_kind kind;
  RP_LIST(int64_t) ints;
  RP_LIST(double) floats;
  rp_names strings;
  const rp_tensor *tensor;
  const rp_onnx_graph *graph;
} rp_attribute;
typedef RP_LIST(rp_attribute) rp_attributes;

// For Resize and MaxUnpool, ONNX's reference counts in a size that it infers, but PyTorch and
// onnxruntime count in that of the real output. The reader gives this attribute to the nodes that
// mean the latter.
#define RP_REAL_SIZES "__real_sizes"

typedef struct rp_onnx_node {
  const char *name, *op, *overload;
  const char *domain;       // "" for the default, however the file spells it.
  rp_names inputs, outputs; // "" where one is left out.
  rp_attributes attributes;
} rp_onnx_node;

// An input or output as declared. For a sequence, `tensor` describes its elements.
typedef struct rp_onnx_port {
  rp_tensor tensor;
  const char *labels[RP_MAX_RANK]; // The names of open dimensions, or NULL.
  const char *container;           // NULL for a tensor, else RP_SEQUENCE_PORT, "map" and so on.
  const char *sequence;            // The port that it was spread from, or NULL.
} rp_onnx_port;

#define RP_SEQUENCE_PORT "sequence"

struct rp_onnx_graph {
  RP_LIST(rp_onnx_node) nodes; // Those that an output needs, producers first.
  RP_LIST(const rp_tensor *) initializers;
  RP_LIST(rp_onnx_port) inputs, outputs;
  rp_names captures; // The names that it takes from the graphs around it.
};

typedef struct rp_opset {
  const char *domain;
  int64_t version;
} rp_opset;
typedef RP_LIST(rp_opset) rp_opsets;

typedef struct rp_onnx_function {
  const char *name, *domain, *overload;
  rp_onnx_graph body;
  rp_attributes defaults;
  rp_opsets opsets;
} rp_onnx_function;

typedef struct rp_onnx_file {
  const char *location; // As the model spells it; NULL for the model's own file.
  rp_bytes bytes;
} rp_onnx_file;

typedef struct rp_property {
  const char *key, *value;
} rp_property;

struct rp_model {
  rp_arena arena;
  const char *path;
  const struct rp_engine *engine; // If its files are that engine's sources.
  RP_LIST(rp_onnx_file) files;
  RP_LIST(const char *) paths; // See rp_model_file.
  rp_table external;           // The rp_bytes of each location.
  rp_onnx_graph graph;
  rp_opsets opsets;
  RP_LIST(rp_property) metadata;
  rp_table functions; // By rp_function_key.
  rp_bytes lengths;   // As rp_model_spread_as took them, if it did.
  bool from_runtime;  // PyTorch or onnxruntime wrote it. See RP_REAL_SIZES.
  bool is_part;       // See parts.h.
};

// ---- files.c

// The tag of `ir_version`, which writers put first.
#define RP_MODEL_START "\x08"

// A copy of a regular file, until the arena is freed.
rp_bytes rp_file_bytes(rp_arena *arena, const char *path);
// The same for the next of a model's files.
rp_bytes rp_file_of_model(rp_model *model, const char *path);
// A source of the model's engine.
rp_bytes rp_file_stored(rp_model *model, const char *name);
// The file of external data at `location`, which must stay in the model's folder.
rp_bytes rp_file_external(rp_model *model, const char *location);

// ---- model.c and spread.c

// The input or output whose description `tensor` is, or NULL.
const rp_onnx_port *rp_model_port(const rp_model *model, const rp_tensor *tensor);
bool rp_model_has_sequences(const rp_model *model);
// Spreads them, by an int64 for each input and then each output.
void rp_model_spread_as(rp_model *model, rp_bytes lengths);

// ---- tensors.c

// `model` is NULL where external data has no meaning. A tensor of a type that Reprise lacks has no
// data, and is refused where it is used.
rp_tensor *rp_read_tensor(rp_fields message, rp_model *model);
rp_tensor *rp_read_sparse_tensor(rp_fields f, rp_model *model);
// The name of any ONNX element type, including those that Reprise lacks.
const char *rp_onnx_type_name(int64_t type);

// ---- reader.c and order.c

void rp_read_model(rp_model *model, rp_bytes file);
const char *rp_function_key(rp_arena *arena, const char *domain, const char *name,
                            const char *overload);
// "node 'fc' (Gemm)".
const char *rp_onnx_node_text(rp_arena *arena, const rp_onnx_node *node);
// The names that it reads, with those that its subgraphs take from around them.
rp_names rp_node_needs(rp_arena *arena, const rp_onnx_node *node);
// Sorts the nodes, drops those that no output needs and the inputs that are weights, and finds the
// captures. Refuses cycles and names that are given twice.
void rp_order_graph(rp_arena *arena, rp_onnx_graph *graph);

// Tables keyed by a name.
void *rp_named(const rp_table *table, const char *name);
void rp_name(rp_table *table, const char *name, const void *item);

#endif
