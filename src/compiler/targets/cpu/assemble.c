// Each expression is computed in the smallest shape that it varies in, and as far out as it can be:
// once for the step, once for each outer tile, or inside the loop of a fold.
#include "compiler/targets/cpu/assemble.h"

#include <string.h>

#include "compiler/targets/cpu/activation.h"
#include "compiler/targets/cpu/quantized.h"

typedef enum { ONCE, OUTER, INNER } level;

typedef struct {
  rp_cpu_instruction in;
  level level;
  uint32_t section; // The instructions are sorted by this in the end.
} drafted;

typedef struct {
  rp_graph *g;
  rp_draft *step;
  const rp_cpu_loops *loops;
  rp_cpu_nest_header is;
  int order[RP_CPU_MAX_LOOPS]; // Each loop's variable, or -1.
  int x, y;                    // The tile's variables, or -1 where it is one lane thick.
  unsigned full, kept;         // The shapes of a tile and of a fold's result.
  uint64_t steady;             // x, if every tile has all of it.
  bool epilogue, iterates;     // The latter if the inner loops take more than one tile.
  uint32_t section, loop;      // Sections: 0 runs once, odd ones are outer, even ones are loops.
  RP_LIST(drafted) code;
  RP_LIST(int64_t) forms;
  RP_LIST(uint32_t) totals;
  rp_table known;
} assembler;

_Static_assert(RP_OP_SELECT - RP_OP_NOT == RP_CPU_SELECT && RP_OP_ADD - RP_OP_NOT == RP_CPU_ADD,
               "lane operations are in the order of the expressions'");

rp_cpu_code rp_cpu_code_start(rp_draft *step, rp_cpu_builtin builtin) {
  rp_cpu_code code = {.step = step};
  RP_PUSH(step->graph->arena, code.words, builtin);
  return code;
}

void rp_cpu_code_add(rp_cpu_code *code, const void *data, size_t bytes) {
  for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
    uint64_t word;
    memcpy(&word, (const char *)data + at, sizeof word);
    RP_PUSH(code->step->graph->arena, code->words, word);
  }
}

static rp_cpu_instruction make(unsigned op, rp_dtype type, unsigned shape, uint32_t first,
                               uint32_t second) {
  return (rp_cpu_instruction){.op = (uint8_t)op,
                              .type = (uint8_t)type,
                              .shape = (uint8_t)shape,
                              .args = {first, second, RP_NONE}};
}

// Appends the instruction at the level `least`, or further in if its operands or its shape need it.
static uint32_t add(assembler *a, rp_cpu_instruction in, level least) {
  if (in.shape & a->full && !a->steady)
    least = (level)rp_max(least, in.shape & a->full & ~a->kept ? INNER : OUTER);
  for (int i = 0; i < 3; i++)
    if (in.args[i] != RP_NONE) least = (level)rp_max(least, a->code.items[in.args[i]].level);
  uint32_t section = least == ONCE ? 0 : a->section + (least == INNER && a->iterates);
  RP_PUSH(a->g->arena, a->code, (drafted){in, least, section});
  return (uint32_t)a->code.count - 1;
}

static level level_of(const assembler *a, uint64_t vars) {
  vars &= ~a->steady;
  return vars & a->loops->inner ? INNER : vars ? OUTER : ONCE;
}

static unsigned shape_of(const assembler *a, rp_expr e) {
  return (e->vars & rp_cpu_bit(a->x) ? RP_CPU_X : 0) | (e->vars & rp_cpu_bit(a->y) ? RP_CPU_Y : 0) |
         (e->traits & RP_HAS_FOLD ? a->kept : 0);
}

static uint32_t fill(assembler *a, rp_expr constant, unsigned shape, level least) {
  rp_cpu_instruction in = make(RP_CPU_FILL, constant->type, shape, RP_NONE, RP_NONE);
  float single = (float)constant->f;
  in.immediate = constant->type == RP_BOOL ? -constant->i : constant->i;
  if (constant->type == RP_F32) in.immediate = 0, memcpy(&in.immediate, &single, sizeof single);
  return add(a, in, least);
}

static uint32_t convert(assembler *a, uint32_t from, rp_dtype type) {
  const rp_cpu_instruction *in = &a->code.items[from].in;
  if (in->type == type) return from;
  return add(a, make(RP_CPU_CONVERT, type, in->shape & RP_CPU_XY, from, RP_NONE), ONCE);
}

