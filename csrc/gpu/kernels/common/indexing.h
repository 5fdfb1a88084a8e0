/* From a thread's number to the elements that it works on. */
#include "gpu/kernels/common/arguments.h"

template <typename T> FUNCTION T smaller(T a, T b) {
    return b < a ? b : a;
}

template <typename T> FUNCTION T larger(T a, T b) {
    return b > a ? b : a;
}

/* For n below 2^31. */
FUNCTION uint divide_small(uint n, constant Divisor &divisor) {
    return (multiply_high(n, divisor.multiplier) + n) >> divisor.shift;
}

FUNCTION long divide(long n, constant Divisor &divisor) {
    if (LIKELY((n >> 31) == 0)) {
        return divide_small((uint)n, divisor);
    }
    return (long)((ulong)n / (ulong)divisor.value);
}

/* Takes the fastest coordinate off a position's number. */
FUNCTION long take_coordinate(thread long &number, constant Divisor &length) {
    long rest = divide(number, length);
    long coordinate = number - rest * length.value;
    number = rest;
    return coordinate;
}

/* take_coordinate, which costs less where numbers fit an int. */
template <typename Index>
FUNCTION Index take_index(thread Index &number, constant Divisor &length) {
    Index rest = sizeof(Index) == 4 ? (Index)divide_small((uint)number, length)
                                    : (Index)divide(number, length);
    Index coordinate = number - rest * (Index)length.value;
    number = rest;
    return coordinate;
}

/* How many of the `most` positions from `first` lie before `end`. */
FUNCTION int count_before(long first, long end, int most) {
    return (int)larger(smaller(end - first, (long)most), 0L);
}

struct Place {
    long at[WALK_ARRAYS];
};

FUNCTION Place locate(constant Walk &walk, long number) {
    Place place = {{0, 0, 0}};
    int rank = (int)walk.rank;
    NO_UNROLL
    for (int axis = 0; axis < rank; axis++) {
        long coordinate = number;
        if (axis + 1 < rank) {
            coordinate = take_coordinate(number, walk.axes[axis].length);
        }
        UNROLL
        for (int i = 0; i < WALK_ARRAYS; i++) {
            place.at[i] += coordinate * walk.axes[axis].strides[i];
        }
    }
    return place;
}

/* A thread's part of a sweep: `count` items of a row, `step` apart. */
struct Share {
    long row, first;
    long rank; /* among the threads of the row */
    int step, count;
};

/* How many of a thread's items lie before `end`. */
FUNCTION int items_before(constant Sweep &sweep, Share share, long end) {
    return count_before(0, (end - share.first + share.step - 1) >> sweep.lane_shift,
                        sweep.items_per_thread);
}

FUNCTION Share share_of(constant Sweep &sweep, long group, uint member) {
    Share share;
    share.step = 1 << sweep.lane_shift;
    share.row = (group * GROUP_THREADS + member) >> sweep.lane_shift;
    long segment = take_coordinate(share.row, sweep.segments);
    share.first = segment * (sweep.items_per_thread << sweep.lane_shift);
    share.first += member & (uint)(share.step - 1);
    share.rank = (segment << sweep.lane_shift) + (member & (uint)(share.step - 1));
    share.count = share.row < sweep.rows ? items_before(sweep, share, sweep.items) : 0;
    return share;
}
