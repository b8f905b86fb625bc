#include "compiler/codegen/thin.h"

#include <string.h>

#include "compiler/codegen/epilogue.h"
#include "compiler/codegen/loops.h"
#include "compiler/codegen/operand.h"
#include "compiler/graph/hazards.h"
#include "compiler/targets/narrow.h"

// A step costs about as much as redoing MOST_REDONE operations, or a short row's folds in each of
// the teams that share MOST_POINTS.
enum { MOST_FOLDS = 4, MOST_REDONE = 1 << 22, MOST_POINTS = 1 << 24, LONGEST_ROW = 1 << 13 };

// The node, attention aside, that computes the load's value for `reader` and nothing else, or NULL.
static rp_node *private_producer(rp_graph *g, const rp_node *reader, rp_expr load) {
  const rp_value *value = load->value;
  rp_node *node = value->node;
  return node && !value->constant && value->port < 0 && value->users.count == 1 &&
                 node->stores.count == 1 && node->kind != RP_KIND_ATTENTION &&
                 rp_is_int(rp_load_gate(g, load), true) &&
                 rp_loads_can_wait(g, rp_node_loads(g, node), node, reader)
             ? node
             : NULL;
}

static rp_expr renumber(rp_graph *g, rp_expr e, void *numbers) {
  return e->op == RP_OP_FOLD ? rp_fold_result(g, ((const int *)numbers)[e->i], e->type) : e;
}

// Adds those of the producer's folds, at the variables `with`, that `to` does not have yet, and
// gives what the producer would store.
static rp_expr take_work(rp_graph *g, rp_node *to, const rp_node *producer, const rp_expr *with) {
  int *numbers = RP_NEW(g->arena, int, producer->folds.count + 1), *number = numbers;
  RP_EACH (from, producer->folds) {
    rp_fold fold = {from->op, rp_rewrite(g, rp_substitute(g, from->term, with), renumber, numbers)};
    const rp_fold *known = to->folds.items;
    while (*number < (int)to->folds.count &&
           (known[*number].op != fold.op || known[*number].term != fold.term))
      ++*number;
    if (*number++ == (int)to->folds.count) RP_PUSH(g->arena, to->folds, fold);
  }
  rp_expr x = rp_unchecked(producer->stores.items->expr);
  if (!rp_dtype_is_float(x->type)) x = rp_narrow(g, x, producer->stores.items->value->type);
  return rp_rewrite(g, rp_substitute(g, x, with), renumber, numbers);
}

// Whether each sum of the reader runs over one of the producer's rows, in order.
static bool rows_agree(rp_graph *g, const rp_node *reader, const rp_node *producer,
                       const rp_expr *with) {
  for (int v = 0; v < producer->outer; v++)
    if (with[v] && with[v]->vars & rp_inner_vars(reader)) return false;
  rp_group row = rp_group_of(producer, rp_inner_vars(producer), rp_int(g, 0)),
           sum = rp_group_of(reader, rp_inner_vars(reader), rp_int(g, 0));
  return row.size == sum.size && row.size <= LONGEST_ROW &&
         rp_store_is_inner(producer, producer->stores.items) &&
         rp_substitute(g, rp_group_position(g, producer, &row), with) ==
             rp_group_position(g, reader, &sum);
}

rp_expr rp_recomputed(rp_graph *g, rp_expr load) {
  const rp_node *map = load->value->node;
  rp_expr with[RP_MAX_VARS];
  return !map->folds.count && map->stores.count == 1 && rp_locate(g, load, with)
             ? take_work(g, NULL, map, with)
             : NULL;
}

static int64_t operations_of(rp_graph *g, const rp_node *node) {
  rp_exprs parts = rp_node_parts(g, node);
  int64_t count = 1;
  RP_EACH (part, parts) count += rp_operation_cost(*part) + ((*part)->value != NULL);
  return count;
}

// An operand that is also an output, as a cache is, is read there and need not be stored twice.
static rp_expr from_output(rp_graph *g, rp_expr e, void *reader) {
  const rp_store *own = e->op == RP_OP_LOAD && !e->value->constant ? rp_store_of(e->value) : NULL;
  rp_expr with[RP_MAX_VARS];
  if (!own || e->value->port >= 0 || e->type != RP_F32 || !rp_locate(g, e, with)) return e;
  RP_EACH (store, e->value->node->stores) {
    rp_value *output = store->value;
    if (output->port < 0 || store->expr != rp_unchecked(own->expr) ||
        rp_shape_elements(&output->shape) != rp_shape_elements(&e->value->shape) ||
        (output->type != RP_F32 && output->type != e->value->type))
      continue;
    rp_expr index[RP_MAX_RANK];
    for (int d = 0; d < output->shape.rank; d++) index[d] = rp_substitute(g, store->index[d], with);
    rp_expr load = rp_load(g, output, index);
    if (rp_loads_can_wait(g, (rp_exprs){&load, 1, 1}, output->node, reader)) return load;
  }
  return e;
}

