/* Convolution. For the product, images are first staged: copied as float32, with their padding. */
#include "core/array/layout.h"
#include "cpu/ops/windows/windows.h"

/* Images are staged a few at a time, so that they are still in cache when they are read. */
#define STAGED_FLOATS_PER_THREAD (256 << 10)
#define LINE_FLOATS 16
#define SLICE_FLOATS 8192

/* A staged axis is the source's with its padding. Where that would be longer, it is unfolded
 * instead: one run for each tap, of what that tap meets in each window. */
typedef struct {
    int64_t runs, run_length, run_spacing, step;
} staged_axis;

static staged_axis stage_axis(const mpsx_convolution_command *convolution, int32_t axis,
                              mpsx_taps *staged) {
    int64_t windows = convolution->out.shape[ROW_AXIS + axis];
    int64_t taps = convolution->weight.shape[3 + axis];
    int64_t stride = convolution->taps.stride[axis], dilation = convolution->taps.dilation[axis];
    int64_t padded = (windows - 1) * stride + (taps - 1) * dilation + 1;
    bool unfolds = padded > windows * taps;
    staged->before[axis] = 0;
    staged->stride[axis] = unfolds ? 1 : stride;
    staged->dilation[axis] = unfolds ? windows : dilation;
    return unfolds ? (staged_axis){taps, windows, dilation, stride}
                   : (staged_axis){1, padded, 0, 1};
}

/* Lines that lie a power of two apart would drive each other out of the first-level cache. */
static int64_t uneven(int64_t floats) {
    return floats % (8 * LINE_FLOATS) == 0 ? floats + LINE_FLOATS : floats;
}

/* For one image, in no memory yet. */
static mpsx_layout staged_layout(const mpsx_view *source, const staged_axis axes[2]) {
    int64_t channels = source->shape[CHANNEL_AXIS];
    int64_t height = axes[0].runs * axes[0].run_length, width = axes[1].runs * axes[1].run_length;
    bool is_channels_last = mpsx_cpu_is_channels_last(source);
    int64_t pixel = is_channels_last ? uneven(channels) : 1;
    int64_t plane = is_channels_last ? 1 : uneven(height * width);
    return (mpsx_layout){
        .dtype = MPSX_FLOAT32,
        .rank = 4,
        .shape = {1, channels, height, width},
        .strides = {is_channels_last ? height * width * pixel : channels * plane, plane,
                    width * pixel, pixel},
    };
}

/* Images are staged in slices: some rows if they are channels-last, and else some channels. */
typedef struct {
    const mpsx_convolution_command *convolution;
    const staged_axis *axes;
    const mpsx_layout *images, *staged;
    int32_t sliced_axis;
    bool clears;
} staging;

/* Copies the runs that make up a slice of one image. */
static void stage_slice(const staging *job, int64_t image, mpsx_cpu_span slice,
                        const mpsx_cpu_context *context) {
    const staged_axis *axes = job->axes;
    for (int64_t corner = 0; corner < axes[0].runs * axes[1].runs; corner++) {
        int64_t runs[] = {corner / axes[1].runs, corner % axes[1].runs};
        mpsx_layout from = *job->images, to = *job->staged;
        for (int32_t axis = 0; axis < 2; axis++) {
            staged_axis own = axes[axis];
            int64_t first = runs[axis] * own.run_spacing - job->convolution->taps.before[axis];
            int64_t start = runs[axis] * own.run_length;
            mpsx_cpu_span inside = mpsx_cpu_steps_within(first, own.step, own.run_length, 0,
                                                         from.shape[ROW_AXIS + axis]);
            if (job->sliced_axis == ROW_AXIS + axis) {
                inside.begin = mpsx_max(inside.begin, slice.begin - start);
                inside.end = mpsx_min(inside.end, slice.end - start);
            }
            int64_t count = mpsx_max(inside.end - inside.begin, 0);
            mpsx_narrow_axis(&from, ROW_AXIS + axis,
                             count > 0 ? first + inside.begin * own.step : 0, own.step, count);
            mpsx_narrow_axis(&to, ROW_AXIS + axis, count > 0 ? start + inside.begin : 0, 1, count);
        }
        if (mpsx_layout_size(&to) == 0) {
            continue;
        }
        mpsx_layout *both[] = {&to, &from};
        for (int32_t side = 0; side < 2; side++) {
            mpsx_narrow_axis(both[side], IMAGE_AXIS, image, 1, 1);
            if (job->sliced_axis == CHANNEL_AXIS) {
                mpsx_narrow_axis(both[side], CHANNEL_AXIS, slice.begin, 1, slice.end - slice.begin);
            }
        }
        mpsx_simplify_axes(both, 2);
        mpsx_cpu_copy(&(mpsx_copy_command){mpsx_layout_view(&from), mpsx_layout_view(&to)},
                      context);
    }
}

