// How a team of threads turns its members' partial totals into whole ones: by shuffles within a
// warp, then through shared memory. The order is fixed, so all members get the same bits.
#ifndef RP_CODEGEN_TOTALS_H
#define RP_CODEGEN_TOTALS_H

#include "compiler/codegen/loops.h"

// One fold's totals, a variable for each of the team's points.
typedef struct rp_totals {
  rp_op op;
  rp_expr result;
  const char **names;
  int count;
  // If set, a member wants only the total of this point, which is left as the one name. Then each
  // shuffle can halve what a thread holds.
  rp_expr own;
} rp_totals;

// Combines several folds' totals behind one barrier.
void rp_share_totals(rp_printer *p, const rp_loops *l, rp_expr thread, int warp, rp_totals *folds,
                     int count);
// Where a thread is: its block in the cluster, its team in that block, and itself in the team's
// part.
typedef struct rp_seat {
  rp_expr rank, team, member;
} rp_seat;

// Then combines those of a cluster's blocks, as CUDA's kernels/spread.cuh lets it.
void rp_spread_totals(rp_printer *p, const rp_loops *l, rp_seat seat, int wave, rp_totals *folds,
                      int count);

#endif
