// The plain kernel as a CUDA step.
#include <inttypes.h>
#include <math.h>

#include "compiler/codegen/loops.h"
#include "compiler/targets/cuda/source.h"

// The block asks the copy engine for its rows of the weights, and the node reads them there.
static void stage_weights(rp_printer *p, rp_loops *l) {
  rp_graph *g = p->graph;
  rp_node *node = rp_node_copy(g, l->node);
  rp_exprs fetches = rp_loops_matrix(g, l);
  int64_t rows = (int64_t)l->threads / l->team * l->lanes, pitch, at = 32;
  rp_stride_of(fetches.items[0]->args[0], l->outer.vars[0], &pitch);
  int64_t size = (int64_t)rp_dtype_size(fetches.items[0]->value->type), each = rows * pitch * size;
  rp_line(p, "StagedRows<%zu, %" PRId64 ", %" PRId64 "> rows;", fetches.count, each,
          l->outer.size * pitch * size);
  RP_EACH (fetch, fetches) {
    rp_value *weights = (*fetch)->value;
    rp_affine offset;
    rp_affine_of((*fetch)->args[0], &offset);
    rp_line(p, "const char *s%zu = rows.fetch(%zu, a%u, %" PRId64 ");", p->nearby.count,
            p->nearby.count, rp_draft_use(p->step, weights, RP_ACCESS_READ),
            offset.constant * size);
    rp_value *near = rp_value_create(g, weights->type, &weights->shape);
    RP_PUSH(g->arena, p->nearby, near);
    rp_node_rewrite(g, node, rp_replace,
                    (rp_expr[]){*fetch, rp_fetch(g, near, (*fetch)->args[0], (*fetch)->args[1])});
    at += each;
  }
  p->step->shared_bytes = (uint32_t)at;
  p->await_nearby = "rows.await();";
  l->node = node;
}

void rp_cuda_note_weights(rp_cuda_source *s, const rp_node *node) {
  rp_exprs loads = rp_node_loads(s->emitter->graph, node);
  RP_EACH (load, loads) {
    rp_value *value = (*load)->value;
    if ((*load)->traits != RP_HAS_LOAD || !((*load)->vars & rp_inner_vars(node))) continue;
    if (!s->weights.count) RP_PUSH(s->emitter->graph->arena, s->weights, value);
    if (rp_value_bytes(value) > rp_value_bytes(*s->weights.items)) *s->weights.items = value;
  }
}

void rp_cuda_bundle(rp_emitter *e, const rp_node *node, rp_bundle bundle) {
  rp_cuda_source s;
  rp_text name = {.arena = e->graph->arena};
  int spread = bundle.items->spread;
  rp_cuda_begin(&s, e, node);
  RP_EACH (l, bundle) {
    s.registers = (int)rp_max(s.registers, l->registers);
    s.microseconds = fmaxf(s.microseconds, l->microseconds);
    rp_cuda_note_weights(&s, l->node);
    rp_text_add(&name, "%s%s", name.length ? " + " : "", rp_loops_name(e->graph->arena, l));
  }
  rp_line(&s.body, "if (LAUNCH_AT == AT_START) launch_next();");
  if ((s.staged = bundle.items->staged)) {
    // Every multiprocessor gets a block, or the steps that start meanwhile would pile up on the
    // rest.
    rp_line(&s.body, "if (block_index() >= %d) return launch_next(), wait_for_inputs();",
            (int)rp_loops_blocks(bundle.items));
    stage_weights(&s.body, bundle.items);
  }
  if (spread > 1) {
    rp_line(&s.body, "Spread<%d> spread;", bundle.items->waves);
    s.body.step->shared_bytes = (uint32_t)rp_round_up(8 * bundle.items->waves, 16);
    s.body.step->cluster[0] = (uint32_t)spread;
  }
  rp_print_bundle(
      &s.body, bundle,
      rp_arena_format(e->graph->arena,
                      "wait_when_ready(site);\n  %sif (LAUNCH_AT == AFTER_WAIT) launch_next();",
                      s.staged ? "rows.inputs_came();\n  " : ""),
      32);
  if (s.staged) s.body.step->grid[0] = e->target->multiprocessors;
  rp_cuda_end(&s, name.chars,
              s.staged     ? "staged.cuh"
              : spread > 1 ? "spread.cuh"
                           : "scalar.cuh",
              1);
}

void rp_cuda_plain(rp_emitter *e, const rp_node *node) {
  rp_loops l = rp_schedule_loops(e, node);
  rp_cuda_bundle(e, node, (rp_bundle){&l, 1, 1});
}
