#include "core/runtime/running.h"

#include <math.h>

#include "core/base/lock.h"
#include "core/base/references.h"
#include "core/base/system.h"
#include "core/runtime/failure.h"
#include "core/runtime/unreported.h"

static uint64_t last_order;

/* The caller holds the lock, and the submission is in no list. */
static void record_end(mpsx_submission *submission, const mpsx_outcome *outcome) {
    submission->status = outcome->status;
    submission->seconds = outcome->seconds;
    if (outcome->status != MPSX_OK) {
        submission->message = mpsx_failure_text(submission->recording, outcome);
        mpsx_keep_failure(submission);
    }
    atomic_store_explicit(&submission->has_ended, true, memory_order_release);
}

/* The caller holds the lock, and keeps `submission` alive during the call. */
static void end_running(mpsx_submission *submission, const mpsx_outcome *outcome) {
    TAILQ_REMOVE(&mpsx_executor_of(submission->device)->running, submission, link);
    submission->recording->queue->running_count -= !submission->is_guest;
    submission->users--;
    mpsx_drop_reference(&submission->references);
    record_end(submission, outcome);
}

static bool has_ended(const mpsx_submission *submission) {
    return atomic_load_explicit(&submission->has_ended, memory_order_acquire);
}

static bool use_if_running(mpsx_submission *submission) {
    if (has_ended(submission)) {
        return false;
    }
    mpsx_lock();
    bool is_running = !has_ended(submission);
    if (is_running) {
        mpsx_submission_use(submission);
    }
    mpsx_unlock();
    return is_running;
}

static bool poll(mpsx_submission *submission, double timeout) {
    if (!use_if_running(submission)) {
        return true;
    }
    mpsx_outcome outcome = {0};
    mpsx_stream *stream = &submission->recording->queue->stream;
    bool ended =
        mpsx_backend_of(submission->device)->wait(stream, submission->work, timeout, &outcome);

    mpsx_lock();
    if (ended && !has_ended(submission)) {
        end_running(submission, &outcome);
    }
    mpsx_submission_leave_and_unlock(submission);
    return ended;
}

static bool awaits_commit(mpsx_submission *submission) {
    if (!submission->is_guest || !use_if_running(submission)) {
        return false;
    }
    mpsx_stream *stream = &submission->recording->queue->stream;
    bool is_committed = mpsx_backend_of(submission->device)->is_committed(stream, submission->work);
    mpsx_lock();
    mpsx_submission_leave_and_unlock(submission);
    return !is_committed;
}

static mpsx_status wait_for_end(mpsx_submission *submission) {
    while (!poll(submission, MPSX_SECONDS_BETWEEN_HOOKS)) {
        if (mpsx_wait_is_interrupted()) {
            return mpsx_fail(MPSX_ERROR_INTERRUPTED, "the wait was interrupted; the work goes on");
        }
    }
    return MPSX_OK;
}

/* A filter on running submissions. A member that is 0 matches them all. */
typedef struct {
    uint64_t after, up_to, recording_id;
    const mpsx_queue *queue;
    const mpsx_memory *memory;
} selection;

static bool is_selected(const mpsx_submission *running, const selection *wanted) {
    const mpsx_recording *recording = running->recording;
    return running->order > wanted->after && running->order <= wanted->up_to &&
           (wanted->recording_id == 0 || recording->id == wanted->recording_id) &&
           (wanted->queue == NULL || (recording->queue == wanted->queue && !running->is_guest)) &&
           (wanted->memory == NULL || mpsx_recording_uses(recording, wanted->memory));
}

/* The caller holds the lock. Submissions that start after the first call are never selected. */
static mpsx_submission *next_running(mpsx_device *device, selection *wanted) {
    if (wanted->up_to == 0) {
        wanted->up_to = last_order;
    }
    mpsx_submission *submission;
    TAILQ_FOREACH (submission, &mpsx_executor_of(device)->running, link) {
        if (is_selected(submission, wanted)) {
            wanted->after = submission->order;
            return submission;
        }
    }
    return NULL;
}

static mpsx_submission *share_next_running(mpsx_device *device, selection *wanted) {
    mpsx_lock();
    mpsx_submission *submission = next_running(device, wanted);
    if (submission != NULL) {
        mpsx_add_reference(&submission->references);
    }
    mpsx_unlock();
    return submission;
}

static mpsx_status wait_for_selection(mpsx_device *device, selection wanted) {
    MPSX_TRY(mpsx_device_check(device));
    for (mpsx_submission *next; (next = share_next_running(device, &wanted)) != NULL;) {
        mpsx_status status = awaits_commit(next) ? MPSX_OK : wait_for_end(next);
        mpsx_submission_release(next);
        MPSX_TRY(status);
    }
    return MPSX_OK;
}

mpsx_status mpsx_wait_for_running(mpsx_device *device, const mpsx_memory *memory) {
    return wait_for_selection(device, (selection){.memory = memory});
}

static void collect_finished(mpsx_device *device) {
    selection wanted = {0};
    bool ended = true;
    for (mpsx_submission *next; ended && (next = share_next_running(device, &wanted)) != NULL;) {
        ended = poll(next, 0) || next->is_guest;
        mpsx_submission_release(next);
    }
}

