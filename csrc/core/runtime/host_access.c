/* Reading, writing and exporting arrays, in order with the work on them. */

#include "core/array/array.h"
#include "core/base/dtype.h"
#include "core/runtime/executor.h"
#include "core/runtime/running.h"
#include "core/tracing/trace.h"

mpsx_status mpsx_array_synchronize(mpsx_array *array) {
    MPSX_REQUIRE(array);
    MPSX_TRY(mpsx_check_not_escaped(array->view.memory));
    return mpsx_synchronize(array->device, array->view.memory);
}

mpsx_status mpsx_array_check_written(mpsx_array *array) {
    MPSX_REQUIRE(array);
    MPSX_TRY(mpsx_current_tracer != NULL ? mpsx_trace_check_read(array)
                                         : mpsx_check_not_escaped(array->view.memory));
    if (mpsx_has_pending_write(array)) {
        return mpsx_fail(MPSX_ERROR_MISUSE,
                         "an uncommitted command buffer has yet to write this array of shape %s: "
                         "commit it first",
                         mpsx_shape_text(array->view.rank, array->view.shape).text);
    }
    return MPSX_OK;
}

mpsx_status mpsx_array_export(mpsx_array *array, void *stream) {
    MPSX_REQUIRE(array);
    MPSX_TRY(mpsx_check_has_bytes(array->view.memory));
    if (mpsx_backend_of(array->device)->order_after == NULL) {
        return mpsx_array_synchronize(array);
    }
    array->view.memory->exported = true;
    if ((intptr_t)stream == -1) {
        return MPSX_OK;
    }
    MPSX_TRY(mpsx_order_after_running(array->view.memory, stream));
    return array->view.memory->is_loan
               ? mpsx_backend_of(array->device)->order_after_lenders(array->device, stream)
               : MPSX_OK;
}

static mpsx_status create_staging(const mpsx_array *array, mpsx_array **staging) {
    mpsx_descriptor descriptor = {.dtype = mpsx_unpacked_dtype(array->view.dtype)};
    mpsx_append_axes(&descriptor, array->view.rank, array->view.shape);
    return mpsx_array_empty(array->device, &descriptor, staging);
}

static mpsx_status run_copy(mpsx_command_buffer *buffer, mpsx_kernel *identity, mpsx_array *source,
                            mpsx_array *out) {
    MPSX_TRY(mpsx_encode(buffer, identity, &source, 1, out));
    MPSX_TRY(mpsx_command_buffer_commit(buffer));
    return mpsx_command_buffer_wait(buffer);
}

static mpsx_status copy_on_device(mpsx_array *source, mpsx_array *out) {
    mpsx_kernel *identity;
    MPSX_TRY(mpsx_kernel_identity(&identity));
    mpsx_command_buffer *buffer = NULL;
    mpsx_status status =
        mpsx_command_buffer_create(mpsx_executor_of(out->device)->transfer_queue, &buffer);
    if (status == MPSX_OK) {
        status = run_copy(buffer, identity, source, out);
    }
    mpsx_command_buffer_release(buffer);
    mpsx_kernel_release(identity);
    return status;
}

typedef enum { TO_HOST, FROM_HOST } direction;

static mpsx_status copy_bytes(const mpsx_view *view, void *values, size_t size, direction way) {
    return way == TO_HOST ? mpsx_memory_read(view->memory, view->offset, values, (int64_t)size)
                          : mpsx_memory_write(view->memory, view->offset, values, (int64_t)size);
}

/* An array that is strided or 4-bit passes through a contiguous one, which its device converts. */
static mpsx_status transfer(mpsx_array *array, void *values, size_t size, direction way) {
    const mpsx_view *view = &array->view;
    size_t needed = (size_t)array->size * (size_t)mpsx_item_size(view->dtype);
    if (size != needed) {
        return mpsx_fail(MPSX_ERROR_VALUE, "a %s array of shape %s takes %zu bytes, not %zu",
                         mpsx_dtype_name(view->dtype),
                         mpsx_shape_text(view->rank, view->shape).text, needed, size);
    }
    MPSX_REQUIRE_ITEMS(values, size);
    MPSX_TRY(mpsx_array_synchronize(array));
    if (size == 0) {
        return MPSX_OK;
    }
    if (!mpsx_is_4bit(view->dtype) && mpsx_is_contiguous(view)) {
        return copy_bytes(view, values, size, way);
    }
    mpsx_array *staging;
    MPSX_TRY(create_staging(array, &staging));
    mpsx_status status = way == TO_HOST ? copy_on_device(array, staging) : MPSX_OK;
    if (status == MPSX_OK) {
        status = copy_bytes(&staging->view, values, size, way);
    }
    if (status == MPSX_OK && way == FROM_HOST) {
        status = copy_on_device(staging, array);
    }
    mpsx_array_release(staging);
    return status;
}

/* The host's own copies are no part of a trace. */
static mpsx_status transfer_now(mpsx_array *array, void *values, size_t size, direction way) {
    mpsx_tracer *tracer = mpsx_current_tracer;
    mpsx_current_tracer = NULL;
    mpsx_status status = transfer(array, values, size, way);
    mpsx_current_tracer = tracer;
    return status;
}

mpsx_status mpsx_array_read(mpsx_array *array, void *values, size_t size) {
    MPSX_TRY(mpsx_array_check_written(array));
    return transfer_now(array, values, size, TO_HOST);
}

mpsx_status mpsx_array_write(mpsx_array *array, const void *values, size_t size) {
    MPSX_REQUIRE(array);
    if (array->why_unwritable != NULL) {
        return mpsx_fail(MPSX_ERROR_VALUE, "cannot write to an array that %s",
                         array->why_unwritable);
    }
    if (mpsx_current_tracer == NULL) {
        return transfer(array, (void *)values, size, FROM_HOST);
    }
    MPSX_TRY(mpsx_trace_redirect_write(array, &array));
    mpsx_status status = transfer_now(array, (void *)values, size, FROM_HOST);
    mpsx_array_release(array);
    return status;
}
