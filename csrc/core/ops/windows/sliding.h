/* What convolution and pooling share: windows that slide over an image. */
#pragma once

#include "core/ops/common/call.h"
#include "core/ops/common/staging.h"

/* That each of `rank` values is from `least` to 2^31 - 1. */
mpsx_status mpsx_check_settings(const char *name, int32_t rank, const int64_t *values,
                                int64_t least);
mpsx_status mpsx_check_sliding(const mpsx_sliding *sliding);
/* That x is floats, with channels and perhaps a batch before the axes that the window slides on. */
mpsx_status mpsx_check_image(const mpsx_view *x, const mpsx_sliding *sliding);

/* From a window's first tap to just after its last. */
static inline int64_t mpsx_window_reach(const mpsx_sliding *sliding, int32_t axis, int64_t size) {
    return (size - 1) * sliding->dilation[axis] + 1;
}

/* Gives the result's last axes the number of windows that fit x. */
mpsx_status mpsx_count_windows(const mpsx_view *x, const mpsx_sliding *sliding, const int64_t *size,
                               bool rounds_up, mpsx_descriptor *result);

/* Makes it (N, C, H, W). One sliding axis is W. */
void mpsx_view_as_images(mpsx_layout *layout, int32_t sliding_rank);
/* The same for settings: H gets `absent` if there is one sliding axis. */
void mpsx_settings_for_images(int64_t pair[2], int32_t sliding_rank, const int64_t *values,
                              int64_t absent);
mpsx_taps mpsx_taps_of(const mpsx_sliding *sliding);
