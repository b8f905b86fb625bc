#include "compiler/codegen/operand.h"

#include "compiler/codegen/print.h"
#include "compiler/targets/narrow.h"

bool rp_suits_tiles(const rp_contraction *c) {
  int64_t thinnest = 5;
  // Two small activations, as in a decoder's attention, would fill only a few.
  if (c->b->traits & RP_HAS_VARIABLE &&
      c->m.size * c->n.size <= (1 << 20) / (c->batch.size * c->k.size))
    thinnest = 9;
  // A plain sum is slow to gather windows, so they are worth a tile that is mostly empty.
  else if (c->batch.size == 1 && c->k.count > 1 && c->k.size >= 128)
    thinnest = c->m.size >= 1024 ? 1 : 3;
  return c->a->type == RP_F32 && rp_min(c->m.size, c->n.size) >= thinnest && c->k.size >= 4 &&
         rp_max(rp_max(c->m.size, c->n.size), rp_max(c->k.size, c->batch.size)) < 1 << 28;
}

rp_dtype rp_operand_type(const rp_emitter *e, const rp_node *node, const rp_expr *operands,
                         int count) {
  if (rp_node_is_wide(node)) return RP_F32;
  rp_dtype type = operands[0]->value ? operands[0]->value->type : RP_F32;
  for (int i = 1; i < count; i++)
    if (!operands[i]->value || operands[i]->value->type != type) type = RP_F32;
  type = rp_narrow_type(e->options->precision, type);
  return type == RP_F16 || type == RP_BF16 ? type : RP_F32;
}

static int64_t last_extent(const rp_operand *o) {
  return o->depth.count ? o->node->extents[o->depth.vars[o->depth.count - 1]] : 1;
}

rp_operand rp_operand_of(const rp_node *node, rp_expr expr, const rp_group *batch,
                         const rp_group *rows, const rp_group *depth, rp_dtype type) {
  rp_operand o = {node, expr, *batch, *rows, *depth, type, .run = 1};
  while (o.run < last_extent(&o) && o.run < rp_group_elements(&o)) o.run *= 2;
  o.run = rp_round_up(last_extent(&o), o.run);
  o.length = depth->size / last_extent(&o) * o.run;
  return o;
}

// The element where it is `inside`, and else zero, checked if the tile's type is narrower.
static rp_expr narrowed(rp_graph *g, const rp_operand *o, rp_expr element, rp_expr inside) {
  rp_expr x = rp_select(g, inside, element, rp_number(g, RP_F32, 0));
  if (o->expr->value && o->expr->value->type == o->type) return x;
  g->origin = o->node->origins.items[0];
  x = rp_check_narrowing(g, x, o->type);
  return element->op == RP_OP_LOAD ? rp_check_if_present(g, x, element->value, element->args) : x;
}

// The element `last` of run number `run`, as the tile holds it but for rounding.
static rp_expr element_in_run(rp_graph *g, const rp_operand *o, rp_expr batch, rp_expr row,
                              rp_expr run, rp_expr last) {
  rp_group runs = o->depth;
  runs.count -= runs.count > 0;
  int64_t run_count = o->depth.size / last_extent(o);
  rp_expr inside =
      rp_and(g, rp_with(g, RP_OP_LT, run, run_count), rp_with(g, RP_OP_LT, last, last_extent(o)));
  if (o->expr->traits & RP_HAS_CHECK) {
    run = rp_with(g, RP_OP_MIN, run, run_count - 1);
    last = rp_with(g, RP_OP_MIN, last, last_extent(o) - 1);
  }
  rp_expr with[RP_MAX_VARS] = {0};
  rp_group_split(g, o->node, &o->batch, batch, with);
  rp_group_split(g, o->node, &o->rows, row, with);
  rp_group_split(g, o->node, &runs, run, with);
  if (o->depth.count) with[o->depth.vars[runs.count]] = last;
  return narrowed(g, o, rp_substitute(g, o->expr, with), inside);
}

rp_expr rp_operand_element(rp_graph *g, const rp_operand *o, rp_expr batch, rp_expr row,
                           rp_expr depth) {
  if (o->packed) {
    const rp_dim *dims = o->packed->shape.dims;
    bool runs = dims[2].value > 1;
    return rp_load(g, o->packed,
                   (rp_expr[]){batch, row,
                               runs ? rp_with(g, RP_OP_DIV, depth, dims[3].value) : rp_int(g, 0),
                               runs ? rp_with(g, RP_OP_MOD, depth, dims[3].value) : depth});
  }
  if (o->depth.count <= 1) return element_in_run(g, o, batch, row, rp_int(g, 0), depth);
  return element_in_run(g, o, batch, row, rp_with(g, RP_OP_DIV, depth, o->run),
                        rp_with(g, RP_OP_MOD, depth, o->run));
}

void rp_operand_pack(rp_graph *g, rp_operand *o, int64_t multiple) {
  int64_t pitch = rp_round_up(o->length, multiple);
  int64_t run = o->depth.count > 1 && pitch % o->run == 0 ? o->run : pitch;
  rp_shape shape = rp_shape_of(4, (int64_t[]){o->batch.size, o->rows.size, pitch / run, run});
  rp_expr at[4];
  rp_vars(g, &shape, 0, at);
  rp_expr depth = rp_add(g, rp_with(g, RP_OP_MUL, at[2], run), at[3]);
  o->packed =
      rp_map_beside(g, o->node, o->type, &shape, rp_operand_element(g, o, at[0], at[1], depth));
}

