/* A convolution as the product of its weights and its windows, summed over the taps of every input
 * channel. One side is packed into panels. The other is read where it lies, through tables of
 * offsets, so windows are never copied out. */
#include "cpu/ops/windows/windows.h"

#define DEPTH 256
#define MOST_ROWS 480
#define MOST_COLUMNS 128
#define FEWEST_ROWS 48
/* This many rows are stored as soon as they are done, while they are still in cache. */
#define FINISHED_ROWS 96
#define TASKS_PER_THREAD 3

typedef struct {
    const mpsx_convolution_command *convolution;
    bool packs_pixels; /* and so pixels are the columns, and channels the rows */
    int64_t pixels, channels, depth;
    int64_t block_pixels, block_channels, pixel_blocks, channel_blocks;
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

static void find_pixels(side *pixels, const product *job, int64_t group, int64_t first) {
    const mpsx_convolution_command *convolution = job->convolution;
    const mpsx_view *source = pixels->view = &convolution->source;
    const mpsx_taps *taps = &convolution->taps;
    int64_t count = pixels->count = mpsx_min(job->block_pixels, job->pixels - first);
    pixels->first = group * convolution->weight.shape[2] * source->strides[CHANNEL_AXIS] -
                    taps->before[0] * source->strides[ROW_AXIS] -
                    taps->before[1] * source->strides[COLUMN_AXIS];
    list_pixels(pixels->factor, job, source, taps->stride, first, count);
    list_pixels(pixels->out, job, &convolution->out, (int64_t[]){1, 1}, first, count);
    list_pixels(pixels->residual, job, &convolution->residual, (int64_t[]){1, 1}, first, count);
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

static void finish_rows(const product *job, const workspace *own, const side *rows,
                        const side *columns, const mpsx_cpu_panels *sums, int64_t top) {
    const mpsx_convolution_command *convolution = job->convolution;
    if (convolution->residual.memory) {
        mpsx_cpu_gathered residual = mpsx_cpu_gather_view(&convolution->residual, 0,
                                                          rows->residual + top, columns->residual);
        mpsx_cpu_isa.load_gathered(sums, &residual, true);
    }
    mpsx_cpu_finish finish = {.rectifies = convolution->rectify};
    if (convolution->bias.memory) {
        finish.row_addends = job->packs_pixels ? own->bias + top : NULL;
        finish.column_addends = job->packs_pixels ? NULL : own->bias;
    }
    mpsx_cpu_gathered out =
        mpsx_cpu_gather_view(&convolution->out, 0, rows->out + top, columns->out);
    mpsx_cpu_isa.store_gathered(&out, sums, &finish);
}

static void multiply_block(const product *job, workspace *own) {
    const side *rows = job->packs_pixels ? &own->channels : &own->pixels;
    const side *columns = job->packs_pixels ? &own->pixels : &own->channels;
    int64_t width = mpsx_cpu_isa.gathered_columns;
    int64_t most = mpsx_round_up(mpsx_divide_up(job->depth, mpsx_divide_up(job->depth, DEPTH)), 16);
    for (int64_t done = 0; done < job->depth; done += most) {
        int64_t depth = mpsx_min(most, job->depth - done);
        list_positions(own->pixels.depth, job->depth_shape, job->source_depth_strides, done, depth);
        list_positions(own->channels.depth, job->depth_shape, job->weight_depth_strides, done,
                       depth);
        mpsx_cpu_panels packed = {own->packed, depth, columns->count, width, width * depth};
        if (columns->count % width != 0) {
            memset(own->packed + columns->count / width * packed.stride, 0,
                   (size_t)packed.stride * sizeof(float));
        }
        mpsx_cpu_gathered right =
            mpsx_cpu_gather_view(columns->view, columns->first, columns->depth, columns->factor);
        mpsx_cpu_isa.load_gathered(&packed, &right, false);
        for (int64_t top = 0, count; top < rows->count; top += count) {
            count = rows->count - top < FINISHED_ROWS + 8 ? rows->count - top : FINISHED_ROWS;
            /* Sums that are finished at once can share their memory. */
            bool is_only = depth == job->depth;
            mpsx_cpu_panels sums = {own->sums + (is_only ? 0 : top * width), count, columns->count,
                                    width, width * ((is_only ? count : rows->count) | 1)};
            mpsx_cpu_gathered left =
                mpsx_cpu_gather_view(rows->view, rows->first, rows->factor + top, rows->depth);
            mpsx_cpu_isa.multiply_gathered(&sums, &left, &packed, done > 0);
            if (done + depth == job->depth) {
                finish_rows(job, own, rows, columns, &sums, top);
            }
        }
    }
}

static void multiply_blocks(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const product *job = argument;
    workspace *own = scratch;
    for (int64_t block = begin; block < end; block++) {
        int64_t rest = block / job->channel_blocks, group = rest / job->pixel_blocks;
        if (block == begin || block % job->channel_blocks == 0) {
            find_pixels(&own->pixels, job, group, rest % job->pixel_blocks * job->block_pixels);
        }
        find_channels(own, job, group, block % job->channel_blocks * job->block_channels);
        multiply_block(job, own);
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

/* The size of equal blocks that are multiples of `step`, and no larger than `most`. */
static int64_t even_blocks(int64_t count, int64_t most, int64_t step) {
    return mpsx_round_up(mpsx_divide_up(count, mpsx_divide_up(count, most)), step);
}

/* Blocks are as large as leaves every thread some. */
static void choose_blocks(product *job, int64_t groups, int32_t threads) {
    int64_t rows = job->packs_pixels ? job->channels : job->pixels;
    int64_t columns = job->packs_pixels ? job->pixels : job->channels;
    int64_t width = mpsx_cpu_isa.gathered_columns;
    int64_t block_rows = even_blocks(rows, MOST_ROWS, FEWEST_ROWS / 2);
    int64_t block_columns = even_blocks(columns, MOST_COLUMNS, width);
    while (threads > 1 &&
           groups * mpsx_divide_up(rows, block_rows) * mpsx_divide_up(columns, block_columns) <
               TASKS_PER_THREAD * threads) {
        if (block_columns > width && block_rows <= 4 * block_columns) {
            block_columns = mpsx_round_up(block_columns / 2, width);
        } else if (block_rows >= 2 * FEWEST_ROWS) {
            block_rows = mpsx_round_up(block_rows / 2, FEWEST_ROWS / 2);
        } else {
            break;
        }
    }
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
        .pixels = out[IMAGE_AXIS] * out[ROW_AXIS] * out[COLUMN_AXIS],
        .channels = weight[1],
        .depth = mpsx_shape_size(3, weight + 2),
    };
    order_depth(&job);
    choose_blocks(&job, weight[0], mpsx_cpu_width(context));
    int64_t blocks = weight[0] * job.pixel_blocks * job.channel_blocks;
    double cost = MPSX_CPU_MULTIPLY_ADD_COST * mpsx_convolution_terms(convolution) +
                  4 * MPSX_CPU_BYTE_COST * (double)mpsx_view_size(&convolution->out);
    mpsx_cpu_parallel(context, blocks, cost / (double)blocks, multiply_blocks, &job);
}
