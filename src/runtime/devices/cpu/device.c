// The CPU as a device. A run is an array of calls. With several threads, the team is entered once
// for the whole run, and each step's parts are shared out inside it.
#include "runtime/device.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/devices/cpu/module.h"
#include "runtime/devices/cpu/row.h"
#include "runtime/devices/cpu/team.h"

enum {
  SHARE_CYCLES = 6000,  // A smaller step costs more to hand over than it saves.
  PART_CYCLES = 40000,  // A thread's share is cut into such parts, which the others can take.
  MOST_PARTS = 16,      // For each thread.
  WAKE_CYCLES = 400000, // A shorter run is over before sleeping threads can help.
};

typedef struct cpu_device {
  rp_device base;
  uint32_t threads;
  rp_cpu_team *team;
} cpu_device;

// The cores that this process may use, with the hardware threads of each counted once.
static uint32_t physical_cores(void) {
  cpu_set_t allowed, cores;
  if (sched_getaffinity(0, sizeof allowed, &allowed)) return 1;
  CPU_ZERO(&cores);
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    char text[96];
    snprintf(text, sizeof text, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
    FILE *file = fopen(text, "re");
    CPU_SET(file && fgets(text, sizeof text, file) ? strtol(text, NULL, 10) : cpu, &cores);
    if (file) fclose(file);
  }
  return (uint32_t)CPU_COUNT(&cores);
}

static rp_status describe(uint32_t index, rp_device_info *info) {
  if (index) return rp_fail(RP_ERROR_UNAVAILABLE, "there is no CPU device %u; use device 0", index);
  *info = (rp_device_info){.target.backend = RP_BACKEND_CPU,
                           .memory_bytes = (uint64_t)(sysconf(_SC_PHYS_PAGES) * getpagesize())};
  uint32_t cores = info->cores = physical_cores();
  snprintf(info->name, sizeof info->name, "CPU (%s, %u core%s)", rp_cpu_isas()[0]->name, cores,
           cores == 1 ? "" : "s");
  return RP_OK;
}

static rp_status open_device(const rp_device_options *options, rp_device **device) {
  cpu_device *cpu = calloc(1, sizeof *cpu);
  if (!cpu) return rp_fail(RP_ERROR_MEMORY, "out of memory for the CPU device");
  cpu->threads = options->threads ? options->threads : physical_cores();
  *device = &cpu->base;
  return RP_OK;
}

static void close_device(rp_device *device) {
  rp_cpu_team_destroy(((cpu_device *)device)->team);
  free(device);
}

static void unload(rp_device *device, rp_module *module) {
  (void)device;
  if (!module) return;
  for (uint32_t i = 0; module->codes && i < module->program->kernel_count; i++)
    free(module->codes[i]);
  free((void *)module->codes);
  free(module->steps);
  free(module->args);
  free(module->scratch);
  free(module->squeezed);
  free(module->weave);
  free(module);
}

static rp_status decode_steps(rp_module *m) {
  const rp_program *p = m->program;
  m->codes = rp_cpu_allocate(p->kernel_count, sizeof *m->codes);
  m->steps = rp_cpu_allocate(p->step_count, sizeof *m->steps);
  m->args = rp_cpu_allocate(p->arg_count, sizeof *m->args);
  if (!m->codes || !m->steps || !m->args) return rp_cpu_out_of_memory();
  for (uint32_t i = 0; i < p->kernel_count; i++) {
    rp_span code = p->kernels[i].code;
    if (!(m->codes[i] = rp_cpu_allocate(code.bytes, 1))) return rp_cpu_out_of_memory();
    memcpy(m->codes[i], p->blobs + code.offset, code.bytes);
  }
  for (uint32_t i = 0; i < p->arg_count; i++)
    m->args[i] = (rp_cpu_memory){.bytes = p->buffers[p->args[i].buffer].bytes,
                                 .writable = p->args[i].access & RP_ACCESS_WRITE};
  for (uint32_t i = 0; i < p->step_count; i++) {
    const rp_step *step = &p->steps[i];
    if (rp_step_calls_plugin(p, step)) continue; // The queue calls it.
    rp_cpu_decoder decoder = {m->codes[step->kernel],    p->kernels[step->kernel].code.bytes,
                              m->args + step->first_arg, step->arg_count,
                              step->site_count,          m->threads};
    rp_status status = rp_cpu_kernel_decode(&decoder, &m->steps[i].kernel);
    if (status != RP_OK) return rp_fail(status, "step %u: %s", i, rp_error_message());
    if (m->steps[i].kernel.scratch_bytes > m->scratch_bytes)
      m->scratch_bytes = m->steps[i].kernel.scratch_bytes;
  }
  return RP_OK;
}

// Cuts the steps into parts, and starts the team if any is worth it.
static rp_status share_steps(cpu_device *cpu, rp_module *m) {
  bool shared = false;
  for (rp_cpu_step *step = m->steps; step < m->steps + m->program->step_count; step++) {
    const rp_cpu_kernel *k = &step->kernel;
    if (m->threads == 1 || k->units == 1 || k->cycles < SHARE_CYCLES) continue;
    double most = (double)rp_min(k->units / m->threads, MOST_PARTS);
    step->parts = (uint32_t)fmax(fmin(k->cycles / PART_CYCLES / m->threads, most), 1);
    shared = true;
  }
  if (!shared) m->threads = 1;
  return shared && !cpu->team ? rp_cpu_team_create(cpu->threads, &cpu->team) : RP_OK;
}

