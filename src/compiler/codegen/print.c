// Scopes, names and the operations on scalars.
#include "compiler/codegen/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TEXT(...) rp_arena_format(p->graph->arena, __VA_ARGS__)

struct rp_scope {
  size_t history;
  int vars;
};

// An error in the last bit of a float can become a whole unit where a result is rounded.
bool rp_may_relax(rp_graph *g, const rp_node *node) {
  rp_exprs parts = rp_node_parts(g, node);
  RP_EACH (part, parts) {
    rp_expr e = *part;
    bool rounds = e->op == RP_OP_FLOOR || e->op == RP_OP_CEIL || e->op == RP_OP_RINT ||
                  e->op == RP_OP_MOD || e->op == RP_OP_BITS ||
                  (e->op == RP_OP_CAST && !rp_dtype_is_float(e->type));
    if (rounds && e->args[0]->type == RP_F32) return false;
  }
  RP_EACH (store, node->stores)
    if (store->value->type == RP_F16 || store->value->type == RP_BF16) return true;
  return false;
}

void rp_printer_init(rp_printer *p, rp_draft *step) {
  rp_graph *g = step->graph;
  *p = (rp_printer){g, step, .text.arena = g->arena, .known.arena = g->arena,
                    .relaxed = rp_may_relax(g, step->node)};
}

static void add_line(rp_printer *p, const char *format, va_list args, const char *end) {
  char *line;
  if (vasprintf(&line, format, args) < 0)
    rp_throw(p->graph->arena, RP_ERROR_MEMORY, "out of memory while printing a kernel");
  rp_arena_defer(p->graph->arena, free, line);
  rp_text_add(&p->text, "%*s%s%s\n", 2 + 2 * (int)p->scopes.count, "", line, end);
}

void rp_line(rp_printer *p, const char *format, ...) {
  va_list args;
  va_start(args, format);
  add_line(p, format, args, "");
  va_end(args);
}

void rp_open(rp_printer *p, const char *format, ...) {
  va_list args;
  va_start(args, format);
  add_line(p, format, args, " {");
  va_end(args);
  struct rp_scope scope = {p->history.count, p->vars};
  RP_PUSH(p->graph->arena, p->scopes, rp_arena_copy(p->graph->arena, &scope, 1, sizeof scope));
}

void rp_close(rp_printer *p, const char *after) {
  const struct rp_scope *scope = p->scopes.items[--p->scopes.count];
  while (p->history.count > scope->history) {
    const rp_printed *last = p->history.items[--p->history.count];
    rp_table_put(&p->known, &last->id, sizeof last->id, last->earlier);
  }
  p->vars = scope->vars;
  rp_line(p, "}%s", after);
}

const char *rp_new_name(rp_printer *p, char letter) {
  return TEXT("%c_%u", letter, p->names++); // Never a type's name, such as i64.
}

const rp_printed *rp_known(const rp_printer *p, rp_expr e) {
  return rp_table_get(&p->known, &e->id, sizeof e->id);
}

void rp_bind(rp_printer *p, rp_expr e, rp_printed how) {
  how.id = e->id;
  how.earlier = rp_table_get(&p->known, &e->id, sizeof e->id);
  rp_printed *kept = rp_arena_copy(p->graph->arena, &how, 1, sizeof how);
  rp_table_put(&p->known, &e->id, sizeof e->id, kept);
  RP_PUSH(p->graph->arena, p->history, kept);
}

static rp_expr named_var(rp_printer *p, int64_t extent, const char *name) {
  if (extent >= INT32_MAX)
    rp_graph_fail(p->graph, RP_ERROR_UNSUPPORTED,
                  "a kernel's loop is past the limit of 2^31 turns");
  rp_expr var = rp_var(p->graph, p->vars++, extent);
  if (var->op == RP_OP_VAR) rp_bind(p, var, (rp_printed){.name = name});
  return var;
}

rp_expr rp_bind_var(rp_printer *p, int64_t extent, const char *text) {
  const char *name = rp_new_name(p, 'i');
  if (extent > 1) rp_line(p, "int %s = %s;", name, text);
  return named_var(p, extent, name);
}

