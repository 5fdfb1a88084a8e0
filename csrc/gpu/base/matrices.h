/* Sees arrays of any rank, quantized or not, as the batched matrices that kernels take. */
#pragma once

#include "gpu/base/layout.h"

/* A window: the axes of an array that one launch covers, and its position on the other axes. */
typedef struct {
    int32_t axes[MATRIX_AXES]; /* -1 where there is none */
    int64_t position[MPSX_MAX_RANK];
} mpsx_gpu_window;

/* Makes the window cover more of the first `rank` axes, longest first, while it has room. */
void mpsx_gpu_fill_window(mpsx_gpu_window *window, int32_t rank, const int64_t *shape);
/* Moves to the next position on the axes that it does not cover; false after the last. */
bool mpsx_gpu_advance_window(mpsx_gpu_window *window, int32_t rank, const int64_t *shape);
mpsx_gpu_window mpsx_gpu_transposed_window(const mpsx_gpu_window *window);

static inline int64_t mpsx_gpu_window_length(const mpsx_gpu_window *window, const int64_t *shape,
                                             int32_t axis) {
    return window->axes[axis] < 0 ? 1 : shape[window->axes[axis]];
}

Matrix mpsx_gpu_matrix(const mpsx_view *view, const mpsx_gpu_window *window);
/* `book` may be NULL. The window must cover its vector axis. */
Codebook mpsx_gpu_codebook(const mpsx_view *codes, const mpsx_codebook *book,
                           const mpsx_gpu_window *window);

/* Whether one matrix of codes has the Packed layout, with blocks that no run of `run` codes
 * crosses; if so, fills `packed`. */
bool mpsx_gpu_pack(const Codebook *book, int64_t rows, int64_t columns, int64_t run,
                   Packed *packed);

/* A packed kernel is listed four times. Given the first, this picks the one for these codes. */
static inline mpsx_gpu_kernel_id mpsx_gpu_packed_variant(mpsx_gpu_kernel_id first,
                                                         const Packed *packed) {
    return first + (mpsx_is_4bit(packed->codes.dtype) ? 0 : 1) +
           (packed->table.operand.dtype == ABSENT ? 0 : 2);
}

/* Only dequantization has kernels for these. */
static inline bool mpsx_gpu_has_block_tables(const Packed *packed) {
    return packed->table.row_stride != 0 || packed->table.block_stride != 0;
}

/* The four buffers that follow a kernel's codes. `book` may be NULL. */
void mpsx_gpu_bind_extras(const mpsx_codebook *book, mpsx_gpu_buffer buffers[4]);
