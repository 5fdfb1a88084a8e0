/* Runs a loop over rows where they lie: see mpsx_cpu_looped_rows. */

typedef struct {
    _Alignas(64) char bytes[MPSX_CPU_GROUP * sizeof(uint64_t)];
} group_room;

INLINE void fill_group(group_room *room, const char *element, int64_t size, int64_t group) {
    typedef uint64_t longs __attribute__((vector_size(sizeof(words))));
    uint64_t bits = size == 4   ? *(const uint32_t *)element * UINT64_C(0x0000000100000001)
                    : size == 2 ? *(const uint16_t *)element * UINT64_C(0x0001000100010001)
                    : size == 1 ? *(const uint8_t *)element * UINT64_C(0x0101010101010101)
                                : *(const uint64_t *)element;
    for (int64_t at = 0; at < size * group; at += sizeof(words)) {
        store(room->bytes + at, (floats)((longs){0} + bits));
    }
}

/* A row of less than a group is copied, with zeros after it: what lay there might be a slow case of
 * the function, such as a subnormal number. */
static void loop_over_short_row(const mpsx_cpu_looped_rows *rows, char *const *at,
                                group_room *rooms) {
    const char *given[MPSX_CPU_LOOP_OPERANDS];
    for (int i = 1; i < MPSX_CPU_LOOP_OPERANDS; i++) {
        given[i] = i <= rows->arity ? rooms[i].bytes : given[i - 1];
        if (i <= rows->arity && !(rows->repeats >> (i - 1) & 1)) {
            fill_group(&rooms[i], (const char *)&(uint64_t){0}, 8,
                       rows->group * rows->operands[i].size / 8);
            memcpy(rooms[i].bytes, at[i], (size_t)(rows->length * rows->operands[i].size));
        }
    }
    rows->loop(rooms[0].bytes, given[1], given[2], given[3], rows->group, rows->repeats);
    memcpy(at[0], rooms[0].bytes, (size_t)(rows->length * rows->operands[0].size));
}

INLINE void loop_with_arity(int arity, const mpsx_cpu_looped_rows *rows) {
    const int64_t group = rows->group, whole = rows->length & -group, last = rows->length - group;
    group_room rooms[MPSX_CPU_LOOP_OPERANDS];
    for (int64_t row = 0; row < rows->rows; row++) {
        char *starts[MPSX_CPU_LOOP_OPERANDS], *ends[MPSX_CPU_LOOP_OPERANDS];
        bool is_in_place = false;
        UNROLL for (int i = 0; i <= arity; i++) {
            int64_t size = rows->operands[i].size, stride = rows->operands[i].stride;
            starts[i] = rows->operands[i].address + row * stride;
            ends[i] = starts[i] + mpsx_max(last, 0) * size;
            is_in_place |= i > 0 && starts[i] == starts[0];
            if (i > 0 && rows->repeats >> (i - 1) & 1) {
                if (row == 0 || stride != 0) {
                    fill_group(&rooms[i], starts[i], size, group);
                }
                starts[i] = ends[i] = rooms[i].bytes;
            }
        }
        const int second = arity < 2 ? arity : 2;
        if (whole == 0) {
            loop_over_short_row(rows, starts, rooms);
            continue;
        }
        /* The last group overlaps the one before, so in place it must be read first. */
        bool has_tail = whole < rows->length;
        if (has_tail && is_in_place) {
            rows->loop(rooms[0].bytes, ends[1], ends[second], ends[arity], group, rows->repeats);
        }
        rows->loop(starts[0], starts[1], starts[second], starts[arity], whole, rows->repeats);
        if (has_tail && is_in_place) {
            memcpy(ends[0], rooms[0].bytes, (size_t)(group * rows->operands[0].size));
        } else if (has_tail) {
            rows->loop(ends[0], ends[1], ends[second], ends[arity], group, rows->repeats);
        }
    }
}

static void loop_over_rows(const mpsx_cpu_looped_rows *rows) {
    if (rows->arity == 1) {
        loop_with_arity(1, rows);
    } else if (rows->arity == 2) {
        loop_with_arity(2, rows);
    } else {
        loop_with_arity(3, rows);
    }
}
