// Contexts on the device under test: the strategies, the profiles, and the bound on memory.
#include <malloc.h>

#include "jit/attend.h"
#include "support/random.h"

static rp_engine *engine;
static rp_device *device;
static rp_cache *cache;

static int set_up(void **unused) {
  (void)unused;
  engine = attend_engine();
  OK(rp_cache_create(0, &cache));
  OK(rp_device_open(backend_under_test(), 0, &device));
  return 0;
}

static int tear_down(void **unused) {
  (void)unused;
  rp_device_close(device);
  rp_cache_destroy(cache);
  rp_engine_destroy(engine);
  return 0;
}

static rp_context *cached(rp_runtime_config *config) {
  OK(rp_runtime_config_set_cache(config, cache));
  return context_of(engine, config);
}

static size_t arena_bytes(rp_context *c, int profile) {
  size_t bytes;
  OK(rp_context_arena_bytes(c, profile, &bytes));
  return bytes;
}

static void *give_arena(rp_context *c, size_t bytes) {
  void *arena;
  OK(rp_device_allocate(device, RP_PLACEMENT_DEVICE, bytes, &arena));
  OK(rp_context_set_arena(c, arena, bytes));
  return arena;
}

static void settings_read_back_and_refuse_what_is_out_of_range(void **unused) {
  (void)unused;
  static const int64_t most[] = {
      RP_BACKEND_VULKAN,  UINT32_MAX,        1024,      RP_WAIT_SLEEP, RP_ALLOCATION_USER_MANAGED,
      RP_SPECIALIZE_NONE, RP_GRAPH_REQUIRED, INT64_MAX, INT64_MAX};
  rp_runtime_config *config;
  int64_t value;
  OK(rp_runtime_config_create(&config));
  for (rp_config_key key = 0; key < RP_COUNT(most); key++) {
    OK(rp_runtime_config_get(config, key, &value));
    assert_int_equal(value, key == RP_CONFIG_PLAN_BYTES ? 256 << 20 : 0);
    OK(rp_runtime_config_set(config, key, most[key]));
    FAILS(rp_runtime_config_set(config, key, -1), RP_ERROR_ARGUMENT, "from 0 to");
    if (most[key] < INT64_MAX)
      FAILS(rp_runtime_config_set(config, key, most[key] + 1), RP_ERROR_ARGUMENT, "from 0 to");
    OK(rp_runtime_config_get(config, key, &value));
    assert_int_equal(value, most[key]);
  }
  FAILS(rp_runtime_config_set(config, RP_COUNT(most), 0), RP_ERROR_ARGUMENT, "no rp_config_key");
  FAILS(rp_runtime_config_set_allocator(config, &(rp_allocator){0}), RP_ERROR_ARGUMENT, "both");
  OK(rp_runtime_config_set_cache(config, cache));
  assert_ptr_equal(rp_runtime_config_cache(config), cache);
  rp_runtime_config_destroy(config);
}

static void every_combination_of_strategies_is_right(void **unused) {
  (void)unused;
  for (int way = 0; way < 27; way++) {
    int allocation = way % 3, specialization = way / 3 % 3, graph = way / 9;
    rp_context *c =
        cached(CONFIG({RP_CONFIG_ALLOCATION, allocation},
                      {RP_CONFIG_SPECIALIZATION, specialization}, {RP_CONFIG_GRAPH, graph}));
    void *arena = allocation == RP_ALLOCATION_USER_MANAGED
                      ? give_arena(c, arena_bytes(c, RP_ALL_PROFILES))
                      : NULL;
    random_seed(1);
    for (int i = 0; i < 4; i++) {
      int64_t batch = 1 + random_below(i % 2 ? MOST_BATCH : 2);
      int64_t tokens = 1 + random_below(i % 2 ? MOST_TOKENS : 40);
      assert_true(attend(c, batch, tokens));
      assert_int_equal(last_run(c).specialized, specialization == RP_SPECIALIZE_EAGER);
      assert_int_equal(last_run(c).waited, specialization == RP_SPECIALIZE_EAGER);
      OK(rp_context_wait_pending(c));
      assert_true(attend(c, batch, tokens));
      rp_run_info run = last_run(c);
      assert_int_equal(run.specialized, specialization != RP_SPECIALIZE_NONE);
      assert_false(run.waited);
      assert_int_equal(run.profile, batch > 2 || tokens > 40);
      assert_int_equal(run.fallback, graph == RP_GRAPH_DISABLED ? RP_FALLBACK_DISABLED : 0);
    }
    rp_context_destroy(c);
    OK(rp_device_free(device, RP_PLACEMENT_DEVICE, arena));
  }
}

