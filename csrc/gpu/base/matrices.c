#include "gpu/base/matrices.h"

#include <stdlib.h>

/* Leaves the packed kernels room to step past the end in 32 bits. */
#define MAX_PACKED_LENGTH (INT32_MAX - (1 << 16))
/* An extra's offset, plus an entry's within a table, fits 32 bits. */
#define MAX_EXTRA_SPAN (1 << 30)
#define MAX_TABLE_ENTRIES 256

static const mpsx_codebook no_codebook;

static int32_t window_axis(const mpsx_gpu_window *window, int32_t axis) {
    for (int32_t i = 0; i < MATRIX_AXES; i++) {
        if (window->axes[i] == axis) {
            return i;
        }
    }
    return -1;
}

void mpsx_gpu_fill_window(mpsx_gpu_window *window, int32_t rank, const int64_t *shape) {
    for (int32_t i = 0; i < MATRIX_AXES; i++) {
        int32_t longest = -1;
        for (int32_t axis = rank - 1; axis >= 0; axis--) {
            if (window_axis(window, axis) < 0 && shape[axis] > (longest < 0 ? 1 : shape[longest])) {
                longest = axis;
            }
        }
        window->axes[i] = window->axes[i] < 0 ? longest : window->axes[i];
    }
}

bool mpsx_gpu_advance_window(mpsx_gpu_window *window, int32_t rank, const int64_t *shape) {
    for (int32_t axis = rank - 1; axis >= 0; axis--) {
        if (window_axis(window, axis) < 0) {
            if (++window->position[axis] < shape[axis]) {
                return true;
            }
            window->position[axis] = 0;
        }
    }
    return false;
}

mpsx_gpu_window mpsx_gpu_transposed_window(const mpsx_gpu_window *window) {
    mpsx_gpu_window transposed = *window;
    transposed.axes[COLUMN_AXIS] = window->axes[ROW_AXIS];
    transposed.axes[ROW_AXIS] = window->axes[COLUMN_AXIS];
    return transposed;
}

Matrix mpsx_gpu_matrix(const mpsx_view *view, const mpsx_gpu_window *window) {
    Matrix matrix = {0};
    int64_t shift = 0;
    for (int32_t axis = 0; view->memory && axis < view->rank; axis++) {
        int32_t i = window_axis(window, axis);
        shift += window->position[axis] * view->strides[axis];
        if (i >= 0 && view->shape[axis] > 1) {
            matrix.strides[i] = view->strides[axis];
        }
    }
    matrix.operand = mpsx_gpu_operand_at(view, shift);
    return matrix;
}

/* With no `block`, the view is of the codes themselves. */
static Blocked blocked_by(const mpsx_view *view, const int64_t *block, const mpsx_view *codes,
                          const mpsx_codebook *book, const mpsx_gpu_window *window) {
    Blocked blocked = {0};
    int64_t shift = 0;
    for (int32_t axis = 0; view->memory && axis < codes->rank; axis++) {
        int32_t i = window_axis(window, axis);
        int64_t size = block ? block[axis] : 1;
        int64_t floats =
            book->vector_length > 1 && axis == book->vector_axis ? book->vector_length : 1;
        shift += window->position[axis] / size * view->strides[axis];
        if (i >= 0 && (!block || size < codes->shape[axis])) {
            blocked.strides[i] = size < codes->shape[axis] ? view->strides[axis] : 0;
            blocked.blocks[i] = mpsx_gpu_divisor(size * floats);
        }
    }
    blocked.operand = mpsx_gpu_operand_at(view, shift);
    return blocked;
}

