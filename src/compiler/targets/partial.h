// A long sum can be split between blocks at no cost in steps, if the step that first reads its
// result adds up the parts: a norm after a product does so as it loads its row.
#ifndef RP_TARGETS_PARTIAL_H
#define RP_TARGETS_PARTIAL_H

#include "compiler/graph/graph.h"

// Whether the node has one sum and one store, whose first reader visits each element just once.
bool rp_can_defer_sums(rp_graph *g, const rp_node *node);
// Makes the node store its bare sum as part number `part` of `parts`, which is a variable that the
// caller binds, and hands the rest of its store to that reader.
void rp_defer_sums(rp_graph *g, rp_node *node, int parts, rp_expr part);
// If the node is a map that a norm reads first, as a residual path's start is, the norm takes it
// over. The node then needs no step.
bool rp_defer_map(rp_graph *g, const rp_node *node);

// Whether the node is one fold that rp_cut_fold can take.
bool rp_can_cut_fold(const rp_node *node);
// Makes the node fold partial results, one for each `piece` steps of its inner loop `cut`, and
// gives the node that must run before it to compute those. The pieces are that node's last outer
// loop.
rp_node *rp_cut_fold(rp_graph *g, rp_node *node, int cut, int64_t piece);

#endif
