// Tuning is a few rounds of trials, each trial a whole build that is timed step by step in its real
// chain. The first rounds try the most promising shapes of work on all nodes at once. A step also
// decides how early the next can start, so later rounds vary only every other node, and credit each
// challenger with what it and its successor gain. What is written is the fastest whole run.
#include <jansson.h>
#include <math.h>
#include <pthreadpool.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "compiler/onnx/lower.h"
#include "compiler/tune/trial.h"
#include "program/file.h"

enum { TRIALS = 15, FEWEST_TRIALS = 3, MOST_ROUNDS = 16 };
#define LEAST_GAIN 0.04 // Microseconds: about the noise of a step's time.

typedef struct {
  rp_tuner tuner;
  const rp_build_options *options;
  double seconds, first, fastest;
  const char *path;
  rp_scratch files[TRIALS];
  pthreadpool_t pool;
  rp_trial *trials;
} search;

static int differences(const rp_choice *a, const rp_choice *b, int knobs) {
  int count = 0;
  for (int i = 0; i < knobs; i++) count += a->knobs[i] != b->knobs[i];
  return count;
}

static bool is_queued(const rp_family *f, const rp_candidate *c, int knobs) {
  RP_EACH (other, f->queue)
    if (!differences(&(*other)->choice, &c->choice, knobs)) return true;
  return false;
}

static double time_of(const rp_candidate *c) {
  return c->timings ? c->time / c->timings : INFINITY;
}
static double gain_of(const rp_candidate *c) { return c->duels ? c->gain / (c->duels + 0.5) : 0; }

// How soon a candidate should be tried against the standing one. Lower is sooner.
static double urgency(const rp_family *f, const rp_candidate *c) {
  if (c->duels) return gain_of(c) > 0 && c->duels < 3 ? -gain_of(c) : INFINITY;
  if (c->timings) return 12 * (time_of(c) / time_of(f->standing) - 1);
  return 0.6 * differences(&c->choice, &f->standing->choice, f->knobs->count) +
         0.5 * differences(&c->choice, &f->standing->choice, f->knobs->major) +
         2 * fmax(c->choice.microseconds / f->standing->choice.microseconds - 1, 0);
}

typedef struct {
  double rank;
  rp_candidate *candidate;
} ranked;

static int by_rank(const void *x, const void *y) {
  const ranked *a = x, *b = y;
  return a->rank != b->rank ? (a->rank > b->rank) - (a->rank < b->rank)
                            : (a->candidate > b->candidate) - (a->candidate < b->candidate);
}

static void fill_queue(rp_tuner *t, rp_family *f, size_t trials, bool survey) {
  size_t room = (size_t)rp_min((int64_t)(f->nodes * (trials - 1) / (survey ? 1 : 2)), 96),
         count = 0;
  ranked *order = RP_NEW(&t->arena, ranked, f->candidates.count);
  RP_EACH (c, f->candidates)
    if (c != f->standing && !(survey && c->timings))
      order[count++] = (ranked){survey ? c->choice.microseconds : urgency(f, c), c};
  qsort(order, count, sizeof *order, by_rank);
  f->queue.count = f->next = 0;
  for (ranked *r = order; r < order + count && r->rank < INFINITY && f->queue.count < room; r++)
    if (!survey || !is_queued(f, r->candidate, f->knobs->major))
      RP_PUSH(&t->arena, f->queue, r->candidate);
}

static void build_trial(void *context, size_t index) {
  rp_trial_build(&((search *)context)->trials[index]);
}

static double with_next(const rp_trial *trial, size_t node) {
  const rp_trial_node *n = trial->nodes.items + node;
  return n->microseconds + (node + 1 < trial->nodes.count ? n[1].microseconds : 0);
}