rp_expr rp_open_loop(rp_printer *p, int64_t count) {
  const char *name = rp_new_name(p, 'i');
  rp_open(p, "for (int %s = 0; %s < %" PRId64 "; %s++)", name, name, count, name);
  return named_var(p, count, name);
}

const char *rp_type_text(rp_expr e) {
  switch (e->type) {
  case RP_BOOL: return "bool";
  case RP_F32: return "float";
  case RP_F64: return "double";
  case RP_U64: return "u64";
  default: return rp_fits_int(e) ? "int" : "i64";
  }
}

// Floats are written as their bits, which is exact whatever the locale.
static const char *literal(rp_printer *p, rp_expr e) {
  float single = (float)e->f;
  uint32_t word;
  memcpy(&word, &single, sizeof word);
  switch (e->type) {
  case RP_BOOL: return e->i ? "true" : "false";
  case RP_F32: return TEXT("to_float(0x%" PRIx32 "u)", word);
  case RP_F64: return TEXT("to_double(0x%" PRIx64 "ul)", (uint64_t)e->i);
  default:
    if (rp_fits_int(e)) return TEXT(e->i < 0 ? "(%" PRId64 ")" : "%" PRId64, e->i);
    return TEXT("%s(0x%" PRIx64 "ul)", rp_type_text(e), (uint64_t)e->i);
  }
}

const char *rp_print_as(rp_printer *p, rp_expr e, const char *type) {
  const char *name = rp_print(p, e);
  return strcmp(rp_type_text(e), type) ? TEXT("%s(%s)", type, name) : name;
}

const char *rp_combine_text(rp_printer *p, rp_op op, const char *type, const char *a,
                            const char *b) {
  if (op == RP_OP_MIN || op == RP_OP_MAX)
    return TEXT("%s(%s, %s)", op == RP_OP_MIN ? "least" : "most", a, b);
  char sign = op == RP_OP_ADD ? '+' : '*';
  if (!strcmp(type, "i64")) return TEXT("i64(u64(%s) %c u64(%s))", a, sign, b);
  return TEXT("%s %c %s", a, sign, b);
}

static const char *division(rp_printer *p, rp_expr e, const char *type, const char *a,
                            const char *b) {
  rp_expr x = e->args[0], y = e->args[1];
  bool quotient = e->op == RP_OP_DIV;
  if (rp_dtype_is_float(e->type)) {
    if (!quotient) return TEXT("fmod(%s, %s)", a, b);
    if (!p->relaxed || e->type != RP_F32)
      return TEXT(p->loose_division ? "quotient(%s, %s)" : "%s / %s", a, b);
    if (y->op == RP_OP_CONST && isnormal((float)(1 / y->f)))
      return TEXT("%s * %s", a, literal(p, rp_number(p->graph, RP_F32, 1 / y->f)));
    return TEXT("fast_div(%s, %s)", a, b);
  }
  if (x->lo < 0 || y->lo <= 0) return TEXT("floor_%s(%s, %s)", quotient ? "div" : "mod", a, b);
  const char *plain = strcmp(type, "int") ? "u64" : "u32";
  return TEXT("%s(%s) %c %s(%s)", plain, a, quotient ? '/' : '%', plain, b);
}

double rp_factor_of(rp_expr e) {
  if ((e->op != RP_OP_MUL && e->op != RP_OP_DIV) || e->args[1]->op != RP_OP_CONST) return 0;
  return e->op == RP_OP_MUL ? e->args[1]->f : 1 / e->args[1]->f;
}

// Takes positive factors and divisors off `e`, and gives their product.
static double take_factors(rp_expr *e) {
  double factor = 1;
  for (; rp_factor_of(*e) > 0; *e = (*e)->args[0]) factor *= rp_factor_of(*e);
  return factor;
}

// GELU's x * (erf(slope * x) + 1) as one call, or NULL for another product.
static const char *gated_by_erf(rp_printer *p, rp_expr x, rp_expr gate) {
  if (gate->op != RP_OP_ADD || gate->args[0]->op != RP_OP_ERF ||
      gate->args[1] != rp_number(p->graph, RP_F32, 1))
    return NULL;
  rp_expr inside = gate->args[0]->args[0], core = x;
  double slope = take_factors(&inside) / take_factors(&core);
  if (inside != core || !(slope > 0.1 && slope < 10)) return NULL;
  return TEXT("fast_gated(%s, %s)", rp_print(p, x), literal(p, rp_number(p->graph, RP_F32, slope)));
}

