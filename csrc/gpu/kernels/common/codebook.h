/* Runs of a matrix with any codebook, or with none. */
#include "gpu/kernels/common/elements.h"
#include "gpu/kernels/common/indexing.h"

/* Where a row starts in each array. */
struct MatrixRow {
    long values, scale, zero_point, min_value, table;
};

FUNCTION long row_start(constant Blocked &blocked, const thread long *position) {
    long at = 0;
    UNROLL
    for (int axis = ROW_AXIS; axis < MATRIX_AXES; axis++) {
        if (blocked.strides[axis] != 0) {
            at += divide(position[axis], blocked.blocks[axis]) * blocked.strides[axis];
        }
    }
    return at;
}

FUNCTION MatrixRow locate_row(constant Codebook &book, long row, long inner_batch,
                              long outer_batch) {
    long position[MATRIX_AXES] = {0, row, inner_batch, outer_batch};
    MatrixRow located = {row_start(book.values, position), row_start(book.scale, position),
                         row_start(book.zero_point, position), row_start(book.min_value, position),
                         row_start(book.table, position)};
    if (book.vector_axis > COLUMN_AXIS) {
        long along = book.vector_axis == ROW_AXIS           ? row
                     : book.vector_axis == INNER_BATCH_AXIS ? inner_batch
                                                            : outer_batch;
        located.table +=
            take_coordinate(along, book.values.blocks[book.vector_axis]) * book.component_stride;
    }
    return located;
}

/* Follows an array's blocks along a run. */
struct Cursor {
    long at, stride;
    long within;     /* the run's first position in its block */
    int left, block; /* neither counts further than a run */
};

FUNCTION Cursor cursor_at(constant Blocked &blocked, long start, long column) {
    Cursor cursor = {start, blocked.strides[COLUMN_AXIS], column, CODEBOOK_RUN, CODEBOOK_RUN};
    long block = blocked.blocks[COLUMN_AXIS].value;
    if (block != 0) {
        cursor.within = take_coordinate(column, blocked.blocks[COLUMN_AXIS]);
        cursor.at += column * cursor.stride;
        cursor.left = count_before(cursor.within, block, CODEBOOK_RUN);
        cursor.block = count_before(0, block, CODEBOOK_RUN);
    }
    return cursor;
}

/* Says whether a new block begins. */
FUNCTION bool advance(thread Cursor &cursor) {
    bool begins = --cursor.left == 0;
    cursor.left = begins ? cursor.block : cursor.left;
    cursor.at += begins ? cursor.stride : 0;
    return begins;
}

FUNCTION void load_codes(Source source, Cursor cursor, int count, thread uint *codes) {
    bool is_4bit = source.dtype >= INT4;
    long nibble = (is_4bit ? cursor.at : 2 * cursor.at) + source.nibble;
    uint misalignment = (2 * source.phase + (uint)nibble) & (is_4bit ? 7u : 15u);
    if (count < CODEBOOK_RUN || cursor.block != 1 || cursor.stride != 1 || misalignment != 0) {
        UNROLL
        for (int i = 0; i < CODEBOOK_RUN; i++) {
            codes[i] = i < count ? load_code(source, cursor.at) : 0u;
            advance(cursor);
        }
    } else if (is_4bit) {
        uint word = *(const device uint *)(source.bytes + nibble / 2);
        UNROLL
        for (int i = 0; i < CODEBOOK_RUN; i++) {
            codes[i] = (word >> (4 * i)) & 15;
        }
    } else {
        uint words[2];
        read_words<2>(source.bytes + cursor.at, words);
        UNROLL
        for (int i = 0; i < CODEBOOK_RUN; i++) {
            codes[i] = (words[i / 4] >> (i % 4 * 8)) & 255;
        }
    }
}

FUNCTION Run<CODEBOOK_RUN> load_integers(constant Blocked &blocked, const device uchar *bytes,
                                         long start, long column, int count) {
    Source source = open_source(bytes, blocked.operand);
    uint codes[CODEBOOK_RUN];
    load_codes(source, cursor_at(blocked, start, column), count, codes);
    Run<CODEBOOK_RUN> run;
    UNROLL
    for (int i = 0; i < CODEBOOK_RUN; i++) {
        run.at[i] = code_value(codes[i], source.dtype);
    }
    return run;
}

