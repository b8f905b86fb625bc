// A node as the CPU sees it: plain loops over expressions whose loads have become addresses.
#ifndef RP_TARGETS_CPU_LOOPS_H
#define RP_TARGETS_CPU_LOOPS_H

#include "compiler/graph/graph.h"

typedef struct rp_cpu_store {
  rp_value *value;
  rp_expr offset, expr;
} rp_cpu_store;

typedef struct rp_cpu_loops {
  int64_t extents[RP_MAX_VARS]; // 1 for a variable that is not in use.
  uint64_t inner;
  RP_LIST(rp_fold) folds;
  RP_LIST(rp_cpu_store) stores;
} rp_cpu_loops;

// The loops that are evaluated many values at a time, or -1 for none, and how many.
typedef struct rp_cpu_tiling {
  int x, y;
  int64_t cols, rows;
} rp_cpu_tiling;

static inline uint64_t rp_cpu_bit(int var) { return var < 0 ? 0 : UINT64_C(1) << var; }

rp_cpu_loops rp_cpu_loops_of(rp_graph *g, const rp_node *node);
rp_cpu_loops rp_cpu_loops_copy(rp_graph *g, const rp_cpu_loops *loops);
// The variables whose extent is above 1.
uint64_t rp_cpu_loops_vars(const rp_cpu_loops *loops);
rp_exprs rp_cpu_loops_parts(rp_graph *g, const rp_cpu_loops *loops);
void rp_cpu_loops_rewrite(rp_graph *g, rp_cpu_loops *loops, rp_rule rule, void *context);
void rp_cpu_loops_substitute(rp_graph *g, rp_cpu_loops *loops, const rp_expr *with);
// Splits the loops whose variables are divided, so that addresses become strides. Those of `whole`
// stay.
void rp_cpu_loops_split(rp_graph *g, rp_cpu_loops *loops, uint64_t whole);
// The same, and then joins those that only ever count together.
void rp_cpu_loops_simplify(rp_graph *g, rp_cpu_loops *loops);
// Lists `vars` by falling stride in `offset`, and gives their number.
int rp_cpu_order(uint64_t vars, rp_expr offset, int *order);

// The size of the pieces when `extent` is cut evenly into ones of about `most` or fewer.
int64_t rp_cpu_piece(int64_t extent, int64_t most, int64_t multiple);
rp_cpu_tiling rp_cpu_choose_tiling(rp_graph *g, const rp_cpu_loops *loops);

#endif
