// One walk both writes and reads the options, as 64-bit numbers and counted bytes. A new option
// goes at the end: bytes that stop short read as zeros, so an older engine gives its default.
#include "compiler/options.h"

#include <string.h>

#include "compiler/onnx/proto.h"

typedef struct {
  rp_arena *arena;
  bool reading;
  char *data;
  size_t at, bytes;
  const rp_required *required;
} codec;

static void require(const codec *c, bool holds) {
  if (!holds) rp_throw(c->arena, RP_ERROR_FORMAT, "the engine's build options are damaged");
}

static void raw(codec *c, void *data, size_t bytes) {
  if (!bytes || (c->reading && c->at == c->bytes)) return;
  if (c->reading) {
    require(c, bytes <= c->bytes - c->at);
    memcpy(data, c->data + c->at, bytes);
  } else if (c->data) {
    memcpy(c->data + c->at, data, bytes);
  }
  c->at += bytes;
}

#define FIELD(c, field) raw(c, &(field), sizeof(field))

// Gives storage of its own for the items, each of which takes at least a byte, and a zeroed one
// after them. When writing, that is a copy.
static void *list(codec *c, const void *items, size_t *count, size_t size) {
  FIELD(c, *count);
  require(c, !c->reading || *count <= c->bytes - c->at);
  void *own = rp_arena_alloc(c->arena, *count + 1, size);
  return !c->reading && *count ? memcpy(own, items, *count * size) : own;
}

// NULL stays NULL, and what is read is terminated.
static const void *blob(codec *c, const void *data, size_t *bytes) {
  bool present = data;
  uint8_t flag = present;
  FIELD(c, flag);
  if (!flag) return NULL;
  if (c->reading)
    data = list(c, NULL, bytes, 1);
  else
    FIELD(c, *bytes);
  raw(c, (void *)data, *bytes);
  return data;
}

static const char *text(codec *c, const char *chars) {
  return blob(c, chars, &(size_t){chars ? strlen(chars) : 0});
}

static void rank(codec *c, int *rank) {
  FIELD(c, *rank);
  require(c, *rank >= 0 && *rank <= RP_MAX_RANK);
}

static bool is_required(const codec *c, const char *name) {
  if (!c->required) return true;
  RP_EACH (other, *c->required)
    if (*other && !strcmp(*other, name)) return true;
  return false;
}

static const rp_tensor *tensors(codec *c, const rp_model *model, const rp_tensor *items,
                                size_t *count, bool all_data) {
  rp_tensor *own = list(c, items, count, sizeof *own);
  for (rp_tensor *t = own; t < own + *count; t++) {
    for (size_t k = 0; model && !t->type && k < rp_model_input_count(model); k++)
      if (!strcmp(rp_model_input(model, k)->name, t->name))
        t->type = rp_model_input(model, k)->type;
    t->name = text(c, t->name);
    FIELD(c, t->type);
    rank(c, &t->rank);
    raw(c, t->dims, (size_t)t->rank * sizeof *t->dims);
    size_t bytes = 0;
    bool kept =
        rp_tensor_bytes(t, &bytes) == RP_OK && t->name && (all_data || is_required(c, t->name));
    size_t stored = bytes;
    t->data = blob(c, kept ? t->data : NULL, &stored);
    require(c, stored == bytes);
  }
  return own;
}

static const rp_range *ranges(codec *c, const rp_range *items, size_t *count) {
  rp_range *own = list(c, items, count, sizeof *own);
  for (rp_range *r = own; r < own + *count; r++) {
    r->name = text(c, r->name);
    rank(c, &r->rank);
    for (int d = 0; d < r->rank; d++)
      FIELD(c, r->min[d]), FIELD(c, r->usual[d]), FIELD(c, r->max[d]);
  }
  return own;
}

static void walk(codec *c, const rp_model *model, rp_build_options *o) {
  FIELD(c, o->precision);
  FIELD(c, o->tolerance);
  o->tuning = text(c, o->tuning);
  o->inputs = tensors(c, model, o->inputs, &o->input_count, false);
  rp_profile *profiles = list(c, o->profiles, &o->profile_count, sizeof *profiles);
  for (rp_profile *p = profiles; p < profiles + o->profile_count; p++) {
    p->inputs = tensors(c, model, p->inputs, &p->input_count, false);
    p->sample = tensors(c, model, p->sample, &p->sample_count, true);
    p->ranges = ranges(c, p->ranges, &p->range_count);
  }
  o->profiles = profiles;
  rp_state *states = list(c, o->states, &o->state_count, sizeof *states);
  for (rp_state *s = states; s < states + o->state_count; s++) {
    s->input = text(c, s->input);
    s->output = text(c, s->output);
    FIELD(c, s->capacity);
  }
  o->states = states;
  const char **wide = list(c, (const void *)o->wide, &o->wide_count, sizeof *wide);
  for (size_t i = 0; i < o->wide_count; i++) require(c, (wide[i] = text(c, wide[i])));
  o->wide = wide;
}

