// The tensor cores: ldmatrix, mma and wgmma, with the ISA's layouts of fragments and its matrix
// descriptors. Lane 4 * g + t of a warp holds parts of rows g and g + 8. A word of an operand is
// two 16-bit elements or one of TF32, so a product is always 8 words deep.
#include "machine.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static float halves[1 << 16];

__attribute__((constructor)) static void tabulate_halves(void) {
  for (int i = 0; i < 0x8000; i++) {
    float finite = i < 0x400 ? ldexpf(i, -24) : ldexpf(0x400 + i % 0x400, (i >> 10) - 25);
    halves[i] = i < 0x7c00 ? finite : i == 0x7c00 ? INFINITY : NAN;
    halves[i | 0x8000] = -halves[i];
  }
}

float emu_from_f16(unsigned short bits) { return halves[bits]; }

unsigned short emu_to_f16(float x) {
  if (isnan(x)) return 0x7fff;
  int sign = signbit(x) ? 0x8000 : 0;
  if (fabsf(x) >= 65520) return sign | 0x7c00;
  int exponent = fabsf(x) < 0x1p-14f ? -14 : ilogbf(x);
  return sign | ((exponent + 14) * 0x400 + lrintf(ldexpf(fabsf(x), 10 - exponent)));
}

static float from_bits(uint32_t bits) {
  return (union {
           uint32_t bits;
           float value;
         }){bits}
      .value;
}

// TF32 ignores its 13 low bits. It gets a zero for a partner, so that every depth is 16.
static void unpack(enum emu_element element, uint32_t bits, float *first, float *second) {
  switch (element) {
  case EMU_TF32: *first = from_bits(bits & ~0x1fffu), *second = 0; break;
  case EMU_F16: *first = halves[bits & 0xffff], *second = halves[bits >> 16]; break;
  case EMU_BF16: *first = from_bits(bits << 16), *second = from_bits(bits & 0xffff0000); break;
  }
}

static void place_a(enum emu_element element, float a[16][16], int lane, const unsigned *words) {
  for (int i = 0; i < 4; i++) {
    float *at = &a[lane / 4 + i % 2 * 8][2 * (lane % 4 + i / 2 * 4)];
    unpack(element, words[i], at, at + 1);
  }
}

// Where a lane's register `i` lies in the sums.
static float *sum_of(float sums[16][256], int lane, int i) {
  return &sums[lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2];
}

static void multiply(float sums[16][256], float a[16][16], float b[16][256], int columns) {
  typedef float eight __attribute__((vector_size(32), aligned(4), may_alias));
  for (int row = 0; row < 16; row++)
    for (int column = 0; column < columns; column += 8) {
      eight sum = a[row][0] * *(eight *)&b[0][column];
      for (int k = 1; k < 16; k++) sum += a[row][k] * *(eight *)&b[k][column];
      *(eight *)&sums[row][column] += sum;
    }
}

// Only one instruction executes at a time, and these are too large for a fibre's stack.
static float a_values[16][16], b_values[16][256], warp_sums[16][256];

typedef struct matrix_load {
  unsigned *words;
  const char *row;
  int transposed;
} matrix_load;

static void load_matrices(thread *first) {
  uint16_t m[4][8][8];
  for (int lane = 0; lane < 32; lane++) {
    const matrix_load *load = first[lane].operands;
    emu_shared_words(first->block, load->row, 16, 16);
    emu_access_shared(first + lane, load->row, 16, false);
    memcpy(m[lane / 8][lane % 8], load->row, 16);
  }
  for (int lane = 0; lane < 32; lane++) {
    const matrix_load *load = first[lane].operands;
    int g = lane / 4, c = lane % 4 * 2;
    for (int i = 0; i < 4; i++)
      load->words[i] = load->transposed ? m[i][c][g] | (unsigned)m[i][c + 1][g] << 16
                                        : m[i][g][c] | (unsigned)m[i][g][c + 1] << 16;
  }
}

void emu_load_matrices(unsigned *words, const char *row, int transposed) {
  emu_together(32, "ldmatrix", &(matrix_load){words, row, transposed}, load_matrices);
}

static void store_transposed(thread *first) {
  for (int lane = 0; lane < 16; lane++) {
    char *row = (char *)((const matrix_load *)first[lane].operands)->row;
    emu_shared_words(first->block, row, 16, 16);
    emu_access_shared(first + lane, row, 16, true);
    for (int g = 0, c = lane % 8; g < 8; g++) {
      const matrix_load *holder = first[4 * g + c / 2].operands;
      ((uint16_t *)row)[g] = (uint16_t)(holder->words[lane / 8] >> c % 2 * 16);
    }
  }
}

