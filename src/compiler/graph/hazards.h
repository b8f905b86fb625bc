// Whether work may change places. Each value is written once, but ports can share memory: the two
// ends of a state, and the ports through which blocks reach one variable.
#ifndef RP_GRAPH_HAZARDS_H
#define RP_GRAPH_HAZARDS_H

#include "compiler/graph/graph.h"

// Whether the node writes the memory of any of the loads among `parts`.
bool rp_node_overwrites(const rp_node *node, rp_exprs parts);
// Whether either node writes memory that the other reads or writes.
bool rp_nodes_conflict(rp_graph *g, const rp_node *a, const rp_node *b);
// Whether the node can run with the one at `position`, and so ahead of those between. Those that
// are `done`, by position, have run already.
bool rp_can_advance(rp_graph *g, const rp_node *node, size_t position, const bool *done);
// Whether the loads among `parts`, which `from` makes, would give the same in the later node `to`.
bool rp_loads_can_wait(const rp_graph *g, rp_exprs parts, const rp_node *from, const rp_node *to);

#endif
