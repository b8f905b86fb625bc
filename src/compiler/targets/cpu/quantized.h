// Recognising quantised numbers in expressions, and keeping them in bytes.
#ifndef RP_TARGETS_CPU_QUANTIZED_H
#define RP_TARGETS_CPU_QUANTIZED_H

#include "compiler/graph/graph.h"

// A float that is (code - zero) * scale, where the code is an integer that fits a byte of either
// sign. In a product's weights, the last two change only every `group` steps of the variable `k`.
typedef struct rp_cpu_codes {
  rp_expr code, zero, scale;
  int k;
  int64_t bits, group;
} rp_cpu_codes;

bool rp_cpu_match_codes(rp_graph *g, rp_expr e, rp_cpu_codes *codes);
// Moves the code and the zero alike, until no code is negative.
void rp_cpu_unsign_codes(rp_graph *g, rp_cpu_codes *codes);
// What a load of a constant gives, through the maps that make it. NULL if that cannot be said.
rp_expr rp_cpu_source_of(rp_graph *g, rp_expr e);
// The float as an RP_I64, if it is known to be a small integer. Else NULL.
rp_expr rp_cpu_integer_of(rp_graph *g, rp_expr e);

// rint(x / scale) + zero, saturated to a byte, where `check` refuses a quotient that is NaN.
typedef struct rp_cpu_quantizer {
  rp_expr x, scale, zero, check;
} rp_cpu_quantizer;

bool rp_cpu_match_quantizer(rp_graph *g, rp_expr e, rp_dtype type, rp_cpu_quantizer *quantizer);

// A rule. A quantiser whose input depends on one earlier byte alone, such as a quantised
// activation function, becomes a load from a table. The context is the node.
rp_expr rp_cpu_tabulate(rp_graph *g, rp_expr e, void *node);

// Twice so many products of a byte with a difference of bytes add up exactly in a float.
enum { RP_CPU_DEEPEST_FLOAT_SUM = 128 };

// Rewrites the graph's contractions of quantised activations with quantised weights as sums of
// integers, and has their activations stored as unsigned bytes.
void rp_cpu_use_bytes(rp_graph *g);

#endif
