// Gives each node its kind of kernel.
#include "compiler/codegen/loops.h"
#include "compiler/codegen/thin.h"
#include "compiler/targets/cuda/chain.h"
#include "compiler/targets/cuda/operand.h"
#include "compiler/targets/partial.h"
#include "compiler/targets/pieces.h"

static void generate(rp_emitter *e) {
  rp_graph *g = e->graph;
  size_t first = e->kernels.count, first_step = e->steps.count;
  rp_join_thin_products(e);
  rp_cut_in_place(g, RP_CUT_COARSE);
  bool *taken = RP_NEW(g->arena, bool, g->nodes.count);
  RP_EACH (at, g->nodes) {
    rp_node *node = *at;
    if (taken[node->position]) continue;
    rp_emit_progress(e, "choosing kernels", node->position, g->nodes.count);
    g->origin = node->origins.items[0];
    rp_chain chain = rp_plan_chain(e, node->position, taken);
    if (chain.links.count) {
      rp_cuda_chain(e, &chain);
    } else if (node->kind == RP_KIND_ATTENTION) {
      rp_cuda_attention(e, node);
    } else if (!rp_cuda_product(e, node)) {
      const rp_node *parts = rp_split_fold(g, node, (int64_t)e->target->multiprocessors * 512),
                    *all;
      if (parts) rp_cuda_plain(e, parts);
      rp_bundle bundle = rp_schedule_bundle(e, node->position, taken, &all);
      rp_cuda_bundle(e, all, bundle);
    }
  }
  rp_cuda_link(e, first_step);
  rp_cuda_compile(e, first);
}

const rp_code_generator rp_cuda_generator = {.narrows = true,
                                             .takes_attention = rp_cuda_takes_attention,
                                             .generate = generate,
                                             .routine = rp_cuda_routine,
                                             .routines = 1U << RP_ROUTINE_SUPPRESS |
                                                         1U << RP_ROUTINE_PLACE};
