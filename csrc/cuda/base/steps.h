/* A command list as steps. A step is one kernel launch or library call. */
#pragma once

#include "core/base/storage.h"
#include "cuda/base/function.h"
#include "cuda/base/stream.h"

#define MPSX_CUDA_MAX_PARAMETERS (MPSX_MAX_OPERANDS + MPSX_MAX_SCALARS + 1)
#define MPSX_CUDA_MAX_UNSETTLED 64

typedef struct {
    const char *name;
    /* Not mpsx's own kernel. Only ours may start early, since they wait for the one before them. */
    bool is_foreign;
    /* Optional: a library call to make in place of a launch, with the step's one parameter. */
    mpsx_status (*issue)(const mpsx_cuda_stream *queue, const void *parameter, CUstream stream);
    CUfunction function;
    uint32_t grid[3], block[3], shared_bytes;
    uint32_t cluster; /* optional: how many neighbouring blocks run together */
    /* Optional: memory that it reads once. The L2 cache evicts that first, and so keeps the rest of
     * the program's arrays and instructions. */
    char *streamed;
    size_t streamed_bytes;

    /* The rest is filled in as the step is added. */
    int64_t command;
    bool starts_early;
    int32_t parameter_count;
    size_t values; /* where its parameters begin in the list's */
    uint16_t parameter_offsets[MPSX_CUDA_MAX_PARAMETERS];
} mpsx_cuda_step;

typedef struct {
    const void *value;
    size_t size;
} mpsx_cuda_parameter;

typedef struct {
    mpsx_cuda_device *device;
    mpsx_cuda_stream *stream;
    mpsx_cuda_step *items;
    size_t count;
    mpsx_vector item_bytes, values; /* what holds the items, and their parameters */

    /* Only while steps are being added. */
    int64_t command;
    bool may_overlap; /* the next kernel may start before the last has ended */
    /* Unsettled memory: it was written after the last step that waited for all before it. */
    const mpsx_memory *unsettled[MPSX_CUDA_MAX_UNSETTLED];
    int32_t unsettled_count;
} mpsx_cuda_steps;

void mpsx_cuda_free_steps(mpsx_cuda_steps *steps);
/* Launches steps `first` to `end`, exclusive. */
mpsx_status mpsx_cuda_issue_steps(const mpsx_cuda_steps *steps, size_t first, size_t end,
                                  CUstream stream);

/* For the files that turn commands into steps. */
mpsx_status mpsx_cuda_add_step(mpsx_cuda_steps *steps, const mpsx_cuda_step *step,
                               const mpsx_cuda_parameter *parameters, int32_t parameter_count);
/* The same for one of mpsx's kernels, which gives the step its name and function. */
mpsx_status mpsx_cuda_add_launch(mpsx_cuda_steps *steps, mpsx_cuda_recipe kernel,
                                 mpsx_cuda_step *step, const mpsx_cuda_parameter *parameters,
                                 int32_t parameter_count);

/* Settles `view`, which may be absent: earlier commands will have finished writing it before this
 * command's kernels start, so those may read it without waiting. */
void mpsx_cuda_settle(mpsx_cuda_steps *steps, const mpsx_view *view);
/* Call after adding the steps of each command. */
void mpsx_cuda_end_command(mpsx_cuda_steps *steps, const mpsx_command *command);
