// How the attention kernels divide their work. Their files in kernels/ explain each number.
#ifndef RP_TARGETS_CUDA_ATTENTION_TILES_H
#define RP_TARGETS_CUDA_ATTENTION_TILES_H

#include "compiler/targets/cuda/source.h"

// All that the choice depends on.
typedef struct rp_attention_sizes {
  int64_t batch, queries, keys, steps, width;
  bool mapped; // Whether the copy engine can load all three.
} rp_attention_sizes;

typedef struct rp_attention_tiles {
  bool is_short; // Whether the kernel is short_attention.cuh.
  bool group, turns, bulk;
  int queries, warps_q, warps_k, span, split, stages; // The first are a block's.
  int threads, registers, shared_bytes, resident;
  int64_t blocks, tiles; // The latter of keys, in each block.
  float microseconds;
} rp_attention_tiles;

// `name` tells these sizes from others.
rp_attention_tiles rp_choose_attention_tiles(rp_emitter *e, const char *name,
                                             const rp_attention_sizes *z);

#endif
