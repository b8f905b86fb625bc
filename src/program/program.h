// A program is plain data, the only thing that the compiler and the runtime share. The records
// below hold no pointers and no padding, and an engine file stores them as they are.
#ifndef RP_PROGRAM_PROGRAM_H
#define RP_PROGRAM_PROGRAM_H

#include "reprise/engine.h"

// Kernels may assume that arena values and weights are aligned to the first, and the caller's
// input and output buffers to the second.
enum { RP_SLOT_ALIGNMENT = 256, RP_PORT_ALIGNMENT = 16 };

#define RP_NONE UINT32_MAX

// Changes with the records below, and with the meaning of the CPU's kernel code.
enum { RP_PROGRAM_VERSION = 3 };

// Bytes of the program's `blob`. Text is a uint32_t offset into the blob, terminated there.
typedef struct rp_span {
  uint32_t offset, bytes;
} rp_span;

// An input or an output: dense and row-major. Inputs come first, both in the model's order.
typedef struct rp_port {
  uint32_t name, direction, type, rank;
  int64_t dims[RP_MAX_RANK]; // Capacities, if `shape_port` is set.
  uint64_t bytes;
  // An input whose value decided a shape must hold exactly these bytes. Empty for other ports.
  rp_span required;
  // For an output whose size depends on data: the int64 output, after the model's own, that
  // receives its real dimensions. The elements are then dense at the start of the buffer.
  uint32_t shape_port;
  // For either end of a state, the other end's index + 1. Both ends are the same memory.
  uint32_t state;
  // For a state that grows along `axis`: the index + 1 of the int64 state, after the model's own
  // ports, that holds its length. Its layout is always that of its capacity.
  uint32_t length_port, axis;
  uint32_t copied; // Text: why a state's output is not written in place. Else empty.
  uint32_t hidden; // Not 0 for the ends of a state that is the program's own: the random clock.
  rp_span sample;  // Its value in the known answer, unless the offset is 0.
} rp_port;

typedef enum rp_slot { RP_SLOT_ARENA, RP_SLOT_PORT, RP_SLOT_WEIGHT } rp_slot;
typedef enum rp_access {
  RP_ACCESS_PREFETCH = 0, // Its contents cannot affect the step.
  RP_ACCESS_READ = 1,
  RP_ACCESS_WRITE = 2,
  RP_ACCESS_ONCE = 4, // With the first: all the step's blocks together read each byte just once.
} rp_access;

// The memory of one value. Kernels address memory only through these.
typedef struct rp_buffer {
  uint32_t slot, index; // An rp_slot, and which port or weight.
  uint64_t offset, bytes;
  uint32_t name, type;
  uint32_t first_step, last_step;
} rp_buffer;

typedef struct rp_arg {
  uint32_t buffer, access;
} rp_arg;

// A CUDA tensor map with 128-byte swizzle, no interleave and zeros outside the tensor, which the
// device encodes against the real address. Axes run from the innermost out.
typedef struct rp_tensor_map {
  uint32_t arg;                 // Counted from the step's first.
  uint32_t type, rank;          // An rp_dtype, and 2 to 5.
  uint32_t pixels;              // Not 0: an im2col map of this many pixels of box[0] channels.
  uint64_t offset;              // Bytes from the start of the argument.
  uint64_t dims[5], strides[5]; // Strides are in bytes, and the first is not used.
  uint32_t box[5], element_strides[5];
  int32_t lower[3], upper[3]; // The corners of an im2col map's pixel box.
} rp_tensor_map;

typedef enum rp_form {
  RP_FORM_KERNEL,
  RP_FORM_FOREIGN, // A plugin's kernel that does not wait for its predecessors itself.
  // The rest call a plugin at run time, and their code is as rp_plugin_use_encode writes it.
  RP_FORM_HOST,
  RP_FORM_STREAM, // Never captured.
  RP_FORM_CAPTURED,
} rp_form;

// CUDA: a cubin with the entry point "step". Its parameters are, in order: each tensor map by
// value, a pointer for each argument, the fault word's address, and the step's `first_site` + 1 as
// an unsigned int. CPU: see runtime/devices/cpu.
typedef struct rp_kernel {
  uint32_t name; // Its family and tile, for reports.
  rp_span code;
  uint32_t form; // An rp_form.
} rp_kernel;

