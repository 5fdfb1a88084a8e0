#include "gpu/ops/windows/tiles.h"

#include "core/array/layout.h"
#include "gpu/ops/ops.h"

/* Groups with no more inputs and outputs than this leave most of a tile empty. Tensor cores are
 * fast enough to make up for more of that, in the half types. */
#define MOST_DIRECT_CHANNELS 16
#define MOST_DIRECT_HALVES 8

/* The source with an operand's axes. A window of one tap that needs no padding is one pixel, and
 * then the others are left out. */
static mpsx_layout source_operand(const mpsx_convolution_command *convolution, mpsx_taps *taps) {
    mpsx_layout source;
    mpsx_layout_load(&source, &convolution->source);
    mpsx_insert_axis(&source, GROUP_AXIS);
    source.shape[GROUP_AXIS] = convolution->weight.shape[GROUP_AXIS];
    source.shape[INPUT_AXIS] = convolution->weight.shape[INPUT_AXIS];
    source.strides[GROUP_AXIS] = source.shape[INPUT_AXIS] * source.strides[INPUT_AXIS];
    *taps = convolution->taps;
    for (int32_t axis = 0; axis < 2; axis++) {
        int64_t windows = convolution->out.shape[HEIGHT_AXIS + axis];
        if (convolution->weight.shape[TAP_ROW_AXIS + axis] == 1 && taps->before[axis] == 0 &&
            (windows - 1) * taps->stride[axis] < source.shape[TAP_ROW_AXIS + axis]) {
            mpsx_narrow_axis(&source, TAP_ROW_AXIS + axis, 0, taps->stride[axis], windows);
            taps->stride[axis] = 1;
        }
    }
    return source;
}

static int64_t piece_length(mpsx_dtype dtype) {
    return PIECE_BYTES / mpsx_item_size(dtype);
}

static int64_t piece_count(const mpsx_view *operand, mpsx_dtype dtype) {
    return mpsx_view_size(operand) / operand->shape[INPUT_AXIS] *
           mpsx_divide_up(operand->shape[INPUT_AXIS], piece_length(dtype));
}

static Pieces pieces_with(int64_t offset, const int64_t *shape, const int64_t *strides) {
    int32_t own[OPERAND_AXES];
    for (int32_t axis = 0; axis < OPERAND_AXES; axis++) {
        own[axis] = shape[axis] > 1 ? (int32_t)strides[axis] : 0;
    }
    return (Pieces){offset,          own[ITEM_AXIS],    own[GROUP_AXIS],
                    own[INPUT_AXIS], own[TAP_ROW_AXIS], own[TAP_COLUMN_AXIS]};
}

/* Copies an operand to the workspace, where it has those lengths and strides in pieces. */
static mpsx_status copy_pieces(mpsx_gpu_planner *planner, const mpsx_view *operand,
                               mpsx_dtype dtype, const int64_t *shape, const int64_t *strides,
                               mpsx_gpu_buffer buffer) {
    int64_t length = piece_length(dtype), own[OPERAND_AXES];
    for (int32_t axis = 0; axis < OPERAND_AXES; axis++) {
        own[axis] = operand->strides[axis] * (axis == INPUT_AXIS ? length : 1);
    }
    const int64_t *all[WALK_ARRAYS] = {strides, own,
                                       (int64_t[OPERAND_AXES]){[INPUT_AXIS] = length}};
    mpsx_gpu_axes axes = mpsx_gpu_axes_of(OPERAND_AXES, shape, all, 1);
    if (planner->emits && operand->shape[INPUT_AXIS] % length == 0 &&
        operand->shape[INPUT_AXIS] >= SIMD_LANES && axes.at[0].length >= SIMD_LANES &&
        axes.at[0].strides[2] == 0) {
        /* Planes of pixels, which a transposing copy is made for. */
        for (int32_t axis = 0; axis < OPERAND_AXES; axis++) {
            own[axis] = axis == INPUT_AXIS ? 1 : strides[axis] * length;
        }
        mpsx_view out = {buffer.memory, buffer.offset, dtype, OPERAND_AXES, operand->shape, own};
        return mpsx_gpu_plan_copy(planner, &(mpsx_copy_command){*operand, out});
    }
    PieceArguments arguments = {mpsx_gpu_operand(operand),
                                mpsx_gpu_positions(&axes),
                                operand->shape[INPUT_AXIS],
                                operand->strides[INPUT_AXIS],
                                dtype,
                                mpsx_gpu_walk(&axes)};
    return MPSX_GPU_LAUNCH(planner, KERNEL_MAKE_PIECES, mpsx_gpu_groups_for(arguments.count),
                           arguments, buffer, mpsx_gpu_bind(operand));
}

