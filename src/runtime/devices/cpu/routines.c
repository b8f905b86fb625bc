// Sorting and suppression skim a line for the few elements that matter, and order those by a radix
// sort.
#include "runtime/devices/cpu/routines.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum {
  STRETCH = 16,
  FEW_ITEMS = 48,
  LEAST_SLACK = 512,
  GROUPS = 64,
  DISTRICT_BOXES = 128,
  MOST_DISTRICTS = 128
};

typedef struct {
  uint64_t key;
  int32_t position;
} item;

static void sort_few(item *items, int64_t count) {
  for (int64_t i = 1; i < count; i++) {
    item moved = items[i];
    int64_t at = i;
    for (; at && items[at - 1].key > moved.key; at--) items[at] = items[at - 1];
    items[at] = moved;
  }
}

// Stable. `spare` has room for as many items.
static void sort_items(item *items, item *spare, int64_t count) {
  if (count <= FEW_ITEMS) {
    sort_few(items, count);
    return;
  }
  uint64_t differing = 0;
  for (int64_t i = 1; i < count; i++) differing |= items[i].key ^ items[0].key;
  item *from = items, *to = spare;
  for (int shift = 0; shift < 64; shift += 8) {
    if (!(differing >> shift & 255)) continue;
    uint32_t starts[257] = {0};
    for (int64_t i = 0; i < count; i++) starts[(from[i].key >> shift & 255) + 1]++;
    for (int digit = 1; digit < 256; digit++) starts[digit] += starts[digit - 1];
    for (int64_t i = 0; i < count; i++) to[starts[from[i].key >> shift & 255]++] = from[i];
    item *sorted = to;
    to = from;
    from = sorted;
  }
  if (from != items) memcpy(items, from, (size_t)count * sizeof *items);
}

static uint64_t float_key(float x, bool descending) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  uint32_t size = bits & INT32_MAX, middle = UINT32_C(1) << 31;
  uint32_t key = isnan(x) ? UINT32_MAX : bits == size ? middle + size : middle - size;
  return descending ? ~key : key;
}

// Whether a whole stretch of `sign * x` is at or below `bar`. The loop vectorises.
static bool is_beaten(const float *x, float sign, float bar) {
  int beaten = 1;
  for (int i = 0; i < STRETCH; i++) beaten &= sign * x[i] <= bar;
  return beaten;
}

static int64_t sort_room(const rp_cpu_sort *s) {
  return rp_min(s->length, s->kept + (s->kept <= STRETCH ? 1 : rp_max(s->kept, LEAST_SLACK)));
}

// The best of each group is a different element, so that many reach the `kept`-th best of those.
// Gives the number just below it, or NaN.
static float first_bar(const float *x, float sign, int64_t length, int64_t kept) {
  float best[GROUPS], bar = -INFINITY;
  for (int i = 0; i < GROUPS; i++) best[i] = -INFINITY;
  for (const float *end = x + length / GROUPS * GROUPS; x < end; x += GROUPS)
    for (int i = 0; i < GROUPS; i++) best[i] = sign * x[i] > best[i] ? sign * x[i] : best[i];
  int32_t reaching[GROUPS] = {0};
  for (int j = 0; j < GROUPS; j++)
    for (int i = 0; i < GROUPS; i++) reaching[i] += best[j] >= best[i];
  for (int i = 0; i < GROUPS; i++) best[i] = reaching[i] >= (int32_t)kept ? best[i] : -INFINITY;
  for (int i = 0; i < GROUPS; i++) bar = best[i] > bar ? best[i] : bar;
  return bar > -FLT_MAX && fabsf(bar) > FLT_MIN ? nextafterf(bar, -INFINITY) : NAN;
}

// Whenever the room is full, the best are kept, and the worst of those bars the way for the rest.
static void sort_line(const rp_cpu_sort *s, const void *line, item *items, int32_t *positions) {
  const float *floats = line;
  const int64_t *integers = line;
  int64_t room = sort_room(s), count = 0;
  uint64_t flip = s->descending ? INT64_MAX : UINT64_C(1) << 63;
  float sign = s->descending ? 1 : -1;
  bool skims = s->floats && s->kept <= GROUPS && s->length >= 2 * GROUPS;
  float bar = skims ? first_bar(floats, sign, s->length, s->kept) : NAN;
  const item *worst = NULL;
  for (int64_t start = 0; start < s->length; start += STRETCH) {
    int64_t end = rp_min(start + STRETCH, s->length);
    if (!isnan(bar) && end - start == STRETCH && is_beaten(floats + start, sign, bar)) continue;
    for (int64_t i = start; i < end; i++) {
      if (s->floats && sign * floats[i] <= bar) continue;
      uint64_t key = s->floats ? float_key(floats[i], s->descending) : (uint64_t)integers[i] ^ flip;
      if (worst && key >= worst->key) continue;
      if (count == room) {
        sort_items(items, items + room, count);
        worst = &items[(count = s->kept) - 1];
        if (s->floats) bar = sign * floats[worst->position];
      }
      items[count++] = (item){key, (int32_t)i};
    }
  }
  sort_items(items, items + room, count);
  for (int64_t i = 0; i < s->kept; i++) positions[i] = items[i].position;
}

