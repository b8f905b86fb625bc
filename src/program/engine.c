// Reads an engine or its companion: checks every byte, then makes views of the sections.
#include "program/engine.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "base/status.h"
#include "program/file.h"
#include "program/format.h"
#include "program/target.h"

typedef struct mapping {
  struct mapping *next;
  const void *data;
  size_t bytes;
} mapping;

struct rp_engine {
  rp_hash identity;
  rp_entry *entries;
  rp_source *sources;
  size_t entry_count, source_count;
  size_t foreign_count; // Programs of another release.
  mapping *mappings;
};

typedef struct {
  const char *data;
  size_t bytes, directory;
  rp_file_header header;
} container;

static rp_section section_at(const container *c, size_t index) {
  rp_section section;
  memcpy(&section, c->data + c->directory + index * sizeof section, sizeof section);
  return section;
}

static rp_status damaged(const char *part) {
  return rp_fail(RP_ERROR_FORMAT, "it is damaged (%s): copy or build it again", part);
}

static rp_status check_header(container *c) {
  rp_file_header *h = &c->header;
  if (c->bytes < sizeof h->magic || memcmp(c->data, RP_MAGIC, sizeof h->magic)) {
    const char *kind = rp_foreign_kind(c->data, c->bytes);
    return kind ? rp_fail(RP_ERROR_FORMAT, "it is not a Reprise engine: it is %s", kind)
                : rp_fail(
                      RP_ERROR_FORMAT,
                      "it is not a Reprise engine: `reprise build` makes one from an ONNX model");
  }
  if (c->bytes < sizeof *h) return damaged("its header is cut short");
  memcpy(h, c->data, sizeof *h);
  if (!rp_hash_equal(h->hash, rp_hash_of(h, offsetof(rp_file_header, hash))))
    return damaged("its header fails its checksum");
  if (h->version != RP_CONTAINER_VERSION)
    return rp_fail(RP_ERROR_UNSUPPORTED, "its format is version %u, and this Reprise reads %d",
                   h->version, RP_CONTAINER_VERSION);
  if (h->bytes != c->bytes)
    return rp_fail(RP_ERROR_FORMAT, "it is %s, with %zu bytes of %zu: copy or build it again",
                   c->bytes < h->bytes ? "cut short" : "too long", c->bytes, (size_t)h->bytes);
  if (h->section_count > (c->bytes - sizeof *h) / sizeof(rp_section))
    return damaged("its directory is too large");
  c->directory = c->bytes - h->section_count * sizeof(rp_section);
  if (!rp_hash_equal(h->directory, rp_hash_of(c->data + c->directory, c->bytes - c->directory)))
    return damaged("its directory fails its checksum");
  return RP_OK;
}

static rp_status check_sections(const container *c) {
  size_t end = sizeof c->header;
  for (size_t i = 0;; i++) {
    size_t start = (size_t)rp_round_up((int64_t)end, RP_SLOT_ALIGNMENT);
    if (start > c->directory) return damaged("a section is out of place");
    for (; end < start; end++)
      if (c->data[end]) return damaged("its padding is not zero");
    if (i == c->header.section_count)
      return end == c->directory ? RP_OK : damaged("its directory is out of place");
    rp_section s = section_at(c, i);
    if (s.offset != start || s.bytes > c->directory - start)
      return damaged("a section is out of place");
    if (!rp_hash_equal(s.hash, rp_hash_of(c->data + start, s.bytes)))
      return damaged("a section fails its checksum");
    end = start + s.bytes;
  }
}

// Weights are shared by their hashes, so each must be exactly one section.
static bool has_weight(const container *c, const rp_weight *weight) {
  size_t low = 0, high = c->header.section_count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (section_at(c, middle).offset < weight->offset)
      low = middle + 1;
    else
      high = middle;
  }
  // Empty sections share their offset with the next.
  for (rp_section s; low < c->header.section_count; low++) {
    if ((s = section_at(c, low)).offset != weight->offset) break;
    if (s.bytes == weight->bytes && !memcmp(&s.hash, weight->hash, sizeof s.hash)) return true;
  }
  return false;
}

static rp_tensor_info describe_port(const rp_program *program, const rp_port *port) {
  rp_tensor_info info = {.tensor = rp_port_tensor(program, port),
                         .direction = (rp_direction)port->direction,
                         .bytes = port->bytes,
                         .alignment = RP_PORT_ALIGNMENT,
                         .placement =
                             port->required.bytes ? RP_PLACEMENT_PINNED : RP_PLACEMENT_DEVICE,
                         .data_dependent = port->shape_port != RP_NONE,
                         .state = (int)port->state - 1,
                         .growing_axis = port->length_port ? (int)port->axis : -1};
  uint64_t stride = 1;
  for (int d = info.tensor.rank; d--; stride *= (uint64_t)port->dims[d])
    info.strides[d] = (int64_t)stride;
  return info;
}

