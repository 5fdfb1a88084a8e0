#include "core/ops/common/columns.h"

#include <stdlib.h>

#include "core/base/system.h"
#include "core/ir/expression.h"
#include "core/ir/target.h"

#define SAMPLE_STEP 8

bool mpsx_has_long_columns(const mpsx_ir *ir, const mpsx_layout *x) {
    const mpsx_target *target = ir->device->target;
    if (mpsx_layout_size(x) < target->fewest_column_elements) {
        return false;
    }
    int64_t longest = target->longest_column;
    int32_t last = x->rank - 1;
    for (int32_t axis = 0; longest > 0 && x->shape[last] > longest && axis < last; axis++) {
        if (x->shape[axis] > 1 && x->strides[axis] != 0 &&
            llabs(x->strides[axis]) < llabs(x->strides[last])) {
            return true;
        }
    }
    return false;
}

static int32_t source(mpsx_expression *expression, const mpsx_layout *layout) {
    mpsx_view view = mpsx_layout_view(layout);
    return mpsx_expression_source(expression, &view);
}

static int32_t number(mpsx_expression *expression, float value) {
    return mpsx_expression_constant(expression, MPSX_FLOAT32, mpsx_float_to_bits(value));
}

static int32_t unary(mpsx_expression *expression, mpsx_elementwise function, int32_t a) {
    return mpsx_expression_apply(expression, function, MPSX_FLOAT32, 1, &a);
}

static int32_t binary(mpsx_expression *expression, mpsx_elementwise function, int32_t a,
                      int32_t b) {
    return mpsx_expression_apply(expression, function, MPSX_FLOAT32, 2, (int32_t[]){a, b});
}

/* Starts an expression whose result is a new float for each row of `x`, and returns those. */
static mpsx_layout start_totals(mpsx_ir *ir, mpsx_expression *terms, const mpsx_layout *x) {
    mpsx_layout totals = mpsx_new_temporary(ir, MPSX_FLOAT32, x->rank - 1, x->shape);
    mpsx_insert_axis(&totals, totals.rank);
    mpsx_expression_start(terms, &totals);
    mpsx_broadcast(&terms->out, x->rank, x->shape);
    return totals;
}

/* `x` less each of some values for its rows, in turn. */
static int32_t shifted(mpsx_expression *expression, const mpsx_layout *x, const mpsx_layout *shifts,
                       int32_t count) {
    int32_t value = source(expression, x);
    for (int32_t i = 0; i < count; i++) {
        value = binary(expression, MPSX_SUBTRACT, value, source(expression, &shifts[i]));
    }
    return value;
}

/* Of the sum of exp(x - greatest). The powers that are 1 are counted apart, since a 1 would round a
 * small sum away. The others are added with a minus sign. */
static mpsx_layout find_logarithm(mpsx_ir *ir, const mpsx_layout *x, const mpsx_layout *greatest) {
    mpsx_expression step;
    mpsx_layout sums[2];
    for (int32_t counts_peaks = 0; counts_peaks < 2; counts_peaks++) {
        sums[counts_peaks] = start_totals(ir, &step, x);
        int32_t gap = shifted(&step, x, greatest, 1);
        int32_t side = unary(&step, MPSX_SIGN, gap); /* 0 at a peak, and otherwise -1 */
        if (counts_peaks) {
            binary(&step, MPSX_ADD, side, number(&step, 1));
        } else {
            binary(&step, MPSX_MULTIPLY, side, unary(&step, MPSX_EXP, gap));
        }
        mpsx_emit_reduction(ir, &step, MPSX_REDUCE_SUM);
    }
    mpsx_expression_start(&step, &sums[0]);
    int32_t peaks = source(&step, &sums[1]),
            other_peaks = binary(&step, MPSX_SUBTRACT, peaks, number(&step, 1));
    unary(&step, MPSX_LOG1P, binary(&step, MPSX_SUBTRACT, other_peaks, source(&step, &sums[0])));
    mpsx_emit_map(ir, &step);
    return sums[0];
}

void mpsx_emit_softmax_of_columns(mpsx_ir *ir, bool takes_logarithm, const mpsx_layout *x,
                                  const mpsx_layout *out) {
    mpsx_expression step;
    mpsx_layout shifts[2] = {start_totals(ir, &step, x)};
    source(&step, x);
    mpsx_emit_reduction(ir, &step, MPSX_REDUCE_MAX);
    if (takes_logarithm) {
        shifts[1] = find_logarithm(ir, x, &shifts[0]);
        mpsx_expression_start(&step, out);
        shifted(&step, x, shifts, 2);
    } else {
        mpsx_layout sums = start_totals(ir, &step, x);
        unary(&step, MPSX_EXP, shifted(&step, x, shifts, 1));
        mpsx_emit_reduction(ir, &step, MPSX_REDUCE_SUM);
        mpsx_expression_start(&step, &sums);
        unary(&step, MPSX_RECIPROCAL, source(&step, &sums));
        mpsx_emit_map(ir, &step);
        mpsx_expression_start(&step, out);
        int32_t power = unary(&step, MPSX_EXP, shifted(&step, x, shifts, 1));
        binary(&step, MPSX_MULTIPLY, power, source(&step, &sums));
    }
    mpsx_emit_map(ir, &step);
}