static void run_sort(const rp_cpu_kernel *kernel, const rp_cpu_call *call, int64_t first,
                     int64_t end) {
  const rp_cpu_sort *s = kernel->parameters;
  for (int64_t line = first; line < end; line++)
    sort_line(s, call->args[0].data + line * s->length * (s->floats ? 4 : 8), (item *)call->scratch,
              (int32_t *)call->args[1].data + line * s->kept);
}

static bool holds(const rp_cpu_memory *arg, int64_t rows, int64_t columns, uint64_t size) {
  return rows > 0 && rows <= INT32_MAX && columns > 0 && columns <= INT32_MAX &&
         arg->bytes / size >= (uint64_t)(rows * columns);
}

static size_t scratch_for(int64_t count, size_t size) {
  return (size_t)rp_round_up(count * (int64_t)size, 64);
}

rp_status rp_cpu_decode_sort(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel) {
  const rp_cpu_sort *s = rp_cpu_decoder_take(decoder, 1, sizeof *s);
  const rp_cpu_memory *args = decoder->args;
  RP_CPU_REQUIRE(s && decoder->arg_count == 2 && args[1].writable && s->kept <= s->length);
  RP_CPU_REQUIRE(holds(&args[0], s->lines, s->length, s->floats ? 4 : 8) &&
                 holds(&args[1], s->lines, s->kept, 4));
  *kernel = (rp_cpu_kernel){.run = run_sort,
                            .units = s->lines,
                            .cycles = (double)s->lines * (double)(s->length + 40 * sort_room(s)),
                            .scratch_bytes = scratch_for(2 * sort_room(s), sizeof(item)),
                            .parameters = s};
  return RP_OK;
}

// Survivors, a stretch at a time. Places that are not filled yet hold boxes of no size.
typedef struct stretch_of_boxes {
  float edges[4][STRETCH], areas[STRETCH];
  const struct stretch_of_boxes *earlier;
} stretch_of_boxes;

// Many survivors are kept in districts by where they lie, and a box meets only those of the
// districts that it reaches into. Any way of choosing the district gives the same result.
typedef struct {
  float hull[4];
  stretch_of_boxes *latest;
  int64_t count;
} district;

static float shared_width(float low, float high, float other_low, float other_high) {
  float width = (high < other_high ? high : other_high) - (low > other_low ? low : other_low);
  return width > 0 ? width : 0;
}

static bool overlaps_any(const stretch_of_boxes *s, const float *box, float area, float threshold) {
  float x0 = box[0], y0 = box[1], x1 = box[2], y1 = box[3];
  int any = 0;
  for (int i = 0; i < STRETCH; i++) {
    float shared = shared_width(x0, x1, s->edges[0][i], s->edges[2][i]) *
                   shared_width(y0, y1, s->edges[1][i], s->edges[3][i]);
    any |= (shared > 0) & (shared / (area + s->areas[i] - shared) > threshold);
  }
  return any;
}

static bool is_struck(const district *d, const float *box, float area, float threshold) {
  if ((box[2] <= d->hull[0]) | (box[3] <= d->hull[1]) | (box[0] >= d->hull[2]) |
      (box[1] >= d->hull[3]))
    return false;
  const stretch_of_boxes *s = d->latest;
  while (s && !overlaps_any(s, box, area, threshold)) s = s->earlier;
  return s;
}

static void settle(district *d, stretch_of_boxes **unused, const float *box, float area) {
  int64_t place = d->count++ % STRETCH;
  if (!place) **unused = (stretch_of_boxes){.earlier = d->latest}, d->latest = (*unused)++;
  for (int edge = 0; edge < 4; edge++) {
    d->latest->edges[edge][place] = box[edge];
    if (edge < 2 ? box[edge] < d->hull[edge] : box[edge] > d->hull[edge]) d->hull[edge] = box[edge];
  }
  d->latest->areas[place] = area;
}

static float middle_of(const float *box) { return box[0] + box[2]; }

