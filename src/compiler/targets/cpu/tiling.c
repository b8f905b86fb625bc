// Chooses the two loops of a tile by estimating, for each pair, the cycles that the evaluator
// takes.
#include <math.h>

#include "compiler/targets/cpu/loops.h"
#include "runtime/devices/cpu/bytecode.h"

enum {
  LANES = 1024,         // A handful of such tiles stay in the first cache.
  TRANSPOSED_COLS = 32, // Leaves whole cache lines in both directions.
  DISPATCH_CYCLES = 15,
};

#define UNEVEN INT64_MAX // The stride of a variable that an address does not follow evenly.

typedef struct {
  uint64_t vars;
  int64_t strides[RP_MAX_VARS];
} access;

typedef struct {
  const rp_cpu_loops *loops;
  RP_LIST(access) accesses;
  RP_LIST(uint64_t) operations; // The variables of each.
} work;

static void add_access(rp_graph *g, work *w, rp_expr offset, uint64_t vars) {
  access a = {.vars = vars};
  for (int v = 0; v < RP_MAX_VARS; v++)
    if (offset->vars & rp_cpu_bit(v) && !rp_stride_of(offset, v, &a.strides[v]))
      a.strides[v] = UNEVEN;
  RP_PUSH(g->arena, w->accesses, a);
}

static bool is_transposed(const access *a, int x, int y) {
  return y >= 0 && a->strides[y] == 1 && a->strides[x] != UNEVEN && (uint64_t)a->strides[x] > 1;
}

int64_t rp_cpu_piece(int64_t extent, int64_t most, int64_t multiple) {
  return rp_min(rp_round_up(rp_ceil_div(extent, rp_ceil_div(extent, most)), multiple), extent);
}

static rp_cpu_tiling size_tile(const work *w, int x, int y) {
  const rp_cpu_loops *loops = w->loops;
  bool transposes = false;
  RP_EACH (a, w->accesses) transposes |= is_transposed(a, x, y);
  int64_t height = y < 0 ? 1 : loops->extents[y], most = LANES;
  // A whole row in one tile lets its folds and stores share what they compute.
  if (loops->inner & rp_cpu_bit(x)) most = RP_CPU_MAX_LANES;
  if (transposes) most = rp_max(TRANSPOSED_COLS, LANES / height / RP_CPU_CHUNK * RP_CPU_CHUNK);
  if (!transposes && loops->extents[x] <= 2 * LANES) most = rp_max(most, loops->extents[x]);
  int64_t cols = rp_cpu_piece(loops->extents[x], most, RP_CPU_CHUNK);
  int64_t rows = rp_max(LANES / cols, 1);
  return (rp_cpu_tiling){x, y, cols, rp_cpu_piece(height, rows, 1)};
}

static double lane_cycles(const access *a, rp_cpu_tiling t, double rows, double cols) {
  int64_t stride = cols > 1 ? a->strides[t.x] : rows > 1 ? a->strides[t.y] : 0;
  if (stride == UNEVEN) return 2.5;
  if (stride == 0 || stride == 1) return 0.08;
  if (stride == 2) return 0.2;
  if (rows >= (stride == 3 ? 3 : 4) && cols >= 4 && is_transposed(a, t.x, t.y)) return 0.5;
  return stride > -RP_CPU_CHUNK && stride < RP_CPU_CHUNK ? 1 : 4;
}

static double estimate(const work *w, rp_cpu_tiling t) {
  const rp_cpu_loops *loops = w->loops;
  double outer = 1, inner = 1, cycles = 0;
  for (int v = 0; v < RP_MAX_VARS; v++) {
    int64_t tiles = rp_ceil_div(loops->extents[v], v == t.x ? t.cols : v == t.y ? t.rows : 1);
    *(loops->inner & rp_cpu_bit(v) ? &inner : &outer) *= (double)tiles;
  }
  for (size_t i = 0; i < w->accesses.count + w->operations.count; i++) {
    const access *a = i < w->accesses.count ? &w->accesses.items[i] : NULL;
    uint64_t vars = a ? a->vars : w->operations.items[i - w->accesses.count];
    double cols = vars & rp_cpu_bit(t.x) ? (double)t.cols : 1;
    double rows = vars & rp_cpu_bit(t.y) ? (double)t.rows : 1;
    double each = DISPATCH_CYCLES + rows * cols * (a ? lane_cycles(a, t, rows, cols) : 0.08);
    if (a) each += DISPATCH_CYCLES + rows * (t.y >= 0 && a->strides[t.y] == UNEVEN ? 12 : 3);
    cycles += each * (vars & loops->inner ? inner : 1);
  }
  if (loops->inner & rp_cpu_bit(t.x))
    cycles += (double)loops->folds.count * inner * (double)t.rows * DISPATCH_CYCLES;
  return cycles * outer;
}

rp_cpu_tiling rp_cpu_choose_tiling(rp_graph *g, const rp_cpu_loops *loops) {
  uint64_t vars = rp_cpu_loops_vars(loops);
  work w = {.loops = loops};
  if (!vars) return (rp_cpu_tiling){-1, -1, 1, 1};
  if (!(vars & (vars - 1))) return size_tile(&w, __builtin_ctzll(vars), -1);
  rp_exprs parts = rp_cpu_loops_parts(g, loops);
  RP_EACH (part, parts) {
    rp_expr e = *part;
    if (e->op == RP_OP_FETCH)
      add_access(g, &w, e->args[0], e->vars);
    else if (e->arg_count && e->traits)
      RP_PUSH(g->arena, w.operations, e->vars | (e->traits & RP_HAS_FOLD ? ~loops->inner : 0));
  }
  for (size_t i = 0; i < loops->folds.count; i++) RP_PUSH(g->arena, w.operations, vars);
  RP_EACH (store, loops->stores) add_access(g, &w, store->offset, store->offset->vars);

  rp_cpu_tiling best = {0};
  double least = INFINITY;
  int order[RP_MAX_VARS], count = rp_cpu_order(vars, loops->stores.items->offset, order);
  for (int x = count; x--;)
    for (int y = count; y--;) {
      if (x == y) continue;
      rp_cpu_tiling tiling = size_tile(&w, order[x], order[y]);
      double cycles = estimate(&w, tiling);
      if (cycles < least) least = cycles, best = tiling;
    }
  return best;
}
