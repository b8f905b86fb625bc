// Recognises activations however their constants were spelled and their factors ordered.
#include "compiler/targets/cpu/matrix.h"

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

// 1 + exp(-x)
static bool is_logistic_divisor(rp_expr e, rp_expr x) {
  rp_expr power = line_of(e).core;
  return power->op == RP_OP_EXP && is_line(e, 1, power, 1, 1) &&
         is_line(power->args[0], 1, x, -1, 0);
}

rp_expr rp_cpu_sigmoid_of(rp_expr e) {
  if (e->op != RP_OP_DIV || e->type != RP_F32 || e->args[0]->op != RP_OP_CONST ||
      e->args[0]->f != 1)
    return NULL;
  rp_expr power = line_of(e->args[1]).core;
  rp_expr x = power->op == RP_OP_EXP ? line_of(power->args[0]).core : NULL;
  return x && is_logistic_divisor(e->args[1], x) ? x : NULL;
}

// The activation that is x * factor * gate, or RP_CPU_CLAMP for none.
static rp_cpu_activation gated_by(rp_expr gate, double factor, rp_expr x) {
  line l = line_of(gate);
  rp_expr core = l.core;
  if (core->op == RP_OP_ERF && is_line(gate, factor, core, 0.5, 0.5) &&
      is_line(core->args[0], 1, x, M_SQRT1_2, 0))
    return RP_CPU_GELU;
  if (l.shift != 0) return RP_CPU_CLAMP;
  factor *= l.scale;
  if (core->op == RP_OP_DIV && core->args[0]->op == RP_OP_CONST &&
      is_near(core->args[0]->f * factor, 1) && is_logistic_divisor(core->args[1], x))
    return RP_CPU_SILU;
  double lo, hi;
  rp_expr inside = unclamp(core, &lo, &hi);
  return inside && lo == 0 && is_near(hi * factor, 1) && is_line(inside, factor, x, 1.0 / 6, 0.5)
             ? RP_CPU_HARD_SWISH
             : RP_CPU_CLAMP;
}

// Either side may take zero, where they agree.
static bool is_elu(rp_expr e, rp_expr x) {
  if (e->op != RP_OP_SELECT || e->args[0]->op != RP_OP_LT) return false;
  int below = e->args[0]->args[0] == x;
  rp_expr zero = e->args[0]->args[below], curve = e->args[2 - below];
  return e->args[0]->args[!below] == x && zero->op == RP_OP_CONST && zero->f == 0 &&
         e->args[1 + below] == x && curve->op == RP_OP_EXPM1 && curve->args[0] == x;
}

bool rp_cpu_match_activation(rp_expr e, rp_expr x, rp_cpu_result *result) {
  double lo, hi;
  if (e != x && unclamp(e, &lo, &hi) == x) {
    result->lo = (float)lo, result->hi = (float)hi;
    return true;
  }
  if (is_elu(e, x)) result->activation = RP_CPU_ELU;
  if (e->op == RP_OP_TANH && e->args[0] == x) result->activation = RP_CPU_TANH_OF_SUM;
  if (rp_cpu_sigmoid_of(e) == x) result->activation = RP_CPU_SIGMOID;
  if (result->activation) return true;
  line all = line_of(e);
  rp_op op = all.core->op;
  if (all.shift != 0 || (op != RP_OP_MUL && op != RP_OP_DIV)) return false;
  for (int side = 0; side < 2 && !result->activation; side++) {
    line own = line_of(all.core->args[side]);
    rp_expr other = all.core->args[!side];
    if (own.core != x || own.shift != 0) continue;
    if (op == RP_OP_MUL)
      result->activation = gated_by(other, all.scale * own.scale, x);
    else if (!side && is_near(all.scale * own.scale, 1) && is_logistic_divisor(other, x))
      result->activation = RP_CPU_SILU;
  }
  return result->activation;
}
