/* RoPE. */
#include <inttypes.h>
#include <math.h>

#include "core/ops/common/call.h"
#include "core/ops/common/staging.h"

typedef struct {
    mpsx_rotation rotation;
    float divisors[];
} parameters;

static int64_t rotated_length(const parameters *self, const mpsx_view *x) {
    return self->rotation.dimensions > 0 ? self->rotation.dimensions : x->shape[x->rank - 1];
}

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const parameters *self = mpsx_parameters(call->kernel);
    const mpsx_view *x = mpsx_source(call, 0), *positions = mpsx_source(call, 1);
    MPSX_TRY(mpsx_check_floats(x, "x"));
    MPSX_TRY(mpsx_check_min_rank(x, "x", 1));
    int64_t length = rotated_length(self, x);
    if (length % 2 != 0 || length > x->shape[x->rank - 1]) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "cannot rotate %" PRId64 " elements of each row of shape %s: the number "
                         "must be even, and within the row",
                         length, mpsx_view_shape_text(x).text);
    }
    int64_t divisor_count = self->rotation.divisor_count;
    if (divisor_count > 0 && divisor_count != length / 2) {
        return mpsx_fail(MPSX_ERROR_VALUE, "there are %" PRId64 " divisors for %" PRId64 " pairs",
                         divisor_count, length / 2);
    }
    MPSX_TRY(mpsx_check_integers(positions, "positions"));
    MPSX_TRY(mpsx_check_broadcasts(positions, "positions", x->rank - 1, x->shape));
    mpsx_describe_like(x, result);
    return MPSX_OK;
}

/* Llama 3 slows the long wavelengths by `factor`, keeps the short ones, and blends between. */
static double slowdown(const mpsx_rotation *rotation, double frequency) {
    if (rotation->original_context == 0) {
        return rotation->factor != 0 ? 1 / rotation->factor : 1;
    }
    double turns = (double)rotation->original_context * frequency / (2 * M_PI);
    double kept = (turns - rotation->low_frequency_factor) /
                  (rotation->high_frequency_factor - rotation->low_frequency_factor);
    kept = fmin(fmax(kept, 0), 1);
    return kept + (1 - kept) / rotation->factor;
}

static mpsx_layout make_frequencies(mpsx_lowering *lowering, const parameters *self,
                                    int64_t length) {
    const mpsx_rotation *rotation = &self->rotation;
    mpsx_layout layout;
    float *frequencies = mpsx_constant(lowering->ir, MPSX_FLOAT32, length / 2, &layout);
    for (int64_t pair = 0; pair < length / 2 && frequencies != NULL; pair++) {
        /* Rounded at the steps where the models' own float32 code rounds. */
        float exponent = (float)(2 * pair) / (float)length;
        double frequency = 1.0f / (float)pow(rotation->base, exponent);
        double divisor = rotation->divisor_count > 0 ? self->divisors[pair] : 1;
        frequencies[pair] = (float)(frequency * slowdown(rotation, frequency) / divisor);
    }
    return layout;
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const parameters *self = mpsx_parameters(call->kernel);
    mpsx_layout x = mpsx_layout_of(call->sources[0]), positions = mpsx_layout_of(call->sources[1]);
    mpsx_layout frequencies =
        make_frequencies(lowering, self, rotated_length(self, mpsx_source(call, 0)));
    mpsx_broadcast(&positions, x.rank - 1, x.shape);
    mpsx_merge_leading_axes((mpsx_layout *[]){&x, &positions, out}, 3, positions.rank);
    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_ROPE);
    mpsx_add_result(lowering, command, &command->rope.out, out);
    mpsx_add_source(lowering, command, &command->rope.source, &x);
    mpsx_add_source(lowering, command, &command->rope.positions, &positions);
    mpsx_add_source(lowering, command, &command->rope.frequencies, &frequencies);
    command->rope.interleaved = self->rotation.interleaved;
}

static const mpsx_kernel_type type = {"RoPE", 2, 2, describe, lower, .in_place_sources = 1};

static mpsx_status check_positive(double value, const char *name) {
    if (!(value > 0) || isinf(value)) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%s must be positive and finite, not %g", name, value);
    }
    return MPSX_OK;
}

static mpsx_status check_rotation(const mpsx_rotation *rotation) {
    MPSX_REQUIRE(rotation);
    MPSX_TRY(check_positive(rotation->base, "base"));
    if (rotation->dimensions < 0 || rotation->dimensions % 2 != 0) {
        return mpsx_fail(MPSX_ERROR_VALUE, "dims must be even and positive, not %" PRId64,
                         rotation->dimensions);
    }
    if (rotation->factor != 0 || rotation->original_context != 0) {
        MPSX_TRY(check_positive(rotation->factor, "the scaling factor"));
    }
    if (rotation->original_context != 0) {
        double low = rotation->low_frequency_factor, high = rotation->high_frequency_factor;
        MPSX_TRY(check_positive((double)rotation->original_context, "the original context"));
        MPSX_TRY(check_positive(low, "the low frequency factor"));
        MPSX_TRY(check_positive(high - low, "the high frequency factor less the low one"));
    }
    if (rotation->divisors != NULL) {
        MPSX_TRY(mpsx_check_shape(1, &rotation->divisor_count));
        for (int64_t i = 0; i < rotation->divisor_count; i++) {
            MPSX_TRY(check_positive(rotation->divisors[i], "a divisor"));
        }
    }
    return MPSX_OK;
}

mpsx_status mpsx_kernel_rope(const mpsx_rotation *rotation, mpsx_kernel **kernel) {
    MPSX_TRY_FOR(&type, check_rotation(rotation));
    mpsx_rotation taken = *rotation;
    taken.divisors = NULL;
    taken.divisor_count = rotation->divisors != NULL ? rotation->divisor_count : 0;
    return mpsx_kernel_create_with_tail(&type, &taken, sizeof taken, rotation->divisors,
                                        taken.divisor_count * sizeof(float), kernel);
}
