// A contraction seen as a batch of matrix products: out[batch, m, n] = sum over k of
// a[batch, m, k] * b[batch, n, k]. Matmul, convolutions and einsum all have this form, with several
// variables in each group.
#ifndef RP_GRAPH_CONTRACTION_H
#define RP_GRAPH_CONTRACTION_H

#include "compiler/graph/graph.h"

// Variables of a node, outermost first, without those of extent 1.
typedef struct rp_group {
  int count;
  int vars[RP_MAX_VARS];
  int64_t size; // The product of their extents.
} rp_group;

typedef struct rp_contraction {
  rp_expr a, b; // If just one side is constant, it is `b`.
  // `batch`, `m` and `n` are ordered by their strides in the node's first store, and `k` by the
  // strides in `a`, so in each the last variable is the one most likely to be contiguous.
  rp_group batch, m, n, k;
} rp_contraction;

// False if the node is no contraction, or simplifying has left none in it.
bool rp_contraction_of(rp_graph *g, const rp_node *node, rp_contraction *c);

// The variables `vars` of the node, ordered by falling stride in the element offset `offset`.
rp_group rp_group_of(const rp_node *node, uint64_t vars, rp_expr offset);
uint64_t rp_group_vars(const rp_group *group);
// The row-major position that the group's variables spell.
rp_expr rp_group_position(rp_graph *g, const rp_node *node, const rp_group *group);
// Sets `with[v]` for each variable of the group to its part of the row-major `position`. Positions
// past the group's size run on in its first variable.
void rp_group_split(rp_graph *g, const rp_node *node, const rp_group *group, rp_expr position,
                    rp_expr *with);

// A variable that one of the parts divides, such that a split into loops of `period` turns and of
// the rest would leave strides. -1 if there is none among `vars`.
int rp_divided_var(rp_exprs parts, const int64_t *extents, uint64_t vars, int64_t *period);

#endif