rp_status rp_entry_describe(rp_entry *entry) {
  const rp_program *p = &entry->program;
  rp_tensor_info *tensors = calloc((size_t)p->port_count + 1, sizeof *tensors);
  if (!tensors) return rp_fail(RP_ERROR_MEMORY, "out of memory for a program's tensors");
  entry->info = (rp_program_info){.target = p->target,
                                  .precision = p->precision,
                                  .profile = p->profile,
                                  .tensors = tensors,
                                  .step_count = p->step_count,
                                  .arena_bytes = p->arena_bytes};
  for (uint32_t i = 0, visible = rp_program_visible_ports(p); i < p->port_count; i++) {
    tensors[i] = describe_port(p, &p->ports[i]);
    if (i >= visible) continue;
    if (tensors[i].direction == RP_DIRECTION_INPUT)
      entry->info.input_count++;
    else
      entry->info.output_count++;
  }
  for (uint32_t i = 0; i < p->weight_count; i++) entry->info.weight_bytes += p->weights[i].bytes;
  return RP_OK;
}

static rp_status read_entry(const container *c, rp_section section, rp_entry *entry) {
  const char *data = c->data + section.offset;
  if ((uintptr_t)data % 64) {
    if (posix_memalign(&entry->aligned_copy, 64, section.bytes + 1))
      return rp_fail(RP_ERROR_MEMORY, "out of memory for a program");
    data = memcpy(entry->aligned_copy, data, section.bytes);
  }
  const rp_program *p = &entry->program;
  RP_TRY(rp_program_decode(data, section.bytes, &entry->program));
  entry->file = c->data;
  for (uint32_t i = 0; i < p->weight_count; i++)
    if (!has_weight(c, &p->weights[i])) return damaged("a program's weight is missing");
  return rp_entry_describe(entry);
}

static void drop_entries(rp_engine *e, size_t keep) {
  for (; e->entry_count > keep; e->entry_count--) {
    free((void *)e->entries[e->entry_count - 1].info.tensors);
    free(e->entries[e->entry_count - 1].aligned_copy);
  }
}

static rp_status read_programs(rp_engine *e, const container *c) {
  for (size_t i = 0; i < c->header.section_count; i++) {
    rp_section section = section_at(c, i);
    if (section.kind != RP_SECTION_PROGRAM) continue;
    if (section.version != RP_PROGRAM_VERSION) {
      e->foreign_count++;
      continue;
    }
    rp_entry *grown = reallocarray(e->entries, e->entry_count + 1, sizeof *grown);
    if (!grown) return rp_fail(RP_ERROR_MEMORY, "out of memory for the engine's programs");
    e->entries = grown;
    grown[e->entry_count] = (rp_entry){0};
    RP_TRY(read_entry(c, section, &grown[e->entry_count++]));
  }
  return RP_OK;
}

static rp_status read_sources(rp_engine *e, const container *c) {
  if (!(e->sources = calloc(c->header.section_count + 1, sizeof *e->sources)))
    return rp_fail(RP_ERROR_MEMORY, "out of memory for the engine's sources");
  for (size_t i = 1; i < c->header.section_count; i++) {
    rp_section name = section_at(c, i - 1), data = section_at(c, i);
    if (data.kind != RP_SECTION_SOURCE) continue;
    if (name.kind != RP_SECTION_NAME || !name.bytes || c->data[name.offset + name.bytes - 1])
      return damaged("a source has no name");
    e->sources[e->source_count++] =
        (rp_source){c->data + name.offset, c->data + data.offset, data.bytes};
  }
  return RP_OK;
}

static rp_status read_container(rp_engine *e, const void *data, size_t bytes, bool companion) {
  container c = {.data = data, .bytes = bytes};
  RP_TRY(check_header(&c));
  if (c.header.companion != companion)
    return rp_fail(RP_ERROR_FORMAT, companion ? "it is an engine, not a companion file"
                                              : "it is a companion file: open its engine first");
  if (companion && !rp_hash_equal(c.header.identity, e->identity))
    return rp_fail(RP_ERROR_FORMAT, "it was built for another engine: build both together");
  RP_TRY(check_sections(&c));
  e->identity = c.header.identity;
  if (!companion) RP_TRY(read_sources(e, &c));
  size_t before = e->entry_count;
  rp_status status = read_programs(e, &c);
  if (status != RP_OK) drop_entries(e, before);
  return status;
}

static rp_status add_bytes(rp_engine *e, const char *name, const void *data, size_t bytes,
                           bool companion) {
  rp_status status = read_container(e, data, bytes, companion);
  return status == RP_OK ? RP_OK : rp_fail(status, "%s: %s", name, rp_error_message());
}

static rp_status add_file(rp_engine *e, const char *path, bool companion) {
  mapping *m = calloc(1, sizeof *m);
  if (!m) return rp_fail(RP_ERROR_MEMORY, "out of memory to open %s", path);
  rp_status status = rp_read_file(path, (rp_reading){.magic = RP_MAGIC}, &m->data, &m->bytes);
  if (status == RP_OK) status = add_bytes(e, path, m->data, m->bytes, companion);
  if (status == RP_OK) {
    m->next = e->mappings;
    e->mappings = m;
  } else {
    rp_unmap_file(m->data, m->bytes);
    free(m);
  }
  return status;
}

