// The top byte of a float, its sign and most of its exponent, takes few values in a matrix. A piece
// of a strip lists the 16 commonest, and a weight keeps a 4-bit index. Of eight vectors, the first
// four hold all the indices in their top bytes, and the next three the rest of the last one. A turn
// is the fewest steps that make whole eights. A step that has some other top byte stays as it is.
#include "runtime/devices/cpu/squeeze.h"

#include <string.h>

#include "runtime/devices/cpu/result.h"

enum { LINE = 64, LANES = 16, TOPS = 16, LONGEST_PIECE = 512, LEAST_STEPS = 32, AHEAD = 28 * LINE };

// A strip is its pieces, and has only the vectors that have columns in them.
typedef struct {
  uint8_t tops[TOPS];
  uint32_t bytes, bytes_before; // Of the strip and of the one before, in its first piece.
  uint16_t header_lines;
  uint16_t turns[]; // So many come before each plain step, and at the end, where LAST is added.
} piece;
enum { LAST = 1 << 15 };

static size_t whole_lines(size_t bytes) { return (bytes + LINE - 1) / LINE * LINE; }
static inline int turn_steps(int vectors) { return vectors == 3 ? 8 : 8 / vectors; }

const float *rp_cpu_squeezable(const rp_cpu_kernel *kernel, const rp_cpu_memory *args) {
  const rp_cpu_product *p = kernel->parameters;
  const float *weights = (const float *)args[p->b.memory].data;
  for (int i = 0; i < RP_CPU_BATCH_LOOPS; i++)
    if (p->result.batch[i] > 1 && !p->b.strides[i]) return NULL;
  return weights && p->block_run >= LEAST_STEPS && p->block_run <= LONGEST_PIECE
             ? weights + p->b.first
             : NULL;
}

bool rp_cpu_squeeze_alike(const rp_cpu_kernel *a, const rp_cpu_kernel *b) {
  const rp_cpu_product *p = a->parameters, *q = b->parameters;
  return p->run == q->run && p->block_run == q->block_run && p->b.pitch == q->b.pitch &&
         p->result.cols == q->result.cols && p->result.width == q->result.width &&
         !memcmp(p->result.batch, q->result.batch, sizeof p->result.batch) &&
         !memcmp(p->b.strides, q->b.strides, sizeof p->b.strides);
}

static size_t starts_bytes(const rp_cpu_kernel *kernel) {
  return whole_lines((size_t)kernel->units * sizeof(char *));
}

size_t rp_cpu_squeezed_bytes(const rp_cpu_kernel *kernel) {
  const rp_cpu_product *p = kernel->parameters;
  size_t headers = (size_t)rp_cpu_pieces(p) *
                   whole_lines(sizeof(piece) + (size_t)(p->block_run + 1) * sizeof(uint16_t));
  return starts_bytes(kernel) +
         (size_t)kernel->units * (headers + (size_t)(p->run * p->result.width) * sizeof(float));
}

// A piece's weights, as a row of vectors.
typedef struct {
  const uint32_t *words;
  int64_t width, steps;
  int vectors;
  uint8_t indices[256]; // Of each top byte, or TOPS if it has none.
} source;

static const uint32_t *vector_at(const source *s, int64_t step, int vector) {
  return s->words + (step + vector / s->vectors) * s->width + vector % s->vectors * LANES;
}

static void choose_tops(source *s, uint8_t *tops) {
  int32_t counts[256] = {0};
  for (int64_t k = 0; k < s->steps; k++)
    for (int i = 0; i < s->vectors * LANES; i++) counts[s->words[k * s->width + i] >> 24]++;
  memset(s->indices, TOPS, sizeof s->indices);
  for (int i = 0; i < TOPS; i++) {
    int best = 0;
    for (int top = 1; top < 256; top++) best = counts[top] > counts[best] ? top : best;
    tops[i] = (uint8_t)best, s->indices[best] = (uint8_t)i, counts[best] = -1;
  }
}

static bool turn_fits(const source *s, int64_t first) {
  int64_t end = first + turn_steps(s->vectors);
  unsigned all = end > s->steps ? TOPS : 0;
  for (int64_t k = first; k < end && all < TOPS; k++)
    for (int i = 0; i < s->vectors * LANES; i++)
      all |= s->indices[s->words[k * s->width + i] >> 24];
  return all < TOPS;
}

