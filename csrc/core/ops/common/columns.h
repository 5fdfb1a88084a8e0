/* Softmax and the norms as reductions and a map. That reads the source several times, but in the
 * order in which it lies, and on any number of threads. */
#pragma once

#include "core/ir/ir.h"

/* Whether the device would rather take the last axis of `x` that way. */
bool mpsx_has_long_columns(const mpsx_ir *ir, const mpsx_layout *x);

void mpsx_emit_softmax_of_columns(mpsx_ir *ir, bool takes_logarithm, const mpsx_layout *x,
                                  const mpsx_layout *out);

typedef struct {
    bool is_centered;
    float epsilon;
    int64_t group; /* how many neighbouring rows are normalized as one */
} mpsx_column_norm;

/* `affine` is the weight and the bias, which broadcast. One that is absent has no memory. */
void mpsx_emit_norm_of_columns(mpsx_ir *ir, mpsx_column_norm norm, const mpsx_layout *x,
                               const mpsx_layout affine[2], const mpsx_layout *out);
