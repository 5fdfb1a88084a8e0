/* Plans a convolution: on tiles, or directly where its groups have too few channels to fill them.
 */
#include "core/array/layout.h"
#include "gpu/ops/ops.h"
#include "gpu/ops/windows/windows.h"

#define MOST_DIRECT_PAIRS 4
#define FEWEST_SLICE_STEPS 8

/* Both operands have these axes. An item is an image, or an output. */
enum { GROUP, ITEM, INPUT, ROW, COLUMN, OPERAND_AXES };

static void add_finish(Results *results, const mpsx_convolution_command *convolution) {
    results->residual = mpsx_gpu_images(&convolution->residual);
    results->bias = mpsx_gpu_operand(&convolution->bias);
    results->bias_stride = convolution->bias.memory ? convolution->bias.strides[0] : 0;
    results->rectifies = convolution->rectify;
}

#define RESULT_BUFFERS(convolution)                                                                \
    mpsx_gpu_bind(&(convolution)->out), mpsx_gpu_bind(&(convolution)->residual),                   \
        mpsx_gpu_bind(&(convolution)->bias)

static mpsx_status plan_direct(mpsx_gpu_planner *planner,
                               const mpsx_convolution_command *convolution) {
    const mpsx_view *source = &convolution->source, *weight = &convolution->weight;
    bool is_depthwise = weight->shape[ITEM] == 1 && weight->shape[INPUT] == 1;
    mpsx_gpu_channel_kernel kernel =
        mpsx_gpu_span(weight, 0) >= MPSX_GPU_SMALL || mpsx_view_size(weight) >= MPSX_GPU_SMALL
            ? MPSX_GPU_HUGE
        : is_depthwise ? MPSX_GPU_CHANNEL_RUNS
                       : MPSX_GPU_ONE_CHANNEL;
    WindowArguments arguments = mpsx_gpu_window_arguments(
        source, &convolution->out, &convolution->taps, weight->shape + ROW, &kernel);
    int32_t along = arguments.grid[0].value == 1;
    int64_t threads = mpsx_divide_up(arguments.grid[along].value,
                                     DIRECT_PIXELS(kernel == MPSX_GPU_CHANNEL_RUNS ? 4 : 1));
    arguments.grid[along] = mpsx_gpu_divisor(threads);
    arguments.spacing[along] = along == 0 ? 1 : threads;
    add_finish(&arguments.results, convolution);
    arguments.weight = mpsx_gpu_operand(weight);
    memcpy(arguments.weight_strides, weight->strides, sizeof arguments.weight_strides);
    arguments.inputs = weight->shape[INPUT];
    arguments.outputs = mpsx_gpu_divisor(weight->shape[ITEM]);
    return MPSX_GPU_LAUNCH(
        planner, KERNEL_DIRECT_CONVOLUTION + kernel, mpsx_gpu_window_groups(&arguments), arguments,
        RESULT_BUFFERS(convolution), mpsx_gpu_bind(source), mpsx_gpu_bind(weight));
}

/* The source with an operand's axes. A window of one tap that needs no padding is one pixel, and
 * then the others are left out. */
static mpsx_layout source_operand(const mpsx_convolution_command *convolution, mpsx_taps *taps) {
    mpsx_layout source;
    mpsx_layout_load(&source, &convolution->source);
    mpsx_insert_axis(&source, GROUP);
    source.shape[GROUP] = convolution->weight.shape[GROUP];
    source.shape[INPUT] = convolution->weight.shape[INPUT];
    source.strides[GROUP] = source.shape[INPUT] * source.strides[INPUT];
    *taps = convolution->taps;
    for (int32_t axis = 0; axis < 2; axis++) {
        int64_t windows = convolution->out.shape[HEIGHT_AXIS + axis];
        if (convolution->weight.shape[ROW + axis] == 1 && taps->before[axis] == 0 &&
            (windows - 1) * taps->stride[axis] < source.shape[ROW + axis]) {
            mpsx_narrow_axis(&source, ROW + axis, 0, taps->stride[axis], windows);
            taps->stride[axis] = 1;
        }
    }
    return source;
}

