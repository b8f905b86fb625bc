// The quantised ops. Their integer products run as fp32 contractions, on the tuned kernels: fp32
// holds every partial sum exactly as long as few enough terms go into it. A target with
// products of bytes gets a deep one whole, in integers.
#include <math.h>

#include "compiler/graph/algorithms/lines.h"
#include "compiler/onnx/codes.h"
#include "compiler/onnx/layers.h"

// This many products of two differences of bytes stay below 2^24.
enum { EXACT_TERMS = 258 };

typedef struct {
  int64_t axis, block;
} granularity;

// The number that a scale or a zero point has for the element of `x` at the variables from 0: one
// for all, one along an axis, or one for each block along it. NULL if the input is left out.
static rp_expr parameter(rp_call *c, int k, const rp_value *x, granularity grain) {
  rp_graph *g = c->g;
  rp_value *p = rp_input_optional(c, k);
  if (!p) return NULL;
  if (rp_shape_elements(&p->shape) == 1)
    return rp_decode(g, rp_input_scalar(c, k), rp_input_type(c, k));
  int axis = rp_axis(g, grain.axis, x->shape.rank);
  int64_t size = rp_fixed_dim(g, x, axis);
  rp_index at = rp_index_of(g, &x->shape, 0);
  rp_shape expected = rp_line(rp_fixed(size));
  if (grain.block) {
    expected = rp_shape_with(&x->shape, axis, rp_fixed((size - 1) / grain.block + 1));
    at.at[axis] = rp_with(g, RP_OP_DIV, at.at[axis], grain.block);
  } else {
    at.at[0] = at.at[axis];
  }
  rp_require(c, rp_same_shape(&p->shape, &expected),
             "its input %d must have one element or the shape %s, not %s", k,
             rp_shape_text(g, &expected), rp_shape_text(g, &p->shape));
  return rp_decode(g, rp_load(g, p, at.at), rp_input_type(c, k));
}

static granularity granularity_of(rp_call *c) {
  granularity grain = {.axis = rp_attr_int(c, "axis", 1)};
  grain.block = rp_attr_int(c, "block_size", 0);
  rp_require(c, grain.block >= 0, "its block size cannot be negative");
  return grain;
}

static rp_expr scale_of(rp_call *c, int k, const rp_value *x, granularity grain) {
  rp_input_operand(c, k);
  rp_expr scale = rp_cast(c->g, parameter(c, k, x, grain), RP_F32);
  rp_require(c, scale->op != RP_OP_CONST || isfinite(scale->f),
             "its scale is %g, as when calibration meets an infinite attention mask. Quantise the "
             "model again without this tensor",
             scale->f);
  return scale;
}

static void give(rp_call *c, rp_dtype type, const rp_shape *shape, rp_expr held) {
  rp_set_operand(c, 0,
                 (rp_operand){.type = type, .value = rp_map(c->g, rp_held_as(type), shape, held)});
}

static void quantize(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0);
  granularity grain = granularity_of(c);
  rp_dtype zero_type = rp_has_input(c, 2) ? rp_input_type(c, 2) : RP_U8;
  rp_dtype type = rp_attr_type(c, "output_dtype", zero_type);
  rp_require(c, !rp_has_input(c, 2) || type == zero_type,
             "its output and its zero point differ in type");
  rp_dtype precision = rp_attr_type(c, "precision", rp_input_type(c, 1));
  if (rp_wide(precision) != RP_F32) precision = RP_F32;
  rp_expr number = rp_narrow(g, rp_decode(g, rp_element(g, x), rp_input_type(c, 0)), precision);
  rp_expr quotient =
      rp_narrow(g, rp_div(g, number, rp_narrow(g, scale_of(c, 1, x, grain), precision)), precision);
  rp_expr zero = parameter(c, 2, x, grain);
  give(
      c, type, &x->shape,
      rp_quantize(g, quotient, rp_like(g, quotient, 1), zero, type, rp_attr_int(c, "saturate", 1)));
}

static void dequantize(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0);
  granularity grain = granularity_of(c);
  rp_dtype from = rp_input_type(c, 0), type = rp_attr_type(c, "output_dtype", rp_input_type(c, 1));
  rp_require(c, rp_wide(type) == RP_F32, "its output cannot be %s", rp_dtype_name(type));
  rp_require(c, !rp_has_input(c, 2) || rp_input_type(c, 2) == from,
             "its input and its zero point differ in type");
  rp_expr scale = scale_of(c, 1, x, grain), zero = parameter(c, 2, x, grain);
  give(c, type, &x->shape, rp_dequantize(g, rp_decode(g, rp_element(g, x), from), scale, zero));
}

