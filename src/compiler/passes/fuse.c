// A consumer joins its producer when it needs only what the producer has at the same point of its
// loops. This one rule gives a product its bias, activation and residual, chains maps, and turns
// the several reductions and maps of a softmax or a norm, however they were spelled, into one node.
#include "compiler/passes/passes.h"

#include "compiler/graph/contraction.h"

enum { MOST_STORES = 96, MOST_FOLDS = 4, MOST_PARTS = 1024, LONG_ROW = 1 << 14, MANY_ROWS = 32 };

static uint64_t live_vars(const rp_node *node, uint64_t vars) {
  for (int v = 0; v < node->outer + node->inner; v++)
    if (node->extents[v] == 1) vars &= ~(UINT64_C(1) << v);
  return vars;
}

// Sets the consumer's variables in terms of the producer's, so that `load` reads what is stored.
static bool align_loops(rp_graph *g, const rp_node *consumer, const rp_node *producer, rp_expr load,
                        rp_expr *with) {
  const rp_store *store = rp_store_of(load->value);
  if (!rp_invert(g, load->value, load->args, rp_position(g, load->value, store->index), with))
    return false;
  uint64_t left = live_vars(consumer, rp_outer_vars(consumer) | rp_inner_vars(consumer));
  for (int v = 0; v < RP_MAX_VARS; v++)
    if (with[v]) left &= ~(UINT64_C(1) << v);
  int64_t row = rp_node_points(producer, rp_inner_vars(producer));
  if (left) { // The consumer spreads one result over a row: that must be the producer's row.
    if (producer->kind != RP_KIND_REDUCE || rp_store_is_inner(producer, store) ||
        rp_node_points(consumer, left) != row ||
        (g->cheap_steps && row > LONG_ROW && // A GPU cuts such rows itself.
         rp_node_points(producer, rp_outer_vars(producer)) < MANY_ROWS))
      return false;
    rp_group from = rp_group_of(consumer, left, rp_int(g, 0));
    rp_group to = rp_group_of(producer, rp_inner_vars(producer), rp_int(g, 0));
    rp_group_split(g, consumer, &from, rp_group_position(g, producer, &to), with);
  }
  if (consumer->kind == RP_KIND_MAP) return true;
  for (int v = 0; v < consumer->outer + consumer->inner; v++)
    if (with[v] &&
        with[v]->vars & (v < consumer->outer ? rp_inner_vars(producer) : rp_outer_vars(producer)))
      return false;
  return rp_node_points(consumer, rp_inner_vars(consumer)) == row;
}

typedef struct {
  const rp_node *producer;
  bool failed;
} joining;

static rp_expr take_from_producer(rp_graph *g, rp_expr e, void *user) {
  joining *j = user;
  if (e->op == RP_OP_FOLD)
    return rp_fold_result(g, (int)(e->i + j->producer->folds.count), e->type);
  if (e->op != RP_OP_LOAD || e->value->node != j->producer) return e;
  const rp_store *store = rp_store_of(e->value);
  if (rp_is_int(rp_load_gate(g, e), true) &&
      rp_position(g, e->value, e->args) == rp_position(g, e->value, store->index))
    return store->expr;
  j->failed = true;
  return e;
}

static bool join(rp_graph *g, rp_node *consumer, rp_node *producer, rp_expr load) {
  rp_expr with[RP_MAX_VARS];
  if ((consumer->kind == RP_KIND_REDUCE &&
       (producer->kind != RP_KIND_REDUCE ||
        producer->folds.count + consumer->folds.count > MOST_FOLDS)) ||
      producer->stores.count + consumer->stores.count > MOST_STORES ||
      !align_loops(g, consumer, producer, load, with))
    return false;
  rp_node *moved = rp_node_copy(g, consumer);
  rp_node_substitute(g, moved, with);
  joining j = {producer, false};
  rp_node_rewrite(g, moved, take_from_producer, &j);
  if (j.failed || rp_node_parts(g, moved).count > MOST_PARTS) return false;
  RP_EACH (fold, moved->folds) RP_PUSH(g->arena, producer->folds, *fold);
  RP_EACH (store, moved->stores) {
    store->value->node = producer;
    RP_PUSH(g->arena, producer->stores, *store);
  }
  rp_node_add_origins(g, producer, consumer);
  consumer->stores.count = 0;
  return true;
}

