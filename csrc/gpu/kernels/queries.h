/* What the attention kernels share. */
#include "indices.h"
#include "reduce.h"

/* Some queries that share their keys. */
struct QueryTile {
    long batch, key_head, first;
    long first_partial; /* that query's number among all queries */
};

FUNCTION QueryTile query_tile(constant AttentionArguments &args, long number, int size) {
    QueryTile tile;
    /* The last queries tend to see the most keys, so they start first. */
    tile.first = (args.query_tiles.value - 1 - take_coordinate(number, args.query_tiles)) * size;
    tile.first_partial = number * args.queries + tile.first;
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

FUNCTION long keys_start(constant int64_t *strides, QueryTile tile) {
    return tile.batch * strides[0] + tile.key_head * strides[1];
}

FUNCTION long token_of(constant AttentionArguments &args, QueryTile tile, int i) {
    return divide(tile.first + i, args.heads_per_key_head);
}

/* How many keys a query sees: none if there is no such query, or its position is out of range. */
FUNCTION long keys_seen(constant AttentionArguments &args, const device uchar *position_bytes,
                        device uchar *fault_bytes, QueryTile tile, int i) {
    if (tile.first + i >= args.queries) {
        return 0;
    }
    long at =
        tile.batch * args.position_strides[0] + token_of(args, tile, i) * args.position_strides[1];
    long position = load_integer(open_source(position_bytes, args.positions), at);
    return check_index(position, args.positions.dtype, args.range, fault_bytes) + 1;
}

/* exp(score - greatest), which is 0 while both are still -inf. */
FUNCTION float weight_of(float score, float greatest) {
    return exponential(score - (greatest == negative_infinity() ? 0.0f : greatest));
}

FUNCTION float weighted_mean(float sum, float weight) {
    return weight == 0.0f ? 0.0f : sum / weight;
}

/* A slice's record in the workspace: its greatest score, its total weight, and then its sums. */
FUNCTION long partial_at(constant AttentionArguments &args, long query, long slice) {
    return (query * args.slices.value + slice) * (PARTIAL_HEADER + args.value_size);
}

#define ATTENTION_BUFFERS                                                                          \
    WRITES(out_bytes, 1), READS(q_bytes, 2), READS(k_bytes, 3), READS(v_bytes, 4),                 \
        READS(position_bytes, 5), WRITES(fault_bytes, 6)
