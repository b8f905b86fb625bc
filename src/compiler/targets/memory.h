// Memory planning and the dependencies that follow from it. Both know only sizes and steps.
#ifndef RP_TARGETS_MEMORY_H
#define RP_TARGETS_MEMORY_H

#include "base/arena.h"
#include "program/program.h"

// Keeps each buffer that enters a loop alive until its end, since the next pass reads it again.
void rp_span_loops(const rp_step *steps, size_t step_count, rp_buffer *buffers, size_t count);

// Gives each arena buffer an offset such that no two that are live in the same step overlap, and
// returns the arena's size.
uint64_t rp_plan_memory(rp_arena *arena, rp_buffer *buffers, size_t count, size_t step_count);

// Gives the program these weights, with one slot for all that are equal, as those of an unrolled
// loop's passes are. Returns each one's slot. Slots are in the order of their first weights.
const uint32_t *rp_merge_weights(rp_arena *arena, rp_program *program, const rp_weight *weights,
                                 size_t count);

typedef RP_LIST(uint32_t) rp_indices;

// Sets each step's `first_dep` and `dep_count` in the list that it returns: the steps whose writes
// it must see, and those that must be done with the bytes that it writes.
rp_indices rp_find_dependencies(rp_arena *arena, rp_step *steps, size_t step_count,
                                const rp_arg *args, const rp_buffer *buffers, size_t buffer_count);

#endif
