// From the command line to the library's build options: targets, shapes, profiles and state.
#include <stdlib.h>
#include <string.h>

#include "session.h"

typedef struct {
  cli_session *session;
  rp_build_options options;
  rp_target *targets;
  rp_profile *profiles;
  rp_state *states;
  char *tuning;
  json_t *calibrations;
} request;

static cli_exit choose_targets(request *r) {
  const cli_options *options = r->session->options;
  size_t *count = &r->options.target_count;
  for (size_t i = 0; i < options->targets.count; i++)
    CLI_TRY(cli_targets_add(options->targets.items[i], &r->targets, count));
  if (*count || options->portable) return CLI_DONE;
  rp_device_info device;
  if (rp_device_find(options->backend, options->device, &device) != RP_OK)
    return cli_refuse("%s%s", rp_error_message(),
                      options->output ? "\nTo build without the device, name it: --target sm_90"
                                      : "");
  r->targets = cli_zeroed(1, sizeof *r->targets);
  r->targets[(*count)++] = device.target;
  return CLI_DONE;
}

// IN=OUT[:CAPACITY]. An output whose name ends like a capacity, such as "h:0", is taken whole.
static cli_exit parse_state(const rp_model *model, const char *text, rp_state *state) {
  char *input = cli_format("%s", text), *output = strchr(input, '=');
  state->input = input;
  if (!output) return cli_refuse("write --state as IN=OUT or IN=OUT:CAPACITY, not '%s'", text);
  *output++ = '\0';
  state->output = output;
  const rp_tensor *declared;
  for (size_t i = 0; (declared = rp_model_output(model, i)); i++)
    if (!strcmp(declared->name, output)) return CLI_DONE;
  char *colon = strrchr(output, ':');
  rp_tensor capacity;
  if (!colon || cli_shape_parse(colon + 1, &capacity) || capacity.rank != 1) return CLI_DONE;
  *colon = '\0';
  state->capacity = capacity.dims[0];
  return CLI_DONE;
}

static cli_exit read_sample(const cli_session *session, const char *folder, rp_profile *profile) {
  size_t inputs = session->input_count, count = inputs + rp_model_output_count(session->model);
  rp_tensor *sample = cli_zeroed(count, sizeof *sample);
  profile->sample = sample;
  for (size_t i = 0; i < count; i++) {
    bool input = i < inputs;
    size_t k = input ? i : i - inputs;
    const rp_tensor *declared = (input ? rp_model_input : rp_model_output)(session->model, k);
    char *path;
    CLI_TRY(cli_find_numbered(folder, input ? "input" : "output", k, &path));
    if (!path) continue;
    rp_tensor *tensor = &sample[profile->sample_count++];
    cli_exit result = cli_input_read(path, declared, session->options, tensor);
    free(path);
    CLI_TRY(result);
  }
  if (profile->sample_count) return CLI_DONE;
  return cli_refuse("--sample '%s' has no input_K or output_K file, .npy or .pb", folder);
}

static cli_exit gather(request *r) {
  const cli_options *o = r->session->options;
  size_t bytes, profiles = o->profiles.count ? o->profiles.count : o->samples.count;
  bool bounded = o->bounds[0].count || o->bounds[2].count;
  profiles += bounded;
  if (o->samples.count > profiles) return cli_refuse("there are more --sample than --profile");
  if (o->tuning) CLI_TRY(cli_read_file(o->tuning, &r->tuning, &bytes));
  r->profiles = cli_zeroed(r->options.profile_count = profiles, sizeof *r->profiles);
  r->states = cli_zeroed(r->options.state_count = o->states.count, sizeof *r->states);
  for (size_t i = 0; i < o->profiles.count; i++)
    CLI_TRY(cli_profile_parse(r->session, o->profiles.items[i], &r->profiles[i]));
  if (bounded) CLI_TRY(cli_profile_from_bounds(r->session, r->profiles));
  for (size_t i = 0; i < o->samples.count; i++)
    CLI_TRY(read_sample(r->session, o->samples.items[i], &r->profiles[i]));
  for (size_t i = 0; i < o->states.count; i++)
    CLI_TRY(parse_state(r->session->model, o->states.items[i], &r->states[i]));
  r->options.tuning = r->tuning;
  r->options.profiles = r->profiles;
  r->options.states = r->states;
  const char **wide = cli_zeroed(r->options.wide_count = o->wide.count, sizeof *wide);
  for (size_t i = 0; i < o->wide.count; i++) wide[i] = o->wide.items[i];
  r->options.wide = wide;
  r->calibrations = json_array();
  return r->session->calibrates && r->session->model
             ? cli_calibrate(r->session, &r->options, r->calibrations)
             : CLI_DONE;
}

static void release(request *r) {
  for (rp_profile *p = r->profiles; p && p < r->profiles + r->options.profile_count; p++) {
    cli_tensors_free((rp_tensor *)p->sample, p->sample_count);
    cli_profile_release(p);
  }
  for (size_t i = 0; i < r->options.state_count; i++) free((void *)r->states[i].input);
  free(r->profiles);
  free(r->states);
  free(r->targets);
  free(r->tuning);
  free((void *)r->options.wide);
  json_decref(r->calibrations);
}

