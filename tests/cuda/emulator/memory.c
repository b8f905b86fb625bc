// Checks every load and store of a kernel. The host's compiler reports them, believing that it
// talks to its thread and alignment sanitizers.
#include "machine.h"

#include <pthread.h>

typedef struct region {
  uintptr_t base;
  size_t bytes;
  bool written; // By a kernel, so it holds no weights.
} region;

static LIST(region) regions;
static pthread_mutex_t regions_lock = PTHREAD_MUTEX_INITIALIZER;
// Copies of the regions last used, which spare most accesses the lock and the search.
static region recent[4];

static bool holds(uintptr_t base, size_t size, const void *at, size_t bytes) {
  return bytes <= size && (uintptr_t)at - base <= size - bytes;
}

void emu_memory_add(void *base, size_t bytes) {
  pthread_mutex_lock(&regions_lock);
  *APPEND(regions) = (region){(uintptr_t)base, bytes, false};
  pthread_mutex_unlock(&regions_lock);
}

void emu_memory_remove(void *base) {
  pthread_mutex_lock(&regions_lock);
  for (size_t i = regions.count; i--;)
    if (regions.at[i].base == (uintptr_t)base) regions.at[i] = regions.at[--regions.count];
  pthread_mutex_unlock(&regions_lock);
}

void emu_memory_forget(void) {
  for (int i = 0; i < 4; i++) recent[i] = (region){0};
}

static region find_region(const void *at, size_t bytes, bool writes) {
  for (int i = 0; i < 4; i++)
    if (holds(recent[i].base, recent[i].bytes, at, bytes) && (recent[i].written || !writes))
      return recent[i];
  region found = {0};
  pthread_mutex_lock(&regions_lock);
  for (region *r = regions.at; r < regions.at + regions.count && !found.bytes; r++)
    if (holds(r->base, r->bytes, at, bytes)) {
      r->written |= writes;
      found = *r;
    }
  pthread_mutex_unlock(&regions_lock);
  static unsigned oldest;
  return recent[oldest++ % 4] = found;
}

void emu_access_global(const void *at, size_t bytes, bool writes) {
  const char *verb = writes ? "writes" : "reads";
  region r = find_region(at, bytes, writes);
  REQUIRE(r.bytes, "%s %zu bytes at %p, outside every allocation", verb, bytes, at);
  REQUIRE(!r.written || emu.self->waited_for_grid || !emu.entry->dependent_launch,
          "%s memory that kernels write before griddepcontrol.wait", verb);
}

word *emu_shared_words(block *owner, const void *at, size_t bytes, size_t alignment) {
  ptrdiff_t offset = (const char *)at - owner->shared;
  REQUIRE(holds((uintptr_t)owner->shared, emu.launch.shared_bytes, at, bytes),
          "uses %zu bytes at %td of %u bytes of shared memory", bytes, offset,
          emu.launch.shared_bytes);
  REQUIRE(!(offset & (alignment - 1)), "shared byte %td is not aligned to %zu", offset, alignment);
  return &owner->words[offset / 4];
}

// Two warps race if they use a word between the same two barriers, and one of them writes it.
void emu_access_shared(thread *by, const void *at, size_t bytes, bool writes) {
  block *b = by->block;
  word *first = emu_shared_words(b, at, bytes, 1);
  const char *verb = writes ? "writes" : "reads";
  uint32_t own_warp = 1u << by->index / 32;
  for (word *w = first; w < first + (bytes + 3) / 4; w++) {
    ptrdiff_t offset = 4 * (w - b->words);
    REQUIRE(!w->landing, "%s shared byte %td while a copy to it is in flight", verb, offset);
    REQUIRE(bytes < 4 || w->written_in != b->epoch || (w->writer - 1u) / 32 == by->index / 32,
            "%s shared byte %td, which thread %u wrote, with no barrier between", verb, offset,
            w->writer - 1);
    if (w->read_in != b->epoch) w->reading_warps = 0;
    if (writes) {
      REQUIRE(bytes < 4 || !(w->reading_warps & ~own_warp),
              "writes shared byte %td, which another warp read, with no barrier between", offset);
      REQUIRE(!b->words[offset / 16 * 4].products, "writes shared byte %td while wgmma reads it",
              offset);
      w->written_in = b->epoch;
      w->writer = by->index + 1;
      w->writer_fences = by->proxy_fences;
    } else {
      w->read_in = b->epoch;
      w->reading_warps |= own_warp;
    }
  }
}

// Atomics do not race with each other. The word then counts as written by no warp of the block.
void emu_shared_keep_most(int *at, int x) {
  enum { ANY_WRITER = MOST_THREADS + 1 };
  word *w = emu_shared_words(emu.self->block, at, 4, 4);
  if (w->writer == ANY_WRITER) w->written_in--;
  emu_access_shared(emu.self, at, 4, true);
  w->writer = ANY_WRITER;
  if (*at < x) *at = x;
}

static inline void check(const void *at, size_t bytes, bool writes) {
  if ((uintptr_t)at - (uintptr_t)emu.stacks < (size_t)MOST_BLOCKS * MOST_THREADS * STACK_BYTES)
    return;
  if ((uintptr_t)at - (uintptr_t)emu.self->block->shared + SHARED_START < SHARED_WINDOW)
    emu_access_shared(emu.self, at, bytes, writes);
  else if (!holds((uintptr_t)emu.entry->image, emu.entry->image_end - emu.entry->image, at, bytes))
    emu_access_global(at, bytes, writes);
}

#define HOOKS(bytes)                                                                               \
  void __tsan_read##bytes(void *at) { check(at, bytes, false); }                                   \
  void __tsan_write##bytes(void *at) { check(at, bytes, true); }
// clang-format off
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void *at, size_t bytes) { check(at, bytes, false); }
// clang-format on
void __tsan_write_range(void *at, size_t bytes) { check(at, bytes, true); }
void __tsan_init(void) {}

void __ubsan_handle_type_mismatch_v1_abort(const void *site, void *at) {
  const struct {
    const char *file;
    unsigned line;
  } *where = site;
  emu_fail("%s:%u: the address %p is misaligned", where->file, where->line, at);
}
