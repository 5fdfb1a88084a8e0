/* A view that carries its own shape and strides, so that it can be rearranged in place. */
#pragma once

#include "core/array/view.h"

typedef struct {
    mpsx_memory *memory;
    int64_t offset;
    mpsx_dtype dtype;
    int32_t rank;
    int64_t shape[MPSX_MAX_RANK], strides[MPSX_MAX_RANK];
} mpsx_layout;

static inline void mpsx_layout_load(mpsx_layout *layout, const mpsx_view *view) {
    layout->memory = view->memory;
    layout->offset = view->offset;
    layout->dtype = view->dtype;
    layout->rank = view->rank;
    for (int32_t axis = 0; axis < view->rank; axis++) {
        layout->shape[axis] = view->shape[axis];
        layout->strides[axis] = view->strides[axis];
    }
}

/* The view points into the layout, which must not change or end while the view is in use. */
static inline mpsx_view mpsx_layout_view(const mpsx_layout *layout) {
    return (mpsx_view){layout->memory, layout->offset, layout->dtype,
                       layout->rank,   layout->shape,  layout->strides};
}

static inline int64_t mpsx_layout_size(const mpsx_layout *layout) {
    return mpsx_shape_size(layout->rank, layout->shape);
}

/* Its size, without the axes that repeat one element. */
static inline int64_t mpsx_distinct_size(const mpsx_layout *layout) {
    int64_t size = 1;
    for (int32_t axis = 0; axis < layout->rank; axis++) {
        size *= layout->strides[axis] != 0 ? layout->shape[axis] : 1;
    }
    return size;
}

/* Lays out a new array in C order, in no memory yet, and returns the bytes that it needs. */
int64_t mpsx_layout_new(mpsx_layout *layout, mpsx_dtype dtype, int32_t rank, const int64_t *shape);
/* Whether it has the strides of a new array of its shape. */
bool mpsx_is_contiguous(const mpsx_view *view);

/* The axis that is added has length 1. */
void mpsx_insert_axis(mpsx_layout *layout, int32_t axis);
void mpsx_remove_axis(mpsx_layout *layout, int32_t axis);
void mpsx_move_axis(mpsx_layout *layout, int32_t from, int32_t to);
/* Keeps `count` positions of an axis, `step` apart from `start` on. The dtype has 8 bits or more.
 */
void mpsx_narrow_axis(mpsx_layout *layout, int32_t axis, int64_t start, int64_t step,
                      int64_t count);
void mpsx_broadcast(mpsx_layout *layout, int32_t rank, const int64_t *shape);
/* Leaves the layout alone, and returns false, where no strides can give that shape. */
bool mpsx_try_reshape(mpsx_layout *layout, int32_t rank, const int64_t *shape);

/* Whether the two axes can become one: a step along `outer` continues where `inner` ends. */
static inline bool mpsx_axes_join(const mpsx_layout *layout, int32_t outer, int32_t inner) {
    return layout->shape[inner] == 1 || layout->shape[outer] == 1 ||
           layout->strides[outer] == layout->strides[inner] * layout->shape[inner];
}

/* Makes two axes of one, of which the second has that length. There must be room for it. */
void mpsx_split_axis(mpsx_layout *layout, int32_t axis, int64_t inner_length);

/* Makes `inner` run over both axes, which must join, and removes `outer`. */
void mpsx_join_axes(mpsx_layout *layout, int32_t outer, int32_t inner);

/* For layouts that have the same lengths from axis `first` up to `end`: drops those of length 1,
 * joins neighbours wherever all the layouts allow it, and returns the new end. */
int32_t mpsx_merge_axes(mpsx_layout *const *layouts, int32_t count, int32_t first, int32_t end);
/* The same for the axes before `end`, leaving at least one of them. */
void mpsx_merge_leading_axes(mpsx_layout *const *layouts, int32_t count, int32_t end);
/* For layouts of one shape: orders the axes by the first one's falling strides, and merges them. */
void mpsx_simplify_axes(mpsx_layout *const *layouts, int32_t count);
