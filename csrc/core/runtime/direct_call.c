/* A direct call: one kernel, run now. */
#include "core/base/lock.h"
#include "core/ops/common/call.h"
#include "core/ops/elementwise.h"
#include "core/runtime/failure.h"
#include "core/runtime/replay.h"
#include "core/runtime/running.h"
#include "core/tracing/trace.h"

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

/* Short work on the host needs no submission, which would cost more than the work. */
static mpsx_status try_at_once(mpsx_recording *recording, bool *has_run) {
    const mpsx_backend *backend = mpsx_backend_of(recording->device);
    mpsx_outcome outcome = {0};
    if (backend->run_if_short != NULL) {
        MPSX_TRY(mpsx_queue_enter(recording->queue));
        *has_run = backend->run_if_short(&recording->queue->stream, &recording->ir.list, &outcome);
        mpsx_queue_leave(recording->queue);
    }
    return mpsx_check_outcome(recording, &outcome);
}

static mpsx_status run_recorded(mpsx_recording *recording) {
    bool has_run = false;
    MPSX_TRY(mpsx_recording_check_bytes(recording));
    MPSX_TRY(mpsx_replay_or_lower(recording));
    MPSX_TRY(try_at_once(recording, &has_run));
    if (has_run) {
        return MPSX_OK;
    }
    mpsx_submission *submission = NULL;
    MPSX_TRY(mpsx_submit(recording, NULL, &submission));
    mpsx_status status = mpsx_submission_wait(submission);
    mpsx_submission_release(submission);
    return status;
}

static mpsx_status run_call(mpsx_device *device, const mpsx_call *call) {
    bool runs_now = true;
    MPSX_TRY(mpsx_current_tracer != NULL ? mpsx_trace_calls(call, 1, &runs_now) : MPSX_OK);
    if (!runs_now) {
        return MPSX_OK;
    }
    mpsx_recording *recording;
    MPSX_TRY(mpsx_device_check(device));
    MPSX_TRY(mpsx_recording_create(mpsx_device_queue(device), &recording));
    mpsx_status status = mpsx_record(recording, call, false);
    if (status == MPSX_OK) {
        status = run_recorded(recording);
    }
    mpsx_recording_release(recording);
    return status;
}

/* For a few elements, even recording the call would cost more than the work. */
static bool try_tiny_map(mpsx_device *device, const mpsx_call *call) {
    const mpsx_backend *backend = mpsx_backend_of(device);
    mpsx_plain_map map;
    return backend->run_tiny_map != NULL && mpsx_current_tracer == NULL &&
           mpsx_try_plain_map(call, &map) && backend->run_tiny_map(&map.command);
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
    } else {
        MPSX_TRY(mpsx_check_call(&call, device));
    }
    bool is_done = *out == NULL && try_tiny_map(device, &call);
    mpsx_status status = is_done ? MPSX_OK : run_call(device, &call);
    if (status == MPSX_OK) {
        *out = call.out;
    } else if (*out == NULL) {
        mpsx_array_release(call.out);
    }
    return status;
}
