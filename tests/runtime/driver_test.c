// The runtime against the stand-in driver: which calls it makes, and what follows when one fails.
// The program is written by hand, with functions of this file as its kernels:
//   a = 2 x, through a tensor map;  b = x + 1, beside it;  y = a + b + w, and a fault if x < 0.
#include "runtime/fixture.h"

#ifdef RP_WITH_CUDA
#include "program/writer.h"
#include "runtime/device.h"
#include "runtime/stand_in/stand_in.h"

enum { INPUTS = 4096, OUTPUTS = 16, IN_BYTES = 4 * INPUTS, OUT_BYTES = 4 * OUTPUTS };

#define ARG(index) (*(float **)parameters[index])

static void twice(void **parameters) {
  for (int i = 0; i < OUTPUTS; i++) ARG(2)[i] = 2 * ARG(0)[i];
}

static void plus_one(void **parameters) {
  for (int i = 0; i < OUTPUTS; i++) ARG(1)[i] = ARG(0)[i] + 1;
}

static void (*second_kernel)(void **parameters) = plus_one;
static void second(void **parameters) { second_kernel(parameters); }

static void sum(void **parameters) {
  for (int i = 0; i < OUTPUTS; i++) ARG(3)[i] = ARG(0)[i] + ARG(1)[i] + *ARG(2);
  if (*ARG(0) < 0) **(uint32_t **)parameters[4] = *(uint32_t *)parameters[5];
}

static file_bytes engine_file;
static rp_engine *engine;

static int write_engine(void **unused) {
  (void)unused;
  struct {
    stand_in_image images[3];
    char text[8];
  } blob = {{{STAND_IN_MAGIC, twice, 1, 2, 0},
             {STAND_IN_MAGIC, second, 0, 2, 0},
             {STAND_IN_MAGIC, sum, 0, 4, 0}},
            "name"};
  const uint32_t name = sizeof blob.images, image = sizeof(stand_in_image), none = name + 4;
  rp_writer *writer;
  rp_weight weight;
  OK(rp_writer_create(scratch_path("by-hand.rpe"), &writer));
  OK(rp_writer_add_weight(writer, &(float){100}, sizeof(float), &weight));
#define ONE_WARP .grid = {2, 1, 1}, .block = {32, 1, 1}
  rp_program p = {
      .graph = none,
      .arena_bytes = 512,
      .ports =
          (rp_port[]){
              {name, RP_DIRECTION_INPUT, RP_F32, 1, {INPUTS}, IN_BYTES, .shape_port = RP_NONE},
              {name, RP_DIRECTION_OUTPUT, RP_F32, 1, {OUTPUTS}, OUT_BYTES, .shape_port = RP_NONE}},
      .port_count = 2,
      .buffers = (rp_buffer[]){{RP_SLOT_PORT, 0, .bytes = IN_BYTES},
                               {RP_SLOT_PORT, 1, .bytes = OUT_BYTES},
                               {RP_SLOT_ARENA, .bytes = OUT_BYTES},
                               {RP_SLOT_ARENA, .offset = 256, .bytes = OUT_BYTES},
                               {RP_SLOT_WEIGHT, .bytes = 4}},
      .buffer_count = 5,
      .weights = &weight,
      .weight_count = 1,
      .kernels = (rp_kernel[]){{name, .code = {0, image}},
                               {name, .code = {image, image}},
                               {name, .code = {2 * image, image}}},
      .kernel_count = 3,
      .steps = (rp_step[]){{0, name, 0, 2, .map_count = 1, .grid = {16, 1, 1}, .block = {32, 1, 1},
                            .cluster = {16, 1, 1}, .shared_bytes = 100 << 10},
                           {1, name, 2, 2, ONE_WARP, .cluster = {1, 1, 1}},
                           {2, name, 4, 4, .dep_count = 2, .site_count = 1, ONE_WARP,
                            .cluster = {1, 1, 1}}},
      .step_count = 3,
      .args = (rp_arg[]){{0, 1}, {2, 2}, {0, 1}, {3, 2}, {2, 1}, {3, 1}, {4, 1}, {1, 2}},
      .arg_count = 8,
      .maps = &(rp_tensor_map){.type = RP_F32,
                               .rank = 2,
                               .dims = {32, INPUTS / 32},
                               .strides = {0, 128},
                               .box = {32, 1},
                               .element_strides = {1, 1}},
      .map_count = 1,
      .deps = (uint32_t[]){0, 1},
      .dep_count = 2,
      .sites = &(rp_site){RP_FAULT_INDEX, name},
      .site_count = 1,
      .blobs = (const char *)&blob,
      .blob_count = sizeof blob};
  p.target = target_under_test();
  for (; p.profile < 2; p.profile++) OK(rp_writer_add_program(writer, &p));
  OK(rp_writer_commit(writer));
  rp_writer_destroy(writer);
  engine_file = read_file(scratch_path("by-hand.rpe"));
  OK(rp_engine_open_bytes(engine_file.data, engine_file.bytes, &engine));
  return 0;
}

