/* Builds command lists by hand, and checks what the passes make of their temporaries. */
#include <stdio.h>
#include <stdlib.h>

#include "core/base/system.h"
#include "core/ir/passes.h"

#define CHECK(condition)                                                                           \
    if (!(condition)) {                                                                            \
        fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                                    \
        exit(1);                                                                                   \
    }

enum { RESULTS = 2, SOURCES = 3, COMMANDS = 300 };

typedef struct {
    mpsx_layout layout;
    int64_t first_use, last_use;
    const mpsx_view *written;
} tracked;

static mpsx_layout new_bytes(mpsx_ir *ir, int64_t size) {
    return mpsx_new_temporary(ir, MPSX_UINT8, 1, &size);
}

static const mpsx_view *add(mpsx_ir *ir, mpsx_command *command, const mpsx_layout *layout,
                            mpsx_access access) {
    mpsx_view *view = mpsx_keep(ir, &(mpsx_view){0}, sizeof *view);
    mpsx_add_operand(ir, command, view, layout, access);
    return view;
}

static void check_apart(const tracked *all, int64_t count, const mpsx_memory *scratch) {
    for (const tracked *a = all; a < all + count; a++) {
        int64_t start = a->written->offset, end = start + a->written->shape[0];
        CHECK(a->written->memory == scratch && start % MPSX_TEMPORARY_ALIGNMENT == 0 &&
              end <= scratch->size);
        for (const tracked *b = all; b < a; b++) {
            bool live_together = b->last_use >= a->first_use;
            CHECK(!live_together || b->written->offset >= end ||
                  b->written->offset + b->written->shape[0] <= start);
        }
    }
}

/* Each command has two results, and reads some earlier ones from up to `reach` back. */
static void plan_a_random_list(mpsx_ir *ir, int64_t reach) {
    static tracked all[COMMANDS * RESULTS], *read[COMMANDS][SOURCES];
    int64_t count = 0;
    for (int64_t now = 0; now < COMMANDS; now++) {
        mpsx_command *command = mpsx_emit(ir, MPSX_OP_CUSTOM);
        for (int32_t i = 0; i < SOURCES && now > 0; i++) {
            tracked *source = read[now][i] = &all[count - 1 - rand() % mpsx_min(count, reach)];
            source->last_use = now;
            add(ir, command, &source->layout, MPSX_READ);
        }
        for (int32_t i = 0; i < RESULTS; i++, count++) {
            all[count] = (tracked){new_bytes(ir, 1 + rand() % 5000), now, now, NULL};
            all[count].written = add(ir, command, &all[count].layout, MPSX_WRITE);
        }
        CHECK(now == 0 || (command->reads == 0x07 && command->writes == 0x18));
    }
    CHECK(mpsx_run_passes(ir) == MPSX_OK);
    check_apart(all, count, ir->scratch);
    for (int64_t now = 1; now < COMMANDS; now++) {
        for (int32_t i = 0; i < SOURCES; i++) {
            const mpsx_view *source = ir->list.commands[now]->operands[i];
            CHECK(mpsx_view_address(source) == mpsx_view_address(read[now][i]->written));
        }
    }
}

static void plan_a_chain(mpsx_ir *ir) {
    enum { SIZE = 1 << 16 };
    mpsx_layout previous = {0};
    for (int32_t i = 0; i < 10000; i++) {
        mpsx_command *command = mpsx_emit(ir, MPSX_OP_CUSTOM);
        add(ir, command, &previous, MPSX_READ);
        previous = new_bytes(ir, SIZE);
        add(ir, command, &previous, MPSX_WRITE);
    }
    CHECK(mpsx_run_passes(ir) == MPSX_OK);
    CHECK(ir->scratch->size == 2 * SIZE);
}

int main(void) {
    mpsx_device *device;
    CHECK(mpsx_device_open("cpu", &device) == MPSX_OK);
    mpsx_ir ir = {0};
    for (int64_t reach = 1; reach < 1000; reach += 1 + reach / 4) {
        mpsx_ir_begin(&ir, device);
        plan_a_random_list(&ir, reach);
    }
    mpsx_ir_begin(&ir, device);
    plan_a_chain(&ir);
    mpsx_ir_clear(&ir);
    mpsx_ir_free(&ir);
    CHECK(mpsx_device_allocated_bytes(device) == 0);
}
