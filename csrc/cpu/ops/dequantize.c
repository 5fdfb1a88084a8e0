/* Dequantizes whole arrays, in the order that suits their layout. */
#include "core/array/layout.h"
#include "cpu/access/band.h"
#include "cpu/ops/step.h"

#define ELEMENT_COST 0.2
#define BAND_ROWS 32

/* The destination with `axis` and its last axis exchanged. */
typedef struct {
    const mpsx_dequantize_command *command;
    int32_t axis;
    mpsx_view out;
} dequantize_job;

static void exchange(int64_t *values, int32_t first, int32_t second) {
    int64_t value = values[first];
    values[first] = values[second];
    values[second] = value;
}

static void dequantize_row(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                           int64_t count) {
    const dequantize_job *job = argument;
    int64_t position[MPSX_MAX_RANK];
    memcpy(position, row->position, (size_t)row->rank * sizeof *position);
    position[row->rank] = start;
    exchange(position, job->axis, row->rank);
    mpsx_cpu_line out = mpsx_cpu_out_piece(&job->out, row, start);
    mpsx_cpu_decode_line(&out, &job->command->codes, job->command->codebook, position, job->axis,
                         count);
}

/* A view whose last two axes have become the last alone. */
typedef struct {
    int64_t shape[MPSX_MAX_RANK], strides[MPSX_MAX_RANK], block[MPSX_MAX_RANK];
} joined_axes;

static bool join_rows(mpsx_view *view, joined_axes *axes) {
    int32_t last = view->rank - 1;
    memcpy(axes->shape, view->shape, (size_t)view->rank * sizeof *axes->shape);
    memcpy(axes->strides, view->strides, (size_t)view->rank * sizeof *axes->strides);
    if (axes->shape[last] == 1) {
        axes->strides[last] = axes->strides[last - 1];
    }
    bool joins = axes->strides[last - 1] == axes->strides[last] * axes->shape[last];
    axes->shape[last] *= axes->shape[last - 1];
    axes->shape[last - 1] = 1;
    view->shape = axes->shape;
    view->strides = axes->strides;
    return joins;
}

static bool join_entries(mpsx_blocked_view *extra, joined_axes *axes, int64_t row_length) {
    if (!extra->view.memory) {
        return true;
    }
    int32_t last = extra->view.rank - 1;
    bool is_constant = !mpsx_changes_along(extra, last - 1) && !mpsx_changes_along(extra, last);
    bool lines_up =
        extra->block[last - 1] == 1 && extra->block[last] * extra->view.shape[last] == row_length;
    memcpy(axes->block, extra->block, (size_t)extra->view.rank * sizeof *axes->block);
    extra->block = axes->block;
    if (is_constant) {
        axes->block[last] = MPSX_MAX_ARRAY_SIZE;
        return true;
    }
    return lines_up && join_rows(&extra->view, axes);
}

static void dequantize(const mpsx_dequantize_command *command, const mpsx_cpu_context *context) {
    int32_t axis = mpsx_cpu_densest_axis(&command->out);
    mpsx_layout out;
    mpsx_layout_load(&out, &command->out);
    exchange(out.shape, axis, out.rank - 1);
    exchange(out.strides, axis, out.rank - 1);
    dequantize_job job = {command, axis, mpsx_layout_view(&out)};
    mpsx_cpu_for_rows(context, (const mpsx_view *[]){&job.out}, 1, ELEMENT_COST, dequantize_row,
                      &job);
}

static int64_t band_rows_of(const mpsx_dequantize_command *command) {
    int32_t last = command->out.rank - 1;
    int64_t height = mpsx_cpu_band_height(&command->codes, command->codebook);
    if (height == 0 || command->out.strides[last] != 1) {
        return 0;
    }
    return height >= command->out.shape[last - 1] || height % BAND_ROWS == 0 ? BAND_ROWS : height;
}

typedef struct {
    const mpsx_dequantize_command *command;
    int64_t band_rows;
} band_job;

/* The first row of a band does the whole band, even where that runs into another task's rows. */
static void dequantize_band(const void *argument, const mpsx_cpu_walk *row, int64_t start,
                            int64_t count) {
    const band_job *job = argument;
    const mpsx_view *codes = &job->command->codes, *out = &job->command->out;
    int32_t last = row->rank;
    if (row->position[last - 1] % job->band_rows != 0) {
        return;
    }
    int64_t rows = mpsx_min(job->band_rows, codes->shape[last - 1] - row->position[last - 1]);
    int64_t position[MPSX_MAX_RANK];
    memcpy(position, row->position, (size_t)last * sizeof *position);
    position[last] = start;
    mpsx_cpu_line line = mpsx_cpu_out_piece(out, row, start);
    mpsx_cpu_decode_band(&line, out->strides[last - 1], codes, job->command->codebook, position,
                         rows, count);
}

void mpsx_cpu_run_dequantize(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_dequantize_command *command = &step->command->dequantize;
    band_job bands = {command, band_rows_of(command)};
    if (bands.band_rows > 0) {
        mpsx_cpu_for_rows(context, (const mpsx_view *[]){&command->out}, 1, ELEMENT_COST,
                          dequantize_band, &bands);
        return;
    }
    /* Starting a row costs as much as a few hundred elements, so rows are joined if possible. */
    mpsx_codebook codebook = *command->codebook;
    mpsx_dequantize_command joined = {command->codes, command->out, &codebook};
    mpsx_blocked_view *extras[] = {&codebook.scale, &codebook.zero_point, &codebook.min_value,
                                   &codebook.table};
    joined_axes axes[2 + MPSX_COUNT_OF(extras)];
    bool joins = command->out.rank > 1 && codebook.vector_length == 1 &&
                 join_rows(&joined.codes, &axes[0]) && join_rows(&joined.out, &axes[1]);
    for (size_t index = 0; joins && index < MPSX_COUNT_OF(extras); index++) {
        joins = join_entries(extras[index], &axes[2 + index], mpsx_cpu_row_length(&command->codes));
    }
    dequantize(joins ? &joined : command, context);
}
