// Elements of any float dtype. Loading is separate from converting, so a load can be in flight.

INLINE unsigned load_bits(const char *data, long long index, int dtype) {
    return dtype == FLOAT32 ? ((const unsigned *)data)[index]
                            : ((const unsigned short *)data)[index];
}

INLINE float float_from(unsigned bits, int dtype) {
    return dtype == FLOAT16 ? float16_to_float(bits)
                            : __uint_as_float(dtype == BFLOAT16 ? bits << 16 : bits);
}

INLINE unsigned short round_to_half(float value, int dtype) {
    if (dtype == FLOAT16) {
        return float_to_float16(value);
    }
    unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE void store_float(char *data, long long index, int dtype, float value) {
    if (dtype == FLOAT32) {
        ((float *)data)[index] = value;
    } else {
        ((unsigned short *)data)[index] = round_to_half(value, dtype);
    }
}

INLINE bool is_finite(float value) {
    return value - value == 0;
}

// Rounds `value` to a half type, and leaves in it what the rounding lost.
INLINE unsigned take_term(float &value, int dtype) {
    unsigned term = round_to_half(value, dtype);
    bool was_finite = is_finite(value);
    float rounded = float_from(term, dtype);
    if (was_finite && !is_finite(rounded)) {
        rounded = float_from(--term, dtype); // it rounded up to infinity
    }
    value = was_finite ? value - rounded : 0;
    return term;
}

INLINE long long index_in(const mpsx_cuda_matrix &matrix, int token, int column) {
    return token * matrix.token_stride + column * matrix.column_stride;
}
