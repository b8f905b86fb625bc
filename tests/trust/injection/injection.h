// Runs a job again and again, and each time fails the next of its attempts: allocations (memory of
// the host and the device, mappings, threads, and those that jansson makes for us), calls to the
// file system, and calls to the stand-in CUDA driver or to Vulkan. The job must say so, or else
// give the right result, and either way leave nothing behind.
#ifndef TESTS_INJECTION_H
#define TESTS_INJECTION_H

#include "runtime/fixture.h"

// A cmocka test of a function that takes nothing and gives a status.
#define JOB(job)                                                                                   \
  { #job, injection_sweep, .initial_state = job }
void injection_sweep(void **job);
// In a job: makes the call unless `status` is a failure already.
#define STEP(call) (void)(status == RP_OK && (status = (call)))

// Reaches the driver through a device, which must stay open.
void injection_attach(rp_device *device);

// What a job may say of itself. It is forgotten when the job ends.
extern struct injection_notes {
  rp_faults
      *faults;      // If set, one more sweep makes it fatal in each driver call, as a watchdog may.
  bool abandoned;   // A fatal fault has left things with the driver.
  bool paused;      // Nothing fails meanwhile.
  bool plugin;      // A failure may be a plugin's.
  bool named_files; // The file system has no O_TMPFILE.
  void (*before_reading)(void); // If set, it is called before each read of a file.
} injection_notes;

// The rest is between the files here.
typedef enum attempt { ALLOCATION, FILE_CALL, DRIVER_CALL } attempt;
// Counts an attempt, and says whether it is to fail.
bool injection_strikes(attempt kind);
void injection_watch_host(void);
// Host memory, mappings, pools and open files that are left since then.
size_t injection_host_leaks(void);
long injection_held_by_driver(void);

#endif
