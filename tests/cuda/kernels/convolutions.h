// The families' graphs of convolutions.
#ifndef RP_TESTS_CUDA_KERNELS_CONVOLUTIONS_H
#define RP_TESTS_CUDA_KERNELS_CONVOLUTIONS_H

#include "cuda/kernels/harness.h"

rp_value *windows(rp_graph *g, rp_dtype type);
rp_value *branches(rp_graph *g, rp_dtype type);
rp_value *convolutions(rp_graph *g, rp_dtype type);
rp_value *depthwise(rp_graph *g, rp_dtype type);
rp_value *into_pointwise(rp_graph *g, rp_dtype type);
rp_value *dilated(rp_graph *g, rp_dtype type);
rp_value *concatenation(rp_graph *g, rp_dtype type);

#endif
