// What runs a session's model. A context compiles in memory and takes any shape. A plan runs a
// program of an engine, which is built on the spot if need be; it alone has device times.
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "session.h"

static cli_exit build_temporary(cli_session *session) {
  const char *folder = getenv("TMPDIR");
  folder = folder && *folder ? folder : P_tmpdir;
  char *name = cli_format("%s/reprise-XXXXXX", folder);
  int file = mkostemp(name, O_CLOEXEC);
  if (file >= 0) unlink(name);
  free(name);
  if (file < 0)
    return cli_refuse("cannot write in '%s': %s. Set TMPDIR to a folder with room for the engine",
                      folder, strerror(errno));
  char *path = cli_format("/proc/self/fd/%d", file);
  cli_exit result = cli_session_build(session, path);
  if (!result) result = cli_session_adopt(session, path);
  close(file);
  free(path);
  return result;
}

static bool choose_profile(cli_session *session) {
  const rp_program_info *program;
  for (size_t p = 0; (program = rp_engine_program(session->engine, p)); p++) {
    size_t i = 0;
    while (i < session->input_count &&
           cli_shape_fits(&program->tensors[i].tensor, &session->inputs[i]))
      i++;
    session->plan_options.profile = program->profile;
    if (i == session->input_count) return true;
  }
  return false;
}

static bool suits(const cli_session *session, rp_backend backend) {
  rp_device_info device;
  size_t program;
  return rp_device_find(backend, session->options->device, &device) == RP_OK &&
         rp_engine_select(session->engine, &device.target, session->plan_options.profile,
                          &program) == RP_OK;
}

// Whether the engine at hand has a program for the inputs and, if it came as a file, the device.
static bool engine_serves(cli_session *session) {
  if (!session->engine || !choose_profile(session)) return false;
  rp_backend backend = session->options->backend;
  return session->engine != session->file || session->as_built || suits(session, backend) ||
         (!backend && suits(session, RP_BACKEND_CPU));
}

static cli_exit admit_compiling(const cli_session *session) {
  if (!session->file) return CLI_DONE;
  CLI_TRY(cli_profiles_admit(session, session->recipe));
  if (session->options->sealed && !rp_engine_is_stale(session->file))
    return cli_refuse("'%s' has no program for these shapes, and an executor compiles none: give "
                      "its --companion, or build one with `reprise build ENGINE.rpe --shape`",
                      session->path);
  const char *lack = rp_engine_is_stale(session->file)
                         ? "is from another release"
                         : "has no program for these shapes on this device";
  cli_note(
      "'%s' %s, so it is compiled now. `reprise build` makes an engine that needs no compiling",
      session->path, lack);
  return CLI_DONE;
}

cli_exit cli_session_engine(cli_session *session) {
  if (engine_serves(session)) return CLI_DONE;
  CLI_TRY(admit_compiling(session));
  CLI_TRY(build_temporary(session));
  if (choose_profile(session)) return CLI_DONE;
  return cli_refuse(
      "no profile of '%s' has the shapes of these inputs: build it with one that does",
      session->path);
}

const rp_device_info *cli_session_device(const cli_session *session) {
  return session->context ? rp_context_device(session->context) : rp_plan_device(session->plan);
}

bool cli_session_on_cpu(const cli_session *session) {
  return cli_session_device(session)->target.backend == RP_BACKEND_CPU;
}

static cli_exit announce(const cli_session *session) {
  static bool announced;
  const rp_device_info *device = cli_session_device(session);
  if (!announced && !session->options->backend)
    cli_note("running on %s: %s", rp_backend_name(device->target.backend), device->name);
  if (!announced && session->options->precision && cli_session_on_cpu(session))
    cli_note("the CPU computes in fp32, whatever precision is asked for");
  announced = true;
  return CLI_DONE;
}

cli_exit cli_session_plan(cli_session *session) {
  CLI_TRY(cli_session_engine(session));
  rp_plan_destroy(session->plan);
  session->plan = NULL;
  CLI_CALL(rp_plan_create(session->engine, &session->plan_options, &session->plan));
  return announce(session);
}

