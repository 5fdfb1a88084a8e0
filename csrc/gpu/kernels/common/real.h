/* What core/base/formulas.h needs, beside the prelude. Every kernel's source has it. */

#define REAL float

FUNCTION float splat(float x) {
    return x;
}

FUNCTION float choose(bool condition, float if_true, float if_false) {
    return condition ? if_true : if_false;
}

FUNCTION float magnitude_of(float x) {
    return float_from_bits(float_to_bits(x) & 0x7fffffffu);
}

FUNCTION float copy_sign(float magnitude, float sign) {
    return float_from_bits((float_to_bits(magnitude) & 0x7fffffffu) |
                           (float_to_bits(sign) & 0x80000000u));
}

FUNCTION float binary_exponent(float x, thread float *fraction) {
    const uint root_of_a_half = 0x3f3504f3u;
    int exponent = (int)(float_to_bits(x) - root_of_a_half) >> 23;
    *fraction = float_from_bits(float_to_bits(x) - ((uint)exponent << 23));
    return (float)exponent;
}

/* A kernel whose results are all of one half type defines HALF_DTYPE, or IS_ROUGH if they are of
 * any. The last few bits of a float32 are lost on those. */
#if defined(HALF_DTYPE) || defined(IS_ROUGH)

FUNCTION float decay(float x) {
    return quick_exponential(x);
}

FUNCTION float quotient(float a, float b) {
    return quick_quotient(a, b);
}

#else

FUNCTION float decay(float x) {
    return exponential(x);
}

FUNCTION float quotient(float a, float b) {
    return a / b;
}

#endif

FUNCTION float hyperbolic_tangent(float x) {
    float small = decay(magnitude_of(x) * -2.0f), square = x * x;
    float far = quotient(1.0f - small, 1.0f + small);
    /* Near 0 that difference cancels. This is a least-squares fit to (tanh(x) / x - 1) / x^2. */
    float fit = multiply_add(-0.00628971588f, square, 0.0210815929f);
    fit = multiply_add(fit, square, -0.0538544282f);
    fit = multiply_add(fit, square, 0.133326024f);
    fit = multiply_add(fit, square, -0.333333164f);
    return square < 0.3f ? x * multiply_add(fit, square, 1.0f) : x < 0.0f ? -far : far;
}
