// Drafts a contraction as the tuned product kernel.
#include <inttypes.h>

#include "compiler/targets/partial.h"
#include "compiler/targets/vulkan/source.h"
#include "compiler/targets/vulkan/tiles.h"

static rp_vulkan_shape describe(const rp_emitter *e, const rp_node *node, const rp_operand *sides) {
  rp_graph *g = e->graph;
  const uint32_t *matrix = e->target->matrix;
  bool matrices = sides->type == RP_F16;
  rp_result_cost cost = rp_epilogue_cost(g, node, &sides[0].rows, &sides[1].rows);
  rp_vulkan_shape p = {sides->batch.size,
                       .steps = rp_ceil_div(sides->length, matrices ? matrix[2] : 4),
                       .step_groups = matrices ? (int)matrix[2] / 8 : 1,
                       .unit_threads = matrices ? (int)e->target->subgroup_size : 1,
                       .weight = rp_operand_is_weight(&sides[1]),
                       .by_lane = e->target->features & RP_FEATURE_MATRIX_LANES,
                       .gated = sides->depth.count > 1,
                       .may_split = node->outer + node->inner < RP_MAX_VARS,
                       .may_defer = rp_can_defer_sums(g, node),
                       .along = cost.along,
                       .result_bytes = cost.bytes,
                       .operations = cost.operations};
  for (int i = 0; i < 2; i++) {
    p.rows[i] = sides[i].rows.size;
    p.matrix[i] = matrices ? (int)matrix[i] : 1;
    p.copied[i] = rp_operand_is_weight(&sides[i]) || rp_operand_is_copy(g, &sides[i]);
  }
  if (sides->expr->op == RP_OP_MUL && sides->expr->args[0]->op == RP_OP_LOAD) {
    rp_operand bare = *sides;
    bare.expr = bare.expr->args[bare.expr->args[0]->vars != bare.expr->vars];
    p.copied[0] = p.scaled = rp_operand_is_copy(g, &bare);
  }
  return p;
}

// Turns a place in a packed matrix into the row and the depth that belong there. Each lane has 8
// elements. One of 8 lanes has one depth. One of 32 has two pairs of depths in each of two rows.
static void place_by_lane(rp_graph *g, const rp_vulkan_shape *p, rp_expr *row, rp_expr *depth) {
  rp_expr at = rp_add(g, rp_with(g, RP_OP_MUL, *row, 8 * (int64_t)p->step_groups), *depth);
  rp_expr lane = rp_with(g, RP_OP_DIV, at, 8), i = rp_with(g, RP_OP_MOD, at, 8);
  *row = i, *depth = lane;
  if (p->unit_threads == 8) return;
  *row = rp_add(g, rp_with(g, RP_OP_DIV, lane, 4),
                rp_with(g, RP_OP_MUL, rp_with(g, RP_OP_DIV, i, 4), 8));
  rp_expr pair =
      rp_add(g, rp_with(g, RP_OP_MOD, lane, 4),
             rp_with(g, RP_OP_MUL, rp_with(g, RP_OP_MOD, rp_with(g, RP_OP_DIV, i, 2), 2), 4));
  *depth = rp_add(g, rp_with(g, RP_OP_MUL, pair, 2), rp_with(g, RP_OP_MOD, i, 2));
}

// The weight as whole matrices, each contiguous, and those of the same rows one after another.
static rp_value *pack_matrices(rp_graph *g, const rp_operand *o, const rp_vulkan_shape *p) {
  int64_t rows = p->matrix[1], depth = 8 * (int64_t)p->step_groups;
  rp_shape shape =
      rp_shape_of(5, (int64_t[]){p->batch, rp_ceil_div(p->rows[1], rows), p->steps, rows, depth});
  rp_expr at[5];
  rp_vars(g, &shape, 0, at);
  if (p->by_lane) place_by_lane(g, p, &at[3], &at[4]);
  rp_expr row =
      rp_with(g, RP_OP_MIN, rp_add(g, rp_with(g, RP_OP_MUL, at[1], rows), at[3]), p->rows[1] - 1);
  return rp_map_beside(
      g, o->node, o->type, &shape,
      rp_operand_element(g, o, at[0], row, rp_add(g, rp_with(g, RP_OP_MUL, at[2], depth), at[4])));
}

// Where no reader can add up a split product, a step of its own does. Gives that step's node, and
// points `*node` at one that stores bare sums.
static rp_node *add_up_later(rp_graph *g, rp_node **node, const rp_operand *lines,
                             const rp_operand *elements, rp_expr part) {
  rp_node *last = rp_node_copy(g, *node), *first = *node = rp_node_copy(g, last);
  rp_shape shape = rp_shape_of(
      4, (int64_t[]){part->hi + 1, lines->batch.size, lines->rows.size, elements->rows.size});
  rp_value *partial = rp_value_create(g, RP_F32, &shape);
  rp_expr index[] = {part, rp_group_position(g, first, &lines->batch),
                     rp_group_position(g, first, &lines->rows),
                     rp_group_position(g, first, &elements->rows)};
  first->stores.count = 1;
  first->stores.items[0] = (rp_store){partial, rp_arena_copy(g->arena, index, 4, sizeof(rp_expr)),
                                      rp_fold_result(g, 0, RP_F32)};
  last->kind = RP_KIND_REDUCE;
  last->inner = 1;
  index[0] = rp_var(g, last->outer, last->extents[last->outer] = part->hi + 1);
  last->folds.items->term = rp_load(g, partial, index);
  return last;
}

