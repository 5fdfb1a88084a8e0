/* Large float32 products on macOS, where only Accelerate can reach the matrix coprocessor. */
#include "cpu/ops/products/product.h"

#ifdef __APPLE__
#include <Accelerate/Accelerate.h>

#define SHORTEST_SIDE 32

/* The distance between its contiguous rows or columns, or 0 if BLAS cannot take the matrix. */
static int leading_dimension(const mpsx_cpu_matrix *matrix, int64_t rows, int64_t columns) {
    bool by_rows = matrix->column_stride == 1;
    int64_t stride = by_rows ? matrix->row_stride : matrix->column_stride;
    bool fits = matrix->dtype == MPSX_FLOAT32 && (by_rows || matrix->row_stride == 1) &&
                stride >= (by_rows ? columns : rows) && stride <= INT32_MAX;
    return fits ? (int)stride : 0;
}

static void multiply(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns,
                     void *scratch) {
    (void)scratch;
    const mpsx_cpu_product *product = slab->product;
    const mpsx_cpu_matrix *a = &product->a, *b = &product->b;
    /* Its replacement would not load before macOS 13.3. */
#pragma clang diagnostic ignored "-Wdeprecated-declarations"
    cblas_sgemm(CblasRowMajor, a->column_stride == 1 ? CblasNoTrans : CblasTrans,
                b->column_stride == 1 ? CblasNoTrans : CblasTrans, (int)rows.count,
                (int)columns.count, (int)slab->depth.count, 1,
                (const float *)mpsx_cpu_matrix_address(a, rows.start, slab->depth.start),
                leading_dimension(a, product->m, product->k),
                (const float *)mpsx_cpu_matrix_address(b, slab->depth.start, columns.start),
                leading_dimension(b, product->k, product->n), slab->depth.start > 0 ? 1 : 0,
                mpsx_cpu_sums_at(slab, rows.start, columns.start), (int)slab->sums_stride);
}

const mpsx_cpu_method *mpsx_cpu_accelerate_method(const mpsx_cpu_product *product) {
    /* Large steps, since Accelerate has threads of its own. */
    static const mpsx_cpu_method method = {
        .name = "accelerate_gemm",
        .row_step = 1024,
        .column_step = 4096,
        .depth_step = 1024,
        .most_columns = 4096,
        .most_parts_per_thread = 1,
        .multiply_add_cost = MPSX_CPU_MULTIPLY_ADD_COST / 8,
        .fails_after_fork = true,
        .multiply = multiply,
    };
    int64_t m = product->m, n = product->n, k = product->k, out_stride = product->out.row_stride;
    bool suits = mpsx_min(mpsx_min(m, n), k) >= SHORTEST_SIDE &&
                 leading_dimension(&product->a, m, k) && leading_dimension(&product->b, k, n) &&
                 out_stride >= n && out_stride <= INT32_MAX;
    return suits ? &method : NULL;
}

#else

const mpsx_cpu_method *mpsx_cpu_accelerate_method(const mpsx_cpu_product *product) {
    (void)product;
    return NULL;
}

#endif
