/* What flash attention does between its two products: the running softmax of a strip of 16 queries,
 * which a SIMD group holds as tiles. The includer defines these, as constants where it can:
 *
 *   HEAD              the head size that the tiles cover
 *   KEYS              how many keys a step takes
 *   MASK_DTYPE        the mask's, or ABSENT
 *   MAY_BE_SLICED
 *   HAS_SOFTCAP
 *   HAS_PLAIN_SCORES  scores grow with the products, so that the scale can wait until the exponent
 */

/* Results that are not finite are made again. */
#define MAY_LOSE_INFINITIES
#include "gpu/kernels/attention/queries.h"
#include "gpu/kernels/tiles/tiles.h"

#define ROW_BYTES (HEAD * ELEMENT_BYTES)
#define HEAD_TILES (HEAD / TILE)
#define KEY_TILES (KEYS / TILE)
#define KEY_WORDS ((KEYS + SIMD_LANES - 1) / SIMD_LANES)
#define LOG2_E 1.44269504f

/* A lane's own copy of what is the same throughout a tile of queries. */
struct Job {
    device uchar *out_bytes;
    const device uchar *q_bytes;
    const device uchar *k_bytes;
    const device uchar *v_bytes;
    const device uchar *position_bytes;
    const device uchar *mask_bytes;
    const device uchar *table_bytes;
    device uchar *fault_bytes;
    int lane;

    QueryTile tile;
    int slice;
    int begin, end;               /* the keys of this slice that any query sees */
    int common_begin, common_end; /* those that every query sees, but for the mask */
};

#define OPEN_JOB                                                                                   \
    {out_bytes,   q_bytes,        k_bytes,                                                         \
     v_bytes,     position_bytes, mask_bytes,                                                      \
     table_bytes, fault_bytes,    (int)(member % SIMD_LANES)}

/* Without positions the sights only move forward, so the first and the last query tell all. */
FUNCTION void find_keys(constant AttentionArguments &args, thread Job &job, int queries) {
    int least = implied_position(args, token_of(args, job.tile, 0)) + 1;
    int most = implied_position(args, token_of(args, job.tile, queries - 1)) + 1;
    if (args.positions.dtype != ABSENT) {
        least = (int)args.range.length;
        most = 0;
        NO_UNROLL
        for (int i = 0; i < queries && i < job.tile.count; i += SIMD_LANES) {
            Sight sight =
                sight_of(args, job.position_bytes, job.fault_bytes, job.tile, i + job.lane);
            least = smaller(least, sight.end);
            most = larger(most, sight.end);
        }
        UNROLL
        for (int mask = 1; mask < SIMD_LANES; mask *= 2) {
            least = smaller(least, (int)swap_lanes(least, mask));
            most = larger(most, (int)swap_lanes(most, mask));
        }
        least = uniform(least);
        most = uniform(most);
    }
    Sight own = {walk_start(args, larger(least - (int)args.window, 0)), most};
    if (MAY_BE_SLICED) {
        own = slice_of(args, own, job.slice, KEYS);
    }
    job.begin = own.begin;
    job.end = own.end;
    job.common_begin = most - (int)args.window;
    job.common_end = least;
}

/* One of a lane's two queries. Its weights are exp(score - greatest), but where the scores are
 * plain, `greatest` is kept in units of log 2. */
struct Row {
    int begin, count; /* its sight */
    float greatest;
    float weight; /* of the lane's own columns */
    long mask_start;
};

struct Strip {
    int first; /* in the tile of queries */
    Row rows[2];
    Fragment sums[HEAD_TILES];
    uint padding[KEY_WORDS]; /* the lane's part of a padding mask, for the next step */
};

/* The products of a strip's queries and a step's keys, which become their weights. */
struct Scores {
    Fragment tiles[KEY_TILES];
};

FUNCTION int query_of(thread const Strip &strip, int row, int lane) {
    return strip.first + tile_row(lane) + 8 * row;
}

