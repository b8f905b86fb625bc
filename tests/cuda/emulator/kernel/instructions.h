// What a compiled kernel and the machine know of each other. Shared memory is named by pointers.
#ifndef EMULATOR_INSTRUCTIONS_H
#define EMULATOR_INSTRUCTIONS_H

// A kernel exports one of these as `emu_entry`.
struct emu_entry {
  void (*run)(void **parameters);
  const unsigned *parameter_bytes; // Ends with 0.
  unsigned most_threads, dependent_launch;
  const char *image, *image_end;
};

enum emu_element { EMU_TF32, EMU_F16, EMU_BF16 };

// These never change for a thread.
__attribute__((const)) unsigned emu_thread_index(void);
__attribute__((const)) unsigned emu_block_index(void);
__attribute__((const)) unsigned emu_block_size(void);
__attribute__((const)) unsigned emu_grid_size(void);
__attribute__((const)) char *emu_shared_memory(void);
unsigned emu_shared_address(const void *at);

__attribute__((const)) float emu_from_f16(unsigned short bits);
__attribute__((const)) unsigned short emu_to_f16(float x);

void emu_grid_wait(void);
void emu_set_conditional(unsigned long long handle, unsigned value);

void emu_sync_block(void);
void emu_sync_warp(void);
unsigned long emu_shuffle(unsigned mask, unsigned long value, unsigned lane);
unsigned emu_ballot(unsigned mask, int vote);
int emu_elect(void);
void emu_cluster_arrive(void);
void emu_cluster_wait(void);

void emu_shared_keep_most(int *at, int x);

void emu_copy(char *to, const char *from, int wanted);
void emu_copy_commit(void);
void emu_copy_wait(unsigned pending);

void emu_barrier_init(void *barrier, int arrivals);
void emu_barrier_publish(void);
void emu_barrier_arrive(void *barrier, int expected_bytes);
void emu_barrier_wait(void *barrier, int parity);
// `offsets` is NULL in tiled mode.
void emu_load_bytes(char *to, void *barrier, const char *from, int bytes);
void emu_load_tensor(char *to, void *barrier, const void *map, const int *at, const int *offsets);
int emu_barrier_test(void *barrier, int parity);
void emu_send(char *to, void *barrier, unsigned rank, const void *words, int size);

void emu_load_matrices(unsigned *words, const char *row, int transposed);
void emu_store_transposed(char *row, const unsigned *words);
void emu_warp_product(enum emu_element element, float *d, const unsigned *a, const unsigned *b);

struct emu_group_product {
  enum emu_element element;
  int columns, adds, b_transposed;
  float *d;
  const unsigned *a_words; // NULL if `a` describes the operand.
  unsigned long a, b;
  int a_transposed;
};
void emu_group_registers(unsigned count);
void emu_proxy_fence(void);
void emu_group_fence(void);
void emu_group_product(const struct emu_group_product *operands);
void emu_group_commit(void);
void emu_group_wait(unsigned pending);

#endif
