// The GLSL dialect of printed code: all that codegen/print.h lists but the functions of
// glsl_math.glsl. The source defines THREADS, SUBGROUP, BLOCKS, SHARED_WORDS and the HAS_ switches.
layout(local_size_x = THREADS) in;
layout(push_constant) uniform Push { uint site, first, count; } push;

#define u32 uint
#define Words uvec4
#define UNROLLED(i, count) [[unroll]] for (int i = 0; i < (count); i++)
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))

int block_index() { return int(gl_WorkGroupID.y * GRID_X + gl_WorkGroupID.x); }
#define block_barrier barrier

// Nothing promises that subgroups are runs of neighbouring invocations, so threads go by subgroup.
#if SUBGROUP > 1
int thread_index() { return int(gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID); }
#define shuffle_word(x, mask) subgroupShuffleXor(x, mask)
#else
int thread_index() { return int(gl_LocalInvocationID.x); }
#define shuffle_word(x, mask) (x)
#endif

#if SHARED_WORDS
shared uint shared_words[SHARED_WORDS];
#else
uint shared_words[2];
#endif

#define ONE_WORD(T, TO_WORD, FROM_WORD)                                                            \
  T shuffle(T x, int mask) { return FROM_WORD(shuffle_word(TO_WORD(x), mask)); }                   \
  void shared_put(int at, T x) { shared_words[at >> 2] = TO_WORD(x); }                             \
  void shared_get(int at, out T x) { x = FROM_WORD(shared_words[at >> 2]); }
#define TWO_WORDS(T, TO_BITS, FROM_BITS)                                                           \
  T shuffle(T x, int mask) {                                                                       \
    return FROM_BITS(packUint2x32(shuffle_word(unpackUint2x32(TO_BITS(x)), mask)));                \
  }                                                                                                \
  void shared_put(int at, T x) {                                                                   \
    uvec2 words = unpackUint2x32(TO_BITS(x));                                                      \
    shared_words[at >> 2] = words.x, shared_words[(at >> 2) + 1] = words.y;                        \
  }                                                                                                \
  void shared_get(int at, out T x) {                                                               \
    x = FROM_BITS(packUint2x32(uvec2(shared_words[at >> 2], shared_words[(at >> 2) + 1])));        \
  }

// GLSL leaves the remainders of negative numbers open, so these divide magnitudes.
#define INTEGER(T, U)                                                                              \
  T least(T a, T b) { return min(a, b); }                                                          \
  T most(T a, T b) { return max(a, b); }                                                           \
  T floor_div(T a, T b) {                                                                          \
    if (b == T(0)) return T(0);                                                                    \
    U x = a < T(0) ? U(0) - U(a) : U(a), y = b < T(0) ? U(0) - U(b) : U(b), whole = x / y;         \
    return T((a < T(0)) == (b < T(0)) ? whole : U(0) - whole - U(whole * y != x));                 \
  }                                                                                                \
  T floor_mod(T a, T b) { return b == T(0) ? T(0) : T(U(a) - U(floor_div(a, b)) * U(b)); }

u32 bits(float x) { return floatBitsToUint(x); }
#define to_float uintBitsToFloat
ONE_WORD(float, bits, to_float)
ONE_WORD(int, u32, int)
INTEGER(int, u32)

#if HAS_INT64
// Mesa 22 gets the comparison of a widened int with a constant wrong, so every cast goes through
// `widen`, which spells the sign word out.
#define WIDEN(T) int64_t widen(T x) { return int64_t(x); }
WIDEN(bool) WIDEN(u32) WIDEN(float) WIDEN(int64_t) WIDEN(uint64_t)
#if HAS_DOUBLE
WIDEN(double)
#endif
int64_t widen(int x) { return packInt2x32(ivec2(x, x >> 31)); }
#define int64_t(x) widen(x)
#define i64 int64_t
#define u64 uint64_t
TWO_WORDS(i64, u64, i64)
TWO_WORDS(u64, u64, u64)
INTEGER(i64, u64)
INTEGER(u64, u64)
u64 shift_left(u64 a, u64 count) { return count < 64ul ? a << u32(count) : 0ul; }
u64 shift_right(u64 a, u64 count) { return count < 64ul ? a >> u32(count) : 0ul; }
i64 shift_right(i64 a, u64 count) { return a >> u32(min(count, 63ul)); }
#endif

