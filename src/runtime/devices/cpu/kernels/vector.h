// Vectors of WIDTH floats, and the few operations on them that C's operators lack.
#ifndef RP_CPU_KERNELS_VECTOR_H
#define RP_CPU_KERNELS_VECTOR_H

#include <math.h>
#include <string.h>

#include "runtime/devices/cpu/isa.h"

#define INLINE static inline __attribute__((always_inline))
// A loop of constant length that must vanish, so that the arrays it indexes live in registers.
#define UNROLLED(i, count) _Pragma("GCC unroll 36") for (int i = 0; i < (count); i++)

enum { LINE = 64 }; // Bytes in a line of the cache.

typedef float floats __attribute__((vector_size(WIDTH * 4)));
typedef int32_t ints __attribute__((vector_size(WIDTH * 4))); // Also a comparison's mask.
typedef uint32_t words __attribute__((vector_size(WIDTH * 4)));
typedef uint16_t halves __attribute__((vector_size(WIDTH * 4)));
typedef float loose_floats __attribute__((vector_size(WIDTH * 4), aligned(1), may_alias));

INLINE floats load(const void *from) { return *(const loose_floats *)from; }
INLINE void store(void *to, floats x) { *(loose_floats *)to = x; }
// Subtracting zero changes no number, not even minus zero, so it compiles to nothing.
INLINE floats splat(float x) { return x - (floats){0}; }
INLINE floats choose(ints mask, floats yes, floats no) {
  return (floats)((mask & (ints)yes) | (~mask & (ints)no));
}
INLINE floats magnitude(floats x) { return (floats)((ints)x & 0x7fffffff); }
INLINE ints is_nan(floats x) { return x != x; } // NOLINT(misc-redundant-expression)

// `larger` and `smaller` give `b` if either is NaN.
#ifdef X86
INLINE floats madd(floats a, floats b, floats c) { return X86(fmadd_ps)(a, b, c); }
INLINE floats larger(floats a, floats b) { return X86(max_ps)(a, b); }
INLINE floats smaller(floats a, floats b) { return X86(min_ps)(a, b); }
#else
INLINE floats madd(floats a, floats b, floats c) { return a * b + c; }
INLINE floats larger(floats a, floats b) { return choose(a > b, a, b); }
INLINE floats smaller(floats a, floats b) { return choose(a < b, a, b); }
#endif

// Keeps the compiler from fusing the product `x` with a sum that follows.
INLINE floats rounded(floats x) {
#ifdef __aarch64__
  __asm__("" : "+w"(x));
#else
  __asm__("" : "+v"(x));
#endif
  return x;
}

// These keep NaN: all bits set is one.
INLINE floats maximum(floats a, floats b) { return (floats)((ints)larger(a, b) | is_nan(a)); }
INLINE floats minimum(floats a, floats b) { return (floats)((ints)smaller(a, b) | is_nan(a)); }
INLINE floats clamp(floats x, float lo, float hi) {
  return smaller(splat(hi), larger(splat(lo), x));
}

// Exchanges each lane with the one whose number differs in `bit`.
INLINE floats exchange(floats x, int bit) {
  floats result;
  UNROLLED(i, WIDTH) result[i] = x[i ^ bit];
  return result;
}

// Lane i of the result is lane picks[i] of `x`.
INLINE floats pick(floats x, ints picks) {
#if WIDTH == 16
  return _mm512_permutexvar_ps((__m512i)picks, x);
#elif WIDTH == 8
  return _mm256_permutevar8x32_ps(x, (__m256i)picks);
#elif defined(__aarch64__)
  return (floats)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)(picks * 0x04040404 + 0x03020100));
#else
  floats result;
  UNROLLED(i, WIDTH) result[i] = x[picks[i] & (WIDTH - 1)];
  return result;
#endif
}

