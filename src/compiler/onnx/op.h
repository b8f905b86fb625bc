// What an op file sees. An ONNX op is one table entry and one function, which gets exact shapes
// and known constants and emits primitives. ops/reduce.c is an example.
//
// Nothing is silently ignored: an attribute or an input that the function did not read, or an
// output that the node asks for and it did not set, is an error. Every function here throws with
// the node's name when it fails.
#ifndef RP_ONNX_OP_H
#define RP_ONNX_OP_H

#include "compiler/onnx/views.h"

typedef struct rp_call rp_call;

// The newest version of the default domain whose meaning is known here.
enum { RP_NEWEST_OPSET = 27 };

typedef enum rp_operator_flag {
  // Inputs may have counted dimensions. The function refuses the rest with rp_fixed_dim.
  RP_TAKES_COUNTED = 1,
  // Inputs may be of the coded types (see codes.h); rp_input_type tells them from uint8.
  RP_TAKES_CODES = 2,
  // As above, for an op that only moves elements: its uint8 outputs have the type of input 0.
  RP_MOVES_CODES = 4,
} rp_operator_flag;

typedef struct rp_operator {
  const char *name;
  int since; // The first opset that it serves. Of several entries, the latest that fits is taken.
  void (*lower)(rp_call *c);
  unsigned flags;
  int variant;        // For a function that serves several ops.
  const char *domain; // NULL for the default.
  const char *note;   // For docs/operators.md: what is refused, if anything.
} rp_operator;

// Once a file: RP_OPERATORS({.name = "Det", .since = 11, .lower = det}, ...). The linker gathers
// the tables.
typedef struct rp_operators {
  const rp_operator *items;
  size_t count;
} rp_operators;
#define RP_OPERATORS(...)                                                                          \
  static const rp_operator operator_items[] = {__VA_ARGS__};                                       \
  static const rp_operators operator_table = {operator_items, RP_COUNT(operator_items)};           \
  __attribute__((used,                                                                             \
                 section("rp_operator_tables"))) static const rp_operators *const operator_entry = \
      &operator_table

