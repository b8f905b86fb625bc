// Matches the shapes and files on the command line with the model's inputs.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "session.h"

bool cli_session_has_state(const cli_session *session) {
  return session->options->states.count || (session->recipe && session->recipe->state_count);
}

// State starts at zero.
static bool needs_data(const cli_session *session, size_t input) {
  const rp_program_info *program = session->engine ? rp_engine_program(session->engine, 0) : NULL;
  bool state = (program && program->tensors[input].state >= 0) ||
               rp_context_state(session->context, input) >= 0;
  return !state && !session->inputs[input].data;
}

// The inputs, or only those that need data, one a line. The caller frees the text.
static char *describe(const cli_session *session, bool missing_only) {
  char *list = cli_format("%s", "");
  for (size_t i = 0; i < session->input_count; i++) {
    const rp_tensor *input = &session->inputs[i];
    if (missing_only && !needs_data(session, i)) continue;
    char *longer = cli_format("%s\n  %zu: '%s', %s %s", list, i, input->name,
                              rp_dtype_name(input->type), cli_shape(input).text);
    free(list);
    list = longer;
  }
  return list;
}

// Splits NAME=VALUE. Either side may hold '=', so the longest name that fits wins. The only input
// of a model needs no name.
static cli_exit split(const cli_session *session, const char *option, const char *text,
                      rp_tensor **input, const char **value) {
  *input = NULL;
  *value = text;
  for (size_t i = 0; i < session->input_count; i++) {
    size_t length = strlen(session->inputs[i].name);
    if (strncmp(text, session->inputs[i].name, length) || text[length] != '=') continue;
    if (text + length >= *value) *input = &session->inputs[i], *value = text + length + 1;
  }
  if (!*input && session->input_count == 1 && (!strchr(text, '=') || !access(text, F_OK)))
    *input = session->inputs;
  if (*input) return CLI_DONE;
  char *list = describe(session, false);
  cli_set_message("--%s '%s' names no input of '%s': begin it with NAME=, for one of these:%s",
                  option, text, session->path, list);
  free(list);
  return CLI_REFUSED;
}

cli_exit cli_session_parse_shape(const cli_session *session, const char *option, const char *text,
                                 size_t *index, rp_tensor *shaped) {
  rp_tensor *input;
  const char *value;
  CLI_TRY(split(session, option, text, &input, &value));
  *index = (size_t)(input - session->inputs);
  *shaped = *input;
  CLI_TRY(cli_shape_parse(value, shaped));
  if (cli_shape_fits(shaped, input)) return CLI_DONE;
  return cli_refuse("--%s gives input '%s' the shape %s, but '%s' takes %s: only a dimension that "
                    "was exported open can be chosen",
                    option, input->name, value, session->path, cli_shape(input).text);
}

cli_exit cli_session_apply_shapes(cli_session *session) {
  const cli_list *shapes = &session->options->shapes;
  for (size_t i = 0, index; i < shapes->count; i++) {
    rp_tensor shaped;
    CLI_TRY(cli_session_parse_shape(session, "shape", shapes->items[i], &index, &shaped));
    session->inputs[index] = shaped;
  }
  return CLI_DONE;
}

static cli_exit read_into(const cli_session *session, rp_tensor *input, const char *path) {
  if (input->data) return cli_refuse("input '%s' is given twice", input->name);
  size_t index = (size_t)(input - session->inputs);
  if (cli_is_sequence(session, index)) { // The first file that is named for it wins.
    if (!session->sequence_files[index]) session->sequence_files[index] = cli_format("%s", path);
    return CLI_DONE;
  }
  rp_tensor declared = *input;
  return cli_input_read(path, &declared, session->options, input);
}

