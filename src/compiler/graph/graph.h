// The graph of primitives that lowering builds, passes rewrite and targets compile.
//
// Every primitive is one loop nest. Its outer variables are numbered from 0 and its inner ones
// follow. At each point of the outer loops, its folds run one after another over the inner loops,
// and then its stores are written. A map has no folds. A sum has one. A softmax has two, and a
// store that also runs over the inner loops. So one plain kernel serves them all, and the kind of a
// node only says which tuned kernel may suit it.
//
// Every function here throws through the graph's arena when it fails.
#ifndef RP_GRAPH_GRAPH_H
#define RP_GRAPH_GRAPH_H

#include "base/table.h"
#include "compiler/graph/expr.h"

typedef struct rp_node rp_node;

// A dimension is a value and a kind. A fixed one is a literal. A counted one is a capacity, with
// the real size in `count`, an expression without variables that is evaluated on the device. Loops
// and storage always span the capacity; the builders below keep elements past the count out of
// folds and checks, so passes and targets never see a count.
typedef enum rp_dim_kind { RP_DIM_FIXED, RP_DIM_COUNTED } rp_dim_kind;
typedef struct rp_dim {
  int64_t value;
  rp_dim_kind kind;
  rp_expr count;
} rp_dim;

typedef struct rp_shape {
  int rank;
  rp_dim dims[RP_MAX_RANK];
} rp_shape;

static inline rp_dim rp_fixed(int64_t value) { return (rp_dim){.value = value}; }
// The dimension whose size is `size`: fixed if that is a constant, else counted up to its bound.
rp_dim rp_dim_of(rp_graph *g, rp_expr size);
// Its size as an expression, with bounds. Arithmetic on dimensions is arithmetic on these.
rp_expr rp_dim_size(rp_graph *g, rp_dim dim);
rp_shape rp_shape_of(int rank, const int64_t *dims);
int64_t rp_shape_elements(const rp_shape *shape);
const char *rp_shape_text(rp_graph *g, const rp_shape *shape); // "1x3x224x224", or "scalar".

// A tensor, written by exactly one store. Its type is bool, an integer of 8 to 64 bits, f16, bf16,
// f32 or f64; lowering expresses the other ONNX types through these.
struct rp_value {
  uint32_t id;
  rp_dtype type;
  rp_shape shape;
  int minor;        // Its layout: row-major, but with this axis moved to the innermost place.
  const char *name; // The ONNX name, if it has one.
  rp_node *node;    // NULL for inputs and for constants that were given as data.
  bool constant;    // It depends on no input, and its node, if any, runs at build time.
  const void *data; // A constant's elements once they are known, or an input's sample. They may be
                    // at any alignment.
  bool required;    // An input whose sample decided a shape.
  int port;         // Its index in the graph's ports, or -1.
  rp_value *home;   // If set, it is a port of a block alone, and lives in that value's memory.
  rp_expr bounds;   // If set, all of its integers are within the bounds of this.
  // For lowering: one with counts that has the same elements, in the same order.
  rp_value *reshaped;
  rp_value *replaces;       // For a state's output, the input whose memory it takes.
  RP_LIST(rp_node *) users; // Valid after rp_graph_sweep, until the graph changes.
};

typedef enum rp_kind {
  RP_KIND_MAP,
  RP_KIND_REDUCE,
  RP_KIND_CONTRACT,  // One fold, a sum of products. See contraction.h.
  RP_KIND_ATTENTION, // Formed only for targets that ask for it. See attention.h.
} rp_kind;

// Combines `term` over the inner loops with RP_OP_ADD, MUL, MIN or MAX, in the term's type, which
// is not bool. The term may use the results of earlier folds.
typedef struct rp_fold {
  rp_op op;
  rp_expr term;
} rp_fold;

// Writes each element of `value` exactly once. It runs over the inner loops too if its index uses
// an inner variable. The index depends on variables alone, and is always in range.
typedef struct rp_store {
  rp_value *value;
  const rp_expr *index;
  rp_expr expr;
} rp_store;

struct rp_node {
  rp_kind kind;
  int outer, inner;
  int64_t extents[RP_MAX_VARS];
  RP_LIST(rp_fold) folds;
  RP_LIST(rp_store) stores;
  RP_LIST(const rp_origin *) origins;
  const rp_origin *product; // Of a contraction or attention: the one that made its last product.
  size_t position;          // In the graph's nodes, after rp_graph_sweep.
};

