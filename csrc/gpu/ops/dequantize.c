/* Plans dequantization, of a whole array or of the rows that an embedding picks. */
#include <stdlib.h>

#include "gpu/base/matrices.h"
#include "gpu/ops/ops.h"

#define RUNS_PER_THREAD 8

/* Joins a batch axis onto the rows, if every array's rows just go on along it. */
static bool fold_into_rows(DequantizeArguments *arguments, int32_t axis, int64_t length) {
    int64_t rows = arguments->rows.value;
    const Codebook *book = &arguments->codebook;
    const Blocked *extras[] = {&book->values, &book->scale, &book->zero_point, &book->min_value,
                               &book->table};
    bool folds = arguments->out.strides[axis] == rows * arguments->out.strides[ROW_AXIS];
    for (size_t i = 0; i < MPSX_COUNT_OF(extras); i++) {
        const Blocked *extra = extras[i];
        if (extra->strides[axis] != 0 || extra->strides[ROW_AXIS] != 0) {
            folds &= extra->blocks[axis].value == 1 && extra->blocks[ROW_AXIS].value == 1 &&
                     extra->strides[axis] == rows * extra->strides[ROW_AXIS];
        }
    }
    if (folds) {
        arguments->rows = mpsx_gpu_divisor(rows * length);
    }
    return folds;
}

/* The inner batch axis is the one nearer to the rows. */
static bool fold_batches(DequantizeArguments *arguments, const int64_t lengths[MATRIX_AXES]) {
    for (int32_t axis = INNER_BATCH_AXIS; axis < MATRIX_AXES; axis++) {
        if (lengths[axis] > 1 && !fold_into_rows(arguments, axis, lengths[axis])) {
            return false;
        }
    }
    return true;
}

/* Whether each row is whole runs of adjacent elements, which start on multiples of `alignment`. */
static bool has_aligned_runs(Operand operand, const int64_t strides[MATRIX_AXES],
                             int64_t alignment) {
    return strides[COLUMN_AXIS] == 1 && strides[ROW_AXIS] % CODEBOOK_RUN == 0 &&
           operand.nibble == 0 && operand.phase % alignment == 0;
}

static bool fits_bands(const DequantizeArguments *matrix) {
    const Codebook *book = &matrix->codebook;
    bool fits = book->table.operand.dtype == ABSENT && matrix->columns % CODEBOOK_RUN == 0 &&
                has_aligned_runs(book->values.operand, book->values.strides, sizeof(uint32_t)) &&
                has_aligned_runs(matrix->out.operand, matrix->out.strides, 16);
    const Blocked *extras[] = {&book->scale, &book->zero_point, &book->min_value};
    for (size_t i = 0; i < MPSX_COUNT_OF(extras); i++) {
        fits &=
            extras[i]->strides[ROW_AXIS] == 0 || extras[i]->blocks[ROW_AXIS].value % BAND_ROWS == 0;
    }
    return fits;
}

static mpsx_gpu_kernel_id unpack_kernel(const Packed *packed) {
    if (mpsx_gpu_has_block_tables(packed)) {
        return mpsx_is_4bit(packed->codes.dtype) ? KERNEL_UNPACK_TABLES4 : KERNEL_UNPACK_TABLES8;
    }
    return mpsx_gpu_packed_variant(KERNEL_UNPACK, packed);
}

static mpsx_status plan_window(mpsx_gpu_planner *planner, const mpsx_dequantize_command *command,
                               const mpsx_view *indices, const mpsx_gpu_window *window) {
    int64_t lengths[MATRIX_AXES];
    for (int32_t axis = 0; axis < MATRIX_AXES; axis++) {
        lengths[axis] = mpsx_gpu_window_length(window, command->out.shape, axis);
    }
    DequantizeArguments general = {
        .out = mpsx_gpu_matrix(&command->out, window),
        .columns = lengths[COLUMN_AXIS],
        .rows = mpsx_gpu_divisor(lengths[ROW_AXIS]),
        .inner_batches = mpsx_gpu_divisor(lengths[INNER_BATCH_AXIS]),
        .codebook = mpsx_gpu_codebook(&command->codes, command->codebook, window),
    };
    mpsx_gpu_buffer buffers[8] = {[0] = mpsx_gpu_bind(&command->out),
                                  [2] = MPSX_GPU_FAULT_BUFFER,
                                  [3] = mpsx_gpu_bind(&command->codes)};
    mpsx_gpu_bind_extras(command->codebook, &buffers[4]);
    int64_t rows = lengths[ROW_AXIS] * lengths[INNER_BATCH_AXIS] * lengths[OUTER_BATCH_AXIS];
    int64_t code_rows = rows, columns = lengths[COLUMN_AXIS];
    if (indices) {
        const mpsx_codebook *book = command->codebook;
        code_rows = command->codes.shape[0] * (book->vector_axis == 0 ? book->vector_length : 1);
        general.indices = mpsx_gpu_indices(planner, indices, 0, code_rows);
        buffers[1] = mpsx_gpu_bind(indices);
    }

    DequantizeArguments folded = general;
    UnpackArguments unpack = {.out = general.out.operand,
                              .out_stride = general.out.strides[ROW_AXIS],
                              .columns = columns,
                              .indices = general.indices};
    int64_t run = 16 / mpsx_item_size(command->out.dtype);
    if (general.out.strides[COLUMN_AXIS] == 1 && fold_batches(&folded, lengths) &&
        mpsx_gpu_pack(&general.codebook, code_rows, columns, run, &unpack.packed)) {
        unpack.sweep =
            mpsx_gpu_sweep(planner, rows, mpsx_divide_up(columns, run), PACKED_RUNS_PER_THREAD);
        return mpsx_gpu_launch(planner, unpack_kernel(&unpack.packed),
                               mpsx_gpu_sweep_groups(&unpack.sweep), &unpack, sizeof unpack,
                               buffers, MPSX_COUNT_OF(buffers));
    }
    if (!indices && rows == lengths[ROW_AXIS] && fits_bands(&general)) {
        general.sweep = mpsx_gpu_sweep(planner, mpsx_divide_up(rows, BAND_ROWS), columns / run, 1);
        return MPSX_GPU_LAUNCH(planner, KERNEL_DEQUANTIZE_BANDS,
                               mpsx_gpu_sweep_groups(&general.sweep), general, buffers[0],
                               buffers[3], buffers[4], buffers[5], buffers[6]);
    }
    general.sweep =
        mpsx_gpu_sweep(planner, rows, mpsx_divide_up(columns, CODEBOOK_RUN), RUNS_PER_THREAD);
    return mpsx_gpu_launch(planner, KERNEL_DEQUANTIZE, mpsx_gpu_sweep_groups(&general.sweep),
                           &general, sizeof general, buffers, MPSX_COUNT_OF(buffers));
}

