// Peels what a kernel's ending can do off the stores, from the sum outwards. After each step, fold
// 0 stands for all that has been peeled.
#include <float.h>

#include "compiler/targets/cpu/matrix.h"

enum { PEELED_FOLD = 3, EPILOGUE_LANES = 1024, MANY_ROWS = 16 };

typedef struct {
  const rp_cpu_matrix *m;
  rp_graph *g;
  rp_cpu_stores s;
  rp_expr sum, bias, factor;
} peeler;

// Whether `e` is the next step. If so, it is recorded in the peeler.
typedef bool (*matcher)(peeler *p, rp_expr e);

static bool has_part(rp_graph *g, const rp_cpu_loops *loops, rp_expr e) {
  rp_exprs parts = rp_cpu_loops_parts(g, loops);
  RP_EACH (part, parts)
    if (*part == e) return true;
  return false;
}

// Takes the outermost match through which every use of the sum goes.
static bool peel(peeler *p, matcher matches) {
  rp_graph *g = p->g;
  rp_exprs parts = rp_cpu_loops_parts(g, &p->s.rest);
  rp_expr marker = rp_fold_result(g, PEELED_FOLD, RP_F32);
  for (size_t i = parts.count; i--;) {
    rp_expr e = parts.items[i];
    if (e->type != RP_F32 || !(e->traits & RP_HAS_FOLD) || e->traits & RP_HAS_CHECK) continue;
    peeler next = *p;
    if (!matches(&next, e)) continue;
    next.s.rest = rp_cpu_loops_copy(g, &p->s.rest);
    rp_cpu_loops_rewrite(g, &next.s.rest, rp_replace, (rp_expr[]){e, marker});
    if (has_part(g, &next.s.rest, p->sum)) continue;
    rp_cpu_loops_rewrite(g, &next.s.rest, rp_replace, (rp_expr[]){marker, next.sum});
    *p = next;
    return true;
  }
  return false;
}

// The other operand, if `e` is the sum combined with it.
static rp_expr beside_sum(const peeler *p, rp_expr e, rp_op op) {
  if (e->op != op) return NULL;
  if (e->args[0] == p->sum) return e->args[1];
  return e->args[1] == p->sum && (op == RP_OP_ADD || op == RP_OP_MUL) ? e->args[0] : NULL;
}

static bool is_column_constant(rp_expr e) {
  return e && !(e->traits & ~RP_HAS_LOAD) && !(e->vars & rp_cpu_bit(RP_CPU_ROW_LOOP));
}

// Such as a mask of keys, which is worth a step of its own unless it can be read in place.
static bool is_shared_by_rows(const peeler *p, rp_expr e) {
  return e && !(e->traits & (RP_HAS_FOLD | RP_HAS_CHECK)) &&
         !(e->vars & rp_cpu_bit(RP_CPU_ROW_LOOP)) && p->s.result.rows >= MANY_ROWS &&
         !rp_cpu_view_of(e, p->s.result.cols, &(rp_cpu_view){0});
}

static bool match_bias(peeler *p, rp_expr e) {
  rp_expr term = beside_sum(p, e, e->op == RP_OP_SUB ? RP_OP_SUB : RP_OP_ADD);
  if (!is_column_constant(term) && !is_shared_by_rows(p, term)) return false;
  if (e->op == RP_OP_SUB) term = rp_unary(p->g, RP_OP_NEG, term);
  p->bias = p->bias ? rp_add(p->g, p->bias, term) : term;
  return true;
}

// (a . b + bias) * c = a . (b * c) + bias * c
static bool match_scale(peeler *p, rp_expr e) {
  rp_expr factor = beside_sum(p, e, e->op == RP_OP_DIV ? RP_OP_DIV : RP_OP_MUL);
  if (!is_column_constant(factor) || p->s.residual.value) return false;
  rp_expr scale = rp_binary(p->g, e->op, p->s.scale, factor);
  if (scale->op == RP_OP_CONST ? !isnormal(scale->f) : !scale->traits) return false;
  p->s.scale = scale;
  if (p->bias) p->bias = rp_binary(p->g, e->op, p->bias, factor);
  return true;
}

static bool match_residual(peeler *p, rp_expr e) {
  rp_expr term = beside_sum(p, e, RP_OP_ADD);
  if (!term || p->s.residual.value || !rp_cpu_view_of(term, p->s.result.cols, &p->s.residual.view))
    return false;
  p->s.residual.value = term->value;
  return true;
}

