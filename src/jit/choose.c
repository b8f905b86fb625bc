// Which program serves a run, by the specialisation strategy, and which are kept.
#include <stdlib.h>
#include <string.h>

#include "jit/context.h"
#include "jit/segments.h"

static void evict(rp_context *c, const rp_variant *spared) {
  uint64_t bound = (uint64_t)rp_context_setting(c, RP_CONFIG_PLAN_BYTES);
  for (rp_variant *v = TAILQ_LAST(&c->variants, rp_variants), *newer;
       v && c->counters.plan_bytes > bound; v = newer) {
    newer = TAILQ_PREV(v, rp_variants, link);
    if (v->kept || v == spared || v == c->chosen || v == c->served) continue;
    TAILQ_REMOVE(&c->variants, v, link);
    c->counters.plan_bytes -= v->bytes;
    c->counters.plans--;
    c->counters.evictions++;
    rp_variant_destroy(&c->maker, v);
  }
}

// A new program shares constants that others had to themselves, and an eviction does the reverse.
static void weigh(rp_context *c) {
  c->counters.plan_bytes = 0;
  for (rp_variant *v = TAILQ_FIRST(&c->variants); v; v = TAILQ_NEXT(v, link))
    c->counters.plan_bytes += v->bytes = v->kept ? 0 : rp_variant_bytes(&c->maker, v);
}

void rp_context_adopt(rp_context *c, rp_variant *v) {
  v->number = c->counters.plans++ + c->counters.evictions + 1;
  c->counters.programs_built += v->section != NULL;
  c->counters.kernels_compiled += v->kernels_compiled;
  c->counters.cache_hits += v->cache_hits;
  TAILQ_INSERT_HEAD(&c->variants, v, link);
  weigh(c);
  evict(c, v);
}

void rp_context_collect(rp_context *c) {
  for (rp_variant *v; (v = rp_worker_take(&c->worker));) rp_context_adopt(c, v);
}

rp_variant *rp_context_variant(const rp_context *c, const rp_box *box) {
  rp_variant *v = TAILQ_FIRST(&c->variants);
  while (v && !rp_box_equal(v->box, box)) v = TAILQ_NEXT(v, link);
  return v;
}

// An input's value in host memory: where it lies, or else in its pinned room.
static rp_status value_on_host(rp_context *c, size_t input, const void **value) {
  rp_context_port *port = &c->ports[input];
  rp_room *room = &port->rooms[RP_PLACEMENT_PINNED];
  *value = port->bytes || port->state ? port->tensor.data : "";
  if (!*value || !port->bytes || port->location != RP_LOCATION_DEVICE || rp_context_on_host(c))
    return RP_OK;
  RP_TRY(rp_room_reserve(c, room, port->bytes));
  RP_TRY(c->queue->ops->drain(c->queue)); // The caller's stream may still be writing it.
  *value = room->memory.data;
  return rp_device_copy(c->maker.device, room->memory.data, port->tensor.data, port->bytes);
}

static rp_status has_values(rp_context *c, const rp_variant *v, bool *has) {
  *has = true;
  for (size_t k = 0; *has && k < c->input_count; k++) {
    const void *required = v->entry.info.tensors[k].tensor.data, *value;
    if (!required) continue;
    RP_TRY(value_on_host(c, k, &value));
    *has = value && !memcmp(required, value, c->ports[k].bytes);
  }
  return RP_OK;
}

static rp_status find_exact(rp_context *c, rp_variant **found) {
  for (rp_variant *v = TAILQ_FIRST(&c->variants); (*found = v); v = TAILQ_NEXT(v, link)) {
    bool suits = !v->formula && rp_box_covers(v->box, c->shapes, false);
    if (suits) RP_TRY(has_values(c, v, &suits));
    if (suits) break;
  }
  return RP_OK;
}

// The closest, and of those the oldest, so that the choice does not hang on what ran last.
static rp_variant *find_generic(const rp_context *c, size_t arena_bytes) {
  rp_variant *best = NULL;
  double least = 0;
  for (rp_variant *v = TAILQ_FIRST(&c->variants); v; v = TAILQ_NEXT(v, link)) {
    if (!v->formula || v->entry.info.arena_bytes > arena_bytes ||
        !rp_box_covers(v->box, c->shapes, true))
      continue;
    double slack = rp_box_slack(v->box, c->shapes);
    if (!best || slack < least || (slack == least && v->number < best->number))
      best = v, least = slack;
  }
  return best;
}

