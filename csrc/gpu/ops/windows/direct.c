#include "gpu/ops/windows/direct.h"

#include <stdio.h>

#include "core/array/layout.h"
#include "gpu/base/generated.h"
#include "gpu/ops/ops.h"

/* Less work than this does not pay for compiling a variant. */
#define FEWEST_TERMS_FOR_VARIANT (1 << 18)
#define FEWEST_THREADS_PER_MULTIPROCESSOR 256
#define MOST_ROWS 8
#define MOST_COLUMNS 3
#define LONGEST_STRIDE 2

/* As in direct_convolution.h. */
typedef struct {
    int channels, pixels, inputs, is_depthwise, rows, stride, columns;
} strip;

static int largest_divisor(int64_t number, int most) {
    while (number % most != 0) {
        most--;
    }
    return most;
}

/* Strips run down columns, so an image of one row is turned into one column. */
static void turn_images(mpsx_convolution_command *convolution, mpsx_layout layouts[4]) {
    mpsx_view *views[] = {&convolution->source, &convolution->weight, &convolution->out,
                          &convolution->residual};
    for (size_t i = 0; i < MPSX_COUNT_OF(views) && views[i]->memory; i++) {
        mpsx_layout_load(&layouts[i], views[i]);
        mpsx_move_axis(&layouts[i], views[i]->rank - 1, views[i]->rank - 2);
        *views[i] = mpsx_layout_view(&layouts[i]);
    }
    mpsx_taps taps = convolution->taps;
    convolution->taps = (mpsx_taps){{taps.stride[1], taps.stride[0]},
                                    {taps.dilation[1], taps.dilation[0]},
                                    {taps.before[1], taps.before[0]}};
}

static bool has_variant(const mpsx_convolution_command *convolution) {
    const mpsx_view *weight = &convolution->weight;
    return mpsx_convolution_terms(convolution) >= FEWEST_TERMS_FOR_VARIANT &&
           mpsx_gpu_span(weight, 0) < MPSX_GPU_SMALL && mpsx_view_size(weight) < MPSX_GPU_SMALL &&
           mpsx_gpu_has_small_planes(&convolution->source, &convolution->out, &convolution->taps,
                                     weight->shape + TAP_ROW_AXIS);
}

/* Whether the neighbouring threads lie down a column, and so take turns at its pixels. */
static bool is_interleaved(const mpsx_convolution_command *convolution) {
    return convolution->out.shape[WIDTH_AXIS] == 1 &&
           !mpsx_gpu_is_channels_last(&convolution->source);
}

static strip choose_strip(const mpsx_gpu_target *target,
                          const mpsx_convolution_command *convolution) {
    const int64_t *shape = convolution->weight.shape;
    const mpsx_taps *taps = &convolution->taps;
    bool has_runs = mpsx_gpu_has_runs(&convolution->source, CHANNEL_AXIS, CHANNEL_RUN);
    strip chosen = {.pixels = MOST_STRIP_PIXELS, .rows = 1, .stride = 1, .columns = 1};
    chosen.is_depthwise = has_runs && shape[ITEM_AXIS] == 1 && shape[INPUT_AXIS] == 1;
    chosen.channels =
        chosen.is_depthwise ? CHANNEL_RUN : largest_divisor(shape[ITEM_AXIS], CHANNEL_RUN);
    chosen.inputs =
        chosen.is_depthwise || (has_runs && shape[INPUT_AXIS] % CHANNEL_RUN == 0) ? CHANNEL_RUN : 1;
    if (taps->dilation[0] == 1 && taps->stride[0] <= LONGEST_STRIDE &&
        !is_interleaved(convolution)) {
        chosen.rows = largest_divisor(shape[TAP_ROW_AXIS], MOST_ROWS);
        chosen.stride = chosen.rows > 1 ? (int)taps->stride[0] : 1;
    }
    /* Short windows share few loads, which do not repay the registers of a long strip. */
    if (chosen.is_depthwise && chosen.rows <= MOST_ROWS / 2) {
        chosen.pixels /= 2;
    }
    int64_t runs = mpsx_view_size(&convolution->out) / chosen.channels;
    int64_t wanted = target->multiprocessors * FEWEST_THREADS_PER_MULTIPROCESSOR;
    while (chosen.pixels > 1 && (runs / chosen.pixels < wanted ||
                                 chosen.pixels >= 2 * convolution->out.shape[HEIGHT_AXIS])) {
        chosen.pixels /= 2;
    }
    if (shape[INPUT_AXIS] == 1) {
        chosen.columns = largest_divisor(shape[TAP_COLUMN_AXIS], MOST_COLUMNS);
    }
    return chosen;
}

