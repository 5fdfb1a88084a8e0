/* Arrays over memory or Metal buffers that the caller lends, and an array's own Metal buffer. */
#include <inttypes.h>

#include "core/array/array.h"
#include "core/array/tracer.h"
#include "core/base/dtype.h"

static mpsx_status lay_out(const mpsx_descriptor *descriptor, const int64_t *strides,
                           mpsx_layout *layout, int64_t *start, int64_t *end) {
    MPSX_TRY(mpsx_check_descriptor(descriptor));
    mpsx_layout_new(layout, descriptor->dtype, descriptor->rank, descriptor->shape);
    if (strides != NULL) {
        memcpy(layout->strides, strides, layout->rank * sizeof(int64_t));
    }
    return mpsx_measure_span(layout, start, end);
}

static mpsx_status check_loan_address(uintptr_t first, int64_t start, int64_t end,
                                      mpsx_dtype dtype) {
    if (first <= (uintptr_t)-start || first > UINTPTR_MAX - (uintptr_t)end) {
        return mpsx_fail(MPSX_ERROR_VALUE, "no array can lie at address %#" PRIxPTR, first);
    }
    if (first % (uintptr_t)mpsx_item_size(dtype) != 0) {
        return mpsx_fail(MPSX_ERROR_BUFFER,
                         "cannot share %s elements at address %#" PRIxPTR
                         ", which is not aligned to %" PRId32 " bytes",
                         mpsx_dtype_name(dtype), first, mpsx_item_size(dtype));
    }
    return MPSX_OK;
}

mpsx_status mpsx_array_wrap(mpsx_device *device, const mpsx_descriptor *descriptor,
                            const mpsx_loan *loan, mpsx_array **array) {
    MPSX_REQUIRE(device);
    MPSX_REQUIRE(descriptor);
    MPSX_REQUIRE(loan);
    MPSX_REQUIRE(array);
    mpsx_layout layout;
    int64_t start, end;
    MPSX_TRY(lay_out(descriptor, loan->strides, &layout, &start, &end));
    uintptr_t first = (uintptr_t)loan->data;
    if (end > start) {
        MPSX_TRY(check_loan_address(first, start, end, layout.dtype));
    }
    layout.offset = -start;
    char *lowest = (char *)(first - (uintptr_t)layout.offset);
    MPSX_TRY(mpsx_memory_wrap(device, lowest, end - start, loan, &layout.memory));
    layout.memory->trace_id = mpsx_current_tracer != NULL ? mpsx_current_tracer->id : 0;
    layout.memory->odd_row_length = loan->strides == NULL ? mpsx_odd_row_length(descriptor) : 0;
    mpsx_status status = mpsx_array_create(&layout, array);
    if (status != MPSX_OK) {
        layout.memory->release = NULL;
    }
    mpsx_memory_release(layout.memory);
    return status;
}

static mpsx_status check_has_buffers(const mpsx_device *device) {
    if (device->allocator->wrap_native == NULL) {
        return mpsx_fail(MPSX_ERROR_BUFFER, "device %s has no Metal buffers", device->id);
    }
    return mpsx_device_check(device);
}

static mpsx_status place_in_buffer(mpsx_layout *layout, int64_t offset, int64_t start, int64_t end,
                                   mpsx_array **array) {
    const mpsx_memory *memory = layout->memory;
    if (offset < -start || offset > memory->size - end) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "an array of shape %s at byte %" PRId64
                         " lies outside its buffer's %" PRId64 " bytes",
                         mpsx_shape_text(layout->rank, layout->shape).text, offset, memory->size);
    }
    MPSX_TRY(check_loan_address((uintptr_t)memory->address + offset, start, end, layout->dtype));
    layout->offset = offset;
    return mpsx_array_create(layout, array);
}

mpsx_status mpsx_array_wrap_native(mpsx_device *device, const mpsx_descriptor *descriptor,
                                   void *native, int64_t offset, const int64_t *strides,
                                   mpsx_array **array) {
    MPSX_REQUIRE(device);
    MPSX_REQUIRE(descriptor);
    MPSX_REQUIRE(native);
    MPSX_REQUIRE(array);
    MPSX_TRY(check_has_buffers(device));
    mpsx_layout layout;
    int64_t start, end;
    MPSX_TRY(lay_out(descriptor, strides, &layout, &start, &end));
    MPSX_TRY(mpsx_memory_wrap_native(device, native, &layout.memory));
    mpsx_status status = place_in_buffer(&layout, offset, start, end, array);
    mpsx_memory_release(layout.memory);
    return status;
}

mpsx_status mpsx_array_native(const mpsx_array *array, void **native, int64_t *offset) {
    MPSX_REQUIRE(array);
    MPSX_REQUIRE(native);
    MPSX_REQUIRE(offset);
    MPSX_TRY(check_has_buffers(array->device));
    MPSX_TRY(mpsx_check_has_bytes(array->view.memory));
    if (array->view.memory->size == 0) {
        return mpsx_fail(MPSX_ERROR_BUFFER, "an empty array has no buffer");
    }
    array->view.memory->is_exposed = true;
    *native = array->device->allocator->native_buffer(array->view.memory, offset);
    *offset += array->view.offset;
    return MPSX_OK;
}
