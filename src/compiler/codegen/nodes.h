// The walk that gives each node of a GPU's graph its steps.
#ifndef RP_CODEGEN_NODES_H
#define RP_CODEGEN_NODES_H

#include "compiler/codegen/loops.h"

typedef struct rp_drafters {
  // Drafts the node's steps, or else gives false and leaves it to the plain kernel. It sets `taken`
  // at the positions of any later nodes that those steps do too.
  bool (*special)(rp_emitter *e, rp_node *node, bool *taken);
  // Drafts one step of the plain kernel. `node` stands for the bundle in reports.
  void (*bundle)(rp_emitter *e, const rp_node *node, rp_bundle bundle);
  void (*plain)(rp_emitter *e, const rp_node *node); // The same for one node alone.
  float dearer; // The microseconds by which a step costs more than estimates say.
} rp_drafters;

void rp_draft_nodes(rp_emitter *e, const rp_drafters *drafters);

#endif