static int reset(void **unused) {
  (void)unused;
  stand_in_reset();
  return 0;
}

static uint64_t calls(void) { return stand_in_counts().calls; }

// After a fatal fault the thread is left inside our context, and only a reset cleans up.
static void abandon(rig *r) {
  uint64_t before = calls();
  rp_executor_destroy(r->executor);
  assert_int_equal(calls(), before);
  r->device->abandoned = true;
  rp_device_close(r->device);
  rp_faults_destroy(r->faults);
  stand_in_reset();
}

// The buffers exist before the executor makes its first call.
static void create_with_buffers(rig *r, bool direct, rp_executor_options options) {
  rig_create(r, engine_file, options, RP_PLACEMENT_PINNED);
  r->config.direct = direct;
  for (int i = 0; i < 4; i++) {
    rp_binding *b = &r->bindings[i / 2][i % 2];
    *b = (rp_binding){NULL, i % 2 ? OUT_BYTES : IN_BYTES, RP_F32, i / 2};
    OK(rp_device_allocate(r->device, b->placement, b->bytes, &b->data));
    memset(b->data, 0, b->bytes);
  }
}

enum { LIFE = 11 };

static rp_status live(rig *r, int turn) {
  rp_executor *e = r->executor;
  uint32_t profile = turn % 2;
  rp_profile_bindings bindings = rig_bindings(r, profile);
  return turn == 0   ? rp_executor_load_modules(e)
         : turn == 1 ? rp_executor_initialize(e, &r->config)
         : turn < 4  ? rp_executor_bind_profile(e, profile, &bindings)
         : turn < 6  ? rp_executor_warmup(e, profile)
         : turn == 6 ? rp_executor_seal(e)
         : turn < 9  ? rp_executor_execute(e, profile, 0, NULL)
         : turn == 9 ? rp_executor_reset_state(e)
                     : rp_executor_deinitialize(e);
}

static void fail_each_call_of_an_executor(bool direct) {
  rig r;
  create_with_buffers(&r, direct, (rp_executor_options){0});
  stand_in_totals start = stand_in_counts();
  for (int turn = 0; turn < LIFE; turn++) {
    OK(live(&r, turn));
    assert_true(stand_in_thread_is_clean());
  }
  uint64_t total = calls() - start.calls;
  assert_true(stand_in_counts().live == start.live && !stand_in_counts().blocking_streams);
  abandon(&r);
  assert_true(total > 300);

  for (uint64_t failing = 1; failing <= total; failing++) {
    rig other;
    rp_fault cause;
    create_with_buffers(&r, direct, (rp_executor_options){0});
    create_with_buffers(&other, direct, (rp_executor_options){.faults = r.faults});
    rig_advance(&other, CREATED, SEALED);
    uint64_t last = calls() + failing;
    stand_in_fail(last);
    rp_status status = RP_OK;
    for (int turn = 0; status == RP_OK; turn++) {
      assert_true(turn < LIFE && calls() < last);
      status = live(&r, turn);
    }
    assert_true(status == RP_ERROR_DEVICE || status == RP_ERROR_FATAL);
    assert_true(rp_faults_cause(r.faults, &cause) && cause.status == RP_ERROR_DEVICE);
    assert_non_null(strstr(cause.message, "CUDA_ERROR_UNKNOWN"));
    for (int turn = 0; turn < LIFE; turn++) {
      FAILS(live(&r, turn), RP_ERROR_FATAL, cause.message);
      FAILS(live(&other, turn), RP_ERROR_FATAL, cause.message);
    }
    assert_int_equal(calls(), last);
    other.faults = NULL;
    abandon(&other);
    abandon(&r);
  }
}

