// The CPU target: a tuned kernel for each node that has one, and the evaluator for the rest.
#include "compiler/targets/cpu/matrix.h"
#include "compiler/targets/partial.h"
#include "compiler/targets/pieces.h"

enum { LONG_FOLD = 1 << 15, FEW_RESULTS = 8, PIECES = 16, LEAST_PIECE = 4 };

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

// A long fold that has few results, or that runs down the rows of a matrix, is cut along its
// outermost loop. Threads can then share it, and each reads the rows that it wrote.
static void cut_fold(rp_emitter *e, rp_node *node) {
  rp_graph *g = e->graph;
  uint64_t all = rp_outer_vars(node) | rp_inner_vars(node);
  int64_t points = rp_node_points(node, all), results = rp_node_points(node, rp_outer_vars(node));
  if (points < LONG_FOLD || !rp_can_cut_fold(node)) return;
  rp_exprs loads = rp_parts(g, &node->folds.items->term, 1);
  rp_expr widest = NULL;
  RP_EACH (load, loads)
    if ((*load)->op == RP_OP_LOAD && rp_node_points(node, (*load)->vars) == points) widest = *load;
  if (!widest) return;
  rp_cpu_group order =
      rp_cpu_group_of(widest->vars, rp_value_offset(g, widest->value, widest->args));
  int first = 0, minor = order.vars[order.count - 1];
  while (first < order.count && order.vars[first] < node->outer) first++;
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

static void generate(rp_emitter *e) {
  rp_cpu_use_bytes(e->graph);
  rp_pieces pieces = rp_cut_graph(e->graph, RP_CUT_FINE);
  RP_EACH (at, pieces) {
    rp_node *node = *at;
    rp_emit_progress(e, "generating kernels", (size_t)(at - pieces.items), pieces.count);
    if (node->kind == RP_KIND_ATTENTION) {
      rp_cpu_emit_attention(e, node);
    } else if (!rp_cpu_emit_product(e, node) && !rp_cpu_emit_cell(e, node)) {
      cut_fold(e, node);
      rp_cpu_emit_plain(e, node);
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