/* A padding mask is bool, and the same for every query of a batch. */
FUNCTION bool has_padding_mask(constant AttentionArguments &args) {
    return MASK_DTYPE == BOOL && args.mask_strides[1] == 0 && args.mask_strides[2] == 0;
}

FUNCTION void fetch_padding(constant AttentionArguments &args, thread const Job &job, int first,
                            thread Strip &strip) {
    const device uchar *mask = job.mask_bytes + args.mask.offset + strip.rows[0].mask_start;
    UNROLL
    for (int i = 0; i < KEY_WORDS; i++) {
        strip.padding[i] =
            mask[smaller(first + i * SIMD_LANES + job.lane, (int)args.range.length - 1)];
    }
}

FUNCTION void open_strip(constant AttentionArguments &args, thread const Job &job, int first,
                         thread Strip &strip) {
    Fragment zeros = {};
    strip.first = first;
    UNROLL
    for (int row = 0; row < 2; row++) {
        int query = query_of(strip, row, job.lane);
        Sight sight = sight_of(args, job.position_bytes, job.fault_bytes, job.tile, query);
        Row state = {sight.begin, sight.end - sight.begin, negative_infinity(), 0.0f,
                     query_start(args, args.mask_strides, job.tile, query)};
        strip.rows[row] = state;
    }
    UNROLL
    for (int i = 0; i < HEAD_TILES; i++) {
        strip.sums[i] = zeros;
    }
    if (has_padding_mask(args)) {
        fetch_padding(args, job, job.begin, strip);
    }
}

/* A lane has 4 columns of each tile. */
#define OWN_KEYS (4 * KEY_TILES)

FUNCTION int key_offset(int own) {
    return own / 2 * 8 + own % 2;
}

FUNCTION thread float &score_at(thread Scores &scores, int row, int own) {
    return scores.tiles[own / 4].at[own / 2 % 2][2 * row + own % 2];
}

FUNCTION void scale_scores(constant AttentionArguments &args, thread Scores &scores) {
    UNROLL
    for (int i = 0; i < 2 * OWN_KEYS; i++) {
        score_at(scores, i % 2, i / 2) *= args.scale;
    }
    if (HAS_SOFTCAP) {
        float inverse = 1.0f / args.softcap;
        UNROLL
        for (int i = 0; i < 2 * OWN_KEYS; i++) {
            thread float &score = score_at(scores, i % 2, i / 2);
            score = args.softcap * hyperbolic_tangent(score * inverse);
        }
    }
}

FUNCTION void hide_padding(constant AttentionArguments &args, thread const Job &job, int first,
                           thread Strip &strip, thread Scores &scores) {
    uint hidden[KEY_WORDS], any = 0;
    UNROLL
    for (int i = 0; i < KEY_WORDS; i++) {
        hidden[i] = union_of_lanes((uint)(strip.padding[i] == 0) << job.lane);
        any |= hidden[i];
    }
    fetch_padding(args, job, first + KEYS, strip);
    if (any == 0) {
        return;
    }
    UNROLL
    for (int own = 0; own < OWN_KEYS; own++) {
        uint word = hidden[key_offset(own) / SIMD_LANES] >> tile_column(job.lane);
        if ((word >> key_offset(own) % SIMD_LANES & 1) != 0) {
            score_at(scores, 0, own) = score_at(scores, 1, own) = negative_infinity();
        }
    }
}

template <bool IS_BOOL>
FUNCTION void apply_mask(constant AttentionArguments &args, thread const Job &job,
                         thread const Strip &strip, int first, thread Scores &scores) {
    int own_first = first + tile_column(job.lane), left = job.end - own_first;
    int item_size = IS_BOOL ? 1 : MASK_DTYPE == FLOAT32 ? 4 : 2;
    UNROLL
    for (int row = 0; row < 2; row++) {
        long start = (strip.rows[row].mask_start + own_first) * item_size;
        Source mask = open_source(job.mask_bytes + start, args.mask);
        mask.dtype = MASK_DTYPE;
        uint bits[OWN_KEYS] = {};
        UNROLL
        for (int own = 0; own < OWN_KEYS; own++) {
            int at = key_offset(own);
            if (at < left) {
                bits[own] = IS_BOOL ? (uint)mask.bytes[at] : fetch_float(mask, at);
            }
        }
        UNROLL
        for (int own = 0; own < OWN_KEYS; own++) {
            thread float &score = score_at(scores, row, own);
            if (IS_BOOL) {
                score = bits[own] != 0 ? score : negative_infinity();
            } else {
                float bias = decode_float(bits[own], MASK_DTYPE);
                score = bias == negative_infinity() ? bias : score + bias;
            }
        }
    }
}

