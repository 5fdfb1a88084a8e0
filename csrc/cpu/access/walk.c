#include "cpu/access/walk.h"

#include <stdlib.h>

/* Long rows are shared between threads in pieces of this many elements. */
#define PIECE_LENGTH 2048
#define LARGEST_CACHED_SIZE (24 << 20)
#define SHORTEST_UNCACHED_ROW_SIZE 256
#define ROW_COST 15.0
#define SHORTEST_LONG_AXIS 8
#define STRIP_STEP 16

typedef struct {
    const mpsx_view *first_view;
    const int64_t *strides[MPSX_CPU_WALK_VIEWS];
    int32_t view_count;
    bool outgrows_cache;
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
    row.outgrows_cache = job->outgrows_cache;
    for (int64_t first = begin % job->pieces_per_row; begin < end; first = 0) {
        int64_t pieces = mpsx_min(end - begin, job->pieces_per_row - first);
        int64_t start = first * PIECE_LENGTH;
        job->task(job->argument, &row, start, mpsx_min(pieces * PIECE_LENGTH, job->length - start));
        mpsx_cpu_walk_next(&row);
        begin += pieces;
    }
    if (job->outgrows_cache) {
        mpsx_cpu_finish_streaming();
    }
}

bool mpsx_cpu_outgrows_cache(const mpsx_view *view) {
    int32_t size = mpsx_item_size(view->dtype);
    return mpsx_view_size(view) * size > LARGEST_CACHED_SIZE &&
           mpsx_cpu_row_length(view) * size >= SHORTEST_UNCACHED_ROW_SIZE &&
           mpsx_cpu_view_row(view, 0).stride == 1;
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
    int64_t rows = mpsx_shape_size(views[0]->rank - 1, views[0]->shape);
    job.outgrows_cache = mpsx_cpu_outgrows_cache(views[0]);
    double piece_cost = ROW_COST + element_cost * (double)length / (double)job.pieces_per_row;
    mpsx_cpu_parallel(context, rows * job.pieces_per_row, piece_cost, run_pieces, &job);
}

int32_t mpsx_cpu_densest_axis(const mpsx_view *view) {
    int32_t densest = view->rank - 1;
    for (int32_t axis = 0; axis < view->rank - 1; axis++) {
        int64_t stride = llabs(view->strides[axis]);
        if (view->shape[axis] >= SHORTEST_LONG_AXIS && stride != 0 &&
            stride < llabs(view->strides[densest])) {
            densest = axis;
        }
    }
    return densest;
}

bool mpsx_cpu_find_strips(mpsx_cpu_strips *strips, const mpsx_view *source, const mpsx_view *out,
                          int64_t long_row, int64_t most_width, const mpsx_cpu_context *context) {
    int32_t last = source->rank - 1, best = -1;
    for (int32_t axis = 0; axis < last; axis++) {
        if (source->shape[axis] >= SHORTEST_LONG_AXIS &&
            (best < 0 || llabs(source->strides[axis]) < llabs(source->strides[best]))) {
            best = axis;
        }
    }
    if (best < 0 || (source->shape[last] >= long_row &&
                     (source->strides[best] == 0 ||
                      llabs(source->strides[best]) >= llabs(source->strides[last])))) {
        return false;
    }
    int64_t share = mpsx_shape_size(last, source->shape) / mpsx_cpu_width(context);
    mpsx_cpu_cut_strips(strips, source, out, best,
                        mpsx_min(most_width, mpsx_round_up(mpsx_max(share, 1), STRIP_STEP)));
    return true;
}

void mpsx_cpu_cut_strips(mpsx_cpu_strips *strips, const mpsx_view *source, const mpsx_view *out,
                         int32_t across, int64_t width) {
    int32_t last = source->rank - 1;
    strips->axis = across;
    strips->rank = last;
    strips->neighbours = source->shape[across];
    strips->width = width;
    for (int32_t axis = 0; axis < last; axis++) {
        int64_t step = axis == across ? strips->width : 1;
        strips->shape[axis] = mpsx_divide_up(source->shape[axis], step);
        strips->strides[0][axis] = source->strides[axis] * step;
        strips->strides[1][axis] = out->strides[axis] * step;
    }
    strips->count = mpsx_shape_size(last, strips->shape);
}
