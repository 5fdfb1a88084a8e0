#include "core/ir/uses.h"

#include "core/array/overlap.h"

/* Nothing keeps a user's kernel from writing its sources. */
static bool may_write(const mpsx_command *command, int32_t index) {
    return mpsx_writes_operand(command, index) || command->op == MPSX_OP_CUSTOM;
}

static bool writes_outside(const mpsx_command *command) {
    for (int32_t i = 0; i < command->operand_count; i++) {
        if (may_write(command, i) && mpsx_temporary_of(command->operands[i]) == NULL) {
            return true;
        }
    }
    return false;
}

/* One that may find an index out of range stays, so that the error does. */
static bool is_needed(const mpsx_command *command) {
    bool is_wanted =
        command->indices != NULL || command->op == MPSX_OP_CUSTOM || writes_outside(command);
    for (int32_t i = 0; i < command->operand_count && !is_wanted; i++) {
        is_wanted =
            mpsx_writes_operand(command, i) && mpsx_temporary_of(command->operands[i])->reads > 0;
    }
    return is_wanted;
}

void mpsx_count_reads(const mpsx_command *command, int64_t change) {
    for (int32_t i = 0; i < command->operand_count; i++) {
        mpsx_temporary *temporary = mpsx_temporary_of(command->operands[i]);
        if (temporary != NULL && (command->reads >> i & 1)) {
            temporary->reads += change;
        }
    }
}

static void drop_dead_commands(mpsx_ir *ir, int64_t first) {
    mpsx_command **commands = mpsx_commands(ir);
    for (int64_t place = ir->list.count - 1; place >= first; place--) {
        if (is_needed(commands[place])) {
            mpsx_count_reads(commands[place], 1);
        } else {
            commands[place] = NULL;
        }
    }
    mpsx_remove_null_commands(ir, first);
}

mpsx_status mpsx_find_uses(mpsx_uses *uses, mpsx_ir *ir, int64_t first) {
    MPSX_TRY(ir->status);
    drop_dead_commands(ir, first);
    int64_t *counts = mpsx_take(ir, (size_t)(ir->list.count - first + 1) * sizeof *counts);
    MPSX_TRY(ir->status);
    *uses = (mpsx_uses){ir, first, counts};
    *counts = 0;
    for (int64_t place = first; place < ir->list.count; place++, counts++) {
        const mpsx_command *command = ir->list.commands[place];
        counts[1] = counts[0] + writes_outside(command);
        for (int32_t i = 0; i < command->operand_count; i++) {
            mpsx_temporary *temporary = mpsx_temporary_of(command->operands[i]);
            if (temporary != NULL && may_write(command, i)) {
                temporary->writes++;
                temporary->last_write = place;
            }
        }
    }
    return MPSX_OK;
}

int64_t mpsx_find_movable_writer(const mpsx_uses *uses, const mpsx_view *view, int64_t place) {
    const mpsx_temporary *written = mpsx_temporary_of(view);
    if (written == NULL || written->writes != 1 || written->reads != 1 ||
        written->last_write >= place) {
        return -1;
    }
    int64_t origin = written->last_write;
    const mpsx_command *writer = uses->ir->list.commands[origin];
    bool is_outside_unchanged =
        uses->outside_writes[place - uses->first] == uses->outside_writes[origin - uses->first];
    for (int32_t i = 0; i < writer->operand_count; i++) {
        const mpsx_temporary *read = mpsx_temporary_of(writer->operands[i]);
        if ((writer->reads >> i & 1) &&
            !(read != NULL ? read->last_write < origin : is_outside_unchanged)) {
            return -1;
        }
    }
    return origin;
}

bool mpsx_may_clobber(const mpsx_view *out, const mpsx_view *source, bool allows_in_place) {
    if (source->memory == NULL || out->memory->is_temporary || source->memory->is_temporary) {
        return false;
    }
    return !(allows_in_place && mpsx_views_coincide(out, source)) &&
           mpsx_views_overlap(out, source);
}
