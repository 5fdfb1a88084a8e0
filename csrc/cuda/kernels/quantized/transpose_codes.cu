// Transposes a matrix of codes, so that the quantized product finds them along the depth. A thread
// takes one word of enough rows to make 16 bytes of each of its columns.
#include "cuda/kernels/arguments.h"

constexpr int PER_WORD = 32 / CODE_BITS, PIECES = MPSX_CUDA_TRANSPOSED_BYTES / 16;

// Of a square of codes, a word to a row: trades ever smaller blocks across the diagonal.
FUNCTION void transpose(unsigned (&words)[PER_WORD]) {
#pragma unroll
    for (int bits = 16; bits >= CODE_BITS; bits /= 2) {
        unsigned mask = 0xffffffffu / ((1u << bits) + 1);
#pragma unroll
        for (int i = 0; i < PER_WORD; i++) {
            int distance = bits / CODE_BITS;
            if ((i & distance) == 0) {
                unsigned difference = (words[i] >> bits ^ words[i | distance]) & mask;
                words[i] ^= difference << bits;
                words[i | distance] ^= difference;
            }
        }
    }
}

extern "C" __global__ void transpose_codes(const mpsx_cuda_transpose_arguments arguments) {
    start_next_kernel();
    int word = blockIdx.x * MPSX_CUDA_TRANSPOSED_WORDS + threadIdx.x / PIECES;
    int piece = blockIdx.y * PIECES + threadIdx.x % PIECES, first = piece * 4 * PER_WORD;
    follow_earlier_kernels();
    if (word >= arguments.words || first >= arguments.rows) {
        return;
    }
    unsigned squares[4][PER_WORD];
#pragma unroll
    for (int i = 0; i < 4 * PER_WORD; i++) {
        int row = min(first + i, arguments.rows - 1);
        squares[i / PER_WORD][i % PER_WORD] =
            ((const unsigned *)(arguments.source + row * arguments.source_pitch))[word];
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
        transpose(squares[i]);
    }
#pragma unroll
    for (int i = 0; i < PER_WORD; i++) {
        ((uint4 *)(arguments.out + (word * PER_WORD + i) * arguments.out_pitch))[piece] = {
            squares[0][i], squares[1][i], squares[2][i], squares[3][i]};
    }
}
