/* Many rows times quantized columns. The columns are packed one to a lane: as floats for the dense
 * kernel, or as integers for rounded activations. */

#define ROUNDED_ROWS 4
#define ROUNDED_VECTORS 2
#define ROUNDED_COLUMNS (ROUNDED_VECTORS * LANES)

/* The words from byte `start` of a vector's worth of columns. Past `byte_count` they are 0, and
 * past the last column they repeat it. */
INLINE void load_words(words out[LANES], const mpsx_cpu_codes *codes, int64_t left, int64_t columns,
                       int64_t start, int64_t byte_count, int64_t prefetch_distance) {
    floats tile[LANES];
    if (left + LANES <= columns && start + 4 * LANES <= byte_count) {
        const uint8_t *bytes = codes->bytes + left * codes->stride + start;
        UNROLL for (int lane = 0; lane < LANES; lane++, bytes += codes->stride) {
            __builtin_prefetch(bytes + prefetch_distance, 0, 2);
            tile[lane] = load(bytes);
        }
    } else {
        int64_t count = mpsx_max(mpsx_min(byte_count - start, 4 * LANES), 0);
        UNROLL for (int lane = 0; lane < LANES; lane++) {
            const uint8_t *bytes =
                codes->bytes + mpsx_min(left + lane, columns - 1) * codes->stride + start;
            tile[lane] = count == 4 * LANES ? load(bytes) : (floats)load_bytes(bytes, count);
        }
    }
    transpose(tile);
    UNROLL for (int word = 0; word < LANES; word++) {
        out[word] = (words)tile[word];
    }
}

/* One vector's share of a panel. It may write up to 15 spare rows. */
INLINE void dequantize_columns(int bits, bool has_table, float *restrict out,
                               const mpsx_cpu_codes *restrict codes, int64_t left, int64_t columns,
                               int64_t depth) {
    code_form form = form_of(codes, bits, false);
    nibble_table table;
    if (has_table) {
        table = make_nibble_table(codes->table);
    }
    int64_t byte_count = mpsx_divide_up(depth * bits, 8);
    for (int64_t k = 0; k < depth;) {
        words tile[LANES];
        load_words(tile, codes, left, columns, k * bits / 8, byte_count,
                   GEMM_COLUMNS * codes->stride);
        /* Sixteen codes at a time, since no span is shorter. */
        for (int first = 0; first < LANES && k < depth; first += bits / 2, k += 16) {
            int64_t span = (k >> codes->span_shift) * codes->span_stride + left;
            floats scales = load_some((const float *)codes->scales + span, columns - left),
                   entries[8];
            floats offsets = multiply_add(
                scales, splat(-form.excess),
                codes->offsets ? load_some((const float *)codes->offsets + span, columns - left)
                               : splat(0));
            float *next = out + k * GEMM_COLUMNS;
            UNROLL for (int word = 0; word < bits / 2; word++) {
                words packed = tile[first + word] ^ form.flip;
                if (has_table) {
                    look_up_nibbles(entries, &table, packed);
                }
                UNROLL for (int place = 0; place < 32 / bits; place++, next += GEMM_COLUMNS) {
                    floats values = code_at(packed, bits, place);
                    store(next, has_table ? entries[place] * scales
                                          : multiply_add(values, scales, offsets));
                }
            }
        }
    }
}

static void dequantize_panels(float *panels, const mpsx_cpu_codes *codes, int64_t columns,
                              int64_t depth) {
    prefetch_extras(codes->upcoming, codes->upcoming_count, 0, columns);
    for (int64_t left = 0; left < columns; left += LANES) {
        float *out =
            panels + left / GEMM_COLUMNS * GEMM_COLUMNS * MPSX_CPU_GEMM_DEPTH + left % GEMM_COLUMNS;
        if (codes->table) {
            dequantize_columns(4, true, out, codes, left, columns, depth);
        } else if (codes->bits == 4) {
            dequantize_columns(4, false, out, codes, left, columns, depth);
        } else {
            dequantize_columns(8, false, out, codes, left, columns, depth);
        }
    }
}

/* Four codes of each column, one to a byte, in the order of the activations' bytes. */
typedef words panel_row[ROUNDED_VECTORS];

