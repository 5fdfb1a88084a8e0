/* A plan is a command list that is ready to encode. It is a chain of steps, and a step is one
 * dispatch or one call of an Apple kernel, with its objects already made. A Program keeps its plan;
 * a plain commit frees its plan when the work is done. */
#pragma once

#include "metal/base/device.h"

/* The most arrays that one call of an Apple kernel may need in scratch memory. */
#define MPSX_METAL_SCRATCH_SLOTS 9

/* A command buffer that is being filled. The caller keeps the unretained objects alive. */
typedef struct {
    __unsafe_unretained id<MTLCommandBuffer> buffer;
    __unsafe_unretained id<MTLFence> fence;
    __unsafe_unretained id<MTLBuffer> fault;
    id<MTLComputeCommandEncoder> encoder; /* nil between encoders */
    const void *pipeline;                 /* the one set on the encoder, or NULL if unknown */
} mpsx_metal_encoding;

/* The first member of each kind of step. */
typedef struct mpsx_metal_step mpsx_metal_step;
typedef struct {
    void (*encode)(const mpsx_metal_step *step, mpsx_metal_encoding *encoding);
    void (*clear)(mpsx_metal_step *step); /* optional: releases its objects */
    /* Optional: makes it several steps in a row, which share its work and may run side by side. */
    mpsx_status (*split)(mpsx_metal_step *step, double most_cost);
    /* MPS opens encoders of its own for it. No fence orders those, so the step may touch only the
     * plan's scratch memory. */
    bool needs_own_encoder;
} mpsx_metal_step_kind;

struct mpsx_metal_step {
    mpsx_metal_step *next;
    const mpsx_metal_step_kind *kind;
    const char *name; /* for profiles */
    int64_t command;  /* its place in the list */

    /* Set by the schedule. */
    double cost;
    bool follows_barrier; /* if the encoder is concurrent */
    bool starts_buffer;   /* unless the command buffer is the caller's */
};

typedef struct {
    mpsx_device *owner;
    mpsx_metal_device *device;
    mpsx_metal_step *steps;
    int64_t command_count;
    bool uses_mps, may_fault;
    bool is_concurrent;                 /* some of its steps may run side by side */
    struct mpsx_metal_scratch *scratch; /* the newest first */

    /* While it is being made. */
    mpsx_metal_step **last_link;
    int64_t command;
    mpsx_memory *slots[MPSX_METAL_SCRATCH_SLOTS];
    int32_t slots_taken;
    int64_t image_bytes; /* of the textures that its pads write */
} mpsx_metal_plan;

/* Held around every use of an MPS object. A kernel object is not thread-safe, and even separate
 * ones are reported to crash when they encode at once. */
extern pthread_mutex_t mpsx_metal_mps_lock;

/* Both are in plan.m. The second also prepares what pays only if the plan is run many times. */
mpsx_status mpsx_metal_make_plan(mpsx_stream *stream, const mpsx_command_list *list, void **plan);
mpsx_status mpsx_metal_compile(mpsx_stream *stream, const mpsx_command_list *list, void **plan);
void mpsx_metal_free_plan(mpsx_stream *stream, void *plan);

/* Appends a zeroed step of `size` bytes, or returns NULL if the host is out of memory. */
void *mpsx_metal_add_step(mpsx_metal_plan *plan, const mpsx_metal_step_kind *kind, size_t size);

/* Frees the step at `link`, and those after it. */
void mpsx_metal_drop_steps_from(mpsx_metal_plan *plan, mpsx_metal_step **link);

/* Memory with any contents, which is freed with the plan. */
mpsx_status mpsx_metal_add_memory(mpsx_metal_plan *plan, int64_t bytes, mpsx_memory **memory);
/* Memory with any contents, for the command being planned. Later commands use it again. */
mpsx_status mpsx_metal_take_scratch(mpsx_metal_plan *plan, int64_t bytes, mpsx_memory **memory);

mpsx_status mpsx_metal_fail_with_exception(NSException *exception);

/* The steps of a plan from `first` up to `end`. */
typedef struct {
    const mpsx_metal_plan *plan;
    const mpsx_metal_step *first, *end;
} mpsx_metal_part;

/* Leaves no encoder open, also when it fails. */
mpsx_status mpsx_metal_encode(mpsx_metal_part steps, mpsx_metal_encoding *encoding);
