// Getting values into and out of a plan, with no effect on submissions that are in flight.
#include <stdlib.h>
#include <string.h>

#include "runtime/plan.h"

// Pinned memory that holds an upload until the queue reaches its copy.
struct rp_stage {
  struct rp_stage *next;
  rp_binding memory;
  void *address, *to;
  rp_ticket reader; // The first submission behind the copy.
};

void rp_plan_free_stages(rp_plan *plan) {
  for (struct rp_stage *stage; (stage = plan->stages); free(stage)) plan->stages = stage->next;
}

static rp_status find_tensor(rp_plan *plan, size_t tensor, const rp_tensor_info **info) {
  RP_TRY(rp_plan_usable(plan));
  if (tensor >= plan->replay.tensor_count)
    return rp_fail(RP_ERROR_ARGUMENT, "there is no tensor %zu: the plan has %u", tensor,
                   plan->replay.tensor_count);
  *info = &plan->replay.entry->info.tensors[tensor];
  return RP_OK;
}

static void mark_written(rp_plan *plan, size_t tensor) {
  plan->unwritten_count -= plan->unwritten[tensor];
  plan->unwritten[tensor] = false;
}

static rp_status stage_upload(rp_plan *plan, void *to, const void *data, size_t bytes) {
  rp_ticket reader = plan->queue->submitted + 1;
  struct rp_stage *s = plan->stages;
  // A copy that this one overwrites before any run reads it may as well carry the new value. But
  // where a thread of the host may be making that copy, the two would race.
  bool by_device = plan->device_info.target.backend == RP_BACKEND_CUDA;
  while (s && !(s->memory.bytes == bytes &&
                (s->reader <= plan->ended || (by_device && s->reader == reader && s->to == to))))
    s = s->next;
  if (!s) {
    struct rp_stage made = {plan->stages,
                            .memory = {.bytes = bytes, .placement = RP_PLACEMENT_PINNED}};
    RP_TRY(rp_pool_allocate(&plan->replay.pool, &made.memory, &made.address));
    if (!(s = malloc(sizeof *s))) return rp_fail(RP_ERROR_MEMORY, "out of memory for an upload");
    *(plan->stages = s) = made;
  }
  s->to = to;
  s->reader = reader;
  memcpy(s->memory.data, data, bytes);
  plan->copies_queued = true;
  return plan->queue->ops->copy(plan->queue, to, s->address, bytes);
}

rp_status rp_plan_upload(rp_plan *plan, size_t tensor, const void *data, size_t bytes) {
  const rp_tensor_info *t;
  RP_TRY(find_tensor(plan, tensor, &t));
  if (t->direction != RP_DIRECTION_INPUT)
    return rp_fail(RP_ERROR_ARGUMENT, "'%s' is an output", t->tensor.name);
  if (t->growing_axis >= 0)
    return rp_fail(RP_ERROR_ARGUMENT, "'%s' is a state that grows, and only runs add to it",
                   t->tensor.name);
  if (bytes != t->bytes || (bytes && !data))
    return rp_fail(RP_ERROR_ARGUMENT, "'%s' has %zu bytes, and %zu were given", t->tensor.name,
                   t->bytes, data ? bytes : 0);
  RP_TRY(rp_replay_check_value(&plan->replay, (uint32_t)tensor, data));
  rp_plan_reap(plan);
  if (plan->ended == plan->queue->submitted) {
    RP_TRY(rp_plan_settle(plan));
    RP_TRY(rp_replay_write(&plan->replay, (uint32_t)tensor, data));
  } else if (bytes) {
    RP_TRY(stage_upload(plan, plan->replay.places[tensor].address, data, bytes));
  }
  mark_written(plan, tensor);
  plan->replay.counters.uploads++;
  return RP_OK;
}

rp_status rp_plan_buffer(rp_plan *plan, size_t tensor, rp_binding *binding) {
  const rp_tensor_info *t;
  RP_TRY(find_tensor(plan, tensor, &t));
  if (!binding) return rp_fail(RP_ERROR_ARGUMENT, "asking for a buffer needs a result");
  *binding = plan->replay.bindings[tensor];
  mark_written(plan, tensor);
  return RP_OK;
}

rp_status rp_plan_bind(rp_plan *plan, size_t tensor, const rp_binding *binding) {
  const rp_tensor_info *t;
  RP_TRY(find_tensor(plan, tensor, &t));
  if (!binding) return rp_fail(RP_ERROR_ARGUMENT, "'%s' needs a buffer", t->tensor.name);
  rp_replay *r = &plan->replay;
  const rp_binding *old = &r->bindings[tensor];
  if (!t->bytes) return RP_OK;
  if (binding->placement != old->placement)
    return rp_fail(RP_ERROR_ARGUMENT, "'%s' was recorded in %s memory, which a rebind must keep",
                   t->tensor.name, old->placement == RP_PLACEMENT_PINNED ? "pinned" : "device");
  if (binding->data != old->data || binding->type != old->type || binding->bytes < t->bytes) {
    rp_place place;
    RP_TRY(rp_replay_check(r, (uint32_t)tensor, binding, &place));
    RP_TRY(plan->queue->ops->rebind(plan->queue, r->recording, (uint32_t)tensor, place));
    if (t->state >= 0)
      RP_TRY(plan->queue->ops->rebind(plan->queue, r->recording, (uint32_t)t->state, place));
    rp_replay_set(r, (uint32_t)tensor, *binding, place);
    r->counters.rebinds++;
    if (t->direction == RP_DIRECTION_OUTPUT && t->state < 0)
      plan->stale_until[tensor] = plan->queue->submitted;
  }
  mark_written(plan, tensor);
  return RP_OK;
}

rp_status rp_plan_shape(rp_plan *plan, size_t tensor, rp_tensor *shape) {
  const rp_tensor_info *t;
  RP_TRY(find_tensor(plan, tensor, &t));
  if (!shape) return rp_fail(RP_ERROR_ARGUMENT, "asking for a shape needs a result");
  RP_TRY(rp_plan_settle(plan));
  if (t->state >= 0 && plan->spoiled_epoch == plan->epoch)
    return rp_fail(RP_ERROR_STATE, "a run failed and left '%s' invalid: reset the state",
                   t->tensor.name);
  if (t->state < 0 && t->direction == RP_DIRECTION_OUTPUT) {
    if (plan->queue->submitted == plan->stale_until[tensor])
      return rp_fail(RP_ERROR_STATE, "no run has written the buffer of '%s' yet", t->tensor.name);
    RP_TRY(rp_plan_wait(plan, plan->queue->submitted));
  }
  return rp_replay_shape(&plan->replay, (uint32_t)tensor, shape);
}

rp_status rp_plan_download(rp_plan *plan, size_t tensor, void *data, size_t capacity) {
  rp_tensor shape;
  RP_TRY(rp_plan_shape(plan, tensor, &shape));
  return rp_replay_download(&plan->replay, (uint32_t)tensor, &shape, data, capacity);
}
