/* The argument structs, which the planner compiles as C and the kernels as Metal or CUDA. */
#pragma once

#include "core/base/dtype_table.h"
#include "core/base/reduction_table.h"

#define SIMD_LANES 32
#define GROUP_THREADS 256
#define MAX_AXES 16

/* mpsx_dtype, and 0 for an operand that is absent. */
#define X(ID, ...) ID,
enum { ABSENT, MPSX_DTYPE_TABLE(X) };
#undef X

/* n / value is (multiply_high(n, multiplier) + n) >> shift, for n below 2^31. */
typedef struct {
    int64_t value;
    uint32_t multiplier, shift;
} Divisor;

/* Where an array's first element lies in its buffer. Buffers are bound from their start, so that
 * negative strides stay inside them. */
typedef struct {
    int64_t offset; /* bytes */
    int32_t dtype;
    uint16_t phase;  /* its address modulo 16 */
    uint16_t nibble; /* 1 if it is the high half of its byte */
} Operand;

/* Numbers the positions of some axes, the fastest first, and finds each in up to three arrays. */
#define WALK_ARRAYS 3
typedef struct {
    Divisor length;
    int64_t strides[WALK_ARRAYS];
} WalkAxis;

typedef struct {
    int64_t rank;
    WalkAxis axes[MAX_AXES];
} Walk;

/* Shares out rows of items. Each row is cut into segments, and 2^lane_shift neighbouring threads
 * take turns at a segment's items, so that a thread finds its row once for several items. */
typedef struct {
    int64_t rows, items;
    Divisor segments;
    uint32_t lane_shift, items_per_thread;
} Sweep;

/* A sweep over the last axis of some arrays, and a walk over the others. */
typedef struct {
    Sweep sweep;
    int64_t columns, strides[WALK_ARRAYS];
    Walk walk;
} Rows;

/* ---- Copies ---------------------------------------------------------------------------------- */

/* An item is `unit` bytes, which the strides count. With a unit of FLOATS it is a run of floats.
 * With REALIGNED it is 16 bytes of a row that may lie anyhow, and strides count bytes. */
enum { FLOATS = 0, REALIGNED = -1 };
/* A realigned row has enough items for this many lanes, which move the bytes at its ends. */
#define REALIGNED_LANES 16
#define FLOAT_RUN 4
#define FLOAT_RUNS_PER_THREAD 4
#define UNITS_PER_THREAD(unit) ((unit) > 4 ? 64 / (unit) : 16)
typedef struct {
    Operand source, out;
    int64_t unit;
    Rows rows;
} CopyArguments;

/* The walk is over the axes that the tiles do not cover. Strides are for out, then source. */
#define TRANSPOSE_TILE 64
typedef struct {
    Operand source, out;
    int64_t groups, rows, columns, row_strides[2], column_strides[2];
    Divisor row_tiles, column_tiles;
    Walk walk;
} TransposeArguments;

typedef struct {
    Divisor length; /* of out */
    Divisor period; /* of a mirrored edge */
    int64_t before, source_length, source_stride, out_stride;
} PadAxis;

enum { PAD_CLAMP = 1, PAD_MIRROR, PAD_MIRROR_WITH_EDGE, PAD_CONSTANT };

/* The sweep is over the source's axis 0, in units as for a copy, or in REALIGNED items. Its threads
 * also share out the edges of their row. */
typedef struct {
    Operand source, fill, out;
    int32_t unit, realigned, mode, rank, fill_varies; /* along axis 0 */
    Sweep sweep;
    PadAxis axes[MAX_AXES];
} PadArguments;

/* ---- Indices --------------------------------------------------------------------------------- */

/* Indices are valid from `lowest` to length - 1. */
typedef struct {
    int64_t lowest, length, command;
} IndexRange;

typedef struct {
    Operand operand;
    int64_t count, stride;
    IndexRange range;
} Indices;

/* Sorted, these put the repeats of an index side by side and in order. */
typedef struct {
    int64_t index; /* from 0, or -1 if it is out of range */
    int64_t position;
} IndexEntry;

#define MERGED_RUNS 8
typedef struct {
    int64_t count, run_shift;
} MergeArguments;

/* The walk's third array is the position on the indexed axis, whose stride is `axis_stride` in the
 * array that the indices point into. */
typedef struct {
    Indices indices;
    int64_t axis_stride;
    int32_t flagged;    /* a scatter has a flag for each index that repeats later */
    int32_t accumulate; /* for a gather's gradient */
    CopyArguments copy;
} IndexArguments;

