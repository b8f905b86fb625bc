// The files behind a model: mapping them, and confining external data.
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/onnx/lower.h"
#include "compiler/onnx/proto.h"
#include "program/engine.h"
#include "program/file.h"

typedef struct rp_mapping {
  const struct rp_mapping *next;
  const char *path;
  const void *data;
  struct stat about;
} rp_mapping;

static void unmap(void *resource) {
  const rp_mapping *mapping = resource;
  rp_unmap_file(mapping->data, (size_t)mapping->about.st_size);
}

static rp_bytes map(rp_arena *arena, const char *path, rp_mapping *mapping) {
  rp_throw_if(arena, rp_map_file(path, &mapping->data, &mapping->about));
  rp_arena_defer(arena, unmap, mapping);
  return (rp_bytes){mapping->data ? mapping->data : "", (size_t)mapping->about.st_size};
}

rp_bytes rp_file_bytes(rp_arena *arena, const char *path) {
  return map(arena, path, RP_NEW(arena, rp_mapping, 1));
}

static const char *folder_of(rp_arena *arena, const char *path) {
  return dirname(rp_arena_format(arena, "%s", path));
}

static const char *resolved(rp_arena *arena, const char *path) {
  char real[PATH_MAX];
  if (!realpath(path, real)) rp_throw(arena, RP_ERROR_IO, "cannot open %s: %m", path);
  return rp_arena_format(arena, "%s", real);
}

rp_bytes rp_file_of_model(rp_model *model, const char *path) {
  rp_arena *arena = &model->arena;
  rp_mapping *mapping = RP_NEW(arena, rp_mapping, 1);
  rp_bytes bytes = map(arena, path, mapping);
  if (!mapping->about.st_nlink) return bytes;
  mapping->path = resolved(arena, path);
  mapping->next = model->mappings;
  model->mappings = mapping;
  return bytes;
}

void rp_model_require_unchanged(rp_arena *arena, const rp_model *model) {
  for (const rp_mapping *m = model->mappings; m; m = m->next)
    if (rp_file_was_overwritten(m->path, &m->about))
      rp_throw(arena, RP_ERROR_IO,
               "'%s' was overwritten after the model was loaded from it: load the model again",
               m->path);
}

static bool is_under(const char *path, const char *folder) {
  size_t length = strlen(folder);
  return !strncmp(path, folder, length) && (path[length] == '/' || !strcmp(folder, "/"));
}

static bool climbs(rp_arena *arena, const char *location) {
  return location[0] == '/' || strstr(rp_arena_format(arena, "/%s/", location), "/../");
}

static _Noreturn void outside(rp_arena *arena, const char *location) {
  rp_throw(arena, RP_ERROR_FORMAT,
           "its external data '%s' leads outside the model's folder. Put the data in that folder "
           "and name it by a relative path",
           location);
}

rp_bytes rp_file_stored(rp_model *model, const char *name) {
  const rp_source *source = rp_engine_find_source(model->engine, name);
  if (!source) rp_throw(&model->arena, RP_ERROR_FORMAT, "the engine does not hold '%s'", name);
  return (rp_bytes){source->data, source->bytes};
}

static rp_bytes map_external(rp_model *model, const char *location) {
  rp_arena *arena = &model->arena;
  const char *folder = folder_of(arena, model->path);
  const char *real = resolved(arena, rp_arena_format(arena, "%s/%s", folder, location));
  // In a Hugging Face download, the model and its data are both links into one folder of blobs.
  const char *blobs = folder_of(arena, resolved(arena, model->path));
  if (!is_under(real, resolved(arena, folder)) && strcmp(folder_of(arena, real), blobs) != 0)
    outside(arena, location);
  return rp_file_of_model(model, real);
}

rp_bytes rp_file_external(rp_model *model, const char *location) {
  const rp_bytes *known = rp_named(&model->external, location);
  if (known) return *known;
  rp_arena *arena = &model->arena;
  if (climbs(arena, location)) outside(arena, location);
  rp_bytes bytes = model->engine ? rp_file_stored(model, location) : map_external(model, location);
  rp_name(&model->external, location, rp_arena_copy(arena, &bytes, 1, sizeof bytes));
  RP_PUSH(arena, model->files, (rp_onnx_file){location, bytes});
  return bytes;
}
