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

// Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits. These two give NaN
// where they met it.
INLINE floats quantize_lanes(uint8_t *to, floats x, floats zero, float least) {
  x = smaller(least + 255 - zero, larger(least - zero, x));
  store_low_bytes(to, (words)(x + 0x1.8p23F + zero));
  return x;
}

// Four vectors of integers as one of unsigned bytes. x86 saturates them, and others need not.
INLINE words pack_bytes(const words *codes) {
#ifdef X86
  const X86_INTEGERS c[] = {(X86_INTEGERS)codes[0], (X86_INTEGERS)codes[1], (X86_INTEGERS)codes[2],
                            (X86_INTEGERS)codes[3]};
  words mixed =
            (words)X86(packus_epi16)(X86(packs_epi32)(c[0], c[1]), X86(packs_epi32)(c[2], c[3])),
        bytes;
  UNROLLED(i, WIDTH) bytes[i] = mixed[i % (WIDTH / 4) * 4 + i / (WIDTH / 4)];
  return bytes;
#else
  typedef uint8_t bytes __attribute__((vector_size(16)));
#define EVENS(a, b)                                                                                \
  __builtin_shufflevector((bytes)(a), (bytes)(b), 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24,   \
                          26, 28, 30)
  return (words)EVENS(EVENS(codes[0], codes[1]), EVENS(codes[2], codes[3]));
#undef EVENS
#endif
}

#ifdef X86
// Four vectors make one store.
INLINE floats quantize_four(uint8_t *to, const float *from, floats divisor, floats zero,
                            float least) {
  words codes[4], offset = (words)X86(cvtps_epi32)(zero - least);
  floats sum = {0};
  UNROLLED(j, 4) {
    floats x = smaller(splat(0x1p30F), load(from + j * WIDTH) / divisor);
    codes[j] = (words)X86(cvtps_epi32)(larger(splat(-0x1p30F), x)) + offset;
    sum += x;
  }
  store(to, (floats)(pack_bytes(codes) ^ (least ? 0x80808080 : 0)));
  return sum;
}
#endif

static bool quantize(void *restrict to, const void *restrict x, const void *restrict scale,
                     const void *restrict zero, size_t count, unsigned splats, rp_dtype type) {
  float least = type == RP_I8 ? INT8_MIN : 0;
  size_t at = 0;
  if (splats == 6) { // The usual case. A NaN sends it through the general one.
    floats divisor = load(scale), shift = load(zero), sum = {0};
#ifdef X86
    for (; at + 4 * WIDTH <= count; at += 4 * WIDTH)
      sum += quantize_four((uint8_t *)to + at, (const float *)x + at, divisor, shift, least);
#endif
    for (; at + WIDTH <= count; at += WIDTH)
      sum += quantize_lanes((uint8_t *)to + at, OPERAND(x, 0) / divisor, shift, least);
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

// Replaces each byte by its entry.
INLINE words look_up_vector(words bytes, const uint8_t *entries) {
#if WIDTH == 16
  // The table is 128 pairs of entries. The even bytes are looked up, and then the odd ones.
  __m512i pairs[4];
  UNROLLED(i, 4) pairs[i] = (__m512i)load(entries + 64 * i);
  halves found[2];
  UNROLLED(odd, 2) {
    halves codes = (halves)bytes >> 8 * odd;
    __m512i index = (__m512i)(codes >> 1);
    __m512i pair = _mm512_mask_blend_epi16(_mm512_test_epi16_mask(index, _mm512_set1_epi16(64)),
                                           _mm512_permutex2var_epi16(pairs[0], index, pairs[1]),
                                           _mm512_permutex2var_epi16(pairs[2], index, pairs[3]));
    found[odd] = (halves)_mm512_srlv_epi16(pair, (__m512i)(codes << 3 & 8));
  }
  return (words)((found[0] & 0xff) | found[1] << 8);
#elif WIDTH == 8
  // A shuffle looks among sixteen entries, and gives zero where the index has its top bit.
  __m256i codes = (__m256i)bytes, found = {0};
  _Pragma("GCC unroll 4") for (int i = 0; i < 16; i++) {
    __m256i row = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)entries + i));
    found |= _mm256_shuffle_epi8(row, _mm256_adds_epu8(codes, _mm256_set1_epi8(0x70)));
    codes = _mm256_sub_epi8(codes, _mm256_set1_epi8(16));
  }
  return (words)found;
#elif defined(__aarch64__)
  uint8x16_t found = {0};
  UNROLLED(i, 4)
  found |= vqtbl4q_u8(vld1q_u8_x4(entries + 64 * i), (uint8x16_t)bytes - (uint8_t)(64 * i));
  return (words)found;
#else
  uint8_t *each = (uint8_t *)&bytes;
  for (size_t i = 0; i < sizeof bytes; i++) each[i] = entries[each[i]];
  return bytes;
#endif
}

static void look_up(void *to, const void *x, const void *restrict table, size_t count) {
  const uint8_t *from = x, *entries = table;
  size_t at = 0;
  for (; at + sizeof(words) <= count; at += sizeof(words))
    store((uint8_t *)to + at, (floats)look_up_vector((words)load(from + at), entries));
  for (; at < count; at++) ((uint8_t *)to)[at] = entries[from[at]];
}

#endif
