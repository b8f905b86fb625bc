#include "compiler/targets/cpu/loops.h"

#include "compiler/graph/contraction.h"

enum { SHORT_ROW = 64, LONGEST_ROW = 2048, OFTEN = 32 };

rp_cpu_loops rp_cpu_loops_of(rp_graph *g, const rp_node *node) {
  rp_cpu_loops loops = {.inner = rp_inner_vars(node)};
  for (int v = 0; v < RP_MAX_VARS; v++)
    loops.extents[v] = v < node->outer + node->inner ? node->extents[v] : 1;
  RP_EACH (fold, node->folds)
    RP_PUSH(g->arena, loops.folds, (rp_fold){fold->op, rp_address(g, fold->term)});
  RP_EACH (store, node->stores)
    RP_PUSH(g->arena, loops.stores,
            (rp_cpu_store){store->value, rp_value_offset(g, store->value, store->index),
                           rp_address(g, store->expr)});
  return loops;
}

rp_cpu_loops rp_cpu_loops_copy(rp_graph *g, const rp_cpu_loops *loops) {
  rp_cpu_loops copy = *loops;
  copy.folds.capacity = copy.folds.count;
  copy.stores.capacity = copy.stores.count;
  copy.folds.items = rp_arena_copy(g->arena, copy.folds.items, copy.folds.count, sizeof(rp_fold));
  copy.stores.items =
      rp_arena_copy(g->arena, copy.stores.items, copy.stores.count, sizeof(rp_cpu_store));
  return copy;
}

uint64_t rp_cpu_loops_vars(const rp_cpu_loops *loops) {
  uint64_t vars = 0;
  for (int v = 0; v < RP_MAX_VARS; v++)
    if (loops->extents[v] > 1) vars |= rp_cpu_bit(v);
  return vars;
}

static rp_exprs roots_of(rp_graph *g, const rp_cpu_loops *loops) {
  rp_exprs roots = {0};
  RP_EACH (fold, loops->folds) RP_PUSH(g->arena, roots, fold->term);
  RP_EACH (store, loops->stores) {
    RP_PUSH(g->arena, roots, store->offset);
    RP_PUSH(g->arena, roots, store->expr);
  }
  return roots;
}

rp_exprs rp_cpu_loops_parts(rp_graph *g, const rp_cpu_loops *loops) {
  rp_exprs roots = roots_of(g, loops);
  return rp_parts(g, roots.items, roots.count);
}

void rp_cpu_loops_rewrite(rp_graph *g, rp_cpu_loops *loops, rp_rule rule, void *context) {
  rp_exprs roots = roots_of(g, loops);
  rp_rewrite_all(g, roots.items, roots.count, rule, context);
  const rp_expr *next = roots.items;
  RP_EACH (fold, loops->folds) fold->term = *next++;
  RP_EACH (store, loops->stores) {
    store->offset = *next++;
    store->expr = *next++;
  }
}

void rp_cpu_loops_substitute(rp_graph *g, rp_cpu_loops *loops, const rp_expr *with) {
  RP_EACH (fold, loops->folds) fold->term = rp_substitute(g, fold->term, with);
  RP_EACH (store, loops->stores) {
    store->offset = rp_substitute(g, store->offset, with);
    store->expr = rp_substitute(g, store->expr, with);
  }
}

int rp_cpu_order(uint64_t vars, rp_expr offset, int *order) {
  rp_node all = {.outer = RP_MAX_VARS};
  for (int v = 0; v < RP_MAX_VARS; v++) all.extents[v] = 2;
  rp_group group = rp_group_of(&all, vars, offset);
  for (int i = 0; i < group.count; i++) order[i] = group.vars[i];
  return group.count;
}

// v = high * low_extent + v.
static void split(rp_graph *g, rp_cpu_loops *loops, int v, int64_t low_extent) {
  int high = __builtin_ctzll(~rp_cpu_loops_vars(loops));
  loops->extents[high] = loops->extents[v] / low_extent;
  loops->extents[v] = low_extent;
  loops->inner &= ~rp_cpu_bit(high);
  if (loops->inner & rp_cpu_bit(v)) loops->inner |= rp_cpu_bit(high);
  rp_expr with[RP_MAX_VARS] = {0};
  with[v] = rp_add(g, rp_with(g, RP_OP_MUL, rp_var(g, high, loops->extents[high]), low_extent),
                   rp_var(g, v, low_extent));
  rp_cpu_loops_substitute(g, loops, with);
}

static bool split_one(rp_graph *g, rp_cpu_loops *loops, uint64_t whole) {
  if (__builtin_popcountll(rp_cpu_loops_vars(loops)) == RP_MAX_VARS) return false;
  int64_t period;
  int var = rp_divided_var(rp_cpu_loops_parts(g, loops), loops->extents, ~whole, &period);
  if (var >= 0) split(g, loops, var, period);
  return var >= 0;
}

static bool is_linear(rp_expr e) {
  return e->type == RP_I64 &&
         (e->op == RP_OP_ADD || (e->op == RP_OP_MUL && e->args[1]->op == RP_OP_CONST));
}

