#include "compiler/codegen/loops.h"

enum { MOST_UNROLLED_POINTS = 256, MOST_UNROLLED_OPERATIONS = 2048 };

static int points_of(const rp_loops *l) { return l->lanes * l->repeats; }
static int64_t teams_of(const rp_loops *l) { return l->outer.size / points_of(l); }

int64_t rp_loops_blocks(const rp_loops *l) {
  return rp_ceil_div(teams_of(l), l->threads / l->team);
}
int64_t rp_loops_turns(const rp_loops *l) { return rp_ceil_div(l->inner.size / l->width, l->team); }

int64_t rp_loops_operations(const rp_loops *l) {
  return (int64_t)l->width * l->repeats * ((l->operations - l->common) * l->lanes + l->common);
}

int rp_loops_unrolled(const rp_loops *l) {
  int64_t turns = rp_loops_turns(l), each = (int64_t)points_of(l) * l->width;
  int64_t most =
      rp_min(MOST_UNROLLED_POINTS / each, MOST_UNROLLED_OPERATIONS / rp_loops_operations(l));
  // A block's registers are shared by its threads.
  most = rp_min(most, 32768 / l->threads / each);
  return (int)(turns <= most ? turns : rp_max(rp_min(most / 2, 8), 1));
}

int rp_loops_early_words(const rp_loops *l) { return (int)rp_min(128, 36864 / l->threads); }

typedef struct {
  rp_printer *p;
  const rp_loops *l;
  int warp;
  rp_expr thread, team, member, live;
  uint64_t common; // The folds that have one result for all of a team's points.
  rp_table *made;  // Instances, which are each asked for several times.
} kernel;

// One turn of the inner loops, or the outer loops alone if `position` is NULL.
typedef struct {
  rp_expr position, valid;
} turn;

static turn turn_at(const kernel *k, rp_expr number) {
  rp_graph *g = k->p->graph;
  int64_t vectors = k->l->inner.size / k->l->width;
  rp_expr position = rp_add(g, rp_with(g, RP_OP_MUL, number, k->l->team), k->member);
  return (turn){rp_with(g, RP_OP_MIN, position, vectors - 1),
                rp_with(g, RP_OP_LT, position, vectors)};
}

static void make_instances(const kernel *k, rp_expr e, turn t, rp_exprs *list) {
  rp_graph *g = k->p->graph;
  const rp_loops *l = k->l;
  int repeated = l->repeats > 1 ? l->outer.vars[l->outer.count - 2] : -1;
  rp_node shrunk = *l->node;
  if (repeated >= 0) shrunk.extents[repeated] /= l->repeats;
  for (int point = 0; point < points_of(l); point++) {
    rp_expr with[RP_MAX_VARS] = {0}, first = rp_with(g, RP_OP_MUL, k->team, l->lanes);
    rp_group_split(g, &shrunk, &l->outer, rp_with(g, RP_OP_ADD, first, point % l->lanes), with);
    if (repeated >= 0)
      with[repeated] = rp_with(g, RP_OP_ADD, rp_with(g, RP_OP_MUL, with[repeated], l->repeats),
                               point / l->lanes);
    for (int i = 0; i < (t.position ? l->width : 1); i++) {
      if (t.position)
        rp_group_split(g, l->node, &l->inner,
                       rp_with(g, RP_OP_ADD, rp_with(g, RP_OP_MUL, t.position, l->width), i), with);
      RP_PUSH(g->arena, *list, rp_instance(g, e, with, points_of(l), point));
    }
  }
}

// Appends `e` at each of the thread's points in the turn: outer points first, then the width.
static void add_instances(const kernel *k, rp_expr e, turn t, rp_exprs *list) {
  rp_arena *arena = k->p->graph->arena;
  rp_expr key[] = {e, t.position};
  rp_exprs *made = rp_table_get(k->made, key, sizeof key);
  if (!made) {
    make_instances(k, e, t, made = RP_NEW(arena, rp_exprs, 1));
    rp_table_put(k->made, key, sizeof key, made);
  }
  RP_EACH (instance, *made) RP_PUSH(arena, *list, *instance);
}

// The turns that are printed side by side in lap `lap` of the loop.
static turn *turns_of(const kernel *k, rp_expr lap) {
  rp_graph *g = k->p->graph;
  int count = rp_loops_unrolled(k->l);
  turn *turns = RP_NEW(g->arena, turn, (size_t)count);
  for (int i = 0; i < count; i++)
    turns[i] = turn_at(k, rp_with(g, RP_OP_ADD, rp_with(g, RP_OP_MUL, lap, count), i));
  return turns;
}

static int64_t laps_of(const rp_loops *l) {
  return rp_ceil_div(rp_loops_turns(l), rp_loops_unrolled(l));
}

