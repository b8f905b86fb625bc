#include "compiler/codegen/loops.h"

#include "compiler/codegen/totals.h"

enum { MOST_UNROLLED_POINTS = 256, MOST_WINDOW_POINTS = 800, MOST_UNROLLED_OPERATIONS = 2048 };

static int points_of(const rp_loops *l) { return l->lanes * l->repeats; }
static int64_t teams_of(const rp_loops *l) { return l->outer.size / points_of(l); }

int64_t rp_loops_blocks(const rp_loops *l) {
  return rp_ceil_div(teams_of(l), l->threads / l->team) * l->spread;
}
int64_t rp_loops_turns(const rp_loops *l) {
  return rp_ceil_div(l->inner.size / l->width, l->team * l->spread);
}

int64_t rp_loops_operations(const rp_loops *l) {
  return (int64_t)l->width * l->repeats * ((l->operations - l->common) * l->lanes + l->common);
}

int rp_loops_unrolled(const rp_loops *l) {
  int64_t turns = rp_loops_turns(l), each = (int64_t)points_of(l) * l->width;
  int64_t most =
      rp_min(MOST_UNROLLED_POINTS / each, MOST_UNROLLED_OPERATIONS / rp_loops_operations(l));
  // The windows of a thread's repeats share their loads, but only if all the taps are in sight.
  if (l->columns && l->team == 1 && l->repeats > 1 && turns * each <= MOST_WINDOW_POINTS &&
      turns * rp_loops_operations(l) <= MOST_UNROLLED_OPERATIONS)
    return (int)turns;
  // A block's registers are shared by its threads.
  most = rp_min(most, 32768 / l->threads / each);
  return (int)(turns <= most ? turns : rp_max(rp_min(most / 2, 8), 1));
}

int rp_loops_early_words(const rp_loops *l) { return (int)rp_min(128, 36864 / l->threads); }

int rp_loops_dealt(const rp_loops *l) {
  int count = 1;
  while (count < l->lanes) count *= 2;
  return l->deals && l->spread == 1 && l->repeats == 1 && count > 1 && count <= l->team ? count : 0;
}

static uint64_t folds_in(rp_graph *g, rp_expr e) {
  rp_exprs parts = e->traits & RP_HAS_FOLD ? rp_parts(g, &e, 1) : (rp_exprs){0};
  uint64_t folds = 0;
  RP_EACH (part, parts)
    if ((*part)->op == RP_OP_FOLD) folds |= UINT64_C(1) << (*part)->i;
  return folds;
}

int rp_wave_end(rp_graph *g, const rp_node *node, int first) {
  int end = first;
  while (end < (int)node->folds.count && !(folds_in(g, node->folds.items[end].term) >> first))
    end++;
  return end;
}

void rp_loops_study_folds(rp_graph *g, rp_loops *l) {
  const rp_node *node = l->node;
  uint64_t lane = l->outer.count ? UINT64_C(1) << l->outer.vars[l->outer.count - 1] : 0;
  l->deals = node->folds.count;
  for (size_t i = 0; i < node->folds.count; i++) {
    rp_expr term = node->folds.items[i].term;
    bool needs_lanes = folds_in(g, term) & ~l->shared_folds;
    l->deals &= !needs_lanes;
    l->shared_folds |= (uint64_t)(!needs_lanes && !(term->vars & lane)) << i;
  }
  for (int i = 0; i < (int)node->folds.count; i = rp_wave_end(g, node, i)) l->waves++;
  RP_EACH (store, node->stores) l->deals &= !rp_store_is_inner(node, store);
}

typedef struct {
  rp_printer *p;
  const rp_loops *l;
  rp_expr thread, apart, team, member, live;
  rp_seat seat;
  rp_expr own; // The lane that it stores, if they are dealt.
} kernel;

