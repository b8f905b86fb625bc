#include "compiler/targets/cpu/matrix.h"

// The positions of windows. Kernels share work between those, which is worth more than strides for
// an epilogue's loads, such as that of an enlarged residual.
static uint64_t positions_of(rp_graph *g, const rp_node *node) {
  uint64_t positions = 0, inner = rp_inner_vars(node);
  rp_exprs needed = {0};
  RP_EACH (fold, node->folds) RP_PUSH(g->arena, needed, fold->term);
  RP_EACH (store, node->stores)
    RP_PUSH(g->arena, needed, rp_value_offset(g, store->value, store->index));
  rp_exprs parts = rp_parts(g, needed.items, needed.count);
  RP_EACH (part, parts)
    for (int d = 0; (*part)->op == RP_OP_LOAD && d < (*part)->arg_count; d++)
      if ((*part)->args[d]->vars & inner) positions |= (*part)->args[d]->vars & ~inner;
  RP_EACH (part, parts)
    if ((*part)->op == RP_OP_DIV || (*part)->op == RP_OP_MOD) positions &= ~(*part)->vars;
  return positions;
}

rp_cpu_matrix rp_cpu_matrix_of(rp_emitter *e, const rp_node *node) {
  rp_cpu_matrix m = {e, e->graph, node, .loops = rp_cpu_loops_of(e->graph, node)};
  for (size_t i = 0; i < node->folds.count; i++) m.loops.folds.items[i] = node->folds.items[i];
  rp_cpu_loops_split(m.graph, &m.loops, positions_of(m.graph, node));
  return m;
}

rp_cpu_group rp_cpu_group_of(uint64_t vars, rp_expr offset) {
  rp_cpu_group group;
  group.count = rp_cpu_order(vars, offset, group.vars);
  return group;
}

uint64_t rp_cpu_group_vars(const rp_cpu_group *group) {
  uint64_t vars = 0;
  for (int i = 0; i < group->count; i++) vars |= rp_cpu_bit(group->vars[i]);
  return vars;
}

int64_t rp_cpu_group_size(const rp_cpu_matrix *m, const rp_cpu_group *group) {
  int64_t size = 1;
  for (int i = 0; i < group->count; i++) size *= m->loops.extents[group->vars[i]];
  return size;
}

void rp_cpu_group_split(const rp_cpu_matrix *m, const rp_cpu_group *group, rp_expr position,
                        rp_expr *with) {
  for (int i = group->count; i--;) {
    int64_t extent = m->loops.extents[group->vars[i]];
    with[group->vars[i]] = i ? rp_with(m->graph, RP_OP_MOD, position, extent) : position;
    position = rp_with(m->graph, RP_OP_DIV, position, extent);
  }
}

static void standard_vars(const rp_cpu_matrix *m, rp_expr *with) {
  rp_graph *g = m->graph;
  for (int i = 0; i < m->batch.count; i++)
    with[m->batch.vars[i]] = rp_var(g, i, m->loops.extents[m->batch.vars[i]]);
  rp_cpu_group_split(m, &m->rows, rp_var(g, RP_CPU_ROW_LOOP, rp_cpu_group_size(m, &m->rows)), with);
  rp_cpu_group_split(m, &m->cols, rp_var(g, RP_CPU_COL_LOOP, rp_cpu_group_size(m, &m->cols)), with);
}

rp_expr rp_cpu_standard(const rp_cpu_matrix *m, rp_expr e) {
  rp_expr with[RP_MAX_VARS] = {0};
  standard_vars(m, with);
  return rp_substitute(m->graph, e, with);
}

// Whether every store moves by a stride of its own as the group counts.
static bool stores_follow(const rp_cpu_matrix *m, const rp_cpu_group *group) {
  rp_expr with[RP_MAX_VARS] = {0};
  int var = group->vars[0];
  rp_cpu_group_split(m, group, rp_var(m->graph, var, rp_cpu_group_size(m, group)), with);
  int64_t stride;
  RP_EACH (store, m->loops.stores)
    if (!rp_stride_of(rp_substitute(m->graph, store->offset, with), var, &stride)) return false;
  return true;
}

