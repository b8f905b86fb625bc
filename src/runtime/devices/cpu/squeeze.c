// The top byte of a float, its sign and most of its exponent, takes few values in a matrix. A piece
// of a strip lists the 16 commonest, and a weight keeps a 4-bit index in the byte's low half. The
// high halves of seven vectors spell an eighth, so two steps take seven cache lines. A step that
// has some other top byte stays as it is.
#include "runtime/devices/cpu/squeeze.h"

#include <string.h>

#include "runtime/devices/cpu/result.h"

enum { LINE = 64, LANES = 16, TOPS = 16, LONGEST_PIECE = 512, LEAST_STEPS = 32, AHEAD = 2048 };

// A copy is the address of each strip and of the end, and then each strip's pieces.
typedef struct {
  uint8_t tops[TOPS];
  uint16_t header_lines;
  uint16_t pairs[]; // So many squeezed pairs of steps come before each plain step, and at the end.
} piece;

static size_t whole_lines(size_t bytes) { return (bytes + LINE - 1) / LINE * LINE; }

const float *rp_cpu_squeezable(const rp_cpu_kernel *kernel, const rp_cpu_memory *args) {
  const rp_cpu_product *p = kernel->parameters;
  if (kernel->builtin != RP_CPU_PRODUCT || p->depthwise || p->bits || p->taps != 1 ||
      p->result.rows != 1 || rp_cpu_matrices(&p->result) != 1 || p->result.width != RP_CPU_STRIP ||
      p->run < LEAST_STEPS || p->block_run < LEAST_STEPS || p->block_run > LONGEST_PIECE ||
      !args[p->b.memory].data || !args[p->table].data)
    return NULL;
  int32_t entry = *(const int32_t *)args[p->table].data;
  if (entry < 0 || (uint64_t)(p->a.first + entry + p->run) > args[p->a.memory].bytes / 4)
    return NULL;
  return (const float *)args[p->b.memory].data + p->b.first;
}

bool rp_cpu_squeeze_alike(const rp_cpu_kernel *a, const rp_cpu_kernel *b) {
  const rp_cpu_product *p = a->parameters, *q = b->parameters;
  return p->run == q->run && p->block_run == q->block_run && p->b.pitch == q->b.pitch &&
         p->result.cols == q->result.cols;
}

size_t rp_cpu_squeezed_bytes(const rp_cpu_kernel *kernel) {
  const rp_cpu_product *p = kernel->parameters;
  size_t strips = (size_t)rp_cpu_strips(&p->result), steps = (size_t)p->block_run;
  size_t headers = (size_t)rp_ceil_div(p->run, p->block_run) *
                   whole_lines(sizeof(piece) + (steps + 1) * sizeof(uint16_t));
  return whole_lines((strips + 1) * sizeof(char *)) +
         strips * (headers + (size_t)p->run * RP_CPU_STRIP * sizeof(float));
}

// Sets each top byte's index, or TOPS if it has none.
static void choose_tops(const uint32_t *from, int64_t steps, uint8_t *tops, uint8_t *indices) {
  int32_t counts[256] = {0};
  for (int64_t i = 0; i < steps * RP_CPU_STRIP; i++) counts[from[i] >> 24]++;
  memset(indices, TOPS, 256);
  for (int i = 0; i < TOPS; i++) {
    int best = 0;
    for (int top = 1; top < 256; top++) best = counts[top] > counts[best] ? top : best;
    tops[i] = (uint8_t)best, indices[best] = (uint8_t)i, counts[best] = -1;
  }
}

static bool pair_fits(const uint32_t *from, const uint8_t *indices) {
  unsigned all = 0;
  for (int i = 0; i < 2 * RP_CPU_STRIP; i++) all |= indices[from[i] >> 24];
  return all < TOPS;
}

static void squeeze_pair(uint32_t *to, const uint32_t *from, const uint8_t *indices) {
#define CODE(word) ((uint32_t)indices[(word) >> 24] << 24 | ((word)&0xffffff))
  for (int lane = 0; lane < LANES; lane++) {
    uint32_t eighth = CODE(from[7 * LANES + lane]);
    for (int j = 0; j < 7; j++)
      to[j * LANES + lane] = CODE(from[j * LANES + lane]) | (eighth >> (24 - 4 * j)) << 28;
  }
#undef CODE
}

static char *squeeze_piece(piece *to, const uint32_t *from, int64_t steps) {
  uint8_t indices[256];
  choose_tops(from, steps, to->tops, indices);
  size_t last = 0;
  to->pairs[0] = 0;
  for (int64_t k = 0; k < steps; k++) {
    if (k + 1 < steps && pair_fits(from + k * RP_CPU_STRIP, indices))
      to->pairs[last]++, k++;
    else
      to->pairs[++last] = 0;
  }
  to->header_lines = (uint16_t)(whole_lines(sizeof *to + (last + 1) * sizeof(uint16_t)) / LINE);
  uint32_t *words = (uint32_t *)to + (size_t)to->header_lines * LANES;
  for (size_t i = 0; i <= last; i++) {
    for (int n = 0; n < to->pairs[i]; n++, words += 7 * LANES, from += 8 * LANES)
      squeeze_pair(words, from, indices);
    if (i == last) break;
    memcpy(words, from, RP_CPU_STRIP * sizeof *words);
    words += RP_CPU_STRIP, from += RP_CPU_STRIP;
  }
  return (char *)words;
}

