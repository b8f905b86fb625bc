// Index arithmetic. Sums are kept in one canonical form, and divisions by constants are pushed into
// them, so that a chain of reshapes and transposes cancels down to plain strides.
#include "compiler/graph/intern.h"

// Sums of more terms than this are left as they are, so that two always fit in one rp_affine.
enum { LONGEST_SUM = RP_MAX_TERMS / 2 - 1 };

static int64_t wrapping_add(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }
static int64_t wrapping_mul(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }

static int64_t gcd(int64_t a, int64_t b) {
  uint64_t x = a < 0 ? -(uint64_t)a : (uint64_t)a, y = b < 0 ? -(uint64_t)b : (uint64_t)b;
  while (y) {
    uint64_t rest = x % y;
    x = y;
    y = rest;
  }
  return x > INT64_MAX ? 1 : (int64_t)x;
}

// Far enough from wrapping that the identities of true integers hold for it.
static bool is_small(rp_expr e) { return e->lo > -(INT64_C(1) << 60) && e->hi < INT64_C(1) << 60; }
static bool by_constant(rp_expr e, rp_op op) {
  return e->op == op && e->args[1]->op == RP_OP_CONST;
}

// Keeps the terms in the order of their atoms' ids.
static void add_term(rp_affine *sum, rp_expr atom, int64_t scale) {
  int at = 0;
  while (at < sum->count && sum->terms[at].atom->id < atom->id) at++;
  if (at == sum->count || sum->terms[at].atom != atom) {
    for (int i = sum->count++; i > at; i--) sum->terms[i] = sum->terms[i - 1];
    sum->terms[at] = (struct rp_term){atom, 0};
  }
  sum->terms[at].scale = wrapping_add(sum->terms[at].scale, scale);
  if (sum->terms[at].scale) return;
  for (sum->count--; at < sum->count; at++) sum->terms[at] = sum->terms[at + 1];
}

static void add_part(rp_affine *sum, rp_expr e, int64_t scale) {
  if (e->op == RP_OP_CONST)
    sum->constant = wrapping_add(sum->constant, wrapping_mul(e->i, scale));
  else if (by_constant(e, RP_OP_MUL))
    add_term(sum, e->args[0], wrapping_mul(e->args[1]->i, scale));
  else
    add_term(sum, e, scale);
}

static void add_scaled(rp_affine *sum, rp_expr e, int64_t scale) {
  for (int n = 0; n < LONGEST_SUM && e->op == RP_OP_ADD; n++, e = e->args[0])
    add_part(sum, e->args[1], scale);
  add_part(sum, e, scale);
}

void rp_affine_of(rp_expr e, rp_affine *affine) {
  affine->constant = 0;
  affine->count = 0;
  add_scaled(affine, e, 1);
}

static int64_t scale_of(const rp_affine *sum, rp_expr atom) {
  for (int i = 0; i < sum->count; i++)
    if (sum->terms[i].atom == atom) return sum->terms[i].scale;
  return 0;
}

// Joins the remainder term `m` with its quotient, if the sum holds that.
static bool join_digits(rp_graph *g, rp_affine *sum, struct rp_term m) {
  rp_expr x = m.atom->args[0];
  int64_t c = m.atom->args[1]->i, carried = wrapping_mul(m.scale, c);
  rp_expr quotient = rp_with(g, RP_OP_DIV, x, c), joined = NULL, high = NULL;
  // (x / c) * c + x % c = x
  if (quotient->op != RP_OP_CONST && scale_of(sum, quotient) == carried)
    joined = x, high = quotient;
  // (x / c % b) * c + x % c = x % (b * c)
  for (int i = 0; i < sum->count && !joined; i++) {
    rp_expr atom = sum->terms[i].atom;
    if (sum->terms[i].scale != carried || !by_constant(atom, RP_OP_MOD) || atom == m.atom) continue;
    int64_t b = atom->args[1]->i, both;
    if (b > 0 && !__builtin_mul_overflow(b, c, &both) && rp_with(g, RP_OP_MOD, quotient, b) == atom)
      joined = rp_with(g, RP_OP_MOD, x, both), high = atom;
  }
  // The quotient may be a sum itself; then all of its terms must be there.
  if (!joined && quotient->op == RP_OP_ADD) {
    rp_affine parts;
    rp_affine_of(quotient, &parts);
    for (int i = 0; i < parts.count; i++)
      if (scale_of(sum, parts.terms[i].atom) != wrapping_mul(parts.terms[i].scale, carried))
        return false;
    joined = x, high = quotient;
  }
  if (!joined) return false;
  add_term(sum, m.atom, wrapping_mul(m.scale, -1));
  add_scaled(sum, high, wrapping_mul(carried, -1));
  add_scaled(sum, joined, m.scale);
  return true;
}