static mpsx_status find_variant(strip chosen, const StripArguments *arguments,
                                const mpsx_gpu_kernel **variant) {
    char defines[512];
    snprintf(defines, sizeof defines,
             "#define CHANNELS %d\n#define PIXELS %d\n#define INPUTS %d\n#define IS_DEPTHWISE %d\n"
             "#define ROWS %d\n#define STRIDE %d\n#define COLUMNS %d\n#define SOURCE_DTYPE %d\n"
             "#define WEIGHT_DTYPE %d\n#define OUT_DTYPE %d\n",
             chosen.channels, chosen.pixels, chosen.inputs, chosen.is_depthwise, chosen.rows,
             chosen.stride, chosen.columns, arguments->windows.source.operand.dtype,
             arguments->weight.dtype, arguments->windows.results.out.operand.dtype);
    return mpsx_gpu_find_variant(KERNEL_DIRECT_CONVOLUTION, "portable_generated_convolution",
                                 defines, variant);
}

/* Copies the weight to the workspace as float32, with the outputs of each term side by side. */
static mpsx_status pack_weight(mpsx_gpu_planner *planner, const mpsx_view *weight,
                               StripArguments *arguments, mpsx_gpu_buffer *buffer) {
    static const int32_t fastest_first[] = {ITEM_AXIS, GROUP_AXIS, TAP_ROW_AXIS, TAP_COLUMN_AXIS,
                                            INPUT_AXIS};
    int64_t *strides = arguments->weight_strides, count = 1;
    for (int32_t place = 0; place < OPERAND_AXES; place++) {
        strides[fastest_first[place]] = count;
        count *= weight->shape[fastest_first[place]];
    }
    arguments->weight = (Operand){.dtype = FLOAT32};
    *buffer = mpsx_gpu_reserve(planner, count * (int64_t)sizeof(float));
    mpsx_view out = {buffer->memory, buffer->offset, MPSX_FLOAT32,
                     OPERAND_AXES,   weight->shape,  strides};
    return planner->emits ? mpsx_gpu_plan_copy(planner, &(mpsx_copy_command){*weight, out})
                          : MPSX_OK;
}

static mpsx_status plan_strips(mpsx_gpu_planner *planner,
                               const mpsx_convolution_command *convolution) {
    const mpsx_view *source = &convolution->source, *weight = &convolution->weight;
    bool is_special = has_variant(convolution);
    strip chosen = is_special ? choose_strip(planner->target, convolution)
                              : (strip){.channels = 1, .pixels = GENERAL_STRIP_PIXELS};
    int64_t strips = mpsx_divide_up(convolution->out.shape[HEIGHT_AXIS], chosen.pixels);
    StripArguments arguments = {
        .windows = mpsx_gpu_window_arguments(source, &convolution->out, &convolution->taps,
                                             weight->shape + TAP_ROW_AXIS, chosen.channels),
        .spacing = is_interleaved(convolution) ? strips : 1,
        .weight = mpsx_gpu_operand(weight),
        .inputs = weight->shape[INPUT_AXIS],
        .outputs = mpsx_gpu_divisor(weight->shape[ITEM_AXIS]),
    };
    arguments.windows.grid[0] = mpsx_gpu_divisor(strips);
    mpsx_gpu_add_finish(&arguments.windows.results, convolution);
    memcpy(arguments.weight_strides, weight->strides, sizeof arguments.weight_strides);

    mpsx_gpu_buffer weights = mpsx_gpu_bind(weight);
    if (chosen.channels == CHANNEL_RUN) {
        MPSX_TRY(pack_weight(planner, weight, &arguments, &weights));
    }
    const mpsx_gpu_kernel *kernel = mpsx_gpu_kernel_at(KERNEL_DIRECT_CONVOLUTION);
    if (is_special && planner->emits) {
        MPSX_TRY(find_variant(chosen, &arguments, &kernel));
    }
    mpsx_gpu_buffer buffers[] = {MPSX_GPU_RESULT_BUFFERS(convolution), mpsx_gpu_bind(source),
                                 weights};
    int64_t groups = mpsx_divide_up(mpsx_gpu_window_threads(&arguments.windows), STRIP_THREADS);
    return mpsx_gpu_launch_variant(planner, KERNEL_DIRECT_CONVOLUTION, kernel, groups, &arguments,
                                   sizeof arguments, buffers, MPSX_COUNT_OF(buffers));
}

mpsx_status mpsx_gpu_plan_direct_convolution(mpsx_gpu_planner *planner,
                                             const mpsx_convolution_command *convolution) {
    mpsx_convolution_command upright = *convolution;
    mpsx_layout layouts[4];
    if (upright.out.shape[HEIGHT_AXIS] == 1) {
        turn_images(&upright, layouts);
    }
    return plan_strips(planner, &upright);
}
