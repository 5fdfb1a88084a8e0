/* One run of a recording, from its commit until its outcome has been reported.
 *
 * Runs end on whichever caller's thread next looks at them, so no owner of memory is ever released
 * on a driver's. Every commit looks, which keeps memory flat when nobody waits.
 */
#ifndef MPSX_CORE_SUBMISSION_H
#define MPSX_CORE_SUBMISSION_H

#include "core/recording.h"

typedef struct mpsx_submission {
    atomic_long references; /* its owner's, each waiter's, and that of the list that it is in */
    mpsx_device *device;
    uint64_t recording_id, order;
    bool is_guest; /* in the caller's own command buffer, so outside its queue's order and count */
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

/* With the core's lock held: keeps its recording and work from being freed. */
void mpsx_submission_use(mpsx_submission *submission);
/* Undoes that. It gives up the lock, since freeing may call into the caller's code. */
void mpsx_submission_leave_and_unlock(mpsx_submission *submission);

/* Starts a lowered recording, by its plan if it has one, and stores the submission in `latest`,
 * under the core's lock, releasing the one that was there. `native` is NULL, or the caller's own
 * command buffer for the plan to go into. */
mpsx_status mpsx_submit(mpsx_recording *recording, void *native, mpsx_submission **latest);
/* A new reference to what `latest` holds, or NULL. */
mpsx_submission *mpsx_submission_share(mpsx_submission *const *latest);
void mpsx_submission_release(mpsx_submission *submission);

/* Waits for it and for the earlier runs of its recording, then mpsx_report_outcome. */
mpsx_status mpsx_submission_wait(mpsx_submission *submission);
mpsx_stage mpsx_submission_stage(mpsx_submission *submission);
double mpsx_submission_seconds(mpsx_submission *submission);

/* Waits for what is running now and uses `memory`, or for all of it if that is NULL. */
mpsx_status mpsx_wait_for_running(mpsx_device *device, const mpsx_memory *memory);
/* The same, followed by mpsx_report_failures. */
mpsx_status mpsx_synchronize(mpsx_device *device, const mpsx_memory *memory);
/* Makes another library's stream wait for what is running now and uses `memory`. */
mpsx_status mpsx_order_after_running(const mpsx_memory *memory, void *native);

/* Enters a queue once fewer than `limit` of its submissions are running. */
mpsx_status mpsx_enter_when_below(mpsx_queue *queue, int32_t limit);

/* For a forked child, which holds the core's lock: fails the work that stayed in the parent. */
void mpsx_abandon_running(mpsx_device *device);

#endif
