/* What the expressions of elementwise_table.h are made of. They are written once, over REAL: a
 * float on a GPU, and a vector of them on the CPU. Each is within a few units in the last place.
 *
 * The includer defines REAL, FUNCTION, and these of C's: exponential, square_root, sine, cosine,
 * power_of, modulo, copy_sign, magnitude_of and multiply_add. It also defines:
 *   splat(x), choose(condition, x, y)
 *   lone_product(x, y)   which is never fused with a sum that follows it
 *   quotient(x, y)  and decay(x), which is exp for x of at most 0; these two may be rough
 *   hyperbolic_tangent(x)  which may be rough too
 *   binary_exponent(x, &fraction)  of a positive normal number, with a fraction from 0.707 to 1.414
 */

/* ---- Integers -------------------------------------------------------------------------------- */
/* WORD is an unsigned type of 32 bits or more that is as wide as `a`, so arithmetic in it wraps. */

#define IS_NEGATIVE(x) ((x) < 1 && (x) != 0)
#define IS_MINUS_ONE(x) (IS_NEGATIVE(x) && (WORD)(x) + 1 == 0)
#define IS_A_PLACE(count) ((WORD)(count) < 8 * sizeof(count))

/* The least integer divided by -1 would trap. */
#ifndef TRUNCATED_QUOTIENT
#define TRUNCATED_QUOTIENT(a, b) (a / b)
#endif
#define FLOORED_QUOTIENT(a, b)                                                                     \
    (b == 0 ? 0                                                                                    \
     : IS_MINUS_ONE(b)                                                                             \
         ? 0 - (WORD)a                                                                             \
         : (WORD)TRUNCATED_QUOTIENT(a, b) -                                                        \
               ((WORD)(TRUNCATED_QUOTIENT(a, b) * b != a) & (IS_NEGATIVE(a) != IS_NEGATIVE(b))))

FUNCTION uint64_t integer_power(uint64_t base, uint64_t exponent, bool is_negative_exponent,
                                bool is_minus_one) {
    uint64_t result = is_negative_exponent && base != 1 && !is_minus_one ? 0 : 1;
    for (; exponent != 0; exponent >>= 1, base *= base) {
        result *= (exponent & 1) != 0 ? base : 1;
    }
    return result;
}

/* ---- Arithmetic ------------------------------------------------------------------------------ */

#define NOT_A_NUMBER splat(INFINITY - INFINITY)

#ifndef HAS_OWN_EXTREMES_AND_ROUNDING
FUNCTION REAL greater_of(REAL a, REAL b) {
    return choose((a > b) | (a != a), a, b);
}

FUNCTION REAL lesser_of(REAL a, REAL b) {
    return choose((a < b) | (a != a), a, b);
}

FUNCTION REAL round_to_even(REAL x) {
    /* From 2^23 on, every float is whole. */
    REAL size = magnitude_of(x);
    return choose(size < 8388608.0f, copy_sign((size + 8388608.0f) - 8388608.0f, x), x);
}

FUNCTION REAL round_down(REAL x) {
    REAL nearest = round_to_even(x);
    return copy_sign(choose(nearest > x, nearest - 1.0f, nearest), x);
}
#endif

FUNCTION REAL floored_remainder(REAL a, REAL b) {
    REAL rest = modulo(a, b);
    return choose(rest == 0.0f, copy_sign(rest, b),
                  choose((rest < 0.0f) != (b < 0.0f), rest + b, rest));
}

FUNCTION REAL floored_quotient(REAL a, REAL b) {
    REAL rest = modulo(a, b), whole = (a - rest) / b;
    whole = choose((rest != 0.0f) & ((rest < 0.0f) != (b < 0.0f)), whole - 1.0f, whole);
    /* That division may have rounded to a fraction. */
    REAL below = round_down(whole);
    whole = choose(whole - below > 0.5f, below + 1.0f, below);
    return choose(b == 0.0f, a / b, choose(whole == 0.0f, copy_sign(whole, a / b), whole));
}

