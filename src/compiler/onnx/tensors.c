// TensorProto: reading its several encodings, and files that hold one.
#include <pb_encode.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/onnx/proto.h"
#include "program/file.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX data is used where it lies");

enum {
  DIMS = 1,
  DATA_TYPE,
  SEGMENT,
  FLOAT_DATA,
  INT32_DATA,
  INT64_DATA = 7,
  NAME,
  RAW_DATA,
  DOUBLE_DATA,
  UINT64_DATA,
  EXTERNAL_DATA = 13,
  DATA_LOCATION,
};
enum { MAX_SPARSE_BYTES = 1 << 30 };

const char *rp_onnx_type_name(int64_t type) {
  if (type == 8) return "string";
  if (type == 14 || type == 15) return type == 14 ? "complex64" : "complex128";
  return rp_dtype_name(type == (int)type ? (rp_dtype)type : RP_DTYPE_NONE);
}

static void read_dims(rp_fields *f, rp_tensor *tensor) {
  for (uint64_t size; rp_field_take(f, PB_WT_VARINT, &size);) {
    if (tensor->rank == RP_MAX_RANK)
      rp_throw(f->arena, RP_ERROR_UNSUPPORTED, "a tensor passes the limit of %d axes", RP_MAX_RANK);
    tensor->dims[tensor->rank++] = (int64_t)size;
  }
}

static size_t bytes_of(rp_arena *arena, const rp_tensor *tensor) {
  size_t bytes;
  if (rp_tensor_bytes(tensor, &bytes) != RP_OK) rp_throw_if(arena, RP_ERROR_FORMAT);
  return bytes;
}

static _Noreturn void wrong_amount(rp_arena *arena, const rp_tensor *tensor) {
  rp_throw(arena, RP_ERROR_FORMAT,
           "tensor '%s' does not hold the %zu bytes that its type and shape need", tensor->name,
           bytes_of(arena, tensor));
}

// Elements stored as a repeated number. Each number is one element, or one byte of packed ones.
static const void *read_numbers(rp_fields f, const rp_tensor *tensor, size_t bytes) {
  rp_dtype type = tensor->type;
  uint32_t field = type == RP_F32                     ? FLOAT_DATA
                   : type == RP_F64                   ? DOUBLE_DATA
                   : type == RP_I64                   ? INT64_DATA
                   : type == RP_U32 || type == RP_U64 ? UINT64_DATA
                                                      : INT32_DATA;
  pb_wire_type_t wire = type == RP_F32 ? PB_WT_32BIT : type == RP_F64 ? PB_WT_64BIT : PB_WT_VARINT;
  size_t size = (size_t)rp_ceil_div(rp_dtype_bits(type), 8), filled = 0;
  if (bytes / size > f.rest.size) wrong_amount(f.arena, tensor);
  char *data = NULL;
  while (rp_fields_next(&f)) {
    if (f.number != field) continue;
    if (!data && wire != PB_WT_VARINT && f.content.size == bytes) return f.content.data;
    if (!data) data = rp_arena_alloc(f.arena, bytes, 1);
    for (uint64_t bits; rp_field_take(&f, wire, &bits); filled += size) {
      if (filled == bytes) wrong_amount(f.arena, tensor);
      memcpy(data + filled, &bits, size);
    }
  }
  if (filled != bytes) wrong_amount(f.arena, tensor);
  return data ? data : "";
}

typedef struct {
  rp_model *model;
  const char *location, *offset, *length;
  size_t bytes;
  const void *data;
} external;

static void read_external_entry(rp_fields f, external *e) {
  const char *key = "", *value = "";
  while (rp_fields_next(&f))
    if (f.number <= 2) *(f.number == 1 ? &key : &value) = rp_field_text(&f);
  if (!strcmp(key, "location")) e->location = value;
  if (!strcmp(key, "offset")) e->offset = value;
  if (!strcmp(key, "length")) e->length = value;
}