static void learn(const rp_trial *trial, const rp_trial *standing) {
  for (size_t i = 0; i < trial->nodes.count; i++) {
    const rp_trial_node *n = &trial->nodes.items[i];
    n->candidate->time += n->microseconds;
    n->candidate->timings++;
    if (trial->period < 2 || n->candidate == n->family->standing ||
        standing->nodes.count != trial->nodes.count)
      continue;
    n->candidate->gain += with_next(standing, i) - with_next(trial, i);
    n->candidate->duels++;
  }
}

static void promote(rp_family *f, bool survey) {
  rp_candidate *best = f->standing;
  double most = LEAST_GAIN;
  RP_EACH (c, f->candidates) {
    double gain = !survey                ? gain_of(c)
                  : f->standing->timings ? time_of(f->standing) - time_of(c)
                                         : 0;
    if (gain > most) best = c, most = gain;
  }
  if (best == f->standing) return;
  RP_EACH (c, f->candidates) c->gain -= most * c->duels; // Gains are now counted from the new one.
  best->gain = 0;
  f->standing = best;
}

// The first trial has the standing choices, and the rest vary one node in `period`.
static void run_round(search *s, size_t count, size_t period) {
  rp_tuner *t = &s->tuner;
  RP_EACH (f, t->families) fill_queue(t, *f, count, period == 1);
  s->trials = RP_NEW(&t->arena, rp_trial, count);
  for (size_t i = 0; i < count; i++)
    s->trials[i] = (rp_trial){.tuner = t,
                              .path = s->files[i].path,
                              .period = i ? period : 0,
                              .phase = i % period,
                              .one_thread = count > pthreadpool_get_threads_count(s->pool)};
  pthreadpool_parallelize_1d(s->pool, build_trial, s, count, PTHREADPOOL_FLAG_YIELD_WORKERS);
  for (size_t i = 0; i < count; i++) {
    if (s->options->stop && s->options->stop(s->options->progress_user))
      rp_throw(&t->arena, RP_ERROR_STOPPED, "tuning was stopped");
    rp_throw_if(&t->arena, rp_trial_time(&s->trials[i]));
    learn(&s->trials[i], s->trials);
  }
  if (s->first == 0) s->first = s->trials->microseconds;
  bool record = s->trials->microseconds < s->fastest;
  s->fastest = fmin(s->fastest, s->trials->microseconds);
  RP_EACH (f, t->families) {
    (*f)->nodes = 0;
    if (record) (*f)->kept = (*f)->standing;
    if (count > 1) promote(*f, period == 1);
  }
  RP_EACH (node, s->trials->nodes) node->family->nodes++;
}

static void release_json(void *json) { json_decref(json); }

static json_t *member(rp_arena *arena, json_t *object, const char *key, json_t *value) {
  if (json_object_set_new(object, key, value))
    rp_throw(arena, RP_ERROR_MEMORY, "out of memory for the tuning file");
  return value;
}

static void write_file(search *s) {
  rp_arena *arena = &s->tuner.arena;
  json_t *file = json_pack("{s:i, s:{s:f, s:f}}", "reprise_tuning", 1, "microseconds", "before",
                           s->first, "after", s->fastest);
  rp_arena_defer(arena, release_json, file);
  json_t *choices = member(arena, file, "choices", json_object()),
         *timed = member(arena, file, "timed", json_object());
  RP_EACH (at, s->tuner.families) {
    const rp_family *f = *at;
    member(arena, choices, f->signature,
           json_string(rp_choice_text(arena, f->knobs, &f->kept->choice)));
    json_t *times = member(arena, timed, f->signature, json_object());
    RP_EACH (c, f->candidates)
      if (c->timings)
        member(arena, times, rp_choice_text(arena, f->knobs, &c->choice),
               json_sprintf("%.2f us, estimated %.2f, gain %.2f", time_of(c),
                            c->choice.microseconds, gain_of(c)));
  }
  char *text = json_dumps(file, JSON_INDENT(1) | JSON_REAL_PRECISION(5));
  rp_arena_defer(arena, free, text);
  if (!text) rp_throw(arena, RP_ERROR_MEMORY, "out of memory for the tuning file");
  rp_replacement out = {0};
  rp_status status = rp_replacement_open(s->path, &out);
  if (!status) status = rp_replacement_write(&out, 0, text, strlen(text));
  if (!status) status = rp_replacement_commit(&out);
  rp_replacement_close(&out);
  rp_throw_if(arena, status);
}