typedef enum rp_fault_kind {
  RP_FAULT_INDEX,
  RP_FAULT_DIVISION,
  RP_FAULT_QUANTIZE_NAN,
  RP_FAULT_CAPACITY,
  RP_FAULT_OVERFLOW, // Of a narrowing that the compiler introduced.
  RP_FAULT_SHAPE,    // Sizes that depend on data do not agree.
  RP_FAULT_PLUGIN,
  RP_FAULT_LANES, // The device lacks RP_FEATURE_MATRIX_LANES after all.
} rp_fault_kind;

// A place where a kernel can fail. A kernel that does stores the site's index + 1 in the plan's
// 32-bit fault word, unless that is already set, and carries on with a safe value.
typedef struct rp_site {
  uint32_t kind, node; // An rp_fault_kind, and the text that names the ONNX node.
} rp_site;

// A control step owns the `body_count` steps after it, and reads one argument: a bool in the arena.
// The body runs once, or again and again, while that is set and the fault word is not. Bodies nest.
// A control step starts after all earlier steps, and later ones start after its body, whatever
// their `deps`. On CUDA its kernel takes the conditional handle as a last parameter and sets it. On
// the CPU its kernel is never run.
typedef enum rp_control { RP_CONTROL_NONE, RP_CONTROL_IF, RP_CONTROL_WHILE } rp_control;
enum { RP_MAX_CONTROL_DEPTH = 64 };

// Steps are listed in an order in which they can run one by one. `deps` name earlier steps, and
// cover the reuse of arena bytes as well as the flow of values. With RP_FEATURE_DEPENDENT_LAUNCH,
// every kernel waits for its predecessors itself, so it may be joined by programmatic edges.
typedef struct rp_step {
  uint32_t kernel;
  uint32_t nodes; // Text: the ONNX nodes that it came from, one a line.
  uint32_t first_arg, arg_count, first_map, map_count, first_dep, dep_count, first_site, site_count;
  uint32_t grid[3], block[3], cluster[3], shared_bytes; // A cluster of 1x1x1 is none.
  uint32_t control, body_count;                         // An rp_control.
  uint64_t flops;
} rp_step;

// A packed weight, which programs share by content.
typedef struct rp_weight {
  uint64_t offset, bytes; // In the engine file.
  uint64_t hash[2];
} rp_weight;

// Each table once: its record and its name.
#define RP_PROGRAM_TABLES(X)                                                                       \
  X(rp_port, port)                                                                                 \
  X(rp_buffer, buffer)                                                                             \
  X(rp_weight, weight)                                                                             \
  X(rp_kernel, kernel)                                                                             \
  X(rp_step, step)                                                                                 \
  X(rp_arg, arg)                                                                                   \
  X(rp_tensor_map, map)                                                                            \
  X(uint32_t, dep)                                                                                 \
  X(rp_site, site)                                                                                 \
  X(char, blob)

// A view of one program: `steps` and `step_count`, and so on. It owns nothing.
typedef struct rp_program {
  rp_target target;
  uint32_t precision; // An rp_precision.
  uint32_t profile;
  uint32_t graph;  // Text: the model's nodes as a JSON array, for reports. It may be empty.
  float tolerance; // Of the known answer, as a share of an output's largest value. 0 for none.
  uint64_t arena_bytes;
#define RP_DECLARE_TABLE(type, name)                                                               \
  const type *name##s;                                                                             \
  uint32_t name##_count;
  RP_PROGRAM_TABLES(RP_DECLARE_TABLE)
#undef RP_DECLARE_TABLE
} rp_program;

static inline const char *rp_program_text(const rp_program *program, uint32_t text) {
  return program->blobs + text;
}

static inline rp_form rp_step_form(const rp_program *program, const rp_step *step) {
  return (rp_form)program->kernels[step->kernel].form;
}

static inline bool rp_step_calls_plugin(const rp_program *program, const rp_step *step) {
  return rp_step_form(program, step) >= RP_FORM_HOST;
}

// The first step of this form, or NULL.
const rp_step *rp_program_find_form(const rp_program *program, rp_form form);
// Checks every index, size and alignment in the tables, though not the kernels' code.
rp_status rp_program_verify(const rp_program *program);
bool rp_program_has_control(const rp_program *program);
// How many ports are the model's own. Those after them hold shapes and lengths.
uint32_t rp_program_visible_ports(const rp_program *program);
// The port's name, type and shape, and its required value if it has one.
rp_tensor rp_port_tensor(const rp_program *program, const rp_port *port);

#endif