static void no_call_follows_a_failed_one(void **unused) {
  (void)unused;
  fail_each_call_of_an_executor(false);
  fail_each_call_of_an_executor(true);
}

static rp_faults *watched;
static uint64_t patience;

static int watchdog(const char *function) {
  if (!--patience) rp_faults_report(watched, RP_SEVERITY_FATAL, RP_ERROR_LATE, function);
  return 0;
}

static void no_call_follows_a_fault_from_outside(void **unused) {
  (void)unused;
  for (uint64_t count = 1;; count++) {
    rig r;
    create_with_buffers(&r, false, (rp_executor_options){0});
    uint64_t last = calls() + (patience = count);
    watched = r.faults;
    stand_in_ask(watchdog);
    rp_status status = RP_OK;
    for (int turn = 0; turn < LIFE && status == RP_OK; turn++) status = live(&r, turn);
    stand_in_ask(NULL);
    if (status != RP_OK) assert_true(status == RP_ERROR_FATAL && calls() == last);
    assert_true(status != RP_OK || (count > 300 && calls() < last));
    abandon(&r);
    if (status == RP_OK) return;
  }
}

static float x[INPUTS], y[OUTPUTS];

#define TRY(call)                                                                                  \
  if (status == RP_OK) status = (call)

static rp_status live_a_plan(void) {
  rp_plan *plan = NULL;
  double time;
  rp_status status = rp_plan_create(engine, NULL, &plan);
  TRY(rp_plan_upload(plan, 0, x, sizeof x));
  TRY(rp_plan_submit_timed(plan, NULL));
  TRY(rp_plan_device_time(plan, 0, &time));
  TRY(rp_plan_download(plan, 1, y, sizeof y));
  rp_device *device = NULL;
  rp_binding other = {NULL, IN_BYTES, RP_F32, RP_PLACEMENT_DEVICE};
  TRY(rp_device_open(RP_BACKEND_CUDA, 0, &device));
  TRY(rp_device_allocate(device, other.placement, other.bytes, &other.data));
  TRY(rp_plan_bind(plan, 0, &other));
  stand_in_fail(0);
  rp_plan_destroy(plan);
  if (device) OK(rp_device_free(device, other.placement, other.data));
  rp_device_close(device);
  return status;
}

// Unlike an executor, a plan cleans up after itself. Nor does it fall back on another back end.
static void a_plan_reports_each_failed_call(void **unused) {
  (void)unused;
  uint64_t failing = 1;
  for (;; failing++) {
    stand_in_reset();
    stand_in_fail(failing);
    rp_status status = live_a_plan();
    if (status == RP_OK) break;
    FAILS(status, RP_ERROR_DEVICE, "CUDA_ERROR_UNKNOWN");
    assert_int_equal(stand_in_counts().live, 0);
  }
  assert_true(failing > 150 && stand_in_calls("cuEventElapsedTime") == 1);
  assert_true(stand_in_counts().live == 0 && stand_in_thread_is_clean());
}

