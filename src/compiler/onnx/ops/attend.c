// Product, softmax, product, in the form that passes/attention.c makes one node of.
#include "compiler/onnx/ops/attend.h"

#include <math.h>

static const int heads_and_positions[] = {0, 2, 1, 3};

rp_value *rp_split_heads(rp_call *c, rp_value *x, int64_t heads) {
  const rp_dim *dims = x->shape.dims;
  rp_require(c, x->shape.rank == 3 && heads > 0 && rp_fixed_dim(c->g, x, 2) % heads == 0,
             "an input of shape %s does not divide into %lld heads", rp_shape_text(c->g, &x->shape),
             (long long)heads);
  x = rp_reshape(c->g, x,
                 RP_DIMS(dims[0], dims[1], rp_fixed(heads), rp_fixed(dims[2].value / heads)));
  return rp_transpose(c->g, x, heads_and_positions);
}

rp_value *rp_join_heads(rp_graph *g, rp_value *x) {
  const rp_dim *dims = x->shape.dims;
  return rp_reshape(g, rp_transpose(g, x, heads_and_positions),
                    RP_DIMS(dims[0], dims[2], rp_fixed(dims[1].value * dims[3].value)));
}

rp_value *rp_after_past(rp_graph *g, rp_value *past, rp_value *x) {
  return past ? rp_concat(g, (rp_value *[]){past, x}, 2, 2) : x;
}

rp_attending rp_attending_of(rp_call *c, rp_value *q, rp_value *k, rp_value *v) {
  rp_graph *g = c->g;
  rp_require_float(g, q);
  rp_require_float(g, v);
  rp_require_same_type(g, q, k);
  const rp_dim *qs = q->shape.dims, *ks = k->shape.dims;
  rp_value *operands[] = {q, k, v};
  for (int i = 0; i < 3; i++)
    for (int d = 1; d < operands[i]->shape.rank; d += 2) rp_fixed_dim(g, operands[i], d);
  int64_t heads = ks[1].value;
  rp_require(c,
             q->shape.rank == 4 && heads > 0 && qs[1].value % heads == 0 &&
                 rp_conform(g, &k, RP_DIMS(qs[0], ks[1], ks[2], qs[3])) &&
                 rp_conform(g, &v, RP_DIMS(qs[0], ks[1], ks[2], v->shape.dims[3])),
             "its queries (%s), keys (%s) and values (%s), by head, do not fit together",
             rp_shape_text(g, &q->shape), rp_shape_text(g, &k->shape), rp_shape_text(g, &v->shape));
  rp_shape shape = rp_shape_with(&q->shape, 3, ks[2]);
  rp_index at = rp_index_of(g, &shape, 0);
  return (rp_attending){q,
                        k,
                        v,
                        .shape = shape,
                        .batch = at.at[0],
                        .head = at.at[1],
                        .query = at.at[2],
                        .key = at.at[3]};
}

void rp_add_bias(rp_graph *g, rp_attending *a, rp_expr bias) {
  bias = rp_cast(g, bias, a->q->type);
  a->bias = a->bias ? rp_add(g, a->bias, bias) : bias;
}

void rp_add_bias_tensor(rp_graph *g, rp_attending *a, rp_value *bias) {
  if (bias)
    rp_add_bias(g, a, rp_load_broadcast(g, bias, &a->shape, rp_index_of(g, &a->shape, 0).at));
}

void rp_hide_unless(rp_graph *g, rp_attending *a, rp_expr visible) {
  a->visible = a->visible ? rp_and(g, a->visible, visible) : visible;
}

// The heads that share keys get an axis of their own, so that every index stays a plain stride.
static rp_value *by_groups(rp_graph *g, rp_value *x, int64_t groups) {
  const rp_dim *dims = x->shape.dims;
  return rp_reshape(
      g, x, RP_DIMS(dims[0], rp_fixed(groups), rp_fixed(dims[1].value / groups), dims[2], dims[3]));
}

static rp_value *shares_of(rp_graph *g, const rp_attending *a, rp_value *scores) {
  rp_shape rows = a->shape, keys = rp_line(a->shape.dims[--rows.rank]);
  rp_expr score = rp_element(g, scores);
  rp_expr top = rp_element(g, rp_reduce(g, scores->type, &rows, &keys, RP_OP_MAX, score));
  rp_expr power = rp_unary(g, RP_OP_EXP, rp_sub(g, score, top));
  rp_expr sum = rp_element(g, rp_reduce(g, scores->type, &rows, &keys, RP_OP_ADD, power));
  if (a->sink)
    sum = rp_add(g, sum, rp_unary(g, RP_OP_EXP, rp_sub(g, rp_cast(g, a->sink, top->type), top)));
  rp_expr share = rp_div(g, power, sum);
  if (a->bias || a->visible)
    share = rp_select(g, rp_equal(g, top, rp_like(g, top, -INFINITY)), rp_like(g, top, 0), share);
  return rp_map(g, scores->type, &a->shape, share);
}

