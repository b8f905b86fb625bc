// Every PTX instruction that the kernels use, each behind one small function. The other kernel
// files are plain CUDA C on top of this one. No CUDA header is included, so users need no toolkit.
//
// The kernel's source defines THREADS, DEPENDENT_LAUNCH as 0 or 1 and, if it uses warpgroup
// products, what the end of this file lists.
#pragma once

#define DEVICE __device__ __forceinline__

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long i64;
typedef unsigned long u64;

// Up to 16 bytes in registers.
struct alignas(16) Words {
  u32 x, y, z, w;
};

struct alignas(64) TensorMap {
  u64 opaque[16];
};

// What a product multiplies.
enum Element { F32, TF32, F16, BF16 };

// Swizzled tiles need the alignment.
extern __shared__ __align__(1024) char dynamic_shared[];
DEVICE char *shared_memory() { return dynamic_shared; }
DEVICE u32 shared_address(const void *at) { return (u32)__cvta_generic_to_shared(at); }

// Until this returns the steps before may still be running, so a kernel reads only weights, and
// writes nothing outside its block.
DEVICE void wait_for_inputs() {
  if (DEPENDENT_LAUNCH) asm volatile("griddepcontrol.wait;" ::: "memory");
}
// The assembler lifts that wait to the top of its stretch of straight code, above the loads and the
// arithmetic that were to fill the time. This one is in a loop, which ends unless `once` is 0.
DEVICE void wait_when_ready(u32 once) {
  if (DEPENDENT_LAUNCH)
    asm volatile("{.reg .pred p; setp.eq.u32 p, %0, 0;\n"
                 "AGAIN: griddepcontrol.wait; @p bra.uni AGAIN;}" ::"r"(once)
                 : "memory");
}
// A number, or an aligned address in shared memory, in a form that the assembler must keep. It
// would rather work it out again from the thread's index, while all wait. The whole warp calls
// these.
DEVICE int kept(int x) { return __shfl_xor_sync(~0u, x, 0); }
template <int ALIGNMENT, class T> DEVICE T *kept(T *at) {
  return (T *)__cvta_shared_to_generic((u32)kept(shared_address(at)) & -ALIGNMENT);
}
// Lets the next step start, once every block has said so.
DEVICE void launch_next() {
  if (DEPENDENT_LAUNCH) asm volatile("griddepcontrol.launch_dependents;");
}

// Stores `x` if the word is 0 or larger.
DEVICE void keep_least(u32 *word, u32 x) {
  if (atomicCAS(word, 0, x)) atomicMin(word, x);
}

// Decides a conditional node of the running graph. The driver supplies the function.
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long handle,
                                                                      unsigned value);
DEVICE void set_conditional(u64 handle, bool value) { cudaGraphSetConditional(handle, value); }

// A load of a weight that stays where it is written, before the wait. BYTES is 4, 8 or 16.
template <int BYTES> DEVICE Words load_in_place(const char *at) {
  Words v = {};
  if (BYTES == 4) asm volatile("ld.global.nc.b32 %0, [%1];" : "=r"(v.x) : "l"(at));
  if (BYTES == 8)
    asm volatile("ld.global.nc.v2.b32 {%0,%1}, [%2];" : "=r"(v.x), "=r"(v.y) : "l"(at));
  if (BYTES == 16)
    asm volatile("ld.global.nc.v4.b32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(at));
  return v;
}
// The block asks for these bytes, a multiple of 16, to be brought into the L2 cache.
DEVICE void prefetch_bytes(const char *at, u32 bytes) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x == 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(at), "r"(bytes));
#else
#pragma unroll 1
  for (u32 line = threadIdx.x * 128; line < bytes; line += THREADS * 128)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(at + line));
#endif
}

// Two 16-bit floats in a word, the first in the low half.
DEVICE float f16_low(u32 word) {
  float x;
  asm("{.reg .b16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, low;}" : "=f"(x) : "r"(word));
  return x;
}
DEVICE float f16_high(u32 word) {
  float x;
  asm("{.reg .b16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, high;}"
      : "=f"(x)
      : "r"(word));
  return x;
}
DEVICE u32 pack_f16(float low, float high) {
  u32 word;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
#else
  asm("{.reg .b16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2;"
      " mov.b32 %0, {low, high};}"
      : "=r"(word)
      : "f"(low), "f"(high));
#endif
  return word;
}
DEVICE u32 pack_bf16(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 word;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
  return word;
#else
  auto rounded = [](float x) {
    u32 bits = __float_as_uint(x);
    return x != x ? 0x7fffu : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return rounded(low) | rounded(high) << 16;
#endif
}

// NaN propagates.
DEVICE float least(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fminf(a, b);
#endif
}
DEVICE float most(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fmaxf(a, b);
#endif
}

// Within two units in the last place. Subnormal numbers count as zero.
DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
DEVICE float fast_sqrt(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Copies 16 bytes to shared memory, or zeros without reading if `wanted` is false. They are there
// once the group that copy_commit closed has been waited for.
DEVICE void copy_16(char *to, const char *from, bool wanted) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(wanted ? 16 : 0)
               : "memory");
#else
  *(Words *)to = wanted ? *(const Words *)from : Words{};
#endif
}
DEVICE void copy_commit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}
// Waits for all of this thread's groups but the latest PENDING.
template <int PENDING> DEVICE void copy_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// Four 8x8 matrices of 16-bit elements. Lane 8 * i + r gives the address of row r of matrix i.
template <bool TRANSPOSED> DEVICE Words load_matrices(const char *row) {
  Words v;
  if (TRANSPOSED)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "r"(shared_address(row))
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "r"(shared_address(row))
                 : "memory");
  return v;
}

