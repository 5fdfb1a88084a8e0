/* Plans products with quantized operands: picks a kernel by shape and by the layout of the codes.
 */
#include <stdlib.h>

#include "gpu/base/product.h"
#include "gpu/ops/ops.h"

/* Beyond this, batches of different packed weights share one launch of the general kernel. */
#define MAX_PACKED_LAUNCHES 256

/* Which way packed codes run. In bands, each column has its own extras, in groups along k. */
typedef enum { NOT_PACKED, ALONG_K, ALONG_N, ALONG_N_IN_BANDS } packing;

static mpsx_status launch_along_k(mpsx_gpu_planner *planner, mpsx_gpu_product *launch,
                                  Packed packed) {
    if (launch->product.m > MPSX_GPU_MAX_FEW_ROWS) {
        return mpsx_gpu_launch_tiled(planner, launch,
                                     mpsx_gpu_packed_variant(KERNEL_PACKED_TILED, &packed));
    }
    if (mpsx_gpu_is_usual(&packed)) {
        return mpsx_gpu_launch_dots(
            planner, launch, launch->product.m == 1 ? KERNEL_USUAL_GEMV : KERNEL_USUAL_FEW_ROWS,
            PACKED_CHUNK);
    }
    mpsx_gpu_kernel_id first = launch->product.m == 1 ? KERNEL_PACKED_GEMV : KERNEL_PACKED_FEW_ROWS;
    return mpsx_gpu_launch_dots(planner, launch, mpsx_gpu_packed_variant(first, &packed),
                                PACKED_CHUNK);
}

static mpsx_status launch_along_n(mpsx_gpu_planner *planner, mpsx_gpu_product *launch,
                                  Packed packed, bool is_banded) {
    if (launch->product.m >= TILED_SIDE) {
        return mpsx_gpu_launch_tiled(planner, launch,
                                     mpsx_gpu_packed_variant(KERNEL_ACROSS_TILED, &packed));
    }
    bool one_row = launch->product.m == 1;
    mpsx_gpu_kernel_id first = one_row ? KERNEL_PACKED_AXPY : KERNEL_PACKED_FEW_AXPY;
    if (is_banded) {
        first = one_row ? KERNEL_BANDED_AXPY : KERNEL_BANDED_FEW_AXPY;
    }
    return mpsx_gpu_launch_axpy(planner, launch, mpsx_gpu_packed_variant(first, &packed),
                                is_banded ? BANDED_RUN : PACKED_CHUNK);
}

static mpsx_status launch_packed(mpsx_gpu_planner *planner, mpsx_gpu_product *launch, packing kind,
                                 Packed packed) {
    launch->packed.packed = packed;
    launch->argument_bytes = sizeof launch->packed;
    launch->buffer_count = A_EXTRAS;
    return kind == ALONG_K ? launch_along_k(planner, launch, packed)
                           : launch_along_n(planner, launch, packed, kind == ALONG_N_IN_BANDS);
}

/* Whether an operand's elements are closer together along k than across it. */
static bool runs_along_k(const Matrix *operand) {
    int64_t across = llabs(operand->strides[ROW_AXIS]);
    return across == 0 || llabs(operand->strides[COLUMN_AXIS]) <= across;
}

static mpsx_status launch_general(mpsx_gpu_planner *planner, mpsx_gpu_product *launch,
                                  const mpsx_matmul_command *matmul,
                                  const mpsx_gpu_window *window) {
    QuantizedProduct *arguments = &launch->quantized;
    mpsx_gpu_window transposed = mpsx_gpu_transposed_window(window);
    arguments->along_k[0] = runs_along_k(&launch->product.a);
    arguments->along_k[1] = runs_along_k(&launch->product.b);
    arguments->codebooks[0] = mpsx_gpu_codebook(&matmul->a, matmul->a_codebook,
                                                arguments->along_k[0] ? window : &transposed);
    arguments->codebooks[1] = mpsx_gpu_codebook(&matmul->b, matmul->b_codebook,
                                                arguments->along_k[1] ? &transposed : window);
    launch->argument_bytes = sizeof *arguments;
    launch->buffer_count = BUFFER_COUNT;
    return mpsx_gpu_launch_tiles(planner, launch, KERNEL_TILED_CODEBOOK, TILED_SIDE, TILED_SIDE,
                                 4 * TILED_DEPTH);
}

