/* Finds, reads and evaluates the items of an expression.
 *
 * A generated kernel defines these, and a general one takes them from its arguments:
 *   NODES          statements that compute the nodes, and return the last
 *   VIEWS, DTYPES  how many views there are, and a hexadecimal digit for each
 *   RUN, ACCESSES  the elements of an item, and a digit for how they lie in each view
 * For large work it also defines RANK and TERM_RANK; INDEX, a type that holds every offset; and
 * IN_FLIGHT, how many items a thread reads before it computes.
 */
#include "gpu/kernels/common/indexing.h"
#include "gpu/kernels/expressions/arguments.h"
#include "gpu/kernels/expressions/values.h"

#ifdef NODES
#define DTYPE_OF(view) ((int)(DTYPES >> 4 * (view) & 15))
#else
#define VIEWS (1 + GENERAL_SOURCES)
#define DTYPE_OF(view) args.views[view].dtype
#define RUN 1
#define ACCESSES 0UL
#endif

#ifdef RANK
#define EACH_AXIS UNROLL
#else
#define EACH_AXIS NO_UNROLL
#define RANK args.rank
#define TERM_RANK args.term_rank
#define INDEX long
#define IN_FLIGHT 1
#endif

#define ACCESS_OF(view) ((int)(ACCESSES >> 4 * (view) & 15))

#define SOURCE_PARAMETERS                                                                          \
    READS_OR_UPDATES(bytes_1, 2), READS_OR_UPDATES(bytes_2, 3), READS_OR_UPDATES(bytes_3, 4),      \
        READS_OR_UPDATES(bytes_4, 5), READS_OR_UPDATES(bytes_5, 6), READS_OR_UPDATES(bytes_6, 7),  \
        READS_OR_UPDATES(bytes_7, 8), READS_OR_UPDATES(bytes_8, 9)

#define FIND_SOURCES(name)                                                                         \
    FIND_IN_PLACE(bytes_1, 2);                                                                     \
    FIND_IN_PLACE(bytes_2, 3);                                                                     \
    FIND_IN_PLACE(bytes_3, 4);                                                                     \
    FIND_IN_PLACE(bytes_4, 5);                                                                     \
    FIND_IN_PLACE(bytes_5, 6);                                                                     \
    FIND_IN_PLACE(bytes_6, 7);                                                                     \
    FIND_IN_PLACE(bytes_7, 8);                                                                     \
    FIND_IN_PLACE(bytes_8, 9);                                                                     \
    Buffers name = {                                                                               \
        {out_bytes, bytes_1, bytes_2, bytes_3, bytes_4, bytes_5, bytes_6, bytes_7, bytes_8}}

struct Buffers {
    const device uchar *of[MOST_VIEWS];
};

struct Places {
    INDEX at[PLACES];
};

/* Moves on to the position with that number, on `rank` axes from `first`. */
FUNCTION Places advance(Places places, constant ExpressionArguments &args, int first, int rank,
                        INDEX number) {
    EACH_AXIS
    for (int i = 0; i < rank; i++) {
        constant ExpressionAxis &axis = args.axes[first + i];
        INDEX coordinate = number;
        if (i + 1 < rank) {
            number = sizeof(INDEX) == 4 ? (INDEX)divide_small((uint)number, axis.length)
                                        : (INDEX)divide(number, axis.length);
            coordinate -= number * (INDEX)axis.length.value;
        }
        UNROLL
        for (int place = 0; place < PLACES; place++) {
            if (place < VIEWS || place >= MOST_VIEWS) {
                places.at[place] += coordinate * (INDEX)axis.strides[place];
            }
        }
    }
    return places;
}

/* A run's elements as they would lie side by side, in at most 16 bytes. */
struct Packing {
    uint words[4];
};

FUNCTION ulong unpack(Packing run, int width, int i) {
    if (width == 64) {
        return (ulong)run.words[(2 * i + 1) % 4] << 32 | run.words[2 * i % 4];
    }
    return run.words[i == 0 ? 0 : i * width / 32] >> i * width % 32;
}

FUNCTION void pack(thread Packing &run, int width, int i, ulong bits) {
    if (width == 64) {
        run.words[2 * i % 4] = (uint)bits;
        run.words[(2 * i + 1) % 4] = (uint)(bits >> 32);
    } else {
        run.words[i == 0 ? 0 : i * width / 32] |= (uint)bits << i * width % 32;
    }
}

