// `reprise check`: whether models build, and whether their outputs are the expected ones. A case is
// a folder in ONNX's test-data layout, with an optional case.json. Each operand gets one line or,
// with none, each plugin does.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "session.h"

// What a case asks for. The default tolerances are those of ONNX's node tests.
typedef struct {
  double rtol, atol;
  int exit;
  json_t *message_has;
} demands;

static const demands default_demands = {.rtol = 1e-3, .atol = 1e-7};

static bool exists(const char *path, mode_t kind) {
  struct stat status;
  return !stat(path, &status) && (status.st_mode & S_IFMT) == kind;
}

static bool agree(long double got, long double expected, bool real, const demands *demands) {
  if (got == expected || (isnan(got) && isnan(expected))) return true;
  return real && isfinite(got) && isfinite(expected) &&
         fabsl(got - expected) <= demands->atol + demands->rtol * fabsl(expected);
}

static cli_exit compare(const rp_tensor *got, const rp_tensor *expected, const demands *demands) {
  if (got->type != expected->type || !cli_shape_fits(got, expected))
    return cli_fail("output '%s' is %s %s, not %s %s", got->name, rp_dtype_name(got->type),
                    cli_shape(got).text, rp_dtype_name(expected->type), cli_shape(expected).text);
  bool real = cli_is_real(got->type);
  size_t count = cli_tensor_elements(got), wrong = 0, first = 0;
  for (size_t i = count; i--;)
    if (!agree(cli_element(got, i), cli_element(expected, i), real, demands)) wrong++, first = i;
  if (!wrong) return CLI_DONE;
  int digits = real ? 9 : 20;
  return cli_fail("output '%s' differs in %zu of %zu elements; element %zu is %.*Lg, not %.*Lg",
                  got->name, wrong, count, first, digits, cli_element(got, first), digits,
                  cli_element(expected, first));
}

static cli_exit compare_sequence(const cli_session *session, const char *path, const char *sequence,
                                 size_t *next, const demands *demands) {
  const rp_model *model = session->model;
  rp_tensor *expected;
  size_t count, given = 0;
  CLI_CALL(rp_sequence_load(path, &expected, &count));
  while (rp_model_sequence_of(model, rp_model_output(model, *next + given)) == sequence) given++;
  cli_exit result = given == count
                        ? CLI_DONE
                        : cli_fail("output '%s' differs from '%s' in its length", sequence, path);
  for (size_t k = 0; !result && k < count; k++)
    result = compare(&session->outputs[(*next)++], &expected[k], demands);
  rp_tensor_destroy(expected);
  return result;
}

// Compares the outputs from `*next` with a file. That of a sequence holds all of its tensors.
static cli_exit compare_file(const cli_session *session, const char *path, size_t *next,
                             const demands *demands) {
  const rp_model *model = session->model;
  if (*next == session->output_count)
    return cli_fail("'%s' is expected, but the model has %zu outputs", path, *next);
  const char *sequence = cli_has_extension(path, ".pb")
                             ? rp_model_sequence_of(model, rp_model_output(model, *next))
                             : NULL;
  if (sequence) return compare_sequence(session, path, sequence, next, demands);
  rp_tensor expected = {0};
  CLI_TRY(cli_tensor_read(path, &expected));
  cli_exit result = compare(&session->outputs[(*next)++], &expected, demands);
  cli_tensor_release(&expected);
  return result;
}

static cli_exit compare_outputs(const cli_session *session, const char *folder,
                                const demands *demands) {
  for (size_t i = 0, next = 0;; i++) {
    char *path;
    CLI_TRY(cli_find_numbered(folder, "output", i, &path));
    if (!path && next == session->output_count) return CLI_DONE;
    if (!path) return cli_refuse("'%s' has no output_%zu.npy or .pb to compare with", folder, i);
    cli_exit result = compare_file(session, path, &next, demands);
    free(path);
    CLI_TRY(result);
  }
}

static char *caveat; // About the operand at hand, even if it passes.

static cli_exit exercise(cli_session *session, const demands *demands) {
  const cli_options *options = session->options;
  bool runs = options->inputs_folder || options->inputs.count || options->against;
  if (runs) CLI_TRY(cli_session_require_inputs(session));
  if (options->against) return cli_session_build(session, NULL);
  char *segments = cli_session_segments(session);
  if (segments) {
    free(caveat);
    caveat = segments;
  }
  CLI_TRY(
      (segments || cli_wants_context(options) ? cli_session_runner : cli_session_plan)(session));
  CLI_TRY(cli_try_plugins(session));
  if (runs) CLI_TRY(cli_session_run(session));
  if (!options->inputs_folder || demands->exit) return CLI_DONE;
  return compare_outputs(session, options->inputs_folder, demands);
}

// Turns a failure that the case demands into success, and the lack of it into failure.
static cli_exit judge(cli_exit result, const demands *demands) {
  if (!demands->exit) return result;
  if (!result) return cli_fail("it ran, but must end with status %d", demands->exit);
  if ((int)result != demands->exit) {
    cli_set_message("it ended with status %d, not %d: %s", result, demands->exit, cli_message());
    return result;
  }
  size_t i;
  json_t *word;
  json_array_foreach(demands->message_has, i, word) {
    if (!json_is_string(word)) return cli_refuse("\"message_has\" must list strings");
    if (!strstr(cli_message(), json_string_value(word)))
      return cli_fail("the message lacks '%s': %s", json_string_value(word), cli_message());
  }
  return CLI_DONE;
}

