/* Attention's masks, and its step for a panel of queries.
 *
 * A panel has one query in each lane. So keys and values are read as they lie, one element at a
 * time, and the softmax never has to combine the lanes of a vector. */

#define PANEL_VECTORS MPSX_CPU_PANEL_VECTORS
#define PANEL_ROWS (PANEL_VECTORS * LANES)
#define LINES_AT_ONCE 4

/* Calls an inline function with a mask's dtype as a constant first argument. */
#define WITH_MASK_DTYPE(dtype, function, ...)                                                      \
    ((dtype) == MPSX_BOOL ? function(MPSX_BOOL, __VA_ARGS__)                                       \
                          : WITH_FLOAT_DTYPE(dtype, function, __VA_ARGS__))

INLINE floats load_bias(mpsx_dtype dtype, const void *mask, int64_t index, int64_t count) {
    if (dtype != MPSX_BOOL) {
        return load_as_floats(mask, index, dtype, count);
    }
    const void *address = (const char *)mask + index;
    words padded;
    if (count < LANES) {
        padded = load_bytes(address, count);
        address = &padded;
    }
    return choose(widen_bytes(address) == 0, splat(-INFINITY), splat(0));
}

INLINE void load_mask_of(mpsx_dtype dtype, float *biases, const void *mask, int64_t count) {
    FOR_VECTORS(index, some, count,
                store_some(biases + index, load_bias(dtype, mask, index, some), some));
}

static void load_mask(float *biases, const void *mask, mpsx_dtype dtype, int64_t count) {
    WITH_MASK_DTYPE(dtype, load_mask_of, biases, mask, count);
}

INLINE int64_t count_leading_of(mpsx_dtype dtype, const void *mask, float bias, int64_t count) {
    FOR_VECTORS(index, some, count, {
        uint32_t others = lane_bits(load_bias(dtype, mask, index, some) != bias);
        if (others != 0) {
            return mpsx_min(index + __builtin_ctz(others), count);
        }
    });
    return count;
}

static int64_t count_leading(const void *mask, mpsx_dtype dtype, float bias, int64_t count) {
    return WITH_MASK_DTYPE(dtype, count_leading_of, mask, bias, count);
}

INLINE int64_t count_trailing_of(mpsx_dtype dtype, const void *mask, float bias, int64_t count) {
    int64_t end = count;
    uint32_t others = 0;
    while (others == 0 && end >= LANES) {
        end -= LANES;
        others = lane_bits(load_bias(dtype, mask, end, LANES) != bias);
    }
    if (others == 0 && end > 0) {
        others = lane_bits(load_bias(dtype, mask, 0, end) != bias) & ((1u << end) - 1);
        end = 0;
    }
    return others == 0 ? count : count - end - (32 - __builtin_clz(others));
}

static int64_t count_trailing(const void *mask, mpsx_dtype dtype, float bias, int64_t count) {
    return WITH_MASK_DTYPE(dtype, count_trailing_of, mask, bias, count);
}

/* A hidden key's score may be NaN, which adding -inf would leave. */
INLINE floats biased(floats scores, floats biases) {
    return choose(biases == -INFINITY, biases, scores + biases);
}

INLINE floats capped(floats scores, float softcap) {
    return hyperbolic_tangent(scores * (1 / softcap)) * softcap;
}

static void adjust_scores(float *scores, float softcap, const float *biases, int64_t count) {
    FOR_VECTORS(index, some, count, {
        floats x = load_some(scores + index, some);
        x = softcap != 0 ? capped(x, softcap) : x;
        store_some(scores + index, biases ? biased(x, load_some(biases + index, some)) : x, some);
    });
}

static bool are_finite(const float *values, int64_t stride, int64_t rows, int64_t columns) {
    ints is_odd = {0};
    for (int64_t row = 0; row < rows; row++) {
        FOR_VECTORS(index, some, columns,
                    is_odd |=
                    ~(magnitude_of(load_some(values + row * stride + index, some)) < INFINITY));
    }
    return lane_bits(is_odd) == 0;
}

/* out[line] = the sum over k of a[line][k] * b[k], plus out[line] * factors if those are given.
 * Each line of `out` and `b` is as wide as a panel. */
typedef struct {
    const float *a, *b;
    float *out;
    int64_t a_stride, lines, depth;
    const floats *factors;
    mpsx_cpu_wanted_rows *wanted;
} panel_product;

