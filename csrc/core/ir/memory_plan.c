#include "core/ir/memory_plan.h"

#include "core/base/system.h"

/* After passing this many live temporaries, a search gives up the bytes below them for good. That
 * keeps the time in proportion to the commands, however many are alive at once. */
#define MOST_PASSED 512

static int64_t end_of(const mpsx_temporary *temporary) {
    return temporary->offset + mpsx_round_up(temporary->memory.size, MPSX_TEMPORARY_ALIGNMENT);
}

static void find_last_uses(const mpsx_command_list *list) {
    for (int64_t now = 0; now < list->count; now++) {
        const mpsx_command *command = list->commands[now];
        for (int32_t i = 0; i < command->operand_count; i++) {
            mpsx_temporary *temporary = mpsx_temporary_of(command->operands[i]);
            if (temporary != NULL) {
                temporary->last_use = now;
            }
        }
    }
}

/* The placed temporaries above `floor`, in order of their offsets. Dead ones are removed when they
 * are met. */
typedef struct {
    mpsx_temporary *first;
    int64_t floor;
} placed_list;

/* Takes the lowest gap that is large enough. */
static void place(mpsx_temporary *added, placed_list *placed, int64_t now) {
    mpsx_temporary **link = &placed->first;
    added->offset = placed->floor;
    for (int32_t passed = 0; *link != NULL && (*link)->offset < end_of(added);) {
        mpsx_temporary *other = *link;
        if (other->last_use < now) {
            *link = other->next;
            continue;
        }
        added->offset = end_of(other);
        link = &other->next;
        if (++passed > MOST_PASSED) {
            *placed = (placed_list){other->next, added->offset};
            link = &placed->first;
            passed = 0;
        }
    }
    added->next = *link;
    added->is_placed = true;
    *link = added;
}

static bool lies_alike(const mpsx_view *a, const mpsx_view *b) {
    return a->offset == b->offset && a->dtype == b->dtype &&
           mpsx_same_shape(a->rank, a->shape, b->rank, b->shape) &&
           mpsx_same_shape(a->rank, a->strides, b->rank, b->strides);
}

/* As core/ir/ops.h allows. */
static bool may_be_in_place(const mpsx_command *command, const mpsx_view *source) {
    switch (command->op) {
    case MPSX_OP_ELEMENTWISE:
        return true;
    case MPSX_OP_MATMUL:
        return source == &command->matmul.c;
    case MPSX_OP_LAYER_NORM:
    case MPSX_OP_RMS_NORM:
    case MPSX_OP_SOFTMAX:
        return source == &command->row.source;
    case MPSX_OP_ROPE:
        return source == &command->rope.source;
    default:
        return false;
    }
}

/* Gives a result the bytes of a source that nothing else reads, now or later. */
static bool try_in_place(const mpsx_command *command, const mpsx_view *out, int64_t now) {
    mpsx_temporary *added = mpsx_temporary_of(out);
    for (int32_t i = 0; out != command->workspace && i < command->operand_count; i++) {
        const mpsx_view *source = command->operands[i];
        mpsx_temporary *old = mpsx_temporary_of(source);
        bool fits = old != NULL && old->is_placed && old->last_use == now &&
                    old->memory.size == added->memory.size && may_be_in_place(command, source) &&
                    lies_alike(source, out);
        for (int32_t j = 0; fits && j < command->operand_count; j++) {
            fits = j == i || command->operands[j]->memory != source->memory;
        }
        if (fits) {
            added->owner = old->owner;
            added->owner->last_use = added->last_use;
            added->is_placed = true;
            return true;
        }
    }
    return false;
}

static void place_operands(const mpsx_command *command, placed_list *placed, int64_t now) {
    for (int32_t i = 0; i < command->operand_count; i++) {
        mpsx_temporary *temporary = mpsx_temporary_of(command->operands[i]);
        if (temporary != NULL && !temporary->is_placed &&
            !(mpsx_writes_operand(command, i) &&
              try_in_place(command, command->operands[i], now))) {
            temporary->owner = temporary;
            place(temporary, placed, now);
        }
    }
}

mpsx_status mpsx_plan_memory(mpsx_ir *ir) {
    if (!ir->has_temporaries) {
        return MPSX_OK;
    }
    find_last_uses(&ir->list);
    MPSX_TRY(mpsx_memory_allocate(ir->device, 0, false, &ir->scratch));
    placed_list placed = {0};
    for (int64_t now = 0; now < ir->list.count; now++) {
        const mpsx_command *command = ir->list.commands[now];
        place_operands(command, &placed, now);
        for (int32_t i = 0; i < command->operand_count; i++) {
            mpsx_view *operand = command->operands[i];
            const mpsx_temporary *temporary = mpsx_temporary_of(operand);
            if (temporary != NULL) {
                operand->memory = ir->scratch;
                operand->offset += temporary->owner->offset;
                ir->scratch_size = mpsx_max(ir->scratch_size, end_of(temporary->owner));
            }
        }
    }
    bool needs_bytes = ir->scratch_size > 0 && !ir->borrows_scratch;
    return needs_bytes ? mpsx_memory_provide(ir->scratch, ir->scratch_size, false) : MPSX_OK;
}
