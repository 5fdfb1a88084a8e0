/* Pooling where a pixel's channels are contiguous: see mpsx_cpu_pooled_pixels. */

#define POOL_VECTORS 4

/* Vectors that would pass the last channel overlap those before. */
INLINE void pool_vectors(mpsx_dtype dtype, bool takes_greatest, const mpsx_cpu_pooled_pixels *run,
                         int64_t pixel, int64_t first) {
    floats totals[POOL_VECTORS];
    int64_t channels[POOL_VECTORS];
    UNROLL for (int i = 0; i < POOL_VECTORS; i++) {
        channels[i] = mpsx_min(first + i * LANES, run->channels - LANES);
        totals[i] = splat(takes_greatest ? -INFINITY : 0);
    }
    for (int64_t row = 0; row < run->taps[0]; row++) {
        int64_t at = pixel * run->source_stride + row * run->tap_strides[0];
        for (int64_t column = 0; column < run->taps[1]; column++, at += run->tap_strides[1]) {
            UNROLL for (int i = 0; i < POOL_VECTORS; i++) {
                floats x = load_as_floats(run->source, at + channels[i], dtype, LANES);
                totals[i] = takes_greatest ? greater_of(totals[i], x) : totals[i] + x;
            }
        }
    }
    UNROLL for (int i = 0; i < POOL_VECTORS; i++) {
        store_floats_as(run->out, pixel * run->out_stride + channels[i], dtype,
                        takes_greatest ? totals[i] : totals[i] / run->divisor);
    }
}

INLINE void pool_run(mpsx_dtype dtype, bool takes_greatest, mpsx_cpu_pooled_pixels run) {
    for (int64_t pixel = 0; pixel < run.count; pixel++) {
        for (int64_t first = 0; first < run.channels; first += POOL_VECTORS * LANES) {
            pool_vectors(dtype, takes_greatest, &run, pixel, first);
        }
    }
}

static void pool_pixels(const mpsx_cpu_pooled_pixels *run) {
    if (run->takes_greatest) {
        WITH_FLOAT_DTYPE(run->dtype, pool_run, true, *run);
    } else {
        WITH_FLOAT_DTYPE(run->dtype, pool_run, false, *run);
    }
}
