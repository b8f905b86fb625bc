// Chooses how the values between steps are stored. Arithmetic is fp32 throughout; 16 bits are for
// what products read and write. What feeds a norm or a softmax, and the sums that lead there, can
// be far larger than what comes out, so those stay fp32. So does what a mask has entered. A
// narrowing that the model did not ask for carries a check.
#include <math.h>
#include <string.h>

#include "compiler/codegen/thin.h"
#include "compiler/passes/passes.h"
#include "compiler/targets/narrow.h"

typedef struct {
  const rp_node *reader; // The first product that reads it in 16 bits, if any does.
  bool wide, masked;
  bool tiled; // Whether such a product needs it so. A thin one takes any type.
  rp_value *narrow_copy;
} usage;

// A square or a power, or a load of one that fusion has left with the step before.
static bool is_power(rp_expr e) {
  const rp_store *store = e->op == RP_OP_LOAD && !e->value->constant ? rp_store_of(e->value) : NULL;
  e = store ? store->expr : e;
  return e->op == RP_OP_EXP || e->op == RP_OP_POW ||
         (e->op == RP_OP_MUL && e->args[0] == e->args[1]);
}

// A pool passes its inputs' range on. Other reductions square, exponentiate or renormalise.
static bool is_pool(rp_graph *g, const rp_node *node) {
  if (node->folds.count != 1) return false;
  RP_EACH (store, node->stores)
    if (rp_store_is_inner(node, store)) return false;
  rp_exprs parts = rp_parts(g, &node->folds.items->term, 1);
  RP_EACH (part, parts) {
    rp_expr e = *part;
    if (is_power(e) ||
        (e->op == RP_OP_MUL && e->args[0]->traits & e->args[1]->traits & RP_HAS_VARIABLE))
      return false;
  }
  return true;
}

static bool is_norm(rp_graph *g, const rp_node *node) {
  return node && node->kind == RP_KIND_REDUCE && !is_pool(g, node);
}

static bool is_huge(double x) { return fabs(x) >= RP_F16_MAX && isfinite(x); }

// Tables that are larger than any mask, such as embeddings, are not searched.
static bool holds_huge(rp_graph *g, rp_value *constant) {
  enum { LARGEST_MASK = 1 << 22 };
  int64_t count = rp_shape_elements(&constant->shape);
  const char *data =
      constant->type == RP_F32 && count <= LARGEST_MASK ? rp_value_data(g, constant) : NULL;
  for (int64_t i = 0; data && i < count; i++) {
    float x;
    memcpy(&x, data + i * (int64_t)sizeof x, sizeof x);
    if (is_huge(x)) return true;
  }
  return false;
}

typedef struct {
  usage *usages;
  bool *searched;  // By value id.
  rp_table masked; // The ids of expressions.
} mask_search;

static bool is_masked(const mask_search *s, rp_expr e) {
  return rp_table_get(&s->masked, &e->id, sizeof e->id);
}

// Whether a constant past the range of fp16 can reach the result of `e` at its size.
static bool passes_mask(rp_graph *g, mask_search *s, const rp_node *node, rp_expr e) {
  switch (e->op) {
  case RP_OP_CONST: return e->type == RP_F32 && is_huge(e->f);
  case RP_OP_LOAD:
    if (e->value->constant && !s->searched[e->value->id]) {
      s->searched[e->value->id] = true;
      s->usages[e->value->id].masked = holds_huge(g, e->value);
    }
    return s->usages[e->value->id].masked;
  case RP_OP_FOLD: return is_masked(s, node->folds.items[e->i].term);
  case RP_OP_CHECK:
  case RP_OP_NEG:
  case RP_OP_ABS:
  case RP_OP_DIV: return is_masked(s, e->args[0]);
  case RP_OP_ADD:
  case RP_OP_SUB:
  case RP_OP_MUL: return is_masked(s, e->args[0]) || is_masked(s, e->args[1]);
  case RP_OP_SELECT: return is_masked(s, e->args[1]) || is_masked(s, e->args[2]);
  case RP_OP_MIN:
  case RP_OP_MAX: // A constant here is a bound, and no mask.
    return (e->args[0]->op != RP_OP_CONST && is_masked(s, e->args[0])) ||
           (e->args[1]->op != RP_OP_CONST && is_masked(s, e->args[1]));
  default: return false;
  }
}

static bool follow_mask(rp_graph *g, mask_search *s, const rp_node *node, rp_expr root) {
  rp_exprs parts = rp_parts(g, &root, 1);
  RP_EACH (part, parts)
    rp_table_put(&s->masked, &(*part)->id, sizeof(*part)->id,
                 passes_mask(g, s, node, *part) ? *part : NULL);
  return is_masked(s, root);
}

static void find_masks(rp_graph *g, usage *usages) {
  mask_search s = {usages, RP_NEW(g->arena, bool, g->value_count), {.arena = g->arena}};
  RP_EACH (at, g->nodes) {
    const rp_node *node = *at;
    if (node->kind == RP_KIND_REDUCE)
      RP_EACH (fold, node->folds) follow_mask(g, &s, node, fold->term);
    RP_EACH (store, node->stores) {
      usage *use = &usages[store->value->id];
      use->wide = use->masked = follow_mask(g, &s, node, store->expr);
    }
  }
}

// What `e` is made from: the values that it loads, and those that `node` stores on the way.
static void keep_wide(rp_graph *g, const rp_node *node, rp_expr e, usage *usages) {
  rp_exprs parts = rp_parts(g, &e, 1);
  RP_EACH (part, parts) {
    const rp_value *value = (*part)->value;
    // A norm's own result is small, so a residual path that starts there needs no width.
    if (value && !value->constant && !is_norm(g, value->node)) usages[value->id].wide = true;
    RP_EACH (store, node->stores) usages[store->value->id].wide |= store->expr == *part;
  }
}

