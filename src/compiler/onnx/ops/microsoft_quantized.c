// onnxruntime's quantised ops. Products are exact in integers; the others dequantise, apply the
// plain op and quantise again, which fuses into one step.
#include "compiler/onnx/codes.h"
#include "compiler/onnx/ops/microsoft.h"
#include "compiler/onnx/ops/taps.h"

static rp_expr scale_of(rp_call *c, int k) {
  rp_input_value(c, k);
  return rp_cast(c->g, rp_input_scalar(c, k), RP_F32);
}

// Input `k`, whose scale and zero point follow it.
static rp_value *dequantized(rp_call *c, int k) {
  rp_value *x = rp_input_value(c, k);
  rp_require(c, x->type == RP_U8 || x->type == RP_I8, "its input %d must be of 8-bit integers", k);
  return rp_map(
      c->g, RP_F32, &x->shape,
      rp_dequantize(c->g, rp_element(c->g, x), scale_of(c, k + 1), rp_input_scalar(c, k + 2)));
}

// By the scale at input `k` and the zero point after it, or else to the type of input 0.
static void set_quantized(rp_call *c, rp_value *y, int k) {
  rp_dtype type = rp_input_type(c, rp_has_input(c, k + 1) ? k + 1 : 0);
  rp_set_output(c, 0,
                rp_map(c->g, type, &y->shape,
                       rp_quantize(c->g, rp_element(c->g, y), scale_of(c, k),
                                   rp_input_scalar(c, k + 1), type, true)));
}

static rp_value *apply(rp_call *c, const char *name, rp_value *x) {
  return rp_call_op(c, name, 1, &x);
}

static rp_value *move_channels(rp_call *c, rp_value *x, bool to_front) {
  int order[RP_MAX_RANK] = {0}, rank = x->shape.rank;
  if (!rp_attr_int(c, "channels_last", 0)) return x;
  for (int d = 1; d < rank; d++) order[d] = 1 + (d + (to_front ? rank - 3 : 0)) % (rank - 1);
  return rp_transpose(c->g, x, order);
}

enum { ADD, MUL, SIGMOID, LEAKY_RELU, AVERAGE_POOL, GLOBAL_POOL };
static const char *const plain_names[] = {"Add",       "Mul",         "Sigmoid",
                                          "LeakyRelu", "AveragePool", "GlobalAveragePool"};

static void binary(rp_call *c) {
  set_quantized(c,
                rp_call_op(c, plain_names[c->variant], 2,
                           (rp_value *[]){dequantized(c, 0), dequantized(c, 3)}),
                6);
}

static void unary(rp_call *c) {
  rp_value *x = move_channels(c, dequantized(c, 0), true);
  set_quantized(c, move_channels(c, apply(c, plain_names[c->variant], x), false), 3);
}

static void reduce_mean(rp_call *c) {
  rp_ints axes = rp_attr_ints(c, "axes");
  rp_value *inputs[] = {dequantized(c, 0),
                        rp_constant(c->g, RP_I64, RP_SHAPE(axes.count), axes.items)};
  set_quantized(c, rp_call_op(c, "ReduceMean", 2, inputs), 3);
}

static void softmax(rp_call *c) {
  rp_value *x = dequantized(c, 0);
  int rank = x->shape.rank, axis = rp_axis(c->g, rp_attr_int(c, "axis", -1), rank);
  uint32_t axes = rp_attr_required_int(c, "opset") < 13 ? rp_axes_from(axis, rank) : 1U << axis;
  set_quantized(c, rp_softmax(c->g, x, axes, false, RP_F32), 3);
}

static void concat(rp_call *c) {
  rp_require(c, c->input_count >= 5 && c->input_count % 3 == 2,
             "it needs a scale and a zero point for its output and for each input");
  int count = c->input_count / 3;
  rp_value **parts = RP_NEW(c->g->arena, rp_value *, (size_t)count);
  for (int i = 0; i < count; i++) parts[i] = dequantized(c, 2 + 3 * i);
  set_quantized(c, rp_call_op(c, "Concat", count, parts), 0);
}

static void where(rp_call *c) {
  set_quantized(
      c,
      rp_call_op(c, "Where", 3,
                 (rp_value *[]){rp_input_value(c, 0), dequantized(c, 1), dequantized(c, 4)}),
      7);
}

