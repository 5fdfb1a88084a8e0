/* Copies and casts. */
#include "cpu/access/line.h"
#include "cpu/ops/step.h"

/* A transposing copy goes tile by tile, so that it uses all of each cache line that it reads. */
#define TILE 64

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

    bool moves_words = out->dtype == source->dtype && mpsx_bits(out->dtype) == 32;
    bool widens = out->dtype == MPSX_FLOAT32 && mpsx_is_float(source->dtype);
    if ((moves_words || widens) && to.stride == 1 && source->strides[axis] == 1) {
        mpsx_cpu_isa.load_columns((float *)mpsx_cpu_line_address(&to), out->strides[axis],
                                  mpsx_cpu_line_address(&from), from.stride,
                                  widens ? source->dtype : MPSX_FLOAT32, rows, columns);
        return;
    }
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

static void convert(const mpsx_copy_command *copy, const mpsx_cpu_context *context) {
    mpsx_view source = copy->source;
    mpsx_node nodes[] = {{MPSX_NODE_SOURCE, source.dtype, 0, {0}},
                         {MPSX_NODE_CONVERT, copy->out.dtype, 1, {0}}};
    mpsx_cpu_map(
        &(mpsx_expression_command){copy->out, &source, nodes, .source_count = 1, .node_count = 2},
        context);
}

void mpsx_cpu_copy(const mpsx_copy_command *copy, const mpsx_cpu_context *context) {
    mpsx_dtype from = copy->source.dtype, to = copy->out.dtype;
    if (from != to && !mpsx_is_4bit(from) && !mpsx_is_4bit(to) &&
        !(mpsx_is_float(from) && mpsx_is_float(to))) {
        convert(copy, context);
        return;
    }
    int32_t bytes = mpsx_item_size(copy->source.dtype) + mpsx_item_size(copy->out.dtype);
    double cost = MPSX_CPU_BYTE_COST * bytes / 4;
    int32_t axis = mpsx_cpu_densest_axis(&copy->source);
    if (axis != copy->out.rank - 1) {
        copy_in_tiles(copy, axis, 4 * cost, context);
    } else {
        mpsx_cpu_for_rows(context, (const mpsx_view *[]){&copy->out, &copy->source}, 2, cost,
                          copy_row, copy);
    }
}

void mpsx_cpu_run_copy(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    mpsx_cpu_copy(&step->command->copy, context);
}
