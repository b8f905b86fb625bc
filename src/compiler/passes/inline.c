// A map that joined no producer is computed by its readers instead, where that repeats little work.
#include "compiler/passes/passes.h"

enum { MOST_PARTS = 256, CHEAP_OPERATIONS = 6, CHEAP_LOADS = 2, CHEAP_PARTS = 48 };
enum { MOST_REDONE = 1 << 23 };

typedef struct {
  rp_node *reader;
  rp_exprs loads;
} context;

// `e`, a part of the value's store, at the variables 0 to rank - 1 of the value. Or NULL.
static rp_expr by_axes(rp_graph *g, const rp_store *store, rp_expr e) {
  rp_expr axes[RP_MAX_RANK], with[RP_MAX_VARS];
  rp_vars(g, &store->value->shape, 0, axes);
  return rp_invert(g, store->value, store->index, rp_position(g, store->value, axes), with)
             ? rp_substitute(g, e, with)
             : NULL;
}

// What the value's map stores at the variables 0 to rank - 1, or NULL.
static rp_expr source_of(rp_graph *g, const rp_value *value) {
  const rp_node *node = value->node;
  if (value->constant || value->port >= 0 || !node || node->kind != RP_KIND_MAP ||
      node->stores.count != 1)
    return NULL;
  return by_axes(g, node->stores.items, node->stores.items->expr);
}

// A few plain operations on a load or two: as quick to redo as to read.
static bool is_cheap(rp_exprs parts) {
  int operations = 0, loads = 0;
  RP_EACH (part, parts) {
    rp_op op = (*part)->op;
    if ((op >= RP_OP_SQRT && op < RP_OP_ADD) || op == RP_OP_POW) return false;
    loads += op == RP_OP_LOAD;
    operations += op != RP_OP_LOAD && (*part)->traits & RP_HAS_LOAD;
  }
  return parts.count <= CHEAP_PARTS && operations <= CHEAP_OPERATIONS && loads <= CHEAP_LOADS;
}

// Where steps are dear, a small reader redoes in less time than one takes.
static bool is_small(const rp_graph *g, const rp_node *reader, rp_exprs parts) {
  return !g->cheap_steps && reader->kind == RP_KIND_MAP && parts.count <= MOST_PARTS / 2 &&
         rp_node_points(reader, rp_outer_vars(reader)) <= MOST_REDONE / (int64_t)parts.count;
}

static bool is_read_once(const context *c, rp_expr load) {
  const rp_node *reader = c->reader;
  int64_t reads = 0;
  RP_EACH (other, c->loads) reads += (*other)->value == load->value;
  uint64_t inner = load->vars & rp_inner_vars(reader) ? rp_inner_vars(reader) : 0;
  return load->value->users.count == 1 && reads == 1 &&
         rp_node_points(reader, rp_outer_vars(reader) | inner) <=
             rp_shape_elements(&load->value->shape);
}

static rp_expr inline_map(rp_graph *g, rp_expr e, void *user) {
  const context *c = user;
  rp_expr source = e->op == RP_OP_LOAD ? source_of(g, e->value) : NULL;
  if (!source) return e;
  rp_exprs parts = rp_parts(g, &source, 1);
  bool pays = is_read_once(c, e) ? parts.count <= MOST_PARTS
                                 : (is_cheap(parts) || is_small(g, c->reader, parts)) &&
                                       c->loads.count * parts.count <= (size_t)4 * MOST_PARTS;
  rp_expr inlined = pays ? rp_inline_load(g, e, source) : NULL;
  if (!inlined) return e;
  rp_node_add_origins(g, c->reader, e->value->node);
  return inlined;
}

void rp_inline_maps(const rp_pipeline *p) {
  rp_graph *g = p->graph;
  RP_EACH (node, g->nodes) {
    context c = {*node, rp_node_loads(g, *node)};
    rp_rewrite_around_operands(g, *node, inline_map, &c);
  }
}

// The map's only load of the value, if it also loads `other`. Else NULL.
static rp_expr load_beside(rp_graph *g, const rp_node *map, const rp_value *value,
                           const rp_value *other) {
  rp_exprs loads = rp_node_loads(g, map);
  rp_expr found = NULL;
  bool both = false;
  RP_EACH (load, loads) {
    if ((*load)->value == value && found) return NULL;
    if ((*load)->value == value) found = *load;
    both |= (*load)->value == other;
  }
  return both ? found : NULL;
}

// A product may have taken in half of a map that needs its plain result anyway, as a rotary
// embedding does. That half goes back, and leaves one result, which can be merged with its
// siblings.
void rp_return_halves(const rp_pipeline *p) {
  rp_graph *g = p->graph;
  RP_EACH (node, g->nodes) {
    if ((*node)->kind != RP_KIND_CONTRACT || (*node)->stores.count != 2) continue;
    const rp_store *plain = (*node)->stores.items, *half = plain + 1;
    rp_node *reader = half->value->users.count == 1 ? half->value->users.items[0] : NULL;
    if (!reader || reader->kind != RP_KIND_MAP || half->value->port >= 0) continue;
    rp_expr load = load_beside(g, reader, half->value, plain->value);
    rp_expr rest = rp_rewrite(g, half->expr, rp_replace,
                              (rp_expr[]){plain->expr, rp_load(g, plain->value, plain->index)});
    if (!load || rest->traits & RP_HAS_FOLD || !is_cheap(rp_parts(g, &rest, 1))) continue;
    rp_expr source = by_axes(g, half, rest),
            inlined = source ? rp_inline_load(g, load, source) : NULL;
    if (inlined) rp_node_rewrite(g, reader, rp_replace, (rp_expr[]){load, inlined});
  }
}
