#include "jit/box.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/status.h"

// Below this, a closer rung saves next to nothing on any axis but the batch.
enum { SHORTEST_RUNG = 16 };

static rp_box *allocate(size_t extents) {
  rp_box *box = calloc(1, sizeof *box + extents * sizeof(rp_interval));
  if (!box) rp_set_message("out of memory for a set of shapes");
  return box;
}

rp_box *rp_box_create(const rp_model *model) {
  return allocate(rp_model_input_count(model) * (RP_MAX_RANK + 1));
}

rp_box *rp_box_copy(const rp_box *box) {
  rp_box *copy = allocate(box->count);
  return copy ? memcpy(copy, box, sizeof *box + box->count * sizeof(rp_interval)) : NULL;
}

static bool varies(const rp_interval *e) { return e->low != e->high; }

static bool same_range(const rp_interval *a, const rp_interval *b) {
  return a->low == b->low && a->high == b->high;
}

static bool same_label(const rp_interval *a, const rp_interval *b) {
  return a->label && b->label && !strcmp(a->label, b->label);
}

// Exporters often give one size several names, so where there are shapes to go by, equal sizes on
// the same axis of two inputs count as one too.
static void tie(rp_box *box, uint32_t at, const rp_box *shapes) {
  rp_interval *e = &box->extents[at];
  e->same_as = at;
  for (uint32_t i = 0; varies(e) && i < at && e->same_as == at; i++) {
    const rp_interval *other = &box->extents[i];
    bool related = same_label(e, other) || (shapes && e->axis == other->axis);
    bool equal = !shapes || shapes->extents[i].low == shapes->extents[at].low;
    if (related && equal && same_range(e, other)) e->same_as = other->same_as;
  }
}

void rp_box_add(rp_box *box, const rp_model *model, size_t input, int rank, const int64_t *low,
                const int64_t *high) {
  box->extents[box->count] = (rp_interval){rank, rank, box->count, -1, NULL};
  box->count++;
  for (int d = 0; d < rank; d++) {
    const char *label = rp_model_dimension_name(model, rp_model_input(model, input), d);
    box->extents[box->count] = (rp_interval){low[d], high[d], 0, d, label};
    tie(box, box->count++, NULL);
  }
}

rp_interval *rp_box_input(const rp_box *box, size_t input) {
  const rp_interval *rank = box->extents;
  while (input--) rank += 1 + rank->low;
  return (rp_interval *)rank + 1;
}

void rp_box_largest(const rp_box *box, rp_tensor *inputs) {
  size_t next = 0;
  for (const rp_interval *e = box->extents; e < box->extents + box->count; e++)
    if (e->axis < 0)
      inputs[next++].rank = (int)e->high;
    else
      inputs[next - 1].dims[e->axis] = e->high;
}

bool rp_box_is_exact(const rp_box *box) {
  for (uint32_t i = 0; i < box->count; i++)
    if (varies(&box->extents[i])) return false;
  return true;
}

bool rp_box_equal(const rp_box *a, const rp_box *b) {
  for (uint32_t i = 0; i < a->count && i < b->count; i++)
    if (!same_range(&a->extents[i], &b->extents[i]) ||
        a->extents[i].same_as != b->extents[i].same_as)
      return false;
  return a->count == b->count;
}

bool rp_box_covers(const rp_box *box, const rp_box *shapes, bool ties) {
  if (box->count != shapes->count) return false;
  for (uint32_t i = 0; i < box->count; i++) {
    const rp_interval *e = &box->extents[i];
    int64_t size = shapes->extents[i].low;
    if (size < e->low || size > e->high || (ties && size != shapes->extents[e->same_as].low))
      return false;
  }
  return true;
}

// The size to go by on an axis. Many short axes together are not short.
static int64_t useful_size(const rp_box *box, const rp_box *shapes, uint32_t at) {
  int varying = 0;
  for (uint32_t i = 0; i < box->count; i++)
    varying += box->extents[i].axis > 0 && box->extents[i].same_as == i && varies(&box->extents[i]);
  return rp_max(shapes->extents[at].low, box->extents[at].axis && varying <= 2 ? SHORTEST_RUNG : 1);
}

double rp_box_slack(const rp_box *box, const rp_box *shapes) {
  double slack = 1;
  for (uint32_t i = 0; i < box->count; i++) {
    const rp_interval *e = &box->extents[i];
    int64_t size = e->same_as == i && varies(e) ? useful_size(box, shapes, i) : e->high;
    if (e->high > size) slack *= (double)e->high / (double)size;
  }
  return slack;
}

// The next of 1, 2, 4, 8 and so on, or of 1, 2, 3, 4, 6, 8 and so on.
static int64_t step_up(int64_t size, bool fine) {
  int64_t power = 1;
  while (power < size && power < INT64_MAX / 2) power *= 2;
  return rp_max(fine && power >= 4 && size <= power / 4 * 3 ? power / 4 * 3 : power, size);
}

static void climb(rp_box *rung, const rp_box *range, const rp_box *shapes, bool fine) {
  for (uint32_t i = 0; i < rung->count; i++) {
    rp_interval *e = &rung->extents[i];
    if (varies(&range->extents[i]))
      e->high = rp_min(step_up(useful_size(range, shapes, i), fine), range->extents[i].high);
  }
  bool exact = rp_box_is_exact(rung); // Then it would serve no other shape.
  for (uint32_t i = 0; i < rung->count; i++) {
    rung->extents[i].high += exact && varies(&range->extents[i]);
    tie(rung, i, shapes);
  }
}

rp_box *rp_box_rung(const rp_box *range, const rp_box *shapes) {
  rp_box *rung = rp_box_copy(range);
  if (rung) climb(rung, range, shapes, false);
  if (rung && rp_box_slack(rung, shapes) > RP_MOST_SLACK) climb(rung, range, shapes, true);
  return rung;
}

void rp_box_widen(rp_box *seen, const rp_box *shapes, const rp_model *model, bool all) {
  bool same_ranks = seen->count == shapes->count;
  for (uint32_t i = 0; same_ranks && i < seen->count; i++)
    same_ranks = seen->extents[i].axis == shapes->extents[i].axis;
  if (!same_ranks) memcpy(seen->extents, shapes->extents, shapes->count * sizeof(rp_interval));
  seen->count = shapes->count;
  const rp_tensor *declared = NULL;
  for (uint32_t i = 0, input = 0; i < seen->count; i++) {
    rp_interval *e = &seen->extents[i];
    int64_t size = shapes->extents[i].low;
    if (e->axis < 0 || !declared) {
      declared = rp_model_input(model, input++);
      continue;
    }
    bool open = all && (declared->rank < 0 || declared->dims[e->axis] < 0);
    if (!open && !varies(e) && size == e->low) continue;
    e->low = rp_min(rp_min(e->low, size), 1);
    e->high = INT64_MAX;
  }
}

const char *rp_box_text(const rp_box *box, const rp_model *model, char *text, size_t room) {
  FILE *out = fmemopen(text, room, "w");
  size_t input = 0;
  *text = 0;
  if (!out) return text;
  for (const rp_interval *e = box->extents; e < box->extents + box->count; e++) {
    if (e->axis < 0) {
      fprintf(out, "%s'%s' %s", input ? ", " : "", rp_model_input(model, input)->name,
              e->low ? "" : "scalar");
      input++;
      continue;
    }
    fprintf(out, "%s%jd", e->axis ? " x " : "", (intmax_t)e->low);
    if (varies(e)) fprintf(out, "..%jd", (intmax_t)e->high);
  }
  fclose(out);
  text[room - 1] = 0;
  return text;
}
