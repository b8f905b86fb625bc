// Interning, and the facts that every expression carries: its bounds, variables and traits.
#include "compiler/graph/intern.h"

void rp_type_bounds(rp_dtype type, int64_t *lo, int64_t *hi) {
  int bits = type == RP_BOOL ? 1 : rp_dtype_bits(type);
  bool is_signed = rp_dtype_is_signed(type);
  *hi = bits == 64 ? INT64_MAX : (INT64_C(1) << (bits - is_signed)) - 1;
  *lo = is_signed || bits == 64 ? -*hi - 1 : 0;
}

typedef struct {
  __int128 lo, hi;
} range;

static range hull(range r, __int128 x) { return (range){x < r.lo ? x : r.lo, x > r.hi ? x : r.hi}; }

// The least mask of low bits that covers `x`, which is not negative.
static int64_t covering_mask(int64_t x) {
  return x ? (int64_t)(UINT64_MAX >> __builtin_clzll(x)) : 0;
}

static range binary_bounds(rp_op op, rp_expr a, rp_expr b, range all) {
  __int128 lo = a->lo, hi = a->hi;
  switch (op) {
  case RP_OP_ADD: return (range){lo + b->lo, hi + b->hi};
  case RP_OP_MUL:
    return hull(hull(hull((range){lo * b->lo, lo * b->lo}, lo * b->hi), hi * b->lo), hi * b->hi);
  case RP_OP_DIV:
    if (b->lo > 0)
      return (range){rp_min(rp_floor_div(a->lo, b->lo), rp_floor_div(a->lo, b->hi)),
                     rp_max(rp_floor_div(a->hi, b->lo), rp_floor_div(a->hi, b->hi))};
    return b->lo == 0 ? hull((range){lo, hi}, 0) : all;
  case RP_OP_MOD:
    if (b->lo < 0) return all;
    return (range){0, rp_min(rp_max(b->hi - 1, 0), a->lo >= 0 ? a->hi : INT64_MAX)};
  case RP_OP_MIN: return (range){rp_min(a->lo, b->lo), rp_min(a->hi, b->hi)};
  case RP_OP_MAX: return (range){rp_max(a->lo, b->lo), rp_max(a->hi, b->hi)};
  case RP_OP_AND:
    if (a->lo < 0 && b->lo < 0) return all;
    return (range){0, rp_min(a->lo < 0 ? INT64_MAX : a->hi, b->lo < 0 ? INT64_MAX : b->hi)};
  case RP_OP_OR:
  case RP_OP_XOR: return a->lo < 0 || b->lo < 0 ? all : (range){0, covering_mask(a->hi | b->hi)};
  case RP_OP_SHL:
    return a->lo < 0 || b->lo < 0 || b->hi > 62 ? all : (range){lo << b->lo, hi << b->hi};
  case RP_OP_SHR:
    if (a->lo < 0) return hull((range){lo, hi}, 0);
    return (range){0, b->lo >= 0 && b->lo < 64 ? hi >> b->lo : hi};
  default: return all;
  }
}

static range bounds(const struct rp_expr_node *e) {
  int64_t lo = INT64_MIN, hi = INT64_MAX;
  if (e->type != RP_I64 && e->type != RP_BOOL) return (range){lo, hi};
  rp_type_bounds(e->type, &lo, &hi);
  range all = {lo, hi};
  switch (e->op) {
  case RP_OP_CONST: return (range){e->i, e->i};
  case RP_OP_VAR: return (range){0, e->hi};
  case RP_OP_LOAD:
  case RP_OP_FETCH:
    if (e->value->bounds) return hull((range){e->value->bounds->lo, e->value->bounds->hi}, 0);
    rp_type_bounds(e->value->type, &lo, &hi);
    return (range){lo, hi};
  case RP_OP_NARROW: rp_type_bounds((rp_dtype)e->i, &lo, &hi); return (range){lo, hi};
  case RP_OP_BITS: return (range){0, UINT32_MAX};
  case RP_OP_CAST: return e->args[0]->type == RP_BOOL ? (range){0, 1} : all;
  case RP_OP_CHECK: return hull((range){e->args[0]->lo, e->args[0]->hi}, 0);
  case RP_OP_ABS: return hull(hull((range){0, 0}, e->args[0]->hi), -(__int128)e->args[0]->lo);
  case RP_OP_SELECT:
    return (range){rp_min(e->args[1]->lo, e->args[2]->lo), rp_max(e->args[1]->hi, e->args[2]->hi)};
  default:
    if (e->arg_count != 2 || e->type != RP_I64) return all;
    return binary_bounds(e->op, e->args[0], e->args[1], all);
  }
}

