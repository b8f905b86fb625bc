// Finds the convolutions that Winograd's method makes quicker, and transforms their weights.
#include "compiler/targets/cpu/matrix.h"

enum {
  WINDOW = 3,
  LEAST_CHANNELS = 16,
  BLOCK_FLOATS = 1 << 17, // A block's inputs and products share the second cache.
  LEAST_TILES = 24,       // In a block, so that its products hide the reading of the weights.
  MOST_TILES = 48,
};

// An axis whose index is position + tap - padding.
typedef struct {
  int tap;
  int64_t padding, extent, stride;
} window;

static bool find_window(const rp_cpu_matrix *m, rp_expr a, int position, window *w) {
  int axis = -1;
  for (int d = 0; d < a->arg_count; d++)
    if (a->args[d]->vars & rp_cpu_bit(position)) {
      if (axis >= 0) return false;
      axis = d;
    }
  uint64_t taps = axis < 0 ? 0 : a->args[axis]->vars & m->loops.inner;
  if (!taps) return false;
  rp_graph *g = m->graph;
  int tap = __builtin_ctzll(taps);
  rp_expr both = rp_add(g, rp_var(g, position, m->loops.extents[position]), rp_var(g, tap, WINDOW));
  rp_expr padding = rp_sub(g, both, a->args[axis]);
  if (padding->op != RP_OP_CONST || padding->i > INT32_MAX) return false;
  for (int d = 0; d < a->arg_count; d++)
    if (d != axis && a->args[d]->vars & taps) return false;
  *w = (window){tap, padding->i, a->value->shape.dims[axis].value, rp_value_stride(a->value, axis)};
  return w->padding >= 0;
}

// Fills in the input's geometry, and gives the variables of the sum as two taps and the channel.
static bool find_geometry(const rp_cpu_matrix *m, rp_expr a, rp_cpu_winograd *w, int *sum) {
  rp_graph *g = m->graph;
  int rank = m->rows.count;
  window down, across;
  if (rank < 2 || rank > 3 || !find_window(m, a, m->rows.vars[rank - 2], &down) ||
      !find_window(m, a, m->rows.vars[rank - 1], &across))
    return false;
  uint64_t windows = rp_cpu_bit(down.tap) | rp_cpu_bit(across.tap);
  uint64_t channels = rp_cpu_loops_vars(&m->loops) & m->loops.inner & ~windows;
  if (__builtin_popcountll(channels) != 1) return false;
  sum[0] = down.tap, sum[1] = across.tap, sum[2] = __builtin_ctzll(channels);

  // What is left at the first real pixel must be plain strides.
  rp_expr index[RP_MAX_RANK];
  for (int d = 0; d < a->arg_count; d++)
    index[d] = a->args[d]->vars & windows ? rp_int(g, 0) : a->args[d];
  rp_expr corner = rp_address(g, rp_load(g, a->value, index)), with[RP_MAX_VARS] = {0};
  for (int i = 0; i < m->batch.count; i++)
    with[m->batch.vars[i]] = rp_var(g, i, m->loops.extents[m->batch.vars[i]]);
  if (rank == 3)
    with[m->rows.vars[0]] = rp_var(g, RP_CPU_ROW_LOOP, m->loops.extents[m->rows.vars[0]]);
  w->channels = m->loops.extents[sum[2]];
  with[sum[2]] = rp_var(g, RP_CPU_COL_LOOP, w->channels);
  if (!rp_cpu_view_of(rp_substitute(g, corner, with), w->channels, &w->a)) return false;
  w->image_pitch = rank == 3 ? w->a.pitch : 1;
  w->a.pitch = across.stride, w->line_pitch = down.stride;
  w->pixels = across.extent, w->lines = down.extent;
  w->left = across.padding, w->top = down.padding;
  w->height = m->loops.extents[m->rows.vars[rank - 2]];
  w->breadth = m->loops.extents[m->rows.vars[rank - 1]];
  return w->image_pitch > 0;
}

static int64_t count_tiles(const rp_cpu_matrix *m, const rp_cpu_winograd *w, int64_t side) {
  return rp_cpu_group_size(m, &m->rows) / (w->height * w->breadth) * rp_ceil_div(w->height, side) *
         rp_ceil_div(w->breadth, side);
}

// Cycles, where side 1 is the direct way. Larger tiles multiply less, but have more weights to
// read.
static double estimate(const rp_cpu_matrix *m, const rp_cpu_winograd *w, int64_t side) {
  const double products_a_cycle = 28, weights_a_cycle = 1.5, points_a_cycle = 5;
  double tiles = (double)count_tiles(m, w, side), points = (double)((side + 2) * (side + 2));
  double cols = (double)rp_round_up(rp_cpu_group_size(m, &m->cols), RP_CPU_CHUNK);
  double weights = points * (double)w->channels * cols;
  double transforms = side == 1 ? 0 : tiles * points * ((double)w->channels + cols);
  return hypot(weights * tiles / products_a_cycle, weights / weights_a_cycle) +
         transforms / points_a_cycle;
}

