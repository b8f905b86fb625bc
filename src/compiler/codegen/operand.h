// An operand of a GPU's tuned kernel, as a batch of matrices.
#ifndef RP_CODEGEN_OPERAND_H
#define RP_CODEGEN_OPERAND_H

#include "compiler/graph/contraction.h"
#include "compiler/targets/emit.h"

typedef struct rp_operand {
  const rp_node *node;
  rp_expr expr;
  rp_group batch, rows, depth;
  rp_dtype type; // In the tile.
  // The last loop of the depth is padded with zeros, so that no 16 bytes straddle two of its runs.
  int64_t run, length; // Its padded extent, and the whole depth's.
  rp_value *packed;    // If set, it is read in the expression's place.
} rp_operand;

// Whether the contraction has enough rows, columns and depth to fill tiles.
bool rp_suits_tiles(const rp_contraction *c);
// The type that the node's product of these operands may be taken in: fp16, bf16 or fp32.
rp_dtype rp_operand_type(const rp_emitter *e, const rp_node *node, const rp_expr *operands,
                         int count);

rp_operand rp_operand_of(const rp_node *node, rp_expr expr, const rp_group *batch,
                         const rp_group *rows, const rp_group *depth, rp_dtype type);
static inline bool rp_operand_is_weight(const rp_operand *o) {
  return !(o->expr->traits & RP_HAS_VARIABLE);
}

// Makes `packed`: the operand row by row in its tile's type, each row padded to `multiple`
// elements. A weight is packed by the build. Any other needs a step for the value's node.
void rp_operand_pack(rp_graph *g, rp_operand *o, int64_t multiple);
// The element of the operand, with loads. `depth` counts in the padded depth, and may pass its end.
rp_expr rp_operand_element(rp_graph *g, const rp_operand *o, rp_expr batch, rp_expr row,
                           rp_expr depth);

static inline int rp_group_elements(const rp_operand *o) {
  return 16 / (int)rp_dtype_size(o->type);
}
// The 16 bytes of a row's group number `group`, with fetches.
void rp_operand_group(rp_graph *g, const rp_operand *o, rp_expr batch, rp_expr row, rp_expr group,
                      rp_expr *elements);
// Whether those lie in memory just as the tile holds them.
bool rp_group_is_copy(rp_graph *g, const rp_operand *o, const rp_expr *elements);
// Whether that is so for all groups.
bool rp_operand_is_copy(rp_graph *g, const rp_operand *o);
// For one that is not: whether neighbouring threads had better take neighbouring rows.
bool rp_operand_runs_down(rp_graph *g, const rp_operand *o);

// A convolution reads each pixel many times. If its input cannot be copied as it lies, as a model's
// own cannot, this makes the node read one that is channels last and of the operand's type. It
// gives that value, whose node must run first, or NULL if that would not pay.
rp_value *rp_operand_relay(rp_graph *g, rp_node *node, const rp_operand *o);

// A contraction that is too thin for tiles is a plain sum. This lays its weights out for that.
void rp_pack_for_loops(rp_emitter *e, rp_node *node);

#endif