#if HAS_DOUBLE
u64 bits(double x) { return doubleBitsToUint64(x); }
#define to_double uint64BitsToDouble
TWO_WORDS(double, bits, to_double)
#endif

float bf16_low(u32 word) { return to_float(word << 16); }
float bf16_high(u32 word) { return to_float(word & 0xffff0000u); }
u32 to_bf16(float x) {
  u32 word = bits(x);
  bool nan = (word & 0x7fffffffu) > 0x7f800000u;
  return (nan ? word | 0x400000u : word + 0x7fffu + (word >> 16 & 1u)) >> 16;
}
u32 pack_bf16(float low, float high) { return to_bf16(low) | to_bf16(high) << 16; }

#if HAS_FLOAT16
float f16_low(u32 word) { return float(unpackFloat2x16(word).x); }
float f16_high(u32 word) { return float(unpackFloat2x16(word).y); }
u32 pack_f16(float low, float high) { return packFloat2x16(f16vec2(low, high)); }
#else
// The built-in conversions may truncate, and may flush subnormals.
float f16_low(u32 word) {
  u32 size = word & 0x7fffu;
  u32 wide = size < 0x400u ? bits(float(size) * to_float(0x33800000u))
                           : (size << 13) + (size < 0x7c00u ? 0x38000000u : 0x70000000u);
  return to_float(wide | (word & 0x8000u) << 16);
}
float f16_high(u32 word) { return f16_low(word >> 16); }
u32 to_f16(float x) {
  u32 size = bits(x) & 0x7fffffffu;
  u32 narrow = size > 0x7f800000u ? 0x7e00u
               : size >= 0x38800000u
                   ? min(size - 0x38000000u + 0xfffu + (size >> 13 & 1u) >> 13, 0x7c00u)
                   : u32(roundEven(to_float(size) * 16777216.0));
  return narrow | bits(x) >> 16 & 0x8000u;
}
u32 pack_f16(float low, float high) { return to_f16(low) | to_f16(high) << 16; }
#endif
// A driver may drop a conversion that the next undoes, so a zero that it cannot know lies between.
#define UNSEEN(word) ((word) ^ (gl_NumWorkGroups.z - 1u))
float round_f16(float x) { return f16_low(UNSEEN(pack_f16(x, x))); }
float rounded(float x) { return to_float(UNSEEN(bits(x))); }
#if HAS_DOUBLE
double rounded(double x) { return to_double(UNSEEN(bits(x))); }
#endif

// Memory is read and written at offsets in bytes. The source declares argument aK as the arrays
// aK_N of N bytes that it needs. Narrow loads take the whole word, and so do narrow stores where
// the device has no others.
#define GATED(gate, words) ((gate) ? (words) : Words(0))
#define load_1(a, i, gate) GATED(gate, Words(a##_4.at[u32(i) >> 2] >> (u32(i) & 3u) * 8u, 0, 0, 0))
#define load_2 load_1
#define load_4(a, i, gate) GATED(gate, Words(a##_4.at[u32(i) >> 2], 0, 0, 0))
#define load_8(a, i, gate) GATED(gate, Words(a##_8.at[u32(i) >> 3], 0, 0))
#define load_16(a, i, gate) GATED(gate, a##_16.at[u32(i) >> 4])
#define early_1 load_1
#define early_2 load_2
#define early_4 load_4
#define early_8 load_8
#define early_16 load_16

#define STORE_PART(word, i, x, mask)                                                               \
  atomicAnd(word, ~(mask << (u32(i) & 3u) * 8u)), atomicOr(word, ((x)&mask) << (u32(i) & 3u) * 8u)
#if HAS_STORAGE_8
#define store_1(a, i, x) a##_1.at[u32(i)] = uint8_t(x)
#else
#define store_1(a, i, x) STORE_PART(a##_4.at[u32(i) >> 2], i, x, 0xffu)
#endif
#if HAS_STORAGE_16
#define store_2(a, i, x) a##_2.at[u32(i) >> 1] = uint16_t(x)
#else
#define store_2(a, i, x) STORE_PART(a##_4.at[u32(i) >> 2], i, x, 0xffffu)
#endif
#define store_4(a, i, x) a##_4.at[u32(i) >> 2] = (x)
#define store_8(a, i, x, y) a##_8.at[u32(i) >> 3] = uvec2(x, y)
#define store_16(a, i, x, y, z, w) a##_16.at[u32(i) >> 4] = uvec4(x, y, z, w)

