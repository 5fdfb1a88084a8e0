/* A product whose rows pick their matrices, on tiles of the half type TILE_DTYPE. The weights are
 * of that type, or with BITS are packed codes. The activations are of ACTIVATION_DTYPE.
 *
 * The weights are the left operand, which each lane reads for itself and never stages. A step gives
 * it a chunk of neighbours in each of its rows, so the activations are staged in the matching
 * order. An activation of another type is split into bfloat16 terms that add up to it. So is a
 * dequantized weight, though beside a half type it gets only two, which keep 16 bits of it. */
#include "gpu/kernels/products/sorted_rows.h"
#include "gpu/kernels/tiles/tiles.h"

#define STEP (4 * PACKED_CHUNK)
#define PITCH (2 * STEP + 16)
#define STAGE_BYTES (TILED_SIDE * PITCH)
#define PIECES (TILED_SIDE * STEP / 8 / TILED_THREADS)
#define TOKEN_TILES (TILED_SIDE / TILE)
#define WEIGHT_TILES (PICKED_COLUMNS * SIMD_LANES / TILED_THREADS / TILE)
#define ACTIVATION_BYTES (ACTIVATION_DTYPE == FLOAT32 ? 4 : 2)
#define ACTIVATION_TERMS (ACTIVATION_DTYPE == TILE_DTYPE ? 1 : ACTIVATION_DTYPE == FLOAT32 ? 3 : 2)
/* Each term has a stage. A single term has two, and takes them in turn. */
#define STAGES (ACTIVATION_TERMS == 3 ? 3 : 2)
#define RESIDENT_GROUPS (ACTIVATION_TERMS == 3 ? 2 : 3)

#ifdef BITS
#include "gpu/kernels/common/packed.h"
typedef PackedProduct Operands;
typedef RawCodes<PACKED_CHUNK> RawChunk;
#define PRODUCT args.product
#define WEIGHT_TERMS (ACTIVATION_TERMS == 3 ? 3 : 2)
#else
typedef Product Operands;
struct RawChunk {
    RawRun<8> halves[2];
};
#define PRODUCT args
#define WEIGHT_TERMS 1
#endif

/* Of the lane's two rows in each tile of weights. */
struct RawWeights {
    RawChunk chunks[2 * WEIGHT_TILES];
};

struct RawActivations {
    RawRun<8> pieces[PIECES];
};

struct Sums {
    Fragment at[WEIGHT_TILES][TOKEN_TILES];
};

/* Where each of the tile's rows starts in `a` and in `out`. */
struct Starts {
    long a, out;
};

FUNCTION long own_column(Tile tile, uint member, int row) {
    return tile.column + member / SIMD_LANES * WEIGHT_TILES * TILE + tile_row(member % SIMD_LANES) +
           8 * row;
}

FUNCTION long own_depth(uint member, long k) {
    return k + tile_column(member % SIMD_LANES) / 2 * PACKED_CHUNK;
}

FUNCTION RawRun<8> fetch_halves(const device uchar *bytes, constant Matrix &matrix, long at) {
    RawRun<8> raw;
    read_words<4>(bytes + matrix.operand.offset + 2 * at, raw.words);
    return raw;
}

FUNCTION RawWeights fetch_weights(constant Operands &args, CodeBuffers b, Tile tile, uint member,
                                  long k) {
    RawWeights raw = {};
    k = own_depth(member, k);
    if (k < tile.k_end) {
        UNROLL
        for (int i = 0; i < 2 * WEIGHT_TILES; i++) {
            long row = weight_row(PRODUCT, tile, own_column(tile, member, i));
#ifdef BITS
            raw.chunks[i] = fetch_codes<PACKED_CHUNK>(args.packed, b, open_row(args.packed, b, row),
                                                      (uint)k, PACKED_CHUNK);
#else
            raw.chunks[i].halves[0] =
                fetch_halves(b.codes, args.b, row * args.b.strides[ROW_AXIS] + k);
            raw.chunks[i].halves[1] =
                fetch_halves(b.codes, args.b, row * args.b.strides[ROW_AXIS] + k + 8);
#endif
        }
    }
    return raw;
}

FUNCTION int piece_row(uint member, int piece) {
    return (piece * TILED_THREADS + member) / (STEP / 8);
}

