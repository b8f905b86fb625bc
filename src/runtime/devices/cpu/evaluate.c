// The evaluator: walks a nest's tiles, and runs its instructions on each.
#include <string.h>

#include "runtime/devices/cpu/nest.h"

// An access by one instruction to one tile. Offsets are in elements, and wrap.
typedef struct access {
  char *data;
  uint64_t limit, first;
  rp_cpu_pitch pitch;
  int64_t rows, cols;
  size_t size;
} access;

static int64_t rows_of(const rp_cpu_frame *f, unsigned shape) {
  return shape & RP_CPU_Y ? f->rows : 1;
}

static int64_t cols_of(const rp_cpu_frame *f, unsigned shape) {
  return shape & RP_CPU_X ? f->cols : shape == RP_CPU_SPLAT ? RP_CPU_CHUNK : 1;
}

static rp_cpu_pitch dense(int64_t cols) { return (rp_cpu_pitch){cols, 1}; }

static inline access locate(const rp_cpu_frame *f, const rp_cpu_instruction *in) {
  const rp_cpu_nest *nest = f->nest;
  const int64_t *form = nest->forms + in->immediate * (nest->is.loops + 1), *strides = form + 1;
  access a = {.first = (uint64_t)form[0],
              .pitch = {strides[nest->is.y], strides[nest->is.x]},
              .rows = rows_of(f, in->shape),
              .cols = cols_of(f, in->shape),
              .size = rp_cpu_lane_size(in->type)};
  for (uint32_t i = 0; i < nest->is.loops; i++)
    a.first += (uint64_t)strides[i] * (uint64_t)f->index[i];
  if (in->op != RP_CPU_INDEX) {
    a.data = f->call->args[in->memory].data;
    a.limit = f->call->args[in->memory].bytes >> __builtin_ctzl(a.size);
  }
  return a;
}

static uint64_t offset_at(const access *a, int64_t row, int64_t col) {
  return a->first + (uint64_t)row * (uint64_t)a->pitch.row + (uint64_t)col * (uint64_t)a->pitch.col;
}

// Whether all of a rectangle that starts at the offset `first` lies in the argument.
static inline bool is_inside(const access *a, uint64_t first, int64_t rows, int64_t cols) {
  __int128 down = (__int128)(rows - 1) * a->pitch.row, along = (__int128)(cols - 1) * a->pitch.col;
  __int128 lo = first + (down < 0 ? down : 0) + (along < 0 ? along : 0);
  __int128 hi = first + (down > 0 ? down : 0) + (along > 0 ? along : 0);
  return lo >= 0 && hi < a->limit;
}

// Operand `number` of a load or a store, which may differ from row to row.
typedef struct by_row {
  const int64_t *lanes;
  int64_t step;
} by_row;

static by_row row_operand(const rp_cpu_frame *f, const rp_cpu_instruction *in, int number,
                          const int64_t *absent) {
  uint32_t arg = in->args[number];
  if (arg == RP_NONE) return (by_row){absent, 0};
  return (by_row){(const int64_t *)f->results[arg], f->nest->code[arg].shape == RP_CPU_Y};
}

static const int64_t zero = 0, least = INT64_MIN, most = INT64_MAX;

// Loads whole rows that are contiguous and lie anywhere. False if they are not all such.
static bool collect(const rp_cpu_frame *f, const access *a, const int64_t *offsets, char *to) {
  enum { MOST_ROWS = 128 };
  const char *from[MOST_ROWS];
  if (a->pitch.col != 1 || a->rows > MOST_ROWS || a->limit < (uint64_t)a->cols) return false;
  for (int64_t row = 0; row < a->rows; row++) {
    uint64_t first = offset_at(a, row, 0) + (uint64_t)offsets[row];
    if (first > a->limit - (uint64_t)a->cols) return false;
    __builtin_prefetch(from[row] = a->data + first * a->size);
  }
  f->call->isa->collect(to, from, a->rows, (size_t)a->cols * a->size);
  return true;
}