rp_status rp_context_make_in_run(rp_context *c, rp_order *order, rp_variant **v) {
  bool eager = rp_context_setting(c, RP_CONFIG_SPECIALIZATION) == RP_SPECIALIZE_EAGER;
  c->waited = true;
  return (eager ? rp_variant_make : rp_make_aside)(&c->maker, order, v);
}

static rp_status make_now(rp_context *c, rp_order *order, rp_variant **v) {
  RP_TRY(rp_context_make_in_run(c, order, v));
  rp_context_adopt(c, *v);
  return RP_OK;
}

static rp_status make_exact(rp_context *c, rp_variant **v) {
  rp_order order = {.box = c->shapes};
  if (!c->needs_values) {
    rp_status status = make_now(c, &order, v);
    if (!(c->needs_values = order.wants_values)) return status;
  }
  const void **values = calloc(c->input_count + 1, sizeof *values);
  rp_status status = values ? RP_OK : rp_fail(RP_ERROR_MEMORY, "out of memory");
  for (size_t k = 0; status == RP_OK && k < c->input_count; k++)
    status = value_on_host(c, k, &values[k]);
  order.values = values;
  if (status == RP_OK && !c->options->state_count) status = rp_segments_split(c, values);
  if (status == RP_OK) status = make_now(c, &order, v);
  free(values);
  return status;
}

typedef struct {
  rp_context *context;
  rp_context_profile *profile;
} refusal;

static void note_refusal(void *context) {
  refusal *r = context;
  r->profile->not_generic = rp_arena_format(&r->context->arena, "%s", rp_error_message());
}

rp_status rp_context_not_generic(rp_context *c, rp_context_profile *profile, rp_status status) {
  bool of_the_model = status == RP_ERROR_UNSUPPORTED || status == RP_ERROR_FORMAT ||
                      status == RP_ERROR_ARGUMENT || status == RP_ERROR_FAULT ||
                      status == RP_ERROR_INTERNAL;
  if (!of_the_model) return status;
  if (rp_context_setting(c, RP_CONFIG_SPECIALIZATION) == RP_SPECIALIZE_NONE)
    return rp_fail(status,
                   "%s. So no generic program serves these shapes: let the context specialise",
                   rp_error_message());
  return rp_arena_try(&c->arena, note_refusal, &(refusal){c, profile});
}

// For shapes that no program serves. With no profile, a rung may be past what the model takes, and
// the shapes themselves may be: an exact trace then has the last word.
static rp_status make_any(rp_context *c, rp_variant **v) {
  rp_context_profile *p = &c->profiles[c->profile];
  if (p->not_generic || rp_box_is_exact(p->box)) return make_exact(c, v);
  rp_box *rung = rp_box_rung(p->box, c->shapes);
  if (!rung) return RP_ERROR_MEMORY;
  rp_status status =
      (*v = rp_context_variant(c, rung)) ? RP_OK : make_now(c, &(rp_order){.box = rung}, v);
  free(rung);
  if (status == RP_OK) return RP_OK;
  if (status == RP_ERROR_UNSUPPORTED) RP_TRY(rp_context_not_generic(c, p, status));
  if (rp_context_setting(c, RP_CONFIG_SPECIALIZATION) == RP_SPECIALIZE_NONE) return status;
  return make_exact(c, v);
}

// A closer rung is worth compiling once two runs have lacked it or, where specialised programs are
// on their way too, two runs of other shapes than the run before.
static rp_status wish_better(rp_context *c, const rp_variant *generic, bool lazy, bool new_shapes) {
  if (rp_box_slack(generic->box, c->shapes) > RP_MOST_SLACK && (!lazy || new_shapes)) {
    rp_box *rung = rp_box_rung(c->profiles[c->profile].box, c->shapes);
    if (!rung) return RP_ERROR_MEMORY;
    bool closer = rp_box_slack(rung, c->shapes) < rp_box_slack(generic->box, c->shapes);
    rp_status status =
        closer && !rp_context_variant(c, rung) ? rp_worker_wish(&c->worker, rung, 2) : RP_OK;
    free(rung);
    RP_TRY(status);
  }
  return RP_OK;
}

