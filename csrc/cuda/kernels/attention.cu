// Flash attention on Hopper, for many queries in a half type, with wide rows.
//
// A block works through tiles of 128 queries. Its third warp group copies their operands to shared
// memory, as far ahead as there is room. The other two each take 64 queries. While a step's
// products with the keys become weights, the step before is being multiplied with its values.
#define MAY_BE_SLICED 0
#define ARE_WIDE 1
#include "cuda/kernels/cached_rows.cuh"
#include "cuda/kernels/warp_groups.cuh"
#include "gpu/kernels/attention/results.h"

constexpr int GROUP_SIZE = 128, PANEL_COLUMNS = PANEL_ROW_BYTES / 2, PANELS = HEAD / PANEL_COLUMNS;
constexpr int QUERY_PANEL_BYTES = QUERIES * PANEL_ROW_BYTES, PANEL_BYTES = KEYS * PANEL_ROW_BYTES;

// A place in shared memory, and which of its fillings is meant.
struct Slot {
    int index, round;

    FUNCTION uchar *bytes() const {
        return (uchar *)shared_memory + index * PANELS * PANEL_BYTES;
    }
    FUNCTION Descriptor describe(int panel_bytes) const {
        return describe_panels(Slot{uniform(index)}.bytes(), panel_bytes);
    }
    FUNCTION Barrier *filled() const {
        return (Barrier *)(Slot{SLOTS}.bytes() + PANELS * QUERY_PANEL_BYTES) + 2 * index;
    }
    FUNCTION Barrier *emptied() const {
        return filled() + 1;
    }

    FUNCTION void await_room() const {
        wait_at(emptied(), round - 1);
    }
    FUNCTION void await_contents() const {
        wait_at(filled(), round);
    }
    FUNCTION void release() const {
        arrive(emptied());
    }
};

// Keys and values go round SLOTS slots, in the order in which they are used. Queries have the next.
struct Slots {
    Slot ring = {0, 0}, queries = {SLOTS, 0};

    FUNCTION Slot next() {
        Slot slot = ring;
        ring = slot.index + 1 < SLOTS ? Slot{slot.index + 1, slot.round} : Slot{0, slot.round + 1};
        return slot;
    }
    FUNCTION Slot next_queries() {
        return {SLOTS, queries.round++};
    }
};

// The tiles come longest first. Blocks take them in rounds, to and fro, which evens out their work.
FUNCTION bool open_tile(const AttentionArguments &args, Job &job, int round) {
    int number = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    job.tile = query_tile(args, number, QUERIES);
    if (number >= (int)args.groups || !job.tile.exists) {
        return false;
    }
    find_keys(args, job, QUERIES);
    return true;
}

// A loading thread copies one piece of each panel, in every 16th row.
struct Loader {
    static constexpr int ROW_STEP = GROUP_SIZE / 8;
    int row = threadIdx.x % GROUP_SIZE / 8, column = threadIdx.x % 8 * 8;
    int place = row * PANEL_ROW_BYTES + (threadIdx.x % 8 ^ row % 8) * 16;

    FUNCTION void copy_row(uchar *to, int panel_bytes, const uchar *from, int size) const {
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++) {
            start_copy(to + place + panel * panel_bytes, from + panel * PANEL_ROW_BYTES,
                       column + panel * PANEL_COLUMNS < size);
        }
    }

    FUNCTION void load_queries(const AttentionArguments &args, const Job &job, Slot slot) const {
        slot.await_room();
#pragma unroll 4
        for (int i = 0; i < QUERIES; i += ROW_STEP) {
            long at = query_start(args, args.q_strides, job.tile, row + i) + column;
            copy_row(slot.bytes() + i * PANEL_ROW_BYTES, QUERY_PANEL_BYTES,
                     job.q_bytes + args.q.offset + 2 * at, args.key_size);
        }
        arrive_after_copies(slot.filled());
    }

    // All that lies past `end` or the head is zeros.
    FUNCTION void load_rows(const AttentionArguments &args, Cache cache, int first, int end,
                            Slot slot) const {
        CachedRows rows(args, cache, first, block_of(args, cache, own_run(first), end), row,
                        column);
        slot.await_room();
#pragma unroll
        for (int i = 0; i < KEYS; i += ROW_STEP) {
            copy_row(slot.bytes() + i * PANEL_ROW_BYTES, PANEL_BYTES, rows.next(i, ROW_STEP),
                     i < end - first - row ? cache.size : 0);
        }
        arrive_after_copies(slot.filled());
    }
};

FUNCTION void load_tiles(const AttentionArguments &args, Job &job, int rounds) {
    Loader loader;
    Slots slots;
    for (int round = 0; round < rounds; round++) {
        if (!open_tile(args, job, round) || job.begin >= job.end) {
            continue;
        }
        Cache k = open_keys(args, job.k_bytes, job.table_bytes, job.tile);
        Cache v = open_values(args, job.v_bytes, job.table_bytes, job.tile);
        loader.load_rows(args, k, job.begin, job.end, slots.next());
        loader.load_queries(args, job, slots.next_queries());
        check_blocks(args, k, job.begin, job.end, threadIdx.x % GROUP_SIZE, GROUP_SIZE,
                     job.fault_bytes);
        __syncwarp();
        for (int first = job.begin; first < job.end; first += KEYS) {
            if (first + KEYS < job.end) {
                loader.load_rows(args, k, first + KEYS, job.end, slots.next());
            }
            loader.load_rows(args, v, first, job.end, slots.next());
        }
    }
    close_copies();
    await_copies<0>();
}

struct Weights {
    Factor tiles[KEY_TILES];
};

