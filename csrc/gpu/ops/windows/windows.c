#include "gpu/ops/windows/windows.h"

#include <stdlib.h>

Images mpsx_gpu_images(const mpsx_view *view) {
    Images images = {.operand = mpsx_gpu_operand(view)};
    for (int32_t axis = 0; view->memory && axis < IMAGE_AXES; axis++) {
        images.strides[axis] = view->shape[axis] > 1 ? view->strides[axis] : 0;
    }
    return images;
}

bool mpsx_gpu_is_channels_last(const mpsx_view *view) {
    int32_t pixels = view->shape[WIDTH_AXIS] > 1 ? WIDTH_AXIS : HEIGHT_AXIS;
    return view->shape[CHANNEL_AXIS] > 1 &&
           (view->shape[pixels] == 1 ||
            llabs(view->strides[CHANNEL_AXIS]) < llabs(view->strides[pixels]));
}

Results mpsx_gpu_results(const mpsx_view *out, const mpsx_view *leader) {
    return (Results){
        .out = mpsx_gpu_images(out),
        .images = out->shape[IMAGE_AXIS],
        .channels = mpsx_gpu_divisor(out->shape[CHANNEL_AXIS]),
        .width = mpsx_gpu_divisor(out->shape[WIDTH_AXIS]),
        .area = mpsx_gpu_divisor(out->shape[HEIGHT_AXIS] * out->shape[WIDTH_AXIS]),
        .by_channel = mpsx_gpu_is_channels_last(leader),
    };
}

bool mpsx_gpu_has_runs(const mpsx_view *view, int32_t axis, int64_t length) {
    int64_t boundaries = view->shape[axis];
    for (int32_t other = 0; other < view->rank; other++) {
        boundaries |= other != axis && view->shape[other] > 1 ? view->strides[other] : 0;
    }
    return view->strides[axis] == 1 && boundaries % length == 0 &&
           mpsx_gpu_operand(view).phase % (length * mpsx_item_size(view->dtype)) == 0;
}

int64_t mpsx_gpu_span(const mpsx_view *view, int32_t first_axis) {
    int64_t span = 0;
    for (int32_t axis = first_axis; axis < view->rank; axis++) {
        span += (view->shape[axis] - 1) * llabs(view->strides[axis]);
    }
    return span;
}

bool mpsx_gpu_has_small_windows(const mpsx_view *source, const mpsx_view *out,
                                const mpsx_taps *taps, const int64_t size[2]) {
    bool are_small = true;
    for (int32_t axis = 0; axis < 2; axis++) {
        int64_t windows = out->shape[HEIGHT_AXIS + axis] + MOST_STRIP_PIXELS;
        are_small &=
            source->shape[HEIGHT_AXIS + axis] < MPSX_GPU_SMALL &&
            llabs(taps->before[axis]) < MPSX_GPU_SMALL &&
            windows * taps->stride[axis] + size[axis] * taps->dilation[axis] < MPSX_GPU_SMALL;
    }
    return are_small;
}

bool mpsx_gpu_has_small_planes(const mpsx_view *source, const mpsx_view *out, const mpsx_taps *taps,
                               const int64_t size[2]) {
    return mpsx_gpu_has_small_windows(source, out, taps, size) &&
           mpsx_view_size(out) < 2 * MPSX_GPU_SMALL &&
           mpsx_gpu_span(source, HEIGHT_AXIS) < MPSX_GPU_SMALL;
}

WindowArguments mpsx_gpu_window_arguments(const mpsx_view *source, const mpsx_view *out,
                                          const mpsx_taps *taps, const int64_t size[2],
                                          int64_t channels) {
    WindowArguments arguments = {
        .results = mpsx_gpu_results(out, source),
        .source = mpsx_gpu_images(source),
        .channel_runs = mpsx_gpu_divisor(out->shape[CHANNEL_AXIS] / channels),
        .grid = {mpsx_gpu_divisor(out->shape[HEIGHT_AXIS]),
                 mpsx_gpu_divisor(out->shape[WIDTH_AXIS])},
    };
    for (int32_t axis = 0; axis < 2; axis++) {
        arguments.axes[axis] = (WindowAxis){
            .length = source->shape[HEIGHT_AXIS + axis],
            .windows = out->shape[HEIGHT_AXIS + axis],
            .taps = size[axis],
            .stride = taps->stride[axis],
            .before = taps->before[axis],
            .dilation = mpsx_gpu_divisor(taps->dilation[axis]),
        };
    }
    return arguments;
}