// Gives the lanes: in `to`, or where they are if memory already has them in order.
static const char *load(const rp_cpu_frame *f, const rp_cpu_instruction *in, char *to) {
  access a = locate(f, in);
  by_row offsets = row_operand(f, in, 0, &zero);
  by_row los = row_operand(f, in, 1, &least), his = row_operand(f, in, 2, &most);
  int64_t x = in->shape & RP_CPU_X ? f->index[f->nest->is.x] : 0;
  if (offsets.step && los.lanes == &least && his.lanes == &most &&
      collect(f, &a, offsets.lanes, to))
    return to;
  // Rows that lie anywhere are all asked for first, so that the waits for them overlap.
  for (int64_t row = 0; offsets.step && row < a.rows; row++)
    rp_cpu_fetch_bytes(a.data + (offset_at(&a, row, 0) + (uint64_t)offsets.lanes[row]) * a.size,
                       a.pitch.col == 1 ? a.cols * (int64_t)a.size : 1);
  // Rows with the same operands move together.
  for (int64_t row = 0, rows; row < a.rows; row += rows) {
    int64_t offset = offsets.lanes[row * offsets.step];
    int64_t lo = los.lanes[row * los.step], hi = his.lanes[row * his.step];
    rows = offsets.step | los.step | his.step ? 1 : a.rows;
    while (row + rows < a.rows && offsets.lanes[(row + rows) * offsets.step] == offset &&
           los.lanes[(row + rows) * los.step] == lo && his.lanes[(row + rows) * his.step] == hi)
      rows++;
    lo = rp_max(lo, x) - x;
    int64_t cols = rp_min(rp_max(hi, x) - x, a.cols) - lo;
    uint64_t first = offset_at(&a, row, lo) + (uint64_t)offset;
    bool some = cols > 0 && is_inside(&a, first, rows, cols);
    char *lanes = to + (size_t)(row * a.cols) * a.size;
    if (!some || cols < a.cols) memset(lanes, 0, (size_t)(rows * a.cols) * a.size);
    if (!some) continue;
    const char *from = a.data + first * a.size;
    if (rows == a.rows && cols == a.cols && (cols == 1 || a.pitch.col == 1) &&
        (rows == 1 || a.pitch.row == cols) && ((uintptr_t)from & (a.size - 1)) == 0 &&
        first + (uint64_t)rp_round_up(rows * cols, RP_CPU_CHUNK) <= a.limit)
      return from;
    f->call->isa->move(lanes + (size_t)lo * a.size, dense(a.cols), from, a.pitch, rows, cols,
                       a.size);
  }
  return to;
}

static void store(const rp_cpu_frame *f, const rp_cpu_instruction *in) {
  access a = locate(f, in);
  by_row offsets = row_operand(f, in, 0, &zero);
  int64_t rows = offsets.step ? 1 : a.rows;
  for (int64_t row = 0; row < a.rows; row += rows) {
    uint64_t first = offset_at(&a, row, 0) + (uint64_t)offsets.lanes[row];
    if (is_inside(&a, first, rows, a.cols))
      f->call->isa->move(a.data + first * a.size, a.pitch,
                         f->results[in->args[1]] + (size_t)(row * a.cols) * a.size, dense(a.cols),
                         rows, a.cols, a.size);
  }
}

// Where the store `in` puts `count` lanes, if an operation can write them there itself. Or NULL.
static char *direct_target(const rp_cpu_frame *f, const rp_cpu_instruction *in, int64_t count) {
  if (in->args[0] != RP_NONE || count % RP_CPU_CHUNK) return NULL;
  access a = locate(f, in);
  bool in_order = a.pitch.col == 1 && a.cols > 1 && (a.rows == 1 || a.pitch.row == a.cols);
  return in_order && is_inside(&a, a.first, 1, count) && ((uintptr_t)a.data & (a.size - 1)) == 0
             ? a.data + a.first * a.size
             : NULL;
}

static inline __attribute__((always_inline)) void
move_lanes(const rp_cpu_frame *f, const rp_cpu_instruction *in, char *to, size_t size) {
  const access a = locate(f, in);
  const uint64_t *offsets = (const uint64_t *)f->results[in->args[0]];
  const char *second = f->results[in->args[1]];
  bool gathers = in->op == RP_CPU_GATHER;
  size_t lane = 0;
  for (int64_t row = 0; row < a.rows; row++)
    for (int64_t col = 0; col < a.cols; col++, lane++) {
      uint64_t offset = offset_at(&a, row, col) + offsets[lane];
      if (gathers) {
        bool open = offset < a.limit && ((const int32_t *)second)[lane];
        memcpy(to + lane * size, open ? a.data + offset * size : (const char *)&zero, size);
      } else if (offset < a.limit) {
        memcpy(a.data + offset * size, second + lane * size, size);
      }
    }
}

static __attribute__((noinline)) void gather_or_scatter(const rp_cpu_frame *f,
                                                        const rp_cpu_instruction *in, char *to) {
  switch (rp_cpu_lane_size(in->type)) {
  case 1: move_lanes(f, in, to, 1); break;
  case 2: move_lanes(f, in, to, 2); break;
  case 4: move_lanes(f, in, to, 4); break;
  default: move_lanes(f, in, to, 8);
  }
}

static void count_up(const rp_cpu_frame *f, const rp_cpu_instruction *in, uint64_t *to) {
  const access a = locate(f, in);
  for (int64_t row = 0; row < a.rows; row++)
    for (int64_t col = 0; col < a.cols; col++) *to++ = offset_at(&a, row, col);
}