static void dynamic_quantize(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0);
  rp_require(c, x->type == RP_F32, "its input must be float32");
  rp_reduction r = rp_reduction_of(g, &x->shape, rp_axes_from(0, x->shape.rank), false);
  rp_expr term = rp_load(g, x, r.index.at), zero = rp_like(g, term, 0), one = rp_like(g, term, 1);
  rp_expr low =
      rp_least(g, rp_element(g, rp_reduce(g, RP_F32, &r.kept, &r.over, RP_OP_MIN, term)), zero);
  rp_expr high =
      rp_most(g, rp_element(g, rp_reduce(g, RP_F32, &r.kept, &r.over, RP_OP_MAX, term)), zero);
  // Nothing but zeros has no range. Its scale is 1, as onnxruntime has it.
  rp_value *scale = rp_map(g, RP_F32, &r.kept,
                           rp_select(g, rp_equal(g, low, high), one,
                                     rp_with(g, RP_OP_DIV, rp_sub(g, high, low), UINT8_MAX)));
  rp_value *point =
      rp_map(g, RP_U8, &r.kept,
             rp_quantize(g, rp_unary(g, RP_OP_NEG, low), rp_element(g, scale), NULL, RP_U8, true));
  give(c, RP_U8, &x->shape,
       rp_quantize(g, rp_element(g, x), rp_element(g, scale), rp_element(g, point), RP_U8, true));
  rp_set_output(c, 1, scale);
  rp_set_output(c, 2, point);
}

// As `parameter`, but a matmul's may also come with axes of size 1 that broadcast.
static rp_expr side_parameter(rp_call *c, int k, const rp_value *x, int64_t axis) {
  rp_value *p = rp_input_optional(c, k);
  if (!p || p->shape.rank <= 1 || rp_shape_elements(&p->shape) == 1)
    return parameter(c, k, x, (granularity){axis, 0});
  return rp_decode(c->g, rp_load_broadcast(c->g, p, &x->shape, rp_index_of(c->g, &x->shape, 0).at),
                   rp_input_type(c, k));
}

// Input `k` less its zero point, as fp32.
static rp_value *centred(rp_call *c, int k, int zero, int64_t axis) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, k);
  rp_dtype type = rp_input_type(c, k);
  rp_require(c, rp_dtype_bits(type) == 8 && type != RP_BOOL, "its input %d cannot be %s", k,
             rp_dtype_name(type));
  rp_expr number = rp_decode(g, rp_element(g, x), type);
  return rp_map(
      g, RP_F32, &x->shape,
      rp_dequantize(g, number, rp_number(g, RP_F32, 1), side_parameter(c, zero, x, axis)));
}

static rp_value *accumulated(rp_graph *g, rp_value *sum, rp_value *part) {
  return sum ? rp_map(g, RP_I32, &part->shape, rp_add(g, rp_element(g, sum), rp_element(g, part)))
             : part;
}

// In one map, whose form no pass changes.
static rp_value *as_integers(rp_graph *g, const rp_value *centred) {
  return rp_map(g, RP_I32, &centred->shape, centred->node->stores.items->expr);
}

static bool stays_whole(rp_call *c, const rp_value *a, const rp_value *b, int64_t terms) {
  const rp_value *zero = rp_input_optional(c, 2);
  return c->g->byte_products && terms > EXACT_TERMS && terms <= RP_DEEPEST_BYTE_SUM &&
         !a->constant && b->constant && (!zero || rp_shape_elements(&zero->shape) == 1);
}

