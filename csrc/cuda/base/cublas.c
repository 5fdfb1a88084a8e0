#include "cuda/base/cublas.h"

#include "cuda/base/memory.h"
#include "cuda/base/toolkit.h"

#define WORKSPACE_BYTES (32 << 20)
#define FUSED_ALIGNMENT 16

static mpsx_status check(int status, const char *doing) {
    if (status == CUBLAS_STATUS_SUCCESS) {
        return MPSX_OK;
    }
    return mpsx_fail(status == CUBLAS_STATUS_ALLOC_FAILED ? MPSX_ERROR_MEMORY : MPSX_ERROR_DEVICE,
                     "cuBLAS could not %s (status %d)", doing, status);
}

static mpsx_status create_handle(mpsx_cuda_device *device) {
    cublasHandle_t handle;
    MPSX_TRY(mpsx_cuda_open_cublas());
    if (mpsx_nvidia.cublasCreate(&handle) != CUBLAS_STATUS_SUCCESS) {
        mpsx_cuda_empty_cache(device);
        MPSX_TRY(check(mpsx_nvidia.cublasCreate(&handle), "start"));
    }
    MPSX_TRY(check(
        mpsx_nvidia.cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
        "keep its sums in float32"));
    device->cublas = handle;
    return MPSX_OK;
}

mpsx_status mpsx_cuda_prepare_cublas(mpsx_cuda_stream *queue) {
    mpsx_cuda_device *device = queue->device;
    if (queue->cublas_workspace) {
        return MPSX_OK;
    }
    pthread_mutex_lock(&device->cublas_lock);
    mpsx_status status = device->cublas ? MPSX_OK : create_handle(device);
    pthread_mutex_unlock(&device->cublas_lock);
    MPSX_TRY(status);
    return mpsx_cuda_take_block(device, WORKSPACE_BYTES, &queue->cublas_workspace);
}

/* A product as cuBLASLt wants it. */
typedef struct {
    void *operation, *left, *right, *out;
} descriptions;

static int describe_layout(void **layout, const mpsx_cuda_matrices *matrix, int rows, int columns) {
    bool is_transposed = matrix->operation == CUBLAS_OP_T;
    return mpsx_nvidia.cublasLtMatrixLayoutCreate(layout, matrix->type,
                                                  is_transposed ? columns : rows,
                                                  is_transposed ? rows : columns, matrix->leading);
}

