// The ops that read an image at coordinates that come from data, and Col2Im.
#include "compiler/onnx/ops/taps.h"

typedef enum { ZEROS, BORDER, REFLECTION } padding;

// Folds `x` into the range from `low` to `low + span`, as between two mirrors.
static rp_expr reflect(rp_graph *g, rp_expr x, double low, rp_expr span) {
  rp_expr lap = rp_by(g, RP_OP_MUL, span, 2);
  x = rp_binary(g, RP_OP_MOD, rp_unary(g, RP_OP_ABS, rp_by(g, RP_OP_SUB, x, low)), lap);
  return rp_when(g, rp_less(g, rp_like(g, x, 0), span),
                 rp_by(g, RP_OP_ADD, rp_least(g, x, rp_sub(g, lap, x)), low));
}

// The coordinate is brought near the image first, so that one of any size gives exact positions.
static rp_taps grid_taps(rp_graph *g, rp_expr x, rp_dim dim, int count, padding pad, bool corners) {
  double low = corners ? 0 : -0.5;
  rp_expr last = rp_with(g, RP_OP_SUB, rp_dim_size(g, dim), 1);
  rp_expr span = rp_cast(g, rp_with(g, RP_OP_ADD, last, !corners), x->type);
  x = rp_mul(g, rp_with(g, RP_OP_ADD, x, 1), rp_by(g, RP_OP_MUL, span, 0.5));
  if (!corners) x = rp_by(g, RP_OP_ADD, x, low);
  x = pad == REFLECTION ? reflect(g, x, low, span) : rp_clamp(g, x, -3, (double)dim.value + 2);
  if (pad != ZEROS && count < 4)
    x = rp_least(g, rp_by(g, RP_OP_MAX, x, 0), rp_cast(g, last, x->type));
  rp_taps taps = rp_taps_around(g, count == 1 ? rp_unary(g, RP_OP_RINT, x) : x, dim.value,
                                (int)rp_max(count, 2));
  taps.count = count;
  for (int i = 0; i < count && pad != ZEROS; i++) {
    rp_expr at = taps.position[i];
    if (pad == REFLECTION && count == 4)
      at = rp_cast(g, reflect(g, rp_cast(g, at, x->type), low, span), RP_I64);
    taps.position[i] = rp_least(g, rp_with(g, RP_OP_MAX, at, 0), last);
  }
  return taps;
}

static void grid_sample(rp_call *c) {
  static const int counts[] = {2, 1, 4, 2, 4};
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0), *grid = rp_input_ranked(c, 1, x->shape.rank);
  int spatial = x->shape.rank - 2,
      count = counts[rp_attr_choice(c, "mode", "linear|nearest|cubic|bilinear|bicubic")];
  padding pad = (padding)rp_attr_choice(c, "padding_mode", "zeros|border|reflection");
  bool corners = rp_attr_int(c, "align_corners", 0);
  rp_require_float(g, grid);
  rp_require(c, spatial > 0 && rp_fixed_dim(g, grid, -1) == spatial,
             "its grid (%s) does not suit its input (%s)", rp_shape_text(g, &grid->shape),
             rp_shape_text(g, &x->shape));
  if (count > 1 && spatial * count > 16)
    rp_unsupported(c, "interpolating over %d axes is past the limit of %d", spatial, 16 / count);
  rp_shape shape = x->shape;
  shape.dims[0] = rp_dim_agree(g, x->shape.dims[0], grid->shape.dims[0]);
  for (int d = 0; d < spatial; d++) shape.dims[d + 2] = grid->shape.dims[d + 1];
  rp_index at = rp_index_of(g, &shape, 0), point = at;
  for (int d = 0; d < spatial; d++) point.at[d + 1] = at.at[d + 2];
  rp_taps taps[RP_MAX_RANK] = {0};
  for (int d = 0; d < spatial; d++) {
    point.at[spatial + 1] = rp_int(g, spatial - 1 - d);
    rp_expr coordinate = rp_load(g, grid, point.at);
    if (x->type == RP_F64) coordinate = rp_cast(g, coordinate, RP_F64);
    rp_taps along = grid_taps(g, coordinate, x->shape.dims[d + 2], count, pad, corners);
    at.at[d + 2] = along.position[0];
    if (count > 1) taps[d + 2] = along;
  }
  rp_set_output(c, 0, rp_map(g, x->type, &shape, rp_blend(g, rp_at_capacity(g, x), at, taps)));
}

