// Quantised weights stay small: where a right operand is (code - zero) * scale, the codes are
// packed in its place, and the kernel expands a piece at a time into the floats that it would have
// read.
#include "compiler/targets/cpu/matrix.h"

enum { LEAST_GROUP = 16, LARGEST_GROUP = 256 };

static rp_expr at_step(rp_graph *g, rp_expr e, int k, rp_expr step) {
  rp_expr with[RP_MAX_VARS] = {0};
  with[k] = step;
  return rp_substitute(g, e, with);
}

// Whether `e` is the same for all the steps in each group of them.
static bool is_grouped(const rp_cpu_matrix *m, rp_expr e, int k, int64_t group) {
  rp_graph *g = m->graph;
  int spare = __builtin_ctzll(~rp_cpu_loops_vars(&m->loops));
  rp_expr groups = rp_var(g, k, rp_ceil_div(m->loops.extents[k], group));
  rp_expr step = rp_add(g, rp_with(g, RP_OP_MUL, groups, group), rp_var(g, spare, group));
  return spare < RP_MAX_VARS && !(at_step(g, e, k, step)->vars & rp_cpu_bit(spare));
}

bool rp_cpu_find_codes(const rp_cpu_matrix *m, rp_expr b, int k, rp_cpu_codes *c) {
  rp_expr weight = rp_cpu_source_of(m->graph, b);
  int64_t depth = m->loops.extents[k];
  if (!weight || weight->traits != RP_HAS_LOAD || depth % 2 ||
      !rp_cpu_match_codes(m->graph, weight, c))
    return false;
  rp_cpu_unsign_codes(m->graph, c);
  c->bits = c->code->hi < 16 ? 4 : 8;
  c->k = k, c->group = depth;
  if (!((c->zero->vars | c->scale->vars) & rp_cpu_bit(k))) return true;
  for (c->group = LARGEST_GROUP; c->group >= LEAST_GROUP; c->group /= 2)
    if (is_grouped(m, c->zero, k, c->group) && is_grouped(m, c->scale, k, c->group)) return true;
  return false;
}

// Packs `e` at every so many steps.
static rp_cpu_view pack_every(const rp_cpu_matrix *m, rp_draft *step, rp_expr e, int k,
                              int64_t every) {
  rp_graph *g = m->graph;
  rp_cpu_matrix fewer = *m;
  fewer.loops.extents[k] = rp_ceil_div(m->loops.extents[k], every);
  e = at_step(g, e, k, rp_with(g, RP_OP_MUL, rp_var(g, k, fewer.loops.extents[k]), every));
  rp_cpu_packed packed = rp_cpu_pack(&fewer, e, NULL, &(rp_cpu_group){1, {k}});
  return rp_cpu_use(step, packed, RP_ACCESS_READ);
}

void rp_cpu_use_codes(const rp_cpu_matrix *m, const rp_cpu_codes *c, rp_draft *step,
                      rp_cpu_product *p) {
  rp_graph *g = m->graph;
  rp_expr byte = c->code;
  if (c->bits == 4) {
    rp_expr next = rp_with(g, RP_OP_ADD, rp_var(g, c->k, m->loops.extents[c->k]), 1);
    byte = rp_add(g, byte, rp_with(g, RP_OP_MUL, at_step(g, byte, c->k, next), 16));
  }
  p->bits = c->bits, p->group = c->group;
  p->b = pack_every(m, step, byte, c->k, 8 / c->bits);
  p->zeros = pack_every(m, step, c->zero, c->k, c->group);
  p->scales = pack_every(m, step, c->scale, c->k, c->group);
}