static kernel kernel_of(rp_printer *p, const rp_loops *l, rp_expr block, rp_expr thread) {
  rp_graph *g = p->graph;
  int teams = l->threads / l->team;
  kernel k = {p, l, .thread = thread};
  if (l->room.blocks) {
    k.apart = rp_with(g, RP_OP_DIV, block, l->room.blocks);
    block = rp_with(g, RP_OP_MOD, block, l->room.blocks);
  }
  k.seat.rank = rp_with(g, RP_OP_MOD, block, l->spread);
  block = rp_with(g, RP_OP_DIV, block, l->spread);
  k.seat.team =
      l->columns ? rp_with(g, RP_OP_MOD, thread, teams) : rp_with(g, RP_OP_DIV, thread, l->team);
  k.seat.member =
      l->columns ? rp_with(g, RP_OP_DIV, thread, teams) : rp_with(g, RP_OP_MOD, thread, l->team);
  k.member = rp_add(g, rp_with(g, RP_OP_MUL, k.seat.rank, l->team), k.seat.member);
  // Teams past the last repeat its work, so that every thread reaches every barrier.
  rp_expr team = rp_add(g, rp_with(g, RP_OP_MUL, block, teams), k.seat.team);
  k.team = rp_with(g, RP_OP_MIN, team, teams_of(l) - 1);
  k.live = rp_with(g, RP_OP_LT, team, teams_of(l));
  if (rp_loops_dealt(l))
    k.own = rp_with(g, RP_OP_MIN, rp_with(g, RP_OP_MOD, k.member, rp_loops_dealt(l)), l->lanes - 1);
  return k;
}

// One turn of the inner loops, or the outer loops alone if `position` is NULL.
typedef struct {
  rp_expr position, valid;
} turn;

static turn turn_at(const kernel *k, rp_expr number) {
  rp_graph *g = k->p->graph;
  int64_t vectors = k->l->inner.size / k->l->width;
  rp_expr position = rp_add(g, rp_with(g, RP_OP_MUL, number, k->l->team * k->l->spread), k->member);
  return (turn){rp_with(g, RP_OP_MIN, position, vectors - 1),
                rp_with(g, RP_OP_LT, position, vectors)};
}

