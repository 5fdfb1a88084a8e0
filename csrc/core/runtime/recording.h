/* A recording: one command buffer's calls, what they keep alive, and their lowered commands. */
#pragma once

#include "core/ops/common/lowering.h"

typedef struct mpsx_recording {
    mpsx_queue *queue;
    mpsx_device *device;
    uint64_t id; /* never 0, and never used again */
    atomic_long references;

    mpsx_vector calls;   /* of mpsx_call */
    mpsx_vector arrays;  /* of mpsx_array *, each retained */
    mpsx_vector kernels; /* of mpsx_kernel *, each retained */
    mpsx_arena arena;
    struct mpsx_pending_write *pending_writes;

    mpsx_ir ir;
    bool is_compiled;
    void *plan;
    atomic_bool *borrowed; /* set while its commands and plan are another's: see replay.h */
} mpsx_recording;

/* Releases its arrays, kernels and device memory, and keeps its host storage. */
void mpsx_recording_clear(mpsx_recording *recording);
/* Gives back any commands and plan that it has borrowed. */
void mpsx_recording_give_back(mpsx_recording *recording);
/* Frees a recording that has been cleared. */
void mpsx_recording_free(mpsx_recording *recording);

static inline const mpsx_call *mpsx_recorded_calls(const mpsx_recording *recording) {
    return (const mpsx_call *)recording->calls.bytes;
}

static inline int64_t mpsx_recorded_count(const mpsx_recording *recording) {
    return (int64_t)(recording->calls.size / sizeof(mpsx_call));
}

/* Adds a checked call, or changes nothing. If it `awaits_commit`, its writes are pending. */
mpsx_status mpsx_record(mpsx_recording *recording, const mpsx_call *call, bool awaits_commit);
/* Fails if any of its arrays has no bytes. */
mpsx_status mpsx_recording_check_bytes(const mpsx_recording *recording);
/* Lowers the calls and runs the passes, after which `ir.list` is ready for the back end. */
mpsx_status mpsx_recording_lower(mpsx_recording *recording);

void mpsx_clear_pending_writes(mpsx_recording *recording);
/* Whether any recording has one. The caller holds the core's lock. */
bool mpsx_has_any_pending_write(void);
bool mpsx_has_pending_write(const mpsx_array *array);

bool mpsx_recording_uses(const mpsx_recording *recording, const mpsx_memory *memory);
bool mpsx_recording_writes(const mpsx_recording *recording, const mpsx_memory *memory);
