/* What the formulas of core/base/elementwise_table.h need. Every kernel's source has it. */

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

/* A kernel whose results are all of one half type defines HALF_DTYPE. The last few bits of a
 * float32 are lost on those. */
#ifdef HALF_DTYPE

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
