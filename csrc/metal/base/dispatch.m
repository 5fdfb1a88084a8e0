#include "metal/base/dispatch.h"

#include <stdlib.h>
#include <string.h>

#include "metal/base/memory.h"
#include "metal/base/pipeline.h"

/* Metal does not tell how many cores a GPU has. This is in the middle of Apple's range. */
#define ASSUMED_CORES 32

/* What Metal may ask of the offset of a buffer in the constant address space. */
#define CONSTANT_ALIGNMENT 256

_Static_assert(1 + MPSX_GPU_MAX_BUFFERS <= MPSX_MAX_OPERANDS, "a step holds a kernel's buffers");

/* Comes before a kernel's arguments, in the Launch of gpu/kernels/common/prelude_metal.h. */
typedef struct {
    int64_t first_group;
    uint64_t in_place; /* bit i: the source at index i is to be read through the destination */
} launch_header;

_Static_assert(sizeof(launch_header) + MPSX_GPU_MAX_ARGUMENT_BYTES <= 4096, "setBytes' limit");

/* Index 0 is for `header` and `arguments`. It has no buffer unless they have been stored in one. */
typedef struct {
    mpsx_metal_dispatch dispatch;
    size_t argument_bytes;
    launch_header header;
    unsigned char arguments[];
} portable_step;

void mpsx_metal_bind(mpsx_metal_dispatch *step, const mpsx_memory *memory, int64_t offset) {
    const mpsx_metal_memory *state = memory->state;
    step->buffers[step->buffer_count] = state->buffer;
    step->offsets[step->buffer_count++] = (NSUInteger)(state->offset + offset);
}

void mpsx_metal_encode_dispatch(const mpsx_metal_dispatch *step, NSUInteger first_index,
                                mpsx_metal_encoding *encoding) {
    if (encoding->pipeline != step->pipeline) {
        encoding->pipeline = step->pipeline;
        [encoding->encoder
            setComputePipelineState:(__bridge id<MTLComputePipelineState>)step->pipeline];
    }
    __unsafe_unretained id<MTLBuffer> buffers[MPSX_MAX_OPERANDS];
    for (NSUInteger i = first_index; i < step->buffer_count; i++) {
        buffers[i] = step->buffers[i] != nil ? step->buffers[i] : encoding->fault;
    }
    [encoding->encoder setBuffers:buffers + first_index
                          offsets:step->offsets + first_index
                        withRange:NSMakeRange(first_index, step->buffer_count - first_index)];
    [encoding->encoder dispatchThreadgroups:step->groups threadsPerThreadgroup:step->threads];
}

static size_t launch_bytes(const portable_step *step) {
    return sizeof step->header + step->argument_bytes;
}

static void encode_portable(const mpsx_metal_step *base, mpsx_metal_encoding *encoding) {
    const portable_step *step = (const portable_step *)base;
    bool is_stored = step->dispatch.buffers[0] != nil;
    if (!is_stored) {
        [encoding->encoder setBytes:&step->header length:launch_bytes(step) atIndex:0];
    }
    mpsx_metal_encode_dispatch(&step->dispatch, is_stored ? 0 : 1, encoding);
}

/* Each piece takes a range of the threadgroups. With fewer than one for each core, a piece would
 * end no sooner. */
static mpsx_status split_portable(mpsx_metal_step *base, double most_cost) {
    portable_step *piece = (portable_step *)base;
    MTLSize grid = piece->dispatch.groups;
    int64_t groups = (int64_t)(grid.width * grid.height);
    double group_cost = base->cost / (double)groups;
    int64_t most = mpsx_max((int64_t)(most_cost / group_cost), ASSUMED_CORES);
    most = mpsx_min(most, (int64_t)grid.width);
    for (int64_t left = mpsx_divide_up(groups, most);; left--) {
        int64_t count = mpsx_divide_up(groups - piece->header.first_group, left);
        piece->dispatch.groups = MTLSizeMake((NSUInteger)count, 1, 1);
        piece->dispatch.step.cost = group_cost * (double)count;
        if (left == 1) {
            return MPSX_OK;
        }
        size_t size = sizeof *piece + piece->argument_bytes;
        portable_step *next = malloc(size);
        if (next == NULL) {
            return mpsx_fail_host_memory();
        }
        memcpy(next, piece, size);
        next->header.first_group += count;
        next->dispatch.step.follows_barrier = false;
        piece->dispatch.step.next = &next->dispatch.step;
        piece = next;
    }
}

static const mpsx_metal_step_kind portable_kind = {.encode = encode_portable,
                                                   .split = split_portable};

