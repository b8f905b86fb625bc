// Describes a contraction as the tuned product kernels see it.
#include "compiler/targets/cuda/product.h"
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

bool rp_plan_product(rp_emitter *e, rp_node *node, rp_tiled *t) {
  rp_graph *g = e->graph;
  rp_contraction c;
  if (!rp_contraction_of(g, node, &c) || !rp_suits_tiles(&c)) return false;
  rp_tile_element element = rp_cuda_element(e, node, (rp_expr[]){c.a, c.b}, 2);
  rp_dtype type = rp_element_type(element);
  *t = (rp_tiled){node, node, c, .results = {c.m, c.n}};
  if (node->folds.count > 1) {
    const rp_expr *factors = (t->node = interleaved(g, node, &c))->folds.items->term->args;
    t->c.b = factors[factors[0] == c.a], t->c.n.size *= 2;
  }
  t->sides[0] = rp_operand_of(node, c.a, &c.batch, &c.m, &c.k, type);
  t->sides[1] = rp_operand_of(t->node, t->c.b, &c.batch, &t->c.n, &c.k, type);
  for (rp_operand *side = t->sides; side < t->sides + 2; side++)
    if (rp_operand_is_weight(side)) rp_operand_pack(g, side, 8 * rp_group_elements(side));
  t->product = describe(e, node, t->sides, element);
  return true;
}

bool rp_reads_each_once(rp_graph *g, const rp_tiled *t, const rp_value *value) {
  rp_expr a = t->c.a, ignored[RP_MAX_VARS];
  return a->op == RP_OP_LOAD && a->value == value && !t->c.batch.count &&
         t->c.m.size * t->c.k.size == rp_shape_elements(&value->shape) &&
         rp_invert(g, value, a->args, rp_int(g, 0), ignored);
}

void rp_store_for_product(rp_emitter *e, rp_store *store) {
  rp_graph *g = e->graph;
  rp_value *value = store->value;
  rp_node *reader = value->users.count == 1 ? value->users.items[0] : NULL;
  rp_expr with[RP_MAX_VARS];
  rp_tiled t;
  if (!(e->target->features & RP_FEATURE_TENSOR_MAPS) || !reader || !value->node ||
      value->port >= 0 || !rp_plan_product(e, reader, &t) || !rp_reads_each_once(g, &t, value) ||
      t.product.routes[0] != RP_ROUTE_COPY || t.product.windows.mapped || t.c.k.count != 1 ||
      rp_node_reads(g, reader, value) != 1 ||
      !rp_invert(g, value, t.c.a->args, rp_position(g, value, store->index), with))
    return;
  rp_shape shape = rp_shape_of(2, (int64_t[]){t.c.m.size, t.c.k.size});
  rp_value *rows = rp_value_create(g, value->type, &shape);
  rp_expr at[] = {rp_group_position(g, reader, &t.c.m), rp_group_position(g, reader, &t.c.k)};
  rp_node_rewrite(g, reader, rp_replace, (rp_expr[]){t.c.a, rp_load(g, rows, at)});
  rows->node = value->node, rows->users = value->users, rows->name = value->name;
  for (int i = 0; i < 2; i++) at[i] = rp_substitute(g, at[i], with);
  store->value = rows, store->index = rp_arena_copy(g->arena, at, 2, sizeof(rp_expr));
}
