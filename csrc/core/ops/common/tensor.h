/* A tensor: a source that is read as floats. It is either a layout of floats, or one of quantized
 * codes with their extras, which are the scales, zero points, minimums or table. */
#pragma once

#include "core/ops/common/staging.h"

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
} mpsx_tensor;

static inline void mpsx_tensor_load_floats(mpsx_tensor *tensor, const mpsx_view *view) {
    mpsx_layout_load(&tensor->values, view);
    tensor->float_dtype = view->dtype;
    tensor->extra_count = 0;
    tensor->vector_axis = 0;
    tensor->vector_length = 1;
}

/* The length of an axis after dequantizing. */
static inline int64_t mpsx_tensor_length(const mpsx_tensor *tensor, int32_t axis) {
    int64_t length = tensor->values.shape[axis];
    return axis == tensor->vector_axis ? length * tensor->vector_length : length;
}

void mpsx_tensor_describe(const mpsx_tensor *tensor, mpsx_descriptor *descriptor);

/* As for a layout. An axis that is removed or broadcast has length 1, or does not vary. */
void mpsx_tensor_insert_axis(mpsx_tensor *tensor, int32_t axis);
void mpsx_tensor_remove_axis(mpsx_tensor *tensor, int32_t axis);
void mpsx_tensor_broadcast_axis(mpsx_tensor *tensor, int32_t axis, int64_t length);
/* Swaps the last two axes. */
void mpsx_tensor_transpose(mpsx_tensor *tensor);
/* Whether different indices on that axis can give different floats. */
bool mpsx_tensor_varies(const mpsx_tensor *tensor, int32_t axis);

/* Makes a command read the tensor. Sets `values`, and returns the codebook, or NULL for floats. */
const mpsx_codebook *mpsx_add_tensor(mpsx_lowering *lowering, mpsx_command *command,
                                     mpsx_view *values, const mpsx_tensor *tensor);
