/* What the attention kernels share. */
#include "gpu/kernels/common/indices.h"
#include "gpu/kernels/common/lanes.h"

#define ATTENTION_BUFFERS                                                                          \
    WRITES(out_bytes, 1), READS(q_bytes, 2), READS(k_bytes, 3), READS(v_bytes, 4),                 \
        READS(position_bytes, 5), READS(mask_bytes, 6), READS(table_bytes, 7),                     \
        WRITES(fault_bytes, 8)

/* The includer may define this as a constant. It is ABSENT where the keys are not in blocks. */
#ifndef TABLE_DTYPE
#define TABLE_DTYPE args.tables.dtype
#endif
#define IS_PAGED (TABLE_DTYPE != ABSENT)

/* Counts queries, keys and tiles. The matrix kernels have too little other work to hide 64-bit
 * arithmetic behind, and their planner keeps within 31 bits. */
#ifdef TILE_DTYPE
typedef int Index;
typedef uint Unsigned;
#else
typedef long Index;
typedef ulong Unsigned;
#endif

FUNCTION Index divide_index(Index n, constant Divisor &divisor) {
    return sizeof n == 4 ? (Index)divide_small((uint)n, divisor) : (Index)divide(n, divisor);
}

FUNCTION Index take_index(thread Index &number, constant Divisor &length) {
    Index whole = number;
    number = divide_index(whole, length);
    return whole - number * (Index)length.value;
}

/* For an index that is not negative. */
FUNCTION long steps(Index count, long stride) {
    return (long)(Unsigned)count * stride;
}

/* Some queries that share their keys. */
struct QueryTile {
    Index batch, key_head, first;
    Index first_record; /* that query's number among all queries */
    Index count;        /* how many queries there are from the first on */
    bool exists;        /* the last section may be short of key sets */
};

FUNCTION QueryTile query_tile(constant AttentionArguments &args, Index number, int size) {
    QueryTile tile;
    Index key_set = take_index(number, args.section);
    /* The last queries tend to see the most keys, so they start first. */
    tile.first = ((Index)args.query_tiles.value - 1 - take_index(number, args.query_tiles)) * size;
    tile.count = (Index)args.queries - tile.first;
    key_set += number * (Index)args.section.value;
    tile.exists = key_set < (Index)args.key_sets;
    tile.first_record = (Index)((Unsigned)key_set * (Unsigned)args.queries + (Unsigned)tile.first);
    tile.key_head = take_index(key_set, args.key_heads);
    tile.batch = key_set;
    return tile;
}

/* Queries past the last stand for it. */
FUNCTION Index query_number(QueryTile tile, int i) {
    return tile.first + smaller((Index)i, tile.count - 1);
}

FUNCTION Index token_of(constant AttentionArguments &args, QueryTile tile, int i) {
    return divide_index(query_number(tile, i), args.heads_per_key_head);
}

/* Where query `i` of a tile starts in `q`, `mask` or `out`. */
FUNCTION long query_start(constant AttentionArguments &args, constant int64_t *strides,
                          QueryTile tile, int i) {
    Index token = token_of(args, tile, i);
    Index head =
        (tile.key_head - token) * (Index)args.heads_per_key_head.value + query_number(tile, i);
    return steps(tile.batch, strides[0]) + steps(head, strides[1]) + steps(token, strides[2]);
}

FUNCTION Index implied_position(constant AttentionArguments &args, Index token) {
    Index last = (Index)args.range.length - 1;
    return args.causal ? smaller(token, last) : last;
}

/* The keys that a query sees, but for the mask. */
struct Sight {
    Index begin, end;
};

FUNCTION Sight sight_of(constant AttentionArguments &args, const device uchar *position_bytes,
                        device uchar *fault_bytes, QueryTile tile, int i) {
    Index token = token_of(args, tile, i), last = implied_position(args, token);
    if (args.positions.dtype != ABSENT) {
        long at =
            steps(tile.batch, args.position_strides[0]) + steps(token, args.position_strides[1]);
        last = (Index)check_index(load_integer(open_source(position_bytes, args.positions), at),
                                  args.positions.dtype, args.range, fault_bytes);
    }
    Sight sight = {larger(last + 1 - (Index)args.window, (Index)0), last + 1};
    return sight;
}

/* Where a walk over keys in blocks starts. Each of its runs of BLOCK_UNIT then lies in one. */
FUNCTION Index walk_start(constant AttentionArguments &args, Index key) {
    return IS_PAGED ? key & -BLOCK_UNIT : key;
}

/* Shares out the keys among the slices, in whole steps. */
FUNCTION Sight slice_of(constant AttentionArguments &args, Sight all, Index slice, int step) {
    Index length = divide_index(all.end - all.begin + (Index)args.slices.value - 1, args.slices);
    length = (length + step - 1) & -step;
    Sight own = {all.begin + slice * length, smaller(all.begin + (slice + 1) * length, all.end)};
    return own;
}

/* The keys or the values of a tile. */
struct Cache {
    Source source;
    long start, block_stride, row_stride, column_stride;
    int size;
    const device uchar *table;
};

