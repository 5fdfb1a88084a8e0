/* Convolutions. A transposed one becomes several plain ones, which each write a view of the result.
 */
#include "core/base/system.h"
#include "core/ops/windows/sliding.h"

typedef struct {
    mpsx_convolution settings;
    const mpsx_array *weight, *bias;
    int64_t inputs, outputs; /* channels */
} parameters;

static mpsx_status spread_windows(const parameters *self, const mpsx_view *x,
                                  mpsx_descriptor *result) {
    const mpsx_sliding *sliding = &self->settings.sliding;
    for (int32_t axis = 0; axis < sliding->rank; axis++) {
        int32_t own = x->rank - sliding->rank + axis;
        int64_t reach = mpsx_window_reach(sliding, axis, self->weight->view.shape[2 + axis]);
        int64_t cut = sliding->before[axis] + sliding->after[axis];
        double length = (double)(x->shape[own] - 1) * (double)sliding->stride[axis] +
                        (double)(reach + self->settings.output_padding[axis] - cut);
        if (length < 0 || length > (double)MPSX_MAX_ARRAY_SIZE) {
            return mpsx_fail(MPSX_ERROR_VALUE,
                             "axis %" PRId32 " of shape %s would get a length of %.0f", own,
                             mpsx_view_shape_text(x).text, length);
        }
        result->shape[own] = (int64_t)length;
    }
    return MPSX_OK;
}

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const parameters *self = mpsx_parameters(call->kernel);
    const mpsx_sliding *sliding = &self->settings.sliding;
    const mpsx_view *x = mpsx_source(call, 0), *weight = &self->weight->view;
    MPSX_TRY(mpsx_check_image(x, sliding));
    int32_t channel_axis = x->rank - sliding->rank - 1;
    if (x->shape[channel_axis] != self->inputs) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "x has shape %s, but a weight of shape %s with groups=%" PRId64
                         " needs %" PRId64 " channels",
                         mpsx_view_shape_text(x).text, mpsx_view_shape_text(weight).text,
                         self->settings.groups, self->inputs);
    }
    mpsx_describe_like(x, result);
    result->shape[channel_axis] = self->outputs;
    MPSX_TRY(self->settings.transposed
                 ? spread_windows(self, x, result)
                 : mpsx_count_windows(x, sliding, weight->shape + 2, false, result));
    MPSX_TRY(mpsx_check_shape(result->rank, result->shape));
    if (call->source_count == 2) {
        const mpsx_view *residual = mpsx_source(call, 1);
        MPSX_TRY(mpsx_check_floats(residual, "the residual"));
        MPSX_TRY(mpsx_check_broadcasts(residual, "the residual", result->rank, result->shape));
    }
    return mpsx_check_multiplications((double)mpsx_shape_size(result->rank, result->shape) *
                                      (double)self->weight->size /
                                      (double)mpsx_max(self->outputs, 1));
}

/* As in mpsx_convolution_command. */
typedef struct {
    mpsx_layout source, weight, bias, residual, out;
    mpsx_taps taps;
    bool rectify;
} convolution;

static void emit(mpsx_lowering *lowering, const convolution *parts) {
    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_CONVOLUTION);
    mpsx_convolution_command *arguments = &command->convolution;
    mpsx_add_result(lowering, command, &arguments->out, &parts->out);
    mpsx_add_source(lowering, command, &arguments->source, &parts->source);
    mpsx_add_source(lowering, command, &arguments->weight, &parts->weight);
    mpsx_add_source(lowering, command, &arguments->bias, &parts->bias);
    mpsx_add_source(lowering, command, &arguments->residual, &parts->residual);
    arguments->taps = parts->taps;
    arguments->rectify = parts->rectify;
}