/* A slot that the kernel will not read gets memory that nothing writes. */
static void bind_buffers(mpsx_metal_plan *plan, const mpsx_gpu_dispatch *dispatch,
                         portable_step *portable) {
    mpsx_metal_dispatch *step = &portable->dispatch;
    const mpsx_gpu_buffer *out = &dispatch->buffers[0];
    step->buffer_count = 1;
    for (const mpsx_gpu_buffer *buffer = out; buffer < out + dispatch->buffer_count; buffer++) {
        if (buffer->is_fault) {
            step->buffer_count++;
            plan->may_fault = true;
            continue;
        }
        bool is_in_place = buffer != out && !buffer->is_unused && buffer->first != NULL &&
                           buffer->first == out->first;
        portable->header.in_place |= (uint64_t)is_in_place << step->buffer_count;
        if (is_in_place || buffer->is_unused) {
            mpsx_metal_bind(step, &plan->device->zeros, 0);
        } else {
            mpsx_metal_bind(step, buffer->memory, buffer->offset);
        }
    }
}

static mpsx_status emit(void *context, const mpsx_gpu_dispatch *dispatch) {
    mpsx_metal_plan *plan = context;
    void *pipeline;
    MPSX_TRY(
        mpsx_metal_portable_pipeline(plan->device, dispatch->kernel, dispatch->threads, &pipeline));
    /* Launch is padded to the alignment of its header. */
    size_t argument_bytes =
        (size_t)mpsx_round_up(dispatch->argument_bytes, _Alignof(launch_header));
    portable_step *portable =
        mpsx_metal_add_step(plan, &portable_kind, sizeof *portable + argument_bytes);
    if (portable == NULL) {
        return mpsx_fail_host_memory();
    }
    portable->argument_bytes = argument_bytes;
    memcpy(portable->arguments, dispatch->arguments, (size_t)dispatch->argument_bytes);
    mpsx_metal_dispatch *step = &portable->dispatch;
    step->step.name = dispatch->kernel->name;
    step->pipeline = pipeline;
    step->groups = MTLSizeMake(dispatch->groups[0], dispatch->groups[1], dispatch->groups[2]);
    step->threads = MTLSizeMake(dispatch->threads, 1, 1);
    bind_buffers(plan, dispatch, portable);
    return MPSX_OK;
}

static int64_t stored_bytes(const mpsx_metal_step *step) {
    bool is_portable = step->kind == &portable_kind;
    return is_portable ? mpsx_round_up((int64_t)launch_bytes((const portable_step *)step),
                                       CONSTANT_ALIGNMENT)
                       : 0;
}

mpsx_status mpsx_metal_store_arguments(mpsx_metal_plan *plan) {
    int64_t size = 0;
    for (const mpsx_metal_step *step = plan->steps; step != NULL; step = step->next) {
        size += stored_bytes(step);
    }
    if (size == 0) {
        return MPSX_OK;
    }
    mpsx_memory *memory;
    MPSX_TRY(mpsx_metal_add_memory(plan, size, &memory));
    const mpsx_metal_memory *state = memory->state;
    int64_t offset = 0;
    for (mpsx_metal_step *step = plan->steps; step != NULL; step = step->next) {
        if (step->kind == &portable_kind) {
            portable_step *portable = (portable_step *)step;
            memcpy(memory->address + offset, &portable->header, launch_bytes(portable));
            portable->dispatch.buffers[0] = state->buffer;
            portable->dispatch.offsets[0] = (NSUInteger)offset;
        }
        offset += stored_bytes(step);
    }
    return MPSX_OK;
}

static mpsx_gpu_target target_of(const mpsx_metal_device *device, mpsx_metal_plan *plan) {
    return (mpsx_gpu_target){.emit = emit,
                             .context = plan,
                             .multiprocessors = ASSUMED_CORES,
                             .has_matrix_units = device->has_matrix_units};
}

mpsx_gpu_target mpsx_metal_target(mpsx_metal_plan *plan) {
    return target_of(plan->device, plan);
}

mpsx_status mpsx_metal_plan_portable(mpsx_metal_plan *plan, const mpsx_command *command) {
    mpsx_gpu_target target = mpsx_metal_target(plan);
    return mpsx_gpu_plan(command, plan->command, &target);
}

int64_t mpsx_metal_workspace_bytes(const mpsx_device *device, const mpsx_command *command) {
    mpsx_gpu_target target = target_of(mpsx_device_state(device), NULL);
    return mpsx_gpu_workspace_bytes(command, &target);
}
