#include "program/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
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

// Close it whatever the result.
static rp_status open_source(const char *path, source *s) {
  *s = (source){path, .descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  if (s->descriptor < 0) return cannot("open", s);
  if (fstat(s->descriptor, &s->about)) return cannot("read", s);
  return S_ISREG(s->about.st_mode) ? RP_OK : rp_fail(RP_ERROR_IO, "%s is not a regular file", path);
}

static rp_status close_source(const source *s, rp_status status) {
  if (s->descriptor >= 0) close(s->descriptor);
  return status;
}

static rp_status map_source(const source *s, const void **data, size_t *bytes) {
  size_t size = (size_t)s->about.st_size;
  void *mapping = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, s->descriptor, 0) : NULL;
  if (mapping == MAP_FAILED) return cannot("map", s);
  *data = mapping;
  *bytes = size;
  return RP_OK;
}

static rp_status read_start(const source *s, char *to, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    ssize_t count = TEMP_FAILURE_RETRY(pread(s->descriptor, to + done, bytes - done, (off_t)done));
    if (count < 0) return cannot("read", s);
    if (!count) return rp_fail(RP_ERROR_IO, "%s was cut short while it was being read", s->path);
    done += (size_t)count;
  }
  return RP_OK;
}

static rp_status copy_source(const source *s, const char *magic, const void **data, size_t *bytes) {
  char start[256];
  size_t size = (size_t)s->about.st_size;
  if (size > sizeof start) {
    RP_TRY(read_start(s, start, sizeof start));
    if (memcmp(start, magic, strlen(magic)) != 0) size = sizeof start;
  }
  void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return cannot("read", s);
  madvise(pages, size, MADV_HUGEPAGE);
  rp_status status = read_start(s, pages, size);
  if (status == RP_OK)
    *data = pages, *bytes = size;
  else
    munmap(pages, size);
  return status;
}

rp_status rp_read_file(const char *path, const char *magic, const void **data, size_t *bytes) {
  source s;
  rp_status status = open_source(path, &s);
  if (status != RP_OK) return close_source(&s, status);
  bool named = s.about.st_nlink; // Nobody can overwrite a scratch file.
  return close_source(&s, named && s.about.st_size ? copy_source(&s, magic, data, bytes)
                                                   : map_source(&s, data, bytes));
}

rp_status rp_map_file(const char *path, const void **data, struct stat *about) {
  source s;
  rp_status status = open_source(path, &s);
  *about = s.about;
  return close_source(&s, status == RP_OK ? map_source(&s, data, &(size_t){0}) : status);
}

bool rp_file_was_overwritten(const char *path, const struct stat *then) {
  struct stat now;
  return !stat(path, &now) && now.st_dev == then->st_dev && now.st_ino == then->st_ino &&
         (now.st_size != then->st_size || now.st_mtim.tv_sec != then->st_mtim.tv_sec ||
          now.st_mtim.tv_nsec != then->st_mtim.tv_nsec);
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

rp_status rp_replacement_write(rp_replacement *file, uint64_t offset, const void *data,
                               size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    ssize_t count =
        pwrite(file->descriptor, (const char *)data + done, bytes - done, (off_t)(offset + done));
    if (count < 0 && errno != EINTR) return cannot_write(file);
    if (count > 0) done += (size_t)count;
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
