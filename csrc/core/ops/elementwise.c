/* The functions of core/base/elementwise_table.h, and the gradients of Add and Multiply. */
#include "core/ops/elementwise.h"

#include "core/ops/common/call.h"
#include "core/ops/common/operands.h"

typedef struct {
    mpsx_elementwise function;
    int32_t source_count;
    mpsx_scalar numbers[MPSX_MAX_ARITY]; /* with a dtype of 0 where the argument is a source */
} parameters;

/* The arguments from this one on promote together. */
static int32_t first_promoted(const parameters *self) {
    return mpsx_functions[self->function].kind == MPSX_TAKES_SELECTION;
}

/* What the promoted sources have in common, or bool if there are none. Of floats it is the first.
 */
static mpsx_status promote_sources(const mpsx_call *call, mpsx_dtype *common) {
    const parameters *self = mpsx_parameters(call->kernel);
    int32_t first = first_promoted(self) && self->numbers[0].dtype == 0;
    *common = MPSX_BOOL;
    for (int32_t i = call->source_count - 1; i >= first; i--) {
        *common =
            mpsx_is_float(mpsx_source(call, i)->dtype) ? mpsx_source(call, i)->dtype : *common;
    }
    for (int32_t i = first; i < call->source_count && !mpsx_is_float(*common); i++) {
        mpsx_dtype dtype = mpsx_unpacked_dtype(mpsx_source(call, i)->dtype);
        if (mpsx_dtype_promote(*common, dtype) == 0) {
            return mpsx_fail(MPSX_ERROR_TYPE, "no dtype holds both %s and %s; convert one first",
                             mpsx_dtype_name(*common), mpsx_dtype_name(dtype));
        }
        *common = mpsx_dtype_promote(*common, dtype);
    }
    return MPSX_OK;
}

static bool is_test(const parameters *self) {
    return mpsx_functions[self->function].kind == MPSX_TAKES_TEST;
}

static mpsx_dtype promote_numbers(const parameters *self, mpsx_dtype common) {
    for (int32_t i = first_promoted(self); i < MPSX_MAX_ARITY && !mpsx_is_float(common); i++) {
        const mpsx_scalar *number = &self->numbers[i];
        if (number->dtype == 0 || number->dtype == MPSX_BOOL) {
            continue;
        }
        common = common == MPSX_BOOL ? MPSX_INT64 : common;
        /* Integers are compared as such with any number that they can hold. */
        if (is_test(self) ? mpsx_scalar_store(number, common, &(uint64_t){0}) != MPSX_OK
                          : mpsx_is_float(number->dtype)) {
            common = MPSX_FLOAT32;
        }
    }
    return common;
}

static mpsx_status require(bool is_met, const char *wanted, mpsx_dtype dtype) {
    return is_met ? MPSX_OK
                  : mpsx_fail(MPSX_ERROR_TYPE, "takes %s, not %s", wanted, mpsx_dtype_name(dtype));
}

/* The dtype that the function's arguments are converted to. */
static mpsx_status find_dtype(const mpsx_call *call, mpsx_dtype *dtype) {
    const parameters *self = mpsx_parameters(call->kernel);
    mpsx_function_kind kind = mpsx_functions[self->function].kind;
    if (kind == MPSX_TAKES_TRUTHS) {
        *dtype = MPSX_BOOL;
        return MPSX_OK;
    }
    MPSX_TRY(promote_sources(call, dtype));
    *dtype = promote_numbers(self, *dtype);
    switch (kind) {
    case MPSX_TAKES_ACTIVATION:
        for (int32_t i = 0; i < call->source_count; i++) {
            MPSX_TRY(mpsx_check_floats(mpsx_source(call, i), "a source"));
        }
        break;
    case MPSX_TAKES_FLOATS:
        *dtype = mpsx_is_float(*dtype) ? *dtype : MPSX_FLOAT32;
        break;
    case MPSX_TAKES_NUMBERS:
        return require(*dtype != MPSX_BOOL, "floats or integers", *dtype);
    case MPSX_TAKES_INTEGERS:
        return require(mpsx_is_integer(*dtype), "integers", *dtype);
    case MPSX_TAKES_BITS:
        return require(!mpsx_is_float(*dtype), "integers or bools", *dtype);
    case MPSX_TAKES_ANY:
    case MPSX_TAKES_TRUTHS:
    case MPSX_TAKES_TEST:
    case MPSX_TAKES_SELECTION:
        break;
    }
    return MPSX_OK;
}

