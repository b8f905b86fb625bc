// A tensor crosses the edge of a body in a cell: a variable at its capacity, and one for its sizes.
#include "compiler/onnx/device_flow.h"

#include <string.h>

#include "compiler/graph/algorithms/lines.h"
#include "compiler/graph/flow.h"
#include "compiler/onnx/codes.h"

enum {
  CHEAP_NODES = 8, // A branch of no more nodes and points costs less to run than to skip.
  CHEAP_POINTS = 1 << 14,
  OPEN_PASSES =
      4096, // What grows with each pass has room for so many, if nothing else bounds them,
  MOST_GROWN = 1 << 26, // and for no more elements than this.
};

static const rp_shape scalar;

typedef struct {
  rp_dtype type; // As ONNX sees it.
  rp_shape capacity;
  uint32_t counted; // A bit for each axis.
  rp_value *elements, *sizes;
} cell;

static cell cell_for(rp_call *c, const rp_operand *x) {
  if (x->kind != RP_TENSOR) rp_unsupported(c, "it passes on a sequence or an empty optional");
  cell result = {x->type, x->value->shape, .counted = 0};
  for (int d = 0; d < result.capacity.rank; d++) {
    result.counted |= (uint32_t)(result.capacity.dims[d].kind != RP_DIM_FIXED) << d;
    result.capacity.dims[d] = rp_fixed(result.capacity.dims[d].value);
  }
  return result;
}

// The sizes of `x`, at variable 0. One past the cell's capacity fails the run.
static rp_expr sizes_in(rp_graph *g, const cell *to, const rp_value *x) {
  rp_expr sizes[RP_MAX_RANK], fit = rp_bool(g, true);
  for (int d = 0; d < x->shape.rank; d++) {
    sizes[d] = rp_dim_size(g, x->shape.dims[d]);
    fit = rp_and(g, fit, rp_with(g, RP_OP_LE, sizes[d], to->capacity.dims[d].value));
  }
  return rp_check(g, rp_choose(g, rp_var(g, 0, x->shape.rank), sizes, (size_t)x->shape.rank), fit,
                  RP_FAULT_CAPACITY);
}

static rp_expr elements_in(rp_graph *g, const cell *to, rp_value *x) {
  return rp_load(g, x, rp_index_of(g, &to->capacity, 0).at);
}

static void fill(rp_graph *g, cell *to, rp_value *x) {
  to->elements = rp_variable_from(g, x->type, &to->capacity, elements_in(g, to, x));
  if (to->counted)
    to->sizes = rp_variable_from(g, RP_I64, RP_SHAPE(x->shape.rank), sizes_in(g, to, x));
}

static rp_operand contents(rp_graph *g, const cell *from) {
  rp_shape shape = from->capacity;
  for (int d = 0; d < shape.rank; d++)
    if (from->counted >> d & 1)
      shape.dims[d] =
          rp_dim_of(g, rp_within(g, RP_LOAD(g, from->sizes, rp_int(g, d)), 0, shape.dims[d].value));
  return (rp_operand){.type = from->type,
                      .value =
                          rp_map(g, from->elements->type, &shape, rp_element(g, from->elements))};
}

static void require_alike(rp_call *c, const cell *a, const cell *b) {
  if (a->type != b->type || a->capacity.rank != b->capacity.rank)
    rp_unsupported(c, "a value is %s of shape %s one way, and %s of shape %s another",
                   rp_dtype_name(a->type), rp_shape_text(c->g, &a->capacity),
                   rp_dtype_name(b->type), rp_shape_text(c->g, &b->capacity));
}

// Whether what was built since `start` is little work that cannot fail.
static bool is_harmless(rp_graph *g, rp_checkpoint start) {
  rp_checkpoint now = rp_checkpoint_of(g);
  bool harmless = now.cuts == start.cuts && now.nodes - start.nodes <= CHEAP_NODES;
  for (size_t i = start.nodes; harmless && i < now.nodes; i++) {
    const rp_node *node = g->nodes.items[i];
    rp_exprs parts = rp_node_parts(g, node);
    RP_EACH (part, parts) harmless &= (*part)->op != RP_OP_CHECK;
    harmless &= rp_node_points(node, UINT64_MAX) <= CHEAP_POINTS;
  }
  return harmless;
}

// The branch's outputs, which mean nothing unless `taken`.
static const rp_operand *trace_branch(rp_call *c, const rp_onnx_graph *graph, rp_expr taken) {
  rp_graph *g = c->g;
  rp_checkpoint outside = rp_checkpoint_of(g);
  rp_begin_if(g, rp_variable_from(g, RP_BOOL, &scalar, taken));
  rp_checkpoint inside = rp_checkpoint_of(g);
  rp_operand results = rp_trace_subgraph(c, graph, NULL, 0);
  rp_require(c, results.count == (size_t)c->output_count,
             "it has %d outputs, but its branch has %zu", c->output_count, results.count);
  if (is_harmless(g, inside)) {
    rp_roll_back(g, outside);
    return rp_trace_subgraph(c, graph, NULL, 0).items;
  }
  cell *cells = RP_NEW(g->arena, cell, results.count);
  rp_operand *outputs = RP_NEW(g->arena, rp_operand, results.count);
  for (size_t k = 0; k < results.count; k++) {
    cells[k] = cell_for(c, &results.items[k]);
    fill(g, &cells[k], results.items[k].value);
  }
  rp_end_if(g);
  for (size_t k = 0; k < results.count; k++) outputs[k] = contents(g, &cells[k]);
  return outputs;
}

