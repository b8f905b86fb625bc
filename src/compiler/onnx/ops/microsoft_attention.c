// onnxruntime's attention ops.
#include <math.h>

#include "compiler/graph/flow.h"
#include "compiler/onnx/ops/attend.h"
#include "compiler/onnx/ops/microsoft.h"

// Its masks add a large negative number, so a row with nothing visible is an even blend.
static void apply_padding(rp_call *c, rp_attending *a, rp_value *mask) {
  rp_graph *g = c->g;
  double filter = rp_attr_float(c, "mask_filter_value", -10000);
  if (!mask) return;
  rp_dim rows = a->shape.dims[0], queries = a->shape.dims[2], keys = a->shape.dims[3];
  rp_expr open;
  mask = rp_convert(g, mask, RP_I32);
  if (rp_same_shape(&mask->shape, RP_DIMS(rows))) {
    open = rp_less(g, a->key, RP_LOAD(g, mask, a->batch));
  } else if (mask->shape.rank == 1) { // Each row's end, and then its start.
    int64_t batch = rp_fixed_dim(g, a->q, 0), length = rp_fixed_dim(g, mask, 0);
    rp_require(c, length == 2 * batch || length == 3 * batch + 2,
               "its mask of %lld lengths does not suit a batch of %lld", (long long)length,
               (long long)batch);
    open = rp_less(g, a->key, RP_LOAD(g, mask, a->batch));
    if (length == 2 * batch)
      open = rp_and(
          g, open, rp_at_most(g, RP_LOAD(g, mask, rp_with(g, RP_OP_ADD, a->batch, batch)), a->key));
  } else if (mask->shape.rank == 2) {
    open = rp_load_broadcast(g, mask, RP_DIMS(rows, keys), (rp_expr[]){a->batch, a->key});
  } else {
    if (mask->shape.rank != 3)
      rp_unsupported(c, "a mask of rank %d is not supported", mask->shape.rank);
    open = rp_load_broadcast(g, mask, RP_DIMS(rows, queries, keys),
                             (rp_expr[]){a->batch, a->query, a->key});
  }
  if (open->type != RP_BOOL) open = rp_less(g, rp_int(g, 0), open);
  rp_add_bias(g, a, rp_when(g, rp_not(g, open), rp_number(g, a->q->type, filter)));
}

static void require_off(rp_call *c, const char *name) {
  if (rp_attr_int(c, name, 0) > 0) rp_unsupported(c, "its attribute '%s' is not supported", name);
}

static rp_value *attend(rp_call *c, rp_attending *a, const rp_value *past, rp_value *mask,
                        rp_value *bias) {
  rp_graph *g = c->g;
  a->scale = rp_attr_float(c, "scale", 0);
  apply_padding(c, a, mask);
  rp_add_bias_tensor(g, a, bias);
  rp_expr held =
      rp_dim_size(g, past ? past->shape.dims[rp_axis(g, -2, past->shape.rank)] : rp_fixed(0));
  rp_expr single = rp_with(g, RP_OP_LE, rp_dim_size(g, a->shape.dims[2]), 1);
  if (rp_attr_int(c, "unidirectional", 0) && !rp_is_int(single, true))
    rp_hide_unless(g, a, rp_or(g, single, rp_at_most(g, a->key, rp_add(g, a->query, held))));
  return rp_join_heads(g, rp_attend(g, a));
}

// As in GPT-NeoX: the two halves of `depth` turn against each other, by angles to the base 10000.
static rp_value *rotate_after(rp_call *c, rp_value *x, const rp_value *past, int64_t depth) {
  rp_graph *g = c->g;
  rp_dim held = past ? past->shape.dims[3] : rp_fixed(0), tokens = x->shape.dims[2];
  if (!depth) depth = rp_fixed_dim(g, x, 3);
  rp_require(c, depth > 0 && depth % 2 == 0 && depth <= rp_fixed_dim(g, x, 3),
             "it must rotate an even part of a head, not %lld", (long long)depth);
  rp_shape shape = *RP_SHAPE(held.value + tokens.value, depth / 2);
  rp_index at = rp_index_of(g, &shape, 0);
  rp_expr rate = rp_unary(g, RP_OP_EXP,
                          rp_mul(g, rp_cast(g, at.at[1], RP_F64),
                                 rp_number(g, RP_F64, -2 * log(10000) / (double)depth)));
  rp_expr angle = rp_mul(g, rp_cast(g, at.at[0], RP_F64), rate);
  return rp_rotate(c, x, rp_map(g, RP_F32, &shape, rp_unary(g, RP_OP_COS, angle)),
                   rp_map(g, RP_F32, &shape, rp_unary(g, RP_OP_SIN, angle)),
                   rp_add(g, rp_dim_size(g, held), rp_var(g, 2, tokens.value)), false);
}

