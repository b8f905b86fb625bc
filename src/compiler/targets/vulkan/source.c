// No text of the model's enters a source: arguments, sites and values are numbers.
#include "compiler/targets/vulkan/source.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#define TEXT(...) rp_arena_format(s->emitter->graph->arena, __VA_ARGS__)

static void init_printer(rp_printer *p, rp_draft *step) {
  rp_printer_init(p, step);
  p->loose_division = true;
}

void rp_glsl_begin(rp_glsl *s, rp_emitter *e, rp_draft *step) {
  *s = (rp_glsl){e, .definitions.arena = e->graph->arena, .functions.arena = e->graph->arena,
                 .blocks = 1};
  init_printer(&s->body, step);
  rp_text_add(&s->functions, "\n");
}

void rp_glsl_define(rp_glsl *s, const char *name, int64_t value) {
  rp_text_add(&s->definitions, "#define %s %" PRId64 "\n", name, value);
}

void rp_glsl_use_tiles(rp_glsl *s, const char *kernel, int64_t groups, rp_epilogue *epilogue,
                       int lines, int width) {
  const uint32_t *matrix = s->matrices ? s->emitter->target->matrix : (uint32_t[]){1, 1, 4};
  s->templates[0] = rp_source_glsl_tile;
  s->templates[1] = kernel;
  s->operands = s->body.step->args.count;
  s->body.step->shared_bytes += (uint32_t)(16 * groups);
  epilogue->plain_calls = true;
  rp_epilogue_divide(epilogue, (int)rp_min(lines, epilogue->lines.size), width,
                     (int)s->body.step->block[0]);
  static const char *const names[] = {"MEMORY_GROUPS", "MATRIX_M",  "MATRIX_N",
                                      "MATRIX_K",      "LINES",     "WIDTH",
                                      "ALL_LINES",     "ALL_WIDTH", "LANES"};
  int64_t values[] = {groups,
                      matrix[0],
                      matrix[1],
                      matrix[2],
                      lines,
                      width,
                      epilogue->lines.size,
                      epilogue->elements.size,
                      epilogue->lanes};
  for (size_t i = 0; i < RP_COUNT(names); i++) rp_glsl_define(s, names[i], values[i]);
}

void rp_glsl_begin_function(const rp_glsl *s, rp_printer *p) { init_printer(p, s->body.step); }

void rp_glsl_end_function(rp_glsl *s, const rp_printer *p, const char *heading) {
  rp_text_add(&s->functions, "%s {\n%s}\n", heading, p->text.chars);
}

void rp_glsl_print_loader(rp_glsl *s, const rp_operand *o, char letter, int64_t groups) {
  rp_graph *g = s->emitter->graph;
  rp_printer p;
  rp_glsl_begin_function(s, &p);
  rp_glsl_define(s, TEXT("DOWN_%c", toupper(letter)),
                 !o->packed && !rp_operand_is_copy(g, o) && rp_operand_runs_down(g, o));
  rp_expr batch = rp_bind_var(&p, o->batch.size, "batch"),
          row = rp_bind_var(&p, o->rows.size, "row"), elements[8];
  rp_operand_group(g, o, batch, row, rp_bind_var(&p, groups, "group"), elements);
  int count = rp_group_elements(o);
  if (rp_group_is_copy(g, o, elements)) {
    const char *offset = rp_print(&p, rp_with(g, RP_OP_MUL, elements[0]->args[0], 16 / count));
    const char *gate = rp_print(&p, elements[0]->args[1]);
    rp_line(&p, "return load_16(a%u, %s, %s);",
            rp_draft_use(p.step, elements[0]->value, RP_ACCESS_READ), offset, gate);
  } else {
    rp_print_loads(&p, (rp_exprs){elements, (size_t)count, 8}, RP_LOADS_ALL, INT32_MAX);
    rp_line(&p, "return Words(%s);", rp_pack_text(&p, o->type, elements, count));
  }
  rp_glsl_end_function(s, &p, TEXT("Words load_%c(int row, int group)", letter));
}

