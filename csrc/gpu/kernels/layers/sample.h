/* Draws a column from each row, in a few passes over it and with no sorting.
 *
 * top_k becomes a least logit, which a search finds. For top_p the winner of the race is tested
 * instead: if the greater logits hold too much, they alone race again. */
#include "core/base/noise.h"
#include "gpu/kernels/common/teams.h"

#define PASS_COLUMNS (ROW_RUNS * FLOAT_RUN)
#define SEARCH_WAYS 16

struct Row {
    Team team;
    Source logits;
    long start, stride;
    threadgroup uint *scratch; /* GROUP_THREADS words */
};

/* Walks a thread's columns a pass at a time, with the next pass on its way from memory. */
struct Reader {
    long start;
    RawPass upcoming;
};

FUNCTION RawPass fetch_from(Row row, long start) {
    return fetch_pass(pass_at(row.team, start), row.logits, row.start, row.stride);
}

FUNCTION Reader open_reader(Row row) {
    Reader reader = {0, fetch_from(row, 0)};
    return reader;
}

/* Columns past the end are -inf. */
FUNCTION Run<PASS_COLUMNS> read_pass(Row row, thread Reader &reader) {
    Pass pass = pass_at(row.team, reader.start);
    RawPass raw = reader.upcoming;
    reader.start += pass_length(row.team);
    reader.upcoming = fetch_from(row, reader.start);
    PassValues values = decode_pass(raw, row.logits.dtype);
    Run<PASS_COLUMNS> run;
    UNROLL
    for (int i = 0; i < PASS_COLUMNS; i++) {
        bool exists = i % FLOAT_RUN < run_count(pass, i / FLOAT_RUN);
        run.at[i] = exists ? values.runs[i / FLOAT_RUN].at[i % FLOAT_RUN] : negative_infinity();
    }
    return run;
}

/* Of the pass that was read last. */
FUNCTION uint column_of(Row row, thread const Reader &reader, int i) {
    return (uint)reader.start - pass_length(row.team) +
           (i / FLOAT_RUN * GROUP_THREADS + row.team.rank) * FLOAT_RUN + i % FLOAT_RUN;
}

/* Sorts like a value that is not NaN, with both zeros alike. */
FUNCTION uint key_of(float value) {
    uint bits = float_to_bits(value), magnitude = bits & 0x7fffffffu;
    return bits == magnitude ? 0x80000000u + magnitude : 0x80000000u - magnitude;
}

FUNCTION float value_of(uint key) {
    return float_from_bits(key >= 0x80000000u ? key - 0x80000000u : 0u - key);
}

/* These three give every thread the result over all of them. */
enum { GREATEST_WORD, SUM_OF_WORDS, SUM_OF_FLOATS };

template <int HOW> FUNCTION uint join_words(uint a, uint b) {
    return HOW == GREATEST_WORD  ? larger(a, b)
           : HOW == SUM_OF_WORDS ? a + b
                                 : float_to_bits(float_from_bits(a) + float_from_bits(b));
}

template <int HOW> FUNCTION uint join_threads(Row row, uint word) {
    UNROLL
    for (int mask = 1; mask < SIMD_LANES; mask *= 2) {
        word = join_words<HOW>(word, swap_lanes(word, mask));
    }
    group_barrier();
    if (row.team.rank % SIMD_LANES == 0) {
        row.scratch[row.team.rank / SIMD_LANES] = word;
    }
    group_barrier();
    word = row.scratch[0];
    UNROLL
    for (int i = 1; i < SIMD_GROUPS; i++) {
        word = join_words<HOW>(word, row.scratch[i]);
    }
    return word;
}

/* A column, and what it is ranked by. */
struct Leader {
    float score;
    uint column;
};

/* The first of those with the greatest score. */
FUNCTION Leader join_leaders(Row row, Leader own) {
    uint key = join_threads<GREATEST_WORD>(row, key_of(own.score));
    Leader best = {value_of(key),
                   ~join_threads<GREATEST_WORD>(row, key_of(own.score) == key ? ~own.column : 0u)};
    return best;
}

/* Among the thread's own columns. NaN counts as +inf. */
FUNCTION Leader find_greatest(Row row) {
    Leader best = {negative_infinity(), 0};
    for (Reader reader = open_reader(row); reader.start < row.team.end;) {
        Run<PASS_COLUMNS> x = read_pass(row, reader);
        UNROLL
        for (int i = 0; i < PASS_COLUMNS; i++) {
            if (!(x.at[i] <= best.score)) {
                best.score = x.at[i] == x.at[i] ? x.at[i] : INFINITY;
                best.column = column_of(row, reader, i);
            }
        }
    }
    return best;
}

/* At least `count` logits reach the result: it is the count-th of the threads' own greatest. */
FUNCTION uint first_bound(Row row, float own_greatest, uint count) {
    uint own = key_of(own_greatest), reaching = 0;
    group_barrier();
    row.scratch[row.team.rank] = own;
    group_barrier();
    for (int i = 0; i < GROUP_THREADS; i++) {
        reaching += row.scratch[i] >= own ? 1 : 0;
    }
    return join_threads<GREATEST_WORD>(row, reaching >= count ? own : key_of(negative_infinity()));
}

/* A bound that the `count` greatest logits and their equals reach, and no other. Each pass counts
 * at SEARCH_WAYS bounds from `low` to `high`, and keeps the part in which it lies. */
