// A build from end to end: for each target and profile, lower, run the passes, generate and emit.
#include "compiler/build.h"

#include <stdlib.h>

#include "compiler/describe.h"
#include "compiler/onnx/lower.h"
#include "compiler/options.h"
#include "compiler/passes/passes.h"
#include "compiler/targets/cache.h"
#include "compiler/targets/vulkan/spirv.h"
#include "program/engine.h"

static const rp_code_generator *generator_for(rp_arena *arena, const rp_target *target) {
  if (target->backend == RP_BACKEND_CPU) return &rp_cpu_generator;
  if (target->backend == RP_BACKEND_VULKAN) return &rp_vulkan_generator;
  if (target->backend != RP_BACKEND_CUDA)
    rp_throw(arena, RP_ERROR_ARGUMENT, "a target names the unknown back end %u", target->backend);
#ifdef RP_WITH_CUDA
  return &rp_cuda_generator;
#else
  rp_throw(arena, RP_ERROR_UNAVAILABLE,
           "this Reprise was built without the CUDA headers: install them and build it again");
#endif
}

static rp_profile profile_of(rp_arena *arena, const rp_build_job *job) {
  const rp_build_options *o = job->options;
  return o->profile_count ? rp_profile_usual(arena, &o->profiles[job->profile]) : (rp_profile){0};
}

static rp_emitter *draft(rp_graph *g, const rp_build_job *job, const rp_code_generator *own) {
  rp_arena *arena = g->arena;
  rp_profile profile = profile_of(arena, job);

  rp_emitter *e = RP_NEW(arena, rp_emitter, 1);
  *e = (rp_emitter){.graph = g,
                    .target = job->target,
                    .options = job->options,
                    .hooks = job->hooks,
                    .profile = job->profile};
  rp_states *states = rp_states_declare(arena, job->model, job->options, &profile);
  if (job->states) *job->states = states;

  rp_pipeline pipeline = {g, e, own ? own : generator_for(arena, job->target), states};
  g->routines = pipeline.generator->routines;
  g->target = job->target;
  g->cheap_steps = pipeline.generator->cheap_steps;
  g->byte_products = pipeline.generator->byte_products;
  if (!job->hooks->choose) // The tuner gives twins different kernels.
    g->twins = rp_arena_copy(arena, &(rp_table){.arena = arena}, 1, sizeof(rp_table));
  rp_emit_progress(e, "lowering", 0, 0);
  if (job->lower)
    job->lower(g, job->user);
  else
    rp_states_lower(states, g);
  e->notes.items = RP_NEW(arena, rp_port_notes, e->notes.count = g->ports.count);
  if (job->options->portable) return e;
  rp_draft_blocks(&pipeline);
  rp_states_annotate(states, e->notes.items);
  e->tolerance = rp_describe_sample(states, &profile, g, e->notes.items);
  e->nodes = rp_describe_nodes(arena, job->model);
  return e;
}

rp_emitter *rp_build_draft(rp_arena *arena, const rp_build_job *job) {
  return draft(rp_graph_create(arena), job, NULL);
}

typedef struct {
  const rp_code_generator *generator;
  rp_graph *graph; // Of the program at hand.
  rp_arena arena, program_arena;
  rp_build_job job;
  const char *path;
  rp_writer *engine, *companion;
  rp_required required; // The inputs whose values decided a shape.
} build;

static void write_program(build *b, rp_emitter *e) {
  rp_entry entry = {.program = rp_emit_program(e, b->companion ? b->companion : b->engine)};
  if (!b->job.hooks->announces || !e->options->built) return;
  rp_throw_if(&b->program_arena, rp_entry_describe(&entry));
  e->options->built(e->options->progress_user, &entry.info);
  free((void *)entry.info.tensors);
}

