#include "compiler/codegen/totals.h"

#include <string.h>

#define TEXT(...) rp_arena_format(p->graph->arena, __VA_ARGS__)

typedef struct {
  rp_printer *p;
  const rp_loops *l;
  rp_expr thread;
  int stride;  // Between a team's threads.
  int covered; // The threads that shuffles reach across,
  int parts;   // and how many such groups a team has.
} team;

// The halvings that the shuffles make of these totals.
static int kept_apart(const team *t, const rp_totals *f) {
  return f->own ? (int)rp_min(rp_loops_dealt(t->l), t->covered / t->stride) : 1;
}

static void shuffle_all(const team *t, rp_totals *f, int mask) {
  rp_printer *p = t->p;
  const char *type = rp_type_text(f->result);
  for (int i = 0; i < f->count; i++)
    rp_line(
        p, "%s = %s;", f->names[i],
        rp_combine_text(p, f->op, type, f->names[i], TEXT("shuffle(%s, %d)", f->names[i], mask)));
}

// Of each two totals a thread keeps one, and gives its partner the other.
static void shuffle_halves(const team *t, rp_totals *f, int mask) {
  rp_printer *p = t->p;
  rp_graph *g = p->graph;
  const char *type = rp_type_text(f->result);
  const char *even = rp_print(
      p, rp_with(g, RP_OP_LT, rp_with(g, RP_OP_MOD, rp_with(g, RP_OP_DIV, t->thread, mask), 2), 1));
  f->count /= 2;
  for (int i = 0; i < f->count; i++) {
    const char *a = f->names[2 * i], *b = f->names[2 * i + 1];
    rp_line(p, "%s %s = %s;", type, f->names[i] = rp_new_name(p, 'f'),
            rp_combine_text(p, f->op, type, TEXT("(%s ? %s : %s)", even, a, b),
                            TEXT("shuffle(%s ? %s : %s, %d)", even, b, a, mask)));
  }
}

// The last total stands in for those that a power of two lacks.
static void pad(const team *t, rp_totals *f) {
  int count = rp_loops_dealt(t->l);
  const char **names = RP_NEW(t->p->graph->arena, const char *, (size_t)count);
  for (int i = 0; i < count; i++) names[i] = f->names[rp_min(i, f->count - 1)];
  f->names = names, f->count = count;
}

// Where shared memory holds the total of a point from the group of threads `group`.
static rp_expr place_of(const team *t, const rp_totals *f, rp_expr point, rp_expr group) {
  rp_graph *g = t->p->graph;
  rp_expr row = rp_add(g, rp_with(g, RP_OP_MUL, point, t->l->threads / t->covered), group);
  rp_expr at =
      rp_add(g, rp_with(g, RP_OP_MUL, row, t->stride), rp_with(g, RP_OP_MOD, t->thread, t->stride));
  return rp_with(g, RP_OP_MUL, at, (int64_t)rp_dtype_size(f->result->type));
}

// Gives the first byte that they take.
static int put(const team *t, const rp_totals *f) {
  rp_printer *p = t->p;
  rp_graph *g = p->graph;
  int start = (int)p->step->shared_bytes, apart = kept_apart(t, f);
  int points = f->own ? t->l->lanes : f->count;
  rp_expr group = rp_with(g, RP_OP_DIV, t->thread, t->covered);
  rp_expr member = rp_with(g, RP_OP_DIV, rp_with(g, RP_OP_MOD, t->thread, t->covered), t->stride);
  for (int i = 0; i < f->count && i * apart < points; i++) {
    rp_expr point = rp_with(g, RP_OP_ADD, member, i * apart);
    const char *writes = rp_print(p, rp_with(g, RP_OP_LT, point, rp_min((i + 1) * apart, points)));
    rp_line(p, "if (%s) shared_put(%s + %d, %s);", writes,
            rp_print(p, place_of(t, f, apart > 1 ? point : rp_int(g, i), group)), start,
            f->names[i]);
  }
  p->step->shared_bytes += (uint32_t)rp_round_up(
      points * t->l->threads / t->covered * t->stride * (int)rp_dtype_size(f->result->type), 16);
  return start;
}