// Takes the strides out of `offset` into an affine form, and gives the rest.
static rp_expr take_form(assembler *a, rp_expr offset, rp_cpu_instruction *in) {
  rp_affine sum;
  rp_affine_of(offset, &sum);
  in->immediate = a->is.forms++;
  RP_PUSH(a->g->arena, a->forms, sum.constant);
  rp_expr rest = rp_int(a->g, 0);
  for (const struct rp_term *t = sum.terms; t < sum.terms + sum.count; t++)
    if (t->atom->op != RP_OP_VAR)
      rest = rp_add(a->g, rest, rp_with(a->g, RP_OP_MUL, t->atom, t->scale));
  for (uint32_t loop = 0; loop < a->is.loops; loop++) {
    int64_t stride = 0;
    for (const struct rp_term *t = sum.terms; t < sum.terms + sum.count; t++)
      if (t->atom->op == RP_OP_VAR && t->atom->i == a->order[loop]) stride = t->scale;
    RP_PUSH(a->g->arena, a->forms, stride);
  }
  return rest;
}

static bool is_affine(rp_expr e) {
  if (e->type != RP_I64 || e->traits) return false;
  rp_affine sum;
  rp_affine_of(e, &sum);
  for (int i = 0; i < sum.count; i++)
    if (sum.terms[i].atom->op != RP_OP_VAR) return false;
  return true;
}

// What a loop computed is gone when it ends.
static const uint32_t *recall(assembler *a, const uint32_t key[2]) {
  const uint32_t *known = rp_table_get(&a->known, key, 2 * sizeof *key);
  return known && (a->code.items[*known].level != INNER ||
                   a->code.items[*known].section >= a->section)
             ? known
             : NULL;
}

static uint32_t remember(assembler *a, const uint32_t key[2], uint32_t at) {
  rp_table_put(&a->known, key, 2 * sizeof *key, rp_arena_copy(a->g->arena, &at, 1, sizeof at));
  return at;
}

static uint32_t shaped(assembler *a, rp_expr e, unsigned shape);
static uint32_t lanes_of(assembler *a, rp_expr e) { return shaped(a, e, shape_of(a, e)); }

// Narrows [*lo, *hi) to the values of x at which `gate` holds. False if those are no such range.
static bool narrow_range(assembler *a, rp_expr gate, rp_expr *lo, rp_expr *hi) {
  rp_graph *g = a->g;
  if (!(shape_of(a, gate) & RP_CPU_X)) {
    *hi = rp_select(g, gate, *hi, rp_int(g, 0));
    return true;
  }
  if (gate->op == RP_OP_AND)
    return narrow_range(a, gate->args[0], lo, hi) && narrow_range(a, gate->args[1], lo, hi);
  if (gate->op != RP_OP_LT || gate->args[0]->type != RP_I64) return false;
  rp_expr difference = rp_sub(g, gate->args[0], gate->args[1]);
  int64_t stride, far = INT64_C(1) << 60;
  if (difference->lo < -far || difference->hi > far || !rp_stride_of(difference, a->x, &stride))
    return false;
  rp_expr x = rp_var(g, a->x, a->loops->extents[a->x]);
  rp_expr rest = rp_sub(g, difference, rp_with(g, RP_OP_MUL, x, stride));
  if (!stride || shape_of(a, rest) & RP_CPU_X) return false;
  if (stride > 0) // stride * x + rest < 0
    *hi = rp_binary(g, RP_OP_MIN, *hi,
                    rp_with(g, RP_OP_DIV, rp_sub(g, rp_int(g, stride - 1), rest), stride));
  else
    *lo = rp_binary(g, RP_OP_MAX, *lo,
                    rp_with(g, RP_OP_ADD, rp_with(g, RP_OP_DIV, rest, -stride), 1));
  return true;
}

static uint32_t unless(assembler *a, rp_expr e, int64_t neutral) {
  return rp_is_int(e, neutral) ? RP_NONE : lanes_of(a, e);
}

static rp_dtype stored_type(const rp_value *value) {
  return value->type == RP_BOOL ? RP_U8 : value->type;
}

static uint32_t bytes_of(assembler *a, rp_expr e, rp_dtype type, unsigned shape);

