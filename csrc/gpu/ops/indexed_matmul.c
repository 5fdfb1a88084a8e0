/* Plans products whose rows pick their matrices. Few rows each read their own. Many are sorted, so
 * that a tile's rows share one. */
#include "gpu/base/product.h"
#include "gpu/ops/ops.h"

typedef enum { DENSE, PACKED, GENERAL } weight_kind;

/* Whether each matrix continues the rows of the one before, `rows` after its first. */
static bool continues_rows(const Blocked *array, int64_t rows) {
    int64_t along = array->strides[ROW_AXIS], between = array->strides[INNER_BATCH_AXIS];
    if (along == 0 || between == 0) {
        return along == between;
    }
    int64_t block = array->blocks[ROW_AXIS].value;
    return array->blocks[INNER_BATCH_AXIS].value == 1 && rows % block == 0 &&
           between == rows / block * along;
}

/* The faster kernels see the weight as one tall matrix. */
static weight_kind describe_weight(mpsx_gpu_product *launch,
                                   const mpsx_indexed_matmul_command *matmul) {
    Product *product = &launch->product;
    int64_t matrices = matmul->b.shape[0];
    Codebook book = mpsx_gpu_codebook(&matmul->b, matmul->b_codebook,
                                      &(mpsx_gpu_window){.axes = {1, 2, 0, -1}});
    const Blocked *arrays[] = {&book.values, &book.scale, &book.zero_point, &book.min_value,
                               &book.table};
    bool is_tall = true;
    for (size_t i = 0; i < MPSX_COUNT_OF(arrays) && matrices > 1; i++) {
        is_tall &= continues_rows(arrays[i], product->n);
    }
    product->rows_per_matrix = product->n;
    if (is_tall && !matmul->b_codebook) {
        launch->argument_bytes = sizeof *product;
        return DENSE;
    }
    Packed *packed = &launch->packed.packed;
    if (is_tall && mpsx_gpu_pack(&book, matrices * product->n, product->k, PACKED_CHUNK, packed) &&
        !mpsx_gpu_has_block_tables(packed)) {
        launch->argument_bytes = sizeof launch->packed;
        return PACKED;
    }
    product->rows_per_matrix = 0;
    launch->quantized.codebooks[1] = book;
    launch->argument_bytes = sizeof launch->quantized;
    return GENERAL;
}

static mpsx_status launch_rows(mpsx_gpu_planner *planner, mpsx_gpu_product *launch,
                               weight_kind kind, const mpsx_view *indices) {
    launch->buffer_count = kind == DENSE ? B_EXTRAS : A_EXTRAS;
    launch->buffers[launch->buffer_count++] = mpsx_gpu_bind(indices);
    launch->buffers[launch->buffer_count++] = MPSX_GPU_FAULT_BUFFER;
    if (kind == DENSE) {
        return mpsx_gpu_launch_dots(planner, launch, KERNEL_PICKED_GEMV, DENSE_CHUNK);
    }
    const Packed *packed = &launch->packed.packed;
    mpsx_gpu_kernel_id kernel = mpsx_gpu_is_usual(packed)
                                    ? KERNEL_PICKED_USUAL_GEMV
                                    : mpsx_gpu_packed_variant(KERNEL_PICKED_PACKED_GEMV, packed);
    return mpsx_gpu_launch_dots(planner, launch, kernel, PACKED_CHUNK);
}

/* A float16 could not hold every dequantized weight. */
static mpsx_dtype tile_dtype(weight_kind kind, const mpsx_indexed_matmul_command *matmul) {
    return kind == DENSE && matmul->a.dtype == MPSX_FLOAT16 ? MPSX_FLOAT16 : MPSX_BFLOAT16;
}

/* Whether matmul_picks_mma.h can run it. Splitting the activations pays only on tensor cores. */
static bool fits_mma(const mpsx_gpu_planner *planner, const mpsx_gpu_product *launch,
                     weight_kind kind, const mpsx_indexed_matmul_command *matmul) {
    const Matrix *b = &launch->product.b;
    mpsx_dtype dtype = matmul->a.dtype, tiles = tile_dtype(kind, matmul);
    bool has_wide_weights = matmul->b.dtype == tiles && b->strides[COLUMN_AXIS] == 1 &&
                            (b->operand.phase | 2 * b->strides[ROW_AXIS]) % 16 == 0;
    bool has_affine_codes = kind == PACKED && matmul->b_codebook->scheme == MPSX_SCHEME_AFFINE;
    const mpsx_gpu_target *target = planner->target;
    return (dtype == tiles ? target->has_matrix_units : target->has_tensor_cores) &&
           matmul->out.dtype == dtype && launch->product.k % PACKED_CHUNK == 0 &&
           mpsx_gpu_has_wide_rows(&matmul->a, dtype) &&
           (kind == DENSE ? has_wide_weights : has_affine_codes);
}

