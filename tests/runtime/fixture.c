#include "runtime/fixture.h"

#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

void expect_status(rp_status got, rp_status status, const char *text, const char *file, int line) {
  if (got == status && (got == RP_OK || strstr(rp_error_message(), text))) return;
  print_error("expected status %d with \"%s\", and got %d: %s\n", status, text, got,
              got ? rp_error_message() : "");
  _fail(file, line);
}

rp_backend backend_under_test(void) {
  const char *name = getenv("REPRISE_BACKEND");
  rp_backend backend = RP_BACKEND_CPU;
  for (; name && strcmp(name, rp_backend_name(backend)); backend++)
    assert_string_not_equal(rp_backend_name(backend), "unknown");
  return backend;
}

// A real GPU's context takes long to make, so from here on one is held.
rp_target target_under_test(void) {
  static rp_device *held;
  rp_device_info info;
  OK(rp_device_find(backend_under_test(), 0, &info));
  if (!held && info.target.backend == RP_BACKEND_CUDA && !strstr(info.name, "Stand-in"))
    OK(rp_device_open(RP_BACKEND_CUDA, 0, &held));
  return info.target;
}

void use_cuda(char **argv, const char *emulator) {
  if (backend_under_test() == RP_BACKEND_CUDA) return;
  char path[4096];
  const char *old = getenv("LD_LIBRARY_PATH");
  snprintf(path, sizeof path, "%s%s%s", emulator, old ? ":" : "", old ? old : "");
  setenv("LD_LIBRARY_PATH", path, 1); // The loader reads it only at the start.
  setenv("REPRISE_BACKEND", "cuda", 1);
  exit(execv("/proc/self/exe", argv));
}

const rp_plan_options *plan_options(void) {
  static rp_plan_options options = {.size = sizeof options};
  options.backend = backend_under_test();
  return &options;
}

static char folder[256];

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *where) {
  (void)about, (void)kind, (void)where;
  return remove(path);
}

static void remove_folder(void) { nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS); }

const char *scratch_path(const char *name) {
  static char paths[8][512];
  static unsigned turn;
  if (!*folder) {
    snprintf(folder, sizeof folder, "%s/reprise-XXXXXX",
             getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    assert_non_null(mkdtemp(folder));
    atexit(remove_folder);
  }
  char *path = paths[turn++ % 8];
  snprintf(path, sizeof paths[0], "%s/%s", folder, name);
  return path;
}

file_bytes read_file(const char *path) {
  FILE *file = fopen(path, "rb");
  assert_non_null(file);
  assert_int_equal(fseek(file, 0, SEEK_END), 0);
  file_bytes result = {.bytes = (size_t)ftell(file)};
  assert_int_equal(fseek(file, 0, SEEK_SET), 0);
  result.data = aligned_alloc(256, result.bytes / 256 * 256 + 256);
  assert_int_equal(fread(result.data, 1, result.bytes, file), result.bytes);
  fclose(file);
  return result;
}

static float weight(int row, int column) { return sinf((float)(7 * row + 3 * column + 1)); }

rp_model *small_model(void) {
  float w[WIDTH][WIDTH];
  for (int i = 0; i < WIDTH * WIDTH; i++) w[i / WIDTH][i % WIDTH] = weight(i / WIDTH, i % WIDTH);
  rp_builder *b;
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR("x", RP_F32, NULL, -1, WIDTH)));
  OK(rp_builder_input(b, &TENSOR("index", RP_I64, NULL, 1)));
  OK(rp_builder_input(b, &TENSOR("total", RP_F32, NULL, WIDTH)));
  OK(rp_builder_constant(b, &TENSOR("w", RP_F32, w, WIDTH, WIDTH)));
  OK(rp_builder_constant(b, &TENSOR("table", RP_F32, table, 4)));
  OK(rp_builder_constant(b, &TENSOR("rows", RP_I64, (int64_t[]){0}, 1)));
  OK(rp_builder_op(b, "MatMul", RP_NAMES("x", "w"), RP_NAMES("scores"), NULL));
  OK(rp_builder_op(b, "Softmax", RP_NAMES("scores"), RP_NAMES("shares"), NULL));
  OK(rp_builder_op(b, "MatMul", RP_NAMES("shares", "w"), RP_NAMES("y"), NULL));
  OK(rp_builder_op(b, "Gather", RP_NAMES("table", "index"), RP_NAMES("picked"), NULL));
  OK(rp_builder_op(b, "ReduceSum", RP_NAMES("x", "rows"), RP_NAMES("sum"),
                   RP_SETTINGS(RP_SET_INT("keepdims", 0))));
  OK(rp_builder_op(b, "Add", RP_NAMES("total", "sum"), RP_NAMES("next"), NULL));
  for (const char *const *name = RP_NAMES("y", "picked", "next"); *name; name++)
    OK(rp_builder_output(b, *name));
  rp_model *model;
  OK(rp_builder_finish(b, &model));
  rp_builder_destroy(b);
  return model;
}

