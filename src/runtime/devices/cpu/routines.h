// The built-ins that are sequential by nature: sorting, compacting, scattering, suppressing boxes
// and placing a row. Their arguments are those of compiler/graph/flow.h, in its order.
#ifndef RP_CPU_ROUTINES_H
#define RP_CPU_ROUTINES_H

#include "runtime/devices/cpu/kernel.h"

// The code of a sort. Its keys are int64, or else floats, among which NaN is the highest.
typedef struct rp_cpu_sort {
  int64_t lines, length, kept, descending, floats;
} rp_cpu_sort;

typedef struct rp_cpu_suppression {
  int64_t groups, groups_a_set, boxes, most, unused;
} rp_cpu_suppression;

typedef struct rp_cpu_placing {
  int64_t rows, bytes, unused[3];
} rp_cpu_placing;

typedef struct rp_cpu_compaction {
  int64_t length, unused[4];
} rp_cpu_compaction;

// Its `op` is a lane operation.
typedef struct rp_cpu_scattering {
  int64_t lines, count, places, width, op;
} rp_cpu_scattering;

rp_status rp_cpu_decode_scattering(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel);
rp_status rp_cpu_decode_compaction(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel);
rp_status rp_cpu_decode_placing(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel);
rp_status rp_cpu_decode_sort(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel);
rp_status rp_cpu_decode_suppression(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel);
// A control step's kernel, which has no code and does nothing.
rp_status rp_cpu_decode_control(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel);

#endif
