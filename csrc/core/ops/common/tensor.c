#include "core/ops/common/tensor.h"

void mpsx_tensor_describe(const mpsx_tensor *tensor, mpsx_descriptor *descriptor) {
    descriptor->dtype = tensor->float_dtype;
    descriptor->rank = tensor->values.rank;
    for (int32_t axis = 0; axis < descriptor->rank; axis++) {
        descriptor->shape[axis] = mpsx_tensor_length(tensor, axis);
    }
}

static void move_axis(mpsx_tensor *tensor, int32_t from, int32_t to) {
    int32_t step = from < to ? 1 : -1;
    mpsx_move_axis(&tensor->values, from, to);
    for (int32_t i = 0; i < tensor->extra_count; i++) {
        mpsx_extra *extra = &tensor->extras[i];
        mpsx_move_axis(&extra->layout, from, to);
        int64_t block = extra->block[from];
        for (int32_t axis = from; axis != to; axis += step) {
            extra->block[axis] = extra->block[axis + step];
        }
        extra->block[to] = block;
    }
    if (tensor->vector_length == 1) {
        return;
    }
    if (tensor->vector_axis == from) {
        tensor->vector_axis = to;
    } else if ((tensor->vector_axis - from) * step > 0 && (to - tensor->vector_axis) * step >= 0) {
        tensor->vector_axis -= step;
    }
}

void mpsx_tensor_insert_axis(mpsx_tensor *tensor, int32_t axis) {
    int32_t last = tensor->values.rank;
    mpsx_insert_axis(&tensor->values, last);
    for (int32_t i = 0; i < tensor->extra_count; i++) {
        mpsx_insert_axis(&tensor->extras[i].layout, last);
        tensor->extras[i].block[last] = 1;
    }
    move_axis(tensor, last, axis);
}

void mpsx_tensor_remove_axis(mpsx_tensor *tensor, int32_t axis) {
    move_axis(tensor, axis, tensor->values.rank - 1);
    tensor->values.rank--;
    for (int32_t i = 0; i < tensor->extra_count; i++) {
        tensor->extras[i].layout.rank--;
    }
}

void mpsx_tensor_broadcast_axis(mpsx_tensor *tensor, int32_t axis, int64_t length) {
    tensor->values.shape[axis] = length;
    tensor->values.strides[axis] = 0;
    for (int32_t i = 0; i < tensor->extra_count; i++) {
        tensor->extras[i].layout.shape[axis] = length;
        tensor->extras[i].layout.strides[axis] = 0;
        tensor->extras[i].block[axis] = 1;
    }
}

void mpsx_tensor_transpose(mpsx_tensor *tensor) {
    move_axis(tensor, tensor->values.rank - 1, tensor->values.rank - 2);
}

static bool layout_varies(const mpsx_layout *layout, int32_t axis) {
    return layout->shape[axis] > 1 && layout->strides[axis] != 0;
}

bool mpsx_tensor_varies(const mpsx_tensor *tensor, int32_t axis) {
    bool varies = layout_varies(&tensor->values, axis) ||
                  (tensor->vector_length > 1 && tensor->vector_axis == axis);
    for (int32_t i = 0; i < tensor->extra_count; i++) {
        varies |= layout_varies(&tensor->extras[i].layout, axis);
    }
    return varies;
}

const mpsx_codebook *mpsx_add_tensor(mpsx_lowering *lowering, mpsx_command *command,
                                     mpsx_view *values, const mpsx_tensor *tensor) {
    mpsx_add_source(lowering, command, values, &tensor->values);
    if (tensor->extra_count == 0) {
        return NULL;
    }
    mpsx_codebook settings = {
        .scheme = tensor->scheme,
        .code_offset = tensor->code_offset,
        .entry_stride = tensor->entry_stride,
        .component_stride = tensor->component_stride,
        .vector_axis = tensor->vector_axis,
        .vector_length = tensor->vector_length,
    };
    mpsx_codebook *codebook = mpsx_keep(lowering->ir, &settings, sizeof settings);
    for (int32_t i = 0; codebook != NULL && i < tensor->extra_count; i++) {
        mpsx_blocked_view *places[] = {
            [MPSX_SCALE] = &codebook->scale,
            [MPSX_ZERO_POINT] = &codebook->zero_point,
            [MPSX_MIN_VALUE] = &codebook->min_value,
            [MPSX_TABLE] = &codebook->table,
        };
        const mpsx_extra *extra = &tensor->extras[i];
        mpsx_blocked_view *place = places[extra->role];
        mpsx_add_source(lowering, command, &place->view, &extra->layout);
        place->block = mpsx_keep(lowering->ir, extra->block, extra->layout.rank * sizeof(int64_t));
    }
    return codebook;
}
