#include "cpu/harness.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "compiler/passes/passes.h"
#include "runtime/devices/cpu/row.h"
#include "runtime/devices/cpu/squeeze.h"
#include "support/reference.h"

typedef struct {
  void *start;
  size_t bytes;
} mapping;

static void unmap(void *m) { munmap(((mapping *)m)->start, ((mapping *)m)->bytes); }

static char *guarded(rp_arena *arena, size_t bytes) {
  size_t page = (size_t)getpagesize();
  mapping *m = RP_NEW(arena, mapping, 1);
  m->bytes = (bytes / page + 2) * page;
  m->start = mmap(NULL, m->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_ptr_not_equal(m->start, MAP_FAILED);
  rp_arena_defer(arena, unmap, m);
  char *end = (char *)m->start + m->bytes - page;
  assert_int_equal(mprotect(end, page, PROT_NONE), 0);
  return end - bytes;
}

typedef struct {
  rp_arena arena;
  trial trial;
  rp_emitter emitter;
  char **buffers; // By value id.
  bool squeezable;
} session;

static char *buffer_of(session *s, rp_value *value) {
  char **buffer = &s->buffers[value->id];
  if (*buffer) return *buffer;
  *buffer = guarded(&s->arena, rp_value_bytes(value));
  if (value->data)
    memcpy(*buffer, value->data, rp_value_bytes(value));
  else if (value->constant)
    rp_value_compute(s->emitter.graph, value, *buffer);
  return *buffer;
}

static const char *const *squeezed(session *s, const rp_cpu_kernel *kernel,
                                   const rp_cpu_call *call) {
  const float *weights = rp_cpu_squeezable(kernel, call->args);
  s->squeezable |= weights != NULL;
  if (!weights || !rp_cpu_can_squeeze() || strncmp(call->isa->name, "avx512", 6) != 0) return NULL;
  char *copy = guarded(&s->arena, rp_cpu_squeezed_bytes(kernel));
  rp_cpu_squeeze(kernel, call->args, copy);
  return (const char *const *)copy;
}

// Gives the fault word. What the steps write, and their scratch, start out as NaN.
static uint32_t run_steps(session *s, const rp_cpu_isa *isa, bool in_parts) {
  uint32_t fault = 0;
  RP_EACH (step, s->emitter.steps)
    RP_EACH (arg, (*step)->args)
      if (arg->access & RP_ACCESS_WRITE)
        memset(buffer_of(s, arg->value), 0xff, rp_value_bytes(arg->value));
  RP_EACH (at, s->emitter.steps) {
    const rp_draft *step = *at;
    rp_cpu_memory *args = RP_NEW(&s->arena, rp_cpu_memory, step->args.count);
    RP_EACH (arg, step->args)
      args[arg - step->args.items] = (rp_cpu_memory){
          buffer_of(s, arg->value), rp_value_bytes(arg->value), arg->access & RP_ACCESS_WRITE};
    rp_cpu_decoder decoder = {step->kernel->code,
                              step->kernel->bytes,
                              args,
                              (uint32_t)step->args.count,
                              (uint32_t)step->sites.count,
                              in_parts ? 2 + (uint32_t)random_below(3) : 1};
    rp_cpu_kernel kernel;
    rp_throw_if(&s->arena, rp_cpu_kernel_decode(&decoder, &kernel));
    rp_cpu_call call = {.isa = isa,
                        .args = args,
                        .scratch = guarded(&s->arena, kernel.scratch_bytes),
                        .fault = &fault,
                        .held = &(int64_t){0}};
    bool is_row = in_parts && rp_cpu_is_row(&kernel, args);
    const char *const *copy = is_row ? squeezed(s, &kernel, &call) : NULL;
    for (int64_t end = kernel.units, first; end; end = first) {
      first = in_parts ? rp_max(end - 1 - random_below(kernel.units / 4 + 1), 0) : 0;
      if (end == kernel.units || random_below(2)) { // As on another thread.
        memset(call.scratch, 0xff, kernel.scratch_bytes);
        *call.held = 0;
      }
      call.walk = (rp_cpu_walk){random_below(3) ? copy : NULL, .backwards = random_below(2)};
      (is_row ? rp_cpu_run_row : kernel.run)(&kernel, &call, first, end);
    }
  }
  return fault;
}

static void compare(session *s, const char *isa, const rp_value *output, const scalar *expected) {
  int64_t count = rp_shape_elements(&output->shape);
  bool real = rp_dtype_is_float(output->type);
  double largest = 0;
  for (int64_t i = 0; i < count && real; i++)
    if (isfinite(expected[i].f)) largest = fmax(largest, fabs(expected[i].f));
  for (int64_t i = 0; i < count; i++) {
    scalar got = read_scalar(s->buffers[output->id], output->type, i), want = expected[i];
    if (got.i == want.i || (real && ((isnan(got.f) && isnan(want.f)) ||
                                     fabs(got.f - want.f) <= s->trial.tolerance * largest)))
      continue;
    RP_EACH (step, s->emitter.steps)
      print_error("%s: %s\n", (*step)->kernel->name, rp_node_text(s->emitter.graph, (*step)->node));
    fail_msg("on %s, element %lld of %s is %.9g, not %.9g", isa, (long long)i,
             rp_shape_text(s->emitter.graph, &output->shape), real ? got.f : (double)got.i,
             real ? want.f : (double)want.i);
  }
}

static bool starts_with(const char *name, const char *start) {
  return start && !strncmp(name, start, strlen(start));
}

static void require_kernel(const session *s) {
  const char *name = s->trial.kernel;
  RP_EACH (step, s->emitter.steps)
    if (!name || starts_with((*step)->kernel->name, name) ||
        starts_with((*step)->kernel->name, s->trial.or_kernel))
      return;
  RP_EACH (step, s->emitter.steps)
    print_error("%s: %s\n", (*step)->kernel->name, rp_node_text(s->emitter.graph, (*step)->node));
  fail_msg("no step uses the kernel %s", name);
}

static void run_session(void *context) {
  static const rp_target target = {.backend = RP_BACKEND_CPU};
  static const rp_build_options options = {.size = sizeof options};
  session *s = context;
  rp_graph *g = rp_graph_create(&s->arena);
  rp_value *output = rp_output(g, "output", s->trial.build(g, s->trial.parameters))->value;
  const scalar *expected = reference_of(g, output);
  s->emitter = (rp_emitter){.graph = g, .target = &target, .options = &options};
  rp_run_passes(&(rp_pipeline){g, &s->emitter, .generator = &rp_cpu_generator});
  rp_cpu_generator.generate(&s->emitter);
  require_kernel(s);
  if (s->trial.steps) assert_int_equal(s->emitter.steps.count, s->trial.steps);
  s->buffers = RP_NEW(&s->arena, char *, g->value_count);
  for (const rp_cpu_isa *const *isa = rp_cpu_isas(); *isa; isa++) {
    assert_int_equal(run_steps(s, *isa, false) != 0, s->trial.faults);
    compare(s, (*isa)->name, output, expected);
    void *whole = rp_arena_copy(&s->arena, s->buffers[output->id], rp_value_bytes(output), 1);
    assert_int_equal(run_steps(s, *isa, true) != 0, s->trial.faults);
    assert_true(memcmp(whole, s->buffers[output->id], rp_value_bytes(output)) == 0);
  }
  assert_true(s->squeezable || !s->trial.squeezes);
}

void run_trial(trial t) {
  session s = {.trial = t};
  rp_status status = rp_arena_try(&s.arena, run_session, &s);
  rp_arena_free(&s.arena);
  if (status != RP_OK) fail_msg("%s", rp_error_message());
}