/* A number in that dtype, as a constant of an expression is held. */
static mpsx_status find_bits(const mpsx_scalar *number, mpsx_dtype dtype, uint64_t *bits) {
    *bits = 0;
    MPSX_TRY(mpsx_scalar_store(number, dtype, bits));
    if (dtype == MPSX_FLOAT16) {
        *bits = mpsx_float_to_bits(mpsx_float16_to_float((uint16_t)*bits));
    } else if (dtype == MPSX_BFLOAT16) {
        *bits <<= 16;
    } else if (mpsx_is_signed_integer(dtype)) {
        uint64_t sign = UINT64_C(1) << (mpsx_bits(dtype) - 1);
        *bits = (*bits ^ sign) - sign;
    }
    return MPSX_OK;
}

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const parameters *self = mpsx_parameters(call->kernel);
    if (call->source_count != self->source_count) {
        return mpsx_fail_source_count(self->source_count, self->source_count, call->source_count);
    }
    mpsx_dtype dtype;
    MPSX_TRY(find_dtype(call, &dtype));
    for (int32_t i = first_promoted(self); i < MPSX_MAX_ARITY; i++) {
        if (self->numbers[i].dtype != 0) {
            MPSX_TRY(find_bits(&self->numbers[i], dtype, &(uint64_t){0}));
        }
    }
    mpsx_describe_like(mpsx_source(call, 0), result);
    for (int32_t i = 1; i < call->source_count; i++) {
        const mpsx_view *source = mpsx_source(call, i);
        mpsx_descriptor widened = *result;
        if (!mpsx_broadcast_with(&widened, source->rank, source->shape)) {
            return mpsx_fail(MPSX_ERROR_VALUE, "shapes %s and %s do not broadcast",
                             mpsx_result_shape_text(result).text,
                             mpsx_view_shape_text(source).text);
        }
        *result = widened;
    }
    result->dtype = is_test(self) ? MPSX_BOOL : dtype;
    return MPSX_OK;
}

/* The usual powers are far quicker as other functions. */
static bool try_simple_power(mpsx_expression *expression, int32_t base, uint64_t exponent_bits) {
    mpsx_dtype dtype = expression->out.dtype;
    float exponent =
        mpsx_is_float(dtype) ? mpsx_float_from_bits((uint32_t)exponent_bits) : (float)exponent_bits;
    if (exponent == 3) {
        int32_t square = mpsx_expression_apply(
            expression, MPSX_SQUARE, mpsx_is_float(dtype) ? MPSX_FLOAT32 : dtype, 1, &base);
        mpsx_expression_apply(expression, MPSX_MULTIPLY, dtype, 2, (int32_t[]){square, base});
    } else if (exponent == 2 || exponent == 0.5f || exponent == -1) {
        int32_t function = exponent == 2    ? MPSX_SQUARE
                           : exponent == -1 ? MPSX_RECIPROCAL
                                            : MPSX_SQRT;
        mpsx_expression_apply(expression, function, dtype, 1, &base);
    } else {
        return false;
    }
    return true;
}

/* A number that integers could not hold, for comparing with them as floats. If it is whole, it is
 * beyond their range, and rounding might bring it back to the end of that. */
static uint64_t bits_beside_integers(uint64_t bits, const mpsx_scalar *number) {
    bool is_whole =
        !mpsx_is_float(number->dtype) || number->value.real == trunc(number->value.real);
    return is_whole ? mpsx_float_to_bits(copysignf(INFINITY, mpsx_float_from_bits((uint32_t)bits)))
                    : bits;
}

