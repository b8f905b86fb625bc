// Loads and stores. A kernel's lanes are printed as separate scalars, and here those that turn out
// to be neighbours at an aligned address become one access of up to 16 bytes.
#include "compiler/codegen/print.h"

#define TEXT(...) rp_arena_format(p->graph->arena, __VA_ARGS__)

enum { WIDEST = 16 };

// The accesses that are still to be printed, as fetches.
typedef rp_table waiting;

static void *waiting_at(const waiting *set, rp_expr fetch) {
  return rp_table_get(set, &fetch->id, sizeof fetch->id);
}

// What is known of an offset modulo `count`, a power of two: its remainder, or else -1.
static int remainder_of(rp_expr offset, int count) {
  rp_affine sum;
  rp_affine_of(offset, &sum);
  for (int i = 0; i < sum.count; i++)
    if (sum.terms[i].scale % count) return -1;
  return (int)(sum.constant & (count - 1));
}

static rp_expr neighbour(rp_graph *g, rp_expr fetch, int distance) {
  return rp_fetch(g, fetch->value, rp_with(g, RP_OP_ADD, fetch->args[0], distance), fetch->args[1]);
}

// Fills `run` with the widest aligned run of waiting accesses that holds `fetch`.
static int widest_run(rp_graph *g, const waiting *set, rp_expr fetch, rp_expr *run) {
  for (int count = WIDEST / (int)rp_dtype_size(fetch->value->type); count > 1; count /= 2) {
    int at = remainder_of(fetch->args[0], count), found = 0;
    while (at >= 0 && found < count &&
           waiting_at(set, run[found] = neighbour(g, fetch, found - at)))
      found++;
    if (found == count) return count;
  }
  run[0] = fetch;
  return 1;
}

static const char *byte_offset(rp_printer *p, rp_expr fetch) {
  int64_t size = (int64_t)rp_dtype_size(fetch->value->type);
  return rp_print(p, rp_with(p->graph, RP_OP_MUL, fetch->args[0], size));
}

static const char *unpack(rp_printer *p, rp_dtype type, const char *words, int index) {
  int bits = rp_dtype_bits(type), shift = index * bits % 32;
  const char *member = &"xyzw"[index * bits / 32], *word = TEXT("%s.%c", words, *member);
  switch (type) {
  case RP_F32: return TEXT("to_float(%s)", word);
  case RP_F16: return TEXT("f16_%s(%s)", shift ? "high" : "low", word);
  case RP_BF16: return TEXT("bf16_%s(%s)", shift ? "high" : "low", word);
  case RP_BOOL: return TEXT("(%s >> %d & 255u) != 0u", word, shift);
  default:
    if (bits == 64)
      return TEXT("%s(u64(%s) | u64(%s.%c) << 32)", type == RP_F64 ? "to_double" : "", word, words,
                  member[1]);
    return TEXT("%s(%s << %d) >> %d", rp_dtype_is_signed(type) ? "int" : "u32", word,
                32 - bits - shift, 32 - bits);
  }
}

const char *rp_nearby_name(const rp_printer *p, const rp_value *value) {
  for (size_t i = 0; i < p->nearby.count; i++)
    if (p->nearby.items[i] == value) return TEXT("s%zu", i);
  return NULL;
}

static bool is_wanted(const rp_printer *p, rp_expr e, rp_loads which) {
  static const uint32_t barred[] = {[RP_LOADS_EARLY] = ~(uint32_t)RP_HAS_LOAD,
                                    [RP_LOADS_UNFOLDED] = RP_HAS_FOLD,
                                    [RP_LOADS_ALL] = 0};
  return e->op == RP_OP_FETCH && !(e->traits & barred[which]) && !(e->vars >> p->vars) &&
         !rp_known(p, e) && (which == RP_LOADS_ALL || !rp_nearby_name(p, e->value));
}

