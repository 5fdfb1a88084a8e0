/* Add, Multiply and their gradients, and the activations. */
#include <inttypes.h>

#include "core/call.h"
#include "core/lowering.h"
#include "core/system.h"

static mpsx_elementwise function_of(const mpsx_kernel *kernel) {
    return *(const mpsx_elementwise *)mpsx_parameters(kernel);
}

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const mpsx_view *a = mpsx_source(call, 0), *b = mpsx_source(call, call->source_count - 1);
    mpsx_elementwise function = function_of(call->kernel);
    bool is_arithmetic = function == MPSX_ADD || function == MPSX_MULTIPLY;
    if (!is_arithmetic) {
        MPSX_TRY(mpsx_check_floats(a, "a source"));
        MPSX_TRY(mpsx_check_floats(b, "a source"));
    } else if (mpsx_is_integer(a->dtype) ? b->dtype != a->dtype
                                         : !mpsx_is_float(a->dtype) || !mpsx_is_float(b->dtype)) {
        return mpsx_fail(MPSX_ERROR_TYPE, "takes floats, or integers of one dtype, not %s and %s",
                         mpsx_dtype_name(a->dtype), mpsx_dtype_name(b->dtype));
    }
    mpsx_describe_like(a, result);
    if (!mpsx_broadcast_with(result, b->rank, b->shape)) {
        return mpsx_fail(MPSX_ERROR_VALUE, "shapes %s and %s do not broadcast",
                         mpsx_view_shape_text(a).text, mpsx_view_shape_text(b).text);
    }
    return MPSX_OK;
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    mpsx_layout a = mpsx_layout_of(call->sources[0]);
    mpsx_layout b = mpsx_layout_of(call->sources[call->source_count - 1]);
    mpsx_emit_elementwise(lowering, function_of(call->kernel), &a,
                          call->source_count == 2 ? &b : NULL, out);
}

static const mpsx_kernel_type types[] = {
    [MPSX_ADD] = {"Add", 2, 2, describe, lower, .in_place_sources = 3},
    [MPSX_MULTIPLY] = {"Multiply", 2, 2, describe, lower, .in_place_sources = 3},
    [MPSX_SILU] = {"SiLU", 1, 1, describe, lower, .in_place_sources = 1},
    [MPSX_GELU] = {"GELU", 1, 1, describe, lower, .in_place_sources = 1},
    [MPSX_GELU_TANH] = {"GELU", 1, 1, describe, lower, .in_place_sources = 1},
    [MPSX_SWIGLU] = {"SwiGLU", 2, 2, describe, lower, .in_place_sources = 3},
};

mpsx_status mpsx_kernel_elementwise(mpsx_elementwise function, mpsx_kernel **kernel) {
    if ((size_t)function >= MPSX_COUNT_OF(types)) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%" PRId32 " is not an mpsx_elementwise", function);
    }
    return mpsx_kernel_create(&types[function], &function, sizeof function, kernel);
}

/* The gradient, times the other source for Multiply, summed over the axes that were broadcast. */
static void lower_gradient(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    mpsx_layout gradient = mpsx_layout_of(call->gradient), other = {0};
    if (function_of(call->forward) == MPSX_MULTIPLY) {
        other = mpsx_layout_of(call->sources[1 - call->kernel->type->differentiated_source]);
    }
    int32_t rank = gradient.rank;
    mpsx_broadcast(&other, rank, gradient.shape);
    while (out->rank < rank) {
        mpsx_insert_axis(out, 0);
    }
    for (int32_t axis = rank - 1; axis >= 0; axis--) {
        if (out->shape[axis] == 1) {
            mpsx_move_axis(&gradient, axis, out->rank - 1);
            mpsx_move_axis(&other, axis, out->rank - 1);
            mpsx_remove_axis(out, axis);
        }
    }
    mpsx_layout *all[] = {&gradient, &other, out};
    mpsx_merge_axes(all, 2, out->rank, rank);
    if (gradient.rank == MPSX_MAX_RANK && out->rank == 0) {
        /* There is no room for the axis that `out` needs until some are joined. */
        int64_t size = call->gradient->size;
        mpsx_reshape_source(lowering, &gradient, 1, &size);
        mpsx_reshape_source(lowering, &other, 1, &size);
    }
    mpsx_merge_leading_axes(all, 3, out->rank);
    mpsx_emit(lowering, MPSX_OP_SUM)->sum = (mpsx_sum_command){
        .a = mpsx_keep(lowering, &gradient),
        .b = mpsx_keep(lowering, &other),
        .out = mpsx_keep(lowering, out),
        .accumulate = call->accumulate,
    };
}

const mpsx_kernel_type mpsx_elementwise_gradient_types[4] = {
    {"AddPrimaryGradient", .lower = lower_gradient, .forward = &types[MPSX_ADD]},
    {"AddSecondaryGradient", .lower = lower_gradient, .forward = &types[MPSX_ADD],
     .differentiated_source = 1},
    {"MultiplyPrimaryGradient", .lower = lower_gradient, .forward = &types[MPSX_MULTIPLY]},
    {"MultiplySecondaryGradient", .lower = lower_gradient, .forward = &types[MPSX_MULTIPLY],
     .differentiated_source = 1},
};
