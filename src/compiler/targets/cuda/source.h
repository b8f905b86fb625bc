// One CUDA kernel's source: definitions for a kernel template, the entry point, and a printed body.
#ifndef RP_TARGETS_CUDA_SOURCE_H
#define RP_TARGETS_CUDA_SOURCE_H

#include "compiler/codegen/epilogue.h"
#include "compiler/codegen/loops.h"

// As kernels/hardware.cuh numbers them.
typedef enum rp_tile_element {
  RP_ELEMENT_F32,
  RP_ELEMENT_TF32,
  RP_ELEMENT_F16,
  RP_ELEMENT_BF16
} rp_tile_element;

static inline rp_dtype rp_element_type(rp_tile_element element) {
  return element == RP_ELEMENT_F16 ? RP_F16 : element == RP_ELEMENT_BF16 ? RP_BF16 : RP_F32;
}

typedef struct rp_cuda_source {
  rp_emitter *emitter;
  rp_printer body;
  rp_text definitions, declarations, opening; // Before the headers, among them, before the body.
  const char *name;
  int registers, most_registers; // What a thread needs, or 0 if that is unknown, and may have.
  bool tuned;                    // Whether that need is known well enough to hold it to.
  bool staged;                   // See kernels/staged.cuh.
  bool hurried; // It holds no more than it needs and lets the next start at once, for a staged
                // step's sake.
  float microseconds;          // Estimated.
  RP_LIST(rp_value *) weights; // Packed ones that it reads whole.
} rp_cuda_source;

// Appends a step for `node`, which is `body.step`.
void rp_cuda_begin(rp_cuda_source *s, rp_emitter *e, const rp_node *node);
void rp_cuda_begin_at(rp_cuda_source *s, rp_emitter *e, rp_draft *step);
void rp_cuda_define(rp_cuda_source *s, const char *name, int64_t value);
void rp_cuda_declare(rp_cuda_source *s, const char *name, int64_t value);
// Includes tile.cuh for this element, with or without warpgroup products.
void rp_cuda_define_element(rp_cuda_source *s, rp_tile_element element, bool groups);
// Declares group_product for this width.
void rp_cuda_declare_group(rp_cuda_source *s, rp_tile_element element, int columns);
// Keeps in `weights` the largest that a plain node's folds read.
void rp_cuda_note_weights(rp_cuda_source *s, const rp_node *node);
// Leaves the step for rp_cuda_link. `header` may be NULL. `resident` blocks must fit a
// multiprocessor's registers.
void rp_cuda_end(rp_cuda_source *s, const char *name, const char *header, int resident);
// Gives the steps from `first` on their kernels, still as sources.
void rp_cuda_link(rp_emitter *e, size_t first);
void rp_cuda_finish(rp_cuda_source *s);
// What a block may have if it is to be resident beside one of the step before or after it.
int rp_cuda_half_memory(const rp_target *target);
int rp_cuda_registers_beside(int threads);
// Replaces the sources of the emitter's kernels, from `first` on, by cubins.
void rp_cuda_compile(rp_emitter *e, size_t first);

// Each drafts the steps of one node.
void rp_cuda_bundle(rp_emitter *e, const rp_node *node, rp_bundle bundle);
void rp_cuda_plain(rp_emitter *e, const rp_node *node);
// False if the node is no product that the tuned kernel suits. Else see rp_drafters.
bool rp_cuda_product(rp_emitter *e, rp_node *node, bool *taken);
void rp_cuda_attention(rp_emitter *e, const rp_node *node);
void rp_cuda_routine(rp_emitter *e, const rp_routine *routine, rp_draft *step);
bool rp_cuda_takes_attention(rp_emitter *e, const rp_node *node);

// What a product of these operands multiplies on the emitter's target.
rp_tile_element rp_cuda_element(const rp_emitter *e, const rp_node *node, const rp_expr *operands,
                                int count);

#endif
