// The CUDA dialect of printed code: every function that codegen/print.h lists. The source defines
// BACKWARDS, as the number of blocks if they take their work from the last to the first, or else 0.
#pragma once
#include "hardware.cuh"

// When a kernel lets the next step start.
enum Launch { AT_START, AFTER_WAIT, NEAR_LAST_REQUEST };

DEVICE int thread_index() { return threadIdx.x; }
DEVICE int block_index() { return BACKWARDS ? BACKWARDS - 1 - blockIdx.x : blockIdx.x; }
DEVICE void block_barrier() { __syncthreads(); }
template <class T> DEVICE T shuffle(T x, int mask) { return __shfl_xor_sync(~0u, x, mask); }
template <class T> DEVICE void shared_put(int at, T x) { *(T *)(shared_memory() + at) = x; }
template <class T> DEVICE void shared_get(int at, T &x) { x = *(T *)(shared_memory() + at); }

DEVICE u32 bits(float x) { return __float_as_uint(x); }
DEVICE u64 bits(double x) { return __double_as_longlong(x); }
DEVICE float to_float(u32 x) { return __uint_as_float(x); }
DEVICE double to_double(u64 x) { return __longlong_as_double(x); }
DEVICE float round_f16(float x) { return f16_low(pack_f16(x, x)); }
template <class T> DEVICE T rounded(T x) { return x; }
DEVICE float bf16_low(u32 word) { return to_float(word << 16); }
DEVICE float bf16_high(u32 word) { return to_float(word & 0xffff0000u); }

template <class T> DEVICE i64 to_i64(T x) {
  return x != x            ? 0
         : x >= T(0x1p63)  ? 0x7fffffffffffffffl
         : x <= T(-0x1p63) ? i64(1ul << 63)
                           : i64(x);
}
template <class T> DEVICE u64 to_u64(T x) { return !(x > 0) ? 0 : x >= T(0x1p64) ? ~0ul : u64(x); }

template <class T> DEVICE T least(T a, T b) { return a != a || a < b ? a : b; }
template <class T> DEVICE T most(T a, T b) { return a != a || a > b ? a : b; }
DEVICE float magnitude(float x) { return fabsf(x); }
DEVICE double magnitude(double x) { return fabs(x); }

// Rounded by itself: the compiler may not join it with a sum.
DEVICE float times(float a, float b) { return __fmul_rn(a, b); }
DEVICE double times(double a, double b) { return __dmul_rn(a, b); }

template <class T> DEVICE T floor_div(T a, T b) {
  if (b == 0) return 0;
  if (T(-1) < 0 && b == T(-1)) return T(0 - u64(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}
template <class T> DEVICE T floor_mod(T a, T b) {
  if (b == 0 || (T(-1) < 0 && b == T(-1))) return 0;
  T rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
DEVICE u64 shift_left(u64 a, u64 count) { return count < 64 ? a << count : 0; }
DEVICE u64 shift_right(u64 a, u64 count) { return count < 64 ? a >> count : 0; }
DEVICE i64 shift_right(i64 a, u64 count) { return a >> (count < 64 ? count : 63); }

// For results that are stored in 16 bits.
DEVICE float fast_div(float a, float b) { return a * fast_reciprocal(b); }
DEVICE float fast_exp(float x) { return fast_exp2(x * 1.442695041f); }
DEVICE float fast_expm1(float x) {
  return fabsf(x) < 0.03f ? x + x * x * (0.5f + x * (1.0f / 6)) : fast_exp(x) - 1;
}
DEVICE float fast_tanh(float x) {
  float far = 1 - 2 * fast_reciprocal(fast_exp2(x * 2.885390082f) + 1);
  return fabsf(x) < 0.03f ? x - x * x * x * (1.0f / 3) : far;
}
DEVICE float fast_raised_tanh(float x, float s) {
  return fast_reciprocal(fmaf(fast_exp2(x * (s * -2.885390082f)), 0.5f, 0.5f));
}
// erf(|s * x|). The polynomial is fitted to log2(erfc), and leaves an error under 2e-6.
DEVICE float erf_of_size(float x, float s) {
  float a = fabsf(x), s2 = s * s;
  float p = (-0.002822376f * s2 * s2 * s * a + 0.029099187f * s2 * s2) * a - 0.14801547f * s2 * s;
  return 1 - fast_exp2(((p * a - 0.91882956f * s2) * a - 1.6278441f * s) * a);
}
DEVICE float fast_erf(float x) { return copysignf(erf_of_size(x, 1), x); }
DEVICE float fast_gated(float x, float s) { return fmaf(fabsf(x), erf_of_size(x, s), x); }

// Memory is read and written as words, at offsets in bytes. Never through the read-only cache: such
// loads may move above the wait.
template <int BYTES, bool EARLY> DEVICE Words load_words(const char *at, bool wanted) {
  if (!wanted) return {};
  if constexpr (BYTES == 1) return {*(const u8 *)at};
  if constexpr (BYTES == 2) return {*(const u16 *)at};
  if constexpr (BYTES >= 4 && EARLY) return load_in_place<BYTES>(at);
  if constexpr (BYTES == 4) return {*(const u32 *)at};
  if constexpr (BYTES == 8) return {((const uint2 *)at)->x, ((const uint2 *)at)->y};
  return *(const Words *)at;
}
#define LOADS(bytes)                                                                               \
  DEVICE Words load_##bytes(const char *base, i64 at, bool wanted) {                               \
    return load_words<bytes, false>(base + at, wanted);                                            \
  }                                                                                                \
  DEVICE Words early_##bytes(const char *base, i64 at, bool wanted) {                              \
    return load_words<bytes, true>(base + at, wanted);                                             \
  }
LOADS(1)
LOADS(2)
LOADS(4)
LOADS(8)
LOADS(16)
#undef LOADS

DEVICE void store_1(char *base, i64 at, u32 x) { *(u8 *)(base + at) = x; }
DEVICE void store_2(char *base, i64 at, u32 x) { *(u16 *)(base + at) = x; }
DEVICE void store_4(char *base, i64 at, u32 x) { *(u32 *)(base + at) = x; }
DEVICE void store_8(char *base, i64 at, u32 x, u32 y) { *(uint2 *)(base + at) = {x, y}; }
DEVICE void store_16(char *base, i64 at, u32 x, u32 y, u32 z, u32 w) {
  *(uint4 *)(base + at) = {x, y, z, w};
}

// The first site that fails keeps the word, since a later link of a chain may fail because it did.
DEVICE void fail(u32 *fault, u32 site) {
  if (*(volatile u32 *)fault - 1 >= site) keep_least(fault, site);
}

// The first BLOCKS blocks ask for a later step's weights to be brought into the L2 cache.
template <i64 BYTES, int BLOCKS> DEVICE void prefetch_weights(const char *weights) {
  constexpr i64 SHARE = (BYTES + BLOCKS * 128 - 1) / (BLOCKS * 128) * 128;
  i64 first = blockIdx.x * SHARE, bytes = least(SHARE, BYTES / 16 * 16 - first);
  if (bytes > 0) prefetch_bytes(weights + first, bytes);
}

// Makes the kernel need COUNT registers, by a path that is never taken: sites count from 1.
template <int COUNT> DEVICE void hold_registers(u32 *fault, u32 site) {
  if (site) return;
  u32 held[COUNT - 8];
#pragma unroll
  for (int i = 0; i < COUNT - 8; i++) held[i] = *(volatile u32 *)fault;
#pragma unroll
  for (int i = 0; i < COUNT - 8; i++) *(volatile u32 *)fault = held[i];
}
