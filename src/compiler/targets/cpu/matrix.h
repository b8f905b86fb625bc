// What the tuned kernels share: a node's loops seen as a batch of matrices, the packing of a right
// operand, and the way from the sums to the stores.
#ifndef RP_TARGETS_CPU_MATRIX_H
#define RP_TARGETS_CPU_MATRIX_H

#include "compiler/targets/cpu/activation.h"
#include "compiler/targets/cpu/assemble.h"
#include "compiler/targets/cpu/quantized.h"

enum { RP_CPU_BLOCK_DEPTH = 512 }; // Steps of a sum that a product takes at a time.

// Variables, outermost first, that count together as one.
typedef struct rp_cpu_group {
  int count, vars[RP_MAX_VARS];
} rp_cpu_group;

typedef struct rp_cpu_matrix {
  rp_emitter *emitter;
  rp_graph *graph;
  const rp_node *node;
  rp_cpu_loops loops; // The folds' terms still have loads, so that they can be packed.
  rp_cpu_group batch, rows, cols;
  int64_t spread;         // As in rp_cpu_product.
  rp_expr a_zero, b_zero; // Of a product of bytes. Else NULL.
} rp_cpu_matrix;

// The tuned kernels. Each drafts its steps, or drafts nothing and gives false.
bool rp_cpu_emit_product(rp_emitter *e, const rp_node *node);
bool rp_cpu_emit_cell(rp_emitter *e, const rp_node *node);
bool rp_cpu_emit_norm(rp_emitter *e, const rp_node *node);
bool rp_cpu_emit_winograd(const rp_cpu_matrix *m, rp_expr a, rp_expr b);
bool rp_cpu_takes_attention(rp_emitter *e, const rp_node *node);
void rp_cpu_emit_attention(rp_emitter *e, const rp_node *node);
bool rp_cpu_is_cell(rp_emitter *e, const rp_node *node);
// The points of the tiles that Winograd's method would take, or 1 if it would not be used.
int64_t rp_cpu_winograd_points(const rp_cpu_matrix *m, rp_expr a, rp_expr b);
// The evaluator, for any node but attention.
void rp_cpu_emit_plain(rp_emitter *e, const rp_node *node);
void rp_cpu_emit_code(rp_emitter *e, const rp_cpu_code *code, const char *name);

rp_cpu_matrix rp_cpu_matrix_of(rp_emitter *e, const rp_node *node);
// Sorts the outer variables into the three groups. Rows and columns that the stores do not follow
// evenly go to the batch, if the left operand `a` allows. False if that then has too many loops.
bool rp_cpu_matrix_group(rp_cpu_matrix *m, rp_expr a, uint64_t rows, uint64_t cols);
rp_cpu_group rp_cpu_group_of(uint64_t vars, rp_expr offset);
uint64_t rp_cpu_group_vars(const rp_cpu_group *group);
int64_t rp_cpu_group_size(const rp_cpu_matrix *m, const rp_cpu_group *group);
// Sets `with` for each variable of the group to its part of the row-major `position`.
void rp_cpu_group_split(const rp_cpu_matrix *m, const rp_cpu_group *group, rp_expr position,
                        rp_expr *with);
// `e` in the variables of an epilogue. It uses no others.
rp_expr rp_cpu_standard(const rp_cpu_matrix *m, rp_expr e);
// Describes a fetch, in the variables of an epilogue, as a view. False if it is none.
bool rp_cpu_view_of_type(rp_expr fetch, rp_dtype type, int64_t cols, rp_cpu_view *view);
static inline bool rp_cpu_view_of(rp_expr fetch, int64_t cols, rp_cpu_view *view) {
  return rp_cpu_view_of_type(fetch, RP_F32, cols, view);
}

int64_t rp_cpu_strip_width(int64_t cols);

// A value of floats, or of bytes if `e` is an integer, that a step of its own fills now or, if it
// is constant, the build does.
rp_value *rp_cpu_prepare(const rp_cpu_matrix *m, const rp_shape *shape, int minor, rp_expr e);

