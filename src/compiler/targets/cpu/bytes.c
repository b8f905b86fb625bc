// Quantised activations stay bytes. Where a float is stored as (code - zero) * scale, its node also
// stores the code, and readers take that instead: a product with quantised weights as an exact sum
// of integers, and the others by dequantising. The float then goes, unless someone still needs it.
#include <math.h>

#include "compiler/graph/contraction.h"
#include "compiler/targets/cpu/quantized.h"

enum { LEAST_DEPTH = 16, LONG_FOLD = 32 };

typedef struct {
  rp_value *codes;
  rp_expr zero, scale; // An integer and a float, which any later node can use.
} twin;

typedef struct {
  rp_graph *g;
  uint32_t value_count;
  bool changed;
  twin *twins;                   // By value id.
  RP_LIST(rp_node *) * preludes; // What is to come before the node at each position.
} context;

// As rp_cpu_match_codes, also of a difference that was made an integer. The code is unsigned, and
// the zero an integer in the same range.
static bool match(rp_graph *g, rp_expr e, rp_cpu_codes *c) {
  if (e->op == RP_OP_NARROW && e->i == RP_I32 && e->args[0]->op == RP_OP_SELECT) e = e->args[0];
  if (e->op == RP_OP_SELECT && e->args[2] == rp_integer(g, e->type, 0)) { // Padding.
    if (!match(g, e->args[1], c)) return false;
    c->code = rp_select(g, e->args[0], c->code, c->zero);
    return true;
  }
  bool integer = e->op == RP_OP_NARROW && e->i == RP_I32 && e->args[0]->op == RP_OP_CAST;
  if (!rp_cpu_match_codes(g, integer ? e->args[0]->args[0] : e, c)) return false;
  rp_cpu_unsign_codes(g, c);
  return (c->zero = rp_cpu_integer_of(g, c->zero)) && c->zero->lo >= 0 &&
         c->zero->hi <= UINT8_MAX && (!integer || c->scale == rp_number(g, RP_F32, 1));
}

// Merged siblings choose between their weights.
static bool match_weights(rp_graph *g, rp_expr e, rp_cpu_codes *c) {
  if (!(e = rp_cpu_source_of(g, e))) return false;
  if (e == rp_integer(g, e->type, 0)) {
    *c = (rp_cpu_codes){rp_int(g, 0), rp_int(g, 0), .scale = rp_number(g, RP_F32, 1)};
    return true;
  }
  if (e->op != RP_OP_SELECT) return match(g, e, c);
  rp_cpu_codes no;
  if (!match_weights(g, e->args[1], c) || !match_weights(g, e->args[2], &no)) return false;
  c->code = rp_select(g, e->args[0], c->code, no.code);
  c->zero = rp_select(g, e->args[0], c->zero, no.zero);
  c->scale = rp_select(g, e->args[0], c->scale, no.scale);
  return true;
}

// Has the value's node store `e` beside it, unless it does already.
static rp_value *store_beside(rp_graph *g, const rp_value *value, rp_dtype type, rp_expr e) {
  const rp_expr *index = rp_store_of(value)->index;
  RP_EACH (store, value->node->stores) {
    const rp_value *other = store->value;
    bool same = store->expr == e && other->type == type && other->port < 0 &&
                other->minor == value->minor && other->shape.rank == value->shape.rank;
    for (int d = 0; same && d < value->shape.rank; d++) same = store->index[d] == index[d];
    if (same) return store->value;
  }
  rp_value *beside = rp_value_create(g, type, &value->shape);
  beside->minor = value->minor, beside->node = value->node;
  RP_PUSH(g->arena, value->node->stores, (rp_store){beside, index, e});
  return beside;
}

static bool is_scalar(const rp_node *node, rp_expr e) {
  return !e->vars && (!(e->traits & RP_HAS_FOLD) || rp_node_points(node, rp_outer_vars(node)) == 1);
}

// The node's scalar `e`, for later nodes. By then a port may have been overwritten in place.
static rp_expr lasting(context *c, rp_node *node, rp_expr e, rp_dtype type) {
  rp_graph *g = c->g;
  if (!(e->traits & ~RP_HAS_LOAD) || (e->op == RP_OP_LOAD && e->value->port < 0 && !e->arg_count))
    return e;
  rp_value *value = rp_map_beside(g, node, type, &(rp_shape){0}, e);
  if (e->traits & RP_HAS_FOLD) {
    RP_PUSH(g->arena, node->stores, *value->node->stores.items);
    value->node = node, value->constant = false;
  } else {
    RP_PUSH(g->arena, c->preludes[node->position], value->node);
  }
  return rp_load(g, value, NULL);
}