static bool match_activation(peeler *p, rp_expr e) {
  return rp_cpu_match_activation(e, p->sum, &p->s.result.function);
}

// A quantiser turns the last bit of a product into a whole step, so its scale stays where it is.
static bool rounds(rp_graph *g, const rp_cpu_loops *loops) {
  rp_exprs parts = rp_cpu_loops_parts(g, loops);
  RP_EACH (part, parts)
    if ((*part)->traits & RP_HAS_FOLD &&
        (((*part)->op >= RP_OP_FLOOR && (*part)->op <= RP_OP_RINT) || (*part)->type == RP_I64))
      return true;
  return false;
}

static rp_expr unwrapped(rp_expr e) {
  return e->op == RP_OP_NARROW && e->i == RP_I32 ? e->args[0] : e;
}

static rp_expr unwrap_sum(rp_graph *g, rp_expr e, void *sum) {
  (void)g;
  return unwrapped(e) == sum ? sum : e;
}

// An integer sum that becomes a float, after an offset that cannot make it wrap or round.
static bool match_conversion(peeler *p, rp_expr e) {
  if (e->op != RP_OP_CAST || e->args[0]->type != RP_I64) return false;
  rp_expr offset = rp_sub(p->g, unwrapped(e->args[0]), p->sum);
  if (!is_column_constant(offset) || offset->lo < INT32_MIN || offset->hi > INT32_MAX) return false;
  p->sum = rp_fold_result(p->g, 0, RP_F32);
  if (rp_is_int(offset, 0)) return true;
  int64_t depth = rp_node_points(p->m->node, rp_inner_vars(p->m->node));
  p->s.offsets = rp_cpu_prepare_columns(p->m, offset);
  int64_t most = depth * UINT8_MAX * UINT8_MAX;
  return rp_cpu_columns_within(p->m, p->s.offsets,
                               p->m->spread ? (1 << FLT_MANT_DIG) - 2 * most : INT32_MAX - most);
}

static bool match_factor(peeler *p, rp_expr e) {
  p->factor = beside_sum(p, e, RP_OP_MUL);
  return p->factor && !(p->factor->traits & (RP_HAS_FOLD | RP_HAS_CHECK)) &&
         !(p->factor->vars & rp_cpu_bit(RP_CPU_ROW_LOOP));
}

// Leaves stores that read a float: the scaled sum or, failing that, its bits.
static void peel_integers(peeler *p) {
  rp_graph *g = p->g;
  rp_expr real = p->sum, sum = p->sum = rp_fold_result(g, 0, RP_I64);
  rp_cpu_loops_rewrite(g, &p->s.rest, unwrap_sum, (void *)sum);
  if (peel(p, match_conversion)) {
    if (!peel(p, match_factor)) p->factor = rp_number(g, RP_F32, 1);
    return;
  }
  p->factor = NULL;
  if (p->m->spread) { // Floats hold its sums, and its kernel gives nothing else.
    p->factor = rp_number(g, RP_F32, 1);
    rp_cpu_loops_rewrite(g, &p->s.rest, rp_replace,
                         (rp_expr[]){sum, rp_cast(g, p->sum = real, RP_I64)});
    return;
  }
  rp_expr bits = rp_narrow(g, rp_unary(g, RP_OP_BITS, p->sum = real), RP_I32);
  rp_cpu_loops_rewrite(g, &p->s.rest, rp_replace, (rp_expr[]){sum, bits});
}

// Hands the one store that is left to a coder, if it can. The quantiser's scale then joins the
// sums' own, as in a quantised operator's formula. A pool has nothing to round, so its quotients
// stay exact.
static void peel_coder(peeler *p) {
  rp_graph *g = p->g;
  rp_cpu_stores *s = &p->s;
  rp_cpu_function f = s->result.function;
  rp_cpu_coding coding;
  rp_expr one = rp_number(g, RP_F32, 1);
  bool pools = p->m->node->kind != RP_KIND_CONTRACT;
  if (s->rest.stores.count != 1 || f.activation || s->residual.value ||
      !rp_cpu_match_coder(g, s->rest.stores.items, p->sum,
                          pools && !s->offsets.value && p->factor == one && !p->bias,
                          s->result.cols, &f, &coding))
    return;
  rp_expr divisor = rp_number(g, RP_F32, coding.divisor), factor = rp_div(g, p->factor, divisor);
  rp_expr bias = p->bias ? rp_div(g, p->bias, divisor) : NULL;
  if ((factor->traits | (bias ? bias->traits : 0)) & RP_HAS_VARIABLE ||
      (pools && (bias || factor != one)) ||
      !rp_cpu_is_finite(g, rp_cpu_prepare_columns(p->m, factor).value) ||
      (bias && !rp_cpu_is_finite(g, rp_cpu_prepare_columns(p->m, bias).value)))
    return;
  p->factor = factor, p->bias = bias;
  s->result.function = f, s->coding = coding, s->rest.stores.count = 0;
}

