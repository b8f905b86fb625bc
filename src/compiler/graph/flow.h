// Work that is no loop nest: branches and loops that depend on data, and routines that a target
// writes by hand. Each cuts the graph's nodes into straight blocks. A block is then compiled as a
// graph of its own, in which whatever crosses its edges is a port, so that no pass and no kernel
// generator knows of control flow.
//
// A variable is a value that nodes load but do not store. It is assigned instead, any number of
// times, and a block that assigns one does not read it.
#ifndef RP_GRAPH_FLOW_H
#define RP_GRAPH_FLOW_H

#include "compiler/graph/graph.h"

// With the arguments and the sizes of each. Those that are written come last.
typedef enum rp_routine_kind {
  RP_ROUTINE_IF,    // A bool. Every target has this and the next.
  RP_ROUTINE_WHILE, // The same.
  // Keys (lines x length, f32 or int64), and what rp_sort gives for them (lines x kept, int32).
  // Sizes: lines, length, kept, whether it descends, whether the keys are floats.
  RP_ROUTINE_SORT,
  // The members of rp_suppression, and of rp_survivors. Sizes: groups, groups a set, boxes, most.
  RP_ROUTINE_SUPPRESS,
  // A row, an int64 in range, and the table whose row of that number it replaces. Sizes: the
  // table's rows, and the bytes of one.
  RP_ROUTINE_PLACE,
  // A line of bools, the positions of those that are set, and their number, both int32. Size:
  // length.
  RP_ROUTINE_COMPACT,
  // Targets (lines x count, int64, negative for none), updates (lines x count x width, f32) and
  // their folds in each place (lines x places x width). With RP_OP_SELECT there are no updates, and
  // a place has the int32 position of its last, or -1. Sizes: lines, count, places, width, the op.
  RP_ROUTINE_SCATTER,
  RP_ROUTINE_PLUGIN, // As runtime/plugins/step.h lists them.
} rp_routine_kind;

static inline const char *rp_routine_name(rp_routine_kind kind) {
  return (const char *[]){"if",    "while",   "sort",    "suppress",
                          "place", "compact", "scatter", "plugin"}[kind];
}

enum { RP_MOST_ROUTINE_ARGS = 34 };

typedef struct rp_routine {
  rp_routine_kind kind;
  int inputs, count;
  rp_value *args[RP_MOST_ROUTINE_ARGS];
  int64_t sizes[5];
  const rp_node *node; // It stands for the routine in reports, and has an origin and no more.
  struct rp_plugin_use *plugin;
} rp_routine;

// The shape is taken at its capacity.
rp_value *rp_variable(rp_graph *g, rp_dtype type, const rp_shape *shape);
// Sets each element to `expr`, of the variables from 0.
void rp_assign(rp_graph *g, rp_value *variable, rp_expr expr);
// A variable with its first assignment.
rp_value *rp_variable_from(rp_graph *g, rp_dtype type, const rp_shape *shape, rp_expr expr);

// Fails each run in which `holds`, which has no variables, does not. No output need depend on it.
void rp_demand(rp_graph *g, rp_expr holds, rp_fault_kind kind);

// What is built until rp_end_if runs only if `flag`, a bool variable, is set. It passes results on
// through variables alone.
void rp_begin_if(rp_graph *g, rp_value *flag);
void rp_end_if(rp_graph *g);

// The same, for as long as `flag` is set. The body ends by assigning all its updates at once, so
// these may read any variable. One of them is the flag's.
typedef struct rp_update {
  rp_value *variable;
  rp_expr next;
} rp_update;
void rp_begin_while(rp_graph *g, rp_value *flag);
void rp_end_while(rp_graph *g, const rp_update *updates, size_t count);

// The update that replaces one row of `table`, which the body does not read. A position past its
// rows fails the run.
rp_update rp_place_row(rp_graph *g, rp_value *table, rp_expr position, rp_value *row);

static inline bool rp_has_routine(const rp_graph *g, rp_routine_kind kind) {
  return g->routines >> kind & 1;
}
// The inputs are any values, and the rest are variables.
void rp_call_routine(rp_graph *g, rp_routine routine);

// An int64 that is 0 in a plan's first run, and differs in each later run and each pass of a loop.
rp_expr rp_clock(rp_graph *g);
rp_value *rp_clock_variable(const rp_graph *g); // NULL if nothing has asked for it.

// For an attempt at tracing that may be taken back.
typedef struct rp_checkpoint {
  size_t nodes, cuts;
} rp_checkpoint;
rp_checkpoint rp_checkpoint_of(rp_graph *g);
void rp_roll_back(rp_graph *g, rp_checkpoint checkpoint);

// A block, and what follows it: a routine, the end of the innermost open body, or neither.
typedef struct rp_block {
  __typeof__(((rp_graph *)0)->nodes) nodes;
  __typeof__(((rp_graph *)0)->ports) ports; // The graph's own, and then the block's.
  rp_routine *routine;
  bool ends_body;
} rp_block;
typedef RP_LIST(rp_block) rp_blocks;

// Once lowering is done. A graph with no control flow is one block.
rp_blocks rp_split_blocks(rp_graph *g);

#endif
