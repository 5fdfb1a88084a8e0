#include "gpu/base/elements.h"

#include <stdlib.h>

static void add_axis(ElementArguments *arguments, int64_t length,
                     const int64_t strides[WALK_ARRAYS], int64_t index_stride) {
    if (length > 1) {
        arguments->index_strides[arguments->rank] = strides[2] * index_stride;
        arguments->axes[arguments->rank++] = (PadAxis){
            .length = mpsx_gpu_divisor(length),
            .source_length = length,
            .source_stride = strides[1],
            .out_stride = strides[0],
        };
    }
}

ElementArguments mpsx_gpu_element_arguments(const CopyArguments *copy, int64_t index_stride) {
    ElementArguments arguments = {.unit = (int32_t)copy->unit};
    add_axis(&arguments, copy->rows.columns, copy->rows.strides, index_stride);
    for (int64_t i = 0; i < copy->rows.walk.rank; i++) {
        const WalkAxis *axis = &copy->rows.walk.axes[i];
        add_axis(&arguments, axis->length.value, axis->strides, index_stride);
    }
    return arguments;
}

mpsx_status mpsx_gpu_move_elements(mpsx_gpu_planner *planner, ElementArguments *arguments,
                                   const mpsx_view *out, const mpsx_view *source,
                                   const mpsx_view *extra) {
    arguments->out = mpsx_gpu_operand(out);
    arguments->source = mpsx_gpu_operand(source);
    arguments->extra = mpsx_gpu_operand(extra);
    arguments->count = 1;
    int64_t reach = arguments->range.length * (llabs(arguments->axis_stride) + 1);
    for (int32_t i = 0; i < arguments->rank; i++) {
        const PadAxis *axis = &arguments->axes[i];
        arguments->count *= axis->length.value;
        reach +=
            axis->source_length * llabs(axis->source_stride) +
            axis->length.value * (llabs(axis->out_stride) + llabs(arguments->index_strides[i]));
    }
    bool is_huge = mpsx_max(reach, arguments->count) >= 1 << 30;
    mpsx_gpu_buffer faults =
        arguments->range.length > 0 ? MPSX_GPU_FAULT_BUFFER : (mpsx_gpu_buffer){0};
    return MPSX_GPU_LAUNCH(planner, is_huge ? KERNEL_HUGE_MOVE_ELEMENTS : KERNEL_MOVE_ELEMENTS,
                           mpsx_divide_up(arguments->count, GROUP_THREADS * ELEMENTS_PER_THREAD),
                           *arguments, mpsx_gpu_bind(out), mpsx_gpu_bind(source),
                           mpsx_gpu_bind(extra), faults);
}