/* An unsigned dtype of that many bits. */
FUNCTION int dtype_of_width(int width) {
    return width == 64 ? UINT64 : width == 32 ? UINT32 : width == 16 ? UINT16 : UINT8;
}

struct Item {
    Packing of[VIEWS];
};

FUNCTION Item fetch_item(constant ExpressionArguments &args, Buffers buffers, Places places) {
    Item item = {};
    UNROLL
    for (int view = 1; view < VIEWS; view++) {
        int dtype = DTYPE_OF(view), width = width_of(dtype);
        if (dtype == ABSENT) {
            continue;
        }
        const device uchar *first =
            buffers.of[view] + args.views[view].offset + (long)places.at[view] * (width / 8);
        if (ACCESS_OF(view) == ADJACENT && RUN * width == 128) {
            read_words<4>(first, item.of[view].words);
        } else if (ACCESS_OF(view) == ADJACENT) {
            Source whole = {first, dtype_of_width(RUN * width), 0, 0};
            pack(item.of[view], 64, 0, load_bits(whole, 0));
        } else {
            Source source = {first, dtype, 0, 0};
            UNROLL
            for (int i = 0; i < (ACCESS_OF(view) == REPEATED ? 1 : RUN); i++) {
                pack(item.of[view], width, i, load_bits(source, i * (INDEX)args.steps[view]));
            }
        }
    }
    return item;
}

FUNCTION void store_item(constant ExpressionArguments &args, device uchar *bytes, long at,
                         int count, const thread Value *values) {
    int dtype = DTYPE_OF(0), width = width_of(dtype);
    device uchar *first = bytes + args.views[0].offset + at * (width / 8);
    bool is_whole = count > 1 && ACCESS_OF(0) == ADJACENT;
    Packing run = {};
    UNROLL
    for (int i = 0; i < RUN; i++) {
        Destination out = {first, dtype, 0};
        if (is_whole) {
            pack(run, width, i, to_bits(values[i], dtype));
        } else if (i < count) {
            store_bits(out, i * args.steps[0], to_bits(values[i], dtype));
        }
    }
    if (is_whole && RUN * width == 128) {
        write_words<4>(first, run.words);
    } else if (is_whole) {
        Destination whole = {first, dtype_of_width(RUN * width), 0};
        store_bits(whole, 0, unpack(run, 64, 0));
    }
}

#define SOURCE(view)                                                                               \
    from_bits(                                                                                     \
        unpack(item.of[view], width_of(DTYPE_OF(view)), ACCESS_OF(view) == REPEATED ? 0 : i),      \
        DTYPE_OF(view))
#define CONSTANT(number) ((Value)args.constants[number])

#ifdef NODES

/* Element `i` of the item. */
FUNCTION Value evaluate(constant ExpressionArguments &args, Item item, int i){NODES}

#else

FUNCTION Value apply_any(int function, int dtype, Value x, Value y, Value z) {
#define X(ID, ...)                                                                                 \
    case FUNCTION_##ID:                                                                            \
        return apply_##ID(dtype, x, y, z);
    switch (function) { MPSX_ELEMENTWISE_TABLE(X) }
#undef X
    return 0;
}

FUNCTION Value evaluate(constant ExpressionArguments &args, Item item, int i) {
    Value values[GENERAL_NODES] = {}, value = 0;
    NO_UNROLL
    for (int n = 0; n < args.node_count; n++) {
        constant Node &node = args.nodes[n];
        int first = node.arguments[0], from = args.nodes[node.arguments[2]].dtype;
        if (node.function == NODE_SOURCE) {
            Packing run = first == 0 ? item.of[1] : first == 1 ? item.of[2] : item.of[3];
            value = from_bits(unpack(run, 64, 0), node.dtype);
        } else if (node.function == NODE_CONSTANT) {
            value = CONSTANT(first);
        } else if (node.function == NODE_CONVERT) {
            value = settle(convert_value(values[first], from, node.dtype), node.dtype);
        } else if (!REDUCES) {
            value = apply_any(node.function, from, values[first], values[node.arguments[1]],
                              values[node.arguments[2]]);
            value = settle(value, node.dtype);
        }
        values[n] = value;
    }
    return value;
}

#endif
