// The bytecode of a loop nest, as the compiler writes it and the runtime reads it.
//
// A nest is evaluated a tile at a time: up to `rows` values of its loop y by `cols` values of its
// loop x. An instruction computes one operation for the whole tile, so decoding it costs next to
// nothing for each element. Instructions are in single-assignment form: an operand is the number of
// an earlier instruction.
#ifndef RP_CPU_BYTECODE_H
#define RP_CPU_BYTECODE_H

#include <math.h>

#include "base/functions.h"
#include "program/program.h"

enum {
  RP_CPU_MAX_LOOPS = 52,
  RP_CPU_MAX_LANES = 4096, // In a tile.
  RP_CPU_CHUNK = 16,       // Operations round their lanes up to a multiple of this.
};

// The loops of the tile along which a result varies. Its lanes are dense, a row after a row.
typedef enum rp_cpu_shape {
  RP_CPU_POINT = 0,
  RP_CPU_X = 1,
  RP_CPU_Y = 2,
  RP_CPU_XY = 3,
  RP_CPU_SPLAT = 4, // One chunk of equal lanes, which an operation of any shape can take.
} rp_cpu_shape;

// Activations of a number that was just rounded, and so may be taken to be off by an ulp. SILU is
// x sigmoid(factor x), and LEAKY multiplies what is negative by the factor.
#define RP_CPU_ACTIVATIONS(X)                                                                      \
  X(SILU, silu)                                                                                    \
  X(GELU, gelu)                                                                                    \
  X(TANH_GELU, tanhgelu)                                                                           \
  X(HARD_SWISH, hardswish)                                                                         \
  X(MISH, mish)                                                                                    \
  X(ELU, elu)                                                                                      \
  X(LEAKY, leaky)                                                                                  \
  X(TANH_OF_SUM, tanh)                                                                             \
  X(SIGMOID, sigmoid)

#define RP_CPU_GELU_CUBE 0.044715 // In the tanh of TANH_GELU, the factor of x^3 over that of x.

typedef enum rp_cpu_activation {
  RP_CPU_CLAMP, // To [lo, hi], keeping NaN.
#define RP_CPU_DECLARE_ACTIVATION(kind, name) RP_CPU_##kind,
  RP_CPU_ACTIVATIONS(RP_CPU_DECLARE_ACTIVATION)
#undef RP_CPU_DECLARE_ACTIVATION
      RP_CPU_ACTIVATION_COUNT
} rp_cpu_activation;

typedef struct rp_cpu_function {
  uint32_t activation;
  float lo, hi, factor;
} rp_cpu_function;

#define RP_CPU_IDENTITY ((rp_cpu_function){RP_CPU_CLAMP, -INFINITY, INFINITY, 1})

// The address of an access is the affine form number `immediate`, plus the operand that `offsets`
// names, if any. An access outside its argument reads zero or writes nothing.
typedef enum rp_cpu_op {
  // Lane by lane, with the meaning that the compiler's expressions give them.
  RP_CPU_NOT,
  RP_CPU_NEG,
  RP_CPU_ABS,
#define RP_CPU_DECLARE_OP(op, name) RP_CPU_##op,
  RP_MATH_OPS(RP_CPU_DECLARE_OP)
#undef RP_CPU_DECLARE_OP
      RP_CPU_ADD,
  RP_CPU_SUB,
  RP_CPU_MUL,
  RP_CPU_DIV,
  RP_CPU_MOD,
  RP_CPU_POW,
  RP_CPU_MIN,
  RP_CPU_MAX,
  RP_CPU_AND,
  RP_CPU_OR,
  RP_CPU_XOR,
  RP_CPU_SHL,
  RP_CPU_SHR,
  RP_CPU_LT,
  RP_CPU_LE,
  RP_CPU_EQ,
  RP_CPU_SELECT, // args[2] ? args[0] : args[1].
  RP_CPU_BITS,
  RP_CPU_MUL_ADD,  // args[0] * args[1] + args[2], rounded after each.
  RP_CPU_ACTIVATE, // Plus an activation other than the clamp: that of args[0], by the factor
                   // args[1].
  RP_CPU_LANE_OPS = RP_CPU_ACTIVATE + RP_CPU_ACTIVATION_COUNT,
  RP_CPU_CONVERT = RP_CPU_LANE_OPS, // Between compute types, or one and its storage types.

  RP_CPU_FILL,    // Every lane has the bytes of `immediate`.
  RP_CPU_INDEX,   // The affine form itself.
  RP_CPU_SPREAD,  // args[0], repeated to a larger shape.
  RP_CPU_LOAD,    // Offsets args[0]. Zero where x is not in [args[1], args[2]). All are optional,
                  // and have one lane for each row or one for all.
  RP_CPU_GATHER,  // Offsets args[0]. Zero where args[1] is false. Both have a lane for each lane.
  RP_CPU_STORE,   // Of args[1], with the offsets args[0] as a load has them.
  RP_CPU_SCATTER, // Of args[1], with the offsets args[0] as a gather has them.
  RP_CPU_CHECK,   // args[0] where args[1] is true; else zero, and a fault at the site `immediate`.
  RP_CPU_FOLD,    // Folds args[1] into the fill args[0] with the operation `immediate`.
  RP_CPU_LOOP,    // Runs the next `immediate` instructions for each tile of the inner loops.
  RP_CPU_TAKE,    // The sums that a tuned kernel has just computed for this tile.
  RP_CPU_LARGEST, // In attention's result, each row's largest score. Elsewhere zero.
  RP_CPU_GIVE,    // Replaces the sums with args[0].
  // These take a scale and a zero point, an integer below 2^22, as args[1] and args[2]. The first
  // gives rint(args[0] / scale) + zero as a saturated byte, and checks that quotient for NaN.
  RP_CPU_QUANTIZE,
  RP_CPU_DEQUANTIZE, // (args[0] - zero) * scale, of a byte and with any zero.
  RP_CPU_LOOK_UP,    // The byte of the argument `memory` at the unsigned byte args[0].
  RP_CPU_OP_COUNT
} rp_cpu_op;

