// Finds chains: which nodes can follow each other within a cluster, and whether that pays.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/codegen/thin.h"
#include "compiler/graph/hazards.h"
#include "compiler/targets/cuda/chain.h"
#include "compiler/targets/narrow.h"

enum { MOST_LINKS = 12, MOST_POINTS = 1 << 22, MOST_PARTS = 256, MOST_RECOMPUTED_PARTS = 96 };
// A block alone is no cluster, and may not even send to itself.
enum { FEWEST_BLOCKS = 2, MOST_BLOCKS = 8 };
enum { MOST_HELD_BYTES = 32 << 10, MOST_INPUT_BYTES = 8 << 10, PADDING = 64 };

typedef struct {
  const rp_node *source;
  rp_node *node;  // It loads what blocks hold.
  rp_group apart; // Its loops that choose the cluster, in an order that all links share.
  bool receives;
} link;

typedef struct {
  rp_emitter *e;
  bool spread; // Over several clusters.
  RP_LIST(link) links;
  RP_LIST(rp_held) held;
  int64_t clusters, held_bytes; // No clusters before the first value is sent.
  link next;
  bool failed;
} plan;

static bool can_link(rp_graph *g, const rp_node *node) {
  RP_EACH (store, node->stores)
    for (int d = 0; d < store->value->shape.rank; d++)
      if (store->index[d]->traits) return false;
  return (node->kind == RP_KIND_MAP || node->kind == RP_KIND_REDUCE) &&
         rp_node_points(node, ~UINT64_C(0)) <= MOST_POINTS &&
         rp_node_parts(g, node).count <= MOST_PARTS;
}

static link *link_of(const plan *p, size_t count, const rp_node *node) {
  for (size_t i = 0; i < count; i++)
    if (p->links.items[i].source == node) return &p->links.items[i];
  return NULL;
}

static bool is_outer_var(const rp_node *node, rp_expr e) {
  return e->op == RP_OP_VAR && e->i < node->outer;
}

static bool add_loop(rp_group *group, rp_expr var) {
  if (rp_group_vars(group) >> var->i & 1) return false;
  group->vars[group->count++] = (int)var->i;
  group->size = (group->count > 1 ? group->size : 1) * (var->hi + 1);
  return true;
}

// Whether the load reads only what its own cluster stores. Each of the two links' loops that choose
// the cluster must index one axis on both sides; those axes are given, a bit each.
static bool stays_in_cluster(plan *p, link *from, const rp_store *store, rp_expr load,
                             uint32_t *axes) {
  const link *known = from->apart.count ? from : p->next.apart.count ? &p->next : NULL;
  rp_group mine = {0}, theirs = {0};
  int rank = load->arg_count, most = p->e->target->multiprocessors / FEWEST_BLOCKS;
  if (!p->spread || (p->clusters && !known)) return !p->spread;
  for (int turn = 0; turn < (known ? known->apart.count : 1); turn++)
    for (int d = 0; d < rank; d++) {
      rp_expr stored = store->index[d], loaded = load->args[d];
      if (!is_outer_var(from->node, stored) || !is_outer_var(p->next.node, loaded) ||
          stored->hi != loaded->hi ||
          (known ? known->apart.vars[turn] != (known == from ? stored : loaded)->i
                 : rp_max(mine.size, 1) * (loaded->hi + 1) > most))
        continue;
      if (!add_loop(&mine, loaded) || !add_loop(&theirs, stored)) return false;
      *axes |= 1U << d;
    }
  if (!mine.count || (known && mine.count != known->apart.count) ||
      (p->next.apart.count && memcmp(mine.vars, p->next.apart.vars, sizeof mine.vars) != 0))
    return false;
  p->next.apart = mine, from->apart = theirs;
  return true;
}

// The value's layout without these axes.
static rp_expr offset_within(rp_graph *g, const rp_value *value, const rp_expr *index,
                             uint32_t axes) {
  rp_value part = *value;
  rp_expr at[RP_MAX_RANK];
  for (int d = 0; d < value->shape.rank; d++) {
    at[d] = axes >> d & 1 ? rp_int(g, 0) : index[d];
    if (axes >> d & 1) part.shape.dims[d] = rp_fixed(1);
  }
  return rp_value_offset(g, &part, at);
}

