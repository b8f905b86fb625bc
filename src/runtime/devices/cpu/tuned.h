// The parameters of the tuned built-ins, as the compiler writes them and the runtime reads them.
//
// Each computes a batch of matrices of floats, a block of rows by one strip of columns at a time.
// Its right operand is packed: strip after strip, and in a strip, `width` floats for each step of
// the sum. So weights are read as one stream, whatever the instruction set.
#ifndef RP_CPU_TUNED_H
#define RP_CPU_TUNED_H

#include "base/dtype.h"
#include "runtime/devices/cpu/bytecode.h"

enum {
  RP_CPU_BATCH_LOOPS = 4,
  RP_CPU_STRIP = 64,                    // The widest. Widths are multiples of RP_CPU_CHUNK.
  RP_CPU_STREAMS = 4,                   // So many strips of large weights are read at once.
  RP_CPU_ROW_LOOP = RP_CPU_BATCH_LOOPS, // An epilogue's loops are the batch's and then these two.
  RP_CPU_COL_LOOP,
  RP_CPU_TUNED_LOOPS,
};

// Matrices of floats in an argument, with contiguous rows. It counts in elements.
typedef struct rp_cpu_view {
  uint64_t memory; // RP_NONE if it is absent.
  int64_t first, pitch, strides[RP_CPU_BATCH_LOOPS];
} rp_cpu_view;

// What becomes of the sums: activation(sum + bias + residual), or with the residual last. That goes
// to `out` or, if there is none, to an epilogue, which is the last thing in the kernel's code.
typedef struct rp_cpu_result {
  int64_t batch[RP_CPU_BATCH_LOOPS], rows, cols, width;
  rp_cpu_view bias, residual, out;
  rp_cpu_function function;
  uint64_t residual_last;
} rp_cpu_result;

enum {
  RP_CPU_WIDEST_WINDOW = 7,
  RP_CPU_NEIGHBOURS = 8, // So many rows of a line are computed together.
  RP_CPU_SPARE_RUNS = 2 * RP_CPU_NEIGHBOURS,
};

// The windows and strides of products that slide.
static inline bool rp_cpu_has_window(int64_t window, int64_t stride) {
  if (window == 1) return stride == 1;
  return window > 1 && window <= RP_CPU_WIDEST_WINDOW && window % 2 && (stride == 1 || stride == 2);
}

// Whether the runs that a vector of columns needs fit in one vector, whatever the width of those.
static inline bool rp_cpu_can_spread(int64_t spread, int64_t run, int64_t cols) {
  return run == 1 || cols <= spread || spread == RP_CPU_CHUNK ||
         (RP_CPU_CHUNK % spread == 0 && run <= spread);
}

// A product or a convolution. Each row sums over `taps` runs of `run` contiguous floats of `a`.
// Row r's run t starts at table[t][r % period] + r / period * a.pitch, in a table of int32. Where
// that entry is negative, or the run is not inside the argument, the run is zeros.
//
// If `spread` is not 0, it slides: each group of so many columns has a run of its own, after that
// of the group before. A depthwise convolution has 1 for both. Without `b` that is a max pool,
// whose padding is minus infinity. Rows come in lines of `line`, for each of which the table has
// (line - 1) * stride + window rows. Row x of a line takes `window` of those, from x * stride on,
// at each step of each tap.
//
// If `bits` is not 0, there is one tap, and the weights are (code - zero) * scale. Then a strip of
// `b` has a byte for each column and step or, with 4 bits, for each two steps, the first in the low
// half. Strips of `zeros` and `scales` have a float for each column and `group` steps.
typedef struct rp_cpu_product {
  rp_cpu_result result;
  rp_cpu_view a, b, zeros, scales;
  uint32_t table, spread;
  int64_t bits, group;
  int64_t period, taps, run, window, stride, line;
  int64_t block_rows, block_strips, block_taps, block_run; // How much is done at a time.
  // If not 0, rows up to r read no further in `a` than about lead_bytes + r * row_bytes.
  uint32_t row_bytes, lead_bytes;
  uint64_t finite; // The weights are known to be, so runs of zeros can be left out.
} rp_cpu_product;

// Into which a product cuts the sum over each run.
static inline int64_t rp_cpu_pieces(const rp_cpu_product *p) {
  return (p->run + p->block_run - 1) / p->block_run;
}

// How results become unsigned bytes: each is rounded, and `zero` is added, which leaves it in
// range. With a `table`, its entry is stored instead. Where there are `other` bytes, a result x
// first becomes
//   clamp((x * own_scale + (other - other_zero) * other_scale) / scale, lo, hi)
// in which, if it `rounds`, x is rounded and has `own_shift` added. Nothing here can be NaN.
typedef struct rp_cpu_coder {
  rp_cpu_view out, other; // Without the first, there is no coder.
  uint32_t table, rounds;
  float zero, own_shift, own_scale, other_zero, other_scale, scale, lo, hi;
} rp_cpu_coder;

