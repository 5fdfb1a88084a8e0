/* A plan is a command list made ready to encode: a chain of steps that hold prepared objects. A
 * one-shot submit makes one too, and drops it when its work is done. */
#pragma once

#include "metal/base/device.h"

/* For the operands of one command that are staged for Apple's kernel. */
#define MPSX_METAL_SCRATCH_SLOTS 9

/* One command buffer, as it is being filled. Its caller holds what is unretained here. */
typedef struct {
    __unsafe_unretained id<MTLCommandBuffer> buffer;
    __unsafe_unretained id<MTLFence> fence;
    __unsafe_unretained id<MTLBuffer> fault;
    id<MTLComputeCommandEncoder> encoder; /* nil between encoders */
    const void *pipeline;                 /* the encoder's, where that is known */
} mpsx_metal_encoding;

/* The first member of each kind of step. */
typedef struct mpsx_metal_step mpsx_metal_step;
typedef struct {
    void (*encode)(const mpsx_metal_step *step, mpsx_metal_encoding *encoding);
    void (*clear)(mpsx_metal_step *step); /* lets go of its objects; optional */
    /* MPS opens its own encoders for it, which no fence orders, so it may touch only scratch. */
    bool needs_own_encoder;
} mpsx_metal_step_kind;

struct mpsx_metal_step {
    mpsx_metal_step *next;
    const mpsx_metal_step_kind *kind;
    const char *name; /* for profiles */
    int64_t command;
};

typedef struct {
    mpsx_device *owner;
    mpsx_metal_device *device;
    mpsx_metal_step *steps;
    int64_t command_count;
    bool uses_mps, may_fault;
    struct mpsx_metal_scratch *scratch; /* the newest first */

    /* While it is being made. */
    mpsx_metal_step **last_link;
    int64_t command;
    mpsx_memory *slots[MPSX_METAL_SCRATCH_SLOTS];
    int32_t slots_taken;
    int64_t image_bytes; /* of the results of its pads */
} mpsx_metal_plan;

/* Held around every use of an MPS object. A kernel takes one thread at a time, and even separate
 * ones are reported to crash when they encode at once. */
extern pthread_mutex_t mpsx_metal_mps_lock;

mpsx_status mpsx_metal_compile(mpsx_stream *stream, const mpsx_command_list *list, void **plan);
void mpsx_metal_free_plan(mpsx_stream *stream, void *plan);

/* Appends a zeroed step of `size` bytes, or returns NULL if the host is out of memory. */
void *mpsx_metal_add_step(mpsx_metal_plan *plan, const mpsx_metal_step_kind *kind, size_t size);

/* Frees the step at `link`, and those after it. */
void mpsx_metal_drop_steps_from(mpsx_metal_plan *plan, mpsx_metal_step **link);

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
