// Plain nodes that feed each other in one kernel. Its blocks form clusters, and a node sends its
// results to the shared memory of every block in its cluster, which takes a third of the time that
// another step would. So a small network is one step, and so is attention for a few queries, with a
// cluster for each.
#ifndef RP_TARGETS_CUDA_CHAIN_H
#define RP_TARGETS_CUDA_CHAIN_H

#include "compiler/codegen/loops.h"

// What each block holds of a value: its cluster's part, in a row.
typedef struct rp_held {
  rp_value *value, *near;
  int64_t elements;
  // Where its link stores it. An input has none: the cluster reads that once and shares it.
  const rp_expr *index;
} rp_held;

typedef struct rp_chain {
  const rp_node *node; // Stands for them all in reports.
  RP_LIST(rp_loops) links;
  RP_LIST(rp_held) held;
  int clusters, blocks, threads; // Blocks in each cluster.
  float microseconds, saved;
} rp_chain;

// The best chain that begins with the node at `position` of the graph. It sets `taken` at the
// positions of its nodes. It has no links if separate steps would be faster.
rp_chain rp_plan_chain(rp_emitter *e, size_t position, bool *taken);
void rp_cuda_chain(rp_emitter *e, const rp_chain *chain);

// How many registers may hold weights from the start.
static inline int rp_chain_early_words(int threads) {
  return (int)rp_min(160, 44 * 1024 / threads);
}

#endif
