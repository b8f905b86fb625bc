#include "compiler/codegen/long_rows.h"

#include "compiler/codegen/order.h"
#include "compiler/graph/hazards.h"

// A row is `runs` runs of `run` points, in the order of memory, and a piece has `each` of them. A
// step's loops are the node's outer ones, the pieces, and within those the runs and their points.
typedef struct {
  rp_graph *g;
  int64_t runs, run, each, pieces;
  bool columns;       // Whether neighbouring rows lie side by side.
  rp_node *whole;     // In a step's loops, where a short last piece starts early.
  rp_expr present;    // False at the runs that it repeats.
  rp_expr row, own;   // The number of a step's row, and of its piece.
  rp_expr other;      // A point's place in the piece, which stands for another piece in a fold.
  rp_value **partial; // By fold.
  rp_expr mean;       // If fold 0 sums x, and fold 1 (x - mean)^2.
} cutting;

static bool divide(cutting *c, const rp_node *node, int64_t most_pieces) {
  rp_graph *g = c->g;
  rp_expr lead = rp_leading_offset(g, rp_addressed(g, node)), with[RP_MAX_VARS] = {0};
  rp_group outer = rp_group_of(node, rp_outer_vars(node), lead),
           inner = rp_group_of(node, rp_inner_vars(node), lead);
  int64_t last = inner.count ? node->extents[inner.vars[inner.count - 1]] : 1;
  c->run = inner.count > 1 && last <= inner.size / most_pieces ? last : rp_min(last & -last, 8);
  c->runs = inner.size / c->run;
  c->each = rp_ceil_div(c->runs, most_pieces), c->pieces = rp_ceil_div(c->runs, c->each);
  int first = node->outer;
  if (c->pieces < 2 || c->pieces > c->each * c->run || first + 3 > RP_MAX_VARS) return false;
  c->columns = rp_order_loops(g, node, (rp_room){0}).columns;
  c->row = rp_group_position(g, node, &outer), c->own = rp_var(g, first, c->pieces);
  rp_expr within = rp_var(g, first + 1, c->each), point = rp_var(g, first + 2, c->run);
  rp_expr start = rp_with(g, RP_OP_MUL, c->own, c->each);
  rp_expr run = rp_add(g, rp_with(g, RP_OP_MIN, start, c->runs - c->each), within);
  c->present = rp_binary(g, RP_OP_LE, start, run);
  if (c->runs % c->each == 0) c->present = rp_bool(g, true);
  c->other = rp_add(g, rp_with(g, RP_OP_MUL, within, c->run), point);
  rp_group_split(g, node, &inner, rp_add(g, rp_with(g, RP_OP_MUL, run, c->run), point), with);
  rp_node *whole = c->whole = rp_node_copy(g, node);
  rp_node_substitute(g, whole, with);
  whole->outer++, whole->inner = 2;
  whole->extents[first] = c->pieces;
  whole->extents[first + 1] = c->each, whole->extents[first + 2] = c->run;
  return true;
}

// Squares about a row's mean need not wait for it. Over a piece of n points whose own mean is p,
// the sum of (x - m)^2 is that of (x - p)^2, plus n (p - m)^2.
static void find_variance(cutting *c) {
  const rp_fold *folds = c->whole->folds.items;
  if (c->whole->folds.count < 2 || folds[0].op != RP_OP_ADD || folds[1].op != RP_OP_ADD) return;
  rp_expr square = folds[1].term;
  if (square->op != RP_OP_MUL || square->args[0] != square->args[1]) return;
  rp_expr d = square->args[0];
  if (d->op == RP_OP_SUB && d->args[0] == folds[0].term && rp_dtype_is_float(d->type) &&
      d->args[1]->traits == RP_HAS_FOLD && !d->args[1]->vars)
    c->mean = d->args[1];
}

static rp_expr points_in(const cutting *c, rp_expr piece) {
  rp_graph *g = c->g;
  rp_expr left = rp_sub(g, rp_int(g, c->runs), rp_with(g, RP_OP_MUL, piece, c->each));
  rp_expr runs = c->runs % c->each ? rp_with(g, RP_OP_MIN, left, c->each) : rp_int(g, c->each);
  return rp_cast(g, rp_with(g, RP_OP_MUL, runs, c->run), c->mean->type);
}

static rp_expr squared_difference(rp_graph *g, rp_expr a, rp_expr b) {
  return rp_mul(g, rp_sub(g, a, b), rp_sub(g, a, b));
}

static rp_expr result_of(const cutting *c, int fold, rp_expr piece) {
  return rp_load(c->g, c->partial[fold], (rp_expr[]){piece, c->row});
}

static void fold_where(rp_graph *g, rp_fold *fold, rp_expr condition, rp_expr term) {
  fold->term = rp_select(g, condition, term, rp_fold_identity(g, fold->op, term->type));
}

// The step that has the folds before `first` from the pieces' results, and those before `end` of
// its own piece.
static rp_node *step_of(cutting *c, int first, int end) {
  rp_graph *g = c->g;
  rp_node *step = rp_node_copy(g, c->whole);
  step->folds.count = (size_t)end;
  for (int f = 0; f < first; f++) {
    rp_expr term = result_of(c, f, c->other);
    if (f == 1 && c->mean) {
      rp_expr n = points_in(c, c->other), own_mean = rp_div(g, result_of(c, 0, c->other), n);
      term = rp_add(g, term, rp_mul(g, n, squared_difference(g, own_mean, c->mean)));
    }
    fold_where(g, &step->folds.items[f], rp_with(g, RP_OP_LT, c->other, c->pieces), term);
  }
  if (first < end) step->stores.count = 0;
  rp_shape shape = rp_shape_of(2, (int64_t[]){c->pieces, c->row->hi + 1});
  const rp_expr *index = rp_arena_copy(g->arena, (rp_expr[]){c->own, c->row}, 2, sizeof(rp_expr));
  for (int f = first; f < end; f++) {
    rp_expr term = step->folds.items[f].term;
    if (f == 1 && c->mean)
      term = squared_difference(g, c->whole->folds.items->term,
                                rp_div(g, rp_fold_result(g, 0, term->type), points_in(c, c->own)));
    fold_where(g, &step->folds.items[f], c->present, term);
    rp_value *partial = c->partial[f] = rp_value_create(g, term->type, &shape);
    partial->minor = c->columns, partial->node = step;
    RP_PUSH(g->arena, step->stores, (rp_store){partial, index, rp_fold_result(g, f, term->type)});
  }
  return step;
}

rp_pieces rp_cut_rows(rp_graph *g, const rp_node *node, int64_t most_pieces) {
  int count = (int)node->folds.count;
  cutting c = {g, .partial = RP_NEW(g->arena, rp_value *, node->folds.count)};
  rp_pieces steps = {0};
  // Some elements are stored twice, which must give the same.
  if (rp_node_overwrites(node, rp_node_loads(g, node)) || !divide(&c, node, most_pieces))
    return steps;
  find_variance(&c);
  for (int first = 0, end; first < count; first = end) {
    end = !first && c.mean ? 2 : rp_wave_end(g, node, first);
    RP_PUSH(g->arena, steps, step_of(&c, first, end));
  }
  RP_PUSH(g->arena, steps, step_of(&c, count, count));
  return steps;
}
