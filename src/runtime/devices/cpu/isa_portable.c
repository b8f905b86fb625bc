// The kernels in vector C alone: NEON on Arm64, SSE2 on x86-64.
#define ISA portable
#define WIDTH 4
#ifdef __aarch64__
#include <arm_neon.h>
#define DOT_NAME "dotprod"
#define DOT_SHIFT 128
#ifdef __ARM_FEATURE_DOTPROD
#define DOT_ARCH ""
#else
#define DOT_ARCH ".arch armv8.2-a+dotprod\n" // For the assembler alone.
#endif
#define DOT(sums, a, b) __asm__(DOT_ARCH "sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b))
#endif

#include "runtime/devices/cpu/kernels/all.h"
