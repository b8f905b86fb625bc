// The engine file: what it holds, what it refuses, and how it is replaced.
#include <dirent.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "program/engine.h"
#include "program/file.h"
#include "program/format.h"
#include "program/writer.h"
#include "runtime/fixture.h"
#include "runtime/lanes.h"
#include "support/random.h"

static void describes_its_profiles(void **unused) {
  (void)unused;
  const rp_engine *engine = small_engine();
  assert_int_equal(rp_engine_profile_count(engine), 2);
  assert_null(rp_engine_program(engine, 2));
  assert_int_equal(rp_engine_source_count(engine), 2);
  const rp_program_info *p = rp_engine_program(engine, 1);
  assert_true(p->profile == 1 && p->input_count == 3 && p->output_count == 3);
  const rp_tensor_info *x = &p->tensors[X];
  assert_string_equal(x->tensor.name, "x");
  assert_true(x->tensor.dims[0] == 3 && x->strides[0] == WIDTH && x->strides[1] == 1);
  assert_true(x->bytes == 3 * WIDTH * sizeof(float) && x->state == -1 && x->growing_axis == -1);
  assert_true(p->tensors[TOTAL].state == NEXT && p->tensors[NEXT].state == TOTAL);
  assert_int_equal(p->tensors[Y].direction, RP_DIRECTION_OUTPUT);
}

static void stores_a_weight_once(void **unused) {
  (void)unused;
  const rp_program *a = &rp_engine_entry(small_engine(), 0)->program;
  const rp_program *b = &rp_engine_entry(small_engine(), 1)->program;
  int shared = 0;
  for (uint32_t i = 0; i < a->weight_count; i++)
    for (uint32_t k = 0; k < b->weight_count; k++) {
      bool same = !memcmp(a->weights[i].hash, b->weights[k].hash, sizeof a->weights->hash);
      assert_int_equal(same, a->weights[i].offset == b->weights[k].offset);
      shared += same;
    }
  assert_true(shared > 0);
}

static void refuses_any_changed_byte_and_any_cut(void **unused) {
  (void)unused;
  file_bytes file = small_engine_file();
  rp_engine *engine;
  for (size_t at = 0; at < file.bytes; at++) {
    file.data[at] ^= 0x10;
    rp_status status = rp_engine_open_bytes(file.data, file.bytes, &engine);
    file.data[at] ^= 0x10;
    FAILS(status, RP_ERROR_FORMAT, "the engine");
    FAILS(rp_engine_open_bytes(file.data, at, &engine), RP_ERROR_FORMAT, "the engine");
  }
  FAILS(rp_engine_open(scratch_path("absent.rpe"), &engine), RP_ERROR_IO, "absent.rpe");
  FAILS(rp_engine_open(scratch_path(""), &engine), RP_ERROR_IO, "not a regular file");
}

// Behind the checksums, a program that passes the verifier is safe to walk.
static void verifies_changed_programs(void **unused) {
  (void)unused;
  const rp_program *original = &rp_engine_entry(small_engine(), 1)->program;
  size_t bytes = rp_program_encode(original, NULL), tables = bytes - original->blob_count;
  char *section = calloc(1, bytes);
  int refused = 0;
  random_seed(1);
  for (int trial = 0; trial < 20000; trial++) {
    rp_program_encode(original, section);
    section[random_below((int64_t)tables)] = (char)random_below(256);
    rp_program p;
    if (rp_program_decode(section, bytes, &p) != RP_OK) {
      refused++;
      continue;
    }
    for (const rp_step *s = p.steps; s < p.steps + p.step_count; s++)
      for (uint32_t i = 0; i < s->arg_count; i++) {
        const rp_buffer *b = &p.buffers[p.args[s->first_arg + i].buffer];
        assert_true(b >= p.buffers && b < p.buffers + p.buffer_count);
        if (b->slot == RP_SLOT_ARENA) assert_true(b->offset + b->bytes <= p.arena_bytes);
        if (b->slot == RP_SLOT_PORT) assert_true(b->offset + b->bytes <= p.ports[b->index].bytes);
      }
  }
  assert_true(refused > 2000);
  free(section);
}

static void assert_runs(rp_plan *plan) {
  float x[WIDTH], y[WIDTH];
  fill_x(x, 1, 4);
  OK(rp_plan_upload(plan, X, x, sizeof x));
  OK(rp_plan_upload(plan, INDEX, &(int64_t){0}, sizeof(int64_t)));
  OK(rp_plan_run(plan));
  OK(rp_plan_download(plan, Y, y, sizeof y));
  assert_y(y, 1, 4);
}

