// How a target turns the fused graph into a program. It drafts steps that name values; the emitter
// then plans the arena, finds the dependencies, packs the constants and writes the program.
#ifndef RP_TARGETS_EMIT_H
#define RP_TARGETS_EMIT_H

#include "compiler/graph/flow.h"
#include "program/writer.h"
#include "reprise/build.h"

typedef struct rp_draft_kernel {
  const char *name;
  const void *code;
  size_t bytes;
  uint32_t index, form; // An rp_form.
} rp_draft_kernel;

typedef struct rp_draft_arg {
  rp_value *value;
  uint32_t access;
} rp_draft_arg;

typedef struct rp_draft {
  rp_graph *graph;
  const rp_node *node;
  rp_draft_kernel *kernel;
  void *source; // The target's own, for a step whose kernel is still to be made.
  RP_LIST(rp_draft_arg) args;
  RP_LIST(rp_tensor_map) maps;
  rp_exprs sites;
  uint32_t grid[3], block[3], cluster[3], shared_bytes; // They start at 1x1x1 and 0.
  uint32_t control, body_count;
  uint64_t joined_flops;
} rp_draft;

// What a port is besides a value. The first four are as in rp_port.
typedef struct rp_port_notes {
  uint32_t state, length_port, axis;
  const char *copied;
  const void *sample;
  size_t sample_bytes;
} rp_port_notes;

typedef struct rp_emitter {
  rp_graph *graph;
  const rp_target *target;
  const rp_build_options *options;
  RP_LIST(rp_draft *) steps;
  RP_LIST(rp_draft_kernel *) kernels;
  rp_table kernel_by_code;
  rp_table prepared; // Constants that the CPU target has laid out, by what they hold.
  struct rp_menus *menus;
  const struct rp_build_hooks *hooks;
  // For the program's fields of these names. `notes` go by port, and may stop short.
  RP_LIST(rp_port_notes) notes;
  uint32_t profile;
  const char *nodes; // Its `graph`.
  float tolerance;
} rp_emitter;

// What the tuner adds to a build. Zero adds nothing.
struct rp_menu;
typedef struct rp_build_hooks {
  struct rp_kernel_cache *cache;
  // Has the last word on each node's kernel.
  const struct rp_choice *(*choose)(rp_emitter *e, const struct rp_menu *menu);
  void *user;
  bool one_thread;    // Other builds keep the other cores busy.
  bool programs_only; // The engine does without the model.
  bool announces;     // It is the user's own build, whose programs go to `built`.
} rp_build_hooks;

rp_status rp_build(const rp_model *model, const rp_build_options *options,
                   const rp_build_hooks *hooks, const char *path);

// Lowers a model, or else fills the graph with `lower`, and drafts the steps of one program.
typedef struct rp_build_job {
  const rp_model *model;
  const rp_build_options *options;
  const rp_build_hooks *hooks;
  const rp_target *target;
  uint32_t profile;
  void (*lower)(rp_graph *g, void *user);
  void *user;
  struct rp_states **states; // If set, it receives the model's, before `lower` is called.
} rp_build_job;
rp_emitter *rp_build_draft(rp_arena *arena, const rp_build_job *job);

// Appends a step that does all or part of `node`. A node may take several.
rp_draft *rp_emit_step(rp_emitter *e, const rp_node *node);
// Credits the step with another node that it does as well.
void rp_draft_join(rp_draft *step, const rp_node *node);
// The position of `value` among the step's arguments, which adds it if it is new. A constant
// becomes a packed weight, so to repack one, pass an rp_map of it. A value from rp_value_create is
// scratch memory in the arena.
uint32_t rp_draft_use(rp_draft *step, rp_value *value, rp_access access);
// Gives a new step the routine's arguments, in their order.
void rp_draft_use_all(rp_draft *step, const rp_routine *routine);
// The position of an RP_OP_CHECK among the step's fault sites.
uint32_t rp_draft_site(rp_draft *step, rp_expr check);
// The kernel with this code, which must live in the graph's arena. Steps with the same code share
// it.
rp_draft_kernel *rp_emit_kernel(rp_emitter *e, const char *name, const void *code, size_t bytes);
void rp_emit_progress(const rp_emitter *e, const char *phase, size_t done, size_t total);
// Finishes the program, all but its table of weights, which are these constants.
typedef RP_LIST(rp_value *) rp_constants;
rp_program rp_emit_tables(rp_emitter *e, rp_constants *constants);
// Finishes the program and hands it and its weights to the writer.
rp_program rp_emit_program(rp_emitter *e, rp_writer *writer);

// What each back end gives the compiler.
typedef struct rp_code_generator {
  // Whether values in between steps are worth storing in 16 bits. If not, they are all fp32.
  bool narrows;
  // Whether this node of RP_KIND_ATTENTION should be formed. NULL means never.
  bool (*takes_attention)(rp_emitter *e, const rp_node *node);
  // Drafts steps for all of the graph's nodes, whose types and layouts are final.
  void (*generate)(rp_emitter *e);
  // Gives a kernel to a routine's step, which has its arguments already. `routines` has a bit for
  // each kind that it takes besides the two of control flow.
  void (*routine)(rp_emitter *e, const rp_routine *routine, rp_draft *step);
  unsigned routines;
  bool cheap_steps, byte_products; // See rp_graph.
} rp_code_generator;

extern const rp_code_generator rp_cpu_generator, rp_cuda_generator;

// Runs a node with one store now, on the CPU kernels, into `to`. Every value that the node loads
// has `data`. A fault throws RP_ERROR_FAULT and names the check's origin. It leaves nothing of size
// in the graph's arena.
void rp_cpu_evaluate(rp_graph *g, const rp_node *node, void *to);
// The same for a routine, whose results go into the `data` of its last arguments.
void rp_cpu_evaluate_routine(rp_graph *g, const rp_routine *routine);

#endif
