// State: an output that is the next value of an input, and shares its memory.
//
// A state that grows keeps the layout of its capacity, and has its length in a hidden state of its
// own. The trace sees it with a counted dimension, so the model's own arithmetic on the length of
// its cache comes out right, whatever that arithmetic is.
#ifndef RP_STATE_STATE_H
#define RP_STATE_STATE_H

#include "compiler/onnx/lower.h"
#include "compiler/targets/emit.h"

// The length of the states whose growing axes have one name.
typedef struct rp_length {
  const char *name, *label, *next_label; // Of its first state, and of that one's axis in and out.
  int64_t capacity;
  // What a run adds, in the graph at hand: a constant, or what a generic program's sizes decide.
  // NULL until that is known, and if data decides it.
  rp_expr growth;
  rp_value *stored;
  rp_expr size, next;
  size_t port;
} rp_length;

// An input of the model, and its part in the state.
typedef struct rp_input_role {
  int output;        // The port of its next value, or -1 if it is no state.
  rp_length *length; // If one of its axes has that length: a state that grows, or a mask over one.
  int axis;
  bool grown;      // For a mask: its size includes what this run adds.
  rp_value *given; // What the trace got for it.
  rp_value *next;  // What the trace gave for its next value.
  bool appends;    // That is the old value with more behind it.
} rp_input_role;

// A state by its two ports.
typedef struct rp_state_ends {
  size_t input, output;
  const rp_input_role *role; // NULL for a length.
  bool appended;
  const char *copied; // Why its next value is not written in place, or NULL.
} rp_state_ends;

// What lets the sizes of a generic program's inputs vary.
typedef struct rp_varying {
  void (*begin)(void *context, rp_graph *g); // Before each trace. It sets the graph's `sizes`.
  rp_port_hooks ports;
} rp_varying;

typedef struct rp_states {
  rp_arena *arena;
  const rp_model *model;
  rp_build_options options; // With the shapes of this profile, and capacities for all that grows.
  rp_input_role *inputs;
  RP_LIST(rp_length *) lengths;
  RP_LIST(rp_state_ends) ends; // The lengths come last.
  rp_graph *graph;
  const rp_varying *varying; // Or NULL.
  bool probing;
} rp_states;

// Matches the options' states with the model's ports, and settles the shapes of the inputs.
rp_states *rp_states_declare(rp_arena *arena, const rp_model *model,
                             const rp_build_options *options, const rp_profile *profile);
// Lowers the model into an empty graph, with the ports of the lengths after the model's own.
void rp_states_lower(rp_states *states, rp_graph *g);
// After the passes: gives each state one home, by writing it in place where that is safe.
void rp_states_place(rp_states *states, rp_graph *g);
// Fills in the `state`, `length_port`, `axis` and `copied` of the ports' notes.
void rp_states_annotate(const rp_states *states, rp_port_notes *notes);

#endif
