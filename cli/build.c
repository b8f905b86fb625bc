// `reprise build`: compiles a model into an engine file, and says what is in it.
#include "session.h"

static void describe(const cli_session *session) {
  fputs("Built ", stdout);
  cli_print_text(stdout, session->options->output);
  printf(" in %.2f s\n", session->build_seconds);
  size_t count = session->program_count;
  if (!count) puts("  portable: its programs are compiled where it runs");
  for (size_t i = 0; i < count; i++) {
    const rp_program_info *program = &session->programs[i];
    char name[16];
    printf("  %s", rp_target_name(&program->target, name));
    if (session->programs[count - 1].profile) printf(", profile %u", program->profile);
    printf(": %zu steps, %.4g MB of weights, %.4g MB of activations\n", program->step_count,
           (double)program->weight_bytes * 1e-6, (double)program->arena_bytes * 1e-6);
  }
}

cli_exit cli_build(const cli_options *options) {
  if (!options->output) return cli_refuse("name the engine to write: -o FILE.rpe");
  if (cli_has_extension(options->output, ".onnx"))
    return cli_refuse("-o '%s' is named like a model, and an engine is none: end it in .rpe",
                      options->output);
  cli_session session;
  cli_exit result = cli_session_open(&session, options->operands.items[0], options);
  session.calibrates = true;
  if (!result) result = cli_session_build(&session, options->output);
  if (!result) describe(&session);
  cli_session_close(&session);
  return result;
}
