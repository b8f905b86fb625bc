// The printed end of a tuned kernel. What it reads from memory is asked for before the products, so
// that a bias or a residual is there by the time the sums are.
#include "compiler/codegen/epilogue.h"

#include "compiler/codegen/loops.h"

enum { MOST_PASSES_AT_ONCE = 4 };

static const char *call(const rp_printer *p, const rp_epilogue *e, const char *name,
                        const char *pass) {
  return rp_arena_format(p->graph->arena, "block%c%s(%s)", e->plain_calls ? '_' : '.', name, pass);
}

rp_result_cost rp_epilogue_cost(rp_graph *g, const rp_node *node, const rp_group *m,
                                const rp_group *n) {
  rp_result_cost cost = {0};
  const rp_store *first = node->stores.items;
  rp_expr offset = rp_value_offset(g, first->value, first->index);
  rp_group both = rp_group_of(node, rp_group_vars(m) | rp_group_vars(n), offset);
  cost.along = (int)(rp_group_vars(n) >> both.vars[both.count - 1] & 1);
  rp_exprs roots = {0};
  RP_EACH (store, node->stores) {
    cost.bytes += (int)rp_dtype_size(store->value->type);
    RP_PUSH(g->arena, roots, store->expr);
  }
  rp_exprs parts = rp_parts(g, roots.items, roots.count);
  RP_EACH (part, parts) {
    cost.operations += rp_operation_cost(*part);
    if ((*part)->value && !(*part)->value->constant)
      cost.bytes += (int)rp_dtype_size((*part)->value->type);
  }
  return cost;
}

void rp_epilogue_divide(rp_epilogue *e, int lines, int width, int threads) {
  e->lanes = 4;
  RP_EACH (store, e->node->stores)
    if (rp_dtype_size(store->value->type) <= 2 && lines * width > 4 * threads) e->lanes = 8;
  if (e->paired) width /= 2, e->lanes = 4;
  while (e->elements.size % e->lanes) e->lanes /= 2;
  e->passes = (int)rp_ceil_div(lines, rp_max(threads / (width / e->lanes), 1));
}

// Appends `x` at each lane of the line.
static void add_lanes(rp_graph *g, const rp_epilogue *e, rp_expr x, rp_expr line, rp_exprs *list) {
  rp_epilogue at = *e;
  rp_group_split(g, e->node, &e->lines, line, at.with);
  for (int lane = 0; lane < e->lanes; lane++) {
    rp_expr element = rp_with(g, RP_OP_ADD, rp_with(g, RP_OP_MUL, e->vector, e->lanes), lane);
    rp_group_split(g, e->node, &e->elements, element, at.with);
    RP_PUSH(g->arena, *list, rp_instance(g, x, at.with, e->lanes, lane));
  }
}

static int print_loads(rp_printer *p, const rp_epilogue *e, rp_expr line, rp_loads which) {
  rp_exprs roots = {0};
  RP_EACH (store, e->node->stores) add_lanes(p->graph, e, store->expr, line, &roots);
  return rp_print_loads(p, roots, which, 32);
}

void rp_epilogue_begin(rp_printer *p, rp_epilogue *e) {
  e->vector = rp_bind_var(p, e->elements.size / e->lanes, call(p, e, "vector", ""));
  print_loads(p, e, rp_var(p->graph, RP_MAX_VARS - 1, e->lines.size), RP_LOADS_EARLY);
}

static void print_pass(rp_printer *p, const rp_epilogue *e, const char *pass, rp_expr line) {
  rp_graph *g = p->graph;
  rp_open(p, "if (%s)", call(p, e, "live", pass));
  rp_line(p, "auto sums = %s;", call(p, e, "sums", pass));
  if (e->result) rp_line(p, "float top = %s;", call(p, e, "top", pass));
  for (int lane = 0, sum = 0; lane < e->lanes; lane++) {
    for (int fold = e->result; fold <= e->result + e->paired; fold++)
      rp_bind(p, rp_fold_result(g, fold * e->lanes + lane, RP_F32),
              (rp_printed){.name = rp_arena_format(g->arena, "sums.at[%d]", sum++)});
    if (e->result)
      rp_bind(p, rp_fold_result(g, e->lanes + lane, RP_F32), (rp_printed){.name = "top"});
  }
  RP_EACH (store, e->node->stores) {
    rp_exprs offsets = {0}, elements = {0};
    add_lanes(g, e, store->expr, line, &elements);
    add_lanes(g, e, rp_value_offset(g, store->value, store->index), line, &offsets);
    rp_print_loads(p, elements, RP_LOADS_ALL, INT32_MAX);
    rp_print_stores(p, store->value, offsets.items, elements.items, elements.count,
                    rp_bool(g, true));
  }
  rp_close(p, "");
}

