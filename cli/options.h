// The command line, parsed. An option is a field here and a row of the table in options.c.
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "cli.h"

typedef struct cli_list {
  const char **items; // NULL, or followed by NULL.
  size_t count;
} cli_list;

// Zero or NULL wherever an option was not given, unless its help names a fixed default.
typedef struct cli_options {
  cli_list operands;
  cli_list targets, shapes, inputs, profiles, samples, states, wide, calibrations;
  const char *output, *inputs_folder, *out_folder, *report, *json, *html, *tuning, *companion,
      *new_companion, *camera, *mean, *std, *against;
  uint32_t backend, precision, device, threads, iterations, fit, boxes, max_boxes;
  double rate, duration, warmup, tolerance, min_score, max_overlap;
  bool profile, sealed, direct, require_graph, bgr, help;
  const char *cache;
  cli_list plugins, allowed_plugins;
  uint32_t specialize; // An index of CLI_SPECIALIZE.
  double weight_budget;
  bool portable;
  const char *for_building; // The name of a given option that an engine can no longer take.
  // For `trtexec` alone.
  const char *export_times, *export_profile, *export_layers, *export_output;
  bool raw_inputs, skip_inference, no_transfers, dump_output;
  cli_list bounds[3];  // The least, usual and greatest shapes.
  cli_list translated; // Its flags as our options, which the fields above point into.
} cli_options;

enum {
  CLI_BUILD = 1 << 0,
  CLI_RUN = 1 << 1,
  CLI_BENCH = 1 << 2,
  CLI_CHECK = 1 << 3,
  CLI_INSPECT = 1 << 4,
  CLI_DEVICES = 1 << 5,
  CLI_TRTEXEC = 1 << 6,
  CLI_TUNE = 1 << 7,
};

typedef struct cli_command {
  const char *name, *operands, *summary;
  unsigned bit;
  size_t least_operands, most_operands;
  cli_exit (*main)(const cli_options *options);
} cli_command;

// `argv` starts at the command's name. Release the options whatever the result.
cli_exit cli_options_parse(const cli_command *command, int argc, char **argv, cli_options *options);
// Refuses if an option would write over this file, which is being read.
cli_exit cli_protect(const cli_options *options, const char *what, const char *path);
void cli_options_release(cli_options *options);
void cli_options_print_help(const cli_command *command);

// The index of `word` among the choices "a|b|c", or -1.
int cli_choice(const char *choices, const char *word);
// In the order of rp_precision.
#define CLI_PRECISIONS "fp32|fp16|bf16|tf32"

#define CLI_SPECIALIZE "eager|lazy|none"

// In the order of rp_pixels, from its second.
#define CLI_PIXELS "rgb|bgr|rgba|bgra|grey|nv12|nv12_bt709|nv12_full"

cli_exit cli_build(const cli_options *options);
cli_exit cli_run(const cli_options *options);
cli_exit cli_bench(const cli_options *options);
cli_exit cli_check(const cli_options *options);
cli_exit cli_inspect(const cli_options *options);
cli_exit cli_tune(const cli_options *options);
cli_exit cli_devices(const cli_options *options);
cli_exit cli_trtexec(const cli_options *options);
// As cli_options_parse and cli_options_print_help, for the flags of NVIDIA's trtexec.
cli_exit cli_trtexec_parse(const cli_command *command, int argc, char **argv, cli_options *options);
void cli_trtexec_print_help(void);

#endif
