// Of a small network's weights, a run can only start on those that the last one ended with. A later
// layer would push them out of the cache, so two layers go together, a slice at a time: some
// columns of the first, their activation or the gates of a recurrent cell, and the rows of the
// second, the head, that they meet. Odd runs take the slices from the end. No sum changes its
// order, since each slice is one of the head's pieces.
#include "runtime/devices/cpu/module.h"
#include "runtime/devices/cpu/result.h"
#include "runtime/devices/cpu/row.h"
#include "runtime/devices/cpu/squeeze.h"

enum { MOST_FEEDS = RP_CPU_MOST_TERMS };

// Floats in an argument, which can be bound anew.
typedef struct {
  const rp_cpu_memory *memory;
  int64_t first;
} place;

// One of the products: the feeds, and then the head.
typedef struct {
  place a, to;
  float *copy; // Of a feed's `a`, which later slices need after a new state has taken its place.
  size_t bytes;
  int64_t b_pitch;
  rp_cpu_ending ending;
} strand;

// Strips that are neighbours in the squeezed copy, if there is one. A feed's `to`, and the head's
// `a`, are `col` floats into their places.
typedef struct {
  rp_cpu_row row;
  const char *first, *last, *next; // Its strips at both ends, and the next leg's first.
  int32_t col;
  uint16_t feed;   // The head comes after the last.
  uint16_t closed; // After it, so many columns of the slice are ready for their function.
} leg;

struct rp_cpu_weave {
  uint32_t feed_count, leg_count;
  int64_t width, slices;   // The former is that of all but the last slice.
  int64_t cols, pitch;     // Of `sums`.
  float *sums;             // A row of the head's biases, and one for each of its pieces.
  const rp_cpu_cell *cell; // Or NULL.
  strand strands[MOST_FEEDS + 1];
  leg legs[]; // Of even runs, then of odd ones.
};

static const rp_cpu_product *product_of(const rp_module *m, uint32_t step) {
  return m->steps[step].kernel.parameters;
}

static place operand_of(const rp_module *m, uint32_t step) {
  const rp_cpu_product *p = product_of(m, step);
  const rp_cpu_memory *args = rp_cpu_args_of(m, step);
  return (place){&args[p->a.memory], p->a.first + *(const int32_t *)args[p->table].data};
}

static float *floats_at(place p) { return (float *)p.memory->data + p.first; }

// The buffer that a step's view is in, or RP_NONE.
static uint32_t buffer_of(const rp_module *m, uint32_t step, const rp_cpu_view *view) {
  const rp_program *p = m->program;
  return view->memory == RP_NONE ? RP_NONE
                                 : p->args[p->steps[step].first_arg + view->memory].buffer;
}

// It may read nothing late that could have been overwritten by then.
static bool is_strand(const rp_module *m, uint32_t step) {
  const rp_cpu_memory *args = rp_cpu_args_of(m, step);
  if (!m->steps[step].is_row || !rp_cpu_squeezable(&m->steps[step].kernel, args)) return false;
  const rp_cpu_result *r = &product_of(m, step)->result;
  return rp_cpu_matrices(r) == 1 && rp_cpu_is_direct(r) && r->residual.memory == RP_NONE &&
         (r->bias.memory == RP_NONE || args[r->bias.memory].data);
}

static bool can_feed(const rp_module *m, uint32_t step, const rp_cpu_product *head) {
  return is_strand(m, step) && product_of(m, step)->result.width == head->block_run;
}

static bool is_alone(const rp_module *m, uint32_t step) {
  return m->steps[step].wave_first == step && m->steps[step].wave_end == step + 1;
}

static bool leads_to(const rp_module *m, uint32_t step, const rp_cpu_view *view, uint32_t head) {
  return buffer_of(m, step, view) == buffer_of(m, head, &product_of(m, head)->a) &&
         view->first == operand_of(m, head).first;
}

