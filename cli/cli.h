// What the commands share: how they fail, speak and write JSON. The tool is a thin layer over the
// public API, and includes nothing from src/.
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include <jansson.h>
#include <stdio.h>

#include "reprise/reprise.h"

#define CLI_PRINTF(at) __attribute__((format(printf, at, (at) + 1)))
#define CLI_COUNT(array) (sizeof(array) / sizeof((array)[0]))

// The process's exit status. Whatever gives another than CLI_DONE has set the message.
typedef enum cli_exit { CLI_DONE = 0, CLI_FAILED = 1, CLI_REFUSED = 2 } cli_exit;

#define CLI_TRY(call)                                                                              \
  do {                                                                                             \
    cli_exit cli_try_exit = (call);                                                                \
    if (cli_try_exit != CLI_DONE) return cli_try_exit;                                             \
  } while (0)
#define CLI_CALL(call) CLI_TRY(cli_status(call))

// The arguments may include cli_message(), to add context to it.
void cli_set_message(const char *format, ...) CLI_PRINTF(1);
const char *cli_message(void);
#define cli_fail(...) (cli_set_message(__VA_ARGS__), CLI_FAILED)
#define cli_refuse(...) (cli_set_message(__VA_ARGS__), CLI_REFUSED)
// Takes over the result of a library call, with its message.
cli_exit cli_status(rp_status status);

// Tells the user, on stderr, of a choice that was made for them.
void cli_note(const char *format, ...) CLI_PRINTF(1);
// An rp_progress_fn. It keeps one line on stderr, if that is a terminal and the work is long.
void cli_progress(void *user, const char *phase, size_t done, size_t total);
void cli_progress_clear(void);
// Prints a user's text within one line, and lets none of it steer the terminal.
void cli_print_text(FILE *stream, const char *text);
// Microseconds on the monotonic clock.
double cli_now(void);

// These end the process if memory runs out. The caller frees the result.
void *cli_zeroed(size_t count, size_t size);
void *cli_resized(void *items, size_t count, size_t size);
char *cli_format(const char *format, ...) CLI_PRINTF(1);

// Whether the path ends in one of the extensions (".a .b"), in either case.
bool cli_has_extension(const char *path, const char *extensions);
// The contents are followed by a zero byte, and the caller frees them.
cli_exit cli_read_file(const char *path, char **contents, size_t *bytes);
// Opens a file to write, and closes it. Either says why it failed.
cli_exit cli_file_create(const char *path, FILE **file);
cli_exit cli_file_finish(FILE *file, const char *path);

// A member of an object, or 0 or "" if there is none.
double cli_json_number(const json_t *object, const char *key);
const char *cli_json_string(const json_t *object, const char *key);
// The caller releases the value.
cli_exit cli_read_json(const char *path, json_t **value);
// A JSON string of any bytes.
json_t *cli_json_text(const char *text);
// Writes the value, unless `path` is NULL, and releases it.
cli_exit cli_write_json(json_t *value, const char *path);

#endif
