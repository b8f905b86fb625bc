// A barrier costs more than most small steps do, so some are done by their neighbours.
#ifndef RP_TARGETS_VULKAN_MERGE_H
#define RP_TARGETS_VULKAN_MERGE_H

#include "compiler/targets/emit.h"

// For a graph whose thin products are plain sums already. Leaves it swept.
void rp_vulkan_merge_steps(rp_emitter *e);

#endif
