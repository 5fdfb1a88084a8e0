// Flash attention on Hopper, for up to 16 queries of each key set, in a half type with wide rows.
//
// A cluster of blocks takes one key set. Each warp streams a slice of the keys through SLOTS
// places of its own, and waits for no other. The slices are then merged in shared memory: first
// those of each block, and then the blocks'. That spares the launch that the portable kernel needs
// for it.
#define MAY_BE_SLICED 1
#define ARE_WIDE 1
#include "cuda/kernels/cached_rows.cuh"
#include "cuda/kernels/clusters.cuh"
#include "gpu/kernels/attention/operands.h"
#include "gpu/kernels/attention/results.h"

constexpr int THREADS = WARPS * SIMD_LANES, PITCH = ROW_BYTES + 16, STAGE_BYTES = 2 * KEYS * PITCH;

// The host gives as many slices as a block has warps. This cuts one of them among the blocks.
FUNCTION Sight part_of(Sight slice) {
    int length = ((slice.end - slice.begin + CLUSTER - 1) / CLUSTER + KEYS - 1) & -KEYS;
    int begin = slice.begin + blockIdx.x % CLUSTER * max(length, 0);
    return {begin, min(begin + length, slice.end)};
}

// A lane copies one piece of every 64 columns, in every fourth row. All that lies past `end` or the
// head is zeros.
FUNCTION void copy_rows(const AttentionArguments &args, uchar *to, Cache cache, long block,
                        int first, int end, int lane) {
    int row = lane / 8, column = lane % 8 * 8;
    CachedRows rows(args, cache, first, block, row, column);
    to += row * PITCH + 2 * column;
#pragma unroll
    for (int i = 0; i < KEYS; i += 4) {
        const uchar *from = rows.next(i, 4);
#pragma unroll
        for (int left = 0; left < HEAD; left += 64) {
            start_copy(to + i * PITCH + 2 * left, from + 2 * left,
                       i < end - first - row && column + left < cache.size);
        }
    }
}

FUNCTION void attend(const AttentionArguments &args, Job &job, Strip &strip) {
    Cache k = open_keys(args, job.k_bytes, job.table_bytes, job.tile);
    Cache v = open_values(args, job.v_bytes, job.table_bytes, job.tile);
    uchar *stages = (uchar *)shared_memory + job.slice * SLOTS * STAGE_BYTES;
    auto start_stage = [&](int stage, int first, long block) {
        if (first < job.end) {
            uchar *keys = stages + stage * STAGE_BYTES;
            copy_rows(args, keys, k, block, first, job.end, job.lane);
            copy_rows(args, keys + KEYS * PITCH, v, block, first, job.end, job.lane);
        }
        close_copies();
    };
    follow_earlier_kernels();
    // The start of the table arrives with the positions, which spares a short sequence a wait.
    long early_block = IS_PAGED && job.lane * args.block_size.value < args.range.length
                           ? table_entry(args, k, job.lane)
                           : 0;
    RawQueries raw_queries = fetch_queries(args, job, 0);
    find_keys(args, job, TILE);
    Sight own = part_of({job.begin, job.end});
    job.begin = own.begin;
    job.end = own.end;
#pragma unroll 1
    for (int stage = 0; stage < SLOTS; stage++) {
        int first = job.begin + stage * KEYS, entry = divide_index(own_run(first), args.block_size);
        long block = IS_PAGED ? __shfl_sync(ALL_LANES, early_block, entry) : 0;
        start_stage(stage, first,
                    entry < SIMD_LANES ? block : block_of(args, k, own_run(first), job.end));
    }
    open_strip(args, job, 0, strip);
    check_blocks(args, k, job.begin, job.end, job.lane, SIMD_LANES, job.fault_bytes);
    __syncwarp();
    Factors queries = decode_queries(raw_queries);
#pragma unroll 1
    for (int first = job.begin, stage = 0; first < job.end; first += KEYS) {
        const uchar *keys = stages + stage * STAGE_BYTES;
        Scores scores = {};
        long block = block_of(args, k, own_run(first + SLOTS * KEYS), job.end);
        await_copies<SLOTS - 1>();
        __syncwarp();
        multiply_keys(keys, PITCH, queries, job.lane, scores);
        shrink_sums(strip, weigh_keys(args, job, first, strip, scores));
        add_values(keys + KEYS * PITCH, PITCH, scores, job.lane, strip);
        __syncwarp();
        start_stage(stage, first + SLOTS * KEYS, block);
        stage = stage + 1 < SLOTS ? stage + 1 : 0;
    }
}

