// From the codes of quantised weights to floats.
#ifndef RP_CPU_KERNELS_EXPAND_H
#define RP_CPU_KERNELS_EXPAND_H

#include "runtime/devices/cpu/kernels/vector.h"

INLINE ints load_bytes(const uint8_t *from) {
#if WIDTH == 16
  return (ints)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from));
#elif WIDTH == 8
  return (ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from));
#else
  return (ints){from[0], from[1], from[2], from[3]};
#endif
}

// The first `count` of them, and then zeros.
INLINE ints load_some_bytes(const uint8_t *from, int64_t count) {
#if WIDTH == 16
  return (ints)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first_lanes(count), from));
#else
  if (__builtin_expect(count >= WIDTH, 1)) return load_bytes(from);
  uint64_t some = 0;
  for (int64_t i = count; i-- > 0;) some = some << 8 | from[i];
  return load_bytes((const uint8_t *)&some);
#endif
}

static void expand(float *to, const uint8_t *codes, int64_t bits, const float *zeros,
                   const float *scales, int64_t steps, int64_t width) {
  enum { AHEAD = 4096 };
  for (int64_t c = 0; c < width; c += WIDTH) {
    floats zero = load(zeros + c), scale = load(scales + c);
#define WEIGHTS(code) ((__builtin_convertvector(code, floats) - zero) * scale)
    for (int64_t at = c; at < steps * width && bits == 8; at += width) {
      __builtin_prefetch(codes + at + AHEAD, 0, 3);
      store(to + at, WEIGHTS(load_bytes(codes + at)));
    }
    for (int64_t at = 0; 2 * at < steps * width && bits == 4; at += width) {
      __builtin_prefetch(codes + at + AHEAD, 0, 3);
      ints pair = load_bytes(codes + at + c);
      store(to + 2 * at + c, WEIGHTS(pair & 15));
      store(to + 2 * at + width + c, WEIGHTS(pair >> 4));
    }
#undef WEIGHTS
  }
}

#endif
