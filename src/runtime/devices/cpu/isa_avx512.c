// The kernels for AVX-512.
#ifdef __x86_64__
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(                                                                      \
    __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512dq,avx512bw,avx512vl,fma,f16c")
#endif

#define ISA avx512
#define WIDTH 16
#define X86(name) _mm512_##name
#define X86_ROUND _mm512_roundscale_ps
#define X86_HALVES __m256i
#define X86_INTEGERS __m512i
#define DOT_NAME "vnni"
#define DOT(sums, a, b) __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b))

#include "runtime/devices/cpu/kernels/all.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