static void fault(const rp_cpu_frame *f, const rp_cpu_instruction *in) {
  uint32_t unset = 0, site = f->call->first_site + (uint32_t)in->immediate + 1;
  if (!__atomic_load_n(f->call->fault, __ATOMIC_RELAXED))
    __atomic_compare_exchange_n(f->call->fault, &unset, site, false, __ATOMIC_RELAXED,
                                __ATOMIC_RELAXED);
}

static void check(const rp_cpu_frame *f, const rp_cpu_instruction *in, char *to, size_t count) {
  const int32_t *ok = (const int32_t *)f->results[in->args[1]];
  size_t size = rp_cpu_lane_size(in->type);
  memmove(to, f->results[in->args[0]], count * size);
  int32_t all[RP_CPU_CHUNK], passed = -1;
  size_t whole = count / RP_CPU_CHUNK * RP_CPU_CHUNK;
  memset(all, -1, sizeof all);
  for (size_t lane = 0; lane < whole; lane += RP_CPU_CHUNK)
    _Pragma("GCC unroll 4") for (int i = 0; i < RP_CPU_CHUNK; i++) all[i] &= ok[lane + i];
  for (int i = 0; i < RP_CPU_CHUNK; i++) passed &= all[i];
  for (size_t lane = passed ? whole : 0; lane < count; lane++) {
    if (ok[lane]) continue;
    memset(to + lane * size, 0, size);
    fault(f, in);
  }
}

// Lane operations cannot work in place, so a fold across the lanes alternates between the place of
// its total and its own.
static void fold(rp_cpu_frame *f, const rp_cpu_instruction *in, char *own) {
  const rp_cpu_instruction *fill = &f->nest->code[in->args[0]];
  const char **total = &f->results[in->args[0]], *terms = f->results[in->args[1]];
  char *place = f->lanes + fill->place;
  size_t count = (size_t)(f->rows * f->cols);
  if (fill->shape == in->shape) {
    char *to = *total == own ? place : own;
    f->call->isa->lanes[in->immediate][in->type](to, *total, terms, terms, count, 0);
    *total = to;
  } else if (fill->shape == RP_CPU_X) {
    f->call->isa->reduce_down[in->immediate][in->type](place, terms, (size_t)f->rows,
                                                       (size_t)f->cols);
  } else {
    size_t rows = (size_t)rows_of(f, fill->shape);
    f->call->isa->reduce[in->immediate][in->type](place, terms, rows, count / rows);
  }
}

static int64_t step_of(const rp_cpu_nest *nest, uint32_t loop) {
  return loop == nest->is.x ? nest->is.cols : loop == nest->is.y ? nest->is.rows : 1;
}

// Moves to the next tile of the loops from `first` to below `end`. After the last, it goes back to
// the first and gives false.
static bool advance(rp_cpu_frame *f, uint32_t first, uint32_t end) {
  const rp_cpu_nest *nest = f->nest;
  bool moved = false;
  for (uint32_t loop = end; loop-- > first && !moved;) {
    int64_t step = step_of(nest, loop), extent = nest->extents[loop];
    moved = (f->index[loop] += step) < extent;
    if (!moved) f->index[loop] = 0;
    if (loop == nest->is.x) f->cols = rp_min(step, extent - f->index[loop]);
    if (loop == nest->is.y) f->rows = rp_min(step, extent - f->index[loop]);
  }
  return moved;
}

