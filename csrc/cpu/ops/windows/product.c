/* A convolution as the product of its weights and its windows, summed over the taps of every input
 * channel. One side is packed into panels. The other is read where it lies, through tables of
 * offsets, so windows are never copied out. */
#include <math.h>

#include "cpu/ops/windows/windows.h"

#define DEPTH 256
#define MOST_ROWS 480
#define MOST_COLUMNS 128
#define TILE_ROWS 6
/* A strip of so many rows is stored as soon as it is done. */
#define STRIP_ROWS 48
#define CACHE_LINE 64
#define FASTEST_PACE 4
/* What a block takes, in multiply-adds of whole vectors: to start, and for each element that it
 * packs or fetches from another core. */
#define BLOCK_COST 2000.0
#define PACKING_COST 1.5
#define FETCHING_COST 0.5
/* Threads run at uneven speeds, so about this much of a block is left over at the end. */
#define LEFT_OVER 0.25
#define MOST_BLOCKS_PER_THREAD 8

typedef struct {
    const mpsx_convolution_command *convolution;
    bool packs_pixels; /* and so pixels are the columns, and channels the rows */
    bool looks_ahead;  /* a thread has several blocks, so it prefetches for the next */
    /* Where the groups of a pixel share cache lines, a thread goes through them in turn. */
    bool interleaves_groups;
    int64_t groups, pixels, channels, depth;
    int64_t block_pixels, block_channels, block_depth, pixel_blocks, channel_blocks;
    /* A sum runs over three axes, in the order in which the weights lie. */
    int64_t depth_shape[3], source_depth_strides[3], weight_depth_strides[3];
} product;

/* The offsets of a block's pixels, or of its channels. */
typedef struct {
    int64_t count;
    int64_t factor[MOST_ROWS], depth[DEPTH], out[MOST_ROWS], residual[MOST_ROWS];
    const mpsx_view *view; /* of the factor */
    int64_t first;         /* in that view */
} side;

typedef struct {
    _Alignas(64) float packed[MOST_COLUMNS * DEPTH], sums[MOST_COLUMNS * (MOST_ROWS + 1)];
    side pixels, channels;
    float bias[MOST_ROWS];
    int64_t next_depth[DEPTH];
    mpsx_cpu_wanted_lines wanted;
} workspace;
_Static_assert(sizeof(workspace) <= MPSX_CPU_TASK_SCRATCH_SIZE, "it is a task's scratch");

/* Lists positions of three axes, from number `first` on. */
static void list_positions(int64_t *offsets, const int64_t shape[3], const int64_t strides[3],
                           int64_t first, int64_t count) {
    int64_t column = first % shape[2], row = first / shape[2] % shape[1];
    int64_t plane = first / shape[2] / shape[1];
    if (shape[2] < 8) {
        for (int64_t index = 0; index < count; index++) {
            offsets[index] = plane * strides[0] + row * strides[1] + column * strides[2];
            if (++column == shape[2]) {
                column = 0;
                row = row + 1 == shape[1] ? 0 : row + 1;
                plane += row == 0;
            }
        }
        return;
    }
    for (int64_t done = 0, some; done < count; done += some, column = 0) {
        some = mpsx_min(count - done, shape[2] - column);
        mpsx_cpu_list_offsets(offsets + done,
                              plane * strides[0] + row * strides[1] + column * strides[2],
                              strides[2], some);
        row = row + 1 == shape[1] ? 0 : row + 1;
        plane += row == 0;
    }
}

static void list_pixels(int64_t *offsets, const product *job, const mpsx_view *view,
                        const int64_t steps[2], int64_t first, int64_t count) {
    const int64_t *out = job->convolution->out.shape, *own = view->strides;
    if (view->memory) {
        list_positions(
            offsets, (int64_t[]){out[IMAGE_AXIS], out[ROW_AXIS], out[COLUMN_AXIS]},
            (int64_t[]){own[IMAGE_AXIS], own[ROW_AXIS] * steps[0], own[COLUMN_AXIS] * steps[1]},
            first, count);
    }
}