// The product computes its operand itself: a map of it, or a norm or a softmax of its row.
static void absorb_operand(rp_graph *g, rp_node *node, rp_expr load) {
  rp_node *producer = load->op == RP_OP_LOAD ? private_producer(g, node, load) : NULL;
  rp_expr with[RP_MAX_VARS];
  int64_t points = rp_node_points(node, ~UINT64_C(0));
  rp_exprs loads = producer ? rp_node_loads(g, node) : (rp_exprs){0};
  RP_EACH (other, loads)
    if ((*other)->value == load->value && *other != load) return;
  if (!producer || producer->kind == RP_KIND_CONTRACT || !rp_locate(g, load, with) ||
      (producer->folds.count
           ? points > MOST_POINTS || node->folds.count + producer->folds.count > MOST_FOLDS ||
                 !rows_agree(g, node, producer, with)
           : points > MOST_REDONE / operations_of(g, producer)))
    return;
  rp_node first = {0};
  rp_expr operand = take_work(g, &first, producer, with);
  int numbers[MOST_FOLDS];
  for (int i = 0; i < MOST_FOLDS; i++) numbers[i] = (int)first.folds.count + i;
  rp_node_rewrite(g, node, renumber, numbers);
  RP_EACH (fold, node->folds) RP_PUSH(g->arena, first.folds, *fold);
  node->folds = first.folds;
  rp_node_rewrite(g, node, rp_replace, (rp_expr[]){load, operand});
  rp_node_add_origins(g, node, producer);
}

// Takes out of a product the factors that come from folds and are the same all along the row, and
// puts them on `scaled`.
static rp_expr take_factors(rp_graph *g, const rp_node *node, rp_expr e, rp_expr *scaled) {
  if (!(e->traits & RP_HAS_FOLD) || (e->op != RP_OP_MUL && e->op != RP_OP_DIV)) return e;
  for (int side = 1; side >= (e->op == RP_OP_DIV); side--) {
    rp_expr factor = e->args[side];
    if (!(factor->traits & RP_HAS_FOLD) || factor->vars & rp_inner_vars(node)) continue;
    *scaled = rp_binary(g, e->op, *scaled, factor);
    return take_factors(g, node, e->args[!side], scaled);
  }
  rp_expr first = take_factors(g, node, e->args[0], scaled);
  return rp_binary(g, e->op, first,
                   e->op == RP_OP_MUL ? take_factors(g, node, e->args[1], scaled) : e->args[1]);
}

// A norm's or a softmax's divisor scales the finished sum, which then need not wait for it.
static void scale_afterwards(rp_graph *g, rp_node *node) {
  for (size_t i = 1; i < node->folds.count; i++) {
    rp_fold *fold = &node->folds.items[i];
    if (fold->op != RP_OP_ADD || fold->term->type != RP_F32) continue;
    rp_expr sum = rp_fold_result(g, (int)i, RP_F32), scaled = sum;
    fold->term = take_factors(g, node, fold->term, &scaled);
    if (scaled != sum) rp_node_rewrite(g, node, rp_replace, (rp_expr[]){sum, scaled});
  }
}

// A map that combines a few of a product's results, as a gated unit does, sums them itself. So does
// the end of another product over the same loops.
static bool absorb_sums(rp_graph *g, rp_node *map, rp_exprs loads, const rp_node *product) {
  const rp_store *result = product->stores.items;
  rp_node *joined = rp_node_copy(g, map);
  int64_t reads = 0;
  if (map->inner && (map->inner != product->inner ||
                     memcmp(map->extents + map->outer, product->extents + product->outer,
                            (size_t)map->inner * sizeof(int64_t)) != 0))
    return false;
  RP_EACH (fold, map->folds)
    if (rp_node_overwrites(product, rp_parts(g, &fold->term, 1))) return false;
  if (rp_store_is_inner(product, result) || map->outer + product->inner > RP_MAX_VARS ||
      rp_node_points(product, rp_inner_vars(product)) > LONGEST_ROW)
    return false;
  // A team's threads would all read a state that one of them replaces.
  if (rp_node_overwrites(map, loads)) return false;
  RP_EACH (store, map->stores)
    for (int d = 0; d < store->value->shape.rank; d++)
      if (store->index[d]->traits) return false;
  RP_EACH (load, loads) {
    if ((*load)->value != result->value) continue;
    rp_expr with[RP_MAX_VARS];
    reads += rp_node_points(map, rp_outer_vars(map));
    if (reads > rp_shape_elements(&result->value->shape) || !private_producer(g, map, *load) ||
        !rp_locate(g, *load, with))
      return false;
    for (int i = 0, v = map->outer; i < product->inner; i++, v++)
      with[product->outer + i] =
          rp_var(g, v, joined->extents[v] = product->extents[product->outer + i]);
    rp_expr sum = take_work(g, joined, product, with);
    if (joined->folds.count > MOST_FOLDS) return false;
    rp_node_rewrite(g, joined, rp_replace, (rp_expr[]){*load, sum});
  }
  joined->kind = RP_KIND_REDUCE;
  joined->inner = product->inner;
  rp_node_add_origins(g, joined, product);
  *map = *joined;
  return true;
}

