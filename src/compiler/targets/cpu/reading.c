#include "compiler/targets/cpu/reading.h"

enum { SHORT_RUN = 16, LONGEST_LINE = 1024, LEAST_PERIOD = 48 };

static bool has_stride(const rp_cpu_reading *w, int var, int64_t *stride) {
  return !(w->gate->vars & rp_cpu_bit(var)) && rp_stride_of(w->offset, var, stride) && *stride >= 0;
}

uint64_t rp_cpu_windows_of(const rp_cpu_matrix *m, rp_expr a, uint64_t rows) {
  uint64_t windows = 0;
  for (int d = 0; a->op == RP_OP_LOAD && d < a->arg_count; d++)
    if (a->args[d]->vars & rows) windows |= a->args[d]->vars & m->loops.inner;
  return windows;
}

rp_cpu_reading rp_cpu_reading_of(const rp_cpu_matrix *m, rp_expr a) {
  rp_graph *g = m->graph;
  if (a->op != RP_OP_LOAD || a->value->type != (m->a_zero ? RP_U8 : RP_F32) ||
      rp_shape_elements(&a->value->shape) > INT32_MAX)
    return (rp_cpu_reading){0};
  rp_cpu_reading w = {a->value, rp_value_offset(g, a->value, a->args), .gate = rp_load_gate(g, a)};
  int64_t stride, length = 1;
  if (w.offset->traits || w.gate->traits) return (rp_cpu_reading){0};
  for (int i = 0; i < m->batch.count; i++)
    if (!has_stride(&w, m->batch.vars[i], &stride)) return (rp_cpu_reading){0};
  uint64_t inner = rp_cpu_loops_vars(&m->loops) & m->loops.inner, run = 0;
  uint64_t apart = m->spread ? rp_cpu_windows_of(m, a, rp_cpu_group_vars(&m->rows)) : 0;
  for (int v = 0; v < RP_MAX_VARS && m->spread != 1; v++)
    if (inner & ~run & ~apart & rp_cpu_bit(v) && has_stride(&w, v, &stride) && stride == length)
      run |= rp_cpu_bit(v), length *= m->loops.extents[v], v = -1;
  int64_t cols = rp_cpu_group_size(m, &m->cols);
  if (m->spread && cols > m->spread &&
      !(has_stride(&w, m->cols.vars[0], &stride) && stride == length &&
        rp_cpu_can_spread(m->spread, length, cols)))
    return (rp_cpu_reading){0};
  if (m->a_zero && !m->spread && length < 4) return (rp_cpu_reading){0};
  w.run = rp_cpu_group_of(run, w.offset);
  w.taps = rp_cpu_group_of(inner & ~run, w.offset);
  return w;
}

// The axis that is best innermost: the one that the longest of `vars` has to itself.
static int best_minor(const rp_cpu_matrix *m, rp_expr load, uint64_t vars) {
  int minor = load->arg_count - 1;
  int64_t longest = 1;
  for (int d = 0; d < load->arg_count; d++) {
    rp_expr index = load->args[d];
    int64_t length = index->hi - index->lo + 1, stride;
    for (int v = 0; v < RP_MAX_VARS; v++)
      if (vars & index->vars & rp_cpu_bit(v) && rp_stride_of(index, v, &stride) && stride == 1 &&
          !(index->vars & rp_cpu_group_vars(&m->rows)) && length >= longest)
        minor = d, longest = length;
  }
  return minor;
}

// A value that holds `e`, an element of the left operand. Bytes are padded with their zero point.
static rp_value *copy_of(const rp_cpu_matrix *m, const rp_shape *shape, rp_expr e) {
  rp_graph *g = m->graph;
  if (m->a_zero) e = rp_select(g, rp_load_gate(g, e), e, m->a_zero);
  return rp_map_beside(g, m->node, m->a_zero ? RP_U8 : RP_F32, shape, e);
}