// Gives the elements as they are stored.
static uint32_t fetch(assembler *a, rp_expr e, unsigned shape) {
  rp_cpu_instruction in = make(RP_CPU_LOAD, stored_type(e->value), shape, RP_NONE, RP_NONE);
  in.memory = rp_draft_use(a->step, e->value, RP_ACCESS_READ);
  // The gate of an offset that has a check in it is not simplified.
  bool open =
      rp_is_int(e->args[1], true) || e->args[1] == rp_in_range(a->g, e->args[0], UINT8_MAX + 1);
  if (shape && rp_dtype_size(in.type) == 1 && rp_value_bytes(e->value) > UINT8_MAX && open &&
      (in.args[0] = bytes_of(a, e->args[0], RP_U8, shape)) != RP_NONE) {
    in.op = RP_CPU_LOOK_UP;
    return add(a, in, ONCE);
  }
  int64_t width = shape & RP_CPU_X ? a->loops->extents[a->x] : 1;
  rp_expr rest = take_form(a, e->args[0], &in), lo = rp_int(a->g, 0), hi = rp_int(a->g, width);
  if (!(shape_of(a, rest) & RP_CPU_X) && narrow_range(a, e->args[1], &lo, &hi)) {
    in.args[0] = unless(a, rest, 0);
    in.args[1] = unless(a, lo, 0);
    in.args[2] = unless(a, hi, width);
  } else {
    in.op = RP_CPU_GATHER;
    in.args[0] = shaped(a, rest, shape);
    in.args[1] = shaped(a, e->args[1], shape);
  }
  return add(a, in, level_of(a, e->vars));
}

static uint32_t operate(assembler *a, unsigned op, rp_dtype type, unsigned shape,
                        const rp_expr *args, int count) {
  rp_cpu_instruction in = make(op, type, shape, RP_NONE, RP_NONE);
  for (int i = 0; i < count; i++) {
    bool splat = shape && !shape_of(a, args[i]);
    in.args[i] = shaped(a, args[i], splat ? RP_CPU_SPLAT : shape);
    in.splats |= (uint8_t)(splat << i);
  }
  return add(a, in, ONCE);
}

static uint32_t rescale(assembler *a, rp_cpu_instruction in, rp_expr scale, rp_expr zero) {
  for (int i = 1; i < 3; i++) {
    rp_expr e = i == 1 ? scale : zero;
    bool splat = in.shape && !shape_of(a, e);
    in.args[i] = shaped(a, e, splat ? RP_CPU_SPLAT : in.shape);
    in.splats |= (uint8_t)(splat << i);
  }
  return add(a, in, ONCE);
}

// The integer `e` as bytes of `type`, if a quantiser or a fetch gives just those, or if it is
// one number. Else RP_NONE.
static uint32_t bytes_of(assembler *a, rp_expr e, rp_dtype type, unsigned shape) {
  rp_cpu_quantizer q;
  if (shape && !shape_of(a, e) && type == RP_U8)
    return add(a, make(RP_CPU_SPREAD, type, shape, convert(a, lanes_of(a, e), type), RP_NONE),
               ONCE);
  if (shape != shape_of(a, e)) return RP_NONE;
  if (e->op == RP_OP_FETCH && e->value->type == type) return fetch(a, e, shape);
  if (!rp_cpu_match_quantizer(a->g, e, type, &q)) return RP_NONE;
  uint32_t key[] = {e->id, RP_CPU_SPLAT + 1 + type};
  const uint32_t *known = recall(a, key);
  if (known) return *known;
  rp_cpu_instruction in = make(RP_CPU_QUANTIZE, type, shape, shaped(a, q.x, shape), RP_NONE);
  in.immediate = rp_draft_site(a->step, q.check);
  return remember(a, key, rescale(a, in, q.scale, q.zero));
}

static uint32_t with_number(assembler *a, unsigned op, uint32_t x, int64_t number) {
  unsigned shape = a->code.items[x].in.shape;
  rp_cpu_instruction in = make(op, RP_I64, shape, x, lanes_of(a, rp_int(a->g, number)));
  in.splats = 2;
  return add(a, in, ONCE);
}

static bool is_small_division(rp_expr e) {
  enum { MOST = 1 << 30 };
  return (e->op == RP_OP_DIV || e->op == RP_OP_MOD) && e->type == RP_I64 &&
         e->args[1]->op == RP_OP_CONST && e->args[1]->i > 0 && e->args[1]->i < MOST &&
         e->args[0]->lo >= 0 && e->args[0]->hi < MOST;
}