// The first step that fails keeps the word.
#define fail(number) atomicCompSwap(fault.at[0], 0u, push.site + number)

// What glsl_math.glsl needs to know of each format.
u32 top_word(float x) { return bits(x); }
float high_half(float x) { return to_float(bits(x) & 0xfffff000u); }
void power_of_two(int n, out float x) { x = to_float(u32(n + 127) << 23); }
// A normal |x| is the integer of two words times 2 to this power.
int take_apart(float x, out uvec2 integer) {
  integer = uvec2(bits(x) & 0x7fffffu | 0x800000u, 0);
  return int(bits(x) >> 23 & 0xffu) - 150;
}
#if HAS_DOUBLE
u32 top_word(double x) { return u32(bits(x) >> 32); }
double high_half(double x) { return to_double(bits(x) >> 27 << 27); }
void power_of_two(int n, out double x) { x = to_double(u64(n + 1023) << 52); }
int take_apart(double x, out uvec2 integer) {
  integer = uvec2(u32(bits(x)), top_word(x) & 0xfffffu | 0x100000u);
  return int(top_word(x) >> 20 & 0x7ffu) - 1075;
}
#endif

// The binary places of 1 / (2 pi), after four words of zeros.
const u32 INVERSE_TURN[] = {
    0u,          0u,          0u,          0u,          0x28be60dbu, 0x9391054au, 0x7f09d5f4u,
    0x7d4d3770u, 0x36d8a566u, 0x4f10e410u, 0x7f9458eau, 0xf7aef158u, 0x6dc91b8eu, 0x909374b8u,
#if HAS_DOUBLE
    0x01924bbau, 0x82746487u, 0x3f877ac7u, 0x2c4a69cfu, 0xba208d7du, 0x4baed121u, 0x3a671c09u,
    0xad17df90u, 0x4e64758eu, 0x60d4ce7du, 0x272117e2u, 0xef7e4a0eu, 0xc7fe25ffu, 0xf7816603u,
    0xfbcbc462u, 0xd6829b47u, 0xdb4d9fb3u, 0xc9f2c26du, 0xd3d18fd9u, 0xa797fa8bu, 0x5d49eeb1u,
    0xfaf97c5eu, 0xcf41ce7du, 0xe294a4bau, 0x9afed7ecu, 0x47e35742u, 0x1580cc11u, 0xbf1edaeau,
#endif
};

// Adds the angle integer * 2^power to a fraction of a turn, whose highest word is x.
void add_turns(inout uvec4 turns, u32 integer, int power) {
  u32 first = u32(power + 128) >> 5, shift = u32(power + 128) & 31u, carry = 0u;
  UNROLLED (i, 4) {
    u32 at = first + 3u - u32(i), high, low, one, two;
    umulExtended(integer, INVERSE_TURN[at] << shift | INVERSE_TURN[at + 1u] >> 1 >> 31u - shift,
                 high, low);
    turns[3 - i] = uaddCarry(uaddCarry(low, carry, one), turns[3 - i], two);
    carry = high + one + two;
  }
}

// For results that are stored in 16 bits.
#define fast_div(a, b) ((a) / (b))
float fast_sqrt(float x) { return x < 0 ? to_float(0x7fc00000u) : sqrt(x); }
float fast_exp(float x) { return exp2(x * 1.442695041); }
float fast_expm1(float x) {
  return abs(x) < 0.03 ? x + x * x * (0.5 + x * (1.0 / 6)) : fast_exp(x) - 1;
}
float fast_tanh(float x) {
  return abs(x) < 0.03 ? x - x * x * x * (1.0 / 3) : 1 - 2 / (exp2(x * 2.885390082) + 1);
}
// The polynomial is fitted to log2(erfc), and leaves an error under 2e-6.
float fast_erf(float x) {
  float a = abs(x), p = (((-0.002822376 * a + 0.029099187) * a - 0.14801547) * a - 0.91882956) * a;
  return to_float(bits(1 - exp2((p - 1.6278441) * a)) & 0x7fffffffu | bits(x) & 0x80000000u);
}
float fast_gated(float x, float s) { return x * (fast_erf(s * x) + 1); }
float fast_raised_tanh(float x, float s) { return fast_tanh(s * x) + 1; }