// `projected` has the queries, the keys and the values side by side, and `past` two on its first
// axis.
static void attend_projected(rp_call *c, rp_value *projected, rp_value *mask, rp_value *past,
                             rp_value *bias) {
  rp_graph *g = c->g;
  int64_t heads = rp_attr_required_int(c, "num_heads"), width = rp_fixed_dim(g, projected, -1),
          sizes[3], start = 0;
  rp_attr_array(c, "qkv_hidden_sizes", 3, width / 3, sizes);
  require_off(c, "past_present_share_buffer");
  bool rotates = rp_attr_int(c, "do_rotary", 0);
  int64_t rotated = rp_attr_int(c, "rotary_embedding_dim", 0);
  rp_value *parts[3];
  for (int i = 0; i < 3; start += sizes[i++]) {
    rp_require(c, sizes[i] > 0 && (i < 2 ? sizes[i] < width - start : sizes[i] == width - start),
               "its weights' %lld columns do not divide into queries, keys and values",
               (long long)width);
    parts[i] = rp_split_heads(c, rp_slice(g, projected, 2, start, sizes[i]), heads);
    if (i < 2 && rotates) parts[i] = rotate_after(c, parts[i], past, rotated);
    if (i && past) parts[i] = rp_after_past(g, rp_pick(g, past, 0, i - 1), parts[i]);
  }
  rp_attending a = rp_attending_of(c, parts[0], parts[1], parts[2]);
  rp_set_output(c, 0, attend(c, &a, past, mask, bias));
  if (rp_wants_output(c, 1)) rp_set_output(c, 1, rp_stack(g, parts + 1, 2, 0));
}

static rp_value *past_pair(rp_call *c, int k) {
  rp_value *past = rp_has_input(c, k) ? rp_input_ranked(c, k, 5) : NULL;
  rp_require(c, !past || rp_fixed_dim(c->g, past, 0) == 2, "its past must hold keys and values");
  return past;
}

static void attention(rp_call *c) {
  rp_value *x = rp_input_ranked(c, 0, 3);
  rp_value *projected = rp_matmul(c->g, x, rp_input_ranked(c, 1, 2), rp_wide(x->type));
  attend_projected(c, rp_plus(c->g, projected, rp_input_optional(c, 2), x->type),
                   rp_input_optional(c, 3), past_pair(c, 4), rp_input_optional(c, 5));
}

static void quantized_attention(rp_call *c) {
  rp_value *bias = rp_input_value(c, 2);
  rp_value *projected =
      rp_scaled_product(c, rp_input_ranked(c, 0, 3), rp_input_value(c, 3), rp_input_optional(c, 6),
                        rp_input_ranked(c, 1, 2), rp_input_value(c, 4), rp_input_optional(c, 7));
  attend_projected(c, rp_plus(c->g, projected, bias, bias->type), rp_input_optional(c, 5),
                   past_pair(c, 8), NULL);
}

