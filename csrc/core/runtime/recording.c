#include "core/runtime/recording.h"

#include <stdlib.h>

#include "core/array/overlap.h"
#include "core/array/tracer.h"
#include "core/base/lock.h"
#include "core/base/references.h"
#include "core/ir/passes.h"

/* A write that is encoded but not committed. It is in a list for its memory, under the core's lock,
 * and in one for its recording. */
typedef struct mpsx_pending_write {
    const mpsx_array *array;
    struct mpsx_pending_write *next_of_memory, **link_to_this, *next_of_recording;
} pending_write;

/* Exposed memories share one list, since two of them may be the same bytes. */
static pending_write *exposed_writes;
static int64_t pending_write_count;

void mpsx_recording_free(mpsx_recording *recording) {
    if (recording != NULL) {
        mpsx_vector_free(&recording->calls);
        mpsx_vector_free(&recording->arrays);
        mpsx_vector_free(&recording->kernels);
        mpsx_arena_free(&recording->arena);
        mpsx_ir_free(&recording->ir);
        free(recording);
    }
}

static mpsx_array **held_arrays(const mpsx_recording *recording, size_t *count) {
    *count = recording->arrays.size / sizeof(mpsx_array *);
    return (mpsx_array **)recording->arrays.bytes;
}

static mpsx_kernel **held_kernels(const mpsx_recording *recording, size_t *count) {
    *count = recording->kernels.size / sizeof(mpsx_kernel *);
    return (mpsx_kernel **)recording->kernels.bytes;
}

void mpsx_recording_give_back(mpsx_recording *recording) {
    if (recording->borrowed != NULL) {
        recording->is_compiled = false;
        atomic_store_explicit(recording->borrowed, false, memory_order_release);
        recording->borrowed = NULL;
    }
}

void mpsx_recording_clear(mpsx_recording *recording) {
    mpsx_clear_pending_writes(recording);
    mpsx_ir_clear(&recording->ir);

    size_t count;
    mpsx_array **arrays = held_arrays(recording, &count);
    for (size_t i = 0; i < count; i++) {
        mpsx_array_release(arrays[i]);
    }
    mpsx_kernel **kernels = held_kernels(recording, &count);
    for (size_t i = 0; i < count; i++) {
        mpsx_kernel_release(kernels[i]);
    }
    recording->calls.size = recording->arrays.size = recording->kernels.size = 0;
    mpsx_arena_clear(&recording->arena);
}

/* Returns false if the recording `id` has marked it already. If another recording overwrites the
 * mark, this one takes a second reference, which is harmless. */
static inline bool take_mark(_Atomic uint64_t *mark, uint64_t id) {
    if (atomic_load_explicit(mark, memory_order_relaxed) == id) {
        return false;
    }
    atomic_store_explicit(mark, id, memory_order_relaxed);
    return true;
}

static inline void hold_array(mpsx_recording *recording, mpsx_array *array) {
    if (take_mark(&array->held_by, recording->id)) {
        mpsx_add_reference(&array->references);
        *(mpsx_array **)mpsx_vector_append(&recording->arrays, sizeof array) = array;
    }
}

static inline void hold_kernel(mpsx_recording *recording, mpsx_kernel *kernel) {
    if (take_mark(&kernel->held_by, recording->id)) {
        mpsx_add_reference(&kernel->references);
        *(mpsx_kernel **)mpsx_vector_append(&recording->kernels, sizeof kernel) = kernel;
    }
}

static void add_pending_write(mpsx_recording *recording, mpsx_array *array, pending_write *write) {
    mpsx_memory *memory = array->view.memory;
    pending_write **head = memory->is_exposed ? &exposed_writes : &memory->pending_writes;
    mpsx_lock();
    *write = (pending_write){array, *head, head, recording->pending_writes};
    if (*head != NULL) {
        (*head)->link_to_this = &write->next_of_memory;
    }
    *head = write;
    pending_write_count++;
    mpsx_unlock();
    recording->pending_writes = write;
    atomic_store_explicit(&array->written_by, recording->id, memory_order_relaxed);
}

static inline bool is_pending(const mpsx_recording *recording, const mpsx_array *array) {
    return atomic_load_explicit(&array->written_by, memory_order_relaxed) == recording->id;
}

/* Adds all that are not there yet, or none. */
static inline bool add_pending_writes(mpsx_recording *recording, const mpsx_call *call) {
    int32_t count = mpsx_written_count(call), first = 0;
    while (first < count && is_pending(recording, mpsx_written_array(call, first))) {
        first++;
    }
    if (first == count) {
        return true;
    }
    pending_write *writes =
        mpsx_arena_take(&recording->arena, (size_t)(count - first) * sizeof *writes);
    for (int32_t i = first; writes != NULL && i < count; i++) {
        if (!is_pending(recording, mpsx_written_array(call, i))) {
            add_pending_write(recording, mpsx_written_array(call, i), &writes[i - first]);
        }
    }
    return writes != NULL;
}

