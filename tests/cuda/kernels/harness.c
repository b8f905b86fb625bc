#include "cuda/kernels/harness.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "compiler/passes/passes.h"
#include "compiler/targets/menu.h"
#include "compiler/targets/narrow.h"
#include "reprise/plan.h"
#include "support/reference.h"

typedef struct {
  rp_arena arena;
  const family *family;
  const rp_target *target;
  rp_build_options options;
  bool runs;
  rp_text choices;
} trial;

uint64_t setting(const char *name, uint64_t otherwise) {
  return getenv(name) ? strtoull(getenv(name), NULL, 10) : otherwise;
}

// The choices that turn the knob of this name up, or all if none does.
static rp_menu having(rp_arena *arena, const rp_menu *menu, const char *knob) {
  rp_menu some = {0};
  for (int i = 0; knob && i < menu->knobs->count; i++)
    if (!strcmp(menu->knobs->names[i], knob))
      RP_EACH (choice, menu->choices)
        if (choice->knobs[i] > menu->choices.items->knobs[i]) RP_PUSH(arena, some.choices, *choice);
  return some.choices.count ? some : *menu;
}

// The better of a few draws, since the worst tilings take the emulator long, or the rule's.
static const rp_choice *draw(rp_emitter *e, const rp_menu *menu) {
  trial *t = e->hooks->user;
  rp_menu some = having(&t->arena, menu, t->family->knob);
  const rp_choice *best = random_below(4) ? NULL : some.chosen;
  for (int64_t draws = 1 + random_below(3); draws; draws--) {
    const rp_choice *choice = &some.choices.items[random_below((int64_t)some.choices.count)];
    if (!best || choice->microseconds < best->microseconds) best = choice;
  }
  rp_text_add(&t->choices, "\n%s: %s", menu->signature,
              rp_choice_text(e->graph->arena, menu->knobs, best));
  return best;
}

static void release_writer(void *writer) { rp_writer_destroy(writer); }
static void release_engine(void *engine) { rp_engine_destroy(engine); }
static void release_plan(void *plan) { rp_plan_destroy(plan); }

static rp_engine *compile(trial *t, rp_graph *g) {
  rp_build_hooks hooks = {.choose = draw, .user = t};
  rp_emitter e = {.graph = g, .target = t->target, .options = &t->options, .hooks = &hooks};
  rp_run_passes(&(rp_pipeline){.graph = g, .emitter = &e, .generator = &rp_cuda_generator});
  rp_cuda_generator.generate(&e);
  const char *path = rp_arena_format(&t->arena, "%s/kernels-%d.rpe", P_tmpdir, getpid());
  rp_writer *writer;
  rp_engine *engine;
  rp_throw_if(&t->arena, rp_writer_create(path, &writer));
  rp_arena_defer(&t->arena, release_writer, writer);
  rp_emit_program(&e, writer);
  rp_throw_if(&t->arena, rp_writer_commit(writer));
  rp_throw_if(&t->arena, rp_engine_open(path, &engine));
  rp_arena_defer(&t->arena, release_engine, engine);
  unlink(path);
  return engine;
}

static void *run(trial *t, rp_graph *g, const rp_engine *engine, const rp_value *output,
                 bool plain_edges) {
  rp_plan *plan;
  rp_plan_options options = {
      .size = sizeof options, .backend = RP_BACKEND_CUDA, .plain_edges = plain_edges};
  rp_throw_if(&t->arena, rp_plan_create(engine, &options, &plan));
  rp_arena_defer(&t->arena, release_plan, plan);
  for (int i = 0; i < output->port; i++) {
    const rp_value *input = g->ports.items[i].value;
    rp_throw_if(&t->arena, rp_plan_upload(plan, (size_t)i, input->data, rp_value_bytes(input)));
  }
  void *result = rp_arena_alloc(&t->arena, rp_value_bytes(output), 1);
  rp_throw_if(&t->arena, rp_plan_run(plan));
  rp_throw_if(&t->arena,
              rp_plan_download(plan, (size_t)output->port, result, rp_value_bytes(output)));
  return result;
}

static void compare(trial *t, const rp_value *output, const void *result, const scalar *expected) {
  static const double tolerances[] = {[RP_PRECISION_FP32] = 1e-5,
                                      [RP_PRECISION_FP16] = 3e-3,
                                      [RP_PRECISION_BF16] = 3e-2,
                                      [RP_PRECISION_TF32] = 5e-3};
  int64_t count = rp_shape_elements(&output->shape);
  bool real = rp_dtype_is_float(output->type);
  double largest = 0;
  for (int64_t i = 0; i < count && real; i++) largest = fmax(largest, fabs(expected[i].f));
  for (int64_t i = 0; i < count; i++) {
    scalar got = read_scalar(result, output->type, i);
    if (real ? !(fabs(got.f - expected[i].f) <= tolerances[t->options.precision] * largest)
             : got.i != expected[i].i)
      rp_throw(&t->arena, RP_ERROR_INTERNAL, "element %lld of %lld is %.7g, not %.7g", (long long)i,
               (long long)count, real ? got.f : (double)got.i,
               real ? expected[i].f : (double)expected[i].i);
  }
}

static void run_trial(void *context) {
  trial *t = context;
  rp_graph *g = rp_graph_create(&t->arena);
  rp_dtype type = random_below(4) ? rp_narrow_type(t->options.precision, RP_F32) : RP_F32;
  const rp_value *output = rp_output(g, "output", t->family->build(g, type))->value;
  const scalar *expected = t->runs ? reference_of(g, (rp_value *)output) : NULL;
  const rp_engine *engine = compile(t, g);
  if (!t->runs) return;
  const void *result = run(t, g, engine, output, false);
  compare(t, output, result, expected);
  if (rp_engine_program(engine, 0)->step_count > 1 &&
      memcmp(result, run(t, g, engine, output, true), rp_value_bytes(output)) != 0)
    rp_throw(&t->arena, RP_ERROR_INTERNAL, "plain edges give other bits");
}

void try_family(const family *f, const rp_target *target, rp_precision precision, uint64_t seed,
                bool runs) {
  rp_target narrowed = *target;
  if (f->multiprocessors) narrowed.multiprocessors = f->multiprocessors;
  trial t = {.family = f,
             .target = &narrowed,
             .options = {.size = sizeof t.options, .precision = precision},
             .runs = runs};
  t.choices.arena = &t.arena;
  random_seed(seed * 1000003 + (uint64_t)(f - families));
  rp_status status = rp_arena_try(&t.arena, run_trial, &t);
  if (status)
    fprintf(stderr, "%s, seed %llu, sm_%u with features %u, precision %d: %s%s\n", f->name,
            (unsigned long long)seed, target->architecture, target->features, precision,
            rp_error_message(), t.choices.chars ? t.choices.chars : "");
  rp_arena_free(&t.arena);
  assert_int_equal(status, RP_OK);
}