static void find_pixels(side *pixels, const product *job, int64_t first) {
    const mpsx_convolution_command *convolution = job->convolution;
    int64_t count = pixels->count = mpsx_min(job->block_pixels, job->pixels - first);
    pixels->view = &convolution->source;
    list_pixels(pixels->factor, job, pixels->view, convolution->taps.stride, first, count);
    list_pixels(pixels->out, job, &convolution->out, (int64_t[]){1, 1}, first, count);
    list_pixels(pixels->residual, job, &convolution->residual, (int64_t[]){1, 1}, first, count);
}

/* Where a group's first window starts in the source. */
static int64_t first_input(const mpsx_convolution_command *convolution, int64_t group) {
    const int64_t *strides = convolution->source.strides, *before = convolution->taps.before;
    return group * convolution->weight.shape[2] * strides[CHANNEL_AXIS] -
           before[0] * strides[ROW_AXIS] - before[1] * strides[COLUMN_AXIS];
}

static void find_channels(workspace *own, const product *job, int64_t group, int64_t first) {
    const mpsx_convolution_command *convolution = job->convolution;
    side *channels = &own->channels;
    const mpsx_view *weight = channels->view = &convolution->weight;
    int64_t count = channels->count = mpsx_min(job->block_channels, job->channels - first);
    channels->first = group * weight->strides[0] + first * weight->strides[1];
    mpsx_cpu_list_offsets(channels->factor, 0, weight->strides[1], count);
    first += group * job->channels;
    int64_t step = convolution->out.strides[CHANNEL_AXIS];
    mpsx_cpu_list_offsets(channels->out, first * step, step, count);
    if (convolution->residual.memory) {
        step = convolution->residual.strides[CHANNEL_AXIS];
        mpsx_cpu_list_offsets(channels->residual, first * step, step, count);
    }
    if (convolution->bias.memory) {
        mpsx_cpu_line bias = mpsx_cpu_row_from(&convolution->bias, 0, first);
        mpsx_cpu_load_floats(own->bias, &bias, count);
    }
}

/* Lists the lines of a matrix that has contiguous rows or columns, with the first on top. */
static void want_matrix(mpsx_cpu_wanted_lines *wanted, mpsx_cpu_gathered matrix, int64_t rows,
                        int64_t columns) {
    bool by_rows = matrix.columns[columns - 1] - matrix.columns[0] == columns - 1;
    if (!by_rows && matrix.rows[rows - 1] - matrix.rows[0] != rows - 1) {
        return;
    }
    const int64_t *starts = by_rows ? matrix.rows : matrix.columns;
    int64_t size = mpsx_item_size(matrix.dtype), length = (by_rows ? columns : rows) * size;
    int64_t first = by_rows ? matrix.columns[0] : matrix.rows[0], count = 0;
    for (int64_t run = (by_rows ? rows : columns) - 1; run >= 0; run--) {
        uintptr_t start = (uintptr_t)(matrix.address + (first + starts[run]) * size);
        int64_t lines = mpsx_min(mpsx_divide_up((int64_t)(start % CACHE_LINE) + length, CACHE_LINE),
                                 (int64_t)MPSX_COUNT_OF(wanted->lines) - count);
        while (lines-- > 0) {
            wanted->lines[count++] = (const char *)(start + (uintptr_t)lines * CACHE_LINE);
        }
    }
    wanted->count = count;
}

/* A last panel that is not full is narrower. */
static void pack(mpsx_cpu_panels panels, mpsx_cpu_gathered matrix) {
    int64_t rest = panels.columns % panels.width;
    panels.columns -= rest;
    mpsx_cpu_isa.load_gathered(&panels, &matrix, false);
    if (rest > 0) {
        panels.values += panels.columns / panels.width * panels.stride;
        matrix.columns += panels.columns;
        panels.columns = rest;
        panels.width = mpsx_round_up(rest, mpsx_cpu_isa.lanes);
        mpsx_cpu_isa.load_gathered(&panels, &matrix, false);
    }
}

