// A quantized product's results, one at a time, for any dtypes and strides.
// The includer defines `dequantize`.
#include "cuda/kernels/quantized/weights.cuh"

FUNCTION float dequantized_sum(const Arguments &arguments, int token, int row) {
    constexpr int PER_WORD = 32 / CODE_BITS;
    const mpsx_cuda_matrix &source = arguments.source;
    const char *row_codes = arguments.codes + (long long)row * arguments.code_row_bytes;
    float sum = 0;
#pragma unroll 1
    for (int first = 0; first < arguments.depth && sum == sum; first += PER_WORD) {
        unsigned codes = ((const unsigned *)row_codes)[first / PER_WORD];
        Extras extras;
        extras.load(arguments, row, first / SPAN);
        float part = 0;
#pragma unroll 2
        for (int i = 0; i < PER_WORD; i++) {
            unsigned bits =
                load_bits(source.data, index_in(source, token, first + i), source.dtype);
            part += float_from(bits, source.dtype) * dequantize(arguments, extras, codes, i);
        }
        sum += part;
    }
    return sum;
}

FUNCTION unsigned load_addend(const Arguments &arguments, int token, int row) {
    const mpsx_cuda_matrix &addend = arguments.addend;
    return addend.data ? load_bits(addend.data, index_in(addend, token, row), addend.dtype) : 0;
}

FUNCTION void store_result(const Arguments &arguments, int token, int row, float product,
                           unsigned addend) {
    if (arguments.addend.data) {
        product += arguments.beta * float_from(addend, arguments.addend.dtype);
    }
    store_float(arguments.out.data, index_in(arguments.out, token, row), arguments.out.dtype,
                product);
}
