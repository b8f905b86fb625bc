// The C library as the linker shows it to the code under test.
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <pthread.h>
#include <pthreadpool.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "trust/injection/injection.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *live[1 << 16];
static atomic_bool watching;
static size_t live_count, files_before;

static bool fails(void) {
  if (!injection_strikes(ALLOCATION)) return false;
  errno = ENOMEM;
  return true;
}

static void *kept(void *address) {
  pthread_mutex_lock(&lock);
  if (live_count == sizeof live / sizeof *live) abort();
  if (watching && address && address != MAP_FAILED) live[live_count++] = address;
  pthread_mutex_unlock(&lock);
  return address;
}

static void *dropped(void *address) {
  pthread_mutex_lock(&lock);
  size_t at = live_count;
  while (at && live[at - 1] != address) at--;
  if (at) live[at - 1] = live[--live_count];
  pthread_mutex_unlock(&lock);
  return address;
}

#define WRAP(type, name, parameters)                                                               \
  type __real_##name parameters;                                                                   \
  type __wrap_##name parameters
#define ALLOCATOR(name, failure, parameters, arguments)                                            \
  WRAP(void *, name, parameters) { return fails() ? (failure) : kept(__real_##name arguments); }

ALLOCATOR(malloc, NULL, (size_t bytes), (bytes))
ALLOCATOR(calloc, NULL, (size_t count, size_t size), (count, size))
ALLOCATOR(realloc, NULL, (void *old, size_t bytes), (dropped(old), bytes))
ALLOCATOR(reallocarray, NULL, (void *old, size_t count, size_t size), (dropped(old), count, size))
ALLOCATOR(aligned_alloc, NULL, (size_t alignment, size_t bytes), (alignment, bytes))
ALLOCATOR(strdup, NULL, (const char *text), (text))
ALLOCATOR(strndup, NULL, (const char *text, size_t length), (text, length))
ALLOCATOR(pthreadpool_create, NULL, (size_t threads), (threads))
ALLOCATOR(mmap, MAP_FAILED, (void *at, size_t bytes, int access, int flags, int file, off_t offset),
          (at, bytes, access, flags, file, offset))

WRAP(char *, realpath, (const char *path, char *to)) {
  return to ? __real_realpath(path, to) : fails() ? NULL : kept(__real_realpath(path, NULL));
}

WRAP(int, posix_memalign, (void **to, size_t alignment, size_t bytes)) {
  int error = fails() ? ENOMEM : __real_posix_memalign(to, alignment, bytes);
  if (!error) kept(*to);
  return error;
}

WRAP(int, pthread_create,
     (pthread_t * id, const pthread_attr_t *how, void *(*run)(void *), void *on)) {
  return fails() ? EAGAIN : __real_pthread_create(id, how, run, on);
}

WRAP(void, free, (void *address)) { __real_free(dropped(address)); }
WRAP(int, munmap, (void *address, size_t bytes)) { return __real_munmap(dropped(address), bytes); }
WRAP(void, pthreadpool_destroy, (void *pool)) { __real_pthreadpool_destroy(dropped(pool)); }

static bool disk_fails(void) {
  if (!injection_strikes(FILE_CALL)) return false;
  errno = ENOSPC;
  return true;
}

#define FILE_FUNCTION(type, name, parameters, arguments)                                           \
  WRAP(type, name, parameters) { return disk_fails() ? -1 : __real_##name arguments; }

FILE_FUNCTION(int, fstat, (int file, struct stat *about), (file, about))
FILE_FUNCTION(int, fchmod, (int file, mode_t mode), (file, mode))
FILE_FUNCTION(int, mkostemp, (char *pattern, int flags), (pattern, flags))
FILE_FUNCTION(int, rename, (const char *from, const char *to), (from, to))
FILE_FUNCTION(int, linkat, (int a, const char *from, int b, const char *to, int flags),
              (a, from, b, to, flags))
FILE_FUNCTION(ssize_t, pwrite, (int file, const void *data, size_t bytes, off_t at),
              (file, data, bytes, at))

WRAP(ssize_t, pread, (int file, void *data, size_t bytes, off_t at)) {
  if (injection_notes.before_reading) injection_notes.before_reading();
  return disk_fails() ? -1 : __real_pread(file, data, bytes, at);
}

WRAP(ssize_t, sendfile, (int to, int from, off_t *at, size_t bytes)) {
  if (injection_notes.before_reading) injection_notes.before_reading();
  return disk_fails() ? -1 : __real_sendfile(to, from, at, bytes);
}

// No test waits for the disk.
int __wrap_fsync(int file) { return file < 0 || disk_fails() ? -1 : 0; }

WRAP(int, open, (const char *path, int flags, mode_t mode)) {
  if ((flags & O_TMPFILE) == O_TMPFILE && injection_notes.named_files)
    return errno = EOPNOTSUPP, -1;
  return disk_fails() ? -1 : __real_open(path, flags, mode);
}

static size_t open_files(void) {
  size_t count = 0;
  for (int file = 0; file < 128; file++) count += fcntl(file, F_GETFD) >= 0;
  return count;
}

void injection_watch_host(void) {
  json_set_alloc_funcs(__wrap_malloc, __wrap_free);
  files_before = open_files();
  live_count = 0;
  watching = true;
}

size_t injection_host_leaks(void) {
  watching = false;
  // AddressSanitizer's own thread has a file open now and then.
  size_t files;
  for (int tries = 0; (files = open_files()) > files_before && tries < 100; tries++) usleep(10000);
  return live_count + (files > files_before ? files - files_before : 0);
}
