#include "compiler/onnx/ratios.h"

#include <math.h>

#include "compiler/graph/algorithms/lines.h"

// With terms below this, fp32 holds a sum exactly, and rounds no quotient to a whole number.
enum { LARGEST = 1 << 22, FINEST = 1 << 10, MOST_STEPS = 256 };

// No `top` means that the number is not known as one.
typedef struct {
  rp_expr top;
  int64_t bottom;
} ratio;

// A sum of multiples of atoms, and of something between `lo` and `hi`.
typedef struct {
  int count, steps;
  rp_expr atoms[RP_MAX_TERMS];
  double scales[RP_MAX_TERMS], lo, hi;
} estimate;

static void add_between(estimate *sum, double a, double b) {
  sum->lo += fmin(a, b);
  sum->hi += fmax(a, b);
}

// x / c is the real quotient less a fraction, so quotients of one size cancel but for those.
static bool add_estimate(estimate *sum, rp_expr e, double scale) {
  rp_affine terms;
  rp_affine_of(e, &terms);
  add_between(sum, scale * (double)terms.constant, scale * (double)terms.constant);
  for (const struct rp_term *t = terms.terms; t < terms.terms + terms.count; t++) {
    double times = scale * (double)t->scale;
    if (!rp_fits_int(t->atom) || fabs(times) > FINEST || ++sum->steps == RP_MAX_TERMS) return false;
    rp_expr divisor = t->atom->op == RP_OP_DIV ? t->atom->args[1] : NULL;
    if (divisor && divisor->op == RP_OP_CONST && divisor->i > 0 && rp_fits_int(t->atom->args[0])) {
      add_between(sum, 0, times / (double)divisor->i - times);
      if (!add_estimate(sum, t->atom->args[0], times / (double)divisor->i)) return false;
      continue;
    }
    int at = 0;
    while (at < sum->count && sum->atoms[at] != t->atom) at++;
    sum->count += at == sum->count;
    sum->atoms[at] = t->atom;
    sum->scales[at] += times;
  }
  return true;
}

void rp_tighten_bounds(rp_expr e) {
  const double rounding = 0.01;
  estimate sum = {0};
  if (e->op != RP_OP_ADD || !rp_fits_int(e) || !add_estimate(&sum, e, 1)) return;
  for (int i = 0; i < sum.count; i++)
    add_between(&sum, sum.scales[i] * (double)sum.atoms[i]->lo,
                sum.scales[i] * (double)sum.atoms[i]->hi);
  if (sum.lo > -INT32_MAX && sum.hi < INT32_MAX)
    rp_assume_within(e, (int64_t)ceil(sum.lo - rounding), (int64_t)floor(sum.hi + rounding));
}

static ratio made(rp_expr top, int64_t bottom) {
  rp_tighten_bounds(top);
  return top->lo > -LARGEST && top->hi < LARGEST && bottom < LARGEST ? (ratio){top, bottom}
                                                                     : (ratio){0};
}

static rp_expr rounded(rp_graph *g, ratio x, bool up) {
  return rp_with(g, RP_OP_DIV, rp_with(g, RP_OP_ADD, x.top, up ? x.bottom - 1 : 0), x.bottom);
}

static ratio ratio_of(rp_graph *g, rp_expr e, int *steps);

// Other quotients than those by powers of two are good only for rounding.
static ratio exact_ratio_of(rp_graph *g, rp_expr e, int *steps) {
  ratio x = ratio_of(g, e, steps);
  return x.bottom & (x.bottom - 1) ? (ratio){0} : x;
}

static ratio combined(rp_graph *g, rp_op op, ratio a, ratio b) {
  if (!a.top || !b.top) return (ratio){0};
  if (op == RP_OP_MUL) return made(rp_mul(g, a.top, b.top), a.bottom * b.bottom);
  if (op == RP_OP_DIV)
    return b.top->op == RP_OP_CONST && b.top->i
               ? made(rp_with(g, RP_OP_MUL, a.top, b.top->i < 0 ? -b.bottom : b.bottom),
                      a.bottom * (b.top->i < 0 ? -b.top->i : b.top->i))
               : (ratio){0};
  int64_t bottom = rp_max(a.bottom, b.bottom);
  return made(rp_binary(g, op, rp_with(g, RP_OP_MUL, a.top, bottom / a.bottom),
                        rp_with(g, RP_OP_MUL, b.top, bottom / b.bottom)),
              bottom);
}

static ratio ratio_of(rp_graph *g, rp_expr e, int *steps) {
  ratio x;
  if (++*steps > MOST_STEPS) return (ratio){0};
  switch (e->op) {
  case RP_OP_CONST:
    for (int64_t bottom = 1; bottom <= FINEST && fabs(e->f) < LARGEST; bottom *= 2)
      if (fmod(e->f * (double)bottom, 1) == 0)
        return made(rp_number(g, RP_I64, e->f * (double)bottom), bottom);
    return (ratio){0};
  case RP_OP_CAST:
    if (rp_dtype_is_float(e->args[0]->type)) return exact_ratio_of(g, e->args[0], steps);
    return e->args[0]->type == RP_I64 ? made(e->args[0], 1) : (ratio){0};
  case RP_OP_FLOOR:
  case RP_OP_CEIL:
    x = ratio_of(g, e->args[0], steps);
    return x.top ? made(rounded(g, x, e->op == RP_OP_CEIL), 1) : x;
  case RP_OP_ADD:
  case RP_OP_SUB:
  case RP_OP_MUL:
  case RP_OP_DIV:
  case RP_OP_MIN:
  case RP_OP_MAX:
    x = exact_ratio_of(g, e->args[0], steps);
    return combined(g, e->op, x, exact_ratio_of(g, e->args[1], steps));
  default: return (ratio){0};
  }
}

rp_expr rp_truncated(rp_graph *g, rp_expr x) {
  ratio r = ratio_of(g, x, &(int){0});
  if (!r.top) return rp_cast(g, x, RP_I64);
  rp_expr down = rounded(g, r, false);
  return rp_select(g, rp_with(g, RP_OP_LT, r.top, 0), rounded(g, r, true), down);
}