// Makes total `i` that of `parts` in shared memory, from byte `from` + `start` on.
static void gather(rp_printer *p, rp_totals *f, int i, rp_expr from, int start, int parts,
                   int stride) {
  const char *type = rp_type_text(f->result), *at = rp_print(p, from);
  rp_line(p, "shared_get(%s + %d, %s);", at, start, f->names[i]);
  rp_open(p, "for (int part = 1; part < %d; part++)", parts);
  rp_line(p, "%s other;", type);
  rp_line(p, "shared_get(%s + %d + part * %d, other);", at, start, stride);
  rp_line(p, "%s = %s;", f->names[i], rp_combine_text(p, f->op, type, f->names[i], "other"));
  rp_close(p, "");
}

static void get(const team *t, rp_totals *f, int start) {
  rp_graph *g = t->p->graph;
  rp_expr first =
      rp_with(g, RP_OP_MUL, rp_with(g, RP_OP_DIV, t->thread, t->covered * t->parts), t->parts);
  if (f->own) f->count = 1;
  for (int i = 0; i < f->count; i++)
    gather(t->p, f, i, place_of(t, f, f->own ? f->own : rp_int(g, i), first), start, t->parts,
           t->stride * (int)rp_dtype_size(f->result->type));
}

void rp_share_totals(rp_printer *p, const rp_loops *l, rp_expr thread, int warp, rp_totals *folds,
                     int count) {
  int stride = l->columns ? l->threads / l->team : 1, span = stride * l->team;
  int covered = (int)rp_max(stride, rp_min(warp, span));
  team t = {p, l, thread, stride, covered, span / covered};
  for (rp_totals *f = folds; f < folds + count; f++)
    if (f->own) pad(&t, f);
  for (int mask = stride; mask < covered; mask *= 2)
    for (rp_totals *f = folds; f < folds + count; f++)
      (f->own && f->count > 1 ? shuffle_halves : shuffle_all)(&t, f, mask);
  if (t.parts == 1) return;
  int *starts = RP_NEW(p->graph->arena, int, (size_t)count);
  for (int i = 0; i < count; i++) starts[i] = put(&t, &folds[i]);
  rp_line(p, "block_barrier();");
  for (int i = 0; i < count; i++) get(&t, &folds[i], starts[i]);
}

// A team's first members each write to one block: a total for each point, rank and team.
void rp_spread_totals(rp_printer *p, const rp_loops *l, rp_seat seat, int wave, rp_totals *folds,
                      int count) {
  rp_graph *g = p->graph;
  int teams = l->threads / l->team, bytes = 0;
  rp_expr slot = rp_add(g, rp_with(g, RP_OP_MUL, seat.rank, teams), seat.team);
  int *starts = RP_NEW(g->arena, int, (size_t)count), *sizes = RP_NEW(g->arena, int, (size_t)count);
  rp_open(p, "if (%s)", rp_print(p, rp_with(g, RP_OP_LT, seat.member, l->spread)));
  for (int f = 0; f < count; f++) {
    rp_expr result = folds[f].result;
    sizes[f] = rp_dtype_size(result->type) < 8 || !strcmp(rp_type_text(result), "int") ? 4 : 8;
    int point = l->spread * teams * sizes[f];
    starts[f] = (int)p->step->shared_bytes;
    const char *at = rp_print(p, rp_with(g, RP_OP_MUL, slot, sizes[f]));
    for (int i = 0; i < folds[f].count; i++)
      rp_line(p, "spread.send(%d, %s + %d, %s, %s);", wave, at, starts[f] + i * point,
              rp_print(p, seat.member), folds[f].names[i]);
    p->step->shared_bytes += (uint32_t)rp_round_up(folds[f].count * point, 16);
    bytes += folds[f].count * point;
  }
  rp_close(p, "");
  rp_line(p, "spread.await(%d, %d);", wave, bytes);
  for (int f = 0; f < count; f++)
    for (int i = 0; i < folds[f].count; i++)
      gather(p, &folds[f], i, rp_with(g, RP_OP_MUL, seat.team, sizes[f]),
             starts[f] + i * l->spread * teams * sizes[f], l->spread, teams * sizes[f]);
}
