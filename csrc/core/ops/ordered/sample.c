/* Sample. */
#include <math.h>

#include "core/ops/common/call.h"
#include "core/ops/common/staging.h"

enum { LOGITS, SEEDS, POSITIONS, TEMPERATURE, TOP_K, TOP_P, MIN_P, SOURCES };

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    static const char *const names[] = {"logits", "seeds", "positions", "temperature",
                                        "top_k",  "top_p", "min_p"};
    const mpsx_view *logits = mpsx_source(call, LOGITS);
    MPSX_TRY(mpsx_check_floats(logits, names[LOGITS]));
    MPSX_TRY(mpsx_check_min_rank(logits, names[LOGITS], 1));
    int64_t length = logits->shape[logits->rank - 1];
    if (length == 0 || length > INT32_MAX) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "logits has shape %s, but its last length must be from 1 to 2^31 - 1",
                         mpsx_view_shape_text(logits).text);
    }
    mpsx_append_axes(result, logits->rank - 1, logits->shape);
    for (int32_t i = SEEDS; i < call->source_count; i++) {
        const mpsx_view *source = mpsx_source(call, i);
        bool is_count = i == SEEDS || i == POSITIONS || i == TOP_K;
        MPSX_TRY((is_count ? mpsx_check_integers : mpsx_check_floats)(source, names[i]));
        MPSX_TRY(mpsx_check_broadcasts(source, names[i], result->rank, result->shape));
    }
    bool is_narrow = call->out != NULL && call->out->view.dtype == MPSX_INT32;
    result->dtype = is_narrow ? MPSX_INT32 : MPSX_INT64;
    return MPSX_OK;
}

/* The kernel's own value of a setting, as a constant with no axes. */
static mpsx_layout constant_setting(mpsx_ir *ir, const mpsx_sampling *self, int32_t which) {
    mpsx_layout layout;
    void *bytes = mpsx_constant(ir, which == TOP_K ? MPSX_INT64 : MPSX_FLOAT32, 1, &layout);
    if (bytes != NULL && which == TOP_K) {
        *(int64_t *)bytes = self->top_k;
    } else if (bytes != NULL) {
        double values[] = {
            [TEMPERATURE] = self->temperature, [TOP_P] = self->top_p, [MIN_P] = self->min_p};
        *(float *)bytes = (float)values[which];
    }
    layout.rank = 0;
    return layout;
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    mpsx_layout sources[SOURCES] = {mpsx_layout_of(call->sources[LOGITS])};
    int64_t shape[] = {mpsx_layout_size(out), sources[LOGITS].shape[out->rank]};
    mpsx_reshape_source(lowering, &sources[LOGITS], 2, shape);
    for (int32_t i = SEEDS; i < SOURCES; i++) {
        sources[i] = i < call->source_count
                         ? mpsx_layout_of(call->sources[i])
                         : constant_setting(lowering->ir, mpsx_parameters(call->kernel), i);
        mpsx_broadcast(&sources[i], out->rank, out->shape);
        mpsx_reshape_source(lowering, &sources[i], 1, shape);
    }
    mpsx_reshape_out(lowering, out, 1, shape);

    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_SAMPLE);
    mpsx_sample_command *sample = &command->sample;
    mpsx_view *views[] = {&sample->logits, &sample->seeds, &sample->positions, &sample->temperature,
                          &sample->top_k,  &sample->top_p, &sample->min_p};
    mpsx_add_result(lowering, command, &sample->out, out);
    for (int32_t i = 0; i < SOURCES; i++) {
        mpsx_add_source(lowering, command, views[i], &sources[i]);
    }
}

static const mpsx_kernel_type type = {"Sample", TEMPERATURE, SOURCES, describe, .lower = lower};

static mpsx_status check_share(double value, const char *name) {
    if (!(value >= 0 && value <= 1)) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%s must be from 0 to 1, not %g", name, value);
    }
    return MPSX_OK;
}

static mpsx_status check_sampling(const mpsx_sampling *sampling) {
    MPSX_REQUIRE(sampling);
    if (!(sampling->temperature >= 0) || isinf((float)sampling->temperature)) {
        return mpsx_fail(MPSX_ERROR_VALUE, "temperature must be 0 or more and finite, not %g",
                         sampling->temperature);
    }
    MPSX_TRY(check_share(sampling->top_p, "top_p"));
    return check_share(sampling->min_p, "min_p");
}

mpsx_status mpsx_kernel_sample(const mpsx_sampling *sampling, mpsx_kernel **kernel) {
    MPSX_TRY_FOR(&type, check_sampling(sampling));
    return mpsx_kernel_create(&type, sampling, sizeof *sampling, kernel);
}
