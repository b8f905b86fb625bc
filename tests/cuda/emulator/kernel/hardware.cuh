// Takes the place of the kernels' hardware.cuh: the same functions, with each PTX instruction
// handed to the machine.
#pragma once

#define DEVICE __device__ __forceinline__

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long i64;
typedef unsigned long u64;

struct alignas(16) Words {
  u32 x, y, z, w;
};
struct TensorMap {
  u64 opaque[16];
};
enum Element { F32, TF32, F16, BF16 };

template <Element ELEMENT> constexpr emu_element emu_element_of() {
  return ELEMENT == F16 ? EMU_F16 : ELEMENT == BF16 ? EMU_BF16 : EMU_TF32;
}

DEVICE char *shared_memory() { return emu_shared_memory(); }
DEVICE u32 shared_address(const void *at) { return emu_shared_address(at); }

DEVICE void wait_for_inputs() { emu_grid_wait(); }
DEVICE void wait_when_ready(u32 once) {
  if (!once) __builtin_trap();
  emu_grid_wait();
}
DEVICE int kept(int x) { return emu_sync_warp(), x; }
template <int ALIGNMENT, class T> DEVICE T *kept(T *at) {
  return emu_sync_warp(), (T *)((u64)at & -(u64)ALIGNMENT);
}
DEVICE void launch_next() {}
DEVICE void keep_least(u32 *word, u32 x) {
  if (*word - 1 >= x) *word = x;
}
DEVICE void set_conditional(u64 handle, bool value) { emu_set_conditional(handle, value); }

template <int BYTES> DEVICE Words load_in_place(const char *at) {
  if (BYTES == 4) return {*(const u32 *)at};
  if (BYTES == 8) return {((const uint2 *)at)->x, ((const uint2 *)at)->y};
  return *(const Words *)at;
}
DEVICE void prefetch_bytes(const char *, u32) {}

DEVICE float f16_low(u32 word) { return emu_from_f16(word); }
DEVICE float f16_high(u32 word) { return emu_from_f16(word >> 16); }
DEVICE u32 pack_f16(float low, float high) { return emu_to_f16(low) | (u32)emu_to_f16(high) << 16; }
DEVICE u32 emu_to_bf16(float x) {
  u32 kept = __float_as_uint(x) >> 16, dropped = __float_as_uint(x) & 0xffff;
  return x != x ? 0x7fff : kept + (dropped > 0x8000 || (dropped == 0x8000 && kept % 2));
}
DEVICE u32 pack_bf16(float low, float high) { return emu_to_bf16(low) | emu_to_bf16(high) << 16; }

// Of two zeros, the negative one is less.
DEVICE float least(float a, float b) {
  if (a != a || b != b) return __uint_as_float(0x7fffffff);
  return a < b || (a == b && __builtin_signbit(a)) ? a : b;
}
DEVICE float most(float a, float b) {
  if (a != a || b != b) return __uint_as_float(0x7fffffff);
  return a > b || (a == b && __builtin_signbit(b)) ? a : b;
}

