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

FUNCTION float decay(float x) {
    return exponential(x);
}
