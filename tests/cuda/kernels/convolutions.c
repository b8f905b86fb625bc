#include "cuda/kernels/convolutions.h"

// With `groups` of 0, a depthwise convolution.
static rp_value *convolve(rp_graph *g, rp_value *x, int64_t filters, int64_t groups, int64_t size,
                          int64_t stride, rp_dtype type) {
  const rp_dim *in = x->shape.dims;
  int64_t channels = groups ? in[1].value / groups : 1,
          sizes[] = {random_below(4) ? size : 1, size};
  if (!groups) filters = groups = in[1].value;
  int64_t dims[] = {in[0].value, filters, 0, 0};
  rp_expr v[7], at[4];
  rp_vars(g, SHAPE(channels, sizes[0], sizes[1]), 4, v + 4);
  for (int d = 2; d < 4; d++) {
    // Each end has a padding of its own, and a negative one crops.
    int64_t taps = sizes[d - 2], dilation = taps < 5 ? ONE_OF(1, 1, 2) : 1,
            step = d == 3 ? stride : ONE_OF(1, 1, 2);
    int64_t before = random_below(taps + 2) - 1, after = random_below(taps + 1);
    dims[d] = rp_max(in[d].value + before + after - (taps - 1) * dilation - 1, 0) / step + 1;
    at[d] = rp_with(g, RP_OP_SUB,
                    rp_add(g, rp_with(g, RP_OP_MUL, rp_var(g, d, dims[d]), step),
                           rp_with(g, RP_OP_MUL, v[d + 3], dilation)),
                    before);
  }
  const rp_shape *shape = SHAPE(dims[0], dims[1], dims[2], dims[3]);
  rp_value *w = random_weight(g, RP_F32, SHAPE(filters, channels, sizes[0], sizes[1]));
  rp_vars(g, shape, 0, v);
  at[0] = v[0];
  at[1] = rp_add(g, rp_with(g, RP_OP_MUL, rp_with(g, RP_OP_DIV, v[1], filters / groups), channels),
                 v[4]);
  rp_value *sum = rp_contract(g, RP_F32, shape, SHAPE(channels, sizes[0], sizes[1]),
                              rp_load(g, x, at), AT(w, v[1], v[4], v[5], v[6]));
  return rp_map(g, type, shape, rp_binary(g, RP_OP_MAX, rp_load(g, sum, v), number(g, -1)));
}

// The second convolution reads channels last, as the first was asked to write them.
static rp_value *convolutions_of(rp_graph *g, rp_dtype type, int64_t groups) {
  int64_t images = ONE_OF(1, 2), channels = ONE_OF(3, 8), height = ONE_OF(13, 14),
          width = ONE_OF(13, 18);
  rp_value *x = random_input(g, type, SHAPE(images, channels, height, width));
  x = convolve(g, x, ONE_OF(20, 24, 64, 64, 128), 1, ONE_OF(1, 3, 3, 2), ONE_OF(1, 1, 2), type);
  return convolve(g, x, ONE_OF(16, 40), groups, ONE_OF(1, 3, 3, 2), ONE_OF(1, 1, 2), type);
}

// The middle one reads and writes channels last, at stride 1.
rp_value *windows(rp_graph *g, rp_dtype type) {
  int64_t images = ONE_OF(1, 2), height = ONE_OF(1, 9, 12), width = ONE_OF(9, 14, 20);
  rp_value *x = random_input(g, type, SHAPE(images, 4, height, width));
  x = convolve(g, x, ONE_OF(8, 16, 18, 24, 32, 40, 64, 75, 96), 1, 1, 1, type);
  x = convolve(g, x, ONE_OF(7, 16, 40), 1, ONE_OF(2, 3, 3, 5), 1, type);
  return convolve(g, x, 8, 1, 1, 1, type);
}

// Branches of one or two convolutions that need nothing of each other.
rp_value *branches(rp_graph *g, rp_dtype type) {
  rp_value *x = random_input(g, type, SHAPE(1, 4, ONE_OF(6, 12), ONE_OF(9, 14)));
  x = convolve(g, x, ONE_OF(32, 64, 192), 1, 1, 1, type);
  const rp_shape *shape = SHAPE(1, 40, 12, 14);
  rp_expr v[4], total = number(g, 0);
  rp_vars(g, shape, 0, v);
  for (int64_t count = ONE_OF(2, 3, 7); count--;) {
    rp_value *y = convolve(g, x, ONE_OF(16, 40), 1, ONE_OF(1, 3), ONE_OF(1, 1, 2), type);
    if (random_below(2)) y = convolve(g, y, ONE_OF(7, 24), 1, ONE_OF(1, 3), 1, type);
    total = rp_add(g, total, rp_load(g, y, v));
  }
  return rp_map(g, type, shape, total);
}

