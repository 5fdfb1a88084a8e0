/* Plans matrix products: picks a kernel by shape and layout, and slices k where that leaves too few
 * threadgroups. */
#include <stdlib.h>

#include "gpu/matrices.h"

/* Up to here, reading the weights for each few rows beats a tile that is mostly empty. */
#define MAX_FEW_ROWS 16
#define MAX_SMALL_DEPTH 32
#define MAX_SMALL_RESULTS 1024
/* Beyond this, batches of different packed weights share one launch of the general kernel. */
#define MAX_PACKED_LAUNCHES 256

/* In the order of the kernels' parameters. */
enum {
    OUT_BUFFER,
    C_BUFFER,
    A_BUFFER,
    B_BUFFER,
    B_EXTRAS,
    A_EXTRAS = B_EXTRAS + 4,
    BUFFER_COUNT = A_EXTRAS + 4
};

typedef struct {
    union {
        Product product;
        PackedProduct packed;
        QuantizedProduct quantized;
    };
    size_t argument_bytes, buffer_count;
    int64_t batches;
    mpsx_gpu_buffer buffers[BUFFER_COUNT];
} product_launch;

/* Which way packed codes run. In bands, each column has its own extras, in groups along k. */
typedef enum { NOT_PACKED, ALONG_K, ALONG_N, ALONG_N_IN_BANDS } packing;

/* `least_slice` is the shortest slice of k that pays for adding up the slices. */
static mpsx_status launch_tiles(mpsx_gpu_planner *planner, product_launch *launch,
                                mpsx_gpu_kernel_id kernel, int64_t tile_rows, int64_t tile_columns,
                                int64_t least_slice) {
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
    launch->buffers[OUT_BUFFER] = partials;
    product->out =
        (Matrix){{.dtype = FLOAT32}, {1, product->n, area, area * product->inner_batches.value}};
    product->slice_stride = finish.groups;
    product->c.operand.dtype = ABSENT;
    product->alpha = 1;
    MPSX_TRY(mpsx_gpu_launch(planner, kernel, product->groups, product, launch->argument_bytes,
                             launch->buffers, launch->buffer_count));
    return MPSX_GPU_LAUNCH(planner, KERNEL_MATMUL_FINISH,
                           mpsx_divide_up(finish.groups, GROUP_THREADS), finish, out,
                           launch->buffers[C_BUFFER], partials, partials);
}

static mpsx_status launch_tiled(mpsx_gpu_planner *planner, product_launch *launch,
                                mpsx_gpu_kernel_id kernel) {
    return launch_tiles(planner, launch, kernel, TILED_SIDE, TILED_SIDE, 16 * TILED_DEPTH);
}

/* Each thread takes `chunk` of k at a time. */
static mpsx_status launch_dots(mpsx_gpu_planner *planner, product_launch *launch,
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
    return launch_tiles(planner, launch, kernel, rows, DOT_THREADS / threads * DOT_COLUMNS,
                        8 * DOT_THREADS * chunk);
}

/* Each lane takes `run` columns. */
static mpsx_status launch_axpy(mpsx_gpu_planner *planner, product_launch *launch,
                               mpsx_gpu_kernel_id kernel, int64_t run) {
    return launch_tiles(planner, launch, kernel, launch->product.m == 1 ? 1 : AXPY_ROWS,
                        SIMD_LANES * run, GROUP_THREADS / SIMD_LANES * BANDED_DEPTH);
}

static void transpose(Matrix *matrix) {
    int64_t stride = matrix->strides[ROW_AXIS];
    matrix->strides[ROW_AXIS] = matrix->strides[COLUMN_AXIS];
    matrix->strides[COLUMN_AXIS] = stride;
}

/* Computes the transpose of the result instead. */
static void swap_operands(product_launch *launch) {
    product_launch given = *launch;
    launch->product.m = given.product.n;
    launch->product.n = given.product.m;
    launch->product.a = given.product.b;
    launch->product.b = given.product.a;
    launch->buffers[A_BUFFER] = given.buffers[B_BUFFER];
    launch->buffers[B_BUFFER] = given.buffers[A_BUFFER];
    transpose(&launch->product.c);
    transpose(&launch->product.out);
}

