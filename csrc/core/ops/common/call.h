/* The checks that every use of a kernel gets, and those that ops share. */
#pragma once

#include "core/ops/common/kernel.h"

/* Checks a call that has an `out`, for a command buffer on `device`. */
mpsx_status mpsx_check_call(const mpsx_call *call, const mpsx_device *device);
/* Checks a call that has no `out`, and describes its result. `device` may be NULL. */
mpsx_status mpsx_describe_call(const mpsx_call *call, const mpsx_device *device,
                               mpsx_descriptor *result);

static inline const mpsx_view *mpsx_source(const mpsx_call *call, int32_t index) {
    return &call->sources[index]->view;
}

static inline void mpsx_describe_like(const mpsx_view *view, mpsx_descriptor *result) {
    result->dtype = view->dtype;
    mpsx_append_axes(result, view->rank, view->shape);
}

mpsx_text mpsx_view_shape_text(const mpsx_view *view);
mpsx_text mpsx_result_shape_text(const mpsx_descriptor *result);

mpsx_status mpsx_fail_source_count(int32_t least, int32_t most, int32_t count);

/* In these checks, `name` is what the message calls the array. */

static inline mpsx_status mpsx_check_floats(const mpsx_view *view, const char *name) {
    if (!mpsx_is_float(view->dtype)) {
        return mpsx_fail(MPSX_ERROR_TYPE, "%s must be float32, float16 or bfloat16, not %s", name,
                         mpsx_dtype_name(view->dtype));
    }
    return MPSX_OK;
}

/* An empty array passes, since an empty list arrives as floats. */
static inline mpsx_status mpsx_check_integers(const mpsx_view *view, const char *name) {
    if (!mpsx_is_integer(view->dtype) && mpsx_view_size(view) > 0) {
        return mpsx_fail(MPSX_ERROR_TYPE, "%s must be integers of 8 bits or more, not %s", name,
                         mpsx_dtype_name(view->dtype));
    }
    return MPSX_OK;
}

static inline mpsx_status mpsx_check_unpacked(const mpsx_view *view, const char *name) {
    if (mpsx_is_4bit(view->dtype)) {
        return mpsx_fail(MPSX_ERROR_TYPE, "%s must have a dtype of 8 bits or more, not %s", name,
                         mpsx_dtype_name(view->dtype));
    }
    return MPSX_OK;
}

mpsx_status mpsx_check_min_rank(const mpsx_view *view, const char *name, int32_t rank);
mpsx_status mpsx_check_exact_shape(const mpsx_view *view, const char *name, int32_t rank,
                                   const int64_t *shape);
mpsx_status mpsx_check_broadcasts(const mpsx_view *view, const char *name, int32_t rank,
                                  const int64_t *shape);

/* Broadcast sources can ask for any amount of work with little memory. This limit keeps their
 * broadcast sizes from overflowing. */
mpsx_status mpsx_check_multiplications(double count);

/* Any index is out of range on an axis of length 0, which the host can tell without a run. */
static inline mpsx_status mpsx_check_indexable(int64_t length, const mpsx_array *indices) {
    if (length == 0 && indices->size > 0) {
        return mpsx_fail(MPSX_ERROR_INDEX, "every index is out of range for a length of 0");
    }
    return MPSX_OK;
}