cli_exit cli_find_numbered(const char *folder, const char *stem, size_t index, char **path) {
  char *npy = cli_format("%s/%s_%zu.npy", folder, stem, index);
  char *pb = cli_format("%s/%s_%zu.pb", folder, stem, index);
  bool has_npy = !access(npy, F_OK), has_pb = !access(pb, F_OK);
  if (has_npy && has_pb) cli_set_message("both '%s' and '%s' are there: remove one", npy, pb);
  *path = has_npy == has_pb ? NULL : cli_format("%s", has_npy ? npy : pb);
  free(npy);
  free(pb);
  return has_npy && has_pb ? CLI_REFUSED : CLI_DONE;
}

// A file named with --input comes before the folder's.
static cli_exit read_folder(cli_session *session, const char *folder) {
  if (access(folder, R_OK | X_OK))
    return cli_refuse("cannot read the folder '%s': %s", folder, strerror(errno));
  for (size_t i = 0; i <= session->input_count; i++) {
    char *path;
    CLI_TRY(cli_find_numbered(folder, "input", i, &path));
    cli_exit result = CLI_DONE;
    if (path && i == session->input_count)
      result = cli_refuse("'%s' is one too many: '%s' has %zu inputs, counted from 0", path,
                          session->path, i);
    else if (path && !session->inputs[i].data)
      result = read_into(session, &session->inputs[i], path);
    free(path);
    CLI_TRY(result);
  }
  return CLI_DONE;
}

cli_exit cli_session_read_inputs(cli_session *session) {
  const cli_options *options = session->options;
  bool image = options->camera;
  for (size_t i = 0; i < options->inputs.count; i++) {
    rp_tensor *input;
    const char *path;
    CLI_TRY(split(session, "input", options->inputs.items[i], &input, &path));
    CLI_TRY(read_into(session, input, path));
    image |= cli_has_extension(path, CLI_IMAGES);
  }
  if (!image && (options->mean || options->std))
    return cli_refuse(
        "--mean and --std apply to images, and there is no --camera or --input of one");
  return options->inputs_folder ? read_folder(session, options->inputs_folder) : CLI_DONE;
}

cli_exit cli_session_require_inputs(cli_session *session) {
  if (cli_session_has_state(session)) CLI_TRY(cli_session_engine(session)); // It finds the state.
  char *list = describe(session, true);
  bool missing = *list;
  if (missing)
    cli_set_message("'%s' needs these inputs. Give each as --input NAME=FILE, or as input_K.npy or "
                    "input_K.pb in the folder of --inputs:%s",
                    session->path, list);
  free(list);
  return missing ? CLI_REFUSED : CLI_DONE;
}

cli_exit cli_session_invent_inputs(cli_session *session) {
  unsigned short state[3] = {1, 2, 3};
  size_t invented = 0;
  // A build finds the size of a mask over a state.
  if (cli_session_has_state(session) && !session->engine) CLI_TRY(cli_session_engine(session));
  for (size_t i = 0; i < session->input_count; i++) {
    rp_tensor *input = &session->inputs[i];
    if (!needs_data(session, i)) continue;
    const rp_program_info *program = session->plan     ? rp_plan_program(session->plan)
                                     : session->engine ? rp_engine_program(session->engine, 0)
                                                       : NULL;
    bool usual = program && (session->plan || !cli_shape_is_exact(input));
    const rp_tensor *port = usual ? &program->tensors[i].tensor : input;
    if (!cli_shape_is_exact(port))
      return cli_refuse("input '%s' has the shape %s: add --shape %s=SHAPE", input->name,
                        cli_shape(input).text, input->name);
    const void *required = port->data;
    *input = *port;
    input->data = NULL;
    CLI_TRY(cli_tensor_allocate(input));
    if (required)
      memcpy((void *)input->data, required, cli_tensor_bytes(port));
    else if (cli_is_real(input->type))
      for (size_t e = cli_tensor_elements(input); e--;)
        cli_set_element(input, e, 2 * erand48(state) - 1);
    invented++;
  }
  if (invented)
    cli_note("%zu of %zu inputs were not given: using random floats, and zeros for other types",
             invented, session->input_count);
  return CLI_DONE;
}
