// The public face of a model, and its place in an engine.
#include <stdlib.h>

#include "compiler/onnx/lower.h"
#include "compiler/onnx/proto.h"
#include "compiler/options.h"
#include "program/file.h"

// No location is empty or absolute, so none can take the model's own name.
#define MODEL_SOURCE "/model.onnx"
#define LENGTHS_SOURCE "/sequences"

static void load(void *context) {
  rp_model *model = context;
  rp_arena *arena = &model->arena;
  model->path = rp_arena_format(arena, "%s", model->path);
  model->external.arena = model->functions.arena = arena;
  rp_bytes file =
      model->engine ? rp_file_stored(model, MODEL_SOURCE) : rp_file_of_model(model, model->path);
  RP_PUSH(arena, model->files, (rp_onnx_file){NULL, file});
  rp_read_model(model, file);
  if (model->engine && rp_model_has_sequences(model))
    rp_model_spread_as(model, rp_file_stored(model, LENGTHS_SOURCE));
  rp_require_inputs(arena, model);
}

// A file is judged by its first bytes only once it has failed to load.
static rp_status explain(const rp_model *model, rp_status status) {
  if (!model->files.count || status == RP_ERROR_MEMORY) return status;
  rp_bytes file = model->files.items[0].bytes;
  const char *foreign = rp_foreign_kind(file.data, file.size);
  if (foreign)
    return rp_fail(RP_ERROR_FORMAT, "'%s' is not an ONNX model: it is %s", model->path, foreign);
  if (file.data[0] != (uint8_t)RP_MODEL_START[0] && status == RP_ERROR_FORMAT)
    return rp_fail(status, "'%s' is not an ONNX model. Export the model to ONNX", model->path);
  return rp_fail(status, "cannot load the ONNX model '%s': %s", model->path, rp_error_message());
}

static rp_status open_model(const char *path, const rp_engine *engine, rp_model **model) {
  *model = NULL;
  rp_model *loaded = calloc(1, sizeof *loaded);
  if (!loaded) return rp_fail(RP_ERROR_MEMORY, "out of memory");
  loaded->path = path;
  loaded->engine = engine;
  rp_status status = rp_arena_try(&loaded->arena, load, loaded);
  if (status != RP_OK) {
    status = explain(loaded, status);
    rp_model_destroy(loaded);
    return status;
  }
  *model = loaded;
  return RP_OK;
}

rp_status rp_model_load(const char *path, rp_model **model) {
  if (!path || !model) return rp_fail(RP_ERROR_ARGUMENT, "rp_model_load was given NULL");
  RP_TRY(open_model(path, NULL, model));
  // If that needs to know more of the inputs, it is left to the caller.
  bool told = true;
  RP_EACH (port, (*model)->graph.inputs) told &= !port->container;
  if (told) rp_model_spread(*model, NULL, 0);
  return RP_OK;
}

typedef struct {
  rp_model *model;
  const rp_build_options *options;
} reopening;

static void read_options(void *context) {
  reopening *r = context;
  rp_bytes stored = rp_file_stored(r->model, RP_OPTIONS_SOURCE);
  r->options = rp_options_decode(&r->model->arena, stored.data, stored.size);
  rp_options_check(&r->model->arena, r->model, r->options);
}

rp_status rp_model_from_engine(const rp_engine *engine, rp_model **model,
                               const rp_build_options **options) {
  if (!engine || !model) return rp_fail(RP_ERROR_ARGUMENT, "rp_model_from_engine was given NULL");
  RP_TRY(open_model("the engine's model", engine, model));
  reopening r = {*model, NULL};
  rp_status status = options ? rp_arena_try(&r.model->arena, read_options, &r) : RP_OK;
  if (options) *options = r.options;
  if (status == RP_OK) return RP_OK;
  rp_model_destroy(r.model);
  *model = NULL;
  return status;
}

void rp_model_destroy(rp_model *model) {
  if (!model) return;
  rp_arena_free(&model->arena);
  free(model);
}

const char *rp_model_metadata(const rp_model *model, size_t index, const char **value) {
  if (!model || index >= model->metadata.count) return NULL;
  if (value) *value = model->metadata.items[index].value;
  return model->metadata.items[index].key;
}

size_t rp_model_input_count(const rp_model *model) { return model->graph.inputs.count; }
size_t rp_model_output_count(const rp_model *model) { return model->graph.outputs.count; }

const rp_tensor *rp_model_input(const rp_model *model, size_t index) {
  return index < model->graph.inputs.count ? &model->graph.inputs.items[index].tensor : NULL;
}

const rp_tensor *rp_model_output(const rp_model *model, size_t index) {
  return index < model->graph.outputs.count ? &model->graph.outputs.items[index].tensor : NULL;
}

const rp_onnx_port *rp_model_port(const rp_model *model, const rp_tensor *tensor) {
  RP_EACH (port, model->graph.inputs)
    if (&port->tensor == tensor) return port;
  RP_EACH (port, model->graph.outputs)
    if (&port->tensor == tensor) return port;
  return NULL;
}

const char *rp_model_dimension_name(const rp_model *model, const rp_tensor *tensor, int axis) {
  const rp_onnx_port *port = rp_model_port(model, tensor);
  return port && axis >= 0 && axis < tensor->rank ? port->labels[axis] : NULL;
}

rp_status rp_model_store(const rp_model *model, rp_writer *writer) {
  RP_EACH (file, model->files) {
    const char *name = file->location ? file->location : MODEL_SOURCE;
    RP_TRY(rp_writer_add_source(writer, name, file->bytes.data, file->bytes.size));
  }
  rp_bytes lengths = model->lengths;
  return lengths.size ? rp_writer_add_source(writer, LENGTHS_SOURCE, lengths.data, lengths.size)
                      : RP_OK;
}