// d += a * b for a warp, with 16 rows, 8 columns and 32 bytes of depth.
template <Element ELEMENT> DEVICE void warp_product(float (&d)[4], Words a, u32 b0, u32 b1) {
#define SUMS "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
#if __CUDA_ARCH__ >= 800
#define MMA(shape, type)                                                                           \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32"                               \
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                     \
      : SUMS                                                                                       \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
  if (ELEMENT == F16) MMA("m16n8k16", "f16");
  if (ELEMENT == BF16) MMA("m16n8k16", "bf16");
  if (ELEMENT == TF32) MMA("m16n8k8", "tf32");
#else
#define MMA(a0, a1, b)                                                                             \
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"                                           \
      " {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"                                              \
      : SUMS                                                                                       \
      : "r"(a0), "r"(a1), "r"(b))
  // These tensor cores have fp16 alone.
  MMA(a.x, a.y, b0);
  MMA(a.z, a.w, b1);
#endif
#undef MMA
#undef SUMS
}

// The rest needs sm_90 or later, and is reached only by kernels that are built for those.

// True in one lane of the warp, all of which must call it.
DEVICE bool elect_lane() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

// Two 8x8 matrices of 16-bit elements, each transposed. Lane 8 * i + r gives the address for column
// r of matrix i.
DEVICE void store_transposed(char *row, u32 first, u32 second) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1,%2};" ::"r"(shared_address(row)),
      "r"(first), "r"(second)
      : "memory");
}
// Stores `x` if the word, in shared memory, is less.
DEVICE void shared_keep_most(int *word, int x) {
  asm volatile("red.shared.max.s32 [%0], %1;" ::"r"(shared_address(word)), "r"(x) : "memory");
}

// A barrier in shared memory. A phase ends when all arrivals and all expected bytes have come.
DEVICE void barrier_init(u64 *barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(arrivals)
               : "memory");
}
// Shows initialised barriers to the cluster and the copy engine.
DEVICE void barrier_publish() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
DEVICE void barrier_arrive(u64 *barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier))
               : "memory");
}
// Arrives, and adds to the bytes that the phase waits for.
DEVICE void barrier_expect(u64 *barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
      "r"(bytes)
      : "memory");
}
// Waits for the end of the phase of this parity. One that never ends fails the launch.
template <bool FROM_CLUSTER = false> DEVICE void barrier_wait(u64 *barrier, int parity) {
#define WAIT(scope)                                                                                \
  asm volatile("{.reg .pred p; .reg .b32 tries; mov.b32 tries, 0;\n"                               \
               "AGAIN: mbarrier.try_wait.parity.acquire." scope ".shared::cta.b64 p, [%0], %1;"    \
               "@p bra.uni DONE; add.u32 tries, tries, 1; setp.lt.u32 p, tries, 0x1000000;"        \
               "@p bra.uni AGAIN; trap;\nDONE:}" ::"r"(shared_address(barrier)),                   \
               "r"(parity)                                                                         \
               : "memory")
  if constexpr (FROM_CLUSTER)
    WAIT("cluster");
  else
    WAIT("cta");
#undef WAIT
}

// Whether that phase has ended.
DEVICE bool barrier_test(u64 *barrier, int parity) {
  u32 ended;
  asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2;"
               " selp.b32 %0, 1, 0, p;}"
               : "=r"(ended)
               : "r"(shared_address(barrier)), "r"(parity)
               : "memory");
  return ended;
}

// Copies bytes, a multiple of 16, and counts them on the barrier. They are read once, so they are
// the first to leave the L2 cache.
DEVICE void load_bytes(char *to, u64 *barrier, const char *from, int bytes) {
  asm volatile("{.reg .b64 once; createpolicy.fractional.L2::evict_first.b64 once;"
               " cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
               " [%0], [%2], %3, [%1], once;}" ::"r"(shared_address(to)),
               "r"(shared_address(barrier)), "l"(from), "r"(bytes)
               : "memory");
}
DEVICE void prefetch_map(const TensorMap *map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}
// Copies the box at these coordinates of a tiled map of rank 4, and counts its bytes on the
// barrier.
DEVICE void load_box(char *to, u64 *barrier, const TensorMap *map, int x, int y, int z, int w) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%2, {%3,%4,%5,%6}], [%1];" ::"r"(shared_address(to)),
               "r"(shared_address(barrier)), "l"(map), "r"(x), "r"(y), "r"(z), "r"(w)
               : "memory");
}
// Asks for that box to be brought into the L2 cache.
DEVICE void prefetch_box(const TensorMap *map, int x, int y, int z, int w) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1,%2,%3,%4}];" ::"l"(map), "r"(x),
               "r"(y), "r"(z), "r"(w)
               : "memory");
}
// As load_box for an im2col map of rank 4: the pixels from (x, y, image) on, each moved by (dx,
// dy).
DEVICE void load_pixels(char *to, u64 *barrier, const TensorMap *map, int channel, int x, int y,
                        int image, int dx, int dy) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
               " [%0], [%2, {%3,%4,%5,%6}], [%1], {%7,%8};" ::"r"(shared_address(to)),
               "r"(shared_address(barrier)), "l"(map), "r"(channel), "r"(x), "r"(y), "r"(image),
               "h"((u16)dx), "h"((u16)dy)
               : "memory");
}

