#include "cpu/walk.h"

/* Long rows are shared between threads in pieces of this many elements. */
#define PIECE_LENGTH 2048
#define ROW_COST 5.0

typedef struct {
    const mpsx_view *first_view;
    const int64_t *strides[MPSX_CPU_WALK_VIEWS];
    int32_t view_count;
    int64_t length, pieces_per_row;
    mpsx_cpu_row_task *task;
    const void *argument;
} row_job;

static void run_pieces(const void *argument, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const row_job *job = argument;
    mpsx_cpu_walk row;
    mpsx_cpu_walk_start(&row, job->first_view->rank - 1, job->first_view->shape, job->view_count,
                        job->strides, begin / job->pieces_per_row);
    for (int64_t first = begin % job->pieces_per_row; begin < end; first = 0) {
        int64_t pieces = mpsx_min(end - begin, job->pieces_per_row - first);
        int64_t start = first * PIECE_LENGTH;
        job->task(job->argument, &row, start, mpsx_min(pieces * PIECE_LENGTH, job->length - start));
        mpsx_cpu_walk_next(&row);
        begin += pieces;
    }
}

void mpsx_cpu_for_rows(const mpsx_cpu_context *context, const mpsx_view *const *views,
                       int32_t view_count, double element_cost, mpsx_cpu_row_task *task,
                       const void *argument) {
    int64_t length = mpsx_cpu_row_length(views[0]);
    row_job job = {
        .first_view = views[0],
        .view_count = view_count,
        .length = length,
        .pieces_per_row = mpsx_divide_up(length, PIECE_LENGTH),
        .task = task,
        .argument = argument,
    };
    for (int32_t view = 0; view < view_count; view++) {
        job.strides[view] = views[view]->strides;
    }
    int64_t rows = mpsx_cpu_product_of(views[0]->shape, views[0]->rank - 1);
    double piece_cost = ROW_COST + element_cost * (double)length / (double)job.pieces_per_row;
    mpsx_cpu_parallel(context, rows * job.pieces_per_row, piece_cost, run_pieces, &job);
}
