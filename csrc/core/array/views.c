/* Arrays that share another's memory. */
#include <inttypes.h>

#include "core/array/array.h"
#include "core/base/dtype.h"
#include "core/base/error.h"

mpsx_status mpsx_array_view(mpsx_array *base, int32_t rank, const int64_t *shape,
                            const int64_t *strides, int64_t offset, mpsx_array **array) {
    MPSX_REQUIRE(base);
    MPSX_REQUIRE(array);
    MPSX_REQUIRE_ITEMS(shape, rank);
    MPSX_REQUIRE_ITEMS(strides, rank);
    MPSX_TRY(mpsx_check_shape(rank, shape));
    mpsx_memory *memory = base->view.memory;
    mpsx_layout layout;
    mpsx_layout_load(&layout, &(mpsx_view){memory, 0, base->view.dtype, rank, shape, strides});
    int64_t start, end;
    MPSX_TRY(mpsx_measure_span(&layout, &start, &end));
    if (start == end) {
        return mpsx_array_create(&layout, array);
    }
    if (mpsx_is_4bit(layout.dtype) && offset % 2 != 0) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "a 4-bit view must start on a byte, and element %" PRId64
                         " is in the middle of one",
                         offset);
    }
    bool is_near = offset >= -2 * memory->size && offset <= 2 * memory->size;
    if (is_near) {
        layout.offset = base->view.offset + offset * mpsx_bits(layout.dtype) / 8;
    }
    if (!is_near || layout.offset + start < 0 || layout.offset + end > memory->size) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "a view of shape %s and strides %s at offset %" PRId64
                         " lies outside its array's %" PRId64 " bytes",
                         mpsx_shape_text(rank, shape).text, mpsx_shape_text(rank, strides).text,
                         offset, memory->size);
    }
    return mpsx_array_create(&layout, array);
}

mpsx_status mpsx_array_reshape(mpsx_array *base, int32_t rank, const int64_t *shape,
                               mpsx_array **array) {
    MPSX_REQUIRE(base);
    MPSX_REQUIRE(array);
    MPSX_REQUIRE_ITEMS(shape, rank);
    mpsx_layout layout;
    mpsx_layout_load(&layout, &base->view);
    mpsx_descriptor wanted;
    MPSX_TRY(mpsx_resolve_reshape(layout.rank, layout.shape, rank, shape, &wanted));
    if (!mpsx_try_reshape(&layout, rank, wanted.shape)) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "cannot view shape %s with strides %s as %s; mpsx.reshape makes the "
                         "copy that this needs",
                         mpsx_shape_text(layout.rank, layout.shape).text,
                         mpsx_shape_text(layout.rank, layout.strides).text,
                         mpsx_shape_text(rank, wanted.shape).text);
    }
    return mpsx_array_create(&layout, array);
}

mpsx_status mpsx_array_transpose(mpsx_array *base, const int32_t *axes, mpsx_array **array) {
    MPSX_REQUIRE(base);
    MPSX_REQUIRE(array);
    const mpsx_view *view = &base->view;
    mpsx_layout layout;
    mpsx_layout_load(&layout, view);
    bool is_taken[MPSX_MAX_RANK] = {false};
    for (int32_t place = 0; place < view->rank; place++) {
        int32_t axis = axes != NULL ? axes[place] : view->rank - 1 - place;
        MPSX_TRY(mpsx_check_axis(axis, view->rank, view->shape));
        axis = mpsx_axis_from_start(axis, view->rank);
        if (is_taken[axis]) {
            return mpsx_fail(MPSX_ERROR_VALUE, "axis %" PRId32 " is repeated in a transpose", axis);
        }
        is_taken[axis] = true;
        layout.shape[place] = view->shape[axis];
        layout.strides[place] = view->strides[axis];
    }
    return mpsx_array_create(&layout, array);
}

/* Rescales a layout to elements of another width. Returns why it cannot, or NULL. */
static const char *change_width(const mpsx_array *base, mpsx_layout *layout) {
    int64_t from = mpsx_bits(base->view.dtype), to = mpsx_bits(layout->dtype);
    int32_t last = layout->rank - 1;
    if (last < 0) {
        return "it has no axes";
    }
    int64_t length = layout->shape[last];
    if (base->size > 0 && length > 1 && layout->strides[last] != 1) {
        return "its last axis is not contiguous";
    }
    if (from == 4 && length % 2 == 1 && mpsx_ends_at_spare_nibble(&base->view, length)) {
        length++;
    }
    if (length * from % to != 0) {
        return "its last axis is not a whole number of the new elements";
    }
    layout->shape[last] = length * from / to;
    layout->strides[last] = 1;
    bool is_aligned =
        ((uintptr_t)layout->memory->address + layout->offset) % mpsx_item_size(layout->dtype) == 0;
    for (int32_t axis = 0; axis < last; axis++) {
        is_aligned &= layout->shape[axis] == 1 || layout->strides[axis] * from % to == 0;
        layout->strides[axis] = layout->strides[axis] * from / to;
    }
    return is_aligned || base->size == 0 ? NULL : "its rows are not aligned to the new elements";
}

mpsx_status mpsx_array_reinterpret(mpsx_array *base, mpsx_dtype dtype, mpsx_array **array) {
    MPSX_REQUIRE(base);
    MPSX_REQUIRE(array);
    MPSX_TRY(mpsx_check_dtype(dtype));
    const mpsx_view *view = &base->view;
    mpsx_layout layout;
    mpsx_layout_load(&layout, view);
    layout.dtype = dtype;
    bool is_same_width = mpsx_bits(dtype) == mpsx_bits(view->dtype);
    const char *obstacle = is_same_width ? NULL : change_width(base, &layout);
    if (obstacle != NULL) {
        return mpsx_fail(MPSX_ERROR_VALUE, "cannot view a %s array of shape %s as %s: %s",
                         mpsx_dtype_name(view->dtype),
                         mpsx_shape_text(view->rank, view->shape).text, mpsx_dtype_name(dtype),
                         obstacle);
    }
    MPSX_TRY(mpsx_check_shape(layout.rank, layout.shape));
    return mpsx_array_create(&layout, array);
}
