/* The instructions of sm_80 that feed and run the tensor cores. NVRTC has no headers for them. */
#include "gpu/kernels/common/arguments.h"

FUNCTION uint shared_address(const void *pointer) {
    return __cvta_generic_to_shared(pointer);
}

/* Starts a copy from global to shared memory, or of zeros if not `is_present`. Give it no cache
 * policy: several releases of NVRTC compile that into an illegal instruction. */
template <int BYTES = 16> FUNCTION void start_copy(void *to, const void *from, bool is_present) {
    uint address = shared_address(to), size = is_present ? BYTES : 0;
    if constexpr (BYTES == 16) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                     "r"(size)
                     : "memory");
    } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from),
                     "n"(BYTES), "r"(size)
                     : "memory");
    }
}

FUNCTION void close_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int LATER> FUNCTION void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(LATER) : "memory");
}

#define LOAD_MATRICES(modifier)                                                                    \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];"    \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                  \
                 : "r"(shared_address(row))                                                        \
                 : "memory")

/* Lanes 8i to 8i + 7 each name a row of 16 bytes. Lane l gets word l % 4 of row l / 4 in words[i],
 * of that 8 by 8 matrix or of its transpose. */
template <bool TRANSPOSED = false> FUNCTION void load_matrices(uint (&words)[4], const void *row) {
    if constexpr (TRANSPOSED) {
        LOAD_MATRICES(".trans");
    } else {
        LOAD_MATRICES("");
    }
}

#define MMA(type)                                                                                  \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                             \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                          \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

/* sums (16, 8) += a (16, 16) @ b (16, 8), across the warp. */
template <int DTYPE>
FUNCTION void warp_multiply_add(float (&sums)[4], const uint (&a)[4], uint b0, uint b1) {
    if constexpr (DTYPE == FLOAT16) {
        MMA("f16");
    } else {
        MMA("bf16");
    }
}