static void runs_from_bytes_at_any_alignment(void **unused) {
  (void)unused;
  file_bytes file = small_engine_file();
  char *moved = malloc(file.bytes + 1);
  rp_engine *engine;
  rp_plan *plan;
  OK(rp_engine_open_bytes(memcpy(moved + 1, file.data, file.bytes), file.bytes, &engine));
  OK(rp_plan_create(engine, NULL, &plan));
  assert_runs(plan);
  rp_plan_destroy(plan);
  rp_engine_destroy(engine);
  free(moved);
}

static int count_files(void) {
  DIR *folder = opendir(scratch_path(""));
  int count = 0;
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

static void replaces_a_file_whole_or_not_at_all(void **unused) {
  (void)unused;
  file_bytes first = small_engine_file();
  rp_model *model = small_model();
  rp_build_options options = small_options(), broken = options;
  broken.profile_count = 0;
  assert_int_equal(chmod(scratch_path("small.rpe"), 0640), 0);
  assert_int_equal(symlink("small.rpe", scratch_path("link.rpe")), 0);
  int files = count_files();
  FAILS(rp_model_build(model, &broken, scratch_path("small.rpe")), RP_ERROR_ARGUMENT, "'x'");
  FAILS(rp_model_build(model, &options, scratch_path("")), RP_ERROR_IO, "not a regular file");
  FAILS(rp_model_build(model, &options, scratch_path("no/such.rpe")), RP_ERROR_IO, "no/such.rpe");
  for (int rebuilt = 0; rebuilt < 2; rebuilt++) {
    if (rebuilt) OK(rp_model_build(model, &options, scratch_path("link.rpe")));
    file_bytes now = read_file(scratch_path("small.rpe"));
    assert_int_equal(now.bytes, first.bytes);
    assert_memory_equal(now.data, first.data, now.bytes);
    assert_int_equal(count_files(), files);
    free(now.data);
  }
  struct stat about;
  assert_true(!lstat(scratch_path("link.rpe"), &about) && S_ISLNK(about.st_mode));
  assert_true(!stat(scratch_path("small.rpe"), &about) && (about.st_mode & 0777) == 0640);
  rp_model_destroy(model);
}

static void compare_with_the_small_engine(void *count, const rp_program_info *program) {
  const rp_program_info *stored = rp_engine_program(small_engine(), (*(size_t *)count)++);
  assert_true(program->profile == stored->profile && program->step_count == stored->step_count);
  assert_int_equal(program->arena_bytes, stored->arena_bytes);
  assert_int_equal(program->weight_bytes, stored->weight_bytes);
  assert_int_equal(program->tensors[X].bytes, stored->tensors[X].bytes);
}

static void tells_of_each_program_that_it_builds(void **unused) {
  (void)unused;
  size_t count = 0, programs = rp_engine_program_count(small_engine());
  rp_model *model = small_model();
  rp_build_options options = small_options();
  options.built = compare_with_the_small_engine, options.progress_user = &count;
  OK(rp_model_build(model, &options, scratch_path("told.rpe")));
  assert_int_equal(count, programs);
  rp_model_destroy(model);
}

static void is_whole_after_its_start_has_left_the_cache(void **unused) {
  (void)unused;
  enum { WORDS = 70 << 20, HEAD = 3 };
  uint32_t *words = malloc(WORDS * sizeof *words);
  assert_non_null(words);
  for (uint32_t i = 0; i < WORDS; i++) words[i] = i;
  rp_replacement file;
  OK(rp_replacement_open(scratch_path("large"), &file));
  OK(rp_replacement_write(&file, HEAD, (char *)words + HEAD, WORDS * sizeof *words - HEAD));
  OK(rp_replacement_write(&file, 0, words, HEAD));
  assert_true(file.cached < WORDS);
  OK(rp_replacement_commit(&file));
  rp_replacement_close(&file);
  file_bytes now = read_file(scratch_path("large"));
  assert_true(now.bytes == WORDS * sizeof *words && !memcmp(now.data, words, now.bytes));
  assert_false(unlink(scratch_path("large")));
  free(now.data);
  free(words);
}

static void outlives_the_overwriting_of_its_file(void **unused) {
  (void)unused;
  file_bytes whole = small_engine_file();
  const char *path = scratch_path("overwritten.rpe");
  FILE *file = fopen(path, "wb");
  assert_true(file && fwrite(whole.data, whole.bytes, 1, file) && !fclose(file));
  rp_engine *engine;
  rp_plan *plan;
  OK(rp_engine_open(path, &engine));
  assert_false(truncate(path, 0));
  OK(rp_plan_create(engine, plan_options(), &plan));
  assert_false(truncate(path, (off_t)whole.bytes));
  assert_runs(plan);
  rp_plan_destroy(plan);
  rp_engine_destroy(engine);
}

static void takes_only_its_own_companion(void **unused) {
  (void)unused;
  rp_model *model = small_model();
  rp_build_options options = small_options();
  options.companion = scratch_path("./same.rpe");
  FAILS(rp_model_build(model, &options, scratch_path("same.rpe")), RP_ERROR_ARGUMENT, "both");
  options.companion = scratch_path("own.rpc");
  OK(rp_model_build(model, &options, scratch_path("bare.rpe")));
  rp_model_destroy(model);
  rp_builder *b;
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR("x", RP_F32, NULL, 2)));
  OK(rp_builder_op(b, "Neg", RP_NAMES("x"), RP_NAMES("y"), NULL));
  OK(rp_builder_output(b, "y"));
  rp_engine_destroy(engine_from(b, &(rp_build_options){.companion = scratch_path("other.rpc")}));

  rp_engine *engine;
  rp_plan *plan;
  FAILS(rp_engine_open(scratch_path("own.rpc"), &engine), RP_ERROR_FORMAT, "companion");
  OK(rp_engine_open(scratch_path("bare.rpe"), &engine));
  FAILS(rp_plan_create(engine, NULL, &plan), RP_ERROR_UNSUPPORTED, "companion");
  FAILS(rp_engine_add_companion(engine, scratch_path("other.rpc")), RP_ERROR_FORMAT,
        "another engine");
  FAILS(rp_engine_add_companion(engine, scratch_path("bare.rpe")), RP_ERROR_FORMAT,
        "not a companion");
  OK(rp_engine_add_companion(engine, scratch_path("own.rpc")));
  assert_int_equal(rp_engine_profile_count(engine), 2);
  rp_engine_destroy(engine);

  rig r;
  file_bytes bare = read_file(scratch_path("bare.rpe")), own = read_file(scratch_path("own.rpc"));
  file_bytes other = read_file(scratch_path("other.rpc"));
  rig_create(&r, bare, (rp_executor_options){0}, RP_PLACEMENT_DEVICE);
  rig_advance(&r, CREATED, LOADED);
  FAILS(rp_executor_initialize(r.executor, &r.config), RP_ERROR_UNSUPPORTED, "companion");
  r.config.companion = other.data, r.config.companion_bytes = other.bytes;
  FAILS(rp_executor_initialize(r.executor, &r.config), RP_ERROR_FORMAT, "another engine");
  r.config.companion = own.data, r.config.companion_bytes = own.bytes;
  rig_advance(&r, LOADED, SEALED);
  OK(rp_executor_execute(r.executor, 1, 0, NULL));
  rig_destroy(&r);
  free(bare.data), free(own.data), free(other.data);
}

