// The kernels in vector C alone: NEON on Arm64, SSE2 on x86-64.
#define ISA portable
#define WIDTH 4
#ifdef __aarch64__
#include <arm_neon.h>
#define DOT_NAME "dotprod"
#define DOT_SHIFT 128
#define DOT(sums, a, b)                                                                            \
  __asm__(".arch_extension dotprod\nsdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b))
#endif

#include "runtime/devices/cpu/kernels/all.h"
