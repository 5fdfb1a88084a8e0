/* Every elementwise function. The checks, the CPU's loops, the GPU's source and Python's names all
 * expand from this. */
#pragma once

/* X(ID, name, exposure, arity, kind, of floats, of integers, docstring), in the order of mpsx.h's
 * enum.
 *
 * `exposure` says what Python gets: a FUNCTION of mpsx named by the ID, a CLASS of mpsx.nn, BOTH,
 * or NEITHER where that is written by hand. The two expressions are over `a`, `b` and `c`, and may
 * use formulas.h. One that the kind does not need is 0. */
/* clang-format off */
#define MPSX_ELEMENTWISE_TABLE(X) \
    X(ADD, "Add", BOTH, 2, NUMBERS, a + b, (WORD)a + b, "`x1 + x2`.") \
    X(MULTIPLY, "Multiply", BOTH, 2, ANY, lone_product(a, b), (WORD)a * b, "`x1 * x2`.") \
    X(SILU, "SiLU", CLASS, 1, ACTIVATION, lone_product(a, sigmoid(a)), 0, "`x * sigmoid(x)`.") \
    X(GELU, "GELU", NEITHER, 1, ACTIVATION, lone_product(a, normal_cdf(a)), 0, "") \
    X(GELU_TANH, "GELU", NEITHER, 1, ACTIVATION, \
      lone_product(a, sigmoid(a * 1.59576912f * (1.0f + 0.044715f * a * a))), 0, "") \
    X(SWIGLU, "SwiGLU", CLASS, 2, ACTIVATION, lone_product(a * sigmoid(a), b), 0, \
      "`silu(gate) * up`, from the sources `gate, up`.") \
    X(TANH, "Tanh", BOTH, 1, FLOATS, hyperbolic_tangent(a), 0, "The hyperbolic tangent.") \
    X(RELU, "ReLU", CLASS, 1, NUMBERS, choose(a < 0.0f, splat(0.0f), a), IS_NEGATIVE(a) ? 0 : a, \
      "`maximum(x, 0)`.") \
    X(SIGMOID, "Sigmoid", CLASS, 1, ACTIVATION, sigmoid(a), 0, "`1 / (1 + exp(-x))`.") \
    X(SUBTRACT, "Subtract", FUNCTION, 2, NUMBERS, a - b, (WORD)a - b, "`x1 - x2`.") \
    X(DIVIDE, "Divide", FUNCTION, 2, FLOATS, a / b, 0, "`x1 / x2`.") \
    X(FLOOR_DIVIDE, "FloorDivide", FUNCTION, 2, NUMBERS, floored_quotient(a, b), \
      FLOORED_QUOTIENT(a, b), "`x1 // x2`. An integer divided by 0 gives 0.") \
    X(REMAINDER, "Remainder", FUNCTION, 2, NUMBERS, floored_remainder(a, b), \
      b == 0 ? 0 : (WORD)a - FLOORED_QUOTIENT(a, b) * b, \
      "`x1 % x2`, with the sign of `x2`. An integer divided by 0 leaves 0.") \
    X(POW, "Pow", FUNCTION, 2, NUMBERS, power_of(a, b), \
      integer_power((uint64_t)a, (uint64_t)b, IS_NEGATIVE(b), IS_MINUS_ONE(a)), \
      "`x1 ** x2`. A negative power of an integer is truncated.") \
    X(MAXIMUM, "Maximum", FUNCTION, 2, ANY, greater_of(a, b), a > b ? a : b, \
      "The greater of the two, or NaN if either is.") \
    X(MINIMUM, "Minimum", FUNCTION, 2, ANY, lesser_of(a, b), a < b ? a : b, \
      "The lesser of the two, or NaN if either is.") \
    X(CLIP, "Clip", NEITHER, 3, ANY, lesser_of(greater_of(a, b), c), \
      (a > b ? a : b) < c ? (a > b ? a : b) : c, "") \
    X(WHERE, "Where", NEITHER, 3, SELECTION, 0, a != 0 ? b : c, "") \
    X(NEGATIVE, "Negative", FUNCTION, 1, NUMBERS, -a, 0 - (WORD)a, "`-x`.") \
    X(POSITIVE, "Positive", FUNCTION, 1, NUMBERS, a, a, "`+x`, which is a copy.") \
    X(ABS, "Abs", FUNCTION, 1, ANY, magnitude_of(a), IS_NEGATIVE(a) ? 0 - (WORD)a : (WORD)a, \
      "The absolute value.") \
    X(SIGN, "Sign", FUNCTION, 1, NUMBERS, \
      choose(magnitude_of(a) > 0.0f, copy_sign(splat(1.0f), a), a + 0.0f), \
      (a > 0) - IS_NEGATIVE(a), "-1, 0 or 1, or NaN for NaN.") \
    X(SQUARE, "Square", FUNCTION, 1, NUMBERS, lone_product(a, a), (WORD)a * a, "`x * x`.") \
    X(RECIPROCAL, "Reciprocal", FUNCTION, 1, FLOATS, 1.0f / a, 0, "`1 / x`.") \
    X(SQRT, "Sqrt", FUNCTION, 1, FLOATS, square_root(a), 0, "The square root.") \
    X(ROUND, "Round", FUNCTION, 1, NUMBERS, round_to_even(a), a, \
      "The nearest whole number, or the even one of two.") \
    X(FLOOR, "Floor", FUNCTION, 1, NUMBERS, round_down(a), a, \
      "The nearest whole number that is no greater.") \
    X(CEIL, "Ceil", FUNCTION, 1, NUMBERS, -round_down(-a), a, \
      "The nearest whole number that is no less.") \
    X(TRUNC, "Trunc", FUNCTION, 1, NUMBERS, copy_sign(round_down(magnitude_of(a)), a), a, \
      "The whole part.") \
    X(COPYSIGN, "Copysign", FUNCTION, 2, FLOATS, copy_sign(a, b), 0, \
      "`x1` with the sign of `x2`.") \
    X(HYPOT, "Hypot", FUNCTION, 2, FLOATS, hypotenuse(a, b), 0, \
      "`sqrt(x1**2 + x2**2)`, with no overflow on the way.") \
    X(EXP, "Exp", FUNCTION, 1, FLOATS, exponential(a), 0, "`e ** x`.") \
    X(EXPM1, "Expm1", FUNCTION, 1, FLOATS, exponential_less_one(a), 0, \
      "`exp(x) - 1`, accurate near 0.") \
    X(LOG, "Log", FUNCTION, 1, FLOATS, natural_logarithm(a), 0, "The natural logarithm.") \
    X(LOG1P, "Log1p", FUNCTION, 1, FLOATS, logarithm_of_one_more(a), 0, \
      "`log(1 + x)`, accurate near 0.") \
    X(LOG2, "Log2", FUNCTION, 1, FLOATS, logarithm(a, 1.0f, 0.0f, 1.44269504f), 0, \
      "The logarithm to base 2.") \
    X(LOG10, "Log10", FUNCTION, 1, FLOATS, \
      logarithm(a, 0.30078125f, 2.48745664e-4f, 0.434294482f), 0, "The logarithm to base 10.") \
    X(LOGADDEXP, "Logaddexp", FUNCTION, 2, FLOATS, logarithm_of_sum(a, b), 0, \
      "`log(exp(x1) + exp(x2))`, with no overflow on the way.") \
    X(SIN, "Sin", FUNCTION, 1, FLOATS, sine(a), 0, "The sine.") \
    X(COS, "Cos", FUNCTION, 1, FLOATS, cosine(a), 0, "The cosine.") \
    X(TAN, "Tan", FUNCTION, 1, FLOATS, sine(a) / cosine(a), 0, "The tangent.") \
    X(ASIN, "Asin", FUNCTION, 1, FLOATS, angle_of(a, other_leg(a)), 0, "The inverse sine.") \
    X(ACOS, "Acos", FUNCTION, 1, FLOATS, angle_of(other_leg(a), a), 0, "The inverse cosine.") \
    X(ATAN, "Atan", FUNCTION, 1, FLOATS, angle_of(a, splat(1.0f)), 0, "The inverse tangent.") \
    X(ATAN2, "Atan2", FUNCTION, 2, FLOATS, angle_of(a, b), 0, \
      "The angle of the point (x2, x1), from -pi to pi.") \
    X(SINH, "Sinh", FUNCTION, 1, FLOATS, hyperbolic_sine(a), 0, "The hyperbolic sine.") \
    X(COSH, "Cosh", FUNCTION, 1, FLOATS, mean_of_exponentials(a, 1.0f), 0, \
      "The hyperbolic cosine.") \
    X(ASINH, "Asinh", FUNCTION, 1, FLOATS, inverse_hyperbolic_sine(a), 0, \
      "The inverse hyperbolic sine.") \
    X(ACOSH, "Acosh", FUNCTION, 1, FLOATS, inverse_hyperbolic_cosine(a), 0, \
      "The inverse hyperbolic cosine.") \
    X(ATANH, "Atanh", FUNCTION, 1, FLOATS, inverse_hyperbolic_tangent(a), 0, \
      "The inverse hyperbolic tangent.") \
    X(ERF, "Erf", FUNCTION, 1, FLOATS, error_function(a), 0, "The error function.") \
    X(EQUAL, "Equal", FUNCTION, 2, TEST, a == b, a == b, "`x1 == x2`.") \
    X(NOT_EQUAL, "NotEqual", FUNCTION, 2, TEST, a != b, a != b, "`x1 != x2`.") \
    X(LESS, "Less", FUNCTION, 2, TEST, a < b, a < b, "`x1 < x2`.") \
    X(LESS_EQUAL, "LessEqual", FUNCTION, 2, TEST, a <= b, a <= b, "`x1 <= x2`.") \
    X(GREATER, "Greater", FUNCTION, 2, TEST, a > b, a > b, "`x1 > x2`.") \
    X(GREATER_EQUAL, "GreaterEqual", FUNCTION, 2, TEST, a >= b, a >= b, "`x1 >= x2`.") \
    X(ISNAN, "Isnan", FUNCTION, 1, TEST, a != a, 0, "Whether `x` is NaN.") \
    X(ISINF, "Isinf", FUNCTION, 1, TEST, (a == INFINITY) | (a == -INFINITY), 0, \
      "Whether `x` is infinite.") \
    X(ISFINITE, "Isfinite", FUNCTION, 1, TEST, (a < INFINITY) & (a > -INFINITY), 1, \
      "Whether `x` is neither infinite nor NaN.") \
    X(SIGNBIT, "Signbit", FUNCTION, 1, TEST, float_to_bits(a) >> 31, IS_NEGATIVE(a), \
      "Whether `x` has a minus sign, as -0.0 has.") \
    X(LOGICAL_AND, "LogicalAnd", FUNCTION, 2, TRUTHS, 0, a & b, "Whether both are nonzero.") \
    X(LOGICAL_OR, "LogicalOr", FUNCTION, 2, TRUTHS, 0, a | b, "Whether either is nonzero.") \
    X(LOGICAL_XOR, "LogicalXor", FUNCTION, 2, TRUTHS, 0, a ^ b, \
      "Whether exactly one is nonzero.") \
    X(LOGICAL_NOT, "LogicalNot", FUNCTION, 1, TRUTHS, 0, a ^ 1, "Whether `x` is zero.") \
    X(BITWISE_AND, "BitwiseAnd", FUNCTION, 2, BITS, 0, a & b, "`x1 & x2`.") \
    X(BITWISE_OR, "BitwiseOr", FUNCTION, 2, BITS, 0, a | b, "`x1 | x2`.") \
    X(BITWISE_XOR, "BitwiseXor", FUNCTION, 2, BITS, 0, a ^ b, "`x1 ^ x2`.") \
    X(BITWISE_INVERT, "BitwiseInvert", FUNCTION, 1, BITS, 0, ~(WORD)a, "`~x`.") \
    X(BITWISE_LEFT_SHIFT, "BitwiseLeftShift", FUNCTION, 2, INTEGERS, 0, \
      IS_A_PLACE(b) ? (WORD)a << b : 0, \
      "`x1 << x2`. A count that is negative or too large shifts every bit out.") \
    X(BITWISE_RIGHT_SHIFT, "BitwiseRightShift", FUNCTION, 2, INTEGERS, 0, \
      IS_A_PLACE(b) ? (WORD)(a >> b) : 0 - (WORD)IS_NEGATIVE(a), \
      "`x1 >> x2`. A count that is negative or too large shifts every bit out.")