// c ? fetch : 0 is a fetch with one more gate.
static rp_expr gate_fetch(rp_graph *g, rp_expr e, void *unused) {
  (void)unused;
  if (e->op != RP_OP_SELECT || e->args[1]->op != RP_OP_FETCH ||
      e->args[2] != rp_number(g, RP_F32, 0))
    return e;
  rp_expr fetch = e->args[1];
  return rp_fetch(g, fetch->value, fetch->args[0], rp_and(g, fetch->args[1], e->args[0]));
}

void rp_operand_group(rp_graph *g, const rp_operand *o, rp_expr batch, rp_expr row, rp_expr group,
                      rp_expr *elements) {
  for (int i = 0; i < rp_group_elements(o); i++) {
    rp_expr depth = rp_with(g, RP_OP_ADD, rp_with(g, RP_OP_MUL, group, rp_group_elements(o)), i);
    elements[i] =
        rp_rewrite(g, rp_address(g, rp_operand_element(g, o, batch, row, depth)), gate_fetch, NULL);
  }
}

bool rp_group_is_copy(rp_graph *g, const rp_operand *o, const rp_expr *elements) {
  return rp_is_run(g, elements, rp_group_elements(o)) && elements[0]->value->type == o->type;
}

bool rp_operand_is_copy(rp_graph *g, const rp_operand *o) {
  rp_expr elements[8];
  rp_operand_group(g, o, rp_var(g, 0, o->batch.size), rp_var(g, 1, o->rows.size),
                   rp_var(g, 2, rp_ceil_div(o->length, rp_group_elements(o))), elements);
  return rp_group_is_copy(g, o, elements);
}

bool rp_operand_runs_down(rp_graph *g, const rp_operand *o) {
  int64_t stride;
  return o->expr->op == RP_OP_LOAD &&
         !(last_extent(o) >= 16 &&
           rp_stride_of(rp_value_offset(g, o->expr->value, o->expr->args),
                        o->depth.vars[o->depth.count - 1], &stride) &&
           stride == 1);
}

rp_value *rp_operand_relay(rp_graph *g, rp_node *node, const rp_operand *o) {
  enum { FEWEST_READS = 1 << 17, FEWEST_CHANNELS = 16 };
  const rp_value *value = o->expr->op == RP_OP_LOAD ? o->expr->value : NULL;
  int64_t reads = o->rows.size * o->depth.size;
  if (!value || value->constant || o->batch.count || reads < FEWEST_READS ||
      reads < 2 * rp_shape_elements(&value->shape) || rp_operand_is_copy(g, o))
    return NULL;
  for (int axis = 0; axis < value->shape.rank; axis++) {
    rp_expr index = o->expr->args[axis], at[RP_MAX_RANK];
    if (index->op != RP_OP_VAR || index->i < node->outer || index->hi + 1 < FEWEST_CHANNELS ||
        index->hi + 1 != value->shape.dims[axis].value || (index->hi + 1) % rp_group_elements(o) ||
        (value->minor == axis && value->type == o->type))
      continue;
    rp_vars(g, &value->shape, 0, at);
    rp_value *copy =
        rp_map_beside(g, node, o->type, &value->shape,
                      narrowed(g, o, rp_load(g, o->expr->value, at), rp_bool(g, true)));
    copy->minor = axis;
    rp_node_rewrite(g, node, rp_replace, (rp_expr[]){o->expr, rp_load(g, copy, o->expr->args)});
    return copy;
  }
  return NULL;
}

// Weights for a depthwise convolution: in the order of the activations, and wide, since they are
// few.
static rp_expr weights_by_channel(rp_graph *g, const rp_node *node, const rp_contraction *c) {
  rp_expr with[RP_MAX_VARS] = {0}, at[3], index[3];
  const rp_group *groups[] = {&c->k, &c->batch, &c->n};
  rp_shape shape = rp_shape_of(3, (int64_t[]){c->k.size, c->batch.size, c->n.size});
  rp_vars(g, &shape, 0, at);
  for (int i = 0; i < 3; i++) {
    rp_group_split(g, node, groups[i], at[i], with);
    index[i] = rp_group_position(g, node, groups[i]);
  }
  return rp_load(g, rp_map_beside(g, node, RP_F32, &shape, rp_substitute(g, c->b, with)), index);
}

void rp_pack_for_loops(rp_emitter *e, rp_node *node) {
  rp_graph *g = e->graph;
  rp_contraction c;
  if (!rp_contraction_of(g, node, &c) || c.b->traits != RP_HAS_LOAD || c.b->type != RP_F32) return;
  rp_fold *fold = node->folds.items;
  if (c.batch.size > 1 && c.n.size <= 4 && c.k.size <= 1024) {
    fold->term = rp_mul(g, c.a, weights_by_channel(g, node, &c));
    return;
  }
  rp_operand w = rp_operand_of(node, c.b, &c.batch, &c.n, &c.k, rp_operand_type(e, node, &c.b, 1));
  if (c.k.count > 1) w.run = node->extents[c.k.vars[c.k.count - 1]], w.length = c.k.size;
  rp_operand_pack(g, &w, 1);
  rp_expr depth = rp_group_position(g, node, &c.k), a = c.a;
  if (w.length > c.k.size && !(a->traits & RP_HAS_CHECK)) { // Padded, so that its rows are aligned.
    rp_expr with[RP_MAX_VARS] = {0};
    depth = with[c.k.vars[0]] = rp_var(g, c.k.vars[0], node->extents[c.k.vars[0]] = w.length);
    a = rp_select(g, rp_with(g, RP_OP_LT, depth, c.k.size), rp_substitute(g, a, with),
                  rp_number(g, RP_F32, 0));
  }
  fold->term = rp_mul(g, a,
                      rp_operand_element(g, &w, rp_group_position(g, node, &c.batch),
                                         rp_group_position(g, node, &c.n), depth));
}
