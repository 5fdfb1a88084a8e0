#include "cpu/access/chain.h"

#include "core/base/dtype.h"

static bool is_function(const mpsx_node *node) {
    return node->argument_count > 0;
}

int32_t mpsx_cpu_chain_end(const mpsx_expression_command *command, int32_t first, int32_t limit) {
    const mpsx_node *nodes = command->nodes;
    int32_t end = first, functions = 0;
    for (int32_t i = first; i < limit; i++) {
        if (!is_function(&nodes[i])) {
            continue;
        }
        if (nodes[i].dtype != MPSX_FLOAT32 || nodes[i].function == MPSX_NODE_CONVERT ||
            !mpsx_is_float(nodes[nodes[i].arguments[0]].dtype)) {
            break;
        }
        functions++;
        end = i + 1;
    }
    return functions > 1 ? end : first;
}

/* The link that does a node's function, if the running value is that one of its arguments. */
static mpsx_cpu_link_kind kind_of(const mpsx_node *node, int32_t argument) {
    switch (node->function) {
    case MPSX_ADD:
        return MPSX_CPU_LINK_ADD;
    case MPSX_SUBTRACT:
        return argument == 0 ? MPSX_CPU_LINK_SUBTRACT : MPSX_CPU_LINK_SUBTRACT_FROM;
    case MPSX_MULTIPLY:
        return MPSX_CPU_LINK_MULTIPLY;
    case MPSX_DIVIDE:
        return argument == 0 ? MPSX_CPU_LINK_DIVIDE : MPSX_CPU_LINK_DIVIDE_INTO;
    case MPSX_SQUARE:
        return MPSX_CPU_LINK_SQUARE;
    default:
        return MPSX_CPU_LINK_CALL;
    }
}

/* Whether the only use of a value is as the running value of the chain's next function. */
static bool only_runs_on(const mpsx_expression_command *command, int32_t value, int32_t end) {
    const mpsx_node *nodes = command->nodes;
    int32_t next = value + 1, uses = 0;
    while (next < end && !is_function(&nodes[next])) {
        next++;
    }
    for (int32_t i = next; i < command->node_count; i++) {
        for (int32_t j = 0; j < nodes[i].argument_count; j++) {
            uses += nodes[i].arguments[j] != value ? 0 : i == next ? 1 : 2;
        }
    }
    return next < end && uses == 1 && kind_of(&nodes[next], 0) != MPSX_CPU_LINK_CALL;
}

static mpsx_cpu_link link_with(const mpsx_expression_command *command, mpsx_cpu_link_kind kind,
                               int32_t operand, const uint8_t *slots) {
    const mpsx_node *node = &command->nodes[operand];
    if (node->function != MPSX_NODE_CONSTANT ||
        (kind != MPSX_CPU_LINK_ADD && kind != MPSX_CPU_LINK_MULTIPLY)) {
        return (mpsx_cpu_link){kind, .operand = slots[operand]};
    }
    return (mpsx_cpu_link){
        kind == MPSX_CPU_LINK_ADD ? MPSX_CPU_LINK_ADD_NUMBER : MPSX_CPU_LINK_MULTIPLY_NUMBER,
        .number = mpsx_float_from_bits((uint32_t)command->constants[node->arguments[0]])};
}

int32_t mpsx_cpu_link_nodes(mpsx_cpu_link *links, const mpsx_expression_command *command,
                            int32_t first, int32_t end, const uint8_t *slots, int32_t array_slots) {
    int32_t count = 0, running = -1, unfetched = 0;
    for (int32_t i = first; i < end; i++) {
        const mpsx_node *node = &command->nodes[i];
        const uint8_t *of = node->arguments;
        if (!is_function(node)) {
            continue;
        }
        if (kind_of(node, 0) == MPSX_CPU_LINK_CALL) {
            /* A call is long enough to hide the wait for the next part of two arrays. */
            for (int32_t most = count + 2; count < most && unfetched < command->node_count;
                 unfetched++) {
                if (slots[unfetched] < array_slots &&
                    command->nodes[unfetched].dtype == MPSX_FLOAT32) {
                    links[count++] =
                        (mpsx_cpu_link){MPSX_CPU_LINK_PREFETCH, .operand = slots[unfetched]};
                }
            }
            links[count++] =
                (mpsx_cpu_link){MPSX_CPU_LINK_CALL,
                                slots[i],
                                {slots[of[0]], slots[of[1]], slots[of[2]]},
                                .loop = mpsx_cpu_isa.function_loops[node->function][MPSX_FLOAT32]};
            running = -1;
            continue;
        }
        int32_t held = running == of[1] || command->nodes[of[0]].function == MPSX_NODE_CONSTANT;
        if (running != of[held]) {
            links[count++] = (mpsx_cpu_link){MPSX_CPU_LINK_LOAD, .operand = slots[of[held]]};
        }
        links[count++] = link_with(command, kind_of(node, held), of[!held], slots);
        if (!only_runs_on(command, i, end)) {
            links[count++] = (mpsx_cpu_link){MPSX_CPU_LINK_STORE, .operand = slots[i]};
        }
        running = i;
    }
    return count;
}