static const char *binary(rp_printer *p, rp_expr e) {
  static const char *const signs[RP_OP_COUNT][2] = {
      [RP_OP_SUB] = {"-"}, [RP_OP_AND] = {"&", "&&"}, [RP_OP_OR] = {"|", "||"},
      [RP_OP_LT] = {"<"},  [RP_OP_XOR] = {"^", "!="}, [RP_OP_EQ] = {"==", "=="},
      [RP_OP_LE] = {"<="}};
  rp_expr x = e->args[0], y = e->args[1];
  for (int side = 0; side < 2 && e->op == RP_OP_MUL && p->relaxed; side++) {
    const char *gated = gated_by_erf(p, e->args[side], e->args[!side]);
    if (gated) return gated;
  }
  if (p->relaxed && e->op == RP_OP_ADD && x->op == RP_OP_TANH &&
      y == rp_number(p->graph, RP_F32, 1)) {
    rp_expr inside = x->args[0];
    rp_expr slope = rp_number(p->graph, RP_F32, take_factors(&inside));
    if (slope->f > 1e-6 && slope->f < 1e6)
      return TEXT("fast_raised_tanh(%s, %s)", rp_print(p, inside), literal(p, slope));
  }
  bool wide = x->type == RP_I64 &&
              !(rp_fits_int(x) && rp_fits_int(y) && (rp_fits_int(e) || e->type == RP_BOOL));
  const char *type = wide ? "i64" : rp_type_text(x);
  const char *a = rp_print_as(p, x, type), *b = rp_print_as(p, y, type);
  switch (e->op) {
  case RP_OP_MUL:
    if (rp_dtype_is_float(e->type) && !p->relaxed) return TEXT("times(%s, %s)", a, b);
    return rp_combine_text(p, e->op, type, a, b);
  case RP_OP_ADD:
  case RP_OP_MIN:
  case RP_OP_MAX: return rp_combine_text(p, e->op, type, a, b);
  case RP_OP_DIV:
  case RP_OP_MOD: return division(p, e, type, a, b);
  case RP_OP_POW: return TEXT("pow(%s, %s)", a, b);
  case RP_OP_SHL: return TEXT("shift_left(u64(%s), u64(%s))", a, b);
  case RP_OP_SHR:
    return TEXT("shift_right(%s(%s), u64(%s))", e->type == RP_U64 ? "u64" : "i64", a, b);
  default: return TEXT("%s %s %s", a, signs[e->op][x->type == RP_BOOL], b);
  }
}

static const char *narrowing(rp_printer *p, rp_dtype type, const char *x) {
  int spare = 32 - rp_dtype_bits(type);
  if (type == RP_F16) return TEXT("round_f16(%s)", x);
  if (type == RP_BF16) return TEXT("bf16_low(pack_bf16(%s, %s))", x, x);
  if (rp_dtype_is_signed(type)) return TEXT("int(u32(%s) << %d) >> %d", x, spare, spare);
  return TEXT("u32(%s) << %d >> %d", x, spare, spare);
}

