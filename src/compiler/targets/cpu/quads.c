// The operands of a product of bytes. Its weights are packed four steps to a word.
#include "compiler/targets/cpu/matrix.h"

// Sets `*code` to the part of the sum `e` that moves with the steps, and gives what is taken off
// it.
static rp_expr split_zero(const rp_cpu_matrix *m, rp_expr e, rp_expr *code) {
  rp_affine sum;
  rp_affine_of(e, &sum);
  *code = rp_int(m->graph, 0);
  for (const struct rp_term *t = sum.terms; t < sum.terms + sum.count; t++)
    if (t->atom->vars & m->loops.inner)
      *code = rp_add(m->graph, *code, rp_with(m->graph, RP_OP_MUL, t->atom, t->scale));
  return rp_sub(m->graph, *code, e);
}

static bool spans(rp_expr e, int64_t least) { return e->lo >= least && e->hi <= least + UINT8_MAX; }

bool rp_cpu_match_bytes(rp_cpu_matrix *m, rp_expr term, rp_expr *a, rp_expr *b) {
  rp_graph *g = m->graph;
  if (term->type != RP_I64 || term->op != RP_OP_MUL ||
      rp_node_points(m->node, rp_inner_vars(m->node)) > RP_DEEPEST_BYTE_SUM)
    return false;
  int first = term->args[1]->traits & RP_HAS_VARIABLE ? 1 : 0;
  rp_expr left = term->args[first], right = term->args[!first];
  rp_expr difference = left->op == RP_OP_SELECT ? left->args[1] : left;
  m->a_zero = split_zero(m, difference, a);
  m->b_zero = split_zero(m, right, b);
  if (!spans(*b, INT8_MIN))
    *b = rp_with(g, RP_OP_ADD, *b, INT8_MIN),
    m->b_zero = rp_with(g, RP_OP_ADD, m->b_zero, INT8_MIN);
  return (*a)->op == RP_OP_LOAD && (*a)->value->type == RP_U8 && (*a)->traits & RP_HAS_VARIABLE &&
         left == rp_select(g, rp_load_gate(g, *a), difference, rp_int(g, 0)) && !m->a_zero->vars &&
         spans(m->a_zero, 0) && right->traits == RP_HAS_LOAD && spans(*b, INT8_MIN) &&
         right->lo >= -UINT8_MAX && right->hi <= UINT8_MAX && !(m->b_zero->vars & ~(*b)->vars);
}

static rp_cpu_packed pack_words(const rp_cpu_matrix *m, rp_expr b, const rp_cpu_group *taps,
                                const rp_cpu_group *run) {
  rp_graph *g = m->graph;
  int64_t length = rp_cpu_group_size(m, run);
  rp_cpu_matrix quads = *m;
  rp_cpu_group steps = *taps;
  int q = steps.vars[steps.count++] = run->vars[0];
  rp_expr first =
      rp_with(g, RP_OP_MUL, rp_var(g, q, quads.loops.extents[q] = rp_ceil_div(length, 4)), 4);
  rp_expr word = rp_int(g, 0), with[RP_MAX_VARS] = {0};
  for (int i = 0; i < 4; i++) {
    rp_expr at = rp_with(g, RP_OP_ADD, rp_with(g, RP_OP_MIN, first, length - 4), i);
    rp_cpu_group_split(m, run, at, with);
    rp_expr byte = rp_with(g, RP_OP_AND, rp_substitute(g, b, with), UINT8_MAX);
    if (length % 4) byte = rp_select(g, rp_less(g, at, first), rp_int(g, 0), byte);
    word = rp_binary(g, RP_OP_OR, word, rp_with(g, RP_OP_SHL, byte, INT64_C(8) * i));
  }
  return rp_cpu_pack(&quads, rp_unary(g, RP_OP_BITS, word), NULL, &steps);
}

// The sum of `b` over the steps, in the variables of an epilogue.
static rp_expr total_of(const rp_cpu_matrix *m, rp_expr b) {
  rp_graph *g = m->graph;
  const rp_cpu_group inner =
      rp_cpu_group_of(rp_cpu_loops_vars(&m->loops) & m->loops.inner, rp_int(g, 0));
  rp_shape shape = {.rank = m->batch.count + 1};
  rp_expr with[RP_MAX_VARS] = {0}, index[RP_MAX_RANK];
  for (int i = 0; i < m->batch.count; i++) {
    int v = m->batch.vars[i];
    shape.dims[i] = rp_fixed(b->vars & rp_cpu_bit(v) ? m->loops.extents[v] : 1);
    index[i] = with[v] = rp_var(g, i, shape.dims[i].value);
  }
  int64_t cols = rp_cpu_group_size(m, &m->cols);
  shape.dims[m->batch.count] = rp_fixed(cols);
  index[m->batch.count] = rp_var(g, RP_CPU_COL_LOOP, cols);
  rp_cpu_group_split(m, &m->cols, rp_var(g, m->batch.count, cols), with);
  rp_shape over = rp_shape_of(1, (int64_t[]){rp_cpu_group_size(m, &inner)});
  rp_cpu_group_split(m, &inner, rp_var(g, shape.rank, over.dims->value), with);
  return rp_load(g, rp_reduce(g, RP_I32, &shape, &over, RP_OP_ADD, rp_substitute(g, b, with)),
                 index);
}

rp_cpu_quads rp_cpu_pack_quads(const rp_cpu_matrix *m, rp_expr b, const rp_cpu_group *taps,
                               const rp_cpu_group *run) {
  rp_expr zero = m->a_zero;
  bool stored = zero->op == RP_OP_LOAD && zero->value->type == RP_U8 &&
                rp_shape_elements(&zero->value->shape) == 1 &&
                rp_is_int(rp_load_gate(m->graph, zero), true);
  rp_cpu_quads quads = {.zero = stored ? zero->value : rp_cpu_prepare(m, &(rp_shape){0}, -1, zero)};
  if (!b) return quads;
  if (m->spread) {
    b = rp_sub(m->graph, b, m->b_zero);
    quads.b = rp_cpu_pack(m, rp_cast(m->graph, b, RP_F32), NULL, taps);
  } else {
    quads.b = pack_words(m, b, taps, run);
    quads.zeros = rp_cpu_prepare_columns(m, rp_cpu_standard(m, m->b_zero));
    if (rp_cpu_columns_within(m, quads.zeros, 0)) quads.zeros.value = NULL;
  }
  quads.totals = rp_cpu_prepare_columns(m, total_of(m, b));
  return quads;
}