rp_value *convolutions(rp_graph *g, rp_dtype type) { return convolutions_of(g, type, 1); }
rp_value *depthwise(rp_graph *g, rp_dtype type) { return convolutions_of(g, type, 0); }

// Before a pointwise convolution, a depthwise one or a gate for each channel.
rp_value *into_pointwise(rp_graph *g, rp_dtype type) {
  rp_value *x = random_input(g, type, SHAPE(ONE_OF(1, 2), 4, ONE_OF(5, 7), ONE_OF(7, 12)));
  int64_t channels = ONE_OF(8, 24, 72, 128, 200, 336);
  x = convolve(g, x, channels, 1, 1, 1, type);
  rp_expr v[5];
  rp_vars(g, &x->shape, 0, v);
  if (random_below(2))
    x = convolve(g, x, 0, 0, ONE_OF(3, 5), ONE_OF(1, 2), type);
  else // The gate reads a neighbour, so that it does not join the first convolution.
    x = rp_map(g, type, &x->shape,
               rp_add(g, rp_mul(g, rp_load(g, x, v), AT(x, v[0], v[1], rp_int(g, 0), rp_int(g, 1))),
                      number(g, 1)));
  rp_shape shape = x->shape;
  shape.dims[1].value = ONE_OF(12, 40, 136);
  rp_vars(g, &shape, 0, v);
  v[4] = rp_var(g, 4, channels);
  return rp_contract(
      g, type, &shape, SHAPE(channels), AT(x, v[0], v[4], v[2], v[3]),
      AT(random_weight(g, RP_F32, SHAPE(shape.dims[1].value, channels)), v[1], v[4]));
}

// Depthwise, on a side that the dilation divides.
rp_value *dilated(rp_graph *g, rp_dtype type) {
  int64_t dilation = ONE_OF(2, 4), side = dilation * ONE_OF(3, 4), channels = ONE_OF(6, 16);
  rp_value *x = random_input(g, type, SHAPE(side, side, channels));
  rp_expr v[5], at[2];
  rp_vars(g, SHAPE(side, side, channels, 3, 3), 0, v);
  for (int d = 0; d < 2; d++)
    at[d] = rp_add(g, v[d], rp_with(g, RP_OP_MUL, rp_with(g, RP_OP_SUB, v[3 + d], 1), dilation));
  return rp_contract(g, type, &x->shape, SHAPE(3, 3), AT(x, at[0], at[1], v[2]),
                     AT(random_weight(g, RP_F32, SHAPE(channels, 3, 3)), v[2], v[3], v[4]));
}

// A convolution's channels and another's of half of them, side by side and convolved again.
rp_value *concatenation(rp_graph *g, rp_dtype type) {
  enum { SIDE = 27, HALF = 64 };
  rp_value *x = random_input(g, type, SHAPE(1, 4, SIDE, SIDE));
  rp_expr v[6], zero = rp_int(g, 0);
  rp_vars(g, SHAPE(1, 2 * HALF, SIDE, SIDE, 4), 0, v);
  rp_value *first =
      rp_contract(g, type, SHAPE(1, 2 * HALF, SIDE, SIDE), SHAPE(4), AT(x, zero, v[4], v[2], v[3]),
                  AT(random_weight(g, RP_F32, SHAPE(2 * HALF, 4)), v[1], v[4]));
  rp_vars(g, SHAPE(1, HALF, SIDE, SIDE, 2, HALF), 0, v);
  rp_value *second =
      rp_contract(g, type, SHAPE(1, HALF, SIDE, SIDE), SHAPE(2, HALF),
                  AT(first, zero, rp_with(g, RP_OP_ADD, v[5], HALF),
                     rp_sub(g, rp_add(g, v[2], v[4]), rp_int(g, 1)), v[3]),
                  AT(random_weight(g, RP_F32, SHAPE(HALF, 2, HALF)), v[1], v[4], v[5]));
  rp_vars(g, SHAPE(1, 3 * HALF, SIDE, SIDE), 0, v);
  rp_expr tail = AT(second, zero, rp_with(g, RP_OP_SUB, v[1], 2 * HALF), v[2], v[3]);
  if (random_below(2)) tail = rp_unary(g, RP_OP_TANH, tail); // No mere copy.
  rp_value *both =
      rp_map(g, type, SHAPE(1, 3 * HALF, SIDE, SIDE),
             rp_select(g, rp_with(g, RP_OP_LT, v[1], 2 * HALF), rp_load(g, first, v), tail));
  rp_vars(g, SHAPE(1, 8, SIDE, SIDE, 3 * HALF), 0, v);
  return rp_contract(g, type, SHAPE(1, 8, SIDE, SIDE), SHAPE(3 * HALF),
                     AT(both, zero, v[4], v[2], v[3]),
                     AT(random_weight(g, RP_F32, SHAPE(8, 3 * HALF)), v[1], v[4]));
}