static void channels_last_pool(rp_call *c) {
  rp_value *x = rp_transpose(c->g, rp_input_ranked(c, 0, 4), (const int[]){0, 3, 1, 2});
  rp_set_output(c, 0, rp_transpose(c->g, apply(c, "MaxPool", x), (const int[]){0, 2, 3, 1}));
}

// Input `k` of QEmbedLayerNormalization, or just its rows `ids`, as f32.
static rp_value *embedded(rp_call *c, int k, rp_value *ids) {
  rp_value *x = rp_input_value(c, k);
  if (ids) x = rp_call_op(c, "Gather", 2, (rp_value *[]){x, ids});
  return rp_map(
      c->g, RP_F32, &x->shape,
      rp_dequantize(c->g, rp_element(c->g, x), scale_of(c, k + 6), rp_input_scalar(c, k + 11)));
}

static void embed_norm(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *ids = rp_input_ranked(c, 0, 2), *mask = rp_input_optional(c, 7);
  rp_shape rows = rp_line(ids->shape.dims[0]), tokens = rp_line(ids->shape.dims[1]);
  rp_value *positions = rp_map(g, RP_I64, &tokens, rp_var(g, 0, tokens.dims->value));
  rp_value *x = rp_plus(g, embedded(c, 2, ids), embedded(c, 3, positions), RP_F32);
  if (rp_has_input(c, 1)) x = rp_plus(g, x, embedded(c, 4, rp_input_ranked(c, 1, 2)), RP_F32);
  rp_value *scale = embedded(c, 5, NULL), *bias = embedded(c, 6, NULL);
  rp_set_output(c, 0,
                rp_normalize(g, x, rp_moments_of(g, x, 1U << 2, true),
                             rp_attr_float(c, "epsilon", 1e-12), scale, bias, RP_F32));
  rp_expr open = mask ? rp_load_broadcast(g, mask, &ids->shape, rp_index_of(g, &ids->shape, 0).at)
                      : rp_int(g, 0);
  rp_set_output(c, 1,
                rp_reduce(g, RP_I32, &rows, &tokens, RP_OP_ADD, rp_with(g, RP_OP_EQ, open, 1)));
}

// The ops that repeat one of the default domain.
enum { QUANTIZE, DEQUANTIZE, CONVOLVE };

static void as_default(rp_call *c) {
  static const char *const names[] = {"QuantizeLinear", "DequantizeLinear", "QLinearConv"};
  rp_value *inputs[9];
  rp_require(c, c->input_count <= 9, "it has too many inputs");
  for (int k = 0; k < 9; k++)
    inputs[k] = k ? rp_input_optional(c, k) : move_channels(c, rp_input_value(c, 0), true);
  rp_set_output(c, 0,
                move_channels(c, rp_call_op(c, names[c->variant], c->input_count, inputs), false));
}

static rp_value *scaled(rp_graph *g, rp_value *sums, rp_value *a_scale, rp_value *b_scale,
                        double alpha) {
  rp_index at = rp_index_of(g, &sums->shape, 0);
  rp_expr scale = rp_mul(g, rp_cast(g, rp_load_broadcast(g, a_scale, &sums->shape, at.at), RP_F32),
                         rp_cast(g, rp_load_broadcast(g, b_scale, &sums->shape, at.at), RP_F32));
  return rp_map(
      g, RP_F32, &sums->shape,
      rp_mul(g, rp_cast(g, rp_element(g, sums), RP_F32), rp_by(g, RP_OP_MUL, scale, alpha)));
}

rp_value *rp_scaled_product(rp_call *c, rp_value *a, rp_value *a_scale, rp_value *a_zero,
                            rp_value *b, rp_value *b_scale, rp_value *b_zero) {
  return scaled(c->g, rp_call_op(c, "MatMulInteger", 4, (rp_value *[]){a, b, a_zero, b_zero}),
                a_scale, b_scale, 1);
}

static void integer_matmul(rp_call *c) {
  rp_value *y =
      rp_scaled_product(c, rp_input_value(c, 0), rp_input_value(c, 2), rp_input_optional(c, 4),
                        rp_input_value(c, 1), rp_input_value(c, 3), rp_input_optional(c, 5));
  rp_set_output(c, 0, rp_plus(c->g, y, rp_input_optional(c, 6), rp_input_type(c, 2)));
}

