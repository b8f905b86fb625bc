// The queue of a device that computes in host memory. A job runs at once on the calling thread if
// nothing is ahead of it and the caller would only wait. Else a worker thread takes it in its turn.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "runtime/jobs.h"
#include "runtime/plugins/step.h"
#include "runtime/queue.h"

struct rp_recording {
  const rp_program *program;
  rp_module *module;
  rp_plugin_step *const *plugins;
  bool straight; // The device runs all of its steps.
  void *buffers[];
};

typedef struct {
  enum { RUN, COPY, REBIND } kind;
  rp_recording *recording;
  void *to;
  const void *from;
  size_t number; // A run's ticket, a copy's bytes or a rebind's port.
  bool timed, warm_up;
} job;

typedef struct {
  rp_queue base;
  rp_jobs jobs;
  rp_plugin_phase phase;  // Of the job that is being done.
  _Atomic bool cancelled; // Ends a loop that would not end by itself.
  _Atomic rp_ticket completed;
  uint32_t faults[RP_PLAN_HISTORY];
  double times[RP_PLAN_HISTORY];
} host_queue;

static rp_status allocate(rp_device *device, rp_placement placement, size_t bytes, void **data) {
  (void)device, (void)placement;
  if (!posix_memalign(data, RP_SLOT_ALIGNMENT, bytes)) return RP_OK;
  return rp_fail(RP_ERROR_MEMORY, "out of host memory for %zu bytes", bytes);
}

static rp_status release(rp_device *device, rp_placement placement, void *data) {
  (void)device, (void)placement;
  free(data);
  return RP_OK;
}

static rp_status locate(rp_device *device, const rp_binding *binding, void **address) {
  (void)device;
  *address = binding->data;
  return RP_OK;
}

static rp_status transfer(rp_device *device, void *to, const void *from, size_t bytes) {
  (void)device;
  memmove(to, from, bytes);
  return RP_OK;
}

static void call_plugin(const host_queue *q, const rp_recording *r, rp_plugin_step *plugin,
                        uint32_t *fault) {
  void *args[RP_PLUGIN_MOST_ARGS];
  if (*fault) return; // Its inputs may be anything.
  for (uint32_t i = 0; i < plugin->step->arg_count; i++)
    args[i] = r->buffers[r->program->args[plugin->step->first_arg + i].buffer];
  rp_plugin_call call = {.phase = q->phase, .fault = fault};
  if (rp_plugin_step_call(plugin, args, &call) == RP_OK) return;
  rp_plugin_step_keep_failure(plugin);
  *fault = call.fault_code;
}

static bool is_ours(const rp_recording *r, uint32_t step) {
  return r->program->steps[step].control || (r->plugins && r->plugins[step]);
}

// The device runs the straight stretches. The branches, loops and plugins between are taken here.
static void run_steps(host_queue *q, rp_recording *r, uint32_t *fault, uint32_t first,
                      uint32_t count) {
  const rp_program *p = r->program;
  for (uint32_t end = first + count, at = first; first < end; first = at) {
    while (at < end && (r->straight || !is_ours(r, at))) at++;
    if (at > first)
      q->base.device->ops->run(q->base.device, r->module, r->buffers, fault, first, at - first);
    if (at == end) break;
    const rp_step *s = &p->steps[at++];
    if (!s->control) {
      call_plugin(q, r, r->plugins[at - 1], fault);
      continue;
    }
    const uint8_t *condition = r->buffers[p->args[s->first_arg].buffer];
    for (bool again = true; again && *condition && !*fault && !q->cancelled;
         again = s->control == RP_CONTROL_WHILE)
      run_steps(q, r, fault, at, s->body_count);
    at += s->body_count;
  }
}

static void perform(void *queue, const void *next) {
  host_queue *q = queue;
  const job *j = next;
  if (j->kind == COPY) {
    if (j->from)
      memcpy(j->to, j->from, j->number);
    else
      memset(j->to, 0, j->number);
    return;
  }
  const rp_program *p = j->recording->program;
  if (j->kind == REBIND) {
    for (uint32_t i = 0; i < p->buffer_count; i++)
      if (p->buffers[i].slot == RP_SLOT_PORT && p->buffers[i].index == j->number)
        j->recording->buffers[i] = (char *)j->to + p->buffers[i].offset;
    return;
  }
  size_t slot = j->number % RP_PLAN_HISTORY;
  uint64_t start = j->timed ? rp_now() : 0;
  q->faults[slot] = 0;
  q->phase = j->warm_up ? RP_PLUGIN_WARM_UP : RP_PLUGIN_DIRECT_RUN;
  run_steps(q, j->recording, &q->faults[slot], 0, p->step_count);
  if (j->timed) q->times[slot] = (double)(rp_now() - start) / 1e3;
  atomic_store_explicit(&q->completed, j->number, memory_order_release);
}

static rp_status enqueue(host_queue *q, job j, bool may_run_here) {
  return rp_jobs_add(&q->jobs, &j, may_run_here);
}

static void destroy(rp_queue *queue) {
  host_queue *q = (host_queue *)queue;
  rp_jobs_destroy(&q->jobs);
  free(q);
}

