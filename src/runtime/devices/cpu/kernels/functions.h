// The functions that networks spend time in, a vector at a time. They are within 2 ulp (exp), 4 ulp
// (expm1, log, log1p, sin, cos) and 8 ulp (erf, tanh) of the true value, and exact at zero, the
// infinities and NaN. The coefficients are minimax fits of the relative error.
#ifndef RP_CPU_KERNELS_FUNCTIONS_H
#define RP_CPU_KERNELS_FUNCTIONS_H

#include "runtime/devices/cpu/kernels/vector.h"

// ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
#define LN2_HIGH 0x1.63p-1F
#define LN2_LOW (-0x1.bd0106p-13F)

// The coefficients run from the highest power down.
INLINE floats horner(floats x, const float *coefficients, int count) {
  floats sum = splat(coefficients[0]);
  UNROLLED(i, count - 1) sum = madd(sum, x, splat(coefficients[i + 1]));
  return sum;
}
#define POLYNOMIAL(x, ...)                                                                         \
  horner(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

// x = n ln 2 + r, with n an integer and r as small as can be.
typedef struct {
  floats n, r;
  words bits; // The low ones are those of n.
} octaves;

INLINE octaves octaves_of(floats x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits.
  floats shifted = madd(x, splat((float)M_LOG2E), splat(0x1.8p23F)), n = shifted - 0x1.8p23F;
  return (octaves){n, madd(n, splat(-LN2_LOW), madd(n, splat(-LN2_HIGH), x)), (words)shifted};
}

// Of exp(r), from the sixth power down to the second.
#define EXP_COEFFICIENTS 0.00138144333F, 0.00836879693F, 0.0416683958F, 0.1666652F, 0.499999934F

// Underflow is masked, not computed, as it is slow on many chips and masked scores are common.
INLINE floats vector_exp(floats x) {
#if WIDTH == 16
  octaves o = octaves_of(smaller(splat(89), x));
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(-104), _CMP_NLT_UQ),
                                POLYNOMIAL(o.r, EXP_COEFFICIENTS, 1, 1), o.n);
#else
  ints vanishes = x < splat(-104);
  octaves o = octaves_of(smaller(splat(89), (floats)((ints)x & ~vanishes)));
  // 2^n in two factors, so that the product overflows and goes subnormal as it should.
  words half = o.bits >> 1, rest = o.bits - half;
  floats power = POLYNOMIAL(o.r, EXP_COEFFICIENTS, 1, 1) * (floats)((half + 127) << 23);
  return (floats)((ints)(power * (floats)((rest + 127) << 23)) & ~vanishes);
#endif
}

// exp(x) in half the instructions, as if x were off by an ulp. That suits an x that was just
// rounded.
INLINE floats vector_exp_of_sum(floats x) {
#if WIDTH == 16
  floats t = x * (float)M_LOG2E, r = _mm512_reduce_ps(t, _MM_FROUND_TO_NEG_INF);
  return _mm512_maskz_scalef_ps(
      _mm512_cmp_ps_mask(t, splat(-126), _CMP_NLT_UQ),
      POLYNOMIAL(r, 0.00186713017F, 0.00901703048F, 0.0557999127F, 0.240164448F, 0.693151312F, 1),
      t);
#else
  // The exponent's field ends up in the low bits. At its two ends it makes zero and infinity.
  floats t = clamp(x * (float)M_LOG2E, -127, 128), shifted = t + (0x1.8p23F + 127);
  floats r = t - (shifted - (0x1.8p23F + 127));
  return POLYNOMIAL(r, 0.00132647273F, 0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F,
                    1) *
         (floats)((words)shifted << 23);
#endif
}

INLINE floats vector_sigmoid(floats x) { return 1 / (1 + vector_exp_of_sum(-x)); }

// 2^n (exp(r) - 1) + (2^n - 1), halved on the way so that 2^n stays finite.
INLINE floats vector_expm1(floats x) {
  octaves o = octaves_of(clamp(x, -32, 89));
  floats small = madd(o.r * o.r, POLYNOMIAL(o.r, EXP_COEFFICIENTS), o.r);
  floats half = (floats)((o.bits + 126) << 23);
  floats result = choose(o.n == splat(0), small, madd(half, small, half - 0.5F) * 2);
  return (floats)((words)result | ((words)x & 0x80000000));
}