static int64_t find_candidates(const float *scores, int64_t boxes, float bar, item *items) {
  int64_t count = 0;
  for (int64_t start = 0; start < boxes; start += STRETCH) {
    int64_t end = rp_min(start + STRETCH, boxes);
    if (end - start == STRETCH && is_beaten(scores + start, 1, bar)) continue;
    for (int64_t i = start; i < end; i++)
      if (!(scores[i] <= bar) && !isnan(scores[i]))
        items[count++] = (item){float_key(scores[i], true), (int32_t)i};
  }
  return count;
}

static void suppress_group(const rp_cpu_suppression *s, const rp_cpu_call *call, int64_t group) {
  const float *boxes = (const float *)call->args[0].data + group / s->groups_a_set * s->boxes * 4;
  const float *scores = (const float *)call->args[1].data + group * s->boxes;
  const float *thresholds = (const float *)call->args[2].data;
  const int64_t *limits = (const int64_t *)call->args[3].data;
  int32_t *picks = (int32_t *)call->args[4].data + group * s->most, kept = 0;
  item *items = (item *)call->scratch;
  stretch_of_boxes *unused = (stretch_of_boxes *)(items + 2 * s->boxes);
  int64_t count = find_candidates(scores, rp_min(limits[0], s->boxes), thresholds[0], items);
  sort_items(items, items + s->boxes, count);
  int64_t most = rp_min(rp_min(limits[1], s->most), count);
  int64_t many = rp_min(most / DISTRICT_BOXES + 1, MOST_DISTRICTS);
  district districts[MOST_DISTRICTS];
  for (int64_t d = 0; d < many; d++)
    districts[d] = (district){.hull = {INFINITY, INFINITY, -INFINITY, -INFINITY}};
  float left = INFINITY, right = -INFINITY;
  for (int64_t i = 0; i < count && many > 1; i++) {
    float middle = middle_of(boxes + 4 * (int64_t)items[i].position);
    left = fminf(left, middle), right = fmaxf(right, middle);
  }
  for (int64_t i = 0; i < count && kept < most; i++) {
    const float *box = boxes + 4 * (int64_t)items[i].position;
    float area = (box[2] - box[0]) * (box[3] - box[1]);
    float share = (middle_of(box) - left) / (right - left);
    int64_t own = share > 0 && share <= 1 ? (int64_t)(share * ((float)many - 0.5F)) : 0;
    bool struck = is_struck(&districts[own], box, area, thresholds[1]);
    for (int64_t d = 0; d < many && !struck; d++)
      struck = d != own && is_struck(&districts[d], box, area, thresholds[1]);
    if (struck) continue;
    settle(&districts[own], &unused, box, area);
    picks[kept++] = items[i].position;
  }
  ((int32_t *)call->args[5].data)[group] = kept;
}

static void run_suppression(const rp_cpu_kernel *kernel, const rp_cpu_call *call, int64_t first,
                            int64_t end) {
  for (int64_t group = first; group < end; group++) suppress_group(kernel->parameters, call, group);
}

rp_status rp_cpu_decode_suppression(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel) {
  const rp_cpu_suppression *s = rp_cpu_decoder_take(decoder, 1, sizeof *s);
  const rp_cpu_memory *args = decoder->args;
  RP_CPU_REQUIRE(s && decoder->arg_count == 6 && args[4].writable && args[5].writable);
  RP_CPU_REQUIRE(holds(&args[1], s->groups, s->boxes, 4) && holds(&args[2], 1, 2, 4) &&
                 holds(&args[3], 1, 2, 8));
  RP_CPU_REQUIRE(holds(&args[4], s->groups, s->most, 4) && holds(&args[5], s->groups, 1, 4));
  RP_CPU_REQUIRE(s->groups_a_set > 0 && s->groups % s->groups_a_set == 0 &&
                 holds(&args[0], s->groups / s->groups_a_set, s->boxes, 16));
  *kernel = (rp_cpu_kernel){
      .run = run_suppression,
      .units = s->groups,
      .cycles = (double)s->groups * (double)s->boxes,
      .scratch_bytes = scratch_for(2 * s->boxes, sizeof(item)) +
                       scratch_for(s->most / STRETCH + MOST_DISTRICTS, sizeof(stretch_of_boxes)),
      .parameters = s};
  return RP_OK;
}

static void run_placing(const rp_cpu_kernel *kernel, const rp_cpu_call *call, int64_t first,
                        int64_t end) {
  const rp_cpu_placing *p = kernel->parameters;
  int64_t row = *(const int64_t *)call->args[1].data;
  if (first < end && row >= 0 && row < p->rows)
    memmove(call->args[2].data + row * p->bytes, call->args[0].data, (size_t)p->bytes);
}