/* The result where no tap meets the source. */
static void emit_without_terms(mpsx_lowering *lowering, convolution parts) {
    int64_t images = parts.out.shape[0], channels = parts.out.shape[1];
    parts.source = mpsx_zeros(lowering->ir, MPSX_FLOAT32, 4, (int64_t[]){images, channels, 1, 1});
    parts.weight = mpsx_zeros(lowering->ir, MPSX_FLOAT32, 5, (int64_t[]){channels, 1, 1, 1, 1});
    parts.taps = (mpsx_taps){.stride = {1, 1}, .dilation = {1, 1}};
    emit(lowering, &parts);
}

static int64_t common_divisor(int64_t a, int64_t b) {
    return b == 0 ? a : common_divisor(b, a % b);
}

/* Taps this far apart in a transposed convolution add to the same phase: the positions of the
 * result that leave one remainder by the stride. */
static int64_t tap_period(const mpsx_taps *taps, int32_t axis) {
    return taps->stride[axis] / common_divisor(taps->stride[axis], taps->dilation[axis]);
}

/* On one axis, keeps the phase that tap `first` adds to, and makes it a plain convolution with that
 * phase's taps in reverse. Returns false if the result is too short to have that phase. */
static bool keep_phase(convolution *parts, int32_t axis, int64_t first) {
    mpsx_taps *taps = &parts->taps;
    int64_t stride = taps->stride[axis], dilation = taps->dilation[axis];
    int64_t period = tap_period(taps, axis), length = parts->out.shape[2 + axis];
    int64_t phase = ((first * dilation - taps->before[axis]) % stride + stride) % stride;
    if (phase >= length) {
        return false;
    }
    int64_t count = mpsx_divide_up(parts->weight.shape[3 + axis] - first, period);
    int64_t last = first + (count - 1) * period;
    mpsx_narrow_axis(&parts->weight, 3 + axis, last, -period, count);
    mpsx_narrow_axis(&parts->out, 2 + axis, phase, stride, mpsx_divide_up(length - phase, stride));
    if (parts->residual.memory != NULL) {
        mpsx_narrow_axis(&parts->residual, 2 + axis, phase, stride, parts->out.shape[2 + axis]);
    }
    taps->before[axis] = (last * dilation - phase - taps->before[axis]) / stride;
    taps->dilation[axis] = dilation * period / stride;
    taps->stride[axis] = 1;
    return true;
}

static void emit_phases(mpsx_lowering *lowering, const convolution *whole) {
    int64_t rows = mpsx_min(tap_period(&whole->taps, 0), whole->weight.shape[3]);
    int64_t columns = mpsx_min(tap_period(&whole->taps, 1), whole->weight.shape[4]);
    if (rows < whole->taps.stride[0] || columns < whole->taps.stride[1]) {
        emit_without_terms(lowering, *whole);
    }
    for (int64_t first = 0; first < rows * columns && lowering->ir->status == MPSX_OK; first++) {
        convolution phase = *whole;
        if (keep_phase(&phase, 0, first / columns) && keep_phase(&phase, 1, first % columns)) {
            emit(lowering, &phase);
        }
    }
}

static mpsx_layout grouped_weight(const parameters *self) {
    mpsx_layout weight = mpsx_layout_of(self->weight);
    mpsx_view_as_images(&weight, self->settings.sliding.rank);
    mpsx_insert_axis(&weight, 0);
    weight.shape[0] = self->settings.groups;
    weight.shape[1] /= self->settings.groups;
    weight.strides[0] = weight.shape[1] * weight.strides[1];
    if (self->settings.transposed) {
        mpsx_move_axis(&weight, 1, 2);
    }
    return weight;
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const parameters *self = mpsx_parameters(call->kernel);
    const mpsx_sliding *sliding = &self->settings.sliding;
    convolution parts = {
        .source = mpsx_layout_of(call->sources[0]),
        .weight = grouped_weight(self),
        .out = *out,
        .taps = mpsx_taps_of(sliding),
        .rectify = self->settings.rectify,
    };
    mpsx_view_as_images(&parts.source, sliding->rank);
    mpsx_view_as_images(&parts.out, sliding->rank);
    if (self->bias != NULL) {
        parts.bias = mpsx_layout_of(self->bias);
    }
    if (call->source_count == 2) {
        parts.residual = mpsx_layout_of(call->sources[1]);
        mpsx_broadcast(&parts.residual, out->rank, out->shape);
        mpsx_view_as_images(&parts.residual, sliding->rank);
    }
    if (call->sources[0]->size == 0) {
        emit_without_terms(lowering, parts);
    } else if (self->settings.transposed) {
        emit_phases(lowering, &parts);
    } else {
        emit(lowering, &parts);
    }
}

