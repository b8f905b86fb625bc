// Where a state's next value goes. It overwrites the old one only if nothing needs that any more.
// Else it goes to the arena, and a last step copies it.
#include "compiler/onnx/views.h"
#include "compiler/state/state.h"

static void insert_node(rp_graph *g, rp_node *node, size_t position) {
  RP_PUSH(g->arena, g->nodes, node);
  for (size_t i = g->nodes.count - 1; i > position; i--) g->nodes.items[i] = g->nodes.items[i - 1];
  g->nodes.items[position] = node;
}

// Makes the store cover only the part that is new. Its index then depends on data, which targets
// can take and passes cannot. Whoever reads the old value reads no further than its old length.
static bool append(rp_graph *g, const rp_input_role *role, rp_value *next) {
  rp_node *node = next->node;
  rp_store *store = rp_store_of(next);
  rp_expr along = store->index[role->axis], with[RP_MAX_VARS] = {0};
  if (node->kind != RP_KIND_MAP || along->op != RP_OP_VAR) return false;
  rp_node *part = rp_node_copy(g, node);
  part->stores.items[0] = *store;
  part->stores.count = 1;
  // Where the growth varies, it covers the most that can be, and may then start among the old.
  int64_t most = part->extents[along->i] = role->length->growth->hi;
  rp_expr start = rp_with(g, RP_OP_MIN, role->length->size, role->length->capacity - most);
  with[along->i] = rp_add(g, rp_var(g, (int)along->i, most), start);
  rp_node_substitute(g, part, with);
  rp_expr *index =
      rp_arena_copy(g->arena, part->stores.items->index, (size_t)next->shape.rank, sizeof *index);
  index[role->axis] = rp_address(g, index[role->axis]); // Targets do that for all but indices.
  part->stores.items->index = index;
  *store = node->stores.items[--node->stores.count];
  insert_node(g, next->node = part, node->position);
  return true;
}

// Whether the node reads of `old` just the element that it then stores in `next`.
static bool updates_each_element(rp_graph *g, const rp_node *node, const rp_value *old,
                                 const rp_value *next) {
  if (node->kind != RP_KIND_MAP) return false;
  // A GPU's spare threads repeat an element and store nothing, but would check the new value.
  RP_EACH (any, node->stores)
    if (any->expr->traits & RP_HAS_CHECK) return false;
  const rp_store *store = rp_store_of(next);
  rp_expr own = rp_load(g, (rp_value *)old, store->index);
  rp_exprs loads = rp_node_loads(g, node), parts = rp_parts(g, &store->expr, 1);
  RP_EACH (load, loads)
    if ((*load)->value == old && *load != own) return false;
  // The one load comes before the store only if the store needs it.
  RP_EACH (part, parts)
    if (*part == own) return true;
  return false;
}

// The node that would read a value which is gone, or NULL.
static const rp_node *late_reader(rp_graph *g, const rp_value *old, const rp_value *next) {
  RP_EACH (user, old->users)
    if (*user == next->node ? !updates_each_element(g, *user, old, next)
                            : (*user)->position > next->node->position)
      return *user;
  return NULL;
}

// A writer that nothing waits for can come last, if it reads no other state.
static void postpone(const rp_states *s, rp_graph *g, const rp_value *old, rp_node *writer) {
  RP_EACH (store, writer->stores)
    if (store->value->users.count) return;
  RP_EACH (ends, s->ends) {
    const rp_value *other = g->ports.items[ends->input].value;
    RP_EACH (user, other->users)
      if (other != old && *user == writer) return;
  }
  for (size_t i = writer->position; i + 1 < g->nodes.count; i++)
    (g->nodes.items[i] = g->nodes.items[i + 1])->position = i;
  g->nodes.items[writer->position = g->nodes.count - 1] = writer;
}

static void copy_at_end(rp_graph *g, rp_graph_port *port) {
  rp_value *next = port->value;
  rp_graph_set_origin(g, rp_arena_format(g->arena, "output '%s'", port->name));
  port->value = rp_map(g, next->type, &next->shape, rp_element(g, next));
  port->value->name = port->name;
  port->value->port = next->port;
  next->port = -1;
}

static bool is_written_here(const rp_graph *g, const rp_value *value) {
  const rp_node *node = value->node;
  return node && node->position < g->nodes.count && g->nodes.items[node->position] == node;
}

void rp_states_place(rp_states *s, rp_graph *g) {
  RP_EACH (ends, s->ends) {
    rp_value *old = g->ports.items[ends->input].value, *next = g->ports.items[ends->output].value;
    if (!is_written_here(g, next)) continue;
    ends->appended = ends->role && ends->role->appends && append(g, ends->role, next);
    if (ends->appended)
      rp_graph_sweep(g);
    else if (late_reader(g, old, next))
      postpone(s, g, old, next->node);
  }
  // Copies read only the arena, and a length changes after all that read it, so they can come last.
  RP_EACH (ends, s->ends) {
    rp_graph_port *port = &g->ports.items[ends->output];
    rp_value *old = g->ports.items[ends->input].value;
    if (!is_written_here(g, port->value)) continue;
    const rp_node *reader = ends->appended ? NULL : late_reader(g, old, port->value);
    if (!reader) continue;
    ends->copied = rp_arena_format(g->arena, "%s reads the old value %s the new one is written",
                                   reader->origins.items[reader->origins.count - 1]->text,
                                   reader == port->value->node ? "while" : "after");
    copy_at_end(g, port);
  }
  RP_EACH (ends, s->ends)
    g->ports.items[ends->output].value->replaces = g->ports.items[ends->input].value;
  if (s->ends.count) rp_graph_sweep(g);
}