int rp_print_loads(rp_printer *p, rp_exprs roots, rp_loads which, int words) {
  rp_graph *g = p->graph;
  rp_exprs parts = rp_parts(g, roots.items, roots.count);
  waiting set = {.arena = g->arena};
  int filled = 0;
  RP_EACH (part, parts)
    if (is_wanted(p, *part, which)) rp_table_put(&set, &(*part)->id, sizeof(uint32_t), *part);
  RP_EACH (part, parts) {
    if (filled >= words || !waiting_at(&set, *part)) continue;
    rp_expr run[WIDEST];
    rp_value *value = (*part)->value;
    int count = widest_run(g, &set, *part, run), bytes = count * (int)rp_dtype_size(value->type);
    const char *offset = byte_offset(p, run[0]), *gate = rp_print(p, run[0]->args[1]);
    const char *name = rp_new_name(p, 'w');
    const char *base = rp_nearby_name(p, value);
    if (base && p->await_nearby) rp_line(p, "%s", p->await_nearby), p->await_nearby = NULL;
    base = base ? base : TEXT("a%u", rp_draft_use(p->step, value, RP_ACCESS_READ));
    rp_line(p, "Words %s = %s_%d(%s, %s, %s);", name, which == RP_LOADS_EARLY ? "early" : "load",
            bytes, base, offset, gate);
    for (int i = 0; i < count; i++) {
      rp_bind(p, run[i], (rp_printed){.packed = unpack(p, value->type, name, i)});
      rp_table_put(&set, &run[i]->id, sizeof(uint32_t), NULL);
    }
    filled += (bytes + 3) / 4;
  }
  return filled;
}

bool rp_is_run(rp_graph *g, const rp_expr *fetches, int count) {
  if (fetches[0]->op != RP_OP_FETCH || remainder_of(fetches[0]->args[0], count)) return false;
  for (int i = 1; i < count; i++)
    if (fetches[i] != neighbour(g, fetches[0], i)) return false;
  return true;
}

// The word that holds the first of the elements, and as many more as there are and fit.
static void add_word(rp_printer *p, rp_text *text, rp_dtype type, const rp_expr *elements,
                     int count) {
  int bits = rp_dtype_bits(type);
  const char *x = rp_print(p, elements[0]);
  if (type == RP_F32) {
    rp_text_add(text, "bits(%s)", x);
  } else if (type == RP_F16 || type == RP_BF16) {
    rp_text_add(text, "pack_%s(%s, %s)", type == RP_F16 ? "f16" : "bf16", x,
                rp_print(p, elements[count > 1]));
  } else if (bits == 64) {
    x = TEXT(type == RP_F64 ? "bits(%s)" : "u64(%s)", x);
    rp_text_add(text, "u32(%s), u32(%s >> 32)", x, x);
  } else {
    for (int i = 0; i < count && i * bits < 32; i++)
      rp_text_add(text, "%s(u32(%s) & 0x%xu) << %d", i ? " | " : "", rp_print(p, elements[i]),
                  UINT32_MAX >> (32 - bits), i * bits);
  }
}

const char *rp_pack_text(rp_printer *p, rp_dtype type, const rp_expr *elements, int count) {
  rp_text text = {.arena = p->graph->arena};
  for (int i = 0; i < count; i += (int)rp_ceil_div(32, rp_dtype_bits(type))) {
    if (i) rp_text_add(&text, ", ");
    add_word(p, &text, type, elements + i, count - i);
  }
  return text.chars;
}

void rp_print_stores(rp_printer *p, rp_value *value, const rp_expr *offsets,
                     const rp_expr *elements, size_t count, rp_expr gate) {
  rp_graph *g = p->graph;
  waiting set = {.arena = g->arena};
  rp_expr *places = RP_NEW(g->arena, rp_expr, count);
  for (size_t i = 0; i < count; i++) {
    places[i] = rp_fetch(g, value, offsets[i], rp_bool(g, true));
    rp_table_put(&set, &places[i]->id, sizeof(uint32_t), elements[i]);
  }
  const char *base = rp_nearby_name(p, value);
  if (p->handed && value != p->handed) gate = rp_and(g, gate, p->owner);
  base = value == p->handed ? "handed"
         : base             ? TEXT("%s.in(receiver)", base)
                            : TEXT("a%u", rp_draft_use(p->step, value, RP_ACCESS_WRITE));
  const char *condition = rp_is_int(gate, true) ? "" : TEXT("if (%s) ", rp_print(p, gate));
  for (size_t i = 0; i < count; i++) {
    if (!waiting_at(&set, places[i])) continue;
    rp_expr run[WIDEST], stored[WIDEST];
    int length = widest_run(g, &set, places[i], run);
    for (int j = 0; j < length; j++) {
      stored[j] = waiting_at(&set, run[j]);
      rp_table_put(&set, &run[j]->id, sizeof(uint32_t), NULL);
    }
    const char *words = rp_pack_text(p, value->type, stored, length);
    const char *offset = byte_offset(p, run[0]);
    rp_line(p, "%sstore_%d(%s, %s, %s);", condition, length * (int)rp_dtype_size(value->type), base,
            offset, words);
  }
}
