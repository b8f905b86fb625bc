// Det: by cofactors in one step for the small matrices of geometry, else by Gaussian elimination
// with partial pivoting, a column at a time.
#include "compiler/graph/algorithms/lines.h"
#include "compiler/onnx/layers.h"

enum { LARGEST_SPELLED_OUT = 4 };

// The minor of the rows from `row` on and the set of `columns`, for the matrix at variable 0.
static rp_expr minor_of(rp_graph *g, rp_value *x, int row, unsigned columns) {
  rp_expr sum = NULL, matrix = rp_var(g, 0, x->shape.dims[0].value);
  for (int column = 0, seen = 0; columns >> column; column++) {
    if (!(columns >> column & 1)) continue;
    rp_expr term = rp_mul(g, RP_LOAD(g, x, matrix, rp_int(g, row), rp_int(g, column)),
                          minor_of(g, x, row + 1, columns ^ 1U << column));
    sum = sum ? rp_binary(g, seen % 2 ? RP_OP_SUB : RP_OP_ADD, sum, term) : term;
    seen++;
  }
  return sum ? sum : rp_number(g, x->type, 1);
}

// Takes the first column and its largest element's row out of `x`, and multiplies `product` by
// that element, with the sign of the exchange.
static rp_value *eliminate(rp_graph *g, rp_value *x, rp_value **product) {
  int64_t count = x->shape.dims[0].value, n = x->shape.dims[1].value;
  const rp_shape *matrices = RP_SHAPE(count), *rows = RP_SHAPE(n),
                 *rest = RP_SHAPE(count, n - 1, n - 1);
  rp_expr matrix = rp_var(g, 0, count), zero = rp_int(g, 0), row = rp_var(g, 1, n);
  rp_expr size = rp_unary(g, RP_OP_ABS, RP_LOAD(g, x, matrix, row, zero));
  rp_expr smaller =
      rp_less(g, size, rp_element(g, rp_reduce(g, x->type, matrices, rows, RP_OP_MAX, size)));
  rp_expr chosen = rp_element(
      g, rp_reduce(g, RP_I32, matrices, rows, RP_OP_MIN, rp_select(g, smaller, rp_int(g, n), row)));
  rp_expr pivot = RP_LOAD(g, x, matrix, chosen, zero);
  rp_expr signed_pivot =
      rp_select(g, rp_equal(g, chosen, zero), pivot, rp_unary(g, RP_OP_NEG, pivot));
  *product = rp_map(g, x->type, matrices, rp_mul(g, rp_element(g, *product), signed_pivot));
  row = rp_with(g, RP_OP_ADD, rp_var(g, 1, n - 1), 1);
  row = rp_select(g, rp_equal(g, row, chosen), zero, row);
  rp_expr column = rp_with(g, RP_OP_ADD, rp_var(g, 2, n - 1), 1);
  rp_expr factor =
      rp_when(g, rp_cast(g, pivot, RP_BOOL), rp_div(g, RP_LOAD(g, x, matrix, row, zero), pivot));
  return rp_map(g, x->type, rest,
                rp_sub(g, RP_LOAD(g, x, matrix, row, column),
                       rp_mul(g, factor, RP_LOAD(g, x, matrix, chosen, column))));
}

static void determinant(rp_call *c) {
  rp_graph *g = c->g;
  rp_value *x = rp_input_value(c, 0);
  rp_require_float(g, x);
  rp_require(c, x->shape.rank >= 2 && rp_fixed_dim(g, x, -1) == rp_fixed_dim(g, x, -2),
             "its input (%s) does not end in square matrices", rp_shape_text(g, &x->shape));
  rp_dtype type = x->type;
  rp_shape shape = x->shape;
  shape.rank -= 2;
  int64_t n = rp_fixed_dim(g, x, -1), count = rp_shape_elements(&shape);
  x = rp_reshape(g, rp_convert(g, rp_at_capacity(g, x), rp_wide(type)), RP_SHAPE(count, n, n));
  unsigned columns = n <= LARGEST_SPELLED_OUT ? (1U << n) - 1 : 0;
  rp_value *product = rp_map(g, x->type, RP_SHAPE(count), minor_of(g, x, 0, columns));
  while (!columns && x->shape.dims[1].value) x = eliminate(g, x, &product);
  rp_shape capacity = rp_capacity_of(&shape);
  rp_set_output(c, 0, rp_map(g, type, &shape, rp_element(g, rp_reshape(g, product, &capacity))));
}

RP_OPERATORS(RP_COUNTED_OP(Det, 11, determinant));