static void records_one_chain_and_updates_it_in_place(void **unused) {
  (void)unused;
  rp_plan *plan;
  rp_device *device;
  OK(rp_plan_create(engine, &(rp_plan_options){sizeof(rp_plan_options), .plain_edges = true},
                    &plan));
  assert_int_equal(stand_in_counts().programmatic_edges, 0);
  rp_plan_destroy(plan);
  stand_in_reset();
  OK(rp_plan_create(engine, NULL, &plan));
  assert_true(stand_in_counts().programmatic_edges == 3 &&
              stand_in_counts().clustered_launches == 1);
  OK(rp_device_open(RP_BACKEND_CUDA, 0, &device));
  rp_binding other = {NULL, IN_BYTES, RP_F32, RP_PLACEMENT_DEVICE};
  OK(rp_device_allocate(device, other.placement, other.bytes, &other.data));
  OK(rp_device_copy(device, other.data, &(float){5}, sizeof(float)));
  OK(rp_plan_bind(plan, 0, &other));
  assert_int_equal(stand_in_calls("cuGraphExecKernelNodeSetParams"), 2);
  uint64_t before = calls();
  OK(rp_plan_bind(plan, 0, &other));
  assert_int_equal(calls(), before);
  OK(rp_plan_run(plan));
  assert_int_equal(calls() - before,
                   4); // The launch, and finding, entering and leaving the context.
  OK(rp_plan_download(plan, 1, y, sizeof y));
  assert_true(y[0] == 116 && stand_in_calls("cuGraphInstantiateWithFlags") == 1);
  rp_plan_destroy(plan);
  rp_device_close(device);
}

static void submitting_and_uploading_never_wait(void **unused) {
  (void)unused;
  rp_plan *plan;
  rp_device *device;
  char *outputs;
  bool complete;
  OK(rp_plan_create(engine,
                    &(rp_plan_options){sizeof(rp_plan_options), .placement = RP_PLACEMENT_PINNED},
                    &plan));
  OK(rp_device_open(RP_BACKEND_CUDA, 0, &device));
  OK(rp_device_allocate(device, RP_PLACEMENT_PINNED, IN_BYTES, (void **)&outputs));
  stand_in_hold(true);
  for (int i = 0; i < RP_PLAN_QUEUE_DEPTH; i++) {
    x[0] = (float)i;
    OK(rp_plan_upload(plan, 0, x, sizeof x));
    OK(rp_plan_bind(
        plan, 1, &(rp_binding){outputs + i * OUT_BYTES, OUT_BYTES, RP_F32, RP_PLACEMENT_PINNED}));
    OK(rp_plan_submit(plan, NULL));
  }
  FAILS(rp_plan_submit(plan, NULL), RP_ERROR_BUSY, "in flight");
  OK(rp_plan_is_complete(plan, 1, &complete));
  assert_false(complete);
  // The first run's output becomes an input, so it has to be there before the next run starts.
  rp_binding own = {NULL, OUT_BYTES, RP_F32, RP_PLACEMENT_PINNED};
  OK(rp_device_allocate(device, own.placement, own.bytes, &own.data));
  OK(rp_plan_bind(plan, 1, &own));
  OK(rp_plan_bind(plan, 0, &(rp_binding){outputs, IN_BYTES, RP_F32, RP_PLACEMENT_PINNED}));
  stand_in_hold(false);
  for (int i = 0; i < RP_PLAN_QUEUE_DEPTH; i++)
    assert_true(((float *)outputs)[i * OUTPUTS] == (float)(3 * i + 101));
  OK(rp_plan_run(plan));
  assert_true(*(float *)own.data == 404);
  rp_plan_destroy(plan);
  rp_device_close(device);
}

