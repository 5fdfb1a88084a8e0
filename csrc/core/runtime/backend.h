/* What a back end provides. It checks nothing that the core has checked, and fails with mpsx_fail.
 *
 * A stream is the back end's side of a queue. A plan is a command list made ready to run many
 * times. A work is one run that has started.
 *
 * Any function may be called from any thread. The core promises that:
 * - calls to submit, run_if_short, compile, launch and profile on one stream never overlap;
 * - memory stays alive until its work is done;
 * - at most MPSX_MAX_IN_FLIGHT works of a stream are unfinished;
 * - a forked child calls nothing of a GPU back end that the parent used;
 * - on work that the parent started, a forked child calls only `wait`, with a timeout of 0.
 */
#pragma once

#include "core/ir/target.h"
#include "core/runtime/timing.h"

/* Half of what a default MTLCommandQueue allows before it blocks. */
#define MPSX_MAX_IN_FLIGHT 32

typedef struct {
    mpsx_device *device;
    void *native; /* its MTLCommandQueue or CUstream */
    void *state;  /* the back end's */
} mpsx_stream;

/* How a run ended. The core zeroes it first, and writes the message for a fault itself. */
typedef struct {
    mpsx_status status;    /* MPSX_ERROR_INDEX for a fault */
    int64_t fault_command; /* a command that faulted: the first, where the device can tell */
    int64_t fault_index;   /* one of its indices that was out of range */
    char message[256];     /* for any other failure */
    double seconds;
} mpsx_outcome;

typedef struct {
    mpsx_allocator allocator;
    mpsx_target target;
    bool survives_fork;
    /* A plan then serves any list that differs only in which memories are at its addresses. */
    bool plans_hold_only_addresses;

    /* At least 1, or MPSX_ERROR_UNAVAILABLE with what is missing and how to get it. */
    mpsx_status (*count_devices)(int32_t *count);
    mpsx_status (*open_device)(int32_t index, mpsx_device_info *info);

    /* With `wrap`, `native` is already the caller's. A stream is closed after all its work. */
    mpsx_status (*open_stream)(mpsx_stream *stream, bool wrap);
    void (*close_stream)(mpsx_stream *stream);

    /* Start a list once, or a plan again, after the stream's earlier work. Either sets `work`, or
     * finishes, leaves it NULL and fills `outcome`. A failure means that nothing was started, so
     * what goes wrong part of the way belongs in the outcome. */
    mpsx_status (*submit)(mpsx_stream *stream, const mpsx_command_list *list, void **work,
                          mpsx_outcome *outcome);
    /* Optional: runs a short list on this thread if the stream is idle, and fills `outcome` but for
     * its time. Returns whether it did. */
    bool (*run_if_short)(mpsx_stream *stream, const mpsx_command_list *list, mpsx_outcome *outcome);
    /* Optional: runs a map of one axis on this thread, if that takes less time than a stream would.
     * Returns whether it did. */
    bool (*run_tiny_map)(const mpsx_expression_command *command);
    mpsx_status (*compile)(mpsx_stream *stream, const mpsx_command_list *list, void **plan);
    mpsx_status (*launch)(mpsx_stream *stream, void *plan, void **work, mpsx_outcome *outcome);
    /* Optional, with `is_committed`: encodes a plan into the caller's own command buffer, and sets
     * `work`, which ends when that does. Such works do not count towards MPSX_MAX_IN_FLIGHT. */
    mpsx_status (*launch_into)(mpsx_stream *stream, void *plan, void *native, void **work);
    /* Whether the caller has committed the command buffer of such a work. */
    bool (*is_committed)(mpsx_stream *stream, void *work);
    /* Runs a plan on an idle stream, and fills a timing, which arrives zeroed, for each command. It
     * asks mpsx_profile_may_go_on between commands, and leaves nothing running. */
    mpsx_status (*profile)(mpsx_stream *stream, void *plan, mpsx_timing *timings,
                           mpsx_outcome *outcome);
    /* After all its work has been released. */
    void (*free_plan)(mpsx_stream *stream, void *plan);

    /* Whether the work ended within `timeout` seconds, which may be 0; if so, fills `outcome`.
     * Several threads may wait at once, and again afterwards. Each work has its own outcome, also
     * when a plan is launched many times before any wait. */
    bool (*wait)(mpsx_stream *stream, void *work, double timeout, mpsx_outcome *outcome);
    /* After a wait has seen it end. */
    void (*free_work)(mpsx_stream *stream, void *work);
    /* Optional: makes another library's stream wait for the work, or the host if that cannot. */
    mpsx_status (*order_after)(mpsx_stream *stream, void *work, void *native);
    /* With `order_after`: makes that stream wait for other libraries' work on the arrays they lent.
     */
    mpsx_status (*order_after_lenders)(mpsx_device *device, void *native);
} mpsx_backend;