INLINE void pack_codes(int bits, panel_row *panel, const mpsx_cpu_block *block,
                       const mpsx_cpu_codes *codes, uint32_t flip) {
    int64_t byte_count = mpsx_divide_up(block->depth * bits, 8);
    /* The last block of 32 is read whole, so it must be filled. */
    int64_t padded_count = mpsx_round_up(byte_count, 4 * bits);
    for (int vector = 0; vector < ROUNDED_VECTORS; vector++) {
        panel_row *next = panel;
        for (int64_t done = 0; done < padded_count; done += 4 * LANES) {
            words tile[LANES];
            load_words(tile, codes, vector * LANES, block->columns, done, byte_count,
                       ROUNDED_COLUMNS * codes->stride);
            UNROLL for (int word = 0; word < LANES; word++) {
                UNROLL for (int part = 0; part < 8 / bits; part++) {
                    (*next++)[vector] = code_bytes(tile[word] ^ flip, bits, part);
                }
            }
        }
    }
}

/* Each block's scale, and all that is to be multiplied by the activations' sum. */
typedef struct {
    floats scales[ROUNDED_VECTORS], offsets[ROUNDED_VECTORS];
} panel_factors;

INLINE void pack_factors(panel_factors *factors, const mpsx_cpu_block *block,
                         const mpsx_cpu_codes *codes, float excess) {
    for (int64_t k = 0; k < block->depth; k += 32, factors++) {
        UNROLL for (int vector = 0; vector < ROUNDED_VECTORS; vector++) {
            int64_t at = (k >> codes->span_shift) * codes->span_stride + vector * LANES;
            int64_t some = mpsx_max(block->columns - vector * LANES, 0);
            floats scales = load_some((const float *)codes->scales + at, some);
            floats offsets =
                codes->offsets ? load_some((const float *)codes->offsets + at, some) : splat(0);
            factors->scales[vector] = scales;
            factors->offsets[vector] = multiply_add(scales, splat(-excess), offsets);
        }
    }
}

INLINE void rounded_tile(int bits, int rows, const mpsx_cpu_block *restrict block,
                         const panel_row *panel, const panel_factors *factors, int64_t top) {
    const char *a = (const char *)block->a + top * block->a_stride;
    floats sums[ROUNDED_ROWS][ROUNDED_VECTORS] = {0};
    for (uint64_t index = 0; (int64_t)index * 32 < block->depth; index++, panel += 8, factors++) {
        const char *first = a + index / LANES * step_size(1, 32);
        uint64_t lane = index % LANES;
        ints dots[ROUNDED_ROWS][ROUNDED_VECTORS] = {0};
        UNROLL for (int word = 0; word < 8; word++) {
            UNROLL for (int row = 0; row < rows; row++) {
                const digit_step *x = (const digit_step *)(first + row * block->a_stride);
                words bytes = (words){0} + x->bytes[word][lane];
                UNROLL for (int vector = 0; vector < ROUNDED_VECTORS; vector++) {
                    add_code_products(&dots[row][vector], bits, panel[word][vector], bytes);
                }
            }
        }
        UNROLL for (int row = 0; row < rows; row++) {
            const digit_step *x = (const digit_step *)(first + row * block->a_stride);
            UNROLL for (int vector = 0; vector < ROUNDED_VECTORS; vector++) {
                floats dot = finish_code_products(dots[row][vector], bits);
                floats sum =
                    multiply_add(factors->offsets[vector], splat(x->sums[lane]), sums[row][vector]);
                sums[row][vector] =
                    multiply_add(dot, factors->scales[vector] * splat(x->scales[lane]), sum);
            }
        }
    }
    UNROLL for (int row = 0; row < rows; row++) {
        put_tile_row(block->sums + (top + row) * block->sums_stride, sums[row], ROUNDED_VECTORS,
                     block->columns, block->accumulates);
    }
}

INLINE void rounded_gemm_of(int bits, const mpsx_cpu_block *block, const mpsx_cpu_codes *codes,
                            panel_row *panel) {
    panel_factors *factors = (panel_factors *)(panel + MPSX_CPU_ROUNDED_GEMM_DEPTH / 4);
    code_form form = form_of(codes, bits, bits == 8);
    pack_codes(bits, panel, block, codes, form.flip);
    pack_factors(factors, block, codes, form.excess);
    prefetch_extras(codes->upcoming, codes->upcoming_count, 0, block->columns);
    int64_t top = 0;
    for (; top + ROUNDED_ROWS <= block->rows; top += ROUNDED_ROWS) {
        rounded_tile(bits, ROUNDED_ROWS, block, panel, factors, top);
    }
    for (; top < block->rows; top++) {
        rounded_tile(bits, 1, block, panel, factors, top);
    }
}

static void rounded_gemm(const mpsx_cpu_block *block, const mpsx_cpu_codes *codes, void *scratch) {
    if (codes->bits == 4) {
        rounded_gemm_of(4, block, codes, scratch);
    } else {
        rounded_gemm_of(8, block, codes, scratch);
    }
}
