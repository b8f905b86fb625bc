// Prints expressions as statements, each distinct part once in a scope.
//
// The text is the part that CUDA C and GLSL share, and a dialect is just a prelude that defines:
//   types      u32, i64, u64, and Words with the u32 members x, y, z and w
//   numbers    bits, to_float, to_double, to_i64, to_u64, f16_low, f16_high, pack_f16, the same for
//              bf16, round_f16, rounded, least, most, magnitude, times, floor_div, floor_mod,
//              shift_left, shift_right, C's math functions, and fast_ forms of div, exp, expm1,
//              erf, sqrt and tanh, with fast_gated(x, s) for x * (erf(s * x) + 1) and
//              fast_raised_tanh(x, s) for tanh(s * x) + 1
//   memory     load_N, early_N and store_N for N of 1, 2, 4, 8 and 16 bytes, on the arguments aK
//   blocks     thread_index, block_index, block_barrier, shuffle, shared_put, shared_get
// The kernel declares a bool okK, at first true, for each fault site of its step.
#ifndef RP_CODEGEN_PRINT_H
#define RP_CODEGEN_PRINT_H

#include "compiler/targets/emit.h"

typedef struct rp_printer {
  rp_graph *graph;
  rp_draft *step;
  rp_text text;
  bool relaxed;        // The results are stored in 16 bits, so approximate functions will do.
  bool loose_division; // The dialect's `/` on floats is not exact, and its `quotient` is.
  int vars;            // Variables 0 to vars - 1 are bound.
  uint32_t names;      // How many were made.
  RP_LIST(rp_value *) nearby; // Values in shared memory, which the kernel names s0, s1 and so on.
  const char *await_nearby;   // A statement that is still due before they are read.
  // If set, a value that is stored in the kernel's `handed`. Others then are only where `owner`
  // holds.
  const rp_value *handed;
  rp_expr owner;
  rp_table known;
  RP_LIST(struct rp_printed *) history;
  RP_LIST(struct rp_scope *) scopes;
} rp_printer;

// How a part is at hand: by name or, for a fetch, as text that takes it out of loaded words.
typedef struct rp_printed {
  const char *name, *packed;
  struct rp_printed *earlier;
  uint32_t id;
} rp_printed;

bool rp_may_relax(rp_graph *g, const rp_node *node);
void rp_printer_init(rp_printer *p, rp_draft *step);
void rp_line(rp_printer *p, const char *format, ...) RP_PRINTF(2);
// Prints the text and a brace. What is printed or bound from here on is forgotten at the close.
void rp_open(rp_printer *p, const char *format, ...) RP_PRINTF(2);
void rp_close(rp_printer *p, const char *after);
const char *rp_new_name(rp_printer *p, char letter);

// A new variable, below `extent`, that stands for the int with this text.
rp_expr rp_bind_var(rp_printer *p, int64_t extent, const char *text);
// Opens a loop, and gives its variable.
rp_expr rp_open_loop(rp_printer *p, int64_t count);
void rp_bind(rp_printer *p, rp_expr e, rp_printed how);
const rp_printed *rp_known(const rp_printer *p, rp_expr e);

// Integers whose bounds allow it are ints.
const char *rp_type_text(rp_expr e);
// The name or literal of `e`, whose loads are fetches.
const char *rp_print(rp_printer *p, rp_expr e);
const char *rp_print_as(rp_printer *p, rp_expr e, const char *type);
// The text of ADD, MUL, MIN or MAX on two things of the type that rp_type_text calls `type`.
const char *rp_combine_text(rp_printer *p, rp_op op, const char *type, const char *a,
                            const char *b);

// What the float `e` multiplies its first operand by, if that is a constant, and else 0.
double rp_factor_of(rp_expr e);
// A copy of the node whose loads are fetches.
rp_node *rp_addressed(rp_graph *g, const rp_node *node);
// `e` at the variables `with`, and with the result of each fold f as that of f * lanes + lane.
rp_expr rp_instance(rp_graph *g, rp_expr e, const rp_expr *with, int lanes, int lane);

typedef enum rp_loads {
  RP_LOADS_EARLY,    // Of weights, at addresses that are known before the step may start.
  RP_LOADS_UNFOLDED, // All that wait for no fold.
  RP_LOADS_ALL,
} rp_loads;

// Prints those of the roots' fetches now, neighbours as one wide load, until they fill `words`
// registers, and gives how many they do. Fetches at variables that are not bound are left.
int rp_print_loads(rp_printer *p, rp_exprs roots, rp_loads which, int words);
// NULL if the value is not nearby.
const char *rp_nearby_name(const rp_printer *p, const rp_value *value);
// The text of `count` elements as stored in `type`: their words, with commas between.
const char *rp_pack_text(rp_printer *p, rp_dtype type, const rp_expr *elements, int count);
// Stores each element at its offset if the bool `gate` holds, neighbours as one wide store. A
// nearby value is stored in the block that the int `receiver` names.
void rp_print_stores(rp_printer *p, rp_value *value, const rp_expr *offsets,
                     const rp_expr *elements, size_t count, rp_expr gate);
// Whether the expressions are fetches of neighbours, at an address that is aligned to all of them.
bool rp_is_run(rp_graph *g, const rp_expr *fetches, int count);

#endif
