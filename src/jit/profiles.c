// The shapes that a context takes, and the programs that it has ready for them from its creation.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/options.h"
#include "jit/context.h"

static rp_box *owned(rp_context *c, rp_box *box) {
  if (!box) rp_throw_if(&c->arena, RP_ERROR_MEMORY);
  rp_arena_defer(&c->arena, free, box);
  return box;
}

static rp_range range_at(const rp_tensor *t) {
  rp_range range = {.name = t->name, .rank = t->rank};
  for (int d = 0; d < t->rank; d++) range.min[d] = range.usual[d] = range.max[d] = t->dims[d];
  return range;
}

static void apply_shapes(rp_range *range, const rp_tensor *shapes, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (!strcmp(shapes[i].name, range->name)) *range = range_at(&shapes[i]);
}

// What the build says of an input. Later words win, as they do in a build.
static rp_range given_range(const rp_context *c, const rp_profile *p, size_t input) {
  rp_range range = range_at(rp_model_input(c->model, input));
  apply_shapes(&range, p->sample, p->sample_count);
  apply_shapes(&range, c->options->inputs, c->options->input_count);
  apply_shapes(&range, p->inputs, p->input_count);
  for (size_t i = 0; i < p->range_count; i++)
    if (!strcmp(p->ranges[i].name, range.name)) range = rp_range_filled(&p->ranges[i]);
  const rp_context_port *port = &c->ports[input];
  if (port->most)
    range.min[port->axis] = range.usual[port->axis] = range.max[port->axis] =
        port->state ? 0 : port->most;
  return range;
}

static const char *label_of(const rp_context *c, size_t input, int axis) {
  return rp_model_dimension_name(c->model, rp_model_input(c->model, input), axis);
}

// A named dimension that another input was given need not be given again.
static bool close_axis(const rp_context *c, rp_range *ranges, size_t input, int axis) {
  rp_range *r = &ranges[input];
  const char *label = label_of(c, input, axis);
  for (size_t k = 0; label && k < c->input_count; k++)
    for (int d = 0; r->min[axis] < 0 && d < ranges[k].rank; d++) {
      if (!label_of(c, k, d) || strcmp(label, label_of(c, k, d))) continue;
      r->min[axis] = ranges[k].min[d];
      r->usual[axis] = ranges[k].usual[d];
      r->max[axis] = ranges[k].max[d];
    }
  return r->min[axis] >= 0;
}

// Gives an input that is still open, or NULL.
static const char *read_profile(rp_context *c, const rp_profile *given, rp_context_profile *p) {
  p->ranges = RP_NEW(&c->arena, rp_range, c->input_count);
  p->box = owned(c, rp_box_create(c->model));
  for (size_t k = 0; k < c->input_count; k++) p->ranges[k] = given_range(c, given, k);
  for (size_t k = 0; k < c->input_count; k++) {
    const rp_range *r = &p->ranges[k];
    bool closed = r->rank >= 0;
    for (int d = 0; d < r->rank; d++) closed &= close_axis(c, p->ranges, k, d);
    if (!closed) return r->name;
    rp_box_add(p->box, c->model, k, r->rank, r->min, r->max);
  }
  return NULL;
}

void rp_context_read_profiles(rp_context *c) {
  const rp_build_options *o = c->options;
  c->shapes = owned(c, rp_box_create(c->model));
  c->profile_count = o->profile_count ? o->profile_count : 1;
  c->profiles = RP_NEW(&c->arena, rp_context_profile, c->profile_count);
  for (size_t i = 0; i < c->profile_count; i++) {
    const rp_profile *given = o->profile_count ? &o->profiles[i] : &(rp_profile){0};
    const char *open = read_profile(c, given, &c->profiles[i]);
    if (!open) continue;
    if (o->profile_count || o->input_count)
      rp_throw(&c->arena, RP_ERROR_ARGUMENT,
               "input '%s' has an open dimension: give it a shape or a range in profile %zu", open,
               i);
    c->profiles->box->count = 0;
    c->profile_count = 0;
  }
}

static void keep(rp_context *c, rp_variant *v) {
  v->kept = true;
  rp_context_adopt(c, v);
}

// The engine's own program for the profile's usual shapes, if it suits the device.
static void take_engine_program(rp_context *c, size_t profile) {
  const rp_engine *engine = c->maker.shared->key.engine;
  size_t index;
  if (!engine || rp_engine_select(engine, &c->maker.device->info.target, (uint32_t)profile, &index))
    return;
  const rp_entry *entry = rp_engine_entry(engine, index);
  if (entry->info.input_count != c->input_count ||
      entry->info.output_count != c->port_count - c->input_count)
    rp_throw(&c->arena, RP_ERROR_FORMAT, "a program of the engine does not suit its model");
  c->shapes->count = 0;
  for (size_t k = 0; k < c->input_count; k++) {
    const rp_tensor *t = c->ports[k].state ? &c->ports[k].tensor : &entry->info.tensors[k].tensor;
    rp_box_add(c->shapes, c->model, k, t->rank, t->dims, t->dims);
  }
  rp_variant *v;
  rp_throw_if(&c->arena,
              rp_variant_make(&c->maker, &(rp_order){.box = c->shapes, .entry = entry}, &v));
  keep(c, v);
}

