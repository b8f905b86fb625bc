// A GPU's products that are too thin for tiles, such as a matrix times one vector. Each is short
// next to the cost of a step, so it takes in what little work stands before and after it.
#ifndef RP_CODEGEN_THIN_H
#define RP_CODEGEN_THIN_H

#include "compiler/graph/attention.h"
#include "compiler/targets/emit.h"

bool rp_is_thin(rp_graph *g, const rp_node *node);
// What the load gives, as the map that stores it computes it. NULL if its node is no such map.
rp_expr rp_recomputed(rp_graph *g, rp_expr load);
// A few queries over many keys had better stay two such products, which the whole chip can share.
bool rp_attention_is_thin(const rp_emitter *e, const rp_node *node, const rp_attention *a);
// Turns each into a plain sum over packed weights, and leaves the graph swept.
void rp_join_thin_products(rp_emitter *e);
// Two products of one activation that fill tiles, and whose results meet in one store, become one
// contraction with two folds. That is how a gated unit ends. It leaves the graph swept.
void rp_join_gated_products(rp_graph *g);

#endif
