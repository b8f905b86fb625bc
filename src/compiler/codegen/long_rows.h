// A norm or a softmax of a few long rows would leave most of the chip idle. Cut into pieces, it
// takes a step for each wave of its folds, which leaves a result for each piece, and one for its
// stores. Each step's teams first fold the pieces' results of the waves before, all for themselves.
#ifndef RP_CODEGEN_LONG_ROWS_H
#define RP_CODEGEN_LONG_ROWS_H

#include "compiler/targets/pieces.h"

// Nodes that in turn do what `node` does, with at most so many pieces for each of its rows. None if
// it cannot be cut so.
rp_pieces rp_cut_rows(rp_graph *g, const rp_node *node, int64_t most_pieces);

#endif
