#include "program/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/status.h"

typedef struct {
  const char *path;
  int descriptor;
  struct stat about;
} source;

static rp_status cannot(const char *verb, const source *s) {
  return rp_fail(errno == ENOMEM ? RP_ERROR_MEMORY : RP_ERROR_IO, "cannot %s %s: %m", verb,
                 s->path);
}

static rp_status changed(const source *s) {
  return rp_fail(RP_ERROR_IO, "%s changed while it was being read: try again once it is written",
                 s->path);
}

// Close it whatever the result.
static rp_status open_source(const char *path, source *s) {
  *s = (source){path, .descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  if (s->descriptor < 0) return cannot("open", s);
  if (fstat(s->descriptor, &s->about)) return cannot("read", s);
  return S_ISREG(s->about.st_mode) ? RP_OK : rp_fail(RP_ERROR_IO, "%s is not a regular file", path);
}

static rp_status read_part(const source *s, size_t at, char *to, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    ssize_t count =
        TEMP_FAILURE_RETRY(pread(s->descriptor, to + done, bytes - done, (off_t)(at + done)));
    if (count < 0) return cannot("read", s);
    if (!count) return changed(s);
    done += (size_t)count;
  }
  return RP_OK;
}

// Of the file with this descriptor, or of no file and writable if that is -1.
static rp_status map_pages(const source *s, int descriptor, size_t bytes, void **pages) {
  void *mapping =
      descriptor < 0 ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                     : mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (mapping == MAP_FAILED) return cannot("read", s);
  *pages = mapping;
  return RP_OK;
}

static rp_status copy_to_memory(const source *s, size_t bytes, void **pages) {
  RP_TRY(map_pages(s, -1, bytes, pages));
  madvise(*pages, bytes, MADV_HUGEPAGE);
  return read_part(s, 0, *pages, bytes);
}

static rp_status copy_to_scratch(const source *s, size_t bytes, void **pages) {
  rp_scratch copy;
  RP_TRY(rp_scratch_open(&copy));
  ssize_t count = 1;
  for (off_t at = 0; count > 0 && (size_t)at < bytes;)
    count = TEMP_FAILURE_RETRY(sendfile(copy.descriptor, s->descriptor, &at, bytes - (size_t)at));
  rp_status status =
      count > 0 ? map_pages(s, copy.descriptor, bytes, pages)
      : !count  ? changed(s)
                : rp_fail(RP_ERROR_IO,
                          "cannot make a temporary copy of %s: %m. Set TMPDIR to a folder with room",
                          s->path);
  rp_scratch_close(&copy);
  return status;
}

static rp_status copy_source(const source *s, const rp_reading *how, size_t *bytes, void **pages) {
  char start[256];
  if (!(*bytes = (size_t)s->about.st_size)) return RP_OK;
  // Nobody can overwrite a scratch file.
  if (!s->about.st_nlink) return map_pages(s, s->descriptor, *bytes, pages);
  if (*bytes > sizeof start) {
    RP_TRY(read_part(s, 0, start, sizeof start));
    bool ours = how->magic && !memcmp(start, how->magic, strlen(how->magic));
    if (how->magic && !ours && (!how->magic_is_optional || rp_foreign_kind(start, sizeof start)))
      *bytes = sizeof start;
  }
  bool spills = how->memory && *bytes > how->memory;
  RP_TRY((spills ? copy_to_scratch : copy_to_memory)(s, *bytes, pages));
  struct stat now;
  if (fstat(s->descriptor, &now)) return cannot("read", s);
  bool same = now.st_size == s->about.st_size && now.st_mtim.tv_sec == s->about.st_mtim.tv_sec &&
              now.st_mtim.tv_nsec == s->about.st_mtim.tv_nsec;
  return same ? RP_OK : changed(s);
}

rp_status rp_read_file(const char *path, rp_reading how, const void **data, size_t *bytes) {
  source s;
  void *pages = NULL;
  size_t size = 0;
  rp_status status = open_source(path, &s);
  if (status == RP_OK) status = copy_source(&s, &how, &size, &pages);
  if (s.descriptor >= 0) close(s.descriptor);
  if (status == RP_OK)
    *data = pages, *bytes = size;
  else
    rp_unmap_file(pages, size);
  return status;
}

void rp_unmap_file(const void *data, size_t bytes) {
  if (data) munmap((void *)data, bytes);
}

static void path_of(int descriptor, char path[32]) {
  snprintf(path, 32, "/proc/self/fd/%d", descriptor);
}

rp_status rp_scratch_open(rp_scratch *file) {
  const char *folder = getenv("TMPDIR");
  char name[PATH_MAX];
  snprintf(name, sizeof name, "%s/reprise-XXXXXX", folder && *folder ? folder : P_tmpdir);
  *file = (rp_scratch){.descriptor = mkostemp(name, O_CLOEXEC)};
  if (file->descriptor < 0)
    return rp_fail(RP_ERROR_IO, "cannot make '%s': %m. Set TMPDIR to a folder with room", name);
  unlink(name);
  path_of(file->descriptor, file->path);
  return RP_OK;
}

