// Building, saving, loading and reporting, with each allocation and each call to the disk failed.
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/status.h"
#include "compiler/targets/cache.h"
#include "program/file.h"
#include "trust/injection/injection.h"

static char *model_path, *whole_report;
static file_bytes bare, own;
static rp_cache *kernels; // Or each of a thousand builds for a GPU would compile them.

static rp_status holds(const char *path, file_bytes expected) {
  char *data = test_malloc(expected.bytes + 1);
  FILE *file = fopen(path, "rb");
  bool same = file && fread(data, 1, expected.bytes + 1, file) == expected.bytes &&
              !memcmp(data, expected.data, expected.bytes);
  if (file) fclose(file);
  test_free(data);
  return same ? RP_OK : rp_fail(RP_ERROR_INTERNAL, "%s has other bytes", path);
}

static rp_status build_to(const char *name, const char *companion) {
  rp_model *model = NULL;
  rp_build_options options = small_options();
  options.cache = kernels;
  options.companion = companion ? scratch_path(companion) : NULL;
  rp_status status = rp_model_load(model_path, &model);
  STEP(rp_model_build(model, &options, scratch_path(name)));
  rp_model_destroy(model);
  DIR *folder = opendir(scratch_path(""));
  for (struct dirent *entry; (entry = readdir(folder));)
    assert_null(strstr(entry->d_name, ".reprise-"));
  closedir(folder);
  return status;
}

// The files are the same whether they were replaced or not.
static rp_status build(void) {
  rp_status status = build_to("whole.rpe", NULL);
  RP_TRY(holds(scratch_path("whole.rpe"), small_engine_file()));
  return status;
}

static rp_status build_with_a_companion(void) {
  injection_notes.named_files = true;
  rp_status status = build_to("bare.rpe", "own.rpc");
  RP_TRY(holds(scratch_path("bare.rpe"), bare));
  RP_TRY(holds(scratch_path("own.rpc"), own));
  return status;
}

static rp_status open_with_a_companion(void) {
  rp_engine *engine = NULL;
  rp_status status = rp_engine_open(scratch_path("bare.rpe"), &engine);
  STEP(rp_engine_add_companion(engine, scratch_path("own.rpc")));
  assert_int_equal(rp_engine_program_count(engine), status == RP_OK ? 2 : 0);
  rp_engine_destroy(engine);
  return status;
}

static rp_status build_again(void) {
  rp_model *model = NULL;
  rp_scratch file = {0};
  const rp_build_options *kept;
  RP_TRY(rp_model_from_engine(small_engine(), &model, &kept));
  rp_build_options portable = {sizeof portable, .profiles = kept->profiles, .profile_count = 1,
                               .portable = true};
  rp_status status = rp_scratch_open(&file);
  STEP(rp_model_build(model, &portable, file.path));
  rp_scratch_close(&file);
  rp_model_destroy(model);
  return status;
}

static rp_status compose_with_a_sensor(void) {
  rp_builder *b = NULL;
  rp_model *model = NULL, *whole = NULL;
  rp_sensor_options sensor = {sizeof sensor, .pixels = RP_PIXELS_NV12, .width = 16, .height = 8};
  rp_status status = rp_builder_create(21, &b);
  STEP(rp_builder_input(b, &TENSOR("x", RP_F32, NULL, 1, 3, 4, 4)));
  STEP(rp_builder_op(b, "Relu", RP_NAMES("x"), RP_NAMES("y"), NULL));
  STEP(rp_builder_output(b, "y"));
  STEP(rp_builder_finish(b, &model));
  STEP(rp_model_with_sensor(model, &sensor, &whole));
  rp_model_destroy(whole);
  rp_model_destroy(model);
  rp_builder_destroy(b);
  return status;
}

static rp_status save_and_load_a_tensor(void) {
  rp_tensor *tensor = NULL;
  rp_status status = rp_tensor_save(&TENSOR("t", RP_F32, table, 4), scratch_path("t.pb"));
  STEP(rp_tensor_load(scratch_path("t.pb"), &tensor));
  if (tensor) assert_memory_equal(tensor->data, table, sizeof table);
  rp_tensor_destroy(tensor);
  return status;
}

