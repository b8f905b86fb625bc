// Recognises a layer norm or an RMS norm of contiguous rows, however it was spelled. What follows
// the division by the deviation is peeled off the stores, as it is after a product.
#include "compiler/targets/cpu/matrix.h"

enum { LEAST_COLS = 8, BLOCK_FLOATS = 2048 };

typedef struct {
  rp_expr x, centred; // The load, and that less its mean if there is one.
  int64_t cols;
  int squares; // The number of their fold.
  float epsilon;
  bool found;
} norm;

static bool by_number(rp_expr e, rp_op op) { return e->op == op && e->args[1]->op == RP_OP_CONST; }

static bool is_mean(const norm *n, rp_expr e, int fold) {
  double count = (double)n->cols;
  return ((by_number(e, RP_OP_DIV) && e->args[1]->f == count) ||
          (by_number(e, RP_OP_MUL) && e->args[1]->f == (float)(1 / count))) &&
         e->args[0]->op == RP_OP_FOLD && e->args[0]->i == fold;
}

static bool match_folds(const rp_node *node, norm *n) {
  n->squares = (int)node->folds.count - 1;
  RP_EACH (fold, node->folds)
    if (fold->op != RP_OP_ADD || fold->term->type != RP_F32) return false;
  rp_expr square = node->folds.items[n->squares].term;
  if (square->op != RP_OP_MUL || square->args[0] != square->args[1]) return false;
  n->centred = square->args[0];
  n->x = n->squares ? node->folds.items->term : n->centred;
  return n->x->op == RP_OP_LOAD &&
         (!n->squares || (n->centred->op == RP_OP_SUB && n->centred->args[0] == n->x &&
                          is_mean(n, n->centred->args[1], 0)));
}

// sqrt(variance + epsilon), with the same epsilon each time.
static bool match_deviation(norm *n, rp_expr e) {
  if (e->op != RP_OP_SQRT || !by_number(e = e->args[0], RP_OP_ADD) ||
      !is_mean(n, e->args[0], n->squares) || (n->found && n->epsilon != e->args[1]->f))
    return false;
  n->epsilon = (float)e->args[1]->f;
  return n->found = true;
}

static bool is_normalised(norm *n, rp_expr e) {
  if (e->op == RP_OP_DIV) return e->args[0] == n->centred && match_deviation(n, e->args[1]);
  if (e->op != RP_OP_MUL || (e->args[0] != n->centred && e->args[1] != n->centred)) return false;
  rp_expr inverse = e->args[e->args[0] == n->centred];
  return inverse->op == RP_OP_DIV && inverse->args[0]->op == RP_OP_CONST &&
         inverse->args[0]->f == 1 && match_deviation(n, inverse->args[1]);
}

// It has a number that no fold of the node has.
static rp_expr marker(rp_graph *g) { return rp_fold_result(g, 2, RP_F32); }

static rp_expr mark_normalised(rp_graph *g, rp_expr e, void *n) {
  return is_normalised(n, e) ? marker(g) : e;
}

// The node as a map that reads the normalised elements as fold 0. NULL if it needs more than those.
static rp_node *without_folds(rp_graph *g, const rp_node *node, norm *n) {
  rp_node *map = rp_node_copy(g, node);
  map->outer += map->inner, map->inner = 0, map->folds.count = 0;
  rp_node_rewrite(g, map, mark_normalised, n);
  rp_exprs parts = rp_node_parts(g, map);
  RP_EACH (part, parts)
    if ((*part)->op == RP_OP_FOLD && *part != marker(g)) return NULL;
  RP_EACH (store, node->stores)
    if (!rp_store_is_inner(node, store)) return NULL;
  rp_node_rewrite(g, map, rp_replace, (rp_expr[]){marker(g), rp_fold_result(g, 0, RP_F32)});
  return n->found ? map : NULL;
}

bool rp_cpu_emit_norm(rp_emitter *e, const rp_node *node) {
  rp_graph *g = e->graph;
  uint64_t inner = rp_inner_vars(node);
  norm n = {.cols = rp_node_points(node, inner)};
  if (!node->folds.count || node->folds.count > 2 || n.cols < LEAST_COLS ||
      n.cols > RP_CPU_MAX_LANES || !match_folds(node, &n))
    return false;
  const rp_node *map = without_folds(g, node, &n);
  if (!map) return false;
  rp_cpu_matrix m = {e, g, node, .loops = rp_cpu_loops_of(g, map)};
  uint64_t vars = rp_cpu_loops_vars(&m.loops);
  rp_cpu_norm p = {.epsilon = n.epsilon, .centres = (uint32_t)n.squares};
  rp_expr fetch = rp_address(g, n.x);
  if (!rp_cpu_matrix_group(&m, n.x, vars & ~inner, vars & inner) ||
      rp_cpu_group_size(&m, &m.cols) != n.cols ||
      !rp_cpu_view_of(rp_cpu_standard(&m, fetch), n.cols, &p.a))
    return false;
  rp_cpu_stores stores = rp_cpu_stores_of(&m, true);
  rp_cpu_packed scales = rp_cpu_prepare_columns(&m, stores.scale);
  rp_cpu_code code = rp_cpu_code_start(rp_emit_step(e, node), RP_CPU_NORM);
  p.a.memory = rp_draft_use(code.step, n.x->value, RP_ACCESS_READ);
  p.scales = rp_cpu_use(code.step, scales, RP_ACCESS_READ);
  p.result = rp_cpu_use_stores(code.step, &stores);
  p.block_rows = rp_min(rp_min(rp_max(BLOCK_FLOATS / n.cols, 1), RP_CPU_NORM_ROWS), p.result.rows);
  stores.strips = rp_ceil_div(n.cols, p.result.width);
  rp_cpu_code_add(&code, &p, sizeof p);
  rp_cpu_add_epilogue(&code, &stores);
  rp_cpu_emit_code(e, &code, rp_cpu_kernel_name(&m, "norm", &stores, 1));
  return true;
}