FUNCTION void round_weights(const Scores &scores, Weights &weights) {
#pragma unroll
    for (int i = 0; i < KEY_TILES; i++) {
        weights.tiles[i] = as_left(scores.tiles[i]);
        pin_words(weights.tiles[i].terms[0]);
    }
}

FUNCTION void start_scores(Descriptor queries, Slot keys, Scores &scores) {
    Descriptor first = keys.describe(0);
    begin_group_products();
#pragma unroll
    for (int depth = 0; depth < HEAD; depth += TILE) {
        int panel = depth / PANEL_COLUMNS, within = depth % PANEL_COLUMNS * 2;
        group_multiply_add<TILE_DTYPE, KEYS>(
            scores.tiles[0].at[0], queries + (panel * QUERY_PANEL_BYTES + within) / 16,
            first + (panel * PANEL_BYTES + within) / 16, depth > 0);
    }
    close_product_group();
}

FUNCTION void start_sums(const Weights &weights, Slot values, Strip &strip) {
    constexpr int N = HEAD % 128 == 0 ? 128 : 64;
    Descriptor first = values.describe(PANEL_BYTES);
    pin_sums<HEAD>(strip.sums[0].at[0]);
    begin_group_products();
#pragma unroll
    for (int i = 0; i < KEY_TILES; i++) {
#pragma unroll
        for (int column = 0; column < HEAD; column += N) {
            int byte = column / PANEL_COLUMNS * PANEL_BYTES + i * TILE * PANEL_ROW_BYTES;
            group_multiply_add<TILE_DTYPE, N, true>(strip.sums[column / TILE].at[0],
                                                    weights.tiles[i].terms[0], first + byte / 16,
                                                    true);
        }
    }
    close_product_group();
}

FUNCTION void finish_sums(Slot values, Strip &strip) {
    wait_for_products<0>();
    pin_sums<HEAD>(strip.sums[0].at[0]);
    values.release();
}

// What the next products need: the keys of the next step, if there is one, and this step's values.
struct Operands {
    Slot keys, values;
};

// Ends a step's work on its scores. Its waits also keep the compiler from moving the wait for the
// sums, which follows, ahead of the exponentials.
FUNCTION Operands await_operands(Slots &slots, bool is_last) {
    Operands next = {};
    if (!is_last) {
        next.keys = slots.next();
        next.keys.await_contents();
    }
    next.values = slots.next();
    next.values.await_contents();
    show_copies_to_products();
    return next;
}

FUNCTION void release_scored(Slot keys, Slot queries, bool is_last, Scores &scores) {
    pin_sums<KEYS>(scores.tiles[0].at[0]);
    keys.release();
    if (is_last) {
        queries.release();
    }
}

FUNCTION void attend(const AttentionArguments &args, const Job &job, int warp_group, Slots &slots,
                     Strip &strip) {
    Slot query_slot = slots.next_queries(), keys = slots.next();
    Descriptor queries =
        describe_panels(query_slot.bytes() + warp_group * QUERY_PANEL_BYTES / 2, 0);
    Scores scores = {};
    Weights weights;
    bool is_last = job.begin + KEYS >= job.end;
    keys.await_contents();
    query_slot.await_contents();
    show_copies_to_products();
    start_scores(queries, keys, scores);
    wait_for_products<0>();
    release_scored(keys, query_slot, is_last, scores);
    weigh_keys(args, job, job.begin, strip, scores);
    round_weights(scores, weights);
    Operands operands = await_operands(slots, is_last);

#pragma unroll 1
    for (int first = job.begin + KEYS; !is_last; first += KEYS) {
        is_last = first + KEYS >= job.end;
        Slot values = operands.values;
        await_turn(warp_group);
        start_scores(queries, operands.keys, scores);
        start_sums(weights, values, strip);
        pass_turn(warp_group);
        wait_for_products<1>();
        release_scored(operands.keys, query_slot, is_last, scores);
        Shrinking shrinking = weigh_keys(args, job, first, strip, scores);
        pin_sums<KEYS>(scores.tiles[0].at[0]);
        operands = await_operands(slots, is_last);
        finish_sums(values, strip);
        shrink_sums(strip, shrinking);
        round_weights(scores, weights);
    }
    start_sums(weights, operands.values, strip);
    finish_sums(operands.values, strip);
}

FUNCTION void attend_to_tiles(const AttentionArguments &args, Job &job, int rounds) {
    int warp = warp_number(), warp_group = warp / 4;
    Slots slots;
    if (warp_group == 1) {
        pass_turn(warp_group);
    }
    for (int round = 0; round < rounds; round++) {
        if (!open_tile(args, job, round)) {
            continue;
        }
        Strip strip;
        open_strip(args, job, warp * TILE, strip);
        if (job.begin < job.end) {
            attend(args, job, warp_group, slots, strip);
        }
        redo_queries(args, job, strip.first, store_strip(args, job, strip));
        __syncwarp(); // or the compiler takes the lanes to have parted for good
    }
}

#define RESIDENT_GROUPS 1

KERNEL(attention, 3 * GROUP_SIZE, AttentionArguments, ATTENTION_BUFFERS) {
    start_next_kernel();
    const int member = threadIdx.x, rounds = ((int)args.groups + gridDim.x - 1) / gridDim.x;
    if (member <= SLOTS) {
        create_barrier(Slot{member}.filled(), GROUP_SIZE);
        create_barrier(Slot{member}.emptied(), 2 * GROUP_SIZE);
    }
    __syncthreads();
    follow_earlier_kernels();
    Job job = OPEN_JOB;
    if (warp_number() < 2 * GROUP_SIZE / SIMD_LANES) {
        grow_registers<224>();
        attend_to_tiles(args, job, rounds);
    } else {
        shrink_registers<56>();
        load_tiles(args, job, rounds);
    }
}
