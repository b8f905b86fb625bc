// Drafts attention as its tuned kernel.
#include "compiler/graph/attention.h"

#include <inttypes.h>

#include "compiler/codegen/thin.h"
#include "compiler/targets/cuda/attention_tiles.h"
#include "compiler/targets/cuda/operand.h"

enum { WIDEST_HEAD = 256, FEW_SCORES = 1 << 14 };

static rp_tile_element element_of(const rp_emitter *e, const rp_node *node, const rp_attention *a) {
  return rp_cuda_element(e, node, (rp_expr[]){a->q, a->k, a->v}, 3);
}

bool rp_cuda_takes_attention(rp_emitter *e, const rp_node *node) {
  rp_attention a;
  if (!rp_attention_of(e->graph, node, &a) || rp_attention_is_thin(e, node, &a)) return false;
  // Attention between channels, as in XCiT, has a few small heads that are as deep as an image.
  if (node->extents[a.depth] > WIDEST_HEAD / 2 && a.query.size > 8 &&
      a.batch.size * a.query.size * node->extents[a.key] <= FEW_SCORES)
    return false;
  return rp_element_type(element_of(e, node, &a)) != RP_F32 &&
         node->extents[a.depth] <= WIDEST_HEAD && node->extents[a.channel] <= WIDEST_HEAD &&
         rp_max(a.batch.size * a.query.size, node->extents[a.key]) < 1 << 28;
}

// Takes factors of at most 1 off the score, for the kernel to join with its own, and gives them.
static float take_scale(rp_expr *score) {
  double scale = 1;
  for (;; *score = (*score)->args[0]) {
    double next = scale * rp_factor_of(*score);
    if (!(next >= 1e-6 && next <= 1)) break;
    scale = next;
  }
  return (float)scale;
}

static const char start[] = "block.start(load_q, load_k, load_v);";

// A constant bias or mask need not wait for the step before.
static void start_after_weights(rp_printer *p, rp_exprs scores) {
  rp_print_loads(p, scores, RP_LOADS_EARLY, 32);
  rp_line(p, "%s", start);
}

// What the scores read, such as a mask, is asked for before the product.
static void print_scores(rp_printer *p, rp_exprs scores, int across, const char *multiply) {
  rp_print_loads(p, scores, RP_LOADS_UNFOLDED, 32);
  rp_line(p, "%s", multiply);
  rp_print_loads(p, scores, RP_LOADS_UNFOLDED, INT32_MAX);
  for (int i = 0; i < (int)scores.count; i++) {
    const char *score = rp_arena_format(p->graph->arena, "block.scores[%d][%d][%d]", i / 4 / across,
                                        i / 4 % across, i % 4);
    rp_bind(p, rp_fold_result(p->graph, i, RP_F32), (rp_printed){.name = score});
    rp_line(p, "%s = %s;", score, rp_print(p, scores.items[i]));
  }
}

// Element `i` of the pair of that number, or one near it that is below `count`.
static rp_expr of_pair(rp_graph *g, rp_expr pair, int i, int64_t count) {
  pair = rp_with(g, RP_OP_MIN, pair, (count - 1) / 2);
  return rp_with(g, RP_OP_MIN, rp_with(g, RP_OP_ADD, rp_with(g, RP_OP_MUL, pair, 2), i), count - 1);
}

static void print_tiles(rp_printer *p, const rp_node *node, const rp_attention *a,
                        const rp_attention_sizes *z, const rp_attention_tiles *t,
                        const rp_expr *batch) {
  rp_graph *g = p->graph;
  rp_expr queries[2], with[RP_MAX_VARS];
  for (int v = 0; v < RP_MAX_VARS; v++) with[v] = batch[v];
  for (int half = 0; half < 2; half++)
    queries[half] = rp_bind_var(p, z->queries, half ? "block.query(1)" : "block.query(0)");
  if (t->tiles > 1) rp_line(p, "%s\n#pragma unroll 1", start);
  rp_open(p, "for (int tile = 0; tile < TILES; tile++)");
  rp_expr first =
      rp_bind_var(p, (t->tiles * t->split * t->warps_k - 1) * t->span / 2 + 4, "block.pair(tile)");
  rp_exprs scores = {0};
  for (int i = 0; i < t->span / 2; i++) {
    with[a->key] = of_pair(g, rp_with(g, RP_OP_ADD, first, i / 4 * 4), i % 2, z->keys);
    rp_group_split(g, node, &a->query, queries[i / 2 % 2], with);
    RP_PUSH(g->arena, scores,
            rp_instance(g, node->folds.items[RP_ATTENTION_SCORE].term, with, 1, i));
  }
  if (t->tiles == 1) start_after_weights(p, scores);
  print_scores(p, scores, t->span / 8, "block.multiply(tile, load_k, load_v);");
  rp_line(p, "block.accumulate(tile);");
  rp_close(p, "");
}

static void print_all_keys(rp_printer *p, const rp_node *node, const rp_attention *a,
                           const rp_attention_sizes *z, const rp_attention_tiles *t,
                           const rp_expr *batch) {
  rp_graph *g = p->graph;
  rp_expr with[RP_MAX_VARS];
  for (int v = 0; v < RP_MAX_VARS; v++) with[v] = batch[v];
  rp_expr key = rp_bind_var(p, t->span * (t->warps_k - 4) + 56, "block.key()");
  rp_expr pair = rp_bind_var(p, (z->queries - 1) / t->queries * t->queries / 2 + 4, "block.pair()");
  int across = t->queries / 8;
  rp_exprs scores = {0};
  for (int i = 0; i < t->span / 4 * across; i++) {
    with[a->key] = rp_with(
        g, RP_OP_MIN, rp_with(g, RP_OP_ADD, key, i / 4 / across * 64 + i / 2 % 2 * 8), z->keys - 1);
    rp_group_split(g, node, &a->query,
                   of_pair(g, rp_with(g, RP_OP_ADD, pair, i / 4 % across * 4), i % 2, z->queries),
                   with);
    RP_PUSH(g->arena, scores,
            rp_instance(g, node->folds.items[RP_ATTENTION_SCORE].term, with, 1, i));
  }
  start_after_weights(p, scores);
  print_scores(p, scores, across, "block.multiply();");
}