static void dynamic_matmul(rp_call *c) {
  rp_value *a = rp_input_value(c, 0), *parts[3];
  rp_call_op_for(c, "DynamicQuantizeLinear", 1, &a, 3, parts);
  rp_value *y = rp_scaled_product(c, parts[0], parts[1], parts[2], rp_input_value(c, 1),
                                  rp_input_value(c, 2), rp_input_optional(c, 3));
  rp_set_output(c, 0, rp_plus(c->g, y, rp_input_optional(c, 4), a->type));
}

static rp_value *matrix_of(rp_call *c, int k, const char *swap) {
  rp_value *x = rp_input_ranked(c, k, 2);
  return rp_attr_int(c, swap, 0) ? rp_transpose(c->g, x, (const int[]){1, 0}) : x;
}

static void gemm(rp_call *c) {
  rp_value *inputs[] = {matrix_of(c, 0, "transA"), matrix_of(c, 3, "transB"),
                        rp_input_optional(c, 2), rp_input_optional(c, 5)};
  rp_value *sums =
      rp_plus(c->g, rp_call_op(c, "MatMulInteger", 4, inputs), rp_input_optional(c, 6), RP_I32);
  rp_value *y =
      scaled(c->g, sums, rp_input_value(c, 1), rp_input_value(c, 4), rp_attr_float(c, "alpha", 1));
  if (rp_has_input(c, 7))
    set_quantized(c, y, 7);
  else
    rp_set_output(c, 0, y);
}

// Field `position` of `bits` bits along the last axis of `bytes`, the lowest bits first.
static rp_expr field_of(rp_graph *g, rp_value *bytes, const rp_expr *index, rp_expr position,
                        int64_t bits) {
  rp_expr byte =
      rp_along(g, bytes, index, bytes->shape.rank - 1, rp_with(g, RP_OP_DIV, position, 8 / bits));
  rp_expr shift = rp_with(g, RP_OP_MUL, rp_with(g, RP_OP_MOD, position, 8 / bits), bits);
  return rp_with(g, RP_OP_AND, rp_binary(g, RP_OP_SHR, byte, shift), (1 << bits) - 1);
}

