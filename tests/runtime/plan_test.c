// The plan's promises, for each placement, each way of waiting and each way of launching.
#include <jansson.h>

#include "runtime/fixture.h"

static rp_plan_options options;

static void upload(rp_plan *plan, int seed, int64_t index) {
  float x[3 * WIDTH];
  fill_x(x, 3, seed);
  OK(rp_plan_upload(plan, X, x, sizeof x));
  OK(rp_plan_upload(plan, INDEX, &index, sizeof index));
}

static int make_plan(void **plan) {
  OK(rp_plan_create(small_engine(), &options, (rp_plan **)plan));
  return 0;
}

static int destroy_plan(void **plan) {
  rp_plan_destroy(*plan);
  return 0;
}

// The state is the sum of the rows of x for the seeds from `first` to `last`.
static void assert_total(rp_plan *plan, int first, int last) {
  float total[WIDTH], expected[WIDTH] = {0}, x[3 * WIDTH];
  for (int seed = first; seed <= last; seed++) {
    fill_x(x, 3, seed);
    for (int i = 0; i < 3 * WIDTH; i++) expected[i % WIDTH] += x[i];
  }
  OK(rp_plan_download(plan, NEXT, total, sizeof total));
  assert_memory_equal(total, expected, sizeof total);
}

static void refuses_what_is_missing_or_wrong(void **state) {
  rp_plan *plan = *state;
  float data[3 * WIDTH];
  double time;
  FAILS(rp_plan_run(plan), RP_ERROR_STATE, "'x' has no value");
  FAILS(rp_plan_download(plan, Y, data, sizeof data), RP_ERROR_STATE, "no run");
  FAILS(rp_plan_upload(plan, X, data, 4), RP_ERROR_ARGUMENT, "96 bytes");
  FAILS(rp_plan_upload(plan, Y, data, sizeof data), RP_ERROR_ARGUMENT, "output");
  FAILS(rp_plan_upload(plan, TENSORS, data, 4), RP_ERROR_ARGUMENT, "no tensor");
  FAILS(rp_plan_wait(plan, 1), RP_ERROR_ARGUMENT, "no submission");
  upload(plan, 1, 0);
  OK(rp_plan_run(plan));
  FAILS(rp_plan_download(plan, Y, data, 4), RP_ERROR_ARGUMENT, "room");
  FAILS(rp_plan_device_time(plan, 0, &time), RP_ERROR_STATE, "not timed");
  OK(rp_plan_reset(plan));
  FAILS(rp_plan_submit(plan, NULL), RP_ERROR_STATE, "reset");
  assert_int_equal(rp_plan_counters(plan).submissions, 1);
}

static void uploads_never_reach_earlier_submissions(void **state) {
  rp_plan *plan = *state;
  rp_ticket ticket = 0;
  for (int seed = 1; seed <= 600; seed++) {
    upload(plan, seed + 1, 3);
    upload(plan, seed, 2);
    if (ticket >= RP_PLAN_QUEUE_DEPTH) OK(rp_plan_wait(plan, ticket - RP_PLAN_QUEUE_DEPTH + 1));
    OK(rp_plan_submit(plan, &ticket));
    assert_int_equal(ticket, seed);
  }
  upload(plan, 7, 1);
  float y[3 * WIDTH], picked;
  OK(rp_plan_download(plan, Y, y, sizeof y));
  OK(rp_plan_download(plan, PICKED, &picked, sizeof picked));
  assert_y(y, 3, 600);
  assert_true(picked == table[2]);
  assert_total(plan, 1, 600);
  bool complete;
  OK(rp_plan_is_complete(plan, 1, &complete));
  assert_true(complete);
  FAILS(rp_plan_wait(plan, 1), RP_ERROR_ARGUMENT, "older");
  assert_int_equal(rp_plan_counters(plan).recordings, !options.direct);
}

static void a_failed_run_spoils_the_state_until_it_is_reset(void **state) {
  rp_plan *plan = *state;
  rp_ticket good, bad, later;
  float data[3 * WIDTH];
  upload(plan, 1, 0);
  OK(rp_plan_submit(plan, &good));
  upload(plan, 2, 4);
  OK(rp_plan_submit(plan, &bad));
  upload(plan, 3, 0);
  rp_status queued = rp_plan_submit(plan, &later); // The failure may be known by now.
  FAILS(queued == RP_OK ? rp_plan_wait(plan, later) : queued, RP_ERROR_STATE, "state invalid");
  OK(rp_plan_wait(plan, good));
  FAILS(rp_plan_wait(plan, 0), RP_ERROR_FAULT, "Gather");
  OK(rp_plan_wait(plan, 0));
  FAILS(rp_plan_wait(plan, bad), RP_ERROR_FAULT, "index is out of range");
  FAILS(rp_plan_download(plan, NEXT, data, sizeof data), RP_ERROR_STATE, "invalid");
  assert_int_not_equal(rp_plan_download(plan, Y, data, sizeof data), RP_OK);
  FAILS(rp_plan_run(plan), RP_ERROR_STATE, "reset it");
  OK(rp_plan_reset_state(plan));
  OK(rp_plan_run(plan));
  assert_total(plan, 3, 3);
}

