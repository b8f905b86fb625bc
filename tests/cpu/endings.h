// What follows a tuned kernel's sums: each ending that it does itself, and some that it does not.
#ifndef RP_TESTS_CPU_ENDINGS_H
#define RP_TESTS_CPU_ENDINGS_H

#include "cpu/harness.h"

typedef enum {
  BARE,
  BIAS,
  NORMED_CLAMP,
  RESIDUAL_RELU,
  SILU_RESIDUAL,
  GELU,
  HARD_SWISH,
  ELU,
  TANH,
  SIGMOID,
  MASKED,
  LEAKY,
  QUICK_GELU,
  TANH_GELU,
  MISH,
  GATED, // The rest need an epilogue.
  SUM_REUSED,
  NEARLY_SILU,
  NEARLY_TANH_GELU,
  PRELU,
  GATED_SILU,
  ENDINGS
} ending;

// Columns are on `axis`.
rp_value *end_with(rp_graph *g, ending kind, rp_value *sums, int axis);

#endif
