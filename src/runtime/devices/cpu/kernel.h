// A CPU kernel: the number of a built-in as a uint64_t, the built-in's parameters, and the bytecode
// of the expressions that it evaluates. Decoding verifies all of it, so that no code can make a
// kernel touch memory outside its arguments and its scratch.
#ifndef RP_CPU_KERNEL_H
#define RP_CPU_KERNEL_H

#include "base/status.h"
#include "runtime/devices/cpu/isa.h"

typedef enum rp_cpu_builtin {
  RP_CPU_PLAIN,
  RP_CPU_SORT,
  RP_CPU_SUPPRESSION,
  RP_CPU_PLACING,
  RP_CPU_COMPACTION,
  RP_CPU_CONTROL,
  RP_CPU_PRODUCT,
  RP_CPU_WINOGRAD,
  RP_CPU_ATTENTION,
  RP_CPU_BYTE_PRODUCT,
  RP_CPU_CELL,
  RP_CPU_SCATTERING,
  RP_CPU_NORM,
  RP_CPU_BUILTIN_COUNT
} rp_cpu_builtin;

// A view of a nest's bytecode.
typedef struct rp_cpu_nest {
  rp_cpu_nest_header is;
  const int64_t *extents, *forms;
  const rp_cpu_instruction *code;
} rp_cpu_nest;

typedef struct rp_cpu_memory {
  char *data;
  uint64_t bytes;
  bool writable;
} rp_cpu_memory;

typedef struct rp_cpu_kernel rp_cpu_kernel;

// How a product with one row goes through its weights. See row.h.
typedef struct rp_cpu_walk {
  const char *const *squeezed; // Or NULL. See squeeze.h.
  const char *next;            // Where the squeezed weights that are needed after these start.
  bool backwards;
} rp_cpu_walk;

// What one thread needs to run a part of a step.
typedef struct rp_cpu_call {
  const rp_cpu_isa *isa;
  const rp_cpu_memory *args;
  char *scratch; // Aligned to 64 bytes.
  uint32_t *fault;
  uint32_t first_site;
  int64_t *held; // Zero when the thread starts on a step. See rp_cpu_scratch_holds.
  rp_cpu_walk walk;
} rp_cpu_call;

// Whether the scratch still has what this thread prepared for `block` of the step. If not, the
// caller prepares it now.
static inline bool rp_cpu_scratch_holds(const rp_cpu_call *call, int64_t block) {
  bool holds = *call->held == block + 1;
  *call->held = block + 1;
  return holds;
}

struct rp_cpu_kernel {
  // Computes the units from `first` to below `end`. Units are independent, and each gives the same
  // bits however they are grouped.
  void (*run)(const rp_cpu_kernel *kernel, const rp_cpu_call *call, int64_t first, int64_t end);
  int64_t units;
  int64_t blocks; // Into which a tuned kernel cuts the rows of each matrix.
  double cycles;  // A rough figure for all of them, to decide whether threads would pay.
  size_t scratch_bytes;
  rp_cpu_builtin builtin;
  const void *parameters;
  rp_cpu_nest nests[2];
};

// The part of a kernel's code that is still to be decoded, and the step that it is for.
typedef struct rp_cpu_decoder {
  const char *code; // Aligned to 8 bytes. The kernel borrows it.
  size_t bytes;
  const rp_cpu_memory *args; // Their data is not needed.
  uint32_t arg_count, site_count;
  uint32_t threads; // That will share the step. It shapes the units, and changes no result.
} rp_cpu_decoder;

// Fails with RP_ERROR_FORMAT if the code is not valid for the step.
rp_status rp_cpu_kernel_decode(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel);

// For the built-ins. The next `count` records, or NULL if the code ends first.
const void *rp_cpu_decoder_take(rp_cpu_decoder *decoder, size_t count, size_t size);
#define RP_CPU_REQUIRE(condition)                                                                  \
  do {                                                                                             \
    if (!(condition)) return rp_cpu_invalid(#condition);                                           \
  } while (0)
rp_status rp_cpu_invalid(const char *rule);

#endif