static size_t size_from(rp_arena *arena, const char *text) {
  char *end;
  long long size = strtoll(text, &end, 10);
  if (end == text || *end || size < 0)
    rp_throw(arena, RP_ERROR_FORMAT, "'%s' is no offset or length of external data", text);
  return (size_t)size;
}

static void find_external(void *context) {
  external *e = context;
  rp_arena *arena = &e->model->arena;
  if (!e->location) rp_throw(arena, RP_ERROR_FORMAT, "its external data has no location");
  rp_bytes file = rp_file_external(e->model, e->location);
  size_t offset = e->offset ? size_from(arena, e->offset) : 0;
  size_t length = e->length ? size_from(arena, e->length) : 0;
  if (length && length != e->bytes)
    rp_throw(arena, RP_ERROR_FORMAT, "it has %zu bytes in '%s', but its type and shape need %zu",
             length, e->location, e->bytes);
  // A pointer is longer than a small tensor, so its size alone would not give it away.
  const char *foreign = rp_foreign_kind(file.data, file.size);
  if (foreign && strstr(foreign, "LFS"))
    rp_throw(arena, RP_ERROR_FORMAT, "'%s' is %s", e->location, foreign);
  if (offset > file.size || e->bytes > file.size - offset)
    rp_throw(arena, RP_ERROR_FORMAT,
             "it needs %zu bytes at offset %zu of '%s', which is cut short at %zu. Download or "
             "export that file again",
             e->bytes, offset, e->location, file.size);
  e->data = file.data + offset;
}

rp_tensor *rp_read_tensor(rp_fields message, rp_model *model) {
  rp_arena *arena = message.arena;
  rp_tensor *tensor = RP_NEW(arena, rp_tensor, 1);
  tensor->name = "";
  rp_bytes raw = {0};
  external outside = {.model = model};
  bool is_external = false;
  for (rp_fields f = message; rp_fields_next(&f);) switch (f.number) {
    case DIMS: read_dims(&f, tensor); break;
    case DATA_TYPE: tensor->type = (rp_dtype)rp_field_int(&f); break;
    case SEGMENT: rp_throw(arena, RP_ERROR_UNSUPPORTED, "tensors in segments are not supported");
    case NAME: tensor->name = rp_field_text(&f); break;
    case RAW_DATA: raw = rp_field_bytes(&f); break;
    case EXTERNAL_DATA: read_external_entry(rp_field_message(&f), &outside); break;
    case DATA_LOCATION: is_external = rp_field_int(&f); break;
    default: break;
    }
  if (!rp_dtype_bits(tensor->type)) return tensor;
  size_t bytes = outside.bytes = bytes_of(arena, tensor);
  if (is_external && bytes) {
    if (!model) rp_throw(arena, RP_ERROR_UNSUPPORTED, "its data is in another file");
    rp_status status = rp_arena_try(arena, find_external, &outside);
    if (status != RP_OK)
      rp_throw(arena, status, "tensor '%s': %s", tensor->name, rp_error_message());
    tensor->data = outside.data;
  } else if (raw.size) {
    if (raw.size != bytes) wrong_amount(arena, tensor);
    tensor->data = raw.data;
  } else {
    tensor->data = read_numbers(message, tensor, bytes);
  }
  return tensor;
}

// Where entry `k` goes. Indices are either flat positions or a coordinate for each axis.
static size_t sparse_position(rp_arena *arena, const rp_tensor *dense, const rp_tensor *indices,
                              int64_t k, int64_t elements) {
  int width = indices->rank == 1 ? 1 : dense->rank;
  int64_t position = 0;
  for (int d = 0; d < width; d++) {
    int64_t index, size = indices->rank == 1 ? elements : dense->dims[d];
    memcpy(&index, (const char *)indices->data + (k * width + d) * 8, 8);
    if (index < 0 || index >= size)
      rp_throw(arena, RP_ERROR_FORMAT, "sparse tensor '%s' has an index out of range", dense->name);
    position = position * size + index;
  }
  return (size_t)position;
}