static void shapes_outside_the_profiles_give_the_ranges_and_no_outputs(void **unused) {
  (void)unused;
  rp_context *c = cached(config_of(NULL, 0));
  rp_tensor x = attend_input(2, MOST_TOKENS + 1), y;
  FAILS(rp_context_run(c), RP_ERROR_STATE, "'x' has not been set");
  assert_true(attend(c, 1, 3));
  OK(rp_context_set_input(c, 0, &x, RP_LOCATION_HOST));
  FAILS(rp_context_run(c), RP_ERROR_ARGUMENT,
        "no profile takes 'x' 2 x 111 x 64; profile 0 takes 'x' 1..2 x 1..40 x 64; profile 1");
  FAILS(rp_context_output(c, 0, &y), RP_ERROR_STATE, "no run has succeeded");
  assert_true(attend(c, 1, 3));
  x.dims[2] = 3;
  FAILS(rp_context_set_input(c, 0, &x, RP_LOCATION_HOST), RP_ERROR_ARGUMENT, "is 64, not 3");
  FAILS(rp_context_output(c, 0, &y), RP_ERROR_STATE, "no run has succeeded");
  FAILS(rp_context_run(c), RP_ERROR_STATE, "'x' has not been set");
  free((void *)x.data);
  rp_context_destroy(c);
}

typedef struct {
  size_t live, calls;
} ledger;

static void *allocate(void *user, size_t bytes) {
  void *data;
  OK(rp_device_allocate(device, RP_PLACEMENT_DEVICE, bytes, &data));
  ((ledger *)user)->live += bytes;
  ((ledger *)user)->calls++;
  return data;
}

static void release(void *user, void *data, size_t bytes) {
  OK(rp_device_free(device, RP_PLACEMENT_DEVICE, data));
  ((ledger *)user)->live -= bytes;
}

static void the_arena_follows_its_strategy(void **unused) {
  (void)unused;
  for (int allocation = 0; allocation < 2; allocation++) {
    ledger l = {0};
    rp_runtime_config *config = CONFIG({RP_CONFIG_ALLOCATION, allocation});
    OK(rp_runtime_config_set_allocator(config, &(rp_allocator){allocate, release, &l}));
    rp_context *c = cached(config);
    size_t at_first = l.calls;
    assert_true(arena_bytes(c, 0) < arena_bytes(c, 1));
    for (int i = 0; i < 3; i++) {
      assert_true(attend(c, 1 + 4 * (i % 2), 30 + i));
      assert_int_equal(rp_context_count(c).arena_bytes, arena_bytes(c, allocation ? i % 2 : 1));
      assert_int_equal(last_run(c).allocated > 0, allocation);
      assert_true(l.live >= rp_context_count(c).arena_bytes);
    }
    assert_int_equal(l.calls > at_first, allocation);
    rp_context_destroy(c);
    assert_int_equal(l.live, 0);
  }
}

static void contexts_share_the_callers_arena_and_the_weights(void **unused) {
  (void)unused;
  rp_context *c[2];
  rp_tensor shape = TENSOR("x", RP_F32, NULL, 2, 33, DEPTH);
  for (int i = 0; i < 2; i++)
    c[i] = cached(CONFIG({RP_CONFIG_ALLOCATION, RP_ALLOCATION_USER_MANAGED},
                         {RP_CONFIG_SPECIALIZATION, RP_SPECIALIZE_NONE}));
  for (int i = 0; i < 2; i++) OK(rp_context_wait_pending(c[i]));
  uint64_t both = rp_context_count(c[0]).weight_bytes;
  OK(rp_context_set_input(c[0], 0, &shape, RP_LOCATION_HOST));
  size_t bytes = arena_bytes(c[0], RP_CURRENT_SHAPES);
  void *arena = give_arena(c[0], bytes);
  OK(rp_context_set_arena(c[1], arena, bytes));
  for (int i = 0; i < 4; i++) assert_true(attend(c[i % 2], 2, 33 + i));
  assert_int_equal(rp_context_count(c[1]).arena_bytes, 0);
  rp_tensor large = attend_input(MOST_BATCH, MOST_TOKENS);
  OK(rp_context_set_input(c[0], 0, &large, RP_LOCATION_HOST));
  FAILS(rp_context_run(c[0]), RP_ERROR_STATE, "need an arena of");
  free((void *)large.data);
  for (int i = 0; i < 2; i++) rp_context_destroy(c[i]);
  OK(rp_device_free(device, RP_PLACEMENT_DEVICE, arena));
  c[0] = cached(CONFIG({RP_CONFIG_SPECIALIZATION, RP_SPECIALIZE_NONE}));
  OK(rp_context_wait_pending(c[0]));
  assert_true(both > 0);
  assert_int_equal(rp_context_count(c[0]).weight_bytes, both);
  rp_context_destroy(c[0]);
}

