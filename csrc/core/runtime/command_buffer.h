/* A command buffer: a recording while it is being encoded, and a submission afterwards. */
#pragma once

#include "core/runtime/submission.h"

struct mpsx_command_buffer {
    mpsx_queue *queue;
    uint64_t id; /* its recording's */
    atomic_bool is_in_use;
    _Atomic mpsx_stage stage; /* after COMMITTED, the submission has the stage */
    mpsx_recording *recording;
    mpsx_submission *submission;
};

/* Takes sole use of a buffer that is still being encoded. `action` is a verb for the error. */
mpsx_status mpsx_command_buffer_enter(mpsx_command_buffer *buffer, const char *action);

static inline void mpsx_command_buffer_leave(mpsx_command_buffer *buffer) {
    atomic_store_explicit(&buffer->is_in_use, false, memory_order_release);
}

/* Ends the encoding, gives up sole use of the buffer, and returns its recording. */
mpsx_recording *mpsx_command_buffer_close(mpsx_command_buffer *buffer, mpsx_stage stage);

/* Checks a call, and records it. */
mpsx_status mpsx_encode_call(mpsx_command_buffer *buffer, const mpsx_call *call);
