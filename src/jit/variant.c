#include "jit/variant.h"

#include <stdlib.h>

#include "compiler/targets/cache.h"
#include "compiler/targets/memory.h"
#include "program/format.h"

typedef struct {
  rp_arena arena;
  const rp_maker *maker;
  rp_order *order;
  rp_variant *variant;
  rp_build_options options;
  rp_kernel_cache kernels;
  rp_graph *graph;
  rp_states *states;
} making;

static void *allocated(making *m, void *memory) {
  if (!memory) rp_throw(&m->arena, RP_ERROR_MEMORY, "out of memory for a program");
  return memory;
}

static void lower(rp_graph *g, void *context) {
  making *m = context;
  m->graph = g;
  if (rp_box_is_exact(m->order->box))
    rp_states_lower(m->states, g);
  else
    rp_generic_lower(m->states, m->order->box, g, &m->variant->formula);
}

static void hold_weights(making *m, rp_weight_source source) {
  rp_variant *v = m->variant;
  v->holds = allocated(m, calloc(source.count + 1, sizeof *v->holds));
  v->entry.program.weight_count = (uint32_t)source.count;
  rp_shared_hold(m->maker->shared, &m->arena, &source, v->holds);
}

// Keeps one hold for each of the program's slots.
static void merge_weights(making *m, rp_program *program) {
  rp_variant *v = m->variant;
  uint32_t count = v->entry.program.weight_count, kept = 0;
  rp_weight *weights = RP_NEW(&m->arena, rp_weight, count);
  for (uint32_t k = 0; k < count; k++) weights[k] = v->holds[k].weight;
  const uint32_t *slots = rp_merge_weights(&m->arena, program, weights, count);
  for (uint32_t k = 0; k < count; k++)
    if (slots[k] == kept)
      v->holds[kept++] = v->holds[k];
    else
      rp_shared_release(m->maker->shared, &v->holds[k], 1);
  v->entry.program.weight_count = kept;
}

// Moves the program out of the arena.
static void keep(making *m, rp_program *program) {
  rp_variant *v = m->variant;
  merge_weights(m, program);
  size_t bytes = rp_program_encode(program, NULL);
  v->section = allocated(m, aligned_alloc(64, (size_t)rp_round_up((int64_t)bytes, 64)));
  rp_program_encode(program, memset(v->section, 0, bytes));
  if (rp_program_decode(v->section, bytes, program) != RP_OK)
    rp_throw(&m->arena, RP_ERROR_INTERNAL, "the compiler made a bad program: %s",
             rp_error_message());
  v->entry.program = *program;
  rp_throw_if(&m->arena, rp_entry_describe(&v->entry));
}

static void build(making *m) {
  const rp_model *model = m->maker->shared->model;
  size_t count = rp_model_input_count(model);
  rp_tensor *inputs = RP_NEW(&m->arena, rp_tensor, count);
  rp_box_largest(m->order->box, inputs);
  for (size_t k = 0; k < count; k++) {
    inputs[k].name = rp_model_input(model, k)->name;
    inputs[k].data = m->order->values ? m->order->values[k] : NULL;
  }
  m->options = *m->maker->options;
  m->options.inputs = inputs;
  m->options.input_count = count;
  m->options.stop = m->order->stop;
  m->options.progress_user = m->order->user;
  rp_build_hooks hooks = {.cache = &m->kernels};
  rp_build_job job = {model, &m->options, &hooks, &m->maker->device->info.target,
                      0,     lower,       m,      &m->states};
  rp_constants constants;
  rp_program program = rp_emit_tables(rp_build_draft(&m->arena, &job), &constants);
  m->variant->entry.info.arena_bytes = program.arena_bytes;
  if (m->kernels.pretends) return;
  if (m->variant->formula) ((rp_port *)program.ports)[m->graph->sizes->port].hidden = true;
  hold_weights(m, (rp_weight_source){m->graph, constants.items, NULL, constants.count});
  keep(m, &program);
}

static void make(void *context) {
  making *m = context;
  const rp_entry *entry = m->order->entry;
  m->variant = allocated(m, calloc(1, sizeof *m->variant));
  m->variant->box = allocated(m, rp_box_copy(m->order->box));
  if (!entry) {
    build(m);
    return;
  }
  m->variant->entry = *entry;
  hold_weights(m, (rp_weight_source){.entry = entry, .count = entry->program.weight_count});
}

static rp_status attempt(const rp_maker *maker, rp_order *order, bool pretend, rp_variant **made) {
  making m = {.arena = {.stop = order->stop, .user = order->user},
              .maker = maker,
              .order = order,
              .kernels = RP_KERNEL_CACHE_EMPTY};
  m.kernels.behind = maker->cache;
  m.kernels.pretends = pretend;
  rp_status status = rp_arena_try(&m.arena, make, &m);
  order->wants_values = status != RP_OK && m.graph && m.graph->wants_sample;
  rp_arena_free(&m.arena);
  rp_kernel_cache_free(&m.kernels);
  if ((*made = m.variant)) {
    m.variant->kernels_compiled = m.kernels.compiled;
    m.variant->cache_hits = m.kernels.hits;
  }
  return status;
}

rp_status rp_variant_make(const rp_maker *maker, rp_order *order, rp_variant **variant) {
  rp_status status = attempt(maker, order, false, variant);
  // A host device starts its threads as it loads, and they should be like the one that runs it.
  if (status == RP_OK && !maker->device->ops->run) status = rp_variant_load(maker, *variant);
  if (status == RP_OK) return RP_OK;
  rp_variant_destroy(maker, *variant);
  *variant = NULL;
  return status;
}

rp_status rp_variant_measure(const rp_maker *maker, rp_order *order, size_t *arena_bytes) {
  rp_variant *v;
  rp_status status = attempt(maker, order, true, &v);
  if (status == RP_OK) *arena_bytes = v->entry.info.arena_bytes;
  rp_variant_destroy(maker, v);
  return status;
}

static void *get_code(void *cache, const uint64_t key[2], size_t *bytes) {
  return rp_cache_get(cache, (XXH128_hash_t){key[0], key[1]}, bytes);
}

// Without room for it, the driver just compiles again.
static void put_code(void *cache, const uint64_t key[2], const void *code, size_t bytes) {
  (void)rp_cache_put(cache, (XXH128_hash_t){key[0], key[1]}, (rp_cached){code, bytes});
}

rp_status rp_variant_load(const rp_maker *maker, rp_variant *v) {
  if (v->replay.module) return RP_OK;
  v->replay.store = (rp_code_store){get_code, put_code, maker->cache};
  rp_status status = rp_replay_open(&v->replay, maker->device, &v->entry);
  if (status != RP_OK) rp_replay_release(&v->replay);
  return status;
}

size_t rp_variant_bytes(const rp_maker *maker, const rp_variant *v) {
  enum { BYTES_A_PLAN = 64 << 10, BYTES_A_STEP = 4 << 10 };
  const rp_program *p = &v->entry.program;
  size_t bytes =
      BYTES_A_PLAN + (size_t)p->step_count * BYTES_A_STEP + 2 * rp_program_encode(p, NULL);
  return bytes + rp_shared_exclusive_bytes(maker->shared, v->holds, p->weight_count);
}

void rp_variant_destroy(const rp_maker *maker, rp_variant *v) {
  if (!v) return;
  rp_replay_release(&v->replay);
  if (v->holds) rp_shared_release(maker->shared, v->holds, v->entry.program.weight_count);
  if (v->section) free((void *)v->entry.info.tensors);
  free(v->section);
  free(v->holds);
  free(v->refills);
  free(v->formula);
  free(v->box);
  free(v);
}
