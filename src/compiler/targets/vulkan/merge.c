#include "compiler/targets/vulkan/merge.h"

#include "compiler/codegen/operand.h"
#include "compiler/graph/hazards.h"
#include "compiler/targets/narrow.h"
#include "compiler/targets/partial.h"

enum { MOST_TAPS = 25, MOST_ELEMENTS = 1 << 20, LONGEST_PIECE = 64, MOST_PARTIAL_SUMS = 1 << 13 };
enum { MOST_REDONE = 1 << 22 };

// The node whose one store the load reads, with its variables at the element that is read.
static rp_node *source_of(rp_graph *g, rp_expr load, rp_expr *with) {
  if (load->op != RP_OP_LOAD || load->value->constant || load->value->port >= 0) return NULL;
  rp_node *node = load->value->node;
  return node && node->stores.count == 1 && rp_locate(g, load, with) ? node : NULL;
}

// Whether the reader alone needs the source, and may do its work.
static bool can_take(rp_graph *g, const rp_node *reader, const rp_node *source) {
  const rp_value *value = source->stores.items->value;
  return value->users.count == 1 && rp_node_reads(g, reader, value) == 1 &&
         rp_loads_can_wait(g, rp_node_loads(g, source), source, reader);
}

static bool is_one_sum(const rp_node *node) {
  return node->kind == RP_KIND_REDUCE && rp_can_cut_fold(node) &&
         node->folds.items->op == RP_OP_ADD && node->folds.items->term->type == RP_F32;
}

// A small product multiplies its operand by a gate as it loads it.
static void gate_operand(rp_emitter *e, rp_node *node) {
  rp_graph *g = e->graph;
  rp_contraction c;
  rp_expr with[RP_MAX_VARS];
  if (!rp_contraction_of(g, node, &c) || c.k.count != 1 || c.b->traits & RP_HAS_VARIABLE ||
      rp_node_points(node, ~UINT64_C(0)) / 16 > MOST_REDONE ||
      rp_node_loads(g, node).count + node->stores.count + 2 > e->target->max_buffers)
    return;
  const rp_node *map = source_of(g, c.a, with);
  if (!map || map->kind != RP_KIND_MAP || !can_take(g, node, map)) return;
  rp_expr x = rp_substitute(g, rp_unchecked(map->stores.items->expr), with);
  if (x->op != RP_OP_MUL || x->args[0]->op != RP_OP_LOAD || x->args[1]->op != RP_OP_LOAD ||
      x->vars != c.a->vars ||
      rp_operand_type(e, node, (rp_expr[]){x, c.b}, 2) !=
          rp_operand_type(e, node, (rp_expr[]){c.a, c.b}, 2))
    return;
  node->folds.items->term = rp_mul(g, x, c.b);
  rp_node_add_origins(g, node, map);
}

// What a node of one short sum stores at the variables `with`, with that sum written out.
static rp_expr written_out(rp_graph *g, const rp_node *node, rp_expr *with) {
  rp_group taps = rp_group_of(node, rp_inner_vars(node), rp_int(g, 0));
  rp_expr total = NULL;
  for (int64_t i = 0; i < taps.size; i++) {
    rp_group_split(g, node, &taps, rp_int(g, i), with);
    rp_expr term = rp_substitute(g, node->folds.items->term, with);
    total = total ? rp_add(g, total, term) : term;
  }
  return rp_rewrite(g, rp_substitute(g, node->stores.items->expr, with), rp_replace,
                    (rp_expr[]){rp_fold_result(g, 0, RP_F32), total});
}

// The window whose results the mean reads once each, or NULL.
static rp_node *window_before(rp_graph *g, const rp_node *mean) {
  rp_expr load = mean->folds.items->term, with[RP_MAX_VARS];
  rp_node *window = source_of(g, load, with);
  int64_t points = rp_node_points(mean, ~UINT64_C(0));
  return window && is_one_sum(window) &&
                 rp_node_points(window, rp_inner_vars(window)) <= MOST_TAPS &&
                 points <= MOST_ELEMENTS && points == rp_shape_elements(&load->value->shape) &&
                 rp_invert(g, load->value, load->args, rp_int(g, 0), with)
             ? window
             : NULL;
}

