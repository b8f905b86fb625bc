#include "compiler/codegen/twins.h"

#include "compiler/graph/outline.h"

struct rp_twin {
  rp_outline outline;
  // In the order in which the outline first meets them.
  RP_LIST(rp_value *) values;
  rp_exprs checks;
  size_t start; // Of its part of the printer's text.
  rp_printer printer;
  rp_draft step;
};

static size_t value_number(const rp_twin *t, const rp_value *value) {
  size_t at = 0;
  while (at < t->values.count && t->values.items[at] != value) at++;
  return at;
}

static size_t check_number(const rp_twin *t, rp_expr check) {
  size_t at = 0;
  while (at < t->checks.count &&
         (t->checks.items[at]->origin != check->origin || t->checks.items[at]->i != check->i))
    at++;
  return at;
}

static void add_value(rp_graph *g, rp_twin *t, rp_value *value) {
  size_t number = value_number(t, value);
  RP_PUSH(g->arena, t->outline, number << 1 | value->constant);
  if (number < t->values.count) return;
  RP_PUSH(g->arena, t->values, value);
  rp_outline_value(g, value, &t->outline);
}

static void add_loops(rp_graph *g, rp_twin *t, const rp_loops *l) {
  const int64_t schedule[] = {l->lanes,  l->repeats, l->width,      l->team,
                              l->spread, l->threads, l->first_block};
  for (size_t i = 0; i < RP_COUNT(schedule); i++) RP_PUSH(g->arena, t->outline, schedule[i]);
  rp_exprs parts = rp_outline_node(g, l->node, &t->outline);
  RP_EACH (store, l->node->stores) add_value(g, t, store->value);
  RP_EACH (part, parts) {
    if ((*part)->value) add_value(g, t, (*part)->value);
    if ((*part)->op != RP_OP_CHECK) continue;
    size_t number = check_number(t, *part);
    RP_PUSH(g->arena, t->outline, number);
    if (number == t->checks.count) RP_PUSH(g->arena, t->checks, *part);
  }
}

static bool is_untouched(const rp_printer *p) {
  return !p->names && !p->vars && !p->scopes.count && !p->nearby.count && !p->step->args.count &&
         !p->step->sites.count && !p->step->shared_bytes;
}

rp_twin *rp_twin_reuse(rp_printer *p, rp_bundle bundle) {
  rp_graph *g = p->graph;
  rp_twin *own = RP_NEW(g->arena, rp_twin, 1);
  if (!g->twins || !is_untouched(p)) return own;
  own->start = p->text.length;
  RP_EACH (l, bundle) add_loops(g, own, l);
  const rp_twin *first =
      rp_table_get(g->twins, own->outline.items, own->outline.count * sizeof(uint64_t));
  if (!first) return own;
  rp_text_add(&p->text, "%s", first->printer.text.chars);
  p->names = first->printer.names;
  p->vars = first->printer.vars;
  p->relaxed = first->printer.relaxed;
  p->step->grid[0] = first->step.grid[0];
  p->step->block[0] = first->step.block[0];
  p->step->shared_bytes = first->step.shared_bytes;
  RP_EACH (arg, first->step.args)
    rp_draft_use(p->step, own->values.items[value_number(first, arg->value)], arg->access);
  RP_EACH (site, first->step.sites)
    rp_draft_site(p->step, own->checks.items[check_number(first, *site)]);
  return NULL;
}

void rp_twin_keep(const rp_printer *p, rp_twin *t) {
  rp_arena *arena = p->graph->arena;
  if (!t->outline.count) return;
  t->printer = *p;
  t->printer.text.chars = rp_arena_format(arena, "%s", p->text.chars + t->start);
  t->step = *p->step;
  RP_EACH (arg, t->step.args)
    if (value_number(t, arg->value) == t->values.count) return;
  RP_EACH (site, t->step.sites)
    if (check_number(t, *site) == t->checks.count) return;
  t->step.args.items =
      rp_arena_copy(arena, t->step.args.items, t->step.args.count, sizeof(rp_draft_arg));
  rp_table_put(p->graph->twins, t->outline.items, t->outline.count * sizeof(uint64_t), t);
}
