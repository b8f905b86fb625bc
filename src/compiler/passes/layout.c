// Chooses each value's innermost axis. A product wants its operands contiguous along what it sums,
// which for a convolution means channels last; it writes its columns contiguously; and other nodes
// follow their largest input. Inputs and outputs stay row-major.
#include "compiler/graph/attention.h"
#include "compiler/passes/passes.h"

enum { FEWEST_CHANNELS = 8, FEW_CLASSES = 32 };

// The axis that moves by one with the variable, preferring one that no other variable moves. Or -1.
static int axis_of(const rp_value *value, const rp_expr *index, int var) {
  int found = -1;
  for (int d = 0; d < value->shape.rank; d++) {
    int64_t stride;
    if (index[d]->op == RP_OP_VAR && index[d]->i == var) return d;
    bool lowest_digit = index[d]->op == RP_OP_MOD &&
                        index[d]->args[0]->vars == UINT64_C(1) << var &&
                        index[d]->args[0]->op == RP_OP_VAR;
    if (lowest_digit || (rp_stride_of(index[d], var, &stride) && stride == 1)) found = d;
  }
  return found;
}

// The variable that moves the load by one element, or -1.
static int contiguous_var(rp_graph *g, const rp_node *node, rp_expr load) {
  rp_expr offset = rp_value_offset(g, load->value, load->args);
  rp_group group = rp_group_of(node, offset->vars, offset);
  int var = group.count ? group.vars[group.count - 1] : -1;
  // Of a window and its position, which move it alike, the position.
  for (int v = 0; var >= node->outer && v < node->outer; v++) {
    int64_t stride;
    if (rp_stride_of(offset, v, &stride) && stride == 1) var = v;
  }
  return var;
}

// The longest of `vars` that has an axis of the operand to itself, windows aside.
static int channel_var(const rp_node *node, rp_expr load, uint64_t vars, uint64_t positions) {
  int best = -1;
  for (int v = 0; v < RP_MAX_VARS; v++) {
    int axis = vars >> v & 1 ? axis_of(load->value, load->args, v) : -1;
    if (axis >= 0 && !(load->args[axis]->vars & positions) &&
        (best < 0 || node->extents[v] >= node->extents[best]))
      best = v;
  }
  return best;
}

static void ask(bool *settled, rp_expr load, int var) {
  if (load->op != RP_OP_LOAD || load->value->constant || load->value->port >= 0 || var < 0) return;
  int axis = axis_of(load->value, load->args, var);
  if (axis < 0 || settled[load->value->id]) return;
  load->value->minor = axis;
  settled[load->value->id] = true;
}

static void ask_for_operands(rp_graph *g, const rp_node *node, bool *settled) {
  rp_attention attention;
  rp_contraction c;
  if (rp_attention_of(g, node, &attention)) {
    ask(settled, attention.q, attention.depth);
    ask(settled, attention.k, attention.depth);
    ask(settled, attention.v, attention.channel);
  } else if (rp_contraction_of(g, node, &c) && c.a->op == RP_OP_LOAD) {
    uint64_t m = rp_group_vars(&c.m);
    int var = channel_var(node, c.a, rp_inner_vars(node), m);
    // A depthwise convolution sums no channels.
    ask(settled, c.a, var >= 0 ? var : channel_var(node, c.a, rp_group_vars(&c.batch), m));
    ask(settled, c.b, var);
  }
}

// Whether neighbouring results read some of the same elements.
static bool overlaps(const rp_node *node, rp_expr load) {
  return rp_node_points(node, load->vars) > rp_shape_elements(&load->value->shape);
}

