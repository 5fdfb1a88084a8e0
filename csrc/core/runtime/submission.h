/* A submission: one run of a recording, from its commit until its outcome has been reported. */
#pragma once

#include "core/runtime/queue.h"

typedef struct mpsx_submission {
    atomic_long references; /* its owner's, each waiter's, and that of the list that it is in */
    mpsx_device *device;
    uint64_t recording_id, order;
    /* A guest runs in the caller's own command buffer, outside its queue's order and count. */
    bool is_guest;
    atomic_bool has_ended;

    /* Under the core's lock. The recording is held while it runs or is unreported. */
    TAILQ_ENTRY(mpsx_submission) link;
    mpsx_recording *recording;
    void *work;
    int32_t users; /* of the recording and the work: the list, and threads inside the back end */
    bool has_committer;
    pthread_t committer;
    uint64_t overflow_round; /* of a failure that found the list of unreported ones full */

    /* Fixed once it has ended. */
    mpsx_status status;
    double seconds;
    mpsx_text message;
} mpsx_submission;

/* For a run that this thread is about to start. */
mpsx_status mpsx_submission_create(mpsx_recording *recording, bool is_guest,
                                   mpsx_submission **submission);
/* A new reference to what `latest` holds, or NULL. */
mpsx_submission *mpsx_submission_share(mpsx_submission *const *latest);
void mpsx_submission_release(mpsx_submission *submission);

/* Keeps its recording and work from being freed. The caller holds the core's lock. */
void mpsx_submission_use(mpsx_submission *submission);
/* Undoes that, and unlocks, since freeing may call into the caller's code. */
void mpsx_submission_leave_and_unlock(mpsx_submission *submission);
