// Decoding a kernel, and the plain built-in, which is one nest and nothing else.
#include "runtime/devices/cpu/result.h"
#include "runtime/devices/cpu/routines.h"

rp_status rp_cpu_invalid(const char *rule) {
  return rp_fail(RP_ERROR_FORMAT, "a CPU kernel breaks the rule `%s`; rebuild the engine", rule);
}

const void *rp_cpu_decoder_take(rp_cpu_decoder *decoder, size_t count, size_t size) {
  if (count > decoder->bytes / size) return NULL;
  const char *records = decoder->code;
  decoder->code += count * size;
  decoder->bytes -= count * size;
  return records;
}

static void run_plain(const rp_cpu_kernel *kernel, const rp_cpu_call *call, int64_t first,
                      int64_t end) {
  rp_cpu_frame frame;
  rp_cpu_frame_start(&frame, &kernel->nests[0], call, call->scratch);
  rp_cpu_frame_run(&frame, first, end);
}

static rp_status decode_plain(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel) {
  rp_cpu_nest *nest = &kernel->nests[0];
  RP_TRY(rp_cpu_nest_decode(decoder, false, nest));
  kernel->run = run_plain;
  kernel->units = rp_cpu_nest_tiles(nest);
  kernel->cycles = rp_cpu_nest_cycles(nest);
  kernel->scratch_bytes = rp_cpu_frame_bytes(nest);
  return RP_OK;
}

rp_status rp_cpu_kernel_decode(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel) {
  static rp_status (*const builtins[RP_CPU_BUILTIN_COUNT])(rp_cpu_decoder *, rp_cpu_kernel *) = {
      [RP_CPU_PLAIN] = decode_plain,
      [RP_CPU_SORT] = rp_cpu_decode_sort,
      [RP_CPU_SUPPRESSION] = rp_cpu_decode_suppression,
      [RP_CPU_PLACING] = rp_cpu_decode_placing,
      [RP_CPU_COMPACTION] = rp_cpu_decode_compaction,
      [RP_CPU_CONTROL] = rp_cpu_decode_control,
      [RP_CPU_PRODUCT] = rp_cpu_decode_product,
      [RP_CPU_BYTE_PRODUCT] = rp_cpu_decode_product,
      [RP_CPU_WINOGRAD] = rp_cpu_decode_winograd,
      [RP_CPU_ATTENTION] = rp_cpu_decode_attention,
      [RP_CPU_NORM] = rp_cpu_decode_norm,
      [RP_CPU_CELL] = rp_cpu_decode_cell,
      [RP_CPU_SCATTERING] = rp_cpu_decode_scattering,
  };
  const uint64_t *builtin = rp_cpu_decoder_take(decoder, 1, sizeof *builtin);
  RP_CPU_REQUIRE(builtin && *builtin < RP_CPU_BUILTIN_COUNT);
  *kernel = (rp_cpu_kernel){.builtin = (rp_cpu_builtin)*builtin};
  RP_TRY(builtins[*builtin](decoder, kernel));
  RP_CPU_REQUIRE(decoder->bytes == 0);
  return RP_OK;
}
