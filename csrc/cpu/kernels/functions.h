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

INLINE floats lone_product(floats a, floats b) {
    return a * b;
}

INLINE floats quotient(floats a, floats b) {
    return a / b;
}

#define HIGH_TERMS_OF_EXP 0.0013946933f, 0.00836924011f, 0.0416662563f, 0.166665152f, 0.5f

/* exp(x) is the result times 2 to a power, which the low bits of `shifted` hold. */
INLINE floats exponential_fraction(floats x, floats *shifted) {
    *shifted = multiply_add(x, splat((float)M_LOG2E), splat(ROUNDING_SHIFT));
    floats power = *shifted - ROUNDING_SHIFT;
    /* ln 2 in two parts, of which the first has so few bits that its product is exact. */
    floats rest = multiply_add(power, splat(-0x1.63p-1f), x);
    rest = multiply_add(power, splat((float)(0x1.63p-1 - M_LN2)), rest);
    return POLYNOMIAL(rest, HIGH_TERMS_OF_EXP, 1.0f, 1.0f);
}

/* For x of at most 0. A result that would be subnormal is 0. */
INLINE floats decay(floats x) {
    floats shifted, value = exponential_fraction(x, &shifted);
    value *= (floats)(((words)shifted + 127) << 23);
    return (floats)((ints)value & ~(x < -87.0f));
}

INLINE floats exponential(floats x) {
    floats bounded = -maximum(splat(-89.0f), -maximum(splat(-105.0f), x));
    floats shifted, value = exponential_fraction(bounded, &shifted);
    /* In two steps, since the power itself may be out of range. */
    words power = (words)shifted, half = power >> 1;
    return value * (floats)((half + 127) << 23) * (floats)((power - half + 127) << 23);
}

INLINE floats magnitude_of(floats x) {
    return (floats)((words)x & 0x7fffffff);
}

INLINE floats copy_sign(floats magnitude, floats sign) {
    return (floats)((words)magnitude_of(magnitude) | ((words)sign & 0x80000000));
}

/* By way of exp(-2|x|) - 1, which is found without cancelling. */
INLINE floats hyperbolic_tangent(floats x) {
    const float biased_shift = ROUNDING_SHIFT + 127;
    floats y = maximum(splat(-20.0f), magnitude_of(x) * -2.0f);
    floats shifted = multiply_add(y, splat((float)M_LOG2E), splat(biased_shift));
    floats rest = multiply_add(shifted - biased_shift, splat((float)-M_LN2), y);
    floats growth = multiply_add(POLYNOMIAL(rest, HIGH_TERMS_OF_EXP), rest * rest, rest);
    floats scale = (floats)((words)shifted << 23);
    floats below_one = multiply_add(scale, growth, scale - 1.0f);
    return copy_sign(below_one / (below_one + 2.0f), x);
}

INLINE floats square_root(floats x) {
    float lanes[LANES];
    store(lanes, x);
    for (int lane = 0; lane < LANES; lane++) {
        lanes[lane] = __builtin_sqrtf(lanes[lane]);
    }
    return load(lanes);
}

INLINE floats binary_exponent(floats x, floats *fraction) {
    const uint32_t root_of_a_half = 0x3f3504f3;
    words exponent = (words)((ints)((words)x - root_of_a_half) >> 23);
    *fraction = (floats)((words)x - (exponent << 23));
    return to_floats(exponent);
}

typedef double doubles __attribute__((vector_size(8 * LANES)));
#define WIDEN(x) __builtin_convertvector(x, doubles)
#define NARROW(x) __builtin_convertvector(x, floats)
#define NEAREST_WHOLE(wide) (((wide) + 0x1.8p52) - 0x1.8p52)

/* Replaces the lanes that are not `usual` with what C's library gives for lane `lane`. */
#define FINISH_IN_LIBRARY(values, usual, call)                                                     \
    for (uint32_t others = lane_bits(~(usual)); others != 0; others &= others - 1) {               \
        int lane = __builtin_ctz(others);                                                          \
        values[lane] = call;                                                                       \
    }

