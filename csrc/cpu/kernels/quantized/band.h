/* One row times a band of codes whose groups run down the columns. Codes are multiplied as they
 * are, and each column's scale and offset are applied once, to its sum. */

#define BAND_VECTORS MPSX_CPU_CODE_BAND_VECTORS
#define BAND_COLUMNS (BAND_VECTORS * LANES)
#define ROWS_AHEAD 6

/* Vector `place` of the sums has that nibble of each word. This puts them in the columns' order. */
INLINE void order_nibble_sums(float *out, const floats sums[BAND_VECTORS]) {
    UNROLL for (int first = 0; first < BAND_VECTORS; first += LANES) {
        floats tile[LANES];
        UNROLL for (int row = 0; row < LANES; row++) {
            int place = first + row;
            tile[row] = place < BAND_VECTORS ? sums[place] * (1.0f / (float)(1 << place % 4 * 4))
                                             : splat(0);
        }
        transpose(tile);
        UNROLL for (int lane = 0; lane < LANES; lane++) {
            store_some(out + lane * BAND_VECTORS + first, tile[lane], BAND_VECTORS);
        }
    }
}

/* Each nibble is masked where it lies in its half of a word, which saves shifting it. */
INLINE void add_nibble_row(floats sums[BAND_VECTORS], words packed, floats x) {
    UNROLL for (int place = 0; place < BAND_VECTORS; place++) {
        packed = place == 4 ? packed >> 16 : packed;
        add_product(&sums[place], x, to_floats(packed & 15u << place % 4 * 4));
    }
}

/* The sums of activations times codes, for BAND_COLUMNS columns. Signed codes count from their
 * least value. */
INLINE void sum_band_tile(int bits, bool is_signed, float *out, const float *x, int64_t depth,
                          const uint8_t *codes, int64_t stride, const uint8_t *ahead,
                          int64_t pace) {
    floats sums[BAND_VECTORS];
    UNROLL for (int vector = 0; vector < BAND_VECTORS; vector++) {
        sums[vector] = splat(0);
    }
    for (int64_t k = 0; k < depth; k++, codes += stride, ahead += pace) {
        UNROLL for (int line = 0; line < BAND_COLUMNS * bits / 8; line += 64) {
            __builtin_prefetch(ahead + line, 0, 2);
        }
        /* Rows whole pages apart drive each other out of the first-level cache, so each is fetched
         * just before its turn. After the last come the next tile's. */
        int64_t wrap = k + ROWS_AHEAD < depth ? 0 : BAND_COLUMNS * bits / 8 - depth * stride;
        __builtin_prefetch(codes + ROWS_AHEAD * stride + wrap);
        if (bits == 4) {
            add_nibble_row(sums, (words)load(codes) ^ (is_signed ? 0x88888888 : 0), splat(x[k]));
        } else {
            UNROLL for (int vector = 0; vector < BAND_VECTORS; vector++) {
                words bytes = widen_bytes(codes + vector * LANES) ^ (is_signed ? 0x80 : 0);
                add_product(&sums[vector], splat(x[k]), to_floats(bytes));
            }
        }
    }
    if (bits == 4) {
        order_nibble_sums(out, sums);
    } else {
        UNROLL for (int vector = 0; vector < BAND_VECTORS; vector++) {
            store(out + vector * LANES, sums[vector]);
        }
    }
}

INLINE void combine_code_band_of(int bits, bool is_signed, const mpsx_cpu_block *restrict block,
                                 const mpsx_cpu_groups *restrict each,
                                 const mpsx_cpu_next_band *next) {
    const uint8_t *codes = block->b, *ahead = next->codes;
    int64_t tile_size = BAND_COLUMNS * bits / 8, stride = block->b_stride * bits / 8;
    floats total = splat(fold_row(MPSX_FLOAT32, ADD_of_FLOAT32, 0, block->a, 0, block->depth));
    floats excess = splat(each->code_offset + (is_signed ? (float)(1 << (bits - 1)) : 0));
    for (int64_t left = 0; left < block->columns; left += BAND_COLUMNS) {
        float products[BAND_COLUMNS];
        prefetch_extras(next->extras, next->extra_count, left, BAND_COLUMNS);
        sum_band_tile(bits, is_signed, products, block->a, block->depth, codes, stride, ahead,
                      next->is_one_run ? tile_size : stride);
        codes += tile_size;
        ahead += next->is_one_run ? tile_size * block->depth : tile_size;
        UNROLL for (int vector = 0; vector < BAND_VECTORS; vector++) {
            int64_t at = left + vector * LANES;
            floats zeros = each->zeros ? excess + load(each->zeros + at) : excess;
            floats sums = multiply_add(-zeros, total, load(products + vector * LANES));
            sums *= load(each->scales + at);
            sums = each->minima ? multiply_add(load(each->minima + at), total, sums) : sums;
            store(block->sums + at, block->accumulates ? load(block->sums + at) + sums : sums);
        }
    }
}

static void combine_code_band(const mpsx_cpu_block *block, const mpsx_cpu_groups *each,
                              const mpsx_cpu_next_band *next) {
    if (each->bits == 4 && each->is_signed) {
        combine_code_band_of(4, true, block, each, next);
    } else if (each->bits == 4) {
        combine_code_band_of(4, false, block, each, next);
    } else if (each->is_signed) {
        combine_code_band_of(8, true, block, each, next);
    } else {
        combine_code_band_of(8, false, block, each, next);
    }
}
