/* What the planners of convolution and pooling share. */
#pragma once

#include "gpu/base/layout.h"
#include "gpu/kernels/windows/arguments.h"

/* What kernels may count in 32 bits, with room to add a few such numbers. */
#define MPSX_GPU_SMALL (INT64_C(1) << 29)

Images mpsx_gpu_images(const mpsx_view *view);
bool mpsx_gpu_is_channels_last(const mpsx_view *view);
/* With no bias or residual. Threads follow the layout of `leader`. */
Results mpsx_gpu_results(const mpsx_view *out, const mpsx_view *leader);

/* Whether an axis is made of whole and aligned runs of that many adjacent elements. */
bool mpsx_gpu_has_runs(const mpsx_view *view, int32_t axis, int64_t length);

/* From the lowest element to the highest, on that axis and those after it. */
int64_t mpsx_gpu_span(const mpsx_view *view, int32_t first_axis);

/* Whether every coordinate is small, also in some windows past the last. */
bool mpsx_gpu_has_small_windows(const mpsx_view *source, const mpsx_view *out,
                                const mpsx_taps *taps, const int64_t size[2]);

/* Whether a thread's number and any offset within a plane are small too. */
bool mpsx_gpu_has_small_planes(const mpsx_view *source, const mpsx_view *out, const mpsx_taps *taps,
                               const int64_t size[2]);

/* Gives each thread that many channels of one pixel. */
WindowArguments mpsx_gpu_window_arguments(const mpsx_view *source, const mpsx_view *out,
                                          const mpsx_taps *taps, const int64_t size[2],
                                          int64_t channels);

static inline int64_t mpsx_gpu_window_threads(const WindowArguments *arguments) {
    return arguments->results.images * arguments->channel_runs.value * arguments->grid[0].value *
           arguments->grid[1].value;
}

/* The axes of a weight, and of a source that is cut into groups. An item is an output, or an image.
 */
enum { GROUP_AXIS, ITEM_AXIS, INPUT_AXIS, TAP_ROW_AXIS, TAP_COLUMN_AXIS, OPERAND_AXES };

static inline void mpsx_gpu_add_finish(Results *results,
                                       const mpsx_convolution_command *convolution) {
    results->residual = mpsx_gpu_images(&convolution->residual);
    results->bias = mpsx_gpu_operand(&convolution->bias);
    results->bias_stride = convolution->bias.memory ? convolution->bias.strides[0] : 0;
    results->rectifies = convolution->rectify;
}

#define MPSX_GPU_RESULT_BUFFERS(convolution)                                                       \
    mpsx_gpu_bind(&(convolution)->out), mpsx_gpu_bind(&(convolution)->residual),                   \
        mpsx_gpu_bind(&(convolution)->bias)
