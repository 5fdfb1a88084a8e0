#include "core/ir/conflicts.h"

#include "core/base/dtype.h"
#include "core/base/system.h"

/* In elements from a view's first. */
typedef struct {
    int64_t lowest, highest;
} reach;

static void add_axis(reach *extent, int64_t length, int64_t stride) {
    *(stride < 0 ? &extent->lowest : &extent->highest) += (length - 1) * stride;
}

/* A table's view covers only the first entry of each block. */
static void add_entries(reach *extent, const mpsx_view *view, const mpsx_view *codes,
                        const mpsx_codebook *book) {
    if (book != NULL && view == &book->table.view) {
        add_axis(extent, INT64_C(1) << mpsx_bits(codes->dtype), book->entry_stride);
        add_axis(extent, book->vector_length, book->component_stride);
    }
}

static mpsx_byte_range range_of(const mpsx_command *command, int32_t index) {
    const mpsx_view *view = command->operands[index];
    reach extent = {0};
    for (int32_t axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] == 0) {
            return (mpsx_byte_range){0};
        }
        add_axis(&extent, view->shape[axis], view->strides[axis]);
    }
    if (command->op == MPSX_OP_MATMUL) {
        add_entries(&extent, view, &command->matmul.a, command->matmul.a_codebook);
        add_entries(&extent, view, &command->matmul.b, command->matmul.b_codebook);
    } else if (command->op == MPSX_OP_DEQUANTIZE) {
        add_entries(&extent, view, &command->dequantize.codes, command->dequantize.codebook);
    } else if (command->op == MPSX_OP_EMBEDDING) {
        add_entries(&extent, view, &command->embedding.table, command->embedding.codebook);
    }
    uintptr_t first = (uintptr_t)view->memory->address + (uintptr_t)view->offset;
    int64_t bits = mpsx_bits(view->dtype);
    return (mpsx_byte_range){
        .begin = first - (uintptr_t)mpsx_divide_up(-extent.lowest * bits, 8),
        .end = first + (uintptr_t)mpsx_divide_up((extent.highest + 1) * bits, 8),
        /* Nothing keeps a user's kernel from writing its sources. */
        .is_written = mpsx_writes_operand(command, index) || command->op == MPSX_OP_CUSTOM,
    };
}

static bool conflicts(const mpsx_unordered_set *set, mpsx_byte_range range) {
    for (int32_t i = 0; i < set->count; i++) {
        const mpsx_byte_range *other = &set->ranges[i];
        if ((range.is_written || other->is_written) && range.begin < other->end &&
            other->begin < range.end) {
            return true;
        }
    }
    return false;
}

bool mpsx_unordered_add(mpsx_unordered_set *set, const mpsx_command *command) {
    bool may_fault = command->indices != NULL;
    bool waits = (may_fault && set->may_fault) ||
                 set->count + command->operand_count > MPSX_MAX_UNORDERED_RANGES;
    mpsx_byte_range ranges[MPSX_MAX_OPERANDS];
    for (int32_t i = 0; i < command->operand_count; i++) {
        ranges[i] = range_of(command, i);
        waits = waits || conflicts(set, ranges[i]);
    }
    if (waits) {
        mpsx_unordered_clear(set);
    }
    for (int32_t i = 0; i < command->operand_count; i++) {
        set->ranges[set->count++] = ranges[i];
    }
    set->may_fault |= may_fault;
    return waits;
}