static rp_expr build_sum(rp_graph *g, rp_affine *sum) {
  for (int i = 0, joins = 0; i < sum->count && sum->count > 1 && sum->count <= LONGEST_SUM; i++) {
    rp_expr atom = sum->terms[i].atom;
    if (by_constant(atom, RP_OP_MOD) && atom->args[1]->i > 0 && is_small(atom->args[0]) &&
        joins < RP_MAX_TERMS && join_digits(g, sum, sum->terms[i]))
      i = -1, joins++;
  }
  rp_expr e = NULL;
  for (int i = 0; i < sum->count; i++) {
    struct rp_term t = sum->terms[i];
    rp_expr term =
        t.scale == 1 ? t.atom : rp_intern_binary(g, RP_OP_MUL, t.atom, rp_int(g, t.scale));
    e = e ? rp_intern_binary(g, RP_OP_ADD, e, term) : term;
  }
  if (!e) return rp_int(g, sum->constant);
  return sum->constant ? rp_intern_binary(g, RP_OP_ADD, e, rp_int(g, sum->constant)) : e;
}

static rp_expr combine(rp_graph *g, rp_expr a, int64_t a_scale, rp_expr b, int64_t b_scale) {
  rp_affine sum;
  sum.constant = 0;
  sum.count = 0;
  add_scaled(&sum, a, a_scale);
  if (b) add_scaled(&sum, b, b_scale);
  return build_sum(g, &sum);
}

// x = c * whole + rest, where `whole` takes the terms that c divides. False if either could wrap.
static bool split(rp_graph *g, rp_expr x, int64_t c, rp_expr *whole, rp_expr *rest) {
  rp_affine all, high, low;
  rp_affine_of(x, &all);
  high.count = low.count = 0;
  high.constant = rp_floor_div(all.constant, c);
  low.constant = wrapping_add(all.constant, wrapping_mul(high.constant, -c));
  for (int i = 0; i < all.count; i++) {
    struct rp_term t = all.terms[i];
    if (t.scale % c == 0)
      add_term(&high, t.atom, t.scale / c);
    else
      add_term(&low, t.atom, t.scale);
  }
  *whole = build_sum(g, &high);
  *rest = build_sum(g, &low);
  return is_small(*whole) && is_small(*rest);
}

// Finds a factor d of c for which x = d * high + low with 0 <= low < d, or gives 0.
static int64_t factor(rp_graph *g, rp_expr x, int64_t c, rp_expr *high, rp_expr *low) {
  rp_affine sum;
  rp_affine_of(x, &sum);
  int64_t common = c;
  for (int i = 0; i < sum.count; i++) common = gcd(common, sum.terms[i].scale);
  for (int i = -1; i < sum.count; i++) {
    int64_t d = i < 0 ? common : gcd(c, sum.terms[i].scale);
    if (d > 1 && d < c && split(g, x, d, high, low) && (*low)->lo >= 0 && (*low)->hi < d) return d;
  }
  return 0;
}

static rp_expr divide(rp_graph *g, rp_expr x, int64_t c) {
  rp_expr whole, rest, high, low, quotient;
  if (!split(g, x, c, &whole, &rest)) return NULL;
  int64_t d, both;
  rp_expr inner = by_constant(rest, RP_OP_ADD) ? rest->args[0] : rest;
  if (rp_floor_div(rest->lo, c) == rp_floor_div(rest->hi, c) && !(rest->traits & RP_HAS_CHECK)) {
    quotient = rp_int(g, rp_floor_div(rest->lo, c));
  } else if ((d = factor(g, rest, c, &high, &low)) && !(low->traits & RP_HAS_CHECK)) {
    quotient = rp_with(g, RP_OP_DIV, high, c / d); // (d * high + low) / (d * e) = high / e
  } else if (by_constant(inner, RP_OP_DIV) && (d = inner->args[1]->i) > 0 &&
             is_small(inner->args[0]) && !__builtin_mul_overflow(d, c, &both) &&
             both < INT64_C(1) << 60) {
    int64_t k = inner == rest ? 0 : rest->args[1]->i; // (y / d + k) / c = (y + k * d) / (d * c)
    quotient = rp_with(g, RP_OP_DIV, rp_with(g, RP_OP_ADD, inner->args[0], k * d), both);
  } else if (by_constant(rest, RP_OP_MOD) && (d = rest->args[1]->i) > 0 && d % c == 0) {
    // y % (c * e) / c = y / c % e
    quotient = rp_with(g, RP_OP_MOD, rp_with(g, RP_OP_DIV, rest->args[0], c), d / c);
  } else {
    quotient = rp_intern_binary(g, RP_OP_DIV, rest, rp_int(g, c));
  }
  return rp_add(g, whole, quotient);
}

