// One table says what each option is called, which commands take it and where its value goes.
#include "options.h"

#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef enum {
  FLAG,   // bool.
  TEXT,   // const char *.
  RESULT, // const char *: a file that will be written, and so must not be one that is read.
  LIST,   // cli_list.
  INDEX,  // uint32_t.
  COUNT,  // uint32_t, not 0.
  SPAN,   // double.
  AMOUNT, // double, not 0.
  CHOICE, // uint32_t: the index among the words of `value`.
} kind;

typedef struct {
  const char *name, *value;
  unsigned commands;
  kind kind;
  size_t offset;
  const char *help;
  char letter;
  bool building; // It says how to build.
} option_row;

enum {
  TIMERS = CLI_BENCH | CLI_INSPECT | CLI_TRTEXEC,
  RUNNERS = CLI_RUN | CLI_CHECK | TIMERS,
  CONTEXTS = CLI_RUN | CLI_CHECK | CLI_BENCH,
  BUILDERS = CLI_BUILD | CLI_TUNE | RUNNERS,
};
#define AT(field) .offset = offsetof(cli_options, field)

static const option_row table[] = {
    {"output", "FILE", CLI_BUILD | CLI_TRTEXEC, RESULT, AT(output), "the engine to write", 'o'},
    {"output", "FILE", CLI_TUNE, RESULT, AT(output), "the tuning file to write", 'o'},
    {"duration", "SECONDS", CLI_TUNE, AMOUNT, AT(duration), "about how long to take; default: 45"},
    {"backend", "auto|cpu|cuda|vulkan", BUILDERS, CHOICE, AT(backend),
     "default: a GPU, else the CPU"},
    {"device", "N", BUILDERS, INDEX, AT(device), "which device of that back end"},
    {"target", "NAME|FILE", BUILDERS, LIST, AT(targets),
     "build for cpu, sm_90, ... or a `devices --json` file"},
    {"precision", CLI_PRECISIONS, BUILDERS, CHOICE, AT(precision), "for products on a GPU",
     .building = true},
    {"tuning", "FILE", BUILDERS, TEXT, AT(tuning), "kernel choices to build with"},
    {"state", "IN=OUT[:CAPACITY]", BUILDERS, LIST, AT(states),
     "an output that is an input's next value", .building = true},
    {"profile", "NAME=SHAPE,...", CLI_BUILD, LIST, AT(profiles),
     "one more set of shapes, or of MIN:USUAL:MAX", .building = true},
    {"sample", "DIR", CLI_BUILD, LIST, AT(samples), "a known answer for each profile in turn",
     .building = true},
    {"wide", "NODE", BUILDERS, LIST, AT(wide), "a node that stays in fp32", .building = true},
    {"calibrate", "DIR", CLI_BUILD, LIST, AT(calibrations), "inputs on which to compare with fp32",
     .building = true},
    {"against", "BACKEND|PRECISION", CLI_CHECK, TEXT, AT(against),
     "find the first node that differs from that", .building = true},
    {"tolerance", "SHARE", CLI_BUILD | CLI_CHECK, AMOUNT, AT(tolerance),
     "of the largest value of a known answer", .building = true},
    {"companion", "FILE", CLI_BUILD, RESULT, AT(new_companion), "write the programs here instead"},
    {"portable", NULL, CLI_BUILD, FLAG, AT(portable), "write no programs: compile where it runs"},
    {"cache", "FILE", BUILDERS, TEXT, AT(cache), "keep compiled kernels there"},
    {"plugin", "LIB", BUILDERS, LIST, AT(plugins), "a library of custom ops"},
    {"allow-plugin", "DOMAIN.OP", CLI_BENCH, LIST, AT(allowed_plugins),
     "seal it though it is not capturable"},
    {"shape", "NAME=1x3x224x224", BUILDERS, LIST, AT(shapes), "the shape of an input"},
    {"input", "NAME=FILE", BUILDERS, LIST, AT(inputs), "an input: .npy, .pb, .raw or an image"},
    {"inputs", "DIR", BUILDERS, TEXT, AT(inputs_folder), "a folder of input_K.npy or input_K.pb"},
    {"mean", "R,G,B", BUILDERS, TEXT, AT(mean), "subtracted from an image's values, 0 to 1"},
    {"std", "R,G,B", BUILDERS, TEXT, AT(std), "then divides them"},
    {"camera", "FORMAT:WxH[:PITCH]", BUILDERS, TEXT, AT(camera),
     "take frames: rgb, bgra, nv12, ...", .building = true},
    {"fit", "stretch|letterbox|crop", BUILDERS, CHOICE, AT(fit), "a frame to the model's size"},
    {"bgr", NULL, BUILDERS, FLAG, AT(bgr), "the model takes blue first"},
    {"boxes", "none|yolov8|yolov5", BUILDERS, CHOICE, AT(boxes),
     "decode the first output, with NMS", .building = true},
    {"min-score", "SCORE", BUILDERS, AMOUNT, AT(min_score), "of a box; default: 0.25"},
    {"max-overlap", "IOU", BUILDERS, AMOUNT, AT(max_overlap), "of two boxes; default: 0.45"},
    {"max-boxes", "N", BUILDERS, COUNT, AT(max_boxes), "default: 100"},
    {"companion", "FILE", RUNNERS, TEXT, AT(companion), "further programs for the engine"},
    {"threads", "N", RUNNERS, COUNT, AT(threads), "on the CPU; default: the physical cores"},
    {"direct", NULL, RUNNERS, FLAG, AT(direct), "record no graph; NVTX ranges name the steps"},
    {"require-graph", NULL, CONTEXTS, FLAG, AT(require_graph), "fail if a run is not one replay"},
    {"specialize", CLI_SPECIALIZE, CONTEXTS, CHOICE, AT(specialize),
     "kernels for the exact shapes"},
    {"weight-budget", "MB", CONTEXTS, AMOUNT, AT(weight_budget),
     "on the GPU; the rest is streamed"},
    {"out", "DIR", CLI_RUN | CLI_BENCH, TEXT, AT(out_folder), "where to write output_K.npy"},
    {"report", "FILE", CLI_RUN, RESULT, AT(report), "write the run's report as JSON"},
    {"iterations", "N", TIMERS, COUNT, AT(iterations), "runs in each series, at least"},
    {"duration", "SECONDS", TIMERS, SPAN, AT(duration), "of each series; default: 1"},
    {"warmup", "SECONDS", TIMERS, SPAN, AT(warmup), "of untimed runs first; default: 0.2"},
    {"rate", "HZ", TIMERS, AMOUNT, AT(rate), "start runs at this rate, as a control loop does"},
    {"sealed", NULL, CLI_BENCH, FLAG, AT(sealed), "time a sealed executor; threads default to 1"},
    {"profile", NULL, CLI_BENCH | CLI_TRTEXEC, FLAG, AT(profile), "also time each step"},
    {"json", "FILE", CLI_BENCH | CLI_CHECK | CLI_INSPECT | CLI_DEVICES, RESULT, AT(json),
     "write the results"},
    {"html", "FILE", CLI_INSPECT, RESULT, AT(html), "write them as one self-contained page"},
    {"exportTimes", "FILE", CLI_TRTEXEC, RESULT, AT(export_times)},
    {"exportProfile", "FILE", CLI_TRTEXEC, RESULT, AT(export_profile)},
    {"exportLayerInfo", "FILE", CLI_TRTEXEC, RESULT, AT(export_layers)},
    {"exportOutput", "FILE", CLI_TRTEXEC, RESULT, AT(export_output)},
    {"minShapes", "SHAPE", CLI_TRTEXEC, LIST, AT(bounds[0])},
    {"optShapes", "SHAPE", CLI_TRTEXEC, LIST, AT(bounds[1])},
    {"maxShapes", "SHAPE", CLI_TRTEXEC, LIST, AT(bounds[2])},
    {"skipInference", NULL, CLI_TRTEXEC, FLAG, AT(skip_inference)},
    {"noDataTransfers", NULL, CLI_TRTEXEC, FLAG, AT(no_transfers)},
    {"dumpOutput", NULL, CLI_TRTEXEC, FLAG, AT(dump_output)},
    {"help", NULL, ~0U, FLAG, AT(help), "show this text", 'h'},
};

