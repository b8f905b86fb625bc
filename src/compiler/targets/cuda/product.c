// Drafts a step of the tuned product kernels. Each of its products has a namespace, with its own
// numbers and its own copy of the kernel's template.
#include "compiler/targets/cuda/product.h"

#include <inttypes.h>
#include <math.h>

#include "compiler/targets/partial.h"

static void declare_operands(rp_cuda_source *s, const rp_product *p, const rp_tiles *t) {
  static const char *const names[][5] = {{"SIZE_P", "TILE_P", "WARPS_P", "CONSTANT_P", "SHIFT_P"},
                                         {"SIZE_Q", "TILE_Q", "WARPS_Q", "CONSTANT_Q", "SHIFT_Q"}};
  for (int axis = 0; axis < 2; axis++) {
    int side = axis ^ t->swap;
    int64_t values[] = {rp_tiles_rows(p, t, axis), t->tile[axis], t->warps[axis], p->weight[side],
                        t->shifted && !side ? p->windows.spacing : 0};
    for (size_t i = 0; i < RP_COUNT(values); i++) rp_cuda_declare(s, names[axis][i], values[i]);
  }
  if (p->math == RP_MATH_WARPGROUP) rp_cuda_declare_group(s, p->element, t->tile[1] / t->warps[1]);
  rp_cuda_declare(s, "DEPTH", rp_tiles_steps(p, t));
  rp_cuda_declare(s, "PANELS", t->panels);
  rp_cuda_declare(s, "PANEL_STEPS", rp_tiles_panel_steps(p, t));
  rp_cuda_declare(s, "STAGES", t->stages);
  rp_cuda_declare(s, "IMAGE_WIDTH", t->shifted ? p->windows.width : 1);
  rp_cuda_declare(s, "IMAGE_PITCH", t->shifted ? p->windows.pitch : 1);
  // The smaller operand is the one that all the blocks of a wave go through.
  rp_cuda_declare(s, "P_FIRST", p->rows[t->swap] < p->rows[!t->swap] && !t->held);
}

