/* One element of a matrix with any codebook, or with none. */
#include "elements.h"
#include "indexing.h"

struct MatrixBuffers {
    const device uchar *values;
    const device uchar *scale;
    const device uchar *zero_point;
    const device uchar *min_value;
    const device uchar *table;
};

struct Position {
    long on[MATRIX_AXES];
};

FUNCTION long element_at(constant Matrix &source, Position position) {
    long at = 0;
    UNROLL
    for (int axis = 0; axis < MATRIX_AXES; axis++) {
        at += position.on[axis] * source.strides[axis];
    }
    return at;
}

FUNCTION long block_at(constant Extra &extra, Position position) {
    long at = 0;
    UNROLL
    for (int axis = 0; axis < MATRIX_AXES; axis++) {
        if (extra.strides[axis] != 0) {
            at += divide(position.on[axis], extra.blocks[axis]) * extra.strides[axis];
        }
    }
    return at;
}

FUNCTION float load_extra(constant Extra &extra, const device uchar *bytes, Position position,
                          float otherwise) {
    if (extra.operand.dtype == ABSENT) {
        return otherwise;
    }
    Source source = open_source(bytes, extra.operand);
    long at = block_at(extra, position);
    if (is_float(source.dtype)) {
        return load_float(source, at);
    }
    return (float)(int)decode_integer(load_code(source, at), source.dtype);
}

FUNCTION float load_element(constant Matrix &source, constant Codebook &book, MatrixBuffers buffers,
                            Position position) {
    Source values = open_source(buffers.values, source.operand);
    if (is_float(values.dtype)) {
        return load_float(values, element_at(source, position));
    }
    long part = 0;
    UNROLL
    for (int axis = 0; axis < MATRIX_AXES; axis++) {
        if (axis == book.vector_axis) {
            part = take_coordinate(position.on[axis], book.vector_length);
        }
    }
    uint code = load_code(values, element_at(source, position));
    float scale = load_extra(book.scale, buffers.scale, position, 1.0f);
    if (book.table.operand.dtype != ABSENT) {
        long at = block_at(book.table, position) + code * book.entry_stride;
        Source table = open_source(buffers.table, book.table.operand);
        return load_float(table, at + part * book.component_stride) * scale;
    }
    float steps = (float)((int)decode_integer(code, values.dtype) - book.code_offset);
    steps -= load_extra(book.zero_point, buffers.zero_point, position, 0.0f);
    return multiply_add(scale, steps,
                        load_extra(book.min_value, buffers.min_value, position, -0.0f));
}
