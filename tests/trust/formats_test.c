// What the loader refuses behind the checksums: a container, a program or a kernel with any one
// number wrong, and a device that a program was not built for.
#include "base/status.h"
#include "program/engine.h"
#include "program/format.h"
#include "program/target.h"
#include "runtime/devices/cpu/kernel.h"
#include "runtime/fixture.h"
#include "runtime/plugins/step.h"

#define OP(...) OK(rp_builder_op(b, __VA_ARGS__))

// Of a loop that lists its passes' numbers.
static rp_model *counting_body(void) {
  rp_builder *b;
  rp_model *body;
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &(rp_tensor){.name = "pass", .type = RP_I64}));
  OK(rp_builder_input(b, &(rp_tensor){.name = "going", .type = RP_BOOL}));
  OK(rp_builder_output(b, "going"));
  OK(rp_builder_output(b, "pass"));
  OK(rp_builder_finish(b, &body));
  rp_builder_destroy(b);
  return body;
}

// Each of the CPU's built-in kernels.
static rp_engine *engine_of_all_kernels(void) {
  static const float zeros[32 * 32 * 9];
  const rp_tensor inputs[] = {
      TENSOR("image", RP_F32, NULL, 1, 32, 16, 16), TENSOR("q", RP_F32, NULL, 2, 32, 16),
      TENSOR("k", RP_F32, NULL, 2, 16, 32),         TENSOR("boxes", RP_F32, NULL, 1, 6, 4),
      TENSOR("scores", RP_F32, NULL, 1, 1, 6),      TENSOR("places", RP_I64, NULL, 1, 1, 6),
      TENSOR("rows", RP_I64, NULL, 2, 32, 2)};
  rp_builder *b;
  OK(rp_builder_create(21, &b));
  for (size_t i = 0; i < RP_COUNT(inputs); i++) OK(rp_builder_input(b, &inputs[i]));
  OK(rp_builder_constant(b, &TENSOR("w", RP_F32, zeros, 32, 32, 3, 3)));
  OK(rp_builder_constant(b, &TENSOR("taps", RP_F32, zeros, 32, 1, 3, 3)));
  OK(rp_builder_constant(b, &TENSOR("three", RP_I64, (int64_t[]){3}, 1)));
  OP("Conv", RP_NAMES("image", "w"), RP_NAMES("a"), RP_SETTINGS(RP_SET_INTS("pads", 1, 1, 1, 1)));
  OP("Conv", RP_NAMES("a", "taps"), RP_NAMES("c"), RP_SETTINGS(RP_SET_INT("group", 32)));
  OP("Conv", RP_NAMES("c", "w"), RP_NAMES("map"), RP_SETTINGS(RP_SET_INTS("strides", 2, 2)));
  OP("MatMul", RP_NAMES("q", "k"), RP_NAMES("products"), NULL);
  OP("Softmax", RP_NAMES("products"), RP_NAMES("shares"), NULL);
  OP("MatMul", RP_NAMES("shares", "q"), RP_NAMES("mixed"), NULL);
  OP("TopK", RP_NAMES("k", "three"), RP_NAMES("top", "where"), NULL);
  OP("NonMaxSuppression", RP_NAMES("boxes", "scores", "three"), RP_NAMES("kept"), NULL);
  OP("NonZero", RP_NAMES("q"), RP_NAMES("set"), NULL);
  OP("ScatterND", RP_NAMES("q", "rows", "q"), RP_NAMES("placed"), NULL);
  OP("GatherElements", RP_NAMES("placed", "places"), RP_NAMES("taken"),
     RP_SETTINGS(RP_SET_INT("axis", 2)));
  OP("Softmax", RP_NAMES("taken"), RP_NAMES("last"), NULL);
  OK(rp_builder_constant(b, &TENSOR("codes", RP_U8, zeros, 16, 16)));
  OK(rp_builder_constant(b, &(rp_tensor){"step", RP_F32, .data = &(float){0.5F}}));
  OP("QuantizeLinear", RP_NAMES("q", "step"), RP_NAMES("bytes"), NULL);
  OP("MatMulInteger", RP_NAMES("bytes", "codes"), RP_NAMES("sums"), NULL);
  OP("DequantizeLinear", RP_NAMES("bytes", "step"), RP_NAMES("rounded"), NULL);
  OK(rp_builder_input(b, &TENSOR("row", RP_F32, NULL, 1, 64)));
  OK(rp_builder_constant(b, &TENSOR("narrow", RP_I8, zeros, 64, 64)));
  OP("DequantizeLinear", RP_NAMES("narrow", "step"), RP_NAMES("decoded"), NULL);
  OP("MatMul", RP_NAMES("row", "decoded"), RP_NAMES("by codes"), NULL);
  OK(rp_builder_output(b, "by codes"));
  OK(rp_builder_input(b, &TENSOR("steps", RP_F32, NULL, 2, 8, 16)));
  OK(rp_builder_constant(b, &TENSOR("gates", RP_F32, zeros, 1, 64, 16)));
  OP("LSTM", RP_NAMES("steps", "gates", "gates"), RP_NAMES("states"), NULL);
  OK(rp_builder_input(b, &TENSOR("line", RP_F32, NULL, 512)));
  OK(rp_builder_input(b, &TENSOR("targets", RP_I64, NULL, 512)));
  OP("ScatterElements", RP_NAMES("line", "targets", "line"), RP_NAMES("scattered"), NULL);
  OK(rp_builder_constant(b, &TENSOR("gains", RP_F32, zeros, 16)));
  OP("LayerNormalization", RP_NAMES("q", "gains", "gains"), RP_NAMES("normal"), NULL);
  OK(rp_builder_constant(b, &TENSOR("fours", RP_F32, zeros, 32, 4, 3, 3)));
  OP("Conv", RP_NAMES("c", "fours"), RP_NAMES("grouped"), RP_SETTINGS(RP_SET_INT("group", 8)));
  OK(rp_builder_constant(b, &TENSOR("byte taps", RP_I8, zeros, 32, 1, 3, 3)));
  OK(rp_builder_constant(b, &(rp_tensor){"zero", RP_U8, .data = zeros}));
  OK(rp_builder_constant(b, &(rp_tensor){"signed zero", RP_I8, .data = zeros}));
  OP("QuantizeLinear", RP_NAMES("c", "step"), RP_NAMES("pixels"), NULL);
  OP("QLinearConv",
     RP_NAMES("pixels", "step", "zero", "byte taps", "step", "signed zero", "step", "zero"),
     RP_NAMES("coded"), RP_SETTINGS(RP_SET_INT("group", 32)));
  OP("MaxPool", RP_NAMES("coded"), RP_NAMES("pooled"),
     RP_SETTINGS(RP_SET_INTS("kernel_shape", 3, 3)));
  rp_model *body = counting_body();
  OK(rp_builder_constant(b, &(rp_tensor){"many", RP_I64, .data = &(int64_t){2000}}));
  OP("Loop", RP_NAMES("many", ""), RP_NAMES("passes"),
     RP_SETTINGS({"body", RP_SETTING_GRAPH, body, 1}));
  for (const char *const *name =
           RP_NAMES("passes", "map", "mixed", "top", "kept", "set", "last", "sums", "rounded",
                    "states", "scattered", "normal", "grouped", "pooled");
       *name; name++)
    OK(rp_builder_output(b, *name));
  rp_engine *engine = engine_from(b, NULL);
  rp_model_destroy(body);
  return engine;
}

