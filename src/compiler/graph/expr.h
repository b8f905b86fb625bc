// Scalar expressions over loop variables and loads. They are immutable and interned, so equal
// expressions are the same pointer, and they simplify themselves as they are built.
//
// An expression has one of five compute types: RP_BOOL, RP_I64, RP_U64, RP_F32 or RP_F64. A load
// widens to its value's compute type and a store narrows from it. Integers wrap at 64 bits.
#ifndef RP_GRAPH_EXPR_H
#define RP_GRAPH_EXPR_H

#include "base/arena.h"
#include "base/dtype.h"
#include "base/functions.h"
#include "program/program.h"

typedef struct rp_graph rp_graph;
typedef struct rp_value rp_value;

typedef enum rp_op {
  RP_OP_CONST,  // `i`, or `f` for floats.
  RP_OP_VAR,    // Loop variable number `i`, from 0 to `hi`.
  RP_OP_FOLD,   // The result of the node's fold number `i`.
  RP_OP_LOAD,   // `value` at one index an axis. An index outside its axis gives zero.
  RP_OP_FETCH,  // A load after layout: `value` at the element offset args[0], or zero without
                // touching memory where args[1] is false.
  RP_OP_CHECK,  // args[0] where args[1] is true. Elsewhere zero, and the run fails with the
                // rp_fault_kind `i`, naming `origin`.
  RP_OP_CAST,   // To another compute type. Floats truncate and saturate, and NaN gives 0. Anything
                // that is not zero is true.
  RP_OP_NARROW, // As if stored as the rp_dtype `i` and loaded again: integers wrap, floats round.
  RP_OP_BITS,   // The same bits: RP_F32 to and from the low half of RP_I64 (zero-extended), and
                // RP_F64 to and from RP_U64.
  RP_OP_NOT,    // Logical for bool, else bitwise.
  RP_OP_NEG,
  RP_OP_ABS,
#define RP_DECLARE_OP(op, name) RP_OP_##op,
  RP_MATH_OPS(RP_DECLARE_OP)
#undef RP_DECLARE_OP
  // Two operands of one type.
  RP_OP_ADD,
  RP_OP_SUB,
  RP_OP_MUL,
  RP_OP_DIV, // Integers round down, and x / 0 is 0.
  RP_OP_MOD, // Integers take the divisor's sign, and x % 0 is 0. Floats: fmod.
  RP_OP_POW, // Floats alone.
  RP_OP_MIN, // NaN propagates.
  RP_OP_MAX,
  RP_OP_AND, // Bools and integers.
  RP_OP_OR,
  RP_OP_XOR,
  RP_OP_SHL, // Counts outside 0 to 63 shift everything out.
  RP_OP_SHR, // Arithmetic for RP_I64.
  RP_OP_LT,
  RP_OP_LE,
  RP_OP_EQ,
  RP_OP_SELECT, // args[0] ? args[1] : args[2]. Both sides are evaluated, checks included.
  RP_OP_COUNT
} rp_op;

// The ONNX node that something came from, as a message names it: "node 'fc' (Gemm)".
typedef struct rp_origin {
  const char *text;
  uint32_t id;
  const char *name; // What the build's options call the node. NULL if this is no node.
  bool wide;        // They ask for it to be computed in fp32.
} rp_origin;

typedef const struct rp_expr_node *rp_expr;
struct rp_expr_node {
  rp_op op;
  rp_dtype type;
  union {
    int64_t i;
    double f;
  };
  rp_value *value;
  const rp_origin *origin;
  int64_t lo, hi; // Bounds of an RP_I64 or RP_BOOL.
  uint64_t vars;  // A bit for each loop variable that it depends on.
  uint32_t id;    // In order of creation, so above every operand's.
  uint32_t cost;  // Operations, shared ones counted again; saturating.
  uint32_t traits;
  int arg_count;
  rp_expr args[];
};

typedef enum rp_trait {
  RP_HAS_LOAD = 1,     // A load or a fetch.
  RP_HAS_VARIABLE = 2, // One of a value that is not constant.
  RP_HAS_FOLD = 4,
  RP_HAS_CHECK = 8,
} rp_trait;

enum { RP_MAX_VARS = 48 };

// The type in which elements stored as `storage` are computed.
rp_dtype rp_compute_type(rp_dtype storage);