/* The rows from `top` on. A matrix with no address stays so. */
static mpsx_cpu_gathered rows_from(mpsx_cpu_gathered matrix, int64_t top) {
    if (matrix.address) {
        matrix.rows += top;
    }
    return matrix;
}

static bool takes_whole_vectors(const mpsx_cpu_gathered *matrix, int64_t columns) {
    return !matrix->address ||
           (matrix->dtype == MPSX_FLOAT32 && columns % mpsx_cpu_isa.lanes == 0 &&
            mpsx_cpu_are_adjacent(matrix->columns, columns));
}

/* `whole` is a block's product over some of the depth. */
static void multiply_strips(const mpsx_cpu_gathered_product *whole) {
    int64_t rows = whole->sums.rows, columns = whole->b.columns;
    bool stores_directly =
        takes_whole_vectors(&whole->out, columns) && takes_whole_vectors(&whole->residual, columns);
    for (int64_t top = 0, count; top < rows; top += count) {
        count = rows - top < STRIP_ROWS + 8 ? rows - top : STRIP_ROWS;
        mpsx_cpu_gathered_product strip = *whole;
        mpsx_cpu_gathered out = rows_from(whole->out, top);
        strip.sums.rows = count;
        /* Sums that are finished at once can share their memory. */
        strip.sums.values += out.address && !whole->accumulates ? 0 : top * whole->sums.width;
        strip.a = rows_from(whole->a, top);
        strip.out = stores_directly ? out : (mpsx_cpu_gathered){0};
        strip.residual = rows_from(whole->residual, top);
        strip.finish.row_addends =
            whole->finish.row_addends ? whole->finish.row_addends + top : NULL;
        mpsx_cpu_isa.multiply_gathered(&strip);
        if (out.address && !stores_directly) {
            if (strip.residual.address) {
                mpsx_cpu_isa.load_gathered(&strip.sums, &strip.residual, true);
            }
            mpsx_cpu_isa.store_gathered(&out, &strip.sums, &strip.finish);
        }
    }
}

/* Asks for what will be packed next: the block's depth from `first` on, or once that is all done,
 * the first of the weights of `next_channels` more channels. */
static void want_next(const product *job, workspace *own, int64_t first, int64_t next_channels) {
    const side *columns = job->packs_pixels ? &own->pixels : &own->channels;
    int64_t offset = columns->first, count = columns->count;
    own->wanted.count = 0;
    if (first == job->depth) {
        if (next_channels <= 0 || job->packs_pixels || !job->looks_ahead) {
            return;
        }
        offset += count * job->convolution->weight.strides[1];
        count = mpsx_min(count, next_channels);
        first = 0;
    }
    int64_t depth = mpsx_min(job->block_depth, job->depth - first);
    list_positions(own->next_depth, job->depth_shape,
                   job->packs_pixels ? job->source_depth_strides : job->weight_depth_strides, first,
                   depth);
    want_matrix(&own->wanted,
                mpsx_cpu_gather_view(columns->view, offset, own->next_depth, columns->factor),
                depth, count);
}

