#include "support/reference.h"

#include <math.h>
#include <string.h>

typedef struct {
  rp_graph *g;
  const scalar **values; // By id.
  scalar *results;       // By expression id.
  int64_t vars[RP_MAX_VARS];
  scalar total;
} machine;

static scalar integer(int64_t i) { return (scalar){.i = i}; }
static scalar real(double f) { return (scalar){.f = f}; }

scalar read_scalar(const void *data, rp_dtype type, int64_t at) {
  switch (type) {
  case RP_F32: return real(((const float *)data)[at]);
  case RP_F64: return real(((const double *)data)[at]);
  case RP_F16: return real(rp_f16_to_f32(((const uint16_t *)data)[at]));
  case RP_BF16: return real(rp_bf16_to_f32(((const uint16_t *)data)[at]));
  case RP_BOOL:
  case RP_U8: return integer(((const uint8_t *)data)[at]);
  case RP_I8: return integer(((const int8_t *)data)[at]);
  case RP_U16: return integer(((const uint16_t *)data)[at]);
  case RP_I16: return integer(((const int16_t *)data)[at]);
  case RP_U32: return integer(((const uint32_t *)data)[at]);
  case RP_I32: return integer(((const int32_t *)data)[at]);
  default: return integer(((const int64_t *)data)[at]);
  }
}

static scalar narrow(scalar x, rp_dtype type) {
  if (type == RP_F16) return real(rp_f16_to_f32(rp_f16_from_f32((float)x.f)));
  if (type == RP_BF16) return real(rp_bf16_to_f32(rp_bf16_from_f32((float)x.f)));
  return rp_dtype_is_float(type) ? x : read_scalar(&x.i, type, 0);
}

static scalar cast(scalar x, rp_dtype from, rp_dtype to) {
  if (!rp_dtype_is_float(from)) {
    if (rp_dtype_is_float(to)) return real(from == RP_U64 ? (double)(uint64_t)x.i : (double)x.i);
    return to == RP_BOOL ? integer(x.i != 0) : x;
  }
  if (rp_dtype_is_float(to)) return x;
  if (to == RP_BOOL || isnan(x.f)) return integer(to == RP_BOOL && x.f != 0);
  if (to == RP_U64) return integer(x.f <= 0 ? 0 : x.f >= 0x1p64 ? -1 : (int64_t)(uint64_t)x.f);
  return integer(x.f <= -0x1p63 ? INT64_MIN : x.f >= 0x1p63 ? INT64_MAX : (int64_t)x.f);
}

static scalar on_reals(rp_op op, double a, double b) {
  switch (op) {
#define MATH(op, name)                                                                             \
  case RP_OP_##op: return real(name(a));
    RP_MATH_OPS(MATH)
  case RP_OP_NEG: return real(-a);
  case RP_OP_ABS: return real(fabs(a));
  case RP_OP_ADD: return real(a + b);
  case RP_OP_SUB: return real(a - b);
  case RP_OP_MUL: return real(a * b);
  case RP_OP_DIV: return real(a / b);
  case RP_OP_MOD: return real(fmod(a, b));
  case RP_OP_POW: return real(pow(a, b));
  case RP_OP_MIN: return real(isunordered(a, b) ? NAN : fmin(a, b));
  case RP_OP_MAX: return real(isunordered(a, b) ? NAN : fmax(a, b));
  case RP_OP_LT: return integer(a < b);
  case RP_OP_LE: return integer(a <= b);
  default: return integer(a == b);
  }
}

static __int128 rest_of(__int128 a, __int128 b) { return b ? (a % b + b) % b : 0; }