// The output's buffer is no larger than its shape, under generic kernels too.
static void tensors_stay_in_the_callers_storage(void **unused) {
  (void)unused;
  enum { BYTES = 2 * 5 * DEPTH * sizeof(float) };
  rp_context *c = cached(config_of(NULL, 0));
  rp_tensor x = attend_input(2, 5), y;
  for (int i = 0; i < 6; i++) {
    rp_location location = i % 3;
    rp_placement placement =
        location == RP_LOCATION_DEVICE ? RP_PLACEMENT_DEVICE : RP_PLACEMENT_PINNED;
    char *memory, result[BYTES + 16] __attribute__((aligned(16))), guard[BYTES + 16];
    size_t skew = location == RP_LOCATION_HOST ? 4 : 0;
    bool data_dependent;
    OK(rp_device_allocate(device, placement, 2 * BYTES + 32, (void **)&memory));
    OK(rp_device_copy(device, memory + skew, x.data, BYTES));
    char *out = memory + BYTES + skew;
    OK(rp_device_copy(device, out, memset(guard, 7, sizeof guard), sizeof guard));
    OK(rp_context_set_input(c, 0, &TENSOR("", 0, memory + skew, 2, 5, DEPTH), location));
    OK(rp_context_output_bound(c, 0, &y, &data_dependent));
    assert_true(!data_dependent && y.dims[0] == 2 && y.dims[1] == 5);
    OK(rp_context_set_output(c, 0, out, BYTES - 1, location));
    FAILS(rp_context_submit(c), RP_ERROR_ARGUMENT, "needs 2560 bytes");
    OK(rp_context_set_output(c, 0, out, BYTES, location));
    OK(rp_context_submit(c));
    OK(rp_context_wait(c));
    OK(rp_context_output(c, 0, &y));
    assert_ptr_equal(y.data, out);
    OK(rp_device_copy(device, result, out, sizeof result));
    y.data = result;
    assert_true(attend_is_right(&x, &y));
    assert_memory_equal(result + BYTES, guard, 16);
    OK(rp_device_free(device, placement, memory));
    if (i == 2) OK(rp_context_wait_pending(c));
  }
  assert_true(last_run(c).specialized && rp_context_count(c).generic_runs > 0);
  free((void *)x.data);
  rp_context_destroy(c);
}

static void a_model_with_no_profile_takes_any_shape(void **unused) {
  (void)unused;
  rp_model *model = attend_model();
  for (int specialization = 0; specialization < 3; specialization++) {
    rp_runtime_config *config = CONFIG({RP_CONFIG_SPECIALIZATION, specialization});
    rp_context *c;
    OK(rp_runtime_config_set_cache(config, cache));
    OK(rp_context_create_for_model(model, NULL, config, &c));
    rp_runtime_config_destroy(config);
    assert_true(attend(c, 1, 5) && attend(c, 1, 20));
    uint64_t small = rp_context_count(c).arena_bytes;
    assert_true(attend(c, 1, 21));
    assert_int_equal(last_run(c).waited, specialization == RP_SPECIALIZE_EAGER);
    assert_true(attend(c, 3, 120) && last_run(c).allocated);
    assert_true(rp_context_count(c).arena_bytes > small);
    assert_true(attend(c, 1, 20) && attend(c, 2, 0));
    assert_int_equal(last_run(c).profile, -1);
    rp_context_destroy(c);
  }
  rp_model_destroy(model);
}

