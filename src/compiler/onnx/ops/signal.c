// Fourier transforms, windows and the mel filter bank. A transform is a product with a constant
// matrix, and a long one is two of those with twiddle factors in between.
#include <math.h>

#include "compiler/graph/flow.h"
#include "compiler/onnx/ops/taps.h"

enum { LONGEST_DIRECT = 512, LARGEST_MATRIX = 1 << 27 };

// The factor by which part `from` (0: real, 1: imaginary) of a number enters part `to` of its
// product with exp(sign * 2 pi i * turns / length).
static rp_expr rotation(rp_graph *g, rp_expr turns, int64_t length, int sign, rp_expr from,
                        rp_expr to) {
  // In quarters of a step, so that the zeros of the cosine are exact.
  rp_expr quarters =
      rp_scaled(g, turns, 4 * (int64_t)sign, rp_with(g, RP_OP_MUL, rp_sub(g, from, to), length));
  quarters = rp_with(g, RP_OP_MOD, quarters, 4 * length);
  rp_expr angle = rp_by(g, RP_OP_MUL, rp_cast(g, quarters, RP_F64), M_PI_2 / (double)length);
  rp_expr is_zero = rp_with(g, RP_OP_EQ, rp_with(g, RP_OP_MOD, quarters, 2 * length), length);
  return rp_select(g, is_zero, rp_like(g, angle, 0), rp_unary(g, RP_OP_COS, angle));
}

typedef struct {
  int64_t length, bins; // Of the transform, and how many of its results are wanted.
  int parts;            // Of each result: 1 keeps the real part alone.
  int sign;
} transform;

// `x` is rows x length x parts.
static rp_value *transform_directly(rp_graph *g, rp_value *x, transform t) {
  int64_t rows = x->shape.dims[0].value, parts = x->shape.dims[2].value;
  if (t.length > LARGEST_MATRIX / 4 / t.bins)
    rp_graph_fail(g, RP_ERROR_UNSUPPORTED,
                  "a transform's length has the prime factor %lld, past the limit of 5792",
                  (long long)t.length);
  const rp_shape *shape = RP_SHAPE(t.length, parts, t.bins, t.parts);
  rp_index at = rp_index_of(g, shape, 0);
  rp_value *matrix =
      rp_map(g, x->type, shape,
             rotation(g, rp_mul(g, at.at[0], at.at[2]), t.length, t.sign, at.at[1], at.at[3]));
  rp_value *y =
      rp_matmul(g, rp_reshape(g, x, RP_SHAPE(rows, t.length * parts)),
                rp_reshape(g, matrix, RP_SHAPE(t.length * parts, t.bins * t.parts)), x->type);
  return rp_reshape(g, y, RP_SHAPE(rows, t.bins, t.parts));
}

// Cooley and Tukey's split, with sample a * columns + b and bin k + height * j.
static rp_value *transform_rows(rp_graph *g, rp_value *x, transform t) {
  int64_t height = (int64_t)sqrt((double)t.length), rows = x->shape.dims[0].value,
          parts = x->shape.dims[2].value;
  while (t.length % height) height--;
  if (t.length <= LONGEST_DIRECT || height == 1) return transform_directly(g, x, t);
  int64_t columns = t.length / height, kept = rp_ceil_div(t.bins, height);
  x = rp_transpose(g, rp_reshape(g, x, RP_SHAPE(rows, height, columns, parts)),
                   (const int[]){0, 2, 1, 3});
  x = transform_rows(g, rp_reshape(g, x, RP_SHAPE(rows * columns, height, parts)),
                     (transform){height, height, 2, t.sign});

  const rp_shape *shape = RP_SHAPE(2, height, columns, 2);
  rp_index at = rp_index_of(g, shape, 0);
  rp_value *twiddles =
      rp_map(g, x->type, shape,
             rotation(g, rp_mul(g, at.at[1], at.at[2]), t.length, t.sign, at.at[0], at.at[3]));
  shape = RP_SHAPE(rows, height, columns, 2);
  at = rp_index_of(g, shape, 0);
  rp_expr terms[2];
  for (int part = 0; part < 2; part++)
    terms[part] = rp_mul(
        g, RP_LOAD(g, x, rp_scaled(g, at.at[0], columns, at.at[2]), at.at[1], rp_int(g, part)),
        RP_LOAD(g, twiddles, rp_int(g, part), at.at[1], at.at[2], at.at[3]));
  x = rp_map(g, x->type, shape, rp_add(g, terms[0], terms[1]));

  x = transform_rows(g, rp_reshape(g, x, RP_SHAPE(rows * height, columns, 2)),
                     (transform){columns, kept, t.parts, t.sign});
  x = rp_transpose(g, rp_reshape(g, x, RP_SHAPE(rows, height, kept, t.parts)),
                   (const int[]){0, 2, 1, 3});
  return rp_slice(g, rp_reshape(g, x, RP_SHAPE(rows, kept * height, t.parts)), 1, 0, t.bins);
}

