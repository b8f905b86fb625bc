// The user's cache of kernels. Serialised, it is a header and then each kernel's record and code,
// from the one that was used longest ago to the latest.
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/queue.h>
#include <unistd.h>

#include "compiler/targets/cache.h"
#include "program/file.h"
#include "program/format.h"

#define MAGIC "\x89RPC\r\n\x1a\n"
enum { VERSION = 1, DEFAULT_LIMIT = 256 << 20, CHAINS = 4096 };

typedef struct {
  char magic[8];
  rp_hash hash; // Of all that follows it.
  uint64_t version;
} header;

typedef struct {
  XXH128_hash_t key;
  uint64_t bytes;
} record;

typedef struct entry {
  TAILQ_ENTRY(entry) by_use;
  LIST_ENTRY(entry) by_key;
  record record;
  char code[];
} entry;

struct rp_cache {
  pthread_mutex_t lock;
  rp_cache_info info;
  TAILQ_HEAD(entries, entry) by_use; // The latest is last.
  LIST_HEAD(, entry) by_key[CHAINS];
};

static rp_status out_of_memory(void) {
  return rp_fail(RP_ERROR_MEMORY, "out of memory for a cache");
}

rp_status rp_cache_create(size_t limit, rp_cache **cache) {
  if (!cache) return rp_fail(RP_ERROR_ARGUMENT, "creating a cache needs a result");
  if (limit && limit < sizeof(header))
    return rp_fail(RP_ERROR_ARGUMENT, "a cache's limit cannot be under %zu bytes", sizeof(header));
  rp_cache *c = *cache = calloc(1, sizeof *c);
  if (!c) return out_of_memory();
  pthread_mutex_init(&c->lock, NULL);
  TAILQ_INIT(&c->by_use);
  c->info = (rp_cache_info){.bytes = sizeof(header), .limit = limit ? limit : DEFAULT_LIMIT};
  return RP_OK;
}

static void shrink(rp_cache *c, size_t bytes) {
  for (entry *e = TAILQ_FIRST(&c->by_use), *next; e && c->info.bytes > bytes; e = next) {
    next = TAILQ_NEXT(e, by_use);
    TAILQ_REMOVE(&c->by_use, e, by_use);
    LIST_REMOVE(e, by_key);
    c->info.kernels--;
    c->info.bytes -= sizeof e->record + e->record.bytes;
    free(e);
  }
}

void rp_cache_reset(rp_cache *c) {
  if (!c) return;
  pthread_mutex_lock(&c->lock);
  shrink(c, 0);
  c->info.hits = c->info.kernels_compiled = 0;
  pthread_mutex_unlock(&c->lock);
}

void rp_cache_destroy(rp_cache *c) {
  rp_cache_reset(c);
  if (c) pthread_mutex_destroy(&c->lock);
  free(c);
}

rp_cache_info rp_cache_describe(rp_cache *c) {
  if (!c) return (rp_cache_info){0};
  pthread_mutex_lock(&c->lock);
  rp_cache_info info = c->info;
  pthread_mutex_unlock(&c->lock);
  return info;
}

static entry *find(rp_cache *c, XXH128_hash_t key) {
  entry *e = LIST_FIRST(&c->by_key[key.low64 % CHAINS]);
  while (e && !XXH128_isEqual(e->record.key, key)) e = LIST_NEXT(e, by_key);
  return e;
}

// Adds a kernel that is not there yet, just before `next` in the order of use, or else last.
static rp_status insert(rp_cache *c, record r, const void *code, entry *next) {
  if (find(c, r.key) || sizeof(header) + sizeof r + r.bytes > c->info.limit) return RP_OK;
  entry *e = malloc(sizeof *e + r.bytes);
  if (!e) return out_of_memory();
  e->record = r;
  memcpy(e->code, code, r.bytes);
  LIST_INSERT_HEAD(&c->by_key[r.key.low64 % CHAINS], e, by_key);
  if (next)
    TAILQ_INSERT_BEFORE(next, e, by_use);
  else
    TAILQ_INSERT_TAIL(&c->by_use, e, by_use);
  c->info.kernels++;
  c->info.bytes += sizeof r + r.bytes;
  return RP_OK;
}

void *rp_cache_get(rp_cache *c, XXH128_hash_t key, size_t *bytes) {
  pthread_mutex_lock(&c->lock);
  entry *e = find(c, key);
  void *copy = e ? malloc(e->record.bytes + 1) : NULL;
  if (copy) {
    memcpy(copy, e->code, *bytes = e->record.bytes);
    TAILQ_REMOVE(&c->by_use, e, by_use);
    TAILQ_INSERT_TAIL(&c->by_use, e, by_use);
    c->info.hits++;
  }
  pthread_mutex_unlock(&c->lock);
  return copy;
}

rp_status rp_cache_put(rp_cache *c, XXH128_hash_t key, rp_cached kernel) {
  pthread_mutex_lock(&c->lock);
  rp_status status = insert(c, (record){key, kernel.bytes}, kernel.code, NULL);
  shrink(c, c->info.limit);
  c->info.kernels_compiled++;
  pthread_mutex_unlock(&c->lock);
  return status;
}

static rp_hash hash_of(const char *data, size_t bytes) {
  return rp_hash_of(data + offsetof(header, version), bytes - offsetof(header, version));
}

