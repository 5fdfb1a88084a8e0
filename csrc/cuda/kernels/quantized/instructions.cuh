// The instructions that decode the quantized product's codes.
#include "cuda/kernels/barriers.cuh"

// (bits & mask) ^ flips. Left to itself, the compiler spends two instructions on it.
FUNCTION unsigned mask_and_flip(unsigned bits, unsigned mask, unsigned flips) {
    unsigned result;
    asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(bits), "r"(mask), "r"(flips));
    return result;
}

// Each of the 4 lowest nibbles of `picks`, all below 8, picks one of the 8 bytes. __byte_perm would
// spend an instruction on masking them.
FUNCTION unsigned permute_bytes(unsigned low, unsigned high, unsigned picks) {
    unsigned result;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(picks));
    return result;
}

// For a value that all lanes share. If the compiler knew so, it would fetch it at each use.
FUNCTION unsigned keep_in_register(unsigned value) {
    return __shfl_xor_sync(ALL_LANES, value, 1);
}

template <int DTYPE> FUNCTION unsigned add_pairs(unsigned a, unsigned b) {
    unsigned sum;
    if constexpr (DTYPE == FLOAT16) {
        asm("add.f16x2 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
    } else {
        asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(0x3f803f80), "r"(b));
    }
    return sum;
}

FUNCTION uint2 load_shared(unsigned address) {
    uint2 words;
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(words.x), "=r"(words.y) : "r"(address));
    return words;
}
