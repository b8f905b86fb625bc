// Runs commands of `reprise` one after another in one process, which keeps a GPU open: the driver
// opens one slowly, and for one process at a time. The argument names the back end. Each line of
// the input is a request,
//
//   {"folder": ..., "stdout": FILE, "stderr": FILE, "share_kernels": true, "line": ["reprise",
//   ...]}
//
// and each line of the output is an exit status.
#include <getopt.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "reprise/reprise.h"

int __real_main(int argc, char **argv);
rp_status __real_rp_cache_create(size_t limit, rp_cache **cache);
void __real_rp_cache_destroy(rp_cache *cache);

static rp_cache *shared;
static int share_kernels;

rp_status __wrap_rp_cache_create(size_t limit, rp_cache **cache) {
  if (!share_kernels) return __real_rp_cache_create(limit, cache);
  *cache = shared;
  return RP_OK;
}

void __wrap_rp_cache_destroy(rp_cache *cache) {
  if (cache != shared) __real_rp_cache_destroy(cache);
}

static int serve(json_t *request) {
  const char *folder, *out, *errors;
  json_t *line;
  if (json_unpack(request, "{s:s, s:s, s:s, s:b, s:o}", "folder", &folder, "stdout", &out, "stderr",
                  &errors, "share_kernels", &share_kernels, "line", &line) ||
      chdir(folder) || !freopen(out, "w", stdout) || !freopen(errors, "w", stderr))
    abort();
  size_t count = json_array_size(line);
  char *words[count + 1];
  for (size_t i = 0; i <= count; i++) words[i] = (char *)json_string_value(json_array_get(line, i));
  optind = 0;
  int status = __real_main((int)count, words);
  fflush(NULL);
  return status;
}

int __wrap_main(int argc, char **argv) {
  int answers = dup(STDOUT_FILENO);
  rp_device *held = NULL;
  // Each command tells of a failure itself.
  rp_device_open(argc > 1 && !strcmp(argv[1], "vulkan") ? RP_BACKEND_VULKAN : RP_BACKEND_CUDA, 0,
                 &held);
  if (__real_rp_cache_create(0, &shared) != RP_OK) abort();
  for (json_t *request; (request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL));) {
    dprintf(answers, "%d\n", serve(request));
    json_decref(request);
  }
  __real_rp_cache_destroy(shared);
  rp_device_close(held);
  return 0;
}