void rp_scratch_close(rp_scratch *file) {
  if (*file->path) close(file->descriptor);
  *file = (rp_scratch){0};
}

static rp_status cannot_write(const rp_replacement *file) {
  if (file->temporary) return rp_fail(RP_ERROR_IO, "cannot write %s: %m", file->path);
  return rp_fail(RP_ERROR_IO,
                 "cannot write a temporary file: %m. Set TMPDIR to a folder with room");
}

static rp_status open_beside(rp_replacement *file, const struct stat *old) {
  char folder[PATH_MAX];
  snprintf(folder, sizeof folder, "%s", file->path);
  const char *parent = dirname(folder);
  size_t room = strlen(parent) + 64;
  if (!(file->temporary = malloc(room)))
    return rp_fail(RP_ERROR_MEMORY, "out of memory to write %s", file->path);
  snprintf(file->temporary, room, "%s/.reprise-%d-%llx", parent, gettid(),
           (unsigned long long)rp_now());
  // A file with no name vanishes if the process is killed, but not every file system has them.
  if (!access("/proc/self/fd", F_OK))
    file->descriptor = open(parent, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (file->descriptor < 0) {
    file->descriptor = open(file->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    file->named = file->descriptor >= 0;
  }
  bool opened = file->descriptor >= 0 && !(old && fchmod(file->descriptor, old->st_mode & 0777));
  return opened ? RP_OK : cannot_write(file);
}

static rp_status open_in_place(rp_replacement *file) {
  file->descriptor = open(file->path, O_WRONLY | O_TRUNC | O_CLOEXEC);
  return file->descriptor < 0 ? cannot_write(file) : RP_OK;
}

rp_status rp_replacement_open(const char *path, rp_replacement *file) {
  struct stat about;
  // A file that another process is just replacing has no name either, but is not reached this way.
  bool exists = !stat(path, &about),
       nameless = exists && !about.st_nlink && !strncmp(path, "/proc/", 6);
  *file = (rp_replacement){0};
  if (exists && !S_ISREG(about.st_mode))
    return rp_fail(RP_ERROR_IO, "cannot write %s: it is not a regular file", path);
  file->path = exists && !nameless ? realpath(path, NULL) : strdup(path);
  file->descriptor = -1;
  if (!file->path)
    return rp_fail(errno == ENOMEM ? RP_ERROR_MEMORY : RP_ERROR_IO, "cannot write %s: %m", path);
  rp_status status = nameless ? open_in_place(file) : open_beside(file, exists ? &about : NULL);
  if (status != RP_OK) rp_replacement_close(file);
  return status;
}

// A large file goes to the disk as it is written, so that the same pages of the system's cache
// serve again. Fresh ones push other files out, and a virtual machine is slow to fault them in.
rp_status rp_replacement_write(rp_replacement *file, uint64_t offset, const void *data,
                               size_t bytes) {
  enum { MOST_CACHED = 256 << 20 };
  for (size_t done = 0; done < bytes;) {
    size_t room = MOST_CACHED - file->cached;
    ssize_t count = TEMP_FAILURE_RETRY(pwrite(file->descriptor, (const char *)data + done,
                                              MIN(bytes - done, room), (off_t)(offset + done)));
    if (count < 0) return cannot_write(file);
    done += (size_t)count;
    if (!file->temporary || (file->cached += (size_t)count) < MOST_CACHED) continue;
    RP_TRY(rp_replacement_flush(file));
    posix_fadvise(file->descriptor, 0, 0, POSIX_FADV_DONTNEED);
    file->cached = 0;
  }
  return RP_OK;
}

rp_status rp_replacement_flush(rp_replacement *file) {
  return file->temporary && fsync(file->descriptor) ? cannot_write(file) : RP_OK;
}

rp_status rp_replacement_commit(rp_replacement *file) {
  if (!file->temporary) return RP_OK;
  RP_TRY(rp_replacement_flush(file));
  char self[32];
  path_of(file->descriptor, self);
  if (!file->named && linkat(AT_FDCWD, self, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW))
    return cannot_write(file);
  file->named = rename(file->temporary, file->path) != 0;
  return file->named ? cannot_write(file) : RP_OK;
}

static const char *last_name(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

static bool stat_folder(const rp_replacement *file, struct stat *about) {
  char folder[strlen(file->path) + 1];
  return !stat(dirname(memcpy(folder, file->path, sizeof folder)), about);
}

bool rp_replacements_collide(const rp_replacement *a, const rp_replacement *b) {
  struct stat one, other;
  return !strcmp(last_name(a->path), last_name(b->path)) && stat_folder(a, &one) &&
         stat_folder(b, &other) && one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

void rp_replacement_close(rp_replacement *file) {
  if (file->path && file->descriptor >= 0) close(file->descriptor);
  if (file->named) unlink(file->temporary);
  free(file->path);
  free(file->temporary);
  *file = (rp_replacement){0};
}
