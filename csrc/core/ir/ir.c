#include "core/ir/ir.h"

#include <string.h>

#include "core/base/dtype.h"
#include "core/base/system.h"

enum { CONSTANT_ALIGNMENT = 16 };

void mpsx_ir_begin(mpsx_ir *ir, mpsx_device *device) {
    mpsx_ir_clear(ir);
    ir->device = device;
    ir->status = mpsx_device_check(device);
    ir->has_temporaries = false;
    ir->scratch_size = 0;
    ir->zero_offset = -1;
}

void mpsx_ir_clear(mpsx_ir *ir) {
    mpsx_memory_release(ir->scratch);
    mpsx_memory_release(ir->constants);
    ir->scratch = ir->constants = NULL;
    ir->list = (mpsx_command_list){0};
    ir->commands.size = ir->constant_bytes.size = 0;
    mpsx_arena_clear(&ir->arena);
}

void mpsx_ir_free(mpsx_ir *ir) {
    mpsx_vector_free(&ir->commands);
    mpsx_vector_free(&ir->constant_bytes);
    mpsx_arena_free(&ir->arena);
}

size_t mpsx_ir_capacity(const mpsx_ir *ir) {
    return ir->commands.capacity + ir->constant_bytes.capacity + ir->arena.capacity;
}

inline void *mpsx_take(mpsx_ir *ir, size_t size) {
    void *piece = mpsx_arena_take(&ir->arena, size);
    if (piece == NULL) {
        ir->status = mpsx_fail_host_memory();
    }
    return piece;
}