// Gives each word in turn values that are likely to be wrong. Counts the refusals.
static size_t change_each_word(void *data, size_t bytes, rp_status (*judge)(const void *),
                               const void *subject) {
  size_t refusals = 0;
  OK(judge(subject));
  for (uint32_t *word = data; word < (uint32_t *)data + bytes / 4; word++) {
    const uint32_t was = *word, values[] = {0,
                                            1,
                                            2,
                                            3,
                                            was + 1,
                                            was - 1,
                                            was ^ 8,
                                            was ^ 1 << 8,
                                            was ^ 2 << 8,
                                            was ^ 1 << 16,
                                            was ^ 2 << 16,
                                            was ^ 1 << 24,
                                            was ^ 2 << 24,
                                            2 * was,
                                            100,
                                            1000,
                                            1 << 17,
                                            INT32_MAX,
                                            UINT32_MAX};
    for (size_t i = 0; i < RP_COUNT(values); i++) {
      *word = values[i];
      rp_status status = judge(subject);
      if (status != RP_OK && status != RP_ERROR_UNSUPPORTED) FAILS(status, RP_ERROR_FORMAT, "");
      refusals += status != RP_OK;
    }
    *word = was;
  }
  return refusals;
}

static rp_status decode_kernel(const void *decoder) {
  return rp_cpu_kernel_decode((rp_cpu_decoder[]){*(const rp_cpu_decoder *)decoder},
                              &(rp_cpu_kernel){0});
}