void rp_branch_on_device(rp_call *c, rp_expr condition, const rp_onnx_graph *yes,
                         const rp_onnx_graph *no) {
  rp_graph *g = c->g;
  const rp_operand *a = trace_branch(c, yes, condition),
                   *b = trace_branch(c, no, rp_not(g, condition));
  for (int k = 0; k < c->output_count; k++) {
    cell first = cell_for(c, &a[k]), second = cell_for(c, &b[k]);
    require_alike(c, &first, &second);
    rp_shape shape = first.capacity;
    for (int d = 0; d < shape.rank; d++) {
      rp_expr sizes[] = {rp_dim_size(g, a[k].value->shape.dims[d]),
                         rp_dim_size(g, b[k].value->shape.dims[d])};
      shape.dims[d] = rp_dim_of(
          g, sizes[0] == sizes[1] ? sizes[0] : rp_select(g, condition, sizes[0], sizes[1]));
    }
    rp_index at = rp_index_of(g, &shape, 0);
    rp_expr element =
        rp_select(g, condition, rp_load(g, a[k].value, at.at), rp_load(g, b[k].value, at.at));
    rp_set_operand(
        c, k,
        (rp_operand){.type = first.type, .value = rp_map(g, a[k].value->type, &shape, element)});
  }
}

// How many passes there is room for, when each adds so many elements.
static int64_t passes_for(const rp_looping *loop, int64_t elements) {
  int64_t most = rp_max(MOST_GROWN / rp_max(elements, 1), 1), trips = rp_max(loop->trips->hi, 0);
  bool certain = !loop->conditional && trips < INT32_MAX;
  return certain || trips <= most ? trips : rp_min(OPEN_PASSES, most);
}

// Makes room in `kept` for `next`. An axis that outgrows a capacity for the second time grows with
// every pass: it then gets room for them all, once, and the run checks that. False if nothing
// changed.
static bool widen(const rp_looping *loop, cell *kept, const cell *next, int *rounds) {
  bool changed = false;
  for (int d = 0; d < kept->capacity.rank; d++) {
    int64_t *size = &kept->capacity.dims[d].value, growth = next->capacity.dims[d].value - *size;
    if ((growth || next->counted >> d & 1) && !(kept->counted >> d & 1))
      changed = (kept->counted |= 1U << d);
    if (growth <= 0 || rounds[d] == 2) continue;
    rp_shape added = rp_shape_with(&next->capacity, d, rp_fixed(growth));
    *size += rounds[d]++ ? growth * passes_for(loop, rp_shape_elements(&added)) : growth;
    changed = true;
  }
  return changed;
}

typedef struct {
  const rp_looping *loop;
  cell
      *cells; // One for each output of the body. The elements of a collected one have a row a pass.
  size_t outputs;
  int (*rounds)[RP_MAX_RANK];
  bool knows_rows;
  rp_value *pass;
} looper;

static rp_expr goes_on(rp_graph *g, const rp_looping *loop, rp_expr pass,
                       const rp_operand *carried) {
  rp_expr more = rp_less(g, pass, loop->trips);
  return loop->conditional ? rp_and(g, more, rp_element(g, carried->value)) : more;
}

static void start_tables(rp_graph *g, looper *l) {
  for (cell *row = l->cells + l->loop->carried; l->knows_rows && row < l->cells + l->outputs;
       row++) {
    rp_shape shape = rp_line(rp_fixed(passes_for(l->loop, rp_shape_elements(&row->capacity))));
    for (int d = 0; d < row->capacity.rank; d++) rp_shape_push(g, &shape, row->capacity.dims[d]);
    row->elements = rp_variable_from(g, rp_held_as(row->type), &shape, rp_int(g, 0));
  }
}

// Whether the body's outputs fit the cells that it was traced with. If not, they now have room.
static bool fits(rp_call *c, looper *l, const rp_operand *results) {
  bool fit = l->knows_rows || l->outputs == l->loop->carried;
  for (size_t k = 0; k < l->outputs; k++) {
    cell next = cell_for(c, &results[k]);
    if (k < l->loop->carried) {
      require_alike(c, &l->cells[k], &next);
      fit &= !widen(l->loop, &l->cells[k], &next, l->rounds[k]);
    } else if (next.counted) {
      rp_unsupported(c, "it collects a value whose size depends on data");
    } else if (!l->knows_rows || !rp_same_shape(&next.capacity, &l->cells[k].capacity)) {
      l->cells[k] = next;
      fit = false;
    }
  }
  l->knows_rows = true;
  return fit;
}

