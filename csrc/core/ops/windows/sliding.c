#include "core/ops/windows/sliding.h"

mpsx_status mpsx_check_settings(const char *name, int32_t rank, const int64_t *values,
                                int64_t least) {
    for (int32_t axis = 0; axis < rank; axis++) {
        if (values[axis] < least || values[axis] > INT32_MAX) {
            return mpsx_fail(MPSX_ERROR_VALUE,
                             "%s must be from %" PRId64 " to 2^31 - 1 on each axis, not %s", name,
                             least, mpsx_shape_text(rank, values).text);
        }
    }
    return MPSX_OK;
}

mpsx_status mpsx_check_sliding(const mpsx_sliding *sliding) {
    if (sliding->rank != 1 && sliding->rank != 2) {
        return mpsx_fail(MPSX_ERROR_VALUE, "a window slides over 1 or 2 axes, not %" PRId32,
                         sliding->rank);
    }
    MPSX_TRY(mpsx_check_settings("stride", sliding->rank, sliding->stride, 1));
    MPSX_TRY(mpsx_check_settings("dilation", sliding->rank, sliding->dilation, 1));
    MPSX_TRY(mpsx_check_settings("padding", sliding->rank, sliding->before, 0));
    return mpsx_check_settings("padding", sliding->rank, sliding->after, 0);
}

mpsx_status mpsx_check_image(const mpsx_view *x, const mpsx_sliding *sliding) {
    MPSX_TRY(mpsx_check_floats(x, "x"));
    if (x->rank != sliding->rank + 1 && x->rank != sliding->rank + 2) {
        const char *axes = sliding->rank == 1 ? "L" : "H, W";
        return mpsx_fail(MPSX_ERROR_VALUE, "x has shape %s, but must be (N, C, %s) or (C, %s)",
                         mpsx_view_shape_text(x).text, axes, axes);
    }
    return MPSX_OK;
}

mpsx_status mpsx_count_windows(const mpsx_view *x, const mpsx_sliding *sliding, const int64_t *size,
                               bool rounds_up, mpsx_descriptor *result) {
    for (int32_t axis = 0; axis < sliding->rank; axis++) {
        int32_t own = x->rank - sliding->rank + axis;
        int64_t stride = sliding->stride[axis], end = sliding->before[axis] + x->shape[own];
        int64_t reach = mpsx_window_reach(sliding, axis, size[axis]);
        int64_t room = end + sliding->after[axis] - reach + (rounds_up ? stride - 1 : 0);
        if (room < 0) {
            return mpsx_fail(MPSX_ERROR_VALUE,
                             "a window spans %" PRId64 ", but axis %" PRId32
                             " of shape %s has only %" PRId64 " with its padding",
                             reach, own, mpsx_view_shape_text(x).text, end + sliding->after[axis]);
        }
        int64_t last = room / stride;
        /* Rounding up adds no window that would start after the image. */
        result->shape[own] = last + !(rounds_up && last > 0 && last * stride >= end);
    }
    return MPSX_OK;
}

void mpsx_view_as_images(mpsx_layout *layout, int32_t sliding_rank) {
    if (sliding_rank == 1) {
        mpsx_insert_axis(layout, layout->rank - 1);
    }
    if (layout->rank == 3) {
        mpsx_insert_axis(layout, 0);
    }
}

void mpsx_settings_for_images(int64_t pair[2], int32_t sliding_rank, const int64_t *values,
                              int64_t absent) {
    pair[0] = sliding_rank == 2 ? values[0] : absent;
    pair[1] = values[sliding_rank - 1];
}

mpsx_taps mpsx_taps_of(const mpsx_sliding *sliding) {
    mpsx_taps taps;
    mpsx_settings_for_images(taps.stride, sliding->rank, sliding->stride, 1);
    mpsx_settings_for_images(taps.dilation, sliding->rank, sliding->dilation, 1);
    mpsx_settings_for_images(taps.before, sliding->rank, sliding->before, 0);
    return taps;
}
