// Recognises the stores of a product of bytes that only make bytes again: a quantiser, then perhaps
// a sum with other bytes and a second quantiser, and then perhaps a table.
#include "compiler/targets/cpu/matrix.h"

// Its products with bytes are far from overflow.
static bool is_scale(rp_expr e) {
  return e->op == RP_OP_CONST && e->f > 0x1p-100 && e->f < 0x1p100;
}

static bool match_quantizer(rp_graph *g, rp_expr code, rp_cpu_quantizer *q) {
  return rp_cpu_match_quantizer(g, code, RP_U8, q) && is_scale(q->scale) &&
         q->zero->op == RP_OP_CONST && q->zero->f >= 0 && q->zero->f <= UINT8_MAX;
}

static bool match_codes(rp_graph *g, rp_expr e, rp_cpu_codes *c) {
  if (!rp_cpu_match_codes(g, e, c)) return false;
  rp_cpu_unsign_codes(g, c);
  return is_scale(c->scale) && c->zero->op == RP_OP_CONST && rp_cpu_integer_of(g, c->zero);
}

// Makes a clamp that comes before the quantiser one of its quotient, which also saturates that.
static void divide_clamp(const rp_cpu_quantizer *q, float *lo, float *hi) {
  float least = (float)-q->zero->f, most = least + UINT8_MAX, scale = (float)q->scale->f;
  *lo = fminf(fmaxf(*lo / scale, least), most), *hi = fminf(fmaxf(*hi / scale, least), most);
}

// Whether `e` is the results, or what their quantiser gives back.
static bool match_own(rp_graph *g, rp_expr e, rp_expr x, rp_cpu_function *f,
                      rp_cpu_coding *coding) {
  rp_cpu_coder *c = &coding->coder;
  rp_cpu_codes codes;
  rp_cpu_quantizer q;
  c->own_scale = coding->divisor = 1;
  if (e == x) return true;
  if (!match_codes(g, e, &codes) || !match_quantizer(g, codes.code, &q) || q.x != x) return false;
  c->rounds = true, c->own_shift = (float)(q.zero->f - codes.zero->f),
  c->own_scale = (float)codes.scale->f;
  coding->divisor = (float)q.scale->f;
  divide_clamp(&q, &f->lo, &f->hi);
  return true;
}

static bool match_sum(rp_graph *g, const rp_cpu_quantizer *q, rp_expr x, int64_t cols,
                      rp_cpu_function *f, rp_cpu_coding *coding) {
  rp_cpu_coder *c = &coding->coder;
  rp_cpu_function clamp = RP_CPU_IDENTITY;
  rp_expr sum = q->x;
  while (sum->op == RP_OP_MIN || sum->op == RP_OP_MAX) sum = sum->args[0];
  if (sum->op != RP_OP_ADD || (sum != q->x && !rp_cpu_match_activation(q->x, sum, &clamp)))
    return false;
  c->lo = clamp.lo, c->hi = clamp.hi, c->scale = (float)q->scale->f;
  divide_clamp(q, &c->lo, &c->hi);
  for (int i = 0; i < 2; i++) {
    rp_cpu_codes other;
    if (!match_codes(g, sum->args[i], &other) ||
        !rp_cpu_view_of_type(other.code, RP_U8, cols, &c->other))
      continue;
    coding->other = other.code->value;
    c->other_zero = (float)other.zero->f, c->other_scale = (float)other.scale->f;
    return match_own(g, sum->args[!i], x, f, coding);
  }
  return false;
}

bool rp_cpu_match_coder(rp_graph *g, const rp_cpu_store *store, rp_expr x, bool are_bytes,
                        int64_t cols, rp_cpu_function *f, rp_cpu_coding *coding) {
  rp_expr code = store->expr;
  *coding = (rp_cpu_coding){.out = store->value};
  rp_dtype type = RP_U8;
  if (code->op == RP_OP_FETCH && rp_value_bytes(code->value) == UINT8_MAX + 1 &&
      rp_dtype_size(code->value->type) == 1 && code->type == RP_I64 &&
      (rp_is_int(code->args[1], true) ||
       code->args[1] == rp_in_range(g, code->args[0], UINT8_MAX + 1)))
    coding->table = code->value, type = code->value->type, code = code->args[0];
  rp_cpu_quantizer q = {x, rp_number(g, RP_F32, 1), .zero = rp_number(g, RP_F32, 0)};
  bool as_it_is =
      are_bytes && (code->op == RP_OP_NARROW && code->i == RP_U8 ? code->args[0] : code) ==
                       rp_cast(g, x, RP_I64);
  if ((!as_it_is && !match_quantizer(g, code, &q)) ||
      !rp_cpu_view_of_type(rp_fetch(g, store->value, store->offset, rp_bool(g, true)), type, cols,
                           &coding->coder.out))
    return false;
  coding->coder.zero = (float)q.zero->f;
  if (q.x != x) return match_sum(g, &q, x, cols, f, coding);
  coding->divisor = (float)q.scale->f;
  divide_clamp(&q, &f->lo, &f->hi);
  return true;
}

rp_cpu_coder rp_cpu_use_coder(rp_draft *step, const rp_cpu_coding *coding) {
  rp_cpu_coder c = coding->coder;
  c.out = rp_cpu_use(step, (rp_cpu_packed){coding->out, c.out}, RP_ACCESS_WRITE);
  c.other = rp_cpu_use(step, (rp_cpu_packed){coding->other, c.other}, RP_ACCESS_READ);
  c.table = coding->table ? rp_draft_use(step, coding->table, RP_ACCESS_READ) : RP_NONE;
  return c;
}