FUNCTION RawActivations fetch_activations(constant Product &product, const device uchar *a_bytes,
                                          const threadgroup Starts *starts, Tile tile, uint member,
                                          long k) {
    RawActivations raw = {};
    k += member % (STEP / 8) * 8;
    UNROLL
    for (int i = 0; i < PIECES; i++) {
        if (tile.row + piece_row(member, i) < tile.row_end && k < tile.k_end) {
            long at = starts[piece_row(member, i)].a + k;
            read_words<2 * ACTIVATION_BYTES>(
                a_bytes + product.a.operand.offset + ACTIVATION_BYTES * at, raw.pieces[i].words);
        }
    }
    return raw;
}

/* Rounds two values to bfloat16, and leaves in them what that lost. */
FUNCTION uint take_term(thread float *pair) {
    uint term = encode_pair(pair[0], pair[1], BFLOAT16);
    pair[0] -= float_from_bits(term << 16);
    pair[1] -= float_from_bits(term & 0xffff0000u);
    return term;
}

/* Pair p of a lane's chunk meets the lane's columns on side p % 2 of tile p / 2. */
FUNCTION void stage_activations(threadgroup uchar *stage, RawActivations raw, uint member) {
    int chunk = member % (STEP / 8) / 2, first_pair = member % 2 * 4;
    UNROLL
    for (int i = 0; i < PIECES; i++) {
        threadgroup uint *row = (threadgroup uint *)(stage + piece_row(member, i) * PITCH);
        Run<8> values = decode_run<8>(raw.pieces[i], ACTIVATION_DTYPE);
        UNROLL
        for (int j = 0; j < 4 * ACTIVATION_TERMS; j++) {
            int pair = j % 4, term = j / 4;
            row[term * STAGE_BYTES / 4 + (first_pair + pair) * 4 + chunk] =
                ACTIVATION_TERMS == 1 ? raw.pieces[i].words[pair] : take_term(values.at + 2 * pair);
        }
    }
}

struct Terms {
    Factor at[WEIGHT_TERMS];
};

/* One tile of weights, for that tile of the step's depth. */
FUNCTION Terms decode_tile(constant Operands &args, const thread RawChunk *rows, int depth,
                           const threadgroup float *table) {
    RawRun<2> pairs[WEIGHT_TERMS][4] = {};
    UNROLL
    for (int i = 0; i < 4; i++) {
        int row = i % 2, pair = 2 * depth + i / 2;
#ifdef BITS
        Block block = decode_block<PACKED_CHUNK>(args.packed, rows[row]);
        float weights[2];
        UNROLL
        for (int j = 0; j < 2; j++) {
            float steps =
                decode_step(args.packed, rows[row].words, 2 * pair + j, block.zero, table);
            weights[j] = multiply_add(block.scale, steps, block.min_value);
        }
        UNROLL
        for (int term = 0; term < WEIGHT_TERMS; term++) {
            pairs[term][i].words[0] = take_term(weights);
        }
#else
        pairs[0][i].words[0] = rows[row].halves[pair / 4].words[pair % 4];
#endif
    }
    Terms terms;
    UNROLL
    for (int term = 0; term < WEIGHT_TERMS; term++) {
        terms.at[term] = pairs_as_left(pairs[term]);
    }
    return terms;
}

/* Leaves out the products that are too small to show. The tensor cores truncate their sums, so the
 * rest start from 0, the smallest first, and are then added with rounding. */
FUNCTION void multiply_split(thread Fragment &sums, Terms weights,
                             const thread Factor *activations) {
    Fragment products = {};
    UNROLL
    for (int order = ACTIVATION_TERMS - 1; order > 0; order--) {
        UNROLL
        for (int term = 0; term <= order && term < WEIGHT_TERMS; term++) {
            multiply_tiles(products, weights.at[term], activations[order - term]);
        }
    }
    /* The lesser terms of an infinity are NaN. This leaves the result to the first terms. */
    UNROLL
    for (int j = 0; j < 8; j++) {
        products.at[j / 4][j % 4] = maximum(products.at[j / 4][j % 4], -3e38f);
    }
    multiply_tiles(products, weights.at[0], activations[0]);
    UNROLL
    for (int j = 0; j < 8; j++) {
        sums.at[j / 4][j % 4] += products.at[j / 4][j % 4];
    }
}

