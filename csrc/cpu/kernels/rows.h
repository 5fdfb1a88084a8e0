/* The passes of norms, softmax and rotary embedding. */

static void sum_deviations(double sums[2], const float *values, float mean, int64_t count) {
    floats deviations = splat(0), squares = splat(0), other = splat(0);
    FOR_VECTORS(index, some, count, {
        floats x = load_padded(values + index, some, mean) - mean;
        floats next = multiply_add(x, x, other);
        other = squares;
        squares = next;
        deviations += x;
    });
    sums[0] += sum_lanes(deviations);
    sums[1] += sum_lanes(squares + other);
}

static void normalize(float *out, const float *values, float mean, float correction, float scale,
                      const float *weight, const float *bias, int64_t count) {
    FOR_VECTORS(index, some, count, {
        floats x = (load_some(values + index, some) - mean - correction) * scale;
        x = weight ? x * load_some(weight + index, some) : x;
        store_some(out + index, bias ? x + load_some(bias + index, some) : x, some);
    });
}

static float greatest(const float *values, int64_t count) {
    return fold_row(MPSX_FLOAT32, MAXIMUM_of_FLOAT32, -INFINITY, values, 0, count);
}

static float exponentiate(float *out, const float *values, float shift, int64_t count) {
    floats sums = splat(0);
    FOR_VECTORS(index, some, count, {
        floats x = decay(load_padded(values + index, some, -INFINITY) - shift);
        store_some(out + index, x, some);
        sums += x;
    });
    return sum_lanes(sums);
}

static void sum_exponentials(double sums[2], const float *values, float shift, int64_t count) {
    floats peaks = splat(0), lesser = splat(0);
    FOR_VECTORS(index, some, count, {
        floats x = load_padded(values + index, some, -INFINITY) - shift;
        peaks += choose(x == 0, splat(1), splat(0));
        lesser += choose(x == 0, splat(0), decay(x));
    });
    sums[0] += sum_lanes(peaks);
    sums[1] += sum_lanes(lesser);
}

static void find_angles(float *cosines, float *sines, float position, const float *frequencies,
                        int64_t count) {
    floats outliers = splat(0);
    FOR_VECTORS(index, some, count, {
        floats angles = load_some(frequencies + index, some) * position, sine_part, cosine_part;
        ints is_reducible = magnitude_of(angles) <= LARGEST_REDUCED_ANGLE;
        outliers += choose(is_reducible, splat(0), splat(1));
        sine_and_cosine(choose(is_reducible, angles, splat(0)), &sine_part, &cosine_part);
        store_some(cosines + index, cosine_part, some);
        store_some(sines + index, sine_part, some);
    });
    for (int64_t index = sum_lanes(outliers) == 0 ? count : 0; index < count; index++) {
        cosines[index] = cosf(frequencies[index] * position);
        sines[index] = sinf(frequencies[index] * position);
    }
}

static void rotate(float *const out[2], const float *const pairs[2], const float *cosines,
                   const float *sines, int64_t count) {
    FOR_VECTORS(index, some, count, {
        floats x = load_some(pairs[0] + index, some), y = load_some(pairs[1] + index, some);
        floats cosine_part = load_some(cosines + index, some),
               sine_part = load_some(sines + index, some);
        store_some(out[0] + index, multiply_add(x, cosine_part, -(y * sine_part)), some);
        store_some(out[1] + index, multiply_add(y, cosine_part, x * sine_part), some);
    });
}