rp_build_options small_options(void) {
  static const rp_tensor shapes[] = {{"x", RP_F32, 2, {1, WIDTH}, NULL},
                                     {"x", RP_F32, 2, {3, WIDTH}, NULL}};
  static const rp_profile profiles[] = {{&shapes[0], .input_count = 1},
                                        {&shapes[1], .input_count = 1}};
  static const rp_state state = {"total", "next", 0};
  static rp_target target;
  target = target_under_test();
  return (rp_build_options){.size = sizeof(rp_build_options),
                            .targets = &target,
                            .target_count = 1,
                            .profiles = profiles,
                            .profile_count = 2,
                            .states = &state,
                            .state_count = 1};
}

file_bytes small_engine_file(void) {
  static file_bytes file;
  if (file.data) return file;
  rp_model *model = small_model();
  rp_build_options options = small_options();
  OK(rp_model_build(model, &options, scratch_path("small.rpe")));
  rp_model_destroy(model);
  return file = read_file(scratch_path("small.rpe"));
}

const rp_engine *small_engine(void) {
  static rp_engine *engine;
  file_bytes file = small_engine_file();
  if (!engine) OK(rp_engine_open_bytes(file.data, file.bytes, &engine));
  return engine;
}

rp_engine *engine_from(rp_builder *builder, const rp_build_options *given) {
  rp_build_options options = given ? *given : (rp_build_options){0};
  rp_target target = target_under_test();
  options.size = sizeof options;
  options.targets = &target;
  options.target_count = 1;
  rp_model *model;
  rp_engine *engine;
  OK(rp_builder_finish(builder, &model));
  rp_builder_destroy(builder);
  OK(rp_model_build(model, &options, scratch_path("built.rpe")));
  rp_model_destroy(model);
  OK(rp_engine_open(scratch_path("built.rpe"), &engine));
  return engine;
}

rp_engine *loop_engine(const char *op, const char *const *inputs, const rp_setting *settings,
                       const char *comparison, float limit) {
  rp_builder *b;
  rp_model *body;
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &(rp_tensor){"pass", .type = RP_I64}));
  OK(rp_builder_input(b, &(rp_tensor){"going", .type = RP_BOOL}));
  OK(rp_builder_input(b, &(rp_tensor){"value", .type = RP_F32}));
  OK(rp_builder_constant(b, &(rp_tensor){"limit", RP_F32, .data = &limit}));
  OK(rp_builder_op(b, op, inputs, RP_NAMES("next"), settings));
  OK(rp_builder_op(b, comparison, RP_NAMES("next", "limit"), RP_NAMES("again"), NULL));
  OK(rp_builder_output(b, "again"));
  OK(rp_builder_output(b, "next"));
  OK(rp_builder_finish(b, &body));
  rp_builder_destroy(b);
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &(rp_tensor){"x", .type = RP_F32}));
  OK(rp_builder_constant(b, &(rp_tensor){"yes", RP_BOOL, .data = &(bool){true}}));
  OK(rp_builder_op(b, "Loop", RP_NAMES("", "yes", "x"), RP_NAMES("y"),
                   RP_SETTINGS({"body", RP_SETTING_GRAPH, body, 1})));
  OK(rp_builder_output(b, "y"));
  rp_engine *engine = engine_from(b, NULL);
  rp_model_destroy(body);
  return engine;
}

void assert_reported(const rp_plan *plan, const char *text) {
  char *report;
  OK(rp_plan_report(plan, &report));
  if (!strstr(report, text)) fail_msg("%s is not in %s", text, report);
  free(report);
}

// Quarters, so that sums of them are exact.
void fill_x(float *x, int rows, int seed) {
  for (int i = 0; i < rows * WIDTH; i++) x[i] = (float)((i * 5 + seed * (i % 3 + 1)) % 17 - 8) / 4;
}

