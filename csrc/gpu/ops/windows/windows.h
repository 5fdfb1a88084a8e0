/* What the planners of convolution and pooling share. */
#pragma once

#include "gpu/base/layout.h"
#include "gpu/kernels/windows/arguments.h"

/* The channels that a thread takes at once, where they are adjacent. */
#define MPSX_GPU_CHANNEL_RUN 4

Images mpsx_gpu_images(const mpsx_view *view);
bool mpsx_gpu_is_channels_last(const mpsx_view *view);
/* With no bias or residual. Threads follow the layout of `leader`. */
Results mpsx_gpu_results(const mpsx_view *out, const mpsx_view *leader);

/* Whether an axis is made of whole and aligned runs of that many adjacent elements. */
bool mpsx_gpu_has_runs(const mpsx_view *view, int32_t axis, int64_t length);

/* For threads that each take `channels` channels of `pixels` pixels. */
WindowArguments mpsx_gpu_window_arguments(const mpsx_view *source, const mpsx_view *out,
                                          const mpsx_taps *taps, const int64_t size[2],
                                          int64_t channels, int64_t pixels);

static inline int64_t mpsx_gpu_window_groups(const WindowArguments *arguments) {
    return mpsx_gpu_groups_for(arguments->results.images * arguments->channel_runs.value *
                               arguments->pixel_threads.value);
}