// Whether the product makes whole gates, of which each slice of the cell reads only its own strips.
static bool makes_gates(const rp_module *m, uint32_t step, uint32_t cell_step) {
  const rp_cpu_cell *cell = m->steps[cell_step].kernel.parameters;
  const rp_cpu_result *r = &product_of(m, step)->result;
  bool read = false;
  for (int i = 0; i < RP_CPU_CELL_VIEWS; i++) {
    if (buffer_of(m, cell_step, &cell->views[i]) != buffer_of(m, step, &r->out)) continue;
    if (i >= RP_CPU_CELL_OUTPUTS || (cell->views[i].first - r->out.first) % cell->cols)
      return false;
    read = true;
  }
  return read && rp_cpu_only_adds_bias(r) && r->cols % cell->cols == 0 &&
         cell->cols % r->width == 0;
}

// How many products can be woven with this one. They come right before it, or before a cell there.
static uint32_t count_feeds(const rp_module *m, uint32_t step) {
  if (!is_strand(m, step) || !is_alone(m, step)) return 0;
  const rp_cpu_product *head = product_of(m, step);
  const rp_cpu_step *before = &m->steps[step - 1];
  if (before->kernel.builtin != RP_CPU_CELL)
    return is_alone(m, step - 1) && can_feed(m, step - 1, head) &&
           product_of(m, step - 1)->result.cols == head->run &&
           leads_to(m, step - 1, &product_of(m, step - 1)->result.out, step);
  const rp_cpu_cell *cell = before->kernel.parameters;
  if (step < 2 || !before[-1].wave_end || before->kernel.units > 1 || cell->cols != head->run)
    return 0;
  bool can = false;
  for (int i = RP_CPU_CELL_OUTPUTS; i < RP_CPU_CELL_VIEWS; i++)
    can |= leads_to(m, step - 1, &cell->views[i], step);
  for (uint32_t i = before[-1].wave_first; i < step - 1; i++)
    can = can && can_feed(m, i, head) && makes_gates(m, i, step - 1);
  uint32_t count = step - 1 - before[-1].wave_first;
  return can && count <= MOST_FEEDS ? count : 0;
}

static int64_t weights_of(const rp_module *m, uint32_t first, uint32_t end) {
  int64_t count = 0;
  for (uint32_t i = first; i < end; i++)
    if (m->steps[i].is_row)
      count += product_of(m, i)->run * product_of(m, i)->result.width * m->steps[i].kernel.units;
  return count;
}

static uint32_t step_of(const rp_module *m, uint32_t strand) {
  return strand < m->weave->feed_count ? m->weave_first + strand : m->weave_head;
}

static const float *bias_of(const rp_module *m, uint32_t step, int64_t col) {
  const rp_cpu_view *bias = &product_of(m, step)->result.bias;
  if (bias->memory == RP_NONE) return NULL;
  return floats_at((place){rp_cpu_args_of(m, step) + bias->memory, bias->first + col});
}