static __int128 on_integers(rp_op op, __int128 a, __int128 b) {
  bool in_word = b >= 0 && b < 64;
  switch (op) {
  case RP_OP_NOT: return ~a;
  case RP_OP_ABS: return a < 0 ? -a : a;
  case RP_OP_ADD: return a + b;
  case RP_OP_SUB: return a - b;
  case RP_OP_MUL: return (uint64_t)a * (uint64_t)b;
  case RP_OP_DIV: return b ? (a - rest_of(a, b)) / b : 0;
  case RP_OP_MOD: return rest_of(a, b);
  case RP_OP_MIN: return a < b ? a : b;
  case RP_OP_MAX: return a > b ? a : b;
  case RP_OP_AND: return a & b;
  case RP_OP_OR: return a | b;
  case RP_OP_XOR: return a ^ b;
  case RP_OP_SHL: return in_word ? (uint64_t)a << b : 0;
  case RP_OP_SHR: return a >> (in_word ? b : 64);
  case RP_OP_LT: return a < b;
  case RP_OP_LE: return a <= b;
  default: return a == b;
  }
}

static scalar operate(rp_op op, rp_dtype type, scalar a, scalar b) {
  if (rp_dtype_is_float(type)) return on_reals(op, a.f, b.f);
  if (type == RP_U64) return integer((int64_t)on_integers(op, (uint64_t)a.i, (uint64_t)b.i));
  return integer((int64_t)on_integers(op, a.i, b.i) & (type == RP_BOOL ? 1 : -1));
}

#define ARG(number) m->results[e->args[number]->id]

static scalar step(const machine *m, rp_expr e) {
  int64_t at = 0;
  switch (e->op) {
  case RP_OP_CONST: return integer(e->i);
  case RP_OP_VAR: return integer(m->vars[e->i]);
  case RP_OP_FOLD: return m->total;
  case RP_OP_LOAD:
    for (int d = 0; d < e->arg_count; d++) {
      if (ARG(d).i < 0 || ARG(d).i >= e->value->shape.dims[d].value) return integer(0);
      at = at * e->value->shape.dims[d].value + ARG(d).i;
    }
    return m->values[e->value->id][at];
  case RP_OP_CHECK: return ARG(1).i ? ARG(0) : integer(0);
  case RP_OP_CAST: return cast(ARG(0), e->args[0]->type, e->type);
  case RP_OP_NARROW: return narrow(ARG(0), (rp_dtype)e->i);
  case RP_OP_SELECT: return ARG(0).i ? ARG(1) : ARG(2);
  default: return operate(e->op, e->args[0]->type, ARG(0), ARG(e->arg_count - 1));
  }
}

static scalar evaluate(machine *m, rp_exprs parts) {
  RP_EACH (part, parts) m->results[(*part)->id] = step(m, *part);
  return m->results[parts.items[parts.count - 1]->id];
}

static bool advance(machine *m, const rp_node *node, int first, int end) {
  while (end-- > first) {
    if (++m->vars[end] < node->extents[end]) return true;
    m->vars[end] = 0;
  }
  return false;
}

static void compute(machine *m, const rp_value *value) {
  if (m->values[value->id]) return;
  int64_t count = rp_shape_elements(&value->shape);
  scalar *elements = RP_NEW(m->g->arena, scalar, (size_t)count);
  m->values[value->id] = elements;
  const rp_node *node = value->node;
  if (!node) {
    for (int64_t at = 0; at < count; at++) elements[at] = read_scalar(value->data, value->type, at);
    return;
  }
  rp_exprs loads = rp_node_loads(m->g, node);
  RP_EACH (load, loads) compute(m, (*load)->value);
  const rp_fold *fold = node->folds.count ? node->folds.items : NULL;
  rp_exprs stored = rp_parts(m->g, &node->stores.items->expr, 1);
  rp_exprs term = rp_parts(m->g, fold ? &fold->term : NULL, node->folds.count);
  for (int64_t at = 0; at < count; at++, advance(m, node, 0, node->outer)) {
    if (fold) m->total = evaluate(m, term);
    while (fold && advance(m, node, node->outer, node->outer + node->inner))
      m->total = operate(fold->op, fold->term->type, m->total, evaluate(m, term));
    elements[at] = narrow(evaluate(m, stored), value->type);
  }
}

const scalar *reference_of(rp_graph *g, const rp_value *value) {
  machine m = {.g = g,
               .values = RP_NEW(g->arena, const scalar *, g->value_count),
               .results = RP_NEW(g->arena, scalar, g->expr_count)};
  compute(&m, value);
  return m.values[value->id];
}
