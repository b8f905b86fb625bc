// Contractions on their way to the tuned product kernels.
#ifndef RP_TARGETS_CUDA_PRODUCT_H
#define RP_TARGETS_CUDA_PRODUCT_H

#include "compiler/targets/cuda/tiles.h"

typedef struct rp_tiled {
  rp_node *source, *node; // They differ for a gated unit, whose two products are one in `node`.
  rp_contraction c;       // Of `node`.
  rp_group results[2];    // Along m and n, of `source`.
  rp_operand sides[2];
  rp_product product;
  rp_tiles tiles;
  // If the product is `produced`: the node that makes its activations, and a block's share of that.
  const rp_node *producer;
  rp_loops share;
} rp_tiled;

// Sets all before `tiles`, and leaves the graph as it is. False if the kernels do not suit the
// node.
bool rp_plan_product(rp_emitter *e, rp_node *node, rp_tiled *t);

// Whether its activations, as one matrix, are the value's elements in some order.
bool rp_reads_each_once(rp_graph *g, const rp_tiled *t, const rp_value *value);
// If a plain node's store is only for a product that takes its rows in another order, as a window
// partition does, it is made in that order. The copy engine can then load it.
void rp_store_for_product(rp_emitter *e, rp_store *store);

// Products that need nothing of each other share a step, each on its own blocks.
enum { RP_MOST_ABREAST = 6 };
// Adds later products to the first where that saves time, and sets `taken` at their positions. It
// chooses the tiles of all, puts those in clusters first, and gives their count.
int rp_plan_abreast(rp_emitter *e, rp_tiled *all, bool *taken);

// Plans the whole of a product that does the plain node as well, and sets `taken` at its position.
// False if there is none, or it would save no time.
bool rp_plan_producer(rp_emitter *e, const rp_node *node, rp_tiled *t, bool *taken);

#endif