static void affine_grid(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *theta = rp_input_ranked(c, 0, 3);
  rp_shape image = rp_input_shape(c, 1), shape = rp_line(image.dims[0]);
  bool corners = rp_attr_int(c, "align_corners", 0);
  int spatial = image.rank - 2;
  rp_require_float(g, theta);
  rp_require(
      c,
      spatial > 0 &&
          rp_conform(g, &theta, RP_DIMS(image.dims[0], rp_fixed(spatial), rp_fixed(spatial + 1))),
      "its theta (%s) does not suit its size", rp_shape_text(g, &theta->shape));
  for (int d = 0; d < spatial; d++) rp_shape_push(g, &shape, image.dims[d + 2]);
  rp_shape_push(g, &shape, rp_fixed(spatial));
  rp_index at = rp_index_of(g, &shape, 0);
  rp_expr sum = RP_LOAD(g, theta, at.at[0], at.at[spatial + 1], rp_int(g, spatial));
  for (int d = 0; d < spatial; d++) {
    rp_small_size(c, "size", image.dims[d + 2].value);
    rp_expr length = rp_dim_size(g, image.dims[d + 2]), one = rp_int(g, 1);
    rp_expr x = rp_scaled(
        g, at.at[d + 1], 2,
        rp_select(g, rp_less(g, one, length), rp_sub(g, one, length), rp_int(g, -corners)));
    x = rp_div(g, rp_cast(g, x, sum->type),
               rp_cast(g, rp_most(g, rp_with(g, RP_OP_SUB, length, corners), one), sum->type));
    sum = rp_add(
        g, sum,
        rp_mul(g, x, RP_LOAD(g, theta, at.at[0], at.at[spatial + 1], rp_int(g, spatial - 1 - d))));
  }
  rp_set_output(c, 0, rp_map(g, theta->type, &shape, sum));
}

// What each tap of each window sees: batch x channel x tap x output position.
static rp_value *deformed_columns(rp_call *c, rp_value *x, const rp_window *w,
                                  const rp_shape *kernel, const rp_shape *places) {
  rp_graph *g = c->g;
  int64_t batch = x->shape.dims[0].value, channels = x->shape.dims[1].value;
  int64_t groups = rp_attr_int(c, "offset_group", 1), count = rp_shape_elements(kernel);
  rp_require(c, groups > 0 && channels % groups == 0, "offset_group must divide its %lld channels",
             (long long)channels);
  rp_value *offsets = rp_input_value(c, 2), *mask = rp_input_optional(c, 4);
  rp_shape expected = *RP_SHAPE(batch, groups * count);
  for (int d = 0; d < w->rank; d++) rp_shape_push(g, &expected, places->dims[d]);
  rp_require(c, !mask || rp_same_shape(&mask->shape, &expected), "its mask must have the shape %s",
             rp_shape_text(g, &expected));
  expected.dims[1].value *= w->rank;
  rp_require(c, rp_same_shape(&offsets->shape, &expected), "its offsets must have the shape %s",
             rp_shape_text(g, &expected));
  rp_require_same_type(g, x, offsets);
  rp_shape shape = *RP_SHAPE(batch, channels, count);
  for (int d = 0; d < w->rank; d++) rp_shape_push(g, &shape, places->dims[d]);
  rp_index at = rp_index_of(g, &shape, 0), source = at, tap;
  rp_unflatten(g, kernel, at.at[2], tap.at);
  for (int d = 0; d < w->rank; d++) source.at[d + 2] = at.at[d + 3];
  rp_expr row = rp_scaled(g, rp_with(g, RP_OP_DIV, at.at[1], channels / groups), count, at.at[2]);
  rp_taps taps[RP_MAX_RANK] = {0};
  for (int d = 0; d < w->rank; d++) {
    source.at[1] = rp_scaled(g, row, w->rank, rp_int(g, d));
    rp_expr offset = rp_load(g, offsets, source.at);
    rp_expr base = rp_cast(g, rp_window_position(g, w, d, at.at[d + 3], tap.at[d]), offset->type);
    taps[d + 2] = rp_taps_around(g, rp_add(g, base, offset), w->input[d], 2);
  }
  rp_expr value = rp_blend(g, x, at, taps);
  source.at[1] = row;
  if (mask) value = rp_mul(g, value, rp_cast(g, rp_load(g, mask, source.at), value->type));
  return rp_map(g, x->type, &shape, value);
}

static void deform_conv(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0), *weights = rp_input_ranked(c, 1, x->shape.rank);
  rp_require_float(g, x);
  rp_require_same_type(g, x, weights);
  rp_window w = rp_window_of(c, x, weights);
  if (w.rank > 6) rp_unsupported(c, "%d spatial axes are past the limit of 6", w.rank);
  int64_t groups = rp_attr_int(c, "group", 1), maps = weights->shape.dims[0].value,
          depth = weights->shape.dims[1].value;
  rp_require(c,
             groups > 0 && maps % groups == 0 && x->shape.dims[1].value / groups == depth &&
                 x->shape.dims[1].value % groups == 0,
             "its weights (%s) do not suit its input (%s) in %lld groups",
             rp_shape_text(g, &weights->shape), rp_shape_text(g, &x->shape), (long long)groups);
  rp_shape kernel = rp_shape_of(w.rank, w.kernel), places = rp_shape_of(w.rank, w.output);
  int64_t count = rp_shape_elements(&kernel), batch = x->shape.dims[0].value,
          area = rp_shape_elements(&places);
  rp_value *columns = deformed_columns(c, x, &w, &kernel, &places);
  rp_value *y = rp_matmul(g, rp_reshape(g, weights, RP_SHAPE(groups, maps / groups, depth * count)),
                          rp_reshape(g, columns, RP_SHAPE(batch, groups, depth * count, area)),
                          rp_wide(x->type));
  rp_shape shape = *RP_SHAPE(batch, maps);
  for (int d = 0; d < w.rank; d++) rp_shape_push(g, &shape, places.dims[d]);
  rp_expr result = rp_element(g, rp_reshape(g, y, &shape));
  rp_value *bias = rp_input_optional(c, 3);
  if (bias) {
    rp_require(c, rp_same_shape(&bias->shape, RP_SHAPE(maps)), "its bias must have %lld elements",
               (long long)maps);
    result = rp_add(g, result, rp_cast(g, RP_LOAD(g, bias, rp_var(g, 1, maps)), result->type));
  }
  rp_set_output(c, 0, rp_map(g, x->type, &shape, result));
}

