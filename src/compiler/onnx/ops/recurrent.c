// RNN, GRU and LSTM, unrolled. One product takes in the whole input; then each time step, for both
// directions at once, is a product with the state and a map. Every step has the same kernels.
#include "compiler/onnx/ops/activation.h"
#include "compiler/onnx/ops/microsoft.h"
#include "compiler/onnx/ops/taps.h"

// Each is its number of gates.
enum { RNN = 1, GRU = 3, LSTM = 4, QUANTIZED = 8 };
enum { MOST_STEPS = 1 << 15, FEW_ROWS = 4 };

// Expressions are of the variables of a state: direction, batch, unit.
typedef struct {
  rp_graph *g;
  int gates;
  rp_call *quantizer;                      // Set if products round their inputs to 8 bits first.
  int64_t steps, directions, batch, units; // Capacities, where the input's sizes are counted.
  rp_dim real_steps, real_batch;
  bool batch_first, reverse, couple_gates, reset_after;
  double clip;
  rp_activation functions[2][3];
  rp_shape state;
  rp_expr direction, row, unit;
  rp_value *inputs; // time x batch x direction x gate units, with the input's bias.
  rp_value *recurrence, *bias, *peepholes, *lengths;
  // Of the step being built: its position in the sequence, and whether a row is that long.
  rp_expr time, going;
  rp_value *h, *c;
} network;

static rp_expr gate_unit(const network *n, int gate) {
  return rp_with(n->g, RP_OP_ADD, n->unit, gate * n->units);
}

static rp_expr activate(const network *n, int which, rp_expr x) {
  rp_expr sides[] = {rp_activate(n->g, n->functions[0][which], x),
                     rp_activate(n->g, n->functions[n->directions - 1][which], x)};
  return rp_choose(n->g, n->direction, sides, 2);
}

// A gate's value, from what the state gives it.
static rp_expr gate_of(const network *n, int gate, int function, rp_expr recurrent) {
  rp_graph *g = n->g;
  rp_expr x = rp_add(g, RP_LOAD(g, n->inputs, n->time, n->row, n->direction, gate_unit(n, gate)),
                     recurrent);
  return activate(n, function, n->clip > 0 ? rp_clamp(g, x, -n->clip, n->clip) : x);
}

static rp_value *rounded_to_bytes(rp_call *c, rp_value *x) {
  rp_value *parts[3];
  rp_call_op_for(c, "DynamicQuantizeLinear", 1, &x, 3, parts);
  return rp_call_op(c, "DequantizeLinear", 3, parts);
}

// Whether the state's bias is added to the input's, once and for all.
static bool joins_biases(const network *n) { return n->g->cheap_steps && n->gates != GRU; }

// Sets `terms[gate]`, for `count` gates from `first`, to the product of `state` with their weights.
// For a few rows each gate is a sum of its own, and the passes make one step of the whole cell.
static void recur(const network *n, rp_value *state, int first, int count, rp_expr *terms) {
  rp_graph *g = n->g;
  if (n->quantizer) {
    rp_value *sides[2];
    for (int d = 0; d < n->directions; d++)
      sides[d] = rounded_to_bytes(n->quantizer, rp_pick(g, state, 0, d));
    state = rp_stack(g, sides, (size_t)n->directions, 0);
  }
  int together = g->cheap_steps || n->batch > FEW_ROWS ? count : 1;
  const rp_shape *shape = RP_SHAPE(n->directions, n->batch, together * n->units),
                 *over = RP_SHAPE(n->units);
  rp_expr k = rp_var(g, 3, n->units), past = RP_LOAD(g, state, n->direction, n->row, k);
  rp_value *product = NULL;
  for (int gate = first; gate < first + count; gate++) {
    rp_expr column = rp_with(g, RP_OP_ADD, rp_var(g, 2, together * n->units), gate * n->units);
    rp_expr weight = RP_LOAD(g, n->recurrence, n->direction, column, k);
    if (together < count)
      product = rp_reduce(g, state->type, shape, over, RP_OP_ADD, rp_mul(g, past, weight));
    else if (!product)
      product = rp_contract(g, state->type, shape, over, past, weight);
    terms[gate] =
        RP_LOAD(g, product, n->direction, n->row, gate_unit(n, (gate - first) % together));
    if (n->bias && !joins_biases(n))
      terms[gate] =
          rp_add(g, terms[gate], RP_LOAD(g, n->bias, n->direction, gate_unit(n, n->gates + gate)));
  }
}

static rp_expr peep(const network *n, int gate, rp_expr term, rp_expr cell) {
  if (!n->peepholes) return term;
  return rp_add(n->g, term,
                rp_mul(n->g, RP_LOAD(n->g, n->peepholes, n->direction, gate_unit(n, gate)), cell));
}