FUNCTION REAL hypotenuse(REAL a, REAL b) {
    a = magnitude_of(a);
    b = magnitude_of(b);
    /* A power of two brings the squares into range, and rounds nothing. */
    REAL scale = choose(a + b > 1e18f, splat(1.0f / 1180591620717411303424.0f), splat(1.0f));
    scale = choose(a + b < 1e-15f, splat(1237940039285380274899124224.0f), scale);
    REAL x = a * scale, y = b * scale, length = square_root(multiply_add(x, x, y * y)) / scale;
    return choose((a == INFINITY) | (b == INFINITY), splat(INFINITY), length);
}

/* ---- Activations ----------------------------------------------------------------------------- */

FUNCTION REAL sigmoid(REAL x) {
    REAL small = decay(-magnitude_of(x));
    return quotient(choose(x < 0.0f, small, splat(1.0f)), 1.0f + small);
}

/* One step of a polynomial in Horner's form. */
FUNCTION REAL next_term(REAL value, REAL x, float coefficient) {
    return multiply_add(value, x, splat(coefficient));
}

/* The chance that a standard normal number is above |x|. */
FUNCTION REAL normal_tail(REAL x) {
    /* A least-squares fit to erfc(z) * exp(z * z) / (2 * t), with z = |x| / sqrt(2). */
    REAL t = quotient(splat(1.0f), next_term(splat(0.282842712f), magnitude_of(x), 1.0f));
    REAL fit = next_term(splat(0.0228121083f), t, -0.0799742684f);
    fit = next_term(fit, t, 0.0605887868f);
    fit = next_term(fit, t, 0.0246350398f);
    fit = next_term(fit, t, 0.0519250789f);
    fit = next_term(fit, t, 0.0921161894f);
    fit = next_term(fit, t, 0.10197884f);
    fit = next_term(fit, t, 0.113094818f);
    fit = next_term(fit, t, 0.112823541f);
    return t * fit * decay(x * x * -0.5f);
}

FUNCTION REAL normal_cdf(REAL x) {
    REAL tail = normal_tail(x);
    return choose(x < 0.0f, tail, 1.0f - tail);
}

FUNCTION REAL error_function(REAL x) {
    /* A minimax fit to erf(x) / x - 1, for x up to 1. */
    REAL square = x * x, fit = next_term(splat(7.88911711e-05f), square, -0.000802084047f);
    fit = next_term(fit, square, 0.00518953521f);
    fit = next_term(fit, square, -0.0268544443f);
    fit = next_term(fit, square, 0.112836003f);
    fit = next_term(fit, square, -0.37612626f);
    fit = next_term(fit, square, 0.128379166f);
    REAL far = 1.0f - 2.0f * normal_tail(x * 1.41421356f);
    return copy_sign(choose(square < 1.0f, multiply_add(fit, x, x), far), x);
}

/* ---- Exponentials and logarithms ------------------------------------------------------------- */

FUNCTION REAL exponential_less_one(REAL x) {
    REAL series = next_term(splat(1.0f / 362880), x, 1.0f / 40320);
    series = next_term(next_term(series, x, 1.0f / 5040), x, 1.0f / 720);
    series = next_term(next_term(series, x, 1.0f / 120), x, 1.0f / 24);
    series = next_term(next_term(series, x, 1.0f / 6), x, 0.5f);
    REAL near = copy_sign(multiply_add(series * x, x, x), x);
    return choose(magnitude_of(x) < 0.7f, near, exponential(x) - 1.0f);
}

/* To a base in which the logarithm of 2 is `two` + `two_rest`, and that of e is `e`. `two` has so
 * few bits that its multiples are exact. */
FUNCTION REAL logarithm(REAL x, float two, float two_rest, float e) {
    REAL fraction, is_subnormal = choose(x < 1.17549435e-38f, splat(1.0f), splat(0.0f));
    REAL exponent =
        binary_exponent(x * next_term(is_subnormal, splat(16777215.0f), 1.0f), &fraction);
    exponent = multiply_add(is_subnormal, splat(-24.0f), exponent);
    /* log(1 + f) is 2 * atanh(s), and this is a minimax fit to its terms after the first. */
    REAL f = fraction - 1.0f, s = f / (f + 2.0f), square = s * s;
    REAL fit =
        next_term(next_term(splat(0.298718542f), square, 0.399775386f), square, 0.666667759f);
    REAL small = multiply_add(s, multiply_add(fit, square, -f), f);
    REAL usual =
        multiply_add(exponent, splat(two), multiply_add(small, splat(e), exponent * two_rest));
    REAL special = choose(x == 0.0f, splat(-INFINITY), choose(x < 0.0f, NOT_A_NUMBER, x));
    return choose((x > 0.0f) & (x < INFINITY), usual, special);
}