// The CPU has no kernels to compile, and traces a model in the time of a few billion operations. So
// where a generic program would waste more than that, waiting for a closer one is the quicker way.
static bool is_wasteful(const rp_context *c, const rp_variant *generic) {
  const rp_program *p = &generic->entry.program;
  double flops = 0;
  if (!rp_context_on_host(c) || rp_box_slack(generic->box, c->shapes) <= 2 * RP_MOST_SLACK)
    return false;
  for (uint32_t i = 0; i < p->step_count; i++) flops += (double)p->steps[i].flops;
  return flops > 1e10;
}

static rp_status pick(rp_context *c, size_t arena_bytes, bool new_shapes, rp_variant **v) {
  int64_t strategy = rp_context_setting(c, RP_CONFIG_SPECIALIZATION);
  bool captured, lazy = strategy == RP_SPECIALIZE_LAZY;
  RP_TRY(rp_context_is_captured(c, &captured));
  RP_TRY(find_exact(c, v));
  rp_variant *exact = *v;
  bool welcome = lazy || (c->profile_count && rp_box_is_exact(c->profiles[c->profile].box));
  if (exact && welcome && exact->entry.info.arena_bytes <= arena_bytes) return RP_OK;
  // A caller's graph could not take a generic program's sizes with it.
  if (strategy == RP_SPECIALIZE_EAGER || (captured && lazy))
    return exact ? RP_OK : make_exact(c, v);
  rp_variant *generic = find_generic(c, arena_bytes);
  if (!generic && exact) return RP_OK;
  if (!generic) generic = find_generic(c, SIZE_MAX);
  if (!generic || (!exact && is_wasteful(c, generic))) RP_TRY(make_any(c, &generic));
  if (!(*v = generic)->formula) return RP_OK;
  RP_TRY(rp_formula_apply(generic->formula, c->shapes));
  RP_TRY(wish_better(c, generic, lazy, new_shapes));
  return lazy && !exact ? rp_worker_wish(&c->worker, c->shapes, 1) : RP_OK;
}

static rp_status bound_outputs(rp_context *c, const rp_variant *v) {
  for (size_t k = c->input_count; k < c->port_count; k++) {
    rp_context_port *port = &c->ports[k];
    const rp_tensor_info *info = &v->entry.info.tensors[k];
    const void *data = port->tensor.data;
    port->tensor = info->tensor;
    port->tensor.name = rp_model_output(c->model, k - c->input_count)->name;
    port->tensor.data = data;
    port->data_dependent =
        info->data_dependent &&
        !(v->formula && rp_formula_shape(v->formula, k - c->input_count, &port->tensor));
    if (port->state)
      port->data_dependent = port->state->most;
    else
      RP_TRY(rp_tensor_bytes(&port->tensor, &port->bytes));
  }
  return RP_OK;
}

rp_status rp_context_choose(rp_context *c, bool any_arena) {
  if (c->segments) return rp_segments_split(c, NULL);
  if (c->chosen) return RP_OK;
  bool new_shapes = c->shapes_changed;
  bool limited =
      !any_arena && rp_context_setting(c, RP_CONFIG_ALLOCATION) == RP_ALLOCATION_USER_MANAGED;
  RP_TRY(rp_context_find_profile(c));
  rp_context_collect(c);
  rp_variant *v;
  RP_TRY(pick(c, limited ? c->user_arena.bytes : SIZE_MAX, new_shapes, &v));
  TAILQ_REMOVE(&c->variants, v, link);
  TAILQ_INSERT_HEAD(&c->variants, v, link);
  RP_TRY(bound_outputs(c, v));
  c->chosen = v;
  return RP_OK;
}

rp_status rp_context_wait_pending(rp_context *c) {
  RP_TRY(rp_context_settle(c));
  for (int i = 0; rp_segment(c, i); i++) RP_TRY(rp_context_wait_pending(rp_segment(c, i)));
  bool none = rp_context_setting(c, RP_CONFIG_SPECIALIZATION) == RP_SPECIALIZE_NONE;
  rp_status status = rp_worker_wait(&c->worker, none);
  c->chosen = NULL;
  rp_context_collect(c);
  return status;
}
