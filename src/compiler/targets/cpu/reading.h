// How a product reads its left operand: in place, through a table that holds whatever windows,
// strides, padding or views its index has. Only if it has no long contiguous runs is it copied
// first.
#ifndef RP_TARGETS_CPU_READING_H
#define RP_TARGETS_CPU_READING_H

#include "compiler/targets/cpu/matrix.h"

typedef struct rp_cpu_reading {
  rp_value *value; // NULL if it cannot be read so.
  rp_expr offset, gate;
  rp_cpu_group taps, run;
} rp_cpu_reading;

// The variables of the sum that are windows, which move with the rows.
uint64_t rp_cpu_windows_of(const rp_cpu_matrix *m, rp_expr a, uint64_t rows);
rp_cpu_reading rp_cpu_reading_of(const rp_cpu_matrix *m, rp_expr a);
// A load like `a` from a copy that has the padding in it, and channels last. NULL if that would be
// much larger. The copy is not drafted yet.
rp_expr rp_cpu_padded_copy(const rp_cpu_matrix *m, rp_expr a);
// Sets `*a` to the form of the operand that is best read, and drafts the copy if it is one.
rp_cpu_reading rp_cpu_choose_reading(const rp_cpu_matrix *m, rp_expr *a);
// Looks for a tap of a sliding kernel that moves along the last of the rows, and takes it out of
// the taps. Gives its variable, or -1.
int rp_cpu_find_window(const rp_cpu_matrix *m, rp_expr a, rp_cpu_group *taps, rp_cpu_product *p);
// Makes the last of the rows count the pixels that a line's windows cover.
void rp_cpu_unfold_window(rp_cpu_matrix *m, rp_expr a, int k, const rp_cpu_product *p,
                          rp_cpu_reading *w);
// The leading rows that only move the operand along stay out of the table.
rp_value *rp_cpu_make_table(const rp_cpu_matrix *m, const rp_cpu_reading *w, rp_cpu_product *p);

#endif
