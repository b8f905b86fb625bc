// Finds product, softmax, product among the fused nodes. By now views, scales and masks have
// dissolved into those three, so the way that an exporter spelled them no longer shows.
#include "compiler/graph/attention.h"

#include <math.h>

#include "compiler/passes/passes.h"

// The node that computes `load`'s value for a single reader and nothing else, or NULL.
static rp_node *private_producer(rp_expr load, rp_kind kind) {
  if (load->op != RP_OP_LOAD || load->value->constant) return NULL;
  rp_node *node = load->value->node;
  return node && node->kind == kind && node->stores.count == 1 && load->value->users.count == 1 &&
                 load->value->port < 0
             ? node
             : NULL;
}

// A copy of the producer in the reader's variables, at the element that `load` reads. `with` gets
// the mapping, and `depth`, if given, replaces the producer's one inner loop.
static rp_node *seen_from(rp_graph *g, const rp_node *producer, rp_expr load, rp_expr *with,
                          int depth) {
  if (!rp_locate(g, load, with)) return NULL;
  if (depth >= 0) {
    rp_group inner = rp_group_of(producer, rp_inner_vars(producer), rp_int(g, 0));
    rp_group_split(g, producer, &inner, rp_var(g, depth, inner.size), with);
  }
  rp_node *copy = rp_node_copy(g, producer);
  rp_node_substitute(g, copy, with);
  return copy;
}

// Matches folds max(s) and sum(exp(s - max)), and a store of their quotient. If the store replaces
// whole rows by zero, `zeroed` says which, in terms of the attention node's folds. Over counted
// keys, those past the count score -infinity and are stored as zero, which is their share anyway.
static bool is_softmax(rp_graph *g, const rp_node *node, rp_expr *zeroed) {
  const rp_fold *folds = node->folds.items;
  if (node->folds.count != 2 || folds[0].op != RP_OP_MAX || folds[1].op != RP_OP_ADD ||
      folds[0].term->type != RP_F32)
    return false;
  rp_expr max = rp_fold_result(g, 0, RP_F32), sum = rp_fold_result(g, 1, RP_F32);
  rp_expr zero = rp_number(g, RP_F32, 0), infinity = rp_number(g, RP_F32, INFINITY);
  rp_expr score = folds[0].term, live = rp_bool(g, true);
  if (folds[1].term->op == RP_OP_SELECT && score->op == RP_OP_SELECT)
    live = score->args[0], score = score->args[1];
  rp_expr power = rp_unary(g, RP_OP_EXP, rp_sub(g, score, max));
  rp_expr share = rp_div(g, power, sum), stored = node->stores.items->expr;
  rp_expr largest = rp_fold_result(g, RP_ATTENTION_SCORE, RP_F32);
  rp_expr lowest = rp_unary(g, RP_OP_NEG, infinity);
  const rp_expr forms[][2] = {
      {share, rp_bool(g, false)},
      {rp_select(g, rp_binary(g, RP_OP_EQ, share, share), share, zero),
       rp_unary(g, RP_OP_NOT, rp_less(g, rp_unary(g, RP_OP_ABS, largest), infinity))},
      {rp_select(g, rp_binary(g, RP_OP_EQ, max, lowest), zero, share),
       rp_binary(g, RP_OP_EQ, largest, lowest)},
  };
  for (size_t i = 0; i < RP_COUNT(forms); i++)
    if (stored == rp_select(g, live, forms[i][0], zero)) *zeroed = forms[i][1];
  return folds[0].term == rp_select(g, live, score, lowest) &&
         folds[1].term == rp_select(g, live, power, zero) && *zeroed;
}

// The score's load of the first product, if there is just one load of that.
static rp_expr product_load(rp_graph *g, rp_expr score) {
  rp_exprs parts = rp_parts(g, &score, 1);
  rp_expr found = NULL;
  RP_EACH (part, parts) {
    if (found && (*part)->value == found->value) return NULL;
    if (!found && private_producer(*part, RP_KIND_CONTRACT)) found = *part;
  }
  return found;
}

static rp_node *as_attention(rp_graph *g, const rp_node *last, rp_expr shares, rp_expr v) {
  const rp_node *softmax = private_producer(shares, RP_KIND_REDUCE);
  rp_expr with[RP_MAX_VARS], zeroed = NULL;
  int key = last->outer, depth = key + 1;
  if (!softmax || !is_softmax(g, softmax, &zeroed) || depth >= RP_MAX_VARS ||
      rp_node_points(softmax, rp_inner_vars(softmax)) != last->extents[key])
    return NULL;
  const rp_node *rows = seen_from(g, softmax, shares, with, -1);
  if (!rows) return NULL;
  rp_group row = rp_group_of(softmax, rp_inner_vars(softmax), rp_int(g, 0));
  for (int i = 0; i < softmax->outer; i++)
    if (with[i] && with[i]->vars >> key & 1) return NULL;
  if (rp_substitute(g, rp_group_position(g, softmax, &row), with) != rp_var(g, key, row.size))
    return NULL;

  rp_expr score = rows->folds.items[0].term, load = product_load(g, score);
  const rp_node *first = load ? seen_from(g, load->value->node, load, with, depth) : NULL;
  if (!first) return NULL;
  score = rp_rewrite(g, score, rp_replace, (rp_expr[]){load, first->stores.items->expr});

  rp_node *node = rp_node_copy(g, last);
  rp_expr result =
      rp_select(g, zeroed, rp_number(g, RP_F32, 0), rp_fold_result(g, RP_ATTENTION_RESULT, RP_F32));
  rp_node_rewrite(g, node, rp_replace, (rp_expr[]){rp_fold_result(g, 0, RP_F32), result});
  node->kind = RP_KIND_ATTENTION;
  node->inner = 2;
  node->extents[depth] = rp_node_points(first, rp_inner_vars(first));
  node->folds.items[RP_ATTENTION_PRODUCT] = first->folds.items[0];
  RP_PUSH(g->arena, node->folds, (rp_fold){RP_OP_MAX, score});
  RP_PUSH(g->arena, node->folds, (rp_fold){RP_OP_ADD, v});
  rp_node_add_origins(g, node, softmax);
  rp_node_add_origins(g, node, first);
  return node;
}

void rp_recognise_attention(const rp_pipeline *p) {
  rp_graph *g = p->graph;
  if (!p->generator->takes_attention) return;
  RP_EACH (at, g->nodes) {
    rp_node *last = *at;
    if (last->kind != RP_KIND_CONTRACT || last->inner != 1) continue;
    rp_expr term = last->folds.items[0].term;
    for (int side = 0; side < 2 && term->op == RP_OP_MUL && term->type == RP_F32; side++) {
      rp_node *node = as_attention(g, last, term->args[side], term->args[!side]);
      rp_attention attention;
      if (!node || !rp_attention_of(g, node, &attention) ||
          !p->generator->takes_attention(p->emitter, node))
        continue;
      *last = *node;
      break;
    }
  }
}