static void derive_facts(struct rp_expr_node *e) {
  uint64_t cost = e->arg_count > 0;
  e->vars = e->op == RP_OP_VAR ? UINT64_C(1) << e->i : 0;
  e->traits = (e->value ? RP_HAS_LOAD : 0) |
              (e->value && !e->value->constant ? RP_HAS_VARIABLE : 0) |
              (e->op == RP_OP_FOLD ? RP_HAS_FOLD : 0) | (e->op == RP_OP_CHECK ? RP_HAS_CHECK : 0);
  for (int i = 0; i < e->arg_count; i++) {
    e->vars |= e->args[i]->vars;
    e->traits |= e->args[i]->traits;
    cost += e->args[i]->cost;
  }
  e->cost = (uint32_t)rp_min((int64_t)cost, UINT32_MAX);
  range r = bounds(e);
  bool wraps = r.lo < INT64_MIN || r.hi > INT64_MAX;
  e->lo = wraps ? INT64_MIN : (int64_t)r.lo;
  e->hi = wraps ? INT64_MAX : (int64_t)r.hi;
}

static rp_expr intern_exactly(rp_graph *g, const struct rp_expr_node *like, const rp_expr *args,
                              int count) {
  enum { HEAD = 3 };
  uint64_t key[HEAD + RP_MAX_RANK] = {(uint64_t)like->op << 8 | like->type, (uint64_t)like->i};
  key[2] = like->op == RP_OP_VAR ? (uint64_t)like->hi
           : like->value         ? (uint64_t)like->value->id << 8 | like->value->type
                                 : (uintptr_t)like->origin;
  for (int i = 0; i < count; i++) key[HEAD + i] = args[i]->id;
  size_t key_bytes = (HEAD + (size_t)count) * sizeof key[0];
  struct rp_expr_node *e = rp_table_get(&g->exprs, key, key_bytes);
  if (e) return e;
  e = rp_arena_alloc(g->arena, 1, sizeof *e + (size_t)count * sizeof(rp_expr));
  *e = *like;
  e->id = g->expr_count++;
  e->arg_count = count;
  for (int i = 0; i < count; i++) e->args[i] = args[i];
  derive_facts(e);
  rp_table_put(&g->exprs, key, key_bytes, e);
  return e;
}

rp_expr rp_intern(rp_graph *g, const struct rp_expr_node *like, const rp_expr *args, int count) {
  rp_expr e = intern_exactly(g, like, args, count);
  if (e->lo != e->hi || e->op == RP_OP_CONST || e->traits & RP_HAS_CHECK) return e;
  return intern_exactly(g, &(struct rp_expr_node){.op = RP_OP_CONST, .type = e->type, .i = e->lo},
                        NULL, 0);
}

void rp_assume_within(rp_expr e, int64_t lo, int64_t hi) {
  struct rp_expr_node *known = (struct rp_expr_node *)e;
  known->lo = rp_max(e->lo, lo);
  known->hi = rp_min(e->hi, hi);
}

rp_expr rp_intern_binary(rp_graph *g, rp_op op, rp_expr a, rp_expr b) {
  bool compares = op == RP_OP_LT || op == RP_OP_LE || op == RP_OP_EQ;
  return rp_intern(g, &(struct rp_expr_node){.op = op, .type = compares ? RP_BOOL : a->type},
                   (rp_expr[]){a, b}, 2);
}
