// Hopper's instructions for neighbouring blocks that can reach each other's shared memory.
#include "cuda/kernels/barriers.cuh"

// Between them, these wait until every block has started, and has created its barriers.
FUNCTION void arrive_in_cluster() {
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

FUNCTION void wait_for_cluster() {
    asm volatile("barrier.cluster.wait;" ::: "memory");
}

// Arrives, and makes the round last until so many bytes have been sent to this block.
FUNCTION void arrive_expecting(Barrier *barrier, int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
        "r"(bytes)
        : "memory");
}

// The pointers stand for the same places in that block's shared memory.
FUNCTION void send(int block, float4 *to, float4 value, Barrier *barrier) {
    asm volatile("{ .reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %2; "
                 "mapa.shared::cluster.u32 barrier, %1, %2; "
                 "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 "
                 "[to], {%3, %4, %5, %6}, [barrier]; }" ::"r"(shared_address(to)),
                 "r"(shared_address(barrier)), "r"(block), "f"(value.x), "f"(value.y), "f"(value.z),
                 "f"(value.w)
                 : "memory");
}