rp_status rp_cache_serialize(rp_cache *c, void **data, size_t *bytes) {
  if (!c || !data || !bytes)
    return rp_fail(RP_ERROR_ARGUMENT, "serialising needs a cache and two results");
  pthread_mutex_lock(&c->lock);
  char *all = *data = malloc(*bytes = c->info.bytes);
  size_t at = sizeof(header);
  for (entry *e = TAILQ_FIRST(&c->by_use); e && all; e = TAILQ_NEXT(e, by_use)) {
    memcpy(mempcpy(all + at, &e->record, sizeof e->record), e->code, e->record.bytes);
    at += sizeof e->record + e->record.bytes;
  }
  pthread_mutex_unlock(&c->lock);
  if (!all) return out_of_memory();
  header *h = *data;
  *h = (header){MAGIC, .version = VERSION};
  h->hash = hash_of(all, *bytes);
  return RP_OK;
}

// A cache that was cut short inside its magic number counts too.
static bool is_cache(const void *data, size_t bytes) {
  return !bytes || !memcmp(data, MAGIC, bytes < strlen(MAGIC) ? bytes : strlen(MAGIC));
}

// Reads the record at `*at` and moves past its code, if both are whole.
static bool next_record(const char *data, size_t bytes, size_t *at, record *r) {
  if (bytes - *at < sizeof *r) return false;
  memcpy(r, data + *at, sizeof *r);
  if (r->bytes > bytes - *at - sizeof *r) return false;
  *at += sizeof *r + r->bytes;
  return true;
}

static rp_status verify(const char *data, size_t bytes) {
  header h;
  record r;
  if (!is_cache(data, bytes)) return rp_fail(RP_ERROR_FORMAT, "it is not a Reprise cache");
  if (bytes < sizeof h) return rp_fail(RP_ERROR_FORMAT, "it is damaged: its header is cut short");
  memcpy(&h, data, sizeof h);
  if (!rp_hash_equal(h.hash, hash_of(data, bytes)))
    return rp_fail(RP_ERROR_FORMAT, "it is damaged: it fails its checksum");
  if (h.version != VERSION)
    return rp_fail(RP_ERROR_FORMAT, "its format is version %ju, and this Reprise reads %d",
                   (uintmax_t)h.version, VERSION);
  size_t at = sizeof h;
  while (next_record(data, bytes, &at, &r)) continue;
  return at == bytes ? RP_OK : rp_fail(RP_ERROR_FORMAT, "it is damaged: a kernel is cut short");
}

// What comes in counts as older than what is there.
static rp_status merge(rp_cache *c, const char *name, const char *data, size_t bytes) {
  rp_status status = verify(data, bytes);
  if (status != RP_OK) return rp_fail(status, "%s: %s", name, rp_error_message());
  pthread_mutex_lock(&c->lock);
  entry *oldest = TAILQ_FIRST(&c->by_use);
  record r;
  for (size_t at = sizeof(header); status == RP_OK && next_record(data, bytes, &at, &r);)
    status = insert(c, r, data + at - r.bytes, oldest);
  shrink(c, c->info.limit);
  pthread_mutex_unlock(&c->lock);
  return status;
}

rp_status rp_cache_deserialize(rp_cache *c, const void *data, size_t bytes) {
  if (!c || (bytes && !data))
    return rp_fail(RP_ERROR_ARGUMENT, "deserialising needs a cache and bytes");
  return merge(c, "the cache", data, bytes);
}

static rp_status merge_file(rp_cache *c, const char *path, bool *foreign) {
  const void *data;
  size_t bytes;
  if (access(path, F_OK) && errno == ENOENT) return RP_OK;
  RP_TRY(rp_read_file(path, (rp_reading){.magic = MAGIC}, &data, &bytes));
  *foreign = !is_cache(data, bytes);
  rp_status status = bytes ? merge(c, path, data, bytes) : RP_OK;
  rp_unmap_file(data, bytes);
  return status;
}

rp_status rp_cache_load(rp_cache *c, const char *path) {
  if (!c || !path) return rp_fail(RP_ERROR_ARGUMENT, "loading needs a cache and a path");
  return merge_file(c, path, &(bool){false});
}

static rp_status replace(rp_cache *c, const char *path, rp_replacement *file) {
  bool foreign = false;
  rp_status status = merge_file(c, path, &foreign);
  if (foreign) return rp_fail(status, "%s, so it was left as it is", rp_error_message());
  if (status != RP_ERROR_FORMAT) RP_TRY(status);
  void *data;
  size_t bytes;
  RP_TRY(rp_cache_serialize(c, &data, &bytes));
  status = rp_replacement_write(file, 0, data, bytes);
  free(data);
  return status == RP_OK ? rp_replacement_commit(file) : status;
}

// The lock is on the folder, since each save puts another file under the name.
rp_status rp_cache_save(rp_cache *c, const char *path) {
  if (!c || !path) return rp_fail(RP_ERROR_ARGUMENT, "saving needs a cache and a path");
  rp_replacement file;
  RP_TRY(rp_replacement_open(path, &file));
  int folder = open(dirname(strdupa(file.path)), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  rp_status status = folder < 0 || TEMP_FAILURE_RETRY(flock(folder, LOCK_EX))
                         ? rp_fail(RP_ERROR_IO, "cannot lock the folder of %s: %m", path)
                         : replace(c, path, &file);
  if (folder >= 0) close(folder);
  rp_replacement_close(&file);
  return status;
}
