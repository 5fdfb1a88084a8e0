/* Converts an element of any dtype to any other, by the rules of mpsx_kernel_identity. */
#include "gpu/kernels/common/elements.h"

/* Truncates and saturates, with NaN as 0. */
FUNCTION ulong float_to_integer(float value, int dtype) {
    bool is_signed = is_signed_integer(dtype);
    int magnitude_bits = width_of(dtype) - (is_signed ? 1 : 0);
    float limit = float_from_bits((uint)(127 + magnitude_bits) << 23);
    ulong greatest = ~0UL >> (64 - magnitude_bits);
    if (value >= limit) {
        return greatest;
    }
    if (value > 0.0f) {
        return (ulong)value;
    }
    if (is_signed && value < 0.0f) {
        return value <= -limit ? ~greatest : (ulong)(long)value;
    }
    return 0;
}

/* On the way to a half type, what float32 would round off only sets the last bit that it keeps,
 * so that the value is rounded once. */
FUNCTION float integer_to_float(ulong value, int dtype) {
    float factor = 1.0f;
    while (dtype != FLOAT32 && (value >> 24) != 0) {
        value = (value >> 8) | ((value & 255) != 0 ? 1 : 0);
        factor *= 256.0f;
    }
    return (float)value * factor;
}

FUNCTION ulong convert_bits(ulong bits, int from, int to) {
    if (is_float(from)) {
        float value = decode_float((uint)bits, from);
        if (to == BOOL) {
            return (float_to_bits(value) << 1) != 0 ? 1 : 0;
        }
        return is_float(to) ? encode_float(value, to) : float_to_integer(value, to);
    }
    long value = decode_integer(bits, from);
    if (from == BOOL || to == BOOL) {
        value = value != 0 ? 1 : 0;
    }
    if (is_float(to)) {
        bool negative = from != UINT64 && value < 0;
        float magnitude = integer_to_float(negative ? 0 - (ulong)value : (ulong)value, to);
        return encode_float(negative ? -magnitude : magnitude, to);
    }
    return (ulong)value;
}
