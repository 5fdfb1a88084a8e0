/* The elementwise functions of floats, and the reductions, expanded from their tables. */
#include "core/base/formulas.h"
#include "gpu/kernels/common/elements.h"

#define OF_FLOATS(ID, real)                                                                        \
    FUNCTION float ID##_of_floats(float a, float b, float c) {                                     \
        return real;                                                                               \
    }
#define X(ID, name, exposure, arity, kind, real, ...)                                              \
    MPSX_FOR_##kind(OF_FLOATS, MPSX_NOTHING, MPSX_NOTHING, MPSX_NOTHING, ID, real)
MPSX_ELEMENTWISE_TABLE(X)
#undef X

/* These fold to one expression where the first argument is a constant. */

FUNCTION float join(int reduction, float a, float b) {
#define X(ID, name, exposure, function, ...)                                                       \
    reduction == REDUCE_##ID ? function##_of_floats(a, b, b):
    return MPSX_REDUCTION_TABLE(X) a;
#undef X
}

FUNCTION float identity_of(int reduction) {
#define X(ID, name, exposure, function, identity, ...) reduction == REDUCE_##ID ? (identity):
    return MPSX_REDUCTION_TABLE(X) 0.0f;
#undef X
}
