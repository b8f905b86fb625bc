// Routines on the CPU are built-ins, whose code is their sizes.
#include "compiler/targets/cpu/assemble.h"

rp_cpu_code rp_cpu_routine_code(rp_draft *step, const rp_routine *routine) {
  static const rp_cpu_builtin builtins[] = {
      [RP_ROUTINE_IF] = RP_CPU_CONTROL,        [RP_ROUTINE_WHILE] = RP_CPU_CONTROL,
      [RP_ROUTINE_SORT] = RP_CPU_SORT,         [RP_ROUTINE_SUPPRESS] = RP_CPU_SUPPRESSION,
      [RP_ROUTINE_PLACE] = RP_CPU_PLACING,     [RP_ROUTINE_COMPACT] = RP_CPU_COMPACTION,
      [RP_ROUTINE_SCATTER] = RP_CPU_SCATTERING};
  rp_cpu_code code = rp_cpu_code_start(step, builtins[routine->kind]);
  if (builtins[routine->kind] != RP_CPU_CONTROL)
    rp_cpu_code_add(&code, routine->sizes, sizeof routine->sizes);
  return code;
}

void rp_cpu_routine(rp_emitter *e, const rp_routine *routine, rp_draft *step) {
  rp_cpu_code code = rp_cpu_routine_code(step, routine);
  step->kernel = rp_emit_kernel(e, rp_routine_name(routine->kind), code.words.items,
                                code.words.count * sizeof(uint64_t));
}
