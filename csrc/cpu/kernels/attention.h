/* Attention's masks, and its step for a panel of queries.
 *
 * A panel has one query in each lane. So keys and values are read as they lie, one element at a
 * time, and the softmax never has to combine the lanes of a vector. */

#define PANEL_VECTORS MPSX_CPU_PANEL_VECTORS
#define PANEL_ROWS (PANEL_VECTORS * LANES)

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
} panel_product;

/* Keys have a line in each row. Values have one in each column, and come with factors. */
INLINE void panel_tile(bool is_values, int vectors, int lines, const panel_product *product,
                       int64_t top) {
    int64_t line_stride = is_values ? 1 : product->a_stride;
    int64_t depth_stride = is_values ? product->a_stride : 1;
    const float *a = product->a + top * line_stride, *b = product->b;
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

/* Turns their scores into weights, and returns the factor for what they have gathered so far. */
INLINE floats weigh_panel_scores(const mpsx_cpu_panel *restrict panel, int row) {
    float *scores = panel->scores + row;
    int64_t end = panel->key_count * PANEL_ROWS;
    floats former = load(panel->greatest + row), best = former, other = load(scores);
    for (int64_t at = end - PANEL_ROWS; at > 0; at -= 2 * PANEL_ROWS) {
        best = maximum(best, load(scores + at));
        other = maximum(other, load(scores + at - PANEL_ROWS));
    }
    best = maximum(best, other);
    floats total = splat(0), factor = decay(former - best);
    for (int64_t at = 0; at < end; at += PANEL_ROWS) {
        floats weights = decay(load(scores + at) - best);
        store(scores + at, weights);
        total += weights;
    }
    store(panel->greatest + row, best);
    store(panel->totals + row, multiply_add(load(panel->totals + row), factor, total));
    return factor;
}

static void attend_panel(const mpsx_cpu_panel *panel) {
    int vectors = (int)mpsx_divide_up(panel->rows, LANES);
    multiply_keys(&(panel_product){panel->keys, panel->queries, panel->scores, panel->key_stride,
                                   panel->key_count, panel->key_size, NULL},
                  vectors);
    floats factors[PANEL_VECTORS];
    for (int vector = 0; vector < vectors; vector++) {
        adjust_panel_scores(panel, vector * LANES);
        factors[vector] = weigh_panel_scores(panel, vector * LANES);
    }
    multiply_values(&(panel_product){panel->values, panel->scores, panel->results,
                                     panel->value_stride, panel->value_size, panel->key_count,
                                     factors},
                    vectors);
}