static void branches_take_auxiliary_streams_at_the_main_priority(void **unused) {
  (void)unused;
  rig r;
  create_with_buffers(&r, true, (rp_executor_options){0});
  rig_advance(&r, CREATED, INITIALIZED);
  assert_int_equal(rp_executor_stream_count(r.executor), 1);
  rp_profile_bindings bindings = rig_bindings(&r, 0);
  bindings.auxiliary_streams = r.streams;
  FAILS(rp_executor_bind_profile(r.executor, 0, &bindings), RP_ERROR_ARGUMENT, "distinct");
  bindings.auxiliary_stream_count = 0;
  FAILS(rp_executor_bind_profile(r.executor, 0, &bindings), RP_ERROR_ARGUMENT, "needs 1 auxiliary");
  rig_advance(&r, INITIALIZED, SEALED);
  uint64_t before = stand_in_counts().launches_off_main;
  OK(rp_executor_execute(r.executor, 1, 0, NULL));
  assert_true(stand_in_counts().launches_off_main == before + 1 &&
              stand_in_counts().last_priority == -1);
  assert_true(*(float *)r.bindings[1][1].data == 101 && !stand_in_calls("cuGraphCreate"));
  rig_destroy(&r);
  assert_int_equal(stand_in_counts().live, 0);
}

static void late_then_busy_then_hung_or_crashed(void **unused) {
  (void)unused;
  for (int crashes = 0; crashes < 2; crashes++) {
    rig r;
    uint64_t run;
    create_with_buffers(&r, false,
                        (rp_executor_options){.wait = crashes, .hang_limit_ns = 1000000000});
    rig_advance(&r, CREATED, SEALED);
    stand_in_hold(true);
    FAILS(rp_executor_execute(r.executor, 0, rp_time_ns() + 100000, &run), RP_ERROR_LATE, "");
    FAILS(rp_executor_execute(r.executor, 0, 0, &run), RP_ERROR_BUSY, "late run");
    FAILS(rp_executor_deinitialize(r.executor), RP_ERROR_BUSY, "late run");
    FAILS(rp_executor_wait(r.executor, 1, &run), RP_ERROR_LATE, "");
    stand_in_hold(false);
    OK(rp_executor_execute(r.executor, 0, 0, &run));
    assert_int_equal(run, 2);
    stand_in_hold(true);
    if (crashes) stand_in_crash();
    FAILS(rp_executor_execute(r.executor, 0, 0, &run), RP_ERROR_DEVICE,
          crashes ? "cuStreamQuery" : "hang limit");
    assert_true(rp_faults_is_fatal(r.faults) && !run);
    abandon(&r);
  }
}

// A kernel whose result changes from run to run.
static void drifting(void **parameters) {
  static float drift;
  for (int i = 0; i < OUTPUTS; i++) ARG(1)[i] = drift++;
}

static void the_warm_up_notices_different_bits(void **unused) {
  (void)unused;
  rig r;
  second_kernel = drifting;
  create_with_buffers(&r, false, (rp_executor_options){0});
  rig_advance(&r, CREATED, BOUND);
  FAILS(rp_executor_warmup(r.executor, 0), RP_ERROR_FAULT,
        "differs between a direct run and a replay");
  assert_true(rp_faults_is_fatal(r.faults));
  second_kernel = plus_one;
  abandon(&r);
}

int main(void) {
  setenv("REPRISE_BACKEND", "cuda", 1);
  unsetenv("STAND_IN_TARGET");
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup(no_call_follows_a_failed_one, reset),
      cmocka_unit_test_setup(no_call_follows_a_fault_from_outside, reset),
      cmocka_unit_test_setup(a_plan_reports_each_failed_call, reset),
      cmocka_unit_test_setup(records_one_chain_and_updates_it_in_place, reset),
      cmocka_unit_test_setup(submitting_and_uploading_never_wait, reset),
      cmocka_unit_test_setup(branches_take_auxiliary_streams_at_the_main_priority, reset),
      cmocka_unit_test_setup(late_then_busy_then_hung_or_crashed, reset),
      cmocka_unit_test_setup(the_warm_up_notices_different_bits, reset),
  };
  return cmocka_run_group_tests(tests, write_engine, NULL);
}
#else
int main(void) { return 0; } // The back end that it tests was left out.
#endif
