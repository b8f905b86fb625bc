// A node's structure as a list of words, which is the same wherever in a graph the node lies.
#ifndef RP_GRAPH_OUTLINE_H
#define RP_GRAPH_OUTLINE_H

#include "compiler/graph/graph.h"

typedef RP_LIST(uint64_t) rp_outline;

// Adds the value's type, shape and layout.
void rp_outline_value(rp_graph *g, const rp_value *value, rp_outline *outline);
// Adds the node's loops, folds and stores. It does not say which values are read or written, nor
// whose checks there are: for that, it gives the parts that it has listed, in their order.
rp_exprs rp_outline_node(rp_graph *g, const rp_node *node, rp_outline *outline);

#endif
