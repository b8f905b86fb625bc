#include "glslang/module.h"

#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>
#include <glslang/build_info.h>
#include <stdlib.h>
#include <string.h>

const int rp_glslang_version =
    GLSLANG_VERSION_MAJOR * 10000 + GLSLANG_VERSION_MINOR * 100 + GLSLANG_VERSION_PATCH;

__attribute__((constructor)) static void start(void) { glslang_initialize_process(); }

static bool link_shader(glslang_shader_t *shader, int messages, char **output, size_t *bytes) {
  glslang_program_t *program = glslang_program_create();
  glslang_program_add_shader(program, shader);
  bool linked = glslang_program_link(program, messages);
  if (linked) {
    glslang_program_SPIRV_generate(program, GLSLANG_STAGE_COMPUTE);
    *bytes = 4 * glslang_program_SPIRV_get_size(program);
    if ((*output = malloc(*bytes))) glslang_program_SPIRV_get(program, (unsigned *)*output);
  } else {
    *output = strdup(glslang_program_get_info_log(program));
  }
  glslang_program_delete(program);
  return linked && *output;
}

bool rp_glslang_compile(const char *source, char **output, size_t *bytes) {
  glslang_input_t input = {.language = GLSLANG_SOURCE_GLSL,
                           .stage = GLSLANG_STAGE_COMPUTE,
                           .client = GLSLANG_CLIENT_VULKAN,
                           .client_version = GLSLANG_TARGET_VULKAN_1_2,
                           .target_language = GLSLANG_TARGET_SPV,
                           .target_language_version = GLSLANG_TARGET_SPV_1_5,
                           .code = source,
                           .default_version = 450,
                           .default_profile = GLSLANG_NO_PROFILE,
                           .messages = GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT,
                           .resource = glslang_default_resource()};
  if (strstr(source, "#extension GL_NV_cooperative_matrix2")) {
    input.client_version = GLSLANG_TARGET_VULKAN_1_3;
    input.target_language_version = GLSLANG_TARGET_SPV_1_6;
  }
  glslang_shader_t *shader = glslang_shader_create(&input);
  bool done = glslang_shader_preprocess(shader, &input) && glslang_shader_parse(shader, &input);
  if (done)
    done = link_shader(shader, input.messages, output, bytes);
  else
    *output = strdup(glslang_shader_get_info_log(shader));
  glslang_shader_delete(shader);
  return done;
}
