// Elements of any float dtype. Loading is separate from converting, so a load can be in flight.
#include "cuda/kernels/arguments.h"
#include "gpu/kernels/common/arguments.h"

FUNCTION unsigned load_bits(const char *data, long long index, int dtype) {
    return dtype == FLOAT32 ? ((const unsigned *)data)[index]
                            : ((const unsigned short *)data)[index];
}

FUNCTION float float_from(unsigned bits, int dtype) {
    return dtype == FLOAT16 ? float16_to_float(bits)
                            : __uint_as_float(dtype == BFLOAT16 ? bits << 16 : bits);
}

FUNCTION unsigned round_to_half(float value, int dtype) {
    return dtype == FLOAT16 ? float_to_float16(value) : float_to_bfloat16(value);
}

// As they would lie in memory.
FUNCTION unsigned round_to_halves(float low, float high, int dtype) {
    return dtype == FLOAT16 ? floats_to_float16(low, high) : floats_to_bfloat16(low, high);
}

FUNCTION void store_float(char *data, long long index, int dtype, float value) {
    if (dtype == FLOAT32) {
        ((float *)data)[index] = value;
    } else {
        ((unsigned short *)data)[index] = round_to_half(value, dtype);
    }
}

FUNCTION bool is_finite(float value) {
    return value - value == 0;
}

// Rounds `value` to a half type, and leaves in it what the rounding lost.
FUNCTION unsigned take_term(float &value, int dtype) {
    unsigned term = round_to_half(value, dtype);
    bool was_finite = is_finite(value);
    float rounded = float_from(term, dtype);
    if (was_finite && !is_finite(rounded)) {
        rounded = float_from(--term, dtype); // it rounded up to infinity
    }
    value = was_finite ? value - rounded : 0;
    return term;
}

FUNCTION long long index_in(const mpsx_cuda_matrix &matrix, int token, int column) {
    return token * matrix.token_stride + column * matrix.column_stride;
}