FUNCTION void multiply_tokens(thread Sums &sums, int token, const thread Terms *weights,
                              const threadgroup uchar *tile, int lane) {
    Factor activations[ACTIVATION_TERMS];
    UNROLL
    for (int term = 0; term < ACTIVATION_TERMS; term++) {
        activations[term] = load_right<true>(tile + term * STAGE_BYTES, PITCH, lane);
    }
    UNROLL
    for (int j = 0; j < WEIGHT_TILES * (ACTIVATION_TERMS == 1 ? WEIGHT_TERMS : 1); j++) {
        int i = j % WEIGHT_TILES;
        if (ACTIVATION_TERMS == 1) {
            multiply_tiles(sums.at[i][token], weights[i].at[j / WEIGHT_TILES], activations[0]);
        } else {
            multiply_split(sums.at[i][token], weights[i], activations);
        }
    }
}

FUNCTION void multiply_step(constant Operands &args, thread const RawWeights &raw,
                            const threadgroup uchar *stage, int rows, int lane,
                            const threadgroup float *table, thread Sums &sums) {
    UNROLL
    for (int depth = 0; depth < STEP / TILE; depth++) {
        Terms weights[WEIGHT_TILES];
        UNROLL
        for (int i = 0; i < WEIGHT_TILES; i++) {
            weights[i] = decode_tile(args, raw.chunks + 2 * i, depth, table);
        }
        UNROLL
        for (int token = 0; token < TOKEN_TILES; token++) {
            if (token * TILE < rows) {
                multiply_tokens(sums, token, weights, stage + (token * PITCH + 2 * depth) * TILE,
                                lane);
            }
        }
    }
}

FUNCTION void store_sums(constant Product &product, Destination out,
                         const threadgroup Starts *starts, Tile tile, uint member,
                         thread const Sums &sums) {
    UNROLL
    for (int j = 0; j < 8 * WEIGHT_TILES * TOKEN_TILES; j++) {
        int i = j % 4, side = j / 4 % 2, weights = j / 8 % WEIGHT_TILES,
            tokens = j / 8 / WEIGHT_TILES;
        int row = tokens * TILE + tile_column(member % SIMD_LANES) + side * 8 + i % 2;
        long column = own_column(tile, member, 2 * weights + i / 2);
        if (tile.row + row < tile.row_end && column < product.n) {
            store_float(out, starts[row].out + column * product.out.strides[COLUMN_AXIS],
                        sums.at[weights][tokens].at[side][i]);
        }
    }
}

KERNEL(portable_matmul_picks_mma, TILED_THREADS, Operands, PRODUCT_BUFFERS, B_EXTRAS,
       READS(sorted_bytes, 9)) {
    BEGIN_KERNEL;
    SHARED uint4 stages[STAGES * STAGE_BYTES / 16];
    SHARED Starts starts[TILED_SIDE];
    constant Product &product = PRODUCT;
    if (group >= product.groups) {
        return;
    }
    Tile tile = find_tile(product, group, PICKED_COLUMNS, (const device IndexEntry *)sorted_bytes);
    int rows = (int)(tile.row_end - tile.row);
    if (rows == 0) {
        return;
    }
    CodeBuffers b = {b_bytes, b_scale, b_zero_point, b_min_value, b_table};
    RawWeights next_weights = fetch_weights(args, b, tile, member, 0);
#ifdef BITS
    SHARED float table[TABLE_ENTRIES];
    share_table(args.packed, b, table, member, TILED_THREADS);
#else
    SHARED float table[1];
#endif
    if ((int)member < rows) {
        long row = tile.row + member;
        Tile own = find_row(product, tile, row);
        starts[member].a = offset_in(product.a, own, 0, 0);
        starts[member].out = offset_in(product.out, own, 0, 0);
    }
    group_barrier();

    RawActivations activations = fetch_activations(product, a_bytes, starts, tile, member, 0);
    Sums sums = {};
    NO_UNROLL
    for (long k = 0; k < tile.k_end; k += STEP) {
        threadgroup uchar *stage = (threadgroup uchar *)stages;
        if (ACTIVATION_TERMS == 1) {
            stage += k / STEP % 2 * STAGE_BYTES;
        } else {
            group_barrier();
        }
        RawWeights weights = next_weights;
        stage_activations(stage, activations, member);
        next_weights = fetch_weights(args, b, tile, member, k + STEP);
        activations = fetch_activations(product, a_bytes, starts, tile, member, k + STEP);
        group_barrier();
        multiply_step(args, weights, stage, rows, member % SIMD_LANES, table, sums);
    }
    store_sums(product, open_destination(out_bytes, product.out.operand), starts, tile, member,
               sums);
}
