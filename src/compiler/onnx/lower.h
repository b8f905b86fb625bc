// Lowering is tracing: for one set of input shapes, each ONNX node in turn emits primitives.
#ifndef RP_ONNX_LOWER_H
#define RP_ONNX_LOWER_H

#include "compiler/graph/graph.h"
#include "program/writer.h"
#include "reprise/build.h"

// Each may put another value between a port and the trace. An output's is called with its port.
typedef struct rp_port_hooks {
  rp_value *(*input)(void *context, size_t port, rp_value *value);
  rp_value *(*output)(void *context, size_t port, rp_value *value);
  void *context;
} rp_port_hooks;
// Adds the model's ports and nodes to an empty graph. Throws on failure.
void rp_model_lower(const rp_model *model, const rp_build_options *options,
                    const rp_port_hooks *hooks, rp_graph *g);
// Throws if an input is one that no caller could give, as a string or a sequence is.
void rp_require_inputs(rp_arena *arena, const rp_model *model);
// Throws if `result`, which may be NULL, leads to one of the model's files.
void rp_model_protect(rp_arena *arena, const rp_model *model, const char *result);
// Stores the model's file and its external data in the engine.
rp_status rp_model_store(const rp_model *model, rp_writer *writer);

#endif