static rp_status save_and_load_a_cache(void) {
  rp_cache *cache = NULL;
  rp_status status = rp_cache_create(0, &cache);
  STEP(rp_cache_put(cache, (XXH128_hash_t){1, 2}, (rp_cached){"code", 4}));
  STEP(rp_cache_save(cache, scratch_path("kernels")));
  rp_cache_reset(cache);
  STEP(rp_cache_load(cache, scratch_path("kernels")));
  assert_int_equal(rp_cache_describe(cache).kernels, status == RP_OK);
  rp_cache_destroy(cache);
  return status;
}

static rp_status read_through_a_scratch_file(void) {
  const rp_source *source = rp_engine_source(small_engine(), 0);
  const void *data;
  size_t bytes;
  RP_TRY(rp_read_file(model_path, (rp_reading){.memory = 1}, &data, &bytes));
  assert_int_equal(bytes, source->bytes);
  assert_memory_equal(data, source->data, bytes);
  rp_unmap_file(data, bytes);
  return RP_OK;
}

enum { VICTIM_BYTES = 1 << 16 };
static int victim, reads_left;
static off_t victim_bytes; // Afterwards.

static void overwrite_victim(void) {
  if (--reads_left) return;
  assert_int_equal(ftruncate(victim, 0) | ftruncate(victim, victim_bytes), 0);
}

static void a_file_that_changes_while_it_is_read_is_refused(void **unused) {
  (void)unused;
  victim = creat(scratch_path("victim"), 0600);
  injection_notes.before_reading = overwrite_victim;
  for (int read = 1; read <= 2; read++)
    for (victim_bytes = 0; victim_bytes <= VICTIM_BYTES; victim_bytes += VICTIM_BYTES / 2)
      for (int way = 0; way < 3; way++) {
        const char *path = scratch_path("victim");
        assert_int_equal(
            ftruncate(victim, VICTIM_BYTES) | futimens(victim, (struct timespec[2]){0}), 0);
        reads_left = read;
        rp_status status = way == 0   ? rp_model_load(path, &(rp_model *){0})
                           : way == 1 ? rp_tensor_load(path, &(rp_tensor *){0})
                                      : rp_read_file(path, (rp_reading){.memory = 1},
                                                     &(const void *){0}, &(size_t){0});
        assert_int_equal(status, RP_ERROR_IO);
        assert_non_null(strstr(rp_error_message(), "victim changed while it was being read"));
      }
  injection_notes.before_reading = NULL;
  close(victim);
}

static rp_status report(void) {
  char *text = NULL;
  RP_TRY(rp_engine_report(small_engine(), 0, &text));
  bool same = !strcmp(text, whole_report);
  free(text);
  return same ? RP_OK : rp_fail(RP_ERROR_INTERNAL, "the report is another");
}

static int set_up(void **unused) {
  (void)unused;
  const rp_source *source = rp_engine_source(small_engine(), 0);
  FILE *file = fopen(model_path = strdup(scratch_path("model.onnx")), "wb");
  assert_true(file && fwrite(source->data, source->bytes, 1, file) && !fclose(file));
  OK(rp_cache_create(0, &kernels));
  OK(build_to("bare.rpe", "own.rpc"));
  bare = read_file(scratch_path("bare.rpe"));
  own = read_file(scratch_path("own.rpc"));
  return rp_engine_report(small_engine(), 0, &whole_report);
}

// An argument is a pattern for the jobs to run.
int main(int argc, char **argv) {
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  const struct CMUnitTest tests[] = {
      JOB(build),
      JOB(build_with_a_companion),
      JOB(open_with_a_companion),
      JOB(build_again),
      JOB(compose_with_a_sensor),
      JOB(save_and_load_a_tensor),
      JOB(save_and_load_a_cache),
      JOB(report),
      JOB(read_through_a_scratch_file),
      cmocka_unit_test(a_file_that_changes_while_it_is_read_is_refused),
  };
  return cmocka_run_group_tests(tests, set_up, NULL);
}
