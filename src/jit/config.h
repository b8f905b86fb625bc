// The runtime config as a context reads it.
#ifndef RP_JIT_CONFIG_H
#define RP_JIT_CONFIG_H

#include <stdbool.h>

#include "reprise/config.h"

enum { RP_CONFIG_COUNT = RP_CONFIG_WEIGHT_BUDGET + 1 };

struct rp_runtime_config {
  int64_t values[RP_CONFIG_COUNT];
  rp_cache *cache;
  void *stream;
  rp_allocator allocator;
  bool in_run; // The context is a segment, which a run of another creates.
};

extern const rp_runtime_config rp_default_config;

#endif
