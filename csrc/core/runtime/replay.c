#include "core/runtime/replay.h"

#include <stdlib.h>

#include "core/base/system.h"
#include "core/ir/passes.h"
#include "core/tracing/traced.h"

/* A back end may choose its workspaces by whether an array is aligned to this. */
#define ASSUMED_ALIGNMENT 16

/* A loop's arrays come back to the same few addresses, and those are worth a plan each. */
#define REMEMBERED_PLACINGS 8
#define SIGHTINGS_BEFORE_PLAN 3

/* A view of one of the call's arrays, or with a port of -1, of the temporaries. */
typedef struct {
    mpsx_view *view;
    int64_t offset; /* from the array's first element */
    int32_t port;
} patch;

typedef struct {
    char **addresses; /* of each port, and then of the temporaries */
    int32_t sightings;
    void *plan;
} placing;

typedef struct {
    mpsx_ir ir;
    mpsx_vector port_patches, scratch_patches;
    uint64_t scratch_generation;
    placing placings[REMEMBERED_PLACINGS];
    int32_t oldest_placing;
    char *addresses[]; /* this call's, and then those of each placing */
} replay;

static void forget_placing(const replay *self, placing *forgotten) {
    mpsx_device *device = self->ir.device;
    if (forgotten->plan != NULL && !device->is_orphaned) {
        mpsx_backend_of(device)->free_plan(&mpsx_device_queue(device)->stream, forgotten->plan);
    }
    forgotten->plan = NULL;
    forgotten->sightings = 0;
}

static void free_replay(void *freed) {
    replay *self = freed;
    for (int32_t i = 0; i < REMEMBERED_PLACINGS; i++) {
        forget_placing(self, &self->placings[i]);
    }
    mpsx_ir_clear(&self->ir);
    mpsx_ir_free(&self->ir);
    mpsx_vector_free(&self->port_patches);
    mpsx_vector_free(&self->scratch_patches);
    free(self);
}

