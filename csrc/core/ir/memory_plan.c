#include "core/ir/memory_plan.h"

#include "core/base/system.h"

static mpsx_temporary *temporary_of(const mpsx_view *view) {
    return view->memory->is_temporary ? (mpsx_temporary *)view->memory : NULL;
}

static int64_t end_of(const mpsx_temporary *temporary) {
    return temporary->offset + mpsx_round_up(temporary->memory.size, MPSX_TEMPORARY_ALIGNMENT);
}

static void find_last_uses(const mpsx_command_list *list) {
    for (int64_t now = 0; now < list->count; now++) {
        const mpsx_command *command = list->commands[now];
        for (int32_t i = 0; i < command->operand_count; i++) {
            mpsx_temporary *temporary = temporary_of(command->operands[i]);
            if (temporary != NULL) {
                temporary->last_use = now;
            }
        }
    }
}

/* Takes the lowest gap that is large enough. `link` starts a list of placed temporaries, in order
 * of their offsets, from which this removes the dead ones that it meets. */
static void place(mpsx_temporary *added, mpsx_temporary **link, int64_t now) {
    added->offset = 0;
    while (*link != NULL && (*link)->offset < end_of(added)) {
        mpsx_temporary *other = *link;
        if (other->last_use < now) {
            *link = other->next;
        } else {
            added->offset = end_of(other);
            link = &other->next;
        }
    }
    added->next = *link;
    added->is_placed = true;
    *link = added;
}

mpsx_status mpsx_plan_memory(mpsx_ir *ir) {
    if (!ir->has_temporaries) {
        return MPSX_OK;
    }
    find_last_uses(&ir->list);
    MPSX_TRY(mpsx_memory_allocate(ir->device, 0, false, &ir->scratch));
    mpsx_temporary *placed = NULL;
    int64_t size = 0;
    for (int64_t now = 0; now < ir->list.count; now++) {
        const mpsx_command *command = ir->list.commands[now];
        for (int32_t i = 0; i < command->operand_count; i++) {
            mpsx_view *operand = command->operands[i];
            mpsx_temporary *temporary = temporary_of(operand);
            if (temporary == NULL) {
                continue;
            }
            if (!temporary->is_placed) {
                place(temporary, &placed, now);
                size = mpsx_max(size, end_of(temporary));
            }
            operand->memory = ir->scratch;
            operand->offset += temporary->offset;
        }
    }
    return size > 0 ? mpsx_memory_provide(ir->scratch, size, false) : MPSX_OK;
}
