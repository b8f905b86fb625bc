// The plain GPU kernel, which runs any node. A team of threads takes a few points of the outer
// loops and divides the inner loops. Short inner loops are unrolled, so a row is read once and
// stays in registers through all of its folds.
#ifndef RP_CODEGEN_LOOPS_H
#define RP_CODEGEN_LOOPS_H

#include "compiler/codegen/print.h"
#include "compiler/graph/contraction.h"
#include "compiler/targets/menu.h"

// The blocks that a node must make do with, where others share its kernel.
typedef struct rp_room {
  rp_group apart;      // Outer loops that take other blocks for each of their points.
  int blocks, threads; // For one such point. 0 leaves them to the node.
} rp_room;

typedef struct rp_loops {
  const rp_node *node; // Its loads are fetches.
  rp_room room;
  rp_group outer, inner;
  uint64_t shared_folds; // Those with one result for all of a team's lanes, as a norm in a product.
  int waves;             // See rp_wave_end.
  bool deals;            // Whether its stores need the lanes' totals only one at a time.
  // Whether memory is contiguous along the outer loops, so that neighbouring threads belong to
  // different teams.
  bool columns;
  int run;        // Then, the points of the last inner loop that lie between theirs, or 1.
  bool relaxed;   // See rp_printer.
  int operations; // At each point, roughly,
  int common;     // and those of them that a team's lanes share.
  int lanes;      // Neighbouring points of the last outer loop that a team takes,
  int repeats;    // and of the one before it.
  int width;      // Neighbouring points of the inner loops that a thread takes in each turn.
  int team, threads;
  int spread;          // The blocks of a cluster, each of which has `team` threads of every team.
  bool staged;         // Whether a block's rows of rp_loops_matrix wait in shared memory.
  int64_t first_block; // In a kernel that runs several nodes.
  int registers;       // That a thread needs, roughly.
  float microseconds;
} rp_loops;

// Roughly the instructions of one part, where it is more than index arithmetic.
int rp_operation_cost(rp_expr e);
// The fetches of weights, if each walks one aligned row for each point of the only outer
// loop.
rp_exprs rp_loops_matrix(rp_graph *g, const rp_loops *l);
// How many blocks, in clusters of this size, can each count on a multiprocessor of its own.
int64_t rp_cluster_wave(const rp_target *target, int cluster);
// Orders the node's loops and chooses how to run them.
rp_loops rp_schedule_loops(rp_emitter *e, const rp_node *source);
rp_menu *rp_loops_menu(rp_emitter *e, const rp_node *source, rp_room room);
// The least estimate of its time, whatever tuning chooses. Infinite if it does not fit the room.
float rp_loops_time(rp_emitter *e, const rp_node *source, rp_room room);
rp_loops rp_schedule_within(rp_emitter *e, const rp_node *source, rp_room room);
// Folds that need nothing of each other run side by side. This ends those that begin at `first`.
int rp_wave_end(rp_graph *g, const rp_node *node, int first);
// Sets `shared_folds`, `waves` and `deals`.
void rp_loops_study_folds(rp_graph *g, rp_loops *l);

const char *rp_loops_name(rp_arena *arena, const rp_loops *l);
int64_t rp_loops_blocks(const rp_loops *l);
int64_t rp_loops_turns(const rp_loops *l);
// That a thread does in one turn.
int64_t rp_loops_operations(const rp_loops *l);
// How many turns are printed side by side. If that is all of them, there is no loop.
int rp_loops_unrolled(const rp_loops *l);

// Over how many of a team's threads its lanes are dealt for the stores: a power of two, or 0.
int rp_loops_dealt(const rp_loops *l);

// How many registers may hold weights from before the wait.
int rp_loops_early_words(const rp_loops *l);

// Prints the kernel's body, and sets its step's geometry. The statement `wait` goes between the
// loads of weights and all other use of memory. Threads shuffle within groups of `warp`.
void rp_print_loops(rp_printer *p, const rp_loops *l, const char *wait, int warp);

// The same in two parts, for a node in a room: what it computes outside loops, whose loads can be
// printed ahead, and the rest. All of the room's blocks receive what it stores in a nearby value.
rp_exprs rp_loops_roots(rp_printer *p, const rp_loops *l, rp_expr block, rp_expr thread);
void rp_print_loops_work(rp_printer *p, const rp_loops *l, rp_expr block, rp_expr thread, int warp);

// How many values the loads among `parts` read.
size_t rp_count_values(rp_graph *g, rp_exprs parts);
// At most how many arguments the node adds to its step.
size_t rp_count_arguments(rp_graph *g, const rp_node *node);

// Nodes that need nothing of each other share a step, each on its own blocks.
typedef RP_LIST(rp_loops) rp_bundle;
// Schedules the plain node at `position` of the graph, with those after it that can join it. It
// sets `taken` at their positions. `node` receives what stands for them all in reports.
rp_bundle rp_schedule_bundle(rp_emitter *e, size_t position, bool *taken, const rp_node **node);
void rp_print_bundle(rp_printer *p, rp_bundle bundle, const char *wait, int warp);

#endif