/* A copy, a gather or a pad whose rows are too short to sweep, so that each unit is found by
 * itself. The axes are the fastest first. With indices, `index_strides` finds each unit's; with a
 * `mode`, the axes may be padded. */
#define ELEMENTS_PER_THREAD 4
typedef struct {
    Operand out, source, extra; /* the indices or the fill */
    IndexRange range;
    int64_t count, axis_stride, index_strides[MAX_AXES];
    int32_t unit, mode, rank;
    PadAxis axes[MAX_AXES];
} ElementArguments;

/* Of an (outer, indices, inner) array of bytes. */
typedef struct {
    Indices indices;
    Operand out;
    int64_t outer, inner;
} ClearArguments;

/* ---- Quantized arrays ------------------------------------------------------------------------ */

enum { COLUMN_AXIS, ROW_AXIS, INNER_BATCH_AXIS, OUTER_BATCH_AXIS, MATRIX_AXES };

typedef struct {
    Operand operand;
    int64_t strides[MATRIX_AXES];
} Matrix;

/* One element for each block of a matrix. A block of 0 is the whole axis, and has a stride of 0. */
typedef struct {
    Operand operand;
    int64_t strides[MATRIX_AXES];
    Divisor blocks[MATRIX_AXES];
} Blocked;

/* A matrix with any mpsx_codebook, or with none. Blocks count floats, so the codes of a vector
 * table have blocks too. */
#define CODEBOOK_RUN 8
typedef struct {
    Blocked values, scale, zero_point, min_value, table;
    int64_t entry_stride, component_stride;
    int32_t vector_axis, code_offset;
} Codebook;

typedef struct {
    Operand operand;
    int32_t row_stride, block_stride;
} PackedExtra;

/* The usual layout of weights, which has its own kernels: rows of adjacent codes that start on a
 * byte, one size of block, and offsets into the extras that fit 32 bits. */
typedef struct {
    Operand codes;
    PackedExtra scale, zero_point, min_value, table;
    int64_t row_bytes;
    Divisor row_block, column_block;
    int32_t entry_stride;
    int32_t alignment; /* of every row, up to 16 bytes */
    uint32_t flip;     /* the bits of a word that make signed codes unsigned */
    float zero;        /* the unsigned code that then stands for 0, before any zero point */
} Packed;

/* With indices, they pick the rows. */
typedef struct {
    Matrix out;
    int64_t columns;
    Indices indices;
    Sweep sweep;
    Divisor rows, inner_batches;
    Codebook codebook;
} DequantizeArguments;
#define BAND_ROWS 8

typedef struct {
    Operand out, codes, table;
    int64_t unit;
    Rows rows;
} VectorArguments;

/* An item is 16 bytes of `out`, whose columns are adjacent. */
#define PACKED_RUNS_PER_THREAD 4
typedef struct {
    Operand out;
    int64_t out_stride, columns;
    Indices indices;
    Sweep sweep;
    Packed packed;
} UnpackArguments;

/* ---- Matrix products ------------------------------------------------------------------------- */

/* The columns of both `a` and `b` run along k. A group computes one tile for one slice of k; where
 * there are several slices, `out` is their partial sums, `slice_stride` apart. */
typedef struct {
    int64_t m, n, k, groups, slice_length, slice_stride;
    Divisor row_tiles, column_tiles, slices, inner_batches;
    float alpha, beta;
    int64_t team_shift; /* in the dot kernels, 2^team_shift SIMD groups share some columns */
    Matrix a, b, c, out;
    /* Where each batch, of one row, picks its matrix: the indices, and how many rows of `b` lie
     * between two matrices. */
    Indices picks;
    int64_t rows_per_matrix;
} Product;

typedef struct {
    Product product;
    Packed packed;
} PackedProduct;

/* A codebook's columns run the way that is best read, which may be across k. */
typedef struct {
    Product product;
    Codebook codebooks[2]; /* of a and b */
    int32_t along_k[2];
} QuantizedProduct;

#define TILED_THREADS 128
#define TILED_SIDE 64
#define TILED_DEPTH 16

/* Of a tile in matmul_picks_mma.h. */
#define PICKED_COLUMNS 128

#define DOT_THREADS 128
#define DOT_COLUMNS 4
#define DOT_ROWS 4
#define DENSE_CHUNK 8
#define PACKED_CHUNK 16