static void change_a_kernel(const rp_program *p, const rp_step *s) {
  rp_cpu_memory args[16];
  assert_true(s->arg_count <= RP_COUNT(args));
  for (uint32_t i = 0; i < s->arg_count; i++) {
    const rp_arg *arg = &p->args[s->first_arg + i];
    args[i] = (rp_cpu_memory){NULL, p->buffers[arg->buffer].bytes, arg->access & RP_ACCESS_WRITE};
  }
  rp_span span = p->kernels[s->kernel].code;
  char *code = memcpy(malloc(span.bytes), p->blobs + span.offset, span.bytes);
  rp_cpu_decoder whole = {code, span.bytes, args, s->arg_count, s->site_count, .threads = 1},
                 d = whole;
  assert_true(change_each_word(code, span.bytes, decode_kernel, &whole) > 0);
  for (d.bytes = 0; d.bytes < span.bytes; d.bytes += 8)
    FAILS(decode_kernel(&d), RP_ERROR_FORMAT, "");
  d = whole;
  for (d.arg_count = 0; d.arg_count < s->arg_count && !s->control; d.arg_count++)
    FAILS(decode_kernel(&d), RP_ERROR_FORMAT, "");
  for (uint32_t i = 0; i < s->arg_count; i++) {
    if (!args[i].writable) continue;
    args[i].writable = false;
    FAILS(decode_kernel(&whole), RP_ERROR_FORMAT, "");
    args[i].writable = true;
  }
  for (uint32_t i = 0; i < s->arg_count; i++)
    change_each_word(&args[i].bytes, 8, decode_kernel, &whole);
  free(code);
}

static void a_kernel_is_checked_word_by_word(void **unused) {
  (void)unused;
  rp_engine *engine = engine_of_all_kernels();
  const rp_program *p = &rp_engine_entry(engine, 0)->program;
  unsigned builtins = 0;
  for (const rp_step *s = p->steps; s < p->steps + p->step_count; s++) {
    builtins |= 1 << p->blobs[p->kernels[s->kernel].code.offset];
    change_a_kernel(p, s);
  }
  assert_int_equal(builtins, (1 << RP_CPU_BUILTIN_COUNT) - 1);
  rp_engine_destroy(engine);
}

static rp_status decode_program(const void *section) {
  const file_bytes *s = section;
  return rp_program_decode(s->data, s->bytes, &(rp_program){0});
}

static void change_a_program(const rp_program *p) {
  file_bytes section = {.bytes = rp_program_encode(p, NULL)};
  rp_program_encode(p, section.data = calloc(1, section.bytes));
  size_t tables = section.bytes - p->blob_count;
  assert_true(change_each_word(section.data, tables, decode_program, &section) > tables / 4);
  while (section.bytes--) FAILS(decode_program(&section), RP_ERROR_FORMAT, "cut short");
  free(section.data);
}