static const rp_held *hold(plan *p, rp_value *value, const rp_store *store, uint32_t axes) {
  rp_graph *g = p->e->graph;
  RP_EACH (held, p->held)
    if (held->value == value) return held;
  rp_held held = {value, .elements = rp_shape_elements(&value->shape) / (store ? p->clusters : 1)};
  // With room to spare, a padded row is read whole.
  rp_shape shape = rp_shape_of(1, (int64_t[]){rp_round_up(held.elements, PADDING)});
  held.near = rp_value_create(g, store ? RP_F32 : value->type, &shape);
  p->failed |= (p->held_bytes += (int64_t)rp_value_bytes(held.near)) > MOST_HELD_BYTES;
  if (store) {
    rp_expr offset = offset_within(g, value, store->index, axes);
    held.index = rp_arena_copy(g->arena, &offset, 1, sizeof(rp_expr));
  }
  RP_PUSH(g->arena, p->held, held);
  return &p->held.items[p->held.count - 1];
}

static rp_expr load_held(rp_graph *g, const rp_held *held, rp_expr load, uint32_t axes) {
  rp_expr offset = offset_within(g, load->value, load->args, axes);
  return rp_select(g, rp_load_gate(g, load), rp_load(g, held->near, &offset),
                   rp_integer(g, load->type, 0));
}

static bool is_small_input(const rp_graph *g, const rp_value *value) {
  size_t bytes = rp_value_bytes(value);
  return value->port >= 0 && !value->home && bytes && bytes % 4 == 0 && bytes <= MOST_INPUT_BYTES &&
         g->ports.items[value->port].direction == RP_DIRECTION_INPUT;
}

static bool can_send(const rp_node *node, const rp_store *store) {
  uint64_t vars = rp_outer_vars(node) | (rp_store_is_inner(node, store) ? rp_inner_vars(node) : 0);
  return store->expr->type == RP_F32 && rp_compute_type(store->value->type) == RP_F32 &&
         rp_node_points(node, vars) == rp_shape_elements(&store->value->shape);
}

// What an earlier link stores is computed again if that is quick, and else sent.
static rp_expr read_within(rp_graph *g, rp_expr e, void *user) {
  plan *p = user;
  if (e->op != RP_OP_LOAD || e->value->constant) return e;
  if (!p->spread && is_small_input(g, e->value))
    return load_held(g, hold(p, e->value, NULL, 0), e, 0);
  link *from = link_of(p, p->links.count, e->value->node);
  if (!from) return e;
  rp_expr again = !from->receives && p->spread ? rp_recomputed(g, e) : NULL;
  if (again && rp_parts(g, &again, 1).count <= MOST_RECOMPUTED_PARTS)
    return rp_rewrite(g, again, read_within, p);
  const rp_store *store = rp_store_of(e->value);
  uint32_t axes = 0;
  if (!can_send(from->source, store) || !stays_in_cluster(p, from, store, e, &axes))
    return p->failed = true, e;
  p->clusters = p->spread ? from->apart.size : 1;
  p->next.receives = true;
  return load_held(g, hold(p, e->value, store, axes), e, axes);
}

// As many nodes as could be linked.
static void find_links(plan *p, size_t position, const bool *taken) {
  rp_graph *g = p->e->graph;
  for (size_t i = position; i < g->nodes.count && p->links.count < MOST_LINKS; i++) {
    const rp_node *node = g->nodes.items[i];
    if (taken[i]) continue;
    if (!can_link(g, node)) return;
    p->next = (link){node, .node = rp_node_copy(g, node)};
    rp_node_rewrite(g, p->next.node, read_within, p);
    RP_EACH (earlier, p->links) p->failed |= rp_nodes_conflict(g, earlier->node, p->next.node);
    if (p->failed || rp_node_parts(g, p->next.node).count > 2 * MOST_PARTS) return;
    RP_PUSH(g->arena, p->links, p->next);
  }
}

static bool is_loaded(const plan *p, size_t count, const rp_value *near) {
  for (size_t i = 0; i < count; i++)
    if (rp_node_reads(p->e->graph, p->links.items[i].node, near)) return true;
  return false;
}

// The link with the stores that a chain of `count` needs: to its cluster, and to memory for others.
static rp_node *with_stores(const plan *p, size_t count, const rp_chain *chain, const link *l) {
  rp_graph *g = p->e->graph;
  rp_node *node = rp_node_copy(g, l->node);
  node->stores.count = 0;
  RP_EACH (store, l->node->stores) {
    RP_EACH (held, chain->held)
      if (held->value == store->value)
        RP_PUSH(g->arena, node->stores,
                (rp_store){held->near, held->index, rp_unchecked(store->expr)});
    bool wanted = store->value->port >= 0 || !store->value->node;
    RP_EACH (user, store->value->users) wanted |= !link_of(p, count, *user);
    if (wanted) RP_PUSH(g->arena, node->stores, *store);
  }
  return node;
}

