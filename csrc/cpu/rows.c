/* Norms, softmax and argmax. A row is read a piece at a time, so it may have any length. */
#include <math.h>

#include "cpu/line.h"
#include "cpu/step.h"

#define PIECE 8192
#define ARGMAX_PIECE 1024
#define ROW_COST 40.0
#define ELEMENT_COST 0.4

typedef struct {
    mpsx_cpu_line source, out;
    int64_t length;
    float (*buffers)[PIECE];
    int64_t buffered_start; /* of the piece of the source that is in the first buffer, or -1 */
} row;

static int64_t piece_length(const row *at, int64_t start) {
    return mpsx_min(PIECE, at->length - start);
}

static const float *read_piece(row *at, int64_t start) {
    mpsx_cpu_line line = mpsx_cpu_line_from(at->source, start);
    float *values = mpsx_cpu_floats_or(&line, at->buffers[0]);
    if (values == at->buffers[0] && at->buffered_start != start) {
        mpsx_cpu_load_floats(values, &line, piece_length(at, start));
        at->buffered_start = start;
    }
    return values;
}

static const float *read_parameter(const mpsx_view *view, const row *at, int64_t start,
                                   float *buffer) {
    if (!view->memory) {
        return NULL;
    }
    mpsx_cpu_line line = mpsx_cpu_line_from(mpsx_cpu_view_row(view, 0), start);
    return mpsx_cpu_read_floats(&line, piece_length(at, start), buffer);
}

static void normalize(const mpsx_row_command *command, bool is_centered, row *at) {
    double sum = 0, deviations[2] = {0, 0};
    for (int64_t start = 0; is_centered && start < at->length; start += PIECE) {
        sum += mpsx_cpu_isa.sum(read_piece(at, start), piece_length(at, start));
    }
    float mean = (float)(sum / (double)at->length);
    for (int64_t start = 0; start < at->length; start += PIECE) {
        mpsx_cpu_isa.sum_deviations(deviations, read_piece(at, start), mean,
                                    piece_length(at, start));
    }
    /* The rounding error of `mean` can exceed the row's whole spread, so it is measured too. */
    double correction = is_centered ? deviations[0] / (double)at->length : 0;
    double variance = deviations[1] / (double)at->length - correction * correction;
    float scale = (float)(1 / sqrt((variance < 0 ? 0 : variance) + command->epsilon));
    for (int64_t start = 0; start < at->length; start += PIECE) {
        mpsx_cpu_line out = mpsx_cpu_line_from(at->out, start);
        float *results = mpsx_cpu_floats_or(&out, at->buffers[1]);
        mpsx_cpu_isa.normalize(results, read_piece(at, start), mean, (float)correction, scale,
                               read_parameter(&command->weight, at, start, at->buffers[2]),
                               read_parameter(&command->bias, at, start, at->buffers[3]),
                               piece_length(at, start));
        mpsx_cpu_write_floats(&out, results, piece_length(at, start));
    }
}

static void softmax(row *at) {
    float greatest = -INFINITY;
    for (int64_t start = 0; start < at->length; start += PIECE) {
        greatest =
            fmaxf(greatest, mpsx_cpu_isa.greatest(read_piece(at, start), piece_length(at, start)));
    }
    double sum = 0;
    for (int64_t start = 0; start < at->length; start += PIECE) {
        mpsx_cpu_line out = mpsx_cpu_line_from(at->out, start);
        sum += mpsx_cpu_isa.exponentiate(mpsx_cpu_floats_or(&out, at->buffers[1]),
                                         read_piece(at, start), greatest, piece_length(at, start));
    }
    bool kept_exponentials = at->length <= PIECE || mpsx_cpu_floats_or(&at->out, NULL);
    for (int64_t start = 0; start < at->length; start += PIECE) {
        int64_t length = piece_length(at, start);
        mpsx_cpu_line out = mpsx_cpu_line_from(at->out, start);
        float *results = mpsx_cpu_floats_or(&out, at->buffers[1]);
        if (!kept_exponentials) {
            mpsx_cpu_isa.exponentiate(results, read_piece(at, start), greatest, length);
        }
        mpsx_cpu_isa.scale_add(results, (float)(1 / sum), results, 0, NULL, length);
        mpsx_cpu_write_floats(&out, results, length);
    }
}

static void argmax(row *at) {
    float greatest = -INFINITY;
    int64_t best = 0;
    for (int64_t start = 0; start < at->length && !isnan(greatest); start += ARGMAX_PIECE) {
        const float *values = read_piece(at, start - start % PIECE) + start % PIECE;
        float candidate = mpsx_cpu_isa.greatest(values, mpsx_min(ARGMAX_PIECE, at->length - start));
        if (candidate > greatest || isnan(candidate)) {
            greatest = candidate;
            best = start;
        }
    }
    /* Bounded, in case another thread changes the source meanwhile. */
    const float *values = read_piece(at, best - best % PIECE) + best % PIECE;
    int64_t last = mpsx_min(best + ARGMAX_PIECE, at->length) - 1;
    for (; best < last && *values != greatest && !isnan(*values); values++) {
        best++;
    }
    mpsx_cpu_store_integers(&at->out, &best, 1);
}

static void run_some_rows(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const mpsx_command *command = argument;
    const mpsx_view *source = &command->row.source, *out = &command->row.out;
    mpsx_cpu_walk rows;
    mpsx_cpu_walk_start(&rows, source->rank - 1, source->shape, 2,
                        (const int64_t *[]){source->strides, out->strides}, begin);
    for (; begin < end; begin++, mpsx_cpu_walk_next(&rows)) {
        row at = {mpsx_cpu_view_row(source, rows.offsets[0]),
                  mpsx_cpu_view_row(out, rows.offsets[1]), mpsx_cpu_row_length(source), scratch,
                  -1};
        if (command->op == MPSX_OP_ARGMAX) {
            argmax(&at);
        } else if (command->op == MPSX_OP_SOFTMAX) {
            softmax(&at);
        } else {
            normalize(&command->row, command->op == MPSX_OP_LAYER_NORM, &at);
        }
    }
}

void mpsx_cpu_run_rows(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_view *source = &step->command->row.source;
    mpsx_cpu_parallel(context, mpsx_cpu_product_of(source->shape, source->rank - 1),
                      ROW_COST + ELEMENT_COST * (double)mpsx_cpu_row_length(source), run_some_rows,
                      step->command);
}
