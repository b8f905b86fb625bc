// The bytecode's operations over the lanes of a tile, each an expression of its operands A, B and
// C. Floats and bools are written in vectors; the other types are left to the C compiler.
#ifndef RP_CPU_KERNELS_LANES_H
#define RP_CPU_KERNELS_LANES_H

#include "runtime/devices/cpu/kernels/activate.h"

// clang-format off
#define A a[i]
#define B b[i]
#define C c[i]

// A chunk is `step` items. The result's are of the type R, A's and B's of T, and C's of U. Operands
// that an operation lacks point at its first.
#define CHUNKS(name, R, T, U, step, EACH, expression)                                              \
  static void name(void *restrict to, const void *restrict as, const void *restrict bs,            \
                   const void *restrict cs, size_t count, unsigned splats) {                       \
    const T *a = as, *b = bs;                                                                      \
    const U *c = cs;                                                                               \
    R *at = to;                                                                                    \
    size_t a_step = splats & 1 ? 0 : (step), b_step = splats & 2 ? 0 : (step);                     \
    size_t c_step = splats & 4 ? 0 : (step);                                                       \
    for (size_t done = 0; done < count; done += RP_CPU_CHUNK) {                                    \
      EACH at[i] = (R)(expression);                                                                \
      at += (step), a += a_step, b += b_step, c += c_step;                                         \
    }                                                                                              \
  }
#define VECTORS(name, expression)                                                                  \
  CHUNKS(name, loose_floats, loose_floats, loose_floats, RP_CPU_CHUNK / WIDTH,                     \
         UNROLLED(i, RP_CPU_CHUNK / WIDTH), expression)
// Whole chunks, which the compiler can turn into vectors.
#define CHEAP(name, R, T, expression)                                                              \
  CHUNKS(name, R, T, int32_t, RP_CPU_CHUNK, for (int i = 0; i < RP_CPU_CHUNK; i++), expression)
// No more lanes than were asked for.
#define COSTLY(name, R, T, expression)                                                             \
  CHUNKS(name, R, T, int32_t, RP_CPU_CHUNK,                                                        \
         for (size_t i = 0; i < RP_CPU_CHUNK && done + i < count; i++), expression)

static inline int64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return (int64_t)((uint64_t)a * (uint64_t)b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}
#define SMALLEST(a, b) ((a) < (b) ? (a) : (b))
#define LARGEST(a, b) ((a) > (b) ? (a) : (b))
#define SMALLEST_F64(a, b) (isnan(a) ? (a) : SMALLEST(a, b))
#define LARGEST_F64(a, b) (isnan(a) ? (a) : LARGEST(a, b))

VECTORS(neg_f32, -A)              VECTORS(abs_f32, magnitude(A))
VECTORS(add_f32, A + B)           VECTORS(sub_f32, A - B)
VECTORS(mul_f32, A * B)           VECTORS(div_f32, A / B)
VECTORS(min_f32, minimum(A, B))   VECTORS(max_f32, maximum(A, B))
VECTORS(lt_f32, A < B)            VECTORS(le_f32, A <= B)
VECTORS(eq_f32, A == B)           VECTORS(select_32, choose((ints)C, A, B))
VECTORS(mul_add_f32, rounded(A * B) + C)
#define DEFINE_ACTIVATION(kind, name) VECTORS(activate_##name, activate(A, RP_CPU_##kind, B))
RP_CPU_ACTIVATIONS(DEFINE_ACTIVATION)
COSTLY(mod_f32, float, float, fmodf(A, B))
COSTLY(pow_f32, float, float, powf(A, B))

VECTORS(not_bool, ~(ints)A)           VECTORS(and_bool, (ints)A & (ints)B)
VECTORS(or_bool, (ints)A | (ints)B)   VECTORS(xor_bool, (ints)A ^ (ints)B)
VECTORS(lt_bool, ~(ints)A & (ints)B)  VECTORS(le_bool, ~(ints)A | (ints)B)
VECTORS(eq_bool, (ints)A == (ints)B)

#define F64(name, expression) CHEAP(name##_f64, double, double, expression)
F64(neg, -A)  F64(abs, fabs(A))  F64(add, A + B)  F64(sub, A - B)  F64(mul, A * B)  F64(div, A / B)
F64(min, SMALLEST_F64(A, B))  F64(max, LARGEST_F64(A, B))
COSTLY(mod_f64, double, double, fmod(A, B))
COSTLY(pow_f64, double, double, pow(A, B))

