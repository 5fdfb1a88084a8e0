// How the quantized product's affine codes become halves.
#include "cuda/kernels/quantized/instructions.cuh"
#include "cuda/kernels/quantized/weights.cuh"

constexpr unsigned SIGNS = 0x80008000;
// In a half of this value, the last bit of the mantissa is worth 1. So a code that is put there is
// added to it.
constexpr unsigned BASE = HALF == FLOAT16 ? 0x64006400 : 0x43004300;

FUNCTION float dequantize(const Arguments &arguments, const Extras &extras, unsigned codes,
                          int index) {
    constexpr int CENTER = 1 << (CODE_BITS - 1);
    int biased = (codes ^ arguments.code_signs) >> CODE_BITS * index & (2 * CENTER - 1);
    return fmaf(extras.step(), biased - CENTER + extras.shift(arguments), extras.least());
}

struct Decoder {
    static constexpr float unit = 1;
    unsigned code_signs;

    FUNCTION explicit Decoder(const Arguments &arguments) : code_signs(arguments.code_signs) {}

    FUNCTION unsigned center_nibbles(unsigned codes, int pair) const {
        unsigned flips = BASE | (code_signs & 0x00080008);
        unsigned both = __byte_perm(codes, codes >> 4, 0x0400 + 0x0101 * pair);
        return add_pairs<HALF>(mask_and_flip(both, 0x000f000f, flips), SIGNS | BASE | 0x00080008);
    }

    FUNCTION unsigned center_bytes(uint2 codes, int pair) const {
        unsigned biased = (pair < 2 ? codes.x : codes.y) ^ code_signs;
        unsigned both = __byte_perm(biased, BASE, pair % 2 ? 0x5352 : 0x5150);
        if constexpr (HALF == FLOAT16) {
            return add_pairs<HALF>(both, SIGNS | BASE | 0x00800080);
        } else {
            // Only 7 bits fit. The eighth, in the exponent, chooses to subtract 128 or 256.
            unsigned subtrahend = mask_and_flip(both, 0xff80ff80, SIGNS | 0x00800080);
            return add_pairs<HALF>(both & 0xff7fff7f, subtrahend);
        }
    }

    FUNCTION void decode(uint2 codes, int, int lower, TileWeights &weights) const {
#pragma unroll
        for (int pair = 0; pair < 4; pair++) {
            weights[0][pair / 2][pair % 2 * 2 + lower] =
                CODE_BITS == 8 ? center_bytes(codes, pair) : center_nibbles(codes.x, pair);
        }
    }
};
