// Exporters compute sizes in floats, as in int(ceil(height / 2)). Floats have no bounds, so no
// capacity follows from that, but the same arithmetic on integers has them.
#ifndef RP_ONNX_RATIOS_H
#define RP_ONNX_RATIOS_H

#include "compiler/graph/graph.h"

// The float `x` cast to RP_I64: without floats, if it comes from small integers by steps that round
// nothing but as they are told to.
rp_expr rp_truncated(rp_graph *g, rp_expr x);

// Finds closer bounds for a sum of quotients, such as a size that is rounded up, less itself.
void rp_tighten_bounds(rp_expr e);

#endif
