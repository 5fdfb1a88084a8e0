/* Plans dense products: picks a kernel by shape and layout. */
#include <stdlib.h>

#include "gpu/base/product.h"
#include "gpu/ops/ops.h"

#define MAX_SMALL_DEPTH 32
#define MAX_SMALL_RESULTS 1024

static void transpose(Matrix *matrix) {
    int64_t stride = matrix->strides[ROW_AXIS];
    matrix->strides[ROW_AXIS] = matrix->strides[COLUMN_AXIS];
    matrix->strides[COLUMN_AXIS] = stride;
}

/* Computes the transpose of the result instead. */
static void swap_operands(mpsx_gpu_product *launch) {
    mpsx_gpu_product given = *launch;
    launch->product.m = given.product.n;
    launch->product.n = given.product.m;
    launch->product.a = given.product.b;
    launch->product.b = given.product.a;
    launch->buffers[A_BUFFER] = given.buffers[B_BUFFER];
    launch->buffers[B_BUFFER] = given.buffers[A_BUFFER];
    transpose(&launch->product.c);
    transpose(&launch->product.out);
}

static mpsx_status launch_dense(mpsx_gpu_planner *planner, mpsx_gpu_product *launch) {
    Product *product = &launch->product;
    launch->argument_bytes = sizeof *product;
    launch->buffer_count = B_EXTRAS;
    if (product->k <= MAX_SMALL_DEPTH && product->m * product->n <= MAX_SMALL_RESULTS) {
        return mpsx_gpu_launch_tiles(planner, launch, KERNEL_MATMUL_SMALL, 1, 1, product->k);
    }
    if (product->n < product->m && product->n <= MPSX_GPU_MAX_FEW_ROWS) {
        swap_operands(launch);
    }
    if (product->m > MPSX_GPU_MAX_FEW_ROWS) {
        return mpsx_gpu_launch_tiled(planner, launch, KERNEL_TILED);
    }
    bool along_k = llabs(product->b.strides[COLUMN_AXIS]) <= llabs(product->b.strides[ROW_AXIS]);
    if (product->k > MAX_SMALL_DEPTH && (along_k || product->n < SIMD_LANES)) {
        return mpsx_gpu_launch_dots(planner, launch,
                                    product->m == 1 ? KERNEL_GEMV : KERNEL_FEW_ROWS, DENSE_CHUNK);
    }
    return mpsx_gpu_launch_axpy(planner, launch, product->m == 1 ? KERNEL_AXPY : KERNEL_FEW_AXPY,
                                FLOAT_RUN);
}

mpsx_status mpsx_gpu_plan_matmul(mpsx_gpu_planner *planner, const mpsx_matmul_command *matmul) {
    if (matmul->b_codebook) {
        return mpsx_gpu_plan_quantized_matmul(planner, matmul);
    }
    int32_t rank = matmul->out.rank;
    mpsx_gpu_window window = {.axes = {rank - 1, rank - 2, -1, -1}};
    mpsx_gpu_fill_window(&window, rank - 2, matmul->out.shape);
    do {
        mpsx_gpu_product launch;
        mpsx_gpu_describe_product(&launch, matmul, &window);
        MPSX_TRY(launch_dense(planner, &launch));
    } while (mpsx_gpu_advance_window(&window, rank - 2, matmul->out.shape));
    return MPSX_OK;
}