/* clang-format on */

/* What a function takes. Its sources are first promoted to one dtype, which its result has too. */
typedef enum {
    MPSX_TAKES_ACTIVATION, /* floats */
    MPSX_TAKES_FLOATS,     /* the same, but it makes float32 of anything else */
    MPSX_TAKES_NUMBERS,    /* floats or integers */
    MPSX_TAKES_ANY,        /* bools too */
    MPSX_TAKES_INTEGERS,
    MPSX_TAKES_BITS,      /* integers or bools */
    MPSX_TAKES_TRUTHS,    /* bools, which it makes of anything else */
    MPSX_TAKES_TEST,      /* as ANY, but it gives bools, and its `a` and `b` are never vectors */
    MPSX_TAKES_SELECTION, /* a bool, and then as ANY; floats go as integers do */
} mpsx_function_kind;

/* MPSX_FOR_<kind>(F, T, I, B, ...) expands those of F, T, I and B that the kind needs, on the other
 * arguments. They are for floats that give floats, tests of floats, integers, and bools. */
#define MPSX_FOR_ACTIVATION(F, T, I, B, ...) F(__VA_ARGS__)
#define MPSX_FOR_FLOATS(F, T, I, B, ...) F(__VA_ARGS__)
#define MPSX_FOR_NUMBERS(F, T, I, B, ...) F(__VA_ARGS__) I(__VA_ARGS__)
#define MPSX_FOR_ANY(F, T, I, B, ...) F(__VA_ARGS__) I(__VA_ARGS__) B(__VA_ARGS__)
#define MPSX_FOR_INTEGERS(F, T, I, B, ...) I(__VA_ARGS__)
#define MPSX_FOR_BITS(F, T, I, B, ...) I(__VA_ARGS__) B(__VA_ARGS__)
#define MPSX_FOR_TRUTHS(F, T, I, B, ...) B(__VA_ARGS__)
#define MPSX_FOR_TEST(F, T, I, B, ...) T(__VA_ARGS__) I(__VA_ARGS__) B(__VA_ARGS__)
#define MPSX_FOR_SELECTION(F, T, I, B, ...) I(__VA_ARGS__) B(__VA_ARGS__)
#define MPSX_NOTHING(...)