DEVICE float emu_flush(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
DEVICE float fast_exp2(float x) { return emu_flush(exp2f(x)); }
DEVICE float fast_reciprocal(float x) { return emu_flush(1 / emu_flush(x)); }
DEVICE float fast_sqrt(float x) { return sqrtf(emu_flush(x)); }

DEVICE void copy_16(char *to, const char *from, bool wanted) {
  if (__CUDA_ARCH__ >= 800)
    emu_copy(to, from, wanted);
  else
    *(Words *)to = wanted ? *(const Words *)from : Words{};
}
DEVICE void copy_commit() { emu_copy_commit(); }
template <int PENDING> DEVICE void copy_wait() { emu_copy_wait(PENDING); }

template <bool TRANSPOSED> DEVICE Words load_matrices(const char *row) {
  Words v;
  emu_load_matrices(&v.x, row, TRANSPOSED);
  return v;
}
template <Element ELEMENT> DEVICE void warp_product(float (&d)[4], Words a, u32 b0, u32 b1) {
  static_assert(ELEMENT == F16 || (ELEMENT != F32 && __CUDA_ARCH__ >= 800), "no such mma");
  u32 b[] = {b0, b1};
  emu_warp_product(emu_element_of<ELEMENT>(), d, &a.x, b);
}

DEVICE bool elect_lane() { return emu_elect(); }

DEVICE void store_transposed(char *row, u32 first, u32 second) {
  u32 words[] = {first, second};
  emu_store_transposed(row, words);
}
DEVICE void shared_keep_most(int *word, int x) { emu_shared_keep_most(word, x); }

DEVICE void barrier_init(u64 *barrier, int arrivals) { emu_barrier_init(barrier, arrivals); }
DEVICE void barrier_publish() { emu_barrier_publish(); }
DEVICE void barrier_arrive(u64 *barrier) { emu_barrier_arrive(barrier, 0); }
DEVICE void barrier_expect(u64 *barrier, int bytes) { emu_barrier_arrive(barrier, bytes); }
template <bool FROM_CLUSTER = false> DEVICE void barrier_wait(u64 *barrier, int parity) {
  emu_barrier_wait(barrier, parity);
}
DEVICE bool barrier_test(u64 *barrier, int parity) { return emu_barrier_test(barrier, parity); }

DEVICE void prefetch_map(const TensorMap *) {}
DEVICE void load_bytes(char *to, u64 *barrier, const char *from, int bytes) {
  emu_load_bytes(to, barrier, from, bytes);
}
DEVICE void prefetch_box(const TensorMap *, int, int, int, int) {}
DEVICE void load_box(char *to, u64 *barrier, const TensorMap *map, int x, int y, int z, int w) {
  int at[] = {x, y, z, w};
  emu_load_tensor(to, barrier, map, at, nullptr);
}
DEVICE void load_pixels(char *to, u64 *barrier, const TensorMap *map, int channel, int x, int y,
                        int image, int dx, int dy) {
  int at[] = {channel, x, y, image}, offsets[] = {(u16)dx, (u16)dy};
  emu_load_tensor(to, barrier, map, at, offsets);
}

DEVICE void cluster_arrive() { emu_cluster_arrive(); }
DEVICE void cluster_wait() { emu_cluster_wait(); }
DEVICE void send_16(char *to, u64 *barrier, int rank, Words v) {
  emu_send(to, barrier, rank, &v, 16);
}
DEVICE void send_8(char *to, u64 *barrier, int rank, u32 x, u32 y) {
  u32 words[] = {x, y};
  emu_send(to, barrier, rank, words, 8);
}
DEVICE void send_4(char *to, u64 *barrier, int rank, u32 word) {
  emu_send(to, barrier, rank, &word, 4);
}

#ifdef GROUP_TYPE
#ifndef __CUDA_ARCH_FEAT_SM90_ALL
#error "wgmma needs sm_90a"
#endif

template <int COUNT> DEVICE void group_keep_registers() { emu_group_registers(COUNT); }
template <int COUNT> DEVICE void group_take_registers() { emu_group_registers(COUNT); }
DEVICE void group_publish() { emu_proxy_fence(); }
DEVICE void group_begin() { emu_group_fence(); }
DEVICE void group_commit() { emu_group_commit(); }
template <int PENDING> DEVICE void group_wait() { emu_group_wait(PENDING); }
DEVICE void group_pin(float &) {}
DEVICE void group_pin(u32 &) {}

#define GROUP_PRODUCT(columns, ...)                                                                \
  constexpr int GROUP_COLUMNS = columns;                                                           \
  template <Element ELEMENT, bool TRANSPOSED = false>                                              \
  DEVICE void group_product(float(&d)[columns / 8][4], u64 a, u64 b, bool adds) {                  \
    struct emu_group_product product = {                                                           \
        emu_element_of<ELEMENT>(), columns, adds, false, d[0], nullptr, a, b, TRANSPOSED};         \
    emu_group_product(&product);                                                                   \
  }
template <Element ELEMENT> DEVICE void group_product_across(float (*d)[4], Words a, u64 b) {
  struct emu_group_product product = {emu_element_of<ELEMENT>(), 64, true, true, d[0], &a.x, 0, b};
  emu_group_product(&product);
}
#endif