// An input or output as the model declares it. For a type that values cannot have, `value` holds
// the raw bytes as RP_U8.
typedef struct rp_graph_port {
  const char *name;
  rp_direction direction;
  rp_dtype type;
  rp_shape shape;
  rp_value *value;
  int shape_port; // See rp_port; -1 for none.
  bool clock;     // One of the two ends, input first, of the state behind rp_clock.
} rp_graph_port;

// So many products of two differences of bytes stay within 32 bits.
enum { RP_DEEPEST_BYTE_SUM = 33025 };

struct rp_graph {
  rp_arena *arena;
  const rp_origin *origin;      // What new nodes and checks are credited to.
  RP_LIST(rp_node *) nodes;     // Producers first. Nodes of constants are not listed.
  RP_LIST(rp_graph_port) ports; // Inputs first.
  rp_table exprs;
  uint32_t expr_count, value_count, origin_count;
  struct rp_walks *walks;
  struct rp_flow *flow; // See flow.h, also for the routines that the target has, a bit each.
  unsigned routines;
  const struct rp_target *target; // For plugins alone to see.
  struct pthreadpool *helpers;    // Threads for large constants, once there has been one.
  rp_table *twins;                // See codegen/twins.h. NULL to print each kernel by itself.
  rp_value *sizes;    // In a generic program, the hidden input that its inputs' counts come from.
  bool whole_windows; // See rp_window_dim: a state that grows needs them all whole.
  bool wants_sample;  // The trace has failed for lack of an input's value.
  bool cheap_steps;   // Whether the target would rather take more steps than do more work.
  bool byte_products; // Whether it multiplies bytes by constant bytes quickly, as integers.
};

rp_graph *rp_graph_create(rp_arena *arena);
// Makes `text` the origin of what is built next.
rp_origin *rp_graph_set_origin(rp_graph *g, const char *text);
// Throws, with the current origin in front of the message.
_Noreturn void rp_graph_fail(rp_graph *g, rp_status status, const char *format, ...) RP_PRINTF(3);

// Adds an input port. `sample` may be NULL.
rp_value *rp_input(rp_graph *g, const char *name, rp_dtype type, const rp_shape *shape,
                   const void *sample);
// Adds an output port that receives a copy of `value`, whose dimensions are fixed. Fusion removes
// the copy. Gives the port, which is valid until the next is added.
rp_graph_port *rp_output(rp_graph *g, const char *name, rp_value *value);
// `data` is borrowed for the life of the graph.
rp_value *rp_constant(rp_graph *g, rp_dtype type, const rp_shape *shape, const void *data);

// Fills `vars` with a variable for each axis of `shape`, numbered from `first`.
void rp_vars(rp_graph *g, const rp_shape *shape, int first, rp_expr *vars);
// The value whose element at the variables 0 to rank - 1 is `expr`, cast to `type`.
rp_value *rp_map(rp_graph *g, rp_dtype type, const rp_shape *shape, rp_expr expr);
// The same, folding `term` over the variables that follow, one for each axis of `over`. Bools fold
// with MIN and MAX. A fold over nothing gives its identity in `type`.
rp_value *rp_reduce(rp_graph *g, rp_dtype type, const rp_shape *shape, const rp_shape *over,
                    rp_op op, rp_expr term);
// The sum of a * b. Tuned kernels take it when each side is a load.
rp_value *rp_contract(rp_graph *g, rp_dtype type, const rp_shape *shape, const rp_shape *over,
                      rp_expr a, rp_expr b);
// True where the variables of the shape's counted dimensions, numbered from `first`, are below
// their counts.
rp_expr rp_within_counts(rp_graph *g, const rp_shape *shape, int first);
// Whether a generic program's sizes alone decide `e`.
bool rp_follows_sizes(rp_graph *g, rp_expr e);
// A check for overflow, passed where `index` is past the sizes that a generic program gives
// `value`.
rp_expr rp_check_if_present(rp_graph *g, rp_expr check, const rp_value *value,
                            const rp_expr *index);
// The neutral element of a fold over elements of `type`.
rp_expr rp_fold_identity(rp_graph *g, rp_op op, rp_dtype type);

// The row-major position of `index` in `shape`, and back. These follow the real sizes of counted
// dimensions, as a reshape must.
rp_expr rp_flatten(rp_graph *g, const rp_shape *shape, const rp_expr *index);
void rp_unflatten(rp_graph *g, const rp_shape *shape, rp_expr position, rp_expr *index);

