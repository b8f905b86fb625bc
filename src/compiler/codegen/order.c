// Orders a plain kernel's loops by how memory lies.
#include "compiler/codegen/order.h"

rp_motion rp_motion_along(rp_expr offset, int var) {
  if (var < 0 || !(offset->vars >> var & 1)) return RP_STILL;
  rp_affine sum;
  rp_affine_of(offset, &sum);
  for (int i = 0; i < sum.count; i++) {
    rp_expr atom = sum.terms[i].atom;
    if (atom->op == RP_OP_MOD) atom = atom->args[0];
    if (atom->op == RP_OP_VAR && atom->i == var && sum.terms[i].scale == 1) return RP_BY_ONE;
  }
  return RP_FAR;
}

rp_expr rp_leading_offset(rp_graph *g, const rp_node *node) {
  rp_exprs loads = rp_node_loads(g, node);
  rp_expr lead = rp_int(g, 0);
  int64_t most = 0;
  RP_EACH (load, loads) {
    rp_expr offset = (*load)->args[0];
    int64_t size = rp_node_points(node, offset->vars) - (*load)->value->constant;
    if (offset->vars & rp_inner_vars(node) && size > most) most = size, lead = offset;
  }
  return lead;
}

// Leaves `period` turns to the loop, and the rest to a new one, the last of its sort.
static void split_loop(rp_graph *g, rp_node *node, int low, int64_t period) {
  rp_expr with[RP_MAX_VARS] = {0};
  int end = node->outer + node->inner, high = low < node->outer ? node->outer : end;
  for (int v = end; v > high; v--)
    with[v - 1] = rp_var(g, v, node->extents[v] = node->extents[v - 1]);
  ++*(low < node->outer ? &node->outer : &node->inner);
  node->extents[high] = node->extents[low] / period, node->extents[low] = period;
  with[low] = rp_add(g, rp_with(g, RP_OP_MUL, rp_var(g, high, node->extents[high]), period),
                     rp_var(g, low, period));
  rp_node_substitute(g, node, with);
}

void rp_split_loops(rp_graph *g, rp_node *node) {
  while (node->outer + node->inner < RP_MAX_VARS) {
    const rp_store *store = node->stores.items;
    rp_expr offset = node->folds.count ? rp_leading_offset(g, rp_addressed(g, node))
                                       : rp_value_offset(g, store->value, store->index);
    uint64_t vars = node->folds.count ? rp_inner_vars(node) : rp_outer_vars(node);
    int64_t period;
    int var = rp_divided_var(rp_parts(g, &offset, 1), node->extents, vars, &period);
    if (var < 0) return;
    split_loop(g, node, var, period);
  }
}

int rp_operation_cost(rp_expr e) {
  if (!(e->traits & (RP_HAS_LOAD | RP_HAS_FOLD)) || e->value || e->op == RP_OP_FOLD) return 0;
  return e->op == RP_OP_DIV || e->op == RP_OP_POW || (e->op >= RP_OP_SQRT && e->op < RP_OP_ADD) ? 6
                                                                                                : 1;
}

static void count_operations(rp_graph *g, rp_loops *l) {
  const rp_node *node = l->node;
  rp_exprs parts = rp_node_parts(g, node);
  int lane = rp_var_from_end(&l->outer, 0);
  int64_t count = 0, common = 0;
  RP_EACH (part, parts) {
    if (node->folds.count && !((*part)->vars & rp_inner_vars(node))) continue;
    count += rp_operation_cost(*part);
    if (node->folds.count && lane >= 0 && !((*part)->vars >> lane & 1))
      common += rp_operation_cost(*part);
  }
  l->operations = (int)rp_min(rp_max(count, 1), 1 << 16);
  l->common = (int)rp_min(common, l->operations - 1);
}

static bool walks_a_row(const rp_loops *l, rp_expr fetch, int64_t pitch) {
  rp_expr offset = fetch->args[0];
  rp_affine sum;
  rp_affine_of(offset, &sum);
  int64_t stride, size = (int64_t)rp_dtype_size(fetch->value->type);
  return rp_is_int(fetch->args[1], true) && rp_stride_of(offset, l->outer.vars[0], &stride) &&
         stride == pitch && offset->lo == sum.constant &&
         offset->hi < sum.constant + l->outer.size * pitch && sum.constant % pitch == 0 &&
         pitch * size % 16 == 0;
}