static int64_t piece_length(mpsx_dtype dtype) {
    return PIECE_BYTES / mpsx_item_size(dtype);
}

static int64_t piece_count(const mpsx_view *operand, mpsx_dtype dtype) {
    return mpsx_view_size(operand) / operand->shape[INPUT] *
           mpsx_divide_up(operand->shape[INPUT], piece_length(dtype));
}

static Pieces pieces_with(int64_t offset, const int64_t *shape, const int64_t *strides) {
    int32_t own[OPERAND_AXES];
    for (int32_t axis = 0; axis < OPERAND_AXES; axis++) {
        own[axis] = shape[axis] > 1 ? (int32_t)strides[axis] : 0;
    }
    return (Pieces){offset, own[ITEM], own[GROUP], own[INPUT], own[ROW], own[COLUMN]};
}

/* Copies an operand to the workspace, where it has those lengths and strides in pieces. */
static mpsx_status copy_pieces(mpsx_gpu_planner *planner, const mpsx_view *operand,
                               mpsx_dtype dtype, const int64_t *shape, const int64_t *strides,
                               mpsx_gpu_buffer buffer) {
    int64_t length = piece_length(dtype), own[OPERAND_AXES];
    for (int32_t axis = 0; axis < OPERAND_AXES; axis++) {
        own[axis] = operand->strides[axis] * (axis == INPUT ? length : 1);
    }
    const int64_t *all[WALK_ARRAYS] = {strides, own, (int64_t[OPERAND_AXES]){[INPUT] = length}};
    mpsx_gpu_axes axes = mpsx_gpu_axes_of(OPERAND_AXES, shape, all, 1);
    if (planner->emits && operand->shape[INPUT] % length == 0 &&
        operand->shape[INPUT] >= SIMD_LANES && axes.at[0].length >= SIMD_LANES &&
        axes.at[0].strides[2] == 0) {
        /* Planes of pixels, which a transposing copy is made for. */
        for (int32_t axis = 0; axis < OPERAND_AXES; axis++) {
            own[axis] = axis == INPUT ? 1 : strides[axis] * length;
        }
        mpsx_view out = {buffer.memory, buffer.offset, dtype, OPERAND_AXES, operand->shape, own};
        return mpsx_gpu_plan_copy(planner, &(mpsx_copy_command){*operand, out});
    }
    PieceArguments arguments = {mpsx_gpu_operand(operand),
                                mpsx_gpu_positions(&axes),
                                operand->shape[INPUT],
                                operand->strides[INPUT],
                                dtype,
                                mpsx_gpu_walk(&axes)};
    return MPSX_GPU_LAUNCH(planner, KERNEL_MAKE_PIECES, mpsx_gpu_groups_for(arguments.count),
                           arguments, buffer, mpsx_gpu_bind(operand));
}

/* An operand is read where it lies if it is made of pieces, and else is copied. */
static mpsx_status find_pieces(mpsx_gpu_planner *planner, const mpsx_view *operand,
                               mpsx_dtype dtype, Pieces *pieces, mpsx_gpu_buffer *buffer) {
    int64_t length = piece_length(dtype), shape[OPERAND_AXES], strides[OPERAND_AXES], count = 1;
    bool stays = operand->dtype == dtype && mpsx_gpu_has_runs(operand, INPUT, length) &&
                 mpsx_gpu_span(operand, 0) / length < MPSX_GPU_SMALL;
    static const int32_t fastest_first[] = {INPUT, COLUMN, ROW, ITEM, GROUP};
    for (int32_t place = 0; place < OPERAND_AXES; place++) {
        int32_t axis = fastest_first[place];
        shape[axis] = mpsx_divide_up(operand->shape[axis], axis == INPUT ? length : 1);
        strides[axis] = stays && axis != INPUT ? operand->strides[axis] / length : count;
        count *= shape[axis];
    }
    *pieces = pieces_with(stays ? operand->offset : 0, shape, strides);
    *buffer = stays ? mpsx_gpu_bind(operand) : mpsx_gpu_reserve(planner, count * PIECE_BYTES);
    return stays ? MPSX_OK : copy_pieces(planner, operand, dtype, shape, strides, *buffer);
}

