/* Runs a whole chain on a few vectors at a time. So its cheap steps touch no memory, and reading
 * the next vectors overlaps with the work on these. */

#define CHAIN_VECTORS (LANES == 16 ? 16 : 8)
#define CHAIN_PREFETCH_BYTES 2048

#define EACH_VECTOR(statement)                                                                     \
    UNROLL for (int vector = 0; vector < vectors; vector++) {                                      \
        floats *value = &values[vector];                                                           \
        char *place UNUSED = operand + vector * sizeof(floats);                                    \
        statement;                                                                                 \
    }                                                                                              \
    break

INLINE void run_links(int vectors, const mpsx_cpu_link *link, const mpsx_cpu_link *end,
                      char *const *addresses, int64_t at) {
    floats values[CHAIN_VECTORS] = {0};
    for (; link < end; link++) {
        char *operand = addresses[link->operand] + at;
        switch ((mpsx_cpu_link_kind)link->kind) {
        case MPSX_CPU_LINK_LOAD:
            EACH_VECTOR(*value = load(place));
        case MPSX_CPU_LINK_STORE:
            EACH_VECTOR(store(place, *value));
        case MPSX_CPU_LINK_ADD:
            EACH_VECTOR(*value += load(place));
        case MPSX_CPU_LINK_SUBTRACT:
            EACH_VECTOR(*value -= load(place));
        case MPSX_CPU_LINK_SUBTRACT_FROM:
            EACH_VECTOR(*value = load(place) - *value);
        case MPSX_CPU_LINK_MULTIPLY:
            EACH_VECTOR(*value *= load(place));
        case MPSX_CPU_LINK_DIVIDE:
            EACH_VECTOR(*value /= load(place));
        case MPSX_CPU_LINK_DIVIDE_INTO:
            EACH_VECTOR(*value = load(place) / *value);
        case MPSX_CPU_LINK_SQUARE:
            EACH_VECTOR(*value *= *value);
        case MPSX_CPU_LINK_ADD_NUMBER:
            EACH_VECTOR(*value += link->number);
        case MPSX_CPU_LINK_MULTIPLY_NUMBER:
            EACH_VECTOR(*value *= link->number);
        case MPSX_CPU_LINK_PREFETCH:
            for (size_t line = 0; line < vectors * sizeof(floats); line += 64) {
                __builtin_prefetch(operand + CHAIN_PREFETCH_BYTES + line, 0, 2);
            }
            break;
        case MPSX_CPU_LINK_CALL:
            link->loop(operand, addresses[link->arguments[0]] + at,
                       addresses[link->arguments[1]] + at, addresses[link->arguments[2]] + at,
                       vectors * LANES, 0);
            /* So that the compiler need not save them around the call. */
            EACH_VECTOR(*value = splat(0));
        }
    }
}

static void run_chain(const mpsx_cpu_link *links, int32_t length, char *const *addresses,
                      int64_t count) {
    int64_t done = 0;
    for (; done + CHAIN_VECTORS * LANES <= count; done += CHAIN_VECTORS * LANES) {
        run_links(CHAIN_VECTORS, links, links + length, addresses, done * (int64_t)sizeof(float));
    }
    for (; done < count; done += MPSX_CPU_FLOAT_GROUP) {
        run_links(MPSX_CPU_FLOAT_GROUP / LANES, links, links + length, addresses,
                  done * (int64_t)sizeof(float));
    }
}
