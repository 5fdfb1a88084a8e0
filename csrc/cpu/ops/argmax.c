/* The place of each row's first maximum. */
#include <math.h>

#include "cpu/access/rows.h"
#include "cpu/ops/step.h"

#define ARGMAX_PIECE 1024

static void argmax(mpsx_cpu_row *at) {
    float greatest = -INFINITY;
    int64_t best = 0;
    for (int64_t start = 0; start < at->length && !isnan(greatest); start += ARGMAX_PIECE) {
        const float *values = mpsx_cpu_read_piece(at, start - start % MPSX_CPU_ROW_PIECE) +
                              start % MPSX_CPU_ROW_PIECE;
        float candidate = mpsx_cpu_isa.greatest(values, mpsx_min(ARGMAX_PIECE, at->length - start));
        if (candidate > greatest || isnan(candidate)) {
            greatest = candidate;
            best = start;
        }
    }
    /* Bounded, in case another thread changes the source meanwhile. */
    const float *values =
        mpsx_cpu_read_piece(at, best - best % MPSX_CPU_ROW_PIECE) + best % MPSX_CPU_ROW_PIECE;
    int64_t last = mpsx_min(best + ARGMAX_PIECE, at->length) - 1;
    for (; best < last && *values != greatest && !isnan(*values); values++) {
        best++;
    }
    mpsx_cpu_store_integers(&at->out, &best, 1);
}

void mpsx_cpu_run_argmax(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_for_whole_rows(context, &step->command->row, argmax);
}