static void generic_programs_follow_the_shapes_that_keep_coming(void **unused) {
  (void)unused;
  rp_context *c = cached(CONFIG({RP_CONFIG_SPECIALIZATION, RP_SPECIALIZE_NONE}));
  OK(rp_context_wait_pending(c));
  assert_int_equal(rp_context_count(c).programs_built, 3); // One is for the first's usual shape.
  assert_true(attend(c, 3, 50));
  uint64_t whole = last_run(c).program;
  assert_int_equal(rp_context_count(c).pending, 0);
  assert_true(attend(c, 3, 60));
  OK(rp_context_wait_pending(c));
  assert_true(attend(c, 4, 55) && !last_run(c).specialized && last_run(c).program != whole);
  assert_int_equal(rp_context_count(c).programs_built, 4);
  rp_context_destroy(c);
}

static void an_engines_own_program_needs_no_compiling(void **unused) {
  (void)unused;
  rp_model *model = attend_model();
  rp_target target = target_under_test();
  rp_range range = {"x", 3, {1, 1, DEPTH}, {2, 9, DEPTH}, {2, 40, DEPTH}};
  rp_build_options options = {.size = sizeof options,
                              .targets = &target,
                              .target_count = 1,
                              .profiles = &(rp_profile){.ranges = &range, .range_count = 1},
                              .profile_count = 1};
  OK(rp_model_build(model, &options, scratch_path("usual.rpe")));
  range.usual[0] = 3;
  FAILS(rp_model_build(model, &options, scratch_path("usual.rpe")), RP_ERROR_ARGUMENT,
        "min <= usual <= max");
  rp_model_destroy(model);
  file_bytes file = read_file(scratch_path("usual.rpe"));
  rp_engine *built;
  OK(rp_engine_open_bytes(file.data, file.bytes, &built));
  rp_context *c = context_of(built, CONFIG({RP_CONFIG_SPECIALIZATION, RP_SPECIALIZE_EAGER}));
  assert_int_equal(rp_context_range(c, 0, 0)->usual[1], 9);
  assert_true(attend(c, 2, 9));
  assert_int_equal(rp_context_count(c).programs_built, 0);
  assert_true(attend(c, 2, 10) && attend(c, 2, 11));
  assert_int_equal(rp_context_count(c).programs_built, 2);
  rp_context_destroy(c);
  rp_engine_destroy(built);
  free(file.data);
}

static size_t heap_in_use(void) { return mallinfo2().uordblks + mallinfo2().hblkhd; }

// REPRISE_SHAPES sets their number.
// On a GPU each new program takes a compiler's time, so there the background thread sets the pace.
static void many_shapes_leave_memory_bounded(void **unused) {
  (void)unused;
  enum { BOUND = 1 << 20 };
  const char *given = getenv("REPRISE_SHAPES");
  long shapes = strtol(given ? given : "200", NULL, 10);
  bool on_cpu = backend_under_test() == RP_BACKEND_CPU;
  for (int specialization = 0; specialization <= on_cpu; specialization++) {
    rp_context *c =
        cached(CONFIG({RP_CONFIG_PLAN_BYTES, BOUND}, {RP_CONFIG_SPECIALIZATION, specialization}));
    size_t early = 0;
    for (int i = 0; i < shapes; i++) {
      assert_true(attend(c, 1 + random_below(2), 1 + random_below(i % 16 ? 40 : MOST_TOKENS)));
      assert_true(rp_context_count(c).plan_bytes <= BOUND);
      if (on_cpu && i % 4 == 0) OK(rp_context_wait_pending(c));
      if (i == shapes / 4) early = heap_in_use();
    }
    if (on_cpu) assert_true(rp_context_count(c).evictions > (uint64_t)shapes / 8);
    if (on_cpu) assert_true(heap_in_use() < early + BOUND);
    rp_context_destroy(c);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(settings_read_back_and_refuse_what_is_out_of_range),
      cmocka_unit_test(every_combination_of_strategies_is_right),
      cmocka_unit_test(shapes_outside_the_profiles_give_the_ranges_and_no_outputs),
      cmocka_unit_test(the_arena_follows_its_strategy),
      cmocka_unit_test(contexts_share_the_callers_arena_and_the_weights),
      cmocka_unit_test(tensors_stay_in_the_callers_storage),
      cmocka_unit_test(a_model_with_no_profile_takes_any_shape),
      cmocka_unit_test(generic_programs_follow_the_shapes_that_keep_coming),
      cmocka_unit_test(an_engines_own_program_needs_no_compiling),
      cmocka_unit_test(many_shapes_leave_memory_bounded),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
