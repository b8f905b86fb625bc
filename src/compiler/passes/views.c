// A view moves no data: its readers take its index arithmetic into their own loads. Constants that
// are one number throughout become that number in the same walk.
#include <math.h>
#include <string.h>

#include "compiler/passes/passes.h"

enum { DEEPEST_CONSTANT_VIEW = 64, COSTLIEST_INDEX = 400, LARGEST_UNIFORM = 1 << 18 };
enum { LONGEST_FORMULA = 8 };

typedef struct {
  rp_node *reader;
  bool operand; // The load must stay a load that a tuned kernel can follow.
  int depth;
  rp_table *numbers;
} context;

// The number that fills a constant, or NULL.
static rp_expr uniform_number(rp_graph *g, rp_value *value) {
  int64_t count = rp_shape_elements(&value->shape);
  if (!count || (count > LARGEST_UNIFORM && !value->data)) return NULL;
  const char *data = rp_value_data(g, value);
  size_t size = rp_dtype_size(value->type);
  if (memcmp(data, data + size, rp_value_bytes(value) - size) != 0) return NULL;
  union {
    int64_t i;
    uint16_t half;
    float single;
    double twice;
  } bits = {0};
  memcpy(&bits, data, size);
  switch (value->type) {
  case RP_F16: return rp_number(g, RP_F32, rp_f16_to_f32(bits.half));
  case RP_BF16: return rp_number(g, RP_F32, rp_bf16_to_f32(bits.half));
  case RP_F32: return rp_number(g, RP_F32, bits.single);
  case RP_F64: return rp_number(g, RP_F64, bits.twice);
  default: return rp_narrow(g, rp_int(g, bits.i), value->type);
  }
}

static rp_expr cached_number(rp_graph *g, context *c, rp_expr load) {
  rp_value *value = load->value;
  rp_expr known = rp_table_get(c->numbers, &value->id, sizeof value->id);
  if (!known) {
    known = uniform_number(g, value);
    rp_table_put(c->numbers, &value->id, sizeof value->id, known = known ? known : load);
  }
  return known->op == RP_OP_CONST ? known : NULL;
}

static bool is_view(rp_expr source, const rp_value *value) {
  if (source->op != RP_OP_LOAD || source->value->type != value->type) return false;
  for (int d = 0; d < source->arg_count; d++)
    if (source->args[d]->traits) return false;
  return true;
}

// A table that is worked out in float64 stays a table. Most GPUs do that slowly, and some not at
// all.
static bool is_short_formula(rp_graph *g, rp_expr source) {
  if (source->traits || source->cost > LONGEST_FORMULA) return false;
  rp_exprs parts = rp_parts(g, &source, 1);
  RP_EACH (part, parts)
    if ((*part)->type == RP_F64) return false;
  return true;
}

// What a lone map stores, if its variables are its value's axes.
static rp_expr plain_source(const rp_value *value) {
  const rp_node *node = value->node;
  if (!node || node->kind != RP_KIND_MAP || node->stores.count != 1 ||
      node->outer != value->shape.rank)
    return NULL;
  const rp_store *store = node->stores.items;
  for (int d = 0; d < node->outer; d++)
    if (node->extents[d] != value->shape.dims[d].value ||
        (node->extents[d] > 1 && (store->index[d]->op != RP_OP_VAR || store->index[d]->i != d)))
      return NULL;
  return store->expr;
}

// An operand that divides the summed variables is scattered in memory. It is better written in the
// reader's order by its producer.
static bool suits_operand(rp_expr e, const rp_node *reader) {
  if (e->op != RP_OP_LOAD) return false;
  for (int d = 0; d < e->arg_count && !e->value->constant; d++)
    for (int v = reader->outer; v < reader->outer + reader->inner; v++) {
      int64_t stride;
      if (!rp_stride_of(e->args[d], v, &stride)) return false;
    }
  return true;
}

static rp_expr read_through(rp_graph *g, rp_expr e, void *user) {
  if (e->op != RP_OP_LOAD) return e;
  context *c = user;
  rp_value *value = e->value;
  rp_expr source = plain_source(value), inlined = NULL;
  bool exact = !rp_dtype_is_float(value->type) || rp_dtype_bits(value->type) > 16;
  if (source && source->cost <= COSTLIEST_INDEX &&
      (is_view(source, value) || (exact && is_short_formula(g, source))))
    inlined = rp_inline_load(g, e, source);
  if (inlined && inlined->cost <= e->cost + COSTLIEST_INDEX &&
      (!c->operand || suits_operand(inlined, c->reader))) {
    rp_node_add_origins(g, c->reader, value->node);
    // Nodes of constants are not listed, so their own views have not been inlined.
    if (!(inlined->op == RP_OP_LOAD && inlined->value->constant) ||
        c->depth == DEEPEST_CONSTANT_VIEW)
      return inlined;
    c->depth++;
    inlined = read_through(g, inlined, c);
    c->depth--;
    return inlined;
  }
  rp_expr number = value->constant && !c->operand ? cached_number(g, c, e) : NULL;
  return number ? rp_inline_load(g, e, number) : e;
}

// (c * a) . b = c * (a . b). Exporters scale both queries and keys this way.
static rp_expr unscaled(rp_graph *g, rp_node *node, rp_expr operand, rp_expr *scale) {
  rp_expr source = operand->op == RP_OP_LOAD ? plain_source(operand->value) : NULL;
  if (!source || (source->op != RP_OP_MUL && source->op != RP_OP_DIV) ||
      source->args[1]->op != RP_OP_CONST || !rp_dtype_is_float(source->type) ||
      !is_view(source->args[0], operand->value))
    return operand;
  double size = fabs(source->args[1]->f);
  rp_expr inlined = rp_inline_load(g, operand, source->args[0]);
  // A factor far from 1 may be what keeps the operand in range.
  if (!(size >= 1.0 / 32 && size <= 32) || !suits_operand(inlined, node)) return operand;
  *scale = rp_binary(g, source->op, *scale, source->args[1]);
  rp_node_add_origins(g, node, operand->value->node);
  return inlined;
}

static rp_expr scale_fold(rp_graph *g, rp_expr e, void *scale) {
  return e->op == RP_OP_FOLD ? rp_mul(g, e, scale) : e;
}

static void lift_scales(rp_graph *g, rp_node *node) {
  rp_expr term = node->folds.items[0].term;
  if (term->op != RP_OP_MUL || !(term->args[0]->traits & term->args[1]->traits & RP_HAS_VARIABLE))
    return;
  rp_expr scale = rp_integer(g, term->type, 1), a = unscaled(g, node, term->args[0], &scale);
  node->folds.items[0].term = rp_mul(g, a, unscaled(g, node, term->args[1], &scale));
  rp_node_rewrite(g, node, scale_fold, (void *)scale);
}

void rp_inline_views(const rp_pipeline *p) {
  rp_graph *g = p->graph;
  rp_table numbers = {.arena = g->arena};
  RP_EACH (at, g->nodes) {
    rp_node *node = *at;
    context c = {.reader = node, .numbers = &numbers};
    rp_rewrite_around_operands(g, node, read_through, &c);
    c.operand = true;
    for (size_t i = 0; i < node->folds.count; i++)
      if (rp_fold_is_operands(node, i))
        node->folds.items[i].term = rp_rewrite(g, node->folds.items[i].term, read_through, &c);
    if (node->kind == RP_KIND_CONTRACT) lift_scales(g, node);
  }
}
