#include "compiler/targets/memory.h"

#include <stdlib.h>

#include "base/dtype.h"
#include "base/table.h"

typedef RP_LIST(rp_buffer *) buffer_list;

static uint64_t end_of(const rp_buffer *buffer) {
  return buffer->offset + (uint64_t)rp_round_up((int64_t)buffer->bytes, RP_SLOT_ALIGNMENT);
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

// Buffers are placed by falling `breadths`, if there are any, and then the longer-lived first.
// Else the largest go first.
typedef struct {
  rp_buffer *buffers;
  const uint64_t *breadths;
} ordering;

static int sooner_placed(const void *x, const void *y, void *context) {
  const rp_buffer *a = *(rp_buffer *const *)x, *b = *(rp_buffer *const *)y;
  const ordering *o = context;
  int order = 0;
  if (o->breadths && !(order = COMPARE(o->breadths[b - o->buffers], o->breadths[a - o->buffers])))
    order = COMPARE(b->last_step - b->first_step, a->last_step - a->first_step);
  return order ? order : a->bytes != b->bytes ? COMPARE(b->bytes, a->bytes) : COMPARE(a, b);
}

static int lower_first(const void *x, const void *y) {
  return COMPARE((*(rp_buffer *const *)x)->offset, (*(rp_buffer *const *)y)->offset);
}

static int by_number(const void *x, const void *y) {
  return COMPARE(*(const uint64_t *)x, *(const uint64_t *)y);
}

void rp_span_loops(const rp_step *steps, size_t step_count, rp_buffer *buffers, size_t count) {
  for (uint32_t i = 0; i < step_count; i++) {
    uint32_t end = i + steps[i].body_count;
    for (rp_buffer *b = buffers; steps[i].control == RP_CONTROL_WHILE && b < buffers + count; b++)
      if (b->first_step <= i && b->last_step >= i && b->last_step < end) b->last_step = end;
  }
}

enum { MOST_BUCKETS = 256, CROWD = 512 };

// For each stretch of steps, the buffers placed so far that live in it, and those that start in it.
typedef struct {
  buffer_list living, starting;
} bucket;

// The lowest gap from `floor` that the buffers beside it in time leave.
static void place(rp_arena *arena, rp_buffer *buffer, bucket *first, bucket *last, uint64_t floor,
                  buffer_list *beside) {
  beside->count = 0;
  for (bucket *b = first; b <= last; b++)
    RP_EACH (other, *(b == first ? &b->living : &b->starting))
      if ((*other)->first_step <= buffer->last_step && buffer->first_step <= (*other)->last_step)
        RP_PUSH(arena, *beside, *other);
  if (beside->count) qsort(beside->items, beside->count, sizeof(rp_buffer *), lower_first);
  buffer->offset = floor;
  RP_EACH (other, *beside)
    if (end_of(buffer) > (*other)->offset && buffer->offset < end_of(*other))
      buffer->offset = end_of(*other);
  RP_PUSH(arena, first->starting, buffer);
  for (bucket *b = first; b <= last; b++) RP_PUSH(arena, b->living, buffer);
}

// A buffer that would meet a crowd waits for the next round, which lies above this one: that keeps
// planning quick when thousands are alive at once.
static uint64_t plan_in_order(rp_arena *arena, ordering o, size_t count, size_t step_count) {
  rp_buffer *buffers = o.buffers;
  buffer_list order = {0}, beside = {0};
  bucket *buckets = RP_NEW(arena, bucket, MOST_BUCKETS);
  size_t steps = step_count / MOST_BUCKETS + 1;
  for (size_t i = 0; i < count; i++)
    if (buffers[i].slot == RP_SLOT_ARENA && buffers[i].bytes) RP_PUSH(arena, order, &buffers[i]);
  if (order.count) qsort_r(order.items, order.count, sizeof(rp_buffer *), sooner_placed, &o);
  uint64_t size = 0;
  while (order.count) {
    uint64_t floor = size;
    size_t waiting = 0;
    for (bucket *b = buckets; b < buckets + MOST_BUCKETS; b++)
      b->living.count = b->starting.count = 0;
    RP_EACH (at, order) {
      rp_buffer *buffer = *at;
      bucket *first = &buckets[buffer->first_step / steps],
             *last = &buckets[buffer->last_step / steps];
      if (first->living.count > CROWD + steps || last->living.count > CROWD + steps) {
        order.items[waiting++] = buffer;
        continue;
      }
      place(arena, buffer, first, last, floor, &beside);
      if (end_of(buffer) > size) size = end_of(buffer);
    }
    order.count = waiting;
  }
  return size;
}

// For each buffer, the most bytes that are alive at one of its steps.
static uint64_t *find_breadths(rp_arena *arena, const rp_buffer *buffers, size_t count,
                               size_t step_count) {
  enum { LONG_LIFE = 64 }; // One that lives longer is taken to meet the peak.
  uint64_t *alive = RP_NEW(arena, uint64_t, step_count + 2),
           *breadths = RP_NEW(arena, uint64_t, count);
  for (const rp_buffer *b = buffers; b < buffers + count; b++)
    if (b->slot == RP_SLOT_ARENA)
      alive[b->first_step] += b->bytes, alive[b->last_step + 1] -= b->bytes;
  for (size_t step = 1; step < step_count; step++) alive[step] += alive[step - 1];
  for (size_t i = 0; i < count; i++) {
    if (buffers[i].last_step - buffers[i].first_step > LONG_LIFE) breadths[i] = UINT64_MAX;
    for (size_t step = buffers[i].first_step;
         step <= buffers[i].last_step && breadths[i] < UINT64_MAX; step++)
      if (alive[step] > breadths[i]) breadths[i] = alive[step];
  }
  return breadths;
}

// Neither order is always the better: largest first can leave a residual stream no gap.
uint64_t rp_plan_memory(rp_arena *arena, rp_buffer *buffers, size_t count, size_t step_count) {
  rp_buffer *other = rp_arena_copy(arena, buffers, count, sizeof *buffers);
  uint64_t size = plan_in_order(arena, (ordering){buffers, NULL}, count, step_count);
  uint64_t other_size =
      plan_in_order(arena, (ordering){other, find_breadths(arena, buffers, count, step_count)},
                    count, step_count);
  for (size_t i = 0; i < count && other_size < size; i++) buffers[i].offset = other[i].offset;
  return other_size < size ? other_size : size;
}

// The last step that wrote a buffer, and those that have read it since. Steps count from 1 here.
typedef struct {
  uint32_t writer;
  rp_indices readers;
} history;

typedef struct {
  rp_arena *arena;
  rp_indices deps;
  uint32_t step, *needed_by;
} search;

static void depend(search *s, uint32_t on) {
  if (!on || on == s->step || s->needed_by[on] == s->step) return;
  s->needed_by[on] = s->step;
  RP_PUSH(s->arena, s->deps, on - 1);
}

static void wait_for_all(search *s, const history *h) {
  RP_EACH (reader, h->readers) depend(s, *reader);
  if (!h->readers.count) depend(s, h->writer);
}

rp_indices rp_find_dependencies(rp_arena *arena, rp_step *steps, size_t step_count,
                                const rp_arg *args, const rp_buffer *buffers, size_t buffer_count) {
  // The arena is cut at the start of each buffer, and each piece remembers who held it last.
  uint64_t *cuts = RP_NEW(arena, uint64_t, buffer_count + 1);
  size_t cut_count = 0;
  for (size_t i = 0; i < buffer_count; i++)
    if (buffers[i].slot == RP_SLOT_ARENA) cuts[i] = buffers[i].offset;
  qsort(cuts, buffer_count, sizeof *cuts, by_number);
  for (size_t i = 0; i < buffer_count; i++)
    if (!i || cuts[i] != cuts[cut_count - 1]) cuts[cut_count++] = cuts[i];
  history *histories = RP_NEW(arena, history, buffer_count);
  history **holders = RP_NEW(arena, history *, cut_count);
  search s = {.arena = arena, .needed_by = RP_NEW(arena, uint32_t, step_count + 1)};
  for (rp_step *step = steps; step < steps + step_count; step++) {
    s.step++;
    step->first_dep = (uint32_t)s.deps.count;
    for (const rp_arg *arg = args + step->first_arg; arg < args + step->first_arg + step->arg_count;
         arg++) {
      const rp_buffer *buffer = &buffers[arg->buffer];
      history *h = &histories[arg->buffer];
      if (buffer->slot == RP_SLOT_WEIGHT) continue;
      depend(&s, h->writer);
      if (!(arg->access & RP_ACCESS_WRITE)) {
        RP_PUSH(arena, h->readers, s.step);
        continue;
      }
      wait_for_all(&s, h);
      *h = (history){.writer = s.step};
      if (buffer->slot != RP_SLOT_ARENA) continue;
      const uint64_t *cut = bsearch(&buffer->offset, cuts, cut_count, sizeof *cuts, by_number);
      for (; cut && cut < cuts + cut_count && *cut < end_of(buffer); cut++) {
        if (holders[cut - cuts]) wait_for_all(&s, holders[cut - cuts]);
        holders[cut - cuts] = h;
      }
    }
    step->dep_count = (uint32_t)s.deps.count - step->first_dep;
  }
  return s.deps;
}

const uint32_t *rp_merge_weights(rp_arena *arena, rp_program *program, const rp_weight *weights,
                                 size_t count) {
  rp_weight *distinct = RP_NEW(arena, rp_weight, count);
  uint32_t *slots = RP_NEW(arena, uint32_t, count);
  rp_table seen = {.arena = arena};
  program->weights = distinct;
  program->weight_count = 0;
  for (size_t k = 0; k < count; k++) {
    const uint32_t *first = rp_table_get(&seen, weights[k].hash, sizeof weights[k].hash);
    slots[k] = first ? *first : program->weight_count++;
    distinct[slots[k]] = weights[k];
    if (!first) rp_table_put(&seen, weights[k].hash, sizeof weights[k].hash, &slots[k]);
  }
  rp_buffer *buffers =
      rp_arena_copy(arena, program->buffers, program->buffer_count, sizeof *buffers);
  for (rp_buffer *b = buffers; b < buffers + program->buffer_count; b++)
    if (b->slot == RP_SLOT_WEIGHT) b->index = slots[b->index];
  program->buffers = buffers;
  return slots;
}
