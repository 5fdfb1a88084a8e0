/* Moves units one by one, neighbours in the destination to neighbouring threads. INDEX holds a
 * unit's number and its offsets. */
#include "gpu/kernels/common/indices.h"
#include "gpu/kernels/movement/edges.h"

struct Element {
    INDEX to, from, index;
    bool exists, is_blank;
};

template <typename Unit>
FUNCTION void move_each(constant ElementArguments &args, const thread Element *elements,
                        const device uchar *source_bytes, device uchar *out_bytes, ulong fill) {
    Unit units[ELEMENTS_PER_THREAD];
    UNROLL
    for (int i = 0; i < ELEMENTS_PER_THREAD; i++) {
        repeat_bits(units[i], fill);
        if (elements[i].exists && !elements[i].is_blank) {
            units[i] = ((const device Unit *)(source_bytes + args.source.offset))[elements[i].from];
        }
    }
    UNROLL
    for (int i = 0; i < ELEMENTS_PER_THREAD; i++) {
        if (elements[i].exists) {
            ((device Unit *)(out_bytes + args.out.offset))[elements[i].to] = units[i];
        }
    }
}

FUNCTION void find_elements(constant ElementArguments &args, long first, thread Element *elements) {
    INDEX numbers[ELEMENTS_PER_THREAD];
    UNROLL
    for (int i = 0; i < ELEMENTS_PER_THREAD; i++) {
        numbers[i] = (INDEX)first + i * GROUP_THREADS;
        Element element = {0, 0, 0, numbers[i] < (INDEX)args.count, false};
        elements[i] = element;
    }
    NO_UNROLL
    for (int number = 0; number < args.rank; number++) {
        constant PadAxis &axis = args.axes[number];
        INDEX positions[ELEMENTS_PER_THREAD];
        UNROLL
        for (int i = 0; i < ELEMENTS_PER_THREAD; i++) {
            positions[i] = take_index(numbers[i], axis.length);
            elements[i].to += positions[i] * (INDEX)axis.out_stride;
            elements[i].index += positions[i] * (INDEX)args.index_strides[number];
        }
        if ((INDEX)axis.source_length != (INDEX)axis.length.value) {
            UNROLL
            for (int i = 0; i < ELEMENTS_PER_THREAD; i++) {
                positions[i] =
                    source_position<INDEX>(axis, args.mode, positions[i] - (INDEX)axis.before);
                elements[i].is_blank = elements[i].is_blank || positions[i] < 0;
            }
        }
        UNROLL
        for (int i = 0; i < ELEMENTS_PER_THREAD; i++) {
            elements[i].from += positions[i] * (INDEX)axis.source_stride;
        }
    }
}

FUNCTION void apply_indices(constant ElementArguments &args, Source indices,
                            device uchar *fault_bytes, thread Element *elements) {
    long loaded[ELEMENTS_PER_THREAD];
    if (width_of(indices.dtype) == 64) {
        UNROLL
        for (int i = 0; i < ELEMENTS_PER_THREAD; i++) {
            loaded[i] = ((const device long *)indices.bytes)[elements[i].index];
        }
    } else {
        UNROLL
        for (int i = 0; i < ELEMENTS_PER_THREAD; i++) {
            loaded[i] = load_integer(indices, elements[i].index);
        }
    }
    UNROLL
    for (int i = 0; i < ELEMENTS_PER_THREAD; i++) {
        INDEX index = (INDEX)check_index(loaded[i], indices.dtype, args.range, fault_bytes);
        elements[i].from += index * (INDEX)args.axis_stride;
        elements[i].is_blank = index < 0;
    }
}

KERNEL(portable_move_elements, GROUP_THREADS, ElementArguments, WRITES(out_bytes, 1),
       READS(source_bytes, 2), READS(extra_bytes, 3), WRITES(fault_bytes, 4)) {
    BEGIN_KERNEL_EARLY;
    Element elements[ELEMENTS_PER_THREAD];
    find_elements(args, group * (GROUP_THREADS * ELEMENTS_PER_THREAD) + member, elements);
    follow_earlier_kernels();
    if (!elements[0].exists) {
        return;
    }
    Source extra = open_source(extra_bytes, args.extra);
    ulong fill = args.mode == PAD_CONSTANT ? load_fill(extra) : 0;
    if (args.range.length > 0) {
        apply_indices(args, extra, fault_bytes, elements);
    }
    switch (args.unit) {
    case 16:
        move_each<uint4>(args, elements, source_bytes, out_bytes, fill);
        break;
    case 8:
        move_each<ulong>(args, elements, source_bytes, out_bytes, fill);
        break;
    case 4:
        move_each<uint>(args, elements, source_bytes, out_bytes, fill);
        break;
    case 2:
        move_each<ushort>(args, elements, source_bytes, out_bytes, fill);
        break;
    default:
        move_each<uchar>(args, elements, source_bytes, out_bytes, fill);
    }
}