// Each pixel sums, over the taps, the one window that has that tap on it. Only every few taps
// can have one, as where frames of sound overlap.
static void col2im(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_ranked(c, 0, 3);
  rp_ints image = rp_input_ints(c, 1), block = rp_input_ints(c, 2);
  int rank = (int)image.count;
  rp_require(c, image.count == block.count && image.count > 0 && image.count <= RP_MAX_RANK - 2,
             "image_shape and block_shape must have one length, from 1 to %d", RP_MAX_RANK - 2);
  int64_t strides[RP_MAX_RANK], dilations[RP_MAX_RANK], pads[2 * RP_MAX_RANK];
  rp_attr_array(c, "strides", rank, 1, strides);
  rp_attr_array(c, "dilations", rank, 1, dilations);
  rp_attr_array(c, "pads", 2 * rank, 0, pads);
  rp_shape kernel = rp_shape_of(rank, block.items), places = kernel,
           shape = *RP_SHAPE(x->shape.dims[0].value, 0);
  for (int d = 0; d < rank; d++) {
    int64_t room = rp_small_size(c, "image_shape", image.items[d]) +
                   rp_small_size(c, "pads", pads[d]) + rp_small_size(c, "pads", pads[rank + d]) -
                   rp_small_size(c, "dilations", dilations[d]) *
                       (rp_small_size(c, "block_shape", block.items[d]) - 1) -
                   1;
    rp_require(c, strides[d] > 0 && dilations[d] > 0 && block.items[d] > 0 && room >= 0,
               "no block fits axis %d of the image", d);
    places.dims[d].value = room / strides[d] + 1;
    rp_shape_push(g, &shape, rp_fixed(image.items[d]));
  }
  int64_t count = rp_shape_elements(&kernel);
  shape.dims[1].value = x->shape.dims[1].value / count;
  rp_require(c,
             x->shape.dims[1].value % count == 0 &&
                 x->shape.dims[2].value == rp_shape_elements(&places),
             "its input (%s) does not hold %s blocks of %s", rp_shape_text(g, &x->shape),
             rp_shape_text(g, &places), rp_shape_text(g, &kernel));
  rp_shape over = kernel;
  for (int d = 0; d < rank; d++)
    if (dilations[d] == 1) over.dims[d].value = rp_ceil_div(block.items[d], strides[d]);
  rp_index at = rp_index_of(g, &shape, 0), tap = rp_index_of(g, &over, shape.rank), place;
  rp_expr hit = rp_bool(g, true);
  for (int d = 0; d < rank; d++) {
    rp_expr pixel = rp_with(g, RP_OP_ADD, at.at[d + 2], pads[d]);
    if (dilations[d] == 1)
      tap.at[d] = rp_scaled(g, tap.at[d], strides[d], rp_with(g, RP_OP_MOD, pixel, strides[d]));
    rp_expr start = rp_scaled(g, tap.at[d], -dilations[d], pixel);
    hit = rp_and(g, hit, rp_in_range(g, tap.at[d], block.items[d]));
    place.at[d] = rp_with(g, RP_OP_DIV, start, strides[d]);
    hit = rp_and(g, rp_and(g, hit, rp_in_range(g, place.at[d], places.dims[d].value)),
                 rp_with(g, RP_OP_EQ, rp_with(g, RP_OP_MOD, start, strides[d]), 0));
  }
  rp_expr term =
      RP_LOAD(g, x, at.at[0], rp_scaled(g, at.at[1], count, rp_flatten(g, &kernel, tap.at)),
              rp_flatten(g, &places, place.at));
  rp_set_output(c, 0,
                rp_reduce(g, x->type, &shape, &over, x->type == RP_BOOL ? RP_OP_MAX : RP_OP_ADD,
                          rp_when(g, hit, term)));
}

RP_OPERATORS(RP_COUNTED_OP(GridSample, 16, grid_sample),
             {.name = "GridSample",
              .since = 1,
              .lower = grid_sample,
              .flags = RP_TAKES_COUNTED,
              .domain = "com.microsoft"},
             RP_COUNTED_OP(AffineGrid, 20, affine_grid),
             {.name = "DeformConv", .since = 19, .lower = deform_conv},
             {.name = "Col2Im", .since = 18, .lower = col2im});
