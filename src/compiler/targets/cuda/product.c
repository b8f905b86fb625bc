// Drafts a contraction as one of the tuned product kernels.
#include <inttypes.h>

#include "compiler/codegen/loops.h"
#include "compiler/targets/cuda/tiles.h"
#include "compiler/targets/partial.h"

enum { MOST_TAPS = 9 };

rp_tile_element rp_cuda_element(const rp_emitter *e, const rp_node *node, const rp_expr *operands,
                                int count) {
  if (rp_node_is_wide(node)) return RP_ELEMENT_F32;
  rp_precision precision = e->options->precision;
  rp_dtype type = rp_operand_type(e, node, operands, count);
  bool modern = e->target->architecture >= 80;
  if (type == RP_F16) return RP_ELEMENT_F16;
  if (type == RP_BF16 && modern) return RP_ELEMENT_BF16;
  return precision == RP_PRECISION_TF32 && modern ? RP_ELEMENT_TF32 : RP_ELEMENT_F32;
}

static rp_product describe(rp_emitter *e, const rp_node *node, const rp_operand *sides,
                           rp_tile_element element) {
  rp_graph *g = e->graph;
  rp_product p = {element,
                  element == RP_ELEMENT_F32                        ? RP_MATH_CORES
                  : e->target->features & RP_FEATURE_WARPGROUP_MMA ? RP_MATH_WARPGROUP
                                                                   : RP_MATH_WARP,
                  .batch = sides->batch.size,
                  .steps = rp_ceil_div(sides->length * (int64_t)rp_dtype_size(sides->type), 32),
                  .may_defer = rp_can_defer_sums(g, node)};
  for (int i = 0; i < 2; i++) {
    p.rows[i] = sides[i].rows.size;
    p.weight[i] = rp_operand_is_weight(&sides[i]);
    p.routes[i] = rp_operand_route(g, &sides[i]);
  }
  rp_result_cost cost = rp_epilogue_cost(g, node, &sides[0].rows, &sides[1].rows);
  p.along = cost.along, p.result_bytes = cost.bytes, p.operations = cost.operations;
  if (p.math != RP_MATH_CORES && p.weight[1] && !p.weight[0])
    rp_operand_has_map(g, sides, &p.windows);
  if (node->folds.count > 1) p.along = 1, p.operations /= 2, p.result_bytes /= 2;
  // Shifted windows give lines of channels, which costs little where those are few.
  p.along |= p.windows.taps && p.rows[1] <= 8;
  if (!p.along || p.windows.taps > MOST_TAPS) p.windows.taps = 0;
  p.runs = sides->length / sides->run;
  p.run_bytes = sides->run * (int64_t)rp_dtype_size(sides->type);
  return p;
}

static void define_operands(rp_cuda_source *s, const rp_product *p, const rp_tiles *t) {
  static const char *const names[][5] = {{"SIZE_P", "TILE_P", "WARPS_P", "CONSTANT_P", "SHIFT_P"},
                                         {"SIZE_Q", "TILE_Q", "WARPS_Q", "CONSTANT_Q", "SHIFT_Q"}};
  for (int axis = 0; axis < 2; axis++) {
    int side = axis ^ t->swap;
    int64_t values[] = {rp_tiles_rows(p, t, axis), t->tile[axis], t->warps[axis], p->weight[side],
                        t->shifted && !side ? p->windows.spacing : 0};
    for (size_t i = 0; i < RP_COUNT(values); i++) rp_cuda_define(s, names[axis][i], values[i]);
  }
  rp_cuda_define_products(s, p->element,
                          p->math == RP_MATH_WARPGROUP ? t->tile[1] / t->warps[1] : 0);
  rp_cuda_define(s, "DEPTH", rp_tiles_steps(p, t));
  rp_cuda_define(s, "PANELS", t->panels);
  rp_cuda_define(s, "PANEL_STEPS", rp_tiles_panel_steps(p, t));
  rp_cuda_define(s, "STAGES", t->stages);
  rp_cuda_define(s, "IMAGE_WIDTH", t->shifted ? p->windows.width : 1);
  rp_cuda_define(s, "IMAGE_PITCH", t->shifted ? p->windows.pitch : 1);
  // The smaller operand is the one that all the blocks of a wave go through.
  rp_cuda_define(s, "P_FIRST", p->rows[t->swap] < p->rows[!t->swap] && !t->held);
}

