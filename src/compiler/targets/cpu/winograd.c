// Finds the convolutions that Winograd's method makes quicker, and transforms their weights.
#include "compiler/targets/cpu/reading.h"

enum {
  WINDOW = RP_CPU_WINOGRAD_WINDOW,
  LAST = RP_CPU_AXES - 1,
  LEAST_CHANNELS = 16,
  BLOCK_FLOATS = 1 << 17, // A block's inputs and products share the second cache.
  LEAST_TILES = 24,       // In a block, so that its products hide the reading of the weights.
  MOST_TILES = 48,
};

typedef struct {
  rp_cpu_winograd kernel;
  int taps[RP_CPU_AXES], channel; // The sum's variables. An axis with one tap has none.
  int64_t tiles, points, pieces;
} convolution;

// Describes the axis of the variable `position`, and takes its dimension out of `index`.
static bool find_axis(const rp_cpu_matrix *m, rp_expr a, int position, rp_expr *index,
                      rp_cpu_axis *axis, int *tap) {
  rp_graph *g = m->graph;
  int64_t results = m->loops.extents[position];
  uint64_t taps = rp_cpu_windows_of(m, a, rp_cpu_bit(position));
  *axis = (rp_cpu_axis){results, results, .taps = 1, .dilation = 1, .side = 1};
  if (!taps)
    return !(rp_load_gate(g, a)->vars & rp_cpu_bit(position)) &&
           rp_stride_of(rp_value_offset(g, a->value, a->args), position, &axis->pitch) &&
           axis->pitch > 0;
  int found = -1;
  for (int d = 0; d < a->arg_count; d++)
    if (a->args[d]->vars & (taps | rp_cpu_bit(position))) {
      if (found >= 0) return false;
      found = d;
    }
  *tap = __builtin_ctzll(taps);
  axis->taps = m->loops.extents[*tap];
  if (!rp_stride_of(a->args[found], *tap, &axis->dilation) || axis->dilation < 1) return false;
  rp_expr leap = rp_with(g, RP_OP_MUL, rp_var(g, *tap, axis->taps), axis->dilation);
  rp_expr padding = rp_sub(g, rp_add(g, rp_var(g, position, results), leap), a->args[found]);
  axis->padding = padding->i, axis->inputs = a->value->shape.dims[found].value;
  axis->pitch = rp_value_stride(a->value, found);
  index[found] = rp_int(g, 0);
  return padding->op == RP_OP_CONST && padding->i == (int32_t)padding->i;
}

static bool find_geometry(const rp_cpu_matrix *m, rp_expr a, convolution *c) {
  rp_graph *g = m->graph;
  rp_cpu_winograd *w = &c->kernel;
  int spare = RP_CPU_AXES - m->rows.count;
  if (spare < 0) return false;
  rp_expr index[RP_MAX_RANK], with[RP_MAX_VARS] = {0};
  for (int d = 0; d < a->arg_count; d++) index[d] = a->args[d];
  uint64_t channels = rp_cpu_loops_vars(&m->loops) & m->loops.inner;
  for (int i = 0; i < RP_CPU_AXES; i++) {
    w->axes[i] = (rp_cpu_axis){1, 1, 1, .taps = 1, .dilation = 1, .side = 1};
    if (i < spare) continue;
    if (!find_axis(m, a, m->rows.vars[i - spare], index, &w->axes[i], &c->taps[i])) return false;
    if (w->axes[i].taps > 1) channels &= ~rp_cpu_bit(c->taps[i]);
    with[m->rows.vars[i - spare]] = rp_int(g, 0);
  }
  if (__builtin_popcountll(channels) != 1) return false;
  w->channels = m->loops.extents[c->channel = __builtin_ctzll(channels)];

  // What is left at the first real pixel must be plain strides.
  for (int i = 0; i < m->batch.count; i++)
    with[m->batch.vars[i]] = rp_var(g, i, m->loops.extents[m->batch.vars[i]]);
  with[c->channel] = rp_var(g, RP_CPU_COL_LOOP, w->channels);
  rp_expr corner = rp_address(g, rp_load(g, a->value, index));
  return rp_cpu_view_of(rp_substitute(g, corner, with), w->channels, &w->a);
}