// No vector instruction divides integers. The reciprocal here is so little too large that each
// quotient rounds down to the same.
static uint32_t divide(assembler *a, rp_expr e) {
  int64_t by = e->args[1]->i;
  int shift = 64 - __builtin_clzll((uint64_t)((e->args[0]->hi + 1) * by));
  uint32_t x = lanes_of(a, e->args[0]);
  uint32_t product = with_number(a, RP_CPU_MUL, x, rp_ceil_div(INT64_C(1) << shift, by));
  uint32_t quotient = with_number(a, RP_CPU_SHR, product, shift);
  if (e->op == RP_OP_DIV) return quotient;
  uint32_t whole = with_number(a, RP_CPU_MUL, quotient, by);
  return add(a, make(RP_CPU_SUB, RP_I64, shape_of(a, e), x, whole), ONCE);
}

// Whether `e` adds to a product that is no cheaper to compute by itself.
static bool find_mul_add(rp_graph *g, rp_expr e, rp_expr *operands) {
  for (int i = 0; i < 2 && e->op == RP_OP_ADD && e->type == RP_F32; i++) {
    rp_expr product = e->args[i];
    if (product->op != RP_OP_MUL || product->vars != e->vars ||
        (product->traits ^ e->traits) & RP_HAS_FOLD ||
        rp_cpu_match_codes(g, product, &(rp_cpu_codes){0}) ||
        rp_cpu_find_activation(g, product, &(unsigned){0}, operands))
      continue;
    operands[0] = product->args[0], operands[1] = product->args[1], operands[2] = e->args[!i];
    return true;
  }
  return false;
}

static rp_dtype byte_type(rp_expr e) { return e->lo < 0 ? RP_I8 : RP_U8; }

static uint32_t compute(assembler *a, rp_expr e, unsigned shape) {
  rp_cpu_codes codes;
  uint32_t bytes;
  if (e->type == RP_F32 && rp_cpu_match_codes(a->g, e, &codes) &&
      (bytes = bytes_of(a, codes.code, byte_type(codes.code), shape)) != RP_NONE)
    return rescale(a, make(RP_CPU_DEQUANTIZE, RP_F32, shape, bytes, RP_NONE), codes.scale,
                   codes.zero);
  if (e->op == RP_OP_NARROW && (bytes = bytes_of(a, e, byte_type(e), shape)) != RP_NONE)
    return convert(a, bytes, e->type);
  if (shape && is_small_division(e)) return divide(a, e);
  rp_expr operands[3];
  unsigned op;
  if (rp_cpu_find_activation(a->g, e, &op, operands))
    return operate(a, op, RP_F32, shape, operands, 2);
  if (find_mul_add(a->g, e, operands))
    return operate(a, RP_CPU_MUL_ADD, RP_F32, shape, operands, 3);
  rp_cpu_instruction in = make(RP_CPU_INDEX, e->type, shape, RP_NONE, RP_NONE);
  if (is_affine(e)) {
    take_form(a, e, &in);
    return add(a, in, level_of(a, e->vars));
  }
  switch (e->op) {
  case RP_OP_FOLD:
    if (!a->epilogue) return a->totals.items[e->i];
    if (!e->i) return add(a, make(RP_CPU_TAKE, RP_F32, shape, RP_NONE, RP_NONE), OUTER);
    in = make(RP_CPU_LARGEST, RP_F32, shape & RP_CPU_Y, RP_NONE, RP_NONE);
    return add(a, make(RP_CPU_SPREAD, RP_F32, shape, add(a, in, OUTER), RP_NONE), OUTER);
  case RP_OP_FETCH: return convert(a, fetch(a, e, shape), e->type);
  case RP_OP_CHECK:
    in.op = RP_CPU_CHECK;
    in.args[0] = shaped(a, e->args[0], shape);
    in.args[1] = shaped(a, e->args[1], shape);
    in.immediate = rp_draft_site(a->step, e);
    return add(a, in, ONCE);
  case RP_OP_CAST: return convert(a, lanes_of(a, e->args[0]), e->type);
  case RP_OP_NARROW:
    return convert(a, convert(a, lanes_of(a, e->args[0]), (rp_dtype)e->i), e->type);
  case RP_OP_BITS: return operate(a, RP_CPU_BITS, e->type, shape, e->args, 1);
  case RP_OP_SELECT:
    return operate(a, RP_CPU_SELECT, e->type, shape,
                   (rp_expr[]){e->args[1], e->args[2], e->args[0]}, 3);
  default: return operate(a, e->op - RP_OP_NOT, e->type, shape, e->args, e->arg_count);
  }
}

