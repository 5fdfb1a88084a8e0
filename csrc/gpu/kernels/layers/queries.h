/* What the attention kernels share. */
#include "gpu/kernels/common/indices.h"
#include "gpu/kernels/common/lanes.h"

/* Some queries that share their keys. */
struct QueryTile {
    long batch, key_head, first;
    long first_record; /* that query's number among all queries */
};

FUNCTION QueryTile query_tile(constant AttentionArguments &args, long number, int size) {
    QueryTile tile;
    /* The last queries tend to see the most keys, so they start first. */
    tile.first = (args.query_tiles.value - 1 - take_coordinate(number, args.query_tiles)) * size;
    tile.first_record = number * args.queries + tile.first;
    tile.key_head = take_coordinate(number, args.key_heads);
    tile.batch = number;
    return tile;
}

/* Where query `i` of a tile starts in `q` or `out`. */
FUNCTION long query_start(constant AttentionArguments &args, constant int64_t *strides,
                          QueryTile tile, int i) {
    long token = tile.first + i;
    long head = tile.key_head * args.heads_per_key_head.value +
                take_coordinate(token, args.heads_per_key_head);
    return tile.batch * strides[0] + head * strides[1] + token * strides[2];
}

/* Queries past the last have its position. */
FUNCTION long position_at(constant AttentionArguments &args, QueryTile tile, int i) {
    long token = divide(smaller(tile.first + i, (long)args.queries - 1), args.heads_per_key_head);
    return tile.batch * args.position_strides[0] + token * args.position_strides[1];
}

FUNCTION Run<FLOAT_RUN> run_of(float4 four) {
    Run<FLOAT_RUN> run = {{four.x, four.y, four.z, four.w}};
    return run;
}

FUNCTION float4 quad_of(Run<FLOAT_RUN> run) {
    float4 four = {run.at[0], run.at[1], run.at[2], run.at[3]};
    return four;
}

/* exp(score - greatest), which is 0 while both are still -inf. */
FUNCTION float weight_of(float score, float greatest) {
    return exponential(score - (greatest == negative_infinity() ? 0.0f : greatest));
}

/* A slice's record in the workspace, counted in float4. The first has its greatest score and its
 * total weight; its sums follow, unless it had no keys. */
FUNCTION long record_at(constant AttentionArguments &args, long query, long slice) {
    return (query * args.slices.value + slice) * args.record_length;
}

/* A query that saw no keys gives zeros. */
FUNCTION void store_means(constant AttentionArguments &args, device uchar *out_bytes,
                          QueryTile tile, int query, int column, Run<FLOAT_RUN> sums,
                          float weight) {
    float factor = weight == 0.0f ? 0.0f : 1.0f / weight;
    UNROLL
    for (int i = 0; i < FLOAT_RUN; i++) {
        sums.at[i] *= factor;
    }
    store_run<FLOAT_RUN>(open_destination(out_bytes, args.out),
                         query_start(args, args.out_strides, tile, query) +
                             column * args.out_strides[3],
                         args.out_strides[3], smaller(args.value_size - column, FLOAT_RUN), sums);
}