FUNCTION Run<CODEBOOK_RUN> load_floats(constant Blocked &blocked, const device uchar *bytes,
                                       long start, long column, int count) {
    Source source = open_source(bytes, blocked.operand);
    Cursor cursor = cursor_at(blocked, start, column);
    if (cursor.left >= count) {
        return repeated<CODEBOOK_RUN>(load_float(source, cursor.at));
    }
    if (cursor.block == 1) {
        return load_run<CODEBOOK_RUN>(source, cursor.at, cursor.stride, count);
    }
    Run<CODEBOOK_RUN> run;
    UNROLL
    for (int i = 0; i < CODEBOOK_RUN; i++) {
        run.at[i] = i < count ? load_float(source, cursor.at) : 0.0f;
        advance(cursor);
    }
    return run;
}

/* What is taken from each code before it is scaled. */
FUNCTION Run<CODEBOOK_RUN> load_zero(constant Codebook &book, const device uchar *bytes,
                                     MatrixRow row, long column, int count) {
    Run<CODEBOOK_RUN> zero = repeated<CODEBOOK_RUN>((float)book.code_offset);
    if (book.zero_point.operand.dtype == ABSENT) {
        return zero;
    }
    return add_runs<CODEBOOK_RUN>(
        zero, load_integers(book.zero_point, bytes, row.zero_point, column, count));
}

FUNCTION Run<CODEBOOK_RUN> load_minimum(constant Codebook &book, const device uchar *bytes,
                                        MatrixRow row, long column, int count) {
    if (book.min_value.operand.dtype == ABSENT) {
        return repeated<CODEBOOK_RUN>(-0.0f);
    }
    return load_floats(book.min_value, bytes, row.min_value, column, count);
}

FUNCTION Run<CODEBOOK_RUN> look_up(constant Codebook &book, CodeBuffers buffers, MatrixRow row,
                                   long column, int count) {
    uint codes[CODEBOOK_RUN], entries[CODEBOOK_RUN];
    Cursor values = cursor_at(book.values, row.values, column);
    load_codes(open_source(buffers.codes, book.values.operand), values, count, codes);
    Source table = open_source(buffers.table, book.table.operand);
    Cursor tables = cursor_at(book.table, row.table, column);
    if (book.vector_axis != COLUMN_AXIS && tables.left >= count) {
        UNROLL
        for (int i = 0; i < CODEBOOK_RUN; i++) {
            entries[i] = fetch_float(table, tables.at + codes[i] * book.entry_stride);
        }
    } else {
        long step = book.vector_axis == COLUMN_AXIS ? book.component_stride : 0;
        long within = values.within * step;
        UNROLL
        for (int i = 0; i < CODEBOOK_RUN; i++) {
            entries[i] = i < count
                             ? fetch_float(table, tables.at + within + codes[i] * book.entry_stride)
                             : 0u;
            within = advance(values) ? 0 : within + step;
            advance(tables);
        }
    }
    Run<CODEBOOK_RUN> run;
    UNROLL
    for (int i = 0; i < CODEBOOK_RUN; i++) {
        run.at[i] = decode_float(entries[i], table.dtype);
    }
    return run;
}

/* `count` elements from a column, at least one. The rest of the run may hold anything. */
FUNCTION Run<CODEBOOK_RUN> load_elements(constant Codebook &book, CodeBuffers buffers,
                                         MatrixRow row, long column, int count) {
    if (is_float(book.values.operand.dtype)) {
        return load_floats(book.values, buffers.codes, row.values, column, count);
    }
    Run<CODEBOOK_RUN> steps;
    if (book.table.operand.dtype != ABSENT) {
        steps = look_up(book, buffers, row, column, count);
    } else {
        Run<CODEBOOK_RUN> zero = load_zero(book, buffers.zero_point, row, column, count);
        steps = add_multiple<CODEBOOK_RUN>(
            load_integers(book.values, buffers.codes, row.values, column, count), -1.0f, zero);
    }
    if (book.scale.operand.dtype == ABSENT) {
        return steps;
    }
    Run<CODEBOOK_RUN> scale = load_floats(book.scale, buffers.scale, row.scale, column, count);
    Run<CODEBOOK_RUN> run = load_minimum(book, buffers.min_value, row, column, count);
    UNROLL
    for (int i = 0; i < CODEBOOK_RUN; i++) {
        run.at[i] = multiply_add(scale.at[i], steps.at[i], run.at[i]);
    }
    return run;
}