// A portable engine's model is lowered all the same, so that what cannot run is refused now.
static void build_program(void *context) {
  build *b = context;
  b->graph = rp_graph_create(&b->program_arena);
  rp_emitter *e = draft(b->graph, &b->job, b->generator);
  if (!b->job.options->portable) write_program(b, e);
  for (size_t k = 0; k < rp_model_input_count(b->job.model); k++)
    if (e->graph->ports.items[k].value->required)
      b->required.items[k] = rp_model_input(b->job.model, k)->name;
}

static rp_status write_programs(build *b) {
  static const rp_target cpu = {.backend = RP_BACKEND_CPU};
  const rp_build_options *options = b->job.options;
  size_t profiles = options->profile_count ? options->profile_count : 1;
  for (size_t i = 0; i < options->target_count * profiles || i < profiles; i++) {
    b->program_arena = (rp_arena){.stop = options->stop, .user = options->progress_user};
    b->job.target = options->target_count ? &options->targets[i / profiles] : &cpu;
    b->job.profile = (uint32_t)(i % profiles);
    rp_status status = rp_arena_try(&b->program_arena, build_program, b);
    // A context has the inputs' values, and runs the model in segments if need be.
    if (status == RP_ERROR_UNSUPPORTED && options->portable && b->graph && b->graph->wants_sample)
      status = RP_OK;
    b->graph = NULL;
    rp_arena_free(&b->program_arena);
    if (status != RP_OK && profiles > 1)
      return rp_fail(status, "profile %u: %s", b->job.profile, rp_error_message());
    RP_TRY(status);
  }
  return RP_OK;
}

static void write_engine(void *context) {
  build *b = context;
  rp_arena *arena = &b->arena;
  const rp_model *model = b->job.model;
  const rp_build_options *options = b->job.options;
  rp_options_check(arena, model, options);
  rp_model_protect(arena, model, b->path);
  rp_model_protect(arena, model, options->companion);
  b->required.items = RP_NEW(arena, const char *, b->required.count = rp_model_input_count(model));
  rp_throw_if(arena, rp_writer_create(b->path, &b->engine));
  if (options->companion) rp_throw_if(arena, rp_writer_create(options->companion, &b->companion));
  rp_throw_if(arena, write_programs(b));
  if (!b->job.hooks->programs_only) {
    rp_text kept = rp_options_encode(arena, model, options, &b->required);
    rp_throw_if(arena, rp_model_store(model, b->engine));
    rp_throw_if(arena, rp_writer_add_source(b->engine, RP_OPTIONS_SOURCE, kept.chars, kept.length));
  }
  rp_throw_if(arena, b->companion ? rp_writer_commit_both(b->engine, b->companion)
                                  : rp_writer_commit(b->engine));
}

rp_status rp_build(const rp_model *model, const rp_build_options *options,
                   const rp_build_hooks *hooks, const char *path) {
  return rp_build_by(NULL, model, options, hooks, path);
}

rp_status rp_build_by(const rp_code_generator *generator, const rp_model *model,
                      const rp_build_options *options, const rp_build_hooks *hooks,
                      const char *path) {
  static const rp_build_options defaults = {.size = sizeof defaults};
  if (!model || !path) return rp_fail(RP_ERROR_ARGUMENT, "a build needs a model and a path");
  build b = {.generator = generator,
             .job = {.model = model, .options = options ? options : &defaults, .hooks = hooks},
             .path = path};
  rp_status status = rp_arena_try(&b.arena, write_engine, &b);
  rp_writer_destroy(b.companion);
  rp_writer_destroy(b.engine);
  rp_arena_free(&b.arena);
  return status;
}

rp_status rp_model_build(const rp_model *model, const rp_build_options *options, const char *path) {
  rp_kernel_cache kernels = RP_KERNEL_CACHE_EMPTY;
  if (options && options->size == sizeof *options) kernels.behind = options->cache;
  rp_status status =
      rp_build(model, options, &(rp_build_hooks){.cache = &kernels, .announces = true}, path);
  rp_kernel_cache_free(&kernels);
  return status;
}