static void add_function(mpsx_lowering *lowering, const mpsx_call *call,
                         mpsx_expression *expression) {
    const parameters *self = mpsx_parameters(call->kernel);
    int32_t arity = mpsx_functions[self->function].arity, arguments[MPSX_MAX_ARITY] = {0};
    mpsx_dtype common;
    find_dtype(call, &common);
    for (int32_t i = 0, source = 0; i < arity; i++) {
        mpsx_dtype dtype = i < first_promoted(self) ? MPSX_BOOL : common;
        if (self->numbers[i].dtype == 0) {
            arguments[i] =
                mpsx_add_argument(lowering, expression, mpsx_source(call, source++), dtype);
            continue;
        }
        uint64_t bits;
        find_bits(&self->numbers[i], dtype, &bits);
        if (self->function == MPSX_POW && i == 1 &&
            try_simple_power(expression, arguments[0], bits)) {
            return;
        }
        if (is_test(self) && mpsx_is_float(dtype) && !mpsx_is_float(mpsx_source(call, 0)->dtype)) {
            bits = bits_beside_integers(bits, &self->numbers[i]);
        }
        arguments[i] = mpsx_expression_constant(expression, dtype, bits);
    }
    mpsx_expression_apply(expression, self->function, expression->out.dtype, arity, arguments);
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    mpsx_expression expression;
    mpsx_expression_start(&expression, out);
    add_function(lowering, call, &expression);
    mpsx_emit_map(lowering->ir, &expression);
}

static mpsx_view flattened(const mpsx_array *array) {
    static const int64_t stride = 1;
    const mpsx_view *view = &array->view;
    return (mpsx_view){view->memory, view->offset, view->dtype, 1, &array->size, &stride};
}

static bool is_like(const mpsx_array *source, const mpsx_array *out) {
    bool is_same =
        source->form == out->form && out->form != 0 && !source->view.memory->is_placeholder;
    for (int32_t axis = 0; is_same && axis < out->view.rank; axis++) {
        is_same = source->view.strides[axis] == out->view.strides[axis];
    }
    return is_same;
}

bool mpsx_try_plain_map(const mpsx_call *call, mpsx_plain_map *map) {
    const parameters *self = mpsx_parameters(call->kernel);
    /* Powers, tests and selections treat some arguments specially. */
    if (call->kernel->type->lower != lower || self->function == MPSX_POW || is_test(self) ||
        first_promoted(self) > 0 || call->out->size == 0) {
        return false;
    }
    mpsx_dtype dtype = call->out->view.dtype;
    int32_t arity = mpsx_functions[self->function].arity, sources = 0, constants = 0;
    for (int32_t i = 0; i < arity; i++) {
        if (self->numbers[i].dtype != 0) {
            find_bits(&self->numbers[i], dtype, &map->constants[constants]);
            map->nodes[i] = (mpsx_node){MPSX_NODE_CONSTANT, dtype, 0, {constants++}};
        } else if (is_like(call->sources[sources], call->out)) {
            map->sources[sources] = flattened(call->sources[sources]);
            map->nodes[i] = (mpsx_node){MPSX_NODE_SOURCE, dtype, 0, {sources++}};
        } else {
            return false;
        }
    }
    map->nodes[arity] = (mpsx_node){self->function, dtype, arity, {0, arity > 1, arity - 1}};
    map->command = (mpsx_expression_command){flattened(call->out),
                                             map->sources,
                                             map->nodes,
                                             map->constants,
                                             sources,
                                             arity + 1,
                                             constants,
                                             0};
    return true;
}

void mpsx_emit_elementwise(mpsx_lowering *lowering, mpsx_elementwise function, const mpsx_layout *a,
                           const mpsx_layout *b, const mpsx_layout *out) {
    mpsx_expression expression;
    mpsx_expression_start(&expression, out);
    mpsx_view first = mpsx_layout_view(a), second = mpsx_layout_view(b != NULL ? b : a);
    int32_t arguments[2] = {mpsx_expression_source(&expression, &first)};
    arguments[1] = b != NULL ? mpsx_expression_source(&expression, &second) : 0;
    mpsx_expression_apply(&expression, function, out->dtype, 1 + (b != NULL), arguments);
    mpsx_emit_map(lowering->ir, &expression);
}

/* A kernel with numbers has the second type, which has no gradient. */
#define X(ID, name, exposure, arity, ...)                                                          \
    [MPSX_##ID] = {{name, arity, arity, describe, lower, .in_place_sources = (1 << arity) - 1},    \
                   {name, 1, arity, describe, lower, .in_place_sources = (1 << arity) - 1}},