static const twin *twin_of(context *c, const rp_value *value) {
  if (value->id >= c->value_count || value->constant || !value->node) return NULL;
  twin *t = &c->twins[value->id];
  rp_cpu_codes codes;
  if (t->codes) return t;
  if ((value->type != RP_F32 && value->type != RP_I32) ||
      !match(c->g, rp_store_of(value)->expr, &codes) || !is_scalar(value->node, codes.zero) ||
      !is_scalar(value->node, codes.scale))
    return NULL;
  c->changed = true;
  t->codes = store_beside(c->g, value, RP_U8, codes.code);
  t->zero = lasting(c, value->node, codes.zero, RP_U8);
  t->scale = lasting(c, value->node, codes.scale, RP_F32);
  return t;
}

static void rewrite_stores(rp_graph *g, rp_node *node, rp_rule rule, void *user) {
  RP_EACH (store, node->stores) store->expr = rp_rewrite(g, store->expr, rule, user);
}

// A sum of floats becomes the second of the pair. If that is the first, an integer, as a float,
// then those who wanted the integer get it unrounded.
static rp_expr replace_sum(rp_graph *g, rp_expr e, void *user) {
  const rp_expr *pair = user;
  if (e->op == RP_OP_FOLD && e->type == RP_F32) return pair[1];
  bool cancels =
      e->op == RP_OP_CAST && e->type == RP_I64 && e->args[0] == rp_cast(g, pair[0], RP_F32);
  return cancels ? pair[0] : e;
}

// Whether it is a depthwise convolution that the kernel for those takes.
static bool is_depthwise(const rp_node *node, const rp_contraction *p) {
  uint64_t windows = 0;
  for (int d = 0; p->a->op == RP_OP_LOAD && d < p->a->arg_count; d++)
    if (p->a->args[d]->vars & rp_group_vars(&p->m)) windows |= p->a->args[d]->vars;
  if (p->n.count || p->batch.count != 1 || !(windows & rp_inner_vars(node)) ||
      p->k.size > RP_CPU_DEEPEST_FLOAT_SUM)
    return false;
  rp_expr channel = p->a->args[p->a->value->minor];
  return channel->op == RP_OP_VAR && channel->i == p->batch.vars[0];
}

static void multiply_bytes(context *c, rp_node *node) {
  rp_graph *g = c->g;
  rp_contraction p;
  rp_cpu_codes b;
  if (!rp_contraction_of(g, node, &p) ||
      !((p.n.count && p.k.size >= LEAST_DEPTH) || is_depthwise(node, &p)) ||
      p.k.size > RP_DEEPEST_BYTE_SUM || p.a->op != RP_OP_LOAD || p.a->traits & RP_HAS_CHECK ||
      p.b->traits != RP_HAS_LOAD || !match_weights(g, p.b, &b) ||
      (b.zero->vars | b.scale->vars) & rp_inner_vars(node) ||
      (b.code->traits | b.zero->traits | b.scale->traits) != RP_HAS_LOAD)
    return;
  const twin *a = twin_of(c, p.a->value);
  if (!a) return;
  rp_expr codes = rp_load(g, a->codes, p.a->args), sum = rp_fold_result(g, 0, RP_I64);
  rp_expr left = rp_select(g, rp_load_gate(g, codes), rp_sub(g, codes, a->zero), rp_int(g, 0));
  node->folds.items->term = rp_mul(g, left, rp_sub(g, b.code, b.zero));
  rp_expr real = rp_mul(g, rp_cast(g, sum, RP_F32), rp_mul(g, a->scale, b.scale));
  rewrite_stores(g, node, replace_sum, (rp_expr[]){sum, real});
}

// Whether each window of the load has an element inside its value, and channels are innermost.
static bool suits_pooling(const rp_node *node, rp_expr load) {
  uint64_t inner = rp_inner_vars(node);
  for (int d = 0; d < load->arg_count; d++) {
    rp_expr index = load->args[d];
    uint64_t taps = index->vars & inner;
    int64_t stride = 1, reach = rp_node_points(node, taps) - 1;
    if (taps & (taps - 1) || (taps && !rp_stride_of(index, __builtin_ctzll(taps), &stride)) ||
        stride != 1 || index->traits || index->lo < -reach ||
        index->hi - reach >= load->value->shape.dims[d].value ||
        (d == load->value->minor && (taps || index->op != RP_OP_VAR)))
      return false;
    if (taps && index->vars == taps) continue;
    inner &= ~taps;
  }
  return inner != rp_inner_vars(node);
}

