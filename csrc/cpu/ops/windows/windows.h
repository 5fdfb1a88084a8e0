/* What convolution and pooling share. */
#pragma once

#include <stdlib.h>

#include "cpu/access/line.h"
#include "cpu/ops/step.h"

enum { IMAGE_AXIS, CHANNEL_AXIS, ROW_AXIS, COLUMN_AXIS };

/* Whether an image's channels lie closer together than its pixels. */
static inline bool mpsx_cpu_is_channels_last(const mpsx_view *view) {
    int32_t pixels = view->shape[COLUMN_AXIS] > 1 ? COLUMN_AXIS : ROW_AXIS;
    return view->shape[CHANNEL_AXIS] > 1 &&
           (view->shape[pixels] == 1 ||
            llabs(view->strides[CHANNEL_AXIS]) < llabs(view->strides[pixels]));
}

typedef struct {
    int64_t begin, end;
} mpsx_cpu_span;

/* The i from 0 to `count` - 1 for which first + i * step is from `begin` to `end` - 1. */
static inline mpsx_cpu_span mpsx_cpu_steps_within(int64_t first, int64_t step, int64_t count,
                                                  int64_t begin, int64_t end) {
    int64_t low = first >= begin ? 0 : mpsx_min(count, mpsx_divide_up(begin - first, step));
    int64_t high =
        first + (count - 1) * step < end ? count : mpsx_divide_up(mpsx_max(end - first, 0), step);
    return (mpsx_cpu_span){low, mpsx_max(low, high)};
}

/* Along one axis, how many of a window's taps its average counts. */
static inline float mpsx_cpu_counted_taps(const mpsx_pooling_command *pooling, int32_t axis,
                                          int64_t window) {
    const mpsx_taps *taps = &pooling->taps;
    mpsx_cpu_span counted = mpsx_cpu_steps_within(
        window * taps->stride[axis] - taps->before[axis], taps->dilation[axis], pooling->size[axis],
        pooling->counted_begin[axis], pooling->counted_end[axis]);
    return (float)(counted.end - counted.begin);
}

/* offsets[i] = first + i * step */
static inline void mpsx_cpu_list_offsets(int64_t *offsets, int64_t first, int64_t step,
                                         int64_t count) {
    for (int64_t index = 0; index < count; index++) {
        offsets[index] = first + index * step;
    }
}

/* The view's floats from element `offset` on. */
static inline mpsx_cpu_gathered mpsx_cpu_gather_view(const mpsx_view *view, int64_t offset,
                                                     const int64_t *rows, const int64_t *columns) {
    char *address = mpsx_view_address(view) + offset * mpsx_item_size(view->dtype);
    return (mpsx_cpu_gathered){address, view->dtype, rows, columns};
}

/* A convolution as a product, for a source that needs no padding. */
void mpsx_cpu_multiply_windows(const mpsx_convolution_command *convolution,
                               const mpsx_cpu_context *context);
/* Whether that product takes a source of any float dtype, and not only float32. */
bool mpsx_cpu_packs_pixels(const mpsx_convolution_command *convolution);

/* For results that each come from one channel: a convolution with one input in each group, or with
 * `pooling`, its windows. The convolution then has only the source, `out` and the taps. */
void mpsx_cpu_join_windows(const mpsx_convolution_command *convolution,
                           const mpsx_pooling_command *pooling, const mpsx_cpu_context *context);
