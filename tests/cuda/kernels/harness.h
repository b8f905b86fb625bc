// Builds a graph with kernels drawn at random from their menus, so that tests reach every tiling
// and not just the one that the rule likes.
#ifndef RP_TESTS_CUDA_KERNELS_HARNESS_H
#define RP_TESTS_CUDA_KERNELS_HARNESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "reprise/build.h"
#include "support/random.h"

#define ONE_OF(...)                                                                                \
  ((int64_t[]){__VA_ARGS__}[random_below(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))])

static inline rp_expr number(rp_graph *g, double x) { return rp_number(g, RP_F32, x); }

typedef struct family {
  const char *name;
  // Builds a graph of random sizes on inputs of `type`, and gives its output.
  rp_value *(*build)(rp_graph *g, rp_dtype type);
  const char *knob;         // If set, choices that use it are drawn where there are any.
  uint32_t multiprocessors; // If not 0, so few that a small graph takes several waves.
} family;

extern const family families[];
extern const size_t family_count;

// Compiles a graph of the family, which depends only on the seed. If `runs`, it is run on the
// device with and without dependent launch, and must agree with the reference.
void try_family(const family *f, const rp_target *target, rp_precision precision, uint64_t seed,
                bool runs);
// The number in an environment variable, or else `otherwise`.
uint64_t setting(const char *name, uint64_t otherwise);

#endif