// The largest of some floats is that of their codes. Signed bytes have unsigned codes too.
static void pool_bytes(context *c, rp_node *node) {
  rp_graph *g = c->g;
  rp_fold *fold = node->folds.items;
  if (node->kind != RP_KIND_REDUCE || node->folds.count != 1 || fold->op != RP_OP_MAX) return;
  rp_expr load = fold->term->op == RP_OP_SELECT ? fold->term->args[1] : fold->term;
  if (load->op != RP_OP_LOAD || !suits_pooling(node, load)) return;
  const rp_value *value = load->value;
  rp_expr gate = rp_load_gate(g, load), most = rp_fold_result(g, 0, RP_I64), result;
  if (fold->term != rp_select(g, gate, load, rp_fold_identity(g, RP_OP_MAX, value->type))) return;
  rp_value *codes;
  if (value->type == RP_I8 && !value->constant && value->node && value->port < 0) {
    rp_expr stored = rp_narrow(g, rp_store_of(value)->expr, RP_I8);
    codes = store_beside(g, value, RP_U8, rp_with(g, RP_OP_SUB, stored, INT8_MIN));
    result = rp_with(g, RP_OP_ADD, most, INT8_MIN), c->changed = true;
  } else {
    const twin *t = value->type == RP_F32 ? twin_of(c, value) : NULL;
    if (!t || t->scale->op != RP_OP_CONST || !(t->scale->f > 0 && isfinite(t->scale->f))) return;
    codes = t->codes;
    result = rp_mul(g, rp_cast(g, rp_sub(g, most, t->zero), RP_F32), t->scale);
  }
  fold->term = rp_load(g, codes, load->args);
  rewrite_stores(g, node, rp_replace, (rp_expr[]){rp_fold_result(g, 0, load->type), result});
}

// Whether it is a long fold that takes each element once, as a global pool does.
static bool is_summary(const rp_node *node, const rp_value *value) {
  int64_t terms = rp_node_points(node, rp_inner_vars(node));
  return node->kind == RP_KIND_REDUCE && node->folds.count == 1 && terms >= LONG_FOLD &&
         terms * rp_node_points(node, rp_outer_vars(node)) <= rp_shape_elements(&value->shape);
}

// Whether no tuned kernel reads the value.
static bool can_do_without(rp_graph *g, const rp_value *value) {
  RP_EACH (user, value->users) {
    RP_EACH (fold, (*user)->folds) {
      rp_exprs parts = rp_parts(g, &fold->term, 1);
      RP_EACH (part, parts)
        if ((*part)->value == value && !is_summary(*user, value)) return false;
    }
  }
  return value->port < 0 && value->type == RP_F32;
}

typedef struct {
  const rp_value *value;
  const twin *twin;
} replacement;

static rp_expr dequantize(rp_graph *g, rp_expr e, void *user) {
  const replacement *r = user;
  if (e->value != r->value) return e;
  rp_expr code = rp_cast(g, rp_load(g, r->twin->codes, e->args), RP_F32);
  rp_expr real = rp_mul(g, rp_sub(g, code, rp_cast(g, r->twin->zero, RP_F32)), r->twin->scale);
  return rp_select(g, rp_load_gate(g, e), real, rp_number(g, RP_F32, 0));
}

static void drop_float(context *c, const rp_value *value) {
  rp_cpu_codes codes;
  if (!match(c->g, rp_store_of(value)->expr, &codes) || !can_do_without(c->g, value)) return;
  replacement r = {value, twin_of(c, value)};
  RP_EACH (user, value->users)
    if (r.twin) rp_node_rewrite(c->g, *user, dequantize, &r);
}

void rp_cpu_use_bytes(rp_graph *g) {
  context c = {g, g->value_count, false, RP_NEW(g->arena, twin, g->value_count),
               RP_NEW(g->arena, __typeof__(*c.preludes), g->nodes.count)};
  RP_EACH (node, g->nodes) {
    multiply_bytes(&c, *node);
    pool_bytes(&c, *node);
  }
  RP_EACH (node, g->nodes)
    for (size_t i = 0; i < (*node)->stores.count; i++)
      drop_float(&c, (*node)->stores.items[i].value);
  if (!c.changed) return;
  __typeof__(g->nodes) nodes = {0};
  RP_EACH (node, g->nodes) {
    RP_EACH (prelude, c.preludes[(*node)->position]) RP_PUSH(g->arena, nodes, *prelude);
    RP_PUSH(g->arena, nodes, *node);
  }
  g->nodes = nodes;
  rp_graph_sweep(g);
  rp_graph_verify(g, "using bytes");
}
