// Attention as one node: out[.., query, channel] = sum over key of softmax(score)[key] * v.
//
// It has two inner variables, the key and then the depth, and three folds that do not follow the
// general rule: the first sums q * k over the depth alone; the second's term is the score, an
// expression of the first's result; the third's term is v. Stores see the result as fold 2, and
// the row's largest score as fold 1, which is NaN if any score is. Where that is not finite the
// result is NaN, as a softmax's would be, and a model that wants zeros there says so in its store.
// Stores ask no more of it, so a kernel may give any finite number for a finite one.
#ifndef RP_GRAPH_ATTENTION_H
#define RP_GRAPH_ATTENTION_H

#include "compiler/graph/contraction.h"

enum { RP_ATTENTION_PRODUCT, RP_ATTENTION_SCORE, RP_ATTENTION_RESULT };

typedef struct rp_attention {
  rp_expr q, k, v; // Loads.
  rp_expr score;
  rp_group batch, query; // `k` and `v` use no variable of `query`.
  int channel, key, depth;
} rp_attention;

bool rp_attention_of(rp_graph *g, const rp_node *node, rp_attention *attention);

#endif
