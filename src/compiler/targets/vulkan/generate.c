// Gives each node its kind of kernel.
#include "compiler/codegen/nodes.h"
#include "compiler/codegen/thin.h"
#include "compiler/targets/vulkan/merge.h"
#include "compiler/targets/vulkan/source.h"

// A target may have been written by hand.
static void check_target(const rp_emitter *e) {
  const rp_target *t = e->target;
  uint32_t lanes = t->subgroup_size, sides = 0;
  for (int d = 0; d < 3; d++) sides += t->matrix[d] == 8 || t->matrix[d] == 16;
  const char *wrong =
      !lanes || lanes & (lanes - 1) || lanes > 128
          ? "subgroup_size must be a power of two up to 128"
      : t->max_threads < 128 || t->max_threads > 1024 ? "max_threads must be from 128 to 1024"
      : t->shared_bytes < 16384                       ? "shared_bytes must be 16384 or more"
      : !t->multiprocessors                           ? "multiprocessors must be 1 or more"
      : (t->matrix[0] || t->matrix[1] || t->matrix[2]) && (sides < 3 || lanes < t->matrix[0])
          ? "matrix must have sides of 8 or 16, and no more rows than a subgroup has threads"
      : t->features & RP_FEATURE_MATRIX_OPERATIONS && t->matrix[1] != t->matrix[2]
          ? "matrix_operations need matrix_n and matrix_k to be equal"
      : t->features & RP_FEATURE_MATRIX_LANES &&
              (t->matrix[1] != t->matrix[2] || lanes != (t->matrix[1] == 8 ? 8 : 32))
          ? "matrix_lanes need a subgroup_size of 8 with sides of 8, or of 32 with sides of 16"
          : NULL;
  if (wrong) rp_throw(e->graph->arena, RP_ERROR_ARGUMENT, "a Vulkan target's %s", wrong);
}

static void draft_bundle(rp_emitter *e, const rp_node *node, rp_bundle bundle) {
  rp_glsl s;
  rp_text name = {.arena = e->graph->arena};
  rp_glsl_begin(&s, e, rp_emit_step(e, node));
  rp_print_bundle(&s.body, bundle, "", (int)e->target->subgroup_size);
  s.blocks = s.body.step->grid[0];
  RP_EACH (l, bundle)
    rp_text_add(&name, "%s%s", name.length ? " + " : "", rp_loops_name(e->graph->arena, l));
  rp_glsl_end(&s, name.chars);
}

void rp_vulkan_plain(rp_emitter *e, const rp_node *node) {
  rp_loops l = rp_schedule_loops(e, node);
  draft_bundle(e, node, (rp_bundle){&l, 1, 1});
}

// The part that reads the most values, but no more than `most`, and can be computed beforehand.
static rp_expr widest_part(rp_graph *g, rp_exprs parts, size_t most) {
  rp_expr best = NULL;
  size_t widest = 1;
  for (const rp_expr *part = parts.items; part < parts.items + parts.count && widest < most;
       part++) {
    if ((*part)->traits & RP_HAS_FOLD || __builtin_popcountll((*part)->vars) > RP_MAX_RANK)
      continue;
    size_t count = rp_count_values(g, rp_parts(g, part, 1));
    if (count > widest && count <= most) best = *part, widest = count;
  }
  return best;
}

// A node with more values than a kernel may bind has parts of it computed by steps of their own.
static void shed_values(rp_emitter *e, rp_node *node) {
  rp_graph *g = e->graph;
  for (size_t before = SIZE_MAX;;) {
    rp_exprs parts = rp_node_parts(g, node);
    size_t room = e->target->max_buffers - 1, count = rp_count_values(g, parts);
    rp_expr part = count < before && count + node->stores.count > room
                       ? widest_part(g, parts, room - 1)
                       : NULL;
    if (!part) return;
    before = count;
    rp_expr load = rp_load_beside(g, node, part);
    if (!load->value->constant) rp_vulkan_plain(e, load->value->node);
    rp_node_rewrite(g, node, rp_replace, (rp_expr[]){part, load});
  }
}

// The same for its stores. Those to ports stay, since one may overwrite what the others read.
static void shed_stores(rp_emitter *e, rp_node *node) {
  rp_graph *g = e->graph;
  for (size_t i = node->stores.count; i-- && node->stores.count > 1;) {
    if (rp_count_arguments(g, node) < e->target->max_buffers) return;
    rp_store store = node->stores.items[i];
    if (store.value->port >= 0 || store.value->home) continue;
    rp_node *alone = rp_node_copy(g, node);
    alone->stores.items[0] = store;
    alone->stores.count = 1;
    shed_values(e, alone);
    rp_vulkan_plain(e, alone);
    node->stores.items[i] = node->stores.items[--node->stores.count];
  }
}

static bool draft_special(rp_emitter *e, rp_node *node, bool *taken) {
  (void)taken;
  if (node->kind == RP_KIND_ATTENTION) {
    rp_vulkan_attention(e, node);
    return true;
  }
  if (rp_vulkan_product(e, node)) return true;
  shed_stores(e, node);
  shed_values(e, node);
  return false;
}

static void generate(rp_emitter *e) {
  size_t first = e->kernels.count;
  check_target(e);
  rp_join_thin_products(e);
  rp_vulkan_merge_steps(e);
  rp_draft_nodes(e, &(rp_drafters){draft_special, draft_bundle, rp_vulkan_plain, .dearer = 1.2F});
  rp_glsl_compile(e, first);
}

const rp_code_generator rp_vulkan_generator = {.narrows = true,
                                               .takes_attention = rp_vulkan_takes_attention,
                                               .generate = generate,
                                               .routine = rp_vulkan_routine,
                                               .routines = 1U << RP_ROUTINE_SUPPRESS |
                                                           1U << RP_ROUTINE_PLACE};
