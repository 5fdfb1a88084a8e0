/* RMS norm and layer norm. */
#include <math.h>

#include "cpu/access/rows.h"
#include "cpu/ops/step.h"

static const float *read_parameter(const mpsx_view *view, const mpsx_cpu_row *at, int64_t start,
                                   float *buffer) {
    if (!view->memory) {
        return NULL;
    }
    mpsx_cpu_line line = mpsx_cpu_line_from(mpsx_cpu_view_row(view, 0), start);
    return mpsx_cpu_read_floats(&line, mpsx_cpu_piece_length(at, start), buffer);
}

static void normalize(mpsx_cpu_row *at, bool is_centered) {
    const mpsx_row_command *command = at->command;
    double sum = 0, deviations[2] = {0, 0};
    for (int64_t start = 0; is_centered && start < at->length; start += MPSX_CPU_ROW_PIECE) {
        sum += mpsx_cpu_isa.reduce(MPSX_REDUCE_SUM, mpsx_cpu_read_piece(at, start),
                                   mpsx_cpu_piece_length(at, start));
    }
    float mean = (float)(sum / (double)at->length);
    for (int64_t start = 0; start < at->length; start += MPSX_CPU_ROW_PIECE) {
        mpsx_cpu_isa.sum_deviations(deviations, mpsx_cpu_read_piece(at, start), mean,
                                    mpsx_cpu_piece_length(at, start));
    }
    /* The rounding error of `mean` can exceed the row's whole spread, so it is measured too. */
    double correction = is_centered ? deviations[0] / (double)at->length : 0;
    double variance = deviations[1] / (double)at->length - correction * correction;
    float scale = (float)(1 / sqrt((variance < 0 ? 0 : variance) + command->epsilon));
    for (int64_t start = 0; start < at->length; start += MPSX_CPU_ROW_PIECE) {
        mpsx_cpu_line out = mpsx_cpu_line_from(at->out, start);
        float *results = mpsx_cpu_floats_or(&out, at->buffers[1]);
        mpsx_cpu_isa.normalize(results, mpsx_cpu_read_piece(at, start), mean, (float)correction,
                               scale, read_parameter(&command->weight, at, start, at->buffers[2]),
                               read_parameter(&command->bias, at, start, at->buffers[3]),
                               mpsx_cpu_piece_length(at, start));
        mpsx_cpu_write_floats(&out, results, mpsx_cpu_piece_length(at, start));
    }
}

static void rms_norm(mpsx_cpu_row *at) {
    normalize(at, false);
}

static void layer_norm(mpsx_cpu_row *at) {
    normalize(at, true);
}

void mpsx_cpu_run_rms_norm(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_for_whole_rows(context, &step->command->row, rms_norm);
}

void mpsx_cpu_run_layer_norm(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_for_whole_rows(context, &step->command->row, layer_norm);
}
