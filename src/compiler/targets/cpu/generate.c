// The CPU target: a tuned kernel for each node that has one, and the evaluator for the rest.
#include "compiler/graph/contraction.h"
#include "compiler/targets/cpu/matrix.h"
#include "compiler/targets/partial.h"
#include "compiler/targets/pieces.h"

enum { LONG_FOLD = 1 << 15, FEW_RESULTS = 8, PIECES = 16, LEAST_PIECE = 4, SHORT_GROUP = 64 };

void rp_cpu_emit_code(rp_emitter *e, const rp_cpu_code *code, const char *name) {
  code->step->kernel =
      rp_emit_kernel(e, name, code->words.items, code->words.count * sizeof(uint64_t));
}

void rp_cpu_emit_plain(rp_emitter *e, const rp_node *node) {
  rp_cpu_loops loops = rp_cpu_loops_of(e->graph, node);
  rp_cpu_loops_simplify(e->graph, &loops);
  rp_cpu_code code = rp_cpu_code_start(rp_emit_step(e, node), RP_CPU_PLAIN);
  rp_cpu_assemble(&code, &loops);
  rp_cpu_emit_code(e, &code, loops.folds.count ? "reduce" : "map");
}

// Splits the inner loops whose variables are divided, so that they can be told apart in memory.
static void split_inner_loops(rp_graph *g, rp_node *node) {
  for (int high = node->outer + node->inner; high < RP_MAX_VARS - 1; high++) {
    int64_t period;
    int v = rp_divided_var(rp_node_parts(g, node), node->extents, rp_inner_vars(node), &period);
    if (v < 0) return;
    node->inner++, node->extents[high] = node->extents[v] / period, node->extents[v] = period;
    rp_expr with[RP_MAX_VARS] = {0};
    with[v] = rp_add(g, rp_with(g, RP_OP_MUL, rp_var(g, high, node->extents[high]), period),
                     rp_var(g, v, period));
    rp_node_substitute(g, node, with);
  }
}

static void emit_fold(rp_emitter *e, rp_node *node);

// A long fold that has few results, or that runs down the rows of a matrix, is cut along its
// outermost loop. Threads can then share it, and each reads the rows that it wrote.
static void cut_fold(rp_emitter *e, rp_node *node) {
  rp_graph *g = e->graph;
  uint64_t all = rp_outer_vars(node) | rp_inner_vars(node);
  int64_t points = rp_node_points(node, all), results = rp_node_points(node, rp_outer_vars(node));
  if (points < LONG_FOLD || !rp_can_cut_fold(node)) return;
  split_inner_loops(g, node);
  rp_exprs loads = rp_parts(g, &node->folds.items->term, 1);
  rp_expr widest = NULL;
  RP_EACH (load, loads)
    if ((*load)->op == RP_OP_LOAD && rp_node_points(node, (*load)->vars) == points) widest = *load;
  if (!widest) return;
  rp_cpu_group order =
      rp_cpu_group_of(widest->vars, rp_value_offset(g, widest->value, widest->args));
  int first = 0, minor = order.vars[order.count - 1];
  while (first < order.count && order.vars[first] < node->outer) first++;
  // Rows that hold the groups of several results are summed whole, each channel by itself.
  if (minor >= node->outer && order.count > 2 && order.vars[order.count - 2] < node->outer &&
      node->extents[minor] < SHORT_GROUP && points / results / node->extents[minor] >= PIECES) {
    emit_fold(e, rp_cut_fold(g, node, minor, 1));
    return;
  }
  if (first == order.count || (first && results > FEW_RESULTS)) return;
  int cut = order.vars[first];
  int64_t extent = node->extents[cut], piece = rp_max(extent / PIECES, 1);
  if (points / results / extent * piece < LEAST_PIECE) return;
  enum { MOST_TRIES = 4096 };
  for (int64_t even = piece; even > rp_max(piece / 2, piece - MOST_TRIES) && extent % piece; even--)
    if (extent % even == 0) piece = even;
  rp_node *partial = rp_cut_fold(g, node, cut, piece);
  if (minor < node->outer) partial->stores.items->value->minor = minor;
  rp_cpu_emit_plain(e, partial);
}

static void emit_fold(rp_emitter *e, rp_node *node) {
  cut_fold(e, node);
  rp_cpu_emit_plain(e, node);
}

// A convolution with one output channel has no columns. It is a depthwise one, and a sum of the
// channels.
static void cut_channels(rp_emitter *e, rp_node *node) {
  rp_graph *g = e->graph;
  rp_contraction c;
  if (!rp_contraction_of(g, node, &c) || c.n.count || c.batch.count || c.k.count < 2 ||
      node->folds.items->term->type != RP_F32 || c.a->op != RP_OP_LOAD ||
      c.b->traits & RP_HAS_VARIABLE || !rp_can_cut_fold(node) || c.m.size < PIECES)
    return;
  rp_expr channel = c.a->args[c.a->value->minor];
  if (channel->op != RP_OP_VAR || channel->i < node->outer || channel->hi + 1 < RP_CPU_CHUNK / 2)
    return;
  rp_node *sum = rp_node_copy(g, node), *partial = rp_cut_fold(g, sum, (int)channel->i, 1);
  partial->kind = RP_KIND_CONTRACT;
  if (rp_cpu_emit_product(e, partial)) *node = *sum;
}

static void generate(rp_emitter *e) {
  rp_cpu_use_bytes(e->graph);
  rp_pieces pieces = rp_cut_graph(e->graph, RP_CUT_FINE);
  RP_EACH (at, pieces) {
    rp_node *node = *at;
    rp_emit_progress(e, "generating kernels", (size_t)(at - pieces.items), pieces.count);
    RP_EACH (store, node->stores)
      store->expr = rp_rewrite(e->graph, store->expr, rp_cpu_tabulate, node);
    if (node->kind == RP_KIND_ATTENTION) {
      rp_cpu_emit_attention(e, node);
    } else if (!rp_cpu_emit_product(e, node) && !rp_cpu_emit_cell(e, node) &&
               !rp_cpu_emit_norm(e, node)) {
      cut_channels(e, node);
      emit_fold(e, node);
    }
  }
}

const rp_code_generator rp_cpu_generator = {
    .takes_attention = rp_cpu_takes_attention,
    .generate = generate,
    .routine = rp_cpu_routine,
    .routines = 1U << RP_ROUTINE_SORT | 1U << RP_ROUTINE_SUPPRESS | 1U << RP_ROUTINE_PLACE |
                1U << RP_ROUTINE_COMPACT | 1U << RP_ROUTINE_SCATTER,
    .cheap_steps = true,
    .byte_products = true};