// Appends `e` at each of the thread's points in the turn: outer points first, then the width.
static void add_instances(const kernel *k, rp_expr e, turn t, rp_exprs *list) {
  rp_graph *g = k->p->graph;
  const rp_loops *l = k->l;
  int repeated = l->repeats > 1 ? l->outer.vars[l->outer.count - 2] : -1;
  rp_node shrunk = *l->node;
  if (repeated >= 0) shrunk.extents[repeated] /= l->repeats;
  bool dealt = k->own && !t.position;
  for (int point = 0; point < (dealt ? 1 : points_of(l)); point++) {
    rp_expr with[RP_MAX_VARS] = {0}, first = rp_with(g, RP_OP_MUL, k->team, l->lanes);
    rp_group_split(g, l->node, &l->room.apart, k->apart, with);
    rp_group_split(g, &shrunk, &l->outer,
                   rp_add(g, first, dealt ? k->own : rp_int(g, point % l->lanes)), with);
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

rp_exprs rp_loops_roots(rp_printer *p, const rp_loops *l, rp_expr block, rp_expr thread) {
  const kernel whole = kernel_of(p, l, block, thread), *k = &whole;
  const rp_node *node = l->node;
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

static rp_totals begin_totals(const kernel *k, int number) {
  rp_printer *p = k->p;
  rp_graph *g = p->graph;
  rp_fold fold = k->l->node->folds.items[number];
  bool shared = k->l->repeats == 1 && k->l->shared_folds >> number & 1;
  rp_totals t = {fold.op, rp_fold_result(g, number, fold.term->type),
                 .count = shared ? 1 : points_of(k->l), .own = shared ? NULL : k->own};
  const char *type = rp_type_text(t.result);
  t.names = RP_NEW(g->arena, const char *, (size_t)t.count);
  for (int i = 0; i < t.count; i++)
    rp_line(p, "%s %s = %s;", type, t.names[i] = rp_new_name(p, 'f'),
            rp_print_as(p, rp_fold_identity(g, fold.op, t.result->type), type));
  return t;
}

static void print_wave(const kernel *k, int wave, int first, int count, int warp) {
  rp_printer *p = k->p;
  rp_graph *g = p->graph;
  const rp_loops *l = k->l;
  rp_totals *totals = RP_NEW(g->arena, rp_totals, (size_t)count);
  for (int f = 0; f < count; f++) totals[f] = begin_totals(k, first + f);
  const turn *turns = open_turns(k);
  for (int f = 0; f < count; f++) {
    rp_exprs terms = {0};
    add_in_turns(k, l->node->folds.items[first + f].term, turns, &terms);
    rp_print_loads(p, terms, RP_LOADS_ALL, INT32_MAX);
    for (int i = 0; i < (int)terms.count; i++)
      if (i / l->width % points_of(l) < totals[f].count)
        accumulate(p, totals[f].op, rp_type_text(totals[f].result),
                   totals[f].names[i / l->width % points_of(l)], terms.items[i],
                   turns[i / l->width / points_of(l)].valid);
  }
  close_turns(k);
  rp_share_totals(p, l, k->thread, warp, totals, count);
  if (l->spread > 1) rp_spread_totals(p, l, k->seat, wave, totals, count);
  for (int f = 0; f < count; f++)
    for (int i = 0; i < points_of(l); i++)
      rp_bind(p, rp_fold_result(g, (first + f) * points_of(l) + i, totals[f].result->type),
              (rp_printed){.name = totals[f].names[i % totals[f].count]});
}

// Members that have the same results share the blocks that are to receive them.
static void send(const kernel *k, rp_value *value, rp_exprs offsets, rp_exprs elements, turn t) {
  rp_printer *p = k->p;
  rp_graph *g = p->graph;
  const rp_loops *l = k->l;
  int apart = t.position ? l->team : k->own ? rp_loops_dealt(l) : 1, alike = l->team / apart;
  rp_expr gate = t.position
                     ? t.valid
                     : rp_with(g, RP_OP_LT, rp_with(g, RP_OP_MOD, k->member, apart), l->lanes);
  RP_EACH (element, elements) rp_print(p, *element);
  rp_expr lap = rp_open_loop(p, rp_ceil_div(l->room.blocks, alike));
  rp_expr block =
      rp_add(g, rp_with(g, RP_OP_MUL, lap, alike), rp_with(g, RP_OP_DIV, k->member, apart));
  rp_line(p, "int receiver = %s;", rp_print(p, block));
  rp_print_stores(p, value, offsets.items, elements.items, elements.count,
                  rp_and(g, rp_and(g, k->live, gate), rp_with(g, RP_OP_LT, block, l->room.blocks)));
  rp_close(p, "");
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
        if (rp_nearby_name(p, store->value))
          send(k, store->value, offsets, elements, *t);
        else
          rp_print_stores(p, store->value, offsets.items, elements.items, elements.count,
                          rp_and(g, k->live, t->valid));
      }
}

void rp_print_loops_work(rp_printer *p, const rp_loops *l, rp_expr block, rp_expr thread,
                         int warp) {
  rp_graph *g = p->graph;
  kernel k = kernel_of(p, l, block, thread);
  p->relaxed = l->relaxed;
  for (int wave = 0, first = 0, end; wave < l->waves; wave++, first = end) {
    end = rp_wave_end(g, l->node, first);
    print_wave(&k, wave, first, end - first, warp);
  }
  print_stores(&k, &(turn){NULL, rp_with(g, RP_OP_LT, k.member, k.own ? l->lanes : 1)}, 1);
  bool inner = false;
  RP_EACH (store, l->node->stores) inner |= rp_store_is_inner(l->node, store);
  if (!inner) return;
  print_stores(&k, open_turns(&k), rp_loops_unrolled(l));
  close_turns(&k);
}

void rp_print_loops(rp_printer *p, const rp_loops *l, const char *wait, int warp) {
  rp_graph *g = p->graph;
  rp_expr block = rp_bind_var(p, rp_loops_blocks(l),
                              rp_arena_format(g->arena, "block_index() - %d", (int)l->first_block));
  rp_expr thread = rp_bind_var(p, l->threads, "thread_index()");
  p->step->grid[0] = (uint32_t)(l->first_block + rp_loops_blocks(l));
  p->step->block[0] = (uint32_t)l->threads;
  rp_exprs roots = rp_loops_roots(p, l, block, thread);
  p->relaxed = l->relaxed;
  rp_print_loads(p, roots, RP_LOADS_EARLY, rp_loops_early_words(l));
  rp_line(p, "%s", wait);
  rp_print_loads(p, roots, RP_LOADS_UNFOLDED, INT32_MAX);
  rp_print_loops_work(p, l, block, thread, warp);
}
