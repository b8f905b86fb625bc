// Tensor files by their extension, and making an input of one.
#include <stdlib.h>
#include <string.h>

#include "tensor.h"

#define RAW ".raw .bin .dat"

cli_exit cli_tensor_copy(const rp_tensor *from, rp_tensor *tensor) {
  const char *name = tensor->name;
  *tensor = *from;
  tensor->name = name;
  tensor->data = NULL;
  cli_exit result = cli_tensor_allocate(tensor);
  if (!result && from->data) memcpy((void *)tensor->data, from->data, cli_tensor_bytes(tensor));
  return result;
}

static cli_exit read_proto(const char *path, rp_tensor *tensor) {
  rp_tensor *loaded;
  CLI_CALL(rp_tensor_load(path, &loaded));
  cli_exit result = cli_tensor_copy(loaded, tensor);
  rp_tensor_destroy(loaded);
  return result;
}

// Puts the file's name before the message of a failure that lacks it.
static cli_exit about(const char *path, cli_exit result) {
  if (result && !strstr(cli_message(), path)) cli_set_message("'%s': %s", path, cli_message());
  return result;
}

cli_exit cli_tensor_read(const char *path, rp_tensor *tensor) {
  if (cli_has_extension(path, ".pb")) return about(path, read_proto(path, tensor));
  char *contents;
  size_t bytes;
  CLI_TRY(cli_read_file(path, &contents, &bytes));
  cli_exit result = cli_npy_parse(contents, bytes, tensor);
  free(contents);
  return about(path, result);
}

static cli_exit read_raw(const char *path, const rp_tensor *declared, rp_tensor *tensor) {
  if (!cli_shape_is_exact(declared))
    return cli_refuse("raw bytes have no shape, and the model's is %s: add --shape %s=SHAPE",
                      cli_shape(declared).text, declared->name);
  char *contents;
  size_t bytes, expected;
  CLI_CALL(rp_tensor_bytes(declared, &expected));
  CLI_TRY(cli_read_file(path, &contents, &bytes));
  *tensor = *declared;
  tensor->data = contents;
  if (bytes == expected) return CLI_DONE;
  return cli_refuse("it has %zu bytes, but %s %s takes %zu: check the type that it was saved as",
                    bytes, rp_dtype_name(declared->type), cli_shape(declared).text, expected);
}

static cli_exit read_input(const char *path, const rp_tensor *declared, const cli_options *options,
                           rp_tensor *tensor) {
  if (options->raw_inputs) return read_raw(path, declared, tensor);
  if (cli_has_extension(path, CLI_IMAGES)) return cli_image_read(path, declared, options, tensor);
  if (cli_has_extension(path, RAW)) return read_raw(path, declared, tensor);
  if (!cli_has_extension(path, ".npy .npz .pt .pb"))
    return cli_refuse("its extension is none of .npy, .pb, raw bytes (" RAW
                      ") or an image (" CLI_IMAGES ")");
  CLI_TRY(cli_tensor_read(path, tensor));
  if (!cli_shape_fits(tensor, declared))
    return cli_refuse("it has the shape %s, but the model takes %s: reshape it, or build the model "
                      "for that shape",
                      cli_shape(tensor).text, cli_shape(declared).text);
  rp_dtype stored = tensor->type;
  if (stored == declared->type || !declared->type) return CLI_DONE;
  CLI_TRY(cli_tensor_convert(tensor, declared->type));
  cli_note("input '%s': converted '%s' from %s to %s", declared->name, path, rp_dtype_name(stored),
           rp_dtype_name(declared->type));
  return CLI_DONE;
}

cli_exit cli_input_read(const char *path, const rp_tensor *declared, const cli_options *options,
                        rp_tensor *tensor) {
  CLI_TRY(cli_protect(options, "input", path));
  *tensor = (rp_tensor){.name = declared->name};
  cli_exit result = about(path, read_input(path, declared, options, tensor));
  if (result) {
    cli_tensor_release(tensor);
    cli_set_message("input '%s': %s", declared->name, cli_message());
    return result;
  }
  // Kernels take a bool to be 0 or 1, which a file does not promise.
  uint8_t *flags = tensor->type == RP_BOOL ? (uint8_t *)tensor->data : NULL;
  for (size_t i = flags ? cli_tensor_elements(tensor) : 0; i--;) flags[i] = flags[i] != 0;
  return CLI_DONE;
}

cli_exit cli_tensor_write(const rp_tensor *tensor, const char *stem) {
  bool npy = cli_npy_has_type(tensor->type);
  char *path = cli_format("%s.%s", stem, npy ? "npy" : "pb");
  cli_exit result = npy ? cli_npy_write(tensor, path) : cli_status(rp_tensor_save(tensor, path));
  free(path);
  return result;
}
