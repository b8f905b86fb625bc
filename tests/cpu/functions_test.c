// The vector functions against the C library's doubles, over all exponents and at the edges.
#include <float.h>
#include <string.h>

#include "cpu/harness.h"
#include "runtime/devices/cpu/isa.h"

enum { COUNT = 1 << 18 };

static float *sample(void) {
  static const float edges[] = {
      0,           -0.0F,      1,      -1,    INFINITY,     -INFINITY,    NAN,
      88.7F,       88.73F,     -87.4F, -103,  -105,         FLT_TRUE_MIN, FLT_MAX,
      -FLT_MAX,    3.92F,      9.01F,  1e-8F, -0.99999994F, (float)M_PI,  (float)M_PI_2,
      252.898209F, 52516.4336F};
  static float x[COUNT];
  for (uint32_t i = 0; i < COUNT; i++) {
    uint32_t bits = i * 16411U * 2;
    memcpy(&x[i], &bits, sizeof bits);
    if (i & 1) x[i] = (float)(random_below(1 << 24) - (1 << 23)) / (i & 2 ? 1 << 22 : 1 << 18);
  }
  return memcpy(x, edges, sizeof edges);
}

static bool is_within(float got, double want, double ulps) {
  float rounded = (float)want;
  if (isnan(want) || isinf(rounded) || want == 0)
    return isnan(want) ? isnan(got) : got == rounded && !signbit(got) == !signbit(rounded);
  return fabs(got - want) <= ulps * ldexp(1, (int)rp_max(ilogb(want), -126) - 23);
}

static void accuracy(void **state) {
  (void)state;
  static const struct {
    rp_cpu_op op;
    double (*exact)(double);
    double ulps;
  } functions[] = {{RP_CPU_EXP, exp, 2},     {RP_CPU_EXPM1, expm1, 4}, {RP_CPU_LOG, log, 4},
                   {RP_CPU_LOG1P, log1p, 4}, {RP_CPU_ERF, erf, 8},     {RP_CPU_TANH, tanh, 8},
                   {RP_CPU_SQRT, sqrt, 0.5}, {RP_CPU_RINT, rint, 0},   {RP_CPU_FLOOR, floor, 0},
                   {RP_CPU_SIN, sin, 1},     {RP_CPU_COS, cos, 1}};
  static float y[COUNT];
  const float *x = sample();
  for (const rp_cpu_isa *const *isa = rp_cpu_isas(); *isa; isa++)
    for (size_t f = 0; f < RP_COUNT(functions); f++) {
      (*isa)->lanes[functions[f].op][RP_F32](y, x, x, x, COUNT, 0);
      for (size_t i = 0; i < COUNT; i++)
        if (!is_within(y[i], functions[f].exact(x[i]), functions[f].ulps))
          fail_msg("on %s, function %zu of %.9g is %.9g, not %.9g", (*isa)->name, f, x[i], y[i],
                   functions[f].exact(x[i]));
    }
}

static double true_silu(double x) { return x / (1 + exp(-x)); }
static double true_gelu(double x) { return x * erfc(-x * M_SQRT1_2) / 2; }
static double true_tanh_gelu(double x) {
  return x / (1 + exp(-2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}
static double true_mish(double x) { return x * tanh(fmax(x, 0) + log1p(exp(-fabs(x)))); }

// Each is x times a gate, and the gate is within 4e-7.
static void activations(void **state) {
  (void)state;
  static double (*const exact[RP_CPU_ACTIVATION_COUNT])(double) = {[RP_CPU_SILU] = true_silu,
                                                                   [RP_CPU_GELU] = true_gelu,
                                                                   [RP_CPU_TANH_GELU] =
                                                                       true_tanh_gelu,
                                                                   [RP_CPU_MISH] = true_mish};
  static float y[COUNT];
  float ones[RP_CPU_CHUNK];
  for (int i = 0; i < RP_CPU_CHUNK; i++) ones[i] = 1;
  const float *x = sample();
  for (const rp_cpu_isa *const *isa = rp_cpu_isas(); *isa; isa++)
    for (int f = 0; f < RP_CPU_ACTIVATION_COUNT; f++) {
      if (exact[f]) (*isa)->lanes[RP_CPU_ACTIVATE + f][RP_F32](y, x, ones, x, COUNT, 2);
      for (size_t i = 0; i < COUNT && exact[f]; i++) {
        double want = exact[f](x[i]);
        if (isnan(want) ? !isnan(y[i])
                        : y[i] != want && !(fabs(y[i] - want) <= 4e-7 * fabsf(x[i]) + FLT_TRUE_MIN))
          fail_msg("on %s, activation %d of %.9g is %.9g, not %.9g", (*isa)->name, f, x[i], y[i],
                   want);
      }
    }
}

// Softmax's exponential is as good as its argument, whose last bit is a rounding error.
static void exponentials_of_scores(void **state) {
  (void)state;
  enum { KEYS = 4096 };
  for (const rp_cpu_isa *const *isa = rp_cpu_isas(); *isa; isa++) {
    float scores[KEYS], largest, total;
    for (int i = 0; i < KEYS; i++) scores[i] = i == 1 ? -INFINITY : (float)i / -50;
    (*isa)->exponentiate((rp_cpu_rows){scores, KEYS}, 1, KEYS, &largest, &total);
    assert_true(scores[0] == 1 && scores[1] == 0);
    for (int i = 2; i < KEYS; i++) {
      float x = (float)i / -50;
      assert_true(is_within(scores[i], exp((double)x), 3 - 1.5 * x));
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(accuracy), cmocka_unit_test(activations),
                                     cmocka_unit_test(exponentials_of_scores)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