// Operand `which` (query, key, value) by head, from wherever it is packed, with its bias.
static rp_value *operand_of(rp_call *c, int which, int64_t heads, int64_t *bias_start) {
  rp_graph *g = c->g;
  int k = which;
  while (k && !rp_has_input(c, k)) k--;
  rp_value *x = rp_input_value(c, k), *bias = rp_input_optional(c, 3);
  if (which && x->shape.rank == 4 && k == which)
    return x; // Cached for cross attention, bias and all.
  if (x->shape.rank == 5) {
    const rp_dim *dims = x->shape.dims;
    rp_require(c, rp_fixed_dim(g, x, 3) == 3 - k, "its packed input %d has the wrong shape", k);
    x = rp_reshape(
        g, rp_pick(g, x, 3, which - k),
        RP_DIMS(dims[0], dims[1], rp_fixed(rp_fixed_dim(g, x, 2) * rp_fixed_dim(g, x, 4))));
  } else {
    rp_require(c, k == which, "its input %d is missing", which);
  }
  int64_t width = rp_fixed_dim(g, x, -1);
  if (bias) {
    rp_require(c, bias->shape.rank == 1 && *bias_start + width <= rp_fixed_dim(g, bias, 0),
               "its bias is too short");
    x = rp_plus(g, x, rp_slice(g, bias, 0, *bias_start, width), x->type);
  }
  *bias_start += width;
  return rp_split_heads(c, x, heads);
}

static void multi_head_attention(rp_call *c) {
  rp_graph *g = c->g;
  int64_t heads = rp_attr_required_int(c, "num_heads"), bias_start = 0;
  rp_value *parts[3], *past = rp_input_optional(c, 6);
  for (int i = 0; i < 3; i++) {
    parts[i] = operand_of(c, i, heads, &bias_start);
    if (i) parts[i] = rp_after_past(g, rp_input_optional(c, 5 + i), parts[i]);
  }
  rp_attending a = rp_attending_of(c, parts[0], parts[1], parts[2]);
  rp_set_output(c, 0, attend(c, &a, past, rp_input_optional(c, 4), rp_input_optional(c, 5)));
  rp_set_output(c, 1, a.k);
  rp_set_output(c, 2, a.v);
  rp_set_output(c, 3, rp_convert(g, a.stages[RP_MASKED], a.q->type));
}

// At the variables of `x`. One number for all is the position of the first token.
static rp_expr position_from(rp_graph *g, rp_value *ids, const rp_value *x) {
  rp_index at = rp_index_of(g, &x->shape, 0);
  ids = rp_convert(g, ids, RP_I64);
  if (rp_shape_elements(&ids->shape) == 1) return rp_add(g, rp_element(g, ids), at.at[2]);
  return rp_load_broadcast(g, ids, RP_DIMS(x->shape.dims[0], x->shape.dims[2]),
                           (rp_expr[]){at.at[0], at.at[2]});
}

static void rotary_embedding(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *given = rp_input_value(c, 0),
           *tables[] = {rp_input_ranked(c, 2, 2), rp_input_ranked(c, 3, 2)};
  int64_t heads = rp_attr_int(c, "num_heads", 0), depth = rp_attr_int(c, "rotary_embedding_dim", 0);
  if (!heads) heads = rp_fixed_dim(g, given, -1) / rp_max(2 * rp_fixed_dim(g, tables[0], 1), 1);
  require_off(c, "is_packed_batching");
  if (rp_attr_float(c, "scale", 1) != 1) rp_unsupported(c, "a scale other than 1 is not supported");
  rp_value *x = given->shape.rank == 4 ? given : rp_split_heads(c, given, heads);
  for (int i = 0; i < 2 && depth > 0; i++)
    tables[i] = rp_slice(g, tables[i], 1, 0, rp_min(depth / 2, rp_fixed_dim(g, tables[i], 1)));
  x = rp_rotate(c, x, tables[0], tables[1], position_from(g, rp_input_value(c, 1), x),
                rp_attr_int(c, "interleaved", 0));
  rp_set_output(c, 0, given->shape.rank == 4 ? x : rp_join_heads(g, x));
}

