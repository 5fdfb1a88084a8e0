// How the warps of a block wait for one another.
#include "gpu/kernels/tiles/instructions_cuda.h"

constexpr unsigned ALL_LANES = 0xffffffff;

extern __shared__ __align__(1024) uint4 shared_memory[];

// The shuffle tells the compiler that every lane has the same number.
FUNCTION int warp_number() {
    return __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
}

// Lies in shared memory. A round ends when a set number of threads have arrived.
using Barrier = unsigned long long;

FUNCTION void create_barrier(Barrier *barrier, int threads) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(threads)
                 : "memory");
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
}

FUNCTION void arrive(Barrier *barrier) {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(
                     shared_address(barrier))
                 : "memory");
}

// Arrives once all of the thread's copies so far have ended, and does not wait for that.
FUNCTION void arrive_after_copies(Barrier *barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(barrier))
                 : "memory");
}

#if __CUDA_ARCH__ >= 900
#define LOOK_AT_BARRIER "mbarrier.try_wait"
#else
#define LOOK_AT_BARRIER "mbarrier.test_wait"
#endif

// `round` counts from 0, and must be the barrier's present round or the one before, even -1.
FUNCTION void wait_at(Barrier *barrier, int round) {
    asm volatile(
        "{ .reg .pred done; again: " LOOK_AT_BARRIER
        ".parity.shared.b64 done, [%0], %1; @!done bra again; }" ::"r"(shared_address(barrier)),
        "r"(round & 1)
        : "memory");
}

// As __syncthreads, for the first THREADS of the block.
template <int THREADS> FUNCTION void synchronize_first() {
    asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory");
}

// The same, and says whether the condition holds in all of them.
template <int THREADS> FUNCTION bool all_of_first(bool condition) {
    unsigned holds;
    asm volatile("{ .reg .pred own, each; setp.ne.u32 own, %1, 0; "
                 "bar.red.and.pred each, 1, %2, own; selp.u32 %0, 1, 0, each; }"
                 : "=r"(holds)
                 : "r"((unsigned)condition), "n"(THREADS)
                 : "memory");
    return holds;
}