static const turn *open_turns(const kernel *k) {
  return turns_of(k,
                  laps_of(k->l) > 1 ? rp_open_loop(k->p, laps_of(k->l)) : rp_int(k->p->graph, 0));
}

static void close_turns(const kernel *k) {
  if (laps_of(k->l) > 1) rp_close(k->p, "");
}

static void add_in_turns(const kernel *k, rp_expr e, const turn *turns, rp_exprs *list) {
  for (int i = 0; i < rp_loops_unrolled(k->l); i++) add_instances(k, e, turns[i], list);
}

// All that the kernel computes outside loops.
static rp_exprs straight_roots(const kernel *k) {
  const rp_node *node = k->l->node;
  const turn *turns = laps_of(k->l) == 1 ? turns_of(k, rp_int(k->p->graph, 0)) : NULL;
  rp_exprs roots = {0};
  RP_EACH (fold, node->folds)
    if (turns) add_in_turns(k, fold->term, turns, &roots);
  RP_EACH (store, node->stores) {
    if (!rp_store_is_inner(node, store))
      add_instances(k, store->expr, (turn){0}, &roots);
    else if (turns)
      add_in_turns(k, store->expr, turns, &roots);
  }
  return roots;
}

static void accumulate(rp_printer *p, rp_op op, const char *type, const char *total, rp_expr term,
                       rp_expr valid) {
  const char *next;
  if (op == RP_OP_ADD && term->op == RP_OP_MUL && rp_dtype_is_float(term->type)) {
    const char *a = rp_print(p, term->args[0]);
    next =
        rp_arena_format(p->graph->arena, "fma(%s, %s, %s)", a, rp_print(p, term->args[1]), total);
  } else {
    next = rp_combine_text(p, op, type, total, rp_print_as(p, term, type));
  }
  if (rp_is_int(valid, true))
    rp_line(p, "%s = %s;", total, next);
  else
    rp_line(p, "%s = %s ? %s : %s;", total, rp_print(p, valid), next, total);
}

// Gives every thread of a team the team's totals: by shuffles within a warp, then through shared
// memory. Each thread combines them in the same order.
static void share_totals(const kernel *k, rp_op op, rp_expr result, const char *const *totals,
                         int points) {
  rp_printer *p = k->p;
  rp_graph *g = p->graph;
  const rp_loops *l = k->l;
  const char *type = rp_type_text(result);
  int stride = l->columns ? l->threads / l->team : 1, span = stride * l->team;
  int covered = (int)rp_max(stride, rp_min(k->warp, span)), parts = span / covered;
  for (int mask = stride; mask < covered; mask *= 2)
    for (int i = 0; i < points; i++) {
      const char *other = rp_arena_format(g->arena, "shuffle(%s, %d)", totals[i], mask);
      rp_line(p, "%s = %s;", totals[i], rp_combine_text(p, op, type, totals[i], other));
    }
  if (parts == 1) return;
  int size = (int)rp_dtype_size(result->type), each = l->threads / covered * stride * size;
  int start = (int)p->step->shared_bytes;
  p->step->shared_bytes += (uint32_t)rp_round_up((int64_t)each * points, 16);
  rp_expr column = rp_with(g, RP_OP_MOD, k->thread, stride);
  rp_expr own = rp_with(g, RP_OP_MUL, rp_with(g, RP_OP_DIV, k->thread, covered), stride);
  rp_expr first = rp_with(g, RP_OP_MUL, rp_with(g, RP_OP_DIV, k->thread, span), parts * stride);
  const char *to = rp_print(p, rp_with(g, RP_OP_MUL, rp_add(g, own, column), size));
  const char *from = rp_print(p, rp_with(g, RP_OP_MUL, rp_add(g, first, column), size));
  const char *writes =
      rp_print(p, rp_with(g, RP_OP_LT, rp_with(g, RP_OP_MOD, k->thread, covered), stride));
  for (int i = 0; i < points; i++)
    rp_line(p, "if (%s) shared_put(%s + %d, %s);", writes, to, start + i * each, totals[i]);
  rp_line(p, "block_barrier();");
  for (int i = 0; i < points; i++) {
    rp_line(p, "shared_get(%s + %d, %s);", from, start + i * each, totals[i]);
    rp_open(p, "for (int part = 1; part < %d; part++)", parts);
    rp_line(p, "%s other;", type);
    rp_line(p, "shared_get(%s + %d + part * %d, other);", from, start + i * each, stride * size);
    rp_line(p, "%s = %s;", totals[i], rp_combine_text(p, op, type, totals[i], "other"));
    rp_close(p, "");
  }
}

// Whether the term is the same at all of a team's points, as a norm's is inside a product.
static bool is_common(const kernel *k, rp_expr term) {
  const rp_loops *l = k->l;
  rp_exprs parts = rp_parts(k->p->graph, &term, 1);
  RP_EACH (part, parts)
    if ((*part)->op == RP_OP_FOLD && !(k->common >> (*part)->i & 1)) return false;
  uint64_t lane = l->outer.count ? UINT64_C(1) << l->outer.vars[l->outer.count - 1] : 0;
  return l->repeats == 1 && !(term->vars & lane);
}