static void release_file(void *file) { rp_scratch_close(file); }
static void release_device(void *device) { rp_device_close(device); }
static void release_pool(void *pool) { pthreadpool_destroy(pool); }

static void tune(void *context) {
  search *s = context;
  rp_arena *arena = s->tuner.by_signature.arena = &s->tuner.arena;
  rp_model_protect(arena, s->tuner.model, s->path);
  for (size_t i = 0; i < TRIALS; i++) {
    rp_throw_if(arena, rp_scratch_open(&s->files[i]));
    rp_arena_defer(arena, release_file, &s->files[i]);
  }
  rp_arena_defer(arena, release_pool, s->pool = pthreadpool_create(0));
  rp_device *device; // Held, so that its context outlives each trial's plan.
  rp_throw_if(arena,
              rp_device_open((rp_backend)s->options->targets->backend, s->tuner.device, &device));
  rp_arena_defer(arena, release_device, device);
  uint64_t start = rp_now(), end = start + (uint64_t)(s->seconds * 1e9);
  run_round(s, 1, 1);
  uint64_t last = rp_now() - start;
  // Compiling takes most of a round, at a rate that depends on the machine. So the first is the
  // smallest, and each later one is sized to a fifth of the time, or to what is left.
  for (size_t i = 0, trials = FEWEST_TRIALS; i < MOST_ROUNDS && trials >= FEWEST_TRIALS; i++) {
    uint64_t began = rp_now();
    if (s->options->progress)
      s->options->progress(s->options->progress_user, "tuning", began - start, end - start);
    run_round(s, trials, !i || began - start < (end - start) / 3 ? 1 : 2);
    int64_t each = (int64_t)((rp_now() - began) / (trials - 1)) + 1;
    int64_t left = ((int64_t)end - (int64_t)(rp_now() + last)) / each;
    int64_t wanted = rp_max((int64_t)(end - start) / 5 / each, FEWEST_TRIALS - 1);
    trials = (size_t)rp_min(rp_max(rp_min(left, wanted), 0) / 2 * 2 + 1, TRIALS);
  }
  run_round(s, 1, 1);
  write_file(s);
}

rp_status rp_model_tune(const rp_model *model, const rp_build_options *options, uint32_t device,
                        double seconds, const char *path) {
  if (!model || !options || !path || options->size != sizeof *options || options->target_count != 1)
    return rp_fail(RP_ERROR_ARGUMENT,
                   "tuning needs a model, a path, and options with their size and one target");
  if (options->targets->backend == RP_BACKEND_CPU)
    return rp_fail(RP_ERROR_UNSUPPORTED,
                   "the CPU's kernels have nothing to tune: tuning needs a GPU");
  if (!(seconds > 0 && seconds <= 1e6))
    return rp_fail(RP_ERROR_ARGUMENT, "tuning cannot take %g seconds", seconds);
  search s = {.tuner = {.lock = PTHREAD_MUTEX_INITIALIZER,
                        .model = model,
                        .options = *options,
                        .device = device,
                        .cache = RP_KERNEL_CACHE_EMPTY},
              .options = options,
              .seconds = seconds,
              .fastest = INFINITY,
              .path = path};
  s.tuner.options.progress = NULL;
  rp_status status = rp_arena_try(&s.tuner.arena, tune, &s);
  rp_arena_free(&s.tuner.arena);
  rp_kernel_cache_free(&s.tuner.cache);
  return status;
}