Codebook mpsx_gpu_codebook(const mpsx_view *codes, const mpsx_codebook *book,
                           const mpsx_gpu_window *window) {
    book = book ? book : &no_codebook;
    return (Codebook){
        .values = blocked_by(codes, NULL, codes, book, window),
        .scale = blocked_by(&book->scale.view, book->scale.block, codes, book, window),
        .zero_point =
            blocked_by(&book->zero_point.view, book->zero_point.block, codes, book, window),
        .min_value = blocked_by(&book->min_value.view, book->min_value.block, codes, book, window),
        .table = blocked_by(&book->table.view, book->table.block, codes, book, window),
        .entry_stride = book->entry_stride,
        .component_stride = book->component_stride,
        .vector_axis = book->vector_length > 1 ? window_axis(window, book->vector_axis) : -1,
        .code_offset = book->code_offset,
    };
}

/* `blocks` has the size that other extras have chosen on each axis, or 0. */
static bool pack_extra(const Blocked *extra, const int64_t lengths[2], int64_t blocks[2],
                       PackedExtra *packed) {
    int64_t span = 0;
    for (int32_t axis = COLUMN_AXIS; axis <= ROW_AXIS; axis++) {
        if (extra->strides[axis] != 0) {
            if (blocks[axis] != 0 && blocks[axis] != extra->blocks[axis].value) {
                return false;
            }
            blocks[axis] = extra->blocks[axis].value;
            span += (lengths[axis] - 1) / blocks[axis] * llabs(extra->strides[axis]);
        }
    }
    *packed = (PackedExtra){extra->operand, (int32_t)extra->strides[ROW_AXIS],
                            (int32_t)extra->strides[COLUMN_AXIS]};
    return span < MAX_EXTRA_SPAN;
}

bool mpsx_gpu_pack(const Codebook *book, int64_t rows, int64_t columns, int64_t run,
                   Packed *packed) {
    const Blocked *codes = &book->values;
    mpsx_dtype dtype = codes->operand.dtype;
    int64_t per_byte = mpsx_is_4bit(dtype) ? 2 : 1, row_stride = codes->strides[ROW_AXIS];
    int64_t lengths[2] = {[COLUMN_AXIS] = columns, [ROW_AXIS] = rows}, blocks[2] = {0};
    if (codes->strides[COLUMN_AXIS] != 1 || codes->operand.nibble || row_stride % per_byte != 0 ||
        mpsx_max(rows, columns) > MAX_PACKED_LENGTH || book->vector_axis >= 0 ||
        llabs(book->entry_stride) > MAX_EXTRA_SPAN / MAX_TABLE_ENTRIES ||
        !pack_extra(&book->table, lengths, blocks, &packed->table) ||
        !pack_extra(&book->scale, lengths, blocks, &packed->scale) ||
        !pack_extra(&book->zero_point, lengths, blocks, &packed->zero_point) ||
        !pack_extra(&book->min_value, lengths, blocks, &packed->min_value) ||
        blocks[COLUMN_AXIS] % run != 0) {
        return false;
    }
    packed->codes = codes->operand;
    packed->row_bytes = row_stride / per_byte;
    packed->entry_stride = (int32_t)book->entry_stride;
    packed->row_block = mpsx_gpu_divisor(mpsx_max(1, blocks[ROW_AXIS]));
    packed->column_block = mpsx_gpu_divisor(mpsx_max(1, blocks[COLUMN_AXIS]));
    packed->alignment = mpsx_gpu_alignment(packed->row_bytes | codes->operand.phase);
    packed->flip = dtype == MPSX_INT4 ? 0x88888888 : dtype == MPSX_INT8 ? 0x80808080 : 0;
    int32_t sign_bit = mpsx_is_signed_integer(dtype) ? 1 << (mpsx_bits(dtype) - 1) : 0;
    packed->zero = (float)(book->code_offset + sign_bit);
    return true;
}

void mpsx_gpu_bind_extras(const mpsx_codebook *book, mpsx_gpu_buffer buffers[4]) {
    book = book ? book : &no_codebook;
    buffers[0] = mpsx_gpu_bind(&book->scale.view);
    buffers[1] = mpsx_gpu_bind(&book->zero_point.view);
    buffers[2] = mpsx_gpu_bind(&book->min_value.view);
    buffers[3] = mpsx_gpu_bind(&book->table.view);
}
