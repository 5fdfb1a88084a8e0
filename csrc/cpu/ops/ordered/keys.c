#include "cpu/ops/ordered/keys.h"

typedef union {
    _Alignas(64) int64_t wide[MPSX_CPU_CHUNK];
    int32_t narrow[MPSX_CPU_CHUNK];
} chunk;

#define FOR_CHUNKS(done, some, count)                                                              \
    for (int64_t done = 0, some; (some = mpsx_min(MPSX_CPU_CHUNK, (count) - done)) > 0;            \
         done += some)

static mpsx_cpu_line line_over(chunk *buffer, mpsx_dtype dtype) {
    return (mpsx_cpu_line){.address = (char *)buffer, .stride = 1, .dtype = dtype};
}

mpsx_cpu_order mpsx_cpu_order_of(mpsx_dtype dtype, bool descending) {
    bool has_sign = mpsx_is_float(dtype) || mpsx_is_signed_integer(dtype);
    uint64_t sign = UINT64_MAX << (8 * mpsx_item_size(dtype) - 1);
    return (mpsx_cpu_order){
        .size = mpsx_item_size(dtype),
        .infinity = dtype == MPSX_FLOAT32    ? 0x7f800000
                    : dtype == MPSX_FLOAT16  ? 0x7c00
                    : dtype == MPSX_BFLOAT16 ? 0x7f80
                                             : 0,
        .flips = (int64_t)(has_sign ? 0 : sign) ^ -(int64_t)descending,
    };
}

bool mpsx_cpu_load_keys(void *keys, mpsx_cpu_line line, const mpsx_cpu_order *order,
                        int64_t count) {
    chunk elements;
    if (line.stride != 1) {
        mpsx_cpu_line adjacent = line_over(&elements, line.dtype);
        mpsx_cpu_copy_line(&adjacent, &line, count);
        line = adjacent;
    }
    return mpsx_cpu_isa.make_keys(keys, mpsx_cpu_line_address(&line), order, count);
}

void mpsx_cpu_fit_keys(mpsx_cpu_keyed_row *row, int64_t count) {
    if (row->kind != MPSX_CPU_KEYS_AND_COLUMNS || row->order.size < 8) {
        return;
    }
    int64_t lowest = INT64_MAX, highest = INT64_MIN;
    FOR_CHUNKS(done, some, count) {
        chunk keys;
        mpsx_cpu_load_keys(&keys, mpsx_cpu_line_from(row->source, done), &row->order, some);
        mpsx_cpu_extremes range = mpsx_cpu_isa.find_extremes(&keys, true, some);
        lowest = mpsx_min(lowest, range.lowest);
        highest = mpsx_max(highest, range.highest);
    }
    row->lowest = lowest;
    row->dropped = 32 - __builtin_clzll(((uint64_t)highest - (uint64_t)lowest) | UINT32_MAX);
}

static uint64_t distance_of(const mpsx_cpu_keyed_row *row, int64_t key) {
    return (uint64_t)key - (uint64_t)row->lowest;
}

static int32_t as_narrow_key(uint64_t low_half) {
    return (int32_t)low_half ^ INT32_MIN;
}

bool mpsx_cpu_load_entries(const mpsx_cpu_keyed_row *row, void *entries, int64_t start,
                           int64_t count) {
    bool are_exact = true;
    FOR_CHUNKS(done, some, count) {
        void *to = (char *)entries + done * mpsx_cpu_entry_size(row->kind);
        mpsx_cpu_line from = mpsx_cpu_line_from(row->source, start + done);
        if (row->kind != MPSX_CPU_KEYS_AND_COLUMNS) {
            are_exact &= mpsx_cpu_load_keys(to, from, &row->order, some);
            continue;
        }
        chunk keys;
        mpsx_cpu_load_keys(row->order.size == 8 ? to : &keys, from, &row->order, some);
        for (int64_t at = 0; row->order.size == 8 && at < some; at++) {
            keys.narrow[at] = as_narrow_key(distance_of(row, ((int64_t *)to)[at]) >> row->dropped);
        }
        mpsx_cpu_isa.attach_columns(to, keys.narrow, some, (start + done) % row->length,
                                    row->length);
    }
    return are_exact;
}

