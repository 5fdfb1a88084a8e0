#include "gpu/base/product.h"

void mpsx_gpu_describe_product(mpsx_gpu_product *launch, const mpsx_matmul_command *matmul,
                               const mpsx_gpu_window *window) {
    mpsx_gpu_window transposed = mpsx_gpu_transposed_window(window);
    mpsx_view c = matmul->beta != 0 ? matmul->c : (mpsx_view){0};
    int64_t inner_batches = mpsx_gpu_window_length(window, matmul->out.shape, INNER_BATCH_AXIS);
    launch->product = (Product){
        .m = matmul->m,
        .n = matmul->n,
        .k = matmul->k,
        .inner_batches = mpsx_gpu_divisor(inner_batches),
        .alpha = matmul->alpha,
        .beta = matmul->beta,
        .a = mpsx_gpu_matrix(&matmul->a, window),
        .b = mpsx_gpu_matrix(&matmul->b, &transposed),
        .c = mpsx_gpu_matrix(&c, window),
        .out = mpsx_gpu_matrix(&matmul->out, window),
    };
    launch->batches =
        inner_batches * mpsx_gpu_window_length(window, matmul->out.shape, OUTER_BATCH_AXIS);
    launch->buffers[OUT_BUFFER] = mpsx_gpu_bind(&matmul->out);
    launch->buffers[C_BUFFER] = mpsx_gpu_bind(&c);
    launch->buffers[A_BUFFER] = mpsx_gpu_bind(&matmul->a);
    launch->buffers[B_BUFFER] = mpsx_gpu_bind(&matmul->b);
    if (matmul->b_codebook) {
        mpsx_gpu_bind_extras(matmul->b_codebook, &launch->buffers[B_EXTRAS]);
        mpsx_gpu_bind_extras(matmul->a_codebook, &launch->buffers[A_EXTRAS]);
    }
}

/* The slices leave their sums in the workspace, and a second launch adds those up. */
static mpsx_status launch_slices(mpsx_gpu_planner *planner, mpsx_gpu_product *launch,
                                 mpsx_gpu_kernel_id kernel) {
    Product *product = &launch->product;
    int64_t slices = product->slices.value;
    Product finish = *product;
    int64_t area = product->m * product->n;
    finish.k = slices;
    finish.groups = area * launch->batches;
    finish.row_tiles = mpsx_gpu_divisor(product->m);
    finish.column_tiles = mpsx_gpu_divisor(product->n);
    /* Launches run in order, so each may have the whole workspace. */
    int64_t reserved = planner->workspace_bytes;
    planner->workspace_bytes = 0;
    mpsx_gpu_buffer partials =
        mpsx_gpu_reserve(planner, slices * finish.groups * (int64_t)sizeof(float));
    planner->workspace_bytes = mpsx_max(planner->workspace_bytes, reserved);

    mpsx_gpu_buffer out = launch->buffers[OUT_BUFFER];
    mpsx_gpu_buffer addend = launch->buffers[C_BUFFER];
    launch->buffers[OUT_BUFFER] = partials;
    launch->buffers[C_BUFFER] = (mpsx_gpu_buffer){0};
    product->out =
        (Matrix){{.dtype = FLOAT32}, {1, product->n, area, area * product->inner_batches.value}};
    product->slice_stride = finish.groups;
    product->c.operand.dtype = ABSENT;
    product->alpha = 1;
    MPSX_TRY(mpsx_gpu_launch(planner, kernel, product->groups, product, launch->argument_bytes,
                             launch->buffers, launch->buffer_count));
    return MPSX_GPU_LAUNCH(planner, KERNEL_MATMUL_FINISH,
                           mpsx_divide_up(finish.groups, GROUP_THREADS), finish, out, addend,
                           partials, (mpsx_gpu_buffer){0});
}

mpsx_status mpsx_gpu_launch_tiles(mpsx_gpu_planner *planner, mpsx_gpu_product *launch,
                                  mpsx_gpu_kernel_id kernel, int64_t tile_rows,
                                  int64_t tile_columns, int64_t least_slice) {
    Product *product = &launch->product;
    product->row_tiles = mpsx_gpu_divisor(mpsx_divide_up(product->m, tile_rows));
    product->column_tiles = mpsx_gpu_divisor(mpsx_divide_up(product->n, tile_columns));
    int64_t tiles = product->row_tiles.value * product->column_tiles.value * launch->batches;
    int64_t slices = mpsx_gpu_slices(planner, tiles, product->k, least_slice);
    product->slice_length = mpsx_round_up(mpsx_divide_up(product->k, slices), 2 * PACKED_CHUNK);
    slices = mpsx_divide_up(product->k, product->slice_length);
    product->slices = mpsx_gpu_divisor(slices);
    product->groups = tiles * slices;
    if (slices == 1) {
        int64_t groups =
            kernel == KERNEL_MATMUL_SMALL ? mpsx_divide_up(tiles, GROUP_THREADS) : tiles;
        return mpsx_gpu_launch(planner, kernel, groups, product, launch->argument_bytes,
                               launch->buffers, launch->buffer_count);
    }
    return launch_slices(planner, launch, kernel);
}

mpsx_status mpsx_gpu_launch_tiled(mpsx_gpu_planner *planner, mpsx_gpu_product *launch,
                                  mpsx_gpu_kernel_id kernel) {
    return mpsx_gpu_launch_tiles(planner, launch, kernel, TILED_SIDE, TILED_SIDE, 16 * TILED_DEPTH);
}

mpsx_status mpsx_gpu_launch_dots(mpsx_gpu_planner *planner, mpsx_gpu_product *launch,
                                 mpsx_gpu_kernel_id kernel, int64_t chunk) {
    Product *product = &launch->product;
    int64_t rows = product->m == 1 ? 1 : DOT_ROWS;
    int64_t teams = mpsx_divide_up(product->m, rows) * mpsx_divide_up(product->n, DOT_COLUMNS) *
                    launch->batches;
    /* Larger teams hide the wait for memory where there are too few of them to do so. */
    int64_t enough = 32 * (int64_t)planner->target->multiprocessors, threads = SIMD_LANES;
    while (threads < DOT_THREADS && threads * chunk < product->k &&
           teams << product->team_shift < enough) {
        threads *= 2;
        product->team_shift++;
    }
    return mpsx_gpu_launch_tiles(planner, launch, kernel, rows, DOT_THREADS / threads * DOT_COLUMNS,
                                 8 * DOT_THREADS * chunk);
}

mpsx_status mpsx_gpu_launch_axpy(mpsx_gpu_planner *planner, mpsx_gpu_product *launch,
                                 mpsx_gpu_kernel_id kernel, int64_t run) {
    return mpsx_gpu_launch_tiles(planner, launch, kernel, launch->product.m == 1 ? 1 : AXPY_ROWS,
                                 SIMD_LANES * run, GROUP_THREADS / SIMD_LANES * BANDED_DEPTH);
}

bool mpsx_gpu_is_usual(const Packed *packed) {
    const PackedExtra *scale = &packed->scale, *min_value = &packed->min_value;
    bool alike = min_value->operand.dtype == scale->operand.dtype &&
                 min_value->row_stride == scale->row_stride &&
                 min_value->block_stride == scale->block_stride;
    return mpsx_is_4bit(packed->codes.dtype) && packed->table.operand.dtype == ABSENT &&
           packed->alignment >= PACKED_CHUNK / 2 && packed->zero_point.operand.dtype == ABSENT &&
           scale->operand.dtype != FLOAT32 && (alike || min_value->operand.dtype == ABSENT);
}