/* Takes rows until it has asked for at least `size` bytes. */
INLINE void prefetch_wanted(mpsx_cpu_wanted_rows *wanted, int64_t size) {
    while (size > 0 && wanted->count > 0) {
        wanted->count--;
        const char *end = wanted->rows[wanted->count].end;
        for (const char *at = (const char *)((uintptr_t)wanted->rows[wanted->count].start & -64);
             at < end; at += 64, size -= 64) {
            __builtin_prefetch(at, 0, 2);
        }
    }
}

/* Keys have a line in each row. Values have one in each column, and come with factors. */
INLINE void panel_tile(bool is_values, int vectors, int lines, const panel_product *product,
                       int64_t top) {
    int64_t line_stride = is_values ? 1 : product->a_stride;
    int64_t depth_stride = is_values ? product->a_stride : 1;
    const float *a = product->a + top * line_stride, *b = product->b;
    prefetch_wanted(product->wanted, product->depth * product->wanted->pace);
    floats tile[GEMM_ROWS][PANEL_VECTORS];
    UNROLL for (int line = 0; line < lines; line++) {
        UNROLL for (int vector = 0; vector < vectors; vector++) {
            tile[line][vector] = splat(0);
        }
    }
    for (const float *end = b + product->depth * PANEL_ROWS; b < end;
         a += depth_stride, b += PANEL_ROWS) {
        floats right[PANEL_VECTORS];
        UNROLL for (int vector = 0; vector < vectors; vector++) {
            right[vector] = load(b + vector * LANES);
            KEEP_IN_REGISTER(right[vector]);
        }
        UNROLL for (int line = 0; line < lines; line++) {
            floats left = splat(a[line * line_stride]);
            UNROLL for (int vector = 0; vector < vectors; vector++) {
                add_product(&tile[line][vector], right[vector], left);
            }
        }
    }
    float *out = product->out + top * PANEL_ROWS;
    UNROLL for (int vector = 0; vector < vectors; vector++) {
        floats factor = is_values ? product->factors[vector] : splat(0);
        UNROLL for (int line = 0; line < lines; line++) {
            float *address = out + line * PANEL_ROWS + vector * LANES;
            if (is_values) {
                add_product(&tile[line][vector], factor, load(address));
            }
            store(address, tile[line][vector]);
        }
    }
}

INLINE void multiply_panel(bool is_values, int vectors, const panel_product *restrict product) {
    int64_t top = 0, lines = product->lines;
    for (; leaves_good_panels(lines - top - GEMM_ROWS); top += GEMM_ROWS) {
        panel_tile(is_values, vectors, GEMM_ROWS, product, top);
    }
    for (; leaves_good_panels(lines - top - 4) || lines - top == 5; top += 4) {
        panel_tile(is_values, vectors, 4, product, top);
    }
    for (; top + 3 <= lines; top += 3) {
        panel_tile(is_values, vectors, 3, product, top);
    }
    for (; top < lines; top++) {
        panel_tile(is_values, vectors, 1, product, top);
    }
}

/* These two are on their own, so that their tiles have all the registers. */
static __attribute__((noinline)) void multiply_keys(const panel_product *product, int vectors) {
    vectors == 1 ? multiply_panel(false, 1, product) : multiply_panel(false, 2, product);
}

static __attribute__((noinline)) void multiply_values(const panel_product *product, int vectors) {
    vectors == 1 ? multiply_panel(true, 1, product) : multiply_panel(true, 2, product);
}

/* Applies the softcap, biases and bounds to the vector of queries that starts at `row`. */
INLINE void adjust_panel_scores(const mpsx_cpu_panel *restrict panel, int row) {
    float *scores = panel->scores + row;
    int64_t count = panel->key_count;
    if (panel->softcap != 0) {
        for (int64_t at = 0; at < count * PANEL_ROWS; at += PANEL_ROWS) {
            store(scores + at, capped(load(scores + at), panel->softcap));
        }
    }
    if (panel->biases) {
        for (int64_t key = 0, at = 0; key < count; key++, at += PANEL_ROWS) {
            floats biases =
                panel->shares_biases ? splat(panel->biases[key]) : load(panel->biases + row + at);
            store(scores + at, biased(load(scores + at), biases));
        }
    }
    if (panel->starts) {
        ints starts = (ints)load(panel->starts + row), ends = (ints)load(panel->ends + row);
        ints key = {0};
        for (int64_t at = 0; at < count * PANEL_ROWS; at += PANEL_ROWS, key += 1) {
            ints is_seen = ~(starts > key) & (ends > key);
            store(scores + at, choose(is_seen, load(scores + at), splat(-INFINITY)));
        }
    }
}

