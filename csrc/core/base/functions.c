#include "core/base/functions.h"

#define X(ID, name, exposure, arity, kind, ...) [MPSX_##ID] = {#ID, name, arity, MPSX_TAKES_##kind},
const mpsx_function_facts mpsx_functions[] = {MPSX_ELEMENTWISE_TABLE(X)};
#undef X

#define X(ID, name, exposure, join, identity, gives, ...)                                          \
    [MPSX_REDUCE_##ID] = {name, MPSX_##join, identity, MPSX_GIVES_##gives},
const mpsx_reduction_facts mpsx_reductions[] = {MPSX_REDUCTION_TABLE(X)};
#undef X

uint64_t mpsx_reduction_identity(mpsx_reduction reduction, mpsx_dtype dtype) {
    float identity = mpsx_reductions[reduction].identity;
    if (mpsx_is_float(dtype)) {
        return mpsx_float_to_bits(identity);
    }
    if (isfinite(identity)) {
        return (uint64_t)identity;
    }
    bool is_signed = mpsx_is_signed_integer(dtype);
    uint64_t greatest = dtype == MPSX_BOOL ? 1 : UINT64_MAX >> (64 - mpsx_bits(dtype) + is_signed);
    return identity > 0 ? greatest : is_signed ? ~greatest : 0;
}