FUNCTION void hide_unseen(thread const Job &job, thread const Strip &strip, int first,
                          thread Scores &scores) {
    UNROLL
    for (int row = 0; row < 2; row++) {
        int own_first = first + tile_column(job.lane) - strip.rows[row].begin;
        UNROLL
        for (int own = 0; own < OWN_KEYS; own++) {
            if ((uint)(own_first + key_offset(own)) >= (uint)strip.rows[row].count) {
                score_at(scores, row, own) = negative_infinity();
            }
        }
    }
}

/* How much the sums so far must shrink, for each of the lane's rows. */
struct Shrinking {
    float factors[2];
};

/* An exponent is product * unit - greatest, which is one instruction. Where the scores are not
 * plain they may be huge, and would not cancel after that: then `greatest` is taken off first. */
FUNCTION Shrinking exponentiate(bool is_plain, float unit, thread Strip &strip,
                                thread Scores &scores) {
    Shrinking shrinking;
    float shifts[2];
    UNROLL
    for (int row = 0; row < 2; row++) {
        float greatest = negative_infinity(), before = strip.rows[row].greatest;
        UNROLL
        for (int own = 0; own < OWN_KEYS; own++) {
            greatest = maximum(greatest, score_at(scores, row, own));
        }
        greatest = maximum(before, row_maximum(greatest) * (is_plain ? unit : 1.0f));
        strip.rows[row].greatest = greatest;
        shifts[row] = greatest == negative_infinity() ? 0.0f : greatest;
        shrinking.factors[row] = power_of_two((before - shifts[row]) * (is_plain ? 1.0f : unit));
    }
    if (!is_plain) {
        UNROLL
        for (int i = 0; i < 2 * OWN_KEYS; i++) {
            score_at(scores, i % 2, i / 2) -= shifts[i % 2];
        }
        shifts[0] = shifts[1] = 0.0f;
    }
    UNROLL
    for (int row = 0; row < 2; row++) {
        float weight = strip.rows[row].weight * shrinking.factors[row];
        UNROLL
        for (int own = 0; own < OWN_KEYS; own++) {
            thread float &score = score_at(scores, row, own);
            score = power_of_two(multiply_add(score, unit, -shifts[row]));
            weight += score;
        }
        strip.rows[row].weight = weight;
    }
    return shrinking;
}

/* Turns the products with the keys from `first` on into weights. */
FUNCTION Shrinking weigh_keys(constant AttentionArguments &args, thread const Job &job, int first,
                              thread Strip &strip, thread Scores &scores) {
    bool is_plain = HAS_PLAIN_SCORES;
    if (!is_plain) {
        scale_scores(args, scores);
    }
    if (has_padding_mask(args)) {
        hide_padding(args, job, first, strip, scores);
    } else if (MASK_DTYPE == BOOL) {
        apply_mask<true>(args, job, strip, first, scores);
    } else if (MASK_DTYPE != ABSENT) {
        apply_mask<false>(args, job, strip, first, scores);
    }
    if (first < job.common_begin || first + KEYS > job.common_end) {
        hide_unseen(job, strip, first, scores);
    }
    return exponentiate(is_plain, is_plain ? args.scale * LOG2_E : LOG2_E, strip, scores);
}

FUNCTION void shrink_sums(thread Strip &strip, Shrinking shrinking) {
    UNROLL
    for (int j = 0; j < 8 * HEAD_TILES; j++) {
        strip.sums[j / 8].at[j / 4 % 2][j % 4] *= shrinking.factors[j / 2 % 2];
    }
}
