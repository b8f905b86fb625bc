// What a back end gives the runtime. Arguments are validated above this interface, programs have
// passed rp_program_verify, and one thread calls a queue at a time. Any threads may call a GPU at
// once, each with its own queues and modules. One thread runs on a host device at a time.
//
// A device that computes in host memory implements `run` and takes rp_host_queue as its queue,
// which gives it memory, recordings and submissions that do not block.
#ifndef RP_RUNTIME_DEVICE_H
#define RP_RUNTIME_DEVICE_H

#include "program/program.h"
#include "reprise/device.h"

// A program's kernels, ready to run. Each back end casts it to a type of its own.
typedef struct rp_module rp_module;

// The first member of each back end's own device. The runtime fills it in after `open`.
struct rp_device {
  const struct rp_device_ops *ops;
  rp_device_info info;
  const void *space; // Devices of one index share memory if this is equal. `open` sets it, or not.
  bool abandoned;    // From now on, releasing anything frees its host memory and calls no driver.
};

typedef struct rp_device_options {
  uint32_t index;
  uint32_t threads;         // 0 means the physical cores.
  struct rp_faults *faults; // Or NULL. Once it is fatal, the device calls no driver.
} rp_device_options;

// Where a driver's own compiled kernels outlast the process. Any threads call it at once.
typedef struct rp_code_store {
  void *(*get)(void *user, const uint64_t key[2], size_t *bytes); // A copy to free, or NULL.
  void (*put)(void *user, const uint64_t key[2], const void *code, size_t bytes);
  void *user; // NULL means that there is no store.
} rp_code_store;

typedef struct rp_device_ops {
  // Fails with RP_ERROR_UNAVAILABLE, and the reason, if there is no device with this index.
  rp_status (*describe)(uint32_t index, rp_device_info *info);
  rp_status (*open)(const rp_device_options *options, rp_device **device);
  // Like `unload`, it frees host memory whatever else fails.
  void (*close)(rp_device *device);
  // Checks the kernels' code and prepares all that running needs, scratch memory included. The
  // program outlives the module.
  rp_status (*load)(rp_device *device, const rp_program *program, rp_module **module);
  // In its place, where the driver compiles what it loads.
  rp_status (*load_stored)(rp_device *device, const rp_program *program, rp_code_store store,
                           rp_module **module);
  void (*unload)(rp_device *device, rp_module *module);
  // Host devices only, and optional: shows a module its buffers, once, before its first run. It may
  // read the weights among them, which never change.
  rp_status (*adopt)(rp_device *device, rp_module *module, void *const *buffers);
  // Host devices only: runs `count` steps from `first` on, on the calling thread and the device's
  // pool, with no allocation. `buffers` has the address of each of the program's buffers, offset
  // included, and may differ from call to call. The calling thread may differ too.
  void (*run)(rp_device *device, rp_module *module, void *const *buffers, uint32_t *fault,
              uint32_t first, uint32_t count);
  const struct rp_queue_ops *queue;
} rp_device_ops;

extern const rp_device_ops rp_cpu_device, rp_cuda_device;
extern const struct rp_queue_ops rp_host_queue;

// Opens a device of this back end or, for RP_BACKEND_AUTO, of the best one present.
rp_status rp_device_create(rp_backend backend, const rp_device_options *options,
                           rp_device **device);
// The best back end present that the engine has a program for.
rp_status rp_device_choose(const rp_engine *engine, uint32_t index, uint32_t profile,
                           rp_backend *backend);

#endif