/* Takes the largest tiles that still fill the GPU. */
static mpsx_gpu_kernel_id choose_tiles(const mpsx_gpu_planner *planner, mpsx_dtype dtype,
                                       int64_t groups, ConvolutionArguments *arguments) {
    static const struct {
        int64_t pixels, outputs, fewest_per_multiprocessor;
        mpsx_gpu_kernel_id float16;
    } choices[] = {
        {128, 128, 2, KERNEL_CONVOLUTION_128_128_F16},
        {128, 64, 1, KERNEL_CONVOLUTION_128_64_F16},
        {64, 64, 0, KERNEL_CONVOLUTION_64_64_F16},
    };
    bool may_be_large = planner->target->has_tensor_cores && dtype != MPSX_FLOAT32;
    for (size_t i = may_be_large ? 0 : MPSX_COUNT_OF(choices) - 1;; i++) {
        arguments->pixel_tiles =
            mpsx_gpu_divisor(mpsx_divide_up(arguments->pixels, choices[i].pixels));
        arguments->output_tiles =
            mpsx_gpu_divisor(mpsx_divide_up(arguments->outputs, choices[i].outputs));
        arguments->groups = groups * arguments->pixel_tiles.value * arguments->output_tiles.value;
        bool is_filled =
            mpsx_round_up(arguments->outputs, choices[i].outputs) - arguments->outputs < 64;
        if (is_filled && arguments->groups >= choices[i].fewest_per_multiprocessor *
                                                  planner->target->multiprocessors) {
            return dtype == MPSX_FLOAT32 ? KERNEL_CONVOLUTION_F32
                                         : choices[i].float16 + (dtype == MPSX_BFLOAT16);
        }
    }
}

static void slice_sums(const mpsx_gpu_planner *planner, ConvolutionArguments *arguments) {
    int64_t steps = mpsx_divide_up(arguments->depth, STEP_PIECES);
    int64_t slices = mpsx_gpu_slices(planner, 2 * arguments->groups, steps, FEWEST_SLICE_STEPS);
    arguments->slice_steps = (int32_t)mpsx_divide_up(steps, slices);
    arguments->slices = mpsx_gpu_divisor(mpsx_divide_up(steps, arguments->slice_steps));
    arguments->groups *= arguments->slices.value;
}

/* Whether pixels are evenly spaced within each image, and with `in_batch`, through all of them. */
static bool is_flat(const Images *images, const Results *results, bool in_batch) {
    int64_t step = images->strides[WIDTH_AXIS], area = results->area.value;
    return (area == results->width.value ||
            images->strides[HEIGHT_AXIS] == results->width.value * step) &&
           (!in_batch || results->images == 1 || images->strides[IMAGE_AXIS] == area * step);
}

static bool has_stored_runs(const Images *images, const ConvolutionArguments *arguments) {
    const Results *results = &arguments->results;
    const int64_t *strides = images->strides;
    int64_t boundaries = strides[IMAGE_AXIS];
    if (results->by_channel) {
        boundaries |= arguments->outputs | strides[HEIGHT_AXIS] | strides[WIDTH_AXIS];
    } else {
        boundaries |= strides[CHANNEL_AXIS] | (is_flat(images, results, false)
                                                   ? results->area.value
                                                   : results->width.value | strides[HEIGHT_AXIS]);
    }
    return images->operand.dtype == ABSENT ||
           (strides[results->by_channel ? CHANNEL_AXIS : WIDTH_AXIS] == 1 &&
            boundaries % STORED_RUN == 0 && images->operand.phase == 0);
}

