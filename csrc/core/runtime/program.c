/* A Program: a recording with a back end's plan, which runs any number of times. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/array/tracer.h"
#include "core/ir/explain.h"
#include "core/runtime/command_buffer.h"
#include "core/runtime/failure.h"
#include "core/runtime/running.h"
#include "core/tracing/traced.h"

struct mpsx_program {
    mpsx_recording *recording;
    mpsx_submission *latest; /* under the core's lock */
};

static mpsx_status check_not_tracing(void) {
    if (mpsx_current_tracer != NULL) {
        return mpsx_fail(
            MPSX_ERROR_MISUSE,
            "a compiled function cannot make or run a Program; call its kernels instead");
    }
    return MPSX_OK;
}

static mpsx_status compile(mpsx_recording *recording) {
    mpsx_stream *stream = &recording->queue->stream;
    MPSX_TRY(check_not_tracing());
    MPSX_TRY(mpsx_recording_check_bytes(recording));
    MPSX_TRY(mpsx_recording_lower(recording));
    MPSX_TRY(mpsx_queue_enter(recording->queue));
    mpsx_status status =
        mpsx_backend_of(stream->device)->compile(stream, &recording->ir.list, &recording->plan);
    mpsx_queue_leave(recording->queue);
    recording->is_compiled = status == MPSX_OK;
    return status;
}

mpsx_status mpsx_command_buffer_compile(mpsx_command_buffer *buffer, mpsx_program **result) {
    MPSX_REQUIRE(buffer);
    MPSX_REQUIRE(result);
    MPSX_TRY(mpsx_command_buffer_enter(buffer, "compile"));
    mpsx_program *program = calloc(1, sizeof *program);
    mpsx_status status = program != NULL ? compile(buffer->recording) : mpsx_fail_host_memory();
    if (status != MPSX_OK) {
        free(program);
        mpsx_command_buffer_leave(buffer);
        return status;
    }
    program->recording = mpsx_command_buffer_close(buffer, MPSX_STAGE_COMPILED);
    *result = program;
    return MPSX_OK;
}

void mpsx_program_release(mpsx_program *program) {
    if (program != NULL) {
        mpsx_submission_release(program->latest);
        mpsx_recording_release(program->recording);
        free(program);
    }
}

mpsx_status mpsx_program_commit(mpsx_program *program) {
    MPSX_REQUIRE(program);
    MPSX_TRY(check_not_tracing());
    return mpsx_submit(program->recording, NULL, &program->latest);
}

mpsx_status mpsx_program_encode_native(mpsx_program *program, void *native) {
    MPSX_REQUIRE(program);
    MPSX_REQUIRE(native);
    mpsx_device *device = program->recording->device;
    if (mpsx_backend_of(device)->launch_into == NULL) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "a Program on device %s cannot go into a Metal command buffer",
                         device->id);
    }
    MPSX_TRY(check_not_tracing());
    return mpsx_submit(program->recording, native, &program->latest);
}

mpsx_status mpsx_program_wait(mpsx_program *program) {
    MPSX_REQUIRE(program);
    mpsx_submission *latest = mpsx_submission_share(&program->latest);
    if (latest == NULL) {
        return mpsx_fail(MPSX_ERROR_MISUSE,
                         "cannot wait for a Program that has not been committed");
    }
    mpsx_status status = mpsx_submission_wait(latest);
    mpsx_submission_release(latest);
    return status;
}

mpsx_status mpsx_program_run(mpsx_program *program) {
    MPSX_TRY(mpsx_program_commit(program));
    return mpsx_program_wait(program);
}

double mpsx_program_device_time(mpsx_program *program) {
    mpsx_submission *latest = program != NULL ? mpsx_submission_share(&program->latest) : NULL;
    double seconds = latest != NULL ? mpsx_submission_seconds(latest) : NAN;
    mpsx_submission_release(latest);
    return seconds;
}

int64_t mpsx_program_command_count(const mpsx_program *program) {
    return program != NULL ? mpsx_recorded_count(program->recording) : 0;
}

