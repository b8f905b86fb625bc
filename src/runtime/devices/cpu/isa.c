// Which instruction sets this machine can run.
#include "runtime/devices/cpu/isa.h"

#include <pthread.h>
#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

static const rp_cpu_isa *found[6];

static void find(void) {
  const rp_cpu_isa **next = found;
#ifdef __x86_64__
  // Every processor with AVX2 and FMA has F16C too.
  bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  bool wide = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
              __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  enum { AVX_VNNI = 1 << 4 };
  unsigned features = 0, other;
  __get_cpuid_count(7, 1, &features, &other, &other, &other);
  if (wide && __builtin_cpu_supports("avx512vnni")) *next++ = &rp_cpu_avx512_dot;
  if (wide) *next++ = &rp_cpu_avx512;
  if (avx2 && features & AVX_VNNI) *next++ = &rp_cpu_avx2_dot;
  if (avx2) *next++ = &rp_cpu_avx2;
#elif defined(__aarch64__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) *next++ = &rp_cpu_portable_dot;
#endif
  *next = &rp_cpu_portable;
}

const rp_cpu_isa *const *rp_cpu_isas(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find);
  return found;
}