static rp_status create(rp_device *device, void *stream, bool eager, rp_queue **queue) {
  (void)stream;
  host_queue *q = calloc(1, sizeof *q);
  if (!q) return rp_fail(RP_ERROR_MEMORY, "out of memory for a queue");
  q->base = (rp_queue){.ops = &rp_host_queue, .device = device};
  rp_jobs_init(&q->jobs, perform, q, sizeof(job));
  rp_status status = eager ? rp_jobs_start(&q->jobs) : RP_OK;
  if (status == RP_OK)
    *queue = &q->base;
  else
    destroy(&q->base);
  return status;
}

static rp_status copy(rp_queue *queue, void *to, const void *from, size_t bytes) {
  return enqueue((host_queue *)queue, (job){COPY, .to = to, .from = from, .number = bytes}, true);
}

static rp_status drain(rp_queue *queue) {
  rp_jobs_drain(&((host_queue *)queue)->jobs);
  return RP_OK;
}

static rp_status prepare(rp_queue *queue, const rp_recipe *recipe, rp_recording **recording) {
  rp_device *device = queue->device;
  uint32_t count = recipe->program->buffer_count;
  rp_recording *r = malloc(sizeof *r + count * sizeof(void *));
  if (!r) return rp_fail(RP_ERROR_MEMORY, "out of memory for a recording");
  r->program = recipe->program;
  r->module = recipe->module;
  r->plugins = recipe->plugins;
  r->straight = !r->plugins && !rp_program_has_control(r->program);
  for (uint32_t i = 0; i < count; i++) r->buffers[i] = rp_recipe_address(recipe, i);
  rp_status status = device->ops->adopt ? device->ops->adopt(device, r->module, r->buffers) : RP_OK;
  if (status == RP_OK)
    *recording = r;
  else
    free(r);
  return status;
}

// The module's array of calls is all the recording that there is.
static rp_status record(rp_queue *queue, rp_recording *recording) {
  (void)queue, (void)recording;
  return RP_OK;
}

static void discard(rp_queue *queue, rp_recording *recording) {
  if (queue->device->abandoned) ((host_queue *)queue)->cancelled = true;
  drain(queue);
  free(recording);
}

static rp_status rebind(rp_queue *queue, rp_recording *recording, uint32_t port, rp_place place) {
  return enqueue((host_queue *)queue, (job){REBIND, recording, place.address, .number = port},
                 true);
}

static rp_status submit(rp_queue *queue, rp_recording *recording, unsigned flags) {
  job run = {RUN, recording, .number = queue->submitted + 1, .timed = flags & RP_SUBMIT_TIMED,
             .warm_up = flags & RP_SUBMIT_WARM_UP};
  RP_TRY(enqueue((host_queue *)queue, run, flags & RP_SUBMIT_WAITED));
  queue->submitted++;
  return RP_OK;
}

static rp_outcome poll(rp_queue *queue, rp_ticket ticket) {
  host_queue *q = (host_queue *)queue;
  if (atomic_load_explicit(&q->completed, memory_order_acquire) < ticket) return (rp_outcome){0};
  return (rp_outcome){true, q->faults[ticket % RP_PLAN_HISTORY]};
}

static void sleep_on(rp_queue *queue, rp_ticket ticket, uint64_t until) {
  host_queue *q = (host_queue *)queue;
  struct timespec wake = rp_timespec(until);
  pthread_mutex_lock(&q->jobs.lock);
  if (q->completed < ticket)
    pthread_cond_clockwait(&q->jobs.changed, &q->jobs.lock, CLOCK_MONOTONIC, &wake);
  pthread_mutex_unlock(&q->jobs.lock);
}

static rp_status device_time(rp_queue *queue, rp_ticket ticket, double *microseconds) {
  *microseconds = ((host_queue *)queue)->times[ticket % RP_PLAN_HISTORY];
  return RP_OK;
}

static rp_status time_steps(rp_queue *queue, rp_recording *r, double *microseconds) {
  enum { FEWEST_RUNS = 5, MOST_RUNS = 100, BUDGET_NS = 400000000 };
  uint32_t count = r->program->step_count, fault = 0;
  double(*samples)[MOST_RUNS] = calloc((size_t)count + 1, sizeof *samples);
  if (!samples) return rp_fail(RP_ERROR_MEMORY, "out of memory to time the steps");
  size_t runs = 0;
  ((host_queue *)queue)->phase = RP_PLUGIN_TUNING;
  for (uint64_t end = rp_now() + BUDGET_NS;
       runs < FEWEST_RUNS || (runs < MOST_RUNS && rp_now() < end); runs++)
    for (uint32_t step = 0, span; step < count; step += span) {
      span = 1 + r->program->steps[step].body_count;
      uint64_t start = rp_now();
      run_steps((host_queue *)queue, r, &fault, step, span);
      samples[step][runs] = (double)(rp_now() - start) / 1e3;
    }
  for (uint32_t step = 0; step < count; step++)
    microseconds[step] = rp_trimmed_mean(samples[step], runs);
  free(samples);
  return RP_OK;
}

const rp_queue_ops rp_host_queue = {
    .allocate = allocate,
    .release = release,
    .locate = locate,
    .transfer = transfer,
    .create = create,
    .destroy = destroy,
    .copy = copy,
    .drain = drain,
    .prepare = prepare,
    .record = record,
    .discard = discard,
    .rebind = rebind,
    .submit = submit,
    .poll = poll,
    .sleep = sleep_on,
    .device_time = device_time,
    .time_steps = time_steps,
};