rp_status rp_cpu_find_weave(rp_module *m, size_t cache) {
  // What the other layers leave of the cache must be worth it.
  int64_t most = weights_of(m, 0, m->program->step_count) - (int64_t)(cache / 2 / sizeof(float));
  uint32_t feeds = 0;
  for (uint32_t step = 1; step < m->program->step_count; step++) {
    uint32_t count = count_feeds(m, step);
    uint32_t first = step - count - (m->steps[step - 1].kernel.builtin == RP_CPU_CELL);
    if (count && weights_of(m, first, step + 1) > most)
      most = weights_of(m, first, step + 1), feeds = count, m->weave_first = first,
      m->weave_head = step;
  }
  if (!feeds) return RP_OK;
  const rp_cpu_product *head = product_of(m, m->weave_head);
  int64_t slices = rp_cpu_pieces(head), pitch = rp_round_up(head->result.cols, RP_CPU_CHUNK);
  int64_t floats = (slices + 1) * pitch, used = floats;
  for (uint32_t i = 0; i < feeds; i++) floats += product_of(m, m->weave_first + i)->run;
  size_t bytes = sizeof(rp_cpu_weave) + 2 * (size_t)slices * (feeds + 2) * sizeof(leg);
  bytes = (size_t)rp_round_up((int64_t)bytes, 64);
  rp_cpu_weave *w = m->weave = rp_cpu_allocate(1, bytes + (size_t)floats * sizeof(float));
  if (!w) return rp_cpu_out_of_memory();
  *w = (rp_cpu_weave){feeds,
                      0,
                      head->block_run,
                      slices,
                      head->result.cols,
                      pitch,
                      .sums = (float *)((char *)w + bytes)};
  for (uint32_t i = 0; i <= feeds; i++) {
    uint32_t step = step_of(m, i);
    const rp_cpu_product *p = product_of(m, step);
    const rp_cpu_result *r = &p->result;
    w->strands[i] =
        (strand){operand_of(m, step), {rp_cpu_args_of(m, step) + r->out.memory, r->out.first},
                 w->sums + used,      (size_t)p->run * sizeof(float),
                 p->b.pitch,          {.function = r->function}};
    used += i < feeds ? p->run : 0;
  }
  const float *bias = bias_of(m, m->weave_head, 0);
  for (int64_t i = 0; i < w->cols; i++) w->sums[i] = bias ? bias[i] : -0.0F;
  if (m->weave_first + feeds < m->weave_head)
    w->cell = m->steps[m->weave_head - 1].kernel.parameters;
  return RP_OK;
}

// Adds so many strips of the slice's, from its strip `first` on, to the even legs and to any copy.
static char *add_leg(const rp_module *m, int64_t slice, uint32_t feed, int64_t first,
                     int64_t strips, char *to) {
  rp_cpu_weave *w = m->weave;
  bool is_head = feed == w->feed_count;
  uint32_t step = step_of(m, feed);
  const rp_cpu_product *p = product_of(m, step);
  const rp_cpu_result *r = &p->result;
  const rp_cpu_memory *args = rp_cpu_args_of(m, step);
  int64_t col = slice * w->width;
  rp_cpu_row row = {.run = is_head ? rp_min(w->width, p->run - col) : p->run,
                    .piece = p->block_run,
                    .width = r->width,
                    .strips = strips,
                    .cols = rp_min(r->width, r->cols - (is_head ? first * r->width : col)),
                    .leap = is_head ? 1 : w->slices,
                    .distant = true};
  if (is_head)
    row.to = w->sums + (slice + 1) * w->pitch + first * r->width;
  else
    row.a = w->strands[feed].copy, row.start = bias_of(m, step, col);
  leg *l = &w->legs[w->leg_count++];
  *l = (leg){row, to, .col = (int32_t)col, (uint16_t)feed,
             feed + 1 == w->feed_count ? (uint16_t)row.cols : 0};
  const rp_cpu_kernel *kernel = &m->steps[step].kernel;
  if (!to) {
    const float *b = rp_cpu_squeezable(kernel, args) +
                     (is_head ? first * p->b.pitch + col * r->width : slice * p->b.pitch);
    l->first = (const char *)b, l->last = (const char *)(b + (strips - 1) * row.leap * p->b.pitch);
    return NULL;
  }
  for (int64_t strip = first; strip < first + strips; strip++) {
    const char *before = l->last;
    l->last = to;
    to = is_head
             ? rp_cpu_squeeze_strip(kernel, args, strip, col, col + w->width, before, to)
             : rp_cpu_squeeze_strip(kernel, args, strip * w->slices + slice, 0, p->run, before, to);
  }
  return to;
}

// Has the feeds of a slice take their strips from the end.
static void turn_around(leg *legs, uint32_t count) {
  leg turned[MOST_FEEDS];
  for (uint32_t i = 0; i < count; i++) {
    leg *l = &turned[count - 1 - i];
    *l = legs[i];
    int64_t floats = (l->row.strips - 1) * l->row.leap * l->row.width;
    l->first = legs[i].last, l->last = legs[i].first, l->col += (int32_t)floats, l->row.leap *= -1;
    if (l->row.start) l->row.start += floats;
    l->closed = legs[count - 1 - i].closed;
  }
  memcpy(legs, turned, count * sizeof *legs);
}