static mpsx_status time_commands(mpsx_recording *recording, mpsx_timing *timings) {
    mpsx_stream *stream = &recording->queue->stream;
    mpsx_outcome outcome = {0};
    MPSX_TRY(check_not_tracing());
    MPSX_TRY(mpsx_enter_when_below(recording->queue, 1));
    mpsx_status status =
        mpsx_backend_of(stream->device)->profile(stream, recording->plan, timings, &outcome);
    mpsx_queue_leave(recording->queue);
    return status == MPSX_OK ? mpsx_check_outcome(recording, &outcome) : status;
}

/* One encode may have been lowered to several commands, or to none. Its first is at `next`. */
static int64_t end_of_call(const mpsx_command_list *list, int64_t call, int64_t next) {
    while (next < list->count && list->commands[next]->record == call) {
        next++;
    }
    return next;
}

static mpsx_profile_entry total_of(const char *op, const char *label, const mpsx_timing *timings,
                                   int64_t count) {
    mpsx_profile_entry entry = {op, label, "none", 0};
    for (int64_t i = 0; i < count; i++) {
        size_t used = i > 0 ? strlen(entry.implementation) : 0;
        snprintf(entry.implementation + used, sizeof entry.implementation - used, "%s%s",
                 i > 0 ? " + " : "", timings[i].implementation);
        entry.seconds += timings[i].seconds;
    }
    return entry;
}

static void list_entries(const mpsx_recording *recording, const mpsx_timing *timings,
                         mpsx_profile_entry *entries) {
    const mpsx_command_list *list = &recording->ir.list;
    for (int64_t i = 0, first = 0, end; i < mpsx_recorded_count(recording); i++, first = end) {
        const mpsx_kernel *kernel = mpsx_recorded_calls(recording)[i].kernel;
        end = end_of_call(list, i, first);
        if (mpsx_traced_of(kernel) == NULL) {
            *entries++ = total_of(kernel->type->name, kernel->label, timings + first, end - first);
            continue;
        }
        for (int64_t step = first; step < end; step++) {
            const mpsx_command *command = list->commands[step];
            const char *op = mpsx_is_fused(command) ? "Fused" : command->kernel->type->name;
            *entries++ = total_of(op, command->kernel->label, timings + step, 1);
        }
    }
}

int64_t mpsx_program_profile_count(const mpsx_program *program) {
    int64_t count = 0;
    for (int64_t i = 0, first = 0, end; i < mpsx_program_command_count(program); i++, first = end) {
        const mpsx_recording *recording = program->recording;
        end = end_of_call(&recording->ir.list, i, first);
        count += mpsx_traced_of(mpsx_recorded_calls(recording)[i].kernel) != NULL ? end - first : 1;
    }
    return count;
}

mpsx_status mpsx_program_profile(mpsx_program *program, mpsx_profile_entry *entries,
                                 int64_t count) {
    MPSX_REQUIRE(program);
    mpsx_recording *recording = program->recording;
    int64_t expected = mpsx_program_profile_count(program);
    if (count != expected) {
        return mpsx_fail(MPSX_ERROR_VALUE, "the Program has %" PRId64 " commands, not %" PRId64,
                         expected, count);
    }
    if (count == 0) {
        return MPSX_OK;
    }
    MPSX_REQUIRE(entries);
    mpsx_timing *timings = calloc((size_t)recording->ir.list.count + 1, sizeof *timings);
    if (timings == NULL) {
        return mpsx_fail_host_memory();
    }
    mpsx_status status = time_commands(recording, timings);
    if (status == MPSX_OK) {
        list_entries(recording, timings, entries);
    }
    free(timings);
    return status;
}

int64_t mpsx_program_step_count(const mpsx_program *program) {
    return program != NULL ? program->recording->ir.list.count : 0;
}

int64_t mpsx_program_temporary_bytes(const mpsx_program *program) {
    return program != NULL ? program->recording->ir.scratch_size : 0;
}

mpsx_status mpsx_program_explain_step(const mpsx_program *program, int64_t step, char *text,
                                      size_t size) {
    MPSX_REQUIRE(program);
    MPSX_REQUIRE(text);
    if (step < 0 || step >= mpsx_program_step_count(program) || size == 0) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "the Program has no step %" PRId64 " to put in %zu bytes", step, size);
    }
    const mpsx_command *command = program->recording->ir.list.commands[step];
    mpsx_explain_command(command, command->kernel->label, text, size);
    return MPSX_OK;
}
