// Drafts attention as its tuned kernel, and chooses its tiles.
#include "compiler/graph/attention.h"

#include <inttypes.h>
#include <math.h>

#include "compiler/codegen/thin.h"
#include "compiler/targets/cuda/operand.h"

enum { WIDEST_HEAD = 256 };
enum { WARPS_Q, WARPS_K, SPAN, GROUP, SPLIT, TURNS, BULK, STAGES, KNOB_COUNT };
static const rp_knobs knobs = {
    KNOB_COUNT, BULK, {"warps_q", "warps_k", "span", "group", "split", "turns", "bulk", "stages"}};

typedef struct {
  int64_t batch, queries, keys, steps, width;
  bool mapped; // Whether the copy engine can load all three.
} sizes;

static rp_tile_element element_of(const rp_emitter *e, const rp_node *node, const rp_attention *a) {
  return rp_cuda_element(e, node, (rp_expr[]){a->q, a->k, a->v}, 3);
}

bool rp_cuda_takes_attention(rp_emitter *e, const rp_node *node) {
  rp_attention a;
  if (!rp_attention_of(e->graph, node, &a) || rp_attention_is_thin(e, node, &a)) return false;
  return rp_element_type(element_of(e, node, &a)) != RP_F32 &&
         node->extents[a.depth] <= WIDEST_HEAD && node->extents[a.channel] <= WIDEST_HEAD &&
         rp_max(a.batch.size * a.query.size, node->extents[a.key]) < 1 << 28;
}

static int64_t blocks_of(const sizes *z, const int16_t *k) {
  return z->batch * rp_ceil_div(z->queries, 16 * k[WARPS_Q]) * k[SPLIT];
}
static int64_t tiles_of(const sizes *z, const int16_t *k) {
  return rp_ceil_div(z->keys, k[SPAN] * k[WARPS_K]) / k[SPLIT];
}
static int threads_of(const int16_t *k) { return 32 * k[WARPS_Q] * k[WARPS_K]; }

static int64_t shared_bytes(const sizes *z, const int16_t *k) {
  int64_t panels = rp_ceil_div(z->steps, 4), queries = 16 * k[WARPS_Q];
  int64_t stage = (panels + rp_ceil_div(z->width, 64)) * k[SPAN] * k[WARPS_K];
  return rp_max((panels * queries + k[STAGES] * stage) * 128,
                k[WARPS_K] * queries * (z->width + 8) * 4) +
         16 * (k[STAGES] + 3);
}

static int registers_of(const sizes *z, const int16_t *k) {
  return (int)rp_round_up(z->width / 2 + k[SPAN] * (k[GROUP] ? 6 : 5) / 8 + (k[BULK] ? 32 : 44), 8);
}

static int resident_of(const rp_target *target, const sizes *z, const int16_t *k) {
  int64_t registers = registers_of(z, k);
  if (registers > 255) return 0;
  return (int)rp_min(rp_min((target->shared_bytes + 1024) / (shared_bytes(z, k) + 1024),
                            512 / (rp_ceil_div(threads_of(k), 128) * registers)),
                     rp_min(rp_min(4, 1024 / threads_of(k)),
                            rp_ceil_div(blocks_of(z, k), target->multiprocessors)));
}

static double estimate(const rp_target *target, const sizes *z, const int16_t *k) {
  double blocks = (double)blocks_of(z, k),
         units = fmin(blocks, (double)rp_cluster_wave(target, k[SPLIT])),
         each = ceil(blocks / units);
  double together = fmin(each, resident_of(target, z, k)), warps = k[WARPS_Q] * k[WARPS_K];
  double depth = (double)(z->steps * 16 + z->width), keys = k[SPAN] * k[WARPS_K];
  // One warp's cycles for a tile, on its quarter of a multiprocessor.
  double math = k[SPAN] * depth / (k[GROUP] ? 32 : 11);
  double scalar =
      k[SPAN] * 5.5 + (double)z->width + 150 + (k[BULK] ? 0 : keys * depth / warps / 25);
  double sharing = ceil(warps * together / 4),
         load = keys * depth * 2 * together / fmin(62, 5000 / units);
  double apart = k[BULK] && k[STAGES] > 2 ? sharing * (1 + k[TURNS])
                                          : together; // Warps that can be in different phases.
  double tile = fmax(
      fmax(math + 1.6 * scalar + 250, sharing * (fmax(math, scalar) + fmin(math, scalar) / apart)),
      load);
  if (k[STAGES] < tiles_of(z, k)) tile = fmax(tile, 900.0 / fmax(k[STAGES] - 1 - k[BULK], 1));
  double ends = 1300 + load + 40 * k[WARPS_K] + warps * together * (double)z->width * 0.6;
  if (k[SPLIT] > 1) ends += 1500 + warps * together * (double)z->width * 3;
  bool beside = shared_bytes(z, k) <= rp_cuda_half_memory(target) &&
                registers_of(z, k) * ceil(warps / 4) <= 288;
  return 0.45 + (ceil(each / together) * ((double)tiles_of(z, k) * tile + ends) +
                 (beside && each == 1 ? 0 : 1200)) /
                    1950;
}

