#include "cpu/access/block.h"

#include "cpu/isa/choice.h"

/* A shorter row is not worth a loop of its own. */
#define SHORTEST_ROW 8

void mpsx_cpu_find_block(mpsx_cpu_block_view *block, char *address, mpsx_dtype dtype, int32_t rank,
                         const int64_t *extents, const int64_t *strides) {
    block->address = address;
    block->dtype = dtype;
    block->count = block->lengths[0] = block->strides[0] = 1;
    int32_t last = -1;
    for (int32_t axis = 0; axis < rank; axis++) {
        if (extents[axis] == 1) {
            continue;
        }
        if (last >= 0 && block->strides[last] == strides[axis] * extents[axis]) {
            block->lengths[last] *= extents[axis];
        } else {
            block->lengths[++last] = extents[axis];
        }
        block->strides[last] = strides[axis];
        block->count *= extents[axis];
    }
    block->rank = last < 0 ? 1 : last + 1;
}

/* One side of a copy of rows and columns. */
typedef struct {
    char *address;
    int64_t row_stride, column_stride;
} plane;

static plane transposed(plane given) {
    return (plane){given.address, given.column_stride, given.row_stride};
}

/* The usual strides are spelled out, so that the compiler vectorizes them. */
#define MOVE_ROWS(Element)                                                                         \
    for (int64_t row = 0; row < rows; row++) {                                                     \
        Element *restrict out = (Element *)to.address + row * to.row_stride;                       \
        const Element *restrict in = (const Element *)from.address + row * from.row_stride;        \
        int64_t step = to.column_stride == 1 ? from.column_stride : INT64_MAX;                     \
        if (step == 1) {                                                                           \
            memcpy(out, in, (size_t)columns * sizeof *in);                                         \
        } else if (step == 0) {                                                                    \
            FOR_COLUMNS(out[column] = in[0]);                                                      \
        } else if (step == -1) {                                                                   \
            FOR_COLUMNS(out[column] = in[-column]);                                                \
        } else if (step == 2) {                                                                    \
            FOR_COLUMNS(out[column] = in[2 * column]);                                             \
        } else {                                                                                   \
            FOR_COLUMNS(out[column * to.column_stride] = in[column * from.column_stride]);         \
        }                                                                                          \
    }
#define FOR_COLUMNS(statement)                                                                     \
    for (int64_t column = 0; column < columns; column++)                                           \
    statement

static void move_plane(plane to, plane from, int32_t size, int64_t rows, int64_t columns) {
    if (size == 4 && rows >= SHORTEST_ROW && columns >= SHORTEST_ROW) {
        if (to.column_stride == 1 && from.row_stride == 1 && from.column_stride != 0) {
            mpsx_cpu_isa.load_columns((float *)to.address, to.row_stride, from.address,
                                      from.column_stride, MPSX_FLOAT32, rows, columns);
            return;
        }
        if (to.row_stride == 1 && from.column_stride == 1) {
            move_plane(transposed(to), transposed(from), size, columns, rows);
            return;
        }
    }
    if (columns < SHORTEST_ROW && rows > columns) {
        move_plane(transposed(to), transposed(from), size, columns, rows);
    } else if (size == 1) {
        MOVE_ROWS(uint8_t)
    } else if (size == 2) {
        MOVE_ROWS(uint16_t)
    } else if (size == 4) {
        MOVE_ROWS(uint32_t)
    } else {
        MOVE_ROWS(uint64_t)
    }
}

/* The axis that makes a plane with the last one: the densest if that is not the last, and otherwise
 * the longest, so that there are few planes. */
static int32_t row_axis(const mpsx_cpu_block_view *block) {
    int32_t last = block->rank - 1, chosen = 0;
    for (int32_t axis = 0; axis < last; axis++) {
        if (block->strides[axis] == 1 && block->lengths[axis] >= SHORTEST_ROW) {
            return axis;
        }
        chosen = block->lengths[axis] >= block->lengths[chosen] ? axis : chosen;
    }
    return chosen;
}

static void move(const mpsx_cpu_block_view *block, char *values, bool loads) {
    int32_t size = mpsx_item_size(block->dtype), last = block->rank - 1, down = row_axis(block);
    int64_t dense[MPSX_MAX_RANK], planes[MPSX_MAX_RANK];
    for (int64_t axis = last, stride = 1; axis >= 0; stride *= block->lengths[axis--]) {
        dense[axis] = stride;
        planes[axis] = axis == down ? 1 : block->lengths[axis];
    }
    int64_t rows = last > 0 ? block->lengths[down] : 1, columns = block->lengths[last];
    mpsx_cpu_walk walk;
    mpsx_cpu_walk_start(&walk, last, planes, 2, (const int64_t *[]){block->strides, dense}, 0);
    for (int64_t done = 0; done < block->count; done += rows * columns, mpsx_cpu_walk_next(&walk)) {
        plane array = {block->address + walk.offsets[0] * size, block->strides[down],
                       block->strides[last]};
        plane packed = {values + walk.offsets[1] * size, dense[down], 1};
        move_plane(loads ? packed : array, loads ? array : packed, size, rows, columns);
    }
}

static bool is_contiguous(const mpsx_cpu_block_view *block) {
    return block->rank == 1 && block->strides[0] == 1;
}

void mpsx_cpu_read_block(void *values, const mpsx_cpu_block_view *block, void *spare) {
    if (mpsx_cpu_working_dtype(block->dtype) == block->dtype) {
        move(block, values, true);
        return;
    }
    if (!is_contiguous(block)) {
        move(block, spare, true);
    }
    mpsx_cpu_isa.load_rows(values, 0, is_contiguous(block) ? block->address : spare, 0,
                           block->dtype, 1, block->count);
}

void mpsx_cpu_write_block(const mpsx_cpu_block_view *block, const void *values, void *spare) {
    if (mpsx_cpu_working_dtype(block->dtype) == block->dtype) {
        move(block, (char *)values, false);
        return;
    }
    void *halves = is_contiguous(block) ? block->address : spare;
    mpsx_cpu_isa.store_halves(halves, block->dtype, values, block->count);
    if (!is_contiguous(block)) {
        move(block, spare, false);
    }
}
