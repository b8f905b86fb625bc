// An ONNX model as it was read: nodes, weights and open dimensions.
#ifndef REPRISE_MODEL_H
#define REPRISE_MODEL_H

#include "reprise/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rp_model rp_model;

// Copies the file and its external data, so that nothing done to them afterwards touches the model:
// up to 1 GiB into memory, and the rest into nameless files in TMPDIR. A model is immutable, and
// any thread may use it.
RP_API rp_status rp_model_load(const char *path, rp_model **model);
RP_API void rp_model_destroy(rp_model *model);
// The absolute paths of the files that it was loaded from, its own first, and then NULL. No build
// writes over one of them.
RP_API const char *rp_model_file(const rp_model *model, size_t index);

// The key of an entry of its metadata_props, such as a detector's class names, or NULL past the
// last.
RP_API const char *rp_model_metadata(const rp_model *model, size_t index, const char **value);

// Inputs, without those that an initializer supplies, and outputs, in the file's order. An open
// dimension is -1, and an unknown rank is -1. The model owns the results.
RP_API size_t rp_model_input_count(const rp_model *model);
RP_API const rp_tensor *rp_model_input(const rp_model *model, size_t index);
RP_API size_t rp_model_output_count(const rp_model *model);
RP_API const rp_tensor *rp_model_output(const rp_model *model, size_t index);
// The name that the file gives an open dimension of one of those results, or NULL.
RP_API const char *rp_model_dimension_name(const rp_model *model, const rp_tensor *tensor,
                                           int axis);

// Turns each input and output that is a sequence NAME into the tensors NAME.0, NAME.1 and so on.
// Loading does so by itself where the file alone tells the lengths. Otherwise call this before
// anything else uses the model. `inputs` is as in rp_build_options, but has the tensors of a
// sequence in their order, each under the sequence's name. Other lengths are then refused.
RP_API rp_status rp_model_spread(rp_model *model, const rp_tensor *inputs, size_t count);
// For an input or output of the model, the name of the sequence that it is or came from, or NULL.
RP_API const char *rp_model_sequence_of(const rp_model *model, const rp_tensor *tensor);

// A file that holds one TensorProto, as the inputs and outputs of ONNX test data do. The result
// owns its name and data until rp_tensor_destroy.
RP_API rp_status rp_tensor_load(const char *path, rp_tensor **tensor);
// The same for a file that holds a SequenceProto. One rp_tensor_destroy releases the whole array.
RP_API rp_status rp_sequence_load(const char *path, rp_tensor **tensors, size_t *count);
RP_API void rp_tensor_destroy(rp_tensor *tensor);
RP_API rp_status rp_tensor_save(const rp_tensor *tensor, const char *path);

#ifdef __cplusplus
}
#endif
#endif