// The one program that serves all of the profile.
static rp_status make_whole(rp_context *c, rp_context_profile *p) {
  if (rp_context_variant(c, p->box)) return RP_OK;
  rp_order order = {.box = p->box};
  rp_variant *v;
  rp_status status = c->config.in_run ? rp_context_make_in_run(c, &order, &v)
                                      : rp_variant_make(&c->maker, &order, &v);
  if (status != RP_OK && !rp_box_is_exact(p->box)) return rp_context_not_generic(c, p, status);
  if (status != RP_OK) return order.wants_values ? RP_OK : status;
  keep(c, v);
  return RP_OK;
}

static void set_shapes(rp_context *c, const rp_context_profile *p, bool largest) {
  c->shapes->count = 0;
  for (size_t k = 0; k < c->input_count; k++) {
    const int64_t *dims = largest ? p->ranges[k].max : p->ranges[k].usual;
    rp_box_add(c->shapes, c->model, k, p->ranges[k].rank, dims, dims);
  }
}

// Where no specialised program will come, the background thread starts on a close generic one for
// the usual shapes.
static rp_status wish_usual(rp_context *c, const rp_context_profile *p) {
  set_shapes(c, p, false);
  if (rp_box_slack(p->box, c->shapes) <= RP_MOST_SLACK) return RP_OK;
  rp_box *rung = rp_box_rung(p->box, c->shapes);
  rp_status status = rung ? rp_worker_wish(&c->worker, rung, 1) : RP_ERROR_MEMORY;
  free(rung);
  return status;
}

static rp_status measure_largest(rp_context *c, rp_context_profile *p) {
  set_shapes(c, p, true);
  rp_order order = {.box = c->shapes};
  rp_status status = rp_variant_measure(&c->maker, &order, &p->arena_bytes);
  return order.wants_values ? RP_OK : status;
}

static rp_status ready(rp_context *c, size_t index) {
  rp_context_profile *p = &c->profiles[index];
  int64_t strategy = rp_context_setting(c, RP_CONFIG_SPECIALIZATION);
  bool exact = rp_box_is_exact(p->box);
  if (exact || strategy != RP_SPECIALIZE_NONE) take_engine_program(c, index);
  if (exact || strategy != RP_SPECIALIZE_EAGER) RP_TRY(make_whole(c, p));
  const rp_variant *whole = rp_context_variant(c, p->box);
  if (!whole) return measure_largest(c, p);
  p->arena_bytes = whole->entry.info.arena_bytes;
  return RP_OK;
}

// So that the first run of a new shape finds its memory and its recording there.
static rp_status record_generic(rp_context *c) {
  RP_TRY(rp_room_reserve(c, &c->own_arena, rp_context_largest_arena(c)));
  for (int pass = 0; pass < 2; pass++) // The rooms have their last sizes only after the first.
    for (rp_variant *v = TAILQ_FIRST(&c->variants); v; v = TAILQ_NEXT(v, link))
      if (v->formula) RP_TRY(rp_context_bind(c, v));
  return RP_OK;
}

void rp_context_ready_profiles(rp_context *c) {
  for (size_t i = 0; i < c->profile_count; i++) {
    rp_status status = ready(c, i);
    if (status != RP_OK && c->profile_count > 1)
      rp_set_message("profile %zu: %s", i, rp_error_message());
    rp_throw_if(&c->arena, status);
  }
  if (rp_context_setting(c, RP_CONFIG_ALLOCATION) == RP_ALLOCATION_STATIC)
    rp_throw_if(&c->arena, record_generic(c));
  if (rp_context_setting(c, RP_CONFIG_SPECIALIZATION) != RP_SPECIALIZE_NONE) return;
  for (size_t i = 0; i < c->profile_count; i++)
    rp_throw_if(&c->arena, wish_usual(c, &c->profiles[i]));
}

static rp_status outside(const rp_context *c) {
  char text[1024], allowed[RP_MESSAGE_BYTES / 2] = "";
  for (size_t i = 0, used = 0; i < c->profile_count; i++, used = strlen(allowed))
    snprintf(allowed + used, sizeof allowed - used, "; profile %zu takes %s", i,
             rp_box_text(c->profiles[i].box, c->model, text, sizeof text));
  return rp_fail(RP_ERROR_ARGUMENT, "no profile takes %s%s",
                 rp_box_text(c->shapes, c->model, text, sizeof text), allowed);
}

// A state, and the axis of a mask that follows one, keep their sizes.
static void widen(rp_context *c) {
  rp_box *seen = c->profiles->box;
  rp_box_widen(seen, c->shapes, c->model,
               rp_context_setting(c, RP_CONFIG_SPECIALIZATION) == RP_SPECIALIZE_NONE);
  for (size_t k = 0; k < c->input_count; k++) {
    const rp_context_port *port = &c->ports[k];
    for (int d = 0; d < port->tensor.rank; d++)
      if (port->state || (port->most && d == port->axis))
        rp_box_input(seen, k)[d] = rp_box_input(c->shapes, k)[d];
  }
}

rp_status rp_context_find_profile(rp_context *c) {
  if (!c->shapes_changed) return RP_OK;
  c->shapes->count = 0;
  for (size_t k = 0; k < c->input_count; k++) {
    const rp_tensor *t = &c->ports[k].tensor;
    if (!c->ports[k].set)
      return rp_fail(RP_ERROR_STATE, "the input '%s' has not been set",
                     rp_model_input(c->model, k)->name);
    rp_box_add(c->shapes, c->model, k, t->rank, t->dims, t->dims);
  }
  size_t at = 0;
  while (at < c->profile_count && !rp_box_covers(c->profiles[at].box, c->shapes, false)) at++;
  if (c->profile_count && at == c->profile_count) return outside(c);
  if (!c->profile_count) widen(c);
  c->profile = at;
  c->shapes_changed = false;
  return RP_OK;
}
