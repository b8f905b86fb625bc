// Every call that can fail returns a status. The library never aborts, exits or prints.
#ifndef REPRISE_STATUS_H
#define REPRISE_STATUS_H

#define RP_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum rp_status {
  RP_OK = 0,
  RP_ERROR_ARGUMENT,    // A wrong argument, shape or input. Nothing was changed.
  RP_ERROR_STATE,       // The object cannot take this call now. Nothing was changed.
  RP_ERROR_IO,          // A file could not be read or written.
  RP_ERROR_FORMAT,      // A file is damaged, or is not what it should be.
  RP_ERROR_UNSUPPORTED, // Valid, but outside what Reprise or the target can do.
  RP_ERROR_MEMORY,      // Host or device memory ran out.
  RP_ERROR_UNAVAILABLE, // A driver, a device or NVRTC is missing.
  RP_ERROR_DEVICE,      // The driver reported an error.
  RP_ERROR_FAULT,       // A kernel set the fault word: the run's outputs are invalid.
  RP_ERROR_BUSY,        // Another call or an earlier run is still in progress.
  RP_ERROR_LATE,        // A run passed its deadline.
  RP_ERROR_INTERNAL,    // A bug in Reprise.
  RP_ERROR_FATAL,   // The fault record is fatal, so the call did nothing. rp_faults_cause says why.
  RP_ERROR_STOPPED, // The caller's `stop` asked for it. No file was changed.
  RP_ERROR_PLUGIN,  // A plugin failed, or broke its contract.
} rp_status;

// The message of the last call on this thread that failed, valid until the next one fails.
RP_API const char *rp_error_message(void);

// Of the library that is loaded, as "0.1.0".
RP_API const char *rp_version(void);

#ifdef __cplusplus
}
#endif
#endif