static void refuses_a_weight_that_is_not_there(void **unused) {
  (void)unused;
  for (int way = 0; way < 6; way++) {
    rp_writer *writer;
    rp_weight weight;
    rp_engine *engine;
    rp_program p = {.weights = &weight, .weight_count = 1, .blobs = "", .blob_count = 1};
    OK(rp_target_preset("cpu", &p.target));
    OK(rp_writer_create(scratch_path("by-hand.rpe"), &writer));
    OK(rp_writer_add_weight(writer, table, sizeof table, &weight));
    if (way == 1) weight.bytes--;
    if (way == 2) weight.hash[1]++;
    if (way == 3) weight.offset -= RP_SLOT_ALIGNMENT;
    if (way == 4) weight.offset += 1 << 20;
    p.graph = way == 5;
    FAILS(rp_writer_add_program(writer, &p), way == 5 ? RP_ERROR_INTERNAL : RP_OK, "");
    OK(rp_writer_commit(writer));
    rp_writer_destroy(writer);
    FAILS(rp_engine_open(scratch_path("by-hand.rpe"), &engine), way % 5 ? RP_ERROR_FORMAT : RP_OK,
          "weight is missing");
    if (engine)
      FAILS(rp_model_from_engine(engine, &(rp_model *){0}, NULL), RP_ERROR_FORMAT, "hold");
    rp_engine_destroy(engine);
  }
}

static void selects_the_nearest_of_the_programs_that_fit(void **unused) {
  (void)unused;
  static const char *const names[] = {"sm_80", "sm_86", "sm_86", "sm_86", "sm_89"};
  static const uint32_t multiprocessors[] = {46, 84, 48, 10, 46};
  rp_writer *writer;
  rp_engine *engine;
  rp_program p = {.blobs = "", .blob_count = 1};
  size_t chosen;
  OK(rp_writer_create(scratch_path("by-hand.rpe"), &writer));
  for (size_t i = 0; i < 5; i++) {
    OK(rp_target_preset(names[i], &p.target));
    p.target.multiprocessors = multiprocessors[i];
    p.target.shared_bytes = 0;
    OK(rp_writer_add_program(writer, &p));
  }
  OK(rp_writer_commit(writer));
  rp_writer_destroy(writer);
  OK(rp_engine_open(scratch_path("by-hand.rpe"), &engine));
  p.target.architecture = 86;
  OK(rp_engine_select(engine, &p.target, 0, &chosen));
  assert_int_equal(chosen, 2);
  rp_engine_destroy(engine);
}