static cli_exit check_model(const char *path, const cli_options *options, const demands *demands) {
  cli_session session;
  cli_exit result = cli_session_open(&session, path, options);
  if (!result) result = exercise(&session, demands);
  cli_session_close(&session);
  return judge(result, demands);
}

static cli_exit check_example(const rp_plugin *plugin, const char *name,
                              const cli_options *options) {
  rp_model *model;
  cli_session session;
  CLI_TRY(cli_plugin_example(plugin, &model));
  cli_exit result = cli_session_open_model(&session, name, model, options);
  if (!result) result = exercise(&session, &default_demands);
  if (!result) result = cli_session_invent_inputs(&session);
  if (!result) result = cli_session_run(&session);
  cli_session_close(&session);
  return result;
}

static cli_exit parse_demands(json_t *root, demands *demands, cli_options *options) {
  const char *precision = NULL, *about;
  json_error_t error;
  if (json_unpack_ex(root, &error, JSON_STRICT, "{s?s, s?s, s?F, s?F, s?i, s?o}", "about", &about,
                     "precision", &precision, "rtol", &demands->rtol, "atol", &demands->atol,
                     "exit", &demands->exit, "message_has", &demands->message_has))
    return cli_refuse("case.json: %s", error.text);
  if (demands->message_has && !json_is_array(demands->message_has))
    return cli_refuse("case.json: \"message_has\" must be a list");
  int index = precision ? cli_choice(CLI_PRECISIONS, precision) : (int)options->precision;
  if (index < 0) return cli_refuse("case.json: \"precision\" must be one of " CLI_PRECISIONS);
  options->precision = (uint32_t)index;
  return CLI_DONE;
}

static cli_exit check_data_sets(const char *folder, cli_options *options, const demands *demands) {
  char *model = cli_format("%s/model.onnx", folder);
  cli_exit result = CLI_DONE;
  for (size_t set = 0, more = true; more && !result; set++) {
    char *data = cli_format("%s/test_data_set_%zu", folder, set);
    more = exists(data, S_IFDIR);
    options->inputs_folder = more ? data : NULL;
    if (more || (set == 0 && demands->exit))
      result = check_model(model, options, demands);
    else if (set == 0)
      result = cli_refuse("it is no case folder: it has no test_data_set_0");
    if (result && set) cli_set_message("test_data_set_%zu: %s", set, cli_message());
    free(data);
  }
  free(model);
  return result;
}

static cli_exit check_case(const char *folder, cli_options options) {
  if (options.inputs_folder || options.inputs.count)
    return cli_refuse("a case folder brings its own inputs: leave out --input and --inputs");
  demands demands = default_demands;
  char *path = cli_format("%s/case.json", folder);
  json_t *root = NULL;
  cli_exit result = exists(path, S_IFREG) ? cli_read_json(path, &root) : CLI_DONE;
  if (root) result = parse_demands(root, &demands, &options);
  if (!result) result = check_data_sets(folder, &options, &demands);
  json_decref(root);
  free(path);
  return result;
}

cli_exit cli_check(const cli_options *options) {
  static const char *const verdicts[] = {
      [CLI_DONE] = "right", [CLI_FAILED] = "wrong", [CLI_REFUSED] = "refused"};
  size_t counts[CLI_COUNT(verdicts)] = {0}, total = options->operands.count;
  while (!options->operands.count && rp_plugin_at(total)) total++;
  json_t *cases = json_array();

  // A GPU's context takes long to make, so one is held throughout. Each case tells of a failure.
  rp_device *held = NULL;
  if (total > 1) rp_device_open(options->backend, options->device, &held);
  for (size_t i = 0; i < total; i++) {
    const rp_plugin *plugin = options->operands.count ? NULL : rp_plugin_at(i);
    char *path = plugin ? cli_plugin_name(plugin) : cli_format("%s", options->operands.items[i]);
    cli_progress(NULL, "checking", i, total);
    bool is_case = !plugin && exists(path, S_IFDIR);
    cli_exit result = plugin    ? check_example(plugin, path, options)
                      : is_case ? check_case(path, *options)
                                : check_model(path, options, &default_demands);
    counts[result]++;
    // With nothing to compare against, all that is known is that the model was accepted.
    const char *verdict = result || is_case || options->inputs_folder || options->against
                              ? verdicts[result]
                              : "ready";
    cli_progress_clear();
    printf("%-8s ", verdict);
    cli_print_text(stdout, path);
    const char *reason = result ? cli_message() : caveat ? caveat : "";
    if (*reason) fputs(": ", stdout), cli_print_text(stdout, reason);
    putchar('\n');
    fflush(stdout);
    json_array_append_new(cases, json_pack("{s:o, s:s, s:o}", "name", cli_json_text(path), "result",
                                           verdict, "reason", cli_json_text(reason)));
    free(caveat);
    caveat = NULL;
    free(path);
  }
  rp_device_close(held);

  CLI_TRY(cli_write_json(json_pack("{s:o}", "cases", cases), options->json));
  if (total > 1) {
    cli_set_message("%zu right, %zu wrong, %zu refused", counts[CLI_DONE], counts[CLI_FAILED],
                    counts[CLI_REFUSED]);
    if (counts[CLI_DONE] == total) puts(cli_message());
  }
  return counts[CLI_FAILED] ? CLI_FAILED : counts[CLI_REFUSED] ? CLI_REFUSED : CLI_DONE;
}
