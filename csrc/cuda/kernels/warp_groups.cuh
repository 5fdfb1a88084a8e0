// Hopper's instructions, in which the four warps of a warp group multiply as one.
#include "cuda/kernels/barriers.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Names an operand in shared memory. Adding 1 to it moves the operand by 16 bytes.
using Descriptor = unsigned long long;

// For an operand made of blocks of 8 tokens by 8 of the depth, in which blocks of neighbouring
// tokens are neighbours.
FUNCTION Descriptor describe_blocks(const void *first, int bytes_to_next_depth) {
    Descriptor address = shared_address(first) & 0x3ffff;
    return address / 16 | bytes_to_next_depth / 16ull << 16 | 128 / 16ull << 32;
}

// For an operand made of panels, whose rows are 128 bytes. Piece i of 16 bytes of row r lies at
// place i ^ r % 8 of the row. A panel starts at a multiple of 1024 bytes.
constexpr int PANEL_ROW_BYTES = 128;

FUNCTION Descriptor describe_panels(const void *first, int panel_bytes) {
    Descriptor address = shared_address(first) & 0x3ffff;
    return address / 16 | panel_bytes / 16ull << 16 | 8 * PANEL_ROW_BYTES / 16ull << 32 |
           1ull << 62;
}

// Lets the products that follow see what ordinary copies have put in shared memory.
FUNCTION void show_copies_to_products() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// The barrier's present round lasts until the copy has ended.
FUNCTION void start_bulk_copy(char *to, const char *from, int bytes, Barrier *barrier) {
    asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%3], %2; "
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(barrier))
                 : "memory");
}

// Describes a matrix of bytes in global memory, and the size of its panels.
struct __align__(64) TensorMap {
    unsigned long long opaque[16];
};

// For a panel that is read once, which the L2 cache evicts first. The barrier must expect it.
FUNCTION void start_panel_copy(char *to, const TensorMap &matrix, int byte, int row,
                               Barrier *barrier) {
    asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0; "
                 "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".L2::cache_hint [%0], [%1, {%2, %3}], [%4], policy; }" ::"r"(shared_address(to)),
                 "l"(&matrix), "r"(byte), "r"(row), "r"(shared_address(barrier))
                 : "memory");
}

// The reverse of load_matrices.
FUNCTION void store_matrices(void *row, const unsigned (&words)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     shared_address(row)),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
}

// These move registers between the warp groups of a block.
template <int REGISTERS> FUNCTION void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS> FUNCTION void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

FUNCTION void begin_group_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

FUNCTION void close_product_group() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int UNFINISHED_GROUPS> FUNCTION void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(UNFINISHED_GROUPS) : "memory");
}

// The first two warp groups start their products in turn, so that one has the tensor cores while
// the other does the rest of its work. The second passes the first turn.
FUNCTION void await_turn(int warp_group) {
    asm volatile("bar.sync %0, 256;" ::"r"(2 + warp_group) : "memory");
}

FUNCTION void pass_turn(int warp_group) {
    asm volatile("bar.arrive %0, 256;" ::"r"(3 - warp_group) : "memory");
}

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_FOR_8 SUMS_4(0)
#define SUMS_FOR_16 SUMS_FOR_8, SUMS_4(4)
#define SUMS_FOR_24 SUMS_FOR_16, SUMS_4(8)
#define SUMS_FOR_32 SUMS_16(0)
#define SUMS_FOR_64 SUMS_16(0), SUMS_16(16)
#define SUMS_FOR_128 SUMS_FOR_64, SUMS_16(32), SUMS_16(48)
#define SUMS_FOR_256 SUMS_FOR_128, SUMS_16(64), SUMS_16(80), SUMS_16(96), SUMS_16(112)
#define NAMES_FOR_8 "%0, %1, %2, %3"
#define NAMES_FOR_16 NAMES_FOR_8 ", %4, %5, %6, %7"
#define NAMES_FOR_24 NAMES_FOR_16 ", %8, %9, %10, %11"
#define NAMES_FOR_32 NAMES_FOR_24 ", %12, %13, %14, %15"
#define NAMES_FOR_64                                                                               \
    NAMES_FOR_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, "   \
                 "%31"
