/* The elementwise functions and the reductions, expanded from their tables. */
#include "gpu/kernels/common/elements.h"

/* These fold to one expression where the first argument is a constant. */

FUNCTION float apply(int function, float a, float b) {
#define X(ID, name, arity, dtypes, expression, ...) function == FUNCTION_##ID ? (expression):
    return MPSX_ELEMENTWISE_TABLE(X) a;
#undef X
}

FUNCTION float join(int reduction, float a, float b) {
#define X(ID, name, identity, may_be_empty, expression, ...)                                       \
    reduction == REDUCE_##ID ? (expression):
    return MPSX_REDUCTION_TABLE(X) a;
#undef X
}

FUNCTION float identity_of(int reduction) {
#define X(ID, name, identity, ...) reduction == REDUCE_##ID ? (identity):
    return MPSX_REDUCTION_TABLE(X) 0.0f;
#undef X
}

template <int N> FUNCTION Run<N> apply_to_each(int function, Run<N> a, Run<N> b) {
    UNROLL
    for (int i = 0; i < N; i++) {
        a.at[i] = apply(function, a.at[i], b.at[i]);
    }
    return a;
}

/* Chooses once for the whole run. */
template <int N> FUNCTION Run<N> apply_to_run(int function, Run<N> a, Run<N> b) {
#define X(ID, ...)                                                                                 \
    case FUNCTION_##ID:                                                                            \
        return apply_to_each<N>(FUNCTION_##ID, a, b);
    switch (function) { MPSX_ELEMENTWISE_TABLE(X) }
#undef X
    return a;
}
