/* What the planners of elementwise expressions and of reductions share. */
#pragma once

#include "gpu/base/generated.h"
#include "gpu/base/layout.h"

typedef struct {
    int64_t length, strides[PLACES];
} mpsx_gpu_expression_axis;

/* One launch. The buffers are in the order of the views. */
typedef struct {
    const mpsx_expression_command *expression;
    mpsx_gpu_buffer buffers[MOST_VIEWS];
    int32_t view_count, rank;
    mpsx_gpu_expression_axis axes[MAX_AXES]; /* the fastest first */
    mpsx_gpu_specialization chosen;
    ExpressionArguments arguments;
} mpsx_gpu_expression;

void mpsx_gpu_start_expression(mpsx_gpu_expression *launch,
                               const mpsx_expression_command *expression);

/* The longest run that the views' dtypes allow. */
int32_t mpsx_gpu_longest_run(const mpsx_gpu_expression *launch);

/* For large work, makes the fastest axis count runs, if it is a whole number of them. */
void mpsx_gpu_specialize(mpsx_gpu_expression *launch);

/* Copies the axes to the arguments, those on which `out` repeats last, and counts their items. */
void mpsx_gpu_set_axes(mpsx_gpu_expression *launch);

mpsx_status mpsx_gpu_launch_expression(mpsx_gpu_planner *planner, mpsx_gpu_kernel_id kernel,
                                       int64_t groups, mpsx_gpu_expression *launch);
