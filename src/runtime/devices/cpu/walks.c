// Plans the products with one row, so that a run finds as many of their weights in the cache as the
// last one could leave there: their order, their directions, and which have a squeezed copy.
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/devices/cpu/module.h"
#include "runtime/devices/cpu/row.h"
#include "runtime/devices/cpu/squeeze.h"

enum {
  MOST_CACHES = 8, // Weights are woven and squeezed up to so many times the second cache's size.
  MOST_COPIES = 1024,
  HUGE_PAGE = 2 << 20,
};

typedef struct {
  const rp_cpu_kernel *kernel;
  const rp_cpu_memory *args;
  const float *weights;
  const char *const *data;
} copy;

// The copy that the step would run on, which is added if it is new. Or NULL.
static copy *find_copy(const rp_module *m, uint32_t step, copy *copies, size_t *count) {
  const rp_cpu_kernel *kernel = &m->steps[step].kernel;
  const rp_cpu_memory *args = rp_cpu_args_of(m, step);
  const float *weights = m->steps[step].is_row ? rp_cpu_squeezable(kernel, args) : NULL;
  if (!weights) return NULL;
  for (copy *c = copies; c < copies + *count; c++)
    if (c->weights == weights && rp_cpu_squeeze_alike(c->kernel, kernel)) return c;
  if (*count == MOST_COPIES) return NULL;
  copies[*count] = (copy){.kernel = kernel, .args = args, .weights = weights};
  return &copies[(*count)++];
}

// Steps that can fault keep their order, since the first fault is the one that is reported.
static void find_waves(rp_module *m) {
  const rp_program *p = m->program;
  for (uint32_t first = 0, end = 0; first < p->step_count; first = end = rp_max(end, first + 1)) {
    for (; end < p->step_count && m->steps[end].is_row; end++) {
      bool free = !p->steps[end].site_count;
      for (uint32_t i = 0; i < p->steps[end].dep_count; i++)
        free &= p->deps[p->steps[end].first_dep + i] < first;
      if (!free) break;
    }
    for (uint32_t i = first; i < end; i++)
      m->steps[i].wave_first = first, m->steps[i].wave_end = end;
  }
}

static bool is_woven(const rp_module *m, uint32_t step) {
  return m->weave && step >= m->weave_first && step <= m->weave_head && m->steps[step].is_row;
}

// Lists the copies, and gives the room that they and the weave take, or else some more than `most`.
static size_t find_copies(const rp_module *m, copy *copies, size_t *count, size_t most) {
  size_t bytes = *count = 0;
  for (uint32_t i = 0; i < m->program->step_count && bytes <= most; i++) {
    size_t known = *count;
    if (is_woven(m, i) || (find_copy(m, i, copies, count) && *count > known))
      bytes += rp_cpu_squeezed_bytes(&m->steps[i].kernel);
  }
  return bytes;
}

static rp_status squeeze_steps(rp_module *m, copy *copies, size_t cache) {
  size_t count, bytes = find_copies(m, copies, &count, SIZE_MAX);
  // Small pages lie anywhere, and so overfill some sets of the cache while others have room.
  bytes = (size_t)rp_round_up((int64_t)bytes, HUGE_PAGE);
  char *next = m->squeezed = aligned_alloc(HUGE_PAGE, bytes);
  if (!next) return rp_cpu_out_of_memory();
  madvise(next, bytes, MADV_HUGEPAGE);
  if (m->weave) next = rp_cpu_lay_weave(m, next, cache);
  for (uint32_t i = 0; i < m->program->step_count; i++) {
    copy *c = is_woven(m, i) ? NULL : find_copy(m, i, copies, &count);
    if (!c) continue;
    if (!c->data)
      c->data = (const char *const *)next, next = rp_cpu_squeeze(c->kernel, c->args, next);
    m->steps[i].walks[0].squeezed = m->steps[i].walks[1].squeezed = c->data;
  }
  return RP_OK;
}

static rp_status fit_to_cache(rp_module *m, copy *copies, size_t cache) {
  size_t count, bytes = find_copies(m, copies, &count, MOST_CACHES * cache);
  uint64_t all = 0; // Where most weights are of other steps, those empty the cache anyway.
  for (uint32_t i = 0; i < m->program->weight_count; i++) all += m->program->weights[i].bytes;
  if (bytes <= cache / 4 * 3 || bytes > MOST_CACHES * cache || bytes < all / 2) return RP_OK;
  m->shares_fit = bytes / m->threads <= cache / 4 * 3;
  if (m->threads == 1 && count < MOST_COPIES) RP_TRY(rp_cpu_find_weave(m, cache));
  for (uint32_t i = 0; i < m->program->step_count; i++) m->steps[i].is_walked = m->steps[i].is_row;
  if (rp_cpu_can_squeeze()) return squeeze_steps(m, copies, cache);
  if (m->weave) rp_cpu_lay_weave(m, NULL, cache);
  return RP_OK;
}

// Each use of a buffer of weights goes the other way, and leads on to the next step's.
static void choose_directions(rp_module *m, uint32_t *uses) {
  const rp_program *p = m->program;
  const char **waiting = NULL;
  for (int odd = 0; odd < 2; odd++)
    for (uint32_t position = 0; position < p->step_count; position++) {
      uint32_t i = rp_cpu_step_at(m, 0, p->step_count, odd, position);
      if (!m->steps[i].is_row) continue;
      const rp_cpu_product *product = m->steps[i].kernel.parameters;
      rp_cpu_walk *walk = &m->steps[i].walks[odd];
      walk->backwards = uses[p->args[p->steps[i].first_arg + product->b.memory].buffer]++ & 1;
      if (m->weave && i == m->weave_head) walk->next = m->squeezed, waiting = &walk->next;
      if (!walk->squeezed) continue;
      int64_t unit = walk->backwards ? m->steps[i].kernel.units - 1 : 0;
      walk->next = walk->squeezed[unit];
      if (waiting) *waiting = walk->next;
      waiting = &walk->next;
    }
}

rp_status rp_cpu_plan_walks(rp_module *m) {
  for (uint32_t i = 0; i < m->program->step_count; i++) {
    rp_cpu_step *s = &m->steps[i];
    s->is_row = rp_cpu_is_row(&s->kernel, rp_cpu_args_of(m, i));
    s->is_walked = s->is_row && rp_cpu_row_is_small(&s->kernel);
  }
  find_waves(m);
  size_t cache = (size_t)rp_max(sysconf(_SC_LEVEL2_CACHE_SIZE), 0);
  copy *copies = malloc(MOST_COPIES * sizeof *copies);
  uint32_t *uses = rp_cpu_allocate(m->program->buffer_count, sizeof *uses);
  rp_status status = copies && uses ? RP_OK : rp_cpu_out_of_memory();
  if (status == RP_OK) status = fit_to_cache(m, copies, cache);
  if (status == RP_OK) choose_directions(m, uses);
  free(uses);
  free(copies);
  return status;
}
