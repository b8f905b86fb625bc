// Contractions as products. The left operand is read in place, through a table that holds whatever
// windows, strides, padding or views its index has. Only if it has no long contiguous runs is it
// copied first.
#include "compiler/targets/cpu/matrix.h"

enum {
  SHORT_RUN = 16,
  BLOCK_DEPTH = 512,        // Steps of a sum that are taken at a time.
  CACHED_WEIGHTS = 1 << 16, // So many floats stay in the second cache from block to block.
  FEW_ROWS = 48,            // In a block, with such weights and with more.
  MANY_ROWS = 240,
  BYTE_SUMS = 6144,      // So many stay in the first cache until they are bytes again.
  SMALL_BLOCK = 1 << 14, // A block with fewer floats of the left operand is mostly overhead.
  EXPANDED_DEPTH = 128,  // So many steps of a strip stay in the first cache.
  WIDEST_BLOCK = 1024,
  LONGEST_LINE = 1024,
  ROW_MULTIPLE = 24, // Of the heights of the microkernels.
};

// How a kernel would walk the left operand.
typedef struct {
  rp_value *value; // NULL if it cannot.
  rp_expr offset, gate;
  rp_cpu_group taps, run;
} walk;

static bool has_stride(const walk *w, int var, int64_t *stride) {
  return !(w->gate->vars & rp_cpu_bit(var)) && rp_stride_of(w->offset, var, stride) && *stride >= 0;
}

// The variables of the sum that are windows, which move with the rows.
static uint64_t windows_of(const rp_cpu_matrix *m, rp_expr a, uint64_t rows) {
  uint64_t windows = 0;
  for (int d = 0; a->op == RP_OP_LOAD && d < a->arg_count; d++)
    if (a->args[d]->vars & rows) windows |= a->args[d]->vars & m->loops.inner;
  return windows;
}

