// Shapes, indices, broadcasting and views, for the op files. A view is a map of one load, which the
// passes fuse into its users. Everything here checks its arguments and throws with the node's name.
#ifndef RP_ONNX_VIEWS_H
#define RP_ONNX_VIEWS_H

#include "compiler/graph/graph.h"

// An expression for each axis.
typedef struct rp_index {
  rp_expr at[RP_MAX_RANK];
} rp_index;

// The variables of `shape`, numbered from `first`.
rp_index rp_index_of(rp_graph *g, const rp_shape *shape, int first);
// RP_LOAD(g, x, i, j), and RP_SHAPE(2, 3) as a pointer to a temporary.
#define RP_LOAD(g, value, ...) rp_load(g, value, (const rp_expr[]){__VA_ARGS__})
#define RP_SHAPE(...)                                                                              \
  ((const rp_shape[]){rp_shape_of((int)RP_COUNT(((const int64_t[]){__VA_ARGS__})),                 \
                                  (const int64_t[]){__VA_ARGS__})})
// The same from rp_dims.
#define RP_DIMS(...)                                                                               \
  (&(const rp_shape){(int)RP_COUNT(((const rp_dim[]){__VA_ARGS__})), {__VA_ARGS__}})
// The element of `x` at the variables from 0.
rp_expr rp_element(rp_graph *g, rp_value *x);

// An axis that may count from the end, checked against the rank.
int rp_axis(rp_graph *g, int64_t axis, int rank);
// A bit for each of the axes, none of which may repeat.
uint32_t rp_axes(rp_graph *g, const int64_t *axes, int64_t count, int rank);
static inline uint32_t rp_axes_from(int first, int rank) { return (1U << rank) - (1U << first); }
// The size of an axis, which may count from the end. A counted one is refused.
int64_t rp_fixed_dim(rp_graph *g, const rp_value *x, int64_t axis);
bool rp_shape_is_fixed(const rp_shape *shape);
rp_shape rp_capacity_of(const rp_shape *shape);
bool rp_same_shape(const rp_shape *a, const rp_shape *b);
void rp_shape_push(rp_graph *g, rp_shape *shape, rp_dim dim);
// The product of the real sizes of the axes from `first` to below `end`.
rp_expr rp_shape_size(rp_graph *g, const rp_shape *shape, int first, int end);
// The dimension that two must share. Sizes that depend on data are compared on the device.
rp_dim rp_dim_agree(rp_graph *g, rp_dim a, rp_dim b);
// An index from data, which may count from the end. One outside `dim` fails the run.
rp_expr rp_checked_index(rp_graph *g, rp_expr index, rp_dim dim);

// The type of an op's intermediates: RP_F32 for f16 and bf16, else `type`.
static inline rp_dtype rp_wide(rp_dtype type) {
  return type == RP_F16 || type == RP_BF16 ? RP_F32 : type;
}
void rp_require_float(rp_graph *g, const rp_value *x);
void rp_require_same_type(rp_graph *g, const rp_value *a, const rp_value *b);

// NumPy's rule.
rp_shape rp_broadcast(rp_graph *g, const rp_shape *a, const rp_shape *b);
// The element of `x`, which must broadcast to `shape`, at `index` in that shape.
rp_expr rp_load_broadcast(rp_graph *g, rp_value *x, const rp_shape *shape, const rp_expr *index);

rp_value *rp_convert(rp_graph *g, rp_value *x, rp_dtype type); // `x` itself if it has that type.
// The same elements at the same indices, with other counts or capacities.
rp_value *rp_with_shape(rp_graph *g, rp_value *x, const rp_shape *shape);
// With fixed dimensions, and zeros past the counts: for an op whose rows do not meet.
rp_value *rp_at_capacity(rp_graph *g, rp_value *x);
// Takes the factors that two sizes share out of both.
void rp_cancel_counts(rp_graph *g, rp_expr *x, rp_expr *y);
rp_value *rp_reshape(rp_graph *g, rp_value *x, const rp_shape *shape);
rp_value *rp_expand(rp_graph *g, rp_value *x, const rp_shape *shape);
// Gives `x` this shape, unless their fixed sizes differ. Counts are compared in each run.
bool rp_conform(rp_graph *g, rp_value **x, const rp_shape *shape);
// Axis d of the result is axis `order[d]` of `x`.
rp_value *rp_transpose(rp_graph *g, rp_value *x, const int *order);
rp_value *rp_slice(rp_graph *g, rp_value *x, int axis, int64_t start, int64_t length);
// `length` elements along `axis`, `step` apart, from a `start` that may depend on data.
rp_value *rp_stride(rp_graph *g, rp_value *x, int axis, rp_expr start, int64_t step, rp_dim length);
// The slice at `position`, without that axis.
rp_value *rp_pick(rp_graph *g, rp_value *x, int axis, int64_t position);
// With an axis of size 1 at `axis`.
rp_value *rp_unsqueeze(rp_graph *g, rp_value *x, int axis);
rp_value *rp_concat(rp_graph *g, rp_value *const *parts, size_t count, int axis);
// Along a new axis.
rp_value *rp_stack(rp_graph *g, rp_value *const *parts, size_t count, int axis);
// `choices[position]`, for a position in range.
rp_expr rp_choose(rp_graph *g, rp_expr position, const rp_expr *choices, size_t count);

// The loops of a reduction of `shape` over `axes`.
typedef struct rp_reduction {
  rp_shape kept, over; // `kept` has the reduced axes as 1s, or lacks them.
  rp_index index;      // Into `shape`, from the variables of `kept` and then those of `over`.
  rp_expr size;        // How many elements each result takes in.
} rp_reduction;
rp_reduction rp_reduction_of(rp_graph *g, const rp_shape *shape, uint32_t axes, bool keep_dims);

#endif