// A barrier over all threads of the cluster, in two halves. It orders no memory by itself.
DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
// Writes to `to` in the cluster's block `rank`, and counts the bytes on that block's barrier. That
// block must not exit before they have come.
#define SEND(type, words, ...)                                                                     \
  asm volatile("{.reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %2;"                      \
               " mapa.shared::cluster.u32 barrier, %1, %2;"                                        \
               " st.async.weak.shared::cluster.mbarrier::complete_tx::bytes." type " [to], " words \
               ", [barrier];}" ::"r"(shared_address(to)),                                          \
               "r"(shared_address(barrier)), "r"(rank), __VA_ARGS__                                \
               : "memory")
DEVICE void send_4(char *to, u64 *barrier, int rank, u32 x) { SEND("b32", "%3", "r"(x)); }
DEVICE void send_8(char *to, u64 *barrier, int rank, u32 x, u32 y) {
  SEND("v2.b32", "{%3,%4}", "r"(x), "r"(y));
}
DEVICE void send_16(char *to, u64 *barrier, int rank, Words v) {
  SEND("v4.b32", "{%3,%4,%5,%6}", "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
}
#undef SEND

// Warpgroup products, on sm_90a. They run asynchronously on tiles whose rows are 128 swizzled
// bytes. The source defines GROUP_TYPE, as "f16".
#ifdef GROUP_TYPE

// A warpgroup gives up all but COUNT of each thread's registers, or waits until it has that many.
template <int COUNT> DEVICE void group_keep_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT> DEVICE void group_take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// Shows this thread's own writes of shared memory to those products.
DEVICE void group_publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEVICE void group_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void group_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void group_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}
// Keeps the compiler from moving other uses of a sum across this point.
DEVICE void group_pin(float &sum) { asm volatile("" : "+f"(sum)::"memory"); }
DEVICE void group_pin(u32 &word) { asm volatile("" : "+r"(word)::"memory"); }

// d = a * b, plus d if `adds`: 64 rows of a, `columns` rows of b, and 32 bytes of each. If `a` is
// TRANSPOSED, which takes 16-bit elements, it is 16 rows of depth by 64 columns.
// An asm statement cannot be made by a template, so the source spells out the parts of one:
//   GROUP_PRODUCT(48, 16, "{%0,...,%23}, %24, %25", "%26", "+f"(d[0][0]), ..., "+f"(d[5][3]))
#define GROUP_PRODUCT(columns, ...)                                                                \
  constexpr int GROUP_COLUMNS = columns;                                                           \
  template <Element ELEMENT, bool TRANSPOSED = false>                                              \
  DEVICE void group_product(float(&d)[columns / 8][4], u64 a, u64 b, bool adds) {                  \
    if constexpr (ELEMENT == TF32)                                                                 \
      GROUP_STATEMENT("", columns, __VA_ARGS__);                                                   \
    else if constexpr (TRANSPOSED)                                                                 \
      GROUP_STATEMENT(", 1, 0", columns, __VA_ARGS__);                                             \
    else                                                                                           \
      GROUP_STATEMENT(", 0, 0", columns, __VA_ARGS__);                                             \
  }
#define GROUP_STATEMENT(layouts, columns, depth, operands, flag, ...)                              \
  asm volatile("{.reg .pred p; setp.ne.b32 p, " flag                                               \
               ", 0; wgmma.mma_async.sync.aligned.m64n" #columns "k" #depth ".f32." GROUP_TYPE     \
               "." GROUP_TYPE " " operands ", p, 1, 1" layouts ";}"                                \
               : __VA_ARGS__                                                                       \
               : "l"(a), "l"(b), "r"((int)adds))

// d += a * b with a in registers, as for warp_product, and b as 16 rows of depth by 64 columns.
template <Element ELEMENT> DEVICE void group_product_across(float (*d)[4], Words a, u64 b) {
#define FOUR(j) "+f"(d[j][0]), "+f"(d[j][1]), "+f"(d[j][2]), "+f"(d[j][3])
  if constexpr (ELEMENT == F16 || ELEMENT == BF16)
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." GROUP_TYPE "." GROUP_TYPE
                 " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,"
                 "%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, {%32,%33,%34,%35}, %36, 1, 1, 1, 1;"
                 : FOUR(0), FOUR(1), FOUR(2), FOUR(3), FOUR(4), FOUR(5), FOUR(6), FOUR(7)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));
#undef FOUR
}

#endif