// A CPU pools a vector of channels at a time.
static void ask_for_pool(rp_graph *g, const rp_node *node, bool *settled) {
  if (!g->cheap_steps || node->kind != RP_KIND_REDUCE || node->folds.count != 1) return;
  rp_exprs parts = rp_parts(g, &node->folds.items->term, 1);
  RP_EACH (part, parts) {
    rp_expr load = *part;
    uint64_t inner = rp_inner_vars(node), positions = 0;
    for (int d = 0; load->op == RP_OP_LOAD && d < load->arg_count; d++)
      if (load->args[d]->vars & inner && !load->args[d]->traits)
        positions |= load->args[d]->vars & ~inner;
    int var = positions ? channel_var(node, load, rp_outer_vars(node), positions) : -1;
    if (var >= 0 && node->extents[var] >= FEWEST_CHANNELS && overlaps(node, load))
      ask(settled, load, var);
  }
}

// A segmenter ends by enlarging something, into an output or a fold over a few classes. That would
// transpose each element. The small value is turned instead, at little cost on a CPU.
static void ask_for_enlarging(rp_graph *g, const rp_node *node, bool *settled) {
  bool ends = node->kind == RP_KIND_MAP
                  ? node->stores.items->value->port >= 0
                  : node->kind == RP_KIND_REDUCE &&
                        rp_node_points(node, rp_inner_vars(node)) <= FEW_CLASSES;
  if (!g->cheap_steps || !ends || !node->outer) return;
  rp_exprs loads = rp_node_loads(g, node);
  RP_EACH (load, loads)
    if (rp_shape_elements(&(*load)->value->shape) * 2 <= rp_node_points(node, (*load)->vars) &&
        (*load)->value->node && (*load)->value->node->kind == RP_KIND_MAP)
      ask(settled, *load, node->outer - 1);
}

static rp_expr largest_load(rp_graph *g, const rp_node *node) {
  rp_exprs loads = rp_node_loads(g, node);
  rp_expr largest = NULL;
  RP_EACH (load, loads)
    if ((*load)->traits & RP_HAS_VARIABLE && // Which a gather from a constant has.
        (!largest || rp_node_points(node, (*load)->vars) > rp_node_points(node, largest->vars)))
      largest = *load;
  return largest;
}

// The axis of the store that is the innermost of the node's largest input, or -1. That may be a
// digit of a loop, as in a group norm, since targets split such loops.
static int matching_axis(rp_graph *g, const rp_node *node, const rp_store *store) {
  rp_expr load = node->kind <= RP_KIND_REDUCE ? largest_load(g, node) : NULL;
  rp_expr index = load && load->arg_count ? load->args[load->value->minor] : NULL;
  for (int d = 0; index && index->vars && d < store->value->shape.rank; d++)
    if (store->index[d] == index) return d;
  return -1;
}

// The variable along which the node writes most naturally, or -1.
static int natural_var(rp_graph *g, const rp_node *node) {
  rp_attention attention;
  rp_contraction c;
  if (rp_attention_of(g, node, &attention)) return attention.channel;
  if (rp_contraction_of(g, node, &c)) {
    const rp_group *columns = c.n.count ? &c.n : &c.batch;
    int longest = -1; // A transposed convolution has short phases beside its channels.
    for (int i = 0; i < columns->count; i++)
      if (i == 0 || node->extents[columns->vars[i]] >= rp_min(node->extents[longest], 16))
        longest = columns->vars[i];
    return longest;
  }
  rp_expr largest = largest_load(g, node);
  return largest ? contiguous_var(g, node, largest) : -1;
}

void rp_choose_layouts(const rp_pipeline *p) {
  rp_graph *g = p->graph;
  bool *settled = RP_NEW(g->arena, bool, g->value_count);
  RP_EACH (node, g->nodes) ask_for_operands(g, *node, settled);
  RP_EACH (node, g->nodes) ask_for_pool(g, *node, settled);
  RP_EACH (node, g->nodes) ask_for_enlarging(g, *node, settled);
  RP_EACH (node, g->nodes) {
    int var = natural_var(g, *node);
    RP_EACH (store, (*node)->stores) {
      rp_value *value = store->value;
      int axis = matching_axis(g, *node, store);
      if (axis < 0 && var >= 0) axis = axis_of(value, store->index, var);
      if (axis >= 0 && value->port < 0 && !settled[value->id]) value->minor = axis;
    }
  }
}
