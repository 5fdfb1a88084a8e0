/* Products so small that packing, or even deciding how to pack, would cost more than they do. */
#include "cpu/access/line.h"
#include "cpu/ops/products/product.h"

#define MOST_ELEMENTS 1024 /* in any one matrix */
#define MOST_GEMV_WEIGHTS 16384
#define MOST_GEMV_DEPTH 1024
#define PRODUCT_COST 15.0

/* Whether the kernel can use the matrix where it lies. */
static bool has_float_rows(const mpsx_view *view) {
    int32_t last = view->rank - 1;
    return view->dtype == MPSX_FLOAT32 && (view->strides[last] == 1 || view->shape[last] == 1);
}

static void run_in_place(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    (void)context;
    mpsx_cpu_isa.small_product(&step->small_product);
}

/* One matrix of the batch, where it lies if that will do and otherwise converted into `buffer`. */
static const float *read_matrix(const mpsx_view *view, int64_t offset, bool in_place,
                                float *buffer) {
    if (in_place) {
        return (const float *)mpsx_view_address(view) + offset;
    }
    mpsx_cpu_matrix matrix = mpsx_cpu_matrix_of(view, NULL);
    matrix.first = offset;
    int64_t rows = view->shape[view->rank - 2], columns = mpsx_cpu_row_length(view);
    mpsx_cpu_load_block(buffer, columns, &matrix, (mpsx_cpu_range){0, rows},
                        (mpsx_cpu_range){0, columns});
    return buffer;
}

static void run_batch(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const mpsx_cpu_step *step = argument;
    const mpsx_matmul_command *matmul = &step->command->matmul;
    const mpsx_view *a = &matmul->a, *b = &matmul->b, *c = &matmul->c, *out = &matmul->out;
    float (*buffers)[MOST_ELEMENTS] = scratch;
    mpsx_cpu_small_product product = step->small_product;
    bool writes_in_place = has_float_rows(out);
    mpsx_cpu_walk batch;
    mpsx_cpu_walk_start(&batch, out->rank - 2, out->shape, c->memory ? 4 : 3,
                        (const int64_t *[]){a->strides, b->strides, out->strides, c->strides},
                        begin);
    for (; begin < end; begin++, mpsx_cpu_walk_next(&batch)) {
        product.a = read_matrix(a, batch.offsets[0], a->dtype == MPSX_FLOAT32, buffers[0]);
        product.b = read_matrix(b, batch.offsets[1], has_float_rows(b), buffers[1]);
        if (c->memory) {
            product.c = read_matrix(c, batch.offsets[3], has_float_rows(c), buffers[3]);
        }
        product.out =
            writes_in_place ? (float *)mpsx_view_address(out) + batch.offsets[2] : buffers[2];
        mpsx_cpu_isa.small_product(&product);
        for (int64_t row = 0; !writes_in_place && row < product.m; row++) {
            mpsx_cpu_line line =
                mpsx_cpu_view_row(out, batch.offsets[2] + row * out->strides[out->rank - 2]);
            mpsx_cpu_store_floats(&line, product.out + row * product.n, product.n);
        }
    }
}

static void run_batched(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_matmul_command *matmul = &step->command->matmul;
    double multiply_adds = (double)(matmul->m * matmul->n * matmul->k);
    mpsx_cpu_parallel(context, mpsx_shape_size(matmul->out.rank - 2, matmul->out.shape),
                      PRODUCT_COST + 2 * MPSX_CPU_MULTIPLY_ADD_COST * multiply_adds, run_batch,
                      step);
}

static int64_t row_stride(const mpsx_view *view) {
    return has_float_rows(view) ? view->strides[view->rank - 2] : mpsx_cpu_row_length(view);
}

/* All but the strides. */
static mpsx_cpu_small_product product_of(const mpsx_matmul_command *matmul) {
    return (mpsx_cpu_small_product){
        .a = (const float *)mpsx_view_address(&matmul->a),
        .b = (const float *)mpsx_view_address(&matmul->b),
        .c = matmul->c.memory ? (const float *)mpsx_view_address(&matmul->c) : NULL,
        .out = (float *)mpsx_view_address(&matmul->out),
        .m = (int32_t)matmul->m,
        .n = (int32_t)matmul->n,
        .k = (int32_t)matmul->k,
        .alpha = matmul->alpha,
        .beta = matmul->beta,
    };
}

static void run_dots(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    (void)context;
    mpsx_cpu_isa.small_dots(&step->small_product);
}

static void run_combination(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    (void)context;
    mpsx_cpu_isa.small_combination(&step->small_product);
}

/* One row of float32, as in a small network's layer. */
static bool prepare_one_row(mpsx_cpu_step *step) {
    const mpsx_matmul_command *matmul = &step->command->matmul;
    const mpsx_view *b = &matmul->b, *c = &matmul->c;
    if (matmul->m != 1 || matmul->out.rank != 2 || matmul->b_codebook || b->dtype != MPSX_FLOAT32 ||
        matmul->k > MOST_GEMV_DEPTH || matmul->n > MOST_GEMV_WEIGHTS / matmul->k ||
        !has_float_rows(&matmul->a) || !has_float_rows(&matmul->out) ||
        (c->memory && !has_float_rows(c))) {
        return false;
    }
    bool has_columns = b->strides[0] == 1 && matmul->n % MPSX_CPU_SMALL_DOTS == 0;
    if (!has_columns && (b->strides[1] != 1 || matmul->n < MPSX_CPU_SMALL_DOTS)) {
        return false;
    }
    step->small_product = product_of(matmul);
    step->small_product.b_stride = b->strides[has_columns];
    step->run = has_columns ? run_dots : run_combination;
    step->name = "small_gemv";
    return true;
}

bool mpsx_cpu_prepare_small_matmul(mpsx_cpu_step *step) {
    if (prepare_one_row(step)) {
        return true;
    }
    const mpsx_matmul_command *matmul = &step->command->matmul;
    const mpsx_view *a = &matmul->a, *b = &matmul->b, *c = &matmul->c, *out = &matmul->out;
    int64_t m = matmul->m, n = matmul->n, k = matmul->k;
    if (matmul->b_codebook || mpsx_max(m, mpsx_max(n, k)) > MOST_ELEMENTS ||
        mpsx_max(m * n, k * mpsx_max(m, n)) > MOST_ELEMENTS) {
        return false;
    }
    bool a_in_place = a->dtype == MPSX_FLOAT32;
    mpsx_cpu_small_product *product = &step->small_product;
    *product = product_of(matmul);
    product->a_row_stride = a_in_place ? a->strides[a->rank - 2] : k;
    product->a_column_stride = a_in_place ? a->strides[a->rank - 1] : 1;
    product->b_stride = row_stride(b);
    product->c_stride = c->memory ? row_stride(c) : 0;
    product->out_stride = row_stride(out);
    bool in_place = out->rank == 2 && a_in_place && has_float_rows(b) && has_float_rows(out) &&
                    (!c->memory || has_float_rows(c));
    step->run = in_place ? run_in_place : run_batched;
    step->name = "small_gemm";
    return true;
}
