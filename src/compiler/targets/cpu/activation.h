// Recognises activations however their constants were spelled and their factors ordered.
#ifndef RP_TARGETS_CPU_ACTIVATION_H
#define RP_TARGETS_CPU_ACTIVATION_H

#include "compiler/graph/expr.h"
#include "runtime/devices/cpu/bytecode.h"

// The x for which `e` is 1 / (1 + exp(-x)), or NULL.
rp_expr rp_cpu_sigmoid_of(rp_expr e);
// Whether `e` is such a function of `x`, other than the identity. If so, it is set in `f`.
bool rp_cpu_match_activation(rp_expr e, rp_expr x, rp_cpu_function *f);
// Whether `e` is an activation that has an instruction. If so, that and its two operands are set.
bool rp_cpu_find_activation(rp_graph *g, rp_expr e, unsigned *op, rp_expr *operands);

#endif