// The factor of tap k at point i: its power there, over the point's distances to the others.
static double weight_factor(int64_t side, int i, int k) {
  static const double points[][5] = {
      {0, 1, -1}, {0, RP_CPU_NEAR_POINT, -RP_CPU_NEAR_POINT, RP_CPU_FAR_POINT, -RP_CPU_FAR_POINT}};
  const double *p = points[side == 4];
  if (i == side + 1) return k == WINDOW - 1;
  double factor = pow(p[i], k);
  for (int j = 0; j <= side; j++)
    if (j != i) factor /= p[i] - p[j];
  return factor;
}

// The weight at the point `point`, summed in double precision so that it is rounded once.
static rp_expr transform(rp_graph *g, rp_expr b, const int *taps, int64_t side, rp_expr point) {
  int64_t n = side + 2;
  double *factors = RP_NEW(g->arena, double, (size_t)(n * n) * WINDOW * WINDOW), *next = factors;
  for (int tap = 0; tap < WINDOW * WINDOW; tap++)
    for (int i = 0; i < n * n; i++)
      *next++ = weight_factor(side, (int)(i / n), tap / WINDOW) *
                weight_factor(side, (int)(i % n), tap % WINDOW);
  rp_shape shape = rp_shape_of(2, (int64_t[]){WINDOW * WINDOW, n * n});
  rp_value *table = rp_constant(g, RP_F64, &shape, factors);
  rp_expr sum = NULL, with[RP_MAX_VARS] = {0};
  for (int tap = 0; tap < WINDOW * WINDOW; tap++) {
    with[taps[0]] = rp_int(g, tap / WINDOW), with[taps[1]] = rp_int(g, tap % WINDOW);
    rp_expr term = rp_mul(g, rp_cast(g, rp_substitute(g, b, with), RP_F64),
                          rp_load(g, table, (rp_expr[]){rp_int(g, tap), point}));
    sum = sum ? rp_add(g, sum, term) : term;
  }
  return rp_cast(g, sum, RP_F32);
}

static rp_cpu_winograd choose_side(const rp_cpu_matrix *m, rp_expr a, rp_expr b, int *sum) {
  rp_cpu_winograd w = {.side = 1};
  if (b->traits & RP_HAS_VARIABLE || !find_geometry(m, a, &w, sum) || w.channels < LEAST_CHANNELS)
    return w;
  for (int64_t side = 2; side <= 4; side += 2)
    if (estimate(m, &w, side) < 0.9 * estimate(m, &w, w.side)) w.side = side;
  return w;
}

int64_t rp_cpu_winograd_side(const rp_cpu_matrix *m, rp_expr a, rp_expr b) {
  return choose_side(m, a, b, (int[3]){0}).side;
}

bool rp_cpu_emit_winograd(const rp_cpu_matrix *m, rp_expr a, rp_expr b) {
  rp_graph *g = m->graph;
  int sum[3];
  rp_cpu_winograd w = choose_side(m, a, b, sum);
  if (w.side == 1) return false;

  // The first tap's variable is free once the weights are transformed, and counts the points.
  int64_t points = (w.side + 2) * (w.side + 2);
  rp_cpu_matrix at_points = *m;
  at_points.loops.extents[sum[0]] = points;
  rp_cpu_stores stores = rp_cpu_stores_of(m, true);
  rp_cpu_packed packed =
      rp_cpu_pack(&at_points, transform(g, b, sum, w.side, rp_var(g, sum[0], points)), stores.scale,
                  &(rp_cpu_group){2, {sum[0], sum[2]}});
  int64_t fit = BLOCK_FLOATS / (points * (w.channels + stores.result.width));
  w.block_tiles =
      rp_cpu_piece(count_tiles(m, &w, w.side), rp_min(rp_max(fit, LEAST_TILES), MOST_TILES), 6);
  rp_cpu_code code = rp_cpu_code_start(rp_emit_step(m->emitter, m->node), RP_CPU_WINOGRAD);
  w.a.memory = rp_draft_use(code.step, a->value, RP_ACCESS_READ);
  w.b = rp_cpu_use(code.step, packed, RP_ACCESS_READ);
  w.result = rp_cpu_use_stores(code.step, &stores);
  rp_cpu_code_add(&code, &w, sizeof w);
  rp_cpu_add_epilogue(&code, &stores);
  rp_cpu_emit_code(m->emitter, &code,
                   rp_cpu_kernel_name(m, w.side == 2 ? "winograd2" : "winograd4", &stores,
                                      w.channels * WINDOW * WINDOW));
  return true;
}
