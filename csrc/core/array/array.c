#include "core/array/array.h"

#include <stdlib.h>

#include "core/array/overlap.h"
#include "core/array/tracer.h"
#include "core/base/dtype.h"
#include "core/base/references.h"
#include "core/base/system.h"

bool mpsx_ends_at_spare_nibble(const mpsx_view *view, int64_t row_length) {
    int64_t full_length = view->memory->odd_row_length, pitch = full_length + 1;
    if (full_length == 0 || (2 * view->offset + row_length) % pitch != full_length) {
        return false;
    }
    for (int32_t axis = 0; axis < view->rank; axis++) {
        int64_t stride = view->strides[axis];
        if (view->shape[axis] > 1 && stride != 1 && stride % pitch != 0) {
            return false;
        }
    }
    return true;
}

/* Devices write whole bytes, so a 4-bit destination must own both nibbles of each. */
static bool owns_whole_bytes(const mpsx_view *view) {
    int64_t row_length = 1;
    int32_t outer_axes = 0;
    for (int32_t axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] == 1) {
            continue;
        }
        if (view->strides[axis] == 1) {
            row_length = view->shape[axis];
        } else if (view->strides[axis] % 2 != 0 || ++outer_axes == MPSX_MAX_RANK) {
            return false;
        }
    }
    return row_length % 2 == 0 || mpsx_ends_at_spare_nibble(view, row_length);
}

static const char *why_unwritable(const mpsx_array *array) {
    if (array->view.memory->read_only) {
        return "is read-only";
    }
    if (array->size == 0) {
        return NULL;
    }
    if (mpsx_view_may_overlap_itself(&array->view)) {
        return "is broadcast, or has strides that may overlap its own elements";
    }
    if (mpsx_is_4bit(array->view.dtype) && !owns_whole_bytes(&array->view)) {
        return "is a 4-bit view that shares bytes with other elements";
    }
    return NULL;
}

mpsx_status mpsx_array_create(const mpsx_layout *layout, mpsx_array **result) {
    int32_t rank = layout->rank;
    mpsx_array *array = malloc(sizeof *array + 2 * rank * sizeof(int64_t));
    if (array == NULL) {
        return mpsx_fail_host_memory();
    }
    memcpy(array->geometry, layout->shape, rank * sizeof(int64_t));
    memcpy(array->geometry + rank, layout->strides, rank * sizeof(int64_t));
    array->view = mpsx_layout_view(layout);
    array->view.shape = array->geometry;
    array->view.strides = array->geometry + rank;
    array->device = layout->memory->device;
    array->size = mpsx_layout_size(layout);
    array->form = mpsx_form_of(&array->view);
    array->why_unwritable = why_unwritable(array);
    atomic_init(&array->references, 1);
    atomic_init(&array->held_by, 0);
    atomic_init(&array->written_by, 0);
    mpsx_memory_retain(layout->memory);
    *result = array;
    return MPSX_OK;
}

static mpsx_status fail_too_wide(const mpsx_layout *layout) {
    return mpsx_fail(
        MPSX_ERROR_VALUE, "a %s array of shape %s and strides %s is over the limit of 2^44 bytes",
        mpsx_dtype_name(layout->dtype), mpsx_shape_text(layout->rank, layout->shape).text,
        mpsx_shape_text(layout->rank, layout->strides).text);
}

mpsx_status mpsx_measure_span(mpsx_layout *layout, int64_t *start, int64_t *end) {
    const int64_t limit = 2 * MPSX_MAX_ARRAY_SIZE;
    bool is_empty = mpsx_layout_size(layout) == 0;
    int64_t lowest = 0, highest = 0;
    for (int32_t axis = 0; axis < layout->rank; axis++) {
        int64_t stride = layout->strides[axis], reach;
        if (is_empty || layout->shape[axis] == 1) {
            layout->strides[axis] = stride < -limit || stride > limit ? 0 : stride;
        } else if (__builtin_mul_overflow(stride, layout->shape[axis] - 1, &reach) ||
                   reach < -limit || reach > limit) {
            return fail_too_wide(layout);
        } else {
            *(reach < 0 ? &lowest : &highest) += reach;
        }
    }
    int64_t bits = mpsx_bits(layout->dtype);
    *start = -mpsx_divide_up(-lowest * bits, 8);
    *end = is_empty ? 0 : mpsx_divide_up((highest + 1) * bits, 8);
    return *end - *start > MPSX_MAX_ARRAY_SIZE ? fail_too_wide(layout) : MPSX_OK;
}

