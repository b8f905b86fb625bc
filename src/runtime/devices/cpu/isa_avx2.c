// The kernels for AVX2 with FMA.
#ifdef __x86_64__
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

#define ISA avx2
#define WIDTH 8
#define X86(name) _mm256_##name
#define X86_ROUND _mm256_round_ps
#define X86_HALVES __m128i
#define X86_INTEGERS __m256i
#define DOT_NAME "vnni"
#define DOT(sums, a, b) __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b))

#include "runtime/devices/cpu/kernels/all.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
