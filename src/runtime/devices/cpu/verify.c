// The bytecode verifier. It proves that every instruction reads only lanes that an earlier one has
// written, in the type and shape that it expects, and writes inside the frame. Addresses depend on
// data, so the evaluator checks those as it goes.
#include "runtime/devices/cpu/nest.h"

enum { MAX_LANE_BYTES = 1 << 30 };

typedef struct verifier {
  const rp_cpu_decoder *step;
  const rp_cpu_nest *nest;
  bool epilogue;
  uint32_t at, loop_end;
} verifier;

static const rp_cpu_instruction *operand(const verifier *v, int number) {
  uint32_t index = v->nest->code[v->at].args[number];
  return index == RP_NONE ? NULL : &v->nest->code[index];
}

static bool has_result(const rp_cpu_instruction *in) {
  return in->op != RP_CPU_STORE && in->op != RP_CPU_SCATTER && in->op != RP_CPU_FOLD &&
         in->op != RP_CPU_LOOP && in->op != RP_CPU_GIVE;
}

static bool is(const rp_cpu_instruction *in, unsigned type, unsigned shape) {
  return in && in->type == type &&
         (in->shape == shape || (shape == RP_CPU_POINT && in->shape == RP_CPU_SPLAT));
}

// An optional operand of an access, with a lane for each of its rows or one for all.
static bool is_by_row(const rp_cpu_instruction *in, unsigned shape) {
  return !in || is(in, RP_I64, RP_CPU_POINT) || is(in, RP_I64, shape & RP_CPU_Y);
}

static unsigned result_type(const rp_cpu_instruction *in, unsigned from) {
  switch (in->op) {
  case RP_CPU_LT:
  case RP_CPU_LE:
  case RP_CPU_EQ: return RP_BOOL;
  case RP_CPU_BITS:
    return from == RP_F32 ? RP_I64 : from == RP_I64 ? RP_F32 : from == RP_F64 ? RP_U64 : RP_F64;
  case RP_CPU_CONVERT: return in->type;
  default: return from;
  }
}

static rp_status verify_lanes(const verifier *v, const rp_cpu_instruction *in) {
  const rp_cpu_instruction *first = operand(v, 0);
  RP_CPU_REQUIRE(first && in->type == result_type(in, first->type));
  RP_CPU_REQUIRE(in->op == RP_CPU_CONVERT ? rp_cpu_portable.convert[first->type][in->type]
                                          : rp_cpu_portable.lanes[in->op][first->type]);
  bool binary = (in->op >= RP_CPU_ADD && in->op <= RP_CPU_EQ) ||
                (in->op > RP_CPU_ACTIVATE && in->op < RP_CPU_LANE_OPS);
  int arity = in->op == RP_CPU_SELECT || in->op == RP_CPU_MUL_ADD ? 3 : 1 + binary;
  for (int i = 0; i < arity; i++)
    RP_CPU_REQUIRE(is(operand(v, i), i == 2 && in->op == RP_CPU_SELECT ? RP_BOOL : first->type,
                      in->splats >> i & 1 ? RP_CPU_SPLAT : in->shape));
  return RP_OK;
}

static rp_status verify_quantizer(const verifier *v, const rp_cpu_instruction *in) {
  const rp_cpu_instruction *first = operand(v, 0);
  bool to_bytes = in->op == RP_CPU_QUANTIZE;
  RP_CPU_REQUIRE(first && (to_bytes ? first : in)->type == RP_F32 && !(in->splats & 1));
  RP_CPU_REQUIRE((to_bytes ? in : first)->type == RP_U8 || (to_bytes ? in : first)->type == RP_I8);
  RP_CPU_REQUIRE(!to_bytes || (uint64_t)in->immediate < v->step->site_count);
  for (int i = 0; i < 3; i++)
    RP_CPU_REQUIRE(is(operand(v, i), i ? RP_F32 : first->type,
                      in->splats >> i & 1 ? RP_CPU_SPLAT : in->shape));
  return RP_OK;
}