/* From this many rows for each matrix, a mostly empty tile beats reading it again for each.
 * Decoding the weights and splitting the activations each make a tile dearer. */
static double fewest_rows_for_tiles(const mpsx_gpu_planner *planner, weight_kind kind, bool on_mma,
                                    const mpsx_indexed_matmul_command *matmul) {
    if (!on_mma || !planner->target->has_tensor_cores) {
        return 12;
    }
    return (kind == DENSE ? 0.5 : 3) + (matmul->a.dtype != tile_dtype(kind, matmul));
}

static mpsx_gpu_kernel_id sorted_kernel(const mpsx_gpu_product *launch, weight_kind kind,
                                        bool on_mma) {
    const Packed *packed = &launch->packed.packed;
    if (on_mma) {
        mpsx_gpu_kernel_id first = kind == DENSE                       ? KERNEL_PICKED_MMA_F32
                                   : mpsx_gpu_is_usual(packed)         ? KERNEL_PICKED_USUAL_MMA_F32
                                   : mpsx_is_4bit(packed->codes.dtype) ? KERNEL_PICKED_Q4_MMA_F32
                                                                       : KERNEL_PICKED_Q8_MMA_F32;
        return first + (launch->product.a.operand.dtype - FLOAT32);
    }
    return kind == PACKED  ? mpsx_gpu_packed_variant(KERNEL_PICKED_PACKED_TILED, packed)
           : kind == DENSE ? KERNEL_PICKED_TILED
                           : KERNEL_PICKED_TILED_CODEBOOK;
}

static mpsx_status launch_sorted(mpsx_gpu_planner *planner, mpsx_gpu_product *launch,
                                 weight_kind kind, bool on_mma, const mpsx_view *indices) {
    Product *product = &launch->product;
    MPSX_TRY(mpsx_gpu_sort_indices(planner, indices, product->picks, &launch->buffers[A_EXTRAS]));
    int64_t row_tiles = mpsx_divide_up(launch->batches, TILED_SIDE) + product->picks.range.length;
    product->row_tiles = mpsx_gpu_divisor(row_tiles);
    product->column_tiles =
        mpsx_gpu_divisor(mpsx_divide_up(product->n, on_mma ? PICKED_COLUMNS : TILED_SIDE));
    product->slices = mpsx_gpu_divisor(1);
    product->slice_length = product->k;
    product->groups = row_tiles * product->column_tiles.value;
    mpsx_gpu_kernel_id kernel = sorted_kernel(launch, kind, on_mma);
    return mpsx_gpu_launch(planner, kernel, product->groups, product, launch->argument_bytes,
                           launch->buffers, A_EXTRAS + 1);
}

mpsx_status mpsx_gpu_plan_indexed_matmul(mpsx_gpu_planner *planner,
                                         const mpsx_indexed_matmul_command *matmul) {
    const mpsx_view *a = &matmul->a, *b = &matmul->b, *out = &matmul->out;
    const mpsx_codebook *book = matmul->b_codebook;
    bool has_vectors = book && book->vector_length > 1 && book->vector_axis == 0;
    int64_t matrices = b->shape[0] * (has_vectors ? book->vector_length : 1);
    mpsx_gpu_window rows = {.axes = {2, -1, 1, 0}};
    mpsx_gpu_product launch = {
        .product =
            {
                .m = 1,
                .n = out->shape[2],
                .k = a->shape[2],
                .inner_batches = mpsx_gpu_divisor(out->shape[1]),
                .alpha = 1,
                .a = mpsx_gpu_matrix(a, &rows),
                .b = mpsx_gpu_matrix(b, &(mpsx_gpu_window){.axes = {1, 2, -1, -1}}),
                .out = mpsx_gpu_matrix(out, &rows),
                .picks = mpsx_gpu_indices(planner, &matmul->indices, 0, matrices),
            },
        .batches = matmul->indices.shape[0],
        .buffers = {[OUT_BUFFER] = mpsx_gpu_bind(out),
                    [A_BUFFER] = mpsx_gpu_bind(a),
                    [B_BUFFER] = mpsx_gpu_bind(b)},
    };
    mpsx_gpu_bind_extras(book, &launch.buffers[B_EXTRAS]);
    weight_kind kind = describe_weight(&launch, matmul);
    bool on_mma = fits_mma(planner, &launch, kind, matmul);
    double fewest = fewest_rows_for_tiles(planner, kind, on_mma, matmul);
    if (kind != GENERAL && (double)launch.batches < fewest * (double)matrices) {
        return launch_rows(planner, &launch, kind, &matmul->indices);
    }
    return launch_sorted(planner, &launch, kind, on_mma, &matmul->indices);
}