static int64_t bits_of(rp_call *c) {
  int64_t bits = rp_attr_int(c, "bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    rp_unsupported(c, "it takes weights of 2, 4 or 8 bits, not %lld", (long long)bits);
  return bits;
}

static rp_value *rows_of(rp_call *c, int k, int64_t rows, int64_t columns) {
  rp_value *x = rp_input_value(c, k);
  rp_require(c, rp_shape_elements(&x->shape) == rp_shape_elements(RP_SHAPE(rows, columns)),
             "its input %d (%s) must hold %lld rows of %lld", k, rp_shape_text(c->g, &x->shape),
             (long long)rows, (long long)columns);
  return rp_reshape(c->g, x, RP_SHAPE(rows, columns));
}

static void matmul_bits(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *a = rp_input_value(c, 0);
  int64_t depth = rp_attr_required_int(c, "K"), width = rp_attr_required_int(c, "N"),
          size = rp_attr_required_int(c, "block_size"), bits = bits_of(c);
  rp_attr_ignore(c, "accuracy_level"); // It permits less accuracy, and does not ask for it.
  if (rp_attr_int(c, "weight_prepacked", 0))
    rp_unsupported(c, "its weights are packed for another runtime");
  rp_require(c,
             depth == rp_fixed_dim(g, a, -1) && size > 0 && size <= INT32_MAX && size % 8 == 0 &&
                 rp_input_type(c, 1) == RP_U8,
             "its K, block_size or weights do not suit its input");
  int64_t blocks = rp_ceil_div(depth, size);
  const rp_shape *shape = RP_SHAPE(width, depth);
  rp_index at = rp_index_of(g, shape, 0);
  rp_expr block = rp_with(g, RP_OP_DIV, at.at[1], size), zero = rp_int(g, 1 << (bits - 1));
  if (rp_has_input(c, 4)) {
    block = rp_cast(
        g,
        RP_LOAD(g, rows_of(c, 4, 1, rp_max(rp_fixed_dim(g, rp_input_value(c, 4), 0), depth)),
                rp_int(g, 0), at.at[1]),
        RP_I64);
    block = rp_check(g, block, rp_in_range(g, block, blocks), RP_FAULT_INDEX);
  }
  if (rp_has_input(c, 3))
    zero =
        rp_input_type(c, 3) == RP_U8
            ? field_of(g, rows_of(c, 3, width, rp_ceil_div(blocks * bits, 8)), at.at, block, bits)
            : RP_LOAD(g, rows_of(c, 3, width, blocks), at.at[0], block);
  rp_expr code = field_of(g, rows_of(c, 1, width, blocks * size * bits / 8), at.at, at.at[1], bits);
  rp_expr scale = rp_cast(g, RP_LOAD(g, rows_of(c, 2, width, blocks), at.at[0], block), RP_F32);
  rp_value *weights =
      rp_map(g, a->type, shape,
             rp_mul(g, rp_sub(g, rp_cast(g, code, RP_F32), rp_cast(g, zero, RP_F32)), scale));
  rp_value *y = rp_matmul(g, a, rp_transpose(g, weights, (const int[]){1, 0}), rp_wide(a->type));
  rp_set_output(c, 0, rp_plus(g, y, rp_input_optional(c, 5), a->type));
}

// The weights are 4-bit floats (FP4) or quantiles of a normal distribution (NF4), the high half of
// a byte first, in blocks that run on from row to row.
static void matmul_floats(rp_call *c) {
  static const float levels[2][16] = {{0, 1 / 192.F, 2 / 3.F, 1, 1 / 3.F, 0.5F, 1 / 6.F, 0.25F, 0,
                                       -1 / 192.F, -2 / 3.F, -1, -1 / 3.F, -0.5F, -1 / 6.F, -0.25F},
                                      {-1, -0.696192801F, -0.525073051F, -0.394917488F,
                                       -0.284441382F, -0.18477343F, -0.0910500363F, 0,
                                       0.0795802996F, 0.160930201F, 0.246112302F, 0.337915242F,
                                       0.440709829F, 0.562617004F, 0.722956836F, 1}};
  rp_graph *g = c->g;
  rp_value *a = rp_input_value(c, 0);
  int64_t depth = rp_attr_required_int(c, "K"), width = rp_attr_required_int(c, "N"),
          size = rp_attr_required_int(c, "block_size"),
          kind = rp_attr_required_int(c, "quant_type");
  rp_attr_ignore(c, "training_mode");
  rp_require(c,
             depth > 0 && depth <= INT32_MAX && width > 0 && width <= INT32_MAX && size > 0 &&
                 size <= INT32_MAX && (kind == 0 || kind == 1) && rp_input_type(c, 1) == RP_U8,
             "its K, N, block_size, quant_type or weights are out of range");
  const rp_shape *shape = RP_SHAPE(width, depth);
  rp_expr at = rp_flatten(g, shape, rp_index_of(g, shape, 0).at), row = rp_int(g, 0);
  rp_value *bytes = rows_of(c, 1, 1, rp_ceil_div(width * depth, 2)),
           *scales = rows_of(c, 2, 1, rp_ceil_div(width * depth, size));
  rp_expr code = field_of(g, bytes, (rp_expr[]){row, row}, rp_with(g, RP_OP_XOR, at, 1), 4);
  rp_expr level = RP_LOAD(g, rp_constant(g, RP_F32, RP_SHAPE(16), levels[kind]), code);
  rp_expr scale = rp_cast(g, RP_LOAD(g, scales, row, rp_with(g, RP_OP_DIV, at, size)), RP_F32);
  rp_value *weights = rp_map(g, a->type, shape, rp_mul(g, level, scale));
  if (rp_attr_int(c, "transB", 1)) weights = rp_transpose(g, weights, (const int[]){1, 0});
  rp_set_output(c, 0, rp_matmul(g, a, weights, a->type));
}

// The number at `index` in input `k`. A uint8 holds several along the last axis.
static rp_expr number_in(rp_call *c, int k, const rp_expr *index, int64_t bits) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, k);
  rp_dtype type = rp_input_type(c, k);
  return rp_cast(g,
                 type == RP_U8 ? field_of(g, x, index, index[x->shape.rank - 1], bits)
                               : rp_decode(g, rp_load(g, x, index), type),
                 RP_F32);
}