// What each block reads of weights for the link.
static int64_t weight_bytes(rp_graph *g, const link *l, rp_room room) {
  rp_exprs loads = rp_node_loads(g, l->node);
  int64_t bytes = 0;
  RP_EACH (load, loads)
    if ((*load)->traits == RP_HAS_LOAD)
      bytes += rp_node_points(l->node, (*load)->vars & ~rp_group_vars(&l->apart)) *
               (int64_t)rp_dtype_size((*load)->value->type);
  return bytes / room.blocks;
}

// A link that neither sends nor receives is spread over all clusters.
static rp_room room_of(const rp_chain *chain, const link *l) {
  return (rp_room){l->apart, chain->blocks * (l->apart.count ? 1 : chain->clusters),
                   chain->threads};
}

// Ends the chain where it has saved most time, after `count` links.
static rp_chain weigh(const plan *p, int threads, size_t *count) {
  // Microseconds: what a step spends on starting and on its first loads, what a cluster adds to
  // that, what sending takes, and the longest link for which the estimates are good enough.
  const float STARTING = 1.1F, CLUSTER = 0.3F, SENDING = 0.2F, LONGEST = 2.6F;
  rp_emitter *e = p->e;
  rp_chain chain = {.clusters = (int)p->clusters, .blocks = MOST_BLOCKS, .threads = threads},
           best = {0};
  while (chain.blocks > FEWEST_BLOCKS &&
         chain.clusters * chain.blocks > (int)e->target->multiprocessors)
    chain.blocks /= 2;
  chain.microseconds = STARTING + CLUSTER;
  float apart = 0;
  int64_t weights = 0;
  for (size_t i = 0, level = 0; i < p->links.count; i++) {
    const link *l = &p->links.items[i];
    weights += weight_bytes(e->graph, l, room_of(&chain, l));
    if (weights > 4 * threads * rp_chain_early_words(threads)) break;
    float own = rp_loops_time(e, l->node, room_of(&chain, l));
    if (own > LONGEST) break;
    // Nodes that need nothing of each other would share a step anyway.
    bool follows = !i;
    for (size_t j = level; j < i; j++)
      follows |= rp_nodes_conflict(e->graph, p->links.items[j].source, l->source);
    if (follows) level = i, apart += rp_loops_time(e, l->source, (rp_room){0});
    chain.microseconds += own - STARTING + (l->receives ? SENDING : 0);
    chain.saved = apart - chain.microseconds;
    if (l->receives && chain.saved > best.saved) best = chain, *count = i + 1;
  }
  return best;
}

static void settle(const plan *p, size_t count, rp_chain *chain, bool *taken) {
  rp_graph *g = p->e->graph;
  rp_node *all = rp_node_copy(g, p->links.items->source);
  RP_EACH (held, p->held)
    if (is_loaded(p, count, held->near)) RP_PUSH(g->arena, chain->held, *held);
  chain->node = all;
  for (const link *l = p->links.items; l < p->links.items + count; l++) {
    const rp_node *node = with_stores(p, count, chain, l);
    if (node->stores.count) {
      rp_loops loops = rp_schedule_within(p->e, l->node, room_of(chain, l));
      loops.node = rp_addressed(g, node);
      RP_PUSH(g->arena, chain->links, loops);
    }
    rp_node_add_origins(g, all, l->source);
    taken[l->source->position] = true;
  }
}

rp_chain rp_plan_chain(rp_emitter *e, size_t position, bool *taken) {
  plan plans[2] = {{.e = e}, {e, .spread = true}}, *chosen = NULL;
  rp_chain best = {0};
  if (!(e->target->features & RP_FEATURE_CLUSTERS)) return best;
  size_t length = 0, count = 0;
  for (plan *p = plans; p < plans + RP_COUNT(plans); p++) {
    find_links(p, position, taken);
    for (int threads = 256; p->clusters && threads <= 512; threads *= 2) {
      rp_chain chain = weigh(p, threads, &count);
      if (chain.saved > best.saved) best = chain, length = count, chosen = p;
    }
  }
  if (chosen) settle(chosen, length, &best, taken);
  return best;
}
