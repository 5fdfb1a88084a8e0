/* The functions of core/base/elementwise_table.h, and the gradients of Add and Multiply. */
#include "core/ops/elementwise.h"

#include "core/base/elementwise_table.h"
#include "core/ops/common/call.h"
#include "core/ops/reduce.h"

#define X(ID, name, arity, dtypes, ...) MPSX_IF_##dtypes([MPSX_##ID] = true, )
#define ONE(...) +1
static const bool takes_integers[0 MPSX_ELEMENTWISE_TABLE(ONE)] = {MPSX_ELEMENTWISE_TABLE(X)};
#undef X

static mpsx_elementwise function_of(const mpsx_kernel *kernel) {
    return *(const mpsx_elementwise *)mpsx_parameters(kernel);
}

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const mpsx_view *a = mpsx_source(call, 0), *b = mpsx_source(call, call->source_count - 1);
    if (!takes_integers[function_of(call->kernel)]) {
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

void mpsx_emit_elementwise(mpsx_lowering *lowering, mpsx_elementwise function, const mpsx_layout *a,
                           const mpsx_layout *b, const mpsx_layout *out) {
    mpsx_layout result = *out, first = *a, second = b != NULL ? *b : (mpsx_layout){0};
    mpsx_broadcast(&first, out->rank, out->shape);
    mpsx_broadcast(&second, out->rank, out->shape);
    mpsx_simplify_axes((mpsx_layout *[]){&result, &first, &second}, 3);
    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_ELEMENTWISE);
    mpsx_add_result(lowering, command, &command->elementwise.out, &result);
    mpsx_add_source(lowering, command, &command->elementwise.a, &first);
    mpsx_add_source(lowering, command, &command->elementwise.b, &second);
    command->elementwise.function = function;
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    mpsx_layout a = mpsx_layout_of(call->sources[0]);
    mpsx_layout b = mpsx_layout_of(call->sources[call->source_count - 1]);
    mpsx_emit_elementwise(lowering, function_of(call->kernel), &a,
                          call->source_count == 2 ? &b : NULL, out);
}

#define X(ID, name, arity, ...)                                                                    \
    [MPSX_##ID] = {name, arity, arity, describe, lower, .in_place_sources = (1 << arity) - 1},
static const mpsx_kernel_type types[] = {MPSX_ELEMENTWISE_TABLE(X)};
#undef X

mpsx_status mpsx_kernel_elementwise(mpsx_elementwise function, mpsx_kernel **kernel) {
    switch ((enum mpsx_elementwise_functions)function) {
#define X(ID, ...) case MPSX_##ID:
        MPSX_ELEMENTWISE_TABLE(X)
#undef X
        return mpsx_kernel_create(&types[function], &function, sizeof function, kernel);
    }
    return mpsx_fail(MPSX_ERROR_VALUE, "%" PRId32 " is not an mpsx_elementwise", function);
}

/* The gradient, times the other source for Multiply, summed over the axes that were broadcast. */
static void lower_gradient(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    mpsx_layout gradient = mpsx_layout_of(call->gradient), other = {0};
    if (function_of(call->forward) == MPSX_MULTIPLY) {
        other = mpsx_layout_of(call->sources[1 - call->kernel->type->differentiated_source]);
    }
    mpsx_emit_reduce(lowering, MPSX_REDUCE_SUM, &gradient, &other, out);
}

const mpsx_kernel_type mpsx_elementwise_gradient_types[4] = {
    {"AddPrimaryGradient", .lower = lower_gradient, .forward = &types[MPSX_ADD]},
    {"AddSecondaryGradient", .lower = lower_gradient, .forward = &types[MPSX_ADD],
     .differentiated_source = 1},
    {"MultiplyPrimaryGradient", .lower = lower_gradient, .forward = &types[MPSX_MULTIPLY]},
    {"MultiplySecondaryGradient", .lower = lower_gradient, .forward = &types[MPSX_MULTIPLY],
     .differentiated_source = 1},
};
