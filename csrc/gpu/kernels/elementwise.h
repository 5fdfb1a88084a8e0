/* A function of one or two arrays of floats. */
#include "move.h"

FUNCTION float sigmoid(float x) {
    return 1.0f / (1.0f + exponential(-x));
}

/* Metal has no erf. With t = 1 / (1 + z / 2), the polynomial is a least-squares fit of
 * erfc(z) * exp(z^2) / t, within 2e-7 of it wherever erfc(z) is not 0 in float32. */
FUNCTION float normal_distribution(float x) {
    float z = larger(x, -x) * 0.70710678f;
    float t = 1.0f / (1.0f + 0.5f * z), u = t - 0.5f;
    float fit = 8.75314139e-03f;
    fit = multiply_add(fit, u, -6.65656179e-02f);
    fit = multiply_add(fit, u, 4.75128815e-02f);
    fit = multiply_add(fit, u, 9.70972180e-02f);
    fit = multiply_add(fit, u, -1.03086032e-01f);
    fit = multiply_add(fit, u, -1.72003269e-01f);
    fit = multiply_add(fit, u, 1.45749599e-01f);
    fit = multiply_add(fit, u, 5.58942676e-01f);
    fit = multiply_add(fit, u, 6.87160850e-01f);
    fit = multiply_add(fit, u, 5.10791361e-01f);
    float tail = 0.5f * t * fit * exponential(-0.5f * x * x);
    return x < 0.0f ? tail : 1.0f - tail;
}

FUNCTION float apply(int operation, float a, float b) {
    switch (operation) {
    case ADD:
        return a + b;
    case MULTIPLY:
        return a * b;
    case SILU:
        return a * sigmoid(a);
    case GELU:
        return a * normal_distribution(a);
    case GELU_TANH:
        return a * sigmoid(1.59576912f * (a + 0.044715f * a * a * a));
    default:
        return a * sigmoid(a) * b;
    }
}

template <int OPERATION> FUNCTION Run<FLOAT_RUN> apply_to_each(Run<FLOAT_RUN> a, Run<FLOAT_RUN> b) {
    UNROLL
    for (int i = 0; i < FLOAT_RUN; i++) {
        a.at[i] = apply(OPERATION, a.at[i], b.at[i]);
    }
    return a;
}

FUNCTION Run<FLOAT_RUN> apply_to_run(int operation, Run<FLOAT_RUN> a, Run<FLOAT_RUN> b) {
    switch (operation) {
    case ADD:
        return apply_to_each<ADD>(a, b);
    case MULTIPLY:
        return apply_to_each<MULTIPLY>(a, b);
    case SILU:
        return apply_to_each<SILU>(a, b);
    case GELU:
        return apply_to_each<GELU>(a, b);
    case GELU_TANH:
        return apply_to_each<GELU_TANH>(a, b);
    default:
        return apply_to_each<SWIGLU>(a, b);
    }
}

KERNEL(portable_elementwise, GROUP_THREADS, ElementwiseArguments, WRITES(out_bytes, 1),
       READS(a_bytes, 2), READS(b_bytes, 3)) {
    BEGIN_KERNEL_EARLY;
    constant Rows &rows = args.rows;
    Share share = share_of(rows.sweep, group, member);
    if (share.count == 0) {
        return;
    }
    Source a = open_source(a_bytes, args.a), b = open_source(b_bytes, args.b);
    Destination out = open_destination(out_bytes, args.out);
    Place place = locate(rows.walk, share.row);
    follow_earlier_kernels();
    RawRun<FLOAT_RUN> a_raw[ELEMENTWISE_RUNS_PER_THREAD] = {};
    RawRun<FLOAT_RUN> b_raw[ELEMENTWISE_RUNS_PER_THREAD] = {};
    UNROLL
    for (int i = 0; i < ELEMENTWISE_RUNS_PER_THREAD; i++) {
        if (i < share.count) {
            a_raw[i] = fetch_share_run(rows, share, i, a, place.at[1], rows.strides[1]);
            if (b.dtype != ABSENT) {
                b_raw[i] = fetch_share_run(rows, share, i, b, place.at[2], rows.strides[2]);
            }
        }
    }
    UNROLL
    for (int i = 0; i < ELEMENTWISE_RUNS_PER_THREAD; i++) {
        if (i < share.count) {
            store_share_run(rows, share, i, out, place.at[0],
                            apply_to_run((int)args.operation,
                                         decode_run<FLOAT_RUN>(a_raw[i], a.dtype),
                                         decode_run<FLOAT_RUN>(b_raw[i], b.dtype)));
        }
    }
}
