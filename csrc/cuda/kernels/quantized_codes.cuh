// How the quantized product's codes become halves.

// A table's entry is the sum of two halves.
constexpr int CODE_TERMS = HAS_TABLE ? 2 : 1;
constexpr unsigned SIGNS = 0x80008000;

// Turns 8 neighbouring codes into 4 pairs of halves, for each term.
struct Decoder {
    unsigned entry = 0;   // of the table, as two halves; the lanes hold it between them, twice
    float table_unit = 1; // what the entries have been divided by
    unsigned code_signs;

    INLINE explicit Decoder(const Arguments &arguments) : code_signs(arguments.code_signs) {
        if constexpr (HAS_TABLE) {
            long long index = (long long)(threadIdx.x % 16) * arguments.table_stride;
            int dtype = arguments.table_dtype;
            float value = float_from(load_bits(arguments.table, index, dtype), dtype);
            if constexpr (HALF == FLOAT16) {
                // Bring the greatest finite entry near the top of float16's narrow range.
                int exponent = (__float_as_uint(value) >> 23 & 255) % 255;
                for (int distance = 1; distance < 16; distance *= 2) {
                    exponent = max(exponent, __shfl_xor_sync(ALL_LANES, exponent, distance));
                }
                table_unit = __uint_as_float(max(exponent - 14, 1) << 23);
                value /= table_unit;
            }
            entry = take_term(value, HALF);
            entry |= take_term(value, HALF) << 16;
        }
    }

    // An entry's two halves can be multiplied side by side, by the same activation twice. Warp
    // groups read each activation only once, so for them the halves are sorted into two terms.
    INLINE void look_up(unsigned codes, unsigned (&pairs)[CODE_TERMS][4]) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            unsigned even = __shfl_sync(ALL_LANES, entry, codes >> 8 * i);
            unsigned odd = __shfl_sync(ALL_LANES, entry, codes >> (8 * i + 4));
            if constexpr (WARP_GROUPS) {
                pairs[0][i] = __byte_perm(even, odd, 0x5410);
                pairs[CODE_TERMS - 1][i] = __byte_perm(even, odd, 0x7632);
            } else {
                pairs[i % CODE_TERMS][i / 2 * 2] = even;
                pairs[i % CODE_TERMS][i / 2 * 2 + 1] = odd;
            }
        }
    }

    // In a half of the value BASE, the last bit of the mantissa is worth 1. So a code that is put
    // there is added to it.
    static constexpr unsigned BASE = HALF == FLOAT16 ? 0x64006400 : 0x43004300;

    INLINE void center_nibbles(unsigned codes, unsigned (&pairs)[4]) const {
        unsigned flips = BASE | (code_signs & 0x00080008);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            unsigned both = __byte_perm(codes, codes >> 4, 0x0400 + 0x0101 * i);
            pairs[i] =
                add_pairs<HALF>(mask_and_flip(both, 0x000f000f, flips), SIGNS | BASE | 0x00080008);
        }
    }

    INLINE void center_bytes(uint2 codes, unsigned (&pairs)[4]) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            unsigned biased = (i < 2 ? codes.x : codes.y) ^ code_signs;
            unsigned both = __byte_perm(biased, BASE, i % 2 ? 0x5352 : 0x5150);
            if constexpr (HALF == FLOAT16) {
                pairs[i] = add_pairs<HALF>(both, SIGNS | BASE | 0x00800080);
            } else {
                // Only 7 bits fit. The eighth, in the exponent, chooses to subtract 128 or 256.
                unsigned subtrahend = mask_and_flip(both, 0xff80ff80, SIGNS | 0x00800080);
                pairs[i] = add_pairs<HALF>(both & 0xff7fff7f, subtrahend);
            }
        }
    }
};