rp_expr rp_cpu_padded_copy(const rp_cpu_matrix *m, rp_expr a) {
  rp_graph *g = m->graph;
  if (a->op != RP_OP_LOAD) return NULL;
  rp_shape shape = {.rank = a->arg_count};
  rp_expr from[RP_MAX_RANK], to[RP_MAX_RANK];
  for (int d = 0; d < shape.rank; d++) {
    rp_expr index = a->args[d];
    if (index->traits || index->lo < INT32_MIN || index->hi > INT32_MAX) return NULL;
    shape.dims[d] = rp_fixed(index->hi - index->lo + 1);
    from[d] = rp_with(g, RP_OP_ADD, rp_var(g, d, shape.dims[d].value), index->lo);
    to[d] = rp_with(g, RP_OP_SUB, index, index->lo);
  }
  if (rp_shape_elements(&shape) / 4 > rp_shape_elements(&a->value->shape) + 1024) return NULL;
  rp_value *copy = copy_of(m, &shape, rp_load(g, a->value, from));
  uint64_t channels = rp_cpu_group_vars(&m->cols) | (m->spread == 1 ? 0 : m->loops.inner);
  if (!copy->constant) copy->minor = best_minor(m, a, channels);
  return rp_load(g, copy, to);
}

// The same from a copy with an element for each point of the loops, which suits any operand.
static rp_expr dense_copy(const rp_cpu_matrix *m, rp_expr a) {
  rp_graph *g = m->graph;
  rp_cpu_group inner = rp_cpu_group_of(a->vars & m->loops.inner, rp_int(g, 0));
  const rp_cpu_group *groups[] = {&m->batch, &m->rows, &inner, &m->cols};
  rp_shape shape = {0};
  rp_expr index[RP_MAX_RANK], with[RP_MAX_VARS] = {0};
  for (size_t i = 0; i < RP_COUNT(groups); i++)
    for (const int *v = groups[i]->vars; v < groups[i]->vars + groups[i]->count; v++) {
      if (!(a->vars & rp_cpu_bit(*v))) continue;
      if (shape.rank == RP_MAX_RANK) return NULL;
      index[shape.rank] = rp_var(g, *v, m->loops.extents[*v]);
      with[*v] = rp_var(g, shape.rank, m->loops.extents[*v]);
      shape.dims[shape.rank++] = rp_fixed(m->loops.extents[*v]);
    }
  if (rp_shape_elements(&shape) > 1 << 26) return NULL;
  return rp_load(g, copy_of(m, &shape, rp_substitute(g, a, with)), index);
}

// Bytes move faster than they are chosen between, so their padding is written first, all over.
static void emit_copy(const rp_cpu_matrix *m, const rp_node *copy) {
  rp_graph *g = m->graph;
  rp_expr e = copy->stores.items->expr, with[RP_MAX_VARS] = {0};
  rp_node *padding = rp_node_copy(g, copy), *inside = rp_node_copy(g, copy);
  bool shifts = m->a_zero && e->op == RP_OP_SELECT && e->args[1]->arg_count == copy->outer;
  for (int d = 0; shifts && d < copy->outer; d++) {
    rp_expr index = e->args[1]->args[d];
    int64_t first = rp_max(-index->lo, 0);
    inside->extents[d] =
        rp_min(index->hi + 1, e->args[1]->value->shape.dims[d].value) - index->lo - first;
    shifts = inside->extents[d] > 0 &&
             index == rp_with(g, RP_OP_ADD, rp_var(g, d, copy->extents[d]), index->lo);
    with[d] = rp_with(g, RP_OP_ADD, rp_var(g, d, inside->extents[d]), first);
  }
  if (shifts) {
    padding->stores.items->expr = m->a_zero;
    rp_cpu_emit_plain(m->emitter, padding);
    rp_node_substitute(g, inside, with);
  }
  rp_cpu_emit_plain(m->emitter, shifts ? inside : copy);
}

rp_cpu_reading rp_cpu_choose_reading(const rp_cpu_matrix *m, rp_expr *a) {
  rp_cpu_reading w = rp_cpu_reading_of(m, *a);
  if (w.value && (m->spread || !w.taps.count || rp_cpu_group_size(m, &w.run) >= SHORT_RUN))
    return w;
  rp_expr copy = rp_cpu_padded_copy(m, *a);
  rp_cpu_reading copied = copy ? rp_cpu_reading_of(m, copy) : (rp_cpu_reading){0};
  if (!copied.value && !w.value && (copy = dense_copy(m, *a))) copied = rp_cpu_reading_of(m, copy);
  if (!copied.value ||
      (w.value && rp_cpu_group_size(m, &copied.run) <= rp_cpu_group_size(m, &w.run)))
    return w;
  if (!copied.value->constant) emit_copy(m, copied.value->node);
  *a = copy;
  return copied;
}