static void matmul_integer(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *a = centred(c, 0, 2, -2), *b = centred(c, 1, 3, -1), *sum = NULL;
  int a_axis = rp_axis(g, -1, a->shape.rank),
      b_axis = rp_axis(g, b->shape.rank > 1 ? -2 : -1, b->shape.rank);
  int64_t depth = rp_fixed_dim(g, a, a_axis), each = EXACT_TERMS / 64 * 64;
  rp_dim_agree(g, rp_fixed(depth), rp_fixed(rp_fixed_dim(g, b, b_axis)));
  if (stays_whole(c, a, b, depth)) a = as_integers(g, a), b = as_integers(g, b), each = depth;
  for (int64_t first = 0; !sum || first < depth; first += each) {
    int64_t length = rp_min(each, depth - first);
    rp_value *left = rp_slice(g, a, a_axis, first, length);
    sum = accumulated(g, sum, rp_matmul(g, left, rp_slice(g, b, b_axis, first, length), RP_I32));
  }
  rp_set_output(c, 0, sum);
}

static void conv_integer(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = centred(c, 0, 2, 1), *weights = centred(c, 1, 3, 0), *sum = NULL;
  rp_window w = rp_window_of(c, x, weights);
  int64_t depth = rp_fixed_dim(g, weights, 1), taps = 1;
  for (int d = 0; d < w.rank; d++) taps *= w.kernel[d];
  int64_t each = EXACT_TERMS / taps;
  if (each > 8) each -= each % 8;
  if (!each || stays_whole(c, x, weights, taps * depth))
    x = as_integers(g, x), weights = as_integers(g, weights), each = depth;
  for (int64_t first = 0; !sum || first < depth; first += each)
    sum = accumulated(g, sum,
                      rp_convolve(g, x, weights, &w, rp_attr_int(c, "group", 1), first,
                                  rp_min(each, depth - first), RP_I32));
  rp_set_output(c, 0, sum);
}

// Sums that are about to be rounded to a byte need not be exact. Their type keeps them out of fp16.
static rp_dtype sum_type(rp_call *c) {
  return rp_dtype_is_float(rp_input_type(c, 0)) || rp_dtype_is_float(rp_input_type(c, 3)) ? RP_F32
                                                                                          : RP_I32;
}

// The inputs are a, its scale and zero point, the same of b, and the output's scale and zero point.
static void requantize(rp_call *c, const rp_value *sums, rp_expr sum, int64_t a_axis,
                       int64_t b_axis) {
  rp_graph *g = c->g;
  rp_expr scales[3];
  for (int i = 0; i < 3; i++) {
    int k = (const int[]){1, 4, 6}[i];
    rp_input_operand(c, k);
    scales[i] = rp_cast(g, side_parameter(c, k, sums, i ? b_axis : a_axis), RP_F32);
  }
  sum = rp_mul(g, rp_cast(g, sum, RP_F32), rp_div(g, rp_mul(g, scales[0], scales[1]), scales[2]));
  rp_dtype type = rp_input_type(c, 7);
  give(c, type, &sums->shape,
       rp_quantize(g, sum, rp_like(g, sum, 1), side_parameter(c, 7, sums, b_axis), type, true));
}

static void qlinear_matmul(rp_call *c) {
  rp_value *a = centred(c, 0, 2, -2), *b = centred(c, 3, 5, -1);
  rp_value *sums = rp_matmul(c->g, a, b, sum_type(c));
  requantize(c, sums, rp_element(c->g, sums), b->shape.rank > 1 ? -2 : -1, -1);
}

static void qlinear_conv(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = centred(c, 0, 2, 1), *weights = centred(c, 3, 5, 0),
           *bias = rp_input_optional(c, 8);
  rp_window w = rp_window_of(c, x, weights);
  rp_value *sums = rp_convolve(g, x, weights, &w, rp_attr_int(c, "group", 1), 0,
                               rp_fixed_dim(g, weights, 1), sum_type(c));
  rp_expr sum = rp_element(g, sums);
  if (bias) sum = rp_add(g, sum, rp_cast(g, rp_per_channel(g, bias, &sums->shape), sum->type));
  rp_input_scalar(c, 1);
  requantize(c, sums, sum, 1, 1);
}

RP_OPERATORS(RP_CODED_OP(QuantizeLinear, 10, quantize),
             RP_CODED_OP(DequantizeLinear, 10, dequantize),
             RP_COUNTED_OP(DynamicQuantizeLinear, 11, dynamic_quantize),
             RP_COUNTED_OP(MatMulInteger, 10, matmul_integer),
             RP_COUNTED_OP(ConvInteger, 10, conv_integer),
             RP_CODED_OP(QLinearMatMul, 10, qlinear_matmul),
             RP_COUNTED_OP(QLinearConv, 10, qlinear_conv));
