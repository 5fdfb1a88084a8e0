#include "core/array/layout.h"

#include <stdlib.h>

#include "core/base/dtype.h"
#include "core/base/system.h"

int64_t mpsx_layout_new(mpsx_layout *layout, mpsx_dtype dtype, int32_t rank, const int64_t *shape) {
    layout->memory = NULL;
    layout->offset = 0;
    layout->dtype = dtype;
    layout->rank = rank;
    int64_t step = 1;
    for (int32_t axis = rank - 1; axis >= 0; axis--) {
        layout->shape[axis] = shape[axis];
        layout->strides[axis] = step;
        step *= mpsx_max(shape[axis], 1);
        if (mpsx_is_4bit(dtype)) {
            step += step % 2;
        }
    }
    return mpsx_layout_size(layout) > 0 ? mpsx_divide_up(step * mpsx_bits(dtype), 8) : 0;
}

bool mpsx_is_contiguous(const mpsx_view *view) {
    mpsx_layout contiguous;
    mpsx_layout_new(&contiguous, view->dtype, view->rank, view->shape);
    for (int32_t axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] > 1 && view->strides[axis] != contiguous.strides[axis]) {
            return false;
        }
    }
    return true;
}

void mpsx_move_axis(mpsx_layout *layout, int32_t from, int32_t to) {
    int64_t length = layout->shape[from], stride = layout->strides[from];
    int32_t step = from < to ? 1 : -1;
    for (int32_t axis = from; axis != to; axis += step) {
        layout->shape[axis] = layout->shape[axis + step];
        layout->strides[axis] = layout->strides[axis + step];
    }
    layout->shape[to] = length;
    layout->strides[to] = stride;
}

void mpsx_insert_axis(mpsx_layout *layout, int32_t axis) {
    int32_t last = layout->rank++;
    layout->shape[last] = 1;
    layout->strides[last] = 1;
    mpsx_move_axis(layout, last, axis);
}

void mpsx_split_axis(mpsx_layout *layout, int32_t axis, int64_t inner_length) {
    mpsx_insert_axis(layout, axis + 1);
    layout->shape[axis + 1] = inner_length;
    layout->strides[axis + 1] = layout->strides[axis];
    layout->shape[axis] /= inner_length;
    layout->strides[axis] *= inner_length;
}

void mpsx_remove_axis(mpsx_layout *layout, int32_t axis) {
    mpsx_move_axis(layout, axis, --layout->rank);
}

void mpsx_narrow_axis(mpsx_layout *layout, int32_t axis, int64_t start, int64_t step,
                      int64_t count) {
    layout->offset += start * layout->strides[axis] * mpsx_item_size(layout->dtype);
    layout->strides[axis] *= count > 1 ? step : 1;
    layout->shape[axis] = count;
}

void mpsx_broadcast(mpsx_layout *layout, int32_t rank, const int64_t *shape) {
    while (layout->rank < rank) {
        mpsx_insert_axis(layout, 0);
    }
    for (int32_t axis = 0; axis < rank; axis++) {
        if (layout->shape[axis] != shape[axis]) {
            layout->shape[axis] = shape[axis];
            layout->strides[axis] = 0;
        }
    }
}

bool mpsx_try_reshape(mpsx_layout *layout, int32_t rank, const int64_t *shape) {
    mpsx_layout result;
    mpsx_layout_new(&result, layout->dtype, rank, shape);
    result.memory = layout->memory;
    result.offset = layout->offset;
    if (mpsx_layout_size(layout) > 1) {
        /* A merged axis is a run of evenly spaced elements. No new axis may straddle two. */
        mpsx_layout runs = *layout;
        int32_t run = mpsx_merge_axes((mpsx_layout *[]){&runs}, 1, 0, runs.rank) - 1;
        int64_t covered = 1;
        for (int32_t axis = rank - 1; axis >= 0; axis--) {
            if (covered == runs.shape[run] && shape[axis] > 1) {
                run--;
                covered = 1;
            }
            result.strides[axis] = runs.strides[run] * covered;
            covered *= shape[axis];
            if (runs.shape[run] % covered != 0) {
                return false;
            }
        }
    }
    *layout = result;
    return true;
}

void mpsx_join_axes(mpsx_layout *layout, int32_t outer, int32_t inner) {
    if (layout->shape[inner] == 1) {
        layout->strides[inner] = layout->strides[outer];
    }
    layout->shape[inner] *= layout->shape[outer];
    mpsx_remove_axis(layout, outer);
}

int32_t mpsx_merge_axes(mpsx_layout *const *layouts, int32_t count, int32_t first, int32_t end) {
    for (int32_t axis = end - 1; axis >= first; axis--) {
        bool is_single = layouts[0]->shape[axis] == 1;
        bool joins = axis + 1 < end;
        for (int32_t i = 0; i < count && joins; i++) {
            joins = mpsx_axes_join(layouts[i], axis, axis + 1);
        }
        for (int32_t i = 0; i < count; i++) {
            if (is_single) {
                mpsx_remove_axis(layouts[i], axis);
            } else if (joins) {
                mpsx_join_axes(layouts[i], axis, axis + 1);
            }
        }
        end -= is_single || joins;
    }
    return end;
}

void mpsx_merge_leading_axes(mpsx_layout *const *layouts, int32_t count, int32_t end) {
    if (mpsx_merge_axes(layouts, count, 0, end) == 0) {
        for (int32_t i = 0; i < count; i++) {
            mpsx_insert_axis(layouts[i], 0);
        }
    }
}

void mpsx_simplify_axes(mpsx_layout *const *layouts, int32_t count) {
    const mpsx_layout *guide = layouts[0];
    for (int32_t axis = 1; axis < guide->rank; axis++) {
        int32_t place = axis;
        while (place > 0 && llabs(guide->strides[place - 1]) < llabs(guide->strides[axis])) {
            place--;
        }
        for (int32_t i = 0; i < count; i++) {
            mpsx_move_axis(layouts[i], axis, place);
        }
    }
    mpsx_merge_leading_axes(layouts, count, guide->rank);
}