rp_expr rp_int(rp_graph *g, int64_t value);
rp_expr rp_bool(rp_graph *g, bool value);
// A number in the compute type of `type`. The first keeps all 64 bits of an integer.
rp_expr rp_integer(rp_graph *g, rp_dtype type, int64_t value);
rp_expr rp_number(rp_graph *g, rp_dtype type, double value);
// A variable that counts from 0 to below `extent`; the constant 0 if the extent is 1.
rp_expr rp_var(rp_graph *g, int number, int64_t extent);
rp_expr rp_fold_result(rp_graph *g, int number, rp_dtype type);
rp_expr rp_load(rp_graph *g, rp_value *value, const rp_expr *index);
rp_expr rp_fetch(rp_graph *g, rp_value *value, rp_expr offset, rp_expr gate);
// The check names the graph's current origin.
rp_expr rp_check(rp_graph *g, rp_expr x, rp_expr ok, rp_fault_kind kind);
// To the compute type of `type`.
rp_expr rp_cast(rp_graph *g, rp_expr x, rp_dtype type);
// A cast, then the wrapping or rounding of the storage type `type`.
rp_expr rp_narrow(rp_graph *g, rp_expr x, rp_dtype type);
rp_expr rp_unary(rp_graph *g, rp_op op, rp_expr x);
rp_expr rp_binary(rp_graph *g, rp_op op, rp_expr a, rp_expr b);
rp_expr rp_select(rp_graph *g, rp_expr condition, rp_expr yes, rp_expr no);
// `e` with other operands.
rp_expr rp_rebuild(rp_graph *g, rp_expr e, const rp_expr *args);

static inline rp_expr rp_add(rp_graph *g, rp_expr a, rp_expr b) {
  return rp_binary(g, RP_OP_ADD, a, b);
}
static inline rp_expr rp_sub(rp_graph *g, rp_expr a, rp_expr b) {
  return rp_binary(g, RP_OP_SUB, a, b);
}
static inline rp_expr rp_mul(rp_graph *g, rp_expr a, rp_expr b) {
  return rp_binary(g, RP_OP_MUL, a, b);
}
static inline rp_expr rp_div(rp_graph *g, rp_expr a, rp_expr b) {
  return rp_binary(g, RP_OP_DIV, a, b);
}
static inline rp_expr rp_and(rp_graph *g, rp_expr a, rp_expr b) {
  return rp_binary(g, RP_OP_AND, a, b);
}
static inline rp_expr rp_less(rp_graph *g, rp_expr a, rp_expr b) {
  return rp_binary(g, RP_OP_LT, a, b);
}
// `a op b` with b in a's type.
static inline rp_expr rp_with(rp_graph *g, rp_op op, rp_expr a, int64_t b) {
  return rp_binary(g, op, a, rp_integer(g, a->type, b));
}
static inline bool rp_is_int(rp_expr e, int64_t value) {
  return e->op == RP_OP_CONST && !rp_dtype_is_float(e->type) && e->i == value;
}
static inline bool rp_fits_int(rp_expr e) {
  return e->type == RP_I64 && e->lo > -INT32_MAX && e->hi < INT32_MAX;
}
// Tightens the bounds of `e`, for what is built from it later. They must hold in every run.
void rp_assume_within(rp_expr e, int64_t lo, int64_t hi);
// 0 <= index < extent.
rp_expr rp_in_range(rp_graph *g, rp_expr index, int64_t extent);

// An RP_I64 expression as constant + the sum of scale * atom, where no atom is a sum or a multiple.
enum { RP_MAX_TERMS = 64 };
typedef struct rp_affine {
  int64_t constant;
  int count;
  struct rp_term {
    rp_expr atom;
    int64_t scale;
  } terms[RP_MAX_TERMS];
} rp_affine;
void rp_affine_of(rp_expr e, rp_affine *affine);
// True if variable `number` enters `e` only as stride * variable; the stride may be 0.
bool rp_stride_of(rp_expr e, int number, int64_t *stride);

// Rebuilds expressions from the leaves up, each shared part once. `rule` gets each part with its
// operands already rewritten and returns it or its replacement. Rules may start other rewrites.
typedef rp_expr (*rp_rule)(rp_graph *g, rp_expr e, void *context);
void rp_rewrite_all(rp_graph *g, rp_expr *exprs, size_t count, rp_rule rule, void *context);
rp_expr rp_rewrite(rp_graph *g, rp_expr e, rp_rule rule, void *context);
// Replaces each variable n, all at once, by `with[n]` where that is not NULL. `with` has
// RP_MAX_VARS entries.
rp_expr rp_substitute(rp_graph *g, rp_expr e, const rp_expr *with);

// Each distinct part of the roots once, operands first, in an order that depends on structure
// alone.
typedef RP_LIST(rp_expr) rp_exprs;
rp_exprs rp_parts(rp_graph *g, const rp_expr *roots, size_t count);

// For people: reports and test failures.
const char *rp_expr_text(rp_graph *g, rp_expr e);

#endif