static void offer_stages(rp_emitter *e, rp_menu *menu, const sizes *z, rp_choice choice) {
  int16_t *k = choice.knobs;
  int64_t tiles = tiles_of(z, k);
  for (k[TURNS] = 0; k[TURNS] <= (k[GROUP] && threads_of(k) > 128 && tiles > 2); k[TURNS]++)
    for (k[BULK] = k[TURNS]; k[BULK] <= (z->mapped && k[SPAN] * k[WARPS_K] <= 256); k[BULK]++)
      for (k[STAGES] = (int16_t)rp_min(tiles, 2);
           k[STAGES] <= rp_min(tiles, 4) && resident_of(e->target, z, k); k[STAGES]++) {
        choice.microseconds = (float)estimate(e->target, z, k);
        RP_PUSH(e->graph->arena, menu->choices, choice);
      }
}

static void offer_splits(rp_emitter *e, rp_menu *menu, const sizes *z, rp_choice choice) {
  int16_t *k = choice.knobs;
  k[SPLIT] = 1;
  int64_t tiles = tiles_of(z, k), most = e->target->features & RP_FEATURE_CLUSTERS ? 8 : 1;
  do offer_stages(e, menu, z, choice);
  while ((k[SPLIT] *= 2) <= most && tiles % k[SPLIT] == 0 &&
         blocks_of(z, k) <= 2 * e->target->multiprocessors);
}