/* Packed kernels take a dense `a`, and one matrix of weights with one table for all batches. */
static bool suits_packed_kernels(const Product *product, const Codebook *book) {
    int64_t varies = book->table.strides[COLUMN_AXIS] | book->table.strides[ROW_AXIS];
    for (int32_t axis = INNER_BATCH_AXIS; axis < MATRIX_AXES; axis++) {
        varies |= product->b.strides[axis] | book->scale.strides[axis] |
                  book->zero_point.strides[axis] | book->min_value.strides[axis] |
                  book->table.strides[axis];
    }
    return varies == 0 && mpsx_is_float(product->a.operand.dtype);
}

/* Whether each column has its own extras, which change only between bands. */
static bool has_bands(const Packed *packed) {
    bool change =
        packed->scale.row_stride || packed->zero_point.row_stride || packed->min_value.row_stride;
    return packed->column_block.value == 1 &&
           (!change || packed->row_block.value % BANDED_DEPTH == 0);
}

static packing pack(const Product *product, const mpsx_matmul_command *matmul,
                    const mpsx_gpu_window *window, Packed *packed) {
    mpsx_gpu_window transposed = mpsx_gpu_transposed_window(window);
    Codebook book = mpsx_gpu_codebook(&matmul->b, matmul->b_codebook, &transposed);
    if (!suits_packed_kernels(product, &book)) {
        return NOT_PACKED;
    }
    if (mpsx_gpu_pack(&book, product->n, product->k, PACKED_CHUNK, packed)) {
        return ALONG_K;
    }
    book = mpsx_gpu_codebook(&matmul->b, matmul->b_codebook, window);
    if (mpsx_gpu_pack(&book, product->k, product->n, 1, packed) && has_bands(packed)) {
        return ALONG_N_IN_BANDS;
    }
    return mpsx_gpu_pack(&book, product->k, product->n, PACKED_CHUNK, packed) ? ALONG_N
                                                                              : NOT_PACKED;
}

static mpsx_status launch_quantized(mpsx_gpu_planner *planner, mpsx_gpu_product *launch,
                                    const mpsx_matmul_command *matmul,
                                    const mpsx_gpu_window *window) {
    Packed packed = {0};
    packing kind = pack(&launch->product, matmul, window, &packed);
    return kind == NOT_PACKED ? launch_general(planner, launch, matmul, window)
                              : launch_packed(planner, launch, kind, packed);
}

/* Covers the longest batch axes, unless a launch for each batch gets the packed kernels. */
static mpsx_gpu_window choose_window(const mpsx_matmul_command *matmul) {
    int32_t rank = matmul->out.rank;
    mpsx_gpu_window single = {.axes = {rank - 1, rank - 2, -1, -1}}, batched = single;
    const mpsx_codebook *books[] = {matmul->a_codebook, matmul->b_codebook};
    int32_t covered = INNER_BATCH_AXIS;
    for (size_t i = 0; i < MPSX_COUNT_OF(books); i++) {
        if (books[i] && books[i]->vector_length > 1 && books[i]->vector_axis < rank - 2 &&
            books[i]->vector_axis != batched.axes[INNER_BATCH_AXIS]) {
            batched.axes[covered++] = books[i]->vector_axis;
        }
    }
    mpsx_gpu_fill_window(&batched, rank - 2, matmul->out.shape);
    int64_t batches = mpsx_view_size(&matmul->out) / (matmul->m * matmul->n);
    if (covered > INNER_BATCH_AXIS || batches == 1 || batches > MAX_PACKED_LAUNCHES) {
        return batched;
    }
    mpsx_gpu_product launch;
    Packed packed;
    mpsx_gpu_describe_product(&launch, matmul, &batched);
    if (pack(&launch.product, matmul, &batched, &packed) != NOT_PACKED) {
        return batched;
    }
    mpsx_gpu_describe_product(&launch, matmul, &single);
    return pack(&launch.product, matmul, &single, &packed) != NOT_PACKED ? single : batched;
}

mpsx_status mpsx_gpu_plan_quantized_matmul(mpsx_gpu_planner *planner,
                                           const mpsx_matmul_command *matmul) {
    mpsx_gpu_window window = choose_window(matmul);
    do {
        mpsx_gpu_product launch;
        mpsx_gpu_describe_product(&launch, matmul, &window);
        MPSX_TRY(launch_quantized(planner, &launch, matmul, &window));
    } while (mpsx_gpu_advance_window(&window, matmul->out.rank - 2, matmul->out.shape));
    return MPSX_OK;
}