static walk walk_of(const rp_cpu_matrix *m, rp_expr a) {
  rp_graph *g = m->graph;
  if (a->op != RP_OP_LOAD || a->value->type != (m->a_zero ? RP_U8 : RP_F32) ||
      rp_shape_elements(&a->value->shape) > INT32_MAX)
    return (walk){0};
  walk w = {a->value, rp_value_offset(g, a->value, a->args), .gate = rp_load_gate(g, a)};
  int64_t stride, length = 1;
  if (w.offset->traits || w.gate->traits) return (walk){0};
  for (int i = 0; i < m->batch.count; i++)
    if (!has_stride(&w, m->batch.vars[i], &stride)) return (walk){0};
  uint64_t inner = rp_cpu_loops_vars(&m->loops) & m->loops.inner, run = 0;
  uint64_t apart = m->spread ? windows_of(m, a, rp_cpu_group_vars(&m->rows)) : 0;
  for (int v = 0; v < RP_MAX_VARS && m->spread != 1; v++)
    if (inner & ~run & ~apart & rp_cpu_bit(v) && has_stride(&w, v, &stride) && stride == length)
      run |= rp_cpu_bit(v), length *= m->loops.extents[v], v = -1;
  int64_t cols = rp_cpu_group_size(m, &m->cols);
  if (m->spread && cols > m->spread &&
      !(has_stride(&w, m->cols.vars[0], &stride) && stride == length &&
        rp_cpu_can_spread(m->spread, length, cols)))
    return (walk){0};
  if (m->a_zero && !m->spread && length < 4) return (walk){0};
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

// A load like `a` from a copy that has the padding in it, and channels last. NULL if that would be
// much larger. The copy is not drafted yet.
static rp_expr padded_copy(const rp_cpu_matrix *m, rp_expr a) {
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

// Sets `*a` to the form of the operand that is best walked, and drafts the copy if it is one.
static walk choose_walk(const rp_cpu_matrix *m, rp_expr *a) {
  walk w = walk_of(m, *a);
  if (w.value && (m->spread || !w.taps.count || rp_cpu_group_size(m, &w.run) >= SHORT_RUN))
    return w;
  rp_expr copy = padded_copy(m, *a);
  walk copied = copy ? walk_of(m, copy) : (walk){0};
  if (!copied.value && !w.value && (copy = dense_copy(m, *a))) copied = walk_of(m, copy);
  if (!copied.value ||
      (w.value && rp_cpu_group_size(m, &copied.run) <= rp_cpu_group_size(m, &w.run)))
    return w;
  if (!copied.value->constant) emit_copy(m, copied.value->node);
  *a = copy;
  return copied;
}

// Looks for a tap of a sliding kernel that moves along the last of the rows, and takes it out of
// the taps. Gives its variable, or -1.
static int find_window(const rp_cpu_matrix *m, rp_expr a, rp_cpu_group *taps, rp_cpu_product *p) {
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

// Makes the last of the rows count the pixels that a line's windows cover.
static void unfold_window(rp_cpu_matrix *m, rp_expr a, int k, const rp_cpu_product *p, walk *w) {
  rp_graph *g = m->graph;
  int x = m->rows.vars[m->rows.count - 1];
  rp_expr with[RP_MAX_VARS] = {0};
  with[x] = rp_int(g, 0);
  with[k] = rp_var(g, x, m->loops.extents[x] = (p->line - 1) * p->stride + p->window);
  a = rp_substitute(g, a, with);
  w->offset = rp_value_offset(g, a->value, a->args);
  w->gate = rp_load_gate(g, a);
}

// The leading rows that only move the operand along stay out of the table.
static rp_value *make_table(const rp_cpu_matrix *m, const walk *w, rp_cpu_product *p) {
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
      rp_min(rp_max(FEW_ROWS / p->period, 1), rp_cpu_group_size(m, &m->rows) / p->period);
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

// Whether it is the second of two layers that together are about as large as a second-level cache.
// A plan can then run them as one, a strip of the first at a time.
static bool ends_a_pair(const rp_cpu_matrix *m, const walk *w, const rp_cpu_product *p) {
  const rp_node *before = w->value->node;
  int64_t own = p->run * p->result.cols, gates = 3 * p->run * p->run;
  if (!before || p->taps > 1 || own > 4 * CACHED_WEIGHTS) return false;
  if (before->kind != RP_KIND_CONTRACT) // More would be the gates of the next step or layer.
    return own < gates && own + gates >= 2 * CACHED_WEIGHTS && rp_cpu_is_cell(m->emitter, before);
  return own + p->run * rp_node_points(before, rp_inner_vars(before)) >= 3 * CACHED_WEIGHTS;
}

static void choose_blocks(const rp_cpu_matrix *m, const walk *w, rp_cpu_product *p) {
  int64_t depth = p->taps * p->run / (m->a_zero && !m->spread ? 4 : 1);
  int64_t strips = rp_ceil_div(p->result.cols, p->result.width);
  bool cached = p->spread || depth * p->result.cols <= CACHED_WEIGHTS;
  int64_t rows = rp_max(SMALL_BLOCK / (p->spread ? p->result.cols : depth), FEW_ROWS);
  if (m->a_zero) rows = BYTE_SUMS / p->result.width;
  p->block_rows = p->line > 1
                      ? p->line * rp_min(rp_max(rows / p->line, 1), p->result.rows / p->line)
                      : rp_cpu_piece(p->result.rows, cached ? rp_min(rows, MANY_ROWS) : MANY_ROWS,
                                     ROW_MULTIPLE);
  if (m->a_zero) {
    p->block_strips = 1, p->block_taps = p->taps, p->block_run = p->run;
    return;
  }
  // One or two rows are so little work that the strips must share the cost of a block.
  bool wide = p->spread || p->result.rows <= 2;
  // Where a sum is in pieces, more strips than are read at once would break up their streams.
  bool pieces = !p->spread && depth > BLOCK_DEPTH;
  int64_t together = pieces ? RP_CPU_STREAMS : WIDEST_BLOCK / p->result.width;
  p->block_strips = wide && !p->bits ? rp_min(strips, together) : 1;
  int64_t most = p->spread ? depth : wide && p->bits ? EXPANDED_DEPTH : BLOCK_DEPTH;
  if (wide && !p->spread && !p->bits && ends_a_pair(m, w, p))
    p->block_run = rp_min(rp_cpu_strip_width(p->run), p->run);
  else
    p->block_run = rp_cpu_piece(p->run, most, RP_CPU_CHUNK);
  p->block_taps = p->block_run < p->run ? 1 : rp_cpu_piece(p->taps, most / p->run, 1);
  int64_t reach = (w->offset->hi - rp_max(w->offset->lo, 0)) * (int64_t)sizeof(float);
  int64_t row_bytes = rp_ceil_div(reach, p->result.rows), lead = 0, stride;
  for (int i = 0; i < w->taps.count; i++)
    if (rp_stride_of(w->offset, w->taps.vars[i], &stride))
      lead += rp_max(stride, 0) * (m->loops.extents[w->taps.vars[i]] - 1) * (int64_t)sizeof(float);
  if (cached && !m->batch.count && row_bytes <= CACHED_WEIGHTS && lead <= 4 * CACHED_WEIGHTS)
    p->row_bytes = (uint32_t)row_bytes, p->lead_bytes = (uint32_t)lead;
}

// Makes `b` the side whose variables run along the columns. False if the evaluator does better.
static bool orient(rp_cpu_matrix *m, rp_expr *a, rp_expr *b) {
  uint64_t outer = rp_cpu_loops_vars(&m->loops) & ~m->loops.inner;
  if (!outer) return false;
  rp_cpu_group all = rp_cpu_group_of(outer, m->loops.stores.items->offset);
  uint64_t contiguous = rp_cpu_bit(all.vars[all.count - 1]);
  if (!((*a)->traits & RP_HAS_VARIABLE) ||
      ((*b)->traits & RP_HAS_VARIABLE && contiguous & (*a)->vars & ~(*b)->vars)) {
    rp_expr other = *a;
    *a = *b, *b = other;
  }
  uint64_t rows = outer & ~(*b)->vars, cols = outer & (*b)->vars & ~(*a)->vars;
  if (!rows && (*b)->traits & RP_HAS_VARIABLE) return false; // Packing would cost as much.
  bool depthwise = !cols && windows_of(m, *a, rows);
  for (int i = 0; i < all.count && depthwise; i++)
    if ((*b)->vars & rp_cpu_bit(all.vars[i]) &&
        (!cols || m->loops.extents[all.vars[i]] >= m->loops.extents[__builtin_ctzll(cols)]))
      cols = rp_cpu_bit(all.vars[i]);
  m->spread = depthwise;
  return cols && rp_cpu_matrix_group(m, *a, rows, cols);
}

// A group of a vector of columns or less would leave lanes idle, and load a float for each
// multiplication. This has such groups slide side by side, if they can.
static void join_groups(rp_cpu_matrix *m, rp_expr a, rp_expr b) {
  rp_cpu_matrix joined = *m;
  uint64_t batch = rp_cpu_group_vars(&m->batch), groups = batch & b->vars;
  uint64_t rows = rp_cpu_group_vars(&m->rows) | (batch & ~groups);
  uint64_t cols = rp_cpu_group_vars(&m->cols) | groups;
  joined.spread = rp_cpu_group_size(m, &m->cols);
  if (m->spread || m->a_zero || joined.spread > RP_CPU_CHUNK || b->traits & RP_HAS_VARIABLE ||
      !windows_of(m, a, rows) || groups & (groups - 1) || rp_cpu_winograd_side(m, a, b) > 2 ||
      !rp_cpu_matrix_group(&joined, a, rows, cols) || rp_cpu_group_vars(&joined.cols) != cols ||
      (groups && rp_cpu_bit(joined.cols.vars[0]) != groups))
    return;
  walk w = walk_of(&joined, a);
  rp_expr copy = w.value || !groups ? NULL : padded_copy(&joined, a);
  if (copy) w = walk_of(&joined, copy);
  int64_t run = rp_cpu_group_size(m, &w.run), depth = run * rp_cpu_group_size(m, &w.taps);
  rp_cpu_product p = {0};
  bool shares = w.value && find_window(&joined, a, &w.taps, &p) >= 0 && p.stride == 1;
  if (w.value && depth <= BLOCK_DEPTH &&
      ((groups && joined.spread < RP_CPU_CHUNK) || (shares && run >= 4)))
    *m = joined;
}

static void add_byte_product(rp_cpu_code *code, const rp_cpu_product *p,
                             const rp_cpu_quads *weights, const rp_cpu_stores *stores) {
  rp_cpu_byte_product bytes = {.product = *p};
  bytes.product.zeros = rp_cpu_use(code->step, weights->zeros, RP_ACCESS_READ);
  bytes.product.scales = rp_cpu_use(code->step, stores->scales, RP_ACCESS_READ);
  bytes.totals = rp_cpu_use(code->step, weights->totals, RP_ACCESS_READ);
  bytes.offsets = rp_cpu_use(code->step, stores->offsets, RP_ACCESS_READ);
  bytes.coder = rp_cpu_use_coder(code->step, &stores->coding);
  bytes.zero = rp_draft_use(code->step, weights->zero, RP_ACCESS_READ);
  rp_cpu_code_add(code, &bytes, sizeof bytes);
}

// As with a dilation that is large for its image.
static bool is_much_padded(rp_graph *g, rp_value *table) {
  if (!table->constant) return false;
  const int32_t *entries = rp_value_data(g, table);
  int64_t count = rp_shape_elements(&table->shape), padded = 0;
  for (int64_t i = 0; i < count; i++) padded += entries[i] < 0;
  return padded * 4 >= count;
}

// Without `b`, a max pool.
static void draft(const rp_cpu_matrix *m, walk *w, rp_expr a, rp_expr b) {
  rp_cpu_codes codes;
  bool coded = !m->a_zero && !m->spread && !w->taps.count && w->run.count == 1 &&
               rp_cpu_group_size(m, &w->run) * rp_cpu_group_size(m, &m->cols) > CACHED_WEIGHTS &&
               rp_cpu_find_codes(m, b, w->run.vars[0], &codes);
  rp_cpu_stores stores = rp_cpu_stores_of(m, b && !coded && !m->a_zero);
  rp_cpu_product p = {.spread = (uint32_t)m->spread, .window = 1, .stride = 1, .line = 1};
  int window = m->spread ? find_window(m, a, &w->taps, &p) : -1;
  rp_cpu_group steps = w->taps;
  for (int i = 0; i < w->run.count; i++) steps.vars[steps.count++] = w->run.vars[i];
  if (window >= 0) steps.vars[steps.count++] = window;
  rp_cpu_quads weights = {0};
  if (m->a_zero)
    weights = rp_cpu_pack_quads(m, b, m->spread ? &steps : &w->taps, &w->run);
  else if (b && !coded)
    weights.b = rp_cpu_pack(m, b, stores.scale, &steps);
  rp_cpu_code code = rp_cpu_code_start(rp_emit_step(m->emitter, m->node),
                                       m->a_zero ? RP_CPU_BYTE_PRODUCT : RP_CPU_PRODUCT);
  rp_cpu_matrix tabled = *m;
  if (window >= 0) unfold_window(&tabled, a, window, &p, w);
  p.taps = rp_cpu_group_size(m, &w->taps), p.run = rp_cpu_group_size(m, &w->run);
  p.a.memory = rp_draft_use(code.step, w->value, RP_ACCESS_READ);
  p.b = rp_cpu_use(code.step, weights.b, RP_ACCESS_READ);
  if (coded) rp_cpu_use_codes(m, &codes, code.step, &p);
  p.result = rp_cpu_use_stores(code.step, &stores);
  rp_value *table = make_table(&tabled, w, &p);
  p.table = rp_draft_use(code.step, table, RP_ACCESS_READ);
  choose_blocks(m, w, &p);
  p.finite = !m->spread && !m->a_zero && p.block_taps == 1 && p.taps > 1 &&
             is_much_padded(m->graph, table) && rp_cpu_is_finite(m->graph, weights.b.value);
  stores.strips = p.block_strips;
  if (m->a_zero)
    add_byte_product(&code, &p, &weights, &stores);
  else
    rp_cpu_code_add(&code, &p, sizeof p);
  rp_cpu_add_epilogue(&code, &stores);
  const char *family = !b              ? "pool"
                       : m->spread > 1 ? "grouped"
                       : m->spread     ? (m->a_zero ? "depthwise8" : "depthwise")
                       : m->a_zero     ? "bytes"
                       : !coded        ? "product"
                       : p.bits == 4   ? "product4"
                                       : "product8";
  rp_cpu_emit_code(m->emitter, &code,
                   rp_cpu_kernel_name(m, family, &stores, p.taps * p.window * p.run));
}

static bool emit_contraction(rp_cpu_matrix *m, rp_expr a, rp_expr b) {
  if (!orient(m, &a, &b)) return false;
  if (m->spread && m->a_zero &&
      rp_node_points(m->node, rp_inner_vars(m->node)) > RP_CPU_DEEPEST_FLOAT_SUM)
    return false;
  join_groups(m, a, b);
  walk w = choose_walk(m, &a);
  if (!w.value) return false;
  if (m->spread || m->a_zero || !rp_cpu_emit_winograd(m, a, b)) draft(m, &w, a, b);
  return true;
}

// A sum or a maximum over windows, with channels last, is much like a depthwise convolution.
static bool emit_pool(rp_cpu_matrix *m, rp_op op, rp_expr term) {
  rp_graph *g = m->graph;
  rp_expr a = term, inside = rp_bool(g, true);
  if (term->op == RP_OP_SELECT &&
      term->args[2] == (m->a_zero ? m->a_zero : rp_fold_identity(g, op, RP_F32)))
    inside = term->args[0], a = term->args[1];
  uint64_t outer = rp_cpu_loops_vars(&m->loops) & ~m->loops.inner;
  if (a->op != RP_OP_LOAD || !outer || !windows_of(m, a, outer) ||
      (inside != rp_load_gate(g, a) && ((op != RP_OP_ADD && !m->a_zero) || a != term)))
    return false;
  rp_cpu_group all = rp_cpu_group_of(outer, m->loops.stores.items->offset);
  uint64_t cols = rp_cpu_bit(all.vars[all.count - 1]);
  if (!rp_cpu_matrix_group(m, a, outer & ~cols, cols)) return false;
  m->spread = 1;
  walk w = walk_of(m, a);
  if (!w.value || rp_cpu_group_size(m, &w.taps) > BLOCK_DEPTH) return false;
  draft(m, &w, a, op == RP_OP_ADD ? rp_number(g, RP_F32, 1) : NULL);
  return true;
}

bool rp_cpu_emit_product(rp_emitter *e, const rp_node *node) {
  if (node->folds.count != 1) return false;
  RP_EACH (store, node->stores)
    if (rp_store_is_inner(node, store)) return false;
  rp_cpu_matrix m = rp_cpu_matrix_of(e, node);
  rp_op op = m.loops.folds.items->op;
  rp_expr term = m.loops.folds.items->term, a, b;
  if (term->traits & RP_HAS_CHECK) return false;
  if (term->type == RP_I64 && op == RP_OP_MAX)
    return m.a_zero = rp_int(e->graph, 0), emit_pool(&m, op, term);
  if (term->type != RP_F32)
    return node->kind == RP_KIND_CONTRACT && rp_cpu_match_bytes(&m, term, &a, &b) &&
           emit_contraction(&m, a, b);
  if (node->kind == RP_KIND_CONTRACT && term->op == RP_OP_MUL)
    return emit_contraction(&m, term->args[0], term->args[1]);
  return (op == RP_OP_ADD || op == RP_OP_MAX) && emit_pool(&m, op, term);
}