rp_tensor *rp_read_sparse_tensor(rp_fields f, rp_model *model) {
  rp_arena *arena = f.arena;
  rp_tensor *dense = RP_NEW(arena, rp_tensor, 1);
  const rp_tensor *values = NULL, *indices = NULL;
  while (rp_fields_next(&f)) {
    if (f.number <= 2)
      *(f.number == 1 ? &values : &indices) = rp_read_tensor(rp_field_message(&f), model);
    if (f.number == 3) read_dims(&f, dense);
  }
  if (!values || !indices || values->rank != 1 || indices->type != RP_I64 ||
      indices->dims[0] != values->dims[0] ||
      !(indices->rank == 1 || (indices->rank == 2 && indices->dims[1] == dense->rank)))
    rp_throw(arena, RP_ERROR_FORMAT, "a sparse tensor's values and indices do not agree");
  dense->name = values->name;
  dense->type = values->type;
  size_t size = rp_dtype_size(dense->type), bytes = size ? bytes_of(arena, dense) : 0;
  if (!size || bytes > MAX_SPARSE_BYTES)
    rp_throw(
        arena, RP_ERROR_UNSUPPORTED,
        "sparse tensor '%s' must have elements of whole bytes, and at most %d bytes when dense",
        dense->name, MAX_SPARSE_BYTES);
  char *data = rp_arena_alloc(arena, bytes, 1);
  for (int64_t k = 0; k < values->dims[0]; k++)
    memcpy(data + sparse_position(arena, dense, indices, k, (int64_t)(bytes / size)) * size,
           (const char *)values->data + (size_t)k * size, size);
  dense->data = data;
  return dense;
}

// It lies in its own arena.
typedef struct {
  rp_arena arena;
  rp_tensor tensors[];
} tensor_file;

typedef struct {
  rp_arena arena;
  const char *path;
  bool is_sequence;
  tensor_file *file;
  size_t count;
} tensor_reading;

typedef RP_LIST(rp_fields) messages;

// Test data holds an optional input as an OptionalProto: a name, a kind, and the tensor in the
// place of a TensorProto's segment.
static rp_fields unwrapped(rp_fields file) {
  rp_fields inner = file;
  int tensors = 0;
  for (rp_fields f = file; rp_fields_next(&f);) {
    if (f.number > SEGMENT) return file;
    if (f.number == SEGMENT) inner = rp_field_message(&f), tensors++;
  }
  if (tensors > 1) rp_throw(file.arena, RP_ERROR_UNSUPPORTED, "it holds a sequence of tensors");
  return inner;
}

// Of a SequenceProto, or of the one that an OptionalProto holds.
static messages members_of(rp_fields file) {
  enum { KIND = 2, TENSOR = 3, SEQUENCE = 5 };
  messages members = {0};
  int64_t kind = 0;
  for (rp_fields f = file; rp_fields_next(&f);) {
    if (f.number == KIND) kind = rp_field_int(&f);
    if (f.number == SEQUENCE && kind == 3)
      f = rp_field_message(&f);
    else if (f.number > TENSOR)
      rp_throw(f.arena, RP_ERROR_FORMAT, "it is no sequence of tensors");
    else if (f.number == TENSOR)
      RP_PUSH(f.arena, members, rp_field_message(&f));
  }
  return members;
}

