// A generic program serves a whole box of shapes. It is traced once, at the largest, with each
// dimension that varies counted. The counts come from a last, hidden input, which has a number for
// each extent of the box. Inputs and outputs are dense at the start of their buffers.
#ifndef RP_JIT_GENERIC_H
#define RP_JIT_GENERIC_H

#include "compiler/state/state.h"
#include "jit/box.h"

// The outputs' dimensions as arithmetic on the inputs', for the host. One allocation, for free().
typedef struct rp_formula rp_formula;

// `options` has the box's largest shapes. The caller owns `*formula`, whatever happens next.
void rp_generic_lower(rp_states *states, const rp_box *box, rp_graph *g, rp_formula **formula);

// Works the dimensions out for these shapes, for the call below. It fails if the model does not
// take them.
rp_status rp_formula_apply(rp_formula *formula, const rp_box *shapes);
// Sets those of an output's dimensions that do not depend on data, and says if that was all.
bool rp_formula_shape(const rp_formula *formula, size_t output, rp_tensor *shape);

#endif
