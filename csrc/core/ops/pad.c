/* Pad. */
#include <inttypes.h>

#include "core/ops/common/call.h"
#include "core/ops/common/staging.h"

typedef struct {
    mpsx_padding padding; /* the mode is never ZERO, and its own fill values are not used */
    bool fills_by_index;  /* there is one for each index of the last axis, and not one for all */
    int64_t fill_count;
    mpsx_scalar fills[];
} parameters;

static mpsx_status check_fills(const parameters *self, const mpsx_descriptor *result) {
    int64_t count = self->fill_count;
    if (self->fills_by_index && (result->rank == 0 || count != result->shape[result->rank - 1])) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "fill_values has %" PRId64 " values, but needs one for each index of the "
                         "last axis of the result, of shape %s",
                         count, mpsx_result_shape_text(result).text);
    }
    for (int64_t i = 0; i < count && !mpsx_is_float(result->dtype); i++) {
        uint64_t element;
        MPSX_TRY(mpsx_scalar_store(&self->fills[i], result->dtype, &element));
    }
    return MPSX_OK;
}

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const parameters *self = mpsx_parameters(call->kernel);
    const mpsx_padding *padding = &self->padding;
    const mpsx_view *x = mpsx_source(call, 0);
    if (padding->rank > x->rank ||
        (!padding->trailing && padding->rank != 0 && padding->rank != x->rank)) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "the padding is for %" PRId32 " axes, but x has shape %s", padding->rank,
                         mpsx_view_shape_text(x).text);
    }
    mpsx_describe_like(x, result);
    bool is_constant = padding->edge_mode == MPSX_EDGE_CONSTANT;
    for (int32_t entry = 0; entry < padding->rank; entry++) {
        int32_t axis = x->rank - padding->rank + entry;
        result->shape[axis] += padding->before[entry] + padding->after[entry];
        if (!is_constant && x->shape[axis] == 0 && result->shape[axis] > 0) {
            return mpsx_fail(MPSX_ERROR_VALUE,
                             "axis %" PRId32 " of shape %s is empty, so it has no edge to repeat",
                             axis, mpsx_view_shape_text(x).text);
        }
    }
    return is_constant ? check_fills(self, result) : MPSX_OK;
}

static mpsx_layout make_fill(mpsx_lowering *lowering, const parameters *self,
                             const mpsx_layout *out) {
    int64_t count = self->fill_count;
    mpsx_layout fill;
    char *elements = mpsx_constant(lowering->ir, out->dtype, count, &fill);
    for (int64_t i = 0; i < count && elements != NULL; i++) {
        mpsx_scalar_store(&self->fills[i], out->dtype, elements + i * mpsx_item_size(out->dtype));
    }
    mpsx_broadcast(&fill, out->rank, out->shape);
    return fill;
}

/* Makes rows longer: an unpadded axis joins the one before it, if that one is also unpadded or is
 * padded with a single value. */
static void join_unpadded_axes(const parameters *self, mpsx_layout *x, mpsx_layout *out,
                               int64_t *before) {
    bool is_constant = self->padding.edge_mode == MPSX_EDGE_CONSTANT;
    bool fill_varies = is_constant && self->fill_count > 1;
    for (int32_t inner = x->rank - 1 - fill_varies; inner > 0; inner--) {
        int32_t outer = inner - 1;
        if (x->shape[inner] == out->shape[inner] &&
            (is_constant || x->shape[outer] == out->shape[outer]) &&
            mpsx_axes_join(x, outer, inner) && mpsx_axes_join(out, outer, inner)) {
            before[outer] *= x->shape[inner];
            memmove(before + inner, before + inner + 1, (x->rank - inner - 1) * sizeof *before);
            mpsx_join_axes(x, outer, inner);
            mpsx_join_axes(out, outer, inner);
        }
    }
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const parameters *self = mpsx_parameters(call->kernel);
    const mpsx_padding *padding = &self->padding;
    mpsx_layout x = mpsx_layout_of(call->sources[0]), fill = {0};
    if (x.rank == 0) {
        mpsx_emit_copy(lowering, &x, out);
        return;
    }
    mpsx_prepare_move(lowering, &x, out);
    if (call->sources[0]->size == 0) {
        fill = make_fill(lowering, self, out);
        mpsx_emit_copy(lowering, &fill, out);
        return;
    }
    int64_t before[MPSX_MAX_RANK] = {0};
    memcpy(before + (x.rank - padding->rank), padding->before, padding->rank * sizeof *before);
    join_unpadded_axes(self, &x, out, before);
    if (padding->edge_mode == MPSX_EDGE_CONSTANT) {
        fill = make_fill(lowering, self, out);
    }
    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_PAD);
    mpsx_add_result(lowering, command, &command->pad.out, out);
    mpsx_add_source(lowering, command, &command->pad.source, &x);
    mpsx_add_source(lowering, command, &command->pad.fill, &fill);
    command->pad.before = mpsx_keep(lowering->ir, before, x.rank * sizeof *before);
    command->pad.edge_mode = padding->edge_mode;
}

static const mpsx_kernel_type type = {"Pad", 1, 1, describe, .lower = lower};

static bool is_size(int64_t size) {
    return size >= 0 && size <= MPSX_MAX_ARRAY_SIZE;
}

static mpsx_status check_padding(const mpsx_padding *padding) {
    MPSX_REQUIRE(padding);
    MPSX_TRY(mpsx_check_rank(padding->rank));
    for (int32_t axis = 0; axis < padding->rank; axis++) {
        if (!is_size(padding->before[axis]) || !is_size(padding->after[axis])) {
            return mpsx_fail(MPSX_ERROR_VALUE,
                             "sizes %s and %s cannot be negative, or over the limit of 2^44",
                             mpsx_shape_text(padding->rank, padding->before).text,
                             mpsx_shape_text(padding->rank, padding->after).text);
        }
    }
    if (padding->edge_mode < MPSX_EDGE_ZERO || padding->edge_mode > MPSX_EDGE_CONSTANT) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%" PRId32 " is not an mpsx_edge_mode",
                         padding->edge_mode);
    }
    if (padding->edge_mode != MPSX_EDGE_CONSTANT) {
        return MPSX_OK;
    }
    if (padding->fill_values == NULL) {
        return mpsx_check_dtype(padding->fill_value.dtype);
    }
    MPSX_TRY(mpsx_check_shape(1, &padding->fill_value_count));
    for (int64_t i = 0; i < padding->fill_value_count; i++) {
        MPSX_TRY(mpsx_check_dtype(padding->fill_values[i].dtype));
    }
    return MPSX_OK;
}

mpsx_status mpsx_kernel_pad(const mpsx_padding *padding, mpsx_kernel **kernel) {
    MPSX_TRY_FOR(&type, check_padding(padding));
    parameters self = {*padding, .fill_count = 1};
    const mpsx_scalar *fills = &self.padding.fill_value;
    if (padding->edge_mode == MPSX_EDGE_ZERO) {
        self.padding.edge_mode = MPSX_EDGE_CONSTANT;
        self.padding.fill_value = (mpsx_scalar){.dtype = MPSX_FLOAT32};
    } else if (padding->edge_mode == MPSX_EDGE_CONSTANT && padding->fill_values != NULL) {
        self.fills_by_index = true;
        self.fill_count = padding->fill_value_count;
        fills = padding->fill_values;
    }
    return mpsx_kernel_create_with_tail(&type, &self, sizeof self, fills,
                                        self.fill_count * sizeof *fills, kernel);
}
