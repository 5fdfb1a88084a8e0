/* Elementary functions of vectors, to within a few units in the last place. */

/* Adding this to a small float rounds it to an integer, which the low bits then hold. */
#define ROUNDING_SHIFT 0x1.8p23f

/* From the highest power down. */
INLINE floats polynomial(floats x, const float *coefficients, int count) {
    floats value = splat(coefficients[0]);
    UNROLL for (int index = 1; index < count; index++) {
        value = multiply_add(value, x, splat(coefficients[index]));
    }
    return value;
}

#define POLYNOMIAL(x, ...)                                                                         \
    polynomial(x, (const float[]){__VA_ARGS__}, MPSX_COUNT_OF(((const float[]){__VA_ARGS__})))

INLINE floats quotient(floats a, floats b) {
    return a / b;
}

/* For x of at most 0. A result that would be subnormal is 0. */
INLINE floats decay(floats x) {
    floats shifted = multiply_add(x, splat((float)M_LOG2E), splat(ROUNDING_SHIFT));
    floats power = shifted - ROUNDING_SHIFT;
    /* ln 2 in two parts, of which the first has so few bits that its product is exact. */
    floats rest = multiply_add(power, splat(-0x1.63p-1f), x);
    rest = multiply_add(power, splat((float)(0x1.63p-1 - M_LN2)), rest);
    floats value = POLYNOMIAL(rest, 0.0013946933f, 0.00836924011f, 0.0416662563f, 0.166665152f,
                              0.5f, 1.0f, 1.0f);
    value *= (floats)(((words)shifted + 127) << 23);
    return (floats)((ints)value & ~(x < -87.0f));
}

INLINE floats magnitude_of(floats x) {
    return (floats)((words)x & 0x7fffffff);
}

/* Beyond this, reducing an angle in double precision loses float32 digits. */
#define LARGEST_REDUCED_ANGLE 1e8f

INLINE void sine_and_cosine(floats angles, floats *sines, floats *cosines) {
    typedef double doubles __attribute__((vector_size(8 * LANES)));
    doubles wide = __builtin_convertvector(angles, doubles);
    doubles quarters = (wide * M_2_PI + 0x1.8p52) - 0x1.8p52;
    floats rest = __builtin_convertvector(wide - quarters * M_PI_2, floats), square = rest * rest;
    words quarter = (words) __builtin_convertvector(quarters, ints);
    floats sine = rest * POLYNOMIAL(square, 1 / 362880.f, -1 / 5040.f, 1 / 120.f, -1 / 6.f, 1.f);
    floats cosine = POLYNOMIAL(square, 1 / 40320.f, -1 / 720.f, 1 / 24.f, -1 / 2.f, 1.f);
    ints is_odd = (quarter & 1) != 0;
    *sines = (floats)((words)choose(is_odd, cosine, sine) ^ (quarter & 2) << 30);
    *cosines = (floats)((words)choose(is_odd, sine, cosine) ^ ((quarter + 1) & 2) << 30);
}
