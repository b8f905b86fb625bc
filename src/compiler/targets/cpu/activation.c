#include "compiler/targets/cpu/activation.h"

// scale * core + shift
typedef struct {
  rp_expr core;
  double scale, shift;
} line;

static bool by_constant(rp_expr e, rp_op op) {
  return e->op == op && e->args[1]->op == RP_OP_CONST;
}

static line line_of(rp_expr e) {
  line l = {e, 1, 0};
  for (;; l.core = e = e->args[0]) {
    if (e->op == RP_OP_NEG)
      l.scale = -l.scale;
    else if (by_constant(e, RP_OP_MUL))
      l.scale *= e->args[1]->f;
    else if (by_constant(e, RP_OP_DIV))
      l.scale /= e->args[1]->f;
    else if (by_constant(e, RP_OP_ADD))
      l.shift += l.scale * e->args[1]->f;
    else
      return l;
  }
}

// Equal, but for the rounding of constants to floats.
static bool is_near(double x, double y) { return fabs(x - y) <= fabs(y) * 0x1p-23; }

static bool is_line(rp_expr e, double factor, rp_expr core, double scale, double shift) {
  line l = line_of(e);
  return l.core == core && is_near(l.scale * factor, scale) && is_near(l.shift * factor, shift);
}

// What is inside at most one MIN and one MAX by numbers, which are given as an interval.
static rp_expr unclamp(rp_expr e, double *lo, double *hi) {
  *lo = -INFINITY, *hi = INFINITY;
  rp_expr inside = e;
  for (; inside == e || inside == e->args[0]; inside = inside->args[0]) {
    if (by_constant(inside, RP_OP_MAX) && *lo == -INFINITY)
      *lo = inside->args[1]->f;
    else if (by_constant(inside, RP_OP_MIN) && *hi == INFINITY)
      *hi = inside->args[1]->f;
    else
      break;
  }
  return *lo <= *hi ? inside : NULL;
}

// The k for which `e` is 1 + exp(-k x), or 0.
static double logistic_factor(rp_expr e, rp_expr x) {
  rp_expr power = line_of(e).core;
  if (power->op != RP_OP_EXP || !is_line(e, 1, power, 1, 1)) return 0;
  line l = line_of(power->args[0]);
  return l.core == x && l.shift == 0 && isnormal((float)l.scale) ? -l.scale : 0;
}

rp_expr rp_cpu_sigmoid_of(rp_expr e) {
  if (e->op != RP_OP_DIV || e->type != RP_F32 || e->args[0]->op != RP_OP_CONST ||
      e->args[0]->f != 1)
    return NULL;
  rp_expr power = line_of(e->args[1]).core;
  rp_expr x = power->op == RP_OP_EXP ? line_of(power->args[0]).core : NULL;
  return x && is_near(logistic_factor(e->args[1], x), 1) ? x : NULL;
}

// The factors of the powers of `x`, from the 0th to the third. False if `e` is no such sum.
static bool cubic_of(rp_expr e, rp_expr x, int depth, double *factors) {
  double a[4], b[4];
  for (int i = 0; i < 4; i++) factors[i] = i == 1 ? e == x : !i && e->op == RP_OP_CONST ? e->f : 0;
  if (e == x || e->op == RP_OP_CONST) return true;
  if (!depth || (e->op != RP_OP_ADD && e->op != RP_OP_MUL) ||
      !cubic_of(e->args[0], x, depth - 1, a) || !cubic_of(e->args[1], x, depth - 1, b))
    return false;
  for (int i = 0; i < 4 && e->op == RP_OP_ADD; i++) factors[i] = a[i] + b[i];
  for (int i = 0; i < 4 && e->op == RP_OP_MUL; i++)
    for (int j = 0; j < 4; j++) {
      if (i + j < 4)
        factors[i + j] += a[i] * b[j];
      else if (a[i] != 0 && b[j] != 0)
        return false;
    }
  return true;
}

static bool is_gelu_cubic(rp_expr e, rp_expr x) {
  double f[4];
  return cubic_of(e, x, 6, f) && f[0] == 0 && f[2] == 0 && is_near(f[1], M_2_SQRTPI * M_SQRT1_2) &&
         is_near(f[3] / f[1], RP_CPU_GELU_CUBE);
}

static rp_expr operand_of(rp_expr e, rp_op op) { return e && e->op == op ? e->args[0] : NULL; }

// max(x, 0) + log1p(exp(-|x|))
static bool is_softplus(rp_expr e, rp_expr x) {
  double lo, hi;
  if (e->op != RP_OP_ADD) return false;
  int ramp = e->args[1]->op == RP_OP_MAX;
  rp_expr power = operand_of(operand_of(e->args[!ramp], RP_OP_LOG1P), RP_OP_EXP);
  return unclamp(e->args[ramp], &lo, &hi) == x && lo == 0 && hi == INFINITY &&
         operand_of(operand_of(power, RP_OP_NEG), RP_OP_ABS) == x;
}

static rp_cpu_activation over_logistic(rp_expr divisor, double factor, rp_expr x,
                                       rp_cpu_function *f) {
  double k = is_near(factor, 1) ? logistic_factor(divisor, x) : 0;
  if (k == 0) return RP_CPU_CLAMP;
  f->factor = (float)k;
  return RP_CPU_SILU;
}