void rp_cuda_attention(rp_emitter *e, const rp_node *node) {
  rp_graph *g = e->graph;
  rp_attention a;
  if (!rp_attention_of(g, node, &a))
    rp_graph_fail(g, RP_ERROR_INTERNAL, "attention lost its form: %s", rp_node_text(g, node));
  rp_tile_element element = element_of(e, node, &a);
  rp_group single[3];
  for (int i = 0; i < 3; i++)
    single[i] = rp_group_of(node,
                            UINT64_C(1) << (i == 0   ? a.key
                                            : i == 1 ? a.depth
                                                     : a.channel),
                            rp_int(g, 0));
  rp_dtype type = rp_element_type(element);
  rp_operand operands[] = {rp_operand_of(node, a.q, &a.batch, &a.query, &single[1], type),
                           rp_operand_of(node, a.k, &a.batch, &single[0], &single[1], type),
                           rp_operand_of(node, a.v, &a.batch, &single[0], &single[2], type)};
  rp_attention_sizes z = {a.batch.size,
                          a.query.size,
                          single[0].size,
                          rp_ceil_div(single[1].size, 16),
                          rp_round_up(single[2].size, 16),
                          e->target->features & RP_FEATURE_TENSOR_MAPS};
  for (int i = 0; i < 3; i++) {
    if (rp_operand_is_weight(&operands[i])) rp_operand_pack(g, &operands[i], 16);
    z.mapped &= rp_operand_has_map(g, &operands[i], NULL);
  }
  const char *name = rp_arena_format(
      g->arena, "attention %" PRId64 "x%" PRId64 "x%" PRId64 " depth %" PRId64 " width %" PRId64,
      z.batch, z.queries, z.keys, 16 * z.steps, z.width);
  rp_attention_tiles t = rp_choose_attention_tiles(e, name, &z);

  rp_cuda_source s;
  rp_printer *p = &s.body;
  rp_cuda_begin(&s, e, node);
  int columns = t.is_short ? t.queries : t.group ? t.span : 0;
  rp_cuda_define_element(&s, element, columns);
  if (columns) rp_cuda_declare_group(&s, element, columns);
  static const char *const names[] = {"QUERIES", "KEYS",    "CHANNELS", "DEPTH",
                                      "WARPS_Q", "WARPS_K", "SPAN",     "STAGES",
                                      "BULK",    "SPLIT",   "TURNS"};
  int64_t values[] = {z.queries, z.keys,   single[2].size, z.steps, t.warps_q, t.warps_k,
                      t.span,    t.stages, t.bulk,         t.split, t.turns};
  for (size_t i = 0; i < RP_COUNT(names); i++) rp_cuda_define(&s, names[i], values[i]);
  rp_line(p, "Block block;");
  rp_expr batch = rp_bind_var(p, z.batch, "block.batch");
  for (int i = 0; i < 3; i++) {
    const char *loader = (const char *[]){"load_q", "load_k", "load_v"}[i];
    rp_cuda_define(&s, (const char *[]){"DOWN_Q", "DOWN_K", "DOWN_V"}[i],
                   rp_operand_route(g, &operands[i]) == RP_ROUTE_DOWN);
    if (t.bulk)
      rp_print_bulk_loader(
          p, &operands[i], loader,
          (rp_boxes){.rows = i ? t.span * (t.is_short ? 4 : t.warps_k) : t.queries});
    else
      rp_print_filler(p, &operands[i], loader, (rp_boxes){0}, i < 2 ? 2 * z.steps : z.width / 8);
  }
  rp_node *addressed = rp_addressed(g, node);
  union {
    float number;
    int32_t bits;
  } scale = {take_scale(&addressed->folds.items[RP_ATTENTION_SCORE].term)};
  rp_cuda_define(&s, "SCALE_BITS", scale.bits);
  rp_epilogue epilogue = {addressed, a.query, single[2], .result = RP_ATTENTION_RESULT};
  rp_group_split(g, node, &a.batch, batch, epilogue.with);
  rp_epilogue_divide(&epilogue, (int)rp_ceil_div(rp_min(t.queries, z.queries), t.split),
                     (int)z.width, t.threads);
  rp_cuda_define(&s, "LANES", epilogue.lanes);
  (t.is_short ? print_all_keys : print_tiles)(p, epilogue.node, &a, &z, &t, epilogue.with);
  rp_epilogue_begin(p, &epilogue);
  rp_epilogue_end(p, &epilogue, "block.finish();");

  p->step->grid[0] = (uint32_t)t.blocks;
  p->step->cluster[0] = (uint32_t)t.split;
  p->step->block[0] = (uint32_t)t.threads;
  p->step->shared_bytes = (uint32_t)t.shared_bytes;
  name = rp_arena_format(g->arena, "%s tile %dx%d by %d split %d%s", name, t.queries, t.span,
                         t.warps_k, t.split,
                         t.is_short ? " short"
                         : t.turns  ? " in turns"
                         : t.group  ? " warpgroups"
                                    : "");
  s.registers = t.registers;
  s.tuned = true;
  s.microseconds = t.microseconds;
  rp_cuda_end(&s, name, t.is_short ? "short_attention.cuh" : "attention.cuh", t.resident);
}
