#include "compiler/targets/pieces.h"

#include <string.h>

#include "compiler/targets/narrow.h"

// A node with fewer points is quicker whole. A CPU evaluates every choice at every point, so there
// each cut saves as much as the first. A GPU needs so many points for each.
enum { FINE_POINTS = 1 << 6, FINE_CUTS = 64, COARSE_POINTS = 1 << 15, COARSE_CUTS = 7 };

// The variable and the value from which a choice between memories goes the other way.
static bool find_cut(rp_graph *g, const rp_node *node, int *var, int64_t *at) {
  rp_exprs parts = rp_node_parts(g, node);
  for (size_t i = parts.count; i--;) {
    rp_expr e = parts.items[i];
    if (e->op != RP_OP_SELECT || e->args[0]->op != RP_OP_LT || !(e->traits & RP_HAS_LOAD) ||
        !(e->args[1]->traits && e->args[2]->traits))
      continue;
    const rp_expr *sides = e->args[0]->args;
    int side = sides[1]->op == RP_OP_VAR;
    if (sides[side]->op != RP_OP_VAR || sides[!side]->op != RP_OP_CONST) continue;
    *var = (int)sides[side]->i, *at = sides[!side]->i + side;
    if (*var<node->outer && * at> 0 && *at < node->extents[*var]) return true;
  }
  return false;
}

static rp_node *part_of(rp_graph *g, const rp_node *node, int var, int64_t first, int64_t end) {
  rp_node *part = rp_node_copy(g, node);
  rp_expr with[RP_MAX_VARS] = {0};
  with[var] = rp_with(g, RP_OP_ADD, rp_var(g, var, part->extents[var] = end - first), first);
  rp_node_substitute(g, part, with);
  return part;
}

static void cut(rp_graph *g, const rp_node *node, rp_pieces *pieces, int *cuts_left) {
  int var;
  int64_t at;
  if (!*cuts_left || !find_cut(g, node, &var, &at)) {
    RP_PUSH(g->arena, *pieces, rp_node_copy(g, node));
    return;
  }
  --*cuts_left;
  cut(g, part_of(g, node, var, 0, at), pieces, cuts_left);
  cut(g, part_of(g, node, var, at, node->extents[var]), pieces, cuts_left);
}

void rp_cut(rp_graph *g, const rp_node *node, rp_cutting cutting, rp_pieces *pieces) {
  int64_t points = rp_node_points(node, rp_outer_vars(node) | rp_inner_vars(node));
  bool map = node->kind == RP_KIND_MAP;
  int cuts = 0;
  if (cutting == RP_CUT_FINE && (map || node->kind == RP_KIND_REDUCE) && points >= FINE_POINTS)
    cuts = FINE_CUTS;
  if (cutting == RP_CUT_COARSE && map && points / COARSE_POINTS >= 4)
    cuts = (int)rp_min(points / COARSE_POINTS, COARSE_CUTS);
  cut(g, node, pieces, &cuts);
}

// A value that lives inside another, so far along each axis. The host has `more` leading axes.
typedef struct {
  rp_value *host;
  int64_t more, shifts[RP_MAX_RANK];
} home;

// The value that the piece copies, element for element, and where it puts it. Or NULL.
static rp_value *copied_by(rp_graph *g, const rp_node *piece, home *to) {
  const rp_store *store = piece->stores.items;
  rp_expr source = rp_unchecked(store->expr);
  if (piece->kind != RP_KIND_MAP || piece->stores.count != 1 || source->op != RP_OP_LOAD)
    return NULL;
  rp_value *guest = source->value, *host = store->value;
  int more = host->shape.rank - guest->shape.rank;
  if (guest->constant || guest->port >= 0 || host->port >= 0 || !guest->node ||
      guest->type != host->type || more < 0 || guest->minor + more != host->minor ||
      !rp_is_int(rp_load_gate(g, source), true))
    return NULL;
  *to = (home){host, more, {0}};
  for (int d = 0; d < host->shape.rank; d++) {
    rp_expr shift = d < more ? store->index[d] : rp_sub(g, store->index[d], source->args[d - more]);
    if (shift->op != RP_OP_CONST) return NULL;
    to->shifts[d] = shift->i;
  }
  return guest;
}

typedef struct {
  const home **homes; // These are by value id.
  bool *hosts;
  uint32_t *padded_axes; // Those past whose ends the value is read.
} lodging;

