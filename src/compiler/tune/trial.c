#include "compiler/tune/trial.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "reprise/plan.h"
#include "runtime/queue.h"

static int by_estimate(const void *x, const void *y) {
  const rp_candidate *a = x, *b = y;
  float difference = a->choice.microseconds - b->choice.microseconds;
  return difference != 0 ? (difference > 0) - (difference < 0)
                         : (a->index > b->index) - (a->index < b->index);
}

static rp_family *family_of(rp_tuner *t, const rp_menu *menu) {
  size_t length = strlen(menu->signature);
  rp_family *f = rp_table_get(&t->by_signature, menu->signature, length);
  if (f) return f;
  f = RP_NEW(&t->arena, rp_family, 1);
  *f = (rp_family){.signature = rp_arena_copy(&t->arena, menu->signature, length + 1, 1),
                   .knobs = menu->knobs};
  RP_EACH (choice, menu->choices)
    RP_PUSH(&t->arena, f->candidates,
            (rp_candidate){.choice = *choice, .index = f->candidates.count});
  qsort(f->candidates.items, f->candidates.count, sizeof(rp_candidate), by_estimate);
  RP_EACH (c, f->candidates)
    if (menu->choices.items + c->index == menu->chosen) f->standing = f->kept = c;
  rp_table_put(&t->by_signature, menu->signature, length, f);
  RP_PUSH(&t->arena, t->families, f);
  return f;
}

typedef struct {
  rp_trial *trial;
  const rp_menu *menu;
  size_t step;
  const rp_candidate *answer;
} question;

static void answer(void *context) {
  question *q = context;
  rp_trial *trial = q->trial;
  rp_family *f = family_of(trial->tuner, q->menu);
  rp_candidate *c = f->standing;
  // A step that prepares another's operand counts as part of that one.
  if (!trial->nodes.count || trial->nodes.items[trial->nodes.count - 1].first_step != q->step) {
    if (trial->period && trial->nodes.count % trial->period == trial->phase && f->queue.count)
      c = f->queue.items[f->next++ % f->queue.count];
    RP_PUSH(&trial->tuner->arena, trial->nodes, (rp_trial_node){f, c, q->step, 0});
  }
  q->answer = c;
}

static const rp_choice *choose(rp_emitter *e, const rp_menu *menu) {
  question q = {e->hooks->user, menu, e->steps.count, NULL};
  rp_tuner *t = q.trial->tuner;
  pthread_mutex_lock(&t->lock);
  rp_status status = rp_arena_try(&t->arena, answer, &q);
  pthread_mutex_unlock(&t->lock);
  rp_throw_if(e->graph->arena, status);
  return &q.answer->choice;
}

void rp_trial_build(rp_trial *trial) {
  rp_tuner *t = trial->tuner;
  rp_build_hooks hooks = {.cache = &t->cache,
                          .choose = choose,
                          .user = trial,
                          .one_thread = trial->one_thread,
                          .programs_only = true};
  trial->status = rp_build(t->model, &t->options, &hooks, trial->path);
  if (trial->status) snprintf(trial->message, sizeof trial->message, "%s", rp_error_message());
}

// Inputs without a sample are zeros.
static rp_status upload_inputs(const rp_tuner *t, rp_plan *plan) {
  const rp_program_info *program = rp_plan_program(plan);
  for (size_t i = 0; i < program->input_count; i++) {
    const rp_tensor_info *input = &program->tensors[i];
    const void *sample = input->tensor.data;
    for (size_t j = 0; j < t->options.input_count && !sample; j++)
      if (!strcmp(t->options.inputs[j].name, input->tensor.name))
        sample = t->options.inputs[j].data;
    void *zeros = calloc(sample ? 1 : input->bytes + 1, 1);
    rp_status status = zeros ? rp_plan_upload(plan, i, sample ? sample : zeros, input->bytes)
                             : rp_fail(RP_ERROR_MEMORY, "out of memory for an input");
    free(zeros);
    RP_TRY(status);
  }
  return RP_OK;
}

static rp_status time_plan(rp_trial *trial, rp_plan *plan, double *steps) {
  enum { RUNS = 60 };
  RP_TRY(upload_inputs(trial->tuner, plan));
  RP_TRY(rp_plan_run(plan));
  RP_TRY(rp_plan_time_steps(plan, steps));
  size_t end = rp_plan_program(plan)->step_count;
  for (size_t i = trial->nodes.count; i--;) {
    rp_trial_node *node = &trial->nodes.items[i];
    // The links of a chain, like the nodes of a bundle, share the time of their step.
    if (end == node->first_step && i + 1 < trial->nodes.count)
      node->microseconds = node[1].microseconds;
    while (end > node->first_step) node->microseconds += steps[--end];
  }
  double runs[RUNS];
  for (int i = 0; i < RUNS && !trial->period; i++) {
    RP_TRY(rp_plan_submit_timed(plan, NULL));
    RP_TRY(rp_plan_device_time(plan, 0, &runs[i]));
  }
  if (!trial->period) trial->microseconds = rp_trimmed_mean(runs, RUNS);
  return RP_OK;
}

rp_status rp_trial_time(rp_trial *trial) {
  rp_engine *engine = NULL;
  rp_plan *plan = NULL;
  double *steps = NULL;
  rp_plan_options options = {.size = sizeof options,
                             .backend = trial->tuner->options.targets->backend,
                             .device = trial->tuner->device};
  rp_status status = trial->status ? rp_fail(trial->status, "%s", trial->message)
                                   : rp_engine_open(trial->path, &engine);
  unlink(trial->path);
  if (!status) status = rp_plan_create(engine, &options, &plan);
  if (!status && !(steps = calloc(rp_plan_program(plan)->step_count + 1, sizeof *steps)))
    status = rp_fail(RP_ERROR_MEMORY, "out of memory for the steps' times");
  if (!status) status = time_plan(trial, plan, steps);
  free(steps);
  if (plan) rp_plan_destroy(plan);
  if (engine) rp_engine_destroy(engine);
  return status;
}