static bool loads_by_line(rp_graph *g, const rp_epilogue *e) {
  RP_EACH (store, e->node->stores) {
    rp_exprs parts = rp_parts(g, &store->expr, 1);
    RP_EACH (part, parts)
      if ((*part)->value && (*part)->vars & rp_group_vars(&e->lines)) return true;
  }
  return false;
}

void rp_epilogue_end(rp_printer *p, const rp_epilogue *e, const char *compute) {
  rp_arena *arena = p->graph->arena;
  // Code that runs once is slow to fetch, so passes are unrolled only for the sake of their loads.
  int laps = (int)rp_ceil_div(e->passes, loads_by_line(p->graph, e) ? MOST_PASSES_AT_ONCE : 2);
  int count = (int)rp_ceil_div(e->passes, laps);
  if (laps > 1) {
    rp_line(p, "%s\n#pragma unroll 1", compute);
    rp_open(p, "for (int pass = 0; pass < %d; pass += %d)", e->passes, count);
  }
  const char *passes[MOST_PASSES_AT_ONCE];
  rp_expr lines[MOST_PASSES_AT_ONCE];
  for (int i = 0; i < count; i++) {
    passes[i] = rp_arena_format(arena, "%s%d", laps > 1 ? "pass + " : "", i);
    lines[i] = rp_bind_var(p, e->lines.size, call(p, e, "line", passes[i]));
    print_loads(p, e, lines[i], RP_LOADS_UNFOLDED);
  }
  if (laps == 1) rp_line(p, "%s", compute);
  for (int i = 0; i < count; i++) print_pass(p, e, passes[i], lines[i]);
  if (laps > 1) rp_close(p, "");
}

// The passes of slices whose vectors are these, with `words` registers of loads ahead of them.
static void print_slices(rp_printer *p, const rp_epilogue *e, const char *const *slices, int count,
                         int words, const char *compute) {
  rp_arena *arena = p->graph->arena;
  rp_expr *lines = RP_NEW(arena, rp_expr, e->passes);
  rp_epilogue *at = RP_NEW(arena, rp_epilogue, count);
  int total = count * e->passes, *taken = RP_NEW(arena, int, total);
  for (int i = 0; i < e->passes; i++)
    lines[i] = rp_bind_var(p, e->lines.size, call(p, e, "line", rp_arena_format(arena, "%d", i)));
  for (int i = 0; i < count; i++) {
    at[i] = *e;
    at[i].vector = rp_bind_var(p, e->elements.size / e->lanes, call(p, e, "vector", slices[i]));
  }
  for (int i = 0, next = 0; i < total; i++) {
    for (; next < total && (next <= i || words > 0); next++)
      words -= taken[next] =
          print_loads(p, &at[next / e->passes], lines[next % e->passes], RP_LOADS_UNFOLDED);
    if (!i) rp_line(p, "%s", compute);
    const char *pass = rp_arena_format(arena, "%s, %d", slices[i / e->passes], i % e->passes);
    rp_line(p, "%s;", call(p, e, "stage", pass));
    print_pass(p, &at[i / e->passes], pass, lines[i % e->passes]);
    words += taken[i] + (e->lanes << e->paired) / 2; // Its sums are gone too.
  }
}

void rp_epilogue_slices(rp_printer *p, const rp_epilogue *e, int count, int words,
                        const char *compute) {
  if (count > 1 && !loads_by_line(p->graph, e)) {
    rp_line(p, "%s\n#pragma unroll 1", compute);
    rp_open(p, "for (int slice = 0; slice < %d; slice++)", count);
    print_slices(p, e, (const char *[]){"slice"}, 1, 0, "");
    rp_close(p, "");
    return;
  }
  const char **slices = RP_NEW(p->graph->arena, const char *, count);
  for (int i = 0; i < count; i++) slices[i] = rp_arena_format(p->graph->arena, "%d", i);
  print_slices(p, e, slices, count, words, compute);
}
