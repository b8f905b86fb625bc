// A branch, and a loop whose length depends on data: one that ends, and one that never does.
#include "runtime/fixture.h"

// y = x, doubled until it is above 100. From 0 that is never.
static file_bytes doubling_engine(void) {
  rp_engine_destroy(loop_engine("Add", RP_NAMES("value", "value"), NULL, "Less", 100));
  return read_file(scratch_path("built.rpe"));
}

static void start(rig *r, file_bytes file, bool direct, uint64_t hang_limit) {
  rig_create(r, file, (rp_executor_options){.hang_limit_ns = hang_limit}, RP_PLACEMENT_PINNED);
  r->config.direct = direct;
  rig_advance(r, CREATED, BOUND);
  rig_write(r, 0, 0, &(float){1});
  char *report;
  OK(rp_executor_report(r->executor, 0, &report));
  assert_non_null(strstr(report, "\"kind\": \"while\""));
  free(report);
  rig_advance(r, BOUND, SEALED);
}

static void a_loop_is_part_of_the_replay(void **unused) {
  (void)unused;
  file_bytes file = doubling_engine();
  for (int direct = 0; direct < 2; direct++) {
    rig r;
    float y;
    start(&r, file, direct, 0);
    rig_write(&r, 0, 0, &(float){3});
    OK(rp_executor_execute(r.executor, 0, 0, NULL));
    rig_read(&r, 0, 1, &y);
    assert_true(y == 192);
    rig_destroy(&r);
  }
  free(file.data);
}

// y = table[high]. Each side draws its index and so could fail, which keeps the two apart.
static rp_engine *branching_engine(void) {
  rp_builder *b;
  rp_model *sides[2];
  for (int side = 0; side < 2; side++) {
    OK(rp_builder_create(21, &b));
    OK(rp_builder_constant(b, &TENSOR("table", RP_F32, table, 4)));
    OK(rp_builder_op(b, "RandomUniform", NULL, RP_NAMES("drawn"),
                     RP_SETTINGS(RP_SET_INTS("shape", 1), RP_SET_FLOAT("low", side),
                                 RP_SET_FLOAT("high", side + 0.5))));
    OK(rp_builder_op(b, "Cast", RP_NAMES("drawn"), RP_NAMES("index"),
                     RP_SETTINGS(RP_SET_INT("to", RP_I64))));
    OK(rp_builder_op(b, "Gather", RP_NAMES("table", "index"), RP_NAMES("picked"), NULL));
    OK(rp_builder_output(b, "picked"));
    OK(rp_builder_finish(b, &sides[side]));
    rp_builder_destroy(b);
  }
  OK(rp_builder_create(21, &b));
  OK(rp_builder_input(b, &(rp_tensor){"high", .type = RP_BOOL}));
  OK(rp_builder_op(b, "If", RP_NAMES("high"), RP_NAMES("y"),
                   RP_SETTINGS({"else_branch", RP_SETTING_GRAPH, sides[0], 1},
                               {"then_branch", RP_SETTING_GRAPH, sides[1], 1})));
  OK(rp_builder_output(b, "y"));
  rp_engine *engine = engine_from(b, NULL);
  for (int side = 0; side < 2; side++) rp_model_destroy(sides[side]);
  return engine;
}

static rp_plan *plan_of(const rp_engine *engine, bool direct) {
  rp_plan *plan;
  rp_plan_options options = *plan_options();
  options.direct = options.plain_edges = direct;
  OK(rp_plan_create(engine, &options, &plan));
  return plan;
}

static void a_branch_is_reported_and_taken_once(void **unused) {
  (void)unused;
  rp_engine *engine = branching_engine();
  for (int way = 0; way < 4; way++) {
    rp_plan *plan = plan_of(engine, way / 2);
    float y;
    assert_reported(plan, "\"kind\": \"if\"");
    OK(rp_plan_upload(plan, 0, &(bool){way % 2}, 1));
    OK(rp_plan_run(plan));
    OK(rp_plan_download(plan, 1, &y, sizeof y));
    assert_true(y == table[way % 2]);
    rp_plan_destroy(plan);
  }
  rp_engine_destroy(engine);
}

// A GPU would be left running, so this is for the CPU. The stand-in driver has a hang of its own.
static void an_endless_loop_is_late_and_then_fatal(void **unused) {
  (void)unused;
  setenv("REPRISE_BACKEND", "cpu", 1);
  rig r;
  file_bytes file = doubling_engine();
  start(&r, file, false, 1000000000);
  rig_write(&r, 0, 0, &(float){0});
  FAILS(rp_executor_execute(r.executor, 0, rp_time_ns() + 1000000, NULL), RP_ERROR_LATE, "");
  FAILS(rp_executor_execute(r.executor, 0, 0, NULL), RP_ERROR_BUSY, "late run");
  FAILS(rp_executor_wait(r.executor, 0, NULL), RP_ERROR_DEVICE, "hang limit");
  rig_destroy(&r);
  free(file.data);
}

// Launched directly, a GPU's loop is steered by the host, which can give it up.
static void an_endless_direct_loop_passes_the_hang_limit(void **unused) {
  (void)unused;
  rig r;
  file_bytes file = doubling_engine();
  start(&r, file, true, 1000000000);
  rig_write(&r, 0, 0, &(float){0});
  FAILS(rp_executor_execute(r.executor, 0, 0, NULL), RP_ERROR_DEVICE, "hang limit");
  rig_destroy(&r);
  free(file.data);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_loop_is_part_of_the_replay),
      cmocka_unit_test(a_branch_is_reported_and_taken_once),
      cmocka_unit_test(an_endless_direct_loop_passes_the_hang_limit),
      cmocka_unit_test(an_endless_loop_is_late_and_then_fatal),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
