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

WindowArguments mpsx_gpu_window_arguments(const mpsx_view *source, const mpsx_view *out,
                                          const mpsx_taps *taps, const int64_t size[2],
                                          int64_t channels, int64_t pixels) {
    WindowArguments arguments = {
        .results = mpsx_gpu_results(out, source),
        .source = mpsx_gpu_images(source),
        .channel_runs = mpsx_gpu_divisor(out->shape[CHANNEL_AXIS] / channels),
    };
    arguments.pixel_threads =
        mpsx_gpu_divisor(mpsx_divide_up(arguments.results.area.value, pixels));
    for (int32_t axis = 0; axis < 2; axis++) {
        arguments.axes[axis] = (WindowAxis){
            .length = source->shape[HEIGHT_AXIS + axis],
            .taps = size[axis],
            .stride = taps->stride[axis],
            .before = taps->before[axis],
            .dilation = mpsx_gpu_divisor(taps->dilation[axis]),
        };
    }
    return arguments;
}
