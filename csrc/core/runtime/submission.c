#include "core/runtime/submission.h"

#include <stdlib.h>

#include "core/base/lock.h"
#include "core/base/references.h"

mpsx_status mpsx_submission_create(mpsx_recording *recording, bool is_guest,
                                   mpsx_submission **result) {
    mpsx_submission *submission = malloc(sizeof *submission);
    if (submission == NULL) {
        return mpsx_fail_host_memory();
    }
    /* Set member by member, to avoid zeroing the large `message`. */
    atomic_init(&submission->references, 1);
    atomic_init(&submission->has_ended, false);
    submission->device = recording->device;
    submission->recording_id = recording->id;
    submission->recording = recording;
    submission->work = NULL;
    submission->is_guest = is_guest;
    submission->users = 0;
    submission->overflow_round = 0;
    submission->has_committer = true;
    submission->committer = pthread_self();
    *result = submission;
    return MPSX_OK;
}

void mpsx_submission_release(mpsx_submission *submission) {
    if (submission != NULL && mpsx_drop_reference(&submission->references)) {
        free(submission);
    }
}

mpsx_submission *mpsx_submission_share(mpsx_submission *const *latest) {
    mpsx_lock();
    mpsx_submission *submission = *latest;
    if (submission != NULL) {
        mpsx_add_reference(&submission->references);
    }
    mpsx_unlock();
    return submission;
}

void mpsx_submission_use(mpsx_submission *submission) {
    submission->users++;
    mpsx_add_reference(&submission->references);
}

void mpsx_submission_leave_and_unlock(mpsx_submission *submission) {
    bool is_last = --submission->users == 0;
    mpsx_unlock();
    if (is_last) {
        if (submission->work != NULL) {
            mpsx_stream *stream = &submission->recording->queue->stream;
            mpsx_backend_of(submission->device)->free_work(stream, submission->work);
        }
        mpsx_recording_release(submission->recording);
    }
    mpsx_submission_release(submission);
}