static void multiply_block(const product *job, workspace *own, int64_t next_channels) {
    const mpsx_convolution_command *convolution = job->convolution;
    const side *rows = job->packs_pixels ? &own->channels : &own->pixels;
    const side *columns = job->packs_pixels ? &own->pixels : &own->channels;
    int64_t width = mpsx_cpu_isa.gathered_columns;
    int64_t tiles = mpsx_divide_up(rows->count, TILE_ROWS) * mpsx_divide_up(columns->count, width);
    mpsx_cpu_gathered_product part = {
        .sums = {own->sums, rows->count, columns->count, width, width * (rows->count | 1)},
        .a = mpsx_cpu_gather_view(rows->view, rows->first, rows->factor, rows->depth),
        .finish.rectifies = convolution->rectify,
        .wanted = &own->wanted,
    };
    if (convolution->bias.memory) {
        *(job->packs_pixels ? &part.finish.row_addends : &part.finish.column_addends) = own->bias;
    }
    for (int64_t done = 0, depth; done < job->depth; done += depth) {
        depth = mpsx_min(job->block_depth, job->depth - done);
        list_positions(own->pixels.depth, job->depth_shape, job->source_depth_strides, done, depth);
        list_positions(own->channels.depth, job->depth_shape, job->weight_depth_strides, done,
                       depth);
        part.b = (mpsx_cpu_panels){own->packed, depth, columns->count, width, width * depth};
        part.accumulates = done > 0;
        pack(part.b,
             mpsx_cpu_gather_view(columns->view, columns->first, columns->depth, columns->factor));
        if (done + depth == job->depth) {
            part.out = mpsx_cpu_gather_view(&convolution->out, 0, rows->out, columns->out);
            if (convolution->residual.memory) {
                part.residual = mpsx_cpu_gather_view(&convolution->residual, 0, rows->residual,
                                                     columns->residual);
            }
        }
        want_next(job, own, done + depth, next_channels);
        own->wanted.pace = mpsx_min(
            mpsx_divide_up(own->wanted.count * MPSX_CPU_PACED_STEPS, tiles * depth), FASTEST_PACE);
        multiply_strips(&part);
    }
}

static void multiply_blocks(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const product *job = argument;
    workspace *own = scratch;
    for (int64_t block = begin, listed = -1; block < end; block++) {
        int64_t rest = block / job->channel_blocks;
        int64_t group = job->interleaves_groups ? rest % job->groups : rest / job->pixel_blocks;
        int64_t pixels = job->interleaves_groups ? rest / job->groups : rest % job->pixel_blocks;
        int64_t channel = block % job->channel_blocks * job->block_channels;
        if (pixels != listed) {
            find_pixels(&own->pixels, job, pixels * job->block_pixels);
            listed = pixels;
        }
        own->pixels.first = first_input(job->convolution, group);
        find_channels(own, job, group, channel);
        multiply_block(job, own, job->channels - channel - own->channels.count);
    }
}

/* Neighbouring pixels fill vectors well if rows are whole planes, or long. It spares transposing
 * the weights and the result, but copies each pixel once for each tap. */
bool mpsx_cpu_packs_pixels(const mpsx_convolution_command *convolution) {
    const mpsx_view *source = &convolution->source, *weight = &convolution->weight;
    const int64_t *out = convolution->out.shape;
    int64_t lanes = mpsx_cpu_isa.lanes;
    if (weight->dtype != MPSX_FLOAT32 ||
        source->strides[COLUMN_AXIS] * convolution->taps.stride[1] != 1) {
        return false;
    }
    bool is_flat = source->strides[ROW_AXIS] * convolution->taps.stride[0] == out[COLUMN_AXIS];
    int64_t run = is_flat ? out[ROW_AXIS] * out[COLUMN_AXIS] : out[COLUMN_AXIS];
    return run >= 4 * lanes &&
           (weight->shape[3] * weight->shape[4] == 1 || weight->shape[1] < lanes);
}

static void order_depth(product *job) {
    const mpsx_convolution_command *convolution = job->convolution;
    const int64_t *shape = convolution->weight.shape + 2,
                  *strides = convolution->weight.strides + 2;
    int64_t spacings[3];
    for (int32_t axis = 0; axis < 3; axis++) {
        spacings[axis] = shape[axis] == 1 ? INT64_MAX : llabs(strides[axis]);
    }
    for (int32_t axis = 0; axis < 3; axis++) {
        int32_t place = 0;
        for (int32_t other = 0; other < 3; other++) {
            place +=
                other < axis ? spacings[other] >= spacings[axis] : spacings[other] > spacings[axis];
        }
        job->depth_shape[place] = shape[axis];
        job->weight_depth_strides[place] = strides[axis];
        job->source_depth_strides[place] = convolution->source.strides[CHANNEL_AXIS + axis] *
                                           (axis > 0 ? convolution->taps.dilation[axis - 1] : 1);
    }
}