// The commonest entry: an op that honours counted dimensions.
#define RP_COUNTED_OP(op, version, function, ...)                                                  \
  { .name = #op, .since = (version), .lower = (function), .flags = RP_TAKES_COUNTED, __VA_ARGS__ }
// The same, for one that only moves elements.
#define RP_MOVING_OP(op, version, function, ...)                                                   \
  {                                                                                                \
    .name = #op, .since = (version), .lower = (function),                                          \
    .flags = RP_TAKES_COUNTED | RP_MOVES_CODES, __VA_ARGS__                                        \
  }
// And for one that looks at the types of coded inputs itself.
#define RP_CODED_OP(op, version, function, ...)                                                    \
  {                                                                                                \
    .name = #op, .since = (version), .lower = (function),                                          \
    .flags = RP_TAKES_COUNTED | RP_TAKES_CODES, __VA_ARGS__                                        \
  }

// What a name in a model stands for. An optional that holds something is that thing.
typedef enum rp_operand_kind { RP_TENSOR, RP_SEQUENCE, RP_EMPTY_OPTIONAL } rp_operand_kind;
typedef struct rp_operand {
  rp_operand_kind kind;
  rp_dtype type;   // As ONNX sees it. For a coded type, `value` holds one RP_U8 code an element.
  rp_value *value; // Of a tensor.
  const struct rp_operand *items; // Of a sequence.
  size_t count;
} rp_operand;

static inline rp_operand rp_operand_of(rp_value *value) {
  return (rp_operand){.type = value->type, .value = value};
}

static inline rp_operand rp_sequence_of(rp_dtype type, const rp_operand *items, size_t count) {
  return (rp_operand){.kind = RP_SEQUENCE, .type = type, .items = items, .count = count};
}

// One node being traced.
struct rp_call {
  rp_graph *g;
  int opset;   // The version of the op's domain that the model imports.
  int variant; // From the table entry.
  int input_count, output_count;
  uint64_t serial; // Differs for each node traced, and is the same in every build.
  struct rp_call_state *state;
};

// The node breaks ONNX's rules, or is valid but beyond Reprise.
#define rp_invalid(c, ...) rp_graph_fail((c)->g, RP_ERROR_FORMAT, __VA_ARGS__)
#define rp_unsupported(c, ...) rp_graph_fail((c)->g, RP_ERROR_UNSUPPORTED, __VA_ARGS__)
#define rp_require(c, condition, ...) ((condition) ? (void)0 : rp_invalid(c, __VA_ARGS__))

// Lists in the graph's arena, which the caller may change. `items` is NULL if there was no list.
typedef struct rp_ints {
  int64_t *items;
  int64_t count;
} rp_ints;
typedef struct rp_floats {
  double *items;
  int64_t count;
} rp_floats;
typedef struct rp_strings {
  const char **items;
  int64_t count;
} rp_strings;

// ---- Inputs and outputs, counted from 0.

bool rp_has_input(const rp_call *c, int k);
rp_value *rp_input_value(rp_call *c, int k);
rp_value *rp_input_ranked(rp_call *c, int k, int rank);
rp_value *rp_input_optional(rp_call *c, int k); // NULL if it is left out.
rp_dtype rp_input_type(rp_call *c, int k);
// The input of one element as an expression, or NULL if it is left out. It may depend on data.
rp_expr rp_input_scalar(rp_call *c, int k);
// Whatever it is, with none of the checks that the entry's flags ask for.
const rp_operand *rp_input_operand(rp_call *c, int k);

// The elements of an input that decides a shape, flattened. They must be known at build time: if
// they depend on a model input, the error asks for its value. No list if the input is left out.
rp_ints rp_input_ints(rp_call *c, int k);
rp_floats rp_input_floats(rp_call *c, int k);
int64_t rp_input_int(rp_call *c, int k); // Of an input of one element.
// Gives `size`, which must be from 0 to 2^31 - 1, so that sums and products of two cannot overflow.
int64_t rp_small_size(rp_call *c, const char *what, int64_t size);
// As rp_input_ints, but elements that come from the Shape of counted dimensions are expressions of
// their counts, fit for rp_dim_of. The others are constants.
rp_exprs rp_input_sizes(rp_call *c, int k);
// The same as a shape, through rp_sized_dim.
rp_shape rp_input_shape(rp_call *c, int k);

// ---- Shape arithmetic.

// The element of `x` at a row-major position, with the small ops behind it worked out: a constant
// if constants and fixed shapes decide it. This uses no sample.
rp_expr rp_known_at(rp_call *c, rp_value *x, int64_t position);
// rp_known_at of each element of an input of integers.
rp_exprs rp_input_known(rp_call *c, int k);
// `size` with the model's small inputs in it settled, as rp_input_sizes gives it.
rp_expr rp_host_size(rp_call *c, rp_expr size);
// The size of `dim`, for the Shape op. rp_known_at does not look behind its count.
rp_expr rp_known_size(rp_call *c, rp_dim dim);
// The constant that `e`, which has no variables, comes to with the samples of the model's inputs.
// Those that it needs become required. If one has no sample, the error asks for its value.
rp_expr rp_settle(rp_call *c, rp_expr e);
// Fixed, or counted if `size` has a bound that can serve as a capacity, or else settled.
rp_dim rp_sized_dim(rp_call *c, rp_expr size);
// For a window that is as long as the bound of `size`, unless data moves it past an end. Whatever
// cannot take a count takes it as whole, and a run in which it is not then fails.
rp_dim rp_window_dim(rp_call *c, rp_expr size);
// `x` with its windows taken as whole.
rp_value *rp_whole_windows(rp_call *c, rp_value *x);

bool rp_wants_output(const rp_call *c, int k);
// Setting an output that the node does not ask for is harmless.
void rp_set_output(rp_call *c, int k, rp_value *value);
void rp_set_operand(rp_call *c, int k, rp_operand operand);

// Runs the default domain's op `name`, at the newest opset, on other inputs (NULL: left out) but
// with this node's attributes. Gives its first output.
rp_value *rp_call_op(rp_call *c, const char *name, int count, rp_value *const *inputs);
// The same, for its first `wanted` outputs.
void rp_call_op_for(rp_call *c, const char *name, int count, rp_value *const *inputs, int wanted,
                    rp_value **outputs);

// ---- Attributes. Reading one marks it as read.

bool rp_attr_has(const rp_call *c, const char *name);
// For an attribute that cannot change the result.
void rp_attr_ignore(rp_call *c, const char *name);
int64_t rp_attr_int(rp_call *c, const char *name, int64_t fallback);
int64_t rp_attr_required_int(rp_call *c, const char *name);
double rp_attr_float(rp_call *c, const char *name, double fallback);
const char *rp_attr_string(rp_call *c, const char *name, const char *fallback);
// The position of a string among `choices`, such as "linear|nearest|cubic". The first is the
// default, and any other string is refused.
int rp_attr_choice(rp_call *c, const char *name, const char *choices);
rp_dtype rp_attr_type(rp_call *c, const char *name, rp_dtype fallback);
rp_ints rp_attr_ints(rp_call *c, const char *name);
// Exactly `count` integers into `to`, each `fallback` if the attribute is missing.
void rp_attr_array(rp_call *c, const char *name, int count, int64_t fallback, int64_t *to);
rp_floats rp_attr_floats(rp_call *c, const char *name);
rp_strings rp_attr_strings(rp_call *c, const char *name);
const rp_operand *rp_attr_tensor(rp_call *c, const char *name); // NULL if it is missing.

// ---- Subgraphs.

typedef struct rp_onnx_graph rp_onnx_graph;
const rp_onnx_graph *rp_attr_graph(rp_call *c, const char *name);
// The type that the subgraph declares for an output, for a loop that never runs. `data` is NULL.
const rp_tensor *rp_subgraph_output(const rp_onnx_graph *graph, size_t k); // NULL past the last.
// Traces the subgraph once into `c->g`, with the names around the node in sight. Gives its outputs
// as a sequence.
rp_operand rp_trace_subgraph(rp_call *c, const rp_onnx_graph *graph, const rp_operand *inputs,
                             size_t count);

#endif