char *rp_cpu_squeeze(const rp_cpu_kernel *kernel, const float *weights, char *to) {
  const rp_cpu_product *p = kernel->parameters;
  int64_t strips = rp_cpu_strips(&p->result);
  char **starts = (char **)to;
  to += whole_lines((size_t)(strips + 1) * sizeof *starts);
  for (int64_t strip = 0; strip < strips; strip++) {
    starts[strip] = to;
    for (int64_t k = 0; k < p->run; k += p->block_run)
      to = squeeze_piece((piece *)to,
                         (const uint32_t *)weights + strip * p->b.pitch + k * RP_CPU_STRIP,
                         rp_min(p->block_run, p->run - k));
  }
  return starts[strips] = to;
}

#ifdef __x86_64__
#include <immintrin.h>

#define EACH(j, count) _Pragma("GCC unroll 8") for (int j = 0; j < (count); j++)

bool rp_cpu_can_squeeze(void) {
  return __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2");
}

// Sets a strip's sums to its `bias`, of which there are `cols`, plus its pieces', in the order of
// the microkernel. It fetches on from `end` at `next`.
__attribute__((target("avx512f,avx512bw,avx512vbmi,avx512vbmi2"))) static void
sum_strip(const rp_cpu_product *p, float *to, const float *a, const float *bias, int64_t cols,
          const char *at, const char *end, const char *next) {
  __m512 totals[4];
  uint64_t present = !bias ? 0 : cols < RP_CPU_STRIP ? (UINT64_C(1) << cols) - 1 : UINT64_MAX;
  EACH(j, 4)
  totals[j] = _mm512_mask_loadu_ps(_mm512_set1_ps(-0.0F), (__mmask16)(present >> j * LANES),
                                   (bias ? bias : to) + j * LANES);
  for (const float *last = a + p->run; a < last;) {
    const piece *header = (const piece *)at;
    const float *stop = a + rp_min(p->block_run, last - a);
    __m512i tops = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)header->tops));
    __m512 sums[4] = {0};
    at += (size_t)header->header_lines * LINE;
    for (const uint16_t *pairs = header->pairs;; pairs++) {
      for (const float *until = a + 2 * (size_t)*pairs; a < until; a += 2, at += 7 * LINE) {
        const char *ahead = at + AHEAD < end ? at + AHEAD : next + (at + AHEAD - end) - 7 * LINE;
        __m512i eighth = _mm512_setzero_si512();
        EACH(j, 8) {
          __m512i codes = j < 7 ? _mm512_load_si512(at + j * LINE) : eighth;
          __asm__("" : "+v"(codes)); // Or it is loaded for each of its uses.
          if (j < 7) __builtin_prefetch(ahead + j * LINE);
          if (j < 7) eighth = _mm512_shldi_epi32(eighth, codes, 4);
          __m512i weights = _mm512_mask_permutexvar_epi8(codes, 0x8888888888888888, codes, tops);
          sums[j % 4] = _mm512_fmadd_ps(_mm512_set1_ps(a[j / 4]), (__m512)weights, sums[j % 4]);
        }
      }
      if (a == stop) break;
      EACH(j, 4) {
        __builtin_prefetch(at + AHEAD + j * LINE);
        sums[j] = _mm512_fmadd_ps(_mm512_set1_ps(*a), _mm512_load_ps(at + j * LINE), sums[j]);
      }
      a++, at += 4 * LINE;
    }
    EACH(j, 4) totals[j] += sums[j];
  }
  EACH(j, 4) _mm512_storeu_ps(to + j * LANES, totals[j]);
}

#else
bool rp_cpu_can_squeeze(void) { return false; }
static void sum_strip(const rp_cpu_product *p, ...) { (void)p; }
#endif

static size_t sums_bytes(const rp_cpu_product *p) {
  return (size_t)p->block_strips * RP_CPU_STRIP * sizeof(float);
}

void rp_cpu_run_squeezed(const rp_cpu_kernel *kernel, const rp_cpu_call *call, int64_t first,
                         int64_t end) {
  const rp_cpu_product *p = kernel->parameters;
  const char *const *starts = (const char *const *)call->squeezed;
  rp_cpu_cursor cursor;
  rp_cpu_cursor_start(&cursor, &p->result, &kernel->nests[0], call, call->scratch + sums_bytes(p));
  rp_cpu_cursor_seek(&cursor, 0);
  const float *a =
      rp_cpu_cursor_rows(&cursor, &p->a, 0, *(const int32_t *)call->args[p->table].data).data;
  for (int64_t done = 0, count; done < end - first; done += count) {
    count = rp_min(p->block_strips, end - first - done);
    int64_t low = call->backwards ? end - done - count : first + done, col = low * RP_CPU_STRIP;
    int64_t cols = rp_min(count * RP_CPU_STRIP, p->result.cols - col);
    rp_cpu_rows sums = {(float *)call->scratch, cols};
    rp_cpu_ending ending = rp_cpu_cursor_ending(&cursor, 0, col, sums);
    for (int64_t n = 0; n < count; n++) {
      int64_t strip = low + (call->backwards ? count - 1 - n : n);
      int64_t lane = (strip - low) * RP_CPU_STRIP;
      int64_t next = call->backwards ? rp_max(strip - 1, first) : strip + 1;
      sum_strip(p, sums.data + lane, a, rp_cpu_rows_at(ending.start, 0, lane).data, cols - lane,
                starts[strip], starts[strip + 1], starts[next]);
    }
    ending.start.data = NULL;
    call->isa->finish(&ending, sums, 1, cols);
    rp_cpu_cursor_close(&cursor, 0, col, 1, cols, sums);
  }
}