// The activation that is x * factor * gate, or RP_CPU_CLAMP for none.
static rp_cpu_activation gated_by(rp_expr gate, double factor, rp_expr x, rp_cpu_function *f) {
  line l = line_of(gate);
  rp_expr core = l.core;
  bool halves = is_line(gate, factor, core, 0.5, 0.5);
  if (core->op == RP_OP_ERF && halves && is_line(core->args[0], 1, x, M_SQRT1_2, 0))
    return RP_CPU_GELU;
  if (core->op == RP_OP_TANH && halves && is_gelu_cubic(core->args[0], x)) return RP_CPU_TANH_GELU;
  if (l.shift != 0) return RP_CPU_CLAMP;
  factor *= l.scale;
  if (core->op == RP_OP_TANH && is_near(factor, 1) && is_softplus(core->args[0], x))
    return RP_CPU_MISH;
  if (core->op == RP_OP_DIV && core->args[0]->op == RP_OP_CONST)
    return over_logistic(core->args[1], core->args[0]->f * factor, x, f);
  double lo, hi;
  rp_expr inside = unclamp(core, &lo, &hi);
  return inside && lo == 0 && is_near(hi * factor, 1) && is_line(inside, factor, x, 1.0 / 6, 0.5)
             ? RP_CPU_HARD_SWISH
             : RP_CPU_CLAMP;
}

// What `e` is where `x` is negative, if it is `x` elsewhere. It sets whether zero goes with those.
static rp_expr below_zero(rp_expr e, rp_expr x, bool *with_zero) {
  if (e->op != RP_OP_SELECT || e->args[0]->op != RP_OP_LT) return NULL;
  int below = e->args[0]->args[0] == x;
  rp_expr zero = e->args[0]->args[below];
  *with_zero = !below;
  return e->args[0]->args[!below] == x && zero->op == RP_OP_CONST && zero->f == 0 &&
                 e->args[1 + below] == x
             ? e->args[2 - below]
             : NULL;
}

// What `x` is multiplied by in a leaky ReLU, or NULL.
static rp_expr slope_of(rp_expr e, rp_expr x) {
  bool with_zero;
  rp_expr part = below_zero(e, x, &with_zero);
  if (!part || with_zero || part->op != RP_OP_MUL) return NULL;
  return part->args[0] == x ? part->args[1] : part->args[1] == x ? part->args[0] : NULL;
}

static rp_cpu_activation activation_of(rp_expr e, rp_expr x, rp_cpu_function *f) {
  rp_expr slope = slope_of(e, x);
  if (slope && slope->op == RP_OP_CONST) {
    f->factor = (float)slope->f;
    return RP_CPU_LEAKY;
  }
  if (operand_of(below_zero(e, x, &(bool){0}), RP_OP_EXPM1) == x) return RP_CPU_ELU;
  if (operand_of(e, RP_OP_TANH) == x) return RP_CPU_TANH_OF_SUM;
  if (rp_cpu_sigmoid_of(e) == x) return RP_CPU_SIGMOID;
  line all = line_of(e);
  rp_op op = all.core->op;
  rp_cpu_activation found = RP_CPU_CLAMP;
  if (all.shift != 0 || (op != RP_OP_MUL && op != RP_OP_DIV)) return found;
  for (int side = 0; side < (op == RP_OP_MUL ? 2 : 1) && !found; side++) {
    line own = line_of(all.core->args[side]);
    if (own.core == x && own.shift == 0)
      found = (op == RP_OP_MUL ? gated_by : over_logistic)(all.core->args[!side],
                                                           all.scale * own.scale, x, f);
  }
  return found;
}

bool rp_cpu_match_activation(rp_expr e, rp_expr x, rp_cpu_function *f) {
  double lo, hi;
  if (e != x && unclamp(e, &lo, &hi) == x) {
    f->lo = (float)lo, f->hi = (float)hi;
    return true;
  }
  return (f->activation = activation_of(e, x, f));
}

// Looks for the operand among the parts of `e` that are up to `depth` below `x`.
static rp_expr operand_below(rp_expr e, rp_expr x, int depth, rp_cpu_function *f) {
  if (x->type != RP_F32 || !(x->traits & (RP_HAS_VARIABLE | RP_HAS_FOLD))) return NULL;
  if (x != e && (f->activation = activation_of(e, x, f))) return x;
  rp_expr found = NULL;
  for (int i = 0; depth && !found && i < x->arg_count; i++)
    found = operand_below(e, x->args[i], depth - 1, f);
  return found;
}

bool rp_cpu_find_activation(rp_graph *g, rp_expr e, unsigned *op, rp_expr *operands) {
  rp_cpu_function f = RP_CPU_IDENTITY;
  if (e->type != RP_F32) return false;
  if (e->op == RP_OP_SELECT && (operands[1] = slope_of(e, operands[0] = e->args[2]))) {
    *op = RP_CPU_ACTIVATE + RP_CPU_LEAKY;
    return true;
  }
  rp_expr x = rp_cpu_sigmoid_of(e);
  if (x)
    f.activation = RP_CPU_SIGMOID;
  else if (e->op != RP_OP_TANH)
    x = operand_below(e, e, 3, &f);
  // What comes straight from memory is exact, and constants are the same for every target.
  if (!x || x->op == RP_OP_FETCH || !(x->traits & (RP_HAS_VARIABLE | RP_HAS_FOLD))) return false;
  *op = RP_CPU_ACTIVATE + f.activation, operands[0] = x,
  operands[1] = rp_number(g, RP_F32, f.factor);
  return true;
}