// The variables, less the leading ones that the stores do not follow, as long as `least` remain.
static rp_cpu_group even_group(const rp_cpu_matrix *m, uint64_t vars, uint64_t kept,
                               int64_t least) {
  rp_cpu_group group = rp_cpu_group_of(vars, m->loops.stores.items->offset);
  if (group.count < 2 || kept & rp_cpu_bit(group.vars[0]) || stores_follow(m, &group) ||
      rp_cpu_group_size(m, &group) / m->loops.extents[group.vars[0]] < least)
    return group;
  return even_group(m, vars & ~rp_cpu_bit(group.vars[0]), kept, least);
}

bool rp_cpu_matrix_group(rp_cpu_matrix *m, rp_expr a, uint64_t rows, uint64_t cols) {
  enum { ENOUGH_ROWS = 32 };
  uint64_t windows = a->op == RP_OP_LOAD ? rp_load_gate(m->graph, a)->vars : 0;
  for (int d = 0; a->op == RP_OP_LOAD && d < a->arg_count; d++)
    if (a->args[d]->op != RP_OP_VAR) windows |= a->args[d]->vars;
  m->rows = even_group(m, rows, windows, ENOUGH_ROWS);
  m->cols = even_group(m, cols, 0, RP_CPU_CHUNK);
  uint64_t batch = rp_cpu_loops_vars(&m->loops) & ~m->loops.inner & ~rp_cpu_group_vars(&m->rows) &
                   ~rp_cpu_group_vars(&m->cols);
  m->batch = rp_cpu_group_of(batch, m->loops.stores.items->offset);
  return m->batch.count <= RP_CPU_BATCH_LOOPS;
}

bool rp_cpu_view_of_type(rp_expr fetch, rp_dtype type, int64_t cols, rp_cpu_view *view) {
  if (fetch->op != RP_OP_FETCH || fetch->value->type != type || !rp_is_int(fetch->args[1], true))
    return false;
  rp_affine sum;
  rp_affine_of(fetch->args[0], &sum);
  int64_t strides[RP_MAX_VARS] = {0};
  for (const struct rp_term *t = sum.terms; t < sum.terms + sum.count; t++) {
    if (t->atom->op != RP_OP_VAR) return false;
    strides[t->atom->i] = t->scale;
  }
  *view = (rp_cpu_view){.first = sum.constant, .pitch = strides[RP_CPU_ROW_LOOP]};
  for (int i = 0; i < RP_CPU_BATCH_LOOPS; i++) view->strides[i] = strides[i];
  return cols == 1 || strides[RP_CPU_COL_LOOP] == 1;
}

int64_t rp_cpu_strip_width(int64_t cols) {
  return rp_round_up(rp_cpu_piece(cols, RP_CPU_STRIP, 1), RP_CPU_CHUNK);
}

rp_value *rp_cpu_prepare(const rp_cpu_matrix *m, const rp_shape *shape, int minor, rp_expr e) {
  int64_t key[1 + RP_MAX_RANK] = {e->id};
  for (int d = 0; d < shape->rank; d++) key[1 + d] = shape->dims[d].value;
  rp_table *known = &m->emitter->prepared;
  known->arena = m->graph->arena;
  rp_value *value = rp_table_get(known, key, sizeof key);
  if (value) return value;
  value = rp_map_beside(m->graph, m->node, e->type == RP_I64 ? RP_U8 : RP_F32, shape, e);
  if (value->constant) {
    rp_table_put(known, key, sizeof key, value);
    return value;
  }
  value->minor = minor;
  rp_cpu_emit_plain(m->emitter, value->node);
  return value;
}

