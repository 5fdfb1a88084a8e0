/* Turns codes into floats, for any codebook and layout. */
#pragma once

#include "cpu/access/line.h"

/* Dequantizes `count` elements along `axis`. `position` indexes the floats, not the codes. */
void mpsx_cpu_decode(float *values, const mpsx_view *codes, const mpsx_codebook *codebook,
                     const int64_t *position, int32_t axis, int64_t count);

/* The same into a line of floats. It changes `position`. */
void mpsx_cpu_decode_line(const mpsx_cpu_line *out, const mpsx_view *codes,
                          const mpsx_codebook *codebook, int64_t *position, int32_t axis,
                          int64_t count);

/* An extra's entries along `axis`, from the one for the code at `position`. Where they do not
 * change, the stride is 0. */
mpsx_cpu_line mpsx_cpu_entry_line(const mpsx_blocked_view *extra, const int64_t *position,
                                  int32_t axis);

static inline bool mpsx_cpu_lines_start_on_bytes(const mpsx_view *codes, int32_t axis) {
    for (int32_t other = 0; other < codes->rank && mpsx_is_4bit(codes->dtype); other++) {
        if (other != axis && codes->shape[other] > 1 && codes->strides[other] % 2 != 0) {
            return false;
        }
    }
    return true;
}

/* The length of a group: the codes along `axis` that share a scale, zero point and minimum. It is 0
 * if those change at different places, or if the table changes at all. */
int64_t mpsx_cpu_group_length(const mpsx_view *codes, const mpsx_codebook *codebook, int32_t axis);