void rp_glsl_check_buffers(const rp_emitter *e, const rp_draft *step) {
  const rp_target *t = e->target;
  rp_graph *g = step->graph;
  if (step->args.count + 1 + !!step->control > t->max_buffers)
    rp_graph_fail(
        g, RP_ERROR_UNSUPPORTED,
        "its kernel needs %zu buffers, and the target's maxPerStageDescriptorStorageBuffers is %u",
        step->args.count + 1, t->max_buffers);
  RP_EACH (arg, step->args)
    if (rp_value_bytes(arg->value) > t->max_buffer_bytes / 4 * 4)
      rp_graph_fail(g, RP_ERROR_UNSUPPORTED,
                    "a tensor of %zu bytes is past the target's maxStorageBufferRange of %u",
                    rp_value_bytes(arg->value), t->max_buffer_bytes);
}

// The rp_feature bits that the printed code needs, or can use.
static uint32_t features_of(const rp_glsl *s, const char *code) {
  uint32_t has = s->emitter->target->features, needs = 0;
  if (strstr(code, "double")) needs |= RP_FEATURE_FLOAT64 | RP_FEATURE_INT64;
  if (strstr(code, "i64(") || strstr(code, "u64(")) needs |= RP_FEATURE_INT64;
  if (needs & ~has)
    rp_graph_fail(s->body.graph, RP_ERROR_UNSUPPORTED, "it computes in %s, and the target lacks %s",
                  needs & ~has & RP_FEATURE_FLOAT64 ? "float64" : "int64",
                  needs & ~has & RP_FEATURE_FLOAT64 ? "shaderFloat64" : "shaderInt64");
  // Some devices cannot round fp16 and float64 in different modes.
  return needs | (has & (RP_FEATURE_STORAGE_8 | RP_FEATURE_STORAGE_16 |
                         (needs & RP_FEATURE_FLOAT64 ? 0 : RP_FEATURE_FLOAT16)));
}

static void add_heading(const rp_glsl *s, uint32_t features, rp_text *text) {
  const struct {
    bool on;
    const char *macro, *extension;
  } switches[] = {
      {true, NULL, "EXT_control_flow_attributes"},
      {s->emitter->target->subgroup_size > 1, NULL, "KHR_shader_subgroup_shuffle"},
      {features & RP_FEATURE_INT64, "INT64", "EXT_shader_explicit_arithmetic_types_int64"},
      {features & RP_FEATURE_FLOAT64, "DOUBLE", "EXT_shader_explicit_arithmetic_types_float64"},
      {features & RP_FEATURE_FLOAT16, "FLOAT16", "EXT_shader_explicit_arithmetic_types_float16"},
      {features & RP_FEATURE_STORAGE_8, "STORAGE_8", "EXT_shader_8bit_storage"},
      {features & RP_FEATURE_STORAGE_16, "STORAGE_16", "EXT_shader_16bit_storage"},
      {s->matrices, NULL, "EXT_shader_explicit_arithmetic_types_float16"},
      {s->matrices, NULL, "KHR_memory_scope_semantics"},
      {s->matrices, NULL, "KHR_cooperative_matrix"},
      {s->matrix_operations, NULL, "NV_cooperative_matrix2"}};
  rp_text_add(text, "#version 450\n");
  for (size_t i = 0; i < RP_COUNT(switches); i++) {
    if (switches[i].on) rp_text_add(text, "#extension GL_%s : require\n", switches[i].extension);
    if (switches[i].macro)
      rp_text_add(text, "#define HAS_%s %d\n", switches[i].macro, switches[i].on);
  }
}

