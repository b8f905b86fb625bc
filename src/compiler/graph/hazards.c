#include "compiler/graph/hazards.h"

static const rp_value *memory_of(const rp_value *value) {
  if (value->home) return value->home;
  return value->replaces ? value->replaces : value;
}

static bool writes(const rp_node *node, const rp_value *value) {
  RP_EACH (store, node->stores)
    if (memory_of(store->value) == memory_of(value)) return true;
  return false;
}

bool rp_node_overwrites(const rp_node *node, rp_exprs parts) {
  RP_EACH (part, parts)
    if ((*part)->value && writes(node, (*part)->value)) return true;
  return false;
}

static bool disturbs(rp_graph *g, const rp_node *writer, const rp_node *other) {
  RP_EACH (store, other->stores) {
    // Two that write one value write different pieces of it.
    RP_EACH (own, writer->stores)
      if (own->value != store->value && memory_of(own->value) == memory_of(store->value))
        return true;
    // An append's index reads a length.
    if (rp_node_overwrites(writer, rp_parts(g, store->index, (size_t)store->value->shape.rank)))
      return true;
  }
  return rp_node_overwrites(writer, rp_node_loads(g, other));
}

bool rp_nodes_conflict(rp_graph *g, const rp_node *a, const rp_node *b) {
  return disturbs(g, a, b) || disturbs(g, b, a);
}

bool rp_can_advance(rp_graph *g, const rp_node *node, size_t position, const bool *done) {
  for (size_t i = node->position; i-- > position;)
    if (!done[i] && rp_nodes_conflict(g, g->nodes.items[i], node)) return false;
  return true;
}

bool rp_loads_can_wait(const rp_graph *g, rp_exprs parts, const rp_node *from, const rp_node *to) {
  enum { FARTHEST = 256 }; // Keeps a build linear.
  bool ports = false;
  RP_EACH (part, parts) ports |= (*part)->value && (*part)->value->port >= 0;
  for (size_t i = from->position + 1; ports && i <= to->position; i++)
    if (i > from->position + FARTHEST || rp_node_overwrites(g->nodes.items[i], parts)) return false;
  return true;
}