mpsx_status mpsx_check_descriptor(const mpsx_descriptor *descriptor) {
    MPSX_TRY(mpsx_check_dtype(descriptor->dtype));
    return mpsx_check_shape(descriptor->rank, descriptor->shape);
}

int64_t mpsx_odd_row_length(const mpsx_descriptor *descriptor) {
    int64_t length = descriptor->rank > 0 ? descriptor->shape[descriptor->rank - 1] : 1;
    return mpsx_is_4bit(descriptor->dtype) && length % 2 == 1 ? length : 0;
}

static mpsx_status allocate(mpsx_device *device, const mpsx_descriptor *descriptor, bool zeroed,
                            mpsx_array **array) {
    MPSX_REQUIRE(device);
    MPSX_REQUIRE(descriptor);
    MPSX_REQUIRE(array);
    MPSX_TRY(mpsx_check_descriptor(descriptor));
    mpsx_layout layout;
    int64_t size = mpsx_layout_new(&layout, descriptor->dtype, descriptor->rank, descriptor->shape);
    if (size > MPSX_MAX_ARRAY_SIZE) {
        return fail_too_wide(&layout);
    }
    if (mpsx_current_tracer != NULL) {
        return mpsx_current_tracer->make_array(device, descriptor, zeroed, array);
    }
    MPSX_TRY(mpsx_memory_allocate(device, size, zeroed, &layout.memory));
    layout.memory->odd_row_length = mpsx_odd_row_length(descriptor);
    mpsx_status status = mpsx_array_create(&layout, array);
    mpsx_memory_release(layout.memory);
    return status;
}

mpsx_status mpsx_array_empty(mpsx_device *device, const mpsx_descriptor *descriptor,
                             mpsx_array **array) {
    return allocate(device, descriptor, false, array);
}

mpsx_status mpsx_array_zeros(mpsx_device *device, const mpsx_descriptor *descriptor,
                             mpsx_array **array) {
    return allocate(device, descriptor, true, array);
}

void mpsx_array_retain(mpsx_array *array) {
    if (array != NULL) {
        mpsx_add_reference(&array->references);
    }
}

void mpsx_array_release(mpsx_array *array) {
    if (array != NULL && mpsx_drop_reference(&array->references)) {
        mpsx_memory_release(array->view.memory);
        free(array);
    }
}

mpsx_device *mpsx_array_device(const mpsx_array *array) {
    return array != NULL ? array->device : NULL;
}

mpsx_dtype mpsx_array_dtype(const mpsx_array *array) {
    return array != NULL ? array->view.dtype : 0;
}

int32_t mpsx_array_rank(const mpsx_array *array) {
    return array != NULL ? array->view.rank : 0;
}

const int64_t *mpsx_array_shape(const mpsx_array *array) {
    return array != NULL ? array->view.shape : NULL;
}

const int64_t *mpsx_array_strides(const mpsx_array *array) {
    return array != NULL ? array->view.strides : NULL;
}

int64_t mpsx_array_size(const mpsx_array *array) {
    return array != NULL ? array->size : 0;
}

bool mpsx_array_is_read_only(const mpsx_array *array) {
    return array != NULL && array->view.memory->read_only;
}

void *mpsx_array_data(const mpsx_array *array) {
    if (array == NULL || array->view.memory->address == NULL ||
        array->view.memory->is_placeholder) {
        return NULL;
    }
    atomic_store_explicit(&array->view.memory->is_exposed, true, memory_order_relaxed);
    return mpsx_view_address(&array->view);
}
