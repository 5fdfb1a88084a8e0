/* Merges the slices of one query's attention. */
#include "queries.h"

#define SLICES_IN_FLIGHT 16

KERNEL(portable_attention_finish, ATTENTION_THREADS, AttentionArguments, WRITES(out_bytes, 1),
       READS(partial_bytes, 2)) {
    BEGIN_KERNEL;
    SHARED float factors[ATTENTION_SLICES];
    if (group >= args.groups) {
        return;
    }
    QueryTile tile = query_tile(args, group, 1);
    const device float *partials =
        (const device float *)partial_bytes + partial_at(args, tile.first_partial, 0);
    int pitch = PARTIAL_HEADER + args.value_size;

    /* Every SIMD group works out the totals, from two slices in each lane. */
    float greatests[2], weights[2];
    UNROLL
    for (int i = 0; i < 2; i++) {
        int slice = member % SIMD_LANES + i * SIMD_LANES;
        greatests[i] = slice < args.slices.value ? partials[slice * pitch] : negative_infinity();
        weights[i] = slice < args.slices.value ? partials[slice * pitch + 1] : 0.0f;
    }
    float greatest = reduce_lanes<true>(larger(greatests[0], greatests[1]), 1, SIMD_LANES);
    float weight = 0.0f, used = 0.0f;
    UNROLL
    for (int i = 0; i < 2; i++) {
        int slice = member % SIMD_LANES + i * SIMD_LANES;
        float factor = weight_of(greatests[i], greatest);
        weight = multiply_add(factor, weights[i], weight);
        used = factor != 0.0f ? (float)(slice + 1) : used;
        if (member < SIMD_LANES) {
            factors[slice] = factor;
        }
    }
    weight = simd_total(weight);
    int slices = (int)reduce_lanes<true>(used, 1, SIMD_LANES);
    group_barrier();

    long start = query_start(args, args.out_strides, tile, 0);
    for (int e = member; e < args.value_size; e += ATTENTION_THREADS) {
        float sum = 0.0f;
        for (int first = 0; first < slices; first += SLICES_IN_FLIGHT) {
            float parts[SLICES_IN_FLIGHT];
            UNROLL
            for (int i = 0; i < SLICES_IN_FLIGHT; i++) {
                /* The empty slices, which come last, have left no sums. */
                parts[i] =
                    first + i < slices ? partials[(first + i) * pitch + PARTIAL_HEADER + e] : 0.0f;
            }
            UNROLL
            for (int i = 0; i < SLICES_IN_FLIGHT; i++) {
                sum = multiply_add(factors[first + i], parts[i], sum);
            }
        }
        store_float(open_destination(out_bytes, args.out), start + e * args.out_strides[3],
                    weighted_mean(sum, weight));
    }
}