// What is only copied on its way to a product, as into a concatenation, may as well be narrow.
static void pass_reader_on(rp_graph *g, rp_expr e, const rp_node *reader, usage *usages) {
  enum { DEAREST = 256 }; // Choices may share parts, which this would walk again.
  for (; e->op == RP_OP_SELECT && e->cost < DEAREST; e = e->args[2])
    pass_reader_on(g, e->args[1], reader, usages);
  if (e->op == RP_OP_LOAD && !e->value->constant && e->value->users.count == 1 &&
      rp_node_reads(g, e->value->users.items[0], e->value) == 1 && !usages[e->value->id].reader)
    usages[e->value->id].reader = reader;
}

// Backwards, so that a value's needs are known before those of what it is computed from.
static void find_usages(rp_graph *g, usage *usages) {
  for (size_t i = g->nodes.count; i--;) {
    const rp_node *node = g->nodes.items[i];
    rp_exprs operands = rp_operands(g, node);
    bool norm = is_norm(g, node), wide = rp_node_is_wide(node);
    RP_EACH (load, operands) {
      usage *use = &usages[(*load)->value->id];
      use->wide |= wide;
      if (!wide) use->reader = node;
      use->tiled |= !wide && !rp_is_thin(g, node);
    }
    for (size_t f = 0; f < node->folds.count; f++)
      if (norm || (node->kind == RP_KIND_ATTENTION && !rp_fold_is_operands(node, f)))
        keep_wide(g, node, node->folds.items[f].term, usages);
    const usage *own = &usages[node->stores.items->value->id];
    if (node->kind == RP_KIND_MAP && node->stores.count == 1 && own->tiled && !own->wide && !wide &&
        node->stores.items->value->port < 0)
      pass_reader_on(g, node->stores.items->expr, own->reader, usages);
    RP_EACH (store, node->stores) {
      if (!(usages[store->value->id].wide |= wide) || usages[store->value->id].reader) continue;
      keep_wide(g, node, store->expr, usages);
      if (node->kind == RP_KIND_REDUCE && !norm)
        keep_wide(g, node, node->folds.items->term, usages);
    }
  }
}

// An overflow names the node that gave the value, and last the product to keep wide against it.
static void blame(rp_graph *g, const rp_node *node, const rp_node *reader) {
  const rp_origin *product = (reader ? reader : node)->product;
  g->origin = node->origins.items[node->origins.count - 1];
  if (product && product != g->origin)
    rp_graph_set_origin(g, rp_arena_format(g->arena, "%s, %s %s", g->origin->text,
                                           reader ? "on its way into" : "as the end of",
                                           product->text));
}

static void choose_store(const rp_pipeline *p, rp_node *node, size_t index, usage *use) {
  rp_graph *g = p->graph;
  rp_store store = node->stores.items[index];
  rp_value *value = store.value;
  if (rp_compute_type(value->type) != RP_F32) return;
  rp_dtype narrow = rp_narrow_type(p->emitter->options->precision, value->type);
  if (!p->generator->narrows) narrow = RP_F32;
  bool fixed = value->port >= 0 || use->wide;
  bool wanted = fixed ? use->tiled
                      : use->reader || (node->kind != RP_KIND_MAP && node->kind != RP_KIND_REDUCE);
  if (!wanted || narrow == RP_F32) {
    if (value->port < 0) value->type = RP_F32;
    return;
  }
  if (value->port >= 0 && value->type == narrow) return;
  blame(g, node, use->reader);
  if (value->type == RP_F32)
    store.expr =
        rp_check_if_present(g, rp_check_narrowing(g, store.expr, narrow), value, store.index);
  if (!fixed) {
    value->type = narrow;
    node->stores.items[index] = store;
    return;
  }
  if (value->port < 0) value->type = RP_F32;
  store.value = use->narrow_copy = rp_value_create(g, narrow, &value->shape);
  store.value->node = node;
  RP_PUSH(g->arena, node->stores, store);
}

typedef struct {
  const usage *usages;
  uint32_t count;
  bool operands;
} reloading;

// Loads are interned by their value's type, so those of a retyped value are built again.
static rp_expr reload(rp_graph *g, rp_expr e, void *user) {
  const reloading *r = user;
  if (e->op != RP_OP_LOAD) return e;
  rp_value *copy =
      r->operands && e->value->id < r->count ? r->usages[e->value->id].narrow_copy : NULL;
  return rp_load(g, copy ? copy : e->value, e->args);
}

void rp_choose_precision(const rp_pipeline *p) {
  rp_graph *g = p->graph;
  usage *usages = RP_NEW(g->arena, usage, g->value_count);
  if (p->generator->narrows && p->emitter->options->precision == RP_PRECISION_FP16)
    find_masks(g, usages);
  find_usages(g, usages);
  reloading r = {usages, g->value_count, false};
  RP_EACH (at, g->nodes) {
    rp_node *node = *at;
    r.operands = false;
    rp_rewrite_around_operands(g, node, reload, &r);
    r.operands = !rp_node_is_wide(node);
    for (size_t f = 0; f < node->folds.count; f++)
      if (rp_fold_is_operands(node, f))
        node->folds.items[f].term = rp_rewrite(g, node->folds.items[f].term, reload, &r);
    for (size_t i = 0, count = node->stores.count; i < count; i++)
      choose_store(p, node, i, &usages[node->stores.items[i].value->id]);
  }
}
