#include "jit/derivation.h"

#include "compiler/graph/outline.h"
#include "compiler/onnx/proto.h"

enum { DEEPEST = 64 };

static void add_hash(rp_derivations *d, rp_outline *w, rp_hash hash) {
  RP_PUSH(d->graph->arena, *w, hash.words[0]);
  RP_PUSH(d->graph->arena, *w, hash.words[1]);
}

// Bytes of the model's files never change, so their address will do.
static void add_data(rp_derivations *d, rp_outline *w, const rp_value *value) {
  bool in_file = false;
  RP_EACH (file, d->model->files)
    in_file |= (uintptr_t)value->data - (uintptr_t)file->bytes.data < file->bytes.size;
  add_hash(d, w,
           in_file ? (rp_hash){{(uintptr_t)value->data}}
                   : rp_hash_of(value->data, rp_value_bytes(value)));
}

static const rp_hash *name_of(rp_derivations *d, const rp_value *value, int depth);

static bool add_node(rp_derivations *d, rp_outline *w, const rp_value *value, int depth) {
  const rp_store *store = rp_store_of(value);
  if (!store) return false;
  RP_PUSH(d->graph->arena, *w, (uint64_t)(store - value->node->stores.items));
  rp_exprs parts = rp_outline_node(d->graph, value->node, w);
  RP_EACH (part, parts) {
    if (!(*part)->value) continue;
    const rp_hash *loaded = name_of(d, (*part)->value, depth + 1);
    if (!loaded) return false;
    add_hash(d, w, *loaded);
  }
  return true;
}

static const rp_hash *name_of(rp_derivations *d, const rp_value *value, int depth) {
  const rp_hash *known = rp_table_get(&d->values, &value->id, sizeof value->id);
  if (known || depth > DEEPEST) return known;
  rp_outline w = {0};
  rp_outline_value(d->graph, value, &w);
  if (!value->node)
    add_data(d, &w, value);
  else if (!add_node(d, &w, value, depth))
    return NULL;
  rp_hash name = rp_hash_of(w.items, w.count * sizeof *w.items);
  known = rp_arena_copy(d->graph->arena, &name, 1, sizeof name);
  rp_table_put(&d->values, &value->id, sizeof value->id, known);
  return known;
}

bool rp_derivation_of(rp_derivations *d, const rp_value *constant, rp_hash *name) {
  const rp_hash *found = name_of(d, constant, 0);
  if (found) *name = *found;
  return found;
}
