// Recognises the gates of an LSTM or a GRU in a map, whether an operator or a model spelled them.
#include "compiler/targets/cpu/matrix.h"

typedef struct {
  rp_cpu_cell_kind kind;
  rp_expr gates[RP_CPU_GATES], old; // As rp_cpu_cell has them, before their functions.
  rp_expr results[2];
} cell;

// The other factor, if `e` is a multiple of a sigmoid, whose operand it sets.
static rp_expr gated(rp_expr e, rp_expr *gate) {
  for (int i = 0; i < 2 && e->op == RP_OP_MUL; i++)
    if ((*gate = rp_cpu_sigmoid_of(e->args[i]))) return e->args[!i];
  return NULL;
}

static rp_expr tanh_of(rp_expr e) { return e && e->op == RP_OP_TANH ? e->args[0] : NULL; }

static bool match_lstm(rp_expr e, cell *c) {
  *c = (cell){RP_CPU_LSTM, .results[1] = e};
  e = c->results[0] = tanh_of(gated(e, &c->gates[2]));
  for (int i = 0; i < 2 && e && e->op == RP_OP_ADD; i++) {
    c->gates[3] = tanh_of(gated(e->args[i], &c->gates[0]));
    c->old = gated(e->args[!i], &c->gates[1]);
    if (c->gates[3] && c->old) return true;
  }
  return false;
}

static bool match_candidate(rp_expr e, cell *c) {
  e = tanh_of(e);
  for (int i = 0; i < 2 && e && e->op == RP_OP_ADD; i++) {
    c->gates[2] = gated(e->args[i], &c->gates[1]), c->gates[3] = e->args[!i];
    if (c->gates[2]) return true;
  }
  return false;
}

static bool match_gru(rp_expr e, cell *c) {
  *c = (cell){.results[0] = e};
  for (int i = 0; i < 2 && e->op == RP_OP_ADD; i++) {
    rp_expr fresh = e->args[!i];
    if (!(c->old = gated(e->args[i], &c->gates[0]))) continue;
    if (c->old->op == RP_OP_SUB && c->old->args[1] == fresh && match_candidate(fresh, c)) {
      c->kind = RP_CPU_GRU_BY_DIFFERENCE, c->old = c->old->args[0];
      return true;
    }
    c->kind = RP_CPU_GRU;
    for (int j = 0; j < 2 && fresh->op == RP_OP_MUL; j++) {
      rp_expr rest = fresh->args[j];
      if (rest->op == RP_OP_SUB && rest->args[0]->op == RP_OP_CONST && rest->args[0]->f == 1 &&
          rp_cpu_sigmoid_of(rest->args[1]) == c->gates[0] && match_candidate(fresh->args[!j], c))
        return true;
    }
  }
  return false;
}

// Puts the fetch in the first free one of `count` views that are `step` apart.
static bool add_view(rp_expr fetch, int64_t cols, rp_cpu_packed *views, int count, int step) {
  for (; count && views->value; count--) views += step;
  return count && rp_cpu_view_of(fetch, cols, &views->view) && (views->value = fetch->value);
}

static bool add_terms(rp_expr e, int64_t cols, rp_cpu_packed *views) {
  if (e->op != RP_OP_ADD) return add_view(e, cols, views, RP_CPU_MOST_TERMS, RP_CPU_GATES);
  int first = e->args[1]->op == RP_OP_ADD;
  return e->args[!first]->op != RP_OP_ADD && add_terms(e->args[first], cols, views) &&
         add_terms(e->args[!first], cols, views);
}

static bool find_views(const rp_cpu_matrix *m, const cell *c, int64_t cols, rp_cpu_packed *views) {
  rp_graph *g = m->graph;
  bool found = add_view(rp_cpu_standard(m, c->old), cols, views + RP_CPU_CELL_OLD, 1, 1);
  for (int i = 0; i < RP_CPU_GATES; i++)
    found &= add_terms(rp_cpu_standard(m, c->gates[i]), cols, views + RP_CPU_CELL_TERMS + i);
  RP_EACH (store, m->loops.stores) {
    int which = store->expr == c->results[1];
    found &=
        store->expr == c->results[which] &&
        add_view(rp_fetch(g, store->value, rp_cpu_standard(m, store->offset), rp_bool(g, true)),
                 cols, views + RP_CPU_CELL_OUTPUTS + which * RP_CPU_MOST_COPIES, RP_CPU_MOST_COPIES,
                 1);
  }
  return found;
}

static bool match_cell(rp_emitter *e, const rp_node *node, rp_cpu_matrix *m, cell *c) {
  if (node->folds.count) return false;
  *m = rp_cpu_matrix_of(e, node);
  RP_EACH (store, m->loops.stores)
    if (match_lstm(store->expr, c) || match_gru(store->expr, c)) return true;
  return false;
}

bool rp_cpu_is_cell(rp_emitter *e, const rp_node *node) {
  return match_cell(e, node, &(rp_cpu_matrix){0}, &(cell){0});
}

bool rp_cpu_emit_cell(rp_emitter *e, const rp_node *node) {
  rp_cpu_matrix m;
  cell c;
  if (!match_cell(e, node, &m, &c)) return false;
  rp_cpu_group all = rp_cpu_group_of(rp_cpu_loops_vars(&m.loops), m.loops.stores.items->offset);
  rp_cpu_group *groups[] = {&m.cols, &m.rows, &m.batch};
  if (all.count > (int)RP_COUNT(groups)) return false;
  for (int i = 0; i < all.count; i++) *groups[i] = (rp_cpu_group){1, {all.vars[all.count - 1 - i]}};
  rp_cpu_cell p = {.matrices = rp_cpu_group_size(&m, &m.batch),
                   .rows = rp_cpu_group_size(&m, &m.rows),
                   .cols = rp_cpu_group_size(&m, &m.cols)};
  rp_cpu_packed views[RP_CPU_CELL_VIEWS] = {0};
  if (!find_views(&m, &c, p.cols, views)) return false;
  rp_cpu_code code = rp_cpu_code_start(rp_emit_step(e, node), RP_CPU_CELL);
  p.kind = c.kind;
  for (int i = 0; i < RP_CPU_CELL_VIEWS; i++)
    p.views[i] =
        rp_cpu_use(code.step, views[i], i < RP_CPU_CELL_OUTPUTS ? RP_ACCESS_READ : RP_ACCESS_WRITE);
  rp_cpu_code_add(&code, &p, sizeof p);
  rp_cpu_emit_code(e, &code,
                   rp_arena_format(e->graph->arena, "%s %lldx%lldx%lld",
                                   c.kind == RP_CPU_LSTM ? "lstm" : "gru", (long long)p.matrices,
                                   (long long)p.rows, (long long)p.cols));
  return true;
}
