/* The loops of the elementwise functions and the reductions, expanded from their tables. */

#define REAL floats
#define FUNCTION INLINE
#include "core/base/elementwise_table.h"
#include "core/base/reduction_table.h"

/* out = expression, where `a` and `b` are vectors from `first` and `second`. */
#define MAP(arity, expression)                                                                     \
    FOR_VECTORS(index, some, count, {                                                              \
        floats a = load_some(first + index, some);                                                 \
        floats b __attribute__((unused)) = arity == 2 ? load_some(second + index, some) : a;       \
        store_some(out + index, expression, some);                                                 \
    })

static void elementwise(mpsx_elementwise function, float *out, const float *first,
                        const float *second, int64_t count) {
#define X(ID, name, arity, dtypes, expression, ...)                                                \
    case MPSX_##ID:                                                                                \
        MAP(arity, expression);                                                                    \
        break;
    switch (function) { MPSX_ELEMENTWISE_TABLE(X) }
#undef X
}

static void combine(mpsx_reduction reduction, float *out, const float *first, const float *second,
                    int64_t count) {
#define X(ID, name, identity, may_be_empty, expression, ...)                                       \
    case MPSX_REDUCE_##ID:                                                                         \
        MAP(2, expression);                                                                        \
        break;
    switch (reduction) { MPSX_REDUCTION_TABLE(X) }
#undef X
}

/* It keeps two chains of results, so that one need not wait for the other. */
INLINE float reduce_by(floats (*join)(floats, floats), float identity, const float *values,
                       int64_t count) {
    floats total = splat(identity), other = total;
    FOR_VECTORS(index, some, count, {
        floats next = join(other, load_padded(values + index, some, identity));
        other = total;
        total = next;
    });
    total = join(total, other);
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) {
        total = join(total, spread(total, lane_numbers() ^ distance));
    }
    return total[0];
}

#define X(ID, name, identity, may_be_empty, expression, ...)                                       \
    INLINE floats join_##ID(floats a, floats b) {                                                  \
        return expression;                                                                         \
    }
MPSX_REDUCTION_TABLE(X)
#undef X

static float reduce(mpsx_reduction reduction, const float *values, int64_t count) {
#define X(ID, name, identity, ...)                                                                 \
    case MPSX_REDUCE_##ID:                                                                         \
        return reduce_by(join_##ID, identity, values, count);
    switch (reduction) { MPSX_REDUCTION_TABLE(X) }
#undef X
    __builtin_unreachable();
}
