/* Flash attention on the matrix units, for a tile of queries over one slice of their keys.
 *
 * Each SIMD group keeps its own strip of queries in registers. A step stages KEYS keys, and
 * then their values; each stage is filled again as soon as it has been multiplied. */

/* Metal has 32 KiB of threadgroup memory, and CUDA 48. */
#define STAGE_BYTES (HAS_TENSOR_CORES ? 16384 : 8192)
#define FITTING_KEYS (STAGE_BYTES / ROW_BYTES)
#define KEYS (FITTING_KEYS > 64 ? 64 : FITTING_KEYS < TILE ? TILE : FITTING_KEYS)
#define MAY_BE_SLICED 1

/* A USUAL kernel is for wide operands and plain scores. */
#define ARE_WIDE USUAL
#define HAS_PLAIN_SCORES USUAL
#define HAS_SOFTCAP (!USUAL && args.softcap != 0.0f)
#define MASK_DTYPE (!USUAL ? args.mask.dtype : args.mask.dtype == BOOL ? (int)BOOL : (int)ABSENT)
#include "gpu/kernels/attention/operands.h"
#include "gpu/kernels/attention/results.h"

#define SIMD_GROUPS (ATTENTION_THREADS / SIMD_LANES)
#define RESIDENT_GROUPS (ROW_BYTES <= 128 && TILE_DTYPE != FLOAT32 ? 4 : 2)

/* Split into terms, float32 queries would leave too few registers for products to overlap. So each
 * step fetches them again. */
#define KEEPS_QUERIES (!(HAS_TENSOR_CORES && TILE_DTYPE == FLOAT32 && ARE_WIDE && HEAD >= 64))

/* Where there is room, padding puts the rows that are read together in different banks. */
#define IS_PADDED (FITTING_KEYS >= TILE)
#define KEY_PITCH (ROW_BYTES + (IS_PADDED ? 8 * ELEMENT_BYTES : 0))
#define VALUE_PITCH (ROW_BYTES + (IS_PADDED ? 16 : 0))

KERNEL(portable_attention_mma, ATTENTION_THREADS, AttentionArguments, ATTENTION_BUFFERS) {
    BEGIN_KERNEL_EARLY;
    SHARED uint4 stages[KEYS * (KEY_PITCH + VALUE_PITCH) / 16];
    threadgroup uchar *keys = (threadgroup uchar *)stages;
    threadgroup uchar *values = keys + KEYS * KEY_PITCH;
    Job job = OPEN_JOB;
    int number = (int)group;
    job.slice = take_index(number, args.slices);
    job.tile = query_tile(args, number, MANY_QUERIES);
    /* Where only the first have work, turning the SIMD groups spreads it over the units. */
    int first_query = uniform((member / SIMD_LANES + (uint)group) % SIMD_GROUPS) * TILE;
    bool has_work = first_query < job.tile.count;
    follow_earlier_kernels();
    if (group >= args.groups || !job.tile.exists) {
        return;
    }
    RawQueries raw_queries = fetch_queries(args, job, first_query);
    find_keys(args, job, MANY_QUERIES);
    if (job.begin >= job.end && job.slice > 0) {
        store_empty_records(args, out_bytes, job.tile, MANY_QUERIES, job.slice, member);
        return;
    }
    Cache k = open_keys(args, k_bytes, table_bytes, job.tile);
    Cache v = open_values(args, v_bytes, table_bytes, job.tile);
    Blocks blocks = look_up_blocks(args, k, job.begin, job.end, member);
    stage_rows(args, keys, KEY_PITCH, k, blocks, job.begin, job.end, member);
    close_copies();
    stage_rows(args, values, VALUE_PITCH, v, blocks, job.begin, job.end, member);
    close_copies();

    check_blocks(args, k, job.begin, job.end, member, ATTENTION_THREADS, fault_bytes);

    Strip strip;
    open_strip(args, job, first_query, strip);
    Factors queries = decode_queries(raw_queries);
    for (int first = job.begin; first < job.end; first += KEYS) {
        bool is_last = first + KEYS >= job.end;
        Scores scores = {};
        blocks = look_up_blocks(args, k, first + KEYS, job.end, member);
        await_copies<1>();
        group_barrier();
        if (has_work) {
            if (!KEEPS_QUERIES) {
                queries = decode_queries(fetch_queries(args, job, first_query));
            }
            multiply_keys(keys, KEY_PITCH, queries, job.lane, scores);
        }
        if (!is_last) {
            group_barrier();
            stage_rows(args, keys, KEY_PITCH, k, blocks, first + KEYS, job.end, member);
        }
        close_copies();
        await_copies<1>();
        group_barrier();
        if (has_work) {
            shrink_sums(strip, weigh_keys(args, job, first, strip, scores));
            add_values(values, VALUE_PITCH, scores, job.lane, strip);
        }
        if (!is_last) {
            group_barrier();
            stage_rows(args, values, VALUE_PITCH, v, blocks, first + KEYS, job.end, member);
        }
        close_copies();
    }
    await_copies<0>();

    if (has_work) {
        redo_queries(args, job, first_query, store_strip(args, job, strip));
    }
}
