// `reprise build`: compiles a model into an engine file, and says what is in it.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "session.h"

static cli_exit describe_bytes(const cli_options *options, const void *data, size_t bytes,
                               double seconds) {
  rp_engine *engine;
  CLI_CALL(rp_engine_open_bytes(data, bytes, &engine));
  rp_status status =
      options->new_companion ? rp_engine_add_companion(engine, options->new_companion) : RP_OK;
  fputs("Built ", stdout);
  cli_print_text(stdout, options->output);
  printf(" in %.2f s\n", seconds);
  if (!rp_engine_program_count(engine)) puts("  portable: its programs are compiled where it runs");
  const rp_program_info *program;
  for (size_t i = 0; (program = rp_engine_program(engine, i)); i++) {
    char name[16];
    printf("  %s", rp_target_name(&program->target, name));
    if (rp_engine_profile_count(engine) > 1) printf(", profile %u", program->profile);
    printf(": %zu steps, %.4g MB of weights, %.4g MB of activations\n", program->step_count,
           (double)program->weight_bytes * 1e-6, (double)program->arena_bytes * 1e-6);
  }
  rp_engine_destroy(engine);
  return cli_status(status);
}

// From a mapping: a copy of a large engine would double the memory that its build took.
static cli_exit describe(const cli_options *options, double seconds) {
  int file = open(options->output, O_RDONLY | O_CLOEXEC);
  size_t bytes = file < 0 ? 0 : (size_t)lseek(file, 0, SEEK_END);
  void *data = file < 0 ? MAP_FAILED : mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, file, 0);
  cli_exit result = data == MAP_FAILED ? cli_refuse("cannot read '%s' back: %m", options->output)
                                       : describe_bytes(options, data, bytes, seconds);
  if (data != MAP_FAILED) munmap(data, bytes);
  if (file >= 0) close(file);
  return result;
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
  cli_session_close(&session);
  return result ? result : describe(options, session.build_seconds);
}
