/* One row against a float32 matrix that stays in cache, so nothing is prefetched or blocked. */

#define SMALL_GEMV_WIDTH MPSX_CPU_SMALL_DOTS

/* `b` has contiguous columns, `b_stride` apart, and their number is a multiple of the width. */
static void small_dots(const mpsx_cpu_small_product *restrict product) {
    const float *a = product->a, *b = product->b;
    for (int32_t left = 0; left < product->n; left += SMALL_GEMV_WIDTH) {
        floats sums[SMALL_GEMV_WIDTH] = {0};
        FOR_VECTORS(k, some, product->k, {
            floats x = load_some(a + k, some);
            UNROLL for (int column = 0; column < SMALL_GEMV_WIDTH; column++) {
                add_product(&sums[column], x, load_some(b + column * product->b_stride + k, some));
            }
        });
        UNROLL for (int first = 0; first < SMALL_GEMV_WIDTH; first += 4) {
            const floats *four = sums + first;
            four_floats dots = sum_each(four[0], four[1], four[2], four[3]) * product->alpha;
            if (product->c) {
                dots += *(const four_floats_unaligned *)(product->c + left + first) * product->beta;
            }
            *(four_floats_unaligned *)(product->out + left + first) = dots;
        }
        b += SMALL_GEMV_WIDTH * product->b_stride;
    }
}

INLINE void small_combination_tile(const mpsx_cpu_small_product *restrict product, int64_t left,
                                   int vectors, int64_t some) {
    floats sums[GEMV_WIDTH] = {0};
    for (int32_t k = 0; k < product->k; k++) {
        const float *row = product->b + k * product->b_stride + left;
        UNROLL for (int vector = 0; vector < vectors; vector++) {
            add_product(&sums[vector], splat(product->a[k]), load_some(row + vector * LANES, some));
        }
    }
    UNROLL for (int vector = 0; vector < vectors; vector++, left += LANES) {
        floats values = sums[vector] * product->alpha;
        if (product->c) {
            values = multiply_add(load_some(product->c + left, some), splat(product->beta), values);
        }
        store_some(product->out + left, values, some);
    }
}

/* `b` has contiguous rows. */
static void small_combination(const mpsx_cpu_small_product *restrict product) {
    int64_t left = 0;
    for (; left + GEMV_WIDTH * LANES <= product->n; left += GEMV_WIDTH * LANES) {
        small_combination_tile(product, left, GEMV_WIDTH, LANES);
    }
    for (; left < product->n; left += LANES) {
        small_combination_tile(product, left, 1, mpsx_min(LANES, product->n - left));
    }
}
