#include "core/runtime/command_buffer.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/references.h"
#include "core/ops/common/call.h"
#include "core/runtime/replay.h"
#include "core/runtime/running.h"
#include "core/tracing/trace.h"

mpsx_status mpsx_command_buffer_create(mpsx_queue *queue, mpsx_command_buffer **result) {
    MPSX_REQUIRE(queue);
    MPSX_REQUIRE(result);
    MPSX_TRY(mpsx_device_check(queue->stream.device));
    mpsx_recording *recording;
    MPSX_TRY(mpsx_recording_create(queue, &recording));
    mpsx_command_buffer *buffer = malloc(sizeof *buffer);
    if (buffer == NULL) {
        mpsx_recording_release(recording);
        return mpsx_fail_host_memory();
    }
    mpsx_add_reference(&queue->references);
    *buffer = (mpsx_command_buffer){.queue = queue, .id = recording->id, .recording = recording};
    *result = buffer;
    return MPSX_OK;
}

void mpsx_command_buffer_release(mpsx_command_buffer *buffer) {
    if (buffer != NULL) {
        mpsx_recording_release(buffer->recording);
        mpsx_submission_release(buffer->submission);
        mpsx_queue_release(buffer->queue);
        free(buffer);
    }
}

mpsx_device *mpsx_command_buffer_device(const mpsx_command_buffer *buffer) {
    return buffer != NULL ? buffer->queue->stream.device : NULL;
}

static mpsx_status fail_stage(mpsx_stage stage, const char *action) {
    static const char *const reasons[] = {
        [MPSX_STAGE_ENCODING] = "has not been committed",
        [MPSX_STAGE_COMMITTED] = "has already been committed",
        [MPSX_STAGE_COMPILED] = "has been compiled into a Program",
        [MPSX_STAGE_DISCARDED] = "has been discarded",
    };
    return mpsx_fail(MPSX_ERROR_MISUSE, "cannot %s a command buffer that %s", action,
                     reasons[stage]);
}

mpsx_status mpsx_command_buffer_enter(mpsx_command_buffer *buffer, const char *action) {
    if (atomic_exchange_explicit(&buffer->is_in_use, true, memory_order_acquire)) {
        return mpsx_fail(MPSX_ERROR_MISUSE,
                         "cannot %s a command buffer while another thread is using it", action);
    }
    if (buffer->recording == NULL) {
        mpsx_command_buffer_leave(buffer);
        return fail_stage(buffer->stage, action);
    }
    return MPSX_OK;
}

mpsx_recording *mpsx_command_buffer_close(mpsx_command_buffer *buffer, mpsx_stage stage) {
    mpsx_recording *recording = buffer->recording;
    mpsx_clear_pending_writes(recording);
    buffer->recording = NULL;
    atomic_store_explicit(&buffer->stage, stage, memory_order_release);
    mpsx_command_buffer_leave(buffer);
    return recording;
}

mpsx_status mpsx_encode_call(mpsx_command_buffer *buffer, const mpsx_call *call) {
    MPSX_TRY(mpsx_check_call(call, buffer->queue->stream.device));
    MPSX_TRY(mpsx_command_buffer_enter(buffer, "encode onto"));
    mpsx_status status = mpsx_record(buffer->recording, call, true);
    mpsx_command_buffer_leave(buffer);
    return status;
}

mpsx_status mpsx_encode(mpsx_command_buffer *buffer, mpsx_kernel *kernel,
                        mpsx_array *const *sources, int32_t source_count, mpsx_array *out) {
    MPSX_REQUIRE(buffer);
    MPSX_REQUIRE(kernel);
    MPSX_REQUIRE(out);
    return mpsx_encode_call(buffer, &(mpsx_call){kernel, sources, source_count, .out = out});
}

/* In a trace, the work is recorded there, and the buffer may be left with no submission. */
static mpsx_status start(mpsx_command_buffer *buffer) {
    mpsx_recording *recording = buffer->recording;
    bool runs_now = true;
    if (mpsx_current_tracer != NULL) {
        MPSX_TRY(mpsx_trace_calls(mpsx_recorded_calls(recording), mpsx_recorded_count(recording),
                                  &runs_now));
    }
    if (!runs_now) {
        return MPSX_OK;
    }
    MPSX_TRY(mpsx_recording_check_bytes(recording));
    MPSX_TRY(mpsx_replay_or_lower(recording));
    return mpsx_submit(recording, NULL, &buffer->submission);
}

mpsx_status mpsx_command_buffer_commit(mpsx_command_buffer *buffer) {
    MPSX_REQUIRE(buffer);
    MPSX_TRY(mpsx_command_buffer_enter(buffer, "commit"));
    mpsx_status status = start(buffer);
    if (status != MPSX_OK) {
        mpsx_command_buffer_leave(buffer);
        return status;
    }
    mpsx_recording_release(mpsx_command_buffer_close(buffer, MPSX_STAGE_COMMITTED));
    return MPSX_OK;
}

mpsx_status mpsx_command_buffer_discard(mpsx_command_buffer *buffer) {
    MPSX_REQUIRE(buffer);
    MPSX_TRY(mpsx_command_buffer_enter(buffer, "discard"));
    mpsx_recording_release(mpsx_command_buffer_close(buffer, MPSX_STAGE_DISCARDED));
    return MPSX_OK;
}

mpsx_status mpsx_command_buffer_wait(mpsx_command_buffer *buffer) {
    MPSX_REQUIRE(buffer);
    mpsx_stage stage = buffer->stage;
    if (stage != MPSX_STAGE_COMMITTED) {
        return fail_stage(stage, "wait for");
    }
    return buffer->submission != NULL ? mpsx_submission_wait(buffer->submission) : MPSX_OK;
}

mpsx_stage mpsx_command_buffer_stage(mpsx_command_buffer *buffer) {
    mpsx_stage stage = buffer != NULL ? buffer->stage : 0;
    if (stage != MPSX_STAGE_COMMITTED) {
        return stage;
    }
    return buffer->submission != NULL ? mpsx_submission_stage(buffer->submission)
                                      : MPSX_STAGE_COMPLETED;
}

double mpsx_command_buffer_device_time(mpsx_command_buffer *buffer) {
    bool is_committed = buffer != NULL && buffer->stage == MPSX_STAGE_COMMITTED;
    return is_committed && buffer->submission != NULL ? mpsx_submission_seconds(buffer->submission)
                                                      : NAN;
}