/* The ports are in the order of their slots. */
static int32_t port_of(const mpsx_traced *traced, const mpsx_memory *placeholder) {
    int32_t low = 0, high = traced->argument_count + traced->result_count - 1;
    while (low < high) {
        int32_t middle = (low + high) / 2;
        if (traced->ports[middle]->view.memory->slot < placeholder->slot) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static mpsx_status note_patch(replay *self, const mpsx_traced *traced, mpsx_view *view) {
    bool is_port = view->memory->is_placeholder;
    if (!is_port && view->memory != self->ir.scratch) {
        return MPSX_OK;
    }
    mpsx_vector *patches = is_port ? &self->port_patches : &self->scratch_patches;
    if (!mpsx_vector_reserve(patches, sizeof(patch))) {
        return mpsx_fail_host_memory();
    }
    int32_t port = is_port ? port_of(traced, view->memory) : -1;
    int64_t start = is_port ? traced->ports[port]->view.offset : 0;
    *(patch *)mpsx_vector_append(patches, sizeof(patch)) =
        (patch){view, view->offset - start, port};
    return MPSX_OK;
}

static mpsx_status lower_over_ports(replay *self, const mpsx_traced *traced,
                                    const mpsx_call *call) {
    mpsx_ir_begin(&self->ir, call->kernel->device);
    self->ir.borrows_scratch = true;
    int32_t count = call->source_count;
    mpsx_lower(&self->ir,
               &(mpsx_call){call->kernel, traced->ports, count, .out = traced->ports[count]}, 1);
    MPSX_TRY(mpsx_run_passes(&self->ir));
    for (int64_t place = 0; place < self->ir.list.count; place++) {
        const mpsx_command *command = self->ir.list.commands[place];
        for (int32_t i = 0; i < command->operand_count; i++) {
            MPSX_TRY(note_patch(self, traced, command->operands[i]));
        }
    }
    return MPSX_OK;
}

static mpsx_status create(mpsx_traced *traced, const mpsx_call *call) {
    size_t width = (size_t)call->source_count + 2;
    replay *self = calloc(1, sizeof *self + (1 + REMEMBERED_PLACINGS) * width * sizeof(char *));
    if (self == NULL) {
        return mpsx_fail_host_memory();
    }
    for (size_t i = 0; i < REMEMBERED_PLACINGS; i++) {
        self->placings[i].addresses = self->addresses + (1 + i) * width;
    }
    mpsx_status status = lower_over_ports(self, traced, call);
    if (status != MPSX_OK) {
        free_replay(self);
        return status;
    }
    traced->replay = self;
    traced->free_replay = free_replay;
    return MPSX_OK;
}

static mpsx_status provide_scratch(replay *self, mpsx_shared_scratch *scratch) {
    int64_t size = self->ir.scratch_size, had = scratch->memory != NULL ? scratch->memory->size : 0;
    if (size > had) {
        mpsx_memory_release(scratch->memory);
        scratch->memory = NULL;
        /* With some to spare, so that ever longer inputs do not each need an allocation. */
        MPSX_TRY(mpsx_memory_allocate(self->ir.device, mpsx_max(size, had + had / 4), false,
                                      &scratch->memory));
        scratch->generation++;
    }
    if (self->scratch_generation != scratch->generation) {
        self->scratch_generation = scratch->generation;
        for (size_t at = 0; at < self->scratch_patches.size; at += sizeof(patch)) {
            ((patch *)(self->scratch_patches.bytes + at))->view->memory = scratch->memory;
        }
    }
    return MPSX_OK;
}

static void point_at_arrays(const replay *self, const mpsx_call *call) {
    for (size_t at = 0; at < self->port_patches.size; at += sizeof(patch)) {
        const patch *next = (patch *)(self->port_patches.bytes + at);
        const mpsx_view *given = &mpsx_port_array(call, next->port)->view;
        next->view->memory = given->memory;
        next->view->offset = given->offset + next->offset;
    }
}

static placing *find_placing(replay *self, const mpsx_call *call, const mpsx_memory *scratch) {
    for (int32_t port = 0; port <= call->source_count; port++) {
        self->addresses[port] = mpsx_view_address(&mpsx_port_array(call, port)->view);
    }
    self->addresses[call->source_count + 1] = scratch != NULL ? scratch->address : NULL;
    size_t size = ((size_t)call->source_count + 2) * sizeof(char *);
    for (placing *known = self->placings; known < self->placings + REMEMBERED_PLACINGS; known++) {
        if (memcmp(known->addresses, self->addresses, size) == 0) {
            return known;
        }
    }
    placing *added = &self->placings[self->oldest_placing];
    self->oldest_placing = (self->oldest_placing + 1) % REMEMBERED_PLACINGS;
    forget_placing(self, added);
    memcpy(added->addresses, self->addresses, size);
    return added;
}

static mpsx_status lend_plan(replay *self, mpsx_recording *recording, const mpsx_memory *scratch) {
    placing *found = find_placing(self, mpsx_recorded_calls(recording), scratch);
    if (found->plan == NULL && ++found->sightings >= SIGHTINGS_BEFORE_PLAN) {
        mpsx_queue *queue = recording->queue;
        MPSX_TRY(mpsx_queue_enter(queue));
        mpsx_status status = mpsx_backend_of(recording->device)
                                 ->compile(&queue->stream, &self->ir.list, &found->plan);
        mpsx_queue_leave(queue);
        MPSX_TRY(status);
    }
    recording->plan = found->plan;
    recording->is_compiled = found->plan != NULL;
    return MPSX_OK;
}

static mpsx_status lend(mpsx_traced *traced, mpsx_recording *recording) {
    const mpsx_call *call = mpsx_recorded_calls(recording);
    MPSX_TRY(traced->replay == NULL ? create(traced, call) : MPSX_OK);
    replay *self = traced->replay;
    MPSX_TRY(provide_scratch(self, traced->scratch));
    point_at_arrays(self, call);
    recording->ir.list = self->ir.list;
    bool may_plan = mpsx_backend_of(recording->device)->plans_hold_only_addresses &&
                    recording->queue == mpsx_device_queue(recording->device) &&
                    self->ir.list.count > 0;
    return may_plan ? lend_plan(self, recording, traced->scratch->memory) : MPSX_OK;
}

/* Whether the call's arrays are as the placeholders were. */
static bool is_usual(const mpsx_traced *traced, const mpsx_call *call) {
    bool needs_alignment = call->kernel->device->target->workspace_bytes != NULL;
    for (int32_t port = 0; port <= call->source_count; port++) {
        const mpsx_view *given = &mpsx_port_array(call, port)->view;
        bool is_result = port >= traced->argument_count;
        if (((needs_alignment || is_result) &&
             (uintptr_t)mpsx_view_address(given) % ASSUMED_ALIGNMENT != 0) ||
            (is_result &&
             (given->dtype != traced->ports[port]->view.dtype || !mpsx_is_contiguous(given)))) {
            return false;
        }
    }
    return !mpsx_has_aliases(call);
}

mpsx_status mpsx_replay_or_lower(mpsx_recording *recording) {
    mpsx_recording_give_back(recording);
    const mpsx_call *call = mpsx_recorded_calls(recording);
    mpsx_traced *traced = mpsx_recorded_count(recording) == 1 ? mpsx_traced_of(call->kernel) : NULL;
    if (traced == NULL || !is_usual(traced, call) ||
        atomic_exchange_explicit(&traced->scratch->is_taken, true, memory_order_acquire)) {
        return mpsx_recording_lower(recording);
    }
    recording->borrowed = &traced->scratch->is_taken;
    MPSX_TRY(mpsx_device_check(recording->device));
    return lend(traced, recording);
}