static mpsx_status launch_tiles(mpsx_gpu_planner *planner,
                                const mpsx_convolution_command *convolution,
                                mpsx_gpu_kernel_id kernel, ConvolutionArguments *arguments,
                                mpsx_gpu_buffer source, mpsx_gpu_buffer weight) {
    Results *results = &arguments->results;
    int64_t count = mpsx_view_size(&convolution->out);
    SliceArguments finish = {*results, count, arguments->slices.value,
                             mpsx_round_up(count, FLOAT_RUN)};
    add_finish(finish.slices > 1 ? &finish.results : results, convolution);
    if (finish.slices > 1) {
        int64_t channels = results->channels.value, area = results->area.value;
        int64_t pixel = results->by_channel ? channels : 1;
        results->out = (Images){
            {.dtype = FLOAT32},
            {channels * area, results->by_channel ? 1 : area, results->width.value * pixel, pixel}};
        arguments->slice_stride = finish.slice_stride;
    }
    arguments->has_runs =
        has_stored_runs(&results->out, arguments) && has_stored_runs(&results->residual, arguments);
    arguments->has_gaps = results->by_channel && !(is_flat(&results->out, results, true) &&
                                                   is_flat(&results->residual, results, true));
    if (finish.slices == 1) {
        return MPSX_GPU_LAUNCH(planner, kernel, arguments->groups, *arguments,
                               RESULT_BUFFERS(convolution), source, weight);
    }
    mpsx_gpu_buffer unused = {0},
                    partials = mpsx_gpu_reserve(planner, finish.slices * finish.slice_stride *
                                                             (int64_t)sizeof(float));
    MPSX_TRY(MPSX_GPU_LAUNCH(planner, kernel, arguments->groups, *arguments, partials, unused,
                             unused, source, weight));
    return MPSX_GPU_LAUNCH(planner, KERNEL_CONVOLUTION_FINISH, mpsx_gpu_groups_for(finish.count),
                           finish, RESULT_BUFFERS(convolution), partials);
}

mpsx_status mpsx_gpu_plan_convolution(mpsx_gpu_planner *planner,
                                      const mpsx_convolution_command *convolution) {
    const mpsx_view *weight = &convolution->weight, *out = &convolution->out;
    mpsx_dtype dtype = weight->dtype == convolution->source.dtype ? weight->dtype : MPSX_FLOAT32;
    mpsx_taps taps;
    mpsx_layout layout = source_operand(convolution, &taps);
    mpsx_view source = mpsx_layout_view(&layout);
    int64_t pixels = mpsx_view_size(out) / out->shape[CHANNEL_AXIS];
    if (weight->shape[ITEM] * weight->shape[INPUT] <= MOST_DIRECT_PAIRS ||
        !mpsx_gpu_has_small_windows(&convolution->source, out, &convolution->taps,
                                    weight->shape + ROW) ||
        pixels >= MPSX_GPU_SMALL || piece_count(&source, dtype) >= MPSX_GPU_SMALL ||
        piece_count(weight, dtype) >= MPSX_GPU_SMALL) {
        return plan_direct(planner, convolution);
    }
    int64_t pieces = mpsx_divide_up(weight->shape[INPUT], piece_length(dtype));
    ConvolutionArguments arguments = {
        .results = mpsx_gpu_results(out, out),
        .pixels = (int32_t)pixels,
        .outputs = (int32_t)weight->shape[ITEM],
        .depth = (int32_t)(pieces * weight->shape[ROW] * weight->shape[COLUMN]),
        .pieces = mpsx_gpu_divisor(pieces),
        .tap_columns = mpsx_gpu_divisor(weight->shape[COLUMN]),
    };
    for (int32_t axis = 0; axis < 2; axis++) {
        arguments.lengths[axis] = (int32_t)source.shape[ROW + axis];
        arguments.strides[axis] = (int32_t)taps.stride[axis];
        arguments.dilations[axis] = (int32_t)taps.dilation[axis];
        arguments.before[axis] = (int32_t)taps.before[axis];
    }
    mpsx_gpu_kernel_id kernel = choose_tiles(planner, dtype, weight->shape[GROUP], &arguments);
    slice_sums(planner, &arguments);

    mpsx_gpu_buffer images, weights;
    MPSX_TRY(find_pieces(planner, &source, dtype, &arguments.source, &images));
    MPSX_TRY(find_pieces(planner, weight, dtype, &arguments.weight, &weights));
    return launch_tiles(planner, convolution, kernel, &arguments, images, weights);
}
