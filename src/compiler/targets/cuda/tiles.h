// How the product kernels divide their work. Their files in kernels/ explain each number.
#ifndef RP_TARGETS_CUDA_TILES_H
#define RP_TARGETS_CUDA_TILES_H

#include "compiler/targets/cuda/operand.h"

typedef enum rp_math { RP_MATH_CORES, RP_MATH_WARP, RP_MATH_WARPGROUP } rp_math;

// All that the choice depends on. Sides are the contraction's m and n.
typedef struct rp_product {
  rp_tile_element element;
  rp_math math;
  int64_t batch, rows[2], steps; // Of 32 bytes of depth.
  bool weight[2];
  rp_route routes[2]; // A weight's once it is packed.
  int along;          // The side along which the output is contiguous.
  int operations;     // Of the epilogue, for each result.
  int result_bytes;   // That it reads and writes for each.
  bool may_defer;     // Whether the next step can add up partial sums.
  bool produced;      // Whether its blocks compute side m, and hold all of their depth at once.
  // Of side m, where tensor cores multiply it by weights, with all the taps and the bytes of each
  // one's channels.
  rp_windows windows;
  int64_t runs, run_bytes;
} rp_product;

typedef struct rp_tiles {
  int swap; // Whether P is the side n.
  int tile[2], split;
  int deferred; // Whether the next step adds up the split's sums.
  int pack;     // Whether a step before packs the activations that cannot be copied.
  int bulk, shifted;
  int teams, held; // Without teams, a block has one tile.
  int panels, stages, warps[3], threads;
  float microseconds;
} rp_tiles;

// Its `least` is set.
rp_menu *rp_tiles_menu(rp_emitter *e, const rp_product *p);
rp_tiles rp_tiles_of(const rp_choice *choice);
// With a block for each tile. Products `abreast` keep the multiprocessors busy that it leaves.
double rp_tiles_estimate(const rp_target *target, const rp_product *p, const rp_tiles *t,
                         bool abreast);
// The microseconds that its weights take to come from memory.
float rp_tiles_weights_time(const rp_product *p);
static inline int rp_tiles_cluster(const rp_tiles *t) { return t->deferred ? 1 : t->split; }
// Whether the copy engine can load both operands.
bool rp_tiles_mapped(const rp_target *target, const rp_product *p, const rp_tiles *t);
// Along P or Q: the operand's rows, its tiles, and the shared memory that it takes for a chunk.
int64_t rp_tiles_rows(const rp_product *p, const rp_tiles *t, int axis);
int64_t rp_tiles_along(const rp_product *p, const rp_tiles *t, int axis);
int rp_tiles_chunk_bytes(const rp_product *p, const rp_tiles *t, int axis);
// Whether each tap's channels start a panel, and the depth that follows from it.
bool rp_tiles_by_runs(const rp_product *p, const rp_tiles *t);
int64_t rp_tiles_steps(const rp_product *p, const rp_tiles *t);
int rp_tiles_panel_steps(const rp_product *p, const rp_tiles *t);
int64_t rp_tiles_chunks(const rp_product *p, const rp_tiles *t);
int rp_tiles_sums(const rp_tiles *t); // That a thread holds.
// The copy engine's least time for a chunk. It walks windows at a quarter of its pace.
double rp_tiles_copy_cycles(const rp_product *p, const rp_tiles *t);
void rp_offer_tiles(rp_emitter *e, rp_menu *menu, const rp_tiles *t, double microseconds);

// With a block for each tile.
int64_t rp_tiles_blocks(const rp_product *p, const rp_tiles *t);
int rp_tiles_shared_bytes(const rp_product *p, const rp_tiles *t);
int rp_tiles_registers(const rp_product *p, const rp_tiles *t);
// How many blocks can share a multiprocessor, up to the number that is worth having.
int rp_tiles_resident(const rp_target *target, const rp_product *p, const rp_tiles *t);

// With teams.
void rp_offer_streams(rp_emitter *e, rp_menu *menu, const rp_product *p, int shifted);
int64_t rp_stream_blocks(const rp_target *target, const rp_product *p, const rp_tiles *t);
int rp_stream_shared_bytes(const rp_product *p, const rp_tiles *t);
// Those of each thread at the start, those of a team's threads, and how many of these can take
// loads.
typedef struct rp_stream_registers {
  int start, team, spare;
} rp_stream_registers;
rp_stream_registers rp_stream_registers_of(const rp_product *p, const rp_tiles *t);

#endif
