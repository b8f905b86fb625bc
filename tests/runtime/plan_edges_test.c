// Plans and executors at their edges: tensors of no bytes, values that decide shapes, many outputs,
// and more failures than the history holds.
#include "runtime/fixture.h"

static rp_builder *b;

#define OP(...) OK(rp_builder_op(b, __VA_ARGS__, NULL))

static rp_plan *plan_of(const rp_engine *engine, rp_placement placement) {
  rp_plan *plan;
  rp_plan_options options = *plan_options();
  options.placement = placement;
  OK(rp_plan_create(engine, &options, &plan));
  return plan;
}

static void an_input_that_decided_a_shape_takes_one_value(void **unused) {
  (void)unused;
  const rp_tensor size = TENSOR("size", RP_I64, (int64_t[]){3}, 1);
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR("size", RP_I64, NULL, 1)));
  OK(rp_builder_input(b, &TENSOR("x", RP_F32, NULL, 1)));
  OP("Expand", RP_NAMES("x", "size"), RP_NAMES("y"));
  OK(rp_builder_output(b, "y"));
  rp_engine *engine = engine_from(b, &(rp_build_options){.inputs = &size, .input_count = 1});
  rp_plan *plan = plan_of(engine, RP_PLACEMENT_DEVICE);
  rp_binding held;
  float y[3];
  FAILS(rp_plan_upload(plan, 0, &(int64_t){4}, 8), RP_ERROR_ARGUMENT, "'size' decides a shape");
  OK(rp_plan_upload(plan, 0, size.data, 8));
  FAILS(rp_plan_run(plan), RP_ERROR_STATE, "'x' has no value");
  OK(rp_plan_upload(plan, 1, table, sizeof(float)));
  OK(rp_plan_run(plan));
  OK(rp_plan_download(plan, 2, y, sizeof y));
  assert_true(y[2] == table[0]);
  FAILS(rp_plan_join_capture(plan, y), RP_ERROR_UNSUPPORTED, "");
  OK(rp_plan_buffer(plan, 0, &held));
  *(int64_t *)held.data = 4;
  FAILS(rp_plan_run(plan), RP_ERROR_ARGUMENT, "'size' decides a shape");

  held.placement = RP_PLACEMENT_DEVICE;
  rp_plan_options options = *plan_options();
  options.bindings = (rp_binding[3]){held};
  options.binding_count = 3;
  FAILS(rp_plan_create(engine, &options, &(rp_plan *){0}), RP_ERROR_ARGUMENT, "must be pinned");
  rp_plan_destroy(plan);
  rp_engine_destroy(engine);
}

static void a_plan_takes_tensors_and_states_of_no_bytes(void **unused) {
  (void)unused;
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR("nothing", RP_F32, NULL, 0)));
  OK(rp_builder_input(b, &TENSOR("state", RP_F32, NULL, 0)));
  OK(rp_builder_input(b, &TENSOR("x", RP_F32, NULL, 4)));
  OP("Add", RP_NAMES("nothing", "state"), RP_NAMES("next"));
  OK(rp_builder_op(b, "Concat", RP_NAMES("nothing", "x"), RP_NAMES("y"),
                   RP_SETTINGS(RP_SET_INT("axis", 0))));
  OK(rp_builder_output(b, "next"));
  OK(rp_builder_output(b, "y"));
  rp_engine *engine = engine_from(
      b, &(rp_build_options){.states = &(rp_state){"state", "next", 0}, .state_count = 1});
  rp_plan *plan;
  float y[4];
  rp_plan_options options = *plan_options();
  options.bindings = (rp_binding[5]){{.data = y}};
  options.binding_count = 5;
  OK(rp_plan_create(engine, &options, &plan));
  OK(rp_plan_bind(plan, 0, &(rp_binding){0}));
  OK(rp_plan_upload(plan, 2, table, sizeof table));
  for (int run = 0; run < 20; run++) {
    OK(rp_plan_upload(plan, 0, NULL, 0));
    OK(rp_plan_submit(plan, NULL));
    OK(rp_plan_reset_state(plan));
  }
  OK(rp_plan_download(plan, 3, NULL, 0));
  OK(rp_plan_download(plan, 4, y, sizeof y));
  assert_memory_equal(y, table, sizeof y);
  assert_int_equal(rp_plan_counters(plan).rebinds, 0);
  rp_plan_destroy(plan);
  rp_engine_destroy(engine);
}

