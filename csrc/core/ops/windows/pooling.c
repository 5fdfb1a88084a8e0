/* Max and average pooling. */
#include "core/ir/expression.h"
#include "core/ops/windows/sliding.h"

typedef struct {
    mpsx_pooling pooling;
    mpsx_sliding sliding;
    int64_t size[2];
    bool rounds_up;
} parameters;

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const parameters *self = mpsx_parameters(call->kernel);
    const mpsx_view *x = mpsx_source(call, 0);
    int32_t rank = self->sliding.rank;
    MPSX_TRY(mpsx_check_image(x, &self->sliding));
    if (mpsx_shape_size(rank, x->shape + x->rank - rank) == 0) {
        return mpsx_fail(MPSX_ERROR_VALUE, "the images of shape %s are empty",
                         mpsx_view_shape_text(x).text);
    }
    mpsx_describe_like(x, result);
    return mpsx_count_windows(x, &self->sliding, self->size, self->rounds_up, result);
}

static bool is_one_whole_window(const mpsx_pooling_command *pooling, const mpsx_layout *x,
                                const mpsx_layout *out) {
    bool is_whole = true;
    for (int32_t axis = 0; axis < 2; axis++) {
        is_whole &= out->shape[2 + axis] == 1 && pooling->size[axis] == x->shape[2 + axis] &&
                    pooling->taps.before[axis] == 0 && pooling->taps.dilation[axis] == 1;
    }
    return is_whole;
}

/* A reduction shares a plane out among threads, where pooling gives a window to one. */
static void reduce_planes(mpsx_ir *ir, bool takes_greatest, const mpsx_layout *x,
                          const mpsx_layout *out) {
    mpsx_expression step;
    mpsx_layout totals = mpsx_new_temporary(ir, MPSX_FLOAT32, out->rank, out->shape);
    mpsx_view planes = mpsx_layout_view(x), joined = mpsx_layout_view(&totals);
    mpsx_expression_start(&step, &totals);
    mpsx_broadcast(&step.out, x->rank, x->shape);
    mpsx_expression_source(&step, &planes);
    mpsx_emit_reduction(ir, &step, takes_greatest ? MPSX_REDUCE_MAX : MPSX_REDUCE_SUM);

    float count = takes_greatest ? 1 : (float)(x->shape[2] * x->shape[3]);
    mpsx_expression_start(&step, out);
    int32_t operands[] = {
        mpsx_expression_source(&step, &joined),
        mpsx_expression_constant(&step, MPSX_FLOAT32, mpsx_float_to_bits(count)),
    };
    mpsx_expression_apply(&step, MPSX_DIVIDE, MPSX_FLOAT32, 2, operands);
    mpsx_emit_map(ir, &step);
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const parameters *self = mpsx_parameters(call->kernel);
    const mpsx_sliding *sliding = &self->sliding;
    mpsx_layout x = mpsx_layout_of(call->sources[0]), result = *out;
    mpsx_view_as_images(&x, sliding->rank);
    mpsx_view_as_images(&result, sliding->rank);
    mpsx_pooling_command pooling = {
        .taps = mpsx_taps_of(sliding),
        .takes_greatest = self->pooling == MPSX_POOL_MAX,
    };
    mpsx_settings_for_images(pooling.size, sliding->rank, self->size, 1);
    if (is_one_whole_window(&pooling, &x, &result)) {
        reduce_planes(lowering->ir, pooling.takes_greatest, &x, &result);
        return;
    }
    int64_t after[2], counts_padding = self->pooling == MPSX_POOL_AVERAGE;
    mpsx_settings_for_images(after, sliding->rank, sliding->after, 0);
    for (int32_t axis = 0; axis < 2; axis++) {
        pooling.counted_begin[axis] = -counts_padding * pooling.taps.before[axis];
        pooling.counted_end[axis] = x.shape[2 + axis] + counts_padding * after[axis];
    }
    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_POOLING);
    command->pooling = pooling;
    mpsx_add_result(lowering, command, &command->pooling.out, &result);
    mpsx_add_source(lowering, command, &command->pooling.source, &x);
}

/* By whether it averages, and then by its rank. */
static const mpsx_kernel_type types[2][2] = {
    {{"MaxPool1d", 1, 1, describe, .lower = lower}, {"MaxPool2d", 1, 1, describe, .lower = lower}},
    {{"AvgPool1d", 1, 1, describe, .lower = lower}, {"AvgPool2d", 1, 1, describe, .lower = lower}},
};

static mpsx_status check_windows(const int64_t *size, const mpsx_sliding *sliding) {
    if (sliding->rank == 1 || sliding->rank == 2) {
        MPSX_TRY(mpsx_check_settings("the kernel size", sliding->rank, size, 1));
    }
    MPSX_TRY(mpsx_check_sliding(sliding));
    for (int32_t axis = 0; axis < sliding->rank; axis++) {
        int64_t reach = mpsx_window_reach(sliding, axis, size[axis]);
        if (sliding->before[axis] >= reach || sliding->after[axis] >= reach) {
            return mpsx_fail(MPSX_ERROR_VALUE,
                             "padding of (%" PRId64 ", %" PRId64
                             ") would fill a whole window, which spans %" PRId64,
                             sliding->before[axis], sliding->after[axis], reach);
        }
    }
    return MPSX_OK;
}

mpsx_status mpsx_kernel_pooling(mpsx_pooling pooling, const int64_t *size,
                                const mpsx_sliding *sliding, bool rounds_up, mpsx_kernel **kernel) {
    MPSX_REQUIRE(size);
    MPSX_REQUIRE(sliding);
    if (pooling < MPSX_POOL_MAX || pooling > MPSX_POOL_INNER_AVERAGE) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%" PRId32 " is not an mpsx_pooling", pooling);
    }
    const mpsx_kernel_type *type = &types[pooling != MPSX_POOL_MAX][sliding->rank != 1];
    MPSX_TRY_FOR(type, check_windows(size, sliding));
    parameters self = {pooling, *sliding, {size[0], size[sliding->rank - 1]}, rounds_up};
    return mpsx_kernel_create(type, &self, sizeof self, kernel);
}