static void squeeze_eight(uint32_t *to, const source *s, int64_t step, int first) {
  const uint32_t *from[8];
  for (int j = 0; j < 8; j++) from[j] = vector_at(s, step, first + j);
  for (int j = 0; j < 7; j++)
    for (int i = 0; i < LANES; i++) {
      uint32_t top = j < 4 ? s->indices[from[j][i] >> 24] + 16U * s->indices[from[j + 4][i] >> 24]
                           : from[7][i] >> 8 * (j - 4);
      *to++ = top << 24 | (from[j][i] & 0xffffff);
    }
}

static char *squeeze_piece(piece *to, source *s) {
  choose_tops(s, to->tops);
  int steps = turn_steps(s->vectors);
  size_t last = 0;
  to->turns[0] = 0;
  for (int64_t k = 0; k < s->steps;) {
    if (turn_fits(s, k))
      to->turns[last]++, k += steps;
    else
      to->turns[++last] = 0, k++;
  }
  to->header_lines = (uint16_t)(whole_lines(sizeof *to + (last + 1) * sizeof(uint16_t)) / LINE);
  uint32_t *words = (uint32_t *)to + (size_t)to->header_lines * LANES;
  for (int64_t i = 0, k = 0;; i++, k++, words += s->vectors * LANES) {
    for (int n = 0; n < to->turns[i]; n++, k += steps)
      for (int first = 0; first < steps * s->vectors; first += 8, words += 7 * LANES)
        squeeze_eight(words, s, k, first);
    if (k == s->steps) break;
    memcpy(words, vector_at(s, k, 0), (size_t)s->vectors * LINE);
  }
  to->turns[last] |= LAST;
  return (char *)words;
}

char *rp_cpu_squeeze_strip(const rp_cpu_kernel *kernel, const rp_cpu_memory *args, int64_t unit,
                           int64_t k, int64_t end, const char *before, char *to) {
  const rp_cpu_product *p = kernel->parameters;
  const rp_cpu_result *r = &p->result;
  rp_cpu_cursor cursor = {.result = r, .call = &(rp_cpu_call){.args = args}};
  int64_t strip = unit % rp_cpu_strips(r), cols = rp_min(r->width, r->cols - strip * r->width);
  rp_cpu_cursor_seek(&cursor, unit / rp_cpu_strips(r));
  piece *first = (piece *)to;
  for (end = rp_min(end, p->run); k < end; k += p->block_run) {
    source s = {(const uint32_t *)rp_cpu_cursor_rows(&cursor, &p->b, strip, k * r->width).data,
                r->width, rp_min(p->block_run, end - k), .vectors = (int)rp_ceil_div(cols, LANES)};
    to = squeeze_piece((piece *)to, &s);
  }
  first->bytes = (uint32_t)(to - (char *)first);
  first->bytes_before = before ? (uint32_t)((char *)first - before) : 0;
  return to;
}

char *rp_cpu_squeeze(const rp_cpu_kernel *kernel, const rp_cpu_memory *args, char *to) {
  char **starts = (char **)to;
  to += starts_bytes(kernel);
  for (int64_t i = 0; i < kernel->units; i++)
    to = rp_cpu_squeeze_strip(kernel, args, i, 0, INT64_MAX, i ? starts[i - 1] : NULL,
                              starts[i] = to);
  return to;
}

#ifdef __x86_64__
#include <immintrin.h>

#define EACH(j, count) _Pragma("GCC unroll 8") for (int j = 0; j < (count); j++)
#define VBMI __attribute__((target("avx512f,avx512bw,avx512vbmi")))
#define TOP_BYTES 0x8888888888888888

bool rp_cpu_can_squeeze(void) { return __builtin_cpu_supports("avx512vbmi"); }

