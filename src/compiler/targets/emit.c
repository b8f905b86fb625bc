// From drafted steps to the tables of a program.
#include "compiler/targets/emit.h"

#include <string.h>

#include "compiler/targets/memory.h"

rp_draft *rp_emit_step(rp_emitter *e, const rp_node *node) {
  rp_draft *step = RP_NEW(e->graph->arena, rp_draft, 1);
  *step = (rp_draft){e->graph, node, .grid = {1, 1, 1}, .block = {1, 1, 1}, .cluster = {1, 1, 1}};
  RP_PUSH(e->graph->arena, e->steps, step);
  return step;
}

uint32_t rp_draft_use(rp_draft *step, rp_value *value, rp_access access) {
  uint32_t at = 0;
  while (at < step->args.count && step->args.items[at].value != value) at++;
  if (at == step->args.count) RP_PUSH(step->graph->arena, step->args, (rp_draft_arg){value, 0});
  step->args.items[at].access |= access;
  return at;
}

void rp_draft_use_all(rp_draft *step, const rp_routine *routine) {
  for (int i = 0; i < routine->count; i++)
    RP_PUSH(
        step->graph->arena, step->args,
        (rp_draft_arg){routine->args[i], i < routine->inputs ? RP_ACCESS_READ : RP_ACCESS_WRITE});
}

uint32_t rp_draft_site(rp_draft *step, rp_expr check) {
  for (uint32_t at = 0; at < step->sites.count; at++)
    if (step->sites.items[at]->i == check->i && step->sites.items[at]->origin == check->origin)
      return at;
  RP_PUSH(step->graph->arena, step->sites, check);
  return (uint32_t)step->sites.count - 1;
}

rp_draft_kernel *rp_emit_kernel(rp_emitter *e, const char *name, const void *code, size_t bytes) {
  rp_arena *arena = e->kernel_by_code.arena = e->graph->arena;
  rp_draft_kernel *kernel = rp_table_get(&e->kernel_by_code, code, bytes);
  if (kernel) return kernel;
  kernel = RP_NEW(arena, rp_draft_kernel, 1);
  *kernel = (rp_draft_kernel){name, code, bytes, .index = (uint32_t)e->kernels.count};
  RP_PUSH(arena, e->kernels, kernel);
  rp_table_put(&e->kernel_by_code, code, bytes, kernel);
  return kernel;
}

void rp_emit_progress(const rp_emitter *e, const char *phase, size_t done, size_t total) {
  rp_throw_if(e->graph->arena, rp_arena_poll(e->graph->arena));
  if (e->options->progress) e->options->progress(e->options->progress_user, phase, done, total);
}

typedef struct {
  rp_arena *arena;
#define DECLARE_LIST(type, name) RP_LIST(type) name##s;
  RP_PROGRAM_TABLES(DECLARE_LIST)
  const rp_emitter *emitter;
  rp_table texts;
  uint32_t *buffer_of; // By value id, counted from 1.
  rp_constants constants;
} tables;

static rp_span add_bytes(tables *t, const void *data, size_t bytes, size_t alignment) {
  size_t at = (size_t)rp_round_up((int64_t)t->blobs.count, (int64_t)alignment);
  if (at + bytes >= UINT32_MAX)
    rp_throw(t->arena, RP_ERROR_UNSUPPORTED, "the program's kernels are past the limit of 4 GiB");
  if (at + bytes >= t->blobs.capacity) {
    char *grown = rp_arena_alloc(t->arena, t->blobs.capacity = 2 * (at + bytes + 1), 1);
    t->blobs.items = t->blobs.count ? memcpy(grown, t->blobs.items, t->blobs.count) : grown;
  }
  if (bytes) memcpy(t->blobs.items + at, data, bytes);
  t->blobs.count = at + bytes;
  return (rp_span){(uint32_t)at, (uint32_t)bytes};
}