void mpsx_cpu_sample_entries(const mpsx_cpu_keyed_row *row, void *sample, void *spare,
                             int64_t count) {
    /* An odd step is less likely to match a period of the data. */
    int64_t step = (row->length / count - 1) | 1;
    mpsx_cpu_keyed_row sparse = *row;
    sparse.source.stride *= step;
    mpsx_cpu_load_entries(&sparse, sample, 0, count);
    for (int64_t at = 0; row->kind == MPSX_CPU_KEYS_AND_COLUMNS && at < count; at++) {
        /* Keys that were cut get no column, so that none of them parts entries that tie. */
        ((int64_t *)sample)[at] += row->dropped ? -at : at * (step - 1);
    }
    mpsx_cpu_sort_entries(row->kind, sample, sample, spare, count);
}

void mpsx_cpu_settle_ties(const mpsx_cpu_keyed_row *row, void *sorted, void *spare, int64_t count) {
    const int64_t *elements = (const int64_t *)mpsx_cpu_line_address(&row->source);
    uint64_t dropped_bits = (UINT64_C(1) << row->dropped) - 1;
    int64_t *entries = sorted;
    for (int64_t first = 0, end; row->dropped > 0 && first < count; first = end) {
        for (end = first + 1; end < count && entries[end] >> 32 == entries[first] >> 32;) {
            end++;
        }
        if (end - first == 1) {
            continue;
        }
        for (int64_t at = first; at < end; at++) {
            uint32_t column = (uint32_t)entries[at];
            int64_t key = elements[column * row->source.stride] ^ row->order.flips;
            uint64_t rest = (uint64_t)as_narrow_key(distance_of(row, key) & dropped_bits);
            entries[at] = (int64_t)(rest << 32 | column);
        }
        mpsx_cpu_sort_entries(row->kind, entries + first, entries + first, spare, end - first);
    }
}

void mpsx_cpu_store_results(const mpsx_cpu_keyed_row *row, const void *sorted, int64_t start,
                            int64_t count) {
    FOR_CHUNKS(done, some, count) {
        chunk buffer;
        const void *from = (const char *)sorted + done * mpsx_cpu_entry_size(row->kind);
        mpsx_cpu_line out = mpsx_cpu_line_from(row->out, start + done);
        mpsx_cpu_line adjacent = out.stride == 1 ? out : line_over(&buffer, out.dtype);
        void *to = mpsx_cpu_line_address(&adjacent);
        if (row->kind == MPSX_CPU_KEYS_AND_COLUMNS) {
            for (int64_t at = 0; at < some; at++) {
                ((int64_t *)to)[at] = ((const int64_t *)from)[at] & UINT32_MAX;
            }
        } else {
            mpsx_cpu_isa.make_elements(to, from, &row->order, some);
        }
        if (out.stride != 1) {
            mpsx_cpu_copy_line(&out, &adjacent, some);
        }
    }
}

void mpsx_cpu_restore_bits(const mpsx_cpu_keyed_row *row, int64_t count) {
    const mpsx_cpu_order *order = &row->order;
    const char *source = mpsx_cpu_line_address(&row->source);
    char *out = mpsx_cpu_line_address(&row->out);
    int32_t shared[] = {(int32_t)order->flips, (order->infinity + 1) ^ (int32_t)order->flips};
    int64_t places[2];
    mpsx_cpu_isa.search_keys(places, out, row->out.stride, count, order, shared, 2, false);
    FOR_CHUNKS(done, some, row->length) {
        int32_t keys[MPSX_CPU_CHUNK], met = 0;
        mpsx_cpu_load_keys(keys, mpsx_cpu_line_from(row->source, done), order, some);
        for (int64_t at = 0; at < some; at++) {
            met += (keys[at] == shared[0]) | (keys[at] == shared[1]);
        }
        int32_t columns[MPSX_CPU_CHUNK];
        for (int32_t at = 0, found = 0; found < met; at++) {
            columns[found] = at;
            found += (keys[at] == shared[0]) | (keys[at] == shared[1]);
        }
        for (int32_t *column = columns; column < columns + met; column++) {
            int64_t place = places[keys[*column] == shared[1]]++;
            int64_t to = place * row->out.stride, from = (done + *column) * row->source.stride;
            if (place < count && order->size == 4) {
                ((uint32_t *)out)[to] = ((const uint32_t *)source)[from];
            } else if (place < count) {
                ((uint16_t *)out)[to] = ((const uint16_t *)source)[from];
            }
        }
    }
}