/* Turns `count` lines' scores into exp(score - greatest), and returns their sum. It is `decay` in
 * fewer steps, with a relative error that grows as the weight shrinks. The lines go through each
 * step together, since one alone would keep waiting for its last result. */
INLINE floats weigh_lines(int count, float *scores, floats greatest) {
    static const float twice_power_of_two[] = {0.00265294544f, 0.0193430256f, 0.111014675f,
                                               0.480444842f,   1.38629396f,   2.0f};
    /* With this, the low bits hold the exponent field of half the power. The least score makes
     * that 0, and no other gives a subnormal weight. */
    const float shift = ROUNDING_SHIFT + 126, least = -126 * (float)M_LN2;
    floats rests[LINES_AT_ONCE], powers[LINES_AT_ONCE], values[LINES_AT_ONCE];
    UNROLL for (int line = 0; line < count; line++) {
        floats x = maximum(splat(least), load(scores + line * PANEL_ROWS) - greatest);
        floats shifted = multiply_add(x, splat((float)M_LOG2E), splat(shift));
        rests[line] = multiply_add(x, splat((float)M_LOG2E), shift - shifted);
        powers[line] = (floats)((words)shifted << 23);
        values[line] = splat(twice_power_of_two[0]);
    }
    UNROLL for (int term = 1; term < (int)MPSX_COUNT_OF(twice_power_of_two); term++) {
        UNROLL for (int line = 0; line < count; line++) {
            values[line] = next_term(values[line], rests[line], twice_power_of_two[term]);
            KEEP_IN_REGISTER(values[line]);
        }
    }
    floats total = splat(-0.0f);
    UNROLL for (int line = 0; line < count; line++) {
        floats weights = values[line] * powers[line];
        KEEP_IN_REGISTER(weights);
        store(scores + line * PANEL_ROWS, weights);
        total += weights;
    }
    return total;
}

INLINE floats greatest_of_lines(const float *scores, int64_t count, floats former) {
    floats best[LINES_AT_ONCE] = {former, former, former, former};
    int64_t done = 0;
    for (; done + LINES_AT_ONCE <= count; done += LINES_AT_ONCE) {
        UNROLL for (int line = 0; line < LINES_AT_ONCE; line++) {
            best[line] = maximum(best[line], load(scores + (done + line) * PANEL_ROWS));
        }
    }
    for (; done < count; done++) {
        best[0] = maximum(best[0], load(scores + done * PANEL_ROWS));
    }
    return maximum(maximum(best[0], best[1]), maximum(best[2], best[3]));
}

/* Turns the scores of the vector of queries at `row` into weights, and returns the factor for what
 * those queries have gathered so far. */
INLINE floats weigh_panel_scores(const mpsx_cpu_panel *restrict panel, int row) {
    float *scores = panel->scores + row;
    int64_t count = panel->key_count, done = 0;
    floats former = load(panel->greatest + row), best = greatest_of_lines(scores, count, former);
    floats total = splat(0);
    for (; done + LINES_AT_ONCE <= count; done += LINES_AT_ONCE) {
        total += weigh_lines(LINES_AT_ONCE, scores + done * PANEL_ROWS, best);
    }
    for (; done < count; done++) {
        total += weigh_lines(1, scores + done * PANEL_ROWS, best);
    }
    floats factor = decay(former - best);
    store(panel->greatest + row, best);
    store(panel->totals + row, multiply_add(load(panel->totals + row), factor, total));
    return factor;
}

static void attend_panel(const mpsx_cpu_panel *panel) {
    int vectors = (int)mpsx_divide_up(panel->rows, LANES);
    multiply_keys(&(panel_product){panel->keys, panel->queries, panel->scores, panel->key_stride,
                                   panel->key_count, panel->key_size, NULL, panel->wanted},
                  vectors);
    floats factors[PANEL_VECTORS];
    for (int vector = 0; vector < vectors; vector++) {
        adjust_panel_scores(panel, vector * LANES);
        factors[vector] = weigh_panel_scores(panel, vector * LANES);
    }
    multiply_values(&(panel_product){panel->values, panel->scores, panel->results,
                                     panel->value_stride, panel->value_size, panel->key_count,
                                     factors, panel->wanted},
                    vectors);
}
