/* What the kernels that multiply by codes share. */

/* Codes are used as unsigned, but for bytes in an integer dot product, which are signed. */
typedef struct {
    uint32_t flip; /* converts a word of them, by exclusive or */
    float excess;  /* what to subtract from a converted code to get its value */
} code_form;

INLINE code_form form_of(const mpsx_cpu_codes *codes, int bits, bool as_signed) {
    float sign = (float)(1 << (bits - 1));
    float excess =
        (float)codes->code_offset + (codes->is_signed ? sign : 0) - (as_signed ? sign : 0);
    uint32_t signs = bits == 4 ? 0x88888888 : 0x80808080;
    return (code_form){codes->is_signed == as_signed ? 0 : signs, excess};
}

/* A step's codes: one vector of words, or four of which each lane gets a run. Only the last step of
 * a column has fewer bytes than its vectors hold. */
INLINE void read_codes(int word_count, floats *packed, code_form form, const uint8_t *bytes,
                       int64_t count) {
    UNROLL for (int word = 0; word < word_count; word++) {
        packed[word] =
            count < 4 * LANES ? (floats)load_bytes(bytes, count) : load(bytes + word * 4 * LANES);
    }
    if (word_count == 4) {
        transpose_fours(packed);
    }
    if (__builtin_expect(form.flip != 0, false)) {
        UNROLL for (int word = 0; word < word_count; word++) {
            packed[word] = (floats)((words)packed[word] ^ form.flip);
            KEEP_IN_REGISTER(packed[word]);
        }
    }
}

INLINE floats code_at(words packed, int bits, int place) {
    return to_floats(packed >> place * bits & ((1u << bits) - 1));
}

/* A word's codes as bytes, in the order of the activations' digits. Nibbles have two parts. */
INLINE words code_bytes(words packed, int bits, int part) {
    return bits == 4 ? packed >> 4 * part & 0x0f0f0f0f : packed;
}

INLINE void add_code_products(ints *sums, int bits, words codes, words bytes) {
    *sums = bits == 4 ? add_nibble_products(*sums, codes, bytes)
                      : add_byte_products(*sums, codes, bytes);
    KEEP_IN_REGISTER(*sums);
}

/* For rounded activations. Where the instruction takes unsigned bytes, codes of both widths are
 * used so. Taking off their excess costs a few of a float's bits, which only there do not matter.
 */
#ifdef HAS_UNSIGNED_PRODUCTS
INLINE bool rounds_with_signed_codes(int bits) {
    (void)bits;
    return false;
}

INLINE void add_rounded_products(ints *sums, int bits, words codes, words bytes) {
    (void)bits;
    *sums = add_unsigned_products(*sums, codes, bytes);
}
#else
INLINE bool rounds_with_signed_codes(int bits) {
    return bits == 8;
}

INLINE void add_rounded_products(ints *sums, int bits, words codes, words bytes) {
    add_code_products(sums, bits, codes, bytes);
}
#endif

INLINE floats finish_code_products(ints sums, int bits) {
    return to_floats((words)(bits == 4 ? finish_nibble_products(sums) : sums));
}

INLINE void prefetch_extras(const mpsx_cpu_upcoming *extras, int32_t count, int64_t left,
                            int64_t columns) {
    for (int32_t index = 0; index < count; index++) {
        const mpsx_cpu_upcoming *extra = &extras[index];
        const char *first = extra->address + left * extra->column_size;
        for (int64_t done = 0; done < columns * extra->column_size; done += 64) {
            __builtin_prefetch(first + done, 0, 2);
        }
    }
}
