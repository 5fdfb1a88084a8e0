#include "metal/base/schedule.h"

#include "core/ir/conflicts.h"
#include "metal/base/cost.h"

/* The GPU starts on these while the next are being encoded. */
#define MAX_STEPS_IN_A_BUFFER 128

/* The steps of one command always run in order. */
static void place_barriers(mpsx_metal_plan *plan, const mpsx_command_list *list) {
    mpsx_unordered_set running;
    mpsx_unordered_clear(&running);
    const mpsx_metal_step *before = NULL;
    for (mpsx_metal_step *step = plan->steps; step != NULL; before = step, step = step->next) {
        bool is_same_command = before != NULL && before->command == step->command;
        if (is_same_command) {
            mpsx_unordered_clear(&running);
        }
        bool conflicts = mpsx_unordered_add(&running, list->commands[step->command]);
        step->follows_barrier = conflicts || is_same_command;
        plan->is_concurrent |= before != NULL && !step->follows_barrier;
    }
}

/* Shares each command's cost equally among its steps. */
static void assign_costs(mpsx_metal_plan *plan, const mpsx_command_list *list) {
    for (mpsx_metal_step *step = plan->steps, *end = step; step != NULL;) {
        int64_t count = 0;
        for (; end != NULL && end->command == step->command; end = end->next) {
            count++;
        }
        double share = mpsx_metal_cost(list->commands[step->command]) / (double)count;
        for (; step != end; step = step->next) {
            step->cost = share;
        }
    }
}

static mpsx_status split_long_steps(mpsx_metal_plan *plan) {
    double budget = plan->device->budget;
    for (mpsx_metal_step *step = plan->steps, *next; step != NULL; step = next) {
        next = step->next;
        if (step->cost > budget && step->kind->split != NULL) {
            MPSX_TRY(step->kind->split(step, budget));
        }
    }
    return MPSX_OK;
}

static void place_buffer_starts(mpsx_metal_plan *plan) {
    double cost = 0;
    int32_t count = 0;
    for (mpsx_metal_step *step = plan->steps; step != NULL; step = step->next) {
        step->starts_buffer =
            count == MAX_STEPS_IN_A_BUFFER || cost + step->cost > plan->device->budget;
        cost = (step->starts_buffer ? 0 : cost) + step->cost;
        count = (step->starts_buffer ? 0 : count) + 1;
    }
}

mpsx_status mpsx_metal_schedule(mpsx_metal_plan *plan, const mpsx_command_list *list) {
    /* One of Apple's kernels may be several dispatches, which expect a serial encoder. */
    if (!plan->uses_mps) {
        place_barriers(plan, list);
    }
    assign_costs(plan, list);
    MPSX_TRY(split_long_steps(plan));
    place_buffer_starts(plan);
    return MPSX_OK;
}