rp_value *rp_attend(rp_graph *g, rp_attending *a) {
  rp_dtype wide = rp_wide(a->q->type);
  int64_t groups = a->k->shape.dims[1].value;
  rp_value *keys = rp_transpose(g, by_groups(g, a->k, groups), (const int[]){0, 1, 2, 4, 3});
  rp_value *products =
      rp_reshape(g, rp_matmul(g, by_groups(g, a->q, groups), keys, wide), &a->shape);
  rp_expr score = rp_element(g, products);
  double scale = a->scale != 0 ? a->scale : 1 / sqrt((double)a->q->shape.dims[3].value);
  score = rp_mul(g, score, rp_like(g, score, scale));
  a->stages[RP_SCALED] = rp_map(g, wide, &a->shape, score);
  if (a->softcap > 0) {
    rp_expr cap = rp_like(g, score, a->softcap);
    score = rp_mul(g, rp_unary(g, RP_OP_TANH, rp_div(g, score, cap)), cap);
  }
  a->stages[RP_CAPPED] = rp_map(g, wide, &a->shape, score);
  if (a->bias) score = rp_add(g, score, a->bias);
  if (a->visible) score = rp_select(g, a->visible, score, rp_like(g, score, -INFINITY));
  a->stages[RP_MASKED] = rp_map(g, wide, &a->shape, score);
  a->stages[RP_SHARES] = shares_of(g, a, a->stages[RP_MASKED]);
  rp_value *shares = by_groups(g, rp_convert(g, a->stages[RP_SHARES], a->v->type), groups);
  rp_shape shape = rp_shape_with(&a->shape, 3, a->v->shape.dims[3]);
  return rp_reshape(g, rp_matmul(g, shares, by_groups(g, a->v, groups), a->q->type), &shape);
}

rp_value *rp_rotate(rp_call *c, rp_value *x, rp_value *cosines, rp_value *sines, rp_expr position,
                    bool interleaved) {
  rp_graph *g = c->g;
  rp_require_float(g, x);
  int64_t half = rp_fixed_dim(g, cosines, -1);
  rp_require(c,
             rp_conform(g, &sines, &cosines->shape) && cosines->shape.rank == (position ? 2 : 3) &&
                 half > 0 && 2 * half <= rp_fixed_dim(g, x, 3),
             "its cosines (%s) and sines (%s) do not suit heads of depth %lld",
             rp_shape_text(g, &cosines->shape), rp_shape_text(g, &sines->shape),
             (long long)x->shape.dims[3].value);
  rp_index at = rp_index_of(g, &x->shape, 0);
  rp_expr d = at.at[3], own = rp_element(g, x), factors[2];
  rp_expr pair = rp_with(g, interleaved ? RP_OP_DIV : RP_OP_MOD, d, interleaved ? 2 : half);
  pair = rp_with(g, RP_OP_MIN, pair, half - 1);
  rp_expr side = interleaved ? rp_with(g, RP_OP_MOD, d, 2) : rp_with(g, RP_OP_DIV, d, half);
  int64_t apart = interleaved ? 1 : half;
  rp_expr other =
      rp_along(g, x, NULL, 3, rp_scaled(g, side, -2 * apart, rp_with(g, RP_OP_ADD, d, apart)));
  if (position)
    position = rp_check(g, position,
                        rp_and(g, rp_less(g, rp_int(g, -1), position),
                               rp_less(g, position, rp_dim_size(g, cosines->shape.dims[0]))),
                        RP_FAULT_INDEX);
  for (int i = 0; i < 2; i++) {
    rp_value *table = i ? sines : cosines;
    rp_expr factor =
        position ? RP_LOAD(g, table, position, pair)
                 : rp_load_broadcast(g, table,
                                     RP_DIMS(x->shape.dims[0], x->shape.dims[2], rp_fixed(half)),
                                     (rp_expr[]){at.at[0], at.at[2], pair});
    factors[i] = rp_cast(g, factor, own->type);
  }
  other = rp_select(g, rp_with(g, RP_OP_LT, side, 1), rp_unary(g, RP_OP_NEG, other), other);
  rp_expr turned = rp_add(g, rp_mul(g, own, factors[0]), rp_mul(g, other, factors[1]));
  return rp_map(g, x->type, &x->shape,
                rp_select(g, rp_with(g, RP_OP_LT, d, 2 * half), turned, own));
}
