// A small product can do the step that makes its activations, such as a norm, a gate or a depthwise
// convolution. Each block computes the rows and the depth of its own tile, as the plain kernel
// would, and hands them to the product in shared memory. Blocks that differ in their columns repeat
// that work.
#include <math.h>

#include "compiler/graph/hazards.h"
#include "compiler/targets/cuda/product.h"
#include "compiler/targets/narrow.h"

enum { FARTHEST = 16, MOST_POINTS = 1 << 23, MOST_PARTS = 256 };
// The loops of a block's share. The producer's own inner ones follow, unless they are the depth.
enum { TILE, PART, ROW, DEPTH, OWN };

typedef struct {
  rp_emitter *e;
  const rp_tiled *t;
  const rp_node *node;
  const rp_store *store;     // Of the activations.
  rp_expr with[RP_MAX_VARS]; // The node's variables, in the product's.
  bool by_rows;              // Whether its folds run along the depth, as a norm's do.
} producer;

static bool reads_other_results(rp_graph *g, const rp_node *product, const rp_node *node) {
  RP_EACH (store, product->stores)
    if (rp_node_overwrites(node, rp_parts(g, &store->expr, 1)) ||
        rp_node_overwrites(node, rp_parts(g, store->index, (size_t)store->value->shape.rank)))
      return true;
  return false;
}

// Whether each block can have its tile, and may read what the node reads at any time in the step.
static bool fits(producer *p) {
  rp_graph *g = p->e->graph;
  const rp_tiled *t = p->t;
  const rp_node *node = p->node;
  const rp_value *value = p->store->value;
  rp_exprs loads = rp_node_loads(g, node);
  if (!rp_reads_each_once(g, t, value) || !t->product.weight[1] ||
      t->product.routes[0] < RP_ROUTE_COPY || t->sides->length != t->c.k.size ||
      node->inner + OWN > RP_MAX_VARS || !rp_locate(g, t->c.a, p->with) ||
      rp_node_overwrites(node, loads) || rp_node_overwrites(t->source, loads) ||
      reads_other_results(g, t->source, node))
    return false;
  p->by_rows = rp_store_is_inner(node, p->store);
  RP_EACH (store, node->stores) {
    if (!p->by_rows && rp_store_is_inner(node, store)) return false;
    if (store->value->port >= 0 && (store->value->home || store->value->replaces)) return false;
  }
  for (int v = 0; p->by_rows && v < node->outer + node->inner; v++)
    if (p->with[v] && p->with[v]->vars & rp_group_vars(v < node->outer ? &t->c.k : &t->c.m))
      return false;
  return true;
}

// The node in the loops of a block's share, with all of its stores.
static rp_node *in_tile(const producer *p, const int64_t *extents, rp_expr depth) {
  rp_graph *g = p->e->graph;
  const rp_contraction *c = &p->t->c;
  const rp_node *source = p->node;
  rp_node *node = rp_node_copy(g, source);
  rp_expr at[RP_MAX_VARS] = {0}, with[RP_MAX_VARS] = {0};
  rp_expr row = rp_add(g, rp_with(g, RP_OP_MUL, rp_var(g, TILE, extents[TILE]), extents[ROW]),
                       rp_var(g, ROW, extents[ROW]));
  rp_group_split(g, p->t->source, &c->m, rp_with(g, RP_OP_MIN, row, c->m.size - 1), at);
  rp_group_split(g, p->t->source, &c->k, depth, at);
  for (int v = 0; v < source->outer + source->inner; v++) {
    int own = OWN + v - source->outer;
    if (v >= source->outer && !p->by_rows)
      with[v] = rp_var(g, own, node->extents[own] = source->extents[v]);
    else if (p->with[v])
      with[v] = rp_substitute(g, p->with[v], at);
  }
  rp_node_substitute(g, node, with);
  for (int v = 0; v < OWN; v++) node->extents[v] = extents[v];
  node->outer = p->by_rows ? DEPTH : OWN, node->inner = p->by_rows ? 1 : source->inner;
  return node;
}

static bool checks_only_its_range(rp_graph *g, const rp_node *node) {
  rp_exprs parts = rp_node_parts(g, node);
  RP_EACH (part, parts)
    if ((*part)->op == RP_OP_CHECK &&
        (*part != node->stores.items->expr || (*part)->i != RP_FAULT_OVERFLOW))
      return false;
  return true;
}

