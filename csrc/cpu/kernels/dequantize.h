/* Codes to floats, in order. */

/* Up to a vector of codes, from code `index`, which starts a byte. */
INLINE words load_codes(const uint8_t *codes, int64_t index, int bits, int64_t count) {
    const void *address = codes + (bits == 4 ? index >> 1 : index);
    words padded;
    if (count < LANES) {
        padded = load_bytes(address, mpsx_divide_up(count * bits, 8));
        address = &padded;
    }
    return bits == 4 ? widen_nibbles(address) : widen_bytes(address);
}

static void load_nibbles(float *out, const uint8_t *codes, bool is_signed, int64_t count) {
    uint32_t sign = is_signed ? 8 : 0;
    FOR_VECTORS(index, some, count,
                store_some(out + index,
                           to_floats((load_codes(codes, index, 4, some) ^ sign) - sign), some));
}

INLINE floats look_up_bytes(const float *table, words indices) {
    floats values;
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        values[lane] = table[indices[lane]];
    }
    return values;
}

INLINE void put_values(float *out, floats values, int64_t count, bool bypasses_cache) {
#ifdef __x86_64__
    if (bypasses_cache && count == LANES) {
        /* In pieces for which NumPy's alignment is enough. */
        UNROLL for (int lane = 0; lane < LANES; lane += 4) {
            _mm_stream_ps(out + lane, (__m128){values[lane], values[lane + 1], values[lane + 2],
                                               values[lane + 3]});
        }
        return;
    }
#endif
    (void)bypasses_cache;
    store_some(out, values, count);
}

INLINE void decode_groups_of(int bits, bool has_table, float *restrict out, const uint8_t *codes,
                             const mpsx_cpu_groups *given, int64_t count) {
    mpsx_cpu_groups groups = *given;
    /* Flipping a signed code's sign bit adds its weight, which then comes off with the zero. */
    uint32_t sign = groups.is_signed ? 1u << (bits - 1) : 0;
    float bias = groups.code_offset + (float)sign;
    int64_t length = groups.length - groups.skipped;
    for (int64_t group = 0; count > 0; group++, length = groups.length) {
        length = mpsx_min(length, count);
        floats scale = splat(groups.scales[group]);
        bool bypasses_cache =
            groups.bypasses_cache && (uintptr_t)out % 16 == 0 && groups.length % LANES == 0;
        if (has_table) {
            FOR_VECTORS(index, some, length, {
                words indices = load_codes(codes, index, bits, some);
                floats entries = bits == 4 ? look_up(groups.table, indices)
                                           : look_up_bytes(groups.table, indices);
                put_values(out + index, entries * scale, some, bypasses_cache);
            });
        } else {
            floats zero = splat(groups.zeros[group] + bias), minimum = splat(groups.minima[group]);
            FOR_VECTORS(index, some, length, {
                floats values = to_floats(load_codes(codes, index, bits, some) ^ sign);
                put_values(out + index, multiply_add(values - zero, scale, minimum), some,
                           bypasses_cache);
            });
        }
        out += length;
        codes += bits == 4 ? length >> 1 : length;
        count -= length;
    }
}

static void decode_groups(float *out, const uint8_t *codes, const mpsx_cpu_groups *groups,
                          int64_t count) {
    if (groups->bits == 4 && groups->table) {
        decode_groups_of(4, true, out, codes, groups, count);
    } else if (groups->bits == 4) {
        decode_groups_of(4, false, out, codes, groups, count);
    } else if (groups->table) {
        decode_groups_of(8, true, out, codes, groups, count);
    } else {
        decode_groups_of(8, false, out, codes, groups, count);
    }
}

INLINE void decode_each_of(int bits, float *restrict out, const uint8_t *codes,
                           const mpsx_cpu_groups *given, int64_t count) {
    mpsx_cpu_groups each = *given;
    uint32_t sign = each.is_signed ? 1u << (bits - 1) : 0;
    floats bias = splat(each.code_offset + (float)sign);
    bool bypasses_cache = each.bypasses_cache && (uintptr_t)out % 16 == 0;
    FOR_VECTORS(index, some, count, {
        floats values = to_floats(load_codes(codes, index, bits, some) ^ sign) - bias;
        values = each.zeros ? values - load_some(each.zeros + index, some) : values;
        floats minima = each.minima ? load_some(each.minima + index, some) : splat(-0.0f);
        put_values(out + index, multiply_add(values, load_some(each.scales + index, some), minima),
                   some, bypasses_cache);
    });
}

static void decode_each(float *out, const uint8_t *codes, const mpsx_cpu_groups *groups,
                        int64_t count) {
    if (groups->bits == 4) {
        decode_each_of(4, out, codes, groups, count);
    } else {
        decode_each_of(8, out, codes, groups, count);
    }
}

static void apply_affine(float *codes, const float *scales, const float *zeros, const float *minima,
                         float code_offset, int64_t count) {
    FOR_VECTORS(index, some, count, {
        floats steps =
            load_some(codes + index, some) - code_offset - load_some(zeros + index, some);
        floats values =
            multiply_add(steps, load_some(scales + index, some), load_some(minima + index, some));
        store_some(codes + index, values, some);
    });
}