INLINE floats modulo(floats a, floats b) {
    /* Below that quotient, every step is exact in doubles. */
    ints is_usual = (magnitude_of(a) < magnitude_of(b) * 0x1p23f) & (magnitude_of(b) < INFINITY);
    doubles wide_a = WIDEN(choose(is_usual, a, splat(0))),
            wide_b = WIDEN(choose(is_usual, b, splat(1)));
    doubles whole = WIDEN(__builtin_convertvector(wide_a / wide_b, ints));
    floats rest = copy_sign(NARROW(wide_a - whole * wide_b), a);
    FINISH_IN_LIBRARY(rest, is_usual, fmodf(a[lane], b[lane]));
    return rest;
}

/* 2 to the power of `steps` + `rest`: some sixteenths, and at most half of one more. */
INLINE floats power_of_two(floats steps, floats rest) {
    static const float roots[] = {0x1.000000p+0f, 0x1.0b5586p+0f, 0x1.172b84p+0f, 0x1.2387a6p+0f,
                                  0x1.306fe0p+0f, 0x1.3dea64p+0f, 0x1.4bfdaep+0f, 0x1.5ab07ep+0f,
                                  0x1.6a09e6p+0f, 0x1.7a1148p+0f, 0x1.8ace54p+0f, 0x1.9c4918p+0f,
                                  0x1.ae89fap+0f, 0x1.c199bep+0f, 0x1.d5818ep+0f, 0x1.ea4afap+0f};
    static const float errors[] = {0,
                                   0x1.9f3122p-25f,
                                   -0x1.c15742p-27f,
                                   0x1.ceac48p-25f,
                                   0x1.4636e2p-25f,
                                   0x1.824684p-25f,
                                   -0x1.593abcp-25f,
                                   -0x1.5bd5ecp-27f,
                                   0x1.9fcef4p-26f,
                                   -0x1.829fd0p-25f,
                                   0x1.15506ep-27f,
                                   0x1.51f848p-27f,
                                   -0x1.a94b14p-26f,
                                   -0x1.3d56b2p-27f,
                                   -0x1.822dbcp-27f,
                                   0x1.52486cp-27f};
    words sixteenths = (words)(steps + ROUNDING_SHIFT / 16);
    floats root = look_up(roots, sixteenths & 15);
    floats growth =
        rest * POLYNOMIAL(rest, 0.00961812911f, 0.0555041087f, 0.240226507f, 0.693147181f);
    floats value = root + multiply_add(root, growth, look_up(errors, sixteenths & 15));
    return (floats)((words)value + (sixteenths >> 4 << 23));
}

/* The logarithm's first terms are in doubles, since its error grows with the exponent. */
INLINE floats power_of(floats a, floats b) {
    floats size = magnitude_of(a), fraction, exponent = binary_exponent(size, &fraction);
    floats rough = (fraction - 1.0f) / (fraction + 1.0f), square = rough * rough;
    floats last_terms = square * square * POLYNOMIAL(square, 1 / 11.f, 1 / 9.f, 1 / 7.f, 1 / 5.f);
    doubles wide = WIDEN(fraction), s = (wide - 1) / (wide + 1), wide_b = WIDEN(b);
    doubles series = s * s * (1.0 / 3) + (WIDEN(last_terms) + 1);
    doubles power = wide_b * (2 * M_LOG2E) * s * series + wide_b * WIDEN(exponent);
    doubles near = (power + 0x1.8p48) - 0x1.8p48;
    floats steps = NARROW(near), result = power_of_two(steps, NARROW(power - near));

    ints is_in_range = magnitude_of(steps) < 126.0f;
    if (lane_bits(~(is_in_range & ((words)a - 0x00800000 < 0x7f000000))) == 0) {
        return result; /* every base is positive and normal */
    }
    floats shifted_b = b + ROUNDING_SHIFT;
    ints is_whole = (shifted_b - ROUNDING_SHIFT == b) & (magnitude_of(b) < 0x1p22f);
    ints is_usual = (size >= 0x1p-126f) & (size < INFINITY) & ((a > 0) | is_whole) & is_in_range;
    ints is_zero = (a == 0) & (b > 0) & (((words)a == 0) | is_whole);
    result = (floats)(((words)result & (words)~is_zero) | ((words)a & (words)shifted_b << 31));
    ints has_no_root = (a < 0) & (size < INFINITY) & ~is_whole & (magnitude_of(b) < 0x1p22f);
    result = choose(has_no_root, splat(NAN), result);
    FINISH_IN_LIBRARY(result, is_zero | is_usual | has_no_root, powf(a[lane], b[lane]));
    return result;
}

