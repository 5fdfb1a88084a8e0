#include "core/base/shape.h"

#include <string.h>

mpsx_status mpsx_check_shape(int32_t rank, const int64_t *shape) {
    MPSX_TRY(mpsx_check_rank(rank));
    /* Lengths of 0 are left out, so that no product of some of the lengths can overflow either. */
    int64_t size = 1;
    for (int32_t axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0) {
            return mpsx_fail(MPSX_ERROR_VALUE, "shape %s has a negative length",
                             mpsx_shape_text(rank, shape).text);
        }
        if (shape[axis] > 0 &&
            (__builtin_mul_overflow(size, shape[axis], &size) || size > MPSX_MAX_ARRAY_SIZE)) {
            return mpsx_fail(MPSX_ERROR_VALUE, "shape %s is over the limit of 2^44 elements",
                             mpsx_shape_text(rank, shape).text);
        }
    }
    return MPSX_OK;
}

bool mpsx_broadcast_with(mpsx_descriptor *descriptor, int32_t rank, const int64_t *shape) {
    int32_t added = rank - descriptor->rank;
    if (added > 0) {
        memmove(descriptor->shape + added, descriptor->shape, descriptor->rank * sizeof *shape);
        memcpy(descriptor->shape, shape, added * sizeof *shape);
        descriptor->rank = rank;
    }
    int64_t *lengths = descriptor->shape + (descriptor->rank - rank);
    for (int32_t axis = 0; axis < rank; axis++) {
        if (lengths[axis] == 1) {
            lengths[axis] = shape[axis];
        } else if (shape[axis] != 1 && shape[axis] != lengths[axis]) {
            return false;
        }
    }
    return true;
}

bool mpsx_broadcasts_to(int32_t rank, const int64_t *shape, int32_t target_rank,
                        const int64_t *target) {
    if (rank > target_rank) {
        return false;
    }
    for (int32_t axis = 0; axis < rank; axis++) {
        if (shape[axis] != 1 && shape[axis] != target[target_rank - rank + axis]) {
            return false;
        }
    }
    return true;
}

mpsx_status mpsx_resolve_reshape(int32_t rank, const int64_t *shape, int32_t wanted_rank,
                                 const int64_t *wanted, mpsx_descriptor *result) {
    MPSX_TRY(mpsx_check_rank(wanted_rank));
    int32_t unknown = -1;
    result->rank = wanted_rank;
    for (int32_t axis = 0; axis < wanted_rank; axis++) {
        result->shape[axis] = wanted[axis];
        if (wanted[axis] == -1 && unknown < 0) {
            unknown = axis;
            result->shape[axis] = 1;
        }
    }
    if (mpsx_check_shape(wanted_rank, result->shape) == MPSX_OK) {
        int64_t size = mpsx_shape_size(rank, shape);
        int64_t known = mpsx_shape_size(wanted_rank, result->shape);
        if (unknown < 0 && known == size) {
            return MPSX_OK;
        }
        if (unknown >= 0 && known > 0 && size % known == 0) {
            result->shape[unknown] = size / known;
            return MPSX_OK;
        }
    }
    return mpsx_fail(MPSX_ERROR_VALUE, "cannot reshape %s to %s", mpsx_shape_text(rank, shape).text,
                     mpsx_shape_text(wanted_rank, wanted).text);
}
