// The `reprise` command: finds the subcommand, parses its options and reports how it ended.
#include <ctype.h>
#include <string.h>

#include "options.h"

static const cli_command commands[] = {
    {"build", "MODEL -o FILE.rpe [options]", "Compile an ONNX model into an engine", CLI_BUILD, 1,
     1, cli_build},
    {"run", "MODEL [options]", "Run a model or an engine once", CLI_RUN, 1, 1, cli_run},
    {"bench", "MODEL [options]", "Measure latency and throughput", CLI_BENCH, 1, 1, cli_bench},
    {"check", "MODEL|CASE_DIR... [options]",
     "Say why a model cannot run, or compare its outputs with expected ones", CLI_CHECK, 1,
     SIZE_MAX, cli_check},
    {"inspect", "MODEL [options]", "Show what a model was compiled into, and where its time goes",
     CLI_INSPECT, 1, 1, cli_inspect},
    {"trtexec", "--onnx=FILE|--loadEngine=FILE [flags]", "Take the flags of NVIDIA's trtexec",
     CLI_TRTEXEC, 1, 1, cli_trtexec},
    {"tune", "MODEL -o FILE.json [options]", "Time kernels on the GPU and write the best choices",
     CLI_TUNE, 1, 1, cli_tune},
    {"devices", "[options]", "List the devices of this machine", CLI_DEVICES, 0, 0, cli_devices},
};

static void print_usage(FILE *stream) {
  fputs("Usage: reprise COMMAND [options]\n\n", stream);
  for (size_t i = 0; i < CLI_COUNT(commands); i++)
    fprintf(stream, "  %-9s %s\n", commands[i].name, commands[i].summary);
  fputs("\nMODEL is an .onnx file or an .rpe engine. `reprise COMMAND --help` lists the options.\n",
        stream);
}

static cli_exit load_plugins_and_run(const cli_command *command, const cli_options *options) {
  for (size_t i = 0; i < options->plugins.count; i++)
    CLI_CALL(rp_plugin_load(options->plugins.items[i]));
  return command->main(options);
}

static cli_exit execute(const cli_command *command, int argc, char **argv) {
  cli_options options;
  bool foreign = command->bit == CLI_TRTEXEC;
  cli_exit result =
      (foreign ? cli_trtexec_parse : cli_options_parse)(command, argc, argv, &options);
  if (!result && options.help)
    foreign ? cli_trtexec_print_help() : cli_options_print_help(command);
  else if (!result)
    result = load_plugins_and_run(command, &options);
  cli_options_release(&options);
  return result;
}

static cli_exit dispatch(int argc, char **argv) {
  for (size_t i = 0; argc > 1 && i < CLI_COUNT(commands); i++)
    if (!strcmp(argv[1], commands[i].name)) return execute(&commands[i], argc - 1, argv + 1);
  if (argc == 2 && !strcmp(argv[1], "--version")) {
    printf("reprise %s\n", rp_version());
    return CLI_DONE;
  }
  bool asked = argc > 1 && cli_choice("--help|-h|help", argv[1]) >= 0;
  print_usage(asked ? stdout : stderr);
  if (asked) return CLI_DONE;
  return argc > 1 ? cli_refuse("there is no command '%s'", argv[1])
                  : cli_refuse("no command was given");
}

int main(int argc, char **argv) {
  cli_exit result = dispatch(argc, argv);
  cli_progress_clear();
  if ((fflush(stdout) || ferror(stdout)) && !result)
    result = cli_fail("cannot write to standard output");
  if (result) {
    fputs("reprise: error: ", stderr);
    for (const char *c = cli_message(); *c; c++)
      fputc(*c != '\n' && iscntrl((unsigned char)*c) ? ' ' : *c, stderr);
    fputc('\n', stderr);
  }
  return (int)result;
}