// Adds eight vectors, from the turn's vector `first` on.
VBMI static inline __attribute__((always_inline)) void add_eight(__m512 *sums, int vectors,
                                                                 const float *a, int first,
                                                                 const char *at, const char *ahead,
                                                                 __m512i tops) {
  // Each word's top byte in the first vector, in the second, and in the first again.
  const __m512i picks =
      (__m512i)((__v16si){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x040404 +
                0x034303);
  __m512i codes[8];
  // In any other order, the processor's own fetching slows down.
  EACH(j, 7) {
    __asm__ volatile("vmovdqa64 %1, %0" : "=v"(codes[j]) : "m"(*(const __m512i *)(at + j * LINE)));
    __asm__ volatile("prefetcht0 %0" : : "m"(ahead[j * LINE]));
  }
  codes[7] = _mm512_mask_permutexvar_epi8(_mm512_permutex2var_epi8(codes[4], picks, codes[5]),
                                          TOP_BYTES >> 1, picks, codes[6]);
  __m512i indices[8];
  EACH(j, 4) {
    indices[j] = codes[j], indices[j + 4] = _mm512_srli_epi32(codes[j], 4);
    __asm__ volatile("" : "+v"(indices[j + 4])); // Or GCC shifts later, from copies.
  }
  EACH(j, 8) {
    __m512 weights = (__m512)_mm512_mask_permutexvar_epi8(codes[j], TOP_BYTES, indices[j], tops);
    __m512 *sum = &sums[(first + j) % vectors];
    *sum = _mm512_fmadd_ps(_mm512_set1_ps(a[(first + j) / vectors]), weights, *sum);
  }
}

// Gives the piece's end. It fetches on at `next` from `end`.
VBMI static inline __attribute__((always_inline)) const char *
add_piece(__m512 *totals, int vectors, const float **from, const char *at, const char *end,
          const char *next) {
  const piece *header = (const piece *)at;
  const float *a = *from;
  __m512i tops = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)header->tops));
  __m512 sums[4] = {0};
  __builtin_prefetch(at + AHEAD);
  at += (size_t)header->header_lines * LINE;
  for (const uint16_t *turns = header->turns;; turns++) {
    for (int left = *turns & ~LAST; left; left--, a += turn_steps(vectors))
      EACH(n, turn_steps(vectors) * vectors / 8) {
        const char *ahead = at + AHEAD < end ? at + AHEAD : next + (at + AHEAD - end);
        __asm__("" : "+r"(ahead)); // Or the choice is made for each line.
        add_eight(sums, vectors, a, 8 * n, at, ahead, tops);
        at += 7 * LINE;
      }
    if (*turns & LAST) break;
    EACH(j, vectors) {
      __builtin_prefetch(at + AHEAD);
      sums[j] = _mm512_fmadd_ps(_mm512_set1_ps(*a), _mm512_load_ps(at), sums[j]);
      at += LINE;
    }
    a++;
  }
  EACH(j, vectors) totals[j] += sums[j];
  *from = a;
  return at;
}

// A strip empties the first cache, so the way to the next is all in registers or in the stream.
VBMI static inline __attribute__((always_inline)) void
sum_strips(const rp_cpu_row *row, const char *at, const char *after, int vectors) {
  const float *first = row->a, *start = row->start;
  float *to = row->to;
  int64_t pitch = row->leap * row->width;
  __mmask16 masks[4], starts[4];
  EACH(j, vectors) {
    masks[j] = (__mmask16)(UINT64_MAX >> (RP_CPU_STRIP - row->cols) >> j * LANES);
    starts[j] = start ? masks[j] : 0;
  }
  start = start ? start : to;
  for (int64_t left = row->strips; left--; to += pitch, start += pitch) {
    const piece *header = (const piece *)at;
    const char *end = at + header->bytes;
    const char *next = !left ? after : pitch < 0 ? at - header->bytes_before : end;
    __m512 totals[4];
    EACH(j, vectors)
    totals[j] = _mm512_mask_loadu_ps(_mm512_set1_ps(-0.0F), starts[j], start + j * LANES);
    for (const float *a = first; at < end;) at = add_piece(totals, vectors, &a, at, end, next);
    EACH(j, vectors) _mm512_mask_storeu_ps(to + j * LANES, masks[j], totals[j]);
    at = next;
  }
}

VBMI void rp_cpu_sum_squeezed(const rp_cpu_row *row, const char *at, const char *after) {
  switch ((row->cols - 1) / LANES) {
  case 0: sum_strips(row, at, after, 1); break;
  case 1: sum_strips(row, at, after, 2); break;
  case 2: sum_strips(row, at, after, 3); break;
  default: sum_strips(row, at, after, 4);
  }
}

#else
bool rp_cpu_can_squeeze(void) { return false; }
void rp_cpu_sum_squeezed(const rp_cpu_row *row, const char *at, const char *after) {
  (void)row, (void)at, (void)after;
}
#endif
