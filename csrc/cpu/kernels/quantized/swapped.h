/* Some rounded rows times quantized columns, with a row in each lane. Every lane meets the same
 * codes, so the weights are read in order and never transposed. */

#define SWAPPED_COLUMNS (LANES == 8 ? 4 : 8)
/* AVX2 is bound by loading the codes, so there two vectors of rows share each load. */
#define PAIRS_ROWS (LANES == 8)
#define SWAPPED_BLOCKS (MPSX_CPU_ROUNDED_GEMM_DEPTH / 32)

/* 32 of the depth of a vector's worth of rows. */
typedef struct {
    floats scales, sums;
    words bytes[8];
} dealt_block;

static void deal_rows(void *out, const void *rows, int64_t stride, int64_t count, int64_t depth) {
    int64_t blocks = mpsx_divide_up(depth, 32);
    for (int64_t first = 0; first < blocks; first += LANES) {
        const char *step = (const char *)rows + first / LANES * step_size(1, 32);
        for (size_t part = 0; part < sizeof(dealt_block) / sizeof(floats); part++) {
            floats tile[LANES];
            UNROLL for (int lane = 0; lane < LANES; lane++) {
                tile[lane] =
                    load(step + mpsx_min(lane, count - 1) * stride + part * sizeof(floats));
            }
            transpose(tile);
            UNROLL for (int lane = 0; lane < LANES; lane++) {
                if (first + lane < blocks) {
                    ((floats *)((dealt_block *)out + first + lane))[part] = tile[lane];
                }
            }
        }
    }
}

/* Some columns, made ready. Nibbles are spread to bytes a vector at a time, so the two parts of a
 * word of them lie apart. */
typedef struct {
    _Alignas(64) uint32_t codes[SWAPPED_COLUMNS][8 * SWAPPED_BLOCKS];
    float scales[SWAPPED_COLUMNS][SWAPPED_BLOCKS], offsets[SWAPPED_COLUMNS][SWAPPED_BLOCKS];
} ready_columns;

INLINE int64_t place_of_word(int bits, int64_t block, int word) {
    return bits == 4 ? word % 2 * 4 * SWAPPED_BLOCKS + 4 * block + word / 2 : 8 * block + word;
}

INLINE void make_ready(int bits, ready_columns *restrict ready, int slot,
                       const mpsx_cpu_codes *codes, code_form form, int64_t column, int64_t depth) {
    const uint8_t *bytes = codes->bytes + column * codes->stride;
    int64_t count = mpsx_divide_up(depth * bits, 8), blocks = mpsx_divide_up(depth, 32);
    for (int64_t done = 0; done < blocks * 4 * bits; done += 4 * LANES) {
        __builtin_prefetch(bytes + done + 2 * SWAPPED_COLUMNS * codes->stride, 0, 2);
        words packed = done + 4 * LANES <= count
                           ? (words)load(bytes + done)
                           : load_bytes(bytes + done, mpsx_max(count - done, 0));
        UNROLL for (int part = 0; part < 8 / bits; part++) {
            store(ready->codes[slot] + part * 4 * SWAPPED_BLOCKS + done / 4,
                  (floats)code_bytes(packed ^ form.flip, bits, part));
        }
    }
    int32_t shift = codes->span_shift - 5;
    for (int64_t block = 0; block < blocks; block += LANES) {
        int64_t first = column * codes->span_stride + (block >> shift);
        ints span_of_lane = lane_numbers() >> shift;
        floats scales = spread_spans(codes, codes->scales, first, span_of_lane);
        floats offsets =
            codes->offsets ? spread_spans(codes, codes->offsets, first, span_of_lane) : splat(0);
        store(ready->scales[slot] + block, scales);
        store(ready->offsets[slot] + block, multiply_add(scales, splat(-form.excess), offsets));
    }
}

/* `height` vectors of rows, from `top` on. */
INLINE void swapped_tile(int bits, int height, const mpsx_cpu_block *block, int64_t top,
                         int64_t left, const ready_columns *restrict ready) {
    const char *first = (const char *)block->a + top / LANES * block->a_stride;
    floats totals[2][SWAPPED_COLUMNS] = {0};
    for (int64_t step = 0; step < mpsx_divide_up(block->depth, 32); step++) {
        const dealt_block *rows[] = {(const dealt_block *)first + step,
                                     (const dealt_block *)(first + (height - 1) * block->a_stride) +
                                         step};
        ints dots[2][SWAPPED_COLUMNS] = {0};
        UNROLL for (int word = 0; word < 8; word++) {
            UNROLL for (int slot = 0; slot < SWAPPED_COLUMNS; slot++) {
                words codes = (words){0} + ready->codes[slot][place_of_word(bits, step, word)];
                UNROLL for (int i = 0; i < height; i++) {
                    add_rounded_products(&dots[i][slot], bits, codes, rows[i]->bytes[word]);
                    if (height > 1) { /* or the compiler regroups the sums until they spill */
                        KEEP_IN_REGISTER(dots[i][slot]);
                    }
                }
            }
        }
        UNROLL for (int slot = 0; slot < SWAPPED_COLUMNS; slot++) {
            UNROLL for (int i = 0; i < height; i++) {
                floats dot = finish_code_products(dots[i][slot], bits) * rows[i]->scales;
                floats total =
                    multiply_add(rows[i]->sums, splat(ready->offsets[slot][step]), totals[i][slot]);
                totals[i][slot] = multiply_add(dot, splat(ready->scales[slot][step]), total);
            }
        }
    }
    UNROLL for (int index = 0; index < height * SWAPPED_COLUMNS; index++) {
        int slot = index / height, i = index % height;
        float *sums = block->sums + (left + slot) * block->sums_stride + top + i * LANES;
        if (left + slot < block->columns) {
            store(sums, block->accumulates ? load(sums) + totals[i][slot] : totals[i][slot]);
        }
    }
}

INLINE void swapped_rounded_gemm_of(int bits, const mpsx_cpu_block *block,
                                    const mpsx_cpu_codes *codes) {
    code_form form = form_of(codes, bits, rounds_with_signed_codes(bits));
    ready_columns ready;
    for (int64_t left = 0; left < block->columns; left += SWAPPED_COLUMNS) {
        int64_t count = mpsx_min(SWAPPED_COLUMNS, block->columns - left);
        for (int slot = 0; slot < SWAPPED_COLUMNS; slot++) {
            make_ready(bits, &ready, slot, codes, form, left + mpsx_min(slot, count - 1),
                       block->depth);
        }
        int64_t top = 0;
        for (; PAIRS_ROWS && top + LANES < block->rows; top += 2 * LANES) {
            swapped_tile(bits, 2, block, top, left, &ready);
        }
        for (; top < block->rows; top += LANES) {
            swapped_tile(bits, 1, block, top, left, &ready);
        }
    }
}

static void swapped_rounded_gemm(const mpsx_cpu_block *block, const mpsx_cpu_codes *codes) {
    if (codes->bits == 4) {
        swapped_rounded_gemm_of(4, block, codes);
    } else {
        swapped_rounded_gemm_of(8, block, codes);
    }
}
