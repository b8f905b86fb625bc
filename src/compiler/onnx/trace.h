// The tracer's own state, shared by the files that make it up. Op files see op.h alone.
#ifndef RP_ONNX_TRACE_H
#define RP_ONNX_TRACE_H

#include "compiler/onnx/op.h"
#include "compiler/onnx/proto.h"
#include "reprise/build.h"

// Counting each pass through a loop's body and each call of a function.
enum { RP_MAX_TRACED_NODES = 250000 };

typedef struct rp_tracer {
  rp_graph *g;
  const rp_model *model;
  rp_table tensors; // The operand of each rp_tensor that was used, by address.
  rp_table known;   // What rp_known_at made of each expression, by id.
  rp_table counts;  // The loads, by id, that are counts of dimensions.
  rp_table windows; // The sizes from rp_window_dim, by id.
  uint64_t traced;
  rp_table wide; // The names of rp_build_options.wide.

  // With `may_wait`, a shape that only a run can tell is refused, and `waits` then says why.
  bool may_wait;
  const char *waits;
} rp_tracer;

// The names of one pass through a graph or a function's body.
typedef struct rp_scope {
  rp_tracer *tracer;
  const struct rp_scope *outer; // NULL at the top of the model or of a function.
  rp_table operands, weights;
  rp_opsets opsets;
  rp_attributes arguments; // What the references among a function's attributes stand for.
  const char *caller;      // The text of the node that called the function, or NULL.
  int depth;
} rp_scope;

struct rp_call_state {
  const rp_scope *scope;
  const rp_onnx_node *node;
  const rp_operator *op;
  rp_attributes attributes;
  bool *attribute_read;
  const rp_operand **inputs, **outputs; // NULL where left out, or not set yet.
  bool *input_read;
  const rp_names *output_names; // NULL in rp_call_op, which wants the first output alone.
};

// ---- registry.c

// The entry that serves the op at this version, or NULL.
const rp_operator *rp_find_operator(const char *domain, const char *name, int64_t version);
// The same for a node, with its plugin ahead of our own.
const rp_operator *rp_node_operator(const rp_onnx_node *node, int64_t version);
// The model's own definition of the node's op, or NULL if it has none, or ours or a plugin wins.
const rp_onnx_function *rp_find_function(rp_arena *arena, const rp_model *model,
                                         const rp_onnx_node *node);
// The imported version of the domain, or 0.
int64_t rp_opset_version(rp_opsets opsets, const char *domain);
// The function's imports, and then the model's.
rp_opsets rp_function_opsets(rp_arena *arena, const rp_model *model,
                             const rp_onnx_function *function);
// Throws one error that lists every op of the model that has no entry.
void rp_require_operators(rp_arena *arena, const rp_model *model);
// Every entry, by domain, name and version.
typedef RP_LIST(const rp_operator *) rp_operator_list;
rp_operator_list rp_all_operators(rp_arena *arena);

// ---- lower.c

// Adds the model's inputs to an empty graph, and makes `scope` that of the model's own graph.
struct rp_port_hooks;
void rp_enter_model(rp_scope *scope, const rp_model *model, const rp_build_options *options,
                    const struct rp_port_hooks *hooks, rp_graph *g);

// ---- trace.c

// Traces the graph's nodes in `scope`, with its inputs bound to `inputs`, of which those that are
// NULL are left out. Gives its outputs as a sequence.
rp_operand rp_trace_graph(rp_scope *scope, const rp_onnx_graph *graph,
                          const rp_operand *const *inputs);
// Its steps: binding the names, tracing one node, and tracing all and giving the outputs.
void rp_enter_graph(rp_scope *scope, const rp_onnx_graph *graph, const rp_operand *const *inputs);
void rp_trace_node(rp_scope *scope, const rp_onnx_node *node, bool wide);
rp_operand rp_finish_graph(rp_scope *scope, const rp_onnx_graph *graph);
const rp_operand *rp_tensor_operand(rp_tracer *t, const rp_tensor *tensor);
const rp_operand *rp_keep_operand(rp_graph *g, rp_operand operand);

// ---- call.c

// Runs the op, and checks that it has read everything that the node gives it.
void rp_run_call(rp_call *c);

// ---- known.c

// `x` with its counted dimensions settled.
rp_value *rp_settle_shape(rp_call *c, rp_value *x);

#endif