INLINE floats vector_log(floats x) {
  ints subnormal = x < splat(0x1p-126F);
  words bits = (words)choose(subnormal, x * 0x1p23F, x);
  // x = m * 2^n, with m between sqrt(1/2) and sqrt(2); log m = 2 atanh((m - 1) / (m + 1)).
  ints exponent = (ints)(bits - 0x3f3504f3) >> 23;
  floats m = (floats)(bits - ((words)exponent << 23));
  floats n = __builtin_convertvector(exponent - (subnormal & 23), floats);
  floats s = (m - 1) / (m + 1), square = s * s;
  floats tail = s * square * POLYNOMIAL(square, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3);
  floats result = madd(n, splat(LN2_HIGH), madd(s, splat(2), madd(n, splat(LN2_LOW), tail)));
  floats edge = choose(x == splat(0), splat(-INFINITY), choose(x < splat(0), splat(NAN), x));
  return choose((x > splat(0)) & (x < splat(INFINITY)), result, edge);
}

// The second term makes up for what rounding 1 + x lost.
INLINE floats vector_log1p(floats x) {
  floats sum = 1 + x, lost = (x - (sum - 1)) / sum;
  floats result = vector_log(sum) + (floats)((ints)lost & ~is_nan(lost));
  return choose(sum == splat(1), x, result);
}

// An odd function whose size is `size` below `limit`, never more than 1, and 1 from there on.
INLINE floats saturating(floats x, floats size, float limit) {
  size = choose(magnitude(x) >= splat(limit), splat(1), smaller(splat(1), size));
  return (floats)((words)size | ((words)x & 0x80000000));
}

INLINE floats vector_erf(floats x) {
  floats t = x * x;
  floats p = POLYNOMIAL(t, 2.05008564e-06F, 0.000284883543F, 0.00376564334F, 0.0527488068F,
                        0.190407053F, 1.12837911F);
  floats q =
      POLYNOMIAL(t, 3.80917409e-05F, 0.00116254238F, 0.0149692697F, 0.11410936F, 0.502076626F, 1);
  return saturating(x, magnitude(x) * p / q, 3.92F);
}

INLINE floats vector_tanh(floats x) {
  floats t = x * x;
  floats p = POLYNOMIAL(t, 1.333688e-08F, 2.05962988e-05F, 0.00349481264F, 0.133803725F, 1);
  floats q = POLYNOMIAL(t, 7.76929653e-07F, 0.000328436581F, 0.0258740336F, 0.46713689F, 1);
  return saturating(x, magnitude(x) * p / q, 9.01F);
}

// The function of C's library, a lane at a time.
#define BY_LANE(name)                                                                              \
  INLINE floats vector_##name(floats x) {                                                          \
    for (int i = 0; i < WIDTH; i++) x[i] = name##f(x[i]);                                          \
    return x;                                                                                      \
  }

#ifdef X86
INLINE floats vector_floor(floats x) { return X86_ROUND(x, _MM_FROUND_FLOOR); }
INLINE floats vector_ceil(floats x) { return X86_ROUND(x, _MM_FROUND_CEIL); }
INLINE floats vector_rint(floats x) { return X86_ROUND(x, _MM_FROUND_NINT); }
INLINE floats vector_sqrt(floats x) { return X86(sqrt_ps)(x); }
#else
BY_LANE(floor)
BY_LANE(ceil)
BY_LANE(rint)
BY_LANE(sqrt)
#endif

// sin(x + half_turns * pi), in double precision, which keeps the zeros of large arguments apart.
INLINE floats sine_of(floats x, double half_turns) {
  typedef double doubles __attribute__((vector_size(WIDTH * 8)));
  typedef int64_t longs __attribute__((vector_size(WIDTH * 8)));
  doubles wide = __builtin_convertvector(x, doubles);
  doubles shifted = wide * M_1_PI + half_turns + 0x1.8p52, n = shifted - 0x1.8p52 - half_turns;
  doubles r = wide - n * 0x1.921fb54p1 - n * 0x1.10b4611a62633p-29, sum = 1 + (doubles){0};
  UNROLLED(i, 7) sum = 1 - sum * (r * r * (1.0 / ((14 - 2 * i) * (15 - 2 * i))));
  return __builtin_convertvector((doubles)((longs)(sum * r) ^ (longs)shifted << 63), floats);
}

#define SINE(name, half_turns)                                                                     \
  INLINE floats vector_##name(floats x) {                                                          \
    ints usual = magnitude(x) < splat(0x1p22F);                                                    \
    floats y = sine_of(x, half_turns);                                                             \
    for (int i = 0; i < WIDTH && !all_lanes(usual); i++) y[i] = usual[i] ? y[i] : name##f(x[i]);   \
    return y;                                                                                      \
  }
SINE(sin, 0)
SINE(cos, 0.5)

BY_LANE(tan)
BY_LANE(asin)
BY_LANE(acos)
BY_LANE(atan)
BY_LANE(sinh)
BY_LANE(cosh)
BY_LANE(asinh)
BY_LANE(acosh)
BY_LANE(atanh)

#endif
