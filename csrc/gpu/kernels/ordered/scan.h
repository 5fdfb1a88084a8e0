/* Running totals: products if MULTIPLIES, and of INTEGERS or floats. A team covers its slice of a
 * row in passes, in which each thread has one run.
 *
 * A total has 64 bits. A sum of floats is two of them, of which the second is what rounding took
 * from the first. A product keeps its exponent apart, so that the order of its factors cannot make
 * it overflow. */
#include "gpu/kernels/common/teams.h"
#include "gpu/kernels/ordered/arguments.h"

typedef long Total;

FUNCTION Total pair_of(float first, uint second) {
    return (Total)((ulong)second << 32 | float_to_bits(first));
}

FUNCTION float first_of(Total total) {
    return float_from_bits((uint)total);
}

FUNCTION int second_of(Total total) {
    return (int)(total >> 32);
}

FUNCTION float two_to_the(int exponent) {
    return float_from_bits((uint)(exponent + 127) << 23);
}

FUNCTION Total scaled(float value, int exponent) {
    bool is_tiny = magnitude_of(value) < two_to_the(-126);
    uint bits = float_to_bits(is_tiny ? value * two_to_the(64) : value);
    int own = (int)(bits >> 23 & 255);
    exponent = larger(smaller(exponent + own - (is_tiny ? 127 + 64 : 127), 1 << 29), -(1 << 29));
    return own == 0 || own == 255
               ? pair_of(value, 0)
               : pair_of(float_from_bits((bits & 0x807fffffu) | 0x3f800000u), (uint)exponent);
}

FUNCTION Total total_of(float value) {
    return MULTIPLIES ? scaled(value, 0) : pair_of(value, float_to_bits(-0.0f));
}

FUNCTION float value_of(Total total) {
    int exponent = larger(smaller(second_of(total), 252), -252);
    return MULTIPLIES
               ? first_of(total) * two_to_the(exponent / 2) * two_to_the(exponent - exponent / 2)
               : first_of(total);
}

FUNCTION Total initial_total() {
    return INTEGERS ? MULTIPLIES : pair_of(MULTIPLIES ? 1.0f : -0.0f, 0);
}

FUNCTION Total join_totals(Total a, Total b) {
    if (INTEGERS) {
        return (Total)(MULTIPLIES ? (ulong)a * (ulong)b : (ulong)a + (ulong)b);
    }
    float x = first_of(a), y = first_of(b);
    if (MULTIPLIES) {
        return scaled(x * y, second_of(a) + second_of(b));
    }
    float sum = x + y, share = sum - x;
    float lost = (x - (sum - share)) + (y - share) +
                 (float_from_bits((uint)second_of(a)) + float_from_bits((uint)second_of(b)));
    return pair_of(sum, float_to_bits(lost));
}

/* Moves what it can of a sum's second float into its first. */
FUNCTION Total settled(Total total) {
    if (INTEGERS || MULTIPLIES) {
        return total;
    }
    /* `lost` is NaN if the sum is not finite. */
    float sum = first_of(total), lost = float_from_bits((uint)second_of(total)), whole = sum + lost;
    return magnitude_of(lost) > 0.0f && magnitude_of(whole) < INFINITY
               ? pair_of(whole, float_to_bits(lost - (whole - sum)))
               : pair_of(sum, 0);
}

struct Prefix {
    Total before, all; /* of the threads before this one, and of the whole team */
};

/* Over each `lanes` neighbours. */
FUNCTION Prefix scan_lanes(Total own, int rank, int lanes) {
    Prefix prefix = {initial_total(), own};
    UNROLL
    for (int mask = 1; mask < SIMD_LANES && mask < lanes; mask *= 2) {
        Total other = swap_longs(prefix.all, mask);
        prefix.before = rank & mask ? join_totals(other, prefix.before) : prefix.before;
        prefix.all = join_totals(prefix.all, other);
    }
    return prefix;
}

FUNCTION Prefix scan_team(Team team, Total own, threadgroup Total *scratch) {
    Prefix prefix = scan_lanes(own, team.rank, smaller(team.threads, SIMD_LANES));
    if (team.threads > SIMD_LANES) {
        int parts = team.threads / SIMD_LANES, part = team.rank / SIMD_LANES;
        scratch += team.first_simd_group;
        group_barrier();
        if (team.rank % SIMD_LANES == 0) {
            scratch[part] = prefix.all;
        }
        group_barrier();
        /* So numbered, the first lane of every `parts` has this SIMD group's own part. */
        int taken = (team.rank ^ part) & (parts - 1);
        Prefix outer = scan_lanes(scratch[taken], taken, parts);
        for (int mask = 1; mask < parts; mask *= 2) {
            Total other = swap_longs(outer.before, mask);
            outer.before = team.rank & mask ? other : outer.before;
        }
        prefix.before = join_totals(outer.before, prefix.before);
        prefix.all = outer.all;
    }
    return prefix;
}

