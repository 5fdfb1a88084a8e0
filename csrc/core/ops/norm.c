/* RMSNorm, LayerNorm and GroupNorm. */
#include <math.h>

#include "core/ir/expression.h"
#include "core/ops/common/call.h"
#include "core/ops/common/columns.h"
#include "core/ops/common/staging.h"

typedef struct {
    mpsx_op op;
    mpsx_descriptor normalized; /* a rank of 0 is the last axis, of any length */
    float epsilon;
} parameters;

static int32_t normalized_rank(const parameters *self) {
    return self->normalized.rank > 0 ? self->normalized.rank : 1;
}

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const parameters *self = mpsx_parameters(call->kernel);
    const mpsx_view *x = mpsx_source(call, 0);
    int32_t rank = normalized_rank(self);
    MPSX_TRY(mpsx_check_floats(x, "x"));
    MPSX_TRY(mpsx_check_min_rank(x, "x", rank));
    const int64_t *row = x->shape + (x->rank - rank);
    if (self->normalized.rank > 0 && !mpsx_same_shape(rank, row, rank, self->normalized.shape)) {
        return mpsx_fail(MPSX_ERROR_VALUE, "x has shape %s, but must end in %s",
                         mpsx_view_shape_text(x).text,
                         mpsx_result_shape_text(&self->normalized).text);
    }
    for (int32_t i = 1; i < call->source_count; i++) {
        const char *name = i == 1 ? "the weight" : "the bias";
        MPSX_TRY(mpsx_check_floats(mpsx_source(call, i), name));
        MPSX_TRY(mpsx_check_exact_shape(mpsx_source(call, i), name, rank, row));
    }
    mpsx_describe_like(x, result);
    return MPSX_OK;
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const parameters *self = mpsx_parameters(call->kernel);
    int32_t leading = out->rank - normalized_rank(self);
    int64_t length = mpsx_shape_size(out->rank - leading, out->shape + leading);
    mpsx_descriptor rows = {.rank = 0};
    mpsx_append_axes(&rows, leading, out->shape);
    mpsx_append_axes(&rows, 1, &length);

    mpsx_layout x = mpsx_layout_of(call->sources[0]), affine[2] = {0};
    mpsx_reshape_source(lowering, &x, rows.rank, rows.shape);
    mpsx_reshape_out(lowering, out, rows.rank, rows.shape);
    for (int32_t i = 1; i < call->source_count; i++) {
        affine[i - 1] = mpsx_layout_of(call->sources[i]);
        mpsx_reshape_source(lowering, &affine[i - 1], 1, &length);
    }
    if (mpsx_has_long_columns(lowering->ir, &x)) {
        mpsx_column_norm norm = {self->op == MPSX_OP_LAYER_NORM, self->epsilon, 1};
        mpsx_emit_norm_of_columns(lowering->ir, norm, &x, affine, out);
        return;
    }
    mpsx_command *command = mpsx_emit_rows(lowering, self->op, &x, out);
    mpsx_add_source(lowering, command, &command->row.weight, &affine[0]);
    mpsx_add_source(lowering, command, &command->row.bias, &affine[1]);
    command->row.epsilon = self->epsilon;
}

static const mpsx_kernel_type rms_type = {"RMSNorm", 1, 2, describe, lower, .in_place_sources = 1};
static const mpsx_kernel_type layer_type = {
    "LayerNorm", 1, 3, describe, lower, .in_place_sources = 1,
};

static mpsx_status check_epsilon(double epsilon) {
    if (epsilon < 0 || !isfinite((float)epsilon)) {
        return mpsx_fail(MPSX_ERROR_VALUE, "eps must be finite and not negative, but is %g",
                         epsilon);
    }
    return MPSX_OK;
}

static mpsx_status create(const mpsx_kernel_type *type, mpsx_op op, int32_t rank,
                          const int64_t *shape, double epsilon, mpsx_kernel **kernel) {
    MPSX_REQUIRE_ITEMS(shape, rank);
    MPSX_TRY_FOR(type, mpsx_check_shape(rank, shape));
    MPSX_TRY_FOR(type, check_epsilon(epsilon));
    parameters self = {.op = op, .epsilon = (float)epsilon};
    mpsx_append_axes(&self.normalized, rank, shape);
    return mpsx_kernel_create(type, &self, sizeof self, kernel);
}

mpsx_status mpsx_kernel_rms_norm(int32_t rank, const int64_t *shape, double epsilon,
                                 mpsx_kernel **kernel) {
    return create(&rms_type, MPSX_OP_RMS_NORM, rank, shape, epsilon, kernel);
}

mpsx_status mpsx_kernel_layer_norm(int32_t rank, const int64_t *shape, double epsilon,
                                   mpsx_kernel **kernel) {
    return create(&layer_type, MPSX_OP_LAYER_NORM, rank, shape, epsilon, kernel);
}

typedef struct {
    int64_t groups, channels;
    float epsilon;
} group_parameters;

static mpsx_status check_groups(int64_t groups, int64_t channels) {
    if (groups < 1 || channels < 0 || channels % groups != 0) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "%" PRId64 " channels cannot be divided into %" PRId64 " groups", channels,
                         groups);
    }
    return MPSX_OK;
}