static void print_loaders(rp_printer *p, const rp_product *product, const rp_tiles *t,
                          const rp_operand *sides) {
  int64_t steps = rp_tiles_steps(product, t);
  for (int axis = 0; axis < 2; axis++) {
    int side = axis ^ t->swap;
    const char *name = axis ? "load_q" : "load_p";
    rp_boxes boxes = {t->tile[axis], rp_tiles_by_runs(product, t) ? rp_ceil_div(steps, 4) : 0,
                      t->shifted ? t->panels : 0, t->shifted && !side ? &product->windows : NULL};
    if (t->bulk)
      rp_print_bulk_loader(p, &sides[side], name, boxes);
    else
      rp_print_filler(p, &sides[side], name, boxes,
                      2 * (steps > 4 ? rp_round_up(steps, 4) : steps));
  }
}

static void print_batch(rp_printer *p, const rp_operand *side, rp_epilogue *epilogue) {
  rp_group_split(p->graph, side->node, &side->batch,
                 rp_bind_var(p, side->batch.size, "block.batch"), epilogue->with);
}

static void draft_tile(rp_cuda_source *s, const rp_product *product, const rp_tiles *t,
                       const rp_operand *sides, rp_epilogue *epilogue) {
  rp_printer *p = &s->body;
  int shares = t->deferred ? 1 : t->split, along_p = product->along == t->swap;
  int64_t blocks = rp_tiles_blocks(product, t);
  rp_epilogue_divide(
      epilogue,
      (int)rp_ceil_div(rp_min(t->tile[along_p], rp_tiles_rows(product, t, along_p)), shares),
      t->tile[!along_p], t->threads);
  rp_cuda_define(s, "MATH", product->math);
  rp_cuda_define(s, "WARPS_K", t->warps[2]);
  rp_cuda_define(s, "SPLIT", t->split);
  rp_cuda_define(s, "CLUSTER", shares > 1);
  rp_cuda_define(s, "BULK", t->bulk);
  rp_cuda_define(s, "DOWN_P", rp_operand_route(p->graph, &sides[t->swap]) == RP_ROUTE_DOWN);
  rp_cuda_define(s, "DOWN_Q", rp_operand_route(p->graph, &sides[!t->swap]) == RP_ROUTE_DOWN);
  rp_cuda_define(s, "ALONG_P", along_p);
  rp_cuda_define(s, "ONE_WAVE", blocks <= 2 * s->emitter->target->multiprocessors);
  print_batch(p, sides, epilogue);
  rp_epilogue_begin(p, epilogue);
  rp_line(p, "block.start(load_p, load_q);");
  rp_epilogue_end(p, epilogue, "block.multiply(load_p, load_q);");
  p->step->grid[0] = (uint32_t)blocks;
  p->step->cluster[0] = (uint32_t)shares;
  p->step->shared_bytes = (uint32_t)rp_tiles_shared_bytes(product, t);
  s->registers = rp_tiles_registers(product, t);
}

static void draft_stream(rp_cuda_source *s, const rp_product *product, const rp_tiles *t,
                         const rp_operand *sides, rp_epilogue *epilogue) {
  rp_stream_registers registers = rp_stream_registers_of(product, t);
  rp_printer *p = &s->body;
  int slice = t->tile[1] % 64 ? 32 : 64, rows = t->tile[0] / t->warps[0];
  int64_t blocks = rp_stream_blocks(s->emitter->target, product, t);
  rp_epilogue_divide(epilogue, rows, slice, 32);
  rp_cuda_define(s, "BATCH", product->batch);
  rp_cuda_define(s, "BLOCKS", blocks);
  rp_cuda_define(s, "TEAMS", t->teams);
  rp_cuda_define(s, "REGISTERS", registers.team > registers.start ? registers.team : 0);
  rp_cuda_define(s, "HELD", t->held);
  rp_cuda_define(s, "SLICE", slice);
  rp_line(p, "if (block.fetch(load_p, load_q)) return;");
  rp_open(p, "for (; block.locate(); block.turn += TEAMS)");
  print_batch(p, sides, epilogue);
  rp_epilogue_slices(p, epilogue, t->tile[1] / slice, registers.spare, "block.multiply();");
  rp_close(p, "");
  p->step->grid[0] = (uint32_t)blocks;
  p->step->shared_bytes = (uint32_t)rp_stream_shared_bytes(product, t);
  s->registers = registers.start;
}

