// Drafts attention as its tuned kernel, and chooses its tiles. Without cooperative matrices it is
// never formed, and runs as two tiled products around a softmax.
#include "compiler/graph/attention.h"

#include <inttypes.h>
#include <math.h>

#include "compiler/codegen/thin.h"
#include "compiler/targets/vulkan/source.h"
#include "compiler/targets/vulkan/tiles.h"

enum { WIDEST_HEAD = 256 };
enum { UNITS_Q, UNITS_K, SPAN, BUFFERS, KNOB_COUNT };
static const rp_knobs knobs = {KNOB_COUNT, KNOB_COUNT, {"units_q", "units_k", "span", "buffers"}};

typedef struct {
  const rp_target *target;
  int64_t batch, queries, keys, depth, width; // The last two are padded.
} sizes;

static sizes sizes_of(const rp_target *t, const rp_node *node, const rp_attention *a) {
  return (sizes){t,
                 a->batch.size,
                 a->query.size,
                 node->extents[a->key],
                 rp_round_up(node->extents[a->depth], 16),
                 rp_round_up(node->extents[a->channel], 16)};
}

static bool in_registers(const sizes *z) {
  return z->target->features & RP_FEATURE_MATRIX_OPERATIONS;
}
static int lines_of(const sizes *z, const int16_t *k) {
  return k[UNITS_Q] * (int)z->target->matrix[0];
}
static int threads_of(const sizes *z, const int16_t *k) {
  return k[UNITS_Q] * k[UNITS_K] * (int)z->target->subgroup_size;
}
static int own_keys(const sizes *z, const int16_t *k) {
  return k[SPAN] * (int)z->target->matrix[0] / (int)z->target->subgroup_size;
}
static int64_t blocks_of(const sizes *z, const int16_t *k) {
  return z->batch * rp_ceil_div(z->queries, lines_of(z, k));
}
static int64_t tiles_of(const sizes *z, const int16_t *k) {
  return rp_ceil_div(z->keys, k[SPAN] * k[UNITS_K]);
}
static int patch_pitch(const sizes *z, const int16_t *k) {
  return (int)rp_max(k[SPAN] / 4, k[SPAN] / 8 + z->target->matrix[1] / 4) | 1;
}
static int summary_bytes(const sizes *z, const int16_t *k) {
  return 8 * k[UNITS_K] * lines_of(z, k);
}

static int64_t result_groups(const sizes *z, const int16_t *k) {
  return lines_of(z, k) * (z->width / 4 + 1);
}
static int parts_of(const sizes *z, const int16_t *k) {
  int64_t room = (z->target->shared_bytes - summary_bytes(z, k)) / 16 / result_groups(z, k);
  return (int)(in_registers(z) ? rp_max(rp_min(k[UNITS_K], room), 1) : k[UNITS_K]);
}

static int64_t groups_of(const sizes *z, const int16_t *k) {
  int64_t patches = in_registers(z) ? 0 : lines_of(z, k) * k[UNITS_K] * patch_pitch(z, k);
  int64_t tiles = (int64_t)k[BUFFERS] * k[SPAN] * k[UNITS_K] * ((z->depth + z->width) / 8 + 2);
  return rp_max(rp_max(tiles + patches, lines_of(z, k) * (z->depth / 8 + 1)),
                parts_of(z, k) * result_groups(z, k));
}

static bool fits(const sizes *z, const int16_t *k) {
  return (in_registers(z) || (own_keys(z, k) >= 8 && own_keys(z, k) % 8 == 0)) &&
         threads_of(z, k) >= z->width && threads_of(z, k) <= rp_min(z->target->max_threads, 512) &&
         k[BUFFERS] <= tiles_of(z, k) &&
         16 * groups_of(z, k) + summary_bytes(z, k) <= z->target->shared_bytes;
}

