/* A value of any dtype, and the elementwise functions of such values. Tests of a dtype fold away
 * where that is a constant. */
#include "gpu/kernels/common/conversions.h"
#include "gpu/kernels/common/functions.h"

/* The bits of a float32, or an integer that is extended to 64 bits. A bool is 0 or 1. */
typedef ulong Value;

FUNCTION Value from_bits(ulong bits, int dtype) {
    if (is_float(dtype)) {
        return float_to_bits(decode_float((uint)bits, dtype));
    }
    bits &= ~0UL >> (64 - width_of(dtype));
    return dtype == BOOL ? (bits != 0 ? 1 : 0) : (ulong)decode_integer(bits, dtype);
}

FUNCTION ulong to_bits(Value value, int dtype) {
    return is_float(dtype) ? encode_float(float_from_bits((uint)value), dtype)
                           : value & ~0UL >> (64 - width_of(dtype));
}

/* Rounds or wraps a function's result. */
FUNCTION Value settle(Value value, int dtype) {
    return dtype == BOOL ? value & 1 : from_bits(to_bits(value, dtype), dtype);
}

FUNCTION Value convert_value(Value value, int from, int to) {
    if (is_float(from) && is_float(to)) {
        return value;
    }
    ulong bits = is_float(from) ? value : to_bits(value, from);
    return from_bits(convert_bits(bits, is_float(from) ? FLOAT32 : from, to), to);
}

#define OF_INTEGERS(ID, whole)                                                                     \
    template <typename T, typename WORD> FUNCTION Value ID##_as(T a, T b, T c) {                   \
        return (Value)(T)(whole);                                                                  \
    }
#define X(ID, name, exposure, arity, kind, real, whole, ...) OF_INTEGERS(ID, whole)
MPSX_ELEMENTWISE_TABLE(X)
#undef X

#define CASE_OF_FLOATS(ID, real)                                                                   \
    if (is_float(dtype)) {                                                                         \
        return float_to_bits(ID##_of_floats(a, b, c));                                             \
    }
#define CASE_OF_TEST(ID, real)                                                                     \
    if (is_float(dtype)) {                                                                         \
        return (real) ? 1 : 0;                                                                     \
    }
#define CASE_OF_INTEGERS(ID, real)                                                                 \
    if (dtype == UINT64) {                                                                         \
        return ID##_as<ulong, ulong>(x, y, z);                                                     \
    }                                                                                              \
    if (dtype == INT64 || dtype == UINT32) {                                                       \
        return ID##_as<long, ulong>((long)x, (long)y, (long)z);                                    \
    }

/* `dtype` is that of the last argument. The result has yet to be settled. */
#define X(ID, name, exposure, arity, kind, real, ...)                                              \
    FUNCTION Value apply_##ID(int dtype, Value x, Value y, Value z) {                              \
        float a = float_from_bits((uint)x), b = float_from_bits((uint)y),                          \
              c = float_from_bits((uint)z);                                                        \
        MPSX_FOR_##kind(CASE_OF_FLOATS, CASE_OF_TEST, CASE_OF_INTEGERS, MPSX_NOTHING, ID,          \
                        real) return ID##_as<int, uint>((int)x, (int)y, (int)z);                   \
    }
MPSX_ELEMENTWISE_TABLE(X)
#undef X
