/* Merges the slices of one block of a query's attention. The SIMD groups share out the slices. */
#include "gpu/kernels/attention/queries.h"

#define SIMD_GROUPS (GROUP_THREADS / SIMD_LANES)
#define OWN_SLICES (ATTENTION_SLICES / SIMD_GROUPS)

KERNEL(portable_attention_finish, GROUP_THREADS, AttentionArguments, WRITES(out_bytes, 1),
       READS(record_bytes, 2)) {
    BEGIN_KERNEL_EARLY;
    SHARED float4 parts[SIMD_GROUPS][SIMD_LANES];
    SHARED float greatests[SIMD_GROUPS];
    SHARED float weights[SIMD_GROUPS];
    if (group >= args.groups) {
        return;
    }
    long number = group;
    int simd_group = member / SIMD_LANES, lane = member % SIMD_LANES;
    int column =
        (int)take_coordinate(number, args.value_blocks) * ATTENTION_BLOCK + lane * FLOAT_RUN;
    QueryTile tile = query_tile(args, number, 1);
    const device float4 *records =
        (const device float4 *)record_bytes + record_at(args, tile.first_record, 0);

    follow_earlier_kernels();
    /* Sums are fetched before it is known whether they were written, to wait for memory once. */
    float4 headers[OWN_SLICES] = {}, sums[OWN_SLICES] = {};
    UNROLL
    for (int i = 0; i < OWN_SLICES; i++) {
        int slice = i * SIMD_GROUPS + simd_group;
        headers[i].x = negative_infinity();
        if (slice < (int)args.slices.value) {
            headers[i] = records[slice * args.record_length];
            sums[i] = records[slice * args.record_length +
                              smaller(1 + column / FLOAT_RUN, args.record_length - 1)];
        }
    }
    float greatest = negative_infinity(), weight = 0.0f;
    UNROLL
    for (int i = 0; i < OWN_SLICES; i++) {
        greatest = larger(greatest, (float)headers[i].x);
    }
    Run<FLOAT_RUN> total = {};
    UNROLL
    for (int i = 0; i < OWN_SLICES; i++) {
        if (headers[i].y != 0.0f) {
            float factor = weight_of(headers[i].x, greatest);
            weight = multiply_add(factor, headers[i].y, weight);
            total = add_multiple<FLOAT_RUN>(total, factor, run_of(sums[i]));
        }
    }
    parts[simd_group][lane] = quad_of(total);
    if (lane == 0) {
        greatests[simd_group] = greatest;
        weights[simd_group] = weight;
    }
    group_barrier();
    if (simd_group > 0 || column >= args.value_size) {
        return;
    }

    UNROLL
    for (int i = 1; i < SIMD_GROUPS; i++) {
        greatest = larger(greatest, (float)greatests[i]);
    }
    Run<FLOAT_RUN> merged = {};
    weight = 0.0f;
    UNROLL
    for (int i = 0; i < SIMD_GROUPS; i++) {
        float factor = weight_of(greatests[i], greatest);
        weight = multiply_add(factor, weights[i], weight);
        merged = add_multiple<FLOAT_RUN>(merged, factor, run_of(parts[i][lane]));
    }
    store_means(args, out_bytes, tile, 0, column, merged, weight);
}
