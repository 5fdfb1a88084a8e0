/* RMS norm and layer norm. */
#include <math.h>

#include "cpu/access/rows.h"
#include "cpu/ops/step.h"

static const float *read_parameter(const mpsx_view *view, const mpsx_cpu_row *at, int64_t start,
                                   float *buffer) {
    if (!view->memory) {
        return NULL;
    }
    mpsx_cpu_line line = mpsx_cpu_row_from(view, 0, start);
    return mpsx_cpu_read_floats(&line, mpsx_cpu_piece_length(at, start), buffer);
}

/* The mean difference of a row from some center, and the mean square of that difference. */
typedef struct {
    double mean, square;
} deviation;

static deviation deviation_from(mpsx_cpu_row *at, float center) {
    double sums[2] = {0, 0};
    for (int64_t start = 0; start < at->length; start += MPSX_CPU_ROW_PIECE) {
        mpsx_cpu_isa.sum_deviations(sums, mpsx_cpu_read_piece(at, start), center,
                                    mpsx_cpu_piece_length(at, start));
    }
    return (deviation){sums[0] / (double)at->length, sums[1] / (double)at->length};
}

static void normalize(mpsx_cpu_row *at, bool is_centered) {
    const mpsx_row_command *command = at->command;
    float mean = 0;
    deviation found = deviation_from(at, mean);
    /* Squares about a center far from the mean lose the variance, so the center moves closer. It
     * takes two moves where rounding the mean loses more than the row's whole spread. */
    for (int32_t move = 0; is_centered && move < 2 &&
                           (isinf(found.square) || 2 * found.mean * found.mean > found.square);
         move++) {
        mean += (float)found.mean;
        found = deviation_from(at, mean);
    }
    double correction = is_centered ? found.mean : 0;
    double variance = found.square - correction * correction;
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

void mpsx_cpu_run_rms_norm(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_for_whole_rows(context, &step->command->row,
                            (mpsx_cpu_row_op){normalize, mpsx_cpu_isa.normalize_strip, false});
}

void mpsx_cpu_run_layer_norm(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_for_whole_rows(context, &step->command->row,
                            (mpsx_cpu_row_op){normalize, mpsx_cpu_isa.normalize_strip, true});
}
