#include "cpu/access/evaluator.h"

#include "core/base/functions.h"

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
    tiling->element_cost = SIMPLE_NODE_COST;
    for (const mpsx_node *node = command->nodes; node < command->nodes + command->node_count;
         node++) {
        tiling->group = mpsx_is_float(node->dtype) ? tiling->group : MPSX_CPU_GROUP;
        tiling->widest = (int32_t)mpsx_max(tiling->widest, working_size(node->dtype));
        tiling->element_cost += node_cost(node);
    }
    assign_registers(tiling);
    tiling->capacity = REGISTER_BUDGET >> __builtin_ctz((uint32_t)tiling->widest);
    for (int32_t count = 3; count <= tiling->register_count && tiling->capacity > LEAST_CAPACITY;
         count *= 2) {
        tiling->capacity /= 2;
    }
}

void mpsx_cpu_grow_block(mpsx_cpu_tiling *tiling, int32_t first) {
    int64_t count = mpsx_shape_size(tiling->rank, tiling->extents);
    for (int32_t axis = tiling->rank - 1; axis >= 0; axis--) {
        int64_t length = tiling->shape[axis];
        if (axis >= first && tiling->extents[axis] == 1 && count * length <= tiling->capacity) {
            tiling->extents[axis] = length;
            count *= length;
        } else if (axis >= first && tiling->extents[axis] == 1) {
            /* A block of whole groups can be used where it lies. */
            int64_t step = tiling->group / mpsx_min(count & -count, tiling->group);
            int64_t extent = mpsx_max(tiling->capacity / count, 1);
            tiling->extents[axis] = extent >= step ? extent & -step : extent;
            count *= tiling->extents[axis];
            first = tiling->rank;
        }
        bool is_whole = tiling->extents[axis] == length;
        tiling->grid[axis] = is_whole ? 1 : mpsx_divide_up(length, tiling->extents[axis]);
    }
}

static char *register_of(const mpsx_cpu_evaluator *evaluator, int32_t node) {
    return evaluator->registers + evaluator->tiling->registers[node] * evaluator->register_size;
}

static int64_t padded(const mpsx_cpu_tiling *tiling, int64_t count) {
    return (count + tiling->group - 1) & -tiling->group;
}

void mpsx_cpu_start_evaluator(mpsx_cpu_evaluator *evaluator, const mpsx_cpu_tiling *tiling,
                              void *scratch) {
    const mpsx_expression_command *command = tiling->command;
    int64_t count = padded(tiling, mpsx_shape_size(tiling->rank, tiling->extents));
    evaluator->tiling = tiling;
    /* An odd number of cache lines keeps the registers from competing for the same ones. */
    evaluator->register_size = mpsx_round_up(count * tiling->widest, 64) | 64;
    evaluator->spare = scratch;
    evaluator->registers = evaluator->spare + evaluator->register_size;
    for (int32_t axis = 0; axis < tiling->rank; axis++) {
        evaluator->extents[axis] = 0;
    }
    for (int32_t i = 0; i < command->node_count; i++) {
        const mpsx_node *node = &command->nodes[i];
        if (node->function == MPSX_NODE_CONSTANT) {
            mpsx_cpu_fill(register_of(evaluator, i), command->constants[node->arguments[0]],
                          working_size(node->dtype), count);
        }
    }
}

static void find_extents(mpsx_cpu_evaluator *evaluator) {
    const mpsx_cpu_tiling *tiling = evaluator->tiling;
    bool has_changed = false;
    evaluator->count = 1;
    for (int32_t axis = 0; axis < tiling->rank; axis++) {
        int64_t extent =
            mpsx_min(tiling->extents[axis], tiling->shape[axis] - evaluator->position[axis]);
        has_changed |= extent != evaluator->extents[axis];
        evaluator->extents[axis] = extent;
        evaluator->count *= extent;
    }
    if (has_changed) {
        memset(evaluator->loaded, 0, sizeof evaluator->loaded);
    }
}

void mpsx_cpu_go_to_block(mpsx_cpu_evaluator *evaluator, int64_t number) {
    const mpsx_cpu_tiling *tiling = evaluator->tiling;
    for (int32_t axis = tiling->rank - 1; axis >= 0; axis--) {
        bool is_within = number < tiling->grid[axis];
        evaluator->position[axis] =
            (is_within ? number : number % tiling->grid[axis]) * tiling->extents[axis];
        number = is_within ? 0 : number / tiling->grid[axis];
    }
    find_extents(evaluator);
}

void mpsx_cpu_go_to_next_block(mpsx_cpu_evaluator *evaluator) {
    const mpsx_cpu_tiling *tiling = evaluator->tiling;
    for (int32_t axis = tiling->rank - 1; axis >= 0; axis--) {
        evaluator->position[axis] += tiling->extents[axis];
        if (evaluator->position[axis] < tiling->shape[axis]) {
            break;
        }
        evaluator->position[axis] = 0;
    }
    find_extents(evaluator);
}