// The instruction that has `e` in this shape, which includes its own.
static uint32_t shaped(assembler *a, rp_expr e, unsigned shape) {
  if (e->op == RP_OP_CONST && shape == RP_CPU_POINT) shape = RP_CPU_SPLAT;
  uint32_t key[] = {e->id, shape}, at;
  const uint32_t *known = recall(a, key);
  if (known) return *known;
  if (e->op == RP_OP_CONST) {
    at = fill(a, e, shape, ONCE);
  } else if (shape == shape_of(a, e)) {
    at = compute(a, e, shape);
  } else {
    uint32_t own = lanes_of(a, e);
    at = add(a, make(RP_CPU_SPREAD, e->type, shape, own, RP_NONE), ONCE);
  }
  return remember(a, key, at);
}

static void open_loop(assembler *a) {
  if (a->iterates) a->loop = add(a, make(RP_CPU_LOOP, RP_U8, 0, RP_NONE, RP_NONE), INNER);
}

static void close_loop(assembler *a) {
  if (!a->iterates) return;
  for (size_t i = a->loop + 1; i < a->code.count; i++)
    a->code.items[a->loop].in.immediate += a->code.items[i].level == INNER;
  a->section += 2;
}

static void add_fold(assembler *a, const rp_fold *fold) {
  rp_dtype type = fold->term->type;
  uint32_t total = fill(a, rp_fold_identity(a->g, fold->op, type), a->kept, OUTER);
  open_loop(a);
  rp_cpu_instruction in = make(RP_CPU_FOLD, type, a->full, total, shaped(a, fold->term, a->full));
  in.immediate = fold->op - RP_OP_NOT;
  add(a, in, INNER);
  close_loop(a);
  RP_PUSH(a->g->arena, a->totals, total);
}

static void add_store(assembler *a, const rp_cpu_store *store) {
  rp_expr e = store->expr;
  if (!store->value) {
    add(a, make(RP_CPU_GIVE, RP_F32, a->full, shaped(a, e, a->full), RP_NONE), OUTER);
    return;
  }
  unsigned shape = shape_of(a, store->offset) | a->kept;
  rp_dtype type = stored_type(store->value);
  uint32_t lanes = e->type == RP_I64 ? bytes_of(a, e, type, shape) : RP_NONE;
  if (e->op == RP_OP_NARROW && e->i == store->value->type) e = e->args[0];
  if (lanes == RP_NONE) lanes = convert(a, shaped(a, e, shape), type);
  rp_cpu_instruction in = make(RP_CPU_STORE, type, shape, RP_NONE, lanes);
  in.memory = rp_draft_use(a->step, store->value, RP_ACCESS_WRITE);
  rp_expr rest = take_form(a, store->offset, &in);
  bool scatters = shape_of(a, rest) & RP_CPU_X;
  in.op = scatters ? RP_CPU_SCATTER : RP_CPU_STORE;
  in.args[0] = scatters ? shaped(a, rest, shape) : unless(a, rest, 0);
  add(a, in, store->offset->vars & a->loops->inner ? INNER : OUTER);
}

static rp_cpu_instruction *sort_sections(assembler *a) {
  rp_cpu_instruction *sorted = RP_NEW(a->g->arena, rp_cpu_instruction, a->code.count);
  uint32_t *moved = RP_NEW(a->g->arena, uint32_t, a->code.count);
  for (uint32_t section = 0; section <= a->section; section++) {
    for (size_t i = 0; i < a->code.count; i++) {
      if (a->code.items[i].section != section) continue;
      rp_cpu_instruction in = a->code.items[i].in;
      for (int n = 0; n < 3; n++)
        if (in.args[n] != RP_NONE) in.args[n] = moved[in.args[n]];
      sorted[moved[i] = a->is.instructions++] = in;
    }
    if (!section) a->is.setup = a->is.instructions;
  }
  return sorted;
}

