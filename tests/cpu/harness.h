// Builds a graph, compiles it for the CPU, and runs its kernels on every instruction set of this
// machine, against the reference. Each buffer ends at a page that cannot be touched, and each step
// runs both whole and cut into parts, which must give the same bits, also on squeezed
// weights.
#ifndef RP_TESTS_CPU_HARNESS_H
#define RP_TESTS_CPU_HARNESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "support/random.h"

typedef struct trial {
  // Builds the graph and gives its output.
  rp_value *(*build)(rp_graph *g, const void *parameters);
  const void *parameters;
  const char *kernel;    // The start of the name of a kernel that must be used, or NULL.
  double tolerance;      // Of the largest finite reference value. Zero is exact.
  const char *or_kernel; // One that will do instead, or NULL.
  bool faults;
  bool squeezes; // Some step's weights can be squeezed.
  size_t steps;  // How many there must be, unless it is 0.
} trial;

void run_trial(trial t);

#endif