static void each_submission_has_its_own_status(void **unused) {
  (void)unused;
  rp_builder *b;
  rp_plan *plan;
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR("index", RP_I64, NULL, 1)));
  OK(rp_builder_constant(b, &TENSOR("table", RP_F32, table, 4)));
  OK(rp_builder_op(b, "Gather", RP_NAMES("table", "index"), RP_NAMES("picked"), NULL));
  OK(rp_builder_output(b, "picked"));
  rp_engine *engine = engine_from(b, NULL);
  rp_plan_options own = options;
  own.profile = 0;
  OK(rp_plan_create(engine, &own, &plan));
  for (int64_t i = 0; i < 30; i++) {
    OK(rp_plan_upload(plan, 0, &(int64_t){i % 6}, sizeof i));
    OK(rp_plan_submit(plan, NULL));
  }
  for (rp_ticket ticket = 30; ticket > 5; ticket--)
    FAILS(rp_plan_wait(plan, ticket), (ticket - 1) % 6 < 4 ? RP_OK : RP_ERROR_FAULT, "Gather");
  // The fifth failure is still to be reported, long after it has left the history.
  OK(rp_plan_upload(plan, 0, &(int64_t){0}, sizeof(int64_t)));
  for (int i = 0; i < 2 * RP_PLAN_HISTORY; i++) OK(rp_plan_run(plan));
  FAILS(rp_plan_reset(plan), RP_ERROR_FAULT, "Gather");
  rp_plan_destroy(plan);
  rp_engine_destroy(engine);
}

static void a_ring_of_buffers_needs_no_new_recording(void **state) {
  enum { RING = 4, BYTES = 3 * WIDTH * sizeof(float), STRIDE = 256 };
  rp_plan *plan = *state;
  rp_device *device;
  char *memory;
  float data[3 * WIDTH];
  OK(rp_device_open(options.backend, 0, &device));
  OK(rp_device_allocate(device, options.placement, 2 * RING * STRIDE, (void **)&memory));
  upload(plan, 0, 0);
  for (int i = 0; i < RING; i++) {
    fill_x(data, 3, i);
    OK(rp_device_copy(device, memory + i * STRIDE, data, BYTES));
  }
  for (int i = 0; i < 3 * RING; i++) {
    rp_binding x = {memory + i % RING * STRIDE, BYTES, RP_F32, options.placement}, y = x;
    y.data = (char *)x.data + RING * STRIDE;
    OK(rp_plan_bind(plan, X, &x));
    OK(rp_plan_bind(plan, X, &x));
    OK(rp_plan_bind(plan, Y, &y));
    FAILS(rp_plan_download(plan, Y, data, sizeof data), RP_ERROR_STATE, "no run");
    OK(rp_plan_submit(plan, NULL));
  }
  OK(rp_plan_wait(plan, 0));
  for (int i = 0; i < RING; i++) {
    OK(rp_device_copy(device, data, memory + (RING + i) * STRIDE, BYTES));
    assert_y(data, 3, i);
  }
  rp_counters counters = rp_plan_counters(plan);
  uint64_t recordings = options.backend == RP_BACKEND_VULKAN ? 1 + 3 * RING : 1;
  assert_true(counters.recordings == (options.direct ? 0 : recordings) &&
              counters.rebinds == 6 * RING);

  rp_binding good = {memory, BYTES, RP_F32, options.placement}, bad = good;
  bad.data = memory + 4;
  FAILS(rp_plan_bind(plan, X, &bad), RP_ERROR_ARGUMENT, "aligned");
  bad.data = memory + (2 * RING - 1) * STRIDE + 16;
  FAILS(rp_plan_bind(plan, X, &bad), RP_ERROR_ARGUMENT, "overlap");
  bad = good, bad.bytes--;
  FAILS(rp_plan_bind(plan, X, &bad), RP_ERROR_ARGUMENT, "needs 96 bytes");
  bad = good, bad.type = RP_I32;
  FAILS(rp_plan_bind(plan, X, &bad), RP_ERROR_ARGUMENT, "int32");
  bad = good, bad.placement = !good.placement;
  FAILS(rp_plan_bind(plan, X, &bad), RP_ERROR_ARGUMENT, "must keep");
  OK(rp_plan_reset(plan));
  OK(rp_device_free(device, options.placement, memory));
  rp_device_close(device);
}

enum { LARGE = 70001 };