void expected_y(const float *x, int rows, float *y) {
  for (int row = 0; row < rows; row++, x += WIDTH, y += WIDTH) {
    double shares[WIDTH] = {0}, sum = 0;
    for (int j = 0; j < WIDTH; j++) {
      for (int k = 0; k < WIDTH; k++) shares[j] += (double)x[k] * weight(k, j);
      sum += shares[j] = exp(shares[j]);
    }
    for (int j = 0; j < WIDTH; j++) {
      y[j] = 0;
      for (int k = 0; k < WIDTH; k++) y[j] += (float)(shares[k] / sum * weight(k, j));
    }
  }
}

void assert_y(const float *y, int rows, int seed) {
  float x[3 * WIDTH] = {0}, expected[3 * WIDTH];
  fill_x(x, rows, seed);
  expected_y(x, rows, expected);
  for (int i = 0; i < rows * WIDTH; i++) assert_true(fabsf(y[i] - expected[i]) < 1e-5f);
}

void rig_create(rig *r, file_bytes engine, rp_executor_options options, rp_placement placement) {
  *r = (rig){.faults = options.faults,
             .placement = placement,
             .config = {sizeof r->config, engine.data, .engine_bytes = engine.bytes}};
  if (!r->faults) OK(rp_faults_create(&r->faults));
  options.size = sizeof options;
  options.faults = r->faults;
  options.backend = backend_under_test();
  OK(rp_executor_create(&options, &r->executor));
  OK(rp_device_open(options.backend, 0, &r->device));
  for (int i = 0; i < 4; i++) OK(rp_device_create_stream(r->device, i ? 0 : -1, &r->streams[i]));
}

rp_profile_bindings rig_bindings(rig *r, uint32_t profile) {
  const rp_profile_info *info = NULL;
  for (size_t i = 0; (info = rp_executor_profile(r->executor, i)) && info->index != profile;) i++;
  size_t count = info ? info->program->input_count + info->program->output_count : 0;
  assert_true(count <= TENSORS);
  for (size_t i = 0; i < count; i++) {
    const rp_tensor_info *t = &info->program->tensors[i];
    rp_binding *b = &r->bindings[profile][i];
    if (b->data || t->state >= 0) continue;
    *b = (rp_binding){NULL, t->bytes, t->tensor.type, r->placement};
    OK(rp_device_allocate(r->device, b->placement, b->bytes, &b->data));
    void *zeros = calloc(1, b->bytes + 1);
    rig_write(r, profile, (int)i, zeros);
    free(zeros);
  }
  return (rp_profile_bindings){sizeof(rp_profile_bindings),
                               r->bindings[profile],
                               count,
                               r->streams[0],
                               r->streams + 1,
                               rp_executor_stream_count(r->executor)};
}

static void enter_stage(rig *r, stage next) {
  rp_executor *e = r->executor;
  if (next == LOADED) OK(rp_executor_load_modules(e));
  if (next == INITIALIZED) OK(rp_executor_initialize(e, &r->config));
  for (size_t i = 0; i < rp_executor_profile_count(e); i++) {
    uint32_t profile = rp_executor_profile(e, i)->index;
    if (next == WARM) OK(rp_executor_warmup(e, profile));
    if (next != BOUND) continue;
    rp_profile_bindings bindings = rig_bindings(r, profile);
    OK(rp_executor_bind_profile(e, profile, &bindings));
  }
  if (next == SEALED) OK(rp_executor_seal(e));
  if (next == DEINITIALIZED) OK(rp_executor_deinitialize(e));
}

void rig_advance(rig *r, stage from, stage to) {
  while (from < to) enter_stage(r, ++from);
}

void rig_write(rig *r, uint32_t profile, int tensor, const void *data) {
  const rp_binding *b = &r->bindings[profile][tensor];
  OK(rp_device_copy(r->device, b->data, data, b->bytes));
}

void rig_read(rig *r, uint32_t profile, int tensor, void *data) {
  const rp_binding *b = &r->bindings[profile][tensor];
  OK(rp_device_copy(r->device, data, b->data, b->bytes));
}

void rig_destroy(rig *r) {
  rp_executor_deinitialize(r->executor); // Many tests end where this is refused.
  rp_executor_destroy(r->executor);
  for (int i = 0; i < 2 * TENSORS; i++) {
    const rp_binding *b = &r->bindings[i / TENSORS][i % TENSORS];
    OK(rp_device_free(r->device, b->placement, b->data));
  }
  for (int i = 0; i < 4; i++) OK(rp_device_destroy_stream(r->device, r->streams[i]));
  rp_device_close(r->device);
  rp_faults_destroy(r->faults);
}