static uint32_t add_text(tables *t, const char *text) {
  text = text ? text : "";
  size_t bytes = strlen(text) + 1;
  const rp_span *span = rp_table_get(&t->texts, text, bytes);
  if (!span) {
    rp_span added = add_bytes(t, text, bytes, 1);
    rp_table_put(&t->texts, text, bytes, span = rp_arena_copy(t->arena, &added, 1, sizeof added));
  }
  return span->offset;
}

static rp_port_notes notes_on(const rp_emitter *e, int port) {
  return port >= 0 && (size_t)port < e->notes.count ? e->notes.items[port] : (rp_port_notes){0};
}

static void add_port(tables *t, const rp_graph_port *from) {
  rp_port_notes notes = notes_on(t->emitter, (int)t->ports.count);
  const rp_value *value = from->value;
  rp_port port = {.name = add_text(t, from->name),
                  .direction = from->direction,
                  .type = from->type,
                  .rank = (uint32_t)from->shape.rank,
                  .bytes = rp_value_bytes(value),
                  .shape_port = from->shape_port < 0 ? RP_NONE : (uint32_t)from->shape_port,
                  .state = notes.state,
                  .length_port = notes.length_port,
                  .axis = notes.axis,
                  .copied = add_text(t, notes.copied)};
  if (notes.sample) port.sample = add_bytes(t, notes.sample, notes.sample_bytes, 8);
  for (int d = 0; d < from->shape.rank; d++) port.dims[d] = from->shape.dims[d].value;
  if ((port.hidden = from->clock))
    port.state = (uint32_t)t->ports.count + (from->direction == RP_DIRECTION_INPUT ? 2 : 0);
  if (value->required) port.required = add_bytes(t, value->data, port.bytes, 8);
  RP_PUSH(t->arena, t->ports, port);
}

static uint32_t use_buffer(tables *t, rp_value *value) {
  if (value->home) value = value->home;
  // A state's two ends are one buffer, so that the dependencies order their uses.
  int other_end = (int)notes_on(t->emitter, value->port).state - 1;
  if (other_end >= 0 && other_end < value->port)
    value = t->emitter->graph->ports.items[other_end].value;
  uint32_t step = (uint32_t)t->steps.count, *number = &t->buffer_of[value->id];
  if (!*number) {
    rp_buffer buffer = {.bytes = rp_value_bytes(value),
                        .name = add_text(t, value->name),
                        .type = value->type,
                        .first_step = step};
    if (value->port >= 0) {
      buffer.slot = RP_SLOT_PORT;
      buffer.index = (uint32_t)value->port;
    } else if (value->constant) {
      buffer.slot = RP_SLOT_WEIGHT;
      buffer.index = (uint32_t)t->constants.count;
      RP_PUSH(t->arena, t->constants, value);
    }
    RP_PUSH(t->arena, t->buffers, buffer);
    *number = (uint32_t)t->buffers.count;
  }
  t->buffers.items[*number - 1].last_step = step;
  return *number - 1;
}

static uint64_t count_flops(const rp_node *node) {
  uint64_t outer = (uint64_t)rp_node_points(node, rp_outer_vars(node));
  uint64_t inner = (uint64_t)rp_node_points(node, rp_inner_vars(node));
  if (node->kind == RP_KIND_ATTENTION) return 4 * outer * (uint64_t)node->extents[node->outer];
  return outer * inner *
         (node->kind == RP_KIND_CONTRACT ? 2 : rp_max((int64_t)node->folds.count, 1));
}

void rp_draft_join(rp_draft *step, const rp_node *node) {
  rp_node *both = rp_node_copy(step->graph, step->node);
  rp_node_add_origins(step->graph, both, node);
  step->node = both;
  step->joined_flops += count_flops(node);
}