static rp_status load(rp_device *device, const rp_program *program, rp_module **module) {
  rp_module *m = rp_cpu_allocate(1, sizeof *m);
  if (!m) return rp_cpu_out_of_memory();
  m->program = program;
  m->isa = rp_cpu_isas()[0];
  m->threads = ((cpu_device *)device)->threads;
  rp_status status = decode_steps(m);
  if (status == RP_OK) status = share_steps((cpu_device *)device, m);
  if (status == RP_OK && !(m->scratch = rp_cpu_allocate(m->threads, m->scratch_bytes)))
    status = rp_cpu_out_of_memory();
  if (status == RP_OK)
    *module = m;
  else
    unload(device, m);
  return status;
}

static rp_status adopt(rp_device *device, rp_module *m, void *const *buffers) {
  (void)device;
  const rp_program *p = m->program;
  for (uint32_t i = 0; i < p->arg_count; i++)
    if (p->buffers[p->args[i].buffer].slot == RP_SLOT_WEIGHT)
      m->args[i].data = buffers[p->args[i].buffer];
  return rp_cpu_plan_walks(m);
}

typedef struct job {
  const rp_module *module;
  uint32_t *fault;
  uint32_t first, end, number;
} job;

static uint32_t step_at(const job *j, uint32_t position) {
  return rp_cpu_step_at(j->module, j->first, j->end, j->number & 1, position);
}

typedef struct task {
  bool as_row;
  const rp_cpu_kernel *kernel;
  rp_cpu_call call;
  int64_t parts;
} task;

static void run_units(const task *t, int64_t first, int64_t end) {
  (t->as_row ? rp_cpu_run_row : t->kernel->run)(t->kernel, &t->call, first, end);
}

static void run_part(void *context, uint32_t part) {
  const task *t = context;
  int64_t units = t->kernel->units, each = units / t->parts, extra = units % t->parts;
  int64_t first = part * each + part * extra / t->parts;
  int64_t end = (part + 1) * each + (part + 1) * extra / t->parts;
  if (first < end) run_units(t, first, end);
}

// Without a member, this thread does everything.
static void work(rp_cpu_member *member, const void *context) {
  const job j = *(const job *)context;
  const rp_module *m = j.module;
  uint32_t self = member ? member->self : 0;
  task t = {.call = {m->isa, .scratch = m->scratch + self * m->scratch_bytes, .fault = j.fault}};
  for (uint32_t position = j.first; position < j.end; position++) {
    if (m->weave && position == m->weave_first && m->weave_head < j.end) {
      rp_cpu_run_weave(m, j.number & 1);
      position = m->weave_head;
      continue;
    }
    uint32_t i = step_at(&j, position);
    const rp_cpu_step *step = &m->steps[i];
    t.call.walk = step->walks[j.number & 1];
    if (member && m->shares_fit) t.call.walk.squeezed = NULL;
    t.as_row = step->is_walked;
    t.kernel = &step->kernel;
    t.call.args = rp_cpu_args_of(m, i);
    t.call.held = &(int64_t){0};
    t.call.first_site = m->program->steps[i].first_site;
    if (member && step->parts) {
      if (position > j.first && !m->steps[step_at(&j, position - 1)].parts)
        rp_cpu_team_follow(member);
      t.parts = (int64_t)step->parts * m->threads;
      rp_cpu_team_share(member, step->parts, run_part, &t);
    } else if (self == 0) {
      run_units(&t, 0, t.kernel->units);
    }
  }
}

static void run(rp_device *device, rp_module *m, void *const *buffers, uint32_t *fault,
                uint32_t first, uint32_t count) {
  const rp_program *p = m->program;
  rp_cpu_team *team = ((cpu_device *)device)->team;
  double shared_cycles = 0;
  for (uint32_t i = first; i < first + count; i++) {
    // Writing what is there already would take it from the other cores' caches.
    for (uint32_t n = 0, arg = p->steps[i].first_arg; n < p->steps[i].arg_count; n++, arg++)
      if (m->args[arg].data != buffers[p->args[arg].buffer])
        m->args[arg].data = buffers[p->args[arg].buffer];
    if (m->steps[i].parts) shared_cycles += m->steps[i].kernel.cycles;
  }
  job j = {m, fault, first, first + count, m->runs += !first};
  if (shared_cycles > 0 && (rp_cpu_team_is_busy(team) || shared_cycles >= WAKE_CYCLES))
    rp_cpu_team_run(team, work, &j);
  else
    work(NULL, &j);
}

const rp_device_ops rp_cpu_device = {.describe = describe,
                                     .open = open_device,
                                     .close = close_device,
                                     .load = load,
                                     .unload = unload,
                                     .adopt = adopt,
                                     .run = run,
                                     .queue = &rp_host_queue};