static rp_value *next_state(const network *n, rp_value *old, rp_expr next) {
  return rp_map(n->g, old->type, &n->state, rp_select(n->g, n->going, next, rp_element(n->g, old)));
}

// The gates are input, output, forget, cell.
static rp_expr lstm_cell(network *n) {
  rp_graph *g = n->g;
  rp_expr terms[4], old = rp_element(g, n->c);
  recur(n, n->h, 0, 4, terms);
  rp_expr input = gate_of(n, 0, 0, peep(n, 0, terms[0], old));
  rp_expr forget = n->couple_gates ? rp_sub(g, rp_like(g, old, 1), input)
                                   : gate_of(n, 2, 0, peep(n, 2, terms[2], old));
  n->c = next_state(
      n, n->c, rp_add(g, rp_mul(g, forget, old), rp_mul(g, input, gate_of(n, 3, 1, terms[3]))));
  rp_expr cell = rp_element(g, n->c);
  return rp_mul(g, gate_of(n, 1, 0, peep(n, 1, terms[1], cell)), activate(n, 2, cell));
}

// The gates are update, reset, hidden.
static rp_expr gru_cell(const network *n) {
  rp_graph *g = n->g;
  rp_expr terms[3], old = rp_element(g, n->h);
  recur(n, n->h, 0, n->reset_after ? 3 : 2, terms);
  rp_expr update = gate_of(n, 0, 0, terms[0]), reset = gate_of(n, 1, 0, terms[1]);
  if (n->reset_after)
    terms[2] = rp_mul(g, reset, terms[2]);
  else
    recur(n, rp_map(g, n->h->type, &n->state, rp_mul(g, reset, old)), 2, 1, terms);
  return rp_add(g, rp_mul(g, rp_sub(g, rp_like(g, old, 1), update), gate_of(n, 2, 1, terms[2])),
                rp_mul(g, update, old));
}

static rp_expr length_of(const network *n, rp_expr row) {
  return n->lengths ? RP_LOAD(n->g, n->lengths, row) : rp_int(n->g, n->steps);
}

// From a step to its position in the sequence, and back.
static rp_expr in_order(const network *n, rp_expr step, rp_expr direction, rp_expr row) {
  rp_graph *g = n->g;
  rp_expr back = rp_sub(g, rp_with(g, RP_OP_SUB, length_of(n, row), 1), step);
  return rp_select(g, rp_or(g, rp_bool(g, n->reverse), rp_less(g, rp_int(g, 0), direction)), back,
                   step);
}

static void take_step(network *n, int64_t number) {
  rp_graph *g = n->g;
  // The step's positions, and then its number, are a weight that no pass makes a literal of.
  int32_t forth = (int32_t)number, back = (int32_t)n->steps - 1 - forth;
  const int32_t times[] = {n->reverse ? back : forth, back, forth, -1};
  rp_value *table =
      rp_constant(g, RP_I32, RP_SHAPE(4), rp_arena_copy(g->arena, times, 1, sizeof times));
  rp_expr step = RP_LOAD(g, table, rp_int(g, 2));
  // Where steps are cheap so are kernels, and literals let a step read its inputs in place.
  rp_expr literal =
      rp_with(g, RP_OP_ADD, rp_with(g, RP_OP_MUL, n->direction, back - times[0]), times[0]);
  n->time = n->lengths                        ? in_order(n, step, n->direction, n->row)
            : n->steps == 1 || g->cheap_steps ? literal
                                              : RP_LOAD(g, table, n->direction);
  n->going = n->lengths ? rp_less(g, step, length_of(n, n->row)) : rp_bool(g, true);
  rp_expr h;
  if (n->gates == RNN) {
    recur(n, n->h, 0, 1, &h);
    h = gate_of(n, 0, 0, h);
  } else {
    h = n->gates == GRU ? gru_cell(n) : lstm_cell(n);
  }
  n->h = next_state(n, n->h, h);
}

static void read_functions(rp_call *c, network *n) {
  const char *defaults[] = {n->gates == RNN ? "Tanh" : "Sigmoid", "Tanh", "Tanh"};
  int64_t each = n->gates == RNN ? 1 : n->gates - 1;
  rp_strings names = rp_attr_strings(c, "activations");
  rp_floats alphas = rp_attr_floats(c, "activation_alpha"),
            betas = rp_attr_floats(c, "activation_beta");
  rp_require(c, !names.count || names.count >= each * n->directions, "it needs %lld activations",
             (long long)(each * n->directions));
  for (int64_t i = 0; i < each * n->directions; i++)
    n->functions[i / each][i % each] =
        rp_activation_named(c, names.count ? names.items[i] : defaults[i % each], &alphas, &betas);
  n->clip = rp_attr_float(c, "clip", 0);
  n->couple_gates = n->gates == LSTM && rp_attr_int(c, "input_forget", 0);
  n->reset_after = n->gates == GRU && rp_attr_int(c, "linear_before_reset", 0);
}