static mpsx_status launch_dense(mpsx_gpu_planner *planner, product_launch *launch) {
    Product *product = &launch->product;
    launch->argument_bytes = sizeof *product;
    launch->buffer_count = B_EXTRAS;
    if (product->k <= MAX_SMALL_DEPTH && product->m * product->n <= MAX_SMALL_RESULTS) {
        return launch_tiles(planner, launch, KERNEL_MATMUL_SMALL, 1, 1, product->k);
    }
    if (product->n < product->m && product->n <= MAX_FEW_ROWS) {
        swap_operands(launch);
    }
    if (product->m > MAX_FEW_ROWS) {
        return launch_tiled(planner, launch, KERNEL_TILED);
    }
    bool along_k = llabs(product->b.strides[COLUMN_AXIS]) <= llabs(product->b.strides[ROW_AXIS]);
    if (product->k > MAX_SMALL_DEPTH && (along_k || product->n < SIMD_LANES)) {
        return launch_dots(planner, launch, product->m == 1 ? KERNEL_GEMV : KERNEL_FEW_ROWS, 8);
    }
    return launch_axpy(planner, launch, product->m == 1 ? KERNEL_AXPY : KERNEL_FEW_AXPY, FLOAT_RUN);
}

/* What USUAL means in kernels/packed.h. */
static bool is_usual(const Packed *packed) {
    const PackedExtra *scale = &packed->scale, *min_value = &packed->min_value;
    bool alike = min_value->operand.dtype == scale->operand.dtype &&
                 min_value->row_stride == scale->row_stride &&
                 min_value->block_stride == scale->block_stride;
    return mpsx_is_4bit(packed->codes.dtype) && packed->table.operand.dtype == ABSENT &&
           packed->alignment >= PACKED_CHUNK / 2 && packed->zero_point.operand.dtype == ABSENT &&
           scale->operand.dtype != FLOAT32 && (alike || min_value->operand.dtype == ABSENT);
}

static mpsx_status launch_along_k(mpsx_gpu_planner *planner, product_launch *launch,
                                  Packed packed) {
    if (launch->product.m > MAX_FEW_ROWS) {
        return launch_tiled(planner, launch, mpsx_gpu_packed_variant(KERNEL_PACKED_TILED, &packed));
    }
    if (is_usual(&packed)) {
        return launch_dots(planner, launch,
                           launch->product.m == 1 ? KERNEL_USUAL_GEMV : KERNEL_USUAL_FEW_ROWS,
                           PACKED_CHUNK);
    }
    mpsx_gpu_kernel_id first = launch->product.m == 1 ? KERNEL_PACKED_GEMV : KERNEL_PACKED_FEW_ROWS;
    return launch_dots(planner, launch, mpsx_gpu_packed_variant(first, &packed), PACKED_CHUNK);
}

static mpsx_status launch_along_n(mpsx_gpu_planner *planner, product_launch *launch, Packed packed,
                                  bool is_banded) {
    bool one_row = launch->product.m == 1;
    mpsx_gpu_kernel_id first = one_row ? KERNEL_PACKED_AXPY : KERNEL_PACKED_FEW_AXPY;
    if (is_banded) {
        first = one_row ? KERNEL_BANDED_AXPY : KERNEL_BANDED_FEW_AXPY;
    }
    return launch_axpy(planner, launch, mpsx_gpu_packed_variant(first, &packed),
                       is_banded ? BANDED_RUN : PACKED_CHUNK);
}

static mpsx_status launch_packed(mpsx_gpu_planner *planner, product_launch *launch, packing kind,
                                 Packed packed) {
    launch->packed.packed = packed;
    launch->argument_bytes = sizeof launch->packed;
    launch->buffer_count = A_EXTRAS;
    return kind == ALONG_K ? launch_along_k(planner, launch, packed)
                           : launch_along_n(planner, launch, packed, kind == ALONG_N_IN_BANDS);
}

