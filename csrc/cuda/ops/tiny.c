#include "cuda/ops/tiny.h"

#include <stdlib.h>

#include "core/base/dtype.h"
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

static bool describe(const mpsx_command *command, TinyOp *op) {
    static const mpsx_view absent;
    switch (command->op) {
    case MPSX_OP_COPY:
    case MPSX_OP_SLICE: {
        const mpsx_copy_command *copy =
            command->op == MPSX_OP_COPY ? &command->copy : &command->slice.copy;
        *op = (TinyOp){.kind = TINY_COPY};
        return set_up(op, 1, &copy->out, &copy->source, &absent, &absent);
    }
    case MPSX_OP_ELEMENTWISE: {
        const mpsx_elementwise_command *map = &command->elementwise;
        *op = (TinyOp){.kind = TINY_ELEMENTWISE, .function = (short)map->function};
        return set_up(op, 1, &map->out, &map->a, &map->b, &absent);
    }
    case MPSX_OP_REDUCE: {
        const mpsx_reduce_command *reduce = &command->reduce;
        *op = (TinyOp){
            .kind = TINY_REDUCE, .function = (short)reduce->reduction, .alpha = 1, .beta = 1};
        return reduce->out.rank == 1 &&
               set_up(op, mpsx_view_size(&reduce->a) / reduce->out.shape[0], &reduce->out,
                      &reduce->a, &reduce->b, reduce->accumulate ? &reduce->out : &absent);
    }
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
