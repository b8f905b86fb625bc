// What a plain kernel's schedule starts from: its loops in order, and how accesses follow them.
#ifndef RP_CODEGEN_ORDER_H
#define RP_CODEGEN_ORDER_H

#include "compiler/codegen/loops.h"

// How an offset moves with a loop. The last is by the loops' `run`.
typedef enum rp_motion { RP_STILL, RP_BY_ONE, RP_FAR, RP_BY_RUN } rp_motion;
// One of the first three. A variable of -1 is none.
rp_motion rp_motion_along(rp_expr offset, int var);

static inline int rp_var_from_end(const rp_group *group, int place) {
  return group->count > place ? group->vars[group->count - 1 - place] : -1;
}

// The offset of the largest thing that the folds fetch; of an activation, where that is as large.
rp_expr rp_leading_offset(rp_graph *g, const rp_node *node);
// Splits the loops that this offset divides, or in a map that of its store. A norm over groups of
// channels has one loop through all of a group's planes, which may lie channels last.
void rp_split_loops(rp_graph *g, rp_node *node);
// Sets all that no choice changes.
rp_loops rp_order_loops(rp_graph *g, const rp_node *source, rp_room room);

#endif