static bool can_fuse(const rp_node *node) {
  return node->kind == RP_KIND_MAP || node->kind == RP_KIND_REDUCE ||
         node->kind == RP_KIND_CONTRACT || node->kind == RP_KIND_ATTENTION;
}

static rp_node *producer_of(rp_expr load) {
  return load->value->constant ? NULL : load->value->node;
}

// By position.
typedef struct {
  bool read;
  size_t depth; // The nodes on the longest path that ends with it.
} standing;

// The node that took the consumer in, or NULL. A producer may wait for the consumer's other inputs
// as long as no one has read it yet. Folds are tried before maps, and first the end of the longest
// path, or else the latest, so that a shortcut need not wait for that path.
static rp_node *join_best(rp_graph *g, rp_node *consumer, rp_exprs loads, standing *all) {
  enum { MOST_TRIES = 8 };
  size_t latest = 0, deepest = SIZE_MAX;
  RP_EACH (load, loads) {
    if (!producer_of(*load)) continue;
    size_t at = producer_of(*load)->position;
    if (deepest == SIZE_MAX || all[at].depth > all[deepest].depth ||
        (all[at].depth == all[deepest].depth && at > deepest))
      deepest = at;
    if (at > latest) latest = at;
  }
  for (int maps = 0, tries = 0; maps < 2; maps++)
    for (int rank = 0; rank < 3; rank++)
      RP_EACH (load, loads) {
        rp_node *producer = producer_of(*load);
        if (!producer || !can_fuse(producer) || (producer->kind == RP_KIND_MAP) != maps) continue;
        bool earlier = producer->position != latest;
        if (rank != (producer->position == deepest ? 0 : 1 + earlier) ||
            (earlier && all[producer->position].read))
          continue;
        if (tries++ == MOST_TRIES) return NULL;
        if (!join(g, consumer, producer, *load)) continue;
        if (earlier) {
          all[consumer->position] = all[producer->position];
          g->nodes.items[producer->position] = consumer;
          g->nodes.items[producer->position = consumer->position] = producer;
        }
        return producer;
      }
  return NULL;
}

// A square on its way into a norm's sum is better left to that sum than stored beside its root.
static bool belongs_to_reader(const rp_node *node) {
  const rp_value *value = node->stores.items->value;
  rp_expr x = node->stores.items->expr;
  return node->kind == RP_KIND_MAP && node->stores.count == 1 && value->port < 0 &&
         value->users.count == 1 && value->users.items[0]->kind == RP_KIND_REDUCE &&
         x->op == RP_OP_MUL && x->args[0] == x->args[1] && x->args[0]->op == RP_OP_LOAD &&
         x->args[0]->value->users.count > 1 &&
         !(producer_of(x->args[0]) && producer_of(x->args[0])->kind == RP_KIND_REDUCE);
}

void rp_fuse_consumers(const rp_pipeline *p) {
  rp_graph *g = p->graph;
  standing *all = RP_NEW(g->arena, standing, g->nodes.count);
  for (size_t i = 0; i < g->nodes.count; i++) {
    rp_node *node = g->nodes.items[i], *joined = NULL;
    rp_exprs loads = rp_node_loads(g, node);
    if ((node->kind == RP_KIND_MAP || node->kind == RP_KIND_REDUCE) && !belongs_to_reader(node))
      joined = join_best(g, node, loads, all);
    standing *own = &all[joined ? joined->position : i];
    RP_EACH (load, loads) {
      if (!producer_of(*load) || producer_of(*load) == joined) continue;
      standing *other = &all[producer_of(*load)->position];
      other->read = true;
      if (other->depth >= own->depth) own->depth = other->depth + 1;
    }
  }
}
