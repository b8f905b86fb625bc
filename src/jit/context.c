// Making and destroying a context, and the questions that it answers from then on.
#include "jit/context.h"

#include <stdio.h>
#include <stdlib.h>

#include "compiler/options.h"
#include "jit/segments.h"

typedef struct {
  rp_context *context;
  rp_shared_key key;
  const rp_build_options *options;
} creation;

// Contexts share a GPU's device. On the host each has its own, since the threads are the device's.
static rp_status open_device(rp_context *c, rp_shared_key key) {
  rp_backend backend = (rp_backend)rp_context_setting(c, RP_CONFIG_BACKEND);
  rp_device_options wanted = {.index = (uint32_t)rp_context_setting(c, RP_CONFIG_DEVICE),
                              .threads = (uint32_t)rp_context_setting(c, RP_CONFIG_THREADS)};
  rp_device *device;
  RP_TRY(rp_device_create(backend, &wanted, &device));
  key.budget = device->ops->run ? 0 : (size_t)rp_context_setting(c, RP_CONFIG_WEIGHT_BUDGET);
  RP_TRY(rp_shared_open(key, device, &c->maker.shared));
  device = c->maker.shared->device;
  backend = (rp_backend)device->info.target.backend;
  if (device->ops->run) RP_TRY(rp_device_create(backend, &wanted, &device));
  c->maker.device = device;
  const rp_queue_ops *ops = device->ops->queue;
  if (c->config.stream && !ops->check_stream)
    return rp_fail(RP_ERROR_ARGUMENT, "the %s back end has no streams", rp_backend_name(backend));
  if (c->config.stream) RP_TRY(ops->check_stream(device, c->config.stream));
  return ops->create(device, c->config.stream, false, &c->queue);
}

static void copy_options(rp_context *c, const rp_build_options *given) {
  rp_arena *arena = &c->arena;
  rp_options_check(arena, c->model, given);
  rp_text bytes = rp_options_encode(arena, c->model, given, &(rp_required){0});
  c->options = rp_options_decode(arena, bytes.chars, bytes.length);
  rp_build_options *bare = rp_arena_copy(arena, c->options, 1, sizeof *bare);
  bare->profile_count = bare->input_count = 0;
  c->maker.options = bare;
}

static void assemble(void *context) {
  creation *job = context;
  rp_context *c = job->context;
  rp_throw_if(&c->arena, open_device(c, job->key));
  rp_shared *shared = c->maker.shared;
  c->model = shared->model;
  c->maker.cache = c->config.cache ? c->config.cache : shared->cache;
  copy_options(c, job->key.engine ? shared->options : job->options);
  c->input_count = rp_model_input_count(c->model);
  size_t count = c->input_count + rp_model_output_count(c->model);
  c->ports = RP_NEW(&c->arena, rp_context_port, count);
  c->port_count = count;
  for (size_t k = 0; k < count; k++)
    c->ports[k].rooms[RP_PLACEMENT_PINNED].memory.placement = RP_PLACEMENT_PINNED;
  rp_context_declare_state(c);
  rp_context_read_profiles(c);
  rp_context_create_state(c);
  rp_context_ready_profiles(c);
}

static rp_status create(creation job, const rp_runtime_config *config, rp_context **context) {
  rp_context *c = job.context = calloc(1, sizeof *c);
  *context = NULL;
  if (!c) return rp_fail(RP_ERROR_MEMORY, "out of memory for a context");
  c->config = config ? *config : rp_default_config;
  c->shapes_changed = true;
  TAILQ_INIT(&c->variants);
  rp_worker_init(&c->worker, &c->maker);
  rp_status status = rp_arena_try(&c->arena, assemble, &job);
  c->allocated = 0;
  if (status == RP_OK)
    *context = c;
  else
    rp_context_destroy(c);
  return status;
}

rp_status rp_context_create(const rp_engine *engine, const rp_runtime_config *config,
                            rp_context **context) {
  if (!engine || !context)
    return rp_fail(RP_ERROR_ARGUMENT, "a context needs an engine and a result");
  return create((creation){.key.engine = engine}, config, context);
}

rp_status rp_context_create_for_model(const rp_model *model, const rp_build_options *options,
                                      const rp_runtime_config *config, rp_context **context) {
  static const rp_build_options defaults = {.size = sizeof defaults};
  if (!model || !context) return rp_fail(RP_ERROR_ARGUMENT, "a context needs a model and a result");
  return create((creation){.key.model = model, .options = options ? options : &defaults}, config,
                context);
}

void rp_context_destroy(rp_context *c) {
  if (!c) return;
  char message[RP_MESSAGE_BYTES]; // Of the failure that may have led here.
  snprintf(message, sizeof message, "%s", rp_error_message());
  rp_segments_close(c);
  rp_worker_free(&c->worker);
  if (c->queue) c->queue->ops->drain(c->queue);
  rp_context_free_memory(c);
  for (rp_variant *v = TAILQ_FIRST(&c->variants), *next; v; v = next) {
    next = TAILQ_NEXT(v, link);
    rp_variant_destroy(&c->maker, v);
  }
  if (c->queue) c->queue->ops->destroy(c->queue);
  if (c->maker.device && rp_context_on_host(c)) rp_device_close(c->maker.device);
  rp_shared_close(c->maker.shared);
  rp_arena_free(&c->arena);
  free(c);
  rp_set_message("%s", message);
}

const rp_device_info *rp_context_device(const rp_context *c) {
  return c ? &c->maker.device->info : NULL;
}

size_t rp_context_input_count(const rp_context *c) { return c ? c->input_count : 0; }
size_t rp_context_output_count(const rp_context *c) {
  return c ? c->port_count - c->input_count : 0;
}
size_t rp_context_profile_count(const rp_context *c) { return c ? c->profile_count : 0; }

const rp_tensor *rp_context_declared_input(const rp_context *c, size_t input) {
  return c ? rp_model_input(c->model, input) : NULL;
}

const rp_tensor *rp_context_declared_output(const rp_context *c, size_t output) {
  return c ? rp_model_output(c->model, output) : NULL;
}

const rp_range *rp_context_range(const rp_context *c, size_t profile, size_t input) {
  return c && profile < c->profile_count && input < c->input_count
             ? &c->profiles[profile].ranges[input]
             : NULL;
}