// Only the rows that are gathered are dequantised, so the table stays small.
static void gather_blocks(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *data = rp_input_value(c, 0), *indices = rp_input_value(c, 1),
           *scales = rp_input_value(c, 2);
  rp_dtype type = rp_input_type(c, 0);
  int rank = data->shape.rank, axis = rp_axis(g, rp_attr_int(c, "gather_axis", 0), rank),
      blocked = rp_axis(g, rp_attr_int(c, "quantize_axis", 1), rank);
  int64_t bits = bits_of(c), size = rp_attr_int(c, "block_size", 128),
          each = type == RP_U8 ? 8 / bits : 1;
  if (rp_dtype_is_float(type)) rp_unsupported(c, "its table must hold integers");
  rp_require(c, size > 0, "its block_size must be positive");
  for (int d = 0; d < rank; d++) rp_fixed_dim(g, data, d);
  rp_shape table = data->shape, shape = {0};
  table.dims[rank - 1].value *= each;
  rp_shape blocks =
      rp_shape_with(&table, blocked, rp_fixed((table.dims[blocked].value - 1) / size + 1));
  rp_shape zeros =
      rp_shape_with(&blocks, rank - 1, rp_fixed(rp_ceil_div(blocks.dims[rank - 1].value, each)));
  rp_require(c,
             rp_same_shape(&scales->shape, &blocks) &&
                 (!rp_has_input(c, 3) || (rp_input_type(c, 3) == type &&
                                          rp_same_shape(&rp_input_value(c, 3)->shape, &zeros))),
             "its scales must have the shape %s, and its zero points %s", rp_shape_text(g, &blocks),
             rp_shape_text(g, &zeros));
  rp_index from;
  for (int d = 0; d < rank; d++) {
    rp_shape part = d == axis ? indices->shape : rp_line(table.dims[d]);
    rp_index at = rp_index_of(g, &part, shape.rank);
    from.at[d] =
        d == axis ? rp_checked_index(g, rp_load(g, indices, at.at), table.dims[d]) : at.at[0];
    for (int i = 0; i < part.rank; i++) rp_shape_push(g, &shape, part.dims[i]);
  }
  rp_expr code = number_in(c, 0, from.at, bits);
  from.at[blocked] = rp_with(g, RP_OP_DIV, from.at[blocked], size);
  rp_expr zero = rp_has_input(c, 3) ? number_in(c, 3, from.at, bits)
                                    : rp_like(g, code, type == RP_U8 ? 1 << (bits - 1) : 0);
  rp_set_output(
      c, 0,
      rp_map(g, scales->type, &shape,
             rp_mul(g, rp_sub(g, code, zero), rp_cast(g, rp_load(g, scales, from.at), RP_F32))));
}

#define OP(op, function, which)                                                                    \
  RP_MICROSOFT_OP(op, function, .flags = RP_TAKES_COUNTED, .variant = (which))

RP_OPERATORS(OP(QLinearAdd, binary, ADD), OP(QLinearMul, binary, MUL),
             OP(QLinearSigmoid, unary, SIGMOID), OP(QLinearLeakyRelu, unary, LEAKY_RELU),
             OP(QLinearAveragePool, unary, AVERAGE_POOL),
             OP(QLinearGlobalAveragePool, unary, GLOBAL_POOL),
             OP(QLinearReduceMean, reduce_mean, 0), OP(QLinearSoftmax, softmax, 0),
             OP(QLinearConcat, concat, 0), OP(QLinearWhere, where, 0),
             OP(QuantizeLinear, as_default, QUANTIZE), OP(DequantizeLinear, as_default, DEQUANTIZE),
             OP(QLinearConv, as_default, CONVOLVE), OP(QGemm, gemm, 0),
             OP(MatMulIntegerToFloat, integer_matmul, 0),
             OP(DynamicQuantizeMatMul, dynamic_matmul, 0), OP(NhwcMaxPool, channels_last_pool, 0),
             OP(QEmbedLayerNormalization, embed_norm, 0), OP(MatMulBnb4, matmul_floats, 0),
             RP_MICROSOFT_OP(MatMulNBits, matmul_bits, .flags = RP_TAKES_COUNTED,
                             .note = "The weights are expanded at the build, but for large ones "
                                     "with fp32 scales on the CPU."),
             RP_MICROSOFT_OP(GatherBlockQuantized, gather_blocks,
                             .flags = RP_TAKES_COUNTED | RP_TAKES_CODES,
                             .note = "Integer tables. An index out of range fails the run."));
