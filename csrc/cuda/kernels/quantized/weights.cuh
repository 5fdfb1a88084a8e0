// What a quantized weight is made of: codes, and the extras of their group.
#include "cuda/kernels/floats.cuh"

using Arguments = mpsx_cuda_quantized_arguments;

// The depth that two multiplications cover. Each lane holds 8 neighbouring codes and activations of
// it. That is not the instruction's order, but the order of a sum's terms does not matter.
constexpr int CHUNK = 32;
// The first operands of a row tile's multiplications, for each half of a chunk. A table has twice
// as many. A Decoder fills them from a lane's codes in the tile's upper 8 rows, and its `lower`.
constexpr int CODE_TERMS = HAS_TABLE ? 2 : 1;
using TileWeights = unsigned[CODE_TERMS][2][4];

FUNCTION int index_in(const mpsx_cuda_extra &extra, int row, int span) {
    return row * extra.row_stride +
           (int)__umulhi(2 * span, extra.group_multiplier) * extra.group_stride;
}

// The scale, minimum and zero point of one row and span, as they were loaded.
struct Extras {
    unsigned scale, minimum, zero_point;

    FUNCTION void load(const Arguments &arguments, int row, int span) {
        if constexpr (SCALE_DTYPE != 0) {
            int index = index_in(arguments.scale, row, span);
            scale = load_bits(arguments.scale.data, index, SCALE_DTYPE);
        }
        if constexpr (MINIMUM_DTYPE != 0) {
            int index = index_in(arguments.minimum, row, span);
            minimum = load_bits(arguments.minimum.data, index, MINIMUM_DTYPE);
        }
        if constexpr (ZERO_POINT_BITS != 0) {
            int index = index_in(arguments.zero_point, row, span);
            const unsigned char *bytes = (const unsigned char *)arguments.zero_point.data;
            zero_point =
                ZERO_POINT_BITS == 4 ? bytes[index >> 1] >> (index & 1) * 4 & 15 : bytes[index];
        }
    }

    // A weight is step * (centered code + shift) + least.
    FUNCTION float step() const {
        return SCALE_DTYPE ? float_from(scale, SCALE_DTYPE) : 1;
    }
    FUNCTION int shift(const Arguments &arguments) const {
        int sign = arguments.zero_point_sign;
        return arguments.code_shift - (ZERO_POINT_BITS ? (int)(zero_point ^ sign) - sign : 0);
    }
    FUNCTION float least() const {
        return MINIMUM_DTYPE ? float_from(minimum, MINIMUM_DTYPE) : 0;
    }

    FUNCTION float2 factors(const Arguments &arguments) const {
        return {step(), step() * shift(arguments) + least()};
    }
};
