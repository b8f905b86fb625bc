#include "compiler/targets/cpu/quantized.h"

#include <math.h>
#include <string.h>

static bool match_difference(rp_graph *g, rp_expr e, rp_cpu_codes *c) {
  rp_expr code =
      e->op == RP_OP_SUB || (e->op == RP_OP_ADD && e->args[1]->op == RP_OP_CONST) ? e->args[0] : e;
  if (code->op != RP_OP_CAST || code->args[0]->type != RP_I64) return false;
  c->code = code = code->args[0];
  c->zero = e->op == RP_OP_SUB   ? e->args[1]
            : e->op == RP_OP_ADD ? rp_unary(g, RP_OP_NEG, e->args[1])
                                 : rp_number(g, RP_F32, 0);
  return code->lo >= INT8_MIN && code->hi <= (code->lo < 0 ? INT8_MAX : UINT8_MAX);
}

bool rp_cpu_match_codes(rp_graph *g, rp_expr e, rp_cpu_codes *c) {
  if (e->type != RP_F32) return false;
  for (int side = 0; side < (e->op == RP_OP_MUL ? 2 : 1); side++) {
    if (!match_difference(g, e->op == RP_OP_MUL ? e->args[side] : e, c)) continue;
    c->scale = e->op == RP_OP_MUL ? e->args[!side] : rp_number(g, RP_F32, 1);
    return true;
  }
  return false;
}

void rp_cpu_unsign_codes(rp_graph *g, rp_cpu_codes *c) {
  int64_t least = rp_min(c->code->lo, 0);
  c->code = rp_with(g, RP_OP_SUB, c->code, least);
  c->zero = rp_with(g, RP_OP_SUB, c->zero, least);
}

rp_expr rp_cpu_source_of(rp_graph *g, rp_expr e) {
  while (e && e->op == RP_OP_LOAD && (e->value->type == RP_F32 || e->value->type == RP_I32) &&
         e->value->constant && e->value->node && e->value->node->kind == RP_KIND_MAP)
    e = rp_inline_load(g, e, e->value->node->stores.items->expr);
  return e;
}

rp_expr rp_cpu_integer_of(rp_graph *g, rp_expr e) {
  enum { SMALL = 1 << 20 };
  rp_expr integer = NULL, other;
  if (e->op == RP_OP_CONST && fabs(e->f) <= SMALL && e->f == rint(e->f))
    integer = rp_int(g, (int64_t)e->f);
  else if (e->op == RP_OP_CAST && e->args[0]->type == RP_I64)
    integer = e->args[0];
  else if ((e->op == RP_OP_ADD || e->op == RP_OP_SUB) && e->args[1]->op == RP_OP_CONST &&
           (integer = rp_cpu_integer_of(g, e->args[0])))
    integer =
        (other = rp_cpu_integer_of(g, e->args[1])) ? rp_binary(g, e->op, integer, other) : NULL;
  return integer && integer->lo >= -SMALL && integer->hi <= SMALL ? integer : NULL;
}

// What `op` combines with the number. Or NULL.
static rp_expr inside(rp_expr e, rp_op op, double number) {
  return e && e->op == op && e->args[1]->op == RP_OP_CONST && e->args[1]->f == number ? e->args[0]
                                                                                      : NULL;
}