mpsx_status mpsx_record(mpsx_recording *recording, const mpsx_call *call, bool awaits_commit) {
    if (mpsx_recorded_count(recording) == MPSX_MAX_COMMANDS) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "a command buffer has a limit of %d commands: commit it and start another",
                         MPSX_MAX_COMMANDS);
    }
    int32_t count = call->source_count;
    mpsx_array **sources = mpsx_arena_take(&recording->arena, count * sizeof *sources);
    if (sources == NULL || !mpsx_vector_reserve(&recording->calls, sizeof *call) ||
        !mpsx_vector_reserve(&recording->arrays, (count + 2) * sizeof(mpsx_array *)) ||
        !mpsx_vector_reserve(&recording->kernels, 2 * sizeof(mpsx_kernel *)) ||
        (awaits_commit && !add_pending_writes(recording, call))) {
        return mpsx_fail_host_memory();
    }
    for (int32_t i = 0; i < count; i++) {
        sources[i] = call->sources[i];
        hold_array(recording, sources[i]);
    }
    hold_array(recording, call->out);
    hold_kernel(recording, call->kernel);
    if (call->forward != NULL) {
        hold_array(recording, call->gradient);
        hold_kernel(recording, call->forward);
    }
    *(mpsx_call *)mpsx_vector_append(&recording->calls, sizeof *call) = (mpsx_call){
        call->kernel, sources, count, call->accumulate, call->out, call->gradient, call->forward};
    return MPSX_OK;
}

static mpsx_status check_bytes(mpsx_array *const *arrays, size_t count) {
    for (size_t i = 0; i < count; i++) {
        MPSX_TRY(arrays[i]->view.memory->is_placeholder
                     ? mpsx_check_has_bytes(arrays[i]->view.memory)
                     : MPSX_OK);
    }
    return MPSX_OK;
}

mpsx_status mpsx_recording_check_bytes(const mpsx_recording *recording) {
    size_t count;
    mpsx_kernel **kernels = held_kernels(recording, &count);
    for (size_t i = 0; i < count; i++) {
        /* A traced kernel's were checked when it was made. */
        if (kernels[i]->bound == kernels[i]->few_bound) {
            MPSX_TRY(check_bytes(kernels[i]->bound, (size_t)kernels[i]->bound_count));
        }
    }
    mpsx_array **arrays = held_arrays(recording, &count);
    return check_bytes(arrays, count);
}

mpsx_status mpsx_recording_lower(mpsx_recording *recording) {
    mpsx_recording_give_back(recording);
    mpsx_ir_begin(&recording->ir, recording->device);
    mpsx_lower(&recording->ir, mpsx_recorded_calls(recording), mpsx_recorded_count(recording));
    return mpsx_run_passes(&recording->ir);
}

void mpsx_clear_pending_writes(mpsx_recording *recording) {
    if (recording->pending_writes == NULL) {
        return;
    }
    mpsx_lock();
    for (pending_write *write = recording->pending_writes; write != NULL;
         write = write->next_of_recording) {
        *write->link_to_this = write->next_of_memory;
        pending_write_count--;
        if (write->next_of_memory != NULL) {
            write->next_of_memory->link_to_this = write->link_to_this;
        }
    }
    mpsx_unlock();
    recording->pending_writes = NULL;
}

static bool any_overlaps(const pending_write *write, const mpsx_array *array) {
    while (write != NULL && !mpsx_views_overlap(&write->array->view, &array->view)) {
        write = write->next_of_memory;
    }
    return write != NULL;
}

bool mpsx_has_any_pending_write(void) {
    return pending_write_count > 0;
}

bool mpsx_has_pending_write(const mpsx_array *array) {
    const mpsx_memory *memory = array->view.memory;
    mpsx_lock();
    bool is_pending = any_overlaps(memory->pending_writes, array) ||
                      (memory->is_exposed && any_overlaps(exposed_writes, array));
    mpsx_unlock();
    return is_pending;
}

static bool any_meets(mpsx_array *const *arrays, size_t count, const mpsx_memory *memory) {
    for (size_t i = 0; i < count; i++) {
        if (mpsx_memories_meet(arrays[i]->view.memory, memory)) {
            return true;
        }
    }
    return false;
}

bool mpsx_recording_uses(const mpsx_recording *recording, const mpsx_memory *memory) {
    size_t count;
    mpsx_kernel **kernels = held_kernels(recording, &count);
    for (size_t i = 0; i < count; i++) {
        if (any_meets(kernels[i]->bound, (size_t)kernels[i]->bound_count, memory)) {
            return true;
        }
    }
    mpsx_array **arrays = held_arrays(recording, &count);
    return any_meets(arrays, count, memory);
}

bool mpsx_recording_writes(const mpsx_recording *recording, const mpsx_memory *memory) {
    for (int64_t i = 0; i < mpsx_recorded_count(recording); i++) {
        const mpsx_call *call = &mpsx_recorded_calls(recording)[i];
        for (int32_t j = 0; j < mpsx_written_count(call); j++) {
            if (mpsx_memories_meet(mpsx_written_array(call, j)->view.memory, memory)) {
                return true;
            }
        }
    }
    return false;
}