/* Small blocks share the work more evenly, but each packs its columns and fetches its rows anew. */
static double estimate_time(const product *job, int64_t blocks, int64_t height, int64_t width,
                            int64_t threads) {
    int64_t lanes = mpsx_cpu_isa.lanes;
    int64_t row_size = job->packs_pixels ? job->depth : job->convolution->weight.shape[2];
    double each = BLOCK_COST + FETCHING_COST * (double)(height * row_size) +
                  (double)(width * job->depth) * (PACKING_COST + (double)height / (double)lanes);
    return each * ((double)mpsx_divide_up(blocks, threads) + (threads > 1 ? LEFT_OVER : 0));
}

/* The size of equal blocks that are multiples of `step`, and no larger than `most`. */
static int64_t even_blocks(int64_t count, int64_t most, int64_t step) {
    return mpsx_round_up(mpsx_divide_up(count, mpsx_divide_up(count, most)), step);
}

static void choose_blocks(product *job, int64_t threads) {
    int64_t rows = job->packs_pixels ? job->channels : job->pixels;
    int64_t columns = job->packs_pixels ? job->pixels : job->channels;
    int64_t lanes = mpsx_cpu_isa.lanes, block_rows = 0, block_columns = 0;
    int64_t fewest = mpsx_divide_up(rows, MOST_ROWS);
    double least = INFINITY;
    for (int64_t most = MOST_COLUMNS; most >= 2 * lanes; most /= 2) {
        int64_t width = even_blocks(columns, most, mpsx_min(most, mpsx_cpu_isa.gathered_columns));
        int64_t across = job->groups * mpsx_divide_up(columns, width);
        int64_t last =
            mpsx_min(fewest + 4 * threads - 1, MOST_BLOCKS_PER_THREAD * threads / across);
        for (int64_t down = fewest; down <= mpsx_max(last, fewest); down++) {
            int64_t height = mpsx_round_up(mpsx_divide_up(rows, down), 2);
            double time = estimate_time(job, across * mpsx_divide_up(rows, height), height,
                                        mpsx_min(width, mpsx_round_up(columns, lanes)), threads);
            if (time < least) {
                least = time;
                block_rows = height;
                block_columns = width;
            }
        }
    }
    job->block_depth = even_blocks(job->depth, DEPTH, 16);
    job->block_pixels = job->packs_pixels ? block_columns : block_rows;
    job->block_channels = job->packs_pixels ? block_rows : block_columns;
    job->pixel_blocks = mpsx_divide_up(job->pixels, job->block_pixels);
    job->channel_blocks = mpsx_divide_up(job->channels, job->block_channels);
}

void mpsx_cpu_multiply_windows(const mpsx_convolution_command *convolution,
                               const mpsx_cpu_context *context) {
    const int64_t *weight = convolution->weight.shape, *out = convolution->out.shape;
    product job = {
        .convolution = convolution,
        .packs_pixels = mpsx_cpu_packs_pixels(convolution),
        .interleaves_groups = mpsx_cpu_is_channels_last(&convolution->out),
        .groups = weight[0],
        .pixels = out[IMAGE_AXIS] * out[ROW_AXIS] * out[COLUMN_AXIS],
        .channels = weight[1],
        .depth = mpsx_shape_size(3, weight + 2),
    };
    order_depth(&job);
    choose_blocks(&job, mpsx_cpu_width(context));
    int64_t blocks = job.groups * job.pixel_blocks * job.channel_blocks;
    job.looks_ahead = blocks >= 2 * mpsx_cpu_width(context);
    double cost = MPSX_CPU_MULTIPLY_ADD_COST * mpsx_convolution_terms(convolution) +
                  4 * MPSX_CPU_BYTE_COST * (double)mpsx_view_size(&convolution->out);
    mpsx_cpu_parallel(context, blocks, cost / (double)blocks, multiply_blocks, &job);
}
