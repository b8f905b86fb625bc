// A GPU loads a product's operand quickly only in whole pieces of 16 bytes. So where the channels
// that it sums over are no multiple of that, as in a pruned network, their value gets a few more,
// which hold zeros, and the product sums over those too. They fill whole sectors of 32 bytes, since
// a write to a part of one is slow.
#include "compiler/graph/contraction.h"
#include "compiler/passes/passes.h"
#include "compiler/targets/narrow.h"

enum { FEWEST_ROWS = 32, FEWEST_COLUMNS = 8 };

typedef struct {
  int axis;
  int64_t channels; // That are real, or 0 if the value has no others.
} padding;

// The only axis that moves with the variable, if it is just that variable. Else -1.
static int own_axis(const rp_value *value, const rp_expr *index, int var) {
  int axis = -1;
  for (int d = 0; d < value->shape.rank; d++) {
    if (!(index[d]->vars >> var & 1)) continue;
    if (axis >= 0 || index[d]->op != RP_OP_VAR) return -1;
    axis = d;
  }
  return axis;
}

static void lengthen_loop(rp_graph *g, rp_node *node, int var, int64_t extent) {
  rp_expr with[RP_MAX_VARS] = {0};
  with[var] = rp_var(g, var, node->extents[var] = extent);
  rp_node_substitute(g, node, with);
}

// What the node computes past the old end is dropped, so it must not be able to fault there.
static void pad_value(rp_graph *g, rp_value *value, int axis, int64_t padded, padding *paddings) {
  const rp_store *own = rp_store_of(value);
  rp_node *node = value->node;
  if (!own || value->constant || node->kind == RP_KIND_ATTENTION ||
      own->index[axis]->op != RP_OP_VAR || own->index[axis]->i >= node->outer)
    return;
  int var = (int)own->index[axis]->i;
  int64_t extent = node->extents[var];
  RP_EACH (fold, node->folds)
    if (fold->term->traits & RP_HAS_CHECK) return;
  RP_EACH (store, node->stores)
    if (store->value->port >= 0 || !rp_dtype_is_float(store->value->type) ||
        store->expr->traits & RP_HAS_CHECK || own_axis(store->value, store->index, var) < 0)
      return;
  lengthen_loop(g, node, var, padded);
  rp_expr real = rp_with(g, RP_OP_LT, rp_var(g, var, padded), extent);
  RP_EACH (store, node->stores) {
    padding *made = &paddings[store->value->id];
    *made = (padding){own_axis(store->value, store->index, var), extent};
    store->value->shape.dims[made->axis].value = padded;
    store->expr = rp_select(g, real, store->expr, rp_number(g, store->expr->type, 0));
  }
}

void rp_pad_channels(const rp_pipeline *p) {
  rp_graph *g = p->graph;
  if (!p->generator->narrows) return;
  int64_t multiple =
      16 / (int64_t)rp_dtype_size(rp_narrow_type(p->emitter->options->precision, RP_F32));
  padding *paddings = RP_NEW(g->arena, padding, g->value_count);
  RP_EACH (node, g->nodes) {
    rp_contraction c;
    if (!rp_contraction_of(g, *node, &c) || c.a->op != RP_OP_LOAD || c.b->op != RP_OP_LOAD ||
        c.b->traits != RP_HAS_LOAD || c.m.size < FEWEST_ROWS || c.n.size < FEWEST_COLUMNS)
      continue;
    rp_value *value = c.a->value;
    for (const int *v = c.k.vars; v < c.k.vars + c.k.count; v++) {
      int axis = own_axis(value, c.a->args, *v), depth = own_axis(c.b->value, c.b->args, *v);
      int64_t extent = (*node)->extents[*v], padded = rp_round_up(extent, 2 * multiple);
      // Past their own end the weights read as zeros.
      if (axis < 0 || depth < 0 || extent % multiple == 0 || extent < multiple ||
          c.b->value->shape.dims[depth].value != extent)
        continue;
      const padding *has = &paddings[value->id];
      if (!has->channels && value->shape.dims[axis].value == extent)
        pad_value(g, value, axis, padded, paddings);
      if (has->channels == extent && has->axis == axis) lengthen_loop(g, *node, *v, padded);
      break;
    }
  }
}