static mpsx_status describe_groups(const mpsx_call *call, mpsx_descriptor *result) {
    const group_parameters *self = mpsx_parameters(call->kernel);
    const mpsx_view *x = mpsx_source(call, 0);
    MPSX_TRY(mpsx_check_floats(x, "x"));
    MPSX_TRY(mpsx_check_min_rank(x, "x", 2));
    if (self->channels != 0 && x->shape[1] != self->channels) {
        return mpsx_fail(MPSX_ERROR_VALUE, "x has shape %s, but must have %" PRId64 " channels",
                         mpsx_view_shape_text(x).text, self->channels);
    }
    MPSX_TRY(check_groups(self->groups, x->shape[1]));
    for (int32_t i = 1; i < call->source_count; i++) {
        const char *name = i == 1 ? "the weight" : "the bias";
        MPSX_TRY(mpsx_check_floats(mpsx_source(call, i), name));
        MPSX_TRY(mpsx_check_exact_shape(mpsx_source(call, i), name, 1, &x->shape[1]));
    }
    mpsx_describe_like(x, result);
    return MPSX_OK;
}

/* out = normalized * weight + bias */
static void scale_channels(mpsx_lowering *lowering, const mpsx_call *call,
                           const mpsx_layout *normalized, const mpsx_layout *out) {
    mpsx_expression expression;
    mpsx_expression_start(&expression, out);
    mpsx_view view = mpsx_layout_view(normalized);
    int32_t value = mpsx_expression_source(&expression, &view);
    for (int32_t i = 1; i < call->source_count; i++) {
        mpsx_layout channels = mpsx_layout_of(call->sources[i]);
        while (channels.rank < out->rank - 1) {
            mpsx_insert_axis(&channels, 1);
        }
        view = mpsx_layout_view(&channels);
        int32_t arguments[] = {value, mpsx_expression_source(&expression, &view)};
        value = mpsx_expression_apply(&expression, i == 1 ? MPSX_MULTIPLY : MPSX_ADD,
                                      i == call->source_count - 1 ? out->dtype : MPSX_FLOAT32, 2,
                                      arguments);
    }
    mpsx_emit_map(lowering->ir, &expression);
}

/* For channels that lie side by side. Each one's pixels are then a column. */
static bool try_groups_of_columns(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout out) {
    const group_parameters *self = mpsx_parameters(call->kernel);
    int64_t shape[] = {out.shape[0], out.shape[1], mpsx_shape_size(out.rank - 2, out.shape + 2)};
    mpsx_layout x = mpsx_layout_of(call->sources[0]), affine[2] = {0};
    if (!mpsx_try_reshape(&x, 3, shape) || !mpsx_try_reshape(&out, 3, shape) ||
        !mpsx_has_long_columns(lowering->ir, &x)) {
        return false;
    }
    for (int32_t i = 1; i < call->source_count; i++) {
        affine[i - 1] = mpsx_layout_of(call->sources[i]);
        mpsx_insert_axis(&affine[i - 1], 1);
    }
    mpsx_column_norm norm = {true, self->epsilon, shape[1] / self->groups};
    mpsx_emit_norm_of_columns(lowering->ir, norm, &x, affine, &out);
    return true;
}

/* A layer norm of each group, and then the weight and the bias. */
static void lower_groups(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const group_parameters *self = mpsx_parameters(call->kernel);
    if (try_groups_of_columns(lowering, call, *out)) {
        return;
    }
    int64_t rows[] = {out->shape[0], self->groups, call->out->size / out->shape[0] / self->groups};
    mpsx_layout x = mpsx_layout_of(call->sources[0]), partial = *out;
    mpsx_view view = mpsx_layout_view(out);
    /* Working in place saves memory traffic, but a temporary that is written once can be fused. */
    if (call->source_count > 1 &&
        (out->dtype != MPSX_FLOAT32 || !mpsx_is_contiguous(&view) || out->memory->is_temporary)) {
        partial = mpsx_new_temporary(lowering->ir, MPSX_FLOAT32, out->rank, out->shape);
    }
    mpsx_layout normalized = partial;
    mpsx_reshape_source(lowering, &x, 3, rows);
    mpsx_reshape_out(lowering, &normalized, 3, rows);
    mpsx_emit_rows(lowering, MPSX_OP_LAYER_NORM, &x, &normalized)->row.epsilon = self->epsilon;
    if (call->source_count > 1) {
        scale_channels(lowering, call, &partial, out);
    }
}

static const mpsx_kernel_type group_type = {
    "GroupNorm", 1, 3, describe_groups, lower_groups, .in_place_sources = 1,
};

mpsx_status mpsx_kernel_group_norm(int64_t groups, int64_t channels, double epsilon,
                                   mpsx_kernel **kernel) {
    MPSX_TRY_FOR(&group_type, check_groups(groups, channels));
    MPSX_TRY_FOR(&group_type, check_epsilon(epsilon));
    group_parameters self = {groups, channels, (float)epsilon};
    return mpsx_kernel_create(&group_type, &self, sizeof self, kernel);
}
