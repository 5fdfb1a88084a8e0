/* Binary search in sorted entries. */
#include "gpu/kernels/common/arguments.h"

/* The first of entries `begin` to `end` whose index is at least `index`, or `end`. */
FUNCTION long first_reaching(const device IndexEntry *entries, long begin, long end, long index) {
    while (begin < end) {
        long middle = (begin + end) >> 1;
        if (entries[middle].index < index) {
            begin = middle + 1;
        } else {
            end = middle;
        }
    }
    return begin;
}