static void add_step(tables *t, const rp_draft *draft) {
  rp_text nodes = {.arena = t->arena};
  RP_EACH (origin, draft->node->origins)
    rp_text_add(&nodes, "%s%s", nodes.length ? "\n" : "", (*origin)->text);
  rp_step step = {.kernel = draft->kernel->index,
                  .nodes = add_text(t, nodes.chars),
                  .first_arg = (uint32_t)t->args.count,
                  .arg_count = (uint32_t)draft->args.count,
                  .first_map = (uint32_t)t->maps.count,
                  .map_count = (uint32_t)draft->maps.count,
                  .first_site = (uint32_t)t->sites.count,
                  .site_count = (uint32_t)draft->sites.count,
                  .shared_bytes = draft->shared_bytes,
                  .control = draft->control,
                  .body_count = draft->body_count,
                  .flops = count_flops(draft->node) + draft->joined_flops};
  memcpy(step.grid, draft->grid, sizeof step.grid);
  memcpy(step.block, draft->block, sizeof step.block);
  memcpy(step.cluster, draft->cluster, sizeof step.cluster);
  RP_EACH (arg, draft->args)
    RP_PUSH(t->arena, t->args, (rp_arg){use_buffer(t, arg->value), arg->access});
  RP_EACH (map, draft->maps) RP_PUSH(t->arena, t->maps, *map);
  RP_EACH (site, draft->sites)
    RP_PUSH(t->arena, t->sites,
            (rp_site){(uint32_t)(*site)->i, add_text(t, (*site)->origin->text)});
  RP_PUSH(t->arena, t->steps, step);
}

rp_program rp_emit_tables(rp_emitter *e, rp_constants *constants) {
  rp_graph *g = e->graph;
  tables t = {.arena = g->arena,
              .emitter = e,
              .texts.arena = g->arena,
              .buffer_of = RP_NEW(g->arena, uint32_t, g->value_count)};
  add_text(&t, "");
  RP_EACH (port, g->ports) add_port(&t, port);
  RP_EACH (kernel, e->kernels) {
    uint32_t name = add_text(&t, (*kernel)->name);
    RP_PUSH(
        t.arena, t.kernels,
        (rp_kernel){name, add_bytes(&t, (*kernel)->code, (*kernel)->bytes, 64), (*kernel)->form});
  }
  RP_EACH (draft, e->steps) add_step(&t, *draft);
  rp_program program = {.target = *e->target,
                        .precision = e->options->precision,
                        .profile = e->profile,
                        .graph = add_text(&t, e->nodes),
                        .tolerance = e->tolerance};
  add_bytes(&t, "", 1, 1);
  rp_span_loops(t.steps.items, t.steps.count, t.buffers.items, t.buffers.count);
  program.arena_bytes = rp_plan_memory(t.arena, t.buffers.items, t.buffers.count, t.steps.count);
  rp_indices deps = rp_find_dependencies(t.arena, t.steps.items, t.steps.count, t.args.items,
                                         t.buffers.items, t.buffers.count);
  t.deps.items = deps.items;
  t.deps.count = deps.count;
  *constants = t.constants;
#define VIEW_LIST(type, name)                                                                      \
  program.name##s = t.name##s.items;                                                               \
  program.name##_count = (uint32_t)t.name##s.count;
  RP_PROGRAM_TABLES(VIEW_LIST)
  return program;
}

// One weight at a time passes through one buffer, so a build never holds them all.
rp_program rp_emit_program(rp_emitter *e, rp_writer *writer) {
  rp_arena *arena = e->graph->arena;
  rp_constants constants;
  rp_program program = rp_emit_tables(e, &constants);
  rp_weight *weights = RP_NEW(arena, rp_weight, constants.count);
  size_t largest = 0;
  RP_EACH (value, constants)
    if (!(*value)->data && rp_value_bytes(*value) > largest) largest = rp_value_bytes(*value);
  void *packed = rp_arena_alloc(arena, largest, 1);
  RP_EACH (at, constants) {
    rp_value *value = *at;
    rp_emit_progress(e, "packing weights", program.weight_count, constants.count);
    if (!value->data) rp_value_compute(e->graph, value, packed);
    rp_throw_if(arena,
                rp_writer_add_weight(writer, value->data ? value->data : packed,
                                     rp_value_bytes(value), &weights[program.weight_count++]));
  }
  rp_merge_weights(arena, &program, weights, constants.count);
  rp_throw_if(arena, rp_writer_add_program(writer, &program));
  return program;
}