rp_text rp_options_encode(rp_arena *arena, const rp_model *model, const rp_build_options *options,
                          const rp_required *required) {
  codec c = {.arena = arena, .required = required};
  rp_build_options copy = *options;
  walk(&c, model, &copy);
  c = (codec){.arena = arena, .data = rp_arena_alloc(arena, c.at, 1), .required = required};
  walk(&c, model, &copy);
  return (rp_text){.chars = c.data, .length = c.at};
}

rp_build_options *rp_options_decode(rp_arena *arena, const void *data, size_t bytes) {
  rp_build_options *options = RP_NEW(arena, rp_build_options, 1);
  options->size = sizeof *options;
  walk(&(codec){.arena = arena, .reading = true, .data = (char *)data, .bytes = bytes}, NULL,
       options);
  return options;
}

rp_range rp_range_filled(const rp_range *range) {
  rp_range filled = *range;
  bool given = false;
  for (int d = 0; d < range->rank; d++) given |= range->usual[d] != 0;
  if (!given) memcpy(filled.usual, range->max, sizeof filled.usual);
  return filled;
}

rp_profile rp_profile_usual(rp_arena *arena, const rp_profile *profile) {
  rp_profile exact = *profile;
  rp_tensor *inputs = RP_NEW(arena, rp_tensor, exact.input_count += profile->range_count);
  for (size_t i = 0; i < profile->input_count; i++) inputs[i] = profile->inputs[i];
  for (size_t i = 0; i < profile->range_count; i++) {
    rp_range range = rp_range_filled(&profile->ranges[i]);
    rp_tensor *input = &inputs[profile->input_count + i];
    *input = (rp_tensor){.name = range.name, .rank = range.rank};
    memcpy(input->dims, range.usual, sizeof input->dims);
  }
  exact.inputs = inputs;
  exact.range_count = 0;
  return exact;
}

#define refuse(...) rp_throw(arena, RP_ERROR_ARGUMENT, __VA_ARGS__)

static void check_range(rp_arena *arena, const rp_model *model, const rp_range *given) {
  const rp_tensor *declared = NULL;
  RP_EACH (port, model->graph.inputs)
    if (given->name && !strcmp(port->tensor.name, given->name)) declared = &port->tensor;
  if (!declared) refuse("the model has no input '%s'", given->name ? given->name : "");
  if (given->rank < 0 || given->rank > RP_MAX_RANK ||
      (declared->rank >= 0 && declared->rank != given->rank))
    refuse("input '%s' cannot have a range of rank %d", given->name, given->rank);
  rp_range r = rp_range_filled(given);
  for (int d = 0; d < r.rank; d++) {
    if (r.min[d] < 0 || r.min[d] > r.usual[d] || r.usual[d] > r.max[d])
      refuse("axis %d of input '%s' needs 0 <= min <= usual <= max, and has %jd, %jd and %jd", d,
             r.name, (intmax_t)r.min[d], (intmax_t)r.usual[d], (intmax_t)r.max[d]);
    int64_t fixed = declared->rank < 0 ? -1 : declared->dims[d];
    if (fixed >= 0 && (r.min[d] != fixed || r.max[d] != fixed))
      refuse(
          "axis %d of input '%s' is %jd: only a dimension that was exported open can have a range",
          d, r.name, (intmax_t)fixed);
  }
}

static void check_tensors(rp_arena *arena, const rp_tensor *tensors, size_t count) {
  if (count && !tensors) refuse("a list of tensors is NULL");
  for (size_t i = 0; i < count; i++) {
    if (!tensors[i].name) refuse("a tensor of the build's options has no name");
    if (tensors[i].rank < 0 || tensors[i].rank > RP_MAX_RANK)
      refuse("'%s' cannot have rank %d", tensors[i].name, tensors[i].rank);
  }
}

void rp_options_check(rp_arena *arena, const rp_model *model, const rp_build_options *o) {
  if (o->size != sizeof *o) refuse("set rp_build_options.size to sizeof(rp_build_options)");
  if ((unsigned)o->precision > RP_PRECISION_TF32) refuse("%d is no rp_precision", o->precision);
  if ((o->profile_count && !o->profiles) || (o->state_count && !o->states))
    refuse("the list of profiles or of states is NULL");
  for (size_t i = 0; i < o->wide_count; i++)
    if (!o->wide || !o->wide[i]) refuse("the list of wide nodes, or a name in it, is NULL");
  if (!(o->tolerance >= 0)) refuse("a tolerance cannot be negative");
  if (o->portable && (o->target_count || o->companion))
    refuse("a portable engine has no programs, so it takes no target and no companion");
  check_tensors(arena, o->inputs, o->input_count);
  for (size_t i = 0; i < o->profile_count; i++) {
    const rp_profile *p = &o->profiles[i];
    check_tensors(arena, p->inputs, p->input_count);
    check_tensors(arena, p->sample, p->sample_count);
    if (p->range_count && !p->ranges) refuse("a list of ranges is NULL");
    for (size_t k = 0; k < p->range_count; k++) check_range(arena, model, &p->ranges[k]);
  }
}