// follows[low] has a bit for each variable that so far counts on where `low` ends.
static void compare_scales(const rp_cpu_loops *loops, rp_expr e, uint64_t *follows) {
  if (e->type != RP_I64 || !e->vars) return;
  rp_affine sum;
  rp_affine_of(e, &sum);
  uint64_t scales[RP_MAX_VARS] = {0}, hidden = 0;
  for (const struct rp_term *t = sum.terms; t < sum.terms + sum.count; t++) {
    if (t->atom->op == RP_OP_VAR) scales[t->atom->i] = (uint64_t)t->scale;
    if (is_linear(t->atom)) hidden |= t->atom->vars;
  }
  for (int low = 0; low < RP_MAX_VARS; low++)
    for (uint64_t left = follows[low]; left; left &= left - 1) {
      int high = __builtin_ctzll(left);
      if (hidden & (rp_cpu_bit(low) | rp_cpu_bit(high)) ||
          scales[high] != scales[low] * (uint64_t)loops->extents[low])
        follows[low] &= ~rp_cpu_bit(high);
    }
}

// Makes `low` count for both.
static void join(rp_graph *g, rp_cpu_loops *loops, int low, int high, bool divides) {
  int64_t period = loops->extents[low];
  rp_expr with[RP_MAX_VARS] = {0},
          both = rp_var(g, low, loops->extents[low] *= loops->extents[high]);
  loops->extents[high] = 1;
  with[high] = divides ? rp_with(g, RP_OP_DIV, both, period) : rp_int(g, 0);
  with[low] = divides ? rp_with(g, RP_OP_MOD, both, period) : both;
  rp_cpu_loops_substitute(g, loops, with);
}

static bool join_one(rp_graph *g, rp_cpu_loops *loops) {
  uint64_t vars = rp_cpu_loops_vars(loops), follows[RP_MAX_VARS] = {0};
  if (__builtin_popcountll(vars) < 2) return false;
  for (int v = 0; v < RP_MAX_VARS; v++)
    if (vars & rp_cpu_bit(v))
      follows[v] =
          vars & ~rp_cpu_bit(v) & (loops->inner & rp_cpu_bit(v) ? loops->inner : ~loops->inner);
  rp_exprs roots = roots_of(g, loops), parts = rp_parts(g, roots.items, roots.count);
  RP_EACH (root, roots) compare_scales(loops, *root, follows);
  RP_EACH (part, parts)
    for (int i = 0; i < (*part)->arg_count && !is_linear(*part); i++)
      compare_scales(loops, (*part)->args[i], follows);
  for (int low = 0; low < RP_MAX_VARS; low++) {
    if (!follows[low]) continue;
    join(g, loops, low, __builtin_ctzll(follows[low]), false);
    return true;
  }
  return false;
}

static int64_t points_of(const rp_cpu_loops *loops, uint64_t vars) {
  int64_t points = 1;
  for (; vars; vars &= vars - 1) points *= loops->extents[__builtin_ctzll(vars)];
  return points;
}

// Whether an access can have the two loops as one: it counts with them together, or else it is made
// so seldom that each lane can find its own element.
static bool allows_join(const rp_cpu_loops *loops, rp_expr offset, uint64_t vars, int low,
                        int high) {
  uint64_t pair = rp_cpu_bit(low) | rp_cpu_bit(high),
           others = rp_cpu_loops_vars(loops) & ~pair & ~vars;
  int64_t along, across;
  if (!(vars & pair) ||
      (vars == offset->vars && rp_stride_of(offset, low, &along) &&
       rp_stride_of(offset, high, &across) && across == along * loops->extents[low]))
    return true;
  bool hoists = loops->inner ? !(vars & loops->inner) : !(vars & ~pair);
  return points_of(loops, others) >= OFTEN && (hoists || points_of(loops, pair) <= SHORT_ROW);
}

// Joins a short contiguous loop with the next in memory, though small operands tell them apart. A
// group norm has such loops, with its channels last.
static void lengthen_rows(rp_graph *g, rp_cpu_loops *loops) {
  uint64_t vars = rp_cpu_loops_vars(loops);
  rp_exprs parts = rp_cpu_loops_parts(g, loops);
  rp_expr widest = NULL;
  RP_EACH (part, parts)
    if ((*part)->op == RP_OP_FETCH && (*part)->args[0]->vars == vars) widest = (*part)->args[0];
  int order[RP_MAX_VARS], count = widest ? rp_cpu_order(vars, widest, order) : 0;
  if (count < 3) return;
  int low = order[count - 1], high = order[count - 2];
  uint64_t pair = rp_cpu_bit(low) | rp_cpu_bit(high);
  bool can = loops->extents[low] < SHORT_ROW && points_of(loops, pair) <= LONGEST_ROW &&
             !(pair & loops->inner);
  RP_EACH (part, parts)
    if ((*part)->op == RP_OP_FETCH)
      can = can && !((*part)->args[1]->vars & pair) &&
            allows_join(loops, (*part)->args[0], (*part)->vars, low, high);
  RP_EACH (store, loops->stores)
    can = can && allows_join(loops, store->offset, store->offset->vars, low, high);
  if (can) join(g, loops, low, high, true);
}

void rp_cpu_loops_split(rp_graph *g, rp_cpu_loops *loops, uint64_t whole) {
  while (split_one(g, loops, whole)) continue;
}

void rp_cpu_loops_simplify(rp_graph *g, rp_cpu_loops *loops) {
  rp_cpu_loops_split(g, loops, 0);
  while (join_one(g, loops)) continue;
  lengthen_rows(g, loops);
}