// In cycles of one multiprocessor, as for products.
static double estimate(const sizes *z, const int16_t *k) {
  double blocks = (double)blocks_of(z, k), units = fmin(blocks, z->target->multiprocessors),
         each = ceil(blocks / units);
  double warps = k[UNITS_Q] * k[UNITS_K], row = 2.0 * (double)(z->depth + z->width),
         tile = row * k[SPAN] * k[UNITS_K];
  double registers =
      48 + row / 8 + (double)z->width / 4 + own_keys(z, k) + tile / 4 / threads_of(z, k);
  double together = fmax(fmin(fmin(each, floor(65536 / (threads_of(z, k) * registers))),
                              floor(14000.0 / (double)groups_of(z, k))),
                         1);
  double local = (2 * tile + warps * (k[SPAN] * (row + (in_registers(z) ? 0 : 192)) + 2048)) / 128,
         traffic = tile / fmin(52, 3000 / units);
  double alone = 400 + k[SPAN] * (8 + row / 32) + fmax(local, traffic) / 2;
  double pass = fmax(alone, together * 1.3 * fmax(local, traffic)) *
                (registers > 232                           ? 3
                 : own_keys(z, k) > 16 && !in_registers(z) ? 1.8
                                                           : 1);
  return 2.4 +
         ceil(each / together) * ((double)tiles_of(z, k) * pass + 1400 + 40 * k[UNITS_K]) / 1750;
}

static void offer(rp_arena *arena, rp_menu *menu, const sizes *z) {
  rp_choice choice = {0};
  int16_t *k = choice.knobs;
  for (k[UNITS_Q] = 1; k[UNITS_Q] <= 32; k[UNITS_Q] = rp_vulkan_next_count(k[UNITS_Q]))
    for (k[UNITS_K] = 1; k[UNITS_K] <= 16; k[UNITS_K] = rp_vulkan_next_count(k[UNITS_K]))
      for (k[SPAN] = 16; k[SPAN] <= 128; k[SPAN] += 16)
        for (k[BUFFERS] = 1; k[BUFFERS] <= 2 && fits(z, k); k[BUFFERS]++) {
          choice.microseconds = (float)estimate(z, k);
          RP_PUSH(arena, menu->choices, choice);
        }
}

bool rp_vulkan_takes_attention(rp_emitter *e, const rp_node *node) {
  rp_attention a;
  if (!e->target->matrix[0] || !e->target->subgroup_size || !rp_attention_of(e->graph, node, &a) ||
      rp_attention_is_thin(e, node, &a) ||
      rp_operand_type(e, node, (rp_expr[]){a.q, a.k, a.v}, 3) != RP_F16)
    return false;
  sizes z = sizes_of(e->target, node, &a);
  rp_menu menu = {0};
  if (rp_max(z.depth, z.width) <= WIDEST_HEAD && rp_max(z.batch * z.queries, z.keys) < 1 << 28)
    offer(e->graph->arena, &menu, &z);
  return menu.choices.count;
}

static void print_score(rp_glsl *s, const rp_node *node, const rp_attention *a) {
  rp_printer p;
  rp_expr with[RP_MAX_VARS] = {0};
  rp_glsl_begin_function(s, &p);
  rp_group_split(p.graph, node, &a->batch, rp_bind_var(&p, a->batch.size, "batch"), with);
  rp_group_split(p.graph, node, &a->query, rp_bind_var(&p, a->query.size, "query"), with);
  with[a->key] = rp_bind_var(&p, node->extents[a->key], "key");
  rp_expr score = rp_substitute(p.graph, node->folds.items[RP_ATTENTION_SCORE].term, with);
  rp_bind(&p, rp_fold_result(p.graph, RP_ATTENTION_PRODUCT, RP_F32),
          (rp_printed){.name = "product"});
  rp_print_loads(&p, (rp_exprs){&score, 1, 1}, RP_LOADS_ALL, INT32_MAX);
  rp_line(&p, "return %s;", rp_print(&p, score));
  rp_glsl_end_function(s, &p, "float score_of(int query, int key, float product)");
}

