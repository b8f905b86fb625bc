// Names the files that users give in place of a model or an engine.
#include <string.h>

#include "base/status.h"
#include "program/file.h"
#include "program/format.h"

const char *rp_foreign_kind(const void *data, size_t bytes) {
  static const char tensorrt[] = "a TensorRT engine. Give the ONNX file that it was built from";
  static const char page[] = "a web page. Download the file itself, not the page that shows it";
  static const struct {
    size_t at;
    const char *magic, *what;
  } kinds[] = {
      {0, RP_MAGIC, "a Reprise engine"},
      {0, "version https://git-lfs", "a Git LFS pointer. Fetch the real file with `git lfs pull`"},
      {0, "ftrt", tensorrt},
      {0, "ptrt", tensorrt},
      {0, "PK\3\4",
       "a zip archive, such as a PyTorch checkpoint. Unpack it, or export the model with "
       "torch.onnx.export"},
      {0, "\x80\2\x8a\x0a", "a PyTorch checkpoint. Export the model with torch.onnx.export"},
      {0, "\x80\4\x95", "a Python pickle. Export the model to ONNX"},
      {0, "\x1f\x8b", "compressed with gzip. Unpack it first"},
      {0, "\x89HDF", "an HDF5 file, such as a Keras model. Export the model to ONNX"},
      {0, "\x93NUMPY", "a NumPy array"},
      {0, "GGUF", "a GGUF file. Export the model to ONNX"},
      {4, "TFL3", "a TensorFlow Lite model. Convert it to ONNX"},
      {4, "ORTM", "in onnxruntime's own format. Give the ONNX file that it was made from"},
      {8, "{\"", "a safetensors file, which holds weights alone. Export the model to ONNX"},
      {0, "<!", page},
      {0, "<html", page},
  };
  if (!bytes) return "empty. Download or export it again";
  for (size_t k = 0; k < RP_COUNT(kinds); k++) {
    size_t length = strlen(kinds[k].magic);
    if (kinds[k].at + length <= bytes &&
        !memcmp((const char *)data + kinds[k].at, kinds[k].magic, length))
      return kinds[k].what;
  }
  return NULL;
}