FUNCTION Cache open_cache(constant AttentionArguments &args, Source source,
                          constant int64_t *strides, int size, const device uchar *table_bytes,
                          QueryTile tile) {
    long start = steps(tile.key_head, strides[1]) + (IS_PAGED ? 0 : steps(tile.batch, strides[0]));
    long table_start = steps(tile.batch, args.table_strides[0]) * (TABLE_DTYPE == INT32 ? 4 : 8);
    Cache cache = {source,
                   start,
                   strides[0],
                   strides[2],
                   strides[3],
                   size,
                   table_bytes + args.tables.offset + table_start};
    return cache;
}

FUNCTION Cache open_keys(constant AttentionArguments &args, const device uchar *k_bytes,
                         const device uchar *table_bytes, QueryTile tile) {
    return open_cache(args, open_source(k_bytes, args.k), args.k_strides, args.key_size,
                      table_bytes, tile);
}

FUNCTION Cache open_values(constant AttentionArguments &args, const device uchar *v_bytes,
                           const device uchar *table_bytes, QueryTile tile) {
    return open_cache(args, open_source(v_bytes, args.v), args.v_strides, args.value_size,
                      table_bytes, tile);
}

FUNCTION long table_entry(constant AttentionArguments &args, Cache cache, Index entry) {
    long at = steps(entry, args.table_strides[1]);
    return TABLE_DTYPE == INT32 ? ((const device int *)cache.table)[at]
                                : ((const device long *)cache.table)[at];
}

/* The block of a key, or 0 for a key from `end` on, which is not to be read. */
FUNCTION long block_of(constant AttentionArguments &args, Cache cache, Index key, Index end) {
    return IS_PAGED && key < end ? table_entry(args, cache, divide_index(key, args.block_size)) : 0;
}

FUNCTION long row_in_block(constant AttentionArguments &args, Cache cache, Index key, long block) {
    if (!IS_PAGED) {
        return cache.start + steps(key, cache.row_stride);
    }
    block = (ulong)block < (ulong)args.block_range.length ? block : 0;
    Index row = take_index(key, args.block_size);
    return cache.start + block * cache.block_stride + steps(row, cache.row_stride);
}

FUNCTION long row_start(constant AttentionArguments &args, Cache cache, Index key, Index end) {
    return row_in_block(args, cache, key, block_of(args, cache, key, end));
}

/* Some threads report, between them, any block of these keys that is out of range. */
FUNCTION void check_blocks(constant AttentionArguments &args, Cache cache, Index begin, Index end,
                           int rank, int threads, device uchar *fault_bytes) {
    if (IS_PAGED && begin < end) {
        Index last = divide_index(end - 1, args.block_size);
        NO_UNROLL
        for (Index at = divide_index(begin, args.block_size) + rank; at <= last; at += threads) {
            check_index(table_entry(args, cache, at), INT64, args.block_range, fault_bytes);
        }
    }
}

/* What a mask adds to a score. -inf hides the key. */
FUNCTION float load_bias(Source mask, long at) {
    if (mask.dtype == BOOL) {
        return mask.bytes[at] ? 0.0f : negative_infinity();
    }
    return mask.dtype == ABSENT ? 0.0f : load_float(mask, at);
}

/* From the product of a query and a key, before the mask. */
FUNCTION float score_of(constant AttentionArguments &args, float product) {
    float score = product * args.scale;
    return args.softcap != 0.0f ? args.softcap * hyperbolic_tangent(score / args.softcap) : score;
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

/* A query's softmax so far. */
struct Softmax {
    float greatest, weight;
};

FUNCTION device float4 *record_of(constant AttentionArguments &args, device uchar *out_bytes,
                                  QueryTile tile, int query, long slice) {
    return (device float4 *)out_bytes + record_at(args, tile.first_record + query, slice);
}

FUNCTION float4 header_of(float greatest, float weight) {
    float4 header = {greatest, weight, 0.0f, 0.0f};
    return header;
}

/* For the threadgroup of a slice that has no keys. */
FUNCTION void store_empty_records(constant AttentionArguments &args, device uchar *out_bytes,
                                  QueryTile tile, int queries, long slice, int member) {
    if (member < queries && member < tile.count) {
        *record_of(args, out_bytes, tile, member, slice) = header_of(negative_infinity(), 0.0f);
    }
}

/* Stores a run of a query's result, or of its slice's record. */
FUNCTION void store_block(constant AttentionArguments &args, device uchar *out_bytes,
                          QueryTile tile, int query, long slice, int column, Softmax softmax,
                          Run<FLOAT_RUN> sums) {
    if (query >= tile.count || column >= args.value_size) {
        return;
    }
    if (args.slices.value > 1) {
        device float4 *record = record_of(args, out_bytes, tile, query, slice);
        if (column == 0) {
            record[0] = header_of(softmax.greatest, softmax.weight);
        }
        record[1 + column / FLOAT_RUN] = quad_of(sums);
    } else {
        store_means(args, out_bytes, tile, query, column, sums, softmax.weight);
    }
}