static void execute(rp_cpu_frame *f, uint32_t first, uint32_t end) {
  const rp_cpu_isa *isa = f->call->isa;
  const rp_cpu_instruction *code = f->nest->code;
  const char **results = f->results;
  for (uint32_t at = first; at < end; at++) {
    const rp_cpu_instruction *in = &code[at];
    char *to = f->lanes + in->place;
    int64_t rows = rows_of(f, in->shape), cols = cols_of(f, in->shape);
    results[at] = to;
    if (in->op <= RP_CPU_CONVERT || in->op >= RP_CPU_QUANTIZE) {
      uint32_t a = in->args[0], b = in->args[1], c = in->args[2];
      size_t count = (size_t)(rows * cols);
      bool stored = at + 1 < end && in[1].op == RP_CPU_STORE && in[1].args[1] == at;
      char *target = stored ? direct_target(f, in + 1, rows * cols) : NULL;
      if (target) results[at++] = to = target;
      const char *x = results[a], *y = b == RP_NONE ? x : results[b],
                 *z = c == RP_NONE ? x : results[c];
      if (in->op < RP_CPU_CONVERT)
        isa->lanes[in->op][code[a].type](to, x, y, z, count, in->splats);
      else if (in->op == RP_CPU_CONVERT)
        isa->convert[code[a].type][in->type](to, x, y, z, count, in->splats);
      else if (in->op == RP_CPU_LOOK_UP)
        isa->look_up(to, x, f->call->args[in->memory].data, count);
      else if (in->op == RP_CPU_DEQUANTIZE)
        isa->dequantize(to, x, y, z, count, in->splats, code[a].type);
      else if (!isa->quantize(to, x, y, z, count, in->splats, in->type))
        fault(f, in);
      continue;
    }
    switch (in->op) {
    case RP_CPU_FILL:
      isa->move(to, dense(0), &in->immediate, (rp_cpu_pitch){0}, 1, rows * cols,
                rp_cpu_lane_size(in->type));
      break;
    case RP_CPU_INDEX: count_up(f, in, (uint64_t *)to); break;
    case RP_CPU_SPREAD: {
      unsigned from = code[in->args[0]].shape;
      rp_cpu_pitch pitch = {from & RP_CPU_Y ? cols_of(f, from) : 0, from & RP_CPU_X};
      isa->move(to, dense(cols), results[in->args[0]], pitch, rows, cols,
                rp_cpu_lane_size(in->type));
      break;
    }
    case RP_CPU_LOAD: results[at] = load(f, in, to); break;
    case RP_CPU_STORE: store(f, in); break;
    case RP_CPU_GATHER:
    case RP_CPU_SCATTER: gather_or_scatter(f, in, to); break;
    case RP_CPU_CHECK: check(f, in, to, (size_t)(rows * cols)); break;
    case RP_CPU_FOLD: fold(f, in, to); break;
    case RP_CPU_LOOP:
      do execute(f, at + 1, at + 1 + (uint32_t)in->immediate);
      while (advance(f, f->nest->is.outer, f->nest->is.loops));
      at += (uint32_t)in->immediate;
      break;
    case RP_CPU_TAKE:
      if (rows == 1 || f->pitch == cols)
        results[at] = (const char *)f->sums;
      else
        isa->move(to, dense(cols), f->sums, dense(f->pitch), rows, cols, sizeof(float));
      break;
    case RP_CPU_LARGEST:
      if (f->largest)
        results[at] = (const char *)f->largest;
      else
        memset(to, 0, (size_t)rows * sizeof(float));
      break;
    case RP_CPU_GIVE:
      isa->move(f->sums, dense(f->pitch), results[in->args[0]], dense(cols), rows, cols,
                sizeof(float));
    }
  }
}

int64_t rp_cpu_nest_tiles(const rp_cpu_nest *nest) {
  int64_t tiles = 1;
  for (uint32_t loop = 0; loop < nest->is.outer; loop++)
    tiles *= rp_ceil_div(nest->extents[loop], step_of(nest, loop));
  return tiles;
}

double rp_cpu_nest_cycles(const rp_cpu_nest *nest) {
  double points = 1;
  for (uint32_t loop = 0; loop < nest->is.loops; loop++) points *= (double)nest->extents[loop];
  return points * (nest->is.instructions - nest->is.setup) / 4;
}

static size_t table_bytes(const rp_cpu_nest *nest) {
  return (size_t)rp_round_up(nest->is.instructions * (int64_t)sizeof(char *), 64);
}

size_t rp_cpu_frame_bytes(const rp_cpu_nest *nest) {
  return table_bytes(nest) + (size_t)rp_round_up(nest->is.lane_bytes, 64);
}

void rp_cpu_frame_start(rp_cpu_frame *frame, const rp_cpu_nest *nest, const rp_cpu_call *call,
                        char *memory) {
  frame->nest = nest;
  frame->call = call;
  frame->results = (const char **)memory;
  frame->lanes = memory + table_bytes(nest);
  memset(frame->index, 0, nest->is.loops * sizeof *frame->index);
  frame->rows = nest->is.rows, frame->cols = nest->is.cols;
  execute(frame, 0, nest->is.setup);
}

void rp_cpu_frame_run_tile(rp_cpu_frame *frame) {
  execute(frame, frame->nest->is.setup, frame->nest->is.instructions);
}

void rp_cpu_frame_run(rp_cpu_frame *frame, int64_t first, int64_t end) {
  const rp_cpu_nest *nest = frame->nest;
  int64_t rest = first;
  for (uint32_t loop = nest->is.outer; loop-- > 0 && rest;) {
    int64_t step = step_of(nest, loop), tiles = rp_ceil_div(nest->extents[loop], step);
    frame->index[loop] = rest % tiles * step;
    rest /= tiles;
  }
  frame->cols = rp_min(nest->is.cols, nest->extents[nest->is.x] - frame->index[nest->is.x]);
  frame->rows = rp_min(nest->is.rows, nest->extents[nest->is.y] - frame->index[nest->is.y]);
  for (int64_t tile = first; tile < end; tile++) {
    rp_cpu_frame_run_tile(frame);
    advance(frame, 0, nest->is.outer);
  }
}
