/* The checks that every use of a kernel gets, and those that ops share. */
#ifndef MPSX_CORE_CALL_H
#define MPSX_CORE_CALL_H

#include "core/kernel.h"

/* Checks a call whose kernel is not NULL, with its `out` if it has one, and describes its result.
 * `device` is the command buffer's, or NULL where there is none. */
mpsx_status mpsx_check_call(const mpsx_call *call, const mpsx_device *device,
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

/* `name` is what the message calls the array. */
mpsx_status mpsx_fail_not_floats(const mpsx_view *view, const char *name);

static inline mpsx_status mpsx_check_floats(const mpsx_view *view, const char *name) {
    return mpsx_is_float(view->dtype) ? MPSX_OK : mpsx_fail_not_floats(view, name);
}

mpsx_status mpsx_check_integers(const mpsx_view *view, const char *name);
mpsx_status mpsx_check_min_rank(const mpsx_view *view, const char *name, int32_t rank);
mpsx_status mpsx_check_exact_shape(const mpsx_view *view, const char *name, int32_t rank,
                                   const int64_t *shape);
mpsx_status mpsx_check_broadcasts(const mpsx_view *view, const char *name, int32_t rank,
                                  const int64_t *shape);
/* Any index is out of range on an axis of length 0, which the host can tell without a run. */
mpsx_status mpsx_check_indexable(int64_t length, const mpsx_array *indices);

#endif
