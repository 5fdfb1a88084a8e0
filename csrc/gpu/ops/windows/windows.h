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

/* In the order of MPSX_GPU_CHANNEL_KERNELS. */
typedef enum { MPSX_GPU_ONE_CHANNEL, MPSX_GPU_CHANNEL_RUNS, MPSX_GPU_HUGE } mpsx_gpu_channel_kernel;

/* Takes the best kernel, if `kernel` allows it, and gives each thread one pixel. */
WindowArguments mpsx_gpu_window_arguments(const mpsx_view *source, const mpsx_view *out,
                                          const mpsx_taps *taps, const int64_t size[2],
                                          mpsx_gpu_channel_kernel *kernel);

static inline int64_t mpsx_gpu_window_groups(const WindowArguments *arguments) {
    return mpsx_gpu_groups_for(arguments->results.images * arguments->channel_runs.value *
                               arguments->grid[0].value * arguments->grid[1].value);
}
