/* A direct call: one kernel, run now. */
#include "core/array/tracer.h"
#include "core/base/lock.h"
#include "core/ops/common/call.h"
#include "core/runtime/command_buffer.h"

static mpsx_status wait_for_values(mpsx_array *const *arrays, int32_t count) {
    for (int32_t i = 0; i < count; i++) {
        MPSX_TRY(mpsx_array_check_written(arrays[i]));
        MPSX_TRY(mpsx_array_synchronize(arrays[i]));
    }
    return MPSX_OK;
}

/* Whether there is no work at all to wait for, report or commit first, as in most direct calls. */
static bool is_quiet(mpsx_device *device) {
    const mpsx_executor *executor = mpsx_executor_of(device);
    mpsx_lock();
    bool is_idle = TAILQ_EMPTY(&executor->running) && TAILQ_EMPTY(&executor->unreported) &&
                   executor->overflow.count == 0 && !mpsx_has_any_pending_write();
    mpsx_unlock();
    return is_idle;
}

static mpsx_status wait_for_arrays(const mpsx_call *call) {
    MPSX_TRY(wait_for_values(call->sources, call->source_count));
    MPSX_TRY(wait_for_values(call->kernel->bound, call->kernel->bound_count));
    return call->out != NULL ? mpsx_array_synchronize(call->out) : MPSX_OK;
}

static mpsx_status finish(mpsx_command_buffer *buffer, const mpsx_call *call) {
    MPSX_TRY(mpsx_encode_call(buffer, call));
    MPSX_TRY(mpsx_command_buffer_commit(buffer));
    return mpsx_command_buffer_wait(buffer);
}

mpsx_status mpsx_run(mpsx_device *device, mpsx_kernel *kernel, mpsx_array *const *sources,
                     int32_t source_count, mpsx_array **out) {
    MPSX_REQUIRE(device);
    MPSX_REQUIRE(kernel);
    MPSX_REQUIRE(out);
    MPSX_REQUIRE_ITEMS(sources, source_count);
    mpsx_call call = {kernel, sources, source_count, .out = *out};
    MPSX_TRY(mpsx_current_tracer != NULL || is_quiet(device) ? MPSX_OK : wait_for_arrays(&call));
    if (*out == NULL) {
        mpsx_descriptor result;
        MPSX_TRY(mpsx_describe_call(&call, device, &result));
        MPSX_TRY(mpsx_array_empty(device, &result, &call.out));
    }
    mpsx_command_buffer *buffer = NULL;
    mpsx_status status = mpsx_command_buffer_create(mpsx_device_queue(device), &buffer);
    if (status == MPSX_OK) {
        status = finish(buffer, &call);
    }
    mpsx_command_buffer_release(buffer);
    if (status == MPSX_OK) {
        *out = call.out;
    } else if (*out == NULL) {
        mpsx_array_release(call.out);
    }
    return status;
}