static const char *unary(rp_printer *p, rp_expr e) {
  static const char *const functions[RP_OP_COUNT] = {
#define NAME_OP(op, name) [RP_OP_##op] = #name,
      RP_MATH_OPS(NAME_OP)};
  rp_dtype from = e->args[0]->type;
  const char *x = rp_print(p, e->args[0]);
  switch (e->op) {
  case RP_OP_CAST:
    if (rp_dtype_is_float(from) && (e->type == RP_I64 || e->type == RP_U64))
      return TEXT("to_%s(%s)", e->type == RP_I64 ? "i64" : "u64", x);
    if (rp_dtype_is_float(e->type) && from != RP_BOOL && from != RP_F32)
      return TEXT("rounded(%s(%s))", rp_type_text(e), x);
    return TEXT("%s(%s)", rp_type_text(e), x);
  case RP_OP_NARROW: return narrowing(p, (rp_dtype)e->i, x);
  case RP_OP_BITS:
    return TEXT(from == RP_I64   ? "to_float(u32(%s))"
                : from == RP_U64 ? "to_double(%s)"
                                 : "bits(%s)",
                x);
  case RP_OP_NOT: return TEXT(from == RP_BOOL ? "!%s" : "~%s", x);
  case RP_OP_NEG: return TEXT("-%s", x);
  case RP_OP_ABS:
    if (from != RP_I64) return TEXT("magnitude(%s)", x);
    return TEXT("%s < 0 ? i64(0ul - u64(%s)) : i64(%s)", x, x, x);
  default: {
    bool fast = e->op == RP_OP_EXP || e->op == RP_OP_EXPM1 || e->op == RP_OP_ERF ||
                e->op == RP_OP_SQRT || e->op == RP_OP_TANH;
    return TEXT("%s%s(%s)", fast && p->relaxed && from == RP_F32 ? "fast_" : "", functions[e->op],
                x);
  }
  }
}

static const char *check(rp_printer *p, rp_expr e) {
  const char *x = rp_print_as(p, e->args[0], rp_type_text(e)), *ok = rp_print(p, e->args[1]);
  uint32_t site = rp_draft_site(p->step, e);
  rp_line(p, "ok%u = ok%u && %s;", site, site, ok);
  // An infinity is as safe to go on with as zero is.
  return e->i == RP_FAULT_OVERFLOW ? x : TEXT("%s ? %s : %s(0)", ok, x, rp_type_text(e));
}

static const char *operation(rp_printer *p, rp_expr e) {
  switch (e->op) {
  case RP_OP_VAR:
  case RP_OP_FOLD:
  case RP_OP_LOAD:
    rp_graph_fail(p->graph, RP_ERROR_INTERNAL, "%s is not bound in a kernel",
                  rp_expr_text(p->graph, e));
  case RP_OP_FETCH:
    rp_print_loads(p, (rp_exprs){&e, 1, 1}, RP_LOADS_ALL, INT32_MAX);
    return rp_known(p, e)->packed;
  case RP_OP_CHECK: return check(p, e);
  case RP_OP_SELECT: {
    const char *condition = rp_print(p, e->args[0]);
    const char *yes = rp_print_as(p, e->args[1], rp_type_text(e));
    return TEXT("%s ? %s : %s", condition, yes, rp_print_as(p, e->args[2], rp_type_text(e)));
  }
  default: return e->arg_count == 1 ? unary(p, e) : binary(p, e);
  }
}

const char *rp_print(rp_printer *p, rp_expr e) {
  if (e->op == RP_OP_CONST) return literal(p, e);
  const rp_printed *known = rp_known(p, e);
  if (known && known->name) return known->name;
  const char *text = known ? known->packed : operation(p, e), *type = rp_type_text(e);
  const char *name = rp_new_name(p, 't');
  if (e->type == RP_I64)
    rp_line(p, "%s %s = %s(%s);", type, name, type, text);
  else
    rp_line(p, "%s %s = %s;", type, name, text);
  rp_bind(p, e, (rp_printed){.name = name});
  return name;
}

rp_node *rp_addressed(rp_graph *g, const rp_node *node) {
  rp_node *copy = rp_node_copy(g, node);
  RP_EACH (fold, copy->folds) fold->term = rp_address(g, fold->term);
  RP_EACH (store, copy->stores) store->expr = rp_address(g, store->expr);
  return copy;
}

typedef struct {
  const rp_expr *with;
  int lanes, lane;
} instance;

static rp_expr instantiate(rp_graph *g, rp_expr e, void *user) {
  const instance *at = user;
  if (e->op == RP_OP_FOLD) return rp_fold_result(g, (int)e->i * at->lanes + at->lane, e->type);
  return e->op == RP_OP_VAR && at->with[e->i] ? at->with[e->i] : e;
}

rp_expr rp_instance(rp_graph *g, rp_expr e, const rp_expr *with, int lanes, int lane) {
  return rp_rewrite(g, e, instantiate, &(instance){with, lanes, lane});
}