// With a state that grows, and an input whose value decides a shape.
static rp_engine *growing_engine(void) {
  rp_builder *b;
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR("past", RP_I64, NULL, -1)));
  OK(rp_builder_input(b, &TENSOR("x", RP_I64, NULL, 1)));
  OK(rp_builder_input(b, &TENSOR("size", RP_I64, NULL, 1)));
  OP("Expand", RP_NAMES("x", "size"), RP_NAMES("y"), NULL);
  OP("Concat", RP_NAMES("past", "x"), RP_NAMES("next"), RP_SETTINGS(RP_SET_INT("axis", 0)));
  OK(rp_builder_output(b, "next"));
  OK(rp_builder_output(b, "y"));
  return engine_from(b, &(rp_build_options){.inputs = &TENSOR("size", RP_I64, (int64_t[]){3}, 1),
                                            .input_count = 1,
                                            .states = &(rp_state){"past", "next", 4},
                                            .state_count = 1});
}

static void a_program_is_checked_word_by_word(void **unused) {
  (void)unused;
  rp_engine *loop = loop_engine("Add", RP_NAMES("value", "value"), NULL, "Less", 100);
  change_a_program(&rp_engine_entry(loop, 0)->program);
  rp_engine_destroy(loop);
  rp_engine *growing = growing_engine();
  change_a_program(&rp_engine_entry(growing, 0)->program);
  rp_engine_destroy(growing);
  rp_program p = rp_engine_entry(small_engine(), 0)->program;
  change_a_program(&p);
  // As a GPU would have it.
  rp_step step = p.steps[0];
  step.map_count = p.map_count = p.step_count = 1;
  step.grid[0] = step.grid[1] = step.block[0] = 1000;
  step.cluster[0] = 10;
  p.steps = &step;
  p.maps = &(rp_tensor_map){.type = RP_F32, .rank = 2};
  OK(rp_target_preset("sm_90", &p.target));
  change_a_program(&p);
}

static rp_status describe_pair(rp_plugin_node *node) {
  node->outputs[0].tensor = node->outputs[1].tensor = node->inputs[0];
  node->outputs[0].in_place = 0;
  node->outputs[1].counted_axis = 0;
  node->workspace_bytes = 64;
  return RP_OK;
}

static rp_status never_run(const rp_plugin_call *call) { return call ? RP_ERROR_INTERNAL : RP_OK; }

static rp_device *cpu;

// A plugin's node is described again, so a change may show as the plugin's mistake or absence.
static rp_status load_on_the_cpu(const void *program) {
  rp_plugin_step **steps = NULL;
  RP_TRY(rp_program_verify(program));
  rp_status status = rp_plugin_steps_open(cpu, program, &steps);
  rp_plugin_steps_close(cpu, program, steps);
  return status == RP_ERROR_PLUGIN || status == RP_ERROR_UNAVAILABLE ? RP_ERROR_FORMAT : status;
}

static void a_plugins_node_is_checked_word_by_word(void **unused) {
  (void)unused;
  static const rp_plugin_attribute attributes[] = {
      {"gain", RP_F32, true}, {"mode", RP_U8, false}, {0}};
  static const rp_plugin plugin = {
      sizeof plugin, RP_PLUGIN_ABI,    NULL, "Pair", 1, 2, 1, 2, attributes,
      describe_pair, .host = never_run};
  rp_builder *b;
  OK(rp_plugin_register(&plugin));
  OK(rp_device_open(RP_BACKEND_CPU, 0, &cpu));
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR("x", RP_F32, NULL, 4)));
  OK(rp_builder_constant(b, &TENSOR("w", RP_F32, table, 4)));
  OP("Pair", RP_NAMES("x", "w"), RP_NAMES("y", "z"), RP_SETTINGS(RP_SET_FLOAT("gain", 2)));
  OK(rp_builder_output(b, "y"));
  OK(rp_builder_output(b, "z"));
  rp_engine *engine = engine_from(b, NULL);
  rp_program p = rp_engine_entry(engine, 0)->program;
  file_bytes section = {.bytes = rp_program_encode(&p, NULL)};
  rp_program_encode(&p, section.data = calloc(1, section.bytes));
  OK(rp_program_decode(section.data, section.bytes, &p));
  for (const rp_kernel *k = p.kernels; k < p.kernels + p.kernel_count; k++)
    if (k->form)
      assert_true(change_each_word((char *)p.blobs + k->code.offset, k->code.bytes, load_on_the_cpu,
                                   &p) > 2 * k->code.bytes);
  size_t tables = (size_t)((const char *)p.sites - (const char *)p.buffers);
  assert_true(change_each_word((void *)p.buffers, tables, load_on_the_cpu, &p) > tables / 4);
  free(section.data);
  rp_engine_destroy(engine);
  rp_device_close(cpu);
}