void emu_store_transposed(char *row, const unsigned *words) {
  emu_together(32, "stmatrix", &(matrix_load){(unsigned *)words, row, true}, store_transposed);
}

typedef struct fragments {
  enum emu_element element;
  float *d;
  const unsigned *a, *b;
} fragments;

static void warp_product(thread *first) {
  for (int lane = 0; lane < 32; lane++) {
    const fragments *f = first[lane].operands;
    place_a(f->element, a_values, lane, f->a);
    for (int i = 0; i < 2; i++) {
      int k = 2 * (lane % 4 + 4 * i);
      unpack(f->element, f->b[i], &b_values[k][lane / 4], &b_values[k + 1][lane / 4]);
    }
    for (int i = 0; i < 4; i++) *sum_of(warp_sums, lane, i) = f->d[i];
  }
  multiply(warp_sums, a_values, b_values, 8);
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < 4; i++)
      ((fragments *)first[lane].operands)->d[i] = *sum_of(warp_sums, lane, i);
}

void emu_warp_product(enum emu_element element, float *d, const unsigned *a, const unsigned *b) {
  emu_together(32, "mma", &(fragments){element, d, a, b}, warp_product);
}

// The 16 bytes that are piece `i` of an operand. Each row is two pieces or, if the operand is
// transposed, each 8 columns are 16 pieces, one for each step of depth.
static char *piece_of(block *b, uint64_t descriptor, bool transposed, int i) {
  REQUIRE(descriptor >> 62 == 1 && !(descriptor & 0x3fffc000c000c000),
          "only descriptors with the 128-byte swizzle and no base offset are emulated");
  uintptr_t at = (descriptor & 0x3fff) * 16;
  uintptr_t leading = (descriptor >> 16 & 0x3fff) * 16, stride = (descriptor >> 32 & 0x3fff) * 16;
  REQUIRE(at % 128 + (transposed ? 128 : 32) <= 128, "a matrix starts too far into a swizzled row");
  if (transposed)
    at += i / 16 % 8 * 16 + i / 128 * leading + i % 8 * 128 + i / 8 % 2 * stride;
  else
    at += i % 2 * 16 + i / 2 % 8 * 128 + i / 16 * stride;
  return b->shared - SHARED_START + emu_swizzle(at);
}

// The piece may not be written until that many warps have waited for their product.
static const void *hold(block *b, const char *piece, int warps) {
  word *words = emu_shared_words(b, piece, 16, 16);
  for (word *w = words; w < words + 4; w++) {
    REQUIRE(!w->landing, "wgmma reads shared byte %td while a copy to it is in flight",
            piece - b->shared);
    REQUIRE(!w->writer || (uint16_t)b->threads[w->writer - 1].proxy_fences != w->writer_fences,
            "wgmma reads shared byte %td, which thread %u wrote, without fence.proxy.async",
            piece - b->shared, w->writer - 1);
    REQUIRE(w->written_in != b->epoch,
            "wgmma reads shared byte %td, which thread %u wrote, with no barrier between",
            piece - b->shared, w->writer - 1);
  }
  words->products += warps;
  return piece;
}

static void read_b(block *b, const struct emu_group_product *p) {
  for (int i = 0; i < 2 * p->columns; i++) {
    const uint32_t *words = hold(b, piece_of(b, p->b, p->b_transposed, i), 4);
    for (int j = 0; j < 4; j++) {
      float *at = p->b_transposed ? &b_values[i % 16][i / 16 * 8 + 2 * j]
                                  : &b_values[i % 2 * 8 + 2 * j][i / 2];
      unpack(p->element, words[j], at, at + (p->b_transposed ? 1 : 256));
    }
  }
}

// What the registers of a running product hold: a NaN.
static const uint32_t BUSY = 0x7fc0b5b5;

