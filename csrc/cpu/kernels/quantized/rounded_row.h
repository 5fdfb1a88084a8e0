/* One rounded row times a weight as `quantize` makes it, which is most of generating a token. The
 * steps are those of gemv.h, with so little around them that even short columns keep up with
 * memory. That has its highest bandwidth for two streams of columns that lie far apart. */

#define CODES_AHEAD_BYTES 4096
#define SPANS_AHEAD 256

typedef struct {
    code_form form;
    /* From a column's codes to its partner's, from its scales to its partner's, and from its scales
     * to its offsets. All are in bytes. */
    int64_t code_gap, span_gap, offset_gap;
} row_reader;

INLINE ints dot_rounded(int bits, int word_count, const floats *packed, const digit_step *x) {
    ints dots = {0};
#ifdef HAS_UNSIGNED_PRODUCTS
    /* The high nibbles are multiplied where they lie, and their sum is shifted instead. */
    UNROLL for (int word = 0; word < word_count && bits == 4; word++) {
        dots =
            add_unsigned_products(dots, (words)packed[word] & 0xf0f0f0f0, x->bytes[2 * word + 1]);
    }
    dots >>= 4;
    const int parts = 1;
#else
    const int parts = 8 / bits;
#endif
    UNROLL for (int index = 0; index < word_count * parts; index++) {
        int word = index / parts, part = index % parts;
        add_rounded_products(&dots, bits, code_bytes((words)packed[word], bits, part),
                             x->bytes[word * 8 / bits + part]);
    }
    return dots;
}

/* A step of both columns, of which `count` bytes are there. Returns the next activations. */
INLINE const char *add_pair_step(int bits, bool has_offsets, int word_count, floats totals[2],
                                 const row_reader *reader, const uint8_t *bytes, int64_t count,
                                 const char *scales, ints span_of_lane, const char *activations) {
    const digit_step *x = (const digit_step *)activations;
    UNROLL for (int side = 0; side < 2; side++) {
        const uint8_t *own = bytes + side * reader->code_gap;
        const char *spans = scales + side * reader->span_gap;
        UNROLL for (int line = 0; line < word_count * 4 * LANES; line += 64) {
            __builtin_prefetch(own + CODES_AHEAD_BYTES + line, 0, 2);
        }
        floats packed[4];
        read_codes(word_count, packed, reader->form, own, count);
        floats dots = finish_code_products(dot_rounded(bits, word_count, packed, x), bits);
        floats products = multiply_add(x->sums, splat(-reader->form.excess), dots * x->scales);
        if (has_offsets) {
            floats offsets = spread(load_float16(spans + reader->offset_gap), span_of_lane);
            totals[side] = multiply_add(x->sums, offsets, totals[side]);
        }
        totals[side] =
            multiply_add(products, spread(load_float16(spans), span_of_lane), totals[side]);
    }
    return activations + step_size(1, word_count * 32 / bits);
}

INLINE void rounded_row_of(int bits, bool has_offsets, const mpsx_cpu_block *restrict block,
                           const mpsx_cpu_codes *restrict codes) {
    /* Of an odd number of columns, both streams take the middle one. */
    int64_t apart = block->columns / 2, span_size = 2 * codes->span_stride;
    const row_reader reader = {form_of(codes, bits, rounds_with_signed_codes(bits)),
                               apart * codes->stride, apart * span_size,
                               (intptr_t)codes->offsets - (intptr_t)codes->scales};
    int32_t shift = codes->span_shift;
    int64_t wide_bytes = (block->depth * bits >> 3) / (16 * LANES) * (16 * LANES);
    int64_t wide_span_bytes = 2 * (128 / bits * LANES >> shift);
    int32_t rest = (int32_t)(block->depth - wide_bytes * (8 / bits)),
            last = rest % (32 / bits * LANES);
    ints first_code = lane_numbers() * (32 / bits), narrow_spans = first_code >> shift;
    ints wide_spans = RUN_OF_LANE(lane_numbers()) * (128 / bits) >> shift;
    /* Lanes past the end multiply by 0, but must not take a NaN from the next column. */
    ints last_spans = narrow_spans & (first_code < last);

    for (int64_t left = 0; left < block->columns - apart; left++) {
        const uint8_t *bytes = codes->bytes + left * codes->stride, *end = bytes + wide_bytes;
        const char *scales = (const char *)codes->scales + left * span_size, *x = block->a;
        UNROLL for (int index = 0; index < 2 + 2 * has_offsets; index++) {
            __builtin_prefetch(scales + 2 * SPANS_AHEAD + index % 2 * reader.span_gap +
                               index / 2 * reader.offset_gap);
        }
        floats totals[2] = {splat(0), splat(0)};
        for (; bytes != end; bytes += 16 * LANES, scales += wide_span_bytes) {
            KEEP_ADDRESS(bytes);
            KEEP_ADDRESS(scales);
            x = add_pair_step(bits, has_offsets, 4, totals, &reader, bytes, 16 * LANES, scales,
                              wide_spans, x);
        }
        int32_t done = 0;
        for (; done < rest - last; done += 32 / bits * LANES, bytes += 4 * LANES) {
            KEEP_ADDRESS(bytes);
            x = add_pair_step(bits, has_offsets, 1, totals, &reader, bytes, 4 * LANES,
                              scales + 2 * (done >> shift), narrow_spans, x);
        }
        if (last > 0) {
            add_pair_step(bits, has_offsets, 1, totals, &reader, bytes, (last * bits + 7) >> 3,
                          scales + 2 * ((rest - last) >> shift), last_spans, x);
        }
        four_floats sums = sum_each(totals[0], totals[1], totals[0], totals[1]);
        block->sums[left] = sums[0];
        block->sums[left + apart] = sums[1];
    }
}

/* Returns false if the weight is of another kind. */
static bool dot_rounded_row(const mpsx_cpu_block *block, const mpsx_cpu_codes *codes) {
    int64_t wide_codes = 128 / codes->bits * LANES;
    if (codes->span_dtype != MPSX_FLOAT16 || block->accumulates ||
        INT64_C(1) << codes->span_shift > wide_codes) {
        return false;
    }
    if (codes->bits == 4) {
        codes->offsets ? rounded_row_of(4, true, block, codes)
                       : rounded_row_of(4, false, block, codes);
    } else {
        codes->offsets ? rounded_row_of(8, true, block, codes)
                       : rounded_row_of(8, false, block, codes);
    }
    return true;
}