rp_status rp_cpu_decode_placing(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel) {
  const rp_cpu_placing *p = rp_cpu_decoder_take(decoder, 1, sizeof *p);
  const rp_cpu_memory *args = decoder->args;
  RP_CPU_REQUIRE(p && decoder->arg_count == 3 && args[2].writable && holds(&args[1], 1, 1, 8));
  RP_CPU_REQUIRE(holds(&args[0], 1, p->bytes, 1) && holds(&args[2], p->rows, p->bytes, 1));
  *kernel = (rp_cpu_kernel){.run = run_placing, .units = 1, .parameters = p};
  return RP_OK;
}

static void run_compaction(const rp_cpu_kernel *kernel, const rp_cpu_call *call, int64_t first,
                           int64_t end) {
  const rp_cpu_compaction *c = kernel->parameters;
  const char *flags = call->args[0].data;
  int32_t *positions = (int32_t *)call->args[1].data, count = 0;
  static const char none[STRETCH];
  for (int64_t start = 0; first < end && start < c->length; start += STRETCH) {
    if (start + STRETCH <= c->length && !memcmp(flags + start, none, STRETCH)) continue;
    for (int64_t i = start; i < rp_min(start + STRETCH, c->length); i++) {
      positions[count] = (int32_t)i;
      count += flags[i] != 0;
    }
  }
  if (first < end) *(int32_t *)call->args[2].data = count;
}

rp_status rp_cpu_decode_compaction(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel) {
  const rp_cpu_compaction *c = rp_cpu_decoder_take(decoder, 1, sizeof *c);
  const rp_cpu_memory *args = decoder->args;
  RP_CPU_REQUIRE(c && decoder->arg_count == 3 && args[1].writable && args[2].writable);
  RP_CPU_REQUIRE(holds(&args[0], 1, c->length, 1) && holds(&args[1], 1, c->length, 4) &&
                 holds(&args[2], 1, 1, 4));
  *kernel = (rp_cpu_kernel){.run = run_compaction, .units = 1, .parameters = c};
  return RP_OK;
}

static void note_last(const rp_cpu_scattering *s, const int64_t *targets, int32_t *last) {
  memset(last, -1, (size_t)s->places * sizeof *last);
  for (int64_t i = 0; i < s->count; i++)
    if ((uint64_t)targets[i] < (uint64_t)s->places) last[targets[i]] = (int32_t)i;
}

static void run_scattering(const rp_cpu_kernel *kernel, const rp_cpu_call *call, int64_t first,
                           int64_t end) {
  const rp_cpu_scattering *s = kernel->parameters;
  for (int64_t line = first; line < end; line++) {
    const int64_t *targets = (const int64_t *)call->args[0].data + line * s->count;
    if (s->op == RP_CPU_SELECT) {
      note_last(s, targets, (int32_t *)call->args[1].data + line * s->places);
      continue;
    }
    call->isa->scatter(
        (rp_cpu_op)s->op,
        (rp_cpu_rows){(float *)call->args[2].data + line * s->places * s->width, s->width},
        s->places, (const float *)call->args[1].data + line * s->count * s->width, targets,
        s->count);
  }
}

rp_status rp_cpu_decode_scattering(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel) {
  const rp_cpu_scattering *s = rp_cpu_decoder_take(decoder, 1, sizeof *s);
  const rp_cpu_memory *args = decoder->args;
  RP_CPU_REQUIRE(s && s->width > 0 && s->width <= INT32_MAX);
  bool folds =
      s->op == RP_CPU_ADD || s->op == RP_CPU_MUL || s->op == RP_CPU_MIN || s->op == RP_CPU_MAX;
  uint64_t row_bytes = (uint64_t)s->width * 4;
  RP_CPU_REQUIRE((folds || s->op == RP_CPU_SELECT) && decoder->arg_count == 2U + folds);
  RP_CPU_REQUIRE(holds(&args[0], s->lines, s->count, 8) &&
                 (!folds || holds(&args[1], s->lines, s->count, row_bytes)));
  RP_CPU_REQUIRE(args[1 + folds].writable &&
                 holds(&args[1 + folds], s->lines, s->places, row_bytes));
  *kernel = (rp_cpu_kernel){.run = run_scattering,
                            .units = s->lines,
                            .cycles = (double)(s->lines * s->count) * (4 + (double)s->width / 8),
                            .parameters = s};
  return RP_OK;
}

static void run_nothing(const rp_cpu_kernel *kernel, const rp_cpu_call *call, int64_t first,
                        int64_t end) {
  (void)kernel, (void)call, (void)first, (void)end;
}

rp_status rp_cpu_decode_control(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel) {
  (void)decoder;
  kernel->run = run_nothing;
  return RP_OK;
}