static rp_status build_or_tune(const cli_session *session, const rp_build_options *build,
                               const char *path) {
  rp_status status = session->tuning_seconds > 0
                         ? rp_model_tune(session->model, build, session->options->device,
                                         session->tuning_seconds, path)
                         : rp_model_build(session->model, build, path);
  cli_progress_clear();
  return status;
}

// Gives the options the inputs whose shapes are known, in an array that the caller frees.
static rp_tensor *add_known(const cli_session *session, rp_build_options *build) {
  rp_tensor *known = cli_zeroed(session->input_count, sizeof *known);
  for (size_t i = 0; i < session->input_count; i++)
    if (cli_shape_is_exact(&session->inputs[i])) known[build->input_count++] = session->inputs[i];
  build->inputs = known;
  return known;
}

static cli_exit compile(const cli_session *session, rp_build_options *build, const char *path) {
  rp_tensor *known = add_known(session, build);
  char *segments = session->calibrates ? cli_segments(session, build) : NULL;
  if (segments) {
    cli_note("the engine will be portable, since %s", segments);
    build->portable = true;
    build->target_count = 0;
  }
  free(segments);
  if (session->options->against) {
    cli_exit result = cli_compare(session, build);
    free(known);
    return result;
  }
  rp_status status = build_or_tune(session, build, path);
  free(known);
  if (status != RP_ERROR_ARGUMENT || !strstr(rp_error_message(), "give the shape"))
    return cli_status(status);
  return cli_refuse("%s.\nThe shape of an open input is given as --shape NAME=1x3x224x224",
                    rp_error_message());
}

// An engine is built again as it was, but for the device, the tuning and the usual shapes.
static cli_exit rebuild(const cli_session *session, const rp_build_options *asked,
                        const char *path) {
  rp_build_options build = *session->recipe;
  build.targets = asked->targets;
  build.target_count = asked->target_count;
  build.tuning = asked->tuning ? asked->tuning : build.tuning;
  build.progress = asked->progress;
  build.built = asked->built;
  build.progress_user = asked->progress_user;
  build.companion = asked->companion;
  build.portable = asked->portable;
  build.cache = asked->cache;
  CLI_TRY(cli_profiles_admit(session, &build));
  rp_profile *profiles = cli_zeroed(build.profile_count, sizeof *profiles);
  for (size_t p = 0; p < build.profile_count; p++) {
    profiles[p] = cli_profile_copy(&build.profiles[p]);
    cli_profile_aim(session, &profiles[p]);
  }
  build.profiles = profiles;
  cli_exit result = cli_status(build_or_tune(session, &build, path));
  for (size_t p = 0; p < build.profile_count; p++) cli_profile_release(&profiles[p]);
  free(profiles);
  return result;
}

static void note_program(void *user, const rp_program_info *program) {
  cli_session *session = user;
  session->programs = cli_resized(session->programs, session->program_count + 1, sizeof *program);
  session->programs[session->program_count] = *program;
  session->programs[session->program_count++].tensors = NULL;
}

static request request_for(cli_session *session) {
  const cli_options *options = session->options;
  return (request){.session = session,
                   .options = {.size = sizeof(rp_build_options),
                               .precision = options->precision,
                               .progress = cli_progress,
                               .tolerance = (float)options->tolerance,
                               .companion = options->new_companion,
                               .portable = options->portable,
                               .cache = session->cache}};
}

static cli_exit build(request *r, const char *path) {
  const cli_session *session = r->session;
  CLI_TRY(choose_targets(r));
  r->options.targets = r->targets;
  CLI_TRY(gather(r));
  if (session->file) return rebuild(session, &r->options, path);
  if (path != session->options->output) { // It is built only to run these inputs.
    CLI_TRY(cli_profiles_admit(session, &r->options));
    for (size_t p = 0; p < r->options.profile_count; p++) cli_profile_aim(session, &r->profiles[p]);
  }
  return compile(session, &r->options, path);
}

cli_exit cli_session_build(cli_session *session, const char *path) {
  request r = request_for(session);
  r.options.built = note_program, r.options.progress_user = session;
  double start = cli_now();
  cli_exit result = build(&r, path);
  session->build_seconds = (cli_now() - start) * 1e-6;
  release(&r);
  return result;
}

char *cli_session_segments(cli_session *session) {
  request r = request_for(session);
  char *segments = NULL;
  if (!gather(&r)) {
    rp_tensor *known = add_known(session, &r.options);
    segments = cli_segments(session, session->file ? session->recipe : &r.options);
    free(known);
  }
  release(&r);
  return segments;
}

cli_exit cli_session_create_context(cli_session *session, const rp_runtime_config *config) {
  if (session->file) return cli_status(rp_context_create(session->file, config, &session->context));
  request r = request_for(session);
  cli_exit result = gather(&r);
  if (!result)
    result = cli_status(
        rp_context_create_for_model(session->model, &r.options, config, &session->context));
  release(&r);
  return result;
}
