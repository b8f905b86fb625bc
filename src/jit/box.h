// A box is a set of input shapes: what a profile allows, what a program serves, or the one set that
// a run has. It lists each input's rank and then its dimensions.
#ifndef RP_JIT_BOX_H
#define RP_JIT_BOX_H

#include "reprise/build.h"

typedef struct rp_interval {
  int64_t low, high;
  uint32_t same_as; // The first extent that is always equal to it, which may be itself.
  int axis;         // -1 for a rank.
  const char *label;
} rp_interval;

// One allocation, for free().
typedef struct rp_box {
  uint32_t count;
  rp_interval extents[];
} rp_box;

// Both give NULL, with the message set, if memory runs out. A new one has room for these inputs.
rp_box *rp_box_create(const rp_model *model);
rp_box *rp_box_copy(const rp_box *box);
// Appends the next input. Open dimensions of one name and range are taken to be equal.
void rp_box_add(rp_box *box, const rp_model *model, size_t input, int rank, const int64_t *low,
                const int64_t *high);
// The extent of the input's first axis.
rp_interval *rp_box_input(const rp_box *box, size_t input);
// Sets the shape of each input to the largest in the box.
void rp_box_largest(const rp_box *box, rp_tensor *inputs);

bool rp_box_is_exact(const rp_box *box);
bool rp_box_equal(const rp_box *a, const rp_box *b);
// With `ties`, dimensions that the box takes to be equal must be.
bool rp_box_covers(const rp_box *box, const rp_box *shapes, bool ties);
// How many times more points the box's largest shapes have than these, which it covers.
double rp_box_slack(const rp_box *box, const rp_box *shapes);

// Work is in proportion to a generic program's largest shapes, so past this it needs a closer one.
#define RP_MOST_SLACK 2.0
// The rung of the ladder for these shapes: a box within `range` and close around them, which shapes
// near them are likely to share.
rp_box *rp_box_rung(const rp_box *range, const rp_box *shapes);
// Widens `seen` to hold the shapes. A dimension that has varied gets room to vary further, and so
// with `all` does any that the model leaves open.
void rp_box_widen(rp_box *seen, const rp_box *shapes, const rp_model *model, bool all);

// "'tokens' 1..8 x 1..512, 'mask' 1..8 x 1..512", cut short if there is no room.
const char *rp_box_text(const rp_box *box, const rp_model *model, char *text, size_t room);

#endif
