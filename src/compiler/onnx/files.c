// The files behind a model: reading them, and confining external data.
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/onnx/lower.h"
#include "compiler/onnx/proto.h"
#include "program/engine.h"
#include "program/file.h"

// Of a model's files, this much is kept in memory, and the rest in scratch files.
enum { MOST_IN_MEMORY = 1 << 30 };

static void release(void *bytes) {
  rp_unmap_file(((rp_bytes *)bytes)->data, ((rp_bytes *)bytes)->size);
}

static rp_bytes read_whole(rp_arena *arena, const char *path, rp_reading how) {
  rp_bytes *file = RP_NEW(arena, rp_bytes, 1);
  const void *data;
  rp_throw_if(arena, rp_read_file(path, how, &data, &file->size));
  file->data = data;
  rp_arena_defer(arena, release, file);
  return data ? *file : (rp_bytes){(const void *)"", 0};
}

rp_bytes rp_file_bytes(rp_arena *arena, const char *path) {
  return read_whole(arena, path, (rp_reading){0});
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
  int64_t room = MOST_IN_MEMORY;
  RP_EACH (file, model->files) room -= (int64_t)file->bytes.size;
  const char *magic = model->files.count ? NULL : RP_MODEL_START;
  rp_bytes bytes = read_whole(arena, path, (rp_reading){magic, true, (size_t)rp_max(room, 1)});
  char real[PATH_MAX]; // A scratch file has no path.
  if (realpath(path, real)) RP_PUSH(arena, model->paths, rp_arena_format(arena, "%s", real));
  return bytes;
}

const char *rp_model_file(const rp_model *model, size_t index) {
  return model && index < model->paths.count ? model->paths.items[index] : NULL;
}

void rp_model_protect(rp_arena *arena, const rp_model *model, const char *result) {
  char real[PATH_MAX];
  if (!result || !realpath(result, real)) return;
  RP_EACH (path, model->paths)
    if (!strcmp(*path, real))
      rp_throw(arena, RP_ERROR_ARGUMENT,
               "writing '%s' would overwrite a file of the model: name another", result);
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

static rp_bytes read_external(rp_model *model, const char *location) {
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
  rp_bytes bytes = model->engine ? rp_file_stored(model, location) : read_external(model, location);
  rp_name(&model->external, location, rp_arena_copy(arena, &bytes, 1, sizeof bytes));
  RP_PUSH(arena, model->files, (rp_onnx_file){location, bytes});
  return bytes;
}