static rp_value *signal_of(rp_call *c) {
  rp_value *x = rp_input_value(c, 0);
  rp_require_float(c->g, x);
  rp_require(c, x->shape.rank >= 2, "its signal needs two axes or more");
  return x;
}

static int64_t parts_of(rp_call *c, const rp_value *x) {
  int64_t parts = rp_fixed_dim(c->g, x, -1);
  rp_require(c, parts == 1 || parts == 2,
             "the last axis of its signal must have size 1 (real) or 2 (complex), not %lld",
             (long long)parts);
  return parts;
}

static void dft(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = signal_of(c);
  int last = x->shape.rank - 1;
  int axis = rp_axis(g,
                     c->opset < 20        ? rp_attr_int(c, "axis", 1)
                     : rp_has_input(c, 2) ? rp_input_int(c, 2)
                                          : -2,
                     last + 1);
  bool inverse = rp_attr_int(c, "inverse", 0), onesided = rp_attr_int(c, "onesided", 0),
       to_real = inverse && onesided;
  int64_t parts = parts_of(c, x), given = rp_fixed_dim(g, x, axis);
  int64_t length = rp_has_input(c, 1) ? rp_input_int(c, 1) : to_real ? 2 * (given - 1) : given;
  rp_require(c, axis < last && length > 0, "it needs a signal axis and a positive length");
  transform t = {length, onesided && !inverse ? length / 2 + 1 : length, to_real ? 1 : 2,
                 inverse ? 1 : -1};

  rp_shape shape = rp_shape_with(&x->shape, axis, rp_fixed(t.bins));
  x = rp_at_capacity(g, x);
  rp_shape others = rp_shape_with(&x->shape, axis, rp_fixed(1));
  others.rank--;
  const rp_shape *lines = RP_SHAPE(rp_shape_elements(&others), length, parts);
  rp_index at = rp_index_of(g, lines, 0), from;
  rp_unflatten(g, &others, at.at[0], from.at);
  from.at[axis] = at.at[1];
  from.at[last] = at.at[2];
  rp_expr sample = rp_load(g, x, from.at);
  if (to_real) { // Each bin stands for its mirror image too, unless it is its own.
    rp_expr twice = rp_with(g, RP_OP_MUL, at.at[1], 2);
    rp_expr paired = rp_in_range(g, rp_with(g, RP_OP_SUB, twice, 1), length - 1);
    sample = rp_select(g, paired, rp_add(g, sample, sample),
                       rp_when(g, rp_with(g, RP_OP_LE, twice, length), sample));
  }
  rp_value *y = transform_rows(g, rp_map(g, rp_wide(x->type), lines, sample), t);

  shape.dims[last] = rp_fixed(t.parts);
  from = at = rp_index_of(g, &shape, 0);
  from.at[axis] = rp_int(g, 0);
  rp_expr bin = RP_LOAD(g, y, rp_flatten(g, &others, from.at), at.at[axis], at.at[last]);
  rp_set_output(c, 0,
                rp_map(g, x->type, &shape, inverse ? rp_with(g, RP_OP_DIV, bin, length) : bin));
}

static void stft(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = signal_of(c), *window = rp_has_input(c, 2) ? rp_input_ranked(c, 2, 1) : NULL;
  if (x->shape.rank == 2) x = rp_unsqueeze(g, x, 2); // As PyTorch exports a real signal.
  rp_require(c, x->shape.rank == 3, "its signal must be batch x samples x parts");
  int64_t batch = x->shape.dims[0].value, samples = x->shape.dims[1].value, parts = parts_of(c, x);
  int64_t step = rp_input_int(c, 1);
  int64_t length = rp_has_input(c, 3) ? rp_input_int(c, 3)
                   : window           ? rp_fixed_dim(g, window, 0)
                                      : rp_fixed_dim(g, x, 1);
  rp_require(c,
             step > 0 && length > 0 && length <= samples &&
                 (!window || rp_fixed_dim(g, window, 0) == length),
             "frames of %lld samples, %lld apart, do not suit its signal of %lld or its window",
             (long long)length, (long long)step, (long long)samples);
  int64_t frames = (samples - length) / step + 1,
          bins = rp_attr_int(c, "onesided", 1) ? length / 2 + 1 : length;
  rp_expr room = rp_with(g, RP_OP_SUB, rp_dim_size(g, x->shape.dims[1]), length);
  if (room->lo < 0) rp_demand(g, rp_less(g, rp_int(g, -1), room), RP_FAULT_SHAPE);
  rp_shape result = *RP_SHAPE(0, 0, bins, 2);
  result.dims[0] = x->shape.dims[0];
  result.dims[1] = rp_dim_of(
      g, rp_with(g, RP_OP_ADD, rp_with(g, RP_OP_DIV, rp_with(g, RP_OP_MAX, room, 0), step), 1));
  x = rp_at_capacity(g, x);
  const rp_shape *shape = RP_SHAPE(batch, frames, length, parts);
  rp_index at = rp_index_of(g, shape, 0);
  rp_expr sample = RP_LOAD(g, x, at.at[0], rp_scaled(g, at.at[1], step, at.at[2]), at.at[3]);
  if (window) sample = rp_mul(g, sample, rp_cast(g, RP_LOAD(g, window, at.at[2]), sample->type));
  rp_value *y = rp_reshape(g, rp_map(g, rp_wide(x->type), shape, sample),
                           RP_SHAPE(batch * frames, length, parts));
  y = transform_rows(g, y, (transform){length, bins, 2, -1});
  rp_set_output(c, 0,
                rp_map(g, x->type, &result,
                       rp_element(g, rp_reshape(g, y, RP_SHAPE(batch, frames, bins, 2)))));
}

