// Convolutions by Winograd's method. A unit is a block of tiles by a strip: it transforms the
// block's input, unless the last unit did, multiplies at each point, and transforms back, all in
// one thread's cache.
#include <string.h>

#include "runtime/devices/cpu/result.h"

enum {
  LAST = RP_CPU_AXES - 1,
  FINISHED = 1 << 12,      // So many sums are finished together.
  CACHED_FLOATS = 1 << 17, // So many inputs and results are in the second cache already.
};

// A tile is some lines of pixels. Its pixels lie along the last axis, and its lines along `down`.
typedef struct {
  const rp_cpu_axis *down, *across;
  int64_t side, points, pieces, tiles;
  int64_t line_rows; // From one of a tile's lines to the next.
  uint64_t lead;     // From the first pixel that a tile reads to the first that is new to it.
  bool square;
} tiling;

static tiling tiling_of(const rp_cpu_winograd *w) {
  tiling t = {&w->axes[LAST - 1], &w->axes[LAST], .pieces = 1, .tiles = 1};
  for (int64_t i = RP_CPU_AXES, rows = 1; i--; rows *= w->axes[i].results) {
    const rp_cpu_axis *axis = &w->axes[i];
    if (i < LAST && axis->side > 1) t.down = axis, t.line_rows = rows * axis->dilation;
    int64_t tap = i < LAST ? rp_cpu_axis_start(axis, axis->taps) : axis->taps - 1;
    t.lead += (uint64_t)(tap * axis->dilation) * (uint64_t)axis->pitch;
    t.pieces *= rp_cpu_axis_pieces(axis), t.tiles *= rp_cpu_axis_tiles(axis);
  }
  t.side = rp_max(t.down->side, t.across->side), t.square = t.down->side == t.across->side;
  t.points = rp_cpu_axis_points(t.down) * rp_cpu_axis_points(t.across);
  return t;
}

// A tile's first result along each axis, and its place among the tiles that it interleaves with.
typedef struct {
  int64_t at[RP_CPU_AXES], phase[RP_CPU_AXES];
} corner;

static int64_t phases_of(const rp_cpu_axis *axis) { return axis->side > 1 ? axis->dilation : 1; }

static corner corner_of(const rp_cpu_winograd *w, int64_t tile) {
  corner c;
  for (int i = RP_CPU_AXES; i--;) {
    const rp_cpu_axis *axis = &w->axes[i];
    int64_t tiles = rp_cpu_axis_tiles(axis), own = tile % tiles;
    c.phase[i] = own % phases_of(axis);
    c.at[i] = (own - c.phase[i]) * axis->side + c.phase[i];
    tile /= tiles;
  }
  return c;
}

static void advance(const rp_cpu_winograd *w, corner *c) {
  for (int i = RP_CPU_AXES; i--; c->at[i] = c->phase[i] = 0) {
    const rp_cpu_axis *axis = &w->axes[i];
    if (++c->phase[i] == phases_of(axis))
      c->at[i] += (axis->side - 1) * c->phase[i], c->phase[i] = 0;
    if (++c->at[i] < axis->results) return;
  }
}

static int64_t row_of(const rp_cpu_winograd *w, const corner *c) {
  int64_t row = 0;
  for (int i = 0; i < RP_CPU_AXES; i++) row = row * w->axes[i].results + c->at[i];
  return row;
}

// How many of a tile's results along the axis exist.
static int64_t results_from(const rp_cpu_winograd *w, const rp_cpu_axis *axis, const corner *c) {
  int64_t count = axis->side;
  while (c->at[axis - w->axes] + (count - 1) * axis->dilation >= axis->results) count--;
  return count;
}

typedef struct {
  tiling tiling;
  float *inputs, *products;        // [tile][point][step or column]
  int64_t point_pitch, tile_pitch; // In the former.
  int64_t product_pitch;           // Of a tile in the latter.
  const float **rows, **pixels;    // [tile], and [piece][point]
  float *zeros, *sums;
  char *frame;
} scratch;

static scratch carve(const rp_cpu_kernel *kernel, rp_cpu_carver *carver) {
  const rp_cpu_winograd *w = kernel->parameters;
  scratch s = {.tiling = tiling_of(w)};
  // A transform writes whole chunks. The odd cache lines keep the tiles in different sets.
  int64_t written = (s.tiling.pieces - 1) * w->channels + rp_round_up(w->channels, RP_CPU_CHUNK);
  s.point_pitch = rp_round_up(written, RP_CPU_CHUNK);
  s.tile_pitch = s.tiling.points * s.point_pitch + RP_CPU_CHUNK;
  s.product_pitch = s.tiling.points * w->result.width + RP_CPU_CHUNK;
  s.inputs = rp_cpu_carve(carver, w->block_tiles * s.tile_pitch, sizeof(float));
  s.products = rp_cpu_carve(carver, w->block_tiles * s.product_pitch, sizeof(float));
  s.rows = rp_cpu_carve(carver, w->block_tiles, sizeof *s.rows);
  s.pixels = rp_cpu_carve(carver, s.tiling.pieces * s.tiling.points, sizeof *s.pixels);
  s.zeros = rp_cpu_carve(carver, w->channels, sizeof(float));
  s.sums = rp_cpu_carve(carver, FINISHED, sizeof(float));
  s.frame = rp_cpu_carve(carver, 1, rp_cpu_frame_bytes(&kernel->nests[0]));
  return s;
}