FUNCTION REAL natural_logarithm(REAL x) {
    return logarithm(x, 0.693359375f, -2.12194440e-4f, 1.0f);
}

FUNCTION REAL logarithm_of_one_more(REAL x) {
    REAL sum = x + 1.0f, rough = natural_logarithm(sum);
    REAL corrected = rough + (x - (sum - 1.0f)) / sum;
    return choose(sum == 1.0f, x, choose(magnitude_of(rough) < INFINITY, corrected, rough));
}

FUNCTION REAL logarithm_of_sum(REAL a, REAL b) {
    REAL gap = choose(a == b, splat(0.0f), magnitude_of(a - b));
    return greater_of(a, b) + logarithm_of_one_more(exponential(-gap));
}

/* ---- Inverse and hyperbolic functions -------------------------------------------------------- */

FUNCTION REAL angle_of(REAL y, REAL x) {
    REAL rise = magnitude_of(y), run = magnitude_of(x);
    REAL t = choose(rise > run, run, rise) / choose(rise > run, rise, run);
    t = choose(rise == run, choose(rise == 0.0f, rise, splat(1.0f)), t);
    /* A minimax fit to (atan(t) / t - 1) / t^2, for t up to 1. */
    REAL square = t * t, fit = next_term(splat(0.00297458237f), square, -0.0165811535f);
    fit = next_term(next_term(fit, square, 0.0435534939f), square, -0.075805746f);
    fit = next_term(next_term(fit, square, 0.106789388f), square, -0.142142087f);
    fit = next_term(next_term(fit, square, 0.199941367f), square, -0.333331674f);
    REAL angle = multiply_add(fit * square, t, t);
    angle = choose(rise > run, 1.57079633f - angle, angle);
    return copy_sign(choose(copy_sign(splat(1.0f), x) < 0.0f, 3.14159265f - angle, angle), y);
}

/* Of a right triangle with a hypotenuse of 1. */
FUNCTION REAL other_leg(REAL x) {
    return square_root((1.0f - x) * (1.0f + x));
}

/* (exp(|x|) + sign * exp(-|x|)) / 2, which is finite for a while after exp(|x|) is not. */
FUNCTION REAL mean_of_exponentials(REAL x, float sign) {
    REAL size = magnitude_of(x), grown = exponential(choose(size > 80.0f, size * 0.5f, size));
    return choose(size > 80.0f, grown * 0.5f * grown, grown * 0.5f + sign * 0.5f / grown);
}

FUNCTION REAL hyperbolic_sine(REAL x) {
    REAL square = x * x, series = next_term(splat(1.0f / 362880), square, 1.0f / 5040);
    series = next_term(next_term(series, square, 1.0f / 120), square, 1.0f / 6);
    REAL near = multiply_add(series * square, x, x);
    return copy_sign(choose(square < 1.0f, near, mean_of_exponentials(x, -1.0f)), x);
}

/* log(1 + excess); but for an x so large that its square might overflow, log(2 * x). */
FUNCTION REAL logarithm_near_twice(REAL x, REAL excess) {
    return logarithm_of_one_more(choose(x > 4096.0f, x - 1.0f, excess)) +
           choose(x > 4096.0f, splat(0.693147181f), splat(0.0f));
}

FUNCTION REAL inverse_hyperbolic_sine(REAL x) {
    REAL size = magnitude_of(x), square = x * x;
    return copy_sign(
        logarithm_near_twice(size, size + square / (1.0f + square_root(1.0f + square))), x);
}

FUNCTION REAL inverse_hyperbolic_cosine(REAL x) {
    REAL excess = x - 1.0f + square_root((x - 1.0f) * (x + 1.0f));
    return choose(x < 1.0f, NOT_A_NUMBER, logarithm_near_twice(x, excess));
}

FUNCTION REAL inverse_hyperbolic_tangent(REAL x) {
    REAL size = magnitude_of(x);
    return copy_sign(
        lone_product(splat(0.5f), logarithm_of_one_more(2.0f * (size / (1.0f - size)))), x);
}