/* Returns a status of cuBLAS. `made` starts zeroed, and is to be forgotten even after a failure. */
static int describe(const mpsx_cuda_gemm *gemm, descriptions *made) {
    static const int epilogue = CUBLASLT_EPILOGUE_BIAS;
    const struct {
        int name;
        const void *value;
        size_t size;
    } attributes[] = {
        {CUBLASLT_MATMUL_DESC_TRANSA, &gemm->left.operation, sizeof(int)},
        {CUBLASLT_MATMUL_DESC_TRANSB, &gemm->right.operation, sizeof(int)},
        {CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue},
        {CUBLASLT_MATMUL_DESC_BIAS_POINTER, &gemm->bias, sizeof gemm->bias},
    };
    int status =
        mpsx_nvidia.cublasLtMatmulDescCreate(&made->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    for (size_t i = 0; i < MPSX_COUNT_OF(attributes) && !status; i++) {
        status = mpsx_nvidia.cublasLtMatmulDescSetAttribute(
            made->operation, attributes[i].name, attributes[i].value, attributes[i].size);
    }
    status = status ? status : describe_layout(&made->left, &gemm->left, gemm->rows, gemm->depth);
    status =
        status ? status : describe_layout(&made->right, &gemm->right, gemm->depth, gemm->columns);
    return status ? status : describe_layout(&made->out, &gemm->out, gemm->rows, gemm->columns);
}

static void forget(const descriptions *made) {
    if (made->operation) {
        mpsx_nvidia.cublasLtMatmulDescDestroy(made->operation);
    }
    void *layouts[] = {made->left, made->right, made->out};
    for (size_t i = 0; i < MPSX_COUNT_OF(layouts) && layouts[i]; i++) {
        mpsx_nvidia.cublasLtMatrixLayoutDestroy(layouts[i]);
    }
}

static bool choose_algorithm(cublasHandle_t handle, const descriptions *made,
                             cublasLtMatmulHeuristicResult_t *choice) {
    static const uint64_t workspace = WORKSPACE_BYTES;
    static const uint32_t scheme = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
                          alignment = FUSED_ALIGNMENT;
    void *preference;
    if (mpsx_nvidia.cublasLtMatmulPreferenceCreate(&preference) != CUBLAS_STATUS_SUCCESS) {
        return false;
    }
    __auto_type prefer = mpsx_nvidia.cublasLtMatmulPreferenceSetAttribute;
    int failed =
        prefer(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof workspace);
    failed |=
        prefer(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &scheme, sizeof scheme);
    for (int name = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
         name <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES; name++) {
        failed |= prefer(preference, name, &alignment, sizeof alignment);
    }
    int found = 0;
    failed |= mpsx_nvidia.cublasLtMatmulAlgoGetHeuristic(handle, made->operation, made->left,
                                                         made->right, made->out, made->out,
                                                         preference, 1, choice, &found);
    mpsx_nvidia.cublasLtMatmulPreferenceDestroy(preference);
    return !failed && found > 0;
}

bool mpsx_cuda_fuse_bias(const mpsx_cuda_stream *queue, mpsx_cuda_gemm *gemm, const char *bias) {
    uintptr_t offsets = (uintptr_t)bias;
    const mpsx_cuda_matrices *operands[] = {&gemm->left, &gemm->right, &gemm->out};
    for (size_t i = 0; i < MPSX_COUNT_OF(operands); i++) {
        uintptr_t item_size = operands[i]->type == CUDA_R_32F ? 4 : 2;
        offsets |= (uintptr_t)operands[i]->address | (uintptr_t)operands[i]->leading * item_size;
    }
    descriptions made = {0};
    gemm->bias = bias;
    bool is_fused = offsets % FUSED_ALIGNMENT == 0 &&
                    describe(gemm, &made) == CUBLAS_STATUS_SUCCESS &&
                    choose_algorithm(queue->device->cublas, &made, &gemm->choice);
    forget(&made);
    gemm->bias = is_fused ? bias : NULL;
    return is_fused;
}

static mpsx_status multiply_with_bias(const mpsx_cuda_stream *queue, const mpsx_cuda_gemm *gemm,
                                      CUstream stream) {
    static const float zero = 0;
    descriptions made = {0};
    int status = describe(gemm, &made);
    if (status == CUBLAS_STATUS_SUCCESS) {
        status = mpsx_nvidia.cublasLtMatmul(
            queue->device->cublas, made.operation, &gemm->alpha, gemm->left.address, made.left,
            gemm->right.address, made.right, &zero, gemm->out.address, made.out, gemm->out.address,
            made.out, gemm->choice.algorithm, queue->cublas_workspace->address, WORKSPACE_BYTES,
            stream);
    }
    forget(&made);
    return check(status, "multiply");
}

static mpsx_status multiply(const mpsx_cuda_stream *queue, const mpsx_cuda_gemm *gemm,
                            CUstream stream) {
    cublasHandle_t handle = queue->device->cublas;
    const mpsx_cuda_matrices *left = &gemm->left, *right = &gemm->right, *out = &gemm->out;
    MPSX_TRY(check(mpsx_nvidia.cublasSetStream(handle, stream), "use the stream"));
    MPSX_TRY(check(
        mpsx_nvidia.cublasSetWorkspace(handle, queue->cublas_workspace->address, WORKSPACE_BYTES),
        "use its workspace"));
    int status = mpsx_nvidia.cublasGemmStridedBatchedEx(
        handle, left->operation, right->operation, gemm->rows, gemm->columns, gemm->depth,
        &gemm->alpha, left->address, left->type, left->leading, left->batch_stride, right->address,
        right->type, right->leading, right->batch_stride, &gemm->beta, out->address, out->type,
        out->leading, out->batch_stride, gemm->batches, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    return check(status, "multiply");
}

mpsx_status mpsx_cuda_issue_gemm(const mpsx_cuda_stream *queue, const void *call, CUstream stream) {
    const mpsx_cuda_gemm *gemm = call;
    if (gemm->bias) {
        return multiply_with_bias(queue, gemm, stream);
    }
    pthread_mutex_lock(&queue->device->cublas_lock);
    mpsx_status status = multiply(queue, gemm, stream);
    pthread_mutex_unlock(&queue->device->cublas_lock);
    return status;
}