// The offset of the first pixel that a tile reads, which may be padding. False if any of them is.
static bool find_start(const rp_cpu_winograd *w, const corner *c, uint64_t *offset) {
  bool inside = true;
  *offset = 0;
  for (int i = 0; i < RP_CPU_AXES; i++) {
    const rp_cpu_axis *axis = &w->axes[i];
    int64_t first = c->at[i] - axis->padding;
    inside &= first >= 0 && first + (axis->side + axis->taps - 2) * axis->dilation < axis->inputs;
    *offset += (uint64_t)first * (uint64_t)axis->pitch;
  }
  return inside;
}

// Lists the pixels that a tile reads for the piece of its window that starts at these taps.
static void find_pixels(const rp_cpu_winograd *w, const scratch *s, const float *a, const corner *c,
                        const int64_t *taps, const float **pixels) {
  const rp_cpu_axis *down = s->tiling.down, *across = s->tiling.across;
  int64_t first[RP_CPU_AXES], offset = 0;
  bool inside = true;
  for (int i = 0; i < RP_CPU_AXES; i++) {
    const rp_cpu_axis *axis = &w->axes[i];
    first[i] = c->at[i] - axis->padding + rp_cpu_axis_start(axis, taps[i]) * axis->dilation;
    if (axis == down || axis == across) continue;
    if ((inside &= (uint64_t)first[i] < (uint64_t)axis->inputs)) offset += first[i] * axis->pitch;
  }
  int64_t lines = rp_cpu_axis_points(down), count = rp_cpu_axis_points(across);
  for (int64_t y = first[down - w->axes]; lines--; y += down->dilation) {
    uint64_t length = inside && (uint64_t)y < (uint64_t)down->inputs ? (uint64_t)across->inputs : 0;
    const float *line = length ? a + offset + y * down->pitch : NULL;
    for (int64_t i = 0, x = first[LAST]; i < count; i++, x += across->dilation)
      *pixels++ = (uint64_t)x < length ? line + x * across->pitch : s->zeros;
  }
}

static void list_pixels(const rp_cpu_winograd *w, const scratch *s, const float *a,
                        const corner *c) {
  int64_t taps[RP_CPU_AXES] = {0};
  for (int64_t piece = 0; piece < s->tiling.pieces; piece++) {
    find_pixels(w, s, a, c, taps, s->pixels + piece * s->tiling.points);
    for (int i = RP_CPU_AXES; i--; taps[i] = 0)
      if ((taps[i] += rp_cpu_axis_window(&w->axes[i])) < w->axes[i].taps) break;
  }
}

// Tiles without padding share one list of pixels, and read at a distance from those.
static void transform_inputs(const rp_cpu_winograd *w, const rp_cpu_cursor *cursor,
                             const scratch *s, corner c, int64_t tiles) {
  const tiling *t = &s->tiling;
  const float *a = rp_cpu_cursor_rows(cursor, &w->a, 0, 0).data;
  memset(s->zeros, 0, (size_t)w->channels * sizeof(float));
  uint64_t start, listed = 0;
  bool was_inside = false;
  for (int64_t tile = 0; tile < tiles; tile++, advance(w, &c)) {
    bool inside = find_start(w, &c, &start);
    if (!inside || !was_inside) {
      list_pixels(w, s, a, &c);
      listed = start, was_inside = inside;
    }
    float *to = s->inputs + tile * s->tile_pitch;
    s->rows[tile] = to;
    for (int64_t piece = 0; piece < t->pieces; piece++, to += w->channels)
      cursor->call->isa->to_points((int)t->side, t->square, to, s->point_pitch,
                                   s->pixels + piece * t->points, (int64_t)(start - listed),
                                   w->channels);
  }
}