/* An operand is read where it lies if it is made of pieces, and else is copied. */
static mpsx_status find_pieces(mpsx_gpu_planner *planner, const mpsx_view *operand,
                               mpsx_dtype dtype, Pieces *pieces, mpsx_gpu_buffer *buffer) {
    int64_t length = piece_length(dtype), shape[OPERAND_AXES], strides[OPERAND_AXES], count = 1;
    bool stays = operand->dtype == dtype && mpsx_gpu_has_runs(operand, INPUT_AXIS, length) &&
                 mpsx_gpu_span(operand, 0) / length < MPSX_GPU_SMALL;
    static const int32_t fastest_first[] = {INPUT_AXIS, TAP_COLUMN_AXIS, TAP_ROW_AXIS, ITEM_AXIS,
                                            GROUP_AXIS};
    for (int32_t place = 0; place < OPERAND_AXES; place++) {
        int32_t axis = fastest_first[place];
        shape[axis] = mpsx_divide_up(operand->shape[axis], axis == INPUT_AXIS ? length : 1);
        strides[axis] = stays && axis != INPUT_AXIS ? operand->strides[axis] / length : count;
        count *= shape[axis];
    }
    *pieces = pieces_with(stays ? operand->offset : 0, shape, strides);
    *buffer = stays ? mpsx_gpu_bind(operand) : mpsx_gpu_reserve(planner, count * PIECE_BYTES);
    return stays ? MPSX_OK : copy_pieces(planner, operand, dtype, shape, strides, *buffer);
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
                                const mpsx_gpu_tiling *tiling, ConvolutionArguments *arguments,
                                mpsx_gpu_buffer source, mpsx_gpu_buffer weight) {
    Results *results = &arguments->results;
    int64_t count = mpsx_view_size(&convolution->out);
    SliceArguments finish = {*results, count, arguments->slices.value,
                             mpsx_round_up(count, FLOAT_RUN)};
    mpsx_gpu_add_finish(finish.slices > 1 ? &finish.results : results, convolution);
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
        return tiling->launch(
            planner, tiling->kernel, arguments,
            (mpsx_gpu_buffer[]){MPSX_GPU_RESULT_BUFFERS(convolution), source, weight});
    }
    mpsx_gpu_buffer unused = {0},
                    partials = mpsx_gpu_reserve(planner, finish.slices * finish.slice_stride *
                                                             (int64_t)sizeof(float));
    MPSX_TRY(tiling->launch(planner, tiling->kernel, arguments,
                            (mpsx_gpu_buffer[]){partials, unused, unused, source, weight}));
    return MPSX_GPU_LAUNCH(planner, KERNEL_CONVOLUTION_FINISH, mpsx_gpu_groups_for(finish.count),
                           finish, MPSX_GPU_RESULT_BUFFERS(convolution), partials);
}

mpsx_gpu_window_product mpsx_gpu_window_product_of(const mpsx_convolution_command *convolution) {
    const mpsx_view *weight = &convolution->weight, *out = &convolution->out;
    mpsx_dtype dtype = weight->dtype == convolution->source.dtype ? weight->dtype : MPSX_FLOAT32;
    int64_t pieces = mpsx_divide_up(weight->shape[INPUT_AXIS], piece_length(dtype));
    return (mpsx_gpu_window_product){
        .dtype = dtype,
        .groups = weight->shape[GROUP_AXIS],
        .pixels = mpsx_view_size(out) / out->shape[CHANNEL_AXIS],
        .outputs = weight->shape[ITEM_AXIS],
        .depth = pieces * weight->shape[TAP_ROW_AXIS] * weight->shape[TAP_COLUMN_AXIS],
    };
}

bool mpsx_gpu_suits_tiles(const mpsx_gpu_target *target,
                          const mpsx_convolution_command *convolution) {
    const mpsx_view *weight = &convolution->weight;
    mpsx_gpu_window_product product = mpsx_gpu_window_product_of(convolution);
    mpsx_taps taps;
    mpsx_layout layout = source_operand(convolution, &taps);
    mpsx_view source = mpsx_layout_view(&layout);
    bool is_quick = target->has_tensor_cores && product.dtype != MPSX_FLOAT32;
    int64_t most_direct = is_quick ? MOST_DIRECT_HALVES : MOST_DIRECT_CHANNELS;
    /* A few outputs leave it empty whatever the inputs, but need many pixels to go direct. */
    bool is_narrow = !is_quick && product.outputs <= CHANNEL_RUN &&
                     product.groups * product.pixels >= target->multiprocessors * GROUP_THREADS;
    return mpsx_max(product.outputs, weight->shape[INPUT_AXIS]) > most_direct && !is_narrow &&
           mpsx_gpu_has_small_windows(&convolution->source, &convolution->out, &convolution->taps,
                                      weight->shape + TAP_ROW_AXIS) &&
           product.pixels < MPSX_GPU_SMALL &&
           piece_count(&source, product.dtype) < MPSX_GPU_SMALL &&
           piece_count(weight, product.dtype) < MPSX_GPU_SMALL;
}

