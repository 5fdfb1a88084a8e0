/* Plans padding. */
#include "gpu/base/elements.h"
#include "gpu/ops/ops.h"

static bool is_padded(const PadAxis *axis) {
    return axis->length.value != axis->source_length;
}

/* Merges an axis into the unpadded one inside it, where positions along the two pad as one. */
static bool merge(PadAxis *inner, const PadAxis *outer, mpsx_edge_mode mode) {
    int64_t length = inner->source_length;
    if (is_padded(inner) || (is_padded(outer) && mode != MPSX_EDGE_CONSTANT) ||
        outer->source_stride != inner->source_stride * length ||
        outer->out_stride != inner->out_stride * length) {
        return false;
    }
    inner->length.value *= outer->length.value;
    inner->source_length *= outer->source_length;
    inner->before = outer->before * length;
    return true;
}

static void list_axes(PadArguments *arguments, const mpsx_pad_command *pad) {
    for (int32_t given = pad->out.rank - 1; given >= 0; given--) {
        PadAxis axis = {
            .length.value = pad->out.shape[given],
            .before = pad->before[given],
            .source_length = pad->source.shape[given],
            .source_stride = pad->source.strides[given],
            .out_stride = pad->out.strides[given],
        };
        int32_t last = arguments->rank - 1;
        bool may_merge = last >= (arguments->fill_varies ? 1 : 0);
        if (axis.length.value > 1 &&
            !(may_merge && merge(&arguments->axes[last], &axis, pad->edge_mode))) {
            arguments->axes[arguments->rank++] = axis;
        }
    }
    if (arguments->rank == 0) {
        arguments->axes[arguments->rank++] = (PadAxis){.length.value = 1, .source_length = 1};
    }
}

/* Moves to the widest units that no edge cuts through. */
static void widen(PadArguments *arguments) {
    PadAxis *columns = &arguments->axes[0];
    if (columns->source_stride != 1 || columns->out_stride != 1 || arguments->fill_varies ||
        (is_padded(columns) && arguments->mode != PAD_CONSTANT)) {
        return;
    }
    int64_t boundaries = columns->length.value | columns->source_length | columns->before;
    for (int32_t i = 1; i < arguments->rank; i++) {
        boundaries |= arguments->axes[i].source_stride | arguments->axes[i].out_stride;
    }
    int32_t size = arguments->unit;
    arguments->unit =
        mpsx_gpu_alignment(boundaries * size | arguments->source.phase | arguments->out.phase);
    int64_t factor = arguments->unit / size;
    columns->length.value /= factor;
    columns->source_length /= factor;
    columns->before /= factor;
    for (int32_t i = 1; i < arguments->rank; i++) {
        arguments->axes[i].source_stride /= factor;
        arguments->axes[i].out_stride /= factor;
    }
}

mpsx_status mpsx_gpu_plan_pad(mpsx_gpu_planner *planner, const mpsx_pad_command *pad) {
    int32_t last = pad->out.rank - 1;
    mpsx_view fill = pad->edge_mode == MPSX_EDGE_CONSTANT ? pad->fill : (mpsx_view){0};
    PadArguments arguments = {
        .source = mpsx_gpu_operand(&pad->source),
        .fill = mpsx_gpu_operand(&fill),
        .out = mpsx_gpu_operand(&pad->out),
        .unit = mpsx_item_size(pad->out.dtype),
        .mode = pad->edge_mode,
        .fill_varies = fill.memory && pad->out.shape[last] > 1 && fill.strides[last] != 0,
    };
    list_axes(&arguments, pad);
    widen(&arguments);

    int64_t rows = 1, edge = pad->edge_mode == MPSX_EDGE_MIRROR_WITH_EDGE ? 0 : 2;
    for (int32_t i = 0; i < arguments.rank; i++) {
        PadAxis *axis = &arguments.axes[i];
        axis->length = mpsx_gpu_divisor(axis->length.value);
        axis->period = mpsx_gpu_divisor(mpsx_max(1, 2 * axis->source_length - edge));
        rows *= i > 0 ? axis->length.value : 1;
    }
    const PadAxis *columns = &arguments.axes[0];
    if (!arguments.fill_varies && mpsx_gpu_has_short_rows(rows, columns->length.value)) {
        ElementArguments each = {
            .unit = arguments.unit, .mode = arguments.mode, .rank = arguments.rank};
        memcpy(each.axes, arguments.axes, sizeof arguments.axes);
        return mpsx_gpu_move_elements(planner, &each, &pad->out, &pad->source, &fill);
    }
    arguments.realigned =
        columns->source_stride == 1 && columns->out_stride == 1 &&
        mpsx_gpu_should_realign(arguments.unit, columns->source_length * arguments.unit);
    int64_t item_bytes = arguments.realigned ? 16 : arguments.unit;
    int64_t longer =
        mpsx_max(columns->source_length, columns->length.value - columns->source_length);
    arguments.sweep = mpsx_gpu_sweep(planner, rows, longer * arguments.unit / item_bytes,
                                     UNITS_PER_THREAD(item_bytes));
    return MPSX_GPU_LAUNCH(planner, KERNEL_PAD, mpsx_gpu_sweep_groups(&arguments.sweep), arguments,
                           mpsx_gpu_bind(&pad->out), mpsx_gpu_bind(&pad->source),
                           mpsx_gpu_bind(&fill));
}
