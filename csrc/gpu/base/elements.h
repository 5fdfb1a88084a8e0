/* Launches the kernel that moves units one by one. */
#pragma once

#include "gpu/base/layout.h"

/* Whether so many rows of so few units are moved faster that way than by a sweep. */
static inline bool mpsx_gpu_has_short_rows(int64_t rows, int64_t units) {
    return units < SIMD_LANES && rows * units >= 4 * GROUP_THREADS * ELEMENTS_PER_THREAD;
}

/* For the same move. Its third array, if any, finds the indices, and has strides of `index_stride`.
 */
ElementArguments mpsx_gpu_element_arguments(const CopyArguments *copy, int64_t index_stride);

/* `extra` is the indices or the fill, and may be absent. */
mpsx_status mpsx_gpu_move_elements(mpsx_gpu_planner *planner, ElementArguments *arguments,
                                   const mpsx_view *out, const mpsx_view *source,
                                   const mpsx_view *extra);