// A product of unsigned bytes less their zero point, which is also the padding, with signed bytes
// less theirs. `a` and the runs count in bytes. A strip has a word for each column and four steps;
// if those do not divide the run, its last word holds the last four, less any that came before.
// The sums are exact, and wrap at 32 bits. They are added to `offsets`, and end as floats times
// `scales` or, without those, as their bits. `totals` are the columns' sums of `b`. These views and
// `zeros` have a word for each column, and all are optional.
//
// One that slides is depthwise, or a max pool whose zero point is 0. Its weights are floats, which
// hold its sums exactly, and have had their own zero points taken off.
typedef struct rp_cpu_byte_product {
  rp_cpu_product product;
  rp_cpu_view totals, offsets;
  uint64_t zero;      // The argument whose first byte is the zero point of `a`.
  rp_cpu_coder coder; // It takes the place of `out` and of an epilogue.
} rp_cpu_byte_product;

// With 0 and infinity, plus and minus these are the points of the larger tile. They round a third
// as much as the customary 1 and 2, and their powers are exact.
#define RP_CPU_NEAR_POINT 0.625
#define RP_CPU_FAR_POINT 1.5

enum { RP_CPU_AXES = 4, RP_CPU_WINOGRAD_WINDOW = 3 };

// An axis of a convolution. Result i takes the inputs i - padding + tap * dilation.
//
// A tile has `side` results, a dilation apart, so as many tiles as that interleave. Unless the side
// is 1, it takes three taps at a time by Winograd's F(side, 3), and multiplies at side + 2 points.
typedef struct rp_cpu_axis {
  int64_t results, inputs, pitch, padding, taps, dilation, side;
} rp_cpu_axis;

static inline int64_t rp_cpu_axis_window(const rp_cpu_axis *a) {
  return a->side > 1 ? RP_CPU_WINOGRAD_WINDOW : 1;
}
static inline int64_t rp_cpu_axis_points(const rp_cpu_axis *a) {
  return a->side + rp_cpu_axis_window(a) - 1;
}
static inline int64_t rp_cpu_axis_pieces(const rp_cpu_axis *a) {
  return rp_ceil_div(a->taps, rp_cpu_axis_window(a));
}
// A last piece that is short starts early, with weights of 0, and so stays within the window.
static inline int64_t rp_cpu_axis_start(const rp_cpu_axis *a, int64_t tap) {
  return rp_min(tap, a->taps - rp_cpu_axis_window(a));
}
static inline int64_t rp_cpu_axis_tiles(const rp_cpu_axis *a) {
  int64_t span = a->side * a->dilation;
  return a->results / span * a->dilation + rp_min(a->results % span, a->dilation);
}

// A convolution at stride 1. Its tiles extend along the last axis, or one other, or equally along
// both. For each point, a strip of `b` holds `channels` steps for each piece of the window.
typedef struct rp_cpu_winograd {
  rp_cpu_result result; // Its rows are the axes' results, in row-major order.
  rp_cpu_view a, b;     // a.first is the first real pixel.
  rp_cpu_axis axes[RP_CPU_AXES];
  int64_t channels, block_tiles;
} rp_cpu_winograd;

// softmax(scores) . v, where the scores are q . k. Their epilogue, which comes first, gives them
// back. The result's can take each row's largest score.
typedef struct rp_cpu_attention {
  rp_cpu_result result, scores;
  rp_cpu_view q, k, v;
  int64_t depth, block_rows;
  uint64_t scores_have_epilogue;
} rp_cpu_attention;

enum { RP_CPU_NORM_ROWS = 32 }; // The most in a block.

// Each row of `a`, less its mean if it `centres`, over the root of its mean square plus epsilon,
// and times `scales`, which has a float for each column. Those are the result's sums.
typedef struct rp_cpu_norm {
  rp_cpu_result result;
  rp_cpu_view a, scales;
  int64_t block_rows;
  float epsilon;
  uint32_t centres;
} rp_cpu_norm;

// With s the sigmoid, these are what a cell makes of its old state and its gates a, b, c and d.
typedef enum rp_cpu_cell_kind {
  RP_CPU_LSTM,              // x = s(b) old + s(a) tanh(d), and then s(c) tanh(x).
  RP_CPU_GRU,               // (1 - s(a)) n + s(a) old, where n = tanh(d + s(b) c).
  RP_CPU_GRU_BY_DIFFERENCE, // n + s(a) (old - n).
  RP_CPU_CELL_KINDS
} rp_cpu_cell_kind;

enum {
  RP_CPU_GATES = 4,
  RP_CPU_MOST_TERMS = 3,  // In a gate's sum. All but the first are optional.
  RP_CPU_MOST_COPIES = 3, // Of a result. All are optional.
  RP_CPU_CELL_OLD = 0,    // The views start with the old state.
  RP_CPU_CELL_TERMS,      // [term][gate]
  RP_CPU_CELL_OUTPUTS = RP_CPU_CELL_TERMS + RP_CPU_MOST_TERMS * RP_CPU_GATES, // [result][copy]
  RP_CPU_CELL_VIEWS = RP_CPU_CELL_OUTPUTS + 2 * RP_CPU_MOST_COPIES,
};

// The gates of a recurrent cell. Its batch has one loop.
typedef struct rp_cpu_cell {
  uint64_t kind;
  int64_t matrices, rows, cols;
  rp_cpu_view views[RP_CPU_CELL_VIEWS];
} rp_cpu_cell;

#endif
