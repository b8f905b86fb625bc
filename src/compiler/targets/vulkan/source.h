// One Vulkan kernel's GLSL: definitions, the dialect, a kernel template, and printed code.
#ifndef RP_TARGETS_VULKAN_SOURCE_H
#define RP_TARGETS_VULKAN_SOURCE_H

#include "compiler/codegen/epilogue.h"
#include "compiler/codegen/operand.h"
#include "compiler/targets/menu.h"
#include "compiler/targets/vulkan/spirv.h"

typedef struct rp_glsl {
  rp_emitter *emitter;
  rp_printer body;
  rp_text definitions, functions;
  const char *templates[3];
  int64_t blocks;
  size_t operands; // Of a tuned kernel: how many arguments its loaders use. They come first.
  bool matrices, matrix_operations;
} rp_glsl;

extern const char rp_source_glsl_scalar[], rp_source_glsl_math[], rp_source_glsl_tile[],
    rp_source_glsl_product[], rp_source_glsl_attention[], rp_source_glsl_softmax_patch[],
    rp_source_glsl_softmax_registers[], rp_source_glsl_routines[];

void rp_glsl_begin(rp_glsl *s, rp_emitter *e, rp_draft *step);
void rp_glsl_define(rp_glsl *s, const char *name, int64_t value);
// Gives the step its grid and its kernel, still as source. It refuses what the target cannot do.
void rp_glsl_end(rp_glsl *s, const char *name);

// For kernels/glsl_tile.glsl. A block has `lines` by `width` results at a time. It fills in the
// epilogue's lanes and passes, so the step has its threads. Its loaders are printed already.
void rp_glsl_use_tiles(rp_glsl *s, const char *kernel, int64_t groups, rp_epilogue *epilogue,
                       int lines, int width);
// Between these, `p` prints the body of a function that a template has declared.
void rp_glsl_begin_function(const rp_glsl *s, rp_printer *p);
void rp_glsl_end_function(rp_glsl *s, const rp_printer *p, const char *heading);
// Prints `Words load_<letter>(row, group)`, which is asked for `groups` groups of a row, and
// defines DOWN_<LETTER>.
void rp_glsl_print_loader(rp_glsl *s, const rp_operand *o, char letter, int64_t groups);

// Each drafts the steps of one node. The first is false if its kernel does not suit the node.
bool rp_vulkan_product(rp_emitter *e, rp_node *node);
void rp_vulkan_plain(rp_emitter *e, const rp_node *node);
void rp_vulkan_attention(rp_emitter *e, const rp_node *node);
void rp_vulkan_routine(rp_emitter *e, const rp_routine *routine, rp_draft *step);
bool rp_vulkan_takes_attention(rp_emitter *e, const rp_node *node);

#endif
