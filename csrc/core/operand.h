/* A source that is either floats, or codes with the extras that turn them into floats. */
#ifndef MPSX_CORE_OPERAND_H
#define MPSX_CORE_OPERAND_H

#include "core/lowering.h"

typedef enum { MPSX_SCALE, MPSX_ZERO_POINT, MPSX_MIN_VALUE, MPSX_TABLE } mpsx_extra_role;
enum { MPSX_MAX_EXTRAS = 3 };

typedef struct {
    mpsx_extra_role role;
    mpsx_layout layout;
    int64_t block[MPSX_MAX_RANK];
} mpsx_extra;

typedef struct {
    mpsx_layout values; /* the floats or the codes */
    mpsx_dtype float_dtype;
    int32_t extra_count; /* 0 for plain floats */
    /* These are as in mpsx_codebook. */
    mpsx_scheme scheme;
    int32_t code_offset, vector_axis;
    int64_t vector_length, entry_stride, component_stride;
    mpsx_extra extras[MPSX_MAX_EXTRAS];
} mpsx_operand;

static inline void mpsx_operand_load_floats(mpsx_operand *operand, const mpsx_view *view) {
    mpsx_layout_load(&operand->values, view);
    operand->float_dtype = view->dtype;
    operand->extra_count = 0;
    operand->vector_axis = 0;
    operand->vector_length = 1;
}

/* As dequantized. */
static inline int64_t mpsx_operand_length(const mpsx_operand *operand, int32_t axis) {
    int64_t length = operand->values.shape[axis];
    return axis == operand->vector_axis ? length * operand->vector_length : length;
}

void mpsx_operand_describe(const mpsx_operand *operand, mpsx_descriptor *descriptor);

/* As for a layout. An axis that is removed or broadcast has length 1, or does not vary. */
void mpsx_operand_insert_axis(mpsx_operand *operand, int32_t axis);
void mpsx_operand_remove_axis(mpsx_operand *operand, int32_t axis);
void mpsx_operand_broadcast_axis(mpsx_operand *operand, int32_t axis, int64_t length);
/* Swaps the last two axes. */
void mpsx_operand_transpose(mpsx_operand *operand);
/* Whether different indices on that axis can give different floats. */
bool mpsx_operand_varies(const mpsx_operand *operand, int32_t axis);

/* NULL for plain floats. */
const mpsx_codebook *mpsx_keep_codebook(mpsx_lowering *lowering, const mpsx_operand *operand);

#endif