static bool trace_loop(rp_call *c, looper *l) {
  rp_graph *g = c->g;
  const rp_looping *loop = l->loop;
  const rp_operand *first = loop->inputs + loop->first;
  for (size_t k = 0; k < loop->carried; k++) fill(g, &l->cells[k], first[k].value);
  start_tables(g, l);
  l->pass = rp_variable_from(g, RP_I64, &scalar, rp_int(g, 0));
  rp_value *going = rp_variable_from(g, RP_BOOL, &scalar, goes_on(g, loop, rp_int(g, 0), first));

  rp_begin_while(g, going);
  rp_expr pass = rp_within(g, rp_element(g, l->pass), 0, rp_max(loop->trips->hi, 1) - 1);
  rp_operand *inputs = RP_NEW(g->arena, rp_operand, loop->count);
  for (size_t k = 0; k < loop->carried; k++) inputs[loop->first + k] = contents(g, &l->cells[k]);
  loop->supply(c, loop, pass, inputs);
  rp_operand *results = (rp_operand *)rp_trace_subgraph(c, loop->body, inputs, loop->count).items;
  if (loop->conditional && results->kind == RP_TENSOR) // A condition's one element has any rank.
    results->value = rp_reshape(g, results->value, &l->cells->capacity);
  for (rp_operand *row = results + loop->carried; row < results + l->outputs; row++)
    if (row->kind == RP_TENSOR) row->value = rp_whole_windows(c, row->value);
  if (!fits(c, l, results)) return false;

  RP_LIST(rp_update) updates = {0};
  pass = rp_element(g, l->pass);
  RP_PUSH(g->arena, updates, (rp_update){l->pass, rp_with(g, RP_OP_ADD, pass, 1)});
  RP_PUSH(g->arena, updates, (rp_update){going, goes_on(g, loop, updates.items->next, results)});
  for (size_t k = 0; k < l->outputs; k++) {
    const cell *to = &l->cells[k];
    rp_value *x = results[k].value;
    RP_PUSH(g->arena, updates,
            k < loop->carried ? (rp_update){to->elements, elements_in(g, to, x)}
                              : rp_place_row(g, to->elements, pass, x));
    if (to->counted) RP_PUSH(g->arena, updates, (rp_update){to->sizes, sizes_in(g, to, x)});
  }
  rp_end_while(g, updates.items, updates.count);
  return true;
}

rp_operand rp_loop_on_device(rp_call *c, const rp_looping *loop) {
  rp_graph *g = c->g;
  looper l = {loop, .outputs = 0};
  while (rp_subgraph_output(loop->body, l.outputs)) l.outputs++;
  rp_require(c, l.outputs >= loop->carried, "its body has too few outputs");
  l.cells = RP_NEW(g->arena, cell, l.outputs);
  l.rounds = rp_arena_alloc(g->arena, l.outputs, sizeof *l.rounds);
  for (size_t k = 0; k < loop->carried; k++)
    l.cells[k] = cell_for(c, &loop->inputs[loop->first + k]);
  for (rp_checkpoint start = rp_checkpoint_of(g); !trace_loop(c, &l);) rp_roll_back(g, start);
  rp_operand *outputs = RP_NEW(g->arena, rp_operand, l.outputs);
  for (size_t k = 0; k < l.outputs; k++) {
    rp_value *table = l.cells[k].elements;
    if (k < loop->carried) {
      outputs[k] = contents(g, &l.cells[k]);
      continue;
    }
    rp_expr passes = loop->conditional ? rp_element(g, l.pass) : loop->trips;
    rp_shape shape = rp_shape_with(
        &table->shape, 0, rp_dim_of(g, rp_within(g, passes, 0, table->shape.dims[0].value)));
    outputs[k] = (rp_operand){.type = l.cells[k].type,
                              .value = rp_map(g, table->type, &shape, rp_element(g, table))};
  }
  return rp_sequence_of(RP_DTYPE_NONE, outputs, l.outputs);
}

void rp_on_device_or(rp_call *c, void (*job)(void *context), void (*fallback)(void *context),
                     void *context) {
  rp_graph *g = c->g;
  const rp_origin *origin = g->origin;
  rp_checkpoint start = rp_checkpoint_of(g);
  rp_status status = rp_arena_try(g->arena, job, context);
  if (status == RP_OK) return;
  if (status == RP_ERROR_MEMORY || status == RP_ERROR_INTERNAL || status == RP_ERROR_STOPPED)
    rp_throw_if(g->arena, status);
  const char *reason = rp_arena_format(g->arena, "%s", rp_error_message());
  rp_roll_back(g, start);
  g->origin = origin;
  status = rp_arena_try(g->arena, fallback, context);
  if (status == RP_ERROR_UNSUPPORTED && !strstr(rp_error_message(), reason))
    rp_throw(g->arena, status, "%s. It cannot be left to the device, because of %s",
             rp_error_message(), reason);
  rp_throw_if(g->arena, status);
}