int rp_cpu_find_window(const rp_cpu_matrix *m, rp_expr a, rp_cpu_group *taps, rp_cpu_product *p) {
  if (!m->rows.count || !taps->count) return -1;
  int x = m->rows.vars[m->rows.count - 1], k = taps->vars[taps->count - 1];
  int64_t stride = 0, along, across;
  for (int d = 0; d < a->arg_count; d++) {
    if (!(a->args[d]->vars & (rp_cpu_bit(x) | rp_cpu_bit(k)))) continue;
    if (stride || !rp_stride_of(a->args[d], k, &across) || across != 1 ||
        !rp_stride_of(a->args[d], x, &along) || !along)
      return -1;
    stride = along;
  }
  if (!rp_cpu_has_window(m->loops.extents[k], stride) || m->loops.extents[x] > LONGEST_LINE)
    return -1;
  p->window = m->loops.extents[k], p->stride = stride, p->line = m->loops.extents[x];
  taps->count--;
  return k;
}

void rp_cpu_unfold_window(rp_cpu_matrix *m, rp_expr a, int k, const rp_cpu_product *p,
                          rp_cpu_reading *w) {
  rp_graph *g = m->graph;
  int x = m->rows.vars[m->rows.count - 1];
  rp_expr with[RP_MAX_VARS] = {0};
  with[x] = rp_int(g, 0);
  with[k] = rp_var(g, x, m->loops.extents[x] = (p->line - 1) * p->stride + p->window);
  a = rp_substitute(g, a, with);
  w->offset = rp_value_offset(g, a->value, a->args);
  w->gate = rp_load_gate(g, a);
}

rp_value *rp_cpu_make_table(const rp_cpu_matrix *m, const rp_cpu_reading *w, rp_cpu_product *p) {
  rp_graph *g = m->graph;
  rp_cpu_group tabled = m->rows;
  int leading = 0;
  for (int64_t stride; leading < m->rows.count; leading++) {
    int v = m->rows.vars[leading];
    if (!has_stride(w, v, &stride) || (leading && stride * m->loops.extents[v] != p->a.pitch))
      break;
    p->a.pitch = stride;
  }
  tabled.count -= leading;
  for (int i = 0; i < tabled.count; i++) tabled.vars[i] = m->rows.vars[leading + i];
  p->period = rp_cpu_group_size(m, &tabled);
  rp_expr with[RP_MAX_VARS];
  for (int v = 0; v < RP_MAX_VARS; v++) with[v] = rp_int(g, 0);
  // A short period is repeated, so that the pointers of many rows can be found together.
  int64_t repeats =
      rp_min(rp_max(LEAST_PERIOD / p->period, 1), rp_cpu_group_size(m, &m->rows) / p->period);
  rp_expr row = rp_var(g, 1, p->period * repeats);
  rp_cpu_group_split(m, &w->taps, rp_var(g, 0, p->taps), with);
  rp_cpu_group_split(m, &tabled, rp_with(g, RP_OP_MOD, row, p->period), with);
  rp_expr leap = rp_with(g, RP_OP_MUL, rp_with(g, RP_OP_DIV, row, p->period), p->a.pitch);
  rp_expr entry = rp_select(g, rp_substitute(g, w->gate, with),
                            rp_add(g, rp_substitute(g, w->offset, with), leap), rp_int(g, -1));
  p->period *= repeats, p->a.pitch *= repeats;
  for (int i = 0; i < m->batch.count; i++) has_stride(w, m->batch.vars[i], &p->a.strides[i]);
  rp_shape shape = rp_shape_of(2, (int64_t[]){p->taps, p->period});
  return rp_map_beside(g, m->node, RP_I32, &shape, entry);
}
