// Contractions and pools as products: which side is which, and how much is done at a time.
#include "compiler/targets/cpu/reading.h"

enum {
  CACHED_WEIGHTS = 1 << 16, // So many floats stay in the second cache from block to block.
  FEW_ROWS = 48,            // In a block, with such weights and with more.
  MANY_ROWS = 240,
  BYTE_SUMS = 6144,      // So many stay in the first cache until they are bytes again.
  SMALL_BLOCK = 1 << 14, // A block with fewer floats of the left operand is mostly overhead.
  EXPANDED_DEPTH = 128,  // So many steps of a strip stay in the first cache.
  WIDEST_BLOCK = 1024,
  FEW_POINTS = 16,   // Narrow groups slide faster than Winograd's tiles of no more points go.
  ROW_MULTIPLE = 24, // Of the heights of the microkernels.
};

// Whether it is the second of two layers that together are about as large as a second-level cache.
// A plan can then run them as one, a strip of the first at a time.
static bool ends_a_pair(const rp_cpu_matrix *m, const rp_cpu_reading *w, const rp_cpu_product *p) {
  const rp_node *before = w->value->node;
  int64_t own = p->run * p->result.cols, gates = 3 * p->run * p->run;
  if (!before || p->taps > 1 || own > 4 * CACHED_WEIGHTS) return false;
  if (before->kind != RP_KIND_CONTRACT) // More would be the gates of the next step or layer.
    return own < gates && own + gates >= 2 * CACHED_WEIGHTS && rp_cpu_is_cell(m->emitter, before);
  return own + p->run * rp_node_points(before, rp_inner_vars(before)) >= 3 * CACHED_WEIGHTS;
}

static void choose_blocks(const rp_cpu_matrix *m, const rp_cpu_reading *w, rp_cpu_product *p) {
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
  bool pieces = !p->spread && depth > RP_CPU_BLOCK_DEPTH;
  int64_t together = pieces ? RP_CPU_STREAMS : WIDEST_BLOCK / p->result.width;
  p->block_strips = wide && !p->bits ? rp_min(strips, together) : 1;
  int64_t most = p->spread ? depth : wide && p->bits ? EXPANDED_DEPTH : RP_CPU_BLOCK_DEPTH;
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
  bool depthwise = !cols && rp_cpu_windows_of(m, *a, rows);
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
      !rp_cpu_windows_of(m, a, rows) || groups & (groups - 1) ||
      rp_cpu_winograd_points(m, a, b) > FEW_POINTS ||
      !rp_cpu_matrix_group(&joined, a, rows, cols) || rp_cpu_group_vars(&joined.cols) != cols ||
      (groups && rp_cpu_bit(joined.cols.vars[0]) != groups))
    return;
  rp_cpu_reading w = rp_cpu_reading_of(&joined, a);
  rp_expr copy = w.value || !groups ? NULL : rp_cpu_padded_copy(&joined, a);
  if (copy) w = rp_cpu_reading_of(&joined, copy);
  int64_t run = rp_cpu_group_size(m, &w.run), depth = run * rp_cpu_group_size(m, &w.taps);
  rp_cpu_product p = {0};
  bool shares = w.value && rp_cpu_find_window(&joined, a, &w.taps, &p) >= 0 && p.stride == 1;
  if (w.value && depth <= RP_CPU_BLOCK_DEPTH &&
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
static void draft(const rp_cpu_matrix *m, rp_cpu_reading *w, rp_expr a, rp_expr b) {
  rp_cpu_codes codes;
  bool coded = !m->a_zero && !m->spread && !w->taps.count && w->run.count == 1 &&
               rp_cpu_group_size(m, &w->run) * rp_cpu_group_size(m, &m->cols) > CACHED_WEIGHTS &&
               rp_cpu_find_codes(m, b, w->run.vars[0], &codes);
  rp_cpu_stores stores = rp_cpu_stores_of(m, b && !coded && !m->a_zero);
  rp_cpu_product p = {.spread = (uint32_t)m->spread, .window = 1, .stride = 1, .line = 1};
  int window = m->spread ? rp_cpu_find_window(m, a, &w->taps, &p) : -1;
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
  if (window >= 0) rp_cpu_unfold_window(&tabled, a, window, &p, w);
  p.taps = rp_cpu_group_size(m, &w->taps), p.run = rp_cpu_group_size(m, &w->run);
  p.a.memory = rp_draft_use(code.step, w->value, RP_ACCESS_READ);
  p.b = rp_cpu_use(code.step, weights.b, RP_ACCESS_READ);
  if (coded) rp_cpu_use_codes(m, &codes, code.step, &p);
  p.result = rp_cpu_use_stores(code.step, &stores);
  rp_value *table = rp_cpu_make_table(&tabled, w, &p);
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
  rp_cpu_reading w = rp_cpu_choose_reading(m, &a);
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
  if (a->op != RP_OP_LOAD || !outer || !rp_cpu_windows_of(m, a, outer) ||
      (inside != rp_load_gate(g, a) && ((op != RP_OP_ADD && !m->a_zero) || a != term)))
    return false;
  rp_cpu_group all = rp_cpu_group_of(outer, m->loops.stores.items->offset);
  uint64_t cols = rp_cpu_bit(all.vars[all.count - 1]);
  if (!rp_cpu_matrix_group(m, a, outer & ~cols, cols)) return false;
  m->spread = 1;
  rp_cpu_reading w = rp_cpu_reading_of(m, a);
  if (!w.value || rp_cpu_group_size(m, &w.taps) > RP_CPU_BLOCK_DEPTH) return false;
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
