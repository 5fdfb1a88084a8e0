#include "cpu/access/tiling.h"

/* What all the registers together should fit in, to stay in the nearest cache. */
#define REGISTER_BUDGET (16 << 10)
#define LEAST_CAPACITY 512
#define SIMPLE_NODE_COST 0.04
#define HARD_NODE_COST 0.5

static int32_t working_size(mpsx_dtype dtype) {
    return mpsx_item_size(mpsx_cpu_working_dtype(dtype));
}

static double node_cost(const mpsx_node *node) {
    if (node->function >= MPSX_FUNCTION_COUNT) {
        return node->function == MPSX_NODE_CONSTANT ? 0 : SIMPLE_NODE_COST;
    }
    mpsx_function_kind kind = mpsx_functions[node->function].kind;
    bool is_hard = kind == MPSX_TAKES_ACTIVATION || kind == MPSX_TAKES_FLOATS ||
                   node->function == MPSX_FLOOR_DIVIDE || node->function == MPSX_REMAINDER ||
                   node->function == MPSX_POW;
    return is_hard ? HARD_NODE_COST : SIMPLE_NODE_COST;
}

double mpsx_cpu_element_cost(const mpsx_expression_command *command) {
    double cost = SIMPLE_NODE_COST;
    for (int32_t i = 0; i < command->node_count; i++) {
        cost += node_cost(&command->nodes[i]);
    }
    return cost;
}

/* A function's register is free again after its last use. Sources and constants keep theirs, whose
 * values may serve the next block too. */
static void assign_registers(mpsx_cpu_tiling *tiling) {
    const mpsx_node *nodes = tiling->command->nodes;
    int32_t count = tiling->command->node_count;
    uint8_t last_uses[MPSX_MAX_NODES] = {0};
    for (int32_t i = 0; i < count; i++) {
        for (int32_t j = 0; j < nodes[i].argument_count; j++) {
            last_uses[nodes[i].arguments[j]] = (uint8_t)i;
        }
    }
    uint64_t free_registers = 0;
    tiling->register_count = 0;
    for (int32_t i = 0; i < count; i++) {
        bool reuses = free_registers != 0 && nodes[i].argument_count > 0;
        tiling->registers[i] = reuses ? __builtin_ctzll(free_registers) : tiling->register_count++;
        free_registers &= ~(UINT64_C(1) << tiling->registers[i]);
        for (int32_t j = 0; j < nodes[i].argument_count; j++) {
            int32_t argument = nodes[i].arguments[j];
            if (last_uses[argument] == i && nodes[argument].argument_count > 0) {
                free_registers |= UINT64_C(1) << tiling->registers[argument];
            }
        }
    }
}

void mpsx_cpu_start_tiling(mpsx_cpu_tiling *tiling, const mpsx_expression_command *command,
                           const int32_t *order) {
    tiling->command = command;
    tiling->gives_terms = tiling->takes_gaps = tiling->gives_factors = false;
    tiling->rank = command->out.rank;
    for (int32_t axis = 0; axis < tiling->rank; axis++) {
        tiling->shape[axis] = command->out.shape[order[axis]];
        tiling->extents[axis] = 1;
        tiling->strides[0][axis] = command->out.strides[order[axis]];
        for (int32_t i = 0; i < command->source_count; i++) {
            tiling->strides[1 + i][axis] = command->sources[i].strides[order[axis]];
        }
    }
    tiling->group = MPSX_CPU_FLOAT_GROUP;
    tiling->widest = 1;
    tiling->element_cost = mpsx_cpu_element_cost(command);
    for (const mpsx_node *node = command->nodes; node < command->nodes + command->node_count;
         node++) {
        tiling->group = mpsx_is_float(node->dtype) ? tiling->group : MPSX_CPU_GROUP;
        tiling->widest = (int32_t)mpsx_max(tiling->widest, working_size(node->dtype));
    }
    assign_registers(tiling);
    tiling->capacity = REGISTER_BUDGET >> __builtin_ctz((uint32_t)tiling->widest);
    for (int32_t count = 3; count <= tiling->register_count && tiling->capacity > LEAST_CAPACITY;
         count *= 2) {
        tiling->capacity /= 2;
    }
}

void mpsx_cpu_grow_tiling(mpsx_cpu_tiling *tiling, int32_t first, int32_t end, int64_t capacity) {
    mpsx_cpu_grow_block(tiling->rank, tiling->shape, tiling->extents, first, end, capacity,
                        tiling->group);
    for (int32_t axis = 0; axis < tiling->rank; axis++) {
        int64_t length = tiling->shape[axis], extent = tiling->extents[axis];
        tiling->grid[axis] = extent == length ? 1 : mpsx_divide_up(length, extent);
    }
}
