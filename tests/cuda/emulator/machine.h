// The state of the one cluster that is running, which the machine's files share.
#ifndef EMULATOR_MACHINE_H
#define EMULATOR_MACHINE_H

#include "emulator.h"
#include "kernel/instructions.h"

#include <setjmp.h>
#include <stdint.h>

enum {
  MOST_THREADS = 1024,
  MOST_BLOCKS = 16,
  SHARED_WINDOW = 256 << 10,
  SHARED_START = 1024,             // The system's own bytes come first.
  STACK_BYTES = (128 << 10) + 320, // Not a power of two, or all stacks would share cache sets.
};

// A list that grows, and keeps its memory from launch to launch.
#define LIST(type)                                                                                 \
  struct {                                                                                         \
    type *at;                                                                                      \
    size_t count, capacity;                                                                        \
  }
#define APPEND(list)                                                                               \
  ((list).at = emu_grow((list).at, (list).count, &(list).capacity, sizeof *(list).at),             \
   &(list).at[(list).count++])
void *emu_grow(void *items, size_t count, size_t *capacity, size_t item_bytes);

// A cp.async that has not landed.
typedef struct copy {
  char *to, bytes[16];
  unsigned group;
  int size;
} copy;

typedef struct thread {
  struct block *block;
  unsigned index;
  bool started, exited, waited_for_grid;
  const char *waits_at; // The instruction that it is stopped in.
  const void *waits_for;
  void *operands; // Of that instruction, if several threads execute it together.
  unsigned proxy_fences, copy_groups, cluster_arrivals, cluster_waits;
  LIST(copy) copies; // From here on, the fields outlive a launch.
  jmp_buf start, resume;
} thread;

// Threads that execute an instruction together.
typedef struct meeting {
  unsigned arrived, exited;
  const char *instruction;
  void (*execute)(thread *first);
} meeting;

// A wgmma that a warp has not waited for.
typedef struct product {
  struct emu_group_product operands;
  float *registers[32], sums[16][256];
  unsigned group;
  bool continued; // A later product has taken over its registers.
} product;

typedef struct warp {
  meeting meeting, aligned; // The second is for instructions that need every lane.
  bool fenced;
  unsigned groups;
  LIST(product *) products;
} warp;

// Who has used a word of shared memory. An epoch is the time between two barriers of the block.
typedef struct word {
  uint32_t written_in, read_in, reading_warps;
  uint16_t writer, writer_fences; // The thread's index + 1, and its proxy fences until then.
  uint16_t products;              // That are reading the 16 bytes which start here.
  bool landing;                   // An asynchronous write is on its way.
} word;

typedef struct block {
  unsigned index, epoch;
  bool unpublished_barriers;
  thread *threads;
  char *shared;
  meeting meeting, warpgroups[MOST_THREADS / 128];
  warp warps[MOST_THREADS / 32];
  word words[SHARED_WINDOW / 4];
} block;

typedef struct machine {
  const struct emu_entry *entry;
  emu_launch launch;
  thread *self;
  block *blocks;
  char *stacks;
} machine;

#pragma GCC visibility push(hidden)
extern machine emu;

// threads.c
// Ends the launch.
__attribute__((noreturn, format(printf, 1, 2))) void emu_fail(const char *format, ...);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : emu_fail(__VA_ARGS__))
const char *emu_run_grid(void);
void emu_sleep(const char *instruction, const void *reason);
// Wakes those of these threads that sleep for this reason.
void emu_wake(thread *first, unsigned count, const void *reason);
// Waits for all threads of the warp (32) or warpgroup (128), and has one execute for them all.
void emu_together(unsigned size, const char *instruction, void *operands,
                  void (*execute)(thread *));

// memory.c
// Called before a launch: allocations may have gone since the last.
void emu_memory_forget(void);
// These fail the launch unless the access is allowed now.
void emu_access_global(const void *at, size_t bytes, bool writes);
void emu_access_shared(thread *by, const void *at, size_t bytes, bool writes);
// Checks that the bytes lie in the block's shared memory, and returns the record of the first.
word *emu_shared_words(block *owner, const void *at, size_t bytes, size_t alignment);

// copies.c
void emu_transfers_reset(void);
// Lands a transfer that some thread waits for, and returns whether there was one.
bool emu_transfers_land(void);
void emu_transfers_check_exit(const block *exiting);

// tensor_map.c. Calls `deliver` for each row of 128 bytes, in their order in shared memory.
void emu_read_tensor(const void *map, const int *at, const int *offsets,
                     void (*deliver)(void *context, const char *row), void *context);
#pragma GCC visibility pop

// The 128-byte swizzle works on the address: bits 7 to 9 flip bits 4 to 6.
static inline uintptr_t emu_swizzle(uintptr_t address) { return address ^ (address >> 3 & 0x70); }

#endif