// Whether the node's two folds are products of one activation with weights, with the same columns
// for each, along which the node's results are contiguous.
static bool is_gated(rp_graph *g, const rp_node *node) {
  rp_contraction c[2];
  rp_node half = *node;
  half.kind = RP_KIND_CONTRACT, half.folds.count = 1;
  for (int i = 0; i < 2; i++, half.folds.items++)
    if (node->folds.count != 2 || !rp_contraction_of(g, &half, &c[i]) || !rp_suits_tiles(&c[i]) ||
        c[i].b->traits != RP_HAS_LOAD || c[i].a->op != RP_OP_LOAD)
      return false;
  return c[0].a == c[1].a && c[0].b->vars == c[1].b->vars && c[0].b->type == c[1].b->type &&
         rp_epilogue_cost(g, node, &c->m, &c->n).along;
}

void rp_join_gated_products(rp_graph *g) {
  RP_EACH (at, g->nodes) {
    rp_node *node = *at;
    if (node->kind != RP_KIND_MAP && node->kind != RP_KIND_CONTRACT) continue;
    rp_exprs loads = rp_node_loads(g, node);
    RP_EACH (load, loads) {
      const rp_node *product =
          (*load)->vars & rp_inner_vars(node) ? NULL : private_producer(g, node, *load);
      if (!product || product->kind != RP_KIND_CONTRACT || product->folds.count > 1) continue;
      rp_node *joined = rp_node_copy(g, node);
      g->origin = node->origins.items[0];
      if (!absorb_sums(g, joined, loads, product) || !is_gated(g, joined)) continue;
      joined->kind = RP_KIND_CONTRACT, joined->product = product->product;
      *node = *joined;
      break;
    }
  }
  rp_graph_sweep(g);
}

bool rp_is_thin(rp_graph *g, const rp_node *node) {
  rp_contraction c;
  return rp_contraction_of(g, node, &c) && !rp_suits_tiles(&c);
}

// Several sums over rows of weights, as a recurrent cell has, are packed as each would be alone.
static void pack_sums(rp_emitter *e, rp_node *node) {
  rp_graph *g = e->graph;
  rp_node *sums = RP_NEW(g->arena, rp_node, node->folds.count);
  RP_EACH (store, node->stores)
    if (rp_store_is_inner(node, store)) return;
  for (size_t i = 0; i < node->folds.count; i++) {
    rp_contraction c;
    rp_fold *fold = &node->folds.items[i];
    sums[i] = *node;
    sums[i].kind = RP_KIND_CONTRACT, sums[i].folds.items = fold, sums[i].folds.count = 1;
    if (fold->op != RP_OP_ADD || node->inner != 1 || !rp_contraction_of(g, &sums[i], &c) ||
        c.a->op != RP_OP_LOAD || c.b->op != RP_OP_LOAD || c.a->traits & RP_HAS_CHECK ||
        c.b->traits != RP_HAS_LOAD || c.b->type != RP_F32 || c.n.size <= 4)
      return;
  }
  for (size_t i = 0; i < node->folds.count; i++) rp_pack_for_loops(e, &sums[i]);
  int64_t *padded = &node->extents[node->outer];
  for (size_t i = 0; i < node->folds.count; i++)
    *padded = rp_max(*padded, sums[i].extents[node->outer]);
}

bool rp_attention_is_thin(const rp_emitter *e, const rp_node *node, const rp_attention *a) {
  return a->query.size <= 8 && a->batch.size <= e->target->multiprocessors / 8 &&
         node->extents[a->key] > 128;
}

void rp_join_thin_products(rp_emitter *e) {
  rp_graph *g = e->graph;
  bool *thin = RP_NEW(g->arena, bool, g->nodes.count);
  RP_LIST(rp_node *) products = {0};
  RP_EACH (at, g->nodes) {
    rp_node *node = *at;
    g->origin = node->origins.items[0];
    if (node->kind == RP_KIND_REDUCE && node->folds.count > 1) pack_sums(e, node);
    if ((thin[node->position] = rp_is_thin(g, node))) {
      node->folds.items->term = rp_rewrite(g, node->folds.items->term, from_output, node);
      rp_pack_for_loops(e, node);
      node->kind = RP_KIND_REDUCE;
    }
    rp_exprs loads =
        thin[node->position] || node->kind == RP_KIND_MAP ? rp_node_loads(g, node) : (rp_exprs){0};
    RP_EACH (load, loads) {
      const rp_node *product = private_producer(g, node, *load);
      if (!product || !thin[product->position] || !absorb_sums(g, node, loads, product)) continue;
      thin[node->position] = true;
      break;
    }
    if (thin[node->position]) RP_PUSH(g->arena, products, node);
  }
  rp_graph_sweep(g);
  RP_EACH (node, products) {
    rp_expr term = (*node)->folds.items->term;
    for (int side = 0; side < 2 && (*node)->stores.count && term->op == RP_OP_MUL; side++)
      absorb_operand(g, *node, term->args[side]);
    scale_afterwards(g, *node);
  }
  rp_graph_sweep(g);
}