static mpsx_gpu_window transposed_window(const mpsx_gpu_window *window) {
    mpsx_gpu_window transposed = *window;
    transposed.axes[COLUMN_AXIS] = window->axes[ROW_AXIS];
    transposed.axes[ROW_AXIS] = window->axes[COLUMN_AXIS];
    return transposed;
}

/* Whether an operand's elements are closer together along k than across it. */
static bool runs_along_k(const Matrix *operand) {
    int64_t across = llabs(operand->strides[ROW_AXIS]);
    return across == 0 || llabs(operand->strides[COLUMN_AXIS]) <= across;
}

static mpsx_status launch_general(mpsx_gpu_planner *planner, product_launch *launch,
                                  const mpsx_matmul_command *matmul,
                                  const mpsx_gpu_window *window) {
    QuantizedProduct *arguments = &launch->quantized;
    mpsx_gpu_window transposed = transposed_window(window);
    arguments->along_k[0] = runs_along_k(&launch->product.a);
    arguments->along_k[1] = runs_along_k(&launch->product.b);
    arguments->codebooks[0] = mpsx_gpu_codebook(&matmul->a, matmul->a_codebook,
                                                arguments->along_k[0] ? window : &transposed);
    arguments->codebooks[1] = mpsx_gpu_codebook(&matmul->b, matmul->b_codebook,
                                                arguments->along_k[1] ? &transposed : window);
    launch->argument_bytes = sizeof *arguments;
    launch->buffer_count = BUFFER_COUNT;
    return launch_tiles(planner, launch, KERNEL_TILED_CODEBOOK, TILED_SIDE, TILED_SIDE,
                        4 * TILED_DEPTH);
}

/* The window is that of `a` and `out`. */
static void describe(product_launch *launch, const mpsx_matmul_command *matmul,
                     const mpsx_gpu_window *window) {
    mpsx_gpu_window transposed = transposed_window(window);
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
    mpsx_gpu_window transposed = transposed_window(window);
    Codebook book = mpsx_gpu_codebook(&matmul->b, matmul->b_codebook, &transposed);
    if (!suits_packed_kernels(product, &book)) {
        return NOT_PACKED;
    }
    if (mpsx_gpu_pack(&book, product->n, product->k, PACKED_CHUNK, packed)) {
        return ALONG_K;
    }
    if (product->m > MAX_FEW_ROWS) {
        return NOT_PACKED;
    }
    book = mpsx_gpu_codebook(&matmul->b, matmul->b_codebook, window);
    if (mpsx_gpu_pack(&book, product->k, product->n, 1, packed) && has_bands(packed)) {
        return ALONG_N_IN_BANDS;
    }
    return mpsx_gpu_pack(&book, product->k, product->n, PACKED_CHUNK, packed) ? ALONG_N
                                                                              : NOT_PACKED;
}

static mpsx_status launch_quantized(mpsx_gpu_planner *planner, product_launch *launch,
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
    if (!matmul->b_codebook || covered > INNER_BATCH_AXIS || batches == 1 ||
        batches > MAX_PACKED_LAUNCHES) {
        return batched;
    }
    product_launch launch;
    Packed packed;
    describe(&launch, matmul, &batched);
    if (pack(&launch.product, matmul, &batched, &packed) != NOT_PACKED) {
        return batched;
    }
    describe(&launch, matmul, &single);
    return pack(&launch.product, matmul, &single, &packed) != NOT_PACKED ? single : batched;
}

mpsx_status mpsx_gpu_plan_matmul(mpsx_gpu_planner *planner, const mpsx_matmul_command *matmul) {
    mpsx_gpu_window window = choose_window(matmul);
    do {
        product_launch launch;
        describe(&launch, matmul, &window);
        MPSX_TRY(matmul->b_codebook ? launch_quantized(planner, &launch, matmul, &window)
                                    : launch_dense(planner, &launch));
    } while (mpsx_gpu_advance_window(&window, matmul->out.rank - 2, matmul->out.shape));
    return MPSX_OK;
}
