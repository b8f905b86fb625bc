// From a lowered graph to drafted steps, one straight block at a time.
#include "compiler/passes/passes.h"
#include "compiler/plugins/plugins.h"

static void draft_routine(const rp_pipeline *p, const rp_routine *routine) {
  rp_draft *step = rp_emit_step(p->emitter, routine->node);
  rp_draft_use_all(step, routine);
  step->control = routine->kind == RP_ROUTINE_IF      ? RP_CONTROL_IF
                  : routine->kind == RP_ROUTINE_WHILE ? RP_CONTROL_WHILE
                                                      : RP_CONTROL_NONE;
  (routine->plugin ? rp_plugin_draft : p->generator->routine)(p->emitter, routine, step);
}

void rp_draft_blocks(const rp_pipeline *p) {
  rp_graph *g = p->graph;
  rp_emitter *e = p->emitter;
  rp_plugins_write_outputs(g, p->states);
  rp_blocks blocks = rp_split_blocks(g);
  size_t own_ports = g->ports.count;
  RP_LIST(size_t) open = {0}; // The control steps whose bodies have not ended.
  RP_EACH (block, blocks) {
    g->nodes = block->nodes;
    g->ports = block->ports;
    rp_run_passes(p);
    p->generator->generate(e);
    if (block->ends_body && open.count) {
      size_t control = open.items[--open.count];
      e->steps.items[control]->body_count = (uint32_t)(e->steps.count - control - 1);
      if (!e->steps.items[control]->body_count) e->steps.count--;
    }
    if (!block->routine) continue;
    draft_routine(p, block->routine);
    if (e->steps.items[e->steps.count - 1]->control) RP_PUSH(g->arena, open, e->steps.count - 1);
  }
  g->ports.count = own_ports;
}