// A block's share under these tiles, whose first store is the handed one. NULL if it has none.
static const rp_node *share_of(const producer *p, const rp_tiles *t, rp_room *room) {
  rp_graph *g = p->e->graph;
  const rp_contraction *c = &p->t->c;
  const rp_value *value = p->store->value;
  int64_t pitch = rp_ceil_div(rp_tiles_chunks(&p->t->product, t), t->split) * t->panels * 8 *
                  rp_group_elements(p->t->sides);
  int64_t rows = rp_min(t->tile[t->swap], c->m.size);
  int64_t extents[OWN] = {rp_ceil_div(c->m.size, rows), t->split, rows, rp_min(pitch, c->k.size)};
  bool kept = value->users.count > 1 || value->port >= 0,
       ragged = t->split * extents[DEPTH] > c->k.size;
  if ((p->by_rows && t->split > 1) ||
      (ragged && (kept || p->node->stores.count > 1 || !checks_only_its_range(g, p->node))))
    return NULL;
  rp_expr index[] = {rp_var(g, ROW, rows), rp_var(g, DEPTH, extents[DEPTH])},
          part = rp_var(g, PART, t->split);
  rp_expr depth = rp_add(g, rp_with(g, RP_OP_MUL, part, extents[DEPTH]), index[1]);
  rp_node *node = in_tile(p, extents, depth);
  rp_store *own = &node->stores.items[p->store - p->node->stores.items], whole = *own;
  rp_expr x = rp_unchecked(whole.expr),
          padded = rp_select(g, rp_with(g, RP_OP_LT, depth, c->k.size), x, rp_number(g, RP_F32, 0));
  rp_shape shape = rp_shape_of(2, (int64_t[]){rows, pitch});
  *own = *node->stores.items;
  *node->stores.items = (rp_store){rp_value_create(g, value->type, &shape),
                                   rp_arena_copy(g->arena, index, 2, sizeof(rp_expr)),
                                   rp_rewrite(g, whole.expr, rp_replace, (rp_expr[]){x, padded})};
  if (kept) RP_PUSH(g->arena, node->stores, whole);
  rp_expr block = rp_add(g, rp_with(g, RP_OP_MUL, rp_var(g, TILE, extents[TILE]), t->split), part);
  *room = (rp_room){rp_group_of(node, block->vars, block), 1, t->threads};
  return node;
}

// What the share adds to its product's time: all but a step's start and its first loads.
static float time_of(const producer *p, const rp_tiles *t) {
  const float STARTING = 1.05F;
  rp_room room;
  const rp_node *share = share_of(p, t, &room);
  return share ? rp_loops_time(p->e, share, room) - STARTING : INFINITY;
}

// The product's tilings that may take less than `limit`, with the time of their shares.
static rp_menu *menu_of(const producer *p, float limit) {
  rp_emitter *e = p->e;
  rp_arena *arena = e->graph->arena;
  const rp_menu *bare = rp_tiles_menu(e, &p->t->product);
  rp_menu *menu = rp_menu_within(
      e, bare, rp_arena_format(arena, "of %s", rp_loops_menu(e, p->node, (rp_room){0})->signature));
  if (menu->least) return menu;
  rp_table times = {.arena = arena};
  RP_EACH (choice, bare->choices) {
    if (choice->microseconds > limit) continue;
    rp_tiles t = rp_tiles_of(choice);
    int64_t key[] = {t.tile[t.swap], t.split, t.threads,
                     rp_ceil_div(rp_tiles_chunks(&p->t->product, &t), t.split) * t.panels};
    float *time = rp_table_get(&times, key, sizeof key);
    if (!time) {
      *(time = RP_NEW(arena, float, 1)) = time_of(p, &t);
      rp_table_put(&times, rp_arena_copy(arena, key, 1, sizeof key), sizeof key, time);
    }
    if (isfinite(*time)) rp_offer_tiles(e, menu, &t, t.microseconds + *time);
  }
  return menu;
}

// The first reader of the store, if that is a product which can run now. With a second product to
// run beside it, no step would be saved.
static rp_node *product_after(rp_graph *g, const rp_node *node, const rp_store *store,
                              bool *taken) {
  const rp_value *value = store->value;
  int products = 0;
  RP_EACH (user, value->users)
    products += (*user)->kind == RP_KIND_CONTRACT && (*user)->folds.items->term->op == RP_OP_MUL &&
                (*user)->folds.items->term->args[0]->value == value;
  rp_node *first = products == 1 ? value->users.items[value->users.count - 1] : NULL;
  if (!first || value->node != node || first->kind != RP_KIND_CONTRACT ||
      first->position > node->position + FARTHEST)
    return NULL;
  return rp_can_advance(g, first, node->position + 1, taken) ? first : NULL;
}

// In microseconds, as measured on an H200. Short steps that overlap take less than their estimates,
// and a norm's share more.
static float least_gain(const producer *p) {
  if (!(p->e->target->features & RP_FEATURE_DEPENDENT_LAUNCH)) return 0;
  return p->by_rows ? 0.8F : 0.55F;
}

bool rp_plan_producer(rp_emitter *e, const rp_node *node, rp_tiled *t, bool *taken) {
  rp_graph *g = e->graph;
  if (node->kind > RP_KIND_REDUCE || rp_node_points(node, ~UINT64_C(0)) > MOST_POINTS ||
      rp_node_parts(g, node).count > MOST_PARTS)
    return false;
  RP_EACH (store, node->stores) {
    producer p = {e, t, node, .store = store};
    rp_node *product = product_after(g, node, store, taken);
    if (!product || !rp_plan_product(e, product, t) || !fits(&p)) continue;
    float limit = rp_loops_time(e, node, (rp_room){0}) + rp_tiles_menu(e, &t->product)->least -
                  least_gain(&p);
    t->product.produced = true;
    t->product.windows = (rp_windows){0}; // The depth is handed over in one piece, and not by taps.
    rp_menu *menu = menu_of(&p, limit);
    if (rp_menu_least(menu) > limit) continue;
    t->tiles = rp_tiles_of(rp_menu_choose(e, menu));
    rp_room room;
    const rp_node *share = share_of(&p, &t->tiles, &room);
    // Another node with the same signature may have made the menu.
    if (!share || isinf(rp_loops_time(e, share, room))) continue;
    t->producer = node, t->share = rp_schedule_within(e, share, room);
    return taken[product->position] = true;
  }
  return false;
}