enum { HANN, HAMMING, BLACKMAN };

static void window(rp_call *c) {
  static const double cosines[][3] = {{0.5, -0.5}, {25.0 / 46, -21.0 / 46}, {0.42, -0.5, 0.08}};
  rp_graph *g = c->g;
  int64_t size = rp_small_size(c, "size", rp_input_int(c, 0)),
          period = size - !rp_attr_int(c, "periodic", 1);
  rp_expr angle =
      rp_by(g, RP_OP_MUL, rp_cast(g, rp_var(g, 0, size), RP_F64), 2 * M_PI / (double)period);
  rp_expr sum = rp_like(g, angle, cosines[c->variant][0]);
  for (int k = 1; k < 3; k++)
    sum = rp_add(g, sum,
                 rp_by(g, RP_OP_MUL, rp_unary(g, RP_OP_COS, rp_with(g, RP_OP_MUL, angle, k)),
                       cosines[c->variant][k]));
  rp_set_output(c, 0, rp_map(g, rp_attr_type(c, "output_datatype", RP_F32), RP_SHAPE(size), sum));
}

// log(1 + hertz / 700), of which the mel scale is a multiple.
static rp_expr pitch_of(rp_call *c, int k) {
  rp_input_value(c, k);
  return rp_unary(c->g, RP_OP_LOG1P,
                  rp_with(c->g, RP_OP_DIV, rp_cast(c->g, rp_input_scalar(c, k), RP_F64), 700));
}

static void mel_weights(rp_call *c) {
  rp_graph *g = c->g;
  int64_t bands = rp_small_size(c, "num_mel_bins", rp_input_int(c, 0)),
          length = rp_small_size(c, "dft_length", rp_input_int(c, 1));
  rp_input_value(c, 2);
  rp_expr rate = rp_cast(g, rp_input_scalar(c, 2), RP_F64), low = pitch_of(c, 3);
  rp_expr step = rp_with(g, RP_OP_DIV, rp_sub(g, pitch_of(c, 4), low), bands + 2), edges[3];
  const rp_shape *shape = RP_SHAPE(length / 2 + 1, bands);
  rp_index at = rp_index_of(g, shape, 0);
  for (int i = 0; i < 3; i++) {
    rp_expr pitch =
        rp_add(g, low, rp_mul(g, step, rp_cast(g, rp_with(g, RP_OP_ADD, at.at[1], i), RP_F64)));
    rp_expr hertz = rp_with(g, RP_OP_MUL, rp_unary(g, RP_OP_EXPM1, pitch), 700);
    edges[i] = rp_unary(g, RP_OP_FLOOR, rp_div(g, rp_with(g, RP_OP_MUL, hertz, length + 1), rate));
  }
  rp_expr bin = rp_cast(g, at.at[0], RP_F64);
  rp_expr foot = rp_select(g, rp_less(g, bin, edges[1]), edges[0], edges[2]);
  rp_expr slope = rp_div(g, rp_sub(g, bin, foot), rp_sub(g, edges[1], foot));
  rp_expr weight =
      rp_select(g, rp_equal(g, bin, edges[1]), rp_like(g, bin, 1),
                rp_when(g, rp_and(g, rp_less(g, edges[0], bin), rp_less(g, bin, edges[2])), slope));
  rp_set_output(c, 0, rp_map(g, rp_attr_type(c, "output_datatype", RP_F32), shape, weight));
}

RP_OPERATORS(RP_COUNTED_OP(DFT, 17, dft,
                           .note = "No prime factor of the length may be above 5792."),
             RP_COUNTED_OP(STFT, 17, stft),
             {.name = "HannWindow", .since = 17, .lower = window, .variant = HANN},
             {.name = "HammingWindow", .since = 17, .lower = window, .variant = HAMMING},
             {.name = "BlackmanWindow", .since = 17, .lower = window, .variant = BLACKMAN},
             {.name = "MelWeightMatrix", .since = 17, .lower = mel_weights});