static void print_fold(kernel *k, int number) {
  rp_printer *p = k->p;
  rp_graph *g = p->graph;
  const rp_loops *l = k->l;
  rp_fold fold = l->node->folds.items[number];
  bool common = is_common(k, fold.term);
  int points = common ? 1 : points_of(l);
  k->common |= (uint64_t)common << number;
  rp_expr result = rp_fold_result(g, number, fold.term->type);
  const char *type = rp_type_text(result),
             **totals = RP_NEW(g->arena, const char *, (size_t)points);
  for (int i = 0; i < points; i++)
    rp_line(p, "%s %s = %s;", type, totals[i] = rp_new_name(p, 'f'),
            rp_print_as(p, rp_fold_identity(g, fold.op, result->type), type));
  const turn *turns = open_turns(k);
  rp_exprs terms = {0};
  add_in_turns(k, fold.term, turns, &terms);
  rp_print_loads(p, terms, RP_LOADS_ALL, INT32_MAX);
  for (int i = 0; i < (int)terms.count; i++)
    if (i / l->width % points_of(l) < points)
      accumulate(p, fold.op, type, totals[i / l->width % points_of(l)], terms.items[i],
                 turns[i / l->width / points_of(l)].valid);
  close_turns(k);
  share_totals(k, fold.op, result, totals, points);
  for (int i = 0; i < points_of(l); i++)
    rp_bind(p, rp_fold_result(g, number * points_of(l) + i, result->type),
            (rp_printed){.name = totals[i % points]});
}

// The node's inner stores in these turns, or else its outer ones.
static void print_stores(const kernel *k, const turn *turns, int count) {
  rp_printer *p = k->p;
  rp_graph *g = p->graph;
  const rp_node *node = k->l->node;
  for (int loading = 1; loading >= 0; loading--)
    for (const turn *t = turns; t < turns + count; t++)
      RP_EACH (store, node->stores) {
        if (rp_store_is_inner(node, store) != (t->position != NULL)) continue;
        rp_exprs offsets = {0}, elements = {0};
        add_instances(k, store->expr, *t, &elements);
        if (loading) {
          rp_print_loads(p, elements, RP_LOADS_ALL, INT32_MAX);
          continue;
        }
        add_instances(k, rp_value_offset(g, store->value, store->index), *t, &offsets);
        rp_print_stores(p, store->value, offsets.items, elements.items, elements.count,
                        rp_and(g, k->live, t->valid));
      }
}

void rp_print_loops(rp_printer *p, const rp_loops *l, const char *wait, int warp) {
  rp_graph *g = p->graph;
  int teams = l->threads / l->team;
  rp_expr block = rp_bind_var(p, rp_loops_blocks(l),
                              rp_arena_format(g->arena, "block_index() - %d", (int)l->first_block));
  kernel k = {p, l, warp, .thread = rp_bind_var(p, l->threads, "thread_index()"),
              .made = &(rp_table){.arena = g->arena}};
  p->step->grid[0] = (uint32_t)(l->first_block + rp_loops_blocks(l));
  p->step->block[0] = (uint32_t)l->threads;
  rp_expr own = l->columns ? rp_with(g, RP_OP_MOD, k.thread, teams)
                           : rp_with(g, RP_OP_DIV, k.thread, l->team);
  k.member = l->columns ? rp_with(g, RP_OP_DIV, k.thread, teams)
                        : rp_with(g, RP_OP_MOD, k.thread, l->team);
  // Teams past the last repeat its work, so that every thread reaches every barrier.
  rp_expr team = rp_add(g, rp_with(g, RP_OP_MUL, block, teams), own);
  k.team = rp_with(g, RP_OP_MIN, team, teams_of(l) - 1);
  k.live = rp_with(g, RP_OP_LT, team, teams_of(l));

  rp_exprs roots = straight_roots(&k);
  p->relaxed = rp_may_relax(g, l->node);
  rp_print_loads(p, roots, RP_LOADS_EARLY, rp_loops_early_words(l));
  rp_line(p, "%s", wait);
  rp_print_loads(p, roots, RP_LOADS_UNFOLDED, INT32_MAX);
  for (size_t i = 0; i < l->node->folds.count; i++) print_fold(&k, (int)i);
  print_stores(&k, &(turn){NULL, rp_with(g, RP_OP_LT, k.member, 1)}, 1);
  bool inner = false;
  RP_EACH (store, l->node->stores) inner |= rp_store_is_inner(l->node, store);
  if (!inner) return;
  print_stores(&k, open_turns(&k), rp_loops_unrolled(l));
  close_turns(&k);
}
