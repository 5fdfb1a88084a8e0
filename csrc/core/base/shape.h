/* Rules for shapes and axes that arrays and ops share. */
#pragma once

#include <inttypes.h>

#include "core/base/error.h"

/* The shape must be within the limits. */
static inline int64_t mpsx_shape_size(int32_t rank, const int64_t *shape) {
    int64_t size = 1;
    for (int32_t axis = 0; axis < rank; axis++) {
        size *= shape[axis];
    }
    return size;
}

static inline bool mpsx_same_shape(int32_t rank, const int64_t *shape, int32_t other_rank,
                                   const int64_t *other) {
    if (rank != other_rank) {
        return false;
    }
    for (int32_t axis = 0; axis < rank; axis++) {
        if (shape[axis] != other[axis]) {
            return false;
        }
    }
    return true;
}

static inline void mpsx_append_axes(mpsx_descriptor *descriptor, int32_t count,
                                    const int64_t *lengths) {
    for (int32_t axis = 0; axis < count; axis++) {
        descriptor->shape[descriptor->rank++] = lengths[axis];
    }
}

/* The axis must have been checked. */
static inline int32_t mpsx_axis_from_start(int32_t axis, int32_t rank) {
    return axis < 0 ? axis + rank : axis;
}

static inline mpsx_status mpsx_check_rank(int32_t rank) {
    if (rank < 0 || rank > MPSX_MAX_RANK) {
        return mpsx_fail(MPSX_ERROR_VALUE, "a rank of %" PRId32 " is outside the limit of 0 to %d",
                         rank, MPSX_MAX_RANK);
    }
    return MPSX_OK;
}

static inline mpsx_status mpsx_check_axis(int32_t axis, int32_t rank, const int64_t *shape) {
    if (axis < -rank || axis >= rank) {
        return mpsx_fail(MPSX_ERROR_VALUE, "axis %" PRId32 " is out of range for shape %s", axis,
                         mpsx_shape_text(rank, shape).text);
    }
    return MPSX_OK;
}

/* That the rank, the lengths and the size are within the limits. */
mpsx_status mpsx_check_shape(int32_t rank, const int64_t *shape);

/* Widens the descriptor's shape to what it and `shape` broadcast to, if they do. */
bool mpsx_broadcast_with(mpsx_descriptor *descriptor, int32_t rank, const int64_t *shape);
bool mpsx_broadcasts_to(int32_t rank, const int64_t *shape, int32_t target_rank,
                        const int64_t *target);

/* Sets the shape of `result` to `wanted`, with its -1 filled in to hold an array of `shape`. */
mpsx_status mpsx_resolve_reshape(int32_t rank, const int64_t *shape, int32_t wanted_rank,
                                 const int64_t *wanted, mpsx_descriptor *result);