bool rp_cpu_match_quantizer(rp_graph *g, rp_expr e, rp_dtype type, rp_cpu_quantizer *q) {
  int64_t shift = 0;
  if (e->type != RP_I64 || (type != RP_U8 && type != RP_I8)) return false;
  if (e->op == RP_OP_ADD && rp_is_int(e->args[1], -INT8_MIN)) shift = -INT8_MIN, e = e->args[0];
  int64_t least = (type == RP_I8 ? INT8_MIN : 0) - shift;
  if (e->op != RP_OP_NARROW || e->lo != least || e->hi != least + UINT8_MAX ||
      e->args[0]->op != RP_OP_CAST || e->args[0]->args[0]->type != RP_F32)
    return false;
  e = inside(inside(e->args[0]->args[0], RP_OP_MIN, (double)e->hi), RP_OP_MAX, (double)least);
  q->zero = rp_number(g, RP_F32, 0);
  if (e && e->op == RP_OP_ADD) q->zero = e->args[1], e = e->args[0];
  if (!e || e->op != RP_OP_RINT || !rp_cpu_integer_of(g, q->zero)) return false;
  q->check = e->args[0];
  if (q->check->op != RP_OP_CHECK) return false;
  rp_expr quotient = q->check->args[0], ok = q->check->args[1];
  rp_expr is_number = rp_binary(g, RP_OP_EQ, quotient, quotient);
  // Elements past a count are excused from the check, and no one reads them.
  for (; ok->op == RP_OP_OR && q->check->i == RP_FAULT_QUANTIZE_NAN; ok = ok->args[0])
    quotient = rp_select(g, ok->args[1], rp_number(g, RP_F32, 0), quotient);
  bool divides = quotient->op == RP_OP_DIV;
  q->x = divides ? quotient->args[0] : quotient;
  q->scale = divides ? quotient->args[1] : rp_number(g, RP_F32, 1);
  q->zero = rp_with(g, RP_OP_SUB, q->zero, -shift);
  return ok == is_number;
}

static bool is_quantizer(rp_graph *g, rp_expr e) {
  return rp_cpu_match_quantizer(g, e, e->lo < 0 ? RP_I8 : RP_U8, &(rp_cpu_quantizer){0});
}

// Takes the checks out, and gathers what they test.
static rp_expr lift_check(rp_graph *g, rp_expr e, void *user) {
  rp_expr *all = user;
  if (e->op != RP_OP_CHECK) return e;
  *all = rp_and(g, *all, e->args[1]);
  return e->args[0];
}

// `e` as a load at `code`, or NULL if anything else moves it, or if some code would fail a check.
static rp_expr table_at(rp_graph *g, const rp_node *node, rp_expr e, rp_expr code) {
  enum { SPARE = RP_MAX_VARS - 1, ENTRIES = UINT8_MAX + 1 };
  rp_expr entry = rp_with(g, RP_OP_ADD, rp_var(g, SPARE, ENTRIES), code->lo), ok = rp_bool(g, true);
  rp_expr function = rp_rewrite(g, e, rp_replace, (rp_expr[]){code, entry}),
          with[RP_MAX_VARS] = {0};
  if (function->traits & (RP_HAS_VARIABLE | RP_HAS_FOLD) || function->vars != entry->vars ||
      e->vars & entry->vars)
    return NULL;
  with[SPARE] = rp_var(g, 0, ENTRIES);
  function = rp_rewrite(g, rp_substitute(g, function, with), lift_check, (void *)&ok);
  rp_shape shape = rp_shape_of(1, (int64_t[]){ENTRIES});
  if (memchr(rp_value_data(g, rp_map_beside(g, node, RP_BOOL, &shape, ok)), false, ENTRIES))
    return NULL;
  rp_value *table = rp_map_beside(g, node, e->lo < 0 ? RP_I8 : RP_U8, &shape, function);
  return rp_load(g, table, (rp_expr[]){rp_with(g, RP_OP_SUB, code, code->lo)});
}

rp_expr rp_cpu_tabulate(rp_graph *g, rp_expr e, void *node) {
  bool unsigns = e->op == RP_OP_ADD && e->args[0]->op == RP_OP_LOAD &&
                 e->args[0]->value->constant && e->lo == 0 && e->hi == UINT8_MAX;
  if (!unsigns && !is_quantizer(g, e)) return e;
  rp_exprs parts = rp_parts(g, &e, 1);
  RP_EACH (part, parts) {
    rp_expr code = *part, load;
    bool varies = code != e && code->traits & (RP_HAS_VARIABLE | RP_HAS_FOLD);
    bool stored = code->op == RP_OP_LOAD && code->value->type == RP_U8 && !code->value->constant;
    if (varies && (stored || is_quantizer(g, code)) && (load = table_at(g, node, e, code)))
      return load;
  }
  return e;
}