// A right operand and its layout.
typedef struct rp_cpu_packed {
  rp_value *value;
  rp_cpu_view view; // Without its memory.
} rp_cpu_packed;

// Packs b * scale, where `b` is in the matrix's variables and `scale` in an epilogue's. `steps` are
// the variables of the sum. `scale` may be NULL. The view counts in floats, even of bytes.
rp_cpu_packed rp_cpu_pack(const rp_cpu_matrix *m, rp_expr b, rp_expr scale,
                          const rp_cpu_group *steps);
// Prepares a value with an element for each column, from `e` in an epilogue's variables. An integer
// keeps its low 32 bits.
rp_cpu_packed rp_cpu_prepare_columns(const rp_cpu_matrix *m, rp_expr e);
// Whether every element of such a constant of integers is at most `limit` in size.
bool rp_cpu_columns_within(const rp_cpu_matrix *m, rp_cpu_packed columns, int64_t limit);
// Whether the value is constant floats, of which none is infinite or NaN.
bool rp_cpu_is_finite(rp_graph *g, rp_value *value);
rp_cpu_view rp_cpu_use(rp_draft *step, rp_cpu_packed packed, rp_access access);

// Whether a right operand is constant codes that can stay so, when summed over the variable `k`.
bool rp_cpu_find_codes(const rp_cpu_matrix *m, rp_expr b, int k, rp_cpu_codes *codes);
// Packs them for a product.
void rp_cpu_use_codes(const rp_cpu_matrix *m, const rp_cpu_codes *codes, rp_draft *step,
                      rp_cpu_product *product);

// Whether the term is a product of bytes less their zero points. If so, it sets those in `m`, and
// gives the load of the unsigned bytes and the signed weights.
bool rp_cpu_match_bytes(rp_cpu_matrix *m, rp_expr term, rp_expr *a, rp_expr *b);
// Packs the weights of such a product, whose sum has these taps and runs. It may draft steps.
typedef struct rp_cpu_quads {
  rp_cpu_packed b, totals, zeros;
  rp_value *zero;
} rp_cpu_quads;
// One that slides has no quads, and its weights may be NULL.
rp_cpu_quads rp_cpu_pack_quads(const rp_cpu_matrix *m, rp_expr b, const rp_cpu_group *taps,
                               const rp_cpu_group *run);

// A coder, and the values that its views are of.
typedef struct rp_cpu_coding {
  rp_cpu_coder coder;
  rp_value *out, *other, *table;
  float divisor; // Of the results, before they reach it.
} rp_cpu_coding;

// Whether a coder can do the store, whose results are `x`, perhaps known to be bytes, within the
// clamp `f`. If so, `f` is for them once they are divided.
bool rp_cpu_match_coder(rp_graph *g, const rp_cpu_store *store, rp_expr x, bool are_bytes,
                        int64_t cols, rp_cpu_function *f, rp_cpu_coding *coding);
rp_cpu_coder rp_cpu_use_coder(rp_draft *step, const rp_cpu_coding *coding);

// The stores of a matrix, as the part that a kernel's ending does and the rest.
typedef struct rp_cpu_stores {
  rp_cpu_result result; // Without its views.
  rp_expr scale;        // What the right operand must be multiplied by.
  rp_cpu_packed bias, residual, out;
  rp_cpu_packed offsets, scales; // Of a product of bytes.
  rp_cpu_coding coding;          // Of one too.
  rp_cpu_loops rest;
  int64_t strips; // That the epilogue takes at a time. It starts at 1.
} rp_cpu_stores;

// The stores read the sums as fold 0. Unless there is an operand to scale, `scale` stays 1.
rp_cpu_stores rp_cpu_stores_of(const rp_cpu_matrix *m, bool scalable);
rp_cpu_result rp_cpu_use_stores(rp_draft *step, const rp_cpu_stores *stores);
void rp_cpu_add_epilogue(rp_cpu_code *code, const rp_cpu_stores *stores);

// For reports: the family, batch x rows x columns x depth, and what is fused.
const char *rp_cpu_kernel_name(const rp_cpu_matrix *m, const char *family,
                               const rp_cpu_stores *stores, int64_t depth);

#endif
