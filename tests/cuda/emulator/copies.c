// Asynchronous writes to shared memory, and the barriers that count them. From the moment that one
// is issued its target may not be touched, and it lands as late as it can: cp.async at the wait
// that covers it, and the others when every thread is stuck and some wait at their barrier.
#include "machine.h"

#include <string.h>

static void set_landing(word *first, int size, bool landing) {
  for (int i = 0; i < size / 4; i++) first[i].landing = landing;
}

void emu_copy(char *to, const char *from, int wanted) {
  thread *t = emu.self;
  word *words = emu_shared_words(t->block, to, 16, 16);
  emu_access_shared(t, to, 16, true);
  set_landing(words, 16, true);
  copy *c = APPEND(t->copies);
  *c = (copy){.to = to, .group = t->copy_groups};
  REQUIRE((uintptr_t)from % 16 == 0, "cp.async from %p is misaligned", (const void *)from);
  if (!wanted) return;
  emu_access_global(from, 16, false);
  memcpy(c->bytes, from, 16);
}

void emu_copy_commit(void) { emu.self->copy_groups++; }

void emu_copy_wait(unsigned pending) {
  thread *t = emu.self;
  size_t kept = 0;
  for (size_t i = 0; i < t->copies.count; i++) {
    copy *c = &t->copies.at[i];
    if (c->group + pending >= t->copy_groups) {
      t->copies.at[kept++] = *c;
      continue;
    }
    set_landing(emu_shared_words(t->block, c->to, 16, 16), 16, false);
    emu_access_shared(t, c->to, 16, true);
    memcpy(c->to, c->bytes, 16);
  }
  t->copies.count = kept;
}

// It lives in the kernel's own 8 bytes, so that overwriting them breaks it.
typedef struct mbarrier {
  uint64_t mark : 11, phase : 1, arrivals : 15, pending : 15;
  int64_t bytes : 22;
} mbarrier;
enum { MARK = 0x5a5, MOST_BYTES = (1 << 20) - 1 };

static mbarrier *barrier_at(block *owner, void *at) {
  emu_shared_words(owner, at, 8, 8);
  mbarrier *m = at;
  REQUIRE(m->mark == MARK, "shared byte %td of block %u is not an initialised mbarrier",
          (char *)at - owner->shared, owner->index);
  return m;
}

static void count(block *owner, mbarrier *m, int arrivals, int bytes) {
  REQUIRE(m->pending >= arrivals, "one arrival too many at an mbarrier");
  int64_t total = (int64_t)m->bytes + bytes;
  REQUIRE(total >= -MOST_BYTES && total <= MOST_BYTES, "an mbarrier's byte count overflows");
  m->bytes = total;
  m->pending -= arrivals;
  if (m->pending || m->bytes) return;
  m->phase ^= 1;
  m->pending = m->arrivals;
  emu_wake(owner->threads, emu.launch.threads, m);
}

void emu_barrier_init(void *barrier, int arrivals) {
  REQUIRE(arrivals > 0 && arrivals < 1 << 15, "an mbarrier for %d arrivals", arrivals);
  emu_shared_words(emu.self->block, barrier, 8, 8);
  emu_access_shared(emu.self, barrier, 8, true);
  *(mbarrier *)barrier = (mbarrier){.mark = MARK, .arrivals = arrivals, .pending = arrivals};
  emu.self->block->unpublished_barriers = true;
}

void emu_barrier_publish(void) { emu.self->block->unpublished_barriers = false; }

void emu_barrier_arrive(void *barrier, int expected_bytes) {
  REQUIRE(expected_bytes >= 0, "an mbarrier expects %d bytes", expected_bytes);
  emu_access_shared(emu.self, barrier, 8, false);
  count(emu.self->block, barrier_at(emu.self->block, barrier), 1, expected_bytes);
}

// Only the parity is compared, so a thread that sleeps through two phases sleeps on.
void emu_barrier_wait(void *barrier, int parity) {
  REQUIRE(parity == 0 || parity == 1, "%d is not a parity", parity);
  emu_access_shared(emu.self, barrier, 8, false);
  while (barrier_at(emu.self->block, barrier)->phase == parity)
    emu_sleep("mbarrier.try_wait", barrier);
}

int emu_barrier_test(void *barrier, int parity) {
  emu_access_shared(emu.self, barrier, 8, false);
  return barrier_at(emu.self->block, barrier)->phase != parity;
}

// The bulk copies and st.async that are on their way to one barrier, in pieces of up to 16 bytes.
typedef struct transfer {
  block *owner;
  void *barrier;
  LIST(copy) pieces;
} transfer;

