// The product of matmul.cu on Hopper, for many tokens and affine codes.
//
// There are no registers for a span's products beside the totals. So the totals are kept in units
// of the latest span's scale, and the tensor cores add to them directly. They add the offsets'
// terms too. No weight is rounded.
//
// A block works through patches of the results. Its first two warp groups each take half of the
// rows, and have the tensor cores in turn. A warp decodes its next span during its turn, and
// rescales its totals during the other's.
#include "cuda/kernels/quantized/rescaling_operands.cuh"
#include "cuda/kernels/quantized/rescaling_results.cuh"

constexpr int CHUNKS = SPAN / CHUNK;

// What the extras of a run mean for a lane's two rows. Each of the four lanes that share those
// looks after one span.
struct Units {
    float last[2];              // those of the run's last span
    float ratios[2];            // from the units of the span before
    unsigned offsets[4];        // in the first span's units, as an operand of the tensor cores
    unsigned changes, zeros[2]; // a bit for each lane whose span has a new unit, or a scale of 0
    Extras upcoming[2];

    FUNCTION void fetch_extras(const Arguments &arguments, int row, int first_span) {
        int span = min(first_span + (int)(threadIdx.x % RUN), (int)((arguments.depth - 1u) / SPAN));
#pragma unroll
        for (int lower = 0; lower < 2; lower++) {
            upcoming[lower].load(arguments, min(row + lower, arguments.rows - 1), span);
        }
    }

    // A span whose scale is 0 keeps the unit. A ratio that has lost bits becomes NaN, which has the
    // results made again.
    FUNCTION void begin_run(const Arguments &arguments) {
        bool has_changed = false;
#pragma unroll
        for (int lower = 0; lower < 2; lower++) {
            float2 factors = upcoming[lower].factors(arguments);
            float before = last[lower], first = 0;
#pragma unroll
            for (int span = 0; span < RUN; span++) {
                float scale = __shfl_sync(ALL_LANES, factors.x, span, RUN);
                last[lower] = scale == 0 ? last[lower] : scale;
                first = span == 0 ? last[lower] : first;
                before = span < threadIdx.x % RUN ? last[lower] : before;
            }
            bool is_new = factors.x != 0 && factors.x != before;
            float ratio = is_new ? quick_quotient(before, factors.x) : 1;
            ratios[lower] = fabsf(ratio) < 0x1p-126f ? __uint_as_float(0x7fffffff) : ratio;
            has_changed |= is_new;
            zeros[lower] = __ballot_sync(ALL_LANES, factors.x == 0);

            // Each offset is two terms, and each of those meets both terms of its span's sum.
            float offset = quick_quotient(factors.y, first);
            offsets[lower] = floats_to_bfloat16(offset, offset);
            offset -= __uint_as_float(offsets[lower] << 16);
            offsets[2 + lower] = floats_to_bfloat16(offset, offset);
        }
        changes = __ballot_sync(ALL_LANES, has_changed);
        pin_words(offsets);
    }
};

// A span that is ready for its turn.
struct Span {
    TileWeights weights[CHUNKS];
    float ratios[2];
    bool changes_units;
};

// Here a span's `number` counts from the start of its run.
struct Warp {
    const Arguments &arguments;
    const Decoder decoder{arguments};
    const int lane = threadIdx.x % 32, warp = warp_number();
    Codes codes;
    uint2 own_codes[STAGE_DEPTH / CHUNK][2];
    Units units;
    Totals totals;
    Slot slot = {};

    FUNCTION int own_row(Patch patch) const {
        return patch.first_row + warp * WARP_ROWS + lane / 4 * 2;
    }

    FUNCTION void fetch_first_weights(Patch patch) {
        codes.open(arguments, patch.first_row + warp * WARP_ROWS);
        units.fetch_extras(arguments, own_row(patch), 0);
    }