// More small outputs than a GPU sends by mail, each from a step that can fail.
static void many_outputs_and_many_faults_stay_apart(void **unused) {
  (void)unused;
  enum { COUNT = 10 };
  char index[] = "i0", output[] = "y0";
  OK(rp_builder_create(21, &b));
  OK(rp_builder_constant(b, &TENSOR("table", RP_F32, table, 4)));
  for (int k = 0; k < COUNT; k++, index[1]++, output[1]++) {
    OK(rp_builder_input(b, &TENSOR(index, RP_I64, NULL, k + 1)));
    OP("Gather", RP_NAMES("table", index), RP_NAMES(output));
    OK(rp_builder_output(b, output));
  }
  rp_engine *engine = engine_from(b, NULL);
  rp_plan *plan = plan_of(engine, RP_PLACEMENT_PINNED);
  for (size_t wrong = COUNT - 1; wrong <= COUNT; wrong++) {
    for (size_t k = 0; k < COUNT; k++)
      OK(rp_plan_upload(plan, k, (int64_t[COUNT]){k == wrong ? 4 : k % 4}, 8 * (k + 1)));
    FAILS(rp_plan_run(plan), wrong < COUNT ? RP_ERROR_FAULT : RP_OK, "'y9'");
  }
  for (size_t k = 0; k < COUNT; k++) {
    float y[COUNT];
    OK(rp_plan_download(plan, COUNT + k, y, sizeof y));
    assert_true(y[0] == table[k % 4]);
  }
  rp_plan_destroy(plan);
  rp_engine_destroy(engine);
}

static rp_engine *lookup(void) {
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR("index", RP_I64, NULL, 1)));
  OK(rp_builder_constant(b, &TENSOR("table", RP_F32, table, 4)));
  OP("Gather", RP_NAMES("table", "index"), RP_NAMES("picked"));
  OK(rp_builder_output(b, "picked"));
  return engine_from(b, NULL);
}

static void submit(rp_plan *plan, int64_t index, int times) {
  OK(rp_plan_upload(plan, 0, &(int64_t){0}, sizeof index)); // No run may see this one.
  OK(rp_plan_upload(plan, 0, &index, sizeof index));
  for (bool done; times--;) {
    OK(rp_plan_submit_timed(plan, NULL));
    do OK(rp_plan_is_complete(plan, 0, &done));
    while (!done && times % 16 == 1);
  }
}

static void failures_that_leave_the_history_are_reported_as_one(void **unused) {
  (void)unused;
  rp_engine *engine = lookup();
  rp_plan *plan = plan_of(engine, RP_PLACEMENT_DEVICE);
  double time;
  for (int lap = 0; lap < 2; lap++) {
    submit(plan, 9, 3);
    submit(plan, 1, RP_PLAN_HISTORY);
    submit(plan, 9, 2);
    for (int failures = 0; failures < 3; failures++)
      FAILS(rp_plan_wait(plan, 0), RP_ERROR_FAULT, "an index is out of range");
    OK(rp_plan_wait(plan, 0));
  }
  submit(plan, 1, 1);
  OK(rp_plan_device_time(plan, 0, &time));
  assert_true(time >= 0);
  rp_plan_destroy(plan);
  rp_engine_destroy(engine);
}

static void a_rebind_checks_the_same_buffer_again(void **unused) {
  (void)unused;
  rp_engine *engine = lookup();
  rp_plan *plan = plan_of(engine, RP_PLACEMENT_PINNED);
  rp_binding own;
  OK(rp_plan_buffer(plan, 0, &own));
  FAILS(rp_plan_bind(plan, 0, &(rp_binding){own.data, 8, RP_F64, own.placement}), RP_ERROR_ARGUMENT,
        "its buffer is");
  FAILS(rp_plan_bind(plan, 0, &(rp_binding){own.data, 4, RP_I64, own.placement}), RP_ERROR_ARGUMENT,
        "needs 8 bytes");
  *(int64_t *)own.data = 3;
  rp_tensor shape;
  OK(rp_plan_shape(plan, 0, &shape));
  assert_true(shape.rank == 1 && shape.dims[0] == 1);
  OK(rp_plan_run(plan));
  rp_plan_destroy(plan);
  FAILS(rp_plan_try_plugins(NULL), RP_ERROR_ARGUMENT, "NULL");
  rp_engine_destroy(engine);
}

static void each_step_of_a_long_chain_is_timed(void **unused) {
  (void)unused;
  enum { LINKS = 9 };
  char from[] = "v0", to[] = "v1", places[] = "p1";
  double times[4 * LINKS] = {0}, sum = 0;
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR(from, RP_F32, NULL, 4, 4)));
  OK(rp_builder_constant(b, &TENSOR("all", RP_I64, (int64_t[]){4}, 1)));
  for (int k = 0; k < LINKS; k++, from[1]++, to[1]++, places[1]++)
    OK(rp_builder_op(b, "TopK", RP_NAMES(from, "all"), RP_NAMES(to, places),
                     RP_SETTINGS(RP_SET_INT("axis", k % 2))));
  OK(rp_builder_output(b, from));
  rp_engine *engine = engine_from(b, NULL);
  rp_plan *plan = plan_of(engine, RP_PLACEMENT_PINNED);
  size_t steps = rp_plan_program(plan)->step_count;
  assert_in_range(steps, LINKS, 4 * LINKS);
  OK(rp_plan_upload(plan, 0, (float[4 * 4]){0}, sizeof(float[4 * 4])));
  memset(times, 0xff, steps * sizeof *times);
  OK(rp_plan_time_steps(plan, times));
  for (size_t k = 0; k < steps; k++) {
    assert_true(times[k] >= 0);
    sum += times[k];
  }
  assert_true(sum > 0);
  rp_plan_destroy(plan);
  rp_engine_destroy(engine);
}

