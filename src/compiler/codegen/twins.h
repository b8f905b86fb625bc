// Bundles that differ only in their values and in the nodes that their checks name are twins, as
// the norms of a model's layers are. Printing an unrolled one is slow, so only the first is
// printed.
#ifndef RP_CODEGEN_TWINS_H
#define RP_CODEGEN_TWINS_H

#include "compiler/codegen/loops.h"

typedef struct rp_twin rp_twin;

// Gives the printer and its step what the bundle's twin printed, and is then NULL. If the bundle is
// the first of its kind, the caller prints it, and then hands the result to rp_twin_keep.
rp_twin *rp_twin_reuse(rp_printer *p, rp_bundle bundle);
void rp_twin_keep(const rp_printer *p, rp_twin *twin);

#endif
