// No text of the model's enters a source: arguments, sites and values are numbers.
#include "compiler/targets/cuda/source.h"

#include <inttypes.h>

void rp_cuda_begin(rp_cuda_source *s, rp_emitter *e, const rp_node *node) {
  rp_cuda_begin_at(s, e, rp_emit_step(e, node));
}

void rp_cuda_begin_at(rp_cuda_source *s, rp_emitter *e, rp_draft *step) {
  const rp_text empty = {.arena = e->graph->arena};
  *s = (rp_cuda_source){e, .definitions = empty, .declarations = empty, .opening = empty};
  rp_printer_init(&s->body, step);
  rp_cuda_define(s, "DEPENDENT_LAUNCH", !!(e->target->features & RP_FEATURE_DEPENDENT_LAUNCH));
}

static void add_number(rp_text *text, const char *name, int64_t value) {
  rp_text_add(text, "constexpr int %s = %" PRId64 ";\n", name, value);
}
void rp_cuda_define(rp_cuda_source *s, const char *name, int64_t value) {
  add_number(&s->definitions, name, value);
}
void rp_cuda_declare(rp_cuda_source *s, const char *name, int64_t value) {
  add_number(&s->declarations, name, value);
}

void rp_cuda_define_element(rp_cuda_source *s, rp_tile_element element, bool groups) {
  static const char *const names[] = {"f32", "tf32", "f16", "bf16"};
  rp_cuda_define(s, "ELEMENT_NUMBER", element);
  if (groups) rp_text_add(&s->definitions, "#define GROUP_TYPE \"%s\"\n", names[element]);
  rp_text_add(&s->declarations, "#include \"tile.cuh\"\n");
}

void rp_cuda_declare_group(rp_cuda_source *s, rp_tile_element element, int columns) {
  rp_text *text = &s->declarations;
  int sums = columns / 2;
  rp_text_add(text, "GROUP_PRODUCT(%d, %d, \"{", columns, element == RP_ELEMENT_TF32 ? 8 : 16);
  for (int i = 0; i < sums; i++) rp_text_add(text, "%s%%%d", i ? "," : "", i);
  rp_text_add(text, "}, %%%d, %%%d\", \"%%%d\"", sums, sums + 1, sums + 2);
  for (int i = 0; i < sums; i++) rp_text_add(text, ", \"+f\"(d[%d][%d])", i / 4, i % 4);
  rp_text_add(text, ")\n");
}

void rp_cuda_end(rp_cuda_source *s, const char *name, const char *header, int resident) {
  rp_draft *step = s->body.step;
  s->name = name;
  if (header) rp_text_add(&s->declarations, "#include \"%s\"\n", header);
  s->most_registers = (int)rp_min(512 / rp_ceil_div(step->block[0] * resident, 128) / 8 * 8, 255);
  rp_cuda_define(s, "THREADS", step->block[0]);
  rp_cuda_define(s, "SHARED_BYTES", step->shared_bytes);
  step->source = rp_arena_copy(step->graph->arena, s, 1, sizeof *s);
}

void rp_cuda_finish(rp_cuda_source *s) {
  rp_draft *step = s->body.step;
  rp_text *text = &s->definitions;
  rp_text_add(text, "%s\nextern \"C\" __global__ void __maxnreg__(%d) step(", s->declarations.chars,
              s->most_registers);
  for (size_t i = 0; i < step->maps.count; i++)
    rp_text_add(text, "const __grid_constant__ TensorMap m%zu, ", i);
  for (size_t i = 0; i < step->args.count; i++) rp_text_add(text, "char *a%zu, ", i);
  rp_text_add(text, "u32 *fault, u32 site%s) {\n", step->control ? ", u64 handle" : "");
  rp_text_add(text, "  if (threadIdx.x >= THREADS) __builtin_unreachable();\n");
  for (size_t i = 0; i < step->sites.count; i++) rp_text_add(text, "  bool ok%zu = true;\n", i);
  rp_text_add(text, "%s%s", s->opening.length ? s->opening.chars : "", s->body.text.chars);
  for (size_t i = 0; i < step->sites.count; i++)
    rp_text_add(text, "  if (!ok%zu) fail(fault, site + %zu);\n", i, i);
  rp_text_add(text, "}\n");
  step->kernel = rp_emit_kernel(s->emitter, s->name, text->chars, text->length + 1);
}