struct Totals {
    Total at[SCAN_RUN];
};

template <typename Element>
FUNCTION Totals load_integers(Source source, long at, long stride, int count) {
    Totals totals;
    UNROLL
    for (int i = 0; i < SCAN_RUN; i++) {
        totals.at[i] = i < count ? ((const device Element *)source.bytes)[at + i * stride] : 0;
    }
    return totals;
}

FUNCTION Totals load_totals(Source source, long at, long stride, int count) {
    Totals totals;
    Run<SCAN_RUN> floats = {};
    if (INTEGERS) {
        int width = width_of(source.dtype);
        totals = width == 64   ? load_integers<long>(source, at, stride, count)
                 : width == 32 ? load_integers<uint>(source, at, stride, count)
                 : width == 16 ? load_integers<ushort>(source, at, stride, count)
                               : load_integers<uchar>(source, at, stride, count);
    } else {
        floats = load_run<SCAN_RUN>(source, at, stride, count);
    }
    UNROLL
    for (int i = 0; i < SCAN_RUN; i++) {
        Total own = !INTEGERS              ? total_of(floats.at[i])
                    : source.dtype == BOOL ? totals.at[i] != 0
                                           : decode_integer((ulong)totals.at[i], source.dtype);
        totals.at[i] = i < count ? own : initial_total();
    }
    return totals;
}

FUNCTION void store_totals(Destination out, long at, long stride, int count, Totals totals) {
    if (INTEGERS && width_of(out.dtype) == 64 && count == SCAN_RUN && stride == 1 &&
        ((out.phase + 8 * (uint)at) & 15) == 0) {
        uint words[2 * SCAN_RUN];
        UNROLL
        for (int i = 0; i < 2 * SCAN_RUN; i++) {
            words[i] = (uint)(totals.at[i / 2] >> (i % 2 * 32));
        }
        write_words<2 * SCAN_RUN>(out.bytes + 8 * at, words);
        return;
    }
    Run<SCAN_RUN> floats;
    UNROLL
    for (int i = 0; i < SCAN_RUN; i++) {
        floats.at[i] = value_of(settled(totals.at[i]));
        if (INTEGERS && i < count) {
            store_bits(out, at + i * stride, (ulong)totals.at[i]);
        }
    }
    if (!INTEGERS) {
        store_run<SCAN_RUN>(out, at, stride, count, floats);
    }
}

KERNEL(portable_scan, GROUP_THREADS, ScanArguments, WRITES(out_bytes, 1), READS(source_bytes, 2),
       READS(slice_bytes, 3)) {
    BEGIN_KERNEL;
    SHARED Total scratch[SIMD_GROUPS];
    Team team = join_team(args.teams, group, member);
    Place place = locate(args.walk, team.row);
    Source source = open_source(source_bytes, args.source);
    Destination out = open_destination(out_bytes, args.out);
    long first_slice = team.row * args.teams.slices.value;
    Total carried = initial_total();
    if (!args.measures && args.teams.slices.value > 1) {
        for (long slice = team.rank; team.end > 0 && slice < team.slice; slice += team.threads) {
            carried =
                join_totals(carried, ((const device Total *)slice_bytes)[first_slice + slice]);
        }
        carried = scan_team(team, carried, scratch).all;
    }
    for (long done = 0; done < args.teams.slice_length; done += team.threads * SCAN_RUN) {
        long column = team.begin + done + team.rank * SCAN_RUN;
        int count = count_before(column, team.end, SCAN_RUN);
        Totals totals = load_totals(source, place.at[1] + column * args.source_stride,
                                    args.source_stride, count);
        UNROLL
        for (int i = 1; i < SCAN_RUN; i++) {
            totals.at[i] = join_totals(totals.at[i - 1], totals.at[i]);
        }
        if (args.measures) {
            carried = settled(join_totals(carried, totals.at[SCAN_RUN - 1]));
            continue;
        }
        Prefix prefix = scan_team(team, totals.at[SCAN_RUN - 1], scratch);
        Total before = join_totals(carried, prefix.before);
        carried = settled(join_totals(carried, prefix.all));
        UNROLL
        for (int i = 0; i < SCAN_RUN; i++) {
            totals.at[i] = join_totals(before, totals.at[i]);
        }
        store_totals(out, place.at[0] + column * args.out_stride, args.out_stride, count, totals);
    }
    if (args.measures) {
        carried = scan_team(team, carried, scratch).all;
        if (team.leads) {
            ((device Total *)out_bytes)[first_slice + team.slice] = carried;
        }
    }
}
