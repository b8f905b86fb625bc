// One instruction set's kernels. The including file defines ISA, its name, and WIDTH, the floats in
// a vector; on x86-64 it may define the X86 macros too, which spell intrinsics of that width. If
// some processors of the set have a dot product of bytes, DOT is that and DOT_NAME its name.
#include "runtime/devices/cpu/kernels/cell.h"
#include "runtime/devices/cpu/kernels/dots.h"
#include "runtime/devices/cpu/kernels/encode.h"
#include "runtime/devices/cpu/kernels/expand.h"
#include "runtime/devices/cpu/kernels/lanes.h"
#include "runtime/devices/cpu/kernels/move.h"
#include "runtime/devices/cpu/kernels/multiply.h"
#include "runtime/devices/cpu/kernels/norm.h"
#include "runtime/devices/cpu/kernels/quantize.h"
#include "runtime/devices/cpu/kernels/scatter.h"
#include "runtime/devices/cpu/kernels/slide.h"
#include "runtime/devices/cpu/kernels/winograd.h"

#define JOIN(a, b, c) a##b##c
#define TABLE_OF(isa, suffix) JOIN(rp_cpu_, isa, suffix)
#define QUOTE(word) #word
#define NAME_OF(isa) QUOTE(isa)

#define KERNELS                                                                                    \
  .lanes = lane_ops, .convert = conversions, .reduce = reductions, .reduce_down = reductions_down, \
  .quantize = quantize, .dequantize = dequantize, .look_up = look_up, .move = move,                \
  .collect = collect, .point = point, .multiply = multiply, .encode = encode,                      \
  .sum_bytes = sum_bytes, .slide = slide, .expand = expand, .finish = finish,                      \
  .exponentiate = exponentiate, .divide_rows = divide_rows, .cell = cell, .normalize = normalize,  \
  .scatter = scatter, .sum_row = sum_row, .to_points = to_points, .from_points = from_points

const rp_cpu_isa TABLE_OF(ISA, ) = {
    .name = NAME_OF(ISA), .multiply_bytes = multiply_pairs, KERNELS};
#ifdef DOT
const rp_cpu_isa TABLE_OF(ISA, _dot) = {.name = NAME_OF(ISA) " " DOT_NAME,
                                        .multiply_bytes = multiply_quads,
                                        .byte_shift = DOT_SHIFT,
                                        KERNELS};
#endif