bool mpsx_gpu_has_plain_planes(const mpsx_convolution_command *convolution) {
    const mpsx_view *source = &convolution->source;
    const mpsx_taps *taps = &convolution->taps;
    for (int32_t axis = 0; axis < 2; axis++) {
        if (convolution->weight.shape[TAP_ROW_AXIS + axis] != 1 || taps->stride[axis] != 1 ||
            taps->before[axis] != 0 ||
            convolution->out.shape[HEIGHT_AXIS + axis] != source->shape[HEIGHT_AXIS + axis]) {
            return false;
        }
    }
    mpsx_layout planes;
    mpsx_layout_load(&planes, source);
    if (!mpsx_axes_join(&planes, HEIGHT_AXIS, WIDTH_AXIS)) {
        return false;
    }
    mpsx_join_axes(&planes, HEIGHT_AXIS, WIDTH_AXIS);
    mpsx_view joined = mpsx_layout_view(&planes);
    int64_t length = piece_length(source->dtype);
    return mpsx_gpu_has_runs(&joined, HEIGHT_AXIS, length) &&
           mpsx_gpu_span(source, 0) / length < MPSX_GPU_SMALL;
}

static Pieces plane_pieces(const mpsx_view *source) {
    int64_t strides[OPERAND_AXES];
    for (int32_t axis = 0; axis < OPERAND_AXES; axis++) {
        strides[axis] = source->strides[axis] / piece_length(source->dtype);
    }
    return pieces_with(source->offset, source->shape, strides);
}

mpsx_status mpsx_gpu_plan_tiled_convolution(mpsx_gpu_planner *planner,
                                            const mpsx_convolution_command *convolution,
                                            const mpsx_gpu_tiling *tiling) {
    const mpsx_view *weight = &convolution->weight, *out = &convolution->out;
    mpsx_gpu_window_product product = mpsx_gpu_window_product_of(convolution);
    mpsx_taps taps;
    mpsx_layout layout = source_operand(convolution, &taps);
    mpsx_view source = mpsx_layout_view(&layout);
    int64_t steps = mpsx_divide_up(product.depth, tiling->step_pieces);
    int64_t slice_steps = mpsx_divide_up(steps, tiling->most_slices);
    int64_t slices = mpsx_divide_up(steps, slice_steps);
    ConvolutionArguments arguments = {
        .results = mpsx_gpu_results(out, out),
        .pixels = (int32_t)product.pixels,
        .outputs = (int32_t)product.outputs,
        .depth = (int32_t)product.depth,
        .slice_steps = (int32_t)slice_steps,
        .inputs = weight->shape[INPUT_AXIS],
        .groups = slices * mpsx_gpu_count_tiles(product, tiling->pixels, tiling->outputs),
        .pieces = mpsx_gpu_divisor(product.depth / weight->shape[TAP_ROW_AXIS] /
                                   weight->shape[TAP_COLUMN_AXIS]),
        .tap_columns = mpsx_gpu_divisor(weight->shape[TAP_COLUMN_AXIS]),
        .output_tiles = mpsx_gpu_divisor(mpsx_divide_up(product.outputs, tiling->outputs)),
        .pixel_tiles = mpsx_gpu_divisor(mpsx_divide_up(product.pixels, tiling->pixels)),
        .slices = mpsx_gpu_divisor(slices),
    };
    for (int32_t axis = 0; axis < 2; axis++) {
        arguments.lengths[axis] = (int32_t)source.shape[TAP_ROW_AXIS + axis];
        arguments.strides[axis] = (int32_t)taps.stride[axis];
        arguments.dilations[axis] = (int32_t)taps.dilation[axis];
        arguments.before[axis] = (int32_t)taps.before[axis];
    }
    mpsx_gpu_buffer images = mpsx_gpu_bind(&source), weights;
    if (tiling->reads_planes) {
        arguments.source = plane_pieces(&source);
    } else {
        MPSX_TRY(find_pieces(planner, &source, product.dtype, &arguments.source, &images));
    }
    MPSX_TRY(find_pieces(planner, weight, product.dtype, &arguments.weight, &weights));
    return launch_tiles(planner, convolution, tiling, &arguments, images, weights);
}