// At its capacity, like everything in between the op's two ends.
static rp_value *input_shaped(rp_call *c, int k, const rp_shape *shape) {
  rp_value *x = rp_input_optional(c, k);
  if (!x) return NULL;
  rp_require(c, rp_conform(c->g, &x, shape), "its input %d must have the shape %s, not %s", k,
             rp_shape_text(c->g, shape), rp_shape_text(c->g, &x->shape));
  if (k != 4) rp_require_same_type(c->g, rp_input_value(c, 0), x);
  return rp_at_capacity(c->g, x);
}

static rp_value *swap_if(rp_graph *g, bool swap, rp_value *x) {
  return swap ? rp_transpose(g, x, (const int[]){1, 0, 2}) : x;
}

static rp_shape real_state(const network *n) { return rp_shape_with(&n->state, 1, n->real_batch); }

static rp_value *first_state(rp_call *c, const network *n, int k) {
  rp_shape shape = real_state(n);
  if (n->batch_first) shape = *RP_DIMS(shape.dims[1], shape.dims[0], shape.dims[2]);
  rp_value *x = input_shaped(c, k, &shape);
  return rp_map(c->g, n->inputs->type, &n->state,
                x ? rp_element(c->g, swap_if(c->g, n->batch_first, x)) : rp_int(c->g, 0));
}

// Input 1 or 2, as direction x gate units x `depth`. A quantised one has the last two swapped, and
// a scale and a zero point for each direction or each of its columns.
static rp_value *weights_of(rp_call *c, const network *n, int k, int64_t depth) {
  rp_graph *g = c->g;
  int64_t width = n->gates * n->units;
  const rp_shape *shape = RP_SHAPE(n->directions, width, depth);
  rp_value *x = rp_input_value(c, k);
  if (!n->quantizer) return input_shaped(c, k, shape);
  rp_require(c, rp_same_shape(&x->shape, RP_SHAPE(n->directions, depth, width)),
             "its input %d does not suit its sizes", k);
  rp_index at = rp_index_of(g, shape, 0);
  rp_expr factors[2];
  for (int i = 0; i < 2; i++) {
    rp_value *given = rp_input_value(c, 6 + 2 * k + i);
    if (given->shape.rank == 1) given = rp_unsqueeze(g, given, 1);
    factors[i] =
        rp_cast(g, rp_load_broadcast(g, given, RP_SHAPE(n->directions, width), at.at), RP_F32);
  }
  rp_expr code = rp_cast(g, RP_LOAD(g, x, at.at[0], at.at[2], at.at[1]), RP_F32);
  return rp_map(g, RP_F32, shape, rp_mul(g, rp_sub(g, code, factors[1]), factors[0]));
}

// NULL if every row runs for all steps. Those past the batch's count run for none.
static rp_value *lengths_of(rp_call *c, const network *n) {
  rp_graph *g = c->g;
  const rp_shape *rows = RP_DIMS(n->real_batch);
  rp_value *given = input_shaped(c, 4, rows);
  rp_expr length = rp_dim_size(g, n->real_steps);
  if (given) {
    rp_expr own = rp_cast(g, rp_element(g, given), RP_I64);
    length = rp_check(g, own, rp_and(g, rp_less(g, rp_int(g, -1), own), rp_at_most(g, own, length)),
                      RP_FAULT_INDEX);
  }
  length = rp_when(g, rp_within_counts(g, rows, 0), length);
  return length->op == RP_OP_CONST && !given ? NULL : rp_map(g, RP_I32, RP_SHAPE(n->batch), length);
}

