// The microkernel on bytes. Its sums are exact, and so the same on every instruction set.
#ifndef RP_CPU_KERNELS_DOTS_H
#define RP_CPU_KERNELS_DOTS_H

#include "runtime/devices/cpu/kernels/multiply.h"

#ifndef DOT_SHIFT
#define DOT_SHIFT 0 // 128 if DOT takes signed bytes on both sides.
#endif

typedef int16_t shorts __attribute__((vector_size(WIDTH * 4)));

// Without a dot product, a quad is its even bytes and then its odd ones, in 16 bits each.
INLINE words unsigned_pair(words quads, int odd) {
  return (words)(odd ? (halves)quads >> 8 : (halves)quads & 0xff);
}
INLINE words signed_pair(words quads, int odd) {
  return (words)((shorts)(odd ? (halves)quads : (halves)quads << 8) >> 8);
}

INLINE words add_pair(words sums, words a, words b) {
#ifdef X86
  sums += (words)X86(madd_epi16)((X86_INTEGERS)a, (X86_INTEGERS)b);
  __asm__ volatile("" : "+v"(sums)); // Or the halves are added first, and overflow the registers.
  return sums;
#else
  shorts products = (shorts)a * (shorts)b; // A byte times a signed byte fits.
#ifdef __aarch64__
  return (words)vpadalq_s16((int32x4_t)sums, products);
#else
  return sums + (words)((ints)products >> 16) + (words)((ints)((words)products << 16) >> 16);
#endif
#endif
}

INLINE words splat_quad(const uint8_t *from) {
  uint32_t quad;
  memcpy(&quad, from, sizeof quad);
  return quad + (words){0};
}

typedef void (*quad_step)(words sums[MOST_ROWS][MOST_VECTORS], const uint8_t *const *a, int64_t at,
                          const float *b, int rows, int vectors);

INLINE void pair_step(words sums[MOST_ROWS][MOST_VECTORS], const uint8_t *const *a, int64_t at,
                      const float *b, int rows, int vectors) {
  UNROLLED(odd, 2) {
    words strip[MOST_VECTORS];
    UNROLLED(j, vectors) strip[j] = signed_pair((words)load(b + j * WIDTH), odd);
    EACH_SUM sums[i][j] = add_pair(sums[i][j], unsigned_pair(splat_quad(a[i] + at), odd), strip[j]);
    __asm__ volatile("" ::: "memory"); // Loading again takes fewer registers than keeping.
  }
}

INLINE void byte_tile(const rp_cpu_block *block, const tile *t, int rows, int vectors,
                      quad_step add_quad) {
  const rp_cpu_bytes *bytes = block->bytes;
  words sums[MOST_ROWS][MOST_VECTORS];
#define COLUMNS(array) load((array) + t->col + j * WIDTH)
  EACH_SUM sums[i][j] = (words)COLUMNS(bytes->starts);
  if (bytes->zeros)
    EACH_SUM sums[i][j] -= (words)COLUMNS(bytes->zeros) * (uint32_t)bytes->row_sums[t->row + i];
  const float *const *runs = block->a + t->row, *b = t->b;
  const char *ahead = t->ahead;
  int64_t width = block->width, step = t->ahead_step, last = bytes->last, taps = block->taps;
  do {
    const uint8_t *a[MOST_ROWS];
    UNROLLED(i, rows) a[i] = (const uint8_t *)runs[i] + last;
    int64_t k = -last;
    do {
      add_quad(sums, a, k < 0 ? k : 0, b, rows, vectors);
      fetch_ahead(ahead, b, step, block->rows == rows, rows, vectors);
      ahead += step;
      b += width;
    } while ((k += 4) < 4);
    runs += block->a_pitch;
  } while (--taps);
  floats results[MOST_ROWS][MOST_VECTORS];
  EACH_SUM results[i][j] = (floats)sums[i][j];
  if (bytes->scales)
    EACH_SUM results[i][j] =
        __builtin_convertvector((ints)sums[i][j], floats) * COLUMNS(bytes->scales);
#undef COLUMNS
  end_tile(results, t, rows, vectors);
}

#define pair_tile(...) byte_tile(__VA_ARGS__, pair_step)
TILES(pair);
static void multiply_pairs(const rp_cpu_block *block) { multiply_with(pair_tiles, block); }

#ifdef DOT
INLINE void dot_step(words sums[MOST_ROWS][MOST_VECTORS], const uint8_t *const *a, int64_t at,
                     const float *b, int rows, int vectors) {
  words strip[MOST_VECTORS];
  UNROLLED(j, vectors) strip[j] = (words)load(b + j * WIDTH);
  UNROLLED(i, rows) {
    words quad = splat_quad(a[i] + at) ^ DOT_SHIFT * 0x01010101U;
    UNROLLED(j, vectors) {
      words sum = sums[i][j];
      DOT(sum, quad, strip[j]);
      sums[i][j] = sum;
    }
  }
}

#define quad_tile(...) byte_tile(__VA_ARGS__, dot_step)
TILES(quad);
static void multiply_quads(const rp_cpu_block *block) { multiply_with(quad_tiles, block); }
#endif

static int32_t sum_bytes(const void *from, int64_t count) {
  const uint8_t *at = from, *end = at + count;
  words sums = {0};
  uint32_t total = 0;
  for (; end - at >= (int64_t)sizeof sums; at += sizeof sums) {
    words pairs = unsigned_pair((words)load(at), 0) + unsigned_pair((words)load(at), 1);
    sums += (pairs & 0xffff) + (pairs >> 16);
  }
  for (int i = 0; i < WIDTH; i++) total += sums[i];
  while (at < end) total += *at++;
  return (int32_t)total;
}

#endif