// Asks for the last pixels that a tile reads, which it does not share with the tile before it.
static void fetch_inputs(const rp_cpu_winograd *w, const rp_cpu_cursor *cursor, const tiling *t,
                         const corner *c) {
  uint64_t offset;
  find_start(w, c, &offset);
  uintptr_t a = (uintptr_t)rp_cpu_cursor_rows(cursor, &w->a, 0, 0).data;
  uint64_t down = (uint64_t)t->down->dilation * (uint64_t)t->down->pitch,
           across = (uint64_t)t->across->dilation * (uint64_t)t->across->pitch;
  offset += t->lead;
  for (int64_t y = rp_cpu_axis_points(t->down); y--; offset += down)
    for (uint64_t x = 0; x < (uint64_t)t->across->side; x++)
      rp_cpu_fetch_bytes((const void *)(a + (offset + x * across) * sizeof(float)),
                         w->channels * (int64_t)sizeof(float));
}

static void fetch_results(const rp_cpu_winograd *w, const rp_cpu_cursor *cursor, const tiling *t,
                          const corner *c, int64_t col, int64_t cols) {
  rp_cpu_ending e = rp_cpu_cursor_ending(cursor, row_of(w, c), col, (rp_cpu_rows){0});
  int64_t pixels = results_from(w, t->across, c), apart = phases_of(t->across);
  for (int64_t y = 0, lines = results_from(w, t->down, c); y < lines; y++) {
    rp_cpu_rows both[] = {e.to, e.residual};
    for (size_t i = 0; i < RP_COUNT(both); i++) {
      float *first = rp_cpu_rows_at(both[i], y * t->line_rows, 0).data;
      rp_cpu_fetch((rp_cpu_rows){first, both[i].pitch * apart}, pixels, cols);
    }
  }
}

// Finishes some tiles of one line, and gives their number. Those that interleave in full make one
// run of results. Fewer make a run for each of a tile's pixels.
static int64_t finish_tiles(const rp_cpu_winograd *w, rp_cpu_cursor *cursor, const scratch *s,
                            corner *c, const float *products, int64_t most, int64_t col,
                            int64_t cols) {
  const tiling *t = &s->tiling;
  const rp_cpu_isa *isa = cursor->call->isa;
  int64_t width = w->result.width, side = t->across->side, phases = phases_of(t->across);
  int64_t line = FINISHED / t->down->side, first = c->at[LAST];
  int64_t left = t->across->results - first, row = row_of(w, c);
  int64_t lines = results_from(w, t->down, c);
  most = rp_min(most, line / (side * width));
  int64_t spans =
      c->phase[LAST] ? 0 : rp_min(most / phases, (left - phases + side * phases) / (side * phases));
  int64_t count = spans ? spans * phases : rp_min(rp_min(most, phases - c->phase[LAST]), left);
  int64_t step = (spans ? phases : count) * width;
  for (int64_t i = 0; i < count; i++, advance(w, c))
    isa->from_points((int)t->side, t->square, s->sums + (c->at[LAST] - first) * width,
                     (rp_cpu_pitch){line, side > 1 ? step : line}, products + i * s->product_pitch,
                     width);
  for (int64_t y = 0; y < lines; y++, row += t->line_rows)
    for (int64_t run = 0; run < (spans ? 1 : side) && run * phases < left; run++) {
      int64_t pixels = rp_min(spans ? count * side : count, left - run * phases);
      rp_cpu_rows sums = {s->sums + y * line + run * step, width};
      rp_cpu_ending ending = rp_cpu_cursor_ending(cursor, row + run * phases, col, sums);
      isa->finish(&ending, sums, pixels, cols);
      rp_cpu_cursor_close(cursor, row + run * phases, col, pixels, cols, sums);
    }
  return count;
}