// getopt_long gives this plus the row's index for an option without a letter.
enum { FIRST_CODE = 256 };

static int code_of(const option_row *row) {
  return row->letter ? row->letter : FIRST_CODE + (int)(row - table);
}

int cli_choice(const char *choices, const char *word) {
  for (int index = 0;; index++) {
    size_t length = strcspn(choices, "|");
    if (length == strlen(word) && !strncasecmp(choices, word, length)) return index;
    if (!choices[length]) return -1;
    choices += length + 1;
  }
}

static cli_exit store_number(const option_row *row, const char *text, void *field) {
  char *end;
  double value = strtod(text, &end);
  bool whole = row->kind == INDEX || row->kind == COUNT,
       zero = row->kind == INDEX || row->kind == SPAN;
  if (end == text || *end || !(value > 0 || (zero && value == 0)) || value > 1e9 ||
      (whole && value != floor(value)))
    return cli_refuse("--%s takes a %snumber %s 0 and up to 1e9, not '%s'", row->name,
                      whole ? "whole " : "", zero ? "from" : "above", text);
  if (whole)
    *(uint32_t *)field = (uint32_t)value;
  else
    *(double *)field = value;
  return CLI_DONE;
}

static void append(cli_list *list, const char *item, int capacity) {
  if (!list->items) list->items = cli_zeroed((size_t)capacity, sizeof *list->items);
  list->items[list->count++] = item;
}