// `a` has its loops in order, with the tile's among them.
static void assemble(assembler *a, rp_cpu_code *code, rp_cpu_tiling tiling) {
  const rp_cpu_loops *loops = a->loops;
  a->step = code->step;
  a->g = code->step->graph;
  a->known.arena = a->g->arena;
  a->section = 1;
  a->is.cols = (uint32_t)tiling.cols;
  a->is.rows = (uint32_t)tiling.rows;
  a->x = tiling.cols > 1 ? tiling.x : -1;
  a->y = tiling.rows > 1 ? tiling.y : -1;
  a->full = rp_cpu_tile_shape(&a->is);
  a->kept = rp_cpu_total_shape(&a->is);
  int64_t extents[RP_CPU_MAX_LOOPS];
  for (uint32_t loop = 0; loop < a->is.loops; loop++) {
    int v = a->order[loop];
    extents[loop] = v < 0 ? 1 : loops->extents[v];
    a->iterates |= loop >= a->is.outer && extents[loop] > (v == tiling.x   ? tiling.cols
                                                           : v == tiling.y ? tiling.rows
                                                                           : 1);
  }

  if (!a->epilogue && !a->iterates && a->x >= 0 && tiling.cols == loops->extents[a->x])
    a->steady = rp_cpu_bit(a->x);

  RP_EACH (fold, loops->folds) add_fold(a, fold);
  bool inner_stores = false;
  RP_EACH (store, loops->stores)
    if (store->offset->vars & loops->inner)
      inner_stores = true;
    else
      add_store(a, store);
  if (inner_stores) {
    open_loop(a);
    RP_EACH (store, loops->stores)
      if (store->offset->vars & loops->inner) add_store(a, store);
    close_loop(a);
  }

  rp_cpu_instruction *sorted = sort_sections(a);
  a->is.lane_bytes = rp_cpu_place(a->g->arena, &a->is, sorted);
  rp_cpu_code_add(code, &a->is, sizeof a->is);
  rp_cpu_code_add(code, extents, a->is.loops * sizeof *extents);
  rp_cpu_code_add(code, a->forms.items, a->forms.count * sizeof(int64_t));
  rp_cpu_code_add(code, sorted, a->is.instructions * sizeof *sorted);
}

static void add_loops(assembler *a, const int *order, int count, rp_cpu_tiling tiling) {
  for (int i = 0; i < count; i++, a->is.loops++) {
    a->order[a->is.loops] = order[i];
    if (order[i] == tiling.x) a->is.x = a->is.loops;
    if (order[i] == tiling.y) a->is.y = a->is.loops;
  }
}

void rp_cpu_assemble(rp_cpu_code *code, const rp_cpu_loops *loops) {
  rp_graph *g = code->step->graph;
  rp_cpu_tiling tiling = rp_cpu_choose_tiling(g, loops);
  assembler a = {.loops = loops};
  // A loop of one step stands in for each that the tile lacks.
  if (tiling.x < 0) a.order[a.is.x = a.is.loops++] = -1;
  if (tiling.y < 0) a.order[a.is.y = a.is.loops++] = -1;
  uint64_t vars = rp_cpu_loops_vars(loops);
  rp_expr walked = loops->stores.items->offset;
  int order[RP_MAX_VARS];
  add_loops(&a, order, rp_cpu_order(vars & ~loops->inner, walked, order), tiling);
  a.is.outer = a.is.loops;
  rp_exprs parts = rp_cpu_loops_parts(g, loops);
  RP_EACH (part, parts)
    if ((*part)->op == RP_OP_FETCH && vars & loops->inner & (*part)->vars & ~walked->vars)
      walked = (*part)->args[0];
  add_loops(&a, order, rp_cpu_order(vars & loops->inner, walked, order), tiling);
  assemble(&a, code, tiling);
}

void rp_cpu_assemble_epilogue(rp_cpu_code *code, const rp_cpu_loops *loops, int64_t cols,
                              int64_t rows) {
  assembler a = {.loops = loops, .epilogue = true};
  rp_cpu_tiling tiling = {RP_CPU_COL_LOOP, RP_CPU_ROW_LOOP, cols, rows};
  for (int v = 0; v < RP_CPU_TUNED_LOOPS; v++) add_loops(&a, &v, 1, tiling);
  a.is.outer = a.is.loops;
  assemble(&a, code, tiling);
}