/* Beyond this, reducing an angle in double precision loses float32 digits. */
#define LARGEST_REDUCED_ANGLE 1e7f

INLINE void sine_and_cosine(floats angles, floats *sines, floats *cosines) {
    doubles wide = WIDEN(angles), quarters = NEAREST_WHOLE(wide * M_2_PI);
    /* pi / 2 in two parts, of which the first has so few bits that its product is exact. */
    floats rest = NARROW(wide - quarters * 0x1.921fb54p0 - quarters * 0x1.10b4611a62633p-30);
    floats square = rest * rest;
    words quarter = (words) __builtin_convertvector(quarters, ints);
    floats odd = rest * POLYNOMIAL(square, 1 / 362880.f, -1 / 5040.f, 1 / 120.f, -1 / 6.f, 1.f);
    floats even = POLYNOMIAL(square, 1 / 40320.f, -1 / 720.f, 1 / 24.f, -1 / 2.f, 1.f);
    ints is_odd = (quarter & 1) != 0;
    *sines = (floats)((words)choose(is_odd, even, odd) ^ (quarter & 2) << 30);
    *cosines = (floats)((words)choose(is_odd, odd, even) ^ ((quarter + 1) & 2) << 30);
}

INLINE floats sine(floats x) {
    ints is_usual = magnitude_of(x) <= LARGEST_REDUCED_ANGLE;
    floats sines, cosines;
    sine_and_cosine(choose(is_usual, x, splat(0)), &sines, &cosines);
    FINISH_IN_LIBRARY(sines, is_usual, sinf(x[lane]));
    return sines;
}

INLINE floats cosine(floats x) {
    ints is_usual = magnitude_of(x) <= LARGEST_REDUCED_ANGLE;
    floats sines, cosines;
    sine_and_cosine(choose(is_usual, x, splat(0)), &sines, &cosines);
    FINISH_IN_LIBRARY(cosines, is_usual, cosf(x[lane]));
    return cosines;
}

/* Doubles divide integers of up to 32 bits exactly enough, and have vector instructions for it. */
#define TRUNCATED_QUOTIENT(a, b) (sizeof a <= 4 ? (__typeof__(+a))((double)a / (double)b) : a / b)

#if defined(__x86_64__) && LANES == 16
#define HAS_OWN_EXTREMES_AND_ROUNDING

INLINE floats greater_of(floats a, floats b) {
    return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
}

INLINE floats lesser_of(floats a, floats b) {
    return _mm512_mask_min_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
}

INLINE floats round_to_even(floats x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT);
}

INLINE floats round_down(floats x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF);
}
#elif defined(__x86_64__) && LANES == 8
#define HAS_OWN_EXTREMES_AND_ROUNDING

INLINE floats greater_of(floats a, floats b) {
    return _mm256_blendv_ps(_mm256_max_ps(a, b), a, (floats)(a != a));
}

INLINE floats lesser_of(floats a, floats b) {
    return _mm256_blendv_ps(_mm256_min_ps(a, b), a, (floats)(a != a));
}

INLINE floats round_to_even(floats x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT);
}

INLINE floats round_down(floats x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEG_INF);
}
#endif

#define REAL floats
#define FUNCTION INLINE
#include "core/base/formulas.h"