/* A slice is cleared just before it is filled, so that it reaches the cache only once. */
static void stage_slices(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const staging *job = argument;
    mpsx_cpu_context context = mpsx_cpu_nested_context(scratch);
    int64_t length = job->staged->shape[job->sliced_axis];
    int64_t stride = job->staged->strides[job->sliced_axis];
    for (int64_t count; begin < end; begin += count) {
        int64_t first = begin % length;
        count =
            mpsx_min(mpsx_min(end - begin, length - first), mpsx_divide_up(SLICE_FLOATS, stride));
        if (job->clears) {
            memset((float *)job->staged->memory->address + begin * stride, 0,
                   (size_t)(count * stride) * sizeof(float));
        }
        stage_slice(job, begin / length, (mpsx_cpu_span){first, first + count}, &context);
    }
}

static mpsx_view some_images(mpsx_layout *layout, const mpsx_view *view, int64_t first,
                             int64_t count) {
    if (!view->memory) {
        return *view;
    }
    mpsx_layout_load(layout, view);
    mpsx_narrow_axis(layout, IMAGE_AXIS, first, 1, count);
    return mpsx_layout_view(layout);
}

static bool has_padding(const mpsx_convolution_command *convolution) {
    const mpsx_taps *taps = &convolution->taps;
    bool is_padded = false;
    for (int32_t axis = 0; axis < 2; axis++) {
        int64_t last = (convolution->out.shape[ROW_AXIS + axis] - 1) * taps->stride[axis] +
                       (convolution->weight.shape[3 + axis] - 1) * taps->dilation[axis];
        is_padded |= taps->before[axis] > 0 ||
                     last - taps->before[axis] >= convolution->source.shape[ROW_AXIS + axis];
    }
    return is_padded;
}

static void multiply_staged(const mpsx_convolution_command *convolution,
                            mpsx_cpu_context *context) {
    mpsx_convolution_command part = *convolution;
    staged_axis axes[] = {stage_axis(convolution, 0, &part.taps),
                          stage_axis(convolution, 1, &part.taps)};
    mpsx_layout staged = staged_layout(&convolution->source, axes);
    int64_t images = convolution->out.shape[IMAGE_AXIS], each = staged.strides[IMAGE_AXIS];
    int64_t most = mpsx_max(STAGED_FLOATS_PER_THREAD * (int64_t)mpsx_cpu_width(context) / each, 1);
    most = mpsx_divide_up(images, mpsx_divide_up(images, most));
    if (!mpsx_cpu_reserve(context, most * each * (int64_t)sizeof(float))) {
        return;
    }
    int32_t sliced = mpsx_cpu_is_channels_last(&convolution->source) ? ROW_AXIS : CHANNEL_AXIS;
    mpsx_memory memory = {.address = context->shared};
    staged.memory = &memory;
    for (int64_t first = 0; first < images; first += most) {
        int64_t count = staged.shape[IMAGE_AXIS] = mpsx_min(most, images - first);
        mpsx_layout source, residual, out;
        some_images(&source, &convolution->source, first, count);
        staging job = {convolution, axes, &source, &staged, sliced, has_padding(convolution)};
        mpsx_cpu_parallel(context, count * staged.shape[sliced],
                          8 * MPSX_CPU_BYTE_COST * (double)staged.strides[sliced], stage_slices,
                          &job);
        part.source = mpsx_layout_view(&staged);
        part.residual = some_images(&residual, &convolution->residual, first, count);
        part.out = some_images(&out, &convolution->out, first, count);
        mpsx_cpu_multiply_windows(&part, context);
    }
}

static bool needs_staging(const mpsx_convolution_command *convolution) {
    const mpsx_view *source = &convolution->source;
    bool skips_pixels = !mpsx_cpu_is_channels_last(source) &&
                        convolution->taps.stride[1] > convolution->weight.shape[4];
    return has_padding(convolution) || skips_pixels ||
           (source->dtype != MPSX_FLOAT32 && !mpsx_cpu_packs_pixels(convolution));
}

void mpsx_cpu_run_convolution(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_convolution_command *convolution = &step->command->convolution;
    const int64_t *weight = convolution->weight.shape;
    if (weight[0] > 1 && weight[1] < mpsx_cpu_isa.lanes && weight[2] == 1) {
        mpsx_cpu_join_windows(convolution, NULL, context);
    } else if (needs_staging(convolution)) {
        multiply_staged(convolution, context);
    } else {
        mpsx_cpu_multiply_windows(convolution, context);
    }
}