rp_cpu_packed rp_cpu_pack(const rp_cpu_matrix *m, rp_expr b, rp_expr scale,
                          const rp_cpu_group *steps) {
  enum { STRIP = RP_CPU_BATCH_LOOPS, STEP, LANE, RANK };
  rp_graph *g = m->graph;
  int64_t cols = rp_cpu_group_size(m, &m->cols), dims[RANK] = {1, 1, 1, 1};
  dims[LANE] = rp_cpu_strip_width(cols);
  dims[STRIP] = rp_ceil_div(cols, dims[LANE]);
  dims[STEP] = rp_cpu_group_size(m, steps);
  rp_expr with[RP_MAX_VARS] = {0};
  for (int i = 0; i < m->batch.count; i++) {
    int v = m->batch.vars[i];
    if (b->vars & rp_cpu_bit(v) || (scale && scale->vars & rp_cpu_bit(i)))
      dims[i] = m->loops.extents[v];
    with[v] = rp_var(g, i, dims[i]);
  }
  rp_expr col = rp_add(g, rp_with(g, RP_OP_MUL, rp_var(g, STRIP, dims[STRIP]), dims[LANE]),
                       rp_var(g, LANE, dims[LANE]));
  rp_cpu_group_split(m, &m->cols, col, with);
  rp_cpu_group_split(m, steps, rp_var(g, STEP, dims[STEP]), with);
  b = rp_substitute(g, b, with);
  if (scale &&
      scale->traits) { // Its fetches have no gate for the columns past the end, and a load has.
    rp_shape shape =
        rp_shape_of(RP_CPU_TUNED_LOOPS, (int64_t[]){dims[0], dims[1], dims[2], dims[3], 1, cols});
    rp_expr index[RP_CPU_TUNED_LOOPS];
    rp_vars(g, &shape, 0, index);
    index[RP_CPU_COL_LOOP] = col;
    rp_value *scales = rp_cpu_prepare(m, &shape, RP_CPU_COL_LOOP, scale);
    rp_value_data(g, scales);
    scale = rp_load(g, scales, index);
  }
  rp_shape shape = rp_shape_of(RANK, dims);
  rp_cpu_packed packed = {.value =
                              rp_cpu_prepare(m, &shape, LANE, scale ? rp_mul(g, b, scale) : b)};
  int64_t each = packed.value->type == RP_U8 ? sizeof(float) : 1;
  packed.view.pitch = rp_value_stride(packed.value, STRIP) / each;
  for (int i = 0; i < RP_CPU_BATCH_LOOPS; i++)
    packed.view.strides[i] = dims[i] > 1 ? rp_value_stride(packed.value, i) / each : 0;
  return packed;
}

rp_cpu_packed rp_cpu_prepare_columns(const rp_cpu_matrix *m, rp_expr e) {
  int64_t dims[RP_CPU_TUNED_LOOPS] = {1, 1, 1, 1, 1, rp_cpu_group_size(m, &m->cols)};
  for (int i = 0; i < m->batch.count; i++)
    if (e->vars & rp_cpu_bit(i)) dims[i] = m->loops.extents[m->batch.vars[i]];
  rp_shape shape = rp_shape_of(RP_CPU_TUNED_LOOPS, dims);
  if (e->type == RP_I64) e = rp_unary(m->graph, RP_OP_BITS, e);
  rp_cpu_packed packed = {.value = rp_cpu_prepare(m, &shape, RP_CPU_COL_LOOP, e)};
  for (int i = 0; i < RP_CPU_BATCH_LOOPS; i++)
    packed.view.strides[i] = dims[i] > 1 ? rp_value_stride(packed.value, i) : 0;
  return packed;
}

bool rp_cpu_columns_within(const rp_cpu_matrix *m, rp_cpu_packed columns, int64_t limit) {
  const int32_t *words = rp_value_data(m->graph, columns.value);
  for (int64_t i = rp_shape_elements(&columns.value->shape); i--;)
    if (words[i] < -limit || words[i] > limit) return false;
  return true;
}

bool rp_cpu_is_finite(rp_graph *g, rp_value *value) {
  if (!value->constant) return false;
  const float *data = rp_value_data(g, value);
  bool finite = true;
  for (int64_t i = rp_shape_elements(&value->shape); i--;) finite &= isfinite(data[i]) != 0;
  return finite;
}

rp_cpu_view rp_cpu_use(rp_draft *step, rp_cpu_packed packed, rp_access access) {
  packed.view.memory = packed.value ? rp_draft_use(step, packed.value, access) : RP_NONE;
  return packed.view;
}