static void find_padded_axes(rp_graph *g, lodging *l, const rp_node *piece) {
  rp_exprs loads = rp_node_loads(g, piece);
  RP_EACH (load, loads)
    for (int d = 0; d < (*load)->arg_count; d++)
      if ((*load)->args[d]->lo < 0 || (*load)->args[d]->hi >= (*load)->value->shape.dims[d].value)
        l->padded_axes[(*load)->value->id] |= 1U << d;
}

// Whether the pieces of one node, from the first on, copy all of the guest to this home, and
// nothing that should read zeros would read its neighbours there.
static bool can_house(rp_graph *g, const lodging *l, const rp_value *guest, const home *to,
                      rp_node *const *pieces, size_t count) {
  for (int d = 0; d < guest->shape.rank; d++)
    if (l->padded_axes[guest->id] >> d & 1 &&
        guest->shape.dims[d].value != to->host->shape.dims[d + to->more].value)
      return false;
  int64_t points = 0;
  home other;
  for (size_t i = 0; i < count && pieces[i]->position == pieces[0]->position; i++)
    if (copied_by(g, pieces[i], &other) == guest && !memcmp(to, &other, sizeof other))
      points += rp_node_points(pieces[i], rp_outer_vars(pieces[i]));
  return points == rp_shape_elements(&guest->shape) && !l->hosts[guest->id];
}

// Drops the pieces that copy a guest to its home.
static void house_guests(rp_graph *g, lodging *l, rp_pieces *pieces) {
  size_t kept = 0;
  for (size_t i = 0; i < pieces->count; i++) {
    home to;
    const rp_value *guest = copied_by(g, pieces->items[i], &to);
    const home **at = guest ? &l->homes[guest->id] : NULL;
    if (at && !*at && can_house(g, l, guest, &to, pieces->items + i, pieces->count - i)) {
      *at = rp_arena_copy(g->arena, &to, 1, sizeof to);
      l->hosts[to.host->id] = true;
    }
    if (!at || !*at || memcmp(*at, &to, sizeof to) != 0) pieces->items[kept++] = pieces->items[i];
  }
  pieces->count = kept;
}

static const rp_expr *shifted(rp_graph *g, const home *h, const rp_expr *index) {
  rp_expr *moved = RP_NEW(g->arena, rp_expr, (size_t)h->host->shape.rank);
  for (int d = 0; d < h->host->shape.rank; d++)
    moved[d] = rp_with(g, RP_OP_ADD, d < h->more ? rp_int(g, 0) : index[d - h->more], h->shifts[d]);
  return moved;
}

static rp_expr load_from_host(rp_graph *g, rp_expr e, void *homes) {
  const home *h = e->op == RP_OP_LOAD ? ((const home **)homes)[e->value->id] : NULL;
  return h ? rp_load(g, h->host, shifted(g, h, e->args)) : e;
}

rp_pieces rp_cut_graph(rp_graph *g, rp_cutting cutting) {
  rp_pieces pieces = {0};
  lodging l = {RP_NEW(g->arena, const home *, g->value_count),
               RP_NEW(g->arena, bool, g->value_count), RP_NEW(g->arena, uint32_t, g->value_count)};
  RP_EACH (node, g->nodes) rp_cut(g, *node, cutting, &pieces);
  RP_EACH (piece, pieces) find_padded_axes(g, &l, *piece);
  house_guests(g, &l, &pieces);
  RP_EACH (piece, pieces) {
    rp_node_rewrite(g, *piece, load_from_host, (void *)l.homes);
    RP_EACH (store, (*piece)->stores) {
      const home *h = l.homes[store->value->id];
      if (h) *store = (rp_store){h->host, shifted(g, h, store->index), store->expr};
    }
  }
  return pieces;
}

void rp_cut_in_place(rp_graph *g, rp_cutting cutting) {
  rp_pieces pieces = rp_cut_graph(g, cutting);
  bool *written = RP_NEW(g->arena, bool, g->value_count);
  g->nodes.count = 0;
  RP_EACH (piece, pieces) {
    RP_PUSH(g->arena, g->nodes, *piece);
    RP_EACH (store, (*piece)->stores) {
      store->value->node = written[store->value->id] ? NULL : *piece;
      written[store->value->id] = true;
    }
  }
  rp_graph_sweep(g);
}