static void start_product(thread *lanes) {
  block *b = lanes->block;
  warp *w = &b->warps[lanes->index / 32];
  const struct emu_group_product *o = lanes->operands;
  REQUIRE(w->fenced, "wgmma on registers that were used since the last wgmma.fence");
  product *p = malloc(sizeof *p), *before = NULL;
  if (!p) abort();
  for (size_t i = 0; i < w->products.count; i++)
    if (w->products.at[i]->operands.d == o->d) before = w->products.at[i];
  *APPEND(w->products) = p;
  p->operands = *o;
  p->group = w->groups;
  p->continued = false;
  if (before) before->continued = true;

  for (int row = 0; row < 16; row++)
    if (before && o->adds)
      memcpy(p->sums[row], before->sums[row], 4 * o->columns);
    else
      memset(p->sums[row], 0, 4 * o->columns);
  for (int lane = 0; lane < 32; lane++) {
    const struct emu_group_product *own = lanes[lane].operands;
    p->registers[lane] = own->d;
    for (int i = 0; !before && i < o->columns / 2; i++) {
      if (o->adds) *sum_of(p->sums, lane, i) = own->d[i];
      own->d[i] = from_bits(BUSY);
    }
    if (o->a_words) {
      place_a(o->element, a_values, lane, own->a_words);
      continue;
    }
    const uint32_t *words =
        hold(b, piece_of(b, o->a, o->a_transposed, lanes->index % 128 + lane), 1);
    for (int j = 0; j < 4; j++) {
      float *at = o->a_transposed ? &a_values[lane / 16 * 8 + 2 * j][lane % 16]
                                  : &a_values[lane / 2][lane % 2 * 8 + 2 * j];
      unpack(o->element, words[j], at, at + (o->a_transposed ? 16 : 1));
    }
  }
  multiply(p->sums, a_values, b_values, o->columns);
}

static void group_product(thread *first) {
  const struct emu_group_product *p = first->operands;
  REQUIRE(p->columns % 8 == 0 && p->columns >= 8 && p->columns <= 256, "no wgmma has %d columns",
          p->columns);
  REQUIRE(!(p->a_transposed || p->b_transposed) || p->element != EMU_TF32,
          "wgmma cannot transpose TF32");
  for (int i = 1; i < 128; i++) {
    const struct emu_group_product *own = first[i].operands;
    REQUIRE(own->a == p->a && own->b == p->b && own->adds == p->adds,
            "the descriptors of a wgmma differ within its warpgroup");
  }
  read_b(first->block, p);
  for (int i = 0; i < 128; i += 32) start_product(first + i);
}

static void finish_product(thread *lanes, product *p) {
  block *b = lanes->block;
  const struct emu_group_product *o = &p->operands;
  for (int i = 0; i < 2 * o->columns; i++)
    emu_shared_words(b, piece_of(b, o->b, o->b_transposed, i), 16, 16)->products--;
  for (int i = 0; !o->a_words && i < 32; i++)
    emu_shared_words(b, piece_of(b, o->a, o->a_transposed, lanes->index % 128 + i), 16, 16)
        ->products--;
  for (int lane = 0; !p->continued && lane < 32; lane++)
    for (int i = 0; i < o->columns / 2; i++) {
      uint32_t bits;
      memcpy(&bits, &p->registers[lane][i], sizeof bits);
      REQUIRE(bits == BUSY, "a sum was written while its wgmma ran");
      p->registers[lane][i] = *sum_of(p->sums, lane, i);
    }
}

static warp *warp_of(thread *t) { return &t->block->warps[t->index / 32]; }

static void group_wait(thread *lanes) {
  warp *w = warp_of(lanes);
  while (w->products.count && w->products.at[0]->group + *(unsigned *)lanes->operands < w->groups) {
    finish_product(lanes, w->products.at[0]);
    free(w->products.at[0]);
    memmove(w->products.at, w->products.at + 1, --w->products.count * sizeof(product *));
  }
  // The sums are back in the kernel's hands.
  if (!w->products.count) w->fenced = false;
}

static void group_fence(thread *lanes) { warp_of(lanes)->fenced = true; }
static void group_commit(thread *lanes) { warp_of(lanes)->groups++; }

static void check_registers(thread *first) {
  unsigned count = *(unsigned *)first->operands;
  REQUIRE(count % 8 == 0 && count >= 24 && count <= 256, "setmaxnreg to %u", count);
}
void emu_group_registers(unsigned count) {
  emu_together(128, "setmaxnreg", &count, check_registers);
}

void emu_proxy_fence(void) { emu.self->proxy_fences++; }
void emu_group_fence(void) { emu_together(32, "wgmma.fence", NULL, group_fence); }
void emu_group_commit(void) { emu_together(32, "wgmma.commit_group", NULL, group_commit); }
void emu_group_wait(unsigned pending) {
  emu_together(32, "wgmma.wait_group", &pending, group_wait);
}
void emu_group_product(const struct emu_group_product *operands) {
  emu_together(128, "wgmma.mma_async", (void *)operands, group_product);
}
