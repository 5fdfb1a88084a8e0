#include "cuda/small_matmul.h"

#include <stdio.h>

#include "cuda/kernels/arguments.h"

/* One block does the work, so past these a launch of its own is quicker. */
#define MAX_OUTPUTS 1024
#define MAX_DEPTH 32
#define MAX_MULTIPLICATIONS 4096

/* The variant is how many products a launch has room for; its cost grows with that. The most that
 * fit in CUDA's 4 KiB of parameters comes last. */
#define MAX_CAPACITY 42
static const uint32_t capacities[] = {1, 8, MAX_CAPACITY};

static void describe(uint32_t capacity, mpsx_cuda_source *source) {
    *source = (mpsx_cuda_source){
        .name = "cuda_small_matmuls",
        .entry_point = "small_matmuls",
        .files = {"cuda/kernels/small_matmul.cu"},
    };
    snprintf(source->defines, sizeof source->defines, "#define CAPACITY %u\n", capacity);
}

static bool example(int32_t index, int architecture, uint32_t *capacity) {
    (void)architecture;
    if (index >= (int32_t)MPSX_COUNT_OF(capacities)) {
        return false;
    }
    *capacity = capacities[index];
    return true;
}

const mpsx_cuda_kernel mpsx_cuda_small_matmuls_kernel = {describe, example};

static bool has_short_strides(const mpsx_view *view) {
    return !view->memory || view->memory->size <= INT32_MAX;
}

bool mpsx_cuda_is_small_matmul(const mpsx_command *command) {
    const mpsx_matmul_command *product = &command->matmul;
    return command->op == MPSX_OP_MATMUL && !product->b_codebook && product->out.rank == 2 &&
           product->k <= MAX_DEPTH && product->m * product->n <= MAX_OUTPUTS &&
           product->m * product->n * product->k <= MAX_MULTIPLICATIONS &&
           has_short_strides(&product->a) && has_short_strides(&product->b) &&
           has_short_strides(&product->c) && has_short_strides(&product->out);
}

static mpsx_cuda_small_matmul describe_product(const mpsx_matmul_command *command) {
    mpsx_cuda_small_matmul product = {
        .m = (int)command->m,
        .n = (int)command->n,
        .k = (int)command->k,
        .alpha = command->alpha,
        .beta = command->beta,
    };
    const mpsx_view *views[] = {&command->a, &command->b, &command->c, &command->out};
    for (size_t index = 0; index < MPSX_COUNT_OF(views); index++) {
        const mpsx_view *view = views[index];
        if (view->memory) {
            product.data[index] = mpsx_view_address(view);
            product.dtypes[index] = (unsigned char)view->dtype;
            product.row_strides[index] = (int)view->strides[0];
            product.column_strides[index] = (int)view->strides[1];
        }
    }
    return product;
}

mpsx_status mpsx_cuda_add_small_matmuls(mpsx_cuda_steps *steps, const mpsx_command *commands,
                                        int64_t available, int64_t *added) {
    mpsx_cuda_small_matmul products[MAX_CAPACITY];
    int count = 0, most_outputs = 0;
    while (count < mpsx_min(available, MAX_CAPACITY) &&
           mpsx_cuda_is_small_matmul(&commands[count])) {
        products[count] = describe_product(&commands[count].matmul);
        most_outputs = (int)mpsx_max(most_outputs, products[count].m * products[count].n);
        count++;
    }
    *added = count;

    const uint32_t *capacity = capacities;
    while (*capacity < (uint32_t)count) {
        capacity++;
    }
    const mpsx_cuda_function *function;
    MPSX_TRY(
        mpsx_cuda_find_own(steps->device, &mpsx_cuda_small_matmuls_kernel, *capacity, &function));
    mpsx_cuda_step step = {
        .name = function->name,
        .function = function->handle,
        .grid = {1, 1, 1},
        .block = {(uint32_t)mpsx_round_up(most_outputs, 32), 1, 1},
    };
    mpsx_cuda_parameter parameters[] = {
        {products, *capacity * sizeof *products},
        {&count, sizeof count},
    };
    return mpsx_cuda_add_step(steps, &step, parameters, MPSX_COUNT_OF(parameters));
}