#define AXPY_ROWS 4
/* Where each column has its own extras: a lane's columns, and the most of k in a band. */
#define BANDED_RUN 8
#define BANDED_DEPTH 16

/* ---- Layers ---------------------------------------------------------------------------------- */

/* mpsx_elementwise and mpsx_reduction. */
#define X(ID, ...) FUNCTION_##ID,
enum { MPSX_ELEMENTWISE_TABLE(X) };
#undef X
#define X(ID, ...) REDUCE_##ID,
enum { MPSX_REDUCTION_TABLE(X) };
#undef X

/* The kernels for halves move aligned runs of 16 bytes. */
#define HALF_RUN 8
#define HALF_ROW_RUNS 4

/* A team of 2^team_shift threads works on one slice of one row. Neighbouring teams have
 * neighbouring slices; but lone threads have neighbouring rows, of which `across` is the count. */
typedef struct {
    int64_t rows, length, slice_length, team_shift;
    Divisor slices, across;
} Teams;

/* A thread has this many runs in flight. */
#ifndef ROW_RUNS
#define ROW_RUNS 4
#endif

/* The walk is for out and source. */
typedef struct {
    Operand out, source, weight, bias;
    int64_t out_stride, source_stride, weight_stride, bias_stride;
    Teams teams;
    float epsilon;
    uint16_t takes_logarithm, seeks_least; /* of a softmax; of argmax */
    Walk walk;
} RowArguments;

/* Of a slice that is being normalized: its greatest value or its mean, and the sum of its
 * exponentials or squares about that. `correction` is what rounding took from the mean, which can
 * exceed the whole spread of a row. */
typedef struct {
    float center, correction, total;
} Moments;

/* The greatest value in a slice, as a key that sorts like it, and its column. */
typedef struct {
    int64_t column;
    uint64_t key;
} Greatest;

/* The walk is for out, source and positions. An item is a pair, or a column after the pairs. */
typedef struct {
    Operand out, source, positions, frequencies;
    int64_t pairs, interleaved;
    Rows rows;
} RopeArguments;

/* A row is cut into parts, each of which a SIMD group reads at once. The settings are the seeds,
 * positions, temperature, top_k, top_p and min_p. */
#define SAMPLE_SETTINGS 6
#define SAMPLE_PART (SIMD_LANES * ROW_RUNS * FLOAT_RUN)
typedef struct {
    Operand out, logits, settings[SAMPLE_SETTINGS];
    int64_t rows, length, out_stride, row_stride, column_stride, setting_strides[SAMPLE_SETTINGS];
    Divisor parts;
} SampleArguments;

/* A column, and what it is ranked by. */
typedef struct {
    float score;
    uint32_t column;
} Leader;

/* A part's greatest logit; and the winner of a race among all of its logits, with their total
 * weight, where the greatest weighs 1. */
typedef struct {
    Leader greatest, winner;
    float weight;
} SamplePart;

#define ATTENTION_THREADS 128
#define ATTENTION_BLOCK (SIMD_LANES * FLOAT_RUN)
#define ATTENTION_SLICES 32
#define FEW_QUERIES 4
/* MPSX_BLOCK_UNIT: so many keys from a multiple of it lie in one block. */
#define BLOCK_UNIT 16

/* The matrix units work on squares of this side. Each SIMD group takes so many queries. */
#define TILE 16
#define MANY_QUERIES (ATTENTION_THREADS / SIMD_LANES * TILE)

/* A key set is the keys and values of one batch and key head. Its queries are numbered head first,
 * then token. Strides are in the order of the command's axes. Where keys are cut into slices, they
 * leave their results in the workspace. */
typedef struct {
    Operand q, k, v, positions, mask, tables, out;
    int64_t q_strides[4], k_strides[4], v_strides[4], mask_strides[4], out_strides[4];
    int64_t position_strides[2], table_strides[2];
    IndexRange range, block_range;
    Divisor block_size;
    int64_t groups, key_sets, queries, window;
    Divisor section; /* how many key sets are worked on side by side */
    Divisor slices, query_tiles, key_heads, heads_per_key_head, value_blocks;
    int32_t key_size, value_size, record_length, causal;
    /* Whether these have the kernel's own dtype, in rows of whole and aligned 16-byte pieces. */
    int32_t q_is_wide, caches_are_wide, out_is_wide;
    float scale, softcap;
} AttentionArguments;
