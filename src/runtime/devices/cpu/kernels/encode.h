// From the results of a product of bytes to bytes again, as rp_cpu_coder says.
#ifndef RP_CPU_KERNELS_ENCODE_H
#define RP_CPU_KERNELS_ENCODE_H

#include "runtime/devices/cpu/kernels/quantize.h"

#define ROUNDER 0x1.8p23F // Adding it rounds to an integer, and leaves that in the low bits.

INLINE void store_some_bytes(uint8_t *to, words bytes, int64_t count) {
#if WIDTH == 16
  _mm512_mask_storeu_epi8(to, count < 64 ? (UINT64_C(1) << count) - 1 : UINT64_MAX, (__m512i)bytes);
#else
  if (count >= (int64_t)sizeof bytes) return store(to, (floats)bytes);
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) memcpy(to + i, (const uint8_t *)&bytes + i, 8);
  for (; i < count; i++) to[i] = ((const uint8_t *)&bytes)[i];
#endif
}

// So many vectors, and `count` results or more.
INLINE words encode_vectors(const rp_cpu_coder *c, const float *from, const uint8_t *other,
                            int64_t count, int vectors) {
  words codes[4] = {0};
  UNROLLED(j, vectors) {
    floats x = load(from + j * WIDTH);
    if (other) {
      floats y = __builtin_convertvector(
          load_some_bytes(other + j * WIDTH, j < vectors - 1 ? WIDTH : count - j * WIDTH), floats);
      if (c->rounds) x = (x + ROUNDER) - (ROUNDER - c->own_shift);
      x = rounded(x * c->own_scale) + rounded((y - c->other_zero) * c->other_scale);
      x = clamp(x / c->scale, c->lo, c->hi);
    }
    codes[j] = (words)(x + ROUNDER) - (words)splat(ROUNDER - c->zero);
  }
  return pack_bytes(codes);
}

INLINE void encode_with(const rp_cpu_coder *coder, uint8_t *to, const uint8_t *other,
                        const uint8_t *restrict table, rp_cpu_rows results, int64_t rows,
                        int64_t cols) {
  const rp_cpu_coder c = *coder;
  for (int64_t i = 0; i < rows; i++)
    for (int64_t j = 0, left = cols; left > 0; j += 4 * WIDTH, left -= 4 * WIDTH) {
      const float *from = results.data + i * results.pitch + j;
      const uint8_t *beside = other ? other + i * c.other.pitch + j : NULL;
      words bytes = left > 3 * WIDTH   ? encode_vectors(&c, from, beside, left, 4)
                    : left > 2 * WIDTH ? encode_vectors(&c, from, beside, left, 3)
                    : left > WIDTH     ? encode_vectors(&c, from, beside, left, 2)
                                       : encode_vectors(&c, from, beside, left, 1);
      store_some_bytes(to + i * c.out.pitch + j, table ? look_up_vector(bytes, table) : bytes,
                       left);
    }
}

static void encode(const rp_cpu_coder *coder, uint8_t *to, const uint8_t *other,
                   const uint8_t *table, rp_cpu_rows results, int64_t rows, int64_t cols) {
  if (results.pitch == cols && coder->out.pitch == cols && (!other || coder->other.pitch == cols))
    cols *= rows, rows = 1;
  if (other)
    encode_with(coder, to, other, table, results, rows, cols);
  else if (table)
    encode_with(coder, to, NULL, table, results, rows, cols);
  else
    encode_with(coder, to, NULL, NULL, results, rows, cols);
}

#endif
