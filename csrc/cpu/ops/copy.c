/* Copies and casts. */
#include "cpu/access/line.h"
#include "cpu/ops/step.h"

/* A transposing copy of 4-bit elements goes tile by tile, to use all of each cache line. */
#define TILE 64
/* Many shorter rows are moved faster in blocks. */
#define LONG_ROW_BYTES 2048
#define MANY_ROWS 8

static void copy_row(const void *argument, const mpsx_cpu_walk *row, int64_t start, int64_t count) {
    const mpsx_copy_command *copy = argument;
    mpsx_cpu_line out = mpsx_cpu_out_piece(&copy->out, row, start);
    mpsx_cpu_line source = mpsx_cpu_row_from(&copy->source, row->offsets[1], start);
    if (row->outgrows_cache && row->rank > 0) {
        mpsx_cpu_copy_before(&out, &source, count,
                             MPSX_CPU_PREFETCH_ROWS * copy->source.strides[row->rank - 1]);
    } else {
        mpsx_cpu_copy_line(&out, &source, count);
    }
}

/* The copy as a grid of tiles, each of which covers part of `axis` and of the last axis. */
typedef struct {
    const mpsx_copy_command *copy;
    int32_t axis;
    int64_t shape[MPSX_MAX_RANK];
    int64_t out_strides[MPSX_MAX_RANK], source_strides[MPSX_MAX_RANK];
} tiled_copy;

static void copy_tile(const tiled_copy *job, const mpsx_cpu_walk *tile) {
    const mpsx_view *out = &job->copy->out, *source = &job->copy->source;
    int32_t axis = job->axis, last = out->rank - 1;
    int64_t rows = mpsx_min(TILE, out->shape[axis] - tile->position[axis] * TILE);
    int64_t columns = mpsx_min(TILE, out->shape[last] - tile->position[last] * TILE);
    mpsx_cpu_line to = mpsx_cpu_view_row(out, tile->offsets[0]);
    mpsx_cpu_line from = mpsx_cpu_view_row(source, tile->offsets[1]);
    for (int64_t row = 0; row < rows; row++) {
        mpsx_cpu_copy_line(&to, &from, columns);
        to.first += out->strides[axis];
        from.first += source->strides[axis];
    }
}

static void copy_tiles(const void *argument, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const tiled_copy *job = argument;
    mpsx_cpu_walk tile;
    mpsx_cpu_walk_start(&tile, job->copy->out.rank, job->shape, 2,
                        (const int64_t *[]){job->out_strides, job->source_strides}, begin);
    for (; begin < end; begin++, mpsx_cpu_walk_next(&tile)) {
        copy_tile(job, &tile);
    }
}

static void copy_in_tiles(const mpsx_copy_command *copy, int32_t tiled_axis, double element_cost,
                          const mpsx_cpu_context *context) {
    tiled_copy job = {.copy = copy, .axis = tiled_axis};
    int32_t rank = copy->out.rank;
    for (int32_t axis = 0; axis < rank; axis++) {
        int64_t step = axis == tiled_axis || axis == rank - 1 ? TILE : 1;
        job.shape[axis] = mpsx_divide_up(copy->out.shape[axis], step);
        job.out_strides[axis] = copy->out.strides[axis] * step;
        job.source_strides[axis] = copy->source.strides[axis] * step;
    }
    int64_t tiles = mpsx_shape_size(rank, job.shape);
    double cost = element_cost * (double)mpsx_view_size(&copy->out);
    mpsx_cpu_parallel(context, tiles, cost / (double)tiles, copy_tiles, &job);
}

static void copy_in_blocks(const mpsx_copy_command *copy, const mpsx_cpu_context *context) {
    mpsx_view source = copy->source;
    mpsx_node nodes[] = {{MPSX_NODE_SOURCE, source.dtype, 0, {0}},
                         {MPSX_NODE_CONVERT, copy->out.dtype, 1, {0}}};
    mpsx_cpu_map(&(mpsx_expression_command){copy->out, &source, nodes, .source_count = 1,
                                            .node_count = source.dtype == copy->out.dtype ? 1 : 2},
                 context);
}

static bool suits_rows(const mpsx_copy_command *copy) {
    const mpsx_view *source = &copy->source, *out = &copy->out;
    int64_t length = mpsx_cpu_row_length(out), step = source->strides[out->rank - 1];
    if (source->dtype != out->dtype &&
        !(mpsx_is_float(source->dtype) && mpsx_is_float(out->dtype))) {
        return false;
    }
    if (mpsx_view_size(out) < MANY_ROWS * length && (step == 1 || length < TILE)) {
        return true;
    }
    return (step == 1 && length * mpsx_item_size(out->dtype) >= LONG_ROW_BYTES) ||
           (mpsx_cpu_outgrows_cache(out) && mpsx_cpu_densest_axis(source) == out->rank - 1);
}

void mpsx_cpu_copy(const mpsx_copy_command *copy, const mpsx_cpu_context *context) {
    bool has_nibbles = mpsx_is_4bit(copy->source.dtype) || mpsx_is_4bit(copy->out.dtype);
    if (!has_nibbles && !suits_rows(copy)) {
        copy_in_blocks(copy, context);
        return;
    }
    int32_t bytes = mpsx_item_size(copy->source.dtype) + mpsx_item_size(copy->out.dtype);
    double cost = MPSX_CPU_BYTE_COST * bytes / 4;
    int32_t axis = mpsx_cpu_densest_axis(&copy->source);
    if (has_nibbles && axis != copy->out.rank - 1) {
        copy_in_tiles(copy, axis, 4 * cost, context);
    } else {
        mpsx_cpu_for_rows(context, (const mpsx_view *[]){&copy->out, &copy->source}, 2, cost,
                          copy_row, copy);
    }
}

void mpsx_cpu_run_copy(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_copy(&step->command->copy, context);
}