// With tiles of this side along the axes in the set. False if one of those cannot have them.
static bool tile(convolution *c, unsigned axes, int64_t side) {
  c->tiles = c->points = c->pieces = 1;
  for (int i = 0; i < RP_CPU_AXES; i++) {
    rp_cpu_axis *axis = &c->kernel.axes[i];
    axis->side = axes >> i & 1 ? side : 1;
    if (axis->side > 1 && (axis->taps < WINDOW || axis->dilation >= axis->results)) return false;
    c->tiles *= rp_cpu_axis_tiles(axis), c->points *= rp_cpu_axis_points(axis);
    c->pieces *= rp_cpu_axis_pieces(axis);
  }
  return true;
}

// Cycles, where one point is the direct way. Larger tiles multiply less, but have more weights to
// read.
static double estimate(const rp_cpu_matrix *m, const convolution *c) {
  const double products_a_cycle = 28, weights_a_cycle = 1.5, points_a_cycle = 5, call_cycles = 20;
  double tiles = (double)c->tiles, points = (double)c->points, pieces = (double)c->pieces;
  double cols = (double)rp_round_up(rp_cpu_group_size(m, &m->cols), RP_CPU_CHUNK);
  double depth = pieces * (double)c->kernel.channels, weights = points * depth * cols;
  double transforms = points * (depth + cols) / points_a_cycle + (pieces + 2) * call_cycles;
  return hypot(weights * tiles / products_a_cycle, weights / weights_a_cycle) +
         (c->points > 1 ? tiles * transforms : 0);
}

// The share of its work that is left to the direct way, which skips the taps in the padding if it
// takes one at a time and they are many.
static double unskipped(const rp_cpu_winograd *w) {
  double share = 1;
  for (const rp_cpu_axis *axis = w->axes; axis < w->axes + RP_CPU_AXES; axis++) {
    double real = 0;
    for (int64_t tap = 0, first = -axis->padding; tap < axis->taps; tap++, first += axis->dilation)
      real += (double)rp_max(rp_min(first + axis->results, axis->inputs) - rp_max(first, 0), 0);
    share *= real / (double)(axis->taps * axis->results);
  }
  return 2 * w->channels > RP_CPU_BLOCK_DEPTH && share <= 0.75 ? 1.2 * share : 1;
}

static convolution choose_tiles(const rp_cpu_matrix *m, rp_expr a, rp_expr b) {
  convolution best = {.points = 1};
  if (b->traits & RP_HAS_VARIABLE || !find_geometry(m, a, &best) ||
      best.kernel.channels < LEAST_CHANNELS)
    return best;
  tile(&best, 0, 1);
  double least = 0.9 * estimate(m, &best) * unskipped(&best.kernel);
  for (int64_t side = 2; side <= 4; side += 2)
    for (int outer = RP_CPU_AXES; outer--;)
      for (unsigned last = 0; last <= 1; last++) {
        convolution c = best;
        if (tile(&c, 1U << outer | last << LAST, side) && estimate(m, &c) < least)
          least = estimate(m, &c), best = c;
      }
  return best;
}

int64_t rp_cpu_winograd_points(const rp_cpu_matrix *m, rp_expr a, rp_expr b) {
  return choose_tiles(m, a, b).points;
}

// The factor of tap k at point i: its power there, over the point's distances to the others.
static double weight_factor(int64_t side, int64_t i, int64_t k) {
  static const double points[][5] = {
      {0, 1, -1}, {0, RP_CPU_NEAR_POINT, -RP_CPU_NEAR_POINT, RP_CPU_FAR_POINT, -RP_CPU_FAR_POINT}};
  const double *p = points[side == 4];
  if (i == side + 1) return k == WINDOW - 1;
  double factor = pow(p[i], (double)k);
  for (int j = 0; j <= side; j++)
    if (j != i) factor /= p[i] - p[j];
  return factor;
}

