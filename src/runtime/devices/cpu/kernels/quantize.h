// Between floats and bytes in one pass, with the bits that the separate operations would give.
#ifndef RP_CPU_KERNELS_QUANTIZE_H
#define RP_CPU_KERNELS_QUANTIZE_H

#include "runtime/devices/cpu/kernels/expand.h"

INLINE void store_low_bytes(uint8_t *to, words x) {
#if WIDTH == 8
  __m256i low = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
  _mm_storel_epi64((__m128i *)to, _mm_unpacklo_epi32(_mm256_castsi256_si128(low),
                                                     _mm256_extracti128_si256(low, 1)));
#elif WIDTH == 16
  _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8((__m512i)x));
#else
  UNROLLED(i, WIDTH) to[i] = (uint8_t)x[i];
#endif
}

// Operand `number` at lane `at`.
#define OPERAND(from, number) load((const float *)(from) + (splats >> (number)&1 ? 0 : at))

// Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits.
INLINE floats quantize_lanes(uint8_t *to, floats x, floats zero, float least) {
  x = smaller(least + 255 - zero, larger(least - zero, x));
  store_low_bytes(to, (words)(x + 0x1.8p23F + zero));
  return x;
}

static bool quantize(void *restrict to, const void *restrict x, const void *restrict scale,
                     const void *restrict zero, size_t count, unsigned splats, rp_dtype type) {
  float least = type == RP_I8 ? INT8_MIN : 0;
  size_t at = 0;
  if (splats == 6) { // The usual case. A NaN sends it through the general one.
    floats divisor = load(scale), shift = load(zero), sum = {0};
    bool divides = divisor[0] != 1;
    for (; at + WIDTH <= count; at += WIDTH) {
      floats quotient = divides ? OPERAND(x, 0) / divisor : OPERAND(x, 0);
      sum += quantize_lanes((uint8_t *)to + at, quotient, shift, least);
    }
    if (!all_lanes(~is_nan(sum))) at = 0;
  }
  bool numbers = true;
  for (; at < count; at += WIDTH) {
    floats quotient = OPERAND(x, 0) / OPERAND(scale, 1);
    ints missing = is_nan(fill_masked(quotient, first_lanes((int64_t)(count - at)), 0));
    numbers &= all_lanes(~missing);
    quantize_lanes((uint8_t *)to + at, choose(missing, splat(0), quotient), OPERAND(zero, 2),
                   least);
  }
  return numbers;
}

INLINE void dequantize_lanes(float *restrict to, const uint8_t *restrict x,
                             const void *restrict scale, const void *restrict zero, size_t count,
                             unsigned splats, int32_t sign) {
  for (size_t at = 0; at < count; at += WIDTH) {
    floats code = __builtin_convertvector((load_bytes(x + at) ^ sign) - sign, floats);
    store(to + at, (code - OPERAND(zero, 2)) * OPERAND(scale, 1));
  }
}

static void dequantize(void *to, const void *x, const void *scale, const void *zero, size_t count,
                       unsigned splats, rp_dtype type) {
  if (splats == 6 && type == RP_U8)
    dequantize_lanes(to, x, scale, zero, count, 6, 0);
  else
    dequantize_lanes(to, x, scale, zero, count, splats, type == RP_I8 ? 128 : 0);
}

#undef OPERAND

#endif
