#include "cuda/ops/matmul.h"

#include <limits.h>

#include "cuda/base/cublas.h"
#include "cuda/base/dispatch.h"

/* With fewer multiplications than this, a portable kernel is done before cuBLAS has chosen one. */
#define FEWEST_MULTIPLICATIONS (1 << 20)
#define MAX_BATCHES 65535

/* Fails unless the leading axes step through memory as one axis does. */
static bool find_batch_stride(const mpsx_view *view, long long *stride) {
    int64_t count = 1;
    *stride = 0;
    for (int32_t axis = view->rank - 3; axis >= 0; axis--) {
        if (view->shape[axis] == 1) {
            continue;
        }
        if (count == 1) {
            *stride = view->strides[axis];
        } else if (view->strides[axis] != *stride * count) {
            return false;
        }
        count *= view->shape[axis];
    }
    return *stride >= 0;
}

/* Fails unless the view is contiguous along `inner`, one of its last two axes. */
static bool find_leading(const mpsx_view *view, int32_t inner, int *leading) {
    int32_t outer = 2 * view->rank - 3 - inner;
    int64_t stride = view->shape[outer] == 1 ? view->shape[inner] : view->strides[outer];
    *leading = (int)stride;
    return (view->shape[inner] == 1 || view->strides[inner] == 1) && stride >= view->shape[inner] &&
           stride <= INT_MAX;
}

static bool describe_matrices(const mpsx_view *view, bool transposed, mpsx_cuda_matrices *result) {
    static const int types[] = {
        [MPSX_FLOAT32] = CUDA_R_32F, [MPSX_FLOAT16] = CUDA_R_16F, [MPSX_BFLOAT16] = CUDA_R_16BF};
    int32_t row_axis = view->rank - (transposed ? 1 : 2);
    int32_t column_axis = view->rank - (transposed ? 2 : 1);
    bool by_columns = find_leading(view, row_axis, &result->leading);
    result->address = mpsx_view_address(view);
    result->type = types[view->dtype];
    result->operation = by_columns ? CUBLAS_OP_N : CUBLAS_OP_T;
    return (by_columns || find_leading(view, column_axis, &result->leading)) &&
           find_batch_stride(view, &result->batch_stride);
}

/* cuBLAS writes by columns, so a destination in rows is computed as the `transposed` b.T @ a.T. */
static bool describe_product(const mpsx_matmul_command *command, bool transposed,
                             mpsx_cuda_gemm *gemm) {
    gemm->rows = (int)(transposed ? command->n : command->m);
    gemm->columns = (int)(transposed ? command->m : command->n);
    return describe_matrices(&command->out, transposed, &gemm->out) &&
           gemm->out.operation == CUBLAS_OP_N &&
           describe_matrices(transposed ? &command->b : &command->a, transposed, &gemm->left) &&
           describe_matrices(transposed ? &command->a : &command->b, transposed, &gemm->right);
}

static bool describe_gemm(const mpsx_matmul_command *command, mpsx_cuda_gemm *gemm) {
    const mpsx_view *a = &command->a, *c = &command->c, *out = &command->out;
    int64_t batches = mpsx_view_size(out) / (command->m * command->n);
    /* The addend passes through the destination, which must not round it. */
    bool types_fit = a->dtype == command->b.dtype &&
                     (out->dtype == a->dtype || out->dtype == MPSX_FLOAT32) &&
                     (!c->memory || c->dtype == out->dtype || out->dtype == MPSX_FLOAT32);
    bool sizes_fit = (double)mpsx_view_size(out) * (double)command->k >= FEWEST_MULTIPLICATIONS &&
                     mpsx_max(command->m, mpsx_max(command->n, command->k)) <= INT_MAX &&
                     batches <= MAX_BATCHES;
    *gemm = (mpsx_cuda_gemm){
        .depth = (int)command->k,
        .batches = (int)batches,
        .alpha = command->alpha,
        .beta = c->memory ? command->beta : 0,
    };
    /* With an alpha of 0, cuBLAS would skip the product and lose its NaNs. */
    return types_fit && sizes_fit && command->alpha != 0 &&
           (describe_product(command, true, gemm) || describe_product(command, false, gemm));
}

bool mpsx_cuda_fits_cublas(const mpsx_matmul_command *command) {
    mpsx_cuda_gemm gemm;
    return describe_gemm(command, &gemm);
}

/* cuBLAS adds only to its destination, so the addend goes there first. */
static mpsx_status add_addend_copy(mpsx_cuda_steps *steps, const mpsx_matmul_command *command) {
    const mpsx_view *c = &command->c, *out = &command->out;
    if (!c->memory || mpsx_view_address(c) == mpsx_view_address(out)) {
        return MPSX_OK;
    }
    mpsx_command copy = {.op = MPSX_OP_COPY, .copy = {.source = *c, .out = *out}};
    return mpsx_cuda_add_portable(steps, &copy);
}

/* Whether the addend is one row for all, of a destination in rows. */
static bool has_bias(const mpsx_matmul_command *command) {
    const mpsx_view *c = &command->c, *out = &command->out;
    return c->memory && command->beta == 1 && out->rank == 2 && out->strides[1] == 1 &&
           c->dtype == out->dtype && command->a.dtype == out->dtype && c->strides[1] == 1 &&
           (c->strides[0] == 0 || command->m == 1) && command->n > 1 &&
           mpsx_view_address(c) != mpsx_view_address(out);
}

mpsx_status mpsx_cuda_add_matmul(mpsx_cuda_steps *steps, const mpsx_matmul_command *command) {
    mpsx_cuda_gemm gemm;
    describe_gemm(command, &gemm);
    MPSX_TRY(mpsx_cuda_prepare_cublas(steps->stream));
    if (!has_bias(command) ||
        !mpsx_cuda_fuse_bias(steps->stream, &gemm, mpsx_view_address(&command->c))) {
        MPSX_TRY(add_addend_copy(steps, command));
    }
    mpsx_cuda_step step = {
        .name = "cublas_gemm", .is_foreign = true, .issue = mpsx_cuda_issue_gemm};
    return mpsx_cuda_add_step(steps, &step, &(mpsx_cuda_parameter){&gemm, sizeof gemm}, 1);
}
