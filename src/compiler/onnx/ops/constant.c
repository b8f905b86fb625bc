// Tensors made from attributes, shapes and a few numbers.
#include <math.h>

#include "compiler/graph/algorithms/lines.h"
#include "compiler/onnx/codes.h"
#include "compiler/onnx/layers.h"
#include "compiler/onnx/ratios.h"

static rp_value *floats(rp_graph *g, const rp_shape *shape, const double *items) {
  float *data = RP_NEW(g->arena, float, (size_t)rp_shape_elements(shape));
  for (int64_t i = 0; i < rp_shape_elements(shape); i++) data[i] = (float)items[i];
  return rp_constant(g, RP_F32, shape, data);
}

static void constant(rp_call *c) {
  rp_graph *g = c->g;
  const rp_shape scalar = {0};
  if (rp_attr_has(c, "value") || rp_attr_has(c, "sparse_value")) {
    rp_set_operand(c, 0, *rp_attr_tensor(c, rp_attr_has(c, "value") ? "value" : "sparse_value"));
  } else if (rp_attr_has(c, "value_int")) {
    int64_t number = rp_attr_int(c, "value_int", 0);
    rp_set_output(
        c, 0, rp_constant(g, RP_I64, &scalar, rp_arena_copy(g->arena, &number, 1, sizeof number)));
  } else if (rp_attr_has(c, "value_ints")) {
    rp_ints list = rp_attr_ints(c, "value_ints");
    rp_set_output(c, 0, rp_constant(g, RP_I64, RP_SHAPE(list.count), list.items));
  } else if (rp_attr_has(c, "value_float")) {
    rp_set_output(c, 0, floats(g, &scalar, &(double){rp_attr_float(c, "value_float", 0)}));
  } else if (rp_attr_has(c, "value_floats")) {
    rp_floats list = rp_attr_floats(c, "value_floats");
    rp_set_output(c, 0, floats(g, RP_SHAPE(list.count), list.items));
  } else {
    rp_unsupported(c, "it holds no number, and strings are not supported");
  }
}

static void constant_of_shape(rp_call *c) {
  rp_graph *g = c->g;
  rp_shape shape = rp_input_shape(c, 0);
  const rp_operand *fill = rp_attr_tensor(c, "value");
  rp_require(c, !fill || rp_shape_elements(&fill->value->shape) == 1,
             "its value must have one element");
  rp_dtype type = fill ? fill->type : RP_F32;
  rp_expr number = fill ? rp_known_at(c, fill->value, 0) : rp_int(g, 0);
  rp_set_operand(c, 0,
                 (rp_operand){.type = type, .value = rp_map(g, rp_held_as(type), &shape, number)});
}

static rp_expr known_scalar(rp_call *c, int k) {
  rp_input_scalar(c, k);
  return rp_known_at(c, rp_input_value(c, k), 0);
}

// The start may depend on data while the length does not, as in a decoder's positions.
static void range(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *first = rp_input_value(c, 0);
  rp_require_same_type(g, first, rp_input_value(c, 1));
  rp_require_same_type(g, first, rp_input_value(c, 2));
  rp_dtype type =
      rp_attr_type(c, "stash_type", RP_F32) == RP_F64 && rp_wide(first->type) != first->type
          ? RP_F64
          : first->type;
  rp_require(c, rp_dtype_is_signed(type), "its inputs cannot be %s", rp_dtype_name(type));
  rp_expr start = rp_cast(g, known_scalar(c, 0), type);
  rp_expr span = rp_sub(g, rp_cast(g, known_scalar(c, 1), type), start), length;
  rp_expr delta = rp_settle(c, rp_cast(g, known_scalar(c, 2), type));
  if (rp_dtype_is_float(type)) {
    length = rp_truncated(
        g, rp_unary(g, RP_OP_CEIL, rp_div(g, rp_cast(g, span, RP_F64), rp_cast(g, delta, RP_F64))));
    if (!rp_follows_sizes(g, span) || span->op == RP_OP_CONST || !rp_fits_int(length)) {
      double steps = ceil(rp_settle(c, span)->f / delta->f);
      rp_require(c, delta->f != 0 && !isnan(steps),
                 "its step is zero, or its length is not a number");
      length = rp_number(g, RP_I64, steps);
    }
  } else {
    rp_require(c, delta->i, "its step cannot be zero");
    span = rp_host_size(c, delta->i < 0 ? rp_unary(g, RP_OP_NEG, span) : span);
    length = rp_with(g, RP_OP_ADD,
                     rp_div(g, rp_with(g, RP_OP_SUB, span, 1), rp_unary(g, RP_OP_ABS, delta)), 1);
  }
  rp_shape shape = rp_line(rp_sized_dim(c, rp_with(g, RP_OP_MAX, length, 0)));
  rp_expr steps = rp_cast(g, rp_var(g, 0, shape.dims[0].value), type);
  rp_set_output(c, 0, rp_map(g, first->type, &shape, rp_add(g, rp_mul(g, steps, delta), start)));
}

static void eye_like(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_ranked(c, 0, 2);
  rp_dtype type = rp_attr_type(c, "dtype", x->type);
  rp_require(c, !rp_is_coded(type), "its output cannot be %s", rp_dtype_name(type));
  rp_index at = rp_index_of(g, &x->shape, 0);
  rp_set_output(
      c, 0,
      rp_map(g, type, &x->shape,
             rp_with(g, RP_OP_EQ, rp_sub(g, at.at[1], at.at[0]), rp_attr_int(c, "k", 0))));
}

static void one_hot(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *indices = rp_input_value(c, 0), *values = rp_input_ranked(c, 2, 1);
  rp_require(c, rp_fixed_dim(g, values, 0) == 2, "its values must be two: off and on");
  rp_dim depth = rp_sized_dim(c, rp_host_size(c, rp_cast(g, known_scalar(c, 1), RP_I64)));
  int axis = rp_axis(g, rp_attr_int(c, "axis", -1), indices->shape.rank + 1);
  indices = rp_unsqueeze(g, indices, axis);
  rp_shape shape = rp_shape_with(&indices->shape, axis, depth);
  rp_expr index = rp_cast(g, rp_along(g, indices, NULL, axis, rp_int(g, 0)), RP_I64);
  index =
      rp_select(g, rp_with(g, RP_OP_LT, index, 0), rp_add(g, index, rp_dim_size(g, depth)), index);
  rp_expr on = RP_LOAD(g, values, rp_int(g, 1)), off = RP_LOAD(g, values, rp_int(g, 0));
  rp_set_output(c, 0,
                rp_map(g, values->type, &shape,
                       rp_select(g, rp_equal(g, index, rp_var(g, axis, depth.value)), on, off)));
}

RP_OPERATORS({.name = "Constant", .since = 1, .lower = constant, .note = "Not of strings."},
             RP_COUNTED_OP(ConstantOfShape, 9, constant_of_shape), RP_COUNTED_OP(Range, 11, range),
             RP_COUNTED_OP(EyeLike, 9, eye_like), RP_COUNTED_OP(OneHot, 9, one_hot));
