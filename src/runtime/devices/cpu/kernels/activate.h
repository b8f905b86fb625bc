// The activations that have instructions and endings of their own.
#ifndef RP_CPU_KERNELS_ACTIVATE_H
#define RP_CPU_KERNELS_ACTIVATE_H

#include "runtime/devices/cpu/kernels/functions.h"

// x sigmoid(-opposite)
INLINE floats gated(floats x, floats opposite) { return x / (1 + vector_exp_of_sum(opposite)); }

// tanh(log(1 + e)) = n / (n + 2), where n = e (e + 2).
INLINE floats mish(floats x) {
  floats e = vector_exp_of_sum(smaller(splat(20), x)), n = e * (e + 2);
  return x * (n / (n + 2));
}

INLINE floats activate(floats x, rp_cpu_activation activation, floats factor) {
  const double slope = -2 * M_2_SQRTPI * M_SQRT1_2; // As 1 + tanh(u) = 2 sigmoid(2 u).
  switch (activation) {
  case RP_CPU_SILU: return gated(x, x * -factor);
  case RP_CPU_GELU: return x * 0.5F * (1 + vector_erf(x * (float)M_SQRT1_2));
  case RP_CPU_TANH_GELU:
    return gated(x, x * POLYNOMIAL(x * x, (float)(slope * RP_CPU_GELU_CUBE), (float)slope));
  case RP_CPU_HARD_SWISH: return x * clamp(madd(x, splat(1.0F / 6), splat(0.5F)), 0, 1);
  case RP_CPU_MISH: return mish(x);
  case RP_CPU_ELU: return choose(x < splat(0), vector_expm1(x), x);
  case RP_CPU_LEAKY: return choose(x < splat(0), x * factor, x);
  case RP_CPU_TANH_OF_SUM: return vector_tanh(x);
  default: return vector_sigmoid(x);
  }
}

#endif
