#include "cuda/ops/tiny.h"

#include <stdlib.h>

#include "core/base/functions.h"
#include "cuda/kernels/tiny_arguments.h"

/* One block does the work, so past these a launch of its own is quicker. */
#define MAX_RESULTS 256
#define MAX_PRODUCT_RESULTS 1024
#define MAX_DEPTH 32
#define MAX_TERMS 4096

/* As many as fit in CUDA's 4 KiB of arguments. */
#define MAX_CAPACITY 42

#define TINY_KERNEL(capacity)                                                                      \
    {"cuda_tiny_ops", "tiny_ops", "cuda/kernels/tiny.cu", "#define CAPACITY " #capacity "\n"}
const mpsx_gpu_kernel mpsx_cuda_tiny_kernels[] = {TINY_KERNEL(1), TINY_KERNEL(8), TINY_KERNEL(42)};
static const int capacities[] = {1, 8, MAX_CAPACITY};

/* A vector becomes a column. Fails unless the view is absent, or is floats within 32-bit offsets.
 */
static bool set_operand(TinyOp *op, int operand, const mpsx_view *view) {
    if (!view->memory) {
        return true;
    }
    int64_t row_stride = view->strides[0], column_stride = view->rank > 1 ? view->strides[1] : 0;
    op->data[operand] = (unsigned char *)mpsx_view_address(view);
    op->dtypes[operand] = (unsigned char)view->dtype;
    op->row_strides[operand] = (int)row_stride;
    op->column_strides[operand] = (int)column_stride;
    return mpsx_is_float(view->dtype) && view->rank <= 2 &&
           llabs(row_stride) + llabs(column_stride) <= INT32_MAX / MAX_PRODUCT_RESULTS;
}

static bool set_up(TinyOp *op, int64_t depth, const mpsx_view *out, const mpsx_view *a,
                   const mpsx_view *b, const mpsx_view *c) {
    int64_t results = mpsx_view_size(out);
    if (results > (op->kind >= TINY_MATMUL ? MAX_PRODUCT_RESULTS : MAX_RESULTS) ||
        depth > MAX_DEPTH || results * depth > MAX_TERMS) {
        return false;
    }
    op->m = (short)out->shape[0];
    op->n = (short)(results / op->m);
    op->k = (short)depth;
    op->row_multiplier = (1 << TINY_ROW_SHIFT) / op->n + 1;
    return set_operand(op, TINY_OUT, out) && set_operand(op, TINY_A, a) &&
           set_operand(op, TINY_B, b) && set_operand(op, TINY_C, c);
}

static const mpsx_view absent;

/* One function of one or two sources or constants. */
static bool describe_function(const mpsx_expression_command *expression, TinyOp *op) {
    const mpsx_node *last = &expression->nodes[expression->node_count - 1];
    if (last->function >= MPSX_FUNCTION_COUNT || last->argument_count > 2) {
        return false;
    }
    *op = (TinyOp){.kind = TINY_ELEMENTWISE, .function = last->function};
    const mpsx_view *views[] = {&absent, &absent};
    float *numbers[] = {&op->alpha, &op->beta};
    for (int32_t i = 0; i < 2; i++) {
        const mpsx_node *node = &expression->nodes[last->arguments[i]];
        if (node->function == MPSX_NODE_SOURCE) {
            views[i] = &expression->sources[node->arguments[0]];
        } else if (node->function == MPSX_NODE_CONSTANT) {
            *numbers[i] = mpsx_float_from_bits((uint32_t)expression->constants[node->arguments[0]]);
        } else {
            return false;
        }
    }
    return set_up(op, 1, &expression->out, views[0], views[1], &absent);
}

/* Of a vector, or of the rows of a matrix. */
static bool describe_reduction(const mpsx_expression_command *expression, TinyOp *op) {
    int32_t last = expression->out.rank - 1;
    if (expression->node_count > 1 || expression->source_count == 0 || last > 1 ||
        expression->out.strides[last] != 0 || (last == 1 && expression->out.strides[0] == 0)) {
        return false;
    }
    mpsx_view out = expression->out, terms = expression->sources[0];
    int64_t shape[] = {last > 0 ? terms.shape[0] : 1, terms.shape[last]};
    int64_t strides[] = {terms.strides[0], terms.strides[last]};
    terms.rank = 2;
    terms.strides = strides;
    out.rank = 1;
    out.shape = terms.shape = shape;
    *op = (TinyOp){.kind = TINY_REDUCE, .function = (short)expression->reduction, .alpha = 1};
    return set_up(op, shape[1], &out, &terms, &absent, &absent);
}

static bool describe(const mpsx_command *command, TinyOp *op) {
    switch (command->op) {
    case MPSX_OP_COPY:
    case MPSX_OP_SLICE: {
        const mpsx_copy_command *copy =
            command->op == MPSX_OP_COPY ? &command->copy : &command->slice.copy;
        *op = (TinyOp){.kind = TINY_COPY};
        return set_up(op, 1, &copy->out, &copy->source, &absent, &absent);
    }
    case MPSX_OP_ELEMENTWISE:
        return describe_function(&command->expression, op);
    case MPSX_OP_REDUCE:
        return describe_reduction(&command->expression, op);
    case MPSX_OP_MATMUL: {
        const mpsx_matmul_command *matmul = &command->matmul;
        bool are_float32 = matmul->a.dtype == MPSX_FLOAT32 && matmul->b.dtype == MPSX_FLOAT32 &&
                           matmul->out.dtype == MPSX_FLOAT32;
        *op = (TinyOp){.kind = are_float32 ? TINY_FLOAT32_MATMUL : TINY_MATMUL,
                       .alpha = matmul->alpha,
                       .beta = matmul->beta};
        return set_up(op, matmul->k, &matmul->out, &matmul->a, &matmul->b, &matmul->c);
    }
    default:
        return false;
    }
}

bool mpsx_cuda_is_tiny(const mpsx_command *command) {
    return describe(command, &(TinyOp){0});
}

mpsx_status mpsx_cuda_add_tiny(mpsx_cuda_steps *steps, mpsx_command *const *commands,
                               int64_t available, int64_t *added) {
    TinyOp ops[MAX_CAPACITY];
    int count = 0, most_results = 0, size = 0;
    for (; count < mpsx_min(available, MAX_CAPACITY) && describe(commands[count], &ops[count]);
         count++) {
        most_results = (int)mpsx_max(most_results, ops[count].m * ops[count].n);
    }
    *added = count;
    while (capacities[size] < count) {
        size++;
    }
    mpsx_cuda_step step = {
        .grid = {1, 1, 1},
        .block = {(uint32_t)mpsx_round_up(most_results, 32), 1, 1},
    };
    mpsx_cuda_parameter parameters[] = {{ops, capacities[size] * sizeof *ops},
                                        {&count, sizeof count}};
    mpsx_cuda_recipe kernel = {.portable = &mpsx_cuda_tiny_kernels[size]};
    return mpsx_cuda_add_launch(steps, kernel, &step, parameters, MPSX_COUNT_OF(parameters));
}