    // Past the end of the depth, this leaves the units as they are.
    FUNCTION void prepare(Patch patch, int stage, int number, Span &span) {
        if (number % SPANS == 0) {
            codes.take(arguments, stage, own_codes);
        }
        if (number == 0) {
            units.begin_run(arguments);
            units.fetch_extras(arguments, own_row(patch), stage * SPANS + RUN);
        }
        const unsigned keepers = 0x11111111u << number;
        span.ratios[0] = __shfl_sync(ALL_LANES, units.ratios[0], number, RUN);
        span.ratios[1] = __shfl_sync(ALL_LANES, units.ratios[1], number, RUN);
        span.changes_units = units.changes & keepers;
#pragma unroll
        for (int i = 0; i < 2 * CHUNKS; i++) {
            decoder.decode(own_codes[number % SPANS * CHUNKS + i / 2][i % 2], 0, i % 2,
                           span.weights[i / 2]);
        }
        if (__builtin_expect(((units.zeros[0] | units.zeros[1]) & keepers) != 0, false)) {
#pragma unroll
            for (int i = 0; i < 8 * CHUNKS; i++) {
                bool is_zero = units.zeros[i % 2] >> (lane / RUN * RUN + number) & 1;
                span.weights[i / 8][0][i / 4 % 2][i % 4] &= is_zero ? 0 : ~0u;
            }
        }
#pragma unroll
        for (int i = 0; i < 2 * CHUNKS; i++) {
            pin_words(span.weights[i / 2][0][i % 2]);
        }
    }

    FUNCTION void start_products(int number, const Span &span) {
        // The branch also keeps the assembler from putting this work off until the warp's turn.
        if (span.changes_units) {
#pragma unroll
            for (int i = 0; i < 2 * OWN_TOKENS; i++) {
                totals.at(i / 2, i % 2) *= span.ratios[i % 2];
            }
        }
        pin_sums<TOKENS>(totals.values);
        if (number % SPANS == 0) {
            wait_at(slot.filled(), slot.round);
        }
        constexpr int COLUMN_BYTES = TOKENS * 16; // 8 of the depth
        Descriptor activations = describe_blocks(slot.activations(), COLUMN_BYTES);
        await_turn(warp / 4);
        begin_group_products();
#pragma unroll
        for (int i = 0; i < 2 * CHUNKS; i++) {
            int byte = (number % SPANS * CHUNKS * 2 + i) * 2 * COLUMN_BYTES;
            group_multiply_add<HALF, TOKENS>(totals.values, span.weights[i / 2][0][i % 2],
                                             activations + byte / 16, true);
        }
        if (HAS_OFFSET && number == 0) {
            group_multiply_add<BFLOAT16, TOKENS>(totals.values, units.offsets,
                                                 describe_blocks(slot.sums(), 0), true);
        }
        close_product_group();
        pass_turn(warp / 4);
    }

    FUNCTION void multiply(Patch patch) {
        Span spans[2];
        totals = {};
        units.last[0] = units.last[1] = 1;
        prepare(patch, 0, 0, spans[0]);
#pragma unroll 1
        for (int stage = 0;;) {
#pragma unroll
            for (int number = 0; number < RUN; number++) {
                const bool ends_stage = (number + 1) % SPANS == 0;
                stage += ends_stage;
                start_products(number, spans[number % 2]);
                prepare(patch, stage, (number + 1) % RUN, spans[(number + 1) % 2]);
                wait_for_products<0>();
                pin_sums<TOKENS>(totals.values);
                if (ends_stage) {
                    if (lane == 0) {
                        arrive(slot.emptied());
                    }
                    slot = slot.next();
                    if (stage == stage_count(arguments)) {
                        return;
                    }
                }
            }
        }
    }
};

FUNCTION void multiply_patches(const Arguments &arguments) {
    Warp warp = {arguments};
    Patch patch = patch_of(arguments, 0);
    if (warp.warp >= WARPS / 2) {
        pass_turn(1);
    }
    // No earlier kernel still writes the weights.
    warp.fetch_first_weights(patch);
    follow_earlier_kernels();
#pragma unroll 1
    for (int round = 1; patch.exists; round++) {
        warp.multiply(patch);
        Patch next = patch_of(arguments, round);
        if (next.exists) {
            warp.fetch_first_weights(next);
        }
        store_results(arguments, warp.totals, warp.units.last, warp.own_row(patch),
                      patch.first_token + warp.lane % 4 * 2);
        __syncwarp();
        patch = next;
    }
    await_copies<0>();
}

extern "C" __global__ void __launch_bounds__(32 * (WARPS + LOADING_WARPS), 1)
    quantized_matmul(const __grid_constant__ Arguments arguments) {
    start_next_kernel();
    if (threadIdx.x < STAGES) {
        create_barrier(Slot{(int)threadIdx.x}.filled(), 1);
        create_barrier(Slot{(int)threadIdx.x}.emptied(), WARPS);
    }
    __syncthreads();
    if (warp_number() < WARPS) {
        grow_registers<240>();
        multiply_patches(arguments);
    } else {
        shrink_registers<24>();
        if (threadIdx.x == 32 * WARPS) {
            send_activations(arguments);
        }
    }
}
