// The ways in which an operand reaches a tile.
#ifndef RP_TARGETS_CUDA_OPERAND_H
#define RP_TARGETS_CUDA_OPERAND_H

#include "compiler/codegen/operand.h"
#include "compiler/targets/cuda/source.h"

// From the slowest to the fastest. Each serves wherever a later one does.
typedef enum rp_route {
  RP_ROUTE_DOWN,   // Computed element by element, with neighbouring threads on neighbouring rows.
  RP_ROUTE_ACROSS, // The same, for an operand that is contiguous along its depth.
  RP_ROUTE_COPY,   // Copied 16 bytes at a time.
  RP_ROUTE_BULK,   // Copied a tile at a time by the copy engine.
} rp_route;

rp_route rp_operand_route(rp_graph *g, const rp_operand *o);

// What is particular to a convolution's input.
typedef struct rp_windows {
  // The taps in a row of the filter and the pixels between two, or 0 if they cannot be shifted; and
  // a row of results without and with padding. See kernels/operands.cuh.
  int taps, spacing;
  int64_t width, pitch;
  bool mapped; // Whether a tensor map walks them. If not, the rest is 0.
  bool ragged; // Each tap's channels end within a panel, whose rest the copy engine fills with 0.
} rp_windows;

// Whether a tensor map can describe the operand. Without `windows`, ragged ones do not count.
bool rp_operand_has_map(rp_graph *g, const rp_operand *o, rp_windows *windows);

// How an operand is cut into boxes. Both operands of a product agree on the depth.
typedef struct rp_boxes {
  int rows;
  int64_t panels;            // In the whole depth, where that is the depth of windows, or else 0.
  int taps;                  // Not 0 if those are shifted,
  const rp_windows *shifted; // and set if they are this operand's.
} rp_boxes;

// The operand with the rows that its boxes count, which if it is shifted include padding.
rp_operand rp_operand_in_boxes(rp_graph *g, const rp_operand *o, const rp_boxes *b);
// Where a panel starts in the depth of windows.
rp_expr rp_panel_depth(rp_graph *g, const rp_operand *o, const rp_boxes *b, rp_expr panel);

// Print the lambda `name` that a kernel template loads with: for fill_tile, which asks for `groups`
// groups of a row, or for the copy engine.
void rp_print_filler(rp_printer *p, const rp_operand *o, const char *name, rp_boxes boxes,
                     int64_t groups);
void rp_print_bulk_loader(rp_printer *p, const rp_operand *o, const char *name, rp_boxes boxes);

#endif
