/* Dense products by cuBLAS, with sums in float32. */
#pragma once

#include "cuda/base/stream.h"

/* A batch of matrices as cuBLAS takes them: by columns, unless transposed. */
typedef struct {
    char *address;
    int type, operation, leading;
    long long batch_stride;
} mpsx_cuda_matrices;

typedef struct {
    mpsx_cuda_matrices left, right, out;
    int rows, columns, depth, batches;
    float alpha, beta;
    /* Optional: a vector of out's type, to add to each column. mpsx_cuda_fuse_bias sets these. */
    const char *bias;
    cublasLtMatmulHeuristicResult_t choice;
} mpsx_cuda_gemm;

/* Before the others. Opens the library, and gives the queue its workspace. */
mpsx_status mpsx_cuda_prepare_cublas(mpsx_cuda_stream *queue);

/* Has one product add a bias as it stores its results, and says whether cuBLAS can do that. */
bool mpsx_cuda_fuse_bias(const mpsx_cuda_stream *queue, mpsx_cuda_gemm *gemm, const char *bias);

/* A step's `issue`, for a mpsx_cuda_gemm. */
mpsx_status mpsx_cuda_issue_gemm(const mpsx_cuda_stream *queue, const void *gemm, CUstream stream);