/* Replaces each row's total with the sum of those in its group. */
static void join_groups(mpsx_ir *ir, const mpsx_layout *totals, int64_t group) {
    mpsx_layout members = *totals;
    mpsx_remove_axis(&members, members.rank - 1);
    mpsx_split_axis(&members, members.rank - 1, group);
    mpsx_expression step;
    mpsx_layout sums = start_totals(ir, &step, &members);
    source(&step, &members);
    mpsx_emit_reduction(ir, &step, MPSX_REDUCE_SUM);
    mpsx_expression_start(&step, &members);
    source(&step, &sums);
    mpsx_emit_map(ir, &step);
}

/* Emits the sums of `step`. Then starts one that replaces them, and returns their groups' means. */
static int32_t start_means(mpsx_ir *ir, mpsx_expression *step, const mpsx_layout *totals,
                           int64_t group) {
    float count = (float)(group * step->out.shape[step->out.rank - 1]);
    mpsx_emit_reduction(ir, step, MPSX_REDUCE_SUM);
    if (group > 1) {
        join_groups(ir, totals, group);
    }
    mpsx_expression_start(step, totals);
    int32_t total = source(step, totals);
    return binary(step, MPSX_DIVIDE, total, number(step, count));
}

/* With one weight and bias for each row, the steps after centering become a product and a sum. */
static void scale_rows(mpsx_ir *ir, const mpsx_layout *x, const mpsx_layout shifts[2],
                       const mpsx_layout *scales, const mpsx_layout affine[2],
                       const mpsx_layout *out) {
    mpsx_expression step;
    mpsx_expression_start(&step, scales);
    int32_t value = source(&step, scales);
    binary(&step, MPSX_MULTIPLY, value, source(&step, &affine[0]));
    mpsx_emit_map(ir, &step);

    const mpsx_layout *offsets = &shifts[1];
    mpsx_expression_start(&step, offsets);
    value = source(&step, &shifts[1]);
    value = binary(&step, MPSX_MULTIPLY, value, source(&step, scales));
    binary(&step, MPSX_SUBTRACT, source(&step, &affine[1]), value);
    mpsx_emit_map(ir, &step);

    mpsx_expression_start(&step, out);
    value = shifted(&step, x, shifts, 1);
    value = binary(&step, MPSX_MULTIPLY, value, source(&step, scales));
    binary(&step, MPSX_ADD, value, source(&step, offsets));
    mpsx_emit_map(ir, &step);
}

void mpsx_emit_norm_of_columns(mpsx_ir *ir, mpsx_column_norm norm, const mpsx_layout *x,
                               const mpsx_layout affine[2], const mpsx_layout *out) {
    mpsx_expression step;
    /* A center, and then the mean's distance from it, which one float might round away. The mean of
     * one element in SAMPLE_STEP is within sqrt(SAMPLE_STEP) deviations, so it serves as center. */
    mpsx_layout shifts[2], sample = *x;
    mpsx_narrow_axis(&sample, x->rank - 1, 0, SAMPLE_STEP,
                     mpsx_divide_up(x->shape[x->rank - 1], SAMPLE_STEP));
    int32_t count = 0;
    for (; norm.is_centered && count < 2; count++) {
        const mpsx_layout *terms = count == 0 ? &sample : x;
        shifts[count] = start_totals(ir, &step, terms);
        shifted(&step, terms, shifts, count);
        start_means(ir, &step, &shifts[count], norm.group);
        mpsx_emit_map(ir, &step);
    }
    mpsx_layout scales = start_totals(ir, &step, x);
    unary(&step, MPSX_SQUARE, shifted(&step, x, shifts, count));
    int32_t variance = start_means(ir, &step, &scales, norm.group);
    unary(&step, MPSX_RECIPROCAL,
          unary(&step, MPSX_SQRT, binary(&step, MPSX_ADD, variance, number(&step, norm.epsilon))));
    mpsx_emit_map(ir, &step);

    if (norm.is_centered && affine[1].memory != NULL && affine[1].shape[affine[1].rank - 1] == 1) {
        scale_rows(ir, x, shifts, &scales, affine, out);
        return;
    }
    mpsx_expression_start(&step, out);
    int32_t value = shifted(&step, x, shifts, count);
    value = binary(&step, MPSX_MULTIPLY, value, source(&step, &scales));
    for (int32_t i = 0; i < 2 && affine[i].memory != NULL; i++) {
        value = binary(&step, i == 0 ? MPSX_MULTIPLY : MPSX_ADD, value, source(&step, &affine[i]));
    }
    mpsx_emit_map(ir, &step);
}