static rp_expr modulo(rp_graph *g, rp_expr x, int64_t c) {
  rp_expr whole, rest, high, low;
  if (!split(g, x, c, &whole, &rest) || whole->traits & RP_HAS_CHECK) return NULL;
  int64_t d, lap = rp_floor_div(rest->lo, c);
  if (lap == rp_floor_div(rest->hi, c)) return rp_with(g, RP_OP_SUB, rest, lap * c);
  if ((d = factor(g, rest, c, &high, &low))) // (d * high + low) % (d * e) = high % e * d + low
    return combine(g, rp_with(g, RP_OP_MOD, high, c / d), d, low, 1);
  if (by_constant(rest, RP_OP_MOD) && (d = rest->args[1]->i) > 0 && d % c == 0)
    return rp_with(g, RP_OP_MOD, rest->args[0], c); // y % (c * e) % c = y % c
  return rp_intern_binary(g, RP_OP_MOD, rest, rp_int(g, c));
}

// difference < 0, with the common factor divided out, so that the lanes of a vector share one test.
static rp_expr is_negative(rp_graph *g, rp_expr difference) {
  if (!(difference->traits & RP_HAS_CHECK) && (difference->hi < 0 || difference->lo >= 0))
    return rp_bool(g, difference->hi < 0);
  rp_affine sum;
  rp_affine_of(difference, &sum);
  int64_t common = 0;
  for (int i = 0; i < sum.count; i++) common = gcd(common, sum.terms[i].scale);
  if (!common) return NULL;
  int64_t bound = -rp_floor_div(sum.constant, common), sign = sum.terms[0].scale < 0 ? -1 : 1;
  for (int i = 0; i < sum.count; i++) sum.terms[i].scale /= common * sign;
  sum.constant = 0;
  rp_expr x = build_sum(g, &sum);
  if (!is_small(x)) return NULL;
  return sign > 0 ? rp_intern_binary(g, RP_OP_LT, x, rp_int(g, bound))
                  : rp_intern_binary(g, RP_OP_LT, rp_int(g, -bound), x);
}

rp_expr rp_index_binary(rp_graph *g, rp_op op, rp_expr a, rp_expr b) {
  bool constant = b->op == RP_OP_CONST;
  switch (op) {
  case RP_OP_ADD: return combine(g, a, 1, b, 1);
  case RP_OP_SUB: return combine(g, a, 1, b, -1);
  case RP_OP_MUL: return constant ? combine(g, a, b->i, NULL, 0) : NULL;
  case RP_OP_DIV:
  case RP_OP_MOD:
    if (!constant || b->i <= 0 || !is_small(a) || !is_small(b)) return NULL;
    return op == RP_OP_DIV ? divide(g, a, b->i) : modulo(g, a, b->i);
  case RP_OP_LT:
  case RP_OP_LE: {
    if (!is_small(a) || !is_small(b)) return NULL;
    rp_expr difference = rp_with(g, RP_OP_SUB, rp_sub(g, a, b), op == RP_OP_LE);
    return is_small(difference) ? is_negative(g, difference) : NULL;
  }
  default: return NULL;
  }
}

bool rp_stride_of(rp_expr e, int number, int64_t *stride) {
  rp_affine sum;
  rp_affine_of(e, &sum);
  *stride = 0;
  for (int i = 0; i < sum.count; i++) {
    rp_expr atom = sum.terms[i].atom;
    if (!(atom->vars >> number & 1)) continue;
    if (atom->op != RP_OP_VAR) return false;
    *stride = sum.terms[i].scale;
  }
  return true;
}
