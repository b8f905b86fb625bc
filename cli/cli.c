// Messages, progress, files and JSON for all the commands.
#include "cli.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static char *message;

static void *needed(void *memory) {
  if (memory) return memory;
  fputs("reprise: error: out of memory\n", stderr);
  exit(CLI_FAILED);
}

static char *format_list(const char *format, va_list args) {
  char *text;
  return needed(vasprintf(&text, format, args) < 0 ? NULL : text);
}

void *cli_zeroed(size_t count, size_t size) { return needed(calloc(count ? count : 1, size)); }
void *cli_resized(void *items, size_t count, size_t size) {
  return needed(reallocarray(items, count, size));
}

char *cli_format(const char *format, ...) {
  va_list args;
  va_start(args, format);
  char *text = format_list(format, args);
  va_end(args);
  return text;
}

void cli_set_message(const char *format, ...) {
  va_list args;
  va_start(args, format);
  char *text = format_list(format, args);
  va_end(args);
  free(message);
  message = text;
}

const char *cli_message(void) { return message ? message : ""; }

cli_exit cli_status(rp_status status) {
  switch (status) {
  case RP_OK: return CLI_DONE;
  case RP_ERROR_ARGUMENT:
  case RP_ERROR_IO:
  case RP_ERROR_FORMAT:
  case RP_ERROR_UNSUPPORTED:
  case RP_ERROR_UNAVAILABLE: return cli_refuse("%s", rp_error_message());
  default: return cli_fail("%s", rp_error_message());
  }
}

void cli_print_text(FILE *stream, const char *text) {
  for (const char *c = text; *c; c++) fputc(iscntrl((unsigned char)*c) ? ' ' : *c, stream);
}

void cli_note(const char *format, ...) {
  va_list args;
  va_start(args, format);
  char *text = format_list(format, args);
  va_end(args);
  cli_progress_clear();
  fputs("reprise: ", stderr);
  cli_print_text(stderr, text);
  fputc('\n', stderr);
  free(text);
}

double cli_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

static bool progress_shown;

void cli_progress(void *user, const char *phase, size_t done, size_t total) {
  (void)user;
  enum { PERIOD_US = 100000 };
  static double last;
  static bool terminal;
  double now = cli_now();
  if (last == 0) last = now, terminal = isatty(STDERR_FILENO);
  if (!terminal || now - last < PERIOD_US) return;
  last = now;
  progress_shown = true;
  if (total)
    fprintf(stderr, "\r\033[K%s %zu/%zu", phase, done, total);
  else
    fprintf(stderr, "\r\033[K%s", phase);
}

void cli_progress_clear(void) {
  if (progress_shown) fputs("\r\033[K", stderr);
  progress_shown = false;
}

bool cli_has_extension(const char *path, const char *extensions) {
  const char *own = strrchr(path, '.');
  if (!own) return false;
  size_t length = strlen(own);
  for (const char *e = extensions; e; e = strchr(e + 1, '.'))
    if (strcspn(e, " ") == length && !strncasecmp(e, own, length)) return true;
  return false;
}

cli_exit cli_read_file(const char *path, char **contents, size_t *bytes) {
  FILE *file = fopen(path, "rb");
  if (!file) return cli_refuse("cannot read '%s': %s", path, strerror(errno));
  FILE *memory = needed(open_memstream(contents, bytes));
  char block[1 << 16];
  bool good = true;
  while (good && !feof(file)) {
    size_t count = fread(block, 1, sizeof block, file);
    good = !ferror(file) && fwrite(block, 1, count, memory) == count;
  }
  if (!good) cli_set_message("cannot read '%s': %s", path, strerror(errno));
  fclose(file);
  fclose(memory);
  if (good) return CLI_DONE;
  free(*contents);
  *contents = NULL;
  return CLI_REFUSED;
}

static cli_exit cannot_write(const char *path) {
  return cli_refuse("cannot write '%s': %s", path, strerror(errno));
}

cli_exit cli_file_create(const char *path, FILE **file) {
  return (*file = fopen(path, "wb")) ? CLI_DONE : cannot_write(path);
}

cli_exit cli_file_finish(FILE *file, const char *path) {
  bool failed = ferror(file);
  return fclose(file) || failed ? cannot_write(path) : CLI_DONE;
}

double cli_json_number(const json_t *object, const char *key) {
  return json_number_value(json_object_get(object, key));
}

const char *cli_json_string(const json_t *object, const char *key) {
  const char *text = json_string_value(json_object_get(object, key));
  return text ? text : "";
}

json_t *cli_json_text(const char *text) {
  json_t *value = json_string(text);
  if (value) return value;
  char *ascii = cli_format("%s", text); // JSON cannot hold what is not UTF-8.
  for (char *c = ascii; *c; c++)
    if (!isascii(*c)) *c = '?';
  value = json_string(ascii);
  free(ascii);
  return value;
}

cli_exit cli_write_json(json_t *value, const char *path) {
  bool failed = path && json_dump_file(value, path, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
  cli_exit result = failed ? cannot_write(path) : CLI_DONE;
  json_decref(value);
  return result;
}

cli_exit cli_read_json(const char *path, json_t **value) {
  char *text;
  size_t bytes;
  CLI_TRY(cli_read_file(path, &text, &bytes));
  size_t mark = strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3; // Editors on Windows add one.
  json_error_t error;
  *value = json_loadb(text + mark, bytes - mark, JSON_REJECT_DUPLICATES, &error);
  free(text);
  if (*value) return CLI_DONE;
  return cli_refuse("'%s' is not JSON in UTF-8: line %d: %s", path, error.line, error.text);
}