// The mean takes the window's place, and computes and stores its results on the way.
static void take_window(rp_graph *g, rp_node *window, const rp_node *mean) {
  rp_node *both = rp_node_copy(g, mean);
  rp_expr load = mean->folds.items->term, with[RP_MAX_VARS];
  source_of(g, load, with);
  both->folds.items->term = written_out(g, window, with);
  RP_PUSH(g->arena, both->stores, (rp_store){load->value, load->args, both->folds.items->term});
  rp_node_add_origins(g, both, window);
  both->position = window->position;
  *window = *both;
  window->stores.items->value->node = window;
}

// The loop to cut so that the mean's pieces are short, or -1.
static int loop_to_cut(rp_graph *g, const rp_node *mean, int64_t *piece) {
  rp_expr load = mean->folds.items->term;
  rp_group loops =
      rp_group_of(mean, rp_inner_vars(mean), rp_value_offset(g, load->value, load->args));
  int cut = loops.count ? loops.vars[0] : -1;
  for (*piece = 1; cut >= 0 && *piece <= mean->extents[cut]; ++*piece) {
    int64_t pieces = mean->extents[cut] / *piece;
    if (mean->extents[cut] % *piece == 0 && pieces * pieces <= loops.size &&
        pieces * rp_node_points(mean, rp_outer_vars(mean)) <= MOST_PARTIAL_SUMS)
      return cut;
  }
  return -1;
}

// A mean between a window and a thin product, as in a squeeze-and-excitation block, needs no step.
// The window sums it by pieces, and the product runs over those too.
static void dissolve_mean(rp_graph *g, rp_node *product) {
  rp_expr term = is_one_sum(product) ? product->folds.items->term : NULL, with[RP_MAX_VARS];
  rp_node *mean = term && term->op == RP_OP_MUL ? source_of(g, term->args[0], with) : NULL;
  if (!mean || !is_one_sum(mean) || !can_take(g, product, mean)) return;
  rp_expr sum = rp_fold_result(g, 0, RP_F32), x = rp_unchecked(mean->stores.items->expr);
  rp_node *window = window_before(g, mean);
  if (!window || (x->op != RP_OP_MUL && x->op != RP_OP_DIV) || x->args[0] != sum ||
      x->args[1]->op != RP_OP_CONST)
    return;
  int64_t piece, length = rp_node_points(mean, rp_inner_vars(mean));
  int cut = loop_to_cut(g, mean, &piece);
  if (cut < 0) return;
  if (length <= LONGEST_PIECE) piece = mean->extents[cut];
  rp_dtype type = mean->folds.items->term->value->type;
  rp_node *first = rp_cut_fold(g, mean, cut, piece);
  int64_t pieces = mean->extents[mean->outer];
  double each = (double)rp_node_points(first, rp_inner_vars(first));
  // A piece's own mean fits the type of its elements.
  rp_store *partial = first->stores.items;
  partial->value->type = type;
  partial->expr = rp_mul(g, sum, rp_number(g, RP_F32, 1 / each));
  for (int v = 0; v < mean->outer; v++)
    if (mean->extents[v] > 1) partial->value->minor = v;
  take_window(g, window, first);

  int last = product->outer + product->inner++;
  with[mean->outer] = rp_var(g, last, product->extents[last] = pieces);
  product->folds.items->term =
      rp_mul(g, rp_substitute(g, mean->folds.items->term, with), term->args[1]);
  double factor = x->op == RP_OP_MUL ? each * x->args[1]->f : each / x->args[1]->f;
  rp_node_rewrite(g, product, rp_replace,
                  (rp_expr[]){sum, rp_mul(g, sum, rp_number(g, RP_F32, factor))});
  rp_node_add_origins(g, product, mean);
}

void rp_vulkan_merge_steps(rp_emitter *e) {
  rp_graph *g = e->graph;
  if (g->sizes) return; // Elements past a generic program's sizes may hold anything.
  RP_EACH (node, g->nodes) {
    g->origin = (*node)->origins.items[0];
    gate_operand(e, *node);
    dissolve_mean(g, *node);
  }
  rp_graph_sweep(g);
}