static void print_loaders(rp_printer *p, const rp_product *product, const rp_tiles *t,
                          const rp_operand *sides) {
  int64_t steps = rp_tiles_steps(product, t);
  for (int axis = 0; axis < 2; axis++) {
    int side = axis ^ t->swap;
    const char *name = axis ? "load_q" : "load_p";
    rp_boxes boxes = {t->tile[axis], rp_tiles_by_runs(product, t) ? rp_ceil_div(steps, 4) : 0,
                      t->shifted ? t->panels : 0, t->shifted && !side ? &product->windows : NULL};
    if (product->produced && !side)
      rp_line(p, "int %s = 0;", name);
    else if (t->bulk)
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

static void take_room(rp_cuda_source *s, int64_t blocks, int shared_bytes, int registers) {
  rp_draft *step = s->body.step;
  rp_cuda_declare(s, "SHARED_BYTES", shared_bytes);
  step->grid[0] += (uint32_t)blocks;
  step->shared_bytes = (uint32_t)rp_max(step->shared_bytes, shared_bytes);
  s->registers = (int)rp_max(s->registers, registers);
}

static int64_t produced_bytes(const rp_tiled *part) {
  const rp_value *handed = part->share.node->stores.items->value;
  return rp_min(handed->shape.dims[1].value, part->c.k.size) * (int64_t)rp_dtype_size(handed->type);
}

// Prints the loads of a block's share of the producer, around the statement that waits. Gives the
// text of the rest, which goes after the epilogue's loads.
static const char *print_share(rp_cuda_source *s, const rp_tiled *part, const char *wait) {
  enum { BESIDE_SHARE = 16 }; // Registers.
  rp_printer *p = &s->body;
  const rp_loops *l = &part->share;
  rp_expr block = rp_bind_var(p, l->room.apart.size, "block.own_share()"),
          thread = rp_bind_var(p, l->threads, "thread_index()");
  rp_exprs roots = rp_loops_roots(p, l, block, thread);
  rp_print_loads(p, roots, RP_LOADS_EARLY, rp_loops_early_words(l));
  rp_line(p, "%s", wait);
  rp_print_loads(p, roots, RP_LOADS_UNFOLDED, INT32_MAX);
  rp_text before = p->text;
  bool relaxed = p->relaxed;
  p->text = (rp_text){.arena = p->graph->arena};
  rp_open(p, "%s", "");
  p->handed = l->node->stores.items->value;
  p->owner = rp_with(p->graph, RP_OP_LT, rp_bind_var(p, 2, "block.repeats_share()"), 1);
  rp_print_loops_work(p, l, block, thread, 32);
  rp_close(p, "");
  const char *work = p->text.chars;
  p->text = before, p->relaxed = relaxed, p->handed = NULL;
  s->registers =
      (int)rp_min(rp_max(s->registers, l->registers + BESIDE_SHARE), 65536 / l->threads - 8);
  rp_draft_join(p->step, part->producer);
  return work;
}

static void draft_tile(rp_cuda_source *s, const rp_tiled *part, rp_epilogue *epilogue) {
  const rp_product *product = &part->product;
  const rp_tiles *t = &part->tiles;
  const rp_operand *sides = part->sides;
  rp_printer *p = &s->body;
  int shares = rp_tiles_cluster(t), along_p = product->along == t->swap;
  int64_t blocks = rp_tiles_blocks(product, t);
  rp_epilogue_divide(
      epilogue,
      (int)rp_ceil_div(rp_min(t->tile[along_p], rp_tiles_rows(product, t, along_p)), shares),
      t->tile[!along_p], t->threads);
  rp_cuda_declare(s, "FIRST_BLOCK", p->step->grid[0]);
  rp_cuda_declare(s, "MATH", product->math);
  rp_cuda_declare(s, "WARPS_K", t->warps[2]);
  rp_cuda_declare(s, "SPLIT", t->split);
  rp_cuda_declare(s, "CLUSTER", shares > 1);
  rp_cuda_declare(s, "BULK", t->bulk);
  rp_cuda_declare(s, "DOWN_P", rp_operand_route(p->graph, &sides[t->swap]) == RP_ROUTE_DOWN);
  rp_cuda_declare(s, "DOWN_Q", rp_operand_route(p->graph, &sides[!t->swap]) == RP_ROUTE_DOWN);
  rp_cuda_declare(s, "ALONG_P", along_p);
  rp_cuda_declare(s, "ONE_WAVE", blocks <= 2 * s->emitter->target->multiprocessors);
  rp_cuda_declare(s, "PRODUCED", part->producer ? produced_bytes(part) : 0);
  take_room(s, blocks, rp_tiles_shared_bytes(product, t), rp_tiles_registers(product, t));
  print_batch(p, sides, epilogue);
  rp_epilogue_begin(p, epilogue);
  const char *start = "block.start(load_p, load_q);", *work = "";
  if (part->producer)
    work = print_share(s, part, start);
  else
    rp_line(p, "%s", start);
  rp_epilogue_end(p, epilogue,
                  rp_arena_format(p->graph->arena, "%sblock.multiply(load_p, load_q);", work));
  p->step->cluster[0] = (uint32_t)rp_max(p->step->cluster[0], shares);
}

static void draft_stream(rp_cuda_source *s, const rp_tiled *part, rp_epilogue *epilogue) {
  const rp_product *product = &part->product;
  const rp_tiles *t = &part->tiles;
  const rp_operand *sides = part->sides;
  rp_stream_registers registers = rp_stream_registers_of(product, t);
  rp_printer *p = &s->body;
  int slice = t->tile[1] % 64 ? 32 : 64, rows = t->tile[0] / t->warps[0];
  int64_t blocks = rp_stream_blocks(s->emitter->target, product, t);
  rp_epilogue_divide(epilogue, rows, slice, 32);
  rp_cuda_declare(s, "BATCH", product->batch);
  rp_cuda_declare(s, "BLOCKS", blocks);
  rp_cuda_declare(s, "TEAMS", t->teams);
  rp_cuda_declare(s, "REGISTERS", registers.team > registers.start ? registers.team : 0);
  rp_cuda_declare(s, "HELD", t->held);
  rp_cuda_declare(s, "SLICE", slice);
  rp_line(p, "if (block.fetch(load_p, load_q)) return;");
  rp_open(p, "for (; block.locate(); block.turn += TEAMS)");
  print_batch(p, sides, epilogue);
  rp_epilogue_slices(p, epilogue, t->tile[1] / slice, registers.spare, "block.multiply();");
  rp_close(p, "");
  take_room(s, blocks, rp_stream_shared_bytes(product, t), registers.start);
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

static void draft_part(rp_cuda_source *s, rp_tiled *part, int number) {
  rp_printer *p = &s->body;
  rp_graph *g = p->graph;
  const rp_product *product = &part->product;
  const rp_tiles *t = &part->tiles;
  rp_node *node = part->node;
  int split = node->outer + node->inner;
  g->origin = node->origins.items[0];
  if (t->deferred) rp_defer_sums(g, node, t->split, rp_var(g, split, t->split));
  p->relaxed = rp_may_relax(g, node);
  rp_text_add(&s->declarations, "namespace part%d {\n", number);
  declare_operands(s, product, t);
  rp_line(p, "using namespace part%d;", number);
  rp_line(p, "Block block;");
  print_loaders(p, product, t, part->sides);
  rp_epilogue epilogue = {rp_addressed(g, part->source), part->results[!product->along],
                          part->results[product->along], .paired = node != part->source};
  if (t->deferred) epilogue.with[split] = rp_bind_var(p, t->split, "block.part");
  (t->teams ? draft_stream : draft_tile)(s, part, &epilogue);
  rp_cuda_declare(s, "LANES", epilogue.lanes << epilogue.paired);
  rp_text_add(&s->declarations, "#include \"%s.cuh\"\n}\n", t->teams ? "stream" : "product");
  s->microseconds = fmaxf(s->microseconds, t->microseconds);
  if (product->weight[1]) RP_PUSH(g->arena, s->weights, part->sides[1].packed);
}

static void draft_step(rp_emitter *e, rp_tiled *parts, int count) {
  rp_cuda_source s;
  rp_printer *p = &s.body;
  rp_text name = {.arena = e->graph->arena};
  rp_cuda_begin(&s, e, parts->node);
  rp_cuda_define_element(&s, parts->product.element, parts->product.math == RP_MATH_WARPGROUP);
  rp_draft *step = p->step;
  step->grid[0] = 0, step->block[0] = (uint32_t)parts->tiles.threads;
  int resident = INT32_MAX;
  for (int i = 0; i < count; i++) {
    const rp_product *product = &parts[i].product;
    const rp_tiles *t = &parts[i].tiles;
    if (count > 1)
      rp_open(p, "%sif (block_index() < %" PRId64 ")", i ? "else " : "",
              step->grid[0] + rp_tiles_blocks(product, t));
    draft_part(&s, &parts[i], i);
    if (count > 1) rp_close(p, "");
    if (i) rp_draft_join(step, parts[i].node);
    if (parts[i].producer)
      rp_text_add(&name, "%s > ", rp_loops_name(e->graph->arena, &parts[i].share));
    rp_text_add(&name, "%s%s", i ? " + " : "", name_of(e->graph->arena, &parts[i].c, t));
    resident = (int)rp_min(resident, t->teams ? 1 : rp_tiles_resident(e->target, product, t));
  }
  if (step->grid[0] % step->cluster[0]) rp_line(p, "else launch_next(), wait_for_inputs();");
  step->grid[0] = (uint32_t)rp_round_up(step->grid[0], step->cluster[0]);
  s.tuned = true;
  rp_cuda_end(&s, name.chars, NULL, parts->producer ? 1 : resident);
}

bool rp_cuda_product(rp_emitter *e, rp_node *node, bool *taken) {
  rp_graph *g = e->graph;
  rp_tiled parts[RP_MOST_ABREAST];
  if (rp_plan_producer(e, node, parts, taken)) return draft_step(e, parts, 1), true;
  if (node->kind <= RP_KIND_REDUCE)
    RP_EACH (store, node->stores) rp_store_for_product(e, store);
  if (!rp_plan_product(e, node, parts)) return false;
  const rp_value *relaid = rp_operand_relay(g, node, parts->sides);
  if (relaid) return rp_cuda_plain(e, relaid->node), rp_cuda_product(e, node, taken);
  int count = rp_plan_abreast(e, parts, taken);
  for (int i = 0; i < 2 && parts->tiles.pack; i++) {
    rp_operand *side = &parts->sides[i];
    if (parts->product.routes[i] >= RP_ROUTE_COPY) continue;
    rp_operand_pack(g, side, rp_group_elements(side));
    rp_cuda_plain(e, side->packed->node);
  }
  draft_step(e, parts, count);
  return true;
}
