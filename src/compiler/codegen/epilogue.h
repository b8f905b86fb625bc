#ifndef RP_CODEGEN_EPILOGUE_H
#define RP_CODEGEN_EPILOGUE_H

#include "compiler/codegen/print.h"
#include "compiler/graph/contraction.h"

// The stores of a tuned kernel, as its block deals them out. The text calls the block's vector,
// line, live, sums and top.
typedef struct rp_epilogue {
  const rp_node *node; // Its loads are fetches.
  rp_group lines, elements;
  rp_expr with[RP_MAX_VARS]; // The variables of neither group.
  int lanes, passes;
  int result;  // The fold that `sums` gives.
  bool paired; // Whether it gives folds 0 and 1 in turn, and so twice as many sums as lanes.
  rp_expr vector;
  bool plain_calls; // The dialect has no methods, so block.line is block_line.
} rp_epilogue;

// What a product's stores cost for each result.
typedef struct rp_result_cost {
  int along; // 0 if the results are contiguous along `m`, and 1 if along `n`.
  int bytes, operations;
} rp_result_cost;
rp_result_cost rp_epilogue_cost(rp_graph *g, const rp_node *node, const rp_group *m,
                                const rp_group *n);

// Sets `lanes` and `passes` for a block of `lines` by `width` results.
void rp_epilogue_divide(rp_epilogue *e, int lines, int width, int threads);
// Prints the loads of weights that all passes share.
void rp_epilogue_begin(rp_printer *p, rp_epilogue *e);
// Prints the rest, with the statement `compute` after as many loads as registers allow.
void rp_epilogue_end(rp_printer *p, const rp_epilogue *e, const char *compute);
// Takes the place of both for a block that finishes `count` slices of that width, and calls its
// `stage` before each pass. Loads run ahead of the passes by `words` registers.
void rp_epilogue_slices(rp_printer *p, const rp_epilogue *e, int count, int words,
                        const char *compute);

#endif