static int64_t out_stride(const mpsx_view *out, int32_t axis) {
    return axis < 0 || out->shape[axis] == 1 ? INT64_MAX : llabs(out->strides[axis]);
}

/* Covers the destination's fastest axis, any vector axis and the longest others, fastest first. */
static mpsx_gpu_window choose_window(const mpsx_dequantize_command *command) {
    const mpsx_view *out = &command->out;
    mpsx_gpu_window window = {.axes = {0, -1, -1, -1}};
    for (int32_t axis = 1; axis < out->rank; axis++) {
        if (out_stride(out, axis) < out_stride(out, window.axes[0])) {
            window.axes[0] = axis;
        }
    }
    if (command->codebook->vector_length > 1 && command->codebook->vector_axis != window.axes[0]) {
        window.axes[1] = command->codebook->vector_axis;
    }
    mpsx_gpu_fill_window(&window, out->rank, out->shape);
    for (int32_t i = 2; i < MATRIX_AXES; i++) {
        for (int32_t j = i;
             j > 1 && out_stride(out, window.axes[j]) < out_stride(out, window.axes[j - 1]); j--) {
            int32_t faster = window.axes[j];
            window.axes[j] = window.axes[j - 1];
            window.axes[j - 1] = faster;
        }
    }
    return window;
}

/* Whether the result is just a table's vectors, each one unit, copied along its last axis. */
static bool describe_vectors(const mpsx_gpu_planner *planner,
                             const mpsx_dequantize_command *command, VectorArguments *arguments) {
    const mpsx_codebook *book = command->codebook;
    const mpsx_view *codes = &command->codes, *out = &command->out, *table = &book->table.view;
    int32_t last = out->rank - 1;
    int64_t length = book->vector_length, unit = length * mpsx_item_size(out->dtype);
    if (length == 1 || book->vector_axis != last || book->scale.view.memory ||
        table->dtype != out->dtype || book->component_stride != 1 || book->entry_stride != length ||
        out->strides[last] != 1 || codes->strides[last] != 1 ||
        book->table.block[last] < codes->shape[last]) {
        return false;
    }
    int64_t out_strides[MPSX_MAX_RANK], table_strides[MPSX_MAX_RANK];
    for (int32_t axis = 0; axis < last; axis++) {
        bool is_shared = book->table.block[axis] >= codes->shape[axis];
        int64_t table_stride = is_shared ? 0 : table->strides[axis];
        if ((!is_shared && book->table.block[axis] != 1) || table_stride % length != 0 ||
            out->strides[axis] % length != 0) {
            return false;
        }
        out_strides[axis] = out->strides[axis] / length;
        table_strides[axis] = table_stride / length;
    }
    *arguments = (VectorArguments){.out = mpsx_gpu_operand(out),
                                   .codes = mpsx_gpu_operand(codes),
                                   .table = mpsx_gpu_operand(table),
                                   .unit = unit};
    const int64_t *strides[WALK_ARRAYS] = {out_strides, codes->strides, table_strides};
    mpsx_gpu_axes axes = mpsx_gpu_axes_of(last, codes->shape, strides, 0);
    if (mpsx_gpu_alignment(unit | arguments->out.phase | arguments->table.phase) != unit) {
        return false;
    }
    arguments->rows = mpsx_gpu_rows(planner, &axes, (mpsx_gpu_axis){.length = codes->shape[last]},
                                    1, UNITS_PER_THREAD(unit));
    return true;
}

mpsx_status mpsx_gpu_plan_dequantize(mpsx_gpu_planner *planner,
                                     const mpsx_dequantize_command *dequantize) {
    VectorArguments vectors;
    if (describe_vectors(planner, dequantize, &vectors)) {
        return MPSX_GPU_LAUNCH(planner, KERNEL_LOOK_UP_VECTORS,
                               mpsx_gpu_sweep_groups(&vectors.rows.sweep), vectors,
                               mpsx_gpu_bind(&dequantize->out), mpsx_gpu_bind(&dequantize->codes),
                               mpsx_gpu_bind(&dequantize->codebook->table.view));
    }
    mpsx_gpu_window window = choose_window(dequantize);
    do {
        MPSX_TRY(plan_window(planner, dequantize, NULL, &window));
    } while (mpsx_gpu_advance_window(&window, dequantize->out.rank, dequantize->out.shape));
    return MPSX_OK;
}

mpsx_status mpsx_gpu_dequantize_rows(mpsx_gpu_planner *planner, const mpsx_dequantize_command *rows,
                                     const mpsx_view *indices) {
    return plan_window(planner, rows, indices, &(mpsx_gpu_window){.axes = {1, 0, -1, -1}});
}
