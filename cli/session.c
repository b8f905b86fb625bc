// Opens a model or an engine with its cache and its inputs, and writes its outputs.
#include "session.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

// An engine's inputs are those of its programs, open where they differ or a range allows more.
static void narrow_to_engine(const cli_session *session, size_t index, rp_tensor *input) {
  const rp_program_info *program;
  for (size_t p = 0; (program = rp_engine_program(session->file, p)); p++) {
    const rp_tensor *other = &program->tensors[index].tensor;
    if (!p) *input = *other, input->data = NULL;
    if (other->rank != input->rank) input->rank = -1;
    for (int d = 0; d < input->rank; d++)
      if (other->dims[d] != input->dims[d]) input->dims[d] = -1;
  }
  const rp_build_options *recipe = session->recipe;
  for (size_t p = 0; p < recipe->profile_count; p++)
    for (size_t k = 0; k < recipe->profiles[p].range_count; k++) {
      const rp_range *range = &recipe->profiles[p].ranges[k];
      for (int d = 0; d < input->rank && !strcmp(range->name, input->name); d++)
        if (range->min[d] != range->max[d]) input->dims[d] = -1;
    }
}

static cli_exit read_file(const char *path, cli_bytes *file) {
  return cli_read_file(path, &file->data, &file->bytes);
}

static void drop_engine(cli_session *session) {
  if (session->engine != session->file) rp_engine_destroy(session->engine);
  free(session->engine_file.data);
  free(session->companion_file.data);
  session->engine = NULL;
  session->engine_file = session->companion_file = (cli_bytes){0};
}

cli_exit cli_session_adopt(cli_session *session, const char *path) {
  drop_engine(session);
  CLI_CALL(rp_engine_open(path, &session->engine));
  return session->options->sealed ? read_file(path, &session->engine_file) : CLI_DONE;
}

static cli_exit open_engine(cli_session *session) {
  const cli_options *o = session->options;
  cli_exit result = cli_session_adopt(session, session->path);
  session->file = session->engine;
  CLI_TRY(result);
  if (o->companion) CLI_CALL(rp_engine_add_companion(session->file, o->companion));
  if (o->companion && o->sealed) CLI_TRY(read_file(o->companion, &session->companion_file));
  CLI_CALL(rp_model_from_engine(session->file, &session->model, &session->recipe));
  bool ranged = false;
  for (size_t p = 0; p < session->recipe->profile_count; p++)
    ranged |= session->recipe->profiles[p].range_count > 0;
  if (o->for_building || (o->output && o->shapes.count && !ranged))
    return cli_refuse("'%s' is built already, so --%s cannot apply: build from its ONNX file",
                      session->path, o->for_building ? o->for_building : "shape");
  if (!o->output && (o->targets.count || o->tuning))
    return cli_refuse("'%s' is built already, so --%s cannot apply: give it to `reprise build`",
                      session->path, o->tuning ? "tuning" : "target");
  return CLI_DONE;
}

static cli_exit open_file(cli_session *session) {
  const char *path = session->path;
  if (!cli_has_extension(path, ".onnx")) {
    cli_exit result = open_engine(session);
    if (session->file || cli_has_extension(path, ".rpe")) return result;
  }
  if (session->options->companion)
    return cli_refuse("'%s' is a model, and only an engine has a companion", path);
  CLI_CALL(rp_model_load(path, &session->model));
  for (size_t i = 0; (path = rp_model_file(session->model, i)); i++)
    CLI_TRY(cli_protect(session->options, "model's file", path));
  return CLI_DONE;
}

static cli_exit declare_inputs(cli_session *session) {
  session->input_count = rp_model_input_count(session->model);
  session->inputs = cli_zeroed(session->input_count, sizeof *session->inputs);
  const rp_program_info *program = session->file ? rp_engine_program(session->file, 0) : NULL;
  for (size_t p = 0; program; program = rp_engine_program(session->file, ++p))
    if (program->input_count != session->input_count)
      return cli_refuse("'%s' is damaged: its programs are not its model's", session->path);
  for (size_t i = 0; i < session->input_count; i++) {
    session->inputs[i] = *rp_model_input(session->model, i);
    if (session->file) narrow_to_engine(session, i, &session->inputs[i]);
  }
  return CLI_DONE;
}

// trtexec's input files have no shape, so without --shapes an engine takes its usual ones.
static void take_usual_shapes(cli_session *session) {
  const rp_program_info *program = rp_engine_program(session->file, 0);
  for (size_t i = 0; program && i < session->input_count; i++) {
    if (cli_shape_is_exact(&session->inputs[i])) continue;
    session->inputs[i] = program->tensors[i].tensor;
    session->inputs[i].data = NULL;
  }
}

// A cache only saves time, so no trouble with its file is an error.
static cli_exit open_cache(cli_session *session) {
  const char *path = session->options->cache;
  CLI_CALL(rp_cache_create(0, &session->cache));
  if (path && rp_cache_load(session->cache, path) != RP_OK)
    cli_note("the cache is ignored: %s", rp_error_message());
  return CLI_DONE;
}

static void close_cache(cli_session *session) {
  const char *path = session->cache ? session->options->cache : NULL;
  if (path && rp_cache_save(session->cache, path) != RP_OK)
    cli_note("the cache was not saved: %s", rp_error_message());
  rp_cache_destroy(session->cache);
}

cli_exit cli_session_open(cli_session *session, const char *path, const cli_options *options) {
  return cli_session_open_model(session, path, NULL, options);
}

cli_exit cli_session_open_model(cli_session *session, const char *path, rp_model *model,
                                const cli_options *options) {
  *session = (cli_session){.options = options,
                           .model = model,
                           .path = path,
                           .as_built = options->sealed,
                           .plan_options = {.size = sizeof(rp_plan_options),
                                            .backend = options->backend,
                                            .device = options->device,
                                            .threads = options->threads,
                                            .direct = options->direct}};
  if (!model) CLI_TRY(open_file(session));
  CLI_TRY(declare_inputs(session));
  CLI_TRY(open_cache(session));
  CLI_TRY(cli_session_apply_shapes(session));
  if (session->file && options->raw_inputs) take_usual_shapes(session);
  CLI_TRY(cli_session_add_sensor(session));
  session->sequence_files = cli_zeroed(session->input_count, sizeof(char *));
  CLI_TRY(cli_session_read_inputs(session));
  return cli_session_spread(session);
}

void cli_session_close(cli_session *session) {
  for (size_t i = 0; session->sequence_files && i < session->input_count; i++)
    free(session->sequence_files[i]);
  free((void *)session->sequence_files);
  free(session->programs);
  cli_tensors_free(session->inputs, session->input_count);
  cli_tensors_free(session->outputs, session->output_count);
  rp_plan_destroy(session->plan);
  rp_context_destroy(session->context);
  close_cache(session);
  rp_model_destroy(session->model);
  drop_engine(session);
  rp_engine_destroy(session->file);
}

// Makes the folder and its parents. If that fails, so does the first write, which says why.
static void make_folders(const char *folder) {
  char *path = cli_format("%s/", folder);
  for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    mkdir(path, 0777);
  }
  free(path);
}

cli_exit cli_session_save(const cli_session *session) {
  const char *folder = session->options->out_folder;
  if (!folder) return CLI_DONE;
  make_folders(folder);
  for (size_t i = 0; i < session->output_count; i++) {
    char *stem = cli_format("%s/output_%zu", folder, i);
    cli_exit result = cli_tensor_write(&session->outputs[i], stem);
    free(stem);
    CLI_TRY(result);
  }
  return CLI_DONE;
}