// Combines the lanes of `x`, and gives the result in every lane.
#define ACROSS(combine, x)                                                                         \
  __extension__({                                                                                  \
    floats across = (x);                                                                           \
    UNROLLED(level, __builtin_ctz(WIDTH)) across = combine(across, exchange(across, 1 << level));  \
    across;                                                                                        \
  })

INLINE bool all_lanes(ints mask) {
#if WIDTH == 16
  return _mm512_movepi32_mask((__m512i)mask) == 0xffff;
#elif WIDTH == 8
  return _mm256_movemask_ps((floats)mask) == 0xff;
#else
  return mask[0] & mask[1] & mask[2] & mask[3];
#endif
}

// The first lanes of a vector. Memory under the others is never touched, and loads as zero.
#if WIDTH == 16
typedef __mmask16 lane_mask;
INLINE lane_mask first_lanes(int64_t count) { return (1U << rp_max(rp_min(count, WIDTH), 0)) - 1; }
INLINE floats load_masked(const float *from, lane_mask m) { return _mm512_maskz_loadu_ps(m, from); }
INLINE void store_masked(float *to, floats x, lane_mask m) { _mm512_mask_storeu_ps(to, m, x); }
INLINE floats fill_masked(floats x, lane_mask m, float fill) {
  return _mm512_mask_mov_ps(splat(fill), m, x);
}
#elif WIDTH == 8
typedef int32_t lane_mask;
INLINE lane_mask first_lanes(int64_t count) { return (int32_t)rp_min(count, WIDTH); }
INLINE ints lanes_of(lane_mask m) { return (ints){0, 1, 2, 3, 4, 5, 6, 7} < m; }
INLINE floats load_masked(const float *from, lane_mask m) {
  return _mm256_maskload_ps(from, (__m256i)lanes_of(m));
}
// A masked store takes some chips dozens of cycles.
INLINE void store_masked(float *to, floats x, lane_mask m) {
  if (__builtin_expect(m == WIDTH, 1))
    store(to, x);
  else
    _mm256_maskstore_ps(to, (__m256i)lanes_of(m), x);
}
INLINE floats fill_masked(floats x, lane_mask m, float fill) {
  return choose(lanes_of(m), x, splat(fill));
}
#else
typedef int32_t lane_mask;
INLINE lane_mask first_lanes(int64_t count) { return (int32_t)rp_min(count, WIDTH); }
static __attribute__((noinline)) floats load_part(const float *from, lane_mask m) {
  return (floats){m > 0 ? from[0] : 0, m > 1 ? from[1] : 0, m > 2 ? from[2] : 0, 0};
}
static __attribute__((noinline)) void store_part(float *to, floats x, lane_mask m) {
  UNROLLED(i, WIDTH - 1) if (i < m) to[i] = x[i];
}
INLINE floats load_masked(const float *from, lane_mask m) {
  return __builtin_expect(m == WIDTH, 1) ? load(from) : load_part(from, m);
}
INLINE void store_masked(float *to, floats x, lane_mask m) {
  if (__builtin_expect(m == WIDTH, 1))
    store(to, x);
  else
    store_part(to, x, m);
}
INLINE floats fill_masked(floats x, lane_mask m, float fill) {
  return choose((ints){0, 1, 2, 3} < m, x, splat(fill));
}
#endif

// Vector `j` of a row of `vectors`, of which the last has the lanes of the mask.
INLINE floats load_vector(const float *row, int j, int vectors, lane_mask last) {
  return j < vectors - 1 ? load(row + j * WIDTH) : load_masked(row + j * WIDTH, last);
}
INLINE void store_vector(float *row, floats x, int j, int vectors, lane_mask last) {
  if (j < vectors - 1)
    store(row + j * WIDTH, x);
  else
    store_masked(row + j * WIDTH, x, last);
}

// The first `count` floats at `from`, and then `fill`.
INLINE floats load_some(const float *from, int64_t count, float fill) {
  if (count >= WIDTH) return load(from);
  return fill_masked(load_masked(from, first_lanes(count)), first_lanes(count), fill);
}

#endif