#define DEFINE_MATH(op, name)                                                                      \
  VECTORS(name##_f32, vector_##name(A)) COSTLY(name##_f64, double, double, name(A))
RP_MATH_OPS(DEFINE_MATH)

// Signed integers share the unsigned operations wherever the bits agree, and so they wrap.
#define U64(name, expression) CHEAP(name, uint64_t, uint64_t, expression)
U64(same_64, A)     U64(not_64, ~A)     U64(neg_64, -A)     U64(select_64, C ? A : B)
U64(add_64, A + B)  U64(sub_64, A - B)  U64(mul_64, A * B)
U64(and_64, A & B)  U64(or_64, A | B)   U64(xor_64, A ^ B)
U64(shl_64, B < 64 ? A << B : 0)        U64(shr_u64, B < 64 ? A >> B : 0)
U64(min_u64, SMALLEST(A, B))            U64(max_u64, LARGEST(A, B))
U64(abs_i64, (int64_t)A < 0 ? -A : A)   U64(shr_i64, (int64_t)A >> SMALLEST(B, 63))
CHEAP(min_i64, int64_t, int64_t, SMALLEST(A, B))
CHEAP(max_i64, int64_t, int64_t, LARGEST(A, B))
COSTLY(div_u64, uint64_t, uint64_t, B ? A / B : 0)
COSTLY(mod_u64, uint64_t, uint64_t, B ? A % B : 0)
COSTLY(div_i64, int64_t, int64_t, floor_divide(A, B))
COSTLY(mod_i64, uint64_t, int64_t, B ? (uint64_t)A - (uint64_t)floor_divide(A, B) * (uint64_t)B : 0)

#define COMPARISONS(type, T)                                                                       \
  CHEAP(lt_##type, int32_t, T, -(A < B)) CHEAP(le_##type, int32_t, T, -(A <= B))                   \
  CHEAP(eq_##type, int32_t, T, -(A == B)) CHEAP(type##_to_bool, int32_t, T, -(A != 0))
COMPARISONS(i64, int64_t) COMPARISONS(u64, uint64_t) COMPARISONS(f64, double)

#define FLOAT_CASTS(type, T)                                                                       \
  CHEAP(i64_to_##type, T, int64_t, A) CHEAP(u64_to_##type, T, uint64_t, A)                         \
  CHEAP(bool_to_##type, T, int32_t, A & 1)                                                         \
  COSTLY(type##_to_u64, uint64_t, T, A >= 0x1p64 ? UINT64_MAX : A > 0 ? (uint64_t)A : 0)
static inline int64_t truncated(double x) {
  return x >= 0x1p63 ? INT64_MAX : x >= -0x1p63 ? (int64_t)x : x < 0 ? INT64_MIN : 0;
}
// Nearly every number fits in 32 bits, for which there are vector instructions.
static void f32_to_i64(void *restrict to, const void *restrict as, const void *bs, const void *cs,
                       size_t count, unsigned splats) {
  (void)bs, (void)cs;
  int64_t *at = to;
  for (const float *a = as; at < (int64_t *)to + count; at += WIDTH, a += splats & 1 ? 0 : WIDTH) {
    bool small = all_lanes(magnitude(load(a)) < splat(0x1p31F));
    if (small) for (int i = 0; i < WIDTH; i++) at[i] = (int32_t)A;
    else for (int i = 0; i < WIDTH; i++) at[i] = truncated(A);
  }
}
COSTLY(f64_to_i64, int64_t, double, truncated(A))
FLOAT_CASTS(f32, float) FLOAT_CASTS(f64, double)
CHEAP(f32_to_f64, double, float, A)           CHEAP(f64_to_f32, float, double, A)
VECTORS(f32_to_bool, A != splat(0))           CHEAP(bool_to_64, uint64_t, int32_t, A & 1)
CHEAP(u8_to_bool, int32_t, uint8_t, -(A != 0))  CHEAP(bool_to_u8, uint8_t, int32_t, A & 1)

#define INTEGER_STORAGE(bits)                                                                      \
  CHEAP(i##bits##_to_64, int64_t, int##bits##_t, A) /* NOLINT(bugprone-signed-char-misuse) */      \
  CHEAP(u##bits##_to_64, int64_t, uint##bits##_t, A)                                               \
  CHEAP(wrap_to_##bits, uint##bits##_t, uint64_t, A)
INTEGER_STORAGE(8) INTEGER_STORAGE(16) INTEGER_STORAGE(32)

CHEAP(bf16_to_f32, uint32_t, uint16_t, (uint32_t)A << 16)
COSTLY(f32_to_bf16, uint16_t, float, rp_bf16_from_f32(A))
#ifdef X86
typedef X86_HALVES loose_halves __attribute__((aligned(1)));
CHUNKS(f16_to_f32, loose_floats, loose_halves, char, RP_CPU_CHUNK / WIDTH,
       UNROLLED(i, RP_CPU_CHUNK / WIDTH), X86(cvtph_ps)(A))
CHUNKS(f32_to_f16, loose_halves, loose_floats, char, RP_CPU_CHUNK / WIDTH,
       UNROLLED(i, RP_CPU_CHUNK / WIDTH), X86(cvtps_ph)(A, _MM_FROUND_TO_NEAREST_INT))
#else
COSTLY(f16_to_f32, float, uint16_t, rp_f16_to_f32(A))
COSTLY(f32_to_f16, uint16_t, float, rp_f16_from_f32(A))
#endif

#define FLOATS(name) [RP_F32] = name##_f32, [RP_F64] = name##_f64
#define ANY_SIGN(name) [RP_I64] = name##_64, [RP_U64] = name##_64
#define BY_SIGN(name) [RP_I64] = name##_i64, [RP_U64] = name##_u64
#define LIST_MATH(op, name) [RP_CPU_##op] = {FLOATS(name)},
#define LIST_ACTIVATION(kind, name) [RP_CPU_ACTIVATE + RP_CPU_##kind] = {[RP_F32] = activate_##name},

static const rp_cpu_lanes_fn lane_ops[RP_CPU_LANE_OPS][RP_CPU_TYPES] = {
    RP_MATH_OPS(LIST_MATH)
    RP_CPU_ACTIVATIONS(LIST_ACTIVATION)
    [RP_CPU_MUL_ADD] = {[RP_F32] = mul_add_f32},
    [RP_CPU_NOT] = {ANY_SIGN(not), [RP_BOOL] = not_bool},
    [RP_CPU_NEG] = {FLOATS(neg), ANY_SIGN(neg)},
    [RP_CPU_ABS] = {FLOATS(abs), [RP_I64] = abs_i64, [RP_U64] = same_64},
    [RP_CPU_ADD] = {FLOATS(add), ANY_SIGN(add)},
    [RP_CPU_SUB] = {FLOATS(sub), ANY_SIGN(sub)},
    [RP_CPU_MUL] = {FLOATS(mul), ANY_SIGN(mul)},
    [RP_CPU_DIV] = {FLOATS(div), BY_SIGN(div)},
    [RP_CPU_MOD] = {FLOATS(mod), BY_SIGN(mod)},
    [RP_CPU_POW] = {FLOATS(pow)},
    [RP_CPU_MIN] = {FLOATS(min), BY_SIGN(min), [RP_BOOL] = and_bool},
    [RP_CPU_MAX] = {FLOATS(max), BY_SIGN(max), [RP_BOOL] = or_bool},
    [RP_CPU_AND] = {ANY_SIGN(and), [RP_BOOL] = and_bool},
    [RP_CPU_OR] = {ANY_SIGN(or), [RP_BOOL] = or_bool},
    [RP_CPU_XOR] = {ANY_SIGN(xor), [RP_BOOL] = xor_bool},
    [RP_CPU_SHL] = {ANY_SIGN(shl)},
    [RP_CPU_SHR] = {BY_SIGN(shr)},
    [RP_CPU_LT] = {FLOATS(lt), BY_SIGN(lt), [RP_BOOL] = lt_bool},
    [RP_CPU_LE] = {FLOATS(le), BY_SIGN(le), [RP_BOOL] = le_bool},
    [RP_CPU_EQ] = {FLOATS(eq), BY_SIGN(eq), [RP_BOOL] = eq_bool},
    [RP_CPU_SELECT] = {ANY_SIGN(select), [RP_F64] = select_64, [RP_F32] = select_32,
                       [RP_BOOL] = select_32},
    [RP_CPU_BITS] = {[RP_F32] = u32_to_64, [RP_I64] = wrap_to_32, [RP_F64] = same_64,
                     [RP_U64] = same_64},
};

static const rp_cpu_lanes_fn conversions[RP_CPU_TYPES][RP_CPU_TYPES] = {
    [RP_BOOL] = {FLOATS(bool_to), ANY_SIGN(bool_to), [RP_U8] = bool_to_u8},
    [RP_I64] = {FLOATS(i64_to), [RP_BOOL] = i64_to_bool, [RP_U64] = same_64,
                [RP_I8] = wrap_to_8, [RP_I16] = wrap_to_16, [RP_I32] = wrap_to_32,
                [RP_U8] = wrap_to_8, [RP_U16] = wrap_to_16, [RP_U32] = wrap_to_32},
    [RP_U64] = {FLOATS(u64_to), [RP_BOOL] = u64_to_bool, [RP_I64] = same_64},
    [RP_F32] = {BY_SIGN(f32_to), [RP_BOOL] = f32_to_bool, [RP_F64] = f32_to_f64,
                [RP_F16] = f32_to_f16, [RP_BF16] = f32_to_bf16},
    [RP_F64] = {BY_SIGN(f64_to), [RP_BOOL] = f64_to_bool, [RP_F32] = f64_to_f32},
    [RP_I8] = {[RP_I64] = i8_to_64},   [RP_U8] = {[RP_I64] = u8_to_64, [RP_BOOL] = u8_to_bool},
    [RP_I16] = {[RP_I64] = i16_to_64}, [RP_U16] = {[RP_I64] = u16_to_64},
    [RP_I32] = {[RP_I64] = i32_to_64}, [RP_U32] = {[RP_I64] = u32_to_64},
    [RP_F16] = {[RP_F32] = f16_to_f32}, [RP_BF16] = {[RP_F32] = bf16_to_f32},
};

#undef A
#undef B
#undef C

#define SUM(a, b) ((a) + (b))
#define PRODUCT(a, b) ((a) * (b))

#define REDUCE(name, T, combine)                                                                   \
  static void reduce_##name(void *to, const void *from, size_t rows, size_t cols) {                \
    const T *at = from;                                                                            \
    for (T *result = to; rows--; result++) {                                                       \
      T total = *result;                                                                           \
      for (size_t i = 0; i < cols; i++, at++) total = combine(total, *at);                         \
      *result = total;                                                                             \
    }                                                                                              \
  }                                                                                                \
  static void down_##name(void *to, const void *from, size_t rows, size_t cols) {                  \
    const T *at = from;                                                                            \
    for (T *result = to; rows--;)                                                                  \
      for (size_t i = 0; i < cols; i++, at++) result[i] = combine(result[i], *at);                 \
  }
REDUCE(add_f64, double, SUM)           REDUCE(mul_f64, double, PRODUCT)
REDUCE(min_f64, double, SMALLEST_F64)  REDUCE(max_f64, double, LARGEST_F64)
REDUCE(add_64, uint64_t, SUM)          REDUCE(mul_64, uint64_t, PRODUCT)
REDUCE(min_i64, int64_t, SMALLEST)     REDUCE(max_i64, int64_t, LARGEST)
REDUCE(min_u64, uint64_t, SMALLEST)    REDUCE(max_u64, uint64_t, LARGEST)

// Four vectors of partial results hide the operation's latency.
#define REDUCE_F32(name, combine, identity)                                                        \
  static void reduce_##name##_f32(void *to, const void *from, size_t rows, size_t cols) {          \
    const float *row = from;                                                                       \
    for (float *result = to; rows--; result++, row += cols) {                                      \
      floats parts[4] = {splat(identity), splat(identity), splat(identity), splat(identity)};      \
      size_t i = 0;                                                                                \
      for (; i + 4 * WIDTH <= cols; i += 4 * WIDTH)                                                \
        UNROLLED(j, 4) parts[j] = combine(parts[j], load(row + i + j * WIDTH));                    \
      floats total = combine(combine(parts[0], parts[1]), combine(parts[2], parts[3]));            \
      for (; i < cols; i += WIDTH) total = combine(total, load_some(row + i, cols - i, identity)); \
      *result = combine(splat(*result), ACROSS(combine, total))[0];                                \
    }                                                                                              \
  }                                                                                                \
  static void down_##name##_f32(void *to, const void *from, size_t rows, size_t cols) {            \
    for (size_t i = 0; i < cols; i += WIDTH) {                                                     \
      floats total = splat(identity);                                                              \
      for (size_t row = 0; row < rows; row++)                                                      \
        total = combine(total, load_some((const float *)from + row * cols + i, cols - i, 0));      \
      store((float *)to + i, combine(load((float *)to + i), total));                               \
    }                                                                                              \
  }
REDUCE_F32(add, SUM, 0)             REDUCE_F32(mul, PRODUCT, 1)
REDUCE_F32(min, minimum, INFINITY)  REDUCE_F32(max, maximum, -INFINITY)

#define REDUCTIONS(way)                                                                            \
  {[RP_CPU_ADD] = {FLOATS(way##_add), ANY_SIGN(way##_add)},                                        \
   [RP_CPU_MUL] = {FLOATS(way##_mul), ANY_SIGN(way##_mul)},                                        \
   [RP_CPU_MIN] = {FLOATS(way##_min), BY_SIGN(way##_min)},                                         \
   [RP_CPU_MAX] = {FLOATS(way##_max), BY_SIGN(way##_max)}}
static const rp_cpu_reduce_fn reductions[RP_CPU_LANE_OPS][RP_CPU_TYPES] = REDUCTIONS(reduce);
static const rp_cpu_reduce_fn reductions_down[RP_CPU_LANE_OPS][RP_CPU_TYPES] = REDUCTIONS(down);
// clang-format on

#endif