#define NAMES_FOR_128                                                                              \
    NAMES_FOR_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, "   \
                 "%47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, "     \
                 "%62, %63"
#define NAMES_FOR_256                                                                              \
    NAMES_FOR_128                                                                                  \
    ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, "      \
    "%81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, "        \
    "%98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, "     \
    "%113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

// `adds` is the name of the first input, and `rest` is the instruction after its sums.
#define GROUP_MMA_OF(type, n, adds, rest, ...)                                                     \
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " adds ", 0; "                              \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type                   \
                 " {" NAMES_FOR_##n "}, " rest "; }"                                               \
                 : SUMS_FOR_##n                                                                    \
                 : __VA_ARGS__)
#define GROUP_MMA(...)                                                                             \
    if constexpr (DTYPE == FLOAT16) {                                                              \
        GROUP_MMA_OF("f16", __VA_ARGS__);                                                          \
    } else {                                                                                       \
        GROUP_MMA_OF("bf16", __VA_ARGS__);                                                         \
    }

// Starts sums (64, N) = a (64, 16) @ b (16, N), plus sums if `adds`. N is 8, 16, 24 or a power of
// two up to 256. In memory, b runs along the depth unless ACROSS.
template <int DTYPE, int N, bool ACROSS = false>
FUNCTION void group_multiply_add(float *sums, const unsigned (&a)[4], Descriptor b, bool adds) {
#define INPUTS "r"((int)adds), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"((int)ACROSS)
    if constexpr (N == 8) {
        GROUP_MMA(8, "%4", "{%5, %6, %7, %8}, %9, adds, 1, 1, %10", INPUTS)
    } else if constexpr (N == 16) {
        GROUP_MMA(16, "%8", "{%9, %10, %11, %12}, %13, adds, 1, 1, %14", INPUTS)
    } else if constexpr (N == 24) {
        GROUP_MMA(24, "%12", "{%13, %14, %15, %16}, %17, adds, 1, 1, %18", INPUTS)
    } else if constexpr (N == 32) {
        GROUP_MMA(32, "%16", "{%17, %18, %19, %20}, %21, adds, 1, 1, %22", INPUTS)
    } else if constexpr (N == 64) {
        GROUP_MMA(64, "%32", "{%33, %34, %35, %36}, %37, adds, 1, 1, %38", INPUTS)
    } else if constexpr (N == 128) {
        GROUP_MMA(128, "%64", "{%65, %66, %67, %68}, %69, adds, 1, 1, %70", INPUTS)
    } else {
        GROUP_MMA(256, "%128", "{%129, %130, %131, %132}, %133, adds, 1, 1, %134", INPUTS)
    }
}

// The same for N up to 128, with both in shared memory. b runs along the depth, and so does a
// unless ACROSS.
template <int DTYPE, int N, bool ACROSS = false>
FUNCTION void group_multiply_add(float *sums, Descriptor a, Descriptor b, bool adds) {
#define SHARED_INPUTS "r"((int)adds), "l"(a), "l"(b), "n"((int)ACROSS)
    if constexpr (N == 64) {
        GROUP_MMA(64, "%32", "%33, %34, adds, 1, 1, %35, 0", SHARED_INPUTS)
    } else {
        GROUP_MMA(128, "%64", "%65, %66, adds, 1, 1, %67, 0", SHARED_INPUTS)
    }
}

// Keeps the compiler from moving a use of the sums past this point, into a product's flight.
template <int N> FUNCTION void pin_sums(float *first) {
#pragma unroll
    for (int i = 0; i < N / 2; i += 4) {
        float *sums = first + i;
        asm volatile("" : SUMS_FOR_8::"memory");
    }
}

FUNCTION void pin_words(unsigned (&words)[4]) {
    asm volatile("" : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])::"memory");
}

#endif