static void offer(rp_emitter *e, rp_menu *menu, const sizes *z) {
  static const int16_t warps[] = {1, 2, 3, 4, 6, 8, 12, 16};
  bool groups = e->target->features & RP_FEATURE_WARPGROUP_MMA && z->width % 64 == 0;
  rp_choice choice = {0};
  int16_t *k = choice.knobs;
  for (size_t i = 0; i < RP_COUNT(warps) && (!i || 16 * warps[i - 1] < z->queries); i++)
    for (k[WARPS_Q] = warps[i], k[WARPS_K] = 1; threads_of(k) <= 512; k[WARPS_K]++)
      for (k[SPAN] = 16; k[SPAN] <= 128; k[SPAN] += 16)
        for (k[GROUP] = 0; k[GROUP] <= (groups && k[WARPS_Q] % 4 == 0); k[GROUP]++)
          if ((k[WARPS_K] == 1 || k[SPAN] * (k[WARPS_K] - 1) < z->keys) && k[SPAN] - 16 < z->keys &&
              threads_of(k) >= z->width)
            offer_splits(e, menu, z, choice);
  if (menu->choices.count) return;
  // Too few queries and keys to occupy a thread for each channel.
  offer_splits(e, menu, z, (rp_choice){.knobs = {(int16_t)rp_ceil_div(z->width, 32), 1, 16}});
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

// The loop over tiles of keys. What the scores read, such as a mask, is asked for before the
// product.
static void print_tiles(rp_printer *p, const rp_node *node, const rp_attention *a, const sizes *z,
                        const int16_t *k, const rp_expr *batch) {
  rp_graph *g = p->graph;
  rp_expr queries[2], with[RP_MAX_VARS];
  for (int v = 0; v < RP_MAX_VARS; v++) with[v] = batch[v];
  for (int half = 0; half < 2; half++)
    queries[half] = rp_bind_var(p, z->queries, half ? "block.query(1)" : "block.query(0)");
  rp_line(p, "#pragma unroll 1");
  rp_open(p, "for (int tile = 0; tile < TILES; tile++)");
  rp_expr first = rp_bind_var(p, (tiles_of(z, k) * k[SPLIT] * k[WARPS_K] - 1) * k[SPAN] / 2 + 4,
                              "block.pair(tile)");
  rp_exprs scores = {0};
  for (int i = 0; i < k[SPAN] / 2; i++) {
    rp_expr pair =
        rp_with(g, RP_OP_MIN, rp_with(g, RP_OP_ADD, first, i / 4 * 4), (z->keys - 1) / 2);
    with[a->key] = rp_with(
        g, RP_OP_MIN, rp_with(g, RP_OP_ADD, rp_with(g, RP_OP_MUL, pair, 2), i % 2), z->keys - 1);
    rp_group_split(g, node, &a->query, queries[i / 2 % 2], with);
    RP_PUSH(g->arena, scores,
            rp_instance(g, node->folds.items[RP_ATTENTION_SCORE].term, with, 1, i));
  }
  rp_print_loads(p, scores, RP_LOADS_UNFOLDED, 32);
  rp_line(p, "block.multiply(tile, load_k, load_v);");
  rp_print_loads(p, scores, RP_LOADS_UNFOLDED, INT32_MAX);
  for (int i = 0; i < k[SPAN] / 2; i++) {
    const char *score = rp_arena_format(g->arena, "block.scores[0][%d][%d]", i / 4, i % 4);
    rp_bind(p, rp_fold_result(g, i, RP_F32), (rp_printed){.name = score});
    rp_line(p, "%s = %s;", score, rp_print(p, scores.items[i]));
  }
  rp_line(p, "block.accumulate(tile);");
  rp_close(p, "");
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
  sizes z = {a.batch.size,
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
  rp_menu *menu =
      rp_menu_for(e, rp_arena_format(g->arena, "%s%s", name, z.mapped ? ", bulk" : ""), &knobs);
  if (!menu->choices.count) offer(e, menu, &z);
  const rp_choice *choice = rp_menu_choose(e, menu);
  const int16_t *k = choice->knobs;

  rp_cuda_source s;
  rp_printer *p = &s.body;
  rp_cuda_begin(&s, e, node);
  rp_cuda_define_products(&s, element, k[GROUP] ? k[SPAN] : 0);
  static const char *const names[] = {"QUERIES", "KEYS",    "CHANNELS", "DEPTH",
                                      "WARPS_Q", "WARPS_K", "SPAN",     "STAGES",
                                      "BULK",    "SPLIT",   "TURNS"};
  int64_t values[] = {z.queries, z.keys,    single[2].size, z.steps,  k[WARPS_Q], k[WARPS_K],
                      k[SPAN],   k[STAGES], k[BULK],        k[SPLIT], k[TURNS]};
  for (size_t i = 0; i < RP_COUNT(names); i++) rp_cuda_define(&s, names[i], values[i]);
  rp_line(p, "Block block;");
  rp_expr batch = rp_bind_var(p, z.batch, "block.batch");
  for (int i = 0; i < 3; i++) {
    const char *loader = (const char *[]){"load_q", "load_k", "load_v"}[i];
    rp_cuda_define(&s, (const char *[]){"DOWN_Q", "DOWN_K", "DOWN_V"}[i],
                   rp_operand_route(g, &operands[i]) == RP_ROUTE_DOWN);
    if (k[BULK])
      rp_print_bulk_loader(p, &operands[i], loader,
                           (rp_boxes){.rows = i ? k[SPAN] * k[WARPS_K] : 16 * k[WARPS_Q]});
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
  rp_epilogue_divide(&epilogue, (int)rp_ceil_div(rp_min(16 * k[WARPS_Q], z.queries), k[SPLIT]),
                     (int)z.width, threads_of(k));
  rp_cuda_define(&s, "LANES", epilogue.lanes);
  rp_line(p, "block.start(load_q, load_k, load_v);");
  print_tiles(p, epilogue.node, &a, &z, k, epilogue.with);
  rp_epilogue_begin(p, &epilogue);
  rp_epilogue_end(p, &epilogue, "block.finish();");

  p->step->grid[0] = (uint32_t)blocks_of(&z, k);
  p->step->cluster[0] = (uint32_t)k[SPLIT];
  p->step->block[0] = (uint32_t)threads_of(k);
  p->step->shared_bytes = (uint32_t)shared_bytes(&z, k);
  name = rp_arena_format(g->arena, "%s tile %dx%d by %d split %d%s", name, 16 * k[WARPS_Q], k[SPAN],
                         k[WARPS_K], k[SPLIT],
                         k[TURNS]   ? " in turns"
                         : k[GROUP] ? " warpgroups"
                                    : "");
  s.registers = registers_of(&z, k);
  s.tuned = true;
  s.microseconds = choice->microseconds;
  rp_cuda_end(&s, name, "attention.cuh", resident_of(e->target, &z, k));
}