static const mpsx_kernel_type types[][2] = {MPSX_ELEMENTWISE_TABLE(X)};
#undef X

static mpsx_status check_function(mpsx_elementwise function) {
    switch ((enum mpsx_elementwise_functions)function) {
#define X(ID, ...) case MPSX_##ID:
        MPSX_ELEMENTWISE_TABLE(X)
#undef X
        return MPSX_OK;
    }
    return mpsx_fail(MPSX_ERROR_VALUE, "%" PRId32 " is not an mpsx_elementwise", function);
}

mpsx_status mpsx_kernel_elementwise(mpsx_elementwise function, mpsx_kernel **kernel) {
    MPSX_TRY(check_function(function));
    parameters self = {function, .source_count = mpsx_functions[function].arity};
    return mpsx_kernel_create(types[function], &self, sizeof self, kernel);
}

static mpsx_status take_numbers(parameters *self, const mpsx_scalar *numbers, int32_t count) {
    int32_t arity = mpsx_functions[self->function].arity;
    if (count != arity) {
        return mpsx_fail(MPSX_ERROR_TYPE, "has %" PRId32 " arguments, not %" PRId32, arity, count);
    }
    MPSX_REQUIRE(numbers);
    for (int32_t i = 0; i < count; i++) {
        if (numbers[i].dtype == 0) {
            self->source_count++;
            continue;
        }
        MPSX_TRY(mpsx_check_dtype(numbers[i].dtype));
        self->numbers[i].dtype = numbers[i].dtype;
        self->numbers[i].value = numbers[i].value;
    }
    return self->source_count > 0
               ? MPSX_OK
               : mpsx_fail(MPSX_ERROR_TYPE, "needs an array among its arguments");
}

mpsx_status mpsx_kernel_elementwise_with_numbers(mpsx_elementwise function,
                                                 const mpsx_scalar *numbers, int32_t count,
                                                 mpsx_kernel **kernel) {
    MPSX_TRY(check_function(function));
    parameters self;
    memset(&self, 0, sizeof self);
    self.function = function;
    MPSX_TRY_FOR(types[function], take_numbers(&self, numbers, count));
    return mpsx_kernel_create(&types[function][self.source_count < count], &self, sizeof self,
                              kernel);
}

/* The gradient, times the other source for Multiply, summed over the axes that were broadcast. */
static void lower_gradient(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const parameters *forward = mpsx_parameters(call->forward);
    const mpsx_view *gradient = &call->gradient->view;
    mpsx_layout total = *out;
    if (call->accumulate) {
        total = mpsx_new_temporary(lowering->ir, MPSX_FLOAT32, out->rank, out->shape);
    }
    mpsx_expression terms;
    mpsx_expression_start(&terms, &total);
    mpsx_broadcast(&terms.out, gradient->rank, gradient->shape);
    int32_t factors[2] = {mpsx_expression_source(&terms, gradient)};
    if (forward->function == MPSX_MULTIPLY) {
        const mpsx_view *other = mpsx_source(call, 1 - call->kernel->type->differentiated_source);
        factors[1] = mpsx_add_argument(lowering, &terms, other, MPSX_FLOAT32);
        mpsx_expression_apply(&terms, MPSX_MULTIPLY, MPSX_FLOAT32, 2, factors);
    }
    mpsx_emit_reduction(lowering->ir, &terms, MPSX_REDUCE_SUM);
    if (call->accumulate) {
        mpsx_emit_elementwise(lowering, MPSX_ADD, out, &total, out);
    }
}

const mpsx_kernel_type mpsx_elementwise_gradient_types[4] = {
    {"AddPrimaryGradient", .lower = lower_gradient, .forward = types[MPSX_ADD]},
    {"AddSecondaryGradient", .lower = lower_gradient, .forward = types[MPSX_ADD],
     .differentiated_source = 1},
    {"MultiplyPrimaryGradient", .lower = lower_gradient, .forward = types[MPSX_MULTIPLY]},
    {"MultiplySecondaryGradient", .lower = lower_gradient, .forward = types[MPSX_MULTIPLY],
     .differentiated_source = 1},
};