// Those without pieces are free.
static LIST(transfer) transfers;

static transfer *transfer_to(block *owner, void *barrier) {
  barrier_at(owner, barrier);
  REQUIRE(!owner->unpublished_barriers, "a copy counts on an mbarrier before fence.mbarrier_init");
  transfer *found = NULL;
  for (transfer *t = transfers.at; t < transfers.at + transfers.count; t++) {
    if (t->pieces.count && t->barrier == barrier) return t;
    if (!t->pieces.count) found = t;
  }
  if (!found) *(found = APPEND(transfers)) = (transfer){0};
  found->owner = owner;
  found->barrier = barrier;
  return found;
}

static void add_piece(transfer *t, char *to, const void *bytes, int size) {
  word *words = emu_shared_words(t->owner, to, size, size);
  REQUIRE(!words->landing, "two copies to shared byte %td are in flight", to - t->owner->shared);
  REQUIRE(!words->products, "copies to shared byte %td while wgmma reads it",
          to - t->owner->shared);
  for (int i = 0; i < size / 4; i++) words[i] = (word){.landing = true};
  copy *piece = APPEND(t->pieces);
  piece->to = to, piece->size = size;
  memcpy(piece->bytes, bytes, size);
}

void emu_transfers_reset(void) {
  for (size_t i = 0; i < transfers.count; i++) transfers.at[i].pieces.count = 0;
}

static bool is_awaited(const transfer *t) {
  for (unsigned i = 0; i < emu.launch.threads; i++)
    if (t->owner->threads[i].waits_for == t->barrier) return true;
  return false;
}

bool emu_transfers_land(void) {
  for (transfer *t = transfers.at; t < transfers.at + transfers.count; t++) {
    if (!t->pieces.count || !is_awaited(t)) continue;
    mbarrier *m = barrier_at(t->owner, t->barrier);
    for (unsigned phase = m->phase; t->pieces.count && m->phase == phase;) {
      copy *piece = &t->pieces.at[--t->pieces.count];
      set_landing(emu_shared_words(t->owner, piece->to, piece->size, 4), piece->size, false);
      memcpy(piece->to, piece->bytes, piece->size);
      count(t->owner, m, 0, -piece->size);
    }
    REQUIRE(!t->pieces.count, "an mbarrier's phase ends with %zu copies still in flight",
            t->pieces.count);
    return true;
  }
  return false;
}

void emu_transfers_check_exit(const block *exiting) {
  for (transfer *t = transfers.at; t < transfers.at + transfers.count; t++)
    REQUIRE(!t->pieces.count || t->owner != exiting, "the block exits with a copy to it in flight");
}

typedef struct tile {
  transfer *transfer;
  char *to;
} tile;

static void deliver_row(void *context, const char *row) {
  tile *t = context;
  for (int i = 0; i < 128; i += 16, t->to += 16)
    add_piece(t->transfer, (char *)emu_swizzle((uintptr_t)t->to), row + i, 16);
}

void emu_load_tensor(char *to, void *barrier, const void *map, const int *at, const int *offsets) {
  emu_shared_words(emu.self->block, to, 128, 128);
  emu_read_tensor(map, at, offsets, deliver_row,
                  &(tile){transfer_to(emu.self->block, barrier), to});
}

void emu_load_bytes(char *to, void *barrier, const char *from, int bytes) {
  REQUIRE(((uintptr_t)from | (uintptr_t)bytes) % 16 == 0 && bytes > 0,
          "cp.async.bulk of %d bytes from %p", bytes, (const void *)from);
  emu_access_global(from, (size_t)bytes, false);
  transfer *t = transfer_to(emu.self->block, barrier);
  for (int i = 0; i < bytes; i += 16) add_piece(t, to + i, from + i, 16);
}

void emu_send(char *to, void *barrier, unsigned rank, const void *words, int size) {
  REQUIRE(emu.launch.cluster > 1, "st.async is an illegal instruction without a cluster");
  REQUIRE(rank < emu.launch.cluster, "st.async to block %u of %u", rank, emu.launch.cluster);
  REQUIRE(emu.self->cluster_waits, "st.async to a block that may not have started");
  block *owner = &emu.blocks[rank];
  REQUIRE(owner->meeting.exited < emu.launch.threads, "st.async to a block that has exited");
  ptrdiff_t across = owner->shared - emu.self->block->shared;
  add_piece(transfer_to(owner, (char *)barrier + across), to + across, words, size);
}