rp_cpu_stores rp_cpu_stores_of(const rp_cpu_matrix *m, bool scalable) {
  rp_graph *g = m->graph;
  peeler p = {m, g, .sum = rp_fold_result(g, 0, RP_F32), .s.scale = rp_number(g, RP_F32, 1)};
  rp_cpu_result *r = &p.s.result;
  rp_cpu_loops *rest = &p.s.rest;
  for (int v = 0; v < RP_MAX_VARS; v++)
    rest->extents[v] = v < m->batch.count ? m->loops.extents[m->batch.vars[v]] : 1;
  for (int i = 0; i < RP_CPU_BATCH_LOOPS; i++) r->batch[i] = rest->extents[i];
  r->rows = rest->extents[RP_CPU_ROW_LOOP] = rp_cpu_group_size(m, &m->rows);
  r->cols = rest->extents[RP_CPU_COL_LOOP] = rp_cpu_group_size(m, &m->cols);
  r->width = rp_cpu_strip_width(r->cols);
  p.s.strips = 1;
  r->function = RP_CPU_IDENTITY;
  RP_EACH (store, m->loops.stores)
    RP_PUSH(g->arena, rest->stores,
            (rp_cpu_store){store->value, rp_cpu_standard(m, store->offset),
                           rp_cpu_standard(m, store->expr)});

  if (m->a_zero) peel_integers(&p);
  bool scales = scalable && !rounds(g, rest);
  while (peel(&p, match_bias) || (scales && peel(&p, match_scale)) || peel(&p, match_residual))
    continue;
  if (peel(&p, match_activation)) r->residual_last = peel(&p, match_residual);
  if (p.factor) peel_coder(&p);
  if (p.factor) p.s.scales = rp_cpu_prepare_columns(m, p.factor);
  if (p.bias) p.s.bias = rp_cpu_prepare_columns(m, p.bias);

  const rp_cpu_store *only = rest->stores.count == 1 ? rest->stores.items : NULL;
  if (only && only->value && only->expr == p.sum &&
      rp_cpu_view_of(rp_fetch(g, only->value, only->offset, rp_bool(g, true)), r->cols,
                     &p.s.out.view))
    p.s.out.value = only->value;
  if (only && only->expr == p.sum && only->value == p.s.out.value) rest->stores.count = 0;
  return p.s;
}

rp_cpu_result rp_cpu_use_stores(rp_draft *step, const rp_cpu_stores *stores) {
  rp_cpu_result result = stores->result;
  result.bias = rp_cpu_use(step, stores->bias, RP_ACCESS_READ);
  result.residual = rp_cpu_use(step, stores->residual, RP_ACCESS_READ);
  result.out = rp_cpu_use(step, stores->out, RP_ACCESS_WRITE);
  return result;
}

void rp_cpu_add_epilogue(rp_cpu_code *code, const rp_cpu_stores *stores) {
  if (!stores->rest.stores.count) return;
  const rp_cpu_result *r = &stores->result;
  int64_t cols = rp_min(stores->strips * r->width, r->cols);
  rp_cpu_assemble_epilogue(code, &stores->rest, cols,
                           rp_min(rp_max(EPILOGUE_LANES / cols, 1), r->rows));
}

const char *rp_cpu_kernel_name(const rp_cpu_matrix *m, const char *family,
                               const rp_cpu_stores *stores, int64_t depth) {
#define NAME(kind, name) , " " #name
  static const char *const activations[] = {"" RP_CPU_ACTIVATIONS(NAME)};
#undef NAME
  const rp_cpu_result *r = &stores->result;
  return rp_arena_format(m->graph->arena, "%s %lldx%lldx%lldx%lld%s%s", family,
                         (long long)rp_cpu_group_size(m, &m->batch), (long long)r->rows,
                         (long long)r->cols, (long long)depth, activations[r->function.activation],
                         stores->rest.stores.count ? " epilogue" : "");
}
