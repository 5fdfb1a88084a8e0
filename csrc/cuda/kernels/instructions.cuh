// The instructions that CUDA's own kernels use. NVRTC comes with no headers for them.

#define INLINE __device__ __forceinline__

#define X(ID, ...) ID,
enum { ABSENT, MPSX_DTYPE_TABLE(X) };
#undef X

constexpr unsigned ALL_LANES = 0xffffffff;

extern __shared__ uint4 shared_memory[];

// From sm_90 a kernel may start while earlier ones run. Until it has waited, it may write nothing,
// and read only what they do not write.
INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

INLINE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

INLINE float float16_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE unsigned short float_to_float16(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

#if __CUDA_ARCH__ >= 800

INLINE unsigned shared_address(const void *pointer) {
    return __cvta_generic_to_shared(pointer);
}

// (bits & mask) ^ flips. Left to itself, the compiler spends two instructions on it.
INLINE unsigned mask_and_flip(unsigned bits, unsigned mask, unsigned flips) {
    unsigned result;
    asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(bits), "r"(mask), "r"(flips));
    return result;
}

// Each of the 4 lowest nibbles of `picks`, all below 8, picks one of the 8 bytes. __byte_perm would
// spend an instruction on masking them.
INLINE unsigned permute_bytes(unsigned low, unsigned high, unsigned picks) {
    unsigned result;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(picks));
    return result;
}

// For a value that all lanes share. If the compiler knew so, it would fetch it at each use.
INLINE unsigned keep_in_register(unsigned value) {
    return __shfl_xor_sync(ALL_LANES, value, 1);
}

template <int DTYPE> INLINE unsigned add_pairs(unsigned a, unsigned b) {
    unsigned sum;
    if constexpr (DTYPE == FLOAT16) {
        asm("add.f16x2 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
    } else {
        asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(0x3f803f80), "r"(b));
    }
    return sum;
}

// Starts a copy from global to shared memory, or of zeros if not `is_present`. Give it no cache
// hint: several releases of NVRTC compile that into an illegal instruction.
template <int BYTES> INLINE void start_copy(char *to, const char *from, bool is_present) {
    unsigned address = shared_address(to), size = is_present ? BYTES : 0;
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

INLINE void wait_for_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// Lies in shared memory. A round ends when a set number of threads have arrived.
using Barrier = unsigned long long;

INLINE void create_barrier(Barrier *barrier, int threads) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(threads)
                 : "memory");
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
}

INLINE void arrive(Barrier *barrier) {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(
                     shared_address(barrier))
                 : "memory");
}

#if __CUDA_ARCH__ >= 900
#define LOOK_AT_BARRIER "mbarrier.try_wait"
#else
#define LOOK_AT_BARRIER "mbarrier.test_wait"
#endif

// `round` counts from 0, and must be the barrier's present round or the one before.
INLINE void wait_at(Barrier *barrier, int round) {
    asm volatile(
        "{ .reg .pred done; again: " LOOK_AT_BARRIER
        ".parity.shared.b64 done, [%0], %1; @!done bra again; }" ::"r"(shared_address(barrier)),
        "r"(round & 1)
        : "memory");
}

// As __syncthreads, for the first THREADS of the block.
template <int THREADS> INLINE void synchronize_first() {
    asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory");
}

// The same, and says whether the condition holds in all of them.
template <int THREADS> INLINE bool all_of_first(bool condition) {
    unsigned holds;
    asm volatile("{ .reg .pred own, each; setp.ne.u32 own, %1, 0; "
                 "bar.red.and.pred each, 1, %2, own; selp.u32 %0, 1, 0, each; }"
                 : "=r"(holds)
                 : "r"((unsigned)condition), "n"(THREADS)
                 : "memory");
    return holds;
}

INLINE uint2 load_shared(unsigned address) {
    uint2 words;
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(words.x), "=r"(words.y) : "r"(address));
    return words;
}

// Lanes 8i to 8i + 7 each name a row of 16 bytes. Lane l gets word l % 4 of row l / 4 in words[i].
INLINE void load_matrices(unsigned (&words)[4], const char *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
}

#define MMA(type)                                                                                  \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                             \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                          \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// sums (16, 8) += a (16, 16) @ b (16, 8), across the warp.
template <int DTYPE>
INLINE void multiply_add(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    if constexpr (DTYPE == FLOAT16) {
        MMA("f16");
    } else {
        MMA("bf16");
    }
}

#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Names a second operand in shared memory, which is made of blocks of 8 tokens by 8 of the depth.
// Blocks of neighbouring tokens are neighbours. Adding 1 to the result moves it by 16 bytes.
INLINE unsigned long long describe_operand(const char *first, int bytes_to_next_depth) {
    unsigned long long address = shared_address(first) & 0x3ffff;
    return address / 16 | bytes_to_next_depth / 16ull << 16 | 128 / 16ull << 32;
}

// The barrier's present round lasts until the copy has ended.
INLINE void start_bulk_copy(char *to, const char *from, int bytes, Barrier *barrier) {
    asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%3], %2; "
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(barrier))
                 : "memory");
}

// These move registers between the warp groups of a block.
template <int REGISTERS> INLINE void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS> INLINE void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

INLINE void begin_group_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

INLINE void close_product_group() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int UNFINISHED_GROUPS> INLINE void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(UNFINISHED_GROUPS) : "memory");
}

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)

#define GROUP_MMA(type)                                                                            \
    asm volatile(                                                                                  \
        "{ .reg .pred adds; setp.ne.b32 adds, %37, 0; "                                            \
        "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " "                            \
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "                  \
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "        \
        "{%32, %33, %34, %35}, %36, adds, 1, 1, 0; }"                                              \
        : SUMS_16(0), SUMS_16(16)                                                                  \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"((int)adds))

// Starts sums (64, 64) = a (64, 16) @ b (16, 64), plus sums if `adds`, across four warps.
template <int DTYPE>
INLINE void group_multiply_add(float *sums, const unsigned (&a)[4], unsigned long long b,
                               bool adds) {
    if constexpr (DTYPE == FLOAT16) {
        GROUP_MMA("f16");
    } else {
        GROUP_MMA("bf16");
    }
}

// Keeps the compiler from reading the sums of a group's product before the wait for it.
INLINE void mark_as_written(float *sums) {
    asm volatile("" : SUMS_16(0), SUMS_16(16)::"memory");
}

#endif
