// Gives each node its kind of kernel.
#include "compiler/codegen/nodes.h"
#include "compiler/codegen/thin.h"
#include "compiler/targets/cuda/chain.h"
#include "compiler/targets/cuda/operand.h"
#include "compiler/targets/partial.h"

static bool draft_special(rp_emitter *e, rp_node *node, bool *taken) {
  if (rp_defer_map(e->graph, node)) return taken[node->position] = true;
  rp_chain chain = rp_plan_chain(e, node->position, taken);
  if (chain.links.count)
    rp_cuda_chain(e, &chain);
  else if (node->kind == RP_KIND_ATTENTION)
    rp_cuda_attention(e, node);
  else
    return rp_cuda_product(e, node, taken);
  return true;
}

static void generate(rp_emitter *e) {
  size_t first = e->kernels.count, first_step = e->steps.count;
  rp_join_thin_products(e);
  rp_join_gated_products(e->graph);
  rp_draft_nodes(e, &(rp_drafters){draft_special, rp_cuda_bundle, rp_cuda_plain, .dearer = 0});
  rp_cuda_link(e, first_step);
  rp_cuda_compile(e, first);
}

const rp_code_generator rp_cuda_generator = {.narrows = true,
                                             .takes_attention = rp_cuda_takes_attention,
                                             .generate = generate,
                                             .routine = rp_cuda_routine,
                                             .routines = 1U << RP_ROUTINE_SUPPRESS |
                                                         1U << RP_ROUTINE_PLACE};
