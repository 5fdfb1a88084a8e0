#include "core/runtime/unreported.h"

#include "core/base/lock.h"

/* Each listed failure keeps its arrays alive, to tell which host reads must report it. */
enum { MAX_LISTED = 64 };

void mpsx_keep_failure(mpsx_submission *failed) {
    mpsx_executor *executor = mpsx_executor_of(failed->device);
    int32_t count = 0;
    mpsx_submission *listed;
    TAILQ_FOREACH (listed, &executor->unreported, link) {
        if (listed->recording_id == failed->recording_id) {
            return;
        }
        count++;
    }
    if (count < MAX_LISTED) {
        mpsx_submission_use(failed);
        TAILQ_INSERT_TAIL(&executor->unreported, failed, link);
        return;
    }
    failed->overflow_round = executor->overflow.rounds_ended + 1;
    executor->overflow.count++;
    executor->overflow.status = failed->status;
    executor->overflow.message = failed->message;
}

/* Which failures to report: those of a recording, those that affect a memory, or all. */
typedef struct {
    uint64_t recording_id;
    const mpsx_memory *memory;
} audience;

static bool concerns(const mpsx_submission *failed, audience listener) {
    if (listener.recording_id != 0) {
        return failed->recording_id == listener.recording_id;
    }
    return listener.memory == NULL ||
           (failed->has_committer && pthread_equal(failed->committer, pthread_self())) ||
           mpsx_recording_writes(failed->recording, listener.memory);
}

/* Removes the listener's failures, and returns the first. It returns with the lock held. */
static mpsx_status lock_and_take(mpsx_executor *executor, audience listener, mpsx_text *message) {
    mpsx_status status = MPSX_OK;
    for (;;) {
        mpsx_lock();
        mpsx_submission *failed = TAILQ_FIRST(&executor->unreported);
        while (failed != NULL && !concerns(failed, listener)) {
            failed = TAILQ_NEXT(failed, link);
        }
        if (failed == NULL) {
            return status;
        }
        if (status == MPSX_OK) {
            status = failed->status;
            *message = failed->message;
        }
        TAILQ_REMOVE(&executor->unreported, failed, link);
        mpsx_submission_leave_and_unlock(failed);
    }
}

mpsx_status mpsx_report_outcome(mpsx_submission *submission) {
    mpsx_executor *executor = mpsx_executor_of(submission->device);
    mpsx_text message;
    mpsx_status status =
        lock_and_take(executor, (audience){.recording_id = submission->recording_id}, &message);
    if (submission->overflow_round > executor->overflow.rounds_ended) {
        submission->overflow_round = 0;
        executor->overflow.count--;
    }
    mpsx_unlock();
    if (status != MPSX_OK) {
        return mpsx_fail(status, "%s", message.text);
    }
    status = submission->status;
    return status == MPSX_OK ? status : mpsx_fail(status, "%s", submission->message.text);
}

mpsx_status mpsx_report_failures(mpsx_device *device, const mpsx_memory *memory) {
    mpsx_executor *executor = mpsx_executor_of(device);
    mpsx_text message;
    mpsx_status status = lock_and_take(executor, (audience){.memory = memory}, &message);
    if (executor->overflow.count > 0) {
        if (status == MPSX_OK) {
            status = executor->overflow.status;
            message = executor->overflow.message;
        }
        executor->overflow.count = 0;
        executor->overflow.rounds_ended++;
    }
    mpsx_unlock();
    return status == MPSX_OK ? status : mpsx_fail(status, "%s", message.text);
}
