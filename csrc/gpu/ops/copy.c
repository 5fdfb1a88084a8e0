/* Plans copies. */
#include <stdlib.h>

#include "gpu/base/elements.h"
#include "gpu/ops/ops.h"

#define CONVERSIONS_PER_THREAD 4
#define FEWEST_GENERATED_CONVERSIONS (1 << 16)
#define FEWEST_GENERATED_MOVES (1 << 20)
/* Along a shorter axis, too much of a transposing tile would be empty. */
#define LEAST_TRANSPOSED_LENGTH 16

/* Counts the first two arrays' contiguous rows in units of another size. */
static void recount(mpsx_gpu_axes *axes, mpsx_gpu_axis *columns, int64_t size, int64_t new_size) {
    columns->length = columns->length * size / new_size;
    for (int32_t i = 0; i < axes->rank; i++) {
        axes->at[i].strides[0] = axes->at[i].strides[0] * size / new_size;
        axes->at[i].strides[1] = axes->at[i].strides[1] * size / new_size;
    }
}

/* The lengths and strides that a wider element would have to divide, or-ed together. */
static int64_t run_boundaries(const mpsx_gpu_axes *axes, mpsx_gpu_axis columns) {
    int64_t bits = columns.strides[0] == 1 && columns.strides[1] == 1 ? columns.length : 1;
    for (int32_t i = 0; i < axes->rank; i++) {
        bits |= axes->at[i].strides[0] | axes->at[i].strides[1];
    }
    return bits;
}

CopyArguments mpsx_gpu_move(const mpsx_gpu_planner *planner, const mpsx_view *source,
                            const mpsx_view *out, mpsx_gpu_axes axes, mpsx_gpu_axis columns,
                            int64_t *axis_stride) {
    CopyArguments arguments = {.source = mpsx_gpu_operand(source), .out = mpsx_gpu_operand(out)};
    if (source->dtype != out->dtype) {
        arguments.rows = mpsx_gpu_rows(planner, &axes, columns, FLOAT_RUN, FLOAT_RUNS_PER_THREAD);
        return arguments;
    }
    int64_t size = mpsx_item_size(out->dtype);
    int64_t boundaries = (run_boundaries(&axes, columns) | *axis_stride) * size;
    arguments.unit = mpsx_gpu_alignment(boundaries | arguments.source.phase | arguments.out.phase);
    bool contiguous = columns.strides[0] == 1 && columns.strides[1] == 1;
    if (contiguous && mpsx_gpu_should_realign(arguments.unit, columns.length * size)) {
        arguments.unit = REALIGNED;
        recount(&axes, &columns, size, 1);
        *axis_stride *= size;
        arguments.rows = mpsx_gpu_rows(planner, &axes, columns, 16, UNITS_PER_THREAD(16));
        return arguments;
    }
    recount(&axes, &columns, size, arguments.unit);
    *axis_stride = *axis_stride * size / arguments.unit;
    arguments.rows = mpsx_gpu_rows(planner, &axes, columns, 1, UNITS_PER_THREAD(arguments.unit));
    return arguments;
}

/* The axis along which the source is better read than along the columns, or -1. */
static int32_t transposed_axis(const mpsx_gpu_axes *axes, mpsx_gpu_axis columns) {
    int32_t best = -1;
    int64_t least = llabs(columns.strides[1]);
    for (int32_t i = 0; i < axes->rank && columns.length >= LEAST_TRANSPOSED_LENGTH; i++) {
        int64_t stride = llabs(axes->at[i].strides[1]);
        if (stride != 0 && stride < least && axes->at[i].length >= LEAST_TRANSPOSED_LENGTH) {
            best = i;
            least = stride;
        }
    }
    return best;
}

static mpsx_status transpose(mpsx_gpu_planner *planner, const mpsx_copy_command *copy,
                             mpsx_gpu_axes axes, mpsx_gpu_axis rows, mpsx_gpu_axis columns) {
    Operand source = mpsx_gpu_operand(&copy->source), out = mpsx_gpu_operand(&copy->out);
    TransposeArguments arguments = {
        .source = source,
        .out = out,
        .rows = rows.length,
        .columns = columns.length,
        .row_strides = {rows.strides[0], rows.strides[1]},
        .column_strides = {columns.strides[0], columns.strides[1]},
        .row_tiles = mpsx_gpu_divisor(mpsx_divide_up(rows.length, TRANSPOSE_TILE)),
        .column_tiles = mpsx_gpu_divisor(mpsx_divide_up(columns.length, TRANSPOSE_TILE)),
        .walk = mpsx_gpu_walk(&axes),
    };
    arguments.groups =
        arguments.row_tiles.value * arguments.column_tiles.value * mpsx_gpu_positions(&axes);
    return MPSX_GPU_LAUNCH(planner, KERNEL_TRANSPOSE, arguments.groups, arguments,
                           mpsx_gpu_bind(&copy->out), mpsx_gpu_bind(&copy->source));
}