mpsx_command *mpsx_emit(mpsx_ir *ir, mpsx_op op) {
#define X(ID, name, arguments)                                                                     \
    offsetof(mpsx_command, arguments) + sizeof(mpsx_##arguments##_command),
    static const size_t sizes[] = {MPSX_OPS(X)};
#undef X
    mpsx_command *command = mpsx_take(ir, sizes[op]);
    if (command != NULL && mpsx_vector_reserve(&ir->commands, sizeof command)) {
        *(mpsx_command **)mpsx_vector_append(&ir->commands, sizeof command) = command;
        ir->list.commands = (mpsx_command **)ir->commands.bytes;
        ir->list.count++;
    } else {
        ir->status = mpsx_fail_host_memory();
        command = &ir->spare;
    }
    command->op = op;
    command->record = ir->record;
    command->kernel = ir->kernel;
    command->workspace = command->indices = NULL;
    command->reads = command->writes = 0;
    command->operand_count = 0;
    command->operands = command->few_operands;
    return command;
}

mpsx_command *mpsx_take_last_command(mpsx_ir *ir) {
    ir->commands.size -= sizeof(mpsx_command *);
    return mpsx_commands(ir)[--ir->list.count];
}

void mpsx_remove_null_commands(mpsx_ir *ir, int64_t first) {
    mpsx_command **commands = mpsx_commands(ir);
    int64_t kept = first;
    for (int64_t i = first; i < ir->list.count; i++) {
        if (commands[i] != NULL) {
            commands[kept++] = commands[i];
        }
    }
    ir->list.count = kept;
    ir->commands.size = (size_t)kept * sizeof *commands;
}

static bool make_room_for_operand(mpsx_ir *ir, mpsx_command *command) {
    if (command->operand_count != MPSX_COUNT_OF(command->few_operands)) {
        return true;
    }
    mpsx_view **more = mpsx_take(ir, MPSX_MAX_OPERANDS * sizeof *more);
    if (more != NULL) {
        command->operands = memcpy(more, command->few_operands, sizeof command->few_operands);
    }
    return more != NULL;
}

void mpsx_add_copy(mpsx_ir *ir, mpsx_command *command, mpsx_copy_command *copy, mpsx_layout source,
                   mpsx_layout out) {
    mpsx_simplify_axes((mpsx_layout *[]){&out, &source}, 2);
    if (mpsx_is_4bit(out.dtype) && out.strides[out.rank - 1] != 1) {
        mpsx_insert_axis(&source, source.rank);
        mpsx_insert_axis(&out, out.rank);
    }
    mpsx_add_operand(ir, command, &copy->out, &out, MPSX_WRITE);
    mpsx_add_operand(ir, command, &copy->source, &source, MPSX_READ);
}

inline void mpsx_change_operand(mpsx_ir *ir, mpsx_view *view, const mpsx_layout *layout) {
    int64_t *shape = mpsx_take(ir, 2 * layout->rank * sizeof *shape);
    if (shape == NULL) {
        return;
    }
    int64_t *strides = shape + layout->rank;
    for (int32_t axis = 0; axis < layout->rank; axis++) {
        shape[axis] = layout->shape[axis];
        strides[axis] = layout->strides[axis];
    }
    *view =
        (mpsx_view){layout->memory, layout->offset, layout->dtype, layout->rank, shape, strides};
}

void mpsx_add_operand(mpsx_ir *ir, mpsx_command *command, mpsx_view *view,
                      const mpsx_layout *layout, mpsx_access access) {
    *view = (mpsx_view){0};
    if (layout != NULL && layout->memory != NULL && make_room_for_operand(ir, command)) {
        mpsx_change_operand(ir, view, layout);
    }
    if (view->memory == NULL) {
        return;
    }
    int32_t index = command->operand_count++;
    command->operands[index] = view;
    command->reads |= (uint32_t)(access != MPSX_WRITE) << index;
    command->writes |= (uint32_t)(access != MPSX_READ) << index;
}

void mpsx_add_indices(mpsx_ir *ir, mpsx_command *command, mpsx_view *view,
                      const mpsx_layout *layout, int64_t length) {
    mpsx_add_operand(ir, command, view, layout, MPSX_READ);
    command->indices = view;
    command->indexed_length = length;
    ir->list.may_fault = true;
}

void *mpsx_keep(mpsx_ir *ir, const void *bytes, size_t size) {
    void *kept = mpsx_take(ir, size);
    return kept != NULL ? memcpy(kept, bytes, size) : NULL;
}

mpsx_layout mpsx_new_temporary(mpsx_ir *ir, mpsx_dtype dtype, int32_t rank, const int64_t *shape) {
    /* Never touched. It gives a temporary the alignment that it will have when it is placed. */
    static _Alignas(MPSX_TEMPORARY_ALIGNMENT) char nowhere[1];
    mpsx_layout layout;
    int64_t size = mpsx_layout_new(&layout, dtype, rank, shape);
    mpsx_temporary temporary = {.memory = {ir->device, nowhere, size, .is_temporary = true}};
    layout.memory = mpsx_keep(ir, &temporary, sizeof temporary);
    ir->has_temporaries = true;
    return layout;
}

void *mpsx_constant(mpsx_ir *ir, mpsx_dtype dtype, int64_t length, mpsx_layout *layout) {
    mpsx_vector *bytes = &ir->constant_bytes;
    size_t size = mpsx_round_up(mpsx_layout_new(layout, dtype, 1, &length), CONSTANT_ALIGNMENT);
    /* Views point to the memory now. It gets its bytes once their number is known. */
    if (ir->constants == NULL && ir->status == MPSX_OK) {
        ir->status = mpsx_memory_allocate(ir->device, 0, false, &ir->constants);
    }
    layout->memory = ir->constants;
    layout->offset = (int64_t)bytes->size;
    if (!mpsx_vector_reserve(bytes, size)) {
        ir->status = mpsx_fail_host_memory();
        return NULL;
    }
    return memset(mpsx_vector_append(bytes, size), 0, size);
}

mpsx_layout mpsx_zeros(mpsx_ir *ir, mpsx_dtype dtype, int32_t rank, const int64_t *shape) {
    mpsx_layout zero;
    if (ir->zero_offset < 0) {
        mpsx_constant(ir, MPSX_INT64, 1, &zero);
        ir->zero_offset = zero.offset;
    }
    zero = (mpsx_layout){ir->constants, ir->zero_offset, .dtype = dtype};
    mpsx_broadcast(&zero, rank, shape);
    return zero;
}