static cli_exit store(const option_row *row, const char *text, int argc, cli_options *options) {
  void *field = (char *)options + row->offset;
  if (row->building) options->for_building = row->name;
  switch (row->kind) {
  case FLAG: *(bool *)field = true; break;
  case TEXT:
  case RESULT:
    if (!*text) return cli_refuse("--%s needs a value", row->name);
    *(const char **)field = text;
    break;
  case LIST: append(field, text, argc); break;
  case CHOICE: {
    int index = cli_choice(row->value, text);
    if (index < 0) return cli_refuse("--%s takes %s, not '%s'", row->name, row->value, text);
    *(uint32_t *)field = (uint32_t)index;
    break;
  }
  default: return store_number(row, text, field);
  }
  return CLI_DONE;
}

cli_exit cli_protect(const cli_options *options, const char *what, const char *path) {
  struct stat source, result;
  if (!path || stat(path, &source) || !S_ISREG(source.st_mode)) return CLI_DONE;
  for (const option_row *row = table; row < table + CLI_COUNT(table); row++) {
    if (row->kind != RESULT) continue;
    const char *to = *(const char *const *)((const char *)options + row->offset);
    if (to && !stat(to, &result) && source.st_dev == result.st_dev &&
        source.st_ino == result.st_ino)
      return cli_refuse("--%s would overwrite the %s '%s': name another file", row->name, what,
                        path);
  }
  return CLI_DONE;
}

// Tuning may well replace the file that it starts from.
static cli_exit protect_sources(const cli_command *command, const cli_options *o) {
  for (size_t i = 0; i < o->operands.count; i++)
    CLI_TRY(cli_protect(o, "model", o->operands.items[i]));
  for (size_t i = 0; i < o->plugins.count; i++)
    CLI_TRY(cli_protect(o, "plugin", o->plugins.items[i]));
  for (size_t i = 0; i < o->targets.count; i++)
    if (strpbrk(o->targets.items[i], "./")) CLI_TRY(cli_protect(o, "target", o->targets.items[i]));
  CLI_TRY(cli_protect(o, "companion", o->companion));
  return cli_protect(o, "tuning file", command->bit == CLI_TUNE ? NULL : o->tuning);
}

cli_exit cli_options_parse(const cli_command *command, int argc, char **argv,
                           cli_options *options) {
  *options = (cli_options){.warmup = 0.2};
  struct option longs[CLI_COUNT(table) + 1] = {0};
  char letters[2 * CLI_COUNT(table) + 3] = "-:";
  size_t count = 0, length = strlen(letters);
  for (const option_row *row = table; row < table + CLI_COUNT(table); row++) {
    if (!(row->commands & command->bit)) continue;
    longs[count++] = (struct option){row->name, row->kind != FLAG, NULL, code_of(row)};
    if (row->letter) letters[length++] = row->letter;
    if (row->letter && row->kind != FLAG) letters[length++] = ':';
  }
  for (int code, at = 1; (code = getopt_long(argc, argv, letters, longs, NULL)) != -1;
       at = optind) {
    if (code == ':') return cli_refuse("%s needs a value", argv[at]);
    if (code == '?')
      return cli_refuse("`reprise %s` has no option %s: `reprise %s --help` lists them",
                        command->name, argv[at], command->name);
    if (code == 1) append(&options->operands, optarg, argc);
    for (const option_row *row = table; row < table + CLI_COUNT(table); row++)
      if (code_of(row) == code) CLI_TRY(store(row, optarg, argc, options));
  }
  while (optind < argc) append(&options->operands, argv[optind++], argc);
  if (options->help) return CLI_DONE;
  if (options->operands.count > command->most_operands)
    return cli_refuse("'%s' was not expected. Usage: reprise %s %s",
                      options->operands.items[command->most_operands], command->name,
                      command->operands);
  bool checks_plugins = command->bit == CLI_CHECK && options->plugins.count;
  if (options->operands.count < command->least_operands && !checks_plugins)
    return cli_refuse("no model was named. Usage: reprise %s %s", command->name, command->operands);
  return protect_sources(command, options);
}

void cli_options_release(cli_options *options) {
  free(options->operands.items);
  for (size_t i = 0; i < options->translated.count; i++) free((void *)options->translated.items[i]);
  free(options->translated.items);
  for (const option_row *row = table; row < table + CLI_COUNT(table); row++)
    if (row->kind == LIST) free(((cli_list *)((char *)options + row->offset))->items);
}

void cli_options_print_help(const cli_command *command) {
  printf("Usage: reprise %s %s\n\n%s.\n\n", command->name, command->operands, command->summary);
  for (const option_row *row = table; row < table + CLI_COUNT(table); row++) {
    if (!(row->commands & command->bit)) continue;
    int width = row->letter ? printf("  -%c, ", row->letter) : printf("  ");
    width += printf("--%s %s%s", row->name, row->value ? row->value : "",
                    row->kind == LIST ? " ..." : "");
    printf("%*s%s\n", width < 37 ? 38 - width : 1, "", row->help);
  }
}
