/* Max and average pooling. Contiguous channels are read where they lie. Other layouts go the way of
 * a depthwise convolution, which copies patches so that they are. */
#include "cpu/ops/windows/windows.h"

/* Threads share a pixel's channels in groups of this many. */
#define CHANNEL_GROUP 64

typedef struct {
    const mpsx_pooling_command *pooling;
    int64_t blocks;         /* of channels */
    mpsx_cpu_span interior; /* the columns of windows that meet no padding */
} pixels_job;

static int64_t first_channel(const pixels_job *job, int64_t block) {
    int64_t channels = job->pooling->out.shape[CHANNEL_AXIS];
    return block == job->blocks ? channels
                                : channels / CHANNEL_GROUP * block / job->blocks * CHANNEL_GROUP;
}

/* Describes a window's taps along one axis, and returns the offset of the first in the source. */
static int64_t set_taps(mpsx_cpu_pooled_pixels *run, const mpsx_pooling_command *pooling,
                        int32_t axis, int64_t window) {
    int64_t origin = window * pooling->taps.stride[axis] - pooling->taps.before[axis];
    int64_t dilation = pooling->taps.dilation[axis];
    int64_t stride = pooling->source.strides[ROW_AXIS + axis];
    mpsx_cpu_span inside = mpsx_cpu_steps_within(origin, dilation, pooling->size[axis], 0,
                                                 pooling->source.shape[ROW_AXIS + axis]);
    run->taps[axis] = inside.end - inside.begin;
    run->tap_strides[axis] = run->taps[axis] > 1 ? dilation * stride : 0;
    run->divisor *= mpsx_cpu_counted_taps(pooling, axis, window);
    return run->taps[axis] > 0 ? (origin + inside.begin * dilation) * stride : 0;
}

/* An item is one block of channels of one result. A row's results follow one another. */
static void pool_items(const void *argument, int64_t begin, int64_t end, void *scratch) {
    (void)scratch;
    const pixels_job *job = argument;
    const mpsx_pooling_command *pooling = job->pooling;
    const mpsx_view *source = &pooling->source, *out = &pooling->out;
    const int64_t rows = out->shape[ROW_AXIS], columns = out->shape[COLUMN_AXIS];
    mpsx_cpu_pooled_pixels run = {.dtype = out->dtype,
                                  .out_stride = out->strides[COLUMN_AXIS],
                                  .takes_greatest = pooling->takes_greatest};
    for (; begin < end; begin += run.count) {
        int64_t column = begin % columns, line = begin / columns / job->blocks;
        int64_t block = begin / columns % job->blocks, channel = first_channel(job, block);
        int64_t image = line / rows, row = line % rows;
        bool is_interior = column >= job->interior.begin && column < job->interior.end;
        run.count = is_interior ? mpsx_min(job->interior.end - column, end - begin) : 1;
        run.source_stride =
            run.count > 1 ? pooling->taps.stride[1] * source->strides[COLUMN_AXIS] : 0;
        run.channels = first_channel(job, block + 1) - channel;
        run.divisor = 1;
        int64_t from = image * source->strides[IMAGE_AXIS] + set_taps(&run, pooling, 0, row);
        from += set_taps(&run, pooling, 1, column);
        int64_t to = image * out->strides[IMAGE_AXIS] + row * out->strides[ROW_AXIS] +
                     column * run.out_stride;
        run.source = mpsx_view_address(source) + (from + channel) * mpsx_item_size(run.dtype);
        run.out = mpsx_view_address(out) + (to + channel) * mpsx_item_size(run.dtype);
        mpsx_cpu_isa.pool_pixels(&run);
    }
}

static void pool_channels_last(const mpsx_pooling_command *pooling,
                               const mpsx_cpu_context *context) {
    const mpsx_taps *taps = &pooling->taps;
    int64_t channels = pooling->out.shape[CHANNEL_AXIS];
    int64_t pixels = mpsx_view_size(&pooling->out) / channels;
    pixels_job job = {
        pooling,
        mpsx_max(mpsx_min(mpsx_cpu_width(context) / pixels, channels / CHANNEL_GROUP), 1),
        mpsx_cpu_steps_within(-taps->before[1], taps->stride[1], pooling->out.shape[COLUMN_AXIS], 0,
                              pooling->source.shape[COLUMN_AXIS] -
                                  (pooling->size[1] - 1) * taps->dilation[1]),
    };
    double each =
        2 * MPSX_CPU_BYTE_COST * (1 + (double)pooling->size[0] * (double)pooling->size[1]);
    mpsx_cpu_parallel(context, pixels * job.blocks, each * (double)(channels / job.blocks),
                      pool_items, &job);
}

void mpsx_cpu_run_pooling(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_pooling_command *pooling = &step->command->pooling;
    const mpsx_view *source = &pooling->source, *out = &pooling->out;
    if (source->strides[CHANNEL_AXIS] == 1 && out->strides[CHANNEL_AXIS] == 1 &&
        source->dtype == out->dtype && out->shape[CHANNEL_AXIS] >= mpsx_cpu_isa.lanes) {
        pool_channels_last(pooling, context);
        return;
    }
    mpsx_convolution_command images = {.source = *source, .out = *out, .taps = pooling->taps};
    mpsx_cpu_join_windows(&images, pooling, context);
}