static void define_tiles(rp_glsl *s, const rp_vulkan_shape *p, const rp_vulkan_tiles *t) {
  static const char *const names[] = {
      "SIZE_M", "SIZE_N", "DEPTH", "ALONG_N", "EACH_M", "EACH_N", "UNITS_M", "UNITS_N", "UNITS_K",
      "SPLIT",  "STEPS",  "AHEAD", "BUFFERS", "CHUNKS", "ROUNDS", "PARTS",   "FLAT"};
  int64_t values[] = {p->rows[0],  p->rows[1],  p->steps,    p->along, t->each[0], t->each[1],
                      t->units[0], t->units[1], t->units[2], t->split, t->steps,   t->ahead,
                      t->buffers,  t->chunks,   t->rounds,   t->parts, t->flat};
  for (size_t i = 0; i < RP_COUNT(names); i++) rp_glsl_define(s, names[i], values[i]);
}

static void check_lanes(rp_glsl *s) {
  rp_graph *g = s->emitter->graph;
  rp_expr check = rp_check(g, rp_int(g, 0), rp_bool(g, false), RP_FAULT_LANES);
  rp_glsl_define(s, "LANES_SITE", rp_draft_site(s->body.step, check));
  s->body.step->shared_bytes += 16 * s->emitter->target->subgroup_size;
}

// Without matrices, tiles hold fp32 whatever type a weight is kept in.
static void print_operands(rp_glsl *s, rp_operand *sides, rp_dtype kept, const rp_vulkan_shape *p,
                           const rp_vulkan_tiles *t) {
  rp_graph *g = s->emitter->graph;
  for (int i = 0; i < 2; i++) {
    rp_operand *o = &sides[i], narrow = *o;
    if (i && t->direct) {
      rp_text_add(&s->definitions, "#define WEIGHTS a%u_16\n",
                  rp_draft_use(s->body.step, pack_matrices(g, o, p), RP_ACCESS_READ));
      if (p->by_lane) check_lanes(s);
      continue;
    }
    narrow.type = kept;
    if (rp_operand_is_weight(o)) rp_operand_pack(g, &narrow, 16);
    o->packed = narrow.packed;
    rp_glsl_print_loader(
        s, o, "ab"[i],
        (int64_t)t -> split * t -> chunks * t -> units[2] * t -> steps * p -> step_groups);
  }
}

bool rp_vulkan_product(rp_emitter *e, rp_node *node) {
  rp_graph *g = e->graph;
  rp_contraction c;
  if (!rp_contraction_of(g, node, &c) || !rp_suits_tiles(&c)) return false;
  rp_dtype kept = rp_operand_type(e, node, (rp_expr[]){c.a, c.b}, 2);
  rp_dtype type = kept == RP_F16 && e->target->matrix[0] ? RP_F16 : RP_F32;
  rp_operand sides[] = {rp_operand_of(node, c.a, &c.batch, &c.m, &c.k, type),
                        rp_operand_of(node, c.b, &c.batch, &c.n, &c.k, type)};
  rp_vulkan_shape shape = describe(e, node, sides);
  rp_vulkan_tiles t = rp_vulkan_choose_tiles(e, &shape);
  int part = node->outer + node->inner, along = shape.along;
  const rp_node *last = NULL;
  if (t.split > 1 && shape.may_defer)
    rp_defer_sums(g, node, t.split, rp_var(g, part, t.split));
  else if (t.split > 1)
    last = add_up_later(g, &node, &sides[!along], &sides[along], rp_var(g, part, t.split));

  rp_glsl s;
  rp_printer *p = &s.body;
  rp_glsl_begin(&s, e, rp_emit_step(e, node));
  s.matrices = type == RP_F16;
  s.blocks = t.blocks;
  p->step->block[0] = (uint32_t)t.threads;
  define_tiles(&s, &shape, &t);
  print_operands(&s, sides, kept, &shape, &t);
  rp_epilogue epilogue = {rp_addressed(g, node), sides[!along].rows, sides[along].rows,
                          .result = 0};
  rp_glsl_use_tiles(&s, rp_source_glsl_product, t.groups, &epilogue, t.tile[!along] / t.rounds,
                    t.tile[along]);
  rp_line(p, "start();");
  rp_group_split(g, node, &c.batch, rp_bind_var(p, c.batch.size, "batch"), epilogue.with);
  if (t.split > 1) epilogue.with[part] = rp_bind_var(p, t.split, "part");
  if (t.rounds > 1) rp_line(p, "multiply();");
  rp_epilogue_begin(p, &epilogue);
  if (t.rounds > 1)
    rp_open(p, "[[dont_unroll]] for (int lot = 0; lot < ROUNDS; lot++, first_line += LINES)");
  rp_epilogue_end(p, &epilogue, t.rounds > 1 ? "spill(lot);" : "multiply(), spill(0);");
  if (t.rounds > 1) rp_close(p, "");
  rp_glsl_end(&s, rp_arena_format(g->arena,
                                  "%s %" PRId64 "x%" PRId64 "x%" PRId64
                                  " tile %dx%d units %dx%dx%d split %d steps %d ahead %d%s%s",
                                  s.matrices ? "product" : "tiled product", c.batch.size * c.m.size,
                                  c.n.size, c.k.size, t.tile[0], t.tile[1], t.units[0], t.units[1],
                                  t.units[2], t.split, t.steps, t.ahead, t.flat ? " flat" : "",
                                  t.direct ? " direct" : ""));
  if (last) rp_vulkan_plain(e, last);
  return true;
}