// A run of one query's result, over some of the keys.
struct Partial {
    float4 header, sums;
};

template <int COUNT, typename Getter> FUNCTION Partial merge(Getter partial_at) {
    Partial partials[COUNT];
    float greatest = negative_infinity(), weight = 0;
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        partials[i] = partial_at(i);
        greatest = larger(greatest, partials[i].header.x);
    }
    Run<FLOAT_RUN> sums = {};
#pragma unroll
    for (const Partial &partial : partials) {
        float factor = weight_of(partial.header.x, greatest);
        weight = multiply_add(factor, partial.header.y, weight);
        sums = add_multiple<FLOAT_RUN>(sums, factor, run_of(partial.sums));
    }
    return {header_of(greatest, weight), quad_of(sums)};
}

// After the stages come a barrier and the block's inbox.
FUNCTION Barrier *inbox_barrier() {
    return (Barrier *)((uchar *)shared_memory + WARPS * SLOTS * STAGE_BYTES);
}

// The blocks take the runs in turn. Each sends its part of a run to that block's inbox.
FUNCTION void merge_slices(const AttentionArguments &args, QueryTile tile, uchar *out_bytes) {
    constexpr int RUNS = HEAD / FLOAT_RUN;
    Partial *inbox = (Partial *)inbox_barrier() + 1;
    const int block = blockIdx.x % CLUSTER, count = tile.count * RUNS, share = count / CLUSTER;
    auto store = [&](int run, Partial whole) {
        if (run % RUNS * FLOAT_RUN < args.value_size) {
            store_means(args, out_bytes, tile, run / RUNS, run % RUNS * FLOAT_RUN,
                        run_of(whole.sums), whole.header.y);
        }
    };
    if (CLUSTER > 1) {
        wait_for_cluster();
    }
    for (int run = threadIdx.x; run < count; run += THREADS) {
        Partial own = merge<WARPS>([&](int warp) {
            const float4 *record =
                (const float4 *)shared_memory + record_at(args, run / RUNS, warp);
            return Partial{record[0], record[min(1 + run % RUNS, args.record_length - 1)]};
        });
        if (CLUSTER == 1) {
            store(run, own);
        } else {
            Partial *place = inbox + block * share + run / CLUSTER;
            send(run % CLUSTER, &place->header, own.header, inbox_barrier());
            send(run % CLUSTER, &place->sums, own.sums, inbox_barrier());
        }
    }
    if (CLUSTER > 1) {
        if (threadIdx.x == 0) {
            arrive_expecting(inbox_barrier(), count * sizeof(Partial));
        }
        wait_at(inbox_barrier(), 0);
        for (int i = threadIdx.x; i < share; i += THREADS) {
            store(i * CLUSTER + block,
                  merge<CLUSTER>([&](int sender) { return inbox[sender * share + i]; }));
        }
    }
}

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(THREADS, 1)
    attention(const __grid_constant__ AttentionArguments args, ATTENTION_BUFFERS) {
    start_next_kernel();
    if (CLUSTER > 1) {
        if (threadIdx.x == 0) {
            create_barrier(inbox_barrier(), 1);
        }
        arrive_in_cluster();
    }
    const int member = threadIdx.x;
    Job job = OPEN_JOB;
    job.tile = query_tile(args, blockIdx.x / CLUSTER, TILE);
    job.slice = warp_number();
    Strip strip;
    attend(args, job, strip);

    // The warps' records take the place of the stages.
    job.out_bytes = (uchar *)shared_memory;
    job.tile.first_record = 0;
    __syncthreads();
    redo_queries(args, job, 0, store_strip(args, job, strip));
    __syncthreads();
    merge_slices(args, job.tile, out_bytes);
}