static const char *name_of(rp_arena *arena, const rp_contraction *c, const rp_tiles *t) {
  const char *division =
      t->teams ? rp_arena_format(arena, "teams %dx%d%s", t->teams, t->warps[0] / 4,
                                 t->held ? " held" : "")
               : rp_arena_format(arena, "split %d%s", t->split, t->deferred ? " deferred" : "");
  return rp_arena_format(
      arena, "product %" PRId64 "x%" PRId64 "x%" PRId64 " tile %dx%d%s %s stages %dx%d%s",
      c->batch.size * c->m.size, c->n.size, c->k.size, t->tile[t->swap], t->tile[!t->swap],
      t->swap ? " swapped" : "", division, t->stages, t->panels,
      t->shifted ? " shifted"
      : t->bulk  ? " bulk"
                 : "");
}

// The one product whose columns are those of a gated node's two, in turn.
static rp_node *interleaved(rp_graph *g, const rp_node *gated, const rp_contraction *first) {
  rp_node second = *gated, *node = rp_node_copy(g, gated);
  rp_contraction c;
  second.folds.items++;
  rp_contraction_of(g, &second, &c);
  int var = first->n.vars[first->n.count - 1];
  rp_expr with[RP_MAX_VARS] = {0}, column = rp_var(g, var, node->extents[var] *= 2);
  with[var] = rp_with(g, RP_OP_DIV, column, 2);
  node->folds.count = 1;
  rp_node_substitute(g, node, with);
  rp_expr odd = rp_with(g, RP_OP_EQ, rp_with(g, RP_OP_MOD, column, 2), 1);
  node->folds.items->term = rp_mul(
      g, c.a, rp_select(g, odd, rp_substitute(g, c.b, with), rp_substitute(g, first->b, with)));
  return node;
}

bool rp_cuda_product(rp_emitter *e, rp_node *source) {
  rp_graph *g = e->graph;
  rp_contraction c;
  if (!rp_contraction_of(g, source, &c) || !rp_suits_tiles(&c)) return false;
  rp_tile_element element = rp_cuda_element(e, source, (rp_expr[]){c.a, c.b}, 2);
  rp_dtype type = rp_element_type(element);
  rp_operand sides[2] = {rp_operand_of(source, c.a, &c.batch, &c.m, &c.k, type)};
  const rp_value *relaid = rp_operand_relay(g, source, sides);
  if (relaid) return rp_cuda_plain(e, relaid->node), rp_cuda_product(e, source);
  const rp_group results[] = {c.m, c.n};
  bool gated = source->folds.count > 1;
  rp_node *node = gated ? interleaved(g, source, &c) : source;
  if (gated)
    c.b = node->folds.items->term->args[node->folds.items->term->args[0] == c.a], c.n.size *= 2;
  sides[1] = rp_operand_of(node, c.b, &c.batch, &c.n, &c.k, type);
  int64_t chunk = 128 / (int64_t)rp_dtype_size(type);
  for (int i = 0; i < 2; i++)
    if (rp_operand_is_weight(&sides[i])) rp_operand_pack(g, &sides[i], chunk);
  rp_product product = describe(e, source, sides, element);
  rp_tiles t = rp_choose_tiles(e, &product);
  for (int i = 0; i < 2 && t.pack; i++) {
    if (product.routes[i] >= RP_ROUTE_COPY) continue;
    rp_operand_pack(g, &sides[i], chunk / 8);
    rp_cuda_plain(e, sides[i].packed->node);
  }
  int part = node->outer + node->inner;
  if (t.deferred) rp_defer_sums(g, node, t.split, rp_var(g, part, t.split));

  rp_cuda_source s;
  rp_printer *p = &s.body;
  rp_cuda_begin(&s, e, node);
  define_operands(&s, &product, &t);
  rp_line(p, "Block block;");
  print_loaders(p, &product, &t, sides);
  rp_epilogue epilogue = {rp_addressed(g, source), results[!product.along], results[product.along],
                          .paired = gated};
  if (t.deferred) epilogue.with[part] = rp_bind_var(p, t.split, "block.part");
  (t.teams ? draft_stream : draft_tile)(&s, &product, &t, sides, &epilogue);
  rp_cuda_define(&s, "LANES", epilogue.lanes << gated);
  p->step->block[0] = (uint32_t)t.threads;
  s.tuned = true;
  s.microseconds = t.microseconds;
  s.weights = product.weight[1] ? sides[1].packed : NULL;
  rp_cuda_end(&s, name_of(g->arena, &c, &t), t.teams ? "stream.cuh" : "product.cuh",
              t.teams ? 1 : rp_tiles_resident(e->target, &product, &t));
  return true;
}
