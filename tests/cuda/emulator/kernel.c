// Loads what the stand-in NVRTC made, a shared object, and checks a launch against it.
#include "machine.h"

#include <dlfcn.h>
#include <elf.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Loads of one image share a library, since abandoned executors would use up a process's mappings.
struct emu_kernel {
  emu_kernel *next;
  void *library;
  const struct emu_entry *entry;
  size_t users, bytes;
  char image[];
};

static emu_kernel *loaded;
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

static emu_kernel *open_image(const void *image, size_t bytes) {
  // The loader knows a library by its path, so no path is used twice.
  static unsigned loads;
  char path[64];
  snprintf(path, sizeof path, P_tmpdir "/emulated-%u-XXXXXX", loads++);
  int file = mkstemp(path);
  void *library = write(file, image, bytes) == (ssize_t)bytes ? dlopen(path, RTLD_NOW) : NULL;
  close(file);
  unlink(path);
  emu_kernel *kernel = malloc(sizeof *kernel + bytes);
  if (!library || !kernel) {
    fprintf(stderr, "emulator: cannot load a kernel through %s\n", path);
    abort();
  }
  *kernel = (emu_kernel){loaded, library, dlsym(library, "emu_entry"), 0, bytes};
  memcpy(kernel->image, image, bytes);
  return loaded = kernel;
}

emu_kernel *emu_kernel_load(const void *image) {
  Elf64_Ehdr header;
  if (strncmp(image, ELFMAG, SELFMAG)) return NULL;
  memcpy(&header, image, sizeof header);
  if (header.e_machine == EM_CUDA) return NULL;
  size_t bytes = header.e_shoff + header.e_shnum * header.e_shentsize;
  pthread_mutex_lock(&loading);
  emu_kernel *kernel = loaded;
  while (kernel && (kernel->bytes != bytes || memcmp(kernel->image, image, bytes)))
    kernel = kernel->next;
  if (!kernel) kernel = open_image(image, bytes);
  kernel->users++;
  pthread_mutex_unlock(&loading);
  return kernel;
}

void emu_kernel_unload(emu_kernel *kernel) {
  pthread_mutex_lock(&loading);
  if (kernel && !--kernel->users) {
    emu_kernel **link = &loaded;
    while (*link != kernel) link = &(*link)->next;
    *link = kernel->next;
    dlclose(kernel->library);
    free(kernel);
  }
  pthread_mutex_unlock(&loading);
}

size_t emu_kernel_parameter(const emu_kernel *kernel, unsigned index) {
  for (unsigned i = 0; i < index; i++)
    if (!kernel->entry->parameter_bytes[i]) return 0;
  return kernel->entry->parameter_bytes[index];
}

const char *emu_kernel_run(const emu_kernel *kernel, const emu_launch *launch) {
  if (!launch->threads || launch->threads > kernel->entry->most_threads ||
      launch->threads > MOST_THREADS)
    return "the block's size is outside the kernel's launch bounds";
  if (!launch->blocks || !launch->cluster || launch->cluster > MOST_BLOCKS ||
      launch->blocks % launch->cluster)
    return "the grid is not made of whole clusters";
  if (launch->shared_bytes > 227 << 10) return "no GPU has that much shared memory";

  static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&turn);
  emu.entry = kernel->entry;
  emu.launch = *launch;
  const char *failure = emu_run_grid();
  pthread_mutex_unlock(&turn);
  return failure;
}

unsigned emu_thread_index(void) { return emu.self->index; }
unsigned emu_block_index(void) { return emu.self->block->index; }
unsigned emu_block_size(void) { return emu.launch.threads; }
unsigned emu_grid_size(void) { return emu.launch.blocks; }
char *emu_shared_memory(void) { return emu.self->block->shared; }
unsigned emu_shared_address(const void *at) { return (uintptr_t)at % SHARED_WINDOW; }
void emu_grid_wait(void) { emu.self->waited_for_grid = true; }

void emu_set_conditional(unsigned long long handle, unsigned value) {
  REQUIRE(emu.launch.set_conditional, "a condition is set outside a graph");
  emu.launch.set_conditional(handle, value);
}