// Each argument is declared once for each width at which it may be used.
static void declare_buffers(const rp_glsl *s, uint32_t features, const char *code, rp_text *text) {
  static const char *const types[] = {
      [1] = "uint8_t", [2] = "uint16_t", [4] = "uint", [8] = "uvec2", [16] = "uvec4"};
  const rp_draft *step = s->body.step;
  for (size_t i = 0; i < step->args.count; i++)
    for (int bytes = 1; bytes <= 16; bytes *= 2) {
      // A driver would move an epilogue's early loads down to their use, if they were read-only.
      bool writes =
          step->args.items[i].access & RP_ACCESS_WRITE || (s->templates[1] && i >= s->operands);
      if (bytes < 4 && !(features & (bytes == 1 ? RP_FEATURE_STORAGE_8 : RP_FEATURE_STORAGE_16) &&
                         strstr(code, TEXT("store_%d(a%zu,", bytes, i))))
        continue;
      rp_text_add(text, "layout(binding = %zu, std430) %sbuffer A%zu_%d { %s at[]; } a%zu_%d;\n", i,
                  writes ? "" : "readonly ", i, bytes, types[bytes], i, bytes);
    }
  rp_text_add(text, "layout(binding = %zu) %sbuffer Fault { uint at[]; } fault;\n",
              step->args.count, step->control ? "readonly " : "");
}

static void add_math(uint32_t features, rp_text *text) {
  static const char *const replaced[] = {"sqrt", "exp",   "log",   "pow",  "sin",  "cos",
                                         "tan",  "asin",  "acos",  "atan", "sinh", "cosh",
                                         "tanh", "asinh", "acosh", "atanh"};
  rp_text_add(text, "#define REAL float\n#define DIGITS 24\n%s", rp_source_glsl_math);
  if (features & RP_FEATURE_FLOAT64)
    rp_text_add(text, "#define REAL double\n#define DIGITS 53\n%s", rp_source_glsl_math);
  for (size_t i = 0; i < RP_COUNT(replaced); i++)
    rp_text_add(text, "#define %s exact_%s\n", replaced[i], replaced[i]);
}

void rp_glsl_end(rp_glsl *s, const char *name) {
  rp_draft *step = s->body.step;
  const char *code = TEXT("%s%s", s->functions.chars, s->body.text.chars);
  uint32_t features = features_of(s, code);
  rp_glsl_check_buffers(s->emitter, step);
  step->grid[1] = (uint32_t)rp_ceil_div(s->blocks, RP_WIDEST_GRID);
  step->grid[0] = (uint32_t)rp_ceil_div(s->blocks, step->grid[1]);
  rp_glsl_define(s, "THREADS", step->block[0]);
  rp_glsl_define(s, "SUBGROUP", s->emitter->target->subgroup_size);
  rp_glsl_define(s, "BLOCKS", s->blocks);
  rp_glsl_define(s, "GRID_X", step->grid[1] > 1 ? step->grid[0] : 0);
  rp_glsl_define(s, "SHARED_WORDS", s->templates[1] ? 0 : step->shared_bytes / 4);
  rp_text text = {.arena = step->graph->arena};
  add_heading(s, features, &text);
  rp_text_add(&text, "%s", s->definitions.chars);
  declare_buffers(s, features, code, &text);
  rp_text_add(&text, "%s", rp_source_glsl_scalar);
  add_math(features, &text);
  for (size_t i = 0; i < step->sites.count; i++) rp_text_add(&text, "bool ok%zu = true;\n", i);
  for (size_t i = 0; i < RP_COUNT(s->templates) && s->templates[i]; i++)
    rp_text_add(&text, "%s", s->templates[i]);
  rp_text_add(&text, "%s\nvoid main() {\n%s%s", s->functions.chars,
              step->grid[1] > 1 ? "  if (block_index() >= BLOCKS) return;\n" : "",
              s->body.text.chars);
  for (size_t i = 0; i < step->sites.count; i++)
    rp_text_add(&text, "  if (!ok%zu) fail(%zu);\n", i, i);
  rp_text_add(&text, "}\n");
  step->kernel = rp_emit_kernel(s->emitter, name, text.chars, text.length + 1);
}
