/* What a back end provides. It checks nothing that the core has checked, and fails with mpsx_fail.
 *
 * Any function may be called from any thread. Calls to submit, compile, launch and profile on one
 * queue never overlap. The core keeps memory alive until its work is done, lets at most
 * MPSX_MAX_IN_FLIGHT works of a queue be unfinished, and in a forked child calls nothing of a GPU
 * back end that the parent used, and on the parent's work only a wait with no timeout.
 */
#ifndef MPSX_CORE_BACKEND_H
#define MPSX_CORE_BACKEND_H

#include "core/command.h"
#include "core/timing.h"

/* Half of what a default MTLCommandQueue allows before it blocks. */
#define MPSX_MAX_IN_FLIGHT 32

typedef struct {
    char name[128];
    char details[512]; /* see mpsx_device_details */
    void *state;       /* the back end's; a device is never closed */
} mpsx_device_info;

void *mpsx_device_state(const mpsx_device *device);

typedef struct {
    mpsx_device *device;
    void *native; /* its MTLCommandQueue or CUstream */
    void *state;  /* the back end's */
} mpsx_stream;

/* How a run ended. The core zeroes it first, and words the message for a fault. */
typedef struct {
    mpsx_status status;    /* MPSX_ERROR_INDEX for a fault */
    int64_t fault_command; /* a command that faulted: the first, where the device can tell */
    int64_t fault_index;   /* one of its indices that was out of range */
    char message[256];     /* for any other failure */
    double seconds;
} mpsx_outcome;

typedef struct {
    const char *kind;
    bool shares_host_memory;
    bool survives_fork;

    /* At least 1, or MPSX_ERROR_UNAVAILABLE with what is missing and how to get it. */
    mpsx_status (*count_devices)(int32_t *count);
    mpsx_status (*open_device)(int32_t index, mpsx_device_info *info);

    /* Sets `address`, aligned to 64 bytes or more, and `state`. The memory is ready on return. */
    mpsx_status (*allocate)(mpsx_memory *memory, bool zeroed);
    /* Takes on a loan, whose `address` is set, or fails with MPSX_ERROR_BUFFER. */
    mpsx_status (*wrap)(mpsx_memory *memory);
    /* Optional, with `native_buffer`: takes on the whole of the caller's own buffer object as a
     * loan, and sets `address`, `size` and `state`, or fails with MPSX_ERROR_BUFFER. */
    mpsx_status (*wrap_native)(mpsx_memory *memory, void *native);
    /* The buffer object, and the offset of the memory's address in it. */
    void *(*native_buffer)(const mpsx_memory *memory, int64_t *offset);
    /* Undoes any of those. A loan goes back to its owner straight after. */
    void (*free)(mpsx_memory *memory);
    /* Only where the host cannot see the memory. Both are finished on return. */
    mpsx_status (*read)(mpsx_memory *memory, int64_t offset, void *bytes, int64_t size);
    mpsx_status (*write)(mpsx_memory *memory, int64_t offset, const void *bytes, int64_t size);

    /* With `wrap`, `native` is already the caller's. A stream is closed after all its work. */
    mpsx_status (*open_stream)(mpsx_stream *stream, bool wrap);
    void (*close_stream)(mpsx_stream *stream);

    /* Start a list once, or a plan again, after the stream's earlier work. Either sets `work`, or
     * finishes, leaves it NULL and fills `outcome`. A failure means that nothing was started, so
     * what goes wrong part of the way belongs in the outcome. */
    mpsx_status (*submit)(mpsx_stream *stream, const mpsx_command_list *list, void **work,
                          mpsx_outcome *outcome);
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

    /* Reads `source` and `entry_point`, or `function`, and checks `threadgroup`, which is filled
     * in, against the device. Fails with MPSX_ERROR_COMPILE and the log. */
    mpsx_status (*compile_custom)(mpsx_device *device, const mpsx_custom *custom, void **function);
    void (*free_custom)(mpsx_device *device, void *function);
} mpsx_backend;

extern const mpsx_backend mpsx_cpu_backend, mpsx_cuda_backend, mpsx_metal_backend;

#endif
