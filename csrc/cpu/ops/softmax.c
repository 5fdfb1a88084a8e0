/* Softmax and its logarithm. */
#include <math.h>

#include "cpu/access/rows.h"
#include "cpu/ops/step.h"

static float greatest_of(mpsx_cpu_row *at) {
    float greatest = -INFINITY;
    for (int64_t start = 0; start < at->length; start += MPSX_CPU_ROW_PIECE) {
        greatest = fmaxf(greatest, mpsx_cpu_isa.greatest(mpsx_cpu_read_piece(at, start),
                                                         mpsx_cpu_piece_length(at, start)));
    }
    return greatest;
}

static void softmax(mpsx_cpu_row *at) {
    float greatest = greatest_of(at);
    double sum = 0;
    for (int64_t start = 0; start < at->length; start += MPSX_CPU_ROW_PIECE) {
        mpsx_cpu_line out = mpsx_cpu_line_from(at->out, start);
        sum += mpsx_cpu_isa.exponentiate(mpsx_cpu_floats_or(&out, at->buffers[1]),
                                         mpsx_cpu_read_piece(at, start), greatest,
                                         mpsx_cpu_piece_length(at, start));
    }
    bool kept_exponentials = at->length <= MPSX_CPU_ROW_PIECE || mpsx_cpu_floats_or(&at->out, NULL);
    for (int64_t start = 0; start < at->length; start += MPSX_CPU_ROW_PIECE) {
        int64_t length = mpsx_cpu_piece_length(at, start);
        mpsx_cpu_line out = mpsx_cpu_line_from(at->out, start);
        float *results = mpsx_cpu_floats_or(&out, at->buffers[1]);
        if (!kept_exponentials) {
            mpsx_cpu_isa.exponentiate(results, mpsx_cpu_read_piece(at, start), greatest, length);
        }
        mpsx_cpu_isa.scale_add(results, (float)(1 / sum), results, 0, NULL, length);
        mpsx_cpu_write_floats(&out, results, length);
    }
}

static void log_softmax(mpsx_cpu_row *at) {
    float greatest = greatest_of(at);
    double sums[2] = {0, 0};
    for (int64_t start = 0; start < at->length; start += MPSX_CPU_ROW_PIECE) {
        mpsx_cpu_isa.sum_exponentials(sums, mpsx_cpu_read_piece(at, start), greatest,
                                      mpsx_cpu_piece_length(at, start));
    }
    float logarithm = log1pf((float)(sums[0] - 1 + sums[1]));
    for (int64_t start = 0; start < at->length; start += MPSX_CPU_ROW_PIECE) {
        int64_t length = mpsx_cpu_piece_length(at, start);
        mpsx_cpu_line out = mpsx_cpu_line_from(at->out, start);
        float *results = mpsx_cpu_floats_or(&out, at->buffers[1]);
        mpsx_cpu_isa.normalize(results, mpsx_cpu_read_piece(at, start), greatest, logarithm, 1,
                               NULL, NULL, length);
        mpsx_cpu_write_floats(&out, results, length);
    }
}

static void of_row(mpsx_cpu_row *at, bool takes_logarithm) {
    (takes_logarithm ? log_softmax : softmax)(at);
}

void mpsx_cpu_run_softmax(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_for_whole_rows(context, &step->command->row,
                            (mpsx_cpu_row_op){of_row, mpsx_cpu_isa.softmax_strip, false});
}

void mpsx_cpu_run_log_softmax(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_for_whole_rows(context, &step->command->row,
                            (mpsx_cpu_row_op){of_row, mpsx_cpu_isa.softmax_strip, true});
}