static void read_inputs(rp_call *c, network *n, rp_value *x) {
  rp_graph *g = c->g;
  int64_t width = n->gates * n->units, features = x->shape.dims[2].value;
  rp_value *weights = weights_of(c, n, 1, features);
  n->recurrence = weights_of(c, n, 2, n->units);
  if (n->quantizer) x = rounded_to_bytes(c, x);
  n->bias = input_shaped(c, 3, RP_SHAPE(n->directions, 2 * width));
  const rp_shape *shape = RP_SHAPE(n->steps, n->batch, n->directions, width);
  rp_index at = rp_index_of(g, shape, 0);
  rp_expr k = rp_var(g, 4, features);
  n->inputs =
      rp_contract(g, rp_wide(x->type), shape, RP_SHAPE(features),
                  RP_LOAD(g, x, at.at[0], at.at[1], k), RP_LOAD(g, weights, at.at[2], at.at[3], k));
  if (n->bias) {
    rp_expr bias = RP_LOAD(g, n->bias, at.at[2], at.at[3]);
    if (joins_biases(n))
      bias = rp_add(g, bias, RP_LOAD(g, n->bias, at.at[2], rp_with(g, RP_OP_ADD, at.at[3], width)));
    n->inputs = rp_map(g, n->inputs->type, shape, rp_add(g, rp_element(g, n->inputs), bias));
  }
  n->lengths = lengths_of(c, n);
  n->h = first_state(c, n, 5);
  if (n->gates != LSTM) return;
  n->c = first_state(c, n, 6);
  n->peepholes = input_shaped(c, 7, RP_SHAPE(n->directions, 3 * n->units));
}

// The states by position, and zeros past each row's length.
static rp_value *all_states(const network *n, rp_value *by_step, rp_dtype type) {
  rp_graph *g = n->g;
  rp_index at = rp_index_of(g, &by_step->shape, 0);
  rp_expr state = rp_along(g, by_step, NULL, 0, in_order(n, at.at[0], at.at[1], at.at[2]));
  rp_value *y =
      rp_map(g, type, RP_DIMS(n->real_steps, n->state.dims[0], n->real_batch, n->state.dims[2]),
             rp_when(g, rp_less(g, at.at[0], length_of(n, at.at[2])), state));
  return n->batch_first ? rp_transpose(g, y, (const int[]){2, 0, 1, 3}) : y;
}

static void recurrent(rp_call *c) {
  rp_graph *g = c->g;
  int direction = rp_attr_choice(c, "direction", "forward|reverse|bidirectional");
  network n = {g,
               c->variant & ~QUANTIZED,
               c->variant & QUANTIZED ? c : NULL,
               .directions = direction == 2 ? 2 : 1,
               .reverse = direction == 1,
               .batch_first = rp_attr_int(c, "layout", 0)};
  rp_value *x = swap_if(g, n.batch_first, rp_input_ranked(c, 0, 3));
  rp_require_float(g, x);
  rp_require(c, !n.quantizer || x->type == RP_F32, "its input must be float32");
  n.steps = (n.real_steps = x->shape.dims[0]).value;
  n.batch = (n.real_batch = x->shape.dims[1]).value;
  rp_fixed_dim(g, x, 2);
  n.units = rp_attr_int(c, "hidden_size",
                        rp_input_ranked(c, 2, 3)->shape.dims[n.quantizer ? 1 : 2].value);
  rp_small_size(c, "hidden_size", n.units);
  if (n.steps > MOST_STEPS)
    rp_unsupported(c, "its %lld time steps are past the limit of %d", (long long)n.steps,
                   MOST_STEPS);
  n.state = *RP_SHAPE(n.directions, n.batch, n.units);
  n.direction = rp_var(g, 0, n.directions);
  n.row = rp_var(g, 1, n.batch);
  n.unit = rp_var(g, 2, n.units);
  read_functions(c, &n);
  read_inputs(c, &n, rp_at_capacity(g, x));
  rp_value **states = RP_NEW(g->arena, rp_value *, (size_t)n.steps);
  for (int64_t step = 0; step < n.steps; step++) {
    take_step(&n, step);
    states[step] = n.h;
  }
  rp_value *by_step = n.steps ? rp_stack(g, states, (size_t)n.steps, 0)
                              : rp_slice(g, rp_unsqueeze(g, n.h, 0), 0, 0, 0);
  rp_set_output(c, 0, all_states(&n, by_step, x->type));
  rp_expr ran = rp_less(g, rp_int(g, 0), length_of(&n, n.row));
  rp_shape last = real_state(&n);
  for (int k = 1; k <= (n.c ? 2 : 1); k++)
    rp_set_output(
        c, k,
        swap_if(g, n.batch_first,
                rp_map(g, x->type, &last, rp_when(g, ran, rp_element(g, k == 1 ? n.h : n.c)))));
}

#define OP(op) RP_COUNTED_OP(op, 7, recurrent, .variant = (op), .note = "Up to 32,768 time steps.")

RP_OPERATORS(OP(RNN), OP(GRU), OP(LSTM),
             RP_MICROSOFT_OP(DynamicQuantizeLSTM, recurrent, .flags = RP_TAKES_COUNTED,
                             .variant = LSTM | QUANTIZED));
