// Files as the runtime needs them: read whole, and replaced whole or not at all.
#ifndef RP_PROGRAM_FILE_H
#define RP_PROGRAM_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "reprise/status.h"

typedef struct rp_reading {
  // Of a file that does not start with this, only enough is read to say what it is.
  const char *magic;
  bool magic_is_optional; // Then that holds only for a file that rp_foreign_kind knows.
  // If set, a larger file is copied to a scratch file, whose pages the system can take back.
  size_t memory;
} rp_reading;

// The file's bytes, in pages that stay as they are whatever happens to the file. It is never
// mapped, since cutting it short would then end the process. An empty file gives NULL.
rp_status rp_read_file(const char *path, rp_reading how, const void **data, size_t *bytes);
void rp_unmap_file(const void *data, size_t bytes);

// What a file is, and what to do about it, if it is a known kind that is no model. Else NULL.
const char *rp_foreign_kind(const void *data, size_t bytes);

// A file in TMPDIR that has no name, and so vanishes however the process ends. Its `path` serves
// this process like any other. Zero is a closed one.
typedef struct rp_scratch {
  char path[32];
  int descriptor;
} rp_scratch;

rp_status rp_scratch_open(rp_scratch *file);
void rp_scratch_close(rp_scratch *file);

// A file being written beside the one that it will replace. Zero is a closed one.
typedef struct rp_replacement {
  char *path;
  char *temporary; // NULL if `path` leads to a file with no name, which is written in place.
  int descriptor;
  size_t cached; // The bytes written since the system's cache was last emptied of it.
  bool named;    // Whether `temporary` exists.
} rp_replacement;

rp_status rp_replacement_open(const char *path, rp_replacement *file);
// Bytes that are skipped read as zeros.
rp_status rp_replacement_write(rp_replacement *file, uint64_t offset, const void *data,
                               size_t bytes);
// Waits for the disk, which may only then turn out to be full. A commit does so too.
rp_status rp_replacement_flush(rp_replacement *file);
rp_status rp_replacement_commit(rp_replacement *file);
// Whether both would replace the same file, however their paths spell it.
bool rp_replacements_collide(const rp_replacement *a, const rp_replacement *b);
// Discards the file unless it was committed.
void rp_replacement_close(rp_replacement *file);

#endif
