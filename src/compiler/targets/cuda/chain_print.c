// A chain as a CUDA step. All that its links read from memory is asked for at the start, so each
// waits only for the one before it.
#include <inttypes.h>

#include "compiler/targets/cuda/chain.h"
#include "compiler/targets/cuda/source.h"

// Declares what the blocks hold, each behind its barrier.
static void print_held(rp_printer *p, const rp_chain *chain) {
  int64_t at = rp_round_up(8 * (int64_t)chain->held.count, 128);
  RP_EACH (held, chain->held) {
    rp_line(p, "Held<%zu, %" PRId64 ", %" PRId64 "> s%zu;", p->nearby.count, at,
            held->elements * (int64_t)rp_dtype_size(held->near->type), p->nearby.count);
    RP_PUSH(p->graph->arena, p->nearby, held->near);
    at += rp_round_up((int64_t)rp_value_bytes(held->near), 128);
  }
  p->step->shared_bytes = (uint32_t)at;
  rp_line(p, "barrier_publish(), block_barrier(), cluster_arrive();");
  for (size_t i = 0; i < chain->held.count; i++) rp_line(p, "s%zu.expect();", i);
}

static void print_for_inputs(rp_printer *p, const rp_chain *chain, const char *method) {
  for (size_t i = 0; i < chain->held.count; i++)
    if (!chain->held.items[i].index)
      rp_line(p, "s%zu.%s(a%u);", i, method,
              rp_draft_use(p->step, chain->held.items[i].value, RP_ACCESS_READ | RP_ACCESS_ONCE));
}

// Whether an address that the node reads at is known only once something has been received.
static bool reads_indirectly(const rp_printer *p, const rp_node *node) {
  rp_exprs loads = rp_node_loads(p->graph, node);
  RP_EACH (load, loads) {
    rp_exprs parts = rp_parts(p->graph, (*load)->args, 2);
    RP_EACH (part, parts)
      if ((*part)->value && rp_nearby_name(p, (*part)->value)) return true;
  }
  return false;
}

// Larger inputs and states are on their way into the L2 cache while the steps before still run.
static void prefetch_inputs(rp_printer *p, const rp_chain *chain) {
  enum { FEWEST_BYTES = 16 << 10, MOST_BYTES = 1 << 20 };
  RP_EACH (l, chain->links) {
    rp_exprs loads = rp_node_loads(p->graph, l->node);
    RP_EACH (load, loads) {
      rp_value *value = (*load)->value;
      size_t bytes = rp_value_bytes(value), known = p->step->args.count;
      if (value->port >= 0 && (!value->node || value->replaces) && bytes >= FEWEST_BYTES &&
          bytes <= MOST_BYTES && rp_draft_use(p->step, value, RP_ACCESS_READ) == known)
        rp_line(p, "prefetch_weights<%zu, %d>(a%zu);", bytes, chain->clusters * chain->blocks,
                known);
    }
  }
}

static void print_link(rp_printer *p, const rp_chain *chain, const rp_loops *l, rp_expr block,
                       rp_expr thread) {
  rp_open(p, "%s", "");
  for (size_t i = 0; i < chain->held.count; i++)
    if (chain->held.items[i].index && rp_node_reads(p->graph, l->node, chain->held.items[i].near))
      rp_line(p, "s%zu.await();", i);
  rp_print_loops_work(p, l, block, thread, 32);
  rp_close(p, "");
}

void rp_cuda_chain(rp_emitter *e, const rp_chain *chain) {
  rp_graph *g = e->graph;
  rp_cuda_source s;
  rp_printer *p = &s.body;
  rp_cuda_begin(&s, e, chain->node);
  rp_cuda_define(&s, "BLOCKS", chain->blocks);
  p->step->grid[0] = (uint32_t)(chain->clusters * chain->blocks);
  p->step->cluster[0] = (uint32_t)chain->blocks;
  p->step->block[0] = (uint32_t)chain->threads;
  rp_line(p, "if (LAUNCH_AT == AT_START) launch_next();");
  print_held(p, chain);
  rp_expr block = rp_bind_var(p, p->step->grid[0], "block_index()");
  rp_expr thread = rp_bind_var(p, chain->threads, "thread_index()");
  rp_exprs all = {0}, direct = {0};
  rp_text name = {.arena = g->arena};
  RP_EACH (l, chain->links) {
    rp_exprs roots = rp_loops_roots(p, l, block, thread);
    bool indirect = reads_indirectly(p, l->node);
    RP_EACH (root, roots) {
      RP_PUSH(g->arena, all, *root);
      if (!indirect) RP_PUSH(g->arena, direct, *root);
    }
    s.registers += l->registers - (s.registers ? 24 : 0);
    rp_cuda_note_weights(&s, l->node);
    rp_text_add(&name, "%s%s", name.length ? " > " : "", rp_loops_name(g->arena, l));
  }
  // With no step to wait for, the inputs go first: they may have to cross the bus.
  p->relaxed = false; // For addresses.
  bool first = e->steps.count == 1;
  int words = rp_chain_early_words(chain->threads);
  if (!first) prefetch_inputs(p, chain), rp_print_loads(p, all, RP_LOADS_EARLY, words);
  rp_line(p, "wait_when_ready(site);\n  if (LAUNCH_AT == AFTER_WAIT) launch_next();");
  print_for_inputs(p, chain, "ask");
  if (first) rp_print_loads(p, all, RP_LOADS_EARLY, words);
  rp_print_loads(p, direct, RP_LOADS_UNFOLDED, words / 2);
  rp_line(p, "cluster_wait();");
  print_for_inputs(p, chain, "share");
  // A link may overwrite a state only when all of it has been read.
  for (size_t i = 0; i < chain->held.count; i++)
    if (!chain->held.items[i].index) rp_line(p, "s%zu.await();", i);
  RP_EACH (l, chain->links) print_link(p, chain, l, block, thread);
  s.microseconds = chain->microseconds;
  rp_cuda_end(&s, name.chars, "chain.cuh", 1);
}