// What one of the weights in a piece, by its row-major number there, adds at the point. The taps'
// variables count the pieces.
static rp_expr share_of(rp_graph *g, const convolution *c, rp_expr b, int64_t number,
                        rp_expr point) {
  double *factors = RP_NEW(g->arena, double, (size_t)c->points);
  for (int64_t p = 0; p < c->points; p++) factors[p] = 1;
  rp_expr with[RP_MAX_VARS] = {0}, fresh = rp_bool(g, true);
  for (int64_t i = RP_CPU_AXES, period = 1; i--;) {
    const rp_cpu_axis *axis = &c->kernel.axes[i];
    if (axis->side == 1) continue;
    int64_t k = number % WINDOW, points = rp_cpu_axis_points(axis);
    for (int64_t p = 0; p < c->points; p++)
      factors[p] *= weight_factor(axis->side, p / period % points, k);
    rp_expr due = rp_with(g, RP_OP_MUL, rp_var(g, c->taps[i], rp_cpu_axis_pieces(axis)), WINDOW);
    rp_expr tap = rp_with(g, RP_OP_ADD, rp_with(g, RP_OP_MIN, due, axis->taps - WINDOW), k);
    fresh = rp_binary(g, RP_OP_AND, fresh, rp_binary(g, RP_OP_LE, due, with[c->taps[i]] = tap));
    number /= WINDOW, period *= points;
  }
  rp_shape shape = rp_shape_of(1, &c->points);
  rp_expr weight = rp_select(g, fresh, rp_substitute(g, b, with), rp_number(g, RP_F32, 0));
  return rp_mul(g, rp_cast(g, weight, RP_F64),
                rp_load(g, rp_constant(g, RP_F64, &shape, factors), &point));
}

// The weights are summed in double precision, so that each is rounded once.
static rp_cpu_packed pack(const rp_cpu_matrix *m, const convolution *c, rp_expr b, rp_expr scale) {
  rp_graph *g = m->graph;
  rp_cpu_matrix at_points = *m;
  rp_cpu_group steps = {1, {m->rows.vars[0]}}; // No weight has that variable. It counts the points.
  at_points.loops.extents[steps.vars[0]] = c->points;
  int64_t window = 1;
  for (int i = 0; i < RP_CPU_AXES; i++) {
    const rp_cpu_axis *axis = &c->kernel.axes[i];
    if (axis->taps == 1) continue;
    at_points.loops.extents[steps.vars[steps.count++] = c->taps[i]] = rp_cpu_axis_pieces(axis);
    window *= rp_cpu_axis_window(axis);
  }
  steps.vars[steps.count++] = c->channel;
  rp_expr point = rp_var(g, steps.vars[0], c->points), sum = share_of(g, c, b, 0, point);
  for (int64_t number = 1; number < window; number++)
    sum = rp_add(g, sum, share_of(g, c, b, number, point));
  return rp_cpu_pack(&at_points, rp_cast(g, sum, RP_F32), scale, &steps);
}

bool rp_cpu_emit_winograd(const rp_cpu_matrix *m, rp_expr a, rp_expr b) {
  convolution c = choose_tiles(m, a, b);
  if (c.points == 1) return false;
  rp_cpu_winograd *w = &c.kernel;
  rp_cpu_stores stores = rp_cpu_stores_of(m, true);
  rp_cpu_packed packed = pack(m, &c, b, stores.scale);
  int64_t fit = BLOCK_FLOATS / (c.points * (c.pieces * w->channels + stores.result.width));
  w->block_tiles = rp_cpu_piece(c.tiles, rp_min(rp_max(fit, LEAST_TILES), MOST_TILES), 6);
  rp_cpu_code code = rp_cpu_code_start(rp_emit_step(m->emitter, m->node), RP_CPU_WINOGRAD);
  w->a.memory = rp_draft_use(code.step, a->value, RP_ACCESS_READ);
  w->b = rp_cpu_use(code.step, packed, RP_ACCESS_READ);
  w->result = rp_cpu_use_stores(code.step, &stores);
  rp_cpu_code_add(&code, w, sizeof *w);
  rp_cpu_add_epilogue(&code, &stores);
  rp_text family = {.arena = m->graph->arena};
  for (int i = 0; i < RP_CPU_AXES; i++)
    if (w->axes[i].side > 1)
      rp_text_add(&family, "%s%d", family.length ? "x" : "winograd", (int)w->axes[i].side);
  rp_cpu_emit_code(m->emitter, &code,
                   rp_cpu_kernel_name(m, family.chars, &stores,
                                      rp_node_points(m->node, rp_inner_vars(m->node))));
  return true;
}
