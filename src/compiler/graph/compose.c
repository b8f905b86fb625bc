// Joining a load to the store that it reads: by putting the stored expression in its place, or by
// finding the loop variables at which one side touches a given element.
#include "compiler/graph/graph.h"

// Whether `source` is a load that is itself outside its value whenever the axis is outside `shape`.
static bool keeps_zeros(rp_expr source, const rp_shape *shape, int axis) {
  for (int d = 0; source->op == RP_OP_LOAD && d < source->arg_count; d++)
    if (source->args[d]->op == RP_OP_VAR && source->args[d]->i == axis &&
        source->value->shape.dims[d].value <= shape->dims[axis].value)
      return true;
  return false;
}

rp_expr rp_inline_load(rp_graph *g, rp_expr load, rp_expr source) {
  const rp_shape *shape = &load->value->shape;
  rp_expr with[RP_MAX_VARS] = {0}, gate = rp_bool(g, true);
  for (int d = 0; d < shape->rank; d++) {
    with[d] = load->args[d];
    rp_expr inside = rp_in_range(g, with[d], shape->dims[d].value);
    if (rp_is_int(inside, true)) continue;
    if (source->traits & RP_HAS_CHECK) return NULL;
    if (!keeps_zeros(source, shape, d)) gate = rp_and(g, gate, inside);
  }
  return rp_select(g, gate, rp_substitute(g, source, with), rp_integer(g, load->type, 0));
}

rp_expr rp_position(rp_graph *g, const rp_value *value, const rp_expr *index) {
  rp_expr position = rp_int(g, 0);
  for (int d = 0; d < value->shape.rank; d++)
    position = rp_add(g, rp_with(g, RP_OP_MUL, position, value->shape.dims[d].value), index[d]);
  return position;
}

// variable / unit % size
typedef struct {
  rp_expr var;
  int64_t unit, size, scale;
} digit;

static bool digit_of(struct rp_term term, digit *d) {
  rp_expr e = term.atom;
  *d = (digit){.unit = 1, .size = e->hi + 1, .scale = term.scale};
  if (e->op == RP_OP_MOD && e->args[1]->op == RP_OP_CONST) e = e->args[0];
  if (e->op == RP_OP_DIV && e->args[1]->op == RP_OP_CONST) d->unit = e->args[1]->i, e = e->args[0];
  d->var = e;
  return e->op == RP_OP_VAR && term.atom->lo == 0;
}

// Whether the digits of `var`, or else all of them by scale, count to `total` with no gap.
static bool count_to(const digit *digits, int count, rp_expr var, int64_t total) {
  int64_t reached = 1;
  int left = 0;
  for (int i = 0; i < count; i++) left += !var || digits[i].var == var;
  for (bool found = true; found && left;) {
    found = false;
    for (const digit *d = digits; d < digits + count && !found; d++) {
      found = var ? d->var == var && d->unit == reached : d->scale == reached;
      if (found && __builtin_mul_overflow(reached, d->size, &reached)) return false;
    }
    left -= found;
  }
  return !left && reached == total;
}

bool rp_invert(rp_graph *g, const rp_value *value, const rp_expr *index, rp_expr position,
               rp_expr *with) {
  for (int d = 0; d < value->shape.rank; d++)
    if (index[d]->traits || index[d]->lo < 0 || index[d]->hi >= value->shape.dims[d].value)
      return false;
  rp_affine sum;
  rp_affine_of(rp_position(g, value, index), &sum);
  digit digits[RP_MAX_TERMS];
  for (int i = 0; i < sum.count; i++)
    if (!digit_of(sum.terms[i], &digits[i])) return false;
  if (sum.constant || !count_to(digits, sum.count, NULL, rp_shape_elements(&value->shape)))
    return false;
  for (int i = 0; i < sum.count; i++)
    if (!count_to(digits, sum.count, digits[i].var, digits[i].var->hi + 1)) return false;
  for (int v = 0; v < RP_MAX_VARS; v++) with[v] = NULL;
  for (const digit *d = digits; d < digits + sum.count; d++) {
    rp_expr part = rp_with(g, RP_OP_MOD, rp_with(g, RP_OP_DIV, position, d->scale), d->size);
    part = rp_with(g, RP_OP_MUL, part, d->unit);
    with[d->var->i] = with[d->var->i] ? rp_add(g, with[d->var->i], part) : part;
  }
  return true;
}

bool rp_locate(rp_graph *g, rp_expr load, rp_expr *with) {
  return rp_is_int(rp_load_gate(g, load), true) &&
         rp_invert(g, load->value, rp_store_of(load->value)->index,
                   rp_position(g, load->value, load->args), with);
}

size_t rp_node_reads(rp_graph *g, const rp_node *node, const rp_value *value) {
  rp_exprs loads = rp_node_loads(g, node);
  size_t count = 0;
  RP_EACH (load, loads) count += (*load)->value == value;
  return count;
}

rp_expr rp_load_beside_as(rp_graph *g, const rp_node *node, rp_dtype type, rp_expr e) {
  rp_shape shape = {0};
  rp_expr index[RP_MAX_RANK], with[RP_MAX_VARS] = {0};
  for (int v = 0; v < RP_MAX_VARS; v++) {
    if (!(e->vars >> v & 1)) continue;
    index[shape.rank] = rp_var(g, v, node->extents[v]);
    with[v] = rp_var(g, shape.rank, node->extents[v]);
    shape.dims[shape.rank++] = rp_fixed(node->extents[v]);
  }
  rp_value *value = rp_map_beside(g, node, type, &shape, rp_substitute(g, e, with));
  if (e->type == RP_I64 && (type == RP_I64 || (type == RP_I32 && rp_fits_int(e))))
    value->bounds = e;
  return rp_load(g, value, index);
}

rp_expr rp_replace(rp_graph *g, rp_expr e, void *pair) {
  (void)g;
  const rp_expr *from_to = pair;
  return e == from_to[0] ? from_to[1] : e;
}

rp_store *rp_store_of(const rp_value *value) {
  if (value->node)
    RP_EACH (store, value->node->stores)
      if (store->value == value) return store;
  return NULL;
}