static rp_status open_engine(const char *path, const void *data, size_t bytes, rp_engine **engine) {
  if (!engine || (!path && !data))
    return rp_fail(RP_ERROR_ARGUMENT, "opening an engine needs a file or bytes, and a result");
  rp_engine *e = calloc(1, sizeof *e);
  if (!e) return rp_fail(RP_ERROR_MEMORY, "out of memory for an engine");
  rp_status status =
      path ? add_file(e, path, false) : add_bytes(e, "the engine", data, bytes, false);
  if (status != RP_OK) rp_engine_destroy(e);
  *engine = status == RP_OK ? e : NULL;
  return status;
}

rp_status rp_engine_open(const char *path, rp_engine **engine) {
  return open_engine(path, NULL, 0, engine);
}

rp_status rp_engine_open_bytes(const void *data, size_t bytes, rp_engine **engine) {
  return open_engine(NULL, data, bytes, engine);
}

rp_status rp_engine_add_companion(rp_engine *e, const char *path) {
  if (!e || !path) return rp_fail(RP_ERROR_ARGUMENT, "a companion needs an engine and a path");
  return add_file(e, path, true);
}

rp_status rp_engine_add_companion_bytes(rp_engine *e, const void *data, size_t bytes) {
  if (!e || !data) return rp_fail(RP_ERROR_ARGUMENT, "a companion needs an engine and bytes");
  return add_bytes(e, "the companion", data, bytes, true);
}

void rp_engine_destroy(rp_engine *e) {
  if (!e) return;
  drop_entries(e, 0);
  for (mapping *m = e->mappings, *next; m; m = next) {
    next = m->next;
    rp_unmap_file(m->data, m->bytes);
    free(m);
  }
  free(e->entries);
  free(e->sources);
  free(e);
}

size_t rp_engine_profile_count(const rp_engine *e) {
  size_t count = 0;
  for (size_t i = 0; i < rp_engine_program_count(e); i++)
    if (e->entries[i].program.profile >= count) count = e->entries[i].program.profile + 1;
  return count;
}

size_t rp_engine_program_count(const rp_engine *e) { return e ? e->entry_count : 0; }
bool rp_engine_is_stale(const rp_engine *e) { return e && e->foreign_count; }
size_t rp_engine_source_count(const rp_engine *e) { return e ? e->source_count : 0; }
const rp_entry *rp_engine_entry(const rp_engine *e, size_t index) { return &e->entries[index]; }

const rp_program_info *rp_engine_program(const rp_engine *e, size_t index) {
  return index < rp_engine_program_count(e) ? &e->entries[index].info : NULL;
}

const rp_source *rp_engine_source(const rp_engine *e, size_t index) {
  return index < rp_engine_source_count(e) ? &e->sources[index] : NULL;
}

const rp_source *rp_engine_find_source(const rp_engine *e, const char *name) {
  for (size_t i = 0; i < e->source_count; i++)
    if (!strcmp(e->sources[i].name, name)) return &e->sources[i];
  return NULL;
}

// The newest architecture wins, or the one with cooperative matrices, and then the nearest number
// of multiprocessors.
static int64_t fitness(const rp_target *device, const rp_target *program) {
  return ((int64_t)(program->architecture % 1024 + !!program->matrix[0]) << 32) -
         llabs((long long)device->multiprocessors - program->multiprocessors);
}

rp_status rp_engine_select(const rp_engine *e, const rp_target *device, uint32_t profile,
                           size_t *program) {
  if (!e || !device || !program)
    return rp_fail(RP_ERROR_ARGUMENT, "selecting a program needs an engine, a target and a result");
  if (e->entry_count && profile >= rp_engine_profile_count(e))
    return rp_fail(RP_ERROR_ARGUMENT, "there is no profile %u: the engine has %zu", profile,
                   rp_engine_profile_count(e));
  const rp_entry *best = NULL;
  char reasons[1024] = "", name[16];
  for (const rp_entry *entry = e->entries; entry && entry < e->entries + e->entry_count; entry++) {
    if (entry->program.profile != profile) continue;
    const rp_target *target = &entry->program.target;
    const char *lack = rp_target_lack(device, target);
    size_t used = strlen(reasons);
    if (lack)
      snprintf(reasons + used, sizeof reasons - used, "; the one for %s needs %s",
               rp_target_name(target, name), lack);
    else if (!best || fitness(device, target) > fitness(device, &best->program.target))
      best = entry;
  }
  rp_target_name(device, name);
  if (!best)
    return rp_fail(RP_ERROR_UNSUPPORTED,
                   "the engine has no program for %s%s%s. Make one with `reprise build ENGINE.rpe "
                   "--target %s -o NEW.rpe`",
                   name, reasons,
                   e->foreign_count  ? "; it was built by another release of Reprise"
                   : !e->entry_count ? "; its programs are in a companion file"
                                     : "",
                   name);
  *program = (size_t)(best - e->entries);
  return RP_OK;
}
