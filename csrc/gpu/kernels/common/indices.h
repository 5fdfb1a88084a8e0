/* Reads indices, and records those that are out of range. */
#include "gpu/kernels/common/elements.h"

/* mpsx_gpu_fault */
struct Fault {
    uint claimed, command;
    long index;
};

FUNCTION bool is_in_range(long index, int dtype, constant IndexRange &range) {
    return index >= (dtype == UINT64 ? 0 : range.lowest) && index < range.length;
}

/* The index counted from 0, or -1 after a fault. */
FUNCTION long check_index(long index, int dtype, constant IndexRange &range,
                          device uchar *fault_bytes) {
    if (is_in_range(index, dtype, range)) {
        return index < 0 ? index + range.length : index;
    }
    device Fault *fault = (device Fault *)fault_bytes;
    if (claim(&fault->claimed)) {
        fault->command = (uint)range.command;
        fault->index = index;
    }
    return -1;
}

FUNCTION long load_index(constant Indices &indices, const device uchar *bytes, long position) {
    return load_integer(open_source(bytes, indices.operand), position * indices.stride);
}

FUNCTION long resolve_index(constant Indices &indices, const device uchar *bytes, long position,
                            device uchar *fault_bytes) {
    return check_index(load_index(indices, bytes, position), indices.operand.dtype, indices.range,
                       fault_bytes);
}