/* The general kernel for conversions is slow, so a large one gets a generated kernel. */
static bool suits_expression(const mpsx_copy_command *copy) {
    mpsx_dtype from = copy->source.dtype, to = copy->out.dtype;
    return from != to && !(mpsx_is_float(from) && mpsx_is_float(to)) && !mpsx_is_4bit(from) &&
           !mpsx_is_4bit(to) && mpsx_view_size(&copy->out) >= FEWEST_GENERATED_CONVERSIONS;
}

static mpsx_status plan_as_expression(mpsx_gpu_planner *planner, mpsx_view source, mpsx_view out) {
    bool converts = source.dtype != out.dtype;
    if (!converts) { /* Integers keep the bits of a NaN. */
        int32_t bits = mpsx_bits(out.dtype);
        source.dtype = out.dtype = bits == 8    ? MPSX_UINT8
                                   : bits == 16 ? MPSX_UINT16
                                   : bits == 32 ? MPSX_UINT32
                                                : MPSX_UINT64;
    }
    mpsx_node nodes[] = {{MPSX_NODE_SOURCE, source.dtype, 0, {0}},
                         {MPSX_NODE_CONVERT, out.dtype, 1, {0}}};
    mpsx_expression_command expression = {out, &source, nodes, .source_count = 1,
                                          .node_count = 1 + converts};
    return mpsx_gpu_plan_elementwise(planner, &expression);
}

mpsx_status mpsx_gpu_plan_copy(mpsx_gpu_planner *planner, const mpsx_copy_command *copy) {
    mpsx_view source = copy->source, out = copy->out;
    if (suits_expression(copy)) {
        return plan_as_expression(planner, source, out);
    }
    const int64_t *strides[WALK_ARRAYS] = {out.strides, source.strides};
    mpsx_gpu_axes axes = mpsx_gpu_axes_of(out.rank, out.shape, strides, 0);
    /* 4-bit rows of one element each have a byte to themselves. */
    bool lone_nibbles = mpsx_is_4bit(out.dtype) && out.shape[out.rank - 1] == 1;
    mpsx_gpu_axis columns = mpsx_gpu_take_axis(&axes, lone_nibbles ? axes.rank : 0);
    if (mpsx_is_4bit(out.dtype) && source.dtype == out.dtype &&
        run_boundaries(&axes, columns) % 2 == 0) {
        source.dtype = out.dtype = MPSX_UINT8;
        recount(&axes, &columns, 4, 8);
    }

    bool moves = source.dtype == out.dtype
                     ? !mpsx_is_4bit(out.dtype)
                     : mpsx_is_float(source.dtype) && mpsx_is_float(out.dtype);
    int32_t across = moves && !mpsx_is_4bit(copy->out.dtype) ? transposed_axis(&axes, columns) : -1;
    /* A tile holds elements of up to 32 bits. */
    if (across >= 0 && mpsx_bits(out.dtype) <= 32) {
        mpsx_gpu_axis rows = mpsx_gpu_take_axis(&axes, across);
        return transpose(planner, copy, axes, rows, columns);
    }
    CopyArguments arguments = {.source = mpsx_gpu_operand(&source), .out = mpsx_gpu_operand(&out)};
    if (moves) {
        arguments = mpsx_gpu_move(planner, &source, &out, axes, columns, &(int64_t){0});
        if (arguments.unit > 0 &&
            (across >= 0 ||
             mpsx_gpu_has_short_rows(arguments.rows.sweep.rows, arguments.rows.columns))) {
            if (mpsx_view_size(&out) >= FEWEST_GENERATED_MOVES && arguments.unit < 16 &&
                !mpsx_is_4bit(copy->out.dtype)) {
                return plan_as_expression(planner, source, out);
            }
            ElementArguments each = mpsx_gpu_element_arguments(&arguments, 0);
            return mpsx_gpu_move_elements(planner, &each, &out, &source, &(mpsx_view){0});
        }
    } else {
        int64_t item_columns = mpsx_is_4bit(out.dtype) ? 2 : 1;
        arguments.rows =
            mpsx_gpu_rows(planner, &axes, columns, item_columns, CONVERSIONS_PER_THREAD);
    }
    return MPSX_GPU_LAUNCH(planner, moves ? KERNEL_COPY : KERNEL_CONVERT,
                           mpsx_gpu_sweep_groups(&arguments.rows.sweep), arguments,
                           mpsx_gpu_bind(&out), mpsx_gpu_bind(&source));
}
