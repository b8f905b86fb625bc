// The way from a command line to a plan or a context that is ready to run, one stage a call.
#ifndef CLI_SESSION_H
#define CLI_SESSION_H

#include "tensor.h"

typedef struct cli_bytes {
  char *data;
  size_t bytes;
} cli_bytes;

typedef struct cli_session {
  const cli_options *options;
  const char *path;
  rp_model *model;
  rp_engine *file;                // If the path is an engine, which then gave the model
  const rp_build_options *recipe; // and these options.
  rp_engine *engine;              // That file, or what was built from the model.
  bool as_built;                  // Nothing is to be compiled for an engine that lacks a program.
  rp_cache *cache;
  cli_bytes engine_file, companion_file; // With --sealed: an executor takes bytes.
  // In the model's order. Each starts as the model declares it, gains a shape from --shape or a
  // file, and has data once a file gave it some.
  rp_tensor *inputs;
  size_t input_count;
  char **sequence_files; // By input, until cli_session_spread.
  rp_plan_options plan_options;
  rp_plan *plan;
  rp_context *context; // In place of a plan.
  rp_tensor *outputs;
  size_t output_count;
  double build_seconds;
  rp_program_info *programs; // That were built, without their tensors.
  size_t program_count;
  double tuning_seconds; // If set, a build writes a tuning file in place of an engine.
  bool calibrates;       // A build in 16 bits first compares with fp32 on the samples that it has.
} cli_session;

// Opens the model or engine, and reads the shapes and inputs that the options name. Close the
// session whatever the result.
cli_exit cli_session_open(cli_session *session, const char *path, const cli_options *options);
// The same on a model, which it takes over, unless that is NULL. `path` then only names it.
cli_exit cli_session_open_model(cli_session *session, const char *path, rp_model *model,
                                const cli_options *options);
void cli_session_close(cli_session *session);

// The stages of cli_session_open: --shape, then --camera and --boxes, then --input and --inputs.
cli_exit cli_session_apply_shapes(cli_session *session);
cli_exit cli_session_add_sensor(cli_session *session);
cli_exit cli_session_read_inputs(cli_session *session);
// The last stage: each tensor of a sequence becomes an input or an output of its own.
cli_exit cli_session_spread(cli_session *session);
bool cli_is_sequence(const cli_session *session, size_t input);
// Reads NAME=SHAPE, and gives which input that is and a copy of it with that shape.
cli_exit cli_session_parse_shape(const cli_session *session, const char *option, const char *text,
                                 size_t *index, rp_tensor *shaped);
bool cli_session_has_state(const cli_session *session);
// Fails, naming them all, if inputs other than state have no data.
cli_exit cli_session_require_inputs(cli_session *session);
// Gives the inputs without data some: floats from -1 to 1, and zeros for other types.
cli_exit cli_session_invent_inputs(cli_session *session);
// FOLDER/STEM_INDEX.npy or .pb, for the caller to free, or NULL if there is neither.
cli_exit cli_find_numbered(const char *folder, const char *stem, size_t index, char **path);

// Writes an engine for the targets that the options ask for, or else for the device present.
cli_exit cli_session_build(cli_session *session, const char *path);
// Its part that adds to `build->wide`, an array of malloc's. `reports` keeps the names alive.
cli_exit cli_calibrate(const cli_session *session, rp_build_options *build, json_t *reports);
// "it runs in segments..." for the caller to free, or NULL if the model is one program.
char *cli_session_segments(cli_session *session);
char *cli_segments(const cli_session *session, const rp_build_options *build);
// What it does in place of building, with --against.
cli_exit cli_compare(const cli_session *session, const rp_build_options *build);
// Makes the context with the same options.
cli_exit cli_session_create_context(cli_session *session, const rp_runtime_config *config);
// Opens an engine that was just built, as the one to run.
cli_exit cli_session_adopt(cli_session *session, const char *path);
// Picks the program that fits the inputs and the device, and builds one if there is none.
cli_exit cli_session_engine(cli_session *session);
// The same, and then makes the plan, saying which device it is on unless the user chose that.
// Called again, it replaces the plan with one made from the present `plan_options`.
cli_exit cli_session_plan(cli_session *session);
// Makes a context, or a plan where an engine's own program serves or a context cannot.
cli_exit cli_session_runner(cli_session *session);
// Whether the options ask for what only a context does.
bool cli_wants_context(const cli_options *options);
const rp_device_info *cli_session_device(const cli_session *session);
bool cli_session_on_cpu(const cli_session *session);
// Uploads the inputs, runs once and downloads the outputs.
cli_exit cli_session_run(cli_session *session);
// Writes the outputs into the folder of --out, if there is one.
cli_exit cli_session_save(const cli_session *session);

// --profile, and trtexec's three lists of shapes. Release a profile whatever the result.
cli_exit cli_profile_parse(const cli_session *session, const char *text, rp_profile *profile);
cli_exit cli_profile_from_bounds(const cli_session *session, rp_profile *profile);
rp_profile cli_profile_copy(const rp_profile *profile);
void cli_profile_release(rp_profile *profile);
// Makes the inputs' shapes the usual ones of a profile whose ranges hold them, and drops its
// sample.
void cli_profile_aim(const cli_session *session, rp_profile *profile);
// Fails, with what the profiles take, unless there are none or one of them takes the inputs'
// shapes.
cli_exit cli_profiles_admit(const cli_session *session, const rp_build_options *build);

// Holds the trials of the plan's stream plugins, and notes those that could not be sealed.
cli_exit cli_try_plugins(const cli_session *session);
// "domain.op", for the caller to free.
char *cli_plugin_name(const rp_plugin *plugin);
cli_exit cli_plugin_example(const rp_plugin *plugin, rp_model **model);

// Adds a preset, or each device of a file from `devices --json`, to an array that the caller frees.
cli_exit cli_targets_add(const char *name, rp_target **targets, size_t *count);
json_t *cli_device_json(const rp_device_info *device);

#endif
