/* Softmax and the norms, down the columns of a strip: see mpsx_cpu_strip. */

/* Terms are added in batches of this many, which keeps a long sum accurate. */
#define STRIP_BATCH 64

/* Runs the statement for each element `x` of a vector of columns, which lies at `at`. */
#define FOR_STEPS(first, end, ...)                                                                 \
    for (int64_t step = (first); step < (end); step++) {                                           \
        float *at = column + step * width;                                                         \
        floats x = load_some(at, some);                                                            \
        __VA_ARGS__;                                                                               \
    }

/* The statements add to `recent`. */
#define SUM_STEPS(total, ...)                                                                      \
    floats total = splat(0);                                                                       \
    for (int64_t batch = 0; batch < length; batch += STRIP_BATCH) {                                \
        floats recent = splat(0);                                                                  \
        FOR_STEPS(batch, mpsx_min(batch + STRIP_BATCH, length), __VA_ARGS__)                       \
        total += recent;                                                                           \
    }

INLINE void softmax_columns(bool takes_logarithm, float *column, int64_t length, int64_t width,
                            int64_t some) {
    floats greatest = splat(-INFINITY);
    FOR_STEPS(0, length, greatest = maximum(x, greatest))
    if (takes_logarithm) {
        /* The powers that are 1 are counted apart, since a 1 would round a small sum away. */
        floats peaks = splat(0);
        SUM_STEPS(rest, x -= greatest; peaks += choose(x == 0, splat(1), splat(0));
                  recent += choose(x == 0, splat(0), decay(x)); store_some(at, x, some))
        floats shift = logarithm_of_one_more(rest + (peaks - 1));
        FOR_STEPS(0, length, store_some(at, x - shift, some))
    } else {
        SUM_STEPS(sum, x = decay(x - greatest); recent += x; store_some(at, x, some))
        floats share = 1 / sum;
        FOR_STEPS(0, length, store_some(at, x * share, some))
    }
}

static void softmax_strip(const mpsx_cpu_strip *strip, bool takes_logarithm) {
    FOR_VECTORS(
        index, some, strip->width,
        softmax_columns(takes_logarithm, strip->values + index, strip->length, strip->width, some));
}

INLINE void normalize_columns(const mpsx_cpu_strip *strip, bool is_centered, float *column,
                              int64_t some) {
    const int64_t length = strip->length, width = strip->width;
    const float *weight = strip->weight, *bias = strip->bias, share = 1 / (float)length;
    /* The correction is what rounding took from the mean, which can be more than the spread. */
    floats mean = splat(0), correction = splat(0);
    if (is_centered) {
        SUM_STEPS(sum, recent += x)
        mean = sum * share;
        SUM_STEPS(deviations, recent += x - mean)
        correction = deviations / (float)length;
    }
    SUM_STEPS(squares, x = x - mean - correction; recent = multiply_add(x, x, recent))
    floats scale = 1 / square_root(squares * share + strip->epsilon);
    FOR_STEPS(0, length, x = (x - mean - correction) * scale; x = weight ? x * weight[step] : x;
              store_some(at, bias ? x + bias[step] : x, some))
}

static void normalize_strip(const mpsx_cpu_strip *strip, bool is_centered) {
    FOR_VECTORS(index, some, strip->width,
                normalize_columns(strip, is_centered, strip->values + index, some));
}