FUNCTION float find_least(Row row, uint low, uint high, uint count) {
    while (low < high) {
        uint step = (high - low) / SEARCH_WAYS + 1, counts[SEARCH_WAYS] = {};
        for (Reader reader = open_reader(row); reader.start < row.team.end;) {
            Run<PASS_COLUMNS> x = read_pass(row, reader);
            UNROLL
            for (int i = 0; i < PASS_COLUMNS; i++) {
                uint key = key_of(x.at[i]);
                if (key > low) {
                    UNROLL
                    for (int way = 1; way < SEARCH_WAYS; way++) {
                        counts[way] += key - low >= way * step ? 1 : 0;
                    }
                }
            }
        }
        uint passed = 0;
        bool is_exact = false;
        UNROLL
        for (int way = 1; way < SEARCH_WAYS; way++) {
            uint reaching = join_threads<SUM_OF_WORDS>(row, counts[way]);
            passed += reaching >= count ? 1 : 0;
            is_exact = is_exact || reaching == count;
        }
        low += passed * step;
        high = is_exact ? low : low + smaller(step - 1, high - low);
    }
    return value_of(low);
}

struct Race {
    ulong key;
    float greatest, sharpness, min_p; /* a weight is exp((logit - greatest) * sharpness) */
};

struct Outcome {
    uint winner;
    float weight; /* of all the logits that took part, and of those that only min_p ruled out */
};

/* Among the logits whose keys are `least` or more. */
FUNCTION Outcome run_race(Row row, Race race, uint least) {
    Leader best = {-1.0f, 0};
    float total = 0.0f;
    for (Reader reader = open_reader(row); reader.start < row.team.end;) {
        Run<PASS_COLUMNS> x = read_pass(row, reader);
        float weights[PASS_COLUMNS], sum = 0.0f;
        uint contenders = 0;
        UNROLL
        for (int i = 0; i < PASS_COLUMNS; i++) {
            float weight = quick_exponential((x.at[i] - race.greatest) * race.sharpness);
            weights[i] = key_of(x.at[i]) >= least ? weight : 0.0f;
            sum += weights[i];
            /* A time is at least its share, which spares nearly all of the logarithms. */
            float share = random_share(race.key, column_of(row, reader, i));
            bool may_lead = weights[i] > larger(best.score, 0.0f) * share && weight >= race.min_p;
            contenders |= (may_lead ? 1u : 0u) << i;
        }
        total += sum;
        while (contenders != 0) {
            int first = 0;
            float weight = 0.0f;
            UNROLL
            for (int i = PASS_COLUMNS - 1; i >= 0; i--) {
                bool is_contender = (contenders >> i & 1) != 0;
                first = is_contender ? i : first;
                weight = is_contender ? weights[i] : weight;
            }
            contenders &= contenders - 1;
            uint column = column_of(row, reader, first);
            float score = weight / -logarithm_of_one_more(-random_share(race.key, column));
            if (score > best.score) {
                best.score = score;
                best.column = column;
            }
        }
    }
    Outcome outcome = {join_leaders(row, best).column,
                       float_from_bits(join_threads<SUM_OF_FLOATS>(row, float_to_bits(total)))};
    return outcome;
}

FUNCTION uint draw(Row row, Race race, float least, float top_p) {
    uint bound = key_of(least), winner = 0;
    float most = INFINITY;
    for (bool is_first = true;; is_first = false) {
        Outcome outcome = run_race(row, race, bound);
        if (outcome.weight >= most || is_first) {
            winner = outcome.winner;
        } else {
            return winner;
        }
        most = is_first ? top_p * outcome.weight : most;
        float logit = load_float(row.logits, row.start + winner * row.stride);
        if (top_p == 1.0f || !(logit < race.greatest) || key_of(logit) < bound) {
            return winner;
        }
        bound = key_of(logit) + 1;
    }
}

#define SETTING(load, bytes, number)                                                               \
    load(open_source(bytes, args.settings[number]), group *args.setting_strides[number])

KERNEL(portable_sample, GROUP_THREADS, SampleArguments, WRITES(out_bytes, 1), READS(logit_bytes, 2),
       READS(seed_bytes, 3), READS(position_bytes, 4), READS(temperature_bytes, 5),
       READS(top_k_bytes, 6), READS(top_p_bytes, 7), READS(min_p_bytes, 8)) {
    BEGIN_KERNEL;
    SHARED uint scratch[GROUP_THREADS];
    if (group >= args.rows) {
        return;
    }
    Team team = {group, 0, 0, args.length, GROUP_THREADS, (int)member, 0, member == 0};
    Row row = {team, open_source(logit_bytes, args.logits), group * args.row_stride,
               args.column_stride, scratch};
    ulong key = race_key((ulong)SETTING(load_integer, seed_bytes, 0),
                         (ulong)SETTING(load_integer, position_bytes, 1));
    float temperature = SETTING(load_float, temperature_bytes, 2);
    long top_k = SETTING(load_integer, top_k_bytes, 3);
    float top_p = SETTING(load_float, top_p_bytes, 4), min_p = SETTING(load_float, min_p_bytes, 5);

    Leader own = find_greatest(row), greatest = join_leaders(row, own);
    long result = greatest.column;
    if (!(magnitude_of(greatest.score) < INFINITY) ||
        !are_valid_settings(temperature, top_p, min_p)) {
        result = -1;
    } else if (temperature > 0.0f) {
        float least = negative_infinity();
        if (top_k > 0 && top_k < args.length) {
            uint low = first_bound(row, own.score, (uint)top_k);
            least = find_least(row, low, key_of(greatest.score), (uint)top_k);
        }
        Race race = {key, greatest.score, sharpness_of(temperature), min_p};
        result = draw(row, race, least, top_p);
    }
    if (team.leads) {
        store_bits(open_destination(out_bytes, args.out), group * args.out_stride, (ulong)result);
    }
}