static void files_of_one_name_collide_only_in_one_folder(void **unused) {
  (void)unused;
  rp_replacement files[3];
  const char *const paths[] = {"same", "inner/../same", "inner/same"};
  char *before = getcwd(NULL, 0);
  assert_false(chdir(scratch_path("")) || mkdir("inner", 0777));
  for (int i = 0; i < 3; i++) OK(rp_replacement_open(paths[i], &files[i]));
  assert_true(rp_replacements_collide(files, files + 1) &&
              !rp_replacements_collide(files, files + 2));
  for (int i = 0; i < 6; i++) rp_replacement_close(&files[i / 2]);
  assert_false(rmdir("inner") || chdir(before));
  free(before);
}

static void says_what_a_device_lacks(void **unused) {
  (void)unused;
  rp_target old, own = target_under_test();
  size_t program;
  char name[16];
  OK(rp_target_preset("sm_90a", &old));
  assert_string_equal(rp_target_name(&old, name), "sm_90");
  FAILS(rp_target_preset("sm_9", &old), RP_ERROR_ARGUMENT, "sm_87");
  OK(rp_target_preset("sm_75", &old));
  if (own.architecture != 75)
    FAILS(rp_engine_select(small_engine(), &old, 0, &program), RP_ERROR_UNSUPPORTED,
          "--target sm_75");
  FAILS(rp_engine_select(small_engine(), &own, 2, &program), RP_ERROR_ARGUMENT, "no profile 2");
  OK(rp_engine_select(small_engine(), &own, 1, &program));
  assert_int_equal(program, 1);
}

// On random dependencies, a lane's order and its waits put each step after all that it needs.
static void lanes_keep_every_dependency(void **unused) {
  (void)unused;
  enum { STEPS = 40 };
  random_seed(2);
  for (int trial = 0; trial < 300; trial++) {
    rp_step steps[STEPS] = {0};
    uint32_t deps[3 * STEPS], count = 0;
    for (uint32_t i = 1; i < STEPS; i++) {
      steps[i] = (rp_step){.first_dep = count, .dep_count = trial ? (uint32_t)random_below(4) : 1};
      for (uint32_t k = 0; k < steps[i].dep_count; k++)
        deps[count++] = trial ? (uint32_t)random_below(i) : i - 1;
    }
    rp_lanes lanes;
    OK(rp_lanes_assign(
        &(rp_program){
            .steps = steps, .step_count = STEPS, .deps = deps, .kernels = &(rp_kernel){0}},
        &lanes));
    assert_true(trial ? lanes.count > 1 : lanes.count == 1);
    uint64_t after[STEPS], tails[RP_MAX_LANES] = {0};
    for (uint32_t i = 0; i < STEPS; i++) {
      const rp_lane_step *s = &lanes.steps[i];
      after[i] = tails[s->lane] | (uint64_t)1 << i;
      for (uint32_t lane = 0; lane < lanes.count; lane++)
        if (s->waits[lane]) after[i] |= after[s->waits[lane] - 1];
      for (uint32_t k = 0; k < steps[i].dep_count; k++)
        assert_true(after[i] >> deps[steps[i].first_dep + k] & 1);
      tails[s->lane] = after[i];
    }
    free(lanes.steps);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(describes_its_profiles),
      cmocka_unit_test(stores_a_weight_once),
      cmocka_unit_test(refuses_any_changed_byte_and_any_cut),
      cmocka_unit_test(verifies_changed_programs),
      cmocka_unit_test(runs_from_bytes_at_any_alignment),
      cmocka_unit_test(replaces_a_file_whole_or_not_at_all),
      cmocka_unit_test(tells_of_each_program_that_it_builds),
      cmocka_unit_test(is_whole_after_its_start_has_left_the_cache),
      cmocka_unit_test(outlives_the_overwriting_of_its_file),
      cmocka_unit_test(takes_only_its_own_companion),
      cmocka_unit_test(refuses_a_weight_that_is_not_there),
      cmocka_unit_test(selects_the_nearest_of_the_programs_that_fit),
      cmocka_unit_test(files_of_one_name_collide_only_in_one_folder),
      cmocka_unit_test(says_what_a_device_lacks),
      cmocka_unit_test(lanes_keep_every_dependency),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