// Each slice is one stream, since the processor's own fetching runs on past the end of each. Only
// where a run starts on what is in the cache does the order inside a slice matter more.
char *rp_cpu_lay_weave(rp_module *m, char *copy, size_t cache) {
  rp_cpu_weave *w = m->weave;
  const rp_cpu_result *head = &product_of(m, m->weave_head)->result;
  int64_t whole = head->cols / head->width;
  char *to = copy;
  for (int64_t slice = 0; slice < w->slices; slice++) {
    for (uint32_t i = 0; i < w->feed_count; i++)
      to = add_leg(m, slice, i, 0, m->steps[m->weave_first + i].kernel.units / w->slices, to);
    if (whole) to = add_leg(m, slice, w->feed_count, 0, whole, to);
    if (head->cols % head->width) to = add_leg(m, slice, w->feed_count, whole, 1, to);
  }
  size_t slices = (size_t)w->slices, each = w->leg_count / slices;
  for (size_t n = 0; n < slices; n++)
    memcpy(w->legs + (2 * slices - 1 - n) * each, w->legs + n * each, each * sizeof(leg));
  size_t bytes = copy ? (size_t)(to - copy)
                      : (size_t)weights_of(m, m->weave_first, m->weave_head + 1) * sizeof(float);
  for (size_t n = 0; n < 2 * slices; n++)
    if (n % slices * bytes < cache * slices / 4 * 3) turn_around(w->legs + n * each, w->feed_count);
  for (leg *l = w->legs; l + 1 < w->legs + 2 * w->leg_count; l++) l->next = l[1].first;
  return to;
}

static void finish(const rp_cpu_isa *isa, const strand *s, float *to, float *sums, int64_t cols) {
  rp_cpu_ending ending = s->ending;
  ending.to.data = to;
  isa->finish(&ending, (rp_cpu_rows){sums, 0}, 1, cols);
}

void rp_cpu_run_weave(const rp_module *m, bool odd) {
  const rp_cpu_weave *w = m->weave;
  const strand *head = &w->strands[w->feed_count];
  float *results[MOST_FEEDS], *between = floats_at(head->a), *views[RP_CPU_CELL_VIEWS];
  const leg *legs = w->legs + odd * w->leg_count, *last = legs + w->leg_count - 1;
  for (uint32_t i = 0; i < w->feed_count; i++) {
    memcpy(w->strands[i].copy, floats_at(w->strands[i].a), w->strands[i].bytes);
    results[i] = floats_at(w->strands[i].to);
  }
  if (w->cell) rp_cpu_cell_row(w->cell, rp_cpu_args_of(m, m->weave_head - 1), 0, views);
  for (const leg *l = legs; l <= last; l++) {
    rp_cpu_fetch_bytes(l + 1, 2 * sizeof *l);
    rp_cpu_row row = l->row;
    if (l->feed < w->feed_count)
      row.to = results[l->feed] + l->col;
    else
      row.a = between + l->col;
    if (m->squeezed)
      rp_cpu_sum_squeezed(&row, l->first,
                          l < last ? l->next : m->steps[m->weave_head].walks[odd].next);
    else
      m->isa->sum_row(&row, (const float *)l->first, w->strands[l->feed].b_pitch);
    if (!l->closed) continue;
    int64_t col = l->col % (w->slices * w->width);
    if (w->cell)
      m->isa->cell((rp_cpu_cell_kind)w->cell->kind, views, col, col + l->closed);
    else
      finish(m->isa, w->strands, row.to, row.to, l->closed);
  }
  float *total = w->sums + w->pitch;
  for (int64_t i = 1; i <= w->slices; i++)
    m->isa->lanes[RP_CPU_ADD][RP_F32](total, i > 1 ? total : w->sums, w->sums + i * w->pitch, NULL,
                                      (size_t)w->cols, 0);
  finish(m->isa, head, floats_at(head->to), total, w->cols);
}