static char *block_address(const mpsx_cpu_evaluator *evaluator, const mpsx_view *view,
                           const int64_t *strides) {
    int64_t offset = 0;
    for (int32_t axis = 0; axis < evaluator->tiling->rank; axis++) {
        offset += evaluator->position[axis] * strides[axis];
    }
    return mpsx_view_address(view) + offset * mpsx_item_size(view->dtype);
}

void mpsx_cpu_find_out(const mpsx_cpu_evaluator *evaluator, mpsx_cpu_block_view *out) {
    const mpsx_cpu_tiling *tiling = evaluator->tiling;
    const mpsx_view *view = &tiling->command->out;
    int64_t extents[MPSX_MAX_RANK];
    for (int32_t axis = 0; axis < tiling->rank; axis++) {
        extents[axis] = tiling->strides[0][axis] != 0 ? evaluator->extents[axis] : 1;
    }
    mpsx_cpu_find_block(out, block_address(evaluator, view, tiling->strides[0]), view->dtype,
                        tiling->rank, extents, tiling->strides[0]);
}

/* Loops run to the end of a group, so they can use an array's own memory only for whole groups. */
static bool is_usable(const mpsx_cpu_tiling *tiling, const mpsx_cpu_block_view *block) {
    return mpsx_cpu_is_plain(block) && padded(tiling, block->count) == block->count;
}

static const void *read_source(mpsx_cpu_evaluator *evaluator, int32_t number, char *values) {
    const mpsx_cpu_tiling *tiling = evaluator->tiling;
    const mpsx_view *view = &tiling->command->sources[number];
    const int64_t *strides = tiling->strides[1 + number];
    char *address = block_address(evaluator, view, strides);
    if (evaluator->loaded[number] == address) {
        return values;
    }
    mpsx_cpu_block_view block;
    mpsx_cpu_find_block(&block, address, view->dtype, tiling->rank, evaluator->extents, strides);
    if (is_usable(tiling, &block) ||
        (mpsx_cpu_is_plain(&block) && tiling->command->node_count == 1)) {
        return address;
    }
    mpsx_cpu_read_block(values, &block, evaluator->spare);
    /* What lay there might be a slow case of some function, such as a subnormal number. */
    int32_t size = working_size(view->dtype);
    memset(values + block.count * size, 0,
           (size_t)((padded(tiling, block.count) - block.count) * size));
    evaluator->loaded[number] = address;
    return values;
}

static void round_to_half(mpsx_cpu_evaluator *evaluator, void *out, const void *values,
                          mpsx_dtype dtype, int64_t count) {
    mpsx_cpu_isa.store_halves((uint16_t *)evaluator->spare, dtype, values, count);
    mpsx_cpu_isa.load_rows(out, 0, evaluator->spare, 0, dtype, 1, count);
}

static void convert(mpsx_cpu_evaluator *evaluator, void *out, mpsx_dtype to, const void *values,
                    mpsx_dtype from, int64_t count) {
    if (from == mpsx_cpu_working_dtype(to)) {
        memmove(out, values, (size_t)(count * working_size(to)));
    } else if (to == MPSX_BFLOAT16 && mpsx_bits(from) > 16) {
        /* By way of float32, it would be rounded twice. */
        mpsx_cpu_copy_line(&(mpsx_cpu_line){evaluator->spare, .stride = 1, .dtype = to},
                           &(mpsx_cpu_line){(char *)values, .stride = 1, .dtype = from}, count);
        mpsx_cpu_isa.load_rows(out, 0, evaluator->spare, 0, to, 1, count);
    } else {
        mpsx_cpu_isa.conversion_loops[from][mpsx_cpu_working_dtype(to)](out, values, values, values,
                                                                        count);
    }
}

const void *mpsx_cpu_evaluate(mpsx_cpu_evaluator *evaluator, const mpsx_cpu_block_view *out) {
    const mpsx_cpu_tiling *tiling = evaluator->tiling;
    const mpsx_node *nodes = tiling->command->nodes;
    int32_t last = tiling->command->node_count - 1;
    int64_t count = padded(tiling, evaluator->count);
    const void *values[MPSX_MAX_NODES];
    for (int32_t i = 0; i <= last; i++) {
        const mpsx_node *node = &nodes[i];
        char *result = register_of(evaluator, i);
        if (node->argument_count == 0) {
            bool is_source = node->function == MPSX_NODE_SOURCE;
            values[i] = is_source ? read_source(evaluator, node->arguments[0], result) : result;
            continue;
        }
        bool is_stored = i == last && out != NULL;
        values[i] = result = is_stored && is_usable(tiling, out) ? out->address : result;
        const void *first = values[node->arguments[0]];
        mpsx_dtype from = mpsx_cpu_working_dtype(nodes[node->arguments[2]].dtype);
        if (node->function == MPSX_NODE_CONVERT) {
            convert(evaluator, result, node->dtype, first, from, count);
        } else {
            mpsx_cpu_isa.function_loops[node->function][from](
                result, first, values[node->arguments[1]], values[node->arguments[2]], count);
        }
        if (!is_stored && mpsx_cpu_working_dtype(node->dtype) != node->dtype) {
            round_to_half(evaluator, result, result, node->dtype, count);
        }
    }
    return values[last];
}