void rp_vulkan_attention(rp_emitter *e, const rp_node *node) {
  rp_graph *g = e->graph;
  rp_attention a;
  if (!rp_attention_of(g, node, &a))
    rp_graph_fail(g, RP_ERROR_INTERNAL, "attention lost its form: %s", rp_node_text(g, node));
  rp_group keys = rp_group_of(node, UINT64_C(1) << a.key, rp_int(g, 0)),
           depth = rp_group_of(node, UINT64_C(1) << a.depth, rp_int(g, 0)),
           channels = rp_group_of(node, UINT64_C(1) << a.channel, rp_int(g, 0));
  rp_operand operands[] = {rp_operand_of(node, a.q, &a.batch, &a.query, &depth, RP_F16),
                           rp_operand_of(node, a.k, &a.batch, &keys, &depth, RP_F16),
                           rp_operand_of(node, a.v, &a.batch, &keys, &channels, RP_F16)};
  sizes z = sizes_of(e->target, node, &a);
  const char *name = rp_arena_format(
      g->arena, "attention %" PRId64 "x%" PRId64 "x%" PRId64 " depth %" PRId64 " width %" PRId64,
      z.batch, z.queries, z.keys, z.depth, z.width);
  rp_menu *menu = rp_menu_for(e, rp_arena_format(g->arena, "vulkan %s", name), &knobs);
  if (!menu->choices.count) offer(g->arena, menu, &z);
  const int16_t *k = rp_menu_choose(e, menu)->knobs;

  rp_glsl s;
  rp_printer *p = &s.body;
  rp_glsl_begin(&s, e, rp_emit_step(e, node));
  s.matrices = true;
  s.matrix_operations = in_registers(&z);
  s.templates[2] =
      in_registers(&z) ? rp_source_glsl_softmax_registers : rp_source_glsl_softmax_patch;
  s.blocks = blocks_of(&z, k);
  p->step->block[0] = (uint32_t)threads_of(&z, k);
  p->step->shared_bytes = (uint32_t)summary_bytes(&z, k);
  static const char *const names[] = {"KEYS",    "DEPTH",       "UNITS_Q", "UNITS_K", "SPAN",
                                      "BUFFERS", "PATCH_PITCH", "PARTS",   "ALONG_N"};
  int64_t values[] = {z.keys,
                      z.depth / e->target->matrix[2],
                      k[UNITS_Q],
                      k[UNITS_K],
                      k[SPAN],
                      k[BUFFERS],
                      patch_pitch(&z, k),
                      parts_of(&z, k),
                      1};
  for (size_t i = 0; i < RP_COUNT(names); i++) rp_glsl_define(&s, names[i], values[i]);
  for (int i = 0; i < 3; i++) {
    if (rp_operand_is_weight(&operands[i])) rp_operand_pack(g, &operands[i], 16);
    rp_glsl_print_loader(&s, &operands[i], "qkv"[i], (i < 2 ? z.depth : z.width) / 8);
  }
  rp_epilogue epilogue = {rp_addressed(g, node), a.query, channels, .result = RP_ATTENTION_RESULT};
  rp_glsl_use_tiles(&s, rp_source_glsl_attention, groups_of(&z, k), &epilogue, lines_of(&z, k),
                    (int)z.width);
  rp_line(p, "start();");
  rp_group_split(g, node, &a.batch, rp_bind_var(p, z.batch, "batch"), epilogue.with);
  print_score(&s, epilogue.node, &a);
  rp_line(p, "attend();");
  rp_epilogue_begin(p, &epilogue);
  rp_epilogue_end(p, &epilogue, "finish();");
  rp_glsl_end(&s, rp_arena_format(g->arena, "%s tile %dx%d by %d buffers %d", name, lines_of(&z, k),
                                  k[SPAN], k[UNITS_K], k[BUFFERS]));
}
