/* Every elementwise function. The checks, the CPU's loops, the GPU's source and the classes of
 * mpsx.nn all expand from this. It is included more than once, so it has no guard. */

/* X(ID, class, arity, dtypes, expression, docstring), in the order of mpsx.h's enum.
 *
 * The expression is over `a`, and `b` if the arity is 2. `dtypes` is FLOATS, or NUMBERS if integers
 * of one dtype will do too; those wrap. Rows that share a class are its variants, and that class is
 * written by hand. */
/* clang-format off */
#define MPSX_ELEMENTWISE_TABLE(X) \
    X(ADD, "Add", 2, NUMBERS, a + b, \
      "`a + b` with broadcasting, for floats or for integers of one dtype.") \
    X(MULTIPLY, "Multiply", 2, NUMBERS, a * b, \
      "`a * b` with broadcasting, for floats or for integers of one dtype.") \
    X(SILU, "SiLU", 1, FLOATS, a * sigmoid(a), "`x * sigmoid(x)`.") \
    X(GELU, "GELU", 1, FLOATS, a * normal_cdf(a), "") \
    X(GELU_TANH, "GELU", 1, FLOATS, a * sigmoid(a * 1.59576912f * (1.0f + 0.044715f * a * a)), "") \
    X(SWIGLU, "SwiGLU", 2, FLOATS, a * sigmoid(a) * b, \
      "`silu(gate) * up`, from the sources `gate, up`.") \
    X(TANH, "Tanh", 1, FLOATS, hyperbolic_tangent(a), "The hyperbolic tangent.")
/* clang-format on */

/* MPSX_IF_<dtypes>(code) keeps the code for the rows that take integers. */
#define MPSX_IF_NUMBERS(...) __VA_ARGS__
#define MPSX_IF_FLOATS(...)

/* The formulas are written once, over REAL: a float on a GPU, and a vector of them on the CPU. The
 * includer defines that, FUNCTION, and splat, choose, magnitude_of, multiply_add, quotient and
 * decay (which is exp, for arguments of at most 0). */
#ifdef REAL

FUNCTION REAL sigmoid(REAL x) {
    REAL small = decay(-magnitude_of(x));
    return quotient(choose(x < 0.0f, small, splat(1.0f)), 1.0f + small);
}

/* One step of a polynomial in Horner's form. */
FUNCTION REAL next_term(REAL value, REAL x, float coefficient) {
    return multiply_add(value, x, splat(coefficient));
}

FUNCTION REAL hyperbolic_tangent(REAL x) {
    REAL small = decay(magnitude_of(x) * -2.0f), square = x * x;
    REAL far = quotient(1.0f - small, 1.0f + small);
    /* Near 0 that difference cancels. This is a least-squares fit to (tanh(x) / x - 1) / x^2. */
    REAL fit = next_term(splat(-0.00628971588f), square, 0.0210815929f);
    fit = next_term(fit, square, -0.0538544282f);
    fit = next_term(fit, square, 0.133326024f);
    fit = next_term(fit, square, -0.333333164f);
    return choose(square < 0.3f, x * next_term(fit, square, 1.0f), choose(x < 0.0f, -far, far));
}

/* The standard normal distribution function. */
FUNCTION REAL normal_cdf(REAL x) {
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
    REAL tail = t * fit * decay(x * x * -0.5f);
    return choose(x < 0.0f, tail, 1.0f - tail);
}

#endif