static cli_exit configure(const cli_session *session, rp_runtime_config *config) {
  static const rp_specialization strategies[] = {RP_SPECIALIZE_EAGER, RP_SPECIALIZE_LAZY,
                                                 RP_SPECIALIZE_NONE};
  const cli_options *o = session->options;
  const int64_t settings[][2] = {
      {RP_CONFIG_BACKEND, o->backend},
      {RP_CONFIG_DEVICE, o->device},
      {RP_CONFIG_THREADS, o->threads},
      {RP_CONFIG_SPECIALIZATION, strategies[o->specialize]},
      {RP_CONFIG_GRAPH, o->direct          ? RP_GRAPH_DISABLED
                        : o->require_graph ? RP_GRAPH_REQUIRED
                                           : RP_GRAPH_WHOLE},
      {RP_CONFIG_WEIGHT_BUDGET, (int64_t)ceil(o->weight_budget * 1e6)},
  };
  for (size_t i = 0; i < CLI_COUNT(settings); i++)
    CLI_CALL(rp_runtime_config_set(config, (rp_config_key)settings[i][0], settings[i][1]));
  return cli_status(rp_runtime_config_set_cache(config, session->cache));
}

bool cli_wants_context(const cli_options *options) {
  return options->specialize || options->require_graph || options->weight_budget > 0;
}

cli_exit cli_session_runner(cli_session *session) {
  const cli_options *o = session->options;
  bool needs_plan = o->targets.count || o->sealed || o->profile;
  if (needs_plan && cli_wants_context(o))
    return cli_refuse("--specialize, --require-graph and --weight-budget need a context, which has "
                      "no --target, --sealed or --profile");
  if (o->direct && o->require_graph)
    return cli_refuse(
        "--require-graph asks for a replay, and --direct records none: leave one out");
  if (session->file) CLI_TRY(cli_profiles_admit(session, session->recipe));
  if (!cli_wants_context(o)) {
    if (needs_plan || cli_session_has_state(session) || engine_serves(session))
      return cli_session_plan(session);
    CLI_TRY(admit_compiling(session));
  }
  rp_runtime_config *config;
  CLI_CALL(rp_runtime_config_create(&config));
  cli_exit result = configure(session, config);
  if (!result) result = cli_session_create_context(session, config);
  rp_runtime_config_destroy(config);
  return result ? result : announce(session);
}

static cli_exit run_context(cli_session *session) {
  for (size_t i = 0; i < session->input_count; i++)
    if (session->inputs[i].data || rp_context_state(session->context, i) < 0)
      CLI_CALL(rp_context_set_input(session->context, i, &session->inputs[i], RP_LOCATION_HOST));
  CLI_CALL(rp_context_run(session->context));
  for (size_t i = 0; i < session->output_count; i++) {
    rp_tensor result, *output = &session->outputs[i];
    CLI_CALL(rp_context_output(session->context, i, &result));
    *output = result;
    output->data = NULL;
    CLI_TRY(cli_tensor_allocate(output));
    if (result.data) memcpy((void *)output->data, result.data, cli_tensor_bytes(output));
  }
  return CLI_DONE;
}

static cli_exit run_plan(cli_session *session) {
  for (size_t i = 0; i < session->input_count; i++) {
    const rp_tensor *input = &session->inputs[i];
    if (input->data)
      CLI_CALL(rp_plan_upload(session->plan, i, input->data, cli_tensor_bytes(input)));
  }
  CLI_CALL(rp_plan_run(session->plan));
  for (size_t i = 0; i < session->output_count; i++) {
    rp_tensor shape, *output = &session->outputs[i];
    size_t port = session->input_count + i;
    CLI_CALL(rp_plan_shape(session->plan, port, &shape));
    shape.data = NULL;
    *output = shape;
    CLI_TRY(cli_tensor_allocate(output));
    CLI_CALL(rp_plan_download(session->plan, port, (void *)output->data, cli_tensor_bytes(output)));
  }
  return CLI_DONE;
}

cli_exit cli_session_run(cli_session *session) {
  cli_tensors_free(session->outputs, session->output_count);
  session->output_count = session->context ? rp_context_output_count(session->context)
                                           : rp_plan_program(session->plan)->output_count;
  session->outputs = cli_zeroed(session->output_count, sizeof *session->outputs);
  return session->context ? run_context(session) : run_plan(session);
}
