#include "core/lowering.h"

#include "core/device.h"
#include "core/overlap.h"
#include "core/system.h"

enum {
    SCRATCH_ALIGNMENT = 256,
    CONSTANT_ALIGNMENT = 16,
    MAX_STAGED_OUTS = 3, /* for an overlap, then a dtype, then a shape */
};

struct mpsx_lowering {
    mpsx_lowered *lowered;
    mpsx_device *device;
    mpsx_status status;
    int64_t scratch_size;
    int64_t zero_offset; /* in the constants, or -1 */

    /* Of the call in hand. */
    int32_t record;
    bool updates_out;
    int64_t scratch_used;
    int32_t staged_count;
    struct {
        mpsx_layout scratch, out;
    } staged[MAX_STAGED_OUTS];

    mpsx_command dropped;
};

static void fail_host_memory(mpsx_lowering *lowering) {
    lowering->status = mpsx_fail_host_memory();
}

mpsx_command *mpsx_emit(mpsx_lowering *lowering, mpsx_op op) {
    mpsx_lowered *lowered = lowering->lowered;
    if (!mpsx_vector_reserve(&lowered->commands, sizeof(mpsx_command))) {
        fail_host_memory(lowering);
        return &lowering->dropped;
    }
    mpsx_command *command = mpsx_vector_append(&lowered->commands, sizeof *command);
    command->op = op;
    command->record = lowering->record;
    lowered->list.may_fault |= op == MPSX_OP_GATHER || op == MPSX_OP_GATHER_GRADIENT ||
                               op == MPSX_OP_SCATTER || op == MPSX_OP_EMBEDDING ||
                               op == MPSX_OP_ATTENTION;
    return command;
}

mpsx_view mpsx_keep(mpsx_lowering *lowering, const mpsx_layout *layout) {
    if (layout->memory == NULL) {
        return (mpsx_view){0};
    }
    int32_t rank = layout->rank;
    int64_t *geometry = mpsx_arena_take(&lowering->lowered->arena, 2 * rank * sizeof *geometry);
    if (geometry == NULL) {
        fail_host_memory(lowering);
        return (mpsx_view){0};
    }
    for (int32_t axis = 0; axis < rank; axis++) {
        geometry[axis] = layout->shape[axis];
        geometry[rank + axis] = layout->strides[axis];
    }
    return (mpsx_view){layout->memory, layout->offset, layout->dtype,
                       rank,           geometry,       geometry + rank};
}

const void *mpsx_keep_bytes(mpsx_lowering *lowering, const void *bytes, size_t size) {
    void *kept = mpsx_arena_take(&lowering->lowered->arena, size);
    if (kept == NULL) {
        fail_host_memory(lowering);
        return NULL;
    }
    return memcpy(kept, bytes, size);
}

/* Views can point to it now, and it gets its bytes once their number is known. */
static mpsx_memory *placeholder(mpsx_lowering *lowering, mpsx_memory **memory) {
    if (*memory == NULL && lowering->status == MPSX_OK) {
        lowering->status = mpsx_memory_allocate(lowering->device, 0, false, memory);
    }
    return *memory;
}

mpsx_layout mpsx_scratch(mpsx_lowering *lowering, mpsx_dtype dtype, int32_t rank,
                         const int64_t *shape) {
    mpsx_layout layout;
    int64_t size = mpsx_layout_new(&layout, dtype, rank, shape);
    layout.memory = placeholder(lowering, &lowering->lowered->scratch);
    layout.offset = lowering->scratch_used;
    lowering->scratch_used += mpsx_round_up(size, SCRATCH_ALIGNMENT);
    lowering->scratch_size = mpsx_max(lowering->scratch_size, lowering->scratch_used);
    return layout;
}

void *mpsx_constant(mpsx_lowering *lowering, mpsx_dtype dtype, int64_t length,
                    mpsx_layout *layout) {
    mpsx_vector *bytes = &lowering->lowered->constant_bytes;
    size_t size = mpsx_round_up(mpsx_layout_new(layout, dtype, 1, &length), CONSTANT_ALIGNMENT);
    layout->memory = placeholder(lowering, &lowering->lowered->constants);
    layout->offset = (int64_t)bytes->size;
    if (!mpsx_vector_reserve(bytes, size)) {
        fail_host_memory(lowering);
        return NULL;
    }
    return memset(mpsx_vector_append(bytes, size), 0, size);
}

mpsx_layout mpsx_zeros(mpsx_lowering *lowering, mpsx_dtype dtype, int32_t rank,
                       const int64_t *shape) {
    mpsx_layout zero;
    if (lowering->zero_offset < 0) {
        mpsx_constant(lowering, MPSX_INT64, 1, &zero);
        lowering->zero_offset = zero.offset;
    }
    zero = (mpsx_layout){lowering->lowered->constants, lowering->zero_offset, .dtype = dtype};
    mpsx_broadcast(&zero, rank, shape);
    return zero;
}