static rp_status verify_access(const verifier *v, const rp_cpu_instruction *in) {
  const rp_cpu_instruction *a = operand(v, 0), *b = operand(v, 1);
  RP_CPU_REQUIRE((uint64_t)in->immediate < v->nest->is.forms);
  if (in->op == RP_CPU_INDEX) {
    RP_CPU_REQUIRE(in->type == RP_I64);
    return RP_OK;
  }
  RP_CPU_REQUIRE(in->memory < v->step->arg_count);
  if (in->op == RP_CPU_GATHER || in->op == RP_CPU_SCATTER)
    RP_CPU_REQUIRE(is(a, RP_I64, in->shape));
  else
    RP_CPU_REQUIRE(is_by_row(a, in->shape));
  if (in->op == RP_CPU_LOAD)
    RP_CPU_REQUIRE(is_by_row(b, in->shape) && is_by_row(operand(v, 2), in->shape));
  else if (in->op == RP_CPU_GATHER)
    RP_CPU_REQUIRE(is(b, RP_BOOL, in->shape));
  else
    RP_CPU_REQUIRE(is(b, in->type, in->shape) && v->step->args[in->memory].writable);
  return RP_OK;
}

static rp_status verify_fold(const verifier *v, const rp_cpu_instruction *in) {
  const rp_cpu_nest_header *nest = &v->nest->is;
  const rp_cpu_instruction *total = operand(v, 0);
  unsigned kept = rp_cpu_total_shape(nest);
  RP_CPU_REQUIRE(total && total->op == RP_CPU_FILL && is(total, in->type, kept));
  RP_CPU_REQUIRE(in->shape == rp_cpu_tile_shape(nest) && is(operand(v, 1), in->type, in->shape));
  RP_CPU_REQUIRE((uint64_t)in->immediate < RP_CPU_LANE_OPS);
  RP_CPU_REQUIRE(rp_cpu_portable.reduce[in->immediate][in->type]);
  return RP_OK;
}

static rp_status verify_instruction(verifier *v, const rp_cpu_instruction *in) {
  const rp_cpu_nest_header *nest = &v->nest->is;
  RP_CPU_REQUIRE(in->op < RP_CPU_OP_COUNT && rp_cpu_lane_size(in->type));
  RP_CPU_REQUIRE(in->shape <= RP_CPU_XY ||
                 (in->shape == RP_CPU_SPLAT && (in->op == RP_CPU_FILL || in->op == RP_CPU_SPREAD)));
  RP_CPU_REQUIRE(in->place % 64 == 0 &&
                 in->place + rp_cpu_result_bytes(nest, in->type, in->shape) <= nest->lane_bytes);
  for (int i = 0; i < 3; i++) {
    if (in->args[i] == RP_NONE) continue;
    RP_CPU_REQUIRE(in->args[i] < v->at && has_result(operand(v, i)));
  }
  const rp_cpu_instruction *a = operand(v, 0);
  switch (in->op) {
  case RP_CPU_FILL: return RP_OK;
  case RP_CPU_SPREAD:
    RP_CPU_REQUIRE(a && is(a, in->type, a->shape & in->shape & RP_CPU_XY));
    return RP_OK;
  case RP_CPU_INDEX:
  case RP_CPU_LOAD:
  case RP_CPU_GATHER:
  case RP_CPU_STORE:
  case RP_CPU_SCATTER: return verify_access(v, in);
  case RP_CPU_CHECK:
    RP_CPU_REQUIRE(is(a, in->type, in->shape) && is(operand(v, 1), RP_BOOL, in->shape));
    RP_CPU_REQUIRE((uint64_t)in->immediate < v->step->site_count);
    return RP_OK;
  case RP_CPU_QUANTIZE:
  case RP_CPU_DEQUANTIZE: return verify_quantizer(v, in);
  case RP_CPU_LOOK_UP:
    RP_CPU_REQUIRE(is(a, RP_U8, in->shape) && (in->type == RP_U8 || in->type == RP_I8));
    RP_CPU_REQUIRE(in->memory < v->step->arg_count && v->step->args[in->memory].bytes > UINT8_MAX);
    return RP_OK;
  case RP_CPU_FOLD: return verify_fold(v, in);
  case RP_CPU_LOOP:
    RP_CPU_REQUIRE(v->at >= v->loop_end && v->at >= nest->setup);
    RP_CPU_REQUIRE((uint64_t)in->immediate < nest->instructions - v->at);
    v->loop_end = v->at + 1 + (uint32_t)in->immediate;
    return RP_OK;
  case RP_CPU_LARGEST:
    RP_CPU_REQUIRE(v->epilogue && v->at >= nest->setup);
    RP_CPU_REQUIRE(is(in, RP_F32, rp_cpu_tile_shape(nest) & RP_CPU_Y));
    return RP_OK;
  case RP_CPU_TAKE:
  case RP_CPU_GIVE:
    RP_CPU_REQUIRE(v->epilogue && v->at >= nest->setup && is(in, RP_F32, rp_cpu_tile_shape(nest)));
    RP_CPU_REQUIRE(in->op == RP_CPU_TAKE || is(a, RP_F32, in->shape));
    return RP_OK;
  default: return verify_lanes(v, in);
  }
}