mpsx_status mpsx_order_after_running(const mpsx_memory *memory, void *native) {
    mpsx_device *device = memory->device;
    mpsx_status status = mpsx_device_check(device);
    selection wanted = {.memory = memory};
    while (status == MPSX_OK) {
        mpsx_lock();
        mpsx_submission *next = next_running(device, &wanted);
        if (next == NULL) {
            mpsx_unlock();
            break;
        }
        mpsx_submission_use(next);
        mpsx_unlock();
        status = mpsx_backend_of(device)->order_after(&next->recording->queue->stream, next->work,
                                                      native);
        mpsx_lock();
        mpsx_submission_leave_and_unlock(next);
    }
    return status;
}

mpsx_status mpsx_enter_when_below(mpsx_queue *queue, int32_t limit) {
    for (;;) {
        MPSX_TRY(mpsx_queue_enter(queue));
        if (queue->running_count < limit) {
            return MPSX_OK;
        }
        mpsx_queue_leave(queue);
        mpsx_submission *oldest =
            share_next_running(queue->stream.device, &(selection){.queue = queue});
        mpsx_status status = oldest != NULL ? wait_for_end(oldest) : MPSX_OK;
        mpsx_submission_release(oldest);
        MPSX_TRY(status);
    }
}

static mpsx_status start(mpsx_recording *recording, void *native, void **work,
                         mpsx_outcome *outcome) {
    mpsx_stream *stream = &recording->queue->stream;
    const mpsx_backend *backend = mpsx_backend_of(stream->device);
    if (native != NULL) {
        return backend->launch_into(stream, recording->plan, native, work);
    }
    return recording->is_compiled ? backend->launch(stream, recording->plan, work, outcome)
                                  : backend->submit(stream, &recording->ir.list, work, outcome);
}

/* On success the queue stays locked, so that submissions are listed in the order that they run. */
static mpsx_status enter_and_start(mpsx_submission *submission, void *native,
                                   mpsx_outcome *outcome) {
    mpsx_recording *recording = submission->recording;
    MPSX_TRY(mpsx_enter_when_below(recording->queue, MPSX_MAX_IN_FLIGHT));
    mpsx_status status = start(recording, native, &submission->work, outcome);
    if (status != MPSX_OK) {
        mpsx_queue_leave(recording->queue);
    }
    return status;
}

mpsx_status mpsx_submit(mpsx_recording *recording, void *native, mpsx_submission **latest) {
    mpsx_queue *queue = recording->queue;
    mpsx_device *device = queue->stream.device;
    collect_finished(device);
    mpsx_submission *submission;
    MPSX_TRY(mpsx_submission_create(recording, native != NULL, &submission));
    mpsx_outcome outcome = {0};
    mpsx_status status = enter_and_start(submission, native, &outcome);
    if (status != MPSX_OK) {
        mpsx_submission_release(submission);
        return status;
    }

    mpsx_lock();
    submission->order = ++last_order;
    if (submission->work != NULL) {
        mpsx_submission_use(submission);
        TAILQ_INSERT_TAIL(&mpsx_executor_of(device)->running, submission, link);
        queue->running_count += !submission->is_guest;
    } else {
        record_end(submission, &outcome);
    }
    if (submission->users > 0) {
        mpsx_add_reference(&recording->references);
    }
    mpsx_submission *replaced = *latest;
    *latest = submission;
    mpsx_unlock();
    mpsx_queue_leave(queue);
    mpsx_submission_release(replaced);
    return MPSX_OK;
}

mpsx_status mpsx_synchronize(mpsx_device *device, const mpsx_memory *memory) {
    MPSX_TRY(mpsx_wait_for_running(device, memory));
    return mpsx_report_failures(device, memory);
}

mpsx_status mpsx_submission_wait(mpsx_submission *submission) {
    mpsx_device *device = submission->device;
    MPSX_TRY(mpsx_device_check(device));
    if (awaits_commit(submission)) {
        return mpsx_fail(MPSX_ERROR_MISUSE, "cannot wait for a Program that is encoded into a "
                                            "Metal command buffer until that is committed");
    }
    selection runs = {.up_to = submission->order, .recording_id = submission->recording_id};
    MPSX_TRY(wait_for_selection(device, runs));
    return mpsx_report_outcome(submission);
}

mpsx_stage mpsx_submission_stage(mpsx_submission *submission) {
    if (!poll(submission, 0)) {
        return MPSX_STAGE_COMMITTED;
    }
    return submission->status == MPSX_OK ? MPSX_STAGE_COMPLETED : MPSX_STAGE_ERROR;
}

double mpsx_submission_seconds(mpsx_submission *submission) {
    return poll(submission, 0) ? submission->seconds : NAN;
}

void mpsx_abandon_running(mpsx_device *device) {
    static const mpsx_outcome abandoned = {
        .status = MPSX_ERROR_DEVICE,
        .message = "it was still running when this process was forked, and stayed in the parent",
        .seconds = NAN,
    };
    for (mpsx_submission *running;
         (running = TAILQ_FIRST(&mpsx_executor_of(device)->running)) != NULL;) {
        /* This use is never undone, so the back end is never asked to free the parent's work. */
        mpsx_submission_use(running);
        running->has_committer = false;
        mpsx_outcome outcome = {0};
        mpsx_stream *stream = &running->recording->queue->stream;
        bool had_ended = !device->is_orphaned &&
                         mpsx_backend_of(device)->wait(stream, running->work, 0, &outcome);
        end_running(running, had_ended ? &outcome : &abandoned);
    }
    mpsx_submission *failed;
    TAILQ_FOREACH (failed, &mpsx_executor_of(device)->unreported, link) {
        failed->work = NULL;
    }
}

mpsx_status mpsx_device_synchronize(mpsx_device *device) {
    MPSX_REQUIRE(device);
    return mpsx_synchronize(device, NULL);
}