static void move_tensors(int count) {
  static int8_t x[LARGE], y[LARGE];
  rp_builder *b;
  rp_plan *plan;
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR("x", RP_I8, NULL, count)));
  OK(rp_builder_op(b, "Neg", RP_NAMES("x"), RP_NAMES("y"), NULL));
  OK(rp_builder_output(b, "y"));
  rp_engine *engine = engine_from(b, NULL);
  rp_plan_options own = options;
  own.profile = 0;
  OK(rp_plan_create(engine, &own, &plan));
  for (int run = 0; run < 2; run++) {
    for (int i = 0; i < count; i++) x[i] = (int8_t)((i + run) % 101);
    OK(rp_plan_upload(plan, 0, x, count));
    OK(rp_plan_submit(plan, NULL));
  }
  OK(rp_plan_download(plan, 1, y, count));
  for (int i = 0; i < count; i++) assert_int_equal(y[i], (int8_t)-x[i]);
  rp_plan_destroy(plan);
  rp_engine_destroy(engine);
}

// If they are pinned, the longest mail, the largest input of one block's copy, and no round size.
static void moves_tensors_of_each_size(void **unused) {
  (void)unused;
  const int sizes[] = {LARGE, 1020, 4096};
  for (int i = 0; i < (options.placement ? 3 : 1); i++) move_tensors(sizes[i]);
}

static void timing_changes_nothing(void **state) {
  rp_plan *plan = *state;
  double time, times[16];
  upload(plan, 5, 1);
  OK(rp_plan_submit_timed(plan, NULL));
  OK(rp_plan_device_time(plan, 0, &time));
  assert_true(time > 0);
  size_t steps = rp_plan_program(plan)->step_count;
  assert_in_range(steps, 1, 16); // A GPU may run all of this model as one.
  OK(rp_plan_time_steps(plan, times));
  time = 0;
  for (size_t i = 0; i < steps; i++) {
    assert_true(times[i] >= 0);
    time += times[i];
  }
  assert_true(time > 0);
  upload(plan, 6, 1);
  OK(rp_plan_run(plan));
  assert_total(plan, 5, 6);
  assert_int_equal(rp_plan_counters(plan).recordings, !options.direct);
}

static void reports_the_same_each_time(void **state) {
  char *texts[2];
  rp_plan *other;
  make_plan((void **)&other);
  OK(rp_plan_report(*state, &texts[0]));
  OK(rp_plan_reset(other));
  OK(rp_plan_report(other, &texts[1]));
  assert_string_equal(texts[0], texts[1]);
  json_t *report = json_loads(texts[0], 0, NULL), *nodes, *steps, *values, *resources, *item;
  int captured;
  const char *input;
  assert_int_equal(json_unpack(report, "{so so so so s{sb} s[{ss}]}", "nodes", &nodes, "steps",
                               &steps, "values", &values, "resources", &resources, "graph",
                               "captured", &captured, "state", "input", &input),
                   0);
  assert_int_equal(captured, !options.direct);
  assert_string_equal(input, "total");
  assert_int_equal(json_array_size(nodes), 6);
  assert_int_equal(json_array_size(steps), rp_plan_program(other)->step_count);
  size_t i;
  json_array_foreach(nodes, i, item) {
    const char *lowering = json_string_value(json_object_get(item, "lowering"));
    const char *op = json_string_value(json_object_get(item, "op"));
    assert_true(json_array_size(json_object_get(item, "steps")) > 0);
    if (!strcmp(op, "Add")) assert_string_equal(lowering, "fused");
  }
  json_array_foreach(values, i, item) {
    json_int_t resource, offset, bytes;
    assert_int_equal(
        json_unpack(item, "{sI sI sI}", "resource", &resource, "offset", &offset, "bytes", &bytes),
        0);
    json_t *room = json_object_get(json_array_get(resources, (size_t)resource), "bytes");
    assert_true(offset + bytes <= json_integer_value(room));
  }
  json_decref(report);
  free(texts[0]), free(texts[1]);
  rp_plan_destroy(other);
}

// An argument picks one of the three ways.
int main(int argc, char **argv) {
#define WITH_PLAN(test) cmocka_unit_test_setup_teardown(test, make_plan, destroy_plan)
  const struct CMUnitTest tests[] = {
      WITH_PLAN(refuses_what_is_missing_or_wrong),
      WITH_PLAN(uploads_never_reach_earlier_submissions),
      WITH_PLAN(a_failed_run_spoils_the_state_until_it_is_reset),
      cmocka_unit_test(each_submission_has_its_own_status),
      WITH_PLAN(a_ring_of_buffers_needs_no_new_recording),
      cmocka_unit_test(moves_tensors_of_each_size),
      WITH_PLAN(timing_changes_nothing),
      WITH_PLAN(reports_the_same_each_time),
  };
  int failures = 0;
  for (int way = 0; way < 3; way++) {
    if (argc > 1 && *argv[1] != '0' + way) continue;
    options = (rp_plan_options){.size = sizeof options,
                                .backend = backend_under_test(),
                                .profile = 1,
                                .threads = 1,
                                .placement = way == 1 ? RP_PLACEMENT_PINNED : RP_PLACEMENT_DEVICE,
                                .wait = way == 2 ? RP_WAIT_SLEEP : RP_WAIT_SPIN,
                                .direct = way == 2};
    failures += cmocka_run_group_tests(tests, NULL, NULL);
  }
  return failures;
}
