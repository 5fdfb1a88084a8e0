#include "core/operand.h"

void mpsx_operand_describe(const mpsx_operand *operand, mpsx_descriptor *descriptor) {
    descriptor->dtype = operand->float_dtype;
    descriptor->rank = operand->values.rank;
    for (int32_t axis = 0; axis < descriptor->rank; axis++) {
        descriptor->shape[axis] = mpsx_operand_length(operand, axis);
    }
}

static void move_axis(mpsx_operand *operand, int32_t from, int32_t to) {
    int32_t step = from < to ? 1 : -1;
    mpsx_move_axis(&operand->values, from, to);
    for (int32_t i = 0; i < operand->extra_count; i++) {
        mpsx_extra *extra = &operand->extras[i];
        mpsx_move_axis(&extra->layout, from, to);
        int64_t block = extra->block[from];
        for (int32_t axis = from; axis != to; axis += step) {
            extra->block[axis] = extra->block[axis + step];
        }
        extra->block[to] = block;
    }
    if (operand->vector_length == 1) {
        return;
    }
    if (operand->vector_axis == from) {
        operand->vector_axis = to;
    } else if ((operand->vector_axis - from) * step > 0 &&
               (to - operand->vector_axis) * step >= 0) {
        operand->vector_axis -= step;
    }
}

void mpsx_operand_insert_axis(mpsx_operand *operand, int32_t axis) {
    int32_t last = operand->values.rank;
    mpsx_insert_axis(&operand->values, last);
    for (int32_t i = 0; i < operand->extra_count; i++) {
        mpsx_insert_axis(&operand->extras[i].layout, last);
        operand->extras[i].block[last] = 1;
    }
    move_axis(operand, last, axis);
}

void mpsx_operand_remove_axis(mpsx_operand *operand, int32_t axis) {
    move_axis(operand, axis, operand->values.rank - 1);
    operand->values.rank--;
    for (int32_t i = 0; i < operand->extra_count; i++) {
        operand->extras[i].layout.rank--;
    }
}

void mpsx_operand_broadcast_axis(mpsx_operand *operand, int32_t axis, int64_t length) {
    operand->values.shape[axis] = length;
    operand->values.strides[axis] = 0;
    for (int32_t i = 0; i < operand->extra_count; i++) {
        operand->extras[i].layout.shape[axis] = length;
        operand->extras[i].layout.strides[axis] = 0;
        operand->extras[i].block[axis] = 1;
    }
}

void mpsx_operand_transpose(mpsx_operand *operand) {
    move_axis(operand, operand->values.rank - 1, operand->values.rank - 2);
}

static bool layout_varies(const mpsx_layout *layout, int32_t axis) {
    return layout->shape[axis] > 1 && layout->strides[axis] != 0;
}

bool mpsx_operand_varies(const mpsx_operand *operand, int32_t axis) {
    bool varies = layout_varies(&operand->values, axis) ||
                  (operand->vector_length > 1 && operand->vector_axis == axis);
    for (int32_t i = 0; i < operand->extra_count; i++) {
        varies |= layout_varies(&operand->extras[i].layout, axis);
    }
    return varies;
}

const mpsx_codebook *mpsx_keep_codebook(mpsx_lowering *lowering, const mpsx_operand *operand) {
    if (operand->extra_count == 0) {
        return NULL;
    }
    mpsx_codebook codebook = {
        .scheme = operand->scheme,
        .code_offset = operand->code_offset,
        .entry_stride = operand->entry_stride,
        .component_stride = operand->component_stride,
        .vector_axis = operand->vector_axis,
        .vector_length = operand->vector_length,
    };
    mpsx_blocked_view *places[] = {
        [MPSX_SCALE] = &codebook.scale,
        [MPSX_ZERO_POINT] = &codebook.zero_point,
        [MPSX_MIN_VALUE] = &codebook.min_value,
        [MPSX_TABLE] = &codebook.table,
    };
    for (int32_t i = 0; i < operand->extra_count; i++) {
        const mpsx_extra *extra = &operand->extras[i];
        *places[extra->role] = (mpsx_blocked_view){
            mpsx_keep(lowering, &extra->layout),
            mpsx_keep_bytes(lowering, extra->block, extra->layout.rank * sizeof(int64_t)),
        };
    }
    return mpsx_keep_bytes(lowering, &codebook, sizeof codebook);
}