// where = the places of x's values that are not zero, with this as its known answer.
static file_bytes finder(rp_tensor where) {
  const rp_tensor sample[] = {TENSOR("x", RP_F32, ((float[]){0, 1, 0, 1}), 4), where};
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &TENSOR("x", RP_F32, NULL, 4)));
  OP("NonZero", RP_NAMES("x"), RP_NAMES("where"));
  OK(rp_builder_output(b, "where"));
  rp_engine_destroy(engine_from(
      b, &(rp_build_options){.profiles = &(rp_profile){.sample = sample, .sample_count = 2},
                             .profile_count = 1}));
  return read_file(scratch_path("built.rpe"));
}

static void a_known_answer_has_a_size_too(void **unused) {
  (void)unused;
  for (int64_t count = 1; count <= 2; count++) {
    rig r;
    rp_tensor shape;
    file_bytes file = finder(TENSOR("where", RP_I64, ((int64_t[]){1, 3}), 1, count));
    rig_create(&r, file, (rp_executor_options){.hang_limit_ns = UINT64_MAX}, RP_PLACEMENT_DEVICE);
    rig_advance(&r, CREATED, BOUND);
    FAILS(rp_executor_warmup(r.executor, 0), count == 2 ? RP_OK : RP_ERROR_FAULT, "known answer");
    if (count == 2) {
      rig_advance(&r, WARM, SEALED);
      FAILS(rp_executor_shape(r.executor, 1, &shape), RP_ERROR_STATE, "");
      rig_write(&r, 0, 0, table);
      OK(rp_executor_execute(r.executor, 0, 0, NULL));
      OK(rp_executor_shape(r.executor, 1, &shape));
      assert_int_equal(shape.dims[1], 4);
    }
    rig_destroy(&r);
    free(file.data);
  }
}

static void profiles_may_share_a_state_that_the_caller_owns(void **unused) {
  (void)unused;
  rig r;
  float total[WIDTH] = {5}, x[3 * WIDTH] = {1};
  rig_create(&r, small_engine_file(), (rp_executor_options){0}, RP_PLACEMENT_DEVICE);
  rig_advance(&r, CREATED, INITIALIZED);
  rp_binding state = {NULL, sizeof total, RP_F32, RP_PLACEMENT_DEVICE};
  OK(rp_device_allocate(r.device, state.placement, state.bytes, &state.data));
  OK(rp_device_copy(r.device, state.data, total, sizeof total));
  for (uint32_t profile = 0; profile < 2; profile++) {
    rp_profile_bindings bindings = rig_bindings(&r, profile), wrong = bindings;
    r.bindings[profile][TOTAL] = r.bindings[profile][NEXT] = state;
    wrong.auxiliary_streams = NULL, wrong.auxiliary_stream_count = 1;
    FAILS(rp_executor_bind_profile(r.executor, profile, &wrong), RP_ERROR_ARGUMENT, "auxiliary");
    wrong = bindings, wrong.stream = bindings.stream ? NULL : x;
    FAILS(rp_executor_bind_profile(r.executor, profile, &wrong), RP_ERROR_ARGUMENT, "stream");
    OK(rp_executor_bind_profile(r.executor, profile, &bindings));
    r.bindings[profile][TOTAL] = r.bindings[profile][NEXT] = (rp_binding){0};
  }
  rig_advance(&r, BOUND, SEALED);
  for (uint32_t profile = 0; profile < 2; profile++) {
    rig_write(&r, profile, X, x);
    OK(rp_executor_execute(r.executor, profile, 0, NULL));
  }
  OK(rp_device_copy(r.device, total, state.data, sizeof total));
  assert_true(total[0] == 7);
  rig_advance(&r, SEALED, DEINITIALIZED);
  OK(rp_device_free(r.device, state.placement, state.data));
  rig_destroy(&r);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_input_that_decided_a_shape_takes_one_value),
      cmocka_unit_test(a_plan_takes_tensors_and_states_of_no_bytes),
      cmocka_unit_test(many_outputs_and_many_faults_stay_apart),
      cmocka_unit_test(failures_that_leave_the_history_are_reported_as_one),
      cmocka_unit_test(a_rebind_checks_the_same_buffer_again),
      cmocka_unit_test(each_step_of_a_long_chain_is_timed),
      cmocka_unit_test(a_known_answer_has_a_size_too),
      cmocka_unit_test(profiles_may_share_a_state_that_the_caller_owns),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