rp_exprs rp_loops_matrix(rp_graph *g, const rp_loops *l) {
  rp_exprs loads = rp_node_loads(g, l->node), found = {0};
  RP_EACH (load, loads) {
    rp_expr e = *load;
    if (e->traits != RP_HAS_LOAD || !(e->vars & rp_inner_vars(l->node)) ||
        !(e->vars & rp_outer_vars(l->node)))
      continue;
    if (l->outer.count != 1 || !walks_a_row(l, e, l->inner.size) ||
        (found.count && found.items[0]->value->type != e->value->type))
      return (rp_exprs){0};
    RP_PUSH(g->arena, found, e);
  }
  return found;
}

// A map that transposes gives each thread a tile, and so reads as well as writes whole runs. The
// loop along which its largest load is contiguous becomes the one that threads repeat.
static void order_for_tiles(rp_graph *g, rp_loops *l) {
  rp_exprs loads = rp_node_loads(g, l->node);
  int *vars = l->outer.vars, last = l->outer.count - 1, found = -1;
  int64_t most = 0;
  RP_EACH (load, loads) {
    rp_expr offset = (*load)->args[0];
    int64_t points = rp_node_points(l->node, offset->vars);
    for (int i = 0; i < last && rp_motion_along(offset, vars[last]) == RP_FAR; i++)
      if (rp_motion_along(offset, vars[i]) == RP_BY_ONE && points > most) most = points, found = i;
  }
  for (int i = found; found >= 0 && i < last - 1; i++) {
    int var = vars[i];
    vars[i] = vars[i + 1], vars[i + 1] = var;
  }
}

// See rp_loops.
static int run_of(const rp_loops *l, rp_expr lead) {
  int outer = rp_var_from_end(&l->outer, 0), inner = rp_var_from_end(&l->inner, 0);
  int64_t stride;
  return l->inner.count > 1 && outer >= 0 && rp_motion_along(lead, inner) == RP_BY_ONE &&
                 rp_stride_of(lead, outer, &stride) && stride == l->node->extents[inner] &&
                 stride <= 16 && l->inner.size >= 64 * stride
             ? (int)stride
             : 1;
}

// Whether an inner loop moves the load just as far as this outer one, as a window's taps do.
static bool slides_along(const rp_node *node, rp_expr lead, int var, int64_t times) {
  int64_t step, stride;
  for (int v = node->outer; v < node->outer + node->inner; v++)
    if (rp_stride_of(lead, var, &step) && rp_stride_of(lead, v, &stride) && step > 0 &&
        stride == step * times)
      return true;
  return false;
}

// Dilated windows share pixels only with those that are a dilation away. So the loop that threads
// repeat is split, and gives that place to its upper part.
static void order_for_dilation(rp_graph *g, rp_loops *l, rp_expr lead) {
  const rp_node *source = l->node;
  int var = rp_var_from_end(&l->outer, 1), high = source->outer;
  if (var < 0 || l->room.blocks || high + source->inner >= RP_MAX_VARS ||
      slides_along(source, lead, var, 1))
    return;
  int64_t extent = source->extents[var], dilation = 2;
  while (dilation < extent && (extent % dilation || !slides_along(source, lead, var, dilation)))
    dilation *= 2;
  if (dilation >= extent) return;
  rp_node *node = rp_node_copy(g, source);
  split_loop(g, node, var, dilation);
  l->node = node;
  for (int i = 0; i < l->inner.count; i++) l->inner.vars[i]++;
  int last = l->outer.count++;
  l->outer.vars[last] = l->outer.vars[last - 1], l->outer.vars[last - 1] = high;
}

rp_loops rp_order_loops(rp_graph *g, const rp_node *source, rp_room room) {
  const rp_node *node = rp_addressed(g, source);
  rp_expr lead = rp_leading_offset(g, node),
          order = rp_value_offset(g, node->stores.items->value, node->stores.items->index);
  rp_loops l = {node, room, .spread = 1, .inner = rp_group_of(node, rp_inner_vars(node), lead)};
  uint64_t outer = rp_outer_vars(node) & ~rp_group_vars(&room.apart);
  l.outer = rp_group_of(node, outer, lead);
  l.run = run_of(&l, lead);
  if (l.run > 1 || rp_motion_along(lead, rp_var_from_end(&l.outer, 0)) == RP_BY_ONE)
    l.columns = true;
  else
    l.outer = rp_group_of(node, outer, order);
  if (!node->folds.count) order_for_tiles(g, &l);
  if (l.columns && l.run == 1) order_for_dilation(g, &l, lead);

  count_operations(g, &l);
  rp_loops_study_folds(g, &l);
  return l;
}