// The elements of `value` at build time, or NULL if they depend on an input without a sample.
// Constants are computed here, when first asked for, by the CPU kernels. Inputs whose samples were
// used become `required`.
const void *rp_value_data(rp_graph *g, rp_value *value);
// Computes a constant into `to` and does not keep it, for results too large to hold all at once.
void rp_value_compute(rp_graph *g, rp_value *value, void *to);
size_t rp_value_bytes(const rp_value *value);
// Elements between neighbours along `axis`, in the value's layout.
int64_t rp_value_stride(const rp_value *value, int axis);
rp_expr rp_value_offset(rp_graph *g, const rp_value *value, const rp_expr *index);
// True where the index of the load is inside its value.
rp_expr rp_load_gate(rp_graph *g, rp_expr load);
// Turns every load in `e` into a fetch, by the layouts that the values have now.
rp_expr rp_address(rp_graph *g, rp_expr e);

// For passes and targets. A value without a producer, and a node that is not in the graph.
rp_value *rp_value_create(rp_graph *g, rp_dtype type, const rp_shape *shape);
rp_node *rp_node_copy(rp_graph *g, const rp_node *node);
// As rp_map, but the node is not added to the graph, and inherits the origins of `like`.
rp_value *rp_map_beside(rp_graph *g, const rp_node *like, rp_dtype type, const rp_shape *shape,
                        rp_expr expr);
// A load of such a map that holds `e`, a part of the node, with an axis for each of its variables.
// There are at most RP_MAX_RANK of those.
rp_expr rp_load_beside_as(rp_graph *g, const rp_node *node, rp_dtype type, rp_expr e);
static inline rp_expr rp_load_beside(rp_graph *g, const rp_node *node, rp_expr e) {
  return rp_load_beside_as(g, node, e->type, e);
}
void rp_node_add_origins(rp_graph *g, rp_node *node, const rp_node *from);
// Whether it must read, multiply and store in fp32, whatever the build's precision.
bool rp_node_is_wide(const rp_node *node);
uint64_t rp_outer_vars(const rp_node *node);
uint64_t rp_inner_vars(const rp_node *node);
// The product of the extents of the variables in `vars`.
int64_t rp_node_points(const rp_node *node, uint64_t vars);
bool rp_store_is_inner(const rp_node *node, const rp_store *store);
// Every distinct part of the node's folds and stores, and just the loads or fetches among them.
rp_exprs rp_node_parts(rp_graph *g, const rp_node *node);
rp_exprs rp_node_loads(rp_graph *g, const rp_node *node);
// Rewrites its terms, stored expressions and indices.
void rp_node_rewrite(rp_graph *g, rp_node *node, rp_rule rule, void *context);
void rp_node_substitute(rp_graph *g, rp_node *node, const rp_expr *with);
// A rule that puts the second of a pair of expressions in the place of the first.
rp_expr rp_replace(rp_graph *g, rp_expr e, void *pair);
// The store that writes `value`, or NULL.
rp_store *rp_store_of(const rp_value *value);
// What `load` gives if its value's element at the variables 0 to rank - 1 is `source`. NULL if that
// would run a check at an index outside the value.
rp_expr rp_inline_load(rp_graph *g, rp_expr load, rp_expr source);
// The row-major position of `index` among the value's elements, whatever its layout and counts.
rp_expr rp_position(rp_graph *g, const rp_value *value, const rp_expr *index);
// If the variables in `index` visit each element of `value` exactly once, sets `with[v]` to the
// value of each when it visits `position`, and the other RP_MAX_VARS entries to NULL.
bool rp_invert(rp_graph *g, const rp_value *value, const rp_expr *index, rp_expr position,
               rp_expr *with);
// Sets `with` to the variables at which the value's node stores what `load` reads. False if that
// cannot be told, or if the load may fall outside the value.
bool rp_locate(rp_graph *g, rp_expr load, rp_expr *with);
// How many distinct loads or fetches of the value the node has.
size_t rp_node_reads(rp_graph *g, const rp_node *node, const rp_value *value);
// Drops the stores and nodes that no output needs, and renews `users` and `position`.
void rp_graph_sweep(rp_graph *g);
// Throws RP_ERROR_INTERNAL, naming `after`, if an invariant of this header is broken.
void rp_graph_verify(rp_graph *g, const char *after);
const char *rp_node_text(rp_graph *g, const rp_node *node);

#endif
