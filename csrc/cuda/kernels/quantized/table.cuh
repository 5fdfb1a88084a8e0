// How the quantized product's 4-bit codes become their table's entries. An entry is the sum of two
// halves, its high and its low term.
#include "cuda/kernels/quantized/instructions.cuh"
#include "cuda/kernels/quantized/stages.cuh"

FUNCTION float load_entry(const Arguments &arguments, unsigned code) {
    long long index = (long long)code * arguments.table_stride;
    return float_from(load_bits(arguments.table, index, arguments.table_dtype),
                      arguments.table_dtype);
}

FUNCTION float dequantize(const Arguments &arguments, const Extras &extras, unsigned codes,
                          int index) {
    return load_entry(arguments, codes >> 4 * index & 15) * extras.step();
}

// The lanes hold the table between them, twice.
struct Entries {
    unsigned terms;
    float unit = 1; // what the entries have been divided by

    FUNCTION explicit Entries(const Arguments &arguments) {
        float value = load_entry(arguments, threadIdx.x % 16);
        if constexpr (HALF == FLOAT16) {
            // Bring the greatest finite entry near the top of float16's narrow range.
            int exponent = (__float_as_uint(value) >> 23 & 255) % 255, greatest = exponent;
            for (int distance = 1; distance < 16; distance *= 2) {
                greatest = max(greatest, __shfl_xor_sync(ALL_LANES, greatest, distance));
            }
            unit = __uint_as_float(max(greatest - 14, 1) << 23);
            // A far smaller entry would lose bits. As a NaN, it makes the kernel recompute the
            // results that use it.
            bool is_too_small = value != 0 && exponent < greatest - 23;
            value = is_too_small ? __uint_as_float(0x7fffffff) : value / unit;
        }
        terms = take_term(value, HALF);
        terms |= take_term(value, HALF) << 16;
    }

    // The high terms and the low terms of the two codes in the lowest byte.
    FUNCTION uint2 look_up_pair(unsigned codes) const {
        unsigned even = __shfl_sync(ALL_LANES, terms, codes);
        unsigned odd = __shfl_sync(ALL_LANES, terms, codes >> 4);
        return {permute_bytes(even, odd, 0x5410), permute_bytes(even, odd, 0x7632)};
    }
};

#if WARP_GROUPS

// A decoded weight serves many tokens, so shuffles are quick enough. Each term is a tile.
struct Decoder : Entries {
    using Entries::Entries;

    FUNCTION void decode(uint2 codes, int, int lower, TileWeights &weights) const {
#pragma unroll
        for (int pair = 0; pair < 4; pair++) {
            uint2 both = look_up_pair(codes.x >> 8 * pair);
            weights[0][pair / 2][pair % 2 * 2 + lower] = both.x;
            weights[1][pair / 2][pair % 2 * 2 + lower] = both.y;
        }
    }
};

#else

// With few tokens the lookups bound the product. So shared memory holds the terms of all 256 pairs
// of codes, with a copy for each lane of a half warp to keep their banks apart.
//
// A load fills neighbouring registers, which a multiplication takes as rows r and r + 8. So each 8
// rows of weights make a tile of their own, with the high terms above the low ones.
struct Decoder : Entries {
    static constexpr int COPIES = 16, PAIR_BYTES = COPIES * sizeof(uint2);
    static_assert(256 * PAIR_BYTES == TABLE_BYTES);

    unsigned own_copy;        // the address of this lane's copy of pair 0
    unsigned byte_factors[4]; // PAIR_BYTES in one byte of a word
    unsigned planes[4][4];    // [byte of the terms][code / 4], with a byte for each code

    FUNCTION explicit Decoder(const Arguments &arguments) : Entries(arguments) {
        uint4 *pairs = (uint4 *)((char *)shared_memory + BARRIER_BYTES);
        for (int i = threadIdx.x; i < TABLE_BYTES / sizeof *pairs; i += THREADS) {
            uint2 both = look_up_pair(i * sizeof *pairs / PAIR_BYTES);
            pairs[i] = {both.x, both.y, both.x, both.y};
        }
        own_copy = shared_address(pairs) + threadIdx.x % COPIES * sizeof(uint2);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            byte_factors[i] = keep_in_register(PAIR_BYTES << 8 * i);
            uint2 first = look_up_pair(0x10 + 0x44 * i), second = look_up_pair(0x32 + 0x44 * i);
            planes[0][i] = keep_in_register(permute_bytes(first.x, second.x, 0x6420));
            planes[1][i] = keep_in_register(permute_bytes(first.x, second.x, 0x7531));
            planes[2][i] = keep_in_register(permute_bytes(first.y, second.y, 0x6420));
            planes[3][i] = keep_in_register(permute_bytes(first.y, second.y, 0x7531));
        }
        synchronize_first<THREADS>();
    }

    FUNCTION void load_pairs(unsigned codes, unsigned (&tile)[2][4]) const {
#pragma unroll
        for (int pair = 0; pair < 4; pair++) {
            uint2 both = load_shared(__dp4a(codes, byte_factors[pair], own_copy));
            tile[pair / 2][pair % 2 * 2] = both.x;
            tile[pair / 2][pair % 2 * 2 + 1] = both.y;
        }
    }

    // Four codes at a time pick from both halves of a plane, and then by their top bits.
    FUNCTION void permute_planes(unsigned codes, unsigned (&tile)[2][4]) const {
        unsigned low_bits = codes & 0x77777777;
        unsigned top_bits = mask_and_flip(codes >> 1, 0x44444444, 0x32103210);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            unsigned bytes[4], picks = low_bits >> 16 * half;
#pragma unroll
            for (int i = 0; i < 4; i++) {
                bytes[i] = permute_bytes(permute_bytes(planes[i][0], planes[i][1], picks),
                                         permute_bytes(planes[i][2], planes[i][3], picks),
                                         top_bits >> 16 * half);
            }
#pragma unroll
            for (int i = 0; i < 4; i++) {
                tile[half][i] =
                    permute_bytes(bytes[i % 2 * 2], bytes[i % 2 * 2 + 1], i < 2 ? 0x5140 : 0x7362);
            }
        }
    }

    // Where there is least to multiply, shared memory alone is busy. Then one word in eight is
    // looked up in registers.
    FUNCTION void decode(uint2 codes, int chunk, int lower, TileWeights &weights) const {
        if (TOKEN_TILES * TERMS == 1 && chunk == 2 && !lower) {
            permute_planes(codes.x, weights[lower]);
        } else {
            load_pairs(codes.x, weights[lower]);
        }
    }
};

#endif