void mpsx_stage_out(mpsx_lowering *lowering, mpsx_layout *out, mpsx_dtype dtype) {
    mpsx_layout scratch = mpsx_scratch(lowering, dtype, out->rank, out->shape);
    if (lowering->updates_out) {
        mpsx_emit_copy(lowering, out, &scratch);
    }
    lowering->staged[lowering->staged_count].scratch = scratch;
    lowering->staged[lowering->staged_count++].out = *out;
    *out = scratch;
}

static bool overlaps(const mpsx_array *source, const mpsx_array *out) {
    return mpsx_memories_meet(source->view.memory, out->view.memory) &&
           mpsx_views_overlap(&source->view, &out->view);
}

static bool would_overwrite_a_source(const mpsx_call *call) {
    const mpsx_kernel *kernel = call->kernel;
    for (int32_t i = 0; i < call->source_count; i++) {
        bool may_be_in_place = kernel->type->in_place_sources >> i & 1;
        if (!(may_be_in_place && mpsx_views_coincide(&call->sources[i]->view, &call->out->view)) &&
            overlaps(call->sources[i], call->out)) {
            return true;
        }
    }
    for (int32_t i = 0; i < kernel->bound_count; i++) {
        if (overlaps(kernel->bound[i], call->out)) {
            return true;
        }
    }
    return call->gradient != NULL && overlaps(call->gradient, call->out);
}

static void lower_call(mpsx_lowering *lowering, const mpsx_call *call) {
    const mpsx_kernel_type *type = call->kernel->type;
    lowering->updates_out = type->updates_out || call->accumulate;
    lowering->scratch_used = 0;
    mpsx_layout out;
    mpsx_layout_load(&out, &call->out->view);
    if (would_overwrite_a_source(call)) {
        mpsx_stage_out(lowering, &out, out.dtype);
    }
    if (call->gradient == NULL || call->gradient->size > 0) {
        type->lower(lowering, call, &out);
    } else if (!call->accumulate) {
        mpsx_layout zeros = mpsx_zeros(lowering, out.dtype, out.rank, out.shape);
        mpsx_emit_copy(lowering, &zeros, &out);
    }
    while (lowering->staged_count > 0) {
        int32_t last = --lowering->staged_count;
        mpsx_emit_copy(lowering, &lowering->staged[last].scratch, &lowering->staged[last].out);
    }
}

static mpsx_status provide_memory(const mpsx_lowering *lowering) {
    mpsx_lowered *lowered = lowering->lowered;
    if (lowering->scratch_size > 0) {
        MPSX_TRY(mpsx_memory_provide(lowered->scratch, lowering->scratch_size, false));
    }
    int64_t size = (int64_t)lowered->constant_bytes.size;
    if (size > 0) {
        MPSX_TRY(mpsx_memory_provide(lowered->constants, size, false));
        MPSX_TRY(mpsx_memory_write(lowered->constants, 0, lowered->constant_bytes.bytes, size));
    }
    return MPSX_OK;
}

mpsx_status mpsx_lower(mpsx_device *device, const mpsx_call *calls, int64_t count,
                       mpsx_lowered *lowered) {
    mpsx_lowered_clear(lowered);
    /* Member by member, since most of it is room that a small list never touches. */
    mpsx_lowering lowering;
    lowering.lowered = lowered;
    lowering.device = device;
    lowering.status = mpsx_device_check(device);
    lowering.scratch_size = 0;
    lowering.zero_offset = -1;
    lowering.staged_count = 0;
    for (int32_t i = 0; i < count && lowering.status == MPSX_OK; i++) {
        lowering.record = i;
        if (calls[i].out->size > 0) {
            lower_call(&lowering, &calls[i]);
        }
    }
    MPSX_TRY(lowering.status);
    lowered->list.commands = (const mpsx_command *)lowered->commands.bytes;
    lowered->list.count = (int64_t)(lowered->commands.size / sizeof(mpsx_command));
    return provide_memory(&lowering);
}

void mpsx_lowered_clear(mpsx_lowered *lowered) {
    mpsx_memory_release(lowered->scratch);
    mpsx_memory_release(lowered->constants);
    lowered->scratch = lowered->constants = NULL;
    lowered->list = (mpsx_command_list){0};
    lowered->commands.size = lowered->constant_bytes.size = 0;
    mpsx_arena_clear(&lowered->arena);
}

void mpsx_lowered_free(mpsx_lowered *lowered) {
    mpsx_vector_free(&lowered->commands);
    mpsx_vector_free(&lowered->constant_bytes);
    mpsx_arena_free(&lowered->arena);
}

size_t mpsx_lowered_capacity(const mpsx_lowered *lowered) {
    return lowered->commands.capacity + lowered->constant_bytes.capacity + lowered->arena.capacity;
}