typedef struct rp_cpu_instruction {
  uint8_t op, type, shape; // An rp_cpu_op, the result's rp_dtype, and an rp_cpu_shape.
  uint8_t splats;          // A bit for each operand of a lane operation that is a splat.
  uint32_t args[3];        // RP_NONE where there is none.
  uint32_t place;          // Where the result goes, in bytes from the first lane of the frame.
  uint32_t memory;         // The step's argument that it accesses.
  int64_t immediate;
} rp_cpu_instruction;

// In the code, this is followed by the loops' extents, the affine forms (each a constant and then a
// stride for each loop), and the instructions.
typedef struct rp_cpu_nest_header {
  uint32_t loops, outer; // The outer loops come first.
  uint32_t x, y, cols, rows;
  uint32_t forms, instructions;
  uint32_t setup; // This many instructions are the same for each tile, and run first.
  uint32_t lane_bytes;
} rp_cpu_nest_header;

// The loops along which a tile is more than one lane thick, and those of them that a fold keeps.
static inline unsigned rp_cpu_tile_shape(const rp_cpu_nest_header *nest) {
  return (nest->cols > 1 ? RP_CPU_X : 0) | (nest->rows > 1 ? RP_CPU_Y : 0);
}
static inline unsigned rp_cpu_total_shape(const rp_cpu_nest_header *nest) {
  return rp_cpu_tile_shape(nest) &
         ((nest->x < nest->outer ? RP_CPU_X : 0) | (nest->y < nest->outer ? RP_CPU_Y : 0));
}

// A bool is a byte in memory, which instructions see as RP_U8, and a mask of 32 bits in a lane.
static inline size_t rp_cpu_lane_size(rp_dtype type) {
  static const uint8_t sizes[RP_BF16 + 1] = {
      [RP_U8] = 1,   [RP_I8] = 1,  [RP_U16] = 2, [RP_I16] = 2, [RP_F16] = 2,
      [RP_BF16] = 2, [RP_F32] = 4, [RP_I32] = 4, [RP_U32] = 4, [RP_BOOL] = 4,
      [RP_I64] = 8,  [RP_U64] = 8, [RP_F64] = 8};
  return type <= RP_BF16 ? sizes[type] : 0;
}

// The room that an instruction's result takes.
static inline size_t rp_cpu_result_bytes(const rp_cpu_nest_header *nest, rp_dtype type,
                                         rp_cpu_shape shape) {
  size_t lanes = (size_t)(shape & RP_CPU_X ? nest->cols : 1) * (shape & RP_CPU_Y ? nest->rows : 1);
  size_t chunks = (lanes + RP_CPU_CHUNK - 1) / RP_CPU_CHUNK;
  return (chunks * RP_CPU_CHUNK * rp_cpu_lane_size(type) + 63) / 64 * 64;
}

#endif