static void run(const rp_cpu_kernel *kernel, const rp_cpu_call *call, int64_t first, int64_t end) {
  const rp_cpu_winograd *w = kernel->parameters;
  const rp_cpu_result *r = &w->result;
  scratch s = carve(kernel, &(rp_cpu_carver){call->scratch, 0});
  const tiling *t = &s.tiling;
  rp_cpu_cursor cursor;
  rp_cpu_cursor_start(&cursor, r, &kernel->nests[0], call, s.frame);
  int64_t strips = rp_cpu_strips(r), blocks = rp_ceil_div(t->tiles, w->block_tiles);
  int64_t sharing = rp_cpu_matrices(r); // With one input for all, they take turns on each block.
  for (int i = 0; i < RP_CPU_BATCH_LOOPS; i++)
    if (w->a.strides[i]) sharing = 1;
  bool distant = r->rows > CACHED_FLOATS / (w->channels + r->cols);
  for (int64_t unit = first; unit < end; unit++) {
    int64_t block = unit / strips / sharing, strip = unit % strips, turn = unit / strips % sharing;
    int64_t tile = block % blocks * w->block_tiles;
    int64_t tiles = rp_min(w->block_tiles, t->tiles - tile);
    int64_t col = strip * r->width, cols = rp_min(r->width, r->cols - col);
    corner start = corner_of(w, tile), own = start, next = corner_of(w, tile + tiles);
    rp_cpu_cursor_seek(&cursor, block / blocks + turn);
    if (!rp_cpu_scratch_holds(call, block)) transform_inputs(w, &cursor, &s, start, tiles);
    rp_cpu_block product = {.a = s.rows,
                            .b = rp_cpu_cursor_rows(&cursor, &w->b, strip, 0).data,
                            .width = r->width,
                            .rows = tiles,
                            .cols = rp_round_up(cols, RP_CPU_CHUNK),
                            .taps = 1,
                            .run = t->pieces * w->channels};
    for (int64_t point = 0, fetched = 0; point < t->points; point++) {
      // The products leave the memory idle, so each fetches some of what the transforms will need.
      for (; distant && fetched * t->points < (point + 1) * tiles; fetched++) {
        fetch_results(w, &cursor, t, &own, col, cols);
        if (strip == strips - 1 && turn == sharing - 1) fetch_inputs(w, &cursor, t, &next);
        advance(w, &own), advance(w, &next);
      }
      product.ending =
          rp_cpu_plain_ending((rp_cpu_rows){s.products + point * r->width, s.product_pitch});
      rp_cpu_look_ahead(&product);
      call->isa->multiply(&product);
      product.a_first += s.point_pitch;
      product.b += product.run * r->width;
    }
    for (int64_t done = 0; done < tiles;)
      done += finish_tiles(w, &cursor, &s, &start, s.products + done * s.product_pitch,
                           tiles - done, col, cols);
  }
}

static rp_status verify_axes(const rp_cpu_decoder *decoder, const rp_cpu_winograd *w) {
  int64_t rows = 1, taps = 1, reach = 0, side = w->axes[LAST].side, outer = 0;
  for (int i = 0; i < RP_CPU_AXES; i++) {
    const rp_cpu_axis *axis = &w->axes[i];
    RP_CPU_REQUIRE((rows = RP_CPU_VOLUME(rows, axis->results)) > 0);
    RP_CPU_REQUIRE((taps = RP_CPU_VOLUME(taps, axis->taps)) > 0);
    RP_CPU_REQUIRE(RP_CPU_VOLUME(axis->inputs, axis->pitch) > 0);
    RP_CPU_REQUIRE(RP_CPU_VOLUME(axis->taps, axis->dilation) > 0);
    RP_CPU_REQUIRE(axis->padding == (int32_t)axis->padding);
    reach += (axis->inputs - 1) * axis->pitch;
    if (axis->side == 1) continue;
    RP_CPU_REQUIRE((axis->side == 2 || axis->side == 4) && (side == 1 || side == axis->side));
    RP_CPU_REQUIRE(axis->taps >= RP_CPU_WINOGRAD_WINDOW && axis->dilation < axis->results);
    side = axis->side, outer += i < LAST;
  }
  RP_CPU_REQUIRE(rows == w->result.rows && side > 1 && outer <= 1);
  RP_CPU_REQUIRE(RP_CPU_VOLUME(w->channels) > 0 &&
                 rp_cpu_view_holds(decoder, &w->result, &w->a, 1, reach + w->channels));
  return RP_OK;
}

rp_status rp_cpu_decode_winograd(rp_cpu_decoder *decoder, rp_cpu_kernel *kernel) {
  const rp_cpu_winograd *w = kernel->parameters = rp_cpu_decoder_take(decoder, 1, sizeof *w);
  RP_CPU_REQUIRE(w);
  const rp_cpu_result *r = &w->result;
  RP_TRY(rp_cpu_result_decode(decoder, r, 1, rp_cpu_is_direct(r) ? NULL : &kernel->nests[0]));
  RP_TRY(verify_axes(decoder, w));
  tiling t = tiling_of(w);
  RP_CPU_REQUIRE(rp_cpu_view_holds(decoder, r, &w->b, rp_cpu_strips(r),
                                   RP_CPU_VOLUME(t.points, t.pieces, w->channels, r->width)));
  RP_CPU_REQUIRE(w->block_tiles > 0 && w->block_tiles <= RP_CPU_MAX_LANES);
  rp_cpu_carver carver = {0};
  carve(kernel, &carver);
  kernel->run = run;
  kernel->scratch_bytes = carver.bytes;
  kernel->units = rp_cpu_matrices(r) * rp_ceil_div(t.tiles, w->block_tiles) * rp_cpu_strips(r);
  kernel->cycles = (double)(rp_cpu_matrices(r) * r->cols) * (double)(t.tiles + 4) *
                   (double)(t.points * (t.pieces * w->channels + 16)) / 24;
  return RP_OK;
}
