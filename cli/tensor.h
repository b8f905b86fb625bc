// Tensors that the tool owns: their elements, their shapes in words, and their files.
#ifndef CLI_TENSOR_H
#define CLI_TENSOR_H

#include "options.h"

// Gives a tensor of known type and shape zeroed data, which cli_tensor_release frees.
cli_exit cli_tensor_allocate(rp_tensor *tensor);
void cli_tensor_release(rp_tensor *tensor);
void cli_tensors_free(rp_tensor *tensors, size_t count); // With the array.
// Of a tensor whose size has been accepted by the library.
size_t cli_tensor_elements(const rp_tensor *tensor);
size_t cli_tensor_bytes(const rp_tensor *tensor);

// Whether the rank and every dimension are known.
bool cli_shape_is_exact(const rp_tensor *tensor);
// Whether `given` has the shape `declared`, in which -1 stands for anything.
bool cli_shape_fits(const rp_tensor *given, const rp_tensor *declared);
// "1x3x?x?" or "scalar". It lives until the end of the caller's statement.
typedef struct cli_shape_text {
  char text[21 * RP_MAX_RANK];
} cli_shape_text;
cli_shape_text cli_shape(const rp_tensor *tensor);
cli_exit cli_shape_parse(const char *text, rp_tensor *tensor);

// True of 16- to 64-bit floats. Narrower floats are only compared, never converted.
bool cli_is_real(rp_dtype type);
// An element's value, exactly. For a type of under 8 bits or an 8-bit float it is the element's
// code, but that NaN is NaN and both zeros are 0.
long double cli_element(const rp_tensor *tensor, size_t index);
// Stores the nearest value, and says whether the type holds it: exactly for an integer, without
// overflow for a float.
bool cli_set_element(rp_tensor *tensor, size_t index, long double value);
// Changes the type in place, unless that would change a value by more than rounding.
cli_exit cli_tensor_convert(rp_tensor *tensor, rp_dtype type);
// One line: the name, type and shape, the first values and the largest.
void cli_tensor_print(const rp_tensor *tensor);

#define CLI_IMAGES ".png .jpg .jpeg .jfif .bmp .gif"

// Reads a .npy or .pb file, as it is.
cli_exit cli_tensor_read(const char *path, rp_tensor *tensor);
// Copies all but the name.
cli_exit cli_tensor_copy(const rp_tensor *from, rp_tensor *tensor);
// Reads any kind of input file as the type and shape `declared`, or says why it does not fit.
cli_exit cli_input_read(const char *path, const rp_tensor *declared, const cli_options *options,
                        rp_tensor *tensor);
// Writes STEM.npy, or STEM.pb for a type that NumPy lacks.
cli_exit cli_tensor_write(const rp_tensor *tensor, const char *stem);

cli_exit cli_npy_parse(const char *contents, size_t bytes, rp_tensor *tensor);
bool cli_npy_has_type(rp_dtype type);
cli_exit cli_npy_write(const rp_tensor *tensor, const char *path);
// --mean and --std, as a number for each channel.
cli_exit cli_parse_normalization(const cli_options *options, int channels, double *mean,
                                 double *std);
cli_exit cli_image_read(const char *path, const rp_tensor *declared, const cli_options *options,
                        rp_tensor *tensor);

#endif
