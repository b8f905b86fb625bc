#include "compiler/targets/partial.h"

#include "compiler/graph/contraction.h"
#include "compiler/graph/hazards.h"

static rp_node *first_reader(const rp_value *value) {
  return value->users.count ? value->users.items[value->users.count - 1] : NULL;
}

// The first reader's only load of the node's result, with the node's variables at that element.
static rp_expr only_load(rp_graph *g, const rp_node *node, rp_expr *with) {
  const rp_store *store = node->stores.items;
  const rp_node *reader = first_reader(store->value);
  if (node->stores.count != 1 || !reader ||
      (reader->kind != RP_KIND_REDUCE && reader->kind != RP_KIND_MAP))
    return NULL;
  if (!rp_loads_can_wait(g, rp_parts(g, &store->expr, 1), node, reader)) return NULL;
  rp_exprs loads = rp_node_loads(g, reader);
  rp_expr found = NULL;
  RP_EACH (load, loads) {
    if ((*load)->value != store->value) continue;
    if (found) return NULL;
    found = *load;
  }
  if (!found || rp_node_points(reader, ~UINT64_C(0)) != rp_shape_elements(&store->value->shape) ||
      rp_node_points(reader, found->vars) != rp_shape_elements(&store->value->shape))
    return NULL;
  rp_expr position = rp_position(g, store->value, found->args);
  return rp_invert(g, store->value, found->args, position, with) &&
                 rp_invert(g, store->value, store->index, position, with)
             ? found
             : NULL;
}

bool rp_can_defer_sums(rp_graph *g, const rp_node *node) {
  rp_expr with[RP_MAX_VARS];
  return node->folds.count == 1 && node->outer + node->inner < RP_MAX_VARS &&
         only_load(g, node, with);
}

// The first reader computes `element` in the place of its load, and stores it for any others.
static void hand_over(rp_graph *g, rp_expr load, rp_expr element) {
  rp_value *value = load->value;
  rp_node *reader = first_reader(value);
  rp_node_rewrite(g, reader, rp_replace, (rp_expr[]){load, element});
  if (value->users.count > 1 || value->port >= 0)
    RP_PUSH(g->arena, reader->stores, (rp_store){value, load->args, element});
  value->node = reader;
}

bool rp_defer_map(rp_graph *g, const rp_node *node) {
  enum { MOST_PARTS = 128, LONGEST_ROW = 1 << 13 };
  const rp_store *store = node->stores.items;
  rp_node *reader = first_reader(store->value);
  if (node->kind != RP_KIND_MAP || store->value->node != node || store->value->type != RP_F32 ||
      !reader || !reader->folds.count || rp_can_cut_fold(reader) ||
      rp_node_points(reader, rp_inner_vars(reader)) > LONGEST_ROW ||
      rp_node_parts(g, node).count > MOST_PARTS)
    return false;
  rp_expr with[RP_MAX_VARS], load = only_load(g, node, with);
  if (!load) return false;
  hand_over(g, load, rp_substitute(g, store->expr, with));
  rp_node_add_origins(g, reader, node);
  return true;
}

void rp_defer_sums(rp_graph *g, rp_node *node, int parts, rp_expr part) {
  rp_expr with[RP_MAX_VARS], load = only_load(g, node, with), total = NULL;
  rp_store *store = node->stores.items;
  rp_value *value = store->value;
  rp_shape shape = rp_shape_of(2, (int64_t[]){parts, rp_shape_elements(&value->shape)});
  rp_value *partial = rp_value_create(g, RP_F32, &shape);
  for (int i = 0; i < parts; i++) {
    rp_expr one =
        rp_load(g, partial, (rp_expr[]){rp_int(g, i), rp_value_offset(g, value, load->args)});
    total = total ? rp_add(g, total, one) : one;
  }
  rp_expr sum = rp_fold_result(g, 0, RP_F32);
  hand_over(
      g, load,
      rp_rewrite(g, rp_substitute(g, store->expr, with), rp_replace, (rp_expr[]){sum, total}));
  rp_expr index[] = {part, rp_value_offset(g, value, store->index)};
  *store = (rp_store){partial, rp_arena_copy(g->arena, index, 2, sizeof(rp_expr)), sum};
  partial->node = node;
}

bool rp_can_cut_fold(const rp_node *node) {
  RP_EACH (store, node->stores)
    if (rp_store_is_inner(node, store)) return false;
  return node->folds.count == 1 && node->outer + node->inner < RP_MAX_VARS &&
         node->outer < RP_MAX_RANK;
}

rp_node *rp_cut_fold(rp_graph *g, rp_node *node, int cut, int64_t piece) {
  int64_t extent = node->extents[cut], pieces = rp_ceil_div(extent, piece);
  rp_fold *fold = node->folds.items;
  rp_node *first = rp_node_copy(g, node);
  rp_expr with[RP_MAX_VARS] = {0};
  first->kind = node->kind = RP_KIND_REDUCE;
  first->extents[first->outer++] = pieces;
  for (int v = node->outer; v < node->outer + node->inner; v++)
    with[v] = rp_var(g, v + 1, first->extents[v + 1] = v == cut ? piece : node->extents[v]);
  rp_expr position =
      rp_add(g, rp_with(g, RP_OP_MUL, rp_var(g, node->outer, pieces), piece), with[cut]);
  with[cut] =
      fold->term->traits & RP_HAS_CHECK ? rp_with(g, RP_OP_MIN, position, extent - 1) : position;
  first->folds.items->term =
      rp_select(g, rp_with(g, RP_OP_LT, position, extent), rp_substitute(g, fold->term, with),
                rp_fold_identity(g, fold->op, fold->term->type));
  rp_shape shape = rp_shape_of(first->outer, first->extents);
  rp_expr *index = RP_NEW(g->arena, rp_expr, (size_t)shape.rank);
  rp_vars(g, &shape, 0, index);
  rp_value *partial = rp_value_create(g, fold->term->type, &shape);
  partial->node = first;
  first->stores.count = 1;
  first->stores.items[0] = (rp_store){partial, index, rp_fold_result(g, 0, partial->type)};
  node->inner = 1;
  node->extents[node->outer] = pieces;
  fold->term = rp_load(g, partial, index);
  return first;
}