/* By whether it is transposed, and then by its rank. */
static const mpsx_kernel_type types[2][2] = {
    {{"Conv1d", 1, 2, describe, lower, .in_place_sources = 1 << 1},
     {"Conv2d", 1, 2, describe, lower, .in_place_sources = 1 << 1}},
    {{"ConvTranspose1d", 1, 2, describe, .lower = lower},
     {"ConvTranspose2d", 1, 2, describe, .lower = lower}},
};

static mpsx_status check_weight(parameters *self) {
    const mpsx_convolution *settings = &self->settings;
    const mpsx_view *weight = &self->weight->view;
    int32_t rank = settings->sliding.rank;
    MPSX_TRY(mpsx_check_floats(weight, "the weight"));
    if (weight->rank != rank + 2) {
        return mpsx_fail(MPSX_ERROR_VALUE, "the weight has shape %s, but needs a rank of %" PRId32,
                         mpsx_view_shape_text(weight).text, rank + 2);
    }
    MPSX_TRY(mpsx_check_settings("the kernel size", rank, weight->shape + 2, 1));
    int64_t groups = settings->groups, per_group = weight->shape[1];
    if (groups < 1 || weight->shape[0] % groups != 0 || per_group > MPSX_MAX_ARRAY_SIZE / groups) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "a weight of shape %s cannot be divided into %" PRId64 " groups",
                         mpsx_view_shape_text(weight).text, groups);
    }
    self->inputs = settings->transposed ? weight->shape[0] : per_group * groups;
    self->outputs = settings->transposed ? per_group * groups : weight->shape[0];
    return MPSX_OK;
}

static mpsx_status check_bias(const parameters *self) {
    const mpsx_array *bias = self->bias;
    if (bias->device != self->weight->device) {
        return mpsx_fail(MPSX_ERROR_VALUE, "the weight is on device %s, but the bias is on %s",
                         self->weight->device->id, bias->device->id);
    }
    MPSX_TRY(mpsx_check_floats(&bias->view, "the bias"));
    return mpsx_check_exact_shape(&bias->view, "the bias", 1, &self->outputs);
}

mpsx_status mpsx_kernel_convolution(const mpsx_convolution *settings, mpsx_array *weight,
                                    mpsx_array *bias, mpsx_kernel **kernel) {
    MPSX_REQUIRE(settings);
    MPSX_REQUIRE(weight);
    int32_t rank = settings->sliding.rank;
    const mpsx_kernel_type *type = &types[settings->transposed][rank != 1];
    parameters self = {*settings, weight, .bias = bias};
    MPSX_TRY_FOR(type, mpsx_check_sliding(&settings->sliding));
    if (settings->transposed) {
        MPSX_TRY_FOR(type,
                     mpsx_check_settings("output_padding", rank, settings->output_padding, 0));
    }
    MPSX_TRY_FOR(type, check_weight(&self));
    if (bias != NULL) {
        MPSX_TRY_FOR(type, check_bias(&self));
    }
    MPSX_TRY(mpsx_kernel_create(type, &self, sizeof self, kernel));
    mpsx_kernel_bind(*kernel, (mpsx_array *[]){weight, bias}, bias != NULL ? 2 : 1);
    return MPSX_OK;
}