// Tiles differ in size, so a result that has the shape of one must not outlive it, unless
// they differ in height alone.
static rp_status verify_lifetimes(const rp_cpu_nest *nest, bool epilogue) {
  unsigned inner =
      (nest->is.x < nest->is.outer ? 0 : RP_CPU_X) | (nest->is.y < nest->is.outer ? 0 : RP_CPU_Y);
  uint32_t loop_first = 0, loop_end = 0;
  bool loops = false;
  for (uint32_t at = 0; at < nest->is.instructions; at++) loops |= nest->code[at].op == RP_CPU_LOOP;
  bool steady = !epilogue && !loops && nest->is.cols == nest->extents[nest->is.x];
  for (uint32_t at = 0; at < nest->is.instructions; at++) {
    const rp_cpu_instruction *in = &nest->code[at];
    if (in->op == RP_CPU_LOOP) loop_first = at, loop_end = at + 1 + (uint32_t)in->immediate;
    RP_CPU_REQUIRE(at >= nest->is.setup || !(in->shape & RP_CPU_XY) || steady);
    for (int i = 0; i < 3 && loops; i++)
      if (in->args[i] != RP_NONE && (nest->code[in->args[i]].shape & inner))
        RP_CPU_REQUIRE(at < loop_end && in->args[i] > loop_first);
  }
  return RP_OK;
}

rp_status rp_cpu_nest_decode(rp_cpu_decoder *decoder, bool epilogue, rp_cpu_nest *nest) {
  const rp_cpu_nest_header *is = rp_cpu_decoder_take(decoder, 1, sizeof *is);
  RP_CPU_REQUIRE(is && is->loops <= RP_CPU_MAX_LOOPS && is->outer <= is->loops);
  RP_CPU_REQUIRE(is->x < is->loops && is->y < is->loops && is->x != is->y);
  RP_CPU_REQUIRE(is->cols && is->rows && (uint64_t)is->cols * is->rows <= RP_CPU_MAX_LANES);
  RP_CPU_REQUIRE(is->setup <= is->instructions && is->lane_bytes <= MAX_LANE_BYTES);
  RP_CPU_REQUIRE(!epilogue || is->outer == is->loops);
  nest->is = *is;
  nest->extents = rp_cpu_decoder_take(decoder, is->loops, sizeof(int64_t));
  nest->forms = rp_cpu_decoder_take(decoder, is->forms, (is->loops + 1) * sizeof(int64_t));
  nest->code = rp_cpu_decoder_take(decoder, is->instructions, sizeof *nest->code);
  RP_CPU_REQUIRE(nest->extents && nest->forms && nest->code);
  int64_t points = RP_CPU_MAX_LANES; // Leaves room for an index to step past its extent.
  for (uint32_t i = 0; i < is->loops; i++)
    RP_CPU_REQUIRE(nest->extents[i] > 0 &&
                   !__builtin_mul_overflow(points, nest->extents[i], &points));
  verifier v = {.step = decoder, .nest = nest, .epilogue = epilogue};
  for (; v.at < is->instructions; v.at++) RP_TRY(verify_instruction(&v, &nest->code[v.at]));
  return verify_lifetimes(nest, epilogue);
}