// A cache of `capacity` with each row's first `held` positions from `past`, then `x`, then zeros.
static rp_value *append(rp_call *c, rp_value *past, rp_value *x, rp_expr held, rp_dim capacity) {
  rp_graph *g = c->g;
  rp_shape shape = rp_shape_with(&x->shape, 2, capacity);
  rp_expr position = rp_var(g, 2, capacity.value), token = rp_sub(g, position, held);
  rp_expr element = rp_along(g, x, NULL, 2, token);
  if (x->shape.dims[2].kind != RP_DIM_FIXED)
    element = rp_when(g, rp_is_present(g, x, 2, token), element);
  if (past) {
    rp_shape expected = rp_shape_with(&x->shape, 2, past->shape.dims[2]);
    rp_require_same_type(g, past, x);
    rp_require(c, rp_conform(g, &past, &expected),
               "its past (%s) does not suit its keys or values by head (%s)",
               rp_shape_text(g, &past->shape), rp_shape_text(g, &x->shape));
    element =
        rp_select(g, rp_less(g, position, held), rp_along(g, past, NULL, 2, position), element);
  }
  return rp_map(g, x->type, &shape, element);
}

static void split_grouped(rp_call *c, rp_value **parts) {
  int64_t shared = rp_attr_required_int(c, "kv_num_heads"),
          heads = rp_attr_required_int(c, "num_heads");
  rp_require(c, heads > 0 && shared > 0 && shared <= heads && heads <= INT32_MAX,
             "its numbers of heads must be positive");
  rp_value *packed =
      rp_has_input(c, 1) ? NULL : rp_split_heads(c, rp_input_value(c, 0), heads + 2 * shared);
  for (int i = 0; i < 3; i++)
    parts[i] = packed
                   ? rp_slice(c->g, packed, 1, i ? heads + (i - 1) * shared : 0, i ? shared : heads)
                   : rp_split_heads(c, rp_input_value(c, i), i ? shared : heads);
  for (int i = 0; i < 2 && (rp_has_input(c, 14) || rp_has_input(c, 15)); i++) {
    double epsilon = rp_attr_float(c, i ? "k_norm_epsilon" : "q_norm_epsilon",
                                   rp_attr_float(c, "qk_norm_epsilon", 1e-6));
    parts[i] = rp_normalize(c->g, parts[i], rp_moments_of(c->g, parts[i], 1U << 3, false), epsilon,
                            rp_input_value(c, 14 + i), NULL, parts[i]->type);
  }
  rp_attr_ignore(c, "qk_norm_epsilon");
  rp_attr_choice(c, "k_quant_type", "NONE");
  rp_attr_choice(c, "v_quant_type", "NONE");
  require_off(c, "kv_cache_bit_width");
  require_off(c, "sliding_window_cache");
  require_off(c, "qk_output");
}

// The cache's next size. One that is longer than `total` is a buffer of a fixed size.
static rp_dim cache_size(rp_graph *g, rp_expr before, rp_expr tokens, rp_expr total) {
  if (!g->whole_windows || before->op == RP_OP_CONST)
    return rp_dim_of(g, rp_most(g, total, before));
  rp_expr grown = rp_add(g, before, tokens); // As a state that grows must.
  if (grown != total) rp_demand(g, rp_equal(g, grown, total), RP_FAULT_SHAPE);
  return rp_dim_of(g, grown);
}