// With the checksums of the header and the directory made right again.
static rp_status open_container(const void *subject) {
  const file_bytes *file = subject;
  char *data = memcpy(malloc(file->bytes), file->data, file->bytes);
  rp_file_header *h = (rp_file_header *)data;
  size_t directory = h->section_count < 100 ? h->section_count * sizeof(rp_section) : 0;
  h->directory = rp_hash_of(data + file->bytes - directory, directory);
  h->hash = rp_hash_of(h, offsetof(rp_file_header, hash));
  rp_engine *engine;
  rp_status status = rp_engine_open_bytes(data, file->bytes, &engine);
  rp_engine_destroy(engine);
  free(data);
  return status;
}

static void a_container_is_checked_word_by_word(void **unused) {
  (void)unused;
  file_bytes file = small_engine_file();
  size_t directory = ((rp_file_header *)file.data)->section_count * sizeof(rp_section);
  assert_true(
      change_each_word(file.data, offsetof(rp_file_header, identity), open_container, &file) > 100);
  assert_true(change_each_word(file.data + file.bytes - directory, directory, open_container,
                               &file) > 3 * directory);
}

static const char *lack(const char *device, const char *program) {
  rp_target has, wants;
  OK(rp_target_preset(device, &has));
  OK(rp_target_preset(program, &wants));
  wants.shared_bytes = 0;
  return rp_target_lack(&has, &wants);
}

// The CUDA programming guide, "Binary Compatibility".
static void a_cubin_runs_where_cuda_says(void **unused) {
  (void)unused;
  assert_true(!lack("sm_86", "sm_80") && !lack("sm_89", "sm_86") && !lack("sm_87", "sm_87"));
  assert_true(lack("sm_80", "sm_86") && lack("sm_80", "sm_75") && lack("sm_121", "sm_120"));
  assert_true(lack("sm_87", "sm_80") && lack("sm_89", "sm_87"));
}

static void a_device_must_have_all_that_a_program_asks_for(void **unused) {
  (void)unused;
  const rp_target device = {.backend = RP_BACKEND_VULKAN,
                            .shared_bytes = 1 << 15,
                            .max_threads = 256,
                            .subgroup_size = 32,
                            .matrix = {16, 16, 16}};
  rp_target more[] = {device, device, device, device, device};
  more[0].shared_bytes++;
  more[1].max_threads++;
  more[2].subgroup_size = 64;
  more[3].matrix[2] = 8;
  more[4].features = RP_FEATURE_STORAGE_8;
  assert_null(rp_target_lack(&device, &device));
  for (size_t i = 0; i < RP_COUNT(more); i++) assert_non_null(rp_target_lack(&device, &more[i]));
}

int main(void) {
  setenv("REPRISE_BACKEND", "cpu", 1);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_kernel_is_checked_word_by_word),
      cmocka_unit_test(a_program_is_checked_word_by_word),
      cmocka_unit_test(a_plugins_node_is_checked_word_by_word),
      cmocka_unit_test(a_container_is_checked_word_by_word),
      cmocka_unit_test(a_cubin_runs_where_cuda_says),
      cmocka_unit_test(a_device_must_have_all_that_a_program_asks_for),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
