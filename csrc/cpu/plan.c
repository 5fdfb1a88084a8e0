#include "cpu/plan.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/base/system.h"

#define COMMAND_COST 20.0
#define ELEMENT_COST 1.0

static const struct {
    mpsx_cpu_run *run;
    const char *name;
} implementations[] = {
#define X(ID, name, arguments) [MPSX_OP_##ID] = {mpsx_cpu_run_##name, #name},
    MPSX_OPS(X)
#undef X
};

static mpsx_cpu_step *prepare(const mpsx_command *command, mpsx_cpu_step *step) {
    step->command = command;
    step->run = implementations[command->op].run;
    step->name = implementations[command->op].name;
    if (command->op == MPSX_OP_MATMUL) {
        mpsx_cpu_prepare_matmul(step);
    }
    return step;
}

static double size_of(const mpsx_view *view) {
    return (double)mpsx_view_size(view);
}

static double matmul_cost(const mpsx_matmul_command *matmul) {
    /* With few rows or columns, the time goes on reading the other operand. */
    double each = MPSX_CPU_MULTIPLY_ADD_COST;
    each += 4 * MPSX_CPU_BYTE_COST / (double)mpsx_min(matmul->m, matmul->n);
    return size_of(&matmul->out) * (ELEMENT_COST + (double)matmul->k * each);
}

static double attention_cost(const mpsx_attention_command *attention) {
    double widths = size_of(&attention->q) + size_of(&attention->out);
    return widths * (double)attention->window * 2 * MPSX_CPU_MULTIPLY_ADD_COST;
}

static double command_cost(const mpsx_command *command) {
    switch (command->op) {
    case MPSX_OP_MATMUL:
        return matmul_cost(&command->matmul);
    case MPSX_OP_INDEXED_MATMUL:
        return size_of(&command->indexed_matmul.out) * (double)command->indexed_matmul.a.shape[2] *
               (MPSX_CPU_MULTIPLY_ADD_COST + MPSX_CPU_BYTE_COST);
    case MPSX_OP_ATTENTION:
        return attention_cost(&command->attention);
    case MPSX_OP_CONVOLUTION:
        return ELEMENT_COST * size_of(&command->convolution.out) +
               MPSX_CPU_MULTIPLY_ADD_COST * mpsx_convolution_terms(&command->convolution);
    case MPSX_OP_GATHER:
        return ELEMENT_COST * size_of(&command->index.out);
    case MPSX_OP_SCATTER:
        return ELEMENT_COST * size_of(&command->index.source);
    case MPSX_OP_EMBEDDING:
        return ELEMENT_COST * size_of(&command->embedding.out);
    default: {
        int64_t largest = 0;
        for (int32_t index = 0; index < command->operand_count; index++) {
            largest = mpsx_max(largest, mpsx_view_size(command->operands[index]));
        }
        return ELEMENT_COST * (double)largest;
    }
    }
}

double mpsx_cpu_list_cost(const mpsx_command_list *list) {
    double cost = 0;
    for (int64_t index = 0; index < list->count; index++) {
        cost += COMMAND_COST + command_cost(list->commands[index]);
    }
    return cost;
}

mpsx_status mpsx_cpu_compile(mpsx_stream *stream, const mpsx_command_list *list, void **plan) {
    (void)stream;
    mpsx_cpu_plan *made = malloc(sizeof *made + (size_t)list->count * sizeof made->steps[0]);
    if (!made) {
        return mpsx_fail_host_memory();
    }
    made->cost = mpsx_cpu_list_cost(list);
    made->list = *list;
    for (int64_t index = 0; index < list->count; index++) {
        prepare(list->commands[index], &made->steps[index]);
    }
    *plan = made;
    return MPSX_OK;
}

void mpsx_cpu_free_plan(mpsx_stream *stream, void *plan) {
    (void)stream;
    free(plan);
}

/* After a command that got no memory, later ones would read what it never wrote. */
static bool may_go_on(const mpsx_cpu_context *context) {
    return context->outcome->status != MPSX_ERROR_MEMORY;
}

void mpsx_cpu_run_list(const mpsx_command_list *list, const mpsx_cpu_step *steps,
                       mpsx_cpu_context *context) {
    for (int64_t index = 0; index < list->count && may_go_on(context); index++) {
        mpsx_cpu_step unplanned;
        const mpsx_cpu_step *step =
            steps ? &steps[index] : prepare(list->commands[index], &unplanned);
        context->command_index = index;
        step->run(step, context);
    }
}

mpsx_status mpsx_cpu_time_plan(const mpsx_cpu_plan *plan, mpsx_cpu_context *context,
                               mpsx_timing *timings) {
    context->outcome->seconds = 0;
    for (int64_t index = 0; index < plan->list.count && may_go_on(context); index++) {
        MPSX_TRY(mpsx_profile_may_go_on());
        const mpsx_cpu_step *step = &plan->steps[index];
        mpsx_timing *timing = &timings[index];
        snprintf(timing->implementation, sizeof timing->implementation, "%s_%s", step->name,
                 mpsx_cpu_isa.name);
        context->command_index = index;
        double start = mpsx_now();
        step->run(step, context);
        timing->seconds = mpsx_now() - start;
        context->outcome->seconds += timing->seconds;
    }
    return MPSX_OK;
}