static void group_query_attention(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *parts[3], *past = rp_has_input(c, 3) ? rp_input_ranked(c, 3, 4) : NULL;
  split_grouped(c, parts);
  const rp_dim *dims = parts[0]->shape.dims;
  rp_exprs totals = rp_input_sizes(c, 6);
  rp_require(c, totals.count == 1, "its total_sequence_length must be one number");
  rp_dim all = rp_sized_dim(c, totals.items[0]);
  rp_expr tokens = rp_dim_size(g, dims[2]), total = rp_dim_size(g, all);
  rp_expr before = rp_dim_size(g, past ? past->shape.dims[2] : rp_fixed(0));
  rp_dim capacity = cache_size(g, before, tokens, total);
  rp_expr enough = rp_and(g, rp_at_most(g, tokens, total),
                          rp_equal(g, rp_dim_size(g, parts[1]->shape.dims[2]), tokens));
  rp_require(c, !rp_is_int(enough, false),
             "it needs a key for each query, and no more than total_sequence_length");
  if (!rp_is_int(enough, true)) rp_demand(g, enough, RP_FAULT_SHAPE);
  rp_value *lengths = rp_reshape(g, rp_convert(g, rp_input_value(c, 5), RP_I64), RP_DIMS(dims[0]));
  rp_expr length = rp_with(g, RP_OP_ADD, rp_element(g, lengths), 1), zero = rp_int(g, 0);
  // A first prompt is padded on the right. Later tokens follow what each row holds.
  rp_expr first = rp_equal(g, total, tokens),
          held = rp_select(g, first, zero, rp_sub(g, length, tokens));
  rp_expr fits = rp_and(
      g, rp_and(g, rp_at_most(g, zero, length), rp_at_most(g, length, rp_dim_size(g, capacity))),
      rp_and(g, rp_at_most(g, zero, held), rp_at_most(g, held, before)));
  length =
      rp_element(g, rp_map(g, RP_I32, &lengths->shape, rp_check(g, length, fits, RP_FAULT_INDEX)));
  held = rp_select(g, first, zero, rp_sub(g, length, tokens));

  bool interleaved = rp_attr_int(c, "rotary_interleaved", 0),
       rotates = rp_attr_int(c, "do_rotary", 0);
  rp_value *cosines = rp_input_optional(c, 7), *sines = rp_input_optional(c, 8),
           *ids = rp_input_optional(c, 9);
  rp_require(c, !rotates || (cosines && sines), "do_rotary needs cos_cache and sin_cache");
  rp_expr position =
      ids ? position_from(g, ids, parts[0]) : rp_add(g, held, rp_var(g, 2, dims[2].value));
  for (int i = 0; i < 3; i++) {
    if (i < 2 && rotates) parts[i] = rp_rotate(c, parts[i], cosines, sines, position, interleaved);
    if (i)
      parts[i] = append(c, past ? rp_input_ranked(c, 2 + i, 4) : NULL, parts[i], held, capacity);
  }
  rp_attending a = rp_attending_of(c, parts[0], parts[1], parts[2]);
  a.scale = rp_attr_float(c, "scale", 0);
  a.softcap = rp_attr_float(c, "softcap", 0);
  rp_expr age = rp_sub(g, rp_add(g, held, a.query), a.key);
  int64_t window = rp_attr_int(c, "local_window_size", -1);
  rp_hide_unless(g, &a, rp_less(g, a.key, length));
  if (rp_attr_int(c, "causal", 1)) rp_hide_unless(g, &a, rp_at_most(g, rp_int(g, 0), age));
  if (window >= 0) rp_hide_unless(g, &a, rp_with(g, RP_OP_LT, age, window));
  if (rp_has_input(c, 10)) {
    rp_value *bias = rp_input_ranked(c, 10, 4);
    rp_shape shape = rp_shape_with(&a.shape, 3, all);
    rp_add_bias(g, &a, rp_load_broadcast(g, bias, &shape, rp_index_of(g, &a.shape, 0).at));
  }
  if (rp_attr_int(c, "smooth_softmax", 0) == 1) a.sink = rp_int(g, 0);
  if (rp_has_input(c, 11))
    a.sink = rp_load_broadcast(g, rp_input_value(c, 11), RP_SHAPE(a.shape.dims[1].value), &a.head);
  rp_set_output(c, 0, rp_join_heads(g, rp_attend(g, &a)));
  rp_set_output(c, 1, a.k);
  rp_set_output(c, 2, a.v);
}

RP_OPERATORS(RP_MICROSOFT_OP(Attention, attention, .flags = RP_TAKES_COUNTED,
                             .note = "No shared buffer or 4-D mask."),
             RP_MICROSOFT_OP(QAttention, quantized_attention, .flags = RP_TAKES_COUNTED),
             RP_MICROSOFT_OP(MultiHeadAttention, multi_head_attention, .flags = RP_TAKES_COUNTED,
                             .note = "No shared buffer or beams."),
             RP_MICROSOFT_OP(GroupQueryAttention, group_query_attention, .flags = RP_TAKES_COUNTED,
                             .note = "No quantised or window-sized cache, and no query_seqlens."),
             RP_MICROSOFT_OP(RotaryEmbedding, rotary_embedding, .flags = RP_TAKES_COUNTED));
