/* A view: some elements of a memory, by dtype, shape and strides. It owns nothing. */
#pragma once

#include "core/array/memory.h"
#include "core/base/shape.h"

typedef struct {
    mpsx_memory *memory; /* NULL where an optional view is absent */
    int64_t offset;      /* bytes from the memory's address to the first element */
    mpsx_dtype dtype;
    int32_t rank;
    const int64_t *shape;
    const int64_t *strides; /* elements, so nibbles for a 4-bit dtype */
} mpsx_view;

static inline char *mpsx_view_address(const mpsx_view *view) {
    return view->memory->address + view->offset;
}

static inline int64_t mpsx_view_size(const mpsx_view *view) {
    return mpsx_shape_size(view->rank, view->shape);
}