// The data is copied, so that it is aligned.
static void load_tensors(void *context) {
  tensor_reading *r = context;
  rp_arena *arena = &r->arena;
  rp_fields fields = rp_fields_of(arena, rp_file_bytes(arena, r->path));
  messages all = {0};
  if (r->is_sequence)
    all = members_of(fields);
  else
    RP_PUSH(arena, all, unwrapped(fields));
  r->file = rp_arena_alloc(arena, sizeof *r->file + all.count * sizeof(rp_tensor), 1);
  RP_EACH (message, all) {
    rp_tensor *tensor = &r->file->tensors[r->count++];
    *tensor = *rp_read_tensor(*message, NULL);
    if (!tensor->type) rp_throw(arena, RP_ERROR_FORMAT, "it has no element type");
    if (!tensor->data)
      rp_throw(arena, RP_ERROR_UNSUPPORTED, "the type %s is not supported",
               rp_onnx_type_name(tensor->type));
    tensor->data = rp_arena_copy(arena, tensor->data, bytes_of(arena, tensor), 1);
  }
}

static rp_status load_file(const char *path, bool is_sequence, rp_tensor **tensors, size_t *count) {
  if (!path || !tensors || !count)
    return rp_fail(RP_ERROR_ARGUMENT, "loading a tensor needs a path and a result");
  tensor_reading r = {.path = path, .is_sequence = is_sequence};
  rp_status status = rp_arena_try(&r.arena, load_tensors, &r);
  *tensors = status == RP_OK ? r.file->tensors : NULL;
  *count = status == RP_OK ? r.count : 0;
  if (status == RP_OK)
    r.file->arena = r.arena;
  else
    rp_arena_free(&r.arena);
  if (status == RP_OK || status == RP_ERROR_IO) return status;
  return rp_fail(status, "'%s' cannot be read as an ONNX %s: %s", path,
                 is_sequence ? "sequence" : "tensor", rp_error_message());
}

rp_status rp_tensor_load(const char *path, rp_tensor **tensor) {
  return load_file(path, false, tensor, &(size_t){0});
}

rp_status rp_sequence_load(const char *path, rp_tensor **tensors, size_t *count) {
  return load_file(path, true, tensors, count);
}

void rp_tensor_destroy(rp_tensor *tensor) {
  if (!tensor) return;
  rp_arena arena = ((tensor_file *)((char *)tensor - offsetof(tensor_file, tensors)))->arena;
  rp_arena_free(&arena);
}

static bool write_to_file(pb_ostream_t *stream, const pb_byte_t *bytes, size_t count) {
  return rp_replacement_write(stream->state, stream->bytes_written, bytes, count) == RP_OK;
}

static bool write_int(pb_ostream_t *stream, uint32_t field, int64_t value) {
  return pb_encode_tag(stream, PB_WT_VARINT, field) && pb_encode_varint(stream, (uint64_t)value);
}

static bool write_bytes(pb_ostream_t *stream, uint32_t field, const void *data, size_t size) {
  return pb_encode_tag(stream, PB_WT_STRING, field) && pb_encode_string(stream, data, size);
}

rp_status rp_tensor_save(const rp_tensor *tensor, const char *path) {
  if (!path || !tensor) return rp_fail(RP_ERROR_ARGUMENT, "rp_tensor_save was given NULL");
  size_t bytes;
  RP_TRY(rp_tensor_bytes(tensor, &bytes));
  if (bytes && !tensor->data) return rp_fail(RP_ERROR_ARGUMENT, "the tensor has no data");
  rp_replacement file;
  RP_TRY(rp_replacement_open(path, &file));
  pb_ostream_t stream = {.callback = write_to_file, .state = &file, .max_size = SIZE_MAX};
  bool ok = true;
  for (int d = 0; d < tensor->rank; d++) ok = ok && write_int(&stream, DIMS, tensor->dims[d]);
  ok = ok && write_int(&stream, DATA_TYPE, tensor->type) &&
       (!tensor->name || write_bytes(&stream, NAME, tensor->name, strlen(tensor->name))) &&
       write_bytes(&stream, RAW_DATA, tensor->data, bytes);
  rp_status status = ok ? rp_replacement_commit(&file) : RP_ERROR_IO;
  rp_replacement_close(&file);
  return status;
}
